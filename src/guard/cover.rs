//! Putting a line between two checkpoints, and telling its agent what they found.

use std::cell::LazyCell;
use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use reprieve_core::known::Unknown;
use reprieve_core::places::Places;
use reprieve_core::programs::Reach;
use reprieve_core::report::text::{printable, size};
use reprieve_core::rules::{Judge, Judgement, Moment};
use reprieve_core::world::WorldExt;
use reprieve_host::debug_log::OrLog;
use reprieve_host::world::RealWorld;
use reprieve_host::{detached, files, signals};
use reprieve_store::checkpoint::{Checkpoint, Cover, Gap, Known, OpenLine, Tracing};
use reprieve_store::{End, Line, StoredPath};

use super::pointed::Pointed;
use super::{holder, presence};
use crate::guard::ticket::Ticket;
use crate::guard::{Context, PathBuf};

/// Beyond this many named paths, looking at the whole project is quicker.
const MAX_NAMED: usize = 200;
/// A checkpoint bounds its own time, and must not make a hook block for lack of it.
const EXTRA_SECONDS: u32 = 25;
/// A project that keeps changing is never finished.
pub const MAX_STEPS: usize = 500;

/// Opens the line in each checkpoint that it needs. Gives their roots, and what is new to say of gaps.
pub(super) fn begin(
    context: &Context,
    judge: &Judge,
    judgement: &Judgement,
    line: OpenLine,
) -> (Vec<StoredPath>, Option<String>) {
    let (project, session) = (
        RealWorld::default().resolve_existing(&context.project),
        line.line.session.clone(),
    );
    let can_walk = judge.can_walk_project();
    let is_unknown = judgement.reach() == Reach::Unknown;
    let is_whole = can_walk && (is_unknown || judgement.touched(false).count() > MAX_NAMED);
    // Half of a move must not be taken back alone, so then none of the line's paths is followed.
    let is_followed = is_whole || !names_unseen_tree(context, judgement, &line.line);
    let paths = |inside: bool, trashed: bool| -> Vec<StoredPath> {
        let touched = judgement
            .touched(trashed)
            .filter(|_| trashed || is_followed);
        let all: BTreeSet<_> = touched
            .filter(|path| (can_walk && path.starts_with(&project)) == inside)
            .collect();
        all.into_iter().map(|path| path.as_path().into()).collect()
    };
    let (named, trashed) = if is_whole {
        ([paths(true, false), paths(true, true)].concat(), Vec::new())
    } else {
        (paths(true, false), paths(true, true))
    };
    let renames = judgement.calls.iter().flat_map(|(_, found)| &found.renames);
    let moves = renames.filter(|(from, to)| !judge.is_disposable(from) && !judge.is_disposable(to));
    let line = OpenLine {
        moves: moves
            .map(|(from, to)| (from.as_path().into(), to.as_path().into()))
            .collect(),
        ..line
    };
    signals::postpone_alarm(EXTRA_SECONDS);
    // Touches are noted only in the project.
    let tracing = line.tracing;
    let line = OpenLine {
        tracing: Tracing::Partial,
        ..line
    };
    let pointed = Pointed::cover(context, judge, judgement, &line);
    let parts = [
        (
            project.as_path(),
            OpenLine {
                is_whole,
                named,
                trashed,
                tracing,
                ..line.clone()
            },
        ),
        (
            Path::new("/"),
            OpenLine {
                named: paths(false, false),
                pointed: pointed.small_files,
                ..line
            },
        ),
    ];
    let (mut roots, mut gap) = (
        pointed.roots,
        (is_unknown && !can_walk).then(|| {
            format!(
                "no checkpoint is taken of {}, so what a program destroys there by itself is lost",
                context.places.show(&project)
            )
        }),
    );
    let mut is_logged = false;
    // What goes to the trash needs no copy, but a checkpoint that holds it must learn whose doing its absence is.
    let is_needed = |(root, line): &(&Path, OpenLine)| {
        line.is_whole
            || !line.named.is_empty()
            || !line.pointed.is_empty()
            || !line.trashed.is_empty()
                && Checkpoint::existing(&context.places, &context.config, root).is_some()
    };
    for (root, line) in parts.into_iter().filter(is_needed) {
        signals::postpone_alarm(EXTRA_SECONDS);
        match Checkpoint::of(&context.places, &context.config, root)
            .map_err(Into::into)
            .and_then(|checkpoint| checkpoint.begin(line))
        {
            Ok(cover) => {
                roots.push(root.into());
                finish_later(context, &cover, is_whole && root == project);
                gap = gap.or_else(|| describe_gaps(&context.places, &cover, 3));
            }
            Err(error) => (gap, is_logged) = (Some(note_failure(context, &error)), true),
        }
    }
    // These are about places that the line most likely only reads, so only the log hears of them.
    for gap in &pointed.gaps {
        if presence::is_first_time(
            &context.places,
            &[
                session.as_deref().unwrap_or_default().as_bytes(),
                gap.as_bytes(),
            ],
        ) {
            context.note_gap(gap);
        }
    }
    let is_news = |_: &String| {
        session
            .is_some_and(|session| presence::is_first_time(&context.places, &[session.as_bytes()]))
    };
    (
        roots,
        gap.filter(is_news)
            .inspect(|gap| _ = (!is_logged).then(|| context.note_gap(gap)))
            .map(|gap| printable(&context.config.keywords.mask(&format!("reprieve: {gap}.")))),
    )
}

