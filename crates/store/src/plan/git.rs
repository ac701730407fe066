//! Putting a repository back: each ref, stash and index entry that a line changed and nobody has changed since.
use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use reprieve_core::words::plural;
use reprieve_core::world::World;
use reprieve_core::world::git::{GitView, Pathspec, Repo, State, Tracking};
use reprieve_host::files;
use reprieve_host::world::RealWorld;

use super::{Mode, churn};
use crate::plan::{Plan, Step, Thing};
use crate::record::GitState;
use crate::snapshot::{self, Listing, OPERATION_STATE, git, list_index};
use crate::{Entry, GitItem, Origin, PathBuf};

/// A repository as it will be if the plan so far is applied, and the way there.
pub struct GitPlan {
    pub(super) repo: Repo,
    /// Both now and as planned.
    pub(super) states: [GitState; 2],
    pub(super) indexes: [Listing; 2],
    /// Files that differ from the index, or that git has been told to overlook.
    edited: HashSet<PathBuf>,
    pub(super) staged: Vec<PathBuf>,
    in_use: HashSet<String>,
    pub(super) packs: Vec<PathBuf>,
    /// A kept index that is just the planned one. It also has the flags that a listing lacks.
    pub(super) index_file: Option<PathBuf>,
    /// Commands that come after the refs, the index and the files.
    pub(super) afterwards: Vec<Vec<String>>,
    pub(super) pops_stash: bool,
    /// The files of a merge or a rebase that was under way.
    pub(super) operation: Vec<(PathBuf, PathBuf)>,
    /// Those of a merge that is taken back. Left there, they would make the next commit claim the other branch's work.
    pub(super) abandoned: Vec<PathBuf>,
    /// Staged versions that go beside their files, by blob.
    pub(super) spares: Vec<(String, PathBuf)>,
}

fn short(name: &str) -> &str {
    name.splitn(3, '/').nth(2).unwrap_or(name)
}

/// The branches that another worktree has checked out, or that any is rebasing.
fn branches_in_use(repo: &Repo) -> Result<HashSet<String>> {
    let listing = String::from_utf8_lossy(
        &git(repo)
            .args(["worktree", "list", "--porcelain"])
            .output()?,
    )
    .into_owned();
    let own = RealWorld::default().refs(repo)?.branch;
    let mut used: Vec<_> = listing
        .lines()
        .filter_map(|line| line.strip_prefix("branch "))
        .map(String::from)
        .collect();
    if let Some(at) = used.iter().position(|name| Some(name) == own.as_ref()) {
        used.remove(at);
    }
    let linked = repo.common_dir.join("worktrees");
    let names = RealWorld::default().list(&linked, usize::MAX)?;
    for git_dir in names
        .iter()
        .map(|(name, _)| linked.join(name))
        .chain([repo.common_dir.clone()])
    {
        for file in ["rebase-merge/head-name", "rebase-apply/head-name"] {
            used.extend(files::read_text(&git_dir.join(file))?.map(|name| name.trim().to_owned()));
        }
    }
    Ok(used.into_iter().collect())
}

fn owned(args: &[&str]) -> Vec<String> {
    args.iter().map(|arg| (*arg).into()).collect()
}

/// A path's index entries, before the line and after it.
type ChangedEntries = (PathBuf, Vec<String>, Vec<String>);

fn index_changes(item: &GitItem, git: &GitPlan) -> Result<Vec<ChangedEntries>> {
    if item.origin != Origin::Kept {
        return Ok(item
            .index_changes
            .iter()
            .map(|(path, before, after)| (path.0.clone(), before.clone(), after.clone()))
            .collect());
    }
    let (before, kept_after) = (
        list_index(&git.repo, &item.folder.0.join("index"), &[])?,
        item.folder.0.join("index.after"),
    );
    let after = if files::exists(&kept_after) {
        list_index(&git.repo, &kept_after, &[])?
    } else {
        git.indexes[1].clone()
    };
    let changed: BTreeSet<_> = before
        .keys()
        .chain(after.keys())
        .filter(|path| before.get(*path) != after.get(*path))
        .collect();
    Ok(changed
        .into_iter()
        .map(|path| (path.clone(), entries(&before, path), entries(&after, path)))
        .collect())
}

fn entries(listing: &Listing, path: &Path) -> Vec<String> {
    listing.get(path).cloned().unwrap_or_default()
}

