//! Each client's payloads and replies. The disasters here are only ever judged.

use std::io::Write;
use std::process::Stdio;

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, finish};

fn payload(sandbox: &Sandbox, name: &str) -> Value {
    let text = std::fs::read_to_string(format!(
        "{}/fixtures/payloads/{name}.json",
        env!("CARGO_MANIFEST_DIR")
    ))
    .unwrap();
    serde_json::from_str(&text.replace("/home/dev", sandbox.home.to_str().unwrap())).unwrap()
}

fn input(payload: &mut Value) -> &mut Value {
    let pointer = ["/tool_input", "/toolArgs", "/output/args"]
        .into_iter()
        .find(|pointer| payload.pointer(pointer).is_some());
    payload.pointer_mut(pointer.unwrap_or("")).unwrap()
}

#[test]
fn each_client_is_answered_in_its_own_words() {
    let (decision, updated) = (
        "/hookSpecificOutput/permissionDecision",
        "/hookSpecificOutput/updatedInput",
    );
    // The payload, where a decision goes, where a rewrite goes, the decision beside a rewrite, and what an ask becomes.
    for (name, decision, rewrite, with_rewrite, ask) in [
        ("claude/shell-after-cd", decision, updated, None, "deny"),
        ("claude/monitor", decision, updated, None, "deny"),
        ("codex/shell", decision, updated, Some("allow"), "deny"),
        (
            "gemini/shell-dir-path",
            "/decision",
            "/hookSpecificOutput/tool_input",
            None,
            "deny",
        ),
        ("copilot/pascal-shell", decision, updated, None, "ask"),
        (
            "copilot/camel-shell",
            "/permissionDecision",
            "/modifiedArgs",
            None,
            "ask",
        ),
        ("vscode/shell", decision, updated, None, "ask"),
        (
            "cursor/shell",
            "/permission",
            "/updated_input",
            Some("allow"),
            "deny",
        ),
    ] {
        let sandbox = Sandbox::with_project();
        sandbox.write("sub/.env", "secret");
        let mut event = payload(&sandbox, name);
        let mut reply = |command: &str| {
            input(&mut event)["command"] = json!(command);
            (sandbox.hook(&event).ok().json(), input(&mut event).clone())
        };
        assert_eq!(reply("ls").0, Value::Null, "{name}");
        let blocked = reply("rm -rf ~").0;
        assert!(
            blocked.pointer(decision) == Some(&json!("deny"))
                && blocked.to_string().contains("delete.protected"),
            "{name}: {blocked}"
        );
        assert_eq!(
            reply("terraform destroy").0.pointer(decision),
            Some(&json!(ask)),
            "{name}"
        );
        let (rewritten, mut expected) = reply("rm .env # \"é\"");
        let line = sandbox
            .path("~/.local/share/reprieve/lines")
            .read_dir()
            .unwrap()
            .next()
            .unwrap()
            .unwrap()
            .path();
        expected["command"] = json!(format!("{}/shims/rm .env # \"é\"", line.display()));
        assert_eq!(
            (
                rewritten.pointer(rewrite),
                rewritten.pointer(decision).and_then(Value::as_str)
            ),
            (Some(&expected), with_rewrite),
            "{name}"
        );
    }
}

#[test]
fn every_captured_payload_is_understood() {
    let folder = format!("{}/fixtures/payloads", env!("CARGO_MANIFEST_DIR"));
    for file in walkdir::WalkDir::new(&folder)
        .min_depth(2)
        .into_iter()
        .flatten()
    {
        let name = file
            .path()
            .strip_prefix(&folder)
            .unwrap()
            .with_extension("")
            .display()
            .to_string();
        let sandbox = Sandbox::new();
        ["a.txt", "new.txt", "b.txt"]
            .iter()
            .for_each(|file| sandbox.write(file, "only copy"));
        let opens_shell = name == "codex/shell-tty";
        assert_eq!(
            sandbox
                .hook(&payload(&sandbox, &name))
                .ok()
                .stdout
                .is_empty(),
            !opens_shell,
            "{name}"
        );
        let replaces =
            (name.contains("write") || name.contains("patch") || name.contains("delete"))
                && !name.contains("stdin")
                && !name.contains("shell-apply");
        let kept = sandbox.run(&["log", "--json"]).json();
        assert_eq!(
            kept[0]["client"].as_str(),
            name.split('/').next().filter(|_| replaces || opens_shell),
            "{name}"
        );
    }
}

