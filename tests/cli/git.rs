//! Git's discards: each runs as it does bare, and one undo brings the repository back.

use fastrand::Rng;

use crate::sandbox::{Sandbox, Tree};

const STATE: &str = "git ls-files -s; git for-each-ref; git symbolic-ref -q HEAD; git rev-parse -q HEAD; git stash list --format='%H %gs'
    git --no-optional-locks status --porcelain; git worktree list; git config -l --local | sort; ls .git | grep -E 'MERGE_HEAD|PICK_HEAD|rebase-'";
const PRUNE: &str = "git reflog expire --expire=now HEAD $(git for-each-ref --format='%(refname)' refs/heads) 2>/dev/null; git gc -q --prune=now";

fn state(sandbox: &Sandbox) -> (String, Tree) {
    let mut tree = sandbox.tree();
    // Git does not track empty folders, and takes them away as it checks files out.
    tree.retain(|path, _| {
        !path.iter().any(|name| name == "dist") && !sandbox.home.join(path).is_dir()
    });
    (sandbox.bare(STATE).stdout, tree)
}

/// Says whether anything was kept.
#[track_caller]
fn round_trip(sandbox: &Sandbox, line: &str, context: &str) -> bool {
    let before = state(sandbox);
    let ran = sandbox.agent(line);
    if !ran.stderr.contains("reprieve undo") {
        return false;
    }
    sandbox.bare(PRUNE);
    let undone = sandbox.run(&["undo"]);
    let after = state(sandbox);
    assert_eq!(
        (undone.status, &after.0),
        (0, &before.0),
        "{context}: {line}\n{ran:?}\n{undone:#?}"
    );
    assert_eq!(after.1, before.1, "{context}: {line}\n{undone:#?}");
    let checked = sandbox.bare("git fsck --no-dangling --no-reflogs");
    assert_eq!(checked.status, 0, "{context}: {line}\n{checked:?}");
    true
}

#[test]
fn random_states_survive_a_random_discard_and_one_undo() {
    const STEPS: [&str; 16] = [
        "echo $N >> $F",
        "echo $N >> $F",
        "echo $N >> $F; git add -f $F",
        "echo $N >> $F; git add -f $F; echo more >> $F",
        "mv $F $TMPDIR/$N",
        "git rm -q --cached $F",
        "chmod +x $F",
        "echo $N > $F; git add -N $F",
        "ln -s $N link$N",
        "echo $N >> $F; git add -A; git commit -qm $N",
        "echo $N >> $F; git stash -qu",
        "echo $N >> README.md; git stash -q",
        "git switch -qc b$N",
        "git switch -q --detach",
        "git switch -q other",
        "git merge -q other",
    ];
    const DISCARDS: [&str; 20] = [
        "reset --hard",
        "reset --hard HEAD~1",
        "reset --hard other",
        "reset HEAD~1",
        "reset",
        "checkout -- .",
        "checkout -f other",
        "checkout other -- .",
        "switch --discard-changes main",
        "checkout -B other",
        "restore .",
        "restore -SW .",
        "restore -s other .",
        "clean -fd",
        "clean -fdx",
        "rm -rf .",
        "stash clear",
        "stash drop 1",
        "branch -D other",
        "checkout-index -af",
    ];
    let mut kept = 0;
    for seed in
        0..60 * std::env::var("REPRIEVE_TEST_SCALE").map_or(1, |factor| factor.parse().unwrap())
    {
        let (mut random, sandbox) = (Rng::with_seed(seed), Sandbox::with_project());
        let mut script = "git stash -q; git switch -qc other; echo o > new; echo o > README.md; git add new README.md; git commit -qm o; git switch -q main; git stash pop -q\n".to_owned();
        for step in 0..random.usize(2..9) {
            script += &format!(
                "N={step} F={}; {}\n",
                random
                    .choice(["README.md", "src/app.py", "new", "drafts/idea.md"])
                    .unwrap(),
                random.choice(STEPS).unwrap()
            );
        }
        sandbox.bare(&script);
        // Whatever is not in any commit or stash that stays, is what must come back.
        let unsaved = "{ git ls-files -s | cut -d' ' -f2; git ls-files -co | grep -v ^dist/ | while read -r f; do [ -L \"$f\" ] || git hash-object \"$f\"; done; \
            git rev-list --objects --all HEAD $(git stash list --format=%H) | cut -c-40; } 2>/dev/null | sort -u";
        let before = sandbox.bare(unsaved).stdout;
        let line = format!("git {}", DISCARDS[seed as usize % DISCARDS.len()]);
        let was_kept = round_trip(&sandbox, &line, &format!("seed {seed}\n{script}"));
        let after = sandbox.bare(unsaved).stdout;
        assert!(
            before.lines().all(|id| after.contains(id)),
            "seed {seed}: {line} lost something\n{script}"
        );
        kept += usize::from(was_kept);
    }
    assert!(kept > 20, "only {kept} rounds had something to lose");
}

