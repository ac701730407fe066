//! The wrapper on a real PTY, with real shells. Every wait is for output.
//!
//! The refused command is `rm -rf .git` in the sandbox's project, so a failure here harms nothing else.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ExitStatus};
use std::time::{Duration, Instant};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::termios::tcgetattr;
use portable_pty::{CommandBuilder, PtySize, native_pty_system};

use crate::sandbox::{Sandbox, has};

pub const PROMPT: &str = "READY> ";

pub struct Terminal {
    pub master: Option<File>,
    slave: File,
    child: Child,
    pub seen: String,
    at: usize,
    pub screen: vt100::Parser,
}

impl Terminal {
    pub fn open(sandbox: &Sandbox, argv: &[&str], term: &str) -> Self {
        Self::of_width(sandbox, argv, term, 200)
    }

    pub fn of_width(sandbox: &Sandbox, argv: &[&str], term: &str, cols: u16) -> Self {
        let pair = native_pty_system()
            .openpty(PtySize {
                rows: 24,
                cols,
                ..PtySize::default()
            })
            .unwrap();
        let name = pair.master.tty_name().unwrap();
        sandbox.own(&name);
        let mut command = CommandBuilder::from_argv(
            sandbox
                .as_its_user()
                .iter()
                .chain(argv)
                .map(Into::into)
                .collect(),
        );
        command.env_clear();
        command.cwd(&sandbox.project);
        sandbox
            .command("env")
            .get_envs()
            .for_each(|(name, value)| command.env(name, value.unwrap()));
        [("TERM", term), ("PS1", PROMPT), ("MALLOC_PERTURB_", "165")]
            .iter()
            .for_each(|(name, value)| command.env(name, value));
        let child: Box<dyn portable_pty::Child> = pair.slave.spawn_command(command).unwrap();
        // SAFETY: the pair is still open. Its own writer would type an end of file when it is dropped.
        let master = unsafe { BorrowedFd::borrow_raw(pair.master.as_raw_fd().unwrap()) }
            .try_clone_to_owned()
            .unwrap();
        let slave = File::options()
            .read(true)
            .custom_flags(nix::libc::O_NOCTTY)
            .open(name)
            .unwrap();
        Self {
            master: Some(master.into()),
            slave,
            child: *child.downcast().unwrap(),
            seen: String::new(),
            at: 0,
            screen: vt100::Parser::new(24.try_into().unwrap(), cols.try_into().unwrap(), 0),
        }
    }

    pub fn shell(sandbox: &Sandbox, shell: &str, term: &str) -> Self {
        Self::prompting(sandbox, &["reprieve", "exec", shell], term)
    }

    pub fn prompting(sandbox: &Sandbox, argv: &[&str], term: &str) -> Self {
        for file in ["~/.bashrc", "~/.zshrc"]
            .into_iter()
            .filter(|file| !sandbox.exists(file))
        {
            sandbox.write(file, format!("PS1='{PROMPT}'\n"));
        }
        sandbox.write("~/.zshenv", "unsetopt global_rcs\n");
        let mut terminal = Self::open(sandbox, argv, term);
        terminal.expect(PROMPT);
        terminal
    }

    pub fn send(&mut self, text: &str) -> &mut Self {
        self.master
            .as_ref()
            .unwrap()
            .write_all(text.as_bytes())
            .unwrap();
        self
    }

    #[track_caller]
    fn read_until(&mut self, what: &str, is_there: impl Fn(&Self) -> bool) {
        let deadline = Instant::now() + Duration::from_secs(30);
        while !is_there(self) {
            assert!(
                Instant::now() < deadline,
                "waited for {what:?}, and saw:\n{}",
                self.screen.screen().contents()
            );
            let mut master = self.master.as_ref().unwrap();
            if poll(
                &mut [PollFd::new(master.as_fd(), PollFlags::POLLIN)],
                200_u8,
            )
            .unwrap()
                > 0
            {
                let mut buffer = [0; 1 << 16];
                let count = master.read(&mut buffer).unwrap();
                self.seen
                    .push_str(&String::from_utf8_lossy(&buffer[..count]));
                self.screen.process(&buffer[..count]);
            }
        }
    }

