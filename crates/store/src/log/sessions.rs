//! Sessions, with their turns and lines. A subagent's lines are listed under the session that started it.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};

use reprieve_core::places::Places;
use reprieve_host::files;
use rusqlite::{Connection, OptionalExtension, params};
use serde::{Deserialize, Serialize};

use super::queries::path_from;
use super::rows::bytes;
use super::{Stores, family_of};
use crate::ids::id_of;
use crate::record::{Line, Notable, Record};
use crate::store::Store;

/// Picks the session `?1` and all below it.
const MEMBERS: &str = "WITH RECURSIVE members (id) AS (
    SELECT ?1 UNION SELECT sessions.id FROM sessions JOIN members ON sessions.parent = members.id)";
const PAGE: i64 = 32;

#[derive(Debug, Clone, Default)]
pub struct Summary {
    pub id: String,
    pub client: String,
    pub project: PathBuf,
    /// The project's main worktree.
    pub family: PathBuf,
    pub title: Option<String>,
    pub began: u64,
    pub latest: u64,
    pub lines: usize,
    pub files: usize,
}

/// What takes a look at all of a session's entries. The index remembers it until the session changes.
#[derive(Serialize, Deserialize)]
struct Totals {
    title: Option<String>,
    began: u64,
    latest: u64,
    lines: usize,
    files: usize,
}

/// A turn or a line.
#[derive(Debug, Clone)]
pub struct Event {
    pub id: String,
    pub seq: u64,
    pub at: u64,
    pub is_turn: bool,
    /// The start of the prompt or of the command.
    pub text: Option<String>,
    pub by_subagent: bool,
    /// It is an undo, a restore or a rewind.
    pub is_restore: bool,
    pub notable: Option<Notable>,
}

/// A moment that `reprieve checkpoint` has named.
#[derive(Debug, Clone)]
pub struct Mark {
    pub id: String,
    pub seq: u64,
    pub at: u64,
    pub name: String,
}

fn write(places: &Places, line: &Line, record: Record) -> io::Result<()> {
    Store::home(places).add(line, record)
}

/// `line` says whose turn begins, where and when.
pub fn begin_turn(places: &Places, line: &Line, title: Option<String>) -> io::Result<()> {
    write(places, line, Record::Turn { title })
}

pub fn mark(places: &Places, project: &Path, name: &str) -> io::Result<()> {
    let line = Line::of_our_own(project, "reprieve", "");
    write(places, &line, Record::Mark { name: name.into() })
}

/// Says once that the session of `line` is a subagent's.
pub fn adopt(places: &Places, line: &Line, parent: &str) -> io::Result<()> {
    let Some(session) = line.session.as_ref().filter(|session| *session != parent) else {
        return Ok(());
    };
    let line = Line {
        id: id_of(&format!("subagent {session}")),
        ..line.clone()
    };
    if files::exists(&Store::home(places).journal(&line.id)) {
        return Ok(());
    }
    write(places, &line, Record::Subagent { of: parent.into() })
}

impl Stores {
    /// The session that this one's lines are listed under. A parent that has never been seen does not count.
    pub fn root_of(&self, session: &str) -> io::Result<String> {
        let query = "SELECT above.id FROM sessions AS own JOIN sessions AS above ON above.id = own.parent WHERE own.id = ?";
        let mut path = vec![session.to_owned()];
        while let Some(parent) = self.column::<String>(query, params![path.last()])?.pop()
            && !path.contains(&parent)
        {
            path.push(parent);
        }
        Ok(path.pop().unwrap_or_default())
    }

