//! Python, Node, Perl, Ruby and awk given on the command line. Only calls with a literal path are read.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use super::{Effect, How, Write};
use crate::syntax::Text;
use crate::syntax::splice::quote;
use crate::words::among;

const SHELL_CALLS: &str = "system popen execSync exec run call check_call check_output";
const REMOVERS: &str = "rmtree unlink unlinkSync rmSync rmdirSync rm rm_f rm_r rm_rf remove_tree remove_dir remove_entry removeSync";

/// Names that delete a file only on these receivers.
const QUALIFIED_REMOVERS: [(&str, &str); 3] = [
    ("os", "remove"),
    ("File", "delete"),
    ("FileUtils", "remove"),
];

const WRITERS: &str = "writeFileSync writeFile write_text write_bytes";

const READERS: &str = "open read_text readFile readFileSync";

/// Calls whose result is the path that they were given.
const PATH_MAKERS: &str =
    "os path pathlib Path expanduser abspath realpath resolve expand_path File str r f";

#[derive(Debug, Clone, PartialEq)]
enum Token {
    Name(String),
    Literal(Vec<u8>),
    Mark(u8),
}

fn tokens(code: &[u8], comment: &[u8]) -> Vec<Token> {
    let mut tokens = Vec::new();
    let mut rest = code;
    while let Some(&byte) = rest.first() {
        let length = if rest.starts_with(comment) {
            rest.find_byte(b'\n').unwrap_or(rest.len())
        } else if b"'\"`".contains(&byte) {
            let delimiter = &rest[..if rest.starts_with(&[byte; 3]) { 3 } else { 1 }];
            let mut at = delimiter.len();
            let mut literal = Vec::new();
            while at < rest.len() && !rest[at..].starts_with(delimiter) {
                at += usize::from(rest[at] == b'\\' && at + 1 < rest.len());
                literal.push(rest[at]);
                at += 1;
            }
            tokens.push(Token::Literal(literal));
            (at + delimiter.len()).min(rest.len())
        } else if byte.is_ascii_alphanumeric() || byte == b'_' {
            let length = rest
                .iter()
                .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
                .count();
            tokens.push(Token::Name(rest[..length].to_str_lossy().into_owned()));
            length
        } else {
            tokens.extend((!b" \t\r$".contains(&byte)).then_some(Token::Mark(byte)));
            1
        };
        rest = &rest[length..];
    }
    tokens
}

/// A program's tokens, and the variables that hold a literal at the point reached.
struct Reader<'a> {
    tokens: &'a [Token],
    variables: BTreeMap<&'a str, &'a [u8]>,
}

