//! What the index is asked about entries and paths.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};

use reprieve_host::debug_log::OrLog;
use rusqlite::types::FromSql;
use rusqlite::{Connection, Params, params};

use super::rows::{below, bytes, mask};
use super::{Filter, Stores, family_of};
use crate::content::Hash;
use crate::entry::Entry;
use crate::ids::is_id;

/// Often only the newest entry is wanted, so the first page is short.
const FIRST_PAGE: usize = 2;
const PAGE: usize = 64;

/// Something of a person's that an agent may have destroyed.
pub(crate) struct Stake {
    pub subject: Subject,
    /// The number of the latest change to it.
    pub seq: u64,
    /// What was last made of it.
    pub verdict: Option<Vec<u8>>,
}

#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Path(PathBuf),
    /// What the entry with this id did in git.
    Entry(String),
}

impl Subject {
    fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Path(path) => bytes(path),
            Self::Entry(id) => id.as_bytes(),
        }
    }
}

pub(super) fn path_from(bytes: Vec<u8>) -> PathBuf {
    OsString::from_vec(bytes).into()
}

impl Stores {
    pub(super) fn column<T: FromSql>(
        &self,
        query: &str,
        values: impl Params + Copy,
    ) -> io::Result<Vec<T>> {
        self.ask(|index| {
            index
                .prepare_cached(query)?
                .query_map(values, |row| row.get(0))?
                .collect()
        })
    }

    /// For many small queries, each of which would otherwise lock the index and check it for changes.
    pub(crate) fn in_one_read<T>(&self, queries: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
        if !self.ask(|index| Ok(index.is_autocommit()))? {
            return queries();
        }
        self.ask(|index| index.prepare_cached("BEGIN")?.execute([]))?;
        let result = queries();
        // One that was found damaged has been replaced meanwhile.
        self.ask(|index| {
            if index.is_autocommit() {
                Ok(())
            } else {
                index.prepare_cached("COMMIT")?.execute([]).map(drop)
            }
        })?;
        result
    }

