//! What this process need not ask about. Nearly all changes are to build output and temporary files.
//!
//! A folder is known by a hash of its identity and of the time, so a grant lapses by itself.

use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use super::sys::{self, ENOENT, Status};
use super::{Place, environment};
use crate::wire::{Call, Grant};

const LIFETIME_SECONDS: u64 = 8;
const LONGEST_FOLDER: usize = 1024;
/// A way up from a folder, by at most 32 levels.
const UPWARDS: &[u8] = b"/../../../../../../../../../../../../../../../../../../../../../../../../../../../../../../../..";

static KEYS: [AtomicU64; 256] = [const { AtomicU64::new(0) }; 256];
static HAS_ANY: AtomicBool = AtomicBool::new(false);
static HAS_TREES: AtomicBool = AtomicBool::new(false);
static NEW_SINCE: AtomicU64 = AtomicU64::new(0);
/// One bit for each descriptor whose first write is to be asked about.
static MARKED: [AtomicU64; 16] = [const { AtomicU64::new(0) }; 16];

#[derive(Clone, Copy)]
enum Scope {
    Folder,
    NewFiles,
    Tree,
}

#[derive(Clone, Copy, PartialEq)]
struct Folder(u64);

impl Folder {
    /// The folder that holds `place`, or one so many levels above it.
    fn above(place: Place, levels: usize, period: u64) -> Option<Self> {
        let name = place.name.to_bytes();
        let parent = match name.iter().rposition(|byte| *byte == b'/') {
            _ if name.is_empty() || name.ends_with(b"/") => return None,
            Some(slash) => name.get(..=slash)?,
            None => b"",
        };
        let mut buffer = [0; LONGEST_FOLDER];
        let path = environment::joined(&mut buffer, &[parent, b".", UPWARDS.get(..3 * levels)?])?;
        let status = Status::of(place.folder, path, true).ok()?;
        let mix = |hash: u64, part: u64| {
            (hash ^ part)
                .wrapping_mul(0x9e37_79b9_7f4a_7c15)
                .rotate_left(29)
        };
        Some(Self(status.identity().into_iter().fold(period, mix)))
    }

    fn entry(self, scope: Scope) -> (&'static AtomicU64, u64) {
        let key = self.0.wrapping_add(scope as u64);
        (&KEYS[key as u8 as usize], key)
    }

    fn has(self, scope: Scope) -> bool {
        let (entry, key) = self.entry(scope);
        entry.load(Relaxed) == key
    }

    fn grant(self, scope: Scope) {
        let (entry, key) = self.entry(scope);
        entry.store(key, Relaxed);
        HAS_ANY.store(true, Relaxed);
    }
}

fn period() -> u64 {
    (sys::uptime()[0] / LIFETIME_SECONDS).wrapping_mul(0xff51_afd7_ed55_8ccd)
}

/// Whether the call needs no question: it is granted, or it can change no file.
#[inline(never)]
pub fn cover(call: Call, place: Place) -> bool {
    let look = || Status::of(place.folder, place.name, false);
    let found = (call != Call::Remove).then(look);
    let kind = found
        .as_ref()
        .and_then(|found| found.as_ref().ok())
        .map(Status::kind);
    match (call, kind) {
        // A link may lead anywhere.
        (Call::Open, Some(Status::LINK | Status::DISK)) => return false,
        (Call::Open, Some(kind)) if kind != Status::FILE => return true,
        _ if !HAS_ANY.load(Relaxed) => return false,
        _ => {}
    }
    let period = period();
    let Some(folder) = Folder::above(place, 0, period) else {
        return false;
    };
    // A folder may matter more than the one that it is in, as a clone in `/tmp` does.
    let moves_a_folder = call == Call::Rename && kind == Some(Status::FOLDER);
    let is_new = || match found.unwrap_or_else(look) {
        Ok(status) => status.born() >= NEW_SINCE.load(Relaxed),
        Err(error) => error == ENOENT,
    };
    folder.has(Scope::Tree)
        || !moves_a_folder && (folder.has(Scope::Folder) || folder.has(Scope::NewFiles) && is_new())
        || HAS_TREES.load(Relaxed) && is_in_a_tree(place, folder, period)
}

fn is_in_a_tree(place: Place, folder: Folder, period: u64) -> bool {
    let mut below = folder;
    for above in (1..).map_while(|levels| Folder::above(place, levels, period)) {
        if above.has(Scope::Tree) {
            folder.grant(Scope::Tree);
            return true;
        }
        if core::mem::replace(&mut below, above) == above {
            break;
        }
    }
    false
}

pub fn remember(grant: Grant, place: Place) {
    let (levels, scope) = match grant {
        Grant::Nothing | Grant::AskAtWrite => return,
        Grant::Folder => (0, Scope::Folder),
        Grant::NewInFolder(since) => {
            NEW_SINCE.fetch_max(since, Relaxed);
            (0, Scope::NewFiles)
        }
        Grant::Tree(levels) => {
            HAS_TREES.store(true, Relaxed);
            (levels.into(), Scope::Tree)
        }
    };
    if let Some(folder) = Folder::above(place, levels, period()) {
        folder.grant(scope);
    }
}

fn bit_of(descriptor: c_int) -> Option<(&'static AtomicU64, u64)> {
    let number = usize::try_from(descriptor).ok()?;
    Some((MARKED.get(number / 64)?, 1 << (number % 64)))
}

pub fn mark(descriptor: c_int) {
    match bit_of(descriptor) {
        Some((word, bit)) => _ = word.fetch_or(bit, Relaxed),
        // With no bit for it, the question cannot wait.
        None if descriptor >= 0 => {
            _ = super::exchange::ask(Call::Write, 0, Place::of_descriptor(descriptor), None)
        }
        None => {}
    }
}

/// Whether it was marked. A descriptor that was closed and used again costs one needless question.
pub fn take_mark(descriptor: c_int) -> bool {
    bit_of(descriptor).is_some_and(|(word, bit)| {
        word.load(Relaxed) & bit != 0 && word.fetch_and(!bit, Relaxed) & bit != 0
    })
}
