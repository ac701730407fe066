//! *Resources*: what a command can change besides files and a repository. Each kind is one file here.
//!
//! A kind can tell the present state by a *mark*, keep a copy of it, and put an earlier one back. Equal marks mean
//! equal states. The log, the planner and the report know resources only through [`Kind`].

mod crontab;
mod permissions;
mod remote_branch;
mod remote_files;
pub mod servers;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

pub use self::crontab::Crontab;
pub use self::permissions::Permissions;
pub use self::remote_branch::RemoteBranch;
pub use self::remote_files::RemoteFiles;
use self::servers::{Mariadb, Postgres, Redis};
use crate::content::{Content, Hash, Writer};
use crate::version::Version;

/// These names are part of the store's format.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum Resource {
    Permissions(Permissions),
    Crontab(Crontab),
    RemoteBranch(RemoteBranch),
    RemoteFiles(RemoteFiles),
    Postgres(Postgres),
    Mariadb(Mariadb),
    Redis(Redis),
}

/// One state of a resource. The default is that of one which does not exist.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Snapshot {
    pub mark: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub copy: Option<Version>,
}

/// What a kind does about an old state if someone has made further changes since.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum AfterLaterWork {
    Merge,
    GoAlongside,
    Stay,
}

/// One change, with the store that has its copies.
#[derive(Clone, Copy)]
pub struct Change<'a> {
    pub before: &'a Snapshot,
    pub after: Option<&'a Snapshot>,
    pub content: &'a Content,
}

pub trait Kind {
    /// For a sentence, as in "the crontab".
    fn name(&self) -> String;

    /// Takes the present state, and has `put` store its bytes.
    fn read(&self, put: &mut Put) -> Result<Snapshot>;

    /// Brings back the state from before the change. Only a kind that merges is asked to do so over later work.
    fn restore(&self, change: Change) -> Result<()>;

    fn after_later_work(&self) -> AfterLaterWork;

    /// Puts the old state beside the present one, under a name that holds `tag`, and gives that name.
    fn restore_alongside(&self, _change: Change, _tag: &str) -> Result<String> {
        anyhow::bail!("it has changed since")
    }

    fn can_be_lost(&self) -> bool {
        true
    }

    /// What the change destroyed, in words that "gone" can follow. `None` if that is nothing to tell of.
    ///
    /// `theirs` is the state before the session first changed it, if that differs. Only what was in there counts.
    fn loss(&self, _change: Change, _theirs: Option<&Snapshot>) -> Result<Option<String>> {
        Ok(None)
    }

    /// A state as text that a diff can compare.
    fn text(&self, snapshot: &Snapshot, content: &Content) -> Result<Vec<u8>> {
        snapshot.bytes(content)
    }
}

pub type Put<'a> = dyn FnMut(&mut dyn std::io::Read) -> std::io::Result<Hash> + 'a;

impl Resource {
    pub fn kind(&self) -> &dyn Kind {
        match self {
            Self::Permissions(kind) => kind,
            Self::Crontab(kind) => kind,
            Self::RemoteBranch(kind) => kind,
            Self::RemoteFiles(kind) => kind,
            Self::Postgres(kind) => kind,
            Self::Mariadb(kind) => kind,
            Self::Redis(kind) => kind,
        }
    }

    /// One database may be reached in several ways.
    pub fn is_same_as(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Postgres(Postgres(one)), Self::Postgres(Postgres(other)))
            | (Self::Mariadb(Mariadb(one)), Self::Mariadb(Mariadb(other))) => {
                one.server == other.server && one.name == other.name
            }
            _ => self == other,
        }
    }

    pub fn mark(&self) -> Result<String> {
        let snapshot = self.kind().read(&mut |source| Hash::of_stream(source))?;
        Ok(snapshot.mark)
    }

    pub(crate) fn keep(&self, writer: &mut Writer) -> Result<Snapshot> {
        self.kind().read(&mut |source| writer.put(source))
    }
}

impl Snapshot {
    /// For a state that is nothing but its bytes.
    fn of_copy(hash: Hash, size: u64) -> Self {
        let copy = Version {
            mode: 0o100_600,
            size,
            content: Some(hash),
            ..Version::default()
        };
        Self {
            mark: hex::encode(hash.0),
            copy: Some(copy),
        }
    }

    fn of_bytes(mut bytes: &[u8], put: &mut Put) -> Result<Self> {
        let size = bytes.len() as u64;
        Ok(Self::of_copy(put(&mut bytes)?, size))
    }

    pub fn exists(&self) -> bool {
        !self.mark.is_empty()
    }

    fn bytes(&self, content: &Content) -> Result<Vec<u8>> {
        match self.copy.and_then(|copy| copy.content) {
            Some(hash) => content.read(hash).context("its copy cannot be read"),
            None => Ok(Vec::new()),
        }
    }
}
