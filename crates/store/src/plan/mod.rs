//! The one planner behind `undo`, `restore` and `rewind`. It only reads; [`Plan::apply`] writes.
//!
//! Each path has three versions: before the line, after it, and now. What is as the line left it is replaced. Later work
//! stays: text is merged where the changes do not touch, and otherwise the old version goes alongside.
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use crate::plan::churn::Churn;
use crate::plan::git::GitPlan;
use crate::{Entry, Harm, Item, Line, Observed, Origin, PathBuf, SavedItem, Version, version};

mod apply;
mod churn;
mod files;
mod git;
mod git_apply;
mod thing;

pub use self::thing::Thing;

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Mode {
    /// Gives back what was destroyed.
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

#[derive(Debug, Clone)]
pub enum Step {
    Restored(PathBuf),
    /// What the command had left there is kept.
    Replaced(PathBuf),
    /// The line's change is taken out, and later ones stay.
    Merged(PathBuf),
    /// Later work is in the way, so the old version goes to the second path.
    Alongside(PathBuf, PathBuf),
    MovedBack(PathBuf, PathBuf),
    Removed(PathBuf),
    /// It stays as it is, for this reason.
    Left(PathBuf, &'static str),
    Unchanged(PathBuf),
    Git(String),
    /// No longer in its store.
    Gone(PathBuf),
    /// No checkpoint covered it.
    NeverKept(PathBuf),
    Failed(PathBuf, String),
}

/// An item that the plan deals with.
struct Source {
    line: Line,
    key: String,
    path: PathBuf,
    /// Its place in a trash, to be given up once it is empty.
    trashed: Option<PathBuf>,
}

pub struct Plan {
    mode: Mode,
    /// What is to be at each path. Any other stays as it is on the disk.
    wanted: BTreeMap<PathBuf, Thing>,
    /// Where the contents of a folder go when something else has its place.
    diverted: HashMap<PathBuf, PathBuf>,
    /// Where the old version of a path goes when later work is in the way.
    spares: HashMap<PathBuf, PathBuf>,
    /// The paths that the entry in hand has been given back so far. A version from earlier in that line may replace them.
    placed: HashSet<PathBuf>,
    /// The paths whose version at some time has been chosen.
    restored_paths: HashSet<PathBuf>,
    repositories: Vec<GitPlan>,
    churn: Churn,
    /// Git items whose repository is there only once the files are back, by entry and key.
    postponed: Vec<(Entry, String)>,
    sources: Vec<Source>,
    /// The entries that are wholly taken back.
    undone: Vec<Line>,
    pub steps: Vec<Step>,
}

impl Plan {
    pub fn new(mode: Mode) -> Self {
        let (
            wanted,
            diverted,
            placed,
            restored_paths,
            repositories,
            postponed,
            sources,
            undone,
            steps,
        ) = Default::default();
        Self {
            mode,
            spares: HashMap::new(),
            churn: Churn::default(),
            wanted,
            diverted,
            placed,
            restored_paths,
            repositories,
            postponed,
            sources,
            undone,
            steps,
        }
    }

    /// Takes back all that these entries did at or below `paths`, or anywhere. They are given latest first.
    pub fn rewind(entries: &[Entry], paths: &[PathBuf]) -> Self {
        let mut plan = Self {
            churn: Churn::of(entries),
            ..Self::new(Mode::Rewind)
        };
        entries
            .iter()
            .for_each(|entry| plan.take_back(entry, paths));
        plan.drop_records_of_absent_work_trees();
        plan.settle();
        plan
    }

    /// Without its folder, git's record of a linked work tree only locks a branch.
    fn drop_records_of_absent_work_trees(&mut self) {
        let pointers: Vec<_> = self
            .wanted
            .iter()
            .filter(|(path, _)| {
                path.ends_with("gitdir")
                    && path
                        .ancestors()
                        .nth(2)
                        .is_some_and(|all| all.ends_with(".git/worktrees"))
            })
            .filter_map(|(path, thing)| {
                Some((
                    path.parent()?.to_path_buf(),
                    PathBuf::from(String::from_utf8(thing.text()?).ok()?.trim_end()),
                ))
            })
            .collect();
        for (record, dot_git) in pointers {
            if self
                .now(&record.join(dot_git))
                .is_ok_and(|now| now.is_absent())
                && Thing::at(&record).is_ok_and(|now| now.is_absent())
            {
                self.wanted.retain(|path, _| !path.starts_with(&record));
            }
        }
    }

    /// Takes back one entry, or only what it did at or below `paths`. Entries are given latest first.
    pub fn take_back(&mut self, entry: &Entry, paths: &[PathBuf]) {
        self.placed.clear();
        let context = files::Context::new(entry, self);
        let paths = &*with_former_names(entry, paths);
        for saved in entry.pending().rev() {
            let (place, result) = match saved {
                SavedItem::File(item)
                    if paths.is_empty()
                        || paths.iter().any(|path| item.path.0.starts_with(path)) =>
                {
                    (&item.path.0, self.reverse_item(item, &context))
                }
                SavedItem::File(item) => {
                    let mut inside = paths.iter().filter(|path| item.holds(path));
                    (
                        &item.path.0,
                        inside
                            .try_for_each(|path| self.reverse_part(item, path, path, &context))
                            .map(|()| false),
                    )
                }
                SavedItem::Git(git, after) if paths.is_empty() => {
                    (&git.root.0, self.reverse_git(entry, git, after.as_ref()))
                }
                SavedItem::Git(..) => continue,
            };
            match result {
                Ok(true) => self.note_source(entry, saved, place),
                Ok(false) => {}
                Err(error) => self
                    .steps
                    .push(Step::Failed(place.clone(), format!("{error:#}"))),
            }
        }
        self.undone
            .extend(paths.is_empty().then(|| entry.line.clone()));
    }

    fn note_source(&mut self, entry: &Entry, saved: &SavedItem, path: &Path) {
        let trashed = if let SavedItem::File(Item {
            trashed: true,
            kept: Some(kept),
            ..
        }) = saved
        {
            Some(kept.0.clone())
        } else {
            None
        };
        self.sources.push(Source {
            line: entry.line.clone(),
            key: saved.key().into(),
            path: path.into(),
            trashed,
        });
    }

    /// Gets back an entry's version of `path`, which may lie inside an item or hold several. `to` is a folder to put it in
    /// instead.
    pub fn restore(&mut self, entry: &Entry, path: &Path, to: Option<&Path>, restoring: Restoring) {
        let only_missing = restoring == Restoring::OnlyMissing;
        self.placed.clear();
        let context = files::Context {
            only_missing,
            replaces_all: restoring == Restoring::AsItWas,
            ..files::Context::new(entry, self)
        };
        let mates = version::database_files(path);
        let concerned = entry.items().filter(|item| {
            item.concerns(path) || context.is_database(path) && mates.contains(&item.path.0)
        });
        // The first item for a path has it as it was before the whole line.
        let first: BTreeMap<_, _> = concerned.rev().map(|item| (&item.path.0, item)).collect();
        for item in first.into_values() {
            let whole = if path.starts_with(&item.path.0) {
                path
            } else {
                &item.path.0
            };
            let destination = to
                .zip(whole.strip_prefix(path.parent().unwrap_or(path)).ok())
                .map_or(whole.into(), |(to, name)| to.join(name));
            let is_restored = !item.is_available() && entry.restored.contains(&item.key);
            let result = match () {
                () if restoring == Restoring::AsItWas
                    && !self.restored_paths.insert(destination.clone()) =>
                {
                    Ok(false)
                }
                () if is_restored && !only_missing && destination.symlink_metadata().is_ok() => {
                    self.steps.push(Step::Unchanged(destination));
                    Ok(false)
                }
                () if item.existed() && !item.is_available() && (only_missing || is_restored) => {
                    Ok(false)
                }
                // A file that was only renamed is not missing.
                () if only_missing
                    && item.origin != Origin::Kept
                    && item.harm() == Harm::None
                    && item.saved.is_some_and(|saved| !saved.is_folder()) =>
                {
                    Ok(false)
                }
                () if destination == item.path.0 => self.reverse_item(item, &context),
                () if item.existed() => self
                    .reverse_part(item, whole, &destination, &context)
                    .map(|()| false),
                () => Ok(false),
            };
            match result {
                Ok(true) if !only_missing || self.placed.contains(whole) => {
                    self.note_source(entry, &SavedItem::File(item.clone()), whole)
                }
                Ok(_) => {}
                Err(error) => self
                    .steps
                    .push(Step::Failed(whole.into(), format!("{error:#}"))),
            }
        }
    }

    /// Drops what the entries' changes cancel out, and leaves one step for each path.
    fn settle(&mut self) {
        self.wanted.retain(|path, thing| {
            !(thing.is_absent() && Thing::at(path).is_ok_and(|now| now.is_absent()))
        });
        let merged: HashSet<_> = self
            .steps
            .iter()
            .filter_map(|step| {
                if let Step::Merged(path) = step {
                    Some(path.clone())
                } else {
                    None
                }
            })
            .collect();
        let (mut seen, mut steps) = (HashSet::new(), std::mem::take(&mut self.steps));
        steps.reverse();
        steps.retain_mut(|step| match step {
            Step::Restored(path)
            | Step::Replaced(path)
            | Step::Merged(path)
            | Step::Removed(path) => {
                let is_due = path
                    .ancestors()
                    .any(|above| self.wanted.contains_key(above))
                    && seen.insert(path.clone());
                if let Step::Replaced(path) = step
                    && merged.contains(path)
                {
                    *step = Step::Merged(path.clone());
                }
                is_due
            }
            Step::Left(path, _) => seen.insert(path.clone()),
            Step::Alongside(_, spare) => {
                self.wanted.contains_key(spare)
                    || spare.symlink_metadata().is_ok()
                    || self
                        .repositories
                        .iter()
                        .any(|git| git.spares.iter().any(|(_, own)| own == spare))
            }
            Step::Unchanged(_) => false,
            _ => true,
        });
        self.steps.extend(steps.into_iter().rev());
    }

    /// The lines that it draws on.
    pub fn lines(&self) -> BTreeMap<&str, &Line> {
        self.sources
            .iter()
            .map(|source| &source.line)
            .chain(&self.undone)
            .map(|line| (&*line.id, line))
            .collect()
    }

    /// The paths that it would write.
    pub fn paths(&self) -> Vec<PathBuf> {
        self.wanted.keys().cloned().collect()
    }

    pub fn changes_nothing(&self) -> bool {
        self.wanted.is_empty() && self.repositories.iter().all(GitPlan::is_empty)
    }

    pub fn has_failed(&self) -> bool {
        self.steps
            .iter()
            .any(|step| matches!(step, Step::Failed(..) | Step::Gone(_) | Step::NeverKept(_)))
    }
}

/// To take away only a file's new name would leave it nowhere.
fn with_former_names(entry: &Entry, paths: &[PathBuf]) -> Vec<PathBuf> {
    let is_chosen = |item: &&Item| paths.iter().any(|path| item.path.0.starts_with(path));
    let content = |version: Version| version.content.filter(|_| version.size > 0);
    let left = |item: &Item| {
        if let Observed::Version(left) = item.left {
            content(left)
        } else {
            None
        }
    };
    let arrived: HashSet<_> = entry.items().filter(is_chosen).filter_map(left).collect();
    let has_moved = |item: &&Item| {
        item.left == Observed::Nothing
            && item
                .saved
                .and_then(content)
                .is_some_and(|hash| arrived.contains(&hash))
    };
    paths
        .iter()
        .cloned()
        .chain(
            entry
                .items()
                .filter(has_moved)
                .map(|item| item.path.0.clone()),
        )
        .collect()
}
