//! Answers about real repositories, from a git that runs none of their configured programs.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::known::{Known, Unknown};
use reprieve_core::world::World;
use reprieve_core::world::git::{Against, GitView, Listed, Pathspec, Refs, Repo, State, Tracking};

use super::RealWorld;
use crate::git::Git;

fn failed(error: std::io::Error) -> Unknown {
    if error.kind() == std::io::ErrorKind::TimedOut {
        Unknown::OverBudget
    } else {
        Unknown::GitFailed
    }
}

fn records(output: &[u8]) -> impl Iterator<Item = &[u8]> {
    output
        .split(|byte| *byte == 0)
        .filter(|record| !record.is_empty())
}

fn absolute(repo: &Repo, path: &[u8]) -> PathBuf {
    repo.root
        .join(OsStr::from_bytes(path.strip_suffix(b"/").unwrap_or(path)))
}

fn on_paths(git: Git, args: &[&str], paths: &Pathspec) -> Known<Vec<u8>> {
    let git = git
        .in_folder(&paths.cwd)
        .args(paths.literal.then_some("--literal-pathspecs"));
    git.args(args)
        .args(["--"])
        .args(&paths.patterns)
        .output()
        .map_err(failed)
}

fn index_listing(git: Git, repo: &Repo, paths: &Pathspec) -> Known<Vec<u8>> {
    // With no pathspec, `ls-files` would list only the current folder.
    let paths = if paths.patterns.is_empty() {
        &Pathspec::all(repo)
    } else {
        paths
    };
    on_paths(git, &["ls-files", "-v", "-s", "-z", "--full-name"], paths)
}

/// `rev-list` input that selects what only `tips` reach.
pub fn only_in(tips: &[String], others: &[String]) -> Vec<u8> {
    let lines = tips
        .iter()
        .map(|tip| format!("{tip}\n"))
        .chain(others.iter().map(|other| format!("^{other}\n")));
    lines.collect::<String>().into_bytes()
}

impl RealWorld {
    fn git(&self, repo: &Repo) -> Git {
        Git::new(&repo.root, &repo.git_dir).until(self.deadline)
    }

    /// For commands that write. Hooks that the configuration defines take no notice of `core.hooksPath`.
    pub fn git_without_hooks(&self, repo: &Repo) -> Git {
        // Where git cannot read its configuration, the command itself will fail and say why.
        let settings = self
            .may_configure(repo, &["[hook"])
            .then(|| self.settings(Some(repo)).ok());
        let switches: Vec<_> = settings
            .iter()
            .flatten()
            .flatten()
            .filter_map(|(key, _)| key.strip_prefix("hook.")?.strip_suffix(".command"))
            .map(|name| format!("hook.{name}.enabled"))
            .collect();
        self.git(repo).unsetting(&switches)
    }

    /// The names of the configured filters.
    fn filters(&self, repo: &Repo) -> Known<BTreeSet<String>> {
        if !self.filters.borrow().contains_key(&repo.git_dir) {
            let settings = if self.may_configure(repo, &["filter"]) {
                self.settings(Some(repo))?
            } else {
                Vec::new()
            };
            let names = settings
                .iter()
                .filter_map(|(key, _)| Some(key.strip_prefix("filter.")?.rsplit_once('.')?.0));
            self.filters
                .borrow_mut()
                .insert(repo.git_dir.clone(), names.map(String::from).collect());
        }
        self.filters
            .borrow()
            .get(&repo.git_dir)
            .cloned()
            .ok_or(Unknown::GitFailed)
    }

    /// For commands that compare file contents, which would run clean filters.
    fn git_without_filters(&self, repo: &Repo) -> Known<Git> {
        let keys = |name: &String| {
            ["clean", "process", "required"].map(|key| format!("filter.{name}.{key}"))
        };
        Ok(self.git(repo).unsetting(
            &self
                .filters(repo)?
                .iter()
                .flat_map(keys)
                .collect::<Vec<_>>(),
        ))
    }

