//! What a sweep clears away besides copies: entries that hold nothing, and notes that nobody will read again.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::io;

use reprieve_core::places::Places;
use reprieve_host::debug_log::OrLog;
use reprieve_host::{clock, files};

use super::periods::{GRACE, LOG_AFTERLIFE, LONGEST_LINE};
use crate::entry::{Entry, Role};
use crate::log::Stores;
use crate::notes;
use crate::store::{Store, shorten_sequence};

const MAX_EMPTY_ENTRIES: usize = 10_000;

/// All of this only saves work or room, and a full disk may refuse it.
pub fn store(store: &Store, bytes: u64, is_full: bool, unused_since: u64) {
    files::replace(&store.root.join("usage"), format!("{bytes}\n").as_bytes()).or_log();
    let marker = store.root.join("full");
    if is_full {
        files::append(&marker, b"")
    } else {
        files::remove(&marker)
    }
    .or_log();
    shorten_sequence(store).or_log();
    notes::drop_unused(store, unused_since).or_log();
    let content = store.content();
    let is_there = |hash, size| {
        content
            .parts(hash, size)
            .is_ok_and(|parts| parts.into_iter().all(|part| content.has(part)))
    };
    notes::distrust_copies(store, is_there).or_log();
}

/// Drops the entries that hold nothing, if they are from before `since` or too many.
pub fn forget_empty(stores: &Stores, entries: &[Entry], since: u64) -> io::Result<()> {
    let holds = |entry: &Entry| entry.keeps() && entry.expired.is_none();
    let held: HashSet<_> = entries
        .iter()
        .filter(|entry| holds(entry))
        .filter_map(|entry| entry.line.session.as_ref())
        .collect();
    let is_needed = |entry: &Entry| {
        entry.role != Role::Command
            && entry
                .line
                .session
                .as_ref()
                .is_some_and(|session| held.contains(session))
    };
    let mut empty: Vec<_> = entries
        .iter()
        .filter(|entry| !holds(entry) && !is_needed(entry))
        .collect();
    empty.sort_by_key(|entry| Reverse(entry.last_seq));
    for (newer, entry) in empty.into_iter().enumerate() {
        // A line that is still running may have kept something since it was read.
        let is_over = entry.latest() + LONGEST_LINE < clock::now() || entry.end.is_some();
        if entry.latest() < since || newer >= MAX_EMPTY_ENTRIES && is_over {
            stores.forget(&entry.line.id)?;
        }
    }
    Ok(())
}

/// What lines and sessions left for each other, and approvals that were never used.
pub fn remove_old_notes(places: &Places, now: u64) {
    let lasting = [
        "approvals",
        "live",
        "told",
        "trace/helpers",
        "trace/sessions",
    ]
    .map(|name| (places.home_store().join(name), LOG_AFTERLIFE));
    let brief = ["tickets", "names"].map(|name| (places.home_store().join(name), GRACE));
    let links = (places.installation().join("lines"), LOG_AFTERLIFE);
    for (folder, lifetime) in lasting.into_iter().chain(brief).chain([links]) {
        for note in folder.read_dir().into_iter().flatten().flatten() {
            let modified = note.metadata().and_then(|metadata| metadata.modified());
            if modified.is_ok_and(|at| clock::millis(at) + lifetime < now) {
                files::remove(&note.path()).or_log();
            }
        }
    }
}
