//! What a program that cannot be read destroys, behind each door and beside other agents.

use crate::sandbox::{Sandbox, finish, has, with_mounts};
use crate::terminal::Terminal;

const PRUNE: &str = "rm -r drafts; echo gone > .env; : > src/app.py; rm README.md; exit 1";

#[test]
fn a_failing_program_is_undone_behind_each_door() {
    type Door = fn(&Sandbox, &str);
    let doors: [(&str, Door); 5] = [
        ("hook", |sandbox, line| {
            _ = sandbox
                .session("s", ".")
                .run(line)
                .exits(1)
                .says("drafts/idea.md")
                .says("reprieve undo")
        }),
        ("a hook that never hears of the end", |sandbox, line| {
            _ = sandbox.agent(line).exits(1)
        }),
        ("-c", |sandbox, line| {
            _ = sandbox.wrapped(line).exits(1).says("reprieve undo")
        }),
        ("pipe", |sandbox, line| {
            _ = finish(
                sandbox.command(&sandbox.reprieve).arg("shell"),
                format!("{line}\necho mine > ~/later\n").as_bytes(),
            )
            .says("reprieve undo")
        }),
        ("terminal", |sandbox, line| {
            sandbox.write("~/.bashrc", "PS1='READY> '\n");
            Terminal::open(sandbox, &["reprieve", "shell"], "xterm")
                .expect("READY> ")
                .send(&format!("{line}\r"))
                .expect("reprieve undo")
                .expect("READY> ");
        }),
    ];
    for (door, run) in doors {
        let sandbox = Sandbox::with_project();
        let before = crate::sandbox::tree(&sandbox.project);
        run(&sandbox, &sandbox.program("prune", PRUNE));
        assert!(!sandbox.exists("drafts"), "{door}");
        sandbox.run(&["undo"]).ok();
        assert_eq!(crate::sandbox::tree(&sandbox.project), before, "{door}");
    }
}

#[test]
fn a_line_that_only_reads_takes_none_and_a_harmless_one_says_nothing() {
    let sandbox = Sandbox::with_project();
    sandbox.agent("cat README.md | grep read; git status").ok();
    assert!(!sandbox.exists("~/.local/state/reprieve/checkpoints"));
    assert_eq!(
        sandbox
            .session("s", ".")
            .run(&sandbox.program(
                "build",
                "echo new > dist/app.js; echo more >> drafts/idea.md; echo x > made"
            ))
            .ok()
            .stderr,
        ""
    );
    sandbox.run(&["log"]).says("Nothing is missing");
}

#[test]
fn committed_text_and_lost_branches_outlive_a_collection_by_git() {
    let sandbox = Sandbox::with_project();
    sandbox
        .bare("git switch -qc side; git commit -qam side; git switch -q main")
        .ok();
    let code = "git branch -qD side; git reflog expire --expire=now --all; git gc -q --prune=now; rm README.md";
    sandbox
        .session("s", ".")
        .run(&sandbox.program("tidy", code))
        .ok()
        .says("side at");
    sandbox.run(&["undo"]).ok();
    assert_eq!(
        sandbox
            .bare("git show side:src/app.py; cat README.md; git fsck")
            .ok()
            .stdout,
        "app\nedited\nreadme\n"
    );
}

#[test]
fn an_untraced_change_while_two_sessions_overlap_is_restored_and_not_rewound() {
    let sandbox = Sandbox::with_project();
    sandbox.configure("trace = false");
    let (one, two) = (sandbox.session("one", "."), sandbox.session("two", "."));
    let (waiting, _) = one.begin(&sandbox.program("slow", "true"));
    let told = two
        .run(&sandbox.program("work", "echo theirs > made; rm drafts/idea.md"))
        .ok();
    assert_eq!(told.stderr, "");
    one.fire("PostToolUse", waiting);
    sandbox
        .run(&["rewind", "--session", "one"])
        .ok()
        .says("someone else may have made that change");
    sandbox
        .run(&["status"])
        .says("idea.md is gone (others were at work too)");
    sandbox.run(&["undo"]).ok();
    assert_eq!(
        [sandbox.read("made"), sandbox.read("drafts/idea.md")],
        ["theirs\n", "idea\n"]
    );
}

#[test]
fn a_killed_checkpoint_costs_the_next_line_nothing() {
    for (call, nth) in ["write", "pwrite64", "rename", "openat"]
        .into_iter()
        .flat_map(|call| (1..=6).map(move |nth| (call, nth * if call == "openat" { 9 } else { 1 })))
        .filter(|_| has("strace"))
    {
        let sandbox = Sandbox::with_project();
        sandbox.bare(&format!(
            "strace -o /dev/null -e inject=?{call}:signal=KILL:when={nth} reprieve checkpoint; true"
        ));
        let before = sandbox.tree();
        sandbox.agent(&sandbox.program("prune", PRUNE));
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.tree(), before, "killed at {call} number {nth}");
    }
}

