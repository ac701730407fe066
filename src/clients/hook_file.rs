//! Adding our hooks to a client's JSON settings, and taking them out, with every other byte left as it is.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use jsonc_parser::ParseOptions;
use jsonc_parser::cst::{CstArray, CstInputValue, CstNode, CstRootNode};
use reprieve_core::places::Places;
use reprieve_core::walk::{Scope, walk};
use reprieve_host::world::RealWorld;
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
    let root = CstRootNode::parse(text.trim_start_matches(BOM), &options).context("it is not valid JSON")?;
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
        Value::Object(fields) => {
            CstInputValue::Object(fields.iter().map(|(key, value)| (key.clone(), input(value))).collect())
        }
    }
}

pub fn is_our_hook(hook: &Value) -> bool {
    ["command", "bash"].iter().any(|key| hook[key].as_str().is_some_and(is_our_command))
}

/// Takes our hooks out of an event's list, with any group that held nothing else. Says whether there were any.
fn remove_from(list: &CstArray) -> bool {
    let remove = |element: CstNode| {
        let inner = element.as_object().and_then(|group| group.array_value("hooks"));
        let held_ours = inner.as_ref().is_some_and(remove_from);
        let is_ours = element.to_serde_value().is_some_and(|hook| is_our_hook(&hook));
        if is_ours || held_ours && inner.is_some_and(|inner| inner.elements().is_empty()) {
            element.remove();
        }
        is_ours || held_ours
    };
    list.elements().into_iter().map(remove).fold(false, std::ops::BitOr::bitor)
}

fn with_hooks(text: &str, events: &[(&str, Stage)], is_flat: bool, entry: &dyn Fn(Stage) -> Value) -> Result<String> {
    let root = parse(text)?;
    let settings = root.object_value_or_set();
    if is_flat && settings.get("version").is_none() {
        settings.append("version", CstInputValue::Number("1".into()));
    }
    let hooks = settings.object_value_or_create("hooks").context("its `hooks` is not an object")?;
    for (event, stage) in events {
        let (list, entry) = (
            hooks.array_value_or_create(event).with_context(|| format!("its `hooks.{event}` is not a list"))?,
            entry(*stage),
        );
        if !list.elements().iter().any(|element| element.to_serde_value().as_ref() == Some(&entry)) {
            remove_from(&list);
            list.append(input(&entry));
        }
    }
    Ok(render(&root, text))
}

fn without_hooks(text: &str) -> Result<String> {
    let root = parse(text)?;
    if let Some(member) = root.object_value().and_then(|settings| settings.get("hooks"))
        && let Some(hooks) = member.object_value()
    {
        let emptied: Vec<_> = hooks
            .properties()
            .into_iter()
            .filter(|event| event.array_value().is_some_and(|list| remove_from(&list) && list.elements().is_empty()))
            .collect();
        let was_all_ours = !emptied.is_empty() && emptied.len() == hooks.properties().len();
        emptied.into_iter().for_each(|event| event.remove());
        if was_all_ours {
            member.remove();
        }
    }
    Ok(render(&root, text))
}

/// Just `reprieve hook`. A command that does anything more is the user's own.
fn is_our_command(command: &str) -> bool {
    let (scope, world) = (Scope::default(), RealWorld::default());
    let [call] = &walk(command.as_bytes(), &scope, &world).calls[..] else { return false };
    call.program() == "reprieve" && call.arguments().first().is_some_and(|first| first.is("hook"))
}

/// The text of a client's hook file, with our hook in it.
pub fn with_ours(text: &str, client: &Client, places: &Places, program: &Path) -> Result<String> {
    let literal = |path: &Path| json!(path.to_string_lossy()).to_string();
    match client.settings {
        Settings::Hooks { entry, is_flat } => {
            with_hooks(text, client.events, is_flat, &|stage| entry(&client.hook_command(program), stage))
        }
        Settings::Plugin(_) if !text.is_empty() && plugin_program(text).is_none() => {
            bail!("it is not reprieve's plugin")
        }
        Settings::Plugin(template) => {
            Ok(template.replace("\"@REPRIEVE@\"", &literal(program)).replace("\"@SHIMS@\"", &literal(&places.shims())))
        }
    }
}

/// The text without it, or `None` if the whole file is ours.
pub fn without_ours(text: &str, client: &Client) -> Result<Option<String>> {
    match client.settings {
        Settings::Plugin(_) => Ok(plugin_program(text).is_none().then(|| text.to_owned())),
        Settings::Hooks { .. } if !text.contains("reprieve") => Ok(Some(text.to_owned())),
        Settings::Hooks { .. } => without_hooks(text).map(Some),
    }
}

/// The program that a plugin of ours runs.
pub fn plugin_program(text: &str) -> Option<PathBuf> {
    serde_json::from_str(text.lines().find_map(|line| line.strip_prefix("const REPRIEVE = ")?.strip_suffix(';'))?).ok()
}
