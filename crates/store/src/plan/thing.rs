//! What is at a path, was there, or is to be there.
use std::io::Read;
use std::path::Path;

use reprieve_host::copy::same_content;
use reprieve_host::stamp::Stamp;

use crate::{Content, Hash, Item, MAX_TEXT, Observed, PathBuf, Version, io, is_text, version};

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
            Observed::Version(left) if left.is_kept() => {
                Some(Self::Stored(left, item.content.clone()))
            }
            _ => None,
        }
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
                modified: 0,
                content: None,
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
            Self::Stored(own, _) => own.holds_same(version),
            Self::OnDisk(path, _) => version.is_at(path),
            Self::Merged(bytes, _) => {
                version.is_file() && Hash::of_stream(&bytes[..]).ok() == version.content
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
        let Some(outline) = self
            .outline()?
            .filter(|it| version::has_content(it.mode) && it.size <= most)
        else {
            return Ok(None);
        };
        match self {
            Self::Stored(version, content) => {
                version.content.map(|hash| content.read(hash)).transpose()
            }
            Self::OnDisk(path, _) => {
                let mut bytes = Vec::new();
                version::open(path, outline.mode)?
                    .read_to_end(&mut bytes)
                    .map(|_| Some(bytes))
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
