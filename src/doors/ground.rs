//! Sorting the changes that the watch or the trace sees by the *ground* that they are on: whether its files matter.
//!
//! There are very many, so this takes no lock, copies nothing, and remembers what it has found out about each folder.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::{Duration, Instant};

use reprieve_core::programs::How;
use reprieve_core::rules::Moment;
use reprieve_core::rules::watched::{Ground, PathChange, is_upkeep_of_history};
use reprieve_host::process::{Process, program, program_name};
use reprieve_host::trapped::{Act, Target, Writing};
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, files, platform};
use reprieve_store::{database_parts, is_database};
use reprieve_trace::wire::Grant;

use crate::guard::Context;
use crate::guard::watched::{Deed, LARGEST_OPENED, Net};

/// A `.gitignore` may change, so what is known of folders is forgotten after this long.
const MEMORY: Duration = Duration::from_secs(10);

/// reprieve has judged what it does itself, and what it has git do.
pub fn is_reprieves(thread: i32) -> bool {
    // This very file may have been installed under another name.
    static OWN: LazyLock<Option<PathBuf>> = LazyLock::new(|| program(std::process::id() as i32));
    let is_ours = |pid| {
        pid != std::process::id() as i32
            && program(pid)
                .is_some_and(|file| file.ends_with("reprieve") || OWN.as_ref() == Some(&file))
    };
    is_ours(thread)
        || Process::with_id(thread)
            .is_some_and(|process| process.name == "git" && is_ours(process.parent))
}

#[derive(Clone, Copy, PartialEq)]
enum Worth {
    Nothing,
    /// It is kept quietly, if at all.
    Unproven,
    Guarded,
}

pub struct Folders<'a> {
    context: &'a Context,
    net: Net,
    /// What is born since then on unproven ground is some line's own.
    pub began: u64,
    since: Instant,
    single: HashMap<PathBuf, Ground>,
    /// By its top folder, the ground that holds for all of a tree.
    trees: HashMap<PathBuf, Ground>,
    /// These are not forgotten: a repository that is being deleted soon looks like none.
    guarded_trees: HashSet<PathBuf>,
}

impl<'a> Folders<'a> {
    pub fn new(context: &'a Context, net: Net) -> Self {
        Self {
            context,
            net,
            began: platform::latest_file_time(),
            since: Instant::now(),
            single: HashMap::new(),
            trees: HashMap::new(),
            guarded_trees: HashSet::new(),
        }
    }

    /// For a line's beginning: whatever is there by now may be a person's.
    pub fn start_afresh(&mut self) {
        self.began = platform::latest_file_time();
        self.forget();
    }

    fn forget(&mut self) {
        self.since = Instant::now();
        self.single.clear();
        self.trees.clear();
        self.guarded_trees.retain(|root| files::exists(root));
    }

    fn is_new(&self, path: &Path) -> bool {
        let born = path.symlink_metadata().and_then(|found| found.created());
        born.is_ok_and(|born| clock::millis(born) >= self.began)
    }

    fn ground(&mut self, folder: &Path) -> Ground {
        if self.since.elapsed() > MEMORY {
            self.forget();
        }
        let known = self
            .single
            .get(folder)
            .or_else(|| folder.ancestors().find_map(|above| self.trees.get(above)));
        if let Some(known) = known {
            return known.clone();
        }
        let ground = self.survey(folder);
        match &ground {
            Ground::ExpendableTree(root) => _ = self.trees.insert(root.clone(), ground.clone()),
            Ground::GuardedTree(root) => _ = self.guarded_trees.insert(root.clone()),
            _ => {}
        }
        self.single.insert(folder.into(), ground.clone());
        ground
    }

    fn survey(&self, folder: &Path) -> Ground {
        let world = RealWorld::default();
        let mut judge = self.context.judge(&world, Moment::Running);
        judge.line_began = Some(self.began);
        let new_tree = |top: &Path| {
            let new = folder
                .ancestors()
                .take_while(|above| above.starts_with(top) && self.is_new(above));
            new.last().map(|root| Ground::ExpendableTree(root.into()))
        };
        if let Some(ground) = judge
            .scratch_root(folder)
            .and_then(|scratch| new_tree(&scratch))
        {
            return ground;
        }
        if folder
            .ancestors()
            .any(|above| self.guarded_trees.contains(above))
        {
            return judge
                .evidently_expendable(folder)
                .map_or(Ground::Guarded, |root| Ground::ExpendableTree(root.into()));
        }
        match judge.ground(folder) {
            Ground::Unproven(top) => new_tree(&top).unwrap_or(Ground::Unproven(top)),
            ground => ground,
        }
    }

