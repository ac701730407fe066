//! The files as they will be if the plan so far is applied.
//!
//! Invariants:
//!
//! - A tree comes back in one piece only where the disk has no folder, and nothing else is planned below it.
//! - Below a path that is to be a folder, what is not planned stays as it is on the disk.
//! - Once the plan is finished, nothing comes back below a path that is to be anything else.

use std::collections::{BTreeSet, HashSet};
use std::io;
use std::ops::Bound;
use std::path::{Path, PathBuf};

use super::{Planner, Step};
use crate::content::Content;
use crate::thing::Thing;
use crate::version::Version;

impl Planner<'_> {
    pub(super) fn now(&mut self, path: &Path) -> io::Result<Thing> {
        let wanted = &self.plan.wanted;
        let Some((above, thing)) = path
            .ancestors()
            .find_map(|above| wanted.get_key_value(above))
        else {
            return self.present.at(path);
        };
        if above == path {
            return Ok(thing.clone());
        }
        let above = above.clone();
        if self.take_apart(&above)? {
            return self.now(path);
        }
        let stays_a_folder = self.present.is_folder(&self.plan.wanted[&above])
            && self.is_a_folder_on_disk(&above)?;
        if stays_a_folder {
            self.present.at(path)
        } else {
            Ok(Thing::Absent)
        }
    }

    /// If a tree was to come back to `path` in one piece, its entries now come back one by one.
    fn take_apart(&mut self, path: &Path) -> io::Result<bool> {
        let Some(tree @ Thing::OnDisk(kept, is_movable)) = &self.plan.wanted.get(path).cloned()
        else {
            return Ok(false);
        };
        let Some(outline) = self.present.outline(tree)?.filter(Version::is_folder) else {
            return Ok(false);
        };
        for name in self.present.names_in(kept)? {
            if self.placed.contains(path) {
                self.placed.insert(path.join(&name));
            }
            self.plan.wanted.insert(
                path.join(&name),
                Thing::OnDisk(kept.join(name), *is_movable),
            );
        }
        self.plan
            .wanted
            .insert(path.into(), Thing::Stored(outline, Content::default()));
        Ok(true)
    }

    /// Plans `thing` for `path`, on behalf of the entry in hand.
    pub(super) fn want(&mut self, path: &Path, thing: Thing) -> io::Result<()> {
        self.lay(path, thing)?;
        self.placed.insert(path.into());
        Ok(())
    }

    pub(super) fn lay(&mut self, path: &Path, thing: Thing) -> io::Result<()> {
        if self.present.is_folder(&thing) {
            self.spell_out(path)?;
        } else {
            let below = self.planned_below(path);
            let coming = below.filter(|(_, thing)| !thing.is_absent());
            for below in coming.map(|(below, _)| below.clone()).collect::<Vec<_>>() {
                self.plan.wanted.insert(below, Thing::Absent);
            }
        }
        self.plan.wanted.insert(path.into(), thing);
        Ok(())
    }

    /// The last step of planning. A folder that was to go stays after all, if something is to be in it.
    pub(super) fn reopen_folders(&mut self) {
        let wanted = &self.plan.wanted;
        let coming = wanted.iter().filter(|(_, thing)| !thing.is_absent());
        let parents: HashSet<_> = coming.filter_map(|(path, _)| path.parent()).collect();
        let above = parents.into_iter().flat_map(Path::ancestors);
        let needed: BTreeSet<_> = above.map(PathBuf::from).collect();
        for folder in needed {
            if let Err(error) = self.reopen(&folder) {
                self.plan
                    .steps
                    .push(Step::Failed(folder, error.to_string()));
            }
        }
    }

    fn reopen(&mut self, folder: &Path) -> io::Result<()> {
        if self.plan.wanted.get(folder).is_some_and(Thing::is_absent)
            && self.is_a_folder_on_disk(folder)?
        {
            let outcome = self.spell_out(folder);
            self.plan.wanted.remove(folder);
            self.plan
                .steps
                .retain(|step| *step != Step::Removed(folder.into()));
            outcome?;
        }
        Ok(())
    }

    /// Plans for each entry of a folder what has so far followed from the plan for the folder as a whole.
    fn spell_out(&mut self, folder: &Path) -> io::Result<()> {
        self.take_apart(folder)?;
        let planned = self.plan.wanted.get(folder);
        let is_to_go = planned.is_some_and(|thing| !self.present.is_folder(thing));
        if is_to_go && self.is_a_folder_on_disk(folder)? {
            for name in self.present.names_in(folder)? {
                let entry = self.plan.wanted.entry(folder.join(name));
                entry.or_insert(Thing::Absent);
            }
        }
        Ok(())
    }

    fn is_a_folder_on_disk(&self, path: &Path) -> io::Result<bool> {
        Ok(self.present.is_folder(&self.present.at(path)?))
    }

    fn planned_below<'s>(
        &'s self,
        folder: &'s Path,
    ) -> impl Iterator<Item = (&'s PathBuf, &'s Thing)> {
        let after = (Bound::Excluded(folder), Bound::Unbounded);
        let later = self.plan.wanted.range::<Path, _>(after);
        later.take_while(move |(path, _)| path.starts_with(folder))
    }

    pub(super) fn is_nothing_coming_below(&self, folder: &Path) -> bool {
        self.planned_below(folder)
            .all(|(_, thing)| thing.is_absent())
    }

    /// For a path at which nothing is planned: a file that comes back below it still makes it a folder.
    pub(super) fn has_room_for(&self, path: &Path, thing: &Thing) -> bool {
        self.is_nothing_coming_below(path) || self.present.is_folder(thing)
    }

    /// If `kept` is a tree that cannot come to `path` in one piece, plans just its top folder and gives true.
    pub(super) fn lay_bare_folder(&mut self, path: &Path, kept: &Thing) -> io::Result<bool> {
        if !matches!(kept, Thing::OnDisk(..)) {
            return Ok(false);
        }
        let Some(folder) = self.present.outline(kept)?.filter(Version::is_folder) else {
            return Ok(false);
        };
        if self.planned_below(path).next().is_none() && !self.is_a_folder_on_disk(path)? {
            return Ok(false);
        }
        self.lay(path, Thing::Stored(folder, Content::default()))?;
        Ok(true)
    }

    pub(super) fn is_placed(&self, path: &Path) -> bool {
        self.plan.wanted.contains_key(path) && self.placed.contains(path)
    }

    pub(super) fn is_emptied(&mut self, folder: &Path) -> io::Result<bool> {
        self.take_apart(folder)?;
        let on_disk = if self.is_a_folder_on_disk(folder)? {
            self.present.names_in(folder)?
        } else {
            Vec::new()
        };
        let is_planned = |name| self.plan.wanted.contains_key(&folder.join(name));
        Ok(self.is_nothing_coming_below(folder) && on_disk.iter().all(is_planned))
    }
}
