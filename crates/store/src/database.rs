//! SQLite databases, which are read and restored through SQLite itself, under its own locks.
//!
//! An *image* is a database as one file, with its log folded in.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reprieve_host::files;
use rusqlite::backup::{Backup, StepResult};
use rusqlite::serialize::Data;
use rusqlite::{Connection, MAIN_DB, OpenFlags};

const MAGIC: &[u8] = b"SQLite format 3\0";
/// How much of a file's start tells what it is.
pub const HEADER: usize = 100;
/// An image is held in memory. A larger database is copied like any file.
pub const MAX_IMAGE: u64 = 1 << 30;
const PATIENCE: Duration = Duration::from_secs(2);
/// SQLite's two, and DuckDB's.
const LOGS: [&str; 3] = ["-wal", "-journal", ".wal"];

pub fn has_header(start: &[u8]) -> bool {
    start.starts_with(MAGIC) && start.len() >= HEADER
}

pub fn is_at(path: &Path) -> bool {
    let mut start = [0; HEADER];
    let read =
        files::open_plain(path).and_then(|mut file| io::Read::read_exact(&mut file, &mut start));
    read.is_ok() && has_header(&start)
}

fn with_suffix(path: &Path, suffix: &str) -> PathBuf {
    OsStr::from_bytes(&[path.as_os_str().as_bytes(), suffix.as_bytes()].concat()).into()
}

/// The database that `path` would be a log of, or else `path`, and then the logs that would belong to it.
pub fn parts(path: &Path) -> [PathBuf; 4] {
    let name = path.as_os_str().as_bytes();
    let main = LOGS
        .iter()
        .find_map(|log| name.strip_suffix(log.as_bytes()));
    let main = Path::new(OsStr::from_bytes(main.unwrap_or(name)));
    ["", LOGS[0], LOGS[1], LOGS[2]].map(|suffix| with_suffix(main, suffix))
}

/// What SQLite keeps beside a database. None of it fits another version of that database.
pub fn companions(main: &Path) -> [PathBuf; 3] {
    ["-wal", "-shm", "-journal"].map(|suffix| with_suffix(main, suffix))
}

/// Whether the file alone is the whole database just now. To open such a one would leave a log beside it.
pub fn is_closed(path: &Path, header: &[u8]) -> bool {
    let has_write_ahead_log = header[18] == 2;
    has_write_ahead_log && !files::exists(&with_suffix(path, "-wal"))
}

fn open(path: &Path, access: OpenFlags) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, access | OpenFlags::SQLITE_OPEN_NO_MUTEX)?;
    connection.busy_timeout(PATIENCE)?;
    Ok(connection)
}

/// In SQLite's own memory, since a second copy would cost as much as the first.
pub struct Image(Data<'static>);

impl AsRef<[u8]> for Image {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

pub fn image(path: &Path) -> io::Result<Image> {
    let mut connection = open(path, OpenFlags::SQLITE_OPEN_READ_ONLY).map_err(io::Error::other)?;
    connection
        .execute_batch("PRAGMA cache_size = 16; BEGIN; PRAGMA schema_version")
        .map_err(io::Error::other)?;
    match connection.serialize(MAIN_DB).map_err(io::Error::other)? {
        Data::Owned(pages) => Ok(Image(Data::Owned(pages))),
        Data::Shared(_) => Err(io::Error::other("it is no database on a disk")),
    }
}

fn in_memory(image: &[u8]) -> rusqlite::Result<Connection> {
    let mut pages = image.to_vec();
    // A database in memory can have no write-ahead log.
    if let Some(modes) = pages.get_mut(18..20) {
        modes.fill(1);
    }
    let mut connection = Connection::open_in_memory()?;
    connection.deserialize_read_exact(MAIN_DB, &pages[..], pages.len(), true)?;
    Ok(connection)
}

/// Fails with SQLite's own words if the image is corrupt. One that needs an extension cannot be checked, and passes.
pub fn verify(image: &[u8]) -> io::Result<()> {
    let check = |connection: Connection| {
        connection.query_row("PRAGMA quick_check(1)", [], |row| row.get::<_, String>(0))
    };
    match in_memory(image).and_then(check) {
        Ok(verdict) if verdict != "ok" => Err(io::Error::other(verdict)),
        Err(error) if error.sqlite_error_code() == Some(rusqlite::ErrorCode::DatabaseCorrupt) => {
            Err(io::Error::other(error))
        }
        _ => Ok(()),
    }
}

/// How many rows each ordinary table has.
pub fn tables(image: &[u8]) -> io::Result<BTreeMap<String, u64>> {
    let count = || -> rusqlite::Result<_> {
        let connection = in_memory(image)?;
        let mut listing = connection.prepare("SELECT name FROM sqlite_schema WHERE type = 'table' AND rootpage > 0 AND name NOT LIKE 'sqlite_%'")?;
        let mut tables = BTreeMap::new();
        for name in listing.query_map([], |row| row.get::<_, String>(0))? {
            let name = name?;
            let query = format!("SELECT count(*) FROM \"{}\"", name.replace('"', "\"\""));
            tables.insert(
                name,
                connection.query_row(&query, [], |row| row.get::<_, i64>(0))? as u64,
            );
        }
        Ok(tables)
    };
    count().map_err(io::Error::other)
}

/// Gives a database that is in use the content of `image`, in one transaction. Its users simply see the rows.
pub fn restore_into(path: &Path, image: &[u8]) -> io::Result<()> {
    let copy = || -> rusqlite::Result<StepResult> {
        let source = in_memory(image)?;
        let mut live = open(path, OpenFlags::SQLITE_OPEN_READ_WRITE)?;
        let backup = Backup::new(&source, &mut live)?;
        backup.step(-1)
    };
    match copy().map_err(io::Error::other)? {
        StepResult::Done => Ok(()),
        _ => Err(io::Error::other(
            "it is in use, and a program holds it in a transaction",
        )),
    }
}

/// Whether the header shows that pages were freed or that tables have changed. Only then can rows be gone.
pub fn may_have_lost_rows(old: &[u8], new: &[u8]) -> bool {
    const PAGES: std::ops::Range<usize> = 28..32;
    const FREE_PAGES: std::ops::Range<usize> = 36..40;
    const SCHEMA: std::ops::Range<usize> = 40..44;
    has_header(old)
        && (new.get(FREE_PAGES) > old.get(FREE_PAGES)
            || new.get(PAGES) < old.get(PAGES)
            || new.get(SCHEMA) != old.get(SCHEMA))
}
