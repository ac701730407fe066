//! One change by a program under the watch or the trace: the third moment. It finds the line, judges, and keeps.

mod line;

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::ByteSlice;
use reprieve_core::programs::How;
use reprieve_core::rules::watched::PathChange;
use reprieve_core::rules::{Judge, Moment};
use reprieve_core::syntax::{Call, Text};
use reprieve_core::world::{FileId, WorldExt};
use reprieve_host::clock;
use reprieve_host::debug_log::OrLog;
use reprieve_host::process::Process;
use reprieve_host::world::RealWorld;
use reprieve_store::End;
use reprieve_store::checkpoint::{Known, TouchLog};
use reprieve_store::{Line, Recorder, Stores};

use crate::clients::{self, Client};
use crate::guard::Context;
use crate::guard::call::spelled;
use crate::guard::identity::{LINE_VARIABLE, Running, is_interactive_shell, start_of};
use crate::guard::ticket::Ticket;

/// In a line that has run for longer, a file of this age may be a person's.
const LONGEST_OWN: u64 = 10 * clock::MINUTE;
const CHECKPOINT_AGE: u64 = 200;
/// Of what is probably disposable, so many files are kept for one line.
const MOST_SPARES: usize = 5_000;
/// A larger file is not copied merely because it is opened.
pub const LARGEST_OPENED: u64 = 64 << 20;

pub struct Watched<'a> {
    context: &'a Context,
    /// The value of [`LINE_VARIABLE`] that the watch's first program was given.
    first_line: Option<OsString>,
    /// By [`Process::key`] and name, since an `exec` keeps the first.
    programs: HashMap<String, Program>,
    lines: HashMap<String, WatchedLine<'a>>,
    gaps: HashSet<String>,
    net: Net,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Net {
    Watch,
    Trace,
}

/// What a call is about to do on ground that matters.
#[derive(Default)]
pub struct Deed {
    pub changes: Vec<PathChange>,
    /// False where a file is only opened, and so may well stay as it is.
    pub is_certain: bool,
    /// All the paths that it changes, each with whether what lies below is meant too.
    pub touched: Vec<(PathBuf, bool)>,
}

struct Program {
    line: String,
    name: String,
    /// With its spelling.
    call: Rc<(Call, Vec<u8>)>,
    client: Option<&'static Client>,
    /// A door judges what it does, so a checkpoint is known to be looked at again.
    is_vetted: bool,
    /// The watch has it, and so the trace only notes its touches.
    is_left_to_watch: bool,
    process: Process,
    /// For git: by work tree, what it could not give back.
    unsaved: HashMap<PathBuf, Option<Vec<PathBuf>>>,
    /// The folder that holds all that it has deleted since the watch was last idle.
    swept: Option<PathBuf>,
    /// It has tried to delete a protected place, and may delete nothing more until the watch is idle.
    is_stopped: bool,
}

struct WatchedLine<'a> {
    running: Running,
    context: Context,
    recorder: Recorder<'a>,
    /// The latest process that had something kept.
    process: String,
    /// What is safe already, and what an earlier moment has kept and the line has not yet touched.
    safe: HashSet<(PathBuf, FileId)>,
    foreseen: HashSet<PathBuf>,
    /// What the line has renamed, and the name that each had before.
    renamed: HashMap<PathBuf, PathBuf>,
    checkpoints: Checkpoints,
    approved: Vec<String>,
    /// A program that goes on after a refusal meets thousands more, so each rule speaks once.
    told: HashSet<String>,
    touches: Option<TouchLog>,
    spares: usize,
    /// The SQLite databases that have been judged.
    imaged: HashSet<PathBuf>,
}

/// The notes of a line's checkpoints, and when they were read.
#[derive(Default)]
struct Checkpoints {
    read_at: u64,
    known: Vec<Known>,
}

impl Checkpoints {
    fn hold(&mut self, context: &Context, running: &Running, path: &Path) -> bool {
        let line = &running.line;
        if !self.known.iter().any(|it| it.holds(path))
            && clock::now() > self.read_at + CHECKPOINT_AGE
        {
            let others = running
                .ticket
                .iter()
                .flat_map(|ticket| ticket.checkpoints.clone());
            let roots: BTreeSet<_> = others
                .chain([line.project.clone(), Path::new("/").into()])
                .collect();
            self.read_at = clock::now();
            self.known = roots
                .into_iter()
                .filter_map(|project| {
                    Known::of(
                        &context.places,
                        &Line {
                            project,
                            ..line.clone()
                        },
                    )
                })
                .collect();
        }
        context.config.checkpoint.enabled && self.known.iter().any(|it| it.holds(path))
    }
}

