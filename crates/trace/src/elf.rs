//! Telling from the start of a program's file whether the trace will see what it does.

/// So much of a file is enough.
pub const HEAD: usize = 4096;

const MACHINE: u64 = if cfg!(target_arch = "aarch64") {
    183
} else {
    62
};
const INTERPRETER: u64 = 3;
const NOTE: u64 = 4;

#[derive(Debug, Clone, Copy, PartialEq, PartialOrd, Eq, Ord)]
pub enum Sight {
    Clear,
    /// It is static, or it is Go's and makes its own system calls.
    Opaque,
    /// It is for another processor or for 32 bits, and its loader would complain of the library.
    Foreign,
}

fn number(bytes: &[u8], at: u64, length: usize) -> Option<u64> {
    let field = bytes.get(at as usize..)?.get(..length)?;
    Some(
        field
            .iter()
            .rev()
            .fold(0, |number, byte| number << 8 | u64::from(*byte)),
    )
}

/// A script is as clear as its interpreter, which is nearly always a dynamic program.
pub fn sight(head: &[u8]) -> Sight {
    if !head.starts_with(b"\x7fELF") {
        return Sight::Clear;
    }
    if head.get(4) != Some(&2) || number(head, 18, 2) != Some(MACHINE) {
        return Sight::Foreign;
    }
    if goes_through_libc(head) == Some(true) {
        Sight::Clear
    } else {
        Sight::Opaque
    }
}

fn goes_through_libc(head: &[u8]) -> Option<bool> {
    let table = number(head, 32, 8)?;
    let size = number(head, 54, 2)?;
    let mut is_dynamic = false;
    for index in 0..number(head, 56, 2)? {
        let entry = table.checked_add(index * size)?;
        match number(head, entry, 4)? {
            INTERPRETER => is_dynamic = true,
            NOTE => {
                let notes = head
                    .get(number(head, entry + 8, 8)? as usize..)
                    .unwrap_or_default();
                let notes = notes
                    .get(..number(head, entry + 32, 8)? as usize)
                    .unwrap_or(notes);
                if notes.as_chunks().0.contains(b"Go\0\0") {
                    return Some(false);
                }
            }
            _ => {}
        }
    }
    Some(is_dynamic)
}
