//! The freedesktop.org trash, where file managers and `gio trash` see what we put.

use std::ffi::OsString;
use std::fs;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use reprieve_host::{files, users};

/// Leaves room for a suffix and `.trashinfo` within a file name's 255 bytes.
const MAX_NAME: usize = 200;
const OWNER_KEY: &str = "X-Reprieve-Item=";

#[derive(Debug, Clone, PartialEq)]
pub struct Trash {
    pub root: PathBuf,
    /// For a mount's own trash, the top folder that its paths are relative to.
    pub top: Option<PathBuf>,
}

impl Trash {
    /// A mount's own trashes, best first. The specification trusts a shared `.Trash` only if it is sticky and no link.
    pub fn of_mount(top: &Path) -> Vec<Self> {
        const STICKY: u32 = 0o1000;
        let shared = top.join(".Trash");
        let mut roots = vec![top.join(format!(".Trash-{}", users::owner()))];
        if shared
            .symlink_metadata()
            .is_ok_and(|folder| folder.is_dir() && folder.mode() & STICKY != 0)
        {
            roots.insert(0, shared.join(users::owner().to_string()));
        }
        let trash = |root| Self {
            root,
            top: Some(top.to_path_buf()),
        };
        roots.into_iter().map(trash).collect()
    }

    pub fn create(&self) -> io::Result<()> {
        if self.top.is_some() || !self.root.is_dir() {
            files::private_folder(&self.root)?;
        }
        if self.top.is_some() && self.root.symlink_metadata()?.uid() != users::owner() {
            return Err(io::Error::other(format!(
                "{} belongs to someone else",
                self.root.display()
            )));
        }
        // The mount, or the home, may be inside a repository.
        if !files::exists(&self.root.join(".gitignore"))
            && self
                .root
                .ancestors()
                .any(|above| files::exists(&above.join(".git")))
        {
            files::append(&self.root.join(".gitignore"), b"*\n")?;
        }
        for part in ["files", "info"] {
            files::private_folder(&self.root.join(part))?;
            reprieve_host::platform::may_write(&self.root.join(part))?;
        }
        Ok(())
    }

    /// Claims a name by writing its `.trashinfo`, and returns where the item is to go.
    pub fn reserve(
        &self,
        path: &Path,
        key: &str,
        date: &str,
        plain_name: bool,
    ) -> io::Result<PathBuf> {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let cut = if name.len() > MAX_NAME {
            name.char_indices()
                .map(|(start, ..)| start)
                .take_while(|start| *start <= MAX_NAME)
                .last()
        } else {
            None
        };
        let short = &name[..cut.unwrap_or(name.len())];
        let place = |name: Vec<u8>| self.root.join("files").join(OsString::from_vec(name));
        let plain = plain_name
            .then(|| place(short.to_vec()))
            .filter(|kept| !files::exists(kept));
        let (kept, mut info) = match plain.and_then(|kept| {
            files::create_new(&info_file(&kept))
                .ok()
                .map(|info| (kept, info))
        }) {
            Some(reserved) => reserved,
            None => {
                let kept = place([short, b".", key.as_bytes()].concat());
                files::create_new(&info_file(&kept)).map(|info| (kept, info))?
            }
        };
        let original = self
            .top
            .as_ref()
            .and_then(|top| path.strip_prefix(top).ok())
            .unwrap_or(path);
        let text = format!(
            "[Trash Info]\nPath={}\nDeletionDate={date}\n{OWNER_KEY}{key}\n",
            percent_encoded(original)
        );
        info.write_all(text.as_bytes())
            .inspect_err(|_| release(&kept))?;
        Ok(kept)
    }
}

fn percent_encoded(path: &Path) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
        .remove(b'/')
        .remove(b'-')
        .remove(b'.')
        .remove(b'_')
        .remove(b'~');
    percent_encode(path.as_os_str().as_bytes(), RESERVED).to_string()
}

fn info_file(kept: &Path) -> PathBuf {
    let mut name = kept.file_name().unwrap_or_default().to_owned();
    name.push(".trashinfo");
    kept.ancestors()
        .nth(2)
        .unwrap_or(kept)
        .join("info")
        .join(name)
}

/// The key of the journal item that a `.trashinfo` file belongs to.
pub fn owner_of(info: &Path) -> Option<String> {
    files::read_plain(info)
        .ok()?
        .to_str_lossy()
        .lines()
        .find_map(|line| line.strip_prefix(OWNER_KEY).map(String::from))
}

pub fn is_ours(kept: &Path, key: &str) -> bool {
    owner_of(&info_file(kept)).is_some_and(|owner| owner == key)
}

/// Gives a name back, once nothing is stored under it.
pub fn release(kept: &Path) {
    let _ = fs::remove_file(info_file(kept));
}
