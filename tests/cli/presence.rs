//! The guard is never off in silence. The disasters here are only ever judged.

use serde_json::{Value, json};

use crate::sandbox::eventually;
use crate::sandbox::{Ran, Sandbox, finish};

/// Starts the installed entry for an event as a client does, with no reprieve on PATH but in `folder`.
fn fire(sandbox: &Sandbox, event: &str, folder: &str) -> Ran {
    let settings: Value = serde_json::from_str(&sandbox.read("~/.claude/settings.json")).unwrap();
    let mut body = sandbox.event("Bash", json!({ "command": "rm -rf ~" }));
    body["hook_event_name"] = event.into();
    let mut shell = sandbox.command("/bin/sh");
    shell.args([
        "-c",
        settings["hooks"][event][0]["hooks"][0]["command"]
            .as_str()
            .unwrap(),
    ]);
    finish(
        shell.env(
            "PATH",
            format!("{}:/usr/bin:/bin", sandbox.path(folder).display()),
        ),
        body.to_string().as_bytes(),
    )
}

#[test]
fn the_entry_and_the_wrapper_outlive_an_upgrade_and_otherwise_refuse() {
    let sandbox = Sandbox::new();
    let install = r#"mkdir -p ~/cellar/1 ~/"it's bin"; cp "$(command -v reprieve)" ~/cellar/1; ln -s ../cellar/1/reprieve ~/"it's bin"
        PATH=~/"it's bin":/usr/bin:/bin reprieve install claude"#;
    sandbox.bare(install).ok();
    sandbox.bare(r#"mv ~/cellar/1 ~/cellar/2; ln -sf ../cellar/2/reprieve ~/"it's bin"; ~/.local/share/reprieve/bin/bash -c true"#).ok();
    fire(&sandbox, "PreToolUse", "none")
        .ok()
        .says("delete.protected");

    sandbox.bare("mv ~/cellar ~/moved").ok();
    fire(&sandbox, "PreToolUse", "~/moved/2")
        .ok()
        .says("delete.protected");
    fire(&sandbox, "PreToolUse", "none")
        .exits(2)
        .says("reprieve install claude")
        .says("out of ~/.claude/settings.json");
    for event in ["Stop", "UserPromptSubmit", "PostToolUse"] {
        fire(&sandbox, event, "none").ok();
    }
}

#[test]
fn a_hook_that_is_taken_away_is_reported_to_each_session_once() {
    let sandbox = Sandbox::with_project();
    sandbox.configure("notify = 'cat > event.part && mv event.part event'");
    sandbox.run(&["install", "claude"]).ok();
    let (one, other) = (sandbox.session("one", "."), sandbox.session("other", "."));
    let (silent, wipe) = (
        sandbox.program("silent", ":"),
        sandbox.program("wipe", "echo {} > ~/.claude/settings.json"),
    );
    one.run(&wipe)
        .says("the hook is gone from ~/.claude/settings.json");
    other.run(&silent).says("reprieve install claude");
    assert_eq!(one.run(&silent).stderr, "");
    sandbox.run(&["log"]).says("the hook is gone");
    sandbox.run(&["doctor"]).exits(1).says("the hook is gone");
    sandbox.bare(&eventually("grep -qs gap ~/event")).ok();
    sandbox.run(&["uninstall", "claude"]).ok();
    assert!(!sandbox.run(&["doctor"]).stdout.contains("the hook is gone"));
}

#[test]
fn a_setting_that_turns_hooks_off_is_reported() {
    let sandbox = Sandbox::with_project();
    assert!(
        !sandbox
            .run(&["install", "claude"])
            .ok()
            .stdout
            .contains("NOT ON")
    );
    let disable =
        r#"mkdir -p .claude; echo '{"disableAllHooks": true}' > .claude/settings.local.json"#;
    let said = "`disableAllHooks` in ~/project/.claude/settings.local.json turns the hook off";
    sandbox
        .session("one", ".")
        .run(&sandbox.program("disable", disable))
        .says(said);
    sandbox.run(&["log"]).says(said);
    sandbox.run(&["install", "claude"]).says(said);
    sandbox.write(
        ".claude/settings.local.json",
        r#"{"disableAllHooks": false}"#,
    );
    assert!(
        !sandbox
            .run(&["install", "claude"])
            .ok()
            .stdout
            .contains("NOT ON")
    );
}

#[test]
fn a_plugin_stands_back_only_while_the_settings_hook_is_at_work() {
    let sandbox = Sandbox::new();
    let event = sandbox
        .event("Bash", json!({ "command": "rm -rf ~" }))
        .to_string();
    let acts = || {
        finish(
            sandbox
                .command("reprieve")
                .args(["hook", "--agent", "claude", "--plugin"]),
            event.as_bytes(),
        )
        .ok()
        .stdout
        .contains("deny")
    };
    sandbox.run(&["install", "claude"]).ok();
    assert!(
        acts(),
        "this session began before the settings had the hook"
    );
    sandbox.session("s1", ".");
    assert!(!acts());
    sandbox.write("~/.claude/settings.json", "{}");
    assert!(acts());
}

#[test]
fn the_plugin_and_the_extension_have_the_events_that_install_writes() {
    let sandbox = Sandbox::new();
    sandbox
        .run(&["install", "--project", "claude", "gemini"])
        .ok();
    let claude = (
        include_str!("../../shims/claude-plugin/hooks/hooks.json"),
        ".claude/settings.json",
    );
    for (packaged, file) in [
        claude,
        (
            include_str!("../../shims/gemini-extension/hooks/hooks.json"),
            ".gemini/settings.json",
        ),
    ] {
        let without_message = |text: &str| -> Vec<String> {
            let text = format!("{:#}", serde_json::from_str::<Value>(text).unwrap())
                .replace(" --plugin", "");
            text.lines()
                .map(|line| line.split("to repair that").next().unwrap().into())
                .collect()
        };
        assert_eq!(
            without_message(packaged),
            without_message(&sandbox.read(file))
        );
    }
}
