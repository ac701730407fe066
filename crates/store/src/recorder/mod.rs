//! Writing one line's entry. The journal is always written before the act.

mod keep;
mod resources;
mod snapshot;
mod spares;
mod trashing;

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use reprieve_core::config::Retention;
use reprieve_core::places::Places;
use reprieve_core::world::WorldExt;
use reprieve_host::debug_log::OrLog;
use reprieve_host::world::RealWorld;
use reprieve_host::{files, platform};

pub(crate) use self::trashing::rename;
use crate::content::Writer;
use crate::git::main_worktree;
use crate::ids::new_id;
use crate::log::{Stores, attention};
use crate::notes::Known;
use crate::record::{Decider, GitItem, Item, Line, Record, ResourceItem};
use crate::store::{Journal, Store};
use crate::trash::Trash;
use crate::usage;
use crate::version::Worth;

/// The line's entry in one store.
struct Part {
    journal: Journal,
    writer: Option<Writer>,
}

/// A trash, the store whose journal covers it, and whether a rename can reach it.
pub(crate) type Bin = (Trash, Store, bool);

pub struct Recorder<'a> {
    pub(crate) places: &'a Places,
    pub(crate) retention: &'a Retention,
    pub line: Line,
    pub act: String,
    parts: Vec<Part>,
    /// The stores that have been set up, each with the project that it has been told of.
    ready: Vec<(Store, PathBuf)>,
    /// By each store's root, the mount that it is on.
    mounts: HashMap<PathBuf, PathBuf>,
    /// The next report has been told to look at this line's project.
    has_asked_for_attention: bool,
    /// The usable trashes for each mount, best first, as far as they have been tried.
    pub(crate) bins: HashMap<PathBuf, Vec<Bin>>,
    pub(crate) names: HashSet<OsString>,
    pub(crate) date: Option<String>,
    pub(crate) cwd: PathBuf,
    /// What this process has kept.
    pub items: Vec<(Store, Item)>,
    pub(crate) snapshots: Vec<(Store, GitItem)>,
    pub(crate) resources: Vec<(Store, ResourceItem)>,
    has_changed_a_folder: bool,
    /// The project's last checkpoint, once it has been asked about.
    known: OnceCell<Option<Known>>,
}

impl<'a> Recorder<'a> {
    pub fn new(places: &'a Places, retention: &'a Retention, line: Line) -> Self {
        Self {
            places,
            retention,
            act: new_id(),
            parts: Vec::new(),
            ready: Vec::new(),
            mounts: HashMap::new(),
            has_asked_for_attention: false,
            bins: HashMap::new(),
            names: HashSet::new(),
            date: None,
            cwd: std::env::current_dir().unwrap_or_else(|_| line.cwd.0.clone()),
            line,
            items: Vec::new(),
            snapshots: Vec::new(),
            resources: Vec::new(),
            has_changed_a_folder: false,
            known: OnceCell::new(),
        }
    }

    pub(crate) fn project_store(&self, mount: Option<&Path>) -> Option<Store> {
        let project = &self.line.project.0;
        // A sandbox may open only a folder below the project's root.
        let base = mount
            .filter(|mount| mount.starts_with(project))
            .unwrap_or(project);
        (base.parent().is_some() && base.is_dir()).then(|| Store::in_project(self.places, base))
    }

    fn set_up(&mut self, store: &Store) -> io::Result<()> {
        let project = &self.line.project.0;
        let pair = (store.clone(), project.clone());
        if !self.ready.contains(&pair) {
            store.create()?;
            Stores::register(self.places, store.base.as_ref().unwrap_or(project));
            self.ready.push(pair);
        }
        Ok(())
    }

    fn open(&mut self, store: &Store) -> io::Result<&mut Part> {
        let at = self
            .parts
            .iter()
            .position(|part| part.journal.store == *store);
        if at.is_none() {
            self.set_up(store)?;
            let (mut journal, is_new) = store.begin_entry(&self.line)?;
            let project = &self.line.project.0;
            if is_new && let Some(main) = main_worktree(project) {
                journal.append(Record::Worktree {
                    of: main.as_path().into(),
                })?;
            }
            self.parts.push(Part {
                journal,
                writer: None,
            });
        }
        let last = self.parts.len() - 1;
        Ok(&mut self.parts[at.unwrap_or(last)])
    }

