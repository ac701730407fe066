//! The world's files: what git says of each, and what the command would do to it.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use reprieve_core::world::git::{GitView, Pathspec, State};
use reprieve_core::world::{Declaration, Entry, VirtualWorld, WorldExt, is_ignored_by};
use serde::{Deserialize, Serialize};

use crate::marks::{Fate, Mark};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum GitState {
    Committed,
    Modified,
    Staged,
    Untracked,
    Ignored,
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

/// Replaces each pattern that ignores `name` by the other files that it ignores.
fn stop_ignoring(patterns: &mut Vec<String>, files: &[String], name: &str) {
    let ignores = |pattern: &str, file: &str| {
        Path::new(file)
            .ancestors()
            .enumerate()
            .any(|(depth, path)| is_ignored_by(pattern, path, depth > 0))
    };
    let dropped: Vec<_> = patterns
        .extract_if(.., |pattern| ignores(pattern, name))
        .collect();
    let still_ignored = files
        .iter()
        .filter(|file| *file != name && dropped.iter().any(|pattern| ignores(pattern, file)));
    patterns.extend(still_ignored.map(|file| format!("/{file}")));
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
    let anchored = format!("/{name}");
    if state == GitState::Untracked {
        stop_ignoring(&mut repository.ignore, &repository.others, name);
    }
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
            &anchored,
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

pub fn rows(world: &VirtualWorld, project: &Path, marks: &[Mark]) -> Result<Vec<Row>> {
    let is_shown = |path: &Path| {
        !path
            .parent()
            .is_some_and(|folder| folder.iter().any(|name| name == ".git"))
    };
    let row = |(path, entry): (&std::path::PathBuf, &Entry)| {
        let is_file = matches!(entry, Entry::File(_)) && !path.ends_with(".git");
        let nearest = marks
            .iter()
            .filter(|mark| path.starts_with(&mark.path))
            .max_by_key(|mark| mark.path.iter().count());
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
            fate: nearest.map(|mark| mark.fate),
            why: nearest
                .filter(|mark| mark.path == *path)
                .map(|mark| mark.why.clone()),
        })
    };
    world
        .entries
        .iter()
        .filter(|(path, _)| is_shown(path))
        .map(row)
        .collect()
}
