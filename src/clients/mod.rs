//! The agent clients, one file each: how to tell it, its events, its replies, its settings and its limits.
use std::path::{Path, PathBuf};

use reprieve_core::places::Places;
use reprieve_core::syntax::splice::quote_str;
use reprieve_host::places::absolute_variable;
use reprieve_host::programs;
use serde_json::{Value, json};

mod claude;
pub mod codex;
mod copilot;
mod cursor;
mod gemini;
pub mod hook_file;
mod opencode;
mod payload;
mod reply;
mod vscode;

pub use self::payload::{Event, Payload};
pub use self::reply::{Answer, Objection};

/// In the order in which they are told apart.
pub const ALL: [&Client; 7] = [
    &cursor::CLIENT,
    &opencode::CLIENT,
    &claude::CLIENT,
    &codex::CLIENT,
    &gemini::CLIENT,
    &vscode::CLIENT,
    &copilot::CLIENT,
];

/// Well above our own deadline, which must come first.
const TIMEOUT_SECONDS: u64 = 30;
const NO_ASK: &str = "It cannot ask you, so such commands are refused, with an id for `reprieve allow`.";
const DENY_RULES: &str = "Your own rules that deny `rm` or `git` do not see a rewritten call, and scripts do not meet the shims. \
Start it with `reprieve run -- PROGRAM`: plain calls then need no rewrite.";
const NOT_RUN: &str = "Written from its documentation, and never run against the real client. Scripts do not meet the shims, \
a `cd` in an earlier command is not seen, and your own deny rules may not see a rewritten call.";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    Before,
    /// A call has returned, whether it failed or not.
    After,
    Start,
    Prompt,
    Stop,
}

/// How a plain `rm` in the client's shell can come to be our shim.
#[derive(Clone, Copy)]
pub enum Shims {
    Never,
    /// It sources the file that this variable names before each command, and has functions of its own by these names.
    ByFile(&'static str, &'static [&'static str]),
    /// Its shell has the hook's PATH, behind these folders.
    ByPath(&'static [&'static str]),
}

#[derive(Clone, Copy)]
pub enum Settings {
    /// JSON, with the entry that is added to the list under an event. `is_flat` files have a `version`.
    Hooks { entry: fn(&str, Stage) -> Value, is_flat: bool },
    /// A whole file of ours, from this template.
    Plugin(&'static str),
}

pub struct Client {
    pub name: &'static str,
    pub title: &'static str,
    /// Its command, by which it is found.
    pub program: &'static str,
    pub recognises: fn(&Value) -> bool,
    /// It also runs hooks from other clients' settings, so `--agent` may name another.
    pub borrows_hooks: bool,
    /// The events that `install` registers. The first guards tools.
    pub events: &'static [(&'static str, Stage)],
    /// Whether it would put a question to a person, and not run the command or hang. The flag is `ask_without_prompts`.
    pub can_ask: fn(&Payload, bool) -> bool,
    pub can_rewrite: fn(&Payload) -> bool,
    /// Whether a call that has returned is still running.
    pub is_background: fn(&Payload) -> bool,
    pub reply: fn(&Payload, Answer) -> Option<Value>,
    /// Sends the agent back to work at the end of its turn.
    pub keep_going: fn(&Payload, &str) -> Value,
    /// Variables of its shells that hold the session's id and the call's, and one of its hooks that says where it began.
    pub session_variables: &'static [&'static str],
    pub call_variable: Option<&'static str>,
    pub project_variable: Option<&'static str>,
    /// Each of its processes serves one session at a time.
    pub has_one_session: bool,
    pub shims: Shims,
    pub user_folder: fn(&Places) -> PathBuf,
    pub project_folder: &'static str,
    /// Below either folder.
    pub hook_file: &'static str,
    /// The client that `--agent` names in that file, if it shares the file with one.
    pub shares_file_with: Option<&'static str>,
    pub settings: Settings,
    /// Where it loads hooks and permissions from, in a home or a project.
    pub guarded_files: &'static [&'static str],
    /// The settings that a project commits for it.
    pub project_settings: &'static [&'static str],
    /// Makes an event of Claude Code's shape into one of its own, for `doctor`.
    pub sample: fn(&mut Value),
    /// What the user should know is not covered.
    pub limits: &'static [&'static str],
}

/// What most clients have taken over from Claude Code.
const USUAL: Client = Client {
    name: "",
    title: "",
    program: "",
    recognises: |_| false,
    borrows_hooks: false,
    events: &[
        ("PreToolUse", Stage::Before),
        ("PostToolUse", Stage::After),
        ("SessionStart", Stage::Start),
        ("UserPromptSubmit", Stage::Prompt),
        ("Stop", Stage::Stop),
    ],
    can_ask: |_, _| false,
    can_rewrite: |_| true,
    is_background: |_| false,
    reply: reply::usual,
    keep_going: |_, reason| json!({ "decision": "block", "reason": reason }),
    session_variables: &[],
    call_variable: None,
    project_variable: None,
    has_one_session: false,
    shims: Shims::Never,
    user_folder: |places| places.home.clone(),
    project_folder: "",
    hook_file: "settings.json",
    shares_file_with: None,
    settings: Settings::Hooks { entry: |command, stage| grouped(command, stage, TIMEOUT_SECONDS), is_flat: false },
    guarded_files: &[],
    project_settings: &[],
    sample: |_| {},
    limits: &[],
};

fn grouped(command: &str, stage: Stage, timeout: u64) -> Value {
    let hooks = json!([{ "type": "command", "command": command, "timeout": timeout }]);
    if matches!(stage, Stage::Before | Stage::After) {
        json!({ "matcher": ".*", "hooks": hooks })
    } else {
        json!({ "hooks": hooks })
    }
}

fn folder(variable: &str, places: &Places, usual: &str) -> PathBuf {
    absolute_variable(variable).unwrap_or_else(|| places.home.join(usual))
}

fn has(payload: &Value, key: &str) -> bool {
    payload.get(key).is_some()
}

pub fn named(name: &str) -> Option<&'static Client> {
    ALL.into_iter().find(|client| client.name == name)
}

/// The sender of a payload. `--agent` outranks its keys, unless they show a client that borrows others' hooks.
fn sender(payload: &Value, told: Option<&'static Client>) -> &'static Client {
    let recognised = ALL.into_iter().find(|client| (client.recognises)(payload));
    let is_told_truly =
        |told: &&Client| told.shares_file_with.is_some() || !recognised.is_some_and(|client| client.borrows_hooks);
    told.filter(is_told_truly).or(recognised).unwrap_or(&claude::CLIENT)
}

impl Client {
    /// The file that holds our hook, for a project or else for the user.
    pub fn hook_path(&self, places: &Places, project: Option<&Path>) -> PathBuf {
        project
            .map_or_else(|| (self.user_folder)(places), |project| project.join(self.project_folder))
            .join(self.hook_file)
    }

    pub fn is_present(&self, places: &Places) -> bool {
        let folder = if self.shares_file_with.is_some() {
            places.home.join(format!(".{}", self.name))
        } else {
            (self.user_folder)(places)
        };
        folder.is_dir() || programs::first_on_path(self.program).is_some()
    }

    pub fn hook_command(&self, program: &Path) -> String {
        format!("{} hook --agent {}", quote_str(&program.to_string_lossy()), self.shares_file_with.unwrap_or(self.name))
    }
}
