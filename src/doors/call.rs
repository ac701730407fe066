//! Running one program under guard, reached by a rewrite or through a shim.

use std::ffi::{OsStr, OsString};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::process::Command;

use reprieve_core::programs::{self, Effect, Link};
use reprieve_core::rules::Assessment;
use reprieve_core::syntax::ast::Access;
use reprieve_core::syntax::{Call, Redirection, Site, Text};
use reprieve_host::programs as real;
use reprieve_store::End;

use super::launch::{cannot_start, command, exec, guarded, supervise, texts};
use super::{find, rm, shell};
use crate::guard::call::{GuardedCall, needs_judging, without_found_store_files};
use crate::guard::identity::{self, LINE_VARIABLE};
use crate::guard::stakes::databases;
use crate::guard::{REFUSED, links, tools};
use crate::report::warn_user;

/// Runs `argv` under guard. `by_shim` says that it came through a link, which a script may have found on PATH.
pub fn run(argv: &[OsString], by_shim: bool) -> u8 {
    let argv = &rm::as_posix_reads(argv);
    let Some(argv) = &without_found_store_files(argv) else {
        return 0;
    };
    let args = texts(argv);
    let Some(program) = args.first().map(Text::base_name) else {
        warn_user!("reprieve: exec needs a program to run");
        return 2;
    };
    if programs::link_of(program) == Link::Wrapper {
        return shell::run(Some(&argv[0]), false, &argv[1..]);
    }
    guarded(|| {
        let behind = programs::wrappers::behind_runners(&args);
        let call = Call {
            args: args[behind..].to_vec(),
            ..Call::default()
        };
        let effects = programs::effects(&call);
        if !needs_judging(&call, &effects) {
            return exec(&argv[0], &argv[1..]);
        }
        let mut guard = GuardedCall::new(call, by_shim);
        match effects.iter().rfind(|effect| effect.can_destroy()) {
            Some(Effect::Delete(_)) => rm::run(&mut guard),
            Some(Effect::Sweep(_)) => find::run(&mut guard),
            _ => run_program(
                &mut guard,
                argv.split_at(behind + 1),
                effects
                    .iter()
                    .any(|effect| matches!(effect, Effect::InCode(_))),
            ),
        }
    })
}

/// Keeps the file that a redirection is about to truncate, and prints its name.
pub fn keep(words: &[OsString]) -> u8 {
    keep_and_print(words, words.first().map_or(b"", |word| word.as_bytes()))
}

/// The same, but prints only what spoils the name that follows it, and only if the file must not be written.
pub fn check(words: &[OsString]) -> u8 {
    let status = keep_and_print(words, b"");
    if status != 0 {
        crate::report::say!("/dev/null/refused/");
    }
    status
}

fn keep_and_print(words: &[OsString], output: &[u8]) -> u8 {
    let [word] = words else {
        warn_user!("reprieve: ambiguous redirect");
        return 1;
    };
    let site = Site {
        source: Default::default(),
        span: 0..0,
    };
    let redirection = Redirection {
        access: Access::Truncate,
        target: Text::literal(word.as_bytes()),
        word: site,
        content: None,
    };
    guarded(|| {
        let mut guard = GuardedCall::new(
            Call {
                redirection: Some(Box::new(redirection)),
                ..Call::default()
            },
            false,
        );
        let Some(found) = guard.judge(|judge, call| judge.call(call)) else {
            return REFUSED;
        };
        let Some(mut recorder) = guard.keep(&found) else {
            return REFUSED;
        };
        recorder.finish();
        let output = match output
            .ends_with(b"\n")
            .then(|| links::alias(&guard.context.places, &guard.cwd.join(word)))
        {
            Some(Ok(alias)) => alias.into_os_string().into_encoded_bytes(),
            Some(Err(error)) => return guard.cannot_keep(&error.into()),
            None => output.to_vec(),
        };
        u8::from(std::io::stdout().write_all(&output).is_err())
    })
}

/// `argv` is the program behind any runners, and `args` follow it.
fn run_program(
    guard: &mut GuardedCall,
    (argv, args): (&[OsString], &[OsString]),
    runs_code: bool,
) -> u8 {
    let Some(found) = guard.judge(|judge, call| judge.call(call)) else {
        return REFUSED;
    };

    let mut command = command(&argv[0]);
    command
        .args(&argv[1..])
        .args(found.arguments.as_deref().unwrap_or(args));
    // What its code or a git alias goes on to run is part of the same line, and meets the shims.
    if runs_code || found.arguments.is_some() {
        command.env(
            LINE_VARIABLE,
            identity::variable(&guard.running.line, guard.running.began, false),
        );
    }
    if let Some(installation) = runs_code
        .then(|| links::ensure_somewhere(&guard.context.places))
        .flatten()
    {
        command.env(
            "PATH",
            real::path_with(&tools::with_shims(&guard.context.places, &installation)),
        );
    }
    carry_out(guard, &found, &argv[0], command)
}

/// Keeps what is at stake, and runs the call. With nothing to see to afterwards, this process becomes it.
pub(super) fn carry_out(
    guard: &mut GuardedCall,
    found: &Assessment,
    program: &OsStr,
    mut command: Command,
) -> u8 {
    let must_end_databases = guard.open_databases();
    let keeps_nothing = found.keeps.is_empty()
        && found.git_losses.is_empty()
        && found.permission_trees.is_empty()
        && !guard.prepared.has_resources();
    if keeps_nothing && !must_end_databases {
        return cannot_start(program, &command.exec());
    }
    let Some(mut recorder) = guard.keep(found) else {
        return REFUSED;
    };
    let status = match supervise(&mut command) {
        Ok(status) => status,
        Err(error) => {
            recorder.cancel();
            return cannot_start(program, &error);
        }
    };
    if must_end_databases {
        databases::end(
            &guard.context,
            &guard.running.line.id,
            End::Reported {
                succeeded: Some(status.success()),
            },
        );
    }
    recorder.forget_untouched();
    recorder.command_ended();
    recorder.finish();
    guard.announce_unless_routine(&recorder, found);
    real::relay_status(status)
}
