//! From a trapped call's registers, and the program's memory, to what it is about to do.

use std::fs::File;
use std::io::{self, IoSliceMut, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, OpenOptionsExt};

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::uio::{RemoteIoVec, process_vm_readv};
use nix::unistd::Pid;

use super::filter::{self, Call};
use super::kernel;
use crate::process::Process;
use crate::trapped::{Act, Caller, Writing, renamed, settled, written};

const PAGE: usize = 4096;
const CWD: u64 = libc::AT_FDCWD as u64;

/// A system call that waits for an answer.
pub struct Trapped(pub(super) libc::seccomp_notif);

/// A client's sandbox may deny the system call for this, and leave the file.
pub(super) fn read_memory(thread: i32, address: usize, buffer: &mut [u8]) -> nix::Result<()> {
    let remote = RemoteIoVec {
        base: address,
        len: buffer.len(),
    };
    match process_vm_readv(
        Pid::from_raw(thread),
        &mut [IoSliceMut::new(buffer)],
        &[remote],
    ) {
        Err(Errno::EPERM | Errno::ENOSYS) => {
            let memory = File::open(format!("/proc/{thread}/mem")).or(Err(Errno::EPERM))?;
            memory
                .read_exact_at(buffer, address as u64)
                .or(Err(Errno::EFAULT))
        }
        read => read.map(drop),
    }
}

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

    /// `None` if it can change nothing, as when it is bound to fail. An error if the program cannot be looked into.
    pub fn act(&self) -> io::Result<Option<Act>> {
        let [a, b, c, d, e, _] = self.0.data.args;
        let caller = Caller(self.thread());
        let opens = |folder: u64, name, flags: u64| {
            caller.opening(folder as i32, &self.text(name)?, flags as i32)
        };
        let entry = |folder: u64, name| caller.entry(folder as i32, &self.text(name)?);
        let act = || match self.call() {
            Some(Call::Open) => opens(CWD, a, b),
            Some(Call::OpenAt) => opens(a, b, c),
            Some(Call::OpenHow) => self.opens_how(a as i32, b, c),
            Some(Call::Cut) => opens(CWD, a, (libc::O_WRONLY | libc::O_TRUNC) as u64),
            Some(Call::CutOpen | Call::Allocate) => {
                written(caller.descriptor(a as i32), Writing::Cuts, 0)
            }
            Some(Call::Remove) => Ok(Some(Act::Remove(entry(CWD, a)?))),
            Some(Call::RemoveAt) => Ok(Some(Act::Remove(entry(a, b)?))),
            Some(Call::Rename) => renamed(entry(CWD, a)?, entry(CWD, b)?, 0),
            Some(Call::RenameAt) => renamed(entry(a, b)?, entry(c, d)?, 0),
            Some(Call::RenameAtWithFlags) => renamed(entry(a, b)?, entry(c, d)?, e as u32),
            Some(Call::Absent) | None => Ok(None),
        };
        settled(act())
    }

    /// `openat2` has its flags in memory, where no filter can test them.
    fn opens_how(&self, folder: i32, name: u64, how: u64) -> nix::Result<Option<Act>> {
        let mut fields = [0_u64; 3];
        read_memory(
            self.thread(),
            how as usize,
            bytemuck::bytes_of_mut(&mut fields),
        )?;
        let [flags, _, resolve] = fields;
        let flags = flags as i32;
        if flags & (libc::O_ACCMODE | libc::O_TRUNC) == 0 || flags & libc::O_PATH != 0 {
            return Ok(None);
        }
        let mut name = self.text(name)?;
        if resolve & libc::RESOLVE_IN_ROOT != 0 {
            name.splice(..0, *b"./");
        }
        Caller(self.thread()).opening(folder, &name, flags)
    }

    fn text(&self, address: u64) -> nix::Result<Vec<u8>> {
        let mut text = Vec::new();
        while text.len() < PAGE {
            let start = text.len();
            let next = address as usize + start;
            // The next page may not be mapped.
            text.resize(start + (PAGE - next % PAGE).min(256), 0);
            read_memory(self.thread(), next, &mut text[start..])?;
            if let Some(end) = text[start..].iter().position(|byte| *byte == 0) {
                text.truncate(start + end);
                return if text.is_empty() {
                    Err(Errno::ENOENT)
                } else {
                    Ok(text)
                };
            }
        }
        Err(Errno::EINVAL)
    }

    /// Writes a line to the program's own stderr, if that takes it at once.
    pub fn tell(&self, text: &str) {
        let borrowed = Process::of_thread(self.thread())
            .and_then(|process| kernel::borrow_descriptor(process.pid, 2).ok());
        let reopened = || {
            File::options()
                .append(true)
                .custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY)
                .open(Caller(self.thread()).descriptor(2))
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
