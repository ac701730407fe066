//! The event before a call: having it vetted, and putting the verdict in the client's terms.

use super::Hook;
use crate::clients::replace_command;
use reprieve_core::rules::ToolCall;
use std::cell::LazyCell;
use std::path::Path;

use bstr::ByteSlice;
use reprieve_core::report::text::printable;
use reprieve_core::rule::Level;
use reprieve_core::rules::FileOperation;
use reprieve_core::syntax::Host;
use reprieve_core::walk::Scope;
use serde_json::Value;

use crate::clients::{Answer, DenyRules, Event, Objection, Shims};
use crate::guard::begin::Door;
use crate::guard::begin::{Allowed, Reply, Request, Subject, Tracer};
use crate::guard::{Context, shims};

fn changed(input: &Value, pointer: &str, command: &[u8]) -> Value {
    let mut input = input.clone();
    replace_command(&mut input, pointer, &command.to_str_lossy());
    input
}

impl Hook<'_> {
    pub(super) fn before(&self) -> Result<Answer, String> {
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
            calls,
            ..
        } = allowed;
        // The hook is about to exit, and to free a long line's calls one by one would take a tenth of its time.
        std::mem::forget(calls);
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
        let is_remote = self.payload.is_remote();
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
                request.shell.marks_start = self.payload.reads_session_file();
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
}
