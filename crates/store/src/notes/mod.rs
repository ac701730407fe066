//! The last checkpoint of each project: a note for each path, and the lines that are open.

mod cache;
mod known;
mod note;
pub mod servers;
mod touches;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use reprieve_host::stamp::Stamp;
use reprieve_host::{clock, files};
use serde::{Deserialize, Serialize};

pub use self::cache::{Bookmark, Cache};
pub use self::known::Known;
pub use self::note::{Gap, Held, Note, writer_tag};
pub use self::touches::{Touch, TouchLog, Touches};
use crate::content::Hash;
use crate::record::{Line, StoredPath};
use crate::store::Store;
use crate::version::Version;

/// A line that has begun and not ended.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct OpenLine {
    pub line: Line,
    /// It may change anything, and not only what it names.
    pub is_whole: bool,
    pub named: Vec<StoredPath>,
    /// The files that it may change, though it does not say so.
    #[serde(default)]
    pub pointed: Vec<StoredPath>,
    /// What it names and moves to the trash itself, so that no copy is needed.
    pub trashed: Vec<StoredPath>,
    /// What it says that it moves, and where to, unless either is a scratch place.
    pub moves: Vec<(StoredPath, StoredPath)>,
    #[serde(default)]
    pub tracing: Tracing,
    /// The session has made all of this folder, which no checkpoint has seen yet.
    #[serde(skip)]
    pub has_made_all: bool,
    pub is_edit: bool,
    pub is_background: bool,
    /// The process without which it cannot be running, and whether the line is just that process.
    pub owner: Option<String>,
    pub ends_with_owner: bool,
    /// It is no longer open, and is listed only for what its processes still do.
    #[serde(skip)]
    pub has_ended: bool,
    #[serde(skip)]
    pub is_found_over: bool,
    #[serde(skip)]
    pub is_end_assumed: bool,
}

/// Whether the trace sees all that a line does, unless the line tells of a program that it cannot see into.
#[derive(Debug, Clone, Copy, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Tracing {
    #[default]
    Partial,
    /// Only a touch of its own shows that its programs can reach the helper.
    IfHeard,
    Whole,
}

impl OpenLine {
    /// It is over, and nobody saw when. What has changed since may be someone else's doing.
    pub fn is_abandoned(&self) -> bool {
        self.is_end_assumed || self.is_found_over && !self.ends_with_owner
    }
}

/// In a checkpoint's folder: a link to its root, if that is no project but a place that some line pointed at.
pub const GUEST: &str = "guest";

pub fn folders(store: &Store) -> io::Result<Vec<PathBuf>> {
    let top = store.root.join("checkpoints");
    Ok(files::names_in(&top)?
        .into_iter()
        .map(|name| top.join(name))
        .collect())
}

/// Every version that a store's checkpoints refer to.
pub fn versions_held(store: &Store) -> io::Result<Vec<Version>> {
    let mut versions = Vec::new();
    for folder in folders(store)? {
        let lock = File::open(&folder)?;
        lock.lock_shared()?;
        let cache = Cache::load(&folder)?;
        let copies = cache.all(|note| note.version().content.is_some());
        versions.extend(copies.iter().map(|(_, note)| cache.version(note)));
        versions.push(Version {
            content: cache.state.witness,
            ..Version::default()
        });
    }
    for (_, note) in servers::DatabaseNote::all(store)? {
        let snapshots = note
            .snapshot
            .into_iter()
            .chain(note.theirs.map(|(_, snapshot)| snapshot));
        versions.extend(snapshots.filter_map(|snapshot| snapshot.copy));
    }
    Ok(versions)
}

/// Has the next checkpoints copy again each file whose copy is not sound. Gives how many those are.
pub fn distrust_copies(
    store: &Store,
    mut is_sound: impl FnMut(Hash, u64) -> bool,
) -> io::Result<usize> {
    let mut count = 0;
    for folder in folders(store)? {
        // Lines go on while the copies are read.
        let copies = Cache::load(&folder)?.all(|note| note.copied_bytes() > 0);
        let unsound = copies.into_iter().filter(|(_, note)| {
            let version = note.version();
            version
                .content
                .is_some_and(|hash| !is_sound(hash, version.size))
        });
        let unsound: Vec<_> = unsound.collect();
        if unsound.is_empty() {
            continue;
        }
        let lock = File::open(&folder)?;
        lock.lock()?;
        let mut cache = Cache::load(&folder)?;
        for (path, note) in unsound {
            if cache.get(&path) == Some(note) {
                cache.set(&path, Some(note.holding(&Held::Missing(Gap::Late))));
                count += 1;
            }
        }
        cache.save()?;
    }
    Ok(count)
}

/// Drops the checkpoints that no line has used since then.
pub fn drop_unused(store: &Store, since: u64) -> io::Result<()> {
    for (file, _) in servers::DatabaseNote::all(store)? {
        if clock::millis(file.metadata()?.modified()?) < since {
            files::remove(&file)?;
        }
    }
    for folder in folders(store)? {
        let names = files::names_in(&folder)?;
        // Its session has ended without a word.
        let is_guest = names.iter().any(|name| name == GUEST);
        let since = if is_guest {
            since.max(clock::now() - clock::DAY)
        } else {
            since
        };
        let is_recent = names.iter().any(|name| {
            let modified = folder
                .join(name)
                .symlink_metadata()
                .and_then(|file| file.modified());
            modified.map_or(true, |at| clock::millis(at) >= since)
        });
        let lock = File::open(&folder)?;
        if !names.is_empty() && !is_recent && lock.try_lock().is_ok() {
            files::remove(&folder)?;
        }
    }
    Ok(())
}

/// Drops the checkpoints whose projects are gone.
pub fn drop_orphans(store: &Store) -> io::Result<()> {
    // A database may be gone too, and only its server knows. The next line copies it again.
    for (file, note) in servers::DatabaseNote::all(store)? {
        if note.open.is_empty() {
            files::remove(&file)?;
        }
    }
    for folder in folders(store)? {
        let lock = File::open(&folder)?;
        lock.lock()?;
        let root = root_of(store, &folder, &Cache::load(&folder)?);
        if root.is_some_and(|root| matches!(root.try_exists(), Ok(false))) {
            files::remove(&folder)?;
        }
    }
    Ok(())
}

/// A checkpoint of format 2 does not say whose it is, but the project's link has the same name.
fn root_of(store: &Store, folder: &Path, cache: &Cache) -> Option<PathBuf> {
    let linked = || {
        store
            .root
            .join("projects")
            .join(folder.file_name()?)
            .read_link()
            .ok()
    };
    cache.state.root.clone().map(|root| root.0).or_else(linked)
}

/// Lets go of the copies that `is_doomed` picks by their files and stamps, and gives how many those were.
pub fn drop_copies(store: &Store, is_doomed: impl Fn(&Path, &Stamp) -> bool) -> io::Result<usize> {
    let mut count = 0;
    for folder in folders(store)? {
        let lock = File::open(&folder)?;
        lock.lock()?;
        let mut cache = Cache::load(&folder)?;
        let Some(root) = root_of(store, &folder, &cache) else {
            continue;
        };
        for (path, note) in cache.all(|note| note.copied_bytes() > 0) {
            let file = root.join(&path);
            if is_doomed(&file, &note.stamp) {
                cache.set(
                    &path,
                    files::exists(&file).then(|| note.holding(&Held::Missing(Gap::Late))),
                );
                count += 1;
            }
        }
        cache.save()?;
    }
    Ok(count)
}
