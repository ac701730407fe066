//! Telling a file that has only changed its place from one that was destroyed, or made.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use reprieve_host::stamp::Stamp;
use reprieve_host::{clock, files};

use super::Changed;
use crate::content::Hash;
use crate::database;
use crate::notes::{Note, OpenLine};
use crate::version::Version;

pub struct Moves<'a> {
    root: &'a Path,
    /// Sorted by path.
    changed: &'a [Changed],
    /// What the open lines say that they move, and where to.
    announced: Vec<(&'a Path, &'a Path)>,
    arrived: HashSet<Hash>,
    /// The notes of the files that are gone, by their content.
    departed: HashMap<Hash, Note>,
    former_inodes: HashSet<u64>,
}

impl<'a> Moves<'a> {
    pub fn among(
        changed: &'a [Changed],
        open: &'a [OpenLine],
        root: &'a Path,
        version: &dyn Fn(Note) -> Version,
    ) -> Self {
        let content = |note: Option<Note>| version(note?).content;
        let gone = changed
            .iter()
            .filter(|it| it.after.is_none())
            .filter_map(|it| it.before);
        Self {
            root,
            changed,
            announced: open
                .iter()
                .flat_map(|line| &line.moves)
                .map(|(from, to)| (&*from.0, &*to.0))
                .collect(),
            arrived: changed
                .iter()
                .filter_map(|it| content(it.after).filter(|new| content(it.before) != Some(*new)))
                .collect(),
            departed: gone
                .filter_map(|note| Some((version(note).content?, note)))
                .collect(),
            former_inodes: changed
                .iter()
                .filter_map(|it| Some(it.before?.stamp.inode))
                .collect(),
        }
    }

    fn full(&self, it: &Changed) -> PathBuf {
        files::below(self.root, &it.path)
    }

    fn change_at(&self, path: &Path) -> Option<&Changed> {
        self.changed
            .binary_search_by(|other| (*other.path).cmp(path))
            .ok()
            .map(|at| &self.changed[at])
    }

    /// Where the open lines say that a file goes.
    fn new_places(&self, it: &Changed) -> impl Iterator<Item = PathBuf> {
        self.announced.iter().filter_map(move |(from, to)| {
            Some(files::below(to, self.full(it).strip_prefix(from).ok()?))
        })
    }

    /// Whether a file that is gone has its content elsewhere: under a new name, or as a log that its database took in.
    pub fn lives_on(&self, it: &Changed, before: &Version) -> bool {
        let is_at = |place: PathBuf| {
            let there = Stamp::of(&place).ok().flatten();
            there
                .is_some_and(|there| (there.size, there.modified) == (before.size, before.modified))
        };
        let is_taken_in = || {
            let [main, ..] = database::parts(&it.path);
            self.change_at(&main).is_some_and(|main| {
                main.before.is_some() && main.after.is_some() && main.before != main.after
            })
        };
        it.after.is_none()
            && (before
                .content
                .is_some_and(|hash| self.arrived.contains(&hash))
                || self.new_places(it).any(is_at)
                || is_taken_in())
    }

    /// What is at the place that a line said it would move a file to.
    pub fn successor(&self, it: &Changed) -> Option<Note> {
        self.new_places(it)
            .find_map(|place| self.change_at(place.strip_prefix(self.root).ok()?)?.after)
    }

    /// The writer of the file that this new one was moved or copied from, and whether all of that was theirs.
    pub fn former_writer(&self, it: &Changed) -> Option<(u32, bool)> {
        let (None, Some(new)) = (it.before, it.after) else {
            return None;
        };
        let is_source = |gone: &&Note| {
            gone.stamp.inode == new.stamp.inode || gone.stamp.size > 0 && !gone.is_committed()
        };
        let is_from_outside = |(from, to): &(&Path, &Path)| {
            !from.starts_with(self.root) && self.full(it).starts_with(to)
        };
        match new
            .version()
            .content
            .and_then(|hash| self.departed.get(&hash))
            .filter(is_source)
        {
            Some(gone) => Some((gone.writer, gone.is_own != 0)),
            None => self
                .announced
                .iter()
                .any(is_from_outside)
                .then_some((0, false)),
        }
    }

    /// Whether a new file is older than the line, and came from a place that no checkpoint saw. It may be an only copy.
    pub fn is_brought_in_unnamed(&self, it: &Changed, open: &OpenLine) -> bool {
        let is_stranger = |new: Note| {
            !new.is_folder()
                && new.stamp.names == 1
                && !self.former_inodes.contains(&new.stamp.inode)
        };
        let born = || {
            self.full(it)
                .symlink_metadata()
                .and_then(|metadata| metadata.created().or_else(|_| metadata.modified()))
                .map(clock::millis)
        };
        it.before.is_none()
            && it.after.is_some_and(is_stranger)
            && !open
                .named
                .iter()
                .any(|named| self.full(it).starts_with(&named.0))
            && born().is_ok_and(|born| born < open.line.at)
    }
}
