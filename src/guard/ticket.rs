//! What a line's beginning leaves for its calls and its end: its id, its project, and what a person approved.

use std::collections::BTreeSet;
use std::io;

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_core::rules::Permit;
use reprieve_core::syntax::{Call, Text};
use reprieve_host::{files, platform};
use reprieve_store::{Line, Store, StoredPath, digest, is_id};
use serde::{Deserialize, Serialize};

use crate::guard::PathBuf;
use crate::guard::session::Channel;

const MAX_CALLS: usize = 64;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ticket {
    pub line: Line,
    /// When the line began and ended, by the clock of process start times.
    pub began: u64,
    pub ended: Option<u64>,
    /// Its tool call has returned, and it is still running.
    pub is_background: bool,
    /// The client's name for it in the background.
    pub task: Option<String>,
    /// The subagent that made the call, if it shares its session with the main agent.
    pub subagent: Option<String>,
    /// Its shell will leave a mark as it starts.
    pub marks_start: bool,
    pub is_rewritten: bool,
    /// The process without which it cannot be running, if it has a checkpoint.
    pub owner: Option<String>,
    /// It is open on a database in a server.
    pub has_databases: bool,
    /// The folder of the trace's helper.
    pub helper: Option<StoredPath>,
    pub tmpdir: Option<StoredPath>,
    pub permits: Vec<Permit>,
    /// What the client may call it when it reports the end.
    pub names: Vec<String>,
    /// The lists of open lines that it is on.
    pub channels: Vec<Channel>,
    /// The roots of the checkpoints that it is open in.
    pub checkpoints: Vec<StoredPath>,
    /// Each program that may reach the second moment, with a digest of its arguments if they are known.
    calls: Vec<(String, Option<String>)>,
    text: Fingerprint,
}

/// Recognises a text inside a client's envelope without storing it, since it may hold credentials.
#[derive(Debug, Clone, Serialize, Deserialize)]
struct Fingerprint {
    length: usize,
    hash: u64,
}

impl Fingerprint {
    const BASE: u64 = 0x100_0000_01b3;

    /// Envelopes requote the command.
    fn unquoted(text: &[u8]) -> impl Iterator<Item = u8> {
        text.iter()
            .copied()
            .filter(|byte| !matches!(byte, b'\'' | b'"' | b'\\') && !byte.is_ascii_whitespace())
    }

    fn of(text: &[u8]) -> Self {
        Self::unquoted(text).fold(Self { length: 0, hash: 0 }, |so_far, byte| Self {
            length: so_far.length + 1,
            hash: so_far
                .hash
                .wrapping_mul(Self::BASE)
                .wrapping_add(byte.into()),
        })
    }

    fn is_in(&self, text: &[u8]) -> bool {
        let bytes: Vec<_> = Self::unquoted(text).collect();
        if self.length == 0 {
            return false;
        }
        let Some((first, rest)) = bytes.split_at_checked(self.length) else {
            return false;
        };
        let mut hash = Self::of(first).hash;
        let weight = Self::BASE.wrapping_pow(self.length as u32);
        hash == self.hash
            || rest.iter().zip(&bytes).any(|(entering, leaving)| {
                let entering = u64::from(*entering);
                let leaving = u64::from(*leaving);
                hash = hash
                    .wrapping_mul(Self::BASE)
                    .wrapping_add(entering)
                    .wrapping_sub(leaving.wrapping_mul(weight));
                hash == self.hash
            })
    }
}

fn arguments_digest(args: &[Text]) -> String {
    digest(&args.iter().map(|arg| &arg.bytes[..]).collect::<Vec<_>>())
}

fn file(places: &Places, id: &str) -> PathBuf {
    places.home_store().join("tickets").join(id)
}

fn program_of(call: &Call) -> &str {
    if call.redirection.is_some() {
        "keep"
    } else {
        call.program()
    }
}

impl Ticket {
    pub fn new<'a>(
        places: &Places,
        line: &Line,
        text: &[u8],
        calls: impl Iterator<Item = &'a Call>,
    ) -> Self {
        let listed = |(at, call): (usize, &Call)| {
            let is_known = at < MAX_CALLS
                && call.redirection.is_none()
                && call.args.iter().all(Text::is_proven);
            (
                program_of(call).to_owned(),
                is_known.then(|| arguments_digest(call.arguments())),
            )
        };
        let calls: BTreeSet<_> = calls.enumerate().map(listed).collect();
        Self {
            line: line.clone(),
            began: platform::uptime(),
            ended: None,
            is_background: false,
            task: None,
            subagent: None,
            marks_start: false,
            is_rewritten: false,
            owner: None,
            helper: None,
            has_databases: false,
            tmpdir: places.tmpdir.as_deref().map(Into::into),
            permits: Vec::new(),
            names: Vec::new(),
            channels: Vec::new(),
            checkpoints: Vec::new(),
            calls: calls.into_iter().collect(),
            text: Fingerprint::of(text),
        }
    }

    pub fn issue(&self, places: &Places) -> io::Result<()> {
        let file = file(places, &self.line.id);
        let text = serde_json::to_vec(self)?;
        files::append(&file, &text).or_else(|_| {
            Store::home(places).create()?;
            files::private_folder(&file.with_file_name(""))?;
            files::replace(&file, &text)
        })?;
        self.channels
            .iter()
            .try_for_each(|channel| channel.open(places, &self.line.id))
    }

    /// The last line of the file counts. Appending costs far less than replacing.
    pub fn update(&self, places: &Places) -> io::Result<()> {
        files::append(
            &file(places, &self.line.id),
            &[&b"\n"[..], &serde_json::to_vec(self)?].concat(),
        )
    }

    pub fn with_id(places: &Places, id: &str) -> Option<Self> {
        let text = files::read_plain(&file(places, is_id(id).then_some(id)?)).ok()?;
        let ticket: Self = text
            .rsplit_str("\n")
            .find_map(|line| serde_json::from_slice(line).ok())?;
        // This fails after a reboot.
        (ticket.began <= platform::uptime()).then_some(ticket)
    }

    pub fn is_in(&self, text: &[u8]) -> bool {
        self.text.is_in(text)
    }

    pub fn text_length(&self) -> usize {
        self.text.length
    }

    /// `Some(true)` if it lists exactly this call, `Some(false)` if it lists one that may be this.
    pub fn lists(&self, call: &Call) -> Option<bool> {
        let own = std::cell::LazyCell::new(|| arguments_digest(call.arguments()));
        let listed = self
            .calls
            .iter()
            .filter(|(listed, _)| listed == program_of(call));
        listed
            .map(|(_, arguments)| arguments.as_ref() == Some(&*own))
            .max()
    }
}
