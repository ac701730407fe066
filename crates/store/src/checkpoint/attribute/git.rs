//! The part that concerns a repository: what became of its history, and the old content of committed files.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use bstr::ByteSlice;
use reprieve_core::world::WorldExt;
use reprieve_core::world::git::Repo;
use reprieve_host::files;
use reprieve_host::world::RealWorld;

use super::{Attribution, Changed, merge, suspects};
use crate::checkpoint::cache::{Held, Note};
use crate::checkpoint::history::Past;
use crate::checkpoint::{Gap, OpenLine};
use crate::checkpoint::{history, repository};
use crate::{
    Harm, Hash, Item, MAX_TEXT, Observed, Origin, PathBuf, Record, Recorder, io, snapshot,
};

impl Attribution<'_> {
    /// What was in a repository's common folder at the last checkpoint, relative to that folder.
    fn files_before(&self, common: &Path, of_git: &[Changed]) -> Vec<(PathBuf, Note)> {
        let (mut notes, mut folders) = (BTreeMap::new(), vec![common.to_path_buf()]);
        while let Some(folder) = folders.pop() {
            for (path, note) in self.cache.children(&folder) {
                folders.extend(note.is_folder().then(|| path.clone()));
                notes.insert(path, Some(note));
            }
        }
        notes.extend(of_git.iter().map(|it| (it.path.clone(), it.before)));
        notes
            .into_iter()
            .filter_map(|(path, note)| Some((path.strip_prefix(common).ok()?.into(), note?)))
            .collect()
    }

    /// Where a work tree's history was at the last checkpoint: in `.git`, or for a submodule where that file pointed.
    fn former_git_dir(&self, root: &Path, of_files: &[Changed]) -> PathBuf {
        let dot_git = root.join(".git");
        let note = of_files
            .iter()
            .find(|it| it.path == dot_git)
            .map_or(self.cache.get(&dot_git), |it| it.before);
        let pointed_to = || {
            let text = self.writer.content.read(note?.version().content?).ok()?;
            let mut folder = self.full(root);
            for part in text
                .strip_prefix(b"gitdir: ")?
                .trim_ascii_end()
                .to_path()
                .ok()?
            {
                if part == ".." {
                    _ = folder.pop()
                } else {
                    folder.push(part)
                }
            }
            let is_linked_work_tree = folder.parent()?.ends_with("worktrees");
            Some(
                folder
                    .strip_prefix(&self.checkpoint.root)
                    .ok()
                    .filter(|_| !is_linked_work_tree)?
                    .into(),
            )
        };
        pointed_to().unwrap_or(dot_git)
    }

    fn past(
        &self,
        root: &Path,
        of_git: &[Changed],
        of_files: &[Changed],
    ) -> io::Result<(Past, Repo)> {
        let live = RealWorld::default()
            .repository_at(&self.full(root))
            .unwrap_or_else(|| {
                let git_dir = self.full(&self.former_git_dir(root, of_files));
                // The work tree may be gone too, and git must start somewhere.
                Repo {
                    root: self.checkpoint.folder.clone(),
                    common_dir: git_dir.clone(),
                    git_dir,
                }
            });
        let (folder, common) = (
            &self.checkpoint.folder,
            live.common_dir
                .strip_prefix(&self.checkpoint.root)
                .unwrap_or(&live.common_dir),
        );
        Ok((
            Past::new(
                folder,
                history::mirror_of(folder, root),
                &live,
                &self.files_before(common, of_git),
                &self.writer.content,
            )?,
            live,
        ))
    }

    pub(super) fn record_repository(
        &mut self,
        root: &Path,
        of_git: &[Changed],
        of_files: &mut Vec<Changed>,
        open: &[OpenLine],
        recorders: &mut [Recorder],
    ) -> Result<()> {
        let (dot_git, store) = (self.former_git_dir(root, of_files), &self.checkpoint.store);
        let lines = suspects(open, &self.full(&root.join(".git")));
        let was = |name: &str| {
            of_git
                .iter()
                .find(|it| it.path == files::below(&dot_git, name.as_ref()))
        };
        // `git init` writes a new description, and nothing else does.
        let modified = |note: Option<Note>| note.map(|note| note.stamp.modified);
        let is_replaced = was("description")
            .is_some_and(|it| it.before.is_some() && modified(it.before) != modified(it.after))
            && history::has_lost_objects(
                &history::mirror_of(&self.checkpoint.folder, root),
                &self.full(&dot_git).join("objects"),
            );
        if was("HEAD").is_some_and(|head| head.before.is_some() && head.after.is_none())
            || is_replaced
        {
            return self.record_destroyed(
                root,
                of_git,
                of_files,
                lines.first().map(|(at, _)| &mut recorders[*at]),
            );
        }
        let Some(live) = RealWorld::default().repository_at(&self.full(root)) else {
            return Ok(());
        };
        let common = live
            .common_dir
            .strip_prefix(&self.checkpoint.root)
            .unwrap_or(&live.common_dir);
        let own: Vec<_> = of_git
            .iter()
            .filter_map(|it| it.path.strip_prefix(common).ok())
            .filter(|path| !path.starts_with("modules"))
            .collect();
        let has_moved = own.iter().any(|path| {
            path.ends_with("HEAD")
                || path.ends_with("stash")
                || ["refs/heads", "refs/tags", "packed-refs", "reftable"]
                    .iter()
                    .any(|part| path.starts_with(part))
        });
        let is_new = was("HEAD").is_some_and(|head| head.before.is_none());
        if lines.is_empty()
            || is_new
            || !has_moved && !own.iter().any(|path| path.ends_with("index"))
        {
            return Ok(());
        }
        let (past, live) = self.past(root, of_git, of_files)?;
        // A linked work tree that the line has made has no past.
        if !past.repo.git_dir.join("HEAD").exists() {
            return Ok(());
        }
        let Some(change) = past.compare(&live, has_moved)? else {
            return Ok(());
        };
        if change.before.head != change.after.head
            && !of_files.is_empty()
            && !history::has_just_committed(&live)
        {
            // A plain switch of commits is noted as just that.
            let is_in_git = |note: Option<Note>| {
                note.is_none_or(|note| note.is_committed() || note.is_folder())
            };
            let still_tracked = |it: &Changed| {
                it.after.is_none()
                    && it.before.is_some_and(|note| note.is_committed())
                    && change.tracks(it.path.strip_prefix(root).unwrap_or(&it.path))
            };
            let lost: Vec<_> = of_files
                .iter()
                .filter(|it| !is_in_git(it.before) || !is_in_git(it.after))
                .map(|it| it.path.clone())
                .collect();
            of_files.retain(|it| {
                !it.path.starts_with(root)
                    || still_tracked(it)
                    || lost.iter().any(|path| path.starts_with(&it.path))
            });
        }
        let unsaved: Vec<_> = of_files
            .iter_mut()
            .filter(|it| {
                it.before
                    .is_some_and(|note| (1..=MAX_TEXT).contains(&note.copied_bytes()))
            })
            .collect();
        let saved = if has_moved && !unsaved.is_empty() {
            change.saved_objects(&live)?
        } else {
            HashSet::new()
        };
        for (it, length) in unsaved
            .into_iter()
            .filter_map(|it| Some((it, saved.iter().next()?.len())))
        {
            it.is_saved = self
                .former_blob_id(it, length)?
                .is_some_and(|id| saved.contains(&id));
        }
        lines.into_iter().try_for_each(|(at, origin)| {
            change.record(
                &mut recorders[at],
                store,
                (&past, &live),
                origin,
                !of_files.is_empty(),
            )
        })
    }

    /// With its history gone, what was committed has become an only copy. A person's own deletion is left at that.
    fn record_destroyed(
        &mut self,
        root: &Path,
        of_git: &[Changed],
        of_files: &mut Vec<Changed>,
        recorder: Option<&mut Recorder>,
    ) -> Result<()> {
        let (dot_git, store) = (self.former_git_dir(root, of_files), &self.checkpoint.store);
        for (path, note) in self
            .cache
            .all(Note::is_committed)
            .into_iter()
            .filter(|(path, _)| path.starts_with(root))
        {
            self.cache
                .set(&path, Some(note.holding(&Held::Missing(Gap::Late))));
        }
        let Some(recorder) = recorder else {
            return Ok(());
        };
        let item = Item {
            origin: Origin::Seen,
            harm: Some(Harm::Gone),
            ..Item::new(
                &self.full(&dot_git).join("objects"),
                &recorder.act,
                Observed::Nothing,
            )
        };
        let kept = recorder.folder(store)?.join(&item.key);
        files::private_folder(&kept).and_then(|()| {
            history::unfold(&history::mirror_of(&self.checkpoint.folder, root), &kept)
        })?;
        recorder.write(
            store,
            Record::Item(Item {
                kept: Some(kept.as_path().into()),
                ..item
            }),
        )?;
        merge(
            of_files,
            of_git
                .iter()
                .filter(|it| it.path.starts_with(&dot_git))
                .cloned(),
        );
        Ok(())
    }

    /// Some files in git's folder are written by people, and so are recorded like any others.
    pub(super) fn add_settings(&self, of_git: &[Changed], of_files: &mut Vec<Changed>) {
        let text = |note: Option<Note>| self.writer.content.read(note?.version().content?).ok();
        let is_a_persons = |it: &&Changed| match () {
            () if it.path.ends_with(".git/config") => text(it.before)
                .zip(text(it.after))
                .is_some_and(|(old, new)| !settings(&old).is_subset(&settings(&new))),
            () => {
                it.path.ends_with(".git/info/exclude")
                    || it
                        .path
                        .ancestors()
                        .any(|above| above.ends_with(".git/hooks"))
            }
        };
        merge(
            of_files,
            of_git
                .iter()
                .filter(|it| it.before.is_some())
                .filter(is_a_persons)
                .cloned(),
        );
    }

    /// Committed text is fetched now, so that the timeline outlives `git gc`.
    pub(super) fn fetch_blobs(
        &mut self,
        changed: &[Changed],
        of_git: &[Changed],
    ) -> io::Result<HashMap<Vec<u8>, Hash>> {
        const BATCH_BYTES: u64 = 64 << 20;
        let mut wanted: BTreeMap<&Path, Vec<(Vec<u8>, u64)>> = BTreeMap::new();
        let roots = self.cache.state.repositories.clone();
        for (path, note) in changed.iter().flat_map(|it| {
            it.before
                .iter()
                .chain(&it.after)
                .map(|note| (&it.path, note))
        }) {
            if let Held::Blob(id) = note.held() {
                let root = roots
                    .iter()
                    .map(|root| &*root.0)
                    .filter(|root| path.starts_with(root))
                    .max()
                    .unwrap_or("".as_ref());
                wanted.entry(root).or_default().push((id, note.stamp.size));
            }
        }
        let mut fetched = HashMap::new();
        for (root, blobs) in wanted {
            let mut sum = 0;
            let numbered: Vec<_> = blobs
                .iter()
                .map(|(id, size)| {
                    sum += size;
                    (sum / BATCH_BYTES, id)
                })
                .collect();
            for batch in numbered.chunk_by(|a, b| a.0 == b.0) {
                let mut ids: Vec<_> = batch.iter().map(|(_, id)| *id).collect();
                // A linked work tree that is gone has left its objects in a repository around it.
                let top = &self.checkpoint.root;
                for live in root.ancestors().filter_map(|above| {
                    RealWorld::default().repository_at(&files::below(top, above))
                }) {
                    if !ids.is_empty() {
                        fetched.extend(
                            repository::fetch(snapshot::git(&live), &ids, self.writer)
                                .into_iter()
                                .flatten(),
                        );
                        ids.retain(|id| !fetched.contains_key(*id));
                    }
                }
                // What cannot be had from the mirror either is recorded as not kept.
                if let Some(Ok((past, _))) =
                    (!ids.is_empty()).then(|| self.past(root, of_git, changed))
                {
                    history::unfold(
                        &history::mirror_of(&self.checkpoint.folder, root),
                        &past.repo.common_dir.join("objects"),
                    )?;
                    fetched.extend(
                        repository::fetch(snapshot::git(&past.repo), &ids, self.writer)
                            .into_iter()
                            .flatten(),
                    );
                }
            }
        }
        Ok(fetched)
    }

    /// What git would call the content that was copied before the change.
    fn former_blob_id(&self, changed: &Changed, id_length: usize) -> io::Result<Option<Vec<u8>>> {
        let Some(hash) = changed.before.and_then(|note| note.version().content) else {
            return Ok(None);
        };
        let bytes = self.writer.content.read(hash)?;
        repository::blob_id(&bytes[..], bytes.len() as u64, id_length).map(Some)
    }

    pub(super) fn is_in_head(
        &self,
        changed: &Changed,
        in_head: &HashMap<PathBuf, Vec<u8>>,
    ) -> bool {
        let is_same = |id: &Vec<u8>| {
            self.former_blob_id(changed, id.len())
                .is_ok_and(|own| own.as_ref() == Some(id))
        };
        in_head.get(&changed.path).is_some_and(is_same)
    }
}

