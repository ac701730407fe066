//! Telling what a pull, a switch or a merge brought in from what the line wrote.
//!
//! Each changed path is compared with `HEAD` before and after, and with the commits that the line made. For example,
//! after `git pull && edit a && git commit`, the file `a` has two changes: up to the version that the commit started
//! from it only followed `HEAD`, and from there on it is the line's.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use reprieve_core::world::git::Repo;

use super::{Attribution, Changed, ShareOfGit};
use crate::checkpoint::history::Change;
use crate::git::{self, TreeChange, git};
use crate::notes::{Held, Note};
use crate::version::{BlobId, Version};

impl Attribution<'_> {
    /// `own` is what the line's commits changed, oldest first.
    pub(super) fn find_followed(
        &mut self,
        root: &Path,
        live: &Repo,
        change: &Change,
        own: &[TreeChange],
        of_files: &mut [Changed],
    ) -> io::Result<()> {
        let (Some(old), Some(new)) = (&change.before.head, &change.after.head) else {
            return Ok(());
        };
        if old == new || of_files.is_empty() {
            return Ok(());
        }
        // The old commit may have been pruned, and then all counts as the line's own.
        let Ok(moved) = git::tree_changes(git(live).args(["diff-tree", "-r", old, new])) else {
            return Ok(());
        };
        let moved: HashMap<_, _> = moved.iter().map(|it| (root.join(&it.path), it)).collect();
        let started_from: HashMap<_, _> = own
            .iter()
            .rev()
            .map(|it| (root.join(&it.path), it.old))
            .collect();
        for it in of_files.iter_mut() {
            let Some(moved) = moved.get(&it.path) else {
                continue;
            };
            let was_clean = moved
                .old
                .map_or(it.before.is_none(), |id| self.was_blob(it, id));
            let base = match started_from.get(&it.path) {
                Some(_) if !change.has_brought_in => continue,
                Some(base) => *base,
                None => moved.new,
            };
            if !was_clean || base == moved.old {
                continue;
            }
            let is_as_git_left_it = match (base, it.after) {
                (Some(id), Some(after)) => {
                    after.held() == Held::Blob(id) || self.is_converted_from(live, root, it, id)
                }
                (base, after) => base.is_none() && after.is_none(),
            };
            it.share_of_git = if is_as_git_left_it {
                ShareOfGit::All
            } else {
                ShareOfGit::UpTo(
                    base.map(|id| self.version_of_blob(live, id, it.after.or(it.before)))
                        .transpose()?,
                )
            };
        }
        mark_folders(of_files);
        Ok(())
    }

    /// Whether the file is that blob as a checkout writes it, with other line endings or through a filter.
    fn is_converted_from(&self, live: &Repo, root: &Path, it: &Changed, id: BlobId) -> bool {
        if it.after.is_some_and(|note| note.is_committed()) {
            return false;
        }
        let path = it.path.strip_prefix(root).unwrap_or(&it.path);
        let listing = git(live)
            .args(["--literal-pathspecs", "diff-files", "--quiet", "--"])
            .args([path]);
        let is_staged = || {
            git::list_index(live, &live.git_dir.join("index"), &[path]).is_ok_and(|index| {
                index
                    .values()
                    .flatten()
                    .any(|entry| entry.contains(&String::from(id)))
            })
        };
        listing.answer().is_ok_and(|answer| answer.is_some()) && is_staged()
    }

    fn version_of_blob(
        &mut self,
        live: &Repo,
        id: BlobId,
        like: Option<Note>,
    ) -> io::Result<Version> {
        let bytes = git::read_blob(std::slice::from_ref(&live.root), id)?;
        Ok(Version {
            size: bytes.len() as u64,
            content: Some(self.writer.put(&bytes[..])?),
            blob: Some(id),
            ..Version::new(&like.unwrap_or_default().stamp, None)
        })
    }
}

/// A folder follows `HEAD` if git made it or removed it for the files in it.
fn mark_folders(of_files: &mut [Changed]) {
    let is_a_folder = |it: &Changed| it.before.iter().chain(&it.after).all(Note::is_folder);
    let mut of_git = HashSet::<PathBuf>::new();
    let mut of_line = HashSet::<PathBuf>::new();
    for it in of_files.iter().filter(|it| !is_a_folder(it)) {
        let folders = if it.share_of_git == ShareOfGit::Nothing {
            &mut of_line
        } else {
            &mut of_git
        };
        folders.extend(it.path.ancestors().skip(1).map(PathBuf::from));
    }
    for it in of_files
        .iter_mut()
        .filter(|it| is_a_folder(it) && of_git.contains(&it.path))
    {
        if it.after.is_some() || !of_line.contains(&it.path) {
            it.share_of_git = ShareOfGit::All;
        }
    }
}
