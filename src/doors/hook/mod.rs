//! The hook: one event on stdin, and that client's reply on stdout.
//!
//! Clients run the command when a hook crashes or times out, so every failure here becomes exit status 2 with a
//! message, which all of them take as a block.

mod client;
mod event;
mod reply;

use std::io::Read;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde_json::{Value, json};

pub use self::client::Client;
use self::event::{Envelope, Event};
use self::reply::{Answer, Objection};
use super::vet::{Passage, Reply, Request, Subject};
use super::{Setting, catching, failure, links};
use crate::config::{Action, Config};
use crate::report::text::printable;
use crate::report::{say, warn_user};
use crate::rules::{FileOperation, Judge, Moment, SHIMMED, Shims};
use crate::store::{Store, Stores, digest};
use crate::syntax::splice::quote_str;
use crate::syntax::{Host, MAX_LINE_BYTES, Scope};
use crate::system::places::{Places, absolute_variable};
use crate::system::{files, programs, signals};
use crate::world::{RealWorld, WorldExt};

const BLOCKED: u8 = 2;
const MAX_PAYLOAD: u64 = 4 * MAX_LINE_BYTES as u64;
/// The session of `doctor`'s sample events, which are answered and not logged.
pub const TRIAL_SESSION: &str = "reprieve-doctor";

