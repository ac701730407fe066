//! What a line did to a repository: lost refs, stashes and staged work, or the whole of `.git`.
//!
//! Git's small files are noted like any others. Its objects never change, so a *mirror* holds hard links to them.
use std::collections::{BTreeSet, HashSet};
use std::ffi::{OsStr, OsString};
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::time::Instant;

use anyhow::Result;
use bstr::ByteSlice;
use reprieve_core::rules::GitLoss;
use reprieve_core::world::git::{Against, GitView, Pathspec, Repo};
use reprieve_host::world::{RealWorld, only_in};
use reprieve_host::{clock, files};

use crate::checkpoint::cache::{Held, Note};
use crate::record::GitState;
use crate::snapshot::{self, Listing};
use crate::{
    Content, GitItem, Origin, PathBuf, Record, Recorder, Store, StoredPath, io, new_id, project_tag,
};

/// So many loose objects are linked at once, and the rest in the background.
const QUICK_LINKS: usize = 100;

/// A repository as it was at the last checkpoint, put together in a folder of ours so that git can be asked about it.
pub struct Past {
    pub repo: Repo,
    mirror: PathBuf,
}

pub fn mirror_of(folder: &Path, root: &Path) -> PathBuf {
    folder.join("objects").join(project_tag(root))
}

/// Brings a mirror up to date. False if it ran out of time. Its names are flat, with `+` for a slash.
pub fn update_mirror(mirror: &Path, repo: &Repo, deadline: Option<Instant>) -> io::Result<bool> {
    let objects = repo.common_dir.join("objects");
    files::private_folder(mirror)?;
    let mut stale: HashSet<_> = files::names_in(mirror)?.into_iter().collect();
    let mut folders = files::names_in(&objects)?;
    folders.retain(|name| name.len() == 2 || name == "pack");
    folders.sort_by_key(|name| name != "pack");
    let (mut linked, is_first) = (0, stale.is_empty());
    let is_crowded = is_first && folders.len() > QUICK_LINKS;
    for folder in folders {
        if deadline.is_some() && folder != "pack" && (is_crowded || linked > QUICK_LINKS) {
            return Ok(false);
        }
        for name in files::names_in(&objects.join(&folder))?
            .into_iter()
            .filter(|name| !name.as_bytes().starts_with(b"tmp"))
        {
            let flat = OsString::from_iter([&*folder, "+".as_ref(), &name]);
            if !stale.remove(&flat) {
                fs::hard_link(objects.join(&folder).join(name), mirror.join(flat))?;
                linked += 1;
            }
        }
    }
    stale
        .into_iter()
        .try_for_each(|name| files::remove(&mirror.join(name)))
        .map(|()| true)
}

/// Whether `objects` lacks something that the mirror has. What cannot be told counts.
pub fn has_lost_objects(mirror: &Path, objects: &Path) -> bool {
    !files::names_in(mirror).is_ok_and(|names| {
        names
            .iter()
            .all(|flat| files::exists(&unfolded(flat, objects)))
    })
}

fn unfolded(flat: &OsStr, objects: &Path) -> PathBuf {
    objects.join(OsStr::from_bytes(&flat.as_bytes().replacen("+", "/", 1)))
}

/// Whether HEAD last moved by a commit. What the line wrote and committed is then its own change, and no switch.
pub fn has_just_committed(repo: &Repo) -> bool {
    snapshot::git(repo)
        .args(["reflog", "-1", "--format=%gs"])
        .output()
        .is_ok_and(|latest| latest.starts_with(b"commit"))
}

/// Lays a mirror out as git's `objects` again.
pub fn unfold(mirror: &Path, objects: &Path) -> io::Result<()> {
    for flat in files::names_in(mirror)? {
        let link = unfolded(&flat, objects);
        files::private_folder(&link.with_file_name(""))?;
        if !files::exists(&link) {
            fs::hard_link(mirror.join(flat), link)?;
        }
    }
    Ok(())
}

impl Past {
    /// `files` are what the common folder held, relative to it.
    pub fn new(
        folder: &Path,
        mirror: PathBuf,
        live: &Repo,
        files: &[(PathBuf, Note)],
        content: &Content,
    ) -> io::Result<Self> {
        let top = folder.join("past");
        files::remove(&top)?;
        ["objects/info", "refs"]
            .iter()
            .try_for_each(|part| files::private_folder(&top.join(part)))?;
        files::append(
            &top.join("objects/info/alternates"),
            live.common_dir.join("objects").as_os_str().as_bytes(),
        )?;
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
                Held::Copy(hash) => files::private_folder(&top.join(path).with_file_name(""))
                    .and_then(|()| files::append(&top.join(path), &content.read(hash)?))?,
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
        Ok(Self {
            repo: Repo {
                root: live.root.clone(),
                git_dir,
                common_dir: top,
            },
            mirror,
        })
    }

    /// Runs a step again with the mirror's objects, if the repository's own were not enough.
    pub fn with_objects<T>(&self, mut step: impl FnMut() -> Result<T>) -> Result<T> {
        step().or_else(|_| {
            unfold(&self.mirror, &self.repo.common_dir.join("objects"))
                .map_err(Into::into)
                .and_then(|()| step())
        })
    }

    fn state(&self, repo: &Repo) -> Result<GitState> {
        let has_stashes = ["refs/stash", "logs/refs/stash", "reftable"]
            .iter()
            .any(|name| repo.common_dir.join(name).exists());
        Ok(snapshot::state(repo, has_stashes, |name, _| {
            !name.starts_with("refs/remotes/")
        })?)
    }

