//! Effects that are a subcommand and some options: one row each.

use super::Effect;
use crate::rule::Rule;
use crate::syntax::{Options, Text};

/// Any tool is taken to mean by these what most do.
const IDLE: &str = "dry-run=? dryrun help";

#[derive(Clone, Copy)]
pub struct Row {
    pub rule: &'static Rule,
    /// The leading operands. `|` separates choices, `*` matches within a word, and `..` skips any number of words.
    words: &'static str,
    /// The subcommand's own options, which outrank the program's.
    grammar: &'static str,
    with: &'static str,
    unless: &'static str,
}

pub const fn row(rule: &'static Rule, words: &'static str) -> Row {
    Row { rule, words, grammar: "", with: "", unless: "" }
}

impl Row {
    pub const fn options(self, grammar: &'static str) -> Self {
        Self { grammar, ..self }
    }

    /// One of these options must be given. `NAME=VALUE` asks for that value, in any case.
    pub const fn with(self, with: &'static str) -> Self {
        Self { with, ..self }
    }

    pub const fn unless(self, unless: &'static str) -> Self {
        Self { unless, ..self }
    }

    fn matches(&self, options: &Options) -> bool {
        let is_idle = options.has("dryrun|help|generate-cli-skeleton")
            || options.has("dry-run") && !options.value("dry-run").is_some_and(|mode| mode.is("none"))
            || options.has("version") && options.value("version").is_none()
            || options.operands.last().is_some_and(|last| last.is("help")) && self.unless == "help";
        let is_asked_for = match self.with.split_once('=') {
            Some((name, wanted)) => options.value(name).is_some_and(|value| value.lossy().eq_ignore_ascii_case(wanted)),
            None => self.with.is_empty() || options.has(self.with),
        };
        let patterns: Vec<_> = self.words.split_whitespace().collect();
        !is_idle
            && is_asked_for
            && (self.unless.is_empty() || !options.has(self.unless))
            && words_match(&patterns, &options.operands)
    }

    /// Most calls lack the row's words, which is far quicker to see than to read their options.
    fn may_match(&self, args: &[Text]) -> bool {
        self.words
            .split_whitespace()
            .all(|choices| choices == ".." || args.iter().any(|arg| word_matches(choices, arg)))
    }
}

pub fn fired(rows: &[Row], grammar: &str, args: &[Text]) -> Vec<Effect> {
    let (style, general) = grammar.split_at(usize::from(grammar.starts_with(['+', '-'])));
    let matches = |row: &&Row| {
        let readings = || Options::readings(&format!("{style}{} {general} {IDLE}", row.grammar), args);
        row.may_match(args) && readings().iter().any(|options| row.matches(options))
    };
    rows.iter().filter(matches).map(|row| Effect::Fires(row.rule, None)).collect()
}

fn word_matches(choices: &str, word: &Text) -> bool {
    choices.split('|').any(|choice| {
        word.is(choice)
            || choice.contains('*') && glob::Pattern::new(choice).is_ok_and(|pattern| pattern.matches(&word.lossy()))
    })
}

fn words_match(patterns: &[&str], operands: &[Text]) -> bool {
    match patterns {
        [] => true,
        ["..", rest @ ..] => (0..operands.len().min(16)).any(|skipped| words_match(rest, &operands[skipped..])),
        [choices, rest @ ..] => {
            operands.first().is_some_and(|word| word_matches(choices, word)) && words_match(rest, &operands[1..])
        }
    }
}
