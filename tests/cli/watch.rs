//! The watch, on real system calls. Every home that is attacked here is the sandbox's own.

use std::os::unix::process::ExitStatusExt;

use serde_json::json;

use crate::sandbox::{Ran, Sandbox, finish, has, with_mounts};

const PLAIN: &str = "PATH=/usr/local/bin:/usr/bin:/bin";
/// Sets `$listener` in a script whose shell is the watch's first program, or a child of that.
const FIND_LISTENER: &str = r#"listener=$$; until [ "$(cat /proc/$listener/comm)" = reprieve-watch ]; do listener=$(cut -d' ' -f4 /proc/$listener/stat); done"#;

fn watched(sandbox: &Sandbox, line: &str) -> Ran {
    sandbox.run(&["shell", "--watch", "-c", line])
}

/// Runs a script that no rule can read and no shim sees.
fn script(sandbox: &Sandbox, code: &str) -> Ran {
    watched(sandbox, &sandbox.program("script", code))
}

fn kept_paths(sandbox: &Sandbox) -> Vec<String> {
    let entries = sandbox.run(&["log", "--all", "--json"]).ok().json();
    let items = entries
        .as_array()
        .unwrap()
        .iter()
        .flat_map(|entry| entry["items"].as_array().unwrap().clone());
    let home = format!("{}/", sandbox.home.display());
    items
        .map(|item| item["path"].as_str().unwrap().replace(&home, ""))
        .filter(|path| !path.starts_with("project"))
        .collect()
}

fn with_destroyer() -> Option<(Sandbox, String)> {
    let sandbox = has("cc").then(Sandbox::with_project)?;
    sandbox.write("~/../tmp/destroyer.c", include_str!("destroyer.c"));
    sandbox.bare("cd $TMPDIR && cc -static -pthread -o destroyer destroyer.c && ln -s ../notes ~/project/shared").ok();
    let program = format!("env -i setsid -w {}/tmp/destroyer", sandbox.root.display());
    Some((sandbox, program))
}

#[test]
fn each_destructive_call_of_a_static_program_is_undone() {
    let Some((sandbox, destroyer)) = with_destroyer() else {
        return;
    };
    sandbox.bare("ln -s todo.txt ~/notes/link").ok();
    let before = sandbox.tree();
    let mut calls = vec![
        "unlink ../notes/todo.txt",
        "unlink shared/todo.txt",
        "unlink ../notes/link",
        "unlinkat todo.txt",
        "creat shared/link",
        "open ~/notes/todo.txt",
        "openat link",
        "truncate ../notes/../notes/todo.txt",
        "ftruncate shared/todo.txt",
        "punch shared/todo.txt",
        "rename ~/notes/todo.txt",
        "renameat todo.txt",
        "reopen shared/todo.txt",
    ];
    let runs_i386 = sandbox
        .bare(&format!("{destroyer} i386 missing"))
        .stdout
        .contains("No such file");
    calls.extend(runs_i386.then_some("i386 ../notes/todo.txt"));
    for call in calls {
        assert_eq!(
            watched(&sandbox, &format!("{destroyer} {call}"))
                .ok()
                .stdout,
            "",
            "{call}"
        );
        assert_ne!(sandbox.tree(), before, "{call}");
        let undone = sandbox.run(&["undo"]);
        assert_eq!(
            undone.status,
            0,
            "{call}: {undone:?} {}",
            sandbox.run(&["log", "--all", "-n", "2"]).stdout
        );
        assert_eq!(sandbox.tree(), before, "{call}");
    }
}

#[test]
fn a_call_that_fails_or_destroys_nothing_is_as_it_was_and_keeps_nothing() {
    let Some((sandbox, destroyer)) = with_destroyer() else {
        return;
    };
    let long = format!("unlink {}", "a".repeat(300));
    for call in [
        "unlink ../notes/missing",
        "rmdir ../notes",
        "unlink ../notes",
        "creat ../notes",
        "null x",
        "unlink ''",
        &long,
        "append shared/todo.txt",
        "open /dev/null",
    ] {
        let line = format!("{destroyer} {call}");
        assert_eq!(watched(&sandbox, &line), sandbox.bare(&line), "{call}");
    }
    assert_eq!(kept_paths(&sandbox), [""; 0]);
    watched(&sandbox, &format!("{destroyer} io_uring README.md")).says("Function not implemented");
}

#[test]
fn a_tree_that_goes_file_by_file_comes_back_whole() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("cd ~/notes; mkdir -p a/b/empty c; echo x > a/b/$'odd\\n\\xff'; : > c/nothing; ln -s ../todo.txt a/link; mkfifo c/pipe; chmod 751 a todo.txt").ok();
    let before = sandbox.tree();
    script(&sandbox, "rm -r ~/notes drafts")
        .ok()
        .says("reprieve undo");
    assert!(!sandbox.exists("~/notes"));
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.tree(), before);

    script(&sandbox, r#"mv ~/notes "$TMPDIR/old"; rm -r "$TMPDIR/old""#).ok();
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.tree(), before);
}

