//! Sessions, and the lists of open lines by which their processes find their line.
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_core::syntax::splice::quote_str;
use reprieve_host::files;
use reprieve_host::process::{self, Process};
use reprieve_store::{StoredPath, digest, new_id};
use serde::{Deserialize, Serialize};

use crate::guard::PathBuf;

/// Holds the [`Session`], for every process of a session that reprieve can give an environment to.
pub const SESSION_VARIABLE: &str = "REPRIEVE_SESSION";
/// Holds the session's open lines as they were when the shell started.
pub const OPEN_VARIABLE: &str = "REPRIEVE_OPEN";

/// A process's environment.
pub type Variables<'a> = &'a dyn Fn(&str) -> Option<std::ffi::OsString>;
pub const OWN: Variables = &|name| std::env::var_os(name);

pub fn text_of(variables: Variables, name: &str) -> Option<String> {
    variables(name)?.into_string().ok()
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Session {
    pub id: String,
    pub client: String,
    /// Where it began.
    pub project: StoredPath,
}

impl Session {
    pub fn new(client: &str, project: &Path) -> Self {
        Self {
            id: new_id(),
            client: client.into(),
            project: project.into(),
        }
    }

    /// The session of a wrapper that runs one command: all that the same caller runs in this way.
    pub fn id_by_caller() -> Option<String> {
        let caller = || {
            Process::with_id(reprieve_host::process::parent_id())
                .map(|caller| digest(&[caller.full_key().as_bytes()])[..8].to_owned())
        };
        Self::inherited().map(|session| session.id).or_else(caller)
    }

    pub fn inherited() -> Option<Self> {
        Self::handed(OWN)
    }

    pub fn handed(variables: Variables) -> Option<Self> {
        serde_json::from_str(&text_of(variables, SESSION_VARIABLE)?).ok()
    }

    pub fn variable(&self) -> String {
        serde_json::json!(self).to_string()
    }

    /// Shell code for a client to run before each command. It hands the session and the line down, and marks the start.
    pub fn preamble(&self, places: &Places) -> String {
        let quoted = |path: PathBuf| quote_str(&path.to_string_lossy());
        let session = quote_str(&self.variable());
        let open = quoted(Channel::of_session(&self.id).folder(places).join("open"));
        let starts = quoted(Starts::of(places, &self.id).0);
        // Claude Code's sandbox would refuse the write, and may tell the agent so.
        format!(
            "export {SESSION_VARIABLE}={session} {OPEN_VARIABLE}=\n\
             read -r {OPEN_VARIABLE} 2>/dev/null <{open} || :\n\
             [ -n \"${{SANDBOX_RUNTIME-}}\" ] || echo \"${OPEN_VARIABLE}\" 2>/dev/null >>{starts} || :\n"
        )
    }
}

/// The marks of a session's shells. Each, as it starts, appends the ids of all the lines that are open.
/// So a line that is listed may have started, and one that is not has not, if every shell can write here.
pub struct Starts(PathBuf);

impl Starts {
    /// Stands in the file once a line has run without leaving its mark.
    const UNRELIABLE: &str = "unreliable";

    pub fn of(places: &Places, session: &str) -> Self {
        Self(Channel::of_session(session).folder(places).join("starts"))
    }

    /// False also if no shell has shown that it can leave a mark.
    pub fn surely_lacks(&self, line: &str) -> bool {
        files::read_plain(&self.0)
            .is_ok_and(|marks| !marks.contains_str(line) && !marks.contains_str(Self::UNRELIABLE))
    }

    /// For a line that is known to have run.
    pub fn confirm(&self, line: &str) -> io::Result<()> {
        let is_reliable = match files::read_plain(&self.0) {
            Ok(marks) if marks.contains_str(Self::UNRELIABLE) => return Ok(()),
            Ok(marks) => marks.rfind(line).is_some(),
            Err(_) => false,
        };
        if is_reliable {
            return Ok(());
        }
        files::append(&self.0, format!("{}\n", Self::UNRELIABLE).as_bytes())
    }
}

/// Something that both a hook and a line's processes can name: their session, or their client's process.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Channel(String);

impl Channel {
    pub fn of_session(id: &str) -> Self {
        Self(digest(&[id.as_bytes()]))
    }

    pub fn of_process(process: &Process) -> Self {
        Self(digest(&[
            process.key().as_bytes(),
            process::namespace().as_bytes(),
        ]))
    }

    pub fn folder(&self, places: &Places) -> PathBuf {
        places
            .home_store()
            .join("live")
            .join(self.0.replace(['/', '.'], ""))
    }

    /// Oldest first. `None` if no hook has ever used this channel.
    pub fn lines(&self, places: &Places) -> Option<Vec<String>> {
        let listed = files::read_plain(&self.folder(places).join("open")).ok()?;
        Some(
            listed
                .lines()
                .next()
                .unwrap_or_default()
                .to_str_lossy()
                .split_whitespace()
                .map(String::from)
                .collect(),
        )
    }

    fn change(&self, places: &Places, change: impl FnOnce(&mut Vec<String>)) -> io::Result<()> {
        const MAX_OPEN: usize = 64;
        let file = self.folder(places).join("open");
        let list = files::open_to_change(&file).or_else(|_| {
            files::private_folder(&self.folder(places)).and_then(|()| files::open_to_change(&file))
        })?;
        list.lock()?;
        let mut lines = self.lines(places).unwrap_or_default();
        change(&mut lines);
        // Readers take only the first line, so what is left of a longer list does no harm.
        list.write_all_at(
            (lines[lines.len().saturating_sub(MAX_OPEN)..].join(" ") + "\n").as_bytes(),
            0,
        )
    }

    pub fn open(&self, places: &Places, line: &str) -> io::Result<()> {
        self.change(places, |lines| lines.push(line.into()))
    }

    pub fn close(&self, places: &Places, line: &str) -> io::Result<()> {
        self.change(places, |lines| lines.retain(|open| open != line))
    }
}

/// The file with a row `FROM TO` for each of a session's lines that is over. What was made then is its own.
pub fn spans_of(places: &Places, session: &str) -> PathBuf {
    Channel::of_session(session).folder(places).join("spans")
}
