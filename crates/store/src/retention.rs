//! Bounding the stores by age and size. A sweep runs in a process of its own, never in a guarded command's.

use std::fs::File;
use std::io;
use std::process::{Command, Stdio};

use bstr::ByteSlice;
use reprieve_core::config::Retention;
use reprieve_core::places::Places;
use reprieve_core::report::text::size;
use reprieve_core::words::plural;
use reprieve_host::{clock, files, platform, terminal};

use crate::record::{Decider, Decision, Line, Outcome, Record};
use crate::{Entry, Recorder, SavedItem, Store, Stores, new_id, trash};

/// Nothing expires before its owner has had a weekend to notice.
pub const GRACE: u64 = 72 * clock::HOUR;
const SWEEP_INTERVAL: u64 = 10 * clock::MINUTE;
/// How long the log remembers an entry after its content would have expired, and how many such entries.
const LOG_AFTERLIFE: u64 = 30 * clock::DAY;
const MAX_EMPTY_ENTRIES: usize = 10_000;

/// The last sweep's measure, plus the files kept since.
pub fn usage(stores: &Stores) -> u64 {
    stores.all.iter().map(own_usage).fold(0, u64::saturating_add)
}

fn own_usage(store: &Store) -> u64 {
    let Ok(text) = files::read_plain(&store.root.join("usage")) else { return 0 };
    text.lines().filter_map(|line| line.to_str().ok()?.parse().ok()).fold(0, u64::saturating_add)
}

pub(crate) fn account(places: &Places, store: &Store, bytes: u64, retention: &Retention) {
    if bytes > 0 {
        let _ = files::append(&store.root.join("usage"), format!("{bytes}\n").as_bytes());
    }
    let marker = store.root.join("swept");
    let age = clock::now()
        .saturating_sub(marker.metadata().and_then(|metadata| metadata.modified()).map_or(0, clock::millis));
    let is_due = age > SWEEP_INTERVAL || age > clock::MINUTE && bytes > retention.bytes / 20;
    if is_due
        && files::replace(&marker, b"").is_ok()
        && let Some(program) = platform::executable()
    {
        let mut sweep = Command::new(program);
        sweep.args(["trash", "expire"]).current_dir(store.base.as_deref().unwrap_or("/".as_ref()));
        // The caller may be a script that has set these to something of its own.
        let Places { home, config_home, data_home, state_home, .. } = places;
        sweep.envs([
            ("HOME", home),
            ("XDG_CONFIG_HOME", config_home),
            ("XDG_DATA_HOME", data_home),
            ("XDG_STATE_HOME", state_home),
        ]);
        terminal::in_new_session(sweep.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null()), false);
        let _ = sweep.spawn();
    }
}

