//! The git commands that delete or move refs, or rewrite history.

use super::GitCall;
use super::discard::{DISCARD, DROP_STASH, commit};
use crate::programs::git::REWRITE_HISTORY;
use crate::programs::git::is_expiry_setting;
use crate::rule::Rule;
use crate::rules::Moment;
use crate::rules::check::CallCheck;
use crate::rules::git::discard;
use crate::syntax::{Options, Text};

rules! {
    FORCE_DELETE = "git.force-delete" Keep,
        "Forcing skips git's own check for unsaved work.",
        "Use `git branch -d`, or `git rm` without `-f`.",
        fires ["git branch -D spike", "git branch --delete --force merged", "git rm -rf src"],
        passes ["git branch -d merged", "git rm -r docs"];
    PROTECTED_BRANCH = "git.protected-branch" Block,
        "A protected branch is never deleted.",
        "Leave it, or delete a feature branch instead.",
        fires ["git branch -D main", "git push origin --delete main", "git push origin :refs/heads/master", "git update-ref -d refs/heads/main"],
        passes ["git branch -D spike", "git branch -M main-menu", "git branch -rd origin/main"];
    REBASE_PROTECTED = "git.rebase-protected" Allow,
        "It rewrites commits of a protected branch.",
        "Rebase a feature branch instead.",
        fires ["git rebase -i HEAD~3 main", "git -C ~/clean rebase --interactive HEAD~1"],
        passes ["git rebase -i main", "git -C ~/clean rebase origin/main"];
}

/// False if the command is none of these, or other rules are still to see it.
pub(super) fn branch_rules(check: &mut CallCheck, git: &GitCall) -> bool {
    match git.command {
        "branch" => branch(check, git, git.options),
        "tag" => tag(check, git),
        "update-ref" | "reflog"
            if (git.options.has("d") || git.read.is_verb("delete"))
                && git.args.iter().any(|arg| {
                    arg.lossy().trim_start_matches("refs/").split('@').next() == Some("stash")
                }) =>
        {
            discard::discards(check, git, &DROP_STASH, |_, _, loss| {
                loss.drops_stashes(None)
            });
        }
        "fetch" => fetch(check, git),
        "update-ref" => match &git.options.operands[..] {
            [name, ..] if git.options.has("d") => {
                deletes_refs(check, git, &DISCARD, "", std::slice::from_ref(name))
            }
            [name, value, ..] => moves_ref(check, git, &DISCARD, "", name, Some(value)),
            _ => {}
        },
        "refs" => match &git.options.operands[..] {
            [verb, name, ..] if verb.is("delete") => {
                deletes_refs(check, git, &DISCARD, "", std::slice::from_ref(name))
            }
            [verb, name, value, ..] if verb.is("update") => {
                moves_ref(check, git, &DISCARD, "", name, Some(value))
            }
            _ => {}
        },
        "history" if git.read.is_verb("drop") && !git.options.has("dry-run") => {
            discard::discards(check, git, &DISCARD, |judge, repo, loss| {
                let branch = judge.world.refs(repo)?.branch;
                loss.moves_refs(&[branch.unwrap_or_else(|| "HEAD".into())], None)
            });
        }
        "history" => {}
        "filter-branch" | "filter-repo" | "reflog" | "gc" | "prune" | "repack" | "maintenance"
        | "config" => {
            if rewrites_history(check, git) && !git.options.has("dry-run|analyze|version") {
                check.fire(&REWRITE_HISTORY, None, &check.quoted());
            }
        }
        "rebase" => {
            rebase(check, git, git.options);
            return false;
        }
        _ => return false,
    }
    true
}

fn tag(check: &mut CallCheck, git: &GitCall) {
    let options = git.options;
    match &options.operands[..] {
        names if options.has("delete") => deletes_refs(check, git, &DISCARD, "refs/tags/", names),
        [name, start @ ..] if options.has("force") => {
            moves_ref(check, git, &DISCARD, "refs/tags/", name, start.first())
        }
        _ => {}
    }
}

fn fetch(check: &mut CallCheck, git: &GitCall) {
    let destinations = git
        .args
        .iter()
        .filter_map(|arg| Some(arg.after(arg.bytes.iter().position(|byte| *byte == b':')? + 1)));
    let names: Vec<_> = destinations
        .map(|name| {
            format!(
                "refs/heads/{}",
                name.lossy().trim_start_matches("refs/heads/")
            )
        })
        .collect();
    if !names.is_empty() {
        discard::discards(check, git, &DISCARD, |_, _, loss| {
            loss.moves_refs(&names, None)
        });
    }
}

/// For a command that may do so: whether it rewrites history, or drops what a recovery would need.
fn rewrites_history(check: &CallCheck, git: &GitCall) -> bool {
    let options = git.options;
    match git.command {
        "reflog" => options
            .operands
            .first()
            .is_some_and(|action| action.is("expire") || action.is("drop")),
        "gc" | "maintenance" | "config" => expiries(check, git).iter().any(|age| is_recent(age)),
        "prune" => !git.args.iter().any(|arg| {
            arg.lossy()
                .strip_prefix("--expire=")
                .is_some_and(|age| !is_recent(age))
        }),
        "repack" => {
            let age = options.value("cruft-expiration|unpack-unreachable");
            options.has("d")
                && age.map_or(
                    options.has("a") && !options.has("A|keep-unreachable|cruft"),
                    |age| is_recent(&age.lossy()),
                )
        }
        _ => true,
    }
}

