//! Vetting one command of a running shell. Every verdict becomes text, so `$?`, `&&` and the prompt behave as usual.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_core::report::text::printable;
use reprieve_core::rules::{Finding, Spelling};
use reprieve_core::syntax::Host;
use reprieve_core::syntax::ast::Span;
use reprieve_core::syntax::parse::parse;
use reprieve_core::syntax::splice::{self, Edit};
use reprieve_core::walk::Scope;
use reprieve_host::detached;
use reprieve_host::places::absolute_variable;
use reprieve_host::process::Process;
use reprieve_store::{Decider, Line, Outcome, Stores};

use super::{context_at, logical_folder, syntax_error};
use crate::guard::begin::{Reply, Request, Subject, Tracer};
use crate::guard::identity::{self, LINE_VARIABLE};
use crate::guard::session::Channel;
use crate::guard::{Context, REFUSED, Refusal, catching, end, failure, links, shims};
use crate::report::warn_user;

pub struct Shell {
    /// Such as `bash`.
    pub name: String,
    pub context: Context,
    pub cwd: PathBuf,
    pub installation: Option<PathBuf>,
    /// For a shell with no hook, which cannot be given a variable for each line: its session.
    pub unhooked: Option<String>,
    pub is_endless: bool,
    /// A shell that the line starts would read the following lines, with nobody to vet them.
    pub wraps_shells: bool,
    /// The text as typed, if parts of it are hidden from the engine.
    pub typed: Option<Vec<u8>>,
    pub shimmed: Vec<&'static str>,
}

pub struct Vetted {
    pub text: Vec<u8>,
    pub line: Option<Line>,
    pub refusal: Option<String>,
    /// It runs `read` on the terminal.
    pub reads_a_line: bool,
    /// It has an end to report.
    pub is_open: bool,
    pub gap: Option<String>,
}

impl Shell {
    /// For a child of the shell itself, which shares its directory and its PATH.
    pub(super) fn of_parent(name: &str, text: &[u8]) -> Self {
        let cwd = logical_folder();
        let context = context_at(
            Places {
                tmpdir: absolute_variable("TMPDIR"),
                ..links::caller_places()
            },
            &cwd,
        );
        let mut shimmed = shims::on_path(&context.places, text);
        // The shell's declarations say which of these names are functions.
        shimmed.retain(|name| !text.contains_str(format!(": function {name}")));
        Self {
            name: name.into(),
            context,
            cwd,
            installation: links::arrived_through(),
            shimmed,
            unhooked: None,
            is_endless: false,
            wraps_shells: false,
            typed: None,
        }
    }

    /// A command that prints the refusal and fails with 126.
    pub(super) fn refusing(&self, refusal: &Refusal, host: Host) -> Vec<u8> {
        let message = quote(refusal.message.replace('\n', " ").as_bytes());
        let spelling = self.installation.as_deref().map_or_else(
            || Spelling::direct(&self.context.places.executable),
            Spelling::linked,
        );
        match &refusal.id {
            _ if host == Host::Remote => [
                &b"sh -c 'printf \"%s\\n\" \"$0\" >&2; exit 126' "[..],
                &message,
            ]
            .concat(),
            Some(id) => spelling.reprieve(&format!("refuse {id}")),
            None => [spelling.reprieve("refuse -- "), message].concat(),
        }
    }

    pub fn vet(&self, text: &[u8], adjust: &dyn Fn(Scope) -> Scope) -> Vetted {
        let sound = syntax_error::sound_length(text, &self.name).unwrap_or(text.len());
        let mut vetted = self.vet_sound(&text[..sound], adjust);
        if sound < text.len() {
            if !vetted.text.is_empty() && !vetted.text.ends_with(b"\n") {
                vetted.text.push(b'\n');
            }
            vetted.text.extend(&text[sound..]);
        }
        vetted
    }

    fn vet_sound(&self, text: &[u8], adjust: &dyn Fn(Scope) -> Scope) -> Vetted {
        let host = adjust(Scope::default()).host;
        let mut refused: Option<(Vec<u8>, String)> = None;
        let mut text = text.to_vec();
        // What is left of the line once the offending commands are out of it still has to be vetted.
        for attempt in 0..3 {
            let request = self.request();
            let reply = catching(|| request.begin(&Subject::Line(&text, adjust)));
            let (refusal, offenders) = match reply {
                Ok(Reply::Run(allowed) | Reply::Ask(_, allowed)) => {
                    let reads_a_line = allowed
                        .calls
                        .iter()
                        .any(|(call, _)| call.program() == "read" && call.stdin.is_none());
                    return Vetted {
                        reads_a_line,
                        is_open: allowed.is_open,
                        gap: allowed.gap,
                        text: allowed.rewritten.unwrap_or(text),
                        line: Some(allowed.line),
                        refusal: refused.map(|(_, message)| message),
                    };
                }
                Ok(Reply::Refuse(refusal, offenders)) => (refusal, offenders),
                Err(cause) => (Refusal::plain(failure("shell", &cause)), Vec::new()),
            };
            let stand_in = self.refusing(&refusal, host);
            let spliced = if attempt < 2 {
                with_stand_in(&text, offenders, &stand_in)
            } else {
                None
            };
            refused = Some((stand_in, refusal.message));
            match spliced {
                Some(edited) => text = edited,
                None => break,
            }
        }
        let (text, message) = refused.unwrap_or_default();
        Vetted {
            text,
            line: None,
            refusal: Some(message),
            reads_a_line: false,
            is_open: false,
            gap: None,
        }
    }

