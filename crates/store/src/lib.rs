//! What is kept, and how it comes back. `docs/format.md` describes the format on disk.
//!
//! There is one store in the user's state folder, and one in any project that the first cannot serve.
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::places::{PROJECT_STORE, Places};
use reprieve_host::files;
use sha2::{Digest, Sha256};

pub mod checkpoint;
mod collect;
mod content;
mod entry;
mod index;
mod keep;
mod moves;
pub mod patch;
pub mod plan;
mod progress;
mod record;
mod recorder;
pub mod retention;
mod snapshot;
mod stores;
pub mod timeline;
pub mod trash;
mod trashing;
mod version;

pub use self::content::{Content, Hash};
pub use self::entry::{Entry, SavedItem};
pub use self::index::Kind;
pub use self::record::{
    Decider, Decision, GitItem, Item, Line, Observed, Origin, Outcome, Record, StoredPath,
};
pub use self::recorder::Recorder;
pub use self::stores::{Filter, Stores, Waiting};
pub use self::version::{Harm, MAX_TEXT, Version, Worth, is_text};

pub const FORMAT: u32 = 2;
/// The client of an entry for what changed between lines.
pub const NOBODY: &str = "nobody";
/// The act of all that the watch keeps.
pub const WATCH: &str = "watch";
const ID_ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const ID_LENGTH: usize = 8;

pub fn digest(parts: &[&[u8]]) -> String {
    let hasher = parts.iter().fold(Sha256::new(), |hasher, part| {
        hasher.chain_update(part).chain_update([0])
    });
    hasher
        .finalize()
        .iter()
        .take(16)
        .map(|byte| format!("{byte:02x}"))
        .collect()
}

pub fn id_from(bits: u64) -> String {
    (0..ID_LENGTH)
        .map(|at| char::from(ID_ALPHABET[(bits >> (5 * at) & 31) as usize]))
        .collect()
}

/// `fastrand` seeds itself from the clock and the thread, which two processes may share.
pub fn new_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    id_from(RandomState::new().hash_one(fastrand::u64(..)))
}

pub fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| ID_ALPHABET.contains(&byte))
}

fn project_tag(project: &Path) -> String {
    digest(&[project.as_os_str().as_encoded_bytes()])[..12].to_owned()
}

#[derive(Debug, Clone, PartialEq)]
pub struct Store {
    pub root: PathBuf,
    /// For a project's store, the folder that its paths are relative to.
    pub base: Option<PathBuf>,
}

impl Store {
    pub fn home(places: &Places) -> Self {
        Self {
            root: places.home_store(),
            base: None,
        }
    }

    pub fn in_project(project: &Path) -> Self {
        Self {
            root: project.join(PROJECT_STORE),
            base: Some(project.to_path_buf()),
        }
    }

    pub fn content(&self) -> Content {
        Content {
            folder: self.root.join("content"),
        }
    }

    fn journal(&self, id: &str) -> PathBuf {
        self.root.join("journal").join(format!("{id}.jsonl"))
    }

    /// Makes the store ready for writing.
    pub fn create(&self) -> io::Result<()> {
        if self.base.is_none()
            && self.format() == Some(FORMAT)
            && reprieve_host::platform::may_write(&self.root.join("journal")).is_ok()
        {
            return Ok(());
        }
        let is_new = !files::exists(&self.root);
        if self.base.is_some() || !self.root.is_dir() {
            files::private_folder(&self.root)?;
        }
        // A home may be a repository too.
        if !files::exists(&self.root.join(".gitignore")) {
            files::append(&self.root.join(".gitignore"), b"*\n")?;
        }
        if is_new && self.base.is_some() {
            files::append(&self.root.join("seal"), self.seal()?.as_bytes())?;
        }
        match self.format() {
            Some(format) if format > FORMAT => {
                return Err(io::Error::other(format!(
                    "{} was written by a newer reprieve",
                    self.root.display()
                )));
            }
            Some(FORMAT) => {}
            // Format 2 only adds to format 1.
            Some(_) => files::append(&self.root.join(timeline::DUE), b"")
                .and_then(|()| self.rebuild_index())
                .and_then(|()| {
                    files::replace(&self.root.join("format"), format!("{FORMAT}\n").as_bytes())
                })?,
            None => {
                files::replace(&self.root.join("format"), format!("{FORMAT}\n").as_bytes())?;
                files::append(&self.root.join("swept"), b"")?;
            }
        }
        files::private_folder(&self.root.join("journal"))?;
        Ok(reprieve_host::platform::may_write(
            &self.root.join("journal"),
        )?)
    }

    fn format(&self) -> Option<u32> {
        files::read_plain(&self.root.join("format"))
            .ok()?
            .lines()
            .next()?
            .to_str()
            .ok()?
            .parse()
            .ok()
    }

    fn seal(&self) -> io::Result<String> {
        let folder = self.root.symlink_metadata()?;
        Ok(format!(
            "{} {}\n",
            folder.ino(),
            folder.created().map_or(0, reprieve_host::clock::millis)
        ))
    }

    /// Whether we made this store where it is. One that came with a clone or an archive may say anything.
    fn is_trusted(&self) -> bool {
        self.base.is_none()
            || self.seal().is_ok_and(|seal| {
                files::read_plain(&self.root.join("seal"))
                    .is_ok_and(|written| written == seal.as_bytes())
            })
    }
}
