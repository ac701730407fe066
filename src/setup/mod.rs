//! `reprieve install`, `uninstall` and `doctor`.

pub mod doctor;
mod edit;
mod managed;
mod uninstall;

use reprieve_core::places::Places;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result, bail, ensure};
use reprieve_core::report::text::printable;
use reprieve_core::syntax::splice::quote_str;
use reprieve_host::{files, programs};

use self::edit::{Editor, Mode};
pub use self::uninstall::uninstall;
use crate::clients::{self, Client, codex, hook_file};
use crate::doors::hook::last_call_marker;
use crate::doors::shell;
use crate::guard::{Context, links};
use crate::report::{say, warn_user};

#[derive(clap::Args)]
pub struct Selection {
    /// Which to set up, or `shell` for a guarded shell; with none, every client that is found
    #[arg(value_name = "CLIENT", value_parser = targets())]
    names: Vec<String>,
    /// Use the current project's settings, not the user's
    #[arg(long)]
    project: bool,
    /// Use the organisation's settings, which hold for every user of this machine (Claude Code and Codex)
    #[arg(long, conflicts_with = "project", requires = "names")]
    managed: bool,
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
    /// Also keep what any program destroys anywhere on the machine; `sudo` then cannot work in the agent's commands
    #[arg(long)]
    watch: bool,
}

fn targets() -> clap::builder::PossibleValuesParser {
    clients::ALL
        .map(|client| client.name)
        .into_iter()
        .chain(["shell"])
        .collect::<Vec<_>>()
        .into()
}

impl Selection {
    fn clients(&self, otherwise: impl Fn(&Client) -> bool) -> Vec<&'static Client> {
        let is_chosen = |client: &&Client| {
            if self.names.is_empty() {
                otherwise(client)
            } else {
                self.names.iter().any(|name| name == client.name)
            }
        };
        clients::ALL.into_iter().filter(is_chosen).collect()
    }

    fn editor<'a>(&self, places: &'a Places) -> Editor<'a> {
        Editor {
            places,
            mode: if self.dry_run {
                Mode::Show
            } else {
                Mode::Write
            },
        }
    }

    fn has_shell(&self) -> bool {
        self.names.iter().any(|name| name == "shell")
    }
}

/// Runs a step for each client, and goes on after one that fails.
fn for_each(clients: &[&Client], step: impl Fn(&Client) -> Result<()>) -> u8 {
    let failed = clients.iter().filter(|client| {
        step(client)
            .inspect_err(|error| {
                warn_user!(
                    "reprieve: {}: {}",
                    client.title,
                    printable(&format!("{error:#}"))
                )
            })
            .is_err()
    });
    u8::from(failed.count() > 0)
}

