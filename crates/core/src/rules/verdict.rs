//! What judging yields.

use std::ffi::OsString;
use std::path::PathBuf;

use super::{AtStake, Class};
use crate::programs::Reach;
use crate::rule::{Level, Rule};
use crate::syntax::ast::Span;
use crate::syntax::{Call, Route};
use crate::world::Node;
use crate::world::git::Repo;

#[must_use]
#[derive(Debug, Clone)]
pub enum Verdict {
    Allow(Plan),
    Rewrite(Finding, Plan),
    /// The plan applies if a person says yes.
    Ask(Finding, Plan),
    Block(Finding),
}

/// What a door must do before it lets the line run.
#[derive(Debug, Clone, Default)]
pub struct Plan {
    /// The text to run instead, and where in it the changes lie.
    pub rewritten: Option<(Vec<u8>, Vec<Span>)>,
    pub keeps: Vec<Keep>,
}

#[derive(Debug, Clone)]
pub struct Finding {
    pub rule: String,
    pub action: Level,
    pub reason: String,
    pub alternative: String,
}

#[derive(Debug)]
pub struct Judgement {
    pub verdict: Verdict,
    pub calls: Vec<(Call, Assessment)>,
}

/// What the rules make of one call.
#[derive(Debug, Clone, Default)]
pub struct Assessment {
    pub reach: Reach,
    /// The paths that it may change, other than scratch and build output.
    pub touched: Vec<PathBuf>,
    /// Whether it may write some file, whether it is a plain deletion, and whether it deletes what a search finds.
    pub(super) writes: bool,
    pub(super) deletes: bool,
    pub(super) sweeps: bool,
    pub targets: Vec<Target>,
    pub refusals: Vec<Finding>,
    /// Rules that would have refused it, had a person not approved.
    pub overruled: Vec<String>,
    /// Rules that would have kept or refused something, and that the configuration allows. Each with what it found.
    pub waived: Vec<(&'static str, String)>,
    /// Why this part of the line could not be parsed.
    pub unparsed: Option<String>,
    /// Why it must go through the second moment.
    pub deferral: Option<Finding>,
    /// The places within which its losses are known only as it runs. That is `/` if they may be anywhere.
    pub(super) uncertain: Vec<PathBuf>,
    pub keeps: Vec<Keep>,
    pub git_losses: Vec<GitLoss>,
    /// What the stakes amount to, in words.
    pub git_summary: Option<String>,
    /// At the second moment, the arguments to run with instead.
    pub arguments: Option<Vec<OsString>>,
    pub swap: Option<(String, Finding)>,
    /// Where it puts files that were elsewhere when the line began.
    pub arrivals: Vec<PathBuf>,
    pub departures: Vec<PathBuf>,
    /// What it renames, and to what.
    pub renames: Vec<(PathBuf, PathBuf)>,
    /// The trees whose modes or owners it changes.
    pub permission_trees: Vec<PathBuf>,
    pub stakes: Vec<AtStake>,
    pub(super) tasks: Vec<crate::programs::Task>,
}

#[derive(Debug, Clone)]
pub struct Target {
    /// Resolved, unless the class is `Missing` or `Unresolved`.
    pub path: PathBuf,
    pub class: Class,
    pub why: String,
    pub node: Option<Node>,
    /// Made since its line began.
    pub fresh: bool,
    /// For a deletion: which operand it is, and what the second moment does with it.
    pub operand: usize,
    pub disposal: Disposal,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Disposal {
    Delete,
    /// Into a trash without a word, if a rename can do that. Otherwise it is deleted.
    SetAside,
    Trash,
}

/// A file or a tree to copy into a store before something replaces it.
#[derive(Debug, Clone)]
pub struct Keep {
    pub path: PathBuf,
    /// The command takes the name away and leaves the data alone, so a hard link is as good as a copy.
    pub linkable: bool,
    pub expected: Expected,
    /// Nothing later in the line can write, so `expected` is all that the line leaves there.
    pub is_last: bool,
    pub fresh: bool,
    /// The new content is made from the old, as by `sed -i`, or may be. Otherwise it replaces the old.
    pub is_edit: bool,
    /// The name that it had when the line began, if the line has renamed it. It comes back under that one.
    pub former: Option<PathBuf>,
}

/// What the command leaves at a path. Undo needs it to tell that from later work.
#[derive(Debug, Clone, PartialEq)]
pub enum Expected {
    Gone,
    MovedAway,
    Content(Vec<u8>),
    CopyOf(PathBuf),
    MovedFrom(PathBuf),
    Unknown,
}

/// What a git command would discard, besides files in the work tree.
#[derive(Debug, Clone)]
pub struct GitLoss {
    pub repo: Repo,
    /// Paths whose staged content exists nowhere else.
    pub staged: Vec<PathBuf>,
    /// Tracked files that were deleted by hand, and that the command brings back.
    pub absent: Vec<PathBuf>,
    /// Commits that no ref will reach afterwards, and the refs' commits that stay.
    pub tips: Vec<String>,
    pub others: Vec<String>,
    pub stashes: bool,
    /// The newest stash is dropped by the line that made it, so what is really lost is the work tree's state.
    pub own_stash: bool,
    pub rewrites_files: bool,
}

impl Keep {
    pub fn new(path: PathBuf, linkable: bool, expected: Expected) -> Self {
        Self {
            path,
            linkable,
            expected,
            is_last: true,
            fresh: false,
            is_edit: false,
            former: None,
        }
    }
}

impl GitLoss {
    pub fn new(repo: &Repo) -> Self {
        let (staged, absent, tips, others) = Default::default();
        Self {
            repo: repo.clone(),
            staged,
            absent,
            tips,
            others,
            stashes: false,
            own_stash: false,
            rewrites_files: false,
        }
    }
}

impl Finding {
    pub fn new(rule: &Rule, action: Level, detail: &str) -> Self {
        let mut reason = rule.reason;
        let mut alternative = rule.alternative;
        if action == Level::Block && rule.promises_an_undo() {
            reason = "The configuration does not let that be destroyed.";
            alternative = "Commit or back it up first, or leave it to the user.";
        }
        Self {
            rule: rule.id.into(),
            action,
            reason: format!("{detail}. {reason}"),
            alternative: alternative.into(),
        }
    }
}

impl Verdict {
    pub fn name(&self) -> &'static str {
        match self {
            Self::Allow(_) => "allow",
            Self::Rewrite(..) => "rewrite",
            Self::Ask(..) => "ask",
            Self::Block(_) => "block",
        }
    }

