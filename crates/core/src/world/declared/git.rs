//! Declared repositories: a first commit on `main`, and one more commit for each branch that adds files.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use glob::Pattern;
use serde::Deserialize;

use super::{Declaration, Entry, VirtualWorld};
use crate::known::{Known, Unknown};
use crate::world::WorldExt;
use crate::world::git::{Against, GitView, Pathspec, Refs, Repo, State, Tracking};

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct RepositoryDeclaration {
    pub root: String,
    pub committed: Vec<String>,
    pub modified: Vec<String>,
    pub staged: Vec<String>,
    /// Untracked files, or ignored ones where `ignore` says so.
    pub others: Vec<String>,
    pub ignore: Vec<String>,
    /// Whether `main` is on `origin`.
    pub pushed: bool,
    pub branches: Vec<BranchDeclaration>,
    pub head: Option<String>,
    pub stashes: usize,
    pub settings: BTreeMap<String, String>,
    /// Makes this a linked worktree of an earlier repository, on the branch `head`.
    pub worktree_of: Option<String>,
}

#[derive(Debug, Clone, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct BranchDeclaration {
    pub name: String,
    pub adds: Vec<String>,
    pub pushed: bool,
}

const FIRST_COMMIT: &str = "commit:main";

pub(super) struct History {
    root: PathBuf,
    declared: RepositoryDeclaration,
    refs: Refs,
}

fn refs_of(declared: &RepositoryDeclaration) -> Result<Refs> {
    let mut refs = Refs::default();
    let main = BranchDeclaration {
        name: "main".into(),
        adds: Vec::new(),
        pushed: declared.pushed,
    };
    for branch in declared.branches.iter().chain([&main]) {
        let id = if branch.adds.is_empty() {
            FIRST_COMMIT.to_owned()
        } else {
            format!("commit:{}", branch.name)
        };
        refs.all.extend(
            branch
                .pushed
                .then(|| (format!("refs/remotes/origin/{}", branch.name), id.clone())),
        );
        refs.all.insert(format!("refs/heads/{}", branch.name), id);
    }
    let branch = format!("refs/heads/{}", declared.head.as_deref().unwrap_or("main"));
    refs.head = Some(
        refs.all
            .get(&branch)
            .context("`head` names no branch")?
            .clone(),
    );
    refs.branch = Some(branch);
    Ok(refs)
}

/// Gives the worktree's own folder in its repository.
fn link_worktree(main: &Path, root: &Path, world: &mut VirtualWorld) -> PathBuf {
    let git_dir = main
        .join(".git/worktrees")
        .join(root.file_name().unwrap_or_default());
    world.add(
        root.join(".git"),
        Entry::File(format!("gitdir: {}\n", git_dir.display()).into_bytes()),
    );
    world.add(
        git_dir.join("gitdir"),
        Entry::File(root.join(".git").into_os_string().into_encoded_bytes()),
    );
    world.add(git_dir.join("commondir"), Entry::File(b"../..\n".to_vec()));
    git_dir
}

impl History {
    pub fn new(
        own: &RepositoryDeclaration,
        declaration: &Declaration,
        world: &mut VirtualWorld,
    ) -> Result<Self> {
        let root = declaration.path(&own.root);
        let mut declared = own.clone();
        let mut git_dir = root.join(".git");
        if let Some(main) = &own.worktree_of {
            let main = world
                .histories
                .iter()
                .find(|history| history.root == declaration.path(main))
                .context("`worktree_of` names no earlier repository")?;
            let RepositoryDeclaration {
                committed,
                ignore,
                pushed,
                branches,
                stashes,
                settings,
                ..
            } = main.declared.clone();
            declared = RepositoryDeclaration {
                committed,
                ignore,
                pushed,
                branches,
                stashes,
                settings,
                ..declared
            };
            git_dir = link_worktree(&main.root.clone(), &root, world);
        } else {
            ["objects", "refs/heads"]
                .iter()
                .for_each(|folder| world.add(git_dir.join(folder), Entry::Folder));
        }
        world.add_named(git_dir.join("HEAD"), "HEAD");
        let refs = refs_of(&declared)?;
        let history = Self {
            root,
            declared,
            refs,
        };
        for name in history
            .index()
            .into_iter()
            .chain(history.declared.others.iter().map(String::as_str))
        {
            world.add_named(history.root.join(name).components().collect(), name);
        }
        Ok(history)
    }

