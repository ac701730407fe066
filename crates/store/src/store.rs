//! One store on disk, and appending to its journal.
//!
//! Invariants:
//!
//! - Each record has a *sequence number*, and nothing else gives the order of changes. Numbers only grow. They keep
//!   step with the clock while that runs forwards, so that those of two stores can be compared.
//! - The file `sequence` has a row `NUMBER ID` for each run of records that went to one entry. A writer holds its lock
//!   from that row to the end of its record. So a reader that has had the lock knows every entry that has changed.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::places::{PROJECT_STORE, Places};
use reprieve_host::debug_log::OrLog;
use reprieve_host::{clock, files, platform};

use crate::content::Content;
use crate::ids::{is_id, project_tag};
use crate::record::{Line, Record};

pub const FORMAT: u32 = 3;
const NUMBER_FIELD: &[u8] = b"{\"seq\":";
/// A run of records shares its number for at most this many microseconds.
const LONGEST_RUN: u64 = 1_000_000;

#[derive(Debug, Clone, PartialEq)]
pub struct Store {
    pub root: PathBuf,
    /// For a project's store, the folder that its paths are relative to.
    pub base: Option<PathBuf>,
    /// For a project's store, the home's. Its numbers are taken into account.
    home: Option<PathBuf>,
}

/// One entry's journal, open for appending.
pub(crate) struct Journal {
    pub store: Store,
    id: String,
    pub file: File,
    sequence: File,
}

/// The number that an older format's record of this time is given.
pub(crate) fn number_at(millis: u64) -> u64 {
    millis.saturating_mul(1000)
}

impl Store {
    pub fn home(places: &Places) -> Self {
        Self {
            root: places.home_store(),
            base: None,
            home: None,
        }
    }

    pub fn in_project(places: &Places, project: &Path) -> Self {
        Self {
            root: project.join(PROJECT_STORE),
            base: Some(project.to_path_buf()),
            home: Some(places.home_store()),
        }
    }

    pub fn content(&self) -> Content {
        Content::in_folder(self.root.join("content"))
    }

    pub(crate) fn journal(&self, id: &str) -> PathBuf {
        self.root.join("journal").join(format!("{id}.jsonl"))
    }

    pub(crate) fn sequence(&self) -> PathBuf {
        self.root.join("sequence")
    }

    pub(crate) fn checkpoint_folder(&self, root: &Path) -> PathBuf {
        self.root.join("checkpoints").join(project_tag(root))
    }

    pub(crate) fn ids(&self) -> io::Result<Vec<String>> {
        let names = files::names_in(&self.root.join("journal"))?.into_iter();
        Ok(names
            .filter_map(|name| Some(name.to_str()?.strip_suffix(".jsonl")?.to_owned()))
            .filter(|id| is_id(id))
            .collect())
    }

    /// Makes the store ready for writing.
    pub fn create(&self) -> io::Result<()> {
        let journal = self.root.join("journal");
        if self.base.is_none()
            && self.format() == Some(FORMAT)
            && platform::may_write(&journal).is_ok()
        {
            return Ok(());
        }
        let is_new = !files::exists(&self.root);
        if self.base.is_some() || !self.root.is_dir() {
            files::private_folder(&self.root)?;
        }
        // A home may be a repository too.
        if !files::exists(&self.root.join(".gitignore")) {
            files::append(&self.root.join(".gitignore"), b"*\n")?;
        }
        if is_new && self.base.is_some() {
            files::append(&self.root.join("seal"), self.seal()?.as_bytes())?;
        }
        self.ensure_understood()?;
        files::private_folder(&journal)?;
        // Older records stay as they are, and are brought up to date as they are read.
        if self.format() != Some(FORMAT) {
            for marker in ["swept", UNRECORDED] {
                files::append(&self.root.join(marker), b"")?;
            }
            files::replace(&self.root.join("format"), format!("{FORMAT}\n").as_bytes())?;
        }
        Ok(platform::may_write(&journal)?)
    }

    pub(crate) fn ensure_understood(&self) -> io::Result<()> {
        if self.format() > Some(FORMAT) {
            let root = self.root.display();
            return Err(io::Error::other(format!(
                "{root} was written by a newer reprieve; upgrade to read it"
            )));
        }
        Ok(())
    }

    fn format(&self) -> Option<u32> {
        let text = files::read_plain(&self.root.join("format")).ok()?;
        text.lines().next()?.to_str().ok()?.parse().ok()
    }

    fn seal(&self) -> io::Result<String> {
        let folder = self.root.symlink_metadata()?;
        Ok(format!(
            "{} {}\n",
            folder.ino(),
            folder.created().map_or(0, clock::millis)
        ))
    }

    /// Whether we made this store where it is. One that came with a clone or an archive may say anything.
    pub(crate) fn is_trusted(&self) -> bool {
        let is_sealed_with = |seal: String| {
            files::read_plain(&self.root.join("seal"))
                .is_ok_and(|written| written == seal.as_bytes())
        };
        self.base.is_none() || self.seal().is_ok_and(is_sealed_with)
    }

    /// Adds one record to a line's entry.
    pub(crate) fn add(&self, line: &Line, record: Record) -> io::Result<()> {
        self.create()?;
        self.begin_entry(line)?.0.append(record)
    }

    /// Opens a line's entry, and begins it if it is new. The store must be there.
    pub(crate) fn begin_entry(&self, line: &Line) -> io::Result<(Journal, bool)> {
        let mut journal = self.open_entry(&line.id)?;
        let is_new = journal.file.metadata()?.len() == 0;
        if is_new {
            journal.append(Record::Line(line.clone()))?;
        }
        Ok((journal, is_new))
    }

