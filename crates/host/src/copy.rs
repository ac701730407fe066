//! Faithful copies of trees, and comparing a copy with its original.

use std::collections::HashMap;
use std::fs::{self, DirBuilder, Metadata};
use std::io::{self, Read};
use std::os::unix::fs::{
    DirBuilderExt, FileExt, FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink,
};
use std::path::{Path, PathBuf};

use nix::fcntl::AT_FDCWD;
use nix::sys::stat::{Mode, UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{Whence, lseek};
use reprieve_core::world::FileId;

use super::files::{create_new, flush, identity, open_plain, remove, rename_new, walk};
use super::platform;
use crate::debug_log::OrLog;

const CHUNK: usize = 1 << 18;

#[derive(Clone, Copy, PartialEq)]
pub enum Method {
    /// A hard link for each file where the filesystem allows it. One with other names could still change, and is copied.
    Link,
    Copy,
    /// A copy that is flushed and read back, for when the original is about to be deleted.
    Verify,
}

/// Copies a tree with its modes, times, links, holes and special files. `to` appears whole or not at all.
pub fn copy_tree(
    from: &Path,
    to: &Path,
    method: Method,
    progress: &mut dyn FnMut(u64),
) -> io::Result<()> {
    let partial = crate::staged::waiting_room(to);
    remove(&partial)?;
    let copied = copy_entries(from, &partial, method, progress).and_then(|()| {
        // On a Mac only this drains the drive, and it is too slow for each file. A network disk refuses it.
        if method == Method::Verify
            && let Some(folder) = partial.parent()
        {
            fs::File::open(folder)
                .and_then(|folder| folder.sync_all())
                .or_log();
        }
        rename_new(&partial, to)
    });
    copied.inspect_err(|_| _ = remove(&partial))
}

fn copy_entries(
    from: &Path,
    to: &Path,
    method: Method,
    progress: &mut dyn FnMut(u64),
) -> io::Result<()> {
    let mut folders = Vec::new();
    let mut linked = HashMap::<FileId, PathBuf>::new();
    for entry in walk(from) {
        let (source, metadata) = entry?;
        let copy: PathBuf = to
            .components()
            .chain(
                source
                    .strip_prefix(from)
                    .map_err(io::Error::other)?
                    .components(),
            )
            .collect();
        let kind = metadata.file_type();
        if kind.is_dir() {
            DirBuilder::new().mode(0o700).create(&copy)?;
            crate::attributes::copy(&source, &copy);
            folders.push((copy, metadata));
            continue;
        }
        // A socket means nothing without the program that listens on it.
        if kind.is_socket() && source != from {
            continue;
        }
        let twin = linked
            .get(&identity(&metadata))
            .or((method == Method::Link && metadata.nlink() == 1).then_some(&source));
        if twin.is_some_and(|twin| fs::hard_link(twin, &copy).is_ok()) {
            continue;
        }
        if kind.is_symlink() {
            symlink(fs::read_link(&source)?, &copy)?;
        } else if kind.is_file() {
            copy_file(&source, &copy, method, progress)?;
        } else if kind.is_fifo() {
            nix::unistd::mkfifo(&copy, Mode::S_IRUSR)?;
        } else {
            nix::sys::stat::mknod(
                &copy,
                nix::sys::stat::SFlag::from_bits_truncate(metadata.mode() as _),
                Mode::S_IRUSR,
                metadata.rdev() as _,
            )?;
        }
        crate::attributes::copy(&source, &copy);
        copy_attributes(&metadata, &copy)?;
        if metadata.nlink() > 1 {
            linked.insert(identity(&metadata), copy);
        }
    }
    folders
        .iter()
        .rev()
        .try_for_each(|(copy, metadata)| copy_attributes(metadata, copy))
}

pub fn copy_attributes(metadata: &Metadata, to: &Path) -> io::Result<()> {
    // Only root can give a file away; for anyone else the copy is their own.
    let _ = lchown(to, Some(metadata.uid()), Some(metadata.gid()));
    if !metadata.is_symlink() {
        fs::set_permissions(to, fs::Permissions::from_mode(metadata.mode()))?;
    }
    let times = [
        TimeSpec::new(metadata.atime(), metadata.atime_nsec()),
        TimeSpec::new(metadata.mtime(), metadata.mtime_nsec()),
    ];
    Ok(utimensat(
        AT_FDCWD,
        to,
        &times[0],
        &times[1],
        UtimensatFlags::NoFollowSymlink,
    )?)
}

fn copy_file(
    from: &Path,
    to: &Path,
    method: Method,
    progress: &mut dyn FnMut(u64),
) -> io::Result<()> {
    let source = open_plain(from)?;
    let (copy, is_clone) = platform::create_clone(&source, to, create_new)?;
    if !is_clone {
        let length = source.metadata()?.len();
        let mut buffer = vec![0; CHUNK.min(length as usize + 1)];
        let mut at = 0;
        // Holes are skipped. A filesystem that cannot find them reports all of the file as data.
        while let Some(start) = lseek(&source, at as i64, Whence::SeekData).map_or_else(
            |error| (error != nix::Error::ENXIO).then_some(at),
            |start| Some(start as u64),
        ) {
            let count = source.read_at(&mut buffer, start)?;
            if count == 0 {
                break;
            }
            copy.write_all_at(&buffer[..count], start)?;
            progress(count as u64);
            at = start + count as u64;
        }
        copy.set_len(length.max(at))?;
    }
    if method == Method::Verify && !flush(&copy).map(|()| same_content(from, to))? {
        return Err(io::Error::other(format!(
            "the copy of {} differs from it",
            from.display()
        )));
    }
    Ok(())
}

/// Whether every file at or below `original` is also in `copy`, with the same content.
pub fn is_copied_in(original: &Path, copy: &Path) -> bool {
    walk(original).all(|entry| {
        entry.is_ok_and(|(path, metadata)| {
            let twin = |inside: &Path| {
                copy.components()
                    .chain(inside.components())
                    .collect::<PathBuf>()
            };
            metadata.is_dir()
                || path
                    .strip_prefix(original)
                    .is_ok_and(|inside| same_content(&path, &twin(inside)))
        })
    })
}

/// Whether two files, or two symlinks, hold the same.
pub fn same_content(a: &Path, b: &Path) -> bool {
    let compare = || -> io::Result<bool> {
        let first = a.symlink_metadata()?;
        let second = b.symlink_metadata()?;
        if identity(&first) == identity(&second)
            || first.file_type() != second.file_type()
            || first.len() != second.len()
        {
            return Ok(identity(&first) == identity(&second));
        }
        if !first.is_file() {
            return Ok(!first.is_dir() && fs::read_link(a).ok() == fs::read_link(b).ok());
        }
        let mut files = [open_plain(a)?, open_plain(b)?];
        let size = CHUNK.min(first.len() as usize + 1);
        let mut buffers = [vec![0; size], vec![0; size]];
        loop {
            let count = files[0].read(&mut buffers[0])?;
            files[1].read_exact(&mut buffers[1][..count])?;
            if count == 0 || buffers[0][..count] != buffers[1][..count] {
                return Ok(count == 0);
            }
        }
    };
    compare().unwrap_or(false)
}
