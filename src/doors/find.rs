//! `find -delete`. The real `find` does the matching and the printing, and never the deleting.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use nix::fcntl::{FcntlArg, FdFlag, fcntl};

use super::call::{Guard, cannot_start, command, exec, guarded, texts};
use super::rm::{Manner, Prompting, Remover};
use super::{REFUSED, links};
use crate::rules::find::Expression;
use crate::store::line::{self, LINE_VARIABLE};
use crate::syntax::{Call, Text};
use crate::system::places::is_in_project_store;
use crate::system::{files, programs};

pub fn run(guard: &mut Guard) -> u8 {
    let (program, args) = (guard.call.args[0].os().to_owned(), guard.call.arguments().to_vec());
    let expression = Expression::parse(&args);
    if guard.judge(|judge, call| judge.call(call)).is_none() {
        return REFUSED;
    }
    if cfg!(target_os = "linux") && expression.has("-prune") && !expression.has("-depth -d") {
        // GNU find rejects this before it looks at any file. It gets to say so, about a path that cannot exist.
        return exec(&program, &["/dev/null/none", "-prune", "-delete"].map(OsString::from));
    }
    let replacing_delete = |action: &[OsString]| {
        let mut words: Vec<OsString> =
            args[..expression.terms[0].0].iter().map(|arg| arg.os().into()).chain(["-depth".into()]).collect();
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
            .map_or(guard.setting.places.executable.clone(), |links| links.join("calls/reprieve"));
        let action = ["-exec".into(), ours.into(), "delete-found".into(), "{}".into(), ";".into()];
        let status = command(&program)
            .args(replacing_delete(&action))
            .env(LINE_VARIABLE, line::variable(&guard.running.line, guard.running.began, false))
            .status();
        return status.map_or_else(|error| cannot_start(&program, &error), programs::relay_status);
    }
    let collect = || -> io::Result<_> {
        let (mut reader, writer) = io::pipe()?;
        fcntl(&writer, FcntlArg::F_SETFD(FdFlag::empty()))?;
        let mut child = command(&program)
            .args(replacing_delete(&["-fprint0".into(), format!("/dev/fd/{}", writer.as_raw_fd()).into()]))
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
            let whole = found.split_inclusive(|byte| *byte == 0).filter_map(|name| name.strip_suffix(b"\0"));
            delete(guard, &whole.map(|name| Path::new(OsStr::from_bytes(name))).collect::<Vec<_>>())
                .max(programs::relay_status(status))
        }
    }
}

/// Stands in for `-delete` on one file.
pub fn delete_found(paths: &[OsString]) -> u8 {
    guarded(|| {
        let mut guard = Guard::new(
            Call {
                args: [vec![Text::literal("find")], texts(paths), vec![Text::literal("-delete")]].concat(),
                ..Call::default()
            },
            false,
        );
        guard.announces_once = true;
        delete(&mut guard, &paths.iter().map(Path::new).collect::<Vec<_>>())
    })
}

/// `found` has each folder after its contents. A folder that matched with all of them goes whole.
fn delete(guard: &mut Guard, found: &[&Path]) -> u8 {
    let (mut going, mut staying) = (HashSet::new(), Vec::new());
    for &path in found.iter().filter(|path| path.as_os_str() != "." && !is_in_project_store(path)) {
        let mut contents =
            files::is_folder(path).then(|| path.read_dir().ok()).flatten().into_iter().flatten().flatten();
        if contents.all(|entry| going.contains(&*entry.path())) { _ = going.insert(path) } else { staying.push(path) }
    }
    let is_topmost =
        |path: &&&Path| going.contains(**path) && path.parent().is_none_or(|parent| !going.contains(parent));
    let operands: Vec<_> =
        found.iter().filter(is_topmost).map(|path| Text::literal(path.as_os_str().as_bytes())).collect();
    let Some(judged) = guard.judge(|judge, call| judge.found(call, &operands)) else { return REFUSED };
    let manner = Manner { recursive: true, prompting: Prompting::Never, ..Manner::named("find") };
    let mut remover = match Remover::new(guard, manner, &judged.targets) {
        Ok(remover) => remover,
        Err(error) => return guard.cannot_keep(&error),
    };
    operands.iter().enumerate().for_each(|(at, operand)| remover.operand(at, operand.path()));
    staying.into_iter().for_each(|folder| _ = remover.cannot_remove(folder, &nix::Error::ENOTEMPTY.into()));
    remover.finish()
}