/// Whether the line names more files than can be copied unnoticed, of which no checkpoint knows. If so, the log says it.
/// What such a line replaces is kept all the same.
fn names_unseen_tree(context: &Context, judgement: &Judgement, line: &Line) -> bool {
    let (world, mut left) = (RealWorld::default(), context.config.limits.walk_entries);
    let known = LazyCell::new(|| Known::of(&context.places, line));
    let is_unseen = |path: &&PathBuf| {
        files::is_folder(path) && !known.as_ref().is_some_and(|known| known.holds(path))
    };
    let is_too_much = |path: &&PathBuf| {
        world.each_file(path, left, &mut |_, _| left -= 1).gap == Some(Unknown::OverBudget)
    };
    let tree = judgement.touched(false).filter(is_unseen).find(is_too_much);
    tree.inspect(|tree| {
        context.note_gap(&format!(
            "{} has too many files for a quick checkpoint, so `rewind` does not take back what line {} moved or added",
            context.places.show(tree),
            line.id
        ));
    })
    .is_some()
}

pub fn describe_gaps(places: &Places, cover: &Cover, most: usize) -> Option<String> {
    let describe = |(path, bytes, gap): &(PathBuf, u64, Gap)| match gap {
        Gap::TooLarge => {
            format!(
                "{} ({}, past `checkpoint.size` or `retention.size`)",
                places.show(path),
                size(*bytes)
            )
        }
        Gap::Unreadable => format!("{} (cannot be read)", places.show(path)),
        Gap::History => format!(
            "{} (its objects can be neither linked nor copied)",
            places.show(path)
        ),
        Gap::Late => format!("{} (not copied yet)", places.show(path)),
    };
    let mut text = cover
        .gaps
        .iter()
        .take(most)
        .map(describe)
        .collect::<Vec<_>>()
        .join(", ");
    text.extend(
        (cover.gaps.len() > most).then(|| format!(" and {} more", cover.gaps.len() - most)),
    );
    (!text.is_empty()).then(|| format!("the checkpoint leaves out {text}"))
}

/// The line runs all the same, and the log keeps the gap.
fn note_failure(context: &Context, error: &anyhow::Error) -> String {
    let reason = format!(
        "no checkpoint could be taken ({error:#}), so what a program destroys by itself may be lost"
    );
    context.note_gap(&reason);
    reason
}

fn finish_later(context: &Context, cover: &Cover, is_whole: bool) {
    if cover.is_unfinished && is_whole {
        start_in_background(context);
    }
}

/// A project's first checkpoint is the large one, so it is begun with the session.
pub fn prepare(context: &Context) {
    if context.config.checkpoint.enabled
        && context
            .judge(&RealWorld::default(), Moment::Before)
            .can_walk_project()
    {
        start_in_background(context);
    }
}

/// A monitor only gives hints, so when a turn ends, the project is walked once in the background.
pub fn verify(context: &Context) {
    let checkpoint = Checkpoint::existing(&context.places, &context.config, &context.project);
    if checkpoint.is_some_and(|checkpoint| checkpoint.has_a_monitor()) {
        start_in_background(context);
    }
}

pub fn monitor(context: &Context) -> Result<()> {
    let checkpoint = Checkpoint::existing(&context.places, &context.config, &context.project);
    Ok(checkpoint.map_or(Ok(()), |checkpoint| checkpoint.monitor())?)
}

fn start_in_background(context: &Context) {
    // If it cannot start, the next line does the work.
    detached::start(
        detached::command(&context.places)
            .arg("finish-checkpoint")
            .current_dir(&context.project),
    )
    .or_log();
}

/// The background's part: short steps, between which any line can take its own checkpoint.
pub fn finish(context: &Context) -> Result<()> {
    let checkpoint = Checkpoint::of(&context.places, &context.config, &context.project)?;
    let Some(_alone) = checkpoint.claim_background()? else {
        return Ok(());
    };
    for _ in 0..MAX_STEPS {
        if !checkpoint.take()?.is_unfinished {
            break;
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    super::stakes::databases::prepare(context);
    Ok(())
}

/// Closes the line in its checkpoints. Those in which that failed stay in the ticket.
pub(super) fn end(context: &Context, ticket: &mut Ticket, end: End) -> Option<String> {
    signals::postpone_alarm(EXTRA_SECONDS);
    let mut failure = None;
    holder::settle(context, &ticket.line);
    for root in std::mem::take(&mut ticket.checkpoints) {
        let Some(checkpoint) = Checkpoint::existing(&context.places, &context.config, &root.0)
        else {
            continue;
        };
        match checkpoint.end(&ticket.line.id, end) {
            Ok(cover) => finish_later(
                context,
                &cover,
                !cover.gaps.is_empty() && !checkpoint.is_guest(),
            ),
            Err(error) => {
                failure = Some(format!("reprieve: {}.", note_failure(context, &error)));
                ticket.checkpoints.push(root);
            }
        }
    }
    failure
}

/// From now on, what changes while the line runs may as well be someone else's doing.
pub(super) fn move_to_background(context: &Context, ticket: &Ticket) {
    for root in &ticket.checkpoints {
        if let Some(checkpoint) = Checkpoint::existing(&context.places, &context.config, &root.0)
            && let Err(error) = checkpoint.move_to_background(&ticket.line.id)
        {
            note_failure(context, &error);
        }
    }
}

/// Brings the journal up to date with a project, before it is read. With `all`, also with what was nobody's doing.
pub fn catch_up(context: &Context, all: bool) -> Result<()> {
    super::stakes::databases::catch_up(context);
    for guest in Checkpoint::guests(&context.places, &context.config)? {
        guest.catch_up(false)?;
    }
    checkpoints(context).try_for_each(|checkpoint| checkpoint.catch_up(all))
}

pub fn checkpoints(context: &Context) -> impl Iterator<Item = Checkpoint<'_>> {
    [&context.project, Path::new("/")]
        .into_iter()
        .filter_map(|root| Checkpoint::existing(&context.places, &context.config, root))
}
