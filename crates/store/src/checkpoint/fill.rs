//! Accounting for the content of changed files: by a rename, by git, or by a copy, small files first.
use std::collections::HashMap;
use std::io::Read;
use std::path::Path;
use std::time::{Duration, Instant};

use reprieve_host::files;
use reprieve_host::stamp::Stamp;

use super::repository;
use crate::checkpoint::Gap;
use crate::checkpoint::cache::{Held, Note};
use crate::checkpoint::repository::Listings;
use crate::checkpoint::scan::{Difference, Scan, is_gits};
use crate::content::Writer;
use crate::{PathBuf, io, version};

/// With more files than this to account for, asking git which are committed is quicker than copying them.
const WORTH_ASKING_GIT: usize = 16;
/// Bytes that can be copied in a millisecond, by a cautious guess.
const COPY_RATE: u64 = 100 << 10;

impl Scan<'_> {
    /// `listings` has what git has committed in the repositories that were asked in advance.
    pub fn fill(
        &mut self,
        writer: &mut Writer,
        mut listings: Listings,
        room: u64,
        is_patient: bool,
    ) -> io::Result<()> {
        self.follow_renames();
        // In the background git may take its time, or a very large repository would never be finished.
        self.find_committed(
            &mut listings,
            if is_patient {
                20 * super::PATIENCE
            } else {
                Duration::ZERO
            },
        );
        let notes = std::mem::take(&mut self.unfilled)
            .into_iter()
            .filter_map(|path| Some((self.cache.get(&path)?, path)));
        let mut due: Vec<_> = notes
            .filter(|(note, _)| note.held() == Held::Missing(Gap::Late))
            .collect();
        due.sort_by(|a, b| (a.0.stamp.size, &a.1).cmp(&(b.0.stamp.size, &b.1)));
        due.dedup_by(|a, b| a.1 == b.1);
        let largest = self.largest_that_fits(&due);
        for (at, (note, path)) in due.into_iter().enumerate() {
            let time = Duration::from_millis(note.stamp.size / COPY_RATE);
            let held = match () {
                () if note.stamp.size > largest
                    || writer.added + note.stamp.size > room.max(1 << 20) && self.is_new(&path) =>
                {
                    Held::Missing(Gap::TooLarge)
                }
                () if Instant::now() + time > self.deadline && !(is_patient && at == 0) => {
                    Held::Missing(Gap::Late)
                }
                () => match version::open(&self.root.join(&path), note.stamp.mode) {
                    Ok(source) => Held::Copy(writer.put(source.take(note.stamp.size))?),
                    Err(_) => Held::Missing(Gap::Unreadable),
                },
            };
            self.is_late |= held == Held::Missing(Gap::Late);
            self.cache.set(&path, Some(note.holding(&held)));
        }
        Ok(())
    }

    /// A new version of a file that is already held costs only what changed.
    fn is_new(&self, path: &Path) -> bool {
        !self
            .differences
            .iter()
            .any(|it| it.path == path && it.before.is_some_and(|before| before.copied_bytes() > 0))
    }

    /// The size above which no file fits in `checkpoint.size`. Larger ones that are held give way.
    fn largest_that_fits(&mut self, due: &[(Note, PathBuf)]) -> u64 {
        let (sizes, budget) = (
            due.iter().map(|(note, _)| note.stamp.size),
            self.config
                .checkpoint
                .bytes
                .min(self.config.retention.bytes / 2),
        );
        if due.is_empty() || self.cache.copied_bytes() + sizes.clone().sum::<u64>() <= budget {
            return u64::MAX;
        }
        let held = self.cache.all(|note| note.copied_bytes() > 0);
        let mut all: Vec<_> = sizes
            .chain(held.iter().map(|(_, note)| note.stamp.size))
            .collect();
        all.sort_unstable();
        let mut sum = 0;
        let first_too_large = all.into_iter().find(|size| {
            sum += size;
            sum > budget
        });
        let largest = first_too_large.map_or(u64::MAX, |size| size - 1);
        for (path, note) in held
            .into_iter()
            .filter(|(_, note)| note.stamp.size > largest)
        {
            self.cache
                .set(&path, Some(note.holding(&Held::Missing(Gap::TooLarge))));
        }
        largest
    }

    /// A file that was only renamed need not be read again.
    fn follow_renames(&mut self) {
        const WORTH_TRUSTING: u64 = 1 << 20;
        let identity = |stamp: &Stamp| (stamp.inode, stamp.size, stamp.modified);
        let is_gone = |it: &&Difference| self.cache.get(&it.path).is_none();
        let gone: HashMap<_, _> = self
            .differences
            .iter()
            .filter(is_gone)
            .filter_map(|it| it.before)
            .map(|note| (identity(&note.stamp), note))
            .collect();
        for path in self.unfilled.iter().filter(|_| !gone.is_empty()) {
            let Some((note, old)) = self
                .cache
                .get(path)
                .and_then(|note| Some((note, *gone.get(&identity(&note.stamp))?)))
            else {
                continue;
            };
            let moved = note.written_by(old.writer, old.is_own != 0);
            let is_trusted = old.copied_bytes() > WORTH_TRUSTING && old.is_racy == 0;
            self.cache.set(
                path,
                Some(if is_trusted {
                    moved.holding(&old.held())
                } else {
                    moved
                }),
            );
        }
    }

    /// Where a repository's refs have changed, all its notes are checked again: a commit saves files, and a reset unsaves them.
    fn find_committed(&mut self, listings: &mut Listings, grace: Duration) {
        let moves_refs = |it: &Difference| {
            is_gits(&it.path)
                && it.path.iter().any(|name| {
                    ["HEAD", "heads", "packed-refs", "reftable"]
                        .iter()
                        .any(|part| name == *part)
                })
        };
        let has_moved = self.differences.iter().any(|it| {
            moves_refs(it)
                && it.before.is_none_or(|before| {
                    Some(before.stamp) != self.cache.get(&it.path).map(|now| now.stamp)
                })
        });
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
        roots.extend((!roots.contains(&PathBuf::new())).then(PathBuf::new));
        roots.sort_by(|a, b| b.cmp(a));
        let repository_of = |path: &Path| roots.iter().position(|root| path.starts_with(root));
        let mut files = vec![Vec::new(); roots.len()];
        let settled = if has_moved {
            self.cache.all(|note| version::has_content(note.stamp.mode))
        } else {
            Vec::new()
        };
        for path in settled
            .into_iter()
            .map(|(path, _)| path)
            .chain(self.unfilled.clone())
            .filter(|path| !is_gits(path))
        {
            files[repository_of(&path).unwrap_or(0)].push(path);
        }
        for (root, mut files) in roots
            .iter()
            .zip(files)
            .filter(|(_, files)| !files.is_empty())
        {
            // Without an answer the files are copied, and those that were committed still count as that.
            let Some(Ok(committed)) = listings.remove(root).or_else(|| {
                repository::committed(&files::below(self.root, root), self.deadline + grace)
            }) else {
                continue;
            };
            let skipped = if has_moved {
                self.cache
                    .all(|note| note.held() == Held::Skipped)
                    .into_iter()
                    .map(|(path, _)| path)
                    .collect()
            } else {
                self.skipped.clone()
            };
            for tracked in skipped
                .iter()
                .filter_map(|path| path.strip_prefix(root).ok())
                .flat_map(|path| committed.at_or_below(path))
            {
                self.take_in_tracked(&root.join(tracked));
                files.push(root.join(tracked));
            }
            for path in files {
                let Some(note) = self.cache.get(&path) else {
                    continue;
                };
                let inside = if root.as_os_str().is_empty() {
                    &path
                } else {
                    path.strip_prefix(root).unwrap_or(&path)
                };
                let blob = committed.blob(inside, &note, || {
                    (Instant::now() < self.deadline).then(|| self.root.join(&path))
                });
                match blob.map(Held::Blob) {
                    Some(blob) if blob != note.held() => self
                        .cache
                        .set(&path, Some(note.written_by(0, false).holding(&blob))),
                    None if note.is_committed() => {
                        self.cache
                            .set(&path, Some(note.holding(&Held::Missing(Gap::Late))));
                        self.unfilled.push(path);
                    }
                    _ => {}
                }
            }
        }
    }
}
