//! The git commands that throw away uncommitted work.

use std::collections::BTreeSet;

use super::GitCall;
use super::discard::{
    DISCARD, DISCARD_ALL, brings_in, commit, discards, is_everything, reset_submodule,
    reset_work_tree,
};
use super::loss::{Discards, Loss};
use crate::known::Known;
use crate::programs::How;
use crate::rules::changes::Change;
use crate::rules::check::CallCheck;
use crate::rules::git::branches::FORCE_DELETE;
use crate::rules::git::{clean_stash, loss, work_trees};
use crate::rules::{Judge, file_access, overwrite};
use crate::syntax::{Options, Text};
use crate::words::among;
use crate::world::WorldExt;
use crate::world::git::{Against, Pathspec, Repo, State};

/// Splits operands into a revision and paths. Without `--`, the first is a revision if it names one.
fn revision_and_paths<'o>(
    judge: &Judge,
    repo: &Repo,
    options: &'o Options,
) -> Known<(Option<String>, &'o [Text])> {
    Ok(match (&options.operands[..], options.before_dashes) {
        ([], _) | (_, Some(0)) => (None, &options.operands[..]),
        ([first, rest @ ..], dashes) => match commit(judge, repo, first)? {
            None if dashes.is_some() => (judge.world.object(repo, &first.lossy())?, rest),
            None => (None, &options.operands[..]),
            revision => (revision, rest),
        },
    })
}

/// False if the command is none of these.
pub(super) fn discard_rules(check: &mut CallCheck, git: &GitCall) -> bool {
    let is_index_only = git.options.has("cached|staged") && !git.options.has("worktree");
    if let Some(cwd) = git.cwd.as_ref()
        && among(git.command, "checkout restore rm mv")
        && !is_index_only
    {
        for (at, arg) in git.args.iter().enumerate() {
            let is_destination = git.command == "mv" && at + 1 == git.args.len();
            file_access::client_settings(check, &cwd.join(arg.path()), !is_destination);
        }
    }
    match git.command {
        "reset" => reset(check, git, git.options),
        "checkout" | "switch" => checkout(check, git, git.options),
        "restore" => restore(check, git, git.options),
        "clean" => clean_stash::clean(check, git, git.options),
        "rm" => git_rm(check, git, git.options),
        "mv" => git_mv(check, git, git.options),
        "stash" => clean_stash::stash(check, git),
        "sparse-checkout" => clean_stash::sparse_checkout(check, git),
        "worktree" => work_trees::worktree(check, git),
        "submodule" => work_trees::submodule(check, git, git.options),
        "merge" | "rebase" | "cherry-pick" | "revert" | "am" => sequence(check, git),
        "checkout-index" => {
            let options = git.options;
            if options.has("force") && !options.has("prefix|temp") {
                discards(check, git, &DISCARD, |_, repo, loss| {
                    loss.changes(&git.pathspec(repo, &options.operands), Discards::Unstaged)
                });
            }
        }
        "read-tree" if git.options.has("u") => {
            discards(check, git, &DISCARD, |_, _, loss| reset_work_tree(loss))
        }
        "read-tree" if check.call.variable("GIT_INDEX_FILE").is_none() => {
            discards(check, git, &DISCARD, |_, repo, loss| {
                loss.changes(&Pathspec::all(repo), Discards::Staged)
            })
        }
        "apply" => discards(check, git, &DISCARD, |_, _, loss| reset_work_tree(loss)),
        _ => return false,
    }
    true
}

fn reset(check: &mut CallCheck, git: &GitCall, options: &Options) {
    let hard = options.has("hard");
    discards(
        check,
        git,
        if hard { &DISCARD_ALL } else { &DISCARD },
        |judge, repo, loss| {
            let (revision, paths) = revision_and_paths(judge, repo, options)?;
            let all = Pathspec::all(repo);
            if hard || options.has("merge") {
                loss.changes(&all, Discards::Both)?;
                recurse(judge, git, options, loss)?;
            } else if !options.has("soft") {
                loss.changes(&git.pathspec(repo, paths), Discards::Staged)?;
            }
            match revision {
                _ if !paths.is_empty() => Ok(()),
                Some(revision) if hard || options.has("merge|keep") => {
                    loss.replaces_tracked(&revision, &all)?;
                    loss.collisions(&revision, &all, false)?;
                    loss.moves_head(&revision)
                }
                Some(revision) => loss.moves_head(&revision),
                None => Ok(()),
            }
        },
    );
}

