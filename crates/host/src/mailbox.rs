//! The helper's named pipes, from its own side and from a door's. `reprieve_trace::wire` has the protocol.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::fcntl::{FcntlArg, fcntl};
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::stat::Mode;
use reprieve_trace::wire::{Call, Grant, LONGEST, REQUESTS, Reply, Request, SLOTS};

use crate::files;
use crate::trapped::{Act, Caller, Writing, renamed, settled, written};

fn slot_name(slot: u8) -> String {
    format!("{slot:02}")
}

fn open(pipe: &Path) -> io::Result<File> {
    File::options()
        .read(true)
        .write(true)
        .custom_flags(libc::O_NONBLOCK | libc::O_NOFOLLOW)
        .open(pipe)
}

fn whole(kind: i32) -> libc::flock {
    libc::flock {
        l_type: kind as _,
        l_whence: 0,
        l_start: 0,
        l_len: 0,
        l_pid: 0,
    }
}

/// The process that has it locked, if any. That is -1 for the helper, and 0 for one that cannot be seen from here.
fn holder_of(pipe: &File) -> Option<i32> {
    let mut lock = whole(libc::F_WRLCK as _);
    fcntl(pipe, FcntlArg::F_GETLK(&mut lock)).ok()?;
    (lock.l_type != whole(libc::F_UNLCK as _).l_type).then_some(lock.l_pid)
}

/// This kind of lock belongs to the open file, so the door that takes it can hand it to the helper.
#[cfg(target_os = "linux")]
fn set_lock(pipe: &File, kind: i32) -> bool {
    fcntl(pipe, FcntlArg::F_OFD_SETLK(&whole(kind))).is_ok()
}

#[cfg(not(target_os = "linux"))]
fn set_lock(_: &File, _: i32) -> bool {
    false
}

pub fn is_served(folder: &Path) -> bool {
    open(&folder.join(REQUESTS)).is_ok_and(|requests| holder_of(&requests).is_some())
}

/// Tells the helper that a line begins. If there is none, it gives the file to start one with, as its standard input.
pub fn greet(folder: &Path, greeting: &Greeting) -> io::Result<Option<File>> {
    let mut requests = open(&folder.join(REQUESTS)).or_else(|_| {
        files::private_folder(folder)?;
        for name in (0..SLOTS).map(slot_name).chain([REQUESTS.into()]) {
            match nix::unistd::mkfifo(&folder.join(name), Mode::S_IRUSR | Mode::S_IWUSR) {
                Err(nix::Error::EEXIST) => {}
                made => made?,
            }
        }
        open(&folder.join(REQUESTS))
    })?;
    let request = Request {
        call: Call::Greeting,
        slot: 0,
        nonce: 0,
        flags: greeting.reads_lines.into(),
        places: [(0, greeting.owner.as_bytes()), (0, b"")],
    };
    // The greeting comes first: a helper that is about to leave looks for one after it has let go of its lock.
    requests.write_all(
        request
            .encode(&mut [0; LONGEST])
            .ok_or(io::ErrorKind::InvalidInput)?,
    )?;
    Ok(set_lock(&requests, libc::F_WRLCK as _).then_some(requests))
}

pub struct Greeting {
    /// The full key of the process that the helper is to outlive.
    pub owner: String,
    /// That is a shell whose every line is vetted, or the relay in front of one.
    pub reads_lines: bool,
}

pub enum Message {
    Greeting(Greeting),
    Question(Question),
}

/// A program's call that waits for an answer.
pub struct Question {
    pub process: i32,
    call: Call,
    slot: u8,
    nonce: u32,
    flags: u32,
    places: [(i32, Vec<u8>); 2],
}

impl Question {
    /// The program that it starts, if that is what it tells of.
    pub fn unseen_program(&self) -> Option<PathBuf> {
        let (folder, name) = &self.places[0];
        (self.call == Call::Blind).then(|| Caller(self.process).route(*folder, name))
    }

