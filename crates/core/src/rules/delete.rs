//! `rm`, `unlink` and `find -delete`.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use glob::{MatchOptions, Pattern};

use super::changes::{Change, unresolved};
use super::check::CallCheck;
use super::{Class, Disposal, Judge, Target};
use crate::programs::find::Sweep;
use crate::programs::{Deletion, How};
use crate::rules::file_access;
use crate::syntax::{Doubt, Text};
use crate::world::{Kind, WorldExt};

rules! {
    PROTECTED = "delete.protected" Block,
        "A home, the system, a project's root and its history are never deleted whole.",
        "Name just the ordinary files that should go, or leave this deletion to the user.",
        fires ["rm -rf ~", "rm -rf /usr/lib", "rm -rf .git", "rm -rf *", "find ~ -delete", "mv ~ /tmp/old", "mv .git old && rm -rf old"],
        passes ["rm -rf ~/notes", "rm -f .git/index.lock", "find . -name '*.pyc' -delete"];
    REPOSITORY = "delete.repository" Block,
        "Deleting a repository deletes its history.",
        "Push or bundle its work first, or leave the deletion to the user.",
        fires ["rm -rf ~/work", "rm -rf ~/work/other/.git"],
        passes ["rm -rf ~/clean", "rm -rf ~/project-side", "rm ~/work/other/main.c"];
    CLONE = "delete.clone" Keep,
        "A clone may hold ignored files and settings that its remote lacks.",
        "Clone throw-away copies into a folder from `mktemp -d`.",
        fires ["rm -rf ~/clean"],
        passes ["rm -rf /tmp/try", "rm ~/clean/README.md"];
    ONLY_COPY = "delete.only-copy" Keep,
        "What exists nowhere else goes to the trash.",
        "`reprieve undo` brings it back.",
        fires ["rm -rf drafts", "unlink .env", "find ~/photos -type f -delete", "rm src/app.py"],
        passes ["rm -rf node_modules", "rm docs/old.md", "rm -rf /tmp/scratch", "rm -f missing"];
    UNKNOWN_TARGET = "delete.unknown-target" Keep,
        "Its targets can only be checked as it runs.",
        "Spell the paths out, so that they can be checked before the line starts.",
        fires ["rm $(cat list)", "rm -rf \"$BUILD\"", "IFS=:; P=a:b; rm $P", "G='*.md'; rm $G"],
        passes ["D=dist; rm -rf $D", "rm -rf ~/notes"];
    WIDE_GLOB = "delete.wide-glob" Keep,
        "A pattern this wide is hard to check by eye.",
        "Use a narrower pattern, or name the files.",
        fires ["rm ~/photos/*.jpg"],
        passes ["rm ~/photos/img01*", "rm /tmp/scratch/*.txt"];
    SWEEPING = "delete.sweeping" Keep,
        "It deletes more than named files in the working directory.",
        "Delete single files, by name.",
        fires ["rm -r dist", "rm ~/notes/todo.txt", "find build -name '*.o' -delete", "rsync -a --delete docs/ drafts/"],
        passes ["rm debug.log", "rm /tmp/scratch/a.txt", "rsync -a docs/ drafts/"];
    FORCED = "delete.forced" Keep,
        "It deletes a whole tree without a question, outside `$TMPDIR`.",
        "Use `rm -r` without `-f`, or work in a folder from `mktemp -d`.",
        fires ["rm -rf dist", "find . -name '*.o' -exec rm {} +", "rm -rf \"$DIR\""],
        passes ["rm -r dist", "rm -f debug.log", "rm -rf \"$TMPDIR/job\"", "d=$(mktemp -d); rm -rf \"$d\""];
}

/// More operands than this are not looked at one by one before the line runs.
const MAX_OPERANDS: usize = 5_000;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Form {
    Plain,
    Recursive,
    Forced,
    /// Forced too, but it leaves its starting points.
    Matching,
}

pub(super) fn deletion(check: &mut CallCheck, deletion: &Deletion) {
    remove(check, deletion);
    blame_empty_variable(check, deletion);
    if check.call.via.last().is_none_or(|runner| runner != "find") {
        let by_find = check.call.via.iter().any(|runner| runner == "find");
        let form = match (deletion.recursive, deletion.forced) {
            _ if by_find => Form::Forced,
            (true, true) => Form::Forced,
            (true, false) => Form::Recursive,
            (false, _) => Form::Plain,
        };
        form_rules(check, &deletion.operands, form);
    }
}

