//! What each of an entry's records amounts to.

use super::{Kind, SavedItem};
use crate::content::Content;
use crate::record::{
    Decider, Decision, GitItem, Item, Line, NOBODY, Observed, Origin, Outcome, ResourceItem,
};
use crate::trash;
use crate::version::{Harm, Reading, Version, Worth};
use reprieve_host::copy::same_content;
use reprieve_host::files;
use std::fs::Metadata;
use std::path::{Path, PathBuf};

impl SavedItem {
    pub fn key(&self) -> &str {
        match self {
            Self::File(item) => &item.key,
            Self::Git(git, _) => &git.key,
            Self::Resource(item) => &item.key,
        }
    }

    pub fn kind(&self, line: &Line) -> Kind {
        match self {
            Self::File(item) => item.kind(line),
            Self::Git(git, _) => git.kind(),
            Self::Resource(item) => item.kind(line),
        }
    }

    pub fn origin(&self) -> Origin {
        match self {
            Self::File(item) => item.origin,
            Self::Git(git, _) => git.origin,
            Self::Resource(item) => item.origin,
        }
    }

    /// False if the command never ran, changed nothing, or has been reversed by hand.
    pub fn differs(&self) -> bool {
        !matches!(self, Self::File(item) if item.is_in_place() || item.is_tree_in_place())
    }

    pub fn seq(&self) -> u64 {
        match self {
            Self::File(item) => item.seq,
            Self::Git(git, _) => git.seq,
            Self::Resource(item) => item.seq,
        }
    }

    /// The file, or the repository's work tree.
    pub fn path(&self) -> &Path {
        match self {
            Self::File(item) => &item.path.0,
            Self::Git(git, _) => &git.root.0,
            Self::Resource(item) => &item.place.0,
        }
    }

    pub fn is_expired(&self) -> bool {
        match self {
            Self::File(item) => item.is_expired,
            Self::Git(git, _) => git.is_expired,
            Self::Resource(item) => item.is_expired,
        }
    }

    pub(super) fn expire(&mut self) {
        match self {
            Self::File(item) => item.is_expired = true,
            Self::Git(git, _) => git.is_expired = true,
            Self::Resource(item) => item.is_expired = true,
        }
    }

    pub fn at(&self) -> u64 {
        match self {
            Self::File(item) => item.at,
            Self::Git(git, _) => git.at,
            Self::Resource(item) => item.at,
        }
    }

    /// Its copies in a content store, and that store.
    pub(crate) fn copies(&self) -> Option<(&Content, Vec<Version>)> {
        match self {
            Self::File(item) => Some((&item.content, item.versions().collect())),
            Self::Resource(item) => Some((&item.content, item.copies().collect())),
            Self::Git(..) => None,
        }
    }

    /// Where its content is, if that is still there and still ours.
    pub fn location(&self) -> Option<&Path> {
        match self {
            Self::File(item) => item.location(),
            Self::Git(git, _) => Some(&*git.folder.0).filter(|folder| files::exists(folder)),
            Self::Resource(_) => None,
        }
    }
}

impl Item {
    pub fn location(&self) -> Option<&Path> {
        let kept = &self.kept.as_ref()?.0;
        // The user may have emptied the trash, and another program may have used the name since.
        (files::exists(kept) && (!self.trashed || trash::is_ours(kept, &self.key))).then_some(kept)
    }

    /// Whether something was at the path before the line.
    pub fn existed(&self) -> bool {
        self.kept.is_some() || self.saved.is_some()
    }

    /// Whether what was there can still be had.
    pub fn is_available(&self) -> bool {
        let is_stored = |saved: Version| {
            saved.is_kept() && saved.content.is_none_or(|hash| self.content.has(hash))
        };
        !self.is_expired && (self.location().is_some() || self.saved.is_some_and(is_stored))
    }

    pub fn is_in_place(&self) -> bool {
        self.saved.map_or_else(
            || {
                self.location()
                    .is_some_and(|kept| same_content(kept, &self.path.0))
            },
            |saved| saved.is_at(&self.path.0),
        )
    }