    fn worth_of_folder(&mut self, folder: &Path) -> Worth {
        match self.ground(folder) {
            Ground::Expendable | Ground::ExpendableTree(_) => Worth::Nothing,
            Ground::Unproven(_) => Worth::Unproven,
            Ground::Guarded | Ground::GuardedTree(_) => Worth::Guarded,
        }
    }

    /// A folder may matter less than the one that it is in, as `dist` does, and a clone in `/tmp` matters more.
    fn worth(&mut self, path: &Path, is_moved: bool) -> Worth {
        if self
            .context
            .config
            .protected
            .iter()
            .any(|place| place.covers(path))
        {
            return Worth::Guarded;
        }
        let around = path
            .parent()
            .map_or(Worth::Guarded, |folder| self.worth_of_folder(folder));
        if (is_moved || around == Worth::Guarded) && files::is_folder(path) {
            self.worth_of_folder(path)
        } else {
            around
        }
    }

    fn moves(&mut self, from: &Target, to: &Target) -> Option<PathChange> {
        let is_let_go = to
            .path
            .parent()
            .is_some_and(|folder| self.worth_of_folder(folder) != Worth::Guarded)
            && files::share_a_device(&from.path, &to.path);
        (self.worth(&from.path, true) == Worth::Guarded && from.is_as_we_see_it()).then(|| {
            PathChange {
                other: is_let_go.then(|| to.path.clone()),
                renamed: (!is_let_go).then(|| to.path.clone()),
                ..PathChange::new(from.path.clone(), How::MoveAway)
            }
        })
    }

    fn destroys(&mut self, path: &Path, how: How) -> Option<PathChange> {
        let is_unproven = match self.worth(path, false) {
            Worth::Nothing => return None,
            Worth::Unproven if self.is_new(path) => return None,
            worth => worth == Worth::Unproven,
        };
        // A folder that is not empty stays, whatever is tried.
        let stays = files::is_folder(path)
            && (is_unproven
                || path
                    .read_dir()
                    .is_ok_and(|mut entries| entries.next().is_some()));
        (!stays).then(|| PathChange {
            is_unproven,
            ..PathChange::new(path.into(), how)
        })
    }

    fn destroys_target(&mut self, target: &Target, how: How) -> Option<PathChange> {
        // This needs no look at the disk for most of what is deleted, so it comes first.
        let change = self.destroys(&target.path, how)?;
        target.is_as_we_see_it().then_some(change)
    }

    /// SQLite removes a log once the database has taken it in.
    fn removes(&mut self, target: &Target) -> Option<PathChange> {
        let [main, ..] = database_parts(&target.path);
        if main == target.path
            || self.worth(&target.path, false) == Worth::Nothing
            || !is_database(&main)
        {
            return self.destroys_target(target, How::Remove);
        }
        let has_rows =
            !self.is_new(&target.path) && target.path.metadata().is_ok_and(|log| log.len() > 0);
        if has_rows {
            self.destroys(&main, How::Truncate)
        } else {
            None
        }
    }

    /// SQLite opens a database for writing even to read it. It is kept only once a write begins: when its journal is
    /// opened, or when the trace tells of the write itself. The watch cannot see a write to a `-wal` file.
    fn writes(&mut self, file: &Target, writing: Option<Writing>) -> Option<PathChange> {
        let [main, log, journal, _] = database_parts(&file.path);
        if self.worth(&file.path, false) == Worth::Nothing {
            return None;
        }
        if file.path == main && writing == Some(Writing::Cuts) || !is_database(&main) {
            return writing.and_then(|_| self.destroys_target(file, How::Truncate));
        }
        let has_begun = file.path == journal
            || writing == Some(Writing::Begins)
            || file.path == log && self.net == Net::Watch;
        if has_begun {
            self.destroys(&main, How::Truncate)
        } else {
            None
        }
    }