/// The lines of a configuration file, each with its section. Those of branches come and go with the branches.
fn settings(text: &[u8]) -> HashSet<(&[u8], &[u8])> {
    let lines = text
        .lines()
        .map(<[u8]>::trim_ascii)
        .scan(&b""[..], |section, line| {
            *section = if line.starts_with(b"[") {
                line
            } else {
                section
            };
            Some((*section, line))
        });
    lines
        .filter(|(section, _)| !section.starts_with(b"[branch"))
        .collect()
}

/// The ids that `HEAD` has for these files. A few files are copied without asking git, so it is asked before one is
/// called a loss. Without an answer they count as unsaved.
pub(super) fn in_head(root: &Path, changed: &[Changed]) -> HashMap<PathBuf, Vec<u8>> {
    const MAX_ASKED: usize = 200;
    let copied = changed.iter().filter(|it| {
        it.before
            .is_some_and(|note| (1..=MAX_TEXT).contains(&note.copied_bytes()))
    });
    let paths: Vec<_> = copied.map(|it| &it.path).take(MAX_ASKED).collect();
    let ask = |repo| {
        snapshot::git(&repo)
            .args(["--literal-pathspecs", "ls-tree", "-z", "HEAD", "--"])
            .args(&paths)
            .output()
            .ok()
    };
    let Some(listing) = RealWorld::default()
        .repository_at(root)
        .filter(|_| !paths.is_empty())
        .and_then(ask)
    else {
        return HashMap::new();
    };
    let entry = |line: &[u8]| {
        let (facts, path) = line.split_once_str("\t")?;
        Some((
            path.to_path().ok()?.into(),
            hex::decode(facts.rsplit_str(" ").next()?).ok()?,
        ))
    };
    listing.split_str("\0").filter_map(entry).collect()
}
