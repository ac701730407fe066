//! All that the walk and the rules know of the machine. Every method only reads.

mod declared;
pub mod git;

use std::ffi::OsString;
use std::path::{Component, Path, PathBuf};

use self::git::{GitView, Repo};
use crate::known::{Known, Unknown};
use crate::places::System;

pub use declared::Entry;
pub use declared::is_ignored_by;
pub use declared::{Declaration, VirtualWorld};

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    File,
    Directory,
    Symlink,
    Disk,
    /// A FIFO, a socket or a character device.
    Special,
    /// Perhaps there, behind a folder that we may not search. `sudo` would reach it.
    Unreadable,
}

#[derive(Debug, Clone, Copy)]
pub enum Archive {
    Tar,
    Zip,
}

/// Device and inode.
pub type FileId = (u64, u64);

#[derive(Debug, Clone, Copy)]
pub struct Node {
    pub kind: Kind,
    pub size: u64,
    pub id: FileId,
    /// How many hard links it has.
    pub names: u64,
    /// Milliseconds since the epoch, where the filesystem records it.
    pub born: Option<u64>,
    pub modified: Option<u64>,
}

/// Paths given to these methods are absolute, and hold no symlink before their last component.
pub trait World: GitView {
    fn system(&self) -> System;
    /// The name under which the disk keeps `path`, if it ignores case as a Mac's does.
    fn spelling(&self, path: &Path) -> Option<OsString> {
        let folded = |name: &std::ffi::OsStr| name.to_str().map(str::to_lowercase);
        if self.system() != System::MacOs {
            return None;
        }
        let wanted = folded(path.file_name()?)?;
        let names = self
            .list(path.parent()?, usize::MAX)
            .ok()?
            .into_iter()
            .map(|(name, _)| name);
        names
            .into_iter()
            .find(|name| folded(name).as_ref() == Some(&wanted))
    }
    fn stat(&self, path: &Path) -> Option<Node>;
    fn read_link(&self, path: &Path) -> Option<PathBuf>;
    /// A folder's entries in any order, if there are at most `most`. No folder, no entries.
    fn list(&self, folder: &Path, most: usize) -> Known<Vec<(OsString, Kind)>>;
    /// Hands each of a folder's entries to `take` until that says false, and holds none of them.
    fn visit(&self, folder: &Path, take: &mut dyn FnMut(OsString, Kind) -> bool) -> Known<()> {
        self.list(folder, usize::MAX)
            .map(|entries| _ = entries.into_iter().all(|(name, kind)| take(name, kind)))
    }

    /// The start of a regular file.
    fn read(&self, path: &Path, most: usize) -> Option<Vec<u8>>;
    /// The names in an archive. No archive, no names.
    fn members(&self, archive: &Path, format: Archive) -> Known<Vec<PathBuf>>;
    fn home_of(&self, user: &str) -> Option<PathBuf>;
    /// Whether the time for looking is used up.
    fn out_of_time(&self) -> bool;
}

/// What lies in a tree.
#[derive(Debug, Default)]
pub struct Survey {
    /// Everything but folders, outside repositories' histories. Filled only on request.
    pub files: Vec<PathBuf>,
    pub repositories: Vec<PathBuf>,
    /// Why the lists may lack something.
    pub gap: Option<Unknown>,
}

const MAX_LINKS: usize = 40;

pub trait WorldExt: World {
    /// The entry that `unlink` or `rename` would act on. `None` if a parent is missing.
    fn locate(&self, path: &Path) -> Option<PathBuf> {
        let bytes = path.as_os_str().as_encoded_bytes();
        resolve(self, path, bytes.ends_with(b"/") || bytes.ends_with(b"/."))
    }

    /// The file that `open` would act on, which need not exist yet.
    fn follow(&self, path: &Path) -> Option<PathBuf> {
        resolve(self, path, true)
    }

    /// `path` resolved as far as it exists, with the rest as written.
    fn resolve_existing(&self, path: &Path) -> PathBuf {
        let settled = path
            .ancestors()
            .find_map(|ancestor| Some((self.follow(ancestor)?, path.strip_prefix(ancestor).ok()?)));
        settled.map_or_else(
            || path.to_path_buf(),
            |(known, rest)| known.components().chain(rest.components()).collect(),
        )
    }

    fn kind(&self, path: &Path) -> Option<Kind> {
        self.stat(path).map(|node| node.kind)
    }

    fn is_folder(&self, path: &Path) -> bool {
        self.follow(path)
            .is_some_and(|path| self.kind(&path) == Some(Kind::Directory))
    }

    fn can_enter(&self, path: &Path) -> bool {
        self.follow(path).is_some_and(|path| {
            self.kind(&path) == Some(Kind::Directory)
                && self.kind(&path.join(".")) == Some(Kind::Directory)
        })
    }

