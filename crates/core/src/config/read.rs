//! Applying one configuration file, key by key, so that one mistake costs one setting.

use std::path::Path;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::fields::{Field, Problem, Read, suggestion};
use super::{Actions, Base, Config, Exception, PRESETS, Response, UserRule};
use crate::rule::{Level, Rule};

/// The last four give a call's shape.
const RULE_KEYS: [&str; 13] = [
    "id",
    "program",
    "args",
    "action",
    "with",
    "reason",
    "alternative",
    "fires",
    "passes",
    "words",
    "options",
    "given",
    "unless",
];

/// Each key, and whether a project's file may set it.
const KEYS: &[(&str, bool)] = &[
    ("version", true),
    ("preset", true),
    ("trash", true),
    ("shell", false),
    ("ask_without_prompts", false),
    ("git.protected_branches", true),
    ("paths.protected", true),
    ("paths.scratch", false),
    ("paths.regenerable", false),
    ("paths.allowed_folders", false),
    ("programs.banned", true),
    ("limits.glob_matches", true),
    ("limits.scratch_glob_matches", true),
    ("limits.walk_entries", false),
    ("limits.look_ms", false),
    ("limits.deadline_ms", false),
    ("retention.days", false),
    ("retention.size", false),
    ("checkpoint.enabled", true),
    ("checkpoint.databases", true),
    ("checkpoint.size", true),
    ("checkpoint.exclude", false),
    ("sessions.titles", true),
    ("notify", false),
    ("watch", false),
    ("trace", true),
    ("terminal.tools", true),
    ("terminal.fields", true),
    ("keywords.words", true),
    ("keywords.content_words", true),
    ("keywords.allowed_origins", false),
    ("rules", true),
    ("override", true),
    ("misplaced", true),
    ("rule", true),
    ("tool", true),
    ("exception", false),
];
const ONLY_TIGHTEN: &str =
    "a project's file may only tighten the guard; set this in your own configuration";

#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    User,
    Project,
}

pub fn apply(config: &mut Config, file: &Path, text: &str, origin: Origin, base: Base) {
    let text = text.trim_start_matches('\u{feff}');
    let line_of = |offset: usize| {
        text.bytes()
            .take(offset)
            .filter(|byte| *byte == b'\n')
            .count()
            + 1
    };
    let (table, errors) = DeTable::parse_recoverable(text);
    let document = Spanned::new(table.span(), DeValue::Table(table.into_inner()));
    let mut fields = Field {
        key: String::new(),
        value: &document,
    }
    .leaves();
    if let Some(error) = errors.first() {
        let line = line_of(error.span().map_or(0, |span| span.start));
        config.problems.push(format!(
            "{}:{line}: {}",
            file.display(),
            error.message().trim()
        ));
        // Whatever was recovered from the broken line is a guess.
        fields.retain(|field| line_of(field.value.span().start) != line);
    }
    let mut reader = Reader {
        config,
        origin,
        base,
    };
    if let Some(preset) = base.preset {
        fields.retain(|field| field.key != "preset");
        reader.preset(preset);
    }
    // The preset comes first wherever it is written, since the other keys override it.
    fields.sort_by_key(|field| (field.key != "preset", field.value.span().start));
    let is_list_of_tables = |field: &Field| {
        matches!(
            &*field.key,
            "override" | "misplaced" | "rule" | "tool" | "exception"
        )
    };
    for field in fields.iter().flat_map(|field| {
        if is_list_of_tables(field) {
            field.items()
        } else {
            vec![field.clone()]
        }
    }) {
        if let Err(Problem {
            offset,
            key,
            message,
        }) = reader.field(&field)
        {
            reader.config.problems.push(format!(
                "{}:{}: `{key}`: {message}",
                file.display(),
                line_of(offset)
            ));
        }
    }
}

struct Reader<'a> {
    config: &'a mut Config,
    origin: Origin,
    base: Base<'a>,
}

