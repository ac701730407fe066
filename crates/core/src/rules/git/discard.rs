//! What all the git commands that throw work away have in common.

use super::GitCall;
use super::loss::{Discards, Loss};
use crate::known::Known;
use crate::rule::Rule;
use crate::rules::Judge;
use crate::rules::check::CallCheck;
use crate::rules::git::loss;
use crate::syntax::Text;
use crate::words::among;
use crate::world::git::{Pathspec, Repo};

rules! {
    DISCARD_ALL = "git.discard-all" Keep,
        "It throws away all uncommitted work at once.",
        "Set the work aside with `git stash -u`, or name the files to discard.",
        fires ["git reset --hard", "git clean -fd", "git checkout -- .", "git restore :/", "git -C ~/clean reset --har"],
        passes ["git reset --soft HEAD", "git clean -nd", "git checkout -- docs/guide.md", "git restore --staged ."];
    DROP_STASH = "git.drop-stash" Keep,
        "A stash is often the only copy of its changes.",
        "Apply it with `git stash pop`, or leave it.",
        fires ["git stash drop", "git stash clear"],
        passes ["git stash pop", "git stash list"];
    DISCARD = "git.discard" Keep,
        "What git would discard is copied first.",
        "`reprieve undo` brings it back.",
        fires ["git checkout src/app.py", "git switch --discard-changes main", "git reset HEAD~1", "git rm -f src/app.py", "git worktree remove --force ../project-side", "git checkout-index -f -a", "git checkout -B spike", "git refs delete refs/heads/spike"],
        passes ["git checkout main", "git checkout -- README.md", "git rm docs/old.md", "git switch -c topic"];
}

/// The commit that `revision` names.
pub(super) fn commit(judge: &Judge, repo: &Repo, revision: &Text) -> Known<Option<String>> {
    let revision = if revision.is("-") {
        "@{-1}".into()
    } else {
        revision.lossy()
    };
    judge.world.object(repo, &format!("{revision}^{{commit}}"))
}

pub(super) fn is_everything(git: &GitCall, operands: &[Text]) -> bool {
    operands.iter().any(|path| {
        git.repo
            .as_ref()
            .is_some_and(|repo| repo.root == path.path())
            || among(&path.lossy(), ". ./ :/ :/. * :/* :(top)")
            || path
                .word
                .as_ref()
                .is_some_and(|(site, _)| &site.source.bytes[site.span.clone()] == b"*")
    })
}

pub(super) fn reset_work_tree(loss: &mut Loss) -> Known<()> {
    loss.changes(&Pathspec::all(&loss.git.repo), Discards::Both)
}

/// Judges a discarding form. Rules other than the general one go by the form, whatever would be lost.
pub(super) fn discards(
    check: &mut CallCheck,
    git: &GitCall,
    rule: &Rule,
    find: impl FnOnce(&Judge, &Repo, &mut Loss) -> Known<()>,
) {
    if rule.id != DISCARD.id {
        check.fire(
            rule,
            git.repo.as_ref().map(|repo| repo.root.as_path()),
            &format!("{} discards work", check.quoted()),
        );
    }
    let judge = check.judge;
    if let Some(repo) = super::settled_repo(check, git, rule) {
        loss::weigh_loss(check, &repo, rule, |loss| find(judge, &repo, loss));
    }
}

/// Judges a command that brings in another commit's files. Git itself refuses to lose changes that way, but
/// overwrites ignored files without a word. Only a fetch earlier in the line could change which.
pub(super) fn brings_in(
    check: &mut CallCheck,
    git: &GitCall,
    find: impl FnOnce(&Judge, &Repo, &mut Loss) -> Known<()>,
) {
    let judge = check.judge;
    match &git.repo {
        Some(repo)
            if !check.earlier.fetched
                && git
                    .args
                    .iter()
                    .all(|arg| arg.is_proven() || arg.bytes.contains(&b' ')) =>
        {
            loss::weigh_loss(check, repo, &DISCARD, |loss| find(judge, repo, loss))
        }
        _ => discards(check, git, &DISCARD, find),
    }
}

pub(super) fn reset_submodule(loss: &mut Loss) -> Known<()> {
    reset_work_tree(loss)?;
    let is_detached = loss.judge().world.refs(&loss.git.repo)?.branch.is_none();
    if is_detached {
        loss.moves_refs(&["HEAD".into()], None)
    } else {
        Ok(())
    }
}
