//! `reprieve log`: first the morning's question, and with `--all` every decision.

use std::path::{Path, PathBuf};

use anyhow::Result;
use reprieve_core::report::text::{printable, shortened};
use reprieve_host::files;
use reprieve_store::{Entry, Filter, Item, Kind};
use serde_json::Value;

use super::entries::{amount_and_state, as_json, decided, describe, headline, state};
use crate::cli::status::{self, Length};
use crate::cli::time::{self};
use crate::report::say;
use crate::service::Service;
use crate::service::report::Query;

const MAX_PATHS: usize = 5;

#[derive(Default, clap::Args)]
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

/// What the log is searched for.
enum Sought {
    Path(PathBuf),
    /// For a name, or for the last parts of a path.
    Pattern(glob::Pattern),
}

impl Sought {
    fn new(service: &Service, given: &Path) -> Self {
        let text = given.to_string_lossy();
        let path = service.locate(given);
        let is_kept = || {
            service
                .stores
                .ids_concerning(&path)
                .is_ok_and(|ids| !ids.is_empty())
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
    fn found_in(&self, service: &Service, entry: &Entry) -> Vec<String> {
        let own = |item: &Item| {
            format!(
                "{}  {}",
                service.show(&item.path.0),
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
                            service.show(&path),
                            state(entry, item),
                            service.show(&item.path.0)
                        )
                    })
                    .collect()
            }
        };
        entry.items().flat_map(found).collect()
    }
}

/// The entries that are asked for, newest first, each with what was sought in it.
fn listed(
    service: &Service,
    query: &Query,
    sought: Option<&Sought>,
    limit: usize,
) -> Result<Vec<(Entry, Vec<String>)>> {
    let stores = &service.stores;
    let filter = Filter {
        project: query.project,
        since: query.since,
        kinds: if sought.is_some() {
            Kind::KEEPING
        } else {
            Kind::ALL
        },
    };
    let entries: Box<dyn Iterator<Item = _>> = match sought {
        Some(Sought::Path(path)) => Box::new(stores.entries(stores.ids_concerning(path)?)),
        _ => Box::new(stores.recent(filter)?),
    };
    let family = query.project.map(reprieve_store::log::family_of);
    let mut listed = Vec::new();
    for entry in entries {
        let entry = entry?;
        let is_within = entry.latest() >= query.since
            && family
                .as_ref()
                .is_none_or(|family| entry.family() == family || entry.line.project.0 == *family);
        let found = sought.map(|sought| sought.found_in(service, &entry));
        if is_within
            && service.is_within(query, &entry.line)
            && !found.as_ref().is_some_and(Vec::is_empty)
        {
            listed.push((entry, found.unwrap_or_default()));
        }
        if listed.len() == limit {
            break;
        }
    }
    Ok(listed)
}

pub fn run(service: &Service, options: &Options) -> Result<u8> {
    let project = options
        .project
        .as_ref()
        .map(|folder| service.project_at(folder));
    let sought = options
        .path
        .as_ref()
        .map(|given| Sought::new(service, given));
    let session = options.session.as_ref().map(|given| {
        service
            .session(given)
            .map_or(given.clone(), |session| session.id)
    });
    let query = Query {
        project: project.as_deref(),
        session: session.as_deref(),
        since: options.since.unwrap_or(0),
        until: options.until,
    };
    let limit = options
        .limit
        .map(|limit| if limit == 0 { usize::MAX } else { limit });
    if !options.all && !options.json && sought.is_none() {
        return status::print(
            service,
            &query,
            limit.map_or(Length::Screen, Length::Entries),
        );
    }
    let limit = limit.unwrap_or(50);
    let listed = listed(service, &query, sought.as_ref(), limit)?;
    if options.json {
        say!(
            "{:#}",
            listed
                .iter()
                .map(|(entry, _)| as_json(service, entry))
                .collect::<Result<Value>>()?
        );
        return Ok(0);
    }
    for (entry, found) in &listed {
        print_entry(service, entry, found);
    }
    match (listed.len(), &sought) {
        (0, Some(Sought::Path(path))) => say!("The log has nothing about {}.", service.show(path)),
        (0, Some(Sought::Pattern(_))) => say!("The log has nothing about a file of that name."),
        (0, None) => say!("The log has nothing."),
        (count, _) if count == limit => say!("These are the latest {limit}; `-n 0` lists all."),
        _ => {}
    }
    Ok(0)
}

/// `found` says what the entry did to the path that is sought. Without it, all that it kept is listed.
fn print_entry(service: &Service, entry: &Entry, found: &[String]) {
    say!("  {}", headline(service, &entry.line));
    for decision in &entry.decisions {
        say!(
            "      {}: {}",
            decided(decision),
            printable(&shortened(&decision.reason, 160))
        );
    }
    let (count, most) = if found.is_empty() {
        (entry.saved.len(), MAX_PATHS)
    } else {
        (found.len(), 4 * MAX_PATHS)
    };
    let unexplained = if found.is_empty() {
        &entry.saved[..]
    } else {
        &[]
    };
    let all = unexplained
        .iter()
        .map(|saved| describe(service, entry, saved));
    for detail in all.chain(found.iter().cloned()).take(most) {
        say!("      {detail}");
    }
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
    for (is_set, mark) in marks {
        if is_set {
            say!("      {mark}");
        }
    }
}
