//! The places that are protected, and the places that are scratch.

use std::cell::OnceCell;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

use super::Judge;
use super::build_output::holds_others_files;
use crate::config::PathPattern;
use crate::known::Known;
use crate::places::{PROJECT_STORE, SYSTEM_FOLDERS};
use crate::words::among;
use crate::world::{FileId, Kind, Node, WorldExt};

/// The fixed points of one judgement, with their symlinks resolved.
pub struct Anchors {
    pub home: PathBuf,
    pub project: PathBuf,
    /// With `$TMPDIR`, if it can be believed.
    temp_roots: Vec<PathBuf>,
    caches: [PathBuf; 3],
    stores: [PathBuf; 3],
    /// Each protected folder and each folder above one, with the reason.
    identities: OnceCell<HashMap<FileId, String>>,
}

impl Judge<'_> {
    pub(super) fn anchors(&self) -> &Anchors {
        self.anchors.get_or_init(|| {
            let settle = |path: &Path| self.world.resolve_existing(path);
            let home = settle(&self.places.home);
            let project = settle(&self.project);
            let tmpdir = self.places.tmpdir.as_deref().map(settle);
            // After `TMPDIR=$(mktemp -d)` it is only a folder of the line's own.
            let tmpdir = tmpdir.filter(|tmpdir| {
                !home.starts_with(tmpdir)
                    && !project.starts_with(tmpdir)
                    && !self.is_born_in_line(tmpdir)
            });
            Anchors {
                temp_roots: self
                    .world
                    .system()
                    .temp_roots()
                    .map(settle)
                    .chain(tmpdir)
                    .collect(),
                // A cache that is a link to somewhere else is not followed: what is there may be anything.
                caches: [".cache", ".claude/scratch", ".claude/shell-snapshots"]
                    .map(|cache| home.join(cache)),
                stores: [
                    self.places.home_store(),
                    self.places.home_trash(),
                    self.places.installation(),
                ]
                .map(|store| settle(&store)),
                identities: OnceCell::new(),
                home,
                project,
            }
        })
    }

    fn identities(&self) -> &HashMap<FileId, String> {
        let anchors = self.anchors();
        anchors.identities.get_or_init(|| {
            let mut places = vec![
                (&anchors.home, "the home directory"),
                (&anchors.project, "the project's root"),
            ];
            places.extend(anchors.temp_roots.iter().map(|root| (root, "a temp root")));
            places.extend(
                anchors
                    .stores
                    .iter()
                    .map(|store| (store, "a folder of reprieve's own")),
            );
            let configured = self
                .config
                .protected
                .iter()
                .filter(|place| place.pattern.is_none());
            places.extend(
                configured.map(|place| (&place.path, "a path that the configuration protects")),
            );
            let mut identities = HashMap::new();
            for (path, what) in &places {
                if let Some(node) = self.world.stat(path) {
                    identities
                        .entry(node.id)
                        .or_insert_with(|| format!("is {what}"));
                }
            }
            for (path, what) in places
                .iter()
                .filter(|(path, _)| self.world.stat(path).is_some())
            {
                for node in path
                    .ancestors()
                    .skip(1)
                    .filter_map(|above| self.world.stat(above))
                {
                    identities
                        .entry(node.id)
                        .or_insert_with(|| format!("holds {what}"));
                }
            }
            identities
        })
    }

    /// Why `path` must never be deleted, if that is so.
    pub(super) fn protection(&self, path: &Path, node: Node) -> Option<String> {
        let why = if path.parent().is_none() {
            "is the root of the filesystem"
        } else if is_disk(path, Some(node.kind)) {
            "is a disk"
        } else if path.parent() == Some(Path::new("/dev")) && node.kind == Kind::Special {
            "is a device"
        } else if self.is_in_store(path) {
            "is part of what reprieve keeps for undo"
        } else if self.is_configured_protected(path) {
            "is protected by the configuration"
        } else if self
            .history_of(path)
            .is_some_and(|root| root == self.anchors().project)
        {
            "is part of the project's history"
        } else if node.kind == Kind::Directory && self.identities().contains_key(&node.id) {
            return self.identities().get(&node.id).cloned();
        } else if self.stores_under(path).next().is_some() {
            "is where reprieve keeps its copies"
        } else {
            return system_or_home(path, node.kind).map(String::from);
        };
        Some(why.into())
    }

    pub(super) fn protects_paths(&self) -> bool {
        !self.config.protected.is_empty()
    }

    pub(super) fn is_configured_protected(&self, path: &Path) -> bool {
        self.config
            .protected
            .iter()
            .any(|place| self.protects(place, path))
    }

    /// A bare name does not reach into a tool's folder, or `README.md` would keep `node_modules` from being deleted.
    fn protects(&self, place: &PathPattern, path: &Path) -> bool {
        place.covers(path) && !(place.is_bare_name && self.is_in_a_tools_folder(path))
    }

    fn is_in_a_tools_folder(&self, path: &Path) -> bool {
        let inside = path.strip_prefix(&self.anchors().project).unwrap_or(path);
        inside
            .iter()
            .any(|name| holds_others_files(&name.to_string_lossy()))
    }

    /// True also if that cannot be told.
    pub(super) fn holds_configured_protected(&self, folder: &Path) -> bool {
        let is_below = |place: &PathPattern| {
            place.path.starts_with(folder) && self.world.stat(&place.path).is_some()
        };
        self.config.protected.iter().any(is_below)
            || self.holds_protected_match(folder) != Ok(false)
    }

    /// Whether a file below `folder` matches a protected pattern.
    pub(super) fn holds_protected_match(&self, folder: &Path) -> Known<bool> {
        let is_folder = || self.world.kind(folder) == Some(Kind::Directory);
        for place in self
            .config
            .protected
            .iter()
            .filter(|place| place.pattern.is_some() && is_folder())
        {
            let is_literal = |above: &&Path| !above.to_string_lossy().contains(['*', '?', '[']);
            let base = place
                .path
                .ancestors()
                .find(is_literal)
                .unwrap_or(&place.path);
            let reaches_below = place.path.iter().any(|name| name == "**")
                || place.path.iter().count() > folder.iter().count();
            let root = if base.starts_with(folder) {
                base
            } else {
                folder
            };
            if reaches_below
                && root.starts_with(base)
                && !(place.is_bare_name && self.is_in_a_tools_folder(root))
                && self.holds_file(root, |file| self.protects(place, file))?
            {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The stores outside any project that are below `folder`, or would be made there.
    pub(super) fn stores_under<'s>(
        &'s self,
        folder: &'s Path,
    ) -> impl Iterator<Item = &'s PathBuf> {
        self.anchors()
            .stores
            .iter()
            .filter(move |store| store.starts_with(folder))
    }

    /// The root of the repository whose history `path` is, or is a vital part of. Locks, hooks and the like are not.
    pub(super) fn history_of<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let history = path.ancestors().find(|folder| {
            folder
                .file_name()
                .is_some_and(|name| name == ".git" || name == ".jj")
        })?;
        let inside = path.strip_prefix(history).ok()?.to_string_lossy();
        let name = inside.rsplit('/').next().unwrap_or_default();
        let vital = among(
            &inside,
            "HEAD refs refs/heads packed-refs reftable logs modules objects repo",
        ) || inside.is_empty();
        let holds_objects = ["objects/", "repo/", "reftable/"]
            .iter()
            .any(|folder| inside.starts_with(folder));
        // Git makes these again when it needs them.
        let is_empty_subfolder = inside.contains('/')
            && self.world.kind(path) == Some(Kind::Directory)
            && self.world.list(path, 0).is_ok();
        let is_vital =
            vital || holds_objects && !name.ends_with(".lock") && !name.starts_with("tmp_");
        if is_vital && !is_empty_subfolder {
            history.parent()
        } else {
            None
        }
    }

    /// Whether `path` is the root, a system directory or a home, or holds a home.
    pub(super) fn is_system_or_home(&self, path: &Path) -> bool {
        self.anchors().home.starts_with(path)
            || self
                .world
                .kind(path)
                .is_some_and(|kind| system_or_home(path, kind).is_some())
    }

    pub(super) fn is_in_store(&self, path: &Path) -> bool {
        let is_store = |name: &std::ffi::OsStr| {
            name == PROJECT_STORE || name.as_encoded_bytes().starts_with(b".Trash-")
        };
        path.iter().any(is_store) || self.is_in_users_store(path)
    }

    pub(super) fn is_in_users_store(&self, path: &Path) -> bool {
        self.anchors()
            .stores
            .iter()
            .any(|store| path.starts_with(store))
    }

    /// Whether a checkpoint may walk the project. A home, a folder above one and a folder that everyone uses are never walked.
    pub fn can_walk_project(&self) -> bool {
        let project = &self.anchors().project;
        let is_everyones = project.iter().count() == 2 && self.is_system_or_home(project);
        !(self.anchors().home.starts_with(project) || self.is_temp_root(project) || is_everyones)
    }

    pub(super) fn is_temp_root(&self, path: &Path) -> bool {
        self.anchors().temp_roots.iter().any(|root| root == path)
    }

    /// The scratch place that `path` lies strictly inside.
    pub fn scratch_root(&self, path: &Path) -> Option<PathBuf> {
        let anchors = self.anchors();
        let is_root = |folder: &&Path| {
            anchors
                .temp_roots
                .iter()
                .chain(&anchors.caches)
                .any(|root| root == folder)
                || self.config.scratch.iter().any(|place| place.is(folder))
        };
        let root = path.ancestors().skip(1).find(is_root)?;
        let shelters = |anchor: &Path| path.starts_with(anchor) && anchor.starts_with(root);
        let in_project = shelters(&anchors.project) && anchors.project != root;
        (!shelters(&anchors.home) && !in_project).then(|| root.to_path_buf())
    }
}

