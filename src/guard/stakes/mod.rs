//! Keeping what a call changes besides this machine's files: crontabs, databases, remote branches and uploads' targets.
//!
//! Before a line runs, [`try_before`] finds out whether a question can go. What can be known only as a call runs is
//! settled by [`Prepared::for_call`], which may still refuse.

pub mod databases;
mod push;
mod upload;

use std::ffi::OsString;

use anyhow::{Result, anyhow, ensure};
use reprieve_core::programs::databases::is_client;
use reprieve_core::programs::{self, Role};
use reprieve_core::rules::{AtStake, Judgement, Keeping, Stake};
use reprieve_core::syntax::Call;
use reprieve_store::Recorder;
use reprieve_store::resources::servers::{Engine, Login};
use reprieve_store::resources::{Crontab, Resource};

use self::push::OthersWork;
use super::Context;

/// What a door knows of the shell that will run the line.
#[derive(Clone, Copy)]
pub struct Shell {
    /// It has this process's environment.
    pub shares_environment: bool,
    pub can_rewrite: bool,
    pub reaches_gits_shim: bool,
}

fn keeping(outcome: Result<()>) -> Keeping {
    match outcome {
        Ok(()) => Keeping::Works,
        Err(error) if error.is::<OthersWork>() => Keeping::ErasesOthersWork(error.to_string()),
        Err(error) => Keeping::Fails(format!("no copy can be kept first: {error:#}")),
    }
}

fn crontab(user: &Option<String>) -> Resource {
    Resource::Crontab(Crontab { user: user.clone() })
}

/// `None` if the line has no stakes.
pub fn try_before(context: &Context, judgement: &Judgement, shell: Shell) -> Option<Keeping> {
    let calls = || judgement.calls.iter();
    let stakes: Vec<_> = calls()
        .flat_map(|(call, found)| found.stakes.iter().map(move |at| (call, at)))
        .collect();
    let sources_a_file =
        calls().any(|(call, _)| programs::named(call.program()).role == Role::Source);
    let check = |(call, at): &(&Call, &AtStake)| match &at.stake {
        Stake::Push(push) => {
            let will_be_seen = if call.via.is_empty() {
                shell.can_rewrite || shell.reaches_gits_shim
            } else {
                shell.reaches_gits_shim
            };
            ensure!(
                will_be_seen || push.has_lease,
                "reprieve would not see the push as it runs"
            );
            match push::check_ahead(push) {
                Err(error) if push.has_lease && !error.is::<OthersWork>() => Ok(()),
                checked => checked,
            }
        }
        _ if !at.lifts_a_question => Ok(()),
        Stake::Databases { sql } => {
            let is_checked_again =
                is_client(call.program()) && call.via.is_empty() && shell.can_rewrite;
            ensure!(
                is_checked_again || shell.shares_environment && !sources_a_file,
                "reprieve does not see the environment that it will have"
            );
            databases::ensure_kept(context, call, sql).map(drop)
        }
        Stake::Crontab(user) => crontab(user).mark().map(drop),
        Stake::Upload => Ok(()),
    };
    (!stakes.is_empty()).then(|| keeping(stakes.iter().try_for_each(check)))
}

/// Keeps the crontabs that the line names. An error if one that it would erase cannot be kept.
pub fn keep_before(
    context: &Context,
    judgement: &Judgement,
    recorder: &mut Recorder,
) -> Result<()> {
    let mut prepared = Prepared::default();
    for at in judgement.calls.iter().flat_map(|(_, found)| &found.stakes) {
        if let Stake::Crontab(user) = &at.stake
            && !prepared.resources.contains(&crontab(user))
        {
            prepared.resources.push(crontab(user));
        }
    }
    prepared.keep(context, recorder)
}

/// What to keep around one call that is about to run.
#[derive(Default)]
pub struct Prepared {
    resources: Vec<Resource>,
    /// The call runs unasked only because of these copies.
    is_needed: bool,
    pub databases: Vec<Login>,
    /// To run with instead.
    pub arguments: Option<Vec<OsString>>,
}

impl Prepared {
    /// `is_foreseen` says that the line's own text had this call, so that its crontab is kept already.
    pub fn for_call(
        context: &Context,
        call: &Call,
        stakes: &[AtStake],
        is_foreseen: bool,
    ) -> (Self, Keeping) {
        let mut prepared = Self::default();
        let mut outcome = Ok(());
        for at in stakes {
            match prepared.add(context, call, at, is_foreseen) {
                Ok(()) => prepared.is_needed |= at.lifts_a_question,
                Err(error) if at.lifts_a_question || error.is::<OthersWork>() => {
                    outcome = Err(error)
                }
                // Most statements are for a server elsewhere, and only read.
                Err(_) if matches!(at.stake, Stake::Databases { .. }) => {}
                Err(error) => note_gap(context, "what a command replaced on another host", &error),
            }
        }
        (prepared, keeping(outcome))
    }

    fn add(
        &mut self,
        context: &Context,
        call: &Call,
        at: &AtStake,
        is_foreseen: bool,
    ) -> Result<()> {
        match &at.stake {
            Stake::Crontab(user) => {
                crontab(user).mark()?;
                self.resources.extend((!is_foreseen).then(|| crontab(user)));
            }
            Stake::Databases { sql } => {
                let logins = if at.lifts_a_question {
                    databases::ensure_kept(context, call, sql)?
                } else {
                    databases::of_call(context, call, sql)?
                };
                let (caches, others): (Vec<_>, Vec<_>) = logins
                    .into_iter()
                    .partition(|login| login.engine == Engine::Redis);
                self.resources.extend(caches.iter().map(Login::resource));
                self.databases.extend(others);
            }
            Stake::Push(push) => {
                let push = push::prepare(context, call, push)?;
                self.resources
                    .extend(push.branches.into_iter().map(Resource::RemoteBranch));
                self.arguments = push.arguments;
            }
            Stake::Upload => self
                .resources
                .extend(upload::targets(call)?.map(Resource::RemoteFiles)),
        }
        Ok(())
    }

    pub fn has_resources(&self) -> bool {
        !self.resources.is_empty()
    }

    /// An error only if the call must not run without the copy.
    pub fn keep(&self, context: &Context, recorder: &mut Recorder) -> Result<()> {
        for resource in &self.resources {
            let project = recorder.line.project.0.clone();
            let name = resource.kind().name();
            match recorder.keep_resource(resource.clone(), &project) {
                Err(error) if self.is_needed => {
                    return Err(anyhow!("no copy of {name} can be kept ({error:#})"));
                }
                Err(error) => note_gap(context, &name, &error),
                Ok(()) => {}
            }
        }
        recorder.release();
        Ok(())
    }
}

/// Once a day for each cause, since a deployment is repeated many times.
fn note_gap(context: &Context, what: &str, error: &anyhow::Error) {
    let gap = context.masked(format!("{what} was not kept ({error:#})").as_bytes());
    let day = reprieve_host::clock::now() / reprieve_host::clock::DAY;
    if super::presence::is_first_time(&context.places, &[gap.as_bytes(), &day.to_le_bytes()]) {
        context.note_gap(&gap);
    }
}
