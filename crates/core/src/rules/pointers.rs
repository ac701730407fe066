//! Where a line *points*: the places beyond the project that its unknown programs are likely to change.
//!
//! Those are the folders that it changes to, the paths among its arguments, the paths that stand in its inline code or
//! its scripts, and the home's start-up files. Code in any language is only searched for text that names a path.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use super::{Judge, Judgement};
use crate::programs::{self, Reach, Role};
use crate::syntax::{Call, Host};
use crate::words::among;
use crate::world::{Kind, WorldExt};

const START_UP_FILES: &str = ".bashrc .bash_profile .profile .zshrc .zshenv .zprofile .gitconfig .config/git/config .config/fish/config.fish";
const SYSTEM: &str = "bin boot dev etc lib lib32 lib64 libx32 nix proc run sbin snap sys usr Applications Library System private";
const KEY_FOLDERS: [&str; 10] = [
    ".ssh",
    ".gnupg",
    ".aws",
    ".azure",
    ".kube",
    ".docker",
    ".password-store",
    "gcloud",
    "keyrings",
    "Keychains",
];
const KEY_FILES: &str = ".netrc .npmrc .pypirc .pgpass .my.cnf .git-credentials .vault-token .claude.json hosts.yml auth.json token tokens.json \
    kubeconfig logins.json key4.db rclone.conf";
const KEY_ENDINGS: &str = "pem key p12 pfx jks keystore kdbx ppk env";
const MAX_CODE: usize = 128 << 10;
/// So many candidates are looked up for one line.
const MAX_LOOKED_UP: usize = 2_000;
/// For more names than this in one folder, listing it is quicker than looking at each.
const FEW_NAMES: usize = 64;

#[derive(Debug, Default, PartialEq)]
pub struct Pointers {
    /// A start-up file is among these also if it does not exist.
    pub files: BTreeSet<PathBuf>,
    /// None lies in another. One that is in a repository stands for all of that.
    pub folders: BTreeSet<PathBuf>,
    /// The line names more paths than were looked up.
    pub is_cut_short: bool,
}

/// Whether it is, by its name, a private key or a credential. Those are never copied merely in case.
pub fn is_credential(path: &Path) -> bool {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let ending = name.rsplit_once('.').map_or("", |(_, ending)| ending);
    // This is asked of every file in a tree of build output, so it compares bytes.
    let mut parts = path
        .as_os_str()
        .as_encoded_bytes()
        .split(|byte| *byte == b'/');
    parts.any(|part| KEY_FOLDERS.iter().any(|folder| folder.as_bytes() == part))
        || among(&name, KEY_FILES)
        || among(ending, KEY_ENDINGS)
        || name.contains("credentials")
        || [".env.", "id_rsa", "id_dsa", "id_ecdsa", "id_ed25519"]
            .iter()
            .any(|start| name.starts_with(start))
}

/// A slash after a letter or a digit only goes further down.
fn may_lead_outside(row: &str) -> bool {
    let mut pairs = row.as_bytes().windows(2);
    row.starts_with('/') || pairs.any(|pair| pair[1] == b'/' && !pair[0].is_ascii_alphanumeric())
}

