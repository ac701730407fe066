//! A tool's shim. It looks only for what no undo reaches, and otherwise becomes the real program at once.

use std::ffi::{OsStr, OsString};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::Command;

use reprieve_core::programs::{self, Effect};
use reprieve_core::syntax::Call;
use reprieve_host::programs as real;

use super::call::carry_out;
use super::launch::{cannot_start, guarded, texts};
use crate::guard::REFUSED;
use crate::guard::call::GuardedCall;

/// Holds a hash for each of the latest calls that a shim has passed on, with the program that it went to.
const PASSAGE: &str = "REPRIEVE_PASSAGE";
const LONGEST_PASSAGE: usize = 64;

pub fn run(argv: &[OsString]) -> u8 {
    guarded(|| {
        let call = Call {
            args: texts(argv),
            ..Call::default()
        };
        let Some(mut command) = command(argv) else {
            return cannot_start(&argv[0], &io::ErrorKind::NotFound.into());
        };
        if !programs::effects(&call)
            .iter()
            .any(Effect::may_be_irreversible)
        {
            return cannot_start(&argv[0], &command.exec());
        }
        let mut guard = GuardedCall::new(call, true);
        match guard.judge(|judge, call| judge.tool_call(call)) {
            Some(found) => carry_out(&mut guard, &found, &argv[0], command),
            None => REFUSED,
        }
    })
}

/// A version manager's own shim may search PATH for the system's version, and find ours again. That gets the next one.
fn command(argv: &[OsString]) -> Option<Command> {
    let cwd = std::env::current_dir().ok();
    let tag = |program: &PathBuf| {
        format!(
            "{:016x}",
            BuildHasherDefault::<DefaultHasher>::default().hash_one((program, argv, &cwd))
        )
    };
    let mut passed = std::env::var(PASSAGE).ok().unwrap_or_default();
    let program = real::behind_shim(&argv[0]).find(|program| !passed.contains(&tag(program)))?;
    passed.insert_str(0, &tag(&program));
    passed.truncate(passed.floor_char_boundary(LONGEST_PASSAGE));
    let mut command = Command::new(program);
    command.arg0(&argv[0]).args(&argv[1..]).env(PASSAGE, passed);
    Some(command)
}

/// Scripts find a tool's own folder by `which`, so that does not see the tools' shims.
pub fn which(name: &OsStr, args: &[OsString]) -> u8 {
    let mut path = real::search_path();
    path.retain(|folder| !real::is_tool_folder(folder));
    let mut command = super::launch::command(name);
    command.envs(std::env::join_paths(path).map(|path| ("PATH", path)));
    cannot_start(name, &command.args(args).exec())
}
