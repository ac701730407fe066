//! What a tool call is about to do, whatever its client calls the tool.

use std::path::{Path, PathBuf};

use reprieve_core::config::Config;
use reprieve_core::programs::How;
use reprieve_core::rules::{Change, FileOperation, ToolCall};
use reprieve_core::syntax::Text;
use reprieve_core::syntax::splice::quote_str;
use reprieve_core::words::among;
use serde_json::{Value, json};

use super::payload::SHELL_TOOLS;
use super::payload::{Payload, text};

const WRITE_TOOLS: &str = "Write write write_file Create create create_file createFile";
const EDIT_TOOLS: &str = "Edit edit MultiEdit multiedit NotebookEdit StrReplace replace str_replace_editor str_replace_based_edit_tool \
    replace_string_in_file multi_replace_string_in_file insert_edit_into_file editFiles apply_patch ApplyPatch patch editor notebook_edit";
const READ_TOOLS: &str = "Read ReadFile read read_file view readFile";
const SEARCH_TOOLS: &str = "Grep Glob grep glob rg grep_search search_file_content";
const DELETE_TOOLS: &str = "Delete delete_file deleteFile";
const PATH_KEYS: &str = "file_path filePath path notebook_path target_file absolute_path dir_path";
const CONTENT_KEYS: &str = "content contents file_text";
const NEW_TEXT_KEYS: &str = "new_string newString new_str new_source code newText new_text";

/// Clients' own tools that change no file of the user's. A subagent's calls come to the hook by themselves.
const PASSIVE_TOOLS: &str = "Task task Agent agent AgentSwarm spawn_agent exec wait Skill skill skills SlashCommand ToolSearch tool_search \
    TodoWrite TodoList todowrite todoread todo_write write_todos update_plan update_todo manage_todo_list report_intent TaskCreate TaskUpdate \
    TaskGet TaskList TaskOutput BashOutput read_bash get_terminal_output EnterPlanMode ExitPlanMode enter_plan_mode exit_plan_mode \
    AskUserQuestion ask_user ask_user_question ask_question question submit_and_exit WebFetch WebSearch FetchURL FetchUrl web_fetch webfetch \
    web_search websearch google_web_search fetch_web_content fetch_webpage LS ls find list list_dir list_directory read_files read_many_files \
    view_image ReadMediaFile search_codebase semantic_search file_search get_errors \
    SendMessage ListAgents ScheduleWakeup ReportFindings CronCreate CronDelete CronList TaskStop Workflow \
    sleep wait_agent list_agents send_message send_input followup_task interrupt_agent resume_agent close_agent \
    request_user_input get_goal create_goal update_goal";
/// Codex gives a hook the namespace of a tool and its name as one word.
const NAMESPACES: [&str; 2] = ["clock", "collaboration"];

pub enum Event {
    /// Each command, with the JSON pointer to where the input holds it.
    Shell(Vec<(String, String)>),
    /// Text for an open terminal, and its pointer.
    Typed(String, String),
    Files(Vec<FileOperation>),
    Tool(ToolCall),
    Passive,
}

impl Payload {
    pub fn event(&self, config: &Config, home: &Path) -> Result<Event, String> {
        let tool = &*self.tool;
        let input = &self.input;
        let path = |name: &str| {
            Path::new(name).strip_prefix("~").map_or_else(
                |_| self.cwd.join(name.strip_prefix("file://").unwrap_or(name)),
                |rest| home.join(rest),
            )
        };
        let named = text(input, PATH_KEYS).map(path);
        Ok(if tool.is_empty() {
            return Err("the hook's input names no tool".into());
        } else if among(tool, SHELL_TOOLS) {
            match commands(input) {
                Some(commands) => Event::Shell(commands),
                None if tool == "Monitor" => Event::Passive,
                None => return Err(format!("the input of the tool {tool} holds no command")),
            }
        } else if config
            .terminal_tools
            .iter()
            .any(|ending| tool.ends_with(ending))
        {
            let typed = |field: &String| {
                Some(Event::Typed(
                    input.get(field)?.as_str()?.into(),
                    format!("/{field}"),
                ))
            };
            config
                .terminal_fields
                .iter()
                .find_map(typed)
                .unwrap_or(Event::Passive)
        } else if is_passive(tool) {
            Event::Passive
        } else if among(tool, READ_TOOLS) {
            Event::Files(named.map(FileOperation::Read).into_iter().collect())
        } else if among(tool, SEARCH_TOOLS) {
            Event::Files(named.map(FileOperation::Search).into_iter().collect())
        } else if among(tool, DELETE_TOOLS) {
            named.map_or_else(
                || self.as_other_tool(),
                |path| Event::Files(vec![FileOperation::Change(Change::new(path, How::Remove))]),
            )
        } else if among(tool, WRITE_TOOLS) || among(tool, EDIT_TOOLS) {
            self.file_changes(named, &path)?
        } else {
            self.as_other_tool()
        })
    }

    fn as_other_tool(&self) -> Event {
        Event::Tool(ToolCall {
            name: self.tool.clone(),
            arguments: arguments("", &self.input),
        })
    }

