//! `rm` and `unlink`, as GNU coreutils has them, except for where things go. On a Mac the options are BSD's.

mod quoting;
mod remover;

use std::ffi::OsString;

use reprieve_core::programs;
use reprieve_core::syntax::{Options, Text};
use reprieve_core::words::among;

use super::launch::exec;
use crate::guard::REFUSED;
use crate::guard::call::GuardedCall;

pub use self::quoting::quoted;
pub use self::remover::{Prompting, Remover, RmOptions};

/// How the options combine, and whether to ask once. `None` if GNU rm would not go on to delete.
fn rm_options(options: &Options) -> Option<(RmOptions, bool)> {
    let mut rm_options = RmOptions {
        recursive: options.has("recursive"),
        empty_folders: options.has("dir"),
        ..RmOptions::named("rm")
    };
    let mut asks_once = false;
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
                meanings
                    .iter()
                    .find(|(word, _)| !when.is_empty() && word.starts_with(&**when))?
                    .1
            }
            Some(which) if given.is("preserve-root") && which != "all" => return None,
            _ => continue,
        };
        rm_options.prompting = match when {
            "always" => Prompting::Always,
            "once" => Prompting::IfWriteProtected,
            _ => Prompting::Never,
        };
        rm_options.ignores_missing =
            when == "force" || when == "never" && rm_options.ignores_missing;
        asks_once = when == "once";
    }
    rm_options.verbose = options.has("verbose");
    rm_options.one_file_system = options.has("one-file-system");
    rm_options.spares_mounts = options.value("preserve-root").is_some();
    rm_options.has_terminal |= options.has("-presume-input-tty");
    Some((rm_options, asks_once))
}

/// The options, and whether `-I` asks once. `None` for a call that the real program would reject.
fn accepted(name: &str, args: &[Text], options: &Options) -> Option<(RmOptions, bool)> {
    if name == "unlink" {
        let unlinking = RmOptions {
            prompting: Prompting::Never,
            ..RmOptions::named("unlink")
        };
        return (options.given.is_empty() && options.operands.len() == 1)
            .then_some((unlinking, false));
    }
    let is_abbreviated =
        |arg: &Text| arg.bytes.starts_with(b"--n") && b"--no-preserve-roo".starts_with(&arg.bytes);
    if options.operands.is_empty()
        || options.has("no-preserve-root") && args.iter().any(is_abbreviated)
    {
        return None;
    }
    rm_options(options)
}

/// The real program words the complaint, and is given no operand that it could delete.
fn reject(name: &str, args: &[Text], options: &Options) -> u8 {
    let is_unlink = name == "unlink";
    let flags = args
        .iter()
        .take_while(|arg| !arg.is("--"))
        .filter(|arg| matches!(arg.bytes[..], [b'-', _, ..]));
    let extra = match &options.operands[..] {
        [first, second, ..] if is_unlink => vec![first, second],
        _ => Vec::new(),
    }
    .into_iter();
    let words: Vec<OsString> = flags
        .map(|flag| flag.os().into())
        .chain(["--".into()])
        .chain(extra.map(|operand| operand.os().into()))
        .collect();
    let program = if among(name, "unlink grm") {
        name
    } else {
        "rm"
    };
    exec(program.as_ref(), &words)
}

pub fn run(guard: &mut GuardedCall) -> u8 {
    let args = guard.call.arguments().to_vec();
    let name = guard.call.program();
    let options = Options::parse(
        programs::named(name).grammar_on(guard.call.system, name),
        &args,
    );
    let Some((rm_options, asks_once)) = accepted(name, &args, &options) else {
        return reject(name, &args, &options);
    };
    let Some(found) = guard.judge(|judge, call| judge.call(call)) else {
        return REFUSED;
    };
    let mut remover = match Remover::new(guard, rm_options, &found.targets) {
        Ok(remover) => remover,
        Err(error) => return guard.cannot_keep(&error),
    };
    let count = options.operands.len();
    if asks_once && (rm_options.recursive || count > 3) {
        let how = if rm_options.recursive {
            " recursively"
        } else {
            ""
        };
        if !remover.confirm(
            format!(
                "remove {}{how}",
                reprieve_core::words::plural(count, "argument")
            )
            .as_bytes(),
        ) {
            return 0;
        }
    }
    for (at, operand) in options.operands.iter().enumerate() {
        remover.operand(at, operand.path());
    }
    remover.finish()
}

/// Under `POSIXLY_CORRECT`, rm's options end at its first operand.
pub fn as_posix_reads(argv: &[OsString]) -> Vec<OsString> {
    let mut argv = argv.to_vec();
    let is_strict = argv
        .first()
        .is_some_and(|name| std::path::Path::new(name).ends_with("rm"))
        && std::env::var_os("POSIXLY_CORRECT").is_some();
    let ends_options =
        |arg: &OsString| arg == "--" || !matches!(arg.as_encoded_bytes(), [b'-', _, ..]);
    if let Some(at) = argv
        .iter()
        .skip(1)
        .position(ends_options)
        .filter(|at| is_strict && argv[at + 1] != "--")
    {
        argv.insert(at + 1, "--".into());
    }
    argv
}
