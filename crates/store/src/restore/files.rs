//! Putting each planned thing at its path, in a safe order, and keeping what it replaces.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, ensure};
use reprieve_core::rules::{Expected, Keep};
use reprieve_host::debug_log::OrLog;
use reprieve_host::stamp::Stamp;
use reprieve_host::{files, in_use, platform};

use super::write::{self, Blobs};
use super::{Disk, Failures};
use crate::database;
use crate::plan::{Present, Step};
use crate::progress::Progress;
use crate::record::Observed;
use crate::recorder::Recorder;
use crate::thing::Thing;
use crate::version::{Reading, Version};

pub(super) struct Placing<'a, 'r> {
    wanted: &'a BTreeMap<PathBuf, Thing>,
    disk: &'a Disk,
    recorder: &'a mut Recorder<'r>,
    blobs: Blobs,
    pub remarks: Vec<Step>,
}

/// From first to last.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Turn {
    /// It is read from a path that another step may then replace.
    MoveBack,
    FillGap,
    Remove,
    Replace,
}

impl<'a, 'r> Placing<'a, 'r> {
    pub fn new(
        wanted: &'a BTreeMap<PathBuf, Thing>,
        disk: &'a Disk,
        recorder: &'a mut Recorder<'r>,
    ) -> Self {
        Self {
            wanted,
            disk,
            recorder,
            blobs: Blobs::for_all(wanted.values()),
            remarks: Vec::new(),
        }
    }

    fn turn_of(&self, path: &Path, thing: &Thing) -> Turn {
        // On a disk that ignores case, the folder above may be there under another name, which goes first.
        let is_a_gap = || {
            let nearest = path.ancestors().find(|above| files::exists(above));
            nearest.is_some_and(|above| {
                above != path && files::is_folder(above) && self.disk.exists(above)
            })
        };
        match thing {
            Thing::Absent => Turn::Remove,
            Thing::OnDisk(from, _) if self.wanted.contains_key(from) => Turn::MoveBack,
            _ if is_a_gap() => Turn::FillGap,
            _ => Turn::Replace,
        }
    }

    pub fn run(&mut self) -> Failures {
        let wanted = self.wanted;
        let planned = wanted
            .iter()
            .filter(|(_, thing)| !matches!(thing, Thing::FromIndex));
        let mut order: Vec<_> = planned
            .map(|(path, thing)| (self.turn_of(path, thing), path, thing))
            .collect();
        // Removals go from the bottom up.
        order.sort_by(|a, b| {
            a.0.cmp(&b.0).then_with(|| {
                if a.0 == Turn::Remove {
                    b.1.cmp(a.1)
                } else {
                    a.1.cmp(b.1)
                }
            })
        });
        let progress = Progress::of_steps("restoring", order.len());
        let mut failures = Failures::new();
        let mut held_up = Vec::new();
        for (_, path, thing) in order {
            // Without room for the copy, what a move has taken from must stay.
            if !held_up.contains(&path)
                && let Err(error) = self.put(path, thing)
            {
                failures.push((path.clone(), error));
                if let Thing::OnDisk(from, _) = thing {
                    held_up.push(from);
                }
            }
            progress.advance(1);
        }
        // A folder's mode may forbid filling it, so that comes last.
        for (path, thing) in wanted.iter().rev() {
            if let Thing::Stored(version, _) = thing
                && version.is_folder()
                && files::is_folder(path)
                && let Err(error) =
                    files::set_attributes(path, Some(version.mode), version.modified)
            {
                failures.push((path.clone(), error.into()));
            }
        }
        failures
    }