    /// The paths in a listing of the index that a filter applies to. LFS is known to lose nothing.
    fn filtered(&self, repo: &Repo, listing: &[u8]) -> Known<BTreeSet<Vec<u8>>> {
        let mut filters = self.filters(repo)?;
        filters.remove("lfs");
        if filters.is_empty() {
            return Ok(BTreeSet::new());
        }
        let paths = records(listing)
            .filter_map(|record| Some([record.split_once_str("\t")?.1, b"\0"].concat()));
        let git = self
            .git(repo)
            .args(["check-attr", "-z", "--stdin", "filter"])
            .input(paths.flatten().collect());
        let output = git.output().map_err(failed)?;
        let fields: Vec<_> = output.split_str("\0").collect();
        let applied = fields
            .chunks_exact(3)
            .filter(|answer| filters.contains(&*answer[2].to_str_lossy()));
        Ok(applied.map(|answer| answer[0].to_vec()).collect())
    }

    fn tracking(&self, repo: &Repo, listing: &[u8], with_plain: bool) -> Listed<Tracking> {
        let filtered = if with_plain {
            self.filtered(repo, listing)?
        } else {
            BTreeSet::new()
        };
        // Most entries are ordinary files, and building their paths would take as long as git did.
        let entries = records(listing)
            .filter(|record| with_plain || !record.starts_with(b"H 100"))
            .map(|record| {
                let (fields, path) = record.split_once_str("\t")?;
                let tracking = match fields {
                    _ if fields.get(2..)?.starts_with(b"160000") => Tracking::Submodule,
                    [b'H' | b'M', ..] if filtered.contains(path) => Tracking::Filtered,
                    [b'H' | b'M', ..] => Tracking::Plain,
                    _ => Tracking::Hidden,
                };
                Some((absolute(repo, path), tracking))
            });
        entries
            .filter(|entry| with_plain || !matches!(entry, Some((_, Tracking::Plain))))
            .collect::<Option<_>>()
            .ok_or(Unknown::GitFailed)
    }

    /// Reading the files costs far less than asking git, and they rarely mention one of these words.
    pub fn may_configure(&self, repo: &Repo, words: &[&str]) -> bool {
        let variable = |name: &str| std::env::var_os(name).map(PathBuf::from);
        let home = variable("HOME").unwrap_or_default();
        let user = [
            home.join(".gitconfig"),
            variable("XDG_CONFIG_HOME")
                .unwrap_or(home.join(".config"))
                .join("git/config"),
        ];
        let system = [
            "/etc/gitconfig",
            "/usr/local/etc/gitconfig",
            "/opt/homebrew/etc/gitconfig",
        ]
        .map(PathBuf::from);
        let own = [
            repo.common_dir.join("config"),
            repo.git_dir.join("config.worktree"),
        ];
        let chosen = ["GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM"]
            .into_iter()
            .filter_map(variable);
        let mut texts = own
            .into_iter()
            .chain(user)
            .chain(system)
            .chain(chosen)
            .filter_map(|file| self.read(&file, usize::MAX));
        texts.any(|text| {
            words
                .iter()
                .chain(&["include"])
                .any(|word| text.to_ascii_lowercase().contains_str(word))
        })
    }
}

impl GitView for RealWorld {
    fn status(&self, repo: &Repo, paths: &Pathspec, with_untracked: bool) -> Listed<State> {
        let mut args = vec![
            "status",
            "--porcelain=v1",
            "-z",
            "--no-renames",
            "--ignore-submodules=all",
        ];
        args.extend(if with_untracked {
            &["-unormal", "--ignored=matching"][..]
        } else {
            &["-uno"]
        });
        let output = on_paths(self.git_without_filters(repo)?, &args, paths)?;
        let entries = records(&output).map(|record| {
            let state = match *record.get(..2)? {
                [b'?', _] => State::Untracked,
                [b'!', _] => State::Ignored,
                // A file that is only intended to be added has an entry in the index too.
                [index, tree] => State::Changed {
                    staged: index != b' ' || tree == b'A',
                    unstaged: tree != b' ',
                },
                _ => return None,
            };
            Some((absolute(repo, record.get(3..)?), state))
        });
        let mut entries: Vec<_> = entries.collect::<Option<_>>().ok_or(Unknown::GitFailed)?;
        entries.sort_by(|a, b| a.0.cmp(&b.0));
        Ok(entries)
    }

