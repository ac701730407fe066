//! One question to the helper, and its answer.

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicU32, Ordering};

use super::sys::{self, EAGAIN, File, O_RDWR};
use super::{Place, environment};
use crate::wire::{Call, Grant, LONGEST, REQUESTS, Reply, Request, SLOTS};

/// A helper that is alive and silent for so many seconds is taken to hang. Copying a large file takes a while.
const PATIENCE: u64 = 120;

/// A lock on a slot belongs to the whole process, so its threads share the slots out here.
static TAKEN: AtomicU32 = AtomicU32::new(0);
static HAS_GIVEN_UP: AtomicBool = AtomicBool::new(false);

#[derive(Clone, Copy)]
pub struct Answer {
    pub is_allowed: bool,
    pub grant: Grant,
}

impl Answer {
    pub const ALLOWED: Self = Self {
        is_allowed: true,
        grant: Grant::Nothing,
    };
}

struct Turn(u8);

impl Drop for Turn {
    fn drop(&mut self) {
        TAKEN.fetch_and(!(1 << self.0), Ordering::Release);
    }
}

/// The pipe is closed before the turn is given up.
struct Slot {
    pipe: File,
    turn: Turn,
}

struct Helper {
    folder: &'static [u8],
    requests: File,
    deadline: u64,
}

#[inline(never)]
pub fn ask(call: Call, flags: c_int, first: Place, second: Option<Place>) -> Answer {
    let second = second.unwrap_or(Place::of_descriptor(-1));
    let request = Request {
        call,
        slot: 0,
        nonce: sys::uptime()[1] as u32,
        flags: flags as u32,
        places: [first, second].map(|place| (place.folder, place.name.to_bytes())),
    };
    let mut buffer = [0; LONGEST];
    let answer =
        Helper::reach(&mut buffer).and_then(|helper| helper.exchange(request, &mut buffer));
    answer.unwrap_or(Answer::ALLOWED)
}

impl Helper {
    fn reach(buffer: &mut [u8]) -> Option<Self> {
        let folder = environment::folder()?;
        // Open for reading too, a write to it can raise no `SIGPIPE`.
        let requests = File::open(
            environment::joined(buffer, &[folder, b"/", REQUESTS.as_bytes()])?,
            O_RDWR,
        )?;
        let helper = Self {
            folder,
            requests,
            deadline: sys::uptime()[0] + PATIENCE,
        };
        helper.is_there().then_some(helper)
    }

    fn is_there(&self) -> bool {
        if sys::uptime()[0] > self.deadline {
            HAS_GIVEN_UP.store(true, Ordering::Relaxed);
        }
        !HAS_GIVEN_UP.load(Ordering::Relaxed) && self.requests.is_locked_by_another()
    }

    fn pause(&self) -> Option<()> {
        sys::wait(&mut [], 1);
        self.is_there().then_some(())
    }

    fn take_slot(&self, buffer: &mut [u8]) -> Option<Slot> {
        loop {
            for number in 0..SLOTS {
                if TAKEN.fetch_or(1 << number, Ordering::Acquire) & 1 << number != 0 {
                    continue;
                }
                let turn = Turn(number);
                let name = [b'/', b'0' + number / 10, b'0' + number % 10];
                let pipe = File::open(environment::joined(buffer, &[self.folder, &name])?, O_RDWR)?;
                if pipe.try_lock() {
                    return Some(Slot { pipe, turn });
                }
            }
            self.pause()?;
        }
    }

    fn exchange(&self, mut request: Request, buffer: &mut [u8]) -> Option<Answer> {
        let slot = self.take_slot(buffer)?;
        request.slot = slot.turn.0;
        while let Err(error) = self.requests.write(request.encode(buffer)?) {
            if error != EAGAIN {
                return None;
            }
            self.pause()?;
        }
        loop {
            slot.pipe.wait_to_read(200);
            let mut bytes = match slot.pipe.read(buffer) {
                Err(EAGAIN) if self.is_there() => continue,
                read => read.ok()?,
            };
            while let Some(reply) = Reply::decode(&mut bytes) {
                if reply.nonce != request.nonce {
                    continue;
                }
                if !reply.message.is_empty() {
                    // The log has it either way.
                    let _ = sys::write(2, reply.message);
                }
                return Some(Answer {
                    is_allowed: reply.is_allowed,
                    grant: reply.grant,
                });
            }
        }
    }
}
