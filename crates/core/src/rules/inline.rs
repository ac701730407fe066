//! Effects of code that is given on the command line.

use super::changes::Change;
use super::check::CallCheck;
use super::overwrite::OPAQUE;
use super::{Disposal, Expected, Finding, Keep, overwrite};
use crate::programs::{self, Effect, How, Link};
use crate::rule::Level;
use crate::rules::{Class, Target};
use crate::syntax::{Route, Text};
use crate::walk::{Scope, walk};

pub(super) fn in_code(check: &mut CallCheck, effect: &Effect) {
    check.in_code = true;
    match effect {
        Effect::Write(write) => literal_change(check, &write.path, write.how),
        other => super::judge_effect(check, other),
    }
    check.in_code = false;
}

fn literal_change(check: &mut CallCheck, word: &Text, how: How) {
    let paths = match word.path().strip_prefix("~") {
        Ok(rest) => Some(vec![check.judge.places.home.join(rest)]),
        Err(_) => check.call.cwd.resolve(word),
    };
    match paths {
        Some(paths) => paths.into_iter().for_each(|path| {
            overwrite::judge_change(
                check,
                &Change::new(path, how),
                if how == How::Remove {
                    &OPAQUE
                } else {
                    &overwrite::ONLY_COPY
                },
            )
        }),
        None if how == How::Remove => cannot_reach(
            check,
            &format!(
                "The directory in which `{}` is deleted is not known",
                word.display()
            ),
        ),
        None => {}
    }
}

fn cannot_reach(check: &mut CallCheck, detail: &str) {
    if check.judge.config.action(&OPAQUE, None) != Level::Allow {
        check.refuse(Finding {
            reason: format!("{detail}, so no copy can be kept."),
            ..Finding::new(&OPAQUE, Level::Block, detail)
        });
    }
}

/// A shell command inside the code is judged too. What it would destroy is kept now, or else as it runs.
pub(super) fn shell_out(check: &mut CallCheck, line: &[u8]) {
    let scope = Scope {
        cwd: check.call.cwd.known().map(Into::into),
        ..check.judge.scope()
    };
    let mut earlier = check.earlier.clone();
    for call in walk(line, &scope, check.judge.world).calls {
        let mut effects = programs::effects(&call);
        effects.retain(|effect| !matches!(effect, Effect::InCode(_)));
        let inner = check.judge.assess(&call, &effects, &earlier);
        earlier.add(&call, &effects);
        let is_kept = |target: &&Target| {
            target.disposal == Disposal::Trash
                && target.node.is_some()
                && !target.class.loses_nothing()
        };
        if effects
            .iter()
            .any(|effect| matches!(effect, Effect::Delete(_) | Effect::Sweep(_)))
        {
            let trashed = inner.targets.iter().filter(is_kept);
            check
                .found
                .keeps
                .extend(trashed.map(|target| Keep::new(target.path.clone(), true, Expected::Gone)));
        }
        // Under `reprieve exec` the code finds the shims on its PATH.
        let is_foreseen = inner.git_losses.is_empty()
            && !inner.targets.is_empty()
            && inner
                .targets
                .iter()
                .all(|target| target.class != Class::Unresolved);
        let is_shimmed =
            call.route == Route::Path && programs::link_of(call.program()) == Link::Shim;
        match inner.deferral {
            _ if is_foreseen => {}
            Some(deferral) if is_shimmed => _ = check.found.deferral.get_or_insert(deferral),
            Some(_) if inner.keeps.is_empty() && inner.git_losses.is_empty() => {
                cannot_reach(check, "The code runs a command whose targets are not known")
            }
            Some(deferral) => _ = check.found.deferral.get_or_insert(deferral),
            None => {}
        }
        check.found.refusals.extend(inner.refusals);
        if !is_shimmed || is_foreseen {
            check.found.keeps.extend(inner.keeps);
            check.found.git_losses.extend(inner.git_losses);
        }
        check.found.targets.extend(inner.targets);
    }
}