impl Reader<'_> {
    fn preset(&mut self, name: &str) {
        if let Some((name, text)) = PRESETS
            .iter()
            .find(|(known, _)| *known == name && name != "default")
        {
            apply(
                self.config,
                Path::new(name),
                text,
                self.origin,
                Base {
                    preset: None,
                    ..self.base
                },
            );
            self.config.preset = if self.origin == Origin::User {
                (*name).into()
            } else {
                format!("{}, and {name} for this project", self.config.preset)
            };
        }
    }

    fn built_in(&self, id: &str) -> Option<&'static Rule> {
        self.base.rules.iter().copied().find(|rule| rule.id == id)
    }

    fn actions(&mut self) -> &mut Actions {
        if self.origin == Origin::User {
            &mut self.config.actions
        } else {
            &mut self.config.floor
        }
    }

    fn field(&mut self, field: &Field) -> Read<()> {
        if let Some(id) = field.key.strip_prefix("rules.") {
            let action = self.rule_action(field, id, field)?;
            self.actions().by_rule.insert(id.into(), action);
            return Ok(());
        }
        self.ensure_settable(field)?;
        match &*field.key {
            "version" if field.count()? > 1 => {
                return Err(field.problem("this file is for a newer reprieve"));
            }
            "version" => {}
            "preset" => self.preset(field.choice(&PRESETS)?.0),
            "override" => self.narrow_action(field)?,
            "misplaced" => self.misplaced(field)?,
            "rule" => self.user_rule(field)?,
            "tool" => self.tool(field)?,
            "exception" => self.exception(field)?,
            _ => self.setting(field)?,
        }
        Ok(())
    }

    fn ensure_settable(&self, field: &Field) -> Read<()> {
        let in_project = self.origin == Origin::Project;
        match KEYS.iter().find(|(key, _)| *key == field.key) {
            None if let Some((
                list @ ("rule" | "tool" | "override" | "misplaced" | "exception"),
                _,
            )) = field.key.split_once('.') =>
            {
                Err(field.problem(format!(
                    "write its heading as [[{list}]], with two brackets"
                )))
            }
            None => Err(field.problem(format!(
                "unknown key{}",
                suggestion(&field.key, KEYS.iter().map(|(key, _)| *key))
            ))),
            Some((_, is_open_to_projects))
                if in_project && (!is_open_to_projects || self.loosens(field)?) =>
            {
                Err(field.problem(ONLY_TIGHTEN))
            }
            Some(_) => Ok(()),
        }
    }

    /// Whether its value would guard less than the settings so far do.
    fn loosens(&self, field: &Field) -> Read<bool> {
        let config = &*self.config;
        Ok(match &*field.key {
            "trash" => field.flag()? && !config.trash,
            "sessions.titles" => field.flag()? && !config.session_titles,
            "checkpoint.enabled" | "checkpoint.databases" | "trace" => !field.flag()?,
            "checkpoint.size" => field.size()? < config.checkpoint.bytes,
            "limits.glob_matches" => field.count()? as usize > config.limits.glob_matches,
            "limits.scratch_glob_matches" => {
                field.count()? as usize > config.limits.scratch_glob_matches
            }
            _ => false,
        })
    }

    /// A key that holds one value, or a list of them.
    fn setting(&mut self, field: &Field) -> Read<()> {
        let in_project = self.origin == Origin::Project;
        let config = &mut *self.config;
        let base = self.base;
        let paths = || field.each(|item| item.path_pattern(base));
        let texts = || field.each(Field::text);
        match &*field.key {
            "trash" => config.trash = field.flag()?,
            "shell" if field.text()?.contains('/') => config.shell = Some(field.path(base)?),
            "shell" => config.shell = Some(field.text()?.into()),
            "ask_without_prompts" => config.ask_without_prompts = field.flag()?,
            "git.protected_branches" if in_project => config.protected_branches.extend(texts()?),
            "git.protected_branches" => config.protected_branches = texts()?,
            "paths.protected" => {
                let patterns = field.each(|item| item.path_patterns_at_any_depth(base))?;
                config.protected.extend(patterns.into_iter().flatten())
            }
            "paths.scratch" => config.scratch.extend(paths()?),
            "paths.regenerable" => config.regenerable.extend(paths()?),
            "paths.allowed_folders" => config.allowed_folders.extend(paths()?),
            "programs.banned" => config.banned.extend(texts()?),
            "limits.glob_matches" => config.limits.glob_matches = field.count()? as usize,
            "limits.scratch_glob_matches" => {
                config.limits.scratch_glob_matches = field.count()? as usize
            }
            "limits.walk_entries" => config.limits.walk_entries = field.count()? as usize,
            "limits.look_ms" => config.limits.look_ms = field.count()?,
            "limits.deadline_ms" => config.limits.deadline_ms = field.count()?,
            "retention.days" => config.retention.days = field.count()?,
            "retention.size" => config.retention.bytes = field.size()?,
            "checkpoint.enabled" => config.checkpoint.enabled = field.flag()?,
            "checkpoint.databases" => config.checkpoint.databases = field.flag()?,
            "checkpoint.size" => config.checkpoint.bytes = field.size()?,
            "checkpoint.exclude" => config.checkpoint.exclude.extend(paths()?),
            "sessions.titles" => config.session_titles = field.flag()?,
            "watch" => config.watch = field.flag()?,
            "trace" => config.trace = field.flag()?,
            "notify" => config.notify = Some(field.text()?),
            "terminal.tools" => config.terminal_tools.extend(texts()?),
            "terminal.fields" => config.terminal_fields.extend(texts()?),
            "keywords.words" => config.keywords.words.extend(texts()?),
            "keywords.content_words" => config.keywords.content_words.extend(texts()?),
            "keywords.allowed_origins" => config
                .keywords
                .allowed_origins
                .extend(field.each(Field::pattern)?),
            _ => return Err(field.problem("expected a table of rule ids and actions")),
        }
        Ok(())
    }

    fn misplaced(&mut self, field: &Field) -> Read<()> {
        let [pattern, belongs] = field.members(["pattern", "belongs"])?;
        let belongs = field.required(belongs, "belongs")?.text()?;
        let patterns = field
            .required(pattern, "pattern")?
            .each(|item| item.path_pattern(self.base))?;
        for pattern in patterns {
            self.config.misplaced.push((pattern, belongs.clone()));
        }
        Ok(())
    }

    fn exception(&mut self, field: &Field) -> Read<()> {
        let [rules, command, digest, directory] =
            field.members(["rules", "command", "digest", "directory"])?;
        self.config.exceptions.push(Exception {
            rules: field.required(rules, "rules")?.each(Field::text)?,
            command: field.required(command, "command")?.text()?,
            digest: digest.map(|digest| digest.text()).transpose()?,
            directory: field.required(directory, "directory")?.path(self.base)?,
        });
        Ok(())
    }

    fn rule_action(&self, named_at: &Field, id: &str, action: &Field) -> Read<Level> {
        let unknown = || {
            named_at.problem(format!(
                "no rule is named `{id}`{}",
                suggestion(id, self.base.rules.iter().map(|rule| rule.id))
            ))
        };
        let rule = self.built_in(id).ok_or_else(unknown)?;
        match action.action()? {
            _ if rule.is_fixed() => Err(action.problem("this rule cannot be changed")),
            Level::Keep if !rule.can_keep() => {
                Err(action.problem("no copy can be kept for this rule; use allow, ask or block"))
            }
            given
                if self.origin == Origin::Project
                    && given < self.config.action(rule, None).min(rule.default) =>
            {
                Err(action.problem(ONLY_TIGHTEN))
            }
            given => Ok(given),
        }
    }

    fn narrow_action(&mut self, field: &Field) -> Read<()> {
        let [rule, action, paths] = field.members(["rule", "action", "paths"])?;
        let rule = field.required(rule, "rule")?;
        let action = self.rule_action(&rule, &rule.text()?, &field.required(action, "action")?)?;
        let paths = field
            .required(paths, "paths")?
            .each(|item| item.path_pattern(self.base))?;
        self.actions()
            .under_paths
            .push((rule.text()?, paths, action));
        Ok(())
    }

    fn tool(&mut self, field: &Field) -> Read<()> {
        use super::ToolUse::{Changes, Deletes, Destroys, Reads, Shell, Sql, Writes};
        let [name, does, key] = field.members(["name", "does", "field"])?;
        let uses = [
            ("reads", Reads),
            ("changes", Changes),
            ("destroys", Destroys),
            ("sql", Sql),
            ("shell", Shell),
            ("writes", Writes),
            ("deletes", Deletes),
        ];
        let does = field.required(does, "does")?;
        let (_, chosen) = does.choice(&uses)?;
        if self.origin == Origin::Project && chosen != Destroys {
            return Err(does.problem(ONLY_TIGHTEN));
        }
        let key = key.map_or(Ok(String::new()), |key| key.text())?;
        let names = field.required(name, "name")?.each(Field::pattern)?;
        self.config
            .tools
            .extend(names.into_iter().map(|name| (name, chosen, key.clone())));
        Ok(())
    }

    fn user_rule(&mut self, field: &Field) -> Read<()> {
        let [
            id,
            program,
            args,
            action,
            with,
            reason,
            alternative,
            fires,
            passes,
            shape @ ..,
        ] = field.members(RULE_KEYS)?;
        let id = field.required(id, "id")?;
        let programs = field.required(program, "program")?.each(Field::text)?;
        let action = field.required(action, "action")?;
        if self.built_in(&id.text()?).is_some() {
            return Err(id.problem("a built-in rule has this id"));
        }
        let response = self.response(field, &action, with)?;
        let text_or =
            |member: Option<Field>, usual: String| member.map_or(Ok(usual), |member| member.text());
        self.config.user_rules.push(UserRule {
            shape: shape_of(shape)?,
            id: id.text()?,
            args: args.map_or(Ok(Vec::new()), |args| args.each(Field::pattern))?,
            reason: text_or(
                reason,
                format!(
                    "A rule in the configuration covers this use of `{}`.",
                    programs.join("` or `")
                ),
            )?,
            alternative: text_or(alternative, "Ask the user how they want this done.".into())?,
            fires: texts_of(fires)?,
            passes: texts_of(passes)?,
            programs,
            response,
        });
        Ok(())
    }

    fn response(&self, rule: &Field, action: &Field, with: Option<Field>) -> Read<Response> {
        let choices = [
            ("block", Some(Level::Block)),
            ("ask", Some(Level::Ask)),
            ("swap", None),
        ];
        match action.choice(&choices)?.1 {
            Some(level) => Ok(Response::Refuse(level)),
            None if self.origin == Origin::Project => Err(action.problem(ONLY_TIGHTEN)),
            None => Ok(Response::Swap(rule.required(with, "with")?.text()?)),
        }
    }
}

