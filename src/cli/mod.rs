//! The command line. The doors that run before every command are reached without the argument parser.

mod allow;
mod arguments;
mod completion;
mod diff;
mod explain;
mod log;
mod recover;
mod review;
mod rewind;
pub mod rules;
mod sessions;
mod show;
mod summary;
mod time;
mod trash;

use std::ffi::OsString;
use std::io::{BufRead, IsTerminal, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use anyhow::{Context as _, Result};
use clap::Parser;
use reprieve_core::programs::{self, Link};
use reprieve_core::report::text::printable;
use reprieve_core::world::WorldExt;
use reprieve_host::world::RealWorld;
use reprieve_store::Stores;
use reprieve_store::timeline::Timeline;

use self::arguments::{Arguments, Command, TrashCommand};
use self::recover::Wanted;
use crate::doors::shell::{self, lines};
use crate::doors::{call, find, hook};
use crate::guard::restoring::Restorer;
use crate::guard::{Context, cover, current_folder, links};
use crate::report::warn_user;
use crate::service::caller::Caller;
use crate::{clients, setup};

pub fn main() -> u8 {
    if let Err(cause) = reprieve_host::debug_log::start() {
        warn_user!("reprieve: no debug log is written: {}", printable(&cause));
    }
    let argv: Vec<OsString> = std::env::args_os().collect();
    by_name(&argv)
        .or_else(|| by_first_word(argv.get(1..)?))
        .unwrap_or_else(|| match Arguments::try_parse_from(&argv) {
            Ok(arguments) => run(arguments.command).unwrap_or_else(|error| {
                warn_user!(
                    "reprieve: {}",
                    format!("{error:#}")
                        .lines()
                        .map(printable)
                        .collect::<Vec<_>>()
                        .join("\n")
                );
                1
            }),
            Err(error) => {
                let _ = error.print();
                error.exit_code() as u8
            }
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
        _ if programs::link_of(name) != Link::None => {
            Some(call::run(&[&[name.into()], rest].concat(), true))
        }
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
        ("finish-checkpoint", _) => {
            cover::finish(&Context::new(links::caller_places(), current_folder()))
                .is_err()
                .into()
        }
        ("complete-ids", [command, previous]) => {
            completion::ids(&Here::new(), command.to_str()?, previous.to_str()?)
                .is_err()
                .into()
        }
        ("refuse", _) => lines::refuse(word?),
        _ => return None,
    })
}

/// Where a person's command runs.
pub struct Here {
    pub context: Context,
    pub stores: Stores,
    pub cwd: PathBuf,
}

impl Here {
    fn new() -> Self {
        let cwd = current_folder();
        let context = Context::new(links::caller_places(), RealWorld::default().project(&cwd));
        if context.places.home_store().exists() {
            Stores::notice_move(&context.places, &context.project);
        }
        Self {
            stores: Stores::open(&context.places, &cwd),
            context,
            cwd,
        }
    }

    fn caller(&self) -> Caller {
        Caller::of_this_process(&self.context.places, &self.cwd)
    }

    /// Whether the caller may take back what this session did. An agent takes back only its own session's work.
    fn is_callers(&self, caller: &Caller, session: Option<&str>) -> bool {
        let Some(own) = caller.own_sessions() else {
            return true;
        };
        let timeline = Timeline::of(&self.context.places);
        session.is_some_and(|session| {
            let root = timeline.root(session);
            own.iter().any(|own| timeline.root(own) == root)
        })
    }

    fn restorer(&self) -> Restorer<'_> {
        Restorer {
            context: &self.context,
            stores: &self.stores,
            cwd: &self.cwd,
        }
    }

    /// Has the journal say what lines whose end was never reported have done. With `all`, also what was nobody's doing.
    fn caught_up(&self, all: bool) -> &Self {
        if let Err(error) = cover::catch_up(&self.context, all)
            && error.downcast_ref().map(std::io::Error::kind)
                != Some(std::io::ErrorKind::ReadOnlyFilesystem)
        {
            warn_user!(
                "reprieve: the latest changes could not be recorded: {}",
                printable(&format!("{error:#}"))
            );
        }
        self
    }

    /// A path that a person gave, as the journal would spell it.
    fn locate(&self, path: &Path) -> PathBuf {
        let (world, path) = (
            RealWorld::default(),
            self.cwd.join(path).components().collect::<PathBuf>(),
        );
        path.parent().zip(path.file_name()).map_or_else(
            || world.resolve_existing(&path),
            |(parent, name)| world.resolve_existing(parent).join(name),
        )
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

    fn project_at(&self, folder: &Path) -> PathBuf {
        RealWorld::default().project(&self.cwd.join(folder))
    }

    fn timeline(&self) -> Result<Timeline> {
        let timeline = Timeline::of(&self.context.places);
        timeline
            .complete(&self.stores)
            .context("the sessions of an older store cannot be listed")?;
        Ok(timeline)
    }
}

fn confirm(question: &str) -> Result<bool> {
    write!(std::io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().lock().read_line(&mut answer)?;
    Ok(std::io::stdin().is_terminal()
        && ["y", "yes"].contains(&&*answer.trim().to_ascii_lowercase()))
}

fn run(command: Command) -> Result<u8> {
    let here = std::cell::LazyCell::new(|| {
        let here = Here::new();
        here.context
            .config
            .complaint()
            .into_iter()
            .for_each(|complaint| warn_user!("{}", printable(&complaint)));
        here
    });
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
        Command::Undo { id, dry_run } => {
            recover::undo(here.caught_up(true), id.as_deref(), dry_run)
        }
        Command::Restore { path, from, at, to } => recover::restore(
            here.caught_up(true),
            &path,
            from.as_deref()
                .map(Wanted::From)
                .or(at.map(Wanted::At))
                .unwrap_or(Wanted::Latest),
            to.as_deref(),
        ),
        Command::Pin { id, remove } => recover::pin(&here, &id, !remove),
        Command::Log(options) => log::run(here.caught_up(false), &options),
        Command::Show { id, json } => show::run(here.caught_up(false), &id, json),
        Command::Sessions(options) => sessions::run(here.caught_up(false), &options),
        Command::Diff(options) => diff::run(here.caught_up(false), &options),
        Command::Rewind(options) => rewind::run(here.caught_up(true), &options),
        Command::Checkpoint { name } => rewind::checkpoint(&here, name.as_deref()),
        Command::Review => review::run(here.caught_up(false)),
        Command::Deny { id } => here
            .caller()
            .ensure_person("turn a command down")
            .and_then(|()| allow::deny(&here, &id)),
        Command::Trash(TrashCommand::List { json }) => trash::list(&here, json),
        Command::Trash(TrashCommand::Expire) => trash::expire(&here),
        Command::Trash(TrashCommand::Empty { yes }) => here
            .caller()
            .ensure_person("empty the trash")
            .and_then(|()| trash::empty(&here, yes)),
        Command::Allow { id, always, run } => here
            .caller()
            .ensure_person("approve a command")
            .and_then(|()| allow::run(&here, &id, always, run)),
        Command::Rules {
            words,
            preset,
            json,
        } => rules::run(&words, preset.as_deref(), json),
        Command::Install(options) => setup::install(&here.context, &options),
        Command::Uninstall(options) => here
            .caller()
            .ensure_person("uninstall the guard")
            .and_then(|()| setup::uninstall(&here.context, &options)),
        Command::Doctor => Ok(setup::doctor::run(&Here::new().context, &current_folder())),
        Command::Completions { shell } => Ok(std::io::stdout()
            .write_all(&completion::script(shell))
            .map(|()| 0)?),
        Command::Man => Ok(std::io::stdout()
            .write_all(&arguments::man_page()?)
            .map(|()| 0)?),
    }
}
