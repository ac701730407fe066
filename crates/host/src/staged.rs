//! A file that gets its name only once it is whole, so that a failure or a kill leaves nothing half written.

use std::fs::{self, File};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::path::{Path, PathBuf};

use crate::files;

pub struct Staged {
    pub file: File,
    target: PathBuf,
    is_named: bool,
}

/// Where something waits to be renamed to `target`. It is always the same name, so a second try clears up after the first.
pub fn waiting_room(target: &Path) -> PathBuf {
    let mut hasher = DefaultHasher::new();
    target.file_name().hash(&mut hasher);
    target.with_file_name(format!(".reprieve-{:016x}", hasher.finish()))
}

impl Staged {
    pub fn beside(target: &Path) -> io::Result<Self> {
        files::remove(&waiting_room(target))?;
        let (file, is_named) = match crate::platform::nameless_file(&target.with_file_name("")) {
            Ok(file) => (file, false),
            Err(_) => (files::create_new(&waiting_room(target))?, true),
        };
        Ok(Self {
            file,
            target: target.into(),
            is_named,
        })
    }

    /// Takes the target's name, from whatever has it.
    pub fn commit(mut self) -> io::Result<()> {
        use nix::fcntl::{AT_FDCWD, AtFlags};
        if !self.is_named {
            let own = format!(
                "/proc/self/fd/{}",
                std::os::fd::AsRawFd::as_raw_fd(&self.file)
            );
            let link = |name: &Path| {
                nix::unistd::linkat(AT_FDCWD, &*own, AT_FDCWD, name, AtFlags::AT_SYMLINK_FOLLOW)
            };
            if link(&self.target).is_ok() {
                return Ok(());
            }
            link(&waiting_room(&self.target))?;
            self.is_named = true;
        }
        fs::rename(waiting_room(&self.target), &self.target).map(|()| self.is_named = false)
    }
}

impl Drop for Staged {
    fn drop(&mut self) {
        let _ = self
            .is_named
            .then(|| fs::remove_file(waiting_room(&self.target)));
    }
}
