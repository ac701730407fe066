//! Overwrites: too common to rewrite, so a resolved target is allowed with a copy to keep.

use std::path::{Path, PathBuf};

use super::changes::Change;
use super::check::CallCheck;
use super::delete::{PROTECTED, REPOSITORY};

use super::mirrors;
use super::protect::is_disk;
use super::writes;
use super::{Class, Expected, Judge, Keep};
use crate::programs::machine::DISK;
use crate::programs::{Carrier, Effect, How, Transfer};
use crate::rule::Rule;
use crate::rules::{Reach, file_access, opt_in};
use crate::syntax::Host;
use crate::words::among;
use crate::world::{Kind, WorldExt};

rules! {
    OPAQUE = "delete.opaque" Keep,
        "This deletion cannot be sent to the trash, so a copy is kept before it starts.",
        "Delete with `rm`, which goes to the trash.",
        fires ["shred -u .env", "python3 -c \"import shutil; shutil.rmtree('drafts')\"", "node -e \"fs.rmSync('.env')\"", "perl -e 'unlink \".env\"'", "ruby -e 'FileUtils.rm_rf(\"drafts\")'"],
        passes ["python3 -c 'print(\"shutil.rmtree(drafts)\")'", "python3 -c \"names.remove('drafts')\"", "python3 -c \"import shutil; shutil.rmtree('dist')\""];

    ONLY_COPY = "overwrite.only-copy" Keep,
        "What exists nowhere else is copied before it is replaced.",
        "`reprieve undo` brings it back.",
        fires ["echo x > ~/notes/todo.txt", "cp README.md drafts/plan.md", "sed -i s/a/b/ .env", "mv drafts /tmp/scratch", "cp -r docs/. ~/handbook"],
        passes ["echo x >> .env", "echo x > README.md", "echo x > new.txt", "cp -n README.md .env", "mv drafts ideas"];
    FILE_TOOL = "overwrite.file-tool" Keep,
        "What exists nowhere else is copied before a file tool replaces or deletes it.",
        "`reprieve undo` brings it back.",
        fires ["@write drafts/plan.md"],
        passes ["@write README.md", "@write new.txt", "@read drafts/plan.md"];
}

/// A larger copy could outlast a client's patience with its hook, so it is made as the call runs.
const MAX_EARLY_COPY: u64 = 64 << 20;

impl Judge<'_> {
    /// Whether things at `path` may be deleted without a copy. It goes by names, so it may say yes too often.
    pub fn is_disposable(&self, path: &Path) -> bool {
        let path = self.world.resolve_existing(path);
        let in_build_folder = || {
            self.world.repository(&path).map_or_else(
                || self.evident_build_output(&path).is_some(),
                |repo| self.build_output(&path, &repo).is_some(),
            )
        };
        path == Path::new("/dev/null") || self.scratch_root(&path).is_some() || in_build_folder()
    }
}

pub(super) fn overwrites(check: &mut CallCheck, effect: &Effect) {
    // In a REPL, `a > b` is a comparison.
    if check.call.host == Host::Terminal && check.call.redirection.is_some() {
        return;
    }
    if let Effect::Transfer(transfer @ Transfer { mirrors: true, .. }) = effect {
        mirrors::mirrors(check, transfer);
    }
    let changes = writes::changes_of(check, effect);
    let rule = if matches!(effect, Effect::Write(write) if write.erases) {
        &OPAQUE
    } else {
        &ONLY_COPY
    };
    for change in &changes.list {
        judge_change(check, change, rule);
    }
    check.found.arrivals.extend(changes.arrivals);
    if check.judge.config.trash && !check.judge.config.is_off(rule) {
        check.found.keeps.extend(changes.precautions);
    }
    if changes.gap.is_some() || changes.is_incomplete {
        check.found.reach = Reach::Unknown;
    }
    changes
        .partial
        .into_iter()
        .for_each(|start| opt_in::placement(check, &Change::new(start, How::Extend)));
    if let Some(gap) = changes.gap
        && !check.judge.config.is_off(rule)
    {
        check.defer_within(rule, changes.bound.as_deref().unwrap_or("/".as_ref()), &gap);
    }
}

