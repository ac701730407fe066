//! What a plan says that it will do.

use std::path::{Path, PathBuf};

#[derive(Debug, Clone, PartialEq)]
pub enum Step {
    Restored(PathBuf),
    /// What the command had left there is kept.
    Replaced(PathBuf),
    /// The line's change is taken out, and later ones stay.
    Merged(PathBuf),
    /// What is at the first path must stay, so the old version goes to the second.
    Alongside(PathBuf, PathBuf, Reason),
    MovedBack(PathBuf, PathBuf),
    Removed(PathBuf),
    Left(PathBuf, Reason),
    Unchanged(PathBuf),
    Git(GitStep),
    /// With the resource's name.
    Resource(String, ResourceStep),
    /// No longer in its store.
    Gone(PathBuf),
    /// No checkpoint covered it.
    NeverKept(PathBuf),
    /// It is back as it was kept, and that may not be sound.
    Unsound(PathBuf, String),
    Failed(PathBuf, String),
}

/// Why something stays as it is.
#[derive(Debug, Clone, PartialEq)]
pub enum Reason {
    ChangedSince,
    DeletedSince,
    /// Someone else may have made the change.
    InDoubt,
    /// This program has it open.
    InUse(String),
    /// It is a log or a program's output, and has changed since.
    Generated,
    TooLarge,
    HoldsOtherFiles,
}

#[derive(Debug, Clone, PartialEq)]
pub enum ResourceStep {
    Restored,
    /// It was not there before.
    Removed,
    Merged,
    /// It has changed since. Once the plan is applied, this has the name of the old state.
    Alongside(Option<String>),
    Left(Reason),
    Failed(String),
}

/// Refs have their full names.
#[derive(Debug, Clone, PartialEq)]
pub enum GitStep {
    Ref {
        name: String,
        id: String,
    },
    /// The ref has moved on, so its old commit gets another name.
    RefAlongside {
        name: String,
        spare: String,
    },
    RefDeleted {
        name: String,
    },
    /// Without a branch, `HEAD` is detached.
    Head {
        branch: Option<String>,
    },
    Stash {
        message: String,
    },
    StashDropped {
        message: String,
    },
    /// The stash that the same line had made.
    StashPopped,
    Index {
        paths: usize,
    },
    MergeAbandoned,
    Parked {
        branch: String,
        commits: usize,
    },
    CommitStays {
        title: String,
        is_pushed: bool,
    },
}

impl Step {
    /// The path that it writes or removes.
    pub fn target(&self) -> Option<&Path> {
        match self {
            Self::Restored(path)
            | Self::Replaced(path)
            | Self::Merged(path)
            | Self::Removed(path)
            | Self::Alongside(_, path, _) => Some(path),
            _ => None,
        }
    }

    pub fn is_failure(&self) -> bool {
        matches!(
            self,
            Self::Failed(..)
                | Self::Gone(_)
                | Self::NeverKept(_)
                | Self::Unsound(..)
                | Self::Resource(_, ResourceStep::Failed(_))
        )
    }
}