    #[track_caller]
    pub fn expect(&mut self, text: &str) -> &mut Self {
        self.read_until(text, |terminal| terminal.seen[terminal.at..].contains(text));
        self.at += self.seen[self.at..].find(text).unwrap() + text.len();
        self
    }

    /// Waits until a full-screen program has drawn this.
    #[track_caller]
    pub fn shows(&mut self, text: &str) -> &mut Self {
        self.read_until(text, |terminal| {
            terminal.screen.screen().contents().contains(text)
        });
        self
    }

    /// Presses ^C until this appears.
    pub fn interrupt_until(&mut self, text: &str) -> &mut Self {
        for _ in 0..30 {
            self.send("\x03");
            let pressed = Instant::now();
            self.read_until(text, |terminal| {
                terminal.seen[terminal.at..].contains(text) || pressed.elapsed().as_secs() > 0
            });
            if self.seen[self.at..].contains(text) {
                break;
            }
        }
        self.expect(text)
    }

    pub fn signal(&mut self, signal: nix::sys::signal::Signal) -> &mut Self {
        nix::sys::signal::kill(nix::unistd::Pid::from_raw(self.child.id() as i32), signal).unwrap();
        self
    }

    pub fn echoes(&self) -> bool {
        tcgetattr(&self.slave)
            .unwrap()
            .local_flags
            .contains(nix::sys::termios::LocalFlags::ECHO)
    }

    /// Types something, then asks for `$?` and waits for the prompt after the answer.
    #[track_caller]
    pub fn enter(&mut self, typed: &str, status: u8) -> &mut Self {
        self.send(typed)
            .send("echo \"<$?>\"\r")
            .expect(&format!("<{status}>"))
            .expect(PROMPT)
    }

    #[track_caller]
    pub fn refused(&mut self, typed: &str) -> &mut Self {
        self.send(typed)
            .expect("reprieve blocked this command")
            .expect(PROMPT)
            .enter("", 126)
    }

    pub fn wait(&mut self) -> ExitStatus {
        self.child.wait().unwrap()
    }
}

impl Drop for Terminal {
    fn drop(&mut self) {
        let _ = (self.child.kill(), self.child.wait());
    }
}

pub fn each_shell(shells: &[&str], scenario: impl Fn(&Sandbox, &mut Terminal)) {
    for shell in shells.iter().filter(|shell| has(shell)) {
        eprintln!("in {shell}");
        let sandbox = Sandbox::with_project();
        scenario(&sandbox, &mut Terminal::shell(&sandbox, shell, "xterm"));
        assert!(
            sandbox.exists(".git/HEAD"),
            "{shell} let the deletion through"
        );
    }
}

pub const ALL: &[&str] = &["bash", "zsh", "dash"];
pub const HOOKED: &[&str] = &["bash", "zsh"];

#[track_caller]
pub fn undone(sandbox: &Sandbox, path: &str) {
    assert!(!sandbox.exists(path), "{path} was not deleted");
    sandbox.run(&["undo"]).ok();
    assert!(sandbox.exists(path), "{path} did not come back");
}

#[test]
fn split_writes_several_lines_and_type_ahead() {
    each_shell(ALL, |sandbox, terminal| {
        terminal
            .send("/bin/rm -r")
            .expect("-r")
            .enter("f drafts\r", 0);
        undone(sandbox, "drafts/idea.md");
        terminal.enter("cd ~/notes\r/bin/rm todo.txt\rcd ~/project\r", 0);
        assert!(!sandbox.exists("~/notes/todo.txt"));
        sandbox
            .bare("cd ~/notes && reprieve undo && test -e todo.txt")
            .ok();
        terminal.refused("sleep 0.5\r/bin/rm -rf .git\r");
    });
}

