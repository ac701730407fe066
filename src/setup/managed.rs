//! `install --managed`: our hook in an organisation's settings, which hold for every user of the machine.

use std::fs::{self, Permissions};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use reprieve_core::places::Places;
use reprieve_core::report::text::printable;
use reprieve_host::programs;

use super::{Selection, for_each};
use crate::clients::{Client, codex, hook_file};
use crate::report::{say, warn_user};

fn file_of(client: &Client) -> Result<&'static Path> {
    client
        .managed_path()
        .context("it has no managed settings that reprieve knows; only claude and codex do")
}

/// Codex has its managed hooks in a TOML file. Other clients use their usual format.
fn is_toml(file: &Path) -> bool {
    file.extension().is_some_and(|ending| ending == "toml")
}

pub fn install(places: &Places, selection: &Selection) -> Result<u8> {
    ensure!(!selection.has_shell(), "`shell` has no managed settings");
    let program = programs::lasting_name(&places.executable);
    let status = for_each(&selection.clients(|_| false), |client| {
        let file = file_of(client)?;
        let missing: Vec<_> = file.ancestors().take_while(|path| !path.exists()).collect();
        let holder = file.display().to_string();
        let (_, changed) = selection.editor(places).add(file, |text| {
            if is_toml(file) {
                codex::with_managed_hooks(text, &|stage| {
                    client.hook_command(&program, stage, &holder)
                })
            } else {
                hook_file::with_ours(text, client, places, &program, &holder)
            }
        })?;
        // Whatever the administrator's umask, every user's client must be able to read them.
        for made in missing.into_iter().filter(|path| path.exists()) {
            let mode = if made == file { 0o644 } else { 0o755 };
            fs::set_permissions(made, Permissions::from_mode(mode))?;
        }
        let verb = match (changed, selection.dry_run) {
            (false, _) => "already set up",
            (true, true) => "would be set up",
            (true, false) => "set up",
        };
        say!("{}: {verb} for every user in {holder}.", client.title);
        Ok(())
    });
    if !is_everyones(&program) {
        warn_user!(
            "reprieve: other users cannot run {}. Their agents' calls are refused until `reprieve` is on their PATH, for example in /usr/local/bin.",
            printable(&program.to_string_lossy())
        );
    }
    if selection.dry_run {
        say!("Nothing was changed.");
    }
    Ok(status)
}

fn is_everyones(program: &Path) -> bool {
    let lets_others_in = |path: &Path| path.metadata().is_ok_and(|found| found.mode() & 0o001 != 0);
    program.ancestors().all(lets_others_in)
}

pub fn uninstall(places: &Places, selection: &Selection) -> Result<u8> {
    Ok(for_each(&selection.clients(|_| false), |client| {
        let file = file_of(client)?;
        let was_there = selection.editor(places).remove(file, true, |text| {
            if is_toml(file) {
                codex::without_managed_hooks(text).map(Some)
            } else {
                hook_file::without_ours(text, client)
            }
        })?;
        let outcome = match (was_there, selection.dry_run) {
            (false, _) => "there was nothing of reprieve's in",
            (true, true) => "would be removed from",
            (true, false) => "removed from",
        };
        say!("{}: {outcome} {}.", client.title, file.display());
        Ok(())
    }))
}
