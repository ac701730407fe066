//! The hook: one event on stdin, and that client's reply on stdout.
//!
//! Clients run the command when a hook crashes or times out, so every failure here becomes exit status 2 with a
//! message, which all of them take as a block.

use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::config::Config;
use reprieve_core::places::Places;
use reprieve_core::report::text::printable;
use reprieve_core::rule::Level;
use reprieve_core::rules::{FileOperation, Moment};
use reprieve_core::syntax::Host;
use reprieve_core::walk::{MAX_LINE_BYTES, Scope};
use reprieve_host::places::absolute_variable;
use reprieve_host::world::RealWorld;
use reprieve_host::{files, signals};
use reprieve_store::timeline::Timeline;
use serde_json::{Value, json};

use crate::clients::{Answer, Client, Event, Objection, Payload, Shims, Stage};
use crate::guard::begin::{Allowed, Reply, Request, Subject};
use crate::guard::session::{Channel, Session};
use crate::guard::{Context, catching, cover, end, failure, identity, project_of, shims};
use crate::report::{say, warn_user};

const BLOCKED: u8 = 2;
const MAX_PAYLOAD: u64 = 4 * MAX_LINE_BYTES as u64;
/// The session of `doctor`'s sample events, which are answered and not logged.
pub const TRIAL_SESSION: &str = "reprieve-doctor";

pub fn run(told: Option<&'static Client>) -> u8 {
    signals::on_failure(Some("hook-failed"));
    signals::set_alarm(Config::default().limits.deadline_ms);
    match catching(|| answer(told)).and_then(|answered| answered) {
        Ok(reply) => {
            signals::set_alarm(0);
            reply.into_iter().for_each(|reply| say!("{reply}"));
            0
        }
        Err(cause) => fail(told, &cause),
    }
}

