//! One line's records, gathered from every store that has some.

use std::collections::{HashMap, HashSet};
use std::fs::Metadata;
use std::io;
use std::path::{Component, Path};

use bstr::ByteSlice;
use reprieve_host::copy::same_content;
use reprieve_host::{files, platform};

use crate::moves::{self, Move};
use crate::record::{Decision, GitItem, GitState, Item, Line, Observed, Outcome, Record};
use crate::{Decider, Harm, Kind, NOBODY, Origin, PathBuf, Store, Version, Worth, trash};

#[derive(Debug, Clone)]
pub enum SavedItem {
    File(Item),
    Git(Box<GitItem>, Option<GitState>),
}

#[derive(Debug, Clone, Default)]
pub struct Entry {
    pub line: Line,
    /// In the order in which they were kept.
    pub saved: Vec<SavedItem>,
    pub restored: HashSet<String>,
    pub decisions: Vec<Decision>,
    pub approved: bool,
    pub denied: bool,
    pub undone: bool,
    pub undone_by: Option<String>,
    pub pinned: bool,
    pub expired: Option<(u64, String)>,
    /// How many records were left out because an untrusted store aimed them outside its project.
    pub distrusted: usize,
    pub(crate) measured: Option<(usize, u64)>,
}

impl SavedItem {
    pub fn key(&self) -> &str {
        match self {
            Self::File(item) => &item.key,
            Self::Git(git, _) => &git.key,
        }
    }

    pub fn kind(&self, line: &Line) -> Kind {
        match self {
            Self::File(item) => item.kind(line),
            Self::Git(git, _) => git.kind(),
        }
    }

    pub fn origin(&self) -> Origin {
        match self {
            Self::File(item) => item.origin,
            Self::Git(git, _) => git.origin,
        }
    }

    /// False if the command never ran, changed nothing, or has been reversed by hand.
    pub fn differs(&self) -> bool {
        !matches!(self, Self::File(item) if item.is_in_place() || item.is_tree_in_place())
    }

    fn at(&self) -> u64 {
        match self {
            Self::File(item) => item.at,
            Self::Git(git, _) => git.at,
        }
    }

    /// Where its content is, if that is still there and still ours.
    pub fn location(&self) -> Option<&Path> {
        match self {
            Self::File(item) => item.location(),
            Self::Git(git, _) => Some(&*git.folder.0).filter(|folder| files::exists(folder)),
        }
    }
}

impl Item {
    pub fn location(&self) -> Option<&Path> {
        let kept = &self.kept.as_ref()?.0;
        // The user may have emptied the trash, and another program may have used the name since.
        (files::exists(kept) && (!self.trashed || trash::is_ours(kept, &self.key))).then_some(kept)
    }

    /// Whether something was at the path before the line.
    pub fn existed(&self) -> bool {
        self.kept.is_some() || self.saved.is_some()
    }

    /// Whether what was there can still be had.
    pub fn is_available(&self) -> bool {
        self.location().is_some()
            || self.saved.is_some_and(|saved| {
                saved.is_kept() && saved.content.is_none_or(|hash| self.content.has(hash))
            })
    }

    pub fn is_in_place(&self) -> bool {
        self.saved.map_or_else(
            || {
                self.location()
                    .is_some_and(|kept| same_content(kept, &self.path.0))
            },
            |saved| saved.is_at(&self.path.0),
        )
    }

    /// Whether all of a kept folder is there again, as after its files were restored one by one.
    fn is_tree_in_place(&self) -> bool {
        let Some(root) = self.location().filter(|kept| files::is_folder(kept)) else {
            return false;
        };
        let is_back = |(kept, metadata): (PathBuf, Metadata)| {
            let place = files::below(&self.path.0, kept.strip_prefix(root).unwrap_or(&kept));
            if metadata.is_dir() {
                files::is_folder(&place)
            } else {
                same_content(&kept, &place)
            }
        };
        files::walk(root).all(|entry| entry.is_ok_and(is_back))
    }

    pub fn harm(&self) -> Harm {
        self.harm
            .unwrap_or(if self.trashed || self.left == Observed::Nothing {
                Harm::Gone
            } else {
                Harm::Edited
            })
    }

    pub fn kind(&self, line: &Line) -> Kind {
        let is_foreseen = self.origin == Origin::Kept;
        match () {
            () if !self.existed() && is_foreseen => Kind::Passage,
            () if self.fresh => Kind::ScriptsOwn,
            () if line.client == NOBODY
                || !is_foreseen
                    && (self.worth == Worth::Committed || self.harm() == Harm::None) =>
            {
                Kind::Change
            }
            () if self.origin == Origin::Edit => Kind::Change,
            () if self.harm() >= Harm::Gutted && self.worth >= Worth::Reworked => Kind::Loss,
            () => Kind::Overwrite,
        }
    }

