//! The third moment: one change by a program under the watch or the trace. There are very many, so git is seldom asked.

use std::path::{Path, PathBuf};

use super::check::CallCheck;
use super::earlier::EarlierInLine;
use super::pointers::is_credential;
use super::protect::is_disk;
use super::{Assessment, Class, Expected, Judge, Keep, build_output, delete, overwrite};
use crate::known::Known;
use crate::places::PROJECT_STORE;
use crate::programs::How;
use crate::programs::machine::DISK;
use crate::rule::Level;
use crate::syntax::{Call, Host, Timing};
use crate::words::among;
use crate::world::git::{Pathspec, Repo};
use crate::world::{Kind, Node, WorldExt};

rules! {
    SUDO = "watch.sudo" Block,
        "Under the watch the kernel lets no program gain privileges, so it cannot work.",
        "Do without it, or ask the user to run it in a terminal of their own, or to start the agent without the watch.",
        fires [],
        passes ["echo sudo"];
}

pub const PRIVILEGED: [&str; 4] = ["sudo", "doas", "su", "pkexec"];
const KERNEL_FOLDERS: [&str; 3] = ["/proc", "/sys", "/run/user"];
/// What package managers download and install, wherever it is, and below a home.
const PACKAGES: &str = "node_modules site-packages dist-packages";
const DOWNLOADS: &str = ".npm .pnpm-store .local/share/pnpm .yarn/berry .bun/install .cargo/registry .cargo/git .gradle/caches \
    .m2/repository .nuget/packages .conda/pkgs go/pkg .local/share/uv/python";
/// Programs, and the folders in which what they replace is their own.
const OWNERS: [(&str, &str); 2] = [
    ("cargo rustup", ".cargo .rustup"),
    (
        "apt apt-get dpkg rpm dnf yum apk pacman zypper ldconfig mandb",
        "/usr /var /opt /lib /bin /sbin /boot",
    ),
];

/// Database servers, and the file that marks a folder as their own.
const SERVERS: [(&str, &str); 2] = [("postgres", "PG_VERSION"), ("mariadbd mysqld", "ibdata1")];

/// What a system call does to one resolved path.
pub struct PathChange {
    pub path: PathBuf,
    pub how: How,
    /// For `Replace`, what takes its place. For `MoveAway`, where it goes, if that is expendable.
    pub other: Option<PathBuf>,
    /// For `MoveAway`, where it goes if it lives on there.
    pub renamed: Option<PathBuf>,
    /// It lies on unproven ground, so at most it is kept quietly.
    pub is_unproven: bool,
}

impl PathChange {
    pub fn new(path: PathBuf, how: How) -> Self {
        Self {
            path,
            how,
            other: None,
            renamed: None,
            is_unproven: false,
        }
    }
}

/// Whether the files in a folder matter.
#[derive(Debug, Clone, PartialEq)]
pub enum Ground {
    Guarded,
    Expendable,
    /// Only its name or its place says that it is expendable. With the folder in which that starts.
    Unproven(PathBuf),
    /// One of the first two, for all that lies below this folder.
    GuardedTree(PathBuf),
    ExpendableTree(PathBuf),
}

/// A record of a program's own running, by its name.
pub fn is_log(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let stem = name.trim_end_matches(|letter: char| letter.is_ascii_digit() || letter == '.');
    [".log", ".pid", "_history", "-shm"]
        .iter()
        .any(|end| stem.ends_with(end))
        || [".lesshst", ".viminfo", ".wget-hsts", ".zcompdump"]
            .iter()
            .any(|start| name.starts_with(start))
}

/// Whether a version control system is at work in its own history.
pub fn is_upkeep_of_history(program: &str, path: &Path) -> bool {
    let is_history =
        |name: &std::ffi::OsStr| name.as_encoded_bytes().ends_with(b".git") || name == ".jj";
    (program == "git" || program.starts_with("git-") || program == "jj")
        && path
            .parent()
            .is_some_and(|folder| folder.iter().any(is_history))
}

/// Without one of these, git no longer takes the folder for a repository. Libraries delete the rest in their routine work.
fn is_pillar_of(history: &Path, path: &Path) -> bool {
    let inside = path.strip_prefix(history).ok().and_then(Path::to_str);
    inside.is_some_and(|inside| inside.is_empty() || among(inside, "HEAD config objects refs"))
}

pub(super) fn privileges(check: &mut CallCheck) {
    let call = check.call;
    if check.judge.barred.contains(&call.program())
        && call.host == Host::Local
        && call.timing != Timing::Dormant
    {
        check.fire(&SUDO, None, &format!("It runs `{}`", call.program()));
    }
}

impl PathChange {
    /// Whether nothing of it stays at a place of worth.
    fn takes_away(&self) -> bool {
        self.how == How::Remove || self.how == How::MoveAway && self.other.is_some()
    }

