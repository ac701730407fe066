//! Running git on our own account: blind to the caller's `GIT_*` variables, with hooks and monitors off.

use std::ffi::OsStr;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::Instant;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

/// Variables that choose the user's configuration files, which we want read as the user's git reads them.
const INHERITED: [&str; 4] = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH"];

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
        // A partial clone would otherwise go to the network for a missing object.
        command.env("GIT_NO_LAZY_FETCH", "1").env("LC_ALL", "C").current_dir("/");
        command.args([
            "--no-optional-locks",
            "--no-pager",
            "-c",
            "core.fsmonitor=false",
            "-c",
            "core.hooksPath=/dev/null",
        ]);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::piped());
        Self { command, input: None, deadline: None }
    }

    pub fn new(root: &Path, git_dir: &Path) -> Self {
        let git = Self::outside().in_folder(root).variable("GIT_DIR", git_dir);
        if root == git_dir { git } else { git.variable("GIT_WORK_TREE", root) }
    }

    pub fn in_folder(mut self, folder: &Path) -> Self {
        self.command.current_dir(folder);
        self
    }

    pub fn variable(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.env(name, value);
        self
    }

    /// Gives these configuration keys an empty value. `-c` could not name a key that holds `=`.
    pub fn unsetting(self, keys: &[String]) -> Self {
        keys.iter().enumerate().fold(self.variable("GIT_CONFIG_COUNT", keys.len().to_string()), |git, (at, key)| {
            git.variable(&format!("GIT_CONFIG_KEY_{at}"), key).variable(&format!("GIT_CONFIG_VALUE_{at}"), "")
        })
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn input(mut self, input: Vec<u8>) -> Self {
        self.command.stdin(Stdio::piped());
        Self { input: Some(input), ..self }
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
        match self.finish()? {
            (Some(0), stdout, _) => Ok(stdout),
            (_, _, stderr) => Err(failure(&stderr)),
        }
    }

    /// For commands where status 1 means "no".
    pub fn answer(self) -> io::Result<Option<Vec<u8>>> {
        match self.finish()? {
            (Some(0), stdout, _) => Ok(Some(stdout)),
            (Some(1), ..) => Ok(None),
            (_, _, stderr) => Err(failure(&stderr)),
        }
    }

    fn finish(mut self) -> io::Result<(Option<i32>, Vec<u8>, Vec<u8>)> {
        if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            return Err(io::ErrorKind::TimedOut.into());
        }
        let mut child = self.command.spawn()?;
        if let Some((mut stdin, input)) = child.stdin.take().zip(self.input) {
            std::thread::Builder::new().spawn(move || stdin.write_all(&input))?;
        }
        let drained = drain(&mut child, self.deadline);
        if drained.is_err() {
            child.kill()?;
        }
        let status = child.wait()?;
        drained.map(|[stdout, stderr]| (status.code(), stdout, stderr))
    }
}

fn failure(stderr: &[u8]) -> io::Error {
    io::Error::other(format!("git failed: {}", String::from_utf8_lossy(stderr).trim()))
}

fn drain(child: &mut Child, deadline: Option<Instant>) -> io::Result<[Vec<u8>; 2]> {
    let as_file = |fd: std::os::fd::OwnedFd| std::fs::File::from(fd);
    let mut pipes =
        [child.stdout.take().map(|pipe| as_file(pipe.into())), child.stderr.take().map(|pipe| as_file(pipe.into()))];
    let (mut outputs, mut buffer) = ([Vec::new(), Vec::new()], [0; 1 << 16]);
    while pipes.iter().any(Option::is_some) {
        let left = deadline.map(|deadline| deadline.saturating_duration_since(Instant::now()));
        let timeout = left.map_or(PollTimeout::NONE, |left| left.try_into().unwrap_or(PollTimeout::MAX));
        let mut watched: Vec<_> =
            pipes.iter().flatten().map(|pipe| PollFd::new(pipe.as_fd(), PollFlags::POLLIN)).collect();
        match poll(&mut watched, timeout) {
            Err(nix::Error::EINTR) => continue,
            Ok(0) => return Err(io::ErrorKind::TimedOut.into()),
            result => result?,
        };
        let ready: Vec<_> = watched.iter().map(|fd| fd.any().unwrap_or(true)).collect();
        let open = pipes.iter_mut().zip(&mut outputs).filter(|(pipe, _)| pipe.is_some());
        for ((pipe, output), _) in open.zip(ready).filter(|(_, ready)| *ready) {
            match pipe.as_mut().map_or(Ok(0), |pipe| pipe.read(&mut buffer))? {
                0 => *pipe = None,
                count => output.extend_from_slice(&buffer[..count]),
            }
        }
    }
    Ok(outputs)
}
