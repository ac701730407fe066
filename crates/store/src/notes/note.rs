//! What a checkpoint knows of one path.

use reprieve_host::stamp::Stamp;

use crate::content::Hash;
use crate::record::Line;
use crate::version::{self, BlobId, Reading, Version, Worth};

/// A copy's hash leaves room in `id` for these.
const IMAGE_SIZE: std::ops::Range<usize> = 16..24;
const READING: usize = 24;
const ATTRIBUTES: std::ops::Range<usize> = 26..28;

/// What is known of one path.
#[derive(Debug, Clone, Copy, Default, PartialEq, bytemuck::Pod, bytemuck::Zeroable)]
#[repr(C)]
pub struct Note {
    pub stamp: Stamp,
    /// The session that changed it last, or 0.
    pub writer: u32,
    /// Not 0 if all its unsaved content is that session's.
    pub is_own: u8,
    /// Not 0 if its stamp proves nothing.
    pub is_racy: u8,
    held: u8,
    id_length: u8,
    id: [u8; 32],
}

#[derive(Debug, Clone, PartialEq)]
pub enum Held {
    /// It has no content, or is a folder whose entries are known.
    Plain,
    Copy(Hash),
    /// Committed, as the blob with this id.
    Blob(BlobId),
    /// Build output, or excluded by the configuration.
    Skipped,
    Missing(Gap),
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Gap {
    /// There has not been time for it yet.
    Late,
    TooLarge,
    Unreadable,
    /// A repository's objects could be neither linked nor copied.
    History,
}

impl Note {
    pub fn held(&self) -> Held {
        match self.held {
            0 => Held::Plain,
            1 => Held::Copy(Hash(std::array::from_fn(|at| self.id[at]))),
            2 => Held::Blob(BlobId::new(&self.id[..usize::from(self.id_length).min(32)])),
            3 => Held::Skipped,
            4 => Held::Missing(Gap::TooLarge),
            5 => Held::Missing(Gap::Unreadable),
            _ => Held::Missing(Gap::Late),
        }
    }

    pub fn holding(mut self, held: &Held) -> Self {
        let (code, id): (u8, &[u8]) = match held {
            Held::Plain => (0, &[]),
            Held::Copy(hash) => (1, &hash.0),
            Held::Blob(id) => (2, id.as_bytes()),
            Held::Skipped => (3, &[]),
            Held::Missing(Gap::TooLarge) => (4, &[]),
            Held::Missing(Gap::Unreadable | Gap::History) => (5, &[]),
            Held::Missing(Gap::Late) => (6, &[]),
        };
        self.held = code;
        self.id_length = id.len() as u8;
        self.id = std::array::from_fn(|at| id.get(at).copied().unwrap_or(0));
        self
    }

    /// `attributes` counts from 1 through the checkpoint's sets of extended attributes.
    pub fn holding_copy(self, copy: &Version, attributes: u16) -> Self {
        let mut note = self.holding(&copy.content.map_or(Held::Plain, Held::Copy));
        note.id[IMAGE_SIZE].copy_from_slice(&copy.size.to_le_bytes());
        note.id[READING] = copy.reading as u8;
        note.id[ATTRIBUTES].copy_from_slice(&attributes.to_le_bytes());
        note
    }

    /// The same content as `other` has.
    pub fn holding_as(self, other: &Self) -> Self {
        Self {
            held: other.held,
            id_length: other.id_length,
            id: other.id,
            ..self
        }
    }

    /// `sets` are the checkpoint's sets of extended attributes.
    pub fn version_with(&self, sets: &[Hash]) -> Version {
        let mut version = self.version();
        let number = u16::from_le_bytes([self.id[ATTRIBUTES.start], self.id[ATTRIBUTES.start + 1]]);
        if version.content.is_some() && number > 0 {
            version.attributes = sets.get(usize::from(number) - 1).copied();
        }
        version
    }

    /// What it is worth to whoever runs this line.
    pub fn worth(&self, line: &Line) -> Worth {
        if self.is_committed() {
            Worth::Committed
        } else if self.writer != writer_tag(line) {
            Worth::Person
        } else if self.is_own != 0 {
            Worth::Own
        } else {
            Worth::Reworked
        }
    }

    pub fn new(stamp: Stamp, held: &Held) -> Self {
        Self {
            stamp,
            ..Self::default()
        }
        .holding(held)
    }

    pub fn written_by(self, writer: u32, is_own: bool) -> Self {
        Self {
            writer,
            is_own: is_own.into(),
            ..self
        }
    }

    pub fn stamped(self, stamp: Stamp, now: u64) -> Self {
        Self {
            stamp,
            is_racy: stamp.is_racy(now).into(),
            ..self
        }
    }

    pub fn is_committed(&self) -> bool {
        self.held == 2
    }

    /// It is a log of a SQLite database, whose image stands for it.
    pub fn is_in_an_image(&self) -> bool {
        self.held() == Held::Plain && version::has_content(self.stamp.mode)
    }

    pub fn is_missing(&self) -> bool {
        self.held > 3
    }

    pub fn is_folder(&self) -> bool {
        version::is_folder(self.stamp.mode)
    }

    /// Without its extended attributes, which only the checkpoint can name.
    pub fn version(&self) -> Version {
        let mut version = Version::new(&self.stamp, None);
        match self.held() {
            Held::Copy(hash) => {
                version.content = Some(hash);
                if self.id[READING] == Reading::Image as u8 {
                    version.reading = Reading::Image;
                    version.size = u64::from_le_bytes(std::array::from_fn(|at| {
                        self.id[IMAGE_SIZE.start + at]
                    }));
                } else if self.id[READING] == Reading::Unsure as u8 {
                    version.reading = Reading::Unsure;
                }
            }
            Held::Blob(id) => version.blob = Some(id),
            _ => {}
        }
        version
    }

    pub fn copied_bytes(&self) -> u64 {
        if self.held == 1 { self.stamp.size } else { 0 }
    }

    /// Whether an entry with this stamp needs no second look.
    pub fn vouches_for(&self, now: &Stamp) -> bool {
        match self.held {
            3 => (self.stamp.inode, self.stamp.mode) == (now.inode, now.mode),
            held => held != 6 && self.is_racy == 0 && self.stamp == *now,
        }
    }
}

/// Stands for a line's session in a note. It is never 0.
pub fn writer_tag(line: &Line) -> u32 {
    let hash = blake3::hash(line.session.as_deref().unwrap_or("").as_bytes());
    u32::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at])).max(1)
}
