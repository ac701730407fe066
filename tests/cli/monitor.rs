//! The monitor is only a hint: with it, a checkpoint finds just what the walk finds.

use std::fs;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use fastrand::Rng;
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use serde_json::{Value, json};

use crate::sandbox::{Sandbox, finish, scale};

struct Project {
    sandbox: Sandbox,
    monitor: &'static str,
}

#[track_caller]
fn wait_until(what: &str, mut is_so: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "never: {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

impl Project {
    /// It has more committed files than a checkpoint keeps recent notes of.
    fn new(monitor: &'static str) -> Self {
        let sandbox = Sandbox::new();
        sandbox.configure("trace = false");
        sandbox
            .bare(
                "git init -q; for d in a b a/c a/c/d pad; do mkdir $d; for f in x y z; do echo $d$f > $d/$f; done; done
                 for n in $(seq 400); do echo $n > pad/$n; done; mkdir ~/out; ln b/z ~/out/linked
                 git add .; git commit -qm start; echo draft > a/draft; sleep 0.05",
            )
            .ok();
        let project = Self { sandbox, monitor };
        project.line("true");
        project.settle();
        project
    }

    fn fire(&self, mut event: Value, name: &str) {
        event["hook_event_name"] = name.into();
        let mut hook = self.sandbox.command(&self.sandbox.reprieve);
        hook.arg("hook").env("REPRIEVE_MONITOR", self.monitor);
        finish(&mut hook, event.to_string().as_bytes()).ok();
    }

    fn line(&self, code: &str) {
        let mut event = self
            .sandbox
            .event("Bash", json!({ "command": "opaque step" }));
        event["tool_use_id"] = fastrand::u64(..).to_string().into();
        self.fire(event.clone(), "PreToolUse");
        self.sandbox.bare(code);
        self.fire(event, "PostToolUse");
    }

    fn checkpoint(&self) -> PathBuf {
        let all = fs::read_dir(self.sandbox.path("~/.local/state/reprieve/checkpoints")).unwrap();
        all.map(|entry| entry.unwrap().path())
            .find(|folder| folder.join("table").exists())
            .unwrap()
    }

    fn monitors(&self) -> Vec<Pid> {
        let ending = format!("\0monitor\0{}\0", self.sandbox.project.display());
        let is_one = |entry: &fs::DirEntry| {
            fs::read(entry.path().join("cmdline"))
                .is_ok_and(|words| words.ends_with(ending.as_bytes()))
        };
        let all = fs::read_dir("/proc").unwrap().flatten().filter(is_one);
        all.map(|entry| Pid::from_raw(entry.file_name().to_str().unwrap().parse().unwrap()))
            .collect()
    }

    fn bookmark(&self) -> Value {
        let logs = fs::read_dir(self.checkpoint()).unwrap().flatten();
        let log = logs
            .map(|entry| entry.path())
            .find(|path| path.to_str().unwrap().contains("/log-"))
            .unwrap();
        let text = String::from_utf8_lossy(&fs::read(log).unwrap()).into_owned();
        let rest = text.rsplit("\"monitored\":").next().unwrap();
        serde_json::from_str(rest.split(",\"missing_rows").next().unwrap()).unwrap()
    }

    /// Runs lines until the next one will not walk.
    fn settle(&self) {
        wait_until("a monitor answers", || {
            self.line("true");
            self.monitor == "off" || !self.bookmark().is_null()
        });
    }

    fn signal(&self, signal: Signal) {
        for monitor in self.monitors() {
            let _ = kill(monitor, signal);
        }
    }

    /// Each line's changes. What a walk finds afterwards is nobody's, and is listed as that.
    fn history(&self) -> Vec<String> {
        self.sandbox.run(&["checkpoint"]).ok();
        let log = self
            .sandbox
            .run(&["log", "--all", "--json", "-n", "1000"])
            .ok()
            .json();
        let diff = |entry: &Value| {
            let diff = self
                .sandbox
                .run(&["diff", entry["id"].as_str().unwrap()])
                .stdout;
            format!("{}\n{diff}", entry["command"])
        };
        log.as_array().unwrap().iter().map(diff).collect()
    }
}

fn random_step(random: &mut Rng) -> String {
    const FOLDERS: [&str; 7] = ["a", "b", "a/c", "a/c/d", "e", "e/c", "b/new"];
    const STEPS: [&str; 15] = [
        "echo $N >> $D/$F",
        "echo $N >> $D/$F",
        "echo $N > $D/$F",
        "rm $D/$F",
        "mv $D/$F $E/$F",
        "mkdir -p $D; echo $N > $D/$F",
        "mv -T $D $E",
        "mv $D ~/out/away; echo $N >> ~/out/away/$F; mv ~/out/away $D",
        "mv $D ~/out/$N; cp -R ~/out/$N $D; echo $N >> $D/$F",
        "rm -r $D; mkdir $D; echo $N > $D/$F",
        "chmod 700 $D/$F",
        "ln $D/$F $E/link$N; echo $N >> $E/link$N",
        "echo $N >> ~/out/linked",
        "echo $N >> pad/$P",
        "for n in $(seq 200); do echo $N >> pad/$n; done",
    ];
    let step = random.choice(STEPS).unwrap();
    step.replace("$D", random.choice(FOLDERS).unwrap())
        .replace("$E", random.choice(FOLDERS).unwrap())
        .replace("$F", random.choice(["x", "y", "z", "draft"]).unwrap())
        .replace("$P", &random.u32(1..400).to_string())
        .replace("$N", &random.u32(1000..).to_string())
}

#[test]
fn it_finds_what_the_walk_finds_under_random_changes_and_kills() {
    for seed in 0..3 * scale() {
        let mut random = Rng::with_seed(seed);
        let monitored = Project::new("on");
        let walked = Project::new("off");
        let mut story = String::new();
        for _ in 0..25 {
            let code = [(); 2].map(|()| random_step(&mut random)).join("\n");
            story += &format!("{code}\n\n");
            if random.u8(..12) == 0 {
                monitored.signal(Signal::SIGKILL);
            }
            monitored.line(&code);
            walked.line(&code);
        }
        let history = walked.history();
        assert!(history.len() > 5 && walked.monitors().is_empty());
        assert_eq!(monitored.history(), history, "seed {seed}\n{story}");
    }
}

#[test]
fn after_an_overflow_nothing_is_missed() {
    let project = Project::new("on");
    let before = project.bookmark();
    let queue: usize = fs::read_to_string("/proc/sys/fs/inotify/max_queued_events")
        .unwrap()
        .trim()
        .parse()
        .unwrap();
    let monitor = project.monitors()[0];
    project.line(&format!(
        "kill -STOP {monitor}; for n in $(seq {}); do : >> a/y; : >> a/z; done; echo lost > b/x; kill -CONT {monitor}",
        queue / 2 + 10
    ));
    assert!(project.history()[0].contains("+lost"));
    project.settle();
    assert_ne!(project.bookmark()["monitor"], before["monitor"]);
}

#[test]
fn one_that_does_not_answer_costs_no_cover() {
    let project = Project::new("on");
    project.signal(Signal::SIGSTOP);
    project.line("echo other > b/x");
    project.signal(Signal::SIGCONT);
    assert!(project.history()[0].contains("+other"));
}

#[test]
fn monitors_together_leave_half_of_the_watches_and_miss_nothing() {
    let project = Project::new("on");
    let most = reprieve_host::notifications::most_subscriptions().unwrap();
    // It stands for the monitor of a vast project, which leaves three folders to this one.
    let other = project.checkpoint().with_file_name("other/monitor.lock");
    project.sandbox.write(&other, (most / 2 - 3).to_string());
    let claim = fs::File::open(&other).unwrap();
    claim.lock().unwrap();
    let first = project.bookmark()["monitor"].clone();
    project.signal(Signal::SIGKILL);
    wait_until("another monitor answers", || {
        project.line("true");
        !project.bookmark().is_null() && project.bookmark()["monitor"] != first
    });
    let descriptors = fs::read_dir(format!("/proc/{}/fdinfo", project.monitors()[0])).unwrap();
    let details = descriptors.filter_map(|entry| fs::read_to_string(entry.ok()?.path()).ok());
    assert_eq!(
        details.collect::<String>().matches("inotify wd:").count(),
        3
    );
    project.line("for d in a b a/c a/c/d pad; do echo other > $d/x; done");
    assert_eq!(project.history()[0].matches("+other").count(), 5);
}

#[test]
fn the_end_of_a_turn_finds_what_gave_no_notice() {
    let project = Project::new("on");
    project
        .sandbox
        .bare("ln b/x ~/out/x && echo unnoticed >> ~/out/x && rm ~/out/x")
        .ok();
    let copies = || {
        fs::read_dir(project.sandbox.path("~/.local/state/reprieve/content"))
            .unwrap()
            .count()
    };
    project.line("true");
    let before = copies();
    project.fire(project.sandbox.event("", json!({})), "Stop");
    wait_until("the walk copies the file", || copies() > before);
    project.line("echo > b/x");
    project.sandbox.run(&["undo"]).ok();
    assert_eq!(project.sandbox.read("b/x"), "bx\nunnoticed\n");
}

#[test]
fn it_leaves_with_the_session_with_its_checkpoint_and_on_an_upgrade() {
    let project = Project::new("on");
    let mut leave = project.sandbox.event("", json!({}));
    leave["reason"] = "prompt_input_exit".into();
    let mut of_another = leave.clone();
    of_another["session_id"] = "another".into();
    let bookmark = project.bookmark();
    project.fire(of_another, "SessionEnd");
    project.line("true");
    assert_eq!(project.bookmark()["monitor"], bookmark["monitor"]);
    project.fire(leave, "SessionEnd");
    wait_until("it has left with the session", || {
        project.monitors().is_empty()
    });

    project.line("true");
    project.settle();
    let old = project.monitors()[0];
    let program = &project.sandbox.reprieve;
    assert!(
        std::process::Command::new("cp")
            .arg(program)
            .arg(program.with_extension("new"))
            .status()
            .unwrap()
            .success()
    );
    fs::rename(program.with_extension("new"), program).unwrap();
    project.line("true");
    wait_until("it has left on the upgrade", || {
        !project.monitors().contains(&old)
    });

    project.settle();
    fs::remove_dir_all(project.checkpoint()).unwrap();
    wait_until("it has left with its checkpoint", || {
        project.monitors().is_empty()
    });
}

#[test]
fn sixteen_agents_at_once_all_have_their_cover() {
    let sandbox = Sandbox::with_project();
    for agent in 0..16 {
        sandbox.write(format!("drafts/{agent}"), format!("draft {agent}\n"));
    }
    std::thread::scope(|scope| {
        for agent in 0..16 {
            let sandbox = &sandbox;
            scope.spawn(move || {
                let line = sandbox.program(&format!("p{agent}"), &format!("echo > drafts/{agent}"));
                let ran = sandbox.session(&format!("s{agent}"), ".").run(&line).ok();
                assert!(!ran.stderr.contains("no checkpoint"), "{ran:?}");
            });
        }
    });
    for agent in 0..16 {
        sandbox
            .run(&["rewind", "--session", &format!("s{agent}")])
            .ok();
        assert_eq!(
            sandbox.read(&format!("drafts/{agent}")),
            format!("draft {agent}\n")
        );
    }
}
