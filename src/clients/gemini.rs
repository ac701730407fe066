//! Gemini CLI.
use super::{Layout, Switch};
use reprieve_host::places::absolute_variable;
use serde_json::{Value, json};
use std::path::{Path, PathBuf};

use crate::clients::{
    Answer, Client, NO_ASK, NO_SHIMS, Payload, Settings, Shims, Stage, TIMEOUT_SECONDS, USUAL,
    grouped, reply,
};

pub const CLIENT: Client = Client {
    name: "gemini",
    message_key: Some("systemMessage"),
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
    user_folder: |places| {
        absolute_variable("GEMINI_CLI_HOME")
            .unwrap_or(places.home.clone())
            .join(".gemini")
    },
    settings: Settings::Hooks {
        entry: |command, stage| grouped(command, stage, TIMEOUT_SECONDS * 1000),
        layout: Layout::UnderHooks,
    },
    layers: &[super::by_system(
        "/etc/gemini-cli/settings.json",
        "/Library/Application Support/GeminiCli/settings.json",
    )],
    rule_files: &[
        "policies/*.toml",
        "./.gemini/policies/*.toml",
        super::by_system(
            "/etc/gemini-cli/policies/*.toml",
            "/Library/Application Support/GeminiCli/policies/*.toml",
        ),
    ],
    switches: &[
        Switch::Is("/hooksConfig/enabled", false),
        Switch::Lists("/hooksConfig/disabled"),
    ],
    plugins: extensions,
    transcripts: Some("tmp/*/chats/*"),
    project_settings: &[".gemini/settings.json"],
    sample: |event| event["tool_name"] = "run_shell_command".into(),
    limits: &[NO_SHIMS, NO_ASK],
    ..USUAL
};

fn word(call: &Payload, answer: Answer) -> Option<Value> {
    match answer.fields() {
        [decision @ Some(_), reason, ..] => reply::object(
            ["decision", "reason", "systemMessage"],
            [decision, reason.clone(), reason],
        ),
        [.., input, _] if call.stage == Some(Stage::Before) => {
            reply::specific(call, reply::object(["tool_input"], [input]))
        }
        fields => reply::specific(call, reply::object(reply::USUAL_KEYS, fields)),
    }
}

/// The last pattern that covers the project says whether an extension is on there.
fn extensions(user: &Path, project: &Path, _: &[Value]) -> Vec<PathBuf> {
    let read = |file: PathBuf| serde_json::from_slice::<Value>(&std::fs::read(file).ok()?).ok();
    let choices = read(user.join("extensions/extension-enablement.json"));
    let here = format!("{}/", project.display());
    let is_enabled = |folder: &PathBuf| {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let mut patterns = choices
            .iter()
            .filter_map(|all| all[&*name]["overrides"].as_array())
            .flatten()
            .filter_map(Value::as_str);
        let covers = |pattern: &&str| {
            pattern
                .strip_suffix('*')
                .map_or(pattern.trim_start_matches('!') == here, |above| {
                    here.starts_with(above.trim_start_matches('!'))
                })
        };
        !patterns
            .rfind(covers)
            .is_some_and(|pattern| pattern.starts_with('!'))
    };
    let source = |folder: PathBuf| {
        let link = read(folder.join(".gemini-extension-install.json"))
            .filter(|install| install["type"] == "link");
        link.and_then(|link| link["source"].as_str().map(PathBuf::from))
            .unwrap_or(folder)
    };
    super::matching(user, "extensions/*/")
        .into_iter()
        .filter(is_enabled)
        .map(|folder| source(folder).join("hooks/hooks.json"))
        .collect()
}