    fn added_by(&self, commit: &str) -> &[String] {
        let branch = self
            .declared
            .branches
            .iter()
            .find(|branch| commit.strip_prefix("commit:") == Some(&branch.name));
        branch.map_or(&self.declared.committed, |branch| &branch.adds)
    }

    fn tree(&self, commit: &str) -> BTreeSet<&str> {
        self.declared
            .committed
            .iter()
            .chain(self.added_by(commit))
            .map(String::as_str)
            .collect()
    }

    fn index(&self) -> BTreeSet<&str> {
        let mut index = self.tree(self.refs.head.as_deref().unwrap_or_default());
        index.extend(self.declared.staged.iter().map(String::as_str));
        index
    }

    /// Patterns are names without a slash, or with one only at the end for a folder.
    fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let inside = path.strip_prefix(&self.root).unwrap_or(path);
        self.declared
            .ignore
            .iter()
            .any(|pattern| is_ignored_by(pattern, inside, is_folder))
    }

    fn only_in(tips: &[String], others: &[String]) -> BTreeSet<String> {
        let reach = |tips: &[String]| {
            tips.iter()
                .flat_map(|tip| [tip.clone(), FIRST_COMMIT.to_owned()])
                .collect::<BTreeSet<_>>()
        };
        &reach(tips) - &reach(others)
    }
}

impl VirtualWorld {
    fn history(&self, repo: &Repo) -> Known<&History> {
        self.histories
            .iter()
            .find(|history| history.root == repo.root)
            .ok_or(Unknown::GitFailed)
    }

    fn selects(&self, paths: &Pathspec, path: &Path) -> bool {
        paths.patterns.is_empty()
            || paths.patterns.iter().any(|pattern| {
                let full = if pattern == ":/" {
                    PathBuf::from("/")
                } else {
                    self.locate(&paths.cwd.join(pattern))
                        .unwrap_or_else(|| paths.cwd.join(pattern))
                };
                path.starts_with(&full)
                    || !paths.literal
                        && Pattern::new(&full.to_string_lossy()).is_ok_and(|p| p.matches_path(path))
            })
    }

    /// How git reports a file that is not tracked: by its ignored folder, else by its highest untracked one.
    fn report_other(&self, history: &History, file: &Path, paths: &Pathspec) -> (PathBuf, State) {
        let mut chain: Vec<_> = file
            .ancestors()
            .take_while(|path| *path != history.root)
            .collect();
        chain.reverse();
        let holds_tracked = |folder: &Path| {
            history
                .index()
                .iter()
                .any(|name| history.root.join(name).starts_with(folder))
        };
        let ignored_from = chain
            .iter()
            .position(|path| history.ignores(path, *path != file));
        let nested = |path: &Path| self.entries.contains_key(&path.join(".git"));
        let (start, state) =
            ignored_from.map_or((0, State::Untracked), |start| (start, State::Ignored));
        let reported = chain[start..].iter().find(|path| {
            !holds_tracked(path)
                && (state == State::Ignored || nested(path) || self.selects(paths, path))
        });
        (reported.unwrap_or(&file).to_path_buf(), state)
    }
}

impl GitView for VirtualWorld {
    fn status(
        &self,
        repo: &Repo,
        paths: &Pathspec,
        with_untracked: bool,
    ) -> Known<Vec<(PathBuf, State)>> {
        let history = self.history(repo)?;
        let index = history.index();
        let mut entries = BTreeMap::new();
        for (path, _) in self
            .below(&repo.root)
            .filter(|(path, entry)| !matches!(entry, Entry::Folder) && self.selects(paths, path))
        {
            let name = path
                .strip_prefix(&repo.root)
                .unwrap_or(path)
                .to_string_lossy()
                .into_owned();
            let staged = history.declared.staged.contains(&name);
            let unstaged = history.declared.modified.contains(&name);
            if staged || unstaged {
                entries.insert(path.clone(), State::Changed { staged, unstaged });
            } else if with_untracked
                && !index.contains(&*name)
                && !Path::new(&name).starts_with(".git")
            {
                entries.extend([self.report_other(history, path, paths)]);
            }
        }
        Ok(entries.into_iter().collect())
    }

