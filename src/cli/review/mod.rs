//! `reprieve review`: the timeline on a full screen. It calls the same service as the other commands.

mod keys;
mod model;
mod view;

use std::io::{self, IsTerminal};
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use ratatui::DefaultTerminal;
use ratatui::crossterm::event::{self, Event, KeyEventKind};
use reprieve_host::debug_log::OrLog;
use reprieve_host::readiness::{self, Interest};
use reprieve_host::signals::{self, Signal, Signals};
use reprieve_host::terminal;

use self::keys::Next;
use self::model::Model;
use super::{allow, rewind, status_of};
use crate::service::Service;

const SIGNAL_CHECK: Duration = Duration::from_millis(100);
const REFRESH: Duration = Duration::from_millis(700);

/// The terminal is put back when this is dropped.
struct Screen(DefaultTerminal);

impl Drop for Screen {
    fn drop(&mut self) {
        // After a hang-up there is no terminal to put back.
        self.0.show_cursor().and(ratatui::try_restore()).or_log();
    }
}

pub fn run(service: &Service) -> Result<u8> {
    ensure!(
        io::stdin().is_terminal() && io::stdout().is_terminal(),
        "`review` needs a terminal; `reprieve log`, `sessions` and `diff` print the same"
    );
    let mut signals = Signals::catch(&[
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGTSTP,
    ])?;
    let mut model = Model::new(service)?;
    loop {
        let next = show(&mut model, &mut signals, Screen(ratatui::try_init()?))?;
        match next {
            Next::Signal(Signal::SIGTSTP) => reprieve_host::signals::suspend()?,
            Next::Signal(signal) => signals::die_by(signal as i32),
            Next::Approve { id, runs_it } => outside(allow::run(service, &id, false, runs_it))?,
            Next::ChooseHunks(range) => outside(rewind::by_hunk(service.caught_up(true), range))?,
            Next::Stay | Next::Quit => return Ok(0),
        }
    }
}

/// Leaves on the screen what a command that talked to the person has printed.
fn outside(result: Result<u8>) -> io::Result<()> {
    status_of(result);
    crate::report::say!("Press Enter to go back.");
    io::stdin().read_line(&mut String::new()).map(drop)
}

/// Runs the screen until something has to happen outside it.
fn show(model: &mut Model, signals: &mut Signals, mut screen: Screen) -> Result<Next> {
    let mut refreshed = Instant::now();
    let mut has_event = false;
    loop {
        screen.0.draw(|frame| view::draw(frame, model))?;
        // The library's own wait would spin for ever on a terminal that has hung up.
        if !has_event {
            readiness::wait(
                [Interest::in_reading(io::stdin().as_fd())],
                Some(SIGNAL_CHECK),
            )?;
        }
        if let Some(signal) = signals.pending().pop() {
            return Ok(Next::Signal(signal));
        }
        if terminal::window_size(io::stdin()).is_none() {
            return Ok(Next::Signal(Signal::SIGHUP));
        }
        has_event = event::poll(Duration::ZERO)?;
        let mut outcome = Ok(Next::Stay);
        if has_event
            && let Event::Key(key) = event::read()?
            && key.kind != KeyEventKind::Release
        {
            outcome = keys::press(model, key);
        } else if refreshed.elapsed() > REFRESH {
            outcome = model.refresh().map(|()| Next::Stay);
            refreshed = Instant::now();
        }
        match outcome {
            Ok(Next::Stay) => {}
            Ok(next) => return Ok(next),
            Err(error) => model.notice = format!("{error:#}"),
        }
    }
}
