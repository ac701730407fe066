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
use reprieve_core::syntax::parse::{awaited_delimiter, complete_length};
use reprieve_core::walk::{Scope, walk};
use reprieve_host::terminal;
use reprieve_host::world::RealWorld;

use super::context_at;
use super::keys::Keys;
use super::lines::{Shell, Vetted};
use super::output::{Mark, visible};
use super::reader::{Reader, Readers, Role};
use super::state::ShellState;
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
const MAX_ROW: usize = 4096;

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
    /// The line that ends a here-document which a shell is reading.
    delimiter: Option<Vec<u8>>,
    /// A shell with no hook was given a `read`, so lines may be data until it shows its prompt again.
    expects_data: bool,
    /// The last row of the screen, and how that shell's prompt ends.
    row: Vec<u8>,
    prompt_end: Vec<u8>,
    /// The functions that such a shell was given, and its process.
    functions: (i32, Vec<u8>),
    /// A hook has marked a prompt, and no line has been entered since.
    pub is_at_prompt: bool,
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
            delimiter: None,
            expects_data: false,
            row: Vec::new(),
            prompt_end: Vec::new(),
            functions: (0, Vec::new()),
            is_at_prompt: false,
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
        self.is_at_prompt = kind == "prompt";
        if self.is_at_prompt {
            self.delimiter = None;
        }
    }

    /// Takes note of the shell's output.
    pub fn saw(&mut self, output: &[u8]) {
        if output.contains(&b'\n') {
            self.row.clear();
        }
        self.row
            .extend(output.rsplit_str("\n").next().unwrap_or_default());
        self.row.drain(..self.row.len().saturating_sub(MAX_ROW));
    }

    /// The last bytes on the screen before the echo of what is being typed. A prompt's start may change, as with `cd`.
    fn end_of_row(&self) -> Vec<u8> {
        let row = visible(&self.row);
        let typed = self.keys.text();
        let mut echoes = (0..=typed.len()).rev();
        let before = echoes.find_map(|length| row.strip_suffix(&typed[..length]));
        let before = before.unwrap_or(&row);
        before[before.len().saturating_sub(2)..].to_vec()
    }

    pub fn may_have_started_a_program(&self) -> bool {
        self.last_enter.elapsed() < HANDOVER
    }

    /// Takes in a line of a here-document's body, which needs no look at its reader.
    fn collects(&mut self, line: &[u8]) -> bool {
        let is_body = |word: &Vec<u8>| {
            !line.contains(&b'\n') && !line.trim_ascii_start().starts_with(word.trim_ascii_start())
        };
        if !self.delimiter.as_ref().is_some_and(is_body) {
            self.delimiter = None;
            return false;
        }
        if !self.pending.1.is_empty() {
            self.pending.1.extend([line, b"\n"].concat());
        }
        true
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
                self.pending.1.clear();
                self.expects_data = false;
                self.delimiter = None;
            }
            if let Some(line) = line
                && !self.collects(&line)
                && self.could_matter(&line)
            {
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
                    if self.skip_to_signal_key() {
                        continue;
                    }
                    return;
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
                self.is_at_prompt = false;
            }
            if self.replay.is_some() {
                return;
            }
        }
    }

    /// A signal key jumps the queue, and discards it as the terminal would. False if there is none.
    fn skip_to_signal_key(&mut self) -> bool {
        let Some(at) = self
            .queue
            .iter()
            .rposition(|byte| SIGNAL_KEYS.contains(byte))
        else {
            return false;
        };
        self.queue.drain(..at);
        self.held_since = None;
        true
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
            // Its prompt must have been seen.
            Some((Role::Shell, Some(true))) => held >= HANDOVER || !terminal::has_input(master),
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
        if reader.role == Role::Hooked {
            self.delimiter = awaited_delimiter(&[line, b"\n"].concat());
        }
        if matches!(reader.role, Role::Hooked | Role::Other) {
            return None;
        }
        earlier.retain(|_| owner == reader.process.pid);
        if reader.role == Role::Shell && earlier.is_empty() {
            if self.expects_data && !self.end_of_row().ends_with(&self.prompt_end) {
                return None;
            }
            self.prompt_end = self.end_of_row();
        }
        self.expects_data = false;
        let text = [&earlier[..], line, b"\n"].concat();
        let shell = self.shell_of(reader);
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
        self.delimiter = awaited_delimiter(open);
        if whole.is_empty() {
            return None;
        }
        let vetted = self.vet_commands(&shell, reader, whole);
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

    fn shell_of(&self, reader: &Reader) -> Shell {
        let cwd = reader.process.cwd().unwrap_or_else(current_folder);
        let project = project_of(&self.places, &cwd, Some(&self.session.project.0));
        Shell {
            name: reader.process.name.clone(),
            context: Context::new(self.places.clone(), project),
            is_endless: false,
            wraps_shells: false,
            typed: None,
            unhooked: Some(self.session.id.clone()),
            cwd,
            installation: self.installation.clone(),
            shimmed: Vec::new(),
        }
    }

    /// Ends the last line, and begins one with these whole commands.
    fn vet_commands(&mut self, shell: &Shell, reader: &Reader, whole: &[u8]) -> Vetted {
        self.end_line();
        let host = if reader.role == Role::Relay {
            Host::Remote
        } else {
            Host::Local
        };
        let (definer, mut functions) = std::mem::take(&mut self.functions);
        if definer != reader.process.pid {
            functions.clear();
        }
        let state = ShellState::read(&functions);
        let vetted = shell.vet(whole, &|scope| Scope {
            host,
            ..state.scope(&reader.process.name, scope)
        });
        self.functions = (
            reader.process.pid,
            state.functions_after(&vetted.text).unwrap_or(functions),
        );
        self.expects_data = vetted.reads_a_line && reader.role == Role::Shell;
        self.running = match &vetted.line {
            Some(line) if vetted.is_open => Some((line.id.clone(), Instant::now())),
            _ => None,
        };
        vetted
    }
}
