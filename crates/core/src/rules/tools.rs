//! Tools other than a shell and a file tool, such as an MCP server's: judged by their name and their arguments.

use std::path::Path;

use super::check::CallCheck;
use super::earlier::EarlierInLine;
use super::{Change, Judge, Judgement, machine, overwrite};
use crate::config::ToolUse;
use crate::programs::{How, Reach, http};
use crate::syntax::splice::quote_str;
use crate::syntax::{Call, Host, Text, powershell, sql, windows};
use crate::walk::Scope;
use crate::words::{Says, among, is_lasting, words_of};

rules! {
    DESTROY = "tool.destroy" Ask,
        "No undo reaches beyond this machine.",
        "Show the user what would go, and leave it to them. `[[tool]]` in the configuration can say what a tool does.",
        fires ["@tool mcp__supabase__delete_project id=7", "@tool mongodb-drop-database", "@tool mcp__cloudflare__r2_bucket_delete", "@tool mcp__host__manageVolumes action=delete"],
        passes ["@tool mcp__github__delete_project_item", "@tool mcp__linear__delete_comment", "@tool mcp__db__list_deleted_databases", "@tool mcp__github__remove_repo_from_team"];
}

const SQL_KEYS: &str = "sql query queries statement statements sqlstatement sqlstatements sqlquery ddl sqltext sqlscript rawsql migrationsql";
const COMMAND_KEYS: &str = "command cmd commandline commands clicommand shellcommand bashcommand";
/// With one of these, a command runs somewhere else.
const HOST_KEYS: &str =
    "host hostname server container containerid containername pod podname sandboxid connectionname";
const PATH_KEYS: &str =
    "path paths filepath file filename source destination target output outputpath";

/// A call of a tool.
#[derive(Debug, Clone, Default)]
pub struct ToolCall {
    pub name: String,
    /// Each text, or list of texts, under its own key, however deep it lies.
    pub arguments: Vec<(String, Vec<String>)>,
}

impl ToolCall {
    /// `keys` are spelled in lower case with nothing between their words.
    fn under<'a>(&'a self, keys: &'a str) -> impl Iterator<Item = &'a (String, Vec<String>)> {
        self.arguments
            .iter()
            .filter(move |(key, _)| among(&words_of(key).concat(), keys))
    }

    fn texts<'a>(&'a self, keys: &'a str) -> impl Iterator<Item = &'a String> {
        self.under(keys).flat_map(|(_, texts)| texts)
    }

    /// Where the name has no verb, or no noun after it, an argument may.
    fn says(&self) -> Says {
        let name = words_of(self.name.rsplit("__").next().unwrap_or_default());
        let is_open = |noun: &str| {
            name.last().is_none_or(|last| last != noun) || among(noun, "resource resources")
        };
        let kind = self
            .texts("resourcetype kind")
            .next()
            .and_then(|kind| words_of(kind).pop());
        match (
            Says::of(&name),
            self.texts("action operation method").next(),
        ) {
            (Says::Deletes(noun), _) if is_open(&noun) && !is_lasting(&noun) => {
                Says::Deletes(kind.unwrap_or(noun))
            }
            (Says::Other, Some(action)) => Says::of(&[name, words_of(action)].concat()),
            (said, _) => said,
        }
    }

    /// The commands under these keys, as one script.
    fn script(&self, keys: &str) -> String {
        let words = |texts: &mut dyn Iterator<Item = &String>| {
            texts
                .map(|word| format!(" {}", quote_str(word)))
                .collect::<String>()
        };
        let command = |(key, texts): &(String, Vec<String>)| match &texts[..] {
            [code] => format!("{code}{}", words(&mut self.texts("args arguments"))),
            lines if key.ends_with('s') => lines.join("\n"),
            argv => words(&mut argv.iter()),
        };
        let script = self
            .under(keys)
            .map(command)
            .collect::<Vec<_>>()
            .join("\n")
            .replace('\0', "");
        if self.is_named("powershell pwsh") {
            powershell::as_shell(&script)
        } else {
            script
        }
    }

    fn is_named(&self, words: &str) -> bool {
        words_of(&self.name.to_lowercase())
            .iter()
            .any(|word| among(word, words))
    }
}

