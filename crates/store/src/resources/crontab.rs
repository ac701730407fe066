//! A user's table of scheduled jobs. Its file is closed to the user, so it is read and loaded through `crontab`.

use std::process::Command;
use std::time::Duration;

use anyhow::Result;
use bstr::ByteSlice;
use reprieve_core::words::plural;
use reprieve_host::{child, programs};
use serde::{Deserialize, Serialize};

use super::{AfterLaterWork, Change, Kind, Put, Snapshot};

const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Crontab {
    /// `None` is that of whoever runs reprieve.
    pub user: Option<String>,
}

fn jobs(table: &[u8]) -> Vec<&[u8]> {
    let is_a_job = |row: &&[u8]| {
        row.first()
            .is_some_and(|first| b"*@".contains(first) || first.is_ascii_digit())
    };
    table
        .lines()
        .map(<[u8]>::trim_ascii)
        .filter(is_a_job)
        .collect()
}

impl Crontab {
    fn command(&self) -> std::io::Result<Command> {
        let mut command = programs::command("crontab")?;
        if self.user.is_some() && !reprieve_host::users::is_root() {
            let crontab = std::mem::replace(&mut command, programs::command("sudo")?);
            command.arg("-n").arg(crontab.get_program());
        }
        command
            .args(self.user.iter().flat_map(|user| ["-u", user]))
            .env("LC_ALL", "C");
        Ok(command)
    }

    /// `None` if the user has none.
    fn table(&self) -> Result<Option<Vec<u8>>> {
        let mut command = self.command()?;
        command.arg("-l");
        match child::answer(command, None, PATIENCE) {
            Ok(table) => Ok(Some(table)),
            Err(error)
                if ["no crontab", "No such file"]
                    .iter()
                    .any(|words| error.to_string().contains(words)) =>
            {
                Ok(None)
            }
            Err(error) => Err(error.into()),
        }
    }
}

impl Kind for Crontab {
    fn name(&self) -> String {
        self.user.as_ref().map_or("the crontab".into(), |user| {
            format!("the crontab of {user}")
        })
    }

    fn read(&self, put: &mut Put) -> Result<Snapshot> {
        self.table()?.map_or(Ok(Snapshot::default()), |table| {
            Snapshot::of_bytes(&table, put)
        })
    }

    /// Jobs are independent of each other, so rows that were added since simply follow the old table.
    fn restore(&self, change: Change) -> Result<()> {
        let before = change.before.bytes(change.content)?;
        let after = change
            .after
            .map(|after| after.bytes(change.content))
            .transpose()?
            .unwrap_or_default();
        let now = self.table()?;
        let today = now.as_deref().unwrap_or_default();
        let has = |table: &[u8], row: &[u8]| table.lines().any(|own| own == row);
        let mut table = before.clone();
        if today != after {
            let kept = before
                .lines()
                .filter(|row| has(today, row) || !has(&after, row));
            let added = today
                .lines()
                .filter(|row| !has(&after, row) && !has(&before, row));
            table = kept
                .chain(added)
                .flat_map(|row| [row, b"\n"].concat())
                .collect();
        }
        let mut command = self.command()?;
        if change.before.exists() || !table.is_empty() {
            command.arg("-");
            child::answer(command, Some(table), PATIENCE)?;
        } else if now.is_some() {
            command.arg("-r");
            child::answer(command, None, PATIENCE)?;
        }
        Ok(())
    }

    fn after_later_work(&self) -> AfterLaterWork {
        AfterLaterWork::Merge
    }

    fn loss(&self, change: Change, _: Option<&Snapshot>) -> Result<Option<String>> {
        let before = change.before.bytes(change.content)?;
        let after = match change.after {
            Some(after) => after.bytes(change.content)?,
            None => self.table()?.unwrap_or_default(),
        };
        // A job whose times were changed is still there.
        let command = |job: &[u8]| {
            let fields = job
                .split(u8::is_ascii_whitespace)
                .filter(|field| !field.is_empty());
            bstr::join(" ", fields.skip(if job.starts_with(b"@") { 1 } else { 5 }))
        };
        let left: Vec<_> = jobs(&after).into_iter().map(command).collect();
        let count = jobs(&before)
            .into_iter()
            .filter(|job| !left.contains(&command(job)))
            .count();
        Ok((count > 0).then(|| {
            format!(
                "{} of {} {}",
                plural(count, "job"),
                self.name(),
                if count == 1 { "is" } else { "are" }
            )
        }))
    }
}
