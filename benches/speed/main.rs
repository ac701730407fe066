//! Every speed figure in `docs/performance.md`: whole processes, medians, interleaved with their baseline.
//!
//!     cargo bench                  everything, in a few minutes
//!     cargo bench -- hook shell    some groups: hook, status, shell, journal, trash, large, checkpoint, timeline, rewind, trace, watch, night, database
//!     cargo bench -- scale         a project of 500,000 files, which is left out otherwise
//!
//! `REPRIEVE=PATH` measures another build, and `REPRIEVE_AGAINST=PATH` makes a build the baseline of every row.
//! All of it happens in a temp tree with its own home.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Instant;

use serde_json::{Value, json};

mod checkpoints;
mod databases;
mod night;
mod pair;
mod programs;
mod timeline;

struct Bench {
    home: PathBuf,
    reprieve: String,
}

fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    times[times.len() / 2]
}

fn timed(step: impl FnOnce()) -> f64 {
    let start = Instant::now();
    step();
    start.elapsed().as_secs_f64() * 1e3
}

/// Each closure prepares what it needs, and returns the milliseconds that count.
fn compare(
    what: &str,
    target: &str,
    runs: usize,
    mut ours: impl FnMut() -> f64,
    mut baseline: impl FnMut() -> f64,
) {
    if pair::is_on() {
        return pair::compare(what, runs, ours);
    }
    let (ours, baseline): (Vec<_>, Vec<_>) = (0..runs).map(|_| (ours(), baseline())).unzip();
    let (ours, baseline) = (median(ours), median(baseline));
    println!(
        "| {what} | {ours:.2} | {baseline:.2} | {:.2} | {target} |",
        ours / baseline
    );
}

fn make_files(folder: &Path, folders: usize, each: usize) {
    for sub in (0..folders).map(|at| folder.join(format!("d{at}"))) {
        fs::create_dir_all(&sub).unwrap();
        (0..each).for_each(|at| _ = File::create(sub.join(format!("f{at}"))).unwrap());
    }
}

impl Bench {
    fn command(&self, project: &str, argv: &[&str]) -> Command {
        let mut command = Command::new(argv[0]);
        fs::create_dir_all(self.home.join(project)).unwrap();
        command
            .args(&argv[1..])
            .current_dir(self.home.join(project))
            .env_clear()
            .env("HOME", &self.home);
        command
            .env("PATH", "/usr/local/bin:/usr/bin:/bin")
            .env("PS1", "READY> ")
            .env("TERM", "xterm");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .stderr(Stdio::null());
        command
    }

    fn run(&self, project: &str, argv: &[&str]) -> f64 {
        let mut command = self.command(project, argv);
        timed(|| assert!(command.status().unwrap().success(), "{argv:?} failed"))
    }

    fn sh(&self, project: &str, script: &str) -> f64 {
        self.run(project, &["/bin/sh", "-ec", script])
    }

    fn commit(&self, project: &str) {
        // The pause keeps git from rechecking files that are as new as its index.
        self.sh(project, "git init -q; git add .; git -c gc.auto=0 -c user.name=a -c user.email=a@b commit -qm a; sleep 1.1; git status");
    }

    fn hook<'a>(&'a self, project: &'a str, line: &str) -> impl FnMut() -> f64 + use<'a> {
        let event = json!({ "session_id": "s", "prompt_id": "p", "cwd": self.home.join(project), "hook_event_name": "PreToolUse", "tool_name": "Bash", "tool_input": { "command": line } });
        let file = self.home.join(format!("event-{}", fastrand::u64(..)));
        fs::write(&file, event.to_string()).unwrap();
        move || {
            let mut command = self.command(project, &[&self.reprieve, "hook"]);
            command.stdin(File::open(&file).unwrap());
            timed(|| assert!(command.status().unwrap().success()))
        }
    }

    /// One event of Claude Code, in a session of this name.
    fn fire(&self, project: &str, session: &str, event: &str, call: &Value) -> f64 {
        let mut body = json!({ "session_id": session, "prompt_id": "p", "cwd": self.home.join(project), "hook_event_name": event, "permission_mode": "dontAsk" });
        call.as_object()
            .unwrap()
            .iter()
            .for_each(|(key, value)| body[key] = value.clone());
        let (mut command, (reader, mut writer)) = (
            self.command(project, &[&self.reprieve, "hook"]),
            std::io::pipe().unwrap(),
        );
        writer.write_all(body.to_string().as_bytes()).unwrap();
        drop(writer);
        timed(|| assert!(command.stdin(reader).status().unwrap().success()))
    }

