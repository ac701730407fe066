//! Conditionals, loops and functions: code that runs any number of times.

use std::mem::replace;
use std::rc::Rc;

use super::certainty::{Certainty, Choice};
use super::state::{Function, State};
use super::{MAX_STEPS, Walker};
use crate::syntax::ast::{Command, Form, Script, Word};
use crate::syntax::{Directory, Doubt, Text, Timing};

/// Loops are followed value by value only while that is cheap.
const MAX_UNROLLED: usize = 64;
const MAX_UNROLLED_CALLS: usize = 2_000;

impl Walker<'_> {
    pub(super) fn compound(&mut self, form: &Form, command: &Command) -> State {
        match form {
            Form::Group(script) => return self.script(script),
            Form::Subshell(script) => self.subshell(|walker| _ = walker.script(script)),
            Form::If {
                branches,
                otherwise,
            } => self.conditional(branches, otherwise),
            Form::Loop { condition, body } => self.repeat(|walker| {
                walker.both_ways(|walker| walker.script(condition));
                let leaving = walker.state.clone();
                walker.both_ways(|walker| walker.script(body));
                walker.state.merge(&leaving);
            }),
            Form::For {
                name,
                words,
                exhaustive,
                body,
            } => self.iterate(name, words.as_deref(), *exhaustive, body),
            Form::Case { subject, arms } => self.case(subject, arms),
            Form::Test(words) => {
                self.as_statement(command, |walker| {
                    words.iter().for_each(|word| _ = walker.joined(&word.parts))
                });
            }
            Form::Function { name, body } => {
                let function = Function {
                    body: body.clone(),
                    source: self.source.clone(),
                };
                self.spend(self.state.functions.len() / 64);
                self.defined.push(function.clone());
                Rc::make_mut(&mut self.state.functions).insert(name[..].into(), function);
            }
            Form::Coprocess(inner) => {
                self.subshell(|walker| walker.unordered(|walker| _ = walker.command(inner)))
            }
            Form::Simple { .. } => {}
        }
        self.state.clone()
    }

    fn conditional(&mut self, branches: &[(Script, Script)], otherwise: &Script) {
        self.branches();
        let mut after = State {
            unreachable: true,
            ..State::default()
        };
        let mut certainty = Certainty::Sure;
        for (condition, body) in branches {
            let untaken = self.with_certainty(certainty, |walker| walker.script(condition));
            certainty = Certainty::Maybe;
            self.branch(certainty, body);
            after.merge(&replace(&mut self.state, untaken));
        }
        self.branch(certainty, otherwise);
        self.state.merge(&after);
    }

    fn case(&mut self, subject: &Word, arms: &[(Vec<Word>, Script)]) {
        self.branches();
        let mut choice = Choice::of(self.joined(&subject.parts));
        // An arm may be skipped, or fall through to the next.
        for (patterns, body) in arms {
            let patterns: Vec<_> = patterns
                .iter()
                .map(|word| self.joined(&word.parts))
                .collect();
            let skipped = self.state.clone();
            self.branch(choice.next_arm(&patterns), body);
            self.state.merge(&skipped);
        }
    }

    fn branch(&mut self, certainty: Certainty, body: &Script) {
        self.with_certainty(certainty, |walker| {
            walker.both_ways(|walker| walker.script(body))
        });
    }

    /// Runs a step that `break`, `continue` or `return` may leave early. The jump may be meant for further out.
    fn catching_jumps(&mut self, step: impl FnOnce(&mut Self)) {
        let start = self.jumps.len();
        step(self);
        if let Some(mut early) = self.jumps.get(start).cloned() {
            self.jumps
                .drain(start..)
                .for_each(|jump| _ = early.merge(&jump));
            self.state.merge(&early);
            self.jumps.push(early);
        }
    }

    /// Runs a step any number of times: again and again until the state at its start stops changing.
    fn repeat(&mut self, step: impl Fn(&mut Self)) {
        self.branches();
        self.unordered(|walker| {
            walker.may_have_made = true;
            walker.may_have_removed = true;
            while walker.spend(1) {
                let mut start = walker.state.clone();
                walker.with_certainty(Certainty::Maybe, |walker| walker.catching_jumps(&step));
                let widened = start.merge(&walker.state);
                walker.state = start;
                if !widened {
                    break;
                }
            }
        });
    }

    fn iterate(&mut self, name: &str, words: Option<&[Word]>, exhaustive: bool, body: &Script) {
        let values: Option<Vec<Text>> = match words {
            Some(words) => Some(words.iter().flat_map(|word| self.fields(word)).collect()),
            None => self
                .state
                .positional
                .as_ref()
                .map(|all| all.iter().skip(1).cloned().collect()),
        };
        // What a pattern matches has been named, even if the body never uses it.
        if let Some(matched) = values.iter().flatten().find(|value| value.glob_matches > 0) {
            self.record(
                vec![Text::literal(":"), matched.clone()],
                crate::syntax::Route::Path,
            );
        }
        let doubt = values
            .iter()
            .flatten()
            .find_map(|value| value.doubt)
            .unwrap_or(Doubt::Variable);
        let matches = values
            .iter()
            .flatten()
            .map(|value| value.glob_matches)
            .max()
            .unwrap_or(0);
        let each = values
            .iter()
            .flatten()
            .find(|value| value.holds_every_container())
            .map_or(Text::unknown(doubt), Text::value);
        let few = |values: &Vec<Text>| {
            (1..=MAX_UNROLLED).contains(&values.len()) && values.iter().all(Text::is_known)
        };
        let mut remaining = values
            .filter(|values| exhaustive && few(values))
            .map(Vec::into_iter);
        while self.found.calls.len() < MAX_UNROLLED_CALLS
            && self.steps < MAX_STEPS / 4
            && let Some(values) = &mut remaining
        {
            let Some(mut value) = values.next() else {
                return;
            };
            // A glob was matched against the disk as it is now, not as the line will have left it.
            value.add_doubt(
                (value.glob_matches > 0 && self.may_have_made).then_some(Doubt::Pattern),
            );
            self.state.set(name, &[value], false);
            self.catching_jumps(|walker| walker.both_ways(|walker| walker.script(body)));
        }
        self.repeat(|walker| {
            walker.state.set(
                name,
                &[Text {
                    glob_matches: matches,
                    ..each.clone()
                }],
                false,
            );
            walker.both_ways(|walker| walker.script(body));
        });
    }

    pub(super) fn call_function(
        &mut self,
        function: &Function,
        arguments: Option<Rc<[Text]>>,
    ) -> State {
        if self
            .frames
            .iter()
            .filter(|(body, _)| Rc::ptr_eq(body, &function.body))
            .count()
            > 1
        {
            return self.state.clone();
        }
        let before = self.state.clone();
        self.state.positional = arguments;
        // One more pass with nothing known stands for every deeper level of a recursion.
        if self
            .frames
            .iter()
            .any(|(body, _)| Rc::ptr_eq(body, &function.body))
        {
            self.state.forget_all();
            self.state.cwd = Directory::Unknown;
        }
        self.called.insert(Rc::as_ptr(&function.body));
        self.frames.push((function.body.clone(), Vec::new()));
        let outer = replace(&mut self.source, function.source.clone());
        let jumps = self.jumps.len();
        let had_jumped = self.departures.by_jump;
        self.catching_jumps(|walker| walker.both_ways(|walker| walker.command(&function.body)));
        self.departures.by_jump = had_jumped;
        self.jumps.truncate(jumps);
        self.source = outer;
        for name in self.frames.pop().into_iter().flat_map(|(_, locals)| locals) {
            self.state.restore(&name, &before);
        }
        self.state.positional = before.positional;
        self.state.clone()
    }

    /// A function that the line never calls may be called by a later one.
    pub(super) fn dormant_functions(&mut self) {
        self.context.timing = Timing::Dormant;
        while let Some(function) = self.defined.pop() {
            if !self.called.contains(&Rc::as_ptr(&function.body)) {
                self.state.forget_all();
                self.state.cwd = Directory::Unknown;
                self.call_function(&function, None);
            }
        }
    }
}
