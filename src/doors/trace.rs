//! The trace as a door: the *helper*, a process that answers the programs of one project's lines.
//!
//! Its first thread lets the many harmless calls go at once. The rest go to a worker for each process session, which
//! is usually one line, so that no agent waits for another's copies. It starts with a line, and leaves once the
//! clients and shells that greeted it, and all the programs that have its name, are gone.

use std::collections::HashMap;
use std::fs::File;
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::Scope;
use std::time::{Duration, Instant};

use reprieve_core::programs::{self, Role};
use reprieve_host::mailbox::{Inbox, Message, Question, Slots};
use reprieve_host::process::{self, Process};
use reprieve_host::stamp::Stamp;
use reprieve_host::{files, programs as real};
use reprieve_trace::wire::{Grant, REQUESTS, VARIABLE};

use super::ground::{Folders, is_reprieves};
use crate::guard::identity::is_interactive_shell;
use crate::guard::trace::RUNNING;
use crate::guard::watched::{Deed, Net, Outcome, Watched};
use crate::guard::{Context, catching, links};

const IDLE: Duration = Duration::from_secs(1);
/// A caller that starts a wrapper for each line is likely to come again within this time.
const LINGER: Duration = Duration::from_secs(4);

enum Task {
    Attend(Deed, Grant),
    /// With why, if the program itself cannot be looked into.
    Blindness(Option<String>),
}

struct Worker {
    tasks: Sender<(Question, Task)>,
    is_idle: Arc<AtomicBool>,
}

/// Why the helper stops serving with the settings that it has.
#[derive(PartialEq)]
enum Ending {
    Leaves,
    SettingsChanged,
}

struct Helper<'a> {
    folder: &'a Path,
    inbox: Inbox,
    slots: &'a Slots,
    /// By their full keys, the processes to outlive, each with whether it reads lines that a door vets.
    owners: HashMap<String, bool>,
    last_call: Instant,
}

pub fn serve(folder: &Path, project: &Path) -> std::io::Result<()> {
    let slots = Slots::open(folder)?;
    let mut helper = Helper {
        folder,
        inbox: Inbox::new(File::from(std::io::stdin().as_fd().try_clone_to_owned()?)),
        slots: &slots,
        owners: HashMap::new(),
        last_call: Instant::now(),
    };
    loop {
        let context = Context::new(links::caller_places(), project.into());
        if std::thread::scope(|scope| helper.serve_under(&context, scope)) == Ending::Leaves {
            return Ok(());
        }
    }
}

fn settings_of(context: &Context) -> [Option<Stamp>; 2] {
    let files = [
        context.places.config_file(),
        context.project.join(reprieve_core::places::PROJECT_CONFIG),
    ];
    files.map(|file| Stamp::of(&file).ok().flatten())
}

impl<'a> Helper<'a> {
    fn serve_under<'s>(&mut self, context: &'s Context, scope: &'s Scope<'s, '_>) -> Ending
    where
        'a: 's,
    {
        let settings = settings_of(context);
        let mut folders = Folders::new(context, Net::Trace);
        let mut workers = HashMap::<i32, Worker>::new();
        loop {
            let question = match self.inbox.next(self.slots, IDLE) {
                Some(Message::Question(question)) => question,
                Some(Message::Greeting(greeting)) => {
                    *self.owners.entry(greeting.owner).or_default() |= greeting.reads_lines;
                    self.last_call = Instant::now();
                    if settings_of(context) != settings {
                        return Ending::SettingsChanged;
                    }
                    folders.start_afresh();
                    workers.retain(|_, worker| !worker.is_idle.load(Ordering::Relaxed));
                    continue;
                }
                None if self.try_to_leave() => return Ending::Leaves,
                None => continue,
            };
            self.last_call = Instant::now();
            let sorted = catching(|| self.sort(&question, &mut folders));
            let (session, task) = match sorted.unwrap_or(Err(Grant::Nothing)) {
                Ok(work) => work,
                Err(grant) => {
                    self.slots.answer(&question, true, grant, "");
                    continue;
                }
            };
            let slots = self.slots;
            let worker = workers.entry(session).or_insert_with(|| {
                let (tasks, queue) = mpsc::channel();
                let is_idle = Arc::new(AtomicBool::new(false));
                let flag = Arc::clone(&is_idle);
                scope.spawn(move || {
                    work(
                        Watched::new(context, Net::Trace, None),
                        slots,
                        &queue,
                        &flag,
                    )
                });
                Worker { tasks, is_idle }
            });
            worker.is_idle.store(false, Ordering::Relaxed);
            if let Err(mpsc::SendError((question, _))) = worker.tasks.send((question, task)) {
                self.slots.answer(&question, true, Grant::Nothing, "");
            }
        }
    }

