//! Bringing the notes up to date with the disk, and listing what has changed.

use std::collections::HashMap;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::Instant;

use bstr::ByteSlice;
use reprieve_core::config::Config;
use reprieve_core::places::PROJECT_STORE;
use reprieve_core::rules::build_output;
use reprieve_core::rules::pointers::is_credential;
use reprieve_core::world::WorldExt;
use reprieve_host::stamp::Stamp;
use reprieve_host::world::RealWorld;
use reprieve_host::{files, platform};

use super::{Checkpoint, Pace, repository};
use crate::ids::digest;
use crate::notes::{Cache, Gap, Held, Note};
use crate::record::StoredPath;
use crate::store::Store;
use crate::{database, version};

/// What git can do without, or keeps in a way that needs no copy.
const GITS_OWN: [&str; 9] = [
    "objects",
    "lfs",
    "rr-cache",
    "FETCH_HEAD",
    "ORIG_HEAD",
    "COMMIT_EDITMSG",
    "gitk.cache",
    "fsmonitor--daemon",
    "logs/refs/remotes",
];

/// A path that was so before, and is now as the cache says.
pub struct Difference {
    pub path: PathBuf,
    pub before: Option<Note>,
}

#[derive(Default)]
pub struct Findings {
    pub differences: Vec<Difference>,
    /// The files that have been committed as they were, each with its note from before.
    pub newly_committed: Vec<(PathBuf, Note)>,
    /// Bulk, which is copied once the lock is free.
    pub backlog: Vec<(PathBuf, Note)>,
    pub is_late: bool,
}

pub struct Scan<'a> {
    pub root: &'a Path,
    pub cache: &'a mut Cache,
    pub config: &'a Config,
    pub store: &'a Store,
    pub deadline: Instant,
    pub pace: Pace,
    pub is_guest: bool,
    /// The file clock before anything was looked at.
    pub now: u64,
    pub findings: Findings,
    /// Files whose content has yet to be accounted for.
    pub unfilled: Vec<PathBuf>,
    /// What is build output if git ignores it.
    undecided: Vec<(PathBuf, Look)>,
    /// From this time on, a new folder is entered only once git has said that it does not ignore it.
    hurries_from: Instant,
    postponed: Vec<(PathBuf, Note)>,
    /// Build output that was met for the first time. Git may track files in it all the same.
    pub skipped: Vec<PathBuf>,
    stores: [PathBuf; 3],
}

#[derive(Clone, Copy, PartialEq)]
pub enum Look {
    /// Known entries below it have stamps of their own that are checked anyway.
    Shallow,
    Deep,
    /// It was never looked into, so what is there now is not new.
    First,
}

/// Whether it is part of a repository's own files. Those of a linked worktree lie outside the project.
pub fn is_gits(path: &Path) -> bool {
    path.has_root()
        || path.as_os_str().as_bytes().contains_str(".git/")
            && path
                .parent()
                .is_some_and(|above| above.iter().any(|name| name == ".git"))
}

impl<'a> Scan<'a> {
    pub fn new(
        checkpoint: &'a Checkpoint<'a>,
        cache: &'a mut Cache,
        deadline: Instant,
        pace: Pace,
    ) -> Self {
        let places = checkpoint.places;
        let now = Instant::now();
        Self {
            root: &checkpoint.root,
            cache,
            config: checkpoint.config,
            store: &checkpoint.store,
            deadline,
            pace,
            is_guest: checkpoint.is_guest(),
            now: platform::file_clock(),
            findings: Findings::default(),
            unfilled: Vec::new(),
            undecided: Vec::new(),
            hurries_from: match pace {
                Pace::Line => now + deadline.saturating_duration_since(now) / 4,
                Pace::Background => deadline,
            },
            postponed: Vec::new(),
            skipped: Vec::new(),
            stores: [
                places.home_store(),
                places.home_trash(),
                places.installation(),
            ],
        }
    }

