//! The command line. The doors, and the commonest commands, are reached without the argument parser.

mod allow;
mod arguments;
mod completion;
mod diff;
mod entries;
mod explain;
mod help;
mod history;
mod log;
mod plan;
mod recover;
mod review;
mod rewind;
pub mod rules;
mod sessions;
mod show;
mod status;
mod time;
mod trash;

use std::cell::LazyCell;
use std::ffi::OsString;
use std::io::{BufRead, IsTerminal, Write};
use std::mem::ManuallyDrop;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use anyhow::Result;
use clap::FromArgMatches;
use reprieve_core::programs::{self, Link};
use reprieve_core::report::text::printable;
use reprieve_host::debug_log::OrLog;
use reprieve_store::retention::Occasion;

use self::arguments::{Arguments, Command, TrashCommand};
use crate::doors::shell::{self, lines};
use crate::doors::{call, find, hook, tool, trace};
use crate::guard::{Context, cover, current_folder, holder, links, tools};
use crate::report::warn_user;
use crate::service::Service;
use crate::{clients, setup};

pub fn main() -> u8 {
    if let Err(cause) = reprieve_host::debug_log::start() {
        warn_user!("reprieve: no debug log is written: {}", printable(&cause));
    }
    let argv: Vec<OsString> = std::env::args_os().collect();
    if let Some(status) = by_name(&argv).or_else(|| by_first_word(argv.get(1..)?)) {
        return status;
    }
    match help::command()
        .try_get_matches_from(&argv)
        .and_then(|matches| Arguments::from_arg_matches(&matches))
    {
        Ok(arguments) => status_of(run(arguments
            .command
            .unwrap_or(Command::Status { short: false }))),
        Err(error) => {
            error.print().or_log();
            error.exit_code() as u8
        }
    }
}

fn status_of(result: Result<u8>) -> u8 {
    result.unwrap_or_else(|error| {
        let rows: Vec<_> = format!("{error:#}").lines().map(printable).collect();
        warn_user!("reprieve: {}", rows.join("\n"));
        1
    })
}

/// Through a link, this program is a shim or the wrapper.
fn by_name(argv: &[OsString]) -> Option<u8> {
    let (first, rest) = argv.split_first()?;
    let dashed = first.as_bytes().starts_with(b"-");
    let name = Path::new(first)
        .file_name()?
        .to_str()?
        .trim_start_matches('-');
    match name {
        "reprieve" if !dashed && rest.first().is_none_or(|first| first != "-c") => None,
        "reprieve" | "reprieve-sh" => Some(shell::run(None, dashed, rest)),
        _ if programs::link_of(name) == Link::Wrapper => {
            Some(shell::run(Some(name.as_ref()), dashed, rest))
        }
        _ if tools::is_tool(name)
            && (programs::link_of(name) == Link::None || tools::has_arrived_through_one()) =>
        {
            Some(tool::run(&[&[name.into()], rest].concat()))
        }
        _ if programs::link_of(name) != Link::None => {
            Some(call::run(&[&[name.into()], rest].concat(), true))
        }
        tools::WHICH => Some(tool::which(name.as_ref(), rest)),

        // Claude Code takes a shell only if its name holds one of these.
        _ => ["bash", "zsh"]
            .iter()
            .find(|shell| name.contains(**shell))
            .map(|shell| shell::run(Some(shell.as_ref()), dashed, rest)),
    }
}

fn by_first_word(args: &[OsString]) -> Option<u8> {
    let (first, rest) = args.split_first()?;
    let after_dashes = if rest.first().is_some_and(|first| first == "--") {
        &rest[1..]
    } else {
        rest
    };
    let word = after_dashes.first().and_then(|word| word.to_str());
    Some(match (first.to_str()?, rest) {
        (_, [only]) if only == "--help" => return None,
        ("hook", []) => hook::run(None, false),
        ("hook", [option, name, rest @ ..])
            if option == "--agent" && rest.iter().all(|flag| flag == "--plugin") =>
        {
            hook::run(Some(clients::named(name.to_str()?)?), !rest.is_empty())
        }
        ("rm", _) => call::run(args, false),
        ("exec", _) => call::run(after_dashes, false),
        ("keep", [option, _, words @ ..]) if option == "--check" => call::check(words),
        ("keep", _) => call::keep(after_dashes),
        ("shell", _) => shell::run(None, false, rest),
        ("status", [only]) if only == "--short" => status_of(status::short()),
        ("undo", []) => status_of(run(Command::Undo(recover::UndoOptions::default()))),
        ("log", []) => status_of(run(Command::Log(log::Options::default()))),
        ("review", []) => status_of(run(Command::Review)),
        // These are steps of the doors, and no commands for people.
        ("watched", _) => crate::doors::watch::run(rest)?,
        ("hook-failed", _) => hook::report_failure(word?),
        ("delete-found", _) => find::delete_found(rest),
        ("vet", _) => shell::typed::vet(word?),
        ("next", _) => shell::piped::next(
            word?,
            rest.get(1)
                .map_or(b"", |declarations| declarations.as_bytes()),
        ),
        ("ended", _) => lines::ended(rest),
        ("trace-helper", [folder, project]) => trace::serve(folder.as_ref(), project.as_ref())
            .or_log()
            .is_none()
            .into(),
        ("hold", []) => holder::run().or_log().is_none().into(),
        ("monitor", [project]) => {
            cover::monitor(&Context::new(links::caller_places(), project.into()))
                .or_log()
                .is_none()
                .into()
        }
        ("finish-checkpoint", _) => {
            cover::finish(&Context::new(links::caller_places(), current_folder()))
                .is_err()
                .into()
        }
        ("complete-ids", [command, previous]) => completion::ids(
            &Service::at(current_folder()),
            command.to_str()?,
            previous.to_str()?,
        )
        .is_err()
        .into(),
        ("sweep", []) => Service::at(current_folder())
            .sweep(Occasion::Background)
            .or_log()
            .is_none()
            .into(),
        ("index", []) => Service::at(current_folder())
            .stores
            .refresh()
            .or_log()
            .is_none()
            .into(),
        ("refuse", _) => lines::refuse(word?),
        _ => return None,
    })
}