impl Plan {
    /// True if the item is dealt with.
    pub(super) fn reverse_git(
        &mut self,
        entry: &Entry,
        item: &GitItem,
        after: Option<&GitState>,
    ) -> Result<bool> {
        if !files::exists(&item.folder.0) && (item.origin == Origin::Kept || !item.tips.is_empty())
        {
            self.steps.push(Step::Gone(item.root.0.clone()));
            return Ok(false);
        }
        let Some(repo) = item.repo() else {
            // A worktree that this plan brings back finds its record with it.
            ensure!(
                self.wanted
                    .keys()
                    .any(|path| item.git_dir.0.starts_with(path) || path.starts_with(&item.root.0)),
                "there is no longer a repository at {}",
                item.root.0.display()
            );
            self.postponed.push((entry.clone(), item.key.clone()));
            return Ok(false);
        };
        let known = self.repositories.iter().position(|git| git.repo == repo);
        let mut git =
            known.map_or_else(|| GitPlan::new(repo), |at| Ok(self.repositories.remove(at)))?;
        let planned = self.plan_git(&mut git, entry, item, after);
        self.repositories.push(git);
        planned.map(|()| true)
    }

    fn plan_git(
        &mut self,
        git: &mut GitPlan,
        entry: &Entry,
        item: &GitItem,
        after: Option<&GitState>,
    ) -> Result<()> {
        git.packs
            .extend(Some(item.folder.0.join("objects.pack")).filter(|pack| files::exists(pack)));
        let now = git.states[1].clone();
        // With no record of what the command left, nothing is known to be safe to replace.
        let has_moved =
            after.is_none_or(|after| (&after.branch, &after.head) != (&now.branch, &now.head));
        let is_own = |(name, old): &(&String, &String)| {
            self.churn
                .made_ref(&entry.line, &git.repo, (name, old), now.refs.get(*name))
        };
        let own_refs: Vec<_> = item
            .before
            .refs
            .iter()
            .filter(|(name, old)| now.refs.get(*name) != Some(old))
            .filter(is_own)
            .map(|(name, _)| name)
            .collect();
        let is_own_operation = self.churn.began_operation(&entry.line, &git.repo, item);
        let moved_on = has_moved
            || is_own_operation
            || item
                .before
                .branch
                .as_ref()
                .is_some_and(|branch| own_refs.contains(&branch));
        let is_undo_of_undo = entry.line.undoes.is_some();
        // A rewind leaves commits where they are, and so does the undo of something that was only seen afterwards.
        let moves_branches = item.origin == Origin::Kept && (self.mode == Mode::Undo || !moved_on);
        if !is_own_operation {
            self.plan_index(git, entry, item, moved_on)?;
        }
        if item.origin == Origin::Seen && !moved_on && item.before.head == now.head {
            self.abandon_merge(git, entry, item);
        }
        for (name, old) in item
            .before
            .refs
            .iter()
            .filter(|(name, _)| !own_refs.contains(name))
        {
            let (left, current) = (after.map(|after| after.refs.get(name)), now.refs.get(name));
            if current == Some(old)
                || left.map_or(!item.tips.contains(old), |left| left == Some(old))
            {
                continue;
            }
            let is_worked_on =
                moved_on && now.branch.as_ref() == Some(name) || git.in_use.contains(name);
            if current.is_none() || left == Some(current) && !is_worked_on && moves_branches {
                git.set_ref(name, old);
                self.steps.push(Step::Git(format!(
                    "{} to {}",
                    short(name),
                    &old[..old.len().min(10)]
                )));
                let own = item.branch_settings.iter().filter(|(key, _)| {
                    current.is_none() && key.starts_with(&format!("branch.{}.", short(name)))
                });
                git.afterwards
                    .extend(own.map(|(key, value)| owned(&["config", key, value])));
            } else if (item.origin == Origin::Kept || item.tips.contains(old))
                && !now.refs.values().any(|id| id == old)
            {
                let spare = format!("{name}-restored-{}", entry.line.id);
                git.set_ref(&spare, old);
                self.steps.push(Step::Git(format!(
                    "{} as {}, since it has moved on",
                    short(name),
                    short(&spare)
                )));
            }
        }
        let may_move_head = !moved_on && moves_branches;
        match (&item.before.branch, &item.before.head) {
            (Some(branch), head) if may_move_head && now.branch != item.before.branch => {
                (git.states[1].branch, git.states[1].head) = (
                    Some(branch.clone()),
                    git.states[1].refs.get(branch).or(head.as_ref()).cloned(),
                );
                self.steps
                    .push(Step::Git(format!("HEAD to {}", short(branch))));
            }
            (None, _) if now.branch.is_none() && now.head == item.before.head => {}
            (None, Some(head)) if may_move_head => {
                (git.states[1].branch, git.states[1].head) = (None, Some(head.clone()));
                self.steps.push(Step::Git("the detached HEAD".into()));
            }
            (None, Some(head)) if item.tips.contains(head) && !is_own_operation => {
                git.set_ref(&format!("refs/heads/restored-{}", entry.line.id), head);
                self.steps.push(Step::Git(format!(
                    "the detached HEAD as the branch restored-{}",
                    entry.line.id
                )));
            }
            _ => {}
        }
        for (name, id) in after
            .iter()
            .flat_map(|after| &after.refs)
            .filter(|_| is_undo_of_undo)
        {
            if !item.before.refs.contains_key(name)
                && now.refs.get(name) == Some(id)
                && now.branch.as_ref() != Some(name)
                && !git.in_use.contains(name)
            {
                git.states[1].refs.remove(name);
                self.steps
                    .push(Step::Git(format!("the deletion of {}", short(name))));
            }
        }
        // A checkpoint has the files as they were before the line put them into a stash of its own.
        let seen: Vec<_> = entry
            .items()
            .filter(|file| file.origin == Origin::Seen && file.existed())
            .collect();
        let is_covered = !seen.is_empty() && seen.iter().all(|file| file.is_available());
        let passing = item
            .before
            .stashes
            .first()
            .filter(|_| item.own_stash && is_covered);
        let drops_new = is_undo_of_undo || self.mode == Mode::Rewind && item.origin == Origin::Seen;
        self.plan_stashes(git, item, after, drops_new, passing);
        if item.own_stash
            && self.mode == Mode::Undo
            && git.edited.is_empty()
            && git.staged.is_empty()
            && !moved_on
        {
            self.pop_own_stash(git, item);
        }
        let operation = OPERATION_STATE.iter().map(|name| {
            (
                item.folder.0.join("state").join(name),
                git.repo.git_dir.join(name),
            )
        });
        for (kept, live) in operation
            .filter(|(kept, live)| !moved_on && files::exists(kept) && !files::exists(live))
        {
            git.operation.retain(|(_, later)| *later != live);
            git.operation.push((kept, live));
        }
        Ok(())
    }

