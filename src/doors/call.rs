//! The second moment: one call with its final arguments, reached by a rewrite or through a shim.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};

use nix::sys::signal::{Signal, kill};

use super::{REFUSED, Setting, catching, current_folder, failure, find, links, rm, shell};
use crate::report::text::printable;
use crate::report::warn_user;
use crate::rules::find::Expression;
use crate::rules::{
    Assessment, Becomes, Judge, Judgement, Moment, Spelling, Verdict, WRAPPED_SHELLS, among, is_harmless_git,
    is_remover,
};
use crate::store::line::Running;
use crate::store::{Recorder, approvals};
use crate::syntax::ast::Access;
use crate::syntax::splice::quote;
use crate::syntax::{Call, Directory, Redirection, Route, Site, Text};
use crate::system::places::is_in_project_store;
use crate::system::process::Process;
use crate::system::signals::Signals;
use crate::system::{files, programs};
use crate::world::RealWorld;

/// The call, and all that is known about the line that it belongs to.
pub struct Guard {
    pub setting: Setting,
    pub running: Running,
    pub call: Call,
    pub cwd: PathBuf,
    /// It was not in the text that the first moment saw.
    pub scripted: bool,
    /// It is one of many calls, of which only the first to keep something says so.
    pub announces_once: bool,
    /// Rules that a person has overruled for this very call.
    approved: Vec<String>,
}

pub fn texts(args: &[OsString]) -> Vec<Text> {
    args.iter().map(|arg| Text::literal(arg.as_bytes())).collect()
}

/// Runs `argv` under guard. `by_shim` says that it came through a link, which a script may have found on PATH.
pub fn run(argv: &[OsString], by_shim: bool) -> u8 {
    let Some(argv) = &without_found_store_files(argv) else { return 0 };
    let args = texts(argv);
    let Some(program) = args.first().map(Text::base_name) else {
        warn_user!("reprieve: exec needs a program to run");
        return 2;
    };
    match program {
        "git" if is_harmless_git(&args[1..]) => return exec(&argv[0], &argv[1..]),
        "find" if !Expression::parse(&args[1..]).deletes() => return exec(&argv[0], &argv[1..]),
        _ if WRAPPED_SHELLS.contains(&program) => return shell::run(Some(&argv[0]), false, &argv[1..]),
        _ => {}
    }
    guarded(|| {
        let mut guard = Guard::new(Call { args: args.clone(), ..Call::default() }, by_shim);
        match program {
            _ if is_remover(program) => rm::run(&mut guard),
            "find" => find::run(&mut guard),
            _ => guard.run_program(argv),
        }
    })
}

/// A search of the project also turns up what its store holds, which is left alone. `None` if that was all.
fn without_found_store_files(argv: &[OsString]) -> Option<Vec<OsString>> {
    let rest: Vec<_> = argv.iter().filter(|arg| !is_in_project_store(arg.as_ref())).cloned().collect();
    let is_fed = || {
        let program = Path::new(&argv[0]).file_name().unwrap_or_default().to_string_lossy();
        let parent = Process::with_id(nix::unistd::getppid().as_raw());
        among(&program, "rm unlink sed gsed perl truncate")
            && parent.is_some_and(|parent| among(&parent.name, "find xargs"))
    };
    if rest.len() == argv.len() || !is_fed() {
        return Some(argv.to_vec());
    }
    rest.iter().skip(1).any(|arg| files::exists(arg.as_ref())).then_some(rest)
}

pub fn guarded(step: impl FnOnce() -> u8) -> u8 {
    catching(step).unwrap_or_else(|cause| {
        warn_user!("{}", failure("shell", &cause));
        REFUSED
    })
}

/// Keeps the file that a redirection is about to truncate, and prints its name.
pub fn keep(words: &[OsString]) -> u8 {
    keep_and_print(words, words.first().map_or(b"", |word| word.as_bytes()))
}

