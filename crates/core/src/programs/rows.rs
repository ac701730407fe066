//! Effects that are a subcommand and some options: one row each.

use super::{Effect, http};
use crate::rule::{Level, Rule};
use crate::syntax::{Options, Text};
use crate::words::among;

/// Any tool is taken to mean by these what most do.
const IDLE: &str = "dry-run=? dryrun help";

#[derive(Clone, Copy)]
pub struct Row {
    pub rule: &'static Rule,
    shape: Shape<'static>,
}

/// The calls that a row, or a user's rule, is about.
#[derive(Clone, Copy)]
pub struct Shape<'a> {
    /// The leading operands. `|` separates choices, `*` matches within a word, `..` skips any number of words, and `$` is the end.
    pub words: &'a str,
    /// The subcommand's own options, which outrank the program's.
    pub grammar: &'a str,
    /// Options, parted by `|`, of which one must be given. `NAME=VALUE` asks for that value, in any case.
    pub with: &'a str,
    pub unless: &'a str,
}

pub const fn row(rule: &'static Rule, words: &'static str) -> Row {
    Row {
        rule,
        shape: Shape {
            words,
            grammar: "",
            with: "",
            unless: "",
        },
    }
}

impl Row {
    pub const fn options(mut self, grammar: &'static str) -> Self {
        self.shape.grammar = grammar;
        self
    }

    pub const fn with(mut self, with: &'static str) -> Self {
        self.shape.with = with;
        self
    }

    pub const fn unless(mut self, unless: &'static str) -> Self {
        self.shape.unless = unless;
        self
    }
}

impl Shape<'_> {
    /// `grammar` is the program's.
    pub fn fits(&self, grammar: &str, args: &[Text]) -> bool {
        // Most calls lack the words, which is far quicker to see than to read their options.
        let is_there =
            |choices| among(choices, ".. $") || args.iter().any(|arg| word_matches(choices, arg));
        let (style, general) = grammar.split_at(usize::from(grammar.starts_with(['+', '-'])));
        self.words.split_whitespace().all(is_there)
            && Options::readings(&format!("{style}{} {general} {IDLE}", self.grammar), args)
                .iter()
                .any(|options| self.matches(options))
    }

    fn matches(&self, options: &Options) -> bool {
        let is_idle = options.has("dryrun|help|generate-cli-skeleton")
            || options.has("dry-run")
                && !options.value("dry-run").is_some_and(|mode| mode.is("none"))
            || options.has("version") && options.value("version").is_none()
            || options.operands.last().is_some_and(|last| last.is("help")) && self.unless == "help"
            || options
                .operands
                .first()
                .is_some_and(|first| first.is("help"))
                && self.words.starts_with("..");
        let is_given = |choice: &str| match choice.split_once('=') {
            Some((name, wanted)) => options
                .values(name)
                .any(|value| value.lossy().eq_ignore_ascii_case(wanted)),
            None => !choice.is_empty() && options.has(choice),
        };
        let patterns: Vec<_> = self.words.split_whitespace().collect();
        !is_idle
            && (self.with.is_empty() || self.with.split('|').any(is_given))
            && !self.unless.split('|').any(is_given)
            && words_match(&patterns, &options.operands)
    }
}

pub fn fired(rows: &[Row], grammar: &str, args: &[Text]) -> Vec<Effect> {
    // An emulator or a registry on this machine holds nothing that lasts.
    let stays_here = || {
        let options = Options::parse("endpoint-url|registry=", args);
        options
            .value("registry")
            .is_some_and(|url| url.bytes.starts_with(b"http") && http::is_local(&url.lossy()))
    };
    let fires = |row: &&Row| {
        row.shape.fits(grammar, args) && (row.rule.default == Level::Allow || !stays_here())
    };
    rows.iter()
        .filter(fires)
        .map(|row| Effect::Fires(row.rule, None))
        .collect()
}

fn word_matches(choices: &str, word: &Text) -> bool {
    choices.split('|').any(|choice| {
        word.is(choice)
            || choice.contains('*')
                && glob::Pattern::new(choice).is_ok_and(|pattern| pattern.matches(&word.lossy()))
    })
}

fn words_match(patterns: &[&str], operands: &[Text]) -> bool {
    match patterns {
        [] => true,
        ["$"] => operands.is_empty(),
        ["..", rest @ ..] => {
            (0..operands.len().min(16)).any(|skipped| words_match(rest, &operands[skipped..]))
        }
        [choices, rest @ ..] => {
            operands
                .first()
                .is_some_and(|word| word_matches(choices, word))
                && words_match(rest, &operands[1..])
        }
    }
}