    fn tracked(&self, repo: &Repo, paths: &Pathspec, with_plain: bool) -> Listed<Tracking> {
        self.tracking(
            repo,
            &index_listing(self.git(repo), repo, paths)?,
            with_plain,
        )
    }

    fn status_and_tracked(
        &self,
        repo: &Repo,
        paths: &Pathspec,
    ) -> (Listed<State>, Listed<Tracking>) {
        let git = self.git(repo);
        std::thread::scope(|scope| {
            let asked =
                std::thread::Builder::new().spawn_scoped(scope, || index_listing(git, repo, paths));
            let status = self.status(repo, paths, true);
            let listing = asked
                .ok()
                .and_then(|asked| asked.join().ok())
                .unwrap_or(Err(Unknown::GitFailed));
            (
                status,
                listing.and_then(|listing| self.tracking(repo, &listing, true)),
            )
        })
    }

    fn differing(
        &self,
        repo: &Repo,
        tree: &str,
        against: Against,
        paths: &Pathspec,
    ) -> Listed<bool> {
        let common = ["-z", "--no-renames", "--ignore-submodules=all", tree];
        if against == Against::Index {
            let args = [&["diff-index", "--cached", "--name-status"][..], &common].concat();
            let output = on_paths(self.git(repo), &args, paths)?;
            let fields: Vec<_> = records(&output).collect();
            return Ok(fields
                .chunks_exact(2)
                .map(|pair| (absolute(repo, pair[1]), pair[0] == b"D"))
                .collect());
        }
        // `git diff` would rewrite the index. Counting lines makes the plumbing compare contents, and not times.
        let args = [&["diff-index", "--numstat"][..], &common].concat();
        let output = on_paths(self.git_without_filters(repo)?, &args, paths)?;
        let differing = records(&output).map(|record| {
            let path = absolute(repo, record.splitn_str(3, "\t").nth(2)?);
            let is_absent = self.stat(&path).is_none();
            Some((path, is_absent))
        });
        differing.collect::<Option<_>>().ok_or(Unknown::GitFailed)
    }

    fn is_ignored(&self, repo: &Repo, path: &Path) -> Known<bool> {
        Ok(self
            .git(repo)
            .args(["check-ignore", "-q", "--"])
            .args([path])
            .answer()
            .map_err(failed)?
            .is_some())
    }

    fn refs(&self, repo: &Repo) -> Known<Refs> {
        let output = self
            .git(repo)
            .args([
                "for-each-ref",
                "--format=%(HEAD)%(objectname) %(refname) %(symref)",
            ])
            .output()
            .map_err(failed)?;
        let mut refs = Refs::default();
        for line in output.to_str_lossy().lines() {
            if let [id, name, ""] = line
                .get(1..)
                .ok_or(Unknown::GitFailed)?
                .split(' ')
                .collect::<Vec<_>>()[..]
                && name != "refs/stash"
            {
                refs.all.insert(name.to_owned(), id.to_owned());
                if line.starts_with('*') {
                    refs.branch = Some(name.to_owned());
                    refs.head = Some(id.to_owned());
                }
            }
        }
        if refs.head.is_none() {
            let unborn = self
                .git(repo)
                .args(["symbolic-ref", "-q", "HEAD"])
                .answer()
                .map_err(failed)?;
            refs.branch = unborn.map(|name| name.trim_ascii().to_str_lossy().into_owned());
            refs.head = if refs.branch.is_some() {
                None
            } else {
                self.object(repo, "HEAD")?
            };
        }
        Ok(refs)
    }

