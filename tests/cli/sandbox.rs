//! A temp tree with its own home, `TMPDIR` and project. Whatever these tests execute stays inside it.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use serde_json::{Value, json};

use crate::session::Session;

/// Permissions mean nothing to root, so as root everything runs as this user instead.
const NOBODY: u32 = 65534;

pub struct Sandbox {
    _folder: tempfile::TempDir,
    pub root: PathBuf,
    pub home: PathBuf,
    pub project: PathBuf,
    pub reprieve: PathBuf,
}

#[derive(Debug, PartialEq)]
pub struct Ran {
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub type Tree = BTreeMap<PathBuf, (u32, Vec<u8>)>;

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// How many times its usual number of cases a seeded test runs.
pub fn scale() -> u64 {
    std::env::var("REPRIEVE_TEST_SCALE").map_or(1, |scale| scale.parse().unwrap())
}

pub fn has(program: &str) -> bool {
    let found = ["/usr/local/bin", "/usr/bin", "/bin"]
        .iter()
        .any(|folder| Path::new(folder).join(program).exists());
    assert!(
        found || std::env::var_os("CI").is_none(),
        "CI must install {program}"
    );
    if !found {
        eprintln!("skipped: {program} is not installed");
    }
    found
}

/// The line with each `sed -i` as this machine's `sed` takes it. BSD's needs a suffix, even an empty one.
pub fn for_this_sed(line: &str) -> String {
    let is_gnu = Command::new("sed")
        .arg("--version")
        .output()
        .unwrap()
        .status
        .success();
    line.replace("sed -i ", if is_gnu { "sed -i " } else { "sed -i '' " })
}

/// A line that waits until `condition` holds, and fails if it never does.
pub fn eventually(condition: &str) -> String {
    format!("(n=0; until {condition}; do [ $((n += 1)) -lt 600 ] || exit 1; sleep 0.05; done)")
}

pub fn finish(command: &mut Command, stdin: &[u8]) -> Ran {
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let (mut pipe, stdin) = (child.stdin.take().unwrap(), stdin.to_vec());
    let writer = std::thread::spawn(move || pipe.write_all(&stdin));
    let output = child.wait_with_output().unwrap();
    let _ = writer.join();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Ran {
        status: output.status.code().unwrap_or(-1),
        stdout: text(&output.stdout),
        stderr: text(&output.stderr),
    }
}

impl Ran {
    #[track_caller]
    pub fn ok(self) -> Self {
        assert_eq!(self.status, 0, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.stdout.contains(text) || self.stderr.contains(text),
            "{text:?} is not in {self:#?}"
        );
        self
    }

    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{self:#?}");
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        if self.stdout.is_empty() {
            Value::Null
        } else {
            serde_json::from_str(&self.stdout).expect("stdout is JSON")
        }
    }

    /// The id that a note or a refusal names after `word`.
    #[track_caller]
    pub fn id_after(&self, word: &str) -> String {
        let all = format!("{}{}", self.stdout, self.stderr);
        all.split_once(&format!("reprieve {word} "))
            .unwrap_or_else(|| panic!("no id in {self:#?}"))
            .1[..8]
            .to_owned()
    }
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new()
            .prefix("reprieve-test-")
            .tempdir()
            .unwrap();
        let root = folder.path().canonicalize().unwrap();
        let (home, reprieve) = (root.join("home"), root.join("bin/reprieve"));
        for part in ["bin", "tmp", "home/project"] {
            fs::create_dir_all(root.join(part)).unwrap();
        }
        // A copy is made by another process, or a fork in another test could hold it open for writing.
        let built = env!("CARGO_BIN_EXE_reprieve");
        assert!(
            fs::hard_link(built, &reprieve).is_ok()
                || Command::new("cp")
                    .arg(built)
                    .arg(&reprieve)
                    .status()
                    .unwrap()
                    .success()
        );
        // A shell by a name that the guard does not know.
        std::os::unix::fs::symlink("/bin/sh", root.join("bin/opaque")).unwrap();
        fs::write(home.join(".gitconfig"), "[user]\nname = Dev\nemail = dev@example.com\n[init]\ndefaultBranch = main\n[advice]\ndetachedHead = false\n").unwrap();
        let sandbox = Self {
            _folder: folder,
            project: home.join("project"),
            root,
            home,
            reprieve,
        };
        for part in ["", "tmp", "home", "home/project", "home/.gitconfig"] {
            sandbox.own(&sandbox.root.join(part));
        }
        // A busy machine must not turn a proof into a rewrite.
        sandbox.configure("");
        sandbox
    }

