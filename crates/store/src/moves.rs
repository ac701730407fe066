//! Finding a project again after it has been moved or renamed.
//!
//! An *anchor* is something about a project that a move leaves as it is. A link of that name says where it was last seen.
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_host::debug_log::OrLog;
use reprieve_host::stamp::{self, Stamp};
use reprieve_host::{clock, files};
use serde::{Deserialize, Serialize};

use crate::record::{Record, StoredPath};
use crate::store::Store;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct Move {
    at: u64,
    from: StoredPath,
    to: StoredPath,
}

/// The folder's identity, and for a move to another disk, the time of a file that `git init` wrote.
fn anchors(project: &Path) -> Vec<String> {
    let folder = project.metadata().ok().and_then(|folder| {
        Some(format!(
            "{}-{}",
            folder.ino(),
            clock::millis(folder.created().ok()?)
        ))
    });
    let made = Stamp::of(&project.join(".git/description"))
        .ok()
        .flatten()
        .filter(|file| file.modified % stamp::NANOS != 0);
    folder
        .into_iter()
        .chain(made.map(|file| format!("git-{}", file.modified)))
        .collect()
}

/// Notes where the project is. If this fails, a later move goes unnoticed, and its entries keep their old paths.
pub(crate) fn notice(places: &Places, project: &Path) {
    let folder = places.home_store().join("anchors");
    for anchor in anchors(project) {
        let link = folder.join(&anchor);
        match link.read_link() {
            Ok(seen) if seen == project || anchors(&seen).contains(&anchor) => continue,
            Ok(seen) if record(places, &seen, project).is_err() => return,
            _ => {}
        }
        files::remove(&link)
            .and_then(|()| files::private_folder(&folder))
            .and_then(|()| std::os::unix::fs::symlink(project, link))
            .or_log();
    }
}

fn record(places: &Places, from: &Path, to: &Path) -> io::Result<()> {
    if recorded(places)
        .last()
        .is_some_and(|last| (&*last.from.0, &*last.to.0) == (from, to))
    {
        return Ok(());
    }
    let home = Store::home(places);
    // Without its old checkpoint the project starts a new one.
    std::fs::rename(home.checkpoint_folder(from), home.checkpoint_folder(to)).or_log();
    let moved = Move {
        at: reprieve_host::platform::file_clock(),
        from: from.into(),
        to: to.into(),
    };
    files::append(
        &home.root.join("moves"),
        &[&b"\n"[..], &serde_json::to_vec(&moved)?].concat(),
    )
}

/// Oldest first.
pub(crate) fn recorded(places: &Places) -> Vec<Move> {
    let Ok(text) = files::read_plain(&places.home_store().join("moves")) else {
        return Vec::new();
    };
    text.lines()
        .filter_map(|line| serde_json::from_slice(line).ok())
        .collect()
}

/// Brings the paths in one entry's records up to date.
pub(crate) fn follow(moves: &[Move], records: &mut [(u64, Record)]) {
    let began = records.iter().find_map(|(_, record)| {
        if let Record::Line(line) = record {
            Some(line.at)
        } else {
            None
        }
    });
    for moved in moves
        .iter()
        .filter(|moved| began.is_none_or(|began| began < moved.at))
    {
        for path in records.iter_mut().flat_map(|(_, record)| record.paths()) {
            if let Ok(inside) = path.0.strip_prefix(&moved.from.0) {
                path.0 = files::below(&moved.to.0, inside);
            }
        }
    }
}
