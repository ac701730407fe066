//! The hook: one event on stdin, and that client's reply on stdout.
//!
//! Clients run the command when a hook crashes or times out, so every failure here becomes exit status 2 with a
//! message, which all of them take as a block.

use crate::clients::replace_command;
use crate::guard::presence;
use reprieve_core::rules::ToolCall;
use std::cell::LazyCell;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use bstr::ByteSlice;
use reprieve_core::config::Config;
use reprieve_core::places::Places;
use reprieve_core::report::text::printable;
use reprieve_core::rule::Level;
use reprieve_core::rules::{FileOperation, Moment};
use reprieve_core::syntax::Host;
use reprieve_core::walk::{MAX_LINE_BYTES, Scope};
use reprieve_host::debug_log::OrLog;
use reprieve_host::places::absolute_variable;
use reprieve_host::world::RealWorld;
use reprieve_host::{files, signals};
use reprieve_store::log::sessions;
use serde_json::Value;

use crate::clients::{Answer, Client, DenyRules, Event, Objection, Payload, Shims, Stage};
use crate::guard::begin::Door;
use crate::guard::begin::{Allowed, Reply, Request, Subject, Tracer};
use crate::guard::life_cycle::LifeCycle;
use crate::guard::session::{Channel, Session};
use crate::guard::{Context, catching, cover, failure, identity, losses, project_of, shims, tools};
use crate::report::{say, warn_user};

const BLOCKED: u8 = 2;
/// Leaves time to start, and to report that we ran out of it, before the client gives up on the hook.
const LONGEST_RUN: Duration = Duration::from_secs(crate::clients::TIMEOUT_SECONDS - 4);
const MAX_PAYLOAD: u64 = 4 * MAX_LINE_BYTES as u64;
/// The session of `doctor`'s sample events, which are answered and not logged.
pub const TRIAL_SESSION: &str = "reprieve-doctor";

