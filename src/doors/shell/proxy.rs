//! The relay between the caller's terminal and the shell's.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_host::debug_log::OrLog;
use reprieve_host::process::Process;
use reprieve_host::programs;
use reprieve_host::readiness::{self, Interest};
use reprieve_host::signals::Signals;
use reprieve_host::signals::{self, Signal};
use reprieve_host::terminal::{self, RawMode};

use super::input::Input;
use super::output::Output;
use super::title::PaneTitle;
use crate::guard::catching;
use crate::guard::session::Session;

const PASSED_ON: [Signal; 7] = [
    Signal::SIGHUP,
    Signal::SIGINT,
    Signal::SIGQUIT,
    Signal::SIGTERM,
    Signal::SIGUSR1,
    Signal::SIGUSR2,
    Signal::SIGALRM,
];
/// How long output may wait for the rest of a mark or a redraw.
const SCREEN_PATIENCE: Duration = Duration::from_millis(250);
const MAX_BACKLOG: usize = 4 << 20;

struct Proxy {
    input: File,
    output: File,
    master: File,
    /// Held open, to ask how much input is unread.
    slave: File,
    signals: Signals,
    from_shell: Output,
    to_shell: Input,
    last_output: Instant,
    title: Option<PaneTitle>,
}

fn duplicate(stream: &dyn AsFd) -> Option<File> {
    stream.as_fd().try_clone_to_owned().ok().map(File::from)
}

/// The caller's terminal, to write to.
fn screen() -> Option<File> {
    if io::stdout().is_terminal() {
        duplicate(&io::stdout())
    } else if io::stderr().is_terminal() {
        duplicate(&io::stderr())
    } else {
        File::options()
            .write(true)
            .open(terminal::name(io::stdin())?)
            .ok()
    }
}

/// Runs the command on a terminal of its own. `None` if that could not be set up, and nothing has been started.
pub fn run(
    command: &mut Command,
    places: Places,
    installation: Option<PathBuf>,
    session: Session,
) -> Option<u8> {
    let stdin = io::stdin();
    let (master, slave) = terminal::open_like(&stdin).ok()?;
    let input = duplicate(&stdin)?;
    let output = screen()?;
    let token = reprieve_store::new_id();
    let signals =
        Signals::catch(&[&PASSED_ON[..], &[Signal::SIGCHLD, Signal::SIGWINCH]].concat()).ok()?;
    let [for_stdin, for_stdout, for_stderr] =
        [duplicate(&slave)?, duplicate(&slave)?, duplicate(&slave)?];
    let name = terminal::name(&slave)?;
    let raw = RawMode::enter(stdin.as_fd()).ok()?;
    // A redirected stream stays redirected.
    command
        .env("REPRIEVE_MARK", &token)
        .env("REPRIEVE_TTY", name)
        .stdin(for_stdin);
    if io::stdout().is_terminal() {
        command.stdout(for_stdout);
    }
    if io::stderr().is_terminal() {
        command.stderr(for_stderr);
    }
    terminal::in_new_session(command, true);
    let mut child = match command.spawn() {
        Ok(child) => child,
        Err(error) => {
            drop(raw);
            return Some(crate::doors::launch::cannot_start(
                command.get_program(),
                &error,
            ));
        }
    };
    let mut proxy = Proxy {
        input,
        output,
        master,
        slave,
        signals,
        from_shell: Output::new(&token),
        to_shell: Input::new(places, installation, session),
        last_output: Instant::now(),
        title: PaneTitle::new(),
    };
    let ended = catching(|| proxy.relay(&mut child))
        .ok()
        .and_then(Result::ok)
        .flatten();
    // Closing the master hangs up on a shell that is still there.
    drop((proxy, raw));
    Some(
        ended
            .or_else(|| child.wait().ok())
            .map_or(1, programs::relay_status),
    )
}

impl Proxy {
    /// Gives the shell's status, or `None` once the caller's terminal is gone.
    /// How soon there is something to look at, even if no byte moves.
    fn patience(&self) -> Option<Duration> {
        let follows_title = self.title.is_some();
        if self.to_shell.is_holding() || self.from_shell.is_holding() {
            Some(Duration::from_millis(2))
        } else if follows_title && self.to_shell.may_have_started_a_program() {
            Some(Duration::from_millis(10))
        } else if self.to_shell.is_running_a_line() || follows_title && !self.to_shell.is_at_prompt
        {
            Some(Duration::from_millis(100))
        } else {
            None
        }
    }

