//! Adding our hooks to a client's settings, and taking them out, with every other byte left as it is.

use super::{Layout, entry, toml_file};
use jsonc_parser::cst::CstObject;
use std::borrow::Cow;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstRootNode};
use reprieve_core::places::Places;
use serde_json::{Value, json};

use crate::clients::{Client, Settings, Stage};

const BOM: &str = "\u{feff}";

fn parse(text: &str) -> Result<CstRootNode> {
    // Comments and trailing commas are how people write these files; anything looser is a mistake.
    let options = ParseOptions {
        allow_loose_object_property_names: false,
        allow_missing_commas: false,
        allow_single_quoted_strings: false,
        ..ParseOptions::default()
    };
    let root = CstRootNode::parse(text.trim_start_matches(BOM), &options)
        .context("it is not valid JSON")?;
    if root.value().is_some() && root.object_value().is_none() {
        bail!("it is not a JSON object");
    }
    Ok(root)
}

fn render(root: &CstRootNode, original: &str) -> String {
    format!("{}{root}", if original.starts_with(BOM) { BOM } else { "" })
}

pub fn value(text: &str) -> Result<Value> {
    Ok(parse(text)?.to_serde_value().unwrap_or_default())
}

fn input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(input).collect()),
        Value::Object(fields) => CstInputValue::Object(
            fields
                .iter()
                .map(|(key, value)| (key.clone(), input(value)))
                .collect(),
        ),
    }
}

pub fn is_our_hook(hook: &Value) -> bool {
    ["command", "bash"]
        .iter()
        .any(|key| hook[key].as_str().is_some_and(entry::is_ours))
}

/// Takes our hooks out of an event's list, with any group that held nothing else. Says whether there were any.
fn remove_from(list: &CstArray) -> bool {
    let remove = |element: CstNode| {
        let inner = element
            .as_object()
            .and_then(|group| group.array_value("hooks"));
        let held_ours = inner.as_ref().is_some_and(remove_from);
        let is_ours = element
            .to_serde_value()
            .is_some_and(|hook| is_our_hook(&hook));
        if is_ours || held_ours && inner.is_some_and(|inner| inner.elements().is_empty()) {
            element.remove();
        }
        is_ours || held_ours
    };
    list.elements()
        .into_iter()
        .map(remove)
        .fold(false, std::ops::BitOr::bitor)
}

fn with_hooks(
    text: &str,
    events: &[(&str, Stage)],
    layout: Layout,
    entry: &dyn Fn(Stage) -> Value,
) -> Result<String> {
    let root = parse(text)?;
    let settings = root.object_value_or_set();
    if layout == Layout::Versioned && settings.get("version").is_none() {
        settings.append("version", CstInputValue::Number("1".into()));
    }
    let hooks = match layout {
        Layout::AtTop if settings.get("hooks").is_none() => settings,
        _ => settings
            .object_value_or_create("hooks")
            .context("its `hooks` is not an object")?,
    };
    for (event, stage) in events {
        let list = hooks
            .array_value_or_create(event)
            .with_context(|| format!("its `hooks.{event}` is not a list"))?;
        let entry = entry(*stage);
        if !list
            .elements()
            .iter()
            .any(|element| element.to_serde_value().as_ref() == Some(&entry))
        {
            // Codex trusts each hook by its place in the list.
            let place = list.elements().iter().position(|element| {
                element
                    .to_serde_value()
                    .is_some_and(|group| in_group(&group).all(is_our_hook))
            });
            remove_from(&list);
            list.insert(
                place.unwrap_or(usize::MAX).min(list.elements().len()),
                input(&entry),
            );
        }
    }
    Ok(render(&root, text))
}

/// Says whether that has left no event.
fn empty_events(hooks: &CstObject) -> bool {
    let is_emptied = |list: CstArray| remove_from(&list) && list.elements().is_empty();
    let emptied: Vec<_> = hooks
        .properties()
        .into_iter()
        .filter(|event| event.array_value().is_some_and(is_emptied))
        .collect();
    let was_all_ours = !emptied.is_empty() && emptied.len() == hooks.properties().len();
    emptied.into_iter().for_each(|event| event.remove());
    was_all_ours
}

fn without_hooks(text: &str) -> Result<String> {
    let root = parse(text)?;
    match root
        .object_value()
        .map(|settings| (settings.get("hooks"), settings))
    {
        Some((Some(member), _))
            if member
                .object_value()
                .is_some_and(|hooks| empty_events(&hooks)) =>
        {
            member.remove()
        }
        Some((None, settings)) => _ = empty_events(&settings),
        _ => {}
    }
    Ok(render(&root, text))
}

/// The hooks of one element of an event's list, which is a group or a hook itself.
fn in_group(group: &Value) -> impl Iterator<Item = &Value> {
    group["hooks"]
        .as_array()
        .map_or(std::slice::from_ref(group), Vec::as_slice)
        .iter()
}

