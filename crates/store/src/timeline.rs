//! Sessions: each one's turns and lines in order, with running totals so that listing them reads no entry.
//!
//! The journal has all of this but the titles, and can stand in for it.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_core::report::text::shortened;
use reprieve_host::{clock, files};
use serde::{Deserialize, Serialize};

use crate::index::lines_backwards;
use crate::{Entry, Kind, Line, SavedItem, Store, StoredPath, Stores, digest};

/// A session at work is listed again this often, so the end of the list has the latest.
const RELISTING: u64 = clock::MINUTE;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Summary {
    pub id: String,
    pub client: String,
    pub project: StoredPath,
    pub title: Option<String>,
    pub began: u64,
    pub latest: u64,
    pub lines: usize,
    pub files: usize,
    /// By line, how many of a person's unsaved things it destroyed that have not been restored.
    pub losses: BTreeMap<String, usize>,
    /// A subagent's lines are listed under this session.
    parent: Option<String>,
    listed: u64,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(tag = "event", rename_all = "snake_case")]
pub enum Event {
    Turn {
        at: u64,
        title: Option<String>,
    },
    Line {
        at: u64,
        id: String,
        command: String,
        by_subagent: bool,
    },
}

/// A moment that `reprieve checkpoint` has named.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Mark {
    pub at: u64,
    pub name: String,
    pub project: StoredPath,
}

pub struct Timeline {
    store: Store,
    folder: PathBuf,
}

fn key(session: &str) -> String {
    digest(&[session.as_bytes()])
}

fn on_a_new_line(value: &impl Serialize) -> io::Result<Vec<u8>> {
    Ok([&b"\n"[..], &serde_json::to_vec(value)?].concat())
}

/// Adds to a file of short hashes, and gives how many of these were new to it.
fn count_new<'a>(file: &Path, names: impl Iterator<Item = &'a [u8]>) -> io::Result<usize> {
    let short = |name| {
        std::array::from_fn::<u8, 8, _>({
            let hash = blake3::hash(name);
            move |at| hash.as_bytes()[at]
        })
    };
    let mut new: HashSet<_> = names.map(short).collect();
    if new.is_empty() {
        return Ok(0);
    }
    let (mut file, mut known) = (files::open_to_change(file)?, Vec::new());
    file.read_to_end(&mut known)?;
    let known = known.as_chunks::<8>().0;
    match new.iter().next().filter(|_| new.len() == 1) {
        Some(only) if known.contains(only) => return Ok(0),
        Some(_) => {}
        None => known.iter().for_each(|hash| _ = new.remove(hash)),
    }
    file.write_all_at(
        &new.iter().flatten().copied().collect::<Vec<_>>(),
        size_of_val(known) as u64,
    )
    .map(|()| new.len())
}

impl Entry {
    /// What it destroyed of a person's unsaved work, and nobody has restored.
    pub fn losses(&self) -> impl Iterator<Item = &SavedItem> {
        let is_loss = |saved: &&SavedItem| match saved {
            SavedItem::File(item) => item.kind(&self.line) == Kind::Loss,
            SavedItem::Git(git, _) => {
                !git.is_routine && (!git.staged.is_empty() || !git.tips.is_empty())
            }
        };
        self.pending()
            .filter(is_loss)
            .filter(|_| self.line.undoes.is_none())
    }
}

impl Timeline {
    pub fn of(places: &Places) -> Self {
        Self {
            store: Store::home(places),
            folder: places.home_store().join("timeline"),
        }
    }

    fn file(&self, key: &str, part: &str) -> PathBuf {
        self.folder.join(format!("{key}.{part}"))
    }

    fn summary_at(&self, key: &str) -> Option<Summary> {
        serde_json::from_slice(
            files::read_plain(&self.file(key, "json"))
                .ok()?
                .lines()
                .next()?,
        )
        .ok()
    }

    /// The session that this one's lines are listed under.
    pub fn root(&self, session: &str) -> String {
        self.summary_at(&key(session))
            .and_then(|summary| summary.parent)
            .unwrap_or_else(|| session.into())
    }

