//! What some lines changed, file by file, and that as a patch in git's format.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use anyhow::Context as _;
use bstr::ByteSlice;
use reprieve_host::files;

use crate::entry::Entry;
use crate::log::Stores;
use crate::record::{Item, Observed, Origin, ResourceItem, stamp};
use crate::thing::Thing;
use crate::version::{BlobId, is_text};

/// A larger file is named, and left out of a patch.
const MAX_PATCHED: u64 = 64 << 20;

pub struct FileChange {
    pub path: PathBuf,
    /// `None` if it was not kept, or has expired.
    before: Option<Thing>,
    after: Thing,
}

/// A file's or a link's mode as git has it, and its bytes.
type Side = Option<(u32, Vec<u8>)>;

pub struct Patch {
    before: Side,
    after: Side,
}

/// Each file of a tree, by the path that it would have at `path`.
fn unfolded(path: &Path, thing: Thing) -> io::Result<Vec<(PathBuf, Thing)>> {
    match thing {
        Thing::OnDisk(kept, _) if files::is_folder(&kept) => {
            let inside = files::walk(&kept)
                .filter(|entry| !entry.as_ref().is_ok_and(|(_, metadata)| metadata.is_dir()));
            let placed = |file: PathBuf| {
                (
                    files::below(path, file.strip_prefix(&kept).unwrap_or(&file)),
                    Thing::OnDisk(file, false),
                )
            };
            inside.map(|entry| Ok(placed(entry?.0))).collect()
        }
        thing => Ok(vec![(
            path.into(),
            if thing.is_folder() {
                Thing::Absent
            } else {
                thing
            },
        )]),
    }
}

/// One entry's changes. Of several items for a path, the first has it as it was, and the last as it was left.
fn of_entry(stores: &Stores, entry: &Entry) -> io::Result<BTreeMap<PathBuf, FileChange>> {
    let mut changes = BTreeMap::new();
    for item in entry
        .items()
        .filter(|item| !item.fresh && item.origin != Origin::Followed)
    {
        let path = &item.path.0;
        let left = |path: &Path| match Thing::after(item) {
            Some(after) => Ok(if after.is_folder() || path != item.path.0 {
                Thing::Absent
            } else {
                after
            }),
            None => Thing::at(path).map(|now| if now.is_folder() { Thing::Absent } else { now }),
        };
        let olds = match Thing::before(item).or_else(|| restored(stores, entry, item)) {
            Some(before) => unfolded(path, before)?
                .into_iter()
                .map(|(path, thing)| (path, Some(thing)))
                .collect(),
            None => vec![(path.clone(), None)],
        };
        for (path, before) in olds {
            let after = left(&path)?;
            changes
                .entry(path.clone())
                .or_insert(FileChange {
                    path,
                    before,
                    after: Thing::Absent,
                })
                .after = after;
        }
    }
    Ok(changes)
}

/// What has left the trash again is what the restore put in its place.
fn restored(stores: &Stores, entry: &Entry, item: &Item) -> Option<Thing> {
    if item.left != Observed::Nothing || !entry.restored.contains(&item.key) {
        return None;
    }
    let path = &item.path.0;
    let mut later = stores
        .entries(stores.ids_concerning(path).ok()?.into_iter().rev())
        .flatten();
    let restore = later.find(|other| other.line.undoes.is_some() && other.last_seq > item.seq)?;
    let put = restore.items().find(|put| put.path.0 == *path)?;
    match &put.left {
        Observed::Stamp(left) if stamp(path).as_ref() == Some(left) => Thing::at(path).ok(),
        _ => Thing::after(put),
    }
}