/// A settings file of any kind as JSON. A plugin has no settings.
pub fn settings(file: &Path, text: &str) -> Result<Value> {
    match file.extension().and_then(|extension| extension.to_str()) {
        Some("toml") => {
            toml::from_str(text.trim_start_matches(BOM)).context("it is not valid TOML")
        }
        Some("js") => Ok(Value::Null),
        _ => value(text),
    }
}

/// The events that a file has hooks for.
pub fn events_in(file: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(file).ok();
    let Some(settings) = text.and_then(|text| settings(file, &text).ok()) else {
        return Vec::new();
    };
    let is_for_hooks_alone = file.ends_with("hooks.json") && settings.get("hooks").is_none();
    let events = if is_for_hooks_alone {
        &settings
    } else {
        &settings["hooks"]
    };
    let has_hooks = |list: &Value| list.as_array().is_some_and(|list| !list.is_empty());
    events
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(_, list)| has_hooks(list))
        .map(|(event, _)| event.clone())
        .collect()
}

pub struct Hook {
    pub command: String,
    /// The pattern of the tools that it is limited to.
    pub matcher: String,
    pub is_ours: bool,
    /// It refuses the call if the program is missing.
    pub fails_closed: bool,
    /// A setting by which the client does not wait for it, or does not always run it.
    pub hindrance: Option<&'static str>,
}

/// Everyone's hooks for one event.
pub fn hooks_for(settings: &Value, event: &str) -> Vec<Hook> {
    let tables = settings["hooks"]
        .as_array()
        .into_iter()
        .flatten()
        .filter(|hook| hook["event"] == event);
    let lists = [&settings["hooks"][event], &settings[event]]
        .into_iter()
        .filter_map(Value::as_array)
        .flatten();
    let read = |(group, hook): (&Value, &Value)| {
        let command = ["command", "bash", "url", "prompt"]
            .iter()
            .find_map(|key| hook[key].as_str())
            .unwrap_or_default();
        let matcher = group["matcher"].as_str().unwrap_or_default().into();
        Hook {
            command: command.into(),
            matcher,
            is_ours: is_our_hook(hook),
            fails_closed: entry::fails_closed(command),
            hindrance: ["async", "asyncRewake", "if", "once", "disabled"]
                .into_iter()
                .find(|key| hook.get(key).is_some_and(|value| *value != false)),
        }
    };
    lists
        .chain(tables)
        .flat_map(|group| in_group(group).map(move |hook| (group, hook)))
        .map(read)
        .collect()
}

/// The text of a client's hook file, with our hook in it.
pub fn with_ours(
    text: &str,
    client: &Client,
    places: &Places,
    program: &Path,
    holder: &str,
) -> Result<String> {
    let command = |stage| client.hook_command(program, stage, holder);
    match client.settings {
        Settings::Hooks { entry, layout } => with_hooks(text, client.events, layout, &|stage| {
            entry(&command(stage), stage)
        }),
        Settings::Tables => toml_file::with_hooks(text, client.events, &command),
        Settings::Plugin(_) if !text.is_empty() && plugin_program(text).is_none() => {
            bail!("it is not reprieve's plugin")
        }
        Settings::Plugin(template) => {
            let shims = places.shims();
            let absence = entry::absence(client, holder);
            let traced = places.traced_sessions();
            let values = [
                ("REPRIEVE", program.to_string_lossy()),
                ("AGENT", client.name.into()),
                ("SHIMS", shims.to_string_lossy()),
                ("TRACED", traced.to_string_lossy()),
                ("ABSENCE", absence.into()),
            ];
            let filled = |code: String, (name, text): &(&str, Cow<str>)| {
                code.replace(&format!("\"@{name}@\""), &json!(text).to_string())
            };
            // A client loads each file in the folder, and each export in the file, as a plugin.
            let shared = values.iter().fold(
                include_str!("../../shims/hook.js").replace("\nexport ", "\n"),
                filled,
            );
            Ok(template
                .lines()
                .map(|line| {
                    if line.ends_with("from \"./hook.js\";") {
                        &shared
                    } else {
                        line
                    }
                })
                .flat_map(|line| [line, "\n"])
                .collect())
        }
    }
}

/// The text without it, or `None` if the whole file is ours.
pub fn without_ours(text: &str, client: &Client) -> Result<Option<String>> {
    match client.settings {
        Settings::Plugin(_) => Ok(plugin_program(text).is_none().then(|| text.to_owned())),
        _ if !text.contains("reprieve") => Ok(Some(text.to_owned())),
        Settings::Tables => toml_file::without_hooks(text).map(Some),
        Settings::Hooks { .. } => without_hooks(text).map(Some),
    }
}

/// The program that a plugin of ours runs.
pub fn plugin_program(text: &str) -> Option<PathBuf> {
    serde_json::from_str(
        text.lines()
            .find_map(|line| line.strip_prefix("const REPRIEVE = ")?.strip_suffix(';'))?,
    )
    .ok()
}

/// Whether a plugin still has each line of code that ties it to its client.
pub fn is_whole_plugin(text: &str, template: &str) -> bool {
    template
        .lines()
        .filter(|line| !line.starts_with("import "))
        .all(|line| text.lines().any(|own| own == line))
}
