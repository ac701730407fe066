//! Working out what a discarding command would take, from git's own account of the repository.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use crate::known::{Known, Unknown};
use crate::places::is_in_project_store;
use crate::rule::Rule;
use crate::rules::check::CallCheck;
use crate::rules::delete::{PROTECTED, REPOSITORY};
use crate::rules::{Class, Disposal, Expected, GitLoss, Judge, Keep, Target};
use crate::words::plural;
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

pub struct Loss<'a> {
    judge: &'a Judge<'a>,
    pub git: GitLoss,
    files: Vec<Target>,
    /// Build output and scratch that it deletes, which is only shown.
    free: Vec<Target>,
    /// Clean files that the command rewrites behind the index's back. They are kept only beside a real loss.
    bystanders: Vec<PathBuf>,
    /// Staged content that the work tree also has. An index that is put back needs it even after `git gc`.
    unstaged: Vec<PathBuf>,
    /// Files that it deletes or replaces, and whose content git keeps. Only the configuration can object to that.
    displaced: Vec<PathBuf>,
    /// Files that are deleted, not overwritten.
    removed: BTreeSet<PathBuf>,
    commits: usize,
    stashes: usize,
    names: usize,
    pub nested: Vec<Loss<'a>>,
}

impl<'a> Loss<'a> {
    pub fn new(judge: &'a Judge<'a>, repo: &Repo) -> Self {
        Self {
            judge,
            git: GitLoss::new(repo),
            files: Vec::new(),
            free: Vec::new(),
            bystanders: Vec::new(),
            unstaged: Vec::new(),
            displaced: Vec::new(),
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
        let above = path
            .ancestors()
            .skip(1)
            .take_while(|part| *part != self.git.repo.root);
        let obstacles = above.filter(|part| {
            self.judge
                .world
                .kind(part)
                .is_some_and(|kind| kind != Kind::Directory)
        });
        obstacles
            .last()
            .filter(|part| part.starts_with(&self.git.repo.root))
            .map(Path::to_path_buf)
    }

    /// What a plain `git stash` destroys: untracked things in the place of the tracked files that it puts back.
    pub fn obstacles(&mut self) -> Known<()> {
        let world = self.judge.world;
        let repo = &self.git.repo;
        for (path, _) in world.status(repo, &Pathspec::all(repo), false)? {
            if self.obstacle_above(&path).is_some() || world.kind(&path) == Some(Kind::Directory) {
                self.file(path, "stands where git has a file");
            }
        }
        Ok(())
    }

    pub fn file(&mut self, path: PathBuf, why: &str) {
        if let Some(obstacle) = self.obstacle_above(&path) {
            self.file(obstacle, "stands where git has a folder");
            return;
        }
        match self.judge.world.stat(&path) {
            None => self.git.absent.push(path),
            node => self.files.push(Target {
                path,
                class: Class::OnlyCopy,
                why: why.into(),
                node,
                fresh: false,
                operand: 0,
                disposal: Disposal::Trash,
            }),
        }
    }

    /// Something that the command deletes, kept unless it is build output or scratch.
    pub fn removes(&mut self, path: &Path) {
        let target = self.judge.classify(path, false);
        if is_in_project_store(path) {
            // The command is kept away from it.
        } else if target.class.is_free() {
            self.free.push(target);
        } else {
            self.removed.insert(target.path.clone());
            self.files.push(Target {
                why: if target.class == Class::OnlyCopy {
                    "is not in git".into()
                } else {
                    target.why
                },
                ..target
            });
        }
    }

    pub fn changes(&mut self, paths: &Pathspec, discards: Discards) -> Known<()> {
        let world = self.judge.world;
        let repo = self.git.repo.clone();
        self.git.rewrites_files |= discards != Discards::Staged;
        for (path, state) in world.status(&repo, paths, false)? {
            let State::Changed { staged, unstaged } = state else {
                continue;
            };
            if staged && (discards == Discards::Both || discards == Discards::Staged && unstaged) {
                self.git.staged.push(path.clone());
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
            let hidden =
                world
                    .tracked(&repo, paths, false)?
                    .into_iter()
                    .filter(|(path, tracking)| {
                        *tracking == Tracking::Hidden && world.stat(path).is_some()
                    });
            hidden.for_each(|(path, _)| {
                self.file(path, "may have edits that git was told to overlook")
            });
        }
        Ok(())
    }

    /// Files that git does not track now, and that stand where `tree` has one.
    pub fn collisions(&mut self, tree: &str, paths: &Pathspec, behind_index: bool) -> Known<()> {
        let world = self.judge.world;
        let root = self.git.repo.root.clone();
        self.git.rewrites_files = true;
        for (path, only_in_tree) in world.differing(&self.git.repo, tree, Against::Index, paths)? {
            let is_obstacle = |part: &&Path| {
                world
                    .kind(part)
                    .is_some_and(|kind| *part == path || kind != Kind::Directory)
            };
            let obstacle = only_in_tree
                .then(|| {
                    path.ancestors()
                        .take_while(|part| *part != root)
                        .find(is_obstacle)
                })
                .flatten();
            match obstacle {
                Some(obstacle) if !self.judge.classify(obstacle, true).class.loses_nothing() => {
                    self.file(
                        obstacle.to_path_buf(),
                        "is not tracked, and would be overwritten",
                    )
                }
                None if behind_index => self.bystanders.push(path),
                _ => {}
            }
        }
        Ok(())
    }

    /// The tracked files among `paths` that give way to the version in `tree`.
    pub fn replaces_tracked(&mut self, tree: &str, paths: &Pathspec) -> Known<()> {
        if self.judge.protects_paths() {
            let world = self.judge.world;
            let differing = world.differing(&self.git.repo, tree, Against::Index, paths)?;
            self.displaced
                .extend(differing.into_iter().map(|(path, _)| path));
        }
        Ok(())
    }

    pub fn deletes_tracked(&mut self, paths: &Pathspec, goes: impl Fn(&Path) -> bool) -> Known<()> {
        if self.judge.protects_paths() {
            let tracked = self.judge.world.tracked(&self.git.repo, paths, true)?;
            let files = tracked.into_iter().map(|(path, _)| path);
            self.displaced.extend(files.filter(|path| goes(path)));
        }
        Ok(())
    }

    /// What a stash takes off the disk.
    pub fn stashes_away(&mut self, paths: &Pathspec, takes: impl Fn(State) -> bool) -> Known<()> {
        let status = self.judge.world.status(&self.git.repo, paths, true)?;
        let taken = status.into_iter().filter(|(_, state)| takes(*state));
        self.displaced.extend(taken.map(|(path, _)| path));
        Ok(())
    }

    /// The commits that only these refs reach, if they are deleted or moved to `destination`. `HEAD` may be one.
    pub fn moves_refs(&mut self, names: &[String], destination: Option<&str>) -> Known<()> {
        let refs = self.judge.world.refs(&self.git.repo)?;
        let id = |name: &String| {
            if name == "HEAD" {
                refs.head.clone()
            } else {
                refs.all.get(name).cloned()
            }
        };
        let tips: Vec<_> = names
            .iter()
            .filter_map(id)
            .filter(|tip| Some(&**tip) != destination)
            .collect();
        let staying = refs
            .all
            .iter()
            .filter(|(name, _)| !names.contains(name))
            .map(|(_, id)| id.clone());
        let others: Vec<_> = staying.chain(destination.map(String::from)).collect();
        let count = if tips.is_empty() {
            0
        } else {
            self.judge
                .world
                .commits_only_in(&self.git.repo, &tips, &others)?
        };
        if count > 0 {
            self.commits += count;
            self.git.tips.extend(tips);
            self.git.others = others;
        }
        Ok(())
    }

    /// Records refs whose commits are safe elsewhere, so that undo can make them again.
    pub fn names_refs<'r>(&mut self, ids: impl Iterator<Item = &'r String>, refs: &Refs) {
        if self.git.tips.is_empty() {
            self.git.tips.extend(ids.cloned());
            self.names = self.git.tips.len();
            self.git.others = refs.all.values().cloned().collect();
        }
    }

    /// For a command that moves whatever is checked out: the branch, or a detached `HEAD`.
    pub fn moves_head(&mut self, destination: &str) -> Known<()> {
        let branch = self.judge.world.refs(&self.git.repo)?.branch;
        self.moves_refs(
            &[branch.unwrap_or_else(|| "HEAD".into())],
            Some(destination),
        )
    }

    pub fn drops_stashes(&mut self, which: Option<usize>) -> Known<()> {
        let stashes = self.judge.world.stashes(&self.git.repo)?;
        let born = |id: &str| {
            self.judge
                .world
                .stat(
                    &self
                        .git
                        .repo
                        .common_dir
                        .join("objects")
                        .join(id.get(..2)?)
                        .join(&id[2..]),
                )?
                .born
        };
        let newest = match which {
            None | Some(0) => stashes.first().and_then(|(id, _)| born(id)),
            Some(_) => None,
        };
        self.git.own_stash = newest
            .zip(self.judge.line_began)
            .is_some_and(|(born, began)| born > began);
        let dropped = stashes
            .into_iter()
            .enumerate()
            .filter(|(at, _)| which.is_none_or(|which| which == *at));
        self.git.tips.extend(dropped.map(|(_, (id, _))| id));
        self.stashes = self.git.tips.len();
        self.git.stashes = self.stashes > 0;
        self.git.others = self
            .judge
            .world
            .refs(&self.git.repo)?
            .all
            .into_values()
            .collect();
        Ok(())
    }

    /// Runs `step` for each checked-out submodule among `paths`, at any depth.
    pub fn submodules(
        &mut self,
        paths: &Pathspec,
        step: &dyn Fn(&mut Loss) -> Known<()>,
    ) -> Known<()> {
        let world = self.judge.world;
        if world
            .stat(&self.git.repo.root.join(".gitmodules"))
            .is_none()
        {
            return Ok(());
        }
        let links = world
            .tracked(&self.git.repo, paths, false)?
            .into_iter()
            .filter(|(_, tracking)| *tracking == Tracking::Submodule);
        for repo in links.filter_map(|(path, _)| world.repository_at(&path)) {
            let mut inner = Loss::new(self.judge, &repo);
            step(&mut inner)?;
            inner.submodules(&Pathspec::all(&repo), step)?;
            self.nested.push(inner);
        }
        Ok(())
    }

    /// For a command that deletes this whole work tree. If any of it is unsaved, all but build output is kept.
    pub fn removes_work_tree(&mut self) -> Known<()> {
        let world = self.judge.world;
        let repo = self.git.repo.clone();
        let status = world.status(&repo, &Pathspec::all(&repo), true)?;
        if world.refs(&repo)?.branch.is_none() {
            self.moves_refs(&["HEAD".into()], None)?;
        }
        if self.commits == 0
            && status
                .iter()
                .all(|(path, _)| self.judge.classify(path, false).class == Class::Regenerable)
        {
            return Ok(());
        }
        let staged = status
            .into_iter()
            .filter(|(_, state)| matches!(state, State::Changed { staged: true, .. }));
        self.git.staged.extend(staged.map(|(path, _)| path));
        let mut entries = world.list(&repo.root, usize::MAX)?;
        entries.sort();
        let parts = entries
            .into_iter()
            .map(|(name, _)| repo.root.join(name))
            .filter(|path| self.judge.classify(path, false).class != Class::Regenerable);
        for path in parts
            .chain((repo.git_dir != repo.common_dir).then(|| repo.git_dir.clone()))
            .collect::<Vec<_>>()
        {
            self.removed.insert(path.clone());
            self.file(path, "is part of a work tree with unsaved work");
        }
        Ok(())
    }

    /// The record of a linked worktree whose folder is gone. Only its index and its `HEAD` reach what it had staged.
    pub fn prunes(&mut self, record: PathBuf) -> Known<()> {
        self.removes(&record);
        let repo = Repo {
            git_dir: record,
            ..self.git.repo.clone()
        };
        let mut inner = Loss::new(self.judge, &repo);
        let staged =
            self.judge
                .world
                .differing(&repo, "HEAD", Against::Index, &Pathspec::all(&repo))?;
        inner
            .git
            .staged
            .extend(staged.into_iter().map(|(path, _)| path));
        inner.moves_refs(&["HEAD".into()], None)?;
        self.nested.push(inner);
        Ok(())
    }

    fn is_empty(&self) -> bool {
        self.files.is_empty() && self.git.staged.is_empty() && self.git.tips.is_empty()
    }

    fn summary(&self) -> String {
        let counts = [
            (self.files.len(), "path"),
            (self.names, "ref"),
            (self.git.staged.len(), "staged change"),
            (self.commits, "commit"),
            (self.stashes, "stashed change"),
        ];
        let parts: Vec<_> = counts
            .iter()
            .filter(|(count, _)| *count > 0)
            .map(|(count, noun)| plural(*count, noun))
            .collect();
        format!(
            "{} in {}",
            parts.join(", "),
            self.judge.places.show(&self.git.repo.root)
        )
    }
}

/// Works out a loss and sees that it is kept. A repository that git cannot read is left to git's own refusal.
pub(super) fn weigh_loss(
    check: &mut CallCheck,
    repo: &Repo,
    rule: &Rule,
    find: impl FnOnce(&mut Loss) -> Known<()>,
) {
    let mut loss = Loss::new(check.judge, repo);
    if let Err(gap) = find(&mut loss) {
        super::defer_in(check, rule, repo, &format!("What would be lost {gap}"));
        // A wrong pathspec or revision fails here as it will in git itself, and then nothing is lost.
        let world = check.judge.world;
        let is_blind = || {
            gap == Unknown::Unreadable || world.status(repo, &Pathspec::all(repo), false).is_err()
        };
        if !check.is_before() && world.refs(repo).is_ok() && is_blind() {
            check.fire(
                &crate::rules::CANNOT_KEEP,
                None,
                &format!("What it would discard in this repository {gap}"),
            );
        }
    }
    keep_loss(check, loss, rule);
}

pub(super) fn refuse_if_protected(check: &mut CallCheck, path: &Path) {
    let judge = check.judge;
    let why = if judge.is_configured_protected(path) {
        "is protected by the configuration"
    } else if judge.holds_configured_protected(path) {
        "holds a path that the configuration protects"
    } else {
        return;
    };
    if judge.world.stat(path).is_some() {
        check.fire(
            &PROTECTED,
            Some(path),
            &format!("{} {why}", judge.show(path)),
        );
    }
}

fn keep_loss(check: &mut CallCheck, mut loss: Loss, rule: &Rule) {
    let is_beside_loss = loss.nested.iter().any(|inner| !inner.is_empty());
    std::mem::take(&mut loss.nested)
        .into_iter()
        .for_each(|inner| keep_loss(check, inner, rule));
    check.found.targets.append(&mut loss.free);
    for path in &loss.displaced {
        refuse_if_protected(check, path);
    }
    if loss.is_empty() {
        check
            .found
            .git_losses
            .extend(is_beside_loss.then_some(loss.git));
        return;
    }
    for Target {
        path, class, why, ..
    } in &loss.files
    {
        let (rule, why) = match class {
            Class::Repository => (&REPOSITORY, &**why),
            Class::Protected => (&PROTECTED, &**why),
            _ if check.judge.is_configured_protected(path) => {
                (&PROTECTED, "is protected by the configuration")
            }
            _ => continue,
        };
        check.fire(
            rule,
            Some(path),
            &format!("{} {why}", check.judge.show(path)),
        );
    }
    let summary = format!(
        "It would discard {}",
        check.found.git_summary.insert(loss.summary())
    );
    if check.would_lose(rule, Some(&loss.git.repo.root), &summary) {
        check.defer_to_keep(rule, &summary);
        let (present, absent): (Vec<_>, Vec<_>) = loss
            .bystanders
            .into_iter()
            .partition(|path| check.judge.world.stat(path).is_some());
        loss.git.absent.extend(absent);
        loss.git.staged.append(&mut loss.unstaged);
        let paths: BTreeSet<_> = loss
            .files
            .iter()
            .map(|target| target.path.clone())
            .chain(present)
            .collect();
        check.found.keeps.extend(paths.into_iter().map(|path| {
            let linkable = loss.removed.contains(&path);
            Keep::new(
                path,
                linkable,
                if linkable {
                    Expected::Gone
                } else {
                    Expected::Unknown
                },
            )
        }));
        check.found.git_losses.push(loss.git);
    }
    check.found.targets.extend(loss.files);
}
