//! The world's files: what git says of each, and what the command would do to it.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use reprieve_core::programs::{self, Effect};
use reprieve_core::rules::{Class, Disposal, Judgement, Target};
use reprieve_core::world::git::{GitView, Pathspec, State};
use reprieve_core::world::{Declaration, Entry, VirtualWorld, WorldExt};
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GitState {
    Committed,
    Modified,
    Staged,
    Untracked,
    Ignored,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "lowercase")]
enum Fate {
    Kept,
    Deleted,
    Protected,
}

#[derive(Serialize)]
pub struct Row {
    path: String,
    shown: String,
    folder: bool,
    link: Option<String>,
    git: Option<GitState>,
    /// It is a file of the project, whose state the visitor may change.
    changeable: bool,
    fate: Option<Fate>,
    why: Option<String>,
}

pub fn set_state(declaration: &mut Declaration, path: &Path, state: GitState) -> Result<()> {
    let roots: Vec<_> = declaration
        .repositories
        .iter()
        .map(|repository| declaration.path(&repository.root))
        .collect();
    let (repository, name) = (declaration.repositories.iter_mut().zip(&roots))
        .find_map(|(repository, root)| Some((repository, path.strip_prefix(root).ok()?.to_str()?)))
        .with_context(|| format!("{} is in no repository", path.display()))?;
    let short_name = name.rsplit('/').next().unwrap_or(name);
    let is_tracked = matches!(
        state,
        GitState::Committed | GitState::Modified | GitState::Staged
    );
    repository
        .branches
        .iter_mut()
        .for_each(|branch| branch.adds.retain(|own| own != name));
    for (list, name, belongs) in [
        (&mut repository.committed, name, is_tracked),
        (&mut repository.modified, name, state == GitState::Modified),
        (&mut repository.staged, name, state == GitState::Staged),
        (&mut repository.others, name, !is_tracked),
        (
            &mut repository.ignore,
            short_name,
            state == GitState::Ignored,
        ),
    ] {
        list.retain(|own| own != name);
        list.extend(belongs.then(|| name.to_owned()));
    }
    Ok(())
}

fn git_state(world: &VirtualWorld, file: &Path) -> Result<Option<GitState>> {
    let Some(repo) = world.repository(file) else {
        return Ok(None);
    };
    let status = world
        .status(&repo, &Pathspec::path(&repo, file), true)
        .map_err(|why| anyhow!("{why:?}"))?;
    Ok(Some(match status.first().map(|(_, state)| state) {
        None => GitState::Committed,
        Some(State::Changed { unstaged: true, .. }) => GitState::Modified,
        Some(State::Changed { .. }) => GitState::Staged,
        Some(State::Untracked) => GitState::Untracked,
        Some(State::Ignored) => GitState::Ignored,
    }))
}

/// Each path that the line is about, with its fate and the reason.
fn fates(judgement: &Judgement) -> Vec<(&Path, Fate, &str)> {
    let plan = judgement.verdict.plan();
    let mut fates: Vec<_> = plan
        .iter()
        .flat_map(|plan| &plan.keeps)
        .map(|keep| (&*keep.path, Fate::Kept, "is copied first"))
        .collect();
    for (call, found) in &judgement.calls {
        let deletes = programs::effects(call)
            .iter()
            .any(|effect| matches!(effect, Effect::Delete(_) | Effect::Git(_)));
        let fate = |target: &Target| match target.class {
            Class::Missing | Class::Unresolved => None,
            _ if plan.is_none() => {
                (found.refusal().is_some() && !target.class.is_free()).then_some(Fate::Protected)
            }
            Class::Committed if found.deferral.is_none() => deletes.then_some(Fate::Deleted),
            _ if target.disposal == Disposal::Delete => deletes.then_some(Fate::Deleted),
            _ => Some(Fate::Kept),
        };
        fates.extend(
            found
                .targets
                .iter()
                .filter_map(|target| Some((&*target.path, fate(target)?, &*target.why))),
        );
    }
    fates
}

pub fn rows(world: &VirtualWorld, project: &Path, judgement: &Judgement) -> Result<Vec<Row>> {
    let fates = fates(judgement);
    let is_shown = |path: &Path| {
        !path
            .parent()
            .is_some_and(|folder| folder.iter().any(|name| name == ".git"))
    };
    let row = |(path, entry): (&std::path::PathBuf, &Entry)| {
        let is_file = matches!(entry, Entry::File(_)) && !path.ends_with(".git");
        let nearest = fates
            .iter()
            .filter(|(own, ..)| path.starts_with(own))
            .max_by_key(|(own, ..)| own.iter().count());
        Ok(Row {
            path: path.display().to_string(),
            shown: world.places.show(path),
            folder: matches!(entry, Entry::Folder),
            link: if let Entry::Link(target) = entry {
                Some(target.display().to_string())
            } else {
                None
            },
            git: if is_file {
                git_state(world, path)?
            } else {
                None
            },
            changeable: is_file && path.starts_with(project) && world.repository(path).is_some(),
            fate: nearest.map(|(_, fate, _)| *fate),
            why: nearest
                .filter(|(own, ..)| own == path)
                .map(|(.., why)| (*why).to_owned()),
        })
    };
    world
        .entries
        .iter()
        .filter(|(path, _)| is_shown(path))
        .map(row)
        .collect()
}
