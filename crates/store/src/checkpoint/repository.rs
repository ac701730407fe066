//! What a checkpoint asks git. Nothing here writes into a repository, takes its locks, or runs its hooks or filters.
use std::collections::{BTreeMap, HashMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::ops::Range;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use bstr::ByteSlice;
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

/// The index, with the entries that are also in `HEAD` and that a checkout writes byte for byte.
pub struct Committed {
    listing: Vec<u8>,
    /// Sorted by path.
    entries: Vec<Tracked>,
    /// Git itself distrusts the stamp of a file that is as new as the index.
    index_written: i64,
}

struct Tracked {
    path: Range<usize>,
    /// Empty if git could not give the file back.
    id: Range<usize>,
    /// When it was changed and modified, and its size, as git last saw it.
    seen: (i64, i64, u64),
}

/// `None` if there is no repository.
pub fn committed(root: &Path, deadline: Instant) -> Option<io::Result<Committed>> {
    RealWorld::default()
        .repository_at(root)
        .map(|repo| Committed::ask(&repo, deadline))
}

impl Committed {
    fn ask(repo: &Repo, deadline: Instant) -> io::Result<Self> {
        let git = || crate::git::git(repo).until(Some(deadline));
        let index_written =
            Stamp::of(&repo.git_dir.join("index"))?.map_or(0, |index| index.modified);
        let (listing, staged) = std::thread::scope(|scope| {
            let staged = scope.spawn(|| {
                git()
                    .args([
                        "diff-index",
                        "--cached",
                        "--name-only",
                        "--no-renames",
                        "-z",
                        "HEAD",
                        "--",
                    ])
                    .output()
            });
            (
                git().args(["ls-files", "-s", "--debug", "-z"]).output(),
                staged
                    .join()
                    .unwrap_or_else(|panic| std::panic::resume_unwind(panic)),
            )
        });
        let listing = listing?;
        let staged = staged?;
        let staged: HashSet<_> = staged.split_str("\0").collect();
        let mut entries = Vec::new();
        let mut at = 0;
        while at < listing.len() {
            let (mut tracked, end) = parse_entry(&listing, at)
                .ok_or_else(|| io::Error::other("git's listing of its index cannot be read"))?;
            if staged.contains(&listing[tracked.path.clone()]) {
                tracked.id = 0..0;
            }
            entries.push(tracked);
            at = end;
        }
        let mut committed = Self {
            listing,
            entries,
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

    fn path(&self, entry: &Tracked) -> &[u8] {
        &self.listing[entry.path.clone()]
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
                .entries
                .iter()
                .any(|entry| self.path(entry).ends_with(b"/.gitattributes"))
            || RealWorld::default().may_configure(repo, &["autocrlf", "attributesfile", "filter"])
    }

    /// A filter may change a file's bytes and keep its size.
    fn drop_filtered(&mut self, git: Git) -> io::Result<()> {
        let names = self
            .entries
            .iter()
            .flat_map(|entry| [self.path(entry), b"\0"].concat());
        let answer = git
            .args(["check-attr", "-z", "--stdin", "filter"])
            .input(names.collect())
            .output()?;
        let values = answer.split_str("\0").skip(2).step_by(3);
        for (entry, value) in self.entries.iter_mut().zip(values) {
            if value != b"unspecified" && value != b"unset" {
                entry.id = 0..0;
            }
        }
        Ok(())
    }

    /// Other line endings or another encoding make the file differ from its blob, and then so do their sizes.
    fn drop_converted(&mut self, git: Git) -> io::Result<()> {
        let ids = self
            .entries
            .iter()
            .filter(|entry| !entry.id.is_empty())
            .flat_map(|entry| [&self.listing[entry.id.clone()], b"\n"].concat());
        let sizes = git
            .args(["cat-file", "--buffer", "--batch-check=%(objectsize)"])
            .input(ids.collect())
            .output()?;
        for (entry, size) in self
            .entries
            .iter_mut()
            .filter(|entry| !entry.id.is_empty())
            .zip(sizes.split_str("\n"))
        {
            if size != entry.seen.2.to_string().as_bytes() {
                entry.id = 0..0;
            }
        }
        Ok(())
    }

    pub fn at_or_below<'c>(&'c self, path: &'c Path) -> impl Iterator<Item = &'c Path> {
        let prefix = path.as_os_str().as_bytes();
        let from = self
            .entries
            .partition_point(|entry| self.path(entry) < prefix);
        let names = self.entries[from..]
            .iter()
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
            .entries
            .binary_search_by(|entry| self.path(entry).cmp(path.as_os_str().as_bytes()));
        let entry = &self.entries[at.ok()?];
        if entry.id.is_empty() {
            return None;
        }
        let id = BlobId::parse(&self.listing[entry.id.clone()])?;
        let stamp = &note.stamp;
        let is_vouched = entry.seen == (stamp.changed, stamp.modified, stamp.size)
            && stamp.changed < self.index_written;
        if is_vouched || note.held() == Held::Blob(id) {
            return Some(id);
        }
        if entry.seen.2 != stamp.size && entry.seen.2 != 0 {
            return None;
        }
        let source = version::open(&to_read()?, stamp.mode).ok()?;
        id.names(source, stamp.size).then_some(id)
    }
}

/// One entry of `ls-files -s --debug -z`: `MODE ID STAGE\tPATH\0`, and five lines of labelled numbers.
fn parse_entry(listing: &[u8], at: usize) -> Option<(Tracked, usize)> {
    let tab = at + listing[at..].find_byte(b'\t')?;
    let end = tab + listing[tab..].find_byte(0)?;
    let next = end + listing[end..].find_iter("\n").nth(4)? + 1;
    let digits = listing[end..next]
        .split(|byte| !byte.is_ascii_digit())
        .filter(|digits| !digits.is_empty());
    let mut numbers = digits.map(|digits| {
        digits.iter().fold(0_i64, |number, digit| {
            number.wrapping_mul(10) + i64::from(digit - b'0')
        })
    });
    let mut time = || Some(numbers.next()?.saturating_mul(stamp::NANOS) + numbers.next()?);
    let seen = (time()?, time()?, numbers.nth(4)? as u64);
    let is_plain = listing[..tab].ends_with(b" 0") && !listing[at..].starts_with(b"160000");
    Some((
        Tracked {
            path: tab + 1..end,
            id: if is_plain { at + 7..tab - 2 } else { 0..0 },
            seen,
        },
        next,
    ))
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