    pub(crate) fn open_entry(&self, id: &str) -> io::Result<Journal> {
        let open = |path: PathBuf| {
            let mut options = File::options();
            options.read(true).append(true).create(true).mode(0o600);
            options.custom_flags(files::NO_LINK).open(path)
        };
        Ok(Journal {
            store: self.clone(),
            id: id.into(),
            sequence: open(self.sequence())?,
            file: open(self.journal(id))?,
        })
    }

    /// An entry's records, each with its number. That is 0 in formats 1 and 2. What cannot be parsed is a torn write.
    pub(crate) fn records(&self, id: &str) -> io::Result<Vec<(u64, Record)>> {
        let text = files::read_if_there(&self.journal(id))?.unwrap_or_default();
        let mut records = Vec::new();
        for row in text.lines() {
            let Ok(mut record) = serde_json::from_slice::<Record>(row) else {
                continue;
            };
            if let Some(base) = &self.base {
                for path in record.paths() {
                    path.0 = base.join(&path.0).components().collect();
                }
            }
            records.push((
                row.strip_prefix(NUMBER_FIELD).map_or(0, leading_number),
                record,
            ));
        }
        Ok(records)
    }

    /// Notes that something could not be recorded. This needs no room on the disk.
    pub fn note_unrecorded(&self) {
        let marker = File::options().write(true).open(self.root.join(UNRECORDED));
        marker.and_then(|marker| marker.set_len(1)).or_log();
    }

    /// When something last could not be recorded, if that is not in the log yet.
    pub fn unrecorded(&self) -> Option<u64> {
        let marker = self.root.join(UNRECORDED).metadata().ok()?;
        (marker.len() > 0).then(|| marker.modified().map_or(0, clock::millis))
    }

    pub fn clear_unrecorded(&self) -> io::Result<()> {
        File::create(self.root.join(UNRECORDED)).map(drop)
    }
}

const UNRECORDED: &str = "unrecorded";

fn leading_number(text: &[u8]) -> u64 {
    let digits = text.iter().take_while(|byte| byte.is_ascii_digit());
    digits.fold(0, |number: u64, digit| {
        number
            .saturating_mul(10)
            .saturating_add((digit - b'0').into())
    })
}

/// The number and the id in one row of `sequence`.
pub(crate) fn sequence_row(row: &[u8]) -> Option<(u64, &str)> {
    let (number, id) = row.split_once_str(" ")?;
    let id = id.to_str().ok()?;
    is_id(id).then(|| (leading_number(number), id))
}

fn last_row(sequence: &File) -> io::Result<Option<(u64, String)>> {
    let length = sequence.metadata()?.len();
    let mut tail = vec![0; length.min(256) as usize];
    let start = length - tail.len() as u64;
    sequence.read_exact_at(&mut tail, start)?;
    let last = tail.rsplit_str("\n").find_map(sequence_row);
    Ok(last.map(|(number, id)| (number, id.into())))
}

/// Holds a lock until it is dropped. Not every filesystem can lock.
pub(crate) struct Locked<'a>(&'a File);

impl<'a> Locked<'a> {
    pub fn alone(file: &'a File) -> Self {
        file.lock().or_log();
        Self(file)
    }

    pub fn shared(file: &'a File) -> Self {
        file.lock_shared().or_log();
        Self(file)
    }
}

impl Drop for Locked<'_> {
    fn drop(&mut self) {
        self.0.unlock().or_log();
    }
}

impl Journal {
    /// Each write starts on a new row, so that one torn by a crash spoils nothing after it.
    pub fn append(&mut self, mut record: Record) -> io::Result<()> {
        for path in record.paths() {
            if let Some(base) = &self.store.base
                && let Ok(inside) = path.0.strip_prefix(base)
            {
                path.0 = inside.to_path_buf();
            }
        }
        let fields = serde_json::to_vec(&record)?;
        let _alone = Locked::alone(&self.sequence);
        let number = format!("{},", self.next_number()?);
        (&self.file).write_all(&[b"\n", NUMBER_FIELD, number.as_bytes(), &fields[1..]].concat())
    }

    /// Takes the entry out of the journal.
    pub fn remove(self) -> io::Result<()> {
        let _alone = Locked::alone(&self.sequence);
        // On a full disk the index is not told, and finds the entry gone when it is next asked for.
        self.next_number().or_log();
        std::fs::remove_file(self.store.journal(&self.id))
    }

    fn next_number(&self) -> io::Result<u64> {
        let (last, writer) = last_row(&self.sequence)?.unwrap_or_default();
        let at_home = self
            .store
            .home
            .as_ref()
            .and_then(|home| File::open(home.join("sequence")).ok());
        let at_home = at_home
            .and_then(|sequence| last_row(&sequence).ok()?)
            .map_or(0, |(number, _)| number);
        let now = clock::micros();
        if writer == self.id && at_home < last && now < last + LONGEST_RUN {
            return Ok(last);
        }
        let number = now.max(last.max(at_home) + 1);
        (&self.sequence).write_all(format!("\n{number} {}", self.id).as_bytes())?;
        Ok(number)
    }
}

/// Cuts a long `sequence` down to its last row. The index then reads the whole journal again.
pub(crate) fn shorten_sequence(store: &Store) -> io::Result<()> {
    const LONGEST: u64 = 16 << 20;
    if !store
        .sequence()
        .metadata()
        .is_ok_and(|file| file.len() > LONGEST)
    {
        return Ok(());
    }
    let sequence = File::options()
        .read(true)
        .write(true)
        .open(store.sequence())?;
    let _alone = Locked::alone(&sequence);
    let (number, id) = last_row(&sequence)?.unwrap_or_default();
    let row = format!("\n{number} {id}");
    sequence.write_all_at(row.as_bytes(), 0)?;
    sequence.set_len(row.len() as u64)
}
