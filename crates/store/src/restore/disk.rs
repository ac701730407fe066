//! The real disk and the real git, as the planner sees them.

use std::cell::{OnceCell, RefCell};
use std::collections::{HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use reprieve_core::world::WorldExt;
use reprieve_core::world::git::{GitView, Pathspec, Repo, State, Tracking};
use reprieve_host::stamp::Stamp;
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, files, in_use, process};

use crate::git::{self, Listing, TreeChange, git};
use crate::plan::{Present, Repositories, Survey};
use crate::record::{GitItem, Item};
use crate::resources::Resource;
use crate::thing::Thing;
use crate::version::{BlobId, Version};
use crate::{database, record, trash};

#[derive(Default)]
pub struct Disk {
    /// What was at each path when the planner first asked.
    seen: RefCell<HashMap<PathBuf, Option<Stamp>>>,
    /// The listings of the folders in which case is ignored.
    listings: RefCell<HashMap<PathBuf, HashSet<OsString>>>,
    misspelled_folders: RefCell<HashMap<PathBuf, bool>>,
    writers: OnceCell<HashMap<(u64, u64), i32>>,
}

impl Disk {
    /// Whether something was found at `path` only because its disk ignores case.
    fn is_misspelled(&self, path: &Path) -> io::Result<bool> {
        let (Some(folder), Some(name)) = (path.parent(), path.file_name()) else {
            return Ok(false);
        };
        let known = self.misspelled_folders.borrow().get(folder).copied();
        let is_folder_misspelled = known.map_or_else(|| self.is_misspelled(folder), Ok)?;
        self.misspelled_folders
            .borrow_mut()
            .insert(folder.into(), is_folder_misspelled);
        let swapped: Vec<_> = name
            .as_bytes()
            .iter()
            .map(|byte| {
                if byte.is_ascii_alphabetic() {
                    byte ^ 0x20
                } else {
                    *byte
                }
            })
            .collect();
        if is_folder_misspelled
            || swapped == name.as_bytes()
            || !files::exists(&folder.join(OsStr::from_bytes(&swapped)))
        {
            return Ok(is_folder_misspelled);
        }
        let mut listings = self.listings.borrow_mut();
        if !listings.contains_key(folder) {
            listings.insert(
                folder.into(),
                files::names_in(folder)?.into_iter().collect(),
            );
        }
        let names = &listings[folder];
        Ok(!names.contains(name) && names.iter().any(|other| other.eq_ignore_ascii_case(name)))
    }

    pub(super) fn was_absent(&self, path: &Path) -> bool {
        self.seen.borrow().get(path) == Some(&None)
    }

    /// Whether a file has been written, made or replaced since the planner looked at it.
    pub(super) fn has_changed(&self, path: &Path) -> io::Result<bool> {
        let facts = |stamp: Stamp| {
            if crate::version::is_folder(stamp.mode) {
                (0, 0, 0)
            } else {
                (stamp.inode, stamp.size, stamp.modified)
            }
        };
        let (Some(seen), Some(now)) = (self.seen.borrow().get(path).copied(), Stamp::of(path)?)
        else {
            return Ok(false);
        };
        Ok(seen.map_or(!crate::version::is_folder(now.mode), |seen| {
            facts(seen) != facts(now)
        }))
    }
}

impl Present for Disk {
    fn mark_of(&self, resource: &Resource) -> Result<String> {
        resource.mark()
    }

    fn at(&self, path: &Path) -> io::Result<Thing> {
        let mut stamp = Stamp::of(path)?;
        if stamp.is_some() && self.is_misspelled(path)? {
            stamp = None;
        }
        self.seen.borrow_mut().entry(path.into()).or_insert(stamp);
        Ok(if stamp.is_some() {
            Thing::OnDisk(path.into(), false)
        } else {
            Thing::Absent
        })
    }

    fn names_in(&self, folder: &Path) -> io::Result<Vec<OsString>> {
        files::names_in(folder)
    }

    fn leads_to_folder(&self, path: &Path) -> bool {
        path.is_dir()
    }

    fn outline(&self, thing: &Thing) -> io::Result<Option<Version>> {
        thing.outline()
    }

    fn are_same(&self, one: &Thing, other: &Thing) -> bool {
        one.holds_same(other)
    }

    fn bytes(&self, thing: &Thing, most: u64) -> Option<Vec<u8>> {
        thing.bytes(most).ok()?
    }

    fn before(&self, item: &Item, path: &Path) -> Option<Thing> {
        Thing::before_at(item, path)
    }

    fn is_in_trash(&self, item: &Item) -> bool {
        item.trashed
            && item
                .kept
                .as_ref()
                .is_some_and(|kept| trash::is_ours(&kept.0, &item.key))
    }