    fn put(&mut self, path: &Path, thing: &Thing) -> Result<()> {
        let wanted = thing.outline()?;
        let is_a_tree =
            matches!(thing, Thing::OnDisk(..)) && wanted.is_some_and(|it| it.is_folder());
        let is_taken = is_a_tree && self.disk.was_absent(path) && files::exists(path);
        ensure!(
            !is_taken && !self.disk.has_changed(path)?,
            "it has changed since the plan was made"
        );
        let reading = wanted.map_or(Reading::Plain, |wanted| wanted.reading);
        if reading == Reading::Unsure {
            self.remarks.push(Step::Unsound(
                path.into(),
                "a program was writing to it while it was copied".into(),
            ));
        }
        if reading == Reading::Image && self.put_into_database(path, thing)? {
            return Ok(());
        }
        let replaces_database = reading == Reading::Image || database::is_at(path);
        match Stamp::of(path)? {
            None if thing.is_absent() => return Ok(()),
            None => self.make_way(path, thing)?,
            Some(stamp) => {
                if self.replace_in_place(path, thing, &stamp)? {
                    return Ok(());
                }
            }
        }
        if replaces_database {
            self.remove_companions(path)?;
        }
        Ok(write::create(path, thing, &mut self.blobs)?)
    }

    /// True if a program may have the database open, and now simply sees the old rows.
    fn put_into_database(&mut self, path: &Path, thing: &Thing) -> Result<bool> {
        let image = thing.bytes(u64::MAX)?.context("its content was not kept")?;
        if let Err(error) = database::verify(&image) {
            self.remarks.push(Step::Unsound(
                path.into(),
                format!("SQLite finds it damaged ({error})"),
            ));
        }
        if !database::is_at(path) || in_use::is_surely_idle(&files::open_plain(path)?) {
            return Ok(false);
        }
        self.keep(path)?;
        database::restore_into(path, &image)?;
        Ok(true)
    }

    /// SQLite would apply another version's log to the database.
    fn remove_companions(&mut self, path: &Path) -> Result<()> {
        for companion in database::companions(path) {
            if files::exists(&companion) && !self.wanted.contains_key(&companion) {
                self.recorder.trash(&companion, true)?;
            }
        }
        Ok(())
    }

    fn keep(&mut self, path: &Path) -> Result<()> {
        self.recorder
            .keep_all(&[Keep::new(path.into(), false, Expected::Unknown)])
    }

    /// With no room for these records the restore cannot be undone, and is still worth doing.
    fn make_way(&mut self, path: &Path, thing: &Thing) -> Result<()> {
        let missing: Vec<_> = path
            .ancestors()
            .skip(1)
            .take_while(|above| !files::exists(above))
            .collect();
        for folder in missing.iter().rev() {
            self.recorder.made_folder(folder).or_log();
        }
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        if matches!(thing, Thing::Stored(version, _) if version.is_folder()) {
            self.recorder.made_folder(path).or_log();
        } else {
            self.recorder.absent(path, Observed::Unknown).or_log();
        }
        Ok(())
    }

    /// Keeps what is at `path`, and clears the way unless one file simply replaces another. True if that was all.
    fn replace_in_place(&mut self, path: &Path, thing: &Thing, stamp: &Stamp) -> Result<bool> {
        let now = Version::new(stamp, None);
        let wanted = thing.outline()?;
        if now.is_folder() && matches!(thing, Thing::Stored(version, _) if version.is_folder()) {
            if let Some(wanted) = wanted.filter(|wanted| wanted.mode != now.mode) {
                self.recorder.changed_folder(path, Some(now), wanted)?;
            }
            return Ok(true);
        }
        if now.is_folder() && !files::names_in(path)?.is_empty() {
            return self.recorder.trash(path, false).map(|()| false);
        }
        self.keep(path)?;
        let are_files = now.is_file() && wanted.is_some_and(|wanted| wanted.is_file());
        // Only a change that went through to the file's other names is taken back through them.
        let is_same_file = now.shared.is_some()
            && (matches!(thing, Thing::Merged(..))
                || wanted.is_some_and(|wanted| wanted.shared == now.shared));
        let is_fixed = || {
            platform::may_write(&path.with_file_name("")).is_err()
                || platform::mount_point(path) == path
        };
        if are_files && (is_same_file || is_fixed()) {
            write::in_place(path, thing, &mut self.blobs)?;
            return Ok(true);
        }
        if now.is_folder() {
            fs::remove_dir(path)?;
        } else if !are_files || matches!(thing, Thing::OnDisk(_, true)) {
            fs::remove_file(path)?;
        }
        Ok(false)
    }
}
