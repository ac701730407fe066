//! A note from the first moment to the second: the line's id, its project, and what a person approved.

use std::fs;
use std::io;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::record::{Line, StoredPath};
use super::{Store, Stores, digest};
use crate::rules::Permit;
use crate::syntax::{Call, Text};
use crate::system::places::Places;
use crate::system::process::Process;
use crate::system::{clock, files, platform};

const MAX_TICKETS: usize = 128;
const MAX_CALLS: usize = 64;
const LIFETIME: u64 = clock::DAY;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Ticket {
    pub line: Line,
    /// When it was issued, by the clock of process start times.
    pub uptime: u64,
    pub tmpdir: Option<StoredPath>,
    pub permits: Vec<Permit>,
    /// The issuer's ancestors, none of which is part of the line.
    pub outside: Vec<String>,
    /// Each program that may reach the second moment, with a digest of its arguments if they are known.
    calls: Vec<(String, Option<String>)>,
    text: Fingerprint,
    #[serde(skip)]
    file: PathBuf,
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
    fn unquoted(text: &[u8]) -> Vec<u64> {
        text.iter()
            .filter(|byte| !b"'\"\\".contains(byte) && !byte.is_ascii_whitespace())
            .map(|byte| u64::from(*byte))
            .collect()
    }

    fn hash(bytes: &[u64]) -> u64 {
        bytes.iter().fold(0, |hash: u64, byte| hash.wrapping_mul(Self::BASE).wrapping_add(*byte))
    }

    fn of(text: &[u8]) -> Self {
        let bytes = Self::unquoted(text);
        Self { length: bytes.len(), hash: Self::hash(&bytes) }
    }

    fn is_in(&self, text: &[u8]) -> bool {
        let bytes = Self::unquoted(text);
        let Some((first, rest)) = bytes.split_at_checked(self.length).filter(|_| self.length > 0) else { return false };
        let (mut hash, weight) = (Self::hash(first), Self::BASE.wrapping_pow(self.length as u32));
        hash == self.hash
            || rest.iter().zip(&bytes).any(|(entering, leaving)| {
                hash = hash.wrapping_mul(Self::BASE).wrapping_add(*entering).wrapping_sub(leaving.wrapping_mul(weight));
                hash == self.hash
            })
    }
}

fn arguments_digest(args: &[Text]) -> String {
    digest(&args.iter().map(|arg| &arg.bytes[..]).collect::<Vec<_>>())
}

fn names(places: &Places) -> Vec<PathBuf> {
    let mut names: Vec<_> = fs::read_dir(places.home_store().join("tickets"))
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .collect();
    names.retain(|name| name.extension().is_some_and(|extension| extension == "json"));
    names.sort_by(|a, b| b.cmp(a));
    names
}

impl Ticket {
    pub fn issue<'a>(
        places: &Places,
        line: &Line,
        text: &[u8],
        calls: impl Iterator<Item = &'a Call>,
        permits: Vec<Permit>,
    ) -> io::Result<()> {
        let mut calls: Vec<_> = calls
            .map(|call| match call.redirection {
                Some(_) => ("keep".to_owned(), None),
                None => (
                    call.program().to_owned(),
                    call.args.iter().all(Text::is_proven).then(|| arguments_digest(call.arguments())),
                ),
            })
            .collect();
        calls.iter_mut().skip(MAX_CALLS).for_each(|(_, arguments)| *arguments = None);
        calls.sort();
        calls.dedup();
        let outside = Process::lineage().iter().skip(1).map(Process::key).collect();
        let tmpdir = places.tmpdir.as_deref().map(Into::into);
        let ticket = Self {
            line: line.clone(),
            uptime: platform::uptime(),
            tmpdir,
            permits,
            outside,
            calls,
            text: Fingerprint::of(text),
            file: PathBuf::new(),
        };
        let folder = places.home_store().join("tickets");
        Store::home(places).create().and_then(|()| files::private_folder(&folder))?;
        Stores::register(places, &line.project.0);
        for old in names(places).into_iter().skip(MAX_TICKETS) {
            let _ = (fs::remove_file(old.with_extension("claim")), fs::remove_file(old));
        }
        files::append(&folder.join(format!("{:015}-{}.json", clock::now(), line.id)), &serde_json::to_vec(&ticket)?)
    }

    fn read(file: PathBuf) -> Option<Self> {
        let ticket: Self = serde_json::from_slice(&files::read_plain(&file).ok()?).ok()?;
        // The second test fails after a reboot.
        (clock::now().saturating_sub(ticket.line.at) < LIFETIME && ticket.uptime <= platform::uptime())
            .then_some(Self { file, ..ticket })
    }

    /// Newest first.
    pub fn recent(places: &Places) -> impl Iterator<Item = Self> {
        names(places).into_iter().filter_map(Self::read)
    }

    pub fn with_id(places: &Places, id: &str) -> Option<Self> {
        let ending = format!("-{id}.json");
        names(places)
            .into_iter()
            .find(|name| name.as_os_str().as_encoded_bytes().ends_with(ending.as_bytes()))
            .and_then(Self::read)
    }

    pub fn is_in(&self, text: &[u8]) -> bool {
        self.text.is_in(text)
    }

    /// `Some(true)` if it lists exactly this call, `Some(false)` if it lists one that may be this.
    pub fn lists(&self, program: &str, args: &[Text]) -> Option<bool> {
        let own = std::cell::LazyCell::new(|| arguments_digest(args));
        let listed = self.calls.iter().filter(|(listed, _)| listed == program);
        listed.map(|(_, arguments)| arguments.as_ref() == Some(&*own)).max()
    }

    /// The process that turned out to run the line.
    pub fn claimant(&self) -> Option<String> {
        fs::read_link(self.file.with_extension("claim")).ok()?.into_os_string().into_string().ok()
    }

    /// Inside a sandbox this fails, and the line's text has to do.
    pub fn claim(&self, process: &str) {
        let _ = std::os::unix::fs::symlink(process, self.file.with_extension("claim"));
    }
}
