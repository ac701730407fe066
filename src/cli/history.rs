//! `reprieve blame` and `export`.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail};
use bstr::ByteSlice;
use reprieve_core::report::text::{printable, shortened};
use reprieve_core::words::plural;
use reprieve_store::{Line, Role, history};

use super::time;
use crate::report::{aligned, say, warn_user};
use crate::service::Service;

#[derive(clap::Args)]
pub struct Options {
    /// The id of a command, a turn or a session, or a checkpoint's name; then the new folder
    #[arg(value_name = "[ID] DIR", required = true, num_args = 1..=2)]
    words: Vec<PathBuf>,
    /// As it was at this time
    #[arg(long, value_name = "TIME", value_parser = time::parse)]
    at: Option<u64>,
}

pub fn export(service: &Service, options: &Options) -> Result<u8> {
    let (id, to) = match (&options.words[..], options.at) {
        ([id, to], None) => (id.to_string_lossy(), to),
        ([to], Some(_)) => ("".into(), to),
        _ => bail!("give an id or `--at TIME`, and then a new folder"),
    };
    let exported = service.export(&id, options.at, to)?;
    for (path, why) in &exported.lacking {
        warn_user!(
            "reprieve: {} is left out: {}",
            service.show(path),
            printable(why)
        );
    }
    say!(
        "Wrote {} to {}, without build output and git's history.",
        plural(exported.files, "file"),
        service.show(&service.locate(to))
    );
    Ok((!exported.lacking.is_empty()).into())
}

/// The turn's id, the session and the prompt. Where no prompt is known, the command stands in.
fn origin(service: &Service, line: &Line) -> [String; 3] {
    let session = line
        .session
        .as_deref()
        .unwrap_or(&line.client)
        .chars()
        .take(8)
        .collect::<String>();
    let turn = service
        .turn(&line.id)
        .ok()
        .and_then(|turn| match turn.role {
            Role::Turn(Some(title)) => Some((turn.line.id, title)),
            _ => None,
        });
    let (id, text) = turn.unwrap_or((line.id.clone(), line.command.clone()));
    [id, printable(&session), printable(&shortened(&text, 32))]
}

pub fn blame(service: &Service, given: &Path) -> Result<u8> {
    let rows = history::blame(&service.stores, &service.locate(given))
        .with_context(|| format!("{} cannot be read", given.display()))?;
    let mut origins = HashMap::new();
    let mut table = Vec::new();
    for (at, (row, line)) in rows.iter().enumerate() {
        let [id, session, prompt] = match line {
            Some(line) => origins
                .entry(&line.id)
                .or_insert_with(|| origin(service, line))
                .clone(),
            None => Default::default(),
        };
        let text = printable(&row.trim_ascii_end().to_str_lossy().replace('\t', "    "));
        table.push([id, session, prompt, format!("{:>4} {text}", at + 1)]);
    }
    for row in aligned(&table) {
        say!("{row}");
    }
    Ok(0)
}
