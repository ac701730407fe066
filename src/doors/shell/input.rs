//! Input on its way to the shell. A line that could matter is held until its reader is known, and vetted if that
//! reader has no hook. Everything else passes at once, and nothing that passes is logged.

use std::collections::VecDeque;
use std::fs::File;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use reprieve_core::config::Config;
use reprieve_core::places::Places;
use reprieve_core::programs::{self, Reach};
use reprieve_core::rules::may_be_guarded;
use reprieve_core::syntax::Host;
use reprieve_core::syntax::parse::complete_length;
use reprieve_core::walk::{Dialect, Scope, walk};
use reprieve_host::world::RealWorld;

use super::context_at;
use super::keys::Keys;
use super::lines::Shell;
use super::output::Mark;
use super::reader::{Reader, Readers, Role};
use crate::guard::begin::Request;
use crate::guard::session::Session;
use crate::guard::{Context, current_folder, end, project_of};

const INTERRUPT: u8 = 0x03;
/// ^C, ^Z and ^\.
const SIGNAL_KEYS: [u8; 3] = [INTERRUPT, 0x1a, 0x1c];
const END_OF_INPUT: u8 = 0x04;
const ERASE_LINE: u8 = 0x15;
/// After an Enter, the reader may still be changing for this long.
const HANDOVER: Duration = Duration::from_millis(300);
/// Where it cannot be told whether a program is reading, holding a line any longer could hang it.
const PATIENCE: Duration = Duration::from_secs(2);

pub struct Input {
    places: Places,
    installation: Option<PathBuf>,
    config: Config,
    session: Session,
    readers: Readers,
    queue: VecDeque<u8>,
    keys: Keys,
    /// Ready for the shell.
    pub outgoing: Vec<u8>,
    /// For the terminal, from us.
    pub notices: Vec<u8>,
    /// The earlier lines of a construct or a statement, and the process that read them.
    pending: (i32, Vec<u8>),
    /// To be typed once an interrupt has brought a fresh prompt.
    replay: Option<Vec<u8>>,
    /// The shell is running `read`, so the next line is data.
    expects_data: bool,
    last_enter: Instant,
    held_since: Option<Instant>,
    /// The reader when it was last looked at, and whether the session's own shell has a hook.
    last_role: Role,
    has_hook: bool,
    /// The line that a shell with no hook is running, and when it was last seen to.
    running: Option<(String, Instant)>,
    pub on_alternate_screen: bool,
}

impl Input {
    pub fn new(places: Places, installation: Option<PathBuf>, session: Session) -> Self {
        Self {
            config: context_at(places.clone(), &current_folder()).config,
            places,
            installation,
            session,
            readers: Readers::default(),
            queue: VecDeque::new(),
            keys: Keys::default(),
            outgoing: Vec::new(),
            notices: Vec::new(),
            pending: (0, Vec::new()),
            replay: None,
            expects_data: false,
            last_enter: Instant::now(),
            held_since: None,
            last_role: Role::Other,
            has_hook: false,
            running: None,
            on_alternate_screen: false,
        }
    }

    pub fn mark(&mut self, (kind, pid): &Mark) {
        if kind == "prompt" || kind == "unhooked" {
            self.has_hook = kind == "prompt";
            self.readers.set_hooked(*pid, self.has_hook);
        }
    }

    pub fn is_holding(&self) -> bool {
        !self.queue.is_empty() || self.replay.is_some()
    }

    pub fn backlog(&self) -> usize {
        self.queue.len() + self.outgoing.len()
    }

    pub fn receive(&mut self, bytes: &[u8]) {
        self.queue.extend(bytes);
    }

