//! Checkpoints: what a project holds that git could not give back, kept up to date around each line.
//!
//! The difference between two checkpoints goes into the entries of the lines that were open between them.
use std::collections::{BTreeSet, HashMap};
use std::ffi::OsString;
use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use reprieve_core::config::Config;
use reprieve_core::places::Places;
use reprieve_core::world::WorldExt;
use reprieve_host::process::Process;
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, files, platform};
use serde::{Deserialize, Serialize};

use crate::checkpoint::attribute::Attribution;
use crate::checkpoint::cache::{Cache, Held, Note};
use crate::checkpoint::scan::{Look, Scan};
use crate::{
    Line, NOBODY, PathBuf, Recorder, Store, StoredPath, Stores, Version, io, new_id, project_tag,
    retention,
};

mod attribute;
mod cache;
mod fill;
mod history;
mod known;
mod repository;
mod scan;

pub use self::cache::Gap;
pub use self::known::Known;
pub(crate) use self::repository::blob_id;

/// How long a line waits for a whole checkpoint, and for the paths that it names. The rest is done in the background, in short steps.
pub const PATIENCE: Duration = Duration::from_millis(2_500);
const SHORT_PATIENCE: Duration = Duration::from_millis(800);
/// A line whose end has not come by now is taken to be over.
const LONGEST_LINE: u64 = 12 * clock::HOUR;
/// So is one after which its session has opened this many more, as where a hook reports no ends.
const MOST_AT_ONCE: usize = 16;

/// How a line's end is known.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum End {
    /// Its client or its shell said so at once, and may have said how it went.
    Reported { succeeded: Option<bool> },
    /// It is over, and nobody saw when. What has changed since it began may be someone else's doing.
    Assumed,
    /// It was declined, so nothing is its doing.
    NeverStarted,
}

/// A line that has begun and not ended.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct OpenLine {
    pub line: Line,
    /// It may change anything, and not only what it names.
    pub is_whole: bool,
    pub named: Vec<StoredPath>,
    /// What it names and moves to the trash itself, so that no copy is needed.
    pub trashed: Vec<StoredPath>,
    /// What it says that it moves, and where to, unless either is a scratch place.
    pub moves: Vec<(StoredPath, StoredPath)>,
    pub is_edit: bool,
    pub is_background: bool,
    /// The process without which it cannot be running, and whether the line is just that process.
    pub owner: Option<String>,
    pub ends_with_owner: bool,
    #[serde(skip)]
    pub is_found_over: bool,
    #[serde(skip)]
    pub is_end_assumed: bool,
}

impl OpenLine {
    /// It is over, and nobody saw when. What has changed since may be someone else's doing.
    fn is_abandoned(&self) -> bool {
        self.is_end_assumed || self.is_found_over && !self.ends_with_owner
    }
}

fn find_those_over(open: &mut [OpenLine]) {
    let (mut running, mut later) = (HashMap::new(), HashMap::new());
    for line in open.iter_mut().rev() {
        let is_orphan = line.owner.clone().is_some_and(|owner| {
            !*running
                .entry(owner)
                .or_insert_with_key(|owner| Process::is_running(owner))
        });
        let is_superseded = line
            .line
            .session
            .clone()
            .filter(|_| !line.is_background && !line.ends_with_owner)
            .is_some_and(|session| {
                *later
                    .entry(session)
                    .and_modify(|count| *count += 1)
                    .or_insert(0)
                    >= MOST_AT_ONCE
            });
        line.is_found_over =
            is_orphan || is_superseded || line.line.at + LONGEST_LINE < clock::now();
    }
}

/// What a checkpoint leaves out, by absolute paths.
#[derive(Default)]
pub struct Cover {
    pub gaps: Vec<(PathBuf, u64, Gap)>,
    /// There is more to do than there was time for.
    pub is_unfinished: bool,
}

#[derive(Clone, Copy, PartialEq)]
enum Extent<'a> {
    Whole,
    Only(&'a [PathBuf], Look),
}

pub struct Checkpoint<'a> {
    places: &'a Places,
    config: &'a Config,
    store: Store,
    /// The project, or `/` for single files outside any.
    root: PathBuf,
    folder: PathBuf,
}

impl Store {
    pub(crate) fn checkpoint_folder(&self, root: &Path) -> PathBuf {
        self.root.join("checkpoints").join(project_tag(root))
    }
}

