//! What the morning's report holds: what is missing, what waits, what was not covered, and what each session did.

use std::collections::{BTreeSet, HashSet};
use std::path::Path;

use reprieve_host::clock;
use reprieve_host::debug_log::OrLog;
use reprieve_store::log::sessions::{Event, Summary};
use reprieve_store::missing::{self, Loss};
use reprieve_store::{
    Decider, Decision, End, Filter, Kind, Line, Notable, Outcome, Record, Store, Waiting, history,
    retention,
};

use super::{Result, Service, Target};

/// So many of the latest refusals and notices are searched for gaps.
const RECENT: usize = 50;

#[derive(Default)]
pub struct Query<'a> {
    /// With its worktrees.
    pub project: Option<&'a Path>,
    pub session: Option<&'a str>,
    pub since: u64,
    pub until: Option<u64>,
}

pub struct Notice {
    pub id: String,
    pub at: u64,
    pub text: String,
}

pub struct Report {
    pub losses: Vec<Loss>,
    pub waiting: Vec<Waiting>,
    /// What is wrong just now.
    pub warnings: Vec<String>,
    pub gaps: Vec<Notice>,
    pub blocked: Vec<Notice>,
    pub sessions: Vec<Session>,
}

#[derive(Clone)]
pub struct Session {
    pub summary: Summary,
    /// For each of its losses, the command that is to blame.
    pub losses: Vec<String>,
}

/// What a session did besides changing files.
pub struct Deeds {
    pub commits: Vec<String>,
    /// Pushes, publishes and approved commands, oldest first.
    pub outbound: Vec<Event>,
    /// Its last test or build, and whether that passed if its client said.
    pub verification: Option<(Event, Option<bool>)>,
}

impl Service {
    pub fn is_within(&self, query: &Query, line: &Line) -> bool {
        self.is_asked_for(query, line.at, line.session.as_deref())
    }

    fn is_asked_for(&self, query: &Query, at: u64, session: Option<&str>) -> bool {
        let is_sessions = |wanted: &str| {
            session.is_some_and(|own| self.stores.root_of(own).is_ok_and(|root| root == wanted))
        };
        query.until.is_none_or(|until| at <= until) && query.session.is_none_or(is_sessions)
    }

    /// It has `most` sessions at most.
    pub fn report(&self, query: &Query, most: usize) -> Result<Report> {
        self.log_what_went_unrecorded();
        let filter = Filter {
            project: query.project,
            kinds: &[Kind::Refusal],
            since: query.since,
        };
        let mut losses = missing::all(&self.stores, query.project)?;
        let sessions = self.sessions_with(&losses, query, most)?;
        losses.retain(|Loss { line, .. }| {
            line.at >= query.since && self.is_asked_for(query, line.at, line.session.as_deref())
        });
        let mut waiting = self.stores.waiting(filter)?;
        waiting.retain(|waiting| waiting.lines.iter().any(|line| self.is_within(query, line)));
        let mut warnings: Vec<_> = self
            .context
            .missing_or_disabled_hooks()
            .map(|(_, text)| text)
            .collect();
        warnings.extend(retention::warning(
            &self.stores,
            &self.context.config.retention,
        ));
        let mut report = Report {
            losses,
            waiting,
            warnings,
            gaps: Vec::new(),
            blocked: Vec::new(),
            sessions,
        };

        let mut seen = HashSet::new();
        for entry in self.stores.recent(filter)?.take(most.max(RECENT)) {
            let entry = entry?;
            if entry.approved
                || entry.denied
                || !entry.dismissed.is_empty()
                || !self.is_within(query, &entry.line)
            {
                continue;
            }
            for Decision {
                at,
                outcome,
                by,
                reason,
                command,
                ..
            } in entry.decisions
            {
                let (list, text) = match (by, outcome) {
                    (Decider::Gap | Decider::GuardFailure, _) => (&mut report.gaps, reason),
                    (Decider::Rule, Outcome::Notice) => (&mut report.blocked, reason),
                    (Decider::Rule, Outcome::Block) => (&mut report.blocked, command),
                    _ => continue,
                };
                if seen.insert(text.clone()) {
                    list.push(Notice {
                        id: entry.line.id.clone(),
                        at,
                        text,
                    });
                }
            }
        }
        Ok(report)
    }

