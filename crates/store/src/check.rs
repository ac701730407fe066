//! Looking after what is stored: finding damage while it can be mended, and getting rid of a path for good.

use std::collections::HashMap;
use std::io;
use std::path::{Path, PathBuf};

use reprieve_host::files;
use reprieve_host::stamp::Stamp;

use crate::content::{Content, Hash};
use crate::entry::{Entry, SavedItem};
use crate::log::Stores;
use crate::record::Item;
use crate::version::Version;
use crate::{notes, retention};

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// Only whether each object is there.
    Quick,
    /// Every byte is read and compared with its hash.
    Thorough,
}

#[derive(Default)]
pub struct Report {
    pub copies: usize,
    /// Copies that were made again, or will be at the next checkpoint, from files that still hold the same.
    pub mended: usize,
    /// What can no longer be restored, each with its entry's id.
    pub damaged: Vec<(String, PathBuf)>,
}

struct Checker {
    depth: Depth,
    verdicts: HashMap<(PathBuf, Hash), bool>,
}

impl Checker {
    fn is_sound(&mut self, content: &Content, hash: Hash, size: u64) -> bool {
        *self
            .verdicts
            .entry((content.folder.clone(), hash))
            .or_insert_with(|| match self.depth {
                Depth::Quick => content
                    .parts(hash, size)
                    .is_ok_and(|parts| parts.into_iter().all(|part| content.has(part))),
                Depth::Thorough => content.verify(hash).is_ok(),
            })
    }

    fn check(&mut self, entry: &Entry, item: &Item, report: &mut Report) -> io::Result<()> {
        for version in item.versions() {
            let Some(hash) = version.content else {
                continue;
            };
            report.copies += 1;
            if self.is_sound(&item.content, hash, version.size) {
                continue;
            }
            if version.is_at(&item.path.0) {
                Version::keep(&item.path.0, &mut item.content.writer()?)?;
                self.verdicts.remove(&(item.content.folder.clone(), hash));
                report.mended += 1;
            } else if item.saved == Some(version)
                && version.blob.is_none()
                && !entry.restored.contains(&item.key)
            {
                report
                    .damaged
                    .push((entry.line.id.clone(), item.path.0.clone()));
            }
        }
        Ok(())
    }
}

pub fn check(stores: &Stores, depth: Depth) -> io::Result<Report> {
    let mut checker = Checker {
        depth,
        verdicts: HashMap::new(),
    };
    let mut report = Report::default();
    let mut entries = stores.every_entry()?;
    // What a later change left may mend what an earlier one needs.
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_seq));
    for entry in &entries {
        for saved in entry.saved.iter().filter(|saved| !saved.is_expired()) {
            let is_lacking = match saved {
                SavedItem::File(item) => {
                    checker.check(entry, item, &mut report)?;
                    // The trash is the user's to empty.
                    item.kept.is_some() && !item.trashed && item.location().is_none()
                }
                SavedItem::Resource(item) => item.before.copy.is_some_and(|copy| {
                    report.copies += 1;
                    copy.content
                        .is_some_and(|hash| !checker.is_sound(&item.content, hash, copy.size))
                }),
                SavedItem::Git(git, _) => {
                    !git.tips.is_empty()
                        && !is_whole_pack(&git.folder.0.join("objects.pack"), depth)
                }
            };
            if is_lacking && !entry.restored.contains(saved.key()) {
                report
                    .damaged
                    .push((entry.line.id.clone(), saved.path().into()));
            }
        }
    }
    for store in &stores.all {
        let content = store.content();
        report.mended += notes::distrust_copies(store, |hash, size| {
            report.copies += 1;
            checker.is_sound(&content, hash, size)
        })?;
    }
    if depth == Depth::Thorough {
        stores.drop_index()?;
    }
    Ok(report)
}

/// A pack ends with the SHA-1 or the SHA-256 of all that comes before.
fn is_whole_pack(pack: &Path, depth: Depth) -> bool {
    fn ends_with_its_hash<D: sha2::Digest>(bytes: &[u8]) -> bool {
        let (body, hash) = bytes.split_at(
            bytes
                .len()
                .saturating_sub(<D as sha2::Digest>::output_size()),
        );
        D::digest(body)[..] == *hash
    }
    match depth {
        Depth::Quick => files::exists(pack),
        Depth::Thorough => files::read_plain(pack).is_ok_and(|bytes| {
            ends_with_its_hash::<sha1::Sha1>(&bytes) || ends_with_its_hash::<sha2::Sha256>(&bytes)
        }),
    }
}

/// Gives up every version of `path`, and gives how many there were. A sweep then deletes their content.
pub fn forget(stores: &Stores, path: &Path) -> io::Result<usize> {
    let mut count = 0;
    for entry in stores.entries(stores.ids_concerning(path)?) {
        let entry = entry?;
        let is_inside = |saved: &&SavedItem| matches!(saved, SavedItem::File(item) if item.path.0.starts_with(path) && !item.is_expired);
        let doomed: Vec<_> = entry.saved.iter().filter(is_inside).collect();
        count += doomed.len();
        retention::expire(&entry, &doomed, stores, "a person had it forgotten")?;
        for tree in entry.items().filter(|item| path.starts_with(&item.path.0)) {
            if let Some(kept) = tree.version_of(path) {
                files::remove(&kept)?;
                count += 1;
            }
        }
    }
    for store in &stores.all {
        count += notes::drop_copies(store, |file, _| file.starts_with(path))?;
    }
    Ok(count)
}

/// Gives up what checkpoints hold of projects that are gone, and of files that are gone or have changed.
pub fn drop_outdated(stores: &Stores) -> io::Result<()> {
    for store in &stores.all {
        notes::drop_orphans(store)?;
        notes::drop_copies(store, |file, stamp| {
            Stamp::of(file).is_ok_and(|now| now != Some(*stamp))
        })?;
    }
    Ok(())
}
