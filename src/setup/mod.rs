//! `reprieve install`, `uninstall` and `doctor`.

mod clients;
mod codex;
pub mod doctor;
mod edit;
mod hook_file;

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use self::edit::Editor;
use crate::doors::hook::{Client, last_call_marker};
use crate::doors::{Setting, links, shell};
use crate::report::text::printable;
use crate::report::{say, warn_user};
use crate::syntax::splice::quote_str;
use crate::system::places::Places;
use crate::system::{files, programs, users};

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
    Client::ALL.map(Client::name).into_iter().chain(["shell"]).collect::<Vec<_>>().into()
}

impl Selection {
    fn clients(&self, otherwise: impl Fn(&Client) -> bool) -> Vec<Client> {
        let is_chosen = |client: &Client| {
            if self.names.is_empty() { otherwise(client) } else { self.names.iter().any(|name| name == client.name()) }
        };
        Client::ALL.into_iter().filter(is_chosen).collect()
    }

    fn has_shell(&self) -> bool {
        self.names.iter().any(|name| name == "shell")
    }
}

fn codex_config(places: &Places) -> PathBuf {
    Client::Codex.user_folder(places).join("config.toml")
}

/// Runs a step for each client, and goes on after one that fails.
fn for_each(clients: &[Client], step: impl Fn(Client) -> Result<()>) -> u8 {
    let failed = clients.iter().filter(|client| {
        step(**client)
            .inspect_err(|error| warn_user!("reprieve: {}: {}", client.title(), printable(&format!("{error:#}"))))
            .is_err()
    });
    u8::from(failed.count() > 0)
}

pub fn install(setting: &Setting, options: &InstallOptions) -> Result<u8> {
    let (places, selection) = (&setting.places, &options.selection);
    let clients = selection.clients(|client| client.is_present(places));
    if clients.is_empty() && !selection.has_shell() {
        bail!(
            "no agent client was found; name one of {}, or `shell` for the wrapper",
            Client::ALL.map(Client::name).join(", ")
        );
    }
    if !selection.dry_run {
        links::ensure(places)
            .with_context(|| format!("the shims cannot be written to {}", places.installation().display()))?;
        let _ = last_call_marker(places, Client::Claude).parent().map(files::private_folder);
    }
    let status = for_each(&clients, |client| install_client(setting, client, options));
    if selection.has_shell() {
        let wrapper = quote_str(&shell::preferred_wrapper(setting, &places.installation()).to_string_lossy());
        say!(
            "The wrapper {} in place. For one program, run `reprieve run -- PROGRAM`, or set:",
            if selection.dry_run { "would be" } else { "is" }
        );
        say!(
            "    export SHELL={wrapper}\nAs a login shell, which Codex and ssh use:\n    echo {wrapper} | sudo tee -a /etc/shells\n    chsh -s {wrapper}"
        );
    } else if selection.names.is_empty() {
        let absent: Vec<_> =
            Client::ALL.iter().filter(|client| !clients.contains(client)).map(|client| client.title()).collect();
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

fn install_client(setting: &Setting, client: Client, options: &InstallOptions) -> Result<()> {
    let (places, selection) = (&setting.places, &options.selection);
    let (editor, file) = (
        Editor { places, dry_run: selection.dry_run },
        client.hook_file(places, selection.project.then_some(&setting.project)),
    );
    // A project's settings are shared, and a path from this machine would mean nothing to anyone else.
    let is_on_path = || {
        programs::first_on_path("reprieve").and_then(|found| found.canonicalize().ok()).as_ref()
            == Some(&places.executable)
    };
    let program = if selection.project && is_on_path() { Path::new("reprieve") } else { &places.executable };
    let (text, changed) = editor.add(&file, |text| match client {
        Client::Opencode if text.is_empty() || clients::plugin_command(text).is_some() => {
            Ok(clients::plugin(places, program))
        }
        Client::Opencode => bail!("it is not reprieve's plugin"),
        _ => hook_file::with_hooks(text, client, program),
    })?;
    let verb = match (changed, selection.dry_run) {
        (false, _) => "already set up in",
        (true, true) => "would be set up in",
        (true, false) => "set up in",
    };
    say!("{}: {verb} {}. Covered: shell commands and file tools.", client.title(), printable(&places.show(&file)));
    if client == Client::Codex {
        let hooks = codex::identities(&file, &hook_file::value(&text)?);
        let start_up = (!selection.project).then(|| places.installation().join("path.sh"));
        let (config, _) = editor.add(&codex_config(places), |text| {
            codex::with_ours(text, if options.trust { &hooks } else { &[] }, start_up.as_deref())
        })?;
        if !hooks.first().is_some_and(|hook| codex::is_trusted(&config, hook)) {
            say!(
                "  NOT ON YET: Codex silently skips a hook until you trust it. Do that with /hooks in Codex, or run `reprieve install codex --trust`."
            );
        }
    }
    client.limits().iter().for_each(|limit| say!("  Limit: {limit}"));
    Ok(())
}

pub fn uninstall(setting: &Setting, selection: &Selection) -> Result<u8> {
    let places = &setting.places;
    let editor = Editor { places, dry_run: selection.dry_run };
    let status = for_each(&selection.clients(|_| true), |client| {
        let file = client.hook_file(places, selection.project.then_some(&setting.project));
        let mut removed = false;
        if client == Client::Codex {
            let hooks = codex::identities(
                &file,
                &hook_file::value(&edit::read(&file)?.unwrap_or_default()).unwrap_or_default(),
            );
            let has_ours =
                edit::read(&codex_config(places))?.is_some_and(|text| text.contains("reprieve") || !hooks.is_empty());
            removed = has_ours
                && editor.remove(
                    &codex_config(places),
                    !selection.project || !client.hook_file(places, None).exists(),
                    |text| codex::without_ours(text, &hooks, !selection.project).map(Some),
                )?;
        }
        removed |= editor.remove(&file, true, |text| match client {
            Client::Opencode => Ok(clients::plugin_command(text).is_none().then(|| text.to_owned())),
            _ if !text.contains("reprieve") => Ok(Some(text.to_owned())),
            _ => hook_file::without_hooks(text).map(Some),
        })?;
        if removed || !selection.names.is_empty() {
            let outcome = if !removed {
                "there was nothing of reprieve's in"
            } else if selection.dry_run {
                "would be removed from"
            } else {
                "removed from"
            };
            say!("{}: {outcome} {}.", client.title(), printable(&places.show(&file)));
        }
        Ok(())
    });
    if (selection.has_shell() || selection.names.is_empty() && !selection.project) && !selection.dry_run {
        let login_shell = users::find(|account| account.uid == users::owner()).map(|account| account.shell);
        ensure!(
            !login_shell.is_some_and(|shell| shell.starts_with(places.installation())),
            "the wrapper is your login shell and was left in place; run `chsh -s /bin/bash` first"
        );
        files::remove(&places.installation())?;
        say!("The shims and the wrapper are removed.");
    }
    say!(
        "{}",
        if selection.dry_run { "Nothing was changed." } else { "What was kept stays until `reprieve trash empty`." }
    );
    Ok(status)
}
