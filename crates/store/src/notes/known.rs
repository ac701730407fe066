//! Asking a project's last checkpoint about a path, with no new look at the project.

use std::fs::Metadata;
use std::io;
use std::path::{Path, PathBuf};

use reprieve_core::places::Places;
use reprieve_host::files;
use reprieve_host::stamp::Stamp;

use super::{Cache, Held, Note, OpenLine};
use crate::record::Line;
use crate::store::Store;
use crate::version::Worth;

pub struct Known {
    cache: Cache,
    line: Line,
    is_guest: bool,
}
impl Known {
    pub fn of(places: &Places, line: &Line) -> Option<Self> {
        let folder = Store::home(places).checkpoint_folder(&line.project.0);
        Some(Self {
            cache: folder.exists().then(|| Cache::load(&folder).ok())??,
            line: line.clone(),
            is_guest: files::exists(&folder.join(super::GUEST)),
        })
    }

    fn note(&self, path: &Path) -> Option<Note> {
        self.cache
            .get(path.strip_prefix(&self.line.project.0).ok()?)
    }

    /// The worth of the most valuable file at or below `path`. One that has changed unseen may be anyone's.
    pub(crate) fn worth_of(&self, path: &Path) -> Worth {
        const MAX_ASKED: usize = 200;
        let worth_of = |(at, entry): (usize, io::Result<(PathBuf, Metadata)>)| match entry {
            Ok((_, metadata)) if metadata.is_dir() && at < MAX_ASKED => Worth::Committed,
            Ok((file, _)) if at < MAX_ASKED && self.is_made_by_name(&file) => Worth::Own,
            Ok((file, _)) if at < MAX_ASKED => {
                let note = self
                    .note(&file)
                    .filter(|note| Stamp::of(&file).is_ok_and(|now| now == Some(note.stamp)));
                note.map_or(Worth::Person, |note| note.worth(&self.line))
            }
            _ => Worth::Person,
        };
        let mut most = Worth::Committed;
        let mut worths = files::walk(path).enumerate().map(worth_of);
        while most < Worth::Person
            && let Some(worth) = worths.next()
        {
            most = most.max(worth);
        }
        most
    }

    /// The line names `path`, and nothing was there when it began.
    fn is_made_by_name(&self, path: &Path) -> bool {
        let is_named = |open: &OpenLine| open.named.iter().any(|named| named.0 == path);
        self.open_line().is_some_and(is_named) && self.note(path).is_none()
    }

    fn open_line(&self) -> Option<&OpenLine> {
        self.cache
            .state
            .open
            .iter()
            .find(|open| open.line.id == self.line.id)
    }

    fn is_awaited(&self, path: &Path) -> bool {
        self.open_line().is_some_and(|open| {
            open.named
                .iter()
                .chain(&open.pointed)
                .any(|named| path.starts_with(&named.0))
        })
    }

    /// Whether it has what is at `path` now, or leaves that out on purpose.
    pub fn holds(&self, path: &Path) -> bool {
        // Of single files outside any project, only those that a line names are looked at again when it ends.
        if self.line.project.0.parent().is_none() && !self.is_awaited(path) {
            return false;
        }
        let is_same = |note: Note| {
            !note.is_missing()
                && note.held() != Held::Skipped
                && Stamp::of(path).is_ok_and(|now| {
                    now.is_some_and(|now| {
                        note.stamp == now
                            || has_only_lost_a_name(note.stamp, now)
                            || note.is_folder() && note.stamp.inode == now.inode
                    })
                })
        };
        self.note(path).is_some_and(is_same)
            || !self.is_guest
                && path
                    .ancestors()
                    .find_map(|above| self.note(above))
                    .is_some_and(|note| note.held() == Held::Skipped)
    }

    /// Whether a checkpoint covers the line, and saw nothing at `path`.
    pub fn is_new(&self, path: &Path) -> bool {
        let is_covered = self.open_line().is_some_and(|open| open.is_whole);
        is_covered && path.starts_with(&self.line.project.0) && self.note(path).is_none()
    }

    /// Whether it saw something at `path` that is not the line's session's own.
    pub fn is_anothers(&self, path: &Path) -> bool {
        self.note(path).is_some_and(|note| {
            note.worth(&self.line) >= Worth::Reworked && note.held() != Held::Skipped
        })
    }
}

/// Deleting one of a file's names changes the stamp under all the others.
fn has_only_lost_a_name(before: Stamp, now: Stamp) -> bool {
    now.names < before.names
        && before
            == Stamp {
                changed: before.changed,
                names: before.names,
                ..now
            }
}
