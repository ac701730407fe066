//! The git commands that reach ignored files, and so must be kept away from the stores.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use super::GitCall;
use super::discard::{DISCARD, DISCARD_ALL, DROP_STASH, is_everything};
use super::loss::Loss;
use crate::known::Known;
use crate::places::PROJECT_STORE;
use crate::rules::check::CallCheck;
use crate::rules::delete::PROTECTED;
use crate::rules::git::discard;
use crate::rules::{Class, Judge};
use crate::syntax::{Options, Text};
use crate::world::git::{Pathspec, Repo, State};
use crate::world::{Kind, WorldExt};

/// Finds what `git clean` would remove.
fn cleaned(judge: &Judge, git: &GitCall, repo: &Repo, loss: &mut Loss) -> Known<()> {
    let options = git.options;
    let ignored_only = options.has("X");
    let takes_ignored = options.has("x|X");
    let here = [Text::literal(".")];
    let paths = git.pathspec(
        repo,
        if options.operands.is_empty() {
            &here
        } else {
            &options.operands
        },
    );
    let enters_folders = options.has("d") || !options.operands.is_empty();
    for (path, state) in judge.world.status(repo, &paths, true)? {
        let is_taken = if state == State::Ignored {
            takes_ignored
        } else {
            state == State::Untracked && (!ignored_only || options.has("exclude"))
        };
        let is_folder = judge.world.kind(&path) == Some(Kind::Directory);
        if !is_taken || is_folder && !enters_folders && !paths.cwd.starts_with(&path) {
            continue;
        }
        // Without a second `-f`, git steps around any repository in there, and so must the copy.
        let mut pending = vec![path];
        while let Some(path) = pending.pop() {
            let spared = || {
                judge
                    .world
                    .survey(&path, judge.walk_budget(), false)
                    .repositories
            };
            if options.count("force") > 1
                || !matches!(
                    judge.classify(&path, false).class,
                    Class::Repository | Class::Clone
                )
            {
                loss.removes(&path);
            } else if !spared().contains(&path) {
                pending.extend(
                    judge
                        .world
                        .list(&path, usize::MAX)?
                        .into_iter()
                        .map(|(name, _)| path.join(name)),
                );
            }
        }
    }
    Ok(())
}

pub(super) fn clean(check: &mut CallCheck, git: &GitCall, options: &Options) {
    let judge = check.judge;
    let needs_force = || {
        git.settings(judge).ok().is_none_or(|settings| {
            settings.get("clean.requireForce").is_none() || settings.is_on("clean.requireForce")
        })
    };
    if options.has("dry-run")
        || !options.has("force|interactive") && git.args.iter().all(Text::is_known) && needs_force()
    {
        return;
    }
    if check.call.host == crate::syntax::Host::Remote {
        let folder = git.read.global_options.values("C").fold(
            check.call.cwd.known().unwrap_or("".as_ref()).to_path_buf(),
            |folder, step| folder.join(step.path()),
        );
        crate::rules::machine::remote_deletion(check, &[Text::literal(".")], &folder);
    }
    let ignored_only = options.has("X");
    let takes_ignored = options.has("x|X");
    let is_whole =
        options.has("d") && options.operands.is_empty() || is_everything(git, &options.operands);
    if let Some(cwd) = git
        .cwd
        .as_ref()
        .filter(|cwd| is_whole && git.repo.is_some() && judge.anchors().home.starts_with(cwd))
    {
        check.fire(
            &PROTECTED,
            Some(cwd),
            &format!(
                "{} empties the home of all that git does not track",
                check.quoted()
            ),
        );
    }
    discard::discards(check, git, &DISCARD_ALL, |judge, repo, loss| {
        cleaned(judge, git, repo, loss)
    });
    if takes_ignored {
        let patterns = if ignored_only {
            vec![
                format!("!{PROJECT_STORE}"),
                format!("!**/{PROJECT_STORE}/**"),
            ]
        } else {
            vec![PROJECT_STORE.to_owned()]
        };
        let excludes = patterns
            .into_iter()
            .flat_map(|pattern| ["-e".into(), OsString::from(pattern)]);
        spare_store(
            check,
            git,
            git.with_args(excludes.chain(git.args.iter().map(|arg| arg.os().into()))),
        );
    }
}

/// Runs the command with `args` instead if there is, or is about to be, a store in its way.
fn spare_store(check: &mut CallCheck, git: &GitCall, args: Vec<OsString>) {
    let has_store = git.repo.as_ref().is_some_and(|repo| {
        check
            .judge
            .world
            .stat(&repo.root.join(PROJECT_STORE))
            .is_some()
            || check.judge.stores_under(&repo.root).next().is_some()
    });
    if has_store || check.earlier.deleted || check.earlier.wrote || git.cwd.is_none() {
        check.defer(
            &DISCARD,
            "It must be kept away from reprieve's copies in `.reprieve`",
        );
    }
    check.found.arguments = (has_store || git.command == "clean").then_some(args);
}

