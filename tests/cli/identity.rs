//! A call knows its line, and a shim is trusted only where it is reached.

use std::io::Read;
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, finish};

/// The session and the command of the entry that holds `name`.
fn filed_under(sandbox: &Sandbox, name: &str) -> (Value, Value) {
    let log = sandbox.run(&["log", "--json", "-n", "0"]).ok().json();
    let holds = |entry: &&Value| {
        entry["items"]
            .as_array()
            .unwrap()
            .iter()
            .any(|item| item["path"].as_str().unwrap().ends_with(name))
    };
    let entry = log
        .as_array()
        .unwrap()
        .iter()
        .find(holds)
        .unwrap_or_else(|| panic!("{name} is not in {log:#}"));
    (entry["session"].clone(), entry["command"].clone())
}

#[test]
fn sessions_at_work_at_once_keep_their_own_deletions() {
    let sandbox = Sandbox::new();
    sandbox.write("~/tidy.sh", "rm note-$1\n");
    std::thread::scope(|scope| {
        for at in 0..6 {
            let sandbox = &sandbox;
            scope.spawn(move || {
                sandbox.write(format!("~/p{at}/note-{at}"), "mine");
                sandbox
                    .session(&format!("s{at}"), &format!("~/p{at}"))
                    .run(&format!("sh ~/tidy.sh {at}"))
                    .ok();
            });
        }
    });
    for at in 0..6 {
        assert_eq!(
            filed_under(&sandbox, &format!("note-{at}")),
            (json!(format!("s{at}")), json!(format!("sh ~/tidy.sh {at}")))
        );
    }
}

#[test]
fn two_open_lines_of_one_session_are_told_apart() {
    let sandbox = Sandbox::with_project();
    sandbox.write("~/a.sh", "rm ~/notes/todo.txt\n");
    let session = sandbox.session("one", "");
    let ((_, mut first), (_, _never_run)) =
        (session.begin("sh ~/a.sh; true"), session.begin("make"));
    finish(&mut first, b"").ok();
    assert_eq!(filed_under(&sandbox, "todo.txt").1, "sh ~/a.sh; true");
}

#[test]
fn a_line_is_not_taken_for_one_that_it_contains_or_that_the_clients_own_command_does() {
    let line = "sh ~/a.sh; true";
    for other in ["make", "sh ~/a", "make every test pass"] {
        let sandbox = Sandbox::with_project();
        sandbox.write("~/a.sh", "rm ~/notes/todo.txt\n");
        let session = sandbox.session("one", "");
        let mut client = sandbox.command("bash");
        client.args([
            "-c",
            "echo; read -r; bash ~/line.sh; : make every test pass",
        ]);
        let mut client = client
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        client.stdout.take().unwrap().read_exact(&mut [0]).unwrap();
        // Start times come in hundredths of a second.
        std::thread::sleep(Duration::from_millis(30));
        let _open = (session.begin(line), session.begin(other));
        sandbox.write(
            "~/line.sh",
            format!(
                "{} --ignored --exact identity::in_a_session_of_its_own >/dev/null <<<'. {}; {line}'",
                sandbox.copy_of_the_tests().display(),
                session.env_file.display()
            ),
        );
        drop(client.stdin.take());
        assert!(client.wait().unwrap().success());
        assert_eq!(filed_under(&sandbox, "todo.txt").1, line, "beside {other}");
    }
}

#[test]
fn a_rewritten_call_carries_its_line_through_an_empty_environment() {
    let sandbox = Sandbox::with_project();
    sandbox
        .session("one", "")
        .run("env -i /bin/rm -r drafts")
        .ok();
    assert_eq!(filed_under(&sandbox, "drafts").0, "one");
}

#[test]
fn a_call_that_cannot_prove_its_line_borrows_nothing() {
    let sandbox = Sandbox::with_project();
    let _waiting = sandbox.session("one", "").begin("rm -r drafts");
    sandbox
        .bare("~/.local/share/reprieve/shims/rm -r drafts")
        .ok();
    assert_eq!(filed_under(&sandbox, "drafts").0, Value::Null);
}

#[test]
fn a_bare_undo_in_a_session_takes_only_its_own_lines() {
    let sandbox = Sandbox::with_project();
    let (one, two) = (sandbox.session("one", ""), sandbox.session("two", ""));
    one.run("rm -r drafts").ok();
    two.run("rm .env").ok();
    one.run("reprieve undo").ok();
    one.run("reprieve undo").exits(1).says("this session");
    assert!(sandbox.exists("drafts/idea.md") && !sandbox.exists(".env"));
}

#[test]
fn a_name_that_the_shell_has_a_function_for_is_rewritten() {
    let sandbox = Sandbox::with_project();
    sandbox.write(
        "~/.bashrc",
        "unlink() { /usr/bin/unlink \"$@\"; }\nalias rm='rm -v'\n",
    );
    let session = sandbox.session("one", "");
    let is_rewritten = |line: &str| {
        session.fire(
            "PreToolUse",
            json!({ "tool_name": "Bash", "tool_input": { "command": line } }),
        )["updatedInput"]
            .is_object()
    };
    assert_eq!(
        ["rm .env", "unlink .env", "find . -name .env -delete"].map(is_rewritten),
        [false, true, true]
    );
    let piped = b"find() { /usr/bin/find \"$@\"; }\nfind . -name .env -delete\n";
    finish(sandbox.command(&sandbox.reprieve).arg("shell"), piped).ok();
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.read(".env"), "secret\n");
}

