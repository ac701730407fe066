//! The verdict on a whole line: the worst of its calls', with one rewrite for all that need it.

use std::path::Path;

use bstr::ByteSlice;

use super::check::CallCheck;
use super::rewrite::command_word_edit;
use super::{Assessment, Class, Finding, Judge, Judgement, Keep, Plan, Verdict};
use crate::config::Config;
use crate::programs::{self, Effect, Link, Reach};
use crate::rule::{Level, Rule};
use crate::rules::EarlierInLine;
use crate::syntax::ast::Span;
use crate::syntax::{Call, Route, Timing, splice};
use crate::walk::{Scope, walk};

rules! {
    INTERACTIVE_SHELL = "shell.interactive" Keep,
        "No hook sees what is typed into an open shell, so it is opened through reprieve, which checks each command.",
        "Pass each command as a call of its own.",
        fires ["bash", "zsh -l"],
        passes ["bash -c ls", "bash script.sh", "echo ls | bash", "bash --version"];
    UNPARSED = "guard.unparsed" Block,
        "A shell may run part of it before it finds the mistake.",
        "Fix the quoting or the syntax, or split it into simpler commands.",
        fires ["rm -rf drafts\nfi", "echo 'oops > .env"],
        passes ["echo 'oops", "ls )"];
    NO_REWRITE = "guard.no-rewrite" Block,
        "It cannot be made undoable as it is written, and no checkpoint reaches all that it may destroy.",
        "Write the command out in the line itself, not in a variable.",
        fires ["C='cd . && rm -rf drafts'; eval \"$C\"", "C='ls; rm -r $1'; eval \"$C\""],
        passes ["C='rm -rf dist'; eval \"$C\"", "C='rm -rf'; $C drafts", "busybox rm -rf drafts"];
    FAILURE = "guard.failure" Block,
        "What the guard could not check does not run.",
        "Try a shorter or simpler command. If it happens again, ask the user to run `reprieve doctor`.",
        fires [],
        passes ["echo {1..9999}"];
    CANNOT_KEEP = "guard.cannot-keep" Block,
        "Nothing is destroyed without a copy.",
        "Ask the user to make room, or to let reprieve write its copies; `reprieve doctor` says how. Build output and temp files can still be deleted.",
        fires [],
        passes [];
}

/// Beyond this many, the places that files were moved to are no longer told apart.
const MAX_ARRIVALS: usize = 256;

pub(super) fn opens_shell(check: &mut CallCheck) {
    let is_wrapped = programs::link_of(check.call.program()) == Link::Wrapper;
    if is_wrapped && check.call.timing != Timing::Dormant && check.judge.spelling.wraps_shells {
        let detail = format!("{} opens a shell", check.quoted());
        if check.fire(&INTERACTIVE_SHELL, None, &detail) != Level::Allow {
            check.defer(&INTERACTIVE_SHELL, &detail);
        }
    }
}

/// Whether text could hold something that a rule is about, judging by its words alone.
pub fn may_be_guarded(code: &[u8], config: &Config) -> bool {
    let mut plain = code.replace("\\\n", "");
    plain.retain(|byte| !b"'\"\\".contains(byte));
    let is_guarded = |word: &str| {
        programs::named(word).is_guarded()
            || config.banned.iter().any(|banned| banned == word)
            || config
                .user_rules
                .iter()
                .any(|rule| rule.programs.iter().any(|program| program == word))
    };
    let words: std::collections::BTreeSet<_> = plain
        .split(|byte| !byte.is_ascii_alphanumeric() && !b"._-".contains(byte))
        .collect();
    let truncates = plain.find_iter(">").any(|at| {
        let before = &plain[..at];
        let after = &plain[at + 1..];
        let duplicates = matches!(after, [b'&', b'0'..=b'9' | b'-', ..]);
        !before.ends_with(b">")
            && !after.starts_with(b">")
            && !duplicates
            && !after.trim_ascii_start().starts_with(b"/dev/null")
    });
    truncates
        || words
            .into_iter()
            .any(|word| is_guarded(&word.to_str_lossy()))
}

