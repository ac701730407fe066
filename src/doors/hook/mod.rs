//! The hook: one event on stdin, and that client's reply on stdout.
//!
//! Clients run the command when a hook crashes or times out, so every failure here becomes exit status 2 with a
//! message, which all of them take as a block.

mod before;
mod session;

use crate::guard::presence;
use std::io::Read;
use std::path::PathBuf;
use std::time::Duration;

use reprieve_core::config::Config;
use reprieve_core::places::Places;
use reprieve_core::report::text::printable;
use reprieve_core::walk::MAX_LINE_BYTES;
use reprieve_host::debug_log::OrLog;
use reprieve_host::places::absolute_variable;
use reprieve_host::{files, memory, signals};
use reprieve_store::log::sessions;
use serde_json::Value;

use crate::clients::{Answer, Client, Objection, Payload, Stage};
use crate::guard::begin::Request;
use crate::guard::life_cycle::LifeCycle;
use crate::guard::session::Channel;
use crate::guard::{Context, catching, failure, identity, project_of};
use crate::report::{say, warn_user};

const BLOCKED: u8 = 2;
/// Leaves time to start, and to report that we ran out of it, before the client gives up on the hook.
const LONGEST_RUN: Duration = Duration::from_secs(crate::clients::TIMEOUT_SECONDS - 4);
const MAX_PAYLOAD: u64 = 4 * MAX_LINE_BYTES as u64;
const LONG_PAYLOAD: usize = 64 << 10;
/// What judging takes for a line of many short commands, which is the most.
const MEMORY_PER_BYTE: usize = 150;
/// The session of `doctor`'s sample events, which are answered and not logged.
pub const TRIAL_SESSION: &str = "reprieve-doctor";

pub fn run(told: Option<&'static Client>, as_plugin: bool) -> u8 {
    signals::on_failure(Some("hook-failed"));
    signals::limit_postponement(LONGEST_RUN);
    signals::set_alarm(Config::default().limits.deadline_ms);
    match catching(|| answer(told, as_plugin)).and_then(|answered| answered) {
        Ok(reply) => {
            signals::set_alarm(0);
            if let Some(reply) = reply {
                say!("{reply}");
            }
            0
        }
        Err(cause) => fail(told, &cause),
    }
}

fn fail(client: Option<&'static Client>, cause: &str) -> u8 {
    warn_user!(
        "{}",
        failure(client.map_or("hook", |client| client.name), cause)
    );
    BLOCKED
}

/// Takes over from a hook that ran out of time or crashed.
pub fn report_failure(cause: &str) -> u8 {
    // Whatever hung that process may hang the logging too.
    signals::on_failure(None);
    signals::set_alarm(1_000);
    fail(
        None,
        if cause == "deadline" {
            "it did not reach a verdict in time (`limits.deadline_ms`)"
        } else {
            "it ran out of memory or stack"
        },
    )
}

/// The file whose time says when a client last called.
pub fn last_call_marker(places: &Places, client: &Client) -> PathBuf {
    places.home_store().join("seen").join(client.name)
}

fn read_payload(told: Option<&'static Client>) -> Result<Payload, String> {
    let mut input = Vec::with_capacity(4096);
    std::io::stdin()
        .lock()
        .take(MAX_PAYLOAD + 1)
        .read_to_end(&mut input)
        .map_err(|error| format!("its input cannot be read ({error})"))?;
    if input.len() as u64 > MAX_PAYLOAD {
        return Err(format!(
            "its input is larger than {} MiB",
            MAX_PAYLOAD >> 20
        ));
    }
    if input.len() > LONG_PAYLOAD {
        memory::prepare_for((input.len() * MEMORY_PER_BYTE).min(1 << 30));
    }
    Payload::read(&input, told)
}

