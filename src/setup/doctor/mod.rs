//! `reprieve doctor`: proves that the guard is on by using it.

mod hooks;

use self::hooks::Found;
use std::path::Path;
use std::process::{Command, Stdio};

use anstyle::AnsiColor;
use anyhow::{Context as _, Result, ensure};
use reprieve_core::programs::Link;
use reprieve_core::report::text::{printable, size};
use reprieve_core::rules::Moment;
use reprieve_core::words::plural;
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, files, platform, programs};
use reprieve_store::check::{self, Depth};
use reprieve_store::checkpoint::Checkpoint;
use reprieve_store::plan::Planner;
use reprieve_store::restore::Disk;
use reprieve_store::{Decider, Filter, Kind, Line, Stores, new_id, usage};

use crate::clients::{self};
use crate::guard::{Context, cover};
use crate::report::say;

struct Doctor<'a> {
    context: &'a Context,
    cwd: &'a Path,
    problems: usize,
}

pub fn run(context: &Context, cwd: &Path) -> u8 {
    let mut doctor = Doctor {
        context,
        cwd,
        problems: 0,
    };
    for (_, text) in context.missing_hooks() {
        let (problem, fix) = text.split_once(". ").unwrap_or((&text, ""));
        doctor.problem(&format!("Since `install`, {problem}."), &format!("{fix}."));
    }
    let standings: Vec<_> = clients::ALL
        .into_iter()
        .filter_map(|client| doctor.client(client))
        .collect();
    let has_hook = standings
        .iter()
        .any(|standing| standing.hook != Found::Missing);
    if !doctor.wrapper(has_hook) && !has_hook {
        doctor.problem(
            "No agent client has reprieve's hook, and its guarded shell (the wrapper) is not set up.",
            "Run `reprieve install`.",
        );
    }
    doctor.git();
    doctor.configuration();
    doctor.store();
    let has_checkpoints = doctor.checkpoints();
    doctor.trace();
    let has_watch = doctor.watch();
    let unproven: Vec<_> = standings
        .iter()
        .filter(|it| it.hook == Found::On && it.last_call.is_none())
        .map(|it| it.client.title)
        .collect();
    match doctor.problems {
        0 if unproven.is_empty() => say!("\nThe guard is on."),
        0 => say!(
            "\nThe guard is on as far as can be shown from here. Only a call proves it: start {}, and run this again.",
            unproven.join(", ")
        ),
        count => say!("\n{} to fix.", plural(count, "problem")),
    }
    hooks::print_table(&standings, has_checkpoints, has_watch);
    u8::from(doctor.problems > 0)
}

