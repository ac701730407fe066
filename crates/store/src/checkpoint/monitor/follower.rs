//! Which of a checkpoint's paths may have changed, by the kernel's notices about its folders.
//!
//! Every note is accounted for in one of three ways:
//!
//! - Its folder is subscribed to, so a change brings a notice.
//! - Its folder is *loose*: it was moved, replaced or made, or cannot be subscribed to. All its entries are named.
//! - It is *restless*, and is compared with the disk for each answer. No notice comes of a write through another hard
//!   link or through a memory map, so this holds for files with several names and for the latest unsaved ones.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io;
use std::path::{Path, PathBuf};

use reprieve_host::files;
use reprieve_host::notifications::{Notifier, Subscription};
use reprieve_host::stamp::Stamp;

use super::Answer;
use crate::notes::{Bookmark, Cache, Held, Note};

/// With more paths than this to name, the walk is as quick.
const MOST_PATHS: usize = 20_000;
const MOST_REFUSED_FOLDERS: usize = 200;
const LATEST_UNSAVED: usize = 300;

pub struct Follower {
    pub notifier: Notifier,
    root: PathBuf,
    most_folders: usize,
    /// Following this project does not pay. The monitor stays only so that no other is started.
    has_given_up: bool,
    subscriptions: BTreeMap<PathBuf, Subscription>,
    folders: HashMap<Subscription, PathBuf>,
    /// The folders whose parents are not followed, with their inodes.
    tops: HashMap<PathBuf, Option<u64>>,
    loose: BTreeSet<PathBuf>,
    restless: Vec<(PathBuf, Note)>,
    generation: Option<u64>,
    /// For each path, the last round in which it may have changed.
    named: HashMap<PathBuf, u64>,
    now: Bookmark,
    /// What happened before this round is forgotten.
    first_round: u64,
}

fn is_entered(note: &Note) -> bool {
    note.is_folder() && note.held() == Held::Plain
}

impl Follower {
    pub fn new(root: &Path, most_folders: usize) -> io::Result<Self> {
        Ok(Self {
            notifier: Notifier::new()?,
            root: root.into(),
            most_folders,
            has_given_up: false,
            subscriptions: BTreeMap::new(),
            folders: HashMap::new(),
            tops: HashMap::new(),
            loose: BTreeSet::new(),
            restless: Vec::new(),
            generation: None,
            named: HashMap::new(),
            now: Bookmark {
                monitor: fastrand::u64(..),
                round: 0,
            },
            first_round: 1,
        })
    }

    pub fn folders(&self) -> usize {
        self.subscriptions.len()
    }

    fn name(&mut self, path: PathBuf) {
        if self.named.len() >= MOST_PATHS {
            self.named.clear();
            self.first_round = self.now.round + 1;
        }
        // No bookmark of this round is good for anything but a walk.
        if self.first_round <= self.now.round {
            self.named.insert(path, self.now.round);
        }
    }

    /// Takes in the kernel's notices. An error if some were lost.
    pub fn listen(&mut self) -> io::Result<()> {
        for notice in self.notifier.drain()? {
            let Some(folder) = self.folders.get(&notice.subscription).cloned() else {
                continue;
            };
            let path = notice.name.map_or(folder.clone(), |name| folder.join(name));
            if notice.upsets_a_folder {
                self.let_go_below(&path);
            }
            self.name(folder);
            self.name(path);
        }
        Ok(())
    }

    fn let_go(&mut self, folder: PathBuf) {
        if let Some(subscription) = self.subscriptions.remove(&folder) {
            self.folders.remove(&subscription);
            self.notifier.cancel(subscription);
        }
        self.tops.remove(&folder);
        self.loose.insert(folder);
    }

    fn let_go_below(&mut self, top: &Path) {
        let from_top = self
            .subscriptions
            .range(top.to_path_buf()..)
            .map(|(folder, _)| folder);
        let below: Vec<_> = from_top
            .take_while(|folder| folder.starts_with(top))
            .cloned()
            .collect();
        for folder in below {
            self.let_go(folder);
        }
    }

    fn inode(&self, folder: &Path) -> Option<u64> {
        Some(Stamp::of(&files::below(&self.root, folder)).ok()??.inode)
    }

