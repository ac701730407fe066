//! Working out what a discarding command would take, from git's own account of the repository.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::rules::case::{Case, plural};
use crate::rules::delete::{PROTECTED, REPOSITORY};
use crate::rules::{Becomes, Class, Fate, Judge, Keep, Rule, Stake, Target};
use crate::system::places::is_in_project_store;
use crate::world::git::{Against, Pathspec, Refs, Repo, State, Tracking};
use crate::world::{Kind, WorldExt};

/// Which versions of a changed file a command throws away.
#[derive(Clone, Copy, PartialEq)]
pub enum Discards {
    /// The work tree's, replaced by the index's.
    Unstaged,
    /// The index's. It is lost only if the work tree has moved on from it.
    Staged,
    /// The work tree's, replaced by a commit's.
    WorkTree,
    Both,
}

/// Each method returns `None` if git did not answer.
pub struct Loss<'a> {
    judge: &'a Judge<'a>,
    pub stake: Stake,
    files: Vec<Target>,
    /// Clean files that the command rewrites behind the index's back. They are kept only beside a real loss.
    bystanders: Vec<PathBuf>,
    /// Staged content that the work tree also has. An index that is put back needs it even after `git gc`.
    unstaged: Vec<PathBuf>,
    /// Files that are deleted, not overwritten.
    removed: BTreeSet<PathBuf>,
    commits: usize,
    stashes: usize,
    names: usize,
    pub nested: Vec<Loss<'a>>,
}

impl<'a> Loss<'a> {
    pub fn new(judge: &'a Judge<'a>, repo: &Repo) -> Self {
        let stake = Stake::new(repo);
        Self {
            judge,
            stake,
            files: Vec::new(),
            bystanders: Vec::new(),
            unstaged: Vec::new(),
            removed: BTreeSet::new(),
            commits: 0,
            stashes: 0,
            names: 0,
            nested: Vec::new(),
        }
    }

    pub fn judge(&self) -> &'a Judge<'a> {
        self.judge
    }

    /// A file or a link in the place of one of the folders that lead to `path`. Git deletes it to make way.
    fn obstacle_above(&self, path: &Path) -> Option<PathBuf> {
        let above = path.ancestors().skip(1).take_while(|part| *part != self.stake.repo.root);
        let obstacles = above.filter(|part| self.judge.world.kind(part).is_some_and(|kind| kind != Kind::Directory));
        obstacles.last().filter(|part| part.starts_with(&self.stake.repo.root)).map(Path::to_path_buf)
    }

    /// What a plain `git stash` destroys: untracked things in the place of the tracked files that it puts back.
    pub fn obstacles(&mut self) -> Option<()> {
        let (world, repo) = (self.judge.world, &self.stake.repo);
        for (path, _) in world.status(repo, &Pathspec::all(repo), false)? {
            if self.obstacle_above(&path).is_some() || world.kind(&path) == Some(Kind::Directory) {
                self.file(path, "stands where git has a file");
            }
        }
        Some(())
    }

    fn file(&mut self, path: PathBuf, why: &str) {
        if let Some(obstacle) = self.obstacle_above(&path) {
            self.file(obstacle, "stands where git has a folder");
            return;
        }
        match self.judge.world.stat(&path) {
            None => self.stake.absent.push(path),
            node => self.files.push(Target {
                path,
                class: Class::OnlyCopy,
                why: why.into(),
                node,
                fresh: false,
                operand: 0,
                fate: Fate::Trash,
            }),
        }
    }

    /// Something that the command deletes, kept unless it is build output or scratch.
    pub fn removes(&mut self, path: &Path) {
        let target = self.judge.classify(path, false);
        // The command is kept away from a project's store.
        if !target.class.is_free() && !is_in_project_store(path) {
            self.removed.insert(target.path.clone());
            self.files.push(Target {
                why: if target.class == Class::OnlyCopy { "is not in git".into() } else { target.why },
                ..target
            });
        }
    }

    pub fn changes(&mut self, paths: &Pathspec, discards: Discards) -> Option<()> {
        let (world, repo) = (self.judge.world, self.stake.repo.clone());
        self.stake.rewrites_files |= discards != Discards::Staged;
        for (path, state) in world.status(&repo, paths, false)? {
            let State::Changed { staged, unstaged } = state else { continue };
            if staged && (discards == Discards::Both || discards == Discards::Staged && unstaged) {
                self.stake.staged.push(path.clone());
            } else if staged && discards == Discards::Staged {
                self.unstaged.push(path.clone());
            }
            if discards == Discards::Both || discards != Discards::Staged && unstaged {
                self.file(path, "has uncommitted changes");
            } else if discards == Discards::WorkTree {
                self.bystanders.push(path);
            }
        }
        if discards != Discards::Staged {
            let hidden = world
                .tracked(&repo, paths, false)?
                .into_iter()
                .filter(|(path, tracking)| *tracking == Tracking::Hidden && world.stat(path).is_some());
            hidden.for_each(|(path, _)| self.file(path, "may have edits that git was told to overlook"));
        }
        Some(())
    }

