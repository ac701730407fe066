//! Waiting until one of several files can be read or written. A Mac's `poll` does not take devices, such as terminals.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::select::{FdSet, select};
use nix::sys::time::{TimeVal, TimeValLike};

#[derive(Clone, Copy)]
pub struct Interest<'a> {
    pub file: BorrowedFd<'a>,
    pub reads: bool,
    pub writes: bool,
}

impl<'a> Interest<'a> {
    pub fn in_reading(file: BorrowedFd<'a>) -> Self {
        Self {
            file,
            reads: true,
            writes: false,
        }
    }
}

/// Says which are ready. None is if the time runs out, or a signal arrives.
pub fn wait<const N: usize>(
    interests: [Interest; N],
    patience: Option<Duration>,
) -> io::Result<[bool; N]> {
    let ready = if cfg!(target_os = "macos") {
        by_select(interests, patience)
    } else {
        by_poll(interests, patience)
    };
    match ready {
        Err(nix::Error::EINTR) => Ok([false; N]),
        ready => Ok(ready?),
    }
}

fn by_poll<const N: usize>(
    interests: [Interest; N],
    patience: Option<Duration>,
) -> nix::Result<[bool; N]> {
    let mut polled = interests.map(|interest| {
        let mut flags = PollFlags::empty();
        flags.set(PollFlags::POLLIN, interest.reads);
        flags.set(PollFlags::POLLOUT, interest.writes);
        PollFd::new(interest.file, flags)
    });
    let timeout = patience.and_then(|patience| patience.try_into().ok());
    poll(&mut polled, timeout.unwrap_or(PollTimeout::NONE))?;
    Ok(polled.map(|polled| polled.any().unwrap_or(true)))
}

fn by_select<const N: usize>(
    interests: [Interest; N],
    patience: Option<Duration>,
) -> nix::Result<[bool; N]> {
    let mut readable = FdSet::new();
    let mut writable = FdSet::new();
    for interest in interests {
        if interest.reads {
            readable.insert(interest.file);
        }
        if interest.writes {
            writable.insert(interest.file);
        }
    }
    let mut timeout = patience.map(|patience| TimeVal::microseconds(patience.as_micros() as i64));
    select(None, &mut readable, &mut writable, None, &mut timeout)?;
    Ok(interests
        .map(|interest| readable.contains(interest.file) || writable.contains(interest.file)))
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::fd::AsFd;

    use super::*;

    #[test]
    fn both_ways_tell_the_same() {
        let (reader, writer) = io::pipe().unwrap();
        let check = |writes, expected| {
            let writing = Interest {
                file: writer.as_fd(),
                reads: false,
                writes,
            };
            let interests = [Interest::in_reading(reader.as_fd()), writing];
            assert_eq!(by_poll(interests, Some(Duration::ZERO)), Ok(expected));
            assert_eq!(by_select(interests, Some(Duration::ZERO)), Ok(expected));
        };
        check(false, [false, false]);
        check(true, [false, true]);
        (&writer).write_all(b"x").unwrap();
        check(false, [true, false]);
    }
}