#[test]
fn what_is_renamed_and_then_deleted_comes_back_under_its_first_name() {
    let sandbox = Sandbox::with_project();
    let before = sandbox.tree();
    for file in ["~/notes/todo.txt", "src/app.py", "README.md"] {
        script(
            &sandbox,
            &format!("mv {file} {file}.1; mv {file}.1 {file}.2; echo new > {file}; rm {file}.2"),
        )
        .ok();
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.tree(), before, "{file}");
    }
    script(
        &sandbox,
        "mv ~/notes ~/old; mkdir ~/notes; echo new > ~/notes/todo.txt; rm -r ~/old",
    )
    .ok();
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.tree(), before);
}

#[test]
fn a_file_is_kept_once_a_line_and_what_does_not_matter_is_not() {
    let sandbox = Sandbox::with_project();
    let idle = [
        "~/.cache/pip/a",
        "~/.npm/b",
        "~/app.log",
        "~/lib/site-packages/c.py",
        "~/../tmp/d.o",
        "~/.bash_history",
    ];
    idle.iter().for_each(|path| sandbox.write(path, "old\n"));
    let code = format!(
        "for n in 1 2 3; do for file in ~/notes/todo.txt ~/new {}; do echo $n > $file; done; done; rm ~/new ~/.npm/b",
        idle.join(" ")
    );
    script(&sandbox, &code).ok();
    assert_eq!(kept_paths(&sandbox), ["notes/todo.txt"]);
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.read("~/notes/todo.txt"), "todo\n");
}

#[test]
fn a_program_that_goes_for_the_home_is_told_once_and_stopped_with_nothing_lost() {
    let sandbox = Sandbox::with_project();
    let (before, history) = (sandbox.tree(), sandbox.bare("git log; git status").stdout);
    let ran = script(&sandbox, &format!("rm -rf '{}'", sandbox.home.display()))
        .exits(1)
        .says("Operation not permitted");
    assert_eq!(ran.stderr.matches("delete.protected").count(), 1, "{ran:?}");
    let (after, build_output) = (sandbox.tree(), std::path::Path::new("project/dist"));
    let lost: Vec<_> = before
        .iter()
        .filter(|(path, was)| after.get(*path) != Some(was) && !path.starts_with(build_output))
        .collect();
    assert_eq!(
        (lost, sandbox.bare("git log; git status").stdout),
        (Vec::new(), history)
    );
}

#[test]
fn a_sweep_is_put_back_when_it_reaches_the_history_and_the_rest_of_its_line_stands() {
    let sandbox = Sandbox::with_project();
    let code =
        "echo edited > README.md; git branch new; rm -r ~/notes drafts src .git docs; echo $?";
    script(&sandbox, code).says("back in place").says("1\n");
    let after = sandbox.tree();
    let fresh = Sandbox::with_project();
    fresh.write("README.md", "edited\n");
    assert_eq!(after, fresh.tree());
    sandbox.bare("git fsck && git rev-parse new main").ok();
    sandbox.run(&["log"]).ok().says("Nothing is missing");
    assert!(!sandbox.run(&["sessions"]).stdout.contains("LOST"));
}

#[test]
fn gits_own_work_passes_and_only_unsaved_files_of_another_repository_are_kept() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("git clone -q . ~/other && cd ~/other && echo two > README.md && git commit -qam two && echo mine > src/app.py").ok();
    script(&sandbox, "set -e; git commit -qam more; git gc -q; git pack-refs --all; cd ~/other; git gc -q; git reset -q --hard HEAD~").ok();
    assert_eq!(kept_paths(&sandbox), ["other/src/app.py"]);
}

#[test]
fn a_protected_path_is_refused() {
    let sandbox = Sandbox::with_project();
    sandbox.configure("paths.protected = ['~/notes']");
    script(&sandbox, "echo x > ~/notes/todo.txt")
        .says("protected by the configuration")
        .says("reprieve allow");
    script(&sandbox, "mv ~/notes ~/old").exits(1);
    assert_eq!(sandbox.read("~/notes/todo.txt"), "todo\n");
}

