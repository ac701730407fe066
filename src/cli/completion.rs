//! Completions for shells: the commands and options, and the ids that are in the journal just now.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use reprieve_store::{Filter, Kind};

use crate::cli::arguments::Arguments;
use crate::cli::{Here, sessions};
use crate::report::say;

const OFFERED: usize = 200;

pub fn script(shell: Shell) -> Vec<u8> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Arguments::command(), "reprieve", &mut script);
    script.extend(
        match shell {
            Shell::Bash => include_str!("../../shims/complete.bash"),
            Shell::Zsh => include_str!("../../shims/complete.zsh"),
            Shell::Fish => include_str!("../../shims/complete.fish"),
            _ => "",
        }
        .bytes(),
    );
    script
}

/// Prints what can follow `previous` in this command.
pub fn ids(here: &Here, command: &str, previous: &str) -> Result<()> {
    let entries = |kinds| {
        here.stores
            .recent(Filter {
                kinds,
                ..Filter::default()
            })
            .take(OFFERED)
            .map(|entry| entry.line.id)
    };
    let words: Vec<_> = match (command, previous) {
        (_, "--session" | "sessions") => sessions::latest(here, OFFERED, |_| true)?
            .into_iter()
            .map(|session| session.id)
            .collect(),
        ("rewind", "--to") => here
            .timeline()?
            .marks(&here.stores, &here.context.project)?
            .map(|mark| mark.name)
            .chain(entries(Kind::KEEPING))
            .collect(),
        (_, "allow" | "deny") => here
            .stores
            .waiting(Filter::default())
            .into_iter()
            .filter_map(|waiting| Some(waiting.lines.into_iter().next()?.id))
            .collect(),
        (_, "undo" | "pin" | "diff" | "--from") => entries(Kind::KEEPING).collect(),
        (_, "show") => entries(Kind::ALL).collect(),
        _ => Vec::new(),
    };
    // A shell would put these on the command line as they are.
    let is_plain = |word: &&String| {
        word.chars()
            .all(|letter| letter.is_alphanumeric() || "-_.".contains(letter))
    };
    words
        .iter()
        .filter(is_plain)
        .for_each(|word| say!("{word}"));
    Ok(())
}
