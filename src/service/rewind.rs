//! Which changes a `rewind` covers, and the moments that it can go back to.

use std::path::{Path, PathBuf};

use reprieve_core::rules::Moment as Stage;
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, files};
use reprieve_store::checkpoint::{Checkpoint, Cover};
use reprieve_store::history::{self, Exported, Moment};
use reprieve_store::log::sessions;
use reprieve_store::plan::{Planner, Scope};
use reprieve_store::restore::Disk;
use reprieve_store::{Entry, Origin, SavedItem};

use super::{Error, Prepared, Range, Request, Result, Service, Target};
use crate::guard::{Context, cover};

impl Service {
    /// The moment that `given` means, and its project. `time` is what it would mean as a time.
    fn moment(&self, given: &str, time: Option<u64>) -> Result<(Moment, PathBuf)> {
        let own = self.context.project.clone();
        if let Some(mark) = self
            .stores
            .marks(&own)?
            .into_iter()
            .find(|mark| mark.name == given)
        {
            return Ok((Moment::Before(mark.seq), own));
        }
        let start = |entry: Entry| (Moment::Before(entry.seq), entry.line.project.0);
        match (self.target(given), time) {
            (Ok(Target::Command(entry) | Target::Turn(entry)), Some(_))
                if entry.line.id != given =>
            {
                Err(Error::Invalid(format!(
                    "`{given}` is both a time and the start of the id {}; write it out",
                    entry.line.id
                )))
            }
            (Ok(Target::Command(entry) | Target::Turn(entry)), _) => Ok(start(entry)),
            (Ok(Target::Session(session)), time) if time.is_none() || session.id == given => {
                let first = self
                    .stores
                    .events(&session.id)?
                    .iter()
                    .map(|event| event.seq)
                    .min();
                Ok((Moment::Before(first.unwrap_or(u64::MAX)), session.project))
            }
            (_, Some(time)) => Ok((Moment::Time(time), own)),
            (Err(Error::NotFound(_)) | Ok(_), None) => Err(Error::NotFound(format!(
                "`{given}` is no checkpoint of this project, no id and no time"
            ))),
            (Err(error), None) => Err(error),
        }
    }

    /// Newest first, with only the changes that are meant.
    fn entries_in(&self, range: &mut Range) -> Result<Vec<Entry>> {
        let start = range
            .to
            .as_ref()
            .map(|given| self.moment(given, range.time))
            .transpose()?;
        let mut entries = if let Some(given) = &mut range.turn {
            let turn = self.turn(given)?;
            *given = turn.line.id.clone();
            self.ensure_may_rewind(turn.line.session.as_deref())?;
            self.entries_with_restores(Target::Turn(turn))?
        } else if let Some(given) = &mut range.session {
            let session = self.session(given)?;
            *given = session.id.clone();
            self.ensure_may_rewind(Some(given))?;
            self.entries_with_restores(Target::Session(session))?
        } else {
            let (moment, project) = start
                .as_ref()
                .ok_or(Error::Invalid("give --session, --turn or --to".into()))?;
            let seq = if let Moment::Before(seq) = moment {
                *seq
            } else {
                0
            };
            let all: std::io::Result<Vec<_>> = self
                .stores
                .entries(self.stores.ids_since(project, seq)?)
                .collect();
            // Each worktree's files are its own.
            all?.into_iter()
                .filter(|entry| {
                    entry.line.project.0 == *project
                        && self.is_callers(entry.line.session.as_deref())
                })
                .collect()
        };
        for entry in &mut entries {
            let line_at = entry.line.at;
            entry.saved.retain(|saved| match &start {
                Some((Moment::Before(seq), _)) => saved.seq() >= *seq,
                Some((Moment::Time(time), _)) => line_at >= *time,
                None => true,
            });
            let is_earlier = match &start {
                Some((Moment::Before(seq), _)) => entry.seq < *seq,
                Some((Moment::Time(time), _)) => line_at < *time,
                None => false,
            };
            if is_earlier {
                entry.added_worktrees.clear();
            }
        }
        entries.retain(|entry| entry.line.is_an_agents());
        Ok(entries)
    }