fn checkout(check: &mut CallCheck, git: &GitCall, options: &Options) {
    let is_switch = git.command == "switch";
    let forces = options.has("force|discard-changes");
    let may_name_paths = !is_switch && !options.has("b|B|orphan");
    let names_paths = may_name_paths
        && (options
            .before_dashes
            .is_some_and(|at| at < options.operands.len())
            || options.operands.len() > 1
            || options.has("patch|pathspec-from-file|ours|theirs"));
    let is_a_file = |word: &Text| {
        git.cwd.as_ref().is_none_or(|cwd| {
            word.bytes.contains(&b'*')
                || word.bytes.starts_with(b":")
                || check.judge.world.stat(&cwd.join(word.path())).is_some()
        })
    };
    let is_plain_switch = !(forces
        || names_paths
        || options.has("B|force-create|merge")
        || may_name_paths
            && options
                .operands
                .iter()
                .any(|word| !word.is_proven() || is_a_file(word)));
    if is_plain_switch && options.operands.is_empty() {
        return;
    }
    let rule = if !is_switch
        && (is_everything(git, &options.operands)
            || forces && options.operands.is_empty() && may_name_paths)
    {
        &DISCARD_ALL
    } else {
        &DISCARD
    };
    let find = |judge: &Judge, repo: &Repo, loss: &mut Loss| {
        let (mut revision, mut paths) = revision_and_paths(judge, repo, options)?;
        if let ([name], None, false) = (paths, &revision, names_paths)
            && let Some(id) = remote_branch(judge, repo, name)?
        {
            revision = Some(id);
            paths = &[];
        }
        if may_name_paths && (!paths.is_empty() || names_paths) {
            let paths = git.pathspec(repo, paths);
            recurse(judge, git, options, loss)?;
            return match revision {
                Some(tree) => {
                    loss.changes(&paths, Discards::Both)?;
                    loss.replaces_tracked(&tree, &paths)?;
                    loss.collisions(&tree, &paths, false)
                }
                None => loss.changes(&paths, Discards::Unstaged),
            };
        }
        if forces || options.has("merge") {
            reset_work_tree(loss)?;
            recurse(judge, git, options, loss)?;
        }
        switch_to(judge, repo, options, revision, loss)
    };
    if is_plain_switch {
        brings_in(check, git, find)
    } else {
        discards(check, git, rule, find)
    }
}

/// The commit of a branch that only a remote has so far.
fn remote_branch(judge: &Judge, repo: &Repo, name: &Text) -> Known<Option<String>> {
    let refs = judge.world.refs(repo)?;
    let remote = refs.all.into_iter().find(|(full, _)| {
        full.strip_prefix("refs/remotes/")
            .and_then(|rest| rest.split_once('/'))
            .is_some_and(|(_, branch)| name.is(branch))
    });
    Ok(remote.map(|(_, id)| id))
}

fn switch_to(
    judge: &Judge,
    repo: &Repo,
    options: &Options,
    revision: Option<String>,
    loss: &mut Loss,
) -> Known<()> {
    let refs = judge.world.refs(repo)?;
    let Some(destination) = revision.or(refs.head.clone()) else {
        return Ok(());
    };
    if Some(&destination) != refs.head.as_ref() {
        loss.replaces_tracked(&destination, &Pathspec::all(repo))?;
        loss.collisions(&destination, &Pathspec::all(repo), false)?;
    }
    let reset = options
        .value("B|force-create")
        .map(|name| format!("refs/heads/{}", name.lossy()));
    let left: Vec<_> = reset
        .into_iter()
        .chain(refs.branch.is_none().then(|| "HEAD".into()))
        .collect();
    if left.is_empty() {
        Ok(())
    } else {
        loss.moves_refs(&left, Some(&destination))
    }
}

fn restore(check: &mut CallCheck, git: &GitCall, options: &Options) {
    let staged = options.has("staged");
    let source = options.value("source");
    let work_tree = options.has("worktree") || !staged;
    let rule = if work_tree && is_everything(git, &options.operands) {
        &DISCARD_ALL
    } else {
        &DISCARD
    };
    if options.operands.is_empty() && !options.has("patch|pathspec-from-file") {
        return;
    }
    discards(check, git, rule, |judge, repo, loss| {
        let paths = git.pathspec(repo, &options.operands);
        let discards = match (staged, work_tree) {
            (true, true) => Discards::Both,
            (true, false) => Discards::Staged,
            _ if source.is_some() => Discards::WorkTree,
            _ => Discards::Unstaged,
        };
        loss.changes(&paths, discards)?;
        recurse(judge, git, options, loss)?;
        match source {
            _ if !work_tree => Ok(()),
            Some(source) => judge
                .world
                .object(repo, &source.lossy())?
                .map_or(Ok(()), |tree| {
                    loss.replaces_tracked(&tree, &paths)?;
                    loss.collisions(&tree, &paths, !staged)
                }),
            None => Ok(()),
        }
    });
}

