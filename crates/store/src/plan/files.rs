//! Deciding what becomes of each path.
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use reprieve_host::{clock, files};

use super::Mode;
use crate::plan::{Plan, Step, Thing};
use crate::record::stamp;
use crate::{
    Content, Entry, Harm, Item, MAX_TEXT, Observed, Origin, PathBuf, Version, digest, io, trash,
    version,
};

/// Where nothing recorded what a command wrote, a write this soon after the copy is taken to be the command's.
const OWN_WRITE_WINDOW: u64 = 2 * clock::MINUTE;
const IN_DOUBT: &str = "someone else may have made that change";

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Database {
    AsLeft,
    UsedSince,
    /// Someone else may have made the change.
    InDoubt,
}

/// What is known of the entry in hand as a whole.
pub(super) struct Context<'e> {
    pub id: &'e str,
    pub only_missing: bool,
    pub replaces_all: bool,
    /// What the line made and an undo still takes away: it is in the way, a database's log, or an old file's new name.
    pub must_go: HashSet<&'e Path>,
    /// The databases that have logs. The parts of one fit only each other, and so share their fate.
    pub databases: HashMap<PathBuf, Database>,
    /// The first item for each path. It was kept before the line ran, so it may know what all of the line leaves there.
    pub first: HashMap<&'e Path, &'e Item>,
}

impl<'e> Context<'e> {
    pub fn new(entry: &'e Entry, plan: &mut Plan) -> Self {
        let by_path: HashMap<_, _> = entry.items().map(|item| (&*item.path.0, item)).collect();
        let mut databases = HashMap::new();
        for [main, logs @ ..] in entry
            .items()
            .map(|item| version::database_files(&item.path.0))
        {
            if let Some(item) = by_path
                .get(&*main)
                .filter(|item| item.saved.is_some_and(|saved| saved.is_file()))
                && logs
                    .iter()
                    .any(|log| by_path.contains_key(&**log) || log.exists())
            {
                let is_in_doubt = plan.mode == Mode::Rewind && is_in_doubt(item);
                let has_moved_on = |path: &PathBuf| match (by_path.get(&**path), plan.now(path)) {
                    (_, Err(_)) => true,
                    (Some(item), Ok(now)) => {
                        !now.is_absent()
                            && !is_as_left(item, &now)
                            && !Thing::before(item).is_some_and(|before| before.holds_same(&now))
                    }
                    (None, Ok(now)) => now
                        .outline()
                        .map_or(true, |log| log.is_some_and(|log| log.size > 0)),
                };
                let state = match () {
                    () if is_in_doubt => Database::InDoubt,
                    () if logs.iter().chain([&main]).any(has_moved_on) => Database::UsedSince,
                    () => Database::AsLeft,
                };
                databases.insert(item.path.0.clone(), state);
            }
        }
        let departed: HashSet<_> = entry
            .items()
            .filter(|item| item.left == Observed::Nothing)
            .filter_map(|item| item.saved.filter(|saved| saved.size > 0)?.content)
            .collect();
        let mut must_go = HashSet::new();
        for item in entry.items().filter(|item| !item.existed()) {
            let (path, is_renamed) = (
                &*item.path.0,
                item.versions()
                    .any(|left| left.content.is_some_and(|hash| departed.contains(&hash))),
            );
            let is_in_the_way = path.ancestors().skip(1).any(|above| {
                by_path
                    .get(above)
                    .is_some_and(|it| it.saved.is_some_and(|saved| !saved.is_folder()))
            });
            if entry.line.undoes.is_some() {
                must_go.insert(path);
            } else if is_renamed {
                must_go.extend(
                    path.ancestors()
                        .take_while(|above| by_path.get(above).is_some_and(|it| !it.existed())),
                );
            } else if is_in_the_way
                || databases.get(&version::database_files(path)[0]) == Some(&Database::AsLeft)
            {
                must_go.insert(path);
            }
        }
        let first = entry
            .items()
            .rev()
            .map(|item| (&*item.path.0, item))
            .collect();
        Self {
            id: &entry.line.id,
            only_missing: false,
            replaces_all: false,
            must_go,
            databases,
            first,
        }
    }

