//! What is missing at one path.

use std::collections::HashSet;
use std::io;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use reprieve_core::rules::watched::is_log;
use reprieve_host::files;

use super::text::{self, Author, Ledger, Manner, Step};
use super::{Indexed, Inquiry, Loss, What};
use crate::content::Hash;
use crate::database;
use crate::entry::{Entry, SavedItem};
use crate::record::{Item, NOBODY, Observed, Origin};
use crate::thing::Thing;
use crate::version::{Harm, MAX_TEXT, Reading, Version, Worth};

/// A larger file is not read to see whether it has a twin.
const MAX_COMPARED: u64 = 64 << 20;

/// One change to the path in hand, or to a tree above it.
struct Change {
    indexed: Rc<Indexed>,
    at: usize,
    item: Item,
    /// Another session's command was running by then, and went on to delete the file. So this was not its own work.
    is_swept_away: bool,
}

impl Change {
    fn entry(&self) -> &Entry {
        &self.indexed.entry
    }

    fn author(&self) -> Author {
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
    fn is_open(&self) -> bool {
        let item = &self.item;
        let was_never_kept = item.saved.is_some_and(|saved| !saved.is_kept());
        item.is_at_stake(&self.entry().line)
            && !self.entry().is_settled(&item.key, &item.path.0)
            && !item.is_expired
            && (item.is_available() || was_never_kept)
    }

    fn loss(&self, what: What) -> Loss {
        Loss {
            has_copy: self.item.is_available(),
            ..Loss::new(self.entry(), &self.entry().saved[self.at], what)
        }
    }

    /// Empty if there was no file, and `None` if it was no text.
    fn text_before(&self, path: &Path) -> Option<Vec<u8>> {
        match Thing::before_at(&self.item, path)? {
            Thing::Absent => Some(Vec::new()),
            thing => thing.text(),
        }
    }

    fn left(&self) -> Option<Version> {
        match self.item.left {
            Observed::Version(left) => Some(left),
            _ => None,
        }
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

/// Git's own files are of no use one by one. A few are written by people.
fn is_gits_own(path: &Path) -> bool {
    let Some(top) = path
        .ancestors()
        .skip(1)
        .find(|above| above.ends_with(".git"))
    else {
        return false;
    };
    let is_a_persons = ["config", "info/exclude", "hooks"]
        .iter()
        .any(|name| path.starts_with(top.join(name)));
    path != top.join("objects") && !(is_a_persons && files::exists(&top.join("HEAD")))
}

/// A running program keeps rewriting it, whether or not an agent is at work.
fn is_state_of_a_program(changes: &[Change]) -> bool {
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

/// Follows a text through its changes. Gives each step of the ledger, with the hash of what it left.
fn follow<'c>(
    path: &Path,
    changes: &'c [Change],
    today: &[u8],
) -> (Ledger, Vec<(&'c Change, blake3::Hash)>) {
    let mut ledger = Ledger::default();
    let mut followed = Vec::new();
    for (at, change) in changes.iter().enumerate() {
        let Some(old) = change.text_before(path) else {
            continue;
        };
        // Where nobody saw what it left, what was found next stands in.
        let new = match Thing::after(&change.item) {
            Some(after) => after.text().unwrap_or_default(),
            None => changes
                .get(at + 1)
                .and_then(|next| next.text_before(path))
                .unwrap_or_else(|| today.to_vec()),
        };
        let item = &change.item;
        let is_counted = item.path.0 == path && !item.is_expired && item.harm() != Harm::None;
        ledger.add(&Step {
            before: &old,
            after: &new,
            author: change.author(),
            held_others_work: item.worth >= Worth::Reworked && !item.fresh,
            is_excused: !is_counted || change.entry().is_settled(&item.key, path),
        });
        followed.push((change, blake3::hash(&new)));
    }
    (ledger, followed)
}

impl Inquiry<'_> {
    /// Oldest first. A change that several lines may have made is there once, as the one that surely did.
    fn changes_to(&self, path: &Path) -> io::Result<Vec<Change>> {
        let mut changes = Vec::new();
        for id in self.stores.ids_around(path, false)? {
            let Some(indexed) = self.entry(&id)? else {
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
                    });
                }
            }
        }
        let mut changes = without_repeats(in_order(changes, path));
        mark_what_was_swept_away(&mut changes);
        Ok(changes)
    }