/// The net change of these entries, given newest first. Others' edits between them are left out where they do not touch.
pub fn changes<'e>(
    stores: &Stores,
    entries: impl DoubleEndedIterator<Item = &'e Entry>,
    is_wanted: impl Fn(&Path) -> bool,
) -> io::Result<Vec<FileChange>> {
    let mut all: BTreeMap<PathBuf, FileChange> = BTreeMap::new();
    for entry in entries.rev() {
        for (path, mut next) in of_entry(stores, entry)?
            .into_iter()
            .filter(|(path, _)| is_wanted(path) && !path.iter().any(|name| name == ".git"))
        {
            if let Some(earlier) = all.remove(&path) {
                let rebased = |found: &Thing| {
                    let merged = diffy::merge_bytes(
                        &earlier.after.text()?,
                        &found.text()?,
                        &earlier.before.as_ref()?.text()?,
                    )
                    .ok()?;
                    Some(Thing::Merged(
                        merged,
                        earlier.before.as_ref()?.outline().ok()??.mode,
                    ))
                };
                next.before = next
                    .before
                    .as_ref()
                    .filter(|found| !found.holds_same(&earlier.after))
                    .and_then(rebased)
                    .or(earlier.before);
            }
            all.insert(path, next);
        }
    }
    let mode = |thing: &Thing| thing.outline().ok().flatten().map(|version| version.mode);
    let is_unchanged = |change: &FileChange| {
        change.before.as_ref().is_some_and(|before| {
            before.holds_same(&change.after) && mode(before) == mode(&change.after)
        })
    };
    Ok(all
        .into_values()
        .filter(|change| !is_unchanged(change))
        .collect())
}

fn side(thing: &Thing) -> io::Result<Side> {
    let Some(version) = thing.outline()? else {
        return Ok(None);
    };
    let bytes = thing
        .bytes(MAX_PATCHED)?
        .ok_or_else(|| io::Error::other("it is too large, was not kept, or is no regular file"))?;
    let mode = if version.is_link() {
        0o120_000
    } else if version.mode & 0o100 == 0 {
        0o100_644
    } else {
        0o100_755
    };
    Ok(Some((mode, bytes)))
}

impl FileChange {
    pub fn status(&self) -> &'static str {
        match (&self.before, &self.after) {
            (_, Thing::Absent) => "deleted",
            (Some(Thing::Absent), _) => "added",
            _ => "modified",
        }
    }

    pub fn patch(&self) -> io::Result<Patch> {
        let before = self
            .before
            .as_ref()
            .ok_or_else(|| io::Error::other("its old version is not kept"))?;
        Ok(Patch {
            before: side(before)?,
            after: side(&self.after)?,
        })
    }
}

/// A name as git writes it in a patch.
fn quoted(prefix: &str, name: &Path) -> String {
    let bytes = [prefix.as_bytes(), name.as_os_str().as_encoded_bytes()].concat();
    let is_plain = |letter: char| !letter.is_control() && !"\"\\".contains(letter);
    match bytes.to_str() {
        Ok(text) if text.chars().all(is_plain) && !text.ends_with(' ') => text.into(),
        _ => {
            let spelled = |byte: &u8| {
                if byte.is_ascii() && is_plain(char::from(*byte)) {
                    char::from(*byte).into()
                } else {
                    format!("\\{byte:03o}")
                }
            };
            format!("\"{}\"", bytes.iter().map(spelled).collect::<String>())
        }
    }
}

fn bytes(side: &Side) -> &[u8] {
    side.as_ref().map_or(&[], |(_, bytes)| bytes)
}

impl Patch {
    fn lines(&self) -> Option<similar::TextDiff<'_, '_, [u8]>> {
        let old = bytes(&self.before);
        let new = bytes(&self.after);
        // Only a newline ends a line for git.
        let split = |text| <[u8]>::split_inclusive(text, |byte| *byte == b'\n').collect::<Vec<_>>();
        (is_text(old) && is_text(new)).then(|| {
            similar::TextDiff::configure()
                .timeout(std::time::Duration::from_secs(1))
                .diff_slices(&split(old), &split(new))
        })
    }

    /// How many lines were added and removed, if it is text.
    pub fn counts(&self) -> Option<(usize, usize)> {
        let lines = self.lines()?;
        let changed = lines
            .ops()
            .iter()
            .filter(|op| op.tag() != similar::DiffTag::Equal);
        Some(changed.fold((0, 0), |(added, removed), op| {
            (added + op.new_range().len(), removed + op.old_range().len())
        }))
    }