pub(super) fn judge_change(check: &mut CallCheck, change: &Change, rule: &Rule) {
    let judge = check.judge;
    let is_stream = [
        "/dev/fd",
        "/dev/stdout",
        "/dev/stderr",
        "/dev/tty",
        "/proc",
        "/sys",
    ]
    .iter()
    .any(|stream| change.path.starts_with(stream));
    if is_stream {
        return;
    }
    let in_place = change.how == How::Truncate || change.how.replaces_nothing();
    let resolved = if in_place {
        judge.world.follow(&change.path)
    } else {
        judge.world.locate(&change.path)
    };
    let path = resolved.unwrap_or_else(|| judge.world.resolve_existing(&change.path));
    file_access::house_rules_on(check, change);
    if path != change.path {
        file_access::house_rules_on(
            check,
            &Change {
                path: path.clone(),
                ..change.clone()
            },
        );
    }
    let kind = judge.world.kind(&path);
    if !matches!(change.how, How::MoveAway | How::Attributes) && is_disk(&path, kind) {
        check.fire(&DISK, Some(&path), &format!("{} is a disk", path.display()));
        return;
    }
    let can_defer = check.is_before()
        && !check.in_code
        && (check.call.redirection.is_some() || !check.call.args.is_empty());
    if !change.how.replaces_nothing() && can_defer && is_unsettled(check, change, &path, kind) {
        check.defer(
            rule,
            &format!(
                "An earlier part of the line may put something at {}",
                judge.show(&path)
            ),
        );
    }
    note_move(check, change, &path);
    let is_filled_folder = change.how.replaces_nothing()
        && kind == Some(Kind::Directory)
        && judge.world.list(&path, 0).is_err();
    if !is_filled_folder || change.is_tree {
        check.touches(&path);
    }
    let at_stake = match (change.how, kind) {
        (How::Extend | How::Attributes, _) | (_, None | Some(Kind::Special)) => false,
        (How::Truncate | How::Replace, Some(Kind::Directory)) => false,
        (How::MoveAway, _) => change
            .other
            .as_ref()
            .is_some_and(|landing| judge.is_disposable(landing)),
        _ => true,
    };
    if at_stake {
        keep_if_only_copy(check, change, &path, rule, can_defer);
    }
}

/// Whether what is at `path` may be something else by the time of the change.
fn is_unsettled(check: &CallCheck, change: &Change, path: &PathBuf, kind: Option<Kind>) -> bool {
    let judge = check.judge;
    // A link on the way may have been pointed elsewhere.
    let is_rerouted = |above: &Path| {
        judge
            .world
            .locate(above)
            .is_some_and(|link| check.earlier.arrivals.contains(&link))
    };
    check.earlier.may_have_filled(path)
        || !check.earlier.arrivals.is_empty() && change.path.ancestors().any(is_rerouted)
        || check.earlier.restored_work && kind.is_some()
        || (change.how == How::MoveAway || change.carrier == Carrier::Move)
            && check.earlier.departures.contains(path)
}

fn note_move(check: &mut CallCheck, change: &Change, path: &Path) {
    if change.how == How::MoveAway {
        check.found.departures.push(path.into());
        if let Some(landing) = &change.other {
            let landing = check.judge.world.resolve_existing(landing);
            check.found.renames.push((path.into(), landing));
        }
    } else if change.carrier != Carrier::Copy {
        check.found.arrivals.push(path.into());
    }
}

/// What the change will leave at its path.
fn expected_after(judge: &Judge, change: &Change) -> Expected {
    match (change.how, &change.content, &change.other) {
        (How::Remove, ..) => Expected::Gone,
        (How::MoveAway, ..) => Expected::MovedAway,
        (_, Some(content), _) if content.is_proven() => Expected::Content(content.bytes.clone()),
        (_, _, Some(origin)) if change.carrier == Carrier::Move => {
            Expected::MovedFrom(judge.world.locate(origin).unwrap_or(origin.clone()))
        }
        (_, _, Some(origin)) => Expected::CopyOf(origin.clone()),
        _ => Expected::Unknown,
    }
}

fn keep_if_only_copy(
    check: &mut CallCheck,
    change: &Change,
    path: &Path,
    rule: &Rule,
    can_defer: bool,
) {
    let judge = check.judge;
    let target = judge.classify(path, true);
    let detail = format!("{} {}", judge.show(path), target.why);
    let class = target.class;
    let fresh = target.fresh && judge.scripted;
    let size = target.node.map_or(0, |node| node.size);
    let is_folder = target.node.is_some_and(|node| node.kind == Kind::Directory);
    // Writing in place also changes the file under its other names.
    let is_shared = change.how == How::Truncate
        && class.is_free()
        && target.node.is_some_and(|node| node.names > 1);
    check.found.targets.push(target);
    // Git's own files can be replaced, and moved aside, like any others: the copy is enough.
    let goes_whole = change.how == How::Remove || judge.history_of(path).is_none();
    match class {
        _ if class.loses_nothing() && !is_shared => return,
        Class::Protected if goes_whole => _ = check.fire(&PROTECTED, Some(path), &detail),
        Class::Repository if change.how == How::Remove => {
            _ = check.fire(&REPOSITORY, Some(path), &detail)
        }
        _ => {}
    }
    if !check.would_lose(rule, Some(path), &detail) {
        return;
    }
    let is_large = size > MAX_EARLY_COPY
        || is_folder
            && check.is_before()
            && judge
                .world
                .survey(path, judge.walk_budget(), false)
                .gap
                .is_some();
    if can_defer && is_large {
        check.defer(rule, &format!("{detail}, and is large"));
    }
    let is_privileged = check
        .call
        .via
        .iter()
        .any(|runner| among(runner, "sudo doas"));
    if can_defer && is_privileged && !is_folder && judge.world.read(path, 1).is_none() {
        check.defer(
            rule,
            &format!("{detail}, and only the command itself may read it"),
        );
    }
    let expected = expected_after(judge, change);
    let linkable = change.how != How::Truncate;
    check.found.keeps.push(Keep {
        fresh,
        ..Keep::new(path.to_path_buf(), linkable, expected)
    });
}
