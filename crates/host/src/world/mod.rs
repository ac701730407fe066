//! The machine itself.

mod git;

pub use self::git::only_in;
use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::{OsStr, OsString};
use std::fs::{self, FileType};
use std::io::{ErrorKind, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use bstr::ByteSlice;
use reprieve_core::known::{Known, Unknown};
use reprieve_core::places::System;
use reprieve_core::world::{Archive, Kind, Node, World};

use crate::{child, clock, programs, users};

#[derive(Default)]
pub struct RealWorld {
    deadline: Option<Instant>,
    /// Many targets share their parents. A world is one look at the disk, and is made anew after any change.
    seen: RefCell<HashMap<OsString, Option<Node>>>,
    /// For each git directory, the names of its filters.
    filters: RefCell<BTreeMap<PathBuf, BTreeSet<String>>>,
}

impl RealWorld {
    /// A world that stops answering slow questions once `budget` has passed.
    pub fn within(budget: Duration) -> Self {
        Self {
            deadline: Instant::now().checked_add(budget),
            ..Self::default()
        }
    }
}

fn kind_of(file_type: FileType) -> Kind {
    if file_type.is_file() {
        Kind::File
    } else if file_type.is_dir() {
        Kind::Directory
    } else if file_type.is_symlink() {
        Kind::Symlink
    } else if file_type.is_block_device() {
        Kind::Disk
    } else {
        Kind::Special
    }
}

fn look_at(path: &Path) -> Option<Node> {
    match fs::symlink_metadata(path) {
        Ok(metadata) => Some(Node {
            kind: kind_of(metadata.file_type()),
            size: metadata.len(),
            id: (metadata.dev(), metadata.ino()),
            names: metadata.nlink(),
            born: metadata.created().ok().map(clock::millis),
            modified: metadata.modified().ok().map(clock::millis),
        }),
        Err(error)
            if matches!(
                error.kind(),
                ErrorKind::NotFound | ErrorKind::NotADirectory | ErrorKind::InvalidInput
            ) =>
        {
            None
        }
        Err(_) if path.file_name().is_some_and(|name| name.len() > 255) => None,
        Err(_) => Some(Node {
            kind: Kind::Unreadable,
            size: 0,
            id: (0, 0),
            names: 1,
            born: None,
            modified: None,
        }),
    }
}

impl World for RealWorld {
    fn system(&self) -> System {
        System::default()
    }

    fn spelling(&self, path: &Path) -> Option<OsString> {
        crate::platform::spelling(path)
    }

    fn stat(&self, path: &Path) -> Option<Node> {
        if let Some(node) = self.seen.borrow().get(path.as_os_str()) {
            return *node;
        }
        // Otherwise a look at each file of a large tree would stay in memory.
        if self.seen.borrow().len() > 4096 {
            self.seen.borrow_mut().clear();
        }
        *self
            .seen
            .borrow_mut()
            .entry(path.into())
            .or_insert(look_at(path))
    }

    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        fs::read_link(path).ok()
    }

    fn list(&self, folder: &Path, most: usize) -> Known<Vec<(OsString, Kind)>> {
        let mut listed = Vec::new();
        self.visit(folder, &mut |name, kind| {
            listed.push((name, kind));
            listed.len() <= most
        })?;
        (listed.len() <= most)
            .then_some(listed)
            .ok_or(Unknown::OverBudget)
    }

    fn visit(&self, folder: &Path, take: &mut dyn FnMut(OsString, Kind) -> bool) -> Known<()> {
        let entries = match fs::read_dir(folder) {
            Err(error)
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) =>
            {
                return Ok(());
            }
            opened => opened.or(Err(Unknown::Unreadable))?,
        };
        for entry in entries {
            let entry = entry.or(Err(Unknown::Unreadable))?;
            if !take(
                entry.file_name(),
                entry.file_type().map_or(Kind::Unreadable, kind_of),
            ) {
                break;
            }
        }
        Ok(())
    }

    fn read(&self, path: &Path, most: usize) -> Option<Vec<u8>> {
        // Opening a FIFO would hang.
        fs::metadata(path).ok().filter(fs::Metadata::is_file)?;
        let mut content = Vec::new();
        fs::File::open(path)
            .ok()?
            .take(most as u64)
            .read_to_end(&mut content)
            .ok()?;
        Some(content)
    }

    fn members(&self, archive: &Path, format: Archive) -> Known<Vec<PathBuf>> {
        let (program, option) = match format {
            Archive::Tar => ("tar", "-tf"),
            Archive::Zip => ("unzip", "-Z1"),
        };
        // Listing a FIFO would use it up. unzip completes a name by itself.
        let is_listable = archive.is_file() || matches!(format, Archive::Zip) && !archive.exists();
        if !is_listable {
            return Ok(Vec::new());
        }
        let Some(program) = programs::real(program.as_ref()) else {
            return Ok(Vec::new());
        };
        let mut command = Command::new(program);
        if archive.is_file() && fs::File::open(archive).is_err() {
            return Err(Unknown::Unreadable);
        }
        // Only GNU tar reads this variable, and only it has the option.
        command
            .arg(option)
            .arg(archive)
            .env("TAR_OPTIONS", "--quoting-style=literal");
        command
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        let listing = child::output(command, None, self.deadline)
            .or(Err(Unknown::OverBudget))?
            .stdout;
        Ok(listing
            .lines()
            .map(|name| OsStr::from_bytes(name).into())
            .collect())
    }

    fn home_of(&self, user: &str) -> Option<PathBuf> {
        users::find(|account| account.name == user).map(|account| account.home)
    }

    fn out_of_time(&self) -> bool {
        self.deadline
            .is_some_and(|deadline| Instant::now() >= deadline)
    }
}
