//! Factory Droid, from its documentation.

use super::{Client, Layout, NOT_RUN, Settings, Switch, TIMEOUT_SECONDS, USUAL, claude, grouped};

pub const CLIENT: Client = Client {
    name: "droid",
    title: "Factory Droid",
    program: "droid",
    recognises: |payload| {
        payload["tool_name"] == "Execute" || std::env::var_os("FACTORY_PROJECT_DIR").is_some()
    },
    borrows_hooks: &["claude"],
    can_ask: |call, even_without| {
        claude::has_prompts(call, even_without)
            && (even_without || call.body["permission_mode"] != "auto-high")
    },
    is_background: |call| call.input["fireAndForget"] == true,
    project_variable: Some("FACTORY_PROJECT_DIR"),
    user_folder: |places| places.home.join(".factory"),
    project_folder: ".factory",
    hook_file: "hooks.json",
    settings: Settings::Hooks {
        entry: |command, stage| grouped(command, stage, TIMEOUT_SECONDS),
        layout: Layout::AtTop,
    },
    layers: &[
        "settings.json",
        "settings.local.json",
        "./.factory/settings.json",
        "./.factory/settings.local.json",
    ],
    switches: &[Switch::Is("/hooksDisabled", true)],
    project_settings: &[".factory/hooks.json"],
    sample: |event| event["tool_name"] = "Execute".into(),
    limits: &[NOT_RUN],
    ..USUAL
};