fn system_or_home(path: &Path, kind: Kind) -> Option<&'static str> {
    // On a Mac `/etc` and `/var` lead into `/private`.
    let is_linked = ["/private/etc", "/private/var"]
        .iter()
        .any(|top| path.starts_with(top));
    let names: Vec<_> = path
        .iter()
        .skip(1 + usize::from(is_linked))
        .take(3)
        .map(|name| name.to_str().unwrap_or_default())
        .collect();
    match names[..] {
        ["root"] | ["home" | "Users", _] if kind == Kind::Directory => Some("is a home directory"),
        [top] if among(top, SYSTEM_FOLDERS) => Some("is a system directory"),
        [top, _] if among(top, SYSTEM_FOLDERS) && kind == Kind::Directory => {
            Some("is a system directory")
        }
        _ => None,
    }
}

/// A block device, or a name that one would have: the machine that runs the line may not be the one that we see.
pub fn is_disk(path: &Path, kind: Option<Kind>) -> bool {
    const NAMES: [&str; 13] = [
        "sd", "hd", "vd", "xvd", "nvme", "mmcblk", "disk", "rdisk", "md", "dm-", "loop", "mapper/",
        "nbd",
    ];
    let name = path.strip_prefix("/dev").ok().and_then(Path::to_str);
    kind == Some(Kind::Disk)
        || name.is_some_and(|name| NAMES.iter().any(|disk| name.starts_with(disk)))
}
