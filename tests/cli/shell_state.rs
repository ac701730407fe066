//! The wrapper follows what the shell is really doing: its history, its functions, its prompts and what it is reading.

use crate::sandbox::{Sandbox, finish, has};
use crate::terminal::{ALL, HOOKED, PROMPT, Terminal, each_shell, undone};

#[track_caller]
fn overwrite_is_undone(sandbox: &Sandbox) {
    assert_eq!(sandbox.read("~/notes/todo.txt"), "new\n");
    sandbox.run(&["undo"]).ok();
    assert_ne!(sandbox.read("~/notes/todo.txt"), "new\n");
}

#[test]
fn a_line_after_a_failed_history_expansion_is_checked() {
    each_shell(HOOKED, |sandbox, terminal| {
        for failing in ["echo \"done!nothing\"\r", "true\recho !nothing:1\r"] {
            terminal.send(failing).expect("not found");
            terminal.enter("echo new >~/notes/todo.txt\r", 0);
            overwrite_is_undone(sandbox);
        }
    });
}

#[test]
fn history_that_is_only_shown_does_not_run() {
    each_shell(&["bash"], |sandbox, terminal| {
        terminal.send("echo ran >>runs\r").expect(PROMPT);
        terminal.send("!!:p\r").expect("echo ran").enter("", 0);
        terminal
            .send("shopt -s histverify; echo ran >>runs\r")
            .expect(PROMPT);
        terminal
            .send("!!\r")
            .expect("echo ran >>runs")
            .enter("\x15", 0);
        assert_eq!(sandbox.read("runs"), "ran\nran\n");
    });
}

#[test]
fn a_pasted_reference_to_the_history_is_an_unknown_word() {
    each_shell(HOOKED, |sandbox, terminal| {
        terminal.send("true ~/notes\r").expect(PROMPT);
        terminal.enter("\x1b[200~/bin/rm -r !$\ntrue\x1b[201~\r", 0);
        undone(sandbox, "~/notes/todo.txt");
    });
}

#[test]
fn a_function_from_an_earlier_line_is_read_when_it_is_called() {
    each_shell(ALL, |sandbox, terminal| {
        terminal.enter("save() { echo new >\"$1\"; }\r", 0);
        terminal
            .enter("main() {\rsave ~/notes/todo.txt\r}\r", 0)
            .enter("main\r", 0);
        overwrite_is_undone(sandbox);

        // Only what it will surely run can stop it.
        terminal.enter(
            "ops() { case $1 in down) terraform destroy ;; *) true ;; esac; }\r",
            0,
        );
        terminal.enter("ops status\r", 0).refused("ops down\r");
    });
}

#[test]
fn lines_are_data_just_as_long_as_the_shell_reads_data() {
    each_shell(ALL, |sandbox, terminal| {
        terminal
            .send("true || read answer; echo go$((1+1))\r")
            .expect("go2");
        terminal.enter("echo new >~/notes/todo.txt\r", 0);
        overwrite_is_undone(sandbox);

        terminal
            .send("echo go$((1+2)); while read -r row; do echo \"$row\"; done >rows\r")
            .expect("go3");
        terminal
            .send("/bin/rm -r drafts\r/bin/rm -r drafts\r\x04")
            .expect(PROMPT)
            .enter("", 0);
        assert_eq!(sandbox.read("rows"), "/bin/rm -r drafts\n".repeat(2));
    });
    each_shell(&["bash"], |_, terminal| {
        terminal
            .send("read -e -p \"go$((1+1)) \" row; echo \"[$row]\"\r")
            .expect("go2");
        terminal
            .send("/bin/rm -r drafts\r")
            .expect("[/bin/rm -r drafts]");
    });
}

#[test]
fn a_prompt_command_sees_each_status_of_a_pipeline() {
    let sandbox = Sandbox::new();
    let shows =
        r#"PROMPT_COMMAND="${PROMPT_COMMAND:+$PROMPT_COMMAND; }"'echo "saw ${PIPESTATUS[*]}."'"#;
    sandbox.write("~/.bashrc", format!("PS1='{PROMPT}'; {shows}"));
    let mut terminal = Terminal::shell(&sandbox, "bash", "xterm");
    terminal.send("false | true\r").expect("saw 1 0.");
    terminal
        .send(&format!("PROMPT_COMMAND=$__reprieve_snippet; {shows}\r"))
        .expect(PROMPT);
    terminal.send("true | false\r").expect("saw 0 1.");
}

#[test]
fn tmux_is_told_which_program_runs() {
    if !has("tmux") || !cfg!(target_os = "linux") {
        return;
    }
    let line = r#"t() { tmux -S "$TMPDIR/s" "$@"; }
        shows() { for _ in $(seq 300); do [ "$(t display -p '#{pane_current_command}')" = "$1" ] && return; sleep .1; done; false; }
        reprieve shell -c true; SHELL=~/.local/share/reprieve/bin/bash t new -d
        t send-keys '(exec -a a-long-programs-name sleep 100)' Enter
        shows a-long-programs-name && t send-keys C-c && shows bash; status=$?; t kill-server; exit $status"#;
    Sandbox::new().bare(line).ok();
}

fn piped(sandbox: &Sandbox, shell: &str, input: &str) -> crate::sandbox::Ran {
    finish(
        sandbox.command("reprieve").args(["exec", shell]),
        input.as_bytes(),
    )
}

#[test]
fn piped_lines_are_checked_in_functions_and_after_a_nested_shell() {
    for shell in ALL.iter().filter(|shell| has(shell)) {
        let sandbox = Sandbox::with_project();
        for input in [
            "main() {\necho new >~/notes/todo.txt\n}\nmain\n",
            "exec bash\necho new >~/notes/todo.txt\n",
            "sh\necho new >~/notes/todo.txt\n",
        ] {
            piped(&sandbox, shell, input).ok();
            overwrite_is_undone(&sandbox);
        }
    }
}

#[test]
fn piped_input_ends_as_it_does_in_the_bare_shell() {
    for shell in ALL.iter().filter(|shell| has(shell)) {
        for input in [
            "cat <<END\ntext\n  END\n",
            "echo open \\\n",
            "echo ran\nset -n\necho not\n",
            "set -n\nif then\n",
            "true && set -en\necho not\n",
        ] {
            let sandbox = Sandbox::new();
            let bare = finish(&mut sandbox.command(shell), input.as_bytes());
            let wrapped = piped(&sandbox, shell, input);
            assert_eq!(
                (wrapped.status, wrapped.stdout),
                (bare.status, bare.stdout),
                "{shell}: {input}"
            );
        }
    }
}
