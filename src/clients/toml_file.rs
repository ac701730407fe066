//! Changing a client's TOML settings, with every other byte left as it is.

use anyhow::{Context, Result};
use toml_edit::{ArrayOfTables, DocumentMut, Item, Table, value};

use super::{Stage, TIMEOUT_SECONDS, entry};

pub fn parse(text: &str) -> Result<DocumentMut> {
    text.trim_start_matches('\u{feff}')
        .parse()
        .context("it is not valid TOML")
}

pub fn edited(text: &str, edit: impl FnOnce(&mut Table) -> Result<()>) -> Result<String> {
    let mut document = parse(text)?;
    let before = document.to_string();
    edit(document.as_table_mut())?;
    let after = document.to_string();
    let after_as_saved = if text.contains("\r\n") {
        after.replace("\r\n", "\n").replace('\n', "\r\n")
    } else {
        after.clone()
    };
    Ok(if after == before {
        text.into()
    } else {
        format!(
            "{}{after_as_saved}",
            if text.starts_with('\u{feff}') {
                "\u{feff}"
            } else {
                ""
            }
        )
    })
}

pub fn is_ours(hook: &Table) -> bool {
    hook.get("command")
        .and_then(Item::as_str)
        .is_some_and(entry::is_ours)
}

/// Changes the `[[hooks]]` tables, however the list is written.
fn with_list(text: &str, change: impl FnOnce(&mut ArrayOfTables)) -> Result<String> {
    edited(text, |root| {
        let mut hooks = match root.remove("hooks") {
            Some(list) if list.as_array().is_none_or(|list| !list.is_empty()) => list
                .into_array_of_tables()
                .ok()
                .context("its `hooks` is not a list of tables")?,
            _ => ArrayOfTables::new(),
        };
        change(&mut hooks);
        root.extend((!hooks.is_empty()).then_some(("hooks", Item::ArrayOfTables(hooks))));
        Ok(())
    })
}

pub fn with_hooks(
    text: &str,
    events: &[(&str, Stage)],
    command: &dyn Fn(Stage) -> String,
) -> Result<String> {
    with_list(text, |hooks| {
        for (event, stage) in events {
            let is_for_event = |hook: &&mut Table| {
                is_ours(hook) && hook.get("event").and_then(Item::as_str) == Some(event)
            };
            let own = [
                ("event", value(*event)),
                ("command", value(command(*stage))),
                ("timeout", value(TIMEOUT_SECONDS as i64)),
            ];
            let earlier = hooks.iter_mut().find(is_for_event);
            if let Some(hook) = earlier {
                hook.remove("matcher");
                hook.extend(own);
            } else {
                hooks.push(Table::from_iter(own));
            }
        }
    })
}

pub fn without_hooks(text: &str) -> Result<String> {
    with_list(text, |hooks| hooks.retain(|hook| !is_ours(hook)))
}