    /// The times of the hook before and after a call, between which `work` is done.
    fn call(
        &self,
        project: &str,
        session: &str,
        tool: &str,
        input: Value,
        work: impl FnOnce(),
    ) -> [f64; 2] {
        let call = json!({ "tool_name": tool, "tool_input": input, "tool_use_id": fastrand::u64(..).to_string() });
        let before = self.fire(project, session, "PreToolUse", &call);
        work();
        [before, self.fire(project, session, "PostToolUse", &call)]
    }

    fn program(&self, project: &str, session: &str, work: impl FnOnce()) -> [f64; 2] {
        self.call(
            project,
            session,
            "Bash",
            json!({ "command": "python3 work.py" }),
            work,
        )
    }

    fn with_home(&self, name: &str) -> Self {
        Self {
            home: self.home.join(name),
            reprieve: self.reprieve.clone(),
        }
    }

    fn hooks(&self) {
        let mut harmless = self.hook("small", "grep -rn TODO src 2>&1 | tail -n 20");
        harmless();
        let peak = nix::sys::resource::getrusage(nix::sys::resource::UsageWho::RUSAGE_CHILDREN)
            .unwrap()
            .max_rss();
        self.sh(
            "small",
            "mkdir node_modules; touch a b node_modules/x; echo node_modules > .gitignore",
        );
        self.commit("small");
        self.run("small", &[&self.reprieve, "install", "claude"]);
        let what = format!(
            "Hook, a line that only reads ({:.1} MB), against `/bin/true`",
            peak as f64 / 1e3
        );
        compare(&what, "1.7, and 8 MB", 1000, harmless, || {
            self.run("small", &["/bin/true"])
        });
        let git = ["/usr/local/bin/git", "/usr/bin/git"]
            .into_iter()
            .find(|path| Path::new(path).exists())
            .unwrap();
        let status = || self.run("small", &[git, "status"]);
        compare(
            "Hook, `rm -rf node_modules`, against `git status`",
            "2",
            200,
            self.hook("small", "rm -rf node_modules"),
            status,
        );
        compare(
            "Hook, `rm` of a committed file, against `git status`",
            "3",
            200,
            self.hook("small", "rm a"),
            status,
        );
        let document = |bytes: usize| {
            format!(
                "cat > new <<E\n{}E",
                "a line of text with $HOME in it\n".repeat(bytes / 32)
            )
        };
        compare(
            "Hook, a 10 MB here-doc, against 1 MB",
            "about 10; 50 ms for 1 MB",
            9,
            self.hook("small", &document(10 << 20)),
            self.hook("small", &document(1 << 20)),
        );
        let commands = |count: usize| {
            (0..count)
                .map(|at| format!("tool --flag file{at}\n"))
                .collect::<String>()
        };
        compare(
            "Hook, 100,000 commands, against 10,000",
            "about 10; 100 ms for 10,000",
            9,
            self.hook("small", &commands(100_000)),
            self.hook("small", &commands(10_000)),
        );
    }

    fn status(&self) {
        self.sh("quiet", "git init -q");
        compare(
            "`status --short`, against `/bin/true`",
            "3",
            500,
            || self.run("quiet", &[&self.reprieve, "status", "--short"]),
            || self.run("quiet", &["/bin/true"]),
        );
    }

    fn large(&self) {
        make_files(&self.home.join("large"), 500, 100);
        self.commit("large");
        make_files(&self.home.join("huge/tree"), 1000, 1000);
        let lines = [
            ("large", "rm -rf *"),
            ("large", "rm -r d1* d2*"),
            ("large", "rm */*"),
            ("large", "git clean -fdx; git reset --hard"),
            ("large", "git push"),
            ("huge", "rm -rf tree"),
            ("huge", "rm tree/*/*"),
            ("huge", "cp -r tree/d1/. tree; mv tree /tmp/x"),
        ];
        if pair::is_on() {
            for (project, line) in lines {
                pair::compare(&format!("Hook, `{line}`"), 5, self.hook(project, line));
            }
        } else {
            self.slowest_hook(&lines);
        }
        let reset = |prefix: &[&str]| {
            self.sh(
                "large",
                "for n in 0 1 2 3 4 5 6 7 8 9; do date +%N > d$n/f0; done",
            );
            self.run("large", &[prefix, &["git", "reset", "--hard"]].concat())
        };
        compare(
            "`git reset --hard`, 10 changed of 50,000, against bare",
            "2",
            15,
            || reset(&[&self.reprieve, "exec"]),
            || reset(&[]),
        );
    }

