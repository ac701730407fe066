//! What is missing at one path.

use std::io;
use std::path::{Path, PathBuf};

use reprieve_core::rules::watched::is_log;
use reprieve_host::files;

use super::changes::{Change, is_state_of_a_program};
use super::text::{self, Author, Ledger, Manner, Step};
use super::{Inquiry, Loss, What};
use crate::content::Hash;
use crate::database;
use crate::entry::Entry;
use crate::record::{Observed, Origin};
use crate::thing::Thing;
use crate::version::{Harm, MAX_TEXT, Version, Worth};

/// A larger file is not read to see whether it has a twin.
const MAX_COMPARED: u64 = 64 << 20;
/// So many entries of a long history are read first, to see whether a line needs judging at all.
const LATEST_ENTRIES: usize = 24;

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
    /// Whether the end of a long history shows by itself that `entry` lost nothing here.
    /// So a line costs no more at the end of a night, even if each line changes the same file.
    pub(super) fn is_plainly_harmless(&self, entry: &Entry, path: &Path) -> io::Result<bool> {
        let ids = self.stores.ids_around(path, false)?;
        if ids.len() <= LATEST_ENTRIES || !ids[..LATEST_ENTRIES].contains(&entry.line.id) {
            return Ok(false);
        }
        let changes = self.changes_among(&ids[..LATEST_ENTRIES], path)?;
        let is_own = |change: &Change| change.entry().line.id == entry.line.id;
        let is_routine = is_log(path) || is_state_of_a_program(&changes);
        let mut has_text = false;
        for change in changes.iter().filter(|change| is_own(change)) {
            if is_routine && change.is_left_to_a_program() {
                continue;
            }
            if change.text_before(path).is_some() {
                has_text = true;
            } else if change.destroys_content() {
                return Ok(false);
            }
        }
        if !has_text {
            return Ok(true);
        }
        // Without the earlier history more rows count as a person's, so this errs towards a full look.
        let today = Thing::at(path)?.bytes(16 * MAX_TEXT)?.unwrap_or_default();
        let (ledger, followed) = follow(path, &changes, &today);
        Ok(!ledger.droppers().any(|step| is_own(followed[step].0)))
    }

    pub(super) fn losses_at(&self, path: &Path) -> io::Result<Vec<Loss>> {
        if is_gits_own(path) {
            return Ok(Vec::new());
        }
        self.rely_on(path);
        self.losses_in(&self.changes_to(path)?, path)
    }

    /// The loss that the latest change makes by itself, where it deleted a file that no agent has ever written.
    /// All of that file was a person's, so its history, which may be long, could only add older losses.
    pub(super) fn plain_deletion(&self, path: &Path) -> io::Result<Vec<Loss>> {
        if is_gits_own(path) {
            return Ok(Vec::new());
        }
        let latest = self.stores.latest_where_no_agent_wrote(path)?;
        let changes = self.changes_among(latest.as_slice(), path)?;
        match &changes[..] {
            [only] if only.item.origin == Origin::Kept && only.item.left == Observed::Nothing => {
                self.losses_in(&changes, path)
            }
            _ => Ok(Vec::new()),
        }
    }

    fn losses_in(&self, changes: &[Change], path: &Path) -> io::Result<Vec<Loss>> {
        let is_own = |change: &Change| change.item.path.0 == path && change.is_open();
        if !changes.iter().any(is_own) {
            return Ok(Vec::new());
        }
        let is_routine = is_log(path) || is_state_of_a_program(changes);
        let mut losses = Vec::new();
        let mut has_text = false;
        for (at, change) in changes
            .iter()
            .enumerate()
            .rev()
            .filter(|(_, change)| is_own(change))
        {
            let item = &change.item;
            if let Some(Thing::OnDisk(kept, _)) = change.before() {
                self.rely_on(kept);
            }
            let what = match change.before() {
                _ if is_routine && change.is_left_to_a_program() => None,
                None => (item.harm() >= Harm::Gutted).then_some(What::File),
                Some(Thing::OnDisk(kept, _)) if files::is_folder(kept) => {
                    self.of_tree(change, kept)?
                }
                // Rows are followed through all the changes at once.
                Some(before) if !has_text && before.text().is_some() => {
                    has_text = true;
                    losses.extend(self.of_text(path, changes)?);
                    None
                }
                Some(_) if has_text => None,
                // Of several whole versions, the latest is the one that is missed.
                Some(_) if !losses.is_empty() => None,
                Some(before) if is_by_agents(&changes[..at], before) => None,
                Some(before) => self.of_content(change, before)?,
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
        let mut old = Vec::new();
        for (change, _) in finding.steps.iter().map(|step| &followed[*step]) {
            old = change.text_before(path).unwrap_or_default();
            let is_in_git = committed
                .as_ref()
                .is_some_and(|committed| committed.has(path, &old));
            if is_in_git || self.has_twin(path, &old)? {
                on_disk.extend([b"\n", &old[..]].concat());
            }
        }
        let latest = followed[finding.steps[finding.steps.len() - 1]].0;
        self.add_moved_rows(path, latest, &old, &mut on_disk)?;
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
        if change.is_to_a_database() && item.harm() == Harm::Gutted && !now.is_absent() {
            self.rely_on(&database::parts(path)[1]);
            return Ok(lost_rows(before, Thing::after(item).as_ref(), &now).map(What::Rows));
        }
        if !change.destroys_content()
            || before.holds_same(&now)
            || self.is_elsewhere(path, before, item.at)?
        {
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
