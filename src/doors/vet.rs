//! The first moment, as the hook and the wrapper share it: judge, keep, log, and leave a ticket.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use super::{Refusal, Setting, links};
use crate::config::Action;
use crate::rules::{FileOperation, Finding, Judge, Judgement, Keep, Moment, Permit, SHIMMED, Shims, Spelling, Verdict};
use crate::store::line::Running;
use crate::store::ticket::Ticket;
use crate::store::{Decider, Decision, Line, Record, Stores, approvals, new_id};
use crate::syntax::ast::Span;
use crate::syntax::{Call, Route, Scope};
use crate::system::copy::same_content;
use crate::system::platform;
use crate::world::RealWorld;

pub struct Request<'a> {
    pub setting: &'a Setting,
    pub cwd: PathBuf,
    pub client: &'a str,
    pub session: Option<String>,
    pub can_ask: &'a dyn Fn() -> bool,
    pub shims: Shims,
    pub wraps_shells: bool,
    /// Where the links are, if they are known to be in place.
    pub installation: Option<PathBuf>,
    /// The line that this text is already part of, which an earlier door has seen.
    pub within: Option<Running>,
    /// The text is that line itself, and not something that a script in it runs.
    pub is_whole_line: bool,
    /// What to log and to approve, if that is only a part of the text.
    pub command: Option<Vec<u8>>,
    /// Judge and answer, and leave no trace.
    pub is_trial: bool,
}

pub enum Reply {
    Run(Passage),
    Ask(String, Passage),
    /// With the offending commands of the line, and the here-documents that each opens.
    Refuse(Refusal, Vec<(Span, Vec<Span>)>),
}

pub struct Passage {
    pub line: Line,
    pub rewritten: Option<Vec<u8>>,
    /// Why it goes through the second moment, if it does.
    pub finding: Option<Finding>,
    pub calls: Vec<Call>,
    /// Something has been kept, or may be as it runs.
    pub may_keep: bool,
}

pub enum Subject<'a> {
    Line(&'a [u8], &'a dyn Fn(Scope) -> Scope),
    /// A file tool, and a description of it that stands for the command.
    Files(&'a [FileOperation], &'a [u8]),
}

impl<'a> Request<'a> {
    pub fn new(setting: &'a Setting, cwd: &Path, client: &'a str) -> Self {
        let (session, installation, within) = (None, None, None);
        Self {
            setting,
            cwd: cwd.into(),
            client,
            session,
            can_ask: &|| false,
            shims: Shims::Absent,
            wraps_shells: true,
            installation,
            within,
            is_whole_line: false,
            command: None,
            is_trial: false,
        }
    }

    pub fn line(&self, command: String) -> Line {
        let (project, cwd) = (self.setting.project.as_path().into(), self.cwd.as_path().into());
        let own = Line {
            id: new_id(),
            at: platform::file_clock(),
            project,
            cwd,
            command,
            client: self.client.into(),
            session: self.session.clone(),
            undoes: None,
        };
        self.within.as_ref().map_or(own.clone(), |within| Line { command: own.command, ..within.line.clone() })
    }

    fn judge<'j>(&'j self, world: &'j RealWorld, approved: &[String], links: Option<&Path>) -> Judge<'j> {
        let Setting { places, config, project } = self.setting;
        let mut judge = Judge::new(world, config, places, project, Moment::Before);
        judge.spelling = links.map_or(judge.spelling, Spelling::linked);
        (judge.spelling.shims, judge.spelling.wraps_shells) = (self.shims, self.wraps_shells);
        judge.approved = approved.to_vec();
        judge.permits = self.within.iter().flat_map(|within| within.permits.clone()).collect();
        if let Some(within) = self.within.as_ref().filter(|_| !self.is_whole_line) {
            (judge.line_began, judge.scripted) = (within.began, true);
        }
        judge
    }

    pub fn vet(&self, subject: &Subject) -> Reply {
        let Setting { places, config, .. } = self.setting;
        let (Subject::Line(text, _) | Subject::Files(_, text)) = *subject;
        let text = self.command.as_deref().unwrap_or(text);
        let new_world = || RealWorld::within(Duration::from_millis(config.limits.look_ms));
        let weigh = |approved: &[String], links: Option<&Path>| {
            let world = new_world();
            let judge = self.judge(&world, approved, links);
            match subject {
                Subject::Line(text, adjust) => {
                    judge.line(text, &adjust(Scope { cwd: Some(self.cwd.clone()), ..judge.scope() }))
                }
                Subject::Files(operations, _) => judge.file_tool(&self.cwd, operations),
            }
        };
        let mut approved = approvals::standing(config, text, &self.cwd);
        let mut links = Some(self.installation.clone().unwrap_or_else(|| places.installation()));
        let mut judgement = weigh(&approved, links.as_deref());
        if matches!(judgement.verdict, Verdict::Ask(..) | Verdict::Block(_)) && !self.is_trial {
            let once = approvals::take(places, &approvals::command_digest(text, &self.cwd));
            if !once.is_empty() {
                approved.extend(once);
                judgement = weigh(&approved, links.as_deref());
            }
        }
        // The links are made only when a rewrite first needs them.
        if judgement.verdict.plan().is_some_and(|plan| plan.rewritten.is_some())
            && self.installation.is_none()
            && links::ensure(places).is_err()
        {
            links = None;
            judgement = weigh(&approved, None);
        }
        self.act(&self.judge(&new_world(), &approved, links.as_deref()), text, judgement)
    }

