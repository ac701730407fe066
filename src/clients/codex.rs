//! Codex. Its `config.toml` holds the trust that a hook needs, and the environment that its shell gets.

use super::Switch;
use super::toml_file::{self, edited, parse};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use reprieve_core::places::Places;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use toml_edit::{ArrayOfTables, Item, Table, TableLike};

use super::hook_file::is_our_hook;
use crate::clients::{Client, NO_ASK, Stage, TIMEOUT_SECONDS, USUAL, folder, has, reply};

pub const CLIENT: Client = Client {
    name: "codex",
    message_key: Some("systemMessage"),
    title: "Codex",
    program: "codex",
    project_folder: ".codex",
    recognises: |payload| has(payload, "turn_id"),
    events: &[
        ("PreToolUse", Stage::Before),
        ("PostToolUse", Stage::After),
        ("SessionStart", Stage::Start),
        ("UserPromptSubmit", Stage::Prompt),
        ("Stop", Stage::Stop),
        ("SubagentStop", Stage::Idle),
        ("Interrupt", Stage::Idle),
    ],
    reply: |call, answer| {
        reply::specific(
            call,
            reply::object(reply::USUAL_KEYS, answer.fields_with_allow()),
        )
    },
    session_variables: &["CODEX_SESSION_ID", "CODEX_THREAD_ID"],
    call_variable: Some("CODEX_TOOL_CALL_ID"),
    brings_shims: true,
    brings_watch: true,
    needs_trust: true,
    user_folder: |places| folder("CODEX_HOME", places, ".codex"),
    hook_file: "hooks.json",
    layers: &[
        "/etc/codex/config.toml",
        "config.toml",
        "./.codex/config.toml",
        "/etc/codex/managed_config.toml",
    ],
    managed: &["/etc/codex/requirements.toml"],
    rule_files: &[
        "rules/*.rules",
        "./.codex/rules/*.rules",
        "/etc/codex/rules/*.rules",
    ],
    switches: &[
        Switch::OnlyManaged("/allow_managed_hooks_only"),
        Switch::Is("/features/hooks", false),
        Switch::Is("/features/codex_hooks", false),
    ],
    transcripts: Some("sessions/*/*/*/*.jsonl"),
    project_settings: &[".codex/hooks.json", ".codex/config.toml"],
    sample: |event| event["turn_id"] = "1".into(),
    limits: &[
        NO_ASK,
        "Under bash, an `rm` inside a script goes to the trash too. Under zsh, that needs `reprieve install shell`.",
    ],
    ..USUAL
};

pub fn config_file(places: &Places) -> PathBuf {
    (CLIENT.user_folder)(places).join("config.toml")
}

const POLICY: [&str; 2] = ["shell_environment_policy", "set"];
const TRUST: [&str; 2] = ["hooks", "state"];
/// bash reads this after the login profile has reset PATH. Setting PATH itself would freeze it.
const START_UP_VARIABLE: &str = "BASH_ENV";
/// In Codex's sandbox a top-level bash takes itself to be run by sshd, and then skips `BASH_ENV`.
const NESTED: (&str, &str) = ("SHLVL", "3");

/// The key and the hash by which Codex knows each of our hooks in a hooks file.
pub fn identities(file: &Path, settings: &Value) -> Vec<(String, String)> {
    let mut found = Vec::new();
    for (event, _) in CLIENT.events {
        let words = event.chars().flat_map(|letter| {
            letter
                .is_uppercase()
                .then_some('_')
                .into_iter()
                .chain(letter.to_lowercase())
        });
        let name: String = words.skip(1).collect();
        for (group_at, group) in settings["hooks"][event]
            .as_array()
            .into_iter()
            .flatten()
            .enumerate()
        {
            for (hook_at, hook) in group["hooks"]
                .as_array()
                .into_iter()
                .flatten()
                .enumerate()
                .filter(|(_, hook)| is_our_hook(hook))
            {
                // In sorted order, as Codex hashes them.
                let mut identity = json!({ "event_name": name, "hooks": [{ "async": false, "command": hook["command"], "timeout": hook["timeout"], "type": "command" }] });
                if let Some(matcher) = group.get("matcher") {
                    identity["matcher"] = matcher.clone();
                }
                let hash = hex::encode(Sha256::digest(identity.to_string()));
                found.push((
                    format!("{}:{name}:{group_at}:{hook_at}", file.display()),
                    format!("sha256:{hash}"),
                ));
            }
        }
    }
    found
}

fn table<'t>(root: &'t mut Table, path: &[&str]) -> Result<&'t mut dyn TableLike> {
    path.iter()
        .try_fold(root as &mut dyn TableLike, |table, key| {
            let mut new = Table::new();
            new.set_implicit(true);
            table
                .entry(key)
                .or_insert(Item::Table(new))
                .as_table_like_mut()
                .with_context(|| format!("its `{key}` is not a table"))
        })
}

