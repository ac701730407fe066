//! Keeping things for one line. The journal is always written before the act.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, ensure};
use nix::fcntl::AT_FDCWD;
use reprieve_core::config::Retention;
use reprieve_core::places::Places;
use reprieve_core::report::text::size;
use reprieve_core::rules::{Expected, Keep};
use reprieve_core::world::WorldExt;
use reprieve_host::copy::{Method, is_copied_in};
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, files, platform};

use crate::record::{GitItem, Item, Line, Observed, Record, stamp};
use crate::trash::{self, Trash};
use crate::{Kind, Store, Stores, digest, new_id, progress, retention};

/// A copied file is read to predict its destination only up to this size.
const MAX_DIGESTED: u64 = 4 << 20;
const LARGE_COPY: u64 = 64 << 20;

struct Journal {
    store: Store,
    file: File,
    indexed_as: Vec<Kind>,
}

/// A trash, the store whose journal covers it, and whether a rename can reach it.
type Bin = (Trash, Store, bool);

pub struct Recorder<'a> {
    places: &'a Places,
    retention: &'a Retention,
    pub line: Line,
    pub(crate) act: String,
    journals: Vec<Journal>,
    /// The usable trashes for each mount, best first, as far as they have been tried.
    bins: HashMap<PathBuf, Vec<Bin>>,
    names: HashSet<OsString>,
    date: Option<String>,
    cwd: PathBuf,
    /// What this process has kept.
    pub items: Vec<(Store, Item)>,
    pub(crate) snapshots: Vec<(Store, GitItem)>,
}

impl<'a> Recorder<'a> {
    pub fn new(places: &'a Places, retention: &'a Retention, line: Line) -> Self {
        let (journals, bins, names, date, items, snapshots) = Default::default();
        let cwd = std::env::current_dir().unwrap_or_default();
        Self { places, retention, line, act: new_id(), journals, bins, names, date, cwd, items, snapshots }
    }

    fn project_store(&self, mount: Option<&Path>) -> Option<Store> {
        let project = &self.line.project.0;
        // A sandbox may open only a folder below the project's root.
        let base = mount.filter(|mount| mount.starts_with(project)).unwrap_or(project);
        (base.parent().is_some() && base.is_dir()).then(|| Store::in_project(base))
    }

    fn open(&mut self, store: &Store) -> io::Result<&mut Journal> {
        if let Some(at) = self.journals.iter().position(|journal| journal.store == *store) {
            return Ok(&mut self.journals[at]);
        }
        store.create()?;
        let path = store.journal(&self.line.id);
        let header = if files::exists(&path) { Vec::new() } else { store.encode(Record::Line(self.line.clone()))? };
        files::append(&path, &header)?;
        if let Some(base) = &store.base {
            Stores::register(self.places, base);
        }
        let file = File::options().append(true).open(&path)?;
        Ok(self.journals.push_mut(Journal { store: store.clone(), file, indexed_as: Vec::new() }))
    }

