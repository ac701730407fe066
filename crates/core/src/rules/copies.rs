//! Where a copy, a move or a link puts things, and what is in their way.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use glob::Pattern;

use super::changes::{Change, Changes, unresolved};
use super::check::CallCheck;
use crate::known::{Known, Unknown};
use crate::places::PROJECT_STORE;
use crate::programs::{Carrier, How, Transfer, far_path};
use crate::syntax::Text;
use crate::world::{Kind, WorldExt};

pub(super) fn copies(check: &CallCheck, changes: &mut Changes, transfer: &Transfer) {
    let Transfer {
        sources,
        destination,
        how,
        carrier,
        ..
    } = transfer;
    if far_part(transfer, destination).is_some() {
        return;
    }
    let destinations = if destination.is_proven() {
        check.call.cwd.resolve(destination)
    } else {
        None
    };
    let can_lose = *carrier == Carrier::Move
        || !destination.is_fresh_path() && (*how != How::Extend || transfer.mirrors);
    changes.is_incomplete |= destinations.is_none() && !destination.is_fresh_path()
        || !sources.iter().all(Text::is_proven);
    if destinations.is_none() && can_lose {
        changes.gap = Some(unresolved(destination));
    }
    for destination in destinations.into_iter().flatten() {
        let is_link =
            !transfer.enters_link && check.judge.world.kind(&destination) == Some(Kind::Symlink);
        let into = check.judge.world.is_folder(&destination) && !is_link && transfer.enters_folder;
        if into && *carrier != Carrier::Copy && may_be_gone(check, &destination) {
            changes.arrivals.extend(
                check
                    .judge
                    .world
                    .locate(&destination.components().collect::<PathBuf>()),
            );
        }
        for source in sources {
            match landing(check, source, &destination, into, transfer) {
                Some(landing) => land(check, changes, source, landing, transfer),
                None if can_lose => _ = changes.gap.get_or_insert_with(|| unresolved(source)),
                None => {}
            }
        }
        if can_lose && may_gain_sources(check, transfer, &destination) {
            changes.gap.get_or_insert_with(|| {
                "An earlier part of the line may add to what is copied".into()
            });
        }
    }
}

/// If the line has taken that folder away by then, the source gets its very name.
fn may_be_gone(check: &CallCheck, folder: &Path) -> bool {
    let is_inside = |cwd: &PathBuf| cwd.starts_with(check.judge.world.resolve_existing(folder));
    (check.earlier.wrote || check.earlier.deleted)
        && !check.call.cwd.candidates().iter().any(is_inside)
}

/// Whether files that the line makes first may be among the sources, and land on something of worth.
fn may_gain_sources(check: &CallCheck, transfer: &Transfer, destination: &Path) -> bool {
    let world = check.judge.world;
    let may_grow = |source: &Text| {
        source.glob_matches > 0 || source.bytes.contains(&b'*') || transfer.recursive
    };
    check.earlier.wrote
        && transfer.sources.iter().any(may_grow)
        && world.list(&world.resolve_existing(destination), 0).is_err()
        && !check.judge.is_disposable(&destination.join("x"))
}

/// The path that a source ends up at.
fn landing(
    check: &CallCheck,
    source: &Text,
    destination: &Path,
    into: bool,
    transfer: &Transfer,
) -> Option<PathBuf> {
    let far = far_part(transfer, source);
    let keeps_parents = transfer.keeps_parents;
    let local = far.as_ref().unwrap_or(source);
    let contents_only = local.bytes.ends_with(b"/.")
        || local.is(".")
        || transfer.synchronises && local.bytes.ends_with(b"/");
    if !into || contents_only && !keeps_parents || far.is_some() && local.bytes.contains(&b'*') {
        return Some(destination.to_path_buf());
    }
    let name = if keeps_parents {
        local
            .path()
            .strip_prefix("/")
            .unwrap_or(local.path())
            .as_os_str()
    } else {
        local.path().file_name().unwrap_or_default()
    };
    let is_sure =
        !name.as_encoded_bytes().contains(&0) && (source.is_proven() || !source.is_known());
    (is_sure
        || transfer.carrier != Carrier::Move
            && check
                .judge
                .scratch_root(&check.judge.world.resolve_existing(destination).join("x"))
                .is_some())
    .then(|| destination.join(if is_sure { name } else { "…".as_ref() }))
}

