//! Shells, and how their arguments are read.

use bstr::ByteSlice;

use super::{Effect, Invocation, Link, Program, Role, partly, unknown};

const fn shell(names: &'static str, link: Link) -> Program {
    Program {
        role: Role::Shell,
        link,
        ..partly(names, "+c s l i e u x f n o=", opens)
    }
}

pub const PROGRAMS: &[Program] = &[
    shell("bash", Link::Wrapper),
    shell("zsh", Link::Wrapper),
    shell("sh", Link::Wrapper),
    shell("dash", Link::Wrapper),
    shell("fish ksh ash mksh reprieve-sh", Link::None),
    Program {
        role: Role::Source,
        ..unknown("source .", "")
    },
    partly("eval", "+", |_| Vec::new()),
];

fn opens(call: &Invocation) -> Vec<Effect> {
    let reads_stdin =
        ShellArgs::parse(call.args.iter().map(|arg| &arg.bytes[..])).reads_stdin(call.args.len());
    (reads_stdin && call.stdin.is_none())
        .then_some(Effect::OpensShell)
        .into_iter()
        .collect()
}

/// How a shell was called.
#[derive(Debug, Default)]
pub struct ShellArgs {
    /// The single-letter options that were turned on.
    letters: Vec<u8>,
    long: Vec<Vec<u8>>,
    pub changes_globbing: bool,
    /// Where the operands start.
    pub operands: usize,
}

impl ShellArgs {
    pub fn parse<'a>(args: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut parsed = Self::default();
        let mut values_due = 0;
        for arg in args {
            match arg {
                _ if values_due > 0 => {
                    values_due -= 1;
                    parsed.changes_globbing |= arg.contains_str("glob");
                }
                b"-" | b"--" => {
                    return Self {
                        operands: parsed.operands + 1,
                        ..parsed
                    };
                }
                [b'-', b'-', name @ ..] => {
                    values_due = usize::from(matches!(name, b"rcfile" | b"init-file"));
                    parsed.long.push(name.to_vec());
                }
                [sign @ (b'-' | b'+'), letters @ ..] => {
                    values_due = letters
                        .iter()
                        .filter(|letter| b"oO".contains(letter))
                        .count();
                    if *sign == b'-' {
                        parsed.letters.extend(letters.iter());
                    }
                }
                _ => break,
            }
            parsed.operands += 1;
        }
        parsed
    }

    pub fn has(&self, letter: u8) -> bool {
        self.letters.contains(&letter)
    }

    pub fn has_long(&self, name: &str) -> bool {
        self.long.iter().any(|given| given == name.as_bytes())
    }

    /// Shell code with the same effect on expansion as these options.
    pub fn declarations(&self) -> Vec<u8> {
        if self.changes_globbing || self.has(b'f') {
            b"set -f".to_vec()
        } else {
            Vec::new()
        }
    }

    /// Such a shell can start nothing by its path, and so cannot have its commands vetted one by one.
    pub fn is_restricted(&self) -> bool {
        self.has(b'r') || self.has_long("restricted")
    }

    pub fn is_login(&self) -> bool {
        self.has(b'l') || self.has_long("login")
    }

    /// Whether it reads its commands from stdin, given how many arguments there are in all.
    pub fn reads_stdin(&self, count: usize) -> bool {
        !self.has(b'c')
            && (self.has(b's') || self.operands >= count)
            && !self.has_long("version")
            && !self.has_long("help")
    }
}
