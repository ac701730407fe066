//! `install`, `uninstall` and `doctor`, on a throw-away home.

use crate::sandbox::Sandbox;

const CLIENTS: [&str; 7] = ["claude", "codex", "gemini", "copilot", "vscode", "cursor", "opencode"];
const SETTINGS: &str = "~/.claude/settings.json";
const THEIRS: &str = "{\n\t// mine\n\t\"z\": 1,\n\t\"hooks\": {\"PreToolUse\": [{\"matcher\": \"Bash\", \"hooks\": [{\"type\": \"command\", \"command\": \"lint\"}]},]},\n\t\"a\": \"é\" /* end */\n}\n";

#[test]
fn settings_as_people_save_them_survive_install_and_uninstall() {
    for saved in [
        "",
        "\n",
        "{}",
        "\u{feff}{\"a\": 1}",
        "{\r\n  \"a\": 1\r\n}\r\n",
        "// only a comment\n",
        "{\"hooks\": {}}",
        THEIRS,
    ] {
        let sandbox = Sandbox::new();
        sandbox.write("~/dotfiles/claude.json", saved);
        sandbox
            .bare("mkdir ~/.claude; ln -s ../dotfiles/claude.json ~/.claude/settings.json; chmod 640 ~/dotfiles/*")
            .ok();
        let before = sandbox.tree();
        sandbox.run(&["install", "claude", "--dry-run"]).ok().says("hook --agent claude");
        assert!(sandbox.tree() == before && !sandbox.exists("~/.local"));
        sandbox.run(&["install", "claude"]).ok().says("Covered");
        let installed = sandbox.read(SETTINGS);
        assert!(!saved.contains('\r') || installed.matches('\n').count() == installed.matches("\r\n").count());
        sandbox.run(&["install", "claude"]).ok().says("already");
        assert_eq!(sandbox.read(SETTINGS), installed);
        sandbox.run(&["doctor"]).ok().says("Claude Code: the hook in ~/.claude/settings.json refused");
        sandbox.run(&["uninstall"]).ok();
        assert_eq!(sandbox.tree(), before, "{saved:?}");
    }
}

#[test]
fn uninstall_leaves_what_was_added_since() {
    let sandbox = Sandbox::new();
    sandbox.write(SETTINGS, THEIRS);
    sandbox.run(&["install", "claude"]).ok();
    sandbox.write(SETTINGS, sandbox.read(SETTINGS).replace("\"z\": 1", "\"z\": 2"));
    sandbox.run(&["uninstall", "claude"]).ok();
    let squeezed = |text: &str| text.split_whitespace().collect::<String>().replace(",]", "]").replace(",}", "}");
    assert_eq!(squeezed(&sandbox.read(SETTINGS)), squeezed(&THEIRS.replace("\"z\": 1", "\"z\": 2")));
}

#[test]
fn a_file_that_cannot_be_parsed_is_left_alone() {
    for (saved, cause) in
        [("{\n\"a\": }", "line 2"), ("[]", "not a JSON object"), ("{\"hooks\": 1}", "`hooks` is not an object")]
    {
        let sandbox = Sandbox::new();
        sandbox.write(SETTINGS, saved);
        sandbox
            .run(&["install", "claude", "gemini"])
            .exits(1)
            .says("left alone")
            .says(cause)
            .says("Gemini CLI: set up");
        assert_eq!(sandbox.read(SETTINGS), saved);
    }
}

#[test]
fn every_client_in_both_scopes() {
    for scope in [&[][..], &["--project"]] {
        let sandbox = Sandbox::new();
        sandbox.bare("mkdir ~/.vscode").ok();
        let before = sandbox.tree();
        sandbox.run(&["doctor"]).exits(1).says("reprieve install");
        sandbox.run(&[&["install", "--trust"], scope, &CLIENTS].concat()).ok();
        assert_eq!(sandbox.run(&["doctor"]).ok().stdout.matches("refused a sample disaster").count(), 7);
        assert_eq!(sandbox.run(&["log", "--json"]).stdout.trim(), "[]");
        sandbox.run(&[&["uninstall"], scope].concat()).ok();
        assert_eq!(sandbox.tree(), before, "{scope:?}");
    }
}

#[test]
fn codex_is_trusted_only_on_request() {
    let sandbox = Sandbox::new();
    sandbox.write("~/.codex/config.toml", "# mine\r\nmodel = 'x'\r\n");
    sandbox.run(&["install"]).ok().says("NOT ON YET");
    sandbox.run(&["doctor"]).exits(1).says("not trusted").says("--trust");
    sandbox.run(&["install", "codex", "--trust"]).ok();
    sandbox.run(&["doctor"]).ok();
    sandbox.write("~/.codex/config.toml", sandbox.read("~/.codex/config.toml").replace("'x'", "'y'"));
    sandbox.run(&["uninstall"]).ok();
    assert_eq!(sandbox.read("~/.codex/config.toml"), "# mine\r\nmodel = 'y'\r\n");
}

#[test]
fn doctor_notices_calls_failures_and_a_hook_that_is_gone() {
    let sandbox = Sandbox::new();
    sandbox.run(&["install", "claude"]).ok();
    sandbox.run(&["doctor"]).ok().says("has not called the hook yet");
    sandbox.judge("ls");
    sandbox.run(&["doctor"]).ok().says("last called the hook at");
    sandbox.run(&["hook"]).exits(2);
    sandbox.run(&["doctor"]).exits(1).says("The guard failed 1 time");
    sandbox.write(SETTINGS, sandbox.read(SETTINGS).replace("/bin/reprieve", "/gone/reprieve"));
    sandbox.run(&["doctor"]).exits(1).says("does not work").says("Fix: Run `reprieve install claude`");
}

#[test]
fn a_users_hook_that_also_calls_ours_is_theirs() {
    for command in ["tee -a ~/audit.log | reprieve hook", "~/bin/my-reprieve hook", "lint && reprieve hook"] {
        let (sandbox, theirs) = (Sandbox::new(), THEIRS.replace("lint", command));
        sandbox.write(SETTINGS, &theirs);
        sandbox.run(&["install", "claude"]).ok();
        assert!(sandbox.read(SETTINGS).contains(command));
        sandbox.run(&["uninstall", "claude"]).ok();
        assert!(sandbox.read(SETTINGS).contains(command) && !sandbox.read(SETTINGS).contains("--agent"));
    }
}

#[test]
fn doctor_notices_a_hook_that_is_never_called() {
    let sandbox = Sandbox::new();
    sandbox.run(&["install", "claude"]).ok();
    sandbox.write(".claude/settings.local.json", "{\"disableAllHooks\": true}");
    sandbox.run(&["doctor"]).exits(1).says("settings.local.json turns all hooks off");
    sandbox.write(".claude/settings.local.json", "{}");
    sandbox.write(SETTINGS, sandbox.read(SETTINGS).replace(".*", "Read"));
    sandbox.run(&["doctor"]).exits(1).says("no shell command");
}
