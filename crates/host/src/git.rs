//! Running git on our own account: blind to the caller's `GIT_*` variables, with hooks and monitors off.

use std::ffi::OsStr;
use std::io;
use std::path::Path;
use std::process::{Command, Output, Stdio};
use std::sync::OnceLock;
use std::time::Instant;

use super::child;

/// Variables that choose the user's configuration files, which we want read as the user's git reads them.
const INHERITED: [&str; 4] = [
    "GIT_CONFIG_GLOBAL",
    "GIT_CONFIG_SYSTEM",
    "GIT_CONFIG_NOSYSTEM",
    "GIT_EXEC_PATH",
];

pub struct Git {
    command: Command,
    input: Option<Vec<u8>>,
    deadline: Option<Instant>,
}

impl Git {
    pub fn outside() -> Self {
        static PROGRAM: OnceLock<Option<std::path::PathBuf>> = OnceLock::new();
        let program = PROGRAM.get_or_init(|| super::programs::real("git".as_ref()));
        let mut command = Command::new(program.as_deref().unwrap_or(Path::new("/usr/bin/git")));
        let names = std::env::vars_os().filter_map(|(name, _)| name.into_string().ok());
        for name in names.filter(|name| name.starts_with("GIT_") && !INHERITED.contains(&&**name)) {
            command.env_remove(name);
        }
        // A partial clone would otherwise go to the network for a missing object. Older gits know only the second.
        command
            .env("GIT_NO_LAZY_FETCH", "1")
            .env("GIT_ALLOW_PROTOCOL", "none")
            .env("LC_ALL", "C")
            .env_remove(reprieve_trace::wire::VARIABLE)
            .args(["-C", "/"]);
        command.args([
            "--no-optional-locks",
            "--no-pager",
            // An older git would run `false` as a program.
            "-c",
            "core.fsmonitor=",
            "-c",
            "log.showSignature=false",
            "-c",
            "core.hooksPath=/dev/null",
        ]);
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Self {
            command,
            input: None,
            deadline: None,
        }
    }

    pub fn new(root: &Path, git_dir: &Path) -> Self {
        let git = Self::outside().in_folder(root).variable("GIT_DIR", git_dir);
        if root == git_dir {
            git
        } else {
            git.variable("GIT_WORK_TREE", root)
        }
    }

    /// Comes before the command. With `current_dir`, a static build would start git by a full `fork`.
    pub fn in_folder(self, folder: &Path) -> Self {
        self.args(["-C".as_ref(), folder])
    }

    pub fn variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Gives these configuration keys an empty value, which is false. `-c` could not name a key that holds `=`.
    pub fn unsetting(self, keys: &[String]) -> Self {
        keys.iter().enumerate().fold(
            self.variable("GIT_CONFIG_COUNT", keys.len().to_string()),
            |git, (at, key)| {
                git.variable(&format!("GIT_CONFIG_KEY_{at}"), key)
                    .variable(&format!("GIT_CONFIG_VALUE_{at}"), "")
            },
        )
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn input(mut self, input: Vec<u8>) -> Self {
        self.command.stdin(Stdio::piped());
        Self {
            input: Some(input),
            ..self
        }
    }

    pub fn reading(mut self, file: std::fs::File) -> Self {
        self.command.stdin(file);
        self
    }

    pub fn writing(mut self, file: std::fs::File) -> Self {
        self.command.stdout(file);
        self
    }

    pub fn until(self, deadline: Option<Instant>) -> Self {
        Self { deadline, ..self }
    }

    pub fn output(self) -> io::Result<Vec<u8>> {
        let output = self.finish()?;
        if output.status.success() {
            Ok(output.stdout)
        } else {
            Err(failure(&output.stderr))
        }
    }

    /// For commands where status 1 means "no".
    pub fn answer(self) -> io::Result<Option<Vec<u8>>> {
        let output = self.finish()?;
        match output.status.code() {
            Some(0) => Ok(Some(output.stdout)),
            Some(1) => Ok(None),
            _ => Err(failure(&output.stderr)),
        }
    }

    fn finish(self) -> io::Result<Output> {
        child::output(self.command, self.input, self.deadline)
    }
}

fn failure(stderr: &[u8]) -> io::Error {
    io::Error::other(format!(
        "git failed: {}",
        String::from_utf8_lossy(stderr).trim()
    ))
}
