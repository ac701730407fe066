//! Putting a repository back: each ref, stash and index entry that a line changed and nobody has changed since.

use std::collections::{BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use reprieve_core::world::git::Repo;

use super::churn::{GitChange, MERGE_MARKS, REBASE_MARKS};
use super::{GitStep, Mode, Planner, Reason, Step, Survey};
use crate::entry::{Entry, SavedItem};
use crate::git::{Listing, OPERATION_STATE};
use crate::record::{GitItem, GitState, Origin};
use crate::thing::Thing;

/// A repository as it is, as it will be if the plan so far is applied, and the way there.
pub struct GitPlan {
    pub repo: Repo,
    pub now: GitState,
    pub planned: GitState,
    pub index: Listing,
    pub planned_index: Listing,
    edited: HashSet<PathBuf>,
    pub staged: Vec<PathBuf>,
    pub in_use: HashSet<String>,
    pub packs: Vec<PathBuf>,
    /// A kept index that is just the planned one. It also has the flags that a listing lacks.
    pub index_file: Option<PathBuf>,
    /// The settings of branches that come back.
    pub settings: Vec<(String, String)>,
    pub pops_stash: bool,
    /// The files of a merge or a rebase that was under way, each with its place.
    pub operation: Vec<(PathBuf, PathBuf)>,
    /// Those of a merge that is taken back. Left there, they would make the next commit claim the other branch's work.
    pub abandoned: Vec<PathBuf>,
    /// Staged versions that go beside their files, by blob.
    pub spares: Vec<(String, PathBuf)>,
}

/// A path's index entries, before the line and after it.
type ChangedEntries = (PathBuf, Vec<String>, Vec<String>);

pub(super) fn entries(listing: &Listing, path: &Path) -> Vec<String> {
    listing.get(path).cloned().unwrap_or_default()
}

fn differing<'l>(old: &'l Listing, new: &'l Listing) -> BTreeSet<&'l PathBuf> {
    old.keys()
        .chain(new.keys())
        .filter(|path| old.get(*path) != new.get(*path))
        .collect()
}

/// What has happened in the repository since the change in hand.
#[derive(Clone, Copy)]
struct Since {
    /// `HEAD` is no longer where the change left it, or what it replaced was the rewound lines' own.
    has_moved_on: bool,
    may_move_branches: bool,
    /// The change was made during a merge or a rebase that the rewound lines had begun.
    is_own_operation: bool,
}

impl Planner<'_> {
    fn tell(&mut self, step: GitStep) {
        self.plan.steps.push(Step::Git(step));
    }

    pub(super) fn with_repository<T>(
        &mut self,
        repo: Repo,
        change: impl FnOnce(&mut Self, &mut GitPlan) -> Result<T>,
    ) -> Result<T> {
        let mut git = match self
            .plan
            .repositories
            .iter()
            .position(|git| git.repo == repo)
        {
            Some(at) => self.plan.repositories.remove(at),
            None => GitPlan::new(self.present.git().survey(&repo)?, repo),
        };
        let result = change(self, &mut git);
        self.plan.repositories.push(git);
        result
    }

    /// True if the item is mended.
    pub(super) fn reverse_git(
        &mut self,
        entry: &Entry,
        item: &GitItem,
        after: Option<&GitState>,
    ) -> Result<bool> {
        if (item.origin == Origin::Kept || !item.tips.is_empty())
            && !self.present.exists(&item.folder.0)
        {
            self.plan.steps.push(Step::Gone(item.root.0.clone()));
            return Ok(false);
        }
        if item.origin == Origin::Overlapped && !self.takes_doubtful {
            return Ok(false);
        }
        if let Some(repo) = self.present.git().of_item(item) {
            return self.with_repository(repo, |planner, git| {
                planner.plan_git(git, GitChange { entry, item, after })
            });
        }
        // A worktree that this plan brings back finds its record with it.
        if self
            .plan
            .wanted
            .keys()
            .any(|path| item.git_dir.0.starts_with(path) || path.starts_with(&item.root.0))
        {
            self.plan.postponed.push(Entry {
                line: entry.line.clone(),
                saved: vec![SavedItem::Git(item.clone().into(), after.cloned())],
                ..Entry::default()
            });
        } else {
            let records = item.git_dir.0.parent();
            let is_linked = entry.main_worktree.is_some()
                || records.is_some_and(|all| all.ends_with("worktrees"));
            let lost_nothing = self.plan.mode == Mode::Rewind && is_linked;
            ensure!(
                lost_nothing,
                "there is no longer a repository at {}",
                item.root.0.display()
            );
        }
        Ok(false)
    }

    fn plan_git(&mut self, git: &mut GitPlan, change: GitChange) -> Result<bool> {
        let GitChange { item, after, .. } = change;
        let pack = item.folder.0.join("objects.pack");
        if self.present.exists(&pack) {
            git.packs.push(pack);
        }
        if self.landings.is_settled(&item.root.0) {
            self.plan_beside_branches(git, change);
            return Ok(true);
        }
        let repositories = self.present.git();
        let now = git.planned.clone();
        let changed = item
            .before
            .refs
            .iter()
            .filter(|(name, old)| now.refs.get(*name) != Some(old));
        let own_refs: Vec<_> = changed
            .map(|(name, _)| name)
            .filter(|name| {
                self.churn
                    .made_ref(repositories, &git.repo, change, name, now.refs.get(*name))
            })
            .collect();
        let is_own_operation = self.churn.began_operation(repositories, change);
        // With no record of what the command left, nothing is known to be safe to replace.
        let has_moved_on = after
            .is_none_or(|after| (&after.branch, &after.head) != (&now.branch, &now.head))
            || is_own_operation
            || item
                .before
                .branch
                .as_ref()
                .is_some_and(|branch| own_refs.contains(&branch));
        let since = Since {
            has_moved_on,
            may_move_branches: item.origin == Origin::Kept
                && (self.plan.mode == Mode::Undo || !has_moved_on),
            is_own_operation,
        };
        if !is_own_operation {
            self.plan_index(git, change, has_moved_on)?;
        }
        if item.origin == Origin::Seen && !has_moved_on && item.before.head == now.head {
            self.abandon_merge(git, change);
        }
        self.plan_refs(git, change, Some(since), |name| !own_refs.contains(&name));
        self.plan_head(git, change, &now, since);
        self.plan_stashes(git, change);
        if !has_moved_on {
            self.pop_own_stash(git, item);
            self.resume_operation(git, item);
        }
        // A commit of the lines' own may hold a person's work.
        Ok(!own_refs
            .iter()
            .any(|name| item.tips.contains(&item.before.refs[*name])))
    }

    /// Where the branches have been planned already, for all of the lines at once.
    fn plan_beside_branches(&mut self, git: &mut GitPlan, change: GitChange) {
        let returning: Vec<_> = git
            .planned
            .refs
            .keys()
            .filter(|name| !git.now.refs.contains_key(*name))
            .cloned()
            .collect();
        for name in &returning {
            git.restore_settings(change.item, name);
        }
        self.plan_refs(git, change, None, |name| !name.starts_with("refs/heads/"));
        self.plan_stashes(git, change);
    }

    fn plan_refs(
        &mut self,
        git: &mut GitPlan,
        change: GitChange,
        since: Option<Since>,
        is_wanted: impl Fn(&String) -> bool,
    ) {
        let GitChange { entry, item, after } = change;
        let now = git.planned.clone();
        for (name, old) in item.before.refs.iter().filter(|(name, _)| is_wanted(name)) {
            let left = after.map(|after| after.refs.get(name));
            let current = now.refs.get(name);
            if current == Some(old)
                || left.map_or(!item.tips.contains(old), |left| left == Some(old))
            {
                continue;
            }
            let may_move = since.is_some_and(|since| {
                since.may_move_branches
                    && !(since.has_moved_on && now.branch.as_ref() == Some(name))
            });
            if current.is_none() || left == Some(current) && may_move && !git.in_use.contains(name)
            {
                git.set_ref(name, old);
                self.tell(GitStep::Ref {
                    name: name.clone(),
                    id: old.clone(),
                });
                if current.is_none() {
                    git.restore_settings(item, name);
                }
            } else if (item.origin == Origin::Kept || item.tips.contains(old))
                && !now.refs.values().any(|id| id == old)
            {
                let spare = format!("{name}-restored-{}", entry.line.id);
                git.set_ref(&spare, old);
                self.tell(GitStep::RefAlongside {
                    name: name.clone(),
                    spare,
                });
            }
        }
    }

    fn plan_head(&mut self, git: &mut GitPlan, change: GitChange, now: &GitState, since: Since) {
        let GitChange { entry, item, after } = change;
        let before = &item.before;
        let is_elsewhere =
            now.branch != before.branch || before.branch.is_none() && now.head != before.head;
        if is_elsewhere && since.may_move_branches && !since.has_moved_on {
            let tip = before
                .branch
                .as_ref()
                .and_then(|branch| git.planned.refs.get(branch));
            git.planned.head = tip.or(before.head.as_ref()).cloned();
            git.planned.branch = before.branch.clone();
            self.tell(GitStep::Head {
                branch: before.branch.clone(),
            });
        } else if is_elsewhere
            && before.branch.is_none()
            && !since.is_own_operation
            && let Some(head) = before.head.as_ref().filter(|head| item.tips.contains(head))
        {
            let spare = format!("refs/heads/restored-{}", entry.line.id);
            git.set_ref(&spare, head);
            self.tell(GitStep::RefAlongside {
                name: "HEAD".into(),
                spare,
            });
        }
        // The refs that a restore made go again with its undo.
        if entry.line.undoes.is_some()
            && let Some(after) = after
        {
            for (name, id) in after
                .refs
                .iter()
                .filter(|(name, _)| !before.refs.contains_key(*name))
            {
                if now.refs.get(name) == Some(id)
                    && git.planned.branch.as_ref() != Some(name)
                    && !git.in_use.contains(name)
                {
                    git.planned.refs.remove(name);
                    self.tell(GitStep::RefDeleted { name: name.clone() });
                }
            }
        }
    }

    fn resume_operation(&self, git: &mut GitPlan, item: &GitItem) {
        for name in OPERATION_STATE {
            let kept = item.folder.0.join("state").join(name);
            let live = git.repo.git_dir.join(name);
            if self.present.exists(&kept) && !self.present.exists(&live) {
                git.operation.retain(|(_, later)| *later != live);
                git.operation.push((kept, live));
            }
        }
    }

    /// Ends a merge or a cherry-pick that the line began, once nothing of it is left in the index.
    fn abandon_merge(&mut self, git: &mut GitPlan, change: GitChange) {
        let GitChange { entry, item, .. } = change;
        let is_taken_back = item
            .index_changes
            .iter()
            .all(|(path, before, _)| entries(&git.planned_index, &path.0) == *before);
        let is_lines = |live: &PathBuf| {
            self.present
                .git()
                .beginning(live)
                .is_some_and(|began| (entry.line.at..=item.at).contains(&began))
        };
        let made: Vec<_> = OPERATION_STATE
            .iter()
            .map(|name| git.repo.git_dir.join(name))
            .filter(is_lines)
            .collect();
        let is_merge = made
            .iter()
            .any(|live| MERGE_MARKS.iter().any(|name| live.ends_with(name)));
        // A rebase goes on from where it is, and only git can take a stash back.
        let is_plain = !REBASE_MARKS
            .iter()
            .chain(&["MERGE_AUTOSTASH"])
            .any(|name| self.present.exists(&git.repo.git_dir.join(name)));
        if is_taken_back && is_merge && is_plain {
            git.abandoned.extend(made);
            self.tell(GitStep::MergeAbandoned);
        }
    }

    fn plan_stashes(&mut self, git: &mut GitPlan, change: GitChange) {
        let GitChange { entry, item, after } = change;
        let before = &item.before.stashes;
        let now = git.planned.stashes.clone();
        // A checkpoint has the files as they were before the line put them into a stash of its own.
        let mut seen = entry
            .items()
            .filter(|file| file.origin == Origin::Seen && file.existed())
            .peekable();
        let is_covered = item.own_stash
            && seen.peek().is_some()
            && seen.all(|file| self.present.before(file, &file.path.0).is_some());
        let passing = if is_covered { before.first() } else { None };
        let drops_new = entry.line.undoes.is_some()
            || self.plan.mode == Mode::Rewind && item.origin == Origin::Seen;
        let is_left =
            |stash: &(String, String)| after.is_some_and(|after| after.stashes.contains(stash));

        let newer = now
            .iter()
            .filter(|stash| !(before.contains(stash) || drops_new && is_left(stash)));
        let was_dropped = |stash: &(String, String)| {
            Some(stash) != passing && item.tips.contains(&stash.0) && !is_left(stash)
        };
        let older = before
            .iter()
            .filter(|stash| was_dropped(stash) || now.contains(stash));
        let wanted: Vec<_> = newer.chain(older).cloned().collect();
        let steps = self.plan.steps.len();
        for (_, message) in wanted.iter().filter(|stash| !now.contains(stash)) {
            self.tell(GitStep::Stash {
                message: message.clone(),
            });
        }
        for (_, message) in now.iter().filter(|stash| !wanted.contains(stash)) {
            self.tell(GitStep::StashDropped {
                message: message.clone(),
            });
        }
        if self.plan.steps.len() > steps {
            git.planned.stashes = wanted;
        }
    }

    /// An undo takes back `git stash` too, if it is on top and was made from this commit.
    fn pop_own_stash(&mut self, git: &mut GitPlan, item: &GitItem) {
        let is_clean = git.edited.is_empty() && git.staged.is_empty();
        let is_on_top = git
            .planned
            .stashes
            .first()
            .is_some_and(|top| Some(top) == item.before.stashes.first());
        if item.own_stash
            && self.plan.mode == Mode::Undo
            && is_clean
            && is_on_top
            && item.before.head == git.planned.head
        {
            git.pops_stash = true;
            self.tell(GitStep::StashPopped);
        }
    }

    fn index_changes(&self, git: &GitPlan, change: GitChange) -> Result<Vec<ChangedEntries>> {
        let GitChange { item, after, .. } = change;
        if item.origin != Origin::Kept {
            // After a commit or a switch, the index only followed along.
            if after.is_some_and(|after| after.head != item.before.head) {
                return Ok(Vec::new());
            }
            return Ok(item
                .index_changes
                .iter()
                .map(|(path, before, after)| (path.0.clone(), before.clone(), after.clone()))
                .collect());
        }
        let repositories = self.present.git();
        let before = repositories.listing(&git.repo, &item.folder.0.join("index"))?;
        let kept_after = item.folder.0.join("index.after");
        let after = if self.present.exists(&kept_after) {
            repositories.listing(&git.repo, &kept_after)?
        } else {
            git.planned_index.clone()
        };
        Ok(differing(&before, &after)
            .into_iter()
            .map(|path| (path.clone(), entries(&before, path), entries(&after, path)))
            .collect())
    }

    fn plan_index(
        &mut self,
        git: &mut GitPlan,
        change: GitChange,
        has_moved_on: bool,
    ) -> Result<()> {
        let GitChange { entry, item, .. } = change;
        let changes = self.index_changes(git, change)?;
        let is_as_left = !has_moved_on
            && changes
                .iter()
                .all(|(path, _, after)| entries(&git.planned_index, path) == *after);
        let staged: HashSet<_> = item.staged.iter().map(|staged| &staged.0).collect();
        let kept: HashSet<_> = entry
            .items()
            .filter(|file| file.act == item.act)
            .map(|file| &file.path.0)
            .collect();
        let mut paths = 0;
        for (path, before, after) in changes {
            let now = entries(&git.planned_index, &path);
            let full = git.repo.root.join(&path);
            let in_index = git.repo.git_dir.join(&path);
            if now == before || has_moved_on && !staged.contains(&full) {
                // What a later line had only passed through is not wanted after all.
                if now == after && self.plan.mode == Mode::Rewind {
                    git.set_entries(&path, entries(&git.index, &path));
                }
                continue;
            }
            if now != after && !self.placed.contains(&in_index) {
                if staged.contains(&full)
                    && let Some(id) = before.last().and_then(|entry| entry.split(' ').nth(1))
                {
                    self.put_staged_alongside(git, full, id, &entry.line.id)?;
                }
                continue;
            }
            // A file that matches its index entry holds nobody's work, and follows the entry back.
            let is_planned = kept.contains(&full)
                || !self.is_nothing_coming_below(&full)
                || self
                    .plan
                    .wanted
                    .get(&full)
                    .is_some_and(|thing| !matches!(thing, Thing::FromIndex));
            let is_clean =
                !git.edited.contains(&full) && (!now.is_empty() || !self.present.exists(&full));
            if item.rewrites_files && !has_moved_on && !is_planned && is_clean {
                self.want(&full, Thing::FromIndex)?;
            }
            self.placed.insert(in_index);
            git.set_entries(&path, before);
            paths += 1;
        }
        if paths > 0 {
            self.tell(GitStep::Index { paths });
            let kept = item.folder.0.join("index");
            let is_whole = is_as_left
                && self.present.exists(&kept)
                && self.present.git().listing(&git.repo, &kept)? == git.planned_index;
            git.index_file = is_whole.then_some(kept);
        }
        Ok(())
    }

    fn put_staged_alongside(
        &mut self,
        git: &mut GitPlan,
        path: PathBuf,
        blob: &str,
        line: &str,
    ) -> Result<()> {
        let spare = self.spare_name(&path, &format!("staged-{line}"), &Thing::Absent)?;
        git.spares.push((blob.into(), spare.clone()));
        self.plan
            .steps
            .push(Step::Alongside(path, spare, Reason::ChangedSince));
        Ok(())
    }
}

