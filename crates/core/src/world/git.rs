//! The questions that the rules ask about a repository.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::known::Known;

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Repo {
    pub root: PathBuf,
    pub git_dir: PathBuf,
    /// Differs from `git_dir` in a linked worktree.
    pub common_dir: PathBuf,
}

/// Part of a work tree, named as on git's command line.
#[derive(Debug, Clone)]
pub struct Pathspec {
    pub cwd: PathBuf,
    /// None at all means the whole work tree.
    pub patterns: Vec<OsString>,
    pub literal: bool,
}

impl Pathspec {
    pub fn all(repo: &Repo) -> Self {
        Self {
            cwd: repo.root.clone(),
            patterns: Vec::new(),
            literal: true,
        }
    }

    pub fn path(repo: &Repo, path: &Path) -> Self {
        let relative = path
            .strip_prefix(&repo.root)
            .ok()
            .filter(|relative| !relative.as_os_str().is_empty());
        Self {
            patterns: relative.map(OsString::from).into_iter().collect(),
            ..Self::all(repo)
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum State {
    Changed {
        staged: bool,
        unstaged: bool,
    },
    /// These two may name a folder, and then hold for all of it.
    Untracked,
    Ignored,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Tracking {
    Plain,
    /// Marked so that `git status` does not show its edits.
    Hidden,
    /// A clean filter, such as one that strips a notebook, may leave part of it out of git.
    Filtered,
    Submodule,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Refs {
    /// The full name of the branch that is checked out.
    pub branch: Option<String>,
    pub head: Option<String>,
    /// Full names to object ids, without the stash.
    pub all: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Against {
    Index,
    WorkTree,
}

pub type Listed<T> = Known<Vec<(PathBuf, T)>>;

/// Paths in answers are absolute and sorted.
pub trait GitView {
    fn status(&self, repo: &Repo, paths: &Pathspec, with_untracked: bool) -> Listed<State>;
    /// Without `with_plain`, only what is hidden or a submodule.
    fn tracked(&self, repo: &Repo, paths: &Pathspec, with_plain: bool) -> Listed<Tracking>;
    /// Both in full, for a world that can ask them at once.
    fn status_and_tracked(
        &self,
        repo: &Repo,
        paths: &Pathspec,
    ) -> (Listed<State>, Listed<Tracking>) {
        (
            self.status(repo, paths, true),
            self.tracked(repo, paths, true),
        )
    }
    /// The paths whose content in `tree` differs, each with whether only `tree` has it.
    fn differing(
        &self,
        repo: &Repo,
        tree: &str,
        against: Against,
        paths: &Pathspec,
    ) -> Listed<bool>;
    /// Whether the ignore rules match `path`, which need not exist.
    fn is_ignored(&self, repo: &Repo, path: &Path) -> Known<bool>;
    fn refs(&self, repo: &Repo) -> Known<Refs>;
    /// Object ids and messages, newest first.
    fn stashes(&self, repo: &Repo) -> Known<Vec<(String, String)>>;
    /// The inner `None` says that the revision names nothing.
    fn object(&self, repo: &Repo, revision: &str) -> Known<Option<String>>;
    /// How many commits `tips` reach that `others` do not.
    fn commits_only_in(&self, repo: &Repo, tips: &[String], others: &[String]) -> Known<usize>;
    /// Whether `upstream` has all that `tip` changed, under other commits: squashed into one, or rebased.
    fn has_landed(&self, _: &Repo, _tip: &str, _upstream: &str) -> Known<bool> {
        Ok(false)
    }
    /// The files that the commits add which only `tips` reach, relative to the root.
    fn files_added_in(
        &self,
        repo: &Repo,
        tips: &[String],
        others: &[String],
    ) -> Known<Vec<PathBuf>>;
    /// Keys and values in the order read, so the last one wins.
    fn settings(&self, repo: Option<&Repo>) -> Known<Vec<(String, String)>>;
}
