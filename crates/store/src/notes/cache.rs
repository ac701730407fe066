//! A project's last checkpoint on disk: a sorted table that is mapped and not parsed, and a log of what changed since.
//!
//! Both are in this machine's byte order. Neither holds history: without them the next checkpoint starts afresh.
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use bstr::ByteSlice;
use reprieve_host::staged::Staged;
use reprieve_host::stamp::{self, Mapped, Stamp};
use reprieve_host::{files, platform};
use serde::{Deserialize, Serialize};

use super::{Note, OpenLine};
use crate::content::Hash;
use crate::record::StoredPath;
use crate::version::Version;

const MAGIC: u64 = u64::from_le_bytes(*b"rprvchk1");
/// Past this many bytes, the log is written anew. So is the table, if the log's notes alone take half of that.
const MAX_LOG: usize = 32 << 10;
const STATES_PER_LOG: usize = 8;
/// So many rows without a copy are remembered by number, which saves reading all rows to list them.
const MOST_MISSING_ROWS: usize = 64;
const ENTRIES_PER_THREAD: usize = 400;
const MOST_THREADS: usize = 8;

#[derive(Clone, Copy, Default, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Header {
    magic: u64,
    /// Names the log that continues this table.
    generation: u64,
    rows: u64,
    copied_bytes: u64,
}

#[derive(Clone, Copy, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
struct Row {
    note: Note,
    key_at: u32,
    key_length: u32,
}

/// All else that a checkpoint remembers.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct State {
    /// The project, and when it was last looked at as a whole.
    pub root: Option<StoredPath>,
    pub looked: Option<u64>,
    /// Up to where the monitor's notices have been taken in.
    pub monitored: Option<Bookmark>,
    /// The table's rows that are gaps, if they are few.
    missing_rows: Option<Vec<usize>>,
    /// The sets of extended attributes that its files have.
    pub attributes: Vec<Hash>,
    /// An object that it once put into the store. If that is gone, others may be too.
    pub witness: Option<Hash>,
    /// The size of the smallest file that was left out for lack of room.
    pub smallest_left_out: Option<u64>,
    /// The work trees whose objects could not be mirrored.
    pub unmirrored: Vec<StoredPath>,
    pub open: Vec<OpenLine>,
    /// The work trees in the project, relative to it.
    pub repositories: Vec<StoredPath>,
    /// A digest of the settings under which the notes were made.
    pub settings: String,
    /// What reprieve itself is restoring, which is no line's change, by the process that does it.
    pub restoring: Vec<(String, Vec<StoredPath>)>,
}

/// A moment in the life of one monitor.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Bookmark {
    pub monitor: u64,
    pub round: u64,
}

impl State {
    pub fn being_restored(&self) -> Vec<PathBuf> {
        let paths = self.restoring.iter().flat_map(|(_, paths)| paths);
        paths.map(|path| path.0.clone()).collect()
    }
}

/// A path's folder, a NUL and its name, so that the entries of one folder sort together.
type Key = Vec<u8>;

fn key(path: &Path) -> Key {
    let bytes = path.as_os_str().as_bytes();
    let (folder, name) = bytes.rsplit_once_str("/").unwrap_or((b"", bytes));
    [folder, b"\0", name].concat()
}

fn parts(key: &[u8]) -> (&Path, &Path) {
    let (folder, name) = key.split_once_str("\0").unwrap_or((b"", key));
    (
        OsStr::from_bytes(folder).as_ref(),
        OsStr::from_bytes(name).as_ref(),
    )
}

fn path(key: &[u8]) -> PathBuf {
    let (folder, name) = parts(key);
    folder.join(name)
}

fn log_record(log: &mut Vec<u8>, kind: u8, parts: &[&[u8]]) {
    let length: usize = parts.iter().map(|part| part.len()).sum();
    log.push(kind);
    log.extend((length as u32).to_le_bytes());
    for part in parts {
        log.extend_from_slice(part);
    }
}

fn log_note(log: &mut Vec<u8>, key: &[u8], note: &Option<Note>) {
    match note {
        Some(note) => log_record(log, b'n', &[bytemuck::bytes_of(note), key]),
        None => log_record(log, b'x', &[key]),
    }
}

