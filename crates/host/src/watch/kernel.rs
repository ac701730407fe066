//! All of the watch's `unsafe`: the system calls that have no safe wrapper.

use std::io::{self, IoSlice, IoSliceMut};
use std::os::fd::{AsRawFd, FromRawFd, OwnedFd, RawFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::AtomicU64;

use nix::errno::Errno;
use nix::libc::{self, seccomp_notif, sock_filter};
use nix::sys::socket::{ControlMessage, ControlMessageOwned, MsgFlags, recvmsg, sendmsg};
use nix::unistd::{ForkResult, Pid};

const RECEIVE: u32 = 0xc050_2100;
const SEND: u32 = 0xc018_2101;
/// In its first spelling, which every kernel takes.
const IS_WAITING: u32 = 0x8008_2102;
const SET_FLAGS: u32 = 0x4008_2104;

/// `ftruncate` of this descriptor fails, unless a watch of ours answers.
pub const PROBE: i32 = -0x7265;

pub enum Reply {
    Continue,
    Succeed,
    Fail(Errno),
}

fn owned(result: libc::c_long) -> nix::Result<OwnedFd> {
    // SAFETY: each caller passes a descriptor that the kernel has just made.
    Errno::result(result).map(|fd| unsafe { OwnedFd::from_raw_fd(fd as RawFd) })
}

pub fn install(program: &[sock_filter], flags: libc::c_ulong) -> nix::Result<OwnedFd> {
    let program = libc::sock_fprog {
        len: program.len() as u16,
        filter: program.as_ptr().cast_mut(),
    };
    // SAFETY: the kernel only reads the program, and copies it.
    owned(unsafe {
        libc::syscall(
            libc::SYS_seccomp,
            libc::SECCOMP_SET_MODE_FILTER,
            flags,
            &raw const program,
        )
    })
}

pub fn is_answered() -> bool {
    // SAFETY: the call takes two integers.
    unsafe { libc::ftruncate(PROBE, 0) == 0 }
}

/// Has the kernel hand the processor straight to the listener and back. Before Linux 6.6 it fails, and is only slower.
pub fn hurry(listener: &OwnedFd) {
    // SAFETY: the request takes its flag by value.
    unsafe { libc::ioctl(listener.as_raw_fd(), SET_FLAGS as _, 1_u64) };
}

pub fn receive(listener: &OwnedFd) -> nix::Result<seccomp_notif> {
    // SAFETY: all of its fields are integers, and the request fills in exactly one of it.
    unsafe {
        let mut notice: seccomp_notif = std::mem::zeroed();
        Errno::result(libc::ioctl(
            listener.as_raw_fd(),
            RECEIVE as _,
            &raw mut notice,
        ))
        .map(|_| notice)
    }
}

pub fn is_waiting(listener: &OwnedFd, id: u64) -> bool {
    // SAFETY: the request reads exactly one id.
    unsafe { libc::ioctl(listener.as_raw_fd(), IS_WAITING as _, &raw const id) == 0 }
}

/// It fails only if nobody waits for that answer any more.
pub fn send(listener: &OwnedFd, id: u64, reply: Reply) {
    let (error, flags) = match reply {
        Reply::Continue => (0, libc::SECCOMP_USER_NOTIF_FLAG_CONTINUE as u32),
        Reply::Succeed => (0, 0),
        Reply::Fail(errno) => (-(errno as i32), 0),
    };
    let mut response = libc::seccomp_notif_resp {
        id,
        val: 0,
        error,
        flags,
    };
    // SAFETY: the request reads exactly one response.
    unsafe { libc::ioctl(listener.as_raw_fd(), SEND as _, &raw mut response) };
}

pub fn pass(socket: &UnixStream, fd: &OwnedFd) -> nix::Result<()> {
    let rights = [ControlMessage::ScmRights(&[fd.as_raw_fd()])];
    sendmsg::<()>(
        socket.as_raw_fd(),
        &[IoSlice::new(b"w")],
        &rights,
        MsgFlags::empty(),
        None,
    )
    .map(drop)
}

/// `None` if the other end was closed with nothing passed.
pub fn take(socket: &UnixStream) -> Option<OwnedFd> {
    let mut byte = [0];
    let mut space = nix::cmsg_space!(RawFd);
    let mut buffers = [IoSliceMut::new(&mut byte)];
    let message = recvmsg::<()>(
        socket.as_raw_fd(),
        &mut buffers,
        Some(&mut space),
        MsgFlags::MSG_CMSG_CLOEXEC,
    )
    .ok()?;
    match message.cmsgs().ok()?.next()? {
        ControlMessageOwned::ScmRights(fds) => owned((*fds.first()?).into()).ok(),
        _ => None,
    }
}

/// Another process's own descriptor, with its place in the file.
pub fn borrow_descriptor(process: i32, fd: RawFd) -> nix::Result<OwnedFd> {
    // SAFETY: both calls take integers.
    unsafe {
        let process = owned(libc::syscall(libc::SYS_pidfd_open, process, 0))?;
        owned(libc::syscall(
            libc::SYS_pidfd_getfd,
            process.as_raw_fd(),
            fd,
            0,
        ))
    }
}

/// The child's id in the parent, and `None` in the child. The process must have one thread.
pub fn fork() -> nix::Result<Option<Pid>> {
    // SAFETY: the watch is entered after judging has joined its threads, and a listener forks before it starts any.
    Ok(match unsafe { nix::unistd::fork() }? {
        ForkResult::Parent { child } => Some(child),
        ForkResult::Child => None,
    })
}

/// Lets go of every other descriptor, so that no reader of a pipe waits for us. The caller must never return.
pub fn hold_only(kept: &[RawFd]) -> io::Result<()> {
    let names = crate::files::names_in("/proc/self/fd".as_ref())?;
    for fd in names
        .iter()
        .filter_map(|name| name.to_str()?.parse().ok())
        .filter(|fd| *fd > 2 && !kept.contains(fd))
    {
        // SAFETY: whatever owns it lies in a frame that is never returned to.
        unsafe { libc::close(fd) };
    }
    let nothing = std::fs::File::options()
        .read(true)
        .write(true)
        .open("/dev/null")?;
    nix::unistd::dup2_stdin(&nothing)?;
    nix::unistd::dup2_stdout(&nothing)?;
    Ok(nix::unistd::dup2_stderr(&nothing)?)
}

/// Zeroed numbers that all later forks of this process share.
pub fn shared_numbers(count: usize) -> nix::Result<&'static [AtomicU64]> {
    let access = libc::PROT_READ | libc::PROT_WRITE;
    let sharing = libc::MAP_SHARED | libc::MAP_ANONYMOUS;
    // SAFETY: a new mapping is zeroed and aligned, and this one is never unmapped.
    unsafe {
        let start = libc::mmap(
            std::ptr::null_mut(),
            count * size_of::<AtomicU64>(),
            access,
            sharing,
            -1,
            0,
        );
        (start != libc::MAP_FAILED)
            .then(|| std::slice::from_raw_parts(start.cast(), count))
            .ok_or_else(Errno::last)
    }
}

/// A child of this thread that has ended, stopped or gone on, with the `CLD_*` code and the status or the signal.
/// It stays to be waited for. nix cannot report a death by a real-time signal.
pub fn changed_child() -> Option<(Pid, [i32; 2])> {
    let states = libc::WEXITED
        | libc::WSTOPPED
        | libc::WCONTINUED
        | libc::WNOHANG
        | libc::WNOWAIT
        | libc::__WNOTHREAD;
    // SAFETY: the call fills in exactly one `siginfo_t`, in the form for a child.
    unsafe {
        let mut info: libc::siginfo_t = std::mem::zeroed();
        (libc::waitid(libc::P_ALL, 0, &raw mut info, states) == 0 && info.si_pid() != 0).then(
            || {
                (
                    Pid::from_raw(info.si_pid()),
                    [info.si_code, info.si_status()],
                )
            },
        )
    }
}

/// Takes any signal, real-time ones too.
pub fn signal(process: Pid, number: i32) {
    // SAFETY: the call takes two integers.
    unsafe { libc::kill(process.as_raw(), number) };
}
