//! Bounding the stores by age and size. A sweep runs in a process of its own, never in a guarded command's.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::fs::File;
use std::io;
use std::path::Path;

use bstr::ByteSlice;
use reprieve_core::config::Retention;
use reprieve_core::places::Places;
use reprieve_core::report::text::size;
use reprieve_core::words::plural;
use reprieve_host::{clock, detached, files};

use crate::collect::Collection;
use crate::progress::Progress;
use crate::record::{Decider, Decision, Line, Record};
use crate::timeline::Timeline;
use crate::{
    Entry, Harm, Kind, NOBODY, Recorder, SavedItem, Store, Stores, Version, Worth, checkpoint,
    new_id, trash,
};

/// Nothing expires before its owner has had a weekend to notice.
pub const GRACE: u64 = 72 * clock::HOUR;
const SWEEP_INTERVAL: u64 = 10 * clock::MINUTE;
/// How long the log remembers an entry after its content would have expired, and how many such entries.
const LOG_AFTERLIFE: u64 = 30 * clock::DAY;
const MAX_EMPTY_ENTRIES: usize = 10_000;

/// The last sweep's measure, plus the files kept since.
pub fn usage(stores: &Stores) -> u64 {
    stores
        .all
        .iter()
        .map(own_usage)
        .fold(0, u64::saturating_add)
}

pub(crate) fn own_usage(store: &Store) -> u64 {
    let Ok(text) = files::read_plain(&store.root.join("usage")) else {
        return 0;
    };
    text.lines()
        .filter_map(|line| line.to_str().ok()?.parse().ok())
        .fold(0, u64::saturating_add)
}

/// The figure is only a trigger: a sweep measures again.
pub(crate) fn account(store: &Store, bytes: u64) {
    if bytes > 0 {
        let _ = files::append(&store.root.join("usage"), format!("{bytes}\n").as_bytes());
    }
}

pub fn is_nearly_full(path: &Path) -> bool {
    const ROOMY: u64 = 1 << 30;
    files::free_space(path).is_some_and(|(free, total)| free < ROOMY.min(total / 10))
}

pub(crate) fn sweep_if_due(places: &Places, store: &Store, retention: &Retention) {
    let marker = store.root.join("swept");
    let age = clock::now().saturating_sub(
        marker
            .metadata()
            .and_then(|metadata| metadata.modified())
            .map_or(0, clock::millis),
    );
    let is_due = age > SWEEP_INTERVAL
        || age > 5 * clock::SECOND
            && own_usage(store) > retention.bytes
            && !files::exists(&store.root.join("full"));
    if is_due && files::replace(&marker, b"").is_ok() {
        // If it cannot start, the next one will.
        let _ = detached::start(
            detached::command(places)
                .args(["trash", "expire"])
                .current_dir(store.base.as_deref().unwrap_or("/".as_ref())),
        );
    }
}

/// The order in which entries go when room is needed. From `Edited` on they hold a person's only copy.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Temporary,
    Replaceable,
    Own,
    Edited,
    Lost,
}

fn rank(entry: &Entry) -> Rank {
    let rank = |saved: &SavedItem| match saved {
        SavedItem::Git(git, _) if git.is_routine && git.tips.is_empty() => Rank::Replaceable,
        SavedItem::Git(..) => Rank::Lost,
        SavedItem::File(item) if item.fresh => Rank::Temporary,
        SavedItem::File(item) => match (item.worth, item.harm()) {
            _ if !item.existed() => Rank::Replaceable,
            (Worth::Committed, _) | (_, Harm::None) => Rank::Replaceable,
            // A person's own edit of their file.
            (_, Harm::Edited) if entry.line.client == NOBODY => Rank::Replaceable,
            (Worth::Own, _) | (Worth::Reworked, Harm::Edited) => Rank::Own,
            (Worth::Person, Harm::Edited) => Rank::Edited,
            _ => Rank::Lost,
        },
    };
    entry.pending().map(rank).max().unwrap_or(Rank::Replaceable)
}

/// Deletes what an entry holds. The record comes first, so that no undo starts on a half-deleted item.
pub fn expire(entry: &Entry, stores: &Stores, why: &str) -> io::Result<()> {
    let mark = || {
        stores.amend(
            &entry.line.id,
            &Record::Expired {
                at: clock::now(),
                why: why.into(),
            },
        )
    };
    let _alone = stores.lock(&entry.line.id);
    // On a full disk the room for the record has to be made first.
    let is_marked = entry.expired.is_some() || mark().is_ok();
    for saved in &entry.saved {
        if let Some(kept) = saved.location() {
            files::remove(kept)?;
            if matches!(saved, SavedItem::File(item) if item.trashed) {
                trash::release(kept);
            }
        }
    }
    for store in stores
        .holding(&entry.line.id)
        .filter(|store| files::is_folder(&store.root.join("copies")))
    {
        files::remove(&store.root.join("copies").join(&entry.line.id))?;
    }
    if is_marked { Ok(()) } else { mark() }
}

