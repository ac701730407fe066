//! The other events of a session: its start, its prompts, and the ends of its calls and turns.

use super::{Hook, last_call_marker};

use reprieve_core::report::text::printable;
use reprieve_core::rules::Moment;
use reprieve_host::debug_log::OrLog;
use reprieve_host::files;
use reprieve_host::places::absolute_variable;
use reprieve_host::world::RealWorld;
use reprieve_store::log::sessions;
use serde_json::Value;

use crate::clients::{Answer, Shims, Stage};
use crate::guard::session::Session;
use crate::guard::{cover, losses, shims, tools};

impl Hook<'_> {
    pub(super) fn after(&self) -> Answer {
        let Some(life_cycle) = self.life_cycle() else {
            return Answer::default();
        };
        let payload = self.payload;
        let name = payload.call_name();
        if let Some(task) = payload.stopped_task() {
            life_cycle.task_stopped(task);
        }
        if (payload.client.is_background)(payload) {
            life_cycle.went_to_background(&name, payload.background_task());
            return Answer::default();
        }
        let replaced = payload
            .command_as_run()
            .and_then(|ran| life_cycle.check_rewrite(&name, ran));
        let ended =
            (0..payload.command_count()).map(|_| life_cycle.returned(&name, payload.succeeded()));
        Answer::noting(crate::report::joined([replaced].into_iter().chain(ended)))
    }

    pub(super) fn prompt(&self) -> Answer {
        let Some(life_cycle) = self.life_cycle() else {
            return Answer::default();
        };
        if !self.payload.may_be_a_persons_prompt() {
            return Answer::default();
        }
        if let Some(finished) = self.payload.finished_calls() {
            let notes = finished.iter().map(|name| life_cycle.returned(name, None));
            return Answer::noting(crate::report::joined(notes));
        }
        life_cycle.person_prompted();
        let title = match self.payload.prompt() {
            Some(prompt) if self.context.config.session_titles => Some(self.context.title(prompt)),
            _ => None,
        };
        // A prompt must go through even on a full disk, where only its title is lost.
        sessions::begin_turn(
            &self.context.places,
            &self.request().line(String::new()),
            title,
        )
        .or_log();
        Answer::default()
    }

    /// Ends the lines that this event shows to be over.
    pub(super) fn settle(&self, stage: Stage) {
        let Some(life_cycle) = self.life_cycle() else {
            return;
        };
        life_cycle.agent_is_idle(self.payload.subagent());
        match stage {
            Stage::Leave if self.payload.is_exit() => life_cycle.client_left(),
            Stage::Stop if let Some(running) = self.payload.running_tasks() => {
                life_cycle.keep_only(&running)
            }
            _ => {}
        }
        if matches!(stage, Stage::Stop) && self.payload.subagent().is_none() {
            cover::verify(life_cycle.context);
        }
    }

    fn session_findings(&self, starting: bool) -> Option<String> {
        let config = &self.context.config;
        let world = RealWorld::default();
        let findings = self.context.judge(&world, Moment::Before).session(
            &self.payload.cwd,
            self.payload.client.project_settings,
            starting,
        );
        let lines: Vec<_> = findings
            .iter()
            .map(|finding| {
                printable(&config.keywords.mask(&format!(
                    "reprieve (rule {}): {} {}",
                    finding.rule, finding.reason, finding.alternative
                )))
            })
            .collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    pub(super) fn session_start(&self) -> Answer {
        let client = self.payload.client;
        if let (Shims::ByFile(variable, shadowed), Some(id)) = (client.shims, &self.session)
            && let Some(file) = absolute_variable(variable)
        {
            let session = Session {
                id: id.clone(),
                ..Session::new(client.name, &self.context.project)
            };
            // If this fails no shim is trusted, and calls are rewritten instead.
            shims::hand_down(self.context, &session, &file, shadowed).or_log();
        }
        if client.brings_shims && !matches!(client.shims, Shims::ByFile(..)) {
            tools::publish(&self.context.places).or_log();
        }
        cover::prepare(self.context);
        // With only a plugin, no `install` has made it. Without it `doctor` says "never".
        let marker = last_call_marker(&self.context.places, client);
        files::private_folder(&marker.with_file_name("")).or_log();
        files::touch(&marker);
        Answer::noting(crate::report::joined([
            self.session_findings(true),
            self.session
                .as_ref()
                .and_then(|id| self.context.news_of_hooks(id)),
        ]))
    }

    pub(super) fn stop(&self) -> Option<Value> {
        self.settle(Stage::Stop);
        let client = self.payload.client;
        let mut reply = None;
        if !self.payload.is_repeated_stop()
            && let Some(reason) = self.session_findings(false)
        {
            reply = Some((client.keep_going)(self.payload, &reason));
        }
        if let Some((key, session)) = client.message_key.zip(self.session.as_ref())
            && let Some(message) = losses::for_person(self.context, session)
        {
            reply.get_or_insert_default()[key] = message.into();
        }
        reply
    }
}
