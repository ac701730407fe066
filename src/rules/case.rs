//! One call being judged, and what came before it in its line.

use std::path::{Path, PathBuf};

use super::{Assessment, Finding, Judge, Moment, Rule, delete, find, git};
use crate::config::{Action, Response};
use crate::syntax::ast::Access;
use crate::syntax::{Call, Host, Text, is_inert};

/// What earlier parts of the line may have done. A proof that they could have spoilt is void.
#[derive(Debug, Clone, Default)]
pub struct Effects {
    /// Some file may have been written.
    pub wrote: bool,
    pub deleted: bool,
    /// Files may have been moved or linked to places that are not known.
    pub moved: bool,
    pub arrivals: Vec<PathBuf>,
    pub departures: Vec<PathBuf>,
    /// Git may have put uncommitted work into files that are clean now.
    pub restored_work: bool,
    /// Something other than git may have written a file.
    pub wrote_files: bool,
    pub forced_add: bool,
    pub committed: bool,
    pub fetched: bool,
    pub switched_branch: bool,
}

impl Effects {
    pub fn add(&mut self, call: &Call) {
        match (call.program(), &call.redirection) {
            _ if call.transparent || call.host == Host::Remote => {}
            (_, Some(redirection)) => self.wrote_files |= redirection.access != Access::Read,
            ("git", _) => git::add_effects(call, self),
            ("find", _) => self.deleted |= find::Expression::parse(call.arguments()).deletes(),
            (program, _) if delete::is_remover(program) => self.deleted = true,
            (program, _) => self.wrote_files |= !is_inert(program),
        }
        self.wrote |= self.wrote_files;
    }

    /// Whether an only copy may have arrived at `path`, above it or below it.
    pub fn may_have_filled(&self, path: &Path) -> bool {
        self.moved || self.arrivals.iter().any(|arrival| path.starts_with(arrival) || arrival.starts_with(path))
    }
}

pub struct Case<'a> {
    pub judge: &'a Judge<'a>,
    pub call: &'a Call,
    pub earlier: &'a Effects,
    pub found: Assessment,
}

impl<'a> Case<'a> {
    pub fn new(judge: &'a Judge<'a>, call: &'a Call, earlier: &'a Effects) -> Self {
        Self { judge, call, earlier, found: Assessment::default() }
    }

    pub fn is_before(&self) -> bool {
        self.judge.moment == Moment::Before
    }

    /// Applies the rule's action, and returns it. `place` is the path concerned, if there is one.
    pub fn fire(&mut self, rule: &Rule, place: Option<&Path>, detail: &str) -> Action {
        let action = self.judge.config.action(rule, place.or(self.call.cwd.known()));
        self.refuse(Finding::new(rule, action, detail))
    }

    fn is_approved(&self, rule: &str) -> bool {
        let judge = self.judge;
        judge.approved.iter().any(|approved| approved == rule)
            || judge.permits.iter().any(|permit| permit.covers(rule, self.call, judge.world))
    }

    pub fn refuse(&mut self, finding: Finding) -> Action {
        let action = finding.action;
        if action >= Action::Ask && self.is_approved(&finding.rule) {
            self.found.overruled.push(finding.rule);
            return Action::Keep;
        }
        if action >= Action::Ask
            && !self.found.refusals.iter().any(|earlier| earlier.rule == finding.rule && earlier.action >= action)
        {
            self.found.refusals.push(finding);
        }
        action
    }

    /// Fires a rule about something that would be lost, and says whether to keep it.
    pub fn would_lose(&mut self, rule: &Rule, place: Option<&Path>, detail: &str) -> bool {
        let action = self.fire(rule, place, detail);
        if matches!(action, Action::Keep | Action::Ask) && !self.judge.config.trash {
            let reason = format!("{detail}, and the configuration says to keep no copies (`trash = false`).");
            let alternative = "Commit or back it up first, or leave it to the user.".into();
            self.refuse(Finding { rule: rule.id.into(), action: Action::Block, reason, alternative });
        }
        action != Action::Allow
    }

    /// Hands the call to the second moment.
    pub fn defer(&mut self, rule: &Rule, detail: &str) {
        if self.is_before() && self.found.deferral.is_none() {
            self.found.deferral = Some(Finding::new(rule, Action::Keep, detail));
        }
    }

    /// The call as people would read it, cut short.
    pub fn quoted(&self) -> String {
        let words: Vec<_> =
            self.call.args.iter().take(8).map(|arg| arg.display().chars().take(60).collect::<String>()).collect();
        format!("`{}{}`", words.join(" "), if self.call.args.len() > 8 { " …" } else { "" })
    }

    /// Whether the command word is already part of `text`, as `python` is of `uv run python`.
    fn is_written_as(&self, text: &str) -> bool {
        let Some((site, _)) = self.call.args.first().and_then(|word| word.word.as_ref()) else { return false };
        let word = String::from_utf8_lossy(&site.source.bytes[site.span.clone()]);
        let mut starts = text.match_indices(&*word).filter_map(|(at, _)| site.span.start.checked_sub(at));
        starts.any(|start| site.source.bytes[start..].starts_with(text.as_bytes()))
    }

    pub fn user_rules(&mut self) {
        let program = self.call.program();
        for rule in self.judge.config.user_rules.iter().filter(|rule| rule.program == program) {
            let mut args = self.call.arguments().iter().map(Text::lossy);
            if !rule.args.iter().all(|pattern| args.any(|arg| pattern.matches(&arg))) {
                continue;
            }
            let finding = |action| Finding {
                rule: rule.id.clone(),
                action,
                reason: rule.reason.clone(),
                alternative: rule.alternative.clone(),
            };
            match &rule.response {
                Response::Refuse(action) => _ = self.refuse(finding(*action)),
                Response::Swap(with) if self.is_written_as(with) => {}
                Response::Swap(with) => {
                    _ = self.found.swap.get_or_insert_with(|| (with.clone(), finding(Action::Keep)))
                }
            }
        }
    }
}

/// Whether `word` is one of the space-separated `words`.
pub fn among(word: &str, words: &str) -> bool {
    // Most words are in no list, which the substring search finds out far sooner.
    words.contains(word) && words.split_ascii_whitespace().any(|listed| listed == word)
}

pub fn plural(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