#[derive(Debug, Default)]
pub struct Swept {
    pub expired: usize,
    pub freed: u64,
    pub remaining: u64,
}

/// Applies the limits, and leaves room for `wanted` more bytes if it can.
pub fn sweep(
    places: &Places,
    stores: &Stores,
    retention: &Retention,
    wanted: u64,
) -> io::Result<Swept> {
    let lock = stores
        .all
        .iter()
        .find_map(|store| File::open(&store.root).ok());
    lock.as_ref().map(File::lock).transpose()?;
    let (now, lifetime) = (clock::now(), retention.days.saturating_mul(clock::DAY));
    stores.all.iter().try_for_each(|store| {
        checkpoint::drop_unused(store, now.saturating_sub(lifetime.max(GRACE)))
    })?;
    let mut collections = stores
        .all
        .iter()
        .map(Collection::begin)
        .collect::<io::Result<Vec<_>>>()?;
    let mut entries: Vec<_> = stores
        .every_entry()?
        .into_iter()
        .map(|entry| (measure(&entry, stores), entry))
        .collect();
    let count = |collections: &mut [Collection],
                 entry: &Entry,
                 step: fn(&mut Collection, &Version) -> io::Result<()>| {
        entry.items().try_for_each(|item| {
            collections
                .iter_mut()
                .filter(|collection| collection.is_of(item))
                .try_for_each(|collection| {
                    item.versions()
                        .try_for_each(|version| step(collection, &version))
                })
        })
    };
    entries
        .iter()
        .filter(|(_, entry)| entry.expired.is_none())
        .try_for_each(|(_, entry)| count(&mut collections, entry, Collection::refer))?;
    let mut whole: u64 = entries.iter().map(|(bytes, _)| bytes).sum();
    let used = |collections: &[Collection], whole: u64| {
        collections
            .iter()
            .map(|collection| collection.used)
            .sum::<u64>()
            + whole
    };
    let (before, limit, mut expired) = (
        used(&collections, whole),
        retention.bytes.saturating_sub(wanted),
        0,
    );
    // Once over the limit it frees a tenth more of what is worth little, so that the next line need not sweep again.
    let roomy = if before > limit {
        limit - limit / 10
    } else {
        limit
    };
    let is_disk_full = stores.all.iter().any(|store| is_nearly_full(&store.root));
    let age = |entry: &Entry| now.saturating_sub(entry.latest());
    entries.sort_by_cached_key(|(bytes, entry)| {
        (
            age(entry) <= lifetime,
            rank(entry),
            Reverse(*bytes),
            entry.latest(),
        )
    });
    let progress = Progress::of_steps("sweeping", entries.len());
    for (bytes, entry) in entries.iter_mut().filter(|(_, entry)| entry.keeps()) {
        progress.advance(1);
        let (rank, used, is_young) = (rank(entry), used(&collections, whole), age(entry) < GRACE);
        let why = match () {
            // An expiry that was cut short.
            () if entry.expired.is_some() => "",

            () if entry.pinned || is_young && rank >= Rank::Edited => continue,
            () if rank == Rank::Temporary && !is_young => "a script made and deleted it",
            () if age(entry) > lifetime && !is_young => "it was older than `retention.days`",
            () if used > if rank < Rank::Edited { roomy } else { limit } => {
                "the store was larger than `retention.size`"
            }
            () if is_disk_full && rank == Rank::Temporary => "the disk was nearly full",
            () => continue,
        };
        expire(entry, stores, why)?;
        if entry.expired.replace((now, why.into())).is_none() {
            count(&mut collections, entry, Collection::release)?;
            (expired, whole) = (expired + 1, whole - std::mem::take(bytes));
        }
    }
    let remaining = used(&collections, whole);
    let swept = Swept {
        expired,
        freed: before - remaining,
        remaining,
    };
    let forgotten = forget_empty(
        stores,
        entries.iter().map(|(_, entry)| entry),
        now.saturating_sub(lifetime.saturating_add(LOG_AFTERLIFE)),
    );
    let settled: HashSet<_> = entries
        .iter()
        .filter(|(_, entry)| {
            let is_refused = entry.decisions.iter().any(|it| it.kind() != Kind::Passage);
            (entry.expired.is_some() || entry.undone || !entry.keeps())
                && (entry.approved || entry.denied || !is_refused && entry.keeps())
        })
        .map(|(_, entry)| &*entry.line.id)
        .collect();
    for (store, collection) in stores
        .all
        .iter()
        .zip(collections)
        .filter(|(store, _)| store.root.is_dir())
    {
        let own = entries.iter().filter(|(bytes, entry)| {
            *bytes > 0 && stores.holding(&entry.line.id).next() == Some(store)
        });
        let bytes = own.map(|(bytes, _)| bytes).sum::<u64>() + collection.used;
        collection.finish()?;
        // These three only save work, and a full disk may refuse them.
        let _ = files::replace(&store.root.join("usage"), format!("{bytes}\n").as_bytes());
        let _ = if remaining > retention.bytes {
            files::append(&store.root.join("full"), b"")
        } else {
            files::remove(&store.root.join("full"))
        };
        let _ = (forgotten + settled.len() > 0).then(|| store.rebuild_index_without(&settled));
    }
    remove_old_notes(places, now);
    let held = entries
        .iter()
        .filter(|(_, entry)| entry.keeps() && entry.expired.is_none())
        .filter_map(|(_, entry)| entry.line.session.clone());
    Timeline::of(places).forget(
        now.saturating_sub(lifetime.saturating_add(LOG_AFTERLIFE)),
        &held.collect(),
    )?;
    leave_notice(places, retention, stores, &swept);
    Ok(swept)
}

