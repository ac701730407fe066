//! The names that we make up: ids, digests and tags.

use std::hash::{BuildHasher, RandomState};
use std::path::Path;

use sha2::{Digest, Sha256};

const ID_ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const ID_LENGTH: usize = 8;

pub fn digest(parts: &[&[u8]]) -> String {
    let mut hasher = Sha256::new();
    for part in parts {
        hasher.update(part);
        hasher.update([0]);
    }
    hex::encode(&hasher.finalize()[..16])
}

pub fn id_from(bits: u64) -> String {
    (0..ID_LENGTH)
        .map(|at| char::from(ID_ALPHABET[(bits >> (5 * at) & 31) as usize]))
        .collect()
}

/// `fastrand` seeds itself from the clock and the thread, which two processes may share.
pub fn new_id() -> String {
    id_from(RandomState::new().hash_one(fastrand::u64(..)))
}

/// The same id for the same text, so that writing its entry can be repeated.
pub fn id_of(text: &str) -> String {
    let hash = blake3::hash(text.as_bytes());
    id_from(u64::from_le_bytes(std::array::from_fn(|at| {
        hash.as_bytes()[at]
    })))
}

pub fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| ID_ALPHABET.contains(&byte))
}

pub fn project_tag(project: &Path) -> String {
    digest(&[project.as_os_str().as_encoded_bytes()])[..12].to_owned()
}