    fn tracked(
        &self,
        repo: &Repo,
        paths: &Pathspec,
        with_plain: bool,
    ) -> Known<Vec<(PathBuf, Tracking)>> {
        let files = self
            .history(repo)?
            .index()
            .into_iter()
            .map(|name| repo.root.join(name));
        Ok(files
            .filter(|path| with_plain && self.selects(paths, path))
            .map(|path| (path, Tracking::Plain))
            .collect())
    }

    fn differing(
        &self,
        repo: &Repo,
        tree: &str,
        against: Against,
        paths: &Pathspec,
    ) -> Known<Vec<(PathBuf, bool)>> {
        let history = self.history(repo)?;
        let theirs = history.tree(tree);
        let ours = history.index();
        let declared = &history.declared;
        let unstaged = if against == Against::WorkTree {
            &declared.modified[..]
        } else {
            &[]
        };
        let edited = declared.staged.iter().chain(unstaged);
        let names: BTreeSet<_> = theirs
            .symmetric_difference(&ours)
            .copied()
            .chain(edited.map(String::as_str))
            .collect();
        let entries = names
            .into_iter()
            .map(|name| (repo.root.join(name), !ours.contains(name)));
        Ok(entries
            .filter(|(path, _)| self.selects(paths, path))
            .collect())
    }

    fn is_ignored(&self, repo: &Repo, path: &Path) -> Known<bool> {
        Ok(self
            .report_other(self.history(repo)?, path, &Pathspec::all(repo))
            .1
            == State::Ignored)
    }

    fn refs(&self, repo: &Repo) -> Known<Refs> {
        Ok(self.history(repo)?.refs.clone())
    }

    fn stashes(&self, repo: &Repo) -> Known<Vec<(String, String)>> {
        Ok((0..self.history(repo)?.declared.stashes)
            .map(|at| (format!("stash:{at}"), "stash".into()))
            .collect())
    }

    fn object(&self, repo: &Repo, revision: &str) -> Known<Option<String>> {
        let refs = &self.history(repo)?.refs;
        let revision = revision.trim_end_matches("^{commit}");
        let name = ["~1", "~", "^"]
            .iter()
            .find_map(|parent| revision.strip_suffix(parent))
            .unwrap_or(revision);
        let named = ["", "refs/heads/", "refs/remotes/"]
            .iter()
            .find_map(|prefix| refs.all.get(&format!("{prefix}{name}")));
        let id = if name == "HEAD" {
            refs.head.as_ref()
        } else {
            named
        };
        Ok(if name == revision {
            id.cloned()
        } else {
            id.filter(|id| *id != FIRST_COMMIT)
                .map(|_| FIRST_COMMIT.into())
        })
    }

    fn commits_only_in(&self, _: &Repo, tips: &[String], others: &[String]) -> Known<usize> {
        Ok(History::only_in(tips, others).len())
    }

    fn files_added_in(
        &self,
        repo: &Repo,
        tips: &[String],
        others: &[String],
    ) -> Known<Vec<PathBuf>> {
        let history = self.history(repo)?;
        let files = History::only_in(tips, others)
            .into_iter()
            .flat_map(|commit| history.added_by(&commit).iter().map(PathBuf::from));
        Ok(files.collect::<BTreeSet<_>>().into_iter().collect())
    }

    fn settings(&self, repo: Option<&Repo>) -> Known<Vec<(String, String)>> {
        Ok(repo
            .and_then(|repo| self.history(repo).ok())
            .into_iter()
            .flat_map(|history| history.declared.settings.clone())
            .collect())
    }
}

/// A pattern that starts with `/` is one path in the repository. Any other is about names.
pub fn is_ignored_by(pattern: &str, inside: &Path, is_folder: bool) -> bool {
    if let Some(path) = pattern.strip_prefix('/') {
        return inside == Path::new(path);
    }
    let name = inside.file_name().unwrap_or_default().to_string_lossy();
    (is_folder || !pattern.ends_with('/'))
        && Pattern::new(pattern.trim_end_matches('/')).is_ok_and(|pattern| pattern.matches(&name))
}