/// The same, but prints only what spoils the name that follows it, and only if the file must not be written.
pub fn check(words: &[OsString]) -> u8 {
    let status = keep_and_print(words, b"");
    if status != 0 {
        crate::report::say!("/dev/null/refused/");
    }
    status
}

fn keep_and_print(words: &[OsString], output: &[u8]) -> u8 {
    let [word] = words else {
        warn_user!("reprieve: ambiguous redirect");
        return 1;
    };
    let site = Site { source: Default::default(), span: 0..0 };
    let redirection =
        Redirection { access: Access::Truncate, target: Text::literal(word.as_bytes()), word: site, content: None };
    guarded(|| {
        let mut guard = Guard::new(Call { redirection: Some(redirection), ..Call::default() }, false);
        let Some(found) = guard.judge(|judge, call| judge.call(call)) else { return REFUSED };
        let Some(recorder) = guard.keep(&found) else { return REFUSED };
        recorder.finish();
        u8::from(std::io::stdout().write_all(output).is_err())
    })
}

pub fn command(program: &OsStr) -> Command {
    let mut command = Command::new(programs::real(program).unwrap_or_else(|| Path::new("/nonexistent").join(program)));
    command.arg0(if programs::is_ours(Path::new(program)) {
        Path::new(program).file_name().unwrap_or(program)
    } else {
        program
    });
    command
}

pub fn cannot_start(program: &OsStr, error: &std::io::Error) -> u8 {
    let is_missing = error.kind() == std::io::ErrorKind::NotFound;
    warn_user!(
        "reprieve: {}: {}",
        printable(&program.to_string_lossy()),
        if is_missing { "command not found".into() } else { files::describe(error) }
    );
    if is_missing { 127 } else { 126 }
}

/// Becomes the real program.
pub fn exec(program: &OsStr, args: &[OsString]) -> u8 {
    cannot_start(program, &command(program).args(args).exec())
}

/// Runs a program to its end. A terminal's signals reach it directly, and any others are passed on.
fn supervise(command: &mut Command) -> std::io::Result<ExitStatus> {
    let mut signals =
        Signals::catch(&[Signal::SIGINT, Signal::SIGQUIT, Signal::SIGTERM, Signal::SIGHUP, Signal::SIGCHLD])?;
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for signal in signals.wait().into_iter().filter(|signal| matches!(signal, Signal::SIGTERM | Signal::SIGHUP)) {
            let _ = kill(nix::unistd::Pid::from_raw(child.id() as i32), signal);
        }
    }
}

impl Guard {
    pub fn new(mut call: Call, by_shim: bool) -> Self {
        let (mut places, cwd) = (links::caller_places(), current_folder());
        let program = if call.redirection.is_some() { "keep" } else { call.program() };
        let mut running = Running::current(&places, &cwd, program, call.arguments(), by_shim);
        let is_listed = running.ticket.as_ref().and_then(|ticket| ticket.lists(program, call.arguments()));
        if let Some(ticket) = &running.ticket {
            // A client's sandbox may give the command a temp folder of its own.
            places.tmpdir = ticket
                .tmpdir
                .clone()
                .map(|tmpdir| tmpdir.0)
                .or(places.tmpdir.filter(|tmpdir| tmpdir.starts_with("/tmp")));
        }
        call.cwd = Directory::Known(cwd.as_path().into());
        call.route = Route::Guarded;
        let variables = ["GIT_DIR", "GIT_WORK_TREE"]
            .into_iter()
            .filter_map(|name| Some((name.to_owned(), Text::literal(std::env::var_os(name)?.as_bytes()))));
        call.environment = variables.collect();
        let setting = Setting::new(places, running.line.project.0.clone());
        running.line.command = if running.line.command.is_empty() {
            setting.masked(&spelled(&call))
        } else {
            setting.config.keywords.mask(&running.line.command)
        };
        let scripted = by_shim && is_listed.is_none();
        Self { setting, running, call, cwd, scripted, announces_once: scripted, approved: Vec::new() }
    }

