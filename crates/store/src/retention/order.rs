//! The order in which copies go. There is no I/O here.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::path::Path;

use crate::entry::{Entry, SavedItem};
use crate::record::NOBODY;
use crate::version::{Harm, Worth};

/// Of a file that keeps changing, so many of the latest versions keep their rank, and so does the first.
const LATEST_VERSIONS: usize = 2;

/// From first to go to last. From `Edited` on, a copy may be a person's only one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Rank {
    /// A script made and deleted it, or it is probably a tool's output.
    Temporary,
    /// Git has it, it is back, or the change lost nothing.
    Replaceable,
    /// One of many versions between the first and the latest.
    Intermediate,
    Own,
    Edited,
    Missing,
}

/// One change's copy.
pub struct Candidate<'e> {
    pub entry: &'e Entry,
    pub saved: &'e SavedItem,
    pub rank: Rank,
    /// The room that it takes outside the content store, and its length in all.
    pub whole_bytes: u64,
    pub bytes: u64,
}

pub fn rank(entry: &Entry, saved: &SavedItem, is_missing: bool) -> Rank {
    if is_missing {
        return Rank::Missing;
    }
    if entry.restored.contains(saved.key()) {
        return Rank::Replaceable;
    }
    let item = match saved {
        SavedItem::Git(git, _) if git.tips.is_empty() && git.staged.is_empty() => {
            return Rank::Replaceable;
        }
        SavedItem::Resource(item) if item.is_own || entry.line.client == NOBODY => {
            return Rank::Own;
        }
        SavedItem::Git(..) | SavedItem::Resource(_) => return Rank::Edited,
        SavedItem::File(item) => item,
    };
    match (item.worth, item.harm()) {
        (Worth::Disposable, _) => Rank::Temporary,
        _ if item.fresh => Rank::Temporary,
        _ if !item.existed() => Rank::Replaceable,
        (Worth::Committed, _) | (_, Harm::None) => Rank::Replaceable,
        // A person's own edit of their file.
        (_, Harm::Edited) if entry.line.client == NOBODY => Rank::Replaceable,
        (Worth::Own, _) | (Worth::Reworked, Harm::Edited) => Rank::Own,
        _ => Rank::Edited,
    }
}

/// Lowers the rank of the versions in the middle of each path's history.
pub fn thin(candidates: &mut [Candidate]) {
    let mut by_path = HashMap::<_, Vec<usize>>::new();
    for (at, candidate) in candidates.iter().enumerate() {
        let saved = candidate.saved;
        let resource = match saved {
            SavedItem::File(item) if item.saved.is_some() && item.harm() != Harm::Gone => None,
            SavedItem::Resource(item) => Some(item.resource.kind().name()),
            _ => continue,
        };
        by_path
            .entry((saved.path(), resource))
            .or_default()
            .push(at);
    }
    for mut versions in by_path.into_values() {
        versions.sort_by_key(|at| candidates[*at].saved.seq());
        let middle = versions.get(1..versions.len().saturating_sub(LATEST_VERSIONS));
        for at in middle.into_iter().flatten() {
            if candidates[*at].rank != Rank::Missing {
                candidates[*at].rank = candidates[*at].rank.min(Rank::Intermediate);
            }
        }
    }
}

/// Those that are worth least come first. But each project keeps an equal share of `limit`, so all that is worth little
/// in a project above its share goes before anything of the others.
pub fn sort(candidates: &mut [Candidate], limit: u64) {
    let mut used = HashMap::<&Path, u64>::new();
    for candidate in candidates.iter() {
        let entry = candidate.entry;
        *used.entry(entry.family()).or_default() += candidate.bytes;
    }
    let share = limit / used.len().max(1) as u64;
    candidates.sort_by_cached_key(|it| {
        let is_within_share = it.rank > Rank::Temporary && used[it.entry.family()] <= share;
        // Neighbouring versions share their content, so those of about one size go oldest first.
        (
            it.rank >= Rank::Edited,
            is_within_share,
            it.rank,
            Reverse(it.bytes.max(1).ilog2()),
            it.saved.seq(),
        )
    });
}
