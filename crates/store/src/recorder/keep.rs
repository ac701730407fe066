//! Copying what is about to be replaced, and noting afterwards what the command left.
use std::collections::HashMap;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result, anyhow, ensure};
use reprieve_core::report::text::size;
use reprieve_core::rules::{Expected, Keep};
use reprieve_host::copy::{Method, is_copied_in};
use reprieve_host::debug_log::OrLog;
use reprieve_host::files;
use reprieve_host::stamp::Stamp;

use super::Recorder;
use crate::ids::{digest, new_id};
use crate::log::Stores;
use crate::progress::{self, Progress};
use crate::record::{End, Item, Observed, Origin, Record, WATCH, stamp};
use crate::store::Store;
use crate::version::{self, Harm, Version};
use crate::{database, retention, usage};

/// Beyond this, something that can be hard-linked is, and what a command left is no longer stored.
const LARGE: u64 = 64 << 20;

impl Recorder<'_> {
    /// Copies what is about to be replaced. Keeping a path twice in one call keeps it once.
    pub fn keep_all(&mut self, keeps: &[Keep]) -> Result<()> {
        let mut merged: Vec<Keep> = Vec::new();
        let mut positions: HashMap<&Path, usize> = HashMap::new();
        for keep in keeps {
            match positions.get(&*keep.path) {
                Some(&at) => {
                    merged[at] = Keep {
                        linkable: keep.linkable && merged[at].linkable,
                        ..keep.clone()
                    }
                }
                None => {
                    positions.insert(&keep.path, merged.len());
                    merged.push(keep.clone());
                }
            }
        }
        // A database's image stands for its logs.
        let is_in_an_image = |path: &Path| {
            let [main, ..] = database::parts(path);
            let is_companion = path
                .to_string_lossy()
                .strip_suffix("-shm")
                .is_some_and(|main| positions.contains_key(Path::new(main)));
            is_companion || main != path && positions.contains_key(&*main) && database::is_at(&main)
        };
        let kept_before = self.items.len();
        for keep in merged
            .iter()
            .filter(|keep| files::exists(&keep.path) && !is_in_an_image(&keep.path))
        {
            self.keep(keep).with_context(|| {
                format!("no copy of {} can be kept", self.places.show(&keep.path))
            })?;
        }
        let is_only_copy = |(_, item): &(Store, Item)| {
            // A program deletes a tree file by file, and cannot wait for the disk each time.
            let is_one_of_many = item.act == WATCH && item.left == Observed::Nothing;
            item.saved.is_some() && item.is_at_stake(&self.line) && !is_one_of_many
        };
        if self.items[kept_before..].iter().any(is_only_copy) {
            self.flush()
                .context("the copy cannot be written to the disk")?;
        }
        self.release();
        Ok(())
    }

    /// Records that nothing is at `path` now, so that an undo takes away what comes to be there.
    pub(crate) fn absent(&mut self, path: &Path, left: Observed) -> io::Result<()> {
        let item = Item::new(path, &self.act, left);
        self.note(Record::Item(item.clone()))?;
        self.items.push((self.latest_store(), item));
        Ok(())
    }

    /// The same for a folder that is filled entry by entry. An undo takes it away only once it is empty.
    pub(crate) fn made_folder(&mut self, path: &Path) -> io::Result<()> {
        self.changed_folder(
            path,
            None,
            Version {
                mode: 0o040_755,
                ..Version::default()
            },
        )
    }

    pub(crate) fn changed_folder(
        &mut self,
        path: &Path,
        saved: Option<Version>,
        left: Version,
    ) -> io::Result<()> {
        self.note(Record::Item(Item {
            saved,
            origin: Origin::Seen,
            harm: Some(Harm::None),
            ..Item::new(path, &self.act, Observed::Version(left))
        }))?;
        self.has_changed_a_folder = true;
        Ok(())
    }

    /// After the command has run: drops the copies of what it left alone, as a failed command leaves everything.
    pub fn forget_untouched(&mut self) {
        // Equal stamps are no proof: two files written in one tick may have the same time and size.
        let is_untouched = |item: &Item| match &item.kept {
            Some(kept) => {
                stamp(&item.path.0) == stamp(&kept.0) && is_copied_in(&kept.0, &item.path.0)
            }
            None => item.saved.map_or(!files::exists(&item.path.0), |saved| {
                saved.is_at(&item.path.0)
            }),
        };
        let resources = std::mem::take(&mut self.resources);
        let (untouched, touched) = std::mem::take(&mut self.items)
            .into_iter()
            .partition(|(_, item)| is_untouched(item));
        let snapshots = if Vec::is_empty(&touched)
            && self.snapshots.iter().all(|(_, git)| git.is_untouched())
        {
            Vec::new()
        } else {
            std::mem::take(&mut self.snapshots)
        };
        self.items = untouched;
        // Beside a change to git's state, an untouched file still tells undo to leave that path alone.
        if snapshots.is_empty() {
            self.cancel();
        }
        self.items.extend(touched);
        self.snapshots = snapshots;
        self.resources = resources;
    }

    /// Sees to it that `bytes` more fit within `retention.size`. A small copy always does: the next sweep makes up for it.
    pub(crate) fn make_room(&mut self, bytes: u64) -> Result<()> {
        let limit = self.retention.bytes;
        let stores =
            (bytes > limit / 1024).then(|| Stores::open(self.places, &self.line.project.0));
        let Some(stores) = stores.filter(|stores| usage::total(&stores.all) + bytes > limit) else {
            return Ok(());
        };
        self.release();
        let used = retention::make_room(self.places, &stores, self.retention, bytes)?.remaining;
        ensure!(
            used + bytes <= limit,
            "a copy of {} would take the store past its limit of {}; the user can raise `retention.size` or run `reprieve trash empty`",
            size(bytes),
            size(limit)
        );
        Ok(())
    }

    fn keep(&mut self, keep: &Keep) -> Result<()> {
        let bytes = files::disk_usage(&keep.path);
        let metadata = keep.path.symlink_metadata()?;
        // What lives on in scratch may be written in place there, and a link would change with it.
        let links = match keep.expected {
            Expected::MovedAway => bytes > LARGE,
            _ => {
                keep.linkable
                    && (metadata.is_dir()
                        || bytes > LARGE
                        || version::open(&keep.path, metadata.mode()).is_err())
            }
        };
        // Reading the holes of a disk image would take minutes.
        let is_hollow = metadata.len() > 4 * LARGE.max(bytes);
        let mut failure = anyhow!("there is no store");
        // A copy that fails for lack of room leaves that disk full until the next sweep, so such a store is tried last.
        let lacks_room = |store: &Store| {
            store
                .root
                .ancestors()
                .find_map(files::free_space)
                .is_some_and(|(free, _)| free < bytes)
        };
        let mut stores = self.stores_for(&keep.path);
        stores.sort_by_key(|(store, near)| !(links && *near) && lacks_room(store));
        for (store, near) in stores {
            if !(links && near) {
                self.make_room(bytes)?;
            }
            let item = Item {
                fresh: keep.fresh,
                is_replacement: !keep.is_edit && self.act != WATCH,
                worth: self.worth_of(&keep.path),
                ..Item::new(
                    keep.former.as_ref().unwrap_or(&keep.path),
                    &self.act,
                    predict(keep),
                )
            };
            let kept = if links && near {
                self.keep_whole(&store, &keep.path, item, Method::Link)
            } else if is_hollow {
                self.keep_whole(&store, &keep.path, item, Method::Verify)
            } else {
                self.keep_versions(&store, &keep.path, item)
            };
            match kept {
                Ok(()) => return Ok(()),
                // Another store would not help with a file that cannot be read.
                Err(error) if files::walk(&keep.path).any(|entry| entry.is_err()) => {
                    return Err(error.into());
                }
                Err(error) => failure = anyhow!(error).context(self.places.show(&store.root)),
            }
        }
        Err(failure)
    }

    pub(super) fn keep_whole(
        &mut self,
        store: &Store,
        source: &Path,
        mut item: Item,
        method: Method,
    ) -> io::Result<()> {
        let kept = self.folder(store)?.join(&item.key);
        item.kept = Some(kept.as_path().into());
        self.write(store, Record::Item(item.clone()))?;
        progress::copy("keeping", source, &kept, method).inspect_err(|_| {
            _ = self.write(
                store,
                Record::Cancelled {
                    key: item.key.clone(),
                },
            )
        })?;
        self.items.push((store.clone(), item));
        Ok(())
    }

    /// One item for each entry of a tree. Folders come last, so that an undo makes them first.
    pub(super) fn keep_versions(
        &mut self,
        store: &Store,
        source: &Path,
        item: Item,
    ) -> io::Result<()> {
        let paths = files::walk(source).collect::<io::Result<Vec<_>>>()?;
        let progress = Progress::of_bytes("keeping", source);
        for (path, metadata) in paths.iter().rev() {
            let Some(saved) = Version::keep(path, self.writer(store)?)? else {
                continue;
            };
            let item = Item {
                key: new_id(),
                path: files::below(
                    &item.path.0,
                    path.strip_prefix(source).map_err(io::Error::other)?,
                )
                .as_path()
                .into(),
                saved: Some(saved),
                content: store.content(),
                ..item.clone()
            };
            self.write(store, Record::Item(item.clone()))?;
            self.items.push((store.clone(), item));
            progress.advance(metadata.len());
        }
        Ok(())
    }

    /// Notes exactly what is at an item's path, so that undo can tell later work from it.
    fn observe(&mut self, store: &Store, mut item: Item) -> io::Result<()> {
        let path = item.path.0.clone();
        let left = match Stamp::of(&path)? {
            None => None,
            Some(now)
                if version::is_folder(now.mode)
                    && item.saved.is_none_or(|saved| !saved.is_folder())
                    || now.size > LARGE =>
            {
                item.left = stamp(&path).map_or(Observed::Unknown, Observed::Stamp);
                return self.write(
                    store,
                    Record::Left {
                        key: item.key.clone(),
                        left: item.left.clone(),
                        harm: None,
                    },
                );
            }
            Some(_) => Version::keep(&path, self.writer(store)?)?,
        };
        item.harm = item
            .saved
            .map(|saved| Harm::of(&saved, left.as_ref(), &store.content()));
        if !matches!(item.left, Observed::Moved { .. }) {
            item.left = left.into();
        }
        self.write(
            store,
            Record::Left {
                key: item.key.clone(),
                left: item.left.clone(),
                harm: item.harm,
            },
        )
    }

    /// After one call has run. Where a record is missing, undo takes a change for later work, and so replaces nothing.
    pub fn command_ended(&mut self) {
        for (store, item) in self.items.clone() {
            self.observe(&store, item).or_log();
        }
        self.close_snapshots();
        self.close_resources();
    }

    /// The same after a whole line, for all that its calls kept.
    ///
    /// Unless the end was reported, what is at those paths by now may be someone else's work.
    pub fn line_ended(&mut self, stores: &Stores, end: End) -> io::Result<()> {
        let Some(entry) = stores.read(&self.line.id)? else {
            return Ok(());
        };
        let is_open = |item: &&Item| {
            let is_still_gone = item.left == Observed::Nothing && !files::exists(&item.path.0);
            item.origin == Origin::Kept
                && item.existed()
                && !is_still_gone
                && !entry.restored.contains(&item.key)
        };
        let store_of = |item: &Item| {
            stores
                .all
                .iter()
                .find(|store| store.content().folder == item.content.folder)
                .cloned()
        };
        let open: Vec<_> = entry
            .items()
            .filter(is_open)
            .filter_map(|item| Some((store_of(item)?, item.clone())))
            .collect();
        let observed = open.iter().try_for_each(|(store, item)| match end {
            End::Reported { .. } => self.observe(store, item.clone()),
            End::Assumed => Ok(()),
            End::NeverStarted => {
                let key = item.key.clone();
                self.write(store, Record::Cancelled { key })
            }
        });
        let observed = observed.and(self.end_resources(&entry, stores, end));
        // Inside a sandbox, its calls could not ask.
        if entry.items().any(|item| item.is_at_stake(&self.line))
            || entry
                .resource_items()
                .any(|item| item.is_at_stake(&self.line))
            || entry
                .git_items()
                .any(|(git, _)| git.is_at_stake(&self.line))
        {
            self.ask_for_attention();
        }
        observed.and(stores.amend(&self.line.id, &Record::Ended { how: end }))
    }
}

/// A copied file is read to predict its destination only up to this size.
const MAX_DIGESTED: u64 = 4 << 20;

pub(crate) fn content_digest(path: &Path) -> Option<String> {
    let is_small = path
        .metadata()
        .is_ok_and(|metadata| metadata.is_file() && metadata.len() <= MAX_DIGESTED);
    is_small
        .then(|| fs::read(path).ok())
        .flatten()
        .map(|content| digest(&[&content]))
}

pub(super) fn predict(keep: &Keep) -> Observed {
    let content = |digest: String| Observed::Content {
        digest,
        is_last: keep.is_last,
    };
    match &keep.expected {
        Expected::Gone | Expected::MovedAway => Observed::Nothing,
        Expected::Content(bytes) if bytes.len() as u64 <= MAX_DIGESTED => content(digest(&[bytes])),
        Expected::CopyOf(origin) => content_digest(origin).map_or(Observed::Unknown, content),
        Expected::MovedFrom(origin) => {
            stamp(origin).map_or(Observed::Unknown, |stamp| Observed::Moved {
                from: origin.as_path().into(),
                stamp,
            })
        }
        _ => Observed::Unknown,
    }
}
