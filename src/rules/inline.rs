//! Python, Node, Perl, Ruby and awk given on the command line. Only calls with a literal path are read.

use std::collections::BTreeMap;

use bstr::ByteSlice;

use super::case::{Case, Effects, among};
use super::changes::{Change, How};
use super::{Becomes, Fate, Finding, Keep, overwrite};
use crate::config::Action;
use crate::syntax::splice::quote;
use crate::syntax::{Options, Scope, Text, walk};

rules! {
    OPAQUE = "delete.opaque" Keep,
        "No rewrite reaches this deletion, so a copy is kept before it starts.",
        "Delete with `rm`, which goes to the trash.",
        fires ["shred -u .env", "python3 -c \"import shutil; shutil.rmtree('drafts')\"", "node -e \"fs.rmSync('.env')\"", "perl -e 'unlink \".env\"'", "ruby -e 'FileUtils.rm_rf(\"drafts\")'"],
        passes ["python3 -c 'print(\"shutil.rmtree(drafts)\")'", "python3 -c \"names.remove('drafts')\"", "python3 -c \"import shutil; shutil.rmtree('dist')\""];
}

pub const INTERPRETERS: &str = "python pypy node nodejs bun perl ruby";
const REMOVERS: &str =
    "rmtree unlink unlinkSync rmSync rmdirSync rm rm_f rm_r rm_rf remove_tree remove_dir remove_entry removeSync";
/// Names that delete a file only on these receivers.
const QUALIFIED_REMOVERS: [(&str, &str); 3] = [("os", "remove"), ("File", "delete"), ("FileUtils", "remove")];
const WRITERS: &str = "writeFileSync writeFile write_text write_bytes";
const READERS: &str = "open read_text readFile readFileSync";
const SHELL_CALLS: &str = "system popen execSync exec run call check_call check_output";
/// Calls whose result is the path that they were given.
const PATH_MAKERS: &str = "os path pathlib Path expanduser abspath realpath resolve expand_path File str r f";

#[derive(Debug, Clone, PartialEq)]
enum Token {
    Name(String),
    Literal(Vec<u8>),
    Mark(u8),
}

/// `python3.12` is `python`.
pub fn without_version(program: &str) -> &str {
    program.split('@').next().unwrap_or(program).trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

fn tokens(code: &[u8], comment: &[u8]) -> Vec<Token> {
    let (mut tokens, mut rest) = (Vec::new(), code);
    while let Some(&byte) = rest.first() {
        let length = if rest.starts_with(comment) {
            rest.find_byte(b'\n').unwrap_or(rest.len())
        } else if b"'\"`".contains(&byte) {
            let delimiter = &rest[..if rest.starts_with(&[byte; 3]) { 3 } else { 1 }];
            let (mut at, mut literal) = (delimiter.len(), Vec::new());
            while at < rest.len() && !rest[at..].starts_with(delimiter) {
                at += usize::from(rest[at] == b'\\' && at + 1 < rest.len());
                literal.push(rest[at]);
                at += 1;
            }
            tokens.push(Token::Literal(literal));
            (at + delimiter.len()).min(rest.len())
        } else if byte.is_ascii_alphanumeric() || byte == b'_' {
            let length = rest.iter().take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_').count();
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
        if let Some(Token::Name(name)) = at.and_then(|at| self.tokens.get(at)) { name } else { "" }
    }

    fn is_mark(&self, at: Option<usize>, marks: &[u8]) -> bool {
        matches!(at.and_then(|at| self.tokens.get(at)), Some(Token::Mark(mark)) if marks.contains(mark))
    }

    /// The literal that the expression starting at `at` amounts to, and where it ends.
    fn literal(&self, mut at: usize) -> Option<(&'a [u8], usize)> {
        let value = loop {
            match self.tokens.get(at)? {
                Token::Literal(value) => break &value[..],
                Token::Name(name) if self.variables.contains_key(&**name) => break self.variables[&**name],
                Token::Name(name) if among(name, PATH_MAKERS) => at += 1,
                Token::Mark(b'(' | b'.' | b'[') => at += 1,
                _ => return None,
            }
        };
        let closed =
            at + 1 + self.tokens[at + 1..].iter().take(4).take_while(|token| **token == Token::Mark(b')')).count();
        let goes_on = self.is_mark(Some(closed), b"+/%") || self.is_mark(Some(at + 1), b".");
        (!goes_on && value.find_byteset(b"{\0").is_none()).then_some((value, at + 1))
    }

    /// The literals in an argument list, up to the first that is not one.
    fn arguments(&self, name: usize) -> Vec<&'a [u8]> {
        let (mut values, mut at) = (Vec::new(), name + 1);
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
            [.., Token::Name(maker), Token::Mark(b'('), Token::Literal(path), Token::Mark(b')'), Token::Mark(b'.')]
                if maker == "Path" =>
            {
                Some(path)
            }
            [.., Token::Name(variable), Token::Mark(b'.')] => self.variables.get(&**variable).copied(),
            _ => None,
        }
    }
}

