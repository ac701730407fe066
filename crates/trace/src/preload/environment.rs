//! Reading an environment without `getenv`, which a shell replaces with its own.

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicU8, AtomicUsize, Ordering};

use crate::wire::VARIABLE;

pub type Block = *const *const c_char;

const LONGEST_FOLDER: usize = 400;

/// A copy, since a program that sets its title writes over its environment.
static FOLDER: [AtomicU8; LONGEST_FOLDER] = [const { AtomicU8::new(0) }; LONGEST_FOLDER];
static LENGTH: AtomicUsize = AtomicUsize::new(UNREAD);
const UNREAD: usize = usize::MAX;

pub fn own() -> Block {
    unsafe extern "C" {
        static mut environ: Block;
    }
    // SAFETY: the C library defines it, and this only copies the pointer.
    unsafe { environ }
}

/// # Safety
/// `block` is null, or a list of C strings that ends in null and outlives the result.
pub unsafe fn entries<'a>(block: Block) -> impl Iterator<Item = &'a CStr> {
    // SAFETY: as promised. Nothing is read past the null.
    (0..).map_while(move |at| unsafe {
        let entry = if block.is_null() {
            None
        } else {
            (*block.add(at)).as_ref()
        };
        entry.map(|entry| CStr::from_ptr(entry))
    })
}

pub fn value_in<'a>(entry: &'a CStr, name: &str) -> Option<&'a [u8]> {
    entry
        .to_bytes()
        .strip_prefix(name.as_bytes())?
        .strip_prefix(b"=")
}

/// The helper's folder. Without one the library does nothing.
pub fn folder() -> Option<&'static [u8]> {
    if LENGTH.load(Ordering::Acquire) == UNREAD && !own().is_null() {
        // SAFETY: it is the process's own environment.
        let value = unsafe { entries(own()) }.find_map(|entry| value_in(entry, VARIABLE));
        let value = value
            .filter(|value| value.len() <= LONGEST_FOLDER)
            .unwrap_or_default();
        for (place, byte) in FOLDER.iter().zip(value) {
            place.store(*byte, Ordering::Relaxed);
        }
        LENGTH.store(value.len(), Ordering::Release);
    }
    let length = LENGTH.load(Ordering::Acquire);
    // SAFETY: so many bytes are in place, and keep their values from now on.
    (1..=LONGEST_FOLDER)
        .contains(&length)
        .then(|| unsafe { core::slice::from_raw_parts(FOLDER.as_ptr().cast(), length) })
}

/// These pieces as one C string in `buffer`.
pub fn joined<'b>(buffer: &'b mut [u8], pieces: &[&[u8]]) -> Option<&'b CStr> {
    let mut out = crate::wire::Cursor::new(buffer);
    for piece in pieces {
        out.push(piece)?;
    }
    out.push(b"\0")?;
    CStr::from_bytes_with_nul(out.finish()?).ok()
}