impl GitPlan {
    fn new(survey: Survey, repo: Repo) -> Self {
        Self {
            repo,
            planned: survey.state.clone(),
            now: survey.state,
            planned_index: survey.index.clone(),
            index: survey.index,
            edited: survey.edited,
            staged: survey.staged,
            in_use: survey.in_use,
            packs: Vec::new(),
            index_file: None,
            settings: Vec::new(),
            pops_stash: false,
            operation: Vec::new(),
            abandoned: Vec::new(),
            spares: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.now == self.planned
            && self.index == self.planned_index
            && self.spares.is_empty()
            && self.operation.is_empty()
            && self.abandoned.is_empty()
    }

    pub fn changed_entries(&self) -> BTreeSet<&PathBuf> {
        differing(&self.index, &self.planned_index)
    }

    pub(super) fn set_entries(&mut self, path: &Path, entries: Vec<String>) {
        if entries.is_empty() {
            self.planned_index.remove(path);
        } else {
            self.planned_index.insert(path.into(), entries);
        }
    }

    fn set_ref(&mut self, name: &str, id: &str) {
        self.planned.refs.insert(name.into(), id.into());
        if self.planned.branch.as_deref() == Some(name) {
            self.planned.head = Some(id.into());
        }
    }

    fn restore_settings(&mut self, item: &GitItem, branch: &str) {
        let section = format!("branch.{}.", branch.trim_start_matches("refs/heads/"));
        self.settings.extend(
            item.branch_settings
                .iter()
                .filter(|(key, _)| key.starts_with(&section))
                .cloned(),
        );
    }
}