#[test]
fn a_block_is_a_failure_like_any_other() {
    each_shell(ALL, |sandbox, terminal| {
        terminal
            .send("/bin/rm -rf .git && touch ran; echo \"MARK$?\"\r")
            .expect("rule delete.protected")
            .expect("MARK126")
            .expect(PROMPT);
        assert!(!sandbox.exists("ran"));
        terminal
            .enter("false\r", 1)
            .enter("echo new > .env; /bin/rm -r drafts\r", 0);
        undone(sandbox, "drafts/plan.md");
        assert_eq!(sandbox.read(".env"), "secret\n");
    });
}

#[test]
fn live_variables_and_aliases() {
    each_shell(HOOKED, |sandbox, terminal| {
        terminal
            .enter("target=.git\r", 0)
            .send("/bin/rm -rf $target\r")
            .expect("reprieve blocked")
            .expect(PROMPT);
        terminal
            .enter("alias zap='/bin/rm -rf'\r", 0)
            .refused("zap .git\r");
        terminal
            .enter("alias rm='rm -v'\r", 0)
            .send("rm .env\r")
            .expect("removed '.env'")
            .expect(PROMPT);
        undone(sandbox, ".env");
    });
}

#[test]
fn live_options() {
    let overwrites = |sandbox: &Sandbox, terminal: &mut Terminal, set_up: &str, line: &str| {
        terminal.enter(set_up, 0).enter(line, 0);
        assert_ne!(sandbox.read(".env"), "secret\n", "{line}");
        sandbox.run(&["undo"]).ok();
        assert_eq!(sandbox.read(".env"), "secret\n", "{line}");
    };
    each_shell(HOOKED, |sandbox, terminal| {
        overwrites(
            sandbox,
            terminal,
            "CDPATH=~; cd drafts\r",
            "cd project && echo x > .env\r",
        );
    });
    each_shell(&["zsh"], |sandbox, terminal| {
        overwrites(sandbox, terminal, "true\r", "echo done # result -> .env\r");
        overwrites(sandbox, terminal, "alias -g O='> .env'\r", "echo x O\r");
        overwrites(
            sandbox,
            terminal,
            "setopt autocd; cd drafts\r",
            "..; echo x > .env\r",
        );
        terminal
            .enter("setopt globdots\r", 0)
            .enter("/bin/rm *env # and more 2>&-; true\r", 0);
        undone(sandbox, ".env");
        terminal
            .enter("setopt interactivecomments\r", 0)
            .enter("true # it's /bin/rm -rf .git\r", 0);
    });
}

#[test]
fn simple_editing_and_paste() {
    each_shell(ALL, |_, terminal| {
        terminal
            .refused("/bin/rm -rf .gix\x7ft\r")
            .refused("junk\x15/bin/rm -rf dist \x17.git\r")
            .enter("/bin/rm -rf .git\x15true\r", 0);
    });
    each_shell(HOOKED, |sandbox, terminal| {
        terminal.refused("\x1b[200~true\n/bin/rm -rf .git\x1b[201~\r");
        terminal
            .send("\x1b[200~/bin/rm -r drafts\nif true; then\x1b[201~\r")
            .enter("true; fi\r", 0);
        undone(sandbox, "drafts");
    });
}

#[test]
fn arrows_tab_history_and_vi_mode() {
    each_shell(HOOKED, |_, terminal| {
        terminal
            .refused("bin/rm -rf .git\x01/\r")
            .refused("/bin/rm -rf .gt\x1b[Di\r")
            .refused("/bin/rm -rf ~/proj\t\r");
        terminal
            .send(": /bin/rm -rf .git\r")
            .expect(PROMPT)
            .refused("\x1b[A\x01\x04\x04\r");
        terminal
            .send("echo .git\r")
            .expect(PROMPT)
            .refused("/bin/rm -rf !$\r");
        terminal
            .send("true /bin/rm -rf .git\r")
            .expect(PROMPT)
            .refused("\x12true /\x01\x1bd\r");
        terminal
            .enter("set -o vi\r", 0)
            .refused("x/bin/rm -rf .git\x1b0x\r");
    });
    each_shell(&["bash"], |_, terminal| {
        _ = terminal.refused("/bin/rm -rf .git\x0f")
    });
}

