//! What the store asks of git.

mod index;

use std::collections::{HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use reprieve_core::known::Known;
use reprieve_core::rules::GitLoss;
use reprieve_core::world::git::{GitView, Repo};
use reprieve_core::world::{World, WorldExt};
use reprieve_host::copy::same_content;
use reprieve_host::files;
use reprieve_host::git::Git;
use reprieve_host::world::{RealWorld, only_in};

pub use self::index::{INTENDED, Index, Listing, list_index};
use crate::record::{GitItem, GitState};
use crate::version::BlobId;

/// What git keeps while a merge, a rebase or a cherry-pick is under way.
pub const OPERATION_STATE: [&str; 11] = [
    "MERGE_HEAD",
    "MERGE_MSG",
    "MERGE_MODE",
    "MERGE_AUTOSTASH",
    "AUTO_MERGE",
    "CHERRY_PICK_HEAD",
    "REVERT_HEAD",
    "REBASE_HEAD",
    "rebase-merge",
    "rebase-apply",
    "sequencer",
];

pub fn git(repo: &Repo) -> Git {
    RealWorld::default().git_without_hooks(repo)
}

/// Asks two questions at the same time.
pub fn both<A, B: Send>(first: impl FnOnce() -> A, second: impl FnOnce() -> B + Send) -> (A, B) {
    std::thread::scope(|scope| {
        let second = scope.spawn(second);
        let first = first();
        match second.join() {
            Ok(second) => (first, second),
            Err(panic) => std::panic::resume_unwind(panic),
        }
    })
}

/// The rows that a command prints.
pub fn rows(git: Git) -> io::Result<Vec<String>> {
    Ok(git
        .output()?
        .lines()
        .map(|row| row.to_str_lossy().into_owned())
        .collect())
}

/// The repositories around these folders, which need not exist, innermost first.
pub fn repositories_around(folders: &[PathBuf]) -> impl Iterator<Item = Repo> {
    let roots = folders.iter().flat_map(|folder| folder.ancestors());
    roots.filter_map(|root| RealWorld::default().repository_at(root))
}

pub fn read_blob(folders: &[PathBuf], id: BlobId) -> io::Result<Vec<u8>> {
    let read = |repo| {
        git(&repo)
            .args(["cat-file", "blob", &String::from(id)])
            .output()
            .ok()
    };
    let found = repositories_around(folders).find_map(read);
    found.ok_or_else(|| io::Error::other("it was committed, and git no longer has it"))
}

/// Those that git no longer has are left out of the answer.
pub fn read_blobs(git: Git, ids: &[BlobId]) -> io::Result<HashMap<BlobId, Vec<u8>>> {
    let asked = ids
        .iter()
        .flat_map(|id| (String::from(*id) + "\n").into_bytes());
    let batch = git.args(["cat-file", "--buffer", "--batch=%(objectsize)"]);
    let answer = batch.input(asked.collect()).output()?;
    let mut rest = &answer[..];
    let mut blobs = HashMap::new();
    for id in ids {
        let (heading, after) = rest
            .split_once_str("\n")
            .ok_or(io::ErrorKind::UnexpectedEof)?;
        rest = after;
        if let Ok(size) = heading.to_str_lossy().parse::<usize>() {
            let (blob, after) = rest
                .split_at_checked(size + 1)
                .ok_or(io::ErrorKind::UnexpectedEof)?;
            blobs.insert(*id, blob[..size].to_vec());
            rest = after;
        }
    }
    Ok(blobs)
}

/// One path's change in a commit, or between two.
pub struct TreeChange {
    /// Relative to the work tree.
    pub path: PathBuf,
    pub old_mode: u32,
    /// `None` where there is no file.
    pub old: Option<BlobId>,
    pub new: Option<BlobId>,
}

/// Runs a command that takes git's options for differences, and reads those.
pub fn tree_changes(git: Git) -> io::Result<Vec<TreeChange>> {
    tree_changes_at(git, None)
}

/// With a path, only the differences there.
pub fn tree_changes_at(git: Git, only: Option<&Path>) -> io::Result<Vec<TreeChange>> {
    let output = git
        .args(["--raw", "--no-abbrev", "--no-renames", "-z"])
        .args(only.into_iter().flat_map(|path| [Path::new("--"), path]))
        .output()?;
    let blob = |digits: &[u8]| {
        BlobId::parse(digits).filter(|id| id.as_bytes().iter().any(|byte| *byte != 0))
    };
    let mut fields = output.split_str("\0");
    let mut changes = Vec::new();
    while let Some(field) = fields.next() {
        let facts: Vec<_> = field
            .trim_ascii_start()
            .strip_prefix(b":")
            .unwrap_or_default()
            .split_str(" ")
            .collect();
        if let [old_mode, _, old, new, _] = facts[..]
            && let Some(path) = fields.next()
        {
            changes.push(TreeChange {
                path: OsStr::from_bytes(path).into(),
                old_mode: u32::from_str_radix(&old_mode.to_str_lossy(), 8).unwrap_or(0),
                old: blob(old),
                new: blob(new),
            });
        }
    }
    Ok(changes)
}

/// What these commits changed, each against its first parent, in the order given.
pub fn changes_in(repo: &Repo, commits: &[String]) -> io::Result<Vec<TreeChange>> {
    let input: String = commits.iter().map(|id| format!("{id}\n")).collect();
    tree_changes(
        git(repo)
            .args(["diff-tree", "--stdin", "-r", "--root", "--no-commit-id"])
            .input(input.into_bytes()),
    )
}

/// The commits that only `tips` reach, newest first.
pub fn commits_only_in(repo: &Repo, tips: &[String], others: &[String]) -> io::Result<Vec<String>> {
    if tips.is_empty() {
        return Ok(Vec::new());
    }
    let listing = git(repo).args(["rev-list", "--topo-order", "--ignore-missing", "--stdin"]);
    rows(listing.input(only_in(tips, others)))
}

/// For each of these commits that git still has, its short id and its subject.
pub fn titles(repo: &Repo, commits: &[String]) -> io::Result<Vec<String>> {
    if commits.is_empty() {
        return Ok(Vec::new());
    }
    let log = git(repo).args([
        "log",
        "--no-walk=unsorted",
        "--ignore-missing",
        "--format=%h %s",
        "--stdin",
    ]);
    rows(log.input(only_in(commits, &[])))
}

/// The repository's other worktrees, each with the branch that it has checked out.
pub fn other_worktrees(repo: &Repo) -> io::Result<Vec<(PathBuf, Option<String>)>> {
    if !repo.common_dir.join("worktrees").exists() {
        return Ok(Vec::new());
    }
    let mut worktrees: Vec<(PathBuf, _)> = Vec::new();
    for row in rows(git(repo).args(["worktree", "list", "--porcelain"]))? {
        match (row.split_once(' '), worktrees.last_mut()) {
            (Some(("worktree", root)), _) => worktrees.push((root.into(), None)),
            (Some(("branch", name)), Some((_, branch))) => *branch = Some(name.to_owned()),
            _ => {}
        }
    }
    worktrees.retain(|(root, _)| *root != repo.root && *root != repo.git_dir);
    Ok(worktrees)
}

/// Whether it is the file by which a repository knows where one of its linked worktrees is.
pub fn is_worktree_pointer(path: &Path) -> bool {
    let records = path.ancestors().nth(2);
    path.ends_with("gitdir") && records.is_some_and(|all| all.ends_with(".git/worktrees"))
}

/// `None` if that worktree is gone already.
pub fn worktree_named_by(pointer: &Path) -> Option<PathBuf> {
    let text = files::read_plain(pointer).ok()?;
    let dot_git = pointer.with_file_name(OsStr::from_bytes(text.trim_ascii_end()));
    dot_git.parent()?.canonicalize().ok()
}

/// The branches that any worktree is rebasing.
pub fn branches_being_rebased(repo: &Repo) -> Result<HashSet<String>> {
    let linked = repo.common_dir.join("worktrees");
    let names = RealWorld::default().list(&linked, usize::MAX)?;
    let git_dirs = names.iter().map(|(name, _)| linked.join(name));
    let mut branches = HashSet::new();
    for git_dir in git_dirs.chain([repo.common_dir.clone()]) {
        for file in ["rebase-merge/head-name", "rebase-apply/head-name"] {
            branches
                .extend(files::read_text(&git_dir.join(file))?.map(|name| name.trim().to_owned()));
        }
    }
    Ok(branches)
}

/// For a linked worktree, the folder of its repository's main one.
pub fn main_worktree(project: &Path) -> Option<PathBuf> {
    if !project.join(".git").symlink_metadata().ok()?.is_file() {
        return None;
    }
    let repo = RealWorld::default().repository_at(project)?;
    if repo.git_dir == repo.common_dir {
        return None;
    }
    let is_bare = !repo.common_dir.ends_with(".git");
    Some(
        if is_bare {
            &repo.common_dir
        } else {
            repo.common_dir.parent()?
        }
        .into(),
    )
}

pub fn state(
    repo: &Repo,
    with_stashes: bool,
    is_wanted: impl Fn(&str, &str) -> bool,
) -> Known<GitState> {
    let world = RealWorld::default();
    let mut refs = world.refs(repo)?;
    refs.all
        .retain(|name, id| name.starts_with("refs/heads/") || is_wanted(name, id));
    Ok(GitState {
        branch: refs.branch,
        head: refs.head,
        refs: refs.all,
        stashes: if with_stashes {
            world.stashes(repo)?
        } else {
            Vec::new()
        },
    })
}

impl GitItem {
    pub fn repo(&self) -> Option<Repo> {
        RealWorld::default()
            .open_repository(&self.root.0, self.git_dir.0.clone())
            .filter(|repo| repo.root.is_dir())
    }

    pub(crate) fn is_untouched(&self) -> bool {
        let Some(repo) = self.repo() else {
            return false;
        };
        let listing = |index: &Path| list_index(&repo, index, &[]).ok();
        let kept = self.folder.0.join("index");
        let live = repo.git_dir.join("index");
        let same_operation = OPERATION_STATE.iter().all(|name| {
            files::exists(&self.folder.0.join("state").join(name))
                == files::exists(&repo.git_dir.join(name))
        });
        same_operation
            && self.state_now(&repo).as_ref() == Ok(&self.before)
            && (same_content(&kept, &live)
                || listing(&kept).is_some_and(|kept| Some(kept) == listing(&live)))
    }

    /// The same parts of the repository that were recorded, as they are now.
    pub fn state_now(&self, repo: &Repo) -> Known<GitState> {
        state(repo, !self.before.stashes.is_empty(), |name, _| {
            self.before.refs.contains_key(name)
        })
    }
}

pub fn pack(loss: &GitLoss, file: &Path) -> Result<()> {
    const MAX_NAMED: usize = 200;
    let repo = &loss.repo;
    let mut objects = loss.tips.clone();
    if !loss.staged.is_empty() {
        let staged: HashSet<_> = loss
            .staged
            .iter()
            .filter_map(|path| path.strip_prefix(&repo.root).ok())
            .collect();
        let named: Vec<_> = if staged.len() <= MAX_NAMED {
            staged.iter().copied().collect()
        } else {
            Vec::new()
        };
        let entries = list_index(repo, &repo.git_dir.join("index"), &named)?
            .into_iter()
            .filter(|(path, _)| staged.contains(&**path));
        objects.extend(
            entries
                .flat_map(|(_, entries)| entries)
                .filter(|entry| !entry.starts_with("160000"))
                .filter_map(|entry| entry.split(' ').nth(1).map(String::from)),
        );
    }
    if !objects.is_empty() {
        let packing = git(repo)
            .args([
                "pack-objects",
                "--revs",
                "--stdout",
                "-q",
                "--missing=allow-promisor",
            ])
            .input(only_in(&objects, &loss.others));
        packing.writing(files::create_new(file)?).output()?;
    }
    Ok(())
}