impl<'a> Checkpoint<'a> {
    /// The project's checkpoint, if it has one.
    pub fn existing(places: &'a Places, config: &'a Config, root: &Path) -> Option<Self> {
        let store = [Store::home(places), Store::in_project(root)]
            .into_iter()
            .find(|store| store.checkpoint_folder(root).exists() && store.is_trusted())?;
        Some(Self {
            places,
            config,
            folder: store.checkpoint_folder(root),
            store,
            root: root.into(),
        })
    }

    pub fn of(places: &'a Places, config: &'a Config, root: &Path) -> io::Result<Self> {
        if let Some(existing) = Self::existing(places, config, root) {
            return Ok(existing);
        }
        let store = Store::home(places)
            .create()
            .map(|()| Store::home(places))
            .or_else(|error| match root.parent() {
                Some(_) => Store::in_project(root)
                    .create()
                    .map(|()| Store::in_project(root)),
                None => Err(error),
            })?;
        Stores::register(places, root);
        files::private_folder(&store.checkpoint_folder(root))?;
        Ok(Self {
            places,
            config,
            folder: store.checkpoint_folder(root),
            store,
            root: root.into(),
        })
    }

    fn recorder(&self, line: Line) -> Recorder<'a> {
        Recorder::new(self.places, &self.config.retention, line)
    }

    fn nobodys_line(&self) -> Line {
        let (project, command): (StoredPath, _) = (
            self.root.as_path().into(),
            "(changed between commands)".into(),
        );
        Line {
            id: new_id(),
            at: clock::now(),
            cwd: project.clone(),
            project,
            command,
            client: NOBODY.into(),
            ..Line::default()
        }
    }

    fn inside(&self, paths: impl IntoIterator<Item = impl AsRef<Path>>) -> Vec<PathBuf> {
        let inside = paths
            .into_iter()
            .filter_map(|path| Some(path.as_ref().strip_prefix(&self.root).ok()?.to_path_buf()));
        inside.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn lock(&self) -> io::Result<File> {
        let (lock, deadline) = (File::open(&self.folder)?, Instant::now() + PATIENCE);
        loop {
            match lock.try_lock() {
                Err(TryLockError::WouldBlock) if Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(1))
                }
                Err(TryLockError::WouldBlock) => {
                    return Err(io::Error::other(
                        "another checkpoint of this project is taking too long",
                    ));
                }
                locked => return Ok(locked.map(|()| lock)?),
            }
        }
    }

    /// Takes a checkpoint, and has the line open from then on.
    pub fn begin(&self, line: OpenLine) -> Result<Cover> {
        let (_lock, mut cache) = (self.lock()?, Cache::load(&self.folder)?);
        let named = self.inside(line.named.iter().map(|path| &path.0));
        let extent = if line.is_whole {
            Extent::Whole
        } else {
            Extent::Only(&named, Look::First)
        };
        let cover = self.advance(&mut cache, extent, false)?;
        cache.state.open.push(line);
        Ok(cache.save().map(|()| cover)?)
    }

    pub fn end(&self, id: &str, end: End) -> Result<Cover> {
        let (_lock, mut cache) = (self.lock()?, Cache::load(&self.folder)?);
        let Some(line) = cache.state.open.iter_mut().find(|open| open.line.id == id) else {
            return Ok(Cover::default());
        };
        line.owner = None;
        line.is_end_assumed = end == End::Assumed;
        let named = self.inside(line.named.iter().chain(&line.trashed).map(|path| &path.0));
        let extent = if line.is_whole {
            Extent::Whole
        } else {
            Extent::Only(&named, Look::Deep)
        };
        let cover = match end {
            End::NeverStarted => Cover::default(),
            End::Reported { .. } | End::Assumed => self.advance(&mut cache, extent, false)?,
        };
        cache.state.open.retain(|open| open.line.id != id);
        Ok(cache.save().map(|()| cover)?)
    }

    /// The line runs on while others are at work, so what changes from now on is in doubt.
    pub fn move_to_background(&self, id: &str) -> Result<()> {
        let (_lock, mut cache) = (self.lock()?, Cache::load(&self.folder)?);
        for line in cache
            .state
            .open
            .iter_mut()
            .filter(|open| open.line.id == id)
        {
            (line.is_background, line.owner) = (true, None);
        }
        Ok(cache.save()?)
    }

    /// Takes a checkpoint outside any line. `is_patient` lets it spend longer on one large file.
    pub fn take(&self, is_patient: bool) -> Result<Cover> {
        let (_lock, mut cache) = (self.lock()?, Cache::load(&self.folder)?);
        let cover = self.advance(&mut cache, Extent::Whole, is_patient)?;
        Ok(cache.save().map(|()| cover)?)
    }

    /// Records what open lines have done so far, and closes those that are over. With `all`, also what was nobody's doing.
    pub fn catch_up(&self, all: bool) -> Result<()> {
        let (_lock, mut cache) = (self.lock()?, Cache::load(&self.folder)?);
        let is_whole = cache.get("".as_ref()).is_some()
            && (all || cache.state.open.iter().any(|line| line.is_whole));
        if !is_whole && cache.state.open.is_empty() {
            return Ok(());
        }
        let named = self.inside(
            cache
                .state
                .open
                .iter()
                .flat_map(|line| &line.named)
                .map(|path| &path.0),
        );
        self.advance(
            &mut cache,
            if is_whole {
                Extent::Whole
            } else {
                Extent::Only(&named, Look::Deep)
            },
            false,
        )?;
        Ok(cache.save()?)
    }

    /// Says that this process is about to restore these paths. Even if it is killed, they are not put down to an open line.
    pub fn announce(&self, paths: &[PathBuf]) -> Result<()> {
        let (_lock, mut cache) = (self.lock()?, Cache::load(&self.folder)?);
        let paths = self
            .inside(paths)
            .into_iter()
            .chain([".git".into()])
            .map(StoredPath);
        cache.state.restoring.push((own_key(), paths.collect()));
        Ok(cache.save()?)
    }

    /// Takes in what was announced.
    pub fn adopt(&self) -> Result<()> {
        let (_lock, mut cache) = (self.lock()?, Cache::load(&self.folder)?);
        let announced = cache
            .state
            .restoring
            .iter()
            .flat_map(|(_, paths)| paths)
            .map(|path| path.0.clone());
        let known: Vec<_> = announced.filter(|path| cache.get(path).is_some()).collect();
        let extent = if cache.get("".as_ref()).is_some() {
            Extent::Whole
        } else {
            Extent::Only(&known, Look::Deep)
        };
        self.advance(&mut cache, extent, false)?;
        cache
            .state
            .restoring
            .retain(|(process, _)| *process != own_key());
        Ok(cache.save()?)
    }

    /// `None` if another process is already finishing this checkpoint.
    pub fn claim_background(&self) -> io::Result<Option<File>> {
        let marker = files::open_to_change(&self.folder.join("background"))?;
        Ok(marker.try_lock().is_ok().then_some(marker))
    }

    fn cover_of(&self, cache: &Cache) -> Cover {
        let gap = |(path, note): (PathBuf, Note)| {
            if let Held::Missing(gap) = note.held() {
                Some((self.root.join(path), note.version().size, gap))
            } else {
                None
            }
        };
        let mut gaps: Vec<_> = cache
            .all(Note::is_missing)
            .into_iter()
            .filter_map(gap)
            .collect();
        gaps.sort_by_key(|(_, size, _)| std::cmp::Reverse(*size));
        Cover {
            is_unfinished: gaps.iter().any(|(.., gap)| *gap == Gap::Late),
            gaps,
        }
    }

    fn advance(&self, cache: &mut Cache, extent: Extent, is_patient: bool) -> Result<Cover> {
        let silent: Vec<_> = cache
            .state
            .restoring
            .iter()
            .flat_map(|(_, paths)| paths)
            .map(|path| path.0.clone())
            .collect();
        let restorers = cache.state.restoring.len();
        cache
            .state
            .restoring
            .retain(|(process, _)| Process::is_running(process));
        let was_cut_short =
            cache.state.restoring.len() < restorers && cache.get("".as_ref()).is_some();
        find_those_over(&mut cache.state.open);
        let over: Vec<_> = cache
            .state
            .open
            .iter()
            .filter(|line| line.is_found_over)
            .cloned()
            .collect();
        let extent = if was_cut_short || over.iter().any(|line| line.is_whole) {
            Extent::Whole
        } else {
            extent
        };
        let deadline = Instant::now()
            + if extent == Extent::Whole && !is_patient {
                PATIENCE
            } else {
                SHORT_PATIENCE
            };
        let (is_first, mut writer) = (
            extent == Extent::Whole && cache.get("".as_ref()).is_none(),
            self.store.content().writer()?,
        );
        // What an open line has made at a path that it named is new, however this look came about.
        let awaited = self.inside(
            cache
                .state
                .open
                .iter()
                .flat_map(|line| &line.named)
                .map(|path| &path.0),
        );
        let awaited = [
            awaited,
            silent
                .iter()
                .filter(|path| {
                    extent != Extent::Whole && cache.get(path).is_some_and(|note| !note.is_folder())
                })
                .cloned()
                .collect(),
        ]
        .concat();
        let mut scan = Scan::new(&self.root, cache, self.places, self.config, deadline);
        let listings = std::thread::scope(|scope| {
            let asked =
                is_first.then(|| scope.spawn(|| repository::committed(&self.root, deadline)));
            scan.only(&awaited, Look::Deep);
            match extent {
                Extent::Whole => scan.whole(),
                Extent::Only(paths, look) => scan.only(paths, look),
            }
            asked
                .and_then(|asked| asked.join().ok()?)
                .map(|listing| (PathBuf::new(), listing))
                .into_iter()
                .collect()
        });
        let has_large = scan.unfilled.len() > 100
            || scan.unfilled.iter().any(|path| {
                scan.cache
                    .get(path)
                    .is_some_and(|note| note.stamp.size > 64 << 10)
            });
        scan.fill(
            &mut writer,
            listings,
            if has_large { self.room() } else { u64::MAX },
            is_patient,
        )?;
        let (differences, mut is_unfinished) = (scan.differences, scan.is_late);
        let has_new_objects = is_first
            || is_patient
            || differences.iter().any(|it| {
                scan::is_gits(&it.path)
                    && it.before.map(|note| note.stamp)
                        != cache.get(&it.path).map(|note| note.stamp)
            });
        let recorded = if differences.is_empty() {
            Ok(())
        } else {
            Attribution {
                checkpoint: self,
                cache,
                writer: &mut writer,
            }
            .record(differences, &silent)
        };
        retention::account(&self.store, writer.added);
        drop(writer);
        recorded?;
        cache.state.open.retain(|line| !line.is_found_over);
        for line in over {
            let end = if line.is_abandoned() {
                End::Assumed
            } else {
                End::Reported { succeeded: None }
            };
            self.recorder(line.line)
                .line_ended(&Stores::open(self.places, &self.root), end)?;
        }
        cache
            .state
            .repositories
            .retain(|root| !has_new_objects || self.root.join(&root.0).join(".git").exists());
        for root in cache.state.repositories.iter().filter(|_| has_new_objects) {
            let update = |repo| {
                history::update_mirror(
                    &history::mirror_of(&self.folder, &root.0),
                    &repo,
                    (!is_patient).then_some(deadline),
                )
            };
            // Links cannot cross disks. `doctor` says so.
            is_unfinished |= RealWorld::default()
                .repository_at(&files::below(&self.root, &root.0))
                .is_some_and(|repo| update(repo).is_ok_and(|is_done| !is_done));
        }
        retention::sweep_if_due(self.places, &self.store, &self.config.retention);
        Ok(Cover {
            is_unfinished,
            gaps: if extent == Extent::Whole {
                self.cover_of(cache).gaps
            } else {
                Vec::new()
            },
        })
    }

    /// What is left within `retention.size`, and at most half of what is free on the disk.
    fn room(&self) -> u64 {
        let left = self
            .config
            .retention
            .bytes
            .saturating_sub(retention::own_usage(&self.store));
        files::free_space(&self.store.root).map_or(left, |(free, _)| left.min(free / 2))
    }

    /// Whether the project's history would outlive the loss of `.git`.
    pub fn covers_history(&self) -> bool {
        platform::mount_point(&self.root)
            == platform::mount_point(&RealWorld::default().resolve_existing(&self.folder))
    }
}