fn git_rm(check: &mut CallCheck, git: &GitCall, options: &Options) {
    if check.judge.protects_paths() && !options.has("cached|dry-run") {
        discards(check, git, &DISCARD, |_, repo, loss| {
            loss.deletes_tracked(&git.pathspec(repo, &options.operands), |_| true)
        });
    }
    if options.has("force") && !options.has("dry-run") {
        discards(
            check,
            git,
            if options.has("r") {
                &FORCE_DELETE
            } else {
                &DISCARD
            },
            |_, repo, loss| {
                let paths = git.pathspec(repo, &options.operands);
                if options.has("cached") {
                    return loss.changes(&paths, Discards::Staged);
                }
                loss.changes(&paths, Discards::Both)
                    .and(loss.submodules(&paths, &|inner| inner.removes_work_tree()))
            },
        );
    }
}

fn git_mv(check: &mut CallCheck, git: &GitCall, options: &Options) {
    let replaces = options.has("force")
        && !options.has("dry-run")
        && super::settled_repo(check, git, &DISCARD).is_some();
    let ([sources @ .., destination], Some(cwd)) = (&options.operands[..], &git.cwd) else {
        return;
    };
    let destination = cwd.join(destination.path());
    for source in sources {
        let landing = if check.judge.world.is_folder(&destination) {
            destination.join(source.path().file_name().unwrap_or_default())
        } else {
            destination.clone()
        };
        let [from, to] = [&cwd.join(source.path()), &landing]
            .map(|path| check.judge.world.resolve_existing(path));
        if !options.has("dry-run") {
            loss::refuse_if_protected(check, &from);
        }
        check.found.renames.push((from, to));
        if replaces {
            overwrite::judge_change(check, &Change::new(landing, How::Replace), &DISCARD);
        }
    }
}

fn sequence(check: &mut CallCheck, git: &GitCall) {
    let options = git.options;
    if !options.has("abort|skip") {
        if !options.operands.is_empty() && git.command != "am" {
            brings_in(check, git, |judge, repo, loss| {
                for operand in &options.operands {
                    commit(judge, repo, operand)?.map_or(Ok(()), |tree| {
                        loss.collisions(&tree, &Pathspec::all(repo), false)
                    })?;
                }
                Ok(())
            });
        }
        return;
    }
    discards(check, git, &DISCARD, |judge, repo, loss| {
        // Git records the tree that it left for the user to resolve.
        let all = Pathspec::all(repo);
        let edited = judge
            .world
            .object(repo, "AUTO_MERGE")?
            .map(|tree| judge.world.differing(repo, &tree, Against::WorkTree, &all))
            .transpose()?;
        // A file with nothing staged has no part in the merge.
        let status = judge.world.status(repo, &all, false)?.into_iter();
        let aside: BTreeSet<_> = status
            .filter(|(_, state)| matches!(state, State::Changed { staged: false, .. }))
            .map(|(path, _)| path)
            .collect();
        if edited.is_some_and(|edited| edited.iter().all(|(path, _)| aside.contains(path))) {
            aside
                .into_iter()
                .for_each(|path| loss.file(path, "has uncommitted changes"));
        } else {
            reset_work_tree(loss)?;
        }
        // Steps already finished are commits that only `HEAD` reaches.
        let start = [
            "sequencer/head",
            "rebase-merge/orig-head",
            "rebase-apply/orig-head",
        ]
        .iter()
        .find_map(|file| judge.world.read(&repo.git_dir.join(file), 64));
        match start {
            _ if !options.has("abort") => Ok(()),
            Some(start) => loss.moves_head(String::from_utf8_lossy(&start).trim()),
            None => Ok(()),
        }
    });
}

fn recurse(judge: &Judge, git: &GitCall, options: &Options, loss: &mut Loss) -> Known<()> {
    let repo = loss.git.repo.clone();
    let has_submodules = judge.world.stat(&repo.root.join(".gitmodules")).is_some();
    if has_submodules
        && (options.has("recurse-submodules") || git.settings(judge)?.is_on("submodule.recurse"))
    {
        loss.submodules(&Pathspec::all(&repo), &reset_submodule)?;
    }
    Ok(())
}