    fn summary(&self, path: &Path) -> Option<String> {
        record::stamp(path)
    }

    fn user_of(&self, path: &Path) -> Option<String> {
        let file = files::open_plain(path)
            .ok()
            .filter(in_use::may_be_written)?;
        let metadata = file.metadata().ok()?;
        let pid = self
            .writers
            .get_or_init(in_use::writers)
            .get(&(metadata.dev(), metadata.ino()))?;
        Some(format!(
            "{} (process {pid})",
            process::program_name(*pid).unwrap_or("a program".into())
        ))
    }

    fn has_rows(&self, thing: &Thing) -> Option<bool> {
        if matches!(thing, Thing::OnDisk(path, _) if !database::is_at(path)) {
            return None;
        }
        let image = self
            .bytes(thing, database::MAX_IMAGE)
            .filter(|image| database::has_header(image))?;
        Some(database::tables(&image).map_or(true, |tables| tables.values().any(|rows| *rows > 0)))
    }

    fn is_ignored(&self, path: &Path) -> bool {
        let world = RealWorld::default();
        world
            .repository(path)
            .is_some_and(|repo| world.is_ignored(&repo, path) == Ok(true))
    }

    fn is_in_index(&self, path: &Path) -> bool {
        let staged = || {
            let repo = RealWorld::default().repository(path)?;
            let listing = git::list_index(&repo, &repo.git_dir.join("index"), &[path]).ok()?;
            BlobId::parse(
                listing
                    .values()
                    .next()?
                    .first()?
                    .split(' ')
                    .nth(1)?
                    .as_bytes(),
            )
        };
        let is_named = |id: BlobId| {
            files::open_plain(path).and_then(|file| Ok(id.names(&file, file.metadata()?.len())))
        };
        staged().is_some_and(|id| is_named(id).is_ok_and(|is_same| is_same))
    }

    fn git(&self) -> &dyn Repositories {
        &RealGit
    }
}

struct RealGit;

impl Repositories for RealGit {
    fn of_item(&self, item: &GitItem) -> Option<Repo> {
        item.repo()
    }

    fn at(&self, root: &Path) -> Option<Repo> {
        RealWorld::default().repository_at(root)
    }

    fn survey(&self, repo: &Repo) -> Result<Survey> {
        let world = RealWorld::default();
        let all = Pathspec::all(repo);
        let mut survey = Survey {
            state: git::state(repo, true, |_, _| true).context("git cannot list its refs")?,
            index: self.listing(repo, &repo.git_dir.join("index"))?,
            edited: HashSet::new(),
            staged: Vec::new(),
            in_use: git::branches_being_rebased(repo)?,
        };
        survey.in_use.extend(
            git::other_worktrees(repo)?
                .into_iter()
                .filter_map(|(_, branch)| branch),
        );
        for (path, state) in world
            .status(repo, &all, false)
            .context("git cannot tell which files hold later work")?
        {
            if matches!(state, State::Changed { staged: true, .. }) {
                survey.staged.push(path.clone());
            }
            if matches!(state, State::Changed { unstaged: true, .. }) {
                survey.edited.insert(path);
            }
        }
        let hidden = world
            .tracked(repo, &all, false)?
            .into_iter()
            .filter(|(_, tracking)| *tracking == Tracking::Hidden);
        survey.edited.extend(hidden.map(|(path, _)| path));
        Ok(survey)
    }

    fn listing(&self, repo: &Repo, index: &Path) -> Result<Listing> {
        git::list_index(repo, index, &[])
    }

    fn commits_only_in(
        &self,
        repo: &Repo,
        tips: &[String],
        others: &[String],
    ) -> io::Result<Vec<String>> {
        git::commits_only_in(repo, tips, others)
    }

    fn first_parent(&self, repo: &Repo, commit: &str) -> Option<String> {
        RealWorld::default()
            .object(repo, &format!("{commit}^"))
            .ok()?
    }

    fn titles(&self, repo: &Repo, commits: &[String]) -> io::Result<Vec<String>> {
        git::titles(repo, commits)
    }

    fn differences(&self, repo: &Repo, old: &str, new: &str) -> io::Result<Vec<TreeChange>> {
        git::tree_changes(git(repo).args(["diff-tree", "-r", old, new]))
    }

    fn beginning(&self, state: &Path) -> Option<u64> {
        let metadata = state
            .join("head-name")
            .metadata()
            .or_else(|_| state.metadata());
        metadata
            .and_then(|metadata| metadata.modified())
            .map(clock::millis)
            .ok()
    }
}
