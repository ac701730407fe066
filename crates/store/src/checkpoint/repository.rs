//! What a checkpoint asks git. Nothing here writes into a repository, takes its locks, or runs its hooks or filters.
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use bstr::ByteSlice;
use gix_index::entry::{Mode, Stage, stat};
use gix_index::{Entry, hash};
use reprieve_core::world::WorldExt;
use reprieve_core::world::git::Repo;
use reprieve_host::git::Git;
use reprieve_host::places::absolute_variable;
use reprieve_host::stamp::{self, Stamp};
use reprieve_host::world::RealWorld;

use crate::git::git;
use crate::notes::{Held, Note};
use crate::version::{self, BlobId};

/// By work tree, relative to the project.
pub type Listings = HashMap<PathBuf, io::Result<Committed>>;

/// The index. Only the entries that are also in `HEAD`, and that a checkout writes byte for byte, keep their ids.
pub struct Committed {
    index: gix_index::State,
    /// Git itself distrusts the stamp of a file that is as new as the index.
    index_written: i64,
}

/// `None` if there is no repository.
pub fn committed(root: &Path, deadline: Instant) -> Option<io::Result<Committed>> {
    RealWorld::default()
        .repository_at(root)
        .map(|repo| Committed::ask(&repo, deadline))
}

fn read_index(repo: &Repo, git: Git) -> io::Result<gix_index::State> {
    let format = git.args(["rev-parse", "--show-object-format"]).output()?;
    let kind = match format.trim_ascii() {
        b"sha256" => hash::Kind::Sha256,
        _ => hash::Kind::Sha1,
    };
    // Git does not verify the checksum when it reads the index either.
    let skips_checksum = true;
    let path = repo.git_dir.join("index");
    gix_index::File::at_or_default(path, kind, skips_checksum, Default::default())
        .map(Into::into)
        .map_err(|error| io::Error::other(format!("git's index cannot be read: {error}")))
}

fn distrust(entry: &mut Entry) {
    entry.id = entry.id.kind().null();
}

fn nanos(time: stat::Time) -> i64 {
    i64::from(time.secs) * stamp::NANOS + i64::from(time.nsecs)
}

impl Committed {
    fn ask(repo: &Repo, deadline: Instant) -> io::Result<Self> {
        let git = || crate::git::git(repo).until(Some(deadline));
        let index_written =
            Stamp::of(&repo.git_dir.join("index"))?.map_or(0, |index| index.modified);
        let staged = git().args([
            "diff-index",
            "--cached",
            "--name-only",
            "--no-renames",
            "-z",
            "HEAD",
            "--",
        ]);
        let (index, staged) = crate::git::both(|| read_index(repo, git()), || staged.output());
        let mut index = index?;
        let staged = staged?;
        let staged: HashSet<_> = staged.split_str("\0").collect();
        for (entry, path) in index.entries_mut_with_paths() {
            let is_a_file =
                [Mode::FILE, Mode::FILE_EXECUTABLE, Mode::SYMLINK].contains(&entry.mode);
            if !is_a_file || entry.stage() != Stage::Unconflicted || staged.contains(&**path) {
                distrust(entry);
            }
        }
        let mut committed = Self {
            index,
            index_written,
        };
        if committed.may_convert(repo) {
            committed.drop_converted(git())?;
            if RealWorld::default().may_configure(repo, &["filter"]) {
                committed.drop_filtered(git())?;
            }
        }
        Ok(committed)
    }

    /// Sorted by path.
    fn entries(&self) -> &[Entry] {
        self.index.entries()
    }

    fn path(&self, entry: &Entry) -> &[u8] {
        entry.path(&self.index)
    }

    fn may_convert(&self, repo: &Repo) -> bool {
        let home = || Some(absolute_variable("HOME")?.join(".config"));
        let settings = absolute_variable("XDG_CONFIG_HOME")
            .or_else(home)
            .unwrap_or_default();
        let files = [
            settings.join("git/attributes"),
            "/etc/gitattributes".into(),
            repo.root.join(".gitattributes"),
            repo.common_dir.join("info/attributes"),
        ];
        files.iter().any(|file| file.exists())
            || self
                .entries()
                .iter()
                .any(|entry| self.path(entry).ends_with(b"/.gitattributes"))
            || RealWorld::default().may_configure(repo, &["autocrlf", "attributesfile", "filter"])
    }

