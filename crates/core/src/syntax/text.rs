//! Expanded text that remembers where in the line each byte was written, and what about it is not known.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use bstr::ByteSlice;

use super::ast::{Quoting, Span};

// No shell string can hold a NUL, so one stands for a run of unknown bytes. It survives being parsed again
// inside `bash -c`, and leaves the known text on either side of it readable.
const UNKNOWN: &[u8] = b"\0";
/// A name that no file had before: `mktemp`'s output, or `$$`.
const FRESH: &[u8] = b"\0\x01";
const DOWNLOADED: &[u8] = b"\0\x02";
const EVERY_CONTAINER: &[u8] = b"\0\x03";
/// The names of all the files below a folder. That folder follows in hexadecimal, and then another unknown run.
const ALL_BELOW: &[u8] = b"\0\x04";

/// Why a value, though perhaps guessed, is not proven.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Doubt {
    /// Another shell, such as zsh, reads it differently.
    Dialect,
    /// Supplied by `xargs` or `find`.
    Input,
    /// A pattern that is not modelled, or whose directory is not known.
    Pattern,
    GlobBudget,
    RuntimeGlob,
    Separator,
    Variable,
    Substitution,
}

impl Doubt {
    pub fn describe(self) -> &'static str {
        match self {
            Self::Dialect => "it may mean something else in another shell",
            Self::Input => "it is supplied while the command runs",
            Self::Pattern => "the pattern cannot be expanded in advance",
            Self::GlobBudget => "the pattern reaches too many entries to check in advance",
            Self::RuntimeGlob => "the pattern is built while the line runs",
            Self::Separator => "IFS was changed",
            Self::Variable => "it depends on a variable of the live shell",
            Self::Substitution => "it comes from a substitution",
        }
    }
}

/// Shell code: the line itself, or text that the line hands to a shell.
#[derive(Debug, Default)]
pub struct Source {
    pub bytes: Vec<u8>,
    pub pieces: Vec<Piece>,
    pub nested: bool,
}

/// A range of some source.
#[derive(Debug, Clone)]
pub struct Site {
    pub source: Rc<Source>,
    pub span: Span,
}

/// A run of expanded bytes and where they were written. The lengths differ for an escape.
#[derive(Debug, Clone)]
pub struct Piece {
    pub span: Span,
    pub written: Site,
    pub quoting: Quoting,
    /// It is the value of an expansion. Text can be put beside it, and none of it can be replaced.
    pub is_value: bool,
}

/// One word after expansion, or the text that flows through a pipe.
#[derive(Debug, Clone, Default)]
pub struct Text {
    pub bytes: Vec<u8>,
    pub doubt: Option<Doubt>,
    pub pieces: Vec<Piece>,
    /// The word that this is the first field of, and whether it is the only one.
    pub word: Option<(Site, bool)>,
    /// How many paths the glob that gave this one matched.
    pub glob_matches: usize,
    /// For a process substitution, what reading it yields.
    pub content: Option<Rc<Text>>,
    /// For unknown text: the files that it is read from. A relative one is below the call's directory.
    pub files: Option<Rc<[PathBuf]>>,
}

impl Text {
    pub fn literal(bytes: impl AsRef<[u8]>) -> Self {
        Self {
            bytes: bytes.as_ref().to_vec(),
            ..Self::default()
        }
    }

    pub fn unknown(doubt: Doubt) -> Self {
        Self {
            doubt: Some(doubt),
            ..Self::literal(UNKNOWN)
        }
    }

    pub fn read_from(files: Vec<PathBuf>, doubt: Doubt) -> Self {
        Self {
            files: Some(files.into()),
            ..Self::unknown(doubt)
        }
    }

    pub fn fresh_name() -> Self {
        Self {
            doubt: Some(Doubt::Substitution),
            ..Self::literal(FRESH)
        }
    }

    pub fn downloaded() -> Self {
        Self {
            doubt: Some(Doubt::Substitution),
            ..Self::literal(DOWNLOADED)
        }
    }