#[test]
fn special_states() {
    const CONFLICT: &str =
        "git commit -qam a; git switch -qc b HEAD~1; echo b >> src/app.py; git commit -qam b";
    const SUBMODULE: &str = "git init -q ~/lib; git -C ~/lib commit -q --allow-empty -m 0; echo 1 > ~/lib/f; git -C ~/lib add f; git -C ~/lib commit -qm 1
        git -c protocol.file.allow=always submodule -q add ~/lib lib; git commit -qm lib; echo edit >> lib/f";
    const WORKTREE: &str = "git worktree add -q ../side; cd ../side; echo s > staged; git add staged; echo w > wip; echo e > .env";
    const TRACKS_ENV: &str = "git stash -q; git switch -qc e; echo theirs > .env; git add -f .env; git commit -qm e; git switch -q main; echo mine > .env";
    for (set_up, line) in [
        ("git update-ref -d HEAD; git add drafts", "git reset --hard"),
        (
            "git switch -q --detach; git commit -qam detached",
            "git switch main",
        ),
        (
            &*format!("{CONFLICT}; git merge main; echo resolved > src/app.py"),
            "git merge --abort",
        ),
        (
            &format!("{CONFLICT}; git merge main; echo resolved > src/app.py; git add -u"),
            "git reset --hard",
        ),
        (
            &format!("{CONFLICT}; git cherry-pick main; echo resolved > src/app.py"),
            "git cherry-pick --abort",
        ),
        (
            &format!("{CONFLICT}; git rebase main; echo resolved > src/app.py; git add -u"),
            "git rebase --abort",
        ),
        (WORKTREE, "git worktree remove --force ../side"),
        (
            WORKTREE,
            "git worktree remove -f side && git branch -D side",
        ),
        (WORKTREE, "git -C ../side reset --hard"),
        (WORKTREE, "rm -rf ../side && git worktree prune"),
        (SUBMODULE, "git submodule update -f"),
        (SUBMODULE, "git reset --hard --recurse-submodules"),
        (SUBMODULE, "git submodule foreach git checkout ."),
        (
            "git update-index --assume-unchanged src/app.py",
            "git checkout -- src",
        ),
        (TRACKS_ENV, "git checkout e"),
        (TRACKS_ENV, "echo hi >> .git/description && git switch e"),
        (TRACKS_ENV, "git merge e"),
        (
            "git switch -qc b; git commit -qam b; git branch -u main; git switch -q main",
            "git branch -D b",
        ),
        (
            "git switch -qc b; git commit -qam b; git switch -q main",
            "git fetch . +main:b",
        ),
        ("git stash -q", "git update-ref -d refs/stash"),
        ("true", "git diff | git apply -R"),
        (
            "git add src; git write-tree; echo more >> src/app.py",
            "git reset",
        ),
        ("git add src drafts; echo more >> src/app.py", "git reset"),
        (
            &format!("{SUBMODULE}; git config submodule.recurse true"),
            "git checkout .",
        ),
        ("mv src ~; echo mine > src", "git reset --hard"),
        ("mv src ~; ln -s ~/src src", "git checkout ."),
        (
            "git stash -q",
            "git reflog delete --updateref --rewrite stash@{0}",
        ),
        ("true", "git diff | patch -sRp1"),
        // The pause outlasts a tick of the clock that stamps files.
        (
            "git stash -q; git stash apply -q",
            "sleep 0.05; git stash -qu && git stash drop -q",
        ),
        (
            "git add -u; echo more >> src/app.py",
            "sleep 0.05; git stash -q && git stash clear",
        ),
        (
            "git config alias.wipe '!cd src && git checkout -- . && rm -r ../drafts'",
            "git wipe",
        ),
    ] {
        let sandbox = Sandbox::with_project();
        sandbox.bare(set_up);
        assert!(
            round_trip(&sandbox, line, set_up),
            "nothing was kept: {line}"
        );
    }
}

#[test]
fn a_merge_with_no_resolved_work_has_nothing_to_lose() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("git commit -qam a; git switch -qc b HEAD~1; echo b >> src/app.py; git commit -qam b; git merge main");
    assert_eq!(
        sandbox.verdict("git merge --abort"),
        if sandbox.exists(".git/AUTO_MERGE") {
            "allow"
        } else {
            "rewrite"
        }
    );
}

#[test]
fn a_branch_that_has_moved_on_is_not_moved_back() {
    let sandbox = Sandbox::with_project();
    let lost = sandbox
        .bare("git commit -qam lost && git rev-parse HEAD")
        .stdout;
    sandbox.agent("git reset --hard HEAD~1").ok();
    let later = sandbox
        .bare("echo later > README.md && git commit -qam later && git rev-parse HEAD")
        .stdout;
    sandbox.run(&["undo"]).ok().says("moved on");
    assert_eq!(
        sandbox
            .bare("git for-each-ref --format='%(objectname)'; git diff HEAD")
            .stdout,
        later + &lost
    );
}