    /// A filter may change a file's bytes and keep its size.
    fn drop_filtered(&mut self, git: Git) -> io::Result<()> {
        let names = self
            .entries()
            .iter()
            .flat_map(|entry| [self.path(entry), b"\0"].concat());
        let answer = git
            .args(["check-attr", "-z", "--stdin", "filter"])
            .input(names.collect())
            .output()?;
        let values = answer.split_str("\0").skip(2).step_by(3);
        for (entry, value) in self.index.entries_mut().iter_mut().zip(values) {
            if value != b"unspecified" && value != b"unset" {
                distrust(entry);
            }
        }
        Ok(())
    }

    /// Other line endings or another encoding make the file differ from its blob, and then so do their sizes.
    fn drop_converted(&mut self, git: Git) -> io::Result<()> {
        let mut trusted: Vec<_> = self.index.entries_mut().iter_mut().collect();
        trusted.retain(|entry| !entry.id.is_null());
        let ids: String = trusted.iter().map(|it| format!("{}\n", it.id)).collect();
        let sizes = git
            .args(["cat-file", "--buffer", "--batch-check=%(objectsize)"])
            .input(ids.into_bytes())
            .output()?;
        for (entry, size) in trusted.into_iter().zip(sizes.split_str("\n")) {
            if size != entry.stat.size.to_string().as_bytes() {
                distrust(entry);
            }
        }
        Ok(())
    }

    pub fn at_or_below<'c>(&'c self, path: &'c Path) -> impl Iterator<Item = &'c Path> {
        let prefix = path.as_os_str().as_bytes();
        let from = self
            .entries()
            .partition_point(|entry| self.path(entry) < prefix);
        let names = self.entries()[from..]
            .iter()
            .filter(|entry| !entry.mode.is_sparse())
            .map(|entry| self.path(entry))
            .take_while(move |name| name.starts_with(prefix));
        names
            .map(|name| Path::new(OsStr::from_bytes(name)))
            .filter(move |name| name.starts_with(path))
    }

    /// The blob that a file is the same as. Where git's stamp does not show that, the file that `to_read` gives is hashed.
    pub fn blob(
        &self,
        path: &Path,
        note: &Note,
        to_read: impl FnOnce() -> Option<PathBuf>,
    ) -> Option<BlobId> {
        let at = self
            .entries()
            .binary_search_by(|entry| self.path(entry).cmp(path.as_os_str().as_bytes()));
        let entry = &self.entries()[at.ok()?];
        if entry.id.is_null() {
            return None;
        }
        let id = BlobId::new(entry.id.as_bytes());
        let stamp = &note.stamp;
        let size = u64::from(entry.stat.size);
        let is_vouched = nanos(entry.stat.ctime) == stamp.changed
            && nanos(entry.stat.mtime) == stamp.modified
            && size == stamp.size
            && stamp.changed < self.index_written;
        if is_vouched || note.held() == Held::Blob(id) {
            return Some(id);
        }
        if size != stamp.size && size != 0 {
            return None;
        }
        let source = version::open(&to_read()?, stamp.mode).ok()?;
        id.names(source, stamp.size).then_some(id)
    }
}

/// Those of `paths` that git ignores. Outside a repository, and where git fails, there are none.
pub fn ignored<'p>(
    root: &Path,
    paths: impl Iterator<Item = &'p Path>,
    deadline: Instant,
) -> HashSet<PathBuf> {
    let world = RealWorld::default();
    let mut asked = BTreeMap::<Repo, Vec<u8>>::new();
    for full in paths.map(|path| root.join(path)) {
        if let Some(repo) = full.parent().and_then(|folder| world.repository(folder)) {
            asked
                .entry(repo)
                .or_default()
                .extend([full.as_os_str().as_bytes(), b"\0"].concat());
        }
    }
    let answer = |(repo, names)| {
        git(&repo)
            .until(Some(deadline))
            .args(["check-ignore", "--no-index", "-z", "--stdin"])
            .input(names)
            .answer()
            .ok()?
    };
    let named = |names: Vec<u8>| {
        names
            .split_str("\0")
            .filter_map(|name| {
                Some(
                    Path::new(OsStr::from_bytes(name))
                        .strip_prefix(root)
                        .ok()?
                        .into(),
                )
            })
            .collect::<Vec<_>>()
    };
    asked
        .into_iter()
        .filter_map(answer)
        .flat_map(named)
        .collect()
}
