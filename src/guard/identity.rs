//! Which line a process belongs to. It is told by what the process was handed, and never guessed from other agents' lines.
//!
//! In order: the path of a rewritten call; a variable that the wrapper sets; and the open lines of the process's own
//! session. A process with none of these is a line of its own.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::Path;

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_core::programs::shells::ShellArgs;
use reprieve_core::programs::{self, Role};
use reprieve_core::report::mask;
use reprieve_core::rules::Permit;
use reprieve_core::syntax::Call;
use reprieve_core::words::among;
use reprieve_core::world::WorldExt;
use reprieve_host::process::{self, Process, TICK};
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, platform};
use reprieve_store::{Line, digest, id_from, is_id, new_id};

use crate::clients;
use crate::guard::links;
use crate::guard::session::{Channel, OPEN_VARIABLE, OWN, Session, Variables, text_of};
use crate::guard::ticket::Ticket;

pub const LINE_VARIABLE: &str = "REPRIEVE_LINE";
/// Holds the process id of the program that `reprieve run` started.
pub const RUN_VARIABLE: &str = "REPRIEVE_RUN";
/// Programs that run a part of someone else's line.
const CARRIERS: &str =
    "xargs find sudo doas env timeout nice time flock parallel git make reprieve";

pub struct Running {
    pub line: Line,
    /// By the clock that stamps files. What was born since is the line's own.
    pub began: Option<u64>,
    pub(super) ticket: Option<Ticket>,
}

fn session() -> i32 {
    reprieve_host::process::session_id()
}

/// The value of [`LINE_VARIABLE`]. It holds in one session only: an agent started from a line has lines of its own.
pub fn variable(line: &Line, began: Option<u64>, any_session: bool) -> OsString {
    let fields = format!(
        "{} {} {} ",
        line.id,
        began.unwrap_or_else(platform::latest_file_time),
        if any_session { -1 } else { session() }
    );
    OsString::from_vec([fields.as_bytes(), line.project.0.as_os_str().as_bytes()].concat())
}

fn shell_arguments(process: &Process) -> Option<(ShellArgs, Vec<Vec<u8>>)> {
    let mut arguments = process.arguments();
    let name = arguments
        .first()?
        .rsplit_str("/")
        .next()?
        .to_str()
        .ok()?
        .trim_start_matches('-');
    (programs::named(name).role == Role::Shell).then_some(())?;
    arguments.remove(0);
    Some((
        ShellArgs::parse(arguments.iter().map(|argument| &argument[..])),
        arguments,
    ))
}

/// The string that a `sh -c` process was given.
fn command_of(process: &Process) -> Option<Vec<u8>> {
    shell_arguments(process)
        .filter(|(options, _)| options.has(b'c'))
        .and_then(|(options, arguments)| arguments.into_iter().nth(options.operands))
}

pub fn is_interactive_shell(process: &Process) -> bool {
    shell_arguments(process)
        .is_some_and(|(options, arguments)| options.reads_stdin(arguments.len()))
}

/// The ancestors that can be part of one line: those in this process's session, below any shell that reads commands.
fn below_shell(lineage: &[Process]) -> impl Iterator<Item = &Process> {
    lineage.iter().take_while(|process| {
        process.session == lineage[0].session
            && (process.pid == lineage[0].pid || !is_interactive_shell(process))
    })
}

impl Running {
    pub fn inherited(places: &Places, cwd: &Path) -> Option<Self> {
        Self::handed(places, cwd, OWN, &|owner| owner == session())
    }

    fn handed(
        places: &Places,
        cwd: &Path,
        variables: Variables,
        is_own_session: &dyn Fn(i32) -> bool,
    ) -> Option<Self> {
        let value = variables(LINE_VARIABLE)?;
        let [id, began, owner, project] =
            value.as_bytes().splitn_str(4, " ").collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let id = id.to_str().ok().filter(|id| is_id(id))?;
        let owner = owner.to_str().ok()?.parse::<i32>().ok()?;
        (owner == -1 || is_own_session(owner)).then_some(())?;
        let ticket = Ticket::with_id(places, id);
        let own = || Line {
            id: id.into(),
            at: clock::now(),
            project: Path::new(OsStr::from_bytes(project)).into(),
            cwd: cwd.into(),
            client: "shell".into(),
            session: Session::handed(variables).map(|session| session.id),
            ..Line::default()
        };
        Some(Self {
            line: ticket
                .as_ref()
                .map_or_else(own, |ticket| ticket.line.clone()),
            began: began.to_str().ok()?.parse().ok(),
            ticket,
        })
    }

