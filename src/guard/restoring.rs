//! Carrying out a plan that brings things back, as a line of its own that can be undone.

use std::collections::BTreeSet;
use std::fs::File;
use std::path::Path;

use anyhow::{Result, ensure};
use reprieve_host::debug_log::OrLog;
use reprieve_host::{files, platform};
use reprieve_store::checkpoint::Checkpoint;
use reprieve_store::plan::{Plan, Planner, Restoring};
use reprieve_store::restore::Disk;
use reprieve_store::{End, Line, Record, Stores};

use super::{Context, cover};

/// One run of `undo`, `restore` or `rewind`.
pub struct Restore<'a> {
    pub context: &'a Context,
    pub cwd: &'a Path,
    pub command: &'a str,
    /// The entry that it draws on, unless that is a restore too.
    pub undoes: Option<&'a str>,
    /// What asked for it, so that it can be taken up again after a kill.
    pub request: Option<serde_json::Value>,
}

impl Restore<'_> {
    /// Gives the id of its line, if there is anything to take back.
    pub fn apply(&self, plan: &mut Plan, disk: &Disk) -> Option<String> {
        let paths = plan.paths();
        let own = self.context;
        let is_another_project = |folder: &&Path| {
            *folder != own.project
                && folder.parent().is_some()
                && Checkpoint::existing(&own.places, &own.config, folder).is_some()
        };
        let folders: BTreeSet<_> = paths
            .iter()
            .flat_map(|path| path.ancestors().skip(1))
            .collect();
        let others: Vec<_> = folders
            .into_iter()
            .filter(is_another_project)
            .map(|project| Context::new(own.places.clone(), project.into()))
            .collect();
        let of_others = others
            .iter()
            .filter_map(|other| Checkpoint::existing(&other.places, &other.config, &other.project));
        let checkpoints: Vec<_> = cover::checkpoints(own).chain(of_others).collect();
        // If these fail, the next checkpoint takes the changes for someone else's, and loses nothing.
        for checkpoint in &checkpoints {
            checkpoint.announce(&paths).or_log();
        }
        let id = self.apply_unannounced(plan, disk);
        for checkpoint in &checkpoints {
            checkpoint.adopt().or_log();
        }
        id
    }

    fn apply_unannounced(&self, plan: &mut Plan, disk: &Disk) -> Option<String> {
        // With its session's name on it, it is listed among that session's lines.
        let mut sessions: BTreeSet<_> = plan
            .lines()
            .into_values()
            .map(|line| line.session.clone())
            .collect();
        let line = Line {
            at: platform::file_clock(),
            session: if sessions.len() == 1 {
                sessions.pop_first().flatten()
            } else {
                None
            },
            cwd: self.cwd.into(),
            undoes: self.undoes.map(String::from),
            ..Line::of_our_own(
                &self.context.project,
                "reprieve",
                &self.context.masked(self.command.as_bytes()),
            )
        };
        let mut recorder = self.context.recorder(&line);
        let request = if plan.changes_nothing() {
            None
        } else {
            self.request.clone()
        };
        let has_begun =
            request.is_some_and(|request| recorder.begin_restore(request).or_log().is_some());
        plan.apply(disk, &mut recorder);
        if has_begun {
            let how = End::Reported {
                succeeded: Some(!plan.has_failed()),
            };
            recorder.note(Record::Ended { how }).or_log();
        }
        recorder.has_kept().then_some(line.id)
    }
}

/// Two plans that were applied at once would each take the other's work for a conflict.
pub fn take_turn(context: &Context) -> Option<File> {
    let marker = files::open_to_change(&context.places.home_store().join("restoring")).or_log()?;
    marker.lock().or_log().map(|()| marker)
}

/// Puts back what a line that is still running has deleted below `folder`.
pub fn put_back(context: &Context, line: &Line, folder: &Path) -> Result<()> {
    let _turn = take_turn(context);
    let restore = Restore {
        context,
        cwd: &line.cwd.0,
        command: &format!("reprieve restore {}", folder.display()),
        undoes: Some(&line.id),
        request: None,
    };
    let attempt = || -> Result<()> {
        // It has no entry if all that it deleted was its own.
        let Some(entry) = Stores::open(&context.places, &line.cwd.0).read(&line.id)? else {
            return Ok(());
        };
        let disk = Disk::default();
        let mut planner = Planner::new(&disk);
        planner.restore(&entry, folder, None, Restoring::OnlyMissing);
        let mut plan = planner.finish();
        restore.apply_unannounced(&mut plan, &disk);
        ensure!(!plan.has_failed(), "some files could not be restored");
        Ok(())
    };
    // First what the watch has kept, which makes git's folder whole again. Then what only a checkpoint can tell of.
    let of_the_watch = attempt();
    cover::checkpoints(context).try_for_each(|checkpoint| checkpoint.take().map(drop))?;
    attempt().and(of_the_watch)
}
