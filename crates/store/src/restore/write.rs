//! Writing one thing to the disk. Content is checked against its hash as it is read.

use std::cell::LazyCell;
use std::collections::HashMap;
use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileExt, PermissionsExt, symlink};
use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use reprieve_host::copy::Method;
use reprieve_host::debug_log::OrLog;
use reprieve_host::staged::Staged;
use reprieve_host::{attributes, files};

use crate::content::Content;
use crate::git::{self, git};
use crate::progress::{self, Progress};
use crate::recorder::rename;
use crate::thing::Thing;
use crate::version::{BlobId, Version};

/// So much is asked of git at once. A larger blob goes straight to its file.
const BATCH_BYTES: u64 = 32 << 20;

/// The versions that only git has, read in batches.
pub struct Blobs {
    unread: HashMap<BlobId, u64>,
    read: HashMap<BlobId, Vec<u8>>,
    order: Vec<BlobId>,
}

impl Blobs {
    /// In about the order in which they will be needed.
    pub fn for_all<'t>(things: impl Iterator<Item = &'t Thing>) -> Self {
        let by_reference = |thing: &Thing| match thing {
            Thing::Stored(
                Version {
                    content: None,
                    blob: Some(id),
                    size,
                    ..
                },
                _,
            ) if *size <= BATCH_BYTES => Some((*id, *size)),
            _ => None,
        };
        let all: Vec<_> = things.filter_map(by_reference).collect();
        Self {
            order: all.iter().map(|(id, _)| *id).collect(),
            unread: all.into_iter().collect(),
            read: HashMap::new(),
        }
    }

    fn read_from(&mut self, first: BlobId, content: &Content) {
        let mut batch = vec![first];
        let mut bytes = self.unread.remove(&first).unwrap_or(0);
        for id in self.order.iter().skip_while(|id| **id != first) {
            if bytes < BATCH_BYTES
                && let Some(size) = self.unread.remove(id)
            {
                bytes += size;
                batch.push(*id);
            }
        }
        self.read.clear();
        for repo in git::repositories_around(&content.repositories) {
            if !self.read.contains_key(&first) {
                self.read.extend(
                    git::read_blobs(git(&repo), &batch)
                        .or_log()
                        .into_iter()
                        .flatten(),
                );
            }
        }
    }

    fn write(
        &mut self,
        mut file: &File,
        id: BlobId,
        size: u64,
        content: &Content,
    ) -> io::Result<()> {
        let is_sound = if size > BATCH_BYTES {
            let has_it = |repo: &_| {
                git(repo)
                    .args(["cat-file", "-e", &String::from(id)])
                    .output()
                    .is_ok()
            };
            if let Some(repo) = git::repositories_around(&content.repositories).find(has_it) {
                git(&repo)
                    .args(["cat-file", "blob", &String::from(id)])
                    .writing(file.try_clone()?)
                    .output()?;
            }
            file.rewind()?;
            file.metadata()?.len() == size
        } else {
            if !self.read.contains_key(&id) {
                self.read_from(id, content);
            }
            let bytes = self
                .read
                .get(&id)
                .filter(|bytes| id.names(&bytes[..], size));
            bytes
                .map(|bytes| file.write_all_at(bytes, 0))
                .transpose()?
                .is_some()
        };
        if is_sound {
            Ok(())
        } else {
            Err(io::Error::other(
                "it was committed, and git no longer has it",
            ))
        }
    }
}

