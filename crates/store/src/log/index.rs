//! The index: a SQLite database that is derived from the journals, and holds nothing that they do not.
//!
//! Writers never touch it. A reader first takes in the entries that each store's `sequence` lists as changed.
//! It is built anew if it is missing or damaged, after a project has moved, and after the machine has been restarted,
//! since it is never flushed. Where it cannot be written, as in a sandbox, a copy in memory serves.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_host::debug_log::OrLog;
use reprieve_host::{detached, files, platform};
use rusqlite::config::DbConfig;
use rusqlite::{
    Connection, ErrorCode, MAIN_DB, OpenFlags, OptionalExtension, TransactionBehavior, params,
};

use super::rows::{self, bytes};
use super::{Stores, import};
use crate::store::{Locked, Store, sequence_row};

const FILE: &str = "index.sqlite";
/// Goes up with every change to the tables, or to what is derived into them.
const EDITION: u32 = 4;
/// A session's entries lie side by side, so that few pages hold them all. An entry with no session has an empty blob.
const SCHEMA: &str = "
    CREATE TABLE basis (text TEXT, uptime INTEGER);
    CREATE TABLE sequences (root BLOB PRIMARY KEY, start BLOB, length INTEGER, last_id TEXT, last_length INTEGER);
    CREATE TABLE entries (
        id TEXT, seq INTEGER, last_seq INTEGER, at INTEGER, latest INTEGER, family BLOB, project BLOB, session TEXT,
        client TEXT, kinds INTEGER, role TEXT, label TEXT, notable TEXT, is_unfinished INTEGER, PRIMARY KEY (session, seq, id)
    ) WITHOUT ROWID;
    CREATE UNIQUE INDEX by_id ON entries (id);
    CREATE INDEX by_order ON entries (last_seq, id);
    CREATE INDEX refusals ON entries (last_seq, id) WHERE kinds & 8;
    CREATE INDEX waiting ON entries (last_seq, id) WHERE kinds & 16;
    CREATE INDEX marks ON entries (seq) WHERE role = 'mark';
    CREATE INDEX unfinished ON entries (seq) WHERE is_unfinished;
    CREATE TABLE sessions (id TEXT PRIMARY KEY, parent TEXT, last_seq INTEGER, totals TEXT) WITHOUT ROWID;
    CREATE INDEX sessions_by_order ON sessions (last_seq);
    CREATE INDEX subagents ON sessions (parent) WHERE parent IS NOT NULL;
    CREATE TABLE changes (
        path BLOB, id TEXT, seq INTEGER, is_tree INTEGER, is_counted INTEGER, result BLOB, is_agents_writing INTEGER,
        PRIMARY KEY (path, id)
    ) WITHOUT ROWID;
    CREATE INDEX changes_by_entry ON changes (id, is_counted);
    CREATE INDEX changes_by_result ON changes (result) WHERE result IS NOT NULL;
    CREATE TABLE commits (name TEXT, id TEXT, PRIMARY KEY (name, id)) WITHOUT ROWID;
    CREATE TABLE stakes (
        subject BLOB, family BLOB, is_git INTEGER, seq INTEGER, verdict BLOB, PRIMARY KEY (subject, family)
    ) WITHOUT ROWID;";

pub struct Index {
    pub connection: Connection,
    is_in_memory: bool,
    /// For each store, how far this process has seen to it that the index is up to date.
    seen: Vec<Position>,
}

/// How far a store's `sequence` has been read. Its last entry may be added to with no further row.
#[derive(Debug, Clone, Default, PartialEq)]
struct Position {
    start: Vec<u8>,
    length: i64,
    last_id: String,
    last_length: i64,
}

impl Position {
    fn is_the_end_of(&self, store: &Store) -> bool {
        length_of(&store.sequence()) == self.length && self.is_the_end_of_its_entry(store)
    }

    fn is_the_end_of_its_entry(&self, store: &Store) -> bool {
        length_of(&store.journal(&self.last_id)) == self.last_length
    }
}