    /// The line of a hook that has just passed this very text on to the wrapper.
    pub fn seen_by_hook(places: &Places, text: &[u8]) -> Option<Self> {
        let lineage = std::cell::LazyCell::new(Process::lineage);
        let best = |offers: Vec<Offer>| {
            best_match(
                offers
                    .iter()
                    .flat_map(|offer| &offer.tickets)
                    .filter(|ticket| ticket.is_in(text)),
            )
            .cloned()
        };
        let has_hooks = || places.home_store().join("live").exists();
        let ticket = best(session_offers(places, OWN))
            .or_else(|| best(has_hooks().then(|| process_offers(places, &lineage))?))?;
        Some(Self {
            line: ticket.line.clone(),
            began: None,
            ticket: Some(ticket),
        })
    }

    /// The line that this process, making `call`, is part of.
    pub fn current(places: &Places, cwd: &Path, call: &Call, by_shim: bool) -> Self {
        let lineage = std::cell::LazyCell::new(Process::lineage);
        Self::opened_by_a_door(places, cwd, call, &lineage)
            .unwrap_or_else(|| Self::by_ancestry(places, &lineage, cwd, by_shim, OWN))
    }

    /// The same, if a hook or the wrapper has begun that line.
    pub fn opened_by_a_door(
        places: &Places,
        cwd: &Path,
        call: &Call,
        lineage: &impl std::ops::Deref<Target = Vec<Process>>,
    ) -> Option<Self> {
        links::line_arrived_through()
            .and_then(|id| Self::with_ticket(Ticket::with_id(places, &id)?, lineage))
            .or_else(|| Self::inherited(places, cwd))
            .or_else(|| Self::by_channel(places, lineage, call, OWN))
    }

    /// The same for a watched process. A daemon that has left its line's session still belongs to that line.
    pub fn of_watched(
        places: &Places,
        cwd: &Path,
        call: &Call,
        lineage: &[Process],
        variables: Variables,
    ) -> Self {
        Self::handed(places, cwd, variables, &|owner| {
            lineage.first().is_some_and(|own| own.session == owner)
        })
        .or_else(|| Self::by_channel(places, lineage, call, variables))
        .or_else(|| Self::handed(places, cwd, variables, &|_| true))
        .unwrap_or_else(|| Self::by_ancestry(places, lineage, cwd, true, variables))
    }

    fn by_channel(
        places: &Places,
        lineage: &[Process],
        call: &Call,
        variables: Variables,
    ) -> Option<Self> {
        let best = |offers: Vec<Offer>| {
            offers
                .into_iter()
                .filter_map(|offer| offer.proven(call, lineage))
                .max_by_key(|ticket| ticket.began)
        };
        Self::with_ticket(
            best(session_offers(places, variables))
                .or_else(|| best(process_offers(places, lineage)))?,
            lineage,
        )
    }

    /// `None` if the line was over before this one's shell started, as when its rewritten text is run again.
    fn with_ticket(ticket: Ticket, lineage: &[Process]) -> Option<Self> {
        let root = lineage
            .iter()
            .take_while(|process| process.started + TICK > ticket.began)
            .last();
        if root
            .zip(ticket.ended)
            .is_some_and(|(root, ended)| root.started > ended)
        {
            return None;
        }
        let began = ticket
            .line
            .at
            .max(root.map_or(0, |root| start_of(root) - 2 * TICK));
        Some(Self {
            line: ticket.line.clone(),
            began: Some(began),
            ticket: Some(ticket),
        })
    }

    pub fn permits(&self) -> Vec<Permit> {
        self.ticket
            .iter()
            .flat_map(|ticket| ticket.permits.clone())
            .collect()
    }

    /// Whether `text` is the line itself, and not something that a script in it runs.
    pub fn is_spelled_by(&self, text: &[u8]) -> bool {
        self.ticket
            .as_ref()
            .is_some_and(|ticket| ticket.is_in(text))
    }

