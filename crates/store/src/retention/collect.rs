//! Deleting the content that nothing refers to any more, while others go on writing.
//!
//! A writer holds a shared lock from its first object to its last record, and renews the time of each object that it
//! uses. So once the collector has had the lock alone, each older object is either in a record or unused.
use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::File;
use std::io;

use reprieve_host::files;
use reprieve_host::stamp::Stamp;

use crate::content::{Content, Hash, room};
use crate::notes;

use crate::store::Store;
use crate::version::Version;

pub(crate) struct Collection {
    content: Content,
    /// By the disk's own clock.
    began: i64,
    /// For each object: how many references it has, and its room.
    objects: HashMap<Hash, (usize, u64)>,
    /// The room that the objects with references take.
    pub used: u64,
}

impl Collection {
    /// Must come before the journal is read: a version passes from a checkpoint into the journal, and never back.
    pub fn begin(store: &Store) -> io::Result<Self> {
        let mut collection = Self {
            content: store.content(),
            began: 0,
            objects: HashMap::new(),
            used: 0,
        };
        let folder = &collection.content.folder;
        if files::is_folder(folder) {
            let lock = File::open(folder)?;
            lock.lock()?;
            files::renew(folder)?;
            collection.began = Stamp::of(folder)?.map_or(0, |stamp| stamp.modified);
        }
        notes::versions_held(store)?
            .iter()
            .try_for_each(|version| collection.refer(version))?;
        Ok(collection)
    }

    pub fn is_of(&self, content: &Content) -> bool {
        self.content.folder == content.folder
    }

    fn parts(&self, version: &Version) -> io::Result<Vec<Hash>> {
        let mut parts = Vec::from_iter(version.attributes);
        if let Some(hash) = version.content {
            parts.extend(self.content.parts(hash, version.size)?);
        }
        Ok(parts)
    }

    pub fn refer(&mut self, version: &Version) -> io::Result<()> {
        for hash in self.parts(version)? {
            if let Some((references, _)) = self.objects.get_mut(&hash) {
                *references += 1;
            } else {
                let bytes =
                    room(Stamp::of(&self.content.path(hash))?.map_or(0, |object| object.size));
                self.objects.insert(hash, (1, bytes));
                self.used += bytes;
            }
        }
        Ok(())
    }

    pub fn release(&mut self, version: &Version) -> io::Result<()> {
        for hash in self.parts(version)? {
            if let Some((references @ 1.., bytes)) = self.objects.get_mut(&hash) {
                *references -= 1;
                self.used -= if *references == 0 { *bytes } else { 0 };
            }
        }
        Ok(())
    }

    pub fn finish(self) -> io::Result<()> {
        let is_unused = |name: &OsString| {
            Hash::named(name)
                .and_then(|hash| self.objects.get(&hash))
                .is_none_or(|(references, _)| *references == 0)
        };
        let unused: Vec<_> = files::names_in(&self.content.folder)?
            .into_iter()
            .filter(is_unused)
            .collect();
        for batch in unused.chunks(256) {
            let lock = File::open(&self.content.folder)?;
            lock.lock()?;
            for path in batch.iter().map(|name| self.content.folder.join(name)) {
                if Stamp::of(&path)?.is_some_and(|object| object.modified < self.began) {
                    files::remove(&path)?;
                }
            }
        }
        Ok(())
    }
}
