//! `reprieve log`: first the morning's question, and with `--all` every decision.

use anyhow::Result;
use anyhow::anyhow;
use crate::report::say;
use reprieve_core::report::text::printable;
use reprieve_core::report::text::shortened;
use reprieve_core::report::text::size;
use reprieve_core::words::plural;
use reprieve_core::world::WorldExt;
use reprieve_host::clock;
use reprieve_host::files;
use reprieve_host::world::RealWorld;
use reprieve_store::Decider;
use reprieve_store::Decision;
use reprieve_store::Entry;
use reprieve_store::Filter;
use reprieve_store::Item;
use reprieve_store::Kind;
use reprieve_store::Outcome;
use reprieve_store::SavedItem;
use reprieve_store::retention;
use serde_json::Value;
use serde_json::json;
use std::path::Path;
use std::path::PathBuf;
use super::Here;



const MAX_PATHS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Tell what happened to this file or folder
    path: Option<PathBuf>,
    /// List every rewrite, ask and block
    #[arg(short, long, alias = "full")]
    all: bool,
    /// Only this project; with no value, the current one
    #[arg(long, value_name = "DIR", num_args = 0..=1, default_missing_value = ".")]
    project: Option<PathBuf>,
    /// Only this client session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only since a time, such as 8h, 2d, 2026-12-24 or "2026-12-24 18:00"
    #[arg(long, value_name = "TIME", value_parser = moment)]
    since: Option<u64>,
    /// Only until a time
    #[arg(long, value_name = "TIME", value_parser = moment)]
    until: Option<u64>,
    /// At most this many entries, in each part of the summary; 0 for no limit
    #[arg(short = 'n', long, default_value_t = 50)]
    limit: usize,
    /// Print the entries as a JSON array, newest first
    #[arg(long)]
    json: bool,
}

fn moment(text: &str) -> Result<u64> {
    let now = jiff::Timestamp::now().to_zoned_datetime(jiff::tz::TimeZone::system());
    let ago =
        || now.checked_sub(text.trim_end_matches(" ago").parse::<jiff::Span>().ok()?).ok().map(|then| then.timestamp());
    let local = || now.time_zone().to_timestamp(text.parse::<jiff::civil::DateTime>().ok()?).ok();
    let time = text.parse::<jiff::Timestamp>().ok().or_else(local).or_else(ago);
    time.map(|time| time.as_millisecond().max(0) as u64)
        .ok_or_else(|| anyhow!("expected an age such as 8h or 2d, or a date such as 2026-12-24"))
}

pub fn when(at: u64) -> String {
    clock::local(at, "%Y-%m-%d %H:%M")
}

pub fn headline(here: &Here, entry: &Entry) -> String {
    let line = &entry.line;
    format!(
        "{}  {}  {}  {}  {}",
        line.id,
        when(line.at),
        printable(&line.client),
        here.show(&line.cwd.0),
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
    decision.rules.first().map_or(outcome.clone(), |rule| format!("{outcome} ({}), {by}", printable(rule)))
}

pub fn state(entry: &Entry, item: &Item) -> &'static str {
    match () {
        () if entry.restored.contains(&item.key) => "restored",
        () if entry.expired.is_some() => "expired",
        () if !item.existed() => "created",
        () if item.saved.is_some_and(|saved| !saved.is_kept()) => "changed, with no copy kept",
        () if !item.is_available() => "no longer in the trash",
        () if item.trashed => "in the trash",
        () if files::exists(&item.path.0) => "overwritten, with a copy kept",
        () => "deleted, with a copy kept",
    }
}

/// How many files an item holds, and their length in all.
fn measure(item: &Item) -> Option<(u64, u64)> {
    item.location().map(files::measure).or(item.saved.map(|saved| (u64::from(!saved.is_folder()), saved.size)))
}

/// What an item holds and what has become of it, as in `2 files, 10 B, in the trash`.
pub fn amount_and_state(entry: &Entry, item: &Item) -> String {
    let amount = measure(item).map(|(count, bytes)| format!("{}, {}, ", plural(count as usize, "file"), size(bytes)));
    amount.unwrap_or_default() + state(entry, item)
}

