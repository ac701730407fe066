//! Listing git's index, or a copy of it, and finding where two differ.

use std::collections::{BTreeMap, HashSet};
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use gix_index::hash::ObjectId;
use reprieve_core::world::git::Repo;

use super::git;

/// The stage of an entry that is only intended to be added, as by `git add -N`.
pub const INTENDED: &str = " N";

/// For each path, its entries as `MODE ID STAGE`.
pub type Listing = BTreeMap<PathBuf, Vec<String>>;

/// What `git ls-files -s -z` prints, with [`INTENDED`] as a stage. Its rows are sorted by path.
pub struct Index(Vec<u8>);

struct Row<'a> {
    facts: &'a [u8],
    path: &'a [u8],
}

pub fn list_index(repo: &Repo, index: &Path, paths: &[&Path]) -> Result<Listing> {
    Ok(listing(Index::read(repo, index, paths)?.rows()))
}

fn listing<'a>(rows: impl IntoIterator<Item = Row<'a>>) -> Listing {
    let mut listing = Listing::new();
    for row in rows {
        listing
            .entry(OsStr::from_bytes(row.path).into())
            .or_default()
            .push(row.facts.to_str_lossy().into_owned());
    }
    listing
}

impl Row<'_> {
    /// An intended entry looks like that of an empty file.
    fn empty_blob(&self) -> Option<ObjectId> {
        let digits = self.facts.strip_suffix(b" 0")?.rsplit_str(" ").next()?;
        let id = ObjectId::from_hex(digits).ok()?;
        id.is_empty_blob().then_some(id)
    }
}

impl Index {
    /// With no paths, all of it.
    pub fn read(repo: &Repo, index: &Path, paths: &[&Path]) -> io::Result<Self> {
        let git = || {
            git(repo)
                .variable("GIT_INDEX_FILE", index)
                .args(["--literal-pathspecs"])
        };
        let listed = git().args(["ls-files", "-s", "-z", "--"]).args(paths);
        let listed = Self(listed.output()?);
        let Some(empty) = listed.rows().find_map(|row| row.empty_blob()) else {
            return Ok(listed);
        };
        let added = git()
            .args(["diff-index", "--cached", "--ita-invisible-in-index"])
            .args(["--name-only", "--no-renames", "-z"])
            .args([&ObjectId::empty_tree(empty.kind()).to_string(), "--"])
            .args(paths)
            .output()?;
        let added: HashSet<_> = added.split_str("\0").collect();
        let mut marked = Vec::with_capacity(listed.0.len());
        for row in listed.rows() {
            marked.extend(row.facts);
            if !added.contains(row.path) && row.empty_blob().is_some() {
                marked.truncate(marked.len() - INTENDED.len());
                marked.extend(INTENDED.as_bytes());
            }
            marked.push(b'\t');
            marked.extend(row.path);
            marked.push(0);
        }
        Ok(Self(marked))
    }

    fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        self.0.split_str("\0").filter_map(|row| {
            let (facts, path) = row.split_once_str("\t")?;
            Some(Row { facts, path })
        })
    }

    /// The entries of this index and of `other`, for just the paths at which they differ.
    pub fn differences(&self, other: &Self) -> (Listing, Listing) {
        let mut own = self.rows().peekable();
        let mut others = other.rows().peekable();
        let mut differing = HashSet::new();
        loop {
            let row = match (own.peek(), others.peek()) {
                (Some(a), Some(b)) if a.path == b.path && a.facts == b.facts => {
                    own.next();
                    others.next();
                    continue;
                }
                (Some(a), Some(b)) if a.path > b.path => others.next(),
                (Some(_), _) => own.next(),
                (None, Some(_)) => others.next(),
                (None, None) => break,
            };
            differing.extend(row.map(|row| row.path));
        }
        let part = |index: &Self| listing(index.rows().filter(|row| differing.contains(row.path)));
        (part(self), part(other))
    }
}

#[cfg(test)]
mod tests {
    use super::{Index, listing};

    #[test]
    fn differences_are_those_of_the_whole_listings() {
        let mut random = fastrand::Rng::with_seed(1);
        let mut index = || {
            let mut rows = String::new();
            for path in ["a", "a.b", "a/b", "b", "c"] {
                for stage in 1..4 {
                    if random.u8(..4) > 0 {
                        rows += &format!("100644 {} {stage}\t{path}\0", random.u8(..8) / 7);
                    }
                }
            }
            Index(rows.into_bytes())
        };
        for _ in 0..500 {
            let pair = [index(), index()];
            let [old, new] = pair.each_ref().map(|index| listing(index.rows()));
            let [mut only_old, mut only_new] = [old.clone(), new.clone()];
            only_old.retain(|path, rows| new.get(path) != Some(rows));
            only_new.retain(|path, rows| old.get(path) != Some(rows));
            assert_eq!(pair[0].differences(&pair[1]), (only_old, only_new));
        }
    }
}
