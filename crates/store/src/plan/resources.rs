//! Taking back a change to a resource, by comparing its marks before, after and now.

use super::{Mode, Planner, Reason, ResourceStep, Step};
use crate::entry::Entry;
use crate::record::{Origin, ResourceItem};
use crate::resources::AfterLaterWork;

pub(crate) struct ResourcePlan {
    /// Its `before` is what is wanted. It may stand for a run of changes.
    pub item: ResourceItem,
    /// The keys of those changes.
    pub keys: Vec<String>,
    pub line: String,
    /// The mark that the plan was made for. A merge needs none.
    pub expected: Option<String>,
    pub step: ResourceStep,
}

impl Planner<'_> {
    /// True if the change is taken back.
    pub(super) fn reverse_resource(&mut self, entry: &Entry, item: &ResourceItem) -> bool {
        // An undo leaves what a command made, unless that stands in the place of something that it destroyed.
        let was_there =
            |own: &ResourceItem| own.resource.is_same_as(&item.resource) && own.before.exists();
        if self.plan.mode == Mode::Undo
            && !entry.resource_items().any(was_there)
            && entry.line.undoes.is_none()
        {
            return false;
        }
        let name = item.resource.kind().name();
        let stay = |planner: &mut Self, step| {
            planner.plan.steps.push(Step::Resource(name.clone(), step));
            false
        };
        if item.origin == Origin::Overlapped && !self.takes_doubtful {
            return stay(self, ResourceStep::Left(Reason::InDoubt));
        }
        if item.is_expired {
            return stay(self, ResourceStep::Failed("its copy has expired".into()));
        }
        if self.extend_run(item) {
            return true;
        }
        let is_planned = self.latest_plan_for(item).is_some();
        let now = match self.present.mark_of(&item.resource) {
            Ok(now) => now,
            Err(error) => return stay(self, ResourceStep::Failed(format!("{error:#}"))),
        };
        if now == item.before.mark && !is_planned {
            return true;
        }
        let is_as_left = !is_planned
            && (now.is_empty() || item.after.as_ref().is_some_and(|after| after.mark == now));
        let step = match item.resource.kind().after_later_work() {
            _ if is_as_left => plain_step(item),
            AfterLaterWork::Merge => ResourceStep::Merged,
            AfterLaterWork::GoAlongside if item.before.exists() => ResourceStep::Alongside(None),
            _ if self.plan.mode == Mode::Undo => {
                return stay(self, ResourceStep::Failed("it has changed since".into()));
            }
            _ => return stay(self, ResourceStep::Left(Reason::ChangedSince)),
        };
        self.plan.steps.push(Step::Resource(name, step.clone()));
        self.plan.resources.push(ResourcePlan {
            item: item.clone(),
            keys: vec![item.key.clone()],
            line: entry.line.id.clone(),
            expected: is_as_left.then_some(now),
            step,
        });
        true
    }

    fn latest_plan_for(&mut self, item: &ResourceItem) -> Option<&mut ResourcePlan> {
        self.plan
            .resources
            .iter_mut()
            .rfind(|plan| plan.item.resource.is_same_as(&item.resource))
    }

    /// If a later change began where this one ended, one restore takes back both.
    fn extend_run(&mut self, item: &ResourceItem) -> bool {
        let Some(plan) = self.latest_plan_for(item) else {
            return false;
        };
        let is_unbroken = item
            .after
            .as_ref()
            .is_some_and(|after| after.mark == plan.item.before.mark);
        if !is_unbroken || plan.item.content != item.content {
            return false;
        }
        plan.item.before = item.before.clone();
        plan.keys.push(item.key.clone());
        if plan.expected.is_some() {
            let name = item.resource.kind().name();
            let outdated = Step::Resource(
                name.clone(),
                std::mem::replace(&mut plan.step, plain_step(item)),
            );
            if let Some(step) = self.plan.steps.iter_mut().rfind(|step| **step == outdated) {
                *step = Step::Resource(name, plain_step(item));
            }
        }
        true
    }
}

fn plain_step(item: &ResourceItem) -> ResourceStep {
    if item.before.exists() {
        ResourceStep::Restored
    } else {
        ResourceStep::Removed
    }
}
