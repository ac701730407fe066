//! A call of a running line, with its final arguments: the second moment.
use std::cell::RefCell;
use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use reprieve_core::places::is_in_project_store;
use reprieve_core::programs::{self, Effect, Link};
use reprieve_core::report::text::printable;
use reprieve_core::rules::{
    Assessment, Disposal, Expected, Judge, Judgement, Keep, Keeping, Moment, Spelling, Verdict,
};
use reprieve_core::syntax::splice::quote;
use reprieve_core::syntax::{Call, Directory, Route, Text};
use reprieve_core::words::among;
use reprieve_host::debug_log::OrLog;
use reprieve_host::process::Process;
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, files};
use reprieve_store::Recorder;
use reprieve_store::checkpoint::{OpenOnDatabase, TouchLog};

use crate::guard::identity::Running;
use crate::guard::stakes::{Prepared, databases};
use crate::guard::{Context, PathBuf, REFUSED, current_folder, links};
use crate::report::warn_user;

/// The call, and all that is known about the line that it belongs to.
pub struct GuardedCall {
    pub context: Context,
    pub running: Running,
    pub call: Call,
    pub cwd: PathBuf,
    /// It was not in the text that the first moment saw.
    pub scripted: bool,
    /// It is one of many calls, of which only the first to keep something says so.
    pub announces_once: bool,
    /// Rules that a person has overruled for this very call.
    approved: Vec<String>,
    pub prepared: Prepared,
}

/// A search of the project also turns up what its store holds, which is left alone. `None` if that was all.
pub fn without_found_store_files(argv: &[OsString]) -> Option<Vec<OsString>> {
    let rest: Vec<_> = argv
        .iter()
        .filter(|arg| !is_in_project_store(arg.as_ref()))
        .cloned()
        .collect();
    let is_fed = || {
        let args = argv
            .iter()
            .map(|arg| Text::literal(arg.as_bytes()))
            .collect();
        let changes_each = |effect: &Effect| matches!(effect, Effect::Delete(_) | Effect::Write(_));
        let parent = Process::with_id(reprieve_host::process::parent_id());
        programs::effects(&Call {
            args,
            ..Call::default()
        })
        .iter()
        .any(changes_each)
            && parent.is_some_and(|parent| among(&parent.name, "find xargs"))
    };
    if rest.len() == argv.len() || !is_fed() {
        return Some(argv.to_vec());
    }
    rest.iter()
        .skip(1)
        .any(|arg| files::exists(arg.as_ref()))
        .then_some(rest)
}

impl GuardedCall {
    pub fn new(mut call: Call, by_shim: bool) -> Self {
        let mut places = links::caller_places();
        let cwd = current_folder();
        call.cwd = Directory::Known(cwd.as_path().into());
        let mut running = Running::current(&places, &cwd, &call, by_shim);
        let is_listed = running
            .ticket
            .as_ref()
            .and_then(|ticket| ticket.lists(&call));
        if let Some(ticket) = &running.ticket {
            // A client's sandbox may give the command a temp folder of its own.
            places.tmpdir = ticket
                .tmpdir
                .clone()
                .map(|tmpdir| tmpdir.0)
                .or(places.tmpdir.filter(|tmpdir| tmpdir.starts_with("/tmp")));
        }
        call.route = Route::Guarded;
        let variables = ["GIT_DIR", "GIT_WORK_TREE"].into_iter().filter_map(|name| {
            Some((
                name.to_owned(),
                Text::literal(std::env::var_os(name)?.as_bytes()),
            ))
        });
        call.environment = variables.collect();
        let context = Context::new(places, running.line.project.0.clone());
        running.line.command = if running.line.command.is_empty() {
            context.masked(&spelled(&call))
        } else {
            context.config.keywords.mask(&running.line.command)
        };
        let scripted = by_shim && is_listed.is_none();
        Self {
            context,
            running,
            call,
            cwd,
            scripted,
            announces_once: scripted,
            approved: Vec::new(),
            prepared: Prepared::default(),
        }
    }

    /// Judges the call. A refusal is logged and printed here, and gives `None`.
    pub fn judge(&mut self, assess: impl Fn(&Judge, &Call) -> Assessment) -> Option<Assessment> {
        if let Some(complaint) = self.context.config.complaint()
            && !self.scripted
        {
            warn_user!("{}", printable(&complaint));
        }
        let world = RealWorld::default();
        let text = spelled(&self.call);
        let keeping = RefCell::new(Keeping::Untried);
        let prepared = RefCell::new(Prepared::default());
        let judge_with = |approved: &[String]| {
            let mut judge = self.context.judge_in(
                self.running.line.session.as_deref(),
                &world,
                Moment::Running,
            );
            judge.spelling =
                links::arrived_through().map_or(judge.spelling, |links| Spelling::linked(&links));
            judge.line_began = self.running.began;
            judge.scripted = self.scripted;
            judge.permits = self.running.permits();
            judge.approved = approved.to_vec();
            judge.keeping = keeping.borrow().clone();
            let mut found = assess(&judge, &self.call);
            if judge.keeping == Keeping::Untried && !found.stakes.is_empty() {
                let (ready, outcome) = Prepared::for_call(
                    &self.context,
                    &self.call,
                    &found.stakes,
                    !self.scripted && self.running.ticket.is_some(),
                );
                prepared.replace(ready);
                keeping.replace(outcome.clone());
                judge.keeping = outcome;
                found = assess(&judge, &self.call);
            }
            (found, judge)
        };
        let (found, judge) = self.context.with_approvals(
            (&text, &self.cwd),
            &mut self.approved,
            judge_with,
            |(found, _)| found.refusal().is_some(),
        );
        let Some(finding) = found.refusal().cloned() else {
            let mut found = found;
            judge.mark_unproven(&mut found);
            self.prepared = prepared.take();
            found.arguments = self.prepared.arguments.take().or(found.arguments);
            return Some(found);
        };
        let judgement = Judgement {
            verdict: Verdict::Block(finding.clone()),
            calls: vec![(self.call.clone(), found)],
        };
        let decision = self
            .context
            .explained(&judge, &judgement, &finding, &text, &self.cwd);
        warn_user!(
            "{}",
            self.context
                .refusal(&self.running.line, &finding, decision)
                .message
        );
        None
    }

