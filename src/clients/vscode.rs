//! VS Code.
use super::Switch;
use serde_json::{Value, json};

use crate::clients::{Client, NOT_RUN, Payload, Shims, claude, copilot, has, reply};

pub const CLIENT: Client = Client {
    name: "vscode",
    title: "VS Code",
    program: "code",
    recognises,
    borrows_hooks: &["claude", "copilot"],
    layers: &[
        super::by_system(
            "~/.config/Code/User/settings.json",
            "~/Library/Application Support/Code/User/settings.json",
        ),
        "./.vscode/settings.json",
    ],
    switches: &[
        Switch::Is("/chat.useHooks", false),
        Switch::Is("/chat.hookFilesLocations/~0~1.copilot~1hooks", false),
    ],
    prefers_project_hooks: true,
    transcripts: None,
    can_ask: claude::has_prompts,
    is_background,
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

/// A call that waits also goes on in the background once its time is up, which only its reply says.
fn is_background(call: &Payload) -> bool {
    let has_timed_out = || {
        let reply = call.body["tool_response"].to_string().to_lowercase();
        call.input["timeout"].is_number()
            && (reply.contains("timed out") || reply.contains("still running"))
    };
    call.input["mode"] == "async" || call.input["isBackground"] == true || has_timed_out()
}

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
