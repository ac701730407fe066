//! What a call does, whatever its program is called. Paths are still words, as the call gave them.

use super::find::Sweep;
use super::git::GitCommand;
use super::{Transfer, Unpacking};
use crate::rule::{Level, Rule};
use crate::syntax::Text;
use crate::syntax::windows::Removal;

#[derive(Debug, Clone)]
pub enum Effect {
    Read(Text),
    /// It reads all that lies below a folder.
    Search(Text),
    Write(Write),
    /// A deletion that reprieve can carry out in the program's place.
    Delete(Deletion),
    Sweep(Sweep),
    Transfer(Transfer),
    Unpack(Unpacking),
    /// It changes the mode or the owner of whole trees.
    Permissions {
        trees: Vec<Text>,
        opens_all: bool,
    },
    Git(GitCommand),
    /// Statements for a database, which may be a file.
    Sql {
        statements: Text,
        file: Option<Text>,
    },
    /// It does what this rule is about. Without a description, the call speaks for itself.
    Fires(&'static Rule, Option<String>),
    /// It starts the tool of this name.
    Starts(String),
    /// An effect of code given on the command line, which no rewrite of a word can reach.
    InCode(Box<Effect>),
    /// It hands this text to a shell.
    Runs(Vec<u8>),
    OnWindows(Removal),
    /// It replaces, edits or erases a table of scheduled jobs.
    Crontab {
        user: Option<Text>,
        erases: bool,
    },
    OpensShell,
    Task(Task),
    /// It may do more than its other effects say.
    Unknown,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum How {
    /// Written in place, through any symlink.
    Truncate,
    /// The name is given to another file.
    Replace,
    /// Created, appended to or edited, with nothing replaced whole.
    Extend,
    /// Only its mode or its owner changes.
    Attributes,
    Remove,
    MoveAway,
}

#[derive(Debug, Clone)]
pub struct Write {
    pub path: Text,
    pub how: How,
    /// The text that is written, or the mode that is set, as far as it is known.
    pub content: Option<Text>,
    /// Destroying the file is the point of the call.
    pub erases: bool,
}

#[derive(Debug, Clone)]
pub struct Deletion {
    pub operands: Vec<Text>,
    pub recursive: bool,
    pub forced: bool,
    pub empty_folders: bool,
}

/// It runs commands that a file lists under a name.
#[derive(Debug, Clone)]
pub struct Task {
    pub file: TaskFile,
    pub folder: Option<Text>,
    /// A script and its arguments, or targets and assignments.
    pub words: Vec<Text>,
}

#[derive(Debug, Clone)]
pub enum TaskFile {
    Package,
    /// The `package.json` of a workspace's member, which is given by its name or its folder.
    Member(Text),
    /// That of each member of the workspace.
    Workspace,
    Makefile(Option<Text>),
    /// None: each word is a command, in which `npm:` stands for `npm run`.
    Commands,
}

/// How much a call or a line may change, from least to most.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    #[default]
    Reads,
    Known,
    Unknown,
}

impl How {
    pub fn replaces_nothing(self) -> bool {
        matches!(self, Self::Extend | Self::Attributes)
    }
}

impl Write {
    pub fn new(path: &Text, how: How) -> Self {
        Self {
            path: path.clone(),
            how,
            content: None,
            erases: false,
        }
    }
}

impl Effect {
    pub fn reach(&self) -> Reach {
        match self {
            Self::Read(_) | Self::Search(_) | Self::Starts(_) => Reach::Reads,
            Self::Unknown | Self::InCode(_) | Self::Runs(_) | Self::OpensShell | Self::Task(_) => {
                Reach::Unknown
            }
            _ => Reach::Known,
        }
    }

    /// False if no rule could find a loss in it, so that a shim need not look any closer.
    pub fn can_destroy(&self) -> bool {
        match self {
            Self::Git(git) => git.can_destroy(),
            Self::Sweep(sweep) => sweep.deletes_itself,
            Self::Write(write) => !write.how.replaces_nothing(),
            Self::Unknown => false,
            other => other.reach() > Reach::Reads,
        }
    }

    /// Whether it may be something that no undo reaches.
    pub fn may_be_irreversible(&self) -> bool {
        match self {
            Self::Fires(rule, _) => rule.default >= Level::Ask,
            Self::Sql { file, .. } => file.is_none(),
            Self::OnWindows(_) | Self::Crontab { .. } => true,
            _ => self.is_upload(),
        }
    }

    pub fn is_upload(&self) -> bool {
        matches!(self, Self::Transfer(transfer) if transfer.knows_hosts && transfer.how != How::Extend && super::far_path(&transfer.destination).is_some())
    }

    pub fn moves_files(&self) -> bool {
        matches!(self, Self::Transfer(transfer) if transfer.carrier == super::Carrier::Move)
    }
}
