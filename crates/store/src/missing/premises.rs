//! What a verdict rests on. It holds while each of its premises has the same *mark*.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::Path;

use reprieve_core::world::git::Repo;
use reprieve_host::stamp::Stamp;
use serde::{Deserialize, Serialize};

use crate::record::StoredPath;

/// Whatever makes a commit reachable or not changes one of these.
const OF_ALL_WORKTREES: [&str; 6] = [
    "packed-refs",
    "refs/heads",
    "refs/tags",
    "refs/stash",
    "logs/refs/stash",
    "reftable",
];
const OF_ONE_WORKTREE: [&str; 3] = ["HEAD", "logs/HEAD", "index"];

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub enum Premise {
    File(StoredPath),
    /// What git has, by the repository's common folder, and a linked worktree's own.
    Git(StoredPath, Option<StoredPath>),
}

impl Premise {
    pub fn of_git(repo: &Repo) -> Self {
        let is_linked = repo.git_dir != repo.common_dir;
        Self::Git(
            repo.common_dir.as_path().into(),
            is_linked.then(|| repo.git_dir.as_path().into()),
        )
    }

    pub fn mark(&self) -> u64 {
        let mut hasher = DefaultHasher::new();
        let mut add = |file: &Path| {
            let stamp = Stamp::of(file).ok().flatten().unwrap_or_default();
            (stamp.inode, stamp.size, stamp.changed).hash(&mut hasher);
        };
        match self {
            Self::File(path) => add(&path.0),
            Self::Git(common, own) => {
                for name in OF_ALL_WORKTREES {
                    add(&common.0.join(name));
                }
                for name in OF_ONE_WORKTREE {
                    add(&own.as_ref().unwrap_or(common).0.join(name));
                }
            }
        }
        hasher.finish()
    }
}

/// The marks as they are now.
#[derive(Default)]
pub struct Marks {
    /// Most verdicts in a repository share these.
    of_git: Vec<(Premise, u64)>,
}

impl Marks {
    pub fn are_as(&mut self, then: Vec<(Premise, u64)>) -> bool {
        then.into_iter()
            .all(|(premise, mark)| self.of(premise) == mark)
    }

    fn of(&mut self, premise: Premise) -> u64 {
        if let Premise::File(_) = premise {
            return premise.mark();
        }
        if let Some((_, mark)) = self.of_git.iter().find(|(known, _)| *known == premise) {
            return *mark;
        }
        let mark = premise.mark();
        self.of_git.push((premise, mark));
        mark
    }
}