impl<'a> Reader<'a> {
    fn name(&self, at: Option<usize>) -> &'a str {
        if let Some(Token::Name(name)) = at.and_then(|at| self.tokens.get(at)) {
            name
        } else {
            ""
        }
    }

    fn is_mark(&self, at: Option<usize>, marks: &[u8]) -> bool {
        matches!(at.and_then(|at| self.tokens.get(at)), Some(Token::Mark(mark)) if marks.contains(mark))
    }

    /// The literal that the expression starting at `at` amounts to, and where it ends.
    fn literal(&self, mut at: usize) -> Option<(&'a [u8], usize)> {
        let value = loop {
            match self.tokens.get(at)? {
                Token::Literal(value) => break &value[..],
                Token::Name(name) if self.variables.contains_key(&**name) => {
                    break self.variables[&**name];
                }
                Token::Name(name) if among(name, PATH_MAKERS) => at += 1,
                Token::Mark(b'(' | b'.' | b'[') => at += 1,
                _ => return None,
            }
        };
        let closed = at
            + 1
            + self.tokens[at + 1..]
                .iter()
                .take(4)
                .take_while(|token| **token == Token::Mark(b')'))
                .count();
        let goes_on = self.is_mark(Some(closed), b"+/%") || self.is_mark(Some(at + 1), b".");
        (!goes_on && value.find_byteset(b"{\0").is_none()).then_some((value, at + 1))
    }

    /// The literals in an argument list, up to the first that is not one.
    fn arguments(&self, name: usize) -> Vec<&'a [u8]> {
        let mut values = Vec::new();
        let mut at = name + 1;
        while let Some((value, end)) = self.literal(at) {
            values.push(value);
            if !self.is_mark(Some(end), b",") {
                break;
            }
            at = end + 1;
        }
        values
    }

    /// The path in `Path("x").unlink()` or `p.unlink()`.
    fn receiver(&self, method: usize) -> Option<&'a [u8]> {
        match self.tokens.get(..method)? {
            [
                ..,
                Token::Name(maker),
                Token::Mark(b'('),
                Token::Literal(path),
                Token::Mark(b')'),
                Token::Mark(b'.'),
            ] if maker == "Path" => Some(path),
            [.., Token::Name(variable), Token::Mark(b'.')] => {
                self.variables.get(&**variable).copied()
            }
            _ => None,
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Language {
    JavaScript,
    Awk,
    Other,
}

fn write(path: &[u8], how: How) -> Effect {
    Effect::Write(Write {
        erases: how == How::Remove,
        ..Write::new(&Text::literal(path), how)
    })
}

impl Reader<'_> {
    /// awk's `print > "FILE"`.
    fn redirection(&self, at: usize) -> Option<Effect> {
        match &self.tokens[at..] {
            [
                Token::Name(_) | Token::Literal(_) | Token::Mark(b')'),
                Token::Mark(b'>'),
                Token::Literal(path),
                ..,
            ] => Some(write(path, How::Truncate)),
            _ => None,
        }
    }

    /// What the function that is named at `at` does to files.
    fn file_effects(&self, at: usize) -> Vec<Effect> {
        let name = self.name(Some(at));
        let owner = self.name(at.checked_sub(2));
        let first_argument = || self.arguments(at).first().copied();
        if among(name, REMOVERS) || QUALIFIED_REMOVERS.contains(&(owner, name)) {
            let paths = self
                .receiver(at)
                .map_or_else(|| self.arguments(at), |path| vec![path]);
            paths
                .into_iter()
                .map(|path| write(path, How::Remove))
                .collect()
        } else if among(name, WRITERS) || (owner, name) == ("File", "write") {
            let mut path = self.receiver(at);
            // The argument of `write_text` is the text.
            if !name.starts_with("write_") {
                path = path.or_else(first_argument);
            }
            Vec::from_iter(path.map(|path| write(path, How::Truncate)))
        } else if name == "open"
            && let [path, [b'w', ..], ..] = self.arguments(at)[..]
        {
            vec![write(path, How::Truncate)]
        } else if name == "open"
            && let [path, [b'a', ..], ..] = self.arguments(at)[..]
        {
            vec![write(path, How::Extend)]
        } else if among(name, READERS) {
            let read = self.receiver(at).or_else(first_argument);
            Vec::from_iter(read.map(|path| Effect::Read(Text::literal(path))))
        } else {
            Vec::new()
        }
    }

    fn command(&self, at: usize) -> Option<Effect> {
        match &self.arguments(at)[..] {
            [] => None,
            [line] => Some(Effect::Runs(line.to_vec())),
            words => Some(Effect::Runs(
                words
                    .iter()
                    .map(|word| quote(word))
                    .collect::<Vec<_>>()
                    .join(&b' '),
            )),
        }
    }
}

pub fn effects(code: &Text, language: Language) -> Vec<Effect> {
    let tokens = tokens(
        &code.bytes,
        if language == Language::JavaScript {
            b"//"
        } else {
            b"#"
        },
    );
    let mut reader = Reader {
        tokens: &tokens,
        variables: BTreeMap::new(),
    };
    let mut effects = Vec::new();
    // In JavaScript, `exec` is also a method of regular expressions.
    let can_start_programs = language != Language::JavaScript
        || ["child_process", "execSync", "shelljs"]
            .iter()
            .any(|name| code.bytes.contains_str(name));
    for at in 0..tokens.len() {
        let name = reader.name(Some(at));
        if language == Language::Awk {
            effects.extend(reader.redirection(at));
        }
        if name.is_empty() {
            continue;
        }
        if reader.is_mark(Some(at + 1), b"=") && !reader.is_mark(Some(at + 2), b"=") {
            match reader.literal(at + 2) {
                Some((value, _)) => reader.variables.insert(name, value),
                None => reader.variables.remove(name),
            };
        } else if among(name, SHELL_CALLS) && can_start_programs {
            effects.extend(reader.command(at));
        } else {
            effects.extend(reader.file_effects(at));
        }
    }
    effects
        .into_iter()
        .map(|effect| Effect::InCode(effect.into()))
        .collect()
}
