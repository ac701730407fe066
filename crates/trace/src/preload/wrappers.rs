//! The functions that stand in front of the C library's. That calls itself directly, so each variant needs its own.
//!
//! `open` takes its mode as a variadic argument, which both supported processors pass like any other.

use core::ffi::{CStr, c_char, c_int, c_uint, c_void};

use super::environment::{self, Block};
use super::exec::{Search, starting};
use super::next::{self, ENOSYS, Failure, Next};
use super::sys::{self, AT_FDCWD, O_ACCMODE, O_APPEND, O_CREAT, O_EXCL, O_RDWR, O_TRUNC, O_WRONLY};
use super::{Place, allows, before_open, before_rename, exchange, grants, opening};
use crate::wire::Call;

type Name = *const c_char;
type Opaque = *mut c_void;

/// Each row gives a signature, its body, and the names that have it. The body calls the next function as `real`.
macro_rules! wrappers {
    ($($arguments:tt -> $result:ty, $real:ident => $body:expr, for $($name:ident)+;)+) => {
        $($(wrapper!($name $arguments -> $result, $real => $body);)+)+

        pub fn look_up_all() {
            $($($name::NEXT.address();)+)+
        }
    };
}

macro_rules! wrapper {
    ($name:ident ($($argument:ident: $type:ty),*) -> $result:ty, $real:ident => $body:expr) => {
        mod $name {
            pub static NEXT: super::Next = super::Next::named(concat!(stringify!($name), "\0"));
        }

        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> $result {
            let $real = |$($argument: $type),*| -> $result {
                let address = $name::NEXT.address();
                if address.is_null() {
                    return next::fail(ENOSYS);
                }
                // SAFETY: the next function of this name has this signature.
                unsafe { core::mem::transmute::<Opaque, unsafe extern "C" fn($($type),*) -> $result>(address)($($argument),*) }
            };
            // SAFETY: the program passes what the C library's function demands.
            #[allow(unused_unsafe)]
            unsafe { $body }
        }
    };
}

fn provided<T: Failure>(is_allowed: bool, call: impl FnOnce() -> T) -> T {
    if is_allowed { call() } else { next::refuse() }
}

unsafe fn here<'a>(name: Name) -> Option<Place<'a>> {
    // SAFETY: the caller vouches for the name.
    unsafe { Place::new(AT_FDCWD, name) }
}

/// The flags that `fopen` gives `open`.
unsafe fn flags_of(mode: Name) -> c_int {
    // SAFETY: the caller vouches for the mode.
    let mode = unsafe { here(mode) }
        .map_or(c"", |place| place.name)
        .to_bytes();
    let letters = mode.split(|byte| *byte == b',').next().unwrap_or_default();
    let flag = |letter: &u8| match letter {
        b'w' => O_WRONLY | O_CREAT | O_TRUNC,
        b'a' => O_WRONLY | O_CREAT | O_APPEND,
        b'+' => O_RDWR,
        b'x' => O_EXCL,
        _ => 0,
    };
    letters.iter().fold(0, |flags, letter| flags | flag(letter))
}

/// For a function that picks the name itself.
unsafe fn made<T>(template: Name, result: T) -> T {
    // SAFETY: the caller vouches for the name.
    allows(Call::Touch, unsafe { here(template) });
    result
}

fn may_write(descriptor: c_int) -> bool {
    !grants::take_mark(descriptor)
        || exchange::ask(Call::Write, 0, Place::of_descriptor(descriptor), None).is_allowed
}

/// The helper has heard of most files when they were opened, but appending was no reason to keep one.
fn may_cut(descriptor: c_int) -> bool {
    let is_unkept = grants::take_mark(descriptor)
        || sys::open_flags(descriptor).is_some_and(|flags| flags & O_APPEND != 0);
    !is_unkept
        || exchange::ask(Call::Write, O_TRUNC, Place::of_descriptor(descriptor), None).is_allowed
}

fn may_change_mode(descriptor: c_int) -> bool {
    let is_known = sys::open_flags(descriptor).is_none_or(|flags| flags & O_ACCMODE != 0);
    is_known || allows(Call::Touch, Some(Place::of_descriptor(descriptor)))
}

const CREATE: c_int = O_WRONLY | O_CREAT | O_TRUNC;

