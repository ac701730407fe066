//! Cline. A plugin speaks for it, since a refusal from one of its hook files ends the whole run.

use serde_json::{Value, json};

use super::{Client, NO_ASK, Settings, Switch, USUAL, folder, has, reply};

pub const CLIENT: Client = Client {
    name: "cline",
    title: "Cline",
    program: "cline",
    recognises: |payload| has(payload, "hookName") && has(payload, "taskId"),
    translate,
    reply: |_, answer| {
        let [decision, reason, input, note] = answer.fields();
        reply::object(
            ["cancel", "errorMessage", "overrideInput", "context"],
            [decision.map(|_| true.into()), reason, input, note],
        )
    },
    user_folder: |places| folder("CLINE_DIR", places, ".cline"),
    project_folder: ".cline",
    hook_file: "plugins/reprieve.js",
    settings: Settings::Plugin(include_str!("../../shims/cline.js")),
    layers: &["data/settings/global-settings.json"],
    switches: &[Switch::Lists("/disabledPlugins")],
    transcripts: Some("data/sessions/*/"),
    sample: |event| {
        let call = json!({ "id": "1", "name": "run_commands", "input": { "commands": [event["tool_input"]["command"]] } });
        *event = json!({ "hookName": "tool_call", "taskId": event["session_id"], "workspaceRoots": [event["cwd"]], "tool_call": call });
    },
    limits: &[
        NO_ASK,
        "An `rm` inside a script is undone only within the project. Its editor extensions were not run.",
    ],
    ..USUAL
};

const EVENTS: [(&str, &str); 5] = [
    ("tool_call", "PreToolUse"),
    ("tool_result", "PostToolUse"),
    ("agent_start", "SessionStart"),
    ("prompt_submit", "UserPromptSubmit"),
    ("agent_end", "Stop"),
];

fn translate(body: &mut Value) {
    let Some(name) = body["hookName"].as_str() else {
        return;
    };
    let event = EVENTS
        .iter()
        .find(|(own, _)| *own == name)
        .map_or(name, |(_, usual)| usual);
    let call = body.get("tool_call").unwrap_or(&body["tool_result"]);
    *body = json!({
        "hook_event_name": event, "session_id": body["taskId"], "cwd": body["workspaceRoots"][0],
        "prompt": body["userPromptSubmit"]["prompt"], "tool_use_id": call["id"], "tool_name": call["name"], "tool_input": call["input"],
    });
}
