//! The ways in. A door gathers a command, has it judged, and acts on the verdict; it holds no policy.

mod announce;
pub mod call;
pub mod find;
pub mod hook;
pub mod links;
mod rm;
pub mod shell;
mod vet;

use std::path::{Path, PathBuf};

use crate::config::{Action, Config};
use crate::report::explanation::Explanation;
use crate::report::text::{Paint, shortened};
use crate::report::{self, mask};
use crate::rules::{CANNOT_KEEP, FAILURE, Finding, Judge, Judgement};
use crate::store::{Decider, Decision, Line, Outcome, Record, Recorder, approvals};
use crate::system::clock;
use crate::system::places::Places;

/// The exit status of a command that the wrapper or the second moment refuses.
pub const REFUSED: u8 = 126;
/// How many entries a logged explanation counts, so that a refusal stays quick.
const LOGGED_SURVEY: usize = 2_000;

pub fn current_folder() -> PathBuf {
    std::env::current_dir().unwrap_or_else(|_| "/".into())
}

/// What every door starts from.
pub struct Setting {
    pub places: Places,
    pub config: Config,
    pub project: PathBuf,
}

impl Setting {
    pub fn new(places: Places, project: PathBuf) -> Self {
        Self { config: Config::load(&places, &project, None), places, project }
    }

    pub fn recorder(&self, line: &Line) -> Recorder<'_> {
        Recorder::new(&self.places, &self.config.retention, line.clone())
    }

    /// Text as it may be stored.
    fn masked(&self, text: &[u8]) -> String {
        self.config.keywords.mask(&mask::command(text))
    }

    fn decision(&self, finding: &Finding, command: &[u8], cwd: &Path) -> Decision {
        let (outcome, by) = match finding.action {
            _ if finding.rule == FAILURE.id || finding.rule == CANNOT_KEEP.id => {
                (Outcome::Block, Decider::GuardFailure)
            }
            Action::Block => (Outcome::Block, Decider::Rule),
            Action::Ask => (Outcome::Ask, Decider::NobodyToAsk),
            Action::Keep => (Outcome::Rewrite, Decider::Rule),
            Action::Allow => (Outcome::Allow, Decider::Person),
        };
        Decision {
            at: clock::now(),
            outcome,
            by,
            rules: vec![finding.rule.clone()],
            reason: self.masked(finding.reason.as_bytes()),
            alternative: finding.alternative.clone(),
            explanation: String::new(),
            command: self.masked(command),
            cwd: cwd.into(),
            digest: approvals::command_digest(command, cwd),
        }
    }

    /// The record of a refused judgement, with every rule that an approval would have to overrule.
    fn explained(
        &self,
        judge: &Judge,
        judgement: &Judgement,
        finding: &Finding,
        command: &[u8],
        cwd: &Path,
    ) -> Decision {
        let mut decision = self.decision(finding, command, cwd);
        for other in judgement.calls.iter().flat_map(|(_, found)| &found.refusals) {
            decision.rules.extend((!decision.rules.contains(&other.rule)).then(|| other.rule.clone()));
        }
        let explanation = Explanation::new(judge, command, judgement, LOGGED_SURVEY).render(Paint(false));
        decision.explanation = self.config.keywords.mask(&mask::credentials(&shortened(&explanation, 8_000)));
        decision
    }

    /// Logs a refusal and words it.
    fn refusal(&self, line: &Line, finding: &Finding, decision: Decision) -> Refusal {
        let can_be_approved = decision.by != Decider::GuardFailure;
        let mut recorder = self.recorder(line);
        let id = recorder.note(Record::Decision(decision)).is_ok().then(|| line.id.clone());
        recorder.finish();
        let finding = Finding { reason: self.masked(finding.reason.as_bytes()), ..finding.clone() };
        let approvable = id.as_deref().filter(|_| can_be_approved);
        Refusal { message: report::refusal(&finding, approvable), question: report::question(&finding, approvable), id }
    }

    fn cannot_keep(&self, line: &Line, error: &anyhow::Error, command: &[u8], cwd: &Path) -> Refusal {
        let finding =
            Finding::new(&CANNOT_KEEP, Action::Block, &format!("It would destroy an only copy, and {error:#}"));
        self.refusal(line, &finding, self.decision(&finding, command, cwd))
    }
}

pub struct Refusal {
    pub message: String,
    /// The same, for a client that can ask a person.
    question: String,
    /// The entry that logs it, if one could be written.
    pub id: Option<String>,
}

impl Refusal {
    fn plain(message: String) -> Self {
        Self { message, question: String::new(), id: None }
    }
}

/// Runs `step`, and turns a panic in it into the panic's message.
fn catching<T>(step: impl FnOnce() -> T) -> Result<T, String> {
    std::panic::set_hook(Box::new(|_| {}));
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(step)).map_err(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        format!("an internal error occurred ({})", text.unwrap_or("no message"))
    })
}

/// Logs the guard's own failure, and words the block that follows from it.
pub fn failure(client: &str, cause: &str) -> String {
    use crate::world::WorldExt;
    let cwd = current_folder();
    let project = crate::world::RealWorld::default().project(&cwd);
    let setting = Setting { places: Places::from_environment(), config: Config::default(), project };
    let finding = Finding::new(&FAILURE, Action::Block, &format!("The guard itself failed: {cause}"));
    let line = Line {
        id: crate::store::new_id(),
        at: clock::now(),
        project: setting.project.as_path().into(),
        cwd: cwd.as_path().into(),
        client: client.into(),
        ..Line::default()
    };
    // At home only: a store is not worth making in whatever folder this is.
    let _ = setting.recorder(&line).note_at_home(Record::Decision(setting.decision(&finding, b"", &cwd)));
    report::refusal(&finding, None)
}
