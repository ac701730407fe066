//! Whether a run surely reaches a command. Code that is only read ahead, such as a script, is stopped for nothing else.

use super::Walker;
use crate::syntax::Text;
use crate::syntax::ast::{Connector, Form, Pipeline};
use crate::words::among;

/// Commands whose status is an answer, and not a mishap.
const TESTS: &str = "[ test command which type hash grep egrep cmp diff read true false";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Certainty {
    #[default]
    Sure,
    Maybe,
    /// In a branch that is not taken, or only after something has gone wrong.
    Unexpected,
}

/// The ways in which a run may have left before this point.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Departures {
    pub by_exit: bool,
    /// By `return`, `break` or `continue`.
    pub by_jump: bool,
}

impl Walker<'_> {
    pub(super) fn with_certainty<T>(
        &mut self,
        certainty: Certainty,
        step: impl FnOnce(&mut Self) -> T,
    ) -> T {
        let outer = self.context.certainty;
        self.context.certainty = outer.max(certainty);
        let result = step(self);
        self.context.certainty = outer;
        result
    }

    pub(super) fn is_surely_reached(&self) -> bool {
        let Departures { by_exit, by_jump } = self.departures;
        self.context.certainty == Certainty::Sure && !by_exit && !by_jump
    }

    pub(super) fn note_departure(&mut self, builtin: &[u8]) {
        if self.context.certainty == Certainty::Unexpected {
            return;
        }
        match builtin {
            b"exit" => self.departures.by_exit = true,
            b"return" | b"break" | b"continue" => self.departures.by_jump = true,
            _ => {}
        }
    }

    /// How certain it is that a chain goes on past `before`.
    pub(super) fn after(&self, before: &Pipeline, connector: Connector) -> Certainty {
        let is_test = before.commands.last().is_none_or(|last| match &last.form {
            Form::Simple { words, .. } => words.first().is_some_and(|word| {
                let name = &self.source.bytes[word.span.clone()];
                among(&String::from_utf8_lossy(name), TESTS)
                    || name.starts_with(b"$")
                    || self.state.functions.contains_key(name)
            }),
            _ => true,
        });
        match connector {
            _ if is_test || before.negated => Certainty::Maybe,
            Connector::And => Certainty::Sure,
            Connector::Or => Certainty::Unexpected,
        }
    }
}

/// Follows a `case` from arm to arm.
pub(super) struct Choice {
    subject: Text,
    /// That no earlier arm was taken.
    is_open: Certainty,
}

impl Choice {
    pub fn of(subject: Text) -> Self {
        Self {
            subject,
            is_open: Certainty::Sure,
        }
    }

    pub fn next_arm(&mut self, patterns: &[Text]) -> Certainty {
        let matches = |pattern: &Text| {
            if pattern.is("*") {
                return Certainty::Sure;
            }
            let glob = glob::Pattern::new(&pattern.lossy());
            match glob {
                _ if !self.subject.is_proven() || !pattern.is_proven() => Certainty::Maybe,
                _ if pattern.bytes == self.subject.bytes => Certainty::Sure,
                Ok(glob) if !glob.matches(&self.subject.lossy()) => Certainty::Unexpected,
                // Its special characters may have been quoted.
                _ => Certainty::Maybe,
            }
        };
        let own = patterns
            .iter()
            .map(matches)
            .min()
            .unwrap_or(Certainty::Maybe);
        let arm = own.max(self.is_open);
        self.is_open = match own {
            Certainty::Sure => Certainty::Unexpected,
            Certainty::Maybe => self.is_open.max(Certainty::Maybe),
            Certainty::Unexpected => self.is_open,
        };
        arm
    }
}
