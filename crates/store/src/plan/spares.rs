//! Where an old version goes when later work is in its way: to a *spare*, a free name beside the path.

use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use reprieve_core::rules::watched::is_log;

use super::context::Context;
use super::files::Reversal;
use super::{Mode, Planner, Reason, Step};
use crate::database;
use crate::thing::Thing;

impl Planner<'_> {
    pub(super) fn put_alongside(
        &mut self,
        path: &Path,
        reversal: Reversal,
        reason: Reason,
    ) -> Result<bool> {
        if self.plan.mode == Mode::Rewind
            && reversal.is_incidental
            && (is_log(path) || self.present.is_ignored(path))
        {
            return Ok(self.leave(path, Reason::Generated));
        }
        let spare = self.spare_name(
            path,
            &format!("restored-{}", reversal.context.id),
            &reversal.before,
        )?;
        if self.present.is_folder(&reversal.before) {
            self.diverted.insert(path.into(), spare.clone());
        }
        self.drop_later_spare(path, &spare, reversal.after.as_ref());
        let mut is_mended = true;
        if self.now(&spare)?.is_absent() {
            if self.lay_bare_folder(&spare, &reversal.before)? {
                is_mended = self.put_back_entries(path, reversal)?;
            } else {
                self.lay(&spare, reversal.before)?;
            }
        }
        self.spares.insert(path.into(), spare.clone());
        self.plan
            .steps
            .push(Step::Alongside(path.into(), spare, reason));
        Ok(is_mended)
    }

    /// Two records of one line may hold the same version. If one gets it back to `path`, no spare is needed.
    pub(super) fn drop_twin_spare(&mut self, path: &Path, thing: &Thing) {
        if let Some(spare) = self.spares.get(path)
            && let Some(twin) = self.plan.wanted.get(spare)
            && !self.present.is_folder(twin)
            && self.present.are_same(twin, thing)
        {
            self.plan.wanted.remove(spare);
            self.plan.steps.retain(|step| step.target() != Some(spare));
        }
    }

    /// Of the versions that a rewind passes through, the oldest is wanted, which is now to be at `place`.
    /// A later one is not, if it is just what the change in hand `left`: any other holds someone else's work.
    pub(super) fn drop_later_spare(&mut self, path: &Path, place: &Path, left: Option<&Thing>) {
        if let Some(later) = self.spares.remove(path)
            && self.plan.mode == Mode::Rewind
            && later != place
            && let Some(version @ Thing::Stored(outline, _)) = self.plan.wanted.get(&later)
            && outline.is_file()
            && left.is_some_and(|left| self.present.are_same(left, version))
        {
            self.plan.wanted.remove(&later);
        }
    }

    pub(super) fn put_database_alongside(
        &mut self,
        part: &Path,
        before: Thing,
        context: &Context,
    ) -> Result<bool> {
        if before.is_absent() {
            return Ok(false);
        }
        let parts = database::parts(part);
        let spare = match self.diverted.get(&parts[0]) {
            Some(spare) => spare.clone(),
            None => self.spare_name(
                &parts[0],
                &format!("restored-{}", context.id),
                &Thing::Absent,
            )?,
        };
        self.diverted.insert(parts[0].clone(), spare.clone());
        let reason = self
            .present
            .user_of(&parts[0])
            .map_or(Reason::ChangedSince, Reason::InUse);
        for (own, spare) in parts.iter().zip(database::parts(&spare)) {
            if own == part {
                self.want(&spare, before.clone())?;
                self.plan
                    .steps
                    .push(Step::Alongside(part.into(), spare, reason.clone()));
            } else if !context.first.get(&**own).is_some_and(|item| item.existed()) {
                // A later line's log does not fit this version.
                self.plan.wanted.remove(&spare);
            }
        }
        Ok(true)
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
            let is_usable = if there.is_absent() {
                thing.is_absent() || self.has_room_for(&spare, thing)
            } else {
                self.present.are_same(&there, thing)
            };
            if is_usable {
                return Ok(spare);
            }
            attempt += 1;
        }
    }
}