pub fn run(told: Option<Client>) -> u8 {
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

fn fail(client: Option<Client>, cause: &str) -> u8 {
    warn_user!("{}", failure(client.map_or("hook", Client::name), cause));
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
pub fn last_call_marker(places: &Places, client: Client) -> PathBuf {
    places.home_store().join("seen").join(client.name())
}

fn answer(told: Option<Client>) -> Result<Option<Value>, String> {
    let mut input = Vec::with_capacity(4096);
    std::io::stdin()
        .lock()
        .take(MAX_PAYLOAD + 1)
        .read_to_end(&mut input)
        .map_err(|error| format!("its input cannot be read ({error})"))?;
    if input.len() as u64 > MAX_PAYLOAD {
        return Err(format!("its input is larger than {} MiB", MAX_PAYLOAD >> 20));
    }
    let envelope = Envelope::read(&input, told)?;
    drop(input);
    if !envelope.is_relevant() {
        return Ok(None);
    }
    let setting = Setting::new(Places::from_environment(), project(&envelope.base));
    if setting.config.limits.deadline_ms != Config::default().limits.deadline_ms {
        signals::set_alarm(setting.config.limits.deadline_ms);
    }
    let hook = Hook { session: envelope.session(), envelope: &envelope, setting: &setting };
    if !hook.is_trial() {
        files::touch(&last_call_marker(&setting.places, envelope.client));
    }
    let mut answer = match envelope.event(&setting.config, &setting.places.home)? {
        Event::Other => return Ok(None),
        Event::Shell(command, _) | Event::Typed(command, _) if command.contains('\0') => {
            return Err("the command holds a NUL byte".into());
        }
        Event::Shell(command, field) => hook.shell(&command, field),
        Event::Typed(text, field) => hook.typed(&text, &field),
        Event::Files(operations) => hook.files(&operations),
        Event::SessionStart => hook.session_start(),
        Event::Finished => return Ok(hook.finished()),
        Event::Stop => return Ok(hook.stop()),
    };
    if let Some(complaint) = setting.config.complaint().map(|complaint| printable(&complaint)) {
        warn_user!("{complaint}");
        match &mut answer.objection {
            Some(Objection::Ask(text) | Objection::Deny(text)) => *text += &format!("\n{complaint}"),
            None => answer.note = Some(answer.note.map_or(complaint.clone(), |note| format!("{note}\n{complaint}"))),
        }
    }
    Ok(envelope.reply(answer))
}

/// Outside a repository, a client's `cd` does not change which folder is the project.
fn project(cwd: &Path) -> PathBuf {
    let world = RealWorld::default();
    let project = world.project(cwd);
    let started_in = absolute_variable("CLAUDE_PROJECT_DIR")
        .filter(|start| cwd.starts_with(start) && !files::exists(&project.join(".git")));
    started_in.map_or(project, |start| world.project(&start))
}

struct Hook<'a> {
    envelope: &'a Envelope,
    setting: &'a Setting,
    session: Option<String>,
}

impl Hook<'_> {
    fn is_trial(&self) -> bool {
        self.session.as_deref() == Some(TRIAL_SESSION)
    }

    fn request(&self) -> Request<'_> {
        let request = Request::new(self.setting, &self.envelope.cwd, self.envelope.client.name());
        Request { session: self.session.clone(), is_trial: self.is_trial(), ..request }
    }

    fn vet(&self, request: Request, subject: &Subject, rewrite: impl FnOnce(&[u8]) -> Value) -> Answer {
        let can_ask = || self.envelope.client.can_ask(&self.envelope.payload, self.setting.config.ask_without_prompts);
        let (objection, passage) = match (Request { can_ask: &can_ask, ..request }).vet(subject) {
            Reply::Refuse(refusal, _) => {
                return Answer { objection: Some(Objection::Deny(refusal.message)), ..Answer::default() };
            }
            Reply::Ask(question, passage) => (Some(Objection::Ask(question)), passage),
            Reply::Run(passage) => (None, passage),
        };
        if passage.may_keep
            && let Some(marker) = self.marker("open", &self.envelope.call_id())
        {
            let _ = (
                std::fs::remove_file(&marker),
                marker.parent().map(files::private_folder),
                std::os::unix::fs::symlink(&passage.line.id, &marker),
            );
        }
        let Passage { rewritten: Some(command), finding, .. } = passage else {
            return Answer { objection, ..Answer::default() };
        };
        if self.envelope.name == "beforeShellExecution" {
            let message = format!(
                "reprieve cannot make this command undoable from this hook. Run it as: {}",
                command.to_str_lossy()
            );
            return Answer { objection: Some(Objection::Deny(message)), ..Answer::default() };
        }
        let note = finding.filter(|finding| finding.action == Action::Keep).map(|finding| {
            let reason = printable(&self.setting.masked(finding.reason.as_bytes()));
            format!("reprieve rewrote this command (rule {}). {reason} Whatever it destroys comes back with `reprieve undo`.", finding.rule)
        });
        Answer { objection, input: Some(rewrite(&command)), note }
    }

    fn with_field(&self, field: &str, text: &[u8]) -> Value {
        let mut input = self.envelope.input.clone();
        input[field] = if input[field].is_array() {
            json!(["bash", "-c", text.to_str_lossy()])
        } else {
            json!(text.to_str_lossy())
        };
        input
    }

    fn shell(&self, command: &str, field: &str) -> Answer {
        let is_remote = self.envelope.payload.get("tool_target_is_remote").is_some_and(|remote| remote == true);
        let adjust = |scope| Scope { host: if is_remote { Host::Remote } else { Host::Local }, ..scope };
        let named: Vec<_> = SHIMMED.into_iter().filter(|program| command.contains(program)).collect();
        let shims = if !named.is_empty() && self.has_shims(&named) { Shims::Preferred } else { Shims::Absent };
        self.vet(Request { shims, ..self.request() }, &Subject::Line(command.as_bytes(), &adjust), |text| {
            self.with_field(field, text)
        })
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
            format!("{} {}", self.envelope.tool, operations.iter().map(path).collect::<Vec<_>>().join(" "));
        self.vet(self.request(), &Subject::Files(operations, description.as_bytes()), |_| Value::Null)
    }

    /// A file in the home store that stands for this session, or for one call of it.
    fn marker(&self, folder: &str, call: &str) -> Option<PathBuf> {
        let name = digest(&[self.session.as_ref()?.as_bytes(), call.as_bytes()]);
        Some(self.setting.places.home_store().join(folder).join(name))
    }

    /// Notes what the call left in the files that were copied for it, so that undo can tell later work from that.
    fn finished(&self) -> Option<Value> {
        let marker = self.marker("open", &self.envelope.call_id())?;
        let id = std::fs::read_link(&marker).ok().filter(|_| std::fs::remove_file(&marker).is_ok())?;
        Stores::open(&self.setting.places, &self.envelope.cwd).line_ended(id.to_str()?);
        None
    }

    /// Whether a plain `rm` in this client's shell is sure to be our shim. Codex's login profile resets PATH.
    fn has_shims(&self, names: &[&str]) -> bool {
        let first_are_ours =
            || names.iter().all(|name| programs::first_on_path(name).is_some_and(|path| programs::is_ours(&path)));
        match self.envelope.client {
            Client::Claude => {
                self.marker("sessions", "").is_some_and(|marker| files::exists(&marker))
                    && self.setting.places.shims().join("rm").exists()
            }
            Client::Gemini | Client::Opencode => first_are_ours(),
            Client::Copilot => {
                first_are_ours() && !names.iter().any(|name| Path::new("/usr/local/bin").join(name).exists())
            }
            _ => false,
        }
    }

    /// Claude Code sources this file before each command of the session.
    fn put_shims_on_path(&self) -> Option<()> {
        let (file, marker) = (absolute_variable("CLAUDE_ENV_FILE")?, self.marker("sessions", "")?);
        let shims = links::ensure(&self.setting.places).ok()?.join("shims");
        files::append(&file, format!("export PATH={}:\"$PATH\"\n", quote_str(shims.to_str()?)).as_bytes()).ok()?;
        Store::home(&self.setting.places)
            .create()
            .and_then(|()| files::private_folder(marker.parent().unwrap_or(&marker)))
            .ok()?;
        files::append(&marker, b"").ok()
    }

    fn session_findings(&self, starting: bool) -> Option<String> {
        let Setting { places, config, project } = self.setting;
        let world = RealWorld::default();
        let findings = Judge::new(&world, config, places, project, Moment::Before).session(
            &self.envelope.cwd,
            self.envelope.client.project_settings(),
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
        if self.envelope.client == Client::Claude {
            self.put_shims_on_path();
        }
        Answer { note: self.session_findings(true), ..Answer::default() }
    }

    fn stop(&self) -> Option<Value> {
        // A second block in a row could keep the agent going for ever.
        let is_repeat = self.envelope.payload.get("stop_hook_active").is_some_and(|active| active == true);
        self.session_findings(false).filter(|_| !is_repeat).map(|reason| self.envelope.keep_going(&reason))
    }
}
