//! Nothing is lost when the process dies, the disk fills, the journal tears, or others act at the same time.

use std::os::unix::fs::MetadataExt;

use crate::sandbox::for_this_sed;
use crate::sandbox::{Sandbox, finish, has, with_mounts};

const CHANGING_CALLS: [&str; 9] = [
    "write",
    "mkdir",
    "rename",
    "renameat2",
    "linkat",
    "unlink",
    "unlinkat",
    "pwrite64",
    "utimensat",
];

/// Runs `reprieve ARGS` again and again, killed as it enters each call that changes the disk.
fn killed_at_every_step(prepare: impl Fn(&Sandbox), args: &str, check: impl Fn(&Sandbox, &str)) {
    if !has("strace") {
        return;
    }
    let mut kills = 0;
    for call in CHANGING_CALLS {
        for nth in 1.. {
            let sandbox = Sandbox::with_project();
            prepare(&sandbox);
            let ran = sandbox.bare(&format!(
                "strace -o /dev/null -e trace=?{call} -e inject=?{call}:signal=KILL:when={nth} reprieve {args}; exit $?"
            ));
            check(&sandbox, &format!("killed at {call} number {nth}"));
            if ran.status != 137 {
                ran.ok();
                break;
            }
            kills += 1;
        }
    }
    assert!(kills > 5, "it was killed only {kills} times");
}

fn is_whole_after_undo(sandbox: &Sandbox, context: &str) {
    let undone = sandbox.run(&["undo"]);
    let contents =
        sandbox.bare("cat drafts/idea.md drafts/plan.md .env src/app.py ~/notes/todo.txt");
    assert_eq!(
        contents.stdout, "idea\nplan\nsecret\napp\nedited\ntodo\n",
        "{context}: {undone:#?}"
    );
}

#[test]
fn killed_while_trashing() {
    killed_at_every_step(|_| {}, "rm -r drafts .env", is_whole_after_undo);
}

#[test]
fn killed_while_keeping_gits_state() {
    let staged = |sandbox: &Sandbox| {
        _ = sandbox
            .bare("echo staged > README.md; git add README.md; echo more > README.md")
            .ok()
    };
    killed_at_every_step(staged, "exec git reset -q --hard", |sandbox, context| {
        is_whole_after_undo(sandbox, context);
        assert_eq!(
            sandbox.bare("git show :README.md").stdout,
            "staged\n",
            "{context}"
        );
    });
}

#[test]
fn killed_while_undoing() {
    killed_at_every_step(
        |sandbox| _ = sandbox.agent("rm -r drafts; echo x > .env").ok(),
        "undo",
        is_whole_after_undo,
    );
}

#[test]
fn killed_while_expiring() {
    let prepare = |sandbox: &Sandbox| {
        sandbox.bare(&for_this_sed("mkdir old; echo 1 > old/a; reprieve rm -r old; reprieve log; sed -i 's/\"at\":[0-9]*/\"at\":1/' ~/.local/state/reprieve/journal/*")).ok();
        sandbox.agent("rm -r drafts").ok();
    };
    killed_at_every_step(prepare, "trash expire", |sandbox, context| {
        is_whole_after_undo(sandbox, context);
        assert_eq!(
            sandbox
                .bare("reprieve trash expire >/dev/null; ls ~/.local/share/Trash/files")
                .stdout,
            "",
            "{context}"
        );
    });
}

#[test]
fn another_mount_gets_its_own_trash_or_a_faithful_copy() {
    let sandbox = Sandbox::with_project();
    let line = "list() { find ~/disk/d -printf '%p %y %m %n %T@ %l\\n' | sort; cat ~/disk/d/a; du -k ~/disk/d/sparse; }
        mkdir -p ~/disk/d/e; cd ~/disk/d; echo a > a; ln a hard; ln -s a soft; mkfifo fifo; truncate -s 100M sparse; chmod 750 e; cd ~/project
        before=$(list)
        reprieve rm -r ~/disk/d; test -d ~/disk/.Trash-$UID/files/d; reprieve undo; test \"$(list)\" = \"$before\"
        rm -r ~/disk/.Trash-$UID; touch ~/disk/.Trash-$UID
        sh -c 'setsid -w reprieve rm -r ~/disk/d'; test -d ~/.local/share/Trash/files/d -a ! -e ~/disk/d; reprieve undo; test \"$(list)\" = \"$before\"";
    if let Some(ran) = with_mounts(&sandbox, &["~/disk"], line) {
        ran.ok();
    }
}