#[test]
fn constructs_over_several_lines() {
    each_shell(ALL, |sandbox, terminal| {
        terminal
            .send("for f in idea plan; do\r/bin/rm drafts/$f.md\rdone; echo \"END$?\"\r")
            .expect("END0")
            .expect(PROMPT);
        undone(sandbox, "drafts/idea.md");
        assert!(sandbox.exists("drafts/plan.md"));
        terminal
            .refused("/bin/rm -rf \\\r.git\r")
            .refused("echo 'open\rquote'; /bin/rm -rf .git\r");
        terminal.enter("cat > body <<'E'\r/bin/rm -rf .git !!\rE\r", 0);
        assert_eq!(sandbox.read("body"), "/bin/rm -rf .git !!\n");
    });
}

#[test]
fn input_for_a_program_passes_untouched_and_unlogged() {
    each_shell(ALL, |sandbox, terminal| {
        terminal
            .send("echo go$((1+1)); cat > typed\r")
            .expect("go2")
            .send("rm -rf .git hunter2\rit's\r\x04")
            .expect(PROMPT);
        assert_eq!(sandbox.read("typed"), "rm -rf .git hunter2\nit's\n");
        terminal
            .send("echo go$((1+2)); read answer; echo \"[$answer]\"\r")
            .expect("go3")
            .send("rm -rf .git hunter2\r")
            .expect("[rm -rf .git hunter2]");
        let password =
            "sh -c 'stty -echo; echo pass$((1+3)); head -n1 </dev/tty >password; stty echo'\r";
        terminal
            .expect(PROMPT)
            .send(password)
            .expect("pass4")
            .send("rm -rf .git hunter2\r")
            .expect(PROMPT);
        assert_eq!(sandbox.read("password"), "rm -rf .git hunter2\n");
        if has("python3") {
            terminal
                .send("python3 -q\r")
                .expect(">>> ")
                .send("rm = 3\rprint('is', rm > 2)\r")
                .expect("is True")
                .expect(">>> ")
                .send("\x04")
                .expect(PROMPT);
        }
        if has("less") {
            terminal
                .send("less typed\r")
                .expect("(END)")
                .send("/rm -rf .git\rq")
                .expect(PROMPT);
        }
        if has("vim") {
            terminal
                .send("vim -u NONE -n typed\r")
                .expect("hunter2")
                .send("ggcGrm -rf .git\rx\x1b:wq\r")
                .expect(PROMPT);
            assert_eq!(sandbox.read("typed"), "rm -rf .git\nx\n");
        }
        terminal.refused("/bin/rm -rf .git\r");
        sandbox
            .bare("! grep -r --exclude-dir=content hunter2 ~/.local")
            .ok();
    });
}

#[test]
fn nested_shells() {
    let nested = [
        "bash",
        "bash --norc",
        "bash --noediting",
        "sh",
        "env -i PS1='READY> ' /bin/bash --norc",
        "zsh",
        "exec sh",
        "exec bash",
    ];
    each_shell(&["bash"], |_, terminal| {
        for shell in nested.iter().filter(|shell| **shell != "zsh" || has("zsh")) {
            eprintln!("  nested: {shell}");
            terminal
                .enter("export PS1\r", 0)
                .send(&format!("{shell}\r"))
                .expect(PROMPT)
                .refused("/bin/rm -rf .git\r");
            if !shell.starts_with("exec") {
                terminal.send("exit\r").expect(PROMPT);
            }
        }
        terminal.refused("sh\r/bin/rm -rf .git\r");
    });
}

