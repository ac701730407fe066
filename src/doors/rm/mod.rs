//! `rm` and `unlink`, as GNU coreutils has them, except for where things go.

mod quoting;
mod remover;

use std::ffi::OsString;

pub use self::quoting::quoted;
pub use self::remover::{Manner, Prompting, Remover};
use super::REFUSED;
use super::call::{Guard, exec};
use crate::rules::{RM_GRAMMAR, among};
use crate::syntax::{Options, Text};

/// How the options combine, and whether to ask once. `None` if GNU rm would not go on to delete.
fn manner(options: &Options) -> Option<(Manner, bool)> {
    let (mut manner, mut asks_once) = (
        Manner { recursive: options.has("recursive"), empty_folders: options.has("dir"), ..Manner::named("rm") },
        false,
    );
    for given in &options.given {
        let value = given.value.as_ref().map(Text::lossy);
        let when = match &value {
            _ if !given.listed || given.is("help|version") => return None,
            _ if given.is("force") => "force",
            _ if given.is("I") => "once",
            None if given.is("i|interactive") => "always",
            Some(when) if given.is("interactive") => {
                let meanings = [
                    ("never", "never"),
                    ("no", "never"),
                    ("none", "never"),
                    ("once", "once"),
                    ("always", "always"),
                    ("yes", "always"),
                ];
                meanings.iter().find(|(word, _)| !when.is_empty() && word.starts_with(&**when))?.1
            }
            Some(which) if given.is("preserve-root") && which != "all" => return None,
            _ => continue,
        };
        manner.prompting = match when {
            "always" => Prompting::Always,
            "once" => Prompting::IfWriteProtected,
            _ => Prompting::Never,
        };
        manner.ignores_missing = when == "force" || when == "never" && manner.ignores_missing;
        asks_once = when == "once";
    }
    manner.verbose = options.has("verbose");
    manner.one_file_system = options.has("one-file-system");
    manner.spares_mounts = options.value("preserve-root").is_some();
    manner.has_terminal |= options.has("-presume-input-tty");
    Some((manner, asks_once))
}

pub fn run(guard: &mut Guard) -> u8 {
    let is_unlink = guard.call.program() == "unlink";
    let args = guard.call.arguments().to_vec();
    let options = Options::parse(if is_unlink { "help version" } else { RM_GRAMMAR }, &args);
    let is_abbreviated = |arg: &Text| arg.bytes.starts_with(b"--n") && b"--no-preserve-roo".starts_with(&arg.bytes);
    let read = match is_unlink {
        true => (options.given.is_empty() && options.operands.len() == 1)
            .then(|| (Manner { prompting: Prompting::Never, ..Manner::named("unlink") }, false)),
        false => manner(&options).filter(|_| {
            !(options.operands.is_empty() || options.has("no-preserve-root") && args.iter().any(is_abbreviated))
        }),
    };
    let Some((manner, asks_once)) = read else {
        // The real program words the complaint, and is given no operand that it could delete.
        let flags = args.iter().take_while(|arg| !arg.is("--")).filter(|arg| matches!(arg.bytes[..], [b'-', _, ..]));
        let extra = options.operands.iter().take(2).filter(|_| is_unlink && options.operands.len() > 1);
        let words: Vec<OsString> = flags
            .map(|flag| flag.os().into())
            .chain(["--".into()])
            .chain(extra.map(|operand| operand.os().into()))
            .collect();
        return exec(
            if among(guard.call.program(), "unlink grm") { guard.call.program() } else { "rm" }.as_ref(),
            &words,
        );
    };
    let Some(found) = guard.judge(|judge, call| judge.call(call)) else { return REFUSED };
    let mut remover = match Remover::new(guard, manner, &found.targets) {
        Ok(remover) => remover,
        Err(error) => return guard.cannot_keep(&error),
    };
    let count = options.operands.len();
    if asks_once && (manner.recursive || count > 3) {
        let how = if manner.recursive { " recursively" } else { "" };
        if !remover.confirm(format!("remove {}{how}", crate::rules::plural(count, "argument")).as_bytes()) {
            return 0;
        }
    }
    options.operands.iter().enumerate().for_each(|(at, operand)| remover.operand(at, operand.path()));
    remover.finish()
}
