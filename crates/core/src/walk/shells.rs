//! Programs that run code or commands given among their own arguments: shells, `find -exec` and tmux.

use crate::syntax::{Timing, fish};
use std::mem::replace;
use std::rc::Rc;

use bstr::ByteSlice;

use super::certainty::Certainty;
use super::{Dialect, Globbing, Walker};
use crate::programs::find::Expression;
use crate::programs::shells::ShellArgs;
use crate::programs::{Program, Role};
use crate::syntax::{Directory, Doubt, Host, Options, Piece, Route, Text};

impl Dialect {
    pub fn of(shell: &str) -> Self {
        match shell {
            "bash" => Self::Bash,
            "sh" | "dash" | "ash" => Self::Posix,
            _ => Self::Any,
        }
    }
}

impl Walker<'_> {
    pub(super) fn through(&mut self, name: &str, step: impl FnOnce(&mut Self)) {
        self.context.via.push(name.to_owned());
        step(self);
        self.context.via.pop();
    }

    /// Runs a step at some other time, when the directory and the variables may be anything.
    pub(super) fn later(&mut self, name: &str, step: impl FnOnce(&mut Self)) {
        let stdout = self.stdout.take();
        self.subshell(|walker| {
            let before = walker.state.clone();
            let path_changed = before.path_changed;
            walker.state.forget_all();
            // A name from `mktemp` is what a trap is usually set to clean up.
            let temporary = before.variables.keys().filter(|name| {
                before
                    .scalar(name)
                    .is_some_and(|value| value.is_fresh_path())
            });
            temporary.for_each(|name| walker.state.restore(name, &before));
            walker.state.cwd = Directory::Unknown;
            walker.state.path_changed = path_changed;
            walker.with_certainty(Certainty::Maybe, |walker| {
                walker.unordered(|walker| walker.through(name, step))
            });
        });
        self.stdout = stdout;
    }

    /// Runs code in a new shell.
    pub(super) fn child_shell(
        &mut self,
        dialect: Dialect,
        code: Text,
        prepare: impl FnOnce(&mut Self),
    ) {
        let frames = std::mem::take(&mut self.frames);
        self.subshell(|walker| {
            walker.state = if walker.context.host == Host::Remote {
                Self::remote_state()
            } else {
                walker.state.child(dialect)
            };
            prepare(walker);
            walker.code(code);
        });
        self.frames = frames;
    }

    pub(super) fn shell(&mut self, program: &Program, args: &[Text]) -> bool {
        let name = args[0].base_name();
        let rest = match args.get(1) {
            Some(command) if name == "reprieve" && command.is("shell") => &args[2..],
            _ if program.role == Role::Shell => &args[1..],
            _ => return false,
        };
        let options = ShellArgs::parse(rest.iter().map(|arg| &arg.bytes[..]));
        let operands = &rest[options.operands.min(rest.len())..];
        let stdin = self.context.stdin.clone();
        let (code, positional) = match operands {
            _ if options.has(b'n') => return true,
            [code] if options.has(b'c') => (Some(code.clone()), vec![Text::literal(name)]),
            [code, positional @ ..] if options.has(b'c') => {
                (Some(code.clone()), positional.to_vec())
            }
            _ if options.reads_stdin(rest.len()) => {
                let code = self
                    .context
                    .stdin
                    .replace(Rc::new(Text::unknown(Doubt::Input)));
                (
                    code.as_deref().cloned(),
                    [&[Text::literal(name)], operands].concat(),
                )
            }
            _ => (
                operands.first().and_then(|file| self.content_of(file)),
                operands.to_vec(),
            ),
        };
        let has_code = code.is_some();
        if let Some(code) = code {
            let outer = self.context.timing;
            let code = if name == "fish" {
                self.context.timing = outer.max(Timing::Unordered);
                fish::as_posix(&code)
            } else {
                code
            };
            self.through(name, |walker| {
                walker.child_shell(Dialect::of(name), code, |walker| {
                    walker.state.positional = Some(positional.into());
                    walker.state.path_changed |= options.is_login();
                    if options.changes_globbing || options.has(b'f') {
                        walker.state.globbing = Globbing::Unknown;
                    }
                });
            });
            self.context.timing = outer;
        }
        self.context.stdin = stdin;
        has_code
    }

    /// The commands that a program runs as part of its own work.
    pub(super) fn started_by(&mut self, program: &Program, args: &[Text]) {
        match program.role {
            Role::Find => self.find_actions(&args[1..]),
            Role::Tmux => {
                let commands = Options::parse(program.grammar, &args[1..]).operands;
                commands
                    .split(|arg| arg.is(";"))
                    .for_each(|command| self.tmux(command));
            }
            _ => {}
        }
    }

    fn find_actions(&mut self, args: &[Text]) {
        for (action, command) in Expression::parse(args, self.system()).commands() {
            self.subshell(|walker| {
                if action.bytes.ends_with(b"dir") {
                    walker.state.cwd = Directory::Unknown;
                }
                let command = command.iter().map(|arg| with_input(arg, b"{}")).collect();
                walker.unordered(|walker| {
                    walker.through("find", |walker| walker.program(command, Route::Path))
                });
            });
        }
    }

    fn tmux(&mut self, command: &[Text]) {
        let Some((name, rest)) = command.split_first() else {
            return;
        };
        let (host, code) = match &*name.lossy() {
            "send-keys" | "send" => (Host::Terminal, typed(&Options::parse("+t= N= c=", rest))),
            "new-session" | "new" | "new-window" | "neww" | "split-window" | "splitw" => {
                match &Options::parse("+c= e= F= f= l= n= s= t= x= y=", rest).operands[..] {
                    [code] => (Host::Local, code.clone()),
                    words => {
                        return self.later("tmux", |walker| {
                            walker.program(words.to_vec(), Route::Direct)
                        });
                    }
                }
            }
            _ => return,
        };
        let host = if self.context.host == Host::Remote {
            Host::Remote
        } else {
            host
        };
        let outer = (
            replace(&mut self.context.host, host),
            self.context.stdin.take(),
        );
        self.later("tmux", |walker| {
            walker.child_shell(Dialect::Any, code, |walker| {
                walker.state.path_changed = true
            })
        });
        (self.context.host, self.context.stdin) = outer;
    }
}