#[test]
fn keeping_adds_nothing_to_the_repository_and_looking_runs_nothing() {
    let sandbox = Sandbox::with_project();
    let traps = "git config filter.x.clean 'touch ~/ran; cat'; git config core.fsmonitor 'touch ~/ran'; echo '* filter=x' > .git/info/attributes; touch README.md";
    let contents = || {
        sandbox
            .bare("git for-each-ref; find .git/objects -type f | sort")
            .stdout
    };
    let before = contents();
    sandbox.agent("git clean -fdx").ok().says("reprieve undo");
    assert_eq!(contents(), before);
    sandbox.bare(traps).ok();
    assert_eq!(
        [
            sandbox.verdict("rm README.md"),
            sandbox.verdict("git reset --hard")
        ],
        ["rewrite", "rewrite"]
    );
    assert!(!sandbox.exists("~/ran"));
}

#[test]
fn with_a_read_only_home_and_git_folder_the_projects_store_is_used_and_spared() {
    let sandbox = Sandbox::with_project();
    let before = state(&sandbox);
    sandbox.bare("chmod 555 ~; chmod -R a-w .git").ok();
    let id = sandbox.agent("git clean -fdx").ok().id_after("undo");
    assert_eq!(
        sandbox.bare("git status --porcelain").stdout,
        " M src/app.py\n"
    );
    sandbox.bare("chmod -R u+w .git").ok();
    sandbox
        .agent("git clean -ffdX; git stash -qa; git stash pop -q")
        .ok();
    sandbox.run(&["undo", &id]).ok();
    sandbox.bare("chmod 755 ~").ok();
    assert_eq!(state(&sandbox), before);
}

#[test]
fn what_git_deletes_to_make_way_is_kept() {
    for (set_up, line, path) in [
        ("mv src ~; echo mine > src", "git stash -q", "src"),
        (
            "mv README.md ~; mkdir README.md; echo mine > README.md/x",
            "git stash -q",
            "README.md/x",
        ),
        (
            "git stash -q; echo mine > src/.env",
            "git sparse-checkout set docs",
            "src/.env",
        ),
    ] {
        let sandbox = Sandbox::with_project();
        sandbox.bare(set_up).ok();
        sandbox.agent(line).ok();
        assert!(!sandbox.path(path).is_file(), "{line}");
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.read(path), "mine\n", "{line}");
    }
}

#[test]
fn a_file_behind_a_clean_filter_is_not_proven_committed() {
    let sandbox = Sandbox::with_project();
    let set_up = "git config filter.strip.clean 'grep -v OUTPUT'; echo '*.nb filter=strip' > .gitattributes
        printf 'a\\nOUTPUT\\n' > x.nb; touch -t 202001010000 x.nb; git add x.nb .gitattributes; git commit -qm x";
    sandbox.bare(set_up).ok();
    assert_eq!(
        [sandbox.verdict("rm x.nb"), sandbox.verdict("rm README.md")],
        ["rewrite", "allow"]
    );
}

#[test]
fn a_home_that_is_a_repository_keeps_its_stores() {
    let sandbox = Sandbox::with_project();
    let id = sandbox.agent("rm .env").ok().id_after("undo");
    sandbox
        .bare("cd; git init -q .; git add .gitconfig; git commit -qm dotfiles")
        .ok();
    assert!(
        !sandbox
            .bare("cd; git add -An .local")
            .stdout
            .contains(".local/state")
    );
    for line in [
        "git -C ~ clean -fd",
        "git -C ~ clean -fdx .local",
        "git -C ~ clean -fdX",
    ] {
        assert_eq!(sandbox.verdict(line), "block", "{line}");
    }
    sandbox.agent("git -C ~ stash -qa -- .local notes").ok();
    sandbox.run(&["undo", &id]).ok();
    assert_eq!(sandbox.read(".env"), "secret\n");
}

#[test]
fn a_branch_that_another_worktree_has_checked_out_is_not_moved_back() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("git commit -qam lost; git branch other").ok();
    sandbox
        .agent("git branch -qD other; git reset -q --hard HEAD~1")
        .ok();
    sandbox
        .bare("git switch -qc third; git worktree add -q ~/side main")
        .ok();
    sandbox.run(&["undo"]).ok().says("main-restored");
    assert_eq!(sandbox.bare("git -C ~/side status --porcelain").stdout, "");
}

#[test]
fn an_undo_of_refs_and_stashes_can_be_taken_back_and_done_again() {
    for (set_up, line) in [
        (
            "git switch -qc b; git commit -qam b; git switch -q main",
            "git branch -D b",
        ),
        ("git stash -q", "git stash drop"),
        (
            "git stash -q; echo 2 >> README.md; git stash -q",
            "git stash drop 1",
        ),
    ] {
        let sandbox = Sandbox::with_project();
        sandbox.bare(set_up).ok();
        let before = state(&sandbox);
        let mut id = sandbox.agent(line).ok().id_after("undo");
        let after = state(&sandbox);
        for expected in [&before, &after, &before] {
            sandbox.bare(PRUNE);
            let undone = sandbox.run(&["undo", &id]).ok();
            assert_eq!(state(&sandbox).0, expected.0, "{line}\n{undone:?}");
            id = undone.stdout.split_whitespace().last().unwrap().to_owned();
        }
    }
}
