//! The one planner behind `undo`, `restore` and `rewind`. It does no I/O: it asks a [`Present`], and `restore` writes.
//!
//! Each change has three versions: before it, after it, and now. Changes are taken back latest first, by their
//! numbers, and each sees as "now" what the later ones have planned.
//!
//! | Now | Then |
//! |---|---|
//! | As before | Nothing happens |
//! | As the change left it, or absent | The old version comes back |
//! | Text that has changed elsewhere | The change is merged out |
//! | Anything else, or in use | It stays, and the old version goes alongside |
//!
//! So if a line turns `a` into `b` and a person then writes `c`, the file keeps `c` and `a` lies beside it.
//! A change counts as mended only if it was taken back.

mod churn;
mod commits;
mod context;
mod files;
mod git;
mod hunks;
mod overlay;
mod present;
mod resources;
mod rewind;
mod spares;
mod step;
#[cfg(test)]
mod tests;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};

use anyhow::Result;

use self::churn::Churn;
use self::context::Context;
pub(crate) use self::git::GitPlan;
pub use self::hunks::Hunk;
pub use self::present::{Present, Repositories, Survey};
pub(crate) use self::resources::ResourcePlan;
pub use self::rewind::Scope;
pub use self::step::{GitStep, Reason, ResourceStep, Step};
use crate::database;
use crate::entry::{Entry, SavedItem};
use crate::record::{Item, Line, Origin};
use crate::thing::Thing;
use crate::version::Harm;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub(crate) enum Mode {
    /// Gives back what was destroyed.
    #[default]
    Undo,
    /// Also takes away what was made.
    Rewind,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Restoring {
    Usual,
    /// Whatever is there stays, without a word.
    OnlyMissing,
    /// Whatever is there is replaced, and of several entries the first one given decides.
    AsItWas,
}

/// A change that the plan takes back.
pub(crate) struct Source {
    pub line: Line,
    pub key: String,
    pub path: PathBuf,
    /// Its place in a trash, to be given up once it is empty.
    pub trashed: Option<PathBuf>,
}

#[derive(Default)]
pub struct Plan {
    pub(crate) mode: Mode,
    /// What is to be at each path. Any other stays as it is on the disk.
    pub(crate) wanted: BTreeMap<PathBuf, Thing>,
    pub(crate) repositories: Vec<GitPlan>,
    pub(crate) resources: Vec<ResourcePlan>,
    /// Entries with one git item each, whose repository is there only once the files are back.
    pub(crate) postponed: Vec<Entry>,
    pub(crate) sources: Vec<Source>,
    /// The entries that are wholly taken back.
    pub(crate) undone: Vec<Line>,
    /// The paths that no line named. They are put down to one only because they changed while it ran.
    inferred: HashSet<PathBuf>,
    pub steps: Vec<Step>,
}

pub struct Planner<'p> {
    present: &'p dyn Present,
    plan: Plan,
    /// Changes that are in doubt are taken back too.
    takes_doubtful: bool,
    /// Where the contents of a folder go when something else has its place.
    diverted: HashMap<PathBuf, PathBuf>,
    /// Where the old version of a path goes when later work is in the way.
    spares: HashMap<PathBuf, PathBuf>,
    /// The paths that the entry in hand has been given back so far. A version from earlier in that line may replace them.
    placed: HashSet<PathBuf>,
    /// The paths whose version at some time has been chosen.
    chosen: HashSet<PathBuf>,
    churn: Churn,
    landings: commits::Landings,
    /// The entries of which something is not taken back.
    unmended: HashSet<String>,
}

impl<'p> Planner<'p> {
    pub fn new(present: &'p dyn Present) -> Self {
        Self::in_mode(present, Mode::Undo)
    }

    pub(crate) fn in_mode(present: &'p dyn Present, mode: Mode) -> Self {
        Self {
            present,
            plan: Plan {
                mode,
                ..Plan::default()
            },
            takes_doubtful: mode == Mode::Undo,
            diverted: HashMap::new(),
            spares: HashMap::new(),
            placed: HashSet::new(),
            chosen: HashSet::new(),
            churn: Churn::default(),
            landings: commits::Landings::default(),
            unmended: HashSet::new(),
        }
    }

    pub fn finish(mut self) -> Plan {
        self.reopen_folders();
        self.plan
            .undone
            .retain(|line| !self.unmended.contains(&line.id));
        self.plan
    }

    /// Takes back what these entries destroyed. They are given latest first.
    pub fn undo(mut self, entries: &[Entry]) -> Plan {
        for entry in entries {
            self.placed.clear();
            let context = Context::new(entry, &mut self);
            for saved in entry.pending().rev() {
                self.reverse(entry, saved, &[], &context);
            }
            self.plan.undone.push(entry.line.clone());
        }
        self.finish()
    }

