//! Judging and keeping what one line's programs are about to change.

use super::{LARGEST_OPENED, MOST_SPARES, Outcome, Program, WatchedLine, judge_for};
use crate::guard::identity::Running;
use crate::guard::session::Channel;
use crate::guard::{Context, restoring};
use bstr::ByteSlice;
use reprieve_core::programs::How;
use reprieve_core::rules::watched::PathChange;
use reprieve_core::rules::{Assessment, Expected, Judge, Keep, Moment};
use reprieve_core::world::WorldExt;
use reprieve_host::debug_log::OrLog;
use reprieve_host::files;
use reprieve_host::world::RealWorld;
use reprieve_store::checkpoint::TouchLog;
use reprieve_store::{Decision, Stores, WATCH, Worth, database_parts, is_database};
use std::collections::HashSet;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileTypeExt;
use std::path::{Path, PathBuf};
use std::rc::Rc;

impl<'a> WatchedLine<'a> {
    pub(super) fn new(watch: &'a Context, running: Running) -> Self {
        let line = &running.line;
        // If the entry cannot be read, a file is only kept twice.
        let entry = Stores::open(&watch.places, &line.cwd.0)
            .read(&line.id)
            .ok()
            .flatten()
            .unwrap_or_default();
        let foreseen = entry
            .items()
            .filter(|item| {
                item.act != WATCH && (item.worth == Worth::Disposable || item.is_in_place())
            })
            .map(|item| item.path.0.clone())
            .collect();
        let context = Context::new(watch.places.clone(), line.project.0.clone());
        let mut recorder = watch.recorder(line);
        recorder.act = WATCH.into();
        let (process, safe, renamed, checkpoints, approved, told) = Default::default();
        Self {
            running,
            context,
            recorder,
            process,
            safe,
            foreseen,
            renamed,
            checkpoints,
            approved,
            told,
            touches: None,
            spares: 0,
            imaged: HashSet::new(),
        }
    }

    pub(super) fn judge(
        &mut self,
        program: &mut Program,
        change: &PathChange,
        is_certain: bool,
    ) -> Assessment {
        let Self {
            running,
            context,
            safe,
            foreseen,
            checkpoints,
            approved,
            ..
        } = self;
        let world = RealWorld::default();
        let call = Rc::clone(&program.call);
        let line = &running.line;
        let (call, text) = &*call;
        let is_held = std::cell::RefCell::new(|judge: &Judge, path: &Path| {
            let Ok(metadata) = path.symlink_metadata() else {
                return false;
            };
            let file = (path.to_path_buf(), files::identity(&metadata));
            let kind = metadata.file_type();
            let is_held = kind.is_socket()
                || kind.is_char_device()
                || safe.contains(&file)
                || foreseen.remove(path)
                || program.is_vetted
                    && !path.iter().any(|name| name == ".git")
                    && checkpoints.hold(context, running, path)
                || program.is_in_own_folder(judge, path)
                || change.how == How::Truncate
                    && judge.is_in_folder_of(&program.name, path)
                    && !is_certain
                || program.replaces_committed(judge, path);
            safe.extend(is_held.then_some(file));
            is_held
        });
        let judge_with = |approved: &[String]| {
            let mut judge = judge_for(context, running, &world);
            judge.scripted = true;
            judge.permits = running.permits();
            judge.approved = approved.to_vec();
            judge.system_call(call, change, &mut |path| is_held.borrow_mut()(&judge, path))
        };
        let found = context.with_approvals((text, &line.cwd.0), approved, judge_with, |found| {
            found.refusal().is_some()
        });
        approved.dedup();
        found
    }

    /// Keeps what is probably disposable, if that is cheap.
    pub(super) fn spare(&mut self, program: &Program, change: &PathChange) -> Outcome {
        let world = RealWorld::default();
        let judge = judge_for(&self.context, &self.running, &world);
        if program.is_in_own_folder(&judge, &change.path) {
            return Outcome::Allowed;
        }
        let Some(keep) = judge.spare_for(change) else {
            return Outcome::Allowed;
        };
        let is_new = change.path.symlink_metadata().is_ok_and(|file| {
            self.safe
                .insert((change.path.clone(), files::identity(&file)))
        });
        if !is_new
            || self
                .foreseen
                .iter()
                .any(|kept| change.path.starts_with(kept))
        {
            return Outcome::Allowed;
        }
        self.spares += 1;
        if self.spares <= MOST_SPARES {
            self.recorder.spare(&keep).or_log();
        } else if self.spares == MOST_SPARES + 1 {
            self.context.note_gap(&format!(
                "`{}` destroyed more than {MOST_SPARES} files that looked like a tool's output, and only those were kept",
                program.name
            ));
        }
        Outcome::Allowed
    }