    pub fn every_container() -> Self {
        Self {
            doubt: Some(Doubt::Substitution),
            ..Self::literal(EVERY_CONTAINER)
        }
    }

    pub fn all_below(folder: &Text) -> Self {
        let digits = hex::encode(&folder.bytes);
        Self {
            doubt: Some(Doubt::Substitution),
            ..Self::literal([ALL_BELOW, digits.as_bytes(), UNKNOWN].concat())
        }
    }

    /// The folders all of whose files this text names.
    pub fn whole_trees(&self) -> Vec<Text> {
        let byte = |digits: &[u8]| u8::from_str_radix(digits.to_str().ok()?, 16).ok();
        let marked = self.bytes.split_str(ALL_BELOW).skip(1);
        marked
            .map(|rest| Text::literal(rest.chunks(2).map_while(byte).collect::<Vec<_>>()))
            .collect()
    }

    pub fn holds_every_container(&self) -> bool {
        !self.is_known() && self.bytes.contains_str(EVERY_CONTAINER)
    }

    /// Every byte has a value, if only a likely one.
    pub fn is_known(&self) -> bool {
        !self.bytes.contains(&0)
    }

    pub fn is_proven(&self) -> bool {
        self.doubt.is_none() && self.is_known()
    }

    pub fn is_download(&self) -> bool {
        self.bytes.starts_with(DOWNLOADED)
    }

    pub fn holds_download(&self) -> bool {
        !self.is_known() && self.bytes.contains_str(DOWNLOADED)
    }

    /// Whether this path leads through a name that the line itself makes up, so that nothing older is there.
    pub fn is_fresh_path(&self) -> bool {
        !self.is_known()
            && self.bytes.contains_str(FRESH)
            && !self.bytes.replace(FRESH, "").contains(&0)
            && !self.bytes.contains_str("..")
    }

    pub fn is(&self, text: &str) -> bool {
        self.bytes == text.as_bytes()
    }

