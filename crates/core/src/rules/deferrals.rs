//! Seeing that each deferred call is covered: by a shim, a rewrite, a copy made now or a checkpoint. Otherwise it is refused.

use std::path::PathBuf;

use bstr::ByteSlice;

use super::line::NO_REWRITE;
use super::{Assessment, Disposal, Expected, Judge, Keep, rewrite};
use crate::programs::Reach;
use crate::syntax::ast::Span;
use crate::syntax::{Call, Route, Timing, splice};
use crate::walk::{Scope, walk};

type Rewritten = (Vec<u8>, Vec<Span>);

impl Judge<'_> {
    pub(super) fn carry_out_deferrals(
        &self,
        line: &[u8],
        scope: &Scope,
        calls: &mut [(Call, Assessment)],
    ) -> Option<Rewritten> {
        let can_rewrite = self.spelling.can_rewrite;
        if !can_rewrite {
            calls
                .iter_mut()
                .filter(|(call, found)| self.is_due(call, found))
                .for_each(|(_, found)| _ = self.cover_early(found));
        }
        let (rewritten, reached) = self.rewritten(line, scope, calls);
        for ((call, found), is_reached) in calls.iter_mut().zip(reached) {
            let is_left = self.is_due(call, found)
                && !(is_reached && can_rewrite)
                && call.timing != Timing::Dormant;
            if !is_left
                || self.spelling.shim_catches(call)
                || !self.config.sets(&NO_REWRITE) && self.cover_early(found)
            {
                continue;
            }
            let reason = found
                .deferral
                .take()
                .map(|finding| finding.reason)
                .unwrap_or_default();
            let mut refusal = self.refusal_of(
                &NO_REWRITE,
                call.cwd.known(),
                reason.split(". ").next().unwrap_or_default(),
            );
            for finding in &mut refusal.refusals {
                if self.spelling.is_as_written {
                    finding.alternative = "One of the user's own rules is about this program, so it is not rewritten. Name its targets in the line itself.".into();
                } else if is_reached && let Some((text, _)) = &rewritten {
                    finding.alternative = format!("Run it as: {}", text.to_str_lossy());
                }
            }
            found.refusals.extend(refusal.refusals);
            found.overruled.extend(refusal.overruled);
        }
        if can_rewrite { rewritten } else { None }
    }

    fn is_due(&self, call: &Call, found: &Assessment) -> bool {
        let is_shimmed = self.spelling.prefers_shims && self.spelling.shim_catches(call);
        found.deferral.is_some() && call.route != Route::Guarded && !is_shimmed
    }

    /// The line with its due calls pointed at the second moment, and for each call whether it is one of those.
    fn rewritten(
        &self,
        line: &[u8],
        scope: &Scope,
        calls: &[(Call, Assessment)],
    ) -> (Option<Rewritten>, Vec<bool>) {
        let edits: Vec<_> = calls
            .iter()
            .map(|(call, found)| {
                self.is_due(call, found)
                    .then(|| self.spelling.edits(call))
                    .flatten()
            })
            .collect();
        let all: Vec<_> = edits.iter().flatten().flatten().cloned().collect();
        let rewritten = (!all.is_empty())
            .then(|| splice::apply(line, all))
            .flatten()
            .filter(|(text, _)| {
                let before = calls
                    .iter()
                    .zip(&edits)
                    .filter(|((call, _), _)| !call.args.is_empty() || call.redirection.is_some());
                let before: Vec<_> = before
                    .map(|((call, _), edits)| (call, edits.is_some()))
                    .collect();
                rewrite::is_faithful(before.into_iter(), &walk(text, scope, self.world).calls)
            });
        let reached = edits
            .iter()
            .map(|edits| edits.is_some() && rewritten.is_some())
            .collect();
        (rewritten, reached)
    }

    /// Does without the second moment, by keeping now what is known to go and leaving the rest to the checkpoint.
    /// False if that would not cover all of it.
    fn cover_early(&self, found: &mut Assessment) -> bool {
        let config = self.config;
        let is_walked = |place: &PathBuf| {
            config.checkpoint.enabled
                && self.can_walk_project()
                && place.starts_with(&self.anchors().project)
        };
        let is_known = |place: &PathBuf| {
            found.deletes && found.targets.iter().any(|target| target.path == *place)
        };
        // A checkpoint keeps everything and refuses nothing.
        let may_refuse = config.has_house_rules() || !config.protected.is_empty() || !config.trash;
        let is_covered = |place: &PathBuf| {
            !may_refuse && (is_walked(place) || is_known(place) || self.is_disposable(place))
        };
        if found.arguments.is_some()
            || !found.uncertain.iter().all(is_covered)
            || !found
                .git_losses
                .iter()
                .all(|loss| is_walked(&loss.repo.common_dir))
        {
            return false;
        }

        let targets = if found.deletes || found.sweeps {
            &found.targets[..]
        } else {
            &[]
        };
        let taken = targets.iter().filter(|target| {
            target.disposal == Disposal::Trash
                && target.node.is_some()
                && !target.class.loses_nothing()
        });
        let keeps: Vec<_> = taken
            .map(|target| Keep::new(target.path.clone(), true, Expected::Gone))
            .collect();
        found.keeps.extend(keeps);
        if !found.uncertain.is_empty() || !found.git_losses.is_empty() {
            found.reach = Reach::Unknown;
        }
        found.deferral = None;
        true
    }
}
