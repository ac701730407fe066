//! A byte-exact parser for bash, linear in its input and capped in depth.
//!
//! The end of `$(...)` can only be found by parsing what is inside it, so there is no separate tokenizer.

mod compound;
mod dollar;
mod redirect;
mod word;

use std::fmt;
use std::rc::Rc;

use super::ast::{Assignment, Command, Connector, Form, Pipeline, Script, Statement};

pub const MAX_NESTING: usize = 100;

#[derive(Debug, Clone, PartialEq)]
pub enum ParseError {
    /// More input could complete it.
    Incomplete,
    Unexpected {
        offset: usize,
    },
    TooDeep,
}

impl fmt::Display for ParseError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Incomplete => write!(f, "it ends inside a quote or an unfinished construct"),
            Self::Unexpected { offset } => write!(f, "there is a syntax error at byte {offset}"),
            Self::TooDeep => write!(f, "it is nested more than {MAX_NESTING} levels deep"),
        }
    }
}

type Parsed<T> = Result<T, ParseError>;

pub fn parse(source: &[u8]) -> Parsed<Script> {
    Parser::new(source).whole()
}

/// How much of `source`, which ends in a newline, a shell would run without asking for another line.
pub fn complete_length(source: &[u8]) -> usize {
    let mut parser = Parser::new(source);
    let is_open = parser.whole().map_or_else(
        |error| error == ParseError::Incomplete,
        |_| parser.wants_more,
    );
    if is_open {
        parser.complete
    } else {
        source.len()
    }
}

/// The delimiter of the here-document that `source` ends inside, if it does.
pub fn awaited_delimiter(source: &[u8]) -> Option<Vec<u8>> {
    let mut parser = Parser::new(source);
    let _ = parser.whole();
    parser.awaited
}

/// `source` as a shell that knows no comments reads it. Each escape may change how the rest is quoted.
pub fn with_comments_escaped(source: &[u8]) -> Vec<u8> {
    const MAX_COMMENTS: usize = 500;
    let mut escaped = source.to_vec();
    for _ in 0..MAX_COMMENTS {
        let mut parser = Parser::new(&escaped);
        let _ = parser.whole();
        let Some(at) = parser.first_comment else {
            break;
        };
        escaped.insert(at, b'\\');
    }
    escaped
}

struct Parser<'a> {
    source: &'a [u8],
    at: usize,
    depth: usize,
    here_documents: Vec<redirect::PendingHere>,
    in_substitution: bool,
    /// The text ended in a here-document or a line continuation, which `bash -c` accepts.
    wants_more: bool,
    awaited: Option<Vec<u8>>,
    first_comment: Option<usize>,
    /// The end of the last line that ends a top-level command.
    complete: usize,
}

const CLOSERS: [&str; 8] = ["then", "else", "elif", "fi", "do", "done", "esac", "}"];

fn ends_word(byte: u8) -> bool {
    matches!(
        byte,
        b' ' | b'\t' | b'\n' | b';' | b'&' | b'|' | b'(' | b')' | b'<' | b'>'
    )
}

fn name_length(text: &[u8]) -> usize {
    if text.first().is_some_and(u8::is_ascii_digit) {
        return 0;
    }
    text.iter()
        .take_while(|b| b.is_ascii_alphanumeric() || **b == b'_')
        .count()
}

/// The variable that a word such as `NAME=value` would set.
pub fn assigned_name(text: &[u8]) -> Option<&str> {
    let (name, rest) = text.split_at(name_length(text));
    (!name.is_empty() && (rest.starts_with(b"=") || rest.starts_with(b"+=")))
        .then(|| str::from_utf8(name).ok())?
}

impl<'a> Parser<'a> {
    fn new(source: &'a [u8]) -> Self {
        Self {
            source,
            at: 0,
            depth: 0,
            here_documents: Vec::new(),
            in_substitution: false,
            wants_more: false,
            awaited: None,
            first_comment: None,
            complete: 0,
        }
    }

    fn whole(&mut self) -> Parsed<Script> {
        let script = self.script()?;
        if self.peek().is_some() {
            return Err(self.unexpected());
        }
        self.read_here_documents()?;
        Ok(script)
    }