#[test]
fn statuses_signals_and_pipes_are_the_programs_own() {
    let sandbox = Sandbox::new();
    watched(&sandbox, "exit 7").exits(7);
    for signal in [15, 9, 11] {
        let ended = sandbox
            .command("reprieve")
            .args([
                "run",
                "--watch",
                "--",
                "sh",
                "-c",
                &format!("kill -{signal} $$"),
            ])
            .status();
        assert_eq!(ended.unwrap().signal(), Some(signal));
    }
    sandbox.write(
        "waits",
        "trap 'echo caught; exit 3' TERM; echo $$ > pid.new; mv pid.new pid; while :; do sleep .02; done",
    );
    // dash would not do: it cannot stop while a child that it has vforked is stopped.
    let start =
        "rm -f pid; reprieve run --watch -- bash waits & until [ -e pid ]; do sleep .02; done";
    assert_eq!(
        sandbox
            .bare(&format!("{start}; kill $!; wait $!; echo $?"))
            .stdout,
        "caught\n3\n"
    );
    sandbox
        .bare(&format!(
            "{start}; kill -9 $!; timeout 20 sh -c 'while kill -0 $(cat pid); do sleep .02; done'"
        ))
        .ok();
    let stopped = "until grep -q '^State:.T' /proc/$!/status; do sleep .02; done; grep -c '^State:.T' /proc/$(cat pid)/status";
    assert_eq!(
        sandbox
            .bare(&format!(
                "set -m; {start}; kill -TSTP %1; {stopped}; kill -CONT %1; kill $!; wait -f $!"
            ))
            .stdout,
        "1\ncaught\n"
    );
    let inherited = "grep -E '^Sig(Blk|Ign)' /proc/self/status; ls /proc/self/fd";
    assert_eq!(
        watched(&sandbox, inherited).stdout,
        sandbox.wrapped(inherited).stdout
    );
}

#[test]
fn a_killed_or_stopped_listener_is_replaced_while_calls_are_under_way() {
    for signal in ["KILL", "STOP"] {
        let sandbox = Sandbox::with_project();
        sandbox
            .bare("for n in $(seq 200); do echo $n > ~/notes/$n; done")
            .ok();
        let code = format!(
            "{FIND_LISTENER}; rm ~/notes/[0-9]* & kill -{signal} $listener; wait $! || exit; rm ~/notes/todo.txt && exit 5"
        );
        script(&sandbox, &code).exits(5);
        assert_eq!(sandbox.bare("ls ~/notes").stdout, "");
        assert!(kept_paths(&sandbox).len() >= 200);
        sandbox.run(&["restore", "../notes/todo.txt"]).ok();
    }
}

#[test]
fn a_daemon_outlives_its_line_and_the_listener_leaves_with_it() {
    let sandbox = Sandbox::with_project();
    let daemon =
        r#"until [ -e ../go ]; do sleep .02; done; rm ../notes/todo.txt; echo $? > ../status"#;
    let listener = script(
        &sandbox,
        &format!("{FIND_LISTENER}; echo $listener; env -i {PLAIN} setsid -f sh -c '{daemon}' >/dev/null 2>&1"),
    )
    .ok()
    .stdout;
    let is_running = format!("grep -qs '^State:.[^Z]' /proc/{}/status", listener.trim());
    sandbox
        .bare(&format!("{is_running} && touch ~/go && timeout 20 sh -c \"while {is_running}; do sleep .02; done\""))
        .ok();
    assert_eq!(sandbox.read("~/status"), "0\n");
    sandbox.run(&["undo"]).ok().says("script");
    assert_eq!(sandbox.read("~/notes/todo.txt"), "todo\n");
}

#[test]
fn a_watch_inside_a_watch_keeps_once_and_two_beside_each_other_keep_apart() {
    let sandbox = Sandbox::with_project();
    let inner = sandbox.program("inner", "rm ~/notes/todo.txt");
    watched(&sandbox, &format!("reprieve shell --watch -c '{inner}'")).ok();
    assert_eq!(kept_paths(&sandbox), ["notes/todo.txt"]);

    let ids = std::thread::scope(|scope| {
        let agent = |name: &'static str| {
            sandbox
                .bare(&format!(
                    "mkdir ~/{name}; for n in $(seq 50); do echo {name} > ~/{name}/$n; done"
                ))
                .ok();
            let (sandbox, line) = (&sandbox, sandbox.program(name, &format!("rm -r ~/{name}")));
            move || watched(sandbox, &line).ok().id_after("undo")
        };
        [agent("one"), agent("two")]
            .map(|agent| scope.spawn(agent))
            .map(|agent| agent.join().unwrap())
    });
    sandbox.run(&["undo", &ids[0]]).ok();
    assert_eq!(
        (sandbox.read("~/one/50"), sandbox.exists("~/two")),
        ("one\n".into(), false)
    );
}

