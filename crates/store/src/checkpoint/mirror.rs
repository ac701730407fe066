//! A *mirror* holds a repository's objects, so that they outlive `.git`. They never change, so hard links will do.
//!
//! Its names are flat, with `+` for a slash. On another disk than the store's, the objects are copied.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{fs, io};

use bstr::ByteSlice;
use reprieve_core::world::git::Repo;
use reprieve_host::files;
use reprieve_host::staged::Staged;

use crate::ids::project_tag;

/// So many loose objects are linked at once, and the rest in the background.
const QUICK_LINKS: usize = 100;
/// A larger object is copied only in the background.
const QUICK_COPY: u64 = 32 << 20;
const LFS: &str = "lfs/objects";
const ALTERNATES: &str = "info+alternates";

pub struct Mirror {
    objects: PathBuf,
    /// Git LFS has the only copy of each version that was not pushed.
    large_files: PathBuf,
}

fn unfolded(flat: &OsStr, top: &Path) -> PathBuf {
    top.join(OsStr::from_bytes(&flat.as_bytes().replace("+", "/")))
}

/// One pass over a repository's objects.
struct Update<'a> {
    deadline: Option<Instant>,
    room: &'a dyn Fn() -> u64,
    repo: &'a Repo,
    has_room: bool,
    linked: usize,
}

impl Update<'_> {
    /// False if it is left to the background.
    fn add(&mut self, object: &Path, to: &Path) -> io::Result<bool> {
        self.linked += 1;
        match fs::hard_link(object, to) {
            // Git may have packed it meanwhile.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(true),
            Err(_) if files::is_folder(object) => Ok(true),
            Err(_) => self.copy(object, to),
            Ok(()) => Ok(true),
        }
    }

    fn copy(&mut self, object: &Path, to: &Path) -> io::Result<bool> {
        if !self.has_room {
            let bytes =
                ["objects", LFS].map(|name| files::disk_usage(&self.repo.common_dir.join(name)));
            if bytes.iter().sum::<u64>() > (self.room)() {
                return Err(io::Error::other(
                    "they cannot be linked, and there is no room for a copy",
                ));
            }
            self.has_room = true;
        }
        let mut source = files::open_plain(object)?;
        let is_large = source.metadata()?.len() > QUICK_COPY;
        if self
            .deadline
            .is_some_and(|deadline| is_large || Instant::now() > deadline)
        {
            return Ok(false);
        }
        let mut copy = Staged::beside(to)?;
        io::copy(&mut source, &mut copy.file)?;
        copy.commit().map(|()| true)
    }

    fn of_objects(&mut self, mirror: &Path) -> io::Result<bool> {
        let objects = self.repo.common_dir.join("objects");
        files::private_folder(mirror)?;
        let mut stale: HashSet<_> = files::names_in(mirror)?.into_iter().collect();
        let mut folders = files::names_in(&objects)?;
        folders.retain(|name| name.len() == 2 || name == "pack" || name == "info");
        folders.sort_by_key(|name| name.len() == 2);
        let is_crowded = stale.is_empty() && folders.len() > QUICK_LINKS;
        for folder in folders {
            if self.deadline.is_some()
                && folder.len() == 2
                && (is_crowded || self.linked > QUICK_LINKS)
            {
                return Ok(false);
            }
            for name in files::names_in(&objects.join(&folder))? {
                let flat = OsString::from_iter([&*folder, "+".as_ref(), &name]);
                let is_needed = if folder == "info" {
                    flat == ALTERNATES
                } else {
                    !name.as_bytes().starts_with(b"tmp")
                };
                if is_needed
                    && !stale.remove(&flat)
                    && !self.add(&objects.join(&folder).join(name), &mirror.join(flat))?
                {
                    return Ok(false);
                }
            }
        }
        stale
            .iter()
            .try_for_each(|name| files::remove(&mirror.join(name)))?;
        Ok(true)
    }

    fn of_large_files(&mut self, mirror: &Path) -> io::Result<bool> {
        let top = self.repo.common_dir.join(LFS);
        if !files::is_folder(&top) {
            return Ok(true);
        }
        files::private_folder(mirror)?;
        let mut stale: HashSet<_> = files::names_in(mirror)?.into_iter().collect();
        for entry in files::walk(&top) {
            let (object, metadata) = entry?;
            let flat = object
                .strip_prefix(&top)
                .unwrap_or(&object)
                .as_os_str()
                .as_bytes()
                .replace("/", "+");
            let flat = OsStr::from_bytes(&flat);
            let is_late = self
                .deadline
                .is_some_and(|deadline| Instant::now() > deadline);
            if is_late
                || metadata.is_file()
                    && !stale.remove(flat)
                    && !self.add(&object, &mirror.join(flat))?
            {
                return Ok(false);
            }
        }
        stale
            .iter()
            .try_for_each(|name| files::remove(&mirror.join(name)))?;
        Ok(true)
    }
}

impl Mirror {
    /// Of the work tree at `root`, in a checkpoint's folder.
    pub fn of(folder: &Path, root: &Path) -> Self {
        let objects = folder.join("objects").join(project_tag(root));
        Self {
            large_files: objects.with_extension("lfs"),
            objects,
        }
    }

    /// False if it ran out of time.
    pub fn update(
        &self,
        repo: &Repo,
        deadline: Option<Instant>,
        room: &dyn Fn() -> u64,
    ) -> io::Result<bool> {
        let mut update = Update {
            deadline,
            room,
            repo,
            has_room: false,
            linked: 0,
        };
        Ok(update.of_objects(&self.objects)? && update.of_large_files(&self.large_files)?)
    }

    /// Whether `objects` lacks something that the mirror has. What cannot be told counts.
    pub fn has_more_than(&self, objects: &Path) -> bool {
        !files::names_in(&self.objects).is_ok_and(|names| {
            names
                .iter()
                .all(|flat| files::exists(&unfolded(flat, objects)))
        })
    }

    /// The folders that the repository borrows objects from, one in each row.
    pub fn alternates(&self) -> io::Result<Vec<u8>> {
        Ok(files::read_if_there(&self.objects.join(ALTERNATES))?.unwrap_or_default())
    }

    /// Each folder of the mirror, with the place in git's folder that it stands for.
    pub fn parts(&self) -> impl Iterator<Item = (&Path, &'static str)> {
        let parts = [(&*self.objects, "objects"), (&*self.large_files, LFS)];
        parts
            .into_iter()
            .filter(|(part, place)| *place != LFS || part.exists())
    }

    pub fn unfold_objects(&self, to: &Path) -> io::Result<()> {
        unfold(&self.objects, to)
    }
}

/// Lays one part of a mirror out as git had it.
pub fn unfold(part: &Path, to: &Path) -> io::Result<()> {
    for flat in files::names_in(part)? {
        let link = unfolded(&flat, to);
        fs::create_dir_all(link.with_file_name(""))?;
        if !files::exists(&link) {
            fs::hard_link(part.join(flat), link)?;
        }
    }
    Ok(())
}
