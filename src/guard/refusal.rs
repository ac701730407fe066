//! Logging a refusal, and wording it.

use std::path::Path;

use reprieve_core::config::Config;
use reprieve_core::report::explanation::Explanation;
use reprieve_core::report::mask;
use reprieve_core::report::text::{Paint, shortened};
use reprieve_core::rule::Level;
use reprieve_core::rules::{CANNOT_KEEP, FAILURE, Finding, Judge, Judgement};
use reprieve_core::world::WorldExt;
use reprieve_host::clock;
use reprieve_store::{Decider, Decision, Line, Outcome, Record};

use crate::guard::{Context, approvals, current_folder};
use crate::report;

/// How many entries a logged explanation counts, so that a refusal stays quick.
const LOGGED_SURVEY: usize = 2_000;

pub struct Refusal {
    pub message: String,
    /// The same, for a client that can ask a person.
    pub question: String,
    /// The entry that logs it, if one could be written.
    pub id: Option<String>,
}

impl Refusal {
    pub fn plain(message: String) -> Self {
        Self {
            message,
            question: String::new(),
            id: None,
        }
    }
}

/// Logs the guard's own failure, and words the block that follows from it.
pub fn failure(client: &str, cause: &str) -> String {
    let cwd = current_folder();
    let project = reprieve_host::world::RealWorld::default().project(&cwd);
    let context = Context {
        places: reprieve_host::places::from_environment(),
        config: Config::default(),
        project,
    };
    let finding = Finding::new(
        &FAILURE,
        Level::Block,
        &format!("The guard itself failed: {cause}"),
    );
    let line = Line {
        id: reprieve_store::new_id(),
        at: clock::now(),
        project: context.project.as_path().into(),
        cwd: cwd.as_path().into(),
        client: client.into(),
        ..Line::default()
    };
    // At home only: a store is not worth making in whatever folder this is.
    let _ = context
        .recorder(&line)
        .note_at_home(Record::Decision(context.decision(&finding, b"", &cwd)));
    report::refusal(&finding, None)
}

impl Context {
    pub fn decision(&self, finding: &Finding, command: &[u8], cwd: &Path) -> Decision {
        let (outcome, by) = match finding.action {
            _ if finding.rule == FAILURE.id || finding.rule == CANNOT_KEEP.id => {
                (Outcome::Block, Decider::GuardFailure)
            }
            Level::Block => (Outcome::Block, Decider::Rule),
            Level::Ask => (Outcome::Ask, Decider::NobodyToAsk),
            Level::Keep => (Outcome::Rewrite, Decider::Rule),
            Level::Allow => (Outcome::Allow, Decider::Person),
        };
        Decision {
            at: clock::now(),
            outcome,
            by,
            rules: vec![finding.rule.clone()],
            reason: self.masked(finding.reason.as_bytes()),
            alternative: self.masked(finding.alternative.as_bytes()),
            explanation: String::new(),
            command: self.masked(command),
            cwd: cwd.into(),
            digest: approvals::command_digest(command, cwd),
            is_foreign: false,
        }
    }

    /// The record of a refused judgement, with every rule that an approval would have to overrule.
    pub fn explained(
        &self,
        judge: &Judge,
        judgement: &Judgement,
        finding: &Finding,
        command: &[u8],
        cwd: &Path,
    ) -> Decision {
        let mut decision = self.decision(finding, command, cwd);
        for other in judgement
            .calls
            .iter()
            .flat_map(|(_, found)| &found.refusals)
        {
            decision
                .rules
                .extend((!decision.rules.contains(&other.rule)).then(|| other.rule.clone()));
        }
        let explanation =
            Explanation::new(judge, command, judgement, LOGGED_SURVEY).render(Paint(false));
        decision.explanation = self
            .config
            .keywords
            .mask(&mask::credentials(&shortened(&explanation, 8_000)));
        decision
    }

    /// Logs a refusal and words it.
    pub fn refusal(&self, line: &Line, finding: &Finding, decision: Decision) -> Refusal {
        let can_be_approved = decision.by != Decider::GuardFailure;
        let mut recorder = self.recorder(line);
        let news = self.news_of_refusal(line, &decision);
        let id = recorder
            .note(Record::Decision(decision))
            .is_ok()
            .then(|| line.id.clone());
        recorder.finish();
        news.inspect(|event| self.notify(event));
        let finding = Finding {
            reason: self.masked(finding.reason.as_bytes()),
            ..finding.clone()
        };
        let approvable = if can_be_approved { id.as_deref() } else { None };
        Refusal {
            message: report::refusal(&finding, approvable),
            question: report::question(&finding, approvable),
            id,
        }
    }

    pub fn cannot_keep(
        &self,
        line: &Line,
        error: &anyhow::Error,
        command: &[u8],
        cwd: &Path,
    ) -> Refusal {
        let finding = Finding::new(
            &CANNOT_KEEP,
            Level::Block,
            &format!("It would destroy something that exists nowhere else, and {error:#}"),
        );
        self.refusal(line, &finding, self.decision(&finding, command, cwd))
    }
}