    pub(super) fn losses_at(&self, path: &Path) -> io::Result<Vec<Loss>> {
        if is_gits_own(path) {
            return Ok(Vec::new());
        }
        self.rely_on(path);
        let changes = self.changes_to(path)?;
        let is_own = |change: &Change| change.item.path.0 == path && change.is_open();
        if !changes.iter().any(is_own) {
            return Ok(Vec::new());
        }
        let is_routine = is_log(path) || is_state_of_a_program(&changes);
        let mut losses = Vec::new();
        let mut has_text = false;
        for (at, change) in changes
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, change)| is_own(change))
        {
            let item = &change.item;
            if let Some(kept) = item.location() {
                self.rely_on(kept);
            }
            let is_deletion = item.left == Observed::Nothing;
            let what = match Thing::before(item) {
                _ if is_routine && !is_deletion && item.origin != Origin::Kept => None,
                None => (item.harm() >= Harm::Gutted).then_some(What::File),
                Some(Thing::OnDisk(kept, _)) if files::is_folder(&kept) => {
                    self.of_tree(change, &kept)?
                }
                // Rows are followed through all the changes at once.
                Some(before) if !has_text && before.text().is_some() => {
                    has_text = true;
                    losses.extend(self.of_text(path, &changes)?);
                    None
                }
                Some(_) if has_text => None,
                // Of several whole versions, the latest is the one that is missed.
                Some(_) if !losses.is_empty() => None,
                Some(before) if is_by_agents(&changes[..at], &before) => None,
                Some(before) => self.of_content(change, &before)?,
            };
            losses.extend(what.map(|what| change.loss(what)));
        }
        Ok(losses)
    }

    /// Whether `entry` wrote the file, as by popping a stash, and what became of it later is accounted for already.
    pub(super) fn is_lost_as_a_file(&self, entry: &Entry, path: &Path) -> io::Result<bool> {
        let mut own = entry.items().filter(|item| item.path.0 == path);
        let Some(written) = own.find(|item| item.left != Observed::Nothing) else {
            return Ok(false);
        };
        let is_settled = |change: &Change| {
            change.item.seq > entry.last_seq && change.entry().is_settled(&change.item.key, path)
        };
        Ok(self
            .losses_at(path)?
            .iter()
            .any(|loss| loss.seq > written.seq && loss.line.id != entry.line.id)
            || self.changes_to(path)?.iter().any(is_settled))
    }

    fn of_text(&self, path: &Path, changes: &[Change]) -> io::Result<Option<Loss>> {
        let now = Thing::at(path)?;
        let today = now.bytes(16 * MAX_TEXT)?.unwrap_or_default();
        let before = |change: &Change| change.text_before(path);
        let (ledger, followed) = follow(path, changes, &today);
        if !ledger.lacks_any(&text::rows(&today)) {
            return Ok(None);
        }

        let committed = self.committed(path, changes[0].item.at);
        let in_git = committed
            .as_ref()
            .map_or(Ok(Vec::new()), |committed| committed.texts(path))?;
        let committed_rows = in_git.iter().flat_map(|text| text::rows(text)).collect();
        let manner = |step: usize| {
            let (change, left) = &followed[step];
            if change.item.left == Observed::Nothing
                || in_git.iter().any(|text| blake3::hash(text) == *left)
            {
                Manner::Discard
            } else if change.item.is_replacement {
                Manner::Replacement
            } else {
                Manner::Edit
            }
        };
        let Some(finding) = ledger.judge(&committed_rows, &today, manner) else {
            return Ok(None);
        };
        let mut on_disk = today.clone();
        for (change, _) in finding.steps.iter().map(|step| &followed[*step]) {
            let old = before(change).unwrap_or_default();
            let is_in_git = committed
                .as_ref()
                .is_some_and(|committed| committed.has(path, &old));
            if is_in_git || self.has_twin(path, &old)? {
                on_disk.extend([b"\n", &old[..]].concat());
            }
        }
        let latest = followed[finding.steps[finding.steps.len() - 1]].0;
        self.add_moved_rows(
            path,
            latest,
            &before(latest).unwrap_or_default(),
            &mut on_disk,
        )?;
        let Some(finding) = ledger.judge(&committed_rows, &on_disk, manner) else {
            return Ok(None);
        };

        let droppers: Vec<_> = finding.steps.iter().map(|step| followed[*step].0).collect();
        let since = followed.iter().skip(finding.steps[0]);
        let what = if now.is_absent() {
            What::File
        } else {
            What::Lines(finding.rows)
        };
        Ok(droppers.last().map(|last| Loss {
            sources: droppers
                .iter()
                .map(|it| (it.entry().line.id.clone(), it.item.key.clone()))
                .collect(),
            is_as_left: since
                .clone()
                .all(|(change, _)| change.author() == Author::Agent)
                && followed
                    .last()
                    .is_some_and(|(_, left)| *left == blake3::hash(&today)),
            ..last.loss(what)
        }))
    }

    /// Adds the files that the same session wrote at about that time, and that have taken over much of `old`.
    fn add_moved_rows(
        &self,
        path: &Path,
        change: &Change,
        old: &[u8],
        on_disk: &mut Vec<u8>,
    ) -> io::Result<()> {
        // A few rows in common are chance.
        const ENOUGH_ROWS: usize = 3;
        let present = text::rows(on_disk);
        let mut sought = text::rows(old);
        sought.retain(|row| !present.contains(row));
        for other in self.stores.paths_changed_near(change.entry())? {
            if let Some(text) = Thing::at(&other)?.text()
                && other != path
            {
                let shared = text::rows(&text).intersection(&sought).count();
                if shared * 2 > sought.len() || shared >= ENOUGH_ROWS {
                    self.rely_on(&other);
                    on_disk.extend([b"\n", &text[..]].concat());
                }
            }
        }
        Ok(())
    }

    /// Whether some change has left these very bytes under another name, where they still are.
    fn has_twin(&self, path: &Path, bytes: &[u8]) -> io::Result<bool> {
        let hash = Hash::of_stream(bytes)?;
        let others = self.stores.paths_left_with(hash)?;
        let is_twin = |other: &&PathBuf| {
            self.rely_on(other);
            Version::at(other, Hash::of_stream)
                .is_ok_and(|now| now.is_some_and(|now| now.content == Some(hash)))
        };
        Ok(others
            .iter()
            .filter(|other| *other != path)
            .any(|other| is_twin(&other)))
    }

    fn is_elsewhere(&self, path: &Path, thing: &Thing, time: u64) -> io::Result<bool> {
        // What cannot be read cannot be found.
        let Ok(Some(bytes)) = thing.bytes(MAX_COMPARED) else {
            return Ok(false);
        };
        Ok(bytes.is_empty()
            || self.has_twin(path, &bytes)?
            || self
                .committed(path, time)
                .is_some_and(|git| git.has(path, &bytes)))
    }

    fn of_content(&self, change: &Change, before: &Thing) -> io::Result<Option<What>> {
        let item = &change.item;
        let path = &item.path.0;
        let now = Thing::at(path)?;
        let is_database = item
            .saved
            .is_some_and(|saved| saved.reading == Reading::Image);
        if is_database && item.harm() == Harm::Gutted && !now.is_absent() {
            self.rely_on(&database::parts(path)[1]);
            return Ok(lost_rows(before, Thing::after(item).as_ref(), &now).map(What::Rows));
        }
        let is_destroyed = item.harm() >= Harm::Gutted
            || !is_database && (item.is_replacement || change.is_a_rewrite());
        if !is_destroyed || before.holds_same(&now) || self.is_elsewhere(path, before, item.at)? {
            return Ok(None);
        }
        Ok(Some(if now.is_absent() {
            What::File
        } else {
            What::Content
        }))
    }

    fn of_tree(&self, change: &Change, kept: &Path) -> io::Result<Option<What>> {
        let top = &change.item.path.0;
        let is_history = top.ends_with(".git/objects") || top.ends_with(".git");
        for entry in files::walk(kept) {
            let Ok((file, metadata)) = entry else {
                return Ok(Some(What::Folder));
            };
            let path = files::below(top, file.strip_prefix(kept).unwrap_or(&file));
            if metadata.is_dir() || change.entry().is_settled("", &path) {
                continue;
            }
            self.rely_on(&path);
            let before = Thing::OnDisk(file, false);
            if before.holds_same(&Thing::at(&path)?) {
                continue;
            }
            if is_history {
                return Ok(Some(What::History));
            }
            let mut earlier = self.changes_to(&path)?;
            earlier.retain(|other| other.item.seq < change.item.seq && other.item.path.0 == path);
            if !is_by_agents(&earlier, &before)
                && !self.is_elsewhere(&path, &before, change.item.at)?
            {
                return Ok(Some(What::Folder));
            }
        }
        Ok(None)
    }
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

