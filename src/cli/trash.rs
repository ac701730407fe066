//! `reprieve trash`: list, empty and expire.

use std::collections::HashSet;
use std::io::IsTerminal;

use anyhow::Result;
use reprieve_core::report::text::size;
use reprieve_core::words::plural;
use reprieve_host::{clock, platform};
use reprieve_store::{Entry, SavedItem, retention};
use serde_json::{Value, json};

use super::{Here, confirm};
use crate::cli::log::amount_and_state;
use crate::cli::time::when;
use crate::report::say;

pub fn list(here: &Here, as_json: bool) -> Result<u8> {
    let mut entries = here.stores.every_entry()?;
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.latest()));
    let (mut listed, mut rows, mut others) = (HashSet::new(), Vec::new(), 0);
    for entry in &entries {
        for item in entry
            .items()
            .filter(|item| item.trashed && item.location().is_some())
        {
            listed.insert(item.key.clone());
            rows.push((
                Some(entry),
                item.at,
                item.path.0.clone(),
                amount_and_state(entry, item),
            ));
        }
    }
    // The journal may be gone while the trash is not.
    for (info, path, at) in platform::system_trash()? {
        match reprieve_store::trash::owner_of(&info) {
            Some(key) if listed.insert(key.clone()) => rows.push((
                None,
                at,
                path,
                "no longer in the log; `reprieve restore PATH` still gets it back".into(),
            )),
            Some(_) => {}
            None => others += 1,
        }
    }
    let rows = rows.into_iter().map(|(entry, at, path, state)| {
        (
            entry.map(|entry| &*entry.line.id),
            entry.is_some_and(|entry| entry.pinned),
            at,
            path,
            state,
        )
    });
    if as_json {
        let rows = rows.map(|(id, pinned, at, path, state)| json!({ "id": id, "time": clock::iso(at), "path": here.masked(&path), "state": state, "pinned": pinned }));
        say!("{:#}", rows.collect::<Value>());
        return Ok(0);
    }
    rows.for_each(|(id, pinned, at, path, state)| {
        say!(
            "{:8}  {}  {}  {state}{}",
            id.unwrap_or("-"),
            when(at),
            here.show(&path),
            if pinned { "  pinned" } else { "" }
        )
    });
    if listed.is_empty() {
        say!("reprieve has nothing in the trash.");
    }
    if others > 0 {
        say!(
            "The trash also holds {} from other programs, which reprieve never touches.",
            plural(others, "item")
        );
    }
    Ok(0)
}

pub fn empty(here: &Here, is_confirmed: bool) -> Result<u8> {
    let holds_something = |entry: &Entry| entry.keeps() && entry.expired.is_none();
    let (pinned, doomed): (Vec<_>, Vec<_>) = here
        .stores
        .every_entry()?
        .into_iter()
        .filter(holds_something)
        .partition(|entry| entry.pinned);
    let bytes = doomed
        .iter()
        .flat_map(|entry| &entry.saved)
        .filter_map(SavedItem::location)
        .map(reprieve_host::files::disk_usage)
        .sum::<u64>()
        + doomed
            .iter()
            .flat_map(Entry::items)
            .filter_map(|item| item.saved)
            .map(|saved| saved.size)
            .sum::<u64>();
    let what = format!(
        "what {} kept ({})",
        plural(doomed.len(), "command"),
        size(bytes)
    );
    if !doomed.is_empty()
        && !is_confirmed
        && std::io::stdin().is_terminal()
        && !confirm(&format!("Delete for good {what}?"))?
    {
        return Ok(1);
    }
    doomed.iter().try_for_each(|entry| {
        retention::expire(entry, &here.stores, "a person emptied the trash")
    })?;
    retention::sweep(
        &here.context.places,
        &here.stores,
        &here.context.config.retention,
        0,
    )?;
    say!(
        "Deleted {what}.{}",
        if pinned.is_empty() {
            String::new()
        } else {
            format!(
                " Left what {} kept.",
                plural(pinned.len(), "pinned command")
            )
        }
    );
    Ok(0)
}

pub fn expire(here: &Here) -> Result<u8> {
    let (places, config) = (&here.context.places, &here.context.config);
    // A limit that could not be read may have been a generous one.
    anyhow::ensure!(
        !config
            .problems
            .iter()
            .any(|problem| problem.starts_with(&*places.config_file().to_string_lossy())),
        "nothing expires while the configuration has an error"
    );
    let swept = retention::sweep(places, &here.stores, &config.retention, 0)?;
    say!(
        "Expired what {} had kept, which freed {}. What is still kept takes up {}.",
        plural(swept.expired, "command"),
        size(swept.freed),
        size(swept.remaining)
    );
    retention::warning(&here.stores, &config.retention)
        .into_iter()
        .for_each(|warning| say!("Warning: {warning}."));
    Ok(0)
}
