//! Finding and starting the real programs behind our shims and our wrapper.

use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitStatus;

const USUAL_PATH: [&str; 4] = ["/usr/local/bin", "/usr/bin", "/bin", "/opt/homebrew/bin"];

pub fn search_path() -> Vec<PathBuf> {
    std::env::var_os("PATH")
        .map(|path| std::env::split_paths(&path).collect())
        .unwrap_or_default()
}

pub fn is_executable(path: &Path) -> bool {
    fs::metadata(path)
        .is_ok_and(|metadata| metadata.is_file() && metadata.permissions().mode() & 0o111 != 0)
}

/// Whether running `path` would start reprieve again, by a link or as a copy.
pub fn is_ours(path: &Path) -> bool {
    let identity = |path: &Path| {
        fs::metadata(path)
            .ok()
            .map(|metadata| super::files::identity(&metadata))
    };
    fs::read_link(path).is_ok_and(|target| target.ends_with("reprieve"))
        || super::platform::executable().is_some_and(|own| identity(&own) == identity(path))
}

pub fn is_setuid(name: &str) -> bool {
    let mode = first_on_path(name)
        .and_then(|program| fs::metadata(program).ok())
        .map(|it| it.permissions().mode());
    mode.is_some_and(|mode| mode & 0o4000 != 0)
}

/// What a shell would run for `name`.
pub fn first_on_path(name: &str) -> Option<PathBuf> {
    search_path()
        .into_iter()
        .map(|folder| folder.join(name))
        .find(|path| is_executable(path))
}

/// The real program. Folders ahead of our shim come last: what is there may be a client's script that runs the shim.
pub fn real(name: &OsStr) -> Option<PathBuf> {
    if Path::new(name).components().count() > 1 {
        let named = Path::new(name);
        return if is_ours(named) {
            real(named.file_name()?)
        } else {
            Some(named.to_path_buf())
        };
    }
    behind_shim(name).next()
}

/// Each program of this name that is not ours, best first.
pub fn behind_shim(name: &OsStr) -> impl Iterator<Item = PathBuf> {
    let mut folders = search_path();
    let has_shim = |folder: &PathBuf| {
        (folder.ends_with("reprieve/shims") || is_tool_folder(folder)) && folder.join(name).exists()
    };
    let behind = folders.split_off(folders.iter().position(has_shim).unwrap_or(0));
    let all = behind
        .into_iter()
        .chain(USUAL_PATH.map(PathBuf::from))
        .chain(folders);
    all.map(move |folder| folder.join(name))
        .filter(|path| is_executable(path) && !is_ours(path))
}

pub fn is_tool_folder(folder: &Path) -> bool {
    let is_named_so = folder
        .file_name()
        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"tools"));
    is_named_so
        && folder
            .parent()
            .is_some_and(|above| above.ends_with("reprieve"))
}

/// PATH with `folders` first.
pub fn path_with(folders: &[PathBuf]) -> OsString {
    let rest = search_path();
    let rest = if rest.is_empty() {
        USUAL_PATH.map(PathBuf::from).to_vec()
    } else {
        rest
    };
    let all = folders
        .iter()
        .chain(rest.iter().filter(|folder| !folders.contains(folder)));
    std::env::join_paths(all).unwrap_or_else(|_| std::env::var_os("PATH").unwrap_or_default())
}

/// Ends as a child did: returns its code, or dies by its signal.
pub fn relay_status(status: ExitStatus) -> u8 {
    if let Some(signal) = status.signal() {
        super::signals::die_by(signal);
    }
    status
        .code()
        .unwrap_or_else(|| 128 + status.signal().unwrap_or(0)) as u8
}

/// A name for this program that outlives an upgrade. A package manager keeps each version in a folder of its own, behind a link.
pub fn lasting_name(executable: &Path) -> PathBuf {
    let names = search_path()
        .into_iter()
        .map(|folder| folder.join("reprieve"))
        .chain(super::platform::invoked_path());
    let is_own_link = |name: &PathBuf| {
        name.ancestors()
            .any(|folder| folder.ends_with("reprieve") && folder.join("owner.json").exists())
    };
    let mut outside =
        names.filter(|name| name.has_root() && name.ends_with("reprieve") && !is_own_link(name));
    outside
        .find(|name| name.canonicalize().is_ok_and(|real| real == executable))
        .unwrap_or(executable.into())
}

/// A command for the real program of this name.
pub fn command(name: &str) -> std::io::Result<std::process::Command> {
    let missing = || {
        std::io::Error::new(
            std::io::ErrorKind::NotFound,
            format!("`{name}` is not installed"),
        )
    };
    real(name.as_ref())
        .map(std::process::Command::new)
        .ok_or_else(missing)
}
