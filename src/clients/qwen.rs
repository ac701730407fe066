//! Qwen Code.

use super::{Client, EVENTS_WITH_FAILURE, NO_ASK, NO_REWRITE, Shims, Switch, USUAL, folder, has};

pub const CLIENT: Client = Client {
    name: "qwen",
    title: "Qwen Code",
    program: "qwen",
    recognises: |payload| {
        has(payload, "timestamp")
            && (has(payload, "permission_mode") && payload["tool_name"] == "run_shell_command"
                || std::env::var_os("QWEN_PROJECT_DIR").is_some())
    },
    // It converts their plugins and extensions.
    borrows_hooks: &["claude", "gemini"],
    events: EVENTS_WITH_FAILURE,
    can_rewrite: false,
    is_background: |call| call.input["is_background"] == true,
    session_variables: &["QWEN_CODE_SESSION_ID"],
    project_variable: Some("QWEN_PROJECT_DIR"),
    has_one_session: true,
    shims: Shims::ByPath(&[]),
    user_folder: |places| folder("QWEN_HOME", places, ".qwen"),
    project_folder: ".qwen",
    layers: &[super::by_system(
        "/etc/qwen-code/settings.json",
        "/Library/Application Support/QwenCode/settings.json",
    )],
    switches: &[Switch::Is("/disableAllHooks", true)],
    transcripts: Some("projects/*/chats/*.jsonl"),
    project_settings: &[".qwen/settings.json"],
    sample: |event| event["tool_name"] = "run_shell_command".into(),
    limits: &[NO_REWRITE, NO_ASK],
    ..USUAL
};
