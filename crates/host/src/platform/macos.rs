use std::ffi::{CStr, OsStr, OsString};
use std::fs::File;
use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::{NixPath, libc};

/// New files and new processes are both stamped by the wall clock.
pub use crate::clock::{
    now as file_clock, now as latest_file_time, now as precise_file_time, now as uptime,
};

pub fn resolved_executable() -> Option<PathBuf> {
    invoked_path()?.canonicalize().ok()
}

/// Here the standard library leaves links unresolved.
pub fn invoked_path() -> Option<PathBuf> {
    std::env::current_exe().ok()
}

pub fn rename_exclusive(folder: BorrowedFd, name: &Path, to: &Path) -> nix::Result<()> {
    // SAFETY: the descriptor is open, and the call only reads the two C strings.
    let rename = |name: &CStr, to: &CStr| unsafe {
        libc::renameatx_np(
            folder.as_raw_fd(),
            name.as_ptr(),
            libc::AT_FDCWD,
            to.as_ptr(),
            libc::RENAME_EXCL,
        )
    };
    Errno::result(name.with_nix_path(|name| to.with_nix_path(|to| rename(name, to)))??).map(drop)
}

/// APFS makes a clone only together with its name.
pub fn create_clone(
    from: &File,
    to: &Path,
    create: fn(&Path) -> io::Result<File>,
) -> io::Result<(File, bool)> {
    // SAFETY: the descriptor is open, and the call only reads the C string.
    let clone =
        |to: &CStr| unsafe { libc::fclonefileat(from.as_raw_fd(), libc::AT_FDCWD, to.as_ptr(), 0) };
    if to.with_nix_path(clone)? != 0 {
        return Ok((create(to)?, false));
    }
    let copy = File::open(to)?;
    // A clone inherits flags such as `uchg`, with which it could be neither changed nor removed.
    // SAFETY: the descriptor is open.
    Errno::result(unsafe { libc::fchflags(copy.as_raw_fd(), 0) })?;
    Ok((copy, true))
}

pub fn nameless_file(_: &Path) -> io::Result<File> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn spelling(path: &Path) -> Option<OsString> {
    /// The reply's length, then the name's offset and length, and then the name.
    const NAME: usize = 12;
    let mut reply = [0_u8; 1024];
    let mut request = libc::attrlist {
        bitmapcount: libc::ATTR_BIT_MAP_COUNT,
        reserved: 0,
        commonattr: libc::ATTR_CMN_NAME,
        volattr: 0,
        dirattr: 0,
        fileattr: 0,
        forkattr: 0,
    };
    // SAFETY: the call reads one request, and writes no more than the reply's length.
    let ask = |path: &CStr| unsafe {
        let request = (&raw mut request).cast();
        let length = reply.len();
        libc::getattrlist(
            path.as_ptr(),
            request,
            reply.as_mut_ptr().cast(),
            length,
            libc::FSOPT_NOFOLLOW,
        )
    };
    Errno::result(path.with_nix_path(ask).ok()?).ok()?;
    let name = CStr::from_bytes_until_nul(&reply[NAME..])
        .ok()?
        .to_str()
        .ok()?;
    // A mount point answers with its volume's name, and a hard link may answer with another's.
    (name.to_lowercase() == path.file_name()?.to_str()?.to_lowercase()).then(|| name.into())
}

pub fn mount_points() -> Option<Vec<PathBuf>> {
    let mut table = std::ptr::null_mut();
    // SAFETY: the call points at so many entries of its own, each with a C string. It is made once in a process.
    unsafe {
        let count = usize::try_from(libc::getmntinfo(&raw mut table, libc::MNT_NOWAIT))
            .ok()
            .filter(|count| *count > 0)?;
        let name = |mount: &libc::statfs| {
            OsStr::from_bytes(CStr::from_ptr(mount.f_mntonname.as_ptr()).to_bytes()).into()
        };
        Some(
            std::slice::from_raw_parts(table, count)
                .iter()
                .map(name)
                .collect(),
        )
    }
}

/// Finder's trash cannot be listed without Full Disk Access, and does not say where an item was.
pub fn system_trash() -> io::Result<Vec<(PathBuf, PathBuf, u64)>> {
    Ok(Vec::new())
}

pub fn processors() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}
