//! The files as they will be if the plan so far is applied, and free names among them.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::Planner;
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
            && self.present.is_folder(&self.present.at(&above)?);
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

    pub(super) fn want(&mut self, path: &Path, thing: Thing) {
        self.placed.insert(path.into());
        self.plan.wanted.insert(path.into(), thing);
    }

    pub(super) fn is_placed(&self, path: &Path) -> bool {
        self.plan.wanted.contains_key(path)
            && path.ancestors().any(|above| self.placed.contains(above))
    }

    pub(super) fn is_emptied(&mut self, folder: &Path) -> io::Result<bool> {
        self.take_apart(folder)?;
        let is_there = self.present.is_folder(&self.present.at(folder)?);
        let on_disk = if is_there {
            self.present.names_in(folder)?
        } else {
            Vec::new()
        };
        let wanted = &self.plan.wanted;
        let planned = wanted
            .range(folder.to_path_buf()..)
            .take_while(|(path, _)| path.starts_with(folder));
        Ok(planned
            .filter(|(path, _)| *path != folder)
            .all(|(_, thing)| thing.is_absent())
            && on_disk
                .iter()
                .all(|name| wanted.contains_key(&folder.join(name))))
    }

    /// `path`, or its like below a spare name if something other than a folder is in the way.
    pub(super) fn reachable(&mut self, path: &Path, id: &str) -> io::Result<PathBuf> {
        for above in path.ancestors().skip(1) {
            if self.diverted.contains_key(above) {
                break;
            }
            let now = self.now(above)?;
            if now.is_absent() {
                continue;
            }
            let is_diverted = |path: &Path| self.diverted.keys().any(|top| path.starts_with(top));
            if self.present.is_folder(&now)
                || !self.plan.wanted.contains_key(above)
                    && self.present.leads_to_folder(above)
                    && !is_diverted(path)
            {
                break;
            }
            if !is_diverted(above) {
                let spare = self.spare_name(above, &format!("restored-{id}"), &Thing::Absent)?;
                self.diverted.insert(above.into(), spare);
                break;
            }
        }
        let mut diverted = path.ancestors().skip(1).filter_map(|above| {
            Some(
                self.diverted
                    .get(above)?
                    .join(path.strip_prefix(above).ok()?),
            )
        });
        Ok(diverted.next().unwrap_or(path.into()))
    }

    /// A name beside `path` that keeps its extension. It is free, or an earlier run has put this very thing there.
    pub(super) fn spare_name(
        &mut self,
        path: &Path,
        label: &str,
        thing: &Thing,
    ) -> io::Result<PathBuf> {
        let extension = path.extension().filter(|extension| extension.len() <= 16);
        let stem = if extension.is_some() {
            path.file_stem()
        } else {
            path.file_name()
        };
        let stem = stem.unwrap_or_default().as_bytes();
        let mut attempt = 1;
        loop {
            let mut name: OsString = OsStr::from_bytes(&stem[..stem.len().min(200)]).into();
            name.push(format!(".{label}"));
            if attempt > 1 {
                name.push(format!("-{attempt}"));
            }
            if let Some(extension) = extension {
                name.extend([".".as_ref(), extension]);
            }
            let spare = path.with_file_name(name);
            let there = self.now(&spare)?;
            if there.is_absent() || self.present.are_same(&there, thing) {
                return Ok(spare);
            }
            attempt += 1;
        }
    }
}