#[test]
fn on_a_full_disk_only_copies_stay_and_build_output_can_go() {
    let sandbox = Sandbox::new();
    let line = "cd ~/full; export HOME=$PWD XDG_STATE_HOME= XDG_DATA_HOME=; mkdir p; cd p; git init -q --template= .; echo dist > .gitignore; mkdir dist
        echo one > one; echo two > two; head -c 1850000 /dev/zero > dist/big
        reprieve rm one
        cat /dev/zero > dist/rest || true
        reprieve rm two || echo status $?; reprieve shell -c 'echo x > two' || echo status $?; cat two
        reprieve shell -c 'd=$(echo dist); rm -r $d'; test ! -e dist; reprieve undo >/dev/null; cat one";
    if let Some(ran) = with_mounts(&sandbox, &["~/full"], line) {
        assert_eq!(
            ran.ok()
                .says("trashing freed no space; deleting ~/p/dist")
                .says("No space left")
                .stdout,
            "status 126\nstatus 126\ntwo\none\n"
        );
    }
}

#[test]
fn a_projects_store_stands_on_its_own_wherever_the_project_goes() {
    let sandbox = Sandbox::with_project();
    sandbox
        .bare("chmod 555 ~ && reprieve rm -r drafts && chmod 755 ~ && cp -a ~/project ~/moved")
        .ok();
    sandbox
        .bare("cd ~/moved && reprieve log")
        .says("~/moved/drafts");
    sandbox
        .bare("cd ~/moved && reprieve undo && test ! -e ~/project/drafts")
        .ok();
    assert_eq!(sandbox.read("~/moved/drafts/idea.md"), "idea\n");
}

#[test]
fn a_planted_store_cannot_reach_outside_its_project() {
    let sandbox = Sandbox::with_project();
    let item = |path: &str, kept: &str| {
        serde_json::json!({ "record": "item", "key": path, "act": "a", "at": u64::MAX / 2, "path": path, "kept": kept, "trashed": false, "left": "unknown" }).to_string()
    };
    let outside = sandbox.path("~/planted");
    let paths = [
        outside.to_str().unwrap(),
        "../planted",
        "up/planted",
        ".git/hooks/post-commit",
        ".env",
    ];
    let records = paths
        .map(|path| item(path, ".reprieve/evil"))
        .into_iter()
        .chain([item("stolen", "../notes/todo.txt")]);
    sandbox.write(
        ".reprieve/journal/aaaaaaaa.jsonl",
        records.collect::<Vec<_>>().join("\n"),
    );
    sandbox.write(".reprieve/evil", "evil");
    sandbox.bare("ln -s .. up").ok();
    sandbox
        .run(&["undo", "aaaaaaaa"])
        .says("ignoring 5 records");
    sandbox.run(&["trash", "empty"]).ok();
    assert!(
        !outside.exists() && !sandbox.exists("stolen") && !sandbox.exists(".git/hooks/post-commit")
    );
    assert_eq!(
        [sandbox.read(".env"), sandbox.read("~/notes/todo.txt")],
        ["secret\n", "todo\n"]
    );
}

#[test]
fn a_torn_journal_loses_only_the_torn_record() {
    let sandbox = Sandbox::with_project();
    let tear = "for f in ~/.local/state/reprieve/{journal/*,sequence}; do printf '\\n{\"record\":\"it\\xff' >> $f; done";
    sandbox.agent("rm .env; rm -r drafts").ok();
    sandbox.bare(tear).ok();
    sandbox.agent("rm ~/notes/todo.txt").ok();
    sandbox.run(&["undo"]).ok();
    sandbox.bare("rm ~/.local/state/reprieve/index.sqlite").ok();
    is_whole_after_undo(&sandbox, "with no index");
}

#[test]
fn the_index_follows_a_long_session_with_no_reader() {
    let sandbox = Sandbox::with_project();
    sandbox.agent("touch first").ok();
    sandbox.run(&["trash", "expire"]).ok();
    // As many bytes as some hundred entries would add.
    sandbox
        .bare("printf '\\n%5000s' '' >> ~/.local/state/reprieve/sequence")
        .ok();
    sandbox.agent("touch second").ok();
    let is_indexed = "grep -aq 'touch second' ~/.local/state/reprieve/index.sqlite";
    sandbox.bare(&crate::sandbox::eventually(is_indexed)).ok();
}

