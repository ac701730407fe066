//! Pi.

use serde_json::json;

use super::{Client, NO_ASK, Settings, USUAL, folder, has, reply};

pub const CLIENT: Client = Client {
    name: "pi",
    title: "Pi",
    program: "pi",
    recognises: |payload| has(payload, "toolCallId") && has(payload, "input"),
    translate: |body| {
        if let Some(input) = body.get_mut("input").map(serde_json::Value::take) {
            body["tool_input"] = input;
        }
    },
    reply: reply::to_plugin,
    session_variables: &["PI_SESSION_ID"],
    has_one_session: true,
    brings_shims: true,
    user_folder: |places| folder("PI_CODING_AGENT_DIR", places, ".pi/agent"),
    project_folder: ".pi",
    hook_file: "extensions/reprieve.js",
    settings: Settings::Plugin(include_str!("../../shims/pi.js")),
    transcripts: Some("sessions/*/*.jsonl"),
    project_settings: &[".pi/settings.json"],
    sample: |event| *event = json!({ "session_id": event["session_id"], "cwd": event["cwd"], "toolName": "bash", "toolCallId": "1", "input": event["tool_input"] }),
    limits: &[NO_ASK, "`pi --no-extensions` skips it."],
    ..USUAL
};
