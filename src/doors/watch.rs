//! The watch as a door. One thread lets the many harmless calls go at once, and another has the rest judged.
//!
//! The first takes no lock and copies nothing. So a program never waits for another's copy, and a watched reprieve
//! that holds a lock is never kept from giving it up.

use std::collections::{HashMap, HashSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use anyhow::{Context as _, Result};
use reprieve_core::programs::How;
use reprieve_core::report::text::printable;
use reprieve_core::rules::Moment;
use reprieve_core::rules::watched::{Ground, PathChange, is_upkeep_of_history};
use reprieve_host::process::{Process, program_name};
use reprieve_host::trapped::{Act, Target};
use reprieve_host::watch::{self, Listener, Trapped};
use reprieve_host::world::RealWorld;
use reprieve_host::{files, platform};

use crate::guard::watched::{Outcome, Watched};
use crate::guard::{Context, catching, current_folder, links};
use crate::report::warn_user;

/// Tells start-up files that there is no need to enter the watch again.
pub const VARIABLE: &str = "REPRIEVE_WATCH";
/// A `.gitignore` may change, so what is known of folders is forgotten after this long.
const MEMORY: Duration = Duration::from_secs(10);
const IDLE: Duration = Duration::from_secs(1);

/// A call with its changes and whether they are certain, or with why it cannot be read. `None` ends the work.
type Job = Option<(Trapped, Result<(Vec<PathChange>, bool), String>)>;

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
    Some(super::call::exec(program, args))
}

fn listen(listener: &Listener, context: &Context, line: Option<OsString>) {
    let (jobs, queue) = mpsc::channel();
    std::thread::scope(|scope| {
        let worker = scope.spawn(move || work(listener, Watched::new(context, line), &queue));
        scope.spawn(|| sort(listener, context, &jobs));
        listener.attend();
        let _ = jobs.send(None).map(|()| worker.join());
        // On older kernels the other thread waits for ever.
        std::process::exit(0)
    })
}

fn sort(listener: &Listener, context: &Context, jobs: &Sender<Job>) {
    let mut folders = Folders::new(context);
    while let Some(trapped) = listener.next() {
        let mut read = || match trapped.act() {
            Ok(act) => Ok(act
                .map(|act| folders.changes(act, trapped.thread()))
                .filter(|(changes, _)| !changes.is_empty())),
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
        let outcome = changes.and_then(|(changes, is_certain)| {
            catching(|| watched.changes(trapped.thread(), &changes, is_certain))
        });
        match &outcome {
            Ok(Outcome::Refused(Some(message))) => trapped.tell(message),
            Err(why) => _ = catching(|| watched.note_gap(trapped.thread(), why)),
            Ok(_) => {}
        }
        listener.answer_late(&trapped, !matches!(outcome, Ok(Outcome::Refused(_))));
    }
}

/// reprieve has judged what it does itself, and what it has git do.
fn is_reprieves(thread: i32) -> bool {
    let is_ours = |pid| {
        pid != std::process::id() as i32 && program_name(pid).is_some_and(|name| name == "reprieve")
    };
    is_ours(thread)
        || Process::with_id(thread)
            .is_some_and(|process| process.name == "git" && is_ours(process.parent))
}

/// What is known of the folders that calls have been about.
struct Folders<'a> {
    context: &'a Context,
    began: u64,
    since: Instant,
    single: HashMap<PathBuf, bool>,
    expendable_trees: HashSet<PathBuf>,
    /// These are not forgotten: a repository that is being deleted soon looks like none.
    guarded_trees: HashSet<PathBuf>,
}

impl<'a> Folders<'a> {
    fn new(context: &'a Context) -> Self {
        let (single, expendable_trees, guarded_trees) = Default::default();
        Self {
            context,
            began: platform::file_clock(),
            since: Instant::now(),
            single,
            expendable_trees,
            guarded_trees,
        }
    }

