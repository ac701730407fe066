//! Shims for *tools*: the installed programs of which some call does what no undo reaches.
//!
//! A shim for a program that is not installed would make `command -v` lie. So there is a folder of them for each PATH,
//! and a new one whenever a folder on that PATH has changed.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::{fs, io};

use reprieve_core::places::Places;
use reprieve_core::programs;
use reprieve_host::debug_log::OrLog;
use reprieve_host::stamp::Stamp;
use reprieve_host::{clock, files, programs as real};
use reprieve_store::digest;

/// It is among them so that it finds the real tools.
pub const WHICH: &str = "which";
/// Names the folder, for start-up files that put the shims back on PATH.
pub const VARIABLE: &str = "REPRIEVE_TOOL_SHIMS";
const LIFETIME: u64 = 30 * clock::DAY;

/// The folders to put first on PATH.
pub fn with_shims(places: &Places, installation: &Path) -> Vec<PathBuf> {
    let tools = folder(places, installation).or_log();
    [installation.join("shims")]
        .into_iter()
        .chain(tools)
        .collect()
}

pub fn folder(places: &Places, installation: &Path) -> io::Result<PathBuf> {
    let mut path = real::search_path();
    if let Some(inherited) = path
        .iter()
        .find(|folder| real::is_tool_folder(folder) && folder.exists())
    {
        return Ok(inherited.clone());
    }
    path.retain(|folder| folder.has_root() && !folder.starts_with(installation));
    let mut state = places.executable.as_os_str().as_bytes().to_vec();
    for place in path.iter().chain([&places.executable]) {
        let changed = Stamp::of(&place.join(if place.is_dir() { "." } else { "" }))
            .ok()
            .flatten();
        state.extend(place.as_os_str().as_bytes());
        state.extend(changed.map_or(0, |stamp| stamp.modified).to_le_bytes());
    }
    let folder = installation.join(format!("tools-{}", &digest(&[&state])[..12]));
    if !files::exists(&folder) {
        fill(&folder, &path, &real::lasting_name(&places.executable))?;
        remove_old(installation);
    }
    Ok(folder)
}

fn fill(folder: &Path, path: &[PathBuf], program: &Path) -> io::Result<()> {
    let is_shimmed = |name: &OsStr| {
        name.to_str()
            .is_some_and(|name| name == WHICH || is_tool(name))
    };
    let mut names = BTreeSet::new();
    for entry in path.iter().flat_map(fs::read_dir).flatten().flatten() {
        if is_shimmed(&entry.file_name()) && real::is_executable(&entry.path()) {
            names.insert(entry.file_name());
        }
    }
    let draft = files::temporary_beside(folder);
    files::private_folder(&draft)?;
    for name in names {
        symlink(program, draft.join(name))?;
    }
    // Another process may have been quicker.
    if fs::rename(&draft, folder).is_err() {
        files::remove(&draft)?;
    }
    Ok(())
}

pub fn is_tool(name: &str) -> bool {
    programs::named(name).is_tool()
}

/// Points `tools` at the folder for this PATH, for start-up files that cannot ask.
pub fn publish(places: &Places) -> io::Result<()> {
    let installation = places.installation();
    let link = installation.join("tools");
    let target = folder(places, &installation)?;
    if target == link || link.read_link().is_ok_and(|old| old == target) {
        return Ok(());
    }
    let draft = files::temporary_beside(&link);
    symlink(target, &draft)?;
    fs::rename(draft, link)
}

fn remove_old(installation: &Path) {
    for entry in fs::read_dir(installation).into_iter().flatten().flatten() {
        let made = entry.metadata().and_then(|folder| folder.modified());
        if entry.file_name().as_bytes().starts_with(b"tools-")
            && made.is_ok_and(|at| clock::millis(at) + LIFETIME < clock::now())
        {
            files::remove(&entry.path()).or_log();
        }
    }
}

/// A program that has a link for rewritten calls too is judged in full only through that.
pub fn has_arrived_through_one() -> bool {
    reprieve_host::platform::invoked_path()
        .is_some_and(|path| path.parent().is_some_and(real::is_tool_folder))
}