fn own_key() -> String {
    Process::own().map_or(String::new(), |process| process.full_key())
}

fn folders(store: &Store) -> io::Result<Vec<PathBuf>> {
    let top = store.root.join("checkpoints");
    Ok(files::names_in(&top)?
        .into_iter()
        .map(|name| top.join(name))
        .collect())
}

/// Every version that a store's checkpoints refer to.
pub(crate) fn versions_held(store: &Store) -> io::Result<Vec<Version>> {
    let mut versions = Vec::new();
    for folder in folders(store)? {
        let lock = File::open(&folder)?;
        lock.lock_shared()?;
        versions.extend(
            Cache::load(&folder)?
                .all(|note| note.version().content.is_some())
                .iter()
                .map(|(_, note)| note.version()),
        );
    }
    Ok(versions)
}

/// Drops the checkpoints that no line has used since then.
pub(crate) fn drop_unused(store: &Store, since: u64) -> io::Result<()> {
    for folder in folders(store)? {
        let is_recent = |name: &OsString| {
            folder
                .join(name)
                .metadata()
                .and_then(|it| it.modified())
                .map_or(true, |at| clock::millis(at) >= since)
        };
        let (lock, names) = (File::open(&folder)?, files::names_in(&folder)?);
        if !names.is_empty() && !names.iter().any(is_recent) && lock.try_lock().is_ok() {
            files::remove(&folder)?;
        }
    }
    Ok(())
}