    /// Ends a merge or a cherry-pick that the line began, once nothing of it is left in the index.
    fn abandon_merge(&mut self, git: &mut GitPlan, entry: &Entry, item: &GitItem) {
        let is_taken_back = item
            .index_changes
            .iter()
            .all(|(path, before, _)| entries(&git.indexes[1], &path.0) == *before);
        let is_lines = |live: &PathBuf| {
            churn::beginning(live).is_some_and(|began| (entry.line.at..=item.at).contains(&began))
        };
        let made: Vec<_> = OPERATION_STATE
            .iter()
            .map(|name| git.repo.git_dir.join(name))
            .filter(is_lines)
            .collect();
        let is_merge = made
            .iter()
            .any(|live| churn::MERGE_MARKS.iter().any(|name| live.ends_with(name)));
        // A rebase goes on from where it is, and only git can take a stash back.
        let is_plain = !churn::REBASE_MARKS
            .iter()
            .chain(&["MERGE_AUTOSTASH"])
            .any(|name| files::exists(&git.repo.git_dir.join(name)));
        if is_taken_back && is_merge && is_plain {
            git.abandoned.extend(made);
            self.steps.push(Step::Git(
                "git's state from before the merge, which is abandoned".into(),
            ));
        }
    }

    fn plan_stashes(
        &mut self,
        git: &mut GitPlan,
        item: &GitItem,
        after: Option<&GitState>,
        drops_new: bool,
        passing: Option<&(String, String)>,
    ) {
        let (before, now) = (&item.before.stashes, git.states[1].stashes.clone());
        let was_dropped = |stash: &(String, String)| {
            Some(stash) != passing
                && item.tips.contains(&stash.0)
                && after.is_none_or(|after| !after.stashes.contains(stash))
        };
        let was_made = |stash: &(String, String)| {
            drops_new && after.is_some_and(|after| after.stashes.contains(stash))
        };
        let newer = now
            .iter()
            .filter(|stash| !before.contains(stash) && !was_made(stash));
        let wanted: Vec<_> = newer
            .chain(
                before
                    .iter()
                    .filter(|stash| was_dropped(stash) || now.contains(stash)),
            )
            .cloned()
            .collect();
        self.steps.extend(
            wanted
                .iter()
                .filter(|stash| !now.contains(stash))
                .map(|(_, message)| Step::Git(format!("the stash \"{message}\""))),
        );
        self.steps.extend(
            now.iter()
                .filter(|stash| !wanted.contains(stash))
                .map(|(_, message)| Step::Git(format!("the dropping of the stash \"{message}\""))),
        );
        if wanted.len() != now.len() || wanted.iter().any(|stash| !now.contains(stash)) {
            git.states[1].stashes = wanted;
        }
    }

    /// Takes back `git stash` too, if it is on top and was made from this commit. On failure git keeps the stash.
    fn pop_own_stash(&mut self, git: &mut GitPlan, item: &GitItem) {
        if git.states[1]
            .stashes
            .first()
            .is_some_and(|top| Some(top) == item.before.stashes.first())
            && item.before.head == git.states[1].head
        {
            git.pops_stash = true;
            self.steps.push(Step::Git(
                "the changes in that stash, which the same line had made".into(),
            ));
        }
    }

