//! The public face of the walk.

use std::fmt;
use std::path::{Path, PathBuf};

use reprieve_core::config::Config;
use reprieve_core::rules::{Judge, Moment, command_word_edit};
use reprieve_core::syntax::{self, Options, splice};
use reprieve_core::walk::{Scope, walk};
use reprieve_host::world::RealWorld;

/// A command line, with the calls that it would make.
#[derive(Debug)]
pub struct Line {
    text: String,
    calls: Vec<syntax::Call>,
}

/// One run of a program, behind any wrappers and nested shells.
#[derive(Debug, Clone, Copy)]
pub struct Call<'a>(&'a syntax::Call);

/// Why a question about a line has no certain answer.
#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub enum Error {
    /// The line, or shell code inside it, does not parse or is too large to follow.
    Unreadable(String),
    /// This word is not known before the line runs.
    Unresolved(String),
    /// The call has more targets than the limit.
    TooManyTargets,
    /// The program's name is not written out in the line.
    NoExactSubstitution,
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Unreadable(why) => write!(f, "the line cannot be followed: {why}"),
            Self::Unresolved(word) => write!(f, "`{word}` is not known before the line runs"),
            Self::TooManyTargets => write!(f, "the call has more targets than the limit"),
            Self::NoExactSubstitution => {
                write!(f, "the program's name is not written out in the line")
            }
        }
    }
}

impl std::error::Error for Error {}

impl Line {
    /// Follows `text` as a shell in `cwd` would, expanding its globs against the disk. Nothing is run or changed.
    pub fn parse(text: &str, cwd: &Path) -> Result<Self, Error> {
        let world = RealWorld::default();
        let config = Config::default();
        let places = reprieve_host::places::from_environment();
        let cwd = std::path::absolute(cwd).map_err(|error| Error::Unreadable(error.to_string()))?;
        let scope = Scope {
            cwd: Some(cwd.clone()),
            ..Judge::new(&world, &config, &places, &cwd, Moment::Before).scope()
        };
        let mut walk = walk(text.as_bytes(), &scope, &world);
        match walk.exceeded.or(walk.unparsed.pop().map(|(_, why)| why)) {
            Some(why) => Err(Error::Unreadable(why)),
            None => Ok(Self {
                text: text.to_owned(),
                calls: walk.calls,
            }),
        }
    }

    /// The calls of `program`, however its name is spelled. Text that only mentions it is no call.
    pub fn calls_of(&self, program: &str) -> Vec<Call<'_>> {
        self.calls
            .iter()
            .filter(|call| call.program() == program)
            .map(Call)
            .collect()
    }

    /// The line with `replacement`, which is shell text, wherever it runs `program`. No other byte changes.
    pub fn substitute(&self, program: &str, replacement: &str) -> Result<String, Error> {
        let edits = self
            .calls_of(program)
            .iter()
            .map(|call| command_word_edit(call.0, replacement.as_bytes()))
            .collect::<Option<_>>();
        let edited = edits.and_then(|edits| splice::apply(self.text.as_bytes(), edits));
        edited
            .and_then(|(text, _)| String::from_utf8(text).ok())
            .ok_or(Error::NoExactSubstitution)
    }
}

impl Call<'_> {
    /// The absolute paths that its operands name: every argument that is not an option, after expansion.
    pub fn targets(&self, limit: usize) -> Result<Vec<PathBuf>, Error> {
        let operands = Options::parse("", self.0.arguments()).operands;
        if operands.len() > limit
            || operands
                .iter()
                .any(|word| word.doubt == Some(syntax::Doubt::GlobBudget))
        {
            return Err(Error::TooManyTargets);
        }
        let path = |word| match self.0.cwd.resolve_one(word) {
            Some(path) if word.is_proven() => Ok(path),
            _ => Err(Error::Unresolved(word.display())),
        };
        operands.iter().map(path).collect()
    }
}
