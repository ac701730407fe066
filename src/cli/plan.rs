//! A plan in words, and as JSON.

use reprieve_core::report::text::printable;
use reprieve_core::words::plural;
use reprieve_store::plan::{GitStep, Reason, ResourceStep, Step};
use serde_json::{Value, json};

use super::entries::headline;
use super::time;
use crate::report::{say, warn_user};
use crate::service::{Error, Prepared, Request, Service};

/// Of the steps that simply do as asked, so many are listed. The rest are counted.
const LISTED_STEPS: usize = 40;

#[derive(Clone, Copy, PartialEq)]
pub enum Tense {
    Planned,
    Done,
}

/// The rows for standard output, and those for standard error.
#[derive(Default)]
pub struct Account {
    pub rows: Vec<String>,
    pub failures: Vec<String>,
}

fn short(name: &str) -> &str {
    name.splitn(3, '/').nth(2).unwrap_or(name)
}

fn because(reason: &Reason) -> String {
    match reason {
        Reason::ChangedSince => "it has changed since".into(),
        Reason::DeletedSince => "it has been deleted since".into(),
        Reason::InDoubt => "someone else may have made that change".into(),
        Reason::InUse(program) => format!("it is in use by {}", printable(program)),
        Reason::Generated => "a program has written it anew since".into(),
        Reason::TooLarge => "it is too large to have been kept".into(),
        Reason::HoldsOtherFiles => "it holds other files".into(),
    }
}

fn in_git(step: &GitStep) -> String {
    printable(&match step {
        GitStep::Ref { name, id } => {
            format!("restore   {} to {}", short(name), &id[..id.len().min(10)])
        }
        GitStep::RefAlongside { name, spare } => format!(
            "restore   {} as {}, since it has moved on",
            short(name),
            short(spare)
        ),
        GitStep::RefDeleted { name } => {
            format!("delete    {}, which was not there before", short(name))
        }
        GitStep::Head {
            branch: Some(branch),
        } => format!("restore   HEAD to {}", short(branch)),
        GitStep::Head { branch: None } => "restore   the detached HEAD".into(),
        GitStep::Stash { message } => format!("restore   the stash \"{message}\""),
        GitStep::StashDropped { message } => {
            format!("drop      the stash \"{message}\", which was not there before")
        }
        GitStep::StashPopped => {
            "restore   the changes in that stash, which the same command had made".into()
        }
        GitStep::Index { paths } => format!("restore   the index ({})", plural(*paths, "path")),
        GitStep::MergeAbandoned => {
            "restore   git's state from before the merge, which is abandoned".into()
        }
        GitStep::Parked { branch, commits } => format!(
            "park      {} on the branch {}",
            plural(*commits, "commit"),
            short(branch)
        ),
        GitStep::CommitStays {
            title,
            is_pushed: true,
        } => format!("stays     the commit {title}, which was pushed"),
        GitStep::CommitStays {
            title,
            is_pushed: false,
        } => format!("stays     the commit {title}"),
    })
}

fn of_resource(name: &str, step: &ResourceStep) -> String {
    printable(&match step {
        ResourceStep::Restored => format!("restore   {name}"),
        ResourceStep::Removed => format!("remove    {name}, which was not there before"),
        ResourceStep::Merged => format!("merge     {name}, keeping the changes made since"),
        ResourceStep::Alongside(spare) => format!(
            "conflict  {name} has changed since and stays; the old version goes {}",
            spare
                .as_ref()
                .map_or("beside it".into(), |spare| format!("to {spare}"))
        ),
        ResourceStep::Left(reason) => format!("leave     {name}, since {}", because(reason)),
        ResourceStep::Failed(why) => format!("{name} could not be restored: {why}"),
    })
}

