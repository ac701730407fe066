//! `reprieve allow` and `deny`: a person answers a refused command.

use std::io::IsTerminal;
use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use reprieve_core::report::text::printable;
use reprieve_host::clock;
use reprieve_store::{Decision, Entry};

use super::confirm;
use crate::guard::approvals;
use crate::report::say;
use crate::service::Service;

pub fn deny(service: &Service, id: &str) -> Result<u8> {
    say!("Turned down: {}", printable(&service.deny(id)?.command));
    Ok(0)
}

fn ensure_runnable(service: &Service, id: &str, decision: &Decision) -> Result<()> {
    let is_whole =
        approvals::command_digest(decision.command.as_bytes(), &decision.cwd.0) == decision.digest;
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
        service.show(&decision.cwd.0)
    );
    Ok(())
}

fn present(service: &Service, entry: &Entry, decision: &Decision) {
    say!(
        "In {}, {} wanted to run:\n",
        service.show(&decision.cwd.0),
        printable(&entry.line.client)
    );
    for row in decision.command.lines() {
        say!("    {}", printable(row));
    }
    say!(
        "\nIt was refused by {}: {}\n",
        printable(&decision.rules.join(", ")),
        printable(&decision.reason)
    );
}

fn run_approved(service: &Service, decision: &Decision) -> Result<u8> {
    let places = &service.context.places;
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

pub fn run(service: &Service, id: &str, always: bool, run_now: bool) -> Result<u8> {
    let (entry, decision) = &service.refusal(id)?;
    if run_now {
        ensure_runnable(service, id, decision)?;
    }
    ensure!(
        std::io::stdin().is_terminal(),
        "only a person can approve a command, at a terminal"
    );
    present(service, entry, decision);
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
    let places = &service.context.places;
    service.approve(entry, decision, always)?;
    if always {
        say!(
            "Approved. The exception is at the end of {}.",
            service.show(&places.config_file())
        );
    } else if run_now {
        say!("Approved.");
    } else {
        say!("Approved. Tell the agent to run it again.");
    }
    if run_now {
        run_approved(service, decision)
    } else {
        Ok(0)
    }
}