impl Judge<'_> {
    pub fn pointers(&self, judgement: &Judgement) -> Pointers {
        let is_unknown = |call: &Call, reach| {
            reach == Reach::Unknown && call.host == Host::Local && !call.args.is_empty()
        };
        let mut candidates = BTreeSet::new();
        let mut runs_a_program = false;
        let mut arguments = Vec::new();
        let mut last_folder = None;
        for (call, found) in &judgement.calls {
            if !is_unknown(call, found.reach) {
                continue;
            }
            // What these do to the paths that they name is known, and kept.
            if !among(call.program(), "chmod chown chgrp")
                && last_folder.replace(&call.cwd) != Some(&call.cwd)
            {
                candidates.extend(call.cwd.candidates());
            }
            if programs::named(call.program()).nature == programs::Nature::Unknown
                && call.program() != "git"
            {
                runs_a_program = true;
                self.add_named(call, &mut candidates);
                let operands = call
                    .arguments()
                    .iter()
                    .filter(|arg| !arg.bytes.starts_with(b"--"));
                arguments.extend(operands.filter_map(|arg| call.cwd.resolve_one(arg)));
            }
        }
        self.add_leading_outside(&arguments, &mut candidates);
        let home = &self.anchors().home;
        let mut pointers = Pointers {
            is_cut_short: candidates.len() > MAX_LOOKED_UP,
            ..Pointers::default()
        };
        for path in candidates.iter().take(MAX_LOOKED_UP) {
            self.add_pointer(path, &mut pointers);
        }
        if runs_a_program {
            let files = START_UP_FILES
                .split(' ')
                .filter_map(|name| self.world.follow(&home.join(name)));
            pointers
                .files
                .extend(files.filter(|file| !self.is_in_walked_project(file)));
        }
        let folders = pointers.folders.clone();
        let is_within = |path: &PathBuf| {
            path.ancestors()
                .skip(1)
                .any(|above| folders.contains(above))
        };
        pointers.files.retain(|path| !is_within(path));
        pointers.folders.retain(|path| !is_within(path));
        pointers
    }

    fn is_in_walked_project(&self, path: &Path) -> bool {
        path.starts_with(&self.anchors().project) && self.can_walk_project()
    }

    /// A path in the project is covered with it, unless it is a link.
    fn add_leading_outside(&self, paths: &[PathBuf], candidates: &mut BTreeSet<PathBuf>) {
        let mut by_folder = HashMap::<&OsStr, Vec<&PathBuf>>::new();
        for path in paths {
            by_folder
                .entry(path.parent().unwrap_or(path).as_os_str())
                .or_default()
                .push(path);
        }
        for (folder, paths) in by_folder {
            let links = if paths.len() > FEW_NAMES {
                self.links_in(folder.as_ref())
            } else {
                None
            };
            let leads_outside = |path: &&PathBuf| match (&links, path.file_name()) {
                (Some(links), Some(name)) => links.contains(name),
                _ => {
                    !self.is_in_walked_project(path) || self.world.kind(path) == Some(Kind::Symlink)
                }
            };
            candidates.extend(paths.into_iter().filter(leads_outside).cloned());
        }
    }

    /// `None` unless it is a folder of the project that can be listed.
    fn links_in(&self, folder: &Path) -> Option<HashSet<OsString>> {
        if !self.is_in_walked_project(folder) {
            return None;
        }
        let entries = self
            .world
            .list(&self.world.follow(folder)?, self.walk_budget())
            .ok()?;
        let links = entries
            .into_iter()
            .filter(|(_, kind)| *kind == Kind::Symlink);
        Some(links.map(|(name, _)| name).collect())
    }

    fn add_named(&self, call: &Call, candidates: &mut BTreeSet<PathBuf>) {
        let cwd = call.cwd.known();
        for arg in call.arguments().iter().filter(|arg| arg.is_known()) {
            let word = arg.lossy();
            let value = word.split_once('=').map_or(&*word, |(_, value)| value);
            candidates.extend(self.placed(value, cwd));
            if word.contains(['"', '\'']) {
                self.add_from_code(&word, cwd, candidates);
            }
        }
        let fed = call
            .stdin
            .iter()
            .map(|text| text.bytes[..text.bytes.len().min(MAX_CODE)].to_vec());
        for code in fed.chain(self.script_of(call)) {
            self.add_from_code(&code.to_str_lossy(), cwd, candidates);
        }
    }

    fn script_of(&self, call: &Call) -> Option<Vec<u8>> {
        let role = programs::named(call.program()).role;
        let mut words = if matches!(role, Role::Interpreter | Role::Shell | Role::Source) {
            call.arguments().iter()
        } else if call.args[0].bytes.contains(&b'/') {
            call.args[..1].iter()
        } else {
            return None;
        };
        let code = words.find_map(|word| {
            let file = self.world.follow(&call.cwd.resolve_one(word)?)?;
            self.world.read(&file, MAX_CODE)
        })?;
        (!code.contains(&0)).then_some(code)
    }

    /// The path that a piece of text means, if it starts at the root, at the home or above the working directory.
    fn placed(&self, text: &str, cwd: Option<&Path>) -> Option<PathBuf> {
        let (first, rest) = text.split_once('/')?;
        let is_an_expression = first.contains(['$', '{', '%']);
        if first == "~" || is_an_expression && first.to_lowercase().contains("home") {
            Some(self.anchors().home.join(rest))
        } else if first == ".." {
            Some(cwd?.join(text))
        } else {
            first.is_empty().then(|| text.into())
        }
    }

    fn add_from_code(&self, code: &str, cwd: Option<&Path>, candidates: &mut BTreeSet<PathBuf>) {
        let lowered = code.to_ascii_lowercase();
        let knows_home = lowered.contains("home") || lowered.contains("expanduser");
        for (row, lowered) in code.lines().zip(lowered.lines()) {
            let strings = || row.split(['"', '\'', '`']).skip(1).step_by(2);
            let names_home = knows_home && lowered.contains("home");
            if names_home || may_lead_outside(row) {
                let words = row
                    .split(|letter: char| letter.is_whitespace() || "\"'`=,;<>|".contains(letter));
                candidates.extend(
                    strings()
                        .chain(words)
                        .filter_map(|text| self.placed(text, cwd)),
                );
            }
            if names_home || knows_home && strings().any(|text| text == "~") {
                candidates.extend(self.joined_to_home(&strings().collect::<Vec<_>>()));
            }
        }
    }

    /// The deepest path that exists and that these strings spell in turn, as in `Path.home() / "notes" / "old"`.
    fn joined_to_home(&self, strings: &[&str]) -> Option<PathBuf> {
        let mut path = None::<PathBuf>;
        for part in strings
            .iter()
            .map(|part| part.trim_matches('/'))
            .filter(|part| !part.is_empty())
        {
            let deeper = path.as_ref().unwrap_or(&self.anchors().home).join(part);
            if self.world.stat(&deeper).is_some() {
                path = Some(deeper);
            }
        }
        path
    }

    fn add_pointer(&self, candidate: &Path, pointers: &mut Pointers) {
        // Of a pattern or a template, the folder before it is known.
        let is_literal = |part: &&Path| !part.to_string_lossy().contains(['*', '$', '{']);
        let literal = candidate.ancestors().find(is_literal);
        let Some(path) = literal.and_then(|path| self.world.follow(path)) else {
            return;
        };
        if !self.is_worth_covering(&path) {
            return;
        }
        match self.world.kind(&path) {
            Some(Kind::File) => _ = pointers.files.insert(path),
            Some(Kind::Directory) => {
                let root = self.world.repository(&path).map(|repo| repo.root);
                let folder = root
                    .filter(|root| self.is_worth_covering(root))
                    .unwrap_or(path);
                pointers.folders.insert(folder);
            }
            _ => {}
        }
    }

    fn is_worth_covering(&self, path: &Path) -> bool {
        let anchors = self.anchors();
        let top = path.iter().nth(1).unwrap_or_default().to_string_lossy();
        let is_systems = (among(&top, SYSTEM) || top == "var" && !path.starts_with("/var/www"))
            && !path.starts_with(&anchors.home);
        !(is_systems
            || anchors.project.starts_with(path)
            || self.is_in_walked_project(path)
            || self.is_system_or_home(path)
            || self.is_temp_root(path)
            || self.is_in_store(path)
            || self.stores_under(path).next().is_some()
            || self.scratch_root(&path.join("x")).is_some()
            || self.evidently_expendable(path).is_some()
            || is_credential(path))
    }
}
