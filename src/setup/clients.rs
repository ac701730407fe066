//! Where each client keeps its hooks, what shape they have, and what the guard can and cannot do there.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::doors::hook::Client;
use crate::syntax::splice::quote_str;
use crate::syntax::{Scope, walk};
use crate::system::places::{Places, absolute_variable};
use crate::system::programs;
use crate::world::RealWorld;

/// Well above our own deadline, which must come first.
const TIMEOUT_SECONDS: u64 = 30;

impl Client {
    pub fn user_folder(self, places: &Places) -> PathBuf {
        let chosen =
            |variable: &str, usual: &str| absolute_variable(variable).unwrap_or_else(|| places.home.join(usual));
        match self {
            Self::Claude => chosen("CLAUDE_CONFIG_DIR", ".claude"),
            Self::Codex => chosen("CODEX_HOME", ".codex"),
            Self::Gemini => places.home.join(".gemini"),
            Self::Copilot | Self::Vscode => chosen("COPILOT_HOME", ".copilot"),
            Self::Cursor => places.home.join(".cursor"),
            Self::Opencode => places.config_home.join("opencode"),
        }
    }

    /// The file that holds our hook, for a project or else for the user.
    pub fn hook_file(self, places: &Places, project: Option<&Path>) -> PathBuf {
        let folder = match (project, self) {
            (None, _) => self.user_folder(places),
            (Some(project), Self::Copilot | Self::Vscode) => project.join(".github"),
            (Some(project), _) => project.join(format!(".{}", self.name())),
        };
        folder.join(match self {
            Self::Claude | Self::Gemini => "settings.json",
            Self::Codex | Self::Cursor => "hooks.json",
            Self::Copilot | Self::Vscode => "hooks/reprieve.json",
            Self::Opencode => "plugins/reprieve.js",
        })
    }

    pub fn is_present(self, places: &Places) -> bool {
        let (program, folder) = if self == Self::Vscode {
            ("code", places.home.join(".vscode"))
        } else {
            (self.name(), self.user_folder(places))
        };
        folder.is_dir() || programs::first_on_path(program).is_some()
    }

    /// The first event is the one that guards tools, and the second follows each of them.
    pub fn events(self) -> &'static [&'static str] {
        match self {
            Self::Gemini => &["BeforeTool", "AfterTool", "SessionStart", "AfterAgent"],
            Self::Cursor => &["preToolUse", "postToolUse", "sessionStart", "stop"],
            _ => &["PreToolUse", "PostToolUse", "SessionStart", "Stop"],
        }
    }

    /// Whether hooks are listed directly under an event, in a file with a `version`, and not in groups.
    pub fn is_flat(self) -> bool {
        matches!(self, Self::Copilot | Self::Vscode | Self::Cursor)
    }

    /// What is added to the list under `event`.
    pub fn hook_entry(self, event: &str, program: &Path) -> Value {
        // VS Code and Copilot read the same file.
        let agent = if self == Self::Vscode { Self::Copilot } else { self }.name();
        let command = format!("{} hook --agent {agent}", quote_str(&program.to_string_lossy()));
        let hook = json!({ "type": "command", "command": command, "timeout": TIMEOUT_SECONDS * if self == Self::Gemini { 1000 } else { 1 } });
        match self {
            Self::Cursor => {
                json!({ "command": command, "timeout": TIMEOUT_SECONDS, "failClosed": event == self.events()[0] })
            }
            _ if self.is_flat() => hook,
            _ if self.events()[..2].contains(&event) => json!({ "matcher": ".*", "hooks": [hook] }),
            _ => json!({ "hooks": [hook] }),
        }
    }

    /// What the user should know is not covered.
    pub fn limits(self) -> &'static [&'static str] {
        const DENY_RULES: &str = "Your own rules that deny `rm` or `git` do not see a rewritten call, and scripts are not covered. \
            Start it with `reprieve run -- PROGRAM`: plain calls then need no rewrite.";
        const NO_ASK: &str = "It cannot ask you, so such commands are refused, with an id for `reprieve allow`.";
        const NOT_RUN: &str = "Written from its documentation, and never run against the real client. Scripts are not covered, \
            a `cd` in an earlier command is not seen, and your own deny rules may not see a rewritten call.";
        match self {
            Self::Claude => &[
                "The few calls that are still rewritten, such as `sudo rm` or `cp \"$a\" \"$b\"`, no longer match your allow rules and may prompt.",
                "`claude --bare` skips all hooks.",
            ],
            Self::Codex => &[NO_ASK, "Scripts are covered under bash; under zsh, use `reprieve install shell`."],
            Self::Gemini | Self::Copilot => &[DENY_RULES, NO_ASK][..if matches!(self, Self::Gemini) { 2 } else { 1 }],
            Self::Opencode => {
                &[NO_ASK, "Your own deny rules do not see the few calls that are still rewritten, such as `/bin/rm`."]
            }
            Self::Vscode => &[NOT_RUN],
            Self::Cursor => &[NOT_RUN, NO_ASK],
        }
    }
}

/// Just `reprieve hook`. A command that does anything more is the user's own.
pub fn is_our_command(command: &str) -> bool {
    let (scope, world) = (Scope::default(), RealWorld::default());
    let [call] = &walk(command.as_bytes(), &scope, &world).calls[..] else { return false };
    call.program() == "reprieve" && call.arguments().first().is_some_and(|first| first.is("hook"))
}

pub fn plugin(places: &Places, program: &Path) -> String {
    let literal = |path: &Path| json!(path.to_string_lossy()).to_string();
    include_str!("../../shims/opencode.js")
        .replace("\"@REPRIEVE@\"", &literal(program))
        .replace("\"@SHIMS@\"", &literal(&places.shims()))
}

/// The hook command that a plugin file runs.
pub fn plugin_command(text: &str) -> Option<String> {
    let literal = text.lines().find_map(|line| line.strip_prefix("const REPRIEVE = ")?.strip_suffix(';'))?;
    Some(format!("{} hook --agent opencode", quote_str(&serde_json::from_str::<String>(literal).ok()?)))
}
