//! Editing the line: carrying a change out through each layer of quoting, and writing new words safely.

use bstr::ByteSlice;

use super::ast::{Quoting, Span};
use super::text::Site;

/// A replacement of a range of the line itself.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Edit {
    pub span: Span,
    pub text: Vec<u8>,
}

/// `text` as one shell word.
pub fn quote(text: &[u8]) -> Vec<u8> {
    let is_safe = |byte: &u8| byte.is_ascii_alphanumeric() || b"_-+./:@%,".contains(byte);
    if !text.is_empty() && text.iter().all(is_safe) {
        return text.to_vec();
    }
    [b"'", &text.replace("'", r"'\''")[..], b"'"].concat()
}

pub fn quote_str(text: &str) -> String {
    quote(text.as_bytes()).to_str_lossy().into_owned()
}

/// How `text` must be written to come out as itself under `quoting`.
fn protect(text: &[u8], quoting: Quoting) -> Vec<u8> {
    let backslashed = |special: &[u8]| {
        text.iter()
            .flat_map(|byte| {
                special
                    .contains(byte)
                    .then_some(b'\\')
                    .into_iter()
                    .chain([*byte])
            })
            .collect()
    };
    match quoting {
        Quoting::Bare => backslashed(b" \t'\"\\$`;&|()<>*?[]{}#~!"),
        Quoting::Single => text.replace("'", r"'\''"),
        Quoting::Double => backslashed(b"\"\\$`"),
        Quoting::AnsiC => backslashed(b"'\\"),
        Quoting::ExpandingHere | Quoting::Backticks => backslashed(b"\\$`"),
        Quoting::LiteralHere => text.to_vec(),
    }
}

impl Site {
    /// The edit of the line that replaces this range with `text`, if the range was written in one piece.
    pub fn replace(&self, text: &[u8]) -> Option<Edit> {
        if !self.source.nested {
            return Some(Edit {
                span: self.span.clone(),
                text: text.to_vec(),
            });
        }
        let pieces = &self.source.pieces;
        let first = pieces.partition_point(|piece| piece.span.end <= self.span.start);
        let mut covering = pieces[first..]
            .iter()
            .take_while(|piece| piece.span.start < self.span.end);
        let head = covering
            .next()
            .filter(|piece| piece.span.start <= self.span.start)?;
        let mut covered = self.span.start..head.span.end.min(self.span.end);
        let mut outer = head.written_span(&covered)?;
        for piece in covering {
            let part = piece.span.start..piece.span.end.min(self.span.end);
            let written = piece.written_span(&part)?;
            if part.start != covered.end
                || written.start != outer.end
                || piece.quoting != head.quoting
            {
                return None;
            }
            covered.end = part.end;
            outer.end = written.end;
        }
        let site = Site {
            source: head.written.source.clone(),
            span: outer,
        };
        (covered == self.span).then(|| site.replace(&protect(text, head.quoting)))?
    }

    /// The edit that puts `text` before this range.
    pub fn prefix(&self, text: &[u8]) -> Option<Edit> {
        self.insert(text, false)
    }

    pub fn suffix(&self, text: &[u8]) -> Option<Edit> {
        self.insert(text, true)
    }

    fn insert(&self, text: &[u8], at_end: bool) -> Option<Edit> {
        let edge = if at_end {
            self.span.end
        } else {
            self.span.start
        };
        if !self.source.nested {
            return Some(Edit {
                span: edge..edge,
                text: text.to_vec(),
            });
        }
        let byte = edge.checked_sub(at_end.into())?;
        let piece = self
            .source
            .pieces
            .get(
                self.source
                    .pieces
                    .partition_point(|piece| piece.span.end <= byte),
            )
            .filter(|piece| piece.span.start <= byte)?;
        let is_at_edge = edge
            == if at_end {
                piece.span.end
            } else {
                piece.span.start
            };
        let span = if is_at_edge {
            piece.written.span.clone()
        } else {
            piece.written_span(&(byte..byte + 1))?
        };
        Site {
            source: piece.written.source.clone(),
            span,
        }
        .insert(&protect(text, piece.quoting), at_end)
    }

    /// Where this range lies in the line itself.
    pub fn line_span(&self) -> Option<Span> {
        self.replace(b"").map(|edit| edit.span)
    }
}

/// The edited line, and where the new text lies in it. `None` if two edits collide.
pub fn apply(line: &[u8], mut edits: Vec<Edit>) -> Option<(Vec<u8>, Vec<Span>)> {
    edits.sort_by_key(|edit| (edit.span.start, edit.span.end));
    edits.dedup();
    let mut edited = Vec::new();
    let mut changes = Vec::new();
    let mut at = 0;
    for edit in edits {
        edited.extend_from_slice(line.get(at..edit.span.start)?);
        changes.push(edited.len()..edited.len() + edit.text.len());
        edited.extend_from_slice(&edit.text);
        at = edit.span.end;
    }
    edited.extend_from_slice(line.get(at..)?);
    Some((edited, changes))
}
