//! The *holder*: a process that keeps large files open while a line runs, and copies those that the line deletes.
//!
//! A file that is open stays readable after it is deleted, and its count of names tells. That costs no room, and
//! unlike a hard link it shows to no program. It does not help against a write in place, which becomes a gap.

use std::fs::{File, Metadata};
use std::io::{Read, Write};
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use reprieve_host::debug_log::OrLog;
use reprieve_host::process::Process;
use reprieve_host::{clock, detached, files};
use reprieve_store::retention::LONGEST_LINE;
use reprieve_store::{Line, StoredPath};
use serde::{Deserialize, Serialize};

use super::ticket::Ticket;
use super::{Context, links};

/// A Mac allows a process 256 descriptors.
pub const MOST_FILES: usize = 200;
const PAUSE: Duration = Duration::from_millis(100);
/// How long a line's end waits for the copies. They go on after that.
const PATIENCE: Duration = Duration::from_secs(6);

/// The holder has this file locked, and as its standard input.
#[derive(Serialize, Deserialize)]
struct Brief {
    line: Line,
    files: Vec<Held>,
}

#[derive(Serialize, Deserialize)]
struct Held {
    descriptor: i32,
    path: StoredPath,
    inode: u64,
}

fn brief_file(context: &Context, id: &str) -> PathBuf {
    context
        .places
        .home_store()
        .join("tickets")
        .join(format!("{id}.held"))
}

/// The files are opened here, so that they are held before the line starts.
pub fn start(context: &Context, line: &Line, paths: &[PathBuf]) -> Result<()> {
    ensure!(
        paths.len() <= MOST_FILES,
        "there are more than {MOST_FILES}"
    );
    let mut opened = Vec::new();
    let mut brief = Brief {
        line: line.clone(),
        files: Vec::new(),
    };
    for path in paths {
        let file = files::open_plain(path)?;
        brief.files.push(Held {
            descriptor: file.as_raw_fd(),
            path: path.as_path().into(),
            inode: file.metadata()?.ino(),
        });
        opened.push(file);
    }
    let place = brief_file(context, &line.id);
    files::private_folder(&place.with_file_name(""))?;
    files::create_new(&place)?.write_all(&serde_json::to_vec(&brief)?)?;
    let input = File::open(&place)?;
    input.lock()?;
    let mut holder = detached::command(&context.places);
    holder.arg("hold").current_dir("/").stdin(input);
    Ok(detached::start_with(&mut holder, &opened)?)
}

pub fn run() -> Result<()> {
    let mut text = Vec::new();
    std::io::stdin().read_to_end(&mut text)?;
    let Brief { line, files } = serde_json::from_slice(&text)?;
    let context = Context::new(links::caller_places(), line.project.0.clone());
    let mut held = Vec::new();
    for Held {
        descriptor, path, ..
    } in files
    {
        let file = File::open(format!("/dev/fd/{descriptor}"))?;
        held.push((path.0, file.metadata()?, file));
    }
    loop {
        let is_over = is_over(&context, &line);
        held.retain(
            |(path, before, file)| match attend(&context, &line, path, before, file) {
                Ok(is_whole) => is_whole,
                Err(error) => {
                    context.note_gap(&format!(
                        "{} was destroyed, and no copy was kept ({error:#})",
                        context.places.show(path)
                    ));
                    false
                }
            },
        );
        if is_over || held.is_empty() {
            return Ok(files::remove(&brief_file(&context, &line.id))?);
        }
        std::thread::sleep(PAUSE);
    }
}

fn is_over(context: &Context, line: &Line) -> bool {
    let age = clock::now().saturating_sub(line.at);
    match Ticket::with_id(&context.places, &line.id) {
        Some(ticket) => {
            let is_orphan = ticket
                .owner
                .is_some_and(|owner| !Process::is_running(&owner));
            ticket.ended.is_some() || is_orphan || age > LONGEST_LINE
        }
        // The ticket is issued after the holder starts, and not at all if the line is refused.
        None => age > clock::MINUTE || !files::exists(&brief_file(context, &line.id)),
    }
}

/// True if the file is still as it was, or has only grown.
fn attend(
    context: &Context,
    line: &Line,
    path: &std::path::Path,
    before: &Metadata,
    file: &File,
) -> Result<bool> {
    let now = file.metadata()?;
    let is_rewritten = now.modified()? != before.modified()? && now.len() <= before.len();
    ensure!(!is_rewritten, "it is large, and was overwritten in place");
    if now.nlink() > 0 {
        return Ok(true);
    }
    let mut recorder = context.recorder(line);
    recorder.rescue(path, file)?;
    recorder.finish();
    Ok(false)
}

/// For a line's end: waits until the holder has dealt with each file that is gone.
pub fn settle(context: &Context, line: &Line) {
    let Ok(text) = files::read_plain(&brief_file(context, &line.id)) else {
        return;
    };
    let Some(brief) = serde_json::from_slice::<Brief>(&text).or_log() else {
        return;
    };
    let is_gone = |held: &&Held| {
        !held
            .path
            .0
            .metadata()
            .is_ok_and(|now| now.ino() == held.inode)
    };
    let gone: Vec<_> = brief.files.iter().filter(is_gone).collect();
    let stores = reprieve_store::Stores::open(&context.places, &line.cwd.0);
    let deadline = Instant::now() + PATIENCE;
    let is_at_work =
        || File::open(brief_file(context, &line.id)).is_ok_and(|brief| brief.try_lock().is_err());
    let began = Instant::now();
    while !gone.is_empty() && is_at_work() && Instant::now() < deadline {
        let entry = stores.read(&line.id).or_log().flatten().unwrap_or_default();
        let is_kept = |held: &&Held| entry.items().any(|item| item.holds(&held.path.0));
        // A file that was only renamed is never copied.
        let is_idle = began.elapsed() > 3 * PAUSE
            && !context
                .places
                .home_store()
                .join("copies")
                .join(&line.id)
                .exists();
        if gone.iter().all(is_kept) || is_idle {
            return;
        }
        std::thread::sleep(PAUSE / 10);
    }
}
