//! All that the planner knows of the present. It does no I/O of its own.

use std::collections::HashSet;
use std::ffi::OsString;
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use reprieve_core::world::git::Repo;

use crate::git::{Listing, TreeChange};
use crate::record::{GitItem, GitState, Item};
use crate::resources::Resource;
use crate::thing::Thing;
use crate::version::{MAX_TEXT, Version, is_text};

pub trait Present {
    /// What is at `path` under just that spelling, also on a disk that ignores case.
    fn at(&self, path: &Path) -> io::Result<Thing>;
    fn names_in(&self, folder: &Path) -> io::Result<Vec<OsString>>;
    /// Whether it is a folder, or a link to one.
    fn leads_to_folder(&self, path: &Path) -> bool;
    /// Its kind, mode and size.
    fn outline(&self, thing: &Thing) -> io::Result<Option<Version>>;
    fn are_same(&self, one: &Thing, other: &Thing) -> bool;
    /// `None` if it has no content, more than `most` bytes, or cannot be read.
    fn bytes(&self, thing: &Thing, most: u64) -> Option<Vec<u8>>;
    /// What was at `path` before the item's line, where that may lie inside a kept tree. `None` if it cannot be had.
    fn before(&self, item: &Item, path: &Path) -> Option<Thing>;
    /// Whether the item still has its name in a trash.
    fn is_in_trash(&self, item: &Item) -> bool;
    /// A summary of a tree that any write changes.
    fn summary(&self, path: &Path) -> Option<String>;
    /// A program that has the file open for writing.
    fn user_of(&self, path: &Path) -> Option<String>;
    /// Whether it is a SQLite database, and if so whether it has any rows.
    fn has_rows(&self, thing: &Thing) -> Option<bool>;
    fn is_ignored(&self, path: &Path) -> bool;
    /// Whether the file is just as git's index has it.
    fn is_in_index(&self, path: &Path) -> bool;
    fn git(&self) -> &dyn Repositories;
    fn mark_of(&self, resource: &Resource) -> Result<String>;

    fn exists(&self, path: &Path) -> bool {
        self.at(path).is_ok_and(|thing| !thing.is_absent())
    }

    fn is_folder(&self, thing: &Thing) -> bool {
        self.outline(thing)
            .is_ok_and(|outline| outline.is_some_and(|outline| outline.is_folder()))
    }

    /// A regular file's content, if it is text of a size that can be merged.
    fn text(&self, thing: &Thing) -> Option<Vec<u8>> {
        self.outline(thing).ok()?.filter(Version::is_file)?;
        self.bytes(thing, MAX_TEXT).filter(|bytes| is_text(bytes))
    }
}

/// A work tree as it is now.
pub struct Survey {
    pub state: GitState,
    pub index: Listing,
    /// Files that differ from the index, or that git has been told to overlook.
    pub edited: HashSet<PathBuf>,
    pub staged: Vec<PathBuf>,
    /// The branches that another worktree has checked out, or that any is rebasing.
    pub in_use: HashSet<String>,
}

pub trait Repositories {
    fn of_item(&self, item: &GitItem) -> Option<Repo>;
    fn at(&self, root: &Path) -> Option<Repo>;
    fn survey(&self, repo: &Repo) -> Result<Survey>;
    fn listing(&self, repo: &Repo, index: &Path) -> Result<Listing>;
    /// The commits that only `tips` reach, newest first.
    fn commits_only_in(
        &self,
        repo: &Repo,
        tips: &[String],
        others: &[String],
    ) -> io::Result<Vec<String>>;
    fn first_parent(&self, repo: &Repo, commit: &str) -> Option<String>;
    /// For each of these commits, its short id and its subject.
    fn titles(&self, repo: &Repo, commits: &[String]) -> io::Result<Vec<String>>;
    fn differences(&self, repo: &Repo, old: &str, new: &str) -> io::Result<Vec<TreeChange>>;
    /// When the merge or rebase was begun that this file or folder of git's is about.
    fn beginning(&self, state: &Path) -> Option<u64>;
}
