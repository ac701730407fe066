//! The changes to one path, in their order and each with its author.

use std::cell::OnceCell;
use std::collections::HashSet;
use std::io;
use std::path::Path;
use std::rc::Rc;

use super::text::Author;
use super::{Indexed, Inquiry, Loss, What};
use crate::entry::{Entry, SavedItem};
use crate::record::{Item, NOBODY, Observed, Origin};
use crate::thing::Thing;
use crate::version::{Harm, Reading, Version};

/// One change to the path in hand, or to a tree above it.
pub(super) struct Change {
    indexed: Rc<Indexed>,
    at: usize,
    pub item: Item,
    /// Another session's command was running by then, and went on to delete the file. So this was not its own work.
    is_swept_away: bool,
    /// Finding it in a trash takes several reads.
    before: OnceCell<Option<Thing>>,
}

impl Change {
    pub fn entry(&self) -> &Entry {
        &self.indexed.entry
    }

    pub fn author(&self) -> Author {
        if !self.entry().line.is_an_agents() {
            Author::Other
        } else if self.item.origin == Origin::Overlapped
            || self.item.is_brought_in
            || self.is_swept_away
        {
            Author::Perhaps
        } else {
            Author::Agent
        }
    }

    /// It destroyed something that is still wanted, and whose copy nobody has deleted.
    pub fn is_open(&self) -> bool {
        let item = &self.item;
        let was_never_kept = item.saved.is_some_and(|saved| !saved.is_kept());
        item.is_at_stake(&self.entry().line)
            && !self.entry().is_settled(&item.key, &item.path.0)
            && !item.is_expired
            && (self.has_copy() || was_never_kept)
    }

    /// What was at the item's own path. `None` if that can no longer be had.
    pub fn before(&self) -> Option<&Thing> {
        let before = self.before.get_or_init(|| Thing::before(&self.item));
        before.as_ref()
    }

    fn has_copy(&self) -> bool {
        !self.item.is_expired && self.before().is_some_and(|thing| !thing.is_absent())
    }

    pub fn loss(&self, what: What) -> Loss {
        Loss {
            has_copy: self.has_copy(),
            ..Loss::new(self.entry(), &self.entry().saved[self.at], what)
        }
    }

    /// Empty if there was no file, and `None` if it was no text.
    pub fn text_before(&self, path: &Path) -> Option<Vec<u8>> {
        let before = if self.item.path.0 == path {
            self.before()?
        } else {
            &Thing::before_at(&self.item, path)?
        };
        match before {
            Thing::Absent => Some(Vec::new()),
            thing => thing.text(),
        }
    }

    pub fn left(&self) -> Option<Version> {
        match self.item.left {
            Observed::Version(left) => Some(left),
            _ => None,
        }
    }

    /// It is no deletion, and nothing that the line itself spelled out.
    pub fn is_left_to_a_program(&self) -> bool {
        self.item.left != Observed::Nothing && self.item.origin != Origin::Kept
    }

    pub fn is_to_a_database(&self) -> bool {
        let saved = self.item.saved;
        saved.is_some_and(|saved| saved.reading == Reading::Image)
    }

    /// For a file that is no text.
    pub fn destroys_content(&self) -> bool {
        self.item.harm() >= Harm::Gutted
            || !self.is_to_a_database() && (self.item.is_replacement || self.is_a_rewrite())
    }

    /// Whether it was seen to write most of the file anew.
    fn is_a_rewrite(&self) -> bool {
        let Some((before, after)) = self.item.saved.zip(self.left()) else {
            return false;
        };
        let shares_little = || {
            let parts =
                |version: Version| self.item.content.parts(version.content?, version.size).ok();
            let Some((old, new)) = parts(before).zip(parts(after)) else {
                return false;
            };
            let new: HashSet<_> = new.into_iter().collect();
            let is_text = self
                .item
                .content
                .start_of(old[0])
                .is_ok_and(|start| crate::version::is_text(&start));
            !is_text && old.iter().filter(|part| new.contains(part)).count() * 2 < old.len()
        };
        before.reading != Reading::Image
            && (self.item.harm() == Harm::Gutted
                || self.item.harm() == Harm::Edited && shares_little())
    }
}

