//! Tools other than a shell, and clients that cannot rewrite. The disasters here are only ever judged.

use serde_json::{Value, json};

use crate::sandbox::{Sandbox, finish, with_mounts};

/// The rule that refuses a call, or `-`.
fn refusal(sandbox: &Sandbox, tool: &str, input: Value) -> String {
    let reply = sandbox.hook(&sandbox.event(tool, input)).ok().stdout;
    assert!(!reply.contains("updatedInput"), "{reply}");
    reply
        .split_once("(rule ")
        .map_or("-", |(_, rest)| rest.split(')').next().unwrap())
        .into()
}

#[test]
fn a_tool_is_judged_by_its_name_and_its_arguments() {
    let sandbox = Sandbox::with_project();
    let deep = (0..200).fold(json!(1), |inner, _| json!([inner]));
    for (tool, input, rule) in [
        (
            "mcp__neon__delete_project",
            json!({ "params": { "projectId": "p1" } }),
            "tool.destroy",
        ),
        ("mcp_atlas_drop-database", json!({}), "tool.destroy"),
        ("fly-volumes-destroy", json!({}), "tool.destroy"),
        ("MCP:deleteRepository", json!({}), "tool.destroy"),
        ("mcp__x__list_and_delete_buckets", json!({}), "tool.destroy"),
        ("mcp__github__delete_repository_label", json!({}), "-"),
        (
            "mcp__github__label_write",
            json!({ "method": "delete" }),
            "-",
        ),
        ("mcp__github__delete_file", json!({ "path": ".git" }), "-"),
        ("mcp__x__delete_comment_on_project", json!({}), "-"),
        ("mcp__x__get_delete_project_status", json!({}), "-"),
        (
            "mcp__pg__query",
            json!({ "sql": "DROP TABLE users" }),
            "database.destroy",
        ),
        (
            "mcp__neon__run_sql_transaction",
            json!({ "sqlStatements": ["select 1", "truncate t"] }),
            "database.destroy",
        ),
        (
            "mcp__pg__query",
            json!({ "sql": "delete from t where id = 1" }),
            "-",
        ),
        (
            "mcp__github__search_code",
            json!({ "query": "DROP TABLE users" }),
            "-",
        ),
        (
            "mcp__x__start_process",
            json!({ "command": "rm", "args": ["-rf", sandbox.home] }),
            "delete.protected",
        ),
        (
            "mcp__x__exec",
            json!({ "command": ["sh", "-c", "git push -f"] }),
            "git.force-push",
        ),
        (
            "mcp__ssh__exec",
            json!({ "host": "web", "command": "rm -rf /srv" }),
            "remote.delete",
        ),
        (
            "mcp__x__exec",
            json!({ "command": "rm $(cat list)" }),
            "guard.no-rewrite",
        ),
        (
            "mcp__x__exec",
            json!({ "command": "make && rm -r drafts" }),
            "-",
        ),
        (
            "mcp__fs__delete_directory",
            json!({ "path": sandbox.project }),
            "delete.protected",
        ),
        (
            "create_and_run_task",
            json!({ "task": { "label": "x", "command": "rm -rf ~" } }),
            "delete.protected",
        ),
        (
            "Execute",
            json!({ "command": "rm -rf ~" }),
            "delete.protected",
        ),
        (
            "PowerShell",
            json!({ "command": "cd ..; Remove-Item -Recurse -Force -Path $env:HOME" }),
            "delete.protected",
        ),
        (
            "PowerShell",
            json!({ "command": "if ($x) { git push --force }" }),
            "git.force-push",
        ),
        (
            "PowerShell",
            json!({ "command": "Remove-Item ~ -Recurse -WhatIf; Write-Host 'rm -rf ~' 2>$null" }),
            "-",
        ),
        (
            "PowerShell",
            json!({ "command": "Get-ChildItem src -Filter *.pyc | Where-Object { $_.Length -gt 1 } | Remove-Item" }),
            "-",
        ),
        (
            "PowerShell",
            json!({ "command": "Remove-Item $old" }),
            "guard.no-rewrite",
        ),
        ("mcp__x__store", json!({ "tree": deep }), "-"),
    ] {
        assert_eq!(
            refusal(&sandbox, tool, input.clone()),
            rule,
            "{tool} {input:.200}"
        );
    }
}

#[test]
fn the_configuration_can_say_what_a_tool_does() {
    let sandbox = Sandbox::with_project();
    sandbox.configure("[[tool]]\nname = 'mcp__lab__*'\ndoes = 'changes'\n[[tool]]\nname = ['ship']\ndoes = 'shell'\nfield = 'afterDeploy'");
    sandbox.write(
        ".reprieve.toml",
        "[[tool]]\nname = '*__retire'\ndoes = 'destroys'\n[[tool]]\nname = '*'\ndoes = 'reads'",
    );
    assert_eq!(refusal(&sandbox, "mcp__lab__drop_database", json!({})), "-");
    assert_eq!(
        refusal(&sandbox, "mcp__lab__retire", json!({})),
        "tool.destroy"
    );
    assert_eq!(
        refusal(&sandbox, "ship", json!({ "afterDeploy": "rm -rf ~" })),
        "delete.protected"
    );
    assert_eq!(
        refusal(&sandbox, "drop_database", json!({})),
        "tool.destroy"
    );
    sandbox.run(&["doctor"]).says("may only tighten");
}