/// Makes `thing` at `path`, where there is nothing, or a file that it may replace.
pub fn create(path: &Path, thing: &Thing, blobs: &mut Blobs) -> io::Result<()> {
    let Some(wanted) = thing.outline()? else {
        return Ok(());
    };
    match thing {
        Thing::OnDisk(kept, true) if rename(kept, path).is_ok() => {}
        Thing::OnDisk(kept, is_moved) if !files::exists(path) => {
            let method = if *is_moved {
                Method::Verify
            } else {
                Method::Copy
            };
            match progress::copy("restoring", kept, path, method) {
                // A file that we may not read can still be linked.
                Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                    progress::copy("restoring", kept, path, Method::Link)?
                }
                copied => copied?,
            }
            if *is_moved {
                // The store may be read-only from inside a sandbox.
                files::remove(kept).or_log();
            }
        }
        _ if wanted.is_folder() => fs::create_dir(path)?,
        _ if wanted.is_link() => {
            let target = thing
                .bytes(u64::MAX)?
                .ok_or_else(|| io::Error::other("its target was not kept"))?;
            symlink(OsStr::from_bytes(&target), path)?;
            files::set_attributes(path, None, wanted.modified)?;
        }
        _ if wanted.is_file() => {
            let present = if matches!(thing, Thing::Merged(..)) {
                attributes::read(path).or_log()
            } else {
                None
            };
            let staged = Staged::beside(path)?;
            fill(&staged.file, path, thing, &wanted, blobs)?;
            staged.commit()?;
            attributes::write(path, &present.unwrap_or_default());
        }
        _ => {
            files::make_pipe(path)?;
            files::set_attributes(path, Some(wanted.mode), wanted.modified)?;
        }
    }
    if let Thing::Stored(
        Version {
            attributes: Some(hash),
            ..
        },
        content,
    ) = thing
    {
        attributes::write(path, &content.read(*hash)?);
    }
    Ok(())
}

/// Fills an empty file.
fn fill(
    mut file: &File,
    path: &Path,
    thing: &Thing,
    wanted: &Version,
    blobs: &mut Blobs,
) -> io::Result<()> {
    match thing {
        Thing::Stored(
            Version {
                content: Some(hash),
                ..
            },
            content,
        ) => {
            let progress = LazyCell::new(|| Progress::of_bytes("restoring", path));
            let length = content.read_chunks(*hash, |chunk, offset| {
                if offset > 0 {
                    progress.advance(chunk.len() as u64);
                }
                file.write_all_at(chunk, offset)
            })?;
            file.set_len(length)?;
        }
        Thing::Stored(
            Version {
                blob: Some(id),
                size,
                ..
            },
            content,
        ) => blobs.write(file, *id, *size, content)?,
        Thing::OnDisk(kept, _) => {
            io::copy(&mut files::open_plain(kept)?, &mut file)?;
        }
        Thing::Merged(bytes, _) => file.write_all_at(bytes, 0)?,
        _ => return Err(io::Error::other("its content was not kept")),
    }
    // Only the owner may set these, and the content is what matters.
    file.set_permissions(fs::Permissions::from_mode(wanted.mode & 0o7777))
        .or_log();
    if !matches!(thing, Thing::Merged(..))
        && let Ok(nanos) = u64::try_from(wanted.modified)
    {
        file.set_modified(UNIX_EPOCH + Duration::from_nanos(nanos))
            .or_log();
    }
    Ok(())
}

/// The content is verified and the room is checked first, since a failure midway could not be hidden.
pub fn in_place(path: &Path, thing: &Thing, blobs: &mut Blobs) -> io::Result<()> {
    let wanted = thing.outline()?.ok_or(io::ErrorKind::NotFound)?;
    let mut needed = wanted.size;
    match thing {
        Thing::Stored(
            Version {
                content: Some(hash),
                ..
            },
            content,
        ) => {
            needed = 0;
            content.read_chunks(*hash, |chunk, _| {
                needed += chunk.len() as u64;
                Ok(())
            })?;
        }
        Thing::Stored(..) => drop(thing.bytes(u64::MAX)?),
        _ => {}
    }
    if files::free_space(path).is_some_and(|(free, _)| free + files::disk_usage(path) < needed) {
        return Err(io::ErrorKind::StorageFull.into());
    }
    fill(&File::create(path)?, path, thing, &wanted, blobs)
}
