//! `find -delete`. The real `find` does the matching and the printing, and never the deleting.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};
use reprieve_core::places::is_in_project_store;
use reprieve_core::programs::find::Expression;
use reprieve_core::syntax::{Call, Text};
use reprieve_host::{files, programs};

use super::call::{cannot_start, command, exec, guarded, texts};
use super::rm::{Prompting, Remover, RmOptions};
use crate::guard::call::GuardedCall;
use crate::guard::identity::{self, LINE_VARIABLE};
use crate::guard::{REFUSED, links};

pub fn run(guard: &mut GuardedCall) -> u8 {
    let (program, args) = (
        guard.call.args[0].os().to_owned(),
        guard.call.arguments().to_vec(),
    );
    let expression = Expression::parse(&args, guard.call.system);
    // `-fprint` may overwrite a file.
    let Some(mut recorder) = guard
        .judge(|judge, call| judge.call(call))
        .and_then(|found| guard.keep(&found))
    else {
        return REFUSED;
    };
    recorder.finish();
    if cfg!(target_os = "linux") && expression.has("-prune") && !expression.has("-depth -d") {
        // GNU find rejects this before it looks at any file. It gets to say so, about a path that cannot exist.
        return exec(
            &program,
            &["/dev/null/none", "-prune", "-delete"].map(OsString::from),
        );
    }
    let replacing_delete = |action: &[OsString]| {
        let mut words: Vec<OsString> = args[..expression.terms[0].0]
            .iter()
            .map(|arg| arg.os().into())
            .chain(["-depth".into()])
            .collect();
        for (_, term) in &expression.terms {
            words.extend(if term[0].is("-delete") {
                action.to_vec()
            } else {
                term.iter().map(|word| word.os().into()).collect()
            });
        }
        words
    };
    // With these, what matches depends on what has already been deleted, so each file goes as it is found.
    if expression.has("-empty -links") || expression.runs_commands() || !cfg!(target_os = "linux") {
        let ours = links::arrived_through()
            .map_or(guard.context.places.executable.clone(), |links| {
                links.join("calls/reprieve")
            });
        let action = [
            "-exec".into(),
            ours.into(),
            "delete-found".into(),
            "{}".into(),
            ";".into(),
        ];
        let status = command(&program)
            .args(replacing_delete(&action))
            .env(
                LINE_VARIABLE,
                identity::variable(&guard.running.line, guard.running.began, false),
            )
            .status();
        return status.map_or_else(
            |error| cannot_start(&program, &error),
            programs::relay_status,
        );
    }
    let collect = || -> io::Result<_> {
        let (mut reader, writer) = io::pipe()?;
        fcntl(&writer, FcntlArg::F_SETFD(FdFlag::empty()))?;
        let mut child = command(&program)
            .args(replacing_delete(&[
                "-fprint0".into(),
                format!("/dev/fd/{}", writer.as_raw_fd()).into(),
            ]))
            .spawn()?;
        drop(writer);
        let mut found = Vec::new();
        reader.read_to_end(&mut found)?;
        Ok((child.wait()?, found))
    };
    match collect() {
        Err(error) => cannot_start(&program, &error),
        Ok((status, found)) => {
            // A name cut short by a signal is not a name.
            let whole = found
                .split_inclusive(|byte| *byte == 0)
                .filter_map(|name| name.strip_suffix(b"\0"));
            delete(
                guard,
                &whole
                    .map(|name| Path::new(OsStr::from_bytes(name)))
                    .collect::<Vec<_>>(),
            )
            .max(programs::relay_status(status))
        }
    }
}

/// Stands in for `-delete` on one file.
pub fn delete_found(paths: &[OsString]) -> u8 {
    guarded(|| {
        let mut guard = GuardedCall::new(
            Call {
                args: [
                    vec![Text::literal("find")],
                    texts(paths),
                    vec![Text::literal("-delete")],
                ]
                .concat(),
                ..Call::default()
            },
            false,
        );
        guard.announces_once = true;
        delete(&mut guard, &paths.iter().map(Path::new).collect::<Vec<_>>())
    })
}

/// `found` has each folder after its contents. A folder that matched with all of them goes whole.
fn delete(guard: &mut GuardedCall, found: &[&Path]) -> u8 {
    let (mut going, mut staying) = (HashSet::new(), Vec::new());
    for &path in found
        .iter()
        .filter(|path| path.as_os_str() != "." && !is_in_project_store(path))
    {
        let goes = |entry: io::Result<fs::DirEntry>| {
            entry.is_ok_and(|entry| going.contains(&*entry.path()))
        };
        let is_emptied =
            !files::is_folder(path) || path.read_dir().is_ok_and(|mut entries| entries.all(goes));
        if is_emptied {
            _ = going.insert(path)
        } else {
            staying.push(path)
        }
    }
    let is_topmost = |path: &&&Path| {
        going.contains(**path) && path.parent().is_none_or(|parent| !going.contains(parent))
    };
    let operands: Vec<_> = found
        .iter()
        .filter(is_topmost)
        .map(|path| Text::literal(path.as_os_str().as_bytes()))
        .collect();
    let Some(judged) = guard.judge(|judge, call| judge.found(call, &operands)) else {
        return REFUSED;
    };
    let rm_options = RmOptions {
        recursive: true,
        prompting: Prompting::Never,
        ..RmOptions::named("find")
    };
    let mut remover = match Remover::new(guard, rm_options, &judged.targets) {
        Ok(remover) => remover,
        Err(error) => return guard.cannot_keep(&error),
    };
    operands
        .iter()
        .enumerate()
        .for_each(|(at, operand)| remover.operand(at, operand.path()));
    staying
        .into_iter()
        .for_each(|folder| _ = remover.cannot_remove(folder, &nix::Error::ENOTEMPTY.into()));
    remover.finish()
}
