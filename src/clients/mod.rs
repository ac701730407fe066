//! The agent clients, one file each: how to tell it, its events, its replies, its settings and its limits.
use std::path::{Path, PathBuf};

use reprieve_core::places::Places;
use reprieve_host::places::absolute_variable;
use reprieve_host::programs;
use serde_json::{Value, json};

use self::switches::Switch;

mod claude;
mod cline;
pub mod codex;
mod copilot;
mod cursor;
mod deny_rules;
mod droid;
mod entry;
mod events;
mod gemini;
pub mod hook_file;
mod kimi;
mod opencode;
mod payload;
mod pi;
mod qwen;
mod reply;
mod switches;
mod toml_file;
mod vscode;

pub use self::deny_rules::DenyRules;
pub use self::events::{Event, replace_command};
pub use self::payload::{Payload, Tasks, name_by_text};
pub use self::reply::{Answer, Objection};
pub use self::toml_file::edited;

/// In the order in which they are told apart.
pub const ALL: [&Client; 12] = [
    &cursor::CLIENT,
    &opencode::CLIENT,
    &pi::CLIENT,
    &cline::CLIENT,
    &kimi::CLIENT,
    &qwen::CLIENT,
    &droid::CLIENT,
    &claude::CLIENT,
    &codex::CLIENT,
    &gemini::CLIENT,
    &vscode::CLIENT,
    &copilot::CLIENT,
];

/// Most clients run a call whose hook takes longer, so all of our own deadlines come before it.
pub const TIMEOUT_SECONDS: u64 = 30;
const NO_ASK: &str =
    "It cannot ask you, so such commands are refused, with an id for `reprieve allow`.";
const NO_SHIMS: &str = "An `rm` inside a script that reprieve cannot read is undone only within the project. Start it with `reprieve run -- PROGRAM` to mend that.";
const NO_REWRITE: &str = "It cannot rewrite a command, so a deletion whose targets are known only as it runs is refused, with the text \
    to run instead. Start it with `reprieve run -- PROGRAM` to make such deletions undoable, also inside scripts.";
const NOT_RUN: &str = "Written from its documentation, and never run against the real client. An `rm` inside a script is undone only within the project, \
and a `cd` in an earlier command is not seen.";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Stage {
    Before,
    /// A call has returned, whether it failed or not.
    After,
    Start,
    Prompt,
    Stop,
    /// An agent has no call under way: a batch of calls is over, a turn was interrupted, or a subagent has stopped.
    Idle,
    /// The session is over.
    Leave,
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
    /// JSON, with the entry that is added to the list under an event.
    Hooks {
        entry: fn(&str, Stage) -> Value,
        layout: Layout,
    },
    /// TOML, with a `[[hooks]]` table for each event.
    Tables,
    /// A whole file of ours, from this template.
    Plugin(&'static str),
}

/// Where a JSON file has its events.
#[derive(Clone, Copy, PartialEq)]
pub enum Layout {
    UnderHooks,
    /// The same, beside a `version`.
    Versioned,
    AtTop,
}

/// The hook files of a client's enabled plugins, given its user folder, the project, and its settings from least to most binding.
type Plugins = fn(&Path, &Path, &[Value]) -> Vec<PathBuf>;

pub struct Client {
    pub name: &'static str,
    pub title: &'static str,
    /// Its command, by which it is found.
    pub program: &'static str,
    pub recognises: fn(&Value) -> bool,
    /// The clients whose hooks it also runs, so that `--agent` may name them.
    pub borrows_hooks: &'static [&'static str],
    /// Brings a payload into the usual shape.
    pub translate: fn(&mut Value),
    /// The events that `install` registers. The first guards tools.
    pub events: &'static [(&'static str, Stage)],
    /// Whether it would put a question to a person, and not run the command or hang. The flag is `ask_without_prompts`.
    pub can_ask: fn(&Payload, bool) -> bool,
    pub can_rewrite: bool,
    /// The event after a call has the command as it was run.
    pub reports_rewrite: bool,
    /// Whether a call that has returned is still running.
    pub is_background: fn(&Payload) -> bool,
    /// The setting that puts its shells in a sandbox, as a JSON pointer.
    pub sandbox_switch: Option<&'static str>,
    pub reply: fn(&Payload, Answer) -> Option<Value>,
    /// Sends the agent back to work at the end of its turn.
    pub keep_going: fn(&Payload, &str) -> Value,
    /// The field of a reply at a turn's end that it shows to the person.
    pub message_key: Option<&'static str>,
    /// Variables of its shells that hold the session's id and the call's, and one of its hooks that says where it began.
    pub session_variables: &'static [&'static str],
    pub call_variable: Option<&'static str>,
    pub project_variable: Option<&'static str>,
    /// Each of its processes serves one session at a time.
    pub has_one_session: bool,
    pub shims: Shims,
    /// `install` alone puts the shims on the PATH of its scripts.
    pub brings_shims: bool,
    /// With `watch = true`, its shell enters the watch by itself.
    pub brings_watch: bool,
    /// It runs only the hooks that Codex's own configuration lists as trusted.
    pub needs_trust: bool,
    pub user_folder: fn(&Places) -> PathBuf,
    /// Empty if it takes no hooks from a project.
    pub project_folder: &'static str,
    /// Below either folder.
    pub hook_file: &'static str,
    /// Files there that it reads hooks from only while that one is missing. Ours joins the hooks that one of them has.
    pub older_hook_files: &'static [&'static str],
    /// A project's hooks for an event take the place of the user's.
    pub prefers_project_hooks: bool,
    /// The client that `--agent` names in that file, if it shares the file with one.
    pub shares_file_with: Option<&'static str>,
    pub settings: Settings,
    /// Patterns for its other settings files, from least to most binding: below its user folder, or from `./`, `~/` or `/`.
    pub layers: &'static [&'static str],
    /// The same for an organisation's settings, which outrank those. `install --managed` writes to the first.
    pub managed: &'static [&'static str],
    /// No setting of a user's turns an organisation's hook off.
    pub managed_hooks_are_binding: bool,
    /// Patterns for further files with the user's rules against commands.
    pub rule_files: &'static [&'static str],
    pub switches: &'static [Switch],
    pub plugins: Plugins,
    /// A pattern, below its user folder, for what it makes as a session begins.
    pub transcripts: Option<&'static str>,
    /// The settings that a project commits for it.
    pub project_settings: &'static [&'static str],
    /// Makes an event of Claude Code's shape into one of its own, for `doctor`.
    pub sample: fn(&mut Value),
    /// What the user should know is not covered.
    pub limits: &'static [&'static str],
}

