//! Letting a shell report its own syntax errors.
//!
//! Text that we cannot parse is refused if it looks dangerous, since the shell may understand it. Where the shell
//! itself says that it does not, none of that text will run.

use std::process::{Command, Stdio};

use reprieve_core::syntax::parse::{ParseError, complete_length, parse};
use reprieve_host::{child, programs};

/// If the last line of `text` makes a command that the shell rejects: the length of the whole commands before it.
pub fn sound_length(text: &[u8], shell: &str) -> Option<usize> {
    if matches!(parse(text), Ok(_) | Err(ParseError::Incomplete)) {
        return None;
    }
    let last_line = text
        .trim_ascii_end()
        .iter()
        .rposition(|byte| *byte == b'\n')
        .map_or(0, |at| at + 1);
    let sound = complete_length(&text[..last_line]);
    parse(&text[..sound]).ok()?;
    is_rejected(&text[sound..], shell).then_some(sound)
}

fn is_rejected(command: &[u8], shell: &str) -> bool {
    let options: &[&str] = match shell {
        "bash" => &["-O", "extglob", "-n"],
        "zsh" => &["-f", "-n"],
        "sh" | "dash" => &["-n"],
        _ => return false,
    };
    let Some(program) = programs::real(shell.as_ref()) else {
        return false;
    };
    let mut check = Command::new(program);
    check.args(options).env_clear();
    check
        .stdin(Stdio::piped())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    child::output(check, Some(command.to_vec()), None)
        .is_ok_and(|checked| matches!(checked.status.code(), Some(1 | 2)))
}
