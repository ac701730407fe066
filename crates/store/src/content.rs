//! Copied bytes, kept once: in compressed chunks, each named by its hash.
//!
//! An object is one byte for its kind and then a chunk, a compressed chunk, or the list of a larger file's chunks.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, Read};
use std::path::PathBuf;

use reprieve_host::files;
use serde::{Deserialize, Serialize};

const CHUNK_SIZES: (usize, usize, usize) = (16 << 10, 64 << 10, 256 << 10);
const RAW: u8 = b'r';
const COMPRESSED: u8 = b'z';
const LIST: u8 = b'l';
/// A list has a hash and a length for each chunk.
const LISTING: usize = 20;
/// Stands in a list for a chunk of zeros, which is not stored and comes back as a hole.
const ZEROS: Hash = Hash([0; 16]);

/// The first half of a BLAKE3 hash.
#[derive(Debug, Clone, Copy, PartialEq, Eq, std::hash::Hash, Serialize, Deserialize)]
pub struct Hash(#[serde(with = "hex")] pub [u8; 16]);

impl Hash {
    fn of(kind: u8, bytes: &[u8]) -> Self {
        let mut hash = [0; 16];
        blake3::Hasher::new()
            .update(&[kind])
            .update(bytes)
            .finalize_xof()
            .fill(&mut hash);
        Self(hash)
    }

    pub(crate) fn named(name: &OsStr) -> Option<Self> {
        hex::FromHex::from_hex(name.as_encoded_bytes())
            .ok()
            .map(Self)
    }

    /// What [`Writer::put`] would call these bytes.
    pub fn of_stream(source: impl Read) -> io::Result<Self> {
        split(source, |_, _, _| Ok(()))
    }
}

/// Hands over each object that the bytes make, with its kind. The one that stands for all of them comes last.
fn split(
    mut source: impl Read,
    mut take: impl FnMut(Hash, u8, &[u8]) -> io::Result<()>,
) -> io::Result<Hash> {
    let (least, usual, most) = CHUNK_SIZES;
    let mut start = Vec::with_capacity(4096);
    source
        .by_ref()
        .take(usual as u64 + 1)
        .read_to_end(&mut start)?;
    let mut object = |kind, bytes: &[u8]| {
        let hash = Hash::of(kind, bytes);
        take(hash, kind, bytes).map(|()| hash)
    };
    if start.len() <= usual {
        return object(RAW, &start);
    }
    let mut list = Vec::new();
    for chunk in fastcdc::v2020::StreamCDC::new(start.as_slice().chain(source), least, usual, most)
    {
        let bytes = chunk?.data;
        list.extend(
            if bytes.iter().all(|byte| *byte == 0) {
                ZEROS
            } else {
                object(RAW, &bytes)?
            }
            .0,
        );
        list.extend((bytes.len() as u32).to_le_bytes());
    }
    object(LIST, &list)
}

fn listed(list: &[u8]) -> impl Iterator<Item = (Hash, usize)> {
    let chunk = |listing: &[u8; LISTING]| {
        Some((
            Hash(*listing.first_chunk()?),
            u32::from_le_bytes(*listing.last_chunk()?) as usize,
        ))
    };
    list.as_chunks().0.iter().filter_map(chunk)
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Content {
    pub(crate) folder: PathBuf,
    /// For a version that only git has: folders that may be in its repository, best first.
    pub(crate) repositories: Vec<PathBuf>,
}

/// The right to add content. While one exists no collection starts, so what it adds is safe until it is in the journal.
pub struct Writer {
    pub content: Content,
    /// The room that the new objects take.
    pub added: u64,
    /// The objects that it has used since they were last flushed.
    used: Vec<Hash>,
    /// Those that it has seen to be sound.
    sound: HashSet<Hash>,
    folder: File,
}

impl Content {
    pub(crate) fn in_folder(folder: PathBuf) -> Self {
        Self {
            folder,
            repositories: Vec::new(),
        }
    }

    /// Reads all of a copy, and fails if any of it is missing or damaged.
    pub fn verify(&self, hash: Hash) -> io::Result<()> {
        self.read_chunks(hash, |_, _| Ok(())).map(drop)
    }

    pub(crate) fn path(&self, hash: Hash) -> PathBuf {
        self.folder.join(hex::encode(hash.0))
    }

    pub fn has(&self, hash: Hash) -> bool {
        files::exists(&self.path(hash))
    }

    pub fn writer(&self) -> io::Result<Writer> {
        let lock = File::open(&self.folder).or_else(|_| {
            files::private_folder(&self.folder).and_then(|()| File::open(&self.folder))
        })?;
        lock.lock_shared()?;
        Ok(Writer {
            content: self.clone(),
            added: 0,
            used: Vec::new(),
            sound: HashSet::new(),
            folder: lock,
        })
    }

    fn unpacked(&self, hash: Hash) -> io::Result<Option<(u8, Vec<u8>)>> {
        let mut stored = files::read_plain(&self.path(hash))?;
        Ok(match stored.split_first() {
            Some((&COMPRESSED, packed)) => {
                let mut chunk = vec![
                    0;
                    lz4_flex::block::uncompressed_size(packed)
                        .map_or(0, |(size, _)| size)
                        .min(CHUNK_SIZES.2)
                ];
                packed
                    .get(4..)
                    .and_then(|block| lz4_flex::decompress_into(block, &mut chunk).ok())
                    .map(|_| (RAW, chunk))
            }
            Some(_) => Some((stored.remove(0), stored)),
            None => None,
        })
    }

    /// An object's kind and bytes, once they are seen to match its name.
    fn object(&self, hash: Hash) -> io::Result<(u8, Vec<u8>)> {
        let damaged = || {
            io::Error::new(
                io::ErrorKind::InvalidData,
                format!("the kept copy is damaged ({})", self.path(hash).display()),
            )
        };
        self.unpacked(hash)?
            .filter(|(kind, bytes)| Hash::of(*kind, bytes) == hash)
            .ok_or_else(damaged)
    }

    /// Hands over each verified chunk with its offset, and leaves out the holes. Gives the whole length.
    pub fn read_chunks(
        &self,
        hash: Hash,
        mut take: impl FnMut(&[u8], u64) -> io::Result<()>,
    ) -> io::Result<u64> {
        let (kind, bytes) = self.object(hash)?;
        if kind != LIST {
            return take(&bytes, 0).map(|()| bytes.len() as u64);
        }
        listed(&bytes).try_fold(0, |offset, (chunk, length)| {
            if chunk != ZEROS {
                take(&self.object(chunk)?.1, offset)?;
            }
            Ok(offset + length as u64)
        })
    }

    pub fn read(&self, hash: Hash) -> io::Result<Vec<u8>> {
        let mut bytes = Vec::new();
        let length = self.read_chunks(hash, |chunk, offset| {
            bytes.resize(offset as usize, 0);
            bytes.extend(chunk);
            Ok(())
        })?;
        bytes.resize(length as usize, 0);
        Ok(bytes)
    }

    /// The first chunk.
    pub(crate) fn start_of(&self, hash: Hash) -> io::Result<Vec<u8>> {
        let (kind, bytes) = self.object(hash)?;
        let first = if kind == LIST {
            listed(&bytes).next()
        } else {
            None
        };
        match first {
            Some((ZEROS, _)) => Ok(Vec::new()),
            Some((chunk, _)) => Ok(self.object(chunk)?.1),
            None => Ok(bytes),
        }
    }

    /// Whether `longer` starts with all of `shorter`. The chunks that both have in the same place are not read.
    pub(crate) fn extends(&self, longer: Hash, shorter: Hash) -> io::Result<bool> {
        let new = self.chunks(longer)?;
        let old = self.chunks(shorter)?;
        let shared = new.iter().zip(&old).take_while(|(a, b)| a == b).count();
        // Adding to a file can only move the cut after its last chunk. A file of one object has not been cut yet.
        let rest = match old[shared..] {
            [] => return Ok(true),
            [last] => self.bytes_of(last)?,
            _ => return Ok(false),
        };
        let mut in_its_place = Vec::new();
        for chunk in &new[shared..] {
            if in_its_place.len() >= rest.len() {
                break;
            }
            in_its_place.extend(self.bytes_of(*chunk)?);
        }
        Ok(in_its_place.starts_with(&rest))
    }

    /// Each with its length.
    fn chunks(&self, hash: Hash) -> io::Result<Vec<(Hash, usize)>> {
        Ok(match self.object(hash)? {
            (LIST, list) => listed(&list).collect(),
            (_, bytes) => vec![(hash, bytes.len())],
        })
    }

    fn bytes_of(&self, (chunk, length): (Hash, usize)) -> io::Result<Vec<u8>> {
        if chunk == ZEROS {
            return Ok(vec![0; length.min(CHUNK_SIZES.2)]);
        }
        Ok(self.object(chunk)?.1)
    }

    /// The objects that a file of this size is made of.
    pub(crate) fn parts(&self, hash: Hash, size: u64) -> io::Result<Vec<Hash>> {
        let list = match (size > CHUNK_SIZES.1 as u64).then(|| files::read_plain(&self.path(hash)))
        {
            Some(Err(error)) if error.kind() != io::ErrorKind::NotFound => return Err(error),
            Some(Ok(object)) if object.first() == Some(&LIST) => object[1..].to_vec(),
            _ => Vec::new(),
        };
        Ok(listed(&list)
            .map(|(chunk, _)| chunk)
            .chain([hash])
            .collect())
    }
}

impl Writer {
    pub fn put(&mut self, source: impl Read) -> io::Result<Hash> {
        split(source, |hash, kind, bytes| {
            self.put_object(hash, kind, bytes)
        })
    }

    fn put_object(&mut self, hash: Hash, kind: u8, bytes: &[u8]) -> io::Result<()> {
        let path = self.content.path(hash);
        self.used.push(hash);
        if !self.sound.insert(hash) {
            return Ok(());
        }
        // A damaged one is written anew. A new time tells a collection under way that it is in use again.
        let stored = self.content.unpacked(hash);
        if stored.is_ok_and(|stored| stored.is_some_and(|(own, held)| own == kind && held == bytes))
        {
            return files::renew(&path);
        }
        let packed = (kind == RAW)
            .then(|| lz4_flex::compress_prepend_size(bytes))
            .filter(|packed| packed.len() < bytes.len());
        let object = packed.map_or_else(
            || [&[kind], bytes].concat(),
            |packed| [&[COMPRESSED], &packed[..]].concat(),
        );
        self.added += room(object.len() as u64);
        files::replace(&path, &object).inspect_err(|_| _ = self.sound.remove(&hash))
    }

    /// Sees to it that all it has put is on the disk, and would outlast a power cut.
    pub fn flush(&mut self) -> io::Result<()> {
        let used = std::mem::take(&mut self.used);
        #[cfg(target_os = "linux")]
        if used.len() > 32 {
            return files::flush_disk(&self.folder);
        }
        for hash in used {
            files::flush(&File::open(self.content.path(hash))?)?;
        }
        files::flush(&self.folder)
    }
}

/// What a file of this length takes on a usual disk.
pub(crate) fn room(length: u64) -> u64 {
    length.next_multiple_of(4096)
}
