//! Keeping a repository's state outside the repository: no ref, no object and no file is added to it.
//!
//! Objects go into a pack in the store, so they outlive `git gc` and cannot leave by a push.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow};
use bstr::ByteSlice;
use reprieve_core::known::Known;
use reprieve_core::rules::GitLoss;
use reprieve_core::world::WorldExt;
use reprieve_core::world::git::{GitView, Repo};
use reprieve_host::copy::{Method, copy_tree, same_content};
use reprieve_host::git::Git;
use reprieve_host::world::{RealWorld, only_in};
use reprieve_host::{clock, files};

use crate::record::{GitItem, GitState, Observed, Record};
use crate::{Origin, Recorder, Store, new_id};

/// What git keeps while a merge, a rebase or a cherry-pick is under way.
pub const OPERATION_STATE: [&str; 11] = [
    "MERGE_HEAD",
    "MERGE_MSG",
    "MERGE_MODE",
    "MERGE_AUTOSTASH",
    "AUTO_MERGE",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

/// For each path, its entries as `MODE ID STAGE`.
pub type Listing = BTreeMap<PathBuf, Vec<String>>;

pub fn git(repo: &Repo) -> Git {
    reprieve_host::world::RealWorld::default().git_without_hooks(repo)
}

pub fn list_index(repo: &Repo, index: &Path, paths: &[&Path]) -> Result<Listing> {
    let git = git(repo).variable("GIT_INDEX_FILE", index).args([
        "--literal-pathspecs",
        "ls-files",
        "-s",
        "-z",
        "--",
    ]);
    let mut listing = Listing::new();
    for (entry, path) in git
        .args(paths)
        .output()?
        .split_str("\0")
        .filter_map(|record| record.split_once_str("\t"))
    {
        listing
            .entry(OsStr::from_bytes(path).into())
            .or_default()
            .push(entry.to_str_lossy().into_owned());
    }
    Ok(listing)
}

pub fn state(
    repo: &Repo,
    with_stashes: bool,
    is_wanted: impl Fn(&str, &str) -> bool,
) -> Known<GitState> {
    let world = RealWorld::default();
    let mut refs = world.refs(repo)?;
    refs.all
        .retain(|name, id| name.starts_with("refs/heads/") || is_wanted(name, id));
    Ok(GitState {
        branch: refs.branch,
        head: refs.head,
        refs: refs.all,
        stashes: if with_stashes {
            world.stashes(repo)?
        } else {
            Vec::new()
        },
    })
}

impl GitItem {
    pub fn repo(&self) -> Option<Repo> {
        RealWorld::default()
            .open_repository(&self.root.0, self.git_dir.0.clone())
            .filter(|repo| repo.root.is_dir())
    }

    pub(crate) fn is_untouched(&self) -> bool {
        let Some(repo) = self.repo() else {
            return false;
        };
        let listing = |index: &Path| list_index(&repo, index, &[]).ok();
        let (kept, live) = (self.folder.0.join("index"), repo.git_dir.join("index"));
        let same_operation = OPERATION_STATE.iter().all(|name| {
            files::exists(&self.folder.0.join("state").join(name))
                == files::exists(&repo.git_dir.join(name))
        });
        same_operation
            && self.state_now(&repo).as_ref() == Ok(&self.before)
            && (same_content(&kept, &live)
                || listing(&kept).is_some_and(|kept| Some(kept) == listing(&live)))
    }

    /// The commits that its line made on the branch that it ended on, each as a short id and a subject.
    pub fn commits_made(&self, after: &GitState) -> Result<Vec<String>> {
        let Some((repo, head)) = after
            .head
            .as_ref()
            .filter(|_| after.head != self.before.head)
            .and_then(|head| self.repo().zip(Some(head)))
        else {
            return Ok(Vec::new());
        };
        let is_still_there = || {
            git(&repo)
                .args(["for-each-ref", "--count=1", "--contains", head])
                .output()
                .is_ok_and(|refs| !refs.is_empty())
        };
        let is_on_branch = after
            .branch
            .as_ref()
            .is_none_or(|branch| after.refs.contains_key(branch) && is_still_there());
        let known: Vec<_> = self
            .before
            .head
            .iter()
            .chain(self.before.refs.values())
            .cloned()
            .collect();
        let log = git(&repo).args([
            "log",
            "--reverse",
            "--format=%h %s",
            "--no-show-signature",
            "--ignore-missing",
            "--not",
            "--remotes",
            "--not",
            "--stdin",
        ]);
        let listed = if is_on_branch {
            log.input(only_in(std::slice::from_ref(head), &known))
                .output()?
        } else {
            Vec::new()
        };
        Ok(listed
            .lines()
            .map(|line| line.to_str_lossy().into_owned())
            .collect())
    }

    /// The same parts of the repository that were recorded, as they are now.
    pub fn state_now(&self, repo: &Repo) -> Known<GitState> {
        state(repo, !self.before.stashes.is_empty(), |name, _| {
            self.before.refs.contains_key(name)
        })
    }
}

/// Git replaces its index by a rename and never writes into it, so a link keeps this version.
fn keep_index(repo: &Repo, to: &Path) -> std::io::Result<()> {
    let index = repo.git_dir.join("index");
    if files::exists(&index) {
        copy_tree(&index, to, Method::Link, &mut |_| {})
    } else {
        Ok(())
    }
}

pub fn pack(loss: &GitLoss, file: &Path) -> Result<()> {
    const MAX_NAMED: usize = 200;
    let (repo, mut objects) = (&loss.repo, loss.tips.clone());
    if !loss.staged.is_empty() {
        let staged: HashSet<_> = loss
            .staged
            .iter()
            .filter_map(|path| path.strip_prefix(&repo.root).ok())
            .collect();
        let named: Vec<_> = staged
            .iter()
            .copied()
            .filter(|_| staged.len() <= MAX_NAMED)
            .collect();
        let entries = list_index(repo, &repo.git_dir.join("index"), &named)?
            .into_iter()
            .filter(|(path, _)| staged.contains(&**path));
        objects.extend(
            entries
                .flat_map(|(_, entries)| entries)
                .filter(|entry| !entry.starts_with("160000"))
                .filter_map(|entry| entry.split(' ').nth(1).map(String::from)),
        );
    }
    if !objects.is_empty() {
        let packing = git(repo)
            .args([
                "pack-objects",
                "--revs",
                "--stdout",
                "-q",
                "--missing=allow-promisor",
            ])
            .input(only_in(&objects, &loss.others));
        packing.writing(files::create_new(file)?).output()?;
    }
    Ok(())
}

impl Recorder<'_> {
    pub fn snapshot(&mut self, loss: &GitLoss) -> Result<()> {
        let mut failure = anyhow!("there is no store");
        for (store, _) in self.stores_for(&loss.repo.root) {
            match self.snapshot_into(&store, loss) {
                Ok(()) => {
                    return Ok(loss
                        .absent
                        .iter()
                        .try_for_each(|path| self.absent(path, Observed::Unknown))?);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure.context(format!(
            "git's state in {} cannot be kept",
            loss.repo.root.display()
        )))
    }

    fn snapshot_into(&mut self, store: &Store, loss: &GitLoss) -> Result<()> {
        let (repo, key) = (&loss.repo, new_id());
        let folder = self.folder(store)?.join(&key);
        let before = state(repo, loss.stashes, |_, id| {
            loss.tips.iter().any(|tip| tip == id)
        })
        .context("git cannot list its refs")?;
        let mut settings = if loss.tips.is_empty() {
            Vec::new()
        } else {
            RealWorld::default().settings(Some(repo))?
        };
        // A remote may be given as a URL with a password in it.
        settings.retain(|(key, value)| key.starts_with("branch.") && !value.contains('@'));
        files::private_folder(&folder.join("state"))?;
        keep_index(repo, &folder.join("index"))?;
        pack(loss, &folder.join("objects.pack"))?;
        for name in OPERATION_STATE
            .iter()
            .filter(|name| files::exists(&repo.git_dir.join(name)))
        {
            copy_tree(
                &repo.git_dir.join(name),
                &folder.join("state").join(name),
                Method::Copy,
                &mut |_| {},
            )?;
        }
        let item = GitItem {
            key,
            act: self.act.clone(),
            at: clock::now(),
            root: repo.root.as_path().into(),
            git_dir: repo.git_dir.as_path().into(),
            folder: folder.as_path().into(),
            before,
            staged: loss
                .staged
                .iter()
                .map(|path| path.as_path().into())
                .collect(),
            tips: loss.tips.clone(),
            branch_settings: settings,
            rewrites_files: loss.rewrites_files,
            own_stash: loss.own_stash,
            origin: Origin::Kept,
            index_changes: Vec::new(),
            is_routine: false,
        };
        self.write(store, Record::Git(item.clone()))?;
        self.snapshots.push((store.clone(), item));
        Ok(())
    }

    pub(crate) fn close_snapshots(&mut self) {
        for (store, item) in self.snapshots.clone() {
            let Some(repo) = item.repo() else { continue };
            // An undo may add a stash where there was none.
            let with_stashes = !item.before.stashes.is_empty() || self.line.undoes.is_some();
            if let Some(after) = state(&repo, with_stashes, |name, _| {
                item.before.refs.contains_key(name)
            })
            .ok()
            .filter(|_| keep_index(&repo, &item.folder.0.join("index.after")).is_ok())
            {
                let _ = self.write(
                    &store,
                    Record::GitLeft {
                        key: item.key,
                        after,
                    },
                );
            }
        }
    }
}