    pub fn is_database(&self, path: &Path) -> bool {
        self.databases.contains_key(path)
    }
}

/// Two lines ran at once, and the change destroyed nothing.
fn is_in_doubt(item: &Item) -> bool {
    item.origin == Origin::Overlapped && item.harm() < Harm::Gutted
}

/// Whether `now` is what the item's command left there.
fn is_as_left(item: &Item, now: &Thing) -> bool {
    let path = if let Thing::OnDisk(path, _) = now {
        Some(path)
    } else {
        None
    };
    let is_recent = || {
        now.outline().is_ok_and(|now| {
            now.is_some_and(|now| (now.modified / 1_000_000) as u64 <= item.at + OWN_WRITE_WINDOW)
        })
    };
    match &item.left {
        Observed::Nothing => false,
        Observed::Version(left) if !left.is_kept() => now.outline().is_ok_and(|now| {
            now.is_some_and(|now| {
                Version {
                    content: None,
                    ..now
                } == *left
            })
        }),
        Observed::Version(left) => now.is(left),
        Observed::Stamp(left) | Observed::Moved { stamp: left, .. } => {
            path.and_then(|path| stamp(path)).as_ref() == Some(left)
        }
        Observed::Content {
            digest: left,
            is_last,
        } => {
            now.bytes(MAX_TEXT)
                .is_ok_and(|now| now.is_some_and(|now| digest(&[&now]) == *left))
                || !is_last && is_recent()
        }
        Observed::Unknown => is_recent(),
    }
}

/// The three versions of one path.
struct Versions<'a> {
    before: Thing,
    after: Option<Thing>,
    /// What is there now is the line's own doing.
    is_own: bool,
    context: &'a Context<'a>,
}

impl Plan {
    /// What will be at `path` if the plan so far is applied.
    pub(super) fn now(&mut self, path: &Path) -> io::Result<Thing> {
        if let Some(thing) = self.wanted.get(path) {
            return Ok(thing.clone());
        }
        let Some((above, thing)) = path
            .ancestors()
            .skip(1)
            .find_map(|above| self.wanted.get_key_value(above))
        else {
            return Thing::at(path);
        };
        match (above.clone(), thing.clone()) {
            // A tree that was to come back in one piece is taken apart, as far down as needed.
            (above, ref tree @ Thing::OnDisk(ref kept, movable))
                if let Some(outline) = tree.outline()?.filter(Version::is_folder) =>
            {
                self.wanted.extend(
                    files::names_in(kept)?
                        .into_iter()
                        .map(|name| (above.join(&name), Thing::OnDisk(kept.join(name), movable))),
                );
                self.wanted
                    .insert(above, Thing::Stored(outline, Content::default()));
                self.now(path)
            }
            (above, thing) if thing.is_folder() && files::is_folder(&above) => Thing::at(path),
            _ => Ok(Thing::Absent),
        }
    }

    fn want(&mut self, path: &Path, thing: Thing) {
        self.placed.insert(path.into());
        self.wanted.insert(path.into(), thing);
    }

    fn is_placed(&self, path: &Path) -> bool {
        self.wanted.contains_key(path) && path.ancestors().any(|above| self.placed.contains(above))
    }