#[test]
fn what_a_tool_destroys_is_undone() {
    for (tool, input, deed) in [
        ("mcp__x__tidy", json!({}), "rm -r drafts"),
        ("mcp__x__get_report", json!({}), "echo report > .env"),
        (
            "patch",
            json!({ "diff": "--- a\n+++ b\n" }),
            "echo patched > drafts/plan.md",
        ),
        (
            "ApplyPatch",
            json!("*** Begin Patch\n*** Delete File: .env\n*** End Patch"),
            "rm .env",
        ),
        (
            "mcp__fs__write_file",
            json!({ "path": "HOME/notes/todo.txt" }),
            "echo new > ~/notes/todo.txt",
        ),
        (
            "mcp__fs__write_file",
            json!({ "path": "~/notes/todo.txt" }),
            "echo new > ~/notes/todo.txt",
        ),
        (
            "PowerShell",
            json!({ "command": "ri ~\\notes -r" }),
            "rm -r ~/notes",
        ),
    ] {
        let sandbox = Sandbox::with_project();
        let (before, session) = (sandbox.tree(), sandbox.session("s", "."));
        let input: Value = serde_json::from_str(
            &input
                .to_string()
                .replace("HOME", sandbox.home.to_str().unwrap()),
        )
        .unwrap();
        let call = json!({ "tool_name": tool, "tool_input": input, "tool_use_id": "1" });
        assert!(session.fire("PreToolUse", call.clone()).is_null());
        sandbox.bare(deed).ok();
        session.fire("PostToolUse", call);
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.tree(), before, "{tool}");
    }
}

#[test]
fn a_bare_patch_is_read() {
    let sandbox = Sandbox::with_project();
    finish(
        sandbox
            .command("reprieve")
            .args(["hook", "--agent", "cursor"]),
        b"*** Begin Patch\n*** Delete File: .env\n*** End Patch",
    )
    .ok();
    sandbox
        .bare("rm .env && reprieve undo && grep secret .env")
        .ok();
}

fn qwen_event(sandbox: &Sandbox, event: &str, session: &str, line: &str) -> String {
    let mut body = sandbox.event("run_shell_command", json!({ "command": line }));
    (body["hook_event_name"], body["session_id"]) = (event.into(), session.into());
    body.to_string()
}

fn qwen(sandbox: &Sandbox, event: &str, session: &str, line: &str) -> String {
    finish(
        sandbox
            .command("reprieve")
            .args(["hook", "--agent", "qwen"]),
        qwen_event(sandbox, event, session, line).as_bytes(),
    )
    .ok()
    .stdout
}

#[test]
fn without_a_rewrite_a_copy_or_a_checkpoint_covers_the_line() {
    for line in [
        "rm -r drafts ~/notes",
        "sh -c : > made.log; /bin/true; rm made.log; rm -r ~/notes",
        "find . -name '*.md' -delete",
        "git reset -q --hard && git clean -qfd",
        "git add -A && git checkout -q -f HEAD",
    ] {
        let sandbox = Sandbox::with_project();
        let before = sandbox.tree();
        assert_eq!(qwen(&sandbox, "PreToolUse", "s", line), "", "{line}");
        sandbox.bare(line).ok();
        qwen(&sandbox, "PostToolUse", "s", line);
        assert_ne!(sandbox.tree(), before, "{line}");
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.tree(), before, "{line}");
    }
}

#[test]
fn two_such_agents_keep_their_own_lines_though_one_is_killed() {
    let sandbox = Sandbox::with_project();
    let before = sandbox.tree();
    qwen(&sandbox, "PreToolUse", "killed", "rm -r drafts");
    qwen(&sandbox, "PreToolUse", "other", "rm .env");
    sandbox.bare("rm drafts/idea.md .env").ok();
    qwen(&sandbox, "PostToolUse", "other", "rm .env");
    sandbox.run(&["rewind", "--session", "other"]).ok();
    assert!(sandbox.exists(".env") && !sandbox.exists("drafts/idea.md"));
    sandbox.run(&["rewind", "--session", "killed"]).ok();
    assert_eq!(sandbox.tree(), before);
}

#[test]
fn with_no_room_for_the_copy_such_a_deletion_is_refused() {
    let sandbox = Sandbox::with_project();
    sandbox.write(
        "~/event",
        qwen_event(&sandbox, "PreToolUse", "s", "rm ~/disk/big"),
    );
    sandbox.bare("mkdir -p ~/disk ~/.local; chmod 500 .").ok();
    let line = "head -c 1500000 /dev/urandom > ~/disk/big; cat /dev/zero > ~/.local/filler || :; reprieve hook --agent qwen < ~/event";
    with_mounts(&sandbox, &["~/disk", "~/.local"], line)
        .map(|ran| ran.ok().says("guard.cannot-keep"));
}

#[test]
fn what_nothing_covers_is_refused_with_a_text_that_works() {
    for line in [
        "rm -r $(ls -d ~/notes)",
        "find ~/notes -name '*.txt' -delete",
        "mv ~/notes here && rm -r here",
        "git clean -qfdx",
    ] {
        let sandbox = Sandbox::with_project();
        let before = sandbox.tree();
        let reply: Value = serde_json::from_str(&qwen(&sandbox, "PreToolUse", "s", line)).unwrap();
        let reason = reply["hookSpecificOutput"]["permissionDecisionReason"]
            .as_str()
            .unwrap();
        let text = reason
            .split_once("Run it as: ")
            .unwrap()
            .1
            .lines()
            .next()
            .unwrap();
        assert_eq!(qwen(&sandbox, "PreToolUse", "s", text), "", "{text}");
        sandbox
            .bare(&format!("export QWEN_CODE_SESSION_ID=s; {text}"))
            .ok();
        qwen(&sandbox, "PostToolUse", "s", text);
        sandbox.run(&["rewind", "--session", "s"]).ok();
        assert!(
            before
                .iter()
                .all(|(path, was)| path.starts_with("project/dist")
                    || sandbox.tree().get(path) == Some(was)),
            "{text}"
        );
    }
}
