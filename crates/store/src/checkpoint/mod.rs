//! Checkpoints: what a project holds that git could not give back, kept up to date around each line.
//!
//! Invariants:
//!
//! - The difference between two checkpoints goes into the entries of the lines that were open between them, or else
//!   into an entry of nobody's.
//! - That record is written before the notes are saved. So a kill repeats a record, and never drops one.
//! - A line waits for a bounded time. What did not fit into it is a gap, and is finished in the background.
//! - Lines that wait for the lock together share one look, and nobody copies bulk while holding it.

mod advance;
mod attribute;
mod backlog;
mod fill;
mod guest;
mod history;
mod mirror;
mod monitor;
mod priority;
mod repository;
mod scan;
mod servers;

use std::collections::{BTreeSet, HashMap};
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::Result;
use reprieve_core::config::Config;
use reprieve_core::places::Places;
use reprieve_host::debug_log::OrLog;
use reprieve_host::process::Process;
use reprieve_host::{clock, files, locks};

pub use self::guest::LARGEST_GUEST_FILE;
use self::scan::Look;
pub use self::servers::Databases;
use crate::log::Stores;
pub use crate::notes::servers::OpenOnDatabase;
use crate::notes::{Cache, Touches, writer_tag};
pub use crate::notes::{Gap, Known, OpenLine, TouchLog, Tracing};
use crate::record::{End, Line, NOBODY, StoredPath};
use crate::recorder::Recorder;
use crate::store::Store;

/// How long a line waits for a whole checkpoint, and for the paths that it names.
pub const PATIENCE: Duration = Duration::from_millis(2_500);
const SHORT_PATIENCE: Duration = Duration::from_millis(800);
/// How long a line waits for its turn. Going without would cost it all its cover.
const LOCK_PATIENCE: Duration = Duration::from_secs(10);

/// What a checkpoint leaves out, by absolute paths.
#[derive(Default)]
pub struct Cover {
    pub gaps: Vec<(PathBuf, u64, Gap)>,
    /// There is more to do than there was time for.
    pub is_unfinished: bool,
    backlog: Option<backlog::Backlog>,
}

#[derive(Clone, Copy, PartialEq)]
enum Extent<'a> {
    Whole(Walk<'a>),
    Only(&'a [PathBuf], Look),
}

#[derive(Clone, Copy, PartialEq)]
enum Walk<'a> {
    Always,
    /// With the session of a line that begins, which the monitor is to outlast.
    UnlessMonitored(Option<&'a monitor::Attendant>),
}

/// Who waits for a checkpoint.
#[derive(Clone, Copy, PartialEq)]
pub enum Pace {
    Line,
    /// Nobody, so one large file may take longer.
    Background,
}

pub struct Checkpoint<'a> {
    places: &'a Places,
    config: &'a Config,
    store: Store,
    /// The project, or `/` for single files outside any.
    root: PathBuf,
    folder: PathBuf,
}

impl<'a> Checkpoint<'a> {
    fn in_store(places: &'a Places, config: &'a Config, root: &Path, store: Store) -> Self {
        Self {
            places,
            config,
            folder: store.checkpoint_folder(root),
            store,
            root: root.into(),
        }
    }

    /// The project's checkpoint, if it has one.
    pub fn existing(places: &'a Places, config: &'a Config, root: &Path) -> Option<Self> {
        let store = [Store::home(places), Store::in_project(places, root)]
            .into_iter()
            .find(|store| store.checkpoint_folder(root).exists() && store.is_trusted())?;
        Some(Self::in_store(places, config, root, store))
    }

    pub fn of(places: &'a Places, config: &'a Config, root: &Path) -> io::Result<Self> {
        if let Some(existing) = Self::existing(places, config, root) {
            if existing.is_guest() {
                Stores::register(places, root);
                files::remove(&existing.folder.join(crate::notes::GUEST))?;
            }
            return Ok(existing);
        }
        let mut store = Store::home(places);
        if let Err(error) = store.create() {
            root.parent().ok_or(error)?;
            store = Store::in_project(places, root);
            store.create()?;
        }
        Stores::register(places, root);
        files::private_folder(&store.checkpoint_folder(root))?;
        Ok(Self::in_store(places, config, root, store))
    }