#[test]
fn a_stray_key_does_not_outrank_the_installed_name() {
    let sandbox = Sandbox::with_project();
    let call =
        json!({ "tool_name": "Bash", "tool_input": { "command": "/bin/rm .env" }, "turn_id": "1" });
    let reply = sandbox.session("one", "").fire("PreToolUse", call);
    assert!(
        reply["updatedInput"].is_object() && reply["permissionDecision"].is_null(),
        "{reply}"
    );
}

#[test]
fn a_failed_or_background_call_ends_when_it_really_does() {
    let sandbox = Sandbox::with_project();
    let session = sandbox.session("one", "");
    session.run("date > drafts/idea.md; exit 1").exits(1);
    sandbox.write("drafts/idea.md", "by hand");
    sandbox.run(&["undo"]).ok().says("conflict");
    assert_eq!(sandbox.read("drafts/idea.md"), "by hand");

    let (mut call, mut shell) = session.begin("date > drafts/plan.md");
    call["tool_response"] = json!({ "backgroundTaskId": "b1" });
    session.fire("PostToolUse", call.clone());
    session.fire("Stop", json!({}));
    finish(&mut shell, b"").ok();
    let notice = format!(
        "<task-notification><tool-use-id>{}</tool-use-id>",
        call["tool_use_id"].as_str().unwrap()
    );
    session.fire("UserPromptSubmit", json!({ "prompt": notice }));
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.read("drafts/plan.md"), "plan\n");
}

#[test]
fn under_run_the_wrapper_joins_the_line_that_the_hook_has_opened() {
    let sandbox = Sandbox::with_project();
    let line = sandbox.program("script", "rm drafts/idea.md; echo > made");
    let call =
        json!({ "tool_name": "Bash", "tool_input": { "command": line }, "tool_use_id": "t" });
    for (event, mut body) in [
        ("SessionStart", json!({})),
        ("PreToolUse", call.clone()),
        ("PostToolUse", call),
    ] {
        (body["hook_event_name"], body["session_id"], body["cwd"]) =
            (event.into(), "one".into(), json!(sandbox.project));
        sandbox.write(format!("~/{event}"), body.to_string());
    }
    // The client must be no shell, so `find` stands in for it.
    let hook = |event| format!("-exec sh -c 'reprieve hook --agent claude <~/{event}' ';'");
    let client = format!(
        "/usr/bin/find . -maxdepth 0 {} {} -exec ~/.local/share/reprieve/bin/bash -c '. ~/env; {line}' ';' {}",
        hook("SessionStart"),
        hook("PreToolUse"),
        hook("PostToolUse")
    );
    sandbox
        .bare(&format!("CLAUDE_ENV_FILE=~/env reprieve run -- {client}"))
        .ok();
    sandbox.run(&["rewind", "--session", "one"]).ok();
    assert!(sandbox.exists("drafts/idea.md") && !sandbox.exists("made"));
}

#[test]
fn an_agents_script_cannot_act_as_a_person_even_with_its_variables_cleared() {
    let sandbox = Sandbox::with_project();
    let session = sandbox.session("one", ".");
    session.run("rm -r drafts").ok();
    let clean = format!(
        "env -i HOME=$HOME XDG_STATE_HOME=$XDG_STATE_HOME XDG_DATA_HOME=$XDG_DATA_HOME {}",
        sandbox.reprieve.display()
    );
    for action in ["trash empty --yes", "uninstall", "allow a1", "deny a1"] {
        let script = sandbox.program("script", &format!("{clean} {action}; exit $?"));
        let ran = session.run(&script);
        assert_eq!(ran.status, 1);
        ran.says("only a person can");
    }
    sandbox.run(&["undo"]).ok();
    assert!(sandbox.exists("drafts/idea.md"));
}

#[test]
fn an_agent_cannot_undo_another_sessions_command_by_its_id() {
    let sandbox = Sandbox::with_project();
    let (one, two) = (sandbox.session("one", "."), sandbox.session("two", "."));
    one.run("rm -r drafts").ok();
    let log = sandbox.run(&["log", "--json"]).json();
    let undo = format!("reprieve undo {}", log[0]["id"].as_str().unwrap());
    two.run(&undo).says("only its own session");
    assert!(!sandbox.exists("drafts"));
    one.run(&undo).ok();
    assert!(sandbox.exists("drafts/idea.md"));
}

/// Stands in for `setsid`, which a Mac lacks.
#[test]
#[ignore = "another test runs it"]
fn in_a_session_of_its_own() {
    let mut shell = std::process::Command::new("bash");
    shell.args(["-c", &std::io::read_to_string(std::io::stdin()).unwrap()]);
    reprieve_host::terminal::in_new_session(&mut shell, false);
    assert!(shell.status().unwrap().success());
}
