//! The watch as a door. One thread lets the many harmless calls go at once, and another has the rest judged.
//!
//! The first takes no lock and copies nothing. So a program never waits for another's copy, and a watched reprieve
//! that holds a lock is never kept from giving it up.

use std::ffi::OsString;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::Duration;

use anyhow::{Context as _, Result};
use reprieve_core::report::text::printable;
use reprieve_host::files;
use reprieve_host::watch::{self, Listener, Trapped};
use reprieve_host::world::RealWorld;

use super::ground::{Folders, is_reprieves};
use crate::guard::watched::{Deed, Net, Outcome, Watched};
use crate::guard::{Context, catching, current_folder, links};
use crate::report::warn_user;

/// Tells start-up files that there is no need to enter the watch again.
pub const VARIABLE: &str = "REPRIEVE_WATCH";
const IDLE: Duration = Duration::from_secs(1);

/// A call with what it does, or with why it cannot be read. `None` ends the work.
type Job = Option<(Trapped, Result<Deed, String>)>;

pub fn is_wanted(context: &Context, is_asked: bool) -> bool {
    is_asked || context.config.watch
}

/// Enters the watch if a flag or the configuration asks for it. `line` is the value that names the first line.
/// Only the flag fails where the watch cannot run: a setting must not lock anyone out of a login shell.
pub fn enter(context: &Context, is_asked: bool, line: Option<OsString>) -> Result<()> {
    if !is_wanted(context, is_asked) {
        return Ok(());
    }
    match watch::enter(|listener| listen(listener, context, line.clone()))
        .context("the watch cannot run here")
    {
        Err(error) if !is_asked => {
            let gap = format!("{error:#}, so what a program destroys outside the project is lost");
            if crate::guard::presence::is_first_time(
                &context.places,
                &[
                    gap.as_bytes(),
                    reprieve_host::process::namespace().as_bytes(),
                ],
            ) {
                context.note_gap(&gap);
            }
            warn_user!("reprieve: {}.", printable(&gap));
            Ok(())
        }
        entered => entered,
    }
}

/// For a client's shell that starts itself again from a start-up file.
pub fn run(argv: &[OsString]) -> Option<u8> {
    use reprieve_core::world::WorldExt;
    let (program, args) = argv.split_first()?;
    let context = Context::new(
        links::caller_places(),
        RealWorld::default().project(&current_folder()),
    );
    enter(
        &context,
        false,
        std::env::var_os(crate::guard::identity::LINE_VARIABLE),
    )
    .ok()?;
    Some(super::launch::exec(program, args))
}

fn listen(listener: &Listener, context: &Context, line: Option<OsString>) {
    let (jobs, queue) = mpsc::channel();
    std::thread::scope(|scope| {
        let worker =
            scope.spawn(move || work(listener, Watched::new(context, Net::Watch, line), &queue));
        scope.spawn(|| sort(listener, context, &jobs));
        listener.attend();
        let _ = jobs.send(None).map(|()| worker.join());
        // On older kernels the other thread waits for ever.
        std::process::exit(0)
    })
}

fn sort(listener: &Listener, context: &Context, jobs: &Sender<Job>) {
    let mut folders = Folders::new(context, Net::Watch);
    while let Some(trapped) = listener.next() {
        let mut read = || match trapped.act() {
            Ok(act) => Ok(act
                .map(|act| folders.deed(&act, trapped.thread()))
                .filter(|deed| !deed.changes.is_empty())),
            Err(_) if is_reprieves(trapped.thread()) => Ok(None),
            Err(error) => Err(files::describe(&error)),
        };
        match catching(&mut read).flatten().transpose() {
            None => listener.answer(&trapped, true),
            Some(changes) => {
                listener.put_off(&trapped);
                if let Err(mpsc::SendError(Some((trapped, _)))) =
                    jobs.send(Some((trapped, changes)))
                {
                    listener.answer_late(&trapped, true);
                }
            }
        }
    }
}

fn work(listener: &Listener, mut watched: Watched, queue: &Receiver<Job>) {
    loop {
        let (trapped, changes) = match queue.recv_timeout(IDLE) {
            Ok(Some(job)) => job,
            Err(RecvTimeoutError::Timeout) => {
                let _ = catching(|| watched.settle(false));
                continue;
            }
            _ => return watched.settle(true),
        };
        let outcome = changes.and_then(|deed| catching(|| watched.attend(trapped.thread(), &deed)));
        match &outcome {
            Ok(Outcome::Refused(Some(message))) => trapped.tell(message),
            Err(why) => _ = catching(|| watched.note_gap(trapped.thread(), why)),
            Ok(_) => {}
        }
        listener.answer_late(&trapped, !matches!(outcome, Ok(Outcome::Refused(_))));
    }
}
