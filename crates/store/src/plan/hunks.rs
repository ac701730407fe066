//! Narrowing a plan to the hunks that a person chooses, as `git add -p` does.

use std::collections::HashSet;
use std::path::{Path, PathBuf};

use similar::{DiffOp, DiffTag, TextDiff};

use super::{Plan, Present, Step};
use crate::thing::Thing;

const CONTEXT_ROWS: usize = 3;

/// One part of a plan that can be taken or left.
#[derive(Debug, Clone)]
pub struct Hunk {
    pub path: PathBuf,
    /// What it does to the file, as rows of a patch. Empty if it stands for the whole file.
    pub patch: Vec<u8>,
}

/// The file's text now, and as planned.
fn texts(present: &dyn Present, path: &Path, wanted: &Thing) -> Option<[Vec<u8>; 2]> {
    Some([
        present.text(&present.at(path).ok()?)?,
        present.text(wanted)?,
    ])
}

fn rows(text: &[u8]) -> Vec<&[u8]> {
    text.split_inclusive(|byte| *byte == b'\n').collect()
}

fn groups(old: &[&[u8]], new: &[&[u8]]) -> Vec<Vec<DiffOp>> {
    TextDiff::configure()
        .diff_slices(old, new)
        .grouped_ops(CONTEXT_ROWS)
}

impl Plan {
    fn files<'a>(
        &'a self,
        present: &'a dyn Present,
    ) -> impl Iterator<Item = (&'a PathBuf, &'a Thing)> {
        self.wanted.iter().filter(|(path, thing)| {
            let is_folder = match thing {
                Thing::Absent => present.at(path).is_ok_and(|now| present.is_folder(&now)),
                Thing::Stored(version, _) => version.is_folder(),
                _ => false,
            };
            !is_folder
        })
    }

    pub fn hunks(&self, present: &dyn Present) -> Vec<Hunk> {
        let mut hunks = Vec::new();
        for (path, wanted) in self.files(present) {
            let hunk = |patch| Hunk {
                path: path.clone(),
                patch,
            };
            let Some([old, new]) = texts(present, path, wanted).filter(|[old, new]| old != new)
            else {
                hunks.push(hunk(Vec::new()));
                continue;
            };
            let [old, new] = [rows(&old), rows(&new)];
            for group in groups(&old, &new) {
                let mut patch =
                    format!("@@ line {} @@\n", group[0].old_range().start + 1).into_bytes();
                for change in group.iter().flat_map(|op| op.iter_changes(&old, &new)) {
                    let row = change.value();
                    patch.extend(
                        [
                            change.tag().to_string().as_bytes(),
                            row.strip_suffix(b"\n").unwrap_or(row),
                            b"\n",
                        ]
                        .concat(),
                    );
                }
                hunks.push(hunk(patch));
            }
        }
        hunks
    }

    /// `answers` says for each of [`Self::hunks`] whether it is taken. Git's state is left as it is.
    pub fn narrow(&mut self, present: &dyn Present, answers: &[bool]) {
        let mut answers = answers.iter().copied().chain(std::iter::repeat(false));
        let mut spared = HashSet::new();
        let mut partial = Vec::new();
        for (path, wanted) in self.files(present) {
            let Some([old, new]) = texts(present, path, wanted).filter(|[old, new]| old != new)
            else {
                if answers.next() == Some(false) {
                    spared.insert(path.clone());
                }
                continue;
            };
            let mut text = rows(&old);
            let new_rows = rows(&new);
            let taken: Vec<_> = groups(&text, &new_rows)
                .into_iter()
                .zip(&mut answers)
                .filter(|(_, is_taken)| *is_taken)
                .collect();
            for op in taken
                .iter()
                .flat_map(|(group, _)| group)
                .rev()
                .filter(|op| op.tag() != DiffTag::Equal)
            {
                text.splice(op.old_range(), new_rows[op.new_range()].iter().copied());
            }
            let text = text.concat();
            if text != new {
                spared.insert(path.clone());
            }
            if text != new
                && text != old
                && let Ok(Some(outline)) = present.outline(wanted)
            {
                partial.push((path.clone(), Thing::Merged(text, outline.mode)));
            }
        }
        // A folder goes or comes back only with all that is in it.
        let untouched: HashSet<_> = spared.iter().flat_map(|path| path.ancestors()).collect();
        self.wanted.retain(|path, thing| {
            !untouched.contains(&**path) && !matches!(thing, Thing::FromIndex)
        });
        self.sources.retain(|source| {
            !untouched.contains(&*source.path)
                && !self
                    .repositories
                    .iter()
                    .any(|git| git.repo.root == source.path)
        });
        self.steps.retain(|step| {
            !matches!(step, Step::Git(_))
                && step.target().is_none_or(|path| !untouched.contains(path))
        });
        self.steps
            .extend(partial.iter().map(|(path, _)| Step::Merged(path.clone())));
        self.wanted.extend(partial);
        self.repositories.clear();
        self.postponed.clear();
        self.undone.clear();
    }
}
