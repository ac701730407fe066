//! Taking in what formats 1 and 2 kept outside the journal: the titles of prompts, subagents, and names of checkpoints.
//!
//! Their journals are read as they are. Each new entry has an id that follows from its content, and the old files go
//! last, so an import that was killed is simply repeated. A hook of an older release that is still running makes
//! `index` again as it writes, and so has the import run once more.

use std::io;
use std::path::Path;

use bstr::ByteSlice;
use reprieve_host::files;
use serde::Deserialize;

use crate::ids::id_of;
use crate::record::{Line, Record, StoredPath};
use crate::store::Store;

/// `index` comes last, since it is what asks for an import.
const OLD_FILES: [&str; 7] = [
    "timeline",
    "timeline-due",
    "marks",
    "losses",
    "waiting",
    "refusals",
    "index",
];

#[derive(Deserialize)]
struct OldSession {
    id: String,
    client: String,
    project: StoredPath,
    began: u64,
    parent: Option<String>,
}

#[derive(Deserialize)]
struct OldEvent {
    event: String,
    at: u64,
    title: Option<String>,
}

#[derive(Deserialize)]
struct OldMark {
    at: u64,
    name: String,
    project: StoredPath,
}

pub fn is_due(store: &Store) -> bool {
    ["index", "timeline", "marks"]
        .iter()
        .any(|name| files::exists(&store.root.join(name)))
}

pub fn run(store: &Store) -> io::Result<()> {
    store.create()?;
    let timeline = store.root.join("timeline");
    for name in files::names_in(&timeline)? {
        let file = timeline.join(name);
        if file
            .extension()
            .is_some_and(|extension| extension == "json")
            && let Some(session) = rows::<OldSession>(&file)?.first()
        {
            import_session(store, session, &file.with_extension("events"))?;
        }
    }
    for OldMark { at, name, project } in rows(&store.root.join("marks"))? {
        let line = Line {
            id: id_of(&format!("mark {at} {name}")),
            at,
            ..Line::of_our_own(&project.0, "reprieve", "")
        };
        write(store, line, Record::Mark { name })?;
    }
    OLD_FILES
        .iter()
        .try_for_each(|name| files::remove(&store.root.join(name)))
}

fn import_session(store: &Store, session: &OldSession, events: &Path) -> io::Result<()> {
    let line = |kind: &str, at: u64| Line {
        id: id_of(&format!("{kind} {}", session.id)),
        at,
        session: Some(session.id.clone()),
        ..Line::of_our_own(&session.project.0, &session.client, "")
    };
    if let Some(parent) = &session.parent {
        write(
            store,
            line("subagent", session.began),
            Record::Subagent { of: parent.clone() },
        )?;
    }
    for OldEvent { event, at, title } in rows(events)? {
        if event == "turn" {
            write(
                store,
                line(&format!("turn {at}"), at),
                Record::Turn { title },
            )?;
        }
    }
    Ok(())
}

fn rows<T: for<'a> Deserialize<'a>>(file: &Path) -> io::Result<Vec<T>> {
    let text = files::read_if_there(file)?.unwrap_or_default();
    Ok(text
        .lines()
        .filter_map(|row| serde_json::from_slice(row).ok())
        .collect())
}

/// With no numbers, so that it takes its place among the old entries by its time.
fn write(store: &Store, mut line: Line, record: Record) -> io::Result<()> {
    line.command.clear();
    let file = store.journal(&line.id);
    let records = [
        serde_json::to_vec(&Record::Line(line))?,
        serde_json::to_vec(&record)?,
    ];
    files::replace(&file, &records.join(&b'\n'))
}
