//! VS Code.
use super::Switch;
use serde_json::{Value, json};

use crate::clients::{Client, NOT_RUN, Shims, claude, copilot, has, reply};

pub const CLIENT: Client = Client {
    name: "vscode",
    title: "VS Code",
    program: "code",
    recognises,
    borrows_hooks: &["claude", "copilot"],
    layers: &[
        "~/.config/Code/User/settings.json",
        "./.vscode/settings.json",
    ],
    switches: &[Switch::Is("/chat.useHooks", false)],
    transcripts: None,
    can_ask: claude::has_prompts,
    is_background: |call| call.input["isBackground"] == true,
    reply: reply::usual,
    keep_going: |call, reason| json!({ "hookSpecificOutput": { "hookEventName": call.name, "decision": "block", "reason": reason } }),
    session_variables: &[],
    has_one_session: false,
    shims: Shims::Never,
    project_folder: ".github",
    shares_file_with: Some("copilot"),
    sample: |event| event["tool_name"] = "run_in_terminal".into(),
    limits: &[NOT_RUN],
    ..copilot::CLIENT
};

fn recognises(payload: &Value) -> bool {
    has(payload, "hookEventName")
        || [
            "run_in_terminal",
            "runTerminalCommand",
            "replace_string_in_file",
        ]
        .iter()
        .any(|tool| payload["tool_name"] == *tool)
        || has(payload, "timestamp")
            && has(payload, "transcript_path")
            && payload["hook_event_name"] == "PreToolUse"
}
