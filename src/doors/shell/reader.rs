//! Who is reading the terminal.

use std::collections::HashMap;
use std::fs::File;

use bstr::ByteSlice;
use reprieve_core::programs::Role as Program;
use reprieve_core::programs::shells::ShellArgs;
use reprieve_host::process::{Process, program};
use reprieve_host::{programs, terminal};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Role {
    /// A shell whose own hook vets what it reads.
    Hooked,
    Shell,
    Sql,
    /// Something with a shell behind it that we cannot see.
    Relay,
    Other,
}

pub struct Reader {
    pub role: Role,
    pub process: Process,
    /// Whether it is waiting for input, with none left unread. `None` if that cannot be told.
    pub is_waiting: Option<bool>,
    /// It is working or starting something, so on a busy machine another reader may be yet to come.
    pub is_busy: bool,
}

/// A process id outlives `exec`, and a hook does not.
type Incarnation = (Vec<Vec<u8>>, Option<Vec<u8>>);

#[derive(Default)]
pub struct Readers {
    hooked: HashMap<i32, Incarnation>,
}

fn name_in(argument: &[u8]) -> &str {
    argument
        .rsplit_str("/")
        .next()
        .and_then(|name| name.to_str().ok())
        .unwrap_or_default()
        .trim_start_matches('-')
}

/// One of ours, or a child that has not called `exec` and still looks like the shell that forked it.
fn is_in_passing(process: &Process) -> bool {
    process.is_fork
        || program(process.pid)
            .is_some_and(|file| file.ends_with("reprieve") || programs::is_ours(&file))
}

/// A step of ours before or after a line, which may be waiting for git.
fn is_vetting(process: &Process) -> bool {
    is_in_passing(process)
        && process
            .arguments()
            .get(1)
            .is_some_and(|step| step == b"vet" || step == b"ended")
}

impl Readers {
    pub fn set_hooked(&mut self, pid: i32, is_hooked: bool) {
        match Process::with_id(pid) {
            Some(process) if is_hooked => self
                .hooked
                .insert(pid, (process.arguments(), process.environment())),
            _ => self.hooked.remove(&pid),
        };
    }

    fn role(&self, process: &Process) -> Role {
        let arguments = process.arguments();
        let name = arguments.first().map_or("", |first| name_in(first));
        if is_in_passing(process) {
            Role::Other
        } else if role_of(&process.name) == Program::Relay {
            Role::Relay
        } else if role_of(&process.name) == Program::SqlClient {
            Role::Sql
        } else if role_of(name) != Program::Shell
            || !ShellArgs::parse(arguments[1..].iter().map(|argument| &argument[..]))
                .reads_stdin(arguments.len() - 1)
        {
            Role::Other
        } else if self
            .hooked
            .get(&process.pid)
            .is_some_and(|(own, environment)| {
                *own == arguments && *environment == process.environment()
            })
        {
            Role::Hooked
        } else if Process::with_id(process.parent).is_some_and(|parent| {
            parent.name == "su" && !process.is_root() && !reprieve_host::users::is_root()
        }) {
            // `su` has asked for a password, so this is a person's shell: their way to `reprieve allow`.
            Role::Other
        } else {
            Role::Shell
        }
    }

    /// `None` while no process can be seen, which without `/proc` is always.
    pub fn current(&self, master: &File, slave: &File) -> Option<Reader> {
        // Asked first, or a reader seen asleep could take the input before this is counted.
        let has_unread = terminal::unread_input(slave) > 0;
        let group = terminal::foreground(master)?;
        let mut family = vec![Process::with_id(group)?];
        let mut at = 0;
        while family.len() < 64
            && let Some(parent) = family.get(at).cloned()
        {
            // `sudo` gives its command a terminal of its own. Any other child outside the group is a background job.
            let relays_all = parent.name == "sudo";
            family.extend(
                parent
                    .children()
                    .into_iter()
                    .filter(|child| relays_all || child.group == parent.group),
            );
            at += 1;
        }
        let roles: Vec<_> = family.iter().map(|process| self.role(process)).collect();
        let chosen = roles
            .iter()
            .position(|role| matches!(role, Role::Sql | Role::Relay))
            .unwrap_or(family.len() - 1);
        let is_raw = terminal::is_raw(master);
        let reading: Vec<_> = family.iter().map(Process::is_reading_terminal).collect();
        // A line editor leaves the terminal raw while its hook runs.
        let is_in_hook = roles.iter().zip(&reading).next_back()
            == Some((&Role::Hooked, &Some(false)))
            || is_in_passing(&family[chosen])
            || family.iter().any(is_vetting);
        let is_waiting = if has_unread {
            Some(false)
        } else if is_raw && family[chosen].state == 'S' && !is_in_hook
            || reading.contains(&Some(true))
        {
            Some(true)
        } else if reading.contains(&None) {
            None
        } else {
            Some(false)
        };
        let is_busy = family
            .iter()
            .any(|process| process.state != 'S' || is_in_passing(process));
        Some(Reader {
            role: roles[chosen],
            process: family.swap_remove(chosen),
            is_waiting,
            is_busy,
        })
    }
}

fn role_of(name: &str) -> Program {
    reprieve_core::programs::named(name).role
}
