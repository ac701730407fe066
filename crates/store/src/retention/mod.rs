//! Bounding the stores by age and by size.
//!
//! Invariants:
//!
//! - Copies go one change at a time, so a large junk file takes nothing of a person's along.
//! - The record of an expiry comes before the deletion, and covers only what the entry held by then.
//! - What an open line has kept, and what is pinned, never expires.
//! - A person's work has 72 hours. A loss has them from when a person was shown it, and no age ends it before that.

mod calendar;
mod collect;
mod order;
mod periods;
mod tidy;

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io;
use std::path::Path;

use reprieve_core::config::Retention;
use reprieve_core::places::Places;
use reprieve_core::report::text::size;
use reprieve_core::words::plural;
use reprieve_host::debug_log::OrLog;
use reprieve_host::{clock, files};

use self::collect::Collection;
use self::order::{Candidate, Rank};
use self::periods::LOG_AFTERLIFE;
pub use self::periods::{GRACE, LONGEST_LINE};
use crate::entry::{Entry, SavedItem};
use crate::log::Stores;
use crate::record::{Decider, Decision, Line, Origin, Record};
use crate::store::Store;
use crate::version::Version;
use crate::{missing, trash, usage};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Occasion {
    /// A person has asked for it, and so vouches for the clock.
    Asked,
    Background,
    /// Room is needed for so many bytes. Nothing expires by age.
    Room(u64),
}

#[derive(Debug, Default)]
pub struct Swept {
    /// How many entries have lost a copy.
    pub expired: usize,
    pub freed: u64,
    pub remaining: u64,
}

/// Deletes the copies of these changes of one entry.
pub fn expire(entry: &Entry, doomed: &[&SavedItem], stores: &Stores, why: &str) -> io::Result<()> {
    let id = &entry.line.id;
    let keys: Vec<_> = doomed
        .iter()
        .filter(|saved| !saved.is_expired())
        .map(|saved| saved.key().to_owned())
        .collect();
    let is_marked = keys.is_empty();
    let record = Record::Dropped {
        keys,
        at: clock::now(),
        why: why.into(),
    };
    let _alone = stores.lock(id);
    // On a full disk the room for the record has to be made first.
    let is_marked = is_marked || stores.amend(id, &record).is_ok();
    for saved in doomed {
        if let Some(kept) = saved.location() {
            files::remove(kept)?;
            if matches!(saved, SavedItem::File(item) if item.trashed) {
                trash::release(kept);
            }
        }
    }
    for store in stores.holding(id) {
        let folder = store.root.join("copies").join(id);
        if files::names_in(&folder)?
            .iter()
            .all(|name| name == "announced")
        {
            files::remove(&folder)?;
        }
    }
    if is_marked {
        Ok(())
    } else {
        stores.amend(id, &record)
    }
}

pub(crate) fn make_room(
    places: &Places,
    stores: &Stores,
    retention: &Retention,
    bytes: u64,
) -> io::Result<Swept> {
    sweep(places, stores, retention, Occasion::Room(bytes))
}

/// What the stores hold, kept up to date as copies are given up.
struct Holdings {
    /// What each store was taken to hold when the sweep began.
    counted: Vec<u64>,
    collections: Vec<Collection>,
    whole_bytes: u64,
    /// The room that the log takes.
    records: u64,
}

impl Holdings {
    /// With only what checkpoints hold, so far.
    fn of(stores: &Stores, retention: &Retention) -> io::Result<Self> {
        let counted = stores.all.iter().map(usage::of).collect();
        let collections = stores.all.iter().map(Collection::begin);
        let records: u64 = stores.all.iter().map(usage::of_records).sum();
        Ok(Self {
            counted,
            collections: collections.collect::<io::Result<_>>()?,
            whole_bytes: 0,
            // Under a tiny limit, the log must not leave copies no room at all.
            records: records.min(retention.bytes / 4),
        })
    }

    fn used(&self) -> u64 {
        self.collections
            .iter()
            .map(|collection| collection.used)
            .sum::<u64>()
            + self.whole_bytes
            + self.records
    }

    /// Deletes what nothing refers to, and notes each store's new size.
    fn settle(mut self, stores: &Stores, limits: &Limits) -> io::Result<()> {
        let is_full = self.used() > limits.roomy;
        let unused_since = limits.now.saturating_sub(limits.lifetime.max(GRACE));
        self.whole_bytes += self.records;
        for ((store, collection), counted) in
            stores.all.iter().zip(self.collections).zip(&self.counted)
        {
            if !store.root.is_dir() {
                continue;
            }
            let bytes = collection.used + std::mem::take(&mut self.whole_bytes);
            collection.finish()?;
            let kept_meanwhile = usage::of(store).saturating_sub(*counted);
            tidy::store(store, bytes + kept_meanwhile, is_full, unused_since);
        }
        Ok(())
    }

    fn each_version(
        &mut self,
        saved: &SavedItem,
        step: fn(&mut Collection, &Version) -> io::Result<()>,
    ) -> io::Result<()> {
        let Some((content, versions)) = saved.copies() else {
            return Ok(());
        };
        for collection in self
            .collections
            .iter_mut()
            .filter(|collection| collection.is_of(content))
        {
            versions
                .iter()
                .try_for_each(|version| step(collection, version))?;
        }
        Ok(())
    }
}

