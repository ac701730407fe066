//! The index: a SQLite database that is derived from the journals, and holds nothing that they do not.
//!
//! Writers never touch it. A reader first takes in the entries that each store's `sequence` lists as changed.
//! It is built anew if it is missing or damaged, after a project has moved, and after the machine has been restarted,
//! since it is never flushed. Where it cannot be written, as in a sandbox, a copy in memory serves.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::ByteSlice;
use reprieve_core::report::text::shortened;
use reprieve_host::debug_log::OrLog;
use reprieve_host::{files, platform};
use rusqlite::{
    Connection, ErrorCode, MAIN_DB, OpenFlags, OptionalExtension, TransactionBehavior, params,
};

use super::{Stores, family_of, import};
use crate::entry::{Entry, Kind, Role};
use crate::record::{End, Item, Notable, Observed, Origin};
use crate::store::{Locked, Store, sequence_row};

const FILE: &str = "index.sqlite";
/// Goes up with every change to the tables, or to what is derived into them.
const EDITION: u32 = 2;
const SCHEMA: &str = "
    CREATE TABLE basis (text TEXT, uptime INTEGER);
    CREATE TABLE sequences (root BLOB PRIMARY KEY, start BLOB, length INTEGER, last_id TEXT, last_length INTEGER);
    CREATE TABLE entries (
        id TEXT PRIMARY KEY, seq INTEGER, last_seq INTEGER, at INTEGER, latest INTEGER, family BLOB, project BLOB,
        session TEXT, client TEXT, kinds INTEGER, role TEXT, label TEXT, notable TEXT, is_unfinished INTEGER
    ) WITHOUT ROWID;
    CREATE INDEX by_order ON entries (last_seq);
    CREATE INDEX by_session ON entries (session, seq);
    CREATE INDEX refusals ON entries (last_seq) WHERE kinds & 8;
    CREATE INDEX waiting ON entries (last_seq) WHERE kinds & 16;
    CREATE INDEX marks ON entries (seq) WHERE role = 'mark';
    CREATE INDEX unfinished ON entries (seq) WHERE is_unfinished;
    CREATE TABLE sessions (id TEXT PRIMARY KEY, parent TEXT, last_seq INTEGER, totals TEXT) WITHOUT ROWID;
    CREATE INDEX sessions_by_order ON sessions (last_seq);
    CREATE INDEX subagents ON sessions (parent) WHERE parent IS NOT NULL;
    CREATE TABLE changes (
        path BLOB, id TEXT, seq INTEGER, is_tree INTEGER, is_counted INTEGER, result BLOB, PRIMARY KEY (path, id)
    ) WITHOUT ROWID;
    CREATE INDEX changes_by_entry ON changes (id, is_counted);
    CREATE INDEX changes_by_result ON changes (result) WHERE result IS NOT NULL;
    CREATE TABLE commits (name TEXT, id TEXT, PRIMARY KEY (name, id)) WITHOUT ROWID;
    CREATE TABLE stakes (
        subject BLOB, family BLOB, is_git INTEGER, seq INTEGER, verdict TEXT, PRIMARY KEY (subject, family)
    ) WITHOUT ROWID;";

pub struct Index {
    pub connection: Connection,
    is_in_memory: bool,
}

/// How far a store's `sequence` has been read. Its last entry may be added to with no further row.
#[derive(Debug, Clone, Default, PartialEq)]
struct Position {
    start: Vec<u8>,
    length: i64,
    last_id: String,
    last_length: i64,
}

pub fn bytes(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}

/// The bounds between which all paths below `folder` sort.
pub fn below(folder: &Path) -> [Vec<u8>; 2] {
    let folder = bytes(folder).strip_suffix(b"/").unwrap_or(bytes(folder));
    [b"/", b"0"].map(|after| [folder, after].concat())
}

pub fn mask(kinds: impl IntoIterator<Item = Kind>) -> u32 {
    kinds
        .into_iter()
        .fold(0, |mask, kind| mask | 1 << kind as u32)
}

