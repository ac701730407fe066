//! `reprieve explain`: the first moment as a dry run. It changes nothing.

use std::ffi::OsString;
use std::io::Read;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use reprieve_core::config::Config;
use reprieve_core::places::Places;
use reprieve_core::report::explanation::Explanation;
use reprieve_core::report::text::printable;
use reprieve_core::rules::{Judge, Moment, configured};
use reprieve_core::syntax::splice::quote;
use reprieve_core::walk::{MAX_LINE_BYTES, Scope};
use reprieve_core::world::{Declaration, VirtualWorld, World, WorldExt};
use reprieve_host::world::RealWorld;

use crate::guard::{approvals, current_folder, load_config};
use crate::report::{say, warn_user};

/// A person can wait longer than a hook, and gets file counts for it.
const LOOK_TIME: Duration = Duration::from_secs(5);
const COUNTED_ENTRIES: usize = 200_000;

#[derive(clap::Args)]
pub struct Options {
    /// Print JSON, for programs
    #[arg(long)]
    json: bool,
    /// Judge it as if run in this directory
    #[arg(long, value_name = "DIR")]
    cwd: Option<PathBuf>,
    /// Judge it against a declared tree instead of the disk, leaving out your configuration
    #[arg(long, value_name = "FILE")]
    world: Option<PathBuf>,
    /// With --world, read the configuration from this file
    #[arg(long, value_name = "FILE", requires = "world")]
    config: Option<PathBuf>,
    /// Use this preset instead of the configured one
    #[arg(long, value_name = "NAME", value_parser = presets())]
    preset: Option<String>,
    /// The command line, quoted as one argument; `-` reads it from stdin
    #[arg(required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
}

fn line(words: &[OsString]) -> Result<Vec<u8>> {
    let mut line = Vec::new();
    match words {
        [dash] if dash == "-" => {
            _ = std::io::stdin()
                .take(MAX_LINE_BYTES as u64 + 1)
                .read_to_end(&mut line)
                .context("stdin cannot be read")?
        }
        [whole] => line.extend(whole.as_bytes()),
        _ => {
            line = words
                .iter()
                .map(|word| quote(word.as_bytes()))
                .collect::<Vec<_>>()
                .join(&b' ')
        }
    }
    ensure!(
        !line.contains(&0),
        "the command holds a NUL byte, which no shell accepts"
    );
    Ok(line)
}

/// The machine that a line is judged on: this one, or one that a file declares.
struct Machine<'a> {
    world: &'a dyn World,
    places: &'a Places,
    cwd: PathBuf,
    config: &'a dyn Fn(&std::path::Path) -> Config,
}

fn explain(line: &[u8], machine: Machine, as_json: bool) -> Result<u8> {
    let Machine {
        world,
        places,
        cwd,
        config,
    } = machine;
    ensure!(
        world.is_folder(&cwd),
        "{} is not a directory",
        cwd.display()
    );
    let project = world.project(&cwd);
    let config = config(&project);
    if let Some(complaint) = config.complaint() {
        warn_user!("{}", printable(&complaint));
    }
    let mut judge = Judge::new(world, &config, places, &project, Moment::Before);
    judge.approved = approvals::standing(&config, line, &cwd);
    let judgement = judge.line(
        line,
        &Scope {
            cwd: Some(cwd),
            ..judge.scope()
        },
    );
    let explanation = Explanation::new(&judge, line, &judgement, COUNTED_ENTRIES);
    let mut text = if as_json {
        serde_json::to_string_pretty(&explanation)?
    } else {
        explanation.render(crate::report::paint())
    };
    // Where the command would run, programs need its text as it is.
    if explanation.command.is_none() {
        text = config.keywords.mask(&text);
    }
    say!("{}", text.trim_end());
    Ok(0)
}

pub fn run(options: &Options) -> Result<u8> {
    let line = line(&options.command)?;
    let preset = options.preset.as_deref();
    let chosen = options.cwd.clone().unwrap_or_default();
    let Some(file) = &options.world else {
        let places = reprieve_host::places::from_environment();
        let machine = Machine {
            world: &RealWorld::within(LOOK_TIME),
            places: &places,
            cwd: current_folder().join(chosen).components().collect(),
            config: &|project| load_config(&places, project, preset),
        };
        return explain(&line, machine, options.json);
    };
    let text_of = |file: &PathBuf| -> Result<String> {
        reprieve_host::files::read_text(file)?.context("there is no such file")
    };
    let named = |file: &PathBuf| {
        text_of(file)
            .map(|text| (file.clone(), text))
            .with_context(|| file.display().to_string())
    };
    let settings = options.config.as_ref().map(named).transpose()?;
    let read = || -> Result<_> {
        let declaration = Declaration::parse(&text_of(file)?)?;
        Ok((VirtualWorld::new(&declaration)?, declaration))
    };
    let (world, declaration) = read().with_context(|| file.display().to_string())?;
    let cwd = if chosen.starts_with("~") {
        declaration.path(chosen)
    } else {
        world.cwd.join(chosen).components().collect()
    };
    let machine = Machine {
        world: &world,
        places: &world.places,
        cwd,
        config: &|project| {
            configured(
                (settings.clone(), None),
                &world,
                &world.places.home,
                project,
                preset,
            )
        },
    };
    explain(&line, machine, options.json)
}

pub fn presets() -> clap::builder::PossibleValuesParser {
    reprieve_core::config::PRESETS.map(|(name, _)| name).into()
}