impl Service {
    /// The latest changes that cannot be recorded must not stand between a person and the rest.
    fn caught_up(&self, all: bool) -> &Self {
        if let Err(error) = self.catch_up(all) {
            warn_user!(
                "reprieve: the latest changes could not be recorded: {}",
                printable(&error.to_string())
            );
        }
        self
    }

    fn show(&self, path: &Path) -> String {
        printable(
            &self
                .context
                .config
                .keywords
                .mask(&self.context.places.show(path)),
        )
    }

    /// A path for JSON.
    fn masked(&self, path: &Path) -> String {
        self.context.config.keywords.mask(&path.to_string_lossy())
    }
}

fn can_ask() -> bool {
    std::io::stdin().is_terminal() && std::io::stderr().is_terminal()
}

/// The answer in small letters, or `None` at the end of the input.
fn ask(question: &str) -> Result<Option<String>> {
    write!(std::io::stderr(), "{question} ")?;
    let mut answer = String::new();
    let length = std::io::stdin().lock().read_line(&mut answer)?;
    Ok((length > 0).then(|| answer.trim().to_ascii_lowercase()))
}

fn confirm(question: &str) -> Result<bool> {
    let answer = ask(&format!("{question} [y/N]"))?;
    Ok(std::io::stdin().is_terminal() && matches!(answer.as_deref(), Some("y" | "yes")))
}

fn run(command: Command) -> Result<u8> {
    /// What reading the index takes at the least.
    const HEAP: usize = 400 << 10;
    // The process ends with the command, and that closes the index sooner than SQLite would.
    let service = ManuallyDrop::new(LazyCell::new(|| {
        reprieve_host::memory::map_ahead(HEAP);
        let service = Service::at(current_folder());
        if let Some(complaint) = service.context.config.complaint() {
            warn_user!("{}", printable(&complaint));
        }
        service
    }));
    match command {
        Command::Hook { agent, plugin } => {
            Ok(hook::run(agent.as_deref().and_then(clients::named), plugin))
        }
        Command::Rm { args } => Ok(call::run(&[&["rm".into()], &args[..]].concat(), false)),
        Command::Exec { argv } => Ok(call::run(&argv, false)),
        Command::Keep { file } => Ok(call::keep(&[file])),
        Command::Shell { args } => Ok(shell::run(None, false, &args)),
        Command::Run { watch, argv } => shell::launch(&argv, watch),
        Command::Explain(options) => explain::run(&options),
        Command::Status { short: true } => status::short(),
        Command::Status { short: false } => status::run(service.caught_up(false)),
        Command::Undo(options) => recover::undo(service.caught_up(true), &options),
        Command::Restore(options) => recover::restore(service.caught_up(true), &options),
        Command::Pin { id, remove } => recover::pin(&service, &id, !remove),
        Command::Dismiss { what } => recover::dismiss(service.caught_up(false), &what),
        Command::Blame { path } => history::blame(service.caught_up(false), &path),
        Command::Export(options) => history::export(&service, &options),
        Command::Check => trash::check(&service),
        Command::Forget { path, yes } => trash::forget(service.caught_up(true), &path, yes),
        Command::Log(options) => log::run(service.caught_up(false), &options),
        Command::Show { id, json } => show::run(service.caught_up(false), &id, json),
        Command::Sessions(options) => sessions::run(service.caught_up(false), &options),
        Command::Diff(options) => diff::run(service.caught_up(false), &options),
        Command::Rewind(options) => rewind::run(service.caught_up(true), &options),
        Command::Checkpoint { name } => rewind::checkpoint(&service, name.as_deref()),
        Command::Review => review::run(service.caught_up(false)),
        Command::Deny { id } => allow::deny(&service, &id),
        Command::Trash(TrashCommand::List { json }) => trash::list(&service, json),
        Command::Trash(TrashCommand::Expire) => trash::expire(&service),
        Command::Trash(TrashCommand::Empty { yes }) => trash::empty(&service, yes),
        Command::Allow { id, always, run } => allow::run(&service, &id, always, run),
        Command::Rules {
            words,
            preset,
            json,
        } => rules::run(&words, preset.as_deref(), json),
        Command::Install(options) => setup::install(&service.context, &options),
        Command::Uninstall(options) => {
            service.caller().ensure_person("uninstall the guard")?;
            setup::uninstall(&service.context, &options)
        }
        Command::Doctor => Ok(setup::doctor::run(
            &Service::at(current_folder()).context,
            &current_folder(),
        )),
        Command::Completions { shell } => Ok(std::io::stdout()
            .write_all(&completion::script(shell))
            .map(|()| 0)?),
        Command::Man => Ok(std::io::stdout()
            .write_all(&arguments::man_page()?)
            .map(|()| 0)?),
    }
}
