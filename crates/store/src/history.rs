//! Reading a project's past out of the log: who wrote each row of a file, and the whole project at some step.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::{fs, io};

use reprieve_host::files;
use similar::{DiffTag, TextDiff};

use crate::checkpoint::Checkpoint;
use crate::content::Content;
use crate::entry::{Entry, SavedItem};
use crate::git;
use crate::log::Stores;
use crate::record::{Item, Line, Observed, Origin};
use crate::restore::{Blobs, create};
use crate::thing::Thing;
use crate::version::Version;

/// A point in the log.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Moment {
    /// Just before the change with this number.
    Before(u64),
    Time(u64),
}

impl Moment {
    pub fn precedes(self, item: &Item) -> bool {
        match self {
            Self::Before(seq) => item.seq >= seq,
            Self::Time(time) => item.happened() >= time,
        }
    }
}

/// The items of these entries in the order of their changes, oldest first.
fn in_order(entries: &[Entry]) -> Vec<(&Entry, &Item)> {
    let mut changes = Vec::new();
    for entry in entries {
        for (start, saved) in entry.by_start() {
            if let SavedItem::File(item) = saved {
                changes.push((start, entry, item));
            }
        }
    }
    changes.sort_by_key(|(start, ..)| *start);
    changes
        .into_iter()
        .map(|(_, entry, item)| (entry, item))
        .collect()
}

/// A text, with the line that wrote each of its rows.
#[derive(Default)]
struct Authored {
    rows: Vec<(Vec<u8>, Option<Line>)>,
    /// The rows that agents once wrote here. A switch of branches or a restore may bring them back.
    former: HashMap<Vec<u8>, Line>,
}

impl Authored {
    fn change_to(&mut self, text: &[u8], author: Option<&Line>) {
        let old: Vec<_> = self.rows.iter().map(|(row, _)| &row[..]).collect();
        let new: Vec<_> = text.split_inclusive(|byte| *byte == b'\n').collect();
        let mut rows = Vec::new();
        for op in TextDiff::configure().diff_slices(&old, &new).ops() {
            if op.tag() == DiffTag::Equal {
                rows.extend_from_slice(&self.rows[op.old_range()]);
                continue;
            }
            for row in new[op.new_range()].iter().map(|row| row.to_vec()) {
                if let Some(author) = author
                    && row.iter().any(u8::is_ascii_alphanumeric)
                {
                    self.former.insert(row.clone(), author.clone());
                }
                let writer = author.or(self.former.get(&row)).cloned();
                rows.push((row, writer));
            }
        }
        self.rows = rows;
    }
}

fn authored(stores: &Stores, path: &Path, until: u64) -> io::Result<Authored> {
    let entries: Vec<_> = stores
        .entries(stores.ids_concerning(path)?)
        .collect::<io::Result<_>>()?;
    let mut text = Authored::default();
    for (entry, item) in in_order(&entries)
        .into_iter()
        .filter(|(_, item)| item.path.0 == path && item.seq < until)
    {
        let Some(after) = Thing::after(item).and_then(|after| after.text()) else {
            continue;
        };
        let identity = item.left.version().and_then(|left| left.identity());
        let is_source = |gone: &&Item| {
            gone.left == Observed::Nothing
                && gone.saved.as_ref().and_then(Version::identity) == identity
        };
        if !item.existed()
            && identity.is_some()
            && let Some(source) = entry.items().find(is_source)
        {
            text = authored(stores, &source.path.0, source.seq.min(item.seq))?;
            text.change_to(&after, None);
            continue;
        }
        if let Some(before) = Thing::before(item) {
            text.change_to(&before.text().unwrap_or_default(), None);
        }
        let is_agents = entry.line.is_an_agents()
            && !item.is_brought_in
            && !matches!(item.origin, Origin::Followed | Origin::Overlapped);
        text.change_to(&after, is_agents.then_some(&entry.line));
    }
    Ok(text)
}

/// Each row of a text file, with the line that wrote it if an agent did.
pub fn blame(stores: &Stores, path: &Path) -> io::Result<Vec<(Vec<u8>, Option<Line>)>> {
    let today = Thing::at(path)?
        .text()
        .ok_or_else(|| io::Error::other("it is no text file of up to 4 MiB"))?;
    let mut text = authored(stores, path, u64::MAX)?;
    text.change_to(&today, None);
    Ok(text.rows)
}