    /// Files that git does not track now, and that stand where `tree` has one.
    pub fn collisions(&mut self, tree: &str, paths: &Pathspec, behind_index: bool) -> Option<()> {
        let (world, root) = (self.judge.world, self.stake.repo.root.clone());
        self.stake.rewrites_files = true;
        for (path, only_in_tree) in world.differing(&self.stake.repo, tree, Against::Index, paths)? {
            let is_obstacle =
                |part: &&Path| world.kind(part).is_some_and(|kind| *part == path || kind != Kind::Directory);
            let obstacle =
                only_in_tree.then(|| path.ancestors().take_while(|part| *part != root).find(is_obstacle)).flatten();
            match obstacle {
                Some(obstacle) if !self.judge.classify(obstacle, true).class.loses_nothing() => {
                    self.file(obstacle.to_path_buf(), "is not tracked, and would be overwritten")
                }
                None if behind_index => self.bystanders.push(path),
                _ => {}
            }
        }
        Some(())
    }

    /// The commits that only these refs reach, if they are deleted or moved to `destination`. `HEAD` may be one.
    pub fn moves_refs(&mut self, names: &[String], destination: Option<&str>) -> Option<()> {
        let refs = self.judge.world.refs(&self.stake.repo)?;
        let id = |name: &String| if name == "HEAD" { refs.head.clone() } else { refs.all.get(name).cloned() };
        let tips: Vec<_> = names.iter().filter_map(id).filter(|tip| Some(&**tip) != destination).collect();
        let staying = refs.all.iter().filter(|(name, _)| !names.contains(name)).map(|(_, id)| id.clone());
        let others: Vec<_> = staying.chain(destination.map(String::from)).collect();
        let count =
            if tips.is_empty() { 0 } else { self.judge.world.commits_only_in(&self.stake.repo, &tips, &others)? };
        if count > 0 {
            self.commits += count;
            self.stake.tips.extend(tips);
            self.stake.others = others;
        }
        Some(())
    }

    /// Records refs whose commits are safe elsewhere, so that undo can make them again.
    pub fn names_refs<'r>(&mut self, ids: impl Iterator<Item = &'r String>, refs: &Refs) {
        if self.stake.tips.is_empty() {
            self.stake.tips.extend(ids.cloned());
            (self.names, self.stake.others) = (self.stake.tips.len(), refs.all.values().cloned().collect());
        }
    }

    /// For a command that moves whatever is checked out: the branch, or a detached `HEAD`.
    pub fn moves_head(&mut self, destination: &str) -> Option<()> {
        let branch = self.judge.world.refs(&self.stake.repo)?.branch;
        self.moves_refs(&[branch.unwrap_or_else(|| "HEAD".into())], Some(destination))
    }

    pub fn drops_stashes(&mut self, which: Option<usize>) -> Option<()> {
        let stashes = self.judge.world.stashes(&self.stake.repo)?;
        let born = |id: &str| {
            self.judge.world.stat(&self.stake.repo.common_dir.join("objects").join(id.get(..2)?).join(&id[2..]))?.born
        };
        let newest = stashes.first().filter(|_| which.is_none_or(|which| which == 0)).and_then(|(id, _)| born(id));
        self.stake.own_stash = newest.zip(self.judge.line_began).is_some_and(|(born, began)| born > began);
        let dropped = stashes.into_iter().enumerate().filter(|(at, _)| which.is_none_or(|which| which == *at));
        self.stake.tips.extend(dropped.map(|(_, (id, _))| id));
        self.stashes = self.stake.tips.len();
        self.stake.stashes = self.stashes > 0;
        self.stake.others = self.judge.world.refs(&self.stake.repo)?.all.into_values().collect();
        Some(())
    }

    /// Runs `step` for each checked-out submodule among `paths`, at any depth.
    pub fn submodules(&mut self, paths: &Pathspec, step: &dyn Fn(&mut Loss) -> Option<()>) -> Option<()> {
        let world = self.judge.world;
        if world.stat(&self.stake.repo.root.join(".gitmodules")).is_none() {
            return Some(());
        }
        let links = world
            .tracked(&self.stake.repo, paths, false)?
            .into_iter()
            .filter(|(_, tracking)| *tracking == Tracking::Submodule);
        for repo in links.filter_map(|(path, _)| world.repository_at(&path)) {
            let mut inner = Loss::new(self.judge, &repo);
            step(&mut inner)?;
            inner.submodules(&Pathspec::all(&repo), step)?;
            self.nested.push(inner);
        }
        Some(())
    }

    /// For a command that deletes this whole work tree. If any of it is unsaved, all but build output is kept.
    pub fn removes_work_tree(&mut self) -> Option<()> {
        let (world, repo) = (self.judge.world, self.stake.repo.clone());
        let status = world.status(&repo, &Pathspec::all(&repo), true)?;
        if world.refs(&repo)?.branch.is_none() {
            self.moves_refs(&["HEAD".into()], None)?;
        }
        if self.commits == 0
            && status.iter().all(|(path, _)| self.judge.classify(path, false).class == Class::Regenerable)
        {
            return Some(());
        }
        let staged = status.into_iter().filter(|(_, state)| matches!(state, State::Changed { staged: true, .. }));
        self.stake.staged.extend(staged.map(|(path, _)| path));
        let mut entries = world.list(&repo.root, usize::MAX)?;
        entries.sort();
        let parts = entries
            .into_iter()
            .map(|(name, _)| repo.root.join(name))
            .filter(|path| self.judge.classify(path, false).class != Class::Regenerable);
        for path in parts.chain((repo.git_dir != repo.common_dir).then(|| repo.git_dir.clone())).collect::<Vec<_>>() {
            self.removed.insert(path.clone());
            self.file(path, "is part of a work tree with unsaved work");
        }
        Some(())
    }

    /// The record of a linked worktree whose folder is gone. Only its index and its `HEAD` reach what it had staged.
    pub fn prunes(&mut self, record: PathBuf) {
        self.removes(&record);
        let repo = Repo { git_dir: record, ..self.stake.repo.clone() };
        let mut inner = Loss::new(self.judge, &repo);
        let staged = self.judge.world.differing(&repo, "HEAD", Against::Index, &Pathspec::all(&repo));
        inner.stake.staged.extend(staged.into_iter().flatten().map(|(path, _)| path));
        inner.moves_refs(&["HEAD".into()], None);
        self.nested.push(inner);
    }

    fn is_empty(&self) -> bool {
        self.files.is_empty() && self.stake.staged.is_empty() && self.stake.tips.is_empty()
    }

    fn summary(&self) -> String {
        let counts = [
            (self.files.len(), "path"),
            (self.names, "ref"),
            (self.stake.staged.len(), "staged change"),
            (self.commits, "commit"),
            (self.stashes, "stashed change"),
        ];
        let parts: Vec<_> =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, noun)| plural(*count, noun)).collect();
        format!("{} in {}", parts.join(", "), self.judge.places.show(&self.stake.repo.root))
    }
}

