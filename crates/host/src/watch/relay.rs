//! Standing in for the program towards whoever started it: its signals go down, and its stops and its end come up.

use std::io::Read;
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::net::UnixStream;

use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigSet, Signal, raise};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{Id, WaitPidFlag, waitid};
use nix::unistd::{Pid, getpid, getsid};

use super::kernel;
use crate::process::Process;

/// A `CLD_*` code, and a status or a signal.
type Change = [i32; 2];

/// Waits for each child that has changed, and hands on the changes of `program`.
/// Each is handed on before it is waited for, so that a listener killed in between loses none.
pub fn reap(program: Option<Pid>, mut changed: impl FnMut(Change)) {
    while let Some((child, change)) = kernel::changed_child() {
        if Some(child) == program {
            changed(change);
        }
        let state = match change[0] {
            libc::CLD_STOPPED | libc::CLD_TRAPPED => WaitPidFlag::WSTOPPED,
            libc::CLD_CONTINUED => WaitPidFlag::WCONTINUED,
            _ => WaitPidFlag::WEXITED,
        };
        let _ = waitid(Id::Pid(child), state | WaitPidFlag::WNOHANG);
    }
}

pub fn is_end([code, _]: Change) -> bool {
    matches!(code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED)
}

/// A client's sandbox may deny `sendto`, which the socket's own `write` would use.
pub fn report(front: &UnixStream, message: [i32; 2]) {
    // If the front is gone, nobody wants to know.
    let _ = nix::unistd::write(front, bytemuck::bytes_of(&message));
}

pub fn hear(mut listener: &UnixStream) -> Option<[i32; 2]> {
    let mut message = [0; 2];
    listener
        .read_exact(bytemuck::bytes_of_mut(&mut message))
        .ok()
        .map(|()| message)
}

pub fn signals(set: &SigSet) -> nix::Result<SignalFd> {
    SignalFd::with_flags(set, SfdFlags::SFD_NONBLOCK | SfdFlags::SFD_CLOEXEC)
}

/// Does as the program has done.
fn imitate(program: Pid, [code, status]: Change) {
    let unblocked = |signal: Signal| SigSet::from(signal).thread_unblock();
    match (code, Signal::try_from(status)) {
        (libc::CLD_EXITED, _) => std::process::exit(status),
        (libc::CLD_KILLED | libc::CLD_DUMPED, signal) => {
            let _ = signal.map(unblocked);
            crate::signals::die_by(status);
            std::process::exit(128 + status)
        }
        // A stop that reached the whole group is over by the time that we hear of it.
        (libc::CLD_STOPPED, Ok(signal))
            if Process::with_id(program.as_raw()).is_some_and(|it| it.state == 'T') =>
        {
            // It is raised first: one that is pending already must not stop us once, and then this one again.
            let _ = raise(signal)
                .and_then(|()| unblocked(signal))
                .and_then(|()| SigSet::from(signal).thread_block());
        }
        _ => {}
    }
}

/// All signals are blocked by now. If the listener is killed, the program becomes this process's own child.
pub fn stand_in(program: Pid, listener: Pid, socket: UnixStream, signals: &SignalFd) -> ! {
    // At worst a reader sees the end of the output only when the program exits.
    let _ = kernel::hold_only(&[socket.as_raw_fd(), signals.as_raw_fd()]);
    let mut socket = Some(socket);
    loop {
        let sources = [signals.as_fd()]
            .into_iter()
            .chain(socket.as_ref().map(AsFd::as_fd));
        let mut watched: Vec<_> = sources
            .map(|fd| PollFd::new(fd, PollFlags::POLLIN))
            .collect();
        let has_news = poll(&mut watched, PollTimeout::NONE).is_ok()
            && watched.get(1).is_some_and(|it| it.any() == Some(true));
        if has_news {
            match socket.as_ref().and_then(hear) {
                Some(change) => imitate(program, change),
                None => socket = None,
            }
        }
        while let Ok(Some(signal)) = signals.read_signal() {
            let number = signal.ssi_signo as i32;
            // A terminal signals the whole group, but tells only the leader of its session of a hangup.
            let has_it_already = signal.ssi_code == libc::SI_KERNEL
                && !(number == libc::SIGHUP && getsid(None) == Ok(getpid()))
                || [program, listener].contains(&Pid::from_raw(signal.ssi_pid as i32));
            if number != libc::SIGCHLD && !has_it_already {
                kernel::signal(program, number);
            }
        }
        reap(Some(program), |change| imitate(program, change));
    }
}
