//! A shell that reads its commands from a pipe or a file. It runs a loop of ours, which asks for one command at a time.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;

use bstr::ByteSlice;
use reprieve_core::syntax::parse::{awaited_delimiter, complete_length, parse};

use super::exported;
use super::lines::{Shell, ended, export, quote};
use super::state::ShellState;
use crate::report::warn_user;

const END_OF_INPUT: u8 = 1;
const FAILED: u8 = 2;

/// zsh ends at an error in an expansion, and inside `eval` would only cut the command short.
const STEP: &str = "__reprieve_next=$(@NEXT@) || { [ $? = 1 ] || exit 126; exit \"$__reprieve_status\"; }; \
    eval \"__reprieve_cut=1; $__reprieve_next\n__reprieve_status=\\$? __reprieve_cut=\"; \
    case ${ZSH_VERSION:+${__reprieve_cut-}} in 1) exit 1;; esac; ";

/// The loop, given the command that runs [`next`]. It counts to a billion, since `while` would never end after `set -n`.
pub fn driver(next: &[u8]) -> Vec<u8> {
    [
        b"__reprieve_status=0; __reprieve_return() { return \"$1\"; }; ",
        "for __reprieve_count in 0 1 2 3 4 5 6 7 8 9; do "
            .repeat(9)
            .as_bytes(),
        &STEP.as_bytes().replace("@NEXT@", next),
        "done; ".repeat(9).as_bytes(),
    ]
    .concat()
}

/// Reads one command, and prints it vetted.
pub fn next(shell: &str, state: &[u8]) -> u8 {
    ended(&[]);
    let printed = read_command().and_then(|text| {
        if text.is_empty() {
            return Ok(END_OF_INPUT);
        }
        let code = vetted(shell, &ShellState::read(state), &text);
        io::stdout().write_all(&code).map(|()| 0)
    });
    printed.unwrap_or_else(|error| {
        warn_user!("reprieve: the next command cannot be read: {error}");
        FAILED
    })
}

/// A byte at a time, so that what follows stays in the pipe for whatever the command runs.
fn read_command() -> io::Result<Vec<u8>> {
    let mut stdin = File::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut text = Vec::new();
    let mut delimiter: Option<Vec<u8>> = None;
    loop {
        let line = read_line(&mut stdin)?;
        text.extend(&line);
        if !line.ends_with(b"\n") {
            return Ok(text);
        }
        // Inside a here-document, parsing again at every line would take quadratic time.
        if delimiter
            .as_ref()
            .is_some_and(|word| !line.trim_ascii_start().starts_with(word.trim_ascii_start()))
        {
            continue;
        }
        if complete_length(&text) < text.len() {
            delimiter = awaited_delimiter(&text);
        } else if parse(&text).is_ok_and(|script| script.is_empty()) {
            text.clear();
        } else {
            return Ok(text);
        }
    }
}

fn read_line(input: &mut File) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    let mut byte = [0];
    while !line.ends_with(b"\n") {
        match input.read_exact(&mut byte) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => break,
            read => read?,
        }
        if byte != [0] {
            line.extend(byte);
        }
    }
    Ok(line)
}

fn vetted(shell: &str, state: &ShellState, text: &[u8]) -> Vec<u8> {
    let words: Vec<_> = text
        .trim_ascii()
        .fields_with(|letter| letter == ' ')
        .collect();
    if matches!(words[..], [b"set", b"-n"] | [b"set", b"-o", b"noexec"]) {
        // The rest is only checked for its syntax.
        return [b"exec ", &quote(shell.as_bytes())[..], b" -n"].concat();
    }
    let session = Shell {
        wraps_shells: true,
        ..Shell::of_parent(shell, &[state.declarations, text].concat())
    };
    let used = [&state.functions.concat(), text].concat();
    let vetted = session.vet(text, &|scope| state.scope(shell, exported(&used, scope)));

    let mut code = export(&vetted);
    if let Some(functions) = state.functions_after(&vetted.text) {
        code.extend([b"; __reprieve_functions=", &quote(&functions)[..]].concat());
    }
    code.extend(b"; __reprieve_return \"$__reprieve_status\" && :\n");
    // Text that the end of the input has left open would take in the loop's own code.
    let is_open = complete_length(&[text, b"\n"].concat()) <= text.len() || text.ends_with(b"\\\n");
    let is_wrong = parse(text).is_err() && shell != "zsh";
    if is_open || is_wrong {
        code.extend([b"eval ", &quote(&vetted.text)[..]].concat());
    } else {
        code.extend(&vetted.text);
    }
    // A shell stops at a syntax error, and `eval` does not.
    if is_wrong {
        code.extend(b"; __reprieve_status=$?; case $__reprieve_status in 2|126) exit $__reprieve_status;; esac; __reprieve_return $__reprieve_status");
    }
    code
}