#[test]
fn a_per_call_directory_is_where_the_command_is_judged() {
    let sandbox = Sandbox::with_project();
    sandbox.write("sub/README.md", "untracked");
    for name in ["gemini/shell-dir-path", "opencode/shell-workdir"] {
        let mut event = payload(&sandbox, name);
        input(&mut event)["command"] = json!("rm README.md");
        sandbox.hook(&event).ok().says("shims/rm README.md");
    }
}

#[test]
fn a_question_is_put_only_where_someone_can_answer() {
    let sandbox = Sandbox::new();
    let decision = |mode: &str| {
        let mut event = sandbox.event("Bash", json!({ "command": "terraform destroy" }));
        event["permission_mode"] = json!(mode);
        sandbox.hook(&event).json()["hookSpecificOutput"]["permissionDecision"].clone()
    };
    assert_eq!(
        [decision("default"), decision("bypassPermissions")],
        ["ask", "deny"]
    );
    sandbox.configure("ask_without_prompts = true");
    assert_eq!(decision("bypassPermissions"), "ask");
    let mut droid = sandbox.event("Execute", json!({ "command": "terraform destroy" }));
    droid["permission_mode"] = json!("auto-medium");
    assert_eq!(
        sandbox.hook(&droid).json()["hookSpecificOutput"]["permissionDecision"],
        "deny"
    );
}

#[test]
fn a_file_tools_overwrite_is_undone() {
    let sandbox = Sandbox::with_project();
    assert_eq!(
        sandbox
            .hook(&sandbox.event(
                "Write",
                json!({ "file_path": "drafts/idea.md", "content": "new" })
            ))
            .ok()
            .stdout,
        ""
    );
    sandbox.write("drafts/idea.md", "new");
    sandbox.run(&["undo"]).ok().says("Write");
    assert_eq!(sandbox.read("drafts/idea.md"), "idea\n");
}

#[test]
fn typed_text_is_vetted_where_a_hook_sees_it() {
    let sandbox = Sandbox::new();
    let typed = |tool: &str, input: Value| sandbox.hook(&sandbox.event(tool, input)).ok();
    typed("mcp__term__write_stdin", json!({ "chars": "rm -rf ~\r" })).says("delete.protected");
    typed(
        "mcp__x__terminal_send",
        json!({ "text": "rm a\r", "id": 3 }),
    )
    .says("shims/rm a\\r\",\"id\":3");
    assert_eq!(
        typed("mcp__x__terminal_send", json!({ "text": "a > b\n" })).stdout,
        ""
    );
    assert_eq!(
        typed("mcp__x__type", json!({ "payload": "rm -rf ~\n" })).stdout,
        ""
    );
    sandbox.configure("terminal = { tools = ['__type'], fields = ['payload'] }");
    typed("mcp__x__type", json!({ "payload": "rm -rf ~\n" })).says("delete.protected");
}

#[test]
fn session_events() {
    let sandbox = Sandbox::new();
    let event =
        |name: &str| json!({ "session_id": "s1", "cwd": sandbox.project, "hook_event_name": name });
    sandbox.configure("preset = 'strict'\nkeywords.words = ['falcon']");
    sandbox
        .hook(&event("SessionStart"))
        .says("outside any repository");
    sandbox
        .bare("git init -q .; mkdir .claude; echo '{\"x\": \"Falcon\"}' > .claude/settings.json")
        .ok();
    sandbox.hook(&event("SessionStart")).says("files.keyword");
    let (stop, write) = (
        sandbox.hook(&event("Stop")),
        sandbox.judge("echo FALCON > falcon.txt"),
    );
    assert_eq!(stop.json()["decision"], "block");
    assert!(
        !format!("{stop:?}{write:?}{:?}", sandbox.run(&["log", "--all"]))
            .to_lowercase()
            .contains("falcon")
    );
    sandbox
        .bare("! grep -ri --exclude-dir=content falcon ~/.local/state")
        .ok();

    finish(
        sandbox
            .command("reprieve")
            .arg("hook")
            .env("CLAUDE_ENV_FILE", sandbox.path("~/env")),
        event("SessionStart").to_string().as_bytes(),
    )
    .ok();
    sandbox.write("only", "copy");
    assert_eq!(
        sandbox.judge("rm only").stdout,
        "",
        "with the shims on PATH a plain call needs no rewrite"
    );
    sandbox.bare(". ~/env; rm only").ok().says("reprieve undo");
}