    /// Entries by their latest activity, newest first.
    pub fn recent<'a>(
        &'a self,
        filter: Filter,
    ) -> io::Result<impl Iterator<Item = io::Result<Entry>> + use<'a>> {
        self.refresh()?;
        let family = filter.project.map(family_of);
        let since = filter.since as i64;
        // The mask is spelled out, so that SQLite can use the small indexes of the rare kinds.
        let query = format!(
            "SELECT last_seq, id FROM entries WHERE kinds & {} AND last_seq <= ?1 AND (last_seq, id) < (?1, ?2)
             AND latest >= ?3 AND (?4 IS NULL OR family = ?4) ORDER BY last_seq DESC, id DESC LIMIT ?5",
            mask(filter.kinds.iter().copied())
        );
        let mut after = Some((i64::MAX, String::new()));
        let lengths = std::iter::once(FIRST_PAGE).chain(std::iter::repeat(PAGE));
        let pages = lengths.map_while(move |length| {
            let (seq, id) = after.take()?;
            let values = params![seq, id, since, family.as_deref().map(bytes), length as i64];
            let page: io::Result<Vec<(i64, String)>> = self.ask(|index| {
                index
                    .prepare_cached(&query)?
                    .query_map(values, |row| Ok((row.get(0)?, row.get(1)?)))?
                    .collect()
            });
            after = page
                .as_ref()
                .ok()
                .and_then(|page| page.get(length - 1).cloned());
            Some(page)
        });
        let ids = pages.flat_map(|page| match page {
            Ok(page) => page.into_iter().map(|(_, id)| Ok(id)).collect(),
            Err(error) => vec![Err(error)],
        });
        Ok(ids.filter_map(|id| id.and_then(|id| self.read(&id)).transpose()))
    }

    /// The entries of a project and its worktrees that changed something at this number or later, newest first.
    pub fn ids_since(&self, project: &Path, seq: u64) -> io::Result<Vec<String>> {
        self.refresh()?;
        let query = "SELECT id FROM entries WHERE last_seq >= ? AND family = ? AND role = 'command' ORDER BY last_seq DESC";
        self.column(query, params![seq as i64, bytes(&family_of(project))])
    }

    /// The ids that begin so.
    pub fn ids_starting(&self, start: &str) -> io::Result<Vec<String>> {
        if is_id(start) {
            return Ok(self
                .holding(start)
                .take(1)
                .map(|_| start.to_owned())
                .collect());
        }
        self.refresh()?;
        let query = "SELECT id FROM entries WHERE id >= ?1 AND id < ?1 || '~' AND ?1 != '' AND role != 'subagent'";
        self.column(query, params![start])
    }

    /// The entries that changed `path` or something below it, or that kept a tree above it. Newest first.
    pub fn ids_concerning(&self, path: &Path) -> io::Result<Vec<String>> {
        self.refresh()?;
        self.ids_around(path, true)
    }

    pub(crate) fn ids_around(&self, path: &Path, with_below: bool) -> io::Result<Vec<String>> {
        let query = |index: &Connection| {
            let pair = |row: &rusqlite::Row| Ok((row.get(0)?, row.get(1)?));
            let mut at = index
                .prepare_cached("SELECT seq, id FROM changes WHERE path = ? AND (? OR is_tree)")?;
            let mut found = Vec::new();
            for above in path.ancestors() {
                found.extend(at.query_map(params![bytes(above), above == path], pair)?);
            }
            if with_below {
                let mut inside = index.prepare(
                    "SELECT max(seq), id FROM changes WHERE path > ? AND path < ? GROUP BY id",
                )?;
                found.extend(inside.query_map(below(path), pair)?);
            }
            found.into_iter().collect()
        };
        let mut found: Vec<(i64, String)> = self.in_one_read(|| self.ask(query))?;
        found.sort_by(|a, b| b.cmp(a));
        let mut seen = std::collections::HashSet::new();
        Ok(found
            .into_iter()
            .map(|(_, id)| id)
            .filter(|id| seen.insert(id.clone()))
            .collect())
    }

    /// The latest entry that changed `path` or kept a tree above it, unless an agent has ever left anything there.
    pub(crate) fn latest_where_no_agent_wrote(&self, path: &Path) -> io::Result<Option<String>> {
        let query = |index: &Connection| {
            // SQLite takes the id from the row that has the maximum.
            let mut at = index.prepare(
                "SELECT max(seq), id, total(is_agents_writing) > 0 FROM changes WHERE path = ? AND (? OR is_tree)",
            )?;
            let mut latest: (Option<i64>, Option<String>) = (None, None);
            for above in path.ancestors() {
                let (seq, id, has_an_agent_written) =
                    at.query_row(params![bytes(above), above == path], |row| row.try_into())?;
                if has_an_agent_written {
                    return Ok(None);
                }
                latest = latest.max((seq, id));
            }
            Ok(latest.1)
        };
        self.in_one_read(|| self.ask(query))
    }

    /// The paths at which some change has left this content.
    pub(crate) fn paths_left_with(&self, content: Hash) -> io::Result<Vec<PathBuf>> {
        let paths = self.column(
            "SELECT DISTINCT path FROM changes WHERE result = ?",
            params![content.0],
        )?;
        Ok(paths.into_iter().map(path_from).collect())
    }

    /// The files that an entry, or its session just before or after it, has changed.
    pub(crate) fn paths_changed_near(&self, entry: &Entry) -> io::Result<Vec<PathBuf>> {
        const MOST: usize = 200;
        const NEIGHBOURS: [&str; 2] = [
            "SELECT id FROM entries WHERE session = ? AND seq < ? ORDER BY seq DESC LIMIT 10",
            "SELECT id FROM entries WHERE session = ? AND seq > ? ORDER BY seq LIMIT 10",
        ];
        self.in_one_read(|| {
            let mut ids = vec![entry.line.id.clone()];
            if let Some(session) = &entry.line.session {
                for query in NEIGHBOURS {
                    ids.extend(self.column(query, params![session, entry.seq as i64])?);
                }
            }
            let query = "SELECT path FROM changes WHERE id = ? AND is_counted AND result IS NOT NULL LIMIT ?";
            let mut paths = BTreeSet::new();
            for id in ids {
                let room = (MOST - paths.len()) as i64;
                paths.extend(self.column::<Vec<u8>>(query, params![id, room])?);
            }
            Ok(paths.into_iter().map(path_from).collect())
        })
    }

    /// The entries in which this commit came into being.
    pub(crate) fn makers_of(&self, commit: &str) -> io::Result<Vec<String>> {
        self.column("SELECT id FROM commits WHERE name = ?", params![commit])
    }

    /// The latest restore in a project, if it was cut short.
    pub fn unfinished_restore(&self, project: &Path) -> io::Result<Option<Entry>> {
        self.refresh()?;
        let query =
            "SELECT id FROM entries WHERE is_unfinished AND project = ? ORDER BY seq DESC LIMIT 1";
        self.entries(self.column(query, params![bytes(project)])?)
            .next()
            .transpose()
    }

    /// Newest first.
    pub(crate) fn stakes(&self, project: Option<&Path>) -> io::Result<Vec<Stake>> {
        self.refresh()?;
        let family = project.map(family_of);
        // A file outside any project may be at stake in several.
        let query = "SELECT subject, is_git, verdict, max(seq) FROM stakes
            WHERE ?1 IS NULL OR family = ?1 GROUP BY subject";
        let read = |row: &rusqlite::Row| {
            let subject: Vec<u8> = row.get(0)?;
            Ok(Stake {
                subject: if row.get(1)? {
                    Subject::Entry(String::from_utf8_lossy(&subject).into())
                } else {
                    Subject::Path(path_from(subject))
                },
                verdict: row.get(2)?,
                seq: row.get::<_, i64>(3)? as u64,
            })
        };
        let mut stakes: Vec<Stake> = self.ask(|index| {
            index
                .prepare(query)?
                .query_map([family.as_deref().map(bytes)], read)?
                .collect()
        })?;
        stakes.sort_by_key(|stake| std::cmp::Reverse(stake.seq));
        Ok(stakes)
    }

    pub(crate) fn remember(&self, stakes: &[Stake], state: i64) {
        if stakes.is_empty() {
            return;
        }
        self.note_in_index(state, |index| {
            let mut set = index.prepare("UPDATE stakes SET verdict = ? WHERE subject = ?")?;
            for stake in stakes {
                set.execute(params![stake.verdict, stake.subject.as_bytes()])?;
            }
            Ok(())
        });
    }

    /// Such notes only save work, so they are dropped if they cannot be stored, or if another reader has found news.
    pub(super) fn note_in_index(
        &self,
        state: i64,
        write: impl Fn(&Connection) -> rusqlite::Result<()>,
    ) {
        let store = |index: &Connection| {
            let update = index.unchecked_transaction()?;
            if update.pragma_query_value(None, "data_version", |row| row.get::<_, i64>(0))? == state
            {
                write(&update)?;
            }
            update.commit()
        };
        self.ask(store).or_log();
    }

    /// A number that changes when another process changes the index.
    pub(crate) fn index_state(&self) -> io::Result<i64> {
        self.ask(|index| index.pragma_query_value(None, "data_version", |row| row.get(0)))
    }
}
