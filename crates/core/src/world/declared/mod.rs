//! A world declared in a TOML file, for demonstrations and tests. `fixtures/README.md` describes the format.

mod git;

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use serde::Deserialize;

pub use self::git::is_ignored_by;
use self::git::{History, RepositoryDeclaration};
use super::{Kind, Node, World};
use crate::known::{Known, Unknown};
use crate::places::{Places, System};

#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Declaration {
    /// Linux, unless it is given.
    pub system: Option<System>,
    pub home: PathBuf,
    pub cwd: PathBuf,
    pub tmpdir: Option<PathBuf>,
    /// A name that ends in `/` is a folder.
    #[serde(default)]
    pub files: Vec<String>,
    #[serde(default)]
    pub contents: BTreeMap<String, String>,
    #[serde(default)]
    pub links: BTreeMap<String, PathBuf>,
    #[serde(default, rename = "repository")]
    pub repositories: Vec<RepositoryDeclaration>,
}

#[derive(Debug, Clone)]
pub enum Entry {
    Folder,
    File(Vec<u8>),
    Link(PathBuf),
}

pub struct VirtualWorld {
    pub system: System,
    pub entries: BTreeMap<PathBuf, Entry>,
    histories: Vec<History>,
    pub places: Places,
    pub cwd: PathBuf,
}

impl Declaration {
    pub fn parse(text: &str) -> Result<Self> {
        let declaration: Self = toml::from_str(text.trim_start_matches('\u{feff}'))?;
        ensure!(
            declaration.home.has_root(),
            "`home` must be an absolute path"
        );
        Ok(declaration)
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        let name = name.as_ref();
        self.home
            .join(name.strip_prefix("~").unwrap_or(name))
            .components()
            .collect()
    }
}

impl VirtualWorld {
    pub fn new(declaration: &Declaration) -> Result<Self> {
        let tmpdir = declaration
            .tmpdir
            .as_ref()
            .map(|tmpdir| declaration.path(tmpdir));
        let places = Places {
            tmpdir,
            ..Places::under(declaration.home.clone())
        };
        let mut world = Self {
            system: declaration.system.unwrap_or(System::Linux),
            entries: BTreeMap::new(),
            histories: Vec::new(),
            places,
            cwd: declaration.path(&declaration.cwd),
        };
        for folder in [declaration.home.clone(), world.cwd.clone()]
            .into_iter()
            .chain(world.places.tmpdir.clone())
        {
            world.add(folder, Entry::Folder);
        }
        for name in &declaration.files {
            world.add_named(declaration.path(name), name);
        }
        for repository in &declaration.repositories {
            let history = History::new(repository, declaration, &mut world)?;
            world.histories.push(history);
        }
        for (name, content) in &declaration.contents {
            world.add(
                declaration.path(name),
                Entry::File(content.clone().into_bytes()),
            );
        }
        for (name, target) in &declaration.links {
            world.add(declaration.path(name), Entry::Link(target.clone()));
        }
        Ok(world)
    }

    pub(super) fn add(&mut self, path: PathBuf, entry: Entry) {
        for parent in path.ancestors().skip(1) {
            self.entries
                .entry(parent.to_path_buf())
                .or_insert(Entry::Folder);
        }
        self.entries.insert(path, entry);
    }

    /// A file with no declared content holds its own name.
    pub(super) fn add_named(&mut self, path: PathBuf, name: &str) {
        self.add(
            path,
            if name.ends_with('/') {
                Entry::Folder
            } else {
                Entry::File(format!("{name}\n").into_bytes())
            },
        );
    }

    pub(super) fn below<'a>(
        &'a self,
        folder: &'a Path,
    ) -> impl Iterator<Item = (&'a PathBuf, &'a Entry)> {
        self.entries
            .range(folder.to_path_buf()..)
            .take_while(move |(path, _)| path.starts_with(folder))
    }
}

impl Entry {
    fn kind(&self) -> Kind {
        match self {
            Self::Folder => Kind::Directory,
            Self::File(_) => Kind::File,
            Self::Link(_) => Kind::Symlink,
        }
    }
}

impl World for VirtualWorld {
    fn system(&self) -> System {
        self.system
    }

    fn stat(&self, path: &Path) -> Option<Node> {
        let entry = self.entries.get(path)?;
        let size = match entry {
            Entry::Folder => 0,
            Entry::File(content) => content.len(),
            Entry::Link(target) => target.as_os_str().len(),
        };
        Some(Node {
            kind: entry.kind(),
            size: size as u64,
            id: (1, std::ptr::from_ref(entry).addr() as u64),
            names: 1,
            born: None,
            modified: None,
        })
    }

    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        if let Entry::Link(target) = self.entries.get(path)? {
            Some(target.clone())
        } else {
            None
        }
    }

    fn list(&self, folder: &Path, most: usize) -> Known<Vec<(OsString, Kind)>> {
        let children = self
            .below(folder)
            .filter(|(path, _)| path.parent() == Some(folder));
        let listed: Vec<_> = children
            .filter_map(|(path, entry)| Some((path.file_name()?.to_owned(), entry.kind())))
            .collect();
        (listed.len() <= most)
            .then_some(listed)
            .ok_or(Unknown::OverBudget)
    }

    fn read(&self, path: &Path, most: usize) -> Option<Vec<u8>> {
        if let Entry::File(content) = self.entries.get(path)? {
            Some(content.iter().take(most).copied().collect())
        } else {
            None
        }
    }

    /// A declared file holds text, and so is no archive.
    fn members(&self, _: &Path, _: super::Archive) -> Known<Vec<PathBuf>> {
        Ok(Vec::new())
    }

    fn home_of(&self, user: &str) -> Option<PathBuf> {
        (self.places.home.file_name()? == user).then(|| self.places.home.clone())
    }

    fn out_of_time(&self) -> bool {
        false
    }
}
