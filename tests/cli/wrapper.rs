//! The wrapper and the shims, away from a terminal.

use crate::sandbox::{Sandbox, finish, has};

#[test]
fn it_is_a_real_shell_to_its_callers() {
    let sandbox = Sandbox::new();
    sandbox.write("script.sh", "echo \"$0 $1\"; exit 4");
    let piped = "echo $1; read line\ndata\necho \"got $line\"\nfalse\necho $?\ncat <<E\n$((1+1))\nE\nif true\nthen echo yes; fi\nset -e\nfalse\necho unreachable\n";
    for shell in ["bash", "zsh", "dash"]
        .into_iter()
        .filter(|shell| has(shell))
    {
        for (args, stdin) in [
            (&["-c", "echo \"$0|$1|$#\"; exit 3", "name", "a b"][..], ""),
            (&["-c", "cat; echo >&2 err"], "binary \x01 data"),
            (&["-lc", "echo $0"], ""),
            (&["-c", "-l", "echo late flag"], ""),
            (&["-ec", "false; echo no"], ""),
            (&["script.sh", "x"], ""),
            (
                &["-s", "arg"],
                if shell == "dash" {
                    "echo $1\nfalse\necho $?\nexit 5\n"
                } else {
                    piped
                },
            ),
            (&[], "echo a\nexit 9\n"),
            (
                &["-r"],
                if shell == "dash" {
                    ""
                } else {
                    "echo a\ncd /\necho b\n"
                },
            ),
            (
                &["-u"],
                if shell == "bash" {
                    ""
                } else {
                    "echo a\necho $UNSET\necho unreachable\n"
                },
            ),
            (&[], "echo *.none\necho b\n"),
            (
                &[],
                if shell == "zsh" {
                    ""
                } else {
                    "echo a\nfi\necho unreachable\n"
                },
            ),
        ] {
            let real = finish(sandbox.command(shell).args(args), stdin.as_bytes());
            let ours = finish(
                sandbox.command("reprieve").args(["exec", shell]).args(args),
                stdin.as_bytes(),
            );
            assert_eq!(
                (ours.status, &ours.stdout),
                (real.status, &real.stdout),
                "{shell} {args:?}: {ours:?}"
            );
        }
    }
    assert_eq!(
        sandbox
            .bare("reprieve shell --norc -c 'echo three >&3' 3>&1")
            .stdout,
        "three\n"
    );
}

#[test]
fn git_and_rsync_work_through_it_as_over_ssh() {
    let sandbox = Sandbox::with_project();
    sandbox.write("~/ssh", "#!/bin/sh\nshift\nexec reprieve shell -c \"$*\"\n");
    sandbox
        .bare("chmod +x ~/ssh; GIT_SSH_VARIANT=simple GIT_SSH=~/ssh git clone -q host:$PWD ~/clone")
        .ok();
    assert_eq!(sandbox.read("~/clone/README.md"), "readme\n");
    if has("rsync") {
        sandbox
            .bare("rsync -a --delete -e ~/ssh drafts/ host:$HOME/copy")
            .ok();
        assert_eq!(sandbox.read("~/copy/idea.md"), "idea\n");
    }
}

#[test]
fn piped_commands_are_vetted_one_by_one() {
    for shell in ["bash", "zsh", "dash"]
        .into_iter()
        .filter(|shell| has(shell))
    {
        let sandbox = Sandbox::with_project();
        let ran = finish(
            sandbox.command("reprieve").args(["exec", shell]),
            b"/bin/rm -rf .git\necho $?\ncd drafts\n/bin/rm idea.md\n",
        );
        assert_eq!(ran.ok().says("delete.protected").stdout, "126\n");
        sandbox.run(&["undo"]).ok();
        assert!(sandbox.exists(".git/HEAD") && sandbox.exists("drafts/idea.md"));
    }
}

#[test]
fn it_rewrites_inside_a_clients_envelope_and_refuses_with_126() {
    let sandbox = Sandbox::with_project();
    sandbox.write("~/snapshot", "export PATH=/usr/bin:/bin");
    sandbox
        .wrapped("source ~/snapshot && rm -f && eval 'rm -r '\"'\"'drafts'\"'\" < /dev/null && pwd -P >| $TMPDIR/cwd")
        .ok()
        .says("reprieve undo");
    sandbox.write("tidy.sh", "rm .env");
    sandbox
        .wrapped("source ~/snapshot && eval 'sh tidy.sh' < /dev/null")
        .ok()
        .says("reprieve undo");
    sandbox
        .wrapped("touch ran; rm -rf .git")
        .exits(126)
        .says("Do not work around");
    assert!(!sandbox.exists("ran"));
}

