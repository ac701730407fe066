//! What an id means. That of a command, a turn or a session works wherever one is asked for.

use reprieve_store::log::sessions::{Event, Summary, lines_of_turn};
use reprieve_store::{Entry, Filter, Kind, NOBODY, Role};

use super::{Error, Result, Service};

/// Stands for the latest session, turn or command of this project.
pub const LAST: &str = "last";

pub enum Target {
    Command(Entry),
    Turn(Entry),
    Session(Summary),
}

impl Service {
    /// A whole id comes before the start of another.
    pub fn target(&self, given: &str) -> Result<Target> {
        if given == LAST {
            return self.latest_session().map(Target::Session);
        }
        self.stores.refresh()?;
        let ids = self.stores.ids_starting(given)?;
        let mut sessions = if ids == [given] {
            Vec::new()
        } else {
            self.stores.sessions_starting(given)?
        };
        let is_a_session = sessions.len() == 1 && (ids.is_empty() || sessions[0].id == given);
        if is_a_session {
            return Ok(Target::Session(sessions.remove(0)));
        }
        if ids.len() + sessions.len() > 1 {
            let candidates = ids
                .into_iter()
                .chain(sessions.into_iter().map(|session| session.id))
                .collect();
            return Err(Error::Ambiguous {
                given: given.into(),
                candidates,
            });
        }
        match self.stores.entries(ids).next().transpose()? {
            Some(entry) if matches!(entry.role, Role::Turn(_)) => Ok(Target::Turn(entry)),
            Some(entry) => Ok(Target::Command(entry)),
            None => Err(Error::NotFound(format!(
                "no command, turn or session has the id {given}; `reprieve log --all` and `reprieve sessions` list them"
            ))),
        }
    }

    /// The same where commands are the usual thing to name, so that `last` is one.
    pub fn commands(&self, given: &str) -> Result<Vec<Entry>> {
        if given != LAST {
            return self.entries_of(self.target(given)?);
        }
        let filter = Filter {
            project: Some(&self.context.project),
            kinds: Kind::ALL,
            since: 0,
        };
        for entry in self.stores.recent(filter)? {
            let entry = entry?;
            if entry.line.client != NOBODY && entry.line.client != "reprieve" {
                return Ok(vec![entry]);
            }
        }
        Err(Error::NotFound(
            "no command is recorded in this project".into(),
        ))
    }

    fn latest_session(&self) -> Result<Summary> {
        let is_own = |session: &Summary| self.is_callers(Some(&session.id));
        let mut latest = self
            .stores
            .sessions(Some(&self.context.project), 1, is_own)?;
        latest.pop().ok_or_else(|| {
            Error::NotFound(
                "no session has been at work in this project; `reprieve sessions` lists them all"
                    .into(),
            )
        })
    }

    /// The session that has this id, or that the command or the turn with it belongs to.
    pub fn session(&self, given: &str) -> Result<Summary> {
        let mut sessions = if given == LAST {
            Vec::new()
        } else {
            self.stores.sessions_starting(given)?
        };
        if sessions.len() == 1 {
            return Ok(sessions.remove(0));
        }
        match self.target(given)? {
            Target::Session(session) => Ok(session),
            Target::Command(entry) | Target::Turn(entry) => self.session_of(&entry),
        }
    }

    fn session_of(&self, entry: &Entry) -> Result<Summary> {
        let sessions = entry
            .line
            .session
            .as_ref()
            .map(|id| self.stores.sessions_starting(id))
            .transpose()?;
        let session = sessions.into_iter().flatten().next();
        session.ok_or_else(|| Error::NotFound(format!("{} belongs to no session", entry.line.id)))
    }

    /// The turn that has this id, that set off the command with it, or that is the latest of the session.
    pub fn turn(&self, given: &str) -> Result<Entry> {
        let (session, command) = match self.target(given)? {
            Target::Turn(turn) => return Ok(turn),
            Target::Session(session) => (session, None),
            Target::Command(entry) => (self.session_of(&entry)?, Some(entry.line.id)),
        };
        let events = self.stores.events(&session.id)?;
        // A prompt that has set off no command, such as the one that asks for this, is passed over.
        let is_meant = |event: &Event| {
            command
                .as_ref()
                .map_or(!event.is_turn && !event.is_restore, |id| event.id == *id)
        };
        let from = events.iter().position(is_meant).unwrap_or(0);
        let turn = events[from..]
            .iter()
            .find(|event| event.is_turn)
            .map(|turn| turn.id.clone());
        let turn = self.stores.entries(turn).next().transpose()?;
        turn.ok_or_else(|| Error::NotFound(format!("no prompt is recorded for {given}")))
    }

    /// Its commands, newest first.
    pub fn entries_of(&self, target: Target) -> Result<Vec<Entry>> {
        let is_one = matches!(target, Target::Command(_));
        let mut entries = self.entries_with_restores(target)?;
        entries.retain(|entry| is_one || entry.line.client != "reprieve");
        Ok(entries)
    }

    /// To take back an undo repeats what the session did, so a rewind needs those too.
    pub(super) fn entries_with_restores(&self, target: Target) -> Result<Vec<Entry>> {
        let events = match target {
            Target::Command(entry) => return Ok(vec![entry]),
            Target::Session(session) => self.stores.events(&session.id)?,
            Target::Turn(turn) => lines_of_turn(
                &self.stores.events(&self.session_of(&turn)?.id)?,
                &turn.line.id,
            )
            .to_vec(),
        };
        let ids = events
            .into_iter()
            .filter(|event| !event.is_turn)
            .map(|event| event.id);
        Ok(self.stores.entries(ids).collect::<std::io::Result<_>>()?)
    }
}
