//! From a trapped call's registers to the files that it means. The kernel resolves each path, from the program's own folders.

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, IoSliceMut, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt, OpenOptionsExt};
use std::path::{Path, PathBuf};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::filter::{self, Call};
use super::kernel;
use crate::process::Process;
use crate::trapped::{Act, Target};

const PAGE: usize = 4096;
const CWD: u64 = libc::AT_FDCWD as u64;

/// Names that mean something else to each process, with what they are below its folder in `/proc`.
const OWN_NAMES: [(&str, &str); 6] = [
    ("/proc/self", "."),
    ("/proc/thread-self", "."),
    ("/dev/fd", "fd"),
    ("/dev/stdin", "fd/0"),
    ("/dev/stdout", "fd/1"),
    ("/dev/stderr", "fd/2"),
];

/// A system call that waits for an answer.
pub struct Trapped(pub(super) libc::seccomp_notif);

impl Trapped {
    pub fn thread(&self) -> i32 {
        self.0.pid as i32
    }

    fn call(&self) -> Option<Call> {
        filter::call(self.0.data.arch, self.0.data.nr as u32)
    }

    pub(super) fn is_probe(&self) -> bool {
        self.0.data.args[0] as i32 == kernel::PROBE && self.call() == Some(Call::CutOpen)
    }

    /// `None` if it can destroy nothing, as when it is bound to fail. An error if the program cannot be looked into.
    pub fn act(&self) -> io::Result<Option<Act>> {
        let [a, b, c, d, e, _] = self.0.data.args;
        let opens = |folder, name, flags: u64| {
            let flags = flags as i32;
            written(
                self.route(folder, name)?,
                flags & libc::O_TRUNC != 0,
                flags & libc::O_NOFOLLOW,
            )
        };
        let act = || match self.call() {
            Some(Call::Open) => opens(CWD, a, b),
            Some(Call::OpenAt) => opens(a, b, c),
            Some(Call::Cut) => opens(CWD, a, libc::O_TRUNC as u64),
            Some(Call::CutOpen | Call::Allocate) => written(self.descriptor(a), true, 0),
            Some(Call::Remove) => Ok(Some(Act::Remove(self.entry(CWD, a)?))),
            Some(Call::RemoveAt) => Ok(Some(Act::Remove(self.entry(a, b)?))),
            Some(Call::Rename) => renamed(self.entry(CWD, a)?, self.entry(CWD, b)?, 0),
            Some(Call::RenameAt) => renamed(self.entry(a, b)?, self.entry(c, d)?, 0),
            Some(Call::RenameAtWithFlags) => {
                renamed(self.entry(a, b)?, self.entry(c, d)?, e as u32)
            }
            Some(Call::Absent) | None => Ok(None),
        };
        match act() {
            Err(
                Errno::ENOENT
                | Errno::ENOTDIR
                | Errno::EACCES
                | Errno::ELOOP
                | Errno::EFAULT
                | Errno::ESRCH
                | Errno::EINVAL,
            ) => Ok(None),
            act => Ok(act?),
        }
    }

    fn text(&self, mut address: usize) -> nix::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < PAGE {
            // The next page may not be mapped.
            let (start, len) = (text.len(), (PAGE - address % PAGE).min(256));
            text.resize(start + len, 0);
            let remote = RemoteIoVec { base: address, len };
            process_vm_readv(
                Pid::from_raw(self.thread()),
                &mut [IoSliceMut::new(&mut text[start..])],
                &[remote],
            )?;
            if let Some(end) = text[start..].iter().position(|byte| *byte == 0) {
                text.truncate(start + end);
                return if text.is_empty() {
                    Err(Errno::ENOENT)
                } else {
                    Ok(text)
                };
            }
            address += len;
        }
        Err(Errno::EINVAL)
    }

    fn descriptor(&self, fd: u64) -> PathBuf {
        match fd as i32 {
            libc::AT_FDCWD => format!("/proc/{}/cwd", self.thread()).into(),
            fd => format!("/proc/{}/fd/{fd}", self.thread()).into(),
        }
    }

    fn route(&self, folder: u64, address: u64) -> nix::Result<PathBuf> {
        let text = self.text(address as usize)?;
        let path = Path::new(OsStr::from_bytes(&text));
        let Ok(from_root) = path.strip_prefix("/") else {
            return Ok(self.descriptor(folder).join(path));
        };
        let own = OWN_NAMES
            .iter()
            .find_map(|(name, place)| Some((*place, path.strip_prefix(name).ok()?)));
        let (place, rest) = own.unwrap_or(("root", from_root));
        Ok(crate::files::below(
            format!("/proc/{}/{place}", self.thread()).as_ref(),
            rest,
        ))
    }

    /// A name in a folder, which need not exist.
    fn entry(&self, folder: u64, address: u64) -> nix::Result<Target> {
        let route = self.route(folder, address)?;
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

    /// Writes a line to the program's own stderr, if that takes it at once.
    pub fn tell(&self, text: &str) {
        let borrowed = Process::of_thread(self.thread())
            .and_then(|process| kernel::borrow_descriptor(process.pid, 2).ok());
        let reopened = || {
            File::options()
                .append(true)
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                .open(self.descriptor(2))
                .ok()
        };
        let has_room = |file: &File| {
            poll(
                &mut [PollFd::new(file.as_fd(), PollFlags::POLLOUT)],
                PollTimeout::ZERO,
            ) == Ok(1)
        };
        if let Some(mut stderr) = borrowed.map(File::from).or_else(reopened).filter(has_room) {
            // The log has it either way.
            let _ = stderr.write_all(format!("{text}\n").as_bytes());
        }
    }
}

fn look_at(route: &Path, flags: i32) -> nix::Result<File> {
    let flags = nix::fcntl::OFlag::from_bits_retain(libc::O_PATH | libc::O_CLOEXEC | flags);
    nix::fcntl::open(route, flags, nix::sys::stat::Mode::empty()).map(File::from)
}

fn true_name(file: &File) -> nix::Result<PathBuf> {
    nix::fcntl::readlink(&*format!("/proc/self/fd/{}", file.as_raw_fd())).map(PathBuf::from)
}

fn written(route: PathBuf, cuts: bool, flags: i32) -> nix::Result<Option<Act>> {
    let file = look_at(&route, flags)?;
    let metadata = file.metadata().or(Err(Errno::EIO))?;
    if !(metadata.is_file() && metadata.len() > 0 && metadata.nlink() > 0
        || metadata.file_type().is_block_device())
    {
        return Ok(None);
    }
    Ok(Some(Act::Write {
        file: Target {
            path: true_name(&file)?,
            route: (route, true),
        },
        cuts,
    }))
}

fn renamed(from: Target, to: Target, flags: u32) -> nix::Result<Option<Act>> {
    Ok(
        (from.path != to.path).then_some(match flags & libc::RENAME_EXCHANGE {
            0 => Act::Rename {
                from,
                to,
                replaces: flags & libc::RENAME_NOREPLACE == 0,
            },
            _ => Act::Exchange(from, to),
        }),
    )
}
