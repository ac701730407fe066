//! *Stakes*: what a call changes that is no file here, and that the guard may be able to keep all the same.
//!
//! Judging only reads the disk, so it cannot tell whether that will work. A line is judged once as if it would not.
//! The guard then tries, and judges again with what it has found.

use std::path::PathBuf;

use super::check::CallCheck;
use crate::programs::machine::CRONTAB;
use crate::rule::Rule;
use crate::syntax::{Host, Text, Timing};

#[derive(Debug, Clone, PartialEq)]
pub enum Stake {
    /// `None` is the caller's own.
    Crontab(Option<String>),
    /// The databases that the call reaches, with the statements that it sends as far as they are known.
    Databases {
        sql: Vec<u8>,
    },
    Push(Push),
    Upload,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Push {
    pub folder: PathBuf,
    pub remote: String,
    /// The remote's branches, each with the local name that is pushed to it. That is empty for a deletion.
    pub branches: Vec<(String, String)>,
    pub has_lease: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct AtStake {
    pub stake: Stake,
    /// A rule would ask about the call, were this not kept.
    pub lifts_a_question: bool,
}

/// What the guard has found out about keeping a line's stakes.
#[derive(Debug, Clone, Default, PartialEq)]
pub enum Keeping {
    #[default]
    Untried,
    Works,
    /// With why.
    Fails(String),
    /// A push would erase commits that its branch never had.
    ErasesOthersWork(String),
}

impl CallCheck<'_> {
    /// False where the call is judged just as if nothing could be kept.
    fn can_keep_stakes(&self) -> bool {
        self.call.host == Host::Local
            && self.call.timing != Timing::Dormant
            && self.judge.config.trash
    }

    pub(super) fn is_left_at_default(&self, rule: &Rule) -> bool {
        self.judge.config.preset == "default" && !self.judge.config.sets(rule)
    }

    pub(super) fn note_stake(&mut self, stake: Stake, lifts_a_question: bool) {
        let noted = AtStake {
            stake,
            lifts_a_question,
        };
        if self.can_keep_stakes() && !self.found.stakes.contains(&noted) {
            self.found.stakes.push(noted);
        }
    }

    /// Fires the rule, unless the guard has found that it can keep the stake. True if it has.
    pub(super) fn fire_unless_kept(&mut self, rule: &Rule, detail: &str, stake: Stake) -> bool {
        let may_lift = self.can_keep_stakes() && self.is_left_at_default(rule);
        self.note_stake(stake, may_lift);
        match &self.judge.keeping {
            Keeping::Works if may_lift => return true,
            Keeping::Fails(why) | Keeping::ErasesOthersWork(why) if may_lift => {
                self.fire(rule, None, &format!("{detail}, and {why}"))
            }
            _ => self.fire(rule, None, detail),
        };
        false
    }
}

pub(super) fn crontab(check: &mut CallCheck, user: Option<&Text>, erases: bool) {
    let is_elevated = check
        .call
        .via
        .iter()
        .any(|runner| runner == "sudo" || runner == "doas");
    let name = user
        .map(|user| user.lossy().into_owned())
        .or(is_elevated.then(|| "root".into()));
    if erases {
        check.fire_unless_kept(&CRONTAB, &check.quoted(), Stake::Crontab(name));
    } else {
        check.note_stake(Stake::Crontab(name), false);
    }
}

/// The copy is fetched as the call runs, when its sources are final and its keys are at hand.
pub(super) fn upload(check: &mut CallCheck) {
    check.note_stake(Stake::Upload, false);
    if check.judge.keeping == Keeping::Works && check.can_keep_stakes() {
        check.defer_to_keep(
            &super::overwrite::ONLY_COPY,
            "It may replace files on another host",
        );
    }
}
