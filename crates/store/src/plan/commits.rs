//! What a rewind does with the commits of its lines.
//!
//! If those are unpushed and nobody has built on them, the branches, `HEAD` and the index go back, and the commits
//! are *parked* on a side branch. Otherwise they stay, and the plan lists them. What a pull brought in always stays.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::slice::from_ref;

use anyhow::Result;

use super::churn::{MERGE_MARKS, REBASE_MARKS};
use super::git::{GitPlan, entries};
use super::{GitStep, Planner, Scope, Step};
use crate::entry::Entry;
use crate::record::{GitItem, GitState, Origin};

const BRANCHES: &str = "refs/heads/";

/// Where a work tree's `HEAD` goes.
#[derive(Clone, Copy, PartialEq)]
enum Landing {
    Stays,
    /// To where it was, and the files follow.
    Start,
    /// To the last commit that was pulled.
    AbovePull,
}

/// By work tree.
#[derive(Default)]
pub(super) struct Landings(HashMap<PathBuf, Landing>);

impl Landings {
    pub fn follows_back(&self, file: &Path) -> bool {
        file.ancestors().find_map(|above| self.0.get(above)) == Some(&Landing::Start)
    }

    /// Whether its branches and its index have been planned as a whole.
    pub fn is_settled(&self, root: &Path) -> bool {
        self.0
            .get(root)
            .is_some_and(|landing| *landing != Landing::Stays)
    }
}

type Seen<'e> = (&'e GitItem, &'e GitState);
/// For each branch that changed: its first and its last value.
type Folded<'e> = BTreeMap<&'e String, (Option<&'e String>, Option<&'e String>)>;

/// `None` if someone else has moved `HEAD` or one of those branches, between the changes or since.
fn fold<'e>(changes: &[Seen<'e>], now: &GitState) -> Option<Folded<'e>> {
    let starts = changes
        .iter()
        .skip(1)
        .map(|(item, _)| &item.before)
        .chain([now]);
    if !changes
        .iter()
        .zip(starts)
        .all(|((_, left), next)| (&left.branch, &left.head) == (&next.branch, &next.head))
    {
        return None;
    }
    let mut folded = Folded::new();
    for (item, after) in changes {
        let names: HashSet<_> = item
            .before
            .refs
            .keys()
            .chain(after.refs.keys())
            .filter(|name| name.starts_with(BRANCHES))
            .collect();
        for name in names {
            let old = item.before.refs.get(name);
            let (_, last) = folded.entry(name).or_insert((old, old));
            if *last != old {
                return None;
            }
            *last = after.refs.get(name);
        }
    }
    folded
        .iter()
        .all(|(name, (_, last))| now.refs.get(*name) == *last)
        .then_some(folded)
}

fn ids_below(state: &GitState, prefix: &str, except: &Folded) -> Vec<String> {
    let refs = state
        .refs
        .iter()
        .filter(|(name, _)| name.starts_with(prefix) && !except.contains_key(name));
    refs.map(|(_, id)| id.clone()).collect()
}

