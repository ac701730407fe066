//! What came before a call in its line.

use crate::syntax::Text;
use std::path::{Path, PathBuf};

use crate::programs::git::GitCommand;
use crate::programs::{self, Effect, Nature, Reach};
use crate::rules::Call;
use crate::syntax::Host;
use crate::words::among;

/// What earlier parts of the line may have done. A proof that they could have spoilt is void.
#[derive(Debug, Clone, Default)]
pub struct EarlierInLine {
    /// Some file may have been written.
    pub wrote: bool,
    pub deleted: bool,
    /// Files may have been moved or linked to places that are not known.
    pub moved: bool,
    pub arrivals: Vec<PathBuf>,
    pub departures: Vec<PathBuf>,
    pub renames: Vec<(PathBuf, PathBuf)>,
    /// Git may have put uncommitted work into files that are clean now.
    pub restored_work: bool,
    /// Something other than git may have written a file.
    pub wrote_files: bool,
    pub forced_add: bool,
    pub committed: bool,
    pub fetched: bool,
    /// The branches whose leases a fetch has renewed. `*` is all of them.
    pub renewed: Vec<String>,
    pub switched_branch: bool,
}

impl EarlierInLine {
    pub fn of(call: &Call, effects: &[Effect]) -> Self {
        let mut alone = Self::default();
        alone.add(call, effects);
        alone
    }

    pub fn add(&mut self, call: &Call, effects: &[Effect]) {
        if call.host != Host::Remote {
            for effect in effects.iter() {
                match effect {
                    Effect::Git(git) => self.add_git(git),
                    Effect::Delete(_) => self.deleted = true,
                    Effect::Sweep(sweep) => self.deleted |= sweep.deletes_itself,
                    _ if programs::named(call.program()).nature == Nature::Adds => {}
                    effect => self.wrote_files |= effect.reach() > Reach::Reads,
                }
            }
        }
        self.wrote |= self.wrote_files;
    }

    fn add_git(&mut self, git: &GitCommand) {
        self.wrote = true;
        self.forced_add |= git.command == "add" && git.options.has("force");
        self.moved |= git.command == "mv";
        self.fetched |= among(&git.command, "fetch pull clone remote");
        // A pull takes in what it fetches.
        if git.command == "fetch" && !git.options.has("dry-run")
            || git.command == "remote" && git.is_verb("update")
        {
            let names_refs = git.command == "fetch" && !git.options.has("multiple");
            let operands = if names_refs {
                &git.options.operands[..]
            } else {
                &[]
            };
            let named = operands.iter().skip(1);
            let branch = |spec: &Text| {
                spec.lossy()
                    .split(':')
                    .next()
                    .unwrap_or_default()
                    .trim_start_matches('+')
                    .trim_start_matches("refs/heads/")
                    .to_owned()
            };
            let branches: Vec<_> = named
                .map(|spec| {
                    if spec.is_known() {
                        branch(spec)
                    } else {
                        "*".into()
                    }
                })
                .collect();
            self.renewed.extend(if branches.is_empty() {
                vec!["*".into()]
            } else {
                branches
            });
        }
        self.committed |= among(&git.command, "commit merge cherry-pick am");
        self.switched_branch |= among(&git.command, "checkout switch branch rebase");
        self.restored_work |=
            git.command == "reset" || git.command == "stash" && git.is_verb("pop apply");
    }

    /// Where the things at or below `path` were when the line began, as far as they have been renamed.
    pub fn origins(&self, path: &Path) -> Vec<PathBuf> {
        let mut origins = vec![path.to_path_buf()];
        for (from, to) in self.renames.iter().rev() {
            let earlier = |path: &PathBuf| match path.strip_prefix(to) {
                Ok(inside) => Some(from.components().chain(inside.components()).collect()),
                Err(_) => to.starts_with(path).then(|| from.clone()),
            };
            origins.extend(origins.iter().find_map(earlier));
        }
        origins.split_off(1)
    }

    /// Whether an only copy may have arrived at `path`, above it or below it.
    pub fn may_have_filled(&self, path: &Path) -> bool {
        self.moved
            || self
                .arrivals
                .iter()
                .any(|arrival| path.starts_with(arrival) || arrival.starts_with(path))
    }
}
