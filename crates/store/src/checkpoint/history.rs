//! What became of a repository between two checkpoints: its refs, `HEAD`, stashes and index, and the commits that were made.
//!
//! Git's small files are noted like any others. Put together again, they let git itself say what the repository held.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use reprieve_core::rules::GitLoss;
use reprieve_core::world::git::{Against, GitView, Pathspec, Repo};
use reprieve_host::debug_log::OrLog;
use reprieve_host::world::{RealWorld, only_in};
use reprieve_host::{clock, files};

use super::mirror::Mirror;
use crate::content::Content;
use crate::git::{self, Index, Listing, git};
use crate::ids::new_id;
use crate::notes::{Held, Note};
use crate::record::{GitItem, GitState, Record, StoredPath};
use crate::recorder::Recorder;
use crate::store::Store;
use crate::version::BlobId;

/// A repository as it was at the last checkpoint, in a folder of ours.
pub struct Past {
    pub repo: Repo,
    pub mirror: Mirror,
}

/// What other worktrees work on, and so is no doing of a line in this one.
#[derive(Default)]
pub struct Elsewhere {
    pub branches: HashSet<String>,
    /// An agent has been at work in another worktree, and may have used the stashes of its branch.
    pub has_agents: bool,
}

impl Elsewhere {
    fn take_out_of(&self, state: &mut GitState) {
        state
            .refs
            .retain(|name, _| !self.branches.contains(name) && !name.starts_with("refs/remotes/"));
        if self.has_agents {
            let branch_of = |message: &str| {
                Some(format!(
                    "refs/heads/{}",
                    message.split_once(':')?.0.rsplit(' ').next()?
                ))
            };
            state.stashes.retain(|(_, message)| {
                branch_of(message).is_none_or(|branch| !self.branches.contains(&branch))
            });
        }
    }
}

pub struct Change {
    pub before: GitState,
    pub after: GitState,
    /// The commits that were made on a branch, oldest first. A rebase makes none: it only moves them.
    pub own: Vec<String>,
    /// Those that make up new stashes.
    stashed: Vec<String>,
    /// `HEAD` has reached commits that came from elsewhere, or has gone to another branch.
    pub has_brought_in: bool,
    index: Vec<(StoredPath, Vec<String>, Vec<String>)>,
    loss: GitLoss,
}

impl Past {
    /// `files` are what the common folder held, relative to it.
    pub fn new(
        folder: &Path,
        mirror: Mirror,
        live: &Repo,
        files: &[(PathBuf, Note)],
        content: &Content,
    ) -> io::Result<Self> {
        let top = folder.join("past");
        files::remove(&top)?;
        for part in ["objects/info", "refs"] {
            files::private_folder(&top.join(part))?;
        }
        let objects = live.common_dir.join("objects");
        let alternates = [objects.as_os_str().as_bytes(), b"\n", &mirror.alternates()?].concat();
        files::append(&top.join("objects/info/alternates"), &alternates)?;
        let is_needed = |path: &Path| {
            !path.starts_with("hooks")
                && !path.starts_with("modules")
                && (!path.starts_with("logs") || path.ends_with("stash"))
        };
        for (path, note) in files
            .iter()
            .filter(|(path, note)| !note.is_folder() && is_needed(path))
        {
            match note.held() {
                Held::Copy(hash) => {
                    files::private_folder(&top.join(path).with_file_name(""))?;
                    files::append(&top.join(path), &content.read(hash)?)?;
                }
                Held::Missing(_) => {
                    return Err(io::Error::other(format!(
                        "git's {} was not kept",
                        path.display()
                    )));
                }
                _ => {}
            }
        }
        let git_dir = files::below(
            &top,
            live.git_dir
                .strip_prefix(&live.common_dir)
                .unwrap_or("".as_ref()),
        );
        let repo = Repo {
            root: live.root.clone(),
            git_dir,
            common_dir: top,
        };
        Ok(Self { repo, mirror })
    }

    pub fn add_mirrored_objects(&self) -> io::Result<()> {
        self.mirror
            .unfold_objects(&self.repo.common_dir.join("objects"))
    }

    /// Runs a step again with the mirror's objects, if the repository's own were not enough.
    fn with_objects<T>(&self, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        step().or_else(|_| {
            self.add_mirrored_objects()?;
            step()
        })
    }

