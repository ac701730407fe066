//! `reprieve show`: what an entry holds, against today's files, and a refusal as it was explained then.

use std::path::{Path, PathBuf};

use anyhow::Result;
use reprieve_core::report::text::{Paint, printable};
use reprieve_host::files;
use reprieve_store::{Entry, Item, SavedItem, Thing};

use super::entries::decided;
use super::entries::git_holding;
use crate::cli::entries::amount_and_state;
use crate::cli::time::when;
use crate::report::say;
use crate::service::{LAST, Service, Target};

const MAX_FILES: usize = 200;

const MAX_DIFF_LINES: usize = 200;

pub fn run(service: &Service, id: &str, as_json: bool) -> Result<u8> {
    if id != LAST && !matches!(service.target(id)?, Target::Command(_)) {
        return super::sessions::one(service, id, as_json);
    }
    let entry = service.commands(id)?.remove(0);
    if as_json {
        say!("{:#}", super::entries::as_json(service, &entry)?);
        return Ok(0);
    }
    let paint = crate::report::paint();
    print_heading(service, &entry, paint);
    for decision in &entry.decisions {
        say!("\n{}", decided(decision));
        let text = if decision.explanation.is_empty() {
            &decision.reason
        } else {
            &decision.explanation
        };
        for row in text.lines() {
            say!("  {}", printable(row));
        }
    }
    let mut budget = MAX_FILES;
    for saved in &entry.saved {
        match saved {
            SavedItem::Git(git, _) => say!(
                "\n{}  {}",
                paint.bold(&service.show(&git.root.0)),
                git_holding(git)
            ),
            SavedItem::Resource(item) => {
                say!("\n{}", paint.bold(&printable(&item.resource.kind().name())))
            }
            SavedItem::File(item) => {
                say!(
                    "\n{}  {}",
                    paint.bold(&service.show(&item.path.0)),
                    amount_and_state(&entry, item)
                );
                compare_item(service, item, paint, &mut budget)?;
            }
        }
    }
    if budget == 0 {
        say!("\nOnly the first {MAX_FILES} files were compared.");
    }
    Ok(0)
}

fn print_heading(service: &Service, entry: &Entry, paint: Paint) {
    let line = &entry.line;
    say!("{}  {}", paint.bold(&line.id), printable(&line.command));
    say!(
        "{}, by {}{}, in {}",
        when(line.at),
        printable(&line.client),
        line.session
            .as_ref()
            .map(|session| format!(" (session {})", printable(session)))
            .unwrap_or_default(),
        service.show(&line.cwd.0)
    );
    for (is_set, mark) in [
        (entry.pinned, "Pinned."),
        (entry.undone, "Undone."),
        (entry.approved, "Approved by a person."),
    ] {
        if is_set {
            say!("{mark}");
        }
    }
    if let Some((at, why)) = &entry.expired {
        say!("Expired on {}, because {}.", when(*at), printable(why));
    }
}

/// Compares what was kept with today's files, for as many as the budget has left.
fn compare_item(service: &Service, item: &Item, paint: Paint, budget: &mut usize) -> Result<()> {
    if let Some(kept @ Thing::Stored(version, _)) = &Thing::before(item)
        && !version.is_folder()
        && *budget > 0
    {
        compare(service, kept, &item.path.0, paint)?;
        *budget -= 1;
    }
    let Some(root) = item.location() else {
        return Ok(());
    };
    for (kept, _) in files::walk(root)
        .flatten()
        .filter(|(_, metadata)| !metadata.is_dir())
        .take(*budget)
    {
        let today: PathBuf = item
            .path
            .0
            .components()
            .chain(kept.strip_prefix(root)?.components())
            .collect();
        compare(service, &Thing::OnDisk(kept, false), &today, paint)?;
        *budget -= 1;
    }
    Ok(())
}

fn compare(service: &Service, kept: &Thing, today: &Path, paint: Paint) -> Result<()> {
    let now = Thing::at(today)?;
    let status = if now.is_absent() {
        "missing today"
    } else if kept.holds_same(&now) {
        "the same today"
    } else {
        "different today"
    };
    say!("  {}: {status}", service.show(today));
    let text = |thing: &Thing| String::from_utf8(thing.text()?).ok();
    let Some((old, new)) = text(kept).zip(text(&now)) else {
        return Ok(());
    };
    let diff = similar::TextDiff::configure()
        .timeout(std::time::Duration::from_secs(1))
        .diff_lines(&old, &new)
        .unified_diff()
        .header("kept", "today")
        .to_string();
    for line in diff.lines().take(MAX_DIFF_LINES) {
        let style = match line.as_bytes().first() {
            Some(b'-') => anstyle::AnsiColor::Red.on_default(),
            Some(b'+') => anstyle::AnsiColor::Green.on_default(),
            _ => anstyle::Style::new(),
        };
        say!(
            "    {}",
            paint.with(style, &printable(&line.replace('\t', "    ")))
        );
    }
    if diff.lines().count() > MAX_DIFF_LINES {
        say!("    …");
    }
    Ok(())
}
