//! Reading a git call as git does: global options, variables, aliases and the repository that they select.

pub mod branches;
mod clean_stash;
pub mod discard;
mod loss;
pub mod push;
mod work;
mod work_trees;

use std::ffi::OsString;
use std::path::PathBuf;

use super::changes::unresolved;
use super::check::CallCheck;
use super::{Judge, Moment};
use crate::known::Known;
use crate::programs::git::GitCommand;
use crate::programs::{self, Effect};
use crate::syntax::{Call, Host, Options, Text};
use crate::walk::{Scope, walk};
use crate::words::among;
use crate::world::WorldExt;
use crate::world::git::{Pathspec, Repo};

const MAX_ALIAS_DEPTH: usize = 8;

pub struct GitCall<'a> {
    command: &'a str,
    args: &'a [Text],
    options: &'a Options,
    /// Where it runs, if that is known.
    cwd: Option<PathBuf>,
    repo: Option<Repo>,
    read: &'a GitCommand,
}

impl GitCall<'_> {
    /// Finds the repository. `cwd` stays unknown if anything that selects it is.
    fn locate(&mut self, call: &Call, judge: &Judge) -> Option<()> {
        let mut cwd = if call.host == Host::Local {
            call.cwd.known().map(PathBuf::from)
        } else {
            None
        };
        for step in self.read.global_options.values("C") {
            cwd = if step.path().has_root() {
                Some(step.path().into())
            } else {
                cwd.map(|cwd| cwd.join(step.path()))
            };
            if !step.is_proven() {
                cwd = None;
            }
        }
        if call.host == Host::Remote {
            return None;
        }
        let cwd = judge.world.resolve_existing(&cwd?);
        let chosen = |option: &'static str, variable: &str| match self
            .read
            .global_options
            .value(option)
            .or(call.variable(variable))
        {
            Some(path) => path
                .is_proven()
                .then(|| Some(judge.world.resolve_existing(&cwd.join(path.path())))),
            None => Some(None),
        };
        let git_dir = chosen("git-dir", "GIT_DIR")?;
        let work_tree = chosen("work-tree", "GIT_WORK_TREE")?;
        let found = match git_dir {
            Some(git_dir) => judge.world.open_repository(
                &cwd,
                judge
                    .world
                    .pointed_to(&git_dir, "gitdir: ")
                    .unwrap_or(git_dir),
            ),
            None if judge.world.stat(&cwd.join("objects")).is_some()
                && judge.world.stat(&cwd.join("HEAD")).is_some() =>
            {
                judge.world.open_repository(&cwd, cwd.clone())
            }
            None => {
                if judge.world.is_folder(&cwd) {
                    judge.world.repository(&cwd)
                } else {
                    None
                }
            }
        };
        self.repo = found.map(|repo| Repo {
            root: work_tree.unwrap_or(repo.root),
            ..repo
        });
        self.cwd = Some(cwd);
        Some(())
    }

    /// The repository's settings, then those given with `-c`.
    pub fn settings(&self, judge: &Judge) -> Known<Settings> {
        let mut settings = judge.world.settings(self.repo.as_ref())?;
        for given in self.read.global_options.values("c").map(Text::lossy) {
            let (key, value) = given.split_once('=').unwrap_or((&given, "true"));
            settings.push((key.into(), value.into()));
        }
        Ok(Settings(settings))
    }

    pub fn pathspec(&self, repo: &Repo, patterns: &[Text]) -> Pathspec {
        let cwd = self
            .cwd
            .clone()
            .filter(|cwd| cwd.starts_with(&repo.root))
            .unwrap_or_else(|| repo.root.clone());
        Pathspec {
            cwd,
            patterns: patterns.iter().map(|pattern| pattern.os().into()).collect(),
            literal: self.read.global_options.has("literal-pathspecs"),
        }
    }

    /// The whole argument list, with other arguments after the command.
    pub fn with_args(&self, args: impl IntoIterator<Item = OsString>) -> Vec<OsString> {
        self.read
            .globals
            .iter()
            .map(|word| word.os().into())
            .chain([self.command.into()])
            .chain(args)
            .collect()
    }
}

pub struct Settings(Vec<(String, String)>);

impl Settings {
    pub fn all<'a>(&'a self, key: &str) -> impl Iterator<Item = &'a str> {
        self.0
            .iter()
            .filter(move |(own, _)| own.eq_ignore_ascii_case(key))
            .map(|(_, value)| &**value)
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.all(key).last()
    }

    pub fn is_on(&self, key: &str) -> bool {
        self.get(key)
            .is_some_and(|value| among(&value.to_ascii_lowercase(), "true yes on 1"))
    }
}

