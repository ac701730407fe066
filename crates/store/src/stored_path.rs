//! Paths in the store's JSON.

use std::ffi::OsString;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

/// A path as a JSON string, or as an array of bytes if it is not UTF-8.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(from = "Spelled", into = "Spelled")]
pub struct StoredPath(pub PathBuf);

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Spelled {
    Text(String),
    Bytes(Vec<u8>),
}

impl From<Spelled> for StoredPath {
    fn from(spelled: Spelled) -> Self {
        match spelled {
            Spelled::Text(text) => Self(text.into()),
            Spelled::Bytes(bytes) => Self(OsString::from_vec(bytes).into()),
        }
    }
}

impl From<StoredPath> for Spelled {
    fn from(path: StoredPath) -> Self {
        path.0.to_str().map_or_else(
            || Self::Bytes(path.0.as_os_str().as_bytes().into()),
            |text| Self::Text(text.into()),
        )
    }
}

impl From<&Path> for StoredPath {
    fn from(path: &Path) -> Self {
        Self(path.to_path_buf())
    }
}