fn describe(service: &Service, step: &Step) -> String {
    let show = |path| service.show(path);
    match step {
        Step::Restored(path) => format!("restore   {}", show(path)),
        Step::Replaced(path) => format!(
            "restore   {}, in place of what the command left",
            show(path)
        ),
        Step::Merged(path) => format!("merge     {}, keeping the changes made since", show(path)),
        Step::Alongside(path, spare, Reason::ChangedSince) => format!(
            "conflict  {} has changed since and stays; the old version goes to {}",
            show(path),
            show(spare)
        ),
        Step::Alongside(path, spare, reason) => format!(
            "conflict  {} stays, since {}; the old version goes to {}",
            show(path),
            because(reason),
            show(spare)
        ),
        Step::MovedBack(path, origin) => {
            format!("move      {} back to {}", show(path), show(origin))
        }
        Step::Removed(path) => format!("trash     {}, which was not there before", show(path)),
        Step::Left(path, reason) => format!("leave     {}, since {}", show(path), because(reason)),
        Step::Unchanged(path) => format!("leave     {}, which is already as it was", show(path)),
        Step::Git(step) => in_git(step),
        Step::Resource(name, step) => of_resource(name, step),
        Step::NeverKept(path) => format!(
            "{} was not covered by a checkpoint, so there is no copy of it",
            show(path)
        ),
        Step::Gone(path) => format!(
            "{} is no longer in the trash or the store: it has expired, or another program has taken it",
            show(path)
        ),
        Step::Unsound(path, why) => format!(
            "{} is back as it was kept, and may not be sound: {}",
            show(path),
            printable(why)
        ),
        Step::Failed(path, why) => format!(
            "{} could not be restored, and is still kept: {}",
            show(path),
            printable(why)
        ),
    }
}

fn opening(service: &Service, prepared: &Prepared, tense: Tense) -> Vec<String> {
    let lines = &prepared.lines;
    let verb = match (&prepared.request, tense) {
        (Request::Undo { .. }, Tense::Planned) => "Would undo",
        (Request::Undo { .. }, Tense::Done) => "Undoing",
        (Request::Restore { .. }, _) => "From",
        (Request::Rewind(_), _) => {
            let verb = if tense == Tense::Done {
                "Rewinding"
            } else {
                "Would rewind"
            };
            let since = lines
                .last()
                .map(|first| format!(", back to {}", time::when(first.at)));
            return vec![format!(
                "{verb} {}{}",
                plural(lines.len(), "command"),
                since.unwrap_or_default()
            )];
        }
    };
    counted(
        lines
            .iter()
            .map(|line| format!("{verb} {}", headline(service, line)))
            .collect(),
    )
}

fn counted(mut rows: Vec<String>) -> Vec<String> {
    if rows.len() > LISTED_STEPS {
        let more = rows.split_off(LISTED_STEPS).len();
        rows.push(format!("  … and {more} more; `--json` lists all"));
    }
    rows
}

fn add_steps(account: &mut Account, service: &Service, prepared: &Prepared) {
    let [mut plain, mut inferred, mut left, mut notable] = [const { Vec::new() }; 4];
    for step in &prepared.plan.steps {
        let text = describe(service, step);
        match step {
            _ if step.is_failure() => account.failures.push(format!("reprieve: {text}")),
            Step::Alongside(..) | Step::Git(_) | Step::Resource(..) => {
                notable.push(format!("  {text}"))
            }
            Step::Left(..) => left.push(format!("  {text}")),
            _ if step
                .target()
                .is_some_and(|path| prepared.plan.is_inferred(path)) =>
            {
                inferred.push(format!("  {text}"))
            }
            _ => plain.push(format!("  {text}")),
        }
    }
    account.rows.extend(
        counted(plain)
            .into_iter()
            .chain(counted(left))
            .chain(notable),
    );
    if !inferred.is_empty() {
        account
            .rows
            .push("These changed while a program of the session ran:".into());
        account.rows.extend(counted(inferred));
    }
    if prepared.plan.steps.is_empty() {
        account.rows.push("  There was nothing to change.".into());
    }
}

