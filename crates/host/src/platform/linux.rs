use std::ffi::{CStr, OsStr, OsString};
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use bstr::ByteSlice;
use nix::libc;
use nix::sched::{CpuSet, sched_getaffinity};
use nix::sys::memfd::{MFdFlags, memfd_create};
use nix::time::{ClockId, clock_gettime};

pub fn resolved_executable() -> Option<PathBuf> {
    std::env::current_exe().ok()
}

/// The path that this process was started by, with its links unresolved. `argv[0]` may be just a name.
pub fn invoked_path() -> Option<PathBuf> {
    // SAFETY: the kernel's auxiliary vector holds null or a C string that lives as long as the process.
    let name = unsafe {
        (libc::getauxval(libc::AT_EXECFN) as *const libc::c_char)
            .as_ref()
            .map(|start| CStr::from_ptr(start))
    }?;
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

#[cfg(target_env = "gnu")]
pub fn rename_exclusive(folder: BorrowedFd, name: &Path, to: &Path) -> nix::Result<()> {
    nix::fcntl::renameat2(
        folder,
        name,
        nix::fcntl::AT_FDCWD,
        to,
        nix::fcntl::RenameFlags::RENAME_NOREPLACE,
    )
}

#[cfg(not(target_env = "gnu"))]
pub fn rename_exclusive(_: BorrowedFd, _: &Path, _: &Path) -> nix::Result<()> {
    Err(nix::Error::ENOSYS)
}

/// Makes the new file `to`, and says whether it shares the blocks of `from`. If not, it is empty.
pub fn create_clone(
    from: &File,
    to: &Path,
    create: fn(&Path) -> io::Result<File>,
) -> io::Result<(File, bool)> {
    let copy = create(to)?;
    // SAFETY: both descriptors are open, and the request takes the source's by value.
    let is_clone = unsafe { libc::ioctl(copy.as_raw_fd(), libc::FICLONE, from.as_raw_fd()) == 0 };
    Ok((copy, is_clone))
}

pub fn nameless_file(folder: &Path) -> io::Result<File> {
    // It can be given a name only through `/proc`.
    fs::symlink_metadata("/proc/self/fd")?;
    File::options()
        .read(true)
        .write(true)
        .mode(0o600)
        .custom_flags(libc::O_TMPFILE)
        .open(folder)
}

/// The name under which the disk keeps `path`, if it ignores case.
pub fn spelling(_: &Path) -> Option<OsString> {
    None
}

pub fn mount_points() -> Option<Vec<PathBuf>> {
    let unescape = |field: &[u8]| {
        field
            .replace(r"\040", " ")
            .replace(r"\011", "\t")
            .replace(r"\012", "\n")
            .replace(r"\134", r"\")
    };
    let mount_point =
        |line: &[u8]| Some(OsStr::from_bytes(&unescape(line.split_str(" ").nth(4)?)).into());
    Some(
        fs::read("/proc/self/mountinfo")
            .ok()?
            .lines()
            .filter_map(mount_point)
            .collect(),
    )
}

/// Every item in the desktop's trashes: its `.trashinfo` file, where it was, and when it was deleted.
pub fn system_trash() -> io::Result<Vec<(PathBuf, PathBuf, u64)>> {
    let items = trash::os_limited::list()
        .map_err(io::Error::other)?
        .into_iter();
    Ok(items
        .map(|item| {
            (
                item.id.clone().into(),
                item.original_path(),
                item.time_deleted.max(0) as u64 * 1000,
            )
        })
        .collect())
}

fn millis(clock: ClockId) -> nix::Result<u64> {
    clock_gettime(clock).map(|now| Duration::from(now).as_millis() as u64)
}

/// The time by the clock that stamps new files, which lags the precise one by up to a tick.
pub fn file_clock() -> u64 {
    millis(ClockId::CLOCK_REALTIME_COARSE).unwrap_or_else(|_| crate::clock::now())
}

/// The stamp that a file would get now. No file has a later one, though it may be ahead of the [`file_clock`].
pub fn latest_file_time() -> u64 {
    let stamp = || stamp_of(&file_in_memory()?);
    stamp().unwrap_or_else(|_| crate::clock::now())
}

/// The same, but precise where the kernel can be: since Linux 6.13, for a file whose times have just been read.
pub fn precise_file_time() -> u64 {
    let stamp = || {
        let file = file_in_memory()?;
        stamp_of(&file)?;
        file.set_modified(SystemTime::UNIX_EPOCH)?;
        stamp_of(&file)
    };
    stamp().unwrap_or_else(|_| crate::clock::now())
}

fn file_in_memory() -> io::Result<File> {
    Ok(memfd_create(c"clock", MFdFlags::MFD_CLOEXEC)?.into())
}

fn stamp_of(file: &File) -> io::Result<u64> {
    let status = file.metadata()?;
    Ok((status.ctime() * 1000 + status.ctime_nsec() / 1_000_000) as u64)
}

/// Milliseconds since boot, the clock of a process's start time.
pub fn uptime() -> u64 {
    millis(ClockId::CLOCK_BOOTTIME).unwrap_or(0)
}

/// The standard library's count reads several files of the control group, which takes longer than it saves.
pub fn processors() -> usize {
    let count = |allowed: CpuSet| {
        (0..CpuSet::count())
            .filter(|cpu| allowed.is_set(*cpu) == Ok(true))
            .count()
    };
    sched_getaffinity(nix::unistd::Pid::from_raw(0)).map_or(1, count)
}
