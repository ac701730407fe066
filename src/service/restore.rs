//! Which versions a `restore` draws on.

use std::path::Path;

use reprieve_host::{clock, files};
use reprieve_store::plan::{Planner, Restoring};
use reprieve_store::restore::Disk;
use reprieve_store::{Entry, Harm, Item, Origin, SavedItem, StoredPath, missing};

use super::recovery::ensure_unexpired;
use super::{Error, Prepared, Request, Result, Service, Version};

fn holds(entry: &Entry, path: &Path) -> bool {
    entry
        .items()
        .any(|item| item.holds(path) || item.concerns(path) && entry.restored.contains(&item.key))
}

/// Whether it has all of `path`, so that no earlier entry can add to it.
fn has_a_file(entry: &Entry, path: &Path) -> bool {
    let is_a_file = |item: &Item| {
        let is_in_a_tree = path.starts_with(&item.path.0)
            && item
                .version_of(path)
                .is_some_and(|kept| !files::is_folder(&kept));
        is_in_a_tree || item.path.0 == path && item.saved.is_some_and(|saved| !saved.is_folder())
    };
    holds(entry, path) && entry.items().any(is_a_file)
}

impl Service {
    pub(super) fn plan_restore(
        &self,
        path: &Path,
        version: &Version,
        to: Option<&StoredPath>,
    ) -> Result<Prepared> {
        let (mut entries, first) = match version {
            Version::From(id) => (
                self.commands(id)?.into_iter().rev().collect(),
                Restoring::Usual,
            ),
            Version::At(time) => (self.changed_since(path, *time)?, Restoring::AsItWas),
            Version::Latest => match self.first_to_cut(path)? {
                Some(entry) => (vec![entry], Restoring::AsItWas),
                None => (self.latest_holding(path)?, Restoring::Usual),
            },
        };
        if entries.iter().any(|entry| holds(entry, path)) {
            entries.retain(|entry| holds(entry, path));
        }
        let Some(nearest) = entries.first() else {
            return Err(Error::NotFound(format!(
                "nothing was kept of {}",
                path.display()
            )));
        };
        ensure_unexpired(nearest)?;
        let lacks_it = format!(
            "{} holds no version of {}; `reprieve log PATH` tells what happened to it",
            nearest.line.id,
            path.display()
        );

        let disk = Disk::default();
        let mut planner = Planner::new(&disk);
        let mut restoring = first;
        entries.retain(|entry| {
            let has_added = planner.restore(entry, path, to.map(|to| &*to.0), restoring);
            if first == Restoring::Usual {
                restoring = Restoring::OnlyMissing;
            }
            has_added
        });
        if entries.is_empty() {
            return Err(Error::NotFound(lacks_it));
        }
        let plan = planner.finish();
        let request = Request::Restore {
            path: path.into(),
            version: version.clone(),
            to: to.cloned(),
        };
        Ok(Prepared::new(request, plan, disk, &entries))
    }

    /// Oldest first, with only their changes since then. The first of those has the path as it was.
    fn changed_since(&self, path: &Path, time: u64) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        for entry in self
            .stores
            .entries(self.stores.ids_concerning(path)?.into_iter().rev())
        {
            let mut entry = entry?;
            entry
                .saved
                .retain(|saved| matches!(saved, SavedItem::File(item) if item.happened() >= time));
            if entry.items().any(|item| item.concerns(path)) {
                entries.push(entry);
            }
        }
        if entries.is_empty() {
            return Err(Error::NotFound(format!(
                "no change to {} is recorded since {}",
                path.display(),
                clock::local(time, "%Y-%m-%d %H:%M")
            )));
        }
        Ok(entries)
    }

    /// If only agents have touched a file since they began to cut a person's work out of it: the line that began that.
    fn first_to_cut(&self, path: &Path) -> Result<Option<Entry>> {
        let losses = missing::at(&self.stores, path)?;
        let Some((id, _)) = losses
            .iter()
            .filter(|loss| loss.is_as_left && loss.has_copy)
            .find_map(|loss| loss.sources.first())
        else {
            return Ok(None);
        };
        let is_latest = self.stores.ids_concerning(path)?.first() == Some(id);
        Ok(if is_latest {
            None
        } else {
            self.stores.read(id)?
        })
    }

    /// Newest first, as far back as a folder may have lost parts.
    fn latest_holding(&self, path: &Path) -> Result<Vec<Entry>> {
        let mut entries = Vec::new();
        let mut stumps = Vec::new();
        for entry in self.stores.entries(self.stores.ids_concerning(path)?) {
            let mut entry = entry?;
            entry
                .saved
                .retain(|saved| saved.origin() != Origin::Followed);
            // What a restore put aside is the damage, and comes back only by its id.
            if entry.line.undoes.is_some() || !entry.items().any(|item| item.concerns(path)) {
                continue;
            }
            let is_enough = has_a_file(&entry, path);
            // An empty file may be all that an earlier line had left of it.
            if entry
                .items()
                .filter(|item| item.concerns(path))
                .all(|item| item.trashed && item.harm() == Harm::None)
            {
                stumps.push(entry);
                continue;
            }
            entries.push(entry);
            if is_enough {
                break;
            }
        }
        entries.append(&mut stumps);
        if entries.is_empty() {
            entries.extend(Entry::from_trash(path));
        }
        Ok(entries)
    }
}