/// The events of a client that reports a failed call apart.
const EVENTS_WITH_FAILURE: &[(&str, Stage)] = &[
    ("PreToolUse", Stage::Before),
    ("PostToolUse", Stage::After),
    ("PostToolUseFailure", Stage::After),
    ("SessionStart", Stage::Start),
    ("UserPromptSubmit", Stage::Prompt),
    ("Stop", Stage::Stop),
];

/// What most clients have taken over from Claude Code.
const USUAL: Client = Client {
    name: "",
    title: "",
    program: "",
    recognises: |_| false,
    borrows_hooks: &[],
    translate: |_| {},
    reports_rewrite: false,
    layers: &[],
    managed: &[],
    managed_hooks_are_binding: false,
    rule_files: &[],
    switches: &[],
    plugins: |_, _, _| Vec::new(),
    transcripts: None,
    events: &[
        ("PreToolUse", Stage::Before),
        ("PostToolUse", Stage::After),
        ("SessionStart", Stage::Start),
        ("UserPromptSubmit", Stage::Prompt),
        ("Stop", Stage::Stop),
    ],
    message_key: None,
    can_ask: |_, _| false,
    can_rewrite: true,
    is_background: |_| false,
    sandbox_switch: None,
    reply: reply::usual,
    keep_going: |_, reason| json!({ "decision": "block", "reason": reason }),
    session_variables: &[],
    call_variable: None,
    project_variable: None,
    has_one_session: false,
    shims: Shims::Never,
    brings_shims: false,
    brings_watch: false,
    needs_trust: false,
    user_folder: |places| places.home.clone(),
    project_folder: "",
    hook_file: "settings.json",
    older_hook_files: &[],
    prefers_project_hooks: false,
    shares_file_with: None,
    settings: Settings::Hooks {
        entry: |command, stage| grouped(command, stage, TIMEOUT_SECONDS),
        layout: Layout::UnderHooks,
    },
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

/// The first on Linux, and the second on a Mac.
const fn by_system<T: Copy>(linux: T, mac: T) -> T {
    if cfg!(target_os = "macos") {
        mac
    } else {
        linux
    }
}

fn folder(variable: &str, places: &Places, usual: &str) -> PathBuf {
    absolute_variable(variable).unwrap_or_else(|| places.home.join(usual))
}

pub fn matching(folder: &Path, pattern: &str) -> Vec<PathBuf> {
    glob::glob(&format!(
        "{}/{pattern}",
        glob::Pattern::escape(&folder.to_string_lossy())
    ))
    .into_iter()
    .flatten()
    .flatten()
    .collect()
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
    let is_told_truly = |told: &&Client| {
        !recognised.is_some_and(|client| client.borrows_hooks.contains(&told.name))
    };
    told.filter(is_told_truly)
        .or(recognised)
        .unwrap_or(&claude::CLIENT)
}

impl Client {
    /// The file that holds our hook, for a project or else for the user.
    pub fn hook_path(&self, places: &Places, project: Option<&Path>) -> PathBuf {
        let folder = match project {
            Some(project) if !self.project_folder.is_empty() => project.join(self.project_folder),
            _ => (self.user_folder)(places),
        };
        let usual = folder.join(self.hook_file);
        if self.older_hook_files.is_empty() || usual.exists() {
            return usual;
        }
        let mut older = self.older_hook_files.iter().map(|name| folder.join(name));
        older
            .find(|file| !hook_file::events_in(file).is_empty())
            .unwrap_or(usual)
    }

    /// The organisation's file that `install --managed` writes to.
    pub fn managed_path(&self) -> Option<&'static Path> {
        self.managed.first().map(Path::new)
    }

    pub fn is_present(&self, places: &Places) -> bool {
        let folder = if self.shares_file_with.is_some() {
            places.home.join(format!(".{}", self.name))
        } else {
            (self.user_folder)(places)
        };
        folder.is_dir() || programs::first_on_path(self.program).is_some()
    }

    /// The name that its hook gives to `--agent`.
    pub fn agent(&self) -> &'static str {
        self.shares_file_with.unwrap_or(self.name)
    }

    /// Texts that a file with our hook in it has.
    pub fn signs_of_hook(&self) -> [&'static str; 2] {
        match self.settings {
            Settings::Plugin(_) => ["const REPRIEVE = ", "export "],
            _ => [" hook --agent ", self.events[0].0],
        }
    }
}