    /// After a change of the settings, what was left out is tried again, and what is now excluded is let go.
    fn apply_settings(&mut self) {
        let settings = digest(&[
            format!("{:?}{:?}", self.config.checkpoint, self.config.regenerable).as_bytes(),
            &[u8::from(self.is_guest)],
        ]);
        if std::mem::replace(&mut self.cache.state.settings, settings.clone()) == settings {
            return;
        }
        for (path, note) in self.cache.all(|_| true) {
            let full = self.root.join(&path);
            let exclude = &self.config.checkpoint.exclude;
            if !is_gits(&path) && exclude.iter().any(|pattern| pattern.covers(&full)) {
                let is_top = exclude.iter().any(|pattern| pattern.is(&full));
                self.cache
                    .set(&path, is_top.then(|| Note::new(note.stamp, &Held::Skipped)));
            } else if matches!(note.held(), Held::Skipped | Held::Missing(_)) {
                self.cache
                    .set(&path, Some(note.holding(&Held::Missing(Gap::Late))));
            }
        }
    }

    /// `hints` are the only paths that may have changed, if that is known.
    pub fn whole(&mut self, hints: Option<&[PathBuf]>) {
        if let Some(hints) = hints {
            self.look_again(self.cache.suspects_among(self.root, hints));
        }
        if hints.is_none() || self.has_met_a_new_link() {
            self.look_again(self.cache.suspects(self.root));
        }
    }

    /// No notice tells of the file's other names.
    fn has_met_a_new_link(&self) -> bool {
        self.findings.differences.iter().any(|it| {
            let identity = |note: Note| (note.stamp.inode, note.stamp.names);
            self.cache.get(&it.path).is_some_and(|now| {
                !now.is_folder()
                    && now.stamp.names > 1
                    && it.before.map(identity) != Some(identity(now))
            })
        })
    }

    fn look_again(&mut self, mut suspects: Vec<PathBuf>) {
        suspects.sort();
        suspects.dedup();
        if !self.cache.has_whole_project() {
            self.look("".as_ref(), Look::First);
        }
        for path in suspects {
            // It may have gone with a folder above it, or have been looked at as part of one.
            if self.cache.get(&path).is_some() {
                self.look(&path, Look::Shallow);
            }
        }
        self.decide();
    }

    /// Looks only at these paths, and at all that is below them.
    pub fn only(&mut self, paths: &[PathBuf], look: Look) {
        self.apply_settings();
        let mut behind_links = HashMap::new();
        for path in paths {
            let is_skipped = path.ancestors().skip(1).any(|above| {
                self.cache
                    .get(above)
                    .is_some_and(|note| note.held() == Held::Skipped)
            });
            let folder = self.root.join(path).with_file_name("");
            let is_behind_a_link =
                |folder: &PathBuf| folder.canonicalize().is_ok_and(|real| real != *folder);
            if !is_skipped
                && !*behind_links
                    .entry(folder)
                    .or_insert_with_key(is_behind_a_link)
            {
                self.look(path, look);
                // A database may have changed in its log alone.
                let [_, log, ..] = database::parts(path);
                if self
                    .cache
                    .get(path)
                    .is_some_and(|note| note.stamp.size >= 512 && !note.is_folder())
                {
                    self.look(&log, look);
                }
            }
        }
        self.decide();
    }

    fn look(&mut self, path: &Path, look: Look) {
        let old = self.cache.get(path);
        let full = files::below(self.root, path);
        // What cannot be looked at is not gone: its last version stays.
        let Ok(now) = Stamp::of(&full) else { return };
        let Some(now) = now else {
            return self.forget(path, old);
        };
        if old.is_some_and(|old| {
            old.vouches_for(&now)
                && (look == Look::Shallow || !old.is_folder() || old.held() == Held::Skipped)
        }) {
            return;
        }
        let is_unseen = old.is_none_or(|old| {
            matches!(old.held(), Held::Skipped | Held::Missing(Gap::Late))
                || old.is_folder() != version::is_folder(now.mode)
        });
        match is_unseen.then(|| self.is_left_out(path, &full, &now)) {
            Some(Some(true))
                if old.is_none_or(|old| {
                    !matches!(old.held(), Held::Plain | Held::Copy(_) | Held::Blob(_))
                }) =>
            {
                self.cache.set(path, Some(Note::new(now, &Held::Skipped)));
                self.skipped
                    .extend((!is_gits(path)).then(|| path.to_path_buf()));
            }
            Some(None) => self.undecided.push((path.into(), look)),
            _ => self.take_in(path, old, now, look),
        }
    }

