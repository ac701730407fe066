//! Carrying out the part of a plan that is about resources. Each is kept first, so that this can be undone too.

use anyhow::{Result, ensure};

use crate::plan::{Plan, ResourcePlan, ResourceStep, Step};
use crate::recorder::Recorder;
use crate::resources::Change;

impl Plan {
    pub(super) fn apply_resources(&mut self, recorder: &mut Recorder) {
        for plan in std::mem::take(&mut self.resources) {
            let name = plan.item.resource.kind().name();
            let outcome = apply(&plan, recorder).unwrap_or_else(|error| {
                self.sources
                    .retain(|source| !plan.keys.contains(&source.key));
                ResourceStep::Failed(format!("{error:#}"))
            });
            let planned = Step::Resource(name.clone(), plan.step);
            if let Some(step) = self.steps.iter_mut().find(|step| **step == planned) {
                *step = Step::Resource(name, outcome);
            }
        }
    }
}

fn apply(plan: &ResourcePlan, recorder: &mut Recorder) -> Result<ResourceStep> {
    let item = &plan.item;
    let kind = item.resource.kind();
    let change = Change {
        before: &item.before,
        after: item.after.as_ref(),
        content: &item.content,
    };
    if let ResourceStep::Alongside(_) = plan.step {
        return Ok(ResourceStep::Alongside(Some(
            kind.restore_alongside(change, &plan.line)?,
        )));
    }
    recorder.keep_resource(item.resource.clone(), &item.place.0)?;
    let found = recorder
        .resources
        .last()
        .map(|(_, kept)| kept.before.clone());
    let Some(expected) = &plan.expected else {
        kind.restore(change)?;
        return Ok(plan.step.clone());
    };
    ensure!(
        found.as_ref().is_some_and(|found| found.mark == *expected),
        "it has changed since the plan was made"
    );
    let after = change
        .after
        .filter(|after| after.mark == *expected)
        .or(found.as_ref());
    kind.restore(Change { after, ..change })?;
    Ok(plan.step.clone())
}
