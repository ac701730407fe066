//! Carrying out a verdict: refuse or ask, keep what would go, and log it.

use super::{Allowed, Reply, Request, Subject};
use super::{is_second_moment, notable_in};
use crate::guard::stakes::{self};
use crate::guard::{Refusal, cover};
use reprieve_core::programs::{How, Reach};
use reprieve_core::rule::Level;
use reprieve_core::rules::{Assessment, FileOperation, Finding, Judge, Judgement, Keep, Verdict};
use reprieve_host::debug_log::OrLog;
use reprieve_host::platform;
use reprieve_store::checkpoint::{OpenLine, Tracing};
use reprieve_store::{Decider, End, Line, Record, Stores};
use std::path::PathBuf;

/// What there is to keep and to log before a line runs.
struct Duties<'j> {
    keeps: &'j [Keep],
    /// These and the trees' modes are kept if that can be done, and stop nothing otherwise.
    spares: Vec<Keep>,
    trees: Vec<PathBuf>,
    /// The first rule whose refusal a person has overruled.
    overruled: Option<&'j String>,
    /// There is something to record, now or as a call runs.
    is_eventful: bool,
}

impl Subject<'_> {
    /// It is a file tool that changes parts of files.
    fn is_edit(&self) -> bool {
        let edits_part = |operation: &FileOperation| matches!(operation, FileOperation::Change(change) if change.how == How::Extend);
        matches!(self, Self::Files(operations, _) if operations.iter().all(edits_part))
    }
}

/// Whether it may change something, or is otherwise of interest to the log.
fn is_worth_a_line(judgement: &Judgement) -> bool {
    judgement.reach() > Reach::Reads
        || notable_in(judgement).next().is_some()
        || judgement
            .calls
            .iter()
            .any(|(call, _)| call.program() == "reprieve")
}

fn refuse(refusal: Refusal, judgement: &Judgement, is_offender: fn(&Assessment) -> bool) -> Reply {
    let offenders = judgement
        .calls
        .iter()
        .filter(|(_, found)| is_offender(found));
    Reply::Refuse(
        refusal,
        offenders
            .map(|(call, _)| (*call.statement).clone())
            .collect(),
    )
}

