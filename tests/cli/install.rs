//! `install`, `uninstall` and `doctor`, on a throw-away home.

use crate::sandbox::Sandbox;

const CLIENTS: [&str; 11] = [
    "claude", "codex", "gemini", "copilot", "vscode", "cursor", "opencode", "pi", "cline", "qwen",
    "droid",
];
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
        sandbox
            .run(&["install", "claude", "--dry-run"])
            .ok()
            .says("hook --agent claude");
        assert!(sandbox.tree() == before && !sandbox.exists("~/.local"));
        sandbox.run(&["install", "claude"]).ok().says("Covered");
        let installed = sandbox.read(SETTINGS);
        assert!(
            !saved.contains('\r')
                || installed.matches('\n').count() == installed.matches("\r\n").count()
        );
        sandbox.run(&["install", "claude"]).ok().says("already");
        assert_eq!(sandbox.read(SETTINGS), installed);
        sandbox
            .run(&["doctor"])
            .ok()
            .says("Claude Code: the hook in ~/.claude/settings.json refused");
        sandbox.run(&["uninstall"]).ok();
        assert_eq!(sandbox.tree(), before, "{saved:?}");
    }
}

#[test]
fn uninstall_leaves_what_was_added_since() {
    let sandbox = Sandbox::new();
    sandbox.write(SETTINGS, THEIRS);
    sandbox.run(&["install", "claude"]).ok();
    sandbox.write(
        SETTINGS,
        sandbox.read(SETTINGS).replace("\"z\": 1", "\"z\": 2"),
    );
    sandbox.run(&["uninstall", "claude"]).ok();
    let squeezed = |text: &str| {
        text.split_whitespace()
            .collect::<String>()
            .replace(",]", "]")
            .replace(",}", "}")
    };
    assert_eq!(
        squeezed(&sandbox.read(SETTINGS)),
        squeezed(&THEIRS.replace("\"z\": 1", "\"z\": 2"))
    );
}

#[test]
fn a_file_that_cannot_be_parsed_is_left_alone() {
    for (saved, cause) in [
        ("{\n\"a\": }", "line 2"),
        ("[]", "not a JSON object"),
        ("{\"hooks\": 1}", "`hooks` is not an object"),
    ] {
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
        sandbox
            .run(&[&["install", "--trust"], scope, &CLIENTS].concat())
            .ok();
        assert_eq!(
            sandbox
                .run(&["doctor"])
                .ok()
                .stdout
                .matches("refused a sample disaster")
                .count(),
            CLIENTS.len()
        );
        assert_eq!(sandbox.run(&["log", "--json"]).stdout.trim(), "[]");
        let is_written = |path: &std::path::PathBuf| {
            !before.contains_key(path) && sandbox.home.join(path).is_file()
        };
        for file in sandbox.tree().into_keys().filter(is_written) {
            assert_ne!(
                sandbox.verdict(&format!("echo > ~/{}", file.display())),
                "allow",
                "{file:?} is not guarded"
            );
        }
        sandbox.run(&[&["uninstall"], scope].concat()).ok();
        assert_eq!(sandbox.tree(), before, "{scope:?}");
    }
}

#[test]
fn codex_is_trusted_only_on_request() {
    let sandbox = Sandbox::new();
    sandbox.write("~/.codex/config.toml", "# mine\r\nmodel = 'x'\r\n");
    sandbox.run(&["install"]).ok().says("NOT ON YET");
    sandbox
        .run(&["doctor"])
        .exits(1)
        .says("not trusted")
        .says("--trust");
    sandbox.run(&["install", "codex", "--trust"]).ok();
    sandbox.run(&["doctor"]).ok();
    sandbox.write(
        "~/.codex/config.toml",
        sandbox.read("~/.codex/config.toml").replace("'x'", "'y'"),
    );
    sandbox.run(&["uninstall"]).ok();
    assert_eq!(
        sandbox.read("~/.codex/config.toml"),
        "# mine\r\nmodel = 'y'\r\n"
    );
}

#[test]
fn doctor_notices_calls_failures_and_a_hook_that_is_gone() {
    let sandbox = Sandbox::new();
    sandbox.run(&["install", "claude"]).ok();
    sandbox
        .run(&["doctor"])
        .ok()
        .says("has not called the hook yet");
    sandbox.judge("ls");
    sandbox
        .run(&["doctor"])
        .ok()
        .says("last called the hook at");
    sandbox.run(&["hook"]).exits(2);
    sandbox
        .run(&["doctor"])
        .exits(1)
        .says("The guard failed 1 time");
    sandbox.write(
        SETTINGS,
        r#"{"hooks": {"PreToolUse": [{"hooks": [{"command": "/gone/reprieve hook"}]}]}}"#,
    );
    sandbox
        .run(&["doctor"])
        .exits(1)
        .says("does not work")
        .says("Fix: Run `reprieve install claude`");
}