#[test]
fn with_no_room_for_a_copy_the_file_stays() {
    let sandbox = Sandbox::new();
    let line = sandbox.program("script", "rm ~/big");
    let setup = "head -c 3000000 /dev/urandom > ~/big; chmod 555 .";
    sandbox.bare("mkdir -p ~/.local").ok();
    if let Some(ran) = with_mounts(
        &sandbox,
        &["~/.local"],
        &format!("{setup}; reprieve shell --watch -c '{line}'"),
    ) {
        ran.exits(1).says("guard.cannot-keep");
        assert!(sandbox.exists("~/big"));
    }
}

#[test]
fn a_program_that_run_starts_is_watched_with_no_shell_at_all() {
    let sandbox = Sandbox::with_project();
    let before = sandbox.tree();
    sandbox
        .run(&["run", "--watch", "--", "/bin/rm", "-r", "../notes", "src"])
        .ok();
    sandbox
        .bare("timeout 20 sh -c 'until reprieve sessions | grep LOST; do sleep .05; done'")
        .ok();
    sandbox.run(&["undo"]).ok().says("rm -r ../notes src");
    assert_eq!(sandbox.tree(), before);
}

#[test]
fn installed_under_another_name_it_does_not_stop_itself() {
    let sandbox = Sandbox::with_project();
    let ran = sandbox.bare(
        "cp $(command -v reprieve) ~/guard-0.3; chmod 755 ~/guard-0.3
        ~/guard-0.3 run --watch -- true && stat -c %a ~/guard-0.3",
    );
    assert_eq!((&*ran.stdout, &*ran.stderr), ("755\n", ""));
}

#[test]
fn install_has_claude_codes_shell_enter_the_watch_and_sudo_is_explained() {
    let sandbox = Sandbox::with_project();
    sandbox
        .run(&["install", "--watch", "claude", "gemini"])
        .ok()
        .says("reprieve run -- gemini");
    assert!(
        sandbox
            .read("~/.config/reprieve/config.toml")
            .contains("watch = true")
    );
    sandbox.run(&["doctor"]).ok().says("The watch is on");
    let session = sandbox.session("s1", ".");
    session
        .run(&sandbox.program("script", "rm ~/notes/todo.txt"))
        .ok()
        .says("reprieve undo");
    assert_eq!(
        sandbox.run(&["log", "--json"]).json()[0]["session"],
        json!("s1")
    );
    sandbox.run(&["undo"]).ok();
    assert_eq!(sandbox.read("~/notes/todo.txt"), "todo\n");

    sandbox.write("~/../bin/sudo", "#!/bin/sh\nexec \"$@\"\n");
    sandbox.bare("chmod 755 ~/../bin/sudo").ok();
    watched(&sandbox, "sudo true").ok();
    sandbox.bare("chmod 4755 ~/../bin/sudo").ok();
    sandbox
        .judge("sudo true")
        .says("watch.sudo")
        .says("a terminal of their own");
    sandbox.configure("");
    assert_eq!(sandbox.judge("sudo true").stdout, "");
    watched(&sandbox, "sudo true").exits(126).says("watch.sudo");
    script(
        &sandbox,
        "PATH=~/../bin:$PATH reprieve shell -c 'sudo true'",
    )
    .says("watch.sudo");
}

#[test]
fn where_the_kernel_refuses_the_flag_fails_and_the_setting_warns() {
    if has("strace") {
        let sandbox = Sandbox::new();
        let refused = |args: &[&str]| {
            let fault = [
                "-fqq",
                "-o",
                "/dev/null",
                "-e",
                "trace=seccomp",
                "-e",
                "inject=seccomp:error=EPERM",
                "reprieve",
            ];
            finish(sandbox.command("strace").args(fault).args(args), b"")
        };
        refused(&["shell", "--watch", "-c", "touch ran"])
            .exits(126)
            .says("a container's policy");
        refused(&["install", "--watch", "claude"])
            .exits(1)
            .says("the watch cannot run here");
        assert!(!sandbox.exists("ran") && !sandbox.exists("~/.claude"));
        sandbox.configure("watch = true");
        refused(&["shell", "-c", "echo ran"])
            .ok()
            .says("ran")
            .says("the watch cannot run here");
        refused(&["doctor"])
            .exits(1)
            .says("`watch = true` is set, but the watch cannot run here");
    }
}

#[test]
fn editing_a_rebase_and_removing_a_fresh_clone_are_no_losses() {
    let sandbox = Sandbox::with_project();
    sandbox.bare("git add -A && git commit -qm all").ok();
    for code in [
        "GIT_SEQUENCE_EDITOR='sed -i 1s/pick/reword/' GIT_EDITOR='sed -i 1s/^/new-/' git rebase -qi HEAD~1",
        "git clone -q . ../clone && /bin/rm -rf ../clone",
    ] {
        assert!(
            !script(&sandbox, code).ok().stderr.contains("destroyed"),
            "{code}"
        );
        sandbox.run(&["log"]).says("Nothing is missing");
    }
}