impl Judge<'_> {
    /// What the tool does, each with the field that the configuration names for it.
    fn uses_of(&self, tool: &ToolCall) -> Vec<(ToolUse, String)> {
        let mut uses: Vec<_> = self
            .config
            .tools
            .iter()
            .filter(|(name, ..)| name.matches(&tool.name))
            .map(|(_, does, field)| (*does, words_of(field).concat()))
            .collect();
        if uses.is_empty() {
            uses = guessed(&tool.says())
                .into_iter()
                .map(|does| (does, String::new()))
                .collect();
        }
        uses
    }

    pub fn tool(&self, cwd: &Path, tool: &ToolCall) -> Judgement {
        let call = Call::at(cwd);
        let earlier = EarlierInLine::default();
        let mut check = CallCheck::new(self, &call, &earlier);
        let uses = self.uses_of(tool);
        let mut script = String::new();
        for (does, field) in &uses {
            match does {
                ToolUse::Reads | ToolUse::Changes => {}
                ToolUse::Destroys => {
                    destroys(&mut check, tool);
                }
                ToolUse::Sql => {
                    sends_sql(&mut check, tool, field);
                }
                ToolUse::Shell
                    if field.is_empty() && tool.is_named("bash sh shell zsh pwsh powershell") =>
                {
                    script += &(tool.script(&format!("{COMMAND_KEYS} script")) + "\n")
                }
                ToolUse::Shell => script += &(tool.script(keys(field, COMMAND_KEYS)) + "\n"),
                ToolUse::Writes | ToolUse::Deletes => {
                    changes_files(&mut check, cwd, tool, *does, field);
                }
            }
        }
        if tool.is_named("powershell pwsh") {
            deletes_on_windows(&mut check, tool);
        }
        check.found.reach = if uses.iter().all(|(does, _)| *does == ToolUse::Reads) {
            Reach::Reads
        } else {
            Reach::Unknown
        };
        let own = check.found;
        let host = if tool.texts(HOST_KEYS).any(|host| !host.is_empty()) {
            Host::Remote
        } else {
            Host::Local
        };
        let folder = tool
            .texts("cwd workdir workingdirectory directory workspacefolder")
            .next()
            .map_or(cwd.into(), |given| cwd.join(given));
        let mut ran = self.line(
            script.as_bytes(),
            &Scope {
                cwd: Some(folder),
                host,
                ..self.scope()
            },
        );
        if ran.calls.is_empty() && ran.verdict.plan().is_none() {
            return ran;
        }
        let refusals = ran
            .calls
            .iter_mut()
            .flat_map(|(_, found)| &mut found.refusals);
        for finding in refusals.filter(|finding| finding.rule == super::line::NO_REWRITE.id) {
            finding.alternative = "Spell the paths out, or run it in your own shell tool.".into();
        }
        self.conclude([(call, own)].into_iter().chain(ran.calls).collect(), None)
    }
}

/// A name is no proof that a tool only reads, so even then it lies between checkpoints.
fn guessed(says: &Says) -> Vec<ToolUse> {
    let last = match says {
        Says::Reads => return vec![ToolUse::Changes],
        Says::Deletes(noun) if is_lasting(noun) => ToolUse::Destroys,
        Says::Deletes(noun) if among(noun, "file files directory dir folder path") => {
            ToolUse::Deletes
        }
        _ => ToolUse::Writes,
    };
    vec![ToolUse::Sql, ToolUse::Shell, last]
}

fn keys<'k>(field: &'k str, usual: &'k str) -> &'k str {
    if field.is_empty() { usual } else { field }
}

fn destroys(check: &mut CallCheck, tool: &ToolCall) {
    let about: Vec<_> = tool
        .arguments
        .iter()
        .take(3)
        .map(|(key, texts)| format!(" {key}={:.60}", texts.join(",")))
        .collect();
    check.fire(
        &DESTROY,
        None,
        &format!(
            "`{}{}` deletes something lasting",
            tool.name,
            about.concat()
        ),
    );
}

fn sends_sql(check: &mut CallCheck, tool: &ToolCall, field: &str) {
    let statements = tool
        .texts(keys(field, SQL_KEYS))
        .filter(|text| !field.is_empty() || !sql::is_prose(text));
    for text in statements {
        machine::sql(check, text.as_bytes());
        if let Some(call) = http::deleting_mutation(&Text::literal(text)) {
            check.fire(
                &DESTROY,
                None,
                &format!("`{}` sends the mutation `{call}`", tool.name),
            );
        }
    }
}

fn changes_files(check: &mut CallCheck, cwd: &Path, tool: &ToolCall, does: ToolUse, field: &str) {
    let home = &check.judge.places.home;
    // A relative path may be a remote repository's, unless the configuration names its field.
    let placed = |path: &String| {
        path.strip_prefix("~/")
            .map_or_else(|| path.into(), |inside| home.join(inside))
    };
    for path in tool
        .texts(keys(field, PATH_KEYS))
        .map(placed)
        .filter(|path| path.has_root() || !field.is_empty())
    {
        let how = if does == ToolUse::Deletes {
            How::Remove
        } else {
            How::Extend
        };
        overwrite::judge_change(
            check,
            &Change::new(cwd.join(path), how),
            &overwrite::FILE_TOOL,
        );
    }
}

fn deletes_on_windows(check: &mut CallCheck, tool: &ToolCall) {
    // What it deletes by a path of this machine is in `script`.
    let codes = tool.arguments.iter().flat_map(|(_, texts)| texts);
    for (mut own, nested) in codes.map(|code| windows::of_powershell(code)) {
        own.retain(super::windows::is_foreign);
        for removal in own.iter().chain(&nested) {
            super::windows::removal(check, removal);
        }
    }
}
