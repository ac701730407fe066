//! Writing one record for each changed file and each line that it is put down to.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::collections::hash_map::Entry::{Occupied, Vacant};
use std::io;
use std::path::{Path, PathBuf};

use reprieve_host::stamp::Stamp;

use super::blobs::{self, Fetched};
use super::moves::Moves;
use super::suspects::{Suspect, Suspects};
use super::{Attribution, Changed, ShareOfGit};
use crate::entry::Entry;
use crate::notes::{Note, OpenLine, writer_tag};
use crate::record::{Item, Line, Origin, Record, StoredPath};
use crate::store::Store;
use crate::version::{self, Harm, MAX_TEXT, Version, Worth};

/// A change, with all that is the same whoever made it.
#[derive(Clone)]
struct Facts<'c> {
    changed: &'c Changed,
    path: PathBuf,
    before: Option<Version>,
    after: Option<Version>,
    harm: Harm,
    /// `HEAD` has what the file held before.
    is_in_head: bool,
    /// It lies in a project inside this one.
    is_anothers: bool,
}

impl Facts<'_> {
    /// Whether it may have destroyed work that one of these lines did not write.
    fn is_alarming(&self, lines: &[Suspect], suspects: &Suspects) -> bool {
        let is_others_work = |note: Note| {
            let mut worths = lines
                .iter()
                .map(|suspect| note.worth(&suspects.open[suspect.at].line));
            note.copied_bytes() > 0 && worths.any(|worth| worth > Worth::Own)
        };
        self.harm >= Harm::Gutted && self.changed.before.is_some_and(is_others_work)
    }

    fn evidence(&self, origin: Origin) -> Item {
        Item {
            origin,
            ..Item::new(&self.path, "", self.after.into())
        }
    }

    fn items(&self, line: &Line, evidence: Item) -> Vec<Item> {
        let is_in_git = self.changed.is_saved || self.is_in_head;
        let worth = match self.changed.before {
            Some(note) if !is_in_git => note.worth(line),
            _ => Worth::Committed,
        };
        let item = |before, after: Option<Version>, origin, harm| Item {
            key: crate::ids::new_id(),
            saved: before,
            left: after.into(),
            harm: Some(harm),
            worth,
            origin,
            ..evidence.clone()
        };
        match self.changed.share_of_git {
            ShareOfGit::Nothing => vec![item(self.before, self.after, evidence.origin, self.harm)],
            ShareOfGit::All => vec![item(self.before, self.after, Origin::Followed, Harm::None)],
            ShareOfGit::UpTo(base) => vec![
                item(self.before, base, Origin::Followed, Harm::None),
                item(base, self.after, evidence.origin, self.harm),
            ],
        }
    }
}

/// What the open lines have kept by themselves, which must not be recorded twice.
#[derive(Default)]
struct AlreadyKept(HashMap<usize, Foreseen>);

/// How much of a change is still to be recorded.
enum Unrecorded {
    Nothing,
    /// It is new, in a folder that the line has deleted and made again.
    Creation,
    All,
}

impl AlreadyKept {
    fn leaves(
        &mut self,
        store: &Store,
        suspect: &Suspect,
        open: &OpenLine,
        facts: &Facts,
    ) -> io::Result<Unrecorded> {
        let kept = match self.0.entry(suspect.at) {
            Occupied(known) => known.into_mut(),
            Vacant(place) => place.insert(Foreseen::of(store, &open.line)?),
        };
        let holds_it = |top: &StoredPath| facts.path.starts_with(&top.0);
        // Nobody looked there before the line began, so the checkpoint's old version may be stale.
        let was_left_to_the_trash = suspect.has_named_it
            && open.trashed.iter().any(holds_it)
            && !open.named.iter().any(holds_it);
        if !was_left_to_the_trash {
            let is_kept = kept.has(&facts.path, facts.before, facts.after);
            return Ok(if is_kept {
                Unrecorded::Nothing
            } else {
                Unrecorded::All
            });
        }
        if facts.after.is_none() {
            return Ok(Unrecorded::Nothing);
        }
        let Some(tree) = kept.trashed_above(&facts.path) else {
            return Ok(Unrecorded::Nothing);
        };
        Ok(match facts.before {
            _ if tree.version_of(&facts.path).is_none() => Unrecorded::Creation,
            Some(before) if before.is_kept() && is_in_tree(tree, &facts.path, &before) => {
                Unrecorded::All
            }
            _ => Unrecorded::Nothing,
        })
    }
}

