//! A line's beginning, as the hook and the wrapper share it: judge, keep, log, and leave a ticket.

mod act;
mod open;
mod weigh;

use reprieve_core::rules::ToolCall;
use std::path::{Path, PathBuf};

use reprieve_core::programs::notable;
use reprieve_core::rules::{Assessment, FileOperation, Finding, Judgement};
use reprieve_core::syntax::ast::Span;
use reprieve_core::syntax::{Call, Route};
use reprieve_core::walk::Scope;
use reprieve_host::platform;
use reprieve_host::process::Process;
use reprieve_host::world::RealWorld;
use reprieve_store::{Decision, Line, Notable, new_id};

use super::trace::Trace;
use super::{Context, Refusal};
use crate::guard::identity::{self, Running};
use crate::guard::session::{Channel, Session};

/// What a door asks of the guard, about one line.
pub struct Request<'a> {
    pub context: &'a Context,
    pub id: String,
    pub cwd: PathBuf,
    pub client: &'a str,
    pub session: Option<String>,
    pub call: ClientsCall<'a>,
    pub door: Door<'a>,
    pub shell: Shell,
    pub life: Life<'a>,
    pub part: Part,
}

/// What the client calls this call, and the channels on which its processes will look for it.
#[derive(Default)]
pub struct ClientsCall<'a> {
    pub names: Vec<String>,
    pub channels: Vec<Channel>,
    pub subagent: Option<&'a str>,
}

/// What the door can do with a verdict.
pub struct Door<'a> {
    pub can_ask: &'a dyn Fn() -> bool,
    /// Whether one of the user's own rules in the client may be about a call. A rewrite would hide it from that rule.
    pub may_be_denied: &'a dyn Fn(&Call) -> bool,
    pub can_rewrite: bool,
    pub wraps_shells: bool,
    /// It leaves calls to the shims even where a rewrite is possible.
    pub prefers_shims: bool,
    /// Judge and answer, and leave nothing behind.
    pub is_trial: bool,
    /// The line is put under the watch after this door has passed it.
    pub will_be_watched: bool,
}

/// What is known of the shell that will run the line.
pub struct Shell {
    /// The shims that it reaches.
    pub shimmed: Vec<&'static str>,
    /// Where the links are, if they are known to be in place.
    pub installation: Option<PathBuf>,
    /// Its environment will name the line.
    pub is_handed_down: bool,
    /// It will leave a mark as it starts.
    pub marks_start: bool,
    /// It has this process's environment.
    pub shares_environment: bool,
    pub tracer: Tracer,
}

/// How the line's end can be told.
pub struct Life<'a> {
    /// The process without which the line cannot be running, and whether the line is just that process.
    pub owner: &'a dyn Fn() -> Option<Process>,
    pub ends_with_owner: bool,
    /// Nothing will report its end, so it takes no checkpoint.
    pub is_endless: bool,
}

/// How the text and its line go together.
#[derive(Default)]
pub struct Part {
    /// The line that this text is already part of, which an earlier door has seen.
    pub within: Option<Running>,
    /// The text is that line itself, and not something that a script in it runs.
    pub is_whole_line: bool,
    /// What to log and to approve, if that is only a part of the text.
    pub command: Option<Vec<u8>>,
}

/// How the trace comes into a line's programs.
#[derive(Clone, Copy, PartialEq)]
pub enum Tracer {
    Absent,
    /// The door puts it into the environment of the shell that it starts.
    Door,
    /// The shell has had it from its start, and reads one line after another.
    Shell,
    /// The client's shell reads the session's file. With the flag, that is known to work in the client's sandbox too.
    SessionFile(bool),
    /// The client itself has it, from `reprieve run`.
    Client,
}

pub enum Reply {
    Run(Allowed),
    Ask(String, Allowed),
    /// With the offending commands of the line, and the here-documents that each opens.
    Refuse(Refusal, Vec<(Span, Vec<Span>)>),
}

