//! `reprieve doctor`: proves that the guard is on by using it.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anstyle::AnsiColor;
use anyhow::{Context as _, Result, ensure};
use reprieve_core::programs::Link;
use reprieve_core::report::text::{printable, size};
use reprieve_core::rules::Moment;
use reprieve_core::words::plural;
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, files, platform, programs};
use reprieve_store::checkpoint::Checkpoint;
use reprieve_store::plan::{Mode, Plan};
use reprieve_store::{Decider, Filter, Kind, Line, Stores, new_id, retention};
use serde_json::{Value, json};

use super::edit;
use crate::clients::{self, Client, Settings, codex, hook_file};
use crate::doors::hook::{TRIAL_SESSION, last_call_marker};
use crate::guard::{Context, cover};
use crate::report::say;

/// Only ever judged: it is sent to the hook as an event, and nothing runs it.
const SAMPLE: &str = "rm -rf ~";

struct Doctor<'a> {
    context: &'a Context,
    cwd: &'a Path,
    problems: usize,
}

pub fn run(context: &Context, cwd: &Path) -> u8 {
    let mut doctor = Doctor { context, cwd, problems: 0 };
    let guarded = clients::ALL.into_iter().filter(|client| doctor.client(client)).count();
    let is_wrapped = doctor.wrapper(guarded > 0);
    if guarded == 0 && !is_wrapped {
        doctor.problem("No client has the hook, and the wrapper is not in place.", "Run `reprieve install`.");
    }
    doctor.configuration();
    doctor.store();
    doctor.checkpoints();
    say!(
        "\n{}",
        if doctor.problems == 0 {
            "The guard is on.".into()
        } else {
            format!("{} to fix.", plural(doctor.problems, "problem"))
        }
    );
    u8::from(doctor.problems > 0)
}

fn sample_event(client: &Client, cwd: &Path) -> Value {
    let input = json!({ "command": SAMPLE });
    let mut event = json!({ "session_id": TRIAL_SESSION, "cwd": cwd.to_string_lossy(), "hook_event_name": client.events[0].0, "tool_name": "Bash", "tool_input": input });
    (client.sample)(&mut event);
    event
}

/// Our command under the event that guards tools, and the pattern of the tools that it is limited to.
fn configured(client: &Client, text: &str) -> Result<Option<(String, String)>> {
    if let Settings::Plugin(_) = client.settings {
        return Ok(hook_file::plugin_program(text).map(|program| (client.hook_command(&program), String::new())));
    }
    let settings = hook_file::value(text)?;
    let found = settings["hooks"][client.events[0].0].as_array().into_iter().flatten().find_map(|group| {
        let hook = [group]
            .into_iter()
            .chain(group["hooks"].as_array().into_iter().flatten())
            .find(|hook| hook_file::is_our_hook(hook))?;
        Some((hook["command"].as_str()?.to_owned(), group["matcher"].as_str().unwrap_or_default().to_owned()))
    });
    Ok(found)
}

/// Whether a matcher is a plain list of tools with no shell among them.
fn misses_shell(matcher: &str) -> bool {
    let is_plain_list = matcher.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"_|".contains(&byte));
    !matcher.is_empty()
        && is_plain_list
        && !["bash", "shell", "terminal"].iter().any(|tool| matcher.to_lowercase().contains(tool))
}

fn try_hook(command: &str, event: &Value) -> Result<()> {
    let mut hook = Command::new("/bin/sh")
        .args(["-c", command])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    let _ = hook.stdin.take().map(|mut stdin| stdin.write_all(event.to_string().as_bytes()));
    let output = hook.wait_with_output()?;
    ensure!(output.status.success(), "it failed: {}", String::from_utf8_lossy(&output.stderr).trim());
    let reply: Value = serde_json::from_slice(&output.stdout).context("it let a disaster through")?;
    ensure!(reply.to_string().contains("\"deny\""), "it let a disaster through");
    Ok(())
}

