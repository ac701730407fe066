//! The records of the journal. Each is one line of JSON, and a reader skips any that it cannot read.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use reprieve_host::{clock, files};
use serde::{Deserialize, Serialize};

use crate::content::Content;
use crate::ids::new_id;
use crate::resources::{Resource, Snapshot};
pub use crate::stored_path::StoredPath;
use crate::version::{Harm, Version, Worth};

/// The client of an entry for what changed between lines.
pub const NOBODY: &str = "nobody";
/// The act of all that the watch or the trace keeps.
pub const WATCH: &str = "watch";

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "record", rename_all = "snake_case")]
pub enum Record {
    Line(Line),
    Item(Item),
    /// What the command turned out to leave at an item's path.
    Left {
        key: String,
        left: Observed,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        harm: Option<Harm>,
    },
    /// The act that an item announced did not happen.
    Cancelled {
        key: String,
    },
    Restored {
        key: String,
    },
    Git(GitItem),
    GitLeft {
        key: String,
        after: GitState,
    },
    Resource(Box<ResourceItem>),
    ResourceLeft {
        key: String,
        after: Snapshot,
    },
    Decision(Decision),
    Approved {
        at: u64,
        always: bool,
    },
    Undone {
        at: u64,
        by: Option<String>,
    },
    Pinned {
        pinned: bool,
    },
    /// A person has turned the refused command down.
    Denied {
        at: u64,
    },
    /// The room that a kept tree takes.
    Sized {
        key: String,
        bytes: u64,
    },
    /// The copies of all that comes before this record are deleted.
    Expired {
        at: u64,
        why: String,
    },
    /// The same for just these items.
    Dropped {
        keys: Vec<String>,
        at: u64,
        why: String,
    },
    Ended {
        how: End,
    },
    /// The line's project is a linked worktree, and this is the main one.
    Worktree {
        of: StoredPath,
    },
    /// The line has added a linked worktree there.
    WorktreeAdded {
        root: StoredPath,
    },
    /// The entry is a person's prompt, and no command.
    Turn {
        title: Option<String>,
    },
    /// The entry is a moment that `reprieve checkpoint` has named.
    Mark {
        name: String,
    },
    /// The entry says that its session is a subagent of this one.
    Subagent {
        of: String,
    },
    Notable {
        what: Notable,
    },
    /// A person has seen the entry's losses listed.
    Shown {
        at: u64,
    },
    /// A person does not want these back: what was at this path or below it, or all of the entry.
    Dismissed {
        path: Option<StoredPath>,
    },
    /// The entry is a restore, and this asked for it. Until it has ended, it can be taken up again.
    Restoring {
        request: serde_json::Value,
    },
}

/// How a line's end is known.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum End {
    /// Its client or its shell said so at once, and may have said how it went.
    Reported { succeeded: Option<bool> },
    /// It is over, and nobody saw when. What has changed since it began may be someone else's doing.
    Assumed,
    /// It was declined, so nothing is its doing.
    NeverStarted,
}

/// What a line does that belongs in the morning's report, whether or not it changes a file.
#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Notable {
    /// It sends something off the machine, as a push does.
    Outbound,
    /// It runs tests or a build.
    Verification,
}

/// One command line. Everything that it destroys is kept under its id.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Line {
    pub id: String,
    pub at: u64,
    pub project: StoredPath,
    pub cwd: StoredPath,
    /// With credentials masked.
    pub command: String,
    pub client: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// Set if the line is an undo or a restore, to the entry that it drew on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub undoes: Option<String>,
}

/// One change to one path.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Item {
    pub key: String,
    /// Its place in the order of all changes.
    #[serde(skip)]
    pub seq: u64,
    /// Shared by all that one process kept.
    pub act: String,
    pub at: u64,
    /// For a change that was seen: when the path was last known to be as it was before.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub since: Option<u64>,
    pub path: StoredPath,
    /// What was at the path: a file or a tree that lies whole in a store, or else a version. With neither, nothing was there.
    pub kept: Option<StoredPath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub saved: Option<Version>,
    /// Moved to a trash, as opposed to copied.
    pub trashed: bool,
    pub left: Observed,
    /// Made by the line itself.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub fresh: bool,
    #[serde(default)]
    pub worth: Worth,
    /// `None` until the line has ended.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub harm: Option<Harm>,
    #[serde(default)]
    pub origin: Origin,
    /// The line named the path, or one of its processes was seen to change it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_named: bool,
    /// It is new at this path, and what it holds is someone else's: it was moved or copied here.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_brought_in: bool,
    /// The command wrote a whole new content, with no regard to the old.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_replacement: bool,
    #[serde(skip)]
    pub is_expired: bool,
    /// Where its versions' content is.
    #[serde(skip)]
    pub content: Content,
}

