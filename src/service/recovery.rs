//! Requests to bring things back: planning one, and applying that very plan.

use std::fs::File;

use reprieve_store::plan::Plan;
use reprieve_store::restore::Disk;
use reprieve_store::{End, Entry, Line, Record, StoredPath};
use serde::{Deserialize, Serialize};

use super::{Error, Result, Service};
use crate::guard::restoring::{self, Restore};

/// A restore's entry holds its request, so these names are part of the store's format.
#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// With no id, the latest real loss.
    Undo {
        id: Option<String>,
    },
    Restore {
        path: StoredPath,
        version: Version,
        to: Option<StoredPath>,
    },
    Rewind(Range),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Version {
    Latest,
    /// The one that this command destroyed.
    From(String),
    At(u64),
}

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Range {
    pub session: Option<String>,
    pub turn: Option<String>,
    /// An id, or the name of a checkpoint.
    pub to: Option<String>,
    /// What `to` would mean as a time.
    pub time: Option<u64>,
    pub paths: Vec<StoredPath>,
    pub takes_doubtful: bool,
    pub keeps_commits: bool,
}

pub struct Prepared {
    /// With each id written out.
    pub request: Request,
    pub plan: Plan,
    pub disk: Disk,
    /// The lines that it draws on, newest first.
    pub lines: Vec<Line>,
    /// How many more have changes that can no longer be taken back.
    pub expired: usize,
    /// How many records of an untrusted store were left out.
    pub distrusted: usize,
    /// It finishes a restore that was cut short.
    pub resumes: Option<String>,
    /// Once it is applied: the id that takes it back.
    pub taken_back_by: Option<String>,
    /// No sweep expires these entries meanwhile.
    pub(super) locks: Vec<File>,
}

impl Prepared {
    pub(super) fn new(request: Request, plan: Plan, disk: Disk, entries: &[Entry]) -> Self {
        Self {
            request,
            plan,
            disk,
            lines: entries.iter().map(|entry| entry.line.clone()).collect(),
            expired: 0,
            distrusted: entries.iter().map(|entry| entry.distrusted).sum(),
            resumes: None,
            taken_back_by: None,
            locks: Vec::new(),
        }
    }

    pub fn has_failed(&self) -> bool {
        self.plan.has_failed() || self.expired > 0
    }
}

impl Request {
    fn command(&self) -> String {
        match self {
            Self::Undo { id } => format!("reprieve undo {}", id.as_deref().unwrap_or_default()),
            Self::Restore { path, .. } => format!("reprieve restore {}", path.0.display()),
            Self::Rewind(range) => {
                let options = [
                    ("--session", &range.session),
                    ("--turn", &range.turn),
                    ("--to", &range.to),
                ];
                let given = options
                    .into_iter()
                    .filter_map(|(option, value)| Some(format!(" {option} {}", value.as_ref()?)));
                format!("{REWIND}{}", given.collect::<String>())
            }
        }
    }
}

/// How the command of a rewind's own line starts.
pub(super) const REWIND: &str = "reprieve rewind";

pub(super) fn ensure_unexpired(entry: &Entry) -> Result<()> {
    match entry.expired.clone() {
        Some((at, why)) => Err(Error::Expired {
            id: entry.line.id.clone(),
            at,
            why,
        }),
        None => Ok(()),
    }
}

impl Service {
    /// Makes a plan to be shown.
    pub fn prepare(&self, request: &Request) -> Result<Prepared> {
        let _turn = restoring::take_turn(&self.context);
        let mut prepared = self.plan(request)?;
        prepared.locks.clear();
        Ok(prepared)
    }

    /// Applies a plan as it was shown. What has changed since is not touched.
    pub fn apply(&self, prepared: &mut Prepared) -> Result<()> {
        let _turn = restoring::take_turn(&self.context);
        self.apply_in_turn(prepared)
    }

    pub fn carry_out(&self, request: &Request) -> Result<Prepared> {
        let _turn = restoring::take_turn(&self.context);
        let mut prepared = self.plan(request)?;
        self.apply_in_turn(&mut prepared)?;
        Ok(prepared)
    }

    fn plan(&self, request: &Request) -> Result<Prepared> {
        match request {
            Request::Undo { id: None } => self
                .resume()?
                .map_or_else(|| self.plan_undo(&self.latest_to_undo()?), Ok),
            Request::Undo { id: Some(id) } => self.plan_undo(id),
            Request::Restore { path, version, to } => {
                self.plan_restore(&path.0, version, to.as_ref())
            }
            Request::Rewind(range) => self.plan_rewind(range),
        }
    }

    /// The plan for the rest of a restore that was killed, if any is left.
    fn resume(&self) -> Result<Option<Prepared>> {
        let Some(unfinished) = self.stores.unfinished_restore(&self.context.project)? else {
            return Ok(None);
        };
        let request = unfinished
            .request
            .and_then(|request| serde_json::from_value::<Request>(request).ok());
        match request.map(|request| self.plan(&request)) {
            Some(Ok(prepared)) if !prepared.plan.changes_nothing() => Ok(Some(Prepared {
                resumes: Some(unfinished.line.id),
                ..prepared
            })),
            Some(Err(Error::Refused(_))) => Ok(None),
            _ => Ok(self.close(&unfinished.line.id).map(|()| None)?),
        }
    }

    fn close(&self, id: &str) -> std::io::Result<()> {
        self.stores.amend(id, &Record::Ended { how: End::Assumed })
    }

    fn apply_in_turn(&self, prepared: &mut Prepared) -> Result<()> {
        let Some(latest) = prepared.lines.first() else {
            return Ok(());
        };
        let restore = Restore {
            context: &self.context,
            cwd: &self.cwd,
            command: &prepared.request.command(),
            // Taking back an undo loses the work again, which a plain `undo` should then find.
            undoes: latest.undoes.is_none().then_some(&latest.id),
            request: Some(serde_json::to_value(&prepared.request).map_err(std::io::Error::from)?),
        };
        prepared.taken_back_by = restore.apply(&mut prepared.plan, &prepared.disk);
        prepared.locks.clear();
        if let Some(id) = &prepared.resumes {
            self.close(id)?;
        }
        Ok(())
    }
}