/// The text that `tmux send-keys` types.
fn typed(options: &Options) -> Text {
    let mut text = Text::default();
    for key in &options.operands {
        match &key.bytes[..] {
            _ if options.has("l") => text.push(key),
            b"Enter" | b"ENTER" | b"KPEnter" | b"C-m" | b"C-j" | b"C-c" | b"C-u" => {
                text.bytes.push(b'\n')
            }
            b"Space" | b"Tab" => text.bytes.push(b' '),
            _ => text.push(key),
        }
    }
    text
}

/// `arg` with each `placeholder` in it standing for text supplied at run time.
pub(super) fn with_input(arg: &Text, placeholder: &[u8]) -> Text {
    let mut filled = Text {
        word: arg.word.clone(),
        ..Text::default()
    };
    let mut at = 0;
    if !placeholder.is_empty() {
        for found in arg.bytes.find_iter(placeholder) {
            filled.push(&arg.slice(at..found));
            let mut pieces = arg.slice(found..found + placeholder.len()).pieces;
            let only = if pieces.len() == 1 {
                pieces.pop()
            } else {
                None
            };
            let piece = only.map(|piece| Piece {
                span: 0..1,
                is_value: true,
                ..piece
            });
            filled.push(&Text {
                pieces: piece.into_iter().collect(),
                ..Text::unknown(Doubt::Input)
            });
            at = found + placeholder.len();
        }
    }
    filled.push(&arg.after(at));
    filled
}
