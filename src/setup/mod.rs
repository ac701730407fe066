//! `reprieve install`, `uninstall` and `doctor`.

pub mod doctor;
mod edit;

use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use reprieve_core::report::text::printable;
use reprieve_core::syntax::splice::quote_str;
use reprieve_core::world::WorldExt;
use reprieve_host::world::RealWorld;
use reprieve_host::{files, programs, users};

use self::edit::Editor;
use crate::clients::{self, Client, codex, hook_file};
use crate::doors::hook::last_call_marker;
use crate::doors::shell;
use crate::guard::{Context, links};
use crate::report::{say, warn_user};

#[derive(clap::Args)]
pub struct Selection {
    /// Which to set up, or `shell` for the wrapper; with none, every client that is found
    #[arg(value_name = "CLIENT", value_parser = targets())]
    names: Vec<String>,
    /// Use the current project's settings, not the user's
    #[arg(long)]
    project: bool,
    /// Show the change, and make none
    #[arg(long)]
    dry_run: bool,
}

#[derive(clap::Args)]
pub struct InstallOptions {
    #[command(flatten)]
    selection: Selection,
    /// Also record in Codex's configuration that reprieve's own hooks are trusted
    #[arg(long)]
    trust: bool,
}

fn targets() -> clap::builder::PossibleValuesParser {
    clients::ALL.map(|client| client.name).into_iter().chain(["shell"]).collect::<Vec<_>>().into()
}

impl Selection {
    fn clients(&self, otherwise: impl Fn(&Client) -> bool) -> Vec<&'static Client> {
        let is_chosen = |client: &&Client| {
            if self.names.is_empty() { otherwise(client) } else { self.names.iter().any(|name| name == client.name) }
        };
        clients::ALL.into_iter().filter(is_chosen).collect()
    }

    fn has_shell(&self) -> bool {
        self.names.iter().any(|name| name == "shell")
    }
}

/// Runs a step for each client, and goes on after one that fails.
fn for_each(clients: &[&Client], step: impl Fn(&Client) -> Result<()>) -> u8 {
    let failed = clients.iter().filter(|client| {
        step(client)
            .inspect_err(|error| warn_user!("reprieve: {}: {}", client.title, printable(&format!("{error:#}"))))
            .is_err()
    });
    u8::from(failed.count() > 0)
}

pub fn install(context: &Context, options: &InstallOptions) -> Result<u8> {
    let (places, selection) = (&context.places, &options.selection);
    let clients = selection.clients(|client| client.is_present(places));
    if clients.is_empty() && !selection.has_shell() {
        bail!(
            "no agent client was found; name one of {}, or `shell` for the wrapper",
            clients::ALL.map(|client| client.name).join(", ")
        );
    }
    if !selection.dry_run {
        links::ensure(places)
            .with_context(|| format!("the shims cannot be written to {}", places.installation().display()))?;
        files::private_folder(&last_call_marker(places, clients::ALL[0]).with_file_name(""))?;
    }
    let status = for_each(&clients, |client| install_client(context, client, options));
    if selection.has_shell() {
        let wrapper = quote_str(&shell::preferred_wrapper(context, &places.installation()).to_string_lossy());
        say!(
            "The wrapper {} in place. For one program, run `reprieve run -- PROGRAM`, or set:",
            if selection.dry_run { "would be" } else { "is" }
        );
        say!(
            "    export SHELL={wrapper}\nAs a login shell, which Codex and ssh use:\n    echo {wrapper} | sudo tee -a /etc/shells\n    chsh -s {wrapper}"
        );
    } else if selection.names.is_empty() {
        let absent: Vec<_> = clients::ALL
            .iter()
            .filter(|client| !clients.iter().any(|found| found.name == client.name))
            .map(|client| client.title)
            .collect();
        say!("Not found, and so not covered: {}.", if absent.is_empty() { "none".into() } else { absent.join(", ") });
    }
    say!(
        "{}",
        if selection.dry_run {
            "Nothing was changed."
        } else {
            "Restart any running agent, then check with `reprieve doctor`."
        }
    );
    Ok(status)
}

