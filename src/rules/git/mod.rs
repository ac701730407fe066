//! Reading a git call as git does: global options, variables, aliases and the repository that they select.

pub mod branches;
pub mod discard;
mod loss;
pub mod push;
mod sweeps;
mod work_trees;

use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::path::PathBuf;

use super::case::{Case, Effects, among};
use super::changes::unresolved;
use super::{Judge, Moment, Shims};
use crate::syntax::{Call, Host, Options, Scope, Text, walk};
use crate::world::WorldExt;
use crate::world::git::{Pathspec, Repo};

const GLOBAL: &str =
    "+C= c= git-dir= work-tree= namespace= config-env= attr-source= exec-path=? literal-pathspecs bare";
const READ_ONLY: &str = "blame cat-file check-ignore describe diff diff-files diff-index diff-tree for-each-ref grep help log \
    ls-files ls-remote ls-tree merge-base name-rev rev-list rev-parse shortlog show show-ref status var version";
/// The other built-in commands that no rule is about. Git lets no alias take a built-in's name.
const UNGUARDED: &str = "add archive bisect bundle clone commit commit-tree config count-objects format-patch fsck \
    hash-object init notes pull remote repack symbolic-ref update-index write-tree";
const MAX_ALIAS_DEPTH: usize = 8;

pub struct GitCall {
    pub command: String,
    pub args: Vec<Text>,
    /// Where it runs, if that is known.
    pub cwd: Option<PathBuf>,
    pub repo: Option<Repo>,
    /// The options before the command, as given.
    globals: Vec<Text>,
    options: Options,
}

impl GitCall {
    fn split(args: &[Text]) -> Option<Self> {
        let mut options = Options::parse(GLOBAL, args);
        let words = std::mem::take(&mut options.operands);
        let globals = args[..args.len() - words.len()].to_vec();
        Some(Self {
            command: words.first()?.lossy().into_owned(),
            args: words[1..].to_vec(),
            cwd: None,
            repo: None,
            globals,
            options,
        })
    }

    fn is_harmless(&self) -> bool {
        match &*self.command {
            "fetch" => !self.args.iter().any(|arg| arg.bytes.starts_with(b"+") || arg.is("-f") || arg.is("--force")),
            "apply" => !Options::parse("R|reverse", &self.args).has("reverse"),
            command => among(command, READ_ONLY) || among(command, UNGUARDED),
        }
    }

    /// Finds the repository. `cwd` stays unknown if anything that selects it is.
    fn locate(&mut self, call: &Call, judge: &Judge) -> Option<()> {
        let mut cwd = call.cwd.known().filter(|_| call.host == Host::Local).map(PathBuf::from);
        for step in self.options.values("C") {
            cwd =
                if step.path().is_absolute() { Some(step.path().into()) } else { cwd.map(|cwd| cwd.join(step.path())) };
            cwd = cwd.filter(|_| step.is_proven());
        }
        let cwd = judge.world.settle(&cwd.filter(|_| call.host != Host::Remote)?);
        let chosen = |option: &'static str, variable: &str| match self.options.value(option).or(call.variable(variable))
        {
            Some(path) => path.is_proven().then(|| Some(judge.world.settle(&cwd.join(path.path())))),
            None => Some(None),
        };
        let (git_dir, work_tree) = (chosen("git-dir", "GIT_DIR")?, chosen("work-tree", "GIT_WORK_TREE")?);
        let found = match git_dir {
            Some(git_dir) => {
                judge.world.open_repository(&cwd, judge.world.pointed_to(&git_dir, "gitdir: ").unwrap_or(git_dir))
            }
            None if judge.world.stat(&cwd.join("objects")).is_some()
                && judge.world.stat(&cwd.join("HEAD")).is_some() =>
            {
                judge.world.open_repository(&cwd, cwd.clone())
            }
            None => judge.world.repository(&cwd).filter(|_| judge.world.is_folder(&cwd)),
        };
        self.repo = found.map(|repo| Repo { root: work_tree.unwrap_or(repo.root), ..repo });
        self.cwd = Some(cwd);
        Some(())
    }

    /// The repository's settings, then those given with `-c`.
    pub fn settings(&self, judge: &Judge) -> Option<Settings> {
        let mut settings = judge.world.settings(self.repo.as_ref())?;
        for given in self.options.values("c").map(Text::lossy) {
            let (key, value) = given.split_once('=').unwrap_or((&given, "true"));
            settings.push((key.into(), value.into()));
        }
        Some(Settings(settings))
    }

    pub fn pathspec(&self, repo: &Repo, patterns: &[Text]) -> Pathspec {
        let cwd = self.cwd.clone().filter(|cwd| cwd.starts_with(&repo.root)).unwrap_or_else(|| repo.root.clone());
        Pathspec {
            cwd,
            patterns: patterns.iter().map(|pattern| pattern.os().into()).collect(),
            literal: self.options.has("literal-pathspecs"),
        }
    }

    /// The whole argument list, with other arguments after the command.
    pub fn with_args(&self, args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
        self.globals.iter().map(|word| word.os().into()).chain([self.command.clone().into()]).chain(args).collect()
    }
}

pub struct Settings(Vec<(String, String)>);

impl Settings {
    pub fn all<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(move |(own, _)| own.eq_ignore_ascii_case(key)).map(|(_, value)| &**value)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).last()
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key).is_some_and(|value| among(&value.to_ascii_lowercase(), "true yes on 1"))
    }
}

