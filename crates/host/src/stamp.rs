//! What `stat` says of an entry, in a form that can be mapped from a file.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;

use nix::fcntl::{AT_FDCWD, AtFlags, OFlag};
use nix::sys::stat::{Mode, fstatat};

pub const NANOS: i64 = 1_000_000_000;

/// Programs put an old `modified` back, and cannot do that with `changed`. Both are in nanoseconds.
#[derive(Debug, Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Stamp {
    pub size: u64,
    pub modified: i64,
    pub changed: i64,
    pub inode: u64,
    pub mode: u32,
    pub names: u32,
}

impl Stamp {
    /// `None` if nothing is there. No link is followed at the end.
    pub fn of(path: &Path) -> io::Result<Option<Self>> {
        Self::within(AT_FDCWD, path)
    }

    #[allow(
        clippy::unnecessary_cast,
        reason = "the types differ between platforms"
    )]
    pub fn within(folder: impl AsFd, name: &Path) -> io::Result<Option<Self>> {
        let stat = match fstatat(folder, name, AtFlags::AT_SYMLINK_NOFOLLOW) {
            Err(nix::Error::ENOENT | nix::Error::ENOTDIR) => return Ok(None),
            stat => stat?,
        };
        let time = |seconds: i64, nanos: i64| seconds.saturating_mul(NANOS).saturating_add(nanos);
        Ok(Some(Self {
            size: stat.st_size as u64,
            modified: time(stat.st_mtime, stat.st_mtime_nsec),
            changed: time(stat.st_ctime, stat.st_ctime_nsec),
            inode: stat.st_ino,
            mode: stat.st_mode as u32,
            names: stat.st_nlink as u32,
        }))
    }

    /// Whether another write could still leave the same stamp, given the file clock's time before this one was taken.
    pub fn is_racy(&self, now: u64) -> bool {
        let grain = if self.changed % NANOS == 0 { 2_000 } else { 0 };
        self.changed / 1_000_000 + grain >= now as i64
    }
}

/// A folder, opened only to look up names in it.
pub fn open_folder(path: &Path) -> io::Result<OwnedFd> {
    #[cfg(target_os = "linux")]
    let purpose = OFlag::O_PATH;
    #[cfg(not(target_os = "linux"))]
    let purpose = OFlag::O_RDONLY;
    Ok(nix::fcntl::open(
        path,
        purpose | OFlag::O_DIRECTORY | OFlag::O_CLOEXEC,
        Mode::empty(),
    )?)
}

pub use memmap2::Mmap as Mapped;

/// For a file that is only ever replaced whole.
pub fn map(file: &File) -> io::Result<Mapped> {
    const READ_IN_FULL: u64 = 512 << 10;
    let mut options = memmap2::MmapOptions::new();
    if file.metadata()?.len() <= READ_IN_FULL {
        options.populate();
    }
    // SAFETY: nothing writes into such a file, so the mapped bytes do not change.
    unsafe { options.map(file) }
}