    /// True if the item is dealt with.
    pub(super) fn reverse_item(&mut self, item: &Item, context: &Context) -> Result<bool> {
        let (path, now) = (&item.path.0, self.now(&item.path.0)?);
        let is_own = self.is_placed(path) || is_as_left(item, &now);
        let Some(before) = Thing::before(item) else {
            return Ok(self.lacks(item, &now));
        };
        let [main, ..] = version::database_files(path);
        match context.databases.get(&main) {
            Some(Database::InDoubt) => {
                self.steps
                    .extend((*path == main).then_some(Step::Left(main, IN_DOUBT)));
                return Ok(false);
            }
            Some(Database::UsedSince) => return self.put_database_alongside(path, before, context),
            _ => {}
        }
        if before.is_absent() {
            let is_due = self.mode == Mode::Rewind
                || item.origin == Origin::Kept
                || context.must_go.contains(&**path);
            return if is_due && !context.only_missing {
                self.take_away(item, &now, is_own)
            } else {
                Ok(false)
            };
        }
        if self.mode == Mode::Rewind && !self.is_placed(path) && !before.holds_same(&now) {
            // A file that was renamed keeps its new name. A folder may be needed for what was in it.
            let is_edited_or_renamed = item.left != Observed::Nothing
                || item
                    .saved
                    .is_some_and(|saved| saved.is_file() && saved.size > 0);
            let why = match () {
                () if is_in_doubt(item) && is_edited_or_renamed => Some(IN_DOUBT),
                () if now.is_absent() && matches!(item.left, Observed::Version(_)) => {
                    Some("it has been deleted since")
                }
                () => None,
            };
            if let Some(why) = why {
                self.steps.push(Step::Left(path.clone(), why));
                return Ok(false);
            }
        }
        if let Observed::Moved { from, .. } = &item.left
            && is_own
            && !context.only_missing
            && self.now(&from.0)?.is_absent()
        {
            self.want(&from.0, now);
            self.steps
                .push(Step::MovedBack(path.clone(), from.0.clone()));
        }

        self.put_back(
            path,
            Versions {
                before,
                after: Thing::after(item),
                is_own,
                context,
            },
        )
        .map(|()| true)
    }

    fn put_database_alongside(
        &mut self,
        part: &Path,
        before: Thing,
        context: &Context,
    ) -> Result<bool> {
        if before.is_absent() {
            return Ok(false);
        }
        let parts = version::database_files(part);
        let spare = match self.diverted.get(&parts[0]) {
            Some(spare) => spare.clone(),
            None => self.alongside(&parts[0], "restored", context.id)?,
        };
        self.diverted.insert(parts[0].clone(), spare.clone());
        for (own, spare) in parts.iter().zip(version::database_files(&spare)) {
            if own == part {
                self.want(&spare, before.clone());
                self.steps.push(Step::Alongside(part.into(), spare));
            } else if !context.first.get(&**own).is_some_and(|item| item.existed()) {
                // A later line's log does not fit this version.
                self.wanted.remove(&spare);
            }
        }
        Ok(true)
    }

    /// Copies one part of an item to `destination`.
    pub(super) fn reverse_part(
        &mut self,
        item: &Item,
        path: &Path,
        destination: &Path,
        context: &Context,
    ) -> Result<()> {
        match item
            .version_of(path)
            .map(|kept| Thing::OnDisk(kept, false))
            .or_else(|| Thing::before(item).filter(|_| item.kept.is_none()))
        {
            Some(before) => self.put_back(
                destination,
                Versions {
                    before,
                    after: None,
                    is_own: false,
                    context,
                },
            ),
            None => {
                self.steps
                    .extend((!item.is_available()).then(|| Step::Gone(path.into())));
                Ok(())
            }
        }
    }

    /// For an item whose content is not to be had.
    fn lacks(&mut self, item: &Item, now: &Thing) -> bool {
        // The act may have been cut short before it began, or an earlier undo before it was recorded.
        let is_in_place = item.trashed
            && item
                .kept
                .as_ref()
                .is_some_and(|kept| trash::is_ours(&kept.0, &item.key))
            && !now.is_absent();
        let path = item.path.0.clone();
        self.steps.push(match item.saved {
            _ if is_in_place => Step::Unchanged(path),
            Some(saved) if !saved.is_kept() => Step::NeverKept(path),
            _ => Step::Gone(path),
        });
        is_in_place
    }