impl Attribution<'_> {
    pub(super) fn record_files(
        &mut self,
        changed: &[Changed],
        fetched: &Fetched,
        suspects: &Suspects,
    ) -> io::Result<()> {
        let checkpoint = self.checkpoint;
        let attributes = self.cache.state.attributes.clone();
        let version = |note: Note| {
            let mut version = note.version_with(&attributes);
            version.content = version
                .content
                .or_else(|| fetched.get(&version.blob?).copied());
            version
        };
        let moves = Moves::among(changed, suspects.open, &checkpoint.root, &version);
        let in_head = LazyCell::new(|| blobs::in_head(&checkpoint.root, changed));
        let inner_projects = self.inner_projects();
        let mut nobody = checkpoint.nobodys_recorder();
        let mut foreseen = AlreadyKept::default();
        // An undo goes through these backwards: it takes away what is new from the bottom up, and restores from the top down.
        let (new, old): (Vec<_>, Vec<_>) = changed.iter().partition(|it| it.before.is_none());
        for it in old.into_iter().rev().chain(new) {
            let mut facts = self.facts_of(it, &moves, &version);
            let mut lines = suspects.of(&facts.path);
            facts.is_in_head = facts.is_alarming(&lines, suspects)
                && in_head
                    .get(&it.path)
                    .is_some_and(|id| self.was_blob(it, *id));
            facts.is_anothers = inner_projects.iter().any(|root| it.path.starts_with(root));
            for suspect in &mut lines {
                self.put_down_to(suspect, &facts, suspects, &moves, &mut foreseen)?;
            }
            if lines.is_empty() && !facts.is_anothers {
                let mut evidence = facts.evidence(Origin::Seen);
                evidence.since = self.cache.state.looked;
                for item in facts.items(&nobody.line, evidence) {
                    nobody.write(&checkpoint.store, Record::Item(item))?;
                }
            }
            let author = match lines[..] {
                [only] if only.origin != Origin::Overlapped => Some(&suspects.open[only.at].line),
                _ => None,
            };
            self.note_writer(&facts, author, &moves);
        }
        Ok(())
    }

    fn facts_of<'c>(
        &self,
        changed: &'c Changed,
        moves: &Moves,
        version: &impl Fn(Note) -> Version,
    ) -> Facts<'c> {
        let before = changed.before.map(version);
        let after = changed.after.map(version);
        let heir = after.or_else(|| moves.successor(changed).map(version));
        let harm = match before {
            Some(before) if !moves.lives_on(changed, &before) => {
                Harm::of(&before, heir.as_ref(), &self.writer.content)
            }
            _ => Harm::None,
        };
        Facts {
            changed,
            path: self.full(&changed.path),
            before,
            after,
            harm,
            is_in_head: false,
            is_anothers: false,
        }
    }

    /// Records the change in this line's entry. It may turn out to be less surely that line's doing.
    fn put_down_to(
        &mut self,
        suspect: &mut Suspect,
        facts: &Facts,
        suspects: &Suspects,
        moves: &Moves,
        foreseen: &mut AlreadyKept,
    ) -> io::Result<()> {
        let store = &self.checkpoint.store;
        let open = &suspects.open[suspect.at];
        let is_stranger = moves.is_brought_in_unnamed(facts.changed, open);
        if is_stranger && !suspects.has_moved_within(suspect.at, &facts.path)
            || facts.is_anothers && !suspect.has_named_it
        {
            suspect.origin = Origin::Overlapped;
        }
        let facts = match foreseen.leaves(store, suspect, open, facts)? {
            Unrecorded::Nothing => return Ok(()),
            Unrecorded::Creation => &Facts {
                before: None,
                harm: Harm::None,
                ..facts.clone()
            },
            Unrecorded::All => facts,
        };
        let mut evidence = facts.evidence(suspect.origin);
        evidence.is_named = suspect.has_named_it;
        evidence.is_brought_in = is_stranger
            || moves
                .former_writer(facts.changed)
                .is_some_and(|writer| writer != (writer_tag(&open.line), true));
        for item in facts.items(&open.line, evidence) {
            self.recorders[suspect.at].write(store, Record::Item(item))?;
        }
        Ok(())
    }

    fn note_writer(&mut self, facts: &Facts, author: Option<&Line>, moves: &Moves) {
        let it = facts.changed;
        let Some(after) = it
            .after
            .filter(|after| !after.is_committed() && Some(*after) != it.before)
        else {
            return;
        };
        let is_own = author.is_some_and(|line| {
            it.before.is_none_or(|before| {
                before.worth(line) <= Worth::Own
                    || facts.harm >= Harm::Gutted && before.stamp.size <= MAX_TEXT
            })
        });
        let (writer, is_own) = moves
            .former_writer(it)
            .unwrap_or((author.map_or(0, writer_tag), is_own));
        self.cache
            .set(&it.path, Some(after.written_by(writer, is_own)));
    }
}

/// The first thing that a line's own calls kept of each path.
struct Foreseen(HashMap<PathBuf, Item>);

impl Foreseen {
    fn of(store: &Store, line: &Line) -> io::Result<Self> {
        let entry = Entry::read(std::slice::from_ref(store), &[], &line.id)?.unwrap_or_default();
        let kept = entry
            .items()
            .rev()
            .filter(|item| item.origin == Origin::Kept);
        Ok(Self(
            kept.map(|item| (item.path.0.clone(), item.clone()))
                .collect(),
        ))
    }

    fn trashed_above(&self, path: &Path) -> Option<&Item> {
        let mut above = path.ancestors().skip(1);
        above.find_map(|above| self.0.get(above).filter(|item| item.trashed))
    }

    /// Whether a record of this change would only repeat one of those.
    fn has(&self, path: &Path, before: Option<Version>, after: Option<Version>) -> bool {
        let item = path
            .ancestors()
            .find_map(|above| self.0.get(above).filter(|item| item.concerns(path)));
        let (Some(before), Some(item)) = (before, item) else {
            return false;
        };
        if let Some(saved) = item.saved {
            return saved.holds_same(&before) && saved.mode == before.mode || !before.is_kept();
        }
        (after.is_none() || item.path.0 == path) && is_in_tree(item, path, &before)
    }
}

/// Whether the tree that `item` kept has this version of `path`.
fn is_in_tree(item: &Item, path: &Path, version: &Version) -> bool {
    let is_same = |kept: Stamp| {
        version.is_folder() && version::is_folder(kept.mode)
            || (kept.size, kept.modified) == (version.size, version.modified)
    };
    item.version_of(path)
        .is_some_and(|kept| Stamp::of(&kept).is_ok_and(|kept| kept.is_some_and(is_same)))
}