pub fn run(told: Option<&'static Client>, as_plugin: bool) -> u8 {
    signals::on_failure(Some("hook-failed"));
    signals::limit_postponement(LONGEST_RUN);
    signals::set_alarm(Config::default().limits.deadline_ms);
    match catching(|| answer(told, as_plugin)).and_then(|answered| answered) {
        Ok(reply) => {
            signals::set_alarm(0);
            reply.into_iter().for_each(|reply| say!("{reply}"));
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

fn answer(told: Option<&'static Client>, as_plugin: bool) -> Result<Option<Value>, String> {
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
    let payload = Payload::read(&input, told)?;
    drop(input);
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
        match &mut answer.objection {
            Some(Objection::Ask(text) | Objection::Deny(text)) => {
                *text += &format!("\n{complaint}")
            }
            None => {
                answer.note = Some(
                    answer
                        .note
                        .map_or(complaint.clone(), |note| format!("{note}\n{complaint}")),
                )
            }
        }
    }
    Ok((payload.client.reply)(&payload, answer))
}

fn changed(input: &Value, pointer: &str, command: &[u8]) -> Value {
    let mut input = input.clone();
    replace_command(&mut input, pointer, &command.to_str_lossy());
    input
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

    fn before(&self) -> Result<Answer, String> {
        const NUL: &str = "the command holds a NUL byte";
        Ok(
            match self
                .payload
                .event(&self.context.config, &self.context.places.home)?
            {
                Event::Passive => Answer::default(),
                Event::Shell(commands)
                    if commands.iter().any(|(command, _)| command.contains('\0')) =>
                {
                    return Err(NUL.into());
                }
                Event::Typed(text, _) if text.contains('\0') => return Err(NUL.into()),
                Event::Shell(commands) => self.all_of(&commands),
                Event::Typed(text, pointer) => self.typed(&text, &pointer),
                Event::Files(operations) => self.files(&operations),
                Event::Tool(tool) => self.tool(&tool),
            },
        )
    }

    /// One call may hold several commands. Each is a line, and none runs if one is refused.
    fn all_of(&self, commands: &[(String, String)]) -> Answer {
        let mut all = Answer::default();
        for (command, pointer) in commands {
            let one = self.shell(command, &|text| {
                changed(
                    all.input.as_ref().unwrap_or(&self.payload.input),
                    pointer,
                    text,
                )
            });
            if let Some(Objection::Deny(_)) = one.objection {
                if let Some(life_cycle) = self.life_cycle()
                    && commands.len() > 1
                {
                    life_cycle.refused(&self.payload.call_name());
                }
                return one;
            }
            all = Answer {
                objection: all.objection.or(one.objection),
                input: one.input.or(all.input),
                note: crate::report::joined([all.note, one.note]),
            };
        }
        all
    }

    fn tool(&self, tool: &ToolCall) -> Answer {
        let description = format!("{} {}", tool.name, self.payload.input);
        let mut request = self.request();
        request.shell.is_handed_down = true;
        request.door.can_rewrite = false;
        self.vet(
            request,
            &Subject::Tool(tool, description.as_bytes()),
            |_| Value::Null,
        )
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

    fn vet(
        &self,
        request: Request,
        subject: &Subject,
        rewrite: impl FnOnce(&[u8]) -> Value,
    ) -> Answer {
        let can_ask =
            || (self.payload.client.can_ask)(self.payload, self.context.config.ask_without_prompts);
        let Context {
            places, project, ..
        } = self.context;
        let deny_rules = LazyCell::new(|| DenyRules::of(self.payload.client, places, project));
        let may_be_denied = |call: &reprieve_core::syntax::Call| deny_rules.may_match(call);
        let door = Door {
            can_ask: &can_ask,
            may_be_denied: &may_be_denied,
            ..request.door
        };
        let (objection, allowed) = match (Request { door, ..request }).begin(subject) {
            Reply::Refuse(refusal, _) => return Answer::denying(refusal.message),
            Reply::Ask(question, allowed) => (Some(Objection::Ask(question)), allowed),
            Reply::Run(allowed) => (None, allowed),
        };

        let Allowed {
            rewritten,
            finding,
            gap,
            ..
        } = allowed;
        let Some(command) = rewritten else {
            return Answer {
                objection,
                input: None,
                note: gap,
            };
        };
        // Only a swap comes this far without a way to rewrite.
        if !self.payload.client.can_rewrite {
            return Answer::denying(format!(
                "reprieve cannot change a command from this hook. Run it as: {}",
                command.to_str_lossy()
            ));
        }
        let note = finding.filter(|finding| finding.action == Level::Keep).map(|finding| {
            let reason = printable(&self.context.masked(finding.reason.as_bytes()));
            format!("reprieve rewrote this command (rule {}). {reason} Whatever it destroys comes back with `reprieve undo`.", finding.rule)
        });
        Answer {
            objection,
            input: Some(rewrite(&command)),
            note: crate::report::joined([note, gap]),
        }
    }

    fn shell(&self, command: &str, rewrite: &dyn Fn(&[u8]) -> Value) -> Answer {
        let is_remote = self.payload.body["tool_target_is_remote"] == true;
        let adjust = |scope| Scope {
            host: if is_remote { Host::Remote } else { Host::Local },
            ..scope
        };
        let places = &self.context.places;
        let mut request = self.request();
        if std::env::var_os(reprieve_trace::wire::VARIABLE).is_some() {
            request.shell.tracer = Tracer::Client;
        } else if self.payload.client.brings_shims
            && !matches!(self.payload.client.shims, Shims::ByFile(..))
        {
            request.shell.tracer = Tracer::SessionFile(false);
        }
        match self.payload.client.shims {
            Shims::ByFile(..)
                if let Some(reached) = self
                    .session
                    .as_ref()
                    .and_then(|id| shims::handed_down(places, id)) =>
            {
                request.shell.shimmed = reached;
                request.shell.is_handed_down = true;
                request.shell.marks_start = self.payload.tool == "Bash" && !is_remote;
                request.shell.shares_environment = request.shell.marks_start;
                if request.shell.marks_start {
                    request.shell.tracer = Tracer::SessionFile(true);
                }
            }
            Shims::ByPath(ahead) => {
                request.shell.shimmed = shims::on_path(places, command.as_bytes());
                request.shell.shimmed.retain(|name| {
                    !ahead
                        .iter()
                        .any(|folder| Path::new(folder).join(name).exists())
                });
            }
            _ => {}
        }
        self.vet(
            request,
            &Subject::Line(command.as_bytes(), &adjust),
            rewrite,
        )
    }

    /// The terminal may be anywhere by now, and may not be running a shell.
    fn typed(&self, text: &str, pointer: &str) -> Answer {
        let line = text.replace('\r', "\n");
        let adjust = |scope| Scope {
            cwd: None,
            host: Host::Terminal,
            ..scope
        };
        self.vet(
            self.request(),
            &Subject::Line(line.as_bytes(), &adjust),
            |rewritten| {
                let mut endings = text.bytes().filter(|byte| b"\r\n".contains(byte));
                changed(
                    &self.payload.input,
                    pointer,
                    &rewritten
                        .iter()
                        .map(|byte| {
                            if *byte == b'\n' {
                                endings.next().unwrap_or(b'\n')
                            } else {
                                *byte
                            }
                        })
                        .collect::<Vec<_>>(),
                )
            },
        )
    }

    fn files(&self, operations: &[FileOperation]) -> Answer {
        let path = |operation: &FileOperation| match operation {
            FileOperation::Read(path) | FileOperation::Search(path) => path.display().to_string(),
            FileOperation::Change(change) => change.path.display().to_string(),
        };
        let description = format!(
            "{} {}",
            self.payload.tool,
            operations.iter().map(path).collect::<Vec<_>>().join(" ")
        );
        let mut request = self.request();
        // A file tool starts no process that would look for its line.
        request.shell.is_handed_down = true;
        self.vet(
            request,
            &Subject::Files(operations, description.as_bytes()),
            |_| Value::Null,
        )
    }

    fn life_cycle(&self) -> Option<LifeCycle<'_>> {
        Some(LifeCycle {
            context: self.context,
            session: self.session.as_deref()?,
        })
    }

    fn after(&self) -> Answer {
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
        let ran = if payload.client.reports_rewrite {
            payload.input["command"].as_str()
        } else {
            None
        };
        let replaced = ran.and_then(|ran| life_cycle.check_rewrite(&name, ran));
        let lines = payload
            .input
            .get("commands")
            .unwrap_or(&payload.input)
            .as_array()
            .map_or(1, Vec::len);
        let ended = (0..lines).map(|_| life_cycle.returned(&name, payload.succeeded()));
        Answer::noting(crate::report::joined([replaced].into_iter().chain(ended)))
    }

    fn prompt(&self) -> Answer {
        let Some(life_cycle) = self.life_cycle() else {
            return Answer::default();
        };
        // Qwen Code reports each return to the model as an empty prompt, and a subagent's prompt is not a person's.
        if self.payload.prompt() == Some("") || self.payload.subagent().is_some() {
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
    fn settle(&self, stage: Stage) {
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

    fn session_start(&self) -> Answer {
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

    fn stop(&self) -> Option<Value> {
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
