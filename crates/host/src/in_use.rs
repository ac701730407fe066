//! Which files other programs have open for writing, or mapped. Only Linux tells; elsewhere none seems to be.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::PathBuf;

/// A quick test, which may say yes in vain.
#[cfg(target_os = "linux")]
pub fn may_be_written(file: &File) -> bool {
    use nix::libc;
    use std::os::fd::AsRawFd;
    const SET_SIGNAL: libc::c_int = 10;
    let descriptor = file.as_raw_fd();
    // SAFETY: these calls take and give only numbers. A read lease is refused while anyone can write to the file.
    // If someone opens it before the lease is given back, we get a signal that is ignored by default.
    unsafe {
        libc::fcntl(descriptor, SET_SIGNAL, libc::SIGURG);
        let is_refused = libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_RDLCK) != 0;
        libc::fcntl(descriptor, libc::F_SETLEASE, libc::F_UNLCK);
        is_refused
    }
}

#[cfg(not(target_os = "linux"))]
pub fn may_be_written(_: &File) -> bool {
    false
}

/// False also where that cannot be told, and for another user's programs, which [`writers`] does not see.
pub fn is_surely_idle(file: &File) -> bool {
    cfg!(target_os = "linux") && !may_be_written(file)
}

fn other_processes() -> impl Iterator<Item = (i32, PathBuf)> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    entries
        .filter_map(|entry| Some((entry.file_name().to_str()?.parse().ok()?, entry.path())))
        .filter(|(pid, _)| *pid != std::process::id() as i32)
}

/// For each file that is open for writing, by its device and inode: one process that has it so.
pub fn writers() -> HashMap<(u64, u64), i32> {
    let mut writers = HashMap::new();
    for (pid, folder) in other_processes() {
        for descriptor in fs::read_dir(folder.join("fd"))
            .into_iter()
            .flatten()
            .flatten()
        {
            let may_write = descriptor
                .metadata()
                .is_ok_and(|link| link.permissions().mode() & 0o200 != 0);
            if may_write && let Ok(file) = descriptor.path().metadata() {
                writers.insert((file.dev(), file.ino()), pid);
            }
        }
    }
    writers
}

/// The inodes that are mapped so that a write to memory changes the file. Such a write moves none of its times.
pub fn mapped_inodes() -> HashSet<u64> {
    let mut inodes = HashSet::new();
    for (_, folder) in other_processes() {
        let Ok(maps) = fs::read(folder.join("maps")) else {
            continue;
        };
        for row in String::from_utf8_lossy(&maps).lines() {
            let mut fields = row.split(' ').skip(1);
            let is_shared = fields
                .next()
                .is_some_and(|access| access.contains('w') && access.ends_with('s'));
            if is_shared {
                inodes.extend(fields.nth(2).and_then(|inode| inode.parse::<u64>().ok()));
            }
        }
    }
    inodes
}
