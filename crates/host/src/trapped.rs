//! What a program under the watch is about to do.

use std::path::PathBuf;

use crate::files;

/// Paths are absolute, with no symlink but at the end.
pub enum Act {
    Remove(Target),
    /// With `cuts`, content goes at once. Otherwise the file is only opened for writing.
    Write {
        file: Target,
        cuts: bool,
    },
    Rename {
        from: Target,
        to: Target,
        replaces: bool,
    },
    Exchange(Target, Target),
}

pub struct Target {
    pub path: PathBuf,
    /// The way there as the program itself sees the disk, and whether a last link on it is followed.
    pub route: (PathBuf, bool),
}

impl Target {
    /// False if nothing is there, or if the program has other mounts and means another file.
    pub fn is_as_we_see_it(&self) -> bool {
        let (route, follows) = &self.route;
        match (
            if *follows {
                route.metadata()
            } else {
                route.symlink_metadata()
            },
            self.path.symlink_metadata(),
        ) {
            (Ok(theirs), Ok(ours)) => files::identity(&theirs) == files::identity(&ours),
            _ => false,
        }
    }
}
