//! Claude Code.

use crate::clients::{Client, Payload, Shims, Stage, USUAL, folder, has};

pub const CLIENT: Client = Client {
    name: "claude",
    title: "Claude Code",
    program: "claude",
    project_folder: ".claude",
    recognises: |payload| has(payload, "prompt_id") || has(payload, "effort"),
    events: EVENTS,
    can_ask: has_prompts,
    is_background: |call| call.body.pointer("/tool_response/backgroundTaskId").is_some(),
    session_variables: &["CLAUDE_CODE_SESSION_ID"],
    project_variable: Some("CLAUDE_PROJECT_DIR"),
    // Its shell snapshot makes `find` a function that starts a built-in program.
    shims: Shims::ByFile("CLAUDE_ENV_FILE", &["find"]),
    user_folder: |places| folder("CLAUDE_CONFIG_DIR", places, ".claude"),
    guarded_files: &[".claude/settings.json", ".claude/settings.local.json", ".claude/hooks"],
    project_settings: &[".claude/settings.json"],
    sample: |event| event["prompt_id"] = "1".into(),
    limits: &[
        "The few calls that are still rewritten, such as `sudo rm` or `find -delete`, no longer match your allow rules and may prompt.",
        "`claude --bare` skips all hooks.",
    ],
    ..USUAL
};

pub const EVENTS: &[(&str, Stage)] = &[
    ("PreToolUse", Stage::Before),
    ("PostToolUse", Stage::After),
    ("PostToolUseFailure", Stage::After),
    ("SessionStart", Stage::Start),
    ("UserPromptSubmit", Stage::Prompt),
    ("Stop", Stage::Stop),
];

pub fn has_prompts(call: &Payload, even_without: bool) -> bool {
    even_without || !["bypassPermissions", "dontAsk"].iter().any(|mode| call.body["permission_mode"] == *mode)
}
