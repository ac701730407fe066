//! Extended attributes, which on Linux include access control lists.

use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use crate::debug_log::OrLog;

/// The system puts these on every file by itself.
const AUTOMATIC: [&str; 3] = [
    "security.selinux",
    "com.apple.provenance",
    "com.apple.lastuseddate#PS",
];

/// For each attribute: its name, a NUL, the length of its value in four bytes, and the value. Empty if there are none.
pub fn read(path: &Path) -> io::Result<Vec<u8>> {
    let mut names: Vec<_> = match xattr::list(path) {
        Err(error) if error.kind() == io::ErrorKind::Unsupported => return Ok(Vec::new()),
        listed => listed?.collect(),
    };
    names.retain(|name| !AUTOMATIC.iter().any(|automatic| name == automatic));
    names.sort();
    let mut packed = Vec::new();
    for name in names {
        if let Some(value) = xattr::get(path, &name)? {
            let length = (value.len() as u32).to_le_bytes();
            packed.extend([name.as_bytes(), b"\0", &length, &value].concat());
        }
    }
    Ok(packed)
}

/// Sets what [`read`] gave. Another disk or another user may not be able to, and the content is what matters.
pub fn write(path: &Path, mut packed: &[u8]) {
    while let Some(end) = packed.iter().position(|byte| *byte == 0)
        && let Some((length, rest)) = packed[end + 1..].split_first_chunk()
        && let Some((value, rest)) = rest.split_at_checked(u32::from_le_bytes(*length) as usize)
    {
        xattr::set(path, OsStr::from_bytes(&packed[..end]), value).or_log();
        packed = rest;
    }
}

pub fn copy(from: &Path, to: &Path) {
    if let Some(packed) = read(from).or_log() {
        write(to, &packed);
    }
}