pub fn judge_git(check: &mut CallCheck, command: &GitCommand, aliases: usize) {
    let GitCommand { args, options, .. } = command;
    if !command.can_destroy() {
        return;
    }
    let mut git = GitCall {
        command: &command.command,
        args,
        options,
        cwd: None,
        repo: None,
        read: command,
    };
    git.locate(check.call, check.judge);
    // A test suite's own repository.
    let is_scripts_own = check.judge.scripted
        && git
            .repo
            .as_ref()
            .is_some_and(|repo| check.judge.is_born_in_line(&repo.common_dir));
    if is_scripts_own
        || push::push_rules(check, &git)
        || branches::branch_rules(check, &git)
        || work::discard_rules(check, &git)
        || check.call.host == Host::Remote
    {
        return;
    }
    if git.command.contains('\0') {
        return check.defer(
            &discard::DISCARD,
            "The git command is not known before the line runs",
        );
    }
    let Ok(settings) = git.settings(check.judge) else {
        return check.defer(&discard::DISCARD, "Git's aliases could not be read in time");
    };
    if aliases >= MAX_ALIAS_DEPTH {
        return;
    }
    let Some(alias) = settings.get(&format!("alias.{}", git.command)) else {
        return;
    };
    if let Some(code) = alias.strip_prefix('!') {
        return shell_alias(check, &git, code);
    }
    let Some(words) = walk(
        format!(": {alias}").as_bytes(),
        &Scope::default(),
        check.judge.world,
    )
    .calls
    .pop() else {
        return;
    };
    for effect in programs::git::effects(&[&command.globals, words.arguments(), args].concat()) {
        match &effect {
            Effect::Git(meant) => judge_git(check, meant, aliases + 1),
            other => super::judge_effect(check, other),
        }
    }
}

/// Git puts its own folder first on an alias's PATH, so the second moment passes it a rewritten alias.
fn shell_alias(check: &mut CallCheck, git: &GitCall, code: &str) {
    let judge = check.judge;
    let mut before = Judge::new(
        judge.world,
        judge.config,
        judge.places,
        &judge.project,
        Moment::Before,
    );
    before.approved = judge.approved.clone();
    before.spelling = judge.spelling.clone();
    before.spelling.shimmed = Vec::new();
    before.spelling.wraps_shells = false;
    before.permits = judge.permits.clone();
    before.spelling.can_rewrite = true;
    before.alias_depth = judge.alias_depth + 1;
    if before.alias_depth > 2 {
        return;
    }
    let cwd = git
        .repo
        .as_ref()
        .map(|repo| repo.root.clone())
        .or(git.cwd.clone());
    let inner = before.line(
        format!("{code} \"$@\"").as_bytes(),
        &Scope {
            cwd,
            ..judge.scope()
        },
    );
    check.found.refusals.extend(
        inner
            .calls
            .iter()
            .flat_map(|(_, found)| found.refusals.clone()),
    );
    let Some(plan) = inner.verdict.plan() else {
        return;
    };
    check.found.keeps.extend(plan.keeps.clone());
    if let Some(code) = plan
        .rewritten
        .as_ref()
        .and_then(|(code, _)| code.strip_suffix(b" \"$@\""))
    {
        check.defer(
            &discard::DISCARD,
            &format!(
                "The alias `{}` runs a command that may destroy something",
                git.command
            ),
        );
        let mut args = git.with_args(git.args.iter().map(|arg| arg.os().into()));
        let alias =
            crate::bytes::os_string([format!("alias.{}=!", git.command).as_bytes(), code].concat());
        args.splice(
            git.read.globals.len()..git.read.globals.len(),
            ["-c".into(), alias],
        );
        check.found.arguments = Some(args);
    }
}

/// The repository, if the call can be judged against it now. If not, the call is left to the second moment.
fn settled_repo(check: &mut CallCheck, git: &GitCall, rule: &super::Rule) -> Option<Repo> {
    if check.call.host == Host::Remote {
        return None;
    }
    let doubt = match git.args.iter().find(|arg| !arg.is_proven()) {
        Some(word) => unresolved(word),
        None if git.cwd.is_none() => "The repository is not known before the line runs".into(),
        None if check.earlier.wrote || check.earlier.deleted => {
            "An earlier part of the line may change the repository".into()
        }
        None => return git.repo.clone(),
    };
    let is_readable =
        !among(git.command, "branch update-ref") || git.args.iter().all(Text::is_proven);
    match &git.repo {
        Some(repo) if is_readable && git.command != "worktree" => {
            defer_in(check, rule, repo, &doubt)
        }
        _ => check.defer(rule, &doubt),
    }
    None
}

fn defer_in(check: &mut CallCheck, rule: &super::Rule, repo: &Repo, detail: &str) {
    for place in [&repo.root, &repo.common_dir] {
        check.defer_within(rule, place, detail);
    }
}