pub enum Outcome {
    Allowed,
    /// With what to tell the program, unless it has been told.
    Refused(Option<String>),
}

impl<'a> Watched<'a> {
    pub fn new(context: &'a Context, net: Net, first_line: Option<OsString>) -> Self {
        Self {
            context,
            net,
            first_line,
            programs: HashMap::new(),
            lines: HashMap::new(),
            gaps: HashSet::new(),
        }
    }

    fn program_and_line(&mut self, thread: i32) -> Option<(&mut Program, &mut WatchedLine<'a>)> {
        let process = match self.net {
            Net::Watch => Process::of_thread(thread)?,
            Net::Trace => Process::with_id(thread)?,
        };
        let key = format!("{} {}", process.key(), process.name);
        if !self.programs.contains_key(&key) {
            let program = self.identify(&process);
            self.programs.insert(key.clone(), program);
        }
        let program = self.programs.get_mut(&key)?;
        let line = self.lines.get_mut(&program.line)?;
        line.process = process.full_key();
        Some((program, line))
    }

    pub fn attend(&mut self, thread: i32, deed: &Deed) -> Outcome {
        let net = self.net;
        let Some((program, line)) = self.program_and_line(thread) else {
            return Outcome::Allowed;
        };
        let changes = if program.is_left_to_watch {
            &[]
        } else {
            &deed.changes[..]
        };
        for change in changes {
            let outcome = match change.how {
                _ if change.is_unproven => line.spare(program, change),
                How::Remove => line.removal(program, change),
                _ => line.change(program, change, deed.is_certain),
            };
            if let Outcome::Refused(_) = outcome {
                return outcome;
            }
        }
        if net == Net::Trace {
            line.carry_hold_over(program, &deed.touched);
            // Without a touch the change is in doubt.
            line.note_touches(program, &deed.touched).or_log();
        }
        Outcome::Allowed
    }

    /// Notes that this process does something, or starts a program, that the trace cannot see.
    pub fn note_blindness(&mut self, process: i32) {
        if let Some((_, line)) = self.program_and_line(process)
            && line.told.insert("blind".into())
            && let Some(log) = TouchLog::of(&line.context.places, &line.running.line.project.0)
        {
            log.blind(&line.running.line).or_log();
        }
    }

    pub fn is_idle(&self) -> bool {
        self.lines.is_empty()
    }

    /// Logs, once for each program, that its calls pass unseen.
    pub fn note_gap(&mut self, thread: i32, why: &str) {
        let Some(process) =
            Process::of_thread(thread).filter(|process| client_of(process).is_none())
        else {
            return;
        };
        if self.gaps.insert(process.name.clone()) {
            let net = if self.net == Net::Watch {
                "watch"
            } else {
                "trace"
            };
            self.context.note_gap(&format!(
                "the {net} cannot follow `{}` ({why}), so what that destroys may be lost",
                process.name
            ));
        }
    }

    fn identify(&mut self, process: &Process) -> Program {
        let places = &self.context.places;
        let listener = std::process::id() as i32;
        let lineage: Vec<_> = process
            .clone()
            .and_ancestors()
            .take_while(|ancestor| ancestor.pid != listener)
            .collect();
        // Under `env -i` a process has been handed nothing, and one of its ancestors has.
        let handed = lineage
            .iter()
            .filter_map(Process::environment)
            .find(|block| block.contains_str("REPRIEVE_"));
        let variables = |name: &str| match &handed {
            Some(block) => block.split_str("\0").find_map(|pair| {
                Some(
                    OsStr::from_bytes(pair.strip_prefix(name.as_bytes())?.strip_prefix(b"=")?)
                        .into(),
                )
            }),
            None if name == LINE_VARIABLE => self.first_line.clone(),
            None => std::env::var_os(name),
        };
        let cwd = process.cwd().unwrap_or(self.context.project.clone());
        // A program that sets its title pads it with NULs.
        let words = process
            .arguments()
            .into_iter()
            .filter(|word| !word.is_empty());
        let call = Call {
            args: words.map(Text::literal).collect(),
            ..Call::at(&cwd)
        };
        let mut running = Running::of_watched(places, &cwd, &call, &lineage, &variables);
        let text = spelled(&call);
        if running.line.command.is_empty() {
            running.line.command = self.context.masked(&text);
        }
        let id = running.line.id.clone();
        let client = client_of(process);
        let is_left_to_watch = self.net == Net::Trace
            && lineage
                .iter()
                .any(|ancestor| ancestor.name == "reprieve-watch");
        let is_vetted =
            running.ticket.is_some() || client.is_some() || is_interactive_shell(process);
        // A program that is a line of its own has made what is younger than itself.
        running.began = running.began.or((!is_vetted).then(|| start_of(process)));
        self.lines
            .entry(id.clone())
            .or_insert_with(|| WatchedLine::new(self.context, running));
        Program {
            line: id,
            name: process.name.clone(),
            call: Rc::new((call, text)),
            client,
            is_vetted,
            is_left_to_watch,
            process: process.clone(),
            unsaved: HashMap::new(),
            swept: None,
            is_stopped: false,
        }
    }

