//! A system call of a running line that may destroy something: the third moment. It finds the line, judges, and keeps.

use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::ByteSlice;
use reprieve_core::programs::How;
use reprieve_core::rules::watched::PathChange;
use reprieve_core::rules::{Assessment, Expected, Judge, Moment};
use reprieve_core::syntax::{Call, Text};
use reprieve_core::world::{FileId, WorldExt};
use reprieve_host::process::Process;
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, files};
use reprieve_store::End;
use reprieve_store::checkpoint::Known;
use reprieve_store::{Decision, Line, Recorder, Stores, WATCH};

use crate::clients::{self, Client};
use crate::guard::call::spelled;
use crate::guard::identity::{LINE_VARIABLE, Running, is_interactive_shell, start_of};
use crate::guard::ticket::Ticket;
use crate::guard::{Context, restoring};

/// In a line that has run for longer, a file of this age may be a person's.
const LONGEST_OWN: u64 = 10 * clock::MINUTE;
const CHECKPOINT_AGE: u64 = 200;

pub struct Watched<'a> {
    context: &'a Context,
    /// The value of [`LINE_VARIABLE`] that the watch's first program was given.
    first_line: Option<OsString>,
    /// By [`Process::key`] and name, since an `exec` keeps the first.
    programs: HashMap<String, Program>,
    lines: HashMap<String, WatchedLine<'a>>,
    gaps: HashSet<String>,
}

struct Program {
    line: String,
    name: String,
    /// With its spelling.
    call: Rc<(Call, Vec<u8>)>,
    client: Option<&'static Client>,
    /// A door judges what it does, so a checkpoint is known to be looked at again.
    is_vetted: bool,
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
    checkpoints: (u64, Vec<Known>),
    approved: Vec<String>,
    /// A program that goes on after a refusal meets thousands more, so each rule speaks once.
    told: HashSet<String>,
}

pub enum Outcome {
    Allowed,
    /// With what to tell the program, unless it has been told.
    Refused(Option<String>),
}

impl<'a> Watched<'a> {
    pub fn new(context: &'a Context, first_line: Option<OsString>) -> Self {
        Self {
            context,
            first_line,
            programs: HashMap::new(),
            lines: HashMap::new(),
            gaps: HashSet::new(),
        }
    }

    /// `is_certain` is false where a file is only opened, and so may well stay as it is.
    pub fn changes(&mut self, thread: i32, changes: &[PathChange], is_certain: bool) -> Outcome {
        let Some(process) = Process::of_thread(thread) else {
            return Outcome::Allowed;
        };
        let key = format!("{} {}", process.key(), process.name);
        if !self.programs.contains_key(&key) {
            let program = self.identify(&process);
            self.programs.insert(key.clone(), program);
        }
        let Some(program) = self.programs.get_mut(&key) else {
            return Outcome::Allowed;
        };
        let Some(line) = self.lines.get_mut(&program.line) else {
            return Outcome::Allowed;
        };
        line.process = process.full_key();
        let mut outcomes = changes.iter().map(|change| match change.how {
            How::Remove => line.removal(program, change),
            _ => line.change(program, change, is_certain),
        });
        outcomes
            .find(|outcome| matches!(outcome, Outcome::Refused(_)))
            .unwrap_or(Outcome::Allowed)
    }

    /// Logs, once for each program, that its calls pass unseen.
    pub fn note_gap(&mut self, thread: i32, why: &str) {
        let Some(process) =
            Process::of_thread(thread).filter(|process| client_of(process).is_none())
        else {
            return;
        };
        if self.gaps.insert(process.name.clone()) {
            self.context.note_gap(&format!(
                "the watch cannot follow `{}` ({why}), so what that destroys may be lost",
                process.name
            ));
        }
    }

    fn identify(&mut self, process: &Process) -> Program {
        let (places, listener) = (&self.context.places, std::process::id() as i32);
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
        let (id, client) = (running.line.id.clone(), client_of(process));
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
        self.client.is_some_and(is_clients) || judge.is_package_managers_own(&self.name, path)
    }

