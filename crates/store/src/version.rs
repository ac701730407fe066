//! One state of one path, what it is worth, and how much of it a change has left.

use std::fs::File;
use std::io::{self, BufRead, Read};
use std::path::Path;

use foldhash::HashSet;
use reprieve_host::debug_log::OrLog;
use reprieve_host::stamp::Stamp;
use reprieve_host::{attributes, files};
use serde::{Deserialize, Serialize};
use sha2::Digest;

use crate::content::{Content, Hash, Writer};
use crate::database;

/// Text up to this size is compared word by word, merged and shown in diffs.
pub const MAX_TEXT: u64 = 4 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
pub struct Version {
    /// With the kind of entry, as `stat` gives it.
    pub mode: u32,
    pub size: u64,
    /// In nanoseconds.
    pub modified: i64,
    /// A file's bytes or a link's target. Without it or a blob, such an entry was not kept.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub content: Option<Hash>,
    /// What git calls it, if it was committed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub blob: Option<BlobId>,
    /// Its extended attributes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attributes: Option<Hash>,
    #[serde(default, skip_serializing_if = "Reading::is_plain")]
    pub reading: Reading,
    /// Its inode, if the file had other names too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub shared: Option<u64>,
}

/// How a file's content was read.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reading {
    #[default]
    Plain,
    /// As the image of a SQLite database, which stands for its logs too.
    Image,
    /// While a program was writing to it, so the parts of the copy may not fit each other.
    Unsure,
}

impl Reading {
    fn is_plain(&self) -> bool {
        *self == Self::Plain
    }
}

/// The id of an object in git.
#[derive(Debug, Clone, Copy, PartialEq, Eq, std::hash::Hash, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct BlobId {
    bytes: [u8; 32],
    length: u8,
}

impl BlobId {
    pub fn new(id: &[u8]) -> Self {
        Self {
            bytes: std::array::from_fn(|at| id.get(at).copied().unwrap_or(0)),
            length: id.len().min(32) as u8,
        }
    }

    pub fn parse(digits: &[u8]) -> Option<Self> {
        hex::decode(digits).ok().map(|id| Self::new(&id))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes[..self.length.into()]
    }

    /// What git calls these bytes, where its ids have `length` bytes.
    pub fn of(source: impl Read, size: u64, length: usize) -> io::Result<Self> {
        fn hash<D: Digest>(mut source: impl BufRead) -> io::Result<BlobId> {
            let mut hasher = D::new();
            while let bytes @ [_, ..] = source.fill_buf()? {
                hasher.update(bytes);
                let count = bytes.len();
                source.consume(count);
            }
            Ok(BlobId::new(&hasher.finalize()))
        }
        let object = io::BufReader::new(io::Cursor::new(format!("blob {size}\0")).chain(source));
        if length == 20 {
            hash::<sha1::Sha1>(object)
        } else {
            hash::<sha2::Sha256>(object)
        }
    }

    pub fn names(&self, source: impl Read, size: u64) -> bool {
        Self::of(source, size, self.length.into()).is_ok_and(|own| own == *self)
    }
}

impl From<BlobId> for String {
    fn from(id: BlobId) -> Self {
        hex::encode(id.as_bytes())
    }
}

impl TryFrom<String> for BlobId {
    type Error = &'static str;

    fn try_from(digits: String) -> Result<Self, Self::Error> {
        Self::parse(digits.as_bytes()).ok_or("not an object's id")
    }
}

/// From least to most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Worth {
    /// It is probably a tool's output, by its name or its place, but nothing shows that.
    Disposable,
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

/// The content of a file or a link, ready to be read in one piece.
pub(crate) struct Source {
    pub bytes: Box<dyn Read>,
    pub size: u64,
    pub reading: Reading,
    /// The file itself, if the bytes come straight from it.
    pub file: Option<File>,
}