    fn slowest_hook(&self, lines: &[(&str, &str)]) {
        let time = |project, line| {
            median(
                std::iter::repeat_with(self.hook(project, line))
                    .take(5)
                    .collect(),
            )
        };
        let times = lines
            .iter()
            .map(|(project, line)| (time(project, line), line));
        let (slowest, line) = times.max_by(|a, b| a.0.total_cmp(&b.0)).unwrap();
        println!(
            "| Hook, the slowest of {} lines on 50,000 tracked or 1,000,000 other files (`{line}`) | {slowest:.2} | | | 250 ms |",
            lines.len()
        );
    }

    fn trash(&self) {
        let remove = |prefix: &[&str]| {
            make_files(&self.home.join("trash/tree"), 1000, 100);
            self.run("trash", &[prefix, &["rm", "-rf", "tree"]].concat())
        };
        compare(
            "`reprieve rm -rf` of 100,000 files, against `rm -rf`",
            "0.2",
            5,
            || remove(&[&self.reprieve]),
            || remove(&[]),
        );
        let same_name = |prefix: &[&str], count: usize| {
            make_files(&self.home.join("trash"), count, 1);
            let names: Vec<_> = (0..count).map(|at| format!("d{at}/f0")).collect();
            self.run(
                "trash",
                &[
                    prefix,
                    &["rm"],
                    &names.iter().map(String::as_str).collect::<Vec<_>>(),
                ]
                .concat(),
            )
        };
        compare(
            "5,000 files of one name, against `rm`",
            "10",
            9,
            || same_name(&[&self.reprieve], 5000),
            || same_name(&[], 5000),
        );
        compare(
            "5,000 files of one name, against 500",
            "about 10",
            9,
            || same_name(&[&self.reprieve], 5000),
            || same_name(&[&self.reprieve], 500),
        );
    }

    /// A home whose journal has that many copies of one real entry.
    fn with_journal(&self, entries: usize) -> Self {
        let bench = self.with_home(&format!("journal-{entries}"));
        bench.sh("p", &format!("echo x > f; {} rm f", self.reprieve));
        let store = bench.home.join(".local/state/reprieve");
        let file = fs::read_dir(store.join("journal"))
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        let id = file.file_stem().unwrap().to_str().unwrap();
        let entry = fs::read_to_string(&file).unwrap();
        for new in (0..entries).map(|at| format!("{at:08}")) {
            fs::write(
                store.join(format!("journal/{new}.jsonl")),
                entry.replace(id, &new),
            )
            .unwrap();
        }
        bench.run("p", &[&self.reprieve, "log"]);
        bench
    }

    fn journal(&self) {
        let (long, short) = (self.with_journal(100_000), self.with_journal(100));
        for (at, what) in ["A deletion", "`undo`"].into_iter().enumerate() {
            let round = |bench: &Self| {
                fs::write(bench.home.join("p/g"), "x").unwrap();
                [&["rm", "g"][..], &["undo"]]
                    .map(|args| bench.run("p", &[&[&*self.reprieve], args].concat()))[at]
            };
            compare(
                &format!("{what} with 100,000 journal entries, against 100"),
                "2",
                21,
                || round(&long),
                || round(&short),
            );
        }
    }

    fn on_terminal(&self, argv: &[&str]) -> (File, Child) {
        let pair = nix::pty::openpty(None, None).unwrap();
        nix::fcntl::fcntl(
            &pair.master,
            nix::fcntl::FcntlArg::F_SETFD(nix::fcntl::FdFlag::FD_CLOEXEC),
        )
        .unwrap();
        let mut command = self.command("shell", &[&["setsid", "--ctty"], argv].concat());
        let child = command
            .stdin(pair.slave.try_clone().unwrap())
            .stdout(pair.slave.try_clone().unwrap())
            .stderr(pair.slave)
            .spawn()
            .unwrap();
        let mut master = File::from(pair.master);
        until_prompt(&mut master, "");
        (master, child)
    }

