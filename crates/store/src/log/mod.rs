//! The log: the journals of all stores, taken together. One entry may have parts in several.

pub mod attention;
mod import;
mod index;
mod queries;
mod rows;
pub mod sessions;

use std::cell::RefCell;
use std::collections::HashSet;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use reprieve_core::places::{PROJECT_STORE, Places};
use reprieve_host::debug_log::OrLog;
use reprieve_host::files;

use self::index::Index;
pub use self::index::index_if_behind;
pub(crate) use self::queries::{Stake, Subject};
use crate::entry::{Entry, Kind};
use crate::git::main_worktree;
use crate::ids::{is_id, project_tag};
use crate::moves::{self, Move};
use crate::record::{Decider, Decision, Line, Record};
use crate::store::Store;

/// Every store that can be found from here. The home's comes first.
pub struct Stores {
    pub all: Vec<Store>,
    moves: Vec<Move>,
    /// Opened when it is first needed.
    index: RefCell<Option<Index>>,
}

#[derive(Default, Clone, Copy)]
pub struct Filter<'a> {
    /// With all its worktrees.
    pub project: Option<&'a Path>,
    pub kinds: &'a [Kind],
    pub since: u64,
}

/// A command that waits for a person, with the entries in which it was refused, newest first.
pub struct Waiting {
    pub decision: Decision,
    pub lines: Vec<Line>,
}

/// The project under which this one is listed: a repository and its worktrees are one.
pub fn family_of(project: &Path) -> PathBuf {
    main_worktree(project).unwrap_or_else(|| project.into())
}

impl Stores {
    pub fn open(places: &Places, cwd: &Path) -> Self {
        let mut projects: Vec<_> = cwd
            .ancestors()
            .map(Path::to_path_buf)
            .chain(Self::registered(places))
            .filter(|project| files::is_folder(&project.join(PROJECT_STORE)))
            .collect();
        projects.sort();
        projects.dedup();
        let in_projects = projects
            .iter()
            .map(|project| Store::in_project(places, project));
        Self {
            all: [Store::home(places)]
                .into_iter()
                .chain(in_projects)
                .collect(),
            moves: moves::recorded(places),
            index: RefCell::new(None),
        }
    }

    pub fn notice_move(places: &Places, project: &Path) {
        moves::notice(places, project);
    }

    /// Notes that a project may get a store of its own, since nothing inside a sandbox can tell us later.
    pub fn register(places: &Places, project: &Path) {
        moves::notice(places, project);
        let folder = places.home_store().join("projects");
        let link = folder.join(project_tag(project));
        if !files::exists(&link) {
            files::private_folder(&folder)
                .and_then(|()| std::os::unix::fs::symlink(project, link))
                .or_log();
        }
    }

    /// Every project that has been worked in.
    pub fn registered(places: &Places) -> impl Iterator<Item = PathBuf> {
        let links = fs::read_dir(places.home_store().join("projects"));
        links
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|link| fs::read_link(link.path()).ok())
    }

    pub fn read(&self, id: &str) -> io::Result<Option<Entry>> {
        if is_id(id) {
            Entry::read(&self.all, &self.moves, id)
        } else {
            Ok(None)
        }
    }

    /// Those of these entries that are still in the journal, read as they are asked for.
    pub fn entries(
        &self,
        ids: impl IntoIterator<Item = String>,
    ) -> impl Iterator<Item = io::Result<Entry>> {
        ids.into_iter().filter_map(|id| self.read(&id).transpose())
    }

    pub fn every_entry(&self) -> io::Result<Vec<Entry>> {
        self.entries(self.every_id()?).collect()
    }

    fn every_id(&self) -> io::Result<HashSet<String>> {
        let mut ids = HashSet::new();
        for store in &self.all {
            ids.extend(store.ids()?);
        }
        Ok(ids)
    }

    /// Adds a record to an entry, in each store that has part of it. One of them is enough.
    pub fn amend(&self, id: &str, record: &Record) -> io::Result<()> {
        let results: Vec<_> = self
            .holding(id)
            .map(|store| store.open_entry(id)?.append(record.clone()))
            .collect();
        results.into_iter().reduce(Result::or).unwrap_or(Ok(()))
    }

    pub(crate) fn holding<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a Store> {
        self.all
            .iter()
            .filter(move |store| is_id(id) && files::exists(&store.journal(id)))
    }

    /// Waits for whoever else is restoring or expiring this entry.
    pub fn lock(&self, id: &str) -> Option<fs::File> {
        self.holding(id)
            .find_map(|store| files::open_plain(&store.journal(id)).ok())
            .filter(|journal| journal.lock().is_ok())
    }

    /// Drops an entry from the journal.
    pub fn forget(&self, id: &str) -> io::Result<()> {
        self.holding(id)
            .try_for_each(|store| store.open_entry(id)?.remove())
    }

    /// Newest first.
    pub fn waiting(&self, filter: Filter) -> io::Result<Vec<Waiting>> {
        let mut queue = Vec::<Waiting>::new();
        for entry in self.recent(Filter {
            kinds: &[Kind::Waiting],
            ..filter
        })? {
            let entry = entry?;
            let refusals = entry.decisions.into_iter().rev();
            for decision in refusals.filter(|decision| decision.by == Decider::NobodyToAsk) {
                match queue
                    .iter_mut()
                    .find(|waiting| waiting.decision.digest == decision.digest)
                {
                    Some(waiting) => waiting.lines.push(entry.line.clone()),
                    None => queue.push(Waiting {
                        decision,
                        lines: vec![entry.line.clone()],
                    }),
                }
            }
        }
        Ok(queue)
    }
}