pub struct Cache {
    folder: PathBuf,
    table: Option<Mapped>,
    header: Header,
    newer: BTreeMap<Key, Option<Note>>,
    pub state: State,
    /// How much of the log is sound, and what is yet to be added to it.
    logged: usize,
    unsaved: Vec<u8>,
}

impl Cache {
    pub fn load(folder: &Path) -> io::Result<Self> {
        let table = match files::open_plain(&folder.join("table")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => None,
            file => Some(stamp::map(&file?)?),
        };
        let header = |table: &Mapped| {
            table
                .get(..size_of::<Header>())
                .map(bytemuck::pod_read_unaligned::<Header>)
        };
        let is_sound = |table: &Mapped| {
            header(table).is_some_and(|it| {
                it.magic == MAGIC
                    && it.rows <= ((table.len() - size_of::<Header>()) / size_of::<Row>()) as u64
            })
        };
        let table = table.filter(is_sound);
        let header = table.as_ref().and_then(header).unwrap_or_default();
        let mut cache = Self {
            folder: folder.into(),
            table,
            header,
            newer: BTreeMap::new(),
            state: State::default(),
            logged: 0,
            unsaved: Vec::new(),
        };
        let log = files::read_if_there(&cache.log_file(header.generation))?.unwrap_or_default();
        cache.replay(&log);
        Ok(cache)
    }

    fn log_file(&self, generation: u64) -> PathBuf {
        self.folder.join(format!("log-{generation}"))
    }

    /// A record is a kind, a length and its bytes. Notes count only once the state after them is there too.
    fn replay(&mut self, log: &[u8]) {
        let mut rest = log;
        let mut batch = Vec::new();
        let mut state = None;
        while let Some(([kind, length @ ..], after)) = rest.split_first_chunk::<5>()
            && let Some((bytes, after)) =
                after.split_at_checked(u32::from_le_bytes(*length) as usize)
        {
            rest = after;
            match (kind, bytes.split_at_checked(size_of::<Note>())) {
                (b'n', Some((note, key))) => {
                    batch.push((key.to_vec(), Some(bytemuck::pod_read_unaligned(note))))
                }
                (b'x', _) => batch.push((bytes.to_vec(), None)),
                (b's', _) => {
                    self.newer.extend(batch.drain(..));
                    state = Some(bytes);
                    self.logged = log.len() - rest.len();
                }
                _ => break,
            }
        }
        self.state = state
            .and_then(|state| serde_json::from_slice(state).ok())
            .unwrap_or_default();
    }

    fn rows(&self) -> &[Row] {
        let start = size_of::<Header>();
        self.table.as_ref().map_or(&[], |table| {
            bytemuck::cast_slice(
                &table[start..start + self.header.rows as usize * size_of::<Row>()],
            )
        })
    }

    fn key_of(&self, row: &Row) -> &[u8] {
        let start = size_of::<Header>() + size_of_val(self.rows()) + row.key_at as usize;
        self.table
            .as_ref()
            .and_then(|table| table.get(start..start + row.key_length as usize))
            .unwrap_or_default()
    }

    fn in_table(&self, key: &[u8]) -> Option<Note> {
        self.rows()
            .binary_search_by(|row| self.key_of(row).cmp(key))
            .ok()
            .map(|at| self.rows()[at].note)
    }

    /// Paths are relative to the project, and the empty one is its root.
    pub fn get(&self, path: &Path) -> Option<Note> {
        let key = key(path);
        self.newer
            .get(&key)
            .copied()
            .unwrap_or_else(|| self.in_table(&key))
    }

    pub fn has_whole_project(&self) -> bool {
        self.get("".as_ref()).is_some()
    }

    pub fn version(&self, note: &Note) -> Version {
        note.version_with(&self.state.attributes)
    }

    /// The number by which a note refers to these attributes. 0 if there are too many kinds to remember.
    pub fn number_of(&mut self, attributes: Option<Hash>) -> u16 {
        const MOST_SETS: usize = 1000;
        let sets = &mut self.state.attributes;
        if let Some(set) = attributes
            && !sets.contains(&set)
            && sets.len() < MOST_SETS
        {
            sets.push(set);
        }
        let place = sets.iter().position(|set| Some(*set) == attributes);
        place.map_or(0, |at| at as u16 + 1)
    }

