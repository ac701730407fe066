//! Claude Code.

use super::Switch;
use crate::clients::{
    Client, Layout, Payload, Settings, Shims, Stage, TIMEOUT_SECONDS, USUAL, by_system, folder,
    grouped, has,
};
use reprieve_core::syntax::splice::quote_str;
use reprieve_core::world::WorldExt;
use reprieve_host::world::RealWorld;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

pub const CLIENT: Client = Client {
    name: "claude",
    message_key: Some("systemMessage"),
    title: "Claude Code",
    program: "claude",
    project_folder: ".claude",
    recognises: |payload| has(payload, "prompt_id") || has(payload, "effort"),
    events: EVENTS,
    translate: spell_out_worktree_removal,
    reports_rewrite: true,
    layers: &["./.claude/settings.local.json"],
    managed: by_system(
        &[
            "/etc/claude-code/managed-settings.json",
            "/etc/claude-code/managed-settings.d/*.json",
        ],
        &[
            "/Library/Application Support/ClaudeCode/managed-settings.json",
            "/Library/Application Support/ClaudeCode/managed-settings.d/*.json",
        ],
    ),
    managed_hooks_are_binding: true,
    rule_files: &["remote-settings.json"],
    switches: &[
        Switch::Is("/disableAllHooks", true),
        Switch::OnlyManaged("/allowManagedHooksOnly"),
        Switch::OnlyManagedOrPlugins("/strictPluginOnlyCustomization"),
    ],
    settings: Settings::Hooks {
        entry,
        layout: Layout::UnderHooks,
    },
    plugins,
    transcripts: Some("projects/*/*.jsonl"),
    can_ask: has_prompts,
    is_background: |call| call.background_task().is_some(),
    sandbox_switch: Some("/sandbox/enabled"),
    session_variables: &["CLAUDE_CODE_SESSION_ID"],
    project_variable: Some("CLAUDE_PROJECT_DIR"),
    // Its shell snapshot makes `find` a function that starts a built-in program.
    shims: Shims::ByFile("CLAUDE_ENV_FILE", &["find"]),
    brings_shims: true,
    brings_watch: true,
    user_folder: |places| folder("CLAUDE_CONFIG_DIR", places, ".claude"),
    project_settings: &[".claude/settings.json"],
    sample: |event| event["prompt_id"] = "1".into(),
    limits: &[
        "The few calls that are still rewritten, such as `sudo rm` or `find -delete`, no longer match your allow rules and may prompt.",
        "`claude --bare`, `--safe-mode` and a `--setting-sources` without `user` skip the hook.",
    ],
    ..USUAL
};

const EVENTS: &[(&str, Stage)] = &[
    ("PreToolUse", Stage::Before),
    ("PostToolUse", Stage::After),
    ("PostToolUseFailure", Stage::After),
    ("SessionStart", Stage::Start),
    ("UserPromptSubmit", Stage::Prompt),
    ("Stop", Stage::Stop),
    ("PostToolBatch", Stage::Idle),
    ("SubagentStop", Stage::Idle),
    ("SessionEnd", Stage::Leave),
];

/// Without `onFailure`, a call whose hook timed out would run unchecked.
fn entry(command: &str, stage: Stage) -> Value {
    let mut group = grouped(command, stage, TIMEOUT_SECONDS);
    if stage == Stage::Before {
        group["hooks"][0]["onFailure"] = "block".into();
    }
    group
}

pub fn has_prompts(call: &Payload, even_without: bool) -> bool {
    even_without
        || !["bypassPermissions", "dontAsk"]
            .iter()
            .any(|mode| call.body["permission_mode"] == *mode)
}

/// `ExitWorktree` does what these git commands would, from the main work tree.
fn spell_out_worktree_removal(body: &mut Value) {
    let world = RealWorld::default();
    let is_removal =
        body["tool_name"] == "ExitWorktree" && body["tool_input"]["action"] == "remove";
    let cwd = if is_removal {
        body["cwd"].as_str()
    } else {
        None
    };
    let repo = cwd.and_then(|cwd| world.repository(&world.resolve_existing(cwd.as_ref())));
    let Some(repo) = repo.filter(|repo| repo.git_dir != repo.common_dir) else {
        return;
    };
    let head = std::fs::read_to_string(repo.git_dir.join("HEAD"));
    let branch = head
        .iter()
        .filter_map(|head| head.trim().strip_prefix("ref: refs/heads/"));
    let removal = format!(
        "git worktree remove --force {}",
        quote_str(&repo.root.to_string_lossy())
    );
    let commands: Vec<_> = [removal]
        .into_iter()
        .chain(branch.map(|name| format!("git branch -D {}", quote_str(name))))
        .collect();
    body["tool_input"]["commands"] = json!(commands);
    body["cwd"] = json!(repo.common_dir.with_file_name("").to_string_lossy());
}

fn plugins(user: &Path, _: &Path, layers: &[Value]) -> Vec<PathBuf> {
    let list = std::fs::read(user.join("plugins/installed_plugins.json"))
        .ok()
        .and_then(|text| serde_json::from_slice::<Value>(&text).ok());
    let is_enabled = |name: &str| {
        layers
            .iter()
            .rev()
            .find_map(|layer| layer["enabledPlugins"][name].as_bool())
            == Some(true)
    };
    let enabled = list
        .iter()
        .filter_map(|list| list["plugins"].as_object())
        .flatten()
        .filter(|(name, _)| is_enabled(name));
    enabled
        .filter_map(|(_, copies)| {
            Some(Path::new(copies[0]["installPath"].as_str()?).join("hooks/hooks.json"))
        })
        .collect()
}
