//! What git has: in `HEAD`, in the index, in a stash, or in a recent commit that some ref reaches.

use std::cell::{Cell, OnceCell};
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::ByteSlice;
use reprieve_core::world::git::{GitView, Repo};
use reprieve_host::clock;
use reprieve_host::debug_log::OrLog;
use reprieve_host::world::RealWorld;

use super::Inquiry;
use super::premises::Premise;
use crate::git::{self, git};
use crate::version::BlobId;

/// After so many questions about single paths, one listing of the whole repository is the cheaper way.
const NARROW_QUESTIONS: usize = 6;

/// The lengths of git's ids: SHA-1 and SHA-256.
const ID_LENGTHS: [usize; 2] = [20, 32];

pub struct Committed {
    pub repo: Repo,
    /// Commits from before this time are not looked at.
    since: u64,
    questions: Cell<usize>,
    whole: OnceCell<Versions>,
}

#[derive(Default)]
struct Versions {
    /// By path, relative to the work tree.
    by_path: HashMap<PathBuf, Vec<BlobId>>,
    all: HashSet<BlobId>,
}

impl Versions {
    fn add(&mut self, path: &Path, id: BlobId) {
        let ids = self.by_path.entry(path.into()).or_default();
        if !ids.contains(&id) {
            ids.push(id);
        }
        self.all.insert(id);
    }
}

impl Committed {
    /// Where git cannot answer, it has nothing, and so more is listed as missing and not less.
    fn list(&self, only: Option<&Path>) -> Versions {
        let git = || git(&self.repo).args(["--literal-pathspecs"]);
        let mut versions = Versions::default();
        for listing in [["ls-files", "-s", "-z"], ["ls-tree", "-rz", "HEAD"]] {
            let listed = git().args(listing).args(["--"]).args(only).output();
            let listed = listed.or_log().unwrap_or_default();
            for (facts, path) in listed
                .split_str("\0")
                .filter_map(|row| row.split_once_str("\t"))
            {
                let mut long = facts.split_str(" ").filter(|field| field.len() >= 40);
                if let Some(id) = long.find_map(BlobId::parse) {
                    versions.add(&path.to_path_lossy(), id);
                }
            }
        }
        let stashes = RealWorld::default().stashes(&self.repo);
        let log = git()
            .args([
                "log",
                "--all",
                "-m",
                "--root",
                "--full-history",
                "--format=",
            ])
            .args([format!("--since=@{}", self.since / 1000)])
            .args(stashes.into_iter().flatten().map(|(id, _)| id));
        for change in git::tree_changes_at(log, only).into_iter().flatten() {
            for id in [change.old, change.new].into_iter().flatten() {
                versions.add(&change.path, id);
            }
        }
        versions
    }

    fn whole(&self) -> &Versions {
        self.whole.get_or_init(|| self.list(None))
    }

    /// Counts one more question, and says whether it is still worth a process of its own.
    fn may_ask_narrowly(&self) -> bool {
        self.questions.set(self.questions.get() + 1);
        self.whole.get().is_none() && self.questions.get() <= NARROW_QUESTIONS
    }

    fn ids_at(&self, path: &Path) -> Vec<BlobId> {
        let Ok(path) = path.strip_prefix(&self.repo.root) else {
            return Vec::new();
        };
        let ids = if self.may_ask_narrowly() {
            self.list(Some(path)).by_path.remove(path)
        } else {
            self.whole().by_path.get(path).cloned()
        };
        ids.unwrap_or_default()
    }

    /// Each version of the file at this path.
    pub fn texts(&self, path: &Path) -> io::Result<Vec<Vec<u8>>> {
        let ids = self.ids_at(path);
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let blobs = git::read_blobs(git(&self.repo), &ids)?;
        Ok(blobs.into_values().collect())
    }

    /// Under any name, of which `path` is the likeliest.
    pub fn has_blob(&self, path: &Path, id: &BlobId) -> bool {
        self.ids_at(path).contains(id) || self.whole().all.contains(id)
    }

    /// Under any name. Unsaved work is seldom among git's objects at all, which is quick to find out.
    pub fn has(&self, path: &Path, bytes: &[u8]) -> bool {
        let id = |length| BlobId::of(bytes, bytes.len() as u64, length).ok();
        if !self.may_ask_narrowly() {
            let all = &self.whole().all;
            let own = all.iter().next().and_then(|any| id(any.as_bytes().len()));
            return own.is_some_and(|own| all.contains(&own));
        }
        let ids: Vec<_> = ID_LENGTHS.into_iter().filter_map(id).collect();
        let stored = git::read_blobs(git(&self.repo), &ids).or_log();
        stored.is_some_and(|stored| stored.keys().any(|id| self.has_blob(path, id)))
    }
}

impl Inquiry<'_> {
    /// Of the repository around `path`, as far back as a change at `time` needs.
    pub(super) fn committed(&self, path: &Path, time: u64) -> Option<Rc<Committed>> {
        let repo = git::repositories_around(&[path.into()]).next()?;
        self.rest_on(Premise::of_git(&repo));
        let since = time.saturating_sub(clock::DAY);
        let mut known = self.repositories.borrow_mut();
        if known
            .get(&repo.root)
            .is_none_or(|known| known.since > since)
        {
            let asked = Committed {
                repo: repo.clone(),
                since: since.saturating_sub(7 * clock::DAY),
                questions: Cell::new(0),
                whole: OnceCell::new(),
            };
            known.insert(repo.root.clone(), Rc::new(asked));
        }
        known.get(&repo.root).cloned()
    }
}
