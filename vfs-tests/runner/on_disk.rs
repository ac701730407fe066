//! A declared world built in a temp folder with real git, and seen by the real `World` as if that folder were `/`.

use std::ffi::OsString;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::ByteSlice;
use reprieve_core::known::Known;
use reprieve_core::places::System;
use reprieve_core::world::git::{Against, GitView, Pathspec, Refs, Repo, State, Tracking};
use reprieve_core::world::{Declaration, Entry, Kind, Node, VirtualWorld, World};
use reprieve_host::world::RealWorld;

pub struct OnDisk {
    system: System,
    _folder: tempfile::TempDir,
    root: PathBuf,
    real: RealWorld,
}

impl OnDisk {
    pub fn build(declaration: &Declaration, declared: &VirtualWorld) -> Self {
        let folder = tempfile::tempdir().unwrap();
        let world = Self {
            system: declared.system,
            root: folder.path().canonicalize().unwrap(),
            _folder: folder,
            real: RealWorld::default(),
        };
        for repository in &declaration.repositories {
            let root = world.inside(&declaration.path(&repository.root));
            let git_in = |folder: &Path, args: &[&str]| {
                let mut git = Command::new("git");
                git.env_clear()
                    .env("PATH", std::env::var_os("PATH").unwrap())
                    .current_dir(folder)
                    .args(["-c", "user.name=a", "-c", "user.email=a@b"]);
                let output = git.args(args).output().unwrap();
                assert!(
                    output.status.success(),
                    "git {args:?}: {}",
                    output.stderr.to_str_lossy()
                );
            };
            let git = |args: &[&str]| git_in(&root, args);
            // Each version of a file is as long as the declared one, which is its name.
            let add = |names: &[String], version: &dyn Fn(&String) -> String| {
                for name in names {
                    fs::create_dir_all(root.join(name).parent().unwrap()).unwrap();
                    fs::write(root.join(name), format!("{}\n", version(name))).unwrap();
                    git(&["add", "-f", name]);
                }
            };
            let head = repository.head.as_deref().unwrap_or("main");
            if let Some(main) = &repository.worktree_of {
                git_in(
                    &world.inside(&declaration.path(main)),
                    &["worktree", "add", root.to_str().unwrap(), head],
                );
                continue;
            }
            fs::create_dir_all(root.join(".git/info")).unwrap();
            git(&["init", "-b", "main"]);
            fs::write(root.join(".git/info/exclude"), repository.ignore.join("\n")).unwrap();
            let is_changed = |name: &String| {
                repository.modified.contains(name) || repository.staged.contains(name)
            };
            add(&repository.committed, &|name| {
                if is_changed(name) {
                    "0".repeat(name.len())
                } else {
                    name.clone()
                }
            });
            git(&["commit", "--allow-empty", "-m", "main"]);
            for branch in &repository.branches {
                git(&["switch", "-c", &branch.name, "main"]);
                if !branch.adds.is_empty() {
                    add(&branch.adds, &String::clone);
                    git(&["commit", "-m", &branch.name]);
                }
            }
            let pushed = repository
                .branches
                .iter()
                .filter(|branch| branch.pushed)
                .map(|branch| &*branch.name)
                .chain(repository.pushed.then_some("main"));
            pushed.for_each(|name| {
                git(&["update-ref", &format!("refs/remotes/origin/{name}"), name])
            });
            git(&["switch", head]);
            for at in 0..repository.stashes {
                add(&[format!("stashed-{at}")], &String::clone);
                git(&["stash"]);
            }
            add(&repository.staged, &|name| {
                if repository.modified.contains(name) {
                    "1".repeat(name.len())
                } else {
                    name.clone()
                }
            });
            repository
                .settings
                .iter()
                .for_each(|(key, value)| git(&["config", key, value]));
        }
        let is_in_worktree = |path: &Path| {
            declaration
                .repositories
                .iter()
                .any(|it| it.worktree_of.is_some() && path.starts_with(declaration.path(&it.root)))
        };
        for (path, entry) in declared
            .entries
            .iter()
            .filter(|(path, _)| !path.iter().any(|name| name == ".git"))
        {
            match entry {
                Entry::Folder => fs::create_dir_all(world.inside(path)),
                Entry::File(_) if is_in_worktree(path) && world.inside(path).exists() => Ok(()),
                Entry::File(content) => fs::write(world.inside(path), content),
                Entry::Link(target) => std::os::unix::fs::symlink(target, world.inside(path)),
            }
            .unwrap();
        }
        world
    }

