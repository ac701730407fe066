//! Putting a repository back: each ref and index entry that the command changed and nobody has changed since.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprieve_core::rules::GitLoss;
use reprieve_core::world::World;
use reprieve_core::world::git::{GitView, Pathspec, Repo, State};
use reprieve_host::copy::{Method, copy_tree};
use reprieve_host::files;
use reprieve_host::world::RealWorld;

use crate::record::{GitItem, GitState};
use crate::snapshot::{Listing, OPERATION_STATE, git, list_index};
use crate::undo::{Restorer, Step};

/// Object ids, each with what names it.
type Ids<Name> = Vec<(Name, String)>;

fn run(repo: &Repo, args: &[&str]) -> Result<()> {
    Ok(git(repo).args(args).output().map(drop)?)
}

fn short(name: &str) -> &str {
    name.splitn(3, '/').nth(2).unwrap_or(name)
}

/// The branches that another worktree has checked out, or that any is rebasing.
fn branches_in_use(repo: &Repo) -> Result<HashSet<String>> {
    let listing = String::from_utf8_lossy(&git(repo).args(["worktree", "list", "--porcelain"]).output()?).into_owned();
    let own = RealWorld::default().refs(repo)?.branch;
    let mut used: Vec<_> = listing.lines().filter_map(|line| line.strip_prefix("branch ")).map(String::from).collect();
    if let Some(at) = used.iter().position(|name| Some(name) == own.as_ref()) {
        used.remove(at);
    }
    let linked = repo.common_dir.join("worktrees");
    let names = RealWorld::default().list(&linked, usize::MAX)?;
    for git_dir in names.iter().map(|(name, _)| linked.join(name)).chain([repo.common_dir.clone()]) {
        for file in ["rebase-merge/head-name", "rebase-apply/head-name"] {
            used.extend(files::read_text(&git_dir.join(file))?.map(|name| name.trim().to_owned()));
        }
    }
    Ok(used.into_iter().collect())
}