/// The agent hears of a broken configuration with whatever else it is told.
fn add_complaint(answer: &mut Answer, complaint: &str) {
    match (&mut answer.objection, &mut answer.note) {
        (Some(Objection::Ask(text) | Objection::Deny(text)), _) | (None, Some(text)) => {
            *text += &format!("\n{complaint}")
        }
        (None, None) => answer.note = Some(complaint.into()),
    }
}

fn answer(told: Option<&'static Client>, as_plugin: bool) -> Result<Option<Value>, String> {
    let payload = read_payload(told)?;
    let Some(stage) = payload.stage else {
        return Ok(None);
    };
    let places = reprieve_host::places::from_environment();
    let start = payload.client.project_variable.and_then(absolute_variable);
    let project = project_of(&places, &payload.base, start.as_deref());
    let context = Context::new(places, project);
    if context.config.limits.deadline_ms != Config::default().limits.deadline_ms {
        signals::set_alarm(context.config.limits.deadline_ms);
    }
    let hook = Hook {
        session: payload.session(),
        payload: &payload,
        context: &context,
    };
    if !hook.is_trial() && !hook.is_to_act(stage, as_plugin) {
        return Ok(None);
    }
    if !hook.is_trial() {
        files::touch(&last_call_marker(&context.places, payload.client));
        if let Some(parent) = payload.parent_session() {
            // If this fails, the subagent is listed as a session of its own.
            sessions::adopt(&context.places, &hook.request().line(String::new()), parent).or_log();
        }
    }
    let mut answer = match stage {
        Stage::Before => hook.before()?,
        Stage::Start => hook.session_start(),
        Stage::After => return Ok((payload.client.reply)(&payload, hook.after())),
        Stage::Prompt => return Ok((payload.client.reply)(&payload, hook.prompt())),
        Stage::Stop => return Ok(hook.stop()),
        Stage::Idle | Stage::Leave => {
            hook.settle(stage);
            return Ok(None);
        }
    };
    if let Some(complaint) = context
        .config
        .complaint()
        .map(|complaint| printable(&complaint))
    {
        warn_user!("{complaint}");
        add_complaint(&mut answer, &complaint);
    }
    Ok((payload.client.reply)(&payload, answer))
}

struct Hook<'a> {
    payload: &'a Payload,
    context: &'a Context,
    session: Option<String>,
}

impl Hook<'_> {
    fn is_trial(&self) -> bool {
        self.session.as_deref() == Some(TRIAL_SESSION)
    }

    /// Where both a plugin and the settings start the hook, the plugin's stands back. Settings that change count only from the next session.
    fn is_to_act(&self, stage: Stage, as_plugin: bool) -> bool {
        let places = &self.context.places;
        let client = self.payload.client;
        let began = [
            self.session.as_deref().unwrap_or_default().as_bytes(),
            b"settings",
        ];
        if !as_plugin {
            if stage == Stage::Start {
                presence::is_first_time(places, &began);
            }
            return true;
        }
        let is_in_settings = || {
            let files = client.settings_files(places, &self.context.project);
            files.iter().any(|file| presence::holds_hook(client, file))
        };
        !((stage == Stage::Start || presence::has_happened(places, &began)) && is_in_settings())
    }

    fn request(&self) -> Request<'_> {
        let mut request = Request::new(self.context, &self.payload.cwd, self.payload.client.name);
        request.session = self.session.clone();
        request.call.names = vec![self.payload.call_name()];
        request.call.channels = self
            .session
            .iter()
            .map(|id| Channel::of_session(id))
            .collect();
        request.call.subagent = self.payload.subagent();
        request.shell.is_handed_down = false;
        request.life.owner = &identity::client_process;
        request.life.ends_with_owner = false;
        request.door.will_be_watched =
            self.context.config.watch && self.payload.client.brings_watch;
        request.door.is_trial = self.is_trial();
        request.door.can_rewrite = self.payload.client.can_rewrite;
        request
    }

    fn life_cycle(&self) -> Option<LifeCycle<'_>> {
        Some(LifeCycle {
            context: self.context,
            session: self.session.as_deref()?,
        })
    }
}