#[test]
fn on_a_full_disk_the_line_runs_and_the_gap_is_told() {
    let sandbox = Sandbox::with_project();
    let line = format!(
        "reprieve checkpoint; cat /dev/zero > ~/.local/state/fill || true; seq 50000 > new; reprieve shell -c '{}'",
        sandbox.program("p", "echo it ran")
    );
    sandbox.write("~/.local/state/keep", "");
    sandbox.write("~/.local/share/keep", "");
    if let Some(ran) = with_mounts(&sandbox, &["~/.local/state"], &line) {
        ran.ok().says("it ran").says("no checkpoint could be taken");
    }
}

#[test]
fn a_worktree_that_a_program_makes_and_removes_in_the_project_comes_back_with_its_branch() {
    let sandbox = Sandbox::with_project();
    let session = sandbox.session("s", ".");
    let make = "git worktree add -q -b side inner && cd inner && echo saved > saved && git add . && git commit -qm side";
    assert_eq!(session.run(&sandbox.program("make", make)).ok().stderr, "");
    session
        .run(&sandbox.program("drop", "git worktree remove inner && git branch -qD side"))
        .ok();
    sandbox.run(&["undo"]).ok();
    assert_eq!(
        sandbox
            .bare("cd inner && git log -1 --format=%s && git status --short")
            .ok()
            .stdout,
        "side\n"
    );
    assert!(!sandbox.run(&["log", "--all"]).stdout.contains("gap"));
}

#[test]
fn what_a_line_has_trashed_is_not_found_again_as_nobodys_change() {
    let sandbox = Sandbox::with_project();
    let session = sandbox.session("s", ".");
    session.run(&sandbox.program("idle", "true")).ok();
    session.run("/bin/rm -r drafts").ok();
    sandbox.run(&["undo"]).ok();
    let entries = sandbox.run(&["log", "--json"]).json();
    let items = |entry: &serde_json::Value| {
        (
            entry["client"].to_string(),
            entry["items"].as_array().unwrap().len(),
        )
    };
    let found: Vec<_> = entries.as_array().unwrap().iter().map(items).collect();
    assert_eq!(
        found,
        [(r#""reprieve""#.into(), 1), (r#""claude""#.into(), 1)]
    );
}

#[test]
fn a_committed_file_is_no_loss_even_before_the_first_whole_checkpoint() {
    let sandbox = Sandbox::with_project();
    assert_eq!(sandbox.wrapped("rm README.md").ok().stderr, "");
    sandbox.run(&["log"]).says("Nothing is missing");
}

#[test]
fn a_plain_undo_takes_back_a_rewind_and_then_goes_on_as_ever() {
    let sandbox = Sandbox::with_project();
    sandbox.session("one", ".").run("rm .env").ok();
    sandbox.session("two", ".").run("rm -r drafts").ok();
    sandbox.run(&["rewind", "--session", "two"]).ok();
    sandbox.run(&["undo"]).ok().says("reprieve rewind");
    assert!(!sandbox.exists("drafts") && !sandbox.exists(".env"));
    sandbox.run(&["undo"]).ok();
    assert!(sandbox.exists("drafts") && !sandbox.exists(".env"));
}

#[test]
fn lines_whose_ends_are_never_reported_do_not_pile_up() {
    let sandbox = Sandbox::with_project();
    let begin = |command: &str| {
        let input = serde_json::json!({ "command": command });
        let event = serde_json::json!({ "hook_event_name": "PreToolUse", "session_id": "s", "cwd": sandbox.home.join("project"), "tool_name": "Bash", "tool_input": input });
        sandbox.hook(&event).ok();
    };
    begin("python3 prune.py");
    sandbox.bare("rm -r drafts").ok();
    (0..20).for_each(|_| begin("rm README.md"));
    sandbox.write("src/app.py", "a person's later edit\n");
    sandbox.run(&["rewind", "--all", "--session", "s"]).ok();
    assert_eq!(
        (sandbox.read("drafts/idea.md"), sandbox.read("src/app.py")),
        ("idea\n".into(), "a person's later edit\n".into())
    );
}

#[test]
fn a_move_of_a_large_tree_that_no_checkpoint_has_is_left_alone_and_logged() {
    let sandbox = Sandbox::with_project();
    sandbox.configure("limits.walk_entries = 20");
    sandbox
        .bare("mkdir ~/photos && touch ~/photos/{1..30}")
        .ok();
    let session = sandbox.session("s", ".");
    session.run("mv ~/photos pictures; cp README.md .env").ok();
    session.run("mv ~/notes jottings").ok();
    sandbox
        .run(&["log"])
        .ok()
        .says("~/photos has too many files");
    sandbox.run(&["rewind", "--session", "s"]).ok();
    assert!(
        sandbox.exists("pictures/30")
            && sandbox.exists("~/notes/todo.txt")
            && !sandbox.exists("jottings")
    );
    assert_eq!(sandbox.read(".env"), "secret\n");
}

#[test]
fn a_line_whose_end_is_never_reported_can_still_be_undone() {
    let sandbox = Sandbox::with_project();
    let script = sandbox.program("script", "rm drafts/idea.md");
    sandbox.agent_without_end(&script).ok();
    assert!(!sandbox.exists("drafts/idea.md"));
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.read("drafts/idea.md"), "idea\n");
}