impl Restorer<'_> {
    /// `copied` holds the paths that the same command kept as files, which are put back as files.
    pub(crate) fn restore_git(
        &mut self,
        item: &GitItem,
        after: Option<&GitState>,
        copied: &HashSet<&Path>,
    ) -> Result<()> {
        let Some(repo) = item.repo() else {
            anyhow::ensure!(self.is_dry(), "there is no longer a repository at {}", item.root.0.display());
            return Ok(());
        };
        if let Ok(pack) = files::open_plain(&item.folder.0.join("objects.pack"))
            && !self.is_dry()
        {
            git(&repo).args(["unpack-objects", "-q"]).reading(pack).output()?;
        }
        let now = item.state_now(&repo).context("git cannot list its refs")?;
        // With no record of what the command left, nothing is known to be safe to replace.
        let moved_on = after.is_none_or(|after| (&after.branch, &after.head) != (&now.branch, &now.head));
        let status = RealWorld::default()
            .status(&repo, &Pathspec::all(&repo), false)
            .context("git cannot tell which files hold later work")?;
        let hidden = RealWorld::default().tracked(&repo, &Pathspec::all(&repo), false)?;
        let (branches, stashes) = self.brought_back(item, &repo, after, &now)?;
        if !self.is_dry() {
            let staying = now.refs.iter().filter(|(name, _)| !branches.iter().any(|(going, _)| going == *name));
            let staged = status
                .iter()
                .filter(|(_, state)| matches!(state, State::Changed { staged: true, .. }))
                .map(|(path, _)| path.clone());
            self.recorder.snapshot(&GitLoss {
                staged: staged.collect(),
                rewrites_files: item.rewrites_files,
                tips: branches.iter().map(|(_, id)| id).chain(stashes.iter().map(|(_, id)| id)).cloned().collect(),
                others: staying.map(|(_, id)| id.clone()).collect(),
                stashes: true,
                ..GitLoss::new(&repo)
            })?;
        }
        let is_clean = !status.iter().any(|(_, state)| matches!(state, State::Changed { .. }));
        let edited = status
            .into_iter()
            .filter(|(_, state)| matches!(state, State::Changed { unstaged: true, .. }))
            .map(|(path, _)| path);
        let edited: HashSet<_> = edited.chain(hidden.into_iter().map(|(path, _)| path)).collect();
        self.restore_index(item, &repo, moved_on, &|path| copied.contains(path) || edited.contains(path))?;
        self.restore_refs(item, &repo, after, &now, moved_on)?;
        self.restore_stashes(item, &repo, after, &now)?;
        for (name, id) in &branches {
            self.change(&repo, &["update-ref", "-d", name, id], format!("the deletion of {}", short(name)))?;
        }
        for (position, _) in stashes.iter().rev() {
            let name = format!("stash@{{{position}}}");
            self.change(&repo, &["stash", "drop", "-q", &name], format!("the dropping of {name}"))?;
        }
        if item.own_stash && is_clean && !moved_on {
            self.pop_own_stash(item, &repo, &now)?;
        }
        let state = item.folder.0.join("state");
        for name in
            OPERATION_STATE.iter().filter(|name| !moved_on && !self.is_dry() && files::exists(&state.join(name)))
        {
            if !files::exists(&repo.git_dir.join(name)) {
                copy_tree(&state.join(name), &repo.git_dir.join(name), Method::Copy, &mut |_| {})?;
            }
        }
        Ok(())
    }

    /// For taking back an undo: the branches, and the stashes by position, that it made and that are still as it left them.
    fn brought_back(
        &self,
        item: &GitItem,
        repo: &Repo,
        after: Option<&GitState>,
        now: &GitState,
    ) -> Result<(Ids<String>, Ids<usize>)> {
        let Some(after) = after.filter(|_| self.entry.line.undoes.is_some()) else { return Ok(Default::default()) };
        let in_use = branches_in_use(repo)?;
        let branches = after.refs.clone().into_iter().filter(|(name, id)| {
            !item.before.refs.contains_key(name)
                && now.refs.get(name) == Some(id)
                && now.branch.as_ref() != Some(name)
                && !in_use.contains(name)
        });
        let stashes = RealWorld::default().stashes(repo)?.into_iter().enumerate();
        let stashes =
            stashes.filter(|(_, stash)| after.stashes.contains(stash) && !item.before.stashes.contains(stash));
        Ok((branches.collect(), stashes.map(|(position, (id, _))| (position, id)).collect()))
    }

    fn change(&mut self, repo: &Repo, args: &[&str], what: String) -> Result<()> {
        if !self.is_dry() {
            run(repo, args)?;
        }
        self.steps.push(Step::Git(what));
        Ok(())
    }

    fn restore_refs(
        &mut self,
        item: &GitItem,
        repo: &Repo,
        after: Option<&GitState>,
        now: &GitState,
        moved_on: bool,
    ) -> Result<()> {
        let (before, id, in_use) = (&item.before, self.entry.line.id.clone(), branches_in_use(repo)?);
        for (name, old) in &before.refs {
            let (left, current) = (after.map(|after| after.refs.get(name)), now.refs.get(name));
            if current == Some(old) || left.map_or(!item.tips.contains(old), |left| left == Some(old)) {
                continue;
            }
            let is_worked_on = moved_on && now.branch.as_ref() == Some(name) || in_use.contains(name);
            if current.is_some() && (left != Some(current) || is_worked_on) {
                let spare = format!("{name}-restored-{id}");
                self.change(
                    repo,
                    &["update-ref", &spare, old],
                    format!("{} as {}, since it has moved on", short(name), short(&spare)),
                )?;
                continue;
            }
            let args = ["update-ref", "-m", "reprieve undo", name, old, current.map_or("", |current| current)];
            self.change(repo, &args, format!("{} to {}", short(name), &old[..old.len().min(10)]))?;
            let section = format!("branch.{}.", short(name));
            for (key, value) in item
                .branch_settings
                .iter()
                .filter(|(key, _)| current.is_none() && !self.is_dry() && key.starts_with(&section))
            {
                run(repo, &["config", key, value])?;
            }
        }
        match (&before.branch, &before.head) {
            (Some(branch), _) if !moved_on && now.branch != before.branch => {
                self.change(repo, &["symbolic-ref", "HEAD", branch], format!("HEAD to {}", short(branch)))
            }
            (None, _) if now.branch.is_none() && now.head == before.head => Ok(()),
            (None, Some(head)) if !moved_on => {
                self.change(repo, &["update-ref", "--no-deref", "HEAD", head], "the detached HEAD".into())
            }
            (None, Some(head)) if item.tips.contains(head) => self.change(
                repo,
                &["update-ref", &format!("refs/heads/restored-{id}"), head],
                format!("the detached HEAD as the branch restored-{id}"),
            ),
            _ => Ok(()),
        }
    }

    fn restore_stashes(&mut self, item: &GitItem, repo: &Repo, after: Option<&GitState>, now: &GitState) -> Result<()> {
        let before = &item.before.stashes;
        let was_dropped = |stash: &(String, String)| {
            item.tips.contains(&stash.0) && after.is_none_or(|after| !after.stashes.contains(stash))
        };
        if !before.iter().any(was_dropped) {
            return Ok(());
        }
        let newer = now.stashes.iter().filter(|stash| !before.contains(stash));
        let wanted: Vec<_> =
            newer.chain(before.iter().filter(|stash| was_dropped(stash) || now.stashes.contains(stash))).collect();
        let settled =
            wanted.iter().rev().zip(now.stashes.iter().rev()).take_while(|(wanted, now)| **wanted == *now).count();
        // The list only grows at its top. The right order is built there first, so no stash is ever out of it.
        let added = &wanted[..wanted.len() - settled];
        if let (Some((id, _)), true) = (added.last(), now.stashes.is_empty() && !self.is_dry()) {
            // `reflog delete` leaves the ref behind, and setting it to the same value would list nothing.
            let _ = run(repo, &["update-ref", "-d", "refs/stash", id]);
        }
        for stash @ (id, message) in added.iter().rev().copied() {
            if !self.is_dry() {
                run(repo, &["update-ref", "--create-reflog", "-m", message, "refs/stash", id])?;
            }
            self.steps.extend((!now.stashes.contains(stash)).then(|| Step::Git(format!("the stash \"{message}\""))));
        }
        for _ in (settled..now.stashes.len()).filter(|_| !self.is_dry()) {
            run(repo, &["reflog", "delete", "--rewrite", &format!("refs/stash@{{{}}}", added.len())])?;
        }
        Ok(())
    }

    /// Takes back `git stash` too, if it is still on top and was made from this commit. On failure git keeps the stash.
    fn pop_own_stash(&mut self, item: &GitItem, repo: &Repo, now: &GitState) -> Result<()> {
        let Some((id, _)) = item.before.stashes.first() else { return Ok(()) };
        let is_on_top = now.stashes.iter().all(|stash| item.before.stashes[1..].contains(stash));
        // Git would apply half of it before it found an untracked file in the way.
        let untracked = match RealWorld::default().object(repo, &format!("{id}^3"))? {
            Some(commit) => git(repo).args(["ls-tree", "-r", "-z", "--name-only", &commit]).output()?,
            None => Vec::new(),
        };
        let mut untracked = untracked.split(|byte| *byte == 0).filter(|name| !name.is_empty());
        let is_clear = untracked.all(|name| !files::exists(&repo.root.join(OsStr::from_bytes(name))));
        if is_on_top && is_clear && (self.is_dry() || RealWorld::default().object(repo, &format!("{id}^"))? == now.head)
        {
            let what = "the changes in that stash, which the same line had made".into();
            let _ = self.change(repo, &["stash", "pop", "-q", "--index"], what);
        }
        Ok(())
    }

    fn restore_index(
        &mut self,
        item: &GitItem,
        repo: &Repo,
        moved_on: bool,
        leave_file: &dyn Fn(&Path) -> bool,
    ) -> Result<()> {
        let (folder, live) = (&item.folder.0, repo.git_dir.join("index"));
        let (before, now) = (list_index(repo, &folder.join("index"), &[])?, list_index(repo, &live, &[])?);
        let after = if files::exists(&folder.join("index.after")) {
            list_index(repo, &folder.join("index.after"), &[])?
        } else {
            now.clone()
        };
        let staged: HashSet<_> = item.staged.iter().filter_map(|path| path.0.strip_prefix(&repo.root).ok()).collect();
        let changed: BTreeSet<_> = before
            .keys()
            .chain(after.keys())
            .filter(|path| before.get(*path) != after.get(*path) && before.get(*path) != now.get(*path))
            .collect();
        let (due, overtaken): (Vec<_>, Vec<_>) = changed
            .into_iter()
            .filter(|path| !moved_on || staged.contains(path.as_path()))
            .partition(|path| now.get(*path) == after.get(*path));
        for path in overtaken.into_iter().filter(|path| staged.contains(path.as_path())) {
            self.staged_alongside(repo, path, &before)?;
        }
        if due.is_empty() {
            return Ok(());
        }
        self.steps.push(Step::Git(format!("the index ({})", reprieve_core::words::plural(due.len(), "path"))));
        if self.is_dry() {
            return Ok(());
        }
        if !moved_on && now == after && files::exists(&folder.join("index")) {
            // The file itself also has the flags that a listing lacks. This is how git takes its own lock.
            let lock = repo.git_dir.join("index.lock");
            copy_tree(&folder.join("index"), &lock, Method::Copy, &mut |_| {}).context("git's index is locked")?;
            std::fs::rename(lock, live)?;
            // The file may name trees that `git gc` has pruned since. This makes them again.
            let _ = run(repo, &["write-tree"]);
        } else {
            let none = "0".repeat(
                before
                    .values()
                    .chain(now.values())
                    .flatten()
                    .next()
                    .and_then(|entry| entry.split(' ').nth(1))
                    .map_or(40, str::len),
            );
            let lines = due.iter().flat_map(|path| {
                let entries =
                    [format!("0 {none} 0")].into_iter().chain(before.get(*path).into_iter().flatten().cloned());
                entries.flat_map(|entry| [entry.as_bytes(), b"\t", path.as_os_str().as_bytes(), b"\0"].concat())
            });
            git(repo).args(["update-index", "-z", "--index-info"]).input(lines.collect()).output()?;
        }
        let is_gits_own = |path: &&PathBuf| {
            !leave_file(&repo.root.join(path)) && (now.contains_key(*path) || !files::exists(&repo.root.join(path)))
        };
        let clean: Vec<_> = due.into_iter().filter(|_| item.rewrites_files && !moved_on).filter(is_gits_own).collect();
        self.check_out(repo, &clean, &before)
    }

    /// Brings files that match the old index entry, and so hold nobody's work, in line with the restored one.
    fn check_out(&mut self, repo: &Repo, paths: &[&PathBuf], index: &Listing) -> Result<()> {
        let mut wanted = Vec::new();
        for path in paths {
            let full = repo.root.join(path);
            if !files::is_folder(&full) && std::fs::remove_file(&full).is_ok() {
                full.ancestors()
                    .skip(1)
                    .take_while(|folder| *folder != repo.root && std::fs::remove_dir(folder).is_ok())
                    .for_each(drop);
            }
            if index.get(*path).is_some_and(|entries| entries.iter().all(|entry| entry.ends_with(" 0"))) {
                wanted.extend([path.as_os_str().as_bytes(), b"\0"].concat());
            }
            self.own.insert(full);
        }
        // Without `--force`, so that anything in the way stays.
        git(repo).args(["checkout-index", "-q", "-u", "-z", "--stdin"]).input(wanted).answer()?;
        Ok(())
    }

    fn staged_alongside(&mut self, repo: &Repo, path: &Path, index: &Listing) -> Result<()> {
        let Some(id) = index.get(path).and_then(|entries| entries.last()?.split(' ').nth(1)) else { return Ok(()) };
        let full = repo.root.join(path);
        let spare = self.alongside(&full, "staged");
        if !self.is_dry() {
            std::fs::create_dir_all(spare.parent().unwrap_or(&repo.root))?;
            git(repo).args(["cat-file", "blob", id]).writing(files::create_new(&spare)?).output()?;
        }
        self.steps.push(Step::Alongside(full, spare));
        Ok(())
    }
}