#[test]
fn a_hook_and_the_wrapper_keep_one_line_once() {
    let sandbox = Sandbox::with_project();
    let reply = sandbox.judge("echo x > .env; rm -r drafts").json();
    sandbox
        .wrapped(
            reply["hookSpecificOutput"]["updatedInput"]["command"]
                .as_str()
                .unwrap(),
        )
        .ok();
    let log = sandbox.run(&["log", "--json"]).json();
    assert_eq!(
        (
            log.as_array().unwrap().len(),
            log[0]["items"].as_array().unwrap().len()
        ),
        (1, 2),
        "{log}"
    );
}

#[test]
fn scripts_meet_the_shims_whatever_a_profile_or_the_line_does_to_the_environment() {
    for args in [
        &["shell", "-lc", "sh tidy.sh"][..],
        &["shell", "-l", "tidy.sh"],
        &["run", "--", "sh", "tidy.sh"],
        &[
            "run",
            "--",
            "bash",
            "-c",
            "HOME=$TMPDIR XDG_STATE_HOME=$TMPDIR TMPDIR=~/notes sh tidy.sh",
        ],
    ] {
        let sandbox = Sandbox::with_project();
        sandbox.write("~/.bash_profile", "PATH=/usr/bin:/bin");
        sandbox.write(
            "tidy.sh",
            format!(
                "unlink .env; find drafts -delete; git checkout -q .; rm {}/notes/todo.txt",
                sandbox.home.display()
            ),
        );
        let before = sandbox.tree();
        assert_eq!(sandbox.run(args).ok().stderr.lines().count(), 1, "{args:?}");
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.tree(), before, "{args:?}");
    }
}

#[test]
fn a_test_suite_cleans_up_after_itself_in_silence() {
    let sandbox = Sandbox::with_project();
    let suite = "set -e; for place in . $TMPDIR; do mkdir $place/t; (cd $place/t; git init -q .; echo 1 > f; git add f; git commit -qm 1; echo 2 > f
        git reset -q --hard; git switch -qc b; git branch -qD main; seq 200 | xargs touch; rm 1*; echo 3 > f); rm -rf $place/t; done; rm -r dist README.md; echo passed";
    sandbox.write("suite.sh", suite);
    let ran = sandbox.wrapped("sh suite.sh").ok();
    assert_eq!((&*ran.stdout, &*ran.stderr), ("passed\n", ""));
    sandbox.run(&["log"]).says("Nothing is missing");
}

#[test]
fn it_never_finds_itself() {
    let sandbox = Sandbox::new();
    sandbox
        .run(&["install", "shell"])
        .ok()
        .says("export SHELL=")
        .says("chsh -s");
    sandbox.configure("shell = '~/.local/share/reprieve/bin/bash'");
    let line = "PATH=~/.local/share/reprieve/bin:~/.local/share/reprieve/shims; bash -c 'sh -c \"reprieve-sh -c \\\"git --version\\\"\"'";
    sandbox.bare(line).ok().says("git version");
}

#[test]
fn piped_commands_are_read_as_earlier_ones_have_set_the_shell_up() {
    for (shell, input) in [
        ("bash", "shopt -s dotglob\n/bin/rm -f *env\n"),
        (
            "bash",
            "shopt -s expand_aliases\nalias z='/bin/cp README.md'\nz .env\n",
        ),
        ("bash", "CDPATH=~\ncd drafts\ncd project && echo x > .env\n"),
        ("zsh", "setopt globdots\n/bin/rm -f *env\n"),
        (
            "bash",
            "shopt -s expand_aliases\nalias cp='cp -p'\nf=.env\ncp README.md $f\n",
        ),
        ("zsh", "setopt extendedglob\n/bin/rm -f .e#nv\n"),
        ("zsh", "echo x > {.env,new}\n"),
        ("dash", "alias z='/bin/cp README.md'\nz .env\n"),
    ] {
        if has(shell) {
            let sandbox = Sandbox::with_project();
            finish(
                sandbox.command("reprieve").args(["exec", shell]),
                input.as_bytes(),
            )
            .ok();
            sandbox.bare("grep -q secret .env || exit 7").exits(7);
            sandbox.run(&["undo"]).ok();
            assert_eq!(sandbox.read(".env"), "secret\n", "{input}");
        }
    }
}

#[test]
fn what_a_script_moves_into_its_own_folder_is_not_its_own() {
    for stage in ["stage", "$TMPDIR/stage"] {
        let sandbox = Sandbox::with_project();
        sandbox.write(
            "pack.sh",
            format!("mkdir {stage}; mv drafts {stage}; rm -rf {stage}"),
        );
        // The files must be older than the line by more than a tick of the clock that stamps them.
        sandbox.bare("sleep 0.05").ok();
        sandbox.wrapped("sh pack.sh").ok().says("reprieve undo");
        sandbox.run(&["undo"]).ok();
        assert_eq!(
            sandbox.bare(&format!("cat {stage}/drafts/plan.md")).stdout,
            "plan\n"
        );
    }
}
