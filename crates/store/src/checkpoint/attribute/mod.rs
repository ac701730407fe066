//! Turning the differences between two checkpoints into records of the lines that were open meanwhile.

mod git;
mod moves;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use reprieve_host::files;
use reprieve_host::stamp::Stamp;

use self::moves::Moves;
use crate::checkpoint::cache::{Cache, Held, Note};
use crate::checkpoint::scan::{Difference, is_gits};
use crate::checkpoint::{Checkpoint, OpenLine};
use crate::content::Writer;
use crate::{
    Decider, Decision, Entry, Harm, Hash, Item, Line, MAX_TEXT, Origin, PathBuf, Record, Recorder,
    Store, Version, Worth, io, version,
};

/// One path's change, with its content in the store.
#[derive(Clone)]
struct Changed {
    path: PathBuf,
    before: Option<Note>,
    after: Option<Note>,
    is_saved: bool,
}

pub struct Attribution<'a> {
    pub checkpoint: &'a Checkpoint<'a>,
    pub cache: &'a mut Cache,
    pub writer: &'a mut Writer,
}

fn tag(line: &Line) -> u32 {
    let hash = blake3::hash(line.session.as_deref().unwrap_or("").as_bytes());
    u32::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at])).max(1)
}

pub fn worth(note: &Note, line: &Line) -> Worth {
    match () {
        () if note.is_committed() => Worth::Committed,
        () if note.writer != tag(line) => Worth::Person,
        () if note.is_own != 0 => Worth::Own,
        () => Worth::Reworked,
    }
}

/// The lines that a change at `path` is put down to, by their position, and how sure that is.
fn suspects(open: &[OpenLine], path: &Path) -> Vec<(usize, Origin)> {
    let names_it = |line: &OpenLine| {
        line.named
            .iter()
            .chain(&line.trashed)
            .any(|named| path.starts_with(&named.0))
    };
    if let Some(at) = open.iter().rposition(names_it) {
        let origin = if open[at].is_abandoned() {
            Origin::Overlapped
        } else if open[at].is_edit {
            Origin::Edit
        } else {
            Origin::Seen
        };
        return vec![(at, origin)];
    }
    // Of one session's lines, the latest in the foreground.
    let mut by_session = BTreeMap::new();
    let mut whole: Vec<_> = open
        .iter()
        .enumerate()
        .filter(|(_, line)| line.is_whole)
        .collect();
    whole.sort_by_key(|(_, line)| !line.is_background);
    by_session.extend(
        whole
            .into_iter()
            .map(|(at, line)| (line.line.session.as_ref().unwrap_or(&line.line.id), at)),
    );
    let is_sure =
        |at: usize| by_session.len() == 1 && !open[at].is_background && !open[at].is_abandoned();
    by_session
        .values()
        .map(|at| {
            (
                *at,
                if is_sure(*at) {
                    Origin::Seen
                } else {
                    Origin::Overlapped
                },
            )
        })
        .collect()
}