    pub(crate) fn write(&mut self, store: &Store, record: Record) -> io::Result<()> {
        let kind = match &record {
            Record::Item(item) => Some(item.kind()),
            Record::Git(_) => Some(Kind::Loss),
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

    /// Writes to the home store, or failing that to the project's.
    pub fn note(&mut self, record: Record) -> io::Result<()> {
        let at_home = self.note_at_home(record.clone());
        at_home.or_else(|error| self.project_store(None).ok_or(error).and_then(|store| self.write(&store, record)))
    }

    pub fn note_at_home(&mut self, record: Record) -> io::Result<()> {
        self.write(&Store::home(self.places), record)
    }

    /// Takes back all that this process kept, when the command is not going to run after all.
    pub fn cancel(&mut self) {
        let items = std::mem::take(&mut self.items).into_iter().map(|(store, item)| (store, item.key, item.kept));
        let snapshots =
            std::mem::take(&mut self.snapshots).into_iter().map(|(store, git)| (store, git.key, Some(git.folder)));
        for (store, key, kept) in items.chain(snapshots) {
            kept.into_iter().for_each(|kept| _ = files::remove(&kept.0));
            let _ = self.write(&store, Record::Cancelled { key });
        }
    }

    /// True for one process of a line.
    pub fn is_first_to_announce(&self) -> bool {
        let folder = self.journals.first().map(|journal| journal.store.root.join("copies").join(&self.line.id));
        folder.is_none_or(|folder| {
            files::private_folder(&folder).is_err() || files::create_new(&folder.join("announced")).is_ok()
        })
    }

    /// A recorder for adding to another line's entry.
    pub fn for_line(&self, line: &Line) -> Self {
        Self::new(self.places, self.retention, line.clone())
    }

    /// The stores to try for something at `path`: those on its mount first.
    pub(crate) fn stores_for(&self, path: &Path) -> Vec<(Store, bool)> {
        let mount = platform::mount_point(path);
        let stores = [Some(Store::home(self.places)), self.project_store(Some(&mount))].into_iter().flatten();
        let mut stores: Vec<_> =
            stores.map(|store| (is_on(&store.root, &mount), store)).map(|(near, store)| (store, near)).collect();
        stores.sort_by_key(|(_, near)| !near);
        stores
    }

    fn bins_for(&self, mount: &Path) -> Vec<Bin> {
        let (home, project) = (Store::home(self.places), self.project_store(Some(mount)));
        let home_trash = Trash { root: self.places.home_trash(), top: None };
        let at_home = is_on(&home_trash.root, mount);
        let mut bins = vec![(home_trash, home.clone(), at_home)];
        if !at_home && !mount.starts_with(&self.line.project.0) {
            bins.extend(
                [Some(home), project.clone()].into_iter().flatten().map(|store| (Trash::of_mount(mount), store, true)),
            );
        }
        bins.extend(project.map(|store| {
            (
                Trash { root: store.root.join("Trash"), top: store.base.clone() },
                store.clone(),
                is_on(&store.root, mount),
            )
        }));
        bins.sort_by_key(|(_, _, near)| !near);
        bins
    }

    /// The best trash for `path` that can be written.
    pub fn bin(&mut self, path: &Path) -> Result<Bin> {
        let mount = platform::mount_point(path.parent().unwrap_or(path));
        if let Some(bin) = self.bins.get(&mount).and_then(|bins| bins.first()) {
            return Ok(bin.clone());
        }
        let mut failures = Vec::new();
        for (trash, store, near) in self.bins_for(&mount) {
            match self.open(&store).map(drop).and_then(|()| trash.create()) {
                Ok(()) => return Ok(self.bins.entry(mount).or_default().push_mut((trash, store, near)).clone()),
                Err(error) => failures.push(format!("{}: {}", self.places.show(&trash.root), files::describe(&error))),
            }
        }
        Err(anyhow!("no trash can be written ({})", failures.join("; ")))
    }

    fn item(&self, path: &Path, left: Observed, fresh: bool) -> Item {
        Item {
            key: new_id(),
            act: self.act.clone(),
            at: clock::now(),
            path: path.into(),
            kept: None,
            trashed: false,
            left,
            fresh,
        }
    }

    /// Moves `path` to a trash. On any failure it is still whole, in its place or in the trash.
    pub fn trash(&mut self, path: &Path, fresh: bool) -> Result<()> {
        let (trash, store, near) = self.bin(path)?;
        let mut item = Item { trashed: true, ..self.item(path, Observed::Nothing, fresh) };
        let date = self.date.get_or_insert_with(|| clock::local(item.at, "%Y-%m-%dT%H:%M:%S"));
        let is_first_of_name = self.names.insert(path.file_name().unwrap_or_default().into());
        let kept = trash.reserve(path, &item.key, date, is_first_of_name)?;
        item.kept = Some(kept.as_path().into());
        self.write(&store, Record::Item(item.clone())).inspect_err(|_| trash::release(&kept))?;
        // A shell whose folder was renamed would go on working inside the trash.
        let moved = match if near && !self.cwd.starts_with(path) {
            rename(path, &kept)
        } else {
            Err(io::ErrorKind::CrossesDevices.into())
        } {
            Err(error) if error.kind() == io::ErrorKind::CrossesDevices => {
                self.copy(path, &kept, Method::Verify).map(|()| false)
            }
            renamed => renamed.map(|()| true).map_err(Into::into),
        };
        if moved.is_err() {
            trash::release(&kept);
            let _ = self.write(&store, Record::Cancelled { key: item.key.clone() });
        } else {
            self.items.push((store, item));
        }
        if moved? { Ok(()) } else { Ok(files::remove_at(AT_FDCWD, path, false)?) }
    }

    fn large_copy(&self) -> u64 {
        LARGE_COPY.min(self.retention.bytes / 8)
    }

    fn copy(&self, from: &Path, to: &Path, method: Method) -> Result<()> {
        let bytes = if method == Method::Link { 0 } else { files::disk_usage(from) };
        if bytes > self.large_copy() {
            let used = retention::usage(&Stores::open(self.places, &self.line.project.0));
            let (limit, needed) = (size(self.retention.bytes), size(bytes));
            ensure!(
                used + bytes <= self.retention.bytes,
                "a copy of {needed} would take the store past its limit of {limit}; the user can raise `retention.size` or run `reprieve trash empty`"
            );
        }
        Ok(progress::copy("keeping", from, to, method)?)
    }

    /// Copies what is about to be replaced. Keeping a path twice in one call keeps it once.
    pub fn keep_all(&mut self, keeps: &[Keep]) -> Result<()> {
        let mut merged: Vec<Keep> = Vec::new();
        let mut positions: HashMap<&Path, usize> = HashMap::new();
        for keep in keeps {
            match positions.get(&*keep.path) {
                Some(&at) => merged[at] = Keep { linkable: keep.linkable && merged[at].linkable, ..keep.clone() },
                None => {
                    positions.insert(&keep.path, merged.len());
                    merged.push(keep.clone());
                }
            }
        }
        for keep in merged.iter().filter(|keep| files::exists(&keep.path)) {
            self.keep(keep).with_context(|| format!("no copy of {} can be kept", self.places.show(&keep.path)))?;
        }
        Ok(())
    }

    fn keep(&mut self, keep: &Keep) -> Result<()> {
        let mut item = self.item(&keep.path, predict(keep), keep.fresh);
        // What lives on in scratch may be written in place there, and a link would change with it.
        let links = keep.linkable
            && (keep.expected != Expected::MovedAway || files::disk_usage(&keep.path) > self.large_copy());
        let mut failure = anyhow!("there is no store");
        for (store, near) in self.stores_for(&keep.path) {
            item.key = new_id();
            let mut attempt = || -> Result<()> {
                let kept = self.folder(&store)?.join(&item.key);
                item.kept = Some(kept.as_path().into());
                self.write(&store, Record::Item(item.clone()))?;
                let copied = self.copy(&keep.path, &kept, if links && near { Method::Link } else { Method::Copy });
                copied.inspect_err(|_| _ = self.write(&store, Record::Cancelled { key: item.key.clone() }))
            };
            match attempt() {
                Ok(()) => {
                    self.items.push((store, item));
                    return Ok(());
                }
                // Another store would not help with a file that cannot be read, or with the limit.
                Err(error) if !error.is::<io::Error>() || files::walk(&keep.path).any(|entry| entry.is_err()) => {
                    return Err(error);
                }
                Err(error) => failure = error.context(self.places.show(&store.root)),
            }
        }
        Err(failure)
    }

    /// This line's folder of copies in a store.
    pub(crate) fn folder(&mut self, store: &Store) -> io::Result<PathBuf> {
        self.open(store)?;
        let folder = store.root.join("copies").join(&self.line.id);
        files::private_folder(&store.root.join("copies")).and_then(|()| files::private_folder(&folder)).map(|()| folder)
    }

    /// Records that nothing is at `path` now, so that an undo takes away what comes to be there.
    pub(crate) fn absent(&mut self, path: &Path, left: Observed) -> io::Result<()> {
        let item = self.item(path, left, false);
        self.note(Record::Item(item.clone()))?;
        let store = self.journals.last().map_or_else(|| Store::home(self.places), |journal| journal.store.clone());
        self.items.push((store, item));
        Ok(())
    }

    /// After the command has run: notes exactly what it left, so that undo can tell later work from it.
    pub fn command_ended(&mut self) {
        for (store, item) in self.items.clone() {
            let left = match (item.left, stamp(&item.path.0)) {
                (Observed::Moved { .. }, _) => continue,
                (_, None) => Observed::Nothing,
                (_, Some(stamp)) => Observed::Stamp(stamp),
            };
            let _ = self.write(&store, Record::Left { key: item.key, left });
        }
        self.close_snapshots();
    }

    /// After the command has run: drops the copies of what it left alone, as a failed command leaves everything.
    pub fn forget_untouched(&mut self) {
        // Equal stamps are no proof: two files written in one tick may have the same time and size.
        let is_untouched = |item: &Item| match &item.kept {
            Some(kept) => stamp(&item.path.0) == stamp(&kept.0) && is_copied_in(&kept.0, &item.path.0),
            None => !files::exists(&item.path.0),
        };
        let (untouched, touched) =
            std::mem::take(&mut self.items).into_iter().partition(|(_, item)| is_untouched(item));
        let snapshots = if Vec::is_empty(&touched) && self.snapshots.iter().all(|(_, git)| git.is_untouched()) {
            Vec::new()
        } else {
            std::mem::take(&mut self.snapshots)
        };
        self.items = untouched;
        // Beside a change to git's state, an untouched file still tells undo to leave that path alone.
        if snapshots.is_empty() {
            self.cancel();
        }
        self.items.extend(touched);
        self.snapshots = snapshots;
    }

    /// Accounts for the space taken, and starts a sweep in the background if one is due.
    pub fn finish(&self) {
        for journal in &self.journals {
            let own = self.items.iter().filter(|(store, _)| *store == journal.store);
            // Folders are measured by the sweep: walking one here would cost more than trashing it did.
            let bytes = own
                .filter_map(|(_, item)| item.kept.as_ref()?.0.symlink_metadata().ok())
                .map(|metadata| metadata.len())
                .sum();
            retention::account(self.places, &journal.store, bytes, self.retention);
        }
    }

    pub fn has_kept(&self) -> bool {
        !self.items.is_empty() || !self.snapshots.is_empty()
    }
}

fn is_on(store: &Path, mount: &Path) -> bool {
    platform::mount_point(&RealWorld::default().resolve_existing(store)) == mount
}

/// Moving a folder rewrites its `..`, which needs a permission that deleting it does not.
pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    files::rename_new(from, to).or_else(|error| {
        let mode =
            from.symlink_metadata().ok().filter(fs::Metadata::is_dir).map(|metadata| metadata.permissions().mode());
        let Some(mode) = mode.filter(|mode| error.kind() == io::ErrorKind::PermissionDenied && mode & 0o200 == 0)
        else {
            return Err(error);
        };
        fs::set_permissions(from, fs::Permissions::from_mode(mode | 0o200)).map_err(|_| error)?;
        let renamed = files::rename_new(from, to);
        fs::set_permissions(if renamed.is_ok() { to } else { from }, fs::Permissions::from_mode(mode))?;
        renamed
    })
}

pub(crate) fn content_digest(path: &Path) -> Option<String> {
    let is_small = path.metadata().is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_DIGESTED);
    is_small.then(|| fs::read(path).ok()).flatten().map(|content| digest(&[&content]))
}

fn predict(keep: &Keep) -> Observed {
    let content = |digest: String| Observed::Content { digest, is_last: keep.is_last };
    match &keep.expected {
        Expected::Gone | Expected::MovedAway => Observed::Nothing,
        Expected::Content(bytes) if bytes.len() as u64 <= MAX_DIGESTED => content(digest(&[bytes])),
        Expected::CopyOf(origin) => content_digest(origin).map_or(Observed::Unknown, content),
        Expected::MovedFrom(origin) => {
            stamp(origin).map_or(Observed::Unknown, |stamp| Observed::Moved { from: origin.as_path().into(), stamp })
        }
        _ => Observed::Unknown,
    }
}
