//! Completions for shells: the commands and options, and the ids that are in the journal just now.

use anyhow::Result;
use clap::CommandFactory;
use clap_complete::Shell;
use reprieve_store::{Filter, Kind};

use crate::cli::arguments::Arguments;
use crate::report::say;
use crate::service::{LAST, Service};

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
pub fn ids(service: &Service, command: &str, previous: &str) -> Result<()> {
    let stores = &service.stores;
    let entries = |kinds| -> std::io::Result<Vec<String>> {
        stores
            .recent(Filter {
                kinds,
                ..Filter::default()
            })?
            .take(OFFERED)
            .map(|entry| Ok(entry?.line.id))
            .collect()
    };
    let words: Vec<_> = match (command, previous) {
        (_, "--session" | "sessions") => stores
            .sessions(None, OFFERED, |_| true)?
            .into_iter()
            .map(|session| session.id)
            .collect(),
        (_, "--turn") => stores
            .events(&service.session(LAST)?.id)?
            .into_iter()
            .filter(|event| event.is_turn)
            .map(|turn| turn.id)
            .collect(),
        ("rewind", "--to") | (_, "export") => stores
            .marks(&service.context.project)?
            .into_iter()
            .map(|mark| mark.name)
            .chain(entries(Kind::KEEPING)?)
            .collect(),
        (_, "allow" | "deny") => stores
            .waiting(Filter::default())?
            .into_iter()
            .filter_map(|waiting| Some(waiting.lines.into_iter().next()?.id))
            .collect(),
        (_, "undo" | "pin" | "diff" | "dismiss" | "--from") => entries(Kind::KEEPING)?,
        (_, "show") => entries(Kind::ALL)?,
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