impl Attribution<'_> {
    /// Records the differences. Those that lie under `silent` are reprieve's own doing, and are recorded already.
    pub fn record(&mut self, differences: Vec<Difference>, silent: &[PathBuf]) -> Result<()> {
        let mut first: BTreeMap<PathBuf, Option<Note>> = BTreeMap::new();
        differences
            .into_iter()
            .for_each(|it| _ = first.entry(it.path).or_insert(it.before));
        let changed = first.into_iter().map(|(path, before)| Changed {
            after: self.cache.get(&path),
            path,
            before,
            is_saved: false,
        });
        let silent: HashSet<_> = silent.iter().map(PathBuf::as_path).collect();
        let (of_git, mut of_files): (Vec<_>, Vec<_>) = changed
            .filter(|it| is_real(it) || is_gits(&it.path) && it.path.ends_with("description"))
            .filter(|it| !it.path.ancestors().any(|above| silent.contains(above)))
            .partition(|it| {
                is_gits(&it.path)
                    || it.path.ends_with(".git")
                        && it.before.or(it.after).is_some_and(|note| note.is_folder())
            });
        let open = self.cache.state.open.clone();
        let mut recorders: Vec<_> = open
            .iter()
            .map(|open| self.checkpoint.recorder(open.line.clone()))
            .collect();
        for root in self
            .cache
            .state
            .repositories
            .clone()
            .iter()
            .filter(|_| !of_git.is_empty() && silent.is_empty())
        {
            // A failure here must neither cost the files their records, nor come again at every later checkpoint.
            if let Err(error) =
                self.record_repository(&root.0, &of_git, &mut of_files, &open, &mut recorders)
            {
                let mut recorder = self.checkpoint.recorder(self.checkpoint.nobodys_line());
                let reason = format!(
                    "what changed in the history of {} is not known ({error:#})",
                    self.full(&root.0).display()
                );
                recorder.note(Record::Decision(Decision::notice(
                    &recorder.line,
                    &reason,
                    Decider::Gap,
                )))?;
            }
        }
        add_records_of_work_trees(&of_git, &mut of_files);
        self.add_settings(&of_git, &mut of_files);
        let is_lost = |it: &Changed| {
            it.before
                .is_some_and(|before| !before.is_committed() && !before.is_folder())
        };
        of_files.retain(|it| is_lost(it) || !suspects(&open, &self.full(&it.path)).is_empty());
        self.add_database_mates(&mut of_files);
        let blobs = self.fetch_blobs(&of_files, &of_git)?;
        Ok(self.record_files(&of_files, &blobs, &open, &mut recorders)?)
    }

    fn full(&self, path: &Path) -> PathBuf {
        files::below(&self.checkpoint.root, path)
    }

    /// A database and its logs make sense only together, so all are recorded if one has changed.
    fn add_database_mates(&self, changed: &mut Vec<Changed>) {
        let logs = changed
            .iter()
            .map(|it| version::database_files(&it.path))
            .filter(|[main, ..]| self.cache.get(main).is_some_and(|note| !note.is_folder()));
        let groups: Vec<_> = logs
            .filter(|[_, logs @ ..]| {
                logs.iter().any(|log| {
                    self.cache.get(log).is_some()
                        || changed.binary_search_by(|it| it.path.cmp(log)).is_ok()
                })
            })
            .collect();
        for path in groups.into_iter().flatten() {
            if let (Err(at), Some(note)) = (
                changed.binary_search_by(|it| it.path.cmp(&path)),
                self.cache.get(&path),
            ) {
                changed.insert(
                    at,
                    Changed {
                        path,
                        before: Some(note),
                        after: Some(note),
                        is_saved: false,
                    },
                );
            }
        }
    }

    fn record_files(
        &mut self,
        changed: &[Changed],
        blobs: &HashMap<Vec<u8>, Hash>,
        open: &[OpenLine],
        recorders: &mut [Recorder],
    ) -> io::Result<()> {
        let version = |note: Note| match note.held() {
            Held::Blob(id) => Version::new(&note.stamp, blobs.get(&id).copied()),
            _ => note.version(),
        };
        let moves = Moves::among(changed, open, &self.checkpoint.root, &version);
        let in_head = std::cell::LazyCell::new(|| git::in_head(&self.checkpoint.root, changed));
        let (store, mut nobody, mut entries) = (&self.checkpoint.store, None, HashMap::new());
        // An undo goes through these backwards: it takes away what is new from the bottom up, and restores from the top down.
        let (new, old): (Vec<_>, Vec<_>) = changed.iter().partition(|it| it.before.is_none());
        for it in old.into_iter().rev().chain(new) {
            let (path, before, after) = (
                self.full(&it.path),
                it.before.map(version),
                it.after.map(version),
            );
            let heir = after.or_else(|| moves.successor(it).map(version));
            let harm = before
                .filter(|before| !moves.lives_on(it, before))
                .map_or(Harm::None, |before| {
                    Harm::of(&before, heir.as_ref(), &self.writer.content)
                });
            let item = |line: &Line, origin| {
                let worth = it
                    .before
                    .filter(|_| !it.is_saved)
                    .map_or(Worth::Committed, |note| worth(&note, line));
                let is_alarming = worth > Worth::Own && harm >= Harm::Gutted;
                let worth = if is_alarming && self.is_in_head(it, &in_head) {
                    Worth::Committed
                } else {
                    worth
                };
                Item {
                    saved: before,
                    harm: Some(harm),
                    worth,
                    origin,
                    ..Item::new(&path, "", after.into())
                }
            };
            let mut lines = suspects(open, &path);
            for (_, origin) in lines
                .iter_mut()
                .filter(|(at, _)| moves.is_brought_in_unnamed(it, &open[*at]))
            {
                *origin = Origin::Overlapped;
            }
            for &(at, origin) in &lines {
                let line = &open[at].line;
                if let std::collections::hash_map::Entry::Vacant(place) = entries.entry(at) {
                    place.insert(Foreseen::of(store, line)?);
                }
                if !open[at]
                    .trashed
                    .iter()
                    .any(|trashed| path.starts_with(&trashed.0))
                    && !entries[&at].has(&path, before, after)
                {
                    recorders[at].write(store, Record::Item(item(line, origin)))?;
                }
            }
            if lines.is_empty() {
                let recorder = nobody.get_or_insert_with(|| {
                    self.checkpoint.recorder(self.checkpoint.nobodys_line())
                });
                recorder.write(store, Record::Item(item(&recorder.line, Origin::Seen)))?;
            }
            let line = if let [(at, Origin::Seen | Origin::Edit)] = lines[..] {
                Some(&open[at].line)
            } else {
                None
            };
            if let Some(after) = it
                .after
                .filter(|after| !after.is_committed() && Some(*after) != it.before)
            {
                let is_own = line.is_some_and(|line| {
                    it.before.is_none_or(|before| {
                        worth(&before, line) <= Worth::Own
                            || harm >= Harm::Gutted && before.stamp.size <= MAX_TEXT
                    })
                });
                let (writer, is_own) = moves
                    .former_writer(it)
                    .unwrap_or((line.map_or(0, tag), is_own));
                self.cache
                    .set(&it.path, Some(after.written_by(writer, is_own)));
            }
        }
        Ok(())
    }
}