    /// Whether what happens to this line depends on who reads it.
    fn could_matter(&self, line: &[u8]) -> bool {
        let lower = line.to_ascii_lowercase();
        let is_open = complete_length(&[line, b"\n"].concat()) <= line.len();
        !self.on_alternate_screen
            && (!self.pending.1.is_empty()
                || self.expects_data
                || self.last_role == Role::Sql
                || is_open
                || ["drop", "truncate", "delete", "read"]
                    .iter()
                    .any(|word| lower.contains_str(word))
                || self.config.has_house_rules()
                || may_be_guarded(line, &self.config)
                || (!self.has_hook || self.last_role == Role::Shell) && self.needs_checkpoint(line))
    }

    fn needs_checkpoint(&self, line: &[u8]) -> bool {
        let calls = || walk(line, &Scope::default(), &RealWorld::default()).calls;
        self.config.checkpoint.enabled
            && calls()
                .iter()
                .flat_map(programs::effects)
                .any(|effect| effect.reach() > Reach::Reads)
    }

    pub fn is_running_a_line(&self) -> bool {
        self.running.is_some()
    }

    /// Ends the running line once its shell is reading again.
    pub fn watch(&mut self, master: &File, slave: &File) {
        let Some((_, seen)) = self
            .running
            .as_mut()
            .filter(|(_, seen)| seen.elapsed() >= HANDOVER)
        else {
            return;
        };
        *seen = Instant::now();
        if self.outgoing.is_empty()
            && self.replay.is_none()
            && self
                .readers
                .current(master, slave)
                .is_some_and(|reader| reader.role == Role::Shell && reader.is_waiting == Some(true))
        {
            self.end_line();
        }
    }

    fn end_line(&mut self) {
        let note = self
            .running
            .take()
            .and_then(|(id, _)| end::end(&context_at(self.places.clone(), &current_folder()), &id));
        self.notices.extend(
            note.into_iter()
                .flat_map(|note| format!("\r\n{note}\r\n").into_bytes()),
        );
    }

    pub fn advance(&mut self, master: &File, slave: &File) {
        if self.replay.is_some() {
            if self.last_enter.elapsed() < HANDOVER / 6
                || self.settled_reader(master, slave).is_none()
            {
                return;
            }
            self.outgoing.extend(self.replay.take().unwrap_or_default());
            self.last_enter = Instant::now();
        }
        while !self.queue.is_empty() {
            let mut keys = self.keys.clone();
            let entered = self
                .queue
                .iter()
                .enumerate()
                .find_map(|(at, byte)| Some((at + 1, keys.press(*byte)?)));
            let (length, line) = entered.clone().unwrap_or((self.queue.len(), None));
            let mut replacement = None;
            if self.queue.range(..length).any(|byte| *byte == INTERRUPT) {
                (self.pending.1, self.expects_data) = (Vec::new(), false);
            }
            if let Some(line) = line.filter(|line| self.could_matter(line)) {
                // What comes before an interrupt is not part of the line, and must not wait with it.
                if let Some(at) = self
                    .queue
                    .range(..length)
                    .rposition(|byte| SIGNAL_KEYS.contains(byte) || *byte == END_OF_INPUT)
                {
                    self.forward(at + 1);
                    continue;
                }
                let Some(reader) = self.settled_reader(master, slave) else {
                    // A signal key jumps the queue, and discards it as the terminal would.
                    let Some(at) = self
                        .queue
                        .iter()
                        .rposition(|byte| SIGNAL_KEYS.contains(byte))
                    else {
                        return;
                    };
                    self.queue.drain(..at);
                    self.held_since = None;
                    continue;
                };
                replacement = reader.and_then(|reader| self.vet(&reader, &line));
            }
            match replacement {
                Some(typed) => {
                    self.queue.drain(..length);
                    self.outgoing.extend(typed);
                    self.keys = Keys::default();
                }
                None => self.forward(length),
            }
            if entered.is_some() {
                self.last_enter = Instant::now();
            }
            if self.replay.is_some() {
                return;
            }
        }
    }

    fn forward(&mut self, length: usize) {
        for byte in self.queue.drain(..length) {
            self.keys.press(byte);
            self.outgoing.push(byte);
        }
    }