    /// With a repository that has a commit, an ignored build folder, and work that exists nowhere else.
    pub fn with_project() -> Self {
        let sandbox = Self::new();
        sandbox
            .bare(
                "git init -q . && mkdir -p src drafts dist ~/notes && echo app > src/app.py && echo readme > README.md
             printf 'dist/\\n.env\\n' > .gitignore && git add . && git commit -qm start
             echo idea > drafts/idea.md && echo plan > drafts/plan.md && echo secret > .env && echo built > dist/app.js
             echo edited >> src/app.py && echo todo > ~/notes/todo.txt && chmod 600 .env",
            )
            .ok();
        sandbox
    }

    /// This very program, where the sandbox's user can run it.
    pub fn copy_of_the_tests(&self) -> PathBuf {
        let copy = self.root.join("bin/tests");
        assert!(
            Command::new("cp")
                .arg(std::env::current_exe().unwrap())
                .arg(&copy)
                .status()
                .unwrap()
                .success()
        );
        copy
    }

    pub fn own(&self, path: &Path) {
        if is_root() {
            std::os::unix::fs::lchown(path, Some(NOBODY), Some(NOBODY)).unwrap();
        }
    }

    pub fn write(&self, path: impl AsRef<Path>, content: impl AsRef<[u8]>) {
        let path = self.path(path);
        let missing: Vec<_> = path.ancestors().take_while(|part| !part.exists()).collect();
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        missing.into_iter().for_each(|part| self.own(part));
    }

    /// A program that the guard cannot read, and whose commands meet no shim. Gives the line that runs it.
    pub fn program(&self, name: &str, code: &str) -> String {
        let path = self.root.join("tmp").join(name);
        self.write(
            &path,
            format!("PATH=/usr/local/bin:/usr/bin:/bin\n{code}\n"),
        );
        format!("opaque {}", path.display())
    }

    pub fn configure(&self, text: &str) {
        self.write(
            "~/.config/reprieve/config.toml",
            format!("limits.look_ms = 30000\nlimits.deadline_ms = 60000\n{text}"),
        );
    }

    pub fn path(&self, path: impl AsRef<Path>) -> PathBuf {
        path.as_ref()
            .strip_prefix("~")
            .map_or_else(|_| self.project.join(&path), |rest| self.home.join(rest))
    }