fn as_json(here: &Here, entry: &Entry) -> Value {
    let text = |path: &Path| here.context.config.keywords.mask(&path.to_string_lossy());
    let line = &entry.line;
    let time = |at: u64| jiff::Timestamp::from_millisecond(at as i64).ok().map(|time| time.to_string());
    let items = entry.items().map(|item| {
        let measured = measure(item);
        json!({ "path": text(&item.path.0), "state": state(entry, item), "files": measured.map(|(files, _)| files), "bytes": measured.map(|(_, bytes)| bytes) })
    });
    let decisions = entry.decisions.iter().map(|decision| {
        json!({ "time": time(decision.at), "outcome": decision.outcome, "rule": decision.rules.first(), "decided_by": decision.by, "reason": decision.reason, "command": decision.command })
    });
    let repositories = entry
        .saved
        .iter()
        .filter_map(|saved| if let SavedItem::Git(git, _) = saved { Some(text(&git.root.0)) } else { None });
    json!({
        "id": line.id, "time": time(line.at), "client": line.client, "session": line.session,
        "project": text(&line.project.0), "cwd": text(&line.cwd.0), "command": line.command,
        "decisions": decisions.collect::<Vec<_>>(), "items": items.collect::<Vec<_>>(), "repositories": repositories.collect::<Vec<_>>(),
        "undone": entry.undone, "pinned": entry.pinned, "expired": entry.expired.is_some(), "approved": entry.approved,
    })
}

/// One line for each thing held that `is_shown` accepts.
fn saved_lines(here: &Here, entry: &Entry, is_shown: impl Fn(&SavedItem) -> bool) -> Vec<String> {
    let shown: Vec<_> = entry.saved.iter().filter(|saved| is_shown(saved)).collect();
    let describe = |saved: &&SavedItem| match saved {
        SavedItem::File(item) => format!("{}  {}", here.show(&item.path.0), amount_and_state(entry, item)),
        SavedItem::Git(git, _) => format!("{}  {}", here.show(&git.root.0), super::show::git_holding(git)),
    };
    let more = (shown.len() > MAX_PATHS)
        .then(|| format!("… and {} more; see `reprieve show {}`", shown.len() - MAX_PATHS, entry.line.id));
    shown.iter().take(MAX_PATHS).map(describe).chain(more).collect()
}

fn is_missing(entry: &Entry, saved: &SavedItem) -> bool {
    let is_wanted = match saved {
        SavedItem::File(item) => item.kind(&entry.line) == Kind::Loss,
        SavedItem::Git(git, _) => !git.staged.is_empty() || !git.tips.is_empty(),
    };
    is_wanted && !entry.restored.contains(saved.key()) && saved.differs()
}

fn print(here: &Here, entry: &Entry, details: &[String]) {
    say!("  {}", headline(here, entry));
    details.iter().for_each(|detail| say!("      {detail}"));
}

