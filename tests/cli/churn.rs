//! Rewinding a session that did things in git and took them back by itself.

use crate::sandbox::Sandbox;

const LOOK: &str =
    "git status; git branch -v; git worktree list; git diff; git diff --cached; cat README.md";

/// `other` has a file of its own, and conflicts with `main` in the README. A person has unsaved work.
fn diverged() -> Sandbox {
    let sandbox = Sandbox::with_project();
    let commit = "git add -A && git commit -qm";
    let script = format!(
        "{commit} all && git switch -qc other && echo theirs | tee README.md feature && {commit} theirs
        git switch -q main && echo ours > README.md && {commit} ours && echo unsaved >> src/app.py"
    );
    sandbox.bare(&script).ok();
    sandbox
}

fn rewound(sandbox: &Sandbox, lines: &[&str]) {
    let session = sandbox.session("night", ".");
    lines.iter().for_each(|line| _ = session.run(line));
    sandbox.run(&["rewind", "--session", "night"]).ok();
}

#[test]
fn the_repository_is_as_the_session_found_it() {
    let (merge, abort, bad) = (
        "git merge other",
        "git merge --abort",
        "echo bad > README.md; git commit -qm bad README.md",
    );
    for lines in [
        &[merge][..],
        &[merge, abort],
        &[
            merge,
            abort,
            merge,
            abort,
            "git cherry-pick other",
            "git cherry-pick --abort",
        ],
        &[
            merge,
            "git checkout --theirs README.md && git add README.md",
        ],
        &[
            "git stash",
            "git rebase other",
            "git rebase --abort",
            "git stash pop",
        ],
        &[bad, "git reset --hard HEAD~1"],
        &[
            "git switch -c try",
            bad,
            "git switch main",
            "git branch -D try",
        ],
        &[
            "git worktree add ../tree other",
            "git worktree remove ../tree",
        ],
    ] {
        let sandbox = diverged();
        let before = sandbox.bare(LOOK);
        rewound(&sandbox, lines);
        assert_eq!(sandbox.bare(LOOK).stdout, before.stdout, "{lines:?}");
    }
}

#[test]
fn a_finished_merge_is_parked_and_an_amended_commit_stays_gone() {
    let sandbox = diverged();
    let resolve = "git checkout --theirs README.md && git add README.md";
    rewound(
        &sandbox,
        &[
            "git merge other",
            resolve,
            "git commit --no-edit",
            "git commit --amend -m merged",
        ],
    );
    assert_eq!(
        sandbox.bare("git ls-files -u; git branch | cut -c -14; git log -1 --format=%s $(git branch --list '*rewound*')").stdout,
        "* main\n  main-rewound\n  other\nmerged\n"
    );
}

#[test]
fn a_persons_merge_and_commits_still_come_back() {
    let sandbox = diverged();
    sandbox.bare("git merge other");
    let before = sandbox.bare(LOOK);
    rewound(
        &sandbox,
        &["git checkout --theirs README.md", "git merge --abort"],
    );
    assert_eq!(sandbox.bare(LOOK), before);

    let sandbox = diverged();
    rewound(
        &sandbox,
        &[
            "git commit -qm own --allow-empty",
            "git reset --hard HEAD~2",
        ],
    );
    sandbox.bare("git log --format=%s").says("ours");
}

#[test]
fn an_abandoned_merge_is_taken_up_again_by_undo() {
    let sandbox = diverged();
    rewound(&sandbox, &["git merge other"]);
    sandbox.run(&["undo"]).ok();
    sandbox.bare("git status").says("unmerged paths");
    assert!(sandbox.exists(".git/MERGE_HEAD"));
}

#[test]
fn aborting_an_untouched_merge_beside_unsaved_work_is_no_loss() {
    let sandbox = diverged();
    let session = sandbox.session("s", ".");
    session.run("git merge other").exits(1);
    session.run("git merge --abort").ok();
    sandbox.run(&["log"]).says("Nothing is missing");
}
