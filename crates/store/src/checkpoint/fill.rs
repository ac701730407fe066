//! Accounting for the content of changed files: by a rename, by git, or by a copy.

use std::cell::LazyCell;
use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use reprieve_host::stamp::Stamp;
use reprieve_host::{files, in_use};

use super::guest::{GUEST_BYTES, LARGEST_GUEST_FILE};
use super::priority::{Priority, Ranked, SMALL_FILE};
use super::repository::{self, Committed, Listings};
use super::scan::{Difference, Look, Scan, is_gits};
use super::{PATIENCE, Pace};
use crate::content::{Hash, Writer};
use crate::notes::{Cache, Gap, Held, Note};
use crate::version::{self, Reading, Source, Version};
use crate::{database, usage};

/// With more files than this to account for, asking git which are committed is quicker than copying them.
const WORTH_ASKING_GIT: usize = 16;
/// Bytes that can be copied in a millisecond, by a cautious guess.
const COPY_RATE: u64 = 100 << 10;
/// So many files and bytes are copied in any order, since all of them will be done in time.
const FEW_FILES: usize = 200;
const FEW_BYTES: u64 = 32 << 20;

pub fn has_time_for(note: &Note, deadline: Instant) -> bool {
    Instant::now() + Duration::from_millis(note.stamp.size / COPY_RATE) <= deadline
}

pub fn leave_out(cache: &mut Cache, path: &Path, note: Note) {
    let smallest = cache.state.smallest_left_out.get_or_insert(u64::MAX);
    *smallest = note.stamp.size.min(*smallest);
    cache.set(path, Some(note.holding(&Held::Missing(Gap::TooLarge))));
}

/// What came of copying a file into the store.
pub enum Copied {
    Unreadable,
    Whole {
        copy: Version,
        attributes: Option<Hash>,
        is_mapped: bool,
    },
}

impl Copied {
    pub fn take(
        file: &Path,
        note: &Note,
        writer: &mut Writer,
        mapped: &impl std::ops::Deref<Target = HashSet<u64>>,
    ) -> io::Result<Self> {
        let Ok(source) = Source::open(file, &note.stamp) else {
            return Ok(Self::Unreadable);
        };
        // A write through a map moves none of the file's times.
        let is_mapped = source.file.as_ref().is_some_and(in_use::may_be_written)
            && mapped.contains(&note.stamp.inode);
        Ok(Self::Whole {
            copy: Version::read(file, &note.stamp, source, |bytes| writer.put(bytes))?,
            attributes: version::keep_attributes(file, writer)?,
            is_mapped,
        })
    }

    pub fn note_in(self, cache: &mut Cache, path: &Path, mut note: Note) {
        match self {
            Self::Unreadable => note = note.holding(&Held::Missing(Gap::Unreadable)),
            Self::Whole {
                copy,
                attributes,
                is_mapped,
            } => {
                note = note.holding_copy(&copy, cache.number_of(attributes));
                note.is_racy |= u8::from(is_mapped);
            }
        }
        cache.set(path, Some(note));
    }
}

