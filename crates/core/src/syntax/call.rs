//! What the walk yields: one program run, or one file opened by a redirection.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::ast::{Access, Span};
use super::text::{Site, Text};
use crate::places::System;

#[derive(Debug, Clone, Default)]
pub struct Call {
    /// The program and its arguments, behind any wrappers. Empty for a redirection.
    pub args: Vec<Text>,
    pub redirection: Option<Box<Redirection>>,
    pub cwd: Directory,
    /// The variables that the line sets for it, of those that steer git, a database's client or reprieve.
    pub environment: Vec<(String, Text)>,
    pub stdin: Option<Rc<Text>>,
    /// The wrappers and shells that it runs through, outermost first.
    pub via: Vec<String>,
    pub host: Host,
    pub system: System,
    pub timing: Timing,
    pub route: Route,
    /// The alias that it comes from, as written in the line, and its value.
    pub alias: Option<Rc<(Site, Vec<u8>)>>,
    /// It only starts other calls, which the walk has followed.
    pub transparent: bool,
    /// A run may well not reach it: it is in a branch, in a loop, or after a possible `exit`.
    pub is_conditional: bool,
    /// The command of the line itself that this call comes from, and the here-documents opened in it.
    pub statement: Rc<(Span, Vec<Span>)>,
}

#[derive(Debug, Clone)]
pub struct Redirection {
    pub access: Access,
    pub target: Text,
    pub word: Site,
    /// What gets written, as far as the line shows.
    pub content: Option<Text>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub enum Directory {
    Known(Rc<Path>),
    /// After a `cd` that may fail, or one that runs on only some branches.
    OneOf(Rc<[PathBuf]>),
    #[default]
    Unknown,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Host {
    #[default]
    Local,
    /// Typed into a terminal on this machine, whose reader may not be a shell.
    Terminal,
    /// Another machine or a container, whose files we cannot see.
    Remote,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timing {
    #[default]
    InOrder,
    /// In a loop, pipeline, trap or background job: any other part of the line may come first.
    Unordered,
    /// In a function that the line defines and never calls.
    Dormant,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Route {
    /// Looked up on the PATH that the line started with, so a shim would catch it.
    #[default]
    Path,
    Direct,
    /// Already pointed at reprieve.
    Guarded,
}

impl Call {
    /// Stands in for a call where something else is judged, such as a file tool.
    pub fn at(cwd: &Path) -> Self {
        Self {
            cwd: Directory::Known(cwd.into()),
            ..Self::default()
        }
    }

    pub fn program(&self) -> &str {
        self.args.first().map_or("", Text::base_name)
    }

    pub fn arguments(&self) -> &[Text] {
        self.args.get(1..).unwrap_or_default()
    }

    pub fn variable(&self, name: &str) -> Option<&Text> {
        self.environment
            .iter()
            .find(|(own, _)| own == name)
            .map(|(_, value)| value)
    }
}

impl Directory {
    const MAX_CANDIDATES: usize = 4;

    pub fn known(&self) -> Option<&Path> {
        if let Self::Known(path) = self {
            Some(path)
        } else {
            None
        }
    }

    pub fn candidates(&self) -> Vec<PathBuf> {
        match self {
            Self::Known(path) => vec![path.to_path_buf()],
            Self::OneOf(paths) => paths.to_vec(),
            Self::Unknown => Vec::new(),
        }
    }

    pub fn among(mut paths: Vec<PathBuf>) -> Self {
        paths.sort();
        paths.dedup();
        match paths.len() {
            1 => Self::Known(paths.remove(0).into()),
            2..=Self::MAX_CANDIDATES => Self::OneOf(paths.into()),
            _ => Self::Unknown,
        }
    }

    pub fn either(&self, other: &Self) -> Self {
        match (self, other) {
            _ if self == other => self.clone(),
            (Self::Unknown, _) | (_, Self::Unknown) => Self::Unknown,
            _ => Self::among([self.candidates(), other.candidates()].concat()),
        }
    }

    /// Every absolute path that `word` may mean here. `None` if that cannot be told.
    pub fn resolve(&self, word: &Text) -> Option<Vec<PathBuf>> {
        match self {
            _ if !word.is_known() => None,
            _ if word.bytes.is_empty() => Some(Vec::new()),
            _ if word.path().has_root() => Some(vec![word.path().to_path_buf()]),
            Self::Unknown => None,
            _ => Some(
                self.candidates()
                    .iter()
                    .map(|cwd| cwd.join(word.path()))
                    .collect(),
            ),
        }
    }

    /// The one absolute path that `word` means here.
    pub fn resolve_one(&self, word: &Text) -> Option<PathBuf> {
        match self {
            Self::Known(cwd) if word.is_known() && !word.bytes.is_empty() => {
                Some(cwd.join(word.path()))
            }
            _ => self.resolve(word).filter(|paths| paths.len() == 1)?.pop(),
        }
    }
}
