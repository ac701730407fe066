//! Shell words as the names of files. A word is bytes, and so is a name wherever there is a real disk.

use std::ffi::{OsStr, OsString};

#[cfg(unix)]
pub fn os_str(bytes: &[u8]) -> &OsStr {
    std::os::unix::ffi::OsStrExt::from_bytes(bytes)
}

/// A declared world names its files in UTF-8, so any other word names none of them.
#[cfg(not(unix))]
pub fn os_str(bytes: &[u8]) -> &OsStr {
    OsStr::new(str::from_utf8(bytes).unwrap_or("\u{fffd}"))
}

pub fn os_string(bytes: Vec<u8>) -> OsString {
    os_str(&bytes).to_owned()
}