    /// A hook and a wrapper may both see one line.
    fn not_yet_kept(&self, keeps: &[Keep]) -> Vec<Keep> {
        let within = self.within.as_ref().filter(|_| self.is_whole_line && !keeps.is_empty());
        let entry = within
            .and_then(|within| Stores::open(&self.setting.places, &self.cwd).entry(&within.line.id).ok())
            .unwrap_or_default();
        let kept: HashMap<_, _> = entry.items().filter_map(|item| Some((&item.path.0, item.location()?))).collect();
        keeps
            .iter()
            .filter(|keep| !kept.get(&keep.path).is_some_and(|copy| same_content(copy, &keep.path)))
            .cloned()
            .collect()
    }

    fn act(&self, judge: &Judge, text: &[u8], judgement: Judgement) -> Reply {
        let setting = self.setting;
        let overruled: Vec<_> = judgement.calls.iter().flat_map(|(_, found)| found.overruled.clone()).collect();
        let is_second_moment = |(call, found): &&(Call, crate::rules::Assessment)| {
            found.deferral.is_some() || call.route == Route::Guarded
        };
        let keeps = judgement.verdict.plan().map_or(&[][..], |plan| &plan.keeps);
        let is_eventful = judgement.verdict.finding().is_some()
            || !keeps.is_empty()
            || !overruled.is_empty()
            || judgement.calls.iter().any(|call| is_second_moment(&call));
        let line = self.line(if is_eventful { setting.masked(text) } else { String::new() });
        let refuse = |refusal: Refusal, is_offender: &dyn Fn(&crate::rules::Assessment) -> bool| {
            let offenders = judgement.calls.iter().filter(|(_, found)| is_offender(found));
            Reply::Refuse(refusal, offenders.map(|(call, _)| (*call.statement).clone()).collect())
        };
        let mut question = None;
        if let Verdict::Ask(finding, _) | Verdict::Block(finding) = &judgement.verdict {
            if self.is_trial {
                return refuse(Refusal::plain(crate::report::refusal(finding, None)), &|_| true);
            }
            let asks = finding.action == Action::Ask && (self.can_ask)();
            let decision = setting.explained(judge, &judgement, finding, text, &self.cwd);
            let refusal = setting.refusal(
                &line,
                finding,
                Decision { by: if asks { Decider::Person } else { decision.by }, ..decision },
            );
            if !asks {
                return refuse(refusal, &|found| !found.refusals.is_empty());
            }
            question = Some(refusal.question);
        }
        if is_eventful && !self.is_trial {
            let mut recorder = setting.recorder(&line);
            if let Err(error) = recorder.keep_all(&self.not_yet_kept(keeps)) {
                recorder.cancel();
                return refuse(setting.cannot_keep(&line, &error, text, &self.cwd), &|found| !found.keeps.is_empty());
            }
            let approval = overruled.first().map(|rule| Finding {
                rule: rule.clone(),
                action: Action::Allow,
                reason: "A person approved it.".into(),
                alternative: String::new(),
            });
            let rewrite =
                if let Verdict::Rewrite(finding, _) = &judgement.verdict { Some(finding.clone()) } else { None };
            // A full disk must not stop the deletion that would free it, so neither of these may fail the line.
            if self.within.is_none() {
                approval.iter().chain(&rewrite).for_each(|finding| {
                    _ = recorder.note_at_home(Record::Decision(setting.decision(finding, text, &self.cwd)))
                });
                // If the client asks and the line then runs at all, a person said yes.
                let permits = judgement.calls.iter().flat_map(|(call, found)| {
                    let rules = found.refusals.iter().map(|finding| &finding.rule).chain(&found.overruled);
                    rules.map(|rule| Permit::new(rule, call, judge.world))
                });
                let listed = judgement.calls.iter().filter(|call| {
                    is_second_moment(call)
                        || SHIMMED.contains(&call.0.program())
                            && !(call.1.refusals.is_empty() && call.1.overruled.is_empty())
                });
                let running = judgement
                    .verdict
                    .plan()
                    .and_then(|plan| plan.rewritten.as_ref())
                    .map_or(text, |(rewritten, _)| rewritten);
                let _ = Ticket::issue(&setting.places, &line, running, listed.map(|(call, _)| call), permits.collect());
            }
            recorder.finish();
        }
        let finding = judgement.verdict.finding().cloned();
        let rewritten = judgement.verdict.plan().and_then(|plan| plan.rewritten.clone()).map(|(text, _)| text);
        let passage = Passage {
            line,
            rewritten,
            finding,
            may_keep: is_eventful,
            calls: judgement.calls.into_iter().map(|(call, _)| call).collect(),
        };
        match question {
            Some(question) => Reply::Ask(question, passage),
            None => Reply::Run(passage),
        }
    }
}
