//! `reprieve allow` and `deny`: a person answers a refused command.

use std::collections::BTreeSet;
use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use reprieve_core::report::text::printable;
use reprieve_host::{clock, files};
use reprieve_store::{Decider, Decision, Entry, Filter, Outcome, Record};

use super::{Here, confirm};
use crate::guard::approvals;
use crate::report::say;

fn refusal(entry: &Entry) -> Result<&Decision> {
    let is_refusal = |decision: &&Decision| {
        matches!(decision.outcome, Outcome::Ask | Outcome::Block)
            && decision.by != Decider::GuardFailure
    };
    entry.decisions.iter().rfind(is_refusal).with_context(|| {
        format!(
            "{} is not a refused command that can be approved",
            entry.line.id
        )
    })
}

/// One answer settles each time that the command was refused.
fn settle(here: &Here, entry: &Entry, answer: &Record) -> Result<()> {
    let digest = &refusal(entry)?.digest;
    let same = here
        .stores
        .waiting(Filter::default())
        .into_iter()
        .filter(|waiting| waiting.decision.digest == *digest);
    let ids: BTreeSet<_> = same
        .flat_map(|waiting| waiting.lines)
        .map(|line| line.id)
        .chain([entry.line.id.clone()])
        .collect();
    Ok(ids
        .iter()
        .try_for_each(|id| here.stores.amend(id, answer))?)
}

pub fn deny(here: &Here, id: &str) -> Result<u8> {
    let entry = here.stores.entry(id)?;
    approvals::take(&here.context.places, &refusal(&entry)?.digest);
    settle(here, &entry, &Record::Denied { at: clock::now() })?;
    say!("Turned down: {}", printable(&refusal(&entry)?.command));
    Ok(0)
}

pub fn run(here: &Here, id: &str, always: bool, run_now: bool) -> Result<u8> {
    let entry = here.stores.entry(id)?;
    let decision = refusal(&entry)?;
    if run_now {
        let is_whole = approvals::command_digest(decision.command.as_bytes(), &decision.cwd.0)
            == decision.digest;
        ensure!(
            !decision.is_foreign,
            "{id} is no shell command, so only the agent can run it; approve it without --run"
        );
        ensure!(
            is_whole,
            "the log does not have {id} exactly: a credential in it is masked, or its folder has moved. Run it yourself, or approve it without --run"
        );
        ensure!(
            decision.cwd.0.is_dir(),
            "its directory, {}, is gone",
            here.show(&decision.cwd.0)
        );
    }
    ensure!(
        std::io::stdin().is_terminal(),
        "only a person can approve a command, at a terminal"
    );
    say!(
        "In {}, {} wanted to run:\n",
        here.show(&decision.cwd.0),
        printable(&entry.line.client)
    );
    decision
        .command
        .lines()
        .for_each(|line| say!("    {}", printable(line)));
    say!(
        "\nIt was refused by {}: {}\n",
        printable(&decision.rules.join(", ")),
        printable(&decision.reason)
    );
    let minutes = approvals::LIFETIME / clock::MINUTE;
    let scope = if always {
        "from now on".to_owned()
    } else if run_now {
        "now".into()
    } else {
        format!("once, within {minutes} minutes")
    };
    if !confirm(&format!(
        "Let this exact command run in that directory {scope}?"
    ))? {
        say!("Not approved.");
        return Ok(1);
    }
    let places = &here.context.places;
    if always {
        add_exception(&places.config_file(), decision)
            .with_context(|| format!("{} cannot be changed", places.config_file().display()))?;
        say!(
            "Approved. The exception is at the end of {}.",
            here.show(&places.config_file())
        );
    } else {
        approvals::grant(places, &decision.digest, &decision.rules)
            .context("the approval cannot be stored")?;
        say!(
            "Approved.{}",
            if run_now {
                ""
            } else {
                " Tell the agent to run it again."
            }
        );
    }
    settle(
        here,
        &entry,
        &Record::Approved {
            at: clock::now(),
            always,
        },
    )?;
    if !run_now {
        return Ok(0);
    }
    // Under this name the program is the wrapper, around bash.
    let mut wrapper = Command::new(&places.executable);
    let status = wrapper
        .arg0("bash")
        .args(["-c", &decision.command])
        .current_dir(&decision.cwd.0)
        .status();
    // If the command no longer needed it, the approval must not be left for an agent to use.
    approvals::take(places, &decision.digest);
    Ok(status
        .context("it cannot be started")?
        .code()
        .map_or(1, |code| code as u8))
}

fn add_exception(file: &std::path::Path, decision: &Decision) -> Result<()> {
    let mut table = toml::Table::new();
    table.insert("rules".into(), decision.rules.clone().into());
    table.insert("command".into(), decision.command.clone().into());
    table.insert(
        "directory".into(),
        decision.cwd.0.to_string_lossy().into_owned().into(),
    );
    // An editor may change the line endings inside the text.
    if decision.command.contains('\n')
        || approvals::command_digest(
            decision.command.as_bytes(),
            decision.cwd.0.to_string_lossy().as_ref().as_ref(),
        ) != decision.digest
    {
        table.insert("digest".into(), decision.digest.clone().into());
    }
    let earlier = reprieve_host::files::read_text(file)?.unwrap_or_default();
    let addition = format!(
        "{}[[exception]]\n{table}",
        if earlier.is_empty() { "" } else { "\n" }
    );
    let text = earlier.clone()
        + &if earlier.contains("\r\n") {
            addition.replace('\n', "\r\n")
        } else {
            addition
        };
    text.trim_start_matches('\u{feff}')
        .parse::<toml::Table>()
        .context("it would not be valid TOML; mend the file first")?;
    std::fs::create_dir_all(file.parent().unwrap_or(file))?;
    Ok(files::write_atomically(file, text.as_bytes())?)
}
