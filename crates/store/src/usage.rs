//! How much room the stores take and may take, and starting a sweep when one is due.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::config::Retention;
use reprieve_core::places::Places;
use reprieve_host::debug_log::OrLog;
use reprieve_host::{clock, detached, files};

use crate::content;
use crate::ids::project_tag;
use crate::store::Store;

const SPARES: &str = "spares";
const SWEEP_INTERVAL: u64 = 10 * clock::MINUTE;

/// The last sweep's measure, plus what was kept since.
pub fn of(store: &Store) -> u64 {
    let Ok(text) = files::read_plain(&store.root.join("usage")) else {
        return 0;
    };
    let figures = text
        .lines()
        .filter_map(|row| row.to_str().ok()?.parse().ok());
    figures.fold(0, u64::saturating_add)
}

pub fn total(stores: &[Store]) -> u64 {
    stores.iter().map(of).fold(0, u64::saturating_add)
}

/// The figure is only a trigger: a sweep measures again.
pub(crate) fn account(store: &Store, bytes: u64) {
    if bytes > 0 {
        files::append(&store.root.join("usage"), format!("{bytes}\n").as_bytes()).or_log();
    }
}

/// The room that the log and the notes about lines take. It grows with each line, even if that keeps nothing.
pub(crate) fn of_records(store: &Store) -> u64 {
    let parts =
        ["journal", "tickets", "sequence", "index.sqlite"].map(|name| store.root.join(name));
    let files = parts.iter().flat_map(|part| files::walk(part)).flatten();
    files
        .map(|(_, metadata)| content::room(metadata.len()))
        .sum()
}

pub fn is_nearly_full(path: &Path) -> bool {
    const ROOMY: u64 = 1 << 30;
    files::free_space(path).is_some_and(|(free, total)| free < ROOMY.min(total / 10))
}

/// How much more is free on a store's disk than the reserve that our copies leave to the work itself. It may be less.
pub(crate) fn above_reserve(store: &Store) -> i64 {
    const LARGEST_RESERVE: u64 = 2 << 30;
    let space = store.root.ancestors().find_map(files::free_space);
    space.map_or(i64::MAX, |(free, total)| {
        free as i64 - LARGEST_RESERVE.min(total / 5) as i64
    })
}

/// What a checkpoint may add: what is left within `retention.size`, and above the disk's reserve.
pub(crate) fn room(store: &Store, retention: &Retention) -> u64 {
    let left = retention.bytes.saturating_sub(of(store));
    left.min(above_reserve(store).max(0) as u64)
}

/// Notes a trash that holds something disposable, so that a sweep follows when its disk runs short.
pub(crate) fn note_spare(places: &Places, trash: &Path) {
    let folder = places.home_store().join(SPARES);
    let link = folder.join(project_tag(trash));
    if !files::exists(&link) {
        files::private_folder(&folder)
            .and_then(|()| std::os::unix::fs::symlink(trash, link))
            .or_log();
    }
}

/// The notes of those trashes whose disks are short of room.
pub(crate) fn crowded_spares(store: &Store) -> Vec<PathBuf> {
    let links = store
        .root
        .join(SPARES)
        .read_dir()
        .into_iter()
        .flatten()
        .flatten();
    links
        .map(|link| link.path())
        .filter(|link| is_nearly_full(link))
        .collect()
}

pub(crate) fn sweep_if_due(places: &Places, store: &Store, retention: &Retention) {
    let marker = store.root.join("swept");
    let swept = marker
        .metadata()
        .and_then(|marker| marker.modified())
        .map_or(0, clock::millis);
    // A clock that was set back must not put sweeps off for good.
    let age = clock::now().abs_diff(swept);
    let is_pressed = || {
        let is_near_limit = of(store) > retention.bytes - retention.bytes / 10;
        (is_near_limit || above_reserve(store) < 0) && !files::exists(&store.root.join("full"))
            || !crowded_spares(store).is_empty()
    };
    let is_due = age > SWEEP_INTERVAL || age > 2 * clock::SECOND && is_pressed();
    if is_due
        && files::renew(&marker)
            .or_else(|_| files::append(&marker, b""))
            .is_ok()
    {
        let mut sweep = detached::command(places);
        sweep
            .arg("sweep")
            .current_dir(store.base.as_deref().unwrap_or("/".as_ref()));
        // If it cannot start, the next one will.
        detached::start(&mut sweep).or_log();
    }
}
