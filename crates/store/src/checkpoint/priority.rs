//! The order in which files are copied, when there may not be time or room for all.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::repository;
use super::scan::{Scan, is_gits};
use crate::notes::Note;

/// An ignored file above this size, or one of more than so many in an ignored folder, is bulk.
pub const SMALL_FILE: u64 = 1 << 20;
const FEW_FILES: usize = 100;
const DATABASES: [&str; 5] = ["db", "sqlite", "sqlite3", "db3", "duckdb"];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Priority {
    /// A person's work that git does not ignore, and git's own small files.
    Unsaved,
    /// Small ignored files such as `.env`, and databases.
    Settings,
    SessionsOwn,
    Bulk,
}

pub struct Ranked {
    pub path: PathBuf,
    pub note: Note,
    pub priority: Priority,
}

impl Scan<'_> {
    /// Those of the files, and of the folders above them, that git ignores.
    fn ignored_among(&self, files: &[(PathBuf, Note)]) -> HashSet<PathBuf> {
        let paths = || {
            files
                .iter()
                .map(|(path, _)| &**path)
                .filter(|path| !is_gits(path))
        };
        // Folders come first, so that git need not be asked about each file in an ignored one.
        let folders: BTreeSet<_> = paths()
            .flat_map(|path| path.ancestors().skip(1))
            .filter(|folder| !folder.as_os_str().is_empty())
            .collect();
        let mut ignored = repository::ignored(self.root, folders.into_iter(), self.deadline);
        let elsewhere =
            paths().filter(|path| path.parent().is_none_or(|folder| !ignored.contains(folder)));
        let ignored_files = repository::ignored(self.root, elsewhere, self.deadline);
        ignored.extend(ignored_files);
        ignored
    }

    /// The most valuable first, and of equals the smallest.
    pub(super) fn rank(&self, files: Vec<(PathBuf, Note)>) -> Vec<Ranked> {
        let ignored = self.ignored_among(&files);
        let mut crowds = HashMap::<&Path, usize>::new();
        let tops: Vec<_> = files
            .iter()
            .map(|(path, _)| {
                path.ancestors()
                    .filter(|above| ignored.contains(*above))
                    .last()
            })
            .collect();
        for top in tops.iter().flatten() {
            *crowds.entry(top).or_default() += 1;
        }
        let made: HashSet<_> = if self.cache.state.open.is_empty() {
            HashSet::new()
        } else {
            self.findings
                .differences
                .iter()
                .filter(|it| it.before.is_none())
                .map(|it| &it.path)
                .collect()
        };
        let priority = |((path, note), top): (&(PathBuf, Note), &Option<&Path>)| {
            let is_database = path
                .extension()
                .is_some_and(|ending| DATABASES.iter().any(|known| ending == *known));
            let is_bulk = top.is_some_and(|top| {
                !is_database && (crowds[top] > FEW_FILES || note.stamp.size > SMALL_FILE)
            });
            if is_bulk {
                Priority::Bulk
            } else if !is_gits(path) && (note.is_own != 0 || made.contains(path)) {
                Priority::SessionsOwn
            } else if top.is_some() {
                Priority::Settings
            } else {
                Priority::Unsaved
            }
        };
        let priorities: Vec<_> = files.iter().zip(&tops).map(priority).collect();
        let mut ranked: Vec<_> = files
            .into_iter()
            .zip(priorities)
            .map(|((path, note), priority)| Ranked {
                path,
                note,
                priority,
            })
            .collect();
        ranked.sort_by_key(|file| (file.priority, file.note.stamp.size));
        ranked
    }
}
