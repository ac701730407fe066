//! One line's records, gathered from every store that has some.

mod items;

use std::collections::{HashMap, HashSet};
use std::io;
use std::path::{Component, Path, PathBuf};

use reprieve_host::platform;

use crate::ids::new_id;
use crate::moves::{self, Move};
use crate::record::{
    Decision, End, GitItem, GitState, Item, Line, Notable, Observed, Origin, Record, ResourceItem,
};
use crate::resources::Snapshot;
use crate::store::{Store, number_at};
use crate::trash;
use crate::version::Harm;

/// What sort of thing an entry is listed for. One entry may be listed for several.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    /// An only copy was replaced or deleted.
    Overwrite,
    ScriptsOwn,
    /// A change that destroyed no only copy, a partial edit, or something that was nobody's doing.
    Change,
    /// Also a notice, or a failure of the guard.
    Refusal,
    /// A refusal that a person could lift.
    Waiting,
    Passage,
}

impl Kind {
    pub const ALL: &[Self] = &[
        Self::Overwrite,
        Self::ScriptsOwn,
        Self::Change,
        Self::Refusal,
        Self::Waiting,
        Self::Passage,
    ];
    pub const KEEPING: &[Self] = &[Self::Overwrite, Self::ScriptsOwn, Self::Change];
}

/// What an entry stands for.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Role {
    #[default]
    Command,
    Turn(Option<String>),
    Mark(String),
    SubagentOf(String),
}

#[derive(Debug, Clone)]
#[expect(clippy::large_enum_variant, reason = "nearly all items are files")]
pub enum SavedItem {
    File(Item),
    Git(Box<GitItem>, Option<GitState>),
    Resource(Box<ResourceItem>),
}

#[derive(Debug, Clone, Default)]
pub struct Entry {
    pub line: Line,
    pub role: Role,
    /// The numbers of its first record, and of its last that changed or decided something.
    pub seq: u64,
    pub last_seq: u64,
    /// For a line in a linked worktree, the main one.
    pub main_worktree: Option<PathBuf>,
    pub added_worktrees: Vec<PathBuf>,
    pub end: Option<End>,
    pub notable: Vec<Notable>,
    /// When a person first saw its losses listed, and the paths below which they do not want them back.
    pub shown: Option<u64>,
    pub dismissed: Vec<PathBuf>,
    /// For a restore, what asked for it.
    pub request: Option<serde_json::Value>,
    /// In the order in which they were kept.
    pub saved: Vec<SavedItem>,
    pub restored: HashSet<String>,
    pub decisions: Vec<Decision>,
    pub approved: bool,
    pub denied: bool,
    pub undone: bool,
    pub undone_by: Option<String>,
    pub pinned: bool,
    /// When and why the last of its copies was deleted, if none is left.
    pub expired: Option<(u64, String)>,
    /// How many records were left out because an untrusted store aimed them outside its project.
    pub distrusted: usize,
    pub(crate) sizes: HashMap<String, u64>,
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
    /// Makes the records of an untrusted store harmless, and gives how many had to go.
    fn distrust(&self, records: &mut Vec<(u64, Record)>) -> usize {
        let before = records.len();
        records.retain(|(_, record)| self.permits(record));
        // With nothing said to be the command's own, undo replaces no file.
        for (_, record) in records.iter_mut() {
            if let Record::Item(Item { left, .. }) | Record::Left { left, .. } = record {
                *left = Observed::Nothing;
            }
        }
        before - records.len()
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
            Record::Resource(_) => false,
            Record::Worktree { .. } | Record::Subagent { .. } | Record::Restoring { .. } => false,
            _ => true,
        }
    }
}

/// What later records say about earlier ones, by their keys.
#[derive(Default)]
struct Amendments {
    left: HashMap<String, (Observed, Option<Harm>)>,
    git_left: HashMap<String, GitState>,
    resource_left: HashMap<String, Snapshot>,
    cancelled: HashSet<String>,
    expired: HashSet<String>,
    undone: Option<u64>,
}

