//! What is known of the entry in hand as a whole.

use std::collections::{HashMap, HashSet};
use std::path::{Path, PathBuf};

use super::{Planner, Restoring};
use crate::database;
use crate::entry::Entry;
use crate::record::{Item, Observed};
use crate::version::Reading;

/// For a database that was kept as files, with its logs. Those fit only each other, and so share their fate.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Database {
    AsLeft,
    UsedSince,
}

pub(super) struct Context<'e> {
    pub id: &'e str,
    pub restoring: Restoring,
    /// What the line made and an undo still takes away: it is in the way, a database's log, or an old file's new name.
    pub must_go: HashSet<&'e Path>,
    pub databases: HashMap<PathBuf, Database>,
    /// The first item for each path. It was kept before the line ran, so it may know what all of the line leaves there.
    pub first: HashMap<&'e Path, &'e Item>,
}

type ByPath<'e> = HashMap<&'e Path, &'e Item>;

impl<'e> Context<'e> {
    pub fn new(entry: &'e Entry, planner: &mut Planner) -> Self {
        let last: ByPath = entry.items().map(|item| (&*item.path.0, item)).collect();
        let databases = databases(&last, planner);
        Self {
            id: &entry.line.id,
            restoring: Restoring::Usual,
            must_go: must_go(entry, &last, &databases),
            databases,
            first: entry
                .items()
                .rev()
                .map(|item| (&*item.path.0, item))
                .collect(),
        }
    }
}

fn databases(last: &ByPath, planner: &mut Planner) -> HashMap<PathBuf, Database> {
    let present = planner.present;
    let mut databases = HashMap::new();
    for (path, item) in last {
        let [main, logs @ ..] = database::parts(path);
        let is_plain_file = item.saved.is_some_and(|saved| {
            saved.is_file() && saved.reading != Reading::Image && saved.blob.is_none()
        });
        if main != *path
            || !is_plain_file
            || !logs
                .iter()
                .any(|log| last.contains_key(&**log) || present.exists(log))
        {
            continue;
        }
        let mut has_moved_on = |part: &PathBuf| match (last.get(&**part), planner.now(part)) {
            (_, Err(_)) => true,
            (Some(item), Ok(now)) => {
                let is_as_before = present
                    .before(item, part)
                    .is_some_and(|before| present.are_same(&before, &now));
                !now.is_absent() && !planner.is_as_left(item, &now) && !is_as_before
            }
            (None, Ok(now)) => present
                .outline(&now)
                .map_or(true, |log| log.is_some_and(|log| log.size > 0)),
        };
        let is_used = logs.iter().any(&mut has_moved_on)
            || has_moved_on(&main)
            || present.user_of(&main).is_some();
        databases.insert(
            main,
            if is_used {
                Database::UsedSince
            } else {
                Database::AsLeft
            },
        );
    }
    databases
}

fn must_go<'e>(
    entry: &'e Entry,
    last: &ByPath,
    databases: &HashMap<PathBuf, Database>,
) -> HashSet<&'e Path> {
    let gone = entry.items().filter(|item| item.left == Observed::Nothing);
    let departed: HashSet<_> = gone.filter_map(|item| item.saved?.identity()).collect();
    let is_new = |path: &&Path| last.get(*path).is_some_and(|item| !item.existed());
    let was_a_file = |path: &Path| {
        last.get(path)
            .and_then(|item| item.saved)
            .is_some_and(|saved| !saved.is_folder())
    };
    let mut must_go = HashSet::new();
    for item in entry.items().filter(|item| !item.existed()) {
        let path = &*item.path.0;
        let is_renamed = item
            .left
            .version()
            .and_then(|left| left.identity())
            .is_some_and(|id| departed.contains(&id));
        let is_a_log = databases.get(&database::parts(path)[0]) == Some(&Database::AsLeft);
        if entry.line.undoes.is_some() || is_a_log || path.ancestors().skip(1).any(was_a_file) {
            must_go.insert(path);
        } else if is_renamed {
            must_go.extend(path.ancestors().take_while(is_new));
        }
    }
    must_go
}
