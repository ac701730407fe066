//! What a verdict rests on. It holds while each of its premises has the same *mark*.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::OwnedFd;
use std::path::{Path, PathBuf};

use reprieve_core::world::git::Repo;
use reprieve_host::stamp::{self, Stamp};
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
        match self {
            Self::File(path) => mark_of([Stamp::of(&path.0)]),
            Self::Git(common, own) => {
                let own = own.as_ref().unwrap_or(common);
                let shared = OF_ALL_WORKTREES.map(|name| common.0.join(name));
                let files = shared
                    .into_iter()
                    .chain(OF_ONE_WORKTREE.map(|name| own.0.join(name)));
                mark_of(files.map(|file| Stamp::of(&file)))
            }
        }
    }
}

fn mark_of(stamps: impl IntoIterator<Item = io::Result<Option<Stamp>>>) -> u64 {
    let mut hasher = DefaultHasher::new();
    for stamp in stamps {
        let stamp = stamp.ok().flatten().unwrap_or_default();
        (stamp.inode, stamp.size, stamp.changed).hash(&mut hasher);
    }
    hasher.finish()
}

/// The marks as they are now.
#[derive(Default)]
pub struct Marks {
    /// Most verdicts in a repository share these.
    of_git: Vec<(Premise, u64)>,
    /// Files that were lost together often share a folder, and a name is looked up faster than a path.
    last_folder: Option<(PathBuf, OwnedFd)>,
}

impl Marks {
    pub fn are_as(&mut self, then: Vec<(Premise, u64)>) -> bool {
        then.into_iter()
            .all(|(premise, mark)| self.of(premise) == mark)
    }

    fn of(&mut self, premise: Premise) -> u64 {
        if let Premise::File(path) = &premise {
            return self.of_file(&path.0).unwrap_or_else(|| premise.mark());
        }
        if let Some((_, mark)) = self.of_git.iter().find(|(known, _)| *known == premise) {
            return *mark;
        }
        let mark = premise.mark();
        self.of_git.push((premise, mark));
        mark
    }

    fn of_file(&mut self, path: &Path) -> Option<u64> {
        let folder = path.parent()?;
        self.last_folder
            .take_if(|(last, _)| last.as_os_str() != folder.as_os_str());
        if self.last_folder.is_none() {
            self.last_folder = Some((folder.into(), stamp::open_folder(folder).ok()?));
        }
        let (_, open) = self.last_folder.as_ref()?;
        Some(mark_of([Stamp::within(open, path.file_name()?.as_ref())]))
    }
}
