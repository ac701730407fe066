//! The agent clients, and how to tell them apart.

use serde_json::Value;

use crate::system::process::Process;

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum Client {
    Claude,
    Codex,
    Gemini,
    Copilot,
    Vscode,
    Cursor,
    Opencode,
}

const VSCODE_TOOLS: [&str; 3] = ["run_in_terminal", "runTerminalCommand", "replace_string_in_file"];

impl Client {
    pub const ALL: [Self; 7] =
        [Self::Claude, Self::Codex, Self::Gemini, Self::Copilot, Self::Vscode, Self::Cursor, Self::Opencode];

    pub fn name(self) -> &'static str {
        ["claude", "codex", "gemini", "copilot", "vscode", "cursor", "opencode"][self as usize]
    }

    pub fn title(self) -> &'static str {
        ["Claude Code", "Codex", "Gemini CLI", "Copilot CLI", "VS Code", "Cursor", "OpenCode"][self as usize]
    }

    pub fn named(name: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|client| client.name() == name)
    }

    /// The payload outranks `--agent`, since clients load each other's settings.
    pub fn of(payload: &Value, told: Option<Self>) -> Self {
        let has = |key: &str| payload.get(key).is_some();
        let text = |key: &str| payload.get(key).and_then(Value::as_str).unwrap_or_default();
        match () {
            () if has("cursor_version") => Self::Cursor,
            () if has("input") && has("output") => Self::Opencode,
            () if has("turn_id") => Self::Codex,
            () if has("prompt_id") || has("effort") => Self::Claude,
            () if ["BeforeTool", "AfterTool", "AfterAgent"].contains(&text("hook_event_name")) => Self::Gemini,
            () if has("hookEventName") || VSCODE_TOOLS.contains(&text("tool_name")) => Self::Vscode,
            () if has("toolName") => Self::Copilot,
            () if has("timestamp") && !has("transcript_path") && told != Some(Self::Vscode) => Self::Copilot,
            () if has("timestamp") && text("hook_event_name") == "PreToolUse" => Self::Vscode,
            () => told.unwrap_or(Self::Claude),
        }
    }

    /// Whether this client would put a question to a person, and not run the command or hang.
    pub fn can_ask(self, payload: &Value, even_without_prompts: bool) -> bool {
        let mode = payload.get("permission_mode").and_then(Value::as_str).unwrap_or_default();
        let started_with = |flags: &[&str]| {
            let launchers = Process::lineage().into_iter().map(|process| process.arguments()).filter(|arguments| {
                arguments.iter().take(2).any(|word| String::from_utf8_lossy(word).contains(self.name()))
            });
            launchers.flatten().any(|argument| flags.iter().any(|flag| argument.starts_with(flag.as_bytes())))
        };
        match self {
            // Gemini hangs when headless, and nothing in its payload says whether it is.
            Self::Codex | Self::Opencode | Self::Gemini => false,
            Self::Cursor => payload.get("hook_event_name").is_some_and(|event| event == "beforeShellExecution"),
            _ if even_without_prompts => true,
            Self::Copilot => {
                !started_with(&["--allow-all", "--yolo", "--no-ask-user"])
                    && std::env::var_os("COPILOT_ALLOW_ALL").is_none()
            }
            Self::Claude | Self::Vscode => !["bypassPermissions", "dontAsk"].contains(&mode),
        }
    }

    /// The settings that a project commits for this client.
    pub fn project_settings(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &[".claude/settings.json"],
            Self::Codex => &[".codex/hooks.json", ".codex/config.toml"],
            Self::Gemini => &[".gemini/settings.json"],
            Self::Copilot | Self::Vscode => &[".github/hooks/reprieve.json", ".claude/settings.json"],
            Self::Cursor => &[".cursor/hooks.json"],
            Self::Opencode => &["opencode.json"],
        }
    }
}
