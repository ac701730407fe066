//! What unpacking an archive replaces.

use std::path::{Path, PathBuf};

use super::changes::{Change, Changes, unresolved};
use super::check::CallCheck;
use super::{Expected, Keep};
use crate::known::{Known, Unknown};
use crate::programs::{How, Unpacking};
use crate::syntax::{Doubt, Text};
use crate::world::git::{Pathspec, State};
use crate::world::{Kind, WorldExt};

fn proven(check: &CallCheck, word: &Text) -> Result<PathBuf, String> {
    match check.call.cwd.resolve_one(word) {
        Some(path) if word.is_proven() => Ok(path),
        _ => Err(unresolved(word)),
    }
}

pub(super) fn unpack(check: &CallCheck, changes: &mut Changes, unpacking: &Unpacking) {
    if !unpacking.into.is_fresh_path()
        && let Err(gap) = find_replaced(check, changes, unpacking)
    {
        changes.gap.get_or_insert(gap);
        changes.bound = proven(check, &unpacking.into)
            .ok()
            .map(|into| check.judge.world.resolve_existing(&into));
    }
}

/// Lists the archive only if there is something at the destination to lose.
fn find_replaced(
    check: &CallCheck,
    changes: &mut Changes,
    unpacking: &Unpacking,
) -> Result<(), String> {
    let judge = check.judge;
    let world = check.judge.world;
    let into = world.resolve_existing(&proven(check, &unpacking.into)?);
    let is_empty = world.list(&into, 0).is_ok() && !check.earlier.may_have_filled(&into);
    let is_free = || judge.is_disposable(&into) && judge.classify(&into, false).class.is_free();
    if is_empty || is_free() {
        return Ok(());
    }
    let is_from_file = check
        .call
        .stdin
        .as_ref()
        .is_some_and(|fed| fed.doubt == Some(Doubt::Input));
    let archive = match &unpacking.archive {
        Some(word) => proven(check, word)?,
        None if check.is_before() && (is_from_file || world.repository(&into).is_some()) => {
            return Err("The archive arrives as the command runs".into());
        }
        None if check.is_before() => return Ok(()),
        None => match world
            .follow("/dev/stdin".as_ref())
            .filter(|file| world.kind(file) == Some(Kind::File))
        {
            Some(file) => file,
            None => {
                let keep = |path| Keep::new(path, unpacking.how == How::Replace, Expected::Unknown);
                let unsaved =
                    unsaved_files(check, &into).map_err(|gap| format!("The destination {gap}"))?;
                changes.precautions.extend(unsaved.into_iter().map(keep));
                return Ok(());
            }
        },
    };
    if check.earlier.wrote {
        return Err("An earlier part of the line may write the archive".into());
    }
    let members = world.members(&archive, unpacking.format);
    let members = members.and_then(|all| {
        (all.len() <= judge.walk_budget())
            .then_some(all)
            .ok_or(Unknown::OverBudget)
    });
    let members = members.map_err(|gap| format!("The archive {gap}"))?;
    let landings = members
        .iter()
        .filter_map(|member| unpacking.landing(member))
        .map(|path| into.join(path));
    let taken = landings.filter(|path| {
        world
            .locate(path)
            .is_some_and(|path| world.stat(&path).is_some())
    });
    changes
        .list
        .extend(taken.map(|path| Change::new(path, unpacking.how)));
    Ok(())
}

/// A pipe cannot be listed, so all that git could not bring back is at stake. Ignored folders are too large to keep.
fn unsaved_files(check: &CallCheck, folder: &Path) -> Known<Vec<PathBuf>> {
    let world = check.judge.world;
    let Some(repo) = world.repository(folder) else {
        return Ok(Vec::new());
    };
    let status = world.status(&repo, &Pathspec::path(&repo, folder), true)?;
    let files = |(path, state): (PathBuf, State)| match world.kind(&path) {
        Some(Kind::Directory) if state == State::Untracked => {
            world.survey(&path, usize::MAX, true).files
        }
        Some(Kind::File | Kind::Symlink) => vec![path],
        _ => Vec::new(),
    };
    let unsaved = status.into_iter().flat_map(files);
    Ok(unsaved
        .filter(|path| path.starts_with(folder) && !check.judge.is_in_store(path))
        .collect())
}
