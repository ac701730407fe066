//! What is missing from a repository: a person's commits, stashes and staged changes.
//!
//! A commit that no ref reaches is missed only if what it added is nowhere else. So an amended, rebased, squashed or
//! popped one is not.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use reprieve_core::words::plural;
use reprieve_core::world::git::{GitView, Repo};
use reprieve_host::world::RealWorld;

use super::committed::Committed;
use super::{Inquiry, Loss, What, text};
use crate::entry::{Entry, SavedItem};
use crate::git::{self, TreeChange, git};
use crate::record::{GitItem, GitState, Origin};
use crate::thing::Thing;
use crate::version::{BlobId, Worth, is_text};

/// Of what some changes added: how much there is, and how much of it is gone.
#[derive(Default)]
struct Tally {
    all: usize,
    gone: usize,
}

impl Inquiry<'_> {
    pub(super) fn losses_in_git(&self, id: &str) -> io::Result<Vec<Loss>> {
        let Some(indexed) = self.entry(id)? else {
            return Ok(Vec::new());
        };
        let entry = &indexed.entry;
        let mut losses = Vec::new();
        let mut judged = HashSet::new();
        // What a call kept comes last in an entry, and is what an undo goes by.
        for saved in entry.saved.iter().rev() {
            let SavedItem::Git(item, after) = saved else {
                continue;
            };
            let tips: Vec<_> = item.tips.iter().filter(|tip| judged.insert(*tip)).collect();
            if !item.is_at_stake(&entry.line)
                || item.is_expired
                || entry.is_settled(&item.key, &item.root.0)
            {
                continue;
            }
            // With the repository gone, that is the loss.
            let Some(committed) = item
                .repo()
                .and_then(|repo| self.committed(&repo.root, item.at))
            else {
                continue;
            };
            let mut names = Vec::new();
            for tip in tips {
                let is_dropped = is_dropped(item, after.as_ref(), tip);
                // If git has pruned it, it is certainly gone.
                if self
                    .is_missed(&committed, entry, tip, is_dropped)
                    .unwrap_or(is_dropped)
                {
                    names.push(name_of(item, tip));
                }
            }
            let staged = self
                .lost_from_index(entry, item, &committed)
                .unwrap_or(item.staged.len());
            if staged > 0 && item.origin == Origin::Kept {
                names.push(plural(staged, "staged change"));
            }
            if !names.is_empty() {
                losses.push(Loss::new(entry, saved, What::Commits(names)));
            }
        }
        Ok(losses)
    }

    fn is_missed(
        &self,
        committed: &Committed,
        entry: &Entry,
        tip: &String,
        is_dropped: bool,
    ) -> io::Result<bool> {
        let repo = &committed.repo;
        git(repo).args(["cat-file", "-e", tip]).output()?;
        let lost = git::commits_only_in(repo, std::slice::from_ref(tip), &reachable(repo)?)?;
        let mut changes = Vec::new();
        for commit in lost.iter().rev() {
            let swept = self.swept_into(commit)?;
            if swept.as_ref().is_none_or(|swept| !swept.is_empty()) {
                let is_theirs = |change: &TreeChange| {
                    swept
                        .as_ref()
                        .is_none_or(|swept| swept.contains(&repo.root.join(&change.path)))
                };
                let own = git(repo).args(["show", "--format=", "--first-parent", "-m", commit]);
                changes.extend(git::tree_changes(own)?.into_iter().filter(is_theirs));
            }
        }
        // Of each file, only the last version counts.
        let mut net = BTreeMap::new();
        for change in changes {
            net.entry(repo.root.join(&change.path))
                .or_insert((change.old, None))
                .1 = change.new;
        }
        let mut tally = Tally::default();
        for (path, (old, new)) in net {
            if !self.is_lost_as_a_file(entry, &path)? {
                self.count(committed, &path, (old, new), &[], &mut tally)?;
            }
        }
        // Resolving a conflict changes a few rows.
        Ok(tally.gone > 0 && (is_dropped || tally.gone * 2 > tally.all))
    }

    /// For a commit that an agent made: the files in which it holds a person's work. `None` for anyone else's commit.
    fn swept_into(&self, commit: &String) -> io::Result<Option<Vec<PathBuf>>> {
        for id in self.stores.makers_of(commit)? {
            let Some(indexed) = self.entry(&id)? else {
                continue;
            };
            let mut items = indexed.entry.git_items();
            if let Some((maker, _)) =
                items.find(|(item, _)| item.made.contains(commit) && item.origin == Origin::Seen)
            {
                return Ok(Some(
                    maker.swept.iter().map(|path| path.0.clone()).collect(),
                ));
            }
        }
        Ok(None)
    }

    /// How many staged versions held something that neither the file nor its kept copy has.
    fn lost_from_index(
        &self,
        entry: &Entry,
        item: &GitItem,
        committed: &Committed,
    ) -> anyhow::Result<usize> {
        if item.staged.is_empty() || item.origin != Origin::Kept {
            return Ok(0);
        }
        let repo = &committed.repo;
        let index = git::list_index(repo, &item.folder.0.join("index"), &[])?;
        let mut count = 0;
        for path in item.staged.iter().map(|path| &path.0) {
            let file = entry.items().find(|file| file.path.0 == *path);
            let row = path
                .strip_prefix(&repo.root)
                .ok()
                .and_then(|inside| index.get(inside)?.last());
            let staged = row.and_then(|row| BlobId::parse(row.split(' ').nth(1)?.as_bytes()));
            if file.is_none_or(|file| file.worth >= Worth::Reworked) {
                let kept = file
                    .and_then(Thing::before)
                    .and_then(|kept| kept.text())
                    .unwrap_or_default();
                let mut tally = Tally::default();
                self.count(committed, path, (None, staged), &kept, &mut tally)?;
                count += usize::from(tally.gone > 0);
            }
        }
        Ok(count)
    }

    fn count(
        &self,
        committed: &Committed,
        path: &Path,
        (old, new): (Option<BlobId>, Option<BlobId>),
        elsewhere: &[u8],
        tally: &mut Tally,
    ) -> io::Result<()> {
        let Some(new) = new else {
            return Ok(());
        };
        self.rely_on(path);
        if committed.has_blob(path, &new) {
            tally.all += 1;
            return Ok(());
        }
        let ids: Vec<_> = old.into_iter().chain([new]).collect();
        let blobs = git::read_blobs(git(&committed.repo), &ids)?;
        let bytes = blobs.get(&new).ok_or(io::ErrorKind::NotFound)?;
        let today = Thing::at(path)?.bytes(64 << 20)?.unwrap_or_default();
        if !is_text(bytes) {
            tally.all += 1;
            tally.gone += usize::from(today != *bytes);
            return Ok(());
        }
        let mut added = text::rows(bytes);
        for row in old
            .and_then(|old| blobs.get(&old))
            .into_iter()
            .flat_map(|old| text::rows(old))
        {
            added.remove(&row);
        }
        tally.all += added.len();
        for text in committed
            .texts(path)?
            .iter()
            .map(Vec::as_slice)
            .chain([&today[..], elsewhere])
        {
            let present = text::rows(text);
            added.retain(|row| !present.contains(row));
        }
        tally.gone += added.len();
        Ok(())
    }
}

