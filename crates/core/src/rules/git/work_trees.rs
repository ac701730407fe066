//! `git worktree` and `git submodule`, which discard another work tree's work.

use std::path::PathBuf;

use super::GitCall;
use super::discard::{DISCARD, reset_submodule};
use super::loss::Loss;
use crate::rules::check::CallCheck;
use crate::rules::git::{branches, discard};
use crate::syntax::Options;
use crate::world::WorldExt;

pub(super) fn worktree(check: &mut CallCheck, git: &GitCall) {
    let options = git.options;
    match (&options.operands[..], options.value("B")) {
        ([remove, name], _) if remove.is("remove") => {
            discard::discards(check, git, &DISCARD, |judge, repo, loss| {
                // Git also takes the last components of a worktree's path.
                let by_path = git
                    .cwd
                    .iter()
                    .map(|cwd| judge.world.resolve_existing(&cwd.join(name.path())));
                let listed = judge
                    .world
                    .list(&repo.common_dir.join("worktrees"), usize::MAX)?;
                let roots = listed.iter().filter_map(|(id, _)| {
                    Some(
                        judge
                            .world
                            .pointed_to(
                                &repo.common_dir.join("worktrees").join(id).join("gitdir"),
                                "",
                            )?
                            .parent()?
                            .to_path_buf(),
                    )
                });
                let candidates = roots
                    .filter(|root| root.ends_with(name.path()))
                    .chain(by_path);
                if let Some(linked) = candidates
                    .filter_map(|root| judge.world.repository_at(&root))
                    .find(|linked| linked.git_dir != linked.common_dir)
                {
                    let mut inner = Loss::new(loss.judge(), &linked);
                    inner.removes_work_tree()?;
                    loss.nested.push(inner);
                }
                Ok(())
            })
        }
        ([prune], _) if prune.is("prune") && !options.has("dry-run") => {
            discard::discards(check, git, &DISCARD, |judge, repo, loss| {
                let folder = repo.common_dir.join("worktrees");
                let records = judge
                    .world
                    .list(&folder, usize::MAX)?
                    .into_iter()
                    .map(|(id, _)| folder.join(id));
                let is_stale = |record: &PathBuf| {
                    judge
                        .world
                        .pointed_to(&record.join("gitdir"), "")
                        .is_none_or(|link| judge.world.stat(&link).is_none())
                };
                records
                    .filter(is_stale)
                    .try_for_each(|record| loss.prunes(record))
            })
        }
        ([add, _, start @ ..], Some(branch)) if add.is("add") => {
            branches::moves_ref(check, git, &DISCARD, "refs/heads/", branch, start.first())
        }
        _ => {}
    }
}

pub(super) fn submodule(check: &mut CallCheck, git: &GitCall, options: &Options) {
    if !options.has("force") {
        return;
    }
    let Some((action, paths)) = options.operands.split_first() else {
        return;
    };
    if action.is("deinit") {
        discard::discards(check, git, &DISCARD, |_, repo, loss| {
            loss.submodules(&git.pathspec(repo, paths), &|inner| {
                inner.removes_work_tree()
            })
        });
    } else if action.is("update") {
        discard::discards(check, git, &DISCARD, |_, repo, loss| {
            loss.submodules(&git.pathspec(repo, paths), &reset_submodule)
        });
    }
}
