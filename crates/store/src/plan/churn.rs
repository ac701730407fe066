//! What the lines of a rewind did in git and later took back themselves. To restore that would be no way back.

use std::ops::RangeInclusive;
use std::path::Path;

use reprieve_core::world::git::{GitView, Repo};
use reprieve_host::clock;
use reprieve_host::world::RealWorld;

use crate::record::GitState;
use crate::{Entry, GitItem, Line, Origin, PathBuf, SavedItem};

/// One of these is in git's folder while a merge, a cherry-pick or a revert is open.
pub(super) const MERGE_MARKS: [&str; 3] = ["MERGE_HEAD", "CHERRY_PICK_HEAD", "REVERT_HEAD"];
pub(super) const REBASE_MARKS: [&str; 2] = ["rebase-merge", "rebase-apply"];

/// What one line is known to have done in one repository.
struct Deed {
    git_dir: PathBuf,
    time: RangeInclusive<u64>,
    before: GitState,
    after: GitState,
}

/// Latest first.
#[derive(Default)]
pub(super) struct Churn(Vec<Deed>);

/// When the merge or rebase was begun that this file or folder is about.
pub(super) fn beginning(state: &Path) -> Option<u64> {
    let metadata = state
        .join("head-name")
        .metadata()
        .or_else(|_| state.metadata());
    metadata
        .and_then(|metadata| metadata.modified())
        .map(clock::millis)
        .ok()
}

impl Churn {
    pub fn of(entries: &[Entry]) -> Self {
        let deed = |(entry, saved): (&Entry, &SavedItem)| match saved {
            SavedItem::Git(git, Some(after)) if git.origin == Origin::Seen => Some(Deed {
                git_dir: git.git_dir.0.clone(),
                time: entry.line.at..=git.at,
                before: git.before.clone(),
                after: after.clone(),
            }),
            _ => None,
        };
        let all = entries
            .iter()
            .flat_map(|entry| entry.saved.iter().rev().map(move |saved| (entry, saved)));
        Self(all.filter_map(deed).collect())
    }

    fn before<'a>(&'a self, line: &'a Line, repo: &'a Repo) -> impl Iterator<Item = &'a Deed> {
        self.0
            .iter()
            .filter(|deed| *deed.time.start() < line.at && deed.git_dir == repo.git_dir)
    }

    /// Whether earlier lines had brought a ref to `old`, from a commit that `current` still has. If git cannot tell, they had not.
    pub fn made_ref(
        &self,
        line: &Line,
        repo: &Repo,
        (name, old): (&str, &String),
        current: Option<&String>,
    ) -> bool {
        let mut start = Some(old);
        for deed in self.before(line, repo) {
            if start.is_some() && deed.after.refs.get(name) == start {
                start = deed.before.refs.get(name);
            }
        }
        let is_reached = |start: &String| {
            let lost = |id| {
                RealWorld::default().commits_only_in(
                    repo,
                    std::slice::from_ref(start),
                    std::slice::from_ref(id),
                )
            };
            start != old && current.is_some_and(|id| lost(id) == Ok(0))
        };
        start.is_none_or(is_reached)
    }

    /// Whether an item was kept during a merge or a rebase that an earlier line had begun.
    pub fn began_operation(&self, line: &Line, repo: &Repo, item: &GitItem) -> bool {
        // The other files are rewritten at each step, or left lying afterwards.
        let marks = MERGE_MARKS.iter().chain(&REBASE_MARKS);
        let began = marks.filter_map(|name| beginning(&item.folder.0.join("state").join(name)));
        began.min().is_some_and(|began| {
            self.before(line, repo)
                .any(|deed| deed.time.contains(&began))
        })
    }
}