    /// Takes back one change, as far as it lies at or below `paths`. With none, all of it.
    fn reverse(&mut self, entry: &Entry, saved: &SavedItem, paths: &[PathBuf], context: &Context) {
        let is_mended = match saved {
            SavedItem::File(item)
                if item.origin == Origin::Followed && !self.landings.follows_back(&item.path.0) =>
            {
                return;
            }
            SavedItem::File(item)
                if paths.is_empty() || paths.iter().any(|path| item.path.0.starts_with(path)) =>
            {
                self.reverse_item(item, context)
            }
            SavedItem::File(item) => {
                let mut inside = paths.iter().filter(|path| item.concerns(path));
                inside
                    .try_for_each(|path| self.reverse_part(item, path, path, context))
                    .map(|()| false)
            }
            SavedItem::Git(git, after) if paths.is_empty() => {
                self.reverse_git(entry, git, after.as_ref())
            }
            SavedItem::Resource(item) if paths.is_empty() => Ok(self.reverse_resource(entry, item)),
            SavedItem::Git(..) | SavedItem::Resource(_) => Ok(false),
        };
        self.note_outcome(entry, saved, saved.path(), is_mended);
    }

    fn note_outcome(
        &mut self,
        entry: &Entry,
        saved: &SavedItem,
        path: &Path,
        is_mended: Result<bool>,
    ) {
        match is_mended {
            Ok(true) => self.plan.sources.push(Source {
                line: entry.line.clone(),
                key: saved.key().into(),
                path: path.into(),
                trashed: match saved {
                    SavedItem::File(Item {
                        trashed: true,
                        kept: Some(kept),
                        ..
                    }) => Some(kept.0.clone()),
                    _ => None,
                },
            }),
            Ok(false) if self.plan.mode == Mode::Rewind => {
                self.unmended.insert(entry.line.id.clone());
            }
            Ok(false) => {}
            Err(error) => self
                .plan
                .steps
                .push(Step::Failed(path.into(), format!("{error:#}"))),
        }
    }

    /// Gets back an entry's version of `path`, which may lie inside an item or hold several. `to` is a folder to put it in
    /// instead. False if the entry adds nothing to the plan.
    pub fn restore(
        &mut self,
        entry: &Entry,
        path: &Path,
        to: Option<&Path>,
        restoring: Restoring,
    ) -> bool {
        let steps = self.plan.steps.len();
        self.placed.clear();
        let mut context = Context::new(entry, self);
        context.restoring = restoring;
        let mates = if context.databases.contains_key(path) {
            database::parts(path).to_vec()
        } else {
            Vec::new()
        };
        let concerned = entry
            .items()
            .filter(|item| item.concerns(path) || mates.contains(&item.path.0));
        // The first item for a path has it as it was before the whole line.
        let first: BTreeMap<_, _> = concerned.rev().map(|item| (&item.path.0, item)).collect();
        for item in first.into_values() {
            let whole = if path.starts_with(&item.path.0) {
                path
            } else {
                &item.path.0
            };
            let name = whole.strip_prefix(path.parent().unwrap_or(path)).ok();
            let destination = to
                .zip(name)
                .map_or(whole.into(), |(to, name)| to.join(name));
            let is_mended = self.restore_item(entry, item, whole, &destination, &context);
            let is_mended = is_mended.map(|is_mended| {
                is_mended && (restoring != Restoring::OnlyMissing || self.placed.contains(whole))
            });
            self.note_outcome(entry, &SavedItem::File(item.clone()), whole, is_mended);
        }
        self.plan.steps.len() > steps
    }

    fn restore_item(
        &mut self,
        entry: &Entry,
        item: &Item,
        whole: &Path,
        destination: &Path,
        context: &Context,
    ) -> Result<bool> {
        if context.restoring == Restoring::AsItWas && !self.chosen.insert(destination.into()) {
            return Ok(false);
        }
        let is_lacking = item.existed() && self.present.before(item, &item.path.0).is_none();
        let was_restored = is_lacking && entry.restored.contains(&item.key);
        let was_renamed = item.origin != Origin::Kept
            && item.harm() == Harm::None
            && item.saved.is_some_and(|saved| !saved.is_folder());
        if context.restoring == Restoring::OnlyMissing && (is_lacking || was_renamed) {
            return Ok(false);
        }
        if was_restored {
            if self.present.exists(destination) {
                self.plan.steps.push(Step::Unchanged(destination.into()));
            }
            Ok(false)
        } else if destination == item.path.0 {
            self.reverse_item(item, context)
        } else if item.existed() {
            self.reverse_part(item, whole, destination, context)
                .map(|()| false)
        } else {
            Ok(false)
        }
    }
}

impl Plan {
    /// The lines that it draws on.
    pub fn lines(&self) -> BTreeMap<&str, &Line> {
        let lines = self
            .sources
            .iter()
            .map(|source| &source.line)
            .chain(&self.undone);
        lines.map(|line| (&*line.id, line)).collect()
    }

    /// The paths that it would write.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.wanted.keys().cloned().collect()
    }

    pub fn is_inferred(&self, path: &Path) -> bool {
        self.inferred.contains(path)
    }

    pub fn changes_nothing(&self) -> bool {
        self.wanted.is_empty()
            && self.resources.is_empty()
            && self.repositories.iter().all(GitPlan::is_empty)
    }

    pub fn has_failed(&self) -> bool {
        self.steps.iter().any(Step::is_failure)
    }
}