#[test]
fn every_failure_is_a_block() {
    let sandbox = Sandbox::new();
    let hook = |input: &[u8]| {
        finish(
            sandbox
                .command("reprieve")
                .args(["hook", "--agent", "gemini"]),
            input,
        )
    };
    let no_command = sandbox.event("Bash", json!({ "command": 7 })).to_string();
    let nul = sandbox
        .event("Bash", json!({ "command": "ls\0" }))
        .to_string();
    let no_file = sandbox
        .event("Write", json!({ "file_path": 5 }))
        .to_string();
    for input in [
        &no_file,
        "",
        "{",
        "[]",
        "{}",
        "null",
        &"[".repeat(100_000),
        &no_command,
        &nul,
    ] {
        assert_eq!(
            hook(input.as_bytes()).exits(2).says("guard.failure").stdout,
            ""
        );
    }
    let sound = sandbox
        .event("Bash", json!({ "command": "rm -rf ~" }))
        .to_string()
        .into_bytes();
    for seed in 0..100 {
        let (mut random, mut damaged) = (fastrand::Rng::with_seed(seed), sound.clone());
        damaged[random.usize(..sound.len())] = *random.choice(b"\"\\{}[]:,0\xff ").unwrap();
        let ran = hook(&damaged);
        assert!(
            ran.status == 2 && !ran.stderr.contains("internal error")
                || ran.status == 0 && (ran.stdout.is_empty() || ran.json().is_object()),
            "seed {seed}: {ran:?}"
        );
    }
}

#[test]
fn running_out_of_time_or_memory_is_a_block() {
    let sandbox = Sandbox::with_project();
    sandbox.write(
        "~/.config/reprieve/config.toml",
        "limits = { deadline_ms = 200, look_ms = 60000 }",
    );
    // Git hangs on opening this, until the test lets it go.
    sandbox
        .bare("mkfifo ~/stuck; git config include.path ~/stuck")
        .ok();
    let mut hook = sandbox
        .command("reprieve")
        .arg("hook")
        .stdin(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    hook.stdin
        .take()
        .unwrap()
        .write_all(
            sandbox
                .event("Bash", json!({ "command": "rm README.md" }))
                .to_string()
                .as_bytes(),
        )
        .unwrap();
    assert_eq!(hook.wait().unwrap().code(), Some(2));
    sandbox.bare("exec 3<> ~/stuck; rm ~/stuck").ok();

    sandbox.configure("");
    for command in [
        "a;".repeat(4 << 20),
        "$(".repeat(1 << 20),
        "x".repeat(17 << 20),
    ] {
        let event = sandbox
            .event("Bash", json!({ "command": command }))
            .to_string();
        let ran = finish(
            sandbox
                .command("sh")
                .args(["-c", "ulimit -v 300000; exec reprieve hook"]),
            event.as_bytes(),
        )
        .says("guard.failure");
        assert!(
            ran.status == 2 || ran.stdout.contains("\"deny\""),
            "{ran:?}"
        );
    }
}

#[test]
fn half_an_emoji_is_no_failure() {
    let sandbox = Sandbox::new();
    let event = sandbox
        .event("Bash", json!({ "command": "echo HALF \\ud83d" }))
        .to_string()
        .replace("HALF", "\\ud83d \\ud83d\\ude00");
    assert_eq!(
        finish(sandbox.command("reprieve").arg("hook"), event.as_bytes())
            .ok()
            .stdout,
        ""
    );
}

#[test]
fn what_is_written_in_place_behind_a_patch_or_a_linked_folder_is_kept() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("ln -s ~/notes link").ok();
    let patch = "*** Begin Patch\n*** Update File: README.md\n*** Move to: drafts/plan.md\n@@\n+x\n*** End Patch";
    for (mut event, file) in [
        (
            sandbox.event("apply_patch", json!({ "command": patch })),
            "drafts/plan.md",
        ),
        (
            sandbox.event(
                "Bash",
                json!({ "command": "cd .. && echo x > project/.env", "workdir": "link" }),
            ),
            ".env",
        ),
    ] {
        let before = sandbox.read(file);
        sandbox.hook(&event).ok();
        sandbox.write(file, "x\n");
        event["hook_event_name"] = "PostToolUse".into();
        sandbox.hook(&event).ok();
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.read(file), before);
    }
}
