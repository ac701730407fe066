//! What differs between Linux and macOS. The macOS half is compiled and linked in CI, and has never been run.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod native;

use std::io;
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::Duration;

use nix::fcntl::{AT_FDCWD, AtFlags, renameat};
use nix::unistd::AccessFlags;

pub use self::native::{
    create_clone, file_clock, invoked_path, latest_file_time, nameless_file, processors, spelling,
    system_trash, uptime,
};

/// A time that parts all files: those stamped so far are older, and those stamped from now on are not.
/// It waits for the stamps to move on, which takes a tick at most.
pub fn next_file_time() -> u64 {
    const PAUSE: Duration = Duration::from_micros(100);
    /// Twice the longest tick. A clock that stands still for longer is a faked one.
    const MOST_PAUSES: usize = 200;
    let latest = latest_file_time();
    for _ in 0..MOST_PAUSES {
        let now = native::precise_file_time();
        // The clock may also have been set back.
        if now != latest {
            return now.max(file_clock());
        }
        std::thread::sleep(PAUSE);
    }
    latest + 1
}

/// This program's own file, with every link resolved.
pub fn executable() -> Option<PathBuf> {
    static PATH: OnceLock<Option<PathBuf>> = OnceLock::new();
    PATH.get_or_init(|| {
        native::resolved_executable().or_else(|| invoked_path()?.canonicalize().ok())
    })
    .clone()
}

/// Whether this process may do `what` to `path`, by its effective user.
pub fn access(path: &Path, what: AccessFlags) -> nix::Result<()> {
    nix::unistd::faccessat(AT_FDCWD, path, what, AtFlags::AT_EACCESS)
}

pub fn may_write(path: &Path) -> nix::Result<()> {
    access(path, AccessFlags::W_OK)
}

/// Renames `name` in `folder` to `to`, failing if something is there already.
pub fn rename_new(folder: impl AsFd, name: &Path, to: &Path) -> io::Result<()> {
    match native::rename_exclusive(folder.as_fd(), name, to) {
        // The filesystem does not know the flag.
        Err(nix::Error::EINVAL | nix::Error::ENOSYS | nix::Error::ENOTSUP) => {}
        done => return Ok(done?),
    }
    if to.symlink_metadata().is_ok() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    Ok(renameat(folder, name, AT_FDCWD, to)?)
}

/// The mount point that `path` is under. Two bind mounts share a device, and `rename` still cannot cross them.
pub fn mount_point(path: &Path) -> PathBuf {
    use std::os::unix::fs::MetadataExt;
    let device = |path: &Path| path.symlink_metadata().ok().map(|metadata| metadata.dev());
    let listed = mount_points();
    let is_top = |folder: &&Path| {
        listed
            .iter()
            .any(|mount| mount.as_os_str() == folder.as_os_str())
            || listed.is_empty()
                && folder
                    .parent()
                    .is_none_or(|parent| device(parent) != device(folder))
    };
    path.ancestors()
        .find(is_top)
        .unwrap_or(Path::new("/"))
        .to_path_buf()
}

/// Without the system's table it is empty, and [`mount_point`] goes by devices.
pub fn mount_points() -> &'static [PathBuf] {
    static MOUNTS: OnceLock<Vec<PathBuf>> = OnceLock::new();
    MOUNTS.get_or_init(|| native::mount_points().unwrap_or_default())
}

/// Differs after the machine was started again. `None` where the system does not tell.
pub fn boot_id() -> Option<&'static str> {
    static ID: std::sync::LazyLock<Option<String>> = std::sync::LazyLock::new(|| {
        std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()
    });
    ID.as_deref()
}