    fn by_ancestry(
        places: &Places,
        lineage: &[Process],
        cwd: &Path,
        by_shim: bool,
        variables: Variables,
    ) -> Self {
        let own = processes_of_line(lineage, by_shim, variables);
        let root = own.last();
        let key = root.map_or_else(
            || reprieve_host::process::parent_id().to_string(),
            Process::key,
        );
        let hash = digest(&[key.as_bytes(), process::namespace().as_bytes()]);
        let id = u64::from_str_radix(&hash[..16], 16).map_or_else(|_| new_id(), id_from);
        // The line's shell may have left its project by now; whatever started that shell has not.
        let world = RealWorld::default();
        let has_ancestors = own.len() > 1;
        let starter = if has_ancestors {
            lineage.get(own.len())
        } else {
            None
        };
        let started_in = starter
            .and_then(Process::cwd)
            .filter(|parent| cwd.starts_with(parent) && world.repository(parent).is_some());
        let session = Session::handed(variables);
        let project = session.as_ref().map_or_else(
            || world.project(started_in.as_deref().unwrap_or(cwd)),
            |session| session.project.0.clone(),
        );
        let command = root
            .and_then(command_of)
            .map(|command| mask::command(&command))
            .unwrap_or_default();
        let line = Line {
            id,
            at: clock::now(),
            project: project.as_path().into(),
            cwd: cwd.into(),
            command,
            client: session
                .as_ref()
                .map_or("shell".into(), |session| session.client.clone()),
            session: sessions_in_reach(places, variables)
                .pop()
                .or(session.map(|session| session.id)),
            ..Line::default()
        };
        Self {
            line,
            began: match root {
                Some(root) if has_ancestors => {
                    Some(start_of(root) - if by_shim { TICK } else { 0 })
                }
                _ => None,
            },
            ticket: None,
        }
    }
}

/// The latest that a process can have started, by the wall clock.
pub(super) fn start_of(process: &Process) -> u64 {
    (clock::now() + process.started + TICK)
        .saturating_sub(platform::uptime())
        .max(2 * TICK)
}

/// The open lines on a channel that this process can name.
struct Offer {
    tickets: Vec<Ticket>,
    /// The process is known to belong to one of them.
    is_certain: bool,
}

impl Offer {
    fn proven(mut self, call: &Call, lineage: &[Process]) -> Option<Ticket> {
        let own = below_shell(lineage).last();
        // A job left over from an earlier line is older than this one.
        let may_be = |ticket: &Ticket| {
            let has_one_session =
                clients::named(&ticket.line.client).is_none_or(|client| client.has_one_session);
            self.is_certain
                || has_one_session && own.is_some_and(|own| own.started + TICK > ticket.began)
        };
        if let [only] = &self.tickets[..]
            && may_be(only)
        {
            return self.tickets.pop();
        }
        // Among one client's lines, the shell's own command string tells. A shell that has become its last command has lost that.
        let commands: Vec<_> = lineage
            .iter()
            .filter_map(|process| Some((process, command_of(process)?)))
            .collect();
        // Whatever started the client is older than the line, and may hold any words, such as a prompt's.
        let is_run_here = |ticket: &Ticket| {
            commands.iter().any(|(shell, command)| {
                shell.started + TICK > ticket.began && ticket.is_in(command)
            })
        };
        let is_listed = |ticket: &Ticket| {
            ticket.lists(call) == Some(true)
                && call
                    .cwd
                    .known()
                    .is_some_and(|cwd| cwd.starts_with(&ticket.line.project.0))
        };
        let run_here = best_match(self.tickets.iter().filter(|ticket| is_run_here(ticket)));
        run_here
            .or_else(|| self.tickets.iter().rfind(|ticket| is_listed(ticket)))
            .cloned()
    }
}

/// A short line may be a part of a longer one's text.
fn best_match<'t>(found: impl Iterator<Item = &'t Ticket>) -> Option<&'t Ticket> {
    found.max_by_key(|ticket| (ticket.text_length(), ticket.began))
}