    fn stashes(&self, repo: &Repo) -> Known<Vec<(String, String)>> {
        let args = [
            "log",
            "-g",
            "--no-show-signature",
            "--format=%H %gs",
            "--ignore-missing",
            "refs/stash",
            "--",
        ];
        let output = self.git(repo).args(args).output().map_err(failed)?;
        output
            .to_str_lossy()
            .lines()
            .map(|line| {
                line.split_once(' ')
                    .map(|(id, message)| (id.into(), message.into()))
            })
            .collect::<Option<_>>()
            .ok_or(Unknown::GitFailed)
    }

    fn object(&self, repo: &Repo, revision: &str) -> Known<Option<String>> {
        let found = self
            .git(repo)
            .args(["rev-parse", "-q", "--verify", "--end-of-options", revision])
            .answer()
            .map_err(failed)?;
        Ok(found.map(|id| id.trim_ascii().to_str_lossy().into_owned()))
    }

    fn commits_only_in(&self, repo: &Repo, tips: &[String], others: &[String]) -> Known<usize> {
        let output = self
            .git(repo)
            .args(["rev-list", "--count", "--stdin"])
            .input(only_in(tips, others))
            .output()
            .map_err(failed)?;
        output
            .trim_ascii()
            .to_str_lossy()
            .parse()
            .or(Err(Unknown::GitFailed))
    }

    fn has_landed(&self, repo: &Repo, tip: &str, upstream: &str) -> Known<bool> {
        const MOST_SEARCHED: &str = "--max-count=500";
        const PLAIN: [&str; 4] = ["--no-ext-diff", "--no-textconv", "--no-color", "--binary"];
        let patch_ids = |args: &[&str]| -> Known<BTreeSet<Vec<u8>>> {
            let patches = self
                .git(repo)
                .args(args)
                .args(PLAIN)
                .output()
                .map_err(failed)?;
            let git = self.git(repo).args(["patch-id", "--stable"]);
            let ids = git.input(patches).output().map_err(failed)?;
            Ok(ids
                .lines()
                .filter_map(|row| Some(row.split(u8::is_ascii_whitespace).next()?.to_vec()))
                .collect())
        };
        let log = |range: &str, most| {
            patch_ids(&[
                "log",
                "-p",
                "--no-show-signature",
                "--format=commit %H",
                most,
                range,
            ])
        };
        let landed = log(&format!("{tip}..{upstream}"), MOST_SEARCHED)?;
        let squashed = patch_ids(&["diff", &format!("{upstream}...{tip}")])?;
        if !squashed.is_empty() && squashed.is_subset(&landed) {
            return Ok(true);
        }
        // A merge shows no patch, and may hold work of its own.
        let own = log(&format!("{upstream}..{tip}"), "--no-merges")?;
        let count = self.commits_only_in(repo, &[tip.into()], &[upstream.into()])?;
        Ok(own.len() == count && own.is_subset(&landed))
    }

    fn files_added_in(
        &self,
        repo: &Repo,
        tips: &[String],
        others: &[String],
    ) -> Known<Vec<PathBuf>> {
        let args = [
            "log",
            "--stdin",
            "--no-show-signature",
            "--format=",
            "--name-only",
            "-z",
            "--no-renames",
            "--root",
            "--diff-filter=A",
        ];
        let output = self
            .git(repo)
            .args(args)
            .input(only_in(tips, others))
            .output()
            .map_err(failed)?;
        let mut files: Vec<_> = records(&output)
            .map(|name| Path::new(OsStr::from_bytes(name)).to_path_buf())
            .collect();
        files.sort();
        files.dedup();
        Ok(files)
    }

    fn settings(&self, repo: Option<&Repo>) -> Known<Vec<(String, String)>> {
        let git = repo.map_or_else(
            || Git::outside().until(self.deadline),
            |repo| self.git(repo),
        );
        let output = git
            .args(["config", "--list", "-z"])
            .output()
            .map_err(failed)?;
        let pairs =
            records(&output).map(|record| record.split_once_str("\n").unwrap_or((record, b"true")));
        Ok(pairs
            .map(|(key, value)| (key.to_str_lossy().into(), value.to_str_lossy().into()))
            .collect())
    }
}