    pub fn deed(&mut self, act: &Act, thread: i32) -> Deed {
        let (mut changes, targets): (Vec<_>, _) = match act {
            Act::Remove(target) => (self.removes(target).into_iter().collect(), vec![target]),
            Act::Write { file, writing } => (
                self.writes(file, Some(*writing)).into_iter().collect(),
                vec![file],
            ),
            Act::Touch(file) => (self.writes(file, None).into_iter().collect(), vec![file]),
            Act::Rename { from, to, replaces } => {
                let mut changes = Vec::from_iter(self.moves(from, to));
                if *replaces
                    && files::exists(&from.path)
                    && let Some(change) = self.destroys_target(to, How::Replace)
                {
                    changes.push(PathChange {
                        other: Some(from.path.clone()),
                        ..change
                    });
                }
                // `mv a folder` tries this first. It fails, and says nothing of who wrote that folder's files.
                let will_fail = !replaces && files::exists(&to.path);
                let targets = if will_fail { vec![] } else { vec![from, to] };
                (changes, targets)
            }
            Act::Exchange(one, other) => (
                self.moves(one, other)
                    .into_iter()
                    .chain(self.moves(other, one))
                    .collect(),
                vec![one, other],
            ),
        };
        if let Some(program) = changes.first().and_then(|_| program_name(thread)) {
            changes.retain(|change| !is_upkeep_of_history(&program, &change.path));
        }
        if !changes.is_empty() && is_reprieves(thread) {
            changes.clear();
        }
        let is_tree = targets.len() > 1;
        let mut touched = Vec::new();
        for target in targets {
            let is_noted = self.net == Net::Trace && history_of_objects(&target.path).is_none();
            if is_noted
                && target
                    .path
                    .parent()
                    .is_some_and(|folder| self.worth_of_folder(folder) == Worth::Guarded)
            {
                let [main, ..] = database_parts(&target.path);
                touched.extend((main != target.path).then_some((main, false)));
                touched.push((target.path.clone(), is_tree));
            }
        }
        let is_certain = matches!(
            act,
            Act::Write {
                writing: Writing::Cuts,
                ..
            }
        ) || !matches!(act, Act::Write { .. } | Act::Touch(_));
        Deed {
            changes,
            is_certain,
            touched,
        }
    }

    /// What the process need not ask about from now on.
    pub fn grant(&mut self, act: &Act, process: i32) -> Grant {
        let target = match act {
            Act::Remove(target) | Act::Touch(target) | Act::Write { file: target, .. } => target,
            Act::Rename { from, .. } | Act::Exchange(from, _) => from,
        };
        let Some(folder) = target.path.parent() else {
            return Grant::Nothing;
        };
        let tree = |root: &Path| {
            let levels = folder.ancestors().position(|above| above == root);
            levels
                .and_then(|levels| levels.try_into().ok())
                .map_or(Grant::Nothing, Grant::Tree)
        };
        let is_opened = matches!(
            act,
            Act::Touch(_)
                | Act::Write {
                    writing: Writing::Opens,
                    ..
                }
        );
        let is_kept_late = || {
            is_database(&database_parts(&target.path)[0])
                || target
                    .path
                    .metadata()
                    .is_ok_and(|file| file.len() > LARGEST_OPENED)
        };
        match self.ground(folder) {
            Ground::Guarded | Ground::GuardedTree(_) if is_opened && is_kept_late() => {
                Grant::AskAtWrite
            }
            _ if !self.context.config.protected.is_empty() || target.is_behind_a_link() => {
                Grant::Nothing
            }
            Ground::ExpendableTree(root) => tree(&root),
            Ground::Expendable => Grant::Folder,
            Ground::Unproven(_) => Grant::NewInFolder(self.began),
            Ground::Guarded | Ground::GuardedTree(_) => match history_of_objects(&target.path) {
                Some(objects)
                    if program_name(process)
                        .is_some_and(|name| is_upkeep_of_history(&name, &target.path)) =>
                {
                    tree(objects)
                }
                _ => Grant::Nothing,
            },
        }
    }
}

/// The folder of git's objects that `path` lies in. No checkpoint looks there.
fn history_of_objects(path: &Path) -> Option<&Path> {
    path.ancestors()
        .skip(1)
        .find(|above| above.ends_with(".git/objects"))
}
