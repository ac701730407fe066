//! Which commands an `undo` takes back.

use std::collections::HashSet;
use std::path::Path;

use reprieve_store::plan::Planner;
use reprieve_store::restore::Disk;
use reprieve_store::{Entry, Filter, Kind, Line, NOBODY, missing};

use super::recovery::{REWIND, ensure_unexpired};
use super::{Error, Prepared, Request, Result, Service};

/// So many other projects are offered to choose from.
const OFFERED: usize = 20;

impl Service {
    fn first(
        &self,
        project: Option<&Path>,
        kinds: &[Kind],
        mut is_wanted: impl FnMut(&Entry) -> bool,
    ) -> Result<Option<Entry>> {
        for entry in self.stores.recent(Filter {
            project,
            kinds,
            since: 0,
        })? {
            let entry = entry?;
            if self.is_callers(entry.line.session.as_deref()) && is_wanted(&entry) {
                return Ok(Some(entry));
            }
        }
        Ok(None)
    }

    /// What a plain `undo` takes: a rewind that has just been made, the latest real loss, or else the latest copy.
    pub(super) fn latest_to_undo(&self) -> Result<String> {
        let project = Some(&*self.context.project);
        let newest = self.first(project, Kind::ALL, |entry| {
            entry.keeps() && entry.line.client != NOBODY
        })?;
        if let Some(entry) = newest
            && entry.line.undoes.is_some()
            && entry.line.command.starts_with(REWIND)
            && !entry.undone
        {
            return Ok(entry.line.id);
        }
        let can_be_undone =
            |loss: &missing::Loss| loss.has_copy && self.is_callers(loss.line.session.as_deref());
        if let Some(line) = missing::latest(&self.stores, project, can_be_undone)? {
            return Ok(line.id);
        }
        // What a script made and cleaned up is rarely what anyone misses.
        for kind in [Kind::Overwrite, Kind::ScriptsOwn] {
            if let Some(entry) = self.first(project, &[kind], Entry::is_undoable)? {
                return Ok(entry.line.id);
            }
        }
        let elsewhere = self.undoable_elsewhere()?;
        Err(if !elsewhere.is_empty() {
            Error::OnlyElsewhere(elsewhere)
        } else if self.caller().own_sessions().is_some() {
            Error::NotFound("this session has destroyed nothing that is still to undo; `reprieve log` lists what others have".into())
        } else {
            Error::NotFound("there is nothing to undo".into())
        })
    }

    fn undoable_elsewhere(&self) -> Result<Vec<Line>> {
        let mut projects = HashSet::new();
        let mut lines = Vec::new();
        self.first(None, &[Kind::Overwrite], |entry| {
            if !projects.contains(entry.family()) && entry.is_undoable() {
                projects.insert(entry.family().to_path_buf());
                lines.push(entry.line.clone());
            }
            lines.len() == OFFERED
        })?;
        Ok(lines)
    }

    pub(super) fn plan_undo(&self, given: &str) -> Result<Prepared> {
        let mut entries = self.commands(given)?;
        let mut id = given.to_owned();
        let mut locks = Vec::new();
        if let [only] = &entries[..] {
            id = only.line.id.clone();
            locks.extend(self.stores.lock(&id));
            entries = self.commands(&id)?;
            entries.iter().try_for_each(ensure_undoable)?;
        } else {
            entries.retain(Entry::is_undoable);
        }
        if entries.is_empty() {
            return Err(Error::NotFound(format!(
                "{id} destroyed nothing that is still to undo"
            )));
        }
        if !entries
            .iter()
            .all(|entry| self.is_callers(entry.line.session.as_deref()))
        {
            return Err(Error::Refused(format!(
                "an agent may undo only its own session's commands; the user can undo {id} from a terminal of their own"
            )));
        }
        let disk = Disk::default();
        let plan = Planner::new(&disk).undo(&entries);
        Ok(Prepared {
            locks,
            ..Prepared::new(Request::Undo { id: Some(id) }, plan, disk, &entries)
        })
    }
}

fn ensure_undoable(entry: &Entry) -> Result<()> {
    let id = entry.line.id.clone();
    if !entry.keeps() {
        return Err(Error::NotFound(format!(
            "{id} destroyed nothing that had to be kept"
        )));
    }
    if !entry
        .pending()
        .any(|saved| !entry.undone || saved.kind(&entry.line) != Kind::Change)
    {
        return Err(Error::AlreadyUndone {
            id,
            by: entry.undone_by.clone(),
        });
    }
    ensure_unexpired(entry)
}
