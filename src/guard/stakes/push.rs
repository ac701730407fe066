//! A force push or the deletion of a remote branch: whose work it would erase, and holding it to what was checked.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Context as _, Result, ensure};
use bstr::ByteSlice;
use reprieve_core::rules::Push;
use reprieve_core::syntax::Call;
use reprieve_core::words::plural;
use reprieve_store::resources::RemoteBranch;

use crate::guard::Context;

/// So many of a branch's former tips count as what it has had.
const FORMER_TIPS: &str = "500";

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct OthersWork(String);

pub struct KeptPush {
    pub branches: Vec<RemoteBranch>,
    pub arguments: Option<Vec<OsString>>,
}

fn git(folder: &Path, args: &[&str]) -> Result<String> {
    Ok(RemoteBranch::git(folder, args, None)?
        .to_str_lossy()
        .trim()
        .into())
}

/// From a shallow or a partial clone, a remote may reject the old tip.
fn ensure_whole_clone(folder: &Path, remote: &str) -> Result<()> {
    let urls = git(
        folder,
        &["remote", "get-url", "--push", "--all", "--", remote],
    )
    .ok()
    .context("it pushes to no named remote")?;
    ensure!(urls.lines().count() == 1, "it pushes to several places");
    ensure!(
        git(folder, &["rev-parse", "--is-shallow-repository"])? == "false",
        "this clone is shallow"
    );
    ensure!(
        git(
            folder,
            &[
                "config",
                "--get-regexp",
                "^(remote[.].*[.]promisor|extensions[.]partialclone)$"
            ]
        )
        .is_err(),
        "this clone is partial"
    );
    Ok(())
}

/// Fails unless all that `old` has and `source` lacks has been on the local branch. Without a lease, this clone's user
/// must have made it too.
fn ensure_own(branch: &RemoteBranch, old: &str, source: &str, has_lease: bool) -> Result<()> {
    let folder = &branch.folder.0;
    let place = format!("{} on {}", branch.branch, branch.remote);
    ensure!(
        branch.has_commit(old),
        OthersWork(format!(
            "{place} has commits that this clone has never fetched"
        ))
    );
    let committers = |known: Vec<String>| -> Result<Vec<String>> {
        let revisions: String = known.iter().map(|id| format!("^{id}\n")).collect();
        let listing = RemoteBranch::git(
            folder,
            &["log", "--no-show-signature", "--format=%ce", "--stdin"],
            Some(format!("{old}\n{revisions}").into()),
        )?;
        Ok(listing.to_str_lossy().lines().map(String::from).collect())
    };
    let mut staying = branch.neighbours()?;
    staying.extend(git(
        folder,
        &["rev-parse", "--verify", "--end-of-options", source],
    ));
    let mut had = staying.clone();
    // A branch that was deleted has taken its own log along.
    for name in [
        branch.reference().as_str(),
        if source.is_empty() { "HEAD" } else { source },
    ] {
        had.extend(
            git(
                folder,
                &["log", "-g", "--format=%H", "-n", FORMER_TIPS, name, "--"],
            )
            .iter()
            .flat_map(|ids| ids.lines().map(String::from)),
        );
    }
    let strange = committers(had)?.len();
    ensure!(
        strange == 0,
        OthersWork(format!(
            "{place} has {} that this branch never had",
            plural(strange, "commit")
        ))
    );
    if !has_lease {
        let own = git(folder, &["var", "GIT_COMMITTER_IDENT"])?;
        let others = committers(staying)?
            .iter()
            .filter(|email| !own.contains(&format!("<{email}>")))
            .count();
        ensure!(
            others == 0,
            OthersWork(format!(
                "{place} would lose {} that someone else made",
                plural(others, "commit")
            ))
        );
    }
    Ok(())
}

fn branch_of(push: &Push, name: &str) -> RemoteBranch {
    RemoteBranch {
        folder: push.folder.as_path().into(),
        remote: push.remote.clone(),
        branch: name.into(),
    }
}

/// Before the line runs, by what this clone last saw of the remote.
pub fn check_ahead(push: &Push) -> Result<()> {
    let Push { folder, remote, .. } = push;
    let has_lease = push.has_lease;
    for (name, source) in &push.branches {
        let branch = branch_of(push, name);
        if let Ok(old) = git(
            folder,
            &[
                "rev-parse",
                "--verify",
                &format!("refs/remotes/{remote}/{name}"),
            ],
        ) {
            ensure_own(&branch, &old, source, has_lease)?;
        }
    }
    ensure_whole_clone(folder, remote)
}

/// As the push runs, by what the remote itself says.
pub fn prepare(context: &Context, call: &Call, push: &Push) -> Result<KeptPush> {
    let Push { folder, remote, .. } = push;
    let has_lease = push.has_lease;
    let mut kept = Vec::new();
    let mut leases = Vec::new();
    for (name, source) in &push.branches {
        let branch = branch_of(push, name);
        ensure!(
            !context.config.is_protected_branch(name),
            "{name} is protected"
        );
        let old = branch.tip()?;
        // Git itself turns down a lease that is out of date.
        if has_lease && !old.is_empty() && !branch.has_commit(&old) {
            continue;
        }
        if !old.is_empty() {
            ensure_own(&branch, &old, source, has_lease)?;
        }
        leases.push(format!("--force-with-lease={}:{old}", branch.reference()).into());
        kept.push(branch);
    }
    ensure_whole_clone(folder, remote)?;
    let arguments = if has_lease {
        None
    } else {
        Some(under_leases(call, leases)?)
    };
    Ok(KeptPush {
        branches: kept,
        arguments,
    })
}

/// `-f` and a leading `+` would override the leases without a word.
fn under_leases(call: &Call, leases: Vec<OsString>) -> Result<Vec<OsString>> {
    let at = call
        .arguments()
        .iter()
        .position(|word| word.is("push"))
        .context("it pushes through an alias")?;
    let (before, after) = call.arguments().split_at(at + 1);
    ensure!(
        !before
            .iter()
            .any(|word| word.bytes.starts_with(b"--git-dir") || word.is("-c")),
        "it gives git other settings"
    );
    let mut arguments: Vec<OsString> = before
        .iter()
        .map(|word| word.os().into())
        .chain(leases)
        .collect();
    let mut is_a_value = false;
    for word in after {
        let text = word.lossy();
        let is_a_cluster = text.starts_with('-')
            && text
                .bytes()
                .skip(1)
                .all(|letter| b"fuqvnd46".contains(&letter));
        if std::mem::replace(&mut is_a_value, text == "-o" || text == "--push-option") {
            arguments.push(word.os().into());
        } else if is_a_cluster {
            arguments.extend(
                Some(text.replace('f', ""))
                    .filter(|rest| rest != "-")
                    .map(OsString::from),
            );
        } else if text != "--force" && !text.starts_with("--force-with-lease") {
            arguments.push(
                text.strip_prefix('+')
                    .map_or(word.os().into(), OsString::from),
            );
        }
    }
    Ok(arguments)
}
