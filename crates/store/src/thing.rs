//! What is at a path, was there, or is to be there.
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use reprieve_host::copy::same_content;
use reprieve_host::stamp::Stamp;

use crate::content::{Content, Hash};
use crate::git;
use crate::record::{Item, Observed};
use crate::version::{self, MAX_TEXT, Source, Version, is_text};

#[derive(Debug, Clone)]
pub enum Thing {
    Absent,
    Stored(Version, Content),
    /// A file or a tree on the disk. With the flag it may be moved, and need not be copied.
    OnDisk(PathBuf, bool),
    Merged(Vec<u8>, u32),
    /// Whatever git's restored index says.
    FromIndex,
}

impl Thing {
    pub fn at(path: &Path) -> io::Result<Self> {
        Ok(if Stamp::of(path)?.is_some() {
            Self::OnDisk(path.into(), false)
        } else {
            Self::Absent
        })
    }

    /// What was at an item's path before its line. `None` if that can no longer be had.
    pub fn before(item: &Item) -> Option<Self> {
        match (item.saved, item.location()) {
            _ if !item.existed() => Some(Self::Absent),
            (_, Some(kept)) => Some(Self::OnDisk(kept.into(), item.trashed)),
            (Some(saved), _) if item.is_available() => {
                Some(Self::Stored(saved, item.content.clone()))
            }
            _ => None,
        }
    }

    /// What its line left there, if that was kept.
    pub fn after(item: &Item) -> Option<Self> {
        match item.left {
            Observed::Nothing => Some(Self::Absent),
            Observed::Version(left) if left.is_kept() && !item.is_expired => {
                Some(Self::Stored(left, item.content.clone()))
            }
            _ => None,
        }
    }

    /// What was at `path` before an item's line, where that may lie inside the tree that was kept.
    pub fn before_at(item: &Item, path: &Path) -> Option<Self> {
        if item.path.0 == path {
            return Self::before(item);
        }
        item.location()?;
        Some(
            item.version_of(path)
                .map_or(Self::Absent, |kept| Self::OnDisk(kept, false)),
        )
    }

    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }

    /// Its kind, mode and size, with no look at its content.
    pub fn outline(&self) -> io::Result<Option<Version>> {
        Ok(match self {
            Self::Absent | Self::FromIndex => None,
            Self::Stored(version, _) => Some(*version),
            Self::OnDisk(path, _) => Stamp::of(path)?.map(|stamp| Version::new(&stamp, None)),
            Self::Merged(bytes, mode) => Some(Version {
                mode: *mode,
                size: bytes.len() as u64,
                ..Version::default()
            }),
        })
    }

    pub fn is_folder(&self) -> bool {
        self.outline()
            .is_ok_and(|outline| outline.is_some_and(|outline| outline.is_folder()))
    }

    /// Whether it holds the same as `version`. What cannot be read does not.
    pub fn is(&self, version: &Version) -> bool {
        match self {
            Self::Absent | Self::FromIndex => false,
            Self::OnDisk(path, _) => version.is_at(path),
            Self::Stored(own, _) if own.holds_same(version) => true,
            Self::Stored(own, _)
                if !own.resembles(version) || own.content.and(version.content).is_some() =>
            {
                false
            }
            Self::Stored(own, _) if own.blob.and(version.blob).is_some() => false,
            Self::Stored(..) | Self::Merged(..) => {
                let Ok(Some(bytes)) = self.bytes(version.size) else {
                    return false;
                };
                match (version.content, version.blob) {
                    (None, Some(blob)) => blob.names(&bytes[..], bytes.len() as u64),
                    (content, _) => Hash::of_stream(&bytes[..]).ok() == content,
                }
            }
        }
    }

    pub fn holds_same(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Absent, Self::Absent) => true,
            (Self::Stored(version, _), thing) | (thing, Self::Stored(version, _)) => {
                thing.is(version)
            }
            (Self::OnDisk(a, _), Self::OnDisk(b, _)) => same_content(a, b),
            _ => false,
        }
    }

    /// A file's bytes or a link's target. `None` if it is neither, or has more than `most` bytes.
    pub fn bytes(&self, most: u64) -> io::Result<Option<Vec<u8>>> {
        if !self
            .outline()?
            .is_some_and(|it| version::has_content(it.mode) && it.size <= most)
        {
            return Ok(None);
        }
        match self {
            Self::Stored(version, content) => match (version.content, version.blob) {
                (Some(hash), _) => content.read(hash).map(Some),
                (None, Some(blob)) => git::read_blob(&content.repositories, blob).map(Some),
                (None, None) => Ok(None),
            },
            Self::OnDisk(path, _) => {
                let stamp = Stamp::of(path)?.ok_or(io::ErrorKind::NotFound)?;
                let mut bytes = Vec::new();
                Source::open(path, &stamp)?.bytes.read_to_end(&mut bytes)?;
                Ok(Some(bytes))
            }
            Self::Merged(bytes, _) => Ok(Some(bytes.clone())),
            Self::Absent | Self::FromIndex => Ok(None),
        }
    }

    /// A regular file's content, if it is text of a size that can be merged.
    pub fn text(&self) -> Option<Vec<u8>> {
        self.outline().ok()?.filter(Version::is_file)?;
        self.bytes(MAX_TEXT).ok()?.filter(|bytes| is_text(bytes))
    }
}
