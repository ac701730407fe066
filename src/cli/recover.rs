//! `reprieve undo`, `restore` and `pin`.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Result, bail, ensure};
use reprieve_core::report::text::printable;
use reprieve_core::words::plural;
use reprieve_host::{clock, files};
use reprieve_store::plan::{Mode, Plan, Restoring, Step, Thing};
use reprieve_store::{Entry, Filter, Item, Kind, NOBODY, Record};

use super::Here;
use super::log::headline;
use crate::cli::time::when;
use crate::guard::restoring;
use crate::report::{say, warn_user};

/// How the command of a rewind's own line starts.
pub const REWIND: &str = "reprieve rewind";
const MAX_LISTED_STEPS: usize = 40;
/// How far back the search for other projects' entries goes.
const MAX_CANDIDATES: usize = 200;

fn latest(here: &Here) -> Result<Entry> {
    let caller = here.caller();
    let is_own = |entry: &Entry| here.is_callers(&caller, entry.line.session.as_deref());
    let undoable = |project, kinds| {
        here.stores
            .recent(Filter {
                project,
                kinds,
                ..Filter::default()
            })
            .filter(is_own)
            .filter(Entry::is_undoable)
    };
    let project = Some(&*here.context.project);
    let newest = here
        .stores
        .recent(Filter {
            project,
            kinds: Kind::ALL,
            ..Filter::default()
        })
        .take(MAX_CANDIDATES)
        .find(|entry| is_own(entry) && entry.keeps() && entry.line.client != NOBODY);
    if let Some(rewind) = newest.filter(|entry| {
        entry.line.undoes.is_some() && entry.line.command.starts_with(REWIND) && !entry.undone
    }) {
        return Ok(rewind);
    }
    // What a script made and cleaned up is rarely what anyone misses.
    if let Some(entry) = undoable(project, &[Kind::Loss, Kind::Overwrite])
        .next()
        .or_else(|| undoable(project, &[Kind::ScriptsOwn]).next())
    {
        return Ok(entry);
    }
    let mut projects = HashSet::new();
    let mut elsewhere: Vec<_> = undoable(None, &[Kind::Loss, Kind::Overwrite])
        .take(MAX_CANDIDATES)
        .filter(|entry| projects.insert(entry.line.project.0.clone()))
        .collect();
    match elsewhere.len() {
        0 if caller.own_sessions().is_none() => bail!("there is nothing to undo"),
        0 => bail!(
            "this session has destroyed nothing that is still to undo; `reprieve log` lists what others have"
        ),
        1 => Ok(elsewhere.remove(0)),
        _ => {
            let candidates: Vec<_> = elsewhere
                .iter()
                .map(|entry| format!("  {}", headline(here, entry)))
                .collect();
            bail!(
                "nothing was kept in this project, and several others have something; choose with `reprieve undo ID`:\n{}",
                candidates.join("\n")
            )
        }
    }
}

fn ensure_available(entry: &Entry) -> Result<()> {
    if let Some((at, why)) = &entry.expired {
        bail!(
            "what {} kept was deleted on {}, because {why}",
            entry.line.id,
            clock::local(*at, "%Y-%m-%d")
        );
    }
    if entry.distrusted > 0 {
        warn_user!(
            "reprieve: ignoring {} that reach outside the project, in a store that was not made here",
            plural(entry.distrusted, "record")
        );
    }
    Ok(())
}

/// Taking back an undo loses the work again, which a plain `undo` should then find.
pub fn undone_by_this(entry: &Entry) -> Option<&str> {
    entry.line.undoes.is_none().then_some(&entry.line.id)
}