impl Entry {
    pub(crate) fn read(stores: &[Store], moves: &[Move], id: &str) -> io::Result<Option<Self>> {
        let mut entry = Self::default();
        let mut records = Vec::new();
        for store in stores {
            let mut own = store.records(id)?;
            if !own.is_empty() && !store.is_trusted() {
                entry.distrusted += store.distrust(&mut own);
            }
            for (_, record) in &mut own {
                match record {
                    Record::Item(item) => item.content = store.content(),
                    Record::Resource(item) => item.content = store.content(),
                    _ => {}
                }
            }
            records.append(&mut own);
        }
        if records.is_empty() {
            return Ok(None);
        }
        moves::follow(moves, &mut records);
        let mut amendments = Amendments::default();
        for (seq, record) in records {
            entry.take_in(seq, record, &mut amendments);
        }
        entry.line.id = id.into();
        entry.amend(amendments);
        Ok(Some(entry))
    }

    fn take_in(&mut self, seq: u64, record: Record, later: &mut Amendments) {
        // Formats 1 and 2 have only times.
        let number = |at: u64| if seq == 0 { number_at(at) } else { seq };
        match record {
            Record::Line(line) if self.line.at == 0 => {
                self.seq = number(line.at);
                self.line = line;
            }
            Record::Line(_) => {}
            Record::Item(item) => self.saved.push(SavedItem::File(Item {
                seq: number(item.at),
                ..item
            })),
            Record::Git(git) => self.saved.push(SavedItem::Git(
                GitItem {
                    seq: number(git.at),
                    ..git
                }
                .into(),
                None,
            )),
            Record::Resource(item) => self
                .saved
                .push(SavedItem::Resource(ResourceItem { seq, ..*item }.into())),
            Record::ResourceLeft { key, after } => _ = later.resource_left.insert(key, after),
            Record::Decision(decision) => {
                self.last_seq = self.last_seq.max(number(decision.at));
                self.decisions.push(decision);
            }
            Record::Left { key, left, harm } => _ = later.left.insert(key, (left, harm)),
            Record::GitLeft { key, after } => _ = later.git_left.insert(key, after),
            Record::Cancelled { key } => _ = later.cancelled.insert(key),
            Record::Restored { key } => _ = self.restored.insert(key),
            Record::Approved { .. } => self.approved = true,
            Record::Denied { .. } => self.denied = true,
            Record::Undone { at, by } => {
                later.undone = later.undone.max(Some(number(at)));
                self.undone_by = by.or(self.undone_by.take());
            }
            Record::Pinned { pinned } => self.pinned = pinned,
            Record::Sized { key, bytes } => _ = self.sizes.insert(key, bytes),
            Record::Expired { at, why } => {
                later
                    .expired
                    .extend(self.saved.iter().map(|saved| saved.key().to_owned()));
                self.expired = Some((at, why));
            }
            Record::Dropped { keys, at, why } => {
                later.expired.extend(keys);
                self.expired = Some((at, why));
            }
            Record::Ended { how } => self.end = Some(how),
            Record::Worktree { of } => self.main_worktree = Some(of.0),
            Record::WorktreeAdded { root } => self.added_worktrees.push(root.0),
            Record::Turn { title } => self.role = Role::Turn(title),
            Record::Mark { name } => self.role = Role::Mark(name),
            Record::Subagent { of } => self.role = Role::SubagentOf(of),
            Record::Notable { what } => self.notable.push(what),
            Record::Shown { at } => self.shown = self.shown.or(Some(at)),
            Record::Dismissed { path } => {
                self.dismissed.push(path.map_or("/".into(), |path| path.0))
            }
            Record::Restoring { request } => self.request = Some(request),
        }
    }