    /// What has become of it in `live`, if anything.
    pub fn compare(&self, live: &Repo, has_moved: bool) -> Result<Option<Change>> {
        let after = self.state(live)?;
        let before = if has_moved {
            self.with_objects(|| self.state(&self.repo))?
        } else {
            after.clone()
        };
        let [old, new] = [&self.repo, live]
            .map(|repo| snapshot::list_index(repo, &repo.git_dir.join("index"), &[]));
        let (old, new) = (old?, new?);
        let changed: BTreeSet<_> = old
            .keys()
            .chain(new.keys())
            .filter(|path| old.get(*path) != new.get(*path))
            .collect();
        if changed.is_empty() && before == after {
            return Ok(None);
        }
        let world = RealWorld::default();
        let staged: Vec<_> = match &before.head {
            _ if changed.is_empty() => Vec::new(),
            Some(head) => self
                .with_objects(|| {
                    Ok(world.differing(
                        &self.repo,
                        head,
                        Against::Index,
                        &Pathspec::all(&self.repo),
                    )?)
                })?
                .into_iter()
                .map(|(path, _)| path)
                .collect(),
            None => old.keys().map(|path| live.root.join(path)).collect(),
        };
        let staged: Vec<_> = staged
            .into_iter()
            .filter(|path| {
                path.strip_prefix(&live.root).is_ok_and(|path| {
                    changed.contains(&path.to_path_buf()) && old.contains_key(path)
                })
            })
            .collect();
        // After a commit or a switch, the index only followed along.
        let entries =
            |listing: &Listing, path: &PathBuf| listing.get(path).cloned().unwrap_or_default();
        let index = changed
            .iter()
            .filter(|_| before.head == after.head)
            .map(|path| {
                (
                    path.as_path().into(),
                    entries(&old, path),
                    entries(&new, path),
                )
            });
        let (old_ids, new_ids) = (
            ids(&before),
            [ids(&after), world.refs(live)?.all.into_values().collect()].concat(),
        );
        let mut tips = Vec::new();
        for id in old_ids.iter().filter(|id| !new_ids.contains(id)) {
            let is_lost = self.with_objects(|| {
                Ok(world.commits_only_in(&self.repo, std::slice::from_ref(id), &new_ids)? > 0)
            })?;
            tips.extend(is_lost.then(|| id.clone()));
        }
        let staged = if before.head == after.head {
            staged
        } else {
            Vec::new()
        };
        let loss = GitLoss {
            staged,
            tips,
            others: new_ids,
            ..GitLoss::new(&self.repo)
        };
        let index = index.collect();
        Ok(Some(Change {
            index,
            before,
            after,
            loss,
            tracked: new,
        }))
    }
}

impl Drop for Past {
    fn drop(&mut self) {
        let _ = files::remove(&self.repo.common_dir);
    }
}

fn ids(state: &GitState) -> Vec<String> {
    let ids: BTreeSet<_> = state
        .refs
        .values()
        .chain(&state.head)
        .chain(state.stashes.iter().map(|(id, _)| id))
        .cloned()
        .collect();
    ids.into_iter().collect()
}

pub struct Change {
    pub before: GitState,
    pub after: GitState,
    index: Vec<(StoredPath, Vec<String>, Vec<String>)>,
    loss: GitLoss,
    tracked: Listing,
}

impl Change {
    pub fn tracks(&self, path: &Path) -> bool {
        self.tracked.contains_key(path)
    }
    /// The objects of the commits and stashes that are new. Work that is among them has been saved, and not lost.
    pub fn saved_objects(&self, live: &Repo) -> Result<HashSet<Vec<u8>>> {
        let listed = snapshot::git(live).args([
            "rev-list",
            "--objects",
            "--no-object-names",
            "--missing=allow-any",
            "--ignore-missing",
            "--stdin",
        ]);
        Ok(listed
            .input(only_in(&ids(&self.after), &ids(&self.before)))
            .output()?
            .lines()
            .filter_map(|id| hex::decode(id).ok())
            .collect())
    }

    /// `changed_files` says that the work tree changed too, as it does when a stash is popped and not dropped.
    pub fn record(
        &self,
        recorder: &mut Recorder,
        store: &Store,
        (past, live): (&Past, &Repo),
        origin: Origin,
        changed_files: bool,
    ) -> Result<()> {
        let (key, tips) = (new_id(), &self.loss.tips);
        let folder = if tips.is_empty() && self.loss.staged.is_empty() {
            PathBuf::new()
        } else {
            recorder.folder(store)?.join(&key)
        };
        if folder.has_root() {
            past.with_objects(|| {
                files::remove(&folder).and_then(|()| files::private_folder(&folder))?;
                snapshot::pack(&self.loss, &folder.join("objects.pack"))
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
            let refs = own
                .refs
                .clone()
                .into_iter()
                .filter(|(name, id)| other.refs.get(name) != Some(id));
            GitState {
                refs: refs.collect(),
                ..own.clone()
            }
        };
        let item = GitItem {
            key: key.clone(),
            act: recorder.act.clone(),
            at: clock::now(),
            root: live.root.as_path().into(),
            git_dir: live.git_dir.as_path().into(),
            folder: if folder.has_root() {
                folder
            } else {
                store.root.join("copies").join(&recorder.line.id).join(&key)
            }
            .as_path()
            .into(),
            before: differing(&self.before, &self.after),
            staged: self
                .loss
                .staged
                .iter()
                .map(|path| path.as_path().into())
                .collect(),
            tips: tips.clone(),
            branch_settings: Vec::new(),
            rewrites_files: false,
            own_stash: false,
            origin,
            index_changes: self.index.clone(),
            is_routine: !drops_branch && !drops_stash,
        };
        recorder.write(store, Record::Git(item))?;
        Ok(recorder.write(
            store,
            Record::GitLeft {
                key,
                after: differing(&self.after, &self.before),
            },
        )?)
    }
}