    pub(crate) fn write(&mut self, store: &Store, record: Record) -> io::Result<()> {
        let needs_a_look = match &record {
            Record::Item(item) => item.is_at_stake(&self.line),
            Record::Git(git) => git.is_at_stake(&self.line),
            Record::Resource(item) => item.is_at_stake(&self.line),
            Record::Decision(decision) => decision.by == Decider::NobodyToAsk,
            _ => false,
        };
        self.open(store)?.journal.append(record)?;
        if needs_a_look {
            self.ask_for_attention();
        }
        Ok(())
    }

    fn ask_for_attention(&mut self) {
        if !std::mem::replace(&mut self.has_asked_for_attention, true) {
            attention::ask(self.places, &self.line.project.0);
        }
    }

    pub(crate) fn writer(&mut self, store: &Store) -> io::Result<&mut Writer> {
        match &mut self.open(store)?.writer {
            Some(writer) => Ok(writer),
            none => Ok(none.insert(store.content().writer()?)),
        }
    }

    /// Has all that was written so far reach the disk: first the content, and then the records that need it.
    fn flush(&mut self) -> io::Result<()> {
        for part in &mut self.parts {
            if let Some(writer) = &mut part.writer {
                writer.flush()?;
            }
            files::flush(&part.journal.file)?;
            files::flush(&std::fs::File::open(
                part.journal.store.root.join("journal"),
            )?)?;
        }
        Ok(())
    }

    /// Accounts for the content that was added, and lets collections start again. Its records must be written by now.
    pub fn release(&mut self) {
        for part in &mut self.parts {
            let added = part.writer.take().map_or(0, |writer| writer.added);
            usage::account(&part.journal.store, added);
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
        let last = self.parts.last();
        last.map_or_else(
            || Store::home(self.places),
            |part| part.journal.store.clone(),
        )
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
        let resources = std::mem::take(&mut self.resources)
            .into_iter()
            .map(|(store, item)| (store, item.key, None));
        for (store, key, kept) in items.chain(snapshots).chain(resources) {
            if let Some(kept) = kept {
                files::remove(&kept.0).or_log();
            }
            self.write(&store, Record::Cancelled { key }).or_log();
        }
    }

    /// True for one process of a line.
    pub fn is_first_to_announce(&self) -> bool {
        let folder = self
            .parts
            .first()
            .map(|part| part.journal.store.root.join("copies").join(&self.line.id));
        folder.is_none_or(|folder| {
            files::private_folder(&folder).is_err()
                || files::create_new(&folder.join("announced")).is_ok()
        })
    }

    /// A recorder for adding to another line's entry.
    pub fn for_line(&self, line: &Line) -> Self {
        Self {
            ready: self.ready.clone(),
            ..Self::new(self.places, self.retention, line.clone())
        }
    }

    /// The stores to try for something at `path`: those on its mount first.
    pub(crate) fn stores_for(&mut self, path: &Path) -> Vec<(Store, bool)> {
        let mount = platform::mount_point(path);
        let stores = [
            Some(Store::home(self.places)),
            self.project_store(Some(&mount)),
        ]
        .into_iter()
        .flatten();
        let with_nearness = |store: Store| {
            let own = self.mounts.entry(store.root.clone());
            let is_near = *own.or_insert_with(|| mount_of(&store.root)) == mount;
            (store, is_near)
        };
        let mut stores: Vec<_> = stores.map(with_nearness).collect();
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
        for Part { journal, .. } in &self.parts {
            let own = self
                .items
                .iter()
                .filter(|(store, _)| *store == journal.store);
            // Folders are measured by the sweep: walking one here would cost more than trashing it did.
            let bytes = own
                .filter_map(|(_, item)| item.kept.as_ref()?.0.symlink_metadata().ok())
                .map(|metadata| metadata.len().min(metadata.blocks() * 512))
                .sum();
            usage::account(&journal.store, bytes);
            usage::sweep_if_due(self.places, &journal.store, self.retention);
        }
    }

    /// Says that this line is a restore which has yet to end, so that one that is killed can be taken up again.
    pub fn begin_restore(&mut self, request: serde_json::Value) -> io::Result<()> {
        self.note(Record::Restoring { request })
    }

    pub fn has_kept(&self) -> bool {
        !self.items.is_empty()
            || !self.snapshots.is_empty()
            || !self.resources.is_empty()
            || self.has_changed_a_folder
    }
}

pub(crate) fn is_on(store: &Path, mount: &Path) -> bool {
    mount_of(store) == mount
}

fn mount_of(store: &Path) -> PathBuf {
    platform::mount_point(&RealWorld::default().resolve_existing(store))
}