    /// The latest sessions that `is_wanted` takes, of a project and its worktrees or of all. Newest first.
    pub fn sessions(
        &self,
        project: Option<&Path>,
        most: usize,
        is_wanted: impl Fn(&Summary) -> bool,
    ) -> io::Result<Vec<Summary>> {
        self.refresh()?;
        let family = project.map(family_of);
        let query = "SELECT id, parent IS NOT NULL FROM sessions
            WHERE ?1 IS NULL OR EXISTS (SELECT 1 FROM entries WHERE session = sessions.id AND family = ?1)
            ORDER BY last_seq DESC LIMIT ?2 OFFSET ?3";
        let page = |index: &Connection, offset: i64| {
            let values = params![family.as_deref().map(bytes), PAGE, offset];
            let mut listing = index.prepare_cached(query)?;
            let rows = listing.query_map(values, |row| Ok((row.get(0)?, row.get(1)?)))?;
            rows.collect()
        };
        let mut counted = Vec::new();
        let find = |counted: &mut Vec<_>| -> io::Result<_> {
            let mut found = Vec::new();
            let mut seen = HashSet::new();
            for offset in (0..).map(|page| page * PAGE) {
                let ids: Vec<(String, bool)> = self.ask(|index| page(index, offset))?;
                for (id, has_parent) in &ids {
                    if found.len() == most {
                        return Ok(found);
                    }
                    let root = if *has_parent {
                        self.root_of(id)?
                    } else {
                        id.clone()
                    };
                    if seen.insert(root.clone()) {
                        found.extend(self.summary(&root, counted)?.filter(&is_wanted));
                    }
                }
                if ids.len() < PAGE as usize {
                    break;
                }
            }
            Ok(found)
        };
        let (found, state) = self.in_one_read(|| {
            let found = find(&mut counted)?;
            let state = (!counted.is_empty()).then(|| self.index_state());
            Ok((found, state.transpose()?))
        })?;
        if let Some(state) = state {
            self.note_in_index(state, |index| {
                let mut set = index.prepare("UPDATE sessions SET totals = ? WHERE id = ?")?;
                for (id, totals) in &counted {
                    set.execute([totals, id])?;
                }
                Ok(())
            });
        }
        Ok(found)
    }

    /// The project under which each of the latest sessions is listed.
    pub fn families_of_latest(&self, sessions: u32) -> io::Result<Vec<PathBuf>> {
        self.refresh()?;
        let query = "SELECT (SELECT family FROM entries WHERE session = sessions.id ORDER BY seq LIMIT 1) AS family
            FROM sessions WHERE family IS NOT NULL ORDER BY last_seq DESC LIMIT ?";
        let families = self.column(query, params![sessions])?;
        Ok(families.into_iter().map(path_from).collect())
    }

    /// The sessions whose ids begin so. A whole id is only that one.
    pub fn sessions_starting(&self, start: &str) -> io::Result<Vec<Summary>> {
        self.refresh()?;
        if let Some(summary) = self.summary(&self.root_of(start)?, &mut Vec::new())? {
            return Ok(vec![summary]);
        }
        let query = "SELECT id FROM sessions WHERE substr(id, 1, length(?1)) = ?1 AND ?1 != ''";
        let mut found = Vec::new();
        for id in self.column::<String>(query, params![start])? {
            if self.root_of(&id)? == id {
                found.extend(self.summary(&id, &mut Vec::new())?);
            }
        }
        Ok(found)
    }

    /// Adds to `counted` the totals that it had to work out.
    fn summary(
        &self,
        id: &str,
        counted: &mut Vec<(String, String)>,
    ) -> io::Result<Option<Summary>> {
        // A subagent's entries do not clear its parent's totals.
        let query = "SELECT client, project, family,
            (SELECT totals FROM sessions WHERE id = ?1 AND NOT EXISTS (SELECT 1 FROM sessions WHERE parent = ?1))
        FROM entries WHERE session = ?1 ORDER BY seq LIMIT 1";
        let read = |row: &rusqlite::Row| {
            let start = Summary {
                id: id.into(),
                client: row.get(0)?,
                project: path_from(row.get(1)?),
                family: path_from(row.get(2)?),
                ..Summary::default()
            };
            Ok((start, row.get::<_, Option<String>>(3)?))
        };
        let Some((start, remembered)) = self.ask(|index| {
            index
                .prepare_cached(query)?
                .query_row([id], read)
                .optional()
        })?
        else {
            return Ok(None);
        };
        let totals = match remembered.and_then(|text| serde_json::from_str(&text).ok()) {
            Some(totals) => totals,
            None => {
                let totals = self.totals(id)?;
                counted.push((id.into(), serde_json::to_string(&totals)?));
                totals
            }
        };
        let Totals {
            title,
            began,
            latest,
            lines,
            files,
        } = totals;
        Ok(Some(Summary {
            title,
            began,
            latest,
            lines,
            files,
            ..start
        }))
    }