    fn shell(&self) {
        self.run("shell", &[&self.reprieve, "install", "shell"]);
        let start = || self.run("shell", &["/bin/true"]);
        let extra =
            |ours: &[&str], bare: &[&str]| self.run("shell", ours) - self.run("shell", bare);
        compare(
            "What the wrapper adds to `-c true`, against `/bin/true`",
            "",
            500,
            || {
                extra(
                    &[&self.reprieve, "shell", "-c", "true"],
                    &["/bin/bash", "-c", "true"],
                )
            },
            start,
        );
        let wrapped = || self.run("shell", &[&self.reprieve, "shell", "-c", "true"]);
        compare(
            "The wrapper's `-c true`, against bash's",
            "2",
            500,
            wrapped,
            || self.run("shell", &["/bin/bash", "-c", "true"]),
        );
        let shim = self.home.join(".local/share/reprieve/shims/find");
        compare(
            "What a shim adds to a harmless call, against `/bin/true`",
            "1",
            500,
            || extra(&[shim.to_str().unwrap(), "."], &["/usr/bin/find", "."]),
            start,
        );
        let mut terminals = [
            &[&*self.reprieve, "shell", "--norc"][..],
            &["bash", "--norc"],
            &["script", "-qc", "bash --norc", "/dev/null"],
        ]
        .map(|argv| self.on_terminal(argv));
        let [(ours, _), (bare, _), (scripted, _)] = &mut terminals;
        compare(
            "Enter in the wrapper, against bash",
            "5 ms more",
            200,
            || until_prompt(ours, "echo \"$HOME\"\r"),
            || until_prompt(bare, "echo \"$HOME\"\r"),
        );
        let rows = "a line of text in a here-document\r".repeat(600);
        let document = format!("cat > typed <<'E'\r{rows}E\r");
        compare(
            "A typed here-document of 600 lines, against bash",
            "3",
            9,
            || until_prompt(ours, &document),
            || until_prompt(bare, &document),
        );
        fs::write(
            self.home.join("shell/bulk"),
            "a line of ordinary build output, neither long nor short\n".repeat(300_000),
        )
        .unwrap();
        compare(
            "17 MB of output, against `script`",
            "1.11",
            21,
            || until_prompt(ours, "cat bulk\r"),
            || until_prompt(scripted, "cat bulk\r"),
        );
        for (mut master, mut child) in terminals {
            master.write_all(b"exit\r").unwrap();
            child.wait().unwrap();
        }
    }
}

fn until_prompt(master: &mut File, typed: &str) -> f64 {
    let (mut buffer, mut tail) = (vec![0; 1 << 16], Vec::new());
    timed(|| {
        // A long text is echoed while it is still being typed.
        let mut keyboard = master.try_clone().unwrap();
        if typed.len() > 1024 {
            let typed = typed.to_owned();
            std::thread::spawn(move || keyboard.write_all(typed.as_bytes()).unwrap());
        } else {
            keyboard.write_all(typed.as_bytes()).unwrap();
        }
        while !tail
            .strip_suffix(b"\x1b[K")
            .unwrap_or(&tail)
            .ends_with(b"\x1b[?2004hREADY> ")
        {
            let count = master.read(&mut buffer).unwrap();
            tail.extend(&buffer[count.saturating_sub(32)..count]);
        }
    })
}

fn main() {
    let folder = tempfile::tempdir().unwrap();
    let reprieve =
        std::env::var("REPRIEVE").unwrap_or_else(|_| env!("CARGO_BIN_EXE_reprieve").into());
    let chosen: Vec<_> = std::env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    println!("| Work | ms | Baseline, ms | Ratio | Target, at most |\n|---|---|---|---|---|");
    let groups = [
        ("hook", Bench::hooks as fn(&Bench)),
        ("status", Bench::status),
        // The hook's rows leave thousands of lines open, which the wrapper would look through.
        ("shell", |bench| bench.with_home("wrapper").shell()),
        ("journal", Bench::journal),
        ("trash", Bench::trash),
        ("large", Bench::large),
        ("checkpoint", checkpoints::run),
        ("timeline", timeline::run),
        ("rewind", timeline::rewind),
        ("trace", programs::traced),
        ("watch", programs::watched),
        ("night", night::run),
        ("database", databases::run),
        ("scale", checkpoints::at_scale),
    ];
    let run = |name: &str, reprieve: &str| {
        let bench = Bench {
            home: folder.path().join(name),
            reprieve: reprieve.into(),
        };
        fs::create_dir(&bench.home).unwrap();
        for (name, group) in groups {
            if chosen.is_empty() && name != "scale" || chosen.iter().any(|given| given == name) {
                group(&bench);
            }
        }
    };
    match std::env::var("REPRIEVE_AGAINST") {
        Ok(other) => pair::run(|side| run(["this", "that"][side], [&reprieve, &other][side])),
        Err(_) => run("home", &reprieve),
    }
}