pub struct Allowed {
    pub line: Line,
    pub rewritten: Option<Vec<u8>>,
    /// Why it goes through the second moment, if it does.
    pub finding: Option<Finding>,
    pub calls: Vec<(Call, Assessment)>,
    /// It has an end to report.
    pub is_open: bool,
    pub trace: Option<Trace>,
    /// What the agent should know of gaps in the cover.
    pub gap: Option<String>,
}

pub enum Subject<'a> {
    Line(&'a [u8], &'a dyn Fn(Scope) -> Scope),
    /// A file tool, and a description of it that stands for the command.
    Files(&'a [FileOperation], &'a [u8]),
    Tool(&'a ToolCall, &'a [u8]),
}

impl<'a> Request<'a> {
    pub fn new(context: &'a Context, cwd: &Path, client: &'a str) -> Self {
        Self {
            context,
            id: new_id(),
            cwd: cwd.into(),
            client,
            session: Session::inherited().map(|session| session.id),
            call: ClientsCall::default(),
            door: Door {
                can_ask: &|| false,
                may_be_denied: &|_| false,
                can_rewrite: true,
                wraps_shells: true,
                prefers_shims: true,
                is_trial: false,
                will_be_watched: false,
            },
            shell: Shell {
                shimmed: Vec::new(),
                installation: None,
                is_handed_down: true,
                marks_start: false,
                shares_environment: false,
                tracer: Tracer::Absent,
            },
            life: Life {
                owner: &identity::shell_process,
                ends_with_owner: true,
                is_endless: false,
            },
            part: Part::default(),
        }
    }

    pub fn line(&self, command: String) -> Line {
        let project = self.context.project.as_path().into();
        let cwd = self.cwd.as_path().into();
        let own = Line {
            id: self.id.clone(),
            at: platform::file_clock(),
            project,
            cwd,
            command,
            client: self.client.into(),
            session: self.session.clone(),
            undoes: None,
        };
        self.part
            .within
            .as_ref()
            .map_or(own.clone(), |within| Line {
                command: own.command,
                ..within.line.clone()
            })
    }

    pub fn begin(&self, subject: &Subject) -> Reply {
        let (Subject::Line(text, _) | Subject::Files(_, text) | Subject::Tool(_, text)) = *subject;
        let text = self.part.command.as_deref().unwrap_or(text);
        let weighed = self.weigh(subject, text);
        let world = self.world();
        let judge = self.judge(&world, &weighed.approved, weighed.links.as_deref());
        self.act(&judge, subject, text, weighed.judgement)
    }

    /// For a statement typed into a database's own prompt: the refusal, if there is one.
    pub fn refuse_sql(&self, statement: &[u8]) -> Option<String> {
        let context = self.context;
        let world = RealWorld::default();
        let judge =
            |approved: &[String]| self.judge(&world, approved, None).sql(&self.cwd, statement);
        let finding = context.with_approvals(
            (statement, &self.cwd),
            &mut Vec::new(),
            judge,
            Option::is_some,
        )?;
        Some(
            context
                .refusal(
                    &self.line(context.masked(statement)),
                    &finding,
                    Decision {
                        is_foreign: true,
                        ..context.decision(&finding, statement, &self.cwd)
                    },
                )
                .message,
        )
    }
}

fn is_second_moment(call: &Call, found: &Assessment) -> bool {
    found.deferral.is_some() || call.route == Route::Guarded
}

/// A line that needed a person's approval does what no undo reaches, as a push does.
fn notable_in(judgement: &Judgement) -> impl Iterator<Item = Notable> {
    let calls = || judgement.calls.iter();
    let is_outbound = calls().any(|(call, found)| {
        notable::is_outbound(call) || !found.refusals.is_empty() || !found.overruled.is_empty()
    });
    let is_verification = calls().any(|(call, _)| notable::is_verification(call));
    [
        is_outbound.then_some(Notable::Outbound),
        is_verification.then_some(Notable::Verification),
    ]
    .into_iter()
    .flatten()
}