    fn amend(&mut self, mut later: Amendments) {
        self.saved
            .retain(|saved| !later.cancelled.contains(saved.key()));
        // A checkpoint has the versions from before the whole line.
        self.saved.sort_by_key(|saved| {
            (saved.origin() == Origin::Kept).then(|| (saved.seq(), saved.at()))
        });
        for saved in &mut self.saved {
            if later.expired.contains(saved.key()) {
                saved.expire();
            }
            match saved {
                SavedItem::File(item) => {
                    if let Some((left, harm)) = later.left.remove(&item.key) {
                        item.left = left;
                        item.harm = harm;
                    }
                    if item.versions().any(|version| version.blob.is_some()) {
                        let folders = [Some(&item.path.0), self.main_worktree.as_ref()];
                        item.content.repositories =
                            folders.into_iter().flatten().cloned().collect();
                    }
                }
                SavedItem::Git(git, state) => *state = later.git_left.remove(&git.key),
                SavedItem::Resource(item) => {
                    item.after = later.resource_left.remove(&item.key).or(item.after.take())
                }
            }
        }
        let numbers = self.saved.iter().map(SavedItem::seq);
        self.last_seq = numbers.fold(self.last_seq.max(self.seq), u64::max);
        // A line that is still running may go on to destroy more after an undo, or after a sweep.
        self.undone = later
            .undone
            .is_some_and(|seq| self.saved.iter().all(|saved| saved.seq() <= seq));
        if !self.saved.iter().all(SavedItem::is_expired) {
            self.expired = None;
        }
        if self.line.at == 0 {
            self.line.at = self.latest();
            self.seq = self.last_seq;
        }
    }

    /// The project under which it is listed: a repository and its worktrees are one.
    pub fn family(&self) -> &Path {
        self.main_worktree.as_ref().unwrap_or(&self.line.project.0)
    }

    pub fn kinds(&self) -> impl Iterator<Item = Kind> {
        let of_items = self.saved.iter().map(|saved| saved.kind(&self.line));
        let of_decisions = self.decisions.iter().map(Decision::kind);
        let is_outbound =
            self.notable.contains(&Notable::Outbound) && self.end != Some(End::NeverStarted);
        of_items
            .chain(of_decisions)
            .chain(is_outbound.then_some(Kind::Passage))
    }

    /// Whether a person has it back, or does not want it back.
    pub fn is_settled(&self, saved_key: &str, path: &Path) -> bool {
        self.undone
            || self.restored.contains(saved_key)
            || self.dismissed.iter().any(|top| path.starts_with(top))
    }

    /// Each change with the number at which it began. What a checkpoint saw of a path spans all that calls kept of it.
    pub(crate) fn by_start(&self) -> impl Iterator<Item = (u64, &SavedItem)> {
        let kept = self
            .saved
            .iter()
            .rev()
            .filter(|saved| saved.origin() == Origin::Kept);
        let first_kept: HashMap<_, _> = kept.map(|saved| (saved.path(), saved.seq())).collect();
        self.saved
            .iter()
            .map(move |saved| match first_kept.get(saved.path()) {
                Some(kept) if saved.origin() != Origin::Kept => (saved.seq().min(*kept), saved),
                _ => (saved.seq(), saved),
            })
    }

    pub fn git_items(&self) -> impl DoubleEndedIterator<Item = (&GitItem, Option<&GitState>)> {
        self.saved.iter().filter_map(|saved| match saved {
            SavedItem::Git(git, after) => Some((&**git, after.as_ref())),
            _ => None,
        })
    }

    pub fn resource_items(&self) -> impl DoubleEndedIterator<Item = &ResourceItem> {
        self.saved.iter().filter_map(|saved| match saved {
            SavedItem::Resource(item) => Some(&**item),
            _ => None,
        })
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
                    let key = trash::owner_of(&info)?;
                    let kept = Some(kept.as_path().into());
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
            id: new_id(),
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
            && self.pending().any(|saved| {
                saved.kind(&self.line) != Kind::Change && !saved.is_expired() && saved.differs()
            })
    }
}