    /// What has become of it in `live`, if anything.
    pub fn compare(
        &self,
        live: &Repo,
        has_moved: bool,
        elsewhere: &Elsewhere,
    ) -> Result<Option<Change>> {
        let mut after = whole_state(live)?;
        let mut before = if has_moved {
            self.with_objects(|| whole_state(&self.repo))?
        } else {
            after.clone()
        };
        let old_ids = ids(&before);
        let new_ids = ids(&after);
        elsewhere.take_out_of(&mut before);
        elsewhere.take_out_of(&mut after);
        let read = |repo: &Repo| Index::read(repo, &repo.git_dir.join("index"), &[]);
        let (old, new) = git::both(|| read(&self.repo), || read(live));
        let (old, new) = old?.differences(&new?);
        let changed: BTreeSet<_> = old.keys().chain(new.keys()).collect();
        if changed.is_empty() && before == after {
            return Ok(None);
        }

        let mut loss = GitLoss::new(&self.repo);
        // After a commit or a switch, the index only followed along.
        if before.head == after.head && !old.is_empty() {
            loss.staged = self.staged(&before, &old)?;
            loss.staged.retain(|path| {
                path.strip_prefix(&live.root)
                    .is_ok_and(|path| old.contains_key(path))
            });
        }
        for id in ids(&before).into_iter().filter(|id| !new_ids.contains(id)) {
            let lost = || {
                Ok(RealWorld::default().commits_only_in(
                    &self.repo,
                    std::slice::from_ref(&id),
                    &new_ids,
                )?)
            };
            if self.with_objects(lost)? > 0 {
                loss.tips.push(id);
            }
        }
        loss.others = new_ids;
        let entries =
            |listing: &Listing, path: &PathBuf| listing.get(path).cloned().unwrap_or_default();
        let index = changed.iter().map(|path| {
            (
                path.as_path().into(),
                entries(&old, path),
                entries(&new, path),
            )
        });
        let mut change = Change {
            index: index.collect(),
            has_brought_in: before.branch != after.branch,
            before,
            after,
            own: Vec::new(),
            stashed: Vec::new(),
            loss,
        };
        change.find_new_commits(live, old_ids)?;
        Ok(Some(change))
    }

    fn staged(&self, state: &GitState, index: &Listing) -> Result<Vec<PathBuf>> {
        let Some(head) = &state.head else {
            return Ok(index.keys().map(|path| self.repo.root.join(path)).collect());
        };
        let differing = || {
            Ok(RealWorld::default().differing(
                &self.repo,
                head,
                Against::Index,
                &Pathspec::all(&self.repo),
            )?)
        };
        Ok(self
            .with_objects(differing)?
            .into_iter()
            .map(|(path, _)| path)
            .collect())
    }
}

impl Drop for Past {
    fn drop(&mut self) {
        files::remove(&self.repo.common_dir).or_log();
    }
}

fn whole_state(repo: &Repo) -> Result<GitState> {
    let has_stashes = ["refs/stash", "logs/refs/stash", "reftable"]
        .iter()
        .any(|name| repo.common_dir.join(name).exists());
    Ok(git::state(repo, has_stashes, |_, _| true)?)
}

fn ids(state: &GitState) -> Vec<String> {
    let stashes = state.stashes.iter().map(|(id, _)| id);
    let ids: BTreeSet<_> = state
        .refs
        .values()
        .chain(&state.head)
        .chain(stashes)
        .collect();
    ids.into_iter().cloned().collect()
}

/// For each commit that only `tips` reach, oldest first: its id, its parents, and what a rebase leaves as it is.
fn described(repo: &Repo, tips: &[String], others: &[String]) -> io::Result<Vec<[String; 3]>> {
    if tips.is_empty() {
        return Ok(Vec::new());
    }
    let log = git(repo).args([
        "log",
        "--topo-order",
        "--reverse",
        "--ignore-missing",
        "--format=%H,%P,%at %ae %s",
        "--stdin",
    ]);
    let rows = git::rows(log.input(only_in(tips, others)))?;
    let fields = |row: &String| {
        <[String; 3]>::try_from(row.splitn(3, ',').map(String::from).collect::<Vec<_>>()).ok()
    };
    Ok(rows.iter().filter_map(fields).collect())
}