    /// Changes the summary of a line's session, or of that session's parent, with nobody else at it.
    fn change(
        &self,
        line: &Line,
        session: &str,
        change: impl FnOnce(&mut Summary, &str) -> io::Result<()>,
    ) -> io::Result<()> {
        let (key, mut text) = (key(session), Vec::new());
        let open = || files::open_to_change(&self.file(&key, "json"));
        let mut file = open().or_else(|_| {
            self.store
                .create()
                .and_then(|()| files::private_folder(&self.folder))
                .and_then(|()| open())
        })?;
        file.lock()?;
        file.read_to_end(&mut text)?;
        let new = || Summary {
            id: session.into(),
            client: line.client.clone(),
            project: line.project.clone(),
            began: line.at,
            ..Summary::default()
        };
        let mut summary = text
            .lines()
            .next()
            .and_then(|text| serde_json::from_slice(text).ok())
            .unwrap_or_else(new);
        if let Some(parent) = &summary.parent {
            return self.change(line, parent, change);
        }
        change(&mut summary, &key)?;
        (summary.began, summary.latest) = (summary.began.min(line.at), summary.latest.max(line.at));
        if summary.parent.is_none() && summary.latest > summary.listed + RELISTING {
            files::append(&self.folder.join("latest"), format!("\n{key}").as_bytes())?;
            summary.listed = summary.latest;
        }
        // Readers take only the first line, so what is left of a longer one does no harm.
        file.write_all_at(&[&serde_json::to_vec(&summary)?[..], b"\n"].concat(), 0)
    }

    /// `line` says whose turn begins, where and when.
    pub fn begin_turn(&self, line: &Line, title: Option<String>) -> io::Result<()> {
        let Some(session) = line
            .session
            .as_ref()
            .filter(|session| self.root(session) == **session)
        else {
            return Ok(());
        };
        self.change(line, session, |summary, key| {
            summary.title = summary.title.take().or(title.clone());
            files::append(
                &self.file(key, "events"),
                &on_a_new_line(&Event::Turn { at: line.at, title })?,
            )
        })
    }

    /// Folds a subagent's session under its parent's, if that is known.
    pub fn adopt(&self, line: &Line, parent: &str) -> io::Result<()> {
        let is_new = |session: &&String| {
            *session != parent
                && self
                    .summary_at(&key(session))
                    .is_none_or(|own| own.parent.is_none() && own.lines == 0)
        };
        let Some((session, parent)) = line
            .session
            .as_ref()
            .filter(is_new)
            .zip(self.summary_at(&key(parent)))
        else {
            return Ok(());
        };
        self.change(line, session, |summary, _| {
            summary.parent =
                Some(parent.parent.unwrap_or(parent.id)).filter(|root| root != session);
            Ok(())
        })
    }

    /// Lists a line, and counts what its entry holds. It can be repeated.
    pub fn note(&self, line: &Line, entry: Option<&Entry>) -> io::Result<()> {
        let Some(session) = &line.session else {
            return Ok(());
        };
        self.change(line, session, |summary, key| {
            if count_new(&self.file(key, "seen"), [line.id.as_bytes()].into_iter())? > 0 {
                let event = Event::Line {
                    at: line.at,
                    id: line.id.clone(),
                    command: shortened(&line.command, 200),
                    by_subagent: summary.id != *session,
                };
                files::append(&self.file(key, "events"), &on_a_new_line(&event)?)?;
                summary.lines += 1;
            }
            let Some(entry) = entry.filter(|_| line.undoes.is_none()) else {
                return Ok(());
            };
            let changed = entry.items().filter(|item| {
                let is_folder = item.versions().next().is_some()
                    && item.versions().all(|version| version.is_folder());
                !item.fresh && !is_folder
            });
            summary.files += count_new(
                &self.file(key, "seen"),
                changed.map(|item| item.path.0.as_os_str().as_encoded_bytes()),
            )?;
            match entry.losses().count() {
                0 => summary.losses.remove(&line.id),
                count => summary.losses.insert(line.id.clone(), count),
            };
            Ok(())
        })
    }