fn length_of(file: &Path) -> i64 {
    file.metadata().map_or(0, |file| file.len() as i64)
}

fn sqlite_cause(error: &io::Error) -> Option<&rusqlite::Error> {
    error.get_ref()?.downcast_ref()
}

fn sqlite_code(error: &io::Error) -> Option<ErrorCode> {
    sqlite_cause(error)?.sqlite_error_code()
}

fn is_damage(error: &io::Error) -> bool {
    sqlite_cause(error).is_some()
        && !matches!(
            sqlite_code(error),
            Some(
                ErrorCode::ReadOnly
                    | ErrorCode::DiskFull
                    | ErrorCode::CannotOpen
                    | ErrorCode::DatabaseBusy
                    | ErrorCode::SystemIoFailure
            )
        )
}

/// Lets `?` take both kinds of error.
struct Failure(io::Error);

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        Self(error)
    }
}

impl From<rusqlite::Error> for Failure {
    fn from(error: rusqlite::Error) -> Self {
        Self(io::Error::other(error))
    }
}

/// Starts a reader in the background whenever many entries have been added, so that no command finds much to take in.
pub fn index_if_behind(places: &Places) {
    /// In bytes of `sequence`. That is about 150 entries.
    const STEP: u64 = 4096;
    let store = Store::home(places);
    let length = length_of(&store.sequence()) as u64;
    // It holds nothing, and is as long as `sequence` was the last time.
    let marker = store.root.join("indexed");
    if length.abs_diff(length_of(&marker) as u64) < STEP {
        return;
    }
    // If it cannot start, the next reader does its work.
    files::open_to_change(&marker)
        .and_then(|marker| marker.set_len(length))
        .and_then(|()| detached::start(detached::command(places).arg("index").current_dir("/")))
        .or_log();
}

impl Stores {
    fn index_file(&self) -> PathBuf {
        self.all[0].root.join(FILE)
    }

    /// Brings the index up to date with the journals.
    pub fn refresh(&self) -> io::Result<()> {
        if self.has_seen_all() {
            return Ok(());
        }
        self.all.iter().try_for_each(Store::ensure_understood)?;
        let held = self.index.borrow_mut().take();
        let current = match held {
            Some(index) => self.caught_up(index),
            None => Index::at(&self.index_file()).and_then(|index| self.caught_up(index)),
        };
        let index = current
            .or_else(|error| self.rebuilt(error))
            .or_else(|error| {
                log::debug!("the index is kept in memory: {error}");
                self.caught_up(Index::in_memory(Some(&self.index_file()))?)
            })
            .or_else(|_| self.caught_up(Index::in_memory(None)?))?;
        *self.index.borrow_mut() = Some(index);
        Ok(())
    }

    fn rebuilt(&self, error: io::Error) -> io::Result<Index> {
        if !is_damage(&error) {
            return Err(error);
        }
        log::debug!("the index is built anew: {error}");
        self.drop_index()?;
        self.caught_up(Index::at(&self.index_file())?)
    }

    /// The next reader builds it from the journals.
    pub fn drop_index(&self) -> io::Result<()> {
        self.index.borrow_mut().take();
        files::remove(&self.index_file())?;
        files::remove(&self.index_file().with_extension("sqlite-journal"))
    }

    /// Asks the index as it was at the last refresh.
    pub(super) fn ask<T>(
        &self,
        query: impl Fn(&Connection) -> rusqlite::Result<T>,
    ) -> io::Result<T> {
        let attempt = || {
            if self.index.borrow().is_none() {
                self.refresh()?;
            }
            let index = self.index.borrow();
            let index = index.as_ref().ok_or(io::ErrorKind::NotFound)?;
            query(&index.connection).map_err(io::Error::other)
        };
        attempt().or_else(|error| {
            if !is_damage(&error) {
                return Err(error);
            }
            self.drop_index().or_log();
            attempt()
        })
    }

