//! The command that a client's settings hold. Clients run a call whose hook cannot be started, so it refuses by itself.

use std::path::Path;

use reprieve_core::syntax::splice::quote_str;
use reprieve_core::walk::{Scope, walk};
use reprieve_host::world::RealWorld;
use serde_json::json;

use super::{Client, Stage};

const BY_PATH: &str = "command -v reprieve >/dev/null && exec reprieve hook --agent ";

/// What an agent is told while the program is missing. `holder` is where the hook is.
pub fn absence(client: &Client, holder: &str) -> String {
    format!(
        "reprieve blocked this call, because its program is missing. Tell the user: to repair that, install reprieve again and run \
         reprieve install {}; to go on without it, take reprieve out of {holder}.",
        client.agent()
    )
}

impl Client {
    /// It tries `program` if that is absolute, and then PATH. Only builtins run before the `exec`.
    pub fn hook_command(&self, program: &Path, stage: Stage, holder: &str) -> String {
        let agent = self.agent();
        let quoted = quote_str(&program.to_string_lossy());
        let message = absence(self, holder);
        let first = if program.has_root() {
            format!("test -x {quoted} && exec {quoted} hook --agent {agent}; ")
        } else {
            String::new()
        };
        let last = match stage {
            // Copilot drops what a hook writes to stderr.
            Stage::Before if agent == "copilot" => {
                let reply = json!({ "hookSpecificOutput": { "hookEventName": "PreToolUse", "permissionDecision": "deny", "permissionDecisionReason": message } });
                format!("printf %s {}", quote_str(&reply.to_string()))
            }
            Stage::Before => format!("printf %s {} >&2; exit 2", quote_str(&message)),
            // Here status 2 would swallow a prompt, or keep a turn going for ever.
            _ => "exit 0".into(),
        };
        format!("{first}{BY_PATH}{agent}; {last}")
    }
}

/// Whether the command refuses when the program is missing.
pub fn fails_closed(command: &str) -> bool {
    command.starts_with(BY_PATH) || command.starts_with("test -x ") && command.contains(BY_PATH)
}

/// A command that does anything more than start our hook is the user's own.
pub fn is_ours(command: &str) -> bool {
    let is_plain = || {
        let calls = walk(command.as_bytes(), &Scope::default(), &RealWorld::default()).calls;
        matches!(&calls[..], [call] if call.program() == "reprieve" && call.arguments().first().is_some_and(|first| first.is("hook")))
    };
    fails_closed(command) || is_plain()
}