impl Inquiry<'_> {
    /// Oldest first. A change that several lines may have made is there once, as the one that surely did.
    pub(super) fn changes_to(&self, path: &Path) -> io::Result<Vec<Change>> {
        self.changes_among(&self.stores.ids_around(path, false)?, path)
    }

    pub(super) fn changes_among(&self, ids: &[String], path: &Path) -> io::Result<Vec<Change>> {
        let mut changes = Vec::new();
        for id in ids {
            let Some(indexed) = self.entry(id)? else {
                continue;
            };
            for at in path
                .ancestors()
                .filter_map(|above| indexed.items.get(above))
                .flatten()
            {
                if let SavedItem::File(item) = &indexed.entry.saved[*at]
                    && (item.path.0 == path || item.kept.is_some())
                {
                    changes.push(Change {
                        indexed: indexed.clone(),
                        at: *at,
                        item: item.clone(),
                        is_swept_away: false,
                        before: OnceCell::new(),
                    });
                }
            }
        }
        let mut changes = without_repeats(in_order(changes, path));
        mark_what_was_swept_away(&mut changes);
        Ok(changes)
    }
}

/// A running program keeps rewriting it, whether or not an agent is at work.
pub(super) fn is_state_of_a_program(changes: &[Change]) -> bool {
    let rewrites = |is_between: bool| {
        let seen = changes
            .iter()
            .rev()
            .filter(|change| change.item.origin != Origin::Kept && !change.item.is_named);
        let alike = seen.filter(|change| (change.entry().line.client == NOBODY) == is_between);
        alike.take(8).filter(|change| change.is_a_rewrite()).count()
    };
    rewrites(true) >= 2 && rewrites(false) >= 2
}

fn in_order(changes: Vec<Change>, path: &Path) -> Vec<Change> {
    // What a checkpoint saw of a line spans all that its calls kept.
    let start = |change: &Change| {
        let same_line = changes
            .iter()
            .filter(|other| Rc::ptr_eq(&other.indexed, &change.indexed));
        let kept = same_line.filter(|other| other.item.origin == Origin::Kept);
        kept.map(|other| other.item.seq)
            .fold(change.item.seq, u64::min)
    };
    let is_mixed = |change: &Change| {
        change.item.origin != Origin::Kept
            && change
                .indexed
                .items
                .get(path)
                .is_some_and(|all| all.len() > 1)
    };
    let order: Vec<_> = changes
        .iter()
        .map(|it| (if is_mixed(it) { start(it) } else { it.item.seq }, it.at))
        .collect();
    let mut ordered: Vec<_> = order.into_iter().zip(changes).collect();
    ordered.sort_by_key(|(order, _)| *order);
    ordered.into_iter().map(|(_, change)| change).collect()
}

fn without_repeats(ordered: Vec<Change>) -> Vec<Change> {
    let mut changes: Vec<Change> = Vec::new();
    for change in ordered {
        // A checkpoint that was not open for a line finds its change later, and takes it for nobody's.
        let is_echo = |last: &Change| last.item.left == change.item.left;
        if change.entry().line.client == NOBODY && changes.last().is_some_and(is_echo) {
            continue;
        }
        let is_same = |last: &Change| {
            (last.author() == Author::Perhaps || change.author() == Author::Perhaps)
                && last.item.left == change.item.left
                && last.item.existed() == change.item.existed()
        };
        match changes.last_mut().filter(|last| is_same(last)) {
            Some(last)
                if last.is_open() && (change.author() == Author::Agent || !change.is_open()) =>
            {
                *last = change
            }
            Some(_) => {}
            None => changes.push(change),
        }
    }
    changes
}

fn mark_what_was_swept_away(changes: &mut [Change]) {
    for at in 1..changes.len() {
        let (earlier, later) = changes.split_at_mut(at);
        let deletion = &later[0];
        if deletion.item.left != Observed::Nothing || deletion.author() != Author::Agent {
            continue;
        }
        let line = &deletion.entry().line;
        for change in earlier
            .iter_mut()
            .rev()
            .take_while(|it| it.item.at > line.at && it.item.left != Observed::Nothing)
        {
            change.is_swept_away |= change.entry().line.session != line.session;
        }
    }
}