/// Drops the entries that hold nothing, if they are from before `since` or too many.
fn forget_empty<'e>(
    stores: &Stores,
    entries: impl Iterator<Item = &'e Entry>,
    since: u64,
) -> usize {
    let mut empty: Vec<_> = entries
        .filter(|entry| !entry.keeps() || entry.expired.is_some())
        .collect();
    empty.sort_by_key(|entry| Reverse(entry.latest()));
    let forgotten = empty
        .iter()
        .enumerate()
        .filter(|(rank, entry)| *rank >= MAX_EMPTY_ENTRIES || entry.latest() < since);
    forgotten
        .filter(|(_, entry)| stores.forget(&entry.line.id))
        .count()
}

/// What lines and sessions left for each other, and approvals that were never used.
fn remove_old_notes(places: &Places, now: u64) {
    let lasting =
        ["approvals", "live", "told"].map(|name| (places.home_store().join(name), LOG_AFTERLIFE));
    let brief = ["tickets", "names"].map(|name| (places.home_store().join(name), GRACE));
    for (folder, lifetime) in lasting
        .into_iter()
        .chain(brief)
        .chain([(places.installation().join("lines"), LOG_AFTERLIFE)])
    {
        let is_old = |note: &std::fs::DirEntry| {
            note.metadata()
                .and_then(|it| it.modified())
                .is_ok_and(|at| clock::millis(at) + lifetime < now)
        };
        folder
            .read_dir()
            .into_iter()
            .flatten()
            .flatten()
            .filter(is_old)
            .for_each(|note| _ = files::remove(&note.path()));
    }
}

fn measure(entry: &Entry, stores: &Stores) -> u64 {
    let (bytes, is_new) = entry.size();
    if is_new {
        let _ = stores.amend(
            &entry.line.id,
            &Record::Measured {
                items: entry.saved.iter().filter_map(SavedItem::location).count(),
                bytes,
            },
        );
    }
    bytes
}

fn leave_notice(places: &Places, retention: &Retention, stores: &Stores, swept: &Swept) {
    if swept.expired == 0 {
        return;
    }
    let project = stores
        .all
        .iter()
        .find_map(|store| store.base.as_deref())
        .unwrap_or("/".as_ref());
    let line = Line {
        id: new_id(),
        at: clock::now(),
        project: project.into(),
        command: "reprieve trash expire".into(),
        client: "reprieve".into(),
        ..Line::default()
    };
    let reason = format!(
        "Expired what {} had kept, which freed {}.",
        plural(swept.expired, "command"),
        size(swept.freed)
    );
    let notice = Decision::notice(&line, &reason, Decider::Rule);
    let _ = Recorder::new(places, retention, line).note(Record::Decision(notice));
}

/// What to tell people while the stores are over their limit.
pub fn warning(stores: &Stores, retention: &Retention) -> Option<String> {
    let (used, limit) = (usage(stores), retention.bytes);
    (used > limit).then(|| {
        format!(
            "the store holds {}, over its limit of {}, and takes no large copies until enough of it is 72 hours old",
            size(used),
            size(limit)
        )
    })
}
