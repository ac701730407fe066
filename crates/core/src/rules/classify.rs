//! What a path is worth. The first class that fits decides.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::{Disposal, Judge, Moment, Target, build_output};
use crate::known::{Known, Unknown};
use crate::words::among;
use crate::world::git::{Listed, Pathspec, Refs, Repo, State, Tracking};
use crate::world::{Kind, Survey, WorldExt};

/// After this many questions about one repository, one about all of it is cheaper.
const NARROW_QUESTIONS: usize = 3;

fn only_copy(why: &str) -> (Class, String) {
    (Class::OnlyCopy, why.to_owned())
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Class {
    Missing,
    Protected,
    Scratch,
    Regenerable,
    Repository,
    Committed,
    /// An only copy that is a clean, fully pushed clone.
    Clone,
    OnlyCopy,
    Unresolved,
}

impl Class {
    pub fn name(self) -> &'static str {
        match self {
            Self::Missing => "missing",
            Self::Protected => "protected",
            Self::Scratch => "scratch",
            Self::Regenerable => "regenerable",
            Self::Repository => "repository",
            Self::Committed => "committed",
            Self::Clone | Self::OnlyCopy => "only copy",
            Self::Unresolved => "unresolved",
        }
    }

    /// Deleted for real, without a copy.
    pub fn is_free(self) -> bool {
        matches!(self, Self::Missing | Self::Scratch | Self::Regenerable)
    }

    pub fn loses_nothing(self) -> bool {
        self.is_free() || self == Self::Committed
    }
}

type Listing<T> = Known<Rc<[(PathBuf, T)]>>;

/// Git's answers so far, each with the path that was asked about.
#[derive(Default)]
pub struct GitFacts {
    status: Answers<State>,
    tracked: Answers<Tracking>,
}

struct Answers<T>(BTreeMap<PathBuf, Vec<(PathBuf, Listing<T>)>>);

impl<T> Default for Answers<T> {
    fn default() -> Self {
        Self(BTreeMap::new())
    }
}

impl<T> Answers<T> {
    /// What to ask about so as to learn of `path`. An `Err` is the answer that is already there.
    fn question<'p>(&self, repo: &'p Repo, path: &'p Path) -> Result<&'p Path, Listing<T>> {
        let earlier = self.0.get(&repo.root).map_or(&[][..], Vec::as_slice);
        match earlier.iter().find(|(asked, _)| path.starts_with(asked)) {
            Some((_, answer)) => Err(answer.clone()),
            None => Ok(if earlier.len() < NARROW_QUESTIONS {
                path
            } else {
                &repo.root
            }),
        }
    }

    fn put(&mut self, repo: &Repo, asked: &Path, answer: Listed<T>) -> Listing<T> {
        let answer = answer.map(|mut entries| {
            entries.sort_by(|a, b| a.0.cmp(&b.0));
            Rc::from(entries)
        });
        self.0
            .entry(repo.root.clone())
            .or_default()
            .push((asked.to_path_buf(), answer.clone()));
        answer
    }

    fn get(
        &mut self,
        repo: &Repo,
        path: &Path,
        ask: impl FnOnce(&Pathspec) -> Listed<T>,
    ) -> Listing<T> {
        match self.question(repo, path) {
            Ok(asked) => self.put(repo, asked, ask(&Pathspec::path(repo, asked))),
            Err(answer) => answer,
        }
    }
}

fn at_or_below<'a, T>(listing: &'a [(PathBuf, T)], path: &Path) -> &'a [(PathBuf, T)] {
    let rest = &listing[listing.partition_point(|(entry, _)| entry.as_path() < path)..];
    &rest[..rest.partition_point(|(entry, _)| entry.starts_with(path))]
}

fn exactly<T: Copy>(listing: &[(PathBuf, T)], path: &Path) -> Option<T> {
    listing
        .binary_search_by(|(entry, _)| entry.as_path().cmp(path))
        .ok()
        .map(|at| listing[at].1)
}

