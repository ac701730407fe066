//! Careful file operations: private folders, atomic writes, and walks and deletions that follow no link.

use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Metadata, OpenOptions};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, lchown};
use std::path::{Path, PathBuf};

use nix::fcntl::{AT_FDCWD, OFlag};
use nix::sys::stat::{Mode, UtimensatFlags, utimensat};
use nix::sys::time::TimeSpec;
use nix::unistd::{UnlinkatFlags, unlinkat};
use reprieve_core::world::FileId;
use walkdir::WalkDir;

use super::{platform, users};
pub use nix::errno::Errno;
pub use nix::fcntl::AT_FDCWD as WORKING_FOLDER;
pub use nix::libc::O_NOFOLLOW as NO_LINK;
pub use nix::unistd::AccessFlags;

pub fn identity(metadata: &Metadata) -> FileId {
    (metadata.dev(), metadata.ino())
}

pub fn exists(path: &Path) -> bool {
    path.symlink_metadata().is_ok()
}

pub fn is_folder(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|metadata| metadata.is_dir())
}

/// False if a rename from the one to the other is bound to fail.
pub fn share_a_device(from: &Path, to: &Path) -> bool {
    let device = |path: &Path| path.parent()?.metadata().ok().map(|folder| folder.dev());
    device(from) == device(to)
}

/// An error's text as C programs print it.
pub fn describe(error: &io::Error) -> String {
    let text = error.to_string();
    text.rsplit_once(" (os error")
        .map_or(text.clone(), |(text, _)| text.to_owned())
}

/// Under `sudo`, gives something that we made to the user who will want to undo.
fn hand_over(path: &Path) -> io::Result<()> {
    users::invoker().map_or(Ok(()), |(uid, gid)| {
        lchown(path, Some(uid.as_raw()), Some(gid.as_raw()))
    })
}

/// Makes a folder and its missing parents, for their owner alone. A symlink in its place is refused.
pub fn private_folder(path: &Path) -> io::Result<()> {
    match DirBuilder::new().mode(0o700).create(path) {
        Ok(()) => hand_over(path),
        Err(_) if is_folder(path) => Ok(()),
        Err(error)
            if error.kind() == io::ErrorKind::NotFound
                && path.parent().is_some_and(|parent| !exists(parent)) =>
        {
            private_folder(path.parent().unwrap_or(path))?;
            private_folder(path)
        }
        Err(error) => Err(error),
    }
}

fn private_file(path: &Path, options: &mut OpenOptions) -> io::Result<File> {
    let file = options
        .mode(0o600)
        .custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits())
        .open(path)?;
    hand_over(path)?;
    Ok(file)
}

pub fn create_new(path: &Path) -> io::Result<File> {
    private_file(path, OpenOptions::new().write(true).create_new(true))
}

/// Appends in one write, so that the records of several processes do not mix.
pub fn append(path: &Path, bytes: &[u8]) -> io::Result<()> {
    private_file(path, OpenOptions::new().append(true).create(true))?.write_all(bytes)
}

/// A regular file's content. A FIFO or a link planted in its place is refused.
pub fn read_plain(path: &Path) -> io::Result<Vec<u8>> {
    let (file, length) = open_regular(path)?;
    read_whole(file, length as usize)
}

/// `File::read_to_end` would ask the system for the length and the position again.
pub(crate) fn read_whole(file: File, likely_length: usize) -> io::Result<Vec<u8>> {
    let mut content = Vec::new();
    content.try_reserve_exact(likely_length + 1)?;
    file.take(u64::MAX).read_to_end(&mut content)?;
    Ok(content)
}

pub fn open_plain(path: &Path) -> io::Result<File> {
    open_regular(path).map(|(file, _)| file)
}

fn open_regular(path: &Path) -> io::Result<(File, u64)> {
    let file = OpenOptions::new()
        .read(true)
        .custom_flags((OFlag::O_NOFOLLOW | OFlag::O_NONBLOCK).bits())
        .open(path)?;
    let metadata = file.metadata()?;
    if metadata.is_file() {
        Ok((file, metadata.len()))
    } else {
        Err(io::Error::other("not a regular file"))
    }
}

/// A name beside `path` for something that will be renamed over it.
pub fn temporary_beside(path: &Path) -> PathBuf {
    path.with_file_name(format!(
        ".reprieve-{}-{:08x}",
        std::process::id(),
        fastrand::u32(..)
    ))
}

/// Replaces a file whole or not at all, keeping its mode and writing through a symlink.
pub fn write_atomically(path: &Path, content: &[u8]) -> io::Result<()> {
    let target = fs::read_link(path).map(|target| path.with_file_name("").join(target));
    replace(
        &path
            .canonicalize()
            .or(target)
            .unwrap_or_else(|_| path.to_path_buf()),
        content,
    )
}

/// Replaces whatever has this name, whole or not at all.
pub fn replace(path: &Path, content: &[u8]) -> io::Result<()> {
    let temporary = temporary_beside(path);
    let written = create_new(&temporary).and_then(|mut file| {
        file.write_all(content)?;
        if let Ok(earlier) = path.metadata() {
            file.set_permissions(earlier.permissions())?;
        }
        fs::rename(&temporary, path)
    });
    written.inspect_err(|_| _ = fs::remove_file(&temporary))
}

