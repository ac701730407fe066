//! What a person says of an entry: approve it, turn it down, pin it, or dismiss it.

use std::collections::BTreeSet;
use std::path::Path;

use anyhow::Context as _;
use reprieve_host::{clock, files};
use reprieve_store::{Decider, Decision, Entry, Filter, Outcome, Record, missing};

use super::{Error, LAST, Result, Service};
use crate::guard::approvals;

impl Service {
    /// The latest refusal among the commands that `given` means.
    pub fn refusal(&self, given: &str) -> Result<(Entry, Decision)> {
        self.caller().ensure_person("answer a refused command")?;
        let waiting = if given == LAST {
            self.stores.waiting(Filter::default())?
        } else {
            Vec::new()
        };
        let latest = waiting.first().and_then(|waiting| waiting.lines.first());
        for entry in self.commands(latest.map_or(given, |line| &line.id))? {
            let is_refusal = |decision: &&Decision| {
                matches!(decision.outcome, Outcome::Ask | Outcome::Block)
                    && decision.by != Decider::GuardFailure
            };
            if let Some(decision) = entry.decisions.iter().rfind(is_refusal).cloned() {
                return Ok((entry, decision));
            }
        }
        Err(Error::NotFound(format!(
            "{given} is not a refused command that can be approved"
        )))
    }

    /// One answer settles each time that the command was refused.
    fn settle(&self, entry: &Entry, decision: &Decision, answer: &Record) -> Result<()> {
        let same = self
            .stores
            .waiting(Filter::default())?
            .into_iter()
            .filter(|waiting| waiting.decision.digest == decision.digest);
        let ids: BTreeSet<_> = same
            .flat_map(|waiting| waiting.lines)
            .map(|line| line.id)
            .chain([entry.line.id.clone()])
            .collect();
        Ok(ids
            .iter()
            .try_for_each(|id| self.stores.amend(id, answer))?)
    }

    pub fn deny(&self, given: &str) -> Result<Decision> {
        let (entry, decision) = self.refusal(given)?;
        approvals::take(&self.context.places, &decision.digest);
        self.settle(&entry, &decision, &Record::Denied { at: clock::now() })?;
        Ok(decision)
    }

    /// Lets the command run once, or `always` by an exception in the configuration.
    pub fn approve(&self, entry: &Entry, decision: &Decision, always: bool) -> Result<()> {
        let places = &self.context.places;
        if always {
            let file = places.config_file();
            add_exception(&file, decision)
                .with_context(|| format!("{} cannot be changed", file.display()))?;
        } else {
            approvals::grant(places, &decision.digest, &decision.rules)
                .context("the approval cannot be stored")?;
        }
        self.settle(
            entry,
            decision,
            &Record::Approved {
                at: clock::now(),
                always,
            },
        )
    }

    pub fn pin(&self, given: &str, pinned: bool) -> Result<()> {
        let mut entries = self.commands(given)?;
        entries.retain(|entry| entry.keeps() && entry.expired.is_none());
        if entries.is_empty() {
            return Err(Error::NotFound(format!("{given} holds nothing")));
        }
        Ok(entries.iter().try_for_each(|entry| {
            self.stores
                .amend(&entry.line.id, &Record::Pinned { pinned })
        })?)
    }

    /// Takes the losses at a path, or all that an id stands for, off the report. Gives how many entries that touched.
    pub fn dismiss(&self, given: &Path) -> Result<usize> {
        self.caller().ensure_person("dismiss a loss")?;
        let path = self.locate(given);
        let mut losses = missing::all(&self.stores, None)?;
        losses.retain(|loss| {
            loss.path.0.starts_with(&path)
                || loss.what == missing::What::Folder && path.starts_with(&loss.path.0)
        });
        let mut ids: BTreeSet<_> = losses
            .into_iter()
            .flat_map(|loss| loss.sources)
            .map(|(id, _)| id)
            .collect();
        let mut record = Record::Dismissed {
            path: Some(path.as_path().into()),
        };
        if ids.is_empty() {
            let entries = match self.commands(&given.to_string_lossy()) {
                Err(Error::NotFound(_)) => {
                    return Err(Error::NotFound(format!(
                        "{} is no id, and nothing is missing at such a path",
                        given.display()
                    )));
                }
                entries => entries?,
            };
            for entry in entries {
                // A loss may have come about over several commands.
                for loss in missing::of_entry(&self.stores, &entry, |_| true, None)?.0 {
                    let record = Record::Dismissed {
                        path: Some(loss.path),
                    };
                    loss.sources
                        .iter()
                        .try_for_each(|(id, _)| self.stores.amend(id, &record))?;
                }
                ids.insert(entry.line.id);
            }
            record = Record::Dismissed { path: None };
        }
        ids.iter()
            .try_for_each(|id| self.stores.amend(id, &record))?;
        Ok(ids.len())
    }
}

fn add_exception(file: &Path, decision: &Decision) -> anyhow::Result<()> {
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
    let earlier = files::read_text(file)?.unwrap_or_default();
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