impl Request<'_> {
    fn duties<'j>(&self, judge: &Judge, judgement: &'j Judgement) -> Duties<'j> {
        let calls = &judgement.calls;
        let mut spares = Vec::new();
        let mut trees = Vec::new();
        if !self.part.is_whole_line {
            for (call, found) in calls {
                spares.extend(judge.spares(call, found));
                if !is_second_moment(call, found) {
                    trees.extend_from_slice(&found.permission_trees);
                }
            }
        }
        trees.dedup();
        let keeps = judgement.verdict.plan().map_or(&[][..], |plan| &plan.keeps);
        let overruled = calls.iter().find_map(|(_, found)| found.overruled.first());
        let is_eventful = judgement.verdict.finding().is_some()
            || overruled.is_some()
            || !(keeps.is_empty() && spares.is_empty() && trees.is_empty())
            || calls
                .iter()
                .any(|(call, found)| is_second_moment(call, found) || !found.stakes.is_empty());
        Duties {
            keeps,
            spares,
            trees,
            overruled,
            is_eventful,
        }
    }

    /// A hook and a wrapper may both see one line.
    fn not_yet_kept(&self, keeps: &[Keep]) -> Vec<Keep> {
        if !self.part.is_whole_line || keeps.is_empty() {
            return keeps.to_vec();
        }
        let entry = self
            .part
            .within
            .as_ref()
            .and_then(|within| {
                Stores::open(&self.context.places, &self.cwd)
                    .read(&within.line.id)
                    .or_log()?
            })
            .unwrap_or_default();
        let is_kept = |keep: &&Keep| {
            entry
                .items()
                .any(|item| item.path.0 == keep.path && item.is_in_place())
        };
        keeps
            .iter()
            .filter(|keep| !is_kept(keep))
            .cloned()
            .collect()
    }

    fn keep(
        &self,
        line: &Line,
        text: &[u8],
        judgement: &Judgement,
        duties: &Duties,
    ) -> anyhow::Result<()> {
        let context = self.context;
        let mut recorder = context.recorder(line);
        let mut kept = recorder.keep_all(&self.not_yet_kept(duties.keeps));
        if kept.is_ok() && !self.part.is_whole_line {
            kept = stakes::keep_before(context, judgement, &mut recorder);
        }
        if kept.is_err() {
            recorder.cancel();
            return kept;
        }
        context.keep_quietly(&mut recorder, &duties.spares, &duties.trees);
        let mut findings = Vec::from_iter(duties.overruled.map(|rule| Finding {
            rule: rule.clone(),
            action: Level::Allow,
            reason: "A person approved it.".into(),
            alternative: String::new(),
        }));
        if let Verdict::Rewrite(finding, _) = &judgement.verdict {
            findings.push(finding.clone());
        }
        // A full disk must not stop the deletion that would free it, so this may not fail the line.
        if self.part.within.is_none() {
            for finding in &findings {
                recorder
                    .note_at_home(Record::Decision(context.decision(finding, text, &self.cwd)))
                    .or_log();
            }
        }
        recorder.finish();
        Ok(())
    }

    /// Logs a refusal, and gives the question for a person, if there is one. An error if the line must not run.
    fn question(
        &self,
        judge: &Judge,
        subject: &Subject,
        text: &[u8],
        line: &Line,
        judgement: &Judgement,
    ) -> Result<Option<String>, Refusal> {
        let (Verdict::Ask(finding, _) | Verdict::Block(finding)) = &judgement.verdict else {
            return Ok(None);
        };
        if self.door.is_trial {
            return Err(Refusal::plain(crate::report::refusal(finding, None)));
        }
        let asks = finding.action == Level::Ask && (self.door.can_ask)();
        let mut decision = self
            .context
            .explained(judge, judgement, finding, text, &self.cwd);
        decision.is_foreign = !matches!(subject, Subject::Line(..));
        if asks {
            decision.by = Decider::Person;
        }
        let refusal = self.context.refusal(line, finding, decision);
        if asks {
            Ok(Some(refusal.question))
        } else {
            Err(refusal)
        }
    }

    pub(super) fn act(
        &self,
        judge: &Judge,
        subject: &Subject,
        text: &[u8],
        judgement: Judgement,
    ) -> Reply {
        let context = self.context;
        let duties = self.duties(judge, &judgement);
        let is_noted = duties.is_eventful || is_worth_a_line(&judgement);
        let is_open = is_noted && !self.door.is_trial && self.part.within.is_none();
        let mut line = self.line(if is_noted {
            context.masked(text)
        } else {
            String::new()
        });
        if is_open {
            // What was made an instant ago must not pass for the line's own.
            line.at = platform::next_file_time();
        }
        let question = match self.question(judge, subject, text, &line, &judgement) {
            Ok(question) => question,
            Err(refusal) => return refuse(refusal, &judgement, |found| !found.refusals.is_empty()),
        };
        let owner = std::cell::LazyCell::new(self.life.owner);
        let (trace, tracing) = if is_open || self.part.within.is_some() {
            self.start_trace(&judgement, &owner)
        } else {
            (None, Tracing::Partial)
        };
        let mut ticket = None;
        let mut gap = None;
        if is_open {
            let open = OpenLine {
                line: line.clone(),
                is_edit: subject.is_edit(),
                tracing,
                ..OpenLine::default()
            };
            let (opened, left_out) = self.open(judge, &judgement, text, open, &owner);
            ticket.insert(opened).helper =
                trace.as_ref().map(|trace| trace.folder.as_path().into());
            gap = left_out;
        }
        if duties.is_eventful
            && !self.door.is_trial
            && let Err(error) = self.keep(&line, text, &judgement, &duties)
        {
            if let Some(ticket) = &mut ticket {
                cover::end(context, ticket, End::NeverStarted);
            }
            return refuse(
                context.cannot_keep(&line, &error, text, &self.cwd),
                &judgement,
                |found| !found.keeps.is_empty(),
            );
        }
        if let Some(ticket) = ticket {
            self.issue(ticket, &judgement, &owner);
        }
        let plan = judgement.verdict.plan();
        let rewritten = plan.and_then(|plan| plan.rewritten.as_ref());
        let allowed = Allowed {
            line,
            rewritten: rewritten.map(|(text, _)| text.clone()),
            finding: judgement.verdict.finding().cloned(),
            is_open,
            trace,
            gap,
            calls: judgement.calls,
        };
        match question {
            Some(question) => Reply::Ask(question, allowed),
            None => Reply::Run(allowed),
        }
    }
}