/// How a change came to be recorded.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// It was foreseen, and what was at stake was kept first.
    #[default]
    Kept,
    /// It is the difference between two checkpoints.
    Seen,
    /// The same, in a file that a file tool edited a part of.
    Edit,
    /// The same, while someone else may have been at work too.
    Overlapped,
    /// The same, in a committed file that only followed `HEAD` to another commit.
    Followed,
}

/// What the command left at the path. Anything else found there is later work.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Observed {
    Nothing,
    Content { digest: String, is_last: bool },
    Version(Version),
    Stamp(String),
    Moved { from: StoredPath, stamp: String },
    Unknown,
}

/// One change to something that is no file.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct ResourceItem {
    pub key: String,
    #[serde(skip)]
    pub seq: u64,
    pub at: u64,
    pub resource: Resource,
    /// The folder that it is listed under.
    pub place: StoredPath,
    pub before: Snapshot,
    /// `None` until the command has ended, and if that was not seen.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<Snapshot>,
    pub origin: Origin,
    /// How it was before the session first changed it, if that is not `before`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub theirs: Option<Snapshot>,
    /// The session made all that it held.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_own: bool,
    #[serde(skip)]
    pub is_expired: bool,
    #[serde(skip)]
    pub content: Content,
}

/// One change to a repository's refs, `HEAD`, index and stashes.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct GitItem {
    pub key: String,
    #[serde(skip)]
    pub seq: u64,
    #[serde(skip)]
    pub is_expired: bool,
    /// The commits that came into being here, as opposed to being fetched.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub made: Vec<String>,
    /// The files in which a person's unsaved work went into those commits.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub swept: Vec<StoredPath>,
    pub act: String,
    pub at: u64,
    pub root: StoredPath,
    pub git_dir: StoredPath,
    /// Holds `objects.pack`, `index`, `index.after` and `state/`, each if there was one.
    pub folder: StoredPath,
    pub before: GitState,
    pub staged: Vec<StoredPath>,
    pub tips: Vec<String>,
    pub branch_settings: Vec<(String, String)>,
    pub rewrites_files: bool,
    /// The line itself made the newest stash in `before`.
    #[serde(default)]
    pub own_stash: bool,
    #[serde(default)]
    pub origin: Origin,
    /// For a change that was seen: each changed path's index entries before and after, and whether work was lost.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub index_changes: Vec<(StoredPath, Vec<String>, Vec<String>)>,
    #[serde(default)]
    pub is_routine: bool,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct GitState {
    pub branch: Option<String>,
    pub head: Option<String>,
    pub refs: BTreeMap<String, String>,
    pub stashes: Vec<(String, String)>,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Decision {
    pub at: u64,
    pub outcome: Outcome,
    pub by: Decider,
    /// The deciding rule first.
    pub rules: Vec<String>,
    pub reason: String,
    pub alternative: String,
    pub explanation: String,
    /// The refused command and its directory, which for a call in a script are not the line's.
    pub command: String,
    pub cwd: StoredPath,
    /// Of the unmasked command, for approvals.
    pub digest: String,
    /// What was refused is a file tool's call or a statement at a database's prompt, which no shell can run.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_foreign: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Rewrite,
    Ask,
    Block,
    /// Let through on a person's approval.
    Allow,
    Notice,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Decider {
    Rule,
    Person,
    NobodyToAsk,
    GuardFailure,
    /// Nothing was refused, and a net was missing.
    Gap,
}

impl Record {
    pub fn paths(&mut self) -> Vec<&mut StoredPath> {
        fn moved(left: &mut Observed) -> Option<&mut StoredPath> {
            if let Observed::Moved { from, .. } = left {
                Some(from)
            } else {
                None
            }
        }
        match self {
            Self::Line(line) => vec![&mut line.project, &mut line.cwd],
            Self::Item(item) => [
                Some(&mut item.path),
                item.kept.as_mut(),
                moved(&mut item.left),
            ]
            .into_iter()
            .flatten()
            .collect(),
            Self::Left { left, .. } => moved(left).into_iter().collect(),
            Self::Git(git) => [&mut git.root, &mut git.git_dir, &mut git.folder]
                .into_iter()
                .chain(&mut git.staged)
                .chain(&mut git.swept)
                .collect(),
            Self::Resource(item) => vec![&mut item.place],
            Self::Decision(decision) => vec![&mut decision.cwd],
            Self::Worktree { of: path } | Self::Dismissed { path: Some(path) } => vec![path],
            _ => Vec::new(),
        }
    }
}

/// A summary of a file or a tree that any write changes, and that a rename does not.
pub fn stamp(path: &Path) -> Option<String> {
    let entries = files::walk(path)
        .flatten()
        .map(|(_, metadata)| match metadata.is_dir() {
            true => 0,
            false => {
                (metadata.mtime() as u64).wrapping_mul(1_000_000_007)
                    ^ metadata.mtime_nsec() as u64
                    ^ metadata.len().rotate_left(32)
            }
        });
    let (count, sum) = entries.fold((0_u64, 0_u64), |(count, sum), mark| {
        (count + 1, sum.wrapping_add(mark))
    });
    (count > 0).then(|| format!("{count}:{sum:x}"))
}

impl Item {
    pub(crate) fn new(path: &Path, act: &str, left: Observed) -> Self {
        Self {
            key: new_id(),
            seq: 0,
            act: act.into(),
            at: clock::now(),
            since: None,
            path: path.into(),
            kept: None,
            saved: None,
            trashed: false,
            left,
            fresh: false,
            worth: Worth::Person,
            harm: None,
            origin: Origin::Kept,
            is_named: false,
            is_brought_in: false,
            is_replacement: false,
            is_expired: false,
            content: Content::default(),
        }
    }

    /// When it happened. A change that was only seen later happened when the file says, if that can be.
    pub fn happened(&self) -> u64 {
        let Observed::Version(left) = self.left else {
            return self.at;
        };
        let written = u64::try_from(left.modified / 1_000_000).unwrap_or(0);
        match self.since {
            Some(since) if (since..=self.at).contains(&written) => written,
            _ => self.at,
        }
    }
}

impl ResourceItem {
    pub fn new(resource: Resource, place: &Path, before: Snapshot) -> Self {
        Self {
            key: new_id(),
            seq: 0,
            at: clock::now(),
            resource,
            place: place.into(),
            before,
            after: None,
            origin: Origin::Kept,
            theirs: None,
            is_own: false,
            is_expired: false,
            content: Content::default(),
        }
    }

    pub fn is_at_stake(&self, line: &Line) -> bool {
        line.is_an_agents()
            && !self.is_own
            && self.before.exists()
            && self.resource.kind().can_be_lost()
    }

    pub(crate) fn copies(&self) -> impl Iterator<Item = Version> {
        [&self.before]
            .into_iter()
            .chain(&self.after)
            .chain(&self.theirs)
            .filter_map(|snapshot| snapshot.copy)
    }
}

impl Line {
    /// A line that no agent ran, begun now.
    pub fn of_our_own(project: &Path, client: &str, command: &str) -> Self {
        Self {
            id: new_id(),
            at: clock::now(),
            project: project.into(),
            cwd: project.into(),
            command: command.into(),
            client: client.into(),
            session: None,
            undoes: None,
        }
    }

    /// False for what changed between lines, and for a restore.
    pub fn is_an_agents(&self) -> bool {
        self.client != NOBODY && self.undoes.is_none()
    }
}

impl Observed {
    pub fn version(&self) -> Option<Version> {
        match self {
            Self::Version(version) => Some(*version),
            _ => None,
        }
    }
}

impl From<Option<Version>> for Observed {
    fn from(version: Option<Version>) -> Self {
        version.map_or(Self::Nothing, Self::Version)
    }
}

impl Decision {
    pub fn notice(line: &Line, reason: &str, by: Decider) -> Self {
        Self {
            at: line.at,
            outcome: Outcome::Notice,
            by,
            rules: Vec::new(),
            reason: reason.into(),
            alternative: String::new(),
            explanation: String::new(),
            command: line.command.clone(),
            cwd: line.cwd.clone(),
            digest: String::new(),
            is_foreign: false,
        }
    }
}
