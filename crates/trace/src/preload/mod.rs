//! The library as a program has it loaded.
//!
//! Invariants:
//!
//! - A wrapper may run in a signal handler, after `vfork`, or before the C library is ready. So nothing here
//!   allocates, takes a lock in memory, or calls the C library for anything but the wrapped function.
//! - System calls are made directly, which leaves `errno` alone. A call that only reads makes none.
//! - Whatever goes wrong, the program's call goes ahead. Only the helper's refusal stops it.

mod environment;
mod exchange;
mod exec;
mod grants;
mod next;
mod sys;
mod wrappers;

use core::ffi::{CStr, c_char, c_int};

use self::exchange::Answer;
use self::sys::{O_ACCMODE, O_CREAT, O_PATH, O_TMPFILE, O_TRUNC};
use crate::wire::{Call, Grant};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    unsafe extern "C" {
        safe fn abort() -> !;
    }
    abort()
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn at_load() {
        // The program may clear its environment later, and looking up a function takes the loader's lock.
        environment::folder();
        wrappers::look_up_all();
    }
    at_load
};

/// A name, and the descriptor that it is relative to.
#[derive(Clone, Copy)]
struct Place<'a> {
    folder: c_int,
    name: &'a CStr,
}

impl Place<'_> {
    /// # Safety
    /// `name` is null, or a C string that outlives the result.
    unsafe fn new(folder: c_int, name: *const c_char) -> Option<Self> {
        // SAFETY: as promised.
        (!name.is_null()).then(|| Self {
            folder,
            name: unsafe { CStr::from_ptr(name) },
        })
    }

    fn of_descriptor(descriptor: c_int) -> Self {
        Self {
            folder: descriptor,
            name: c"",
        }
    }
}

fn before_open(place: Option<Place>, flags: c_int) -> Answer {
    let may_change =
        flags & (O_ACCMODE | O_CREAT | O_TRUNC) != 0 && flags & (O_PATH | O_TMPFILE) == 0;
    match place {
        Some(place) if may_change => before_change(Call::Open, place, flags),
        _ => Answer::ALLOWED,
    }
}

/// Not inlined, so that a call which only reads does not pay for the stack that this needs.
#[inline(never)]
fn before_change(call: Call, place: Place, flags: c_int) -> Answer {
    if environment::folder().is_none() || grants::cover(call, place) {
        return Answer::ALLOWED;
    }
    let answer = exchange::ask(call, flags, place, None);
    grants::remember(answer.grant, place);
    answer
}

fn before_rename(from: Option<Place>, to: Option<Place>, flags: u32) -> bool {
    let Some((from, to)) = from.zip(to) else {
        return true;
    };
    if environment::folder().is_none()
        || grants::cover(Call::Rename, from) && grants::cover(Call::Rename, to)
    {
        return true;
    }
    let answer = exchange::ask(Call::Rename, flags as c_int, from, Some(to));
    grants::remember(answer.grant, from);
    answer.is_allowed
}

fn allows(call: Call, place: Option<Place>) -> bool {
    place.is_none_or(|place| before_change(call, place, 0).is_allowed)
}

/// Asks, lets `open` make the real call, and notes what the helper wants to hear of the descriptor.
fn opening(place: Option<Place>, flags: c_int, open: impl FnOnce() -> c_int) -> c_int {
    let answer = before_open(place, flags);
    if !answer.is_allowed {
        return next::refuse();
    }
    let descriptor = open();
    if answer.grant == Grant::AskAtWrite {
        grants::mark(descriptor);
    }
    descriptor
}