    /// Lists the entries of a store that was written before there was a timeline.
    pub fn complete(&self, stores: &Stores) -> io::Result<()> {
        let marker = self.store.root.join(DUE);
        if files::exists(&marker) || self.store.format() == Some(1) {
            let mut entries = stores.every_entry()?;
            entries.sort_by_key(|entry| entry.line.at);
            entries
                .iter()
                .try_for_each(|entry| self.note(&entry.line, Some(entry)))?;
            files::remove(&marker)?;
        }
        Ok(())
    }

    /// Roughly newest first: within a minute, in the order in which they were listed.
    pub fn sessions(&self) -> io::Result<impl Iterator<Item = Summary>> {
        let mut seen = HashSet::new();
        let keys =
            backwards(&self.folder.join("latest"))?.filter(move |key| seen.insert(key.clone()));
        Ok(keys
            .filter_map(|key| self.summary_at(&key.to_str_lossy().replace('/', "")))
            .filter(|summary| summary.parent.is_none()))
    }

    /// By its id, or the start of it.
    pub fn session(&self, given: &str) -> anyhow::Result<Summary> {
        if let Some(summary) = self.summary_at(&key(&self.root(given))) {
            return Ok(summary);
        }
        let mut found: Vec<_> = self
            .sessions()?
            .filter(|summary| !given.is_empty() && summary.id.starts_with(given))
            .collect();
        anyhow::ensure!(
            found.len() < 2,
            "`{given}` is the start of {} sessions' ids; `reprieve sessions` lists them",
            found.len()
        );
        found.pop().ok_or_else(|| {
            anyhow::anyhow!("there is no session `{given}`; `reprieve sessions` lists them")
        })
    }

    /// Newest first.
    pub fn events(&self, session: &str) -> io::Result<impl Iterator<Item = Event> + use<>> {
        Ok(backwards(&self.file(&key(session), "events"))?
            .filter_map(|line| serde_json::from_slice(&line).ok()))
    }

    /// The entries of a session and its subagents, newest first.
    pub fn entries(&self, stores: &Stores, session: &str) -> io::Result<Vec<Entry>> {
        let read = |event| {
            if let Event::Line { id, .. } = event {
                stores.read(&id).transpose()
            } else {
                None
            }
        };
        let mut entries = self
            .events(session)?
            .filter_map(read)
            .collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_key(|entry| std::cmp::Reverse(entry.line.at));
        Ok(entries)
    }

    pub fn mark(&self, mark: &Mark) -> io::Result<()> {
        self.store.create()?;
        files::append(&self.store.root.join("marks"), &on_a_new_line(mark)?)
    }

    /// A project's marks, newest first.
    pub fn marks(
        &self,
        stores: &Stores,
        project: &Path,
    ) -> io::Result<impl Iterator<Item = Mark> + use<>> {
        let places = crate::moves::places_of(&stores.moves, project);
        let all = backwards(&self.store.root.join("marks"))?
            .filter_map(|line| serde_json::from_slice::<Mark>(&line).ok());
        Ok(all.filter(move |mark| places.contains(&mark.project.0)))
    }

    /// Drops the sessions that have done nothing since then, unless one of their entries is still held.
    pub(crate) fn forget(&self, since: u64, held: &HashSet<String>) -> io::Result<()> {
        for name in files::names_in(&self.folder)? {
            let Some(key) = name.to_str().and_then(|name| name.strip_suffix(".json")) else {
                continue;
            };
            if self
                .summary_at(key)
                .is_some_and(|summary| summary.latest < since && !held.contains(&summary.id))
            {
                ["events", "seen", "json"]
                    .iter()
                    .try_for_each(|part| files::remove(&self.file(key, part)))?;
            }
        }
        Ok(())
    }
}

/// This file in a store says that its timeline lacks older entries.
pub(crate) const DUE: &str = "timeline-due";

fn backwards(file: &Path) -> io::Result<impl Iterator<Item = Vec<u8>> + use<>> {
    let file: Option<File> = match files::open_plain(file) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        file => Some(file?),
    };
    Ok(file.into_iter().flat_map(lines_backwards))
}