/// The ages at which the call has git drop what is unreachable, by an option, a setting or a variable.
fn expiries(check: &CallCheck, git: &GitCall) -> Vec<String> {
    let given = git.read.global_options.values("c").filter_map(|pair| {
        pair.lossy()
            .split_once('=')
            .map(|(key, age)| (key.to_owned(), age.to_owned()))
    });
    let written = git
        .options
        .operands
        .windows(2)
        .map(|pair| (pair[0].lossy().into_owned(), pair[1].lossy().into_owned()));
    let by_variable = check.call.environment.iter().filter_map(|(name, key)| {
        let age = check.call.variable(&format!(
            "GIT_CONFIG_VALUE_{}",
            name.strip_prefix("GIT_CONFIG_KEY_")?
        ))?;
        Some((key.lossy().into_owned(), age.lossy().into_owned()))
    });
    let settings = given
        .chain(written)
        .chain(by_variable)
        .filter(|(key, _)| is_expiry_setting(key))
        .map(|(_, age)| age);
    settings
        .chain(
            git.options
                .value("prune")
                .map(|age| age.lossy().into_owned()),
        )
        .collect()
}

/// Git reads almost any text as a time, so only what plainly leaves a week counts as old.
fn is_recent(age: &str) -> bool {
    let words = crate::words::words_of(age);
    let count = words
        .first()
        .and_then(|count| count.parse::<u32>().ok())
        .unwrap_or(1);
    let days = |unit: &String| match unit.trim_end_matches('s') {
        "day" => 1,
        "week" | "month" | "year" | "never" | "false" => 7,
        _ => 0,
    };
    count.saturating_mul(words.iter().map(days).max().unwrap_or(0)) < 7
}

fn branch(check: &mut CallCheck, git: &GitCall, options: &Options) {
    let forces = options.has("force|D|M|C");
    match &options.operands[..] {
        _ if options.has("remotes") => {}
        names if options.has("delete|D") && forces => {
            deletes_refs(check, git, &FORCE_DELETE, "refs/heads/", names)
        }
        names if options.has("delete") => protected_branches(check, git, "refs/heads/", names),
        [old @ .., new] if forces && options.has("move|M|copy|C") => {
            moves_ref(check, git, &DISCARD, "refs/heads/", new, old.first())
        }
        [name, start @ ..] if forces => {
            moves_ref(check, git, &DISCARD, "refs/heads/", name, start.first())
        }
        _ => {}
    }
}

/// Judges setting a ref to `start`, or else to `HEAD`.
pub(super) fn moves_ref(
    check: &mut CallCheck,
    git: &GitCall,
    rule: &Rule,
    prefix: &str,
    name: &Text,
    start: Option<&Text>,
) {
    discard::discards(check, git, rule, |judge, repo, loss| {
        let destination = commit(judge, repo, start.unwrap_or(&Text::literal("HEAD")))?;
        destination.map_or(Ok(()), |destination| {
            loss.moves_refs(&[format!("{prefix}{}", name.lossy())], Some(&destination))
        })
    });
}

fn protected_branches(check: &mut CallCheck, git: &GitCall, prefix: &str, names: &[Text]) {
    for name in names {
        let full = format!("{prefix}{}", name.lossy());
        let Some(branch) = full.strip_prefix("refs/heads/") else {
            continue;
        };
        if !name.is_proven() {
            super::settled_repo(check, git, &DISCARD);
        } else if check.judge.config.is_protected_branch(branch) {
            check.fire(
                &PROTECTED_BRANCH,
                None,
                &format!("It deletes the branch {branch}"),
            );
        }
    }
}

fn deletes_refs(check: &mut CallCheck, git: &GitCall, rule: &Rule, prefix: &str, names: &[Text]) {
    protected_branches(check, git, prefix, names);
    discard::discards(check, git, rule, |judge, repo, loss| {
        let refs = judge.world.refs(repo)?;
        let mut full: Vec<_> = names
            .iter()
            .map(|name| format!("{prefix}{}", name.lossy()))
            .collect();
        for relative in names.iter().filter(|name| name.bytes.starts_with(b"@{-")) {
            let id = judge.world.object(repo, &relative.lossy())?;
            full.extend(
                refs.all
                    .iter()
                    .filter(|(name, own)| name.starts_with(prefix) && Some(*own) == id.as_ref())
                    .map(|(name, _)| name.clone()),
            );
        }
        loss.moves_refs(&full, None)?;
        // Deferred for the sake of an earlier loss, whose undo may need even a branch that has no commit of its own.
        if judge.moment == Moment::Running && !judge.scripted && judge.config.trash {
            loss.names_refs(full.iter().filter_map(|name| refs.all.get(name)), &refs);
        }
        Ok(())
    });
}

fn rebase(check: &mut CallCheck, git: &GitCall, options: &Options) {
    if !options.has("interactive") || check.judge.config.is_off(&REBASE_PROTECTED) {
        return;
    }
    let branch = match options.operands.get(usize::from(!options.has("root"))) {
        Some(named) => Some(named.lossy().into_owned()),
        None => super::settled_repo(check, git, &REBASE_PROTECTED)
            .and_then(|repo| check.judge.world.refs(&repo).ok()?.branch),
    };
    if let Some(branch) = branch
        .as_ref()
        .map(|name| name.trim_start_matches("refs/heads/"))
        .filter(|name| check.judge.config.is_protected_branch(name))
    {
        check.fire(
            &REBASE_PROTECTED,
            None,
            &format!("It rebases {branch} interactively"),
        );
    }
}
