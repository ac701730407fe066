//! Overwrites: too common to rewrite, so a resolved target is allowed with a copy to keep.

use std::path::Path;

use super::case::{Case, among};
use super::changes::{Change, How};
use super::delete::{PROTECTED, REPOSITORY};
use super::inline::OPAQUE;
use super::machine::DISK;
use super::protect::is_disk;
use super::{Becomes, Class, Judge, Keep, Rule};
use crate::syntax::Host;
use crate::world::{Kind, WorldExt};

rules! {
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
        let path = self.world.settle(path);
        let in_build_folder =
            || self.world.repository(&path).is_some_and(|repo| self.build_output(&path, &repo).is_some());
        path == Path::new("/dev/null") || self.scratch_root(&path).is_some() || in_build_folder()
    }
}

impl Case<'_> {
    pub(super) fn overwrites(&mut self) {
        let program = self.call.program();
        // In a REPL, `a > b` is a comparison.
        if self.call.transparent || self.call.host == Host::Terminal && self.call.redirection.is_some() {
            return;
        }
        if program == "rsync" {
            self.mirrors();
        }
        let changes = self.changes();
        let rule = if among(program, "shred rimraf") { &OPAQUE } else { &ONLY_COPY };
        for change in &changes.list {
            self.change(change, rule);
        }
        self.found.arrivals.extend(changes.arrivals);
        if self.judge.config.trash && !self.judge.config.is_off(rule) {
            self.found.keeps.extend(changes.precautions);
        }
        changes.partial.into_iter().for_each(|start| self.placement(&Change::new(start, How::Extend)));
        if let Some(gap) = changes.gap.filter(|_| !self.judge.config.is_off(rule)) {
            self.defer(rule, &gap);
        }
    }

    pub(super) fn change(&mut self, change: &Change, rule: &Rule) {
        let (judge, program) = (self.judge, self.call.program());
        let is_stream = ["/dev/fd", "/dev/stdout", "/dev/stderr", "/dev/tty", "/proc", "/sys"]
            .iter()
            .any(|stream| change.path.starts_with(stream));
        if is_stream {
            return;
        }
        let in_place = matches!(change.how, How::Truncate | How::Extend);
        let resolved = if in_place { judge.world.follow(&change.path) } else { judge.world.locate(&change.path) };
        let path = resolved.unwrap_or_else(|| judge.world.settle(&change.path));
        self.house_rules_on(change);
        if path != change.path {
            self.house_rules_on(&Change { path: path.clone(), ..change.clone() });
        }
        let kind = judge.world.kind(&path);
        if change.how != How::MoveAway && is_disk(&path, kind) && !among(program, "chmod chown") {
            self.fire(&DISK, Some(&path), &format!("{} is a disk", path.display()));
            return;
        }
        let can_defer =
            self.is_before() && (self.call.redirection.is_some() || among(program, super::changes::OVERWRITERS));
        // A link on the way may have been pointed elsewhere.
        let is_rerouted =
            |above: &Path| judge.world.locate(above).is_some_and(|link| self.earlier.arrivals.contains(&link));
        let unsettled = self.earlier.may_have_filled(&path)
            || !self.earlier.arrivals.is_empty() && change.path.ancestors().any(is_rerouted)
            || self.earlier.restored_work && kind.is_some()
            || program == "mv" && self.earlier.departures.contains(&path);
        if change.how != How::Extend && can_defer && unsettled {
            self.defer(rule, &format!("An earlier part of the line may put something at {}", judge.show(&path)));
        }
        if change.how == How::MoveAway {
            self.found.departures.push(path.clone());
        } else if among(program, "mv ln") {
            self.found.arrivals.push(path.clone());
        }
        let at_stake = match (change.how, kind) {
            (How::Extend, _) | (_, None | Some(Kind::Special)) => false,
            (How::Truncate | How::Replace, Some(Kind::Directory)) => false,
            (How::MoveAway, _) => change.other.as_ref().is_some_and(|landing| judge.is_disposable(landing)),
            _ => true,
        };
        if at_stake {
            self.keep_if_only_copy(change, &path, rule, can_defer);
        }
    }

    fn keep_if_only_copy(&mut self, change: &Change, path: &Path, rule: &Rule, can_defer: bool) {
        let judge = self.judge;
        let target = judge.classify(path, true);
        let detail = format!("{} {}", judge.show(path), target.why);
        let (class, fresh, size) =
            (target.class, target.fresh && judge.scripted, target.node.map_or(0, |node| node.size));
        let is_folder = target.node.is_some_and(|node| node.kind == Kind::Directory);
        // Writing in place also changes the file under its other names.
        let is_shared =
            change.how == How::Truncate && class.is_free() && target.node.is_some_and(|node| node.names > 1);
        self.found.targets.push(target);
        // Git's own files can be replaced, and moved aside, like any others: the copy is enough.
        let goes_whole = change.how == How::Remove || judge.history_of(path).is_none();
        match class {
            _ if class.loses_nothing() && !is_shared => return,
            Class::Protected if goes_whole => _ = self.fire(&PROTECTED, Some(path), &detail),
            Class::Repository if change.how == How::Remove => _ = self.fire(&REPOSITORY, Some(path), &detail),
            _ => {}
        }
        if !self.would_lose(rule, Some(path), &detail) {
            return;
        }
        let is_large = size > MAX_EARLY_COPY
            || is_folder && self.is_before() && !judge.world.survey(path, judge.walk_budget(), false).complete;
        if can_defer && is_large {
            self.defer(rule, &format!("{detail}, and is large"));
        }
        let is_privileged = self.call.via.iter().any(|runner| among(runner, "sudo doas"));
        if can_defer && is_privileged && !is_folder && judge.world.read(path, 1).is_none() {
            self.defer(rule, &format!("{detail}, and only the command itself may read it"));
        }
        let becomes = match (change.how, &change.content, &change.other) {
            (How::Remove, ..) => Becomes::Gone,
            (How::MoveAway, ..) => Becomes::MovedAway,
            (_, Some(content), _) if content.is_proven() => Becomes::Content(content.bytes.clone()),
            (_, _, Some(origin)) if self.call.program() == "mv" => {
                Becomes::MovedFrom(judge.world.locate(origin).unwrap_or(origin.clone()))
            }
            (_, _, Some(origin)) => Becomes::CopyOf(origin.clone()),
            _ => Becomes::Unknown,
        };
        let linkable = change.how != How::Truncate;
        self.found.keeps.push(Keep { fresh, ..Keep::new(path.to_path_buf(), linkable, becomes) });
    }
}