    /// A new name, a new mode or an addition makes a file unlike its checkpoint, which still has it as it was before.
    pub(super) fn carry_hold_over(&mut self, program: &Program, touched: &[(PathBuf, bool)]) {
        let Some(((first, _), (last, _))) = touched.first().zip(touched.last()) else {
            return;
        };
        let Ok(file) = first
            .symlink_metadata()
            .map(|file| (first.clone(), files::identity(&file)))
        else {
            return;
        };
        let is_covered = program.is_vetted
            && !first.iter().any(|name| name == ".git")
            && !files::is_folder(first);
        if is_covered
            && last.starts_with(&self.running.line.project.0)
            && (self.safe.contains(&file)
                || self.checkpoints.hold(&self.context, &self.running, first))
        {
            self.safe.insert((last.clone(), file.1));
        }
    }

    /// The file that lists what the session has made outside its project.
    pub(super) fn made_list(&self) -> Option<PathBuf> {
        let session = self.running.line.session.as_ref()?;
        Some(
            Channel::of_session(session)
                .folder(&self.context.places)
                .join("made"),
        )
    }

    pub(super) fn note_touches(
        &mut self,
        program: &Program,
        touched: &[(PathBuf, bool)],
    ) -> std::io::Result<()> {
        let line = &self.running.line;
        let world = RealWorld::default();
        let mut inside = Vec::new();
        for (path, is_tree) in touched {
            let history = path.ancestors().find(|above| above.ends_with(".git"));
            if let Some(history) = history {
                // Refs are shared between worktrees, and a change to them belongs to the one that the program is in.
                let own = program
                    .process
                    .cwd()
                    .and_then(|cwd| world.repository(&cwd))
                    .filter(|repo| repo.common_dir == history);
                inside.push((
                    own.map_or(history.into(), |repo| repo.root.join(".git")),
                    true,
                ));
            } else if path.starts_with(&line.project.0)
                && self
                    .context
                    .judge(&world, Moment::Running)
                    .can_walk_project()
            {
                inside.push((path.clone(), *is_tree));
            } else if let Some(list) = self.made_list()
                && !files::exists(path)
                && !judge_for(&self.context, &self.running, &world).shows_whose_it_is(path)
            {
                files::append(&list, &[b"\0", path.as_os_str().as_bytes(), b"\0"].concat())?;
            }
        }
        inside.retain(|(path, _)| path.starts_with(&line.project.0));
        // A line with no ticket only reads, as `git status` does when it refreshes the index.
        if inside.is_empty() || self.running.ticket.is_none() {
            return Ok(());
        }
        if self.touches.is_none() {
            self.touches = TouchLog::of(&self.context.places, &line.project.0);
        }
        let is_move_within = inside.iter().filter(|(_, is_tree)| *is_tree).count() == 2;
        self.touches.as_mut().map_or(Ok(()), |log| {
            log.touch(line, &self.process, &inside, is_move_within)
        })
    }

    /// An editor renames a file to a backup, writes a new one, and deletes the backup. That is an overwrite of the file.
    pub(super) fn follow_renames(&mut self, change: &PathChange, found: &mut Assessment) {
        let former = change.path.ancestors().find_map(|above| {
            Some(files::below(
                self.renamed.get(above)?,
                change.path.strip_prefix(above).ok()?,
            ))
        });
        if let Some(name) = change.renamed.clone()
            && found.refusal().is_none()
        {
            self.renamed
                .insert(name, former.unwrap_or(change.path.clone()));
        } else if former.is_some() && change.how == How::Remove {
            found.keeps.iter_mut().for_each(|keep| {
                (keep.former, keep.expected) = (former.clone(), Expected::Unknown)
            });
        }
    }