    /// Whether something was typed, the shell's side is ready, and a signal has come.
    fn wait(&self) -> io::Result<[bool; 3]> {
        let keys = Interest {
            file: self.input.as_fd(),
            reads: self.to_shell.backlog() < MAX_BACKLOG,
            writes: false,
        };
        let shell = Interest {
            file: self.master.as_fd(),
            reads: true,
            writes: !self.to_shell.outgoing.is_empty(),
        };
        readiness::wait(
            [keys, shell, Interest::in_reading(self.signals.0.as_fd())],
            self.patience(),
        )
    }

    fn relay(&mut self, child: &mut Child) -> io::Result<Option<ExitStatus>> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let [typed, printed, signalled] = self.wait()?;
            if printed {
                self.show(&mut buffer)?;
            } else if self.from_shell.is_holding() && self.last_output.elapsed() > SCREEN_PATIENCE {
                self.flush_screen()?;
            }
            for signal in if signalled {
                self.signals.pending()
            } else {
                Vec::new()
            } {
                match signal {
                    Signal::SIGWINCH => terminal::window_size(&self.input)
                        .iter()
                        .for_each(|size| terminal::resize(&self.master, size)),
                    Signal::SIGCHLD => {
                        let Some(status) = child.try_wait()? else {
                            continue;
                        };
                        let deadline = Instant::now() + SCREEN_PATIENCE * 8;
                        while Instant::now() < deadline && self.show(&mut buffer).unwrap_or(false) {
                        }
                        let _ = self.flush_screen();
                        return Ok(Some(status));
                    }
                    _ => signals::pass_on(signal, child),
                }
            }
            if typed {
                match self.input.read(&mut buffer) {
                    Ok(count @ 1..) => self.to_shell.receive(&buffer[..count]),
                    Err(error)
                        if matches!(
                            error.kind(),
                            ErrorKind::Interrupted | ErrorKind::WouldBlock
                        ) => {}
                    _ => return Ok(None),
                }
            }
            if let Some(title) = &mut self.title {
                title.follow(&self.master);
            }
            self.to_shell.watch(&self.master, &self.slave);
            if self.to_shell.backlog() > 0
                || self.to_shell.is_holding()
                || !self.to_shell.notices.is_empty()
            {
                self.type_on()?;
            }
        }
    }

    fn type_on(&mut self) -> io::Result<()> {
        self.to_shell.advance(&self.master, &self.slave);
        let notices = std::mem::take(&mut self.to_shell.notices);
        self.print(&notices)?;
        match self.master.write(&self.to_shell.outgoing) {
            Ok(count) => _ = self.to_shell.outgoing.drain(..count),
            Err(error)
                if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) => {}
            Err(error) => return Err(error),
        }
        Ok(())
    }

    /// Passes on what the shell's terminal has to show. False if there was nothing.
    fn show(&mut self, buffer: &mut [u8]) -> io::Result<bool> {
        let count = match self.master.read(buffer) {
            Err(error)
                if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) =>
            {
                return Ok(false);
            }
            read => read?,
        };
        let mut shown = Vec::with_capacity(count);
        let mut marks = Vec::new();
        self.from_shell
            .feed(&buffer[..count], &mut shown, &mut marks);
        self.last_output = Instant::now();
        if let Some(at) = buffer[..count].find_iter("\x1b[?1049").last() {
            self.to_shell.on_alternate_screen = buffer[..count].get(at + 7) == Some(&b'h');
        }
        self.to_shell.saw(&shown);
        self.print(&shown)?;
        for mark in &marks {
            self.to_shell.mark(mark);
            self.to_shell.on_alternate_screen = false;
            self.from_shell.holds_clears = true;
            // tmux reports our folder as the pane's.
            if mark.0 == "prompt"
                && let Some(cwd) = Process::with_id(mark.1).and_then(|shell| shell.cwd())
            {
                std::env::set_current_dir(cwd).or_log();
            }
        }
        Ok(count > 0)
    }

    fn flush_screen(&mut self) -> io::Result<()> {
        let mut shown = Vec::new();
        self.from_shell.flush(&mut shown);
        self.print(&shown)
    }

    /// The caller may have left its terminal in non-blocking mode.
    fn print(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            match self.output.write(bytes) {
                Ok(count) => bytes = &bytes[count..],
                Err(error)
                    if matches!(error.kind(), ErrorKind::Interrupted | ErrorKind::WouldBlock) =>
                {
                    readiness::wait(
                        [Interest {
                            file: self.output.as_fd(),
                            reads: false,
                            writes: true,
                        }],
                        None,
                    )?;
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
