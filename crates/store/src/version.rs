//! One state of one path, what it is worth, and how much of it a change has left.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use reprieve_host::files;
use reprieve_host::stamp::Stamp;
use serde::{Deserialize, Serialize};

use crate::io::{self, Read};
use crate::{Content, Hash, PathBuf};

/// Text up to this size is compared word by word, merged and shown in diffs.
pub const MAX_TEXT: u64 = 4 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// With the kind of entry, as `stat` gives it.
    pub mode: u32,
    pub size: u64,
    /// In nanoseconds.
    pub modified: i64,
    /// A file's bytes or a link's target. Without it, such an entry was not kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Hash>,
}

/// From least to most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Worth {
    /// Git has it too.
    Committed,
    /// The session wrote all that was unsaved in it.
    Own,
    /// Someone else's work that the session had changed before, so that their version is kept further back.
    Reworked,
    #[default]
    Person,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Harm {
    /// It was only added to, renamed or given another mode.
    None,
    Edited,
    Gutted,
    Gone,
}

pub(crate) fn is_folder(mode: u32) -> bool {
    mode & 0o170_000 == 0o040_000
}

pub(crate) fn has_content(mode: u32) -> bool {
    matches!(mode & 0o170_000, 0o100_000 | 0o120_000)
}

/// A file's bytes, or a link's target.
pub(crate) fn open(path: &Path, mode: u32) -> io::Result<Box<dyn Read>> {
    Ok(match mode & 0o170_000 {
        0o120_000 => Box::new(io::Cursor::new(
            path.read_link()?.into_os_string().into_encoded_bytes(),
        )),
        _ => Box::new(files::open_plain(path)?),
    })
}

impl Version {
    pub(crate) fn new(stamp: &Stamp, content: Option<Hash>) -> Self {
        Self {
            mode: stamp.mode,
            size: if has_content(stamp.mode) {
                stamp.size
            } else {
                0
            },
            modified: stamp.modified,
            content,
        }
    }

    /// What is at `path` now, with its content put through `digest`.
    pub fn at(
        path: &Path,
        digest: impl FnOnce(Box<dyn Read>) -> io::Result<Hash>,
    ) -> io::Result<Option<Self>> {
        let Some(stamp) = Stamp::of(path)? else {
            return Ok(None);
        };
        let content = has_content(stamp.mode)
            .then(|| digest(open(path, stamp.mode)?))
            .transpose()?;
        Ok(Some(Self::new(&stamp, content)))
    }

    pub fn is_folder(&self) -> bool {
        is_folder(self.mode)
    }

    pub fn is_file(&self) -> bool {
        self.mode & 0o170_000 == 0o100_000
    }

    pub fn is_link(&self) -> bool {
        self.mode & 0o170_000 == 0o120_000
    }

    pub fn is_kept(&self) -> bool {
        self.content.is_some() || !has_content(self.mode)
    }

    /// Whether it could be the same as `other`, as far as can be told without reading.
    pub(crate) fn resembles(&self, other: &Self) -> bool {
        (self.mode & 0o170_000, self.size) == (other.mode & 0o170_000, other.size)
    }

    pub fn holds_same(&self, other: &Self) -> bool {
        self.resembles(other) && self.is_kept() && self.content == other.content
    }

    /// Whether `path` holds the same. What cannot be read does not.
    pub fn is_at(&self, path: &Path) -> bool {
        Stamp::of(path)
            .is_ok_and(|now| now.is_some_and(|now| self.resembles(&Self::new(&now, None))))
            && Self::at(path, Hash::of_stream)
                .is_ok_and(|now| now.is_some_and(|now| self.holds_same(&now)))
    }
}

pub fn is_text(bytes: &[u8]) -> bool {
    !bytes.contains(&0)
}

impl Harm {
    pub(crate) fn of(before: &Version, after: Option<&Version>, content: &Content) -> Self {
        let after = match after {
            _ if !has_content(before.mode) || before.size == 0 => return Self::None,
            Some(after) if before.holds_same(after) => return Self::None,
            Some(after) if after.is_file() == before.is_file() && !after.is_folder() => after,
            _ => return Self::Gone,
        };
        let is_small = before.size.max(after.size) <= MAX_TEXT;
        let read = |version: &Version| {
            version.content.and_then(|hash| {
                if is_small {
                    content.read(hash)
                } else {
                    content.start_of(hash)
                }
                .ok()
            })
        };
        match (read(before), read(after)) {
            _ if after.size < before.size / 4 || after.size == 0 => Self::Gutted,
            (Some(old), Some(new)) if after.size > before.size && new.starts_with(&old) => {
                Self::None
            }
            (Some(old), Some(new))
                if has_lost_rows(&old, &new)
                    || is_small && is_text(&old) && has_lost_most_words(&old, &new) =>
            {
                Self::Gutted
            }
            _ => Self::Edited,
        }
    }
}

/// A formatter moves words about, and a template or a truncation does away with them.
fn has_lost_most_words(old: &[u8], new: &[u8]) -> bool {
    fn words(text: &[u8]) -> HashSet<&[u8]> {
        text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect()
    }
    let old = words(old);
    old.intersection(&words(new)).count() * 3 < old.len()
}

/// SQLite's header counts the pages that have been freed.
fn has_lost_rows(old: &[u8], new: &[u8]) -> bool {
    old.starts_with(b"SQLite format 3\0") && new.get(36..40) > old.get(36..40)
}

const DATABASE_LOGS: [&str; 2] = ["-wal", "-journal"];

/// The database that `path` would be a log of, or else `path`, and then the logs that would belong to it.
pub(crate) fn database_files(path: &Path) -> [PathBuf; 3] {
    let name = path.as_os_str().as_bytes();
    let main = DATABASE_LOGS
        .iter()
        .find_map(|log| name.strip_suffix(log.as_bytes()))
        .unwrap_or(name);
    ["", DATABASE_LOGS[0], DATABASE_LOGS[1]]
        .map(|suffix| OsStr::from_bytes(&[main, suffix.as_bytes()].concat()).into())
}
