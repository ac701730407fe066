//! Every client's payload, read into one type.

use serde::Deserialize;
use serde_json::json;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::{Path, PathBuf};

use reprieve_core::words::among;
use serde_json::Value;

use super::Client;
use crate::clients::Stage;

pub(super) const SHELL_TOOLS: &str = "Bash bash Monitor Shell shell local_shell exec_command run_shell_command run_in_terminal runTerminalCommand run_commands Execute terminal";

pub struct Payload {
    pub client: &'static Client,
    pub body: Value,
    /// `None` for an event that the guard has no use for.
    pub stage: Option<Stage>,
    pub name: String,
    pub tool: String,
    pub input: Value,
    /// Where the client works, and where this call runs.
    pub base: PathBuf,
    pub cwd: PathBuf,
}

/// What a client has running in the background.
pub struct Tasks<'a> {
    pub ids: Vec<&'a str>,
    /// One of them may make tool calls of its own.
    pub has_agents: bool,
}

pub(super) fn text<'v>(object: &'v Value, keys: &str) -> Option<&'v str> {
    keys.split(' ').find_map(|key| object.get(key)?.as_str())
}

/// A tool's input may nest deeper than the library would go. A stack that overflows becomes a block.
fn parse(json: &[u8]) -> serde_json::Result<Value> {
    let mut reader = serde_json::Deserializer::from_slice(json);
    reader.disable_recursion_limit();
    Value::deserialize(&mut reader).and_then(|value| reader.end().map(|()| value))
}

/// JavaScript writes half of a cut emoji as an escape, and hands it to programs as U+FFFD.
fn without_lone_surrogates(json: &[u8]) -> Vec<u8> {
    let unit = |at: usize| {
        u16::from_str_radix(
            str::from_utf8(json.get(at..at + 6)?.strip_prefix(b"\\u")?).ok()?,
            16,
        )
        .ok()
    };
    let mut mended = json.to_vec();
    let mut at = 0;
    while at < json.len() {
        at += match (unit(at), unit(at + 6)) {
            (Some(0xd800..0xdc00), Some(0xdc00..0xe000)) => 12,
            (Some(0xd800..0xe000), _) => {
                mended[at + 2..at + 6].copy_from_slice(b"fffd");
                6
            }
            _ => 1 + usize::from(json[at] == b'\\'),
        };
    }
    mended
}

fn body_of(bytes: &[u8]) -> Result<Value, String> {
    let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
    // Cursor sends a patch bare.
    if bytes.trim_ascii_start().starts_with(b"*** Begin Patch") {
        return Ok(json!({
            "cursor_version": "",
            "hook_event_name": "preToolUse",
            "tool_name": "ApplyPatch",
            "tool_input": String::from_utf8_lossy(bytes),
        }));
    }
    parse(bytes)
        .or_else(|_| parse(&without_lone_surrogates(bytes)))
        .map_err(|error| format!("the hook's input is not JSON ({error})"))
}

fn input_of(payload: &Value) -> Value {
    let input = ["/tool_input", "/toolArgs", "/toolInput", "/output/args"]
        .iter()
        .find_map(|pointer| payload.pointer(pointer));
    match input {
        // Some versions of Copilot send the arguments as JSON inside a string.
        Some(Value::String(inner)) if inner.starts_with('{') => {
            serde_json::from_str(inner).unwrap_or(Value::String(inner.clone()))
        }
        input => input.cloned().unwrap_or_default(),
    }
}

/// The client's working directory.
fn folder_of(payload: &Value) -> Result<PathBuf, String> {
    let given = text(payload, "cwd working_dir")
        .filter(|cwd| !cwd.is_empty())
        .or_else(|| payload.pointer("/workspace_roots/0")?.as_str())
        .unwrap_or_default();
    let given = Path::new(given.strip_prefix("file://").unwrap_or(given));
    let folder = std::path::absolute(Path::new(".").join(given))
        .map_err(|error| format!("its directory is not known ({error})"))?;
    Ok(folder.components().collect())
}

impl Payload {
    pub fn read(bytes: &[u8], told: Option<&'static Client>) -> Result<Self, String> {
        let mut payload = body_of(bytes)?;
        let client = super::sender(&payload, told);
        (client.translate)(&mut payload);
        let tool = text(&payload, "tool_name toolName")
            .or_else(|| payload.pointer("/input/tool")?.as_str());
        let is_before_a_tool = tool.is_some() && payload.get("toolResult").is_none();
        let name = text(&payload, "hook_event_name hookEventName")
            .or(is_before_a_tool.then_some("PreToolUse"));
        let name = name
            .or(payload.get("sessionId").map(|_| ""))
            .ok_or("the hook's input names no event and no tool")?;
        let input = input_of(&payload);
        let base = folder_of(&payload)?;
        let tool = tool.unwrap_or_default();
        let per_call = if among(tool, SHELL_TOOLS) {
            text(&input, "dir_path workdir working_directory directory cwd")
        } else {
            None
        };
        let cwd: PathBuf = base
            .join(per_call.unwrap_or_default())
            .components()
            .collect();
        // A shell that is started there knows only the physical path, and `cd ..` goes by that.
        let cwd = per_call
            .and_then(|_| cwd.canonicalize().ok())
            .unwrap_or(cwd);
        // Clients load each other's settings, and so send each other's events.
        let known = super::ALL.iter().flat_map(|client| client.events);
        let stage = known
            .into_iter()
            .find(|(event, _)| *event == name)
            .map(|(_, stage)| *stage);
        Ok(Self {
            client,
            stage,
            name: name.into(),
            tool: tool.into(),
            input,
            base,
            cwd,
            body: payload,
        })
    }

