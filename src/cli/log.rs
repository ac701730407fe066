//! `reprieve log`: first the morning's question, and with `--all` every decision.

use std::path::{Path, PathBuf};

use anyhow::Result;
use reprieve_core::report::text::{printable, shortened, size};
use reprieve_core::words::plural;
use reprieve_host::{clock, files};
use reprieve_store::{Decider, Decision, Entry, Filter, Item, Kind, Line, Outcome, SavedItem};
use serde_json::{Value, json};

use super::Here;
use crate::cli::summary;
use crate::cli::time::{self, when};
use crate::report::say;

const MAX_PATHS: usize = 5;

#[derive(clap::Args)]
pub struct Options {
    /// Tell what happened to this file or folder, or to any whose name matches this pattern
    path: Option<PathBuf>,
    /// List every rewrite, ask and block
    #[arg(short, long)]
    all: bool,
    /// Only this project; with no value, the current one
    #[arg(long, value_name = "DIR", num_args = 0..=1, default_missing_value = ".")]
    project: Option<PathBuf>,
    /// Only this client session
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Only since a time, such as 8h, 09:30, yesterday, "last night" or "2026-12-24 18:00"
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<u64>,
    /// Only until a time
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    until: Option<u64>,
    /// At most this many entries; 0 for no limit. Without it, the summary fits a screen and a list has 50
    #[arg(short = 'n', long)]
    limit: Option<usize>,
    /// Print the entries as a JSON array, newest first
    #[arg(long)]
    json: bool,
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
    decision.rules.first().map_or(outcome.clone(), |rule| {
        format!("{outcome} ({}), {by}", printable(rule))
    })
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

pub fn as_json(here: &Here, entry: &Entry) -> Value {
    let text = |path: &Path| here.masked(path);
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
    json!({
        "id": line.id, "time": time(line.at), "client": line.client, "session": line.session,
        "project": text(&line.project.0), "cwd": text(&line.cwd.0), "command": line.command,
        "decisions": decisions.collect::<Vec<_>>(), "items": items.collect::<Vec<_>>(), "repositories": repositories.collect::<Vec<_>>(),
        "undone": entry.undone, "pinned": entry.pinned, "expired": entry.expired.is_some(), "approved": entry.approved, "denied": entry.denied,
    "missing": entry.losses().filter(|saved| saved.differs()).count(),
    })
}

pub fn describe(here: &Here, entry: &Entry, saved: &SavedItem) -> String {
    match saved {
        SavedItem::File(item) => format!(
            "{}  {}",
            here.show(&item.path.0),
            amount_and_state(entry, item)
        ),
        SavedItem::Git(git, _) => format!(
            "{}  {}",
            here.show(&git.root.0),
            super::show::git_holding(git)
        ),
    }
}

/// What the log is searched for.
enum Sought {
    Path(PathBuf),
    /// For a name, or for the last parts of a path.
    Pattern(glob::Pattern),
}

impl Sought {
    fn new(here: &Here, given: &Path) -> Self {
        let (text, path) = (given.to_string_lossy(), here.locate(given));
        let is_kept = || {
            here.stores
                .recent(Filter {
                    kinds: Kind::KEEPING,
                    ..Filter::default()
                })
                .any(|entry| entry.items().any(|item| item.concerns(&path)))
        };
        let is_name =
            !text.contains('/') && !files::exists(&path) || text.contains(['*', '?', '[']);
        let anywhere = if given.is_absolute() {
            text.to_string()
        } else {
            format!("**/{}", text.trim_start_matches("./"))
        };
        match glob::Pattern::new(&anywhere) {
            Ok(pattern) if is_name && (text.contains('*') || !is_kept()) => Self::Pattern(pattern),
            _ => Self::Path(path),
        }
    }

