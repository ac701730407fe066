//! Taking back the changes of many lines, in the order in which they were made.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use reprieve_host::files::below;

use super::churn::Churn;
use super::context::Context;
use super::{Mode, Plan, Planner, Present, Step};
use crate::entry::{Entry, SavedItem};
use crate::record::{Item, Observed, Origin};
use crate::version::Version;

/// How much of its entries a rewind takes back.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    /// Only what lies at or below these. With none, everything.
    pub paths: Vec<PathBuf>,
    /// Also what someone else may have done.
    pub takes_doubtful: bool,
    pub keeps_commits: bool,
    /// The worktrees that the lines themselves have added.
    pub added_worktrees: Vec<PathBuf>,
}

/// The pending changes, latest first, in runs that each belong to one entry.
fn in_order(entries: &[Entry]) -> Vec<(&Entry, Vec<&SavedItem>)> {
    let mut changes = Vec::new();
    for (which, entry) in entries.iter().enumerate() {
        for (at, (start, saved)) in entry
            .by_start()
            .enumerate()
            .filter(|(_, (_, saved))| !entry.restored.contains(saved.key()))
        {
            changes.push((start, which, at, saved));
        }
    }
    changes.sort_by_key(|(seq, which, ..)| (Reverse(*seq), *which));
    let mut runs = Vec::new();
    for run in changes.chunk_by_mut(|a, b| a.1 == b.1) {
        run.sort_by_key(|(_, _, at, _)| Reverse(*at));
        runs.push((
            &entries[run[0].1],
            run.iter().map(|(.., saved)| *saved).collect(),
        ));
    }
    runs
}

/// To take away only a file's new name would leave it nowhere.
fn with_former_names(entry: &Entry, paths: &[PathBuf]) -> Vec<PathBuf> {
    let is_chosen = |item: &&Item| paths.iter().any(|path| item.path.0.starts_with(path));
    let arrived: HashSet<_> = entry
        .items()
        .filter(is_chosen)
        .filter_map(|item| item.left.version()?.identity())
        .collect();
    let has_moved = |item: &&Item| {
        item.left == Observed::Nothing
            && item
                .saved
                .as_ref()
                .and_then(Version::identity)
                .is_some_and(|id| arrived.contains(&id))
    };
    let former = entry
        .items()
        .filter(has_moved)
        .map(|item| item.path.0.clone());
    paths.iter().cloned().chain(former).collect()
}

impl<'p> Planner<'p> {
    /// The entries are given latest first.
    pub fn rewind(present: &'p dyn Present, mut entries: Vec<Entry>, scope: &Scope) -> Plan {
        let mut planner = Self::in_mode(present, Mode::Rewind);
        planner.takes_doubtful = scope.takes_doubtful;
        planner.drop_passing_worktrees(&mut entries, &scope.added_worktrees);
        planner.follow_merged_worktrees(&mut entries);
        planner.churn = Churn::of(&entries);
        planner.plan_commits(&entries, scope);
        let mut contexts = HashMap::new();
        for (entry, run) in in_order(&entries) {
            planner.placed.clear();
            let (context, paths) = contexts.entry(&entry.line.id).or_insert_with(|| {
                (
                    Context::new(entry, &mut planner),
                    with_former_names(entry, &scope.paths),
                )
            });
            for saved in run {
                planner.reverse(entry, saved, paths, context);
            }
        }
        let is_inferred = |item: &&Item| {
            matches!(item.origin, Origin::Seen | Origin::Overlapped) && !item.is_named
        };
        planner.plan.inferred = entries
            .iter()
            .flat_map(Entry::items)
            .filter(is_inferred)
            .map(|item| item.path.0.clone())
            .collect();
        if scope.paths.is_empty() {
            planner
                .plan
                .undone
                .extend(entries.iter().map(|entry| entry.line.clone()));
        }
        planner.drop_records_of_absent_work_trees();
        planner.settle();
        planner.finish()
    }

    /// A worktree that the lines added and removed again comes back only for someone else's work in it.
    fn drop_passing_worktrees(&self, entries: &mut [Entry], added: &[PathBuf]) {
        for worktree in added {
            let has_harmed_others = |entry: &Entry| {
                entry
                    .items()
                    .any(|item| item.path.0.starts_with(worktree) && item.is_at_stake(&entry.line))
            };
            let is_a_project = |entry: &Entry| entry.line.project.0 == *worktree;
            if self.present.exists(worktree)
                || entries
                    .iter()
                    .any(|entry| has_harmed_others(entry) || is_a_project(entry))
            {
                continue;
            }
            for entry in entries.iter_mut() {
                entry
                    .saved
                    .retain(|saved| !saved.path().starts_with(worktree));
            }
        }
    }