pub fn describe(here: &Here, step: &Step) -> String {
    match step {
        Step::Restored(path) => format!("restore   {}", here.show(path)),
        Step::Replaced(path) => format!(
            "restore   {}, in place of what the command left",
            here.show(path)
        ),
        Step::Alongside(path, spare) => format!(
            "conflict  {} has changed since and stays; the old version goes to {}",
            here.show(path),
            here.show(spare)
        ),
        Step::MovedBack(path, origin) => format!(
            "move      {} back to {}",
            here.show(path),
            here.show(origin)
        ),
        Step::Removed(path) => format!("trash     {}, which was not there before", here.show(path)),
        Step::Left(path, why) => format!("leave     {}, since {why}", here.show(path)),
        Step::Merged(path) => format!(
            "merge     {}, keeping the changes made since",
            here.show(path)
        ),
        Step::NeverKept(path) => {
            format!(
                "reprieve: {} was not covered by a checkpoint, so there is no copy of it",
                here.show(path)
            )
        }
        Step::Unchanged(path) => {
            format!("leave     {}, which is already as it was", here.show(path))
        }
        Step::Git(what) => format!("restore   {}", printable(what)),
        Step::Gone(path) => format!(
            "reprieve: {} is no longer in the trash: it was emptied, or restored by another program",
            here.show(path)
        ),
        Step::Failed(path, why) => {
            format!(
                "reprieve: {} could not be restored, and is still kept: {}",
                here.show(path),
                printable(why)
            )
        }
    }
}

pub fn report(here: &Here, plan: &Plan, taken_back_by: Option<String>) -> u8 {
    if plan.steps.is_empty() {
        say!("  There was nothing to change.");
    }
    let mut listed = 0;
    for step in &plan.steps {
        match step {
            Step::Gone(_) | Step::NeverKept(_) | Step::Failed(..) => {
                warn_user!("{}", describe(here, step))
            }
            Step::Alongside(..) | Step::Git(_) => say!("  {}", describe(here, step)),
            _ => {
                listed += 1;
                if listed <= MAX_LISTED_STEPS {
                    say!("  {}", describe(here, step));
                }
            }
        }
    }
    if listed > MAX_LISTED_STEPS {
        say!("  … and {} more", listed - MAX_LISTED_STEPS);
    }
    if let Some(id) = taken_back_by {
        say!("To take this back: reprieve undo {id}");
    }
    plan.has_failed().into()
}

pub fn undo(here: &Here, id: Option<&str>, dry_run: bool) -> Result<u8> {
    let _turn = restoring::take_turn(&here.context);
    let id = id.map_or_else(
        || latest(here).map(|entry| entry.line.id),
        |id| here.stores.full_id(id),
    )?;
    // No sweep may expire it meanwhile.
    let _alone = here.stores.lock(&id);
    let entry = here.stores.entry(&id)?;
    ensure!(
        here.is_callers(&here.caller(), entry.line.session.as_deref()),
        "an agent may undo only its own session's commands; the user can undo {id} from a terminal of their own"
    );
    ensure!(entry.keeps(), "{id} destroyed nothing that had to be kept");
    let again = entry
        .undone_by
        .as_ref()
        .map(|by| format!("; `reprieve undo {by}` takes that back"))
        .unwrap_or_default();
    ensure!(
        !entry.undone && entry.pending().next().is_some()
            || entry
                .pending()
                .any(|saved| saved.kind(&entry.line) != Kind::Change),
        "{id} has already been undone{again}"
    );
    ensure_available(&entry)?;
    let mut plan = Plan::new(Mode::Undo);
    say!(
        "{} {}",
        if dry_run { "Would undo" } else { "Undoing" },
        headline(here, &entry)
    );
    plan.take_back(&entry, &[]);
    let taken_back_by = (!dry_run)
        .then(|| {
            here.restorer().apply(
                &mut plan,
                &format!("reprieve undo {id}"),
                undone_by_this(&entry),
            )
        })
        .flatten();
    Ok(report(here, &plan, taken_back_by))
}

/// Which version of a path is wanted.
pub enum Wanted<'a> {
    Latest,
    From(&'a str),
    At(u64),
}

/// If all that `entry` has of a file is the stump that an earlier line cut it down to, that line.
fn cause_of_stump(here: &Here, entry: &Entry, path: &Path) -> Option<Entry> {
    let stump = entry
        .items()
        .find(|item| item.path.0 == path)
        .and_then(Thing::before)?;
    let size = stump.outline().ok()??.size;
    let has_cut = |item: &Item| {
        item.path.0 == path
            && item.is_available()
            && item.saved.is_some_and(|saved| saved.size > size * 4)
            && Thing::after(item).is_some_and(|left| left.holds_same(&stump))
    };
    let losses = here
        .stores
        .recent(Filter {
            kinds: &[Kind::Loss],
            ..Filter::default()
        })
        .take(MAX_CANDIDATES);
    losses
        .filter(|earlier| earlier.line.at < entry.line.at && earlier.line.undoes.is_none())
        .find(|earlier| earlier.items().any(has_cut))
}