/// Removes the value at `path` if `is_ours`, and the tables that this leaves empty.
fn remove(table: &mut dyn TableLike, path: &[&str], is_ours: &dyn Fn(&Item) -> bool) -> bool {
    let goes = match (path, path.first().and_then(|key| table.get_mut(key))) {
        ([_], Some(item)) => is_ours(item),
        ([_, rest @ ..], Some(item)) => item
            .as_table_like_mut()
            .is_some_and(|inner| remove(inner, rest, is_ours) && inner.is_empty()),
        _ => false,
    };
    goes && table.remove(path[0]).is_some()
}

pub fn is_our_start_up(file: &Path) -> bool {
    file.ends_with("reprieve/path.sh") || file.ends_with("reprieve/watch.sh")
}

pub fn with_ours(
    text: &str,
    trusted: &[(String, String)],
    start_up: Option<&Path>,
) -> Result<String> {
    edited(text, |root| {
        for (key, hash) in trusted {
            let state = table(root, &[TRUST[0], TRUST[1], key])?;
            if state.get("trusted_hash").and_then(Item::as_str) != Some(hash) {
                state.insert("trusted_hash", toml_edit::value(hash));
            }
        }
        if let Some(script) = start_up {
            let policy = table(root, &POLICY)?;
            let wanted = script.to_string_lossy();
            if policy.get(START_UP_VARIABLE).is_none_or(|set| {
                set.as_str()
                    .is_some_and(|set| set != wanted && is_our_start_up(set.as_ref()))
            }) {
                policy.insert(START_UP_VARIABLE, toml_edit::value(&*wanted));
            }
            table(root, &POLICY)?
                .entry(NESTED.0)
                .or_insert(toml_edit::value(NESTED.1));
        }
        Ok(())
    })
}

pub fn without_ours(text: &str, hooks: &[(String, String)], with_start_up: bool) -> Result<String> {
    edited(text, |root| {
        hooks
            .iter()
            .for_each(|(key, _)| _ = remove(root, &[TRUST[0], TRUST[1], key], &|_| true));
        remove(root, &[POLICY[0], POLICY[1], NESTED.0], &|item| {
            with_start_up && item.as_str() == Some(NESTED.1)
        });
        remove(root, &[POLICY[0], POLICY[1], START_UP_VARIABLE], &|item| {
            with_start_up
                && item
                    .as_str()
                    .is_some_and(|path| is_our_start_up(path.as_ref()))
        });
        Ok(())
    })
}

/// An organisation's requirements with our hooks in them. Those need no trust, and the feature is pinned on.
pub fn with_managed_hooks(text: &str, command: &dyn Fn(Stage) -> String) -> Result<String> {
    let added = edited(&without_managed_hooks(text)?, |root| {
        table(root, &["features"])?.insert("hooks", toml_edit::value(true));
        for (event, stage) in CLIENT.events {
            let hook = Table::from_iter([
                ("type", toml_edit::value("command")),
                ("command", toml_edit::value(command(*stage))),
                ("timeout", toml_edit::value(TIMEOUT_SECONDS as i64)),
            ]);
            let mut group = Table::new();
            if matches!(stage, Stage::Before | Stage::After) {
                group.insert("matcher", toml_edit::value(".*"));
            }
            group.insert("hooks", Item::ArrayOfTables([hook].into_iter().collect()));
            table(root, &["hooks"])?
                .entry(event)
                .or_insert(Item::ArrayOfTables(ArrayOfTables::new()))
                .as_array_of_tables_mut()
                .with_context(|| {
                    format!("its `hooks.{event}` is not written as [[hooks.{event}]] tables")
                })?
                .push(group);
        }
        Ok(())
    })?;
    let meaning = |text: &str| super::hook_file::settings("a.toml".as_ref(), text);
    Ok(if meaning(&added)? == meaning(text)? {
        text.into()
    } else {
        added
    })
}

pub fn without_managed_hooks(text: &str) -> Result<String> {
    let is_ours = |group: &Table| {
        let hooks = group.get("hooks").and_then(Item::as_array_of_tables);
        hooks.is_some_and(|hooks| hooks.iter().all(toml_file::is_ours))
    };
    edited(text, |root| {
        let events = root.get_mut("hooks").and_then(Item::as_table_like_mut);
        for (_, groups) in events.into_iter().flat_map(|events| events.iter_mut()) {
            if let Some(groups) = groups.as_array_of_tables_mut() {
                groups.retain(|group| !is_ours(group));
            }
        }
        Ok(())
    })
}

pub fn is_trusted(text: &str, (key, hash): &(String, String)) -> bool {
    let state = parse(text)
        .ok()
        .and_then(|document| document.get(TRUST[0])?.get(TRUST[1])?.get(key).cloned());
    state.is_some_and(|state| {
        state.get("trusted_hash").and_then(Item::as_str) == Some(hash)
            && state.get("enabled").and_then(Item::as_bool) != Some(false)
    })
}
