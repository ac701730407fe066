//! The part of a checkpoint that is databases in servers on this machine.
//!
//! Each has one note, whichever project uses it. A look compares its cheap marks, and dumps it only if they have moved.
//! A difference between two dumps goes to the lines that were open on it, before the note is saved.

use std::collections::HashSet;
use std::fs::File;

use anyhow::{Context, Result, anyhow, ensure};
use reprieve_core::config::Config;
use reprieve_core::places::Places;
use reprieve_host::process::Process;
use reprieve_host::{clock, files, locks};

use crate::ids::digest;
use crate::notes::servers::{self, DatabaseNote, OpenOnDatabase};
use crate::record::{End, Origin, ResourceItem};
use crate::recorder::Recorder;
use crate::resources::Snapshot;
use crate::resources::servers::{DUMP_TIME, Login, Probe, Server, dump_of};
use crate::retention::LONGEST_LINE;
use crate::store::Store;
use crate::usage;

/// After a dump has failed, lines do not wait for another for this long.
const RESPITE: u64 = 5 * clock::MINUTE;

pub struct Databases<'a> {
    pub places: &'a Places,
    pub config: &'a Config,
}

/// What a look is for.
#[derive(Clone, Copy, PartialEq)]
enum Occasion<'a> {
    Routine,
    /// Something is about to be destroyed, so a dump that has failed is tried again.
    Danger,
    EndOf(&'a str, End),
}

