//! One line's records, gathered from every store that has some.

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Component, Path};

use bstr::ByteSlice;
use reprieve_host::copy::same_content;
use reprieve_host::{files, platform};

use crate::record::{Decision, GitItem, GitState, Item, Line, Observed, Outcome, Record};
use crate::{Kind, Store, trash};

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
    pub undone: bool,
    pub undone_by: Option<String>,
    pub pinned: bool,
    pub expired: Option<(u64, String)>,
    /// How many records were left out because an untrusted store aimed them outside its project.
    pub distrusted: usize,
    measured: Option<(usize, u64)>,
}

impl SavedItem {
    pub fn key(&self) -> &str {
        match self {
            Self::File(item) => &item.key,
            Self::Git(git, _) => &git.key,
        }
    }

    pub(crate) fn kind(&self) -> Kind {
        if let Self::File(item) = self { item.kind() } else { Kind::Loss }
    }

    /// False if the command never ran, changed nothing, or has been reversed by hand.
    pub fn differs(&self) -> bool {
        !matches!(self, Self::File(item) if item.location().is_some_and(|kept| same_content(kept, &item.path.0)))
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

    pub(crate) fn kind(&self) -> Kind {
        match () {
            () if self.kept.is_none() => Kind::Passage,
            () if self.fresh => Kind::ScriptsOwn,
            () if self.trashed || self.left == Observed::Nothing => Kind::Loss,
            () => Kind::Overwrite,
        }
    }
}

impl Decision {
    pub(crate) fn kind(&self) -> Kind {
        if matches!(self.outcome, Outcome::Rewrite | Outcome::Allow) { Kind::Passage } else { Kind::Refusal }
    }
}

/// Whether `path` is inside `folder`, by no link and no `..`.
fn is_confined(path: &Path, folder: &Path) -> bool {
    let Ok(inside) = path.strip_prefix(folder) else { return false };
    let is_plain =
        inside.components().all(|part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(".git")));
    is_plain
        && path
            .ancestors()
            .skip(1)
            .take_while(|above| above.starts_with(folder) && *above != folder)
            .all(|above| !above.is_symlink())
}

impl Store {
    fn records(&self, id: &str) -> Vec<Record> {
        let text = files::read_plain(&self.journal(id)).unwrap_or_default();
        let mut records: Vec<Record> = text.lines().filter_map(|line| serde_json::from_slice(line).ok()).collect();
        if let Some(base) = &self.base {
            records
                .iter_mut()
                .flat_map(Record::paths)
                .for_each(|path| path.0 = base.join(&path.0).components().collect());
        }
        records
    }

    /// Each write starts on a new line, so that one torn by a crash spoils nothing after it.
    pub(crate) fn encode(&self, mut record: Record) -> io::Result<Vec<u8>> {
        for path in record.paths() {
            if let Some(inside) = self.base.as_ref().and_then(|base| path.0.strip_prefix(base).ok()) {
                path.0 = inside.to_path_buf();
            }
        }
        Ok([&b"\n"[..], &serde_json::to_vec(&record)?].concat())
    }

    /// What an untrusted store may ask for: files from itself, put into its project.
    fn permits(&self, record: &Record) -> bool {
        let base = self.base.as_deref().unwrap_or(Path::new("/"));
        let stays_inside =
            |left: &Observed| !matches!(left, Observed::Moved { from, .. } if !is_confined(&from.0, base));
        match record {
            Record::Item(item) => {
                item.path.0 != base
                    && is_confined(&item.path.0, base)
                    && item.kept.as_ref().is_some_and(|kept| is_confined(&kept.0, &self.root))
                    && stays_inside(&item.left)
            }
            Record::Left { left, .. } => stays_inside(left),
            Record::Git(_) | Record::Decision(_) | Record::Approved { .. } => false,
            _ => true,
        }
    }
}