fn texts_of(member: Option<Field>) -> Read<Vec<String>> {
    member.map_or(Ok(Vec::new()), |member| member.each(Field::text))
}

/// Options as a grammar spells them: without their dashes.
fn option_names(member: Option<Field>) -> Read<Vec<String>> {
    let bare = |name: &String| {
        let aliases = name.split('|').map(|alias| alias.trim_start_matches('-'));
        aliases.collect::<Vec<_>>().join("|")
    };
    Ok(texts_of(member)?.iter().map(bare).collect())
}

fn shape_of(members: [Option<Field>; 4]) -> Read<Option<[String; 4]>> {
    if members.iter().all(Option::is_none) {
        return Ok(None);
    }
    let [words, options, given, unless] = members;
    let options = option_names(options)?;
    let given = option_names(given)?;
    let unless = option_names(unless)?;
    // An option that is only named takes a value if one is asked for.
    let named = given.iter().chain(&unless).map(|name| {
        name.split_inclusive('=')
            .next()
            .unwrap_or_default()
            .to_owned()
    });
    let grammar: Vec<_> = options.into_iter().chain(named).collect();
    Ok(Some([
        texts_of(words)?.join(" "),
        grammar.join(" "),
        given.join("|"),
        unless.join("|"),
    ]))
}
