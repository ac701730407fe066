//! Word expansion, in the shell's order: braces, tilde, parameters and substitutions, splitting, globs.

mod braces;
mod glob;
mod parameter;

use std::path::Path;
use std::rc::Rc;

use bstr::ByteSlice;

use self::braces::Braces;
use crate::syntax::ast::{Part, Quoting, Span, Word};
use crate::syntax::parse::assigned_name;
use crate::syntax::{Doubt, Piece, Site, Text};
use crate::walk::{Dialect, Globbing, Walker};

/// A word's fields as they are being built.
#[derive(Default)]
struct Fields {
    done: Vec<Field>,
    open: Option<Field>,
    /// Whether unquoted values are split, which they are not in assignments and here-documents.
    splitting: bool,
}

#[derive(Default)]
struct Field {
    text: Text,
    /// The runs that were not quoted, and so may be patterns.
    unquoted: Vec<Span>,
    pattern_from_value: bool,
}

impl Fields {
    fn field(&mut self) -> &mut Field {
        self.open.get_or_insert_default()
    }

    fn push(&mut self, text: &Text, quoted: bool) {
        let field = self.field();
        let start = field.text.bytes.len();
        field.text.push(text);
        if !quoted {
            field.unquoted.push(start..field.text.bytes.len());
        }
    }

    fn close(&mut self) {
        self.done.extend(self.open.take());
    }

    fn finish(mut self) -> Vec<Field> {
        self.close();
        self.done
    }
}

impl Field {
    fn marked(&self) -> Vec<(u8, bool)> {
        let mut marked: Vec<_> = self.text.bytes.iter().map(|byte| (*byte, false)).collect();
        for span in &self.unquoted {
            marked[span.clone()]
                .iter_mut()
                .for_each(|(_, active)| *active = true);
        }
        marked
    }

    fn may_be_pattern(&self) -> bool {
        self.unquoted
            .iter()
            .any(|span| self.text.bytes[span.clone()].find_byteset(b"*?[").is_some())
    }
}

