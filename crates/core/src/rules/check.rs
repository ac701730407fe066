//! One call being judged.

use crate::programs::Shape;
use crate::syntax::Host;
use std::path::Path;

use super::{Assessment, Finding, Judge, Moment};
use crate::config::Response;
use crate::rule::{Level, Rule};
use crate::rules::{Class, EarlierInLine};
use crate::syntax::{Call, Text};

rules! {
    BANNED = "program.banned" Block,
        "The configuration bans this program.",
        "Use the project's usual tools.",
        fires [],
        passes ["echo uv", "which uv"];
}

pub struct CallCheck<'a> {
    pub judge: &'a Judge<'a>,
    pub call: &'a Call,
    pub earlier: &'a EarlierInLine,
    pub found: Assessment,
    /// The effect in hand is written in code, where the second moment would see no more than we do.
    pub in_code: bool,
}

impl<'a> CallCheck<'a> {
    pub fn new(judge: &'a Judge<'a>, call: &'a Call, earlier: &'a EarlierInLine) -> Self {
        Self {
            judge,
            call,
            earlier,
            found: Assessment::default(),
            in_code: false,
        }
    }

    pub fn is_before(&self) -> bool {
        self.judge.moment == Moment::Before
    }

    /// Applies the rule's action, and returns it. `place` is the path concerned, if there is one.
    pub fn fire(&mut self, rule: &Rule, place: Option<&Path>, detail: &str) -> Level {
        let action = self
            .judge
            .config
            .action(rule, place.or(self.call.cwd.known()));
        if action == Level::Allow
            && rule.default != Level::Allow
            && !rule.is_about_form()
            && self.judge.config.sets(rule)
        {
            self.found.waived.push((rule.id, detail.into()));
        }
        self.refuse(Finding::new(rule, action, detail))
    }

    fn is_approved(&self, rule: &str) -> bool {
        let judge = self.judge;
        judge.approved.iter().any(|approved| approved == rule)
            || judge
                .permits
                .iter()
                .any(|permit| permit.covers(rule, self.call, judge.world))
    }

    pub fn refuse(&mut self, finding: Finding) -> Level {
        let action = finding.action;
        if action >= Level::Ask && self.is_approved(&finding.rule) {
            self.found.overruled.push(finding.rule);
            return Level::Keep;
        }
        if action >= Level::Ask
            && !self
                .found
                .refusals
                .iter()
                .any(|earlier| earlier.rule == finding.rule && earlier.action >= action)
        {
            self.found.refusals.push(finding);
        }
        action
    }

    /// Fires a rule about something that would be lost, and says whether to keep it.
    pub fn would_lose(&mut self, rule: &Rule, place: Option<&Path>, detail: &str) -> bool {
        let action = self.fire(rule, place, detail);
        if matches!(action, Level::Keep | Level::Ask) && !self.judge.config.trash {
            let reason = format!(
                "{detail}, and the configuration says to keep no copies (`trash = false`)."
            );
            let alternative = "Commit or back it up first, or leave it to the user.".into();
            self.refuse(Finding {
                rule: rule.id.into(),
                action: Level::Block,
                reason,
                alternative,
            });
        }
        action != Level::Allow
    }

    /// Hands the call to the second moment, since what it would do cannot be told now.
    pub fn defer(&mut self, rule: &Rule, detail: &str) {
        self.defer_within(rule, "/".as_ref(), detail);
    }

    /// The same, for a call that can change nothing outside `place`.
    pub fn defer_within(&mut self, rule: &Rule, place: &Path, detail: &str) {
        if self.is_before() {
            self.found.uncertain.push(
                if self.earlier.may_have_filled(place) {
                    "/".as_ref()
                } else {
                    place
                }
                .into(),
            );
            self.defer_to_keep(rule, detail);
        }
    }

    /// Hands the call to the second moment, which keeps a known loss more cheaply than a copy made now.
    pub fn defer_to_keep(&mut self, rule: &Rule, detail: &str) {
        // No path of this machine means anything on another.
        if self.is_before() && self.found.deferral.is_none() && self.call.host != Host::Remote {
            self.found.deferral = Some(Finding::new(rule, Level::Keep, detail));
        }
    }

    /// The call as people would read it, cut short.
    pub fn quoted(&self) -> String {
        const MOST: usize = 24;
        let words: Vec<_> = self
            .call
            .args
            .iter()
            .take(MOST)
            .map(|arg| arg.display().chars().take(160).collect::<String>())
            .collect();
        format!(
            "`{}{}`",
            words.join(" "),
            if self.call.args.len() > MOST {
                " …"
            } else {
                ""
            }
        )
    }

    /// Whether the command word is already part of `text`, as `python` is of `uv run python`.
    fn is_written_as(&self, text: &str) -> bool {
        let Some((site, _)) = self.call.args.first().and_then(|word| word.word.as_ref()) else {
            return false;
        };
        let word = String::from_utf8_lossy(&site.source.bytes[site.span.clone()]);
        let mut starts = text
            .match_indices(&*word)
            .filter_map(|(at, _)| site.span.start.checked_sub(at));
        starts.any(|start| site.source.bytes[start..].starts_with(text.as_bytes()))
    }

    /// Notes a path for the timeline. If a folder above it is missing, that is what the call makes.
    pub fn touches(&mut self, path: &Path) {
        let judge = self.judge;
        if !self.is_before()
            || path.starts_with("/dev")
            || judge.scratch_root(path).is_some()
            || judge.is_in_store(path)
        {
            return;
        }
        let made = path
            .ancestors()
            .take_while(|above| judge.world.stat(above).is_none())
            .last()
            .unwrap_or(path);
        if judge.evident_build_output(path).is_none()
            && !(judge.is_disposable(path)
                && judge.classify(path, false).class == Class::Regenerable)
        {
            self.found.touched.push(made.into());
        }
    }

    pub fn banned(&mut self, program: &str) {
        if self
            .judge
            .config
            .banned
            .iter()
            .any(|banned| banned == program)
        {
            self.fire(&BANNED, None, &format!("It runs `{program}`"));
        }
    }

    pub fn user_rules(&mut self) {
        let program = self.call.program();
        for rule in self
            .judge
            .config
            .user_rules
            .iter()
            .filter(|rule| rule.programs.iter().any(|own| own == program))
        {
            let mut args = self.call.arguments().iter().map(Text::lossy);
            let fits = |[words, grammar, with, unless]: &[String; 4]| {
                Shape {
                    words,
                    grammar,
                    with,
                    unless,
                }
                .fits("", self.call.arguments())
            };
            if !rule
                .args
                .iter()
                .all(|pattern| args.any(|arg| pattern.matches(&arg)))
                || !rule.shape.as_ref().is_none_or(fits)
            {
                continue;
            }
            let reason = if rule.shape.is_some() {
                format!("{}. {}", self.quoted(), rule.reason)
            } else {
                rule.reason.clone()
            };
            let finding = |action| Finding {
                rule: rule.id.clone(),
                action,
                reason: reason.clone(),
                alternative: rule.alternative.clone(),
            };
            match &rule.response {
                Response::Refuse(action) => _ = self.refuse(finding(*action)),
                Response::Swap(with)
                    if self.is_written_as(with)
                        || self.call.host == Host::Remote && with.contains('/') => {}
                Response::Swap(with) => {
                    _ = self
                        .found
                        .swap
                        .get_or_insert_with(|| (with.clone(), finding(Level::Keep)))
                }
            }
        }
    }
}
