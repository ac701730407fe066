//! Configuration: a preset, the user's file, and a project's file that may only tighten.

mod fields;
mod read;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use crate::rule::{Level, Rule};
use crate::world::World;

pub use self::fields::suggestion;

pub const PRESETS: [(&str, &str); 4] = [
    ("default", include_str!("presets/default.toml")),
    ("verified", include_str!("presets/verified.toml")),
    ("cautious", include_str!("presets/cautious.toml")),
    ("strict", include_str!("presets/strict.toml")),
];

/// A path, or a pattern for paths, with all that lies below.
#[derive(Debug, Clone)]
pub struct PathPattern {
    pub path: PathBuf,
    pub pattern: Option<glob::Pattern>,
    /// It was written with no slash, and matches at any depth.
    pub is_bare_name: bool,
}

impl PathPattern {
    pub fn is(&self, path: &Path) -> bool {
        let by_component = glob::MatchOptions {
            require_literal_separator: true,
            ..glob::MatchOptions::new()
        };
        self.path == path
            || self
                .pattern
                .as_ref()
                .is_some_and(|pattern| pattern.matches_path_with(path, by_component))
    }

    pub fn covers(&self, path: &Path) -> bool {
        path.ancestors().any(|ancestor| self.is(ancestor))
    }
}

#[derive(Debug, Clone, Default)]
struct Actions {
    by_rule: BTreeMap<String, Level>,
    under_paths: Vec<(String, Vec<PathPattern>, Level)>,
}

impl Actions {
    fn get(&self, rule: &str, place: Option<&Path>) -> Option<Level> {
        let applies = |paths: &[PathPattern]| {
            place.is_some_and(|place| paths.iter().any(|pattern| pattern.covers(place)))
        };
        let narrow = self
            .under_paths
            .iter()
            .rev()
            .find(|(id, paths, _)| id == rule && applies(paths));
        narrow
            .map(|(_, _, action)| action)
            .or(self.by_rule.get(rule))
            .copied()
    }
}

#[derive(Debug, Clone)]
pub struct Limits {
    pub glob_matches: usize,
    pub scratch_glob_matches: usize,
    pub walk_entries: usize,
    /// How long the first moment may look at the disk before it leaves the rest to the second.
    pub look_ms: u64,
    /// How long the hook may take in all, before it blocks.
    pub deadline_ms: u64,
}

#[derive(Debug, Clone)]
pub struct Retention {
    pub days: u64,
    pub bytes: u64,
}

#[derive(Debug, Clone)]
pub struct Checkpoints {
    pub enabled: bool,
    /// Databases in servers on this machine are part of it.
    pub databases: bool,
    /// The most that one project's checkpoint may hold.
    pub bytes: u64,
    pub exclude: Vec<PathPattern>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Response {
    Refuse(Level),
    Swap(String),
}

#[derive(Debug, Clone)]
pub struct UserRule {
    pub id: String,
    pub programs: Vec<String>,
    /// Each must match an argument, in this order.
    pub args: Vec<glob::Pattern>,
    /// As in the built-in rows: the words, the options' grammar, and the options that must and must not be given.
    pub shape: Option<[String; 4]>,
    pub response: Response,
    pub reason: String,
    pub alternative: String,
    pub fires: Vec<String>,
    pub passes: Vec<String>,
}

/// What a tool other than a shell does.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ToolUse {
    Reads,
    Changes,
    Destroys,
    Sql,
    Shell,
    Writes,
    Deletes,
}

/// One exact command, in one directory, that a person has approved for good.
#[derive(Debug, Clone)]
pub struct Exception {
    pub rules: Vec<String>,
    pub command: String,
    /// Stands for the command where that holds a credential, which `command` then shows masked.
    pub digest: Option<String>,
    pub directory: PathBuf,
}

#[derive(Debug, Clone, Default)]
pub struct Keywords {
    pub words: Vec<String>,
    pub content_words: Vec<String>,
    pub allowed_origins: Vec<glob::Pattern>,
}

#[derive(Debug, Clone)]
pub struct Config {
    pub preset: String,
    actions: Actions,
    /// The project's actions, which count only where they are sterner.
    floor: Actions,
    pub trash: bool,
    pub shell: Option<PathBuf>,
    pub ask_without_prompts: bool,
    pub protected_branches: Vec<String>,
    pub protected: Vec<PathPattern>,
    pub scratch: Vec<PathPattern>,
    pub regenerable: Vec<PathPattern>,
    pub allowed_folders: Vec<PathPattern>,
    pub banned: Vec<String>,
    pub limits: Limits,
    pub retention: Retention,
    pub checkpoint: Checkpoints,
    pub watch: bool,
    pub trace: bool,
    /// Sessions and turns are titled by the start of the prompt.
    pub session_titles: bool,
    /// Shell code to run when something starts to wait or a loss is found.
    pub notify: Option<String>,
    /// Endings of the names of tools that type into a terminal, and the fields that may hold the text.
    pub terminal_tools: Vec<String>,
    pub terminal_fields: Vec<String>,
    /// Tools by name, what each does, and the field of its input that says with what.
    pub tools: Vec<(glob::Pattern, ToolUse, String)>,
    /// Where files must not be written, and where they belong instead.
    pub misplaced: Vec<(PathPattern, String)>,
    pub keywords: Keywords,
    pub user_rules: Vec<UserRule>,
    pub exceptions: Vec<Exception>,
    /// What was wrong in the files. Each wrong setting is skipped, and the rest apply.
    pub problems: Vec<String>,
}

