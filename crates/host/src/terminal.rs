//! Pseudo-terminals and terminal modes.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::time::Duration;

use nix::fcntl::{FcntlArg, FdFlag, OFlag, fcntl};
use nix::libc;
use nix::pty::Winsize;
use nix::sys::termios::{LocalFlags, SetArg, Termios, cfmakeraw, tcgetattr, tcsetattr};

use crate::readiness::{self, Interest};

pub fn window_size(terminal: impl AsFd) -> Option<Winsize> {
    let mut size = Winsize {
        ws_row: 0,
        ws_col: 0,
        ws_xpixel: 0,
        ws_ypixel: 0,
    };
    // SAFETY: the request fills in exactly one `winsize`.
    (unsafe {
        libc::ioctl(
            terminal.as_fd().as_raw_fd(),
            libc::TIOCGWINSZ,
            &raw mut size,
        )
    } == 0)
        .then_some(size)
}

pub fn resize(terminal: impl AsFd, size: &Winsize) {
    // SAFETY: the request reads exactly one `winsize`.
    unsafe {
        libc::ioctl(
            terminal.as_fd().as_raw_fd(),
            libc::TIOCSWINSZ,
            std::ptr::from_ref(size),
        )
    };
}

/// How many typed bytes nobody has read yet.
pub fn unread_input(terminal: impl AsFd) -> usize {
    // The kernel hands input over in the background. A poll waits for that, and the count does not.
    has_input(&terminal);
    let mut count: libc::c_int = 0;
    // SAFETY: the request fills in exactly one `int`.
    unsafe { libc::ioctl(terminal.as_fd().as_raw_fd(), libc::FIONREAD, &raw mut count) };
    count.max(0) as usize
}

/// A new pseudo-terminal set up like `like`: its master, which does not block, and its slave.
pub fn open_like(like: impl AsFd) -> io::Result<(File, File)> {
    let pair = nix::pty::openpty(window_size(&like).as_ref(), &tcgetattr(&like)?)?;
    for end in [&pair.master, &pair.slave] {
        fcntl(end, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    fcntl(&pair.master, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
    Ok((pair.master.into(), pair.slave.into()))
}

/// Makes the command lead a session of its own, controlled by its stdin if `controlled`.
pub fn in_new_session(command: &mut Command, controlled: bool) {
    // SAFETY: both calls are async-signal-safe.
    unsafe {
        command.pre_exec(move || {
            nix::unistd::setsid()?;
            if controlled && libc::ioctl(0, libc::TIOCSCTTY as _, 0) != 0 {
                Err(io::Error::last_os_error())
            } else {
                Ok(())
            }
        });
    }
}

/// Holds a terminal in raw mode, and puts it back when dropped.
pub struct RawMode<'a> {
    terminal: BorrowedFd<'a>,
    saved: Termios,
}

impl<'a> RawMode<'a> {
    pub fn enter(terminal: BorrowedFd<'a>) -> io::Result<Self> {
        let saved = tcgetattr(terminal)?;
        let mut raw = saved.clone();
        cfmakeraw(&mut raw);
        // Not `TCSAFLUSH`, which would throw away what has been typed ahead.
        tcsetattr(terminal, SetArg::TCSANOW, &raw)?;
        Ok(Self { terminal, saved })
    }
}

impl Drop for RawMode<'_> {
    fn drop(&mut self) {
        let _ = tcsetattr(self.terminal, SetArg::TCSADRAIN, &self.saved);
    }
}

/// Whether a read would not block.
pub fn has_input(terminal: impl AsFd) -> bool {
    readiness::wait(
        [Interest::in_reading(terminal.as_fd())],
        Some(Duration::ZERO),
    )
    .is_ok_and(|[is_ready]| is_ready)
}

/// The process group that has the terminal.
pub fn foreground(master: &File) -> Option<i32> {
    Some(nix::unistd::tcgetpgrp(master).ok()?.as_raw())
}

/// Whether its reader takes each key as it comes.
pub fn is_raw(master: &File) -> bool {
    tcgetattr(master).is_ok_and(|modes| !modes.local_flags.contains(LocalFlags::ICANON))
}

pub fn name(terminal: impl AsFd) -> Option<std::path::PathBuf> {
    nix::unistd::ttyname(terminal).ok()
}