    /// git replaces many committed files at a time, so it is asked once, before the first.
    fn replaces_committed(&mut self, judge: &Judge, path: &Path) -> bool {
        let Some(repo) = path
            .parent()
            .filter(|_| self.name == "git")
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

impl<'a> WatchedLine<'a> {
    fn new(watch: &'a Context, running: Running) -> Self {
        let line = &running.line;
        // If the entry cannot be read, a file is only kept twice.
        let entry = Stores::open(&watch.places, &line.cwd.0)
            .read(&line.id)
            .ok()
            .flatten()
            .unwrap_or_default();
        let foreseen = entry
            .items()
            .filter(|item| item.act != WATCH && item.is_in_place())
            .map(|item| item.path.0.clone())
            .collect();
        let (context, mut recorder) = (
            Context::new(watch.places.clone(), line.project.0.clone()),
            watch.recorder(line),
        );
        recorder.act = WATCH.into();
        let (process, safe, renamed, checkpoints, approved, told) = Default::default();
        Self {
            running,
            context,
            recorder,
            process,
            safe,
            foreseen,
            renamed,
            checkpoints,
            approved,
            told,
        }
    }

    fn judge(&mut self, program: &mut Program, change: &PathChange) -> Assessment {
        let Self {
            running,
            context,
            safe,
            foreseen,
            checkpoints,
            approved,
            ..
        } = self;
        let (world, call, line) = (
            RealWorld::default(),
            Rc::clone(&program.call),
            &running.line,
        );
        let (call, text) = &*call;
        let mut is_in_checkpoint = |path: &Path| {
            let (read_at, known) = &mut *checkpoints;
            if !known.iter().any(|it| it.holds(path)) && clock::now() > *read_at + CHECKPOINT_AGE {
                let beyond = Line {
                    project: Path::new("/").into(),
                    ..line.clone()
                };
                (*read_at, *known) = (
                    clock::now(),
                    [line, &beyond]
                        .into_iter()
                        .filter_map(|line| Known::of(&context.places, line))
                        .collect(),
                );
            }
            context.config.checkpoint.enabled && known.iter().any(|it| it.holds(path))
        };
        let is_held = std::cell::RefCell::new(|judge: &Judge, path: &Path| {
            let Ok(metadata) = path.symlink_metadata() else {
                return false;
            };
            let (file, kind) = (
                (path.to_path_buf(), files::identity(&metadata)),
                metadata.file_type(),
            );
            let is_held = kind.is_socket()
                || kind.is_char_device()
                || safe.contains(&file)
                || foreseen.remove(path)
                || program.is_vetted
                    && !path.iter().any(|name| name == ".git")
                    && is_in_checkpoint(path)
                || program.is_in_own_folder(judge, path)
                || program.replaces_committed(judge, path);
            safe.extend(is_held.then_some(file));
            is_held
        });
        let judge_with = |approved: &[String]| {
            let mut judge = context.judge(&world, Moment::Running);
            judge.line_began = running
                .began
                .map(|began| began.max(clock::now() - LONGEST_OWN));
            (judge.scripted, judge.permits, judge.approved) =
                (true, running.permits(), approved.to_vec());
            judge.system_call(call, change, &mut |path| is_held.borrow_mut()(&judge, path))
        };
        let found = context.with_approvals((text, &line.cwd.0), approved, judge_with, |found| {
            found.refusal().is_some()
        });
        approved.dedup();
        found
    }

    /// An editor renames a file to a backup, writes a new one, and deletes the backup. That is an overwrite of the file.
    fn follow_renames(&mut self, change: &PathChange, found: &mut Assessment) {
        let former = change.path.ancestors().find_map(|above| {
            Some(files::below(
                self.renamed.get(above)?,
                change.path.strip_prefix(above).ok()?,
            ))
        });
        if let Some(name) = change.renamed.clone().filter(|_| found.refusal().is_none()) {
            self.renamed
                .insert(name, former.unwrap_or(change.path.clone()));
        } else if former.is_some() && change.how == How::Remove {
            found.keeps.iter_mut().for_each(|keep| {
                (keep.former, keep.expected) = (former.clone(), Expected::Unknown)
            });
        }
    }

    /// A program that is refused one file of a tree goes on to the next. So that it leaves no half-deleted home
    /// behind, it is stopped altogether, and what it has taken so far is put back.
    fn removal(&mut self, program: &mut Program, change: &PathChange) -> Outcome {
        if program.is_stopped {
            return Outcome::Refused(None);
        }
        let outcome = self.change(program, change, true);
        let (Outcome::Refused(message), true) = (&outcome, program.is_stopped) else {
            let swept = program.swept.as_deref().unwrap_or(&change.path);
            program.swept = swept
                .ancestors()
                .find(|folder| change.path.starts_with(folder))
                .map(Path::to_path_buf);
            return outcome;
        };
        let Some(folder) = program.swept.take() else {
            return outcome;
        };
        self.recorder.finish();
        self.safe.clear();
        let news = match restoring::put_back(&self.context, &self.running.line, &folder) {
            Ok(()) => "What it had deleted so far is back in place.".into(),
            Err(error) => format!(
                "What it had deleted so far is not all back ({error:#}); see `reprieve log`."
            ),
        };
        Outcome::Refused(Some(format!(
            "{}\n{news}",
            message
                .as_deref()
                .unwrap_or("reprieve stopped this program.")
        )))
    }

    fn change(&mut self, program: &mut Program, change: &PathChange, is_certain: bool) -> Outcome {
        let mut found = self.judge(program, change);
        self.follow_renames(change, &mut found);
        let (context, line, text) = (&self.context, &self.running.line, &program.call.1);
        if let Some(finding) = found.refusal() {
            program.is_stopped |=
                change.how == How::Remove && finding.rule == reprieve_core::rules::PROTECTED.id;
            let decision = || Decision {
                is_foreign: true,
                ..context.decision(finding, text, &line.cwd.0)
            };
            return Outcome::Refused(
                self.told
                    .insert(finding.rule.clone())
                    .then(|| context.refusal(line, finding, decision()).message),
            );
        }
        let file = change
            .path
            .symlink_metadata()
            .map(|metadata| (change.path.clone(), files::identity(&metadata)));
        let Some(file) = file.ok().filter(|_| !found.keeps.is_empty()) else {
            return Outcome::Allowed;
        };
        match self.recorder.keep_all(&found.keeps) {
            Ok(()) => {}
            // Another thread of the program has taken it away, and it was kept then.
            Err(_) if !files::exists(&change.path) => {}
            Err(error) if is_certain => {
                let is_news = self
                    .told
                    .insert(reprieve_core::rules::CANNOT_KEEP.id.into());
                return Outcome::Refused(
                    is_news.then(|| context.cannot_keep(line, &error, text, &line.cwd.0).message),
                );
            }
            // To refuse would stop every program that opens a large database.
            Err(error) => {
                if self.told.insert(change.path.to_string_lossy().into()) {
                    context.note_gap(&format!(
                        "a program opened a file for writing, and {error:#}"
                    ));
                }
                return Outcome::Allowed;
            }
        }
        self.safe.insert(file);
        Outcome::Allowed
    }
}