    /// Brings the subscriptions in line with the folders that the checkpoint knows.
    pub fn follow(&mut self, cache: &Cache) {
        if self.has_given_up {
            return;
        }
        for (top, inode) in self.tops.clone() {
            if self.inode(&top) != inode {
                self.let_go_below(&top);
            }
        }
        let has_new_table = self.generation.replace(cache.generation()) != Some(cache.generation());
        let entered: BTreeSet<_> = if has_new_table {
            cache
                .all(is_entered)
                .into_iter()
                .map(|(path, _)| path)
                .collect()
        } else {
            cache
                .recent()
                .filter(|(_, note)| is_entered(note))
                .map(|(path, _)| path)
                .collect()
        };
        if has_new_table {
            let stale = self
                .subscriptions
                .keys()
                .filter(|folder| !entered.contains(*folder));
            for folder in stale.cloned().collect::<Vec<_>>() {
                self.let_go(folder);
            }
        }
        self.loose.extend(
            entered
                .into_iter()
                .filter(|folder| !self.subscriptions.contains_key(folder)),
        );
        let refused = self.take_up_loose(cache);
        if has_new_table {
            self.restless = self.find_restless(cache);
        }
        if refused > MOST_REFUSED_FOLDERS
            || self.restless.len() > MOST_PATHS
            || !self.has_root() && refused > 0
        {
            self.has_given_up = true;
            self.restless = Vec::new();
            self.let_go_below("".as_ref());
        }
    }

    fn has_root(&self) -> bool {
        self.subscriptions.contains_key(Path::new(""))
    }

    /// Gives how many are there, and cannot be subscribed to.
    fn take_up_loose(&mut self, cache: &Cache) -> usize {
        if self.folders() + self.loose.len() > self.most_folders + MOST_REFUSED_FOLDERS {
            return self.loose.len();
        }
        let mut refused = 0;
        for folder in std::mem::take(&mut self.loose) {
            for (entry, _) in cache.children(&folder) {
                self.name(entry);
            }
            self.name(folder.clone());
            if cache.get(&folder).is_some_and(|note| is_entered(&note))
                && let Err(error) = self.subscribe(&folder)
            {
                refused += usize::from(!matches!(
                    error.kind(),
                    io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
                ));
                self.loose.insert(folder);
            }
        }
        refused
    }

    fn subscribe(&mut self, folder: &Path) -> io::Result<()> {
        if self.folders() >= self.most_folders {
            return Err(io::ErrorKind::QuotaExceeded.into());
        }
        let is_top = folder
            .parent()
            .is_none_or(|parent| !self.subscriptions.contains_key(parent));
        let inode = is_top.then(|| self.inode(folder));
        let subscription = self.notifier.subscribe(&files::below(&self.root, folder))?;
        self.tops
            .extend(inode.map(|inode| (folder.to_path_buf(), inode)));
        // One folder may be reached by two paths, and its notices come only once.
        if let Some(other) = self.folders.insert(subscription, folder.into()) {
            self.subscriptions.remove(&other);
            self.loose.insert(other);
        }
        self.subscriptions.insert(folder.into(), subscription);
        Ok(())
    }

    fn find_restless(&self, cache: &Cache) -> Vec<(PathBuf, Note)> {
        let mut restless = Vec::new();
        let mut unsaved = Vec::new();
        let mut last_folder = None;
        let mut is_followed = false;
        for (folder, name, note) in cache.entries() {
            if last_folder.replace(folder.as_os_str()) != Some(folder.as_os_str()) {
                is_followed = self.subscriptions.contains_key(folder);
            }
            let has_other_names = !note.is_folder() && note.stamp.names > 1;
            if !is_followed || has_other_names || !note.vouches_for(&note.stamp) {
                restless.push((folder.join(name), note));
            } else if matches!(note.held(), Held::Copy(_)) {
                unsaved.push((Reverse(note.stamp.changed), folder, name));
            }
            if restless.len() > MOST_PATHS {
                break;
            }
        }
        unsaved.sort_unstable_by_key(|(age, ..)| *age);
        let latest = unsaved
            .iter()
            .take(LATEST_UNSAVED)
            .map(|(_, folder, name)| folder.join(name));
        restless.extend(latest.filter_map(|path| cache.get(&path).map(|note| (path, note))));
        restless
    }

    pub fn answer(&mut self, since: Option<Bookmark>) -> Answer {
        if self.has_given_up {
            return Answer::default();
        }
        let since = since
            .filter(|since| since.monitor == self.now.monitor && since.round >= self.first_round);
        self.now.round += 1;
        let paths = since.map(|since| {
            self.first_round = since.round;
            self.named.retain(|_, round| *round >= since.round);
            let has_changed = |(path, note): &&(PathBuf, Note)| {
                let now = Stamp::of(&files::below(&self.root, path));
                !matches!(now, Ok(Some(now)) if note.vouches_for(&now))
            };
            let restless = self
                .restless
                .iter()
                .filter(has_changed)
                .map(|(path, _)| path);
            self.named
                .keys()
                .chain(restless)
                .map(|path| path.as_path().into())
                .collect()
        });
        Answer {
            bookmark: Some(self.now),
            paths,
        }
    }
}