    /// Whether it is `path`, holds it, or lies inside it.
    pub fn concerns(&self, path: &Path) -> bool {
        self.existed()
            && (self.kept.is_some() && path.starts_with(&self.path.0)
                || self.path.0.starts_with(path))
    }

    /// Where `path` is inside the tree that was kept. No link inside the item is followed.
    pub fn version_of(&self, path: &Path) -> Option<PathBuf> {
        let root = self.location()?;
        let kept = files::below(
            root,
            path.strip_prefix(&self.path.0).unwrap_or(Path::new("")),
        );
        let is_direct = kept
            .ancestors()
            .skip(1)
            .take_while(|above| above.starts_with(root))
            .all(files::is_folder);
        (is_direct && files::exists(&kept)).then_some(kept)
    }

    /// Whether it can give back something of `path`.
    pub fn holds(&self, path: &Path) -> bool {
        self.concerns(path)
            && if self.kept.is_some() {
                self.version_of(path).is_some()
            } else {
                self.is_available()
            }
    }

    /// The versions whose content it refers to.
    pub(crate) fn versions(&self) -> impl Iterator<Item = Version> {
        self.saved
            .into_iter()
            .chain(if let Observed::Version(left) = self.left {
                Some(left)
            } else {
                None
            })
    }
}

impl GitItem {
    pub(crate) fn kind(&self) -> Kind {
        if self.is_routine {
            Kind::Change
        } else {
            Kind::Loss
        }
    }
}

impl Decision {
    pub(crate) fn kind(&self) -> Kind {
        match self.outcome {
            Outcome::Rewrite | Outcome::Allow => Kind::Passage,
            _ if self.by == Decider::NobodyToAsk => Kind::Waiting,
            _ => Kind::Refusal,
        }
    }
}

