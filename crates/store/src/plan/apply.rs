//! Carrying a plan out. Whatever it replaces is kept first, under an entry of its own, and each file changes whole or not at all.
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use reprieve_core::rules::{Expected, Keep};
use reprieve_host::copy::Method;
use reprieve_host::staged::Staged;
use reprieve_host::stamp::Stamp;
use reprieve_host::{clock, files, platform};

use crate::plan::{Plan, Source, Step, Thing};
use crate::progress::{self, Progress};
use crate::{Entry, Line, Observed, PathBuf, Record, Recorder, Version, io, trash, trashing};

impl Plan {
    pub fn apply(&mut self, recorder: &mut Recorder) {
        let mut failures: Vec<(PathBuf, anyhow::Error)> = Vec::new();
        let mut repositories = std::mem::take(&mut self.repositories);
        repositories.retain(|git| {
            git.prepare(recorder)
                .map_err(|error| failures.push((git.root().into(), error)))
                .is_ok()
        });
        // What is moved back is read from a path that another step may then replace.
        let is_moved = |thing: &Thing| matches!(thing, Thing::OnDisk(from, _) if self.wanted.contains_key(from));
        let (removals, puts): (Vec<_>, Vec<_>) = self
            .wanted
            .iter()
            .filter(|(_, thing)| !matches!(thing, Thing::FromIndex))
            .partition(|(_, thing)| thing.is_absent());
        let (moves, puts): (Vec<_>, Vec<_>) =
            puts.into_iter().partition(|(_, thing)| is_moved(thing));
        let progress = Progress::of_steps("restoring", self.wanted.len());
        for (path, thing) in moves.iter().chain(removals.iter().rev()).chain(&puts) {
            // Without room for the copy, what a move has taken from must stay.
            let is_held_up = failures
                .iter()
                .any(|(failed, _)| matches!(self.wanted.get(failed), Some(Thing::OnDisk(from, _)) if from == *path));
            failures.extend(
                (!is_held_up)
                    .then(|| put(recorder, path, thing).err())
                    .flatten()
                    .map(|error| ((*path).clone(), error)),
            );
            progress.advance(1);
        }
        // A folder's mode may forbid filling it, so that comes last.
        for (path, thing) in puts.iter().rev() {
            if let Thing::Stored(version, _) = thing
                && version.is_folder()
                && files::is_folder(path)
            {
                failures.extend(
                    files::set_attributes(path, Some(version.mode), version.modified)
                        .err()
                        .map(|error| ((*path).clone(), error.into())),
                );
            }
        }
        failures.extend(
            repositories
                .iter()
                .filter_map(|git| Some((git.root().into(), git.apply(&self.wanted).err()?))),
        );
        for (entry, key) in std::mem::take(&mut self.postponed) {
            let mut later = Plan::new(self.mode);
            let entry = Entry {
                saved: entry
                    .saved
                    .iter()
                    .filter(|saved| saved.key() == key)
                    .cloned()
                    .collect(),
                ..entry
            };
            later.take_back(&entry, &[]);
            later.undone.clear();
            later.apply(recorder);
            self.steps.append(&mut later.steps);
        }
        recorder.command_ended();
        recorder.finish();
        self.conclude(recorder, failures);
    }

