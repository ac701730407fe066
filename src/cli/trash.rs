//! `reprieve trash`: list, empty and expire; `forget`; and `check`.

use std::collections::HashSet;
use std::io::IsTerminal;
use std::path::Path;

use anyhow::{Result, ensure};
use reprieve_core::report::text::size;
use reprieve_core::words::plural;
use reprieve_host::{clock, platform};
use reprieve_store::check::{self, Depth};
use reprieve_store::retention::{self, Occasion};
use reprieve_store::{Entry, SavedItem};
use serde_json::{Value, json};

use super::confirm;
use crate::cli::entries::amount_and_state;
use crate::cli::time::when;
use crate::report::say;
use crate::service::Service;

pub fn list(service: &Service, as_json: bool) -> Result<u8> {
    let mut entries = service.stores.every_entry()?;
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.latest()));
    let mut listed = HashSet::new();
    let mut rows = Vec::new();
    let mut others = 0;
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
        let rows = rows.map(|(id, pinned, at, path, state)| json!({ "id": id, "time": clock::iso(at), "path": service.masked(&path), "state": state, "pinned": pinned }));
        say!("{:#}", rows.collect::<Value>());
        return Ok(0);
    }
    rows.for_each(|(id, pinned, at, path, state)| {
        say!(
            "{:8}  {}  {}  {state}{}",
            id.unwrap_or("-"),
            when(at),
            service.show(&path),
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

pub fn empty(service: &Service, is_confirmed: bool) -> Result<u8> {
    service.caller().ensure_person("empty the trash")?;
    let (pinned, doomed): (Vec<_>, Vec<_>) = service
        .holdings()?
        .into_iter()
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
    service.empty(&doomed)?;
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

pub fn expire(service: &Service) -> Result<u8> {
    let swept = service.sweep(Occasion::Asked)?;
    say!(
        "Expired what {} had kept, which freed {}. What is still kept takes up {}.",
        plural(swept.expired, "command"),
        size(swept.freed),
        size(swept.remaining)
    );
    if let Some(warning) = retention::warning(&service.stores, &service.context.config.retention) {
        say!("Warning: {warning}.");
    }
    Ok(0)
}

pub fn forget(service: &Service, given: &Path, is_confirmed: bool) -> Result<u8> {
    service.caller().ensure_person("have a file forgotten")?;
    let path = service.locate(given);
    let shown = service.show(&path);
    if !is_confirmed {
        ensure!(
            std::io::stdin().is_terminal(),
            "this deletes every kept version of {shown} for good; give `--yes` to go ahead"
        );
        if !confirm(&format!("Delete for good every kept version of {shown}?"))? {
            return Ok(1);
        }
    }
    say!(
        "Deleted {} of {shown}.",
        plural(service.forget(&path)?, "kept version")
    );
    if reprieve_host::files::exists(&path) {
        say!(
            "It is still there, so the next checkpoint copies it again unless `checkpoint.exclude` lists it."
        );
    }
    Ok(0)
}

pub fn check(service: &Service) -> Result<u8> {
    let report = check::check(&service.stores, Depth::Thorough)?;
    if report.mended > 0 {
        service.caught_up(true);
    }
    say!(
        "Checked {}, and mended {}.",
        plural(report.copies, "kept version"),
        report.mended
    );
    for (id, path) in &report.damaged {
        say!(
            "  {id}  what it kept of {} is damaged, and cannot be restored",
            service.show(path)
        );
    }
    if report.damaged.is_empty() {
        say!("All that is kept can be restored.");
    }
    Ok((!report.damaged.is_empty()).into())
}