/// For a word such as `"$OUT"/*` whose variable has come to nothing: that variable, and what is left.
fn without_its_variable(word: &Text) -> Option<(String, String)> {
    let (site, _) = word.word.as_ref()?;
    let written =
        String::from_utf8_lossy(&site.source.bytes[site.span.clone()]).replace(['"', '{', '}'], "");
    let (name, rest) = written.strip_prefix('$')?.split_once('/')?;
    let rest = format!("/{rest}");
    let alone = MatchOptions {
        require_literal_separator: true,
        ..MatchOptions::new()
    };
    Pattern::new(&rest)
        .ok()?
        .matches_with(&word.lossy(), alone)
        .then(|| (name.into(), rest))
}

/// Otherwise the refusal would name some folder of the system that the line never mentions.
fn blame_empty_variable(check: &mut CallCheck, deletion: &Deletion) {
    if let Some(refusal) = check
        .found
        .refusals
        .iter_mut()
        .find(|refusal| refusal.rule == PROTECTED.id)
        && let Some((name, rest)) = deletion.operands.iter().find_map(without_its_variable)
    {
        let arguments = check.call.args.iter().skip(1);
        let options = arguments
            .filter(|word| word.bytes.starts_with(b"-"))
            .map(|word| word.display() + " ");
        let command = format!(
            "{} {}{rest}",
            check.call.program(),
            options.collect::<String>()
        );
        refusal.reason = format!(
            "`${name}` is empty, so the line becomes `{command}`. {}",
            PROTECTED.reason
        );
    }
}

/// The rules that go by how a deletion is written, whatever it would lose.
fn form_rules(check: &mut CallCheck, operands: &[Text], form: Form) {
    let judge = check.judge;
    // A build's own clean-up is not something that the agent wrote.
    if operands.is_empty()
        || judge.scripted
            && check
                .found
                .targets
                .iter()
                .all(|target| target.fresh || target.class.is_free())
    {
        return;
    }

    let place = |word: &Text| {
        check.call.cwd.resolve_one(word).map(|path| {
            judge
                .world
                .locate(&path)
                .unwrap_or_else(|| judge.world.resolve_existing(&path))
        })
    };
    if form >= Form::Recursive || has_distant_target(check) {
        let first = operands.first().and_then(place);
        check.fire(
            &SWEEPING,
            first.as_deref(),
            &format!("{} is a sweeping deletion", check.quoted()),
        );
    }
    let in_tmpdir = |path: &Path| {
        judge
            .places
            .tmpdir
            .as_ref()
            .map(|tmpdir| judge.world.resolve_existing(tmpdir))
            .is_some_and(|tmpdir| {
                path.starts_with(&tmpdir) && (form == Form::Matching || path != tmpdir)
            })
    };
    if form >= Form::Forced
        && let Some(outside) = operands
            .iter()
            .find(|word| !word.is_fresh_path() && !place(word).is_some_and(|path| in_tmpdir(&path)))
    {
        check.fire(
            &FORCED,
            place(outside).as_deref(),
            &format!("{} is a forced recursive deletion", check.quoted()),
        );
    }
}

fn has_distant_target(check: &CallCheck) -> bool {
    let judge = check.judge;
    let cwd = check
        .call
        .cwd
        .known()
        .map(|cwd| judge.world.resolve_existing(cwd));
    check.found.targets.iter().any(|target| {
        // A `cd` in the line does not move the agent's working directory out of its project.
        let is_near = cwd
            .iter()
            .chain([&judge.anchors().project])
            .all(|folder| target.path.starts_with(folder));
        !is_near
            && !matches!(
                target.class,
                Class::Unresolved | Class::Scratch | Class::Missing
            )
    })
}

/// `None` if the deletion would refuse it, as `rm` does a folder.
fn target_of(
    judge: &Judge,
    removal: &Deletion,
    word: &Text,
    path: &Path,
    prove_committed: bool,
) -> Option<Target> {
    let Some(path) = judge.world.locate(path) else {
        return Some(Target {
            class: Class::Missing,
            why: "is not there".into(),
            disposal: Disposal::Delete,
            ..Target::unresolved(word)
        });
    };
    let is_spared = !removal.recursive
        && judge.world.kind(&path) == Some(Kind::Directory)
        && !(removal.empty_folders && judge.world.list(&path, 0).is_ok());
    (!is_spared).then(|| judge.classify(&path, prove_committed))
}

