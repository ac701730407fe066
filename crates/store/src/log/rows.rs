//! The rows that the index derives from one entry.

use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use reprieve_core::report::text::shortened;
use rusqlite::types::Value;
use rusqlite::{Connection, OptionalExtension, params};

use super::family_of;
use crate::entry::{Entry, Kind, Role};
use crate::record::{End, Item, Notable, Observed, Origin};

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

fn run(index: &Connection, statement: &str, values: impl rusqlite::Params) -> rusqlite::Result<()> {
    index.prepare_cached(statement)?.execute(values).map(drop)
}

pub fn remove(index: &Connection, id: &str) -> rusqlite::Result<()> {
    let mut find = index.prepare_cached("SELECT session FROM entries WHERE id = ?")?;
    let Some(session) = find.query_row([id], |row| row.get(0)).optional()? else {
        return Ok(());
    };
    if let Value::Text(session) = session {
        run(
            index,
            "UPDATE sessions SET totals = NULL WHERE id = ?",
            [session],
        )?;
    }
    let mut doubt = index.prepare_cached("UPDATE stakes SET verdict = NULL WHERE subject = ?")?;
    doubt.execute([id.as_bytes()])?;
    let mut paths = index.prepare_cached("SELECT path FROM changes WHERE id = ?")?;
    for path in paths.query_map([id], |row| row.get::<_, Vec<u8>>(0))? {
        doubt.execute([path?])?;
    }
    run(index, "DELETE FROM changes WHERE id = ?", [id])?;
    run(index, "DELETE FROM entries WHERE id = ?", [id])
}

pub fn insert(index: &Connection, entry: &Entry) -> rusqlite::Result<()> {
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
        "INSERT OR REPLACE INTO entries VALUES (?, ?, ?, ?, ?, ?, ?, coalesce(?, x''), ?, ?, ?, ?, ?, ?)",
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
    let mut change = index.prepare_cached(
        "INSERT INTO changes VALUES (?1, ?2, ?3, ?4, ?5, ?6, ?7) ON CONFLICT DO UPDATE
         SET seq = max(seq, ?3), is_tree = is_tree OR ?4, is_counted = is_counted OR ?5, result = coalesce(?6, result),
         is_agents_writing = is_agents_writing OR ?7",
    )?;
    let mut stake = index.prepare_cached("INSERT INTO stakes VALUES (?1, ?2, ?3, ?4, NULL) ON CONFLICT DO UPDATE SET seq = max(seq, ?4)")?;
    // As one range, since SQLite would join two in a temporary table.
    let mut doubt = index.prepare_cached(
        "UPDATE stakes SET verdict = NULL, seq = max(seq, ?4)
         WHERE subject >= ?1 AND subject < ?3 AND NOT (subject > ?1 AND subject <= ?2)",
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
            result,
            entry.line.is_an_agents() && item.left != Observed::Nothing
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
