//! The morning's report, on one screen: what is missing, what waits, what was not covered, and who was at work.

use std::collections::HashMap;

use anyhow::Result;
use reprieve_core::report::text::{printable, shortened};
use reprieve_core::words::plural;
use reprieve_core::world::WorldExt;
use reprieve_host::debug_log::OrLog;
use reprieve_host::world::RealWorld;
use reprieve_store::log::attention;
use reprieve_store::missing::{self, Loss};
use reprieve_store::{Stores, Waiting};

use super::entries::headline;
use super::{sessions, time};
use crate::guard::{current_folder, links};
use crate::report::{fitted, paint, say};
use crate::service::Service;
use crate::service::report::{Deeds, Notice, Query, Report, Session};

const SESSIONS: usize = 4;

/// How much of a report is printed.
#[derive(Clone, Copy, PartialEq)]
pub enum Length {
    /// One project, with what each session did.
    Status,
    Screen,
    /// So many entries in each section.
    Entries(usize),
}

/// Prints as many groups as fit in `rows`, or as were asked for, and gives how many those were.
fn section(
    title: &str,
    groups: impl ExactSizeIterator<Item = Vec<String>>,
    mut rows: usize,
    length: Length,
) -> usize {
    let count = groups.len();
    if count > 0 {
        say!("{}", paint().bold(title));
    }
    for (at, group) in groups.enumerate() {
        let is_full = if let Length::Entries(most) = length {
            at >= most
        } else {
            at > 0 && rows < group.len()
        };
        if is_full {
            say!("  … and more; `reprieve log -n 0` lists all");
            return at;
        }
        rows = rows.saturating_sub(group.len());
        for row in group {
            say!("{}", fitted(&format!("  {row}")));
        }
    }
    count
}

fn by_command(losses: &[Loss]) -> Vec<Vec<&Loss>> {
    let mut groups: Vec<Vec<&Loss>> = Vec::new();
    let mut places = HashMap::new();
    for loss in losses {
        let place = *places.entry(&loss.line.id).or_insert(groups.len());
        match groups.get_mut(place) {
            Some(group) => group.push(loss),
            None => groups.push(vec![loss]),
        }
    }
    groups
}

fn print_losses(service: &Service, report: &Report, length: Length) {
    let by_command = by_command(&report.losses);
    let most = if let Length::Entries(_) = length {
        20
    } else {
        3
    };
    let rows = |losses: &Vec<&Loss>| {
        let id = &losses[0].line.id;
        // A sweep may have taken the entry meanwhile.
        let entry = service.stores.read(id).or_log().flatten();
        let mut rows = vec![entry.map_or(id.clone(), |entry| headline(service, &entry.line))];
        for loss in losses.iter().take(most) {
            let name = if length == Length::Status {
                service.context.near(&loss.path.0)
            } else {
                service.context.places.show(&loss.path.0)
            };
            let way = if loss.sources.len() > 1 {
                format!(
                    ", over {}; use `reprieve restore`",
                    plural(loss.sources.len(), "command")
                )
            } else {
                String::new()
            };
            rows.push(format!(
                "    {}{way}",
                service.context.describe_loss(loss, &name)
            ));
        }
        if losses.len() > most {
            rows.push(format!(
                "    … and {} more; `reprieve show {id}` lists them",
                losses.len() - most
            ));
        }
        rows
    };
    let shown = section(
        "Still missing (`reprieve undo ID` brings it back; `dismiss ID` lets it go)",
        by_command.iter().map(rows),
        8,
        length,
    );
    service.mark_as_shown(by_command[..shown].iter().flatten().copied());
    if by_command.is_empty() {
        say!(
            "Nothing is missing{}.",
            if report.gaps.is_empty() {
                ""
            } else {
                " among what was covered"
            }
        );
    }
}

/// Two commands that begin alike are told apart by their ends and their rules.
fn waits(service: &Service, Waiting { decision, lines }: &Waiting) -> Vec<String> {
    let count = if lines.len() > 1 {
        format!("({} times)  ", lines.len())
    } else {
        String::new()
    };
    let letters: Vec<_> = decision.command.chars().collect();
    let command = if letters.len() > 52 {
        [&letters[..24], &['…'], &letters[letters.len() - 27..]].concat()
    } else {
        letters
    };
    let id = lines.first().map_or("", |line| &line.id);
    let repetition = format!("`{}`. ", decision.command);
    let reason = decision.reason.trim_start_matches(&repetition);
    vec![
        format!(
            "{id}  {}  {count}{}",
            time::brief(decision.at),
            printable(&String::from_iter(command))
        ),
        format!(
            "    in {}: {}",
            service.show(&decision.cwd.0),
            printable(&shortened(reason, 160))
        ),
    ]
}