impl Planner<'_> {
    pub(super) fn plan_commits(&mut self, entries: &[Entry], scope: &Scope) {
        let mut by_root = BTreeMap::<&Path, Vec<(&Entry, Seen)>>::new();
        for entry in entries {
            for (item, after) in entry.git_items().filter(|(item, _)| {
                item.origin != Origin::Kept && !entry.restored.contains(&item.key)
            }) {
                by_root
                    .entry(&item.root.0)
                    .or_default()
                    .extend(after.map(|after| (entry, (item, after))));
            }
        }
        let made: HashSet<_> = by_root
            .values()
            .flatten()
            .flat_map(|(_, (item, _))| &item.made)
            .collect();
        let mut listed = HashSet::new();
        for (root, mut changes) in by_root {
            changes.sort_by_key(|(_, (item, _))| item.seq);
            self.landings.0.insert(root.into(), Landing::Stays);
            // Formats 1 and 2 record no ends, and neither the files nor the index that follow a commit.
            let is_sure = |(entry, (item, _)): &(&Entry, Seen)| {
                entry.end.is_some() && (item.origin == Origin::Seen || scope.takes_doubtful)
            };
            let may_park =
                scope.paths.is_empty() && !scope.keeps_commits && changes.iter().all(is_sure);
            if let Err(error) = self.plan_work_tree(&changes, may_park, &made, &mut listed) {
                self.plan
                    .steps
                    .push(Step::Failed(root.into(), format!("{error:#}")));
            }
        }
    }

    fn plan_work_tree(
        &mut self,
        changes: &[(&Entry, Seen)],
        may_park: bool,
        made: &HashSet<&String>,
        listed: &mut HashSet<String>,
    ) -> Result<()> {
        let moves = |(item, after): &Seen| {
            (&item.before.branch, &item.before.head, &item.before.refs)
                != (&after.branch, &after.head, &after.refs)
        };
        let seen: Vec<_> = changes.iter().map(|(_, seen)| *seen).collect();
        let Some((entry, (item, _))) = changes.iter().rfind(|(_, seen)| moves(seen)) else {
            return Ok(());
        };
        let own = self.present.git().of_item(item);
        let may_park = may_park && own.is_some();
        let Some(repo) = own.or_else(|| self.present.git().at(entry.family())) else {
            return Ok(());
        };
        self.with_repository(repo, |planner, git| {
            let landing = if may_park {
                planner.park(git, &seen, made, &entry.line.id)?
            } else {
                Landing::Stays
            };
            planner.landings.0.insert(item.root.0.clone(), landing);
            if landing == Landing::Stays {
                let commits: Vec<_> = seen
                    .iter()
                    .flat_map(|(item, _)| &item.made)
                    .filter(|id| listed.insert((*id).clone()))
                    .cloned()
                    .collect();
                planner.list_staying(git, commits)?;
            }
            Ok(())
        })
    }

    fn list_staying(&mut self, git: &GitPlan, mut commits: Vec<String>) -> Result<()> {
        if commits.is_empty() {
            return Ok(());
        }
        let repositories = self.present.git();
        let tips: Vec<_> = git
            .now
            .refs
            .values()
            .chain(&git.now.head)
            .cloned()
            .collect();
        let dropped = repositories.commits_only_in(&git.repo, &commits, &tips)?;
        let mut existing = repositories.commits_only_in(&git.repo, &commits, &[])?;
        existing.retain(|id| !dropped.contains(id));
        commits.retain(|id| existing.contains(id));
        let unpushed = repositories.commits_only_in(
            &git.repo,
            &commits,
            &ids_below(&git.now, "refs/remotes/", &Folded::new()),
        )?;
        for (id, title) in commits
            .iter()
            .zip(repositories.titles(&git.repo, &commits)?)
        {
            let is_pushed = !unpushed.contains(id);
            self.plan
                .steps
                .push(Step::Git(GitStep::CommitStays { title, is_pushed }));
        }
        Ok(())
    }

    fn park(
        &mut self,
        git: &mut GitPlan,
        changes: &[Seen],
        made: &HashSet<&String>,
        label: &str,
    ) -> Result<Landing> {
        let start = &changes[0].0.before;
        let Some(folded) = fold(changes, &git.now) else {
            return Ok(Landing::Stays);
        };
        let is_in_use = folded
            .keys()
            .copied()
            .chain(&start.branch)
            .any(|name| git.in_use.contains(name));
        if is_in_use
            || self.is_mid_operation(git)
            || began_in_conflict(changes)
            || self.is_built_on(git, &folded, made)?
        {
            return Ok(Landing::Stays);
        }
        let mut planned = git.now.clone();
        for (name, (first, last)) in &folded {
            match (first, last) {
                (Some(first), Some(last)) => {
                    match self.beneath_own_commits(git, first, last, made, &folded)? {
                        Some(target) => planned.refs.insert((*name).clone(), target),
                        None => return Ok(Landing::Stays),
                    }
                }
                (Some(first), None) => planned.refs.insert((*name).clone(), (*first).clone()),
                (None, _) => planned.refs.remove(*name),
            };
        }
        planned.branch = start.branch.clone();
        planned.head = start.branch.as_ref().map_or(start.head.clone(), |branch| {
            planned.refs.get(branch).cloned()
        });

        let landing = if planned.head == start.head {
            for (path, before, after) in changes
                .iter()
                .rev()
                .flat_map(|(item, _)| &item.index_changes)
            {
                if entries(&git.planned_index, &path.0) == *after {
                    git.set_entries(&path.0, before.clone());
                }
            }
            Landing::Start
        } else if self.unstage_commits(git, &planned, made)? {
            Landing::AbovePull
        } else {
            return Ok(Landing::Stays);
        };
        self.keep_reachable(git, &mut planned, &folded, label)?;
        self.describe_landing(git, &planned, &folded);
        git.planned = planned;
        Ok(landing)
    }

    fn is_mid_operation(&self, git: &GitPlan) -> bool {
        MERGE_MARKS
            .iter()
            .chain(&REBASE_MARKS)
            .any(|name| self.present.exists(&git.repo.git_dir.join(name)))
    }

    /// Whether a remote, or a branch of someone else's, has one of the commits that would be taken away.
    fn is_built_on(&self, git: &GitPlan, folded: &Folded, made: &HashSet<&String>) -> Result<bool> {
        let repositories = self.present.git();
        let firsts: Vec<_> = folded
            .values()
            .filter_map(|(first, _)| first.cloned())
            .collect();
        let lasts: Vec<_> = folded
            .values()
            .filter_map(|(_, last)| *last)
            .chain(&git.now.head)
            .cloned()
            .collect();
        let mut own = repositories.commits_only_in(&git.repo, &lasts, &firsts)?;
        own.retain(|id| made.contains(id));
        let others = [
            ids_below(&git.now, BRANCHES, folded),
            ids_below(&git.now, "refs/remotes/", folded),
        ]
        .concat();
        let unshared = repositories.commits_only_in(&git.repo, &own, &others)?;
        Ok(own.iter().any(|id| !unshared.contains(id)))
    }

    /// Where a branch goes back to: its first commit, or the last that was pulled. `None` if pulled and own commits are mixed.
    fn beneath_own_commits(
        &self,
        git: &GitPlan,
        first: &str,
        last: &String,
        made: &HashSet<&String>,
        folded: &Folded,
    ) -> Result<Option<String>> {
        let repositories = self.present.git();
        let mut local = ids_below(&git.now, BRANCHES, folded);
        local.extend(folded.values().filter_map(|(first, _)| first.cloned()));
        let gained = repositories.commits_only_in(&git.repo, from_ref(last), &local)?;
        let on_top = gained.iter().take_while(|id| made.contains(id)).count();
        Ok(if on_top == gained.len() {
            Some(first.to_owned())
        } else if gained[on_top..].iter().any(|id| made.contains(id)) {
            None
        } else {
            gained[..on_top]
                .last()
                .map_or(Some(last.clone()), |oldest| {
                    repositories.first_parent(&git.repo, oldest)
                })
        })
    }

    /// Takes the commits above the planned `HEAD` out of the index. False unless they are all the lines' own.
    fn unstage_commits(
        &self,
        git: &mut GitPlan,
        planned: &GitState,
        made: &HashSet<&String>,
    ) -> Result<bool> {
        let repositories = self.present.git();
        let (Some(target), Some(head)) = (&planned.head, git.now.head.clone()) else {
            return Ok(false);
        };
        let above = repositories.commits_only_in(&git.repo, from_ref(&head), from_ref(target))?;
        let beside = repositories.commits_only_in(&git.repo, from_ref(target), from_ref(&head))?;
        if !beside.is_empty() || above.iter().any(|id| !made.contains(id)) {
            return Ok(false);
        }
        for change in repositories.differences(&git.repo, target, &head)? {
            let staged = entries(&git.planned_index, &change.path);
            let is_as_committed = change.new.map_or(staged.is_empty(), |id| {
                staged.iter().any(|entry| entry.contains(&String::from(id)))
            });
            if is_as_committed {
                let old = change
                    .old
                    .map(|id| format!("{:o} {} 0", change.old_mode, String::from(id)));
                git.set_entries(&change.path, old.into_iter().collect());
            }
        }
        Ok(true)
    }

    /// Gives a name to each commit that would have none. A branch that the lines made keeps its own.
    fn keep_reachable(
        &mut self,
        git: &GitPlan,
        planned: &mut GitState,
        folded: &Folded,
        label: &str,
    ) -> Result<()> {
        let mut tips = Vec::new();
        for (name, (first, last)) in folded {
            let parking = if first.is_none() && planned.branch.as_ref() != Some(name) {
                (*name).clone()
            } else {
                format!("{name}-rewound-{label}")
            };
            tips.extend(last.map(|last| (first.is_some(), parking, last.clone())));
        }
        tips.sort();
        if git.now.branch.is_none() {
            tips.extend(
                git.now
                    .head
                    .clone()
                    .map(|head| (true, format!("{BRANCHES}rewound-{label}"), head)),
            );
        }
        for (_, branch, tip) in tips {
            let staying: Vec<_> = planned
                .refs
                .iter()
                .filter(|(name, _)| !name.starts_with("refs/tags/"))
                .map(|(_, id)| id)
                .chain(&planned.head)
                .cloned()
                .collect();
            let commits = self
                .present
                .git()
                .commits_only_in(&git.repo, from_ref(&tip), &staying)?
                .len();
            if commits > 0 {
                planned.refs.insert(branch.clone(), tip);
                self.plan
                    .steps
                    .push(Step::Git(GitStep::Parked { branch, commits }));
            }
        }
        Ok(())
    }

    fn describe_landing(&mut self, git: &GitPlan, planned: &GitState, folded: &Folded) {
        let mut steps = Vec::new();
        for name in folded
            .keys()
            .filter(|name| planned.refs.get(**name) != git.now.refs.get(**name))
        {
            let name = (*name).clone();
            steps.push(match planned.refs.get(&name).cloned() {
                Some(id) => GitStep::Ref { name, id },
                None => GitStep::RefDeleted { name },
            });
        }
        if planned.branch != git.now.branch
            || planned.branch.is_none() && planned.head != git.now.head
        {
            steps.push(GitStep::Head {
                branch: planned.branch.clone(),
            });
        }
        let paths = git.changed_entries().len();
        if paths > 0 {
            steps.push(GitStep::Index { paths });
        }
        self.plan.steps.extend(steps.into_iter().map(Step::Git));
    }
}

fn began_in_conflict(changes: &[Seen]) -> bool {
    let first_index = changes
        .iter()
        .rev()
        .flat_map(|(item, _)| &item.index_changes)
        .map(|(path, before, _)| (path, before));
    first_index
        .collect::<BTreeMap<_, _>>()
        .into_values()
        .any(|entries| entries.len() > 1)
}
