//! Redirections and the bodies of here-documents.

use std::cell::OnceCell;
use std::rc::Rc;

use bstr::ByteSlice;

use super::word::Context;
use super::{ParseError, Parsed, Parser, name_length};
use crate::syntax::ast::{Access, Part, Quoting, Redirect, Span, Target, Word};

pub(super) struct PendingHere {
    delimiter: Vec<u8>,
    literal: bool,
    strip_tabs: bool,
    body: Rc<OnceCell<Word>>,
}

/// Longest first. The forms with `!` are zsh's, where bash would write to a file named `!`.
const FILE_OPERATORS: [(&str, Access); 8] = [
    ("&>>", Access::Extend),
    ("&>", Access::Truncate),
    (">>", Access::Extend),
    (">|", Access::Truncate),
    (">! ", Access::Truncate),
    (">", Access::Truncate),
    ("<>", Access::Extend),
    ("<", Access::Read),
];

impl Parser<'_> {
    pub(super) fn redirect(&mut self) -> Parsed<Option<Redirect>> {
        let start = self.at;
        let rest = self.rest();
        let prefix = match rest {
            [b'{', name @ ..]
                if name_length(name) > 0 && name.get(name_length(name)) == Some(&b'}') =>
            {
                name_length(name) + 2
            }
            _ => rest.iter().take_while(|b| b.is_ascii_digit()).count(),
        };
        let operator = match rest[prefix..] {
            [b'<' | b'>', b'(', ..] => false,
            [b'<' | b'>', ..] => true,
            _ => prefix == 0 && self.sees("&>"),
        };
        if !operator {
            return Ok(None);
        }
        let descriptor =
            (prefix > 0).then(|| rest[..prefix].to_str_lossy().parse().unwrap_or(u32::MAX));
        self.at += prefix;
        let (target, end) = self.redirect_target()?;
        self.at = end;
        Ok(Some(Redirect {
            descriptor,
            target,
            span: start..end,
        }))
    }

    fn redirect_target(&mut self) -> Parsed<(Target, usize)> {
        let with = |parser: &mut Self, make: &dyn Fn(Word) -> Target| {
            let word = parser.required_word()?;
            let end = word.span.end;
            Ok((make(word), end))
        };
        if self.eat("<<<") {
            return with(self, &Target::HereString);
        }
        if self.eat("<<") {
            let strip_tabs = self.eat("-");
            let span = self.required_word()?.span;
            let written = self.source[span.clone()].replace("\\\n", "");
            let body = Rc::new(OnceCell::new());
            let literal = written.find_byteset(b"'\"\\").is_some();
            self.here_documents.push(PendingHere {
                delimiter: unquote(&written),
                literal,
                strip_tabs,
                body: body.clone(),
            });
            return Ok((Target::HereDocument(body), span.end));
        }
        for (operator, output) in [(">&", true), ("<&", false)] {
            if self.eat(operator) {
                return with(self, &|word| Target::Duplicate { output, word });
            }
        }
        let access = FILE_OPERATORS
            .iter()
            .find(|(operator, _)| self.eat(operator))
            .map_or(Access::Read, |found| found.1);
        with(self, &|word| Target::File(access, word))
    }

    pub(super) fn read_here_documents(&mut self) -> Parsed<()> {
        for here in std::mem::take(&mut self.here_documents) {
            let span = self.skip_body(&here);
            let parts = if here.literal {
                vec![Part::Text(span.clone(), Quoting::LiteralHere)]
            } else {
                self.expanding_body(span.clone())?
            };
            let parts = if here.strip_tabs {
                self.without_leading_tabs(parts)
            } else {
                parts
            };
            here.body.get_or_init(|| Word {
                parts: parts.into(),
                span,
            });
        }
        Ok(())
    }

    fn skip_body(&mut self, here: &PendingHere) -> Span {
        let start = self.at;
        while self.peek().is_some() {
            let line_start = self.at;
            let raw = self.body_line(here.literal);
            let tabs = if here.strip_tabs {
                raw.iter().take_while(|b| **b == b'\t').count()
            } else {
                0
            };
            let line = &raw[tabs..];
            let is_continued = line.find_byte(b'\n').is_some();
            if line == here.delimiter
                || (is_continued && line.replace("\\\n", "") == here.delimiter)
            {
                return start..line_start;
            }
            if self.in_substitution
                && line
                    .strip_prefix(&here.delimiter[..])
                    .is_some_and(|rest| rest.starts_with(b")"))
            {
                self.at = line_start + tabs + here.delimiter.len();
                return start..line_start;
            }
        }
        self.wants_more = true;
        self.awaited.get_or_insert_with(|| here.delimiter.clone());
        start..self.at
    }

    fn expanding_body(&self, span: Span) -> Parsed<Vec<Part>> {
        let mut inner = Parser {
            at: span.start,
            depth: self.depth,
            ..Parser::new(&self.source[..span.end])
        };
        let mut parts = Vec::new();
        match inner.parts(Context::Here, &mut parts) {
            Err(ParseError::TooDeep) => Err(ParseError::TooDeep),
            Err(_) => Ok(vec![Part::Unparsed(span)]),
            Ok(()) => Ok(parts),
        }
    }

    fn without_leading_tabs(&self, parts: Vec<Part>) -> Vec<Part> {
        let mut stripped = Vec::new();
        for part in parts {
            let Part::Text(span, quoting) = part else {
                stripped.push(part);
                continue;
            };
            let mut at = span.start;
            for line in self.source[span].lines_with_terminator() {
                let starts_line = at == 0 || self.source[at - 1] == b'\n';
                let tabs = if starts_line {
                    line.iter().take_while(|b| **b == b'\t').count()
                } else {
                    0
                };
                stripped.push(Part::Text(at + tabs..at + line.len(), quoting));
                at += line.len();
            }
        }
        stripped
    }
}

impl<'a> Parser<'a> {
    /// One logical line without its newline: in an expanding body, a backslash joins the next line on.
    fn body_line(&mut self, literal: bool) -> &'a [u8] {
        let start = self.at;
        loop {
            let line = &self.rest()[..self.rest().find_byte(b'\n').unwrap_or(self.rest().len())];
            let end = self.at + line.len();
            self.at = (end + 1).min(self.source.len());
            let joined =
                !literal && line.iter().rev().take_while(|b| **b == b'\\').count() % 2 == 1;
            if !joined || self.peek().is_none() {
                return &self.source[start..end];
            }
        }
    }
}

/// A delimiter has its quotes removed, and nothing in it is expanded.
fn unquote(written: &[u8]) -> Vec<u8> {
    let mut plain = Vec::new();
    let mut quote = None;
    let mut bytes = written.iter().copied().peekable();
    while let Some(byte) = bytes.next() {
        match (quote, byte) {
            (None, b'$') if matches!(bytes.peek(), Some(b'\'' | b'"')) => {}
            (None, b'\'' | b'"') => quote = Some(byte),
            (Some(open), _) if open == byte => quote = None,
            (None, b'\\') => plain.extend(bytes.next()),
            (Some(b'"'), b'\\') if matches!(bytes.peek(), Some(b'"' | b'\\' | b'$' | b'`')) => {
                plain.extend(bytes.next())
            }
            _ => plain.push(byte),
        }
    }
    plain
}