    fn conclude(&mut self, recorder: &Recorder, failures: Vec<(PathBuf, anyhow::Error)>) {
        let originals = self.steps.iter().filter_map(|step| match step {
            Step::Alongside(original, spare)
                if failures.iter().any(|(failed, _)| failed == spare) =>
            {
                Some(original)
            }
            _ => None,
        });
        let failed: Vec<_> = failures
            .iter()
            .map(|(path, _)| path)
            .chain(originals)
            .collect();
        let is_failed = |path: &Path| {
            failed.iter().any(|failed| {
                failed.starts_with(path)
                    || path.starts_with(failed) && self.wanted.contains_key(*failed)
            })
        };
        let mut marks: BTreeMap<&str, (&Line, Vec<Record>)> = BTreeMap::new();
        for Source {
            line, key, trashed, ..
        } in self
            .sources
            .iter()
            .filter(|source| !is_failed(&source.path))
        {
            trashed.iter().for_each(|kept| clear_out(kept, key));
            marks
                .entry(&line.id)
                .or_insert((line, Vec::new()))
                .1
                .push(Record::Restored { key: key.clone() });
        }
        // A failure may be mended, so then the entry stays the one that a plain `undo` takes.
        let is_over = failures.is_empty()
            && !self
                .steps
                .iter()
                .any(|step| matches!(step, Step::Failed(..)));
        for line in self.undone.iter().filter(|_| is_over) {
            let by = recorder.has_kept().then(|| recorder.line.id.clone());
            marks
                .entry(&line.id)
                .or_insert((line, Vec::new()))
                .1
                .push(Record::Undone {
                    at: clock::now(),
                    by,
                });
        }
        for (line, records) in marks.into_values() {
            let mut marker = recorder.for_line(line);
            // Without its marks the plan is made again, and finds nothing left to do.
            records
                .into_iter()
                .for_each(|record| _ = marker.note(record));
        }
        let is_done = |step: &Step| match step {
            Step::Restored(path)
            | Step::Replaced(path)
            | Step::Merged(path)
            | Step::Removed(path)
            | Step::Alongside(_, path) => !failures.iter().any(|(failed, _)| failed == path),
            _ => true,
        };
        self.steps.retain(is_done);
        self.steps.extend(
            failures
                .into_iter()
                .map(|(path, error)| Step::Failed(path, format!("{error:#}"))),
        );
    }
}

/// Gives up a place in the trash, if only empty folders are left in it.
fn clear_out(kept: &Path, key: &str) {
    let is_empty = !files::exists(kept)
        || files::walk(kept).all(|entry| entry.is_ok_and(|(_, metadata)| metadata.is_dir()));
    if is_empty && trash::is_ours(kept, key) && files::remove(kept).is_ok() {
        trash::release(kept);
    }
}

