//! Gemini CLI.
use reprieve_host::places::absolute_variable;
use serde_json::{Value, json};

use crate::clients::{
    Answer, Client, DENY_RULES, NO_ASK, Payload, Settings, Shims, Stage, TIMEOUT_SECONDS, USUAL, grouped, reply,
};

pub const CLIENT: Client = Client {
    name: "gemini",
    title: "Gemini CLI",
    program: "gemini",
    project_folder: ".gemini",
    recognises: |payload| {
        ["BeforeTool", "AfterTool", "BeforeAgent", "AfterAgent"]
            .iter()
            .any(|event| payload["hook_event_name"] == *event)
    },
    events: &[
        ("BeforeTool", Stage::Before),
        ("AfterTool", Stage::After),
        ("SessionStart", Stage::Start),
        ("BeforeAgent", Stage::Prompt),
        ("AfterAgent", Stage::Stop),
    ],
    // It hangs on a question when headless, and nothing in its payload says whether it is.
    can_ask: |_, _| false,
    is_background: |call| call.input["is_background"] == true,
    reply: word,
    keep_going: |_, reason| json!({ "decision": "deny", "reason": reason }),
    has_one_session: true,
    shims: Shims::ByPath(&[]),
    user_folder: |places| absolute_variable("GEMINI_CLI_HOME").unwrap_or(places.home.clone()).join(".gemini"),
    settings: Settings::Hooks {
        entry: |command, stage| grouped(command, stage, TIMEOUT_SECONDS * 1000),
        is_flat: false,
    },
    guarded_files: &[".gemini/settings.json", ".gemini/hooks"],
    project_settings: &[".gemini/settings.json"],
    sample: |event| event["tool_name"] = "run_shell_command".into(),
    limits: &[DENY_RULES, NO_ASK],
    ..USUAL
};

fn word(call: &Payload, answer: Answer) -> Option<Value> {
    match answer.fields() {
        [decision @ Some(_), reason, ..] => {
            reply::object(["decision", "reason", "systemMessage"], [decision, reason.clone(), reason])
        }
        [.., input, _] if call.stage == Some(Stage::Before) => {
            reply::specific(call, reply::object(["tool_input"], [input]))
        }
        fields => reply::specific(call, reply::object(reply::USUAL_KEYS, fields)),
    }
}