    /// `None` to keep waiting. The inner `None` is a reader that cannot be seen.
    fn settled_reader(&mut self, master: &File, slave: &File) -> Option<Option<Reader>> {
        let held = self.held_since.get_or_insert_with(Instant::now).elapsed();
        let reader = self.readers.current(master, slave);
        let is_busy = reader.as_ref().map_or_else(
            || reprieve_host::process::Process::own().is_some(),
            |reader| reader.is_busy,
        );
        let is_handed_over = self.last_enter.elapsed() >= if is_busy { PATIENCE } else { HANDOVER };
        let is_settled = match reader
            .as_ref()
            .map(|reader| (reader.role, reader.is_waiting))
        {
            _ if !self.outgoing.is_empty() => false,
            Some((_, Some(true))) => true,
            // Whatever is left unread goes back to a shell with a hook.
            Some((Role::Hooked | Role::Other, _)) | None if self.has_hook => is_handed_over,
            Some((_, Some(false))) => false,
            Some((_, None)) | None => {
                held >= PATIENCE || reader.is_none() && !is_busy && is_handed_over
            }
        };
        is_settled.then(|| {
            self.held_since = None;
            self.last_role = reader.as_ref().map_or(Role::Other, |reader| reader.role);
            reader
        })
    }

    /// What to type instead of the line, if anything.
    fn vet(&mut self, reader: &Reader, line: &[u8]) -> Option<Vec<u8>> {
        let (owner, mut earlier) = std::mem::take(&mut self.pending);
        if std::mem::take(&mut self.expects_data)
            || matches!(reader.role, Role::Hooked | Role::Other)
        {
            return None;
        }
        earlier.retain(|_| owner == reader.process.pid);
        let text = [&earlier[..], line, b"\n"].concat();
        let cwd = reader.process.cwd().unwrap_or_else(current_folder);
        let project = project_of(&self.places, &cwd, Some(&self.session.project.0));
        let shell = Shell {
            context: Context::new(self.places.clone(), project),
            is_endless: false,
            unhooked: Some(self.session.id.clone()),
            cwd,
            installation: self.installation.clone(),
            shimmed: Vec::new(),
        };
        let complete = if reader.role == Role::Sql {
            reprieve_core::syntax::sql::complete_sql_length(&text)
        } else {
            complete_length(&text)
        };
        let (whole, open) = text.split_at(complete);
        self.pending = (reader.process.pid, open.to_vec());
        if reader.role == Role::Sql {
            let message = Request::new(&shell.context, &shell.cwd, "shell").refuse_sql(whole)?;
            self.notices
                .extend(format!("\r\n{}\r\n", message.replace('\n', "\r\n")).bytes());
            self.pending.1.clear();
            return Some([&[ERASE_LINE][..], b") refused by reprieve;\r"].concat());
        }
        let (host, dialect) = (
            if reader.role == Role::Relay {
                Host::Remote
            } else {
                Host::Local
            },
            Dialect::of(&reader.process.name),
        );
        let vetted = (!whole.is_empty()).then(|| {
            self.end_line();
            shell.vet(whole, &|scope| Scope {
                host,
                dialect,
                ..scope
            })
        })?;
        self.expects_data = vetted.reads_a_line;
        self.running = vetted
            .line
            .as_ref()
            .filter(|_| vetted.is_open)
            .map(|line| (line.id.clone(), Instant::now()));
        let replaced = [
            vetted.text.strip_suffix(b"\n").unwrap_or(&vetted.text),
            b"\n",
            open,
        ]
        .concat();
        if replaced == text {
            return None;
        }
        if let Some(last) = replaced.strip_prefix(&earlier[..]) {
            return Some([&[ERASE_LINE], last].concat());
        }
        self.replay = Some(replaced);
        Some(vec![INTERRUPT])
    }
}
