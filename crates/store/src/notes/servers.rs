//! What is remembered of each database in a server: its last copy, its cheap marks, and the lines that are open on it.

use std::io;
use std::path::{Path, PathBuf};

use reprieve_host::files;
use serde::{Deserialize, Serialize};

use crate::record::Line;
use crate::resources::Snapshot;
use crate::resources::servers::Login;
use crate::store::Store;

#[derive(Serialize, Deserialize)]
pub struct DatabaseNote {
    pub login: Login,
    /// `None` if no copy could be taken.
    pub snapshot: Option<Snapshot>,
    pub wide: String,
    pub narrow: Option<String>,
    /// When the last copy failed, and why.
    pub failure: Option<(u64, String)>,
    /// The session that has made all the changes since it was in this state.
    pub theirs: Option<(String, Snapshot)>,
    pub open: Vec<OpenOnDatabase>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct OpenOnDatabase {
    pub line: Line,
    pub owner: Option<String>,
    pub ends_with_owner: bool,
}

pub fn folder(store: &Store) -> PathBuf {
    store.root.join("databases")
}

impl DatabaseNote {
    /// One that cannot be parsed holds no history, and is begun anew.
    pub fn load(file: &Path) -> io::Result<Option<Self>> {
        Ok(files::read_if_there(file)?.and_then(|text| serde_json::from_slice(&text).ok()))
    }

    pub fn all(store: &Store) -> io::Result<Vec<(PathBuf, Self)>> {
        let mut notes = Vec::new();
        for file in files::names_in(&folder(store))?
            .into_iter()
            .map(|name| folder(store).join(name))
        {
            notes.extend(Self::load(&file)?.map(|note| (file, note)));
        }
        Ok(notes)
    }
}
