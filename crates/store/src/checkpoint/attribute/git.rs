//! The part that concerns a repository: what became of its history.

use std::collections::{BTreeMap, HashSet};
use std::io;
use std::path::{Path, PathBuf};

use anyhow::Result;
use bstr::ByteSlice;
use reprieve_core::world::WorldExt;
use reprieve_core::world::git::Repo;
use reprieve_host::files;
use reprieve_host::world::RealWorld;

use super::suspects::Suspects;
use super::{Attribution, Changed, Changes, merge};
use crate::checkpoint::history::{Change, Elsewhere, Past};
use crate::checkpoint::mirror::{self, Mirror};
use crate::git;
use crate::notes::{Gap, Held, Note};
use crate::record::{GitItem, Item, Observed, Origin, Record, StoredPath};
use crate::version::{Harm, MAX_TEXT, Worth};

impl Changes {
    fn in_git(&self, path: &Path) -> Option<&Changed> {
        self.of_git.iter().find(|it| it.path == path)
    }

    /// The files whose former content has gone into new commits or stashes, as they were.
    fn swept_into(&self, root: &Path, committed: &[git::TreeChange]) -> Vec<(PathBuf, Note)> {
        let committed: HashSet<_> = committed.iter().map(|it| root.join(&it.path)).collect();
        let edited = self
            .of_files
            .iter()
            .filter(|it| it.is_saved || committed.contains(&it.path));
        let unedited = self
            .newly_committed
            .iter()
            .filter(|(path, _)| committed.contains(path));
        edited
            .filter_map(|it| Some((it.path.clone(), it.before?)))
            .chain(unedited.cloned())
            .collect()
    }
}

/// For a path in git's common folder.
fn holds_refs(path: &Path) -> bool {
    let parts = ["refs/heads", "refs/tags", "packed-refs", "reftable"];
    parts.iter().any(|part| path.starts_with(part))
        || path.ends_with("HEAD")
        || path.ends_with("stash")
}