    /// Judges the call. A refusal is logged and printed here, and gives `None`.
    pub fn judge(&mut self, assess: impl Fn(&Judge, &Call) -> Assessment) -> Option<Assessment> {
        let Setting { places, config, project } = &self.setting;
        if let Some(complaint) = config.complaint().filter(|_| !self.scripted) {
            warn_user!("{}", printable(&complaint));
        }
        let (world, text) = (RealWorld::default(), std::cell::LazyCell::new(|| spelled(&self.call)));
        let mut judge = Judge::new(&world, config, places, project, Moment::Running);
        judge.spelling = links::arrived_through().map_or(judge.spelling, |links| Spelling::linked(&links));
        (judge.line_began, judge.scripted) = (self.running.began, self.scripted);
        (judge.permits, judge.approved) = (self.running.permits.clone(), self.approved.clone());
        let mut found = assess(&judge, &self.call);
        if found.refusal().is_some() {
            judge.approved.extend(approvals::standing(config, &text, &self.cwd));
            judge.approved.extend(approvals::take(places, &approvals::command_digest(&text, &self.cwd)));
            if judge.approved != self.approved {
                self.approved = judge.approved.clone();
                found = assess(&judge, &self.call);
            }
        }
        let Some(finding) = found.refusal().cloned() else { return Some(found) };
        let judgement = Judgement { verdict: Verdict::Block(finding.clone()), calls: vec![(self.call.clone(), found)] };
        let decision = self.setting.explained(&judge, &judgement, &finding, &text, &self.cwd);
        warn_user!("{}", self.setting.refusal(&self.running.line, &finding, decision).message);
        None
    }

    pub fn recorder(&self) -> Recorder<'_> {
        self.setting.recorder(&self.running.line)
    }

    pub fn cannot_keep(&self, error: &anyhow::Error) -> u8 {
        warn_user!("{}", self.setting.cannot_keep(&self.running.line, error, &spelled(&self.call), &self.cwd).message);
        REFUSED
    }

    /// Keeps all that is at stake. A failure is logged and printed here, and gives `None`.
    fn keep(&self, found: &Assessment) -> Option<Recorder<'_>> {
        let mut recorder = self.recorder();
        let kept = found
            .stakes
            .iter()
            .try_for_each(|stake| recorder.snapshot(stake))
            .and_then(|()| recorder.keep_all(&found.keeps));
        kept.inspect_err(|_| recorder.cancel()).map_err(|error| self.cannot_keep(&error)).ok().map(|()| recorder)
    }

    fn run_program(&mut self, argv: &[OsString]) -> u8 {
        let Some(found) = self.judge(|judge, call| judge.call(call)) else { return REFUSED };
        let args = found.arguments.as_deref().unwrap_or(&argv[1..]);
        if found.keeps.is_empty() && found.stakes.is_empty() {
            return exec(&argv[0], args);
        }
        let Some(mut recorder) = self.keep(&found) else { return REFUSED };
        let status = match supervise(command(&argv[0]).args(args)) {
            Ok(status) => status,
            Err(error) => {
                recorder.cancel();
                return cannot_start(&argv[0], &error);
            }
        };
        recorder.command_ended();
        recorder.forget_untouched();
        recorder.finish();
        // Overwrites are everyday work, and pass in silence.
        if !found.stakes.is_empty()
            || found.keeps.iter().any(|keep| keep.becomes == Becomes::Gone)
            || self.call.program() == "shred"
        {
            self.announce(&recorder, found.git_summary.as_deref());
        }
        programs::relay_status(status)
    }
}

/// The call as a line that a person could read, and approve.
fn spelled(call: &Call) -> Vec<u8> {
    let words: Vec<_> = match &call.redirection {
        Some(redirection) => vec![b">".to_vec(), quote(&redirection.target.bytes)],
        None => {
            [call.program().into()].into_iter().chain(call.arguments().iter().map(|arg| quote(&arg.bytes))).collect()
        }
    };
    words.join(&b' ')
}
