//! The files that a call writes, as far as its arguments show.

use std::path::PathBuf;

use super::Keep;
use super::check::CallCheck;
use crate::programs::{Carrier, How};

use crate::syntax::Text;

#[derive(Debug, Clone)]
pub struct Change {
    /// Absolute, and not yet resolved.
    pub path: PathBuf,
    pub how: How,
    /// The text that is written, as far as it is known.
    pub content: Option<Text>,
    /// The file that is copied or moved here, or for `MoveAway` the place it goes to.
    pub other: Option<PathBuf>,
    pub carrier: Carrier,
    /// It may reach anything below the path.
    pub is_tree: bool,
}

impl Change {
    pub fn new(path: PathBuf, how: How) -> Self {
        Self {
            path,
            how,
            content: None,
            other: None,
            carrier: Carrier::Copy,
            is_tree: false,
        }
    }
}

#[derive(Default)]
pub struct Changes {
    pub list: Vec<Change>,
    /// Further places where something that is moved or linked may end up.
    pub arrivals: Vec<PathBuf>,
    /// The known start of each path whose end is not known.
    pub partial: Vec<PathBuf>,
    /// Files that may or may not be replaced. They are kept, and no rule fires on them.
    pub precautions: Vec<Keep>,
    /// Why the list may lack something that would be lost.
    pub gap: Option<String>,
    /// The folder that holds all that it may lack, if there is one.
    pub bound: Option<PathBuf>,
    /// The list may lack something that would only be added.
    pub is_incomplete: bool,
}

/// Adds a change for each path that `word` may mean.
pub(super) fn add_word(
    check: &CallCheck,
    changes: &mut Changes,
    word: &Text,
    how: How,
    content: Option<&Text>,
) {
    let paths = check.call.cwd.resolve(word);
    if !how.replaces_nothing() && !word.is_fresh_path() && (paths.is_none() || !word.is_proven()) {
        changes.gap.get_or_insert_with(|| unresolved(word));
    }
    changes.is_incomplete |= !word.is_fresh_path() && (paths.is_none() || !word.is_proven());
    if let Some(known @ 1..) = word.bytes.iter().position(|byte| *byte == 0) {
        let start = Text::literal([&word.bytes[..known], "…".as_bytes()].concat());
        if how != How::Remove {
            changes.partial.extend(check.call.cwd.resolve_one(&start));
        }
    }
    let content = content.map(Text::value);
    changes
        .list
        .extend(paths.into_iter().flatten().map(|path| Change {
            content: content.clone(),
            ..Change::new(path, how)
        }));
}

pub fn unresolved(word: &Text) -> String {
    let why = word
        .doubt
        .map_or("the directory it is in is not known", |doubt| {
            doubt.describe()
        });
    format!(
        "`{}` is not known before the line runs: {why}",
        word.display()
    )
}