    /// Opens the line on the databases that the call reaches. True if no door will end it there, so that the caller must.
    pub fn open_databases(&mut self) -> bool {
        let logins = std::mem::take(&mut self.prepared.databases);
        let mut ticket = self
            .running
            .ticket
            .clone()
            .filter(|ticket| ticket.ended.is_none());
        let open = OpenOnDatabase {
            line: self.running.line.clone(),
            owner: ticket.as_ref().map_or_else(
                || Process::own().map(|own| own.full_key()),
                |ticket| ticket.owner.clone(),
            ),
            ends_with_owner: ticket.is_none(),
        };
        if !databases::begin(&self.context, logins, Some(&open)) {
            return false;
        }
        let is_handed_over = ticket.as_mut().is_some_and(|ticket| {
            std::mem::replace(&mut ticket.has_databases, true)
                || ticket.update(&self.context.places).or_log().is_some()
        });
        !is_handed_over
    }

    pub fn recorder(&self) -> Recorder<'_> {
        self.context.recorder(&self.running.line)
    }

    /// What becomes of something that was born since the line began and that its script now deletes, and whether it is that script's own.
    pub fn dispose_of_temporary(&self, recorder: &mut Recorder, path: &Path) -> (Disposal, bool) {
        /// A person may have saved it while the script ran, so a small file is still copied, out of sight.
        const SMALL: u64 = 256 << 10;
        let Some(known) = recorder.known() else {
            return (Disposal::Trash, true);
        };
        let mut is_new = true;
        let mut is_anothers = false;
        let mut bytes = 0;
        for entry in files::walk(path) {
            let Ok((part, metadata)) = entry else {
                return (Disposal::Trash, true);
            };
            // A file that was moved here from another disk keeps its time.
            is_new &= known.is_new(&part)
                && metadata.modified().ok().map(clock::millis) >= self.running.began;
            is_anothers |= known.is_anothers(&part) && !metadata.is_dir();
            bytes += if metadata.is_file() {
                metadata.len()
            } else {
                0
            };
        }
        let keep = Keep {
            fresh: true,
            ..Keep::new(path.into(), false, Expected::Gone)
        };
        let is_safe = is_new
            && (bytes == 0
                || bytes > SMALL
                || files::is_folder(path)
                || recorder.keep_all(&[keep]).is_ok());
        (
            if is_safe {
                Disposal::Delete
            } else {
                Disposal::Trash
            },
            !is_anothers,
        )
    }

    /// For what this program deletes by itself, which the trace does not see.
    pub fn note_deletions<'p>(&self, paths: impl Iterator<Item = &'p PathBuf>) {
        let line = &self.running.line;
        let inside: Vec<_> = paths
            .filter(|path| path.starts_with(&line.project.0))
            .map(|path| (path.clone(), true))
            .collect();
        let is_traced = self
            .running
            .ticket
            .as_ref()
            .is_some_and(|ticket| ticket.helper.is_some());
        if is_traced
            && !inside.is_empty()
            && let Some(mut log) = TouchLog::of(&self.context.places, &line.project.0)
        {
            // Without the note these changes are in doubt.
            log.touch(
                line,
                &Process::own().map(|own| own.full_key()).unwrap_or_default(),
                &inside,
                false,
            )
            .or_log();
        }
    }

    pub fn cannot_keep(&self, error: &anyhow::Error) -> u8 {
        warn_user!(
            "{}",
            self.context
                .cannot_keep(&self.running.line, error, &spelled(&self.call), &self.cwd)
                .message
        );
        REFUSED
    }

    /// Keeps all that is at stake. A failure is logged and printed here, and gives `None`.
    pub fn keep(&self, found: &Assessment) -> Option<Recorder<'_>> {
        let mut recorder = self.recorder();
        let kept = found
            .git_losses
            .iter()
            .try_for_each(|stake| recorder.snapshot(stake))
            .and_then(|()| recorder.keep_all(&found.keeps))
            .and_then(|()| self.prepared.keep(&self.context, &mut recorder));
        kept.inspect_err(|_| recorder.cancel())
            .map_err(|error| self.cannot_keep(&error))
            .ok()?;
        self.context
            .keep_quietly(&mut recorder, &[], &found.permission_trees);
        Some(recorder)
    }
}

/// The call as a line that a person could read, and approve.
pub(super) fn spelled(call: &Call) -> Vec<u8> {
    let words: Vec<_> = match &call.redirection {
        Some(redirection) => vec![b">".to_vec(), quote(&redirection.target.bytes)],
        None => [call.program().into()]
            .into_iter()
            .chain(call.arguments().iter().map(|arg| quote(&arg.bytes)))
            .collect(),
    };
    words.join(&b' ')
}

/// Most calls through the shims of `git` and `find` only read, and are passed on without a look at anything.
pub fn needs_judging(call: &Call, effects: &[Effect]) -> bool {
    programs::link_of(call.program()) != Link::Shim || effects.iter().any(Effect::can_destroy)
}
