//! `reprieve rewind`, and `reprieve checkpoint`, which names a moment to rewind to.

use std::io::IsTerminal;
use std::path::PathBuf;

use anyhow::{Context as _, Result, bail, ensure};
use reprieve_core::report::text::printable;
use reprieve_core::rules::Moment;
use reprieve_core::words::plural;
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, platform};
use reprieve_store::checkpoint::Checkpoint;
use reprieve_store::plan::Plan;
use reprieve_store::timeline::Mark;
use reprieve_store::{Entry, Filter, Kind, NOBODY, SavedItem};

use crate::cli::{Here, confirm, recover, time};
use crate::guard::cover;
use crate::guard::restoring;
use crate::report::{say, warn_user};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("range").args(["session", "to"]).required(true).multiple(true))]
pub struct Options {
    /// Take back what this session did
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// Go back to just before this line, to a named checkpoint, or to a time
    #[arg(long, value_name = "ID|NAME|TIME")]
    to: Option<String>,
    /// Show the plan, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    yes: bool,
    /// Only these files and folders
    #[arg(value_name = "PATH")]
    paths: Vec<PathBuf>,
}

/// The time that is meant, and the project.
fn moment(here: &Here, given: &str) -> Result<(u64, PathBuf)> {
    let own = here.context.project.clone();
    if let Some(mark) = here
        .timeline()?
        .marks(&here.stores, &own)?
        .find(|mark| mark.name == given)
    {
        return Ok((mark.at, own));
    }
    match (here.stores.entry(given), time::parse(given)) {
        (Ok(entry), Ok(_)) if entry.line.id != given => {
            bail!(
                "`{given}` is both a time and the start of the id {}; write it out",
                entry.line.id
            )
        }
        (Ok(entry), _) => Ok((entry.line.at, entry.line.project.0)),
        (_, Ok(time)) => Ok((time, own)),
        (Err(why), _) => Err(why.context(format!(
            "`{given}` is no checkpoint of this project and no time"
        ))),
    }
}

/// Newest first.
fn range(here: &Here, options: &Options) -> Result<Vec<Entry>> {
    let (timeline, to) = (
        here.timeline()?,
        options
            .to
            .as_deref()
            .map(|given| moment(here, given))
            .transpose()?,
    );
    let caller = here.caller();
    let mut entries = match (&options.session, &to) {
        (Some(id), _) => {
            let session = timeline.session(id)?;
            ensure!(
                here.is_callers(&caller, Some(&session.id)),
                "an agent may rewind only its own session; the user can rewind {} from a terminal of their own",
                session.id
            );
            timeline.entries(&here.stores, &session.id)?
        }
        (None, to) => {
            let (since, project) = to.as_ref().context("give --session or --to")?;
            let all = here.stores.recent(Filter {
                project: Some(project),
                kinds: Kind::KEEPING,
                since: *since,
            });
            all.filter(|entry| here.is_callers(&caller, entry.line.session.as_deref()))
                .collect()
        }
    };
    let since = to.map_or(0, |(since, _)| since);
    entries.retain(|entry| {
        entry.line.at >= since
            && entry.line.client != NOBODY
            && entry.line.undoes.is_none()
            && entry.pending().next().is_some()
    });
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.line.at));
    Ok(entries)
}

pub fn run(here: &Here, options: &Options) -> Result<u8> {
    let paths: Vec<_> = options.paths.iter().map(|path| here.locate(path)).collect();
    let planned = || -> Result<_> {
        let (expired, entries): (Vec<_>, Vec<_>) = range(here, options)?
            .into_iter()
            .partition(|entry| entry.expired.is_some());
        Ok((Plan::rewind(&entries, &paths), entries, expired.len()))
    };
    let is_asked = !options.dry_run
        && !options.yes
        && std::io::stdin().is_terminal()
        && std::io::stderr().is_terminal();
    if options.dry_run || is_asked {
        let (plan, entries, expired) = planned()?;
        introduce("Would rewind", &entries, expired);
        recover::report(here, &plan, None);
        if options.dry_run || plan.changes_nothing() {
            return Ok(0);
        } else if !confirm("Rewind? One `reprieve undo` takes it back.")? {
            say!("Nothing was changed.");
            return Ok(1);
        }
        here.caught_up(true);
    }
    // The plan is made anew, since the person or an agent may have gone on working meanwhile.
    let _alone = restoring::take_turn(&here.context);
    let (mut plan, entries, expired) = planned()?;
    introduce("Rewinding", &entries, expired);
    let words = [("--session", &options.session), ("--to", &options.to)].map(|(option, value)| {
        value
            .as_ref()
            .map_or(String::new(), |value| format!(" {option} {value}"))
    });
    let taken_back_by = entries.first().and_then(|latest| {
        here.restorer().apply(
            &mut plan,
            &format!("{}{}", recover::REWIND, words.concat()),
            Some(&latest.line.id),
        )
    });
    Ok(recover::report(here, &plan, taken_back_by).max((expired > 0).into()))
}

fn introduce(verb: &str, entries: &[Entry], expired: usize) {
    let since = entries.last().map_or(String::new(), |first| {
        format!(", back to {}", time::when(first.line.at))
    });
    say!("{verb} {}{since}", plural(entries.len(), "line"));
    if expired > 0 {
        warn_user!(
            "reprieve: what {} kept has expired, so those changes stay",
            plural(expired, "more line")
        );
    }
    for saved in entries.iter().rev().flat_map(|entry| &entry.saved) {
        let SavedItem::Git(git, Some(after)) = saved else {
            continue;
        };
        match git.commits_made(after) {
            Ok(commits) => commits
                .iter()
                .for_each(|commit| say!("  stays     the commit {}", printable(commit))),
            Err(error) => warn_user!(
                "reprieve: the commits that were made stay, and cannot be listed: {}",
                printable(&error.to_string())
            ),
        }
    }
}

pub fn checkpoint(here: &Here, name: Option<&str>) -> Result<u8> {
    let context = &here.context;
    ensure!(
        context.config.checkpoint.enabled,
        "checkpoints are turned off by `checkpoint.enabled`"
    );
    ensure!(
        context
            .judge(&RealWorld::default(), Moment::Before)
            .can_walk_project(),
        "no checkpoint is taken of {}; go to a project's folder",
        here.show(&context.project)
    );
    ensure!(
        name.is_none_or(|name| !name.trim().is_empty()),
        "a checkpoint's name cannot be empty"
    );
    let checkpoint = Checkpoint::of(&context.places, &context.config, &context.project)?;
    let mut cover = checkpoint.take(true)?;
    for _ in 0..cover::MAX_STEPS {
        if cover.is_unfinished {
            cover = checkpoint.take(true)?;
        }
    }
    // Lines are timed by the file clock, which is coarse. Waiting for its next tick keeps earlier ones out.
    let at = clock::now() + 1;
    while platform::file_clock() < at {
        std::thread::sleep(std::time::Duration::from_millis(1));
    }
    let name = name.map_or_else(|| clock::local(at, "at-%m%d-%H%M%S"), String::from);
    here.timeline()?
        .mark(&Mark {
            at,
            name: name.clone(),
            project: context.project.as_path().into(),
        })
        .context("the name cannot be stored")?;
    cover::describe_gaps(&context.places, &cover, 5)
        .inspect(|gaps| warn_user!("reprieve: {}", printable(gaps)));
    say!(
        "Took a checkpoint of {}. To take back what agents do from now on: reprieve rewind --to {}",
        here.show(&context.project),
        printable(&reprieve_core::syntax::splice::quote_str(&name))
    );
    Ok(0)
}
