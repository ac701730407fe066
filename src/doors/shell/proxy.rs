//! The relay between the caller's terminal and the shell's.

use std::fs::File;
use std::io::{self, ErrorKind, IsTerminal, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, ttyname};
use reprieve_core::places::Places;
use reprieve_host::debug_log::OrLog;
use reprieve_host::process::Process;
use reprieve_host::programs;
use reprieve_host::signals::Signals;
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

/// Runs the command on a terminal of its own. `None` if that could not be set up, and nothing has been started.
pub fn run(
    command: &mut Command,
    places: Places,
    installation: Option<PathBuf>,
    session: Session,
) -> Option<u8> {
    let stdin = io::stdin();
    let (master, slave) = terminal::open_like(&stdin).ok()?;
    let duplicate = |stream: &dyn AsFd| stream.as_fd().try_clone_to_owned().ok().map(File::from);
    let output = match () {
        () if io::stdout().is_terminal() => duplicate(&io::stdout()),
        () if io::stderr().is_terminal() => duplicate(&io::stderr()),
        () => File::options().write(true).open(ttyname(&stdin).ok()?).ok(),
    };
    let (input, output, token) = (duplicate(&stdin)?, output?, reprieve_store::new_id());
    let signals =
        Signals::catch(&[&PASSED_ON[..], &[Signal::SIGCHLD, Signal::SIGWINCH]].concat()).ok()?;
    let [for_stdin, for_stdout, for_stderr] =
        [duplicate(&slave)?, duplicate(&slave)?, duplicate(&slave)?];
    let (name, raw) = (ttyname(&slave).ok()?, RawMode::enter(stdin.as_fd()).ok()?);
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
            return Some(crate::doors::call::cannot_start(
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
    fn relay(&mut self, child: &mut Child) -> io::Result<Option<ExitStatus>> {
        let mut buffer = vec![0; 1 << 16];
        loop {
            let wanted = |flags: PollFlags, is_wanted: bool| {
                if is_wanted { flags } else { PollFlags::empty() }
            };
            let mut watched = [
                PollFd::new(
                    self.input.as_fd(),
                    wanted(PollFlags::POLLIN, self.to_shell.backlog() < MAX_BACKLOG),
                ),
                PollFd::new(
                    self.master.as_fd(),
                    PollFlags::POLLIN
                        | wanted(PollFlags::POLLOUT, !self.to_shell.outgoing.is_empty()),
                ),
                PollFd::new(self.signals.0.as_fd(), PollFlags::POLLIN),
            ];
            let is_waiting = self.to_shell.is_holding() || self.from_shell.is_holding();
            let idle = if self.title.is_some() && self.to_shell.may_have_started_a_program() {
                PollTimeout::from(10_u8)
            } else if self.to_shell.is_running_a_line()
                || self.title.is_some() && !self.to_shell.is_at_prompt
            {
                PollTimeout::from(100_u8)
            } else {
                PollTimeout::NONE
            };
            match poll(
                &mut watched,
                if is_waiting {
                    PollTimeout::from(2_u8)
                } else {
                    idle
                },
            ) {
                Ok(_) | Err(nix::Error::EINTR) => {}
                Err(error) => return Err(error.into()),
            }
            let [typed, printed, signalled] = watched.map(|watched| watched.any().unwrap_or(true));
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
                    _ => _ = kill(Pid::from_raw(child.id() as i32), signal),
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
        let (mut shown, mut marks) = (Vec::with_capacity(count), Vec::new());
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
                    let _ = poll(
                        &mut [PollFd::new(self.output.as_fd(), PollFlags::POLLOUT)],
                        PollTimeout::NONE,
                    );
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }
}
