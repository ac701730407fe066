//! Pathname expansion: one component at a time, within a budget. What cannot be matched as bash would is a doubt.

use std::path::Path;

use bstr::ByteSlice;
use glob::Pattern;

use crate::known::Unknown;
use crate::syntax::Doubt;
use crate::world::{World, WorldExt};

/// A word's bytes, each with whether it may act as a pattern character.
pub type Marked = [(u8, bool)];

pub fn is_pattern(word: &Marked) -> bool {
    let last_close = word
        .iter()
        .rposition(|(byte, _)| *byte == b']')
        .unwrap_or(0);
    word.iter().enumerate().any(|(at, (byte, active))| {
        *active && (b"*?".contains(byte) || (*byte == b'[' && at + 1 < last_close))
    })
}

fn plain(word: &Marked) -> Vec<u8> {
    word.iter().map(|(byte, _)| *byte).collect()
}

/// Translates to the `glob` crate's syntax. `None` for what that crate would read differently.
pub fn compile(word: &Marked) -> Option<Pattern> {
    let mut pattern = Vec::new();
    let mut at = 0;
    while let Some(&(byte, active)) = word.get(at) {
        at += 1;
        match byte {
            b'*' if active && at >= 2 && word[at - 2] == (b'*', true) => {}
            b'*' | b'?' if active => pattern.push(byte),
            b'[' if active && word[at..].iter().skip(1).any(|(byte, _)| *byte == b']') => {
                let set: Vec<_> = word[at..]
                    .iter()
                    .copied()
                    .take_while(|(byte, _)| *byte != b']')
                    .collect();
                let members = if matches!(set.first(), Some((b'!' | b'^', _))) {
                    &set[1..]
                } else {
                    &set[..]
                };
                if members.is_empty()
                    || set
                        .iter()
                        .any(|(byte, active)| !active || b"[\\".contains(byte))
                {
                    return None;
                }
                pattern.extend_from_slice(if members.len() < set.len() {
                    b"[!"
                } else {
                    b"["
                });
                pattern.extend(plain(members));
                pattern.push(b']');
                at += set.len() + 1;
            }
            b'*' | b'?' | b'[' | b']' => pattern.extend([b'[', byte, b']']),
            _ => pattern.push(byte),
        }
    }
    Pattern::new(pattern.to_str().ok()?).ok()
}

/// The matching paths in order, spelled as the shell would spell them. `budget` counts directory entries.
pub fn expand(
    word: &Marked,
    cwd: &Path,
    world: &dyn World,
    budget: &mut usize,
) -> Result<Vec<Vec<u8>>, Doubt> {
    let on_disk = |path: &[u8]| cwd.join(crate::bytes::os_str(path));
    let mut found = vec![Vec::new()];
    let mut ends_literally = false;
    for (index, component) in word.split(|(byte, _)| *byte == b'/').enumerate() {
        if index > 0 {
            found.iter_mut().for_each(|path| path.push(b'/'));
        }
        ends_literally = !is_pattern(component);
        if ends_literally {
            found
                .iter_mut()
                .for_each(|path| path.extend(plain(component)));
            continue;
        }
        let pattern = compile(component).ok_or(Doubt::Pattern)?;
        let mut matches = Vec::new();
        for parent in found {
            let Some(folder) = world.follow(&on_disk(&parent)) else {
                continue;
            };
            for name in matching_names(component, &pattern, &folder, world, budget)? {
                matches.push([&parent[..], &name].concat());
            }
        }
        found = matches;
    }
    if ends_literally {
        let exists = |path: &Path| {
            world
                .locate(path)
                .is_some_and(|path| world.stat(&path).is_some())
        };
        found.retain(|path| {
            if path.ends_with(b"/") || path.ends_with(b"/.") {
                world.is_folder(&on_disk(path))
            } else {
                exists(&on_disk(path))
            }
        });
    }
    found.sort();
    Ok(found)
}

fn matching_names(
    component: &Marked,
    pattern: &Pattern,
    folder: &Path,
    world: &dyn World,
    budget: &mut usize,
) -> Result<Vec<Vec<u8>>, Doubt> {
    // How many bytes `?` takes depends on the shell's locale.
    let counts_characters = component
        .iter()
        .any(|(byte, active)| *active && b"?[".contains(byte));
    let entries = world.list(folder, *budget).map_err(|why| {
        if why == Unknown::OverBudget {
            Doubt::GlobBudget
        } else {
            Doubt::Pattern
        }
    })?;
    *budget = budget
        .checked_sub(entries.len() + 1)
        .ok_or(Doubt::GlobBudget)?;
    let mut names = Vec::new();
    for name in entries.iter().map(|(name, _)| name.as_encoded_bytes()) {
        if counts_characters && !name.is_ascii() {
            let bytewise: String = name.iter().map(|byte| char::from(*byte)).collect();
            if pattern.matches(&bytewise) != pattern.matches(&name.to_str_lossy()) {
                return Err(Doubt::Pattern);
            }
        }
        if (name[0] != b'.' || component[0].0 == b'.') && pattern.matches(&name.to_str_lossy()) {
            names.push(name.to_vec());
        }
    }
    Ok(names)
}