fn land(
    check: &CallCheck,
    changes: &mut Changes,
    source: &Text,
    landing: PathBuf,
    transfer: &Transfer,
) {
    let is_here = transfer.carrier != Carrier::Link && far_part(transfer, source).is_none();
    let origin = if is_here {
        check.call.cwd.resolve_one(source)
    } else {
        None
    };
    if transfer.carrier == Carrier::Move {
        match &origin {
            Some(origin) => changes.list.push(Change {
                other: Some(landing.clone()),
                ..Change::new(origin.clone(), How::MoveAway)
            }),
            None if check.judge.is_disposable(&landing) && !source.is_fresh_path() => {
                changes.gap = Some(unresolved(source))
            }
            None => {}
        }
    }
    let is_folder = check
        .judge
        .world
        .kind(&check.judge.world.resolve_existing(&landing))
        == Some(Kind::Directory);
    if !is_folder || transfer.how == How::Replace && !transfer.recursive && !transfer.synchronises {
        return changes.list.push(Change {
            other: origin,
            carrier: transfer.carrier,
            ..Change::new(landing, transfer.how)
        });
    }
    changes.list.push(Change {
        is_tree: true,
        ..Change::new(landing.clone(), How::Extend)
    });
    if transfer.recursive
        && let Err(gap) = overlay(check, changes, origin, landing, transfer)
    {
        changes
            .gap
            .get_or_insert_with(|| format!("What is copied {gap}"));
    }
}

/// Walks what both trees have. With no source to look at, anything in the destination may be hit.
fn overlay(
    check: &CallCheck,
    changes: &mut Changes,
    source: Option<PathBuf>,
    landing: PathBuf,
    transfer: &Transfer,
) -> Known<()> {
    let world = check.judge.world;
    let excluded: Vec<_> = transfer
        .excluded
        .iter()
        .filter_map(|name| Pattern::new(name.lossy().trim_matches('/')).ok())
        .collect();
    let mut budget = check.judge.walk_budget();
    let mut pending = vec![(
        source.map(|source| world.resolve_existing(&source)),
        world.resolve_existing(&landing),
    )];
    while let Some((source, landing)) = pending.pop() {
        let mut list = |folder: &Path| -> Known<BTreeMap<OsString, Kind>> {
            let entries = if world.out_of_time() {
                Err(Unknown::OverBudget)
            } else {
                world.list(folder, budget)
            }?;
            budget -= entries.len();
            Ok(entries.into_iter().collect())
        };
        let offered = match &source {
            Some(source) => Some(list(source)?),
            None => None,
        };
        for (name, kind) in list(&landing)? {
            if name == PROJECT_STORE
                || excluded
                    .iter()
                    .any(|pattern| pattern.matches(&name.to_string_lossy()))
            {
                continue;
            }
            let path = landing.join(&name);
            let origin = source.as_ref().map(|source| source.join(&name));
            match offered.as_ref().map(|offered| offered.get(&name)) {
                Some(None) if transfer.mirrors => changes.list.push(Change::new(path, How::Remove)),
                Some(None) => {}
                None | Some(Some(Kind::Directory)) if kind == Kind::Directory => {
                    pending.push((origin, path))
                }
                _ if kind == Kind::Directory && transfer.mirrors => {
                    changes.list.push(Change::new(path, How::Remove))
                }
                _ => changes.list.push(Change {
                    other: origin,
                    ..Change::new(path, transfer.how)
                }),
            }
        }
    }
    Ok(())
}

pub(super) fn far_part(transfer: &Transfer, operand: &Text) -> Option<Text> {
    if transfer.knows_hosts {
        far_path(operand)
    } else {
        None
    }
}