    pub fn take_in(&mut self, path: &Path, old: Option<Note>, now: Stamp, look: Look) {
        let mut note = old
            .unwrap_or_default()
            .stamped(now, self.now)
            .holding(&Held::Plain);
        let was_folder = old.is_some_and(|old| old.is_folder());
        // Nothing was known of what lay in it.
        let was_blind = old.map_or(look == Look::First, |old| {
            old.held() == Held::Skipped || was_folder && old.held() != Held::Plain
        });
        if was_folder && !note.is_folder() {
            self.cache
                .children(path)
                .into_iter()
                .for_each(|(child, note)| self.forget(&child, Some(note)));
        }
        let is_same_folder = was_folder && old.is_some_and(|old| old.stamp.mode == now.mode);
        if !was_blind && !is_same_folder {
            self.findings.differences.push(Difference {
                path: path.into(),
                before: old,
            });
        }
        if version::has_content(now.mode) {
            note = note.holding(&Held::Missing(Gap::Late));
            self.unfilled.push(path.into());
        }
        self.cache.set(path, Some(note));
        if path.ends_with(".git") && !is_gits(path) {
            self.found_repository(path, was_blind);
        }
        if note.is_folder() {
            // What is known of a folder that has been replaced says nothing of the new one's entries.
            let is_replaced = old.is_some_and(|old| old.stamp.inode != now.inode);
            if was_blind
                && !is_gits(path)
                && !path.ends_with(".git")
                && Instant::now() > self.hurries_from
                && self.pace == Pace::Line
                && !path.as_os_str().is_empty()
            {
                self.postponed.push((path.into(), note));
            } else if was_blind {
                self.enter(path, note, Look::First);
            } else if is_replaced || look == Look::First {
                self.enter(path, note, Look::Deep);
            } else {
                self.enter(path, note, look);
            }
        }
    }

    fn enter(&mut self, path: &Path, note: Note, look: Look) {
        let is_late = look == Look::First && Instant::now() > self.deadline;
        let Some(Ok(names)) = (!is_late).then(|| files::names_in(&self.root.join(path))) else {
            self.findings.is_late |= is_late;
            return self.cache.set(
                path,
                Some(note.holding(&Held::Missing(if is_late {
                    Gap::Late
                } else {
                    Gap::Unreadable
                }))),
            );
        };
        let mut known: HashMap<_, _> = self.cache.children(path).into_iter().collect();
        for child in names.into_iter().map(|name| path.join(name)) {
            if known.remove(&child).is_none() || look != Look::Shallow {
                self.look(&child, look);
            }
        }
        known
            .into_iter()
            .for_each(|(child, note)| self.forget(&child, Some(note)));
    }

    fn forget(&mut self, path: &Path, old: Option<Note>) {
        let Some(old) = old else { return };
        if old.is_folder() {
            self.cache
                .children(path)
                .into_iter()
                .for_each(|(child, note)| self.forget(&child, Some(note)));
        }
        self.cache.set(path, None);
        self.findings
            .differences
            .extend((old.held() != Held::Skipped).then(|| Difference {
                path: path.into(),
                before: Some(old),
            }));
    }

    fn found_repository(&mut self, dot_git: &Path, is_first: bool) {
        let root: StoredPath = dot_git.parent().unwrap_or(dot_git).into();
        let Some(repo) = RealWorld::default().repository_at(&files::below(self.root, &root.0))
        else {
            return;
        };
        if !self.cache.state.repositories.contains(&root) {
            self.cache.state.repositories.push(root);
        }
        if !repo.common_dir.starts_with(self.root) && self.cache.get(&repo.common_dir).is_none() {
            self.look(
                &repo.common_dir,
                if is_first { Look::First } else { Look::Deep },
            );
        }
    }

