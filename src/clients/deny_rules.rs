//! The user's own rules against commands, as each client stores them.
//!
//! A client matches its rules against the command that a hook gives back, so a rewritten `rm` would pass a rule that
//! denies `rm`. We do not imitate any client's matching. If a rule so much as names a program, its calls are not
//! rewritten, and the client decides about the command as the agent wrote it.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_core::syntax::Call;
use reprieve_core::words::among;
use reprieve_host::process::Process;
use serde_json::Value;

use super::{Client, hook_file};

/// A setting or an option lists rules against commands if its name has one of these.
const LIST_NAMES: [&str; 6] = [
    "deny",
    "denied",
    "disallow",
    "exclude",
    "blocklist",
    "forbid",
];
const DECISIONS: &str = "deny ask ask_user forbidden prompt";
const OPTIONS_WITH_FILES: &str = "--policy --admin-policy --settings";
const VARIABLES: [&str; 3] = [
    "OPENCODE_PERMISSION",
    "OPENCODE_CONFIG_CONTENT",
    "CLINE_COMMAND_PERMISSIONS",
];

/// The text of each rule that denies a command, or has the client ask about it.
#[derive(Default)]
pub struct DenyRules(Vec<String>);

impl DenyRules {
    pub fn of(client: &Client, places: &Places, project: &Path) -> Self {
        let mut rules = Self::default();
        let own = client.rule_files.iter();
        let own = own.flat_map(|pattern| client.placed(pattern, places, project));
        for file in client
            .settings_files(places, project)
            .into_iter()
            .chain(own)
        {
            rules.add_file(&file);
        }
        for text in VARIABLES.into_iter().flat_map(std::env::var) {
            rules.add_text(Path::new("variable.json"), &text);
        }
        for process in Process::lineage() {
            rules.add_options(&process);
        }
        rules
    }

    /// Whether one of them may be about this call.
    pub fn may_match(&self, call: &Call) -> bool {
        let has_argument = |word: &str| call.args.iter().any(|arg| arg.is(word));
        self.0.iter().any(|rule| {
            let words: Vec<_> = rule
                .split(|letter: char| !letter.is_alphanumeric() && letter != '-')
                .filter(|word| !word.is_empty())
                .collect();
            let is_about_call = |at: usize| match words.get(at + 1) {
                // A rule against `git push` says nothing of `git reset`.
                Some(next) if words[at] == "git" && is_git_command(next) => has_argument(next),
                _ => true,
            };
            (0..words.len()).any(|at| words[at] == call.program() && is_about_call(at))
        })
    }

    fn add_file(&mut self, file: &Path) {
        if let Ok(bytes) = std::fs::read(file) {
            self.add_text(file, &bytes.to_str_lossy());
        }
    }

    fn add_text(&mut self, file: &Path, text: &str) {
        if let Ok(settings) = hook_file::settings(file, text) {
            return self.add_value(&settings, false);
        }
        // Codex's rules are a program. Any other text that is not understood counts as one rule.
        let is_against = |rule: &&str| DECISIONS.split(' ').any(|word| rule.contains(word));
        let rules = text.split("prefix_rule(").filter(is_against);
        self.0.extend(rules.map(String::from));
    }

    fn add_value(&mut self, value: &Value, is_rule: bool) {
        let is_decision = |value: &Value| value.as_str().is_some_and(|word| among(word, DECISIONS));
        match value {
            Value::String(text) if is_rule => self.0.push(text.clone()),
            Value::Array(items) => items.iter().for_each(|item| self.add_value(item, is_rule)),
            Value::Object(fields) => {
                let decides = |key: &str| fields.get(key).is_some_and(is_decision);
                let is_rule = is_rule || ["decision", "action", "effect"].into_iter().any(decides);
                for (key, inner) in fields {
                    if is_decision(inner) {
                        self.0.push(key.clone());
                    }
                    self.add_value(inner, is_rule || key == "ask" || names_a_list(key));
                }
            }
            _ => {}
        }
    }

    /// An option's values follow `=`, or are the words up to the next option.
    fn add_options(&mut self, process: &Process) {
        let mut option = String::new();
        for argument in process.arguments() {
            let argument = argument.to_str_lossy();
            let value = if argument.starts_with("--") {
                let (name, value) = argument.split_once('=').unwrap_or((&argument, ""));
                option = name.into();
                value
            } else {
                &argument
            };
            if names_a_list(&option) {
                self.0.push(value.into());
            } else if among(&option, OPTIONS_WITH_FILES) && value.starts_with('{') {
                self.add_text(Path::new("option.json"), value);
            } else if among(&option, OPTIONS_WITH_FILES) && !value.is_empty() {
                let folder = process.cwd().unwrap_or_default();
                for file in value
                    .split(',')
                    .flat_map(|path| files_at(folder.join(path)))
                {
                    self.add_file(&file);
                }
            }
        }
    }
}

fn names_a_list(name: &str) -> bool {
    let name = name.to_lowercase();
    LIST_NAMES.iter().any(|part| name.contains(part))
}

fn is_git_command(word: &str) -> bool {
    let mut commands = reprieve_core::programs::git::SUBCOMMANDS.iter();
    commands.any(|(names, ..)| among(word, names))
}

fn files_at(path: PathBuf) -> Vec<PathBuf> {
    if path.is_dir() {
        super::matching(&path, "*.toml")
    } else {
        vec![path]
    }
}

#[cfg(test)]
mod tests {
    use reprieve_core::walk::{Scope, walk};
    use reprieve_host::world::RealWorld;

    use super::DenyRules;

    fn matches(file: &str, text: &str, line: &str) -> bool {
        let mut rules = DenyRules::default();
        rules.add_text(file.as_ref(), text);
        let calls = walk(line.as_bytes(), &Scope::default(), &RealWorld::default()).calls;
        rules.may_match(&calls[0])
    }

    #[test]
    fn each_clients_way_of_denying_rm_is_found() {
        for (file, text) in [
            ("a.json", r#"{"permissions":{"deny":["Bash(rm:*)"]}}"#),
            (
                "a.json",
                r#"{"permissions":{"ask":["Shell(/bin/rm -rf *)"]}}"#,
            ),
            (
                "a.json",
                r#"{"tools":{"exclude":["run_shell_command(rm)"]}}"#,
            ),
            (
                "a.json",
                r#"{"permission":{"bash":{"*":"allow","rm *":"deny"}}}"#,
            ),
            ("a.json", r#"{"commandDenylist":["rm -rf"]}"#),
            (
                "a.toml",
                "[[rule]]\ncommandRegex = '^rm\\s'\ndecision = 'deny'",
            ),
            (
                "a.rules",
                r#"prefix_rule(pattern=["rm"], decision="forbidden")"#,
            ),
        ] {
            assert!(matches(file, text, "/bin/rm x"), "{text}");
            assert!(!matches(file, text, "git reset --hard"), "{text}");
        }
    }

    #[test]
    fn rules_that_allow_or_are_about_something_else_are_not() {
        let settings = r#"{"permissions":{"allow":["Bash(rm:*)"],"deny":["Bash(git push:*)","Bash(terraform:*)"]}}"#;
        assert!(!matches("a.json", settings, "rm x"));
        assert!(!matches("a.json", settings, "git reset --hard"));
        assert!(matches("a.json", settings, "git -C x push -f"));
    }
}
