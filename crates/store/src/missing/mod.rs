//! What is missing: a person's work that an agent destroyed, and that is neither on the disk nor in git.
//!
//! It is worked out from the log and from today's files whenever it is asked for. Nothing in the journal says that
//! something is a loss. A verdict is remembered in the index only while all that it rests on has the same stamps.

mod changes;
mod commits;
mod committed;
mod files;
mod premises;
mod resources;
mod text;

use std::cell::RefCell;
use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::time::Instant;

use reprieve_core::places::Places;
use serde::{Deserialize, Serialize};

use self::committed::Committed;
use self::premises::{Marks, Premise};
use crate::entry::{Entry, SavedItem};
use crate::log::{Filter, Stake, Stores, Subject, Waiting, attention};
use crate::record::{Origin, StoredPath};

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Loss {
    /// The line that destroyed it, or the last of several.
    pub line: Culprit,
    pub seq: u64,
    /// The file or the folder, or a repository's work tree.
    pub path: StoredPath,
    pub what: What,
    /// The changes that hold it, each as its entry's id and its key, oldest first.
    pub sources: Vec<(String, String)>,
    /// Nobody but agents has touched the file since.
    pub is_as_left: bool,
    pub has_copy: bool,
    /// Someone else may have done it while that line ran.
    pub is_in_doubt: bool,
}

/// Enough of a line to pick and count losses by. Its entry has the rest.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Culprit {
    pub id: String,
    pub at: u64,
    pub session: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum What {
    File,
    Folder,
    /// So many lines of a text.
    Lines(usize),
    /// What a file that is no text held.
    Content,
    /// The rows of these tables.
    Rows(Vec<(String, u64)>),
    /// A repository's `.git`.
    History,
    /// Branches, stashes or staged changes, in words.
    Commits(Vec<String>),
    /// What a resource held, in words.
    Resource(String),
}

#[derive(Default, Serialize, Deserialize)]
struct Verdict {
    losses: Vec<Loss>,
    /// What was looked at, and its mark then.
    premises: Vec<(Premise, u64)>,
}

/// What was last found missing there, if that still holds.
fn remembered(stake: &Stake, marks: &mut Marks) -> Option<Vec<Loss>> {
    let Verdict { losses, premises } = postcard::from_bytes(stake.verdict.as_ref()?).ok()?;
    marks.are_as(premises).then_some(losses)
}

/// An entry, with the places of its items by their paths.
struct Indexed {
    entry: Entry,
    items: HashMap<PathBuf, Vec<usize>>,
}

struct Inquiry<'a> {
    stores: &'a Stores,
    entries: RefCell<HashMap<String, Option<Rc<Indexed>>>>,
    repositories: RefCell<HashMap<PathBuf, Rc<Committed>>>,
    /// What the verdict in hand has looked at.
    premises: RefCell<Vec<(Premise, u64)>>,
}

/// Of a project and its worktrees, or of all. Newest first.
pub fn all(stores: &Stores, project: Option<&Path>) -> io::Result<Vec<Loss>> {
    back_to(stores, stores.stakes(project)?, |_| false)
}

/// The line of the newest loss that `is_wanted` picks. What is older is not judged.
pub fn latest(
    stores: &Stores,
    project: Option<&Path>,
    is_wanted: impl Fn(&Loss) -> bool,
) -> io::Result<Option<Culprit>> {
    let stakes = stores.stakes(project)?;
    if let Some(newest) = stakes.first()
        && let Subject::Path(path) = &newest.subject
    {
        let mut losses = Inquiry::new(stores).plain_deletion(path)?.into_iter();
        if let Some(loss) = losses.find(|loss| loss.seq == newest.seq && is_wanted(loss)) {
            return Ok(Some(loss.line));
        }
    }
    let losses = back_to(stores, stakes, &is_wanted)?;
    Ok(losses.into_iter().find(is_wanted).map(|loss| loss.line))
}

/// Newest first, and at least as far back as the newest that `is_enough` picks.
fn back_to(
    stores: &Stores,
    stakes: Vec<Stake>,
    is_enough: impl Fn(&Loss) -> bool,
) -> io::Result<Vec<Loss>> {
    let inquiry = Inquiry::new(stores);
    let mut state = None;
    let mut losses: Vec<Loss> = Vec::new();
    let mut renewed = Vec::new();
    let mut enough = None;
    let mut marks = Marks::default();
    for mut stake in stakes {
        if enough > Some(stake.seq) {
            break;
        }
        let found = match remembered(&stake, &mut marks) {
            Some(found) => found,
            None => {
                if state.is_none() {
                    state = Some(stores.index_state()?);
                }
                let verdict = inquiry.judge(&stake.subject)?;
                // One that is picked is about to be mended, which would spoil it.
                if !verdict.losses.iter().any(&is_enough) {
                    stake.verdict =
                        Some(postcard::to_allocvec(&verdict).map_err(io::Error::other)?);
                    renewed.push(stake);
                }
                verdict.losses
            }
        };
        let picked = found.iter().filter(|loss| is_enough(loss));
        enough = enough.max(picked.map(|loss| loss.seq).max());
        losses.extend(found);
    }
    if let Some(state) = state {
        stores.remember(&renewed, state);
    }
    losses.sort_by(|a, b| (b.seq, &a.path).cmp(&(a.seq, &b.path)));
    Ok(losses)
}