impl Default for Config {
    fn default() -> Self {
        let words = |text: &str| text.split(' ').map(String::from).collect();
        Self {
            preset: "default".into(),
            actions: Actions::default(),
            floor: Actions::default(),
            trash: true,
            shell: None,
            ask_without_prompts: false,
            protected_branches: words("main master production release"),
            protected: Vec::new(),
            scratch: Vec::new(),
            regenerable: Vec::new(),
            allowed_folders: Vec::new(),
            banned: Vec::new(),
            limits: Limits {
                glob_matches: 10,
                scratch_glob_matches: 2_000,
                walk_entries: 20_000,
                look_ms: 140,
                deadline_ms: 8_000,
            },
            checkpoint: Checkpoints {
                enabled: true,
                databases: true,
                bytes: 1 << 30,
                exclude: Vec::new(),
            },
            watch: false,
            trace: true,
            session_titles: true,
            notify: None,
            retention: Retention {
                days: 14,
                bytes: 5 << 30,
            },
            terminal_tools: words("write_stdin terminal_send write_bash send_to_terminal"),
            terminal_fields: words("chars text input data keys command"),
            tools: Vec::new(),
            misplaced: Vec::new(),
            keywords: Keywords::default(),
            user_rules: Vec::new(),
            exceptions: Vec::new(),
            problems: Vec::new(),
        }
    }
}

/// What relative paths and `~` in a file stand for, and a preset that overrides the user's choice.
#[derive(Clone, Copy)]
pub struct Base<'a> {
    pub home: &'a Path,
    pub project: &'a Path,
    pub preset: Option<&'a str>,
    /// The built-in rules.
    pub rules: &'a [&'static Rule],
    /// For resolving the symlinks in configured paths.
    pub world: &'a dyn World,
}

impl Config {
    pub fn from_texts(
        user: Option<(PathBuf, String)>,
        project: Option<(PathBuf, String)>,
        base: Base,
    ) -> Self {
        let mut config = Self::default();
        if user.is_some() || base.preset.is_some() {
            let (file, text) = user.unwrap_or_default();
            read::apply(&mut config, &file, &text, read::Origin::User, base);
        }
        if let Some((file, text)) = project {
            read::apply(
                &mut config,
                &file,
                &text,
                read::Origin::Project,
                Base {
                    preset: None,
                    ..base
                },
            );
        }
        config
    }

    /// The rules that an exception overrules for this command. One that holds a secret names it by its digest.
    pub fn excepted(
        &self,
        command: &[u8],
        cwd: &Path,
        digest: impl FnOnce() -> String,
    ) -> Vec<String> {
        let own = std::cell::LazyCell::new(digest);
        let matching = self
            .exceptions
            .iter()
            .filter(|exception| match &exception.digest {
                Some(digest) => *digest == *own,
                None => {
                    exception.directory == cwd
                        && exception.command.as_bytes().trim_ascii() == command.trim_ascii()
                }
            });
        matching
            .flat_map(|exception| exception.rules.clone())
            .collect()
    }

    /// `place` is the path that the rule fired on, or else the working directory.
    pub fn action(&self, rule: &Rule, place: Option<&Path>) -> Level {
        let own = self.actions.get(rule.id, place).unwrap_or(rule.default);
        own.max(self.floor.get(rule.id, place).unwrap_or(Level::Allow))
    }

    /// Whether the rule is allowed everywhere, so that checking for it can be skipped.
    pub fn is_off(&self, rule: &Rule) -> bool {
        self.action(rule, None) == Level::Allow
            && self
                .actions
                .under_paths
                .iter()
                .chain(&self.floor.under_paths)
                .all(|(id, ..)| id != rule.id)
    }

    /// Whether a preset or a file says anything about the rule.
    pub fn sets(&self, rule: &Rule) -> bool {
        [&self.actions, &self.floor].iter().any(|actions| {
            actions.by_rule.contains_key(rule.id)
                || actions.under_paths.iter().any(|(id, ..)| id == rule.id)
        })
    }

    /// Whether a command can be refused for more than the words in it suggest.
    pub fn has_house_rules(&self) -> bool {
        let has_actions =
            |actions: &Actions| !actions.by_rule.is_empty() || !actions.under_paths.is_empty();
        has_actions(&self.actions)
            || has_actions(&self.floor)
            || !self.misplaced.is_empty()
            || !self.keywords.words.is_empty()
            || !self.keywords.content_words.is_empty()
    }

    pub fn set_action(&mut self, rule: &Rule, action: Level) {
        self.actions.by_rule.insert(rule.id.into(), action);
    }

    pub fn is_protected_branch(&self, name: &str) -> bool {
        self.protected_branches.iter().any(|branch| {
            branch == name || glob::Pattern::new(branch).is_ok_and(|pattern| pattern.matches(name))
        })
    }

    /// What to tell people each time, while a file is broken.
    pub fn complaint(&self) -> Option<String> {
        (!self.problems.is_empty()).then(|| {
            format!(
                "reprieve: the guard is still on, but skips a wrong setting: {}",
                self.problems.join("; ")
            )
        })
    }
}
