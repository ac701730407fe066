//! Carrying out a plan that brings things back, as a line of its own that can be undone.

use std::collections::HashMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Result, ensure};
use reprieve_host::{files, platform};
use reprieve_store::plan::{Mode, Plan, Restoring};
use reprieve_store::timeline::Timeline;
use reprieve_store::{Line, Stores, new_id};

use super::{Context, cover};

pub struct Restorer<'a> {
    pub context: &'a Context,
    pub stores: &'a Stores,
    pub cwd: &'a Path,
}

impl Restorer<'_> {
    /// Applies a plan under a line of its own, and gives that line's id if there is anything to take back.
    pub fn apply(&self, plan: &mut Plan, command: &str, undoes: Option<&str>) -> Option<String> {
        // If these fail, the next checkpoint takes the changes for someone else's, and loses nothing.
        let checkpoints: Vec<_> = cover::checkpoints(self.context).collect();
        checkpoints
            .iter()
            .for_each(|checkpoint| _ = checkpoint.announce(&plan.paths()));
        let id = self.apply_unannounced(plan, command, undoes);
        checkpoints
            .iter()
            .for_each(|checkpoint| _ = checkpoint.adopt());
        id
    }

    fn apply_unannounced(
        &self,
        plan: &mut Plan,
        command: &str,
        undoes: Option<&str>,
    ) -> Option<String> {
        let (project, cwd, command) = (
            self.context.project.as_path().into(),
            self.cwd.into(),
            self.context.masked(command.as_bytes()),
        );
        // With its session's name on it, a rewind of that session finds work that an undo has put back.
        let drawn_on: Vec<_> = plan.lines().into_values().cloned().collect();
        let session = drawn_on
            .first()
            .and_then(|line| line.session.clone())
            .filter(|id| {
                drawn_on
                    .iter()
                    .all(|line| line.session.as_ref() == Some(id))
            });
        let line = Line {
            id: new_id(),
            at: platform::file_clock(),
            session,
            project,
            cwd,
            command,
            client: "reprieve".into(),
            undoes: undoes.map(String::from),
        };
        let mut recorder = self.context.recorder(&line);
        plan.apply(&mut recorder);
        self.recount(drawn_on.iter().chain([&line]));
        recorder.has_kept().then_some(line.id)
    }

    /// If this fails, `sessions` goes on counting losses that are back. `log` looks for itself.
    fn recount<'l>(&self, lines: impl Iterator<Item = &'l Line>) {
        let (timeline, mut counted) = (Timeline::of(&self.context.places), HashMap::new());
        for (line, session) in lines.filter_map(|line| Some((line, line.session.as_ref()?))) {
            let summary = counted
                .entry(session)
                .or_insert_with(|| timeline.session(session).ok());
            if line.client == "reprieve"
                || summary
                    .as_ref()
                    .is_some_and(|summary| summary.losses.contains_key(&line.id))
            {
                let _ = self
                    .stores
                    .read(&line.id)
                    .map(|entry| entry.map(|entry| timeline.note(line, Some(&entry))));
            }
        }
    }
}

/// Two plans that were applied at once would each take the other's work for a conflict.
pub fn take_turn(context: &Context) -> Option<File> {
    files::open_to_change(&context.places.home_store().join("restoring"))
        .ok()
        .filter(|marker| marker.lock().is_ok())
}

/// Puts back what a line that is still running has deleted below `folder`.
pub fn put_back(context: &Context, line: &Line, folder: &Path) -> Result<()> {
    let (_turn, command) = (
        take_turn(context),
        format!("reprieve restore {}", folder.display()),
    );
    let restore = || -> Result<()> {
        let (stores, mut plan) = (
            Stores::open(&context.places, &line.cwd.0),
            Plan::new(Mode::Undo),
        );
        // It has no entry if all that it deleted was its own.
        let Some(entry) = stores.read(&line.id)? else {
            return Ok(());
        };
        plan.restore(&entry, folder, None, Restoring::OnlyMissing);
        Restorer {
            context,
            stores: &stores,
            cwd: &line.cwd.0,
        }
        .apply_unannounced(&mut plan, &command, Some(&line.id));
        ensure!(!plan.has_failed(), "some files could not be restored");
        Ok(())
    };
    // First what the watch has kept, which makes git's folder whole again. Then what only a checkpoint can tell of.
    let of_the_watch = restore();
    cover::checkpoints(context).try_for_each(|checkpoint| checkpoint.take(true).map(drop))?;
    restore().and(of_the_watch)
}