#[test]
fn a_relay_gets_blocks_and_no_rewrites() {
    each_shell(&["bash"], |sandbox, terminal| {
        // A stand-in for ssh: a shell on a terminal that we cannot see into.
        std::fs::write(
            sandbox.root.join("bin/ssh"),
            "#!/bin/sh\nSHELL=/bin/sh PS1='FAR> ' script -qc /bin/sh /dev/null\n",
        )
        .unwrap();
        std::fs::set_permissions(
            sandbox.root.join("bin/ssh"),
            std::fs::Permissions::from_mode(0o755),
        )
        .unwrap();
        terminal
            .send("ssh host\r")
            .expect("FAR> ")
            .send("/bin/rm -rf .git; echo \"<$?>\"\r")
            .expect("rule remote.delete")
            .expect("<126>");
        terminal
            .expect("FAR> ")
            .send("/bin/rm README.md; echo \"<$?>\"\r")
            .expect("<0>");
        assert!(!sandbox.exists("README.md") && !sandbox.exists("~/.local/share/Trash"));
    });
}

#[test]
fn sql_typed_into_a_client() {
    each_shell(
        if has("sqlite3") { ALL } else { &[] },
        |sandbox, terminal| {
            sandbox
                .bare("sqlite3 app.db 'create table users(a); insert into users values (41), (1)'")
                .ok();
            terminal
                .send("sqlite3 app.db\rDROP TABLE users;\r")
                .expect("rule database.destroy")
                .expect("sqlite> ");
            terminal
                .send("DROP TABLE\rusers;\r")
                .expect("rule database.destroy");
            terminal
                .send("DELETE FROM users\rWHERE a = 1;\rselect sum(a) * 100 from users;\r")
                .expect("4100")
                .send(".quit\r")
                .expect(PROMPT);
        },
    );
}

#[test]
fn dumb_terminals_and_no_echo() {
    for shell in ALL.iter().filter(|shell| has(shell)) {
        let sandbox = Sandbox::with_project();
        let mut terminal = Terminal::shell(&sandbox, shell, "dumb");
        terminal
            .refused("/bin/rm -rf .git\n")
            .enter("stty -echo\n", 0)
            .refused("/bin/rm -rf .git\n")
            .enter("/bin/rm -r drafts\n", 0);
        undone(&sandbox, "drafts");
    }
}

#[test]
fn the_prompt_appears_once_and_no_mark_shows() {
    for term in ["xterm", "dumb"] {
        let sandbox = Sandbox::new();
        let mut terminal = Terminal::shell(&sandbox, "bash", term);
        terminal
            .send("echo $((6*7)) last")
            .expect("last")
            .send("\r")
            .expect("42")
            .expect(PROMPT);
        assert_eq!(
            terminal.seen.matches(PROMPT).count(),
            2,
            "{:?}",
            terminal.seen
        );
        assert!(!terminal.seen.contains("7717"));
        terminal.send("echo \"[$_]\"\r").expect("[last]");
    }
}

#[test]
fn typed_through_tmux() {
    if has("tmux") {
        let sandbox = Sandbox::with_project();
        let line = "export SHELL=/bin/sh; t() { tmux -S \"$TMPDIR/s\" \"$@\"; }; t new -d 'reprieve shell --norc'
            t send-keys '/bin/rm -rf .git; echo $? > status; /bin/rm -r drafts; : > ~/end' Enter; for n in $(seq 600); do [ -e ~/end ] || sleep 0.05; done; t kill-session";
        sandbox.bare(line).ok();
        assert_eq!(sandbox.read("status"), "126\n");
        undone(&sandbox, "drafts");
    }
}

#[test]
fn signals_job_control_and_resizing() {
    each_shell(ALL, |_, terminal| {
        let sleeper = "sh -c 'echo up$((1+1)); exec sleep 100'\r";
        terminal
            .send(sleeper)
            .expect("up2")
            .send("\x03")
            .expect(PROMPT)
            .enter("", 130);
        terminal
            .send("sh -c 'echo up$((1+1)); exec cat'\r")
            .expect("up2")
            .send("\x1a")
            .expect(PROMPT)
            .send("fg\r")
            .expect("cat")
            .send("\x04")
            .expect(PROMPT)
            .enter("", 0);
        terminal
            .send(sleeper)
            .expect("up2")
            .send("/bin/rm -rf .git\r")
            .send("\x03")
            .expect(PROMPT);
        let tty = nix::unistd::ttyname(&terminal.slave).unwrap();
        assert!(
            std::process::Command::new("stty")
                .arg("-F")
                .arg(tty)
                .args(["rows", "31", "cols", "150"])
                .status()
                .unwrap()
                .success()
        );
        terminal.send("stty size\r").expect("31 150");
    });
}