fn notice(Notice { id, at, text }: &Notice) -> Vec<String> {
    vec![format!(
        "{id}  {}  {}",
        time::brief(*at),
        printable(&shortened(text, 200))
    )]
}

fn deeds(
    Deeds {
        commits,
        outbound,
        verification,
    }: Deeds,
) -> Vec<String> {
    const LISTED: usize = 3;
    let command = |text: &Option<String>| printable(text.as_deref().unwrap_or_default());
    let mut rows = Vec::from_iter(commits.last().map(|last| {
        format!(
            "    {}, the last {}",
            plural(commits.len(), "commit"),
            printable(last)
        )
    }));
    if outbound.len() > LISTED {
        rows.push(format!(
            "    left the machine: {} more; `reprieve sessions ID` lists them",
            outbound.len() - LISTED
        ));
    }
    for event in &outbound[outbound.len().saturating_sub(LISTED)..] {
        rows.push(format!("    left the machine: {}", command(&event.text)));
    }
    if let Some((event, Some(has_passed))) = verification {
        rows.push(format!(
            "    last test or build {}: {}",
            if has_passed { "passed" } else { "FAILED" },
            command(&event.text)
        ));
    }
    rows
}

pub fn print(service: &Service, query: &Query, length: Length) -> Result<u8> {
    let most = if let Length::Entries(most) = length {
        most
    } else {
        SESSIONS
    };
    let report = service.report(query, most.saturating_add(1))?;
    print_losses(service, &report, length);

    let waiting = report.waiting.iter().map(|waiting| waits(service, waiting));
    if section(
        "Waiting for approval (`reprieve allow ID --run`, or `reprieve deny ID`)",
        waiting,
        4,
        length,
    ) == 0
    {
        say!("Nothing waits for approval.");
    }
    let warnings = report
        .warnings
        .iter()
        .map(|text| vec![printable(&format!("Warning: {text}."))]);
    let gaps: Vec<_> = warnings.chain(report.gaps.iter().map(notice)).collect();
    if section(
        "Not fully protected (`reprieve doctor`)",
        gaps.into_iter(),
        2,
        length,
    ) == 0
    {
        say!("The guard has not failed.");
    }
    let mut groups = Vec::new();
    for (row, Session { summary, .. }) in sessions::rows(service, &report.sessions)
        .into_iter()
        .zip(&report.sessions)
    {
        let details = if length == Length::Status {
            deeds(service.deeds(summary)?)
        } else {
            Vec::new()
        };
        groups.push([vec![row], details].concat());
    }
    let rows = if length == Length::Status {
        10
    } else {
        SESSIONS
    };
    section(
        "Sessions (`reprieve review`; `diff` or `rewind --session ID`)",
        groups.into_iter(),
        rows,
        length,
    );
    section(
        "Blocked by a rule, and notices (`reprieve show ID`)",
        report.blocked.iter().map(notice),
        2,
        length,
    );
    Ok(0)
}

pub fn run(service: &Service) -> Result<u8> {
    let project = &service.context.project;
    say!("{}", paint().bold(&format!("In {}", service.show(project))));
    print(
        service,
        &Query {
            project: Some(project),
            ..Query::default()
        },
        Length::Status,
    )?;
    let here = missing::all(&service.stores, Some(project))?.len();
    let elsewhere = missing::all(&service.stores, None)?
        .len()
        .saturating_sub(here);
    if elsewhere > 0 {
        say!(
            "In other projects, {elsewhere} more {} missing; see `reprieve log`.",
            if elsewhere == 1 { "is" } else { "are" }
        );
    }
    Ok(0)
}

/// This runs before each prompt, so it reads neither the configuration nor, while all is well, the log.
pub fn short() -> Result<u8> {
    let places = links::caller_places();
    let project = RealWorld::default().project(&current_folder());
    let mut parts = Vec::new();
    if attention::is_asked(&places, &project) {
        let pending = missing::look(&places, &Stores::open(&places, &project), &project)?;
        let counts = [
            (pending.losses.len(), "missing"),
            (pending.waiting.len(), "waiting"),
        ];
        parts.extend(
            counts
                .iter()
                .filter(|(count, _)| *count > 0)
                .map(|(count, what)| format!("{count} {what}")),
        );
    }
    say!(
        "{}",
        if parts.is_empty() {
            "nothing missing".into()
        } else {
            parts.join(", ")
        }
    );
    Ok(0)
}