impl Judge<'_> {
    /// What any shell of this user can be assumed to start with.
    pub fn scope(&self) -> Scope {
        let variables = [
            ("HOME", Some(&self.places.home)),
            ("TMPDIR", self.places.tmpdir.as_ref()),
        ];
        let variables = variables.into_iter().filter_map(|(name, path)| {
            Some((
                name.to_owned(),
                path?.as_os_str().as_encoded_bytes().to_vec(),
            ))
        });
        Scope {
            variables: variables.collect(),
            glob_entries: self.config.limits.walk_entries,
            ..Scope::default()
        }
    }

    pub fn line(&self, line: &[u8], scope: &Scope) -> Judgement {
        let mut judgement = self.unswapped(line, scope);
        let swaps: Vec<_> = judgement
            .calls
            .iter()
            .filter_map(|(call, found)| Some((call, found.swap.clone()?)))
            .collect();
        let is_blocked = matches!(judgement.verdict, Verdict::Block(_));
        if is_blocked {
            return judgement;
        }
        let Some((_, (_, finding))) = swaps.first().cloned() else {
            return judgement;
        };
        let edits = swaps
            .iter()
            .map(|(call, (with, _))| command_word_edit(call, with.as_bytes()))
            .collect::<Option<_>>();
        let Some(swapped) = edits.and_then(|edits| splice::apply(line, edits)) else {
            judgement.verdict = Verdict::Block(Finding {
                action: Level::Block,
                ..finding
            });
            return judgement;
        };
        // The program swapped in is guarded like any other, and a swap lifts no refusal.
        let with_swap = |plan: Plan| Plan {
            rewritten: plan.rewritten.or(Some(swapped.clone())),
            ..plan
        };
        let after = self.unswapped(&swapped.0, scope);
        let verdict = match (judgement.verdict, after.verdict) {
            (_, blocked @ Verdict::Block(_)) => blocked,
            (Verdict::Ask(asked, _), Verdict::Allow(plan) | Verdict::Rewrite(_, plan))
            | (_, Verdict::Ask(asked, plan)) => Verdict::Ask(asked, with_swap(plan)),
            (_, Verdict::Allow(plan) | Verdict::Rewrite(_, plan)) => {
                Verdict::Rewrite(finding, with_swap(plan))
            }
        };
        judgement.calls.retain(|(_, found)| {
            found.swap.is_some() && !(found.refusals.is_empty() && found.overruled.is_empty())
        });
        Judgement {
            verdict,
            calls: judgement.calls.into_iter().chain(after.calls).collect(),
        }
    }

    fn unswapped(&self, line: &[u8], scope: &Scope) -> Judgement {
        let walked = walk(line, scope, self.world);
        if let Some(limit) = walked.exceeded {
            let finding = Finding::new(
                &FAILURE,
                Level::Block,
                &format!("The command is beyond what reprieve can check: {limit}"),
            );
            return Judgement {
                verdict: Verdict::Block(finding),
                calls: Vec::new(),
            };
        }
        let mut calls = self.assess_in_order(walked.calls);
        if let Some((_, why)) = walked
            .unparsed
            .iter()
            .find(|(code, _)| may_be_guarded(code, self.config))
        {
            let refusal = self.refusal_of(
                &UNPARSED,
                scope.cwd.as_deref(),
                &format!("The command cannot be parsed: {why}"),
            );
            calls.push((Call::default(), refusal));
        } else if let Some((_, why)) = walked.unparsed.first() {
            calls.push((
                Call::default(),
                Assessment {
                    reach: Reach::Unknown,
                    unparsed: Some(why.to_string()),
                    ..Assessment::default()
                },
            ));
        }
        let rewritten = self.carry_out_deferrals(line, scope, &mut calls);
        let listed: Vec<_> = calls
            .iter()
            .flat_map(|(call, found)| self.started_by(call, found, scope))
            .collect();
        calls.extend(listed);
        self.conclude(calls, rewritten)
    }

    pub(super) fn refusal_of(&self, rule: &Rule, cwd: Option<&Path>, detail: &str) -> Assessment {
        let call = Call::default();
        let earlier = EarlierInLine::default();
        let mut check = CallCheck::new(self, &call, &earlier);
        check.fire(rule, cwd, detail);
        check.found
    }

    fn assess_in_order(&self, calls: Vec<Call>) -> Vec<(Call, Assessment)> {
        let mut earlier = EarlierInLine::default();
        let mut anywhere = EarlierInLine::default();
        let effects: Vec<_> = calls.iter().map(programs::effects).collect();
        for (call, effects) in calls.iter().zip(&effects) {
            anywhere.add(call, effects);
        }
        anywhere.moved |= effects.iter().flatten().any(Effect::moves_files);
        let mut assessed = Vec::with_capacity(calls.len());
        for (call, effects) in calls.into_iter().zip(&effects) {
            let mut found = self.assess(
                &call,
                effects,
                if call.timing == Timing::InOrder {
                    &earlier
                } else {
                    &anywhere
                },
            );
            earlier.add(&call, effects);
            found.writes = EarlierInLine::of(&call, effects).wrote;
            found.deletes = effects
                .iter()
                .any(|effect| matches!(effect, Effect::Delete(_)));
            found.sweeps = effects
                .iter()
                .any(|effect| matches!(effect, Effect::Sweep(_)));
            note_moves(&mut earlier, &mut found, effects);
            if call.timing == Timing::Dormant {
                found = put_off(&call, found);
            }
            assessed.push((call, found));
        }
        self.trash_committed_beside_a_loss(&mut assessed);
        assessed
    }

    /// One undo brings back all that a line deletes, so beside a real loss committed files go to the trash too.
    fn trash_committed_beside_a_loss(&self, assessed: &mut [(Call, Assessment)]) {
        let deletes = |found: &Assessment, class: Class| {
            found.deletes && found.targets.iter().any(|target| target.class == class)
        };
        let mut losses = assessed
            .iter()
            .filter(|(_, found)| deletes(found, Class::OnlyCopy));
        let Some(loss) = losses.find_map(|(_, found)| found.deferral.clone()) else {
            return;
        };
        for (call, found) in assessed {
            if deletes(found, Class::Committed)
                && found.deferral.is_none()
                && self.spelling.edits(call).is_some()
            {
                found.deferral = Some(loss.clone());
            }
        }
    }

    pub(super) fn conclude(
        &self,
        calls: Vec<(Call, Assessment)>,
        rewritten: Option<(Vec<u8>, Vec<Span>)>,
    ) -> Judgement {
        // The second moment keeps what a deferred or already guarded call destroys.
        let mut keeps = Vec::new();
        let mut is_written_later = false;
        for (call, found) in calls.iter().rev() {
            if found.deferral.is_none() && call.route != Route::Guarded {
                let is_last = !is_written_later && call.timing == Timing::InOrder;
                keeps.extend(found.keeps.iter().rev().map(|keep| Keep {
                    is_last,
                    ..keep.clone()
                }));
            }
            is_written_later |= found.writes;
        }
        keeps.reverse();
        let plan = Plan { keeps, rewritten };
        let refusal = calls
            .iter()
            .rev()
            .filter_map(|(_, found)| found.refusal())
            .max_by_key(|finding| finding.action);
        let deferral = calls
            .iter()
            .filter(|(call, _)| call.route != Route::Guarded)
            .find_map(|(_, found)| found.deferral.clone());
        let verdict = match (refusal.cloned(), deferral) {
            (Some(finding), _) if finding.action == Level::Block => Verdict::Block(finding),
            (Some(finding), _) => Verdict::Ask(finding, plan),
            (None, Some(finding)) if plan.rewritten.is_some() => Verdict::Rewrite(finding, plan),
            (None, _) => Verdict::Allow(plan),
        };
        Judgement { verdict, calls }
    }
}

/// Past `MAX_ARRIVALS`, anything may have moved anywhere.
fn note_moves(earlier: &mut EarlierInLine, found: &mut Assessment, effects: &[Effect]) {
    earlier.arrivals.append(&mut found.arrivals);
    earlier.departures.append(&mut found.departures);
    earlier.departures.truncate(MAX_ARRIVALS);
    earlier.renames.extend_from_slice(&found.renames);
    earlier.renames.truncate(MAX_ARRIVALS);
    if earlier.arrivals.len() > MAX_ARRIVALS
        || effects.iter().any(Effect::moves_files) && found.deferral.is_some()
    {
        earlier.moved = true;
        earlier.arrivals = Vec::new();
    }
}

/// For a call that does not run now. A shim would judge it when it does, and so can a rewrite.
fn put_off(call: &Call, mut found: Assessment) -> Assessment {
    let refusal = found.refusals.drain(..).next().map(|finding| Finding {
        action: Level::Keep,
        ..finding
    });
    Assessment {
        uncertain: vec!["/".into()],
        deferral: if programs::link_of(call.program()) == Link::Shim
            && call.host != crate::syntax::Host::Remote
        {
            found.deferral.or(refusal)
        } else {
            None
        },
        ..Assessment::default()
    }
}