    /// Walks up to `budget` entries below `root`, without following symlinks.
    fn survey(&self, root: &Path, budget: usize, with_files: bool) -> Survey {
        let mut files = Vec::new();
        let survey = self.each_file(root, budget, &mut |folder, name| {
            files.extend(with_files.then(|| folder.join(name)))
        });
        Survey { files, ..survey }
    }

    /// The same, but hands over each file's folder and name, so that its memory does not grow with their number.
    fn each_file(
        &self,
        root: &Path,
        mut budget: usize,
        take: &mut dyn FnMut(&Path, OsString),
    ) -> Survey {
        let mut survey = Survey::default();
        let mut folders = vec![root.to_path_buf()];
        while let Some(folder) = folders.pop() {
            let has = |name: &str| self.stat(&folder.join(name)).is_some();
            let is_bare = folder
                .extension()
                .is_some_and(|extension| extension == "git")
                && has("HEAD")
                && has("objects");
            let mut is_repository = is_bare;
            let mut is_spent = false;
            let listed = self.visit(&folder, &mut |name, kind| {
                is_spent = budget == 0;
                budget = budget.saturating_sub(1);
                match kind {
                    _ if name == ".git" || name == ".jj" => is_repository = true,
                    _ if is_bare || is_spent => {}
                    Kind::Directory => folders.push(folder.join(name)),
                    _ => take(&folder, name),
                }
                !is_spent
            });
            survey.repositories.extend(is_repository.then_some(folder));
            if is_spent || self.out_of_time() {
                return Survey {
                    gap: Some(Unknown::OverBudget),
                    ..survey
                };
            }
            survey.gap = listed.err().or(survey.gap);
        }
        survey.repositories.sort();
        survey
    }

    /// The repository whose work tree holds `path`.
    fn repository(&self, path: &Path) -> Option<Repo> {
        path.ancestors().find_map(|root| self.repository_at(root))
    }

    fn repository_at(&self, root: &Path) -> Option<Repo> {
        let dot_git = root.join(".git");
        let git_dir = match self.kind(&dot_git)? {
            Kind::File => self.pointed_to(&dot_git, "gitdir: ")?,
            _ => self.follow(&dot_git)?,
        };
        self.open_repository(root, git_dir)
    }

    fn open_repository(&self, root: &Path, git_dir: PathBuf) -> Option<Repo> {
        self.stat(&git_dir.join("HEAD"))?;
        let common_dir = self
            .pointed_to(&git_dir.join("commondir"), "")
            .unwrap_or_else(|| git_dir.clone());
        Some(Repo {
            root: root.to_path_buf(),
            git_dir,
            common_dir,
        })
    }

    /// The path written in one of git's pointer files.
    fn pointed_to(&self, file: &Path, prefix: &str) -> Option<PathBuf> {
        let text = self.read(file, 4096)?;
        let target = text.strip_prefix(prefix.as_bytes())?.trim_ascii_end();
        self.follow(&file.parent()?.join(crate::bytes::os_str(target)))
    }

    /// The repository, else the directory, that an agent in `cwd` works in.
    fn project(&self, cwd: &Path) -> PathBuf {
        let cwd = self.resolve_existing(cwd);
        let is_root = |folder: &&Path| {
            self.stat(&folder.join(".git"))
                .or_else(|| self.stat(&folder.join(".jj")))
                .is_some()
        };
        cwd.ancestors().find(is_root).unwrap_or(&cwd).to_path_buf()
    }
}

impl<W: World + ?Sized> WorldExt for W {}

fn resolve<W: World + ?Sized>(world: &W, path: &Path, follow_last: bool) -> Option<PathBuf> {
    let names = |path: &Path| -> Vec<OsString> {
        let named = path
            .components()
            .filter(|part| matches!(part, Component::Normal(_) | Component::ParentDir));
        named
            .rev()
            .map(|part| part.as_os_str().to_owned())
            .collect()
    };
    let mut resolved = PathBuf::from("/");
    let mut pending = names(path);
    let mut links = 0;
    while let Some(name) = pending.pop() {
        if name == ".." {
            resolved.pop();
            continue;
        }
        resolved.push(name);
        if let Some(name) = world.spelling(&resolved) {
            resolved.set_file_name(name);
        }
        if pending.is_empty() && !follow_last {
            break;
        }
        match world.kind(&resolved) {
            Some(Kind::Symlink) if links < MAX_LINKS => {
                let target = world.read_link(&resolved)?;
                links += 1;
                resolved.pop();
                if target.has_root() {
                    resolved = PathBuf::from("/");
                }
                pending.extend(names(&target));
            }
            Some(Kind::Symlink) => return None,
            Some(Kind::Directory | Kind::Unreadable) => {}
            _ if pending.is_empty() => {}
            _ => return None,
        }
    }
    Some(resolved)
}