fn is_damage(error: &io::Error) -> bool {
    let cause = error
        .get_ref()
        .and_then(|cause| cause.downcast_ref::<rusqlite::Error>());
    cause.is_some_and(|cause| {
        !matches!(
            cause.sqlite_error_code(),
            Some(
                ErrorCode::ReadOnly
                    | ErrorCode::DiskFull
                    | ErrorCode::CannotOpen
                    | ErrorCode::DatabaseBusy
                    | ErrorCode::SystemIoFailure
            )
        )
    })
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

impl Stores {
    fn index_file(&self) -> PathBuf {
        self.all[0].root.join(FILE)
    }

    /// Brings the index up to date with the journals.
    pub fn refresh(&self) -> io::Result<()> {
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
        let mut catch_up = || -> Result<(), Failure> {
            if self.news(&index.connection, index.is_in_memory)?.is_none() {
                return Ok(());
            }
            let update = index
                .connection
                .transaction_with_behavior(TransactionBehavior::Immediate)?;
            // Another reader may have done it meanwhile.
            if let Some(news) = self.news(&update, index.is_in_memory)? {
                self.take_in(&update, news)?;
            }
            Ok(update.commit()?)
        };
        catch_up().map_err(|Failure(error)| error)?;
        Ok(index)
    }

    /// What the index must have been built under, to be of use.
    fn basis(&self) -> String {
        format!("{EDITION} {} {}", self.moves.len(), platform::boot_id())
    }

    fn news(&self, index: &Connection, is_in_memory: bool) -> Result<Option<News>, Failure> {
        let has_tables = index.table_exists(None, "basis")?;
        let is_sound = has_tables && {
            let query = "SELECT count(*) FROM basis WHERE text = ? AND uptime <= ?";
            index.query_row(
                query,
                params![self.basis(), platform::uptime() as i64],
                |row| row.get(0),
            )?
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
                news.positions.push((store.root.clone(), now));
            }
        }
        Ok((news.starts_afresh || !news.positions.is_empty()).then_some(news))
    }

    fn take_in(&self, index: &Connection, mut news: News) -> Result<(), Failure> {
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
                remove(index, id)?;
            }
            if let Some(entry) = self.read(id)? {
                insert(index, &entry)?;
            }
        }
        for (root, at) in news.positions {
            let row = params![
                bytes(&root),
                at.start,
                at.length,
                at.last_id,
                at.last_length
            ];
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
    positions: Vec<(PathBuf, Position)>,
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
            connection.execute_batch(
                "PRAGMA synchronous = OFF; PRAGMA secure_delete = FAST; PRAGMA temp_store = MEMORY",
            )?;
            Ok(connection)
        };
        Ok(Self {
            connection: open().map_err(|Failure(error)| error)?,
            is_in_memory: false,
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
        .query_row(query, [bytes(&store.root)], read)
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

    let mut ids: Vec<_> = known.iter().map(|known| known.last_id.clone()).collect();
    ids.extend(
        rows.lines()
            .filter_map(sequence_row)
            .map(|(_, id)| id.to_owned()),
    );
    now.last_id = ids.last().cloned().unwrap_or_default();
    now.last_length = store
        .journal(&now.last_id)
        .metadata()
        .map_or(0, |journal| journal.len() as i64);
    Ok((now, if known.is_some() { ids } else { store.ids()? }))
}

fn run(index: &Connection, statement: &str, values: impl rusqlite::Params) -> rusqlite::Result<()> {
    index.prepare(statement)?.execute(values).map(drop)
}

fn remove(index: &Connection, id: &str) -> rusqlite::Result<()> {
    run(
        index,
        "UPDATE stakes SET verdict = NULL WHERE subject IN (SELECT path FROM changes WHERE id = ?)",
        [id],
    )?;
    run(
        index,
        "UPDATE stakes SET verdict = NULL WHERE subject = ?",
        [id.as_bytes()],
    )?;
    run(
        index,
        "UPDATE sessions SET totals = NULL WHERE id = (SELECT session FROM entries WHERE id = ?)",
        [id],
    )?;
    run(index, "DELETE FROM changes WHERE id = ?", [id])?;
    run(index, "DELETE FROM entries WHERE id = ?", [id])
}

fn insert(index: &Connection, entry: &Entry) -> rusqlite::Result<()> {
    let line = &entry.line;
    let family = entry
        .main_worktree
        .clone()
        .unwrap_or_else(|| family_of(&line.project.0));
    let (role, label) = match &entry.role {
        Role::Command => ("command", Some(shortened(&line.command, 200))),
        Role::Turn(title) => ("turn", title.clone()),
        Role::Mark(name) => ("mark", Some(name.clone())),
        Role::SubagentOf(_) => ("subagent", None),
    };
    let is_answered = entry.approved || entry.denied;
    let kinds = entry.kinds().map(|kind| match kind {
        Kind::Waiting | Kind::Refusal if is_answered => Kind::Passage,
        other => other,
    });
    let has_started = entry.end != Some(End::NeverStarted);
    let notable = if entry.notable.contains(&Notable::Outbound) {
        Some("outbound")
    } else {
        entry.notable.first().map(|_| "verification")
    };
    let row = params![
        line.id,
        entry.seq as i64,
        entry.last_seq as i64,
        line.at as i64,
        entry.latest() as i64,
        bytes(&family),
        bytes(&line.project.0),
        line.session,
        line.client,
        mask(kinds),
        role,
        label,
        has_started.then_some(notable),
        entry.request.is_some() && entry.end.is_none(),
    ];
    run(
        index,
        "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        row,
    )?;
    if let Some(session) = &line.session {
        let parent = if let Role::SubagentOf(parent) = &entry.role {
            Some(parent)
        } else {
            None
        };
        let upsert = "INSERT INTO sessions VALUES (?1, ?2, ?3, NULL)
            ON CONFLICT DO UPDATE SET parent = coalesce(parent, ?2), last_seq = max(last_seq, ?3), totals = NULL";
        run(
            index,
            upsert,
            params![session, parent, entry.last_seq as i64],
        )?;
    }
    insert_changes(index, entry, &family)
}

fn insert_changes(index: &Connection, entry: &Entry, family: &Path) -> rusqlite::Result<()> {
    let id = &entry.line.id;
    let mut change = index.prepare(
        "INSERT INTO changes VALUES (?1, ?2, ?3, ?4, ?5, ?6) ON CONFLICT DO UPDATE
         SET seq = max(seq, ?3), is_tree = is_tree OR ?4, is_counted = is_counted OR ?5, result = coalesce(?6, result)",
    )?;
    let mut stake = index.prepare("INSERT INTO stakes VALUES (?1, ?2, ?3, ?4, NULL) ON CONFLICT DO UPDATE SET seq = max(seq, ?4)")?;
    let mut doubt = index.prepare(
        "UPDATE stakes SET verdict = NULL, seq = max(seq, ?4) WHERE subject = ?1 OR subject > ?2 AND subject < ?3",
    )?;
    for item in entry.items() {
        let path = bytes(&item.path.0);
        let result = match item.left {
            Observed::Version(left) if left.size > 0 => left.content.map(|hash| hash.0),
            _ => None,
        };
        let is_counted = entry.line.is_an_agents() && is_a_files_change(item);
        change.execute(params![
            path,
            id,
            item.seq as i64,
            item.kept.is_some(),
            is_counted,
            result
        ])?;
        if item.is_at_stake(&entry.line) {
            stake.execute(params![path, bytes(family), false, item.seq as i64])?;
        }
        let [first, last] = below(&item.path.0);
        doubt.execute(params![path, first, last, item.seq as i64])?;
    }
    for item in entry.resource_items() {
        if item.is_at_stake(&entry.line) {
            stake.execute(params![id.as_bytes(), bytes(family), true, item.seq as i64])?;
        }
    }
    for (git, _) in entry.git_items() {
        for name in &git.made {
            run(
                index,
                "INSERT OR IGNORE INTO commits VALUES (?, ?)",
                [name, id],
            )?;
        }
        if git.is_at_stake(&entry.line) {
            stake.execute(params![id.as_bytes(), bytes(family), true, git.seq as i64])?;
        }
        // What git has may have changed.
        run(
            index,
            "UPDATE stakes SET verdict = NULL WHERE family = ?",
            [bytes(family)],
        )?;
    }
    Ok(())
}

fn is_a_files_change(item: &Item) -> bool {
    let is_folder =
        item.versions().next().is_some() && item.versions().all(|version| version.is_folder());
    !item.fresh && !is_folder && item.origin != Origin::Followed
}