/// Sets a file's time to now, making it if its folder is there.
pub fn touch(path: &Path) {
    if renew(path).is_err() {
        let _ = append(path, b"");
    }
}

pub fn rename_new(from: &Path, to: &Path) -> io::Result<()> {
    platform::rename_new(AT_FDCWD, from, to)
}

pub fn free_space(path: &Path) -> Option<(u64, u64)> {
    let space = nix::sys::statvfs::statvfs(path).ok()?;
    let bytes = |blocks: u128| (blocks * u128::from(space.fragment_size())) as u64;
    Some((
        bytes(space.blocks_available().into()),
        bytes(space.blocks().into()),
    ))
}

/// Every entry at or below `root`, parents first. A symlink is never followed, not even at the root.
pub fn walk(root: &Path) -> impl Iterator<Item = io::Result<(PathBuf, Metadata)>> {
    let entries = WalkDir::new(root).follow_root_links(false).into_iter();
    entries.map(|entry| {
        let path = entry?.into_path();
        path.symlink_metadata().map(|metadata| (path, metadata))
    })
}

/// How many files a tree holds, and their length in all.
pub fn measure(root: &Path) -> (u64, u64) {
    walk(root)
        .flatten()
        .filter(|(_, metadata)| !metadata.is_dir())
        .fold((0, 0), |(files, bytes), (_, metadata)| {
            (files + 1, bytes + metadata.len())
        })
}

/// The space that a tree takes, which for a sparse file is less than its length.
pub fn disk_usage(root: &Path) -> u64 {
    walk(root)
        .flatten()
        .map(|(_, metadata)| metadata.len().min(metadata.blocks() * 512))
        .sum()
}

/// Deletes a tree through open folders, so that a link swapped in midway is not followed.
pub fn remove_at(folder: impl AsFd, name: &Path, unlock: bool) -> io::Result<()> {
    const BATCH: usize = 20_000;
    match unlinkat(&folder, name, UnlinkatFlags::NoRemoveDir) {
        Err(nix::Error::EISDIR | nix::Error::EPERM) => {}
        done => return Ok(done?),
    }
    if unlinkat(&folder, name, UnlinkatFlags::RemoveDir).is_ok() {
        return Ok(());
    }
    if unlock {
        // If this fails, so does the deletion, with a better error.
        let _ = unlock_folder(&folder, name);
    }
    let mut inner = nix::dir::Dir::openat(
        &folder,
        name,
        OFlag::O_DIRECTORY | OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC,
        Mode::empty(),
    )?;
    // In batches, each from the start: a folder may be huge, and need not list the rest once entries are gone.
    loop {
        let all = inner
            .iter()
            .flatten()
            .map(|entry| entry.file_name().to_bytes().to_vec());
        let names: Vec<_> = all
            .filter(|name| name != b"." && name != b"..")
            .take(BATCH)
            .collect();
        let mut has_removed = false;
        for child in &names {
            match remove_at(inner.as_fd(), Path::new(OsStr::from_bytes(child)), unlock) {
                Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
                removed => has_removed |= removed.is_ok(),
            }
        }
        if names.len() < BATCH || !has_removed {
            break;
        }
    }
    Ok(unlinkat(&folder, name, UnlinkatFlags::RemoveDir)?)
}

/// A link that could not be deleted must not pass the new mode on to its target.
fn unlock_folder(above: impl AsFd, name: &Path) -> nix::Result<()> {
    use nix::sys::stat::{FchmodatFlags, SFlag, fchmodat, fstatat};
    let found = fstatat(&above, name, nix::fcntl::AtFlags::AT_SYMLINK_NOFOLLOW)?;
    if found.st_mode & SFlag::S_IFMT.bits() != SFlag::S_IFDIR.bits() {
        return Err(Errno::ENOTDIR);
    }
    fchmodat(&above, name, Mode::S_IRWXU, FchmodatFlags::FollowSymlink)
}

/// Deletes something of ours, whatever the modes of the folders in it.
pub fn remove(path: &Path) -> io::Result<()> {
    match remove_at(AT_FDCWD, path, true) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        done => done,
    }
}

/// A file's text, as editors on any system save it. `None` if there is no file.
pub fn read_text(file: &Path) -> io::Result<Option<String>> {
    match file.metadata() {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            return Ok(None);
        }
        Ok(metadata) if !metadata.is_file() || metadata.len() > 1 << 20 => {
            return Err(io::Error::other("not a regular file of at most 1 MiB"));
        }
        other => other?,
    };
    let mut bytes = Vec::new();
    std::fs::File::open(file)?.read_to_end(&mut bytes)?;
    let utf16 = |unit: fn([u8; 2]) -> u16| {
        String::from_utf16(
            &bytes
                .as_chunks()
                .0
                .iter()
                .copied()
                .map(unit)
                .collect::<Vec<_>>(),
        )
        .ok()
    };
    let text = match bytes[..] {
        [0xff, 0xfe, ..] => utf16(u16::from_le_bytes),
        [0xfe, 0xff, ..] => utf16(u16::from_be_bytes),
        _ => String::from_utf8(bytes).ok(),
    };
    text.map(Some)
        .ok_or_else(|| io::Error::other("not UTF-8 text; save it as UTF-8"))
}