impl Case<'_> {
    fn code(&self) -> Option<(Text, &'static [u8])> {
        let program = without_version(self.call.program());
        let (grammar, comment): (_, &[u8]) = match program {
            "python" | "pypy" => ("+c|code= m= W= X=", b"#"),
            "node" | "nodejs" | "bun" => ("+e|eval|p|print|code= r|require= input-type=", b"//"),
            "perl" | "ruby" => ("+e|E|code= I= M= r= i=?", b"#"),
            "awk" | "gawk" | "mawk" => {
                let options = Options::parse("+F= v= f=", self.call.arguments());
                return options.operands.first().filter(|_| !options.has("f")).map(|code| (code.clone(), &b"#"[..]));
            }
            _ => return None,
        };
        let options = Options::parse(grammar, self.call.arguments());
        let given: Vec<_> = options.values("code").cloned().collect();
        let reads_stdin =
            given.is_empty() && !options.has("m") && options.operands.first().is_none_or(|script| script.is("-"));
        Some((if reads_stdin { self.call.stdin.as_deref()?.clone() } else { Text::join(&given, "\n") }, comment))
    }

    pub(super) fn inline_code(&mut self) {
        let Some((code, comment)) = self.code() else { return };
        let tokens = tokens(&code.bytes, comment);
        let mut reader = Reader { tokens: &tokens, variables: BTreeMap::new() };
        for at in 0..tokens.len() {
            let (name, owner) = (reader.name(Some(at)), reader.name(at.checked_sub(2)));
            // awk's `print > "FILE"`.
            if let [Token::Name(_) | Token::Literal(_) | Token::Mark(b')'), Token::Mark(b'>'), Token::Literal(path), ..] =
                &tokens[at..]
                && self.call.program().ends_with("awk")
            {
                self.literal_change(path, How::Truncate);
            }
            if name.is_empty() {
                continue;
            }
            if reader.is_mark(Some(at + 1), b"=") && !reader.is_mark(Some(at + 2), b"=") {
                match reader.literal(at + 2) {
                    Some((value, _)) => reader.variables.insert(name, value),
                    None => reader.variables.remove(name),
                };
            } else if among(name, REMOVERS) || QUALIFIED_REMOVERS.contains(&(owner, name)) {
                let paths = reader.receiver(at).map_or_else(|| reader.arguments(at), |path| vec![path]);
                paths.into_iter().for_each(|path| self.literal_change(path, How::Remove));
            } else if among(name, WRITERS) || (owner, name) == ("File", "write") {
                let path = reader
                    .receiver(at)
                    .or_else(|| reader.arguments(at).first().copied().filter(|_| !name.starts_with("write_")));
                path.into_iter().for_each(|path| self.literal_change(path, How::Truncate));
            } else if name == "open"
                && let [path, mode @ [b'w' | b'a', ..], ..] = reader.arguments(at)[..]
            {
                self.literal_change(path, if mode[0] == b'w' { How::Truncate } else { How::Extend });
            } else if among(name, READERS) {
                let read = reader.receiver(at).or_else(|| reader.arguments(at).first().copied());
                read.and_then(|path| self.call.cwd.resolve_one(&Text::literal(path)))
                    .iter()
                    .for_each(|path| self.names(path));
            } else if among(name, SHELL_CALLS) {
                match &reader.arguments(at)[..] {
                    [] => {}
                    [line] => self.shell_out(line),
                    words => self.shell_out(&words.iter().map(|word| quote(word)).collect::<Vec<_>>().join(&b' ')),
                }
            }
        }
    }

    fn literal_change(&mut self, literal: &[u8], how: How) {
        let word = Text::literal(literal);
        let paths = match word.path().strip_prefix("~") {
            Ok(rest) => Some(vec![self.judge.places.home.join(rest)]),
            Err(_) => self.call.cwd.resolve(&word),
        };
        match paths {
            Some(paths) => paths.into_iter().for_each(|path| {
                self.change(&Change::new(path, how), if how == How::Remove { &OPAQUE } else { &overwrite::ONLY_COPY })
            }),
            None if how == How::Remove => {
                self.cannot_reach(&format!("The directory in which `{}` is deleted is not known", word.display()))
            }
            None => {}
        }
    }

    fn cannot_reach(&mut self, detail: &str) {
        if self.judge.config.action(&OPAQUE, None) != Action::Allow {
            self.refuse(Finding {
                reason: format!("{detail}, so no copy can be kept."),
                ..Finding::new(&OPAQUE, Action::Block, detail)
            });
        }
    }

    /// A shell command inside the code is judged too, and what it would delete is kept now.
    fn shell_out(&mut self, line: &[u8]) {
        let scope = Scope { cwd: self.call.cwd.known().map(Into::into), ..self.judge.scope() };
        for call in walk(line, &scope, self.judge.world)
            .calls
            .iter()
            .filter(|call| !among(without_version(call.program()), INTERPRETERS))
        {
            let inner = self.judge.assess(call, &Effects::default());
            self.found.refusals.extend(inner.refusals);
            self.found.keeps.extend(inner.keeps);
            let trashed = inner
                .targets
                .iter()
                .filter(|target| target.fate == Fate::Trash && target.node.is_some() && !target.class.loses_nothing());
            if super::delete::is_remover(call.program()) {
                self.found.keeps.extend(trashed.map(|target| Keep::new(target.path.clone(), true, Becomes::Gone)));
            }
            self.found.targets.extend(inner.targets);
        }
    }
}