impl Databases<'_> {
    fn store(&self) -> Store {
        Store::home(self.places)
    }

    /// Brings its copy up to date, and has the line open on it from then on. An error says why there is no copy.
    pub fn begin(&self, login: &Login, line: Option<OpenOnDatabase>) -> Result<()> {
        self.update(login, Occasion::Routine, |note| {
            note.open.extend(
                line.filter(|line| note.open.iter().all(|open| open.line.id != line.line.id)),
            );
        })
        .map(drop)
    }

    /// Fails unless all of it is kept as it is now, and this user could put that back.
    pub fn ensure_restorable(&self, login: &Login) -> Result<()> {
        let snapshot = self.update(login, Occasion::Danger, |_| {})?;
        self.ensure_no_obstacle(login, &snapshot)
    }

    fn ensure_no_obstacle(&self, login: &Login, snapshot: &Snapshot) -> Result<()> {
        let server = login
            .server()
            .context("it is no database of a checkpoint")?;
        let obstacle = server.obstacle(&dump_of(snapshot, &self.store().content())?)?;
        obstacle.map_or(Ok(()), |why| Err(anyhow!(why)))
    }

    /// A restore goes the latest way that would work.
    fn is_better(&self, login: &Login, note: &DatabaseNote) -> bool {
        let would_work = |snapshot| self.ensure_no_obstacle(login, snapshot).is_ok();
        note.snapshot.as_ref().is_none_or(would_work) || note.login.ensure_local().is_err()
    }

    /// Records what the line did to each database that it is open on. Gives each failure.
    pub fn end(&self, id: &str, end: End) -> Vec<(String, anyhow::Error)> {
        self.look_at(Occasion::EndOf(id, end), |note| {
            note.open.iter().any(|open| open.line.id == id)
        })
    }

    /// Records what open lines have done so far, and closes those that are over.
    pub fn catch_up(&self) -> Vec<(String, anyhow::Error)> {
        self.look_at(Occasion::Routine, |note| !note.open.is_empty())
    }

    fn look_at(
        &self,
        occasion: Occasion,
        is_wanted: impl Fn(&DatabaseNote) -> bool,
    ) -> Vec<(String, anyhow::Error)> {
        let notes = match DatabaseNote::all(&self.store()) {
            Ok(notes) => notes,
            Err(error) => return vec![("a database".into(), error.into())],
        };
        let mut failures = Vec::new();
        for (file, note) in notes.into_iter().filter(|(_, note)| is_wanted(note)) {
            let had_a_copy = note.snapshot.is_some();
            let Err(error) = self.update(&note.login, occasion, |_| {}) else {
                continue;
            };
            failures.extend(had_a_copy.then(|| (note.login.resource().kind().name(), error)));
            // Its server may have been stopped, and then the line must not own what a person does later.
            if let Ok(Some(mut note)) = DatabaseNote::load(&file) {
                close_those_over(&mut note, occasion);
                failures.extend(
                    save(&file, &note)
                        .err()
                        .map(|error| ("a database".into(), error)),
                );
            }
        }
        failures
    }

    fn lock(&self, login: &Login) -> Result<File> {
        self.store().create()?;
        files::private_folder(&servers::folder(&self.store()))?;
        let lock = files::open_to_change(
            &servers::folder(&self.store()).join(digest(&[login.name.as_bytes()]) + ".lock"),
        )?;
        locks::within(lock, DUMP_TIME)?.context("another copy of it is taking too long")
    }

    fn update(
        &self,
        login: &Login,
        occasion: Occasion,
        change: impl FnOnce(&mut DatabaseNote),
    ) -> Result<Snapshot> {
        let server = login
            .server()
            .context("it is no database of a checkpoint")?;
        let _alone = self.lock(login)?;
        let probe = server.probe()?;
        let login = &Login {
            server: probe.server.clone(),
            ..login.clone()
        };
        let file = servers::folder(&self.store())
            .join(digest(&[probe.server.as_bytes(), login.name.as_bytes()]));
        let mut note = DatabaseNote::load(&file)?.unwrap_or_else(|| DatabaseNote {
            login: login.clone(),

            snapshot: None,
            wide: String::new(),
            narrow: None,
            failure: None,
            theirs: None,
            open: Vec::new(),
        });
        if note.login != *login && self.is_better(login, &note) {
            note.login = login.clone();
        }
        if let Occasion::EndOf(id, End::NeverStarted) = occasion {
            note.open.retain(|open| open.line.id != id);
        }
        let content = self.store().content();
        let is_whole = note.snapshot.as_ref().is_some_and(|snapshot| {
            snapshot
                .copy
                .and_then(|copy| copy.content)
                .is_none_or(|hash| content.has(hash))
        });
        let is_untouched =
            note.wide == probe.wide || probe.narrow.is_some() && note.narrow == probe.narrow;
        let is_resting = occasion != Occasion::Danger
            && note
                .failure
                .as_ref()
                .is_some_and(|(at, _)| clock::now().abs_diff(*at) < RESPITE);
        // No collection starts before the note refers to the new copy.
        let mut writer = content.writer()?;
        if is_whole && is_untouched && note.failure.is_none() {
            note.wide = probe.wide;
            note.narrow = probe.narrow;
        } else if !is_resting {
            match self.copy(login, &mut writer) {
                Ok(snapshot) => self.take_in(&mut note, snapshot, &*server, probe, occasion)?,
                Err(error) => note.failure = Some((clock::now(), format!("{error:#}"))),
            }
        }
        close_those_over(&mut note, occasion);
        change(&mut note);
        save(&file, &note)?;
        usage::account(&self.store(), writer.added);
        match note.failure {
            Some((_, why)) => Err(anyhow!(why)),
            None => note.snapshot.context("it has no copy"),
        }
    }

    fn copy(&self, login: &Login, writer: &mut crate::content::Writer) -> Result<Snapshot> {
        ensure!(
            usage::room(&self.store(), &self.config.retention) > 0,
            "the store has no room"
        );
        let snapshot = login.resource().keep(writer)?;
        writer.flush()?;
        Ok(snapshot)
    }

    fn take_in(
        &self,
        note: &mut DatabaseNote,
        now: Snapshot,
        server: &dyn Server,
        before: Probe,
        occasion: Occasion,
    ) -> Result<()> {
        // Our own dump is a session, so the narrow mark is taken after it. That holds only if nothing was written meanwhile.
        let after = server.probe()?;
        note.narrow = if after.wide == before.wide {
            after.narrow
        } else {
            None
        };
        note.wide = before.wide;
        let was_unseen = note.failure.take().is_some();
        match note.snapshot.replace(now.clone()) {
            Some(old) if old.mark != now.mark => self.record(note, old, now, occasion, was_unseen),
            _ => Ok(()),
        }
    }

    fn record(
        &self,
        note: &mut DatabaseNote,
        old: Snapshot,
        now: Snapshot,
        occasion: Occasion,
        was_unseen: bool,
    ) -> Result<()> {
        let session =
            |open: &OpenOnDatabase| open.line.session.clone().unwrap_or(open.line.id.clone());
        // Of one session's lines, the latest.
        let mut sessions = HashSet::new();
        let suspects: Vec<_> = note
            .open
            .iter()
            .rev()
            .filter(|open| sessions.insert(session(open)))
            .collect();
        let earlier = note.theirs.take();
        for open in &suspects {
            let is_abandoned = occasion == Occasion::EndOf(&open.line.id, End::Assumed)
                || is_over(open) && !open.ends_with_owner;
            let is_sure = suspects.len() == 1 && !is_abandoned && !was_unseen;
            let theirs = earlier
                .as_ref()
                .filter(|(author, _)| *author == session(open))
                .map(|(_, theirs)| theirs.clone());
            if is_sure {
                note.theirs = Some((session(open), theirs.clone().unwrap_or(old.clone())));
            }
            let item = ResourceItem {
                after: Some(now.clone()),
                origin: if is_sure {
                    Origin::Seen
                } else {
                    Origin::Overlapped
                },
                is_own: theirs.as_ref().is_some_and(|theirs| !theirs.exists()),
                theirs,
                ..ResourceItem::new(note.login.resource(), &open.line.project.0, old.clone())
            };
            Recorder::new(self.places, &self.config.retention, open.line.clone())
                .record_resource(&self.store(), item)?;
        }
        Ok(())
    }
}

fn is_over(open: &OpenOnDatabase) -> bool {
    open.owner
        .as_ref()
        .is_some_and(|owner| !Process::is_running(owner))
        || open.line.at + LONGEST_LINE < clock::now()
}

fn close_those_over(note: &mut DatabaseNote, occasion: Occasion) {
    note.open.retain(|open| {
        !is_over(open) && !matches!(occasion, Occasion::EndOf(id, _) if id == open.line.id)
    });
}

fn save(file: &std::path::Path, note: &DatabaseNote) -> Result<()> {
    Ok(files::replace(file, &serde_json::to_vec(note)?)?)
}
