//! Turning the differences between two checkpoints into records of the lines that were open meanwhile.

mod blobs;
mod files;
mod followed;
mod git;
mod moves;
mod suspects;

use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;
use reprieve_host::in_use;
use reprieve_host::process::Process;
use reprieve_host::stamp::Stamp;

use self::suspects::{Suspects, Witness};
use super::Checkpoint;
use super::scan::{Findings, is_gits};
use crate::content::Writer;
use crate::database;
use crate::notes::{Cache, Held, Note, Touches};
use crate::record::{Decider, Decision, Record};
use crate::recorder::Recorder;
use crate::version::Version;

/// One path's change.
#[derive(Clone)]
struct Changed {
    path: PathBuf,
    before: Option<Note>,
    after: Option<Note>,
    /// What it held before has gone into a commit or a stash.
    is_saved: bool,
    share_of_git: ShareOfGit,
}

/// How much of a change came from `HEAD` moving to another commit.
#[derive(Clone, Copy, PartialEq)]
enum ShareOfGit {
    Nothing,
    All,
    /// Git left this, and the line went on from there.
    UpTo(Option<Version>),
}

impl Changed {
    fn new(path: PathBuf, before: Option<Note>, after: Option<Note>) -> Self {
        Self {
            path,
            before,
            after,
            is_saved: false,
            share_of_git: ShareOfGit::Nothing,
        }
    }

    fn is_gits(&self) -> bool {
        is_gits(&self.path)
            || self.path.ends_with(".git")
                && self
                    .before
                    .or(self.after)
                    .is_some_and(|note| note.is_folder())
    }
}

/// The changes between two checkpoints, each sorted by path.
struct Changes {
    of_git: Vec<Changed>,
    of_files: Vec<Changed>,
    newly_committed: Vec<(PathBuf, Note)>,
    /// A repository has lost its objects, so what was committed has become an only copy.
    has_lost_history: bool,
}

#[derive(Default)]
struct Machine {
    running: RefCell<HashMap<String, bool>>,
}

impl Witness for Machine {
    fn changed(&self, path: &Path) -> Option<u64> {
        Some(Stamp::of(path).ok()??.changed.unsigned_abs() / 1_000_000)
    }

    fn is_running(&self, process: &str) -> bool {
        *self
            .running
            .borrow_mut()
            .entry(process.into())
            .or_insert_with(|| Process::is_running(process))
    }

    fn is_open_for_writing(&self, path: &Path) -> bool {
        reprieve_host::files::open_plain(path).is_ok_and(|file| in_use::may_be_written(&file))
    }
}

pub struct Attribution<'a> {
    checkpoint: &'a Checkpoint<'a>,
    cache: &'a mut Cache,
    writer: &'a mut Writer,
    /// One for each open line.
    recorders: Vec<Recorder<'a>>,
}

