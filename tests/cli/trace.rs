//! The trace: what it keeps, whom it names as the author, and that programs do not notice it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use crate::sandbox::{Sandbox, finish, has, scale};

/// No text of the line or its script shows the path, so only the trace can know it.
fn hidden(sandbox: &Sandbox, name: &str, code: &str) -> String {
    sandbox.write(
        "~/../tmp/where",
        format!("{}/notes", sandbox.home.display()),
    );
    sandbox.program(name, &format!("read -r notes < \"$TMPDIR/where\"\n{code}"))
}

fn wait_until(what: &str, is_so: impl Fn() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !is_so() {
        assert!(Instant::now() < deadline, "it never came to be that {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

fn helpers(sandbox: &Sandbox) -> Vec<i32> {
    let is_ours = |line: Vec<u8>| {
        let line = String::from_utf8_lossy(&line).into_owned();
        line.contains("trace-helper") && line.contains(sandbox.home.to_str().unwrap())
    };
    let entries = std::fs::read_dir("/proc").unwrap().flatten();
    let ours =
        entries.filter(|entry| std::fs::read(entry.path().join("cmdline")).is_ok_and(is_ours));
    ours.filter_map(|entry| entry.file_name().to_str()?.parse().ok())
        .collect()
}

#[test]
fn each_way_to_destroy_a_file_beyond_the_project_is_undone() {
    let sandbox = Sandbox::with_project();
    sandbox
        .bare("mkdir ~/notes/old && echo jan > ~/notes/old/jan.txt")
        .ok();
    let before = sandbox.tree();
    let session = sandbox.session("one", "");
    for code in [
        "rm -r \"$notes\"",
        "echo new > \"$notes\"/todo.txt",
        "cd \"$notes\" && sed -i s/todo/done/ todo.txt",
        "truncate -s 0 \"$notes\"/todo.txt",
        "cp README.md \"$notes\"/old/jan.txt",
        "ln -sf \"$notes\"/todo.txt $TMPDIR/link && echo a > $TMPDIR/own && echo new > $TMPDIR/link",
        "find \"$notes\" -name '*.txt' -delete",
    ] {
        session.run(&hidden(&sandbox, "destroy", code)).ok();
        assert_ne!(sandbox.tree(), before, "{code}");
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.tree(), before, "{code}");
    }
}

#[test]
fn what_was_saved_an_instant_before_a_line_is_not_the_lines_own() {
    let sandbox = Sandbox::with_project();
    let line = hidden(&sandbox, "destroy", "truncate -s 0 \"$notes\"/*/draft");
    for round in 0..12 {
        let name = format!("~/notes/{round}/draft");
        sandbox.write(&name, "the only copy");
        sandbox.wrapped(&line).ok();
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.read(&name), "the only copy", "round {round}");
        sandbox.bare(&format!("rm -r ~/notes/{round}")).ok();
    }
}

#[test]
fn it_can_be_turned_off_but_not_by_a_project() {
    let sandbox = Sandbox::with_project();
    let preload = || sandbox.wrapped("opaque -c 'echo $LD_PRELOAD'").ok().stdout;
    sandbox.write(".reprieve.toml", "trace = false");
    assert!(preload().contains("libreprieve-"));
    sandbox.configure("trace = false");
    assert_eq!(preload(), "\n");
}

#[test]
fn programs_keep_their_own_preload_their_descriptors_and_their_errors() {
    let sandbox = Sandbox::with_project();
    let program = sandbox.program(
        "probe",
        "echo a > a; ls /proc/$$/fd; rm missing; rmdir src; mv missing b; cat < /missing; env -i env; echo \"${LD_PRELOAD%%:*}\"",
    );
    let bare = sandbox.bare(&format!("LD_PRELOAD=libm.so.6 bash -c '{program}'"));
    assert_eq!(
        sandbox.bare(&format!(
            "LD_PRELOAD=libm.so.6 reprieve shell -c '{program}'"
        )),
        bare
    );
}

#[test]
fn no_loader_complains_once_the_library_is_gone() {
    let sandbox = Sandbox::with_project();
    let program = sandbox.program(
        "wait",
        ": > ready; read -r go; printenv LD_PRELOAD || echo none",
    );
    let remover =
        "until [ -e ready ]; do sleep 0.02; done; /bin/rm ~/.local/state/reprieve/trace/*.so; echo";
    let ran = sandbox
        .bare(&format!("({remover}) | reprieve shell -c '{program}'"))
        .ok();
    assert_eq!((&*ran.stdout, &*ran.stderr), ("none\n", ""));
}

#[test]
fn a_killed_helper_stops_nothing_and_is_a_gap() {
    let sandbox = Sandbox::with_project();
    let session = sandbox.session("one", "");
    let (call, mut shell) = session.begin(&sandbox.program("write", "echo new > made.txt"));
    wait_until("a helper runs", || !helpers(&sandbox).is_empty());
    for helper in helpers(&sandbox) {
        nix::sys::signal::kill(
            nix::unistd::Pid::from_raw(helper),
            nix::sys::signal::SIGKILL,
        )
        .unwrap();
    }
    assert_eq!(finish(&mut shell, b"").ok().stderr, "");
    session.fire("PostToolUse", call);
    sandbox.run(&["status"]).says("helper was killed");
    sandbox.run(&["rewind", "--session", "one"]).ok();
    assert!(!sandbox.exists("made.txt"));
}

#[test]
fn the_helper_leaves_by_itself() {
    let sandbox = Sandbox::with_project();
    sandbox
        .wrapped(&sandbox.program("write", "echo new > made.txt"))
        .ok();
    assert_eq!(helpers(&sandbox).len(), 1);
    wait_until("it has left", || helpers(&sandbox).is_empty());
    assert!(!sandbox.run(&["status"]).stdout.contains("helper"));
}

#[test]
fn a_background_servers_writes_go_to_the_line_that_started_it() {
    let sandbox = Sandbox::with_project();
    let server = sandbox.program(
        "server",
        "while [ ! -e $TMPDIR/go ]; do sleep 0.02; done; echo out > served.txt; : > $TMPDIR/done",
    );
    sandbox
        .session("one", "")
        .run(&format!("{server} >/dev/null 2>&1 &"))
        .ok();
    let other = sandbox.program(
        "other",
        ": > $TMPDIR/go; while [ ! -e $TMPDIR/done ]; do sleep 0.02; done",
    );
    sandbox.session("two", "").run(&other).ok();
    sandbox.run(&["rewind", "--session", "two", "--all"]);
    assert!(sandbox.exists("served.txt"));
    sandbox.run(&["rewind", "--session", "one"]).ok();
    assert!(!sandbox.exists("served.txt"));
}

#[test]
fn what_a_static_program_writes_is_still_its_lines() {
    if !has("cc") {
        return;
    }
    let sandbox = Sandbox::with_project();
    sandbox.write(
        "~/../tmp/a.c",
        "#include <stdio.h>\nint main() { return !fopen(\"made.txt\", \"w\"); }",
    );
    sandbox.bare("cd $TMPDIR && cc -static a.c").ok();
    for (name, line) in [
        ("direct", format!("{}/tmp/a.out", sandbox.root.display())),
        ("nested", sandbox.program("run", "$TMPDIR/a.out")),
    ] {
        sandbox.session(name, "").run(&line).ok();
        assert!(sandbox.exists("made.txt"));
        sandbox.run(&["rewind", "--session", name]).ok();
        assert!(!sandbox.exists("made.txt"), "{name}");
    }
}

#[test]
fn a_database_beyond_the_project_is_kept_when_it_is_written_and_not_when_it_is_read() {
    if !has("sqlite3") {
        return;
    }
    for mode in ["delete", "wal"] {
        let sandbox = Sandbox::with_project();
        sandbox.bare(&format!("sqlite3 ~/notes/app.db 'pragma journal_mode={mode}; create table t(a); insert into t values (7)'")).ok();
        let session = sandbox.session("one", "");
        session
            .run(&hidden(
                &sandbox,
                "read",
                "sqlite3 \"$notes\"/app.db 'select a from t'",
            ))
            .ok();
        assert!(
            !sandbox.run(&["log", "--all"]).stdout.contains("app.db"),
            "{mode}"
        );
        session
            .run(&hidden(
                &sandbox,
                "write",
                "sqlite3 \"$notes\"/app.db 'drop table t'",
            ))
            .ok();
        sandbox.run(&["undo"]).ok();
        assert_eq!(
            sandbox
                .bare("sqlite3 ~/notes/app.db 'select a from t'")
                .stdout,
            "7\n",
            "{mode}"
        );
    }
}

/// One step of an agent on its own files, as real programs do it.
fn step(random: &mut fastrand::Rng, agent: usize, round: usize) -> String {
    let old = format!("src/a{agent}-{}.txt", random.usize(..3));
    let new = format!("src/a{agent}-new{round}.txt");
    let change = match random.usize(..7) {
        0 => format!("echo {round} > {new}"),
        1 => format!("sed -i s/row/line{round}/ {old}"),
        2 => format!("mv {old} {new}"),
        3 => format!("rm {old}"),
        4 => format!("mkdir -p out{agent}/deep && cp README.md out{agent}/deep/{round}"),
        5 => format!("chmod +x {old}"),
        _ => format!("seq {round} 9 | tee -a {old}"),
    };
    format!(
        "sleep 0.0{}; {change}; sleep 0.0{}; true",
        random.u8(..9),
        random.u8(..9)
    )
}

#[test]
fn twelve_agents_and_a_person_at_once_are_each_rewound_exactly() {
    const AGENTS: usize = 12;
    for seed in 0..scale() {
        let sandbox = Sandbox::with_project();
        for (agent, file) in (0..AGENTS).flat_map(|agent| (0..3).map(move |file| (agent, file))) {
            sandbox.write(
                format!("src/a{agent}-{file}.txt"),
                format!("row {agent} {file}\n"),
            );
        }
        sandbox
            .bare("git add src/a*-[01].txt && git commit -qm more")
            .ok();
        sandbox.run(&["checkpoint"]).ok();
        let start = sandbox.tree();
        let sandbox = &sandbox;
        std::thread::scope(|scope| {
            let agents: Vec<_> = (0..AGENTS)
                .map(|agent| {
                    scope.spawn(move || {
                        let mut random = fastrand::Rng::with_seed(seed * 100 + agent as u64);
                        let session = sandbox.session(&format!("agent-{agent}"), "");
                        for round in 0..3 {
                            let told = session
                                .run(&sandbox.program(
                                    &format!("step-{agent}"),
                                    &step(&mut random, agent, round),
                                ))
                                .stderr;
                            let is_anothers =
                                |other| other != agent && told.contains(&format!("src/a{other}-"));
                            assert!(
                                !told.contains("mine") && !(0..AGENTS).any(is_anothers),
                                "seed {seed}: {told}"
                            );
                        }
                    })
                })
                .collect();
            for count in (0..).take_while(|_| !agents.iter().all(|agent| agent.is_finished())) {
                sandbox.write(format!("mine/{count}.txt"), format!("the person's {count}"));
                std::thread::sleep(Duration::from_millis(150));
            }
        });
        let mut expected = sandbox.tree();
        for agent in 0..AGENTS {
            let is_its = |path: &std::path::PathBuf| {
                path.to_str()
                    .unwrap()
                    .starts_with(&format!("project/src/a{agent}-"))
                    || path.starts_with(format!("project/out{agent}"))
            };
            expected.retain(|path, _| !is_its(path));
            expected.extend(
                start
                    .clone()
                    .into_iter()
                    .filter(|(path, _)| is_its(path))
                    .collect::<BTreeMap<_, _>>(),
            );
            let said = sandbox.run(&["rewind", "--session", &format!("agent-{agent}")]);
            let now = sandbox.tree();
            let differing: Vec<_> = now
                .keys()
                .chain(expected.keys())
                .filter(|path| now.get(*path) != expected.get(*path))
                .collect();
            assert!(
                differing.is_empty(),
                "seed {seed}, agent {agent}: {differing:?} {said:#?}"
            );
        }
    }
}
