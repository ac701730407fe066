//! The morning's summary, on one screen: what is missing, what waits, what was not covered, and who was at work.

use std::collections::HashSet;

use anyhow::Result;
use reprieve_core::report::text::{printable, shortened};
use reprieve_store::{Decider, Decision, Entry, Filter, Kind, Line, Outcome, Waiting, retention};

use crate::cli::log::{describe, headline};
use crate::cli::{Here, sessions, time};
use crate::report::{fitted, paint, say};

/// How many of the latest refusals and notices are searched for gaps.
const RECENT: usize = 50;

/// Prints as many groups of lines as fit in `rows`, or else `limit` of them. False if there are none.
fn section(
    title: &str,
    groups: impl Iterator<Item = Vec<String>>,
    mut rows: usize,
    limit: Option<usize>,
) -> bool {
    let mut groups = groups.enumerate().peekable();
    let has_any = groups.peek().is_some();
    if has_any {
        say!("{}", paint().bold(title));
    }
    for (at, group) in groups {
        if limit.map_or(rows < group.len(), |limit| at >= limit) {
            say!("  … and more; `reprieve log -n 0` lists all");
            break;
        }
        rows = rows.saturating_sub(group.len());
        group
            .iter()
            .for_each(|row| say!("{}", fitted(&format!("  {row}"))));
    }
    has_any
}

fn missing(here: &Here, entry: &Entry, most: usize) -> Option<Vec<String>> {
    let mut lost: Vec<_> = entry
        .losses()
        .filter(|_| !entry.undone && entry.expired.is_none())
        .filter(|saved| saved.differs())
        .collect();
    lost.reverse();
    let mut rows: Vec<_> = lost
        .iter()
        .take(most)
        .map(|saved| format!("    {}", describe(here, entry, saved)))
        .collect();
    rows.last_mut()?
        .extend((lost.len() > most).then(|| format!("; and {} more", lost.len() - most)));
    Some([vec![headline(here, entry)], rows].concat())
}

fn waits(here: &Here, Waiting { decision, lines }: &Waiting) -> Vec<String> {
    let count = if lines.len() > 1 {
        format!("({} times)  ", lines.len())
    } else {
        String::new()
    };
    let command = printable(&shortened(&decision.command, 100));
    lines
        .iter()
        .take(1)
        .map(|line| {
            format!(
                "{}  {}  {count}{command}  in {}",
                line.id,
                time::brief(decision.at),
                here.show(&decision.cwd.0)
            )
        })
        .collect()
}

pub fn print(
    here: &Here,
    filter: Filter,
    is_wanted: &dyn Fn(&Line) -> bool,
    limit: Option<usize>,
) -> Result<()> {
    let entries = |kinds| {
        here.stores
            .recent(Filter { kinds, ..filter })
            .filter(|entry| is_wanted(&entry.line))
    };
    let losses = entries(&[Kind::Loss])
        .filter_map(|entry| missing(here, &entry, if limit.is_some() { 20 } else { 2 }));
    if !section(
        "Still missing (`reprieve undo ID` brings it back)",
        losses,
        8,
        limit,
    ) {
        say!("Nothing is missing.");
    }
    let queue = here.stores.waiting(filter);
    let waiting = queue
        .iter()
        .filter(|waiting| waiting.lines.iter().any(is_wanted))
        .map(|waiting| waits(here, waiting));
    if !section(
        "Waiting for approval (`reprieve allow ID --run`, or `reprieve deny ID`)",
        waiting,
        3,
        limit,
    ) {
        say!("Nothing waits for approval.");
    }
    let recent: Vec<_> = entries(&[Kind::Refusal])
        .take(limit.unwrap_or(0).max(RECENT))
        .filter(|entry| !entry.approved && !entry.denied)
        .collect();
    let those = |is_meant: fn(&Decision) -> bool, text: fn(&Decision) -> String| {
        let mut seen = HashSet::new();
        let all = recent.iter().flat_map(|entry| {
            entry
                .decisions
                .iter()
                .map(move |decision| (entry, decision))
        });
        all.filter(move |(_, decision)| is_meant(decision) && seen.insert(text(decision)))
            .map(move |(entry, decision)| {
                vec![format!(
                    "{}  {}  {}",
                    entry.line.id,
                    time::brief(decision.at),
                    printable(&shortened(&text(decision), 200))
                )]
            })
    };
    let gaps = those(
        |it| matches!(it.by, Decider::Gap | Decider::GuardFailure),
        |it| it.reason.clone(),
    );
    let missing_hooks = here
        .context
        .missing_or_disabled_hooks()
        .map(|(_, text)| vec![printable(&format!("Warning: {text}."))]);
    let warning = retention::warning(&here.stores, &here.context.config.retention)
        .map(|warning| vec![format!("Warning: {warning}.")]);
    if !section(
        "Not fully protected (`reprieve doctor`)",
        missing_hooks.chain(warning).chain(gaps),
        2,
        limit,
    ) {
        say!("The guard has not failed.");
    }
    let is_listed = |session: &reprieve_store::timeline::Summary| {
        let line = Line {
            at: session.began,
            session: Some(session.id.clone()),
            ..Line::default()
        };
        session.latest >= filter.since
            && filter
                .project
                .is_none_or(|project| project == session.project.0)
            && is_wanted(&line)
    };
    let rows = sessions::rows(
        here,
        &sessions::latest(here, limit.unwrap_or(4).saturating_add(1), is_listed)?,
    );
    section(
        "Sessions (`reprieve review`; `diff` or `rewind --session ID`)",
        rows.into_iter().map(|row| vec![row]),
        4,
        limit,
    );
    let blocked = those(
        |it| it.by == Decider::Rule,
        |it| {
            if it.outcome == Outcome::Notice {
                it.reason.clone()
            } else {
                it.command.clone()
            }
        },
    );
    section(
        "Blocked by a rule, and notices (`reprieve show ID`)",
        blocked.take(limit.unwrap_or(2)),
        2,
        limit,
    );
    Ok(())
}
