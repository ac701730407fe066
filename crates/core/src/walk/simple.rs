//! Simple commands: aliases, assignments, and deciding what the command word runs.

use std::path::Path;
use std::rc::Rc;

use bstr::ByteSlice;

use super::{Dialect, State, Walker};
use crate::programs::{self, Nature};
use crate::syntax::ast::{Assignment, Command, Part, Quoting, Word};
use crate::syntax::parse::assigned_name;
use crate::syntax::{Doubt, Route, Text};
use crate::world::WorldExt;

const DECLARERS: [&str; 5] = ["export", "declare", "typeset", "local", "readonly"];

impl Walker<'_> {
    pub(super) fn simple(
        &mut self,
        command: &Command,
        assignments: &[Assignment],
        words: &[Word],
    ) -> State {
        if words.is_empty() {
            assignments
                .iter()
                .for_each(|assignment| self.assign(assignment, false));
            return self.redirected(command, |walker| {
                // `$(<file)`, and in zsh any redirection by itself, copies its input.
                if !command.redirects.is_empty() {
                    walker.print_unknown();
                }
                walker.state.clone()
            });
        }
        let expanding = self.expanding_aliases.len();
        if let Some(expansion) = self.alias(words) {
            let failed = self.redirected(command, |walker| walker.run_alias(&words[0], expansion));
            self.expanding_aliases.truncate(expanding);
            return failed;
        }
        let mut args = Vec::with_capacity(words.len());
        self.add_fields(&words[0], &mut args);
        if args.len() == 1 && DECLARERS.iter().any(|declarer| args[0].is(declarer)) {
            self.declare(&args[0].lossy(), &words[1..]);
            let lists = words[1..]
                .iter()
                .all(|word| self.source.bytes[word.span.start] == b'-');
            return self.redirected(command, |walker| {
                if lists {
                    walker.print_unknown();
                }
                walker.state.clone()
            });
        }
        for word in &words[1..] {
            self.add_fields(word, &mut args);
        }
        self.redirected(command, |walker| walker.run_with(assignments, args))
    }

    /// The assignments hold for this one command.
    fn run_with(&mut self, assignments: &[Assignment], args: Vec<Text>) -> State {
        if assignments.is_empty() {
            return self.run(args);
        }
        let before = self.state.clone();
        for assignment in assignments {
            self.assign(assignment, true);
        }
        let mut failed = self.run(args);
        for assignment in assignments {
            self.state.restore(&assignment.name, &before);
            failed.restore(&assignment.name, &before);
        }
        failed
    }

    fn run_alias(&mut self, name: &Word, expansion: Text) -> State {
        let outer = self.context.alias.take();
        let site = self.site(name.span.clone());
        let alias = self
            .state
            .aliases
            .get(&site.source.bytes[site.span.clone()]);
        self.context.alias = alias.map(|alias| Rc::new((site, alias.value.clone())));
        self.code(expansion);
        self.context.alias = outer;
        self.state.clone()
    }

    /// The command with its aliases put in, which are then marked as being expanded.
    fn alias(&mut self, words: &[Word]) -> Option<Text> {
        (!self.state.aliases.is_empty()).then_some(())?;
        let mut expansion = Text::default();
        let mut used = Vec::new();
        for (at, word) in words.iter().enumerate() {
            let name = &self.source.bytes[word.span.clone()];
            let is_open = self.expanding_aliases.iter().any(|open| open == name);
            match self
                .state
                .aliases
                .get(name)
                .filter(|alias| !is_open && (at == 0 || alias.is_global))
            {
                Some(alias) => {
                    expansion.bytes.extend(&alias.value);
                    used.push(name.to_vec());
                }
                None => {
                    expansion.push_written(name, self.site(word.span.clone()), Quoting::LiteralHere)
                }
            }
            expansion.bytes.push(b' ');
        }
        (!used.is_empty())
            .then(|| self.expanding_aliases.extend(used))
            .map(|()| expansion)
    }

    fn assign(&mut self, assignment: &Assignment, export: bool) {
        let name = &assignment.name;
        let mut elements = match &assignment.value.parts[..] {
            [Part::Array(words)] => self.array_elements(words),
            parts => vec![self.joined(parts)],
        };
        if let Some(subscript) = &assignment.subscript {
            self.joined(subscript);
            return self.state.forget(name);
        }
        if assignment.append {
            match (self.state.elements(name), &assignment.value.parts[..]) {
                (Some(earlier), [Part::Array(_)]) => elements = [earlier, &elements].concat(),
                (Some([earlier]), _) => {
                    elements = vec![Text::join(&[earlier.clone(), elements.remove(0)], "")]
                }
                _ => return self.state.forget(name),
            }
        }
        self.spend(elements.len());
        self.state.set(name, &elements, export);
    }

    fn array_elements(&mut self, words: &[Word]) -> Vec<Text> {
        let elements = words.iter().flat_map(|word| self.fields(word)).collect();
        let keyed = words
            .iter()
            .any(|word| self.source.bytes[word.span.start] == b'[');
        if keyed {
            vec![Text::unknown(Doubt::Variable)]
        } else {
            elements
        }
    }

    /// `export` and its kin, whose arguments are assignments and so are not split.
    fn declare(&mut self, declarer: &str, words: &[Word]) {
        let mut export = declarer == "export";
        let mut transformed = false;
        let mut local = matches!(declarer, "local" | "declare" | "typeset");
        for word in words {
            let array = if let Some(Part::Array(words)) = word.parts.last() {
                Some(self.array_elements(words))
            } else {
                None
            };
            let text = self.joined(&word.parts[..word.parts.len() - usize::from(array.is_some())]);
            if let Some(flags) = text.bytes.strip_prefix(b"-") {
                if flags.find_byteset(b"fFp").is_some() {
                    return;
                }
                export |= flags.contains(&b'x');
                local &= !flags.contains(&b'g');
                transformed |= flags.find_byteset(b"iluA").is_some();
                self.state.has_references |= flags.contains(&b'n') && declarer != "export";
                continue;
            }
            let name =
                assigned_name(&text.bytes).map_or_else(|| text.lossy().into_owned(), str::to_owned);
            let is_local = local
                && self
                    .frames
                    .last_mut()
                    .map(|(_, locals)| locals.push(name.clone()))
                    .is_some();
            match text.bytes.get(name.len()) {
                _ if name.contains('\0') => self.state.forget_all(),
                Some(b'=') if !transformed => {
                    self.state.set(
                        &name,
                        &array.unwrap_or_else(|| vec![text.after(name.len() + 1)]),
                        export,
                    );
                }
                None if !is_local && !transformed => {
                    if let Some(elements) = self.state.elements(&name).map(<[Text]>::to_vec) {
                        self.state.set(&name, &elements, export);
                    }
                }
                _ => self.state.forget(&name),
            }
        }
    }

    /// Runs expanded words as the shell does: a function, else a builtin, else a program.
    fn run(&mut self, mut args: Vec<Text>) -> State {
        let Some(first) = args.first_mut() else {
            return self.state.clone();
        };
        if let Some(function) = self.state.functions.get(&first.bytes[..]).cloned() {
            *first = Text::unknown(Doubt::Variable);
            return self.call_function(&function, Some(Rc::from(args)));
        }
        // zsh's `=rm` is the path of `rm`.
        if self.state.dialect == Dialect::Any && first.bytes.len() > 1 && first.bytes[0] == b'=' {
            first.bytes.splice(..1, *b"/usr/bin/");
            first.pieces.clear();
        }
        if let ([name], true) = (&args[..], self.state.auto_cd) {
            let entered = self.directory(name, false);
            if entered
                .known()
                .is_none_or(|path| self.may_have_made || self.world.is_folder(path))
            {
                self.state.cwd = self.state.cwd.either(&entered);
            }
        }
        self.builtin_or_program(args)
    }

    pub(super) fn builtin_or_program(&mut self, args: Vec<Text>) -> State {
        let Some(failed) = self.builtin(&args) else {
            let replaces_shell = args.len() > 1 && args[0].is("exec");
            self.program(args, Route::Path);
            if replaces_shell {
                self.note_departure(b"exit");
            }
            return self.state.clone();
        };
        self.note_departure(&args[0].bytes);
        if may_print(&args) {
            self.print_unknown();
        }
        failed
    }

    /// Runs an external program, looking through it if it only starts another.
    pub(super) fn program(&mut self, mut args: Vec<Text>, route: Route) {
        let Some(first) = args.first() else { return };
        if self.context.via.len() > super::MAX_DEPTH {
            self.found.exceeded = Some(format!(
                "it passes through more than {} wrappers",
                super::MAX_DEPTH
            ));
        }
        if !self.spend(1 + args.len() / 16) {
            return;
        }
        let route = route.max(match first.folder() {
            Some(folder) if is_folder_of_links(folder) => Route::Guarded,
            None if !self.state.path_changed => Route::Path,
            _ => Route::Direct,
        });
        if self.reprieve(&args) {
            return;
        }
        let program = programs::named(first.base_name());
        let index = self.found.calls.len();
        // It comes before the calls that it starts, and gets its words once those are done with them.
        self.record(Vec::new(), route);
        if self.wrapper(program, &args, route) || self.shell(program, &args) {
            self.found.calls[index].transparent = true;
        } else {
            self.may_have_made |= program.nature != Nature::Reads;
            self.may_have_removed |= !program.leaves_files_alone();
            self.print(program.prints, &args);
            self.started_by(program, &args);
        }
        args.iter_mut().for_each(Text::forget_pieces);
        self.found.calls[index].args = args;
    }

    /// Our own second moment, which a line may already go through.
    fn reprieve(&mut self, args: &[Text]) -> bool {
        if args[0].base_name() != "reprieve" {
            return false;
        }
        match args.get(1).map(|command| &command.bytes[..]) {
            Some(b"rm") => self.program(args[1..].to_vec(), Route::Guarded),
            Some(b"exec") => self.program(args[2..].to_vec(), Route::Guarded),
            Some(b"keep") => {
                self.keeps_seen += 1;
                if let (Some(stdout), Some(word)) = (&mut self.stdout, args.last())
                    && !args.get(2).is_some_and(|option| option.is("--check"))
                {
                    stdout.push(word);
                }
            }
            _ => return false,
        }
        true
    }
}

/// Whether a builtin that the walk follows prints something of its own.
fn may_print(args: &[Text]) -> bool {
    let has = |word: &str| args[1..].iter().any(|arg| arg.is(word));
    match &args[0].bytes[..] {
        b"source" | b"." | b"pushd" | b"popd" | b"trap" | b"alias" => true,
        b"cd" => has("-"),
        b"set" | b"setopt" => args.len() == 1 || args.len() == 2 && (has("-o") || has("+o")),
        b"shopt" => !has("-s") && !has("-u"),
        _ => false,
    }
}

fn is_folder_of_links(folder: &Path) -> bool {
    let top = folder.parent().unwrap_or(folder);
    // A line's own name for the folder is `lines/ID`.
    let is_ours = top.ends_with("reprieve")
        || top
            .parent()
            .is_some_and(|lines| lines.ends_with("reprieve/lines"));
    is_ours
        && ["shims", "calls", "bin"]
            .iter()
            .any(|name| folder.ends_with(name))
}
