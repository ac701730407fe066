//! The old content of committed files. A record names each by its blob, and small ones are copied too.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::world::WorldExt;
use reprieve_core::world::git::Repo;
use reprieve_host::debug_log::OrLog;
use reprieve_host::world::RealWorld;

use super::suspects::Suspects;
use super::{Attribution, Changed, Changes, ShareOfGit};
use crate::content::Hash;
use crate::git::{self, git};
use crate::notes::Held;
use crate::version::{BlobId, MAX_TEXT};

/// No line waits for more than this to be copied out of git.
const MOST_FETCHED: u64 = 16 << 20;
const BATCH_BYTES: u64 = 64 << 20;

pub type Fetched = HashMap<BlobId, Hash>;

impl Attribution<'_> {
    /// What lines changed of committed text is copied now, so that their diffs outlive `git gc`.
    pub(super) fn fetch_blobs(
        &mut self,
        changes: &Changes,
        suspects: &Suspects,
    ) -> io::Result<Fetched> {
        let roots = self.cache.state.repositories.clone();
        let mut wanted = BTreeMap::<&Path, Vec<(BlobId, u64)>>::new();
        let mut seen = HashSet::new();
        let mut bytes = 0;
        for it in &changes.of_files {
            if it.share_of_git == ShareOfGit::All || suspects.of(&self.full(&it.path)).is_empty() {
                continue;
            }
            for note in it.before.iter().chain(&it.after) {
                let size = note.stamp.size;
                let is_due =
                    changes.has_lost_history || size <= MAX_TEXT && bytes + size <= MOST_FETCHED;
                if is_due
                    && let Held::Blob(id) = note.held()
                    && seen.insert(id)
                {
                    bytes += size;
                    let around = roots
                        .iter()
                        .map(|root| &*root.0)
                        .filter(|root| it.path.starts_with(root));
                    wanted
                        .entry(around.max().unwrap_or("".as_ref()))
                        .or_default()
                        .push((id, size));
                }
            }
        }
        let mut fetched = Fetched::new();
        for (root, blobs) in wanted {
            // A linked work tree that is gone has left its objects in a repository around it.
            for above in root.ancestors() {
                if let Some(live) = RealWorld::default().repository_at(&self.full(above)) {
                    self.fetch_from(&live, &blobs, &mut fetched)?;
                }
            }
            if blobs.iter().any(|(id, _)| !fetched.contains_key(id))
                && let Some((past, _)) = self.past(root, changes).or_log()
            {
                past.add_mirrored_objects()?;
                self.fetch_from(&past.repo, &blobs, &mut fetched)?;
            }
        }
        Ok(fetched)
    }

    fn fetch_from(
        &mut self,
        repo: &Repo,
        blobs: &[(BlobId, u64)],
        fetched: &mut Fetched,
    ) -> io::Result<()> {
        let mut batches = BTreeMap::<u64, Vec<BlobId>>::new();
        let mut sum = 0;
        for (id, size) in blobs.iter().filter(|(id, _)| !fetched.contains_key(id)) {
            sum += size;
            batches.entry(sum / BATCH_BYTES).or_default().push(*id);
        }
        for batch in batches.values() {
            for (id, bytes) in git::read_blobs(git(repo), batch)
                .or_log()
                .into_iter()
                .flatten()
            {
                fetched.insert(id, self.writer.put(&bytes[..])?);
            }
        }
        Ok(())
    }

    /// What git would call the content that was copied before the change.
    pub(super) fn former_blob(&self, changed: &Changed, id_length: usize) -> Option<BlobId> {
        let before = changed.before.filter(|note| note.stamp.size <= MAX_TEXT)?;
        let bytes = self
            .writer
            .content
            .read(before.version().content?)
            .or_log()?;
        BlobId::of(&bytes[..], bytes.len() as u64, id_length).ok()
    }

    pub(super) fn was_blob(&self, changed: &Changed, id: BlobId) -> bool {
        changed
            .before
            .is_some_and(|note| note.held() == Held::Blob(id))
            || self.former_blob(changed, id.as_bytes().len()) == Some(id)
    }
}

/// The ids that `HEAD` has for these files. A few files are copied without asking git, so it is asked before one is
/// called a loss. Without an answer they count as unsaved.
pub(super) fn in_head(root: &Path, changed: &[Changed]) -> HashMap<PathBuf, BlobId> {
    /// For more files than this, all of `HEAD` is listed.
    const MOST_NAMED: usize = 200;
    let copied = changed.iter().filter(|it| {
        !it.path.has_root()
            && it
                .before
                .is_some_and(|note| (1..=MAX_TEXT).contains(&note.copied_bytes()))
    });
    let mut paths: Vec<_> = copied.map(|it| &it.path).collect();
    let Some(repo) = RealWorld::default().repository_at(root) else {
        return HashMap::new();
    };
    if paths.is_empty() {
        return HashMap::new();
    } else if paths.len() > MOST_NAMED {
        paths.clear();
    }
    let listing = git(&repo)
        .args(["--literal-pathspecs", "ls-tree", "-rz", "HEAD", "--"])
        .args(paths);
    let listing = listing.output().or_log().unwrap_or_default();
    let entry = |row: &[u8]| {
        let (facts, path) = row.split_once_str("\t")?;
        Some((
            path.to_path().ok()?.into(),
            BlobId::parse(facts.rsplit_str(" ").next()?)?,
        ))
    };
    listing.split_str("\0").filter_map(entry).collect()
}