    fn take_away(&mut self, item: &Item, now: &Thing, is_own: bool) -> Result<bool> {
        let path = &item.path.0;
        let why = match () {
            () if now.is_absent() => return Ok(true),
            () if !is_own => "it has changed since",
            () if item.origin == Origin::Overlapped && self.mode == Mode::Rewind => {
                "someone else may have made it"
            }
            () if item.versions().any(|left| !left.is_kept()) => {
                "it is too large to have been kept"
            }
            () if item.origin != Origin::Kept && now.is_folder() && !self.is_emptied(path)? => {
                "it holds other files"
            }
            () => {
                if item.origin == Origin::Kept && now.is_folder() {
                    self.wanted.retain(|below, _| !below.starts_with(path));
                }
                self.want(path, Thing::Absent);
                self.steps.push(Step::Removed(path.clone()));
                return Ok(true);
            }
        };
        self.steps.push(Step::Left(path.clone(), why));
        Ok(true)
    }

    fn is_emptied(&mut self, folder: &Path) -> io::Result<bool> {
        let on_disk = if files::is_folder(folder) {
            files::names_in(folder)?
        } else {
            Vec::new()
        };
        let mut planned = self
            .wanted
            .range(folder.to_path_buf()..)
            .skip_while(|(path, _)| *path == folder)
            .take_while(|(path, _)| path.starts_with(folder));
        Ok(!matches!(self.wanted.get(folder), Some(Thing::OnDisk(..)))
            && planned.all(|(_, thing)| thing.is_absent())
            && on_disk
                .iter()
                .all(|name| self.wanted.contains_key(&folder.join(name))))
    }

    fn put_back(&mut self, path: &Path, versions: Versions) -> Result<()> {
        let (destination, context) = (self.reachable(path, versions.context.id)?, versions.context);
        let (now, before) = (self.now(&destination)?, versions.before.clone());
        let (old, present) = (before.outline()?, now.outline()?);
        let is_foreseen = |first: &&Item| {
            matches!(first.left, Observed::Content { .. }) && is_as_left(first, &now)
        };
        let is_own = destination == path
            && (versions.is_own
                || context.replaces_all
                || self.is_placed(path)
                || context.first.get(path).is_some_and(is_foreseen));
        let after_mode = versions
            .after
            .as_ref()
            .and_then(|after| after.outline().ok()?)
            .map(|after| after.mode);
        // A mode that has been changed since stays.
        let mode = present
            .map(|now| now.mode)
            .filter(|now| after_mode.map_or(!is_own, |after| after != *now))
            .or(old.map(|old| old.mode));
        if before.is_folder() && now.is_folder() {
            if let (Some(old), true) = (
                old,
                mode != present.map(|now| now.mode) && !context.only_missing,
            ) {
                self.want(&destination, Thing::Stored(old, Content::default()));
                self.steps.push(Step::Replaced(destination));
            }
            let Thing::OnDisk(kept, movable) = before else {
                return Ok(());
            };
            let mut names = files::names_in(&kept)?;
            names.sort();
            return names.iter().try_for_each(|name| {
                self.put_back(
                    &path.join(name),
                    Versions {
                        before: Thing::OnDisk(kept.join(name), movable),
                        after: None,
                        is_own,
                        context,
                    },
                )
            });
        }
        let is_bare_folder = !now.is_folder()
            || !matches!(versions.after, Some(Thing::Stored(..)))
            || self.is_emptied(&destination)?;
        let step = match () {
            () if now.is_absent() && destination == path => Step::Restored(path.into()),
            () if now.is_absent() => Step::Alongside(path.into(), destination.clone()),
            () if context.only_missing => return Ok(()),
            () if before.holds_same(&now) && mode == present.map(|now| now.mode) => {
                self.drop_later_spare(path, path);
                self.steps.push(Step::Unchanged(path.into()));
                return Ok(());
            }
            () if is_own && is_bare_folder
                || before.holds_same(&now)
                || present.is_some_and(|now| now.is_file() && now.size == 0) =>
            {
                Step::Replaced(path.into())
            }
            () if let Some((merged, mode)) = merge(&versions, &now).zip(mode) => {
                let is_done = now.text().as_ref() == Some(&merged);
                self.steps.push(if is_done {
                    Step::Unchanged(path.into())
                } else {
                    Step::Merged(path.into())
                });
                self.wanted
                    .extend((!is_done).then_some((destination, Thing::Merged(merged, mode))));
                return Ok(());
            }
            () => {
                let spare = self.alongside_holding(path, &before, context.id)?;
                self.diverted.extend(
                    before
                        .is_folder()
                        .then(|| (path.to_path_buf(), spare.clone())),
                );
                if self.now(&spare)?.is_absent() {
                    self.wanted.insert(spare.clone(), before);
                }
                self.drop_later_spare(path, &spare);
                self.spares.insert(path.into(), spare.clone());
                self.steps.push(Step::Alongside(path.into(), spare));
                return Ok(());
            }
        };
        let thing = match (before, mode) {
            (Thing::Stored(old, content), Some(mode)) if old.mode >> 12 == mode >> 12 => {
                Thing::Stored(Version { mode, ..old }, content)
            }
            (before, _) => before,
        };
        self.want(&destination, thing);
        self.steps.push(step);
        Ok(())
    }