/// What a person has to see to in a project.
#[derive(Default)]
pub struct Pending {
    pub losses: Vec<Loss>,
    pub waiting: Vec<Waiting>,
}

/// Looks at the log only if something may have happened since nothing was pending.
pub fn look(places: &Places, stores: &Stores, project: &Path) -> io::Result<Pending> {
    if !attention::is_asked(places, project) {
        return Ok(Pending::default());
    }
    attention::give(places, project);
    let filter = Filter {
        project: Some(project),
        ..Filter::default()
    };
    let pending = all(stores, Some(project)).and_then(|losses| {
        Ok(Pending {
            losses,
            waiting: stores.waiting(filter)?,
        })
    });
    if !pending
        .as_ref()
        .is_ok_and(|pending| pending.losses.is_empty() && pending.waiting.is_empty())
    {
        attention::ask(places, project);
    }
    pending
}

/// The losses that one entry had a part in, among the items that `is_asked` picks. The flag says that time ran out.
pub fn of_entry(
    stores: &Stores,
    entry: &Entry,
    is_asked: impl Fn(&SavedItem) -> bool,
    deadline: Option<Instant>,
) -> io::Result<(Vec<Loss>, bool)> {
    let subject = |saved: &SavedItem| match saved {
        SavedItem::File(item) => item
            .is_at_stake(&entry.line)
            .then(|| Subject::Path(item.path.0.clone())),
        SavedItem::Git(git, _) => git
            .is_at_stake(&entry.line)
            .then(|| Subject::Entry(entry.line.id.clone())),
        SavedItem::Resource(item) => item
            .is_at_stake(&entry.line)
            .then(|| Subject::Entry(entry.line.id.clone())),
    };
    let mut seen = std::collections::HashSet::new();
    let asked = entry.saved.iter().rev().filter(|saved| is_asked(saved));
    let subjects: Vec<_> = asked
        .filter_map(subject)
        .filter(|subject| seen.insert(subject.clone()))
        .collect();
    if subjects.is_empty() {
        return Ok((Vec::new(), false));
    }
    stores.refresh()?;
    let inquiry = Inquiry::new(stores);
    let mut losses = Vec::new();
    for subject in subjects {
        if deadline.is_some_and(|deadline| Instant::now() > deadline) && !losses.is_empty() {
            return Ok((losses, true));
        }
        if let Subject::Path(path) = &subject
            && inquiry.is_plainly_harmless(entry, path)?
        {
            continue;
        }
        let found = inquiry.judge(&subject)?.losses.into_iter();
        losses.extend(found.filter(|loss| loss.sources.iter().any(|(id, _)| *id == entry.line.id)));
    }
    Ok((losses, false))
}

/// The losses at just this path.
pub fn at(stores: &Stores, path: &Path) -> io::Result<Vec<Loss>> {
    stores.refresh()?;
    Ok(Inquiry::new(stores)
        .judge(&Subject::Path(path.into()))?
        .losses)
}

impl<'a> Inquiry<'a> {
    fn new(stores: &'a Stores) -> Self {
        Self {
            stores,
            entries: RefCell::default(),
            repositories: RefCell::default(),
            premises: RefCell::default(),
        }
    }

    fn judge(&self, subject: &Subject) -> io::Result<Verdict> {
        let losses = match subject {
            Subject::Path(path) => self.losses_at(path),
            Subject::Entry(id) => self
                .losses_in_git(id)
                .and_then(|losses| Ok([losses, self.losses_in_resources(id)?].concat())),
        };
        let premises = self.premises.take();
        Ok(Verdict {
            losses: losses?,
            premises,
        })
    }

    /// Comes before the look itself, so that a change meanwhile spoils the verdict.
    fn rely_on(&self, path: &Path) {
        self.rest_on(Premise::File(path.into()));
    }

    fn rest_on(&self, premise: Premise) {
        let mark = premise.mark();
        self.premises.borrow_mut().push((premise, mark));
    }

    fn entry(&self, id: &str) -> io::Result<Option<Rc<Indexed>>> {
        if let Some(known) = self.entries.borrow().get(id) {
            return Ok(known.clone());
        }
        let indexed = self.stores.read(id)?.map(|entry| {
            let mut items = HashMap::<_, Vec<_>>::new();
            for (at, saved) in entry.saved.iter().enumerate() {
                items
                    .entry(saved.path().to_path_buf())
                    .or_default()
                    .push(at);
            }
            Rc::new(Indexed { entry, items })
        });
        self.entries.borrow_mut().insert(id.into(), indexed.clone());
        Ok(indexed)
    }
}

impl Loss {
    fn new(entry: &Entry, saved: &SavedItem, what: What) -> Self {
        Self {
            line: Culprit {
                id: entry.line.id.clone(),
                at: entry.line.at,
                session: entry.line.session.clone(),
            },
            seq: saved.seq(),
            path: saved.path().into(),
            what,
            sources: vec![(entry.line.id.clone(), saved.key().into())],
            is_as_left: false,
            has_copy: true,
            is_in_doubt: saved.origin() == Origin::Overlapped,
        }
    }
}