/// Whether agents made this version from nothing, with nobody else's hand in between.
fn is_by_agents(earlier: &[Change], version: &Thing) -> bool {
    let Some(made) = earlier.iter().rposition(|change| !change.item.existed()) else {
        return false;
    };
    let own = &earlier[made..];
    let is_unbroken = own.windows(2).all(|pair| {
        pair[0]
            .left()
            .zip(pair[1].item.saved)
            .is_some_and(|(left, found)| left.holds_same(&found))
    });
    is_unbroken
        && own.iter().all(|change| change.author() == Author::Agent)
        && own
            .last()
            .and_then(Change::left)
            .is_some_and(|left| version.is(&left))
}

/// The tables that a change dropped or mostly emptied, and that have not filled again, with how many rows each lost.
fn lost_rows(before: &Thing, after: Option<&Thing>, now: &Thing) -> Option<Vec<(String, u64)>> {
    let tables = |thing: &Thing| database::tables(&thing.bytes(database::MAX_IMAGE).ok()??).ok();
    let old = tables(before)?;
    let present = tables(now).unwrap_or_default();
    let left = after.and_then(tables).unwrap_or_else(|| present.clone());
    // A migration often builds a table anew under another name.
    let is_renamed = |rows: u64| {
        left.iter()
            .any(|(name, count)| !old.contains_key(name) && *count == rows)
    };
    let mut lost = Vec::new();
    for (name, rows) in &old {
        let remaining = left.get(name).max(present.get(name)).copied().unwrap_or(0);
        if remaining * 2 < *rows && !is_renamed(*rows) {
            lost.push((name.clone(), rows - remaining));
        }
    }
    (!lost.is_empty()).then_some(lost)
}
