//! What differs between Linux and macOS. Only the Linux halves have been run.

use std::ffi::{CStr, OsStr};
use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::libc;

pub fn executable() -> Option<PathBuf> {
    static PATH: std::sync::OnceLock<Option<PathBuf>> = std::sync::OnceLock::new();
    let find = || std::env::current_exe().ok().or_else(|| invoked_path()?.canonicalize().ok());
    PATH.get_or_init(find).clone()
}

/// The path that this process was started by, with its links unresolved. `argv[0]` may be just a name.
#[cfg(target_os = "linux")]
pub fn invoked_path() -> Option<PathBuf> {
    // SAFETY: the kernel's auxiliary vector holds null or a C string that lives as long as the process.
    let name = unsafe {
        (libc::getauxval(libc::AT_EXECFN) as *const libc::c_char).as_ref().map(|start| CStr::from_ptr(start))
    }?;
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

#[cfg(not(target_os = "linux"))]
pub fn invoked_path() -> Option<PathBuf> {
    std::env::current_exe().ok()
}

/// Renames `name` in `folder` to `to`, failing if something is there already.
pub fn rename_new(folder: impl AsFd, name: &Path, to: &Path) -> io::Result<()> {
    use nix::fcntl::{AT_FDCWD, renameat};
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    match nix::fcntl::renameat2(&folder, name, AT_FDCWD, to, nix::fcntl::RenameFlags::RENAME_NOREPLACE) {
        // The filesystem does not know the flag.
        Err(nix::Error::EINVAL | nix::Error::ENOSYS) => {}
        done => return Ok(done?),
    }
    if to.symlink_metadata().is_ok() {
        return Err(io::ErrorKind::AlreadyExists.into());
    }
    Ok(renameat(folder, name, AT_FDCWD, to)?)
}

/// Makes `to` share the blocks of `from`, where the filesystem can.
pub fn reflink(from: &File, to: &File) -> bool {
    #[cfg(target_os = "linux")]
    {
        use std::os::fd::AsRawFd;
        // SAFETY: both descriptors are open, and the request takes the source's by value.
        unsafe { libc::ioctl(to.as_raw_fd(), libc::FICLONE, from.as_raw_fd()) == 0 }
    }
    #[cfg(not(target_os = "linux"))]
    {
        let _ = (from, to);
        false
    }
}

/// The mount point that `path` is under. Two bind mounts share a device, and `rename` still cannot cross them.
pub fn mount_point(path: &Path) -> PathBuf {
    use std::os::unix::fs::MetadataExt;
    let device = |path: &Path| path.symlink_metadata().ok().map(|metadata| metadata.dev());
    let listed = mount_points();
    let is_top = |folder: &&Path| {
        listed.iter().any(|mount| mount.as_os_str() == folder.as_os_str())
            || listed.is_empty() && folder.parent().is_none_or(|parent| device(parent) != device(folder))
    };
    path.ancestors().find(is_top).unwrap_or(Path::new("/")).to_path_buf()
}

pub fn mount_points() -> &'static [PathBuf] {
    static MOUNTS: std::sync::OnceLock<Vec<PathBuf>> = std::sync::OnceLock::new();
    MOUNTS.get_or_init(|| {
        use bstr::ByteSlice;
        // Without the table, `mount_point` goes by devices.
        let Ok(table) = std::fs::read("/proc/self/mountinfo") else { return Vec::new() };
        let unescape = |field: &[u8]| {
            field.replace(r"\040", " ").replace(r"\011", "\t").replace(r"\012", "\n").replace(r"\134", r"\")
        };
        table
            .lines()
            .filter_map(|line| Some(OsStr::from_bytes(&unescape(line.split_str(" ").nth(4)?)).into()))
            .collect()
    })
}

/// Every item in the system's trashes: its `.trashinfo` file, where it was, and when it was deleted.
pub fn system_trash() -> io::Result<Vec<(PathBuf, PathBuf, u64)>> {
    #[cfg(target_os = "linux")]
    let items = trash::os_limited::list().map_err(io::Error::other)?;
    #[cfg(not(target_os = "linux"))]
    let items: Vec<trash::TrashItem> = Vec::new();
    Ok(items
        .into_iter()
        .map(|item| (item.id.clone().into(), item.original_path(), item.time_deleted.max(0) as u64 * 1000))
        .collect())
}

/// The time by the clock that stamps new files, which lags the precise one by up to a tick.
pub fn file_clock() -> u64 {
    #[cfg(target_os = "linux")]
    if let Ok(now) = nix::time::clock_gettime(nix::time::ClockId::CLOCK_REALTIME_COARSE) {
        return std::time::Duration::from(now).as_millis() as u64;
    }
    super::clock::now()
}

/// Milliseconds since boot, the clock of a process's start time.
pub fn uptime() -> u64 {
    #[cfg(target_os = "linux")]
    let clock = nix::time::ClockId::CLOCK_BOOTTIME;
    #[cfg(not(target_os = "linux"))]
    let clock = nix::time::ClockId::CLOCK_MONOTONIC;
    nix::time::clock_gettime(clock).map_or(0, |now| std::time::Duration::from(now).as_millis() as u64)
}

/// The standard library's count reads several files of the control group, which takes longer than it saves.
pub fn processors() -> usize {
    #[cfg(target_os = "linux")]
    if let Ok(allowed) = nix::sched::sched_getaffinity(nix::unistd::Pid::from_raw(0)) {
        return (0..nix::sched::CpuSet::count()).filter(|cpu| allowed.is_set(*cpu) == Ok(true)).count();
    }
    std::thread::available_parallelism().map_or(1, usize::from)
}