    /// On a full disk a gap leaves only a mark. It becomes an entry once there is room.
    fn log_what_went_unrecorded(&self) {
        let store = Store::home(&self.context.places);
        if let Some(at) = store.unrecorded() {
            store.clear_unrecorded().or_log();
            let when = clock::local(at, "%Y-%m-%d %H:%M");
            self.context.note_gap(&format!("no checkpoint could be taken or logged at {when}, as on a full disk, so what a program destroyed then may be lost"));
        }
    }

    /// Newest first.
    pub fn sessions(&self, query: &Query, most: usize) -> Result<Vec<Session>> {
        self.sessions_with(&missing::all(&self.stores, query.project)?, query, most)
    }

    fn sessions_with(&self, losses: &[Loss], query: &Query, most: usize) -> Result<Vec<Session>> {
        let is_wanted = |session: &Summary| {
            session.latest >= query.since && query.until.is_none_or(|until| session.began <= until)
        };
        let summaries = match query.session {
            Some(id) => self.stores.sessions_starting(id)?,
            None => self.stores.sessions(query.project, most, is_wanted)?,
        };
        let mut sessions: Vec<_> = summaries
            .into_iter()
            .map(|summary| Session {
                summary,
                losses: Vec::new(),
            })
            .collect();
        let ids: BTreeSet<_> = losses
            .iter()
            .filter_map(|loss| loss.line.session.as_ref())
            .collect();
        for id in ids {
            let is_listed = sessions.iter().any(|session| session.summary.id == *id);
            let root = if is_listed {
                id.clone()
            } else {
                self.stores.root_of(id)?
            };
            if let Some(session) = sessions
                .iter_mut()
                .find(|session| session.summary.id == root)
            {
                let own = losses
                    .iter()
                    .filter(|loss| loss.line.session.as_ref() == Some(id));
                session.losses.extend(own.map(|loss| loss.line.id.clone()));
            }
        }
        Ok(sessions)
    }

    pub fn deeds(&self, session: &Summary) -> Result<Deeds> {
        let events = self.stores.events(&session.id)?;
        let entries = self.entries_of(Target::Session(session.clone()))?;
        let end_of = |event: &Event| entries.iter().find(|entry| entry.line.id == event.id)?.end;
        let outcome = |event: &Event| match end_of(event) {
            Some(End::Reported { succeeded }) => succeeded,
            _ => None,
        };
        let verification = entries.iter().find(|entry| {
            entry.notable.contains(&Notable::Verification) && entry.end != Some(End::NeverStarted)
        });
        let verification =
            verification.and_then(|entry| events.iter().find(|event| event.id == entry.line.id));
        Ok(Deeds {
            commits: history::commits_of(&entries)?,
            outbound: events
                .iter()
                .rev()
                .filter(|event| event.notable == Some(Notable::Outbound))
                .cloned()
                .collect(),
            verification: verification.map(|event| (event.clone(), outcome(event))),
        })
    }

    /// From now on these losses can expire by age.
    pub fn mark_as_shown<'l>(&self, losses: impl IntoIterator<Item = &'l Loss>) {
        let ids: BTreeSet<_> = losses
            .into_iter()
            .flat_map(|loss| &loss.sources)
            .map(|(id, _)| id.clone())
            .collect();
        for entry in self.stores.entries(ids).filter_map(OrLog::or_log) {
            if entry.shown.is_none() && self.caller().own_sessions().is_none() {
                self.stores
                    .amend(&entry.line.id, &Record::Shown { at: clock::now() })
                    .or_log();
            }
        }
    }
}