    /// A line for each thing of the entry that is sought.
    fn found_in(&self, here: &Here, entry: &Entry) -> Vec<String> {
        let own = |item: &Item| {
            format!(
                "{}  {}",
                here.show(&item.path.0),
                amount_and_state(entry, item)
            )
        };
        let options = glob::MatchOptions {
            case_sensitive: false,
            require_literal_separator: true,
            require_literal_leading_dot: false,
        };
        let found = |item: &Item| match self {
            Self::Path(path) => Vec::from_iter(
                (item.concerns(path) || item.path.0.starts_with(path)).then(|| own(item)),
            ),
            Self::Pattern(pattern)
                if pattern.matches_with(&item.path.0.to_string_lossy(), options) =>
            {
                vec![own(item)]
            }
            Self::Pattern(pattern) => {
                let Some(tree) = item.location() else {
                    return Vec::new();
                };
                let inside = files::walk(tree).flatten().filter_map(|(kept, _)| {
                    Some(files::below(&item.path.0, kept.strip_prefix(tree).ok()?))
                });
                let matching =
                    inside.filter(|path| pattern.matches_with(&path.to_string_lossy(), options));
                matching
                    .map(|path| {
                        format!(
                            "{}  {}, inside {}",
                            here.show(&path),
                            state(entry, item),
                            here.show(&item.path.0)
                        )
                    })
                    .collect()
            }
        };
        entry.items().flat_map(found).collect()
    }
}

pub fn run(here: &Here, options: &Options) -> Result<u8> {
    let project = options
        .project
        .as_ref()
        .map(|folder| here.project_at(folder));
    let sought = options.path.as_ref().map(|given| Sought::new(here, given));
    let timeline = here.timeline()?;
    let session = options.session.as_ref().map(|given| {
        timeline
            .session(given)
            .map_or(given.clone(), |session| session.id)
    });
    let is_wanted = |line: &Line| {
        options.until.is_none_or(|until| line.at <= until)
            && (session.is_none() || line.session.as_ref().map(|id| timeline.root(id)) == session)
    };
    let filter = Filter {
        project: project.as_deref(),
        since: options.since.unwrap_or(0),
        kinds: if sought.is_some() {
            Kind::KEEPING
        } else {
            Kind::ALL
        },
    };
    let limit = options
        .limit
        .map(|limit| if limit == 0 { usize::MAX } else { limit });
    if !options.all && !options.json && sought.is_none() {
        return summary::print(here, filter, &is_wanted, limit).map(|()| 0);
    }
    let with_details = |entry: Entry| match &sought {
        Some(sought) => Some(sought.found_in(here, &entry))
            .filter(|found| !found.is_empty())
            .map(|found| (entry, found)),
        None => Some((entry, Vec::new())),
    };
    let limit = limit.unwrap_or(50);
    let listed: Vec<_> = here
        .stores
        .recent(filter)
        .filter(|entry| is_wanted(&entry.line))
        .filter_map(with_details)
        .take(limit)
        .collect();
    if options.json {
        say!(
            "{:#}",
            listed
                .iter()
                .map(|(entry, _)| as_json(here, entry))
                .collect::<Value>()
        );
        return Ok(0);
    }
    for (entry, found) in &listed {
        say!("  {}", headline(here, entry));
        entry.decisions.iter().for_each(|it| {
            say!(
                "      {}: {}",
                decided(it),
                printable(&shortened(&it.reason, 160))
            )
        });
        let (count, most) = if found.is_empty() {
            (entry.saved.len(), MAX_PATHS)
        } else {
            (found.len(), 4 * MAX_PATHS)
        };
        let all = entry
            .saved
            .iter()
            .filter(|_| found.is_empty())
            .map(|saved| describe(here, entry, saved));
        all.chain(found.iter().cloned())
            .take(most)
            .for_each(|detail| say!("      {detail}"));
        if count > most {
            say!(
                "      … and {} more; see `reprieve show {}`",
                count - most,
                entry.line.id
            );
        }
        let marks = [
            (entry.approved, "approved by a person"),
            (entry.denied, "turned down by a person"),
            (entry.undone, "undone"),
            (entry.pinned, "pinned"),
        ];
        marks
            .iter()
            .filter(|(is_set, _)| *is_set)
            .for_each(|(_, mark)| say!("      {mark}"));
    }
    match (listed.len(), &sought) {
        (0, Some(Sought::Path(path))) => say!("The log has nothing about {}.", here.show(path)),
        (0, Some(Sought::Pattern(_))) => say!("The log has nothing about a file of that name."),
        (0, None) => say!("The log has nothing."),
        (count, _) if count == limit => say!("These are the latest {limit}; `-n 0` lists all."),
        _ => {}
    }
    Ok(0)
}
