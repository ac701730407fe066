//! Carrying a plan out.
//!
//! Invariants:
//!
//! - Whatever is replaced is kept first, under an entry of its own. Each file changes whole or not at all.
//! - What is missing comes back before anything is taken away, so a kill leaves each file under some name.
//! - A file that has changed since the plan was made is not touched.
//! - Only what was written and checked is marked as mended.

mod disk;
mod files;
mod git;
mod resources;
mod write;

use std::collections::{BTreeMap, HashSet};
use std::path::{Path, PathBuf};

use reprieve_host::clock;
use reprieve_host::debug_log::OrLog;

pub use self::disk::Disk;
use self::files::Placing;
pub(crate) use self::write::{Blobs, create};
use crate::plan::{Plan, Planner, ResourceStep, Step};
use crate::record::Record;
use crate::recorder::Recorder;
use crate::trash;

type Failures = Vec<(PathBuf, anyhow::Error)>;

impl Plan {
    /// `disk` is the one that the plan was made with. Afterwards the steps say what was done.
    pub fn apply(&mut self, disk: &Disk, recorder: &mut Recorder) {
        let mut failures = Failures::new();
        let mut repositories = Vec::new();
        for git in std::mem::take(&mut self.repositories) {
            match git.prepare(recorder) {
                Ok(()) => repositories.push(git),
                Err(error) => failures.push((git.repo.root, error)),
            }
        }
        // Its files would no longer fit the repository.
        if failures.is_empty() {
            let mut placing = Placing::new(&self.wanted, disk, recorder);
            failures = placing.run();
            self.steps.append(&mut placing.remarks);
        } else {
            self.steps.clear();
            self.sources.clear();
            self.resources.clear();
            repositories.clear();
        }
        for git in &repositories {
            if let Err(error) = git.apply(&self.wanted) {
                failures.push((git.repo.root.clone(), error));
            }
        }
        for entry in std::mem::take(&mut self.postponed) {
            let disk = Disk::default();
            let mut later = Planner::in_mode(&disk, self.mode).undo(&[entry]);
            later.undone.clear();
            later.apply(&disk, recorder);
            self.steps.append(&mut later.steps);
        }
        self.apply_resources(recorder);
        self.steps.extend(git::verify_histories(&self.wanted));
        recorder.command_ended();
        recorder.finish();
        self.mark_as_mended(recorder, &failures);

        let failed: HashSet<_> = failures.iter().map(|(path, _)| &**path).collect();
        self.steps
            .retain(|step| step.target().is_none_or(|path| !failed.contains(path)));
        self.steps.extend(
            failures
                .into_iter()
                .map(|(path, error)| Step::Failed(path, format!("{error:#}"))),
        );
    }

    fn mark_as_mended(&self, recorder: &Recorder, failures: &Failures) {
        let mut failed: HashSet<&Path> = failures.iter().map(|(path, _)| &**path).collect();
        for step in &self.steps {
            if let Step::Alongside(original, spare, _) = step
                && failed.contains(&**spare)
            {
                failed.insert(original);
            }
        }
        let above_a_failure: HashSet<_> = failed.iter().flat_map(|path| path.ancestors()).collect();
        let is_failed = |path: &Path| {
            above_a_failure.contains(path)
                || path
                    .ancestors()
                    .any(|above| failed.contains(above) && self.wanted.contains_key(above))
        };
        let mut marks = BTreeMap::<&str, Vec<Record>>::new();
        for source in self
            .sources
            .iter()
            .filter(|source| !is_failed(&source.path))
        {
            if let Some(kept) = &source.trashed {
                clear_out(kept, &source.key);
            }
            let records = marks.entry(&source.line.id).or_default();
            records.push(Record::Restored {
                key: source.key.clone(),
            });
        }
        // A failure may be mended, so then the entry stays the one that a plain `undo` takes.
        if failures.is_empty()
            && !self.steps.iter().any(|step| {
                matches!(
                    step,
                    Step::Failed(..) | Step::Resource(_, ResourceStep::Failed(_))
                )
            })
        {
            for line in &self.undone {
                let by = recorder.has_kept().then(|| recorder.line.id.clone());
                let records = marks.entry(&line.id).or_default();
                records.push(Record::Undone {
                    at: clock::now(),
                    by,
                });
            }
        }
        // Latest first, as they were planned. After a kill the oldest are left, and those find their files as they were.
        let planned = self.sources.iter().map(|source| &source.line);
        for line in planned.chain(&self.undone) {
            let Some(records) = marks.remove(&*line.id) else {
                continue;
            };
            let mut marker = recorder.for_line(line);
            // Without its marks the plan is made again, and finds nothing left to do.
            for record in records {
                marker.note(record).or_log();
            }
        }
    }
}

/// Gives up a place in the trash, if only empty folders are left in it.
fn clear_out(kept: &Path, key: &str) {
    use reprieve_host::files;
    let is_empty = !files::exists(kept)
        || files::walk(kept).all(|entry| entry.is_ok_and(|(_, metadata)| metadata.is_dir()));
    if is_empty && trash::is_ours(kept, key) && files::remove(kept).is_ok() {
        trash::release(kept);
    }
}
