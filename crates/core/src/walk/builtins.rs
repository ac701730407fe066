//! The builtins that change what later words mean.

use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use bstr::ByteSlice;

use super::state::Alias;
use super::{Globbing, State, Walker};
use crate::syntax::{Directory, Doubt, Options, Route, Text};
use crate::world::WorldExt;

impl Walker<'_> {
    /// The state on failure, or `None` if this is not such a builtin.
    pub(super) fn builtin(&mut self, args: &[Text]) -> Option<State> {
        let (name, rest) = args.split_first()?;
        let name = name.bytes.to_str().ok()?;
        match name {
            "cd" | "pushd" | "popd" => {
                self.record(args.to_vec(), Route::Path);
                return Some(self.change_directory(name, &Options::parse("+", rest)));
            }
            "builtin" | "command" | "noglob" | "nocorrect"
                if rest
                    .first()
                    .is_some_and(|next| !next.bytes.starts_with(b"-")) =>
            {
                return Some(self.builtin_or_program(rest.to_vec()));
            }
            "eval" => self.eval(args),
            "source" | "." => self.source_file(args),
            "trap" => {
                if let [code, _, ..] = &Options::parse("+", rest).operands[..] {
                    self.later("trap", |walker| walker.code(code.clone()));
                }
            }
            "exit" => self.state.unreachable = true,
            "break" | "continue" | "return" => {
                self.jumps.push(self.state.clone());
                self.state.unreachable = true;
            }
            "read" | "mapfile" | "readarray" | "getopts" | "wait" => {
                self.record(args.to_vec(), Route::Path);
                for name in rest.iter().filter(|arg| !arg.bytes.starts_with(b"-")) {
                    self.state.forget(&name.lossy());
                }
                for implied in ["REPLY", "MAPFILE", "OPTARG"] {
                    self.state.forget(implied);
                }
            }
            "printf"
                if rest
                    .first()
                    .is_some_and(|option| option.bytes.starts_with(b"-v")) =>
            {
                self.state
                    .forget(&Options::parse("+v=", rest).value("v")?.lossy());
            }
            "let" => self.state.forget_assigned_in(&Text::join(rest, " ").bytes),
            "unset" => self.unset(&Options::parse("+", rest)),
            "set" => self.set_options(rest),
            "shopt" | "setopt" | "unsetopt" => self.set_named_options(rest),
            "shift" => self.shift(rest),
            "alias" => self.define_aliases(rest),
            _ => return None,
        }
        Some(self.state.clone())
    }

    fn eval(&mut self, args: &[Text]) {
        let rest = &args[1..];
        let code = Text::join(
            rest.iter()
                .position(|arg| !arg.is("--"))
                .map_or(&[], |at| &rest[at..]),
            " ",
        );
        let hidden = !code.is_known();
        self.record(args.to_vec(), Route::Path).transparent = true;
        self.through("eval", |walker| walker.code(code));
        if hidden {
            self.state.forget_all();
        }
    }

    fn source_file(&mut self, args: &[Text]) {
        self.record(args.to_vec(), Route::Path);
        self.may_have_made = true;
        self.may_have_removed = true;
        if let Some(code) = args.get(1).and_then(|file| self.content_of(file)) {
            self.through("source", |walker| walker.code(code));
        }
        self.state.forget_all();
    }

    fn set_named_options(&mut self, rest: &[Text]) {
        let disables = rest.first().is_some_and(|option| option.is("-u"));
        self.state.auto_cd |= rest
            .iter()
            .any(|option| option.bytes.to_ascii_lowercase().replace("_", "") == b"autocd");
        if !disables
            && rest.iter().any(|option| {
                option.bytes.to_ascii_lowercase().contains_str("glob") && !option.is("extglob")
            })
        {
            self.state.globbing = Globbing::Unknown;
        }
    }

    fn shift(&mut self, rest: &[Text]) {
        let count = rest
            .first()
            .map_or(Some(1), |count| count.lossy().parse::<usize>().ok());
        let known = self
            .state
            .positional
            .take()
            .filter(|all| all.iter().skip(1).all(Text::is_known));
        self.state.positional = known.zip(count).and_then(|(all, count)| {
            Some(
                [all.get(..1)?, all.get(count.checked_add(1)?..)?]
                    .concat()
                    .into(),
            )
        });
    }

    fn define_aliases(&mut self, rest: &[Text]) {
        for (name, value) in rest
            .iter()
            .filter_map(|definition| definition.bytes.split_once_str("="))
        {
            // Only an interactive shell expands them, and that one declares them before the line.
            if self.context.statement.is_none() {
                Rc::make_mut(&mut self.state.aliases).insert(
                    name.to_vec(),
                    Alias {
                        value: value.to_vec(),
                        is_global: rest[0].is("-g"),
                    },
                );
            }
        }
    }

    fn unset(&mut self, options: &Options) {
        for name in &options.operands {
            match name.bytes.split_once_str("[") {
                _ if options.has("f") => {
                    _ = Rc::make_mut(&mut self.state.functions).remove(&name.bytes[..])
                }
                _ if !name.is_known() => self.state.forget_all(),
                Some((array, _)) => self.state.forget(&array.to_str_lossy()),
                None => self.state.set(&name.lossy(), &[], false),
            }
        }
    }

    fn set_options(&mut self, args: &[Text]) {
        let mut args = args;
        while let [option, rest @ ..] = args {
            let [sign @ (b'-' | b'+'), letters @ ..] = &option.bytes[..] else {
                break;
            };
            args = rest;
            if option.is("--") {
                return self.set_positional(args);
            }
            let named = if letters.ends_with(b"o") {
                args.split_off_first()
            } else {
                None
            };
            if letters.contains(&b'f') || named.is_some_and(|name| name.is("noglob")) {
                // In zsh `-f` is another option.
                self.state.globbing = if *sign == b'-' {
                    Globbing::Unknown
                } else {
                    Globbing::Usual
                };
            }
        }
        if !args.is_empty() {
            self.set_positional(args);
        }
    }

    fn set_positional(&mut self, values: &[Text]) {
        self.state.positional = Some([&[Text::unknown(Doubt::Variable)], values].concat().into());
    }

    fn change_directory(&mut self, builtin: &str, options: &Options) -> State {
        let mut failed = self.state.clone();
        let destination = match (builtin, &options.operands[..]) {
            ("popd", []) if options.given.is_empty() => self.state.pushed.pop().unwrap_or_default(),
            ("cd", []) => self
                .state
                .scalar("HOME")
                .map_or(Directory::Unknown, |home| self.directory(&home, false)),
            ("cd" | "pushd", [dash]) if dash.is("-") => self.state.previous.clone(),
            ("cd" | "pushd", [word]) if !word.bytes.starts_with(b"+") && !options.has("n") => {
                let searched = self.state.variables.contains_key("CDPATH")
                    && !matches!(word.bytes.first(), Some(b'/' | b'.'));
                if searched {
                    Directory::Unknown
                } else {
                    self.directory(word, options.has("P"))
                }
            }
            _ => {
                self.state.pushed.clear();
                Directory::Unknown
            }
        };
        if let Some(path) = destination.known() {
            let exists = self.world.can_enter(path);
            failed.unreachable |= exists && !self.may_have_removed;
            self.state.unreachable |= !exists && !self.may_have_made;
        }
        self.state.previous = std::mem::replace(&mut self.state.cwd, destination);
        if builtin == "pushd" && self.state.pushed.len() < super::MAX_DEPTH {
            self.state.pushed.push(self.state.previous.clone());
        }
        failed
    }

    /// Where `word` leads. The shell takes `..` off the spelling unless `physical`; programs ask the kernel.
    pub(super) fn directory(&self, word: &Text, physical: bool) -> Directory {
        let paths = match self.state.cwd.resolve(word) {
            _ if word.bytes.is_empty() => return self.state.cwd.clone(),
            Some(paths) if word.doubt.is_none_or(|doubt| doubt == Doubt::Substitution) => paths,
            _ => return Directory::Unknown,
        };
        let settle = |path: &PathBuf| {
            if physical {
                self.world.follow(path).unwrap_or_else(|| path.clone())
            } else {
                lexical(path)
            }
        };
        Directory::among(paths.iter().map(settle).collect())
    }
}

fn lexical(path: &Path) -> PathBuf {
    let mut plain = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            plain.pop();
        } else {
            plain.push(component);
        }
    }
    plain
}
