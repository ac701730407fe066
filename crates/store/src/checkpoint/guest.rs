//! A *guest* is the checkpoint of a folder that a line points at, and that no agent has as its project.
//!
//! It is taken merely in case, so it has no credentials and no large files, and it goes when its session ends.

use std::io;
use std::path::Path;

use reprieve_core::config::Config;
use reprieve_core::places::Places;
use reprieve_host::files;

use super::Checkpoint;
use crate::notes::{self, Cache, GUEST};
use crate::store::Store;

pub const LARGEST_GUEST_FILE: u64 = 8 << 20;
pub(super) const GUEST_BYTES: u64 = 256 << 20;

impl<'a> Checkpoint<'a> {
    /// The folder's checkpoint, which is a guest if it has none yet.
    pub fn visit(places: &'a Places, config: &'a Config, root: &Path) -> io::Result<Self> {
        if let Some(existing) = Self::existing(places, config, root) {
            return Ok(existing);
        }
        let guest = Self::in_store(places, config, root, Store::home(places));
        guest.store.create()?;
        files::private_folder(&guest.folder)?;
        match std::os::unix::fs::symlink(root, guest.folder.join(GUEST)) {
            Err(error) if error.kind() != io::ErrorKind::AlreadyExists => Err(error),
            _ => Ok(guest),
        }
    }

    pub fn guests(places: &'a Places, config: &'a Config) -> io::Result<Vec<Self>> {
        let store = Store::home(places);
        let folders = notes::folders(&store)?;
        let roots = folders
            .iter()
            .filter_map(|folder| folder.join(GUEST).read_link().ok());
        Ok(roots
            .map(|root| Self::in_store(places, config, &root, store.clone()))
            .collect())
    }

    pub fn is_guest(&self) -> bool {
        files::exists(&self.folder.join(GUEST))
    }

    /// Drops a guest that no line has open. What its lines changed stays in the log.
    pub fn dismiss(self) -> io::Result<()> {
        let _alone = self.lock()?;
        if self.is_guest() && Cache::load(&self.folder)?.state.open.is_empty() {
            files::remove(&self.folder)?;
        }
        Ok(())
    }
}