    /// For a tool that writes or edits. `path` resolves a name that its input gives.
    fn file_changes(
        &self,
        named: Option<PathBuf>,
        path: &dyn Fn(&str) -> PathBuf,
    ) -> Result<Event, String> {
        let tool = &*self.tool;
        let input = &self.input;
        let patch = input
            .as_str()
            .or_else(|| text(input, "command patchText patch input"))
            .filter(|patch| patch.contains("*** Begin Patch"));
        // Cline's editor replaces a file if it is told of no old text and no line.
        let writes_whole = among(tool, WRITE_TOOLS)
            || tool == "editor" && input["old_text"].is_null() && input["insert_line"].is_null();
        let changes = patch.map_or_else(
            || edits(input, named, writes_whole, path),
            |patch| patched(patch, path),
        );
        // Text under keys that we do not know is another tool of the same name.
        let has_text = input
            .as_object()
            .is_some_and(|fields| fields.values().any(Value::is_string));
        if !changes.is_empty() {
            Ok(Event::Files(
                changes.into_iter().map(FileOperation::Change).collect(),
            ))
        } else if among(tool, WRITE_TOOLS) && !has_text {
            Err(format!("the input of the tool {tool} names no file"))
        } else {
            Ok(self.as_other_tool())
        }
    }
}

fn is_passive(tool: &str) -> bool {
    let name = NAMESPACES
        .iter()
        .find_map(|namespace| tool.strip_prefix(namespace));
    among(name.unwrap_or(tool), PASSIVE_TOOLS)
}

fn commands(input: &Value) -> Option<Vec<(String, String)>> {
    let (list, pointer) = input
        .get("commands")
        .map_or((input, ""), |list| (list, "/commands"));
    match list.as_array() {
        Some(items) => items
            .iter()
            .enumerate()
            .map(|(at, item)| command(item, format!("{pointer}/{at}")))
            .collect(),
        None => Some(vec![command(list, pointer.into())?]),
    }
}

/// A command is a text, a list of words, or a program with `args`.
fn command(holder: &Value, pointer: String) -> Option<(String, String)> {
    let joined = |words: &mut dyn Iterator<Item = &Value>| {
        Some(
            words
                .map(|word| word.as_str().map(quote_str))
                .collect::<Option<Vec<_>>>()?
                .join(" "),
        )
    };
    match (
        holder,
        ["command", "cmd"]
            .into_iter()
            .find_map(|key| Some((key, holder.get(key)?))),
    ) {
        (Value::String(code), _) => Some((code.clone(), pointer)),
        (_, Some((_, program)))
            if let Some(args) = holder["args"].as_array().filter(|args| !args.is_empty()) =>
        {
            Some((joined(&mut [program].into_iter().chain(args))?, pointer))
        }
        (_, Some((key, Value::String(code)))) => Some((code.clone(), format!("{pointer}/{key}"))),
        (_, Some((key, Value::Array(words)))) => {
            Some((joined(&mut words.iter())?, format!("{pointer}/{key}")))
        }
        _ => None,
    }
}

/// Puts `code` in place of a command, in the form that the command had.
pub fn replace_command(input: &mut Value, pointer: &str, code: &str) {
    match input.pointer_mut(pointer) {
        Some(words @ Value::Array(_)) => *words = json!(["bash", "-c", code]),
        Some(Value::Object(call)) => call.extend([
            ("command".into(), json!("bash")),
            ("args".into(), json!(["-c", code])),
        ]),
        Some(text) => *text = json!(code),
        None => {}
    }
}

fn arguments(key: &str, value: &Value) -> Vec<(String, Vec<String>)> {
    match value {
        Value::Object(fields) => fields
            .iter()
            .flat_map(|(key, value)| arguments(key, value))
            .collect(),
        Value::Array(items) if !items.iter().all(Value::is_string) => {
            items.iter().flat_map(|item| arguments(key, item)).collect()
        }
        Value::Array(texts) => vec![(
            key.into(),
            texts
                .iter()
                .filter_map(Value::as_str)
                .map(String::from)
                .collect(),
        )],
        Value::String(text) => vec![(key.into(), vec![text.clone()])],
        Value::Number(number) => vec![(key.into(), vec![number.to_string()])],
        Value::Null | Value::Bool(_) => Vec::new(),
    }
}

fn edits(
    input: &Value,
    named: Option<PathBuf>,
    writes_whole: bool,
    path: &dyn Fn(&str) -> PathBuf,
) -> Vec<Change> {
    let parts = ["edits", "replacements", "files"]
        .iter()
        .filter_map(|key| input.get(key)?.as_array())
        .flatten();
    let change = |part: &Value| {
        let file = part
            .as_str()
            .or_else(|| text(part, PATH_KEYS))
            .map(path)
            .or(named.clone())?;
        let whole = text(part, CONTENT_KEYS);
        let replaces = writes_whole
            || whole.is_some()
            || text(part, "old_string oldString old_str") == Some("");
        Some(Change {
            content: whole
                .or_else(|| text(part, NEW_TEXT_KEYS))
                .map(Text::literal),
            ..Change::new(file, if replaces { How::Truncate } else { How::Extend })
        })
    };
    [input]
        .into_iter()
        .chain(parts)
        .filter_map(change)
        .collect()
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
        if let Some((name, how)) = headers
            .iter()
            .find_map(|(header, how)| Some((line.trim().strip_prefix(header)?.trim(), *how)))
        {
            let mut change = Change::new(path(name), how);
            if let Some(source) = changes.last_mut()
                && line.trim().starts_with(MOVE)
            {
                source.how = How::MoveAway;
                source.other = Some(change.path.clone());
                change.content = Some(Text::unknown(reprieve_core::syntax::Doubt::Input));
            }
            changes.push(change);
        } else if let Some((added, change)) = line.strip_prefix('+').zip(changes.last_mut()) {
            change
                .content
                .get_or_insert_default()
                .bytes
                .extend(added.bytes().chain([b'\n']));
        }
    }
    changes
}
