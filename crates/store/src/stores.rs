//! The stores taken together: one entry may have parts in several.

use std::collections::HashSet;
use std::path::Path;
use std::{fs, io};

use reprieve_core::places::{PROJECT_STORE, Places};
use reprieve_host::files;

use crate::index::Indexed;
use crate::record::{self, Observed};
use crate::{Entry, FORMAT, Item, Kind, Record, Store, is_id, project_tag};

/// Every store that can be found from here.
pub struct Stores {
    pub all: Vec<Store>,
}

#[derive(Default, Clone, Copy)]
pub struct Filter<'a> {
    pub project: Option<&'a Path>,
    pub kinds: &'a [Kind],
    /// How many lines of the index to look at.
    pub reach: Option<usize>,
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
            all: [Store::home(places)]
                .into_iter()
                .chain(projects.iter().map(|project| Store::in_project(project)))
                .collect(),
        }
    }

    /// Notes that a project may get a store of its own, since nothing inside a sandbox can tell us later.
    pub fn register(places: &Places, project: &Path) {
        let folder = places.home_store().join("projects");
        let _ = files::private_folder(&folder)
            .and_then(|()| std::os::unix::fs::symlink(project, folder.join(project_tag(project))));
    }

    pub fn entry(&self, id: &str) -> anyhow::Result<Entry> {
        if let Some(store) = self.all.iter().find(|store| store.format() > Some(FORMAT)) {
            anyhow::bail!("{} was written by a newer reprieve; upgrade to read it", store.root.display());
        }
        is_id(id)
            .then(|| Entry::read(&self.all, id))
            .flatten()
            .ok_or_else(|| anyhow::anyhow!("there is no entry `{id}`; `reprieve log` lists them"))
    }

    /// Entries by their latest activity, newest first.
    pub fn recent<'a>(&'a self, filter: Filter<'a>) -> impl Iterator<Item = Entry> + 'a {
        self.listed(filter).filter_map(|id| Entry::read(&self.all, &id))
    }

    pub fn count(&self, filter: Filter) -> usize {
        self.listed(filter).count()
    }

    /// Adds a record to an entry, in each store that has part of it.
    pub fn amend(&self, id: &str, record: &Record) -> io::Result<()> {
        let results: Vec<_> =
            self.holding(id).map(|store| files::append(&store.journal(id), &store.encode(record.clone())?)).collect();
        results.into_iter().reduce(Result::or).unwrap_or(Ok(()))
    }

    pub(crate) fn holding<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a Store> {
        self.all.iter().filter(move |store| is_id(id) && files::exists(&store.journal(id)))
    }

    /// Waits for whoever else is restoring or expiring this entry.
    pub fn lock(&self, id: &str) -> Option<fs::File> {
        self.holding(id)
            .find_map(|store| files::open_plain(&store.journal(id)).ok())
            .filter(|journal| journal.lock().is_ok())
    }

    /// Stamps the files whose new content could not be foreseen when they were copied.
    pub fn line_ended(&self, id: &str) {
        let entry = self.entry(id).unwrap_or_default();
        let is_open = |item: &&Item| match item.left {
            Observed::Unknown | Observed::Content { is_last: false, .. } => true,
            // The line has made it again.
            Observed::Nothing => item.trashed && files::exists(&item.path.0),
            _ => false,
        };
        for item in entry.items().filter(is_open) {
            let _ = self.amend(
                id,
                &Record::Left {
                    key: item.key.clone(),
                    left: record::stamp(&item.path.0).map_or(Observed::Nothing, Observed::Stamp),
                },
            );
        }
    }

    /// Drops an entry from the journal.
    pub fn forget(&self, id: &str) -> bool {
        self.holding(id).filter(|store| fs::remove_file(store.journal(id)).is_ok()).count() > 0
    }

    fn listed<'a>(&'a self, filter: Filter<'a>) -> impl Iterator<Item = String> + 'a {
        let tag = filter.project.map(project_tag);
        let mut streams: Vec<_> = self.all.iter().map(|store| (store, store.indexed().peekable())).collect();
        let merged = std::iter::from_fn(move || {
            let newest =
                streams.iter_mut().enumerate().filter_map(|(at, (_, stream))| Some((stream.peek()?.at, at))).max()?.1;
            Some((streams[newest].0, streams[newest].1.next()?))
        });
        let mut seen = HashSet::new();
        let is_wanted = move |(store, indexed): &(&Store, Indexed)| {
            // A project's own store is that project's wherever it has been moved to.
            let in_project =
                tag.as_ref().is_none_or(|tag| *tag == indexed.project || store.base.as_deref() == filter.project);
            in_project && filter.kinds.contains(&indexed.kind) && seen.insert(indexed.id.clone())
        };
        merged
            .take(filter.reach.unwrap_or(usize::MAX))
            .take_while(move |(_, indexed)| indexed.at >= filter.since)
            .filter(is_wanted)
            .map(|(_, indexed)| indexed.id)
    }
}