/// The short id and subject of each commit that these entries made, oldest first.
pub fn commits_of(entries: &[Entry]) -> io::Result<Vec<String>> {
    let mut by_family = BTreeMap::<PathBuf, Vec<String>>::new();
    for entry in entries.iter().rev() {
        for (item, after) in entry
            .git_items()
            .filter(|(item, _)| item.origin == Origin::Seen)
        {
            // A stash is made of commits too.
            if after.is_some_and(|after| {
                after
                    .head
                    .iter()
                    .chain(after.refs.values())
                    .any(|tip| item.made.contains(tip))
            }) {
                let root = if item.root.0.exists() {
                    &item.root.0
                } else {
                    entry.family()
                };
                by_family
                    .entry(root.into())
                    .or_default()
                    .extend(item.made.iter().cloned());
            }
        }
    }
    let mut titles = Vec::new();
    for (root, commits) in by_family {
        if let Some(repo) = git::repositories_around(&[root]).next() {
            titles.extend(git::titles(&repo, &commits)?);
        }
    }
    Ok(titles)
}

/// What is at each path. `None` if that was not kept.
type Tree = BTreeMap<PathBuf, Option<Thing>>;

fn take_subtree(tree: &mut Tree, top: &Path) -> Tree {
    let inside: Vec<_> = tree
        .range(top.to_path_buf()..)
        .map(|(path, _)| path.clone())
        .take_while(|path| path.starts_with(top))
        .collect();
    inside
        .iter()
        .filter_map(|path| tree.remove_entry(path))
        .collect()
}

/// A folder stands only for itself.
fn single(file: PathBuf) -> io::Result<Thing> {
    let thing = Thing::OnDisk(file, false);
    let folder = thing.outline()?.filter(Version::is_folder);
    Ok(folder.map_or(thing, |folder| Thing::Stored(folder, Content::default())))
}

fn project_at(
    stores: &Stores,
    checkpoint: &Checkpoint,
    root: &Path,
    moment: Moment,
) -> io::Result<Tree> {
    let mut tree = Tree::new();
    for path in checkpoint
        .paths()?
        .iter()
        .map(|path| files::below(root, path))
    {
        tree.insert(path.clone(), Some(single(path)?));
    }
    let entries: Vec<_> = stores
        .entries(stores.ids_concerning(root)?)
        .collect::<io::Result<_>>()?;
    // What a restore has taken out of the trash again.
    let mut returned = Tree::new();
    for (entry, item) in in_order(&entries)
        .into_iter()
        .rev()
        .filter(|(_, item)| moment.precedes(item))
    {
        let path = &item.path.0;
        let before = Thing::before(item);
        let stays_a_folder =
            matches!(&before, Some(Thing::Stored(version, _)) if version.is_folder());
        let replaced = if stays_a_folder {
            Tree::new()
        } else {
            take_subtree(&mut tree, path)
        };
        if entry.line.undoes.is_some() {
            returned.extend(replaced);
        }
        match before {
            Some(Thing::Absent) => {}
            Some(Thing::OnDisk(kept, _)) => {
                for entry in files::walk(&kept) {
                    let (file, _) = entry?;
                    tree.insert(
                        files::below(path, file.strip_prefix(&kept).unwrap_or(&file)),
                        Some(single(file)?),
                    );
                }
            }
            None if returned.contains_key(path) => {
                tree.append(&mut take_subtree(&mut returned, path))
            }
            before => {
                tree.insert(path.clone(), before);
            }
        }
    }
    tree.retain(|path, _| {
        path.strip_prefix(root)
            .is_ok_and(|inside| !inside.iter().any(|name| name == ".git"))
    });
    Ok(tree)
}

pub struct Exported {
    pub files: usize,
    /// What could not be written, and why.
    pub lacking: Vec<(PathBuf, String)>,
}

/// Writes the project as it was into `to`, which is an empty folder. Build output and `.git` are left out.
pub fn export(
    stores: &Stores,
    checkpoint: &Checkpoint,
    root: &Path,
    moment: Moment,
    to: &Path,
) -> io::Result<Exported> {
    let tree = project_at(stores, checkpoint, root, moment)?;
    let mut blobs = Blobs::for_all(tree.values().flatten());
    let mut exported = Exported {
        files: 0,
        lacking: Vec::new(),
    };
    for (path, thing) in tree.iter().filter(|(path, _)| !path.starts_with(to)) {
        let place = files::below(to, path.strip_prefix(root).unwrap_or(path));
        let written = match thing {
            None => Err(io::Error::other("that version was not kept")),
            Some(thing) if thing.is_folder() => fs::create_dir_all(&place),
            Some(thing) => fs::create_dir_all(place.with_file_name(""))
                .and_then(|()| create(&place, thing, &mut blobs))
                .map(|()| exported.files += 1),
        };
        if let Err(error) = written {
            exported
                .lacking
                .push((path.clone(), files::describe(&error)));
        }
    }
    Ok(exported)
}