    fn request(&self) -> Request<'_> {
        let mut request = Request::new(&self.context, &self.cwd, "shell");
        request.shell.shimmed = self.shimmed.clone();
        request.shell.installation = self.installation.clone();
        request.door.wraps_shells = self.wraps_shells;
        request.part.command = self.typed.clone();
        request.life.is_endless = self.is_endless;
        request.shell.shares_environment = self.unhooked.is_none();
        request.shell.tracer = if self.unhooked.is_some()
            || std::env::var_os(reprieve_trace::wire::VARIABLE).is_some()
        {
            Tracer::Shell
        } else {
            Tracer::Absent
        };
        if let Some(session) = &self.unhooked {
            request.session = Some(session.clone());
            request.call.channels = vec![Channel::of_session(session)];
            request.shell.is_handed_down = false;
            request.life.owner = &Process::own;
        }
        request
    }
}

/// Quotes without a backslash, which bash's `eval` misreads while the user has a quote open.
pub(super) fn quote(text: &[u8]) -> Vec<u8> {
    [b"'", &text.replace("'", r#"'"'"'"#)[..], b"'"].concat()
}

pub(super) fn export(vetted: &Vetted) -> Vec<u8> {
    let value = vetted
        .line
        .as_ref()
        .map(|line| identity::variable(line, None, false))
        .unwrap_or_default();
    vetted.gap.iter().for_each(|gap| warn_user!("\r{gap}"));
    let open = if vetted.is_open { "1" } else { "" };
    [
        format!("__reprieve_open={open}; export {LINE_VARIABLE}=").as_bytes(),
        &quote(value.as_bytes()),
    ]
    .concat()
}

/// Stands in for a refused command: prints the refusal that an entry logs, or else the message given.
pub fn refuse(id_or_message: &str) -> u8 {
    let entry =
        Stores::open(&links::caller_places(), Path::new(&logical_folder())).read(id_or_message);
    let logged = entry
        .ok()
        .flatten()
        .and_then(|entry| entry.decisions.into_iter().next_back())
        .map(|decision| {
            let action = if decision.outcome == Outcome::Ask {
                reprieve_core::rule::Level::Ask
            } else {
                reprieve_core::rule::Level::Block
            };
            let finding = Finding {
                rule: decision.rules.first().cloned().unwrap_or_default(),
                action,
                reason: decision.reason,
                alternative: decision.alternative,
            };
            crate::report::refusal(
                &finding,
                (decision.by != Decider::GuardFailure).then_some(id_or_message),
            )
        });
    warn_user!("{}", logged.unwrap_or_else(|| printable(id_or_message)));
    REFUSED
}

/// Ends a line: the one named, once the process named has exited, or else the shell's last.
pub fn ended(args: &[OsString]) -> u8 {
    args.get(1)
        .and_then(|pid| pid.to_str()?.parse().ok())
        .into_iter()
        .for_each(detached::wait_for_exit);
    if let Some(id) = args
        .first()
        .map(|id| id.to_string_lossy().into_owned())
        .or_else(identity::enclosing_line)
    {
        let context = context_at(links::caller_places(), &logical_folder());
        end::end(&context, &id)
            .into_iter()
            .for_each(|note| warn_user!("{note}"));
    }
    0
}

/// `text` with each offending command replaced. `None` if they cannot be located, or the result does not parse.
fn with_stand_in(
    text: &[u8],
    mut offenders: Vec<(Span, Vec<Span>)>,
    stand_in: &[u8],
) -> Option<Vec<u8>> {
    offenders.sort_by_key(|(span, _)| (span.start, std::cmp::Reverse(span.end)));
    offenders.dedup_by(|inner, outer| inner.0.end <= outer.0.end);
    if offenders.is_empty() || offenders.iter().any(|(span, _)| span.is_empty()) {
        return None;
    }
    // A here-document's operator stays, or its body would be read as commands.
    let edit = |(span, documents): (Span, Vec<Span>)| {
        let operators = documents.into_iter().map(|operator| &text[operator]);
        let words: Vec<_> = [stand_in].into_iter().chain(operators).collect();
        Edit {
            span,
            text: words.join(&b' '),
        }
    };
    let (edited, _) = splice::apply(text, offenders.into_iter().map(edit).collect())?;
    parse(&edited).is_ok().then_some(edited)
}