    pub fn finding(&self) -> Option<&Finding> {
        match self {
            Self::Allow(_) => None,
            Self::Rewrite(finding, _) | Self::Ask(finding, _) | Self::Block(finding) => {
                Some(finding)
            }
        }
    }

    pub fn plan(&self) -> Option<&Plan> {
        match self {
            Self::Allow(plan) | Self::Rewrite(_, plan) | Self::Ask(_, plan) => Some(plan),
            Self::Block(_) => None,
        }
    }
}

impl Judgement {
    /// The paths that the second moment will keep whole as it takes them away.
    pub fn kept_as_taken(&self) -> impl Iterator<Item = &PathBuf> {
        let taking = self
            .calls
            .iter()
            .filter(|(call, found)| found.keeps_as_it_takes(call));
        taking.flat_map(|(_, found)| {
            found
                .touched
                .iter()
                .chain(found.keeps.iter().map(|keep| &keep.path))
        })
    }

    /// The other paths that the line may change.
    pub fn changed_in_place(&self) -> impl Iterator<Item = &PathBuf> {
        let others = self
            .calls
            .iter()
            .filter(|(call, found)| !found.keeps_as_it_takes(call));
        others.flat_map(|(_, found)| &found.touched)
    }

    pub fn reach(&self) -> Reach {
        self.calls
            .iter()
            .map(|(_, found)| found.reach)
            .fold(Reach::Reads, Reach::max)
    }
}

impl Assessment {
    fn keeps_as_it_takes(&self, call: &Call) -> bool {
        (self.deletes || !self.git_losses.is_empty())
            && (self.deferral.is_some() || call.route == Route::Guarded)
    }

    /// The first of the sternest refusals.
    pub fn refusal(&self) -> Option<&Finding> {
        self.refusals
            .iter()
            .rev()
            .max_by_key(|finding| finding.action)
    }
}