impl Change {
    /// A commit was made here if nothing reached it before, and it was not fetched.
    fn find_new_commits(&mut self, live: &Repo, mut known: Vec<String>) -> io::Result<()> {
        let fetched = files::read_if_there(&live.git_dir.join("FETCH_HEAD"))?.unwrap_or_default();
        known.extend(
            fetched
                .lines()
                .filter_map(|row| row.split_str("\t").next())
                .map(|id| id.to_str_lossy().into_owned()),
        );
        let branches = self
            .after
            .refs
            .iter()
            .filter(|(name, _)| name.starts_with("refs/heads/"))
            .map(|(_, id)| id);
        let tips: Vec<_> = branches
            .chain(&self.after.head)
            .filter(|id| !known.contains(id))
            .cloned()
            .collect();
        let new = described(live, &tips, &known)?;
        let lost = if new.is_empty() {
            Vec::new()
        } else {
            described(live, &self.loss.tips, &self.loss.others)?
        };
        let former_parents: HashMap<_, _> = lost
            .iter()
            .map(|[_, parents, mark]| (mark, parents))
            .collect();
        for [id, parents, mark] in &new {
            if former_parents
                .get(mark)
                .is_none_or(|former| *former == parents)
            {
                self.own.push(id.clone());
            }
        }
        if let (Some(old), Some(new)) = (&self.before.head, &self.after.head)
            && old != new
        {
            let reached =
                git::commits_only_in(live, std::slice::from_ref(new), std::slice::from_ref(old))?;
            self.has_brought_in |= reached.iter().any(|id| !self.own.contains(id));
        }
        let stashes = self.after.stashes.iter().map(|(id, _)| id);
        let stashes: Vec<_> = stashes.filter(|id| !known.contains(id)).cloned().collect();
        known.extend(tips);
        self.stashed = described(live, &stashes, &known)?
            .into_iter()
            .map(|[id, ..]| id)
            .collect();
        Ok(())
    }

    /// The objects of the commits and stashes that are new. Work that is among them has been saved, and not lost.
    pub fn saved_objects(&self, live: &Repo) -> Result<HashSet<BlobId>> {
        let listed = git(live).args([
            "rev-list",
            "--objects",
            "--no-object-names",
            "--missing=allow-any",
            "--ignore-missing",
            "--stdin",
        ]);
        let listed = listed
            .input(only_in(&ids(&self.after), &ids(&self.before)))
            .output()?;
        Ok(listed.lines().filter_map(BlobId::parse).collect())
    }

    /// `item` says who did it. `changed_files` says that the work tree changed too, as it does when a stash is popped.
    pub fn record(
        &self,
        recorder: &mut Recorder,
        store: &Store,
        past: &Past,
        item: GitItem,
        changed_files: bool,
    ) -> Result<()> {
        let key = new_id();
        let tips = &self.loss.tips;
        let folder = store.root.join("copies").join(&recorder.line.id).join(&key);
        if !tips.is_empty() || !self.loss.staged.is_empty() {
            recorder.folder(store)?;
            past.with_objects(|| {
                files::remove(&folder)?;
                files::private_folder(&folder)?;
                git::pack(&self.loss, &folder.join("objects.pack"))
            })?;
        }
        let drops_branch = self
            .before
            .refs
            .iter()
            .any(|(name, id)| tips.contains(id) && !self.after.refs.contains_key(name));
        let drops_stash =
            !changed_files && self.before.stashes.iter().any(|(id, _)| tips.contains(id));
        // With thousands of tags, only those that changed are worth a record.
        let differing = |own: &GitState, other: &GitState| {
            let mut own = own.clone();
            own.refs.retain(|name, id| other.refs.get(name) != Some(id));
            own
        };
        let item = GitItem {
            key: key.clone(),
            act: recorder.act.clone(),
            at: clock::now(),
            folder: StoredPath(folder),
            before: differing(&self.before, &self.after),
            staged: self.loss.staged.iter().cloned().map(StoredPath).collect(),
            tips: tips.clone(),
            made: [&self.own[..], &self.stashed].concat(),
            index_changes: self.index.clone(),
            is_routine: !drops_branch && !drops_stash,
            ..item
        };
        recorder.write(store, Record::Git(item))?;
        let after = differing(&self.after, &self.before);
        Ok(recorder.write(store, Record::GitLeft { key, after })?)
    }
}
