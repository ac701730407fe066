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

/// The line as the project's checkpoint has it, and as that of single files elsewhere has it.
fn divide(
    context: &Context,
    judge: &Judge,
    judgement: &Judgement,
    project: &Path,
    line: OpenLine,
) -> [OpenLine; 2] {
    let can_walk = judge.can_walk_project();
    let is_whole = can_walk
        && (judgement.reach() == Reach::Unknown
            || judgement.changed_in_place().count() > MAX_NAMED);
    // Half of a move must not be taken back alone, so then none of the line's paths is followed.
    let is_followed = is_whole || !names_unseen_tree(context, judgement, &line.line);
    let is_inside = |path: &StoredPath| can_walk && path.0.starts_with(project);
    let stored = |paths: BTreeSet<&PathBuf>| {
        paths
            .into_iter()
            .map(|path| StoredPath::from(path.as_path()))
            .collect::<Vec<_>>()
    };
    let changed = if is_followed {
        stored(judgement.changed_in_place().collect())
    } else {
        Vec::new()
    };
    let (mut named, elsewhere): (Vec<_>, Vec<_>) = changed.into_iter().partition(is_inside);
    let mut trashed = stored(judgement.kept_as_taken().collect());
    trashed.retain(is_inside);
    if is_whole {
        named.append(&mut trashed);
    }
    [
        OpenLine {
            is_whole,
            named,
            trashed,
            ..line.clone()
        },
        // Touches are noted only in the project.
        OpenLine {
            named: elsewhere,
            tracing: Tracing::Partial,
            ..line
        },
    ]
}

fn is_needed(context: &Context, root: &Path, line: &OpenLine) -> bool {
    // What goes to the trash needs no copy, but a checkpoint that holds it must learn whose doing its absence is.
    line.is_whole
        || !line.named.is_empty()
        || !line.pointed.is_empty()
        || !line.trashed.is_empty()
            && Checkpoint::existing(&context.places, &context.config, root).is_some()
}

/// Opens the line in each checkpoint that it needs. Gives their roots, and what is new to say of gaps.
pub(super) fn begin(
    context: &Context,
    judge: &Judge,
    judgement: &Judgement,
    mut line: OpenLine,
) -> (Vec<StoredPath>, Option<String>) {
    let project = RealWorld::default().resolve_existing(&context.project);
    let session = line.line.session.clone();
    let renames = judgement.calls.iter().flat_map(|(_, found)| &found.renames);
    let moves = renames.filter(|(from, to)| !judge.is_disposable(from) && !judge.is_disposable(to));
    line.moves = moves
        .map(|(from, to)| (from.as_path().into(), to.as_path().into()))
        .collect();
    signals::postpone_alarm(EXTRA_SECONDS);
    let pointed = Pointed::cover(
        context,
        judge,
        judgement,
        &OpenLine {
            tracing: Tracing::Partial,
            ..line.clone()
        },
    );
    let [inside, mut outside] = divide(context, judge, judgement, &project, line);
    outside.pointed = pointed.small_files;
    let mut roots = pointed.roots;
    let mut gap = None;
    if judgement.reach() == Reach::Unknown && !judge.can_walk_project() {
        gap = Some(format!(
            "no checkpoint is taken of {}, so what a program destroys there by itself is lost",
            context.places.show(&project)
        ));
    }
    let mut failure = None;
    for (root, line) in [(&*project, inside), (Path::new("/"), outside)] {
        if !is_needed(context, root, &line) {
            continue;
        }
        signals::postpone_alarm(EXTRA_SECONDS);
        let is_whole = line.is_whole;
        let checkpoint = Checkpoint::of(&context.places, &context.config, root);
        match checkpoint
            .map_err(Into::into)
            .and_then(|checkpoint| checkpoint.begin(line))
        {
            Ok(cover) => {
                roots.push(root.into());
                finish_later(context, &cover, is_whole);
                gap = gap.or_else(|| describe_gaps(&context.places, &cover, 3));
            }
            Err(error) => failure = Some(note_failure(context, &error)),
        }
    }
    note_new_gaps(context, session.as_deref(), &pointed.gaps);
    (
        roots,
        session.and_then(|session| news(context, &session, gap, failure)),
    )
}

/// These are about places that the line most likely only reads, so only the log hears of them.
fn note_new_gaps(context: &Context, session: Option<&str>, gaps: &[String]) {
    let session = session.unwrap_or_default();
    for gap in gaps {
        if presence::is_first_time(&context.places, &[session.as_bytes(), gap.as_bytes()]) {
            context.note_gap(gap);
        }
    }
}

/// An agent hears of a gap once in its session. A `failure` is in the log already.
fn news(
    context: &Context,
    session: &str,
    gap: Option<String>,
    failure: Option<String>,
) -> Option<String> {
    let text = failure.as_ref().or(gap.as_ref())?;
    if !presence::is_first_time(&context.places, &[session.as_bytes()]) {
        return None;
    }
    if failure.is_none() {
        context.note_gap(text);
    }
    Some(printable(
        &context.config.keywords.mask(&format!("reprieve: {text}.")),
    ))
}

/// Whether the line names more files than can be copied unnoticed, of which no checkpoint knows. If so, the log says it.
/// What such a line replaces is kept all the same.
fn names_unseen_tree(context: &Context, judgement: &Judgement, line: &Line) -> bool {
    let world = RealWorld::default();
    let mut left = context.config.limits.walk_entries;
    let known = LazyCell::new(|| Known::of(&context.places, line));
    let is_unseen = |path: &&PathBuf| {
        files::is_folder(path) && !known.as_ref().is_some_and(|known| known.holds(path))
    };
    let is_too_much = |path: &&PathBuf| {
        world.each_file(path, left, &mut |_, _| left -= 1).gap == Some(Unknown::OverBudget)
    };
    let tree = judgement
        .changed_in_place()
        .filter(is_unseen)
        .find(is_too_much);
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
