//! Starting the real program, once a call has been judged.

use crate::guard::{REFUSED, catching, failure};
use crate::report::warn_user;
use reprieve_core::report::text::printable;
use reprieve_core::syntax::Text;
use reprieve_host::signals::{self, Signal, Signals};
use reprieve_host::{files, programs as real};
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, ExitStatus};

pub fn texts(args: &[OsString]) -> Vec<Text> {
    args.iter()
        .map(|arg| Text::literal(arg.as_bytes()))
        .collect()
}

pub fn guarded(step: impl FnOnce() -> u8) -> u8 {
    catching(step).unwrap_or_else(|cause| {
        warn_user!("{}", failure("shell", &cause));
        REFUSED
    })
}

pub fn command(program: &OsStr) -> Command {
    let mut command = Command::new(
        real::real(program).unwrap_or_else(|| Path::new("/nonexistent").join(program)),
    );
    command.arg0(if real::is_ours(Path::new(program)) {
        Path::new(program).file_name().unwrap_or(program)
    } else {
        program
    });
    command
}

pub fn cannot_start(program: &OsStr, error: &std::io::Error) -> u8 {
    let is_missing = error.kind() == std::io::ErrorKind::NotFound;
    warn_user!(
        "reprieve: {}: {}",
        printable(&program.to_string_lossy()),
        if is_missing {
            "command not found".into()
        } else {
            files::describe(error)
        }
    );
    if is_missing { 127 } else { 126 }
}

/// Becomes the real program.
pub fn exec(program: &OsStr, args: &[OsString]) -> u8 {
    cannot_start(program, &command(program).args(args).exec())
}

/// Runs a program to its end. A terminal's signals reach it directly, and any others are passed on.
pub(super) fn supervise(command: &mut Command) -> std::io::Result<ExitStatus> {
    let mut signals = Signals::catch(&[
        Signal::SIGINT,
        Signal::SIGQUIT,
        Signal::SIGTERM,
        Signal::SIGHUP,
        Signal::SIGCHLD,
    ])?;
    let mut child = command.spawn()?;
    loop {
        if let Some(status) = child.try_wait()? {
            return Ok(status);
        }
        for signal in signals
            .wait()
            .into_iter()
            .filter(|signal| matches!(signal, Signal::SIGTERM | Signal::SIGHUP))
        {
            signals::pass_on(signal, &child);
        }
    }
}