/// A linked work tree is of use only with git's record of it, so one that is removed takes that along.
fn add_records_of_work_trees(of_git: &[Changed], of_files: &mut Vec<Changed>) {
    let is_record = |it: &&Changed| {
        it.after.is_none()
            && it
                .path
                .parent()
                .is_some_and(|all| all.ends_with(".git/worktrees"))
    };
    for record in of_git.iter().filter(is_record) {
        let parts = of_git.iter().filter(|it| it.path.starts_with(&record.path));
        merge(
            of_files,
            parts.map(|it| Changed {
                is_saved: true,
                ..it.clone()
            }),
        );
    }
}

fn merge(changed: &mut Vec<Changed>, more: impl Iterator<Item = Changed>) {
    changed.extend(more);
    changed.sort_by(|a, b| a.path.cmp(&b.path));
    changed.dedup_by(|a, b| a.path == b.path);
}

/// False where only a stamp has changed.
fn is_real(changed: &Changed) -> bool {
    match (changed.before, changed.after) {
        (Some(before), Some(after)) if before.stamp.mode == after.stamp.mode => {
            match (before.held(), after.held()) {
                (old @ Held::Copy(_), new @ Held::Copy(_))
                | (old @ Held::Blob(_), new @ Held::Blob(_)) => old != new,
                (Held::Plain, _) => false,
                (Held::Missing(_), _) | (_, Held::Missing(_)) => {
                    (before.stamp.size, before.stamp.modified, before.stamp.inode)
                        != (after.stamp.size, after.stamp.modified, after.stamp.inode)
                }
                _ => before.stamp != after.stamp,
            }
        }
        (before, after) => before.is_some() || after.is_some(),
    }
}

/// The first thing that a line's own calls kept of each path.
struct Foreseen(HashMap<PathBuf, Item>);

impl Foreseen {
    fn of(store: &Store, line: &Line) -> io::Result<Self> {
        let entry = Entry::read(std::slice::from_ref(store), &[], &line.id)?.unwrap_or_default();
        Ok(Self(
            entry
                .items()
                .rev()
                .filter(|item| item.origin == Origin::Kept)
                .map(|item| (item.path.0.clone(), item.clone()))
                .collect(),
        ))
    }

    /// Whether a record of this change would only repeat one of those.
    fn has(&self, path: &Path, before: Option<Version>, after: Option<Version>) -> bool {
        let Some((before, item)) = before.zip(
            path.ancestors()
                .find_map(|above| self.0.get(above).filter(|item| item.concerns(path))),
        ) else {
            return false;
        };
        let is_in_tree = |kept: PathBuf| {
            Stamp::of(&kept).is_ok_and(|kept| {
                kept.is_some_and(|kept| {
                    before.is_folder() && version::is_folder(kept.mode)
                        || (kept.size, kept.modified) == (before.size, before.modified)
                })
            })
        };
        item.saved.map_or_else(
            || {
                (after.is_none() || item.path.0 == path)
                    && item.version_of(path).is_some_and(is_in_tree)
            },
            |saved| saved.holds_same(&before) || !before.is_kept(),
        )
    }
}
