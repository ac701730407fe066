//! Deletions by `cmd` and PowerShell. No rewrite reaches them, so each is kept beforehand, asked about or blocked.

use std::path::Path;

use super::check::CallCheck;
use super::machine::REMOTE_DELETE;
use super::{PROTECTED, build_output, inline};
use crate::programs::{Effect, How, Write};
use crate::syntax::windows::Removal;
use crate::syntax::{Host, Text};
use crate::words::among;
use crate::world::WorldExt;

const HOMES: &str = "%userprofile% $env:userprofile $home ~ %homepath% %systemroot% %windir% $env:systemroot $env:windir";
const TEMP: &str = "%temp% %tmp% $env:temp $env:tmp";

/// A path's drive, if it starts at the top of one, and the names below that.
struct Place {
    is_from_top: bool,
    drive: Option<char>,
    names: Vec<String>,
}

impl Place {
    fn of(path: &str) -> Self {
        let drive = match path.as_bytes() {
            [letter, b':', ..] if letter.is_ascii_alphabetic() => Some(char::from(*letter)),
            _ => None,
        };
        let rest = &path[if drive.is_some() { 2 } else { 0 }..];
        let names = rest.split(['\\', '/']).filter(|name| !name.is_empty());
        Self {
            is_from_top: drive.is_some() || rest.starts_with('\\'),
            drive: drive.map(|letter| letter.to_ascii_lowercase()),
            names: names.map(String::from).collect(),
        }
    }

    fn lowered(&self) -> Vec<String> {
        self.names.iter().map(|name| name.to_lowercase()).collect()
    }

    fn is_protected(&self) -> bool {
        let mut names = self.lowered();
        names.pop_if(|last| among(last, "* *.*"));
        match &names[..] {
            [home] if !self.is_from_top => among(home, HOMES),
            _ if !self.is_from_top => false,
            [] => true,
            [top] => among(top, "windows users programdata") || top.starts_with("program files"),
            [top, _] => among(top, "windows users") && names[1] != "temp",
            _ => false,
        }
    }

    fn is_disposable(&self) -> bool {
        let names = self.lowered();
        let in_temp = names.len() > 1 && among(&names[0], TEMP)
            || names
                .windows(4)
                .any(|run| run[..3] == ["appdata", "local", "temp"]);
        let is_a_tools = names
            .iter()
            .any(|name| build_output::has_a_tools_name(name));
        (in_temp || is_a_tools) && !names.iter().any(|name| name == "..")
    }
}

/// Whether only Windows could have a path of this spelling.
pub(super) fn is_foreign(removal: &Removal) -> bool {
    Place::of(&removal.path).is_from_top
}

pub(super) fn removal(check: &mut CallCheck, removal: &Removal) {
    let place = Place::of(&removal.path);
    let is_local = check.call.host != Host::Remote;
    let is_wide = removal.is_recursive || removal.path.contains(['*', '?']);
    let detail = format!("It deletes `{}` on Windows", removal.path);
    if is_local && is_wide && place.is_protected() {
        check.fire(&PROTECTED, None, &detail);
    } else if is_local && let Some(path) = as_seen_here(check, removal, &place) {
        let is_spared = !removal.is_recursive
            && (check.call.cwd.resolve_one(&path))
                .is_some_and(|it| check.judge.world.is_folder(&it));
        if !is_spared {
            inline::in_code(check, &Effect::Write(Write::new(&path, How::Remove)));
        }
    } else if is_wide && !place.is_disposable() && !is_in_project(check, &place) {
        check.fire(&REMOTE_DELETE, None, &detail);
    }
}

/// A pattern below the working directory is left to the checkpoint.
fn is_in_project(check: &CallCheck, place: &Place) -> bool {
    let leads_away = |name: &String| name == ".." || name.contains(['%', '$', '~']);
    check.call.host != Host::Remote && !place.is_from_top && !place.names.iter().any(leads_away)
}

/// Under WSL each drive is mounted below `/mnt`.
fn as_seen_here(check: &CallCheck, removal: &Removal, place: &Place) -> Option<Text> {
    if removal.path.contains(['*', '?', '%', '$']) {
        return None;
    }
    if !place.is_from_top {
        return Some(Text::literal(removal.path.replace('\\', "/")));
    }
    let path = format!("/mnt/{}/{}", place.drive?, place.names.join("/"));
    let is_there = check.judge.world.stat(Path::new(&path)).is_some();
    is_there.then(|| Text::literal(path))
}
