//! Bringing a repository to its planned state.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use reprieve_core::rules::GitLoss;
use reprieve_core::world::git::GitView;
use reprieve_host::copy::{Method, copy_tree};
use reprieve_host::debug_log::OrLog;
use reprieve_host::files;
use reprieve_host::git::Git;
use reprieve_host::world::RealWorld;

use crate::git::{INTENDED, git, state};
use crate::plan::{GitPlan, Step};
use crate::recorder::Recorder;
use crate::thing::Thing;

/// Has git check each repository whose objects have come back.
pub(super) fn verify_histories(wanted: &BTreeMap<PathBuf, Thing>) -> Vec<Step> {
    let restored = wanted
        .iter()
        .filter(|(path, thing)| path.ends_with(".git/objects") && !thing.is_absent());
    let verify = |git_dir: &Path| {
        let fsck = Git::new(git_dir, git_dir).args([
            "fsck",
            "--connectivity-only",
            "--no-dangling",
            "--no-reflogs",
            "--no-progress",
        ]);
        Some(Step::Unsound(
            git_dir.into(),
            fsck.output().err()?.to_string(),
        ))
    };
    restored
        .filter_map(|(path, _)| verify(path.parent()?))
        .collect()
}

impl GitPlan {
    fn run(&self, args: &[&str]) -> Result<()> {
        Ok(git(&self.repo).args(args).output().map(drop)?)
    }

    /// Gives git its objects back, and keeps what the plan will take away.
    pub(super) fn prepare(&self, recorder: &mut Recorder) -> Result<()> {
        for pack in &self.packs {
            git(&self.repo)
                .args(["unpack-objects", "-q"])
                .reading(files::open_plain(pack)?)
                .output()?;
        }
        if self.is_empty() {
            return Ok(());
        }
        let Self { now, planned, .. } = self;
        let present = state(&self.repo, false, |_, _| false)?;
        ensure!(
            (&present.branch, &present.head) == (&now.branch, &now.head),
            "its HEAD has moved since the plan was made"
        );
        let refs = now
            .refs
            .iter()
            .filter(|(name, id)| planned.refs.get(*name) != Some(id))
            .map(|(_, id)| id);
        let tips = refs.chain(
            now.stashes
                .iter()
                .filter(|stash| !planned.stashes.contains(stash))
                .map(|(id, _)| id),
        );
        let loss = GitLoss {
            staged: self.staged.clone(),
            tips: tips.cloned().collect(),
            others: planned.refs.values().cloned().collect(),
            stashes: true,
            rewrites_files: true,
            ..GitLoss::new(&self.repo)
        };
        recorder.snapshot(&loss)
    }

    pub(super) fn apply(&self, wanted: &BTreeMap<PathBuf, Thing>) -> Result<()> {
        let Self { now, planned, .. } = self;
        self.write_index()?;
        let own = wanted
            .iter()
            .filter(|(_, thing)| matches!(thing, Thing::FromIndex))
            .filter_map(|(path, _)| path.strip_prefix(&self.repo.root).ok());
        self.check_out(own.filter(|path| {
            self.index.contains_key(*path) || self.planned_index.contains_key(*path)
        }))?;
        for (name, id) in planned
            .refs
            .iter()
            .filter(|(name, id)| now.refs.get(*name) != Some(id))
        {
            self.run(&[
                "update-ref",
                "-m",
                "reprieve undo",
                name,
                id,
                now.refs.get(name).map_or("", |old| old),
            ])?;
        }
        match (&planned.branch, &planned.head) {
            (Some(branch), _) if now.branch != planned.branch => {
                self.run(&["symbolic-ref", "HEAD", branch])?
            }
            (None, Some(head)) if now.branch.is_some() || now.head != planned.head => {
                self.run(&["update-ref", "--no-deref", "HEAD", head])?
            }
            _ => {}
        }
        now.refs
            .iter()
            .filter(|(name, _)| !planned.refs.contains_key(*name))
            .try_for_each(|(name, id)| self.run(&["update-ref", "-d", name, id]))?;
        self.write_stashes()?;
        for (key, value) in &self.settings {
            self.run(&["config", key, value])?;
        }
        for (id, spare) in &self.spares {
            fs::create_dir_all(spare.parent().unwrap_or(&self.repo.root))?;
            git(&self.repo)
                .args(["cat-file", "blob", id])
                .writing(files::create_new(spare)?)
                .output()?;
        }
        if self.pops_stash && self.stash_has_room()? {
            // On failure git keeps the stash.
            self.run(&["stash", "pop", "-q", "--index"]).or_log();
        }
        self.abandoned
            .iter()
            .try_for_each(|live| files::remove(live))?;
        Ok(self
            .operation
            .iter()
            .try_for_each(|(kept, live)| copy_tree(kept, live, Method::Copy, &mut |_| {}))?)
    }