    /// The work that a question makes, with its process session. If it makes none, what to grant.
    fn sort(&self, question: &Question, folders: &mut Folders) -> Result<(i32, Task), Grant> {
        let task = match (question.unseen_program(), question.act()) {
            (Some(program), _) if real::is_ours(&program) => return Err(Grant::Nothing),
            (Some(_), _) => Task::Blindness(None),
            (None, Ok(None)) => return Err(Grant::Nothing),
            (None, Err(_)) if is_reprieves(question.process) => return Err(Grant::Nothing),
            (None, Err(error)) => Task::Blindness(Some(files::describe(&error))),
            (None, Ok(Some(act))) => {
                let deed = folders.deed(&act, question.process);
                let grant = if question.is_about_a_descriptor() {
                    Grant::Nothing
                } else {
                    folders.grant(&act, question.process)
                };
                if deed.changes.is_empty() && deed.touched.is_empty() {
                    return Err(grant);
                }
                Task::Attend(deed, grant)
            }
        };
        let process = Process::with_id(question.process).ok_or(Grant::Nothing)?;
        if self.is_vetted_shell(&process) {
            return Err(Grant::Nothing);
        }
        Ok((process.session, task))
    }

    /// A door has judged what such a shell does by itself. Its environment does not tell which line it is at.
    fn is_vetted_shell(&self, process: &Process) -> bool {
        let is_a_shell = |process: &Process| programs::named(&process.name).role == Role::Shell;
        let reads_lines = |process: &Process| self.owners.get(&process.full_key()) == Some(&true);
        if !is_a_shell(process) {
            return false;
        }
        let Some(shell) = process
            .clone()
            .and_ancestors()
            .find(|process| !process.is_fork)
        else {
            return false;
        };
        let is_relayed = || {
            let relay = Process::with_id(shell.parent)
                .filter(|parent| reads_lines(parent) && !is_a_shell(parent));
            relay.is_some() && is_interactive_shell(&shell)
        };
        reads_lines(&shell) || is_relayed()
    }

    fn try_to_leave(&mut self) -> bool {
        if !files::exists(&self.folder.join(REQUESTS)) {
            return true;
        }
        self.owners.retain(|owner, _| Process::is_running(owner));
        if !self.owners.is_empty() || self.last_call.elapsed() < LINGER {
            return false;
        }
        if process::any_has_variable(
            &[
                VARIABLE.as_bytes(),
                b"=",
                self.folder.as_os_str().as_bytes(),
            ]
            .concat(),
        ) {
            self.last_call = Instant::now();
            return false;
        }
        let marker = self.folder.join(RUNNING);
        // A marker that is left makes a needless gap, and one that is missing hides only a later kill.
        let _ = files::remove(&marker);
        let has_left = self.inbox.try_to_close();
        if !has_left {
            let _ = files::append(&marker, b"");
        }
        has_left
    }
}

fn work(
    mut watched: Watched,
    slots: &Slots,
    queue: &Receiver<(Question, Task)>,
    is_idle: &AtomicBool,
) {
    loop {
        let received = if watched.is_idle() {
            queue.recv().map_err(RecvTimeoutError::from)
        } else {
            queue.recv_timeout(IDLE)
        };
        let (question, task) = match received {
            Ok(job) => job,
            Err(RecvTimeoutError::Timeout) => {
                let _ = catching(|| watched.settle(false));
                is_idle.store(watched.is_idle(), Ordering::Relaxed);
                continue;
            }
            Err(RecvTimeoutError::Disconnected) => return watched.settle(false),
        };
        let (outcome, grant) = match task {
            Task::Attend(deed, grant) => {
                (catching(|| watched.attend(question.process, &deed)), grant)
            }
            Task::Blindness(why) => (why.map_or(Ok(Outcome::Allowed), Err), Grant::Nothing),
        };
        let _ = catching(|| {
            if outcome.is_err() || question.unseen_program().is_some() {
                watched.note_blindness(question.process);
            }
            if let Err(why) = &outcome {
                watched.note_gap(question.process, why);
            }
        });
        match outcome {
            Ok(Outcome::Refused(message)) => {
                let message = message.map_or(String::new(), |message| message + "\n");
                slots.answer(&question, false, Grant::Nothing, &message);
            }
            _ => slots.answer(&question, true, grant, ""),
        }
    }
}