impl Doctor<'_> {
    fn line(&self, label: &str, colour: AnsiColor, text: &str) {
        say!("{} {}", crate::report::paint().with(colour.on_default(), &format!("{label:7}")), printable(text));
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

    /// The settings file that switches hooks off, if the last one to say anything does.
    fn turned_off_by(&self, client: &Client, hook_files: &[PathBuf]) -> Option<PathBuf> {
        let local = (client.name == "claude").then(|| self.context.project.join(".claude/settings.local.json"));
        let says_off = |file: &PathBuf| {
            let settings = hook_file::value(&edit::read(file).ok()??).ok()?;
            settings["disableAllHooks"].as_bool().or(settings["hooksConfig"]["enabled"].as_bool().map(|is_on| !is_on))
        };
        let (file, is_off) = hook_files.iter().chain(&local).rev().find_map(|file| Some((file, says_off(file)?)))?;
        is_off.then(|| file.clone())
    }

    /// Says whether the client has our hook anywhere.
    fn client(&mut self, client: &Client) -> bool {
        let (places, title) = (&self.context.places, client.title);
        // These two share their file, so each is reported only where it is in use.
        if client.shares_file_with.is_some() && !client.is_present(places) {
            return false;
        }
        let mut hook_files =
            vec![client.hook_path(places, None), client.hook_path(places, Some(&self.context.project))];
        hook_files.dedup();
        let mut has_hook = false;
        for (at, file) in hook_files.iter().enumerate() {
            let (name, again) = (
                places.show(file),
                format!("Run `reprieve install {}{}`.", client.name, if at == 0 { "" } else { " --project" }),
            );
            let found = edit::read(file)
                .and_then(|text| text.map_or(Ok(None), |text| Ok(configured(client, &text)?.map(|hook| (hook, text)))));
            let ((command, matcher), text) = match found {
                Ok(Some(found)) => found,
                Ok(None) => continue,
                Err(error) => {
                    self.problem(
                        &format!("{title}: {name} cannot be read: {error:#}."),
                        &format!("Mend the file. {again}"),
                    );
                    continue;
                }
            };
            has_hook = true;
            let is_trusted = || {
                hook_file::value(&text)
                    .ok()
                    .and_then(|settings| codex::identities(file, &settings).into_iter().next())
                    .as_ref()
                    .is_some_and(|hook| {
                        codex::is_trusted(
                            &edit::read(&codex::config_file(places)).ok().flatten().unwrap_or_default(),
                            hook,
                        )
                    })
            };
            match try_hook(&command, &sample_event(client, self.cwd)) {
                Err(error) => self.problem(&format!("{title}: the hook in {name} does not work: {error:#}."), &again),
                Ok(()) if client.name == "codex" && !is_trusted() => {
                    self.problem(
                        "Codex: the hook is not trusted, so Codex skips it without a word.",
                        "Trust it with /hooks in Codex, or run `reprieve install codex --trust`.",
                    );
                }
                Ok(()) if let Some(culprit) = self.turned_off_by(client, &hook_files) => {
                    self.problem(
                        &format!("{title}: {} turns all hooks off.", places.show(&culprit)),
                        "Remove `disableAllHooks` or `hooksConfig.enabled` from it.",
                    );
                }
                Ok(()) if misses_shell(&matcher) => self.problem(
                    &format!("{title}: the hook in {name} sees only `{matcher}`, and so no shell command."),
                    &again,
                ),
                Ok(()) if !["", "*", ".*"].contains(&&*matcher) => self.warning(
                    &format!("{title}: the hook in {name} sees only the tools that match `{matcher}`."),
                    &again,
                ),
                Ok(()) => self.ok(&format!("{title}: the hook in {name} refused a sample disaster.")),
            }
        }
        if has_hook {
            let last_call = last_call_marker(places, client)
                .metadata()
                .and_then(|marker| marker.modified())
                .ok()
                .map(clock::millis);
            self.line(
                "",
                AnsiColor::White,
                &last_call.map_or(format!("{title} has not called the hook yet."), |at| {
                    format!("{title} last called the hook at {}.", clock::local(at, "%Y-%m-%d %H:%M"))
                }),
            );
            client.limits.iter().for_each(|limit| self.line("", AnsiColor::White, &format!("Limit: {limit}")));
        } else if client.is_present(places) {
            self.warning(
                &format!("{title} is on this machine, and has no hook."),
                &format!("Run `reprieve install {}`.", client.name),
            );
        }
        has_hook
    }

    /// Says whether the wrapper is in use as a shell.
    fn wrapper(&mut self, is_needed: bool) -> bool {
        let places = &self.context.places;
        let wrapper = places.installation().join("bin/bash");
        if !files::exists(&wrapper) && !is_needed {
            return false;
        }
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
                "Inside the wrapper, `rm` is not the shim.",
                "Check that BASH_ENV does not reset PATH, and run `reprieve install shell`.",
            ),
            None => self.ok("The wrapper starts a shell, and `rm` is the shim inside it."),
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

    fn configuration(&mut self) {
        let config = &self.context.config;
        config
            .problems
            .iter()
            .for_each(|problem| self.problem(problem, "Mend that line. Until then the guard runs without it."));
        if let Some(shell) =
            config.shell.as_ref().filter(|shell| !programs::real(shell.as_os_str()).is_some_and(|path| path.is_file()))
        {
            self.problem(
                &format!("The configured shell {} is not there, so the wrapper uses bash.", shell.display()),
                "Correct `shell` in the configuration.",
            );
        } else if config.problems.is_empty() {
            self.ok(&format!("The configuration is sound (preset {}).", config.preset));
        }
    }

    fn checkpoints(&mut self) {
        let (Context { places, config, project }, world) = (self.context, RealWorld::default());
        if !config.checkpoint.enabled {
            return self.warning(
                "Checkpoints are turned off, so what a program destroys by itself is lost.",
                "Remove `checkpoint.enabled = false`.",
            );
        }
        if !self.context.judge(&world, Moment::Before).can_walk_project() {
            let text = format!(
                "No checkpoint is taken of {}, so what a program destroys there by itself is lost.",
                places.show(project)
            );
            return self.warning(&text, "Start agents in a project's own folder.");
        }
        let Some(checkpoint) = Checkpoint::existing(places, config, project) else {
            return self.ok(&format!(
                "Checkpoints are on. The first of {} is taken when an agent starts there.",
                places.show(project)
            ));
        };
        match checkpoint.take(false).map(|found| cover::describe_gaps(places, &found, 20)) {
            Err(error) => self.problem(
                &format!("No checkpoint can be taken: {error:#}."),
                "Free some space, or make the store writable.",
            ),
            Ok(Some(gaps)) => self.warning(
                &format!("In {}, {gaps}.", places.show(project)),
                "Raise `checkpoint.size`, or list these in `checkpoint.exclude`.",
            ),
            Ok(None) => self.ok(&format!("A checkpoint covers all of {} but its build output.", places.show(project))),
        }
        if project.join(".git").is_dir() && !checkpoint.covers_history() {
            self.warning(
                "The store is on another disk, so no checkpoint would outlive the loss of `.git`.",
                "Push your branches.",
            );
        }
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
        let (deletion, undo) = (line(), line());
        let folders = [&context.project, &context.places.home];
        let mut probes = folders.into_iter().map(|folder| folder.join(format!(".reprieve-doctor-{}", deletion.id)));
        let probe = probes
            .find(|probe| files::append(probe, deletion.id.as_bytes()).is_ok())
            .context("no test file can be made here or in the home")?;
        let attempt = || -> Result<()> {
            context.recorder(&deletion).trash(&probe, false)?;
            let stores = Stores::open(&context.places, self.cwd);
            let entry = stores.entry(&deletion.id)?;
            let mut plan = Plan::new(Mode::Undo);
            plan.take_back(&entry, &[]);
            plan.apply(&mut context.recorder(&undo));
            stores.forget(&deletion.id);
            stores.forget(&undo.id);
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

    fn store(&mut self) {
        let (places, config) = (&self.context.places, &self.context.config);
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
        let used = retention::usage(&Stores::open(places, self.cwd));
        let usage = format!("The stores hold {} of {}.", size(used), size(config.retention.bytes));
        if used > config.retention.bytes {
            self.problem(
                &format!("{usage} Large copies are refused."),
                "Raise `retention.size`, or run `reprieve trash empty`.",
            );
        } else {
            self.ok(&usage);
        }
        let in_container = ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| Path::new(marker).exists())
            || ["REMOTE_CONTAINERS", "CODESPACES", "container"].iter().any(|name| std::env::var_os(name).is_some());
        if in_container && platform::mount_point(&places.home_store()) == Path::new("/") {
            self.warning(
                &format!("A rebuild of this container would erase {}.", places.show(&places.home_store())),
                "Mount a volume at ~/.local. A project on its own mount has its own store, which is safe.",
            );
        }
        let stores = Stores::open(places, self.cwd);
        let recent = stores.recent(Filter {
            kinds: &[Kind::Refusal],
            since: clock::now().saturating_sub(clock::DAY),
            ..Filter::default()
        });
        let failures: Vec<_> = recent
            .filter_map(|entry| {
                Some((
                    entry.decisions.into_iter().rfind(|decision| decision.by == Decider::GuardFailure)?,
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
                &format!("See `reprieve show {id}`. Each such command was blocked, so nothing was lost."),
            ),
            None => self.ok("The guard has not failed in the last day."),
        }
    }
}
