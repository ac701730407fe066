//! `reprieve undo`, `restore`, `pin` and `dismiss`.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use reprieve_core::report::text::printable;
use reprieve_store::StoredPath;

use super::entries::headline;
use super::plan::{self, Tense};
use super::{can_ask, confirm, time};
use crate::report::say;
use crate::service::{Error, Request, Service, Version};

#[derive(Default, clap::Args)]
pub struct UndoOptions {
    /// With none, this project's latest loss
    id: Option<String>,
    /// Say what it would do, and do nothing
    #[arg(long)]
    dry_run: bool,
    /// Print the plan as JSON
    #[arg(long)]
    json: bool,
}

#[derive(clap::Args)]
pub struct RestoreOptions {
    path: PathBuf,
    /// Take the version that this command destroyed, not the latest
    #[arg(long, value_name = "ID")]
    from: Option<String>,
    /// Take the version that was there at this time
    #[arg(long, value_name = "TIME", value_parser = time::parse, conflicts_with = "from")]
    at: Option<u64>,
    /// Put it in this folder, not where it was
    #[arg(long, value_name = "DIR")]
    to: Option<PathBuf>,
    /// Print what was done as JSON
    #[arg(long)]
    json: bool,
}

pub fn undo(service: &Service, options: &UndoOptions) -> Result<u8> {
    let tense = if options.dry_run {
        Tense::Planned
    } else {
        Tense::Done
    };
    let attempt = |id: Option<String>| match tense {
        Tense::Planned => service.prepare(&Request::Undo { id }),
        Tense::Done => service.carry_out(&Request::Undo { id }),
    };
    let mut prepared = attempt(options.id.clone());
    if !options.json
        && let Err(Error::OnlyElsewhere(lines)) = &prepared
    {
        let rows: Vec<_> = lines
            .iter()
            .map(|line| format!("  {}", headline(service, line)))
            .collect();
        let [only] = &lines[..] else {
            bail!(
                "nothing was kept in this project, and several others have something; choose with `reprieve undo ID`:\n{}",
                rows.join("\n")
            );
        };
        if !can_ask() {
            bail!(
                "nothing was kept in this project, and another has something; take it with `reprieve undo {}`:\n{}",
                only.id,
                rows[0]
            );
        }
        if !confirm(&format!(
            "There is nothing to undo in this project. Another has:\n{}\nUndo that?",
            rows[0]
        ))? {
            say!("Nothing was changed.");
            return Ok(1);
        }
        prepared = attempt(Some(only.id.clone()));
    }
    plan::print(service, prepared, tense, options.json)
}

pub fn restore(service: &Service, options: &RestoreOptions) -> Result<u8> {
    let request = Request::Restore {
        path: StoredPath(service.locate(&options.path)),
        version: options
            .from
            .clone()
            .map(Version::From)
            .or(options.at.map(Version::At))
            .unwrap_or(Version::Latest),
        to: options
            .to
            .as_ref()
            .map(|to| StoredPath(service.cwd.join(to))),
    };
    plan::print(
        service,
        service.carry_out(&request),
        Tense::Done,
        options.json,
    )
}

pub fn pin(service: &Service, id: &str, pinned: bool) -> Result<u8> {
    service.pin(id, pinned)?;
    say!(
        "{} {}.",
        printable(id),
        if pinned {
            "is pinned, and will not expire"
        } else {
            "is no longer pinned"
        }
    );
    Ok(0)
}

pub fn dismiss(service: &Service, what: &Path) -> Result<u8> {
    service.dismiss(what)?;
    say!(
        "Dismissed {}. What was kept of it can still be restored.",
        printable(&what.to_string_lossy())
    );
    Ok(0)
}
