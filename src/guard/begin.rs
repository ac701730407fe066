//! A line's beginning, as the hook and the wrapper share it: judge, keep, log, and leave a ticket.

use reprieve_core::rules::ToolCall;
use std::cell::RefCell;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reprieve_core::programs::{self, How, Link, Reach, notable};
use reprieve_core::rule::Level;
use reprieve_core::rules::{
    Assessment, FileOperation, Finding, Judge, Judgement, Keep, Keeping, Moment, Permit, Spelling,
    Verdict,
};
use reprieve_core::syntax::ast::Span;
use reprieve_core::syntax::{Call, Route};
use reprieve_core::walk::Scope;
use reprieve_core::world::World;
use reprieve_host::debug_log::OrLog;
use reprieve_host::mailbox::Greeting;
use reprieve_host::platform;
use reprieve_host::process::Process;
use reprieve_host::world::RealWorld;
use reprieve_store::checkpoint::{OpenLine, OpenOnDatabase, Tracing};
use reprieve_store::{Decider, Decision, End, Line, Notable, Record, Stores, new_id};
use reprieve_trace::elf::Sight;

use super::stakes::{self, databases};
use super::trace::{self, Trace};
use super::{Context, Refusal, cover, end, links};
use crate::guard::identity::{self, Running};
use crate::guard::session::{Channel, Session};
use crate::guard::ticket::Ticket;