    /// What was done in a worktree that has since been merged and removed is now in the main one.
    fn follow_merged_worktrees(&self, entries: &mut [Entry]) {
        let worktrees: HashSet<_> = entries
            .iter()
            .filter_map(|entry| Some((entry.line.project.0.clone(), entry.main_worktree.clone()?)))
            .collect();
        for (worktree, main) in worktrees {
            let is_removed_here = |entry: &Entry| {
                entry
                    .items()
                    .any(|item| item.concerns(&worktree.join(".git")))
            };
            if self.present.exists(&worktree) || entries.iter().any(is_removed_here) {
                continue;
            }
            let is_merged = self.is_merged(entries, &worktree, &main);
            for entry in entries.iter_mut() {
                for saved in &mut entry.saved {
                    if let SavedItem::File(item) = saved
                        && is_merged
                        && let Ok(inside) = item.path.0.strip_prefix(&worktree)
                    {
                        item.path.0 = below(&main, inside);
                    }
                }
            }
        }
    }

    /// Whether the main worktree has the last commit that was made in this one, or all that it changed.
    fn is_merged(&self, entries: &[Entry], worktree: &Path, main: &Path) -> bool {
        let git = self.present.git();
        let mut own = entries
            .iter()
            .flat_map(|entry| entry.git_items().rev())
            .filter(|(item, _)| item.root.0 == worktree);
        let tip = own
            .find_map(|(item, after)| after?.head.clone().filter(|head| item.made.contains(head)));
        let is_reached = tip.zip(git.at(main)).is_some_and(|(tip, repo)| {
            git.commits_only_in(&repo, &[tip], &["HEAD".into()])
                .is_ok_and(|only| only.is_empty())
        });
        // A squash leaves no commit to find, and neither does one that a person made.
        let has_arrived = |item: &Item| {
            let Some((inside, after)) = item
                .path
                .0
                .strip_prefix(worktree)
                .ok()
                .zip(crate::thing::Thing::after(item))
            else {
                return false;
            };
            let is_a_file = item
                .left
                .version()
                .is_some_and(|left| left.is_file() && left.size > 0);
            is_a_file
                && item.origin != Origin::Followed
                && self
                    .present
                    .at(&main.join(inside))
                    .is_ok_and(|now| self.present.are_same(&after, &now))
        };
        is_reached || entries.iter().flat_map(Entry::items).any(has_arrived)
    }

    /// Without its folder, git's record of a linked work tree only locks a branch.
    fn drop_records_of_absent_work_trees(&mut self) {
        let mut records = Vec::new();
        for (path, thing) in self
            .plan
            .wanted
            .iter()
            .filter(|(path, _)| crate::git::is_worktree_pointer(path))
        {
            let target = self
                .present
                .text(thing)
                .and_then(|text| String::from_utf8(text).ok());
            records.extend(path.parent().map(PathBuf::from).zip(target));
        }
        for (record, dot_git) in records {
            if self
                .now(&record.join(dot_git.trim_end()))
                .is_ok_and(|now| now.is_absent())
                && !self.present.exists(&record)
            {
                self.plan
                    .wanted
                    .retain(|path, _| !path.starts_with(&record));
            }
        }
    }

    /// Drops what the entries' changes cancel out, and leaves one step for each path.
    fn settle(&mut self) {
        self.reopen_folders();
        let present = self.present;
        let plan = &mut self.plan;
        let mode = |thing: &crate::thing::Thing| {
            present
                .outline(thing)
                .ok()
                .flatten()
                .map(|version| version.mode)
        };
        plan.wanted.retain(|path, thing| {
            let is_as_wanted = |now| {
                !present.is_folder(thing)
                    && present.are_same(thing, &now)
                    && mode(thing) == mode(&now)
            };
            !present.at(path).is_ok_and(is_as_wanted)
        });
        let merged: HashSet<_> = plan
            .steps
            .iter()
            .filter(|step| matches!(step, Step::Merged(_)))
            .filter_map(Step::target)
            .map(PathBuf::from)
            .collect();
        let is_a_spare_of_git = |spare: &Path| {
            plan.repositories
                .iter()
                .any(|git| git.spares.iter().any(|(_, own)| own == spare))
        };
        let mut seen = HashSet::new();
        let mut steps = Vec::new();
        for step in std::mem::take(&mut plan.steps).into_iter().rev() {
            let is_due = match &step {
                Step::Restored(path)
                | Step::Replaced(path)
                | Step::Merged(path)
                | Step::Removed(path) => {
                    path.ancestors()
                        .any(|above| plan.wanted.contains_key(above))
                        && seen.insert(path.clone())
                }
                Step::Left(path, _) => seen.insert(path.clone()),
                Step::Alongside(_, spare, _) => {
                    plan.wanted.contains_key(spare)
                        || present.exists(spare)
                        || is_a_spare_of_git(spare)
                }
                Step::Unchanged(_) => false,
                _ => true,
            };
            match step {
                Step::Replaced(path) if is_due && merged.contains(&path) => {
                    steps.push(Step::Merged(path))
                }
                step if is_due => steps.push(step),
                _ => {}
            }
        }
        steps.reverse();
        plan.steps = steps;
    }
}