    /// Whether all of a kept folder is there again, as after its files were restored one by one.
    pub(super) fn is_tree_in_place(&self) -> bool {
        let Some(root) = self.location().filter(|kept| files::is_folder(kept)) else {
            return false;
        };
        let is_back = |(kept, metadata): (PathBuf, Metadata)| {
            let place = files::below(&self.path.0, kept.strip_prefix(root).unwrap_or(&kept));
            if metadata.is_dir() {
                files::is_folder(&place)
            } else {
                same_content(&kept, &place)
            }
        };
        files::walk(root).all(|entry| entry.is_ok_and(is_back))
    }

    pub fn harm(&self) -> Harm {
        self.harm
            .unwrap_or(if self.trashed || self.left == Observed::Nothing {
                Harm::Gone
            } else {
                Harm::Edited
            })
    }

    pub fn kind(&self, line: &Line) -> Kind {
        let is_foreseen = self.origin == Origin::Kept;
        let lost_nothing = self.worth == Worth::Committed || self.harm() == Harm::None;
        if !self.existed() && is_foreseen {
            Kind::Passage
        } else if self.fresh || self.worth == Worth::Disposable {
            Kind::ScriptsOwn
        } else if line.client == NOBODY
            || self.origin == Origin::Edit
            || !is_foreseen && lost_nothing
        {
            Kind::Change
        } else {
            Kind::Overwrite
        }
    }

    /// Whether an agent may have destroyed a person's work here. The judge of what is missing decides whether it has.
    pub fn is_at_stake(&self, line: &Line) -> bool {
        // A database in use changes all the time. Where rows may be gone, the harm is greater.
        let is_database_at_work = self.harm == Some(Harm::Edited)
            && self
                .saved
                .is_some_and(|saved| saved.reading == Reading::Image);
        line.is_an_agents()
            && self.existed()
            && !self.fresh
            && self.worth >= Worth::Reworked
            && self.harm() != Harm::None
            && !is_database_at_work
    }

    /// Whether it is `path`, holds it, or lies inside it.
    pub fn concerns(&self, path: &Path) -> bool {
        self.existed()
            && (self.kept.is_some() && path.starts_with(&self.path.0)
                || self.path.0.starts_with(path))
    }

    /// Where `path` is inside the tree that was kept. No link inside the item is followed.
    pub fn version_of(&self, path: &Path) -> Option<PathBuf> {
        let root = self.location()?;
        let kept = files::below(
            root,
            path.strip_prefix(&self.path.0).unwrap_or(Path::new("")),
        );
        let is_direct = kept
            .ancestors()
            .skip(1)
            .take_while(|above| above.starts_with(root))
            .all(files::is_folder);
        (is_direct && files::exists(&kept)).then_some(kept)
    }

    /// Whether it can give back something of `path`.
    pub fn holds(&self, path: &Path) -> bool {
        self.concerns(path)
            && if self.kept.is_some() {
                self.version_of(path).is_some()
            } else {
                self.is_available()
            }
    }

    /// The versions whose content it refers to.
    pub(crate) fn versions(&self) -> impl Iterator<Item = Version> {
        self.saved
            .into_iter()
            .chain(if let Observed::Version(left) = self.left {
                Some(left)
            } else {
                None
            })
    }
}

impl GitItem {
    pub fn is_at_stake(&self, line: &Line) -> bool {
        line.is_an_agents() && !(self.tips.is_empty() && self.staged.is_empty())
    }

    pub(crate) fn kind(&self) -> Kind {
        if self.is_routine {
            Kind::Change
        } else {
            Kind::Overwrite
        }
    }
}

impl ResourceItem {
    pub(super) fn kind(&self, line: &Line) -> Kind {
        if line.client == NOBODY || !self.before.exists() {
            Kind::Change
        } else if self.is_own {
            Kind::ScriptsOwn
        } else {
            Kind::Overwrite
        }
    }
}

impl Decision {
    pub(crate) fn kind(&self) -> Kind {
        match self.outcome {
            Outcome::Rewrite | Outcome::Allow => Kind::Passage,
            _ if self.by == Decider::NobodyToAsk => Kind::Waiting,
            _ => Kind::Refusal,
        }
    }
}