    #[track_caller]
    pub fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap_or_else(|error| panic!("{path}: {error}"))
    }

    pub fn exists(&self, path: &str) -> bool {
        self.path(path).symlink_metadata().is_ok()
    }

    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .env_clear()
            .current_dir(&self.project)
            .env("HOME", &self.home)
            .env("TMPDIR", self.root.join("tmp"))
            .env("LANG", "C.UTF-8");
        command.envs(std::env::vars().filter(|(name, _)| name == "REPRIEVE_MONITOR"));
        command.env(
            "PATH",
            format!("{}/bin:/usr/local/bin:/usr/bin:/bin", self.root.display()),
        );
        for (name, folder) in [
            ("CONFIG", ".config"),
            ("DATA", ".local/share"),
            ("STATE", ".local/state"),
            ("CACHE", ".cache"),
        ] {
            command.env(format!("XDG_{name}_HOME"), self.home.join(folder));
        }
        if is_root() {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    /// What to put before a command that [`Self::command`] does not start.
    pub fn as_its_user(&self) -> &[&str] {
        if is_root() {
            &[
                "setpriv",
                "--reuid=65534",
                "--regid=65534",
                "--clear-groups",
                "env",
                "-u",
                "SHELL",
            ]
        } else {
            &["env", "-u", "SHELL"]
        }
    }

    /// A session of Claude Code that begins in `folder`.
    pub fn session(&self, id: &str, folder: &str) -> Session<'_> {
        let session = Session {
            sandbox: self,
            id: id.into(),
            cwd: self.path(folder),
            env_file: self.root.join(format!("tmp/{id}.env")),
        };
        session.fire("SessionStart", json!({}));
        session
    }

    pub fn run(&self, args: &[&str]) -> Ran {
        finish(self.command(&self.reprieve).args(args), b"")
    }

    pub fn bare(&self, line: &str) -> Ran {
        finish(self.command("bash").args(["-c", line]), b"")
    }

    pub fn wrapped(&self, line: &str) -> Ran {
        self.run(&["shell", "-c", line])
    }

    pub fn event(&self, tool: &str, input: Value) -> Value {
        json!({ "session_id": "s1", "prompt_id": "p", "cwd": self.project, "permission_mode": "bypassPermissions", "hook_event_name": "PreToolUse", "tool_name": tool, "tool_input": input })
    }

    pub fn hook(&self, event: &Value) -> Ran {
        finish(
            self.command(&self.reprieve).arg("hook"),
            event.to_string().as_bytes(),
        )
    }

    /// Only asks the hook, and runs nothing.
    pub fn judge(&self, line: &str) -> Ran {
        self.hook(&self.event("Bash", json!({ "command": line })))
            .ok()
    }

    /// One whole call as Claude Code makes it: asks the hook, runs what it lets through, and reports the end.
    #[track_caller]
    pub fn agent(&self, line: &str) -> Ran {
        let (mut event, ran) = self.start_and_run(line);
        event["hook_event_name"] = match ran.status {
            0 => "PostToolUse".into(),
            _ => "PostToolUseFailure".into(),
        };
        self.hook(&event).ok();
        ran
    }

    /// The same from a client that dies before it reports the end.
    #[track_caller]
    pub fn agent_without_end(&self, line: &str) -> Ran {
        self.start_and_run(line).1
    }

    #[track_caller]
    fn start_and_run(&self, line: &str) -> (Value, Ran) {
        let mut event = self.event("Bash", json!({ "command": line }));
        event["tool_use_id"] = format!("toolu_{}", fastrand::u64(..)).into();
        let reply = self.hook(&event).ok().json();
        assert!(
            reply["hookSpecificOutput"]["permissionDecision"].is_null(),
            "{line:?} was refused: {reply}"
        );
        let rewritten = reply["hookSpecificOutput"]["updatedInput"]["command"].as_str();
        let command = rewritten.unwrap_or(line);
        event["tool_input"]["command"] = command.into();
        (event, self.bare(command))
    }

    pub fn verdict(&self, line: &str) -> String {
        self.run(&["explain", "--json", "--", line]).ok().json()["verdict"]
            .as_str()
            .unwrap()
            .to_owned()
    }

    /// Every name, mode and content that a person sees in the home.
    pub fn tree(&self) -> Tree {
        tree(&self.home)
    }
}

pub fn tree(root: &Path) -> Tree {
    let is_seen = |entry: &walkdir::DirEntry| {
        ![".git", ".local", ".reprieve"]
            .iter()
            .any(|hidden| entry.file_name() == *hidden)
            || entry.depth() == 0
    };
    let entries = walkdir::WalkDir::new(root)
        .into_iter()
        .filter_entry(is_seen)
        .flatten();
    let describe = |path: PathBuf| {
        let metadata = path.symlink_metadata().ok()?;
        let content = match metadata.is_file() {
            true => fs::read(&path).unwrap_or("unreadable".into()),
            false => fs::read_link(&path)
                .unwrap_or("no link".into())
                .into_os_string()
                .into_encoded_bytes(),
        };
        Some((
            path.strip_prefix(root).unwrap().to_path_buf(),
            (metadata.mode(), content),
        ))
    };
    entries
        .filter_map(|entry| describe(entry.into_path()))
        .collect()
}

impl Drop for Sandbox {
    fn drop(&mut self) {
        fn unlock(folder: &Path) {
            let _ = fs::set_permissions(folder, fs::Permissions::from_mode(0o700));
            fs::read_dir(folder)
                .into_iter()
                .flatten()
                .flatten()
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .for_each(|entry| unlock(&entry.path()));
        }
        unlock(&self.root);
    }
}

/// Runs a line with small filesystems of their own mounted at these paths.
pub fn with_mounts(sandbox: &Sandbox, mounts: &[&str], line: &str) -> Option<crate::sandbox::Ran> {
    let mut bwrap = sandbox.command("bwrap");
    bwrap
        .args(["--ro-bind", "/", "/", "--dev", "/dev", "--bind"])
        .args([&sandbox.root, &sandbox.root]);
    for mount in mounts {
        bwrap
            .args(["--size", "2097152", "--tmpfs"])
            .arg(sandbox.path(mount));
    }
    has("bwrap").then(|| finish(bwrap.args(["bash", "-ec", line]), b""))
}