/// Deletes what an entry holds. The record comes first, so that no undo starts on a half-deleted item.
pub fn expire(entry: &Entry, stores: &Stores, why: &str) -> io::Result<()> {
    let mark = || stores.amend(&entry.line.id, &Record::Expired { at: clock::now(), why: why.into() });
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
    for store in stores.holding(&entry.line.id).filter(|store| files::is_folder(&store.root.join("copies"))) {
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

pub fn every_entry(stores: &Stores) -> Vec<Entry> {
    let mut ids: Vec<_> = stores.all.iter().flat_map(Store::ids).collect();
    ids.sort();
    ids.dedup();
    ids.iter().filter_map(|id| Entry::read(&stores.all, id)).collect()
}

pub fn sweep(places: &Places, stores: &Stores, retention: &Retention) -> io::Result<Swept> {
    let lock = stores.all.iter().find_map(|store| File::open(store.root.join("format")).ok());
    lock.as_ref().map(File::lock).transpose()?;
    let (now, mut swept) = (clock::now(), Swept::default());
    let mut entries: Vec<_> = every_entry(stores).into_iter().map(|entry| (measure(&entry, stores), entry)).collect();
    swept.remaining = entries.iter().map(|(bytes, _)| bytes).sum();
    let lifetime = retention.days.saturating_mul(clock::DAY);
    let age = |entry: &Entry| now.saturating_sub(entry.latest());
    entries.sort_by_key(|(bytes, entry)| (!entry.is_fresh() && age(entry) <= lifetime, std::cmp::Reverse(*bytes)));
    for (bytes, entry) in entries.iter_mut().filter(|(_, entry)| entry.keeps()) {
        let why = match () {
            // An expiry that was cut short.
            () if entry.expired.is_some() => "",
            () if entry.pinned || age(entry) < GRACE => continue,
            () if entry.is_fresh() => "a script made and deleted it",
            () if age(entry) > lifetime => "it was older than `retention.days`",
            () if swept.remaining > retention.bytes && *bytes > 0 => "the store was larger than `retention.size`",
            () => continue,
        };
        if expire(entry, stores, why).is_ok() && entry.expired.replace((now, why.into())).is_none() {
            swept =
                Swept { expired: swept.expired + 1, freed: swept.freed + *bytes, remaining: swept.remaining - *bytes };
            *bytes = 0;
        }
    }
    let mut empty: Vec<_> = entries
        .iter()
        .map(|(_, entry)| entry)
        .filter(|entry| {
            !entry.keeps() || entry.saved.iter().all(|held| held.location().is_none()) && entry.expired.is_some()
        })
        .collect();
    empty.sort_by_key(|entry| age(entry));
    let forgotten = empty
        .iter()
        .enumerate()
        .filter(|(rank, entry)| *rank >= MAX_EMPTY_ENTRIES || age(entry) > lifetime.saturating_add(LOG_AFTERLIFE));
    let removed = forgotten.filter(|(_, entry)| stores.forget(&entry.line.id)).count();
    for store in stores.all.iter().filter(|store| store.root.is_dir()) {
        let own: u64 = entries
            .iter()
            .filter(|(bytes, entry)| *bytes > 0 && stores.holding(&entry.line.id).next() == Some(store))
            .map(|(bytes, _)| bytes)
            .sum();
        let _ = files::replace(&store.root.join("usage"), format!("{own}\n").as_bytes());
        if removed > 0 {
            let _ = store.rebuild_index();
        }
    }
    // Markers of sessions and calls that never ended, and approvals that were never used.
    let folders =
        ["open", "sessions", "approvals", "tickets", "live", "names"].map(|name| places.home_store().join(name));
    let markers = folders
        .into_iter()
        .chain([places.installation().join("lines")])
        .filter_map(|folder| folder.read_dir().ok())
        .flatten()
        .flatten();
    let is_old = |marker: &std::fs::DirEntry| {
        marker
            .metadata()
            .and_then(|metadata| metadata.modified())
            .is_ok_and(|at| clock::millis(at) + LOG_AFTERLIFE < now)
    };
    markers.filter(is_old).for_each(|marker| _ = files::remove(&marker.path()));
    leave_notice(places, retention, stores, &swept);
    Ok(swept)
}

fn measure(entry: &Entry, stores: &Stores) -> u64 {
    let (bytes, is_new) = entry.size();
    if is_new {
        let _ = stores.amend(
            &entry.line.id,
            &Record::Measured { items: entry.saved.iter().filter_map(SavedItem::location).count(), bytes },
        );
    }
    bytes
}

fn leave_notice(places: &Places, retention: &Retention, stores: &Stores, swept: &Swept) {
    if swept.expired == 0 {
        return;
    }
    let project = stores.all.iter().find_map(|store| store.base.as_deref()).unwrap_or("/".as_ref());
    let line = Line {
        id: new_id(),
        at: clock::now(),
        project: project.into(),
        command: "reprieve trash expire".into(),
        client: "reprieve".into(),
        ..Line::default()
    };
    let reason =
        format!("Expired what {} had kept, which freed {}.", plural(swept.expired, "command"), size(swept.freed));
    let (rules, alternative, explanation, cwd, digest) = Default::default();
    let notice = Decision {
        at: line.at,
        outcome: Outcome::Notice,
        by: Decider::Rule,
        rules,
        reason,
        alternative,
        explanation,
        command: line.command.clone(),
        cwd,
        digest,
    };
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
