//! The stores taken together: one entry may have parts in several.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;
use std::{fs, io};

use reprieve_core::places::{PROJECT_STORE, Places};
use reprieve_core::report::text::listed;
use reprieve_host::files;

use crate::index::Indexed;
use crate::moves::{self, Move};
use crate::{Decider, Decision, Entry, FORMAT, Kind, Line, Record, Store, is_id, project_tag};

/// Every store that can be found from here.
pub struct Stores {
    pub all: Vec<Store>,
    pub(crate) moves: Vec<Move>,
}

#[derive(Default, Clone, Copy)]
pub struct Filter<'a> {
    pub project: Option<&'a Path>,
    pub kinds: &'a [Kind],

    pub since: u64,
}

impl Stores {
    pub fn open(places: &Places, cwd: &Path) -> Self {
        let known = fs::read_dir(places.home_store().join("projects"))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|link| fs::read_link(link.path()).ok());
        let mut projects: Vec<_> = cwd
            .ancestors()
            .map(Path::to_path_buf)
            .chain(known)
            .filter(|project| files::is_folder(&project.join(PROJECT_STORE)))
            .collect();
        projects.sort();
        projects.dedup();
        Self {
            moves: moves::recorded(places),
            all: [Store::home(places)]
                .into_iter()
                .chain(projects.iter().map(|project| Store::in_project(project)))
                .collect(),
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
        let _ = (!files::exists(&link)).then(|| {
            files::private_folder(&folder).and_then(|()| std::os::unix::fs::symlink(project, link))
        });
    }

    pub fn entry(&self, id: &str) -> anyhow::Result<Entry> {
        if let Some(store) = self.all.iter().find(|store| store.format() > Some(FORMAT)) {
            anyhow::bail!(
                "{} was written by a newer reprieve; upgrade to read it",
                store.root.display()
            );
        }
        self.read(&self.full_id(id)?)?
            .ok_or_else(|| anyhow::anyhow!("there is no entry `{id}`; `reprieve log` lists them"))
    }

    pub fn read(&self, id: &str) -> io::Result<Option<Entry>> {
        if is_id(id) {
            Entry::read(&self.all, &self.moves, id)
        } else {
            Ok(None)
        }
    }

    pub fn every_entry(&self) -> io::Result<Vec<Entry>> {
        let ids: BTreeSet<_> = self
            .all
            .iter()
            .map(Store::ids)
            .collect::<io::Result<Vec<_>>>()?
            .into_iter()
            .flatten()
            .collect();
        ids.iter()
            .filter_map(|id| self.read(id).transpose())
            .collect()
    }

    /// Entries by their latest activity, newest first.
    pub fn recent<'a>(&'a self, filter: Filter<'a>) -> impl Iterator<Item = Entry> + 'a {
        self.listed(filter).filter_map(|id| self.read(&id).ok()?)
    }

    pub fn count(&self, filter: Filter) -> usize {
        self.listed(filter).count()
    }

    /// Adds a record to an entry, in each store that has part of it.
    pub fn amend(&self, id: &str, record: &Record) -> io::Result<()> {
        let results: Vec<_> = self
            .holding(id)
            .map(|store| files::append(&store.journal(id), &store.encode(record.clone())?))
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
    pub fn forget(&self, id: &str) -> bool {
        self.holding(id)
            .filter(|store| fs::remove_file(store.journal(id)).is_ok())
            .count()
            > 0
    }

    fn listed<'a>(&'a self, filter: Filter<'a>) -> impl Iterator<Item = String> + 'a {
        let tags = filter.project.map(|project| {
            moves::places_of(&self.moves, project)
                .iter()
                .map(|place| project_tag(place))
                .collect::<Vec<_>>()
        });
        let mut streams: Vec<_> = self
            .all
            .iter()
            .map(|store| (store, store.indexed(filter.kinds).peekable()))
            .collect();
        let merged = std::iter::from_fn(move || {
            let newest = streams
                .iter_mut()
                .enumerate()
                .filter_map(|(at, (_, stream))| Some((stream.peek()?.at, at)))
                .max()?
                .1;
            Some((streams[newest].0, streams[newest].1.next()?))
        });
        let mut seen = HashSet::new();
        let is_wanted = move |(store, indexed): &(&Store, Indexed)| {
            // A project's own store is that project's wherever it has been moved to.
            let in_project = tags.as_ref().is_none_or(|tags| {
                tags.contains(&indexed.project) || store.base.as_deref() == filter.project
            });
            in_project && filter.kinds.contains(&indexed.kind) && seen.insert(indexed.id.clone())
        };
        merged
            .take_while(move |(_, indexed)| indexed.at >= filter.since)
            .filter(is_wanted)
            .map(|(_, indexed)| indexed.id)
    }
}

/// A command that waits for a person, with the entries in which it was refused, newest first.
pub struct Waiting {
    pub decision: Decision,
    pub lines: Vec<Line>,
}

impl Stores {
    /// Newest first.
    pub fn waiting(&self, filter: Filter) -> Vec<Waiting> {
        /// Format 1 listed them among all refusals.
        const MIXED: usize = 50;
        let (mut queue, mut seen) = (Vec::<Waiting>::new(), HashSet::new());
        let entries = self
            .recent(Filter {
                kinds: &[Kind::Waiting],
                ..filter
            })
            .chain(
                self.recent(Filter {
                    kinds: &[Kind::Refusal],
                    ..filter
                })
                .take(MIXED),
            );
        for entry in entries
            .filter(|entry| !entry.approved && !entry.denied && seen.insert(entry.line.id.clone()))
        {
            for decision in entry
                .decisions
                .into_iter()
                .rev()
                .filter(|decision| decision.by == Decider::NobodyToAsk)
            {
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
        queue
    }

    /// The whole id that begins so.
    pub fn full_id(&self, start: &str) -> anyhow::Result<String> {
        if is_id(start) || start.is_empty() {
            return Ok(start.into());
        }
        let ids = self
            .all
            .iter()
            .map(Store::ids)
            .collect::<io::Result<Vec<_>>>()?;
        let mut found: BTreeSet<_> = ids
            .into_iter()
            .flatten()
            .filter(|id| id.starts_with(start))
            .collect();
        anyhow::ensure!(
            found.len() < 2,
            "`{start}` is the start of several ids: {}",
            listed(&Vec::from_iter(found), 5)
        );
        Ok(found.pop_first().unwrap_or(start.into()))
    }
}