    fn recorder(&self, line: Line) -> Recorder<'a> {
        Recorder::new(self.places, &self.config.retention, line)
    }

    fn nobodys_recorder(&self) -> Recorder<'a> {
        self.recorder(Line::of_our_own(
            &self.root,
            NOBODY,
            "(changed between commands)",
        ))
    }

    /// Those of these paths that lie in the project, relative to it.
    fn inside<'p>(&self, paths: impl IntoIterator<Item = &'p StoredPath>) -> Vec<PathBuf> {
        let inside = paths
            .into_iter()
            .filter_map(|path| path.0.strip_prefix(&self.root).ok());
        inside
            .collect::<BTreeSet<_>>()
            .into_iter()
            .map(PathBuf::from)
            .collect()
    }

    fn named_by_open_lines(&self, cache: &Cache) -> Vec<PathBuf> {
        self.inside(
            cache
                .state
                .open
                .iter()
                .flat_map(|line| line.named.iter().chain(&line.pointed)),
        )
    }

    fn lock(&self) -> io::Result<File> {
        locks::within(File::open(&self.folder)?, LOCK_PATIENCE)?.ok_or_else(|| {
            io::Error::other("another checkpoint of this project is taking too long")
        })
    }

    /// Looks at the whole project for a line, unless another look has begun since that line `arrived`.
    fn look_for_a_line(
        &self,
        cache: &mut Cache,
        arrived: u64,
        beginning: Option<&OpenLine>,
    ) -> Result<Cover> {
        if cache
            .state
            .looked
            .is_some_and(|looked| arrived < looked && looked <= clock::now())
        {
            return Ok(self.share_look(cache));
        }
        let attendant = beginning.and_then(monitor::Attendant::of);
        self.advance(
            cache,
            Extent::Whole(Walk::UnlessMonitored(attendant.as_ref())),
            Pace::Line,
        )
    }

    /// Changes the notes under the lock.
    fn update<T>(&self, change: impl FnOnce(&mut Cache) -> Result<T>) -> Result<T> {
        let _alone = self.lock()?;
        let mut cache = Cache::load(&self.folder)?;
        let result = change(&mut cache)?;
        cache.save()?;
        Ok(result)
    }

    /// Takes a checkpoint, and has the line open from then on.
    pub fn begin(&self, line: OpenLine) -> Result<Cover> {
        let arrived = clock::now();
        let cover = self.update(|cache| {
            let cover = if line.is_whole {
                self.look_for_a_line(cache, arrived, Some(&line))?
            } else {
                let named = self.inside(line.named.iter().chain(&line.pointed));
                self.advance(cache, Extent::Only(&named, Look::First), Pace::Line)?
            };
            if line.has_made_all {
                for (path, note) in cache.all(|note| note.copied_bytes() > 0 || note.is_missing()) {
                    cache.set(&path, Some(note.written_by(writer_tag(&line.line), true)));
                }
            }
            cache.state.open.push(line);
            Ok(cover)
        })?;
        self.work_off(cover)
    }

    pub fn end(&self, id: &str, end: End) -> Result<Cover> {
        let arrived = clock::now();
        let mut has_trashed_bulk = false;
        let cover = self.update(|cache| {
            let own = cache.state.open.iter().filter(|open| open.line.id == id);
            let trashed = self.inside(own.flat_map(|open| &open.trashed));
            has_trashed_bulk = !trashed.is_empty()
                && cache
                    .missing()
                    .iter()
                    .any(|(path, _)| trashed.iter().any(|top| path.starts_with(top)));
            let Some(line) = cache.state.open.iter_mut().find(|open| open.line.id == id) else {
                return Ok(Cover::default());
            };
            line.owner = None;
            line.is_end_assumed = end == End::Assumed;
            let named = self.inside(line.named.iter().chain(&line.trashed).chain(&line.pointed));
            let cover = match end {
                End::NeverStarted => Cover::default(),
                _ if line.is_whole => self.look_for_a_line(cache, arrived, None)?,
                _ => self.advance(cache, Extent::Only(&named, Look::Deep), Pace::Line)?,
            };
            cache.state.open.retain(|open| open.line.id != id);
            self.prune_touches(cache, id).or_log();
            Ok(cover)
        })?;
        if has_trashed_bulk {
            self.wait_for_copies().or_log();
        }
        self.work_off(cover)
    }

    /// A touch by a line that is over counts while its process runs, and until a look has come after it.
    /// For the line that has `ended` that is so now, and what happens at its paths next is someone else's doing.
    fn prune_touches(&self, cache: &Cache, ended: &str) -> io::Result<()> {
        let open = cache.state.open.iter().map(|open| &*open.line.id).collect();
        let mut running = HashMap::new();
        Touches::prune(&self.folder, &open, |touch| {
            touch.line != ended && cache.state.looked.is_some_and(|looked| touch.at > looked)
                || *running
                    .entry(touch.process.clone())
                    .or_insert_with(|| Process::is_running(&touch.process))
        })
    }

    /// The line runs on while others are at work, so what changes from now on is in doubt.
    pub fn move_to_background(&self, id: &str) -> Result<()> {
        self.update(|cache| {
            for line in cache
                .state
                .open
                .iter_mut()
                .filter(|open| open.line.id == id)
            {
                line.is_background = true;
                line.owner = None;
            }
            Ok(())
        })
    }

    /// Takes a checkpoint outside any line.
    pub fn take(&self) -> Result<Cover> {
        self.work_off(
            self.update(|cache| {
                self.advance(cache, Extent::Whole(Walk::Always), Pace::Background)
            })?,
        )
    }

    /// Records what open lines have done so far, and closes those that are over. With `all`, also what was nobody's doing.
    pub fn catch_up(&self, all: bool) -> Result<()> {
        let alone = self.lock()?;
        let mut cache = Cache::load(&self.folder)?;
        let is_whole =
            cache.has_whole_project() && (all || cache.state.open.iter().any(|line| line.is_whole));
        if !is_whole && cache.state.open.is_empty() {
            return Ok(());
        }
        let named = self.named_by_open_lines(&cache);
        let extent = if is_whole {
            Extent::Whole(Walk::Always)
        } else {
            Extent::Only(&named, Look::Deep)
        };
        let cover = self.advance(&mut cache, extent, Pace::Line)?;
        cache.save()?;
        drop(alone);
        self.work_off(cover).map(drop)
    }

    /// Says that this process is about to restore these paths. Even if it is killed, they are not put down to an open line.
    pub fn announce(&self, paths: &[PathBuf]) -> Result<()> {
        self.update(|cache| {
            let inside = paths
                .iter()
                .filter_map(|path| path.strip_prefix(&self.root).ok());
            let announced = inside
                .chain([Path::new(".git")])
                .map(StoredPath::from)
                .collect();
            cache.state.restoring.push((own_key(), announced));
            Ok(())
        })
    }

    /// Takes in what was announced.
    pub fn adopt(&self) -> Result<()> {
        let cover = self.update(|cache| {
            let mut known = cache.state.being_restored();
            known.retain(|path| cache.get(path).is_some());
            let extent = if cache.has_whole_project() {
                Extent::Whole(Walk::Always)
            } else {
                Extent::Only(&known, Look::Deep)
            };
            let cover = self.advance(cache, extent, Pace::Line)?;
            cache
                .state
                .restoring
                .retain(|(process, _)| *process != own_key());
            Ok(cover)
        })?;
        self.work_off(cover).map(drop)
    }

    /// `None` if another process is already finishing this checkpoint.
    pub fn claim_background(&self) -> io::Result<Option<File>> {
        let marker = files::open_to_change(&self.folder.join("background"))?;
        Ok(marker.try_lock().is_ok().then_some(marker))
    }

    /// Every file and folder that it knows of, relative to the project, without git's own.
    pub(crate) fn paths(&self) -> io::Result<Vec<PathBuf>> {
        let notes = Cache::load(&self.folder)?
            .all(|note| note.held() != crate::notes::Held::Skipped && !note.is_in_an_image());
        let paths = notes.into_iter().map(|(path, _)| path);
        Ok(paths
            .filter(|path| !scan::is_gits(path) && !path.ends_with(".git"))
            .collect())
    }
}

fn own_key() -> String {
    Process::own().map_or(String::new(), |process| process.full_key())
}