pub(super) fn remove(check: &mut CallCheck, removal: &Deletion) {
    let judge = check.judge;
    if check.is_before() && removal.operands.len() > MAX_OPERANDS {
        check.defer(
            &WIDE_GLOB,
            &format!("It has {} operands", removal.operands.len()),
        );
        return wide_globs(check, &removal.operands);
    }
    let prove_committed = check.is_before() && !check.earlier.wrote
        || judge.scripted
        || !judge.config.trash
        || judge.config.action(&ONLY_COPY, None) > crate::rule::Level::Keep;
    for (operand, word) in removal.operands.iter().enumerate() {
        let Some(path) = operand_path(check, word) else {
            continue;
        };
        if removal.recursive {
            renamed_history(check, &path);
        }
        let Some(mut target) = target_of(judge, removal, word, &path, prove_committed) else {
            continue;
        };
        target.operand = operand;
        weigh(check, &mut target);
        check.found.targets.push(target);
    }
    if check.earlier.wrote {
        for word in &removal.operands {
            check.defer_within(
                &ONLY_COPY,
                &place_of(check, word),
                "An earlier part of the line may change what is deleted",
            );
        }
    }
    // Through a shim, a call that the first moment would have allowed is passed on as it is.
    if judge.scripted
        && check
            .found
            .targets
            .iter()
            .all(|target| target.class.loses_nothing())
    {
        for target in &mut check.found.targets {
            target.disposal = Disposal::Delete;
        }
    }
    if removal.recursive {
        emptied_folders(check, &removal.operands);
    }
    wide_globs(check, &removal.operands);
}

/// Under another name a repository's history would pass for any folder.
fn renamed_history(check: &mut CallCheck, path: &Path) {
    let judge = check.judge;
    let origins = if check.earlier.renames.is_empty() {
        Vec::new()
    } else {
        check.earlier.origins(&judge.world.resolve_existing(path))
    };
    for target in origins.iter().map(|origin| judge.classify(origin, false)) {
        let rule = match target.class {
            Class::Protected => &PROTECTED,
            Class::Repository if judge.history_of(&target.path).is_some() => &REPOSITORY,
            _ => continue,
        };
        check.fire(
            rule,
            Some(&target.path),
            &format!(
                "The line renames and then deletes {}, which {}",
                judge.show(&target.path),
                target.why
            ),
        );
    }
}

fn place_of(check: &CallCheck, word: &Text) -> PathBuf {
    check
        .call
        .cwd
        .resolve_one(word)
        .map_or("/".into(), |path| check.judge.world.resolve_existing(&path))
}

/// The path that an operand most likely means. Any doubt about it defers the call.
fn operand_path(check: &mut CallCheck, word: &Text) -> Option<PathBuf> {
    let path = check.call.cwd.resolve_one(word);
    if word.bytes.is_empty() || word.is_proven() && path.is_some() {
        return path;
    }
    let detail = unresolved(word);
    let rule = match word.doubt {
        Some(Doubt::GlobBudget) => Some(&WIDE_GLOB),
        Some(Doubt::Dialect | Doubt::Input) => None,
        Some(Doubt::Pattern) if word.is_known() => None,
        _ => Some(&UNKNOWN_TARGET),
    };
    if let Some(rule) = rule {
        check.fire(rule, None, &detail);
    }
    check.defer(rule.unwrap_or(&UNKNOWN_TARGET), &detail);
    if path.is_none() {
        check.found.targets.push(Target::unresolved(word));
    }
    path
}

fn weigh(check: &mut CallCheck, target: &mut Target) {
    weigh_class(check, target);
    if !target.class.is_free() {
        check.found.touched.push(target.path.clone());
    }
    if target.class != Class::Missing {
        file_access::house_rules_on(check, &Change::new(target.path.clone(), How::Remove));
    }
}

fn weigh_class(check: &mut CallCheck, target: &mut Target) {
    if target.class.loses_nothing() {
        return;
    }
    let detail = format!("{} {}", check.judge.show(&target.path), target.why);
    let rule = match target.class {
        Class::Protected => &PROTECTED,
        // The line may push or commit before it gets here.
        Class::Repository if !check.earlier.wrote => &REPOSITORY,
        Class::Repository => return check.defer(&ONLY_COPY, &detail),
        Class::Clone => &CLONE,
        _ => &ONLY_COPY,
    };
    let is_scripts_own = target.fresh && check.judge.scripted && target.class != Class::Protected;
    if is_scripts_own
        || check.would_lose(rule, Some(&target.path), &detail)
        || !matches!(target.class, Class::OnlyCopy | Class::Clone)
    {
        check.defer_to_keep(rule, &detail);
    } else {
        target.disposal = Disposal::Delete;
    }
}