pub fn restore(here: &Here, given: &Path, wanted: Wanted, to: Option<&Path>) -> Result<u8> {
    let _turn = restoring::take_turn(&here.context);
    let (path, to) = (here.locate(given), to.map(|to| here.cwd.join(to)));
    // What an undo or a restore put aside is the damage, and comes back only by its id.
    let is_concerned = |entry: &Entry| {
        entry.line.undoes.is_none() && entry.items().any(|item| item.concerns(&path))
    };
    let since = |since| {
        here.stores.recent(Filter {
            kinds: Kind::KEEPING,
            since,
            ..Filter::default()
        })
    };
    let holds = |entry: &Entry| {
        entry.expired.is_none()
            && entry.items().any(|item| {
                item.holds(&path) || item.concerns(&path) && entry.restored.contains(&item.key)
            })
    };
    let is_a_file = |entry: &Entry| {
        entry.items().any(|item| {
            item.path.0 == path && item.saved.is_some_and(|saved| !saved.is_folder())
                || item
                    .version_of(&path)
                    .is_some_and(|kept| path.starts_with(&item.path.0) && !files::is_folder(&kept))
        })
    };
    let mut entries: Vec<_> = match wanted {
        Wanted::From(id) => vec![here.stores.entry(id)?],
        // The first change after that time has the path as it was then.
        Wanted::At(time) => since(time)
            .filter(|entry| entry.line.at >= time && entry.items().any(|item| item.concerns(&path)))
            .collect(),
        Wanted::Latest => {
            let mut all = Vec::new();
            for entry in since(0).filter(is_concerned) {
                let is_enough = holds(&entry) && is_a_file(&entry);
                all.push(entry);
                if is_enough {
                    break;
                }
            }
            if let [only] = &mut all[..]
                && let Some(earlier) = cause_of_stump(here, only, &path)
            {
                *only = earlier;
            }
            all.extend(all.is_empty().then(|| Entry::from_trash(&path)).flatten());
            all
        }
    };
    if let Wanted::At(time) = wanted {
        ensure!(
            !entries.is_empty(),
            "no change to {} is recorded since {}",
            path.display(),
            when(time)
        );
        entries.sort_by_key(|entry| entry.line.at);
    }
    ensure!(
        !entries.is_empty(),
        "nothing was kept of {}",
        path.display()
    );
    if entries.iter().any(holds) {
        entries.retain(holds);
    }
    ensure_available(&entries[0])?;
    let mut plan = Plan::new(Mode::Undo);
    let mut drawn_on = Vec::new();
    for (at, entry) in entries.iter().enumerate() {
        let steps = plan.steps.len();
        plan.restore(
            entry,
            &path,
            to.as_deref(),
            if matches!(wanted, Wanted::At(_)) {
                Restoring::AsItWas
            } else if at == 0 {
                Restoring::Usual
            } else {
                Restoring::OnlyMissing
            },
        );
        drawn_on.extend((plan.steps.len() > steps).then_some(entry));
    }
    ensure!(
        !plan.steps.is_empty(),
        "{} holds no version of {}; `reprieve log PATH` tells what happened to it",
        entries[0].line.id,
        path.display()
    );
    drawn_on
        .iter()
        .take(MAX_LISTED_STEPS)
        .for_each(|entry| say!("From {}", headline(here, entry)));
    let taken_back_by = here.restorer().apply(
        &mut plan,
        &format!("reprieve restore {}", given.display()),
        undone_by_this(&entries[0]),
    );
    Ok(report(here, &plan, taken_back_by))
}

pub fn pin(here: &Here, id: &str, pinned: bool) -> Result<u8> {
    let entry = here.stores.entry(id)?;
    ensure!(
        entry.keeps() && entry.expired.is_none(),
        "{id} holds nothing"
    );
    here.stores
        .amend(&entry.line.id, &Record::Pinned { pinned })?;
    say!(
        "{id} {}.",
        if pinned {
            "is pinned, and will not expire"
        } else {
            "is no longer pinned"
        }
    );
    Ok(0)
}
