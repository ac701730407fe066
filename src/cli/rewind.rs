//! `reprieve rewind`, and `reprieve checkpoint`, which names a moment to rewind to.

use std::path::PathBuf;

use anyhow::Result;
use bstr::ByteSlice;
use reprieve_core::report::text::printable;
use reprieve_core::syntax::splice::quote_str;
use reprieve_store::StoredPath;
use reprieve_store::plan::Step;

use super::plan::{self, Tense};
use super::{ask, can_ask, confirm, time};
use crate::guard::cover;
use crate::report::{paint, say, warn_user};
use crate::service::{Prepared, Range, Request, Service};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("range").args(["session", "turn", "to"]).required(true).multiple(true))]
pub struct Options {
    /// Take back what this session did; `last` is the latest
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Take back what this one prompt set off; `last` is the latest
    #[arg(long, value_name = "ID", conflicts_with = "session")]
    turn: Option<String>,
    /// Go back to just before this command, to a named checkpoint, or to a time
    #[arg(long, value_name = "ID|NAME|TIME")]
    to: Option<String>,
    /// Choose hunk by hunk, and leave git's state as it is
    #[arg(short, long, conflicts_with_all = ["dry_run", "json"])]
    patch: bool,
    /// Also take back what someone else may have done meanwhile
    #[arg(long)]
    all: bool,
    /// Leave the branches where they are
    #[arg(long)]
    keep_commits: bool,
    /// Show the plan, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
    /// Only these files and folders
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

pub fn run(service: &Service, options: &Options) -> Result<u8> {
    let range = Range {
        session: options.session.clone(),
        turn: options.turn.clone(),
        to: options.to.clone(),
        time: options
            .to
            .as_ref()
            .and_then(|given| time::parse(given).ok()),
        paths: options
            .paths
            .iter()
            .map(|path| StoredPath(service.locate(path)))
            .collect(),
        takes_doubtful: options.all,
        keeps_commits: options.keep_commits,
    };
    if options.patch {
        return by_hunk(service, range);
    }
    let request = Request::Rewind(range);
    if options.dry_run {
        return plan::print(
            service,
            service.prepare(&request),
            Tense::Planned,
            options.json,
        )
        .map(|_| 0);
    }
    if options.yes || options.json || !can_ask() {
        return plan::print(
            service,
            service.carry_out(&request),
            Tense::Done,
            options.json,
        );
    }
    let prepared = service.prepare(&request)?;
    plan::show(service, &prepared, Tense::Planned);
    if prepared.plan.changes_nothing() {
        return Ok(0);
    }
    if !confirm("Rewind? One `reprieve undo` takes it back.")? {
        say!("Nothing was changed.");
        return Ok(1);
    }
    apply(service, prepared)
}

fn apply(service: &Service, mut prepared: Prepared) -> Result<u8> {
    service.caught_up(true).apply(&mut prepared)?;
    plan::print(service, Ok(prepared), Tense::Done, false)
}

pub fn by_hunk(service: &Service, range: Range) -> Result<u8> {
    let mut prepared = service.prepare(&Request::Rewind(Range {
        keeps_commits: true,
        ..range
    }))?;
    let hunks = prepared.plan.hunks(&prepared.disk);
    let paint = paint();
    let mut answers = Vec::new();
    // The answer for the rest of one file.
    let mut standing = None;
    for (at, hunk) in hunks.iter().enumerate() {
        if let Some((path, answer)) = standing
            && path == &hunk.path
        {
            answers.push(answer);
            continue;
        }
        say!("{}", paint.bold(&service.show(&hunk.path)));
        for row in hunk.patch.lines() {
            let style = match row.first() {
                Some(b'-') => anstyle::AnsiColor::Red.on_default(),
                Some(b'+') => anstyle::AnsiColor::Green.on_default(),
                _ => anstyle::Style::new(),
            };
            say!(
                "{}",
                paint.with(style, &printable(&row.to_str_lossy().replace('\t', "    ")))
            );
        }
        let verb = if !hunk.patch.is_empty() {
            "Apply this hunk"
        } else if prepared
            .plan
            .steps
            .contains(&Step::Removed(hunk.path.clone()))
        {
            "Trash this file"
        } else {
            "Restore this file"
        };
        let Some(answer) = choice(&format!(
            "({}/{}) {verb} [y,n,a,d,q,?]?",
            at + 1,
            hunks.len()
        ))?
        else {
            break;
        };
        let is_taken = matches!(answer, 'y' | 'a');
        standing = matches!(answer, 'a' | 'd').then_some((&hunk.path, is_taken));
        answers.push(is_taken);
    }
    if !answers.contains(&true) {
        say!("Nothing was changed.");
        return Ok(0);
    }
    prepared.plan.narrow(&prepared.disk, &answers);
    apply(service, prepared)
}

/// `None` leaves all the rest.
fn choice(question: &str) -> Result<Option<char>> {
    loop {
        match ask(question)?.map(|answer| answer.chars().next()) {
            None | Some(Some('q')) => return Ok(None),
            Some(Some(letter @ ('y' | 'n' | 'a' | 'd'))) => return Ok(Some(letter)),
            _ => say!(
                "y takes it back, and n leaves it. a and d do the same for the rest of the file. q leaves all the rest."
            ),
        }
    }
}

pub fn checkpoint(service: &Service, name: Option<&str>) -> Result<u8> {
    let project = &service.context.project;
    if name == Some("list") {
        let marks = service.stores.marks(project)?;
        for mark in &marks {
            say!(
                "{}  {}  {}",
                mark.id,
                time::when(mark.at),
                printable(&mark.name)
            );
        }
        if marks.is_empty() {
            say!(
                "No checkpoint of {} has a name. `reprieve checkpoint NAME` takes one.",
                service.show(project)
            );
        }
        return Ok(0);
    }
    let (name, cover) = service.checkpoint(name)?;
    if let Some(gaps) = cover::describe_gaps(&service.context.places, &cover, 5) {
        warn_user!("reprieve: {}", printable(&gaps));
    }
    say!(
        "Took a checkpoint of {}. To take back what agents do from now on: reprieve rewind --to {}",
        service.show(project),
        printable(&quote_str(&name))
    );
    Ok(0)
}
