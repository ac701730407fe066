//! Judging a line, with the approvals that there are, and with what can be kept and linked.

use super::{Request, Subject};
use crate::guard::identity::Running;
use crate::guard::links;
use crate::guard::stakes::{self};
use reprieve_core::rules::{Assessment, Judge, Judgement, Keeping, Moment, Spelling, Verdict};
use reprieve_core::walk::Scope;
use reprieve_host::debug_log::OrLog;
use reprieve_host::world::RealWorld;
use std::cell::RefCell;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub(super) struct Weighed {
    pub judgement: Judgement,
    pub approved: Vec<String>,
    /// The folder of the links that a rewrite goes through.
    pub links: Option<PathBuf>,
}

/// One line being judged, perhaps several times.
struct Scales<'r> {
    request: &'r Request<'r>,
    subject: &'r Subject<'r>,
    keeping: RefCell<Keeping>,
}

fn is_rewritten(judgement: &Judgement) -> bool {
    judgement
        .verdict
        .plan()
        .is_some_and(|plan| plan.rewritten.is_some())
}

impl Scales<'_> {
    fn once(
        &self,
        approved: &[String],
        links: Option<&Path>,
        adjust: fn(&mut Spelling),
    ) -> Judgement {
        let cwd = &self.request.cwd;
        let world = self.request.world();
        let mut judge = self.request.judge(&world, approved, links);
        judge.keeping = self.keeping.borrow().clone();
        adjust(&mut judge.spelling);
        match self.subject {
            Subject::Line(text, scope) => judge.line(
                text,
                &scope(Scope {
                    cwd: Some(cwd.clone()),
                    ..judge.scope()
                }),
            ),
            Subject::Files(operations, _) => judge.file_tool(cwd, operations),
            Subject::Tool(tool, _) => judge.tool(cwd, tool),
        }
    }

    fn weigh(&self, approved: &[String], links: Option<&Path>) -> Judgement {
        let request = self.request;
        let mut judgement = self.once(approved, links, |_| {});
        let is_worth_trying = *self.keeping.borrow() == Keeping::Untried
            && !request.door.is_trial
            && !matches!(judgement.verdict, Verdict::Block(_));
        if is_worth_trying
            && let Some(found) =
                stakes::try_before(request.context, &judgement, request.shell_for_stakes())
        {
            self.keeping.replace(found);
            judgement = self.once(approved, links, |_| {});
        }
        if request.would_lift_a_rule(&judgement) {
            judgement = self.once(approved, links, Spelling::forbid_rewrites);
        }
        judgement
    }
}

impl Request<'_> {
    pub(super) fn world(&self) -> RealWorld {
        RealWorld::within(Duration::from_millis(self.context.config.limits.look_ms))
    }

    pub(super) fn judge<'j>(
        &'j self,
        world: &'j RealWorld,
        approved: &[String],
        links: Option<&Path>,
    ) -> Judge<'j> {
        let door = &self.door;
        let mut judge = self
            .context
            .judge_in(self.session.as_deref(), world, Moment::Before);
        // A text that the agent is told to run must work without any links.
        if door.can_rewrite
            && let Some(links) = links
        {
            judge.spelling = Spelling::linked(links);
        }
        judge.spelling.shimmed = self.shell.shimmed.clone();
        judge.spelling.prefers_shims = door.prefers_shims;
        judge.spelling.wraps_shells = door.wraps_shells && door.can_rewrite;
        judge.spelling.can_rewrite = door.can_rewrite;
        judge.approved = approved.to_vec();
        if door.will_be_watched && !reprieve_host::users::is_root()
            || reprieve_host::watch::bars_sudo()
        {
            // In a container `sudo` may be a plain script, which works as ever.
            let barred = reprieve_core::rules::watched::PRIVILEGED.into_iter();
            judge.barred = barred
                .filter(|name| reprieve_host::programs::is_setuid(name))
                .collect();
        }
        judge.permits = self.part.within.iter().flat_map(Running::permits).collect();
        if !self.part.is_whole_line
            && let Some(within) = &self.part.within
        {
            judge.line_began = within.began;
            judge.scripted = true;
        }
        judge
    }

    /// Its shell's environment will not name the line, so the links in a rewrite have to.
    fn links_name_the_line(&self) -> bool {
        !self.shell.is_handed_down && !self.door.is_trial
    }

    pub(super) fn weigh(&self, subject: &Subject, text: &[u8]) -> Weighed {
        let scales = Scales {
            request: self,
            subject,
            keeping: RefCell::new(Keeping::Untried),
        };
        let installation = self
            .shell
            .installation
            .clone()
            .unwrap_or_else(|| self.context.places.installation());
        let mut links = Some(if self.links_name_the_line() {
            links::of_line(&installation, &self.id)
        } else {
            installation.clone()
        });
        let mut approved = Vec::new();
        let is_refused = |judgement: &Judgement| {
            !self.door.is_trial && matches!(judgement.verdict, Verdict::Ask(..) | Verdict::Block(_))
        };
        let mut judgement = self.context.with_approvals(
            (text, &self.cwd),
            &mut approved,
            |approved| scales.weigh(approved, links.as_deref()),
            is_refused,
        );
        // The links are made only when a rewrite first needs them.
        if is_rewritten(&judgement)
            && (self.shell.installation.is_none() || self.links_name_the_line())
        {
            let made = self.make_links(installation, &judgement);
            if made != links {
                judgement = scales.weigh(&approved, made.as_deref());
                links = made;
            }
        }
        Weighed {
            judgement,
            approved,
            links,
        }
    }

    fn make_links(&self, installation: PathBuf, judgement: &Judgement) -> Option<PathBuf> {
        if self.shell.installation.is_none() {
            links::ensure(&self.context.places).or_log()?;
        }
        // `sudo` and `env` drop the variables that name the line.
        let loses_environment = judgement
            .calls
            .iter()
            .any(|(call, found)| found.deferral.is_some() && !call.via.is_empty());
        let has_own_name = !self.door.is_trial
            && (self.links_name_the_line() || loses_environment)
            && links::make_for_line(&installation, &self.id).is_ok();
        Some(if has_own_name {
            links::of_line(&installation, &self.id)
        } else {
            installation
        })
    }

    fn shell_for_stakes(&self) -> stakes::Shell {
        stakes::Shell {
            shares_environment: self.shell.shares_environment,
            can_rewrite: self.door.can_rewrite,
            reaches_gits_shim: self.shell.shimmed.contains(&"git"),
        }
    }

    fn would_lift_a_rule(&self, judgement: &Judgement) -> bool {
        let is_rewritten = is_rewritten(judgement);
        let is_told_to_rewrite = |found: &Assessment| {
            let mut refusals = found.refusals.iter();
            refusals.any(|finding| finding.rule == "guard.no-rewrite")
        };
        judgement.calls.iter().any(|(call, found)| {
            let is_hidden = is_rewritten && found.deferral.is_some() || is_told_to_rewrite(found);
            is_hidden && (self.door.may_be_denied)(call)
        })
    }
}