/// Sets an existing file's time to now.
pub fn renew(path: &Path) -> io::Result<()> {
    Ok(utimensat(
        AT_FDCWD,
        path,
        &TimeSpec::UTIME_NOW,
        &TimeSpec::UTIME_NOW,
        UtimensatFlags::NoFollowSymlink,
    )?)
}

/// Sets the mode and the time of the last change, in nanoseconds. A symlink has no mode of its own.
pub fn set_attributes(path: &Path, mode: Option<u32>, modified: i64) -> io::Result<()> {
    mode.map_or(Ok(()), |mode| {
        fs::set_permissions(
            path,
            std::os::unix::fs::PermissionsExt::from_mode(mode & 0o7777),
        )
    })?;
    let time = TimeSpec::new(
        modified.div_euclid(crate::stamp::NANOS),
        modified.rem_euclid(crate::stamp::NANOS),
    );
    Ok(utimensat(
        AT_FDCWD,
        path,
        &TimeSpec::UTIME_OMIT,
        &time,
        UtimensatFlags::NoFollowSymlink,
    )?)
}

/// A private file to read and to write anywhere in, made if it is missing.
pub fn open_to_change(path: &Path) -> io::Result<File> {
    private_file(path, OpenOptions::new().read(true).write(true).create(true))
}

/// A file's bytes. `None` if there is no file.
pub fn read_if_there(path: &Path) -> io::Result<Option<Vec<u8>>> {
    match read_plain(path) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(None)
        }
        read => read.map(Some),
    }
}

/// The names in a folder. No folder, no names.
pub fn names_in(folder: &Path) -> io::Result<Vec<std::ffi::OsString>> {
    match fs::read_dir(folder) {
        Err(error)
            if matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            ) =>
        {
            Ok(Vec::new())
        }
        entries => entries?
            .map(|entry| entry.map(|entry| entry.file_name()))
            .collect(),
    }
}

/// `folder` and then `inside`, with no slash at the end if `inside` is empty.
pub fn below(folder: &Path, inside: &Path) -> PathBuf {
    if inside.as_os_str().is_empty() {
        folder.into()
    } else {
        folder.join(inside)
    }
}

/// Whether it is a name that reprieve gives a file until that is complete.
pub fn is_temporary_name(name: &[u8]) -> bool {
    name.strip_prefix(b".reprieve-").is_some_and(|rest| {
        rest.len() > 8
            && rest
                .iter()
                .all(|byte| byte.is_ascii_hexdigit() || *byte == b'-')
    })
}

/// Has the system write a file or a folder to its disk. On a Mac, `sync_all` would also drain the whole drive.
pub fn flush(file: &File) -> io::Result<()> {
    match nix::unistd::fsync(file) {
        // Some filesystems cannot flush a folder.
        Err(nix::Error::EINVAL | nix::Error::ENOTSUP) => Ok(()),
        flushed => Ok(flushed?),
    }
}

/// Whether the disk is mounted so that no program or library on it can be loaded.
pub fn forbids_programs(path: &Path) -> bool {
    // `ST_NOEXEC`, which only Linux has a name for.
    const NO_EXEC: u32 = 8;
    nix::sys::statvfs::statvfs(path).is_ok_and(|disk| disk.flags().bits() as u32 & NO_EXEC != 0)
}

/// Leaves the file open in the programs that this one starts.
pub fn hand_down(file: impl AsFd) -> io::Result<()> {
    nix::fcntl::fcntl(
        file,
        nix::fcntl::FcntlArg::F_SETFD(nix::fcntl::FdFlag::empty()),
    )?;
    Ok(())
}

pub fn make_pipe(path: &Path) -> io::Result<()> {
    Ok(nix::unistd::mkfifo(path, nix::sys::stat::Mode::S_IRUSR)?)
}

/// Flushes all of the disk that holds this file.
#[cfg(target_os = "linux")]
pub fn flush_disk(file: &File) -> io::Result<()> {
    Ok(nix::unistd::syncfs(file)?)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::{MetadataExt, symlink};

    #[test]
    fn unlocking_changes_the_mode_of_no_links_target() {
        let top = tempfile::tempdir().unwrap();
        let folder = top.path().join("folder");
        let link = top.path().join("link");
        std::fs::create_dir(&folder).unwrap();
        super::set_attributes(&folder, Some(0o555), 0).unwrap();
        symlink(&folder, &link).unwrap();
        let mode = || folder.metadata().unwrap().mode() & 0o777;
        assert!(super::unlock_folder(super::WORKING_FOLDER, &link).is_err());
        assert_eq!(mode(), 0o555);
        super::unlock_folder(super::WORKING_FOLDER, &folder).unwrap();
        assert_eq!(mode(), 0o700);
    }
}