impl<'a> Attribution<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint<'a>,
        cache: &'a mut Cache,
        writer: &'a mut Writer,
    ) -> Self {
        Self {
            checkpoint,
            cache,
            writer,
            recorders: Vec::new(),
        }
    }

    /// Records the differences. Those that lie under `silent` are reprieve's own doing, and are recorded already.
    pub fn record(mut self, findings: Findings, silent: &[PathBuf]) -> Result<()> {
        if findings.differences.is_empty() {
            return Ok(());
        }
        let mut changes = self.sorted_out(findings, silent);
        let touches = Touches::read(&self.checkpoint.folder)?;
        let open = suspects::with_authors(&self.cache.state.open, &touches);
        let machine = Machine::default();
        let suspects = Suspects::among(
            &open,
            &touches,
            self.cache.state.looked.unwrap_or(0),
            &machine,
        );
        self.recorders = open
            .iter()
            .map(|open| self.checkpoint.recorder(open.line.clone()))
            .collect();
        let is_restoring = !silent.is_empty();
        if !changes.of_git.is_empty() && !is_restoring {
            for root in self.cache.state.repositories.clone() {
                // A failure here must neither cost the files their records, nor come again at every later checkpoint.
                if let Err(error) = self.record_repository(&root.0, &mut changes, &suspects) {
                    let mut recorder = self.checkpoint.nobodys_recorder();
                    let reason = format!(
                        "what changed in the history of {} is not known ({error:#})",
                        self.full(&root.0).display()
                    );
                    recorder.note(Record::Decision(Decision::notice(
                        &recorder.line,
                        &reason,
                        Decider::Gap,
                    )))?;
                }
            }
        }
        self.record_added_worktrees(&changes.of_git, &suspects)?;
        add_records_of_work_trees(&changes.of_git, &mut changes.of_files);
        self.add_settings(&mut changes);
        self.add_database_mates(&mut changes.of_files);
        let blobs = self.fetch_blobs(&changes, &suspects)?;
        Ok(self.record_files(&changes.of_files, &blobs, &suspects)?)
    }

    fn sorted_out(&self, findings: Findings, silent: &[PathBuf]) -> Changes {
        let mut first = BTreeMap::new();
        for difference in findings.differences {
            first.entry(difference.path).or_insert(difference.before);
        }
        let silent: HashSet<_> = silent.iter().map(PathBuf::as_path).collect();
        let (of_git, of_files) = first
            .into_iter()
            .map(|(path, before)| Changed::new(path.clone(), before, self.cache.get(&path)))
            .filter(|it| !it.before.iter().chain(&it.after).any(Note::is_in_an_image))
            .filter(|it| is_real(it) || is_gits(&it.path) && it.path.ends_with("description"))
            .filter(|it| !it.path.ancestors().any(|above| silent.contains(above)))
            .partition(Changed::is_gits);
        Changes {
            of_git,
            of_files,
            newly_committed: findings.newly_committed,
            has_lost_history: false,
        }
    }

    fn full(&self, path: &Path) -> PathBuf {
        reprieve_host::files::below(&self.checkpoint.root, path)
    }

    /// The work trees inside the project that agents have used as projects, and whose files are their own.
    fn inner_projects(&self) -> Vec<PathBuf> {
        let roots = self
            .cache
            .state
            .repositories
            .iter()
            .map(|root| &root.0)
            .filter(|root| !root.as_os_str().is_empty());
        let is_a_project = |root: &&PathBuf| {
            let full = self.full(root);
            self.checkpoint.store.checkpoint_folder(&full).exists() && full.join(".git").exists()
        };
        roots.filter(is_a_project).cloned().collect()
    }

    /// A database that has no image makes sense only with its logs, so all are recorded if one has changed.
    fn add_database_mates(&self, changed: &mut Vec<Changed>) {
        let is_changed = |path: &PathBuf| changed.binary_search_by(|it| it.path.cmp(path)).is_ok();
        let note_of = |path: &PathBuf| {
            self.cache
                .get(path)
                .filter(|note| !note.is_folder() && !note.is_in_an_image())
        };
        let mut mates = Vec::new();
        for parts in changed.iter().map(|it| database::parts(&it.path)) {
            let [main, logs @ ..] = &parts;
            if note_of(main).is_some()
                && logs
                    .iter()
                    .any(|log| note_of(log).is_some() || is_changed(log))
            {
                let unchanged = parts
                    .iter()
                    .filter(|path| !is_changed(path) && note_of(path).is_some());
                mates.extend(
                    unchanged.map(|path| Changed::new(path.clone(), note_of(path), note_of(path))),
                );
            }
        }
        merge(changed, mates.into_iter());
    }
}

/// A linked work tree is of use only with git's record of it, so one that is removed takes that along.
fn add_records_of_work_trees(of_git: &[Changed], of_files: &mut Vec<Changed>) {
    let is_record = |it: &&Changed| {
        it.after.is_none()
            && it
                .path
                .parent()
                .is_some_and(|all| all.ends_with(".git/worktrees"))
    };
    for record in of_git.iter().filter(is_record) {
        let parts = of_git.iter().filter(|it| it.path.starts_with(&record.path));
        merge(
            of_files,
            parts.map(|it| Changed {
                is_saved: true,
                ..it.clone()
            }),
        );
    }
}

fn merge(changed: &mut Vec<Changed>, more: impl Iterator<Item = Changed>) {
    changed.extend(more);
    changed.sort_by(|a, b| a.path.cmp(&b.path));
    changed.dedup_by(|a, b| a.path == b.path);
}

/// False where only a stamp has changed.
fn is_real(changed: &Changed) -> bool {
    match (changed.before, changed.after) {
        (Some(before), Some(after)) if before.stamp.mode == after.stamp.mode => {
            match (before.held(), after.held()) {
                (old @ Held::Copy(_), new @ Held::Copy(_))
                | (old @ Held::Blob(_), new @ Held::Blob(_)) => old != new,
                (Held::Plain, _) => false,
                (Held::Missing(_), _) | (_, Held::Missing(_)) => {
                    (before.stamp.size, before.stamp.modified, before.stamp.inode)
                        != (after.stamp.size, after.stamp.modified, after.stamp.inode)
                }
                _ => before.stamp != after.stamp,
            }
        }
        (before, after) => before.is_some() || after.is_some(),
    }
}
