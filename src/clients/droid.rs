//! Factory Droid, from its documentation.

use reprieve_host::places::absolute_variable;

use super::{Client, Layout, NO_ASK, NOT_RUN, Settings, Switch, TIMEOUT_SECONDS, USUAL, grouped};

pub const CLIENT: Client = Client {
    name: "droid",
    title: "Factory Droid",
    program: "droid",
    recognises: |payload| {
        payload["tool_name"] == "Execute" || std::env::var_os("FACTORY_PROJECT_DIR").is_some()
    },
    borrows_hooks: &["claude"],
    // It only logs a question, and goes on by its own level of autonomy.
    can_ask: |_, _| false,
    is_background: |call| call.input["fireAndForget"] == true,
    project_variable: Some("FACTORY_PROJECT_DIR"),
    user_folder: |places| {
        let home = absolute_variable("FACTORY_HOME_OVERRIDE");
        home.unwrap_or(places.home.clone()).join(".factory")
    },
    project_folder: ".factory",
    hook_file: "hooks.json",
    older_hook_files: &["hooks/hooks.json", "settings.json"],
    settings: Settings::Hooks {
        entry: |command, stage| grouped(command, stage, TIMEOUT_SECONDS),
        layout: Layout::AtTop,
    },
    layers: &[
        "settings.json",
        "settings.local.json",
        "./.factory/settings.json",
        "./.factory/settings.local.json",
        super::by_system(
            "/etc/factory/settings.json",
            "/Library/Application Support/Factory/settings.json",
        ),
    ],
    switches: &[
        Switch::Is("/hooksDisabled", true),
        Switch::Is("/allowManagedHooksOnly", true),
    ],
    project_settings: &[".factory/hooks.json"],
    sample: |event| event["tool_name"] = "Execute".into(),
    limits: &[NOT_RUN, NO_ASK],
    ..USUAL
};
