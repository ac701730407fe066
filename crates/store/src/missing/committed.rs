//! What git has: in `HEAD`, in the index, in a stash, or in a recent commit that some ref reaches.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::ByteSlice;
use reprieve_core::world::git::{GitView, Repo};
use reprieve_host::clock;
use reprieve_host::world::RealWorld;

use super::Inquiry;
use crate::git::{self, git};
use crate::version::BlobId;

/// Whatever makes a commit reachable or not changes one of these.
const WITNESSES: [&str; 6] = [
    "packed-refs",
    "refs/heads",
    "refs/tags",
    "refs/stash",
    "logs/refs/stash",
    "reftable",
];

pub struct Committed {
    pub repo: Repo,
    /// Commits from before this time were not looked at.
    since: u64,
    by_path: HashMap<PathBuf, Vec<BlobId>>,
    all: HashSet<BlobId>,
}

impl Committed {
    /// Where git cannot answer, it has nothing, and so more is listed as missing and not less.
    fn ask(repo: Repo, since: u64) -> Self {
        let mut found = Vec::new();
        for listing in [["ls-files", "-s", "-z"], ["ls-tree", "-rz", "HEAD"]] {
            let listed = git(&repo)
                .args(listing)
                .output()
                .into_iter()
                .collect::<Vec<_>>()
                .concat();
            for (facts, path) in listed
                .split_str("\0")
                .filter_map(|row| row.split_once_str("\t"))
            {
                let id = facts
                    .split_str(" ")
                    .filter(|field| field.len() >= 40)
                    .find_map(BlobId::parse);
                found.extend(id.map(|id| (path.to_path_lossy().into_owned(), id)));
            }
        }
        let stashes = RealWorld::default()
            .stashes(&repo)
            .into_iter()
            .flatten()
            .map(|(id, _)| id);
        let log = git(&repo).args([
            "log",
            "--all",
            "-m",
            "--root",
            "--format=",
            &format!("--since=@{}", since / 1000),
        ]);
        for change in git::tree_changes(log.args(stashes)).into_iter().flatten() {
            found.extend(
                [change.old, change.new]
                    .into_iter()
                    .flatten()
                    .map(|id| (change.path.clone(), id)),
            );
        }
        let mut by_path = HashMap::<_, Vec<_>>::new();
        for (path, id) in &found {
            let ids = by_path.entry(repo.root.join(path)).or_default();
            if !ids.contains(id) {
                ids.push(*id);
            }
        }
        Self {
            all: found.into_iter().map(|(_, id)| id).collect(),
            by_path,
            repo,
            since,
        }
    }

    /// Each version of the file at this path.
    pub fn texts(&self, path: &Path) -> io::Result<Vec<Vec<u8>>> {
        match self.by_path.get(path) {
            Some(ids) => Ok(git::read_blobs(git(&self.repo), ids)?
                .into_values()
                .collect()),
            None => Ok(Vec::new()),
        }
    }

    pub fn has_blob(&self, id: &BlobId) -> bool {
        self.all.contains(id)
    }

    /// Under any name.
    pub fn has(&self, bytes: &[u8]) -> bool {
        let length = self.all.iter().next().map(|id| id.as_bytes().len());
        length.is_some_and(|length| {
            BlobId::of(bytes, bytes.len() as u64, length).is_ok_and(|id| self.has_blob(&id))
        })
    }
}

impl Inquiry<'_> {
    /// Of the repository around `path`, as far back as a change at `time` needs.
    pub(super) fn committed(&self, path: &Path, time: u64) -> Option<Rc<Committed>> {
        let repo = git::repositories_around(&[path.into()]).next()?;
        for name in WITNESSES {
            self.rely_on(&repo.common_dir.join(name));
        }
        for name in ["HEAD", "logs/HEAD", "index"] {
            self.rely_on(&repo.git_dir.join(name));
        }
        let since = time.saturating_sub(clock::DAY);
        let mut known = self.repositories.borrow_mut();
        if known
            .get(&repo.root)
            .is_none_or(|known| known.since > since)
        {
            let asked = Committed::ask(repo.clone(), since.saturating_sub(7 * clock::DAY));
            known.insert(repo.root.clone(), Rc::new(asked));
        }
        known.get(&repo.root).cloned()
    }
}