    /// For when nothing is waiting: winds up the lines that are over, or all of them.
    pub fn settle(&mut self, all: bool) {
        self.programs.clear();
        self.lines.retain(|id, line| {
            let is_open = match line.running.ticket {
                Some(_) => Ticket::with_id(&self.context.places, id)
                    .is_some_and(|ticket| ticket.ended.is_none()),
                None => Process::is_running(&line.process),
            };
            // While any program is left, it may yet write to a file that it has opened.
            if all {
                line.recorder.forget_untouched();
            }
            if all || !is_open {
                // A line with a ticket is ended by its door. If this fails, undo takes its changes for later work.
                if line.running.ticket.is_none() {
                    let _ = line.recorder.line_ended(
                        &Stores::open(&self.context.places, &line.running.line.cwd.0),
                        End::Reported { succeeded: None },
                    );
                }
                line.recorder.finish();
            }
            is_open
        });
    }
}

/// The client that a process is, whether it is a program of its own or a script.
fn client_of(process: &Process) -> Option<&'static Client> {
    let arguments = process.arguments();
    let words = arguments
        .iter()
        .filter(|word| !word.starts_with(b"-"))
        .take(
            if process.name.starts_with("node") || process.name == "MainThread" {
                2
            } else {
                1
            },
        );
    let names: Vec<_> = words
        .flat_map(|word| word.rsplit_str("/").take(1))
        .chain([process.name.as_bytes()])
        .collect();
    let is_named = |name: &[u8], client: &Client| {
        name.split(|byte| !byte.is_ascii_alphabetic())
            .any(|word| word == client.program.as_bytes())
    };
    clients::ALL
        .into_iter()
        .find(|client| names.iter().any(|name| is_named(name, client)))
}

impl Program {
    fn is_in_own_folder(&self, judge: &Judge, path: &Path) -> bool {
        let is_clients = |client: &Client| {
            let inside = path
                .strip_prefix(&judge.places.home)
                .ok()
                .filter(|inside| inside.as_os_str().as_bytes().starts_with(b"."));
            let is_named = |name: &OsStr| {
                name.as_bytes()
                    .trim_start_with(|letter| letter == '.')
                    .starts_with(client.name.as_bytes())
            };
            path.starts_with((client.user_folder)(judge.places))
                || inside.is_some_and(|inside| inside.iter().take(3).any(is_named))
        };
        self.client.is_some_and(is_clients) || judge.is_managed_by(&self.name, path)
    }

    /// git replaces many committed files at a time, so it is asked once, before the first.
    fn replaces_committed(&mut self, judge: &Judge, path: &Path) -> bool {
        if self.name != "git" {
            return false;
        }
        let Some(repo) = path
            .parent()
            .and_then(|folder| judge.world.repository(folder))
        else {
            return false;
        };
        let unsaved = self
            .unsaved
            .entry(repo.root.clone())
            .or_insert_with(|| judge.unsaved(&repo).ok());
        unsaved
            .as_ref()
            .is_some_and(|unsaved| !unsaved.iter().any(|own| path.starts_with(own)))
    }
}

fn judge_for<'j>(context: &'j Context, running: &Running, world: &'j RealWorld) -> Judge<'j> {
    let mut judge = context.judge_in(running.line.session.as_deref(), world, Moment::Running);
    judge.line_began = running
        .began
        .map(|began| began.max(clock::now() - LONGEST_OWN));
    judge
}