pub(super) fn sparse_checkout(check: &mut CallCheck, git: &GitCall) {
    let cleans = git.read.is_verb("clean") && !git.options.has("dry-run");
    if !cleans && !git.read.is_verb("set init reapply") {
        return;
    }
    discard::discards(check, git, &DISCARD, |judge, repo, loss| {
        let staying: Vec<_> = if git.read.is_verb("set") {
            let cwd = git.pathspec(repo, &[]).cwd;
            let named = git.options.operands[1..].iter();
            named.map(|folder| cwd.join(folder.path())).collect()
        } else {
            cone(judge, repo)
        };
        let goes = |path: &Path| {
            let is_top_file = path.parent() == Some(&repo.root) && !judge.world.is_folder(path);
            !is_top_file && !staying.iter().any(|folder| path.starts_with(folder))
        };
        for (path, state) in judge.world.status(repo, &Pathspec::all(repo), true)? {
            let is_below_top = path.parent() != Some(&repo.root);
            if goes(&path) && is_below_top && (cleans || state == State::Ignored) {
                loss.removes(&path);
            }
        }
        loss.deletes_tracked(&Pathspec::all(repo), goes)
    });
}

/// The folders that a sparse checkout holds whole.
fn cone(judge: &Judge, repo: &Repo) -> Vec<PathBuf> {
    let file = repo.git_dir.join("info/sparse-checkout");
    let Some(patterns) = judge.world.read(&file, 1 << 20) else {
        return Vec::new();
    };
    let patterns = String::from_utf8_lossy(&patterns);
    let is_whole = |folder: &&str| !patterns.contains(&format!("!/{folder}/*/"));
    patterns
        .lines()
        .filter_map(|line| line.strip_prefix('/')?.strip_suffix('/'))
        .filter(is_whole)
        .map(|folder| repo.root.join(folder))
        .collect()
}

pub(super) fn stash(check: &mut CallCheck, git: &GitCall) {
    let options = git.options;
    let words = &options.operands[..options.before_dashes.unwrap_or(options.operands.len())];
    if check.judge.protects_paths()
        && words
            .first()
            .is_none_or(|verb| verb.is("push") || verb.is("save"))
    {
        let paths = match &options.operands[..] {
            [verb, paths @ ..] if verb.is("push") => paths,
            [verb, ..] if verb.is("save") => &[],
            paths => paths,
        };
        discard::discards(check, git, &DISCARD, |_, repo, loss| {
            loss.stashes_away(&git.pathspec(repo, paths), |state| match state {
                State::Changed { .. } => true,
                State::Untracked => options.has("include-untracked|all"),
                State::Ignored => options.has("all"),
            })
        });
    }
    match words {
        [clear] if clear.is("clear") => discard::discards(check, git, &DROP_STASH, |_, _, loss| {
            loss.drops_stashes(None)
        }),
        [drop, which @ ..] if drop.is("drop") => {
            // Any other spelling may mean any of them.
            let position = which.first().map_or(Some(0), |name| {
                name.lossy()
                    .trim_start_matches("stash@{")
                    .trim_end_matches('}')
                    .parse()
                    .ok()
            });
            discard::discards(check, git, &DROP_STASH, |_, _, loss| {
                loss.drops_stashes(position)
            });
        }
        _ if options.has("all") && !git.args.is_empty() => {
            let args = stash_args_sparing_stores(check, git, words);
            spare_store(check, git, git.with_args(args));
        }
        _ if !options.has("include-untracked")
            && words
                .first()
                .is_none_or(|verb| verb.is("push") || verb.is("save")) =>
        {
            discard::brings_in(check, git, |_, _, loss| loss.obstacles());
        }
        _ => {}
    }
}

/// `words` are the operands before any `--`.
fn stash_args_sparing_stores(check: &CallCheck, git: &GitCall, words: &[Text]) -> Vec<OsString> {
    let mut args: Vec<OsString> = git.args.iter().map(|arg| arg.os().into()).collect();
    // `save` takes a message where `push` takes paths.
    if let [save, message @ ..] = words
        && save.is("save")
    {
        args.retain(|arg| arg.as_encoded_bytes().starts_with(b"-"));
        args.insert(0, "push".into());
        if !message.is_empty() {
            args.extend(["-m".into(), Text::join(message, " ").os().into()]);
        }
    }
    if git.options.before_dashes.is_none() {
        args.push("--".into());
    }
    args.push(format!(":(top,exclude){PROJECT_STORE}").into());
    if let Some(Repo { root, .. }) = &git.repo {
        let stores = check
            .judge
            .stores_under(root)
            .filter_map(|store| store.strip_prefix(root).ok());
        args.extend(
            stores.map(|store| OsString::from_iter([":(top,exclude)".as_ref(), store.as_os_str()])),
        );
    }
    args
}