impl Scan<'_> {
    /// `listings` has what git has committed in the repositories that were asked in advance.
    pub fn fill(&mut self, writer: &mut Writer, mut listings: Listings) -> io::Result<()> {
        self.follow_renames();
        self.find_committed(&mut listings);
        self.fold_logs_into_images();
        let room = LazyCell::new(|| usage::room(self.store, &self.config.retention));
        let mut budget = self
            .config
            .checkpoint
            .bytes
            .min(self.config.retention.bytes / 2);
        if self.is_guest {
            budget = budget.min(GUEST_BYTES);
        }
        let mut due = self.due(budget, &room);
        if self.is_guest {
            for (path, note) in due.extract_if(.., |(_, note)| note.stamp.size > LARGEST_GUEST_FILE)
            {
                self.cache
                    .set(&path, Some(note.holding(&Held::Missing(Gap::TooLarge))));
            }
        }
        let bytes: u64 = due.iter().map(|(_, note)| note.stamp.size).sum();
        let is_little = due.len() <= WORTH_ASKING_GIT && bytes <= 64 << 10;
        let room = if is_little { u64::MAX } else { *room };

        let queue = if !due.is_empty() && self.cache.copied_bytes() + bytes > budget {
            self.those_that_fit(due, budget)
        } else if due.len() > FEW_FILES || bytes > room || due.len() > 1 && bytes > FEW_BYTES {
            self.rank(due)
        } else {
            let unranked = |(path, note)| Ranked {
                path,
                note,
                priority: Priority::Unsaved,
            };
            due.into_iter().map(unranked).collect()
        };
        self.copy_in_order(queue, room, writer)
    }

    fn copy_in_order(
        &mut self,
        queue: Vec<Ranked>,
        room: u64,
        writer: &mut Writer,
    ) -> io::Result<()> {
        let mapped = LazyCell::new(in_use::mapped_inodes);
        let mut is_first = true;
        for Ranked {
            path,
            note,
            priority,
        } in queue
        {
            let size = note.stamp.size;
            let full = self.root.join(&path);
            // The next sweep makes up for these.
            let is_always_taken = priority < Priority::Bulk && size <= SMALL_FILE;
            let may_overrun = self.pace == Pace::Background && is_first;
            if writer.added + size > room && !is_always_taken {
                leave_out(self.cache, &path, note);
            } else if priority == Priority::Bulk || size > FEW_BYTES && !database::is_at(&full) {
                self.findings.backlog.push((path, note));
            } else if has_time_for(&note, self.deadline) || may_overrun {
                is_first = false;
                Copied::take(&full, &note, writer, &mapped)?.note_in(self.cache, &path, note);
            } else {
                self.findings.is_late = true;
            }
        }
        Ok(())
    }

    /// The files that need a copy, with those that were left out and may fit by now.
    fn due(
        &mut self,
        budget: u64,
        room: &impl std::ops::Deref<Target = u64>,
    ) -> Vec<(PathBuf, Note)> {
        let fits_now =
            |size: u64| size <= budget.saturating_sub(self.cache.copied_bytes()) && size <= **room;
        if self.cache.state.smallest_left_out.is_some_and(fits_now) {
            self.cache.state.smallest_left_out = None;
            for (path, note) in self
                .cache
                .all(|note| note.held() == Held::Missing(Gap::TooLarge))
            {
                self.cache
                    .set(&path, Some(note.holding(&Held::Missing(Gap::Late))));
                // One that has changed unseen is left to the look that notices it.
                if Stamp::of(&self.root.join(&path)).is_ok_and(|now| now == Some(note.stamp)) {
                    self.unfilled.push(path);
                }
            }
        }
        let mut paths = std::mem::take(&mut self.unfilled);
        paths.sort_by(|a, b| a.as_os_str().cmp(b.as_os_str()));
        paths.dedup();
        let notes = paths
            .into_iter()
            .filter_map(|path| self.cache.get(&path).map(|note| (path, note)));
        notes
            .filter(|(_, note)| note.held() == Held::Missing(Gap::Late))
            .collect()
    }

    /// Those of `due` that fit in `checkpoint.size`. Copies that are worth less give way.
    fn those_that_fit(&mut self, mut due: Vec<(PathBuf, Note)>, mut left: u64) -> Vec<Ranked> {
        due.extend(self.cache.all(|note| note.copied_bytes() > 0));
        let mut queue = Vec::new();
        for file in self.rank(due) {
            if file.note.stamp.size > left {
                leave_out(self.cache, &file.path, file.note);
                continue;
            }
            left -= file.note.stamp.size;
            if file.note.is_missing() {
                queue.push(file);
            }
        }
        queue
    }

    /// A SQLite database and its logs are one thing. A change to a log is one to the database.
    fn fold_logs_into_images(&mut self) {
        let is_a_log = |path: &&PathBuf| {
            ["-wal", "-journal"].iter().any(|ending| {
                path.as_os_str()
                    .as_encoded_bytes()
                    .ends_with(ending.as_bytes())
            })
        };
        let logs: Vec<_> = self.unfilled.iter().filter(is_a_log).cloned().collect();
        for log in logs {
            let [main, ..] = database::parts(&log);
            let full = self.root.join(&main);
            let (Some(note), Some(old), Ok(Some(now))) = (
                self.cache.get(&log),
                self.cache.get(&main),
                Stamp::of(&full),
            ) else {
                continue;
            };
            if old.held() != Held::Skipped
                && now.size <= database::MAX_IMAGE
                && database::is_at(&full)
            {
                self.cache.set(&log, Some(note.holding(&Held::Plain)));
                if old.held() != Held::Missing(Gap::Late) {
                    self.take_in(&main, Some(old), now, Look::Deep);
                }
            }
        }
    }

    /// A file that was only renamed need not be read again.
    fn follow_renames(&mut self) {
        const WORTH_TRUSTING: u64 = 1 << 20;
        let identity = |stamp: &Stamp| (stamp.inode, stamp.size, stamp.modified);
        let gone = self
            .findings
            .differences
            .iter()
            .filter(|it| self.cache.get(&it.path).is_none());
        let gone: HashMap<_, _> = gone
            .filter_map(|it| it.before)
            .map(|note| (identity(&note.stamp), note))
            .collect();
        if gone.is_empty() {
            return;
        }
        for path in &self.unfilled {
            if let Some(note) = self.cache.get(path)
                && let Some(old) = gone.get(&identity(&note.stamp))
            {
                let moved = note.written_by(old.writer, old.is_own != 0);
                let is_trusted = old.copied_bytes() > WORTH_TRUSTING && old.is_racy == 0;
                self.cache.set(
                    path,
                    Some(if is_trusted {
                        moved.holding_as(old)
                    } else {
                        moved
                    }),
                );
            }
        }
    }

    fn have_refs_moved(&self) -> bool {
        const OF_REFS: [&str; 4] = ["HEAD", "heads", "packed-refs", "reftable"];
        let moves_refs = |it: &Difference| {
            is_gits(&it.path)
                && it
                    .path
                    .iter()
                    .any(|name| OF_REFS.iter().any(|part| name == *part))
                && it.before.is_none_or(|before| {
                    Some(before.stamp) != self.cache.get(&it.path).map(|now| now.stamp)
                })
        };
        self.findings.differences.iter().any(moves_refs)
    }

    /// Where a repository's refs have changed, all its notes are checked again: a commit saves files, and a reset unsaves them.
    fn find_committed(&mut self, listings: &mut Listings) {
        let has_moved = self.have_refs_moved();
        let is_worth_asking =
            self.unfilled.iter().filter(|path| !is_gits(path)).count() > WORTH_ASKING_GIT;
        if !has_moved && !is_worth_asking && listings.is_empty() {
            return;
        }
        let mut roots: Vec<_> = self
            .cache
            .state
            .repositories
            .iter()
            .map(|root| root.0.clone())
            .collect();
        roots.push(PathBuf::new());
        roots.sort_by(|a, b| b.cmp(a));
        roots.dedup();
        let mut paths = self.unfilled.clone();
        let mut skipped = self.skipped.clone();
        if has_moved {
            let paths_of = |notes: Vec<(PathBuf, Note)>| notes.into_iter().map(|(path, _)| path);
            paths.extend(paths_of(
                self.cache.all(|note| version::has_content(note.stamp.mode)),
            ));
            skipped = paths_of(self.cache.all(|note| note.held() == Held::Skipped)).collect();
        }
        let mut files = vec![Vec::new(); roots.len()];
        for path in paths.into_iter().filter(|path| !is_gits(path)) {
            files[roots
                .iter()
                .position(|root| path.starts_with(root))
                .unwrap_or(0)]
            .push(path);
        }
        // In the background git may take its time, or a very large repository would never be finished.
        let deadline = match self.pace {
            Pace::Line => self.deadline,
            Pace::Background => self.deadline + 20 * PATIENCE,
        };
        for (root, mut files) in roots
            .iter()
            .zip(files)
            .filter(|(_, files)| !files.is_empty())
        {
            // Without an answer the files are copied, and those that were committed still count as that.
            let listing = listings
                .remove(root)
                .or_else(|| repository::committed(&files::below(self.root, root), deadline));
            let Some(Ok(committed)) = listing else {
                continue;
            };
            let inside = skipped
                .iter()
                .filter_map(|path| path.strip_prefix(root).ok());
            for tracked in inside.flat_map(|path| committed.at_or_below(path)) {
                self.take_in_tracked(&root.join(tracked));
                files.push(root.join(tracked));
            }
            for path in files {
                self.compare_with_git(path, root, &committed);
            }
        }
    }

    fn compare_with_git(&mut self, path: PathBuf, root: &Path, committed: &Committed) {
        let Some(note) = self.cache.get(&path) else {
            return;
        };
        if note.version().reading == Reading::Image
            && self.cache.get(&database::parts(&path)[1]).is_some()
        {
            return;
        }
        let inside = if root.as_os_str().is_empty() {
            &path
        } else {
            path.strip_prefix(root).unwrap_or(&path)
        };
        let blob = committed.blob(inside, &note, || {
            (Instant::now() < self.deadline).then(|| self.root.join(&path))
        });
        match blob.map(Held::Blob) {
            Some(blob) if blob != note.held() => {
                self.cache
                    .set(&path, Some(note.written_by(0, false).holding(&blob)));
                if note.copied_bytes() > 0 {
                    self.findings.newly_committed.push((path, note));
                }
            }
            None if note.is_committed() => {
                self.cache
                    .set(&path, Some(note.holding(&Held::Missing(Gap::Late))));
                self.unfilled.push(path);
            }
            _ => {}
        }
    }
}