    pub fn session(&self) -> Option<String> {
        text(&self.body, "session_id sessionId conversation_id")
            .or_else(|| self.body.pointer("/input/sessionID")?.as_str())
            .map(String::from)
    }

    /// For a subagent that has a session of its own, the one that started it.
    pub fn parent_session(&self) -> Option<&str> {
        text(&self.body, "parent_session_id parent_agent_id")
    }

    /// The tool runs its command on another machine.
    pub fn is_remote(&self) -> bool {
        self.body["tool_target_is_remote"] == true
    }

    /// Of Claude Code's tools that run commands, only one starts its shell with the session's file.
    pub fn reads_session_file(&self) -> bool {
        self.tool == "Bash" && !self.is_remote()
    }

    /// After a call, for a client that tells.
    pub fn command_as_run(&self) -> Option<&str> {
        if self.client.reports_rewrite {
            self.input["command"].as_str()
        } else {
            None
        }
    }

    pub fn command_count(&self) -> usize {
        let commands = self.input.get("commands").unwrap_or(&self.input);
        commands.as_array().map_or(1, Vec::len)
    }

    /// Qwen Code reports each return to the model as an empty prompt, and a subagent's prompt is not a person's.
    pub fn may_be_a_persons_prompt(&self) -> bool {
        self.prompt() != Some("") && self.subagent().is_none()
    }

    /// The subagent that this event is about, where it shares the session and its client reports when it stops.
    pub fn subagent(&self) -> Option<&str> {
        let events = self.client.events;
        if events.iter().any(|(event, _)| *event == "SubagentStop") {
            text(&self.body, "agent_id")
        } else {
            None
        }
    }

    /// Whether a call that has returned went well, where the event tells.
    pub fn succeeded(&self) -> Option<bool> {
        let is_failure = |event: &str| event.ends_with("Failure");
        let tells_apart = self
            .client
            .events
            .iter()
            .any(|(event, _)| is_failure(event));
        tells_apart.then(|| !is_failure(&self.name))
    }

    /// The task as which a call that has returned runs on.
    pub fn background_task(&self) -> Option<&str> {
        let key = if self.tool == "Monitor" {
            "taskId"
        } else {
            "backgroundTaskId"
        };
        text(&self.body["tool_response"], key)
    }

    /// The background task that this call has stopped.
    pub fn stopped_task(&self) -> Option<&str> {
        if self.tool == "TaskStop" {
            text(&self.body["tool_response"], "task_id")
        } else {
            None
        }
    }

    /// The background tasks and subagents that are still running, if the event lists them.
    pub fn running_tasks(&self) -> Option<Tasks<'_>> {
        let tasks = self.body["background_tasks"].as_array()?;
        Some(Tasks {
            ids: tasks.iter().filter_map(|task| text(task, "id")).collect(),
            has_agents: tasks.iter().any(|task| task["type"] != "shell"),
        })
    }

    /// Whether a session ends because its client exits. Background tasks outlive a change of session.
    pub fn is_exit(&self) -> bool {
        !matches!(text(&self.body, "reason"), Some("clear" | "resume"))
    }

    pub fn call_id(&self) -> Option<&str> {
        text(&self.body, "tool_use_id tool_call_id toolCallId")
            .or_else(|| self.body.pointer("/input/callID")?.as_str())
    }

    /// The call's id, or for a client that numbers no calls a digest of what it runs.
    pub fn call_name(&self) -> String {
        match (self.call_id(), text(&self.input, "command")) {
            (Some(id), _) => id.into(),
            (None, Some(command)) => name_by_text(command.as_bytes()),
            (None, None) => name_by_text(self.input.to_string().as_bytes()),
        }
    }

    pub fn prompt(&self) -> Option<&str> {
        text(&self.body, "prompt")
    }

    /// The background calls whose end a prompt reports. `None` for a prompt that is no such notice.
    pub fn finished_calls(&self) -> Option<Vec<&str>> {
        let notice = self
            .prompt()
            .filter(|prompt| prompt.trim_start().starts_with("<task-notification>"))?;
        let calls = notice.split("<tool-use-id>").skip(1);
        Some(calls.filter_map(|rest| rest.split('<').next()).collect())
    }

    /// Whether a hook has already sent the agent back to work. A second time could keep it going for ever.
    pub fn is_repeated_stop(&self) -> bool {
        self.body["stop_hook_active"] == true || self.body["loop_count"].as_u64() > Some(0)
    }
}

/// A text may be a file of megabytes, and its name need only tell one session's calls apart.
pub fn name_by_text(text: &[u8]) -> String {
    format!(
        "{:x}",
        BuildHasherDefault::<DefaultHasher>::new().hash_one(text)
    )
}