impl Attribution<'_> {
    /// What was in a repository's common folder at the last checkpoint, relative to that folder.
    fn files_before(&self, common: &Path, of_git: &[Changed]) -> Vec<(PathBuf, Note)> {
        let mut notes = BTreeMap::new();
        let mut folders = vec![common.to_path_buf()];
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
                    folder.pop();
                } else {
                    folder.push(part);
                }
            }
            let is_linked_work_tree = folder.parent()?.ends_with("worktrees");
            if is_linked_work_tree {
                return None;
            }
            Some(folder.strip_prefix(&self.checkpoint.root).ok()?.into())
        };
        pointed_to().unwrap_or(dot_git)
    }

    /// The repository as it was, and as it is.
    pub(super) fn past(&self, root: &Path, changes: &Changes) -> io::Result<(Past, Repo)> {
        let folder = &self.checkpoint.folder;
        let live = RealWorld::default()
            .repository_at(&self.full(root))
            .unwrap_or_else(|| {
                let git_dir = self.full(&self.former_git_dir(root, &changes.of_files));
                // The work tree may be gone too, and git must start somewhere.
                Repo {
                    root: folder.clone(),
                    common_dir: git_dir.clone(),
                    git_dir,
                }
            });
        let files = self.files_before(self.common_dir(&live), &changes.of_git);
        let past = Past::new(
            folder,
            Mirror::of(folder, root),
            &live,
            &files,
            &self.writer.content,
        )?;
        Ok((past, live))
    }

    /// As the notes spell it.
    fn common_dir<'r>(&self, repo: &'r Repo) -> &'r Path {
        repo.common_dir
            .strip_prefix(&self.checkpoint.root)
            .unwrap_or(&repo.common_dir)
    }

    pub(super) fn record_repository(
        &mut self,
        root: &Path,
        changes: &mut Changes,
        suspects: &Suspects,
    ) -> Result<()> {
        let lines = suspects.of(&self.full(&root.join(".git")));
        let dot_git = self.former_git_dir(root, &changes.of_files);
        let head = changes.in_git(&dot_git.join("HEAD"));
        if head.is_some_and(|head| head.before.is_some() && head.after.is_none())
            || self.is_replaced(root, &dot_git, changes)
        {
            return self.record_destroyed(root, changes, lines.first().map(|line| line.at));
        }
        let is_new = head.is_some_and(|head| head.before.is_none());
        let Some(live) = RealWorld::default().repository_at(&self.full(root)) else {
            return Ok(());
        };
        let own = changes
            .of_git
            .iter()
            .filter_map(|it| it.path.strip_prefix(self.common_dir(&live)).ok());
        let own: Vec<_> = own.filter(|path| !path.starts_with("modules")).collect();
        let has_moved = own.iter().any(|path| holds_refs(path));
        let is_anothers = live.git_dir != live.common_dir
            && self.inner_projects().iter().any(|inner| inner == root);
        if lines.is_empty()
            || is_new
            || is_anothers
            || !has_moved && !own.iter().any(|path| path.ends_with("index"))
        {
            return Ok(());
        }
        let (past, live) = self.past(root, changes)?;
        // A linked work tree that the line has made has no past.
        if !past.repo.git_dir.join("HEAD").exists() {
            return Ok(());
        }
        let Some(change) = past.compare(&live, has_moved, &self.elsewhere(&live)?)? else {
            return Ok(());
        };
        let committed = if change.own.is_empty() {
            Vec::new()
        } else {
            git::changes_in(&live, &change.own)?
        };
        self.find_followed(root, &live, &change, &committed, &mut changes.of_files)?;
        if has_moved {
            self.find_saved(&change, &live, &mut changes.of_files)?;
        }
        let swept = changes.swept_into(root, &committed);
        for line in lines {
            let of_others = swept
                .iter()
                .filter(|(_, note)| note.worth(&suspects.open[line.at].line) >= Worth::Reworked);
            let item = GitItem {
                root: live.root.as_path().into(),
                git_dir: live.git_dir.as_path().into(),
                origin: line.origin,
                swept: of_others
                    .map(|(path, _)| StoredPath(self.full(path)))
                    .collect(),
                ..GitItem::default()
            };
            change.record(
                &mut self.recorders[line.at],
                &self.checkpoint.store,
                &past,
                item,
                !changes.of_files.is_empty(),
            )?;
        }
        Ok(())
    }

    /// Whether a new repository stands where one with more history was.
    fn is_replaced(&self, root: &Path, dot_git: &Path, changes: &Changes) -> bool {
        // `git init` writes a new description, and nothing else does.
        let modified = |note: Option<Note>| note.map(|note| note.stamp.modified);
        changes
            .in_git(&dot_git.join("description"))
            .is_some_and(|it| it.before.is_some() && modified(it.before) != modified(it.after))
            && Mirror::of(&self.checkpoint.folder, root)
                .has_more_than(&self.full(dot_git).join("objects"))
    }

    pub(super) fn record_added_worktrees(
        &mut self,
        of_git: &[Changed],
        suspects: &Suspects,
    ) -> io::Result<()> {
        for it in of_git
            .iter()
            .filter(|it| it.before.is_none() && git::is_worktree_pointer(&it.path))
        {
            let pointer = self.full(&it.path);
            let Some(root) = git::worktree_named_by(&pointer) else {
                continue;
            };
            for line in suspects.of(&pointer) {
                if line.origin != Origin::Overlapped {
                    let added = Record::WorktreeAdded {
                        root: root.as_path().into(),
                    };
                    self.recorders[line.at].write(&self.checkpoint.store, added)?;
                }
            }
        }
        Ok(())
    }

    fn elsewhere(&self, live: &Repo) -> Result<Elsewhere> {
        let others = git::other_worktrees(live)?;
        Ok(Elsewhere {
            has_agents: others
                .iter()
                .any(|(root, _)| self.checkpoint.store.checkpoint_folder(root).exists()),
            branches: others
                .into_iter()
                .filter_map(|(_, branch)| branch)
                .collect(),
        })
    }

    /// Marks the files whose former content went into a new commit or stash.
    fn find_saved(&self, change: &Change, live: &Repo, of_files: &mut [Changed]) -> Result<()> {
        let was_unsaved = |it: &&mut Changed| {
            it.before
                .is_some_and(|note| (1..=MAX_TEXT).contains(&note.copied_bytes()))
        };
        let unsaved: Vec<_> = of_files.iter_mut().filter(was_unsaved).collect();
        if unsaved.is_empty() {
            return Ok(());
        }
        let saved = change.saved_objects(live)?;
        if let Some(any) = saved.iter().next() {
            for it in unsaved {
                it.is_saved = self
                    .former_blob(it, any.as_bytes().len())
                    .is_some_and(|id| saved.contains(&id));
            }
        }
        Ok(())
    }

    /// With its history gone, what was committed has become an only copy. A person's own deletion is left at that.
    fn record_destroyed(
        &mut self,
        root: &Path,
        changes: &mut Changes,
        line: Option<usize>,
    ) -> Result<()> {
        let dot_git = self.former_git_dir(root, &changes.of_files);
        for (path, note) in self.cache.all(Note::is_committed) {
            if path.starts_with(root) {
                self.cache
                    .set(&path, Some(note.holding(&Held::Missing(Gap::Late))));
            }
        }
        let Some(line) = line else {
            return Ok(());
        };
        changes.has_lost_history = true;
        let store = &self.checkpoint.store;
        for (part, place) in Mirror::of(&self.checkpoint.folder, root).parts() {
            let path = self.full(&dot_git).join(place);
            let recorder = &mut self.recorders[line];
            let mut item = Item::new(&path, &recorder.act, Observed::Nothing);
            let kept = recorder.folder(store)?.join(&item.key);
            files::private_folder(&kept)?;
            mirror::unfold(part, &kept)?;
            item.origin = Origin::Seen;
            item.harm = Some(Harm::Gone);
            item.kept = Some(StoredPath(kept));
            recorder.write(store, Record::Item(item))?;
        }
        let own = changes
            .of_git
            .iter()
            .filter(|it| it.path.starts_with(&dot_git));
        merge(&mut changes.of_files, own.cloned());
        Ok(())
    }

    /// Some files in git's folder are written by people, and so are recorded like any others.
    pub(super) fn add_settings(&self, changes: &mut Changes) {
        let text = |note: Option<Note>| self.writer.content.read(note?.version().content?).ok();
        let is_a_persons = |it: &&Changed| {
            if !it.path.ends_with(".git/config") {
                return it.path.ends_with(".git/info/exclude")
                    || it
                        .path
                        .ancestors()
                        .any(|above| above.ends_with(".git/hooks"));
            }
            let Some((old, new)) = text(it.before).zip(text(it.after)) else {
                return false;
            };
            let [old, new] = [&old, &new].map(|text| settings(text));
            // Those settings fit only the files beside them.
            let changes_format = old.symmetric_difference(&new).any(|(section, row)| {
                *section == b"[extensions]" || row.starts_with(b"repositoryformatversion")
            });
            !old.is_subset(&new) && !changes_format
        };
        let existing = changes.of_git.iter().filter(|it| it.before.is_some());
        merge(
            &mut changes.of_files,
            existing.filter(is_a_persons).cloned(),
        );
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
