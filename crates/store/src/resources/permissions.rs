//! The modes and owners in a tree. A copy has `MODE UID GID PATH` and a NUL for each entry, from the top down.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use bstr::ByteSlice;
use reprieve_host::files;
use serde::{Deserialize, Serialize};

use super::{AfterLaterWork, Change, Kind, Put, Snapshot};
use crate::content::Content;
use crate::stored_path::StoredPath;

/// So many entries are read in about a second.
const MOST_ENTRIES: usize = 200_000;
const TYPE_BITS: u32 = 0o170_000;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Permissions {
    pub tree: StoredPath,
}

#[derive(Clone, Copy, PartialEq)]
struct Access {
    mode: u32,
    user: u32,
    group: u32,
}

impl Access {
    fn of(metadata: &Metadata) -> Self {
        Self {
            mode: metadata.mode(),
            user: metadata.uid(),
            group: metadata.gid(),
        }
    }

    /// Each part that the change made, and that nobody has changed again, goes back.
    fn taken_back(self, before: Self, after: Self) -> Self {
        let part = |now, before, after| if now == after { before } else { now };
        Self {
            mode: part(self.mode, before.mode, after.mode),
            user: part(self.user, before.user, after.user),
            group: part(self.group, before.group, after.group),
        }
    }

    fn apply(self, path: &Path, now: &Metadata) -> std::io::Result<()> {
        if (self.user, self.group) != (now.uid(), now.gid()) {
            lchown(path, Some(self.user), Some(self.group))?;
        }
        if now.is_symlink() {
            return Ok(());
        }
        fs::set_permissions(path, fs::Permissions::from_mode(self.mode & !TYPE_BITS))
    }
}

fn parse(bytes: &[u8]) -> BTreeMap<PathBuf, Access> {
    let row = |row: &[u8]| {
        let mut fields = row.splitn_str(4, " ");
        let mut number = |radix| u32::from_str_radix(fields.next()?.to_str().ok()?, radix).ok();
        let access = Access {
            mode: number(8)?,
            user: number(10)?,
            group: number(10)?,
        };
        Some((OsStr::from_bytes(fields.next()?).into(), access))
    };
    bytes.split_str("\0").filter_map(row).collect()
}

impl Kind for Permissions {
    fn name(&self) -> String {
        format!("the modes and owners in {}", self.tree.0.display())
    }

    fn read(&self, put: &mut Put) -> Result<Snapshot> {
        // What we cannot reach, a command of this user cannot change.
        let mut entries = BTreeMap::new();
        for (path, metadata) in files::walk(&self.tree.0).flatten() {
            ensure!(
                entries.len() < MOST_ENTRIES,
                "it has more than {MOST_ENTRIES} entries"
            );
            entries.insert(path, Access::of(&metadata));
        }
        let mut bytes = Vec::new();
        for (path, Access { mode, user, group }) in entries {
            bytes.extend(format!("{mode:o} {user} {group} ").as_bytes());
            bytes.extend(path.strip_prefix(&self.tree.0)?.as_os_str().as_bytes());
            bytes.push(0);
        }
        Snapshot::of_bytes(&bytes, put)
    }

    fn restore(&self, change: Change) -> Result<()> {
        let left = change.after.map(|after| after.bytes(change.content));
        let left = parse(&left.transpose()?.unwrap_or_default());
        let mut replaced = None::<PathBuf>;
        let mut outcome = Ok(());
        for (inside, before) in parse(&change.before.bytes(change.content)?) {
            // What was a folder may be a link by now, and nothing is changed through a link.
            if replaced.as_ref().is_some_and(|top| inside.starts_with(top)) {
                continue;
            }
            let path = files::below(&self.tree.0, &inside);
            let found = path.symlink_metadata();
            let Some(metadata) = found
                .ok()
                .filter(|now| now.mode() & TYPE_BITS == before.mode & TYPE_BITS)
            else {
                replaced = Some(inside);
                continue;
            };
            let now = Access::of(&metadata);
            let wanted = now.taken_back(before, *left.get(&inside).unwrap_or(&now));
            if wanted != now {
                let applied = wanted.apply(&path, &metadata);
                outcome = outcome.and(applied.with_context(|| path.display().to_string()));
            }
        }
        outcome
    }

    fn after_later_work(&self) -> AfterLaterWork {
        AfterLaterWork::Merge
    }

    fn can_be_lost(&self) -> bool {
        false
    }

    fn text(&self, snapshot: &Snapshot, content: &Content) -> Result<Vec<u8>> {
        Ok(snapshot.bytes(content)?.replace("\0", "\n"))
    }
}