pub fn run(here: &Here, options: &Options) -> Result<u8> {
    let project = options.project.as_ref().map(|folder| RealWorld::default().project(&here.cwd.join(folder)));
    let path = options.path.as_ref().map(|path| here.locate(path));
    let is_summary = !options.all && !options.json && path.is_none();
    let is_narrowed =
        options.session.is_some() || options.since.is_some() || options.until.is_some() || options.limit == 0;

    let filter = Filter { project: project.as_deref(), since: options.since.unwrap_or(0), ..Filter::default() };
    let limit = if options.limit == 0 { usize::MAX } else { options.limit };
    let entries = |kinds: &'static [Kind]| {
        let wanted = here.stores.recent(Filter { kinds, ..filter }).filter(|entry| {
            options.until.is_none_or(|until| entry.line.at <= until)
                && options.session.as_ref().is_none_or(|session| entry.line.session.as_ref() == Some(session))
                && path.as_ref().is_none_or(|path| entry.items().any(|item| item.concerns(path)))
        });
        Box::new(wanted) as Box<dyn Iterator<Item = Entry>>
    };
    if options.json {
        say!(
            "{}",
            serde_json::to_string_pretty(
                &entries(Kind::ALL).take(limit).map(|entry| as_json(here, &entry)).collect::<Vec<_>>()
            )?
        );
    } else if is_summary {
        let count = |kind: &'static [Kind]| {
            if is_narrowed { entries(kind).count() } else { here.stores.count(Filter { kinds: kind, ..filter }) }
        };
        summary(here, entries(&[Kind::Loss]), entries(&[Kind::Refusal]).take(limit.saturating_mul(2)).collect(), limit);
        // A line that lost something is not routine, whatever else it did.
        let (losses, with_overwrites) = (count(&[Kind::Loss]), count(&[Kind::Loss, Kind::Overwrite]));
        for (count, what) in [
            (with_overwrites.saturating_sub(losses), "overwrote files"),
            (count(&[Kind::ScriptsOwn]), "cleaned up their own files"),
        ] {
            if count > 0 {
                say!("Routine: {} {what}, and copies were kept.", plural(count, "command"));
            }
        }
        say!("`reprieve log --all` lists everything, and `reprieve log PATH` one file's story.");
    } else {
        let listed: Vec<_> = entries(if path.is_some() { Kind::KEEPING } else { Kind::ALL }).take(limit).collect();
        for entry in &listed {
            let decisions = entry
                .decisions
                .iter()
                .map(|decision| format!("{}: {}", decided(decision), printable(&shortened(&decision.reason, 160))));
            let is_shown = |saved: &SavedItem| {
                path.as_ref().is_none_or(|path| matches!(saved, SavedItem::File(item) if item.concerns(path)))
            };
            let marks = [(entry.approved, "approved by a person"), (entry.undone, "undone"), (entry.pinned, "pinned")]
                .into_iter()
                .filter(|(is_set, _)| *is_set)
                .map(|(_, mark)| mark.to_owned());
            print(here, entry, &decisions.chain(saved_lines(here, entry, is_shown)).chain(marks).collect::<Vec<_>>());
        }
        match listed.len() {
            0 => say!(
                "The log has nothing{}.",
                path.map(|path| format!(" about {}", here.show(&path))).unwrap_or_default()
            ),
            count if count == limit => say!("These are the latest {limit}; `-n 0` lists all."),
            _ => {}
        }
    }
    Ok(0)
}

fn summary(here: &Here, losses: impl Iterator<Item = Entry>, refusals: Vec<Entry>, limit: usize) {
    let section = |title: &str, otherwise: &str, rows: Vec<(&Entry, Vec<String>)>| {
        say!("{}", if rows.is_empty() { otherwise.to_owned() } else { crate::report::paint().bold(title) });
        rows.iter().for_each(|(entry, details)| print(here, entry, details));
        if rows.len() >= limit {
            say!("  These are the latest {limit}; `-n 0` lists all.");
        }
    };
    let losses: Vec<_> = losses
        .filter(|entry| entry.is_undoable() && entry.saved.iter().any(|saved| is_missing(entry, saved)))
        .take(limit)
        .collect();
    section(
        "Still missing (`reprieve undo ID` brings it back)",
        "Nothing is missing.",
        losses.iter().map(|entry| (entry, saved_lines(here, entry, |saved| is_missing(entry, saved)))).collect(),
    );
    let decided_by = |by: Decider| -> Vec<_> {
        let reasons = |entry: &Entry| {
            entry
                .decisions
                .iter()
                .filter(|decision| decision.by == by)
                .map(|decision| printable(&shortened(&decision.reason, 200)))
                .take(MAX_PATHS)
                .collect::<Vec<_>>()
        };
        refusals
            .iter()
            .filter(|entry| !entry.approved)
            .map(|entry| (entry, reasons(entry)))
            .filter(|(_, reasons)| !reasons.is_empty())
            .take(limit)
            .collect()
    };
    section(
        "Waiting for approval (`reprieve allow ID`)",
        "Nothing waits for approval.",
        decided_by(Decider::NobodyToAsk),
    );
    section(
        "The guard failed, and so blocked these (`reprieve doctor`)",
        "The guard has not failed.",
        decided_by(Decider::GuardFailure),
    );
    let by_rule = decided_by(Decider::Rule);
    if !by_rule.is_empty() {
        section("Blocked by a rule, and notices (`reprieve show ID`)", "", by_rule);
    }
    retention::warning(&here.stores, &here.context.config.retention)
        .into_iter()
        .for_each(|warning| say!("Warning: {warning}."));
}