    /// Git would apply half of the top stash before it found an untracked file in the way.
    fn stash_has_room(&self) -> Result<bool> {
        let Some(untracked) = RealWorld::default().object(&self.repo, "refs/stash^3")? else {
            return Ok(true);
        };
        let names = git(&self.repo)
            .args(["ls-tree", "-r", "-z", "--name-only", &untracked])
            .output()?;
        Ok(names.split_str("\0").all(|name| {
            name.is_empty() || !files::exists(&self.repo.root.join(OsStr::from_bytes(name)))
        }))
    }

    fn write_index(&self) -> Result<()> {
        let changed = self.changed_entries();
        if changed.is_empty() {
            return Ok(());
        }
        if let Some(kept) = &self.index_file {
            // This is how git takes its own lock.
            let lock = self.repo.git_dir.join("index.lock");
            copy_tree(kept, &lock, Method::Copy, &mut |_| {}).context("git's index is locked")?;
            fs::rename(lock, self.repo.git_dir.join("index"))?;
            // The file may name trees that `git gc` has pruned since. This makes them again, unless there is a conflict.
            self.run(&["write-tree"]).or_log();
            return Ok(());
        }
        let mut entries = self
            .index
            .values()
            .chain(self.planned_index.values())
            .flatten();
        let id_length = entries
            .find_map(|entry| entry.split(' ').nth(1))
            .map_or(0, str::len);
        let removal = format!("0 {} 0", "0".repeat(id_length));
        let mut rows = Vec::new();
        let mut intended = Vec::new();
        for path in changed {
            let name = path.as_os_str().as_bytes();
            for entry in [&removal]
                .into_iter()
                .chain(self.planned_index.get(path).into_iter().flatten())
            {
                if !entry.ends_with(INTENDED) {
                    rows.extend([entry.as_bytes(), b"\t", name, b"\0"].concat());
                } else if files::exists(&self.repo.root.join(path)) {
                    intended.extend([name, b"\0"].concat());
                }
            }
        }
        git(&self.repo)
            .args(["update-index", "-z", "--index-info"])
            .input(rows)
            .output()?;
        if !intended.is_empty() {
            let add = [
                "--literal-pathspecs",
                "add",
                "-N",
                "-f",
                "--pathspec-from-file=-",
                "--pathspec-file-nul",
            ];
            git(&self.repo).args(add).input(intended).output()?;
        }
        Ok(())
    }

    fn check_out<'p>(&self, paths: impl Iterator<Item = &'p Path>) -> Result<()> {
        let mut wanted = Vec::new();
        for path in paths {
            let full = self.repo.root.join(path);
            if !files::is_folder(&full) && fs::remove_file(&full).is_ok() {
                full.ancestors()
                    .skip(1)
                    .take_while(|folder| {
                        *folder != self.repo.root && fs::remove_dir(folder).is_ok()
                    })
                    .for_each(drop);
            }
            if self
                .planned_index
                .get(path)
                .is_some_and(|entries| entries.iter().all(|entry| entry.ends_with(" 0")))
            {
                wanted.extend([path.as_os_str().as_bytes(), b"\0"].concat());
            }
        }
        if !wanted.is_empty() {
            // Without `--force`, so that anything in the way stays.
            git(&self.repo)
                .args(["checkout-index", "-q", "-u", "-z", "--stdin"])
                .input(wanted)
                .answer()?;
        }
        Ok(())
    }

    /// The list only grows at its top. The right order is built there first, so no stash is ever out of it.
    fn write_stashes(&self) -> Result<()> {
        let mut now = self.now.stashes.clone();
        let planned = &self.planned.stashes;
        while let Some(at) = now.iter().rposition(|stash| !planned.contains(stash)) {
            self.run(&["stash", "drop", "-q", &format!("stash@{{{at}}}")])?;
            now.remove(at);
        }
        let settled = planned
            .iter()
            .rev()
            .zip(now.iter().rev())
            .take_while(|(planned, now)| planned == now)
            .count();
        let added = &planned[..planned.len() - settled];
        if let (Some((id, _)), true) = (added.last(), now.is_empty()) {
            // `reflog delete` leaves the ref behind, and setting it to the same value would list nothing.
            self.run(&["update-ref", "-d", "refs/stash", id]).or_log();
        }
        added.iter().rev().try_for_each(|(id, message)| {
            self.run(&[
                "update-ref",
                "--create-reflog",
                "-m",
                message,
                "refs/stash",
                id,
            ])
        })?;
        (settled..now.len()).try_for_each(|_| {
            self.run(&["stash", "drop", "-q", &format!("stash@{{{}}}", added.len())])
        })
    }
}
