//! Claude Code's side of a session: every event that it sends, and the file that it sources before each command.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::sandbox::{Ran, Sandbox, finish};

pub struct Session<'a> {
    pub sandbox: &'a Sandbox,
    pub id: String,
    pub cwd: PathBuf,
    pub env_file: PathBuf,
}

impl Session<'_> {
    /// The reply's `hookSpecificOutput`.
    #[track_caller]
    pub fn fire(&self, event: &str, mut body: Value) -> Value {
        let common = json!({ "session_id": self.id, "prompt_id": "p", "cwd": self.cwd, "permission_mode": "bypassPermissions", "hook_event_name": event });
        body.as_object_mut()
            .unwrap()
            .extend(common.as_object().unwrap().clone());
        let mut hook = self.sandbox.command(&self.sandbox.reprieve);
        hook.args(["hook", "--agent", "claude"])
            .env("CLAUDE_ENV_FILE", &self.env_file)
            .env("CLAUDE_PROJECT_DIR", &self.cwd);
        finish(&mut hook, body.to_string().as_bytes()).ok().json()["hookSpecificOutput"].clone()
    }

    /// Announces a shell call. Gives the call, as the end event repeats it, and the command that runs it.
    #[track_caller]
    pub fn begin(&self, line: &str) -> (Value, Command) {
        let mut call = json!({ "tool_name": "Bash", "tool_input": { "command": line }, "tool_use_id": format!("toolu_{}", fastrand::u64(..)) });
        let reply = self.fire("PreToolUse", call.clone());
        assert!(
            reply["permissionDecision"].is_null(),
            "{line:?} was refused: {reply}"
        );
        let mut shell = self.sandbox.command("bash");
        reprieve_host::terminal::in_new_session(&mut shell, false);
        let text = reply["updatedInput"]["command"].as_str().unwrap_or(line);
        shell
            .args(["-c", &format!(". {}\n{text}", self.env_file.display())])
            .current_dir(&self.cwd);
        call["tool_input"]["command"] = text.into();
        (call, shell)
    }

    /// A file tool's edit of a part of a file.
    #[track_caller]
    pub fn edit(&self, path: &str, old: &str, new: &str) {
        let call = json!({ "tool_name": "Edit", "tool_input": { "file_path": self.cwd.join(path), "old_string": old, "new_string": new }, "tool_use_id": format!("toolu_{}", fastrand::u64(..)) });
        assert!(self.fire("PreToolUse", call.clone())["permissionDecision"].is_null());
        self.sandbox.write(
            self.cwd.join(path),
            self.sandbox.read(path).replacen(old, new, 1),
        );
        self.fire("PostToolUse", call);
    }

    pub fn prompt(&self, text: &str) {
        self.fire("UserPromptSubmit", json!({ "prompt": text }));
    }

    /// One whole shell call. What the agent is told afterwards is added to its stderr.
    #[track_caller]
    pub fn run(&self, line: &str) -> Ran {
        let (call, mut shell) = self.begin(line);
        let mut ran = finish(&mut shell, b"");
        let told = self.fire(
            if ran.status == 0 {
                "PostToolUse"
            } else {
                "PostToolUseFailure"
            },
            call,
        );
        ran.stderr += told["additionalContext"].as_str().unwrap_or("");
        ran
    }
}
