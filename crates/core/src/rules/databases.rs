//! Statements for a database, from the line or from files, and the resets of migration tools.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::Stake;
use super::check::CallCheck;
use super::overwrite;
use crate::programs::databases::{DESTROY, is_client};
use crate::programs::{Effect, How, Write};
use crate::syntax::{Host, Text, sql};
use crate::world::WorldExt;

/// A dump drops each table before it fills it, so its start tells enough.
const MAX_READ: usize = 2 << 20;
const MAX_FILES: usize = 32;
const INCLUDES: [&str; 6] = ["\\i ", "\\ir ", "\\include ", "source ", "\\. ", ".read "];

pub(super) fn statements(check: &mut CallCheck, statements: &Text, database: Option<&Text>) {
    let mut texts = vec![("The SQL".to_owned(), statements.bytes.to_vec())];
    let mut pending: Vec<PathBuf> = statements
        .files
        .iter()
        .flat_map(|all| all.to_vec())
        .collect();
    pending.extend(included(&statements.bytes));
    let mut seen = BTreeSet::new();
    let mut is_all_read = true;
    while let Some(file) = pending.pop() {
        if !seen.insert(file.clone()) {
            continue;
        }
        match read(check, &file) {
            Some(text) if seen.len() <= MAX_FILES => {
                is_all_read &= text.len() + 3 < MAX_READ;
                pending.extend(included(&text));
                texts.push((check.judge.show(&file), text));
            }
            _ => is_all_read = false,
        }
    }
    let destruction = texts
        .iter()
        .find_map(|(source, text)| Some(format!("{source} holds {}", sql::destruction(text)?)));
    match (database, destruction) {
        (Some(_), None) => {}
        (Some(file), Some(_)) if can_keep_database(check) => keep_database(check, file),
        (Some(_), Some(detail)) => _ = check.fire(&DESTROY, None, &detail),
        (None, destruction) => {
            let mut sql = bstr::join("\n", texts.iter().map(|(_, text)| text));
            // What stands in for a file's content is no statement, and a NUL says that some are unknown.
            if statements.files.is_some() {
                sql.retain(|byte| *byte != 0);
            }
            sql.extend((!is_all_read).then_some(0));
            match destruction {
                Some(detail) => on_a_server(check, &detail, sql),
                None => check.note_stake(Stake::Databases { sql }, false),
            }
        }
    }
}

/// A tool drops, empties or resets a database. `detail` says how, if the call does not speak for itself.
pub(super) fn reset(check: &mut CallCheck, detail: Option<&str>) {
    if detail.is_some() || !keep_if_a_file(check) {
        on_a_server(
            check,
            &detail.map_or_else(|| check.quoted(), String::from),
            Vec::new(),
        );
    }
}

fn on_a_server(check: &mut CallCheck, detail: &str, sql: Vec<u8>) {
    let is_kept = check.fire_unless_kept(&DESTROY, detail, Stake::Databases { sql });
    // Only as it runs is it sure which server a client's environment leads to.
    if is_kept && is_client(check.call.program()) {
        check.defer(&DESTROY, "It changes a database on this machine");
    }
}

fn read(check: &CallCheck, file: &Path) -> Option<Vec<u8>> {
    let cwd = check.call.cwd.known();
    let path = match cwd {
        Some(cwd) if check.call.host != Host::Remote => cwd.join(file),
        _ => file.has_root().then(|| file.to_path_buf())?,
    };
    let world = check.judge.world;
    let text = world.read(&world.follow(&path)?, MAX_READ)?;
    Some(
        text.strip_prefix("\u{feff}".as_bytes())
            .unwrap_or(&text)
            .to_vec(),
    )
}

/// The files that a client's own commands have it read.
fn included(text: &[u8]) -> impl Iterator<Item = PathBuf> {
    text.lines().filter_map(|row| {
        let row = row.trim_ascii();
        let file = INCLUDES
            .iter()
            .find_map(|word| row.strip_prefix(word.as_bytes()))?;
        Some(
            file.to_str()
                .ok()?
                .trim_matches([' ', ';', '\'', '"'])
                .into(),
        )
    })
}