impl Doctor<'_> {
    fn line(&self, label: &str, colour: AnsiColor, text: &str) {
        say!(
            "{} {}",
            crate::report::paint().with(colour.on_default(), &format!("{label:7}")),
            printable(text)
        );
    }

    fn ok(&self, text: &str) {
        self.line("ok", AnsiColor::Green, text);
    }

    fn warning(&self, text: &str, fix: &str) {
        self.line("warning", AnsiColor::Yellow, text);
        say!("        Fix: {}", printable(fix));
    }

    fn problem(&mut self, text: &str, fix: &str) {
        self.problems += 1;
        self.line("PROBLEM", AnsiColor::Red, text);
        say!("        Fix: {}", printable(fix));
    }

    /// Says whether the wrapper is in use as a shell.
    fn wrapper(&mut self, is_needed: bool) -> bool {
        let places = &self.context.places;
        let wrapper = places.installation().join("bin/bash");
        if !files::exists(&wrapper) && !is_needed {
            return false;
        }
        // With only a plugin, the links are first made by a session.
        let _ = (!files::exists(&places.home_store().join("installed")))
            .then(|| crate::guard::links::ensure(places));
        let broken = reprieve_core::programs::linked(Link::Shim)
            .map(|name| places.shims().join(name))
            .chain([wrapper.clone()])
            .find(|link| !link.exists());
        let finds_shim = || {
            Command::new(&wrapper)
                .args(["-c", "command -v rm"])
                .stdin(Stdio::null())
                .output()
                .is_ok_and(|output| output.stdout.trim_ascii().ends_with(b"reprieve/shims/rm"))
        };
        match broken {
            Some(link) => self.problem(
                &format!("{} is missing, or points at nothing.", places.show(&link)),
                "Run `reprieve install shell`.",
            ),
            None if !finds_shim() => self.problem(
                "In the guarded shell, `rm` is not reprieve's.",
                "Check that BASH_ENV does not reset PATH, and run `reprieve install shell`.",
            ),
            None => {
                self.ok("The guarded shell (the wrapper) starts, and its `rm` goes to the trash.")
            }
        }
        if programs::first_on_path("reprieve").is_none() {
            let folder = places.executable.parent().unwrap_or(&places.executable);
            self.warning(
                "`reprieve` is not on PATH, so an agent cannot run `reprieve undo`.",
                &format!("Add {} to PATH.", folder.display()),
            );
        }
        true
    }

    fn trace(&mut self) {
        const LEFT_OPEN: &str = "What a program destroys by itself is covered only in the project and where its command points, \
            and a change is put down to a command by its time alone";
        if reprieve_trace::LIBRARY.is_empty() {
            return self.ok(&format!("There is no trace on this system. {LEFT_OPEN}."));
        }
        if !self.context.config.trace {
            return self.ok(&format!("The trace is off. {LEFT_OPEN}."));
        }
        match crate::guard::trace::self_test(self.context) {
            Ok(()) => self.ok("The trace is on, and a program ran under it."),
            Err(error) => self.problem(
                &format!(
                    "The trace cannot run here: {}. {LEFT_OPEN}.",
                    printable(&error.to_string())
                ),
                "Mend that, or set `trace = false`.",
            ),
        }
    }

    /// Says whether it is turned on and works.
    fn watch(&mut self) -> bool {
        let is_on = self.context.config.watch;
        let tried = super::try_watch(&self.context.places);
        match (&tried, is_on) {
            (Ok(()), true) => self.ok("The watch is on, and a program ran under it."),
            (Ok(()), false) => {
                self.ok("The watch is off, and would work here: see `reprieve install --help`.")
            }
            (Err(error), true) => self.problem(
                &format!("`watch = true` is set, but {error}."),
                "Remove that setting, or run where the watch can.",
            ),
            (Err(error), false) => self.ok(&format!("The watch is off, and {error}.")),
        }
        is_on && tried.is_ok()
    }

    fn git(&mut self) {
        const OLDEST: [u32; 2] = [2, 31];
        let Ok(printed) = reprieve_host::git::Git::outside()
            .args(["--version"])
            .output()
        else {
            return self.problem(
                "git cannot be run, so nothing is known to be committed.",
                "Install git.",
            );
        };
        let printed = String::from_utf8_lossy(&printed);
        let version: Vec<u32> = printed
            .split([' ', '.', '\n'])
            .filter_map(|part| part.parse().ok())
            .take(2)
            .collect();
        match version[..] >= OLDEST[..] {
            true => self.ok(&format!("{} is new enough.", printed.trim())),
            false => self.problem(
                &format!("{} is too old to be asked safely.", printed.trim()),
                "Install git 2.31 or later.",
            ),
        }
    }

    fn configuration(&mut self) {
        let config = &self.context.config;
        config.problems.iter().for_each(|problem| {
            self.problem(
                problem,
                "Mend that line. Until then the guard runs without it.",
            )
        });
        if let Some(shell) = config
            .shell
            .as_ref()
            .filter(|shell| !programs::real(shell.as_os_str()).is_some_and(|path| path.is_file()))
        {
            self.problem(
                &format!(
                    "The configured shell {} is not there, so the wrapper uses bash.",
                    shell.display()
                ),
                "Correct `shell` in the configuration.",
            );
        } else if config.problems.is_empty() {
            self.ok(&format!(
                "The configuration is sound (preset {}).",
                config.preset
            ));
        }
    }

    /// Says whether they are taken here.
    fn checkpoints(&mut self) -> bool {
        let Context {
            places,
            config,
            project,
        } = self.context;
        let world = RealWorld::default();
        if !config.checkpoint.enabled {
            self.warning(
                "Checkpoints are turned off, so what a program destroys by itself is lost.",
                "Remove `checkpoint.enabled = false`.",
            );
            return false;
        }
        if !self
            .context
            .judge(&world, Moment::Before)
            .can_walk_project()
        {
            let text = format!(
                "No checkpoint is taken of {}, so what a program destroys there by itself is lost.",
                places.show(project)
            );
            self.warning(&text, "Start agents in a project's own folder.");
            return false;
        }
        let Some(checkpoint) = Checkpoint::existing(places, config, project) else {
            self.ok(&format!(
                "Checkpoints are on. The first of {} is taken when an agent starts there.",
                places.show(project)
            ));
            return true;
        };
        let taken = checkpoint
            .take()
            .map(|found| cover::describe_gaps(places, &found, 20));
        match &taken {
            Err(error) => self.problem(
                &format!("No checkpoint can be taken: {error:#}."),
                "Free some space, or make the store writable.",
            ),
            Ok(Some(gaps)) => self.warning(
                &format!("In {}, {gaps}.", places.show(project)),
                "Raise `checkpoint.size`, or list these in `checkpoint.exclude`.",
            ),
            Ok(None) => self.ok(&format!(
                "A checkpoint covers all of {} but its build output.",
                places.show(project)
            )),
        }
        taken.is_ok()
    }

    fn round_trip(&self) -> Result<()> {
        let context = self.context;
        let line = || Line {
            id: new_id(),
            at: clock::now(),
            project: context.project.as_path().into(),
            command: "reprieve doctor".into(),
            ..Line::default()
        };
        let deletion = line();
        let undo = line();
        let folders = [&context.project, &context.places.home];
        let mut probes = folders
            .into_iter()
            .map(|folder| folder.join(format!(".reprieve-doctor-{}", deletion.id)));
        let probe = probes
            .find(|probe| files::append(probe, deletion.id.as_bytes()).is_ok())
            .context("no test file can be made here or in the home")?;
        let attempt = || -> Result<()> {
            context.recorder(&deletion).trash(&probe, false)?;
            let stores = Stores::open(&context.places, self.cwd);
            let entry = stores
                .read(&deletion.id)?
                .context("the deletion was not recorded")?;
            let disk = Disk::default();
            Planner::new(&disk)
                .undo(&[entry])
                .apply(&disk, &mut context.recorder(&undo));
            stores.forget(&deletion.id)?;
            stores.forget(&undo.id)?;
            ensure!(
                std::fs::read(&probe).is_ok_and(|content| content == deletion.id.as_bytes()),
                "the test file did not come back"
            );
            Ok(())
        };
        let result = attempt();
        let _ = std::fs::remove_file(&probe);
        result
    }

    fn copies(&mut self, stores: &Stores) {
        match check::check(stores, Depth::Quick) {
            Ok(report) if report.damaged.is_empty() => {
                self.ok("Each copy that the log names is there.")
            }
            Ok(report) => self.problem(
                &format!(
                    "{} in the store cannot be found.",
                    plural(report.damaged.len(), "kept version")
                ),
                "Run `reprieve check`, which names them.",
            ),
            Err(error) => self.problem(
                &format!("The store cannot be checked: {error}."),
                "Make it readable and writable.",
            ),
        }
    }

    fn store(&mut self) {
        let places = &self.context.places;
        let config = &self.context.config;
        match self.round_trip() {
            Ok(()) => self.ok("A test file went to the trash and came back."),
            Err(error) => self.problem(
                &format!("Trash and undo do not work: {error:#}."),
                &format!(
                    "Make {} and {} writable, or free some space.",
                    places.show(&places.home_store()),
                    places.show(&places.home_trash())
                ),
            ),
        }
        let stores = Stores::open(places, self.cwd);
        self.copies(&stores);
        let used = usage::total(&stores.all);
        let usage = format!(
            "What reprieve keeps takes up {} of {}.",
            size(used),
            size(config.retention.bytes)
        );
        if used > config.retention.bytes {
            self.problem(
                &format!("{usage} Large copies are refused."),
                "Raise `retention.size`, or run `reprieve trash empty`.",
            );
        } else {
            self.ok(&usage);
        }
        let in_container = ["/.dockerenv", "/run/.containerenv"]
            .iter()
            .any(|marker| Path::new(marker).exists())
            || ["REMOTE_CONTAINERS", "CODESPACES", "container"]
                .iter()
                .any(|name| std::env::var_os(name).is_some());
        if in_container && platform::mount_point(&places.home_store()) == Path::new("/") {
            self.warning(
                &format!("A rebuild of this container would erase {}.", places.show(&places.home_store())),
                "Mount a volume at ~/.local. A project on its own mount has its own store, which is safe.",
            );
        }
        self.guard_failures(&stores);
    }

    fn guard_failures(&mut self, stores: &Stores) {
        let recent = stores.recent(Filter {
            kinds: &[Kind::Refusal],
            since: clock::now().saturating_sub(clock::DAY),
            ..Filter::default()
        });
        let entries = match recent.and_then(Iterator::collect::<std::io::Result<Vec<_>>>) {
            Ok(entries) => entries,
            Err(error) => {
                return self.problem(
                    &format!("The log cannot be read: {error}."),
                    "Run `reprieve check`.",
                );
            }
        };
        let failures: Vec<_> = entries
            .into_iter()
            .filter_map(|entry| {
                Some((
                    entry
                        .decisions
                        .into_iter()
                        .rfind(|decision| decision.by == Decider::GuardFailure)?,
                    entry.line.id,
                ))
            })
            .collect();
        match failures.first() {
            Some((latest, id)) => self.problem(
                &format!(
                    "The guard failed {} in the last day. The latest: {}",
                    plural(failures.len(), "time"),
                    latest.reason
                ),
                &format!(
                    "See `reprieve show {id}`. Each such command was blocked, so nothing was lost."
                ),
            ),
            None => self.ok("The guard has not failed in the last day."),
        }
    }
}
