//! Keeping what is only probably disposable. That must not be noticed, so it is done only where it costs next to nothing.

use std::fs::File;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Result, ensure};
use reprieve_core::rules::Keep;
use reprieve_host::copy::Method;
use reprieve_host::files;
use reprieve_host::staged::Staged;
use reprieve_host::stamp::NANOS;

use super::Recorder;
use super::keep::predict;
use crate::record::{Item, Observed, Record};
use crate::usage;
use crate::version::Worth;

const MOST_LINKED: usize = 5_000;
const MOST_COPIED: u64 = 16 << 20;

impl Recorder<'_> {
    /// Renames it into a trash. If this fails it is still in its place, and the caller deletes it.
    pub fn set_aside(&mut self, path: &Path) -> Result<()> {
        let bin = self.bin(path)?;
        let (trash, _, is_near) = &bin;
        ensure!(
            *is_near && !self.cwd.starts_with(path),
            "no rename reaches a trash"
        );
        ensure!(
            !usage::is_nearly_full(&trash.root),
            "the disk is short of room"
        );
        let root = trash.root.clone();
        self.trash_into(bin, path, Worth::Disposable, false)?;
        usage::note_spare(self.places, &root);
        Ok(())
    }

    /// The same for something that another program is about to delete or overwrite.
    pub fn spare(&mut self, keep: &Keep) -> Result<()> {
        let Some((store, is_near)) = self.stores_for(&keep.path).into_iter().next() else {
            return Ok(());
        };
        ensure!(
            files::walk(&keep.path).nth(MOST_LINKED).is_none(),
            "it has too many files"
        );
        ensure!(
            usage::above_reserve(&store) > 0,
            "the disk is short of room"
        );
        let item = Item {
            worth: Worth::Disposable,
            ..Item::new(&keep.path, &self.act, predict(keep))
        };
        if keep.linkable && is_near {
            return Ok(self.keep_whole(&store, &keep.path, item, Method::Link)?);
        }
        ensure!(
            files::disk_usage(&keep.path) <= MOST_COPIED,
            "it is too large to copy"
        );
        self.keep_versions(&store, &keep.path, item)?;
        self.release();
        Ok(())
    }

    /// Keeps a file that has been deleted from `path` and that is still open.
    pub fn rescue(&mut self, path: &Path, mut file: &File) -> Result<()> {
        let metadata = file.metadata()?;
        let store = self.latest_store();
        self.make_room(metadata.blocks() * 512)?;
        ensure!(
            usage::above_reserve(&store) > metadata.len() as i64,
            "the disk has no room for it"
        );
        let left = if files::exists(path) {
            Observed::Unknown
        } else {
            Observed::Nothing
        };
        let mut item = Item::new(path, &self.act, left);
        item.is_replacement = true;
        let kept = self.folder(&store)?.join(&item.key);
        let mut copy = Staged::beside(&kept)?;
        std::io::copy(&mut file, &mut copy.file)?;
        files::flush(&copy.file)?;
        copy.commit()?;
        let modified = metadata.mtime() * NANOS + metadata.mtime_nsec();
        files::set_attributes(&kept, Some(metadata.mode()), modified)?;
        item.kept = Some(kept.as_path().into());
        self.write(&store, Record::Item(item.clone()))?;
        self.items.push((store, item));
        Ok(())
    }
}
