//! The life of a session's tool calls: which of a client's events ends which line, and how that end is known.
//!
//! Clients report the end of a call that ran to its end. They say nothing of one that was declined or interrupted,
//! so such a line is closed by the next event that shows it to be over. Subagents and background tasks share the
//! session and outlive its turns, so an event ends only the lines of the agent that it is about.

use reprieve_host::debug_log::OrLog;
use reprieve_store::Stores;

use super::end::{self, End};
use super::session::{Channel, Starts};
use super::ticket::Ticket;
use super::{Context, cover, pointed};
use crate::clients::{self, Tasks};

/// The open lines of one session.
pub struct LifeCycle<'a> {
    pub context: &'a Context,
    pub session: &'a str,
}

impl LifeCycle<'_> {
    /// Oldest first.
    fn open(&self) -> Vec<Ticket> {
        let places = &self.context.places;
        let ids = Channel::of_session(self.session).lines(places);
        ids.iter()
            .flatten()
            .filter_map(|id| Ticket::with_id(places, id))
            .collect()
    }

    fn named(&self, name: &str) -> Option<Ticket> {
        self.open()
            .into_iter()
            .find(|ticket| ticket.ended.is_none() && ticket.names.iter().any(|own| own == name))
    }

    fn starts(&self) -> Starts {
        Starts::of(&self.context.places, self.session)
    }

    /// The call of this name has run to its end. Gives what its agent should be told.
    pub fn returned(&self, name: &str, succeeded: Option<bool>) -> Option<String> {
        let ticket = self.named(name)?;
        if ticket.marks_start {
            self.starts().confirm(&ticket.line.id).or_log();
        }
        end::close(self.context, ticket, End::Reported { succeeded })
    }

    /// One command of this call is refused, so none of its lines will run.
    pub fn refused(&self, name: &str) {
        let is_its = |ticket: &Ticket| ticket.names.iter().any(|own| own == name);
        for ticket in self.open().into_iter().filter(is_its) {
            end::close(self.context, ticket, End::NeverStarted);
        }
    }

    /// The call of this name has returned, and its line runs on.
    pub fn went_to_background(&self, name: &str, task: Option<&str>) {
        let Some(mut ticket) = self.named(name) else {
            return;
        };
        ticket.is_background = true;
        ticket.task = task.map(String::from);
        // Without the mark it is ended with its turn.
        ticket.update(&self.context.places).or_log();
        cover::move_to_background(self.context, &ticket);
    }

    /// The agent has stopped a background task, which is a line or a subagent.
    pub fn task_stopped(&self, task: &str) {
        self.end_unreported(|ticket| ticket.task.as_deref() == Some(task));
        self.agent_is_idle(Some(task));
    }

    /// The client lists what is running in the background, so all else is over.
    pub fn keep_only(&self, running: &Tasks) {
        self.end_unreported(|ticket| match &ticket.task {
            Some(task) => !running.ids.contains(&task.as_str()),
            // A subagent that another has started is not listed itself.
            None => ticket.subagent.is_some() && !ticket.is_background && !running.has_agents,
        });
    }

    /// This subagent, or else the main agent, has no call under way but those in the background.
    pub fn agent_is_idle(&self, subagent: Option<&str>) {
        self.end_unreported(|ticket| {
            let is_running = ticket.is_background && ticket.ended.is_none();
            ticket.subagent.as_deref() == subagent && !is_running
        });
    }

    /// A person has had the keyboard. A subagent's open line may be running, or may have been interrupted long ago.
    pub fn person_prompted(&self) {
        self.agent_is_idle(None);
        for ticket in self.open().iter().filter(|ticket| !ticket.is_background) {
            cover::move_to_background(self.context, ticket);
        }
    }

    /// The client is exiting, and takes its background tasks along.
    pub fn client_left(&self) {
        self.end_unreported(|_| true);
        pointed::release(self.context, self.session).or_log();
        for checkpoint in cover::checkpoints(self.context) {
            checkpoint.tell_monitor_of_end(self.session);
        }
    }

    fn end_unreported(&self, is_over: impl Fn(&Ticket) -> bool) {
        for ticket in self.open().into_iter().filter(is_over) {
            let end = if self.never_started(&ticket) {
                End::NeverStarted
            } else {
                End::Assumed
            };
            end::close(self.context, ticket, end);
        }
    }

    /// A shell in its client's sandbox cannot leave a mark, so there the lack of one says nothing.
    fn never_started(&self, ticket: &Ticket) -> bool {
        let is_sandboxed = |client: &clients::Client| {
            client.may_use_sandbox(&self.context.places, &ticket.line.project.0)
        };
        ticket.marks_start
            && !ticket.is_background
            && ticket.ended.is_none()
            && self.starts().surely_lacks(&ticket.line.id)
            && !clients::named(&ticket.line.client).is_some_and(is_sandboxed)
    }

    /// For a client that reports the text that it ran: what to say if that was not our rewrite, and nothing reached us.
    pub fn check_rewrite(&self, name: &str, ran: &str) -> Option<String> {
        let is_replaced = |ticket: &Ticket| ticket.is_rewritten && !ticket.is_in(ran.as_bytes());
        let line = self.named(name).filter(is_replaced)?.line;
        let entry = Stores::open(&self.context.places, &line.cwd.0)
            .read(&line.id)
            .or_log()
            .flatten();
        entry.is_none_or(|entry| !entry.keeps()).then(|| {
            self.context.alarm(&format!(
                "another hook replaced the rewrite of line {}, so what that line destroyed may not come back. `reprieve doctor` names the other hooks",
                line.id
            ))
        })
    }
}
