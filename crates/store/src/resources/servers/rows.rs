//! What a change has taken from a database, told by comparing its dumps.

use std::collections::{BTreeMap, HashSet};

use anyhow::Result;
use bstr::ByteSlice;
use reprieve_core::report::text::listed;
use reprieve_core::words::plural;

use crate::resources::{Change, Snapshot};

#[derive(Default)]
pub struct Table<'d> {
    pub columns: Vec<&'d [u8]>,
    /// Each row's first value, which is nearly always its key, and all of it.
    pub rows: Vec<(&'d [u8], &'d [u8])>,
}

pub type Tables<'d> = BTreeMap<String, Table<'d>>;

/// What frameworks keep for themselves, and fill again.
fn is_bookkeeping(table: &str) -> bool {
    [
        "migrations",
        "alembic_version",
        "ar_internal_metadata",
        "django_content_type",
        "auth_permission",
        "django_session",
    ]
    .iter()
    .any(|name| table.trim_matches('"').ends_with(name))
}

/// How many of the rows that `counts` picks are gone. A few that were only edited are not.
fn lost_rows(old: &Table, new: &Table, counts: impl Fn(&[u8]) -> bool) -> usize {
    let keys: HashSet<_> = new.rows.iter().map(|(key, _)| *key).collect();
    let rows = || old.rows.iter().filter(|(key, _)| counts(key));
    let deleted = rows()
        .filter(|(key, _)| !keys.contains(key))
        .count()
        .max(rows().count().saturating_sub(new.rows.len()));
    if old.columns != new.columns {
        return deleted;
    }
    // A test's fixtures take the same ids as the rows that it has wiped.
    let whole: HashSet<_> = new.rows.iter().map(|(_, row)| *row).collect();
    let changed = rows().filter(|(_, row)| !whole.contains(row)).count();
    if changed > 2 && changed == rows().count() {
        changed
    } else {
        deleted
    }
}

fn losses(before: &Tables, after: &Tables, theirs: Option<&Tables>) -> Vec<String> {
    let mut losses = Vec::new();
    for (name, old) in before
        .iter()
        .filter(|(name, old)| !is_bookkeeping(name) && !old.rows.is_empty())
    {
        let Some(original) = theirs.map_or(Some(old), |theirs| theirs.get(name)) else {
            continue;
        };
        let keys: HashSet<_> = original.rows.iter().map(|(key, _)| *key).collect();
        let is_its_new_name = |(other, table): &(&String, &Table)| {
            !before.contains_key(*other) && table.rows.len() == old.rows.len()
        };
        let new = after
            .get(name)
            .or(after.iter().find(is_its_new_name).map(|(_, table)| table));
        let count = lost_rows(old, new.unwrap_or(&Table::default()), |key| {
            keys.contains(key)
        });
        if count > 0 {
            losses.push(format!("{} of {name}", plural(count, "row")));
        } else if let Some(new) =
            new.filter(|new| new.columns.len() < old.columns.len() && !keys.is_empty())
        {
            let dropped = old.columns.iter().filter(|column| {
                !new.columns.contains(column) && original.columns.contains(column)
            });
            losses.extend(
                dropped.map(|column| format!("the column {} of {name}", column.to_str_lossy())),
            );
        }
    }
    losses
}

pub fn loss(
    database: &str,
    change: Change,
    theirs: Option<&Snapshot>,
    parse: fn(&[u8]) -> Tables,
) -> Result<Option<String>> {
    let Some(after) = change.after else {
        return Ok(Some(format!("rows of {database} may be")));
    };
    let before = change.before.bytes(change.content)?;
    let after = after.bytes(change.content)?;
    let theirs = theirs
        .map(|theirs| theirs.bytes(change.content))
        .transpose()?;
    let losses = losses(
        &parse(&before),
        &parse(&after),
        theirs.as_deref().map(parse).as_ref(),
    );
    let is_one = matches!(&losses[..], [only] if !only.contains(" rows of "));
    Ok((!losses.is_empty()).then(|| {
        format!(
            "{} in {database} {}",
            listed(&losses, 4),
            if is_one { "is" } else { "are" }
        )
    }))
}
