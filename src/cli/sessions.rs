//! `reprieve sessions`: a row for each session, newest first.

use std::path::PathBuf;

use anyhow::Result;
use reprieve_core::report::text::{printable, shortened};
use reprieve_core::words::plural;
use reprieve_host::clock;
use reprieve_store::timeline::{Event, Summary};
use serde_json::{Value, json};

use crate::cli::{Here, time};
use crate::report::say;

#[derive(clap::Args)]
pub struct Options {
    /// List this session's turns and lines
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

pub fn latest(
    here: &Here,
    limit: usize,
    is_wanted: impl Fn(&Summary) -> bool,
) -> Result<Vec<Summary>> {
    let mut sessions: Vec<_> = here
        .timeline()?
        .sessions()?
        .filter(is_wanted)
        .take(limit)
        .map(|session| recounted(here, session))
        .collect();
    sessions.sort_by_key(|session| std::cmp::Reverse(session.latest));
    Ok(sessions)
}

/// Leaves out the losses that have been mended by hand, as far as that is quick to find out.
fn recounted(here: &Here, mut session: Summary) -> Summary {
    const MAX_LINES: usize = 20;
    for (id, count) in session.losses.iter_mut().take(MAX_LINES) {
        if let Ok(Some(entry)) = here.stores.read(id) {
            *count = entry.losses().filter(|saved| saved.differs()).count();
        }
    }
    session.losses.retain(|_, count| *count > 0);
    session
}

pub fn losses(session: &Summary) -> usize {
    session.losses.values().sum()
}

/// Each id is cut as short as tells it from the others. Some clients' ids begin with a time.
pub fn rows(here: &Here, sessions: &[Summary]) -> Vec<String> {
    let start =
        |session: &Summary, length: usize| session.id.chars().take(length).collect::<String>();
    let is_clear = |own: &Summary, length| {
        sessions
            .iter()
            .all(|other| other.id == own.id || !other.id.starts_with(&start(own, length)))
    };
    let cells = |session: &Summary| {
        let length = (if session.id.len() <= 16 { 16 } else { 8 }..64)
            .find(|length| is_clear(session, *length))
            .unwrap_or(usize::MAX);
        let lost = if losses(session) > 0 {
            format!(", {} LOST", losses(session))
        } else {
            String::new()
        };
        let project = session
            .project
            .0
            .file_name()
            .map_or("/".into(), |name| here.show(name.as_ref()));
        let times = format!(
            "{}-{}",
            time::brief(session.began),
            clock::local(session.latest, "%H:%M")
        );
        [
            printable(&start(session, length)),
            times,
            printable(&session.client),
            shortened(&project, 20),
            plural(session.files, "file") + &lost,
            printable(session.title.as_deref().unwrap_or("")),
        ]
    };
    let table: Vec<_> = sessions.iter().map(cells).collect();
    let widths: [usize; 6] = std::array::from_fn(|at| {
        table
            .iter()
            .map(|row| row[at].chars().count())
            .max()
            .unwrap_or(0)
    });
    let row = |cells: &[String; 6]| {
        cells
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect::<String>()
            .trim_end()
            .into()
    };
    table.iter().map(row).collect()
}

fn as_json(here: &Here, session: &Summary) -> Value {
    json!({
        "id": session.id, "client": session.client, "project": here.masked(&session.project.0), "title": session.title,
        "began": clock::iso(session.began), "latest": clock::iso(session.latest),
        "lines": session.lines, "files_changed": session.files, "losses": losses(session),
    })
}

fn one(here: &Here, id: &str, as_json: bool) -> Result<u8> {
    let timeline = here.timeline()?;
    let session = recounted(here, timeline.session(id)?);
    let events: Vec<_> = timeline.events(&session.id)?.collect();
    if as_json {
        let event = |event: &Event| match event {
            Event::Turn { at, title } => {
                json!({ "event": "turn", "time": clock::iso(*at), "title": title })
            }
            Event::Line {
                at,
                id,
                command,
                by_subagent,
            } => {
                json!({ "event": "line", "time": clock::iso(*at), "id": id, "command": command, "subagent": by_subagent })
            }
        };
        say!("{:#}", events.iter().map(event).collect::<Value>());
        return Ok(0);
    }
    say!("{}", rows(here, std::slice::from_ref(&session)).concat());
    for event in events.iter().rev() {
        match event {
            Event::Turn { at, title } => {
                say!(
                    "\n{}  {}",
                    time::when(*at),
                    printable(title.as_deref().unwrap_or("(a new turn)"))
                )
            }
            Event::Line {
                at,
                id,
                command,
                by_subagent,
            } => {
                let marks = [
                    (*by_subagent, "  (subagent)"),
                    (session.losses.contains_key(id), "  LOST"),
                ]
                .map(|(is_set, mark)| if is_set { mark } else { "" });
                say!(
                    "  {id}  {}  {}{}",
                    clock::local(*at, "%H:%M"),
                    printable(&shortened(command, 100)),
                    marks.concat()
                );
            }
        }
    }
    Ok(0)
}

pub fn run(here: &Here, options: &Options) -> Result<u8> {
    if let Some(id) = &options.id {
        return one(here, id, options.json);
    }
    let (project, limit) = (
        options
            .project
            .as_ref()
            .map(|folder| here.project_at(folder)),
        if options.limit == 0 {
            usize::MAX
        } else {
            options.limit
        },
    );
    let is_wanted = |session: &Summary| {
        project
            .as_ref()
            .is_none_or(|project| session.project.0 == *project)
            && options.since <= Some(session.latest)
    };
    let sessions = latest(here, limit, is_wanted)?;
    if options.json {
        say!(
            "{:#}",
            sessions
                .iter()
                .map(|session| as_json(here, session))
                .collect::<Value>()
        );
        return Ok(0);
    }
    rows(here, &sessions)
        .iter()
        .for_each(|row| say!("{}", crate::report::fitted(row)));
    match sessions.len() {
        0 => say!("There are no sessions."),
        count if count == limit => say!("These are the latest {limit}; `-n 0` lists all."),
        _ => {}
    }
    Ok(0)
}
