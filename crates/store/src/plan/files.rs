//! Deciding what becomes of each path.

use std::path::Path;

use anyhow::Result;

use super::context::{Context, Database};
use super::{Mode, Planner, Reason, Restoring, Step};
use crate::content::Content;
use crate::database;
use crate::ids::digest;
use crate::record::{Item, Observed, Origin};
use crate::thing::Thing;
use crate::version::{Harm, MAX_TEXT, Reading, Version};

/// One path's change, to be taken back.
pub(super) struct Reversal<'a> {
    pub before: Thing,
    pub after: Option<Thing>,
    /// What is there now is the line's own doing.
    is_own: bool,
    /// The line left a folder of its own there, in a mode that nobody noted.
    has_left_a_tree: bool,
    /// A program changed it in passing, and destroyed little.
    pub is_incidental: bool,
    pub context: &'a Context<'a>,
}

/// What the present is, beside the two versions of a change.
enum Now {
    Absent,
    AsBefore,
    /// It is as the change left it, or holds nobody's work.
    Replaceable,
    /// Text with later changes that do not touch this one. This is it without the change.
    Mergeable(Vec<u8>),
    InTheWay(Reason),
}

impl Planner<'_> {
    /// Whether `now` is what the item's command left there. Where nobody saw that, only what git has too counts.
    pub(super) fn is_as_left(&self, item: &Item, now: &Thing) -> bool {
        match &item.left {
            Observed::Nothing => false,
            Observed::Unknown => {
                matches!(now, Thing::OnDisk(path, _) if item.existed() && self.present.is_in_index(path))
            }
            Observed::Version(left) if !left.is_kept() => {
                let facts = |version: Version| (version.mode, version.size, version.modified);
                self.present
                    .outline(now)
                    .is_ok_and(|now| now.map(facts) == Some(facts(*left)))
            }
            Observed::Version(left) => self
                .present
                .are_same(&Thing::Stored(*left, item.content.clone()), now),
            Observed::Stamp(left) | Observed::Moved { stamp: left, .. } => {
                matches!(now, Thing::OnDisk(path, _) if self.present.summary(path).as_ref() == Some(left))
                    && self.is_nothing_coming_below(&item.path.0)
            }
            Observed::Content { digest: left, .. } => self
                .present
                .bytes(now, MAX_TEXT)
                .is_some_and(|now| digest(&[&now]) == *left),
        }
    }

    pub(super) fn leave(&mut self, path: &Path, reason: Reason) -> bool {
        self.plan.steps.push(Step::Left(path.into(), reason));
        false
    }

    /// True if the item is mended.
    pub(super) fn reverse_item(&mut self, item: &Item, context: &Context) -> Result<bool> {
        let path = &item.path.0;
        let now = self.now(path)?;
        let before = self.present.before(item, path);
        let is_back = before
            .as_ref()
            .is_some_and(|before| self.present.are_same(before, &now));
        let is_placed = self.is_placed(path);
        if item.origin == Origin::Overlapped && !self.takes_doubtful && !is_placed {
            return Ok(is_back || self.leave(path, Reason::InDoubt));
        }
        let Some(before) = before else {
            return Ok(self.lacks(item, &now));
        };
        if context.databases.get(&database::parts(path)[0]) == Some(&Database::UsedSince) {
            return self.put_database_alongside(path, before, context);
        }
        let is_own = is_placed || self.is_as_left(item, &now);
        if before.is_absent() {
            let is_due = self.plan.mode == Mode::Rewind
                || item.origin == Origin::Kept
                || context.must_go.contains(&**path);
            return Ok(is_due
                && context.restoring != Restoring::OnlyMissing
                && self.take_away(item, &now, is_own)?);
        }
        if self.plan.mode == Mode::Rewind
            && !is_placed
            && now.is_absent()
            && item.left.version().is_some()
        {
            return Ok(self.leave(path, Reason::DeletedSince));
        }
        if let Observed::Moved { from, .. } = &item.left
            && is_own
            && context.restoring != Restoring::OnlyMissing
            && self.now(&from.0)?.is_absent()
            && self.is_nothing_coming_below(&from.0)
        {
            self.want(&from.0, now)?;
            self.plan
                .steps
                .push(Step::MovedBack(path.clone(), from.0.clone()));
        }
        let reversal = Reversal {
            before,
            after: Thing::after(item),
            is_own,
            has_left_a_tree: matches!(item.left, Observed::Stamp(_)),
            is_incidental: item.origin != Origin::Kept
                && !item.is_named
                && item.harm() < Harm::Gutted,
            context,
        };
        self.put_back(path, reversal)
    }

    /// Copies one part of an item to `destination`.
    pub(super) fn reverse_part(
        &mut self,
        item: &Item,
        path: &Path,
        destination: &Path,
        context: &Context,
    ) -> Result<()> {
        let before = match self.present.before(item, path) {
            Some(Thing::Absent) => return Ok(()),
            Some(Thing::OnDisk(kept, _)) => Thing::OnDisk(kept, false),
            Some(before) => before,
            None => {
                self.plan.steps.push(Step::Gone(path.into()));
                return Ok(());
            }
        };
        let reversal = Reversal {
            before,
            after: None,
            is_own: false,
            has_left_a_tree: false,
            is_incidental: false,
            context,
        };
        self.put_back(destination, reversal).map(drop)
    }

    /// For an item whose content is not to be had.
    fn lacks(&mut self, item: &Item, now: &Thing) -> bool {
        // The act may have been cut short before it began, or an earlier undo before it was recorded.
        let is_in_place = self.present.is_in_trash(item) && !now.is_absent();
        let path = item.path.0.clone();
        self.plan.steps.push(match item.saved {
            _ if is_in_place => Step::Unchanged(path),
            Some(saved) if !saved.is_kept() => Step::NeverKept(path),
            _ => Step::Gone(path),
        });
        is_in_place
    }

    /// The program that has the file at `path` open, unless the plan has already dealt with that path.
    fn user_of(&self, path: &Path, now: &Thing) -> Option<String> {
        matches!(now, Thing::OnDisk(own, _) if own == path).then(|| self.present.user_of(path))?
    }

    fn take_away(&mut self, item: &Item, now: &Thing, is_own: bool) -> Result<bool> {
        let path = &item.path.0;
        let is_folder = self.present.is_folder(now);
        if now.is_absent() {
            return Ok(true);
        } else if !is_own {
            self.leave(path, Reason::ChangedSince);
        } else if item.versions().any(|left| !left.is_kept()) {
            self.leave(path, Reason::TooLarge);
        } else if item.origin != Origin::Kept && is_folder && !self.is_emptied(path)? {
            self.leave(path, Reason::HoldsOtherFiles);
        } else if let Some(user) = self.user_of(path, now) {
            return Ok(self.leave(path, Reason::InUse(user)));
        } else {
            if item.origin == Origin::Kept && is_folder {
                self.plan.wanted.retain(|below, _| !below.starts_with(path));
            }
            self.want(path, Thing::Absent)?;
            self.plan.steps.push(Step::Removed(path.clone()));
        }
        Ok(true)
    }

    fn compare(
        &mut self,
        path: &Path,
        reversal: &Reversal,
        now: &Thing,
        changes_mode: bool,
    ) -> Result<Now> {
        let present = self.present;
        if now.is_absent() {
            return Ok(if self.has_room_for(path, &reversal.before) {
                Now::Absent
            } else {
                Now::InTheWay(Reason::ChangedSince)
            });
        } else if present.are_same(&reversal.before, now) {
            return Ok(if changes_mode {
                Now::Replaceable
            } else {
                Now::AsBefore
            });
        }
        // SQLite itself puts an image back, so its users need not stop.
        let is_image =
            matches!(&reversal.before, Thing::Stored(old, _) if old.reading == Reading::Image);
        let has_rows = if is_image {
            present.has_rows(now)
        } else {
            None
        };
        if has_rows.is_none()
            && let Some(user) = self.user_of(path, now)
        {
            return Ok(Now::InTheWay(Reason::InUse(user)));
        }
        let is_blank = has_rows == Some(false)
            || present
                .outline(now)?
                .is_some_and(|now| now.is_file() && now.size == 0)
            || reversal.has_left_a_tree && present.is_folder(now) && self.is_emptied(path)?;
        let holds_later_files = present.is_folder(now)
            && matches!(reversal.after, Some(Thing::Stored(..)))
            && !self.is_emptied(path)?;
        if is_blank || reversal.is_own && !holds_later_files {
            return Ok(Now::Replaceable);
        }
        let merged = || {
            diffy::merge_bytes(
                &present.text(reversal.after.as_ref()?)?,
                &present.text(now)?,
                &present.text(&reversal.before)?,
            )
            .ok()
        };
        Ok(merged().map_or(Now::InTheWay(Reason::ChangedSince), Now::Mergeable))
    }

    /// False if the old version is not given back.
    fn put_back(&mut self, path: &Path, mut reversal: Reversal) -> Result<bool> {
        let present = self.present;
        let context = reversal.context;
        let destination = self.reachable(path, context.id)?;
        let now = self.now(&destination)?;
        let is_foreseen = |first: &&Item| {
            matches!(first.left, Observed::Content { .. }) && self.is_as_left(first, &now)
        };
        reversal.is_own = destination == path
            && (reversal.is_own
                || context.restoring == Restoring::AsItWas
                || self.is_placed(path)
                || context.first.get(path).is_some_and(is_foreseen));

        let (mode, changes_mode) = self.mode_to_give(&reversal, &now)?;
        if present.is_folder(&reversal.before) && present.is_folder(&now) {
            return self.put_back_folder(path, &destination, reversal, changes_mode);
        } else if context.restoring == Restoring::OnlyMissing && !now.is_absent() {
            return Ok(true);
        }

        let step = match self.compare(&destination, &reversal, &now, changes_mode)? {
            Now::Absent if destination == path => Step::Restored(path.into()),
            Now::Absent => Step::Alongside(path.into(), destination.clone(), Reason::ChangedSince),
            Now::Replaceable => Step::Replaced(path.into()),
            Now::AsBefore => {
                self.drop_later_spare(path, path, reversal.after.as_ref());
                if matches!(&now, Thing::OnDisk(own, _) if *own == destination) {
                    self.plan.steps.push(Step::Unchanged(path.into()));
                }
                return Ok(true);
            }
            Now::Mergeable(merged) if present.text(&now).as_ref() == Some(&merged) => {
                self.plan.steps.push(Step::Unchanged(path.into()));
                return Ok(true);
            }
            Now::Mergeable(merged) => {
                self.plan.steps.push(Step::Merged(path.into()));
                self.plan
                    .wanted
                    .insert(destination, Thing::Merged(merged, mode));
                return Ok(true);
            }
            Now::InTheWay(reason) => return self.put_alongside(path, reversal, reason),
        };
        self.plan.steps.push(step);
        if self.lay_bare_folder(&destination, &reversal.before)? {
            return self.put_back_entries(path, reversal);
        }
        let thing = match reversal.before {
            Thing::Stored(old, content) if old.mode >> 12 == mode >> 12 => {
                Thing::Stored(Version { mode, ..old }, content)
            }
            before => before,
        };
        self.drop_twin_spare(&destination, &thing);
        self.want(&destination, thing)?;
        Ok(true)
    }

    /// The mode that the path is to have, and whether it differs from the present one.
    fn mode_to_give(&self, reversal: &Reversal, now: &Thing) -> Result<(u32, bool)> {
        let mode_of = |thing: &Thing| {
            self.present
                .outline(thing)
                .map(|outline| outline.map(|version| version.mode))
        };
        let present_mode = mode_of(now)?;
        let left_mode = reversal
            .after
            .as_ref()
            .and_then(|after| mode_of(after).ok()?);
        // A mode that has been changed since stays.
        let is_own = reversal.is_own || reversal.has_left_a_tree && self.present.is_folder(now);
        let later_mode = present_mode.filter(|now| left_mode.map_or(!is_own, |left| left != *now));
        let mode = later_mode
            .or(mode_of(&reversal.before)?)
            .unwrap_or_default();
        Ok((mode, present_mode != Some(mode)))
    }

    fn put_back_folder(
        &mut self,
        path: &Path,
        destination: &Path,
        reversal: Reversal,
        changes_mode: bool,
    ) -> Result<bool> {
        if changes_mode
            && reversal.context.restoring != Restoring::OnlyMissing
            && let Some(old) = self.present.outline(&reversal.before)?
        {
            self.want(destination, Thing::Stored(old, Content::default()))?;
            self.plan.steps.push(Step::Replaced(destination.into()));
        }
        self.put_back_entries(path, reversal)
    }

    /// Brings back one by one what is in a kept tree.
    pub(super) fn put_back_entries(&mut self, path: &Path, reversal: Reversal) -> Result<bool> {
        let Thing::OnDisk(kept, is_movable) = &reversal.before else {
            return Ok(true);
        };
        let mut names = self.present.names_in(kept)?;
        names.sort();
        let mut is_mended = true;
        for name in names {
            let inside = Reversal {
                before: Thing::OnDisk(kept.join(&name), *is_movable),
                after: None,
                ..reversal
            };
            is_mended &= self.put_back(&path.join(name), inside)?;
        }
        Ok(is_mended)
    }
}
