//! Every client's payload, read into one event type.

use std::path::{Path, PathBuf};

use reprieve_core::config::Config;
use reprieve_core::programs::How;
use reprieve_core::rules::{Change, FileOperation};
use reprieve_core::syntax::Text;
use reprieve_core::syntax::splice::quote_str;
use reprieve_core::words::among;
use serde_json::Value;

use super::Client;
use crate::clients::Stage;

const SHELL_TOOLS: &str =
    "Bash bash Monitor Shell shell local_shell exec_command run_shell_command run_in_terminal runTerminalCommand";
const WRITE_TOOLS: &str = "Write write write_file create create_file createFile";
const EDIT_TOOLS: &str = "Edit edit MultiEdit multiedit NotebookEdit StrReplace replace str_replace_editor str_replace_based_edit_tool \
    replace_string_in_file multi_replace_string_in_file insert_edit_into_file editFiles apply_patch patch";
const READ_TOOLS: &str = "Read read read_file view readFile";
const SEARCH_TOOLS: &str = "Grep Glob grep glob rg grep_search search_file_content";
const DELETE_TOOLS: &str = "Delete delete_file deleteFile";
const PATH_KEYS: &str = "file_path filePath path notebook_path target_file absolute_path dir_path";
const CONTENT_KEYS: &str = "content contents file_text";
const NEW_TEXT_KEYS: &str = "new_string newString new_str new_source code";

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

/// What a tool call is about to do.
pub enum Event {
    /// A command, and the input field that holds it.
    Shell(String, &'static str),
    /// Text for an open terminal.
    Typed(String, String),
    Files(Vec<FileOperation>),

    Other,
}

fn text<'v>(object: &'v Value, keys: &str) -> Option<&'v str> {
    keys.split(' ').find_map(|key| object.get(key)?.as_str())
}