pub struct Request<'a> {
    pub context: &'a Context,
    pub cwd: PathBuf,
    pub client: &'a str,
    pub session: Option<String>,
    pub can_ask: &'a dyn Fn() -> bool,
    /// Whether one of the user's own rules in the client may be about a call. A rewrite would hide it from that rule.
    pub may_be_denied: &'a dyn Fn(&Call) -> bool,
    /// What the client calls this call, and the channels on which its processes will look for it.
    pub names: Vec<String>,
    pub channels: Vec<Channel>,
    pub subagent: Option<&'a str>,
    /// Its shell will leave a mark as it starts.
    pub marks_start: bool,
    /// The shell's environment will name the line.
    pub is_handed_down: bool,
    /// The shims that its shell reaches, and whether to leave calls to them where a rewrite is possible.
    pub shimmed: Vec<&'static str>,
    pub prefers_shims: bool,
    pub wraps_shells: bool,
    pub can_rewrite: bool,
    /// Where the links are, if they are known to be in place.
    pub installation: Option<PathBuf>,
    /// The line that this text is already part of, which an earlier door has seen.
    pub within: Option<Running>,
    /// The text is that line itself, and not something that a script in it runs.
    pub is_whole_line: bool,
    /// What to log and to approve, if that is only a part of the text.
    pub command: Option<Vec<u8>>,
    /// Judge and answer, and leave no trace.
    pub is_trial: bool,
    /// The process without which the line cannot be running, and whether the line is just that process.
    pub owner: &'a dyn Fn() -> Option<Process>,
    pub ends_with_owner: bool,
    /// Nothing will report its end, so it takes no checkpoint.
    pub is_endless: bool,
    /// It is put under the watch after this door has passed it.
    pub will_be_watched: bool,
    pub tracer: Tracer,
    /// The line's shell has this process's environment.
    pub shares_environment: bool,
    pub id: String,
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
    pub calls: Vec<Call>,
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
        let (session, installation, within) =
            (Session::inherited().map(|session| session.id), None, None);
        Self {
            context,
            cwd: cwd.into(),
            client,
            session,
            can_ask: &|| false,
            may_be_denied: &|_| false,
            names: Vec::new(),
            channels: Vec::new(),
            subagent: None,
            marks_start: false,
            is_handed_down: true,
            shimmed: Vec::new(),
            prefers_shims: true,
            id: new_id(),
            wraps_shells: true,
            can_rewrite: true,
            installation,
            within,
            is_whole_line: false,
            command: None,
            is_trial: false,
            owner: &identity::shell_process,
            ends_with_owner: true,
            is_endless: false,
            will_be_watched: false,
            tracer: Tracer::Absent,
            shares_environment: false,
        }
    }

    pub fn line(&self, command: String) -> Line {
        let (project, cwd) = (
            self.context.project.as_path().into(),
            self.cwd.as_path().into(),
        );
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
        self.within.as_ref().map_or(own.clone(), |within| Line {
            command: own.command,
            ..within.line.clone()
        })
    }

    fn judge<'j>(
        &'j self,
        world: &'j RealWorld,
        approved: &[String],
        links: Option<&Path>,
    ) -> Judge<'j> {
        let mut judge = self
            .context
            .judge_in(self.session.as_deref(), world, Moment::Before);
        // A text that the agent is told to run must work without any links.
        judge.spelling = links
            .filter(|_| self.can_rewrite)
            .map_or(judge.spelling, Spelling::linked);
        judge.spelling = Spelling {
            shimmed: self.shimmed.clone(),
            prefers_shims: self.prefers_shims,
            wraps_shells: self.wraps_shells && self.can_rewrite,
            can_rewrite: self.can_rewrite,
            ..judge.spelling
        };
        judge.approved = approved.to_vec();
        if self.will_be_watched && !nix::unistd::geteuid().is_root()
            || reprieve_host::watch::bars_sudo()
        {
            // In a container `sudo` may be a plain script, which works as ever.
            let barred = reprieve_core::rules::watched::PRIVILEGED.into_iter();
            judge.barred = barred
                .filter(|name| reprieve_host::programs::is_setuid(name))
                .collect();
        }
        judge.permits = self.within.iter().flat_map(Running::permits).collect();
        if let Some(within) = self.within.as_ref().filter(|_| !self.is_whole_line) {
            (judge.line_began, judge.scripted) = (within.began, true);
        }
        judge
    }

    pub fn begin(&self, subject: &Subject) -> Reply {
        let Context { places, config, .. } = self.context;
        let (Subject::Line(text, _) | Subject::Files(_, text) | Subject::Tool(_, text)) = *subject;
        let text = self.command.as_deref().unwrap_or(text);
        let new_world = || RealWorld::within(Duration::from_millis(config.limits.look_ms));
        let keeping = RefCell::new(Keeping::Untried);
        let weigh_as = |approved: &[String], links: Option<&Path>, may_hide: bool| {
            let world = new_world();
            let mut judge = self.judge(&world, approved, links);
            judge.keeping = keeping.borrow().clone();
            if !may_hide {
                judge.spelling.forbid_rewrites();
            }
            match subject {
                Subject::Line(text, adjust) => judge.line(
                    text,
                    &adjust(Scope {
                        cwd: Some(self.cwd.clone()),
                        ..judge.scope()
                    }),
                ),
                Subject::Files(operations, _) => judge.file_tool(&self.cwd, operations),
                Subject::Tool(tool, _) => judge.tool(&self.cwd, tool),
            }
        };
        let weigh = |approved: &[String], links: Option<&Path>| {
            let mut judgement = weigh_as(approved, links, true);
            let is_worth_trying = *keeping.borrow() == Keeping::Untried
                && !self.is_trial
                && !matches!(judgement.verdict, Verdict::Block(_));
            if is_worth_trying
                && let Some(found) = stakes::try_before(self.context, &judgement, self.shell())
            {
                keeping.replace(found);
                judgement = weigh_as(approved, links, true);
            }
            if self.would_lift_a_rule(&judgement) {
                weigh_as(approved, links, false)
            } else {
                judgement
            }
        };
        let installation = self
            .installation
            .clone()
            .unwrap_or_else(|| places.installation());
        let names_line = !self.is_handed_down && !self.is_trial;
        let (mut approved, mut links) = (
            Vec::new(),
            Some(if names_line {
                links::of_line(&installation, &self.id)
            } else {
                installation.clone()
            }),
        );
        let is_refused = |judgement: &Judgement| {
            !self.is_trial && matches!(judgement.verdict, Verdict::Ask(..) | Verdict::Block(_))
        };
        let mut judgement = self.context.with_approvals(
            (text, &self.cwd),
            &mut approved,
            |approved| weigh(approved, links.as_deref()),
            is_refused,
        );
        // The links are made only when a rewrite first needs them.
        if judgement
            .verdict
            .plan()
            .is_some_and(|plan| plan.rewritten.is_some())
            && (self.installation.is_none() || names_line)
        {
            let is_linked = self.installation.is_some() || links::ensure(places).is_ok();
            // `sudo` and `env` drop the variables that name the line.
            let loses_environment = judgement
                .calls
                .iter()
                .any(|(call, found)| found.deferral.is_some() && !call.via.is_empty());
            let has_own_name = is_linked
                && !self.is_trial
                && (names_line || loses_environment)
                && links::make_for_line(&installation, &self.id).is_ok();
            let made = is_linked.then(|| {
                if has_own_name {
                    links::of_line(&installation, &self.id)
                } else {
                    installation
                }
            });
            if made != links {
                judgement = weigh(&approved, made.as_deref());
                links = made;
            }
        }
        self.act(
            &self.judge(&new_world(), &approved, links.as_deref()),
            subject,
            text,
            judgement,
        )
    }

    fn shell(&self) -> stakes::Shell {
        stakes::Shell {
            shares_environment: self.shares_environment,
            can_rewrite: self.can_rewrite,
            reaches_gits_shim: self.shimmed.contains(&"git"),
        }
    }

    fn would_lift_a_rule(&self, judgement: &Judgement) -> bool {
        let is_rewritten = judgement
            .verdict
            .plan()
            .is_some_and(|plan| plan.rewritten.is_some());
        let is_told_to_rewrite = |found: &Assessment| {
            let mut refusals = found.refusals.iter();
            refusals.any(|finding| finding.rule == "guard.no-rewrite")
        };
        judgement.calls.iter().any(|(call, found)| {
            let is_hidden = is_rewritten && found.deferral.is_some() || is_told_to_rewrite(found);
            is_hidden && (self.may_be_denied)(call)
        })
    }

    /// A hook and a wrapper may both see one line.
    fn not_yet_kept(&self, keeps: &[Keep]) -> Vec<Keep> {
        let within = self
            .within
            .as_ref()
            .filter(|_| self.is_whole_line && !keeps.is_empty());
        let entry = within
            .and_then(|within| {
                Stores::open(&self.context.places, &self.cwd)
                    .read(&within.line.id)
                    .or_log()?
            })
            .unwrap_or_default();
        let is_kept = |keep: &&Keep| {
            entry
                .items()
                .any(|item| item.path.0 == keep.path && item.is_in_place())
        };
        keeps
            .iter()
            .filter(|keep| !is_kept(keep))
            .cloned()
            .collect()
    }

    fn ticket(&self, line: &Line, text: &[u8], judgement: &Judgement, world: &dyn World) -> Ticket {
        // If the client asks and the line then runs at all, a person said yes.
        let permits = judgement.calls.iter().flat_map(|(call, found)| {
            let rules = found
                .refusals
                .iter()
                .map(|finding| &finding.rule)
                .chain(&found.overruled);
            rules.map(|rule| Permit::new(rule, call, world))
        });
        let listed = judgement.calls.iter().filter(|(call, found)| {
            let is_approved = !(found.refusals.is_empty() && found.overruled.is_empty());
            is_second_moment(call, found)
                || !found.stakes.is_empty()
                || call.program() == "reprieve"
                || is_approved
                    && (programs::link_of(call.program()) == Link::Shim
                        || programs::named(call.program()).is_tool())
        });
        let rewritten = judgement
            .verdict
            .plan()
            .and_then(|plan| plan.rewritten.as_ref())
            .map(|(text, _)| &text[..]);
        let mut ticket = Ticket::new(
            &self.context.places,
            line,
            rewritten.unwrap_or(text),
            listed.map(|(call, _)| call),
        );
        // A client that numbers no calls reports the end with the text that it ran.
        ticket.names = self
            .names
            .iter()
            .cloned()
            .chain(rewritten.map(crate::clients::name_by_text))
            .collect();
        ticket.is_rewritten = rewritten.is_some();
        ticket.subagent = self.subagent.map(String::from);
        ticket.marks_start = self.marks_start;
        (ticket.permits, ticket.channels) = (permits.collect(), self.channels.clone());

        ticket
    }

    /// For a statement typed into a database's own prompt: the refusal, if there is one.
    pub fn refuse_sql(&self, statement: &[u8]) -> Option<String> {
        let (context, world) = (self.context, RealWorld::default());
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

    fn start_trace(
        &self,
        judgement: &Judgement,
        owner: &dyn Deref<Target = Option<Process>>,
    ) -> (Option<Trace>, Tracing) {
        if self.tracer == Tracer::Absent || self.is_trial {
            return (None, Tracing::Partial);
        }
        let greeting = Greeting {
            owner: owner.as_ref().map(Process::full_key).unwrap_or_default(),
            reads_lines: self.tracer == Tracer::Shell,
        };
        let mut trace = Trace::start(self.context, &greeting);
        let sight = if trace.is_some() {
            trace::sight_of(judgement)
        } else {
            Sight::Opaque
        };
        if let (Tracer::SessionFile(_), Some(session)) = (self.tracer, &self.session) {
            // The client's shell does not have the library, and so cannot take it out for such a program.
            trace.take_if(|_| sight == Sight::Foreign);
            if Trace::publish(trace.as_ref(), &self.context.places, session)
                .or_log()
                .is_none()
            {
                return (None, Tracing::Partial);
            }
        }
        let tracing = match self.tracer {
            _ if sight != Sight::Clear => Tracing::Partial,
            Tracer::SessionFile(false) | Tracer::Client => Tracing::IfHeard,
            _ => Tracing::Whole,
        };
        (trace, tracing)
    }

    fn act(&self, judge: &Judge, subject: &Subject, text: &[u8], judgement: Judgement) -> Reply {
        let edits_part = |operation: &FileOperation| matches!(operation, FileOperation::Change(change) if change.how == How::Extend);
        let is_edit =
            matches!(subject, Subject::Files(operations, _) if operations.iter().all(edits_part));
        let context = self.context;
        let overruled: Vec<_> = judgement
            .calls
            .iter()
            .flat_map(|(_, found)| found.overruled.clone())
            .collect();

        let keeps = judgement.verdict.plan().map_or(&[][..], |plan| &plan.keeps);
        let mut spares = Vec::new();
        let mut trees = Vec::new();
        for (call, found) in judgement.calls.iter().filter(|_| !self.is_whole_line) {
            spares.extend(judge.spares(call, found));
            if !is_second_moment(call, found) {
                trees.extend_from_slice(&found.permission_trees);
            }
        }
        trees.dedup();
        let is_eventful = judgement.verdict.finding().is_some()
            || !spares.is_empty()
            || !trees.is_empty()
            || !keeps.is_empty()
            || !overruled.is_empty()
            || judgement
                .calls
                .iter()
                .any(|(call, found)| is_second_moment(call, found) || !found.stakes.is_empty());
        let is_noted = is_eventful
            || notable_in(&judgement).next().is_some()
            || judgement.reach() > Reach::Reads
            || judgement
                .calls
                .iter()
                .any(|(call, _)| call.program() == "reprieve");
        let line = self.line(if is_noted {
            context.masked(text)
        } else {
            String::new()
        });
        let refuse = |refusal: Refusal, is_offender: &dyn Fn(&Assessment) -> bool| {
            let offenders = judgement
                .calls
                .iter()
                .filter(|(_, found)| is_offender(found));
            Reply::Refuse(
                refusal,
                offenders
                    .map(|(call, _)| (*call.statement).clone())
                    .collect(),
            )
        };
        let mut question = None;
        if let Verdict::Ask(finding, _) | Verdict::Block(finding) = &judgement.verdict {
            if self.is_trial {
                return refuse(
                    Refusal::plain(crate::report::refusal(finding, None)),
                    &|_| true,
                );
            }
            let asks = finding.action == Level::Ask && (self.can_ask)();
            let decision = context.explained(judge, &judgement, finding, text, &self.cwd);
            let refusal = context.refusal(
                &line,
                finding,
                Decision {
                    by: if asks { Decider::Person } else { decision.by },
                    is_foreign: !matches!(subject, Subject::Line(..)),
                    ..decision
                },
            );
            if !asks {
                return refuse(refusal, &|found| !found.refusals.is_empty());
            }
            question = Some(refusal.question);
        }
        let is_open = is_noted && !self.is_trial && self.within.is_none();
        let owner = std::cell::LazyCell::new(self.owner);
        let (trace, tracing) = if is_open || self.within.is_some() {
            self.start_trace(&judgement, &owner)
        } else {
            (None, Tracing::Partial)
        };
        let (mut checkpoints, mut gap) = (Vec::new(), None);
        if is_open && context.config.checkpoint.enabled && !self.is_endless {
            // An agent that was started from a wrapped shell has lines of its own, which are not that line's doing.
            if self.client != "shell"
                && let Some(outer) = identity::enclosing_line()
            {
                end::end(context, &outer);
            }
            let open = OpenLine {
                line: line.clone(),
                is_edit,
                tracing,
                owner: owner.as_ref().map(Process::full_key),
                ends_with_owner: self.ends_with_owner,
                ..OpenLine::default()
            };
            (checkpoints, gap) = cover::begin(context, judge, &judgement, open);
        }
        let mut ticket = is_open.then(|| self.ticket(&line, text, &judgement, judge.world));
        if let Some(ticket) = &mut ticket {
            if !checkpoints.is_empty() {
                ticket.owner = owner.as_ref().map(Process::full_key);
            }
            ticket.checkpoints = checkpoints;
            ticket.helper = trace.as_ref().map(|trace| trace.folder.as_path().into());
            // Under `reprieve run` the wrapper sees the line before the client's own start-up file has named it.
            let is_unnamed =
                !self.is_handed_down || std::env::var_os(identity::RUN_VARIABLE).is_some();
            let looks_by_process =
                is_unnamed && !ticket.channels.is_empty() && self.client != "shell";
            ticket.channels.extend(
                looks_by_process
                    .then(|| owner.as_ref().map(Channel::of_process))
                    .flatten(),
            );
        }
        if is_eventful && !self.is_trial {
            let mut recorder = context.recorder(&line);
            let mut kept = recorder.keep_all(&self.not_yet_kept(keeps));
            if kept.is_ok() && !self.is_whole_line {
                kept = stakes::keep_before(context, &judgement, &mut recorder);
            }
            if let Err(error) = kept {
                recorder.cancel();
                if let Some(ticket) = &mut ticket {
                    cover::end(context, ticket, End::NeverStarted);
                }
                return refuse(
                    context.cannot_keep(&line, &error, text, &self.cwd),
                    &|found| !found.keeps.is_empty(),
                );
            }
            context.keep_quietly(&mut recorder, &spares, &trees);
            let approval = overruled.first().map(|rule| Finding {
                rule: rule.clone(),
                action: Level::Allow,
                reason: "A person approved it.".into(),
                alternative: String::new(),
            });
            let rewrite = if let Verdict::Rewrite(finding, _) = &judgement.verdict {
                Some(finding.clone())
            } else {
                None
            };
            // A full disk must not stop the deletion that would free it, so this may not fail the line.
            if self.within.is_none() {
                for finding in approval.iter().chain(&rewrite) {
                    recorder
                        .note_at_home(Record::Decision(context.decision(finding, text, &self.cwd)))
                        .or_log();
                }
            }
            recorder.finish();
        }
        if let Some(mut ticket) = ticket {
            if !self.is_endless {
                let logins = databases::of_line(context, &judgement);
                let open = (!logins.is_empty()).then(|| OpenOnDatabase {
                    line: line.clone(),
                    owner: owner.as_ref().map(Process::full_key),
                    ends_with_owner: self.ends_with_owner,
                });
                ticket.has_databases = databases::begin(context, logins, open.as_ref());
            }
            for what in notable_in(&judgement) {
                context
                    .recorder(&line)
                    .note_at_home(Record::Notable { what })
                    .or_log();
            }
            // Without its ticket each call is a line of its own, and is guarded all the same.
            ticket.issue(&context.places).or_log();
        }
        let finding = judgement.verdict.finding().cloned();
        let rewritten = judgement
            .verdict
            .plan()
            .and_then(|plan| plan.rewritten.clone())
            .map(|(text, _)| text);
        let allowed = Allowed {
            line,
            rewritten,
            finding,
            is_open,
            trace,
            gap,
            calls: judgement.calls.into_iter().map(|(call, _)| call).collect(),
        };
        match question {
            Some(question) => Reply::Ask(question, allowed),
            None => Reply::Run(allowed),
        }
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
