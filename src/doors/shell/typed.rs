//! The other end of the line-editor hooks in `shims/`: vetting what has been typed when Enter is pressed.

use std::io::{Read, Write};

use bstr::ByteSlice;
use reprieve_core::report::text::printable;
use reprieve_core::syntax::Host;
use reprieve_core::syntax::parse::{awaited_delimiter, complete_length, with_comments_escaped};

use super::lines::{Shell, Vetted, export, quote};
use super::state::ShellState;
use super::{exported, history};
use crate::guard::Refusal;
use crate::report::{say, warn_user};

/// Stdin has the shell's state, the construct's earlier lines and the edit buffer, parted by `\x01`.
/// Stdout gets the assignments that tell the hook what to do.
pub fn vet(shell: &str) -> u8 {
    let mut input = Vec::new();
    if std::io::stdin().read_to_end(&mut input).is_err() {
        return 2;
    }
    let [state, earlier, buffer] = input.splitn_str(3, "\x01").collect::<Vec<_>>()[..] else {
        return 2;
    };
    let state = ShellState::read(state);
    if shell == "late" {
        check_late(&state, buffer);
        return 0;
    }
    u8::from(
        std::io::stdout()
            .write_all(&reply(shell, &state, earlier, buffer))
            .is_err(),
    )
}

fn reply(shell: &str, state: &ShellState, earlier: &[u8], buffer: &[u8]) -> Vec<u8> {
    let typed = [earlier, buffer].concat();
    // At zsh's prompt, `#` is by default a word like any other.
    let all = if shell == "zsh" && !state.says("setopt interactivecomments") {
        with_comments_escaped(&typed)
    } else {
        typed.clone()
    };
    // A pasted buffer may hold whole commands, which run at once, before one that is still open.
    let (whole, open) = all.split_at(complete_length(&all));
    let mut reply = assignment("lines", open);
    reply.extend(assignment(
        "awaited",
        &awaited_delimiter(open).unwrap_or_default(),
    ));
    if whole.trim_ascii().is_empty() {
        return reply;
    }

    let vetted = vet_commands(shell, state, whole);
    let replaced = if vetted.text == whole {
        typed
    } else {
        [
            vetted.text.strip_suffix(b"\n").unwrap_or(&vetted.text),
            b"\n",
            open,
        ]
        .concat()
    };
    let replaced = &replaced[..replaced.len() - 1];
    let (then, text) = match replaced.strip_prefix(earlier) {
        Some(last) => ("accept", last),
        None => ("replay", replaced),
    };
    reply.extend(assignment("vetted", b""));
    reply.extend(assignment("then", then.as_bytes()));
    reply.extend(assignment("text", text));
    reply.extend(export(&vetted));
    reply
}

fn assignment(name: &str, value: &[u8]) -> Vec<u8> {
    [
        format!("__reprieve_{name}=").as_bytes(),
        &quote(value),
        b"; ",
    ]
    .concat()
}

fn vet_commands(shell: &str, state: &ShellState, commands: &[u8]) -> Vetted {
    let mut session = Shell::of_parent(shell, &[state.declarations, commands].concat());
    if let Some(complaint) = session.context.config.complaint() {
        warn_user!("{}", printable(&complaint));
    }
    let used = [&state.functions.concat(), commands].concat();
    let adjust = |scope| state.scope(shell, exported(&used, scope));
    if !state.says(": expands history") || !history::hidden(commands).contains(&0) {
        return session.vet(commands, &adjust);
    }

    session.typed = Some(commands.to_vec());
    let mut vetted = session.vet(&history::hidden(commands), &adjust);
    vetted.text = history::restored(&vetted.text, commands).unwrap_or_else(|| {
        let unclear = "reprieve blocked this command: it refers to the history in a place where that cannot be followed. Write it out.";
        let message = vetted.refusal.clone().unwrap_or(unclear.into());
        session.refusing(&Refusal::plain(message), Host::Local)
    });
    vetted
}

/// For a command that is already starting, and so can only be refused: prints the reason, if there is one.
fn check_late(state: &ShellState, command: &[u8]) {
    let session = Shell {
        is_endless: true,
        ..Shell::of_parent("bash", &[state.declarations, command].concat())
    };
    let vetted = session.vet(command, &|scope| {
        state.scope("bash", exported(command, scope))
    });
    if let Some(message) = vetted.refusal {
        say!("{message}");
    } else if vetted.text != command {
        say!(
            "reprieve blocked this command: it was not entered with Enter, so it could not be made undoable. Enter it again."
        );
    }
}