struct Limits {
    now: u64,
    lifetime: u64,
    bytes: u64,
    /// Once the stores are near their limit, what is worth little goes down to this, so that the next line need not sweep.
    roomy: u64,
    is_disk_short: bool,
}

impl Limits {
    /// Why this copy must go while the stores hold `used`, if it must.
    fn verdict(&self, candidate: &Candidate, used: u64) -> Option<&'static str> {
        let Candidate {
            entry, saved, rank, ..
        } = candidate;
        let age = self.now.saturating_sub(saved.at());
        let is_open = entry.line.session.is_some()
            && entry.line.is_an_agents()
            && entry.end.is_none()
            && age < LONGEST_LINE;
        if entry.pinned
            || is_open && saved.origin() == Origin::Kept && *rank > Rank::Temporary
            || age < GRACE && *rank >= Rank::Edited
        {
            return None;
        }
        let is_noticed =
            *rank < Rank::Missing || entry.shown.is_some_and(|shown| self.now > shown + GRACE);
        if *rank == Rank::Temporary && age >= GRACE {
            Some("a script made and deleted it, or it looked like a tool's output")
        } else if age > self.lifetime.max(GRACE) && is_noticed {
            Some("it was older than `retention.days`")
        } else if used
            <= if *rank < Rank::Edited {
                self.roomy
            } else {
                self.bytes
            }
            || candidate.bytes == 0
        {
            None
        } else if self.is_disk_short {
            Some("the disk was nearly full")
        } else {
            Some("the store was larger than `retention.size`")
        }
    }
}

/// All that is kept, counted into `holdings`. `lost` has the keys of what is missing.
fn candidates<'e>(
    entries: &'e [Entry],
    stores: &Stores,
    lost: &HashSet<&str>,
    holdings: &mut Holdings,
) -> io::Result<Vec<Candidate<'e>>> {
    let mut candidates = Vec::new();
    for entry in entries {
        // An expiry that was cut short.
        let left_over: Vec<_> = entry
            .saved
            .iter()
            .filter(|saved| saved.is_expired() && saved.location().is_some())
            .collect();
        if !left_over.is_empty() {
            expire(entry, &left_over, stores, "")?;
        }
        for (saved, whole_bytes) in measured(entry, stores) {
            holdings.each_version(saved, Collection::refer)?;
            holdings.whole_bytes += whole_bytes;
            candidates.push(Candidate {
                entry,
                saved,
                rank: order::rank(entry, saved, lost.contains(saved.key())),
                whole_bytes,
                bytes: whole_bytes + stored_bytes(saved),
            });
        }
    }

    Ok(candidates)
}

/// By entry and by reason.
type Doomed<'e> = BTreeMap<(&'e str, &'static str), (&'e Entry, Vec<&'e SavedItem>)>;

/// What has to go, taken out of `holdings`.
fn doomed<'e>(
    candidates: &[Candidate<'e>],
    limits: &Limits,
    holdings: &mut Holdings,
) -> io::Result<Doomed<'e>> {
    let mut doomed = Doomed::new();
    for candidate in candidates {
        let is_crowding = candidate.rank == Rank::Temporary && crowds_its_disk(candidate.saved);
        let why = limits.verdict(candidate, holdings.used());
        if let Some(why) =
            why.or((is_crowding && !candidate.entry.pinned).then_some("the disk was nearly full"))
        {
            holdings.each_version(candidate.saved, Collection::release)?;
            holdings.whole_bytes -= candidate.whole_bytes;
            let group = doomed.entry((&candidate.entry.line.id, why));
            group
                .or_insert((candidate.entry, Vec::new()))
                .1
                .push(candidate.saved);
        }
    }
    Ok(doomed)
}

fn is_disposable(saved: &SavedItem) -> bool {
    matches!(saved, SavedItem::File(item) if item.worth == crate::version::Worth::Disposable)
}

pub fn sweep(
    places: &Places,
    stores: &Stores,
    retention: &Retention,
    occasion: Occasion,
) -> io::Result<Swept> {
    let lock = stores
        .all
        .iter()
        .find_map(|store| File::open(&store.root).ok());
    lock.as_ref().map(File::lock).transpose()?;
    for note in usage::crowded_spares(&stores.all[0]) {
        files::remove(&note).or_log();
    }
    let losses = missing::all(stores, None)?;
    let lost: HashSet<_> = losses
        .iter()
        .flat_map(|loss| &loss.sources)
        .map(|(_, key)| &**key)
        .collect();
    let mut holdings = Holdings::of(stores, retention)?;
    let entries = stores.every_entry()?;
    let mut candidates = candidates(&entries, stores, &lost, &mut holdings)?;
    let before = holdings.used();
    let mut limits = limits(stores, retention, occasion, &entries, before);
    if !matches!(occasion, Occasion::Room(_)) {
        // Only what is worth little gives way to the log.
        limits.bytes = limits.bytes.saturating_add(holdings.records);
    }
    order::thin(&mut candidates);
    order::sort(&mut candidates, limits.bytes);
    let doomed = doomed(&candidates, &limits, &mut holdings)?;
    for ((_, why), (entry, items)) in &doomed {
        expire(entry, items, stores, why)?;
    }

    let remaining = holdings.used();
    let told: HashSet<_> = doomed
        .iter()
        .filter(|(_, (_, items))| items.iter().any(|saved| !is_disposable(saved)))
        .map(|((id, _), _)| id)
        .collect();
    let swept = Swept {
        expired: told.len(),
        freed: before - remaining,
        remaining,
    };
    holdings.settle(stores, &limits)?;
    tidy::forget_empty(
        stores,
        &entries,
        limits
            .now
            .saturating_sub(limits.lifetime.saturating_add(LOG_AFTERLIFE)),
    )?;
    tidy::remove_old_notes(places, limits.now);
    leave_notice(stores, &swept).or_log();
    Ok(swept)
}