wrappers! {
    (name: Name, flags: c_int, mode: c_uint) -> c_int,
        real => opening(here(name), flags, || real(name, flags, mode)), for open open64;
    (name: Name, flags: c_int) -> c_int,
        real => opening(here(name), flags, || real(name, flags)), for __open_2 __open64_2;
    (folder: c_int, name: Name, flags: c_int, mode: c_uint) -> c_int,
        real => opening(Place::new(folder, name), flags, || real(folder, name, flags, mode)), for openat openat64;
    (folder: c_int, name: Name, flags: c_int) -> c_int,
        real => opening(Place::new(folder, name), flags, || real(folder, name, flags)), for __openat_2 __openat64_2;
    (name: Name, mode: c_uint) -> c_int,
        real => opening(here(name), CREATE, || real(name, mode)), for creat creat64;
    (name: Name, mode: Name) -> Opaque,
        real => provided(before_open(here(name), flags_of(mode)).is_allowed, || real(name, mode)), for fopen fopen64;
    (name: Name, mode: Name, stream: Opaque) -> Opaque,
        real => provided(before_open(here(name), flags_of(mode)).is_allowed, || real(name, mode, stream)), for freopen freopen64;
    (actions: Opaque, descriptor: c_int, name: Name, flags: c_int, mode: c_uint) -> c_int,
        real => if before_open(here(name), flags).is_allowed { real(actions, descriptor, name, flags, mode) } else { next::EPERM },
        for posix_spawn_file_actions_addopen;

    (name: Name, length: i64) -> c_int,
        real => provided(before_open(here(name), O_WRONLY | O_TRUNC).is_allowed, || real(name, length)), for truncate truncate64;
    (descriptor: c_int, length: i64) -> c_int,
        real => provided(may_cut(descriptor), || real(descriptor, length)), for ftruncate ftruncate64;
    (descriptor: c_int, bytes: Opaque, count: usize, offset: i64) -> isize,
        real => provided(may_write(descriptor), || real(descriptor, bytes, count, offset)), for pwrite pwrite64;

    (name: Name) -> c_int,
        real => provided(allows(Call::Remove, here(name)), || real(name)), for unlink rmdir remove;
    (folder: c_int, name: Name, flags: c_int) -> c_int,
        real => provided(allows(Call::Remove, Place::new(folder, name)), || real(folder, name, flags)), for unlinkat;
    (from: Name, to: Name) -> c_int,
        real => provided(before_rename(here(from), here(to), 0), || real(from, to)), for rename;
    (old: c_int, from: Name, new: c_int, to: Name) -> c_int,
        real => provided(before_rename(Place::new(old, from), Place::new(new, to), 0), || real(old, from, new, to)), for renameat;
    (old: c_int, from: Name, new: c_int, to: Name, flags: c_uint) -> c_int,
        real => provided(before_rename(Place::new(old, from), Place::new(new, to), flags), || real(old, from, new, to, flags)),
        for renameat2;

    (name: Name, mode: c_uint) -> c_int,
        real => provided(allows(Call::Touch, here(name)), || real(name, mode)), for mkdir mkfifo chmod;
    (folder: c_int, name: Name, mode: c_uint) -> c_int,
        real => provided(allows(Call::Touch, Place::new(folder, name)), || real(folder, name, mode)), for mkdirat;
    (folder: c_int, name: Name, mode: c_uint, flags: c_int) -> c_int,
        real => provided(allows(Call::Touch, Place::new(folder, name)), || real(folder, name, mode, flags)), for fchmodat;
    (descriptor: c_int, mode: c_uint) -> c_int,
        real => provided(may_change_mode(descriptor), || real(descriptor, mode)), for fchmod;
    (target: Name, name: Name) -> c_int,
        real => provided(allows(Call::Touch, here(name)), || real(target, name)), for link symlink;
    (target: Name, folder: c_int, name: Name) -> c_int,
        real => provided(allows(Call::Touch, Place::new(folder, name)), || real(target, folder, name)), for symlinkat;
    (old: c_int, target: Name, folder: c_int, name: Name, flags: c_int) -> c_int,
        real => provided(allows(Call::Touch, Place::new(folder, name)), || real(old, target, folder, name, flags)), for linkat;
    (template: Name) -> c_int,
        real => made(template, real(template)), for mkstemp mkstemp64;
    (template: Name, more: c_int) -> c_int,
        real => made(template, real(template, more)), for mkostemp mkostemp64 mkstemps mkstemps64;
    (template: Name) -> Opaque,
        real => made(template, real(template)), for mkdtemp;

    (program: Name, words: Block, block: Block) -> c_int,
        real => starting(program, Search::None, block, |block| real(program, words, block)), for execve;
    (program: Name, words: Block, block: Block) -> c_int,
        real => starting(program, Search::OnPath, block, |block| real(program, words, block)), for execvpe;
    (process: Opaque, program: Name, actions: Opaque, settings: Opaque, words: Block, block: Block) -> c_int,
        real => starting(program, Search::None, block, |block| real(process, program, actions, settings, words, block)),
        for posix_spawn;
    (process: Opaque, program: Name, actions: Opaque, settings: Opaque, words: Block, block: Block) -> c_int,
        real => starting(program, Search::OnPath, block, |block| real(process, program, actions, settings, words, block)),
        for posix_spawnp;
    (program: Name, words: Block) -> c_int,
        real => starting(program, Search::None, environment::own(), |block| {
            if block == environment::own() { real(program, words) } else { execve(program, words, block) }
        }), for execv;
    (program: Name, words: Block) -> c_int,
        real => starting(program, Search::OnPath, environment::own(), |block| {
            if block == environment::own() { real(program, words) } else { execvpe(program, words, block) }
        }), for execvp;
}

/// AddressSanitizer refuses to start behind a preloaded library, unless it is told this.
#[unsafe(no_mangle)]
extern "C" fn __asan_default_options() -> Name {
    const OPTIONS: &CStr = c"verify_asan_link_order=0";
    OPTIONS.as_ptr()
}