    fn is_expendable(&mut self, folder: &Path) -> bool {
        if self.since.elapsed() > MEMORY {
            (self.since, self.single, self.expendable_trees) =
                (Instant::now(), HashMap::new(), HashSet::new());
            self.guarded_trees.retain(|root| files::exists(root));
        }
        if let Some(known) = self.single.get(folder) {
            return *known;
        }
        let is_below =
            |trees: &HashSet<PathBuf>| folder.ancestors().any(|above| trees.contains(above));
        let is_expendable = is_below(&self.expendable_trees) || {
            let world = RealWorld::default();
            let mut judge = self.context.judge(&world, Moment::Running);
            judge.line_began = Some(self.began);
            match is_below(&self.guarded_trees) {
                true => judge.evidently_expendable(folder).is_some(),
                false => match judge.ground(folder) {
                    Ground::ExpendableTree(root) => {
                        self.expendable_trees.insert(root);
                        true
                    }
                    Ground::GuardedTree(root) => {
                        self.guarded_trees.insert(root);
                        false
                    }
                    ground => ground == Ground::Expendable,
                },
            }
        };
        *self.single.entry(folder.into()).or_insert(is_expendable)
    }

    /// A folder may matter less than the one that it is in, as `dist` does, and a clone in `/tmp` matters more.
    fn matters(&mut self, target: &Target, is_moved: bool) -> bool {
        let path = &target.path;
        if self
            .context
            .config
            .protected
            .iter()
            .any(|place| place.covers(path))
        {
            return true;
        }
        let in_expendable = path
            .parent()
            .is_some_and(|folder| self.is_expendable(folder));
        if (is_moved || !in_expendable) && files::is_folder(path) {
            !self.is_expendable(path)
        } else {
            !in_expendable
        }
    }

    /// The changes of a call that need judging, and whether they are certain.
    fn changes(&mut self, act: Act, thread: i32) -> (Vec<PathChange>, bool) {
        let is_certain = !matches!(act, Act::Write { cuts: false, .. });
        let mut parts = Vec::new();
        let moves = |from: &Target, to: &Target, folders: &mut Self| {
            let is_let_go = to
                .path
                .parent()
                .is_some_and(|folder| folders.is_expendable(folder))
                && files::share_a_device(&from.path, &to.path);
            (folders.matters(from, true) && from.is_as_we_see_it()).then(|| PathChange {
                other: is_let_go.then(|| to.path.clone()),
                renamed: (!is_let_go).then(|| to.path.clone()),
                ..PathChange::new(from.path.clone(), How::MoveAway)
            })
        };
        let destroys = |target: &Target, how, folders: &mut Self| {
            // A folder that is not empty stays, whatever is tried.
            let stays = || {
                target
                    .path
                    .read_dir()
                    .is_ok_and(|mut entries| entries.next().is_some())
                    && files::is_folder(&target.path)
            };
            (folders.matters(target, false) && target.is_as_we_see_it() && !stays())
                .then(|| PathChange::new(target.path.clone(), how))
        };
        match &act {
            Act::Remove(target) => parts.extend(destroys(target, How::Remove, self)),
            Act::Write { file, .. } => parts.extend(destroys(file, How::Truncate, self)),
            Act::Rename { from, to, replaces } => {
                let replaced = replaces
                    .then(|| destroys(to, How::Replace, self))
                    .flatten()
                    .filter(|_| files::exists(&from.path));
                parts.extend(moves(from, to, self));
                parts.extend(replaced.map(|change| PathChange {
                    other: Some(from.path.clone()),
                    ..change
                }));
            }
            Act::Exchange(one, other) => parts.extend(
                [moves(one, other, self), moves(other, one, self)]
                    .into_iter()
                    .flatten(),
            ),
        }
        if let Some(program) = parts.first().and_then(|_| program_name(thread)) {
            parts.retain(|change| !is_upkeep_of_history(&program, &change.path));
        }
        (
            if !parts.is_empty() && is_reprieves(thread) {
                Vec::new()
            } else {
                parts
            },
            is_certain,
        )
    }
}
