//! Who is calling: a person, or something that the guard stands in front of.
//!
//! A script can clear its own variables, but not those that its ancestors were started with, nor the line that a hook
//! has opened for its client. All three are asked.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_core::syntax::{Call, Text};
use reprieve_host::process::Process;

use super::{Error, Result};
use crate::guard::identity::{self, LINE_VARIABLE, RUN_VARIABLE, Running};
use crate::guard::session::{OWN, Session, Variables};

/// The wrapper sets one of these for all that it starts.
const WRAPPER_VARIABLES: [&str; 3] = [LINE_VARIABLE, RUN_VARIABLE, "REPRIEVE_MARK"];
/// Programs that ask who is there before they start a shell. What started them says nothing about that shell.
const LOGINS: [&str; 4] = ["su", "login", "sshd", "sshd-session"];

#[derive(Debug, Clone, PartialEq)]
pub enum Caller {
    Person,
    /// In a wrapped shell that belongs to no known client. A person and an agent look the same there.
    Wrapped,
    Agent {
        sessions: Vec<String>,
    },
}

impl Caller {
    pub fn of_this_process(places: &Places, cwd: &Path) -> Self {
        let lineage = Process::lineage();
        let mut sessions = Vec::from_iter(session_of_own_line(places, cwd, &lineage));
        let mut is_wrapped = false;
        let mut consult = |variables: Variables| {
            sessions.extend(sessions_named_by(places, variables));
            is_wrapped |= WRAPPER_VARIABLES
                .iter()
                .any(|name| variables(name).is_some());
        };
        consult(OWN);
        for environment in ancestors_environments(&lineage) {
            let variables = |name: &str| variable_in(&environment, name);
            // An ancestor with another home is guarded for another store.
            if variables("HOME").is_some_and(|home| Path::new(&home) == places.home) {
                consult(&variables);
            }
        }
        if !sessions.is_empty() {
            Self::Agent { sessions }
        } else if is_wrapped {
            Self::Wrapped
        } else {
            Self::Person
        }
    }

    /// The sessions that the caller is confined to. `None` if it may act on any.
    pub fn own_sessions(&self) -> Option<&[String]> {
        match self {
            Self::Agent { sessions } => Some(sessions),
            Self::Person | Self::Wrapped => None,
        }
    }

    /// A script can hide a command from the rule that blocks it, so the command checks for itself.
    pub fn ensure_person(&self, action: &str) -> Result<()> {
        let why = match self {
            Self::Person => return Ok(()),
            Self::Wrapped => {
                "from a shell that reprieve does not wrap: open a terminal on /bin/bash, or run `su -s /bin/bash - \"$USER\"`"
            }
            Self::Agent { .. } => {
                "and this command runs in an agent's session: ask the user to run it in a terminal of their own"
            }
        };
        Err(Error::Refused(format!("only a person can {action}, {why}")))
    }
}

fn session_of_own_line(places: &Places, cwd: &Path, lineage: &Vec<Process>) -> Option<String> {
    let own = Call {
        args: std::env::args_os()
            .map(|arg| Text::literal(arg.as_bytes()))
            .collect(),
        ..Call::at(cwd)
    };
    let line = Running::opened_by_a_door(places, cwd, &own, &lineage)?.line;
    if line.client == "shell" {
        return None;
    }
    line.session
}

fn sessions_named_by(places: &Places, variables: Variables) -> Vec<String> {
    let mut sessions = identity::sessions_in_reach(places, variables);
    if let Some(session) = Session::handed(variables)
        && session.client != "shell"
    {
        sessions.push(session.id);
    }
    sessions
}

fn ancestors_environments(lineage: &[Process]) -> impl Iterator<Item = Vec<u8>> {
    lineage
        .iter()
        .skip(1)
        .take_while(|process| !LOGINS.contains(&process.name.as_str()))
        .filter_map(|process| process.environment())
}

fn variable_in(environment: &[u8], name: &str) -> Option<OsString> {
    let value = environment
        .split_str("\0")
        .find_map(|pair| pair.strip_prefix(name.as_bytes())?.strip_prefix(b"="))?;
    Some(std::ffi::OsStr::from_bytes(value).into())
}