impl Entry {
    pub(crate) fn read(stores: &[Store], id: &str) -> Option<Self> {
        let (mut entry, mut records) = (Self::default(), Vec::new());
        for store in stores {
            let mut own = store.records(id);
            if !own.is_empty() && !store.is_trusted() {
                let before = own.len();
                own.retain(|record| store.permits(record));
                entry.distrusted += before - own.len();
                // With nothing said to be the command's own, undo replaces no file.
                own.iter_mut().for_each(|record| match record {
                    Record::Item(Item { left, .. }) | Record::Left { left, .. } => *left = Observed::Nothing,
                    _ => {}
                });
            }
            records.append(&mut own);
        }
        if records.is_empty() {
            return None;
        }
        let (mut left, mut after, mut cancelled) = (HashMap::new(), HashMap::new(), HashSet::new());
        let mut undone_at = None;
        for record in records {
            match record {
                Record::Line(line) if entry.line.at == 0 => entry.line = line,
                Record::Line(_) => {}
                Record::Item(item) => entry.saved.push(SavedItem::File(item)),
                Record::Git(git) => entry.saved.push(SavedItem::Git(git.into(), None)),
                Record::Left { key, left: found } => _ = left.insert(key, found),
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
        entry.saved.sort_by_key(SavedItem::at);
        for saved in &mut entry.saved {
            match saved {
                SavedItem::File(item) => item.left = left.remove(&item.key).unwrap_or(item.left.clone()),
                SavedItem::Git(git, state) => *state = after.remove(&git.key),
            }
        }
        // A line that is still running may go on to destroy more after an undo.
        entry.undone = undone_at.is_some_and(|at| entry.saved.iter().all(|saved| saved.at() <= at));
        entry.line.id = id.into();
        entry.line.at = if entry.line.at == 0 { entry.latest() } else { entry.line.at };
        Some(entry)
    }

    /// Our latest item in the system's trash that concerns `path`, for when the journal has lost it.
    pub fn from_trash(path: &Path) -> Option<Self> {
        let items = platform::system_trash().into_iter().filter_map(|(info, original, at)| {
            let kept = info.ancestors().nth(2)?.join("files").join(info.file_stem()?);
            let (key, path, kept) = (trash::owner_of(&info)?, original.as_path().into(), Some(kept.as_path().into()));
            Some(Item { key, act: String::new(), at, path, kept, trashed: true, left: Observed::Nothing, fresh: false })
        });
        let item =
            items.filter(|item| item.concerns(path) && item.version_of(path).is_some()).max_by_key(|item| item.at)?;
        let command = "(the trash; not in the journal)".into();
        let line = Line { id: super::new_id(), at: item.at, command, ..Line::default() };
        Some(Self { line, saved: vec![SavedItem::File(item)], ..Self::default() })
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
        self.saved.iter().filter(|saved| !self.restored.contains(saved.key()))
    }

    pub fn items(&self) -> impl DoubleEndedIterator<Item = &Item> {
        self.saved.iter().filter_map(|saved| if let SavedItem::File(item) = saved { Some(item) } else { None })
    }

    pub fn is_fresh(&self) -> bool {
        self.saved.iter().all(|saved| matches!(saved, SavedItem::File(item) if item.fresh))
    }

    /// What `reprieve undo` with no id would consider.
    pub fn is_undoable(&self) -> bool {
        !self.undone && self.expired.is_none() && self.line.undoes.is_none() && self.pending().any(SavedItem::differs)
    }

    /// The space that it takes, and whether that had to be measured now.
    pub fn size(&self) -> (u64, bool) {
        match self.measured {
            _ if self.expired.is_some() || !self.keeps() => (0, false),
            // A trash can be emptied behind our back, so a figure holds only while every item is still there.
            Some((items, bytes)) if items == self.saved.iter().filter_map(SavedItem::location).count() => {
                (bytes, false)
            }
            _ => (self.saved.iter().filter_map(SavedItem::location).map(files::disk_usage).sum(), true),
        }
    }
}