    /// Binary content is written out only `for_git`.
    pub fn write(&self, out: &mut impl Write, name: &Path, for_git: bool) -> io::Result<()> {
        let modes = [&self.before, &self.after].map(|side| side.as_ref().map(|(mode, _)| *mode));
        let [old, new] = ["a/", "b/"].map(|prefix| quoted(prefix, name));
        let heading = match modes {
            [Some(before), Some(after)] if before >> 12 != after >> 12 => {
                Self {
                    before: self.before.clone(),
                    after: None,
                }
                .write(out, name, for_git)?;
                return Self {
                    before: None,
                    after: self.after.clone(),
                }
                .write(out, name, for_git);
            }
            _ if self.before == self.after => return Ok(()),
            [None, Some(mode)] => format!("new file mode {mode:o}\n"),
            [Some(mode), None] => format!("deleted file mode {mode:o}\n"),
            [Some(before), Some(after)] if before != after => {
                format!("old mode {before:o}\nnew mode {after:o}\n")
            }
            _ => String::new(),
        };
        write!(out, "diff --git {old} {new}\n{heading}")?;
        if bytes(&self.before) == bytes(&self.after) {
            return Ok(());
        }
        let Some(lines) = self.lines() else {
            return if for_git {
                self.write_binary(out)
            } else {
                writeln!(out, "Binary files differ")
            };
        };
        let label = |mode: Option<u32>, name: String| {
            mode.map_or("/dev/null".into(), |_| {
                if name.contains(' ') {
                    name + "\t"
                } else {
                    name
                }
            })
        };
        write!(
            out,
            "--- {}\n+++ {}\n",
            label(modes[0], old),
            label(modes[1], new)
        )?;
        for hunk in lines.unified_diff().iter_hunks() {
            writeln!(out, "{}", hunk.header())?;
            for change in hunk.iter_changes() {
                let ending: &[u8] = if change.value().ends_with(b"\n") {
                    b""
                } else {
                    b"\n\\ No newline at end of file\n"
                };
                out.write_all(
                    &[change.tag().to_string().as_bytes(), change.value(), ending].concat(),
                )?;
            }
        }
        Ok(())
    }

    fn write_binary(&self, out: &mut impl Write) -> io::Result<()> {
        let id = |side: &Side| {
            side.as_ref()
                .map_or(Ok(BlobId::new(&[0; 20])), |(_, bytes)| {
                    BlobId::of(&bytes[..], bytes.len() as u64, 20)
                })
                .map(String::from)
        };
        writeln!(
            out,
            "index {}..{}\nGIT binary patch",
            id(&self.before)?,
            id(&self.after)?
        )?;
        for content in [bytes(&self.after), bytes(&self.before)] {
            writeln!(out, "literal {}", content.len())?;
            for chunk in miniz_oxide::deflate::compress_to_vec_zlib(content, 1).chunks(52) {
                let mut padded = chunk.to_vec();
                let length = chunk.len() as u8;
                padded.resize(chunk.len().next_multiple_of(4), 0);
                writeln!(
                    out,
                    "{}{}",
                    char::from(if length <= 26 {
                        b'A' + length - 1
                    } else {
                        b'a' + length - 27
                    }),
                    base85::encode(&padded)
                )?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}

/// For each resource that these entries changed, given newest first: its name, and a diff of its state in words.
pub fn of_resources(entries: &[Entry]) -> Vec<(String, String)> {
    let mut runs = BTreeMap::new();
    for item in entries.iter().rev().flat_map(Entry::resource_items) {
        runs.entry(item.resource.kind().name())
            .or_insert((item, item))
            .1 = item;
    }
    let compare = |(first, last): (&ResourceItem, &ResourceItem)| -> anyhow::Result<String> {
        let kind = first.resource.kind();
        let after = last
            .after
            .as_ref()
            .context("what the command left was not seen")?;
        let old = kind.text(&first.before, &first.content)?;
        let new = kind.text(after, &last.content)?;
        let diff = similar::TextDiff::configure()
            .timeout(std::time::Duration::from_secs(1))
            .diff_lines(&old, &new);
        Ok(diff.unified_diff().context_radius(1).to_string())
    };
    let described = |(name, run)| {
        (
            name,
            compare(run).unwrap_or_else(|error| format!("{error:#}")),
        )
    };
    runs.into_iter().map(described).collect()
}