    fn ensure_may_rewind(&self, session: Option<&str>) -> Result<()> {
        if self.is_callers(session) {
            return Ok(());
        }
        let session = session.unwrap_or_default();
        Err(Error::Refused(format!(
            "an agent may rewind only its own session; the user can rewind {session} from a terminal of their own"
        )))
    }

    pub(super) fn plan_rewind(&self, range: &Range) -> Result<Prepared> {
        let mut range = range.clone();
        let mut entries = self.entries_in(&mut range)?;
        let added_worktrees = entries
            .iter()
            .flat_map(|entry| entry.added_worktrees.clone())
            .collect();
        entries.retain(|entry| entry.pending().next().is_some());
        let is_lost = |saved: &SavedItem| saved.is_expired() && saved.origin() != Origin::Followed;
        let expired = entries
            .iter()
            .filter(|entry| entry.pending().any(is_lost))
            .count();
        for entry in &mut entries {
            entry.saved.retain(|saved| !saved.is_expired());
        }
        entries.retain(Entry::keeps);
        let scope = Scope {
            paths: range.paths.iter().map(|path| path.0.clone()).collect(),
            takes_doubtful: range.takes_doubtful,
            // Without all its files, a branch cannot go back.
            keeps_commits: range.keeps_commits || expired > 0,
            added_worktrees,
        };
        let disk = Disk::default();
        let plan = Planner::rewind(&disk, entries.clone(), &scope);
        Ok(Prepared {
            expired,
            ..Prepared::new(Request::Rewind(range), plan, disk, &entries)
        })
    }

    /// Takes a whole checkpoint, and names the moment. Gives that name, and what was left out.
    pub fn checkpoint(&self, name: Option<&str>) -> Result<(String, Cover)> {
        let context = &self.context;
        if name.is_some_and(|name| name.trim().is_empty()) {
            return Err(Error::Invalid("a checkpoint's name cannot be empty".into()));
        }
        let (_, cover) = whole_checkpoint(context)?;
        let name = name.map_or_else(
            || clock::local(clock::now(), "at-%m%d-%H%M%S"),
            String::from,
        );
        sessions::mark(&context.places, &context.project, &name)?;
        Ok((name, cover))
    }

    /// Writes the project as it was just before `given`, or at `time`, into a new folder.
    pub fn export(&self, given: &str, time: Option<u64>, to: &Path) -> Result<Exported> {
        let (moment, project) = self.moment(given, time)?;
        let to = self.locate(to);
        if files::exists(&to) && !files::names_in(&to)?.is_empty() {
            return Err(Error::Invalid(format!(
                "{} is not empty; give a new folder",
                to.display()
            )));
        }
        if !project.is_dir() {
            return Err(Error::NotFound(format!(
                "the project {} is gone",
                project.display()
            )));
        }
        let context = Context::new(self.context.places.clone(), project);
        let (checkpoint, _) = whole_checkpoint(&context)?;
        std::fs::create_dir_all(&to)?;
        Ok(history::export(
            &self.stores,
            &checkpoint,
            &context.project,
            moment,
            &to,
        )?)
    }
}

fn whole_checkpoint(context: &Context) -> Result<(Checkpoint<'_>, Cover)> {
    if !context.config.checkpoint.enabled {
        return Err(Error::Invalid(
            "checkpoints are turned off by `checkpoint.enabled`".into(),
        ));
    }
    if !context
        .judge(&RealWorld::default(), Stage::Before)
        .can_walk_project()
    {
        let project = context.places.show(&context.project);
        return Err(Error::Invalid(format!(
            "no checkpoint is taken of {project}; go to a project's folder"
        )));
    }
    let checkpoint = Checkpoint::of(&context.places, &context.config, &context.project)?;
    let mut cover = checkpoint.take()?;
    for _ in 0..cover::MAX_STEPS {
        if !cover.is_unfinished {
            break;
        }
        cover = checkpoint.take()?;
    }
    Ok((checkpoint, cover))
}