pub fn account(service: &Service, prepared: &Prepared, tense: Tense) -> Account {
    let mut account = Account::default();
    account.rows.extend(
        prepared
            .resumes
            .as_ref()
            .map(|id| format!("Finishing {id}, which was cut short.")),
    );
    account.rows.extend(opening(service, prepared, tense));
    add_steps(&mut account, service, prepared);
    if prepared.plan.steps.iter().any(|step| {
        matches!(
            step,
            Step::Left(_, Reason::InDoubt) | Step::Resource(_, ResourceStep::Left(Reason::InDoubt))
        )
    }) {
        account
            .rows
            .push("`--all` also takes back what someone else may have done.".into());
    }
    if prepared.expired > 0 {
        account.failures.push(format!(
            "reprieve: what {} kept has expired, so those changes stay",
            plural(prepared.expired, "command")
        ));
    }
    if prepared.distrusted > 0 {
        let records = plural(prepared.distrusted, "record");
        account.failures.push(format!("reprieve: ignoring {records} that reach outside the project, in a store that was not made here"));
    }
    account.rows.extend(
        prepared
            .taken_back_by
            .as_ref()
            .map(|id| format!("To take this back: reprieve undo {id}")),
    );
    account
}

fn step_as_json(service: &Service, step: &Step) -> Value {
    let (action, path, other) = match step {
        Step::Restored(path) => ("restore", Some(path), None),
        Step::Replaced(path) => ("replace", Some(path), None),
        Step::Merged(path) => ("merge", Some(path), None),
        Step::Alongside(path, spare, _) => ("alongside", Some(path), Some(spare)),
        Step::MovedBack(path, origin) => ("move", Some(path), Some(origin)),
        Step::Removed(path) => ("trash", Some(path), None),
        Step::Left(path, _) => ("leave", Some(path), None),
        Step::Unchanged(path) => ("unchanged", Some(path), None),
        Step::Git(_) => ("git", None, None),
        Step::Resource(_, ResourceStep::Failed(_)) => ("failed", None, None),
        Step::Resource(..) => ("resource", None, None),
        Step::Gone(path) => ("gone", Some(path), None),
        Step::NeverKept(path) => ("never_kept", Some(path), None),
        Step::Unsound(path, _) => ("unsound", Some(path), None),
        Step::Failed(path, _) => ("failed", Some(path), None),
    };
    let text = describe(service, step)
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ");
    json!({ "action": action, "path": path.map(|path| service.masked(path)), "to": other.map(|path| service.masked(path)), "text": text })
}

/// Prints a plan or the reason that there is none, and gives the exit status.
pub fn print(
    service: &Service,
    prepared: Result<Prepared, Error>,
    tense: Tense,
    as_json: bool,
) -> anyhow::Result<u8> {
    if as_json && let Err(error) = &prepared {
        say!(
            "{:#}",
            json!({ "ok": false, "error": error.kind(), "message": error.to_string() })
        );
    }
    let prepared = prepared?;
    if as_json {
        let steps: Vec<_> = prepared
            .plan
            .steps
            .iter()
            .map(|step| step_as_json(service, step))
            .collect();
        let commands: Vec<_> = prepared.lines.iter().map(|line| &line.id).collect();
        say!(
            "{:#}",
            json!({
                "ok": !prepared.has_failed(), "applied": tense == Tense::Done, "commands": commands, "steps": steps,
                "expired": prepared.expired, "undo": prepared.taken_back_by,
            })
        );
    } else {
        show(service, &prepared, tense);
    }
    Ok(prepared.has_failed().into())
}

pub fn show(service: &Service, prepared: &Prepared, tense: Tense) {
    let account = account(service, prepared, tense);
    for row in account.rows {
        say!("{row}");
    }
    for row in account.failures {
        warn_user!("{row}");
    }
}