/// Whether these arguments to git can be passed on without a look at anything.
pub fn is_harmless(args: &[Text]) -> bool {
    GitCall::split(args).is_none_or(|git| git.is_harmless())
}

/// `git diff | patch -R` discards what `git apply -R` would.
fn as_git_apply(args: &[Text]) -> Vec<Text> {
    let options = Options::parse("R|reverse dry-run d|directory= p|strip= i|input= o|output= F|fuzz=", args);
    let folder = options.value("directory").into_iter().flat_map(|folder| [Text::literal("-C"), folder.clone()]);
    let is_discard = options.has("reverse") && !options.has("dry-run|output");
    if is_discard { folder.chain(["apply", "-R"].map(Text::literal)).collect() } else { Vec::new() }
}

pub fn add_effects(call: &Call, effects: &mut Effects) {
    let Some(git) = GitCall::split(call.arguments()).filter(|git| !among(&git.command, READ_ONLY)) else { return };
    effects.wrote = true;
    effects.forced_add |= git.command == "add" && Options::parse("f|force", &git.args).has("force");
    effects.moved |= git.command == "mv";
    effects.fetched |= among(&git.command, "fetch pull clone remote");
    effects.committed |= among(&git.command, "commit merge cherry-pick am");
    effects.switched_branch |= among(&git.command, "checkout switch branch rebase");
    effects.restored_work |=
        git.command == "reset" || git.command == "stash" && git.args.iter().any(|arg| arg.is("pop") || arg.is("apply"));
}

impl Case<'_> {
    pub(super) fn git(&mut self) {
        let mut args = match self.call.program() {
            "git" if !self.call.transparent => self.call.arguments().to_vec(),
            "patch" => as_git_apply(self.call.arguments()),
            _ => return,
        };
        for _ in 0..MAX_ALIAS_DEPTH {
            let Some(mut git) = GitCall::split(&args).filter(|git| !git.is_harmless()) else { return };
            if git.args.first().is_some_and(|first| first.is("--help") || first.is("-h")) {
                return;
            }
            git.locate(self.call, self.judge);
            if self.judge.scripted && git.repo.as_ref().is_some_and(|repo| self.judge.is_born_in_line(&repo.common_dir))
            {
                // A test suite's own repository.
                return;
            }
            if self.push_rules(&git)
                || self.branch_rules(&git)
                || self.discard_rules(&git)
                || self.call.host == Host::Remote
            {
                return;
            }
            if git.command.contains('\0') {
                return self.defer(&discard::DISCARD, "The git command is not known before the line runs");
            }
            let Some(settings) = git.settings(self.judge) else {
                return self.defer(&discard::DISCARD, "Git's aliases could not be read in time");
            };
            let Some(alias) = settings.get(&format!("alias.{}", git.command)) else { return };
            if let Some(code) = alias.strip_prefix('!') {
                return self.shell_alias(&git, code);
            }
            let Some(words) = walk(format!(": {alias}").as_bytes(), &Scope::default(), self.judge.world).calls.pop()
            else {
                return;
            };
            args = [&git.globals, words.arguments(), &git.args].concat();
        }
    }

    /// Git puts its own folder first on an alias's PATH, so the second moment passes it a rewritten alias.
    fn shell_alias(&mut self, git: &GitCall, code: &str) {
        let judge = self.judge;
        let mut before = Judge::new(judge.world, judge.config, judge.places, &judge.project, Moment::Before);
        (before.approved, before.spelling) = (judge.approved.clone(), judge.spelling.clone());
        (before.spelling.shims, before.spelling.wraps_shells) = (Shims::Absent, false);
        before.permits = judge.permits.clone();
        before.alias_depth = judge.alias_depth + 1;
        if before.alias_depth > 2 {
            return;
        }
        let cwd = git.repo.as_ref().map(|repo| repo.root.clone()).or(git.cwd.clone());
        let inner = before.line(format!("{code} \"$@\"").as_bytes(), &Scope { cwd, ..judge.scope() });
        self.found.refusals.extend(inner.calls.iter().flat_map(|(_, found)| found.refusals.clone()));
        let Some(plan) = inner.verdict.plan() else { return };
        self.found.keeps.extend(plan.keeps.clone());
        if let Some(code) = plan.rewritten.as_ref().and_then(|(code, _)| code.strip_suffix(b" \"$@\"")) {
            self.defer(
                &discard::DISCARD,
                &format!("The alias `{}` runs a command that may destroy something", git.command),
            );
            let mut args = git.with_args(git.args.iter().map(|arg| arg.os().into()));
            let alias = OsString::from_vec([format!("alias.{}=!", git.command).as_bytes(), code].concat());
            args.splice(git.globals.len()..git.globals.len(), ["-c".into(), alias]);
            self.found.arguments = Some(args);
        }
    }

    /// The repository, if the call can be judged against it now. If not, the call is left to the second moment.
    fn settled_repo(&mut self, git: &GitCall, rule: &super::Rule) -> Option<Repo> {
        if self.call.host == Host::Remote {
            return None;
        }
        let doubt = match git.args.iter().find(|arg| !arg.is_proven()) {
            Some(word) => unresolved(word),
            None if git.cwd.is_none() => "The repository is not known before the line runs".into(),
            None if self.earlier.wrote || self.earlier.deleted => {
                "An earlier part of the line may change the repository".into()
            }
            None => return git.repo.clone(),
        };
        self.defer(rule, &doubt);
        None
    }
}
