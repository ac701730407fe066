//! Writing one line's entry. The journal is always written before the act.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use reprieve_core::config::Retention;
use reprieve_core::places::Places;
use reprieve_core::world::WorldExt;
use reprieve_host::world::RealWorld;
use reprieve_host::{files, platform};

use crate::checkpoint::Known;
use crate::content::Writer;
use crate::record::{GitItem, Item, Line, Record};
use crate::timeline::Timeline;
use crate::trash::Trash;
use crate::{Kind, Store, Stores, Worth, new_id, retention};

pub(crate) struct Journal {
    store: Store,
    file: File,
    indexed_as: Vec<Kind>,
    writer: Option<Writer>,
}

/// A trash, the store whose journal covers it, and whether a rename can reach it.
pub(crate) type Bin = (Trash, Store, bool);

pub struct Recorder<'a> {
    pub(crate) places: &'a Places,
    pub(crate) retention: &'a Retention,
    pub line: Line,
    pub act: String,
    journals: Vec<Journal>,
    /// The usable trashes for each mount, best first, as far as they have been tried.
    pub(crate) bins: HashMap<PathBuf, Vec<Bin>>,
    pub(crate) names: HashSet<OsString>,
    pub(crate) date: Option<String>,
    pub(crate) cwd: PathBuf,
    /// What this process has kept.
    pub items: Vec<(Store, Item)>,
    pub(crate) snapshots: Vec<(Store, GitItem)>,
    /// The project's last checkpoint, once it has been asked about.
    known: OnceCell<Option<Known>>,
}

impl<'a> Recorder<'a> {
    pub fn new(places: &'a Places, retention: &'a Retention, line: Line) -> Self {
        let (journals, bins, names, date, items, snapshots) = Default::default();
        let cwd = std::env::current_dir().unwrap_or_else(|_| line.cwd.0.clone());
        Self {
            places,
            retention,
            line,
            act: new_id(),
            journals,
            bins,
            names,
            date,
            cwd,
            items,
            snapshots,
            known: OnceCell::new(),
        }
    }

    pub(crate) fn project_store(&self, mount: Option<&Path>) -> Option<Store> {
        let project = &self.line.project.0;
        // A sandbox may open only a folder below the project's root.
        let base = mount
            .filter(|mount| mount.starts_with(project))
            .unwrap_or(project);
        (base.parent().is_some() && base.is_dir()).then(|| Store::in_project(base))
    }

    pub(crate) fn open(&mut self, store: &Store) -> io::Result<&mut Journal> {
        if let Some(at) = self
            .journals
            .iter()
            .position(|journal| journal.store == *store)
        {
            return Ok(&mut self.journals[at]);
        }
        store.create()?;
        let path = store.journal(&self.line.id);
        let header = if files::exists(&path) {
            Vec::new()
        } else {
            store.encode(Record::Line(self.line.clone()))?
        };
        files::append(&path, &header)?;
        // If this fails, as it does inside a sandbox, the line is listed when it ends.
        let _ = (!header.is_empty()).then(|| Timeline::of(self.places).note(&self.line, None));
        Stores::register(
            self.places,
            store.base.as_ref().unwrap_or(&self.line.project.0),
        );
        let file = File::options().append(true).open(&path)?;
        let at = self.journals.len();
        self.journals.push(Journal {
            store: store.clone(),
            file,
            indexed_as: Vec::new(),
            writer: None,
        });
        Ok(&mut self.journals[at])
    }

    pub(crate) fn write(&mut self, store: &Store, record: Record) -> io::Result<()> {
        let kind = match &record {
            Record::Item(item) => Some(item.kind(&self.line)),
            Record::Git(git) => Some(git.kind()),
            Record::Decision(decision) => Some(decision.kind()),
            _ => None,
        };
        if let Some(kind) = kind
            && !self.open(store)?.indexed_as.contains(&kind)
        {
            store.index(&self.line, kind)?;
            self.open(store)?.indexed_as.push(kind);
        }
        let journal = self.open(store)?;
        journal.file.write_all(&store.encode(record)?)
    }

    pub(crate) fn writer(&mut self, store: &Store) -> io::Result<&mut Writer> {
        let journal = self.open(store)?;
        match &mut journal.writer {
            Some(writer) => Ok(writer),
            none => Ok(none.insert(store.content().writer()?)),
        }
    }

