//! Sessions, their diffs, and rewinding them.

use serde_json::json;

use crate::sandbox::for_this_sed;
use crate::sandbox::{Sandbox, has, tree, with_mounts};
use crate::terminal::Terminal;

#[test]
fn sessions_are_titled_by_their_prompts_and_fold_their_subagents() {
    let sandbox = Sandbox::with_project();
    let session = sandbox.session("parent-session", ".");
    session.prompt("Tidy up\nwith API_TOKEN=hunter2hunter2 \x1b[2J");
    session.run("rm -r drafts").ok();
    let child = sandbox.session("child", ".");
    child.fire(
        "SessionStart",
        json!({ "parent_session_id": "parent-session" }),
    );
    child.prompt("orders");
    child.edit("README.md", "readme", "title");
    session.prompt("And again");
    let listed = sandbox.run(&["sessions", "--json"]).json();
    assert_eq!(
        (
            listed.as_array().unwrap().len(),
            &listed[0]["files_changed"],
            &listed[0]["losses"]
        ),
        (1, &json!(2), &json!(1))
    );
    let turns = sandbox
        .run(&["sessions", "par"])
        .says("Tidy up with")
        .says("(subagent)")
        .says("And again")
        .stdout;
    assert!(
        !turns.contains("hunter2") && !turns.contains('\x1b') && !turns.contains("orders"),
        "{turns}"
    );
    sandbox.run(&["rewind", "--session", "parent"]).ok();
    assert_eq!(
        (
            sandbox.read("README.md"),
            sandbox.run(&["sessions", "--json"]).json()[0]["losses"].clone()
        ),
        ("readme\n".into(), json!(0))
    );

    sandbox.configure("sessions.titles = false");
    sandbox.session("quiet", ".").prompt("private words");
    sandbox
        .bare("reprieve sessions | grep quiet && ! grep -r 'private words' ~/.local")
        .ok();
    sandbox.wrapped("rm .env").ok();
    assert_eq!(
        sandbox.run(&["sessions", "--json"]).json()[0]["client"],
        "shell"
    );
}

#[test]
fn git_applies_a_diff_of_any_kind_of_file_in_both_directions() {
    let sandbox = Sandbox::with_project();
    sandbox
        .bare(
            "head -c 3000 /dev/urandom > blob; ln -s a link; printf 'a\\r\\nb\\rc' > crlf; touch empty; echo x > type",
        )
        .ok();
    let before = tree(&sandbox.project);
    let session = sandbox.session("s", ".");
    session.run("rm -r drafts; mv README.md 'read me'").ok();
    let code = "head -c 99 /dev/urandom >> blob; ln -sf b link; printf d >> crlf; rm empty type; ln -s t type; chmod +x src/app.py; echo q > \"$(printf 'q\"\\t\\303\\251')\"; touch none";
    session.run(&sandbox.program("p", code)).ok();
    let after = tree(&sandbox.project);
    sandbox
        .bare("reprieve diff --session s > ~/patch && git apply -R ~/patch")
        .ok();
    assert_eq!(tree(&sandbox.project), before);
    sandbox.bare("git apply ~/patch").ok();
    assert_eq!(tree(&sandbox.project), after);
    assert_eq!(
        sandbox.run(&["diff", "--json", "crlf"]).json(),
        json!([{ "path": "crlf", "status": "modified", "added": 1, "removed": 1 }])
    );
}

#[test]
fn a_sessions_diff_leaves_out_others_edits_and_is_safe_on_a_terminal() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("seq 40 > list").ok();
    let session = sandbox.session("s", ".");
    session.edit("list", "3\n", "\x1b]0;three\x07\n");
    sandbox.bare(&for_this_sed("sed -i s/^20$/mine/ list")).ok();
    session.edit("list", "38\n", "late\n");
    assert!(
        !sandbox
            .run(&["diff", "--session", "s"])
            .says("+late")
            .stdout
            .contains("mine")
    );
    Terminal::open(
        &sandbox,
        &["env", "PAGER=sed s/late/paged/", "reprieve", "diff"],
        "xterm",
    )
    .expect("\x1b[32m+\\x1b]0;three")
    .expect("+paged");
}

#[test]
fn a_rewind_confirms_keeps_commits_and_can_be_repeated() {
    let sandbox = Sandbox::with_project();
    let (before, session) = (tree(&sandbox.project), sandbox.session("s", "."));
    session
        .run("echo new > made; git add made; git commit -qm 'Make it'")
        .ok();
    session.run("rm -r drafts").ok();
    let after = tree(&sandbox.project);
    let ask = || {
        Terminal::open(
            &sandbox,
            &["reprieve", "rewind", "--keep-commits", "--session", "s"],
            "xterm",
        )
    };
    assert_eq!(
        ask()
            .expect("Make it")
            .expect("[y/N]")
            .send("n\r")
            .wait()
            .code(),
        Some(1)
    );
    assert_eq!(tree(&sandbox.project), after);
    assert!(ask().expect("[y/N]").send("y\r").wait().success());
    assert_eq!(tree(&sandbox.project), before);
    sandbox.bare("git log --oneline").says("Make it");
    sandbox
        .run(&["rewind", "--session", "s"])
        .ok()
        .says("nothing to change");

    let id = sandbox.run(&["sessions", "s", "--json"]).json()[0]["id"]
        .as_str()
        .unwrap()
        .to_owned();
    sandbox.run(&["undo", &id]).ok();
    assert_eq!(tree(&sandbox.project), after);
    sandbox.run(&["rewind", "--session", "s"]).ok();
    assert_eq!(tree(&sandbox.project), before);
}

