//! *Touches*: which line's processes the trace has seen to change which paths of a project.
//!
//! They lie in one file beside the checkpoint, with a row of JSON for each. A touch is written before its change, and
//! the checkpoint reads them after its look, so it never finds a traced change without one. The file is locked only
//! for single writes. It holds no history: without it, changes are put down to lines by their times alone.

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_host::{clock, files};
use serde::{Deserialize, Serialize};

use crate::record::{Line, StoredPath};
use crate::store::{Locked, Store};

const FILE: &str = "touches";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Touch {
    pub line: String,
    /// The full key of the process.
    pub process: String,
    pub at: u64,
    pub path: StoredPath,
    /// All that lies below the path is meant too.
    pub is_tree: bool,
    /// It is one end of a rename whose other end is in the project too.
    pub is_move_within: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Row {
    /// It comes before the touches of each of the line's processes.
    Author(Line),
    Touch(Touch),
    /// This line has started a program that the trace cannot see into.
    Blind(String),
    /// The helper was found gone at this time.
    Outage(u64),
}

/// Adds to a project's touches.
pub struct TouchLog {
    file: File,
    /// The process whose line was written last.
    introduced: String,
    /// How long the file was after that.
    length: u64,
}

impl TouchLog {
    /// `None` if the project has no checkpoint.
    pub fn of(places: &Places, project: &Path) -> Option<Self> {
        let stores = [Store::home(places), Store::in_project(places, project)];
        let open = |store: &Store| {
            File::options()
                .append(true)
                .create(true)
                .open(store.checkpoint_folder(project).join(FILE))
                .ok()
        };
        Some(Self {
            file: stores.iter().find_map(open)?,
            introduced: String::new(),
            length: 0,
        })
    }

    fn append(&self, rows: &[Row]) -> io::Result<()> {
        let text = encode(rows)?;
        let _alone = Locked::alone(&self.file);
        (&self.file).write_all(&text)
    }

    pub fn touch(
        &mut self,
        line: &Line,
        process: &str,
        paths: &[(PathBuf, bool)],
        is_move_within: bool,
    ) -> io::Result<()> {
        let mut rows = Vec::new();
        // A pruning keeps a line's row only if some touch of it stays.
        let is_pruned = self.file.metadata()?.len() != self.length;
        if std::mem::replace(&mut self.introduced, process.into()) != process || is_pruned {
            rows.push(Row::Author(line.clone()));
        }
        rows.extend(paths.iter().map(|(path, is_tree)| {
            Row::Touch(Touch {
                line: line.id.clone(),
                process: process.into(),
                at: clock::now(),
                path: path.as_path().into(),
                is_tree: *is_tree,
                is_move_within,
            })
        }));
        self.append(&rows)?;
        self.length = self.file.metadata()?.len();
        Ok(())
    }

    pub fn blind(&self, line: &Line) -> io::Result<()> {
        self.append(&[Row::Blind(line.id.clone())])
    }

    pub fn outage(&self) -> io::Result<()> {
        self.append(&[Row::Outage(clock::now())])
    }
}

fn encode<'r>(rows: impl IntoIterator<Item = &'r Row>) -> io::Result<Vec<u8>> {
    let mut text = Vec::new();
    for row in rows {
        text.push(b'\n');
        serde_json::to_writer(&mut text, row)?;
    }
    Ok(text)
}

/// What cannot be parsed is a torn write.
fn decode(text: &[u8]) -> impl Iterator<Item = Row> {
    text.lines()
        .filter_map(|row| serde_json::from_slice(row).ok())
}

#[derive(Default)]
pub struct Touches {
    pub authors: HashMap<String, Line>,
    pub all: Vec<Touch>,
    pub blind: HashSet<String>,
    pub latest_outage: u64,
}

impl Touches {
    pub fn read(folder: &Path) -> io::Result<Self> {
        let mut touches = Self::default();
        for row in decode(&files::read_if_there(&folder.join(FILE))?.unwrap_or_default()) {
            match row {
                Row::Author(line) => _ = touches.authors.insert(line.id.clone(), line),
                Row::Touch(touch) => touches.all.push(touch),
                Row::Blind(line) => _ = touches.blind.insert(line),
                Row::Outage(at) => touches.latest_outage = at,
            }
        }
        Ok(touches)
    }

    /// Drops what no later look needs: all but the touches of open lines, and those that `is_needed` picks.
    pub fn prune(
        folder: &Path,
        open: &HashSet<&str>,
        mut is_needed: impl FnMut(&Touch) -> bool,
    ) -> io::Result<()> {
        let path = folder.join(FILE);
        if !path.metadata().is_ok_and(|file| file.len() > 0) {
            return Ok(());
        }
        let file = File::options().read(true).append(true).open(path)?;
        let _alone = Locked::alone(&file);
        let mut text = Vec::new();
        (&file).read_to_end(&mut text)?;
        let mut rows: Vec<_> = decode(&text).collect();
        let count = rows.len();
        // Of one process's touches of a path, the latest says all.
        let mut seen = HashSet::new();
        let mut wanted = HashSet::new();
        rows.reverse();
        rows.retain(|row| match row {
            Row::Touch(touch) => {
                let stays = (open.contains(&*touch.line) || is_needed(touch))
                    && seen.insert((touch.process.clone(), touch.path.clone(), touch.is_tree));
                wanted.extend(stays.then(|| touch.line.clone()));
                stays
            }
            Row::Author(line) => wanted.remove(&line.id),
            Row::Blind(line) => open.contains(&**line),
            Row::Outage(_) => !open.is_empty(),
        });
        if rows.len() == count {
            return Ok(());
        }
        file.set_len(0)?;
        (&file).write_all(&encode(rows.iter().rev())?)
    }
}