fn limits(
    stores: &Stores,
    retention: &Retention,
    occasion: Occasion,
    entries: &[Entry],
    used: u64,
) -> Limits {
    let wanted = if let Occasion::Room(bytes) = occasion {
        bytes
    } else {
        0
    };
    let earliest = entries
        .iter()
        .map(|entry| entry.line.at)
        .min()
        .unwrap_or(u64::MAX);
    let bytes = retention.bytes.saturating_sub(wanted);
    let mut roomy = if used > bytes - bytes / 10 {
        bytes - bytes / 5
    } else {
        bytes
    };
    // Only the disks that hold some of it can be helped.
    let holders = stores.all.iter().filter(|store| usage::of(store) > 0);
    let shortfall = holders
        .map(usage::above_reserve)
        .min()
        .unwrap_or(0)
        .min(0)
        .unsigned_abs();
    if shortfall > 0 {
        roomy = roomy.min(used.saturating_sub(2 * shortfall));
    }
    Limits {
        now: match occasion {
            Occasion::Asked => clock::now(),
            Occasion::Background | Occasion::Room(_) => {
                calendar::believed_time(&stores.all[0], earliest)
            }
        },
        lifetime: match occasion {
            Occasion::Room(_) => u64::MAX,
            Occasion::Asked | Occasion::Background => retention.days.saturating_mul(clock::DAY),
        },
        bytes,
        roomy,
        is_disk_short: shortfall > 0 && used <= bytes,
    }
}

/// Whether it lies in a trash on a disk that is running short.
fn crowds_its_disk(saved: &SavedItem) -> bool {
    saved
        .location()
        .and_then(Path::parent)
        .is_some_and(usage::is_nearly_full)
}

fn stored_bytes(saved: &SavedItem) -> u64 {
    let Some((_, versions)) = saved.copies() else {
        return 0;
    };
    let stored = versions.iter().filter(|version| version.content.is_some());
    stored.map(|version| version.size.max(1)).max().unwrap_or(0)
}

/// The entry's changes that have not expired, each with the room that it takes outside the content store.
fn measured<'e>(entry: &'e Entry, stores: &Stores) -> Vec<(&'e SavedItem, u64)> {
    let measure = |saved: &'e SavedItem| {
        let Some(kept) = saved.location() else {
            return (saved, 0);
        };
        if let Some(bytes) = entry.sizes.get(saved.key()) {
            return (saved, *bytes);
        }
        let bytes = files::disk_usage(kept);
        // A tree takes long to measure, and does not change once its line is over.
        if files::is_folder(kept) && clock::now() > saved.at() + clock::MINUTE {
            let key = saved.key().into();
            stores
                .amend(&entry.line.id, &Record::Sized { key, bytes })
                .or_log();
        }
        (saved, bytes)
    };
    entry
        .saved
        .iter()
        .filter(|saved| !saved.is_expired())
        .map(measure)
        .collect()
}

fn leave_notice(stores: &Stores, swept: &Swept) -> io::Result<()> {
    if swept.expired == 0 {
        return Ok(());
    }
    let project = stores.all.iter().find_map(|store| store.base.as_deref());
    let line = Line::of_our_own(
        project.unwrap_or("/".as_ref()),
        "reprieve",
        "reprieve trash expire",
    );
    let reason = format!(
        "Expired what {} had kept, which freed {}.",
        plural(swept.expired, "command"),
        size(swept.freed)
    );
    let notice = Record::Decision(Decision::notice(&line, &reason, Decider::Rule));
    let write = |store: &Store| store.add(&line, notice.clone());
    stores
        .all
        .iter()
        .find_map(|store| write(store).or_log())
        .ok_or(io::ErrorKind::StorageFull.into())
}

/// What to tell people while the stores are over their limit.
pub fn warning(stores: &Stores, retention: &Retention) -> Option<String> {
    let used = usage::total(&stores.all);
    (used > retention.bytes).then(|| {
        format!(
            "the store holds {}, over its limit of {}, and takes no large copies until enough of it is 72 hours old",
            size(used),
            size(retention.bytes)
        )
    })
}
