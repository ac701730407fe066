//! `reprieve uninstall`, which checks everything before it changes anything.

use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use reprieve_core::report::text::printable;
use reprieve_core::world::WorldExt;
use reprieve_host::world::RealWorld;
use reprieve_host::{files, users};

use super::edit::{self, Editor, Mode};
use super::{Selection, for_each};
use crate::clients::{Client, codex, hook_file};
use crate::guard::Context;
use crate::report::say;

pub fn uninstall(context: &Context, selection: &Selection) -> Result<u8> {
    let places = &context.places;
    if selection.managed {
        return super::managed::uninstall(places, selection);
    }
    let project = selection.project.then_some(&*context.project);
    let removes_links = selection.has_shell() || selection.names.is_empty() && !selection.project;
    if removes_links {
        ensure_nobodys_shell(&places.installation())?;
    }
    let mut clients = selection.clients(|_| true);
    clients.retain(|client| project.is_none() || !client.project_folder.is_empty());
    let check = Editor {
        places,
        mode: Mode::Check,
    };
    ensure!(
        for_each(&clients, |client| take_out(&check, client, project)
            .map(drop))
            == 0,
        "nothing was removed"
    );
    let status = for_each(&clients, |client| {
        let outcome = match take_out(&selection.editor(places), client, project)? {
            false if selection.names.is_empty() => return Ok(()),
            false => "there was nothing of reprieve's in",
            true if selection.dry_run => "would be removed from",
            true => "removed from",
        };
        say!(
            "{}: {outcome} {}.",
            client.title,
            printable(&places.show(&client.hook_path(places, project)))
        );
        Ok(())
    });
    if removes_links && !selection.dry_run && status == 0 {
        files::remove(&places.installation())?;
        say!("The guarded shell and the stand-ins for `rm` and the like are removed.");
    }
    say!(
        "{}",
        if selection.dry_run {
            "Nothing was changed."
        } else {
            "What was kept stays until `reprieve trash empty`."
        }
    );
    Ok(status)
}

/// Says whether anything of ours was there.
fn take_out(editor: &Editor, client: &Client, project: Option<&Path>) -> Result<bool> {
    let places = editor.places;
    let mut removed = false;
    let file = client.hook_path(places, project);
    if client.needs_trust {
        let ours = edit::read(&file)?.filter(|text| text.contains("reprieve"));
        let hooks = ours.map_or(Ok(Vec::new()), |text| {
            hook_file::value(&text).map(|settings| codex::identities(&file, &settings))
        })?;
        let config = codex::config_file(places);
        let is_last = project.is_none() || !client.hook_path(places, None).exists();
        removed = edit::read(&config)?
            .is_some_and(|text| text.contains("reprieve") || !hooks.is_empty())
            && editor.remove(&config, is_last, |text| {
                codex::without_ours(text, &hooks, project.is_none()).map(Some)
            })?;
    }
    Ok(editor.remove(&file, true, |text| hook_file::without_ours(text, client))? || removed)
}

/// Fails if an account's shell leads into `installation`, by however many links.
fn ensure_nobodys_shell(installation: &Path) -> Result<()> {
    let world = RealWorld::default();
    let leads_there = |shell: &PathBuf| {
        let hops = std::iter::successors(Some(shell.clone()), |link| {
            Some(link.parent()?.join(link.read_link().ok()?))
        });
        hops.take(40).any(|hop| {
            world
                .locate(&hop)
                .unwrap_or(hop)
                .starts_with(world.resolve_existing(installation))
        })
    };
    if users::login_shell().as_ref().is_some_and(leads_there) {
        bail!(
            "the wrapper is your login shell, so nothing was removed; run `chsh -s /bin/bash` first"
        );
    }
    match users::find(|account| leads_there(&account.shell)).map(|account| account.name) {
        Some(name) => bail!(
            "the wrapper is the login shell of {name}, so nothing was removed; run `sudo chsh -s /bin/bash {name}` first"
        ),
        None => Ok(()),
    }
}