    /// Of the versions that a rewind passes through, only the oldest is wanted, which is now to be at `place`.
    fn drop_later_spare(&mut self, path: &Path, place: &Path) {
        if let Some(later) = self
            .spares
            .remove(path)
            .filter(|later| self.mode == Mode::Rewind && later != place)
            && matches!(self.wanted.get(&later), Some(Thing::Stored(version, _)) if version.is_file())
        {
            self.wanted.remove(&later);
        }
    }

    /// `path`, or its like below a spare name if something other than a folder is in the way.
    fn reachable(&mut self, path: &Path, id: &str) -> io::Result<PathBuf> {
        for above in path.ancestors().skip(1) {
            if !self.diverted.contains_key(above) {
                match self.now(above)? {
                    Thing::Absent => continue,
                    now if now.is_folder()
                        || !self.wanted.contains_key(above)
                            && above.is_dir()
                            && !self.diverted.keys().any(|it| path.starts_with(it)) =>
                    {
                        break;
                    }
                    _ if self.diverted.keys().any(|it| above.starts_with(it)) => continue,
                    _ => {
                        _ = self
                            .alongside(above, "restored", id)
                            .map(|spare| self.diverted.insert(above.into(), spare))?
                    }
                }
            }
            break;
        }
        let diverted = path.ancestors().skip(1).find_map(|above| {
            Some(
                self.diverted
                    .get(above)?
                    .join(path.strip_prefix(above).ok()?),
            )
        });
        Ok(diverted.unwrap_or(path.into()))
    }

    /// A free name beside `path` that keeps its extension.
    pub(super) fn alongside(&mut self, path: &Path, label: &str, id: &str) -> io::Result<PathBuf> {
        self.spare_name(path, &format!("{label}-{id}"), &Thing::Absent)
    }

    /// The same, or the name under which an earlier run has put this very thing.
    fn alongside_holding(&mut self, path: &Path, thing: &Thing, id: &str) -> io::Result<PathBuf> {
        self.spare_name(path, &format!("restored-{id}"), thing)
    }

    fn spare_name(&mut self, path: &Path, label: &str, thing: &Thing) -> io::Result<PathBuf> {
        let extension = path.extension().filter(|extension| extension.len() <= 16);
        let stem = if extension.is_some() {
            path.file_stem()
        } else {
            path.file_name()
        }
        .unwrap_or_default()
        .as_bytes();
        let mut attempt = 1;
        loop {
            let mut name: OsString = OsStr::from_bytes(&stem[..stem.len().min(200)]).into();
            name.push(if attempt > 1 {
                format!(".{label}-{attempt}")
            } else {
                format!(".{label}")
            });
            extension
                .into_iter()
                .for_each(|extension| name.extend([".".as_ref(), extension]));
            let there = self.now(&path.with_file_name(&name))?;
            if there.is_absent() || there.holds_same(thing) {
                return Ok(path.with_file_name(name));
            }
            attempt += 1;
        }
    }
}

/// Today's text without the line's change, if the two do not touch.
fn merge(versions: &Versions, now: &Thing) -> Option<Vec<u8>> {
    diffy::merge_bytes(
        &versions.after.as_ref()?.text()?,
        &now.text()?,
        &versions.before.text()?,
    )
    .ok()
}