fn put(recorder: &mut Recorder, path: &Path, thing: &Thing) -> Result<()> {
    let (present, wanted) = (
        Stamp::of(path)?.map(|stamp| (Version::new(&stamp, None), stamp.names)),
        thing.outline()?,
    );
    let is_moved = matches!(thing, Thing::OnDisk(_, true));
    match present {
        None if thing.is_absent() => return Ok(()),
        None => {
            let missing = path
                .ancestors()
                .skip(1)
                .take_while(|above| !files::exists(above))
                .collect::<Vec<_>>();
            // With no room for these records the undo cannot be undone, and is still worth doing.
            missing
                .iter()
                .rev()
                .for_each(|folder| _ = recorder.made_folder(folder));
            fs::create_dir_all(path.parent().unwrap_or(path))?;
            let _ = if matches!(thing, Thing::Stored(version, _) if version.is_folder()) {
                recorder.made_folder(path)
            } else {
                recorder.absent(path, Observed::Unknown)
            };
        }
        Some((now, _)) if now.is_folder() && thing.is_folder() => {
            let changed = wanted.filter(|wanted| wanted.mode != now.mode);
            return Ok(changed.map_or(Ok(()), |wanted| {
                recorder.changed_folder(path, Some(now), wanted)
            })?);
        }
        Some((now, _)) if now.is_folder() && !files::names_in(path)?.is_empty() => {
            recorder.trash(path, false)?
        }
        Some((now, names)) => {
            recorder.keep_all(&[Keep::new(path.into(), false, Expected::Unknown)])?;
            let both_files = now.is_file() && wanted.is_some_and(|wanted| wanted.is_file());
            // A file with other names, a mounted one, or one in a folder that we cannot write gets its content back in place.
            if both_files
                && (names > 1
                    || reprieve_host::platform::may_write(&path.with_file_name("")).is_err()
                    || platform::mount_point(path) == path)
            {
                return Ok(write_in_place(path, thing)?);
            } else if !both_files || is_moved {
                if now.is_folder() {
                    fs::remove_dir(path)
                } else {
                    fs::remove_file(path)
                }?;
            }
        }
    }
    let Some(wanted) = wanted else { return Ok(()) };
    match thing {
        Thing::OnDisk(kept, true) if trashing::rename(kept, path).is_ok() => {}
        Thing::OnDisk(kept, _) if !files::exists(path) => {
            // A file that we may not read can still be linked.
            progress::copy(
                "restoring",
                kept,
                path,
                if is_moved {
                    Method::Verify
                } else {
                    Method::Copy
                },
            )
            .or_else(|error| match error.kind() {
                io::ErrorKind::PermissionDenied => {
                    progress::copy("restoring", kept, path, Method::Link)
                }
                _ => Err(error),
            })?;
            // The store may be read-only from inside a sandbox.
            let _ = is_moved.then(|| files::remove(kept));
        }
        _ if wanted.is_folder() => fs::create_dir(path)?,
        _ if wanted.is_link() => {
            symlink(
                OsStr::from_bytes(&thing.bytes(u64::MAX)?.context("its target was not kept")?),
                path,
            )?;
            files::set_attributes(path, None, wanted.modified)?;
        }
        _ if wanted.is_file() => {
            let staged = Staged::beside(path)?;
            write(&staged.file, path, thing, &wanted)?;
            staged.commit()?;
        }
        _ => {
            nix::unistd::mkfifo(path, nix::sys::stat::Mode::S_IRUSR)?;
            files::set_attributes(path, Some(wanted.mode), wanted.modified)?;
        }
    }
    Ok(())
}

/// Fills an empty file.
fn write(file: &File, path: &Path, thing: &Thing, wanted: &Version) -> io::Result<()> {
    match thing {
        Thing::Stored(
            Version {
                content: Some(hash),
                ..
            },
            content,
        ) => {
            let progress = std::cell::LazyCell::new(|| Progress::of_bytes("restoring", path));
            let length = content.read_chunks(*hash, |chunk, offset| {
                file.write_all_at(chunk, offset).map(|()| {
                    if offset > 0 {
                        progress.advance(chunk.len() as u64)
                    }
                })
            })?;
            file.set_len(length)?;
        }
        Thing::OnDisk(kept, _) => _ = io::copy(&mut files::open_plain(kept)?, &mut &*file)?,
        Thing::Merged(bytes, _) => file.write_all_at(bytes, 0)?,
        _ => return Err(io::Error::other("its content was not kept")),
    }
    // Only the owner may set these, and the content is what matters.
    let _ = file.set_permissions(fs::Permissions::from_mode(wanted.mode & 0o7777));
    if !matches!(thing, Thing::Merged(..)) {
        let _ = u64::try_from(wanted.modified)
            .map(|nanos| file.set_modified(std::time::UNIX_EPOCH + Duration::from_nanos(nanos)));
    }
    Ok(())
}

/// The content is verified and the room is checked first, since a failure midway could not be hidden.
fn write_in_place(path: &Path, thing: &Thing) -> io::Result<()> {
    let wanted = thing.outline()?.ok_or(io::ErrorKind::NotFound)?;
    let mut needed = wanted.size;
    if let Thing::Stored(
        Version {
            content: Some(hash),
            ..
        },
        content,
    ) = thing
    {
        needed = 0;
        content.read_chunks(*hash, |chunk, _| {
            needed += chunk.len() as u64;
            Ok(())
        })?;
    }
    if files::free_space(path).is_some_and(|(free, _)| free + files::disk_usage(path) < needed) {
        return Err(io::ErrorKind::StorageFull.into());
    }
    write(&File::create(path)?, path, thing, &wanted)
}