/// Whether `path` is inside `folder`, by no link and no `..`.
fn is_confined(path: &Path, folder: &Path) -> bool {
    let Ok(inside) = path.strip_prefix(folder) else {
        return false;
    };
    let is_plain = inside
        .components()
        .all(|part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git")));
    is_plain
        && path
            .ancestors()
            .skip(1)
            .take_while(|above| above.starts_with(folder) && *above != folder)
            .all(|above| !above.is_symlink())
}

impl Store {
    fn records(&self, id: &str) -> io::Result<Vec<Record>> {
        let text = files::read_if_there(&self.journal(id))?.unwrap_or_default();
        let mut records: Vec<Record> = text
            .lines()
            .filter_map(|line| serde_json::from_slice(line).ok())
            .collect();
        if let Some(base) = &self.base {
            records
                .iter_mut()
                .flat_map(Record::paths)
                .for_each(|path| path.0 = base.join(&path.0).components().collect());
        }
        for record in &mut records {
            if let Record::Item(item) = record {
                item.content = self.content();
            }
        }
        Ok(records)
    }

    /// Each write starts on a new line, so that one torn by a crash spoils nothing after it.
    pub(crate) fn encode(&self, mut record: Record) -> io::Result<Vec<u8>> {
        for path in record.paths() {
            if let Some(inside) = self
                .base
                .as_ref()
                .and_then(|base| path.0.strip_prefix(base).ok())
            {
                path.0 = inside.to_path_buf();
            }
        }
        Ok([&b"\n"[..], &serde_json::to_vec(&record)?].concat())
    }

    /// What an untrusted store may ask for: files from itself, put into its project.
    fn permits(&self, record: &Record) -> bool {
        let base = self.base.as_deref().unwrap_or(Path::new("/"));
        let stays_inside = |left: &Observed| !matches!(left, Observed::Moved { from, .. } if !is_confined(&from.0, base));
        match record {
            Record::Item(item) => {
                item.path.0 != base
                    && is_confined(&item.path.0, base)
                    && item.kept.as_ref().map_or(item.saved.is_some(), |kept| {
                        is_confined(&kept.0, &self.root)
                    })
                    && stays_inside(&item.left)
            }
            Record::Left { left, .. } => stays_inside(left),
            Record::Git(_) | Record::Decision(_) | Record::Approved { .. } => false,
            _ => true,
        }
    }
}

impl Entry {
    pub(crate) fn read(stores: &[Store], moves: &[Move], id: &str) -> io::Result<Option<Self>> {
        let (mut entry, mut records) = (Self::default(), Vec::new());
        for store in stores {
            let mut own = store.records(id)?;
            if !own.is_empty() && !store.is_trusted() {
                let before = own.len();
                own.retain(|record| store.permits(record));
                entry.distrusted += before - own.len();
                // With nothing said to be the command's own, undo replaces no file.
                own.iter_mut().for_each(|record| match record {
                    Record::Item(Item { left, .. }) | Record::Left { left, .. } => {
                        *left = Observed::Nothing
                    }
                    _ => {}
                });
            }
            records.append(&mut own);
        }
        if records.is_empty() {
            return Ok(None);
        }
        moves::follow(moves, &mut records);
        let (mut left, mut after, mut cancelled) = (HashMap::new(), HashMap::new(), HashSet::new());
        let mut undone_at = None;
        for record in records {
            match record {
                Record::Line(line) if entry.line.at == 0 => entry.line = line,
                Record::Line(_) => {}
                Record::Item(item) => entry.saved.push(SavedItem::File(item)),
                Record::Git(git) => entry.saved.push(SavedItem::Git(git.into(), None)),
                Record::Left {
                    key,
                    left: found,
                    harm,
                } => _ = left.insert(key, (found, harm)),
                Record::Denied { .. } => entry.denied = true,
                Record::GitLeft { key, after: found } => _ = after.insert(key, found),
                Record::Cancelled { key } => _ = cancelled.insert(key),
                Record::Restored { key } => _ = entry.restored.insert(key),
                Record::Decision(decision) => entry.decisions.push(decision),
                Record::Approved { .. } => entry.approved = true,
                Record::Undone { at, by } => {
                    (undone_at, entry.undone_by) = (undone_at.max(Some(at)), by.or(entry.undone_by))
                }
                Record::Pinned { pinned } => entry.pinned = pinned,
                Record::Measured { items, bytes } => entry.measured = Some((items, bytes)),
                Record::Expired { at, why } => entry.expired = Some((at, why)),
            }
        }
        entry.saved.retain(|saved| !cancelled.contains(saved.key()));
        // A checkpoint has the versions from before the whole line.
        entry
            .saved
            .sort_by_key(|saved| (saved.origin() == Origin::Kept).then(|| saved.at()));
        for saved in &mut entry.saved {
            match saved {
                SavedItem::File(item) => {
                    (item.left, item.harm) = left
                        .remove(&item.key)
                        .unwrap_or((item.left.clone(), item.harm))
                }
                SavedItem::Git(git, state) => *state = after.remove(&git.key),
            }
        }
        // A line that is still running may go on to destroy more after an undo.
        entry.undone = undone_at.is_some_and(|at| entry.saved.iter().all(|saved| saved.at() <= at));
        entry.line.id = id.into();
        entry.line.at = if entry.line.at == 0 {
            entry.latest()
        } else {
            entry.line.at
        };
        Ok(Some(entry))
    }

    /// Our latest item in the system's trash that concerns `path`, for when the journal has lost it.
    pub fn from_trash(path: &Path) -> Option<Self> {
        let items =
            platform::system_trash()
                .ok()?
                .into_iter()
                .filter_map(|(info, original, at)| {
                    let kept = info
                        .ancestors()
                        .nth(2)?
                        .join("files")
                        .join(info.file_stem()?);
                    let (key, kept) = (trash::owner_of(&info)?, Some(kept.as_path().into()));
                    Some(Item {
                        key,
                        at,
                        kept,
                        trashed: true,
                        ..Item::new(&original, "", Observed::Nothing)
                    })
                });
        let item = items
            .filter(|item| item.concerns(path) && item.version_of(path).is_some())
            .max_by_key(|item| item.at)?;
        let command = "(in the trash, and no longer in the log)".into();
        let line = Line {
            id: super::new_id(),
            at: item.at,
            command,
            ..Line::default()
        };
        Some(Self {
            line,
            saved: vec![SavedItem::File(item)],
            ..Self::default()
        })
    }

    pub fn latest(&self) -> u64 {
        self.saved
            .iter()
            .map(SavedItem::at)
            .chain(self.decisions.iter().map(|decision| decision.at))
            .fold(self.line.at, u64::max)
    }

    pub fn keeps(&self) -> bool {
        !self.saved.is_empty()
    }

    pub fn pending(&self) -> impl DoubleEndedIterator<Item = &SavedItem> {
        self.saved
            .iter()
            .filter(|saved| !self.restored.contains(saved.key()))
    }

    pub fn items(&self) -> impl DoubleEndedIterator<Item = &Item> {
        self.saved.iter().filter_map(|saved| {
            if let SavedItem::File(item) = saved {
                Some(item)
            } else {
                None
            }
        })
    }

    /// What `reprieve undo` with no id would consider.
    pub fn is_undoable(&self) -> bool {
        !self.undone
            && self.expired.is_none()
            && self.line.undoes.is_none()
            && self
                .pending()
                .any(|saved| saved.kind(&self.line) != Kind::Change && saved.differs())
    }

    /// The space that its trashed and linked things take, and whether that had to be measured now.
    pub fn size(&self) -> (u64, bool) {
        match self.measured {
            _ if self.expired.is_some() || !self.keeps() => (0, false),
            // A trash can be emptied behind our back, so a figure holds only while every item is still there.
            Some((items, bytes))
                if items == self.saved.iter().filter_map(SavedItem::location).count() =>
            {
                (bytes, false)
            }
            _ => (
                self.saved
                    .iter()
                    .filter_map(SavedItem::location)
                    .map(files::disk_usage)
                    .sum(),
                true,
            ),
        }
    }
}