    pub fn lossy(&self) -> Cow<'_, str> {
        self.bytes.to_str_lossy()
    }

    pub fn os(&self) -> &OsStr {
        crate::bytes::os_str(&self.bytes)
    }

    pub fn path(&self) -> &Path {
        Path::new(self.os())
    }

    /// `None` for a bare name.
    pub fn folder(&self) -> Option<&Path> {
        if !self.bytes.contains(&b'/') {
            return None;
        }
        self.path()
            .parent()
            .filter(|folder| !folder.as_os_str().is_empty())
    }

    /// The last path component, which names a program however it is spelled.
    pub fn base_name(&self) -> &str {
        // The npm package `@railway/cli` is the program `railway`.
        let scope = self
            .bytes
            .strip_prefix(b"@")
            .and_then(|package| package.split_once_str("/cli"))
            .filter(|(_, version)| matches!(version, [] | [b'@', ..]));
        let path = scope.map_or(&self.bytes[..], |(scope, _)| scope);
        let start = path
            .iter()
            .rposition(|byte| *byte == b'/')
            .map_or(0, |at| at + 1);
        std::str::from_utf8(&path[start..]).ok().unwrap_or_default()
    }

    /// For people: an unknown value shows as it was written where that is at hand, else as an ellipsis.
    pub fn display(&self) -> String {
        let bytes = match &self.word {
            Some((site, _)) if !self.is_known() => &site.source.bytes[site.span.clone()],
            _ => &self.bytes[..],
        };
        show_unknowns(bytes)
    }

    pub fn add_doubt(&mut self, doubt: Option<Doubt>) {
        // The weightier doubt decides, since presets treat the lighter ones as resolved.
        self.doubt = self
            .doubt
            .into_iter()
            .chain(doubt)
            .max_by_key(|doubt| *doubt as u8);
    }

    pub fn push_written(&mut self, bytes: &[u8], written: Site, quoting: Quoting) {
        let start = self.bytes.len();
        self.bytes.extend_from_slice(bytes);
        self.pieces.push(Piece {
            span: start..self.bytes.len(),
            written,
            quoting,
            is_value: false,
        });
    }

    pub fn push(&mut self, other: &Text) {
        let shift = self.bytes.len();
        self.bytes.extend_from_slice(&other.bytes);
        self.add_doubt(other.doubt);
        if let Some(files) = &other.files {
            let all = self
                .files
                .iter()
                .flat_map(|own| own.iter())
                .chain(files.iter());
            self.files = Some(all.cloned().collect());
        }
        let shifted = |piece: &Piece| Piece {
            span: piece.span.start + shift..piece.span.end + shift,
            ..piece.clone()
        };
        self.pieces.extend(other.pieces.iter().map(shifted));
    }

    /// `push`, without a copy where there is nothing yet. A here-document may be megabytes long.
    pub fn append(&mut self, other: Text) {
        if !self.bytes.is_empty() || !self.pieces.is_empty() {
            return self.push(&other);
        }
        self.add_doubt(other.doubt);
        self.files = other.files;
        self.bytes = other.bytes;
        self.pieces = other.pieces;
    }

    pub fn slice(&self, range: Span) -> Text {
        let first = self
            .pieces
            .partition_point(|piece| piece.span.end <= range.start);
        let overlapping = self.pieces[first..]
            .iter()
            .take_while(|piece| piece.span.start < range.end);
        let pieces = overlapping.filter_map(|piece| {
            let kept = piece.span.start.max(range.start)..piece.span.end.min(range.end);
            let span = if kept == piece.span {
                piece.written.span.clone()
            } else {
                piece.written_span(&kept)?
            };
            let written = Site {
                source: piece.written.source.clone(),
                span,
            };
            Some(Piece {
                span: kept.start - range.start..kept.end - range.start,
                written,
                ..piece.clone()
            })
        });
        Text {
            doubt: self.doubt,
            pieces: pieces.collect(),
            ..Text::literal(&self.bytes[range.clone()])
        }
    }

    pub fn after(&self, start: usize) -> Text {
        self.slice(start..self.bytes.len())
    }

    /// The value alone, as a variable holds it. Other uses of a variable would see a rewrite of its text.
    pub fn value(&self) -> Text {
        Text {
            doubt: self.doubt,
            glob_matches: self.glob_matches,
            ..Text::literal(&self.bytes)
        }
    }

    /// Leaves what the rules need of a word.
    pub fn forget_pieces(&mut self) {
        self.pieces = Vec::new();
        self.files = None;
    }

    pub fn join(texts: &[Text], separator: &str) -> Text {
        let mut joined = Text::default();
        for (index, text) in texts.iter().enumerate() {
            joined.bytes.extend_from_slice(if index == 0 {
                b""
            } else {
                separator.as_bytes()
            });
            joined.push(text);
        }
        joined
    }
}

impl Piece {
    /// Where part of this piece was written. An escape cannot be divided.
    pub fn written_span(&self, part: &Span) -> Option<Span> {
        if self.is_value {
            return None;
        }
        if self.span.len() != self.written.span.len() {
            return (*part == self.span).then(|| self.written.span.clone());
        }
        let start = self.written.span.start + (part.start - self.span.start);
        Some(start..start + part.len())
    }
}

pub fn show_unknowns(bytes: &[u8]) -> String {
    let mut parts = bytes.split_str(ALL_BELOW);
    let before = parts.next().unwrap_or_default();
    let after = parts.flat_map(|part| part.iter().skip_while(|byte| **byte != 0));
    let bytes: Vec<u8> = before.iter().chain(after).copied().collect();
    let plain = [FRESH, DOWNLOADED, EVERY_CONTAINER]
        .iter()
        .fold(bytes, |text, mark| text.replace(mark, UNKNOWN));
    plain.to_str_lossy().replace('\0', "…")
}