impl Source {
    pub fn open(path: &Path, stamp: &Stamp) -> io::Result<Self> {
        let mut source = Self {
            bytes: Box::new(io::empty()),
            size: stamp.size,
            reading: Reading::Plain,
            file: None,
        };
        if stamp.mode & 0o170_000 == 0o120_000 {
            source.bytes = open(path, stamp.mode)?;
            return Ok(source);
        }
        let file = files::open_plain(path)?;
        let mut start = Vec::with_capacity(database::HEADER);
        (&file)
            .take(database::HEADER as u64)
            .read_to_end(&mut start)?;
        if database::has_header(&start) && stamp.size <= database::MAX_IMAGE {
            if database::is_closed(path, &start) {
                source.reading = Reading::Image;
            } else if let Some(image) = database::image(path).or_log() {
                source.size = image.as_ref().len() as u64;
                source.reading = Reading::Image;
                source.bytes = Box::new(io::Cursor::new(image));
                return Ok(source);
            } else {
                source.reading = Reading::Unsure;
            }
        }
        source.bytes = Box::new(
            io::Cursor::new(start)
                .chain(file.try_clone()?)
                .take(stamp.size),
        );
        source.file = Some(file);
        Ok(source)
    }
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
            shared: (has_content(stamp.mode) && stamp.names > 1).then_some(stamp.inode),
            ..Self::default()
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
        if !has_content(stamp.mode) {
            return Ok(Some(Self::new(&stamp, None)));
        }
        Self::read(path, &stamp, Source::open(path, &stamp)?, digest).map(Some)
    }

    pub(crate) fn read(
        path: &Path,
        stamp: &Stamp,
        source: Source,
        digest: impl FnOnce(Box<dyn Read>) -> io::Result<Hash>,
    ) -> io::Result<Self> {
        let mut version = Self {
            size: source.size,
            reading: source.reading,
            ..Self::new(stamp, Some(digest(source.bytes)?))
        };
        // What is only being added to is sound up to the length that was read.
        let is_rewritten = |now: Stamp| now.modified != stamp.modified && now.size <= stamp.size;
        if source.file.is_some() && stamp.size > 4096 && Stamp::of(path)?.is_some_and(is_rewritten)
        {
            version.reading = Reading::Unsure;
        }
        Ok(version)
    }

    /// Copies what is at `path` into a store.
    pub(crate) fn keep(path: &Path, writer: &mut Writer) -> io::Result<Option<Self>> {
        let Some(mut version) = Self::at(path, |source| writer.put(source))? else {
            return Ok(None);
        };
        version.attributes = keep_attributes(path, writer)?;
        Ok(Some(version))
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

    /// What tells its content from any other, if it has some.
    pub(crate) fn identity(&self) -> Option<Vec<u8>> {
        if self.size == 0 {
            return None;
        }
        self.content
            .map(|hash| hash.0.to_vec())
            .or(self.blob.map(|id| id.as_bytes().to_vec()))
    }

    pub fn is_kept(&self) -> bool {
        self.content.is_some() || self.blob.is_some() || !has_content(self.mode)
    }

    /// Whether it could be the same as `other`, as far as can be told without reading.
    pub(crate) fn resembles(&self, other: &Self) -> bool {
        (self.mode & 0o170_000, self.size) == (other.mode & 0o170_000, other.size)
    }

    /// False also where one is known only by its blob, and the other only by its content.
    pub fn holds_same(&self, other: &Self) -> bool {
        self.resembles(other)
            && (!has_content(self.mode)
                || self.content.is_some() && self.content == other.content
                || self.blob.is_some() && self.blob == other.blob)
    }

    /// Whether `path` holds the same. What cannot be read does not.
    pub fn is_at(&self, path: &Path) -> bool {
        let Ok(Some(now)) = Stamp::of(path) else {
            return false;
        };
        // A database's log counts towards its size.
        if self.reading != Reading::Image && !self.resembles(&Self::new(&now, None)) {
            return false;
        }
        match (self.content, self.blob) {
            (None, Some(blob)) => {
                open(path, now.mode).is_ok_and(|source| blob.names(source, now.size))
            }
            _ => Self::at(path, Hash::of_stream)
                .is_ok_and(|now| now.is_some_and(|now| self.holds_same(&now))),
        }
    }
}

/// `None` if it has no extended attributes, or they cannot be read.
pub(crate) fn keep_attributes(path: &Path, writer: &mut Writer) -> io::Result<Option<Hash>> {
    match attributes::read(path).or_log() {
        Some(packed) if !packed.is_empty() => writer.put(&packed[..]).map(Some),
        _ => Ok(None),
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
        if after.size < before.size / 4 || after.size == 0 {
            return Self::Gutted;
        }
        let (Some(old), Some(new)) = (before.content, after.content) else {
            return Self::Edited;
        };
        let is_database = before.reading == Reading::Image;
        let is_small = before.size.max(after.size) <= MAX_TEXT && !is_database;
        let may_be_appended_to = after.size > before.size && !is_database;
        if is_small {
            return match (content.read(old), content.read(new)) {
                (Ok(old), Ok(new)) if new.starts_with(&old) && may_be_appended_to => Self::None,
                (Ok(old), Ok(new))
                    if database::may_have_lost_rows(&old, &new)
                        || is_text(&old) && has_lost_most_words(&old, &new) =>
                {
                    Self::Gutted
                }
                _ => Self::Edited,
            };
        }
        if may_be_appended_to && content.extends(new, old).unwrap_or(false) {
            return Self::None;
        }
        match (content.start_of(old), content.start_of(new)) {
            (Ok(old), Ok(new)) if database::may_have_lost_rows(&old, &new) => Self::Gutted,
            _ => Self::Edited,
        }
    }
}

/// A formatter moves words about, and a template or a truncation does away with them.
fn has_lost_most_words(old: &[u8], new: &[u8]) -> bool {
    fn words(text: &[u8]) -> impl Iterator<Item = &[u8]> {
        text.split(|byte| byte.is_ascii() && !byte.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
    }
    let mut sought: HashSet<_> = words(old).collect();
    let enough = sought.len().div_ceil(3);
    let found = words(new).filter(|word| sought.remove(word));
    found.take(enough).count() < enough
}
