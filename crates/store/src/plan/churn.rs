//! What the lines of a rewind did in git and later took back themselves. To restore that would be no way back.

use std::ops::RangeInclusive;
use std::path::PathBuf;

use reprieve_core::world::git::Repo;

use super::Repositories;
use crate::entry::Entry;
use crate::record::{GitItem, GitState, Origin};

/// One of these is in git's folder while a merge, a cherry-pick or a revert is open.
pub(super) const MERGE_MARKS: [&str; 3] = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];
pub(super) const REBASE_MARKS: [&str; 2] = ["rebase-merge", "rebase-apply"];

/// What one line is known to have done in one repository.
struct Seen {
    line: String,
    seq: u64,
    git_dir: PathBuf,
    time: RangeInclusive<u64>,
    before: GitState,
    after: GitState,
}

/// Latest first.
#[derive(Default)]
pub(super) struct Churn(Vec<Seen>);

/// One line's change to a repository.
#[derive(Clone, Copy)]
pub(super) struct GitChange<'a> {
    pub entry: &'a Entry,
    pub item: &'a GitItem,
    pub after: Option<&'a GitState>,
}

impl Churn {
    pub fn of(entries: &[Entry]) -> Self {
        let mut all = Vec::new();
        for entry in entries {
            for (item, after) in entry
                .git_items()
                .rev()
                .filter(|(item, _)| item.origin == Origin::Seen)
            {
                all.extend(after.map(|after| Seen {
                    line: entry.line.id.clone(),
                    seq: item.seq,
                    git_dir: item.git_dir.0.clone(),
                    time: entry.line.at..=item.at,
                    before: item.before.clone(),
                    after: after.clone(),
                }));
            }
        }
        all.sort_by_key(|seen| std::cmp::Reverse(seen.seq));
        Self(all)
    }

    fn before<'a>(&'a self, change: GitChange<'a>) -> impl Iterator<Item = &'a Seen> {
        let GitChange { entry, item, .. } = change;
        self.0.iter().filter(|seen| {
            seen.seq < item.seq && seen.line != entry.line.id && seen.git_dir == item.git_dir.0
        })
    }

    /// Whether earlier lines had brought a ref to its value before this change, from a commit that `current` still has.
    /// If git cannot tell, they had not.
    pub fn made_ref(
        &self,
        git: &dyn Repositories,
        repo: &Repo,
        change: GitChange,
        name: &str,
        current: Option<&String>,
    ) -> bool {
        let old = change.item.before.refs.get(name);
        let mut start = old;
        for seen in self.before(change) {
            if start.is_some() && seen.after.refs.get(name) == start {
                start = seen.before.refs.get(name);
            }
        }
        let Some(start) = start else {
            return true;
        };
        let reaches_start = |id: &String| {
            git.commits_only_in(repo, std::slice::from_ref(start), std::slice::from_ref(id))
                .is_ok_and(|lost| lost.is_empty())
        };
        Some(start) != old && current.is_some_and(reaches_start)
    }

    /// Whether an item was kept during a merge or a rebase that an earlier line had begun.
    pub fn began_operation(&self, git: &dyn Repositories, change: GitChange) -> bool {
        // The other files are rewritten at each step, or left lying afterwards.
        let marks = MERGE_MARKS.iter().chain(&REBASE_MARKS);
        let began =
            marks.filter_map(|name| git.beginning(&change.item.folder.0.join("state").join(name)));
        began
            .min()
            .is_some_and(|began| self.before(change).any(|seen| seen.time.contains(&began)))
    }
}