    fn rest(&self) -> &'a [u8] {
        &self.source[self.at.min(self.source.len())..]
    }

    fn peek(&self) -> Option<u8> {
        self.source.get(self.at).copied()
    }

    fn unexpected(&self) -> ParseError {
        if self.peek().is_none() {
            ParseError::Incomplete
        } else {
            ParseError::Unexpected { offset: self.at }
        }
    }

    fn past_continuations(&self, mut at: usize) -> usize {
        while self.source.get(at) == Some(&b'\\') && self.source.get(at + 1) == Some(&b'\n') {
            at += 2;
        }
        at
    }

    /// Where `token` ends, if it comes next. A line continuation may split any token.
    fn end_of(&self, token: &str) -> Option<usize> {
        token.bytes().try_fold(self.at, |at, byte| {
            let at = self.past_continuations(at);
            (self.source.get(at) == Some(&byte)).then_some(at + 1)
        })
    }

    fn sees(&self, token: &str) -> bool {
        self.end_of(token).is_some()
    }

    fn eat(&mut self, token: &str) -> bool {
        self.end_of(token).map(|end| self.at = end).is_some()
    }

    fn expect(&mut self, token: &str) -> Parsed<()> {
        if self.eat(token) {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    #[inline]
    fn sees_keyword(&self, keyword: &str) -> bool {
        // Nearly every word differs in its first byte.
        if self
            .peek()
            .is_none_or(|next| next != keyword.as_bytes()[0] && next != b'\\')
        {
            return false;
        }
        self.end_of(keyword).is_some_and(|end| {
            self.source
                .get(self.past_continuations(end))
                .is_none_or(|b| ends_word(*b))
        })
    }

    fn eat_keyword(&mut self, keyword: &str) -> bool {
        self.sees_keyword(keyword) && self.eat(keyword)
    }

    fn expect_keyword(&mut self, keyword: &str) -> Parsed<()> {
        if self.eat_keyword(keyword) {
            Ok(())
        } else {
            Err(self.unexpected())
        }
    }

    fn skip_continuation(&mut self) {
        self.at += 2;
        self.wants_more |= self.peek().is_none();
    }

    fn skip_blanks(&mut self) {
        loop {
            match self.rest() {
                [b' ' | b'\t', ..] => self.at += 1,
                [b'\\', b'\n', ..] => self.skip_continuation(),
                comment @ [b'#', ..] => {
                    self.first_comment.get_or_insert(self.at);
                    self.at += comment.iter().take_while(|b| **b != b'\n').count();
                }
                _ => return,
            }
        }
    }

    fn skip_lines(&mut self) -> Parsed<()> {
        self.skip_blanks();
        while self.eat("\n") {
            self.read_here_documents()?;
            self.skip_blanks();
        }
        Ok(())
    }

    fn nested<T>(&mut self, parse: impl FnOnce(&mut Self) -> Parsed<T>) -> Parsed<T> {
        if self.depth >= MAX_NESTING {
            return Err(ParseError::TooDeep);
        }
        self.depth += 1;
        let result = parse(self);
        self.depth -= 1;
        result
    }

    fn at_script_end(&self) -> bool {
        match self.source.get(self.past_continuations(self.at)) {
            Some(b';') => self.sees(";;") || self.sees(";&"),
            Some(next) if CLOSERS.iter().any(|closer| closer.as_bytes()[0] == *next) => {
                CLOSERS.iter().any(|closer| self.sees_keyword(closer))
            }
            _ => matches!(self.peek(), None | Some(b')')),
        }
    }

    fn script(&mut self) -> Parsed<Script> {
        let mut script = Vec::new();
        loop {
            self.skip_blanks();
            while self.eat("\n") {
                self.read_here_documents()?;
                if self.depth == 0 && !self.wants_more {
                    self.complete = self.at;
                }
                self.skip_blanks();
            }
            if self.at_script_end() {
                return Ok(script);
            }
            let mut statement = self.statement()?;
            // `&|` and `&!` are zsh's.
            statement.background = self.eat("&|") || self.eat("&!") || self.eat("&");
            if !(statement.background || self.at_script_end() || self.eat(";") || self.sees("\n")) {
                return Err(self.unexpected());
            }
            script.push(statement);
        }
    }

    fn statement(&mut self) -> Parsed<Statement> {
        let mut statement = Statement {
            first: self.pipeline()?,
            rest: Vec::new(),
            background: false,
        };
        loop {
            let connector = if self.eat("&&") {
                Connector::And
            } else if self.eat("||") {
                Connector::Or
            } else {
                return Ok(statement);
            };
            self.skip_lines()?;
            statement.rest.push((connector, self.pipeline()?));
        }
    }

    fn pipeline(&mut self) -> Parsed<Pipeline> {
        let mut pipeline = Pipeline {
            negated: false,
            commands: Vec::with_capacity(1),
        };
        let start = self.at;
        loop {
            if self.eat_keyword("!") {
                pipeline.negated ^= true;
            } else if self.eat_keyword("time") {
                for option in ["-p", "--"] {
                    self.skip_blanks();
                    self.eat_keyword(option);
                }
            } else {
                break;
            }
            self.skip_blanks();
        }
        if self.at > start && matches!(self.peek(), None | Some(b'\n' | b';')) {
            return Ok(pipeline);
        }
        loop {
            pipeline.commands.push(self.command()?);
            if self.sees("||") || !(self.eat("|&") || self.eat("|")) {
                return Ok(pipeline);
            }
            self.skip_lines()?;
        }
    }

    fn command(&mut self) -> Parsed<Command> {
        let start = self.at;
        let Some(form) = self.nested(Self::compound)? else {
            return self.simple_command();
        };
        let mut command = Command {
            form,
            redirects: Vec::new(),
            span: start..self.at,
        };
        self.skip_blanks();
        while let Some(redirect) = self.redirect()? {
            command.redirects.push(redirect);
            command.span.end = self.at;
            self.skip_blanks();
        }
        Ok(command)
    }

    fn simple_command(&mut self) -> Parsed<Command> {
        let mut assignments = Vec::new();
        let mut words = Vec::new();
        let mut redirects = Vec::new();
        let mut span = self.at..self.at;
        if self.at_script_end() {
            return Err(self.unexpected());
        }
        loop {
            if let Some(redirect) = self.redirect()? {
                redirects.push(redirect);
            } else if let Some(assignment) = if words.is_empty() {
                self.assignment()?
            } else {
                None
            } {
                assignments.push(assignment);
            } else if let Some(word) = self.word()? {
                words.push(word);
            } else {
                break;
            }
            span.end = self.at;
            self.skip_blanks();
        }
        if span.is_empty() {
            return Err(self.unexpected());
        }
        if words.len() == 1 && words[0].span == span && self.eat("(") {
            self.skip_blanks();
            self.expect(")")?;
            let form = self.function_body(self.source[span.clone()].to_vec())?;
            return Ok(Command {
                form,
                redirects,
                span: span.start..self.at,
            });
        }
        Ok(Command {
            form: Form::Simple { assignments, words },
            redirects,
            span,
        })
    }

    fn function_body(&mut self, name: Vec<u8>) -> Parsed<Form> {
        self.skip_lines()?;
        Ok(Form::Function {
            name,
            body: Rc::new(self.nested(Self::command)?),
        })
    }

    fn assignment(&mut self) -> Parsed<Option<Assignment>> {
        let start = self.at;
        let name = &self.rest()[..name_length(self.rest())];
        if name.is_empty() {
            return Ok(None);
        }
        self.at += name.len();
        let subscripted = self.peek() == Some(b'[')
            && self
                .closing(b'[', b']')
                .is_some_and(|end| matches!(self.source[end..], [b'=', ..] | [b'+', b'=', ..]));
        let subscript = if subscripted {
            Some(self.enclosed(b'[', b']')?)
        } else {
            None
        };
        let append = self.eat("+=");
        if !append && !self.eat("=") {
            self.at = start;
            return Ok(None);
        }
        let value = self.assigned_value()?;
        Ok(Some(Assignment {
            name: String::from_utf8_lossy(name).into_owned(),
            subscript,
            append,
            value,
        }))
    }
}