pub fn install(context: &Context, options: &InstallOptions) -> Result<u8> {
    let places = &context.places;
    let selection = &options.selection;
    if selection.managed {
        ensure!(
            !options.watch,
            "the watch is each user's own choice; leave out --watch"
        );
        return managed::install(places, selection);
    }
    let clients = selection.clients(|client| {
        client.is_present(places) && !(selection.project && client.project_folder.is_empty())
    });
    if clients.is_empty() && !selection.has_shell() {
        bail!(
            "no agent client was found; name one of {}, or `shell` for a guarded shell",
            clients::ALL.map(|client| client.name).join(", ")
        );
    }
    if options.watch {
        turn_watch_on(places, selection)?;
    }
    if !selection.dry_run {
        links::ensure(places).with_context(|| {
            format!(
                "reprieve's stand-ins for `rm` and the like cannot be written to {}",
                places.installation().display()
            )
        })?;
        files::private_folder(&last_call_marker(places, clients::ALL[0]).with_file_name(""))?;
    }
    let status = for_each(&clients, |client| install_client(context, client, options));
    if selection.has_shell() {
        let wrapper =
            quote_str(&shell::preferred_wrapper(context, &places.installation()).to_string_lossy());
        say!(
            "The wrapper, a shell that checks every command, {} in place. For one program, run `reprieve run -- PROGRAM`, or set:",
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
        say!(
            "Not found, and so not covered: {}.",
            if absent.is_empty() {
                "none".into()
            } else {
                absent.join(", ")
            }
        );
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

/// Starts a program under the watch, and gives the reason if that fails.
fn try_watch(places: &Places) -> Result<()> {
    let tried = std::process::Command::new(&places.executable)
        .args(["run", "--watch", "--", "true"])
        .current_dir("/")
        .output()?;
    ensure!(
        tried.status.success(),
        "{}",
        String::from_utf8_lossy(&tried.stderr)
            .trim()
            .trim_start_matches("reprieve: ")
    );
    Ok(())
}

fn turn_watch_on(places: &Places, selection: &Selection) -> Result<()> {
    if !selection.dry_run {
        try_watch(places)?;
    }
    let set = |text: &str| {
        clients::edited(text, |root| {
            root["watch"] = toml_edit::value(true);
            Ok(())
        })
    };
    selection.editor(places).add(&places.config_file(), set)?;
    say!(
        "The watch is turned on by `watch = true` in {}.",
        printable(&places.show(&places.config_file()))
    );
    Ok(())
}

fn install_client(context: &Context, client: &Client, options: &InstallOptions) -> Result<()> {
    let places = &context.places;
    let selection = &options.selection;
    let editor = selection.editor(places);
    let file = client.hook_path(places, selection.project.then_some(&context.project));
    ensure!(
        !selection.project || !client.project_folder.is_empty(),
        "it takes no hooks from a project; leave out --project"
    );
    let program = program_name(places, selection.project);
    let holder = match file.strip_prefix(&context.project) {
        Ok(inside) if selection.project => inside.display().to_string(),
        _ => places.show(&file),
    };
    ensure_nothing_is_hidden(client, places, &file)?;
    let is_watched = options.watch || context.config.watch;
    let was_trusted = client.needs_trust && is_trusted_by_codex(places, &file);
    let (text, changed) = editor.add(&file, |text| {
        hook_file::with_ours(text, client, places, &program, &holder)
    })?;
    let verb = match (changed, selection.dry_run) {
        (false, _) => "already set up in",
        (true, true) => "would be set up in",
        (true, false) => "set up in",
    };
    say!(
        "{}: {verb} {}. Covered: shell commands, file tools and other tools.",
        client.title,
        printable(&places.show(&file))
    );
    if client.needs_trust {
        let hooks = codex::identities(&file, &hook_file::value(&text)?);
        let start_up = (!selection.project).then(|| {
            places
                .installation()
                .join(if is_watched { "watch.sh" } else { "path.sh" })
        });
        let trusted = if options.trust || was_trusted {
            &hooks[..]
        } else {
            &[]
        };
        let (config, _) = editor.add(&codex::config_file(places), |text| {
            codex::with_ours(text, trusted, start_up.as_deref())
        })?;
        if !hooks
            .first()
            .is_some_and(|hook| codex::is_trusted(&config, hook))
        {
            say!(
                "  NOT ON YET: Codex silently skips a hook until you trust it. Do that with /hooks in Codex, or run `reprieve install codex --trust`."
            );
        }
    }
    tell_limits(context, client, is_watched);
    Ok(())
}

/// A project's settings are shared, and a path from this machine would mean nothing to anyone else.
fn program_name(places: &Places, is_for_project: bool) -> PathBuf {
    let is_on_path = || {
        programs::first_on_path("reprieve")
            .and_then(|found| found.canonicalize().ok())
            .as_ref()
            == Some(&places.executable)
    };
    if is_for_project && is_on_path() {
        "reprieve".into()
    } else {
        programs::lasting_name(&places.executable)
    }
}

fn tell_limits(context: &Context, client: &Client, is_watched: bool) {
    let places = &context.places;
    if let Some((file, setting)) = client.turned_off_by(places, &context.project) {
        say!(
            "  NOT ON YET: `{setting}` in {} turns the hook off. Remove that setting.",
            printable(&places.show(&file))
        );
    }
    if is_watched && !client.brings_watch {
        say!(
            "  Limit: It cannot turn the watch on by itself. Start it with `reprieve run -- {}`.",
            client.program
        );
    }
    for limit in client.limits {
        say!("  Limit: {limit}");
    }
}

/// A client with older hook files takes each event from one file, so adding ours could turn the user's own hook off.
fn ensure_nothing_is_hidden(client: &Client, places: &Places, file: &Path) -> Result<()> {
    let present = hook_file::events_in(file);
    let is_added = |event: &String| {
        !present.contains(event) && client.events.iter().any(|(own, _)| own == event)
    };
    let is_nested = file
        .parent()
        .is_some_and(|folder| folder.ends_with("hooks"));
    let folder = file
        .ancestors()
        .nth(1 + usize::from(is_nested))
        .unwrap_or(file);
    let Some(other) = client.older_hook_files.last().map(|name| folder.join(name)) else {
        return Ok(());
    };
    match hook_file::events_in(&other).into_iter().find(is_added) {
        Some(event) if other != file => bail!(
            "our hook in {} would turn off your {event} hook in {}; move that one into the first file, and run this again",
            places.show(file),
            places.show(&other)
        ),
        _ => Ok(()),
    }
}

/// Whether Codex runs the hook that guards tools. Its trust is by a hash, so a newer command needs it again.
fn is_trusted_by_codex(places: &Places, file: &Path) -> bool {
    let trusted = || -> Option<bool> {
        let hooks = codex::identities(file, &hook_file::value(&edit::read(file).ok()??).ok()?);
        Some(codex::is_trusted(
            &edit::read(&codex::config_file(places)).ok()??,
            hooks.first()?,
        ))
    };
    trusted() == Some(true)
}