impl Case<'_> {
    /// Works out a loss and sees that it is kept. A repository that git cannot read is left to git's own refusal.
    pub(super) fn weigh_loss(&mut self, repo: &Repo, rule: &Rule, find: impl FnOnce(&mut Loss) -> Option<()>) {
        let mut loss = Loss::new(self.judge, repo);
        if find(&mut loss).is_none() {
            self.defer(rule, "Git could not say in time what would be lost");
            if !self.is_before()
                && self.judge.world.refs(repo).is_some()
                && self.judge.world.status(repo, &Pathspec::all(repo), false).is_none()
            {
                self.fire(&crate::rules::CANNOT_KEEP, None, "Git cannot tell what has changed in this repository");
            }
        }
        self.keep_loss(loss, rule);
    }

    fn keep_loss(&mut self, mut loss: Loss, rule: &Rule) {
        let is_beside_loss = loss.nested.iter().any(|inner| !inner.is_empty());
        std::mem::take(&mut loss.nested).into_iter().for_each(|inner| self.keep_loss(inner, rule));
        if loss.is_empty() {
            self.found.stakes.extend(is_beside_loss.then_some(loss.stake));
            return;
        }
        for Target { path, class, why, .. } in &loss.files {
            let (rule, why) = match class {
                Class::Repository => (&REPOSITORY, &**why),
                Class::Protected => (&PROTECTED, &**why),
                _ if self.judge.is_configured_protected(path) => (&PROTECTED, "is protected by the configuration"),
                _ => continue,
            };
            self.fire(rule, Some(path), &format!("{} {why}", self.judge.show(path)));
        }
        let summary = format!("It would discard {}", self.found.git_summary.insert(loss.summary()));
        if self.would_lose(rule, Some(&loss.stake.repo.root), &summary) {
            self.defer(rule, &summary);
            let (present, absent): (Vec<_>, Vec<_>) =
                loss.bystanders.into_iter().partition(|path| self.judge.world.stat(path).is_some());
            loss.stake.absent.extend(absent);
            loss.stake.staged.append(&mut loss.unstaged);
            let paths: BTreeSet<_> = loss.files.iter().map(|target| target.path.clone()).chain(present).collect();
            self.found.keeps.extend(paths.into_iter().map(|path| {
                let linkable = loss.removed.contains(&path);
                Keep::new(path, linkable, if linkable { Becomes::Gone } else { Becomes::Unknown })
            }));
            self.found.stakes.push(loss.stake);
        }
        self.found.targets.extend(loss.files);
    }
}
