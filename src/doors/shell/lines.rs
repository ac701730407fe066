//! Vetting one command of a running shell. Every verdict becomes text, so `$?`, `&&` and the prompt behave as usual.

use std::fs::File;
use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_core::report::text::printable;
use reprieve_core::rules::{Finding, Spelling};
use reprieve_core::syntax::Host;
use reprieve_core::syntax::parse::{
    awaited_delimiter, complete_length, parse, with_comments_escaped,
};
use reprieve_core::syntax::splice::{self, Edit};
use reprieve_core::walk::{Dialect, Scope};
use reprieve_host::detached;
use reprieve_host::places::absolute_variable;
use reprieve_host::process::Process;
use reprieve_store::{Decider, Line, Outcome, Stores};

use super::{context_at, exported, logical_folder};
use crate::doors::shell::OsString;
use crate::guard::begin::{Reply, Request, Subject};
use crate::guard::identity::{self, LINE_VARIABLE};
use crate::guard::session::Channel;
use crate::guard::{Context, REFUSED, Refusal, catching, end, failure, links, shims};
use crate::report::{say, warn_user};

pub struct Shell {
    pub context: Context,
    pub cwd: PathBuf,
    pub installation: Option<PathBuf>,
    /// For a shell with no hook, which cannot be given a variable for each line: its session.
    pub unhooked: Option<String>,
    pub is_endless: bool,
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
    fn of_parent(text: &[u8]) -> Self {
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
            context,
            cwd,
            installation: links::arrived_through(),
            shimmed,
            unhooked: None,
            is_endless: false,
        }
    }

    /// A command that prints the refusal and fails with 126.
    fn refusing(&self, refusal: &Refusal, host: Host) -> Vec<u8> {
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
        let host = adjust(Scope::default()).host;
        let mut refused: Option<(Vec<u8>, String)> = None;
        let mut text = text.to_vec();
        // What is left of the line once the offending commands are out of it still has to be vetted.
        for attempt in 0..3 {
            let mut request = Request {
                shimmed: self.shimmed.clone(),
                installation: self.installation.clone(),
                wraps_shells: false,
                is_endless: self.is_endless,
                ..Request::new(&self.context, &self.cwd, "shell")
            };
            if let Some(session) = &self.unhooked {
                (request.session, request.channels, request.is_handed_down) = (
                    Some(session.clone()),
                    vec![Channel::of_session(session)],
                    false,
                );
                request.owner = &Process::own;
            }
            let reply = catching(|| request.begin(&Subject::Line(&text, adjust)));
            let (refusal, mut offenders) = match reply {
                Ok(Reply::Run(allowed) | Reply::Ask(_, allowed)) => {
                    let reads_a_line = allowed
                        .calls
                        .iter()
                        .any(|call| call.program() == "read" && call.stdin.is_none());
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
            offenders.sort_by_key(|(span, _)| (span.start, std::cmp::Reverse(span.end)));
            offenders.dedup_by(|inner, outer| inner.0.end <= outer.0.end);
            // A here-document's operator stays, or its body would be read as commands.
            let edit = |(span, documents): &(_, Vec<_>)| {
                let operators = documents
                    .iter()
                    .map(|operator: &std::ops::Range<usize>| text[operator.clone()].to_vec());
                Edit {
                    span: std::ops::Range::clone(span),
                    text: [stand_in.clone()]
                        .into_iter()
                        .chain(operators)
                        .collect::<Vec<_>>()
                        .join(&b' '),
                }
            };
            let is_located = attempt < 2
                && !offenders.is_empty()
                && offenders.iter().all(|(span, _)| !span.is_empty());
            let spliced = is_located
                .then(|| splice::apply(&text, offenders.iter().map(edit).collect()))
                .flatten()
                .filter(|(edited, _)| parse(edited).is_ok());
            refused = Some((stand_in, refusal.message));
            match spliced {
                Some((edited, _)) => text = edited,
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
}

/// Quotes without a backslash, which bash's `eval` misreads while the user has a quote open.
fn quote(text: &[u8]) -> Vec<u8> {
    [b"'", &text.replace("'", r#"'"'"'"#)[..], b"'"].concat()
}

fn export(vetted: &Vetted) -> Vec<u8> {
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

fn complain(session: &Shell) {
    session
        .context
        .config
        .complaint()
        .into_iter()
        .for_each(|complaint| warn_user!("{}", printable(&complaint)));
}

/// For the line-editor hooks. Stdin has the shell's declarations, the construct's earlier lines and the edit buffer,
/// parted by `\x01`; stdout gets the assignments that tell the hook what to do.
pub fn vet_typed(shell: &str) -> u8 {
    let mut input = Vec::new();
    let _ = std::io::stdin().read_to_end(&mut input);
    let [declarations, earlier, buffer] = input.splitn_str(3, "\x01").collect::<Vec<_>>()[..]
    else {
        return 2;
    };
    let typed = [earlier, buffer].concat();
    // At zsh's prompt, `#` is by default a word like any other.
    let has_comments = shell != "zsh" || declarations.contains_str("setopt interactivecomments");
    let all = if has_comments {
        typed.clone()
    } else {
        with_comments_escaped(&typed)
    };
    // A pasted buffer may hold whole commands, which run at once, before one that is still open.
    let (whole, open) = all.split_at(complete_length(&all));
    let mut reply = [b"__reprieve_lines=", &quote(open)[..]].concat();
    if !whole.trim_ascii().is_empty() {
        let session = Shell {
            is_endless: shell == "late",
            ..Shell::of_parent(&[declarations, whole].concat())
        };
        complain(&session);
        let dialect = Dialect::of(if shell == "late" { "bash" } else { shell });
        let vetted = session.vet(whole, &|scope| Scope {
            dialect,
            declarations: declarations.to_vec(),
            ..exported(whole, scope)
        });
        if shell == "late" {
            let unusual_key = || {
                "reprieve blocked this command: it was not entered with Enter, so it could not be made undoable. Enter it again.".into()
            };
            vetted
                .refusal
                .or_else(|| (vetted.text != whole).then(unusual_key))
                .into_iter()
                .for_each(|message| say!("{message}"));
            return 0;
        }
        let replaced = [
            vetted.text.strip_suffix(b"\n").unwrap_or(&vetted.text),
            b"\n",
            open,
        ]
        .concat();
        let replaced = if vetted.text == whole {
            &typed
        } else {
            &replaced
        };
        let replaced = &replaced[..replaced.len() - 1];
        let (then, text) = replaced
            .strip_prefix(earlier)
            .map_or(("replay", replaced), |text| ("accept", text));
        reply.extend(
            [
                format!(" __reprieve_then={then} __reprieve_text=").as_bytes(),
                &quote(text),
                b"; ",
                &export(&vetted),
            ]
            .concat(),
        );
    }
    u8::from(shell != "late" && std::io::stdout().write_all(&reply).is_err())
}

/// For piped input: reads one command, a byte at a time so that what follows stays in the pipe, and prints it vetted.
pub fn next(shell: &str, declarations: &[u8]) -> u8 {
    ended(&[]);
    let Ok(mut stdin) = std::io::stdin()
        .as_fd()
        .try_clone_to_owned()
        .map(File::from)
    else {
        return 1;
    };
    let (mut text, mut byte, mut line_start, mut delimiter) = (Vec::new(), [0], 0, None::<Vec<u8>>);
    while stdin.read_exact(&mut byte).is_ok() {
        text.extend(byte.iter().filter(|byte| **byte != 0));
        // Inside a here-document, parsing again at every line would take quadratic time.
        if byte != *b"\n"
            || delimiter.as_ref().is_some_and(|delimiter| {
                !text[std::mem::replace(&mut line_start, text.len())..].contains_str(delimiter)
            })
        {
            continue;
        }
        if complete_length(&text) < text.len() {
            (delimiter, line_start) = (awaited_delimiter(&text), text.len());
        } else if parse(&text).is_ok_and(|script| script.is_empty()) {
            text.clear();
        } else {
            break;
        }
    }
    if text.is_empty() {
        return 1;
    }
    let vetted = Shell::of_parent(&[declarations, &text].concat()).vet(&text, &|scope| Scope {
        dialect: Dialect::of(shell),
        declarations: declarations.to_vec(),
        ..exported(&text, scope)
    });
    // A shell stops at a syntax error, and `eval` does not.
    let command = match parse(&text).is_err() && shell != "zsh" {
        true => [b"eval ", &quote(&vetted.text)[..], b"; __reprieve_status=$?; case $__reprieve_status in 2|126) exit $__reprieve_status;; esac; __reprieve_return $__reprieve_status"].concat(),
        false => vetted.text.clone(),
    };
    let resumed = [
        &export(&vetted)[..],
        b"; __reprieve_return \"$__reprieve_status\" && :\n",
        &command,
    ]
    .concat();
    u8::from(std::io::stdout().write_all(&resumed).is_err())
}

/// Stands in for a refused command: prints the refusal that an entry logs, or else the message given.
pub fn refuse(id_or_message: &str) -> u8 {
    let entry =
        Stores::open(&links::caller_places(), Path::new(&logical_folder())).entry(id_or_message);
    let logged = entry
        .ok()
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