fn install_client(context: &Context, client: &Client, options: &InstallOptions) -> Result<()> {
    let (places, selection) = (&context.places, &options.selection);
    let (editor, file) = (
        Editor { places, dry_run: selection.dry_run },
        client.hook_path(places, selection.project.then_some(&context.project)),
    );
    // A project's settings are shared, and a path from this machine would mean nothing to anyone else.
    let is_on_path = || {
        programs::first_on_path("reprieve").and_then(|found| found.canonicalize().ok()).as_ref()
            == Some(&places.executable)
    };
    let program = if selection.project && is_on_path() { Path::new("reprieve") } else { &places.executable };
    let (text, changed) = editor.add(&file, |text| hook_file::with_ours(text, client, places, program))?;
    let verb = match (changed, selection.dry_run) {
        (false, _) => "already set up in",
        (true, true) => "would be set up in",
        (true, false) => "set up in",
    };
    say!("{}: {verb} {}. Covered: shell commands and file tools.", client.title, printable(&places.show(&file)));
    if client.name == "codex" {
        let hooks = codex::identities(&file, &hook_file::value(&text)?);
        let start_up = (!selection.project).then(|| places.installation().join("path.sh"));
        let (config, _) = editor.add(&codex::config_file(places), |text| {
            codex::with_ours(text, if options.trust { &hooks } else { &[] }, start_up.as_deref())
        })?;
        if !hooks.first().is_some_and(|hook| codex::is_trusted(&config, hook)) {
            say!(
                "  NOT ON YET: Codex silently skips a hook until you trust it. Do that with /hooks in Codex, or run `reprieve install codex --trust`."
            );
        }
    }
    client.limits.iter().for_each(|limit| say!("  Limit: {limit}"));
    Ok(())
}

pub fn uninstall(context: &Context, selection: &Selection) -> Result<u8> {
    let places = &context.places;
    let editor = Editor { places, dry_run: selection.dry_run };
    let removes_links = selection.has_shell() || selection.names.is_empty() && !selection.project;
    ensure!(
        !removes_links || !is_login_shell(&places.installation()),
        "the wrapper is your login shell, so nothing was removed; run `chsh -s /bin/bash` first"
    );
    let status = for_each(&selection.clients(|_| true), |client| {
        let file = client.hook_path(places, selection.project.then_some(&context.project));
        let mut removed = false;
        if client.name == "codex" {
            let hooks = codex::identities(&file, &hook_file::value(&edit::read(&file)?.unwrap_or_default())?);
            let has_ours = edit::read(&codex::config_file(places))?
                .is_some_and(|text| text.contains("reprieve") || !hooks.is_empty());
            removed = has_ours
                && editor.remove(
                    &codex::config_file(places),
                    !selection.project || !client.hook_path(places, None).exists(),
                    |text| codex::without_ours(text, &hooks, !selection.project).map(Some),
                )?;
        }
        removed |= editor.remove(&file, true, |text| hook_file::without_ours(text, client))?;
        if removed || !selection.names.is_empty() {
            let outcome = if !removed {
                "there was nothing of reprieve's in"
            } else if selection.dry_run {
                "would be removed from"
            } else {
                "removed from"
            };
            say!("{}: {outcome} {}.", client.title, printable(&places.show(&file)));
        }
        Ok(())
    });
    if removes_links && !selection.dry_run {
        files::remove(&places.installation())?;
        say!("The shims and the wrapper are removed.");
    }
    say!(
        "{}",
        if selection.dry_run { "Nothing was changed." } else { "What was kept stays until `reprieve trash empty`." }
    );
    Ok(status)
}

/// Whether the account's shell leads into `installation`, by however many links.
fn is_login_shell(installation: &Path) -> bool {
    let leads_there = |shell: PathBuf| {
        let hops = std::iter::successors(Some(shell), |link| Some(link.parent()?.join(link.read_link().ok()?)));
        let world = RealWorld::default();
        hops.take(40).any(|hop| world.locate(&hop).unwrap_or(hop).starts_with(world.resolve_existing(installation)))
    };
    users::login_shell().is_some_and(leads_there)
}