    /// `None` if it can change nothing. An error if the program cannot be looked into.
    pub fn act(&self) -> io::Result<Option<Act>> {
        let caller = Caller(self.process);
        let [(folder, name), (other_folder, other_name)] = &self.places;
        let act = || match self.call {
            Call::Open => caller.opening(*folder, name, self.flags as i32),
            Call::Write if self.flags == 0 => {
                written(caller.descriptor(*folder), Writing::Begins, 0)
            }
            Call::Write => written(caller.descriptor(*folder), Writing::Cuts, 0),
            Call::Remove => Ok(Some(Act::Remove(caller.entry(*folder, name)?))),
            Call::Rename => renamed(
                caller.entry(*folder, name)?,
                caller.entry(*other_folder, other_name)?,
                self.flags,
            ),
            Call::Touch => caller.touching(*folder, name),
            Call::Greeting | Call::Blind => Ok(None),
        };
        let act = settled(act())?;
        // A program may have closed its folder in `/proc` to all others.
        if act.is_none()
            && let Err(error) = caller.descriptor(libc::AT_FDCWD).read_link()
            && error.kind() == io::ErrorKind::PermissionDenied
        {
            return Err(error);
        }
        Ok(act)
    }

    /// Whether it writes to a file that is open already, so that a grant about its name would mean nothing.
    pub fn is_about_a_descriptor(&self) -> bool {
        self.places[0].1.is_empty()
    }
}

/// Where answers go. Any thread may give one.
pub struct Slots(Vec<File>);

impl Slots {
    pub fn open(folder: &Path) -> io::Result<Self> {
        (0..SLOTS)
            .map(|slot| open(&folder.join(slot_name(slot))))
            .collect::<io::Result<_>>()
            .map(Self)
    }

    pub fn answer(&self, question: &Question, is_allowed: bool, grant: Grant, message: &str) {
        let message = &message.as_bytes()[..message.floor_char_boundary(LONGEST / 2)];
        let reply = Reply {
            nonce: question.nonce,
            is_allowed,
            grant,
            message,
        };
        let mut buffer = [0; LONGEST];
        if let Some((mut slot, bytes)) = self
            .0
            .get(usize::from(question.slot))
            .zip(reply.encode(&mut buffer))
        {
            // The pipe is full only if nobody waits.
            let _ = slot.write_all(bytes);
        }
    }
}

pub struct Inbox {
    requests: File,
    waiting: VecDeque<Message>,
    buffer: Vec<u8>,
}

impl Inbox {
    /// `requests` is the file that [`greet`] gave.
    pub fn new(requests: File) -> Self {
        // Room for all that a pipe holds, so that no request is read in part.
        Self {
            requests,
            waiting: VecDeque::new(),
            buffer: vec![0; 1 << 20],
        }
    }

    fn has_news(&self, timeout: PollTimeout) -> bool {
        poll(
            &mut [PollFd::new(self.requests.as_fd(), PollFlags::POLLIN)],
            timeout,
        ) == Ok(1)
    }

    /// `None` if nothing came in that time.
    pub fn next(&mut self, slots: &Slots, patience: Duration) -> Option<Message> {
        while self.waiting.is_empty()
            && self.has_news(patience.try_into().unwrap_or(PollTimeout::MAX))
        {
            let count = self.requests.read(&mut self.buffer).ok()?;
            let mut bytes = &self.buffer[..count];
            while let Some(request) = Request::decode(&mut bytes) {
                self.waiting.extend(message(request, slots));
            }
        }
        self.waiting.pop_front()
    }

    /// False if something has come meanwhile, and this helper has to stay.
    pub fn try_to_close(&self) -> bool {
        set_lock(&self.requests, libc::F_UNLCK as _);
        !(self.has_news(PollTimeout::ZERO) && set_lock(&self.requests, libc::F_WRLCK as _))
    }
}

/// `None` if whoever asked has been killed.
fn message(request: Request, slots: &Slots) -> Option<Message> {
    let Request {
        call,
        slot,
        nonce,
        flags,
        places,
    } = request;
    if call == Call::Greeting {
        let owner = String::from_utf8_lossy(places[0].1).into();
        return Some(Message::Greeting(Greeting {
            owner,
            reads_lines: flags != 0,
        }));
    }
    Some(Message::Question(Question {
        process: holder_of(slots.0.get(usize::from(slot))?)?,
        call,
        slot,
        nonce,
        flags,
        places: places.map(|(folder, name)| (folder, name.to_vec())),
    }))
}