    /// `None` if that depends on whether git ignores it.
    fn is_left_out(&self, path: &Path, full: &Path, now: &Stamp) -> Option<bool> {
        let name = path.file_name().unwrap_or_default().as_bytes();
        let is_folder = version::is_folder(now.mode);
        if is_gits(path) {
            // A branch or a submodule may bear such a name too.
            let is_own = |own: &&str| {
                path.ends_with(own)
                    && full
                        .ancestors()
                        .nth(Path::new(own).iter().count())
                        .is_some_and(|top| top.join("HEAD").exists())
            };
            return Some(
                GITS_OWN.iter().any(is_own)
                    || name.ends_with(b".lock")
                    || name.ends_with(b".sample"),
            );
        }
        let is_ours = || {
            name == PROJECT_STORE.as_bytes()
                || files::is_temporary_name(name)
                || name.starts_with(b".Trash-")
                || name == b".Trash"
                || is_folder && self.stores.iter().any(|store| store == full)
        };
        // SQLite makes this one again from the log.
        let is_index_of_log = || {
            name.strip_suffix(b"-shm").is_some_and(|main| {
                full.with_file_name(OsStr::from_bytes(&[main, b"-wal"].concat()))
                    .exists()
            })
        };
        let is_special =
            !is_folder && !version::has_content(now.mode) && now.mode & 0o170_000 != 0o010_000;
        if name.is_empty() {
            return Some(false);
        }
        let is_excluded = || {
            self.config
                .checkpoint
                .exclude
                .iter()
                .any(|pattern| pattern.is(full))
        };
        if is_special
            || self.is_guest && is_credential(full)
            || is_ours()
            || is_index_of_log()
            || is_excluded()
            || is_folder && build_output::is_evident(&RealWorld::default(), full)
        {
            return Some(true);
        }
        let may_be_output = build_output::has_its_name(&name.to_str_lossy(), is_folder)
            || self
                .config
                .regenerable
                .iter()
                .any(|pattern| pattern.is(full));
        (!may_be_output).then_some(false)
    }

    /// Ignored folders are left to the background, so that the time goes to a person's own files.
    fn enter_postponed(&mut self) {
        let postponed = std::mem::take(&mut self.postponed);
        let ignored = repository::ignored(
            self.root,
            postponed.iter().map(|(path, _)| &**path),
            self.deadline,
        );
        for (path, note) in postponed {
            if ignored.contains(&path) {
                self.findings.is_late = true;
                self.cache
                    .set(&path, Some(note.holding(&Held::Missing(Gap::Late))));
            } else {
                self.enter(&path, note, Look::First);
            }
        }
    }

    /// Asks git about all that is undecided at once. If it cannot say, the thing is covered.
    fn decide(&mut self) {
        while !self.undecided.is_empty() || !self.postponed.is_empty() {
            self.enter_postponed();
            let undecided = std::mem::take(&mut self.undecided);
            let ignored = repository::ignored(
                self.root,
                undecided.iter().map(|(path, _)| &**path),
                self.deadline,
            );
            for (path, look) in undecided {
                let (old, Ok(Some(now))) =
                    (self.cache.get(&path), Stamp::of(&self.root.join(&path)))
                else {
                    continue;
                };
                if ignored.contains(&path)
                    && old.is_none_or(|old| matches!(old.held(), Held::Skipped | Held::Missing(_)))
                {
                    self.cache.set(&path, Some(Note::new(now, &Held::Skipped)));
                    self.skipped.push(path);
                } else {
                    self.take_in(&path, old, now, look);
                }
            }
        }
    }

    /// Covers a file that git tracks inside something that is otherwise left out.
    pub fn take_in_tracked(&mut self, path: &Path) {
        if let (None, Ok(Some(now))) = (
            self.cache
                .get(path)
                .filter(|note| note.held() != Held::Skipped),
            Stamp::of(&self.root.join(path)),
        ) && version::has_content(now.mode)
            && !self
                .config
                .checkpoint
                .exclude
                .iter()
                .any(|pattern| pattern.covers(&self.root.join(path)))
        {
            self.take_in(path, None, now, Look::First);
        }
    }
}