/// JavaScript writes half of a cut emoji as an escape, and hands it to programs as U+FFFD.
fn without_lone_surrogates(json: &[u8]) -> Vec<u8> {
    let unit =
        |at: usize| u16::from_str_radix(str::from_utf8(json.get(at..at + 6)?.strip_prefix(b"\\u")?).ok()?, 16).ok();
    let (mut mended, mut at) = (json.to_vec(), 0);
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

impl Payload {
    pub fn read(bytes: &[u8], told: Option<&'static Client>) -> Result<Self, String> {
        let bytes = bytes.strip_prefix(b"\xef\xbb\xbf").unwrap_or(bytes);
        let payload: Value = serde_json::from_slice(bytes)
            .or_else(|_| serde_json::from_slice(&without_lone_surrogates(bytes)))
            .map_err(|error| format!("the hook's input is not JSON ({error})"))?;
        let client = super::sender(&payload, told);
        let tool = text(&payload, "tool_name toolName").or_else(|| payload.pointer("/input/tool")?.as_str());
        let name = text(&payload, "hook_event_name hookEventName")
            .or(tool.filter(|_| payload.get("toolResult").is_none()).map(|_| "PreToolUse"));
        let name =
            name.or(payload.get("sessionId").map(|_| "")).ok_or("the hook's input names no event and no tool")?;
        let input = ["/tool_input", "/toolArgs", "/toolInput", "/output/args"]
            .iter()
            .find_map(|pointer| payload.pointer(pointer));
        let input = match input {
            // Some versions of Copilot send the arguments as JSON inside a string.
            Some(Value::String(inner)) if inner.starts_with('{') => {
                serde_json::from_str(inner).unwrap_or(Value::String(inner.clone()))
            }
            None if name == "beforeShellExecution" => payload.clone(),
            input => input.cloned().unwrap_or_default(),
        };
        let given = text(&payload, "cwd")
            .filter(|cwd| !cwd.is_empty())
            .or_else(|| payload.pointer("/workspace_roots/0")?.as_str())
            .unwrap_or_default();
        let given = Path::new(given.strip_prefix("file://").unwrap_or(given));
        let base: PathBuf = if given.is_absolute() {
            given.into()
        } else {
            std::path::absolute(Path::new(".").join(given))
                .map_err(|error| format!("its directory is not known ({error})"))?
        }
        .components()
        .collect();
        let tool = tool.unwrap_or(if name == "beforeShellExecution" { "Shell" } else { "" });
        let per_call =
            text(&input, "dir_path workdir working_directory directory cwd").filter(|_| among(tool, SHELL_TOOLS));
        let cwd: PathBuf = base.join(per_call.unwrap_or_default()).components().collect();
        // A shell that is started there knows only the physical path, and `cd ..` goes by that.
        let cwd = per_call.and_then(|_| cwd.canonicalize().ok()).unwrap_or(cwd);
        // Clients load each other's settings, and so send each other's events.
        let known =
            super::ALL.iter().flat_map(|client| client.events).chain(&[("beforeShellExecution", Stage::Before)]);
        let stage = known.into_iter().find(|(event, _)| *event == name).map(|(_, stage)| *stage);
        Ok(Self { client, stage, name: name.into(), tool: tool.into(), input, base, cwd, body: payload })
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

    /// The call's id, or for a client that numbers no calls a digest of what it runs.
    pub fn call_name(&self) -> String {
        let id = text(&self.body, "tool_use_id").or_else(|| self.body.pointer("/input/callID")?.as_str());
        let subject = || text(&self.input, "command").map_or_else(|| self.input.to_string(), String::from);
        id.map_or_else(|| reprieve_store::digest(&[subject().as_bytes()]), String::from)
    }

    pub fn prompt(&self) -> Option<&str> {
        text(&self.body, "prompt")
    }

    /// The background calls whose end a prompt reports.
    pub fn finished_calls(&self) -> Vec<&str> {
        let notice = self.prompt().filter(|prompt| prompt.trim_start().starts_with("<task-notification>"));
        notice
            .into_iter()
            .flat_map(|notice| notice.split("<tool-use-id>").skip(1))
            .filter_map(|rest| rest.split('<').next())
            .collect()
    }

    /// Whether a hook has already sent the agent back to work. A second time could keep it going for ever.
    pub fn is_repeated_stop(&self) -> bool {
        self.body["stop_hook_active"] == true || self.body["loop_count"].as_u64() > Some(0)
    }

    pub fn event(&self, config: &Config, home: &Path) -> Result<Event, String> {
        let (tool, input) = (&*self.tool, &self.input);
        let path = |name: &str| {
            Path::new(name)
                .strip_prefix("~")
                .map_or_else(|_| self.cwd.join(name.strip_prefix("file://").unwrap_or(name)), |rest| home.join(rest))
        };
        let named = text(input, PATH_KEYS).map(path);
        Ok(match () {
            () if tool.is_empty() => return Err("the hook's input names no tool".into()),
            () if among(tool, SHELL_TOOLS) => {
                match ["command", "cmd"].into_iter().find_map(|key| Some((key, input.get(key)?))) {
                    Some((key, Value::String(command))) => Event::Shell(command.clone(), key),
                    Some((key, Value::Array(words))) if words.iter().all(Value::is_string) => Event::Shell(
                        words.iter().filter_map(Value::as_str).map(quote_str).collect::<Vec<_>>().join(" "),
                        key,
                    ),
                    None if tool == "Monitor" => Event::Other,
                    _ => return Err(format!("the input of the tool {tool} holds no command")),
                }
            }
            () if config.terminal_tools.iter().any(|ending| tool.ends_with(ending)) => {
                let typed = config
                    .terminal_fields
                    .iter()
                    .find_map(|field| Some(Event::Typed(input.get(field)?.as_str()?.into(), field.clone())));
                typed.unwrap_or(Event::Other)
            }
            () if among(tool, READ_TOOLS) => Event::Files(named.map(FileOperation::Read).into_iter().collect()),
            () if among(tool, SEARCH_TOOLS) => Event::Files(named.map(FileOperation::Search).into_iter().collect()),
            () if among(tool, DELETE_TOOLS) => Event::Files(
                named.map(|path| FileOperation::Change(Change::new(path, How::Remove))).into_iter().collect(),
            ),
            () if among(tool, WRITE_TOOLS) || among(tool, EDIT_TOOLS) => {
                let patch = input
                    .as_str()
                    .or_else(|| text(input, "command patchText patch input"))
                    .filter(|patch| patch.contains("*** Begin Patch"));
                let changes = patch.map_or_else(
                    || edits(input, named, among(tool, WRITE_TOOLS), &path),
                    |patch| patched(patch, &path),
                );
                // Text under keys that we do not know is another tool of the same name.
                let has_text = input.as_object().is_some_and(|fields| fields.values().any(Value::is_string));
                if changes.is_empty() && among(tool, WRITE_TOOLS) && !has_text {
                    return Err(format!("the input of the tool {tool} names no file"));
                }
                Event::Files(changes.into_iter().map(FileOperation::Change).collect())
            }
            () => Event::Other,
        })
    }
}

fn edits(input: &Value, named: Option<PathBuf>, writes_whole: bool, path: &dyn Fn(&str) -> PathBuf) -> Vec<Change> {
    let parts = ["edits", "replacements", "files"].iter().filter_map(|key| input.get(key)?.as_array()).flatten();
    let change = |part: &Value| {
        let file = part.as_str().or_else(|| text(part, PATH_KEYS)).map(path).or(named.clone())?;
        let whole = text(part, CONTENT_KEYS);
        let replaces = writes_whole || whole.is_some() || text(part, "old_string oldString old_str") == Some("");
        Some(Change {
            content: whole.or_else(|| text(part, NEW_TEXT_KEYS)).map(Text::literal),
            ..Change::new(file, if replaces { How::Truncate } else { How::Extend })
        })
    };
    [input].into_iter().chain(parts).filter_map(change).collect()
}

/// The files that an `apply_patch` text adds, updates, moves and deletes.
fn patched(patch: &str, path: &dyn Fn(&str) -> PathBuf) -> Vec<Change> {
    const MOVE: &str = "*** Move to:";
    let headers = [
        ("*** Add File:", How::Truncate),
        ("*** Update File:", How::Extend),
        (MOVE, How::Truncate),
        ("*** Delete File:", How::Remove),
    ];
    let mut changes: Vec<Change> = Vec::new();
    for line in patch.lines() {
        if let Some((name, how)) =
            headers.iter().find_map(|(header, how)| Some((line.trim().strip_prefix(header)?.trim(), *how)))
        {
            let mut change = Change::new(path(name), how);
            if let Some(source) = changes.last_mut().filter(|_| line.trim().starts_with(MOVE)) {
                (source.how, source.other) = (How::MoveAway, Some(change.path.clone()));
                change.content = Some(Text::unknown(reprieve_core::syntax::Doubt::Input));
            }
            changes.push(change);
        } else if let Some((added, change)) = line.strip_prefix('+').zip(changes.last_mut()) {
            change.content.get_or_insert_default().bytes.extend(added.bytes().chain([b'\n']));
        }
    }
    changes
}