#[test]
fn no_damage_to_a_journal_makes_a_reader_crash() {
    let sandbox = Sandbox::with_project();
    let id = sandbox
        .agent("echo x > .env; rm -r drafts; git reset --hard")
        .ok()
        .id_after("undo");
    sandbox.run(&["log"]).ok();
    for file in [
        format!("journal/{id}.jsonl"),
        "sequence".into(),
        "index.sqlite".into(),
    ]
    .map(|name| sandbox.path("~/.local/state/reprieve").join(name))
    {
        let sound = std::fs::read(&file).unwrap();
        for seed in 0..30 {
            let (mut random, mut damaged) = (fastrand::Rng::with_seed(seed), sound.clone());
            for _ in 0..4 {
                let at = random.usize(..damaged.len() - 3);
                damaged.splice(
                    at..at + random.usize(..3),
                    random
                        .choice(["", "\n", "99999999", "é", "\"", "-", "\0"])
                        .unwrap()
                        .bytes(),
                );
            }
            std::fs::write(&file, damaged).unwrap();
            for args in [
                &["log", "--all"][..],
                &["show", &id],
                &["undo", "--dry-run"],
            ] {
                assert!(
                    [0, 1].contains(&sandbox.run(args).status),
                    "seed {seed}: {args:?}"
                );
            }
        }
        std::fs::write(&file, sound).unwrap();
    }
}

#[test]
fn under_sudo_the_invoking_user_can_undo() {
    if !crate::sandbox::is_root() {
        return eprintln!("skipped: only root can stand in for sudo");
    }
    let sandbox = Sandbox::with_project();
    let reply = sandbox.judge("sudo rm -r drafts").json();
    let rewritten = reply["hookSpecificOutput"]["updatedInput"]["command"]
        .as_str()
        .unwrap();
    let owner = sandbox.home.metadata().unwrap().uid().to_string();
    let mut as_root = std::process::Command::new("sh");
    as_root
        .env_clear()
        .env("HOME", sandbox.root.join("tmp"))
        .env("SUDO_UID", &owner)
        .env("SUDO_GID", &owner);
    finish(
        as_root
            .args(["-c", rewritten.strip_prefix("sudo ").unwrap()])
            .current_dir(&sandbox.project),
        b"",
    )
    .ok();
    is_whole_after_undo(&sandbox, "after sudo");
}

#[test]
fn sixteen_agents_at_once() {
    let sandbox = Sandbox::with_project();
    (0..16).for_each(|agent| {
        (0..4).for_each(|file| {
            sandbox.write(format!("{agent}/{file}/same"), format!("{agent} {file}"))
        })
    });
    let before = sandbox.tree();
    let work = |agent: usize| {
        sandbox
            .agent(&format!("for f in $(ls {agent}/*/same); do rm $f; done"))
            .ok()
            .id_after("undo")
    };
    let ids: Vec<_> = std::thread::scope(|scope| {
        (0..16)
            .map(|agent| scope.spawn(move || work(agent)))
            .collect::<Vec<_>>()
            .into_iter()
            .map(|agent| agent.join().unwrap())
            .collect()
    });
    for (agent, id) in ids.iter().enumerate() {
        assert!(
            !sandbox.exists(&format!("{agent}/0/same")),
            "another agent's undo brought this back"
        );
        sandbox.run(&["undo", id]).ok();
        assert!((0..4).all(|file| sandbox.exists(&format!("{agent}/{file}/same"))));
    }
    assert_eq!(sandbox.tree(), before);
}

#[test]
fn a_target_swapped_for_a_link_after_the_check_is_not_deleted() {
    let sandbox = Sandbox::with_project();
    // The prompt holds rm between its check and its act.
    let line = "mkdir $TMPDIR/d; echo x > $TMPDIR/d/todo.txt; coproc { reprieve rm -i $TMPDIR/d/todo.txt 2>&1; }
        read -d '?' <&${COPROC[0]}; mv $TMPDIR/d $TMPDIR/e; ln -s ~/notes $TMPDIR/d; echo y >&${COPROC[1]}; wait $COPROC_PID";
    let ran = sandbox.bare(line);
    assert!(sandbox.root.join("tmp/d").is_symlink(), "{}", ran.stderr);
    assert_eq!(ran.status, 1, "rm must say that it deleted nothing");
    assert_eq!(sandbox.read("~/notes/todo.txt"), "todo\n");
}

#[test]
fn hard_links_holes_fifos_and_a_closed_stdout() {
    let sandbox = Sandbox::with_project();
    sandbox
        .bare("ln .env twin; dd if=/dev/null of=sparse bs=1048576 seek=30; echo end >> sparse; mkfifo fifo")
        .ok();
    assert_eq!(sandbox.verdict("echo x > fifo"), "allow");
    sandbox
        .agent("echo x > .env; : > sparse; rm -rv drafts fifo >&-")
        .ok();
    sandbox.bare("reprieve log | true; reprieve undo >&-").ok();
    let sparse = sandbox.path("sparse").metadata().unwrap();
    assert!(
        sparse.len() == (30 << 20) + 4
            && sparse.blocks() < 2_000
            && sandbox.exists("fifo")
            && sandbox.exists("drafts")
    );
    assert_eq!(
        [sandbox.read("twin"), sandbox.read(".env")],
        ["secret\n", "secret\n"]
    );
}