    fn plan_index(
        &mut self,
        git: &mut GitPlan,
        entry: &Entry,
        item: &GitItem,
        moved_on: bool,
    ) -> Result<()> {
        let (changes, mut count) = (index_changes(item, git)?, 0);
        let is_as_left = !moved_on
            && changes
                .iter()
                .all(|(path, _, after)| entries(&git.indexes[1], path) == *after);
        for (path, before, after) in changes {
            let (now, full) = (entries(&git.indexes[1], &path), git.repo.root.join(&path));
            let was_staged = item.staged.iter().any(|staged| staged.0 == full);
            let is_own = now == after || self.placed.contains(&git.repo.git_dir.join(&path));
            if now == before || moved_on && !was_staged {
                // What a later line had only passed through is not wanted after all.
                if now == after && self.mode == Mode::Rewind {
                    match git.indexes[0].get(&path) {
                        Some(real) => git.indexes[1].insert(path, real.clone()),
                        None => git.indexes[1].remove(&path),
                    };
                }
                continue;
            } else if !is_own {
                if let Some(id) = before
                    .last()
                    .and_then(|entry| entry.split(' ').nth(1))
                    .filter(|_| was_staged)
                {
                    let spare = self.alongside(&full, "staged", &entry.line.id)?;
                    git.spares.push((id.into(), spare.clone()));
                    self.steps.push(Step::Alongside(full, spare));
                }
                continue;
            }
            // A file that matches its index entry holds nobody's work, and follows the entry back.
            let is_planned = self
                .wanted
                .get(&full)
                .is_some_and(|thing| !matches!(thing, Thing::FromIndex))
                || entry
                    .items()
                    .any(|file| file.act == item.act && file.path.0 == full);
            if item.rewrites_files
                && !moved_on
                && !is_planned
                && !git.edited.contains(&full)
                && (!now.is_empty() || !files::exists(&full))
            {
                self.placed.insert(full.clone());
                self.wanted.insert(full, Thing::FromIndex);
            }
            self.placed.insert(git.repo.git_dir.join(&path));
            if before.is_empty() {
                git.indexes[1].remove(&path)
            } else {
                git.indexes[1].insert(path, before)
            };
            count += 1;
        }
        if count > 0 {
            self.steps
                .push(Step::Git(format!("the index ({})", plural(count, "path"))));
            let kept = item.folder.0.join("index");
            git.index_file = (is_as_left
                && files::exists(&kept)
                && list_index(&git.repo, &kept, &[])? == git.indexes[1])
                .then_some(kept);
        }
        Ok(())
    }
}

impl GitPlan {
    fn new(repo: Repo) -> Result<Self> {
        let (world, all) = (RealWorld::default(), Pathspec::all(&repo));
        let state =
            snapshot::state(&repo, true, |_, _| true).context("git cannot list its refs")?;
        let status = world
            .status(&repo, &all, false)
            .context("git cannot tell which files hold later work")?;
        let having = |is_wanted: fn(State) -> bool| {
            status
                .iter()
                .filter(move |(_, state)| is_wanted(*state))
                .map(|(path, _)| path.clone())
        };
        let hidden = world
            .tracked(&repo, &all, false)?
            .into_iter()
            .filter(|(_, tracking)| *tracking == Tracking::Hidden)
            .map(|(path, _)| path);
        let edited = having(|state| matches!(state, State::Changed { unstaged: true, .. }))
            .chain(hidden)
            .collect();
        let staged = having(|state| matches!(state, State::Changed { staged: true, .. })).collect();
        let (index, in_use) = (
            list_index(&repo, &repo.git_dir.join("index"), &[])?,
            branches_in_use(&repo)?,
        );
        let (packs, index_file, afterwards, operation, abandoned, spares) = Default::default();
        Ok(Self {
            repo,
            states: [state.clone(), state],
            indexes: [index.clone(), index],
            edited,
            staged,
            in_use,
            packs,
            index_file,
            afterwards,
            pops_stash: false,
            operation,
            abandoned,
            spares,
        })
    }

    pub fn root(&self) -> &Path {
        &self.repo.root
    }

    pub fn is_empty(&self) -> bool {
        self.states[0] == self.states[1]
            && self.indexes[0] == self.indexes[1]
            && self.spares.is_empty()
            && self.operation.is_empty()
            && self.abandoned.is_empty()
    }

    fn set_ref(&mut self, name: &str, id: &str) {
        let state = &mut self.states[1];
        state.refs.insert(name.into(), id.into());
        if state.branch.as_deref() == Some(name) {
            state.head = Some(id.into());
        }
    }
}
