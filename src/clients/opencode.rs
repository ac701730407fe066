//! OpenCode.
use serde_json::json;

use crate::clients::{Client, NO_ASK, Settings, Shims, USUAL, has, reply};

pub const CLIENT: Client = Client {
    name: "opencode",
    title: "OpenCode",
    program: "opencode",
    project_folder: ".opencode",
    recognises: |payload| has(payload, "input") && has(payload, "output"),
    reply: reply::to_plugin,
    // The plugin sets these two.
    session_variables: &["REPRIEVE_OPENCODE_SESSION"],
    call_variable: Some("REPRIEVE_OPENCODE_CALL"),
    shims: Shims::ByPath(&[]),
    brings_shims: true,
    user_folder: |places| places.config_home.join("opencode"),
    hook_file: "plugins/reprieve.js",
    settings: Settings::Plugin(include_str!("../../shims/opencode.js")),
    project_settings: &["opencode.json"],
    sample: |event| *event = json!({ "input": { "tool": "bash", "sessionID": event["session_id"] }, "output": { "args": event["tool_input"] }, "cwd": event["cwd"] }),
    rule_files: &[
        "opencode.json*",
        "config.json",
        "./opencode.json*",
        "./.opencode/opencode.json*",
    ],
    limits: &[NO_ASK],
    ..USUAL
};
