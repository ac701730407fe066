//! Databases in servers on this machine.
//!
//! Invariants:
//!
//! - Nothing is sent to a socket before [`endpoint`] has shown that the server's own program listens there.
//! - A password is never stored or put into an argument. It is looked up again each time, where it was first found.
//! - A copy is a plain dump, whose hash is its mark.

mod endpoint;
mod mariadb;
mod postgres;
mod postgres_wire;
mod redis;
mod rows;
pub mod settings;
pub mod targets;

use std::io::Write;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};

pub use self::endpoint::Endpoint;
pub use self::mariadb::Mariadb;
pub use self::postgres::Postgres;
pub use self::redis::Redis;
use super::Resource;
use crate::stored_path::StoredPath;

/// A larger database is not kept, and a dump is not waited for any longer.
const MOST_BYTES: u64 = 256 << 20;
pub const DUMP_TIME: Duration = Duration::from_secs(8);
const RESTORE_TIME: Duration = Duration::from_secs(1800);

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Engine {
    Postgres,
    Mariadb,
    Redis,
}

/// A database, and how it is reached.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Login {
    pub engine: Engine,
    pub endpoint: Endpoint,
    pub user: String,
    pub name: String,
    /// The folder whose settings may have the password.
    pub folder: StoredPath,
    /// Tells its server from any other. It is empty until that has been asked.
    pub server: String,
}

/// A cheap look at a database.
pub struct Probe {
    /// Tells the server from any other, however it is reached.
    pub server: String,
    /// It moves with any change in the whole server.
    pub wide: String,
    /// It moves with any use of this database, where that can be told.
    pub narrow: Option<String>,
}

/// A server whose databases are part of a project's checkpoint.
pub trait Server {
    fn probe(&self) -> Result<Probe>;

    /// Why this user could not put the dump back, if so.
    fn obstacle(&self, dump: &[u8]) -> Result<Option<String>>;
}

impl Login {
    pub fn resource(&self) -> Resource {
        match self.engine {
            Engine::Postgres => Resource::Postgres(Postgres(self.clone())),
            Engine::Mariadb => Resource::Mariadb(Mariadb(self.clone())),
            Engine::Redis => Resource::Redis(Redis(self.clone())),
        }
    }

    /// Whether a server of its kind runs on this machine, and is what answers there.
    pub fn ensure_local(&self) -> Result<()> {
        self.endpoint.connect(self.engine).map(drop)
    }

    /// `None` for Redis, which is mostly a cache, and is kept only before a flush.
    pub fn server(&self) -> Option<Box<dyn Server>> {
        match self.engine {
            Engine::Postgres => Some(Box::new(Postgres(self.clone()))),
            Engine::Mariadb => Some(Box::new(Mariadb(self.clone()))),
            Engine::Redis => None,
        }
    }

    fn spare_name(&self, purpose: &str, tag: &str) -> String {
        format!(
            "{}_{purpose}_{tag}",
            &self.name[..self.name.floor_char_boundary(40)]
        )
    }
}

/// For a tool's password. It goes when it is dropped.
fn private_file(text: &str) -> std::io::Result<tempfile::NamedTempFile> {
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(text.as_bytes())?;
    Ok(file)
}

pub(crate) fn dump_of(
    snapshot: &super::Snapshot,
    content: &crate::content::Content,
) -> Result<Vec<u8>> {
    snapshot.bytes(content)
}
