//! `find -delete`. The real `find` does the matching and the printing, and never the deleting.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::fs;
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use reprieve_core::places::is_in_project_store;
use reprieve_core::programs::find::Expression;
use reprieve_core::syntax::{Call, Text};
use reprieve_host::{files, programs};

use super::launch::{cannot_start, command, exec, guarded, texts};
use super::rm::{Prompting, Remover, RmOptions};
use crate::guard::call::GuardedCall;
use crate::guard::identity::{self, LINE_VARIABLE};
use crate::guard::{REFUSED, links};

pub fn run(guard: &mut GuardedCall) -> u8 {
    let program = guard.call.args[0].os().to_owned();
    let args = guard.call.arguments().to_vec();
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
    // With these, what matches depends on what has already been deleted.
    let outcome = if expression.has("-empty -links") || expression.runs_commands() {
        delete_each_as_found(guard, &program, replacing_delete)
    } else {
        collect_and_delete(guard, &program, replacing_delete)
    };
    outcome.unwrap_or_else(|error| cannot_start(&program, &error))
}

/// `with_action` gives the arguments for `find`, with another action in place of `-delete`.
fn delete_each_as_found(
    guard: &GuardedCall,
    program: &OsStr,
    with_action: impl Fn(&[OsString]) -> Vec<OsString>,
) -> io::Result<u8> {
    let ours = links::arrived_through().map_or(guard.context.places.executable.clone(), |links| {
        links.join("calls/reprieve")
    });
    let action = [
        "-exec".into(),
        ours.into(),
        "delete-found".into(),
        "{}".into(),
        ";".into(),
    ];
    let line = identity::variable(&guard.running.line, guard.running.began, false);
    let status = command(program)
        .args(with_action(&action))
        .env(LINE_VARIABLE, line)
        .status()?;
    Ok(programs::relay_status(status))
}

fn collect_and_delete(
    guard: &mut GuardedCall,
    program: &OsStr,
    with_action: impl Fn(&[OsString]) -> Vec<OsString>,
) -> io::Result<u8> {
    let (mut reader, writer) = io::pipe()?;
    files::hand_down(&writer)?;
    // Only GNU's `find` has `-fprint0`.
    let print = format!("printf '%s\\0' \"$@\" >>/dev/fd/{}", writer.as_raw_fd());
    let action = ["-exec", "/bin/sh", "-c", &print, "sh", "{}", "+"].map(OsString::from);
    let mut child = command(program).args(with_action(&action)).spawn()?;
    drop(writer);
    let mut listing = Vec::new();
    reader.read_to_end(&mut listing)?;
    let status = programs::relay_status(child.wait()?);
    // A name cut short by a signal is not a name.
    let names = listing
        .split_inclusive(|byte| *byte == 0)
        .filter_map(|name| name.strip_suffix(b"\0"));
    let mut found: Vec<_> = names
        .map(|name| Path::new(OsStr::from_bytes(name)))
        .collect();
    // Each `-delete` lists its own matches, so a folder could come before its contents.
    if guard
        .call
        .arguments()
        .iter()
        .filter(|word| word.is("-delete"))
        .count()
        > 1
    {
        found.sort_by_key(|path| std::cmp::Reverse(path.iter().count()));
    }
    Ok(delete(guard, &found).max(status))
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
    let mut going = HashSet::new();
    let mut staying = Vec::new();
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
        .for_each(|folder| _ = remover.cannot_remove(folder, &files::Errno::ENOTEMPTY.into()));
    remover.finish()
}