fn reachable(repo: &Repo) -> io::Result<Vec<String>> {
    let world = RealWorld::default();
    let refs = world.refs(repo).map_err(io::Error::other)?;
    let stashes = world.stashes(repo).map_err(io::Error::other)?;
    Ok(refs
        .all
        .into_values()
        .chain(refs.head)
        .chain(stashes.into_iter().map(|(id, _)| id))
        .collect())
}

/// Whether its branch was deleted or reset, as opposed to being rewritten.
fn is_dropped(item: &GitItem, after: Option<&GitState>, tip: &String) -> bool {
    let is_deleted = |(name, id): (&String, &String)| {
        id == tip && after.is_none_or(|after| !after.refs.contains_key(name))
    };
    item.origin == Origin::Kept || item.before.refs.iter().any(is_deleted)
}

fn name_of(item: &GitItem, tip: &String) -> String {
    let short = &tip[..tip.len().min(10)];
    if let Some((_, message)) = item.before.stashes.iter().find(|(id, _)| id == tip) {
        return format!("the stash \"{message}\"");
    }
    match item.before.refs.iter().find(|(_, id)| *id == tip) {
        Some((name, _)) => format!("{} at {short}", name.trim_start_matches("refs/heads/")),
        None => format!("the commit {short}"),
    }
}
