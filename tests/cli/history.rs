//! What a program that cannot be read does inside `.git`.

use crate::sandbox::Sandbox;

/// Runs a program, and undoes it. `look` must print the same afterwards as before, and not in between.
#[track_caller]
fn comes_back(prepare: &str, program: &str, look: &str) {
    let sandbox = Sandbox::with_project();
    // The trace would stop some of these.
    sandbox.configure("trace = false");
    sandbox.bare(prepare).ok();
    let before = sandbox.bare(look).ok();
    // The background would link loose objects later.
    sandbox.run(&["checkpoint"]).ok();
    sandbox
        .session("s", ".")
        .run(&sandbox.program("script", program))
        .ok();
    assert_ne!(sandbox.bare(look), before, "{program}");
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.bare(look), before, "{program}");
}

#[test]
fn a_repository_that_is_made_anew_comes_back_whole() {
    let prepare = "git stash -q && git remote add origin ../elsewhere && git switch -qc feature && git add drafts";
    comes_back(
        prepare,
        "rm -rf .git; git init -q",
        "git stash show -p && git remote -v && git status -sb",
    );
}

#[test]
fn branches_and_folders_named_like_what_is_left_out_are_covered() {
    let prepare = "git branch lfs && git branch feat/objects && mkdir .reprieve-notes && echo a | tee .reprieve-notes/a x x-shm";
    comes_back(
        prepare,
        "rm -rf .git .reprieve-notes x-shm",
        "git branch && cat .reprieve-notes/a x-shm",
    );
}

#[test]
fn a_submodules_history_and_committed_files_come_back() {
    let prepare =
        "git clone -q . ~/lib && git -c protocol.file.allow=always submodule add -q ~/lib sub
        cd sub && echo own > own && git add own && git commit -qm unpushed";
    for program in ["rm -rf .git/modules/sub", "rm -rf .git/modules/sub sub"] {
        comes_back(
            prepare,
            program,
            "git -C sub log -p && git -C sub status -s && cat sub/own",
        );
    }
}

#[test]
fn a_nested_repository_comes_back_with_its_committed_files() {
    let prepare = "git init -q inner && cd inner && touch {1..20} && echo own > own && git add . && git commit -qm own";
    comes_back(
        prepare,
        "rm -rf inner",
        "git -C inner log && git -C inner status -s && cat inner/own",
    );
}

#[test]
fn hooks_and_settings_are_kept_like_other_files() {
    let prepare = "mkdir -p .git/hooks .git/info && echo mine | tee .git/hooks/pre-push .git/info/exclude && git remote add origin ../a";
    for program in [
        "echo other > .git/hooks/pre-push",
        "rm -r .git/hooks",
        ": > .git/info/exclude",
        "git remote rm origin",
    ] {
        comes_back(
            prepare,
            program,
            "cat .git/hooks/pre-push .git/info/exclude .git/config",
        );
    }
    let sandbox = Sandbox::with_project();
    sandbox
        .bare("git branch a && git branch -q --track b a")
        .ok();
    sandbox
        .session("s", ".")
        .run(&sandbox.program("script", "git branch -u main b; git remote add up ../a"))
        .ok();
    sandbox.run(&["undo"]).exits(1).says("nothing to undo");
}