    fn totals(&self, id: &str) -> io::Result<Totals> {
        let own = "FROM entries WHERE session IN members";
        let query = format!(
        "{MEMBERS} SELECT
                (SELECT label FROM entries WHERE session = ?1 AND role = 'turn' AND label IS NOT NULL ORDER BY seq LIMIT 1),
                coalesce(min(at), 0), coalesce(max(at), 0), coalesce(sum(role = 'command'), 0),
                (SELECT count(DISTINCT path) FROM changes WHERE is_counted = 1 AND id IN (SELECT id {own}))
             {own}"
    );
        let read = |row: &rusqlite::Row| {
            Ok(Totals {
                title: row.get(0)?,
                began: row.get::<_, i64>(1)? as u64,
                latest: row.get::<_, i64>(2)? as u64,
                lines: row.get::<_, i64>(3)? as usize,
                files: row.get::<_, i64>(4)? as usize,
            })
        };
        self.ask(|index| index.query_row(&query, [id], read))
    }

    /// The turns and lines of a session and its subagents, newest first. Each line is above the turn that set it off.
    pub fn events(&self, session: &str) -> io::Result<Vec<Event>> {
        let query = format!(
            "{MEMBERS} SELECT id, seq, at, role = 'turn', label, session != ?1, client = 'reprieve', notable FROM entries
             WHERE session IN members AND (role = 'command' OR role = 'turn' AND session = ?1) ORDER BY seq"
        );
        let read = |row: &rusqlite::Row| {
            Ok(Event {
                id: row.get(0)?,
                seq: row.get::<_, i64>(1)? as u64,
                at: row.get::<_, i64>(2)? as u64,
                is_turn: row.get(3)?,
                text: row.get(4)?,
                by_subagent: row.get(5)?,
                is_restore: row.get(6)?,
                notable: row.get::<_, Option<String>>(7)?.map(|what| match &*what {
                    "outbound" => Notable::Outbound,
                    _ => Notable::Verification,
                }),
            })
        };
        let logged: Vec<Event> =
            self.ask(|index| index.prepare(&query)?.query_map([session], read)?.collect())?;
        let mut events: Vec<Event> = Vec::new();
        for event in logged {
            // A line in the background has its first record long after it began.
            let is_later_turn = |turn: &Event| turn.is_turn && !event.is_turn && event.at < turn.at;
            let last_turn = events.iter().rposition(|earlier| earlier.is_turn);
            let place = last_turn.filter(|at| is_later_turn(&events[*at]));
            events.insert(place.unwrap_or(events.len()), event);
        }
        events.reverse();
        Ok(events)
    }

    /// A project's marks, newest first.
    pub fn marks(&self, project: &Path) -> io::Result<Vec<Mark>> {
        self.refresh()?;
        let query = "SELECT id, seq, at, label FROM entries WHERE role = 'mark' AND project = ? ORDER BY seq DESC";
        let read = |row: &rusqlite::Row| {
            Ok(Mark {
                id: row.get(0)?,
                seq: row.get::<_, i64>(1)? as u64,
                at: row.get::<_, i64>(2)? as u64,
                name: row.get(3)?,
            })
        };
        self.ask(|index| {
            index
                .prepare(query)?
                .query_map([bytes(project)], read)?
                .collect()
        })
    }
}

/// The lines of one turn among a session's events, newest first.
pub fn lines_of_turn<'e>(events: &'e [Event], turn: &str) -> &'e [Event] {
    let Some(end) = events.iter().position(|event| event.id == turn) else {
        return &[];
    };
    let start = events[..end].iter().rposition(|event| event.is_turn);
    &events[start.map_or(0, |later| later + 1)..end]
}