#[test]
fn it_ends_as_the_shell_does_and_restores_the_terminal() {
    let untouched = tcgetattr(nix::pty::openpty(None, None).unwrap().slave)
        .unwrap()
        .local_flags;
    each_shell(ALL, |_, terminal| {
        assert_eq!(terminal.send("exit 7\r").wait().code(), Some(7));
        assert_eq!(tcgetattr(&terminal.slave).unwrap().local_flags, untouched);
    });
    each_shell(ALL, |_, terminal| {
        assert_eq!(terminal.send("kill -KILL $$\r").wait().signal(), Some(9));
        assert_eq!(tcgetattr(&terminal.slave).unwrap().local_flags, untouched);
    });
    each_shell(ALL, |sandbox, terminal| {
        terminal
            .send("echo $$ > pid\r")
            .expect(PROMPT)
            .enter("", 0)
            .master = None;
        terminal.wait();
        assert!(sandbox.bare("kill -0 $(cat pid)").status != 0);
    });
}

#[test]
fn start_up_files_that_get_in_the_way() {
    let sandbox = Sandbox::with_project();
    let rc = "PROMPT_COMMAND='echo \"was $?\"'; bind '\"\\C-m\": accept-line' '\"\\C-g\": accept-line'; PATH=/usr/bin:/bin; PS1='READY> '";
    sandbox.write("~/.bashrc", rc);
    sandbox.write("~/.bash_profile", ". ~/.bashrc; echo profile read");
    let mut terminal = Terminal::open(&sandbox, &["reprieve", "shell", "-l"], "xterm");
    terminal
        .expect("profile read")
        .expect(PROMPT)
        .send("false\r")
        .expect("was 1")
        .expect(PROMPT)
        .refused("bin/rm -rf .git\x01/\r");
    terminal
        .send("command -v rm\r")
        .expect("reprieve/shims/rm")
        .expect(PROMPT);
    terminal
        .send("bin/rm -rf .git\x01/\x07")
        .expect("reprieve blocked")
        .expect(PROMPT);
    terminal
        .enter("PROMPT_COMMAND=\r", 0)
        .refused("bin/rm -rf .git\x01/\r");
    assert!(sandbox.exists(".git/HEAD"));
}

#[test]
fn a_sourced_functions_plain_calls_meet_the_shims() {
    each_shell(ALL, |sandbox, terminal| {
        sandbox.write("lib.sh", "wipe() { rm -r \"$1\"; }");
        terminal.enter(". ./lib.sh\r", 0).enter("wipe drafts\r", 0);
        undone(sandbox, "drafts");
    });
}

#[test]
fn a_login_survives_a_broken_configuration_and_a_locked_home() {
    let sandbox = Sandbox::with_project();
    sandbox.write(
        "~/.config/reprieve/config.toml",
        "shell = '/no/such/shell'\npreset = [oops",
    );
    sandbox.write("~/.bash_profile", "PS1='READY> '");
    sandbox.bare("chmod 555 ~").ok();
    let mut terminal = Terminal::open(
        &sandbox,
        &["bash", "-c", "exec -a -reprieve-sh reprieve"],
        "xterm",
    );
    terminal
        .expect("config.toml:2")
        .expect(PROMPT)
        .send("shopt -q login_shell && echo \"is $0\"\r")
        .expect("is -bash")
        .expect(PROMPT);
    terminal
        .refused("/bin/rm -rf .git\r")
        .enter("rm -r drafts\r", 0);
    undone(&sandbox, "drafts");
}
