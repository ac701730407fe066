//! The store: its older formats, its content, and collecting beside writers.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::sandbox::Sandbox;
use crate::sandbox::for_this_sed;
use sha2::{Digest, Sha256};

#[test]
fn a_store_that_the_first_release_wrote_opens_whole() {
    for is_written_to in [false, true] {
        let sandbox = Sandbox::new();
        sandbox.write(
            "~/old.tar",
            include_bytes!("../../fixtures/store-format-1.tar"),
        );
        // It was made in another home. Its index names projects by a hash of their paths.
        sandbox.bare(&for_this_sed("cd; tar xf old.tar; cd .local; sed -i \"s|/home/fixture|$HOME|g\" state/reprieve/journal/* share/Trash/info/*")).ok();
        sandbox.configure("retention.days = 100000");
        if is_written_to {
            sandbox.agent("date > ~/other; rm ~/other").ok();
            sandbox.run(&["trash", "expire"]).ok();
            assert_eq!(sandbox.read("~/.local/state/reprieve/format"), "3\n");
        }
        sandbox
            .run(&["log", "-n", "0"])
            .says("~/project/drafts")
            .says("spike");
        let entries = sandbox.run(&["log", "--json"]).json();
        for entry in entries
            .as_array()
            .unwrap()
            .iter()
            .filter(|entry| entry["client"] == "shell")
        {
            sandbox.run(&["undo", entry["id"].as_str().unwrap()]).ok();
        }
        let state = sandbox.bare("cat drafts/idea.md .env app.py; find .env -perm 600; git show :config.py spike:spike.txt stash:app.py; git fsck --no-dangling").ok();
        assert_eq!(
            state.stdout,
            "idea\nsecret\napp\nedited\n.env\nstaged\nspike\napp\nstashed\n"
        );
    }
}

fn with_format_2() -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "~/old.tar",
        include_bytes!("../../fixtures/store-format-2.tar"),
    );
    // It was made in another home, and some of its files are named by a hash of a path.
    let move_in = r#"cd; tar xf old.tar; cd .local/state/reprieve
        sed -i "s|/home/fixture|$HOME|g" journal/* timeline/*.json marks ../../share/Trash/info/*
        mv checkpoints/$OLD checkpoints/$NEW"#;
    let tag =
        |path: &std::path::Path| hex::encode(&Sha256::digest(format!("{}\0", path.display()))[..6]);
    sandbox
        .bare(&for_this_sed(
            &move_in
                .replace("$OLD", &tag("/home/fixture/project".as_ref()))
                .replace("$NEW", &tag(&sandbox.project)),
        ))
        .ok();
    sandbox.configure("retention.days = 100000");
    sandbox
}

#[test]
fn a_store_of_format_2_opens_whole() {
    for is_written_to in [false, true] {
        let sandbox = with_format_2();
        if is_written_to {
            sandbox
                .session("new", ".")
                .run("date > ~/other; rm ~/other")
                .ok();
            sandbox.run(&["trash", "expire"]).ok();
        }
        sandbox
            .run(&["sessions", "night"])
            .ok()
            .says("Tidy the shop")
            .says("(subagent)")
            .says("rm -r drafts");
        sandbox.run(&["checkpoint", "list"]).says("works");
        sandbox
            .run(&["log", "--all", "-n", "0"])
            .says("pinned")
            .says("turned down by a person")
            .says("approved by a person");
        sandbox
            .run(&["log", "-n", "0"])
            .says("drafts are gone")
            .says("spike")
            .says("terraform destroy");
        sandbox.run(&["check"]).ok();
        sandbox.run(&["rewind", "--to", "works"]).ok();
        let state = sandbox.bare("cat drafts/idea.md .env notes.txt app.py; ls made; git show spike:spike.txt stash:app.py; git fsck --no-dangling");
        assert_eq!(
            state.stdout,
            "idea\nsecret\nnotes\napp\nedited\nspike\napp\nstashed\n"
        );
        sandbox.run(&["log"]).says("Nothing is missing");
    }
}

#[test]
fn an_import_that_is_killed_is_done_again() {
    let kills = ["write", "rename", "unlink"]
        .into_iter()
        .flat_map(|call| (1..6).map(move |nth| (call, nth)));
    for (call, nth) in kills.filter(|_| crate::sandbox::has("strace")) {
        let sandbox = with_format_2();
        sandbox.bare(&format!(
            "strace -o /dev/null -e inject=?{call}:signal=KILL:when={nth} reprieve sessions"
        ));
        let listed = sandbox
            .run(&["sessions", "night"])
            .ok()
            .says("(subagent)")
            .stdout;
        assert_eq!(
            listed.matches("Tidy the shop").count(),
            2,
            "killed at {call} number {nth}: {listed}"
        );
    }
}

#[test]
fn a_damaged_copy_is_never_restored() {
    let sandbox = Sandbox::with_project();
    sandbox.session("s", ".").run("echo new > .env").ok();
    sandbox
        .bare(&for_this_sed(
            "LC_ALL=C sed -i s/secret/sacret/ ~/.local/state/reprieve/content/*",
        ))
        .ok();
    sandbox.run(&["undo"]).exits(1).says("damaged");
    assert_eq!(
        sandbox.bare("cat .env; ls -A | grep reprieve").stdout,
        "new\n"
    );
}

#[test]
fn collections_that_are_killed_beside_sixteen_writers_lose_nothing() {
    let (sandbox, is_over) = (&Sandbox::new(), &AtomicBool::new(false));
    let write = |agent: usize| {
        let folder = format!("~/p{agent}");
        sandbox.write(format!("{folder}/keep"), "");
        let session = sandbox.session(&format!("s{agent}"), &folder);
        for round in 0..3 {
            // The agents share content, and a collection may just have found it unused.
            let text = format!("round {round}\n").repeat(20_000);
            sandbox.write(format!("{folder}/file"), &text);
            session
                .run(&sandbox.program(&format!("p{agent}"), "rm file"))
                .ok();
            sandbox
                .bare(&format!("cd {folder}; reprieve undo last"))
                .ok();
            assert!(sandbox.read(&format!("{folder}/file")) == text);
        }
    };
    std::thread::scope(|scope| {
        let writers: Vec<_> = (0..16)
            .map(|agent| scope.spawn(move || write(agent)))
            .collect();
        scope.spawn(|| {
            for pause in (0..)
                .map(|round| round * 7 % 90)
                .take_while(|_| !is_over.load(Ordering::Relaxed))
            {
                let mut sweep = sandbox
                    .command(&sandbox.reprieve)
                    .args(["trash", "expire"])
                    .stdout(std::process::Stdio::null())
                    .spawn()
                    .unwrap();
                std::thread::sleep(std::time::Duration::from_millis(pause));
                let _ = (sweep.kill(), sweep.wait());
            }
        });
        let results: Vec<_> = writers
            .into_iter()
            .map(|writer| writer.join().is_ok())
            .collect();
        is_over.store(true, Ordering::Relaxed);
        assert_eq!(results, [true; 16]);
    });
    sandbox.bare("for p in ~/p[0-9]*; do rm -r $p; done; rm -r ~/.local/state/reprieve/checkpoints; reprieve trash empty -y; sleep 0.02; reprieve trash expire").ok();
    assert_eq!(
        sandbox.bare("ls ~/.local/state/reprieve/content").stdout,
        ""
    );
}
