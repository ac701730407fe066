//! How the second moment learns which command line it belongs to, with no flag in the rewritten text.
//!
//! In order: a variable that the wrapper sets; a ticket from the hook that fits one of our ancestors; and failing
//! both, the ancestor that looks like the line's own shell.

use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::record::Line;
use super::ticket::Ticket;
use super::{digest, id_from, is_id};
use crate::report::mask;
use crate::rules::{Permit, among};
use crate::syntax::{SHELLS, ShellArgs, Text};
use crate::system::places::Places;
use crate::system::process::{self, Process, TICK};
use crate::system::{clock, platform};
use crate::world::{RealWorld, WorldExt};

pub const LINE_VARIABLE: &str = "REPRIEVE_LINE";
/// Holds the process id of the program that `reprieve run` started.
pub const RUN_VARIABLE: &str = "REPRIEVE_RUN";
/// Programs that run a part of someone else's line.
const CARRIERS: &str = "xargs find sudo doas env timeout nice time flock parallel git make reprieve";
/// A ticket that is matched only by a program's name may be left over from a line that never ran.
const LOOSE_MATCH_WINDOW: u64 = 10 * clock::MINUTE;

pub struct Running {
    pub line: Line,
    /// By the clock that stamps files. What was born since is the line's own.
    pub began: Option<u64>,
    pub ticket: Option<Ticket>,
    /// The calls that a person approved, if it is certain that this is the command they saw.
    pub permits: Vec<Permit>,
}

fn session() -> i32 {
    nix::unistd::getsid(None).map_or(0, nix::unistd::Pid::as_raw)
}

/// The value of [`LINE_VARIABLE`]. It holds in one session only: an agent started from a line has lines of its own.
pub fn variable(line: &Line, began: Option<u64>, any_session: bool) -> OsString {
    let fields = format!(
        "{} {} {} ",
        line.id,
        began.unwrap_or_else(platform::file_clock),
        if any_session { -1 } else { session() }
    );
    OsString::from_vec([fields.as_bytes(), line.project.0.as_os_str().as_bytes()].concat())
}

fn shell_arguments(process: &Process) -> Option<(ShellArgs, Vec<Vec<u8>>)> {
    let mut arguments = process.arguments();
    let name = arguments.first()?.rsplit_str("/").next()?.to_str().ok()?.trim_start_matches('-');
    SHELLS.contains(&name).then_some(())?;
    arguments.remove(0);
    Some((ShellArgs::parse(arguments.iter().map(|argument| &argument[..])), arguments))
}

/// The string that a `sh -c` process was given.
fn command_of(process: &Process) -> Option<Vec<u8>> {
    shell_arguments(process)
        .filter(|(options, _)| options.has(b'c'))
        .and_then(|(options, arguments)| arguments.into_iter().nth(options.operands))
}

fn is_interactive_shell(process: &Process) -> bool {
    shell_arguments(process).is_some_and(|(options, arguments)| options.reads_stdin(arguments.len()))
}

impl Running {
    pub fn inherited(places: &Places, cwd: &Path) -> Option<Self> {
        let value = std::env::var_os(LINE_VARIABLE)?;
        let [id, began, owner, project] = value.as_bytes().splitn_str(4, " ").collect::<Vec<_>>()[..] else {
            return None;
        };
        let (id, owner) = (id.to_str().ok().filter(|id| is_id(id))?, owner.to_str().ok()?.parse::<i32>().ok()?);
        (owner == -1 || owner == session()).then_some(())?;
        let ticket = Ticket::with_id(places, id);
        let own = || Line {
            id: id.into(),
            at: clock::now(),
            project: Path::new(OsStr::from_bytes(project)).into(),
            cwd: cwd.into(),
            client: "shell".into(),
            ..Line::default()
        };
        let permits = ticket.iter().flat_map(|ticket| ticket.permits.clone()).collect();
        Some(Self {
            line: ticket.as_ref().map_or_else(own, |ticket| ticket.line.clone()),
            began: began.to_str().ok()?.parse().ok(),
            ticket,
            permits,
        })
    }

    /// The line of a hook that has just passed this very text on to the wrapper.
    pub fn seen_by_hook(places: &Places, cwd: &Path, text: &[u8]) -> Option<Self> {
        const LATEST: usize = 8;
        let is_waiting = |ticket: &Ticket| {
            ticket.line.client != "shell"
                && ticket.line.cwd.0 == cwd
                && ticket.is_in(text)
                && ticket.claimant().is_none()
        };
        let ticket = Ticket::recent(places).take(LATEST).find(is_waiting)?;
        ticket.claim(&claim_of(&Process::with_id(std::process::id() as i32)?));
        Some(Self { line: ticket.line.clone(), began: None, permits: ticket.permits.clone(), ticket: Some(ticket) })
    }

    /// The line that this process, running `program`, is part of.
    pub fn current(places: &Places, cwd: &Path, program: &str, args: &[Text], by_shim: bool) -> Self {
        Self::inherited(places, cwd).unwrap_or_else(|| {
            let lineage = Process::lineage();
            Self::ticketed(places, &lineage, program, args).unwrap_or_else(|| Self::by_ancestry(&lineage, cwd, by_shim))
        })
    }