/// Keeps the database that a migration tool resets, if that is a file. False if it may be a server's.
fn keep_if_a_file(check: &mut CallCheck) -> bool {
    if !can_keep_database(check) {
        return false;
    }
    let files = named_by_url(check).or_else(|| of_prisma(check));
    for file in files.iter().flatten() {
        keep_database(check, &Text::literal(file.as_os_str().as_encoded_bytes()));
    }
    files.is_some()
}

fn file_of(url: &str) -> Option<&str> {
    let schemes = ["sqlite3://", "sqlite://", "sqlite3:", "sqlite:", "file:"];
    let path = schemes.iter().find_map(|scheme| url.strip_prefix(scheme))?;
    path.split('?').next()
}

fn named_by_url(check: &CallCheck) -> Option<Vec<PathBuf>> {
    // To golang-migrate, a `file:` URL is where the migrations are.
    let known = check.call.arguments().iter().filter(|arg| arg.is_proven());
    let mut urls = known.filter_map(|arg| arg.bytes.to_str().ok());
    let url = urls.find_map(|arg| arg.find("sqlite").map(|at| &arg[at..]).and_then(file_of))?;
    Some(vec![check.call.cwd.known()?.join(url)])
}

/// What the last row that sets `key` gives it.
fn setting<'t>(text: &'t str, key: &str) -> Option<&'t str> {
    let mut rows = text.lines().filter_map(|row| row.split_once('='));
    let (_, value) = rows.rfind(|(name, _)| name.trim().trim_start_matches("export ") == key)?;
    Some(value.trim())
}

fn of_prisma(check: &CallCheck) -> Option<Vec<PathBuf>> {
    let args = &check.call.args;
    args.iter()
        .find(|arg| arg.base_name().starts_with("prisma"))?;
    let cwd = check.call.cwd.known()?;
    let text_of = |file: &Path| Some(read(check, file)?.to_str_lossy().into_owned());
    let options = crate::syntax::Options::parse("schema=", args);
    let usual = ["prisma/schema.prisma", "schema.prisma"].map(Path::new);
    let given = options.value("schema").map(|file| vec![file.path()]);
    let mut schemas = given
        .unwrap_or(usual.into())
        .into_iter()
        .map(|file| cwd.join(file));
    let (schema, text) = schemas.find_map(|file| text_of(&file).map(|text| (file, text)))?;

    let source = text.split_once("datasource ")?.1.split_once('}')?.0;
    if !setting(source, "provider")?.starts_with("\"sqlite\"") {
        return None;
    }
    let folders = [schema.parent()?, cwd];
    let written = setting(source, "url").unwrap_or("env(\"DATABASE_URL\")");
    let quoted = written.split('"').nth(1)?;
    let url = if written.starts_with("env(") {
        let mut files = folders
            .iter()
            .filter_map(|folder| text_of(&folder.join(".env")));
        files.find_map(|text| Some(setting(&text, quoted)?.trim_matches(['"', '\'']).to_owned()))?
    } else {
        quoted.to_owned()
    };
    // Which of the two a relative path starts from depends on Prisma's version.
    let file = file_of(&url)?;
    Some(folders.iter().map(|folder| folder.join(file)).collect())
}

/// A database file can be kept like any other, unless the configuration has a say about SQL.
fn can_keep_database(check: &CallCheck) -> bool {
    check.call.host != Host::Remote
        && check.judge.config.trash
        && !check.judge.config.sets(&DESTROY)
}

fn keep_database(check: &mut CallCheck, file: &Text) {
    let name = file.bytes.strip_prefix(b"file:").map_or(file.clone(), |_| {
        file.slice(5..file.bytes.find_byte(b'?').unwrap_or(file.bytes.len()))
    });
    for log in ["", "-wal", "-journal", ".wal"] {
        let write = Write::new(
            &Text::join(&[name.clone(), Text::literal(log)], ""),
            How::Truncate,
        );
        overwrite::overwrites(check, &Effect::Write(write));
    }
}
