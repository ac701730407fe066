//! Copying bulk outside the checkpoint's lock, so that no other line waits for it.
//!
//! Until its copy is noted, such a file is a gap like any other for which there was no time.

use std::cell::LazyCell;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::Result;
use reprieve_host::stamp::Stamp;
use reprieve_host::{files, in_use, locks};

use super::fill::{self, Copied};
use super::{Checkpoint, Cover, PATIENCE, Pace};
use crate::notes::{Cache, Gap, Held, Note};
use crate::usage;

/// In the background, what has been copied is noted this often.
const BATCH_TIME: Duration = Duration::from_secs(2);
/// Whoever has bulk open shares this file's lock.
const COPYING: &str = "copying";

pub(super) struct Backlog {
    /// The most valuable first.
    pub files: Vec<(PathBuf, Note)>,
    pub deadline: Instant,
    pub pace: Pace,
    pub lists_gaps: bool,
}

impl Checkpoint<'_> {
    pub(super) fn work_off(&self, mut cover: Cover) -> Result<Cover> {
        let Some(backlog) = cover.backlog.take() else {
            return Ok(cover);
        };
        let mut rest = &backlog.files[..];
        let mut deadline = backlog.deadline;
        while !rest.is_empty() {
            rest = &rest[self.copy_batch(rest, deadline, &backlog, &mut cover)?..];
            if backlog.pace == Pace::Line {
                break;
            }
            deadline = Instant::now() + BATCH_TIME;
        }
        cover.is_unfinished |= !rest.is_empty();
        Ok(cover)
    }

    /// A deleted file frees no room while it is still being read.
    pub(super) fn wait_for_copies(&self) -> std::io::Result<()> {
        locks::within(files::open_to_change(&self.folder.join(COPYING))?, PATIENCE).map(drop)
    }

    /// Gives how many of the files it has dealt with.
    fn copy_batch(
        &self,
        files: &[(PathBuf, Note)],
        deadline: Instant,
        backlog: &Backlog,
        cover: &mut Cover,
    ) -> Result<usize> {
        let mut writer = self.store.content().writer()?;
        let room = usage::room(&self.store, &self.config.retention);
        let mapped = LazyCell::new(in_use::mapped_inodes);
        let copying = files::open_to_change(&self.folder.join(COPYING))?;
        copying.lock_shared()?;
        let mut outcomes = Vec::new();
        let mut count = 0;
        for (path, note) in files {
            let may_overrun = backlog.pace == Pace::Background && count == 0;
            let full = self.root.join(path);
            if writer.added + note.stamp.size > room {
                outcomes.push((path, note, None));
            } else if !fill::has_time_for(note, deadline) && !may_overrun {
                break;
            } else if Instant::now() < backlog.deadline
                || Stamp::of(&full).is_ok_and(|now| now == Some(note.stamp))
            {
                outcomes.push((
                    path,
                    note,
                    Some(Copied::take(&full, note, &mut writer, &mapped)?),
                ));
            } else {
                // It has changed since the look, long ago, and must be looked at again.
                cover.is_unfinished = true;
            }
            count += 1;
        }
        drop(copying);
        if !outcomes.is_empty() {
            self.update(|cache| {
                for (path, seen, copied) in outcomes {
                    note_outcome(cache, path, seen, copied);
                }
                if backlog.lists_gaps {
                    cover.gaps = self.gaps(cache);
                }
                Ok(())
            })?;
        }
        usage::account(&self.store, writer.added);
        drop(writer);
        usage::sweep_if_due(self.places, &self.store, &self.config.retention);
        Ok(count)
    }
}

/// `copied` is `None` if there was no room. Another line may have dealt with the file meanwhile.
fn note_outcome(cache: &mut Cache, path: &Path, seen: &Note, copied: Option<Copied>) {
    let is_waiting =
        |note: &Note| note.stamp == seen.stamp && note.held() == Held::Missing(Gap::Late);
    let Some(mut note) = cache.get(path).filter(is_waiting) else {
        return;
    };
    note.is_racy |= seen.is_racy;
    match copied {
        Some(copied) => copied.note_in(cache, path, note),
        None => fill::leave_out(cache, path, note),
    }
}