    fn inside(&self, path: &Path) -> PathBuf {
        self.root.join(path.strip_prefix("/").unwrap())
    }

    fn repo(&self, repo: &Repo) -> Repo {
        Repo {
            root: self.inside(&repo.root),
            git_dir: self.inside(&repo.git_dir),
            common_dir: self.inside(&repo.common_dir),
        }
    }

    fn paths(&self, paths: &Pathspec) -> Pathspec {
        Pathspec {
            cwd: self.inside(&paths.cwd),
            ..paths.clone()
        }
    }

    fn outside<T>(&self, entries: Known<Vec<(PathBuf, T)>>) -> Known<Vec<(PathBuf, T)>> {
        Ok(entries?
            .into_iter()
            .map(|(path, it)| {
                (
                    Path::new("/").join(path.strip_prefix(&self.root).unwrap()),
                    it,
                )
            })
            .collect())
    }
}

impl World for OnDisk {
    fn system(&self) -> System {
        self.system
    }

    fn stat(&self, path: &Path) -> Option<Node> {
        self.real.stat(&self.inside(path))
    }
    fn read_link(&self, path: &Path) -> Option<PathBuf> {
        self.real.read_link(&self.inside(path))
    }
    fn list(&self, folder: &Path, most: usize) -> Known<Vec<(OsString, Kind)>> {
        self.real.list(&self.inside(folder), most)
    }
    fn read(&self, path: &Path, most: usize) -> Option<Vec<u8>> {
        Some(
            self.real
                .read(&self.inside(path), most)?
                .replace(self.root.to_str()?, ""),
        )
    }
    fn members(
        &self,
        archive: &Path,
        format: reprieve_core::world::Archive,
    ) -> Known<Vec<PathBuf>> {
        self.real.members(&self.inside(archive), format)
    }
    fn home_of(&self, _: &str) -> Option<PathBuf> {
        None
    }
    fn out_of_time(&self) -> bool {
        self.real.out_of_time()
    }
}

impl GitView for OnDisk {
    fn status(
        &self,
        repo: &Repo,
        paths: &Pathspec,
        with_untracked: bool,
    ) -> Known<Vec<(PathBuf, State)>> {
        self.outside(
            self.real
                .status(&self.repo(repo), &self.paths(paths), with_untracked),
        )
    }
    fn tracked(
        &self,
        repo: &Repo,
        paths: &Pathspec,
        with_plain: bool,
    ) -> Known<Vec<(PathBuf, Tracking)>> {
        self.outside(
            self.real
                .tracked(&self.repo(repo), &self.paths(paths), with_plain),
        )
    }
    fn differing(
        &self,
        repo: &Repo,
        tree: &str,
        against: Against,
        paths: &Pathspec,
    ) -> Known<Vec<(PathBuf, bool)>> {
        self.outside(
            self.real
                .differing(&self.repo(repo), tree, against, &self.paths(paths)),
        )
    }
    fn is_ignored(&self, repo: &Repo, path: &Path) -> Known<bool> {
        self.real.is_ignored(&self.repo(repo), &self.inside(path))
    }
    fn refs(&self, repo: &Repo) -> Known<Refs> {
        self.real.refs(&self.repo(repo))
    }
    fn stashes(&self, repo: &Repo) -> Known<Vec<(String, String)>> {
        self.real.stashes(&self.repo(repo))
    }
    fn object(&self, repo: &Repo, revision: &str) -> Known<Option<String>> {
        self.real.object(&self.repo(repo), revision)
    }
    fn commits_only_in(&self, repo: &Repo, tips: &[String], others: &[String]) -> Known<usize> {
        self.real.commits_only_in(&self.repo(repo), tips, others)
    }
    fn files_added_in(
        &self,
        repo: &Repo,
        tips: &[String],
        others: &[String],
    ) -> Known<Vec<PathBuf>> {
        self.real.files_added_in(&self.repo(repo), tips, others)
    }
    fn settings(&self, repo: Option<&Repo>) -> Known<Vec<(String, String)>> {
        self.real
            .settings(repo.map(|repo| self.repo(repo)).as_ref())
    }
}
