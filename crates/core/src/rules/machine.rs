//! What no copy can bring back: permissions, databases, and files on another host.

use std::path::{Component, Path};

use bstr::ByteSlice;

use super::build_output;
use super::changes::unresolved;
use super::check::CallCheck;
use super::protect::is_disk;
use super::writes;
use crate::places::System;
use crate::programs::databases::DESTROY;
use crate::programs::machine::DISK;
use crate::programs::{Effect, How, far_path};
use crate::syntax::{Host, Text, sql};
use crate::world::WorldExt;

rules! {
    PERMISSIONS = "permissions.recursive" Ask,
        "Wrong modes or owners on so much can lock the user out, or let anyone in.",
        "Change only the files that need it, and give them no more than they need.",
        fires ["chmod -R 777 ~", "chmod -R 777 src", "sudo chown -R dev /usr", "chgrp --recursive staff /",
            "find ~ | xargs chmod 600", "find ~ -type f -print0 | xargs -0 -I{} chown dev {}", "chmod 600 $(find ~ -type f)"],
        passes ["find ~ -name '*.sh' | xargs chmod +x", "find src | xargs chmod u+w", "chmod -R u+w src", "chmod 777 run.sh", "chown -R dev ~/notes"];
    REMOTE_DELETE = "remote.delete" Ask,
        "There is no trash on the other side.",
        "Move it aside there instead, or leave it to the user.",
        fires ["ssh host 'rm -rf /srv/app'", "docker exec db rm -r /var/lib/data", "kubectl exec web -- find /data -delete", "rsync -a --delete dist/ host:/srv/www", "ssh host 'cd /srv/app && git clean -fdx'"],
        passes ["ssh host rm -rf /tmp/build", "ssh host rm old.log", "docker run --rm alpine rm -rf /var/cache"];
}

fn is_in_temp(path: &Path) -> bool {
    let goes_up = path.components().any(|part| part == Component::ParentDir);
    !goes_up
        && System::Linux
            .temp_roots()
            .any(|root| path.starts_with(root) && path != root)
}

pub(super) fn sql(check: &mut CallCheck, statements: &[u8]) {
    if let Some(part) = sql::destruction(statements) {
        check.fire(&DESTROY, None, &format!("The SQL holds {part}"));
    }
}

pub(super) fn on_another_host(check: &mut CallCheck, effect: &Effect) {
    let cwd = check.call.cwd.known().unwrap_or(Path::new(""));
    match effect {
        Effect::Delete(deletion)
            if (deletion.recursive
                || check
                    .call
                    .via
                    .last()
                    .is_some_and(|runner| runner == "xargs")
                || deletion.operands.iter().any(|word| word.base_name() == "*"))
                && check.call.via.last().is_none_or(|runner| runner != "find") =>
        {
            remote_deletion(check, &deletion.operands, cwd);
        }
        Effect::Sweep(sweep) => {
            let name = sweep.name.clone().unwrap_or_else(|| Text::literal("*"));
            let below = |start: &Text| Text::join(&[start.clone(), name.clone()], "/");
            remote_deletion(
                check,
                &sweep.starts.iter().map(below).collect::<Vec<_>>(),
                cwd,
            );
        }
        Effect::Transfer(transfer)
            if transfer.mirrors
                && let Some(far) = far_path(&transfer.destination) =>
        {
            remote_deletion(check, &[far], "".as_ref());
        }
        _ if writes::changes_of(check, effect)
            .list
            .iter()
            .any(|change| change.how != How::Attributes && is_disk(&change.path, None)) =>
        {
            check.fire(&DISK, None, "It writes to a disk of another host");
        }
        _ => {}
    }
}

pub(super) fn permissions(check: &mut CallCheck, trees: &[Text], opens_all: bool) {
    if opens_all {
        check.fire(
            &PERMISSIONS,
            None,
            &format!("{} lets anyone change every file", check.quoted()),
        );
    }
    let is_remote = check.call.host == Host::Remote;
    for word in trees {
        let Some(paths) = check.call.cwd.resolve(word) else {
            if !is_remote && !word.is_fresh_path() && !check.judge.config.is_off(&PERMISSIONS) {
                check.defer(&PERMISSIONS, &unresolved(word));
            }
            continue;
        };
        if !is_remote {
            let resolved = paths
                .iter()
                .filter_map(|path| check.judge.world.follow(path));
            let lasting = resolved.filter(|path| check.judge.evidently_expendable(path).is_none());
            check.found.permission_trees.extend(lasting);
        }
        let written = word
            .word
            .as_ref()
            .map(|(site, _)| &site.source.bytes[site.span.clone()]);
        let takes_siblings =
            written.is_some_and(|written| written == b"*" || written.ends_with(b"/*"));
        for path in paths
            .iter()
            .filter_map(|path| {
                check
                    .judge
                    .world
                    .follow(if takes_siblings { path.parent()? } else { path })
            })
            .chain(
                paths
                    .iter()
                    .filter_map(|path| check.judge.world.follow(path)),
            )
            .filter(|path| check.judge.is_system_or_home(path))
            .collect::<Vec<_>>()
        {
            check.fire(
                &PERMISSIONS,
                Some(&path),
                &format!(
                    "{} changes all of {}",
                    check.quoted(),
                    check.judge.places.show(&path)
                ),
            );
        }
    }
}

pub(super) fn remote_deletion(check: &mut CallCheck, targets: &[Text], cwd: &Path) {
    let is_disposable = |word: &Text| {
        let mut names = word.path().iter().map(|name| name.to_string_lossy());
        let is_a_tools = word.is_known()
            && !word.bytes.contains_str("..")
            && names.any(|name| build_output::has_a_tools_name(&name));
        let is_named_so = build_output::has_a_tools_name(word.base_name());
        word.is_fresh_path() || is_in_temp(&cwd.join(word.path())) || is_a_tools || is_named_so
    };
    if !targets.iter().all(is_disposable) {
        check.fire(
            &REMOTE_DELETE,
            None,
            &format!("{} deletes files on another host", check.quoted()),
        );
    }
}