    fn caught_up(&self, mut index: Index) -> io::Result<Index> {
        // Mostly no other reader is at it, and one look serves. Otherwise this one waits its turn, and looks again.
        let is_done = match self.catch_up(&mut index, Turn::IfFree) {
            Err(Failure(error)) if sqlite_code(&error) == Some(ErrorCode::DatabaseBusy) => false,
            outcome => outcome.map_err(|Failure(error)| error)?,
        };
        if !is_done {
            self.catch_up(&mut index, Turn::Awaited)
                .map_err(|Failure(error)| error)?;
        }
        Ok(index)
    }

    /// False if there is so much to do that it must have its turn first.
    fn catch_up(&self, index: &mut Index, turn: Turn) -> Result<bool, Failure> {
        let update = index.connection.transaction_with_behavior(match turn {
            Turn::IfFree => TransactionBehavior::Deferred,
            Turn::Awaited => TransactionBehavior::Immediate,
        })?;
        let mut news = self.news(&update, index.is_in_memory)?;
        if news.starts_afresh && turn == Turn::IfFree {
            return Ok(false);
        }
        self.take_in(&update, &mut news)?;
        update.commit()?;
        index.seen = news.ends;
        Ok(true)
    }

    /// One command refreshes many times, and this is far quicker than to ask SQLite.
    fn has_seen_all(&self) -> bool {
        self.index.borrow().as_ref().is_some_and(|index| {
            let mut stores = self.all.iter().zip(&index.seen);
            stores.all(|(store, seen)| seen.is_the_end_of(store) && !import::is_due(store))
        })
    }

    /// What the index must have been built under, to be of use.
    fn basis(&self) -> String {
        format!("{EDITION} {} {:?}", self.moves.len(), platform::boot_id())
    }

    fn news(&self, index: &Connection, is_in_memory: bool) -> Result<News, Failure> {
        let has_tables = index.table_exists(None, "basis")?;
        let is_sound = has_tables && {
            let query = "SELECT count(*) FROM basis WHERE text = ? AND uptime <= ?";
            index
                .prepare_cached(query)?
                .query_row(params![self.basis(), platform::uptime() as i64], |row| {
                    row.get(0)
                })?
        };
        let mut news = News {
            starts_afresh: !is_sound || !is_in_memory && self.all.iter().any(import::is_due),
            ..News::default()
        };
        for store in &self.all {
            let known = if news.starts_afresh {
                None
            } else {
                position_of(index, store)?
            };
            let (now, changed) = changes_since(store, known.as_ref())?;
            if known.as_ref() != Some(&now) {
                news.ids.extend(changed);
                news.positions.push((store.root.clone(), now.clone()));
            }
            news.ends.push(now);
        }
        Ok(news)
    }

    fn take_in(&self, index: &Connection, news: &mut News) -> Result<(), Failure> {
        if news.starts_afresh {
            for store in self.all.iter().filter(|store| import::is_due(store)) {
                // Until this succeeds, old sessions have no titles.
                import::run(store).or_log();
            }
            news.ids.extend(self.every_id()?);
            for table in [
                "basis",
                "sequences",
                "entries",
                "sessions",
                "changes",
                "commits",
                "stakes",
            ] {
                index.execute_batch(&format!("DROP TABLE IF EXISTS {table}"))?;
            }
            index.execute_batch(SCHEMA)?;
            index.execute(
                "INSERT INTO basis VALUES (?, ?)",
                params![self.basis(), platform::uptime() as i64],
            )?;
        }
        for id in &news.ids {
            if !news.starts_afresh {
                rows::remove(index, id)?;
            }
            if let Some(entry) = self.read(id)? {
                rows::insert(index, &entry)?;
            }
        }
        for (root, at) in &news.positions {
            let row = params![bytes(root), at.start, at.length, at.last_id, at.last_length];
            index.execute(
                "INSERT OR REPLACE INTO sequences VALUES (?, ?, ?, ?, ?)",
                row,
            )?;
        }
        Ok(())
    }
}

