//! What would become of each file, by the plan that the program would follow.

use std::path::{Path, PathBuf};

use reprieve_core::programs::{self, Effect, Reach};
use reprieve_core::rules::{Assessment, Class, Disposal, Judge, Judgement, Moment, Target};
use reprieve_core::syntax::{Call, Host, Text, Timing};
use serde::Serialize;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fate {
    Kept,
    /// Git has it, a build makes it again, or it is scratch.
    Deleted,
    Lost,
    Protected,
}

pub struct Mark {
    pub path: PathBuf,
    pub fate: Fate,
    pub why: String,
}

pub struct Marker<'a> {
    pub judge: &'a Judge<'a>,
    pub judgement: &'a Judgement,
    /// The line runs between two checkpoints of the whole project.
    pub has_checkpoint: bool,
}

fn has_effect(call: &Call, is_it: impl Fn(&Effect) -> bool) -> bool {
    programs::effects(call).iter().any(is_it)
}

fn deletes(call: &Call) -> bool {
    has_effect(call, |effect| {
        matches!(effect, Effect::Delete(_) | Effect::Sweep(_))
    })
}

fn is_git(call: &Call) -> bool {
    has_effect(
        call,
        |effect| matches!(effect, Effect::Git(git) if !git.is_about_remotes()),
    )
}

impl Marker<'_> {
    fn is_in_a_checkpoint(&self, path: &Path) -> bool {
        let settings = &self.judge.config.checkpoint;
        let is_named = self
            .judgement
            .changed_in_place()
            .any(|named| path.starts_with(named));
        settings.enabled
            && (is_named || self.has_checkpoint && path.starts_with(&self.judge.project))
            && !settings.exclude.iter().any(|pattern| pattern.covers(path))
    }

    fn fate(
        &self,
        call: &Call,
        found: &Assessment,
        is_deferred: bool,
        target: &Target,
    ) -> Option<Fate> {
        let Some(plan) = self.judgement.verdict.plan() else {
            return (found.refusal().is_some() && !target.class.is_free())
                .then_some(Fate::Protected);
        };
        let keeps = plan
            .keeps
            .iter()
            .chain(if is_deferred { &found.keeps[..] } else { &[] });
        let is_copied = keeps
            .map(|keep| &keep.path)
            .any(|kept| target.path.starts_with(kept));
        let is_trashed = is_deferred && deletes(call) && target.disposal == Disposal::Trash;
        if is_copied || is_trashed {
            Some(Fate::Kept)
        } else if target.class.loses_nothing() {
            (deletes(call) || is_git(call)).then_some(Fate::Deleted)
        } else if self.is_in_a_checkpoint(&target.path) {
            Some(Fate::Kept)
        } else {
            Some(Fate::Lost)
        }
    }

    /// What a call that is checked only as it runs would take, were the files then as they are now.
    fn as_it_runs(&self, call: &Call) -> Assessment {
        let Judge {
            world,
            config,
            places,
            project,
            ..
        } = self.judge;
        Judge::new(*world, config, places, project, Moment::Running).call(call)
    }

    pub fn marks(&self) -> Vec<Mark> {
        let keeps = self
            .judgement
            .verdict
            .plan()
            .into_iter()
            .flat_map(|plan| &plan.keeps);
        let mut marks: Vec<_> = keeps
            .map(|keep| Mark {
                path: keep.path.clone(),
                fate: Fate::Kept,
                why: "is copied first".into(),
            })
            .collect();
        for (call, found) in &self.judgement.calls {
            let is_deferred = found.deferral.is_some();
            let is_foreseeable = is_git(call)
                && call.args.iter().all(Text::is_proven)
                && call.timing != Timing::Dormant;
            let later = (is_deferred && found.targets.is_empty() && is_foreseeable)
                .then(|| self.as_it_runs(call));
            let found = later.as_ref().unwrap_or(found);
            for target in &found.targets {
                if !matches!(target.class, Class::Missing | Class::Unresolved)
                    && let Some(fate) = self.fate(call, found, is_deferred, target)
                {
                    marks.push(Mark {
                        path: target.path.clone(),
                        fate,
                        why: target.why.clone(),
                    });
                }
            }
        }
        marks
    }

    /// The calls that may change files which have no mark.
    pub fn unforeseen(&self) -> Vec<String> {
        let is_open = |(call, found): &&(Call, Assessment)| {
            let is_unsettled = found.deferral.is_some() && found.targets.is_empty()
                || found
                    .targets
                    .iter()
                    .any(|target| target.class == Class::Unresolved);
            let is_unread =
                found.reach == Reach::Unknown && (found.targets.is_empty() || !is_git(call));
            !call.args.is_empty() && call.host == Host::Local && (is_unsettled || is_unread)
        };
        if self.judgement.verdict.plan().is_none() {
            return Vec::new();
        }
        let words = |call: &Call| {
            call.args
                .iter()
                .map(Text::display)
                .collect::<Vec<_>>()
                .join(" ")
        };
        self.judgement
            .calls
            .iter()
            .filter(is_open)
            .map(|(call, _)| words(call))
            .collect()
    }
}