impl Walker<'_> {
    /// The arguments that a word becomes.
    pub(super) fn fields(&mut self, word: &Word) -> Vec<Text> {
        let mut texts = Vec::with_capacity(1);
        self.add_fields(word, &mut texts);
        texts
    }

    pub(super) fn add_fields(&mut self, word: &Word, texts: &mut Vec<Text>) {
        let start = texts.len();
        match self.plain(word) {
            Some(text) => texts.extend(self.spend(1 + text.bytes.len() / 256).then_some(text)),
            None => texts.extend(self.expanded(word)),
        }
        let only = texts.len() == start + 1;
        if let Some(first) = texts.get_mut(start) {
            first.word = Some((self.site(word.span.clone()), only));
        }
    }

    /// Most words have nothing in them to expand.
    fn plain(&self, word: &Word) -> Option<Text> {
        let [Part::Text(span, Quoting::Bare)] = &word.parts[..] else {
            return None;
        };
        let bytes = &self.source.bytes[span.clone()];
        let is_inert = |byte: &u8| matches!(byte, b'a'..=b'z' | b'A'..=b'Z' | b'-'..=b':' | b'_' | b'=' | b'+');
        if !bytes.iter().all(is_inert) {
            return None;
        }
        let mut text = Text::literal(bytes);
        if !self.is_never_rewritten {
            text.pieces = vec![Piece {
                span: 0..bytes.len(),
                written: self.site(span.clone()),
                quoting: Quoting::Bare,
                is_value: false,
            }];
        }
        Some(text)
    }

    fn expanded(&mut self, word: &Word) -> Vec<Text> {
        let mut texts = Vec::with_capacity(1);
        match braces::expand(&word.parts, &self.source.bytes) {
            Braces::None => self.split_and_glob(&word.parts, &mut texts),
            Braces::TooMany => {
                self.joined(&word.parts);
                texts.push(Text::unknown(Doubt::GlobBudget));
            }
            Braces::Words(words) => {
                words
                    .iter()
                    .for_each(|parts| self.split_and_glob(parts, &mut texts));
                if self.state.dialect == Dialect::Posix {
                    texts
                        .iter_mut()
                        .for_each(|text| text.add_doubt(Some(Doubt::Dialect)));
                }
            }
        }

        texts
    }

    /// The value of parts that are neither split nor globbed.
    pub(super) fn joined(&mut self, parts: &[Part]) -> Text {
        self.unsplit(parts).text
    }

    fn unsplit(&mut self, parts: &[Part]) -> Field {
        let mut fields = Fields::default();
        self.expand_parts(parts, &mut fields);
        fields.open.unwrap_or_default()
    }

    pub(super) fn site(&self, span: Span) -> Site {
        Site {
            source: self.source.clone(),
            span,
        }
    }

    fn split_and_glob(&mut self, parts: &[Part], texts: &mut Vec<Text>) {
        if !self.spend(1) {
            return;
        }
        let mut fields = Fields {
            splitting: true,
            ..Fields::default()
        };
        self.expand_parts(parts, &mut fields);
        for mut field in fields.finish() {
            match self.glob(&mut field) {
                Ok(matches) if matches.is_empty() => texts.push(field.text),
                Ok(matches) => {
                    let like = Text {
                        doubt: field.text.doubt,
                        glob_matches: matches.len(),
                        ..Text::default()
                    };
                    texts.extend(matches.into_iter().map(|bytes| Text {
                        bytes,
                        ..like.clone()
                    }));
                }
                Err(doubt) => {
                    // What comes before the pattern is still known.
                    let is_fresh = field.text.is_fresh_path();
                    let known = field
                        .text
                        .bytes
                        .find_byteset(if is_fresh { &b"*?["[..] } else { b"*?[\0" })
                        .unwrap_or(0);
                    let mut text = field.text.slice(0..known);
                    text.push(&if text.is_fresh_path() && is_fresh {
                        Text::fresh_name()
                    } else {
                        Text::unknown(doubt)
                    });
                    texts.push(text);
                }
            }
        }
    }

    fn glob(&mut self, field: &mut Field) -> Result<Vec<Vec<u8>>, Doubt> {
        // zsh's `extendedglob` makes patterns of these.
        let is_extended =
            |span: &Span| field.text.bytes[span.clone()].find_byteset(b"^#").is_some();
        if self.state.globbing == Globbing::Unknown
            && self.state.dialect == Dialect::Any
            && field.unquoted.iter().any(is_extended)
        {
            return Err(Doubt::Dialect);
        }
        if self.state.globbing == Globbing::Off || !field.may_be_pattern() {
            return Ok(Vec::new());
        }
        let marked = field.marked();
        if !glob::is_pattern(&marked) {
            return Ok(Vec::new());
        }
        field
            .text
            .add_doubt(field.pattern_from_value.then_some(Doubt::RuntimeGlob));
        let recursive = self.state.dialect != Dialect::Bash && field.text.bytes.contains_str("**");
        let absolute = field.text.bytes.starts_with(b"/").then_some(Path::new("/"));
        match absolute.or(self.state.cwd.known()) {
            Some(cwd)
                if field.text.is_known()
                    && !recursive
                    && self.state.globbing == Globbing::Usual =>
            {
                glob::expand(&marked, cwd, self.world, &mut self.glob_budget)
            }
            _ => Err(Doubt::Pattern),
        }
    }

    fn expand_parts(&mut self, parts: &[Part], fields: &mut Fields) {
        let source = self.source.clone();
        let mut previous = (0, 0);
        for (index, part) in parts.iter().enumerate() {
            let is_last = index + 1 == parts.len();
            let (fields_before, start) = std::mem::replace(
                &mut previous,
                (
                    fields.done.len(),
                    fields.open.as_ref().map_or(0, |open| open.text.bytes.len()),
                ),
            );
            match part {
                Part::Text(span, Quoting::Bare) => {
                    let used = if index == 0 {
                        self.tilde(&source.bytes[span.clone()], is_last, fields)
                    } else {
                        0
                    };
                    self.written(
                        &source.bytes[span.start + used..span.end],
                        span.start + used..span.end,
                        Quoting::Bare,
                        fields,
                    );
                    let field = fields.field();
                    field
                        .unquoted
                        .push(field.text.bytes.len() - (span.len() - used)..field.text.bytes.len());
                }
                Part::Text(span, quoting) => {
                    self.written(&source.bytes[span.clone()], span.clone(), *quoting, fields)
                }
                Part::Escape(span, quoting, bytes) => {
                    self.written(bytes, span.clone(), *quoting, fields)
                }
                Part::Generated(bytes) => {
                    let used = if index == 0 {
                        self.tilde(bytes, is_last, fields)
                    } else {
                        0
                    };
                    fields.push(&Text::literal(&bytes[used..]), false);
                }
                Part::Expanded(span, quoting) => {
                    if fields_before == previous.0
                        && let Some(open) = &mut fields.open
                    {
                        self.mark_value(&mut open.text, start, span, *quoting);
                    }
                }
                Part::Parameter(parameter) => self.parameter(
                    parameter,
                    parts.get(index + 1 + usize::from(parameter.quoted)),
                    fields,
                ),
                _ => self.expand_computed(part, fields),
            }
        }
    }

    /// Notes that `text`, from `start` on, is the value of what is written at `span`.
    fn mark_value(&self, text: &mut Text, start: usize, span: &Span, quoting: Quoting) {
        if start < text.bytes.len() && text.pieces.last().is_none_or(|last| last.span.end <= start)
        {
            text.pieces.push(Piece {
                span: start..text.bytes.len(),
                written: self.site(span.clone()),
                quoting,
                is_value: true,
            });
        }
    }

    /// The parts whose value comes from running or calculating something.
    fn expand_computed(&mut self, part: &Part, fields: &mut Fields) {
        match part {
            Part::Substitution { script, quoted } => {
                let output = self.capture(|walker| _ = walker.script(script));
                self.push_output(&output, *quoted, fields);
            }
            Part::Backticks { text, quoted } => {
                let code = self.joined(text);
                let output = self.capture(|walker| walker.code(code));
                self.push_output(&output, *quoted, fields);
            }
            Part::Process { script, output } => {
                let content =
                    self.capture(|walker| walker.unordered(|walker| _ = walker.script(script)));
                fields.push(&Text::literal("/dev/fd/63"), true);
                fields.field().text.content = (!output).then(|| Rc::new(content));
            }
            Part::Array(words) => {
                for word in words.iter() {
                    self.fields(word);
                }
                fields.push(&Text::unknown(Doubt::Variable), true);
            }
            Part::Opaque(inner) => {
                let text = self.joined(inner);
                self.state.forget_assigned_in(&text.bytes);
                fields.push(&Text::unknown(Doubt::Variable), true);
            }
            Part::Unparsed(span) => {
                let source = self.source.clone();
                self.unparsed(
                    &source.bytes[span.clone()],
                    "a substitution in a here-document is not closed",
                );
                fields.push(&Text::unknown(Doubt::Substitution), true);
            }
            Part::Text(..)
            | Part::Escape(..)
            | Part::Generated(_)
            | Part::Expanded(..)
            | Part::Parameter(_) => {}
        }
    }

    fn written(&mut self, bytes: &[u8], span: Span, quoting: Quoting, fields: &mut Fields) {
        self.spend(bytes.len() / 256);
        let text = &mut fields.field().text;
        text.push_written(bytes, self.site(span), quoting);
        text.add_doubt(bytes.find_byte(0).map(|_| Doubt::Substitution));
    }

    /// Expands a leading `~`, also after `NAME=`, and says how many bytes that took.
    fn tilde(&mut self, bytes: &[u8], ends_word: bool, fields: &mut Fields) -> usize {
        let start = assigned_name(bytes)
            .and_then(|_| bytes.find_byte(b'='))
            .map_or(0, |equals| equals + 1);
        let Some(rest) = bytes[start..].strip_prefix(b"~") else {
            return 0;
        };
        let Some(length) = rest.find_byte(b'/').or(ends_word.then_some(rest.len())) else {
            return 0;
        };
        let directory = |path: Option<&Path>| {
            path.map(|path| Text::literal(path.as_os_str().as_encoded_bytes()))
        };
        let value = match &rest[..length] {
            b"" => self.state.scalar("HOME"),
            b"+" => directory(self.state.cwd.known()),
            b"-" => directory(self.state.previous.known()),
            user => directory(self.world.home_of(&user.to_str_lossy()).as_deref()),
        };
        fields.push(&Text::literal(&bytes[..start]), true);
        fields.push(
            &value.unwrap_or_else(|| Text::unknown(Doubt::Variable)),
            true,
        );
        start + 1 + length
    }

    fn push_output(&mut self, output: &Text, quoted: bool, fields: &mut Fields) {
        let mut value = output.slice(0..output.bytes.trim_end_with(|c| c == '\n').len());
        // An empty guess would leave no word to carry the doubt.
        if value.bytes.trim_ascii().is_empty() {
            value = Text::unknown(Doubt::Substitution);
        }
        value.add_doubt(Some(Doubt::Substitution));
        self.push_value(&value, quoted, fields);
    }

    fn push_value(&mut self, value: &Text, quoted: bool, fields: &mut Fields) {
        if !self.spend(value.bytes.len() / 64) {
            return;
        }
        if quoted || !fields.splitting {
            fields.push(value, quoted);
            let text = &mut fields.field().text;
            text.glob_matches = text.glob_matches.max(value.glob_matches);
            return;
        }
        if self.state.separator_changed() {
            return fields.push(&Text::unknown(Doubt::Separator), true);
        }
        let splits = value.bytes.find_byteset(b" \t\n").is_some();
        self.spend(if splits { value.bytes.len() / 2 } else { 0 });
        for (index, bytes) in value
            .bytes
            .split(|byte| b" \t\n".contains(byte))
            .enumerate()
        {
            if index > 0 {
                fields.close();
            }
            if bytes.is_empty() {
                continue;
            }
            fields.push(
                &Text {
                    doubt: value.doubt,
                    ..Text::literal(bytes)
                },
                false,
            );
            let field = fields.field();
            field.pattern_from_value |= bytes.find_byteset(b"*?[").is_some();
            field.text.glob_matches = value.glob_matches;
            // zsh does not split a variable's value.
            field.text.add_doubt(
                (splits && self.state.dialect == Dialect::Any).then_some(Doubt::Dialect),
            );
        }
    }
}
