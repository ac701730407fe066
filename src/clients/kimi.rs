//! Kimi Code.

use serde_json::Value;

use super::{Client, EVENTS_WITH_FAILURE, NO_ASK, NO_REWRITE, Settings, Shims, USUAL, folder};

pub const CLIENT: Client = Client {
    name: "kimi",
    title: "Kimi Code",
    program: "kimi",
    recognises: |payload| {
        payload["client_type"]
            .as_str()
            .is_some_and(|kind| kind.starts_with("kimi"))
    },
    translate: |body| {
        if let Some(parts) = body["prompt"].as_array() {
            body["prompt"] = Value::from(
                parts
                    .iter()
                    .filter_map(|part| part["text"].as_str())
                    .collect::<Vec<_>>()
                    .join(" "),
            );
        }
    },
    events: EVENTS_WITH_FAILURE,
    can_rewrite: false,
    is_background: |call| call.input["run_in_background"] == true,
    has_one_session: true,
    shims: Shims::ByPath(&[]),
    user_folder: |places| folder("KIMI_CODE_HOME", places, ".kimi-code"),
    hook_file: "config.toml",
    settings: Settings::Tables,
    transcripts: Some("sessions/*/*/"),
    limits: &[NO_REWRITE, NO_ASK],
    ..USUAL
};
