//! Words: quoting, escapes, backticks, arrays and process substitution.

use bstr::ByteSlice;

use super::{ParseError, Parsed, Parser, assigned_name, ends_word};
use crate::syntax::ast::{Part, Quoting, Word};
use crate::syntax::escapes;

/// Where a run of parts stands, which decides what ends it and what is special in it.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Context {
    Bare,
    Double,
    Here,
    /// The operand in `${name:-...}`.
    Operand {
        quoted: bool,
    },
    /// Arithmetic, a subscript or a pattern group, up to the matching bracket.
    Enclosed {
        open: u8,
        close: u8,
    },
}

impl Context {
    fn quoting(self) -> Quoting {
        match self {
            Self::Double | Self::Operand { quoted: true } => Quoting::Double,
            Self::Here => Quoting::ExpandingHere,
            _ => Quoting::Bare,
        }
    }

    fn escapes(self, byte: u8) -> bool {
        match self {
            Self::Double => b"$`\\\"".contains(&byte),
            Self::Operand { quoted: true } => b"$`\\\"}'".contains(&byte),
            Self::Here => b"$`\\".contains(&byte),
            _ => true,
        }
    }
}

impl Parser<'_> {
    pub(super) fn word(&mut self) -> Parsed<Option<Word>> {
        if matches!(self.peek(), None | Some(b'\n' | b';' | b'&' | b'|')) {
            return Ok(None);
        }
        let start = self.at;
        let mut parts = Vec::with_capacity(1);
        loop {
            self.parts(Context::Bare, &mut parts)?;
            let so_far = &self.source[start..self.at];
            match self.rest() {
                [side @ (b'<' | b'>'), b'(', ..] => {
                    self.at += 2;
                    parts.push(Part::Process {
                        script: self.substitution(")")?,
                        output: *side == b'>',
                    });
                }
                // zsh's `=(command)`.
                [b'(', ..] if so_far == b"=" => {
                    self.at += 1;
                    parts = vec![Part::Process {
                        script: self.substitution(")")?,
                        output: false,
                    }];
                }
                [b'(', ..] if so_far.ends_with(b"=") && assigned_name(so_far).is_some() => {
                    parts.push(Part::Array(self.array()?.into()));
                }
                // An extglob group or a zsh glob qualifier, but not the `()` of a function definition.
                [b'(', next, ..]
                    if *next != b')'
                        && (so_far.contains(&b'*')
                            || ends_in_pattern_operator(so_far)
                            || self.is_at_qualifier(so_far)) =>
                {
                    parts.push(Part::Opaque(self.enclosed(b'(', b')')?.into()));
                }
                _ => {
                    return Ok((self.at > start).then_some(Word {
                        parts: parts.into(),
                        span: start..self.at,
                    }));
                }
            }
        }
    }

    /// zsh's `name(N)`, which no other shell has a meaning for.
    fn is_at_qualifier(&self, so_far: &[u8]) -> bool {
        let inside = self.rest()[1..]
            .iter()
            .take_while(|byte| b"ND./@".contains(byte))
            .count();
        !so_far.is_empty()
            && self.rest()[1..=inside].contains(&b'N')
            && self.rest().get(inside + 1) == Some(&b')')
    }

    pub(super) fn assigned_value(&mut self) -> Parsed<Word> {
        let start = self.at;
        if self.peek() == Some(b'(') {
            return Ok(Word {
                parts: vec![Part::Array(self.array()?.into())].into(),
                span: start..self.at,
            });
        }
        Ok(self.word()?.unwrap_or(Word {
            parts: Vec::new().into(),
            span: start..start,
        }))
    }

    pub(super) fn array(&mut self) -> Parsed<Vec<Word>> {
        self.expect("(")?;
        let mut words = Vec::new();
        loop {
            self.skip_lines()?;
            if self.eat(")") {
                return Ok(words);
            }
            words.push(self.nested(Self::required_word)?);
        }
    }

    /// The parts between the bracket under the cursor and its match.
    pub(super) fn enclosed(&mut self, open: u8, close: u8) -> Parsed<Vec<Part>> {
        let mut parts = Vec::new();
        self.at += 1;
        self.nested(|parser| parser.parts(Context::Enclosed { open, close }, &mut parts))?;
        self.at += 1;
        Ok(parts)
    }

    /// The offset just past the match of the bracket under the cursor, by a scan that knows only quotes.
    pub(super) fn closing(&self, open: u8, close: u8) -> Option<usize> {
        let mut depth = 0_usize;
        let mut quote = None;
        let mut bytes = self.rest().iter().enumerate();
        while let Some((offset, &byte)) = bytes.next() {
            match (quote, byte) {
                (None | Some(b'"'), b'\\') => _ = bytes.next(),
                (None, b'\'' | b'"') => quote = Some(byte),
                (Some(opened), _) if opened == byte => quote = None,
                (None, _) if byte == open => depth += 1,
                (None, _) if byte == close && depth == 1 => return Some(self.at + offset + 1),
                (None, _) if byte == close => depth -= 1,
                _ => {}
            }
        }
        None
    }

    /// Reads parts up to, and not including, whatever ends the context.
    pub(super) fn parts(&mut self, context: Context, parts: &mut Vec<Part>) -> Parsed<()> {
        let quoting = context.quoting();
        let mut brackets = 0_usize;
        // In "${a:-'}'}" the single quotes stay in the value, yet hide the brace.
        let mut shielded = false;
        while let Some(byte) = self.peek() {
            match (context, byte) {
                (Context::Bare, _) if ends_word(byte) => return Ok(()),
                (Context::Double, b'"') => return Ok(()),
                (Context::Operand { .. }, b'}') if !shielded => return Ok(()),
                (Context::Enclosed { close, .. }, _) if byte == close && brackets == 0 => {
                    return Ok(());
                }
                (_, b'\\') => self.backslash(context, parts),
                (_, b'$') => self.dollar(quoting, parts)?,
                (_, b'`') => self.backticks(quoting, parts)?,
                (_, b'\'') if quoting == Quoting::Bare => self.single_quotes(parts)?,
                (_, b'"') if context != Context::Here && !shielded => self.double_quotes(parts)?,
                _ => {
                    match context {
                        Context::Enclosed { open, .. } if byte == open => brackets += 1,
                        Context::Enclosed { close, .. } if byte == close => brackets -= 1,
                        Context::Operand { .. } if byte == b'\'' => shielded ^= true,
                        _ => {}
                    }
                    self.literal_byte(quoting, parts);
                    let plain = plain_length(self.rest(), context);
                    if let Some(Part::Text(span, _)) = parts.last_mut() {
                        span.end += plain;
                        self.at += plain;
                    }
                }
            }
        }
        if matches!(context, Context::Bare | Context::Here) {
            Ok(())
        } else {
            Err(ParseError::Incomplete)
        }
    }

    pub(super) fn literal_byte(&mut self, quoting: Quoting, parts: &mut Vec<Part>) {
        match parts.last_mut() {
            Some(Part::Text(span, last)) if span.end == self.at && *last == quoting => {
                span.end += 1
            }
            _ => parts.push(Part::Text(self.at..self.at + 1, quoting)),
        }
        self.at += 1;
    }

    fn escaped_byte(&mut self, quoting: Quoting, parts: &mut Vec<Part>) {
        parts.push(Part::Escape(
            self.at..self.at + 2,
            quoting,
            vec![self.source[self.at + 1]],
        ));
        self.at += 2;
    }

    fn backslash(&mut self, context: Context, parts: &mut Vec<Part>) {
        match self.rest().get(1) {
            Some(b'\n') => self.skip_continuation(),
            Some(&next) if context.escapes(next) => self.escaped_byte(context.quoting(), parts),
            _ => self.literal_byte(context.quoting(), parts),
        }
    }

    fn single_quotes(&mut self, parts: &mut Vec<Part>) -> Parsed<()> {
        let start = self.at + 1;
        let length = self.source[start..]
            .iter()
            .position(|b| *b == b'\'')
            .ok_or(ParseError::Incomplete)?;
        parts.push(Part::Text(start..start + length, Quoting::Single));
        self.at = start + length + 1;
        Ok(())
    }

    pub(super) fn double_quotes(&mut self, parts: &mut Vec<Part>) -> Parsed<()> {
        self.at += 1;
        if self.peek() == Some(b'"') {
            parts.push(Part::Text(self.at..self.at, Quoting::Double));
        }
        self.nested(|parser| parser.parts(Context::Double, parts))?;
        self.at += 1;
        Ok(())
    }

    pub(super) fn ansi_c_quotes(&mut self, parts: &mut Vec<Part>) -> Parsed<()> {
        parts.push(Part::Text(self.at..self.at, Quoting::AnsiC));
        // The shell ends the string at a NUL.
        let mut ended = false;
        loop {
            match self.peek().ok_or(ParseError::Incomplete)? {
                b'\'' => break,
                b'\\' => {
                    let (bytes, length) = escapes::decode(self.rest());
                    ended |= bytes.contains(&0);
                    if !ended {
                        parts.push(Part::Escape(
                            self.at..self.at + length,
                            Quoting::AnsiC,
                            bytes,
                        ));
                    }
                    self.at += length;
                }
                _ if ended => self.at += 1,
                _ => self.literal_byte(Quoting::AnsiC, parts),
            }
        }
        self.at += 1;
        Ok(())
    }

    fn backticks(&mut self, outer: Quoting, parts: &mut Vec<Part>) -> Parsed<()> {
        let mut text = Vec::new();
        self.at += 1;
        loop {
            match self.rest() {
                [] => return Err(ParseError::Incomplete),
                [b'`', ..] => break,
                [b'\\', b'$' | b'`' | b'\\', ..] => {
                    self.escaped_byte(Quoting::Backticks, &mut text)
                }
                [b'\\', b'"', ..] if outer == Quoting::Double => {
                    self.escaped_byte(Quoting::Backticks, &mut text)
                }
                _ => self.literal_byte(Quoting::Backticks, &mut text),
            }
        }
        self.at += 1;
        parts.push(Part::Backticks {
            text: text.into(),
            quoted: outer != Quoting::Bare,
        });
        Ok(())
    }
}

/// Bytes that can be taken in a run, with no look at each.
fn plain_length(text: &[u8], context: Context) -> usize {
    let end = match context {
        Context::Here => text.find_byteset(b"$`\\"),
        Context::Double => text
            .iter()
            .position(|byte| matches!(byte, b'$' | b'`' | b'\\' | b'"')),
        _ => text.iter().position(|byte| {
            !byte.is_ascii_alphanumeric() && !matches!(byte, b'-' | b'_' | b'.' | b'/')
        }),
    };
    end.unwrap_or(text.len())
}

fn ends_in_pattern_operator(text: &[u8]) -> bool {
    matches!(text.last(), Some(b'?' | b'+' | b'@' | b'!'))
}
