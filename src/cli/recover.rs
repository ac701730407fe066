//! `reprieve undo`, `restore` and `pin`.

use std::collections::HashSet;
use std::path::Path;

use anyhow::{Context, Result, bail, ensure};
use reprieve_core::report::text::printable;
use reprieve_core::words::plural;
use reprieve_host::clock;
use reprieve_store::{Entry, Filter, Kind, Line, Record, Restorer, Step, new_id};

use super::Here;
use super::log::headline;
use crate::guard::identity;
use crate::report::{say, warn_user};

const MAX_LISTED_STEPS: usize = 40;
/// How far back the search for other projects' entries goes.
const MAX_CANDIDATES: usize = 200;

fn latest(here: &Here) -> Result<Entry> {
    // An agent takes back only its own session's work.
    let sessions = identity::agent_sessions(&here.context.places, &here.cwd);
    let is_own = |entry: &Entry| {
        sessions.is_empty() || entry.line.session.as_ref().is_some_and(|session| sessions.contains(session))
    };
    let undoable = |project, kinds| {
        here.stores.recent(Filter { project, kinds, ..Filter::default() }).filter(is_own).filter(Entry::is_undoable)
    };
    let project = Some(&*here.context.project);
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
        0 if sessions.is_empty() => bail!("there is nothing to undo"),
        0 => bail!("this session has destroyed nothing that is still to undo; `reprieve log` lists what others have"),
        1 => Ok(elsewhere.remove(0)),
        _ => {
            let candidates: Vec<_> = elsewhere.iter().map(|entry| format!("  {}", headline(here, entry))).collect();
            bail!(
                "nothing was kept in this project, and several others have something; choose with `reprieve undo ID`:\n{}",
                candidates.join("\n")
            )
        }
    }
}

fn restorer<'a>(here: &'a Here, entry: &'a Entry, command: String, dry_run: bool) -> Result<Restorer<'a>> {
    if let Some((at, why)) = &entry.expired {
        bail!("what {} kept was deleted on {}, because {why}", entry.line.id, clock::local(*at, "%Y-%m-%d"));
    }
    if entry.distrusted > 0 {
        warn_user!(
            "reprieve: ignoring {} that reach outside the project, in a store that was not made here",
            plural(entry.distrusted, "record")
        );
    }
    // Taking back an undo loses the work again, which a plain `undo` should then find.
    let (project, cwd, undoes) = (
        here.context.project.as_path().into(),
        here.cwd.as_path().into(),
        entry.line.undoes.is_none().then(|| entry.line.id.clone()),
    );
    let line = Line {
        id: new_id(),
        at: clock::now(),
        project,
        cwd,
        command,
        client: "reprieve".into(),
        session: None,
        undoes,
    };
    Ok(Restorer::new(entry, &here.stores, here.context.recorder(&line), dry_run))
}

fn describe(here: &Here, step: &Step) -> String {
    match step {
        Step::Restored(path) => format!("restore   {}", here.show(path)),
        Step::Replaced(path) => format!("restore   {}, in place of what the command left", here.show(path)),
        Step::Alongside(path, spare) => format!(
            "conflict  {} has changed since and stays; the old version goes to {}",
            here.show(path),
            here.show(spare)
        ),
        Step::MovedBack(path, origin) => format!("move      {} back to {}", here.show(path), here.show(origin)),
        Step::Removed(path) => format!("trash     {}, which was not there before", here.show(path)),
        Step::Left(path) => format!("leave     {}, which has changed since", here.show(path)),
        Step::Unchanged(path) => format!("leave     {}, which is already as it was", here.show(path)),
        Step::Git(what) => format!("restore   {}", printable(what)),
        Step::Gone(path) => format!(
            "reprieve: {} is no longer in the trash: it was emptied, or restored by another program",
            here.show(path)
        ),
        Step::Failed(path, why) => {
            format!("reprieve: {} could not be restored, and is still kept: {}", here.show(path), printable(why))
        }
    }
}

fn report(here: &Here, restorer: &Restorer) -> u8 {
    if restorer.steps.is_empty() {
        say!("  There was nothing to change.");
    }
    let mut listed = 0;
    for step in &restorer.steps {
        match step {
            Step::Gone(_) | Step::Failed(..) => warn_user!("{}", describe(here, step)),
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
    if restorer.recorder.has_kept() {
        say!("To take this back: reprieve undo {}", restorer.recorder.line.id);
    }
    restorer.has_failed().into()
}

pub fn undo(here: &Here, id: Option<&str>, dry_run: bool) -> Result<u8> {
    let id = id.map_or_else(|| latest(here).map(|entry| entry.line.id), |id| Ok(id.to_owned()))?;
    // Two undos of one entry would each take the other's work for a conflict.
    let _alone = here.stores.lock(&id);
    let entry = here.stores.entry(&id)?;
    ensure!(entry.keeps(), "{id} destroyed nothing that had to be kept");
    let again =
        entry.undone_by.as_ref().map(|by| format!("; `reprieve undo {by}` takes that back")).unwrap_or_default();
    ensure!(entry.pending().next().is_some(), "{id} has already been undone{again}");
    let mut restorer = restorer(here, &entry, format!("reprieve undo {id}"), dry_run)?;
    say!("{} {}", if dry_run { "Would undo" } else { "Undoing" }, headline(here, &entry));
    restorer.undo();
    Ok(report(here, &restorer))
}

pub fn restore(here: &Here, given: &Path, from: Option<&str>, to: Option<&Path>) -> Result<u8> {
    let (path, to) = (here.locate(given), to.map(|to| here.cwd.join(to)));
    let holds = |entry: &Entry| entry.items().any(|item| item.concerns(&path) && item.version_of(&path).is_some());
    let entry = match from {
        Some(id) => here.stores.entry(id)?,
        None => {
            let mut concerned = here
                .stores
                .recent(Filter { kinds: Kind::KEEPING, ..Filter::default() })
                .filter(|entry| entry.items().any(|item| item.concerns(&path)));
            let latest = concerned
                .next()
                .or_else(|| Entry::from_trash(&path))
                .with_context(|| format!("nothing was kept of {}", path.display()))?;
            if holds(&latest) { latest } else { concerned.find(holds).unwrap_or(latest) }
        }
    };
    let mut restorer = restorer(here, &entry, format!("reprieve restore {}", given.display()), false)?;
    restorer.restore(&path, to.as_deref());
    ensure!(
        !restorer.steps.is_empty(),
        "{} holds no version of {}; `reprieve log PATH` tells what happened to it",
        entry.line.id,
        path.display()
    );
    say!("From {}", headline(here, &entry));
    Ok(report(here, &restorer))
}

pub fn pin(here: &Here, id: &str, pinned: bool) -> Result<u8> {
    let entry = here.stores.entry(id)?;
    ensure!(entry.keeps() && entry.expired.is_none(), "{id} holds nothing");
    here.stores.amend(id, &Record::Pinned { pinned })?;
    say!("{id} {}.", if pinned { "is pinned, and will not expire" } else { "is no longer pinned" });
    Ok(0)
}
