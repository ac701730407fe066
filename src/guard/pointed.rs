//! Covering the places beyond the project that a line points at: small things by checkpoints, large files by a holder.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::rules::{Judge, Judgement};
use reprieve_host::debug_log::OrLog;
use reprieve_host::files;
use reprieve_store::checkpoint::{Checkpoint, Gap, LARGEST_GUEST_FILE, OpenLine};
use reprieve_store::{Line, StoredPath};

use super::session::Channel;
use super::{Context, holder, presence};

/// Each folder costs a checkpoint, and a line waits for all of them.
const MOST_FOLDERS: usize = 4;

/// What covers the places that one line points at.
#[derive(Default)]
pub struct Pointed {
    /// For the checkpoint of single files.
    pub small_files: Vec<StoredPath>,
    /// The checkpoints of folders that the line is open in.
    pub roots: Vec<StoredPath>,
    pub gaps: Vec<String>,
    large_files: Vec<PathBuf>,
}

impl Pointed {
    pub fn cover(context: &Context, judge: &Judge, judgement: &Judgement, line: &OpenLine) -> Self {
        let pointers = judge.pointers(judgement);
        let mut pointed = Self::default();
        if pointers.is_cut_short {
            pointed.gaps.push(
                "the command names too many paths outside the project to cover them all".into(),
            );
        }
        for file in pointers.files {
            if context
                .config
                .checkpoint
                .exclude
                .iter()
                .any(|pattern| pattern.covers(&file))
            {
                continue;
            }
            if file
                .metadata()
                .is_ok_and(|found| found.len() > LARGEST_GUEST_FILE)
            {
                pointed.large_files.push(file);
            } else {
                pointed.small_files.push(file.as_path().into());
            }
        }
        for folder in &pointers.folders {
            if let Err(error) = pointed.add_folder(context, judge, folder, line) {
                pointed.gaps.push(format!(
                    "no checkpoint is taken of {} ({error:#})",
                    context.places.show(folder)
                ));
            }
        }
        if !pointed.large_files.is_empty()
            && let Err(error) = holder::start(context, &line.line, &pointed.large_files)
        {
            pointed.gaps.push(format!(
                "large files outside the project are not covered ({error:#})"
            ));
        }
        pointed
    }

    fn add_folder(
        &mut self,
        context: &Context,
        judge: &Judge,
        folder: &Path,
        line: &OpenLine,
    ) -> anyhow::Result<()> {
        let Context { places, config, .. } = context;
        anyhow::ensure!(
            self.roots.len() < MOST_FOLDERS,
            "the command points at more than {MOST_FOLDERS} folders"
        );
        let is_first = Checkpoint::existing(places, config, folder).is_none();
        if is_first {
            anyhow::ensure!(
                !is_vast(context, folder, &line.line),
                "it has too many files"
            );
        }
        let checkpoint = Checkpoint::visit(places, config, folder)?;
        if checkpoint.is_guest() {
            remember(context, folder, &line.line);
        }
        let cover = checkpoint.begin(OpenLine {
            is_whole: true,
            has_made_all: is_first && judge.is_made_by_session(folder),
            ..line.clone()
        })?;
        self.roots.push(folder.into());
        let mut left_out = 0;
        for (path, _, gap) in cover.gaps {
            if gap == Gap::TooLarge && self.large_files.len() < holder::MOST_FILES {
                self.large_files.push(path);
            } else {
                left_out += 1;
            }
        }
        if left_out > 0 {
            self.gaps.push(format!(
                "the checkpoint of {} leaves out {left_out} of its entries",
                places.show(folder)
            ));
        }
        Ok(())
    }
}

/// A repository is covered like a project. Another folder is counted once in a session.
fn is_vast(context: &Context, folder: &Path, line: &Line) -> bool {
    if files::exists(&folder.join(".git")) {
        return false;
    }
    let session = line.session.as_ref().unwrap_or(&line.id);
    let about = [b"vast", session.as_bytes(), folder.as_os_str().as_bytes()];
    if presence::has_happened(&context.places, &about) {
        return true;
    }
    let is_vast = files::walk(folder)
        .nth(context.config.limits.walk_entries)
        .is_some();
    if is_vast {
        presence::is_first_time(&context.places, &about);
    }
    is_vast
}

fn list_of(context: &Context, session: &str) -> PathBuf {
    Channel::of_session(session)
        .folder(&context.places)
        .join("guests")
}

/// A guest that is on no list goes with a later sweep.
fn remember(context: &Context, folder: &Path, line: &Line) {
    let Some(session) = &line.session else { return };
    let list = list_of(context, session);
    let row = [folder.as_os_str().as_bytes(), b"\0"].concat();
    if !files::read_plain(&list).is_ok_and(|rows| rows.contains_str(&row)) {
        files::append(&list, &row).or_log();
    }
}

/// Drops the checkpoints that were taken only because this session pointed at their folders.
pub fn release(context: &Context, session: &str) -> std::io::Result<()> {
    let list = list_of(context, session);
    for root in files::read_if_there(&list)?
        .unwrap_or_default()
        .split_str("\0")
    {
        if let Some(guest) = Checkpoint::existing(
            &context.places,
            &context.config,
            OsStr::from_bytes(root).as_ref(),
        ) {
            guest.dismiss()?;
        }
    }
    files::remove(&list)
}