#[test]
fn a_users_hook_that_also_calls_ours_is_theirs() {
    for command in [
        "tee -a ~/audit.log | reprieve hook",
        "~/bin/my-reprieve hook",
        "lint && reprieve hook",
    ] {
        let (sandbox, theirs) = (Sandbox::new(), THEIRS.replace("lint", command));
        sandbox.write(SETTINGS, &theirs);
        sandbox.run(&["install", "claude"]).ok();
        assert!(sandbox.read(SETTINGS).contains(command));
        sandbox.run(&["uninstall", "claude"]).ok();
        assert!(
            sandbox.read(SETTINGS).contains(command) && !sandbox.read(SETTINGS).contains("--agent")
        );
    }
}

#[test]
fn doctor_notices_a_hook_that_is_never_called() {
    let sandbox = Sandbox::new();
    sandbox.run(&["install", "claude"]).ok();
    sandbox.write(".claude/settings.local.json", "{\"disableAllHooks\": true}");
    sandbox
        .run(&["doctor"])
        .exits(1)
        .says("settings.local.json turns all hooks off");
    sandbox.write(".claude/settings.local.json", "{}");
    sandbox.write(SETTINGS, sandbox.read(SETTINGS).replace(".*", "Read"));
    sandbox.run(&["doctor"]).exits(1).says("no shell command");
}

#[test]
fn doctor_reads_what_was_done_to_our_entry() {
    for (client, file, from, to, status, said) in [
        ("claude", SETTINGS, ".*", "mcp__.*", 1, "no shell command"),
        (
            "claude",
            SETTINGS,
            "\"timeout\"",
            "\"async\": true, \"timeout\"",
            1,
            "has `async`",
        ),
        (
            "claude",
            SETTINGS,
            "PreToolUse",
            "Notification",
            1,
            "the hook is gone",
        ),
        (
            "claude",
            SETTINGS,
            "SessionStart",
            "Notification",
            1,
            "differs from what this version installs",
        ),
        (
            "opencode",
            "~/.config/opencode/plugins/reprieve.js",
            "throw new Error",
            "console.log",
            0,
            "is edited",
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&["install", client]).ok();
        assert!(!sandbox.run(&["doctor"]).ok().stdout.contains(said));
        sandbox.write(file, sandbox.read(file).replace(from, to));
        sandbox.run(&["doctor"]).exits(status).says(said);
    }
}

#[test]
fn kimis_tables_join_the_users_own() {
    let file = "~/.kimi-code/config.toml";
    let theirs = "# mine\r\nmodel = 'x'\r\n\r\n[[hooks]]\r\nevent = 'Stop'\r\ncommand = 'lint'\r\n\r\n[other]\r\na = 1\r\n";
    for saved in [
        "",
        "\u{feff}hooks = []\n",
        "hooks = [{ event = 'Stop', command = 'lint' }]\n",
        theirs,
    ] {
        let sandbox = Sandbox::new();
        sandbox.write(file, saved);
        sandbox.run(&["install", "kimi"]).ok();
        sandbox.run(&["install", "kimi"]).ok().says("already");
        sandbox
            .run(&["doctor"])
            .ok()
            .says("Kimi Code: the hook in ~/.kimi-code/config.toml refused");
        assert_eq!(sandbox.read(file).contains("lint"), saved.contains("lint"));
        sandbox.write(file, sandbox.read(file).replace("'x'", "'y'"));
        sandbox.run(&["uninstall"]).ok();
        assert_eq!(sandbox.read(file), saved.replace("'x'", "'y'"));
    }
    Sandbox::new()
        .run(&["install", "kimi", "--project"])
        .exits(1)
        .says("takes no hooks from a project");
}

#[test]
fn uninstall_changes_nothing_unless_it_can_change_everything() {
    for damage in [
        "echo '{ reprieve' > ~/.gemini/settings.json",
        "chmod 500 ~/.gemini",
    ] {
        let sandbox = Sandbox::new();
        sandbox.run(&["install", "claude", "gemini"]).ok();
        sandbox.bare(damage).ok();
        let before = sandbox.tree();
        sandbox
            .run(&["uninstall"])
            .exits(1)
            .says("~/.gemini/settings.json")
            .says("nothing was removed");
        assert!(sandbox.tree() == before && sandbox.exists("~/.local/share/reprieve/bin/bash"));
    }
}

#[test]
fn uninstall_leaves_no_account_without_a_shell() {
    let sandbox = Sandbox::new();
    sandbox.run(&["install", "claude"]).ok();
    sandbox.write(
        "~/passwd",
        format!(
            "bot:x:4242:4242::/:{}/.local/share/reprieve/bin/bash\n",
            sandbox.home.display()
        ),
    );
    if crate::sandbox::has("bwrap") {
        sandbox
            .bare("bwrap --dev-bind / / --ro-bind ~/passwd /etc/passwd reprieve uninstall")
            .exits(1)
            .says("chsh -s /bin/bash bot");
        assert!(sandbox.read(SETTINGS).contains("reprieve"));
    }
}

