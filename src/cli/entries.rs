//! An entry of the log in words and as JSON, as several commands show it.

use crate::cli::time::when;
use crate::service::Service;
use anyhow::Result;
use reprieve_core::report::text::{printable, shortened, size};
use reprieve_core::words::plural;
use reprieve_host::{clock, files};
use reprieve_store::GitItem;
use reprieve_store::{Decider, Decision, Entry, Item, Line, Outcome, SavedItem, missing};
use serde_json::{Value, json};
use std::path::Path;

pub fn headline(service: &Service, line: &Line) -> String {
    format!(
        "{}  {}  {}  {}  {}",
        line.id,
        when(line.at),
        printable(&line.client),
        service.show(&line.cwd.0),
        printable(&shortened(&line.command, 100))
    )
}

pub fn decided(decision: &Decision) -> String {
    let by = match decision.by {
        Decider::Rule => "by a rule",
        Decider::Person if decision.outcome == Outcome::Ask => "put to a person",
        Decider::Person => "by a person",
        Decider::NobodyToAsk => "refused, with nobody to ask",
        Decider::GuardFailure => "by a failure of the guard",
        Decider::Gap => "for a gap in the cover",
    };
    let outcome = format!("{:?}", decision.outcome).to_lowercase();
    decision.rules.first().map_or(outcome.clone(), |rule| {
        format!("{outcome} ({}), {by}", printable(rule))
    })
}

pub fn state(entry: &Entry, item: &Item) -> &'static str {
    if entry.restored.contains(&item.key) {
        "restored"
    } else if item.is_expired {
        "expired"
    } else if !item.existed() {
        "created"
    } else if item.saved.is_some_and(|saved| !saved.is_kept()) {
        "changed, with no copy kept"
    } else if !item.is_available() {
        "no longer in the trash"
    } else if item.trashed {
        "in the trash"
    } else if files::exists(&item.path.0) {
        "overwritten, with a copy kept"
    } else {
        "deleted, with a copy kept"
    }
}

/// How many files an item holds, and their length in all.
pub(super) fn measure(item: &Item) -> Option<(u64, u64)> {
    item.location().map(files::measure).or(item
        .saved
        .map(|saved| (u64::from(!saved.is_folder()), saved.size)))
}

/// What an item holds and what has become of it, as in `2 files, 10 B, in the trash`.
pub fn amount_and_state(entry: &Entry, item: &Item) -> String {
    let amount = measure(item)
        .map(|(count, bytes)| format!("{}, {}, ", plural(count as usize, "file"), size(bytes)));
    amount.unwrap_or_default() + state(entry, item)
}

pub fn as_json(service: &Service, entry: &Entry) -> Result<Value> {
    let (losses, _) = missing::of_entry(&service.stores, entry, |_| true, None)?;
    let text = |path: &Path| service.masked(path);
    let line = &entry.line;
    let time = clock::iso;
    let items = entry.items().map(|item| {
        let measured = measure(item);
        json!({ "path": text(&item.path.0), "state": state(entry, item), "files": measured.map(|(files, _)| files), "bytes": measured.map(|(_, bytes)| bytes) })
    });
    let decisions = entry.decisions.iter().map(|decision| {
        json!({ "time": time(decision.at), "outcome": decision.outcome, "rule": decision.rules.first(), "decided_by": decision.by, "reason": decision.reason, "command": decision.command })
    });
    let repositories = entry.saved.iter().filter_map(|saved| {
        if let SavedItem::Git(git, _) = saved {
            Some(text(&git.root.0))
        } else {
            None
        }
    });
    Ok(json!({
        "id": line.id, "time": time(line.at), "client": line.client, "session": line.session,
        "project": text(&line.project.0), "cwd": text(&line.cwd.0), "command": line.command,
        "decisions": decisions.collect::<Vec<_>>(), "items": items.collect::<Vec<_>>(), "repositories": repositories.collect::<Vec<_>>(),
        "resources": entry.resource_items().map(|item| item.resource.kind().name()).collect::<Vec<_>>(),
        "undone": entry.undone, "pinned": entry.pinned, "expired": entry.expired.is_some(), "approved": entry.approved, "denied": entry.denied,
        "missing": losses.len(),
    }))
}

pub fn describe(service: &Service, entry: &Entry, saved: &SavedItem) -> String {
    match saved {
        SavedItem::File(item) => format!(
            "{}  {}",
            service.show(&item.path.0),
            amount_and_state(entry, item)
        ),
        SavedItem::Resource(item) => printable(&item.resource.kind().name()),
        SavedItem::Git(git, _) => format!("{}  {}", service.show(&git.root.0), git_holding(git)),
    }
}

pub fn git_holding(git: &GitItem) -> String {
    let named = git
        .before
        .refs
        .iter()
        .filter(|(_, id)| git.tips.contains(id))
        .map(|(name, id)| {
            format!(
                "{} at {}",
                name.trim_start_matches("refs/heads/"),
                &id[..id.len().min(10)]
            )
        });
    let stashes = git
        .before
        .stashes
        .iter()
        .filter(|(id, _)| git.tips.contains(id))
        .map(|(_, message)| format!("the stash \"{message}\""));
    let staged = (!git.staged.is_empty()).then(|| plural(git.staged.len(), "staged change"));
    printable(
        &["git's index and HEAD".to_owned()]
            .into_iter()
            .chain(staged)
            .chain(named)
            .chain(stashes)
            .collect::<Vec<_>>()
            .join(", "),
    )
}