#[test]
fn an_agent_rewinds_only_its_own_session() {
    let sandbox = Sandbox::with_project();
    let (one, two) = (sandbox.session("one", "."), sandbox.session("two", "."));
    sandbox.run(&["checkpoint", "start"]).ok();
    one.run("echo 1 > first").ok();
    two.run("echo 2 > second").ok();
    two.run("reprieve rewind --session one")
        .exits(1)
        .says("only its own");
    two.run("reprieve rewind --to start").ok();
    assert!(sandbox.exists("first") && !sandbox.exists("second"));
    sandbox
        .run(&["rewind", "--to", "nonsense"])
        .exits(1)
        .says("no checkpoint");
    sandbox.run(&["rewind", "--to", "1h"]).ok();
    assert!(!sandbox.exists("first"));
}

#[test]
fn edits_that_touch_leave_one_old_version_alongside() {
    let sandbox = Sandbox::with_project();
    sandbox.write("key", "secret\n");
    let session = sandbox.session("s", ".");
    session.edit("key", "secret", "one");
    session.edit("key", "one", "two");
    sandbox.write("key", "mine\n");
    sandbox
        .run(&["rewind", "--session", "s"])
        .ok()
        .says("conflict");
    assert_eq!(sandbox.bare("cat key key.*").stdout, "mine\nsecret\n");
}

#[test]
fn a_path_is_restored_as_it_was_at_a_time() {
    let sandbox = Sandbox::with_project();
    sandbox.write("key", "secret\n");
    let session = sandbox.session("s", ".");
    session.edit("key", "secret", "one");
    sandbox.bare("sleep 0.02");
    let then = jiff::Timestamp::now().to_string();
    sandbox.bare("sleep 0.02");
    session.edit("key", "one", "two");
    session.run("rm key").ok();
    for _ in 0..2 {
        sandbox.run(&["restore", "key", "--at", then.trim()]).ok();
        assert_eq!(sandbox.bare("cat key*").stdout, "one\n");
    }
}

#[test]
fn a_rewind_that_is_killed_or_out_of_room_is_finished_by_the_next() {
    let prepare = || {
        let sandbox = Sandbox::with_project();
        sandbox.write("key", "secret\n");
        let (before, session) = (tree(&sandbox.project), sandbox.session("s", "."));
        session
            .run(&sandbox.program("p", "rm -r drafts; echo x > key; echo y > made"))
            .ok();
        session.edit("key", "x", "z");
        (before, sandbox)
    };
    for (call, nth) in ["write", "linkat", "unlink"]
        .into_iter()
        .flat_map(|call| (1..8).map(move |nth| (call, nth * if call == "write" { 4 } else { 1 })))
        .filter(|_| has("strace"))
    {
        let (before, sandbox) = prepare();
        let ran = sandbox.bare(&format!("strace -o /dev/null -e inject=?{call}:signal=KILL:when={nth} reprieve rewind --session s; reprieve rewind --session s")).ok();
        assert!(
            tree(&sandbox.project) == before,
            "killed at {call} number {nth}: {}",
            ran.stdout
        );
    }
    let (before, sandbox) = prepare();
    let line = "cp -a ~/state/. ~/.local/state; cat /dev/zero > ~/.local/state/fill || true; reprieve rewind --session s || true; rm ~/.local/state/fill; reprieve rewind --session s";
    sandbox.bare("cp -a ~/.local/state ~/state").ok();
    if let Some(ran) = with_mounts(&sandbox, &["~/.local/state"], line) {
        assert!(tree(&sandbox.project) == before, "{ran:#?}");
    }
}

#[test]
fn the_shell_completes_ids() {
    let sandbox = Sandbox::with_project();
    let id = sandbox
        .session("night", ".")
        .run("rm -r drafts")
        .id_after("undo");
    let complete = |words: &str| {
        let call = "COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _reprieve_with_ids reprieve \"${COMP_WORDS[-1]}\" \"${COMP_WORDS[-2]}\"; echo ${COMPREPLY[*]}";
        sandbox
            .bare(&format!(
                ". <(reprieve completions bash); COMP_WORDS=(reprieve {words}); {call}"
            ))
            .stdout
    };
    assert_eq!(
        [
            complete(&format!("undo {}", &id[..2])),
            complete("rewind --session n"),
            complete("rewi")
        ],
        [id + "\n", "night\n".into(), "rewind\n".into()]
    );
}

#[test]
fn a_folder_is_missing_until_the_last_of_its_files_is_back() {
    let sandbox = Sandbox::with_project();
    sandbox.session("s", ".").run("rm -r drafts").ok();
    sandbox.run(&["restore", "drafts/idea.md"]).ok();
    sandbox.run(&["log"]).ok().says("Still missing");
    sandbox.run(&["restore", "drafts/plan.md"]).ok();
    sandbox.run(&["log"]).ok().says("Nothing is missing");
}

#[test]
fn restore_passes_over_the_stump_of_a_file() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("seq 100 >> src/app.py").ok();
    let (session, work) = (sandbox.session("s", "."), sandbox.read("src/app.py"));
    session.run(&sandbox.program("cut", ": > src/app.py")).ok();
    session.run("rm src/app.py").ok();
    for _ in 0..2 {
        sandbox.run(&["restore", "src/app.py"]).ok();
        assert_eq!(sandbox.read("src/app.py"), work);
    }
}

#[test]
fn a_loss_that_was_mended_by_hand_is_not_counted() {
    let sandbox = Sandbox::with_project();
    let session = sandbox.session("s", ".");
    session
        .run(&sandbox.program("away", "mv drafts/idea.md $TMPDIR"))
        .ok();
    sandbox.run(&["sessions"]).says("1 LOST");
    session.run("mv $TMPDIR/idea.md drafts").ok();
    assert!(
        !sandbox
            .run(&["log"])
            .says("Nothing is missing")
            .stdout
            .contains("LOST")
    );
}