fn fail(client: Option<&'static Client>, cause: &str) -> u8 {
    warn_user!("{}", failure(client.map_or("hook", |client| client.name), cause));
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

/// The file whose time says when a client last called. `install` makes its folder.
pub fn last_call_marker(places: &Places, client: &Client) -> PathBuf {
    places.home_store().join("seen").join(client.name)
}

fn answer(told: Option<&'static Client>) -> Result<Option<Value>, String> {
    let mut input = Vec::with_capacity(4096);
    std::io::stdin()
        .lock()
        .take(MAX_PAYLOAD + 1)
        .read_to_end(&mut input)
        .map_err(|error| format!("its input cannot be read ({error})"))?;
    if input.len() as u64 > MAX_PAYLOAD {
        return Err(format!("its input is larger than {} MiB", MAX_PAYLOAD >> 20));
    }
    let payload = Payload::read(&input, told)?;
    drop(input);
    let Some(stage) = payload.stage else { return Ok(None) };
    let (places, start) =
        (reprieve_host::places::from_environment(), payload.client.project_variable.and_then(absolute_variable));
    let project = project_of(&places, &payload.base, start.as_deref());
    let context = Context::new(places, project);
    if context.config.limits.deadline_ms != Config::default().limits.deadline_ms {
        signals::set_alarm(context.config.limits.deadline_ms);
    }
    let hook = Hook { session: payload.session(), payload: &payload, context: &context };
    if !hook.is_trial() {
        files::touch(&last_call_marker(&context.places, payload.client));
        // If this fails, the subagent is listed as a session of its own.
        let _ = payload
            .parent_session()
            .map(|parent| Timeline::of(&context.places).adopt(&hook.request().line(String::new()), parent));
    }
    let mut answer = match stage {
        Stage::Before => hook.before()?,
        Stage::Start => hook.session_start(),
        Stage::After => return Ok((payload.client.reply)(&payload, hook.after())),
        Stage::Prompt => return Ok((payload.client.reply)(&payload, hook.prompt())),
        Stage::Stop => return Ok(hook.stop()),
    };
    if let Some(complaint) = context.config.complaint().map(|complaint| printable(&complaint)) {
        warn_user!("{complaint}");
        match &mut answer.objection {
            Some(Objection::Ask(text) | Objection::Deny(text)) => *text += &format!("\n{complaint}"),
            None => answer.note = Some(answer.note.map_or(complaint.clone(), |note| format!("{note}\n{complaint}"))),
        }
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

    fn before(&self) -> Result<Answer, String> {
        Ok(match self.payload.event(&self.context.config, &self.context.places.home)? {
            Event::Other => Answer::default(),
            Event::Shell(command, _) | Event::Typed(command, _) if command.contains('\0') => {
                return Err("the command holds a NUL byte".into());
            }
            Event::Shell(command, field) => self.shell(&command, field),
            Event::Typed(text, field) => self.typed(&text, &field),
            Event::Files(operations) => self.files(&operations),
        })
    }

    fn request(&self) -> Request<'_> {
        Request {
            session: self.session.clone(),
            names: vec![self.payload.call_name()],
            channels: self.session.iter().map(|id| Channel::of_session(id)).collect(),
            is_handed_down: false,
            owner: &identity::client_process,
            ends_with_owner: false,
            is_trial: self.is_trial(),
            ..Request::new(self.context, &self.payload.cwd, self.payload.client.name)
        }
    }

    fn vet(&self, request: Request, subject: &Subject, rewrite: impl FnOnce(&[u8]) -> Value) -> Answer {
        let can_ask = || (self.payload.client.can_ask)(self.payload, self.context.config.ask_without_prompts);
        let (objection, allowed) = match (Request { can_ask: &can_ask, ..request }).begin(subject) {
            Reply::Refuse(refusal, _) => return Answer::denying(refusal.message),
            Reply::Ask(question, allowed) => (Some(Objection::Ask(question)), allowed),
            Reply::Run(allowed) => (None, allowed),
        };

        let Allowed { rewritten, finding, gap, .. } = allowed;
        let Some(command) = rewritten else {
            return Answer { objection, input: None, note: gap };
        };
        if !(self.payload.client.can_rewrite)(self.payload) {
            let message = format!(
                "reprieve cannot make this command undoable from this hook. Run it as: {}",
                command.to_str_lossy()
            );
            return Answer::denying(message);
        }
        let note = finding.filter(|finding| finding.action == Level::Keep).map(|finding| {
            let reason = printable(&self.context.masked(finding.reason.as_bytes()));
            format!("reprieve rewrote this command (rule {}). {reason} Whatever it destroys comes back with `reprieve undo`.", finding.rule)
        });
        Answer {
            objection,
            input: Some(rewrite(&command)),
            note: note.into_iter().chain(gap).reduce(|note, gap| note + "\n" + &gap),
        }
    }

    fn with_field(&self, field: &str, text: &[u8]) -> Value {
        let mut input = self.payload.input.clone();
        input[field] = if input[field].is_array() {
            json!(["bash", "-c", text.to_str_lossy()])
        } else {
            json!(text.to_str_lossy())
        };
        input
    }

    fn shell(&self, command: &str, field: &str) -> Answer {
        let is_remote = self.payload.body["tool_target_is_remote"] == true;
        let adjust = |scope| Scope { host: if is_remote { Host::Remote } else { Host::Local }, ..scope };
        let (places, mut request) = (&self.context.places, self.request());
        match self.payload.client.shims {
            Shims::ByFile(..)
                if let Some(reached) = self.session.as_ref().and_then(|id| shims::handed_down(places, id)) =>
            {
                (request.shimmed, request.is_handed_down) = (reached, true);
            }
            Shims::ByPath(ahead) => {
                request.shimmed = shims::on_path(places, command.as_bytes());
                request.shimmed.retain(|name| !ahead.iter().any(|folder| Path::new(folder).join(name).exists()));
            }
            _ => {}
        }
        self.vet(request, &Subject::Line(command.as_bytes(), &adjust), |text| self.with_field(field, text))
    }

    /// The terminal may be anywhere by now, and may not be running a shell.
    fn typed(&self, text: &str, field: &str) -> Answer {
        let line = text.replace('\r', "\n");
        let adjust = |scope| Scope { cwd: None, host: Host::Terminal, ..scope };
        self.vet(self.request(), &Subject::Line(line.as_bytes(), &adjust), |rewritten| {
            let mut endings = text.bytes().filter(|byte| b"\r\n".contains(byte));
            self.with_field(
                field,
                &rewritten
                    .iter()
                    .map(|byte| if *byte == b'\n' { endings.next().unwrap_or(b'\n') } else { *byte })
                    .collect::<Vec<_>>(),
            )
        })
    }

    fn files(&self, operations: &[FileOperation]) -> Answer {
        let path = |operation: &FileOperation| match operation {
            FileOperation::Read(path) | FileOperation::Search(path) => path.display().to_string(),
            FileOperation::Change(change) => change.path.display().to_string(),
        };
        let description =
            format!("{} {}", self.payload.tool, operations.iter().map(path).collect::<Vec<_>>().join(" "));
        // A file tool starts no process that would look for its line.
        self.vet(
            Request { is_handed_down: true, ..self.request() },
            &Subject::Files(operations, description.as_bytes()),
            |_| Value::Null,
        )
    }

    fn after(&self) -> Answer {
        let is_background = (self.payload.client.is_background)(self.payload);
        Answer::noting(
            self.session.as_ref().and_then(|session| {
                end::call_returned(self.context, session, &self.payload.call_name(), is_background)
            }),
        )
    }

    fn prompt(&self) -> Answer {
        let Some(session) = &self.session else { return Answer::default() };
        let finished = self.payload.finished_calls();
        if finished.is_empty() {
            let note = end::turn_ended(self.context, session);
            let title = self
                .payload
                .prompt()
                .filter(|_| self.context.config.session_titles)
                .map(|prompt| self.context.title(prompt));
            // A prompt must go through even on a full disk, where only its title is lost.
            let _ = Timeline::of(&self.context.places).begin_turn(&self.request().line(String::new()), title);
            return Answer::noting(note);
        }
        let notes = finished.iter().filter_map(|name| end::call_returned(self.context, session, name, false));
        Answer::noting(notes.reduce(|all, note| all + "\n" + &note))
    }

    fn session_findings(&self, starting: bool) -> Option<String> {
        let (config, world) = (&self.context.config, RealWorld::default());
        let findings = self.context.judge(&world, Moment::Before).session(
            &self.payload.cwd,
            self.payload.client.project_settings,
            starting,
        );
        let lines: Vec<_> = findings
            .iter()
            .map(|finding| {
                printable(
                    &config
                        .keywords
                        .mask(&format!("reprieve (rule {}): {} {}", finding.rule, finding.reason, finding.alternative)),
                )
            })
            .collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }

    fn session_start(&self) -> Answer {
        let client = self.payload.client;
        if let (Shims::ByFile(variable, shadowed), Some(id)) = (client.shims, &self.session)
            && let Some(file) = absolute_variable(variable)
        {
            let session = Session { id: id.clone(), ..Session::new(client.name, &self.context.project) };
            // If this fails no shim is trusted, and calls are rewritten instead.
            let _ = shims::hand_down(&self.context.places, &session, &file, shadowed);
        }
        cover::prepare(self.context);
        Answer::noting(self.session_findings(true))
    }

    fn stop(&self) -> Option<Value> {
        if let Some(session) = &self.session {
            end::turn_ended(self.context, session);
        }
        let reason = self.session_findings(false).filter(|_| !self.payload.is_repeated_stop())?;
        Some((self.payload.client.keep_going)(self.payload, &reason))
    }
}
