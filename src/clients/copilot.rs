//! Copilot CLI.
use super::{Layout, Switch};
use bstr::ByteSlice;
use reprieve_host::process::Process;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

use crate::clients::{
    Answer, Client, EVENTS_WITH_FAILURE, NO_SHIMS, Payload, Settings, Shims, Stage,
    TIMEOUT_SECONDS, USUAL, folder, has, reply,
};

pub const CLIENT: Client = Client {
    name: "copilot",
    title: "Copilot CLI",
    program: "copilot",
    recognises: |payload| {
        has(payload, "toolName") || has(payload, "timestamp") && !has(payload, "transcript_path")
    },
    borrows_hooks: &["claude"],
    events: EVENTS_WITH_FAILURE,
    can_ask,
    is_background: |call| call.input["mode"] == "async",
    reply: word,
    session_variables: &["COPILOT_AGENT_SESSION_ID"],
    has_one_session: true,
    shims: Shims::ByPath(&["/usr/local/bin"]),
    user_folder: |places| folder("COPILOT_HOME", places, ".copilot"),
    project_folder: ".github",
    hook_file: "hooks/reprieve.json",
    settings: Settings::Hooks {
        entry: |command, _| json!({ "type": "command", "command": command, "timeout": TIMEOUT_SECONDS }),
        layout: Layout::Versioned,
    },
    layers: &[
        "config.json",
        "settings.json",
        "./.github/copilot/settings.json",
        "./.github/copilot/settings.local.json",
    ],
    rule_files: &[
        "permissions-config.json",
        "./.claude/settings.json",
        "./.claude/settings.local.json",
    ],
    switches: &[Switch::Is("/disableAllHooks", true)],
    plugins: other_hook_files,
    transcripts: Some("session-state/*"),
    project_settings: &[".github/hooks/reprieve.json", ".claude/settings.json"],
    sample: |event| event["timestamp"] = "2026-01-01T00:00:00Z".into(),
    limits: &[NO_SHIMS],
    ..USUAL
};

fn can_ask(_: &Payload, even_without_prompts: bool) -> bool {
    let runs_unattended = |arguments: Vec<Vec<u8>>| {
        let is_flag = |argument: &Vec<u8>| {
            ["--allow-all", "--yolo", "--no-ask-user"]
                .iter()
                .any(|flag| argument.starts_with_str(flag))
        };
        arguments
            .iter()
            .take(2)
            .any(|word| word.contains_str("copilot"))
            && arguments.iter().any(is_flag)
    };
    even_without_prompts
        || std::env::var_os("COPILOT_ALLOW_ALL").is_none()
            && !Process::lineage()
                .iter()
                .map(Process::arguments)
                .any(runs_unattended)
}

fn word(call: &Payload, answer: Answer) -> Option<Value> {
    if has(&call.body, "hook_event_name") && call.stage != Some(Stage::After) {
        return reply::usual(call, answer);
    }
    reply::object(
        [
            "permissionDecision",
            "permissionDecisionReason",
            "modifiedArgs",
            "additionalContext",
        ],
        answer.fields(),
    )
}

/// It loads every file in the folders that ours is in.
fn other_hook_files(user: &Path, project: &Path, _: &[Value]) -> Vec<PathBuf> {
    let all = [user.join("hooks"), project.join(".github/hooks")]
        .into_iter()
        .flat_map(|folder| super::matching(&folder, "*.json"));
    all.filter(|file| !file.ends_with(CLIENT.hook_file))
        .collect()
}