    pub fn set(&mut self, path: &Path, note: Option<Note>) {
        let key = key(path);
        if self.unsaved.len() <= MAX_LOG {
            log_note(&mut self.unsaved, &key, &note);
        }
        self.newer.insert(key, note);
    }

    /// The notes whose keys start so, in order.
    fn starting<'c>(&'c self, prefix: &'c [u8]) -> impl Iterator<Item = (&'c [u8], Note)> {
        let rows = &self.rows()[self.rows().partition_point(|row| self.key_of(row) < prefix)..];
        let mut older = rows
            .iter()
            .map(|row| (self.key_of(row), Some(row.note)))
            .take_while(|(key, _)| key.starts_with(prefix))
            .peekable();
        let mut newer = self
            .newer
            .range(prefix.to_vec()..)
            .map(|(key, note)| (&key[..], *note))
            .take_while(|(key, _)| key.starts_with(prefix))
            .peekable();
        let merged = std::iter::from_fn(move || match (older.peek(), newer.peek()) {
            (Some((old, _)), Some((new, _))) if old == new => older.next().and(newer.next()),
            (Some((old, _)), Some((new, _))) if old > new => newer.next(),
            _ => older.next().or_else(|| newer.next()),
        });
        merged.filter_map(|(key, note)| Some((key, note?)))
    }

    pub fn children(&self, folder: &Path) -> Vec<(PathBuf, Note)> {
        let prefix = [folder.as_os_str().as_bytes(), b"\0"].concat();
        self.starting(&prefix)
            .filter(|(key, _)| key.len() > prefix.len())
            .map(|(key, note)| (path(key), note))
            .collect()
    }

    pub fn all(&self, is_wanted: impl Fn(&Note) -> bool) -> Vec<(PathBuf, Note)> {
        self.starting(b"")
            .filter(|(_, note)| is_wanted(note))
            .map(|(key, note)| (path(key), note))
            .collect()
    }

    /// Every note, with its folder and its name. The entries of one folder come together.
    pub fn entries(&self) -> impl Iterator<Item = (&Path, &Path, Note)> {
        self.starting(b"").map(|(key, note)| {
            let (folder, name) = parts(key);
            (folder, name, note)
        })
    }

    /// The notes that are newer than the table.
    pub fn recent(&self) -> impl Iterator<Item = (PathBuf, Note)> {
        self.newer
            .iter()
            .filter_map(|(key, note)| Some((path(key), (*note)?)))
    }

    /// Equal only for caches that have the same table.
    pub fn generation(&self) -> u64 {
        self.header.generation
    }

    /// About how many notes there are.
    pub fn size(&self) -> usize {
        self.rows().len().max(self.newer.len())
    }

    pub fn missing(&self) -> Vec<(PathBuf, Note)> {
        let Some(numbers) = &self.state.missing_rows else {
            return self.all(Note::is_missing);
        };
        let rows = numbers.iter().filter_map(|number| self.rows().get(*number));
        rows.filter(|row| !self.newer.contains_key(self.key_of(row)))
            .map(|row| (path(self.key_of(row)), row.note))
            .chain(self.recent().filter(|(_, note)| note.is_missing()))
            .collect()
    }

    pub fn copied_bytes(&self) -> u64 {
        let bytes = |note: Option<Note>| note.map_or(0, |note| note.copied_bytes());
        self.newer
            .iter()
            .fold(self.header.copied_bytes, |sum, (key, note)| {
                (sum + bytes(*note)).saturating_sub(bytes(self.in_table(key)))
            })
    }

    /// The paths whose stamps are no longer as noted. This is *the walk*, and nearly all that a checkpoint costs.
    pub fn suspects(&self, root: &Path) -> Vec<PathBuf> {
        // Each thread takes the next batch, so that one which starts late holds nothing up.
        let batches = Mutex::new(self.rows().chunks(ENTRIES_PER_THREAD / 4));
        let work = || {
            let rows = std::iter::from_fn(|| batches.lock().ok()?.next()).flatten();
            let notes = rows.map(|row| (self.key_of(row), row.note));
            outdated(
                root,
                notes.filter(|(key, _)| !self.newer.contains_key(*key)),
            )
        };
        let threads = match self.rows().len() / ENTRIES_PER_THREAD {
            0 | 1 => 1,
            wanted => platform::processors().min(wanted).min(MOST_THREADS),
        };
        std::thread::scope(|scope| {
            let helpers: Vec<_> = (1..threads)
                .filter_map(|_| std::thread::Builder::new().spawn_scoped(scope, work).ok())
                .collect();
            let mut suspects = self.suspects_among(root, &[]);
            suspects.extend(work());
            for helper in helpers {
                suspects.extend(
                    helper
                        .join()
                        .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
                );
            }
            suspects
        })
    }

    /// The same, of these paths and those with recent notes.
    pub fn suspects_among(&self, root: &Path, paths: &[PathBuf]) -> Vec<PathBuf> {
        let keys: BTreeSet<_> = paths.iter().map(|path| key(path)).collect();
        let older = keys
            .iter()
            .filter(|key| !self.newer.contains_key(*key))
            .filter_map(|key| Some((&key[..], self.in_table(key)?)));
        let newer = self
            .newer
            .iter()
            .filter_map(|(key, note)| Some((&key[..], (*note)?)));
        outdated(root, newer.chain(older))
    }

    pub fn save(mut self) -> io::Result<()> {
        let file = self.log_file(self.header.generation);
        let state = serde_json::to_vec(&self.state)?;
        // Many open lines make a long state, and writing the log anew costs far more than reading some of those.
        let has_room = self.logged + self.unsaved.len() <= MAX_LOG + STATES_PER_LOG * state.len();
        if has_room && self.unsaved.len() <= MAX_LOG {
            log_record(&mut self.unsaved, b's', &[&state]);
            let log = files::open_to_change(&file)?;
            if log.metadata()?.len() > self.logged as u64 {
                log.set_len(self.logged as u64)?;
            }
            return log.write_all_at(&self.unsaved, self.logged as u64);
        }
        let mut log = Vec::new();
        for (key, note) in &self.newer {
            log_note(&mut log, key, note);
            if log.len() > MAX_LOG / 2 {
                return self.save_as_table();
            }
        }
        log_record(&mut log, b's', &[&state]);
        files::replace(&file, &log)
    }

    fn save_as_table(&self) -> io::Result<()> {
        let mut rows = Vec::with_capacity(self.rows().len() + self.newer.len());
        let mut keys = Vec::new();
        for (key, note) in self.starting(b"") {
            rows.push(Row {
                note,
                key_at: u32::try_from(keys.len()).map_err(io::Error::other)?,
                key_length: key.len() as u32,
            });
            keys.extend_from_slice(key);
        }
        let header = Header {
            magic: MAGIC,
            generation: fastrand::u64(1..),
            rows: rows.len() as u64,
            copied_bytes: rows.iter().map(|row| row.note.copied_bytes()).sum(),
        };
        let missing: Vec<_> = (0..rows.len())
            .filter(|at| rows[*at].note.is_missing())
            .collect();
        let state = State {
            missing_rows: (missing.len() <= MOST_MISSING_ROWS).then_some(missing),
            ..self.state.clone()
        };
        let mut log = Vec::new();
        log_record(&mut log, b's', &[&serde_json::to_vec(&state)?]);
        files::replace(&self.log_file(header.generation), &log)?;
        let mut table = Staged::beside(&self.folder.join("table"))?;
        for part in [
            bytemuck::bytes_of(&header),
            bytemuck::cast_slice(&rows),
            &keys,
        ] {
            table.file.write_all(part)?;
        }
        table.commit()?;
        files::remove(&self.log_file(self.header.generation))
    }
}

/// Those of the notes that do not vouch for what is on the disk now.
fn outdated<'k>(root: &Path, notes: impl Iterator<Item = (&'k [u8], Note)>) -> Vec<PathBuf> {
    let mut open: Option<(&Path, io::Result<OwnedFd>)> = None;
    let mut outdated = Vec::new();
    for (key, note) in notes {
        let (folder, name) = parts(key);
        let (_, descriptor) = match &open {
            Some(open) if open.0.as_os_str() == folder.as_os_str() => open,
            _ => open.insert((folder, stamp::open_folder(&root.join(folder)))),
        };
        let name = if name.as_os_str().is_empty() {
            Path::new(".")
        } else {
            name
        };
        let now = descriptor
            .as_ref()
            .ok()
            .and_then(|folder| Stamp::within(folder, name).ok()?);
        if !now.is_some_and(|now| note.vouches_for(&now)) {
            outdated.push(path(key));
        }
    }
    outdated
}