fn tickets(places: &Places, ids: &[String]) -> Vec<Ticket> {
    ids.iter()
        .filter_map(|id| Ticket::with_id(places, id))
        .collect()
}

/// The clients' sessions that this process has inherited, as far as a hook has seen them.
pub fn sessions_in_reach(places: &Places, variables: Variables) -> Vec<String> {
    let named = clients::ALL
        .iter()
        .flat_map(|client| client.session_variables)
        .filter_map(|name| text_of(variables, name));
    named
        .filter(|id| Channel::of_session(id).folder(places).exists())
        .collect()
}

fn session_offers(places: &Places, variables: Variables) -> Vec<Offer> {
    let handed = text_of(variables, OPEN_VARIABLE)
        .map(|ids| ids.split_whitespace().map(String::from).collect::<Vec<_>>());
    let call_ids: Vec<_> = clients::ALL
        .iter()
        .filter_map(|client| text_of(variables, client.call_variable?))
        .collect();
    let inherited = Session::handed(variables).map(|session| session.id);
    let others = sessions_in_reach(places, variables)
        .into_iter()
        .chain(inherited.clone())
        .filter(|id| handed.is_none() || Some(id) != inherited.as_ref());
    let offer = |id: String| {
        let open = tickets(places, &Channel::of_session(&id).lines(places)?);
        let named: Vec<_> = open
            .iter()
            .filter(|ticket| ticket.names.iter().any(|name| call_ids.contains(name)))
            .cloned()
            .collect();
        Some(if named.is_empty() {
            Offer {
                tickets: open,
                is_certain: false,
            }
        } else {
            Offer {
                tickets: named,
                is_certain: true,
            }
        })
    };
    let offers: Vec<_> = others.filter_map(offer).collect();
    offers
        .into_iter()
        .chain(handed.map(|ids| Offer {
            tickets: tickets(places, &ids),
            is_certain: true,
        }))
        .collect()
}

fn process_offers(places: &Places, lineage: &[Process]) -> Vec<Offer> {
    let open = lineage
        .iter()
        .skip(1)
        .find_map(|process| Channel::of_process(process).lines(places));
    open.map(|ids| Offer {
        tickets: tickets(places, &ids),
        is_certain: false,
    })
    .into_iter()
    .collect()
}

fn nearest_ancestors() -> impl Iterator<Item = Process> {
    Process::with_id(reprieve_host::process::parent_id())
        .into_iter()
        .flat_map(Process::and_ancestors)
        .take(4)
}

/// The client that started this hook, behind any shell.
pub fn client_process() -> Option<Process> {
    nearest_ancestors().find(|process| programs::named(&process.name).role != Role::Shell)
}

/// The shell that has asked for a line to be vetted, behind any subshell.
pub fn shell_process() -> Option<Process> {
    nearest_ancestors().find(|process| !process.is_fork)
}

/// The wrapper's line that this process descends from, however far.
pub fn enclosing_line() -> Option<String> {
    Some(
        std::env::var_os(LINE_VARIABLE)?
            .to_string_lossy()
            .split(' ')
            .next()?
            .to_owned(),
    )
    .filter(|id| is_id(id))
}

/// The start of `lineage`, as far as it belongs to one line.
fn processes_of_line<'l>(
    lineage: &'l [Process],
    by_shim: bool,
    variables: Variables,
) -> &'l [Process] {
    let is_line_part =
        |process: &Process| among(&process.name, CARRIERS) || command_of(process).is_some();
    let fence = text_of(variables, RUN_VARIABLE).and_then(|pid| {
        lineage
            .iter()
            .position(|process| process.pid.to_string() == pid)
    });
    let in_session = below_shell(lineage).count();
    let chain = 1 + lineage
        .iter()
        .skip(1)
        .take_while(|process| is_line_part(process))
        .count();
    let count = match fence {
        // What `reprieve run` started is one line if it is a script, and has many if it is an agent.
        Some(fence) => in_session.min(
            fence
                + usize::from(
                    is_line_part(&lineage[fence]) || shell_arguments(&lineage[fence]).is_some(),
                ),
        ),
        // Clients start each line in a session of its own.
        None if by_shim => in_session,
        None => chain.min(in_session),
    };
    &lineage[..count.max(1).min(lineage.len())]
}
