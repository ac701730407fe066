//! Redirections: the files that they open, and what they feed to or take from a command.

use std::mem::replace;
use std::rc::Rc;

use super::{State, Walker};
use crate::syntax::ast::{Access, Command, Redirect, Target, Word};
use crate::syntax::{Doubt, Redirection, Route, Text};

impl Walker<'_> {
    /// Attributes the calls that a step makes to this command, unless an enclosing one has them.
    pub(super) fn as_statement<T>(
        &mut self,
        command: &Command,
        step: impl FnOnce(&mut Self) -> T,
    ) -> T {
        if self.context.statement.is_some() || self.source.nested {
            return step(self);
        }
        let documents = command
            .redirects
            .iter()
            .filter(|redirect| matches!(redirect.target, Target::HereDocument(_)));
        self.context.statement = Some(Rc::new((
            command.span.clone(),
            documents.map(|r| r.span.clone()).collect(),
        )));
        let result = step(self);
        self.context.statement = None;
        result
    }

    pub(super) fn redirected(
        &mut self,
        command: &Command,
        step: impl FnOnce(&mut Self) -> State,
    ) -> State {
        if command.redirects.is_empty() {
            return step(self);
        }
        let stdin = self.context.stdin.clone();
        // Whether stdout is redirected, and to which recorded call.
        let mut stdout: Option<Option<usize>> = None;
        let mut has_other_way_out = false;
        self.as_statement(command, |walker| {
            for redirect in &command.redirects {
                has_other_way_out |= stdout.is_none() && walker.leads_to_stdout(redirect);
                let calls = walker.found.calls.len();
                if walker.open(redirect) {
                    let recorded = walker.found.calls[calls..]
                        .last()
                        .is_some_and(|call| call.redirection.is_some());
                    stdout = Some(
                        (recorded && !walker.writes_in_place(redirect))
                            .then(|| walker.found.calls.len() - 1),
                    );
                }
            }
        });
        let outer = stdout.map(|file| replace(&mut self.stdout, file.map(|_| Text::default())));
        let to_file = self.context.prints_to_file;
        self.context.prints_to_file |= stdout.is_some();
        let failed = step(self);
        self.context.prints_to_file = to_file;
        if let Some(outer) = outer {
            let written = replace(&mut self.stdout, outer);
            if let Some(redirection) = stdout
                .flatten()
                .and_then(|at| self.found.calls[at].redirection.as_mut())
            {
                redirection.content = written;
            }
        }
        let is_only_errors = |redirect: &Redirect| redirect.descriptor == Some(2);
        if has_other_way_out && !command.redirects.iter().all(is_only_errors) {
            self.print_unknown();
        }
        self.context.stdin = stdin;
        failed
    }

    /// Whether what is written through this redirection may reach whoever listens to stdout, as after `2>&1`.
    fn leads_to_stdout(&self, redirect: &Redirect) -> bool {
        let (Target::Duplicate { word, .. } | Target::File(_, word)) = &redirect.target else {
            return false;
        };
        let is_duplicate = matches!(redirect.target, Target::Duplicate { .. });
        match &self.source.bytes[word.span.clone()] {
            b"1" => is_duplicate,
            b"/dev/stdout" | b"/dev/fd/1" | [b'>', b'(', ..] => true,
            _ => false,
        }
    }

    /// `1<>` writes over the start of a file, so what is printed is not all that it then holds.
    fn writes_in_place(&self, redirect: &Redirect) -> bool {
        self.source.bytes[redirect.span.clone()].starts_with(b"1<>")
    }

    /// Says whether the redirection takes stdout away.
    fn open(&mut self, redirect: &Redirect) -> bool {
        let input = match &redirect.target {
            Target::HereDocument(body) => body
                .get()
                .map(|word| self.joined(&word.parts))
                .unwrap_or_default(),
            Target::HereString(word) => {
                Text::join(&[self.joined(&word.parts), Text::default()], "\n")
            }
            Target::Duplicate {
                output: false,
                word,
            } => {
                self.joined(&word.parts);
                Text::unknown(Doubt::Input)
            }
            Target::File(Access::Read, word) => {
                let earlier = self.found.calls.len();
                match self.file(Access::Read, word, false) {
                    Some(content) => (*content).clone(),
                    None => {
                        let opened = self.found.calls[earlier..].last();
                        let file = opened.and_then(|call| {
                            call.cwd.resolve_one(&call.redirection.as_ref()?.target)
                        });
                        Text::read_from(Vec::from_iter(file), Doubt::Input)
                    }
                }
            }
            Target::File(access, word) => {
                self.file(
                    if self.writes_in_place(redirect) {
                        Access::Truncate
                    } else {
                        *access
                    },
                    word,
                    false,
                );
                return redirect.descriptor.is_none_or(|descriptor| descriptor == 1);
            }
            Target::Duplicate { word, .. } => {
                self.file(Access::Truncate, word, true);
                return redirect.descriptor.is_none_or(|descriptor| descriptor == 1);
            }
        };
        if redirect.descriptor.is_none_or(|descriptor| descriptor == 0) {
            self.context.stdin = Some(Rc::new(input));
        }
        false
    }

    /// Records the file, and returns what reading it gives if it is a process substitution.
    fn file(&mut self, access: Access, word: &Word, may_be_descriptor: bool) -> Option<Rc<Text>> {
        let keeps = self.keeps_seen;
        let is_alias = self
            .state
            .aliases
            .get(&self.source.bytes[word.span.clone()])
            .is_some_and(|alias| alias.is_global);
        let mut fields = if is_alias {
            vec![Text::unknown(Doubt::Variable)]
        } else {
            self.fields(word)
        };
        let route = if self.keeps_seen > keeps {
            Route::Guarded
        } else {
            Route::Direct
        };
        // bash refuses several words here, and zsh writes to each.
        while fields.len() > 1
            && fields.iter().all(Text::is_proven)
            && self.spend(fields.len() / 16)
        {
            let target = fields.pop()?;

            self.record_redirection(access, target, word, route);
        }
        let target = if fields.len() > 1 {
            Text::unknown(Doubt::Dialect)
        } else {
            fields.pop()?
        };
        let is_descriptor = may_be_descriptor
            && target
                .bytes
                .iter()
                .all(|byte| b"0123456789-\0".contains(byte));
        if is_descriptor || target.is("/dev/null") || target.is("/dev/fd/63") {
            return target.content;
        }
        self.may_have_made |= access != Access::Read;
        self.record_redirection(access, target, word, route);
        None
    }

    fn record_redirection(&mut self, access: Access, target: Text, word: &Word, route: Route) {
        let redirection = Redirection {
            access,
            target,
            word: self.site(word.span.clone()),
            content: None,
        };
        self.record(Vec::new(), route).redirection = Some(Box::new(redirection));
    }
}
