//! `reprieve sessions`: a row for each session, newest first.

use std::path::PathBuf;

use anyhow::Result;
use reprieve_core::report::text::{printable, shortened};
use reprieve_core::words::plural;
use reprieve_host::clock;
use reprieve_store::Notable;
use reprieve_store::log::sessions::Event;
use serde_json::{Value, json};

use super::time;
use crate::report::{aligned, fitted, say};
use crate::service::Service;
use crate::service::report::{Query, Session};

#[derive(clap::Args)]
pub struct Options {
    /// List this session's prompts and commands
    id: Option<String>,
    /// Only this project; with no value, the current one
    #[arg(long, value_name = "DIR", num_args = 0..=1, default_missing_value = ".")]
    project: Option<PathBuf>,
    /// Only those at work since a time
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    since: Option<u64>,
    /// At most this many; 0 for no limit
    #[arg(short = 'n', long, default_value_t = 30)]
    limit: usize,
    /// Print a JSON array, newest first
    #[arg(long)]
    json: bool,
}

/// Each id is cut as short as tells it from the others. Some clients' ids begin with a time.
fn short_id(id: &str, all: &[Session]) -> String {
    let start = |length: usize| id.chars().take(length).collect::<String>();
    let is_clear = |start: &String| {
        all.iter()
            .all(|other| other.summary.id == id || !other.summary.id.starts_with(start))
    };
    let shortest = if id.len() <= 16 { 16 } else { 8 };
    (shortest..64)
        .map(start)
        .find(is_clear)
        .unwrap_or(id.into())
}

pub fn rows(service: &Service, sessions: &[Session]) -> Vec<String> {
    let cells = |Session { summary, losses }: &Session| {
        let lost = if losses.is_empty() {
            String::new()
        } else {
            format!(", {} LOST", losses.len())
        };
        let project = summary
            .project
            .file_name()
            .map_or("/".into(), |name| service.show(name.as_ref()));
        [
            printable(&short_id(&summary.id, sessions)),
            format!(
                "{}-{}",
                time::brief(summary.began),
                clock::local(summary.latest, "%H:%M")
            ),
            printable(&summary.client),
            shortened(&project, 20),
            plural(summary.files, "file") + &lost,
            printable(summary.title.as_deref().unwrap_or("")),
        ]
    };
    aligned(&sessions.iter().map(cells).collect::<Vec<_>>())
}

fn as_json(service: &Service, Session { summary, losses }: &Session) -> Value {
    json!({
        "id": summary.id, "client": summary.client, "project": service.masked(&summary.project), "title": summary.title,
        "began": clock::iso(summary.began), "latest": clock::iso(summary.latest),
        "lines": summary.lines, "files_changed": summary.files, "losses": losses.len(),
    })
}

fn event_as_json(event: &Event) -> Value {
    let time = clock::iso(event.at);
    if event.is_turn {
        json!({ "event": "turn", "time": time, "id": event.id, "title": event.text })
    } else {
        json!({ "event": "line", "time": time, "id": event.id, "command": event.text, "subagent": event.by_subagent, "notable": event.notable })
    }
}

pub fn one(service: &Service, given: &str, as_json: bool) -> Result<u8> {
    let id = service.session(given)?.id;
    let events = service.stores.events(&id)?;
    if as_json {
        say!("{:#}", events.iter().map(event_as_json).collect::<Value>());
        return Ok(0);
    }
    let sessions = service.sessions(
        &Query {
            session: Some(&id),
            ..Query::default()
        },
        1,
    )?;
    say!("{}", rows(service, &sessions).concat());
    for event in events.iter().rev() {
        if event.is_turn {
            say!(
                "\n{}  {}  {}",
                event.id,
                time::when(event.at),
                printable(event.text.as_deref().unwrap_or("(a new turn)"))
            );
            continue;
        }
        let marks = [
            (event.by_subagent, "  (subagent)"),
            (
                event.notable == Some(Notable::Outbound),
                "  (left the machine)",
            ),
            (
                sessions
                    .iter()
                    .any(|session| session.losses.contains(&event.id)),
                "  LOST",
            ),
        ];
        let marks: String = marks
            .into_iter()
            .filter_map(|(is_set, mark)| is_set.then_some(mark))
            .collect();
        let command = printable(&shortened(event.text.as_deref().unwrap_or_default(), 100));
        say!(
            "  {}  {}  {command}{marks}",
            event.id,
            clock::local(event.at, "%H:%M")
        );
    }
    Ok(0)
}

pub fn run(service: &Service, options: &Options) -> Result<u8> {
    if let Some(id) = &options.id {
        return one(service, id, options.json);
    }
    let project = options
        .project
        .as_ref()
        .map(|folder| service.project_at(folder));
    let limit = if options.limit == 0 {
        usize::MAX
    } else {
        options.limit
    };
    let query = Query {
        project: project.as_deref(),
        since: options.since.unwrap_or(0),
        ..Query::default()
    };
    let sessions = service.sessions(&query, limit)?;
    if options.json {
        say!(
            "{:#}",
            sessions
                .iter()
                .map(|session| as_json(service, session))
                .collect::<Value>()
        );
        return Ok(0);
    }
    for row in rows(service, &sessions) {
        say!("{}", fitted(&row));
    }
    match sessions.len() {
        0 => say!("There are no sessions."),
        count if count == limit => say!("These are the latest {limit}; `-n 0` lists all."),
        _ => {}
    }
    Ok(0)
}