#[derive(Default)]
struct News {
    starts_afresh: bool,
    ids: HashSet<String>,
    /// Those that have moved on, by their stores' roots.
    positions: Vec<(PathBuf, Position)>,
    /// One for each store.
    ends: Vec<Position>,
}

/// How a reader gets to write to the index.
#[derive(Clone, Copy, PartialEq)]
enum Turn {
    IfFree,
    Awaited,
}

impl Index {
    fn at(file: &Path) -> io::Result<Self> {
        let open = || -> Result<_, Failure> {
            // Made here, so that only its owner can read it.
            files::open_to_change(file)?;
            let connection = Connection::open_with_flags(
                file,
                OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX,
            )?;
            connection.busy_timeout(Duration::from_secs(5))?;
            // Otherwise some statements are compiled again for each value that they are given.
            connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
            connection.execute_batch(
                "PRAGMA synchronous = OFF; PRAGMA journal_mode = TRUNCATE; PRAGMA secure_delete = FAST; PRAGMA temp_store = MEMORY",
            )?;
            Ok(connection)
        };
        Ok(Self {
            connection: open().map_err(|Failure(error)| error)?,
            is_in_memory: false,
            seen: Vec::new(),
        })
    }

    fn in_memory(start_from: Option<&Path>) -> io::Result<Self> {
        let open = || -> rusqlite::Result<_> {
            let mut connection = Connection::open_in_memory()?;
            if let Some(file) = start_from.filter(|file| file.exists()) {
                connection.restore(MAIN_DB, file, None::<fn(_)>)?;
            }
            Ok(connection)
        };
        Ok(Self {
            connection: open().map_err(io::Error::other)?,
            is_in_memory: true,
            seen: Vec::new(),
        })
    }
}

fn position_of(index: &Connection, store: &Store) -> rusqlite::Result<Option<Position>> {
    let query = "SELECT start, length, last_id, last_length FROM sequences WHERE root = ?";
    let read = |row: &rusqlite::Row| {
        Ok(Position {
            start: row.get(0)?,
            length: row.get(1)?,
            last_id: row.get(2)?,
            last_length: row.get(3)?,
        })
    };
    index
        .prepare_cached(query)?
        .query_row([bytes(&store.root)], read)
        .optional()
}

/// Where a store's `sequence` ends now, and the entries that may have changed since it ended at `known`.
fn changes_since(store: &Store, known: Option<&Position>) -> io::Result<(Position, Vec<String>)> {
    let sequence = match File::open(store.sequence()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            let ids = if known == Some(&Position::default()) {
                Vec::new()
            } else {
                store.ids()?
            };
            return Ok((Position::default(), ids));
        }
        opened => opened?,
    };
    let _still = Locked::shared(&sequence);
    let mut now = Position {
        length: sequence.metadata()?.len() as i64,
        ..Position::default()
    };
    (&sequence).take(24).read_to_end(&mut now.start)?;
    let known = known.filter(|known| known.start == now.start && known.length <= now.length);
    let from = known.map_or((now.length - 256).max(0), |known| known.length);
    let mut rows = Vec::new();
    (&sequence).seek(SeekFrom::Start(from as u64))?;
    (&sequence).read_to_end(&mut rows)?;

    let listed = rows.lines().filter_map(sequence_row);
    let mut ids: Vec<_> = listed.map(|(_, id)| id.to_owned()).collect();
    let last_id = ids.last().or(known.map(|known| &known.last_id));
    now.last_id = last_id.cloned().unwrap_or_default();
    now.last_length = length_of(&store.journal(&now.last_id));
    match known {
        None => ids = store.ids()?,
        Some(known) if known.is_the_end_of_its_entry(store) => {}
        Some(known) => ids.push(known.last_id.clone()),
    }
    Ok((now, ids))
}
