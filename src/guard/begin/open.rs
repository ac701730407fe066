//! Opening a line: its trace, its checkpoints, its databases and its ticket.

use super::{Request, Tracer};
use super::{is_second_moment, notable_in};
use crate::guard::identity::{self};
use crate::guard::session::Channel;
use crate::guard::stakes::databases;
use crate::guard::ticket::Ticket;
use crate::guard::trace::{self, Trace};
use crate::guard::{cover, end};
use reprieve_core::programs::{self, Link};
use reprieve_core::rules::{Judge, Judgement, Permit};
use reprieve_core::world::World;
use reprieve_host::debug_log::OrLog;
use reprieve_host::mailbox::Greeting;
use reprieve_host::process::Process;
use reprieve_store::checkpoint::{OpenLine, OpenOnDatabase, Tracing};
use reprieve_store::{Line, Record};
use reprieve_trace::elf::Sight;
use std::ops::Deref;

/// Finding it takes time, which a line that only reads must not pay.
pub(super) type Owner<'a> = dyn Deref<Target = Option<Process>> + 'a;

impl Request<'_> {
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
            .call
            .names
            .iter()
            .cloned()
            .chain(rewritten.map(crate::clients::name_by_text))
            .collect();
        ticket.is_rewritten = rewritten.is_some();
        ticket.subagent = self.call.subagent.map(String::from);
        ticket.marks_start = self.shell.marks_start;
        ticket.permits = permits.collect();
        ticket.channels = self.call.channels.clone();

        ticket
    }

    pub(super) fn start_trace(
        &self,
        judgement: &Judgement,
        owner: &Owner,
    ) -> (Option<Trace>, Tracing) {
        if self.shell.tracer == Tracer::Absent || self.door.is_trial {
            return (None, Tracing::Partial);
        }
        let greeting = Greeting {
            owner: owner.as_ref().map(Process::full_key).unwrap_or_default(),
            reads_lines: self.shell.tracer == Tracer::Shell,
        };
        let mut trace = Trace::start(self.context, &greeting);
        let sight = if trace.is_some() {
            trace::sight_of(judgement)
        } else {
            Sight::Opaque
        };
        if let (Tracer::SessionFile(_), Some(session)) = (self.shell.tracer, &self.session) {
            // The client's shell does not have the library, and so cannot take it out for such a program.
            trace.take_if(|_| sight == Sight::Foreign);
            if Trace::publish(trace.as_ref(), &self.context.places, session)
                .or_log()
                .is_none()
            {
                return (None, Tracing::Partial);
            }
        }
        let tracing = match self.shell.tracer {
            _ if sight != Sight::Clear => Tracing::Partial,
            Tracer::SessionFile(false) | Tracer::Client => Tracing::IfHeard,
            _ => Tracing::Whole,
        };
        (trace, tracing)
    }

    /// Gives the line's ticket, and what its agent should know of gaps in the cover.
    pub(super) fn open(
        &self,
        judge: &Judge,
        judgement: &Judgement,
        text: &[u8],
        line: OpenLine,
        owner: &Owner,
    ) -> (Ticket, Option<String>) {
        let context = self.context;
        let mut ticket = self.ticket(&line.line, text, judgement, judge.world);
        let mut gap = None;
        if context.config.checkpoint.enabled && !self.life.is_endless {
            // An agent that was started from a wrapped shell has lines of its own, which are not that line's doing.
            if self.client != "shell"
                && let Some(outer) = identity::enclosing_line()
            {
                end::end(context, &outer);
            }
            let key = owner.as_ref().map(Process::full_key);
            let line = OpenLine {
                owner: key.clone(),
                ends_with_owner: self.life.ends_with_owner,
                ..line
            };
            (ticket.checkpoints, gap) = cover::begin(context, judge, judgement, line);
            if !ticket.checkpoints.is_empty() {
                ticket.owner = key;
            }
        }
        // Under `reprieve run` the wrapper sees the line before the client's own start-up file has named it.
        let is_unnamed =
            !self.shell.is_handed_down || std::env::var_os(identity::RUN_VARIABLE).is_some();
        if is_unnamed && !ticket.channels.is_empty() && self.client != "shell" {
            ticket
                .channels
                .extend(owner.as_ref().map(Channel::of_process));
        }
        (ticket, gap)
    }

    /// For a line that is now sure to be passed.
    pub(super) fn issue(&self, mut ticket: Ticket, judgement: &Judgement, owner: &Owner) {
        let context = self.context;
        let logins = if self.life.is_endless {
            Vec::new()
        } else {
            databases::of_line(context, judgement)
        };
        if !logins.is_empty() {
            let open = OpenOnDatabase {
                line: ticket.line.clone(),
                owner: owner.as_ref().map(Process::full_key),
                ends_with_owner: self.life.ends_with_owner,
            };
            ticket.has_databases = databases::begin(context, logins, Some(&open));
        }
        for what in notable_in(judgement) {
            context
                .recorder(&ticket.line)
                .note_at_home(Record::Notable { what })
                .or_log();
        }
        // Without its ticket each call is a line of its own, and is guarded all the same.
        ticket.issue(&context.places).or_log();
    }
}