/// Operands that together take everything out of a protected folder.
fn emptied_folders(check: &mut CallCheck, operands: &[Text]) {
    let judge = check.judge;
    let mut by_parent: BTreeMap<&Path, Vec<&Target>> = BTreeMap::new();
    for target in check
        .found
        .targets
        .iter()
        .filter(|target| target.node.is_some())
    {
        by_parent
            .entry(target.path.parent().unwrap_or(&target.path))
            .or_default()
            .push(target);
    }
    let emptied = by_parent.into_iter().find_map(|(parent, targets)| {
        let by_glob = targets.iter().any(|target| {
            operands[target.operand].glob_matches > 0 && operands[target.operand].is_known()
        });
        let has_folder = targets
            .iter()
            .any(|target| target.node.is_some_and(|node| node.kind == Kind::Directory));
        if !by_glob && (targets.len() < 2 || !has_folder || judge.is_temp_root(parent)) {
            return None;
        }
        let why = judge.protection(parent, judge.world.stat(parent)?)?;
        let named: BTreeSet<_> = targets
            .iter()
            .filter_map(|target| target.path.file_name())
            .collect();
        let entries = judge.world.list(parent, judge.walk_budget()).ok()?;
        let mut visible = entries
            .iter()
            .filter(|(name, _)| !name.as_encoded_bytes().starts_with(b"."))
            .peekable();
        let takes_all =
            visible.peek().is_some() && visible.all(|(name, _)| named.contains(name.as_os_str()));
        let is_replaceable = |target: &&Target| {
            target.fresh
                || matches!(
                    judge.classify(&target.path, true).class,
                    Class::Committed | Class::Regenerable
                )
        };
        (takes_all && !targets.iter().all(is_replaceable) && !judge.world.out_of_time())
            .then(|| (parent.to_path_buf(), why))
    });
    if let Some((folder, why)) = emptied {
        check.fire(
            &PROTECTED,
            Some(&folder),
            &format!(
                "Together the operands empty {}, which {why}",
                judge.places.show(&folder)
            ),
        );
    }
}

fn wide_globs(check: &mut CallCheck, operands: &[Text]) {
    let limits = &check.judge.config.limits;
    let limit_for = |word: &Text| {
        let in_scratch = check
            .call
            .cwd
            .resolve_one(word)
            .and_then(|path| check.judge.scratch_root(&check.judge.world.locate(&path)?))
            .is_some();
        if in_scratch {
            limits.scratch_glob_matches
        } else {
            limits.glob_matches
        }
    };
    let narrowest = limits.glob_matches.min(limits.scratch_glob_matches);
    if !check.judge.config.is_off(&WIDE_GLOB)
        && let Some(word) = operands
            .iter()
            .find(|word| word.glob_matches > narrowest && word.glob_matches > limit_for(word))
    {
        check.fire(
            &WIDE_GLOB,
            None,
            &format!(
                "A pattern matches {} paths, more than {}",
                word.glob_matches,
                limit_for(word)
            ),
        );
    }
}

pub(super) fn find(check: &mut CallCheck, sweep: &Sweep) {
    let judge = check.judge;
    for start in &sweep.starts {
        let Some(path) = operand_path(check, start).and_then(|path| judge.world.locate(&path))
        else {
            continue;
        };
        if sweep.takes_everything {
            renamed_history(check, &path);
        }
        let is_protected = || {
            judge
                .world
                .stat(&path)
                .is_some_and(|node| judge.protection(&path, node).is_some())
        };
        if judge.is_in_store(&path)
            || sweep.takes_everything && (sweep.deletes_itself || is_protected())
        {
            let mut target = judge.classify(&path, true);
            weigh(check, &mut target);
            check.found.targets.push(target);
            continue;
        }
        // Only part of it goes, and which part is known when `find` has run.
        let target = judge
            .is_disposable(&path.join("x"))
            .then(|| judge.classify(&path, false))
            .filter(|target| target.class.is_free());
        if target.is_none() && sweep.deletes_itself && judge.world.stat(&path).is_some() {
            let detail = format!(
                "What matches under {} is known only as `find` runs",
                judge.show(&path)
            );
            if check.is_before()
                && judge.config.action(&ONLY_COPY, Some(&path)) != crate::rule::Level::Allow
            {
                check.defer_within(&ONLY_COPY, &path, &detail);
            }
        }
        check.found.targets.extend(target);
    }
    if sweep.deletes_itself && (sweep.may_stray || check.earlier.wrote) {
        for start in &sweep.starts {
            let place = if sweep.may_stray {
                "/".into()
            } else {
                place_of(check, start)
            };
            check.defer_within(
                &ONLY_COPY,
                &place,
                "What it reaches is known only as `find` runs",
            );
        }
    }
    form_rules(check, &sweep.starts, Form::Matching);
}

impl Target {
    pub(super) fn unresolved(word: &Text) -> Self {
        let why = word
            .doubt
            .map_or("its directory is not known", Doubt::describe)
            .into();
        Self {
            path: word.display().into(),
            class: Class::Unresolved,
            why,
            node: None,
            fresh: false,
            operand: 0,
            disposal: Disposal::Trash,
        }
    }
}
