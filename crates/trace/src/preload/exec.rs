//! Before a program starts another: whether the trace will see into that, and whether its loader could find fault.

use core::ffi::{CStr, c_char};

use super::environment::{self, Block, joined, value_in};
use super::sys::{self, AT_FDCWD, File, Status};
use super::{Place, exchange};
use crate::elf::{self, Sight};
use crate::wire::{Call, Cursor, LIBRARY_NAME, VARIABLE};

const PRELOAD: &str = "LD_PRELOAD";
const LONGEST_PATH: usize = 1024;
const MOST_VARIABLES: usize = 1024;

#[derive(Clone, Copy, PartialEq)]
pub enum Search {
    None,
    OnPath,
}

/// Has `start` make the real call, with `block` or with a copy of it that lacks this library.
///
/// # Safety
/// `program` is null or a C string, and `block` is null or an environment.
pub unsafe fn starting<T>(
    program: *const c_char,
    search: Search,
    block: Block,
    start: impl FnOnce(Block) -> T,
) -> T {
    // SAFETY: as promised.
    unsafe {
        match Place::new(AT_FDCWD, program) {
            Some(place)
                if environment::folder().is_some() && !can_load(place.name, search, block) =>
            {
                without_library(block, start)
            }
            _ => start(block),
        }
    }
}

fn libraries(list: &[u8]) -> impl Iterator<Item = &[u8]> {
    list.split(|byte| b": ".contains(byte))
}

fn is_ours(library: &[u8]) -> bool {
    let name = library.rsplit(|byte| *byte == b'/').next();
    name.is_some_and(|name| name.starts_with(LIBRARY_NAME.as_bytes()))
}

/// Also tells the helper if the program will not be seen.
#[inline(never)]
unsafe fn can_load(name: &CStr, search: Search, block: Block) -> bool {
    let mut buffer = [0; LONGEST_PATH];
    let Some((program, status)) = locate(name, search, &mut buffer) else {
        return true;
    };
    // SAFETY: the caller vouches for the block.
    let variable =
        |name| unsafe { environment::entries(block) }.find_map(|entry| value_in(entry, name));
    let library =
        variable(PRELOAD).and_then(|list| libraries(list).find(|library| is_ours(library)));
    // After an `uninstall`, in another mount namespace, or as another user, the library may be out of reach.
    let is_in_reach = library.is_none_or(|library| {
        joined(&mut [0; LONGEST_PATH], &[library]).is_some_and(sys::can_read)
    });
    let sight = if status.mode() & 0o6000 == 0 {
        sight(program)
    } else {
        Sight::Opaque
    };
    let is_seen =
        sight == Sight::Clear && is_in_reach && library.is_some() && variable(VARIABLE).is_some();
    if !is_seen && !is_a_link_to_reprieve(program) {
        exchange::ask(
            Call::Blind,
            0,
            Place {
                folder: AT_FDCWD,
                name: program,
            },
            None,
        );
    }
    is_in_reach && sight != Sight::Foreign
}

/// Each shim is one. The helper would only say that it needs no tracing.
#[inline(never)]
fn is_a_link_to_reprieve(program: &CStr) -> bool {
    sys::read_link(program, &mut [0; LONGEST_PATH])
        .is_some_and(|target| target.ends_with(b"/reprieve"))
}

#[inline(never)]
fn sight(program: &CStr) -> Sight {
    let mut buffer = [0; elf::HEAD];
    let head = File::open(program, 0).and_then(|file| file.read(&mut buffer).ok());
    head.map_or(Sight::Opaque, elf::sight)
}

/// `None` if there is no such program, and the call is bound to fail.
fn locate<'b>(name: &'b CStr, search: Search, buffer: &'b mut [u8]) -> Option<(&'b CStr, Status)> {
    let program = |path: &CStr| {
        let status = Status::of(AT_FDCWD, path, true).ok()?;
        (status.kind() == Status::FILE && status.mode() & 0o111 != 0).then_some(status)
    };
    if search == Search::None || name.to_bytes().contains(&b'/') {
        return Some((name, program(name)?));
    }
    // SAFETY: it is the process's own environment.
    let path = unsafe { environment::entries(environment::own()) }
        .find_map(|entry| value_in(entry, "PATH"));
    let mut folders = path.unwrap_or(b"/bin:/usr/bin").split(|byte| *byte == b':');
    let (folder, status) = folders.find_map(|folder| {
        Some((
            folder,
            program(joined(buffer, &[folder, b"/", name.to_bytes()])?)?,
        ))
    })?;
    Some((joined(buffer, &[folder, b"/", name.to_bytes()])?, status))
}

#[inline(never)]
unsafe fn without_library<T>(block: Block, start: impl FnOnce(Block) -> T) -> T {
    let mut copy = [core::ptr::null(); MOST_VARIABLES];
    let mut buffer = [0; LONGEST_PATH];
    // SAFETY: the caller vouches for the block.
    let entries = || unsafe { environment::entries(block) };
    if entries().count() >= MOST_VARIABLES {
        return start(block);
    }
    let list = entries().find_map(|entry| value_in(entry, PRELOAD));
    let others = list.and_then(|list| other_libraries(list, &mut buffer));
    let rest = entries().filter(|entry| value_in(entry, PRELOAD).is_none());
    for (place, entry) in copy.iter_mut().zip(rest.chain(others)) {
        *place = entry.as_ptr();
    }
    start(copy.as_ptr())
}

/// The variable with only the user's own libraries, if there are any.
fn other_libraries<'b>(list: &[u8], buffer: &'b mut [u8]) -> Option<&'b CStr> {
    let mut others = libraries(list).filter(|library| !library.is_empty() && !is_ours(library));
    let mut out = Cursor::new(buffer);
    out.push(b"LD_PRELOAD=")?;
    out.push(others.next()?)?;
    for library in others {
        out.push(b":")?;
        out.push(library)?;
    }
    out.push(b"\0")?;
    CStr::from_bytes_with_nul(out.finish()?).ok()
}