#[test]
fn doctor_follows_each_clients_own_switches() {
    for (client, file, text) in [
        ("codex", "~/.codex/config.toml", "[features]\nhooks = false"),
        (
            "gemini",
            ".gemini/settings.json",
            r#"{"hooksConfig": {"disabled": ["reprieve hook"]}}"#,
        ),
        (
            "copilot",
            "~/.copilot/settings.json",
            r#"{"disableAllHooks": true}"#,
        ),
        (
            "qwen",
            ".qwen/settings.json",
            r#"{"disableAllHooks": true}"#,
        ),
        (
            "droid",
            "~/.factory/settings.json",
            r#"{"hooksDisabled": true}"#,
        ),
        (
            "cline",
            "~/.cline/data/settings/global-settings.json",
            r#"{"disabledPlugins": ["/x/reprieve.js"]}"#,
        ),
    ] {
        let sandbox = Sandbox::new();
        sandbox.write(file, text);
        sandbox.run(&["install", client, "--trust"]).ok();
        let said = sandbox
            .run(&["doctor"])
            .exits(1)
            .says(&format!(
                "{} turns all hooks off",
                file.trim_start_matches('~')
            ))
            .stdout;
        assert!(
            said.lines()
                .rev()
                .take_while(|row| !row.starts_with("Client "))
                .all(|row| !row.contains(" on ")),
            "{said}"
        );
    }
}

#[test]
fn doctor_knows_of_plugins_old_gits_and_sessions_that_never_called() {
    let sandbox = Sandbox::new();
    sandbox.write(
        "~/plugin/hooks/hooks.json",
        include_str!("../../shims/claude-plugin/hooks/hooks.json"),
    );
    let installed = serde_json::json!({ "plugins": { "reprieve@reprieve": [{ "installPath": sandbox.path("~/plugin") }] } });
    sandbox.write(
        "~/.claude/plugins/installed_plugins.json",
        installed.to_string(),
    );
    sandbox.run(&["doctor"]).exits(1).says("has no hook");
    sandbox.write(
        SETTINGS,
        r#"{"enabledPlugins": {"reprieve@reprieve": true}}"#,
    );
    let said = sandbox
        .run(&["doctor"])
        .ok()
        .says("~/plugin/hooks/hooks.json refused")
        .stdout;
    assert!(!said.contains("differs from"), "{said}");

    sandbox.write("~/old/git", "#!/bin/sh\necho git version 2.30.2\n");
    sandbox
        .bare("chmod +x ~/old/git; PATH=~/old:$PATH reprieve doctor")
        .exits(1)
        .says("Install git 2.31");

    sandbox.run(&["install", "claude"]).ok();
    sandbox
        .bare("touch -t 202001010000 ~/.claude/settings.json")
        .ok();
    sandbox.write("~/.claude/projects/shop/1.jsonl", "");
    sandbox
        .run(&["doctor"])
        .exits(1)
        .says("did not call the hook");
    sandbox.judge("ls");
    sandbox.run(&["doctor"]).ok().says("The guard is on.");
}

#[test]
fn an_older_entry_is_a_problem_and_is_renewed_in_place() {
    let sandbox = Sandbox::new();
    let command = |agent: &str| format!("{} hook --agent {agent}", sandbox.reprieve.display());
    let group = |command: &str| serde_json::json!({ "matcher": ".*", "hooks": [{ "type": "command", "command": command, "timeout": 30 }] });
    sandbox.write(
        SETTINGS,
        serde_json::json!({ "hooks": { "PreToolUse": [group(&command("claude")), group("lint")] } }).to_string(),
    );
    sandbox
        .run(&["doctor"])
        .exits(1)
        .says("differs from what this version installs")
        .says("`lint`");
    sandbox.run(&["install", "claude"]).ok();
    let settings: serde_json::Value = serde_json::from_str(&sandbox.read(SETTINGS)).unwrap();
    assert_eq!(
        settings["hooks"]["PreToolUse"].as_array().unwrap()[1..],
        [group("lint")]
    );
    sandbox.run(&["doctor"]).ok();
}

#[test]
fn droids_own_hooks_are_never_hidden() {
    let sandbox = Sandbox::new();
    let own = r#"{"hooks":{"Stop":[{"hooks":[{"type":"command","command":"chime"}]}]}}"#;
    sandbox.write("~/.factory/settings.json", own);
    sandbox
        .run(&["install", "droid"])
        .ok()
        .says("settings.json");
    assert!(!sandbox.exists("~/.factory/hooks.json"));
    sandbox.run(&["uninstall", "droid"]).ok();
    assert_eq!(sandbox.read("~/.factory/settings.json"), own);

    sandbox.write("~/.factory/hooks.json", "{}");
    sandbox
        .run(&["install", "droid"])
        .exits(1)
        .says("would turn off your Stop hook");
}
