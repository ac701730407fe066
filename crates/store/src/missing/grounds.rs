//! What a verdict rests on. It holds while each of its grounds has the same *mark*.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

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

#[derive(Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Ground {
    File(StoredPath),
    /// What git has, by the repository's common folder, and a linked worktree's own.
    Git(StoredPath, Option<StoredPath>),
}

impl Ground {
    pub fn of_git(repo: &Repo) -> Self {
        let is_linked = repo.git_dir != repo.common_dir;
        Self::Git(
            repo.common_dir.as_path().into(),
            is_linked.then(|| repo.git_dir.as_path().into()),
        )
    }

    pub fn mark(&self) -> u64 {
        let files: Vec<PathBuf> = match self {
            Self::File(path) => vec![path.0.clone()],
            Self::Git(common, own) => {
                let own = own.as_ref().unwrap_or(common);
                let shared = OF_ALL_WORKTREES.map(|name| common.0.join(name));
                shared
                    .into_iter()
                    .chain(OF_ONE_WORKTREE.map(|name| own.0.join(name)))
                    .collect()
            }
        };
        let mut hasher = blake3::Hasher::new();
        for file in files {
            hasher.update(stamp_of(&file).as_flattened());
        }
        let mut mark = [0; 8];
        hasher.finalize_xof().fill(&mut mark);
        u64::from_le_bytes(mark)
    }
}

fn stamp_of(file: &Path) -> [[u8; 8]; 3] {
    let stamp = Stamp::of(file).ok().flatten().unwrap_or_default();
    [stamp.inode, stamp.size, stamp.changed as u64].map(u64::to_le_bytes)
}

/// The marks as they are now. Most verdicts in a repository share a ground.
#[derive(Default)]
pub struct Marks(HashMap<Ground, u64>);

impl Marks {
    pub fn are_as(&mut self, then: Vec<(Ground, u64)>) -> bool {
        then.into_iter()
            .all(|(ground, mark)| *self.0.entry(ground).or_insert_with_key(Ground::mark) == mark)
    }
}