    /// Accounts for the content that was added, and lets collections start again. Its records must be written by now.
    pub fn release(&mut self) {
        for journal in &mut self.journals {
            retention::account(
                &journal.store,
                journal.writer.take().map_or(0, |writer| writer.added),
            );
        }
    }

    pub fn known(&self) -> Option<&Known> {
        self.known
            .get_or_init(|| Known::of(self.places, &self.line))
            .as_ref()
    }

    pub(crate) fn worth_of(&self, path: &Path) -> Worth {
        self.known()
            .map_or(Worth::Person, |known| known.worth_of(path))
    }

    /// The store that the latest record went to.
    pub(crate) fn latest_store(&self) -> Store {
        self.journals
            .last()
            .map_or_else(|| Store::home(self.places), |journal| journal.store.clone())
    }

    /// Writes to the home store, or failing that to the project's.
    pub fn note(&mut self, record: Record) -> io::Result<()> {
        let at_home = self.note_at_home(record.clone());
        at_home.or_else(|error| {
            self.project_store(None)
                .ok_or(error)
                .and_then(|store| self.write(&store, record))
        })
    }

    pub fn note_at_home(&mut self, record: Record) -> io::Result<()> {
        self.write(&Store::home(self.places), record)
    }

    /// Takes back all that this process kept, when the command is not going to run after all.
    pub fn cancel(&mut self) {
        let items = std::mem::take(&mut self.items)
            .into_iter()
            .map(|(store, item)| (store, item.key, item.kept));
        let snapshots = std::mem::take(&mut self.snapshots)
            .into_iter()
            .map(|(store, git)| (store, git.key, Some(git.folder)));
        for (store, key, kept) in items.chain(snapshots) {
            kept.into_iter().for_each(|kept| _ = files::remove(&kept.0));
            let _ = self.write(&store, Record::Cancelled { key });
        }
    }

    /// True for one process of a line.
    pub fn is_first_to_announce(&self) -> bool {
        let folder = self
            .journals
            .first()
            .map(|journal| journal.store.root.join("copies").join(&self.line.id));
        folder.is_none_or(|folder| {
            files::private_folder(&folder).is_err()
                || files::create_new(&folder.join("announced")).is_ok()
        })
    }

    /// A recorder for adding to another line's entry.
    pub fn for_line(&self, line: &Line) -> Self {
        Self::new(self.places, self.retention, line.clone())
    }

    /// The stores to try for something at `path`: those on its mount first.
    pub(crate) fn stores_for(&self, path: &Path) -> Vec<(Store, bool)> {
        let mount = platform::mount_point(path);
        let stores = [
            Some(Store::home(self.places)),
            self.project_store(Some(&mount)),
        ]
        .into_iter()
        .flatten();
        let mut stores: Vec<_> = stores
            .map(|store| (is_on(&store.root, &mount), store))
            .map(|(near, store)| (store, near))
            .collect();
        stores.sort_by_key(|(_, near)| !near);
        stores
    }

    /// This line's folder of copies in a store.
    pub(crate) fn folder(&mut self, store: &Store) -> io::Result<PathBuf> {
        self.open(store)?;
        let folder = store.root.join("copies").join(&self.line.id);
        files::private_folder(&store.root.join("copies"))
            .and_then(|()| files::private_folder(&folder))
            .map(|()| folder)
    }

    /// Accounts for the space taken, and starts a sweep in the background if one is due.
    pub fn finish(&mut self) {
        self.release();
        for journal in &self.journals {
            let own = self
                .items
                .iter()
                .filter(|(store, _)| *store == journal.store);
            // Folders are measured by the sweep: walking one here would cost more than trashing it did.
            let bytes = own
                .filter_map(|(_, item)| item.kept.as_ref()?.0.symlink_metadata().ok())
                .map(|metadata| metadata.len().min(metadata.blocks() * 512))
                .sum();
            retention::account(&journal.store, bytes);
            retention::sweep_if_due(self.places, &journal.store, self.retention);
        }
    }

    pub fn has_kept(&self) -> bool {
        !self.items.is_empty() || !self.snapshots.is_empty()
    }
}

pub(crate) fn is_on(store: &Path, mount: &Path) -> bool {
    platform::mount_point(&RealWorld::default().resolve_existing(store)) == mount
}
