//! What a program under the watch or the trace is about to do, worked out from its call's arguments.
//!
//! The kernel resolves each path, from the program's own folders in `/proc`.

use std::ffi::OsStr;
use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;

use crate::files;

const RENAME_NOREPLACE: u32 = 1;
const RENAME_EXCHANGE: u32 = 2;
#[cfg(target_os = "linux")]
const ONLY_TO_LOOK: i32 = libc::O_PATH;
#[cfg(not(target_os = "linux"))]
const ONLY_TO_LOOK: i32 = libc::O_RDONLY;

/// Names that mean something else to each process, with what they are below its folder in `/proc`.
const OWN_NAMES: [(&str, &str); 6] = [
    ("/proc/self", "."),
    ("/proc/thread-self", "."),
    ("/dev/fd", "fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
];

/// Paths are absolute, with no symlink but at the end.
pub enum Act {
    Remove(Target),
    Write {
        file: Target,
        writing: Writing,
    },
    Rename {
        from: Target,
        to: Target,
        replaces: bool,
    },
    Exchange(Target, Target),
    /// It makes, appends to or changes the mode of something, and destroys nothing.
    Touch(Target),
}

#[derive(Clone, Copy, PartialEq)]
pub enum Writing {
    /// The file is opened for writing, and may well stay as it is.
    Opens,
    Begins,
    /// Content goes at once.
    Cuts,
}

pub struct Target {
    pub path: PathBuf,
    /// The way there as the program itself sees the disk, and whether a last link on it is followed.
    route: (PathBuf, bool),
}

impl Target {
    /// False if nothing is there, or if the program has other mounts and means another file.
    pub fn is_as_we_see_it(&self) -> bool {
        let (route, follows) = &self.route;
        let theirs = if *follows {
            route.metadata()
        } else {
            route.symlink_metadata()
        };
        match (theirs, self.path.symlink_metadata()) {
            (Ok(theirs), Ok(ours)) => files::identity(&theirs) == files::identity(&ours),
            _ => false,
        }
    }

    /// Whether the call's own name for it ends in a link that leads elsewhere.
    pub fn is_behind_a_link(&self) -> bool {
        self.route.1 && self.route.0.is_symlink()
    }
}

/// A thread or a process, by its id.
#[derive(Clone, Copy)]
pub struct Caller(pub i32);

/// `None` if the call is bound to fail. An error if the program cannot be looked into.
pub(crate) fn settled(act: nix::Result<Option<Act>>) -> io::Result<Option<Act>> {
    use Errno::{EACCES, EFAULT, EINVAL, ELOOP, ENAMETOOLONG, ENOENT, ENOTDIR, ESRCH};
    match act {
        Err(ENOENT | ENOTDIR | EACCES | ELOOP | EFAULT | ESRCH | EINVAL | ENAMETOOLONG) => Ok(None),
        act => Ok(act?),
    }
}

impl Caller {
    pub(crate) fn descriptor(self, number: i32) -> PathBuf {
        match number {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.0).into(),
            _ => format!("/proc/{}/fd/{number}", self.0).into(),
        }
    }

    /// With an empty name, it leads to the descriptor itself.
    pub(crate) fn route(self, folder: i32, name: &[u8]) -> PathBuf {
        let path = Path::new(OsStr::from_bytes(name));
        let Ok(from_root) = path.strip_prefix("/") else {
            return files::below(&self.descriptor(folder), path);
        };
        let own = OWN_NAMES
            .iter()
            .find_map(|(name, place)| Some((*place, path.strip_prefix(name).ok()?)));
        let (place, rest) = own.unwrap_or(("root", from_root));
        files::below(format!("/proc/{}/{place}", self.0).as_ref(), rest)
    }

    /// A name in a folder, which need not exist.
    pub(crate) fn entry(self, folder: i32, name: &[u8]) -> nix::Result<Target> {
        let route = self.route(folder, name);
        if name.is_empty() {
            return Err(Errno::ENOENT);
        }
        let (parent, name) = route.parent().zip(route.file_name()).ok_or(Errno::EINVAL)?;
        let parent = if parent == self.descriptor(folder) {
            nix::fcntl::readlink(parent)?.into()
        } else {
            true_name(&look_at(parent, libc::O_DIRECTORY)?)?
        };
        Ok(Target {
            path: parent.join(name),
            route: (route, false),
        })
    }

    pub(crate) fn opening(self, folder: i32, name: &[u8], flags: i32) -> nix::Result<Option<Act>> {
        let writing = if flags & libc::O_TRUNC == 0 {
            Writing::Opens
        } else {
            Writing::Cuts
        };
        let must_be_new = flags & libc::O_CREAT != 0 && flags & libc::O_EXCL != 0;
        let only_adds = flags & libc::O_APPEND != 0 || flags & libc::O_ACCMODE == libc::O_RDONLY;
        match written(self.route(folder, name), writing, flags & libc::O_NOFOLLOW) {
            Err(Errno::ENOENT) if flags & libc::O_CREAT != 0 => {
                Ok(Some(Act::Touch(self.entry(folder, name)?)))
            }
            Ok(_) if must_be_new => Ok(None),
            Ok(Some(Act::Write {
                file,
                writing: Writing::Opens,
            })) if only_adds => Ok(Some(Act::Touch(file))),
            act => act,
        }
    }

    pub(crate) fn touching(self, folder: i32, name: &[u8]) -> nix::Result<Option<Act>> {
        let route = self.route(folder, name);
        let target = match look_at(&route, 0) {
            Ok(file) => Target {
                path: true_name(&file)?,
                route: (route, true),
            },
            Err(_) => self.entry(folder, name)?,
        };
        Ok(Some(Act::Touch(target)))
    }
}

fn look_at(route: &Path, flags: i32) -> nix::Result<File> {
    let flags = nix::fcntl::OFlag::from_bits_retain(ONLY_TO_LOOK | libc::O_CLOEXEC | flags);
    nix::fcntl::open(route, flags, nix::sys::stat::Mode::empty()).map(File::from)
}

fn true_name(file: &File) -> nix::Result<PathBuf> {
    nix::fcntl::readlink(&*format!("/proc/self/fd/{}", file.as_raw_fd())).map(PathBuf::from)
}

pub(crate) fn written(route: PathBuf, writing: Writing, flags: i32) -> nix::Result<Option<Act>> {
    let opened = look_at(&route, flags)?;
    let metadata = opened.metadata().or(Err(Errno::EIO))?;
    let is_a_disk = metadata.file_type().is_block_device();
    if !(is_a_disk || metadata.is_file() && metadata.nlink() > 0) {
        return Ok(None);
    }
    let file = Target {
        path: true_name(&opened)?,
        route: (route, true),
    };
    Ok(Some(
        if is_a_disk || metadata.len() > 0 || writing == Writing::Begins {
            Act::Write { file, writing }
        } else {
            Act::Touch(file)
        },
    ))
}

pub(crate) fn renamed(from: Target, to: Target, flags: u32) -> nix::Result<Option<Act>> {
    Ok(
        (from.path != to.path).then_some(match flags & RENAME_EXCHANGE {
            0 => Act::Rename {
                from,
                to,
                replaces: flags & RENAME_NOREPLACE == 0,
            },
            _ => Act::Exchange(from, to),
        }),
    )
}