    fn ticketed(places: &Places, lineage: &[Process], program: &str, args: &[Text]) -> Option<Self> {
        let commands = std::cell::LazyCell::new(|| lineage.iter().map(command_of).collect::<Vec<_>>());
        let mut best: Option<(u8, Ticket, String, &Process)> = None;
        for ticket in Ticket::recent(places) {
            // The line's processes are those that started after the ticket was issued.
            let inside = lineage
                .iter()
                .take_while(|process| {
                    process.started + TICK > ticket.uptime && !ticket.outside.contains(&process.key())
                })
                .count();
            let Some(root) = lineage[..inside].last() else { continue };
            let open_shell = lineage.get(inside).filter(|parent| is_interactive_shell(parent));
            let claimant = claim_of(open_shell.unwrap_or(root));
            let claimed = ticket.claimant();
            if claimed.as_ref().is_some_and(|claimed| *claimed != claimant) {
                continue;
            }
            let is_prompt = root.started.saturating_sub(ticket.uptime) < LOOSE_MATCH_WINDOW;
            // A shell that runs the last command of its string becomes that command, and the string is gone.
            let is_direct = commands[inside - 1].is_none()
                && lineage[1..inside]
                    .iter()
                    .all(|process| among(&process.name, CARRIERS) || is_interactive_shell(process));
            let score = match ticket.lists(program, args) {
                _ if claimed.is_some() && open_shell.is_none() => 5,
                _ if commands[..inside].iter().flatten().any(|command| ticket.is_in(command)) => 4,
                Some(true) if is_direct || open_shell.is_some() => 3,
                Some(false) if is_prompt && (is_direct || open_shell.is_some()) => 2,
                Some(_) if is_prompt || claimed.is_some() => 1,
                _ => continue,
            };
            if best.as_ref().is_none_or(|(best, ..)| score > *best) {
                best = Some((score, ticket, claimant, root));
            }
            if score >= 4 {
                break;
            }
        }
        let (score, ticket, claimant, root) = best?;
        ticket.claim(&claimant);
        let permits = if score >= 2 { ticket.permits.clone() } else { Vec::new() };
        Some(Self {
            line: ticket.line.clone(),
            began: Some(ticket.line.at.max(start_of(root) - 2 * TICK)),
            ticket: Some(ticket),
            permits,
        })
    }

    fn by_ancestry(lineage: &[Process], cwd: &Path, by_shim: bool) -> Self {
        let is_line_part = |process: &Process| among(&process.name, CARRIERS) || command_of(process).is_some();
        let fence = std::env::var(RUN_VARIABLE)
            .ok()
            .and_then(|pid| lineage.iter().position(|process| process.pid.to_string() == pid));
        let in_session = lineage
            .iter()
            .take_while(|process| {
                process.session == lineage[0].session
                    && !(process.pid != lineage[0].pid && is_interactive_shell(process))
            })
            .count();
        let chain = 1 + lineage.iter().skip(1).take_while(|process| is_line_part(process)).count();
        let count = match fence {
            // What `reprieve run` started is one line if it is a script, and has many if it is an agent.
            Some(fence) => in_session
                .min(fence + usize::from(is_line_part(&lineage[fence]) || shell_arguments(&lineage[fence]).is_some())),
            // Clients start each line in a session of its own.
            None if by_shim => in_session,
            None => chain.min(in_session),
        };
        let own = &lineage[..count.max(1).min(lineage.len())];
        let root = own.last();
        let key = root.map_or_else(|| nix::unistd::getppid().to_string(), Process::key);
        let id = id_from(
            u64::from_str_radix(&digest(&[key.as_bytes(), process::namespace().as_bytes()])[..16], 16)
                .unwrap_or_default(),
        );
        // The line's shell may have left its project by now; whatever started that shell has not.
        let world = RealWorld::default();
        let started_in = lineage
            .get(own.len())
            .filter(|_| own.len() > 1)
            .and_then(Process::cwd)
            .filter(|parent| cwd.starts_with(parent) && world.repository(parent).is_some());
        let project: PathBuf = world.project(started_in.as_deref().unwrap_or(cwd));
        let command = root.and_then(command_of).map(|command| mask::command(&command)).unwrap_or_default();
        let line = Line {
            id,
            at: clock::now(),
            project: project.as_path().into(),
            cwd: cwd.into(),
            command,
            client: "shell".into(),
            ..Line::default()
        };
        Self {
            line,
            began: root.filter(|_| own.len() > 1).map(|root| start_of(root) - if by_shim { TICK } else { 0 }),
            ticket: None,
            permits: Vec::new(),
        }
    }
}

fn claim_of(process: &Process) -> String {
    static NAMESPACE: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| digest(&[process::namespace().as_bytes()]));
    format!("{}@{}", process.key(), *NAMESPACE)
}

/// The latest that a process can have started, by the wall clock.
fn start_of(process: &Process) -> u64 {
    (clock::now() + process.started + TICK).saturating_sub(platform::uptime()).max(2 * TICK)
}
