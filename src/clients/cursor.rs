//! Cursor.
use super::Layout;
use serde_json::{Value, json};

use crate::clients::{
    Answer, Client, NO_ASK, NOT_RUN, Payload, Settings, Stage, TIMEOUT_SECONDS, USUAL, has, reply,
};

pub const CLIENT: Client = Client {
    name: "cursor",
    title: "Cursor",
    program: "cursor",
    project_folder: ".cursor",
    recognises: |payload| has(payload, "cursor_version"),
    borrows_hooks: &["claude"],
    project_variable: Some("CURSOR_PROJECT_DIR"),
    events: &[
        ("preToolUse", Stage::Before),
        ("postToolUse", Stage::After),
        ("postToolUseFailure", Stage::After),
        ("sessionStart", Stage::Start),
        ("beforeSubmitPrompt", Stage::Prompt),
        ("stop", Stage::Stop),
    ],
    rule_files: &[
        "cli-config.json",
        "./.cursor/cli.json",
        "~/.claude/settings.json",
    ],
    reply: word,
    keep_going: |_, reason| json!({ "followup_message": reason }),
    user_folder: |places| places.home.join(".cursor"),
    hook_file: "hooks.json",
    settings: Settings::Hooks {
        entry: |command, _| json!({ "command": command, "timeout": TIMEOUT_SECONDS }),
        layout: Layout::Versioned,
    },
    project_settings: &[".cursor/hooks.json"],
    sample: |event| event["cursor_version"] = "1".into(),
    limits: &[NOT_RUN, NO_ASK],
    ..USUAL
};

fn word(call: &Payload, answer: Answer) -> Option<Value> {
    let [decision, reason, input, note] = answer.fields_with_allow();
    if call.stage != Some(Stage::Before) {
        return reply::object(["additional_context"], [note]);
    }
    reply::object(
        [
            "permission",
            "user_message",
            "agent_message",
            "updated_input",
        ],
        [decision, reason.clone(), reason.or(note), input],
    )
}