impl Judge<'_> {
    /// `path` is resolved. Without `prove_committed`, committed files count as only copies, which costs nothing to tell.
    pub fn classify(&self, path: &Path, prove_committed: bool) -> Target {
        let node = self.world.stat(path);
        let is_new = self.is_born_in_line(path);
        let holds_older = is_new && self.scripted && self.holds_older(path);
        let fresh = is_new && !holds_older;
        let (class, why) = match node {
            None => (Class::Missing, "is not there".into()),
            Some(node) => match self.protection(path, node) {
                Some(why) => (Class::Protected, why),
                None => match self.holds_protected_match(path) {
                    Ok(true) => (
                        Class::Protected,
                        "holds a path that the configuration protects".into(),
                    ),
                    Ok(false) => self.worth(path, node.kind, prove_committed, fresh),
                    Err(gap) => (Class::OnlyCopy, gap.to_string()),
                },
            },
        };
        // No door sees a script's `mv`, so nothing was kept then.
        let (class, why) = match class {
            Class::Scratch if holds_older => {
                (Class::OnlyCopy, "holds files that were moved there".into())
            }
            _ => (class, why),
        };
        let disposal = if class.is_free() {
            Disposal::Delete
        } else {
            Disposal::Trash
        };
        Target {
            path: path.to_path_buf(),
            class,
            why,
            node,
            fresh,
            operand: 0,
            disposal,
        }
    }

    pub(super) fn is_born_in_line(&self, path: &Path) -> bool {
        self.line_began
            .is_some_and(|began| self.world.stat(path).and_then(|node| node.born) >= Some(began))
    }

    /// A repository that was moved here from another disk is new too, but its files keep their times.
    fn is_made_in_line(&self, repository: &Path) -> bool {
        let config = self.world.stat(&repository.join(".git/config"));
        self.is_born_in_line(repository)
            && config.is_some_and(|config| config.modified >= self.line_began)
    }

    /// Whether something from before the line has been moved into `folder`. A further name for a file is no move.
    pub(super) fn holds_older(&self, folder: &Path) -> bool {
        let is_moved = |file: &PathBuf| {
            !self.is_born_in_line(file) && self.world.stat(file).is_some_and(|node| node.names == 1)
        };
        self.world.kind(folder) == Some(Kind::Directory)
            && self.holds_file(folder, is_moved) != Ok(false)
    }

    pub(super) fn holds_file(
        &self,
        folder: &Path,
        is_sought: impl Fn(&PathBuf) -> bool,
    ) -> Known<bool> {
        let mut is_found = false;
        let survey = self
            .world
            .each_file(folder, self.walk_budget(), &mut |folder, name| {
                is_found = is_found || is_sought(&folder.join(name))
            });
        match survey.gap {
            Some(gap) if !is_found => Err(gap),
            _ => Ok(is_found),
        }
    }

    /// Of a large tree it lists no files, which leaves it unproven. To trash it is one rename.
    fn survey(&self, path: &Path, kind: Kind, with_files: bool) -> Survey {
        if kind != Kind::Directory {
            return Survey {
                files: vec![path.to_path_buf()],
                repositories: Vec::new(),
                gap: None,
            };
        }
        let mut files = Vec::new();
        let most = self.config.limits.walk_entries;
        let survey = self
            .world
            .each_file(path, self.walk_budget(), &mut |folder, name| {
                files.extend((with_files && files.len() <= most).then(|| folder.join(name)))
            });
        if files.len() > most {
            Survey {
                gap: Some(Unknown::OverBudget),
                ..survey
            }
        } else {
            Survey { files, ..survey }
        }
    }

    pub(super) fn walk_budget(&self) -> usize {
        if self.moment == Moment::Before {
            self.config.limits.walk_entries
        } else {
            usize::MAX
        }
    }

    fn worth(
        &self,
        path: &Path,
        kind: Kind,
        prove_committed: bool,
        fresh: bool,
    ) -> (Class, String) {
        if kind == Kind::Unreadable {
            return only_copy("cannot be looked at");
        }
        let repo = path
            .parent()
            .and_then(|parent| self.world.repository(parent));
        if let Some(why) = self.why_regenerable(path, kind, repo.as_ref()) {
            return (Class::Regenerable, why);
        }
        let scratch = self.scratch_root(path);
        let prove_committed = prove_committed && scratch.is_none();
        let mut survey = self.survey(path, kind, prove_committed && repo.is_some());
        survey
            .repositories
            .extend(self.history_of(path).map(Path::to_path_buf));
        if let Some(root) = scratch {
            survey.repositories.extend(
                repo.map(|repo| repo.root)
                    .filter(|around| around.starts_with(&root) && *around != root),
            );
            return self.worth_in_scratch(&root, &survey, fresh);
        }
        let is_linked = |root: &Path| self.world.kind(&root.join(".git")) == Some(Kind::File);
        if let Some(root) = survey
            .repositories
            .iter()
            .find(|root| !is_linked(root) && !fresh && self.has_unsaved_work(root, false))
        {
            let relation = if root.as_path() == path {
                "is".into()
            } else {
                format!("takes with it {},", self.show(root))
            };
            return match self.world.out_of_time() {
                true => only_copy("could not be checked in time"),
                false => (
                    Class::Repository,
                    format!("{relation} a repository with work that exists nowhere else"),
                ),
            };
        }
        match (survey.repositories.first(), repo) {
            _ if fresh => only_copy("was made by this command line"),
            (Some(_), _) if survey.repositories.iter().all(|root| is_linked(root)) => {
                only_copy("holds a linked work tree")
            }
            (Some(_), _) => (
                Class::Clone,
                "holds a clone with nothing unpushed or uncommitted".into(),
            ),
            _ if let Some(gap) = survey.gap => only_copy(&gap.to_string()),
            (None, None) => only_copy("is outside any repository"),
            (None, Some(_)) if !prove_committed => only_copy("is not scratch or build output"),
            (None, Some(repo)) => match self.uncommitted(path, &repo, &survey.files) {
                Some(why) => only_copy(&why),
                None => (Class::Committed, "is committed and unchanged".into()),
            },
        }
    }

    fn why_regenerable(&self, path: &Path, kind: Kind, repo: Option<&Repo>) -> Option<String> {
        let is_root = kind == Kind::Directory && self.world.stat(&path.join(".git")).is_some();
        if is_root {
            return None;
        }
        let Some(repo) = repo else {
            let folder = self.evident_build_output(path)?;
            let name = folder.file_name().unwrap_or_default();
            return Some(format!("is build output ({})", name.display()));
        };
        let name = self.build_output(path, repo)?;
        self.is_ignored(path, repo)
            .then(|| format!("is build output ({name}) that git ignores"))
    }

    fn worth_in_scratch(&self, scratch: &Path, survey: &Survey, fresh: bool) -> (Class, String) {
        let holds_work = |root: &&PathBuf| {
            if fresh && self.scripted {
                !self.is_made_in_line(root)
            } else {
                self.has_unsaved_work(root, true)
            }
        };
        match survey.repositories.iter().find(holds_work) {
            Some(root) => only_copy(&format!(
                "has unsaved work in the repository at {}",
                self.show(root)
            )),
            None if let Some(gap) = &survey.gap => only_copy(&gap.to_string()),
            None => (
                Class::Scratch,
                format!("is inside {}", self.places.show(scratch)),
            ),
        }
    }

    /// The folder at or above `path` that is build output by its own evidence. The project is never that for lying in one.
    pub(super) fn evident_build_output<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let mut folders = path.ancestors().take_while(|folder| {
            !self.anchors().project.starts_with(folder) && !self.anchors().home.starts_with(folder)
        });
        folders.find(|folder| {
            self.world.kind(folder) == Some(Kind::Directory)
                && build_output::is_evident(self.world, folder)
        })
    }

    /// The name that marks `path`, or a folder above it, as something a build makes.
    pub(super) fn build_output(&self, path: &Path, repo: &Repo) -> Option<String> {
        path.ancestors()
            .take_while(|folder| *folder != repo.root)
            .find_map(|part| {
                let name = part.file_name()?.to_str()?;
                let is_folder = !matches!(self.world.kind(part), Some(Kind::File | Kind::Symlink));
                (build_output::has_its_name(name, is_folder)
                    || self.config.regenerable.iter().any(|place| place.is(part))
                    || is_folder && build_output::is_evident(self.world, part))
                .then(|| name.to_owned())
            })
    }

    fn status(&self, repo: &Repo, path: &Path) -> Listing<State> {
        self.git_facts
            .borrow_mut()
            .status
            .get(repo, path, |paths| self.world.status(repo, paths, true))
    }

    fn tracked(&self, repo: &Repo, path: &Path) -> Listing<Tracking> {
        self.git_facts
            .borrow_mut()
            .tracked
            .get(repo, path, |paths| self.world.tracked(repo, paths, true))
    }

    /// A proof needs both answers, and would take twice as long if they were asked for in turn.
    fn ask_both(&self, repo: &Repo, path: &Path) {
        let facts = &mut *self.git_facts.borrow_mut();
        if let Ok(asked) = facts.status.question(repo, path) {
            let (status, tracked) = self
                .world
                .status_and_tracked(repo, &Pathspec::path(repo, asked));
            _ = (
                facts.status.put(repo, asked, status),
                facts.tracked.put(repo, asked, tracked),
            );
        }
    }

    /// Git ignores all of `path`, and the build folder that it is in is ignored for its own sake.
    fn is_ignored(&self, path: &Path, repo: &Repo) -> bool {
        let marked = path
            .ancestors()
            .take_while(|part| self.build_output(part, repo).is_some())
            .collect::<Vec<_>>();
        // The nearest marked folder is enough; an ignored `.env` in a source folder called `build` is not.
        marked.iter().rev().any(|folder| {
            let Ok(status) = self.status(repo, folder) else {
                return false;
            };
            // Git names an ignored folder whole only when nothing in it is tracked.
            if folder
                .ancestors()
                .any(|above| exactly(&status, above) == Some(State::Ignored))
            {
                return true;
            }
            let inside = at_or_below(&status, folder);
            let placeholder = |(file, _): &(PathBuf, Tracking)| {
                !file.starts_with(path)
                    && file
                        .file_name()
                        .is_some_and(|name| name.as_encoded_bytes().starts_with(b"."))
            };
            let all_ignored =
                !inside.is_empty() && inside.iter().all(|(_, state)| *state == State::Ignored);
            all_ignored
                && self
                    .tracked(repo, folder)
                    .is_ok_and(|tracked| at_or_below(&tracked, folder).iter().all(placeholder))
        })
    }

    /// Why git could not bring all of `files` back. An empty status is no proof: each must be tracked in plain sight.
    fn uncommitted(&self, path: &Path, repo: &Repo, files: &[PathBuf]) -> Option<String> {
        let unknown = || Some("could not be checked against git in time".to_owned());
        let about = |file: &Path, what: &str| match file.strip_prefix(path) {
            Ok(inside) if !inside.as_os_str().is_empty() => {
                format!("holds {}, which {what}", inside.display())
            }
            _ => what.to_owned(),
        };
        self.ask_both(repo, path);
        let Ok(status) = self.status(repo, path) else {
            return unknown();
        };
        let above = path
            .ancestors()
            .find_map(|above| exactly(&status, above).map(|state| (above, state)));
        let by_worth = |(_, state): &&(PathBuf, State)| match state {
            State::Changed { .. } => 0,
            State::Untracked => 1,
            State::Ignored => 2,
        };
        let dearest = at_or_below(&status, path).iter().min_by_key(by_worth);
        if let Some((file, state)) = above.or(dearest.map(|(file, state)| (file.as_path(), *state)))
        {
            let what = match state {
                State::Changed { .. } => "has uncommitted changes",
                State::Untracked => "is untracked",
                State::Ignored => "is ignored by git",
            };
            return Some(about(file, what));
        }
        let Ok(tracked) = self.tracked(repo, path) else {
            return unknown();
        };
        if let Some(file) = files
            .iter()
            .find(|file| exactly(&tracked, file) == Some(Tracking::Filtered))
        {
            return Some(about(file, "passes through a filter on its way into git"));
        }
        let unproven = files
            .iter()
            .filter(|file| exactly(&tracked, file) != Some(Tracking::Plain))
            .min();
        unproven
            .map(|file| about(file, "is not tracked, or git was told to overlook it"))
            .or_else(|| files.is_empty().then(|| "holds no files".into()))
    }

    /// Whether a remote's main branch has the changes of all these commits. The clone still goes to the trash.
    fn have_landed(
        &self,
        repo: &Repo,
        refs: &Refs,
        tips: &[String],
        pushed: &[String],
    ) -> Known<bool> {
        let is_main = |name: &str| {
            let branch = name
                .strip_prefix("refs/remotes/")
                .and_then(|rest| rest.split_once('/'));
            branch.is_some_and(|(_, branch)| among(branch, "HEAD main master develop trunk"))
        };
        let mains: BTreeSet<_> = refs
            .all
            .iter()
            .filter(|(name, _)| is_main(name))
            .map(|(_, id)| id)
            .collect();
        if self.config.preset != "default" || !self.config.trash {
            return Ok(false);
        }
        for tip in tips {
            let mut is_safe =
                self.world
                    .commits_only_in(repo, std::slice::from_ref(tip), pushed)?
                    == 0;
            for main in &mains {
                is_safe = is_safe || self.world.has_landed(repo, tip, main)?;
            }
            if !is_safe {
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// Whether a repository has changes, stashes or commits that no remote has. What cannot be told counts.
    fn has_unsaved_work(&self, root: &Path, in_scratch: bool) -> bool {
        let saved = || {
            let repo = self.world.repository_at(root).ok_or(Unknown::GitFailed)?;
            let status = self.world.status(&repo, &Pathspec::all(&repo), true)?;
            let refs = self.world.refs(&repo)?;
            let under = |prefix: &'static str| {
                refs.all
                    .iter()
                    .filter(move |(name, _)| name.starts_with(prefix))
                    .map(|(_, id)| id.clone())
            };
            // A linked worktree's branches live on in the main repository.
            let linked = in_scratch && repo.git_dir != repo.common_dir;
            let (tips, others): (Vec<_>, Vec<_>) = match linked {
                true => (
                    refs.head.iter().cloned().collect(),
                    under("refs/").collect(),
                ),
                false => (
                    under("refs/heads/").chain(refs.head.clone()).collect(),
                    under("refs/remotes/").collect(),
                ),
            };
            let is_only_lacking = |path: &Path, state| {
                state
                    == State::Changed {
                        staged: false,
                        unstaged: true,
                    }
                    && self.world.stat(path).is_none()
            };
            let clean = status
                .iter()
                .all(|(path, state)| *state == State::Ignored || is_only_lacking(path, *state));
            Ok(clean
                && (self.world.commits_only_in(&repo, &tips, &others)? == 0
                    || !in_scratch && self.have_landed(&repo, &refs, &tips, &others)?)
                && (linked || self.world.stashes(&repo)?.is_empty()))
        };
        saved() != Known::Ok(true)
    }
}