    fn verb(&self) -> &'static str {
        match self.how {
            _ if self.takes_away() => "deletes",
            How::MoveAway => "moves",
            _ => "overwrites",
        }
    }
}

impl Judge<'_> {
    /// The folder at or above `folder` that shows by itself, with no word from git, that it can be made again.
    pub fn evidently_expendable<'p>(&self, folder: &'p Path) -> Option<&'p Path> {
        let anchors = self.anchors();
        let is_download = |above: &&Path| {
            above
                .file_name()
                .is_some_and(|name| among(&name.to_string_lossy(), PACKAGES))
                || above
                    .strip_prefix(&anchors.home)
                    .is_ok_and(|inside| among(&inside.to_string_lossy(), DOWNLOADS))
                || KERNEL_FOLDERS.iter().any(|own| *above == Path::new(own))
        };
        let mut folders = folder.ancestors().take_while(|above| {
            !anchors.project.starts_with(above) && !anchors.home.starts_with(above)
        });
        if self.is_in_store(folder) {
            None
        } else {
            folders
                .find(is_download)
                .or_else(|| self.evident_build_output(folder))
        }
    }

    /// `folder` is resolved. What was born since `line_began` is left to [`Self::system_call`], which needs no git for it.
    pub fn ground(&self, folder: &Path) -> Ground {
        if self.is_in_store(folder) {
            return Ground::Guarded;
        } else if let Some(root) = self.evidently_expendable(folder) {
            return Ground::ExpendableTree(root.into());
        }
        let is_free = |root: &Path| self.classify(root, false).class.is_free();
        match (
            self.scratch_root(&folder.join("x")),
            self.world.repository(folder),
        ) {
            (Some(scratch), Some(repo))
                if repo.root.starts_with(&scratch) && repo.root != scratch =>
            {
                match repo.root {
                    root if !self.is_born_in_line(&root) && is_free(&root) => {
                        Ground::ExpendableTree(root)
                    }
                    root => Ground::GuardedTree(root),
                }
            }
            (Some(_), _) if self.is_proven_disposable(folder) => Ground::Expendable,
            (Some(scratch), _) => Ground::Unproven(scratch),
            (None, Some(repo)) => {
                match folder
                    .ancestors()
                    .take_while(|part| self.build_output(part, &repo).is_some())
                    .last()
                {
                    Some(root) if is_free(root) && self.is_proven_disposable(root) => {
                        Ground::ExpendableTree(root.into())
                    }
                    Some(root) if is_free(root) => Ground::Unproven(root.into()),
                    Some(root) => Ground::GuardedTree(root.into()),
                    None => Ground::Guarded,
                }
            }
            (None, None) => Ground::Guarded,
        }
    }

    /// Whether it lies in a hidden folder that bears the program's name, or is state that this session has made.
    fn is_a_programs_state(&self, call: &Call, path: &Path) -> bool {
        let anchors = self.anchors();
        if path.starts_with(&anchors.project) && self.can_walk_project() {
            return false;
        }
        self.is_in_folder_of(call.program(), path)
            || self.shows_whose_it_is(path) && self.is_made_by_session(path)
    }

    /// Whether a file's time of birth is enough to call it the session's own. A person may save a file while a line
    /// runs, but hardly into a hidden folder, or into one that a line has made.
    pub fn shows_whose_it_is(&self, path: &Path) -> bool {
        let mut names = path
            .strip_prefix(&self.anchors().home)
            .unwrap_or(path)
            .iter();
        names.any(|name| name.as_encoded_bytes().starts_with(b"."))
            || path
                .parent()
                .is_some_and(|folder| self.is_born_in_session(folder))
    }

    pub fn is_in_folder_of(&self, program: &str, path: &Path) -> bool {
        let Self { places, .. } = self;
        let homes = [&places.config_home, &places.data_home, &places.state_home];
        let name = match homes.iter().find_map(|home| path.strip_prefix(home).ok()) {
            Some(inside) => inside.iter().next().and_then(|name| name.to_str()),
            None => path
                .strip_prefix(&places.home)
                .ok()
                .and_then(|inside| inside.iter().next()?.to_str()?.strip_prefix('.')),
        };
        let is_a_browsers =
            |name| among(name, "chromium google-chrome pki") && program.starts_with("chrom");
        name.is_some_and(|name| name == program || is_a_browsers(name)) && !is_credential(path)
    }

    /// Whether it is a package manager's or a database server's own file, which that program replaces in its routine work.
    pub fn is_managed_by(&self, program: &str, path: &Path) -> bool {
        let Self { places, .. } = self;
        let has_file = |name: &str| {
            path.ancestors()
                .take(5)
                .any(|above| self.world.stat(&above.join(name)).is_some())
        };
        if SERVERS
            .iter()
            .any(|(programs, file)| among(program, programs) && has_file(file))
        {
            return true;
        }
        let holds_it = |folder: &str| {
            path.starts_with(places.home.join(folder))
                && (folder.starts_with('.') || !path.starts_with(&places.home))
        };
        !path.starts_with(&self.anchors().project)
            && OWNERS.iter().any(|(programs, folders)| {
                among(program, programs) && folders.split(' ').any(holds_it)
            })
    }

    /// The files and folders of a work tree that git could not give back.
    pub fn unsaved(&self, repo: &Repo) -> Known<Vec<PathBuf>> {
        let changed = self
            .world
            .status(repo, &Pathspec::all(repo), true)?
            .into_iter()
            .map(|(path, _)| path);
        Ok(changed
            .chain(
                self.world
                    .tracked(repo, &Pathspec::all(repo), false)?
                    .into_iter()
                    .map(|(path, _)| path),
            )
            .collect())
    }

    fn expected_after(&self, change: &PathChange) -> Expected {
        match (change.how, &change.other) {
            (How::Remove, _) => Expected::Gone,
            (How::MoveAway, _) => Expected::MovedAway,
            (_, Some(origin)) if !self.is_born_in_line(origin) => {
                Expected::MovedFrom(origin.clone())
            }
            _ => Expected::Unknown,
        }
    }

    /// Judges one change on guarded ground.
    /// `is_held` says whether some other net has a file already.
    pub fn system_call(
        &self,
        call: &Call,
        change: &PathChange,
        is_held: &mut dyn FnMut(&Path) -> bool,
    ) -> Assessment {
        let earlier = EarlierInLine::default();
        let path = &*change.path;
        let anchors = self.anchors();
        let mut check = CallCheck::new(self, call, &earlier);
        let Some(node) = self.world.stat(path) else {
            return check.found;
        };
        if change.how == How::Truncate && is_disk(path, Some(node.kind)) {
            check.fire(
                &DISK,
                Some(path),
                &format!("A program opens the disk {} for writing", path.display()),
            );
            return check.found;
        }
        let history = anchors.project.join(".git");
        let own_store = anchors.project.join(PROJECT_STORE);
        let in_store = self.is_in_users_store(path) || path.starts_with(own_store);
        // What a line adds to these is of a piece with what was there.
        let is_vital = in_store || is_pillar_of(&history, path) && !self.is_born_in_line(&history);
        if !is_vital
            && self.is_born_in_line(path)
            && !(change.other.is_some() && self.holds_older(path))
        {
            return check.found;
        }
        let goes = change.takes_away();
        let is_fixed = in_store
            || self.is_configured_protected(path)
            || self.stores_under(path).next().is_some();
        let is_routine_in_history = path.starts_with(&history) && !is_vital;
        if (is_fixed || goes && !is_routine_in_history)
            && let Some(why) = self.protection(path, node)
        {
            let verb = change.verb();
            check.fire(
                &delete::PROTECTED,
                Some(path),
                &format!("A program {verb} {}, which {why}", self.show(path)),
            );
        }
        let is_object = node.kind == Kind::File
            && path
                .file_name()
                .is_some_and(|name| build_output::has_its_name(&name.to_string_lossy(), false));
        if !check.found.refusals.is_empty()
            || !goes && (change.how == How::MoveAway || is_log(path) || is_object)
            || is_held(path)
        {
            return check.found;
        }
        let is_routine = is_log(path) || is_object || is_routine_in_history;
        self.keep_watched(&mut check, change, node, is_routine);
        check.found
    }

    /// `is_routine` says that programs replace such a file all the time, so that it is nobody's loss.
    fn keep_watched(
        &self,
        check: &mut CallCheck,
        change: &PathChange,
        node: Node,
        is_routine: bool,
    ) {
        let path = &*change.path;
        let goes = change.takes_away();
        let rule = if goes {
            &delete::ONLY_COPY
        } else {
            &overwrite::ONLY_COPY
        };
        let would_refuse = !self.config.trash || self.config.action(rule, Some(path)) > Level::Keep;
        let is_replaceable = || {
            node.kind == Kind::Directory && change.how == How::Remove
                || self.classify(path, true).class == Class::Committed
        };
        let detail = format!(
            "A program destroys {}, which may exist nowhere else",
            self.show(path)
        );
        if would_refuse && is_replaceable() || !check.would_lose(rule, Some(path), &detail) {
            return;
        }
        let expected = self.expected_after(change);
        let is_linkable = change.how != How::Truncate && node.kind != Kind::Directory;
        // As in a local clone that the line has made: the file lives on under its older name.
        let is_spare_name = goes
            && node.kind == Kind::File
            && node.names > 1
            && path
                .parent()
                .is_some_and(|folder| self.is_born_in_line(folder));
        check.found.keeps.push(Keep {
            fresh: is_routine || is_spare_name || self.is_a_programs_state(check.call, path),
            ..Keep::new(path.into(), is_linkable, expected)
        });
    }
}