    /// A program that is refused one file of a tree goes on to the next. So that it leaves no half-deleted home
    /// behind, it is stopped altogether, and what it has taken so far is put back.
    pub(super) fn removal(&mut self, program: &mut Program, change: &PathChange) -> Outcome {
        if program.is_stopped {
            return Outcome::Refused(None);
        }
        let outcome = self.change(program, change, true);
        let (Outcome::Refused(message), true) = (&outcome, program.is_stopped) else {
            let swept = program.swept.as_deref().unwrap_or(&change.path);
            program.swept = swept
                .ancestors()
                .find(|folder| change.path.starts_with(folder))
                .map(Path::to_path_buf);
            return outcome;
        };
        let Some(folder) = program.swept.take() else {
            return outcome;
        };
        self.recorder.finish();
        self.safe.clear();
        let news = match restoring::put_back(&self.context, &self.running.line, &folder) {
            Ok(()) => "What it had deleted so far is back in place.".into(),
            Err(error) => format!(
                "What it had deleted so far is not all back ({error:#}); see `reprieve log`."
            ),
        };
        Outcome::Refused(Some(format!(
            "{}\n{news}",
            message
                .as_deref()
                .unwrap_or("reprieve stopped this program.")
        )))
    }

    pub(super) fn change(
        &mut self,
        program: &mut Program,
        change: &PathChange,
        is_certain: bool,
    ) -> Outcome {
        // A database's image stands for its logs.
        let [main, ..] = database_parts(&change.path);
        if main != change.path && self.imaged.contains(&main) {
            return Outcome::Allowed;
        }
        self.imaged
            .extend(is_database(&change.path).then(|| change.path.clone()));
        let mut found = self.judge(program, change, is_certain);
        self.follow_renames(change, &mut found);
        for keep in &mut found.keeps {
            keep.fresh = keep.fresh
                || self
                    .made_list()
                    .is_some_and(|list| is_listed_in(&list, &keep.path));
        }
        let context = &self.context;
        let line = &self.running.line;
        let text = &program.call.1;
        if let Some(finding) = found.refusal() {
            program.is_stopped |=
                change.how == How::Remove && finding.rule == reprieve_core::rules::PROTECTED.id;
            let decision = || Decision {
                is_foreign: true,
                ..context.decision(finding, text, &line.cwd.0)
            };
            return Outcome::Refused(
                self.told
                    .insert(finding.rule.clone())
                    .then(|| context.refusal(line, finding, decision()).message),
            );
        }
        if found.keeps.is_empty() {
            return Outcome::Allowed;
        }
        self.keep_before(change, &found.keeps, text, is_certain)
    }

    /// `is_certain` says that the change destroys what is there, and does not just open it for writing.
    fn keep_before(
        &mut self,
        change: &PathChange,
        keeps: &[Keep],
        text: &[u8],
        is_certain: bool,
    ) -> Outcome {
        let context = &self.context;
        let line = &self.running.line;
        let file = change
            .path
            .symlink_metadata()
            .map(|metadata| (change.path.clone(), files::identity(&metadata)));
        let Some(file) = file.ok() else {
            return Outcome::Allowed;
        };
        let is_too_large = !is_certain
            && !is_database(&change.path)
            && change
                .path
                .metadata()
                .is_ok_and(|file| file.len() > LARGEST_OPENED);
        let kept = if is_too_large {
            Err(anyhow::anyhow!(
                "{} is too large to copy in case",
                context.places.show(&change.path)
            ))
        } else {
            self.recorder.keep_all(keeps)
        };
        match kept {
            Ok(()) => {}
            // Another thread of the program has taken it away, and it was kept then.
            Err(_) if !files::exists(&change.path) => {}
            Err(error) if is_certain => {
                let is_news = self
                    .told
                    .insert(reprieve_core::rules::CANNOT_KEEP.id.into());
                return Outcome::Refused(
                    is_news.then(|| context.cannot_keep(line, &error, text, &line.cwd.0).message),
                );
            }
            // To refuse would stop every program that opens a large database.
            Err(error) => {
                if self.told.insert(change.path.to_string_lossy().into()) {
                    context.note_gap(&format!(
                        "a program opened a file for writing, and {error:#}"
                    ));
                }
                return Outcome::Allowed;
            }
        }
        self.safe.insert(file);
        Outcome::Allowed
    }
}

fn is_listed_in(list: &Path, path: &Path) -> bool {
    files::read_plain(list)
        .is_ok_and(|rows| rows.contains_str([b"\0", path.as_os_str().as_bytes(), b"\0"].concat()))
}
