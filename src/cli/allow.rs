//! `reprieve allow`: a person approves a refused command.

use std::io::IsTerminal;

use anyhow::{Context, Result, ensure};
use reprieve_core::report::text::printable;
use reprieve_host::{clock, files};
use reprieve_store::{Decider, Decision, Outcome, Record};

use super::{Here, confirm};
use crate::guard::approvals;
use crate::report::say;

pub fn run(here: &Here, id: &str, always: bool) -> Result<u8> {
    let entry = here.stores.entry(id)?;
    let is_refusal = |decision: &&Decision| {
        matches!(decision.outcome, Outcome::Ask | Outcome::Block) && decision.by != Decider::GuardFailure
    };
    let decision = entry
        .decisions
        .iter()
        .rfind(is_refusal)
        .with_context(|| format!("{id} is not a refusal that an approval could lift"))?;
    ensure!(std::io::stdin().is_terminal(), "only a person can approve a command, at a terminal");
    say!("In {}, {} wanted to run:\n", here.show(&decision.cwd.0), printable(&entry.line.client));
    decision.command.lines().for_each(|line| say!("    {}", printable(line)));
    say!("\nIt was refused by {}: {}\n", printable(&decision.rules.join(", ")), printable(&decision.reason));
    let minutes = approvals::LIFETIME / clock::MINUTE;
    let scope = if always { "from now on".to_owned() } else { format!("once, within {minutes} minutes") };
    if !confirm(&format!("Let this exact command run in that directory {scope}?"))? {
        say!("Not approved.");
        return Ok(1);
    }
    let places = &here.context.places;
    if always {
        add_exception(&places.config_file(), decision)
            .with_context(|| format!("{} cannot be changed", places.config_file().display()))?;
        say!("Approved. The exception is at the end of {}.", here.show(&places.config_file()));
    } else {
        approvals::grant(places, &decision.digest, &decision.rules).context("the approval cannot be stored")?;
        say!("Approved. Tell the agent to run it again.");
    }
    here.stores.amend(id, &Record::Approved { at: clock::now(), always })?;
    Ok(0)
}

fn add_exception(file: &std::path::Path, decision: &Decision) -> Result<()> {
    let mut table = toml::Table::new();
    table.insert("rules".into(), decision.rules.clone().into());
    table.insert("command".into(), decision.command.clone().into());
    table.insert("directory".into(), decision.cwd.0.to_string_lossy().into_owned().into());
    // An editor may change the line endings inside the text.
    if decision.command.contains('\n')
        || approvals::command_digest(decision.command.as_bytes(), decision.cwd.0.to_string_lossy().as_ref().as_ref())
            != decision.digest
    {
        table.insert("digest".into(), decision.digest.clone().into());
    }
    let earlier = reprieve_host::files::read_text(file)?.unwrap_or_default();
    let addition = format!("{}[[exception]]\n{table}", if earlier.is_empty() { "" } else { "\n" });
    let text = earlier.clone() + &if earlier.contains("\r\n") { addition.replace('\n', "\r\n") } else { addition };
    text.trim_start_matches('\u{feff}')
        .parse::<toml::Table>()
        .context("it would not be valid TOML; mend the file first")?;
    std::fs::create_dir_all(file.parent().unwrap_or(file))?;
    Ok(files::write_atomically(file, text.as_bytes())?)
}
