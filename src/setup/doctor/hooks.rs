//! Finding each client's hooks as the client does, and trying ours.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anstyle::AnsiColor;
use anyhow::{Context, Result, ensure};
use reprieve_core::report::text::shortened;
use reprieve_host::clock;
use serde_json::{Value, json};

use super::Doctor;
use crate::clients::hook_file::{self, Hook};
use crate::clients::{self, Client, Settings, Shims, Stage};
use crate::doors::hook::{TRIAL_SESSION, last_call_marker};
use crate::report::say;
use crate::setup::{edit, is_trusted_by_codex};

/// Only ever judged: it is sent to the hook as an event, and nothing runs it.
const SAMPLE: &str = "rm -rf ~";

#[derive(Clone, Copy, PartialEq)]
pub enum Found {
    Missing,
    Off,
    On,
}

pub struct Standing {
    pub client: &'static Client,
    pub hook: Found,
    pub last_call: Option<u64>,
}

/// A file that a client reads hooks or settings from.
struct Source {
    file: PathBuf,
    text: String,
    settings: Value,
    /// How to put our hook into it anew.
    fix: String,
}

impl Source {
    fn hooks(&self, client: &Client, event: &str) -> Vec<Hook> {
        match hook_file::plugin_program(&self.text) {
            Some(program) => {
                let command = client.hook_command(&program, Stage::Before, "");
                vec![Hook {
                    command,
                    matcher: String::new(),
                    is_ours: true,
                    fails_closed: self.text.contains("ABSENCE"),
                    hindrance: None,
                }]
            }
            None => hook_file::hooks_for(&self.settings, event),
        }
    }
}

fn sample_event(client: &Client, cwd: &Path) -> Value {
    let mut event = json!({
        "session_id": TRIAL_SESSION, "cwd": cwd.to_string_lossy(), "hook_event_name": client.events[0].0,
        "tool_name": "Bash", "tool_input": { "command": SAMPLE },
    });
    (client.sample)(&mut event);
    event
}

fn try_hook(command: &str, event: &Value) -> Result<()> {
    let mut shell = Command::new("/bin/sh");
    let mut hook = shell
        .args(["-c", command])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()?;
    // A hook that does not read its input fails below.
    let _ = hook
        .stdin
        .take()
        .map(|mut stdin| stdin.write_all(event.to_string().as_bytes()));
    let output = hook.wait_with_output()?;
    let said = String::from_utf8_lossy(if output.status.success() {
        &output.stdout
    } else {
        &output.stderr
    });
    ensure!(
        !said.contains("its program is missing"),
        "its program is missing, so every call is refused"
    );
    ensure!(output.status.success(), "it failed: {}", said.trim());
    ensure!(
        said.contains("delete.protected"),
        "it let a disaster through"
    );
    Ok(())
}

/// Whether each choice of a matcher begins with a tool's name, and none is a shell's.
fn misses_shell(matcher: &str) -> bool {
    let begins_with_name = |choice: &str| {
        choice
            .bytes()
            .take(2)
            .filter(u8::is_ascii_alphabetic)
            .count()
            == 2
    };
    matcher.split('|').all(begins_with_name)
        && !["bash", "shell", "terminal", "execute"]
            .iter()
            .any(|tool| matcher.to_lowercase().contains(tool))
}

fn modified(file: &Path) -> Option<u64> {
    file.metadata()
        .and_then(|metadata| metadata.modified())
        .ok()
        .map(clock::millis)
}

impl Doctor<'_> {
    fn read(&mut self, client: &Client, file: PathBuf, fix: String) -> Option<Source> {
        let read = || -> Result<_> {
            let Some(text) = edit::read(&file)? else {
                return Ok(None);
            };
            Ok(Some((
                hook_file::settings(&file, &text).context("its client may skip all of it")?,
                text,
            )))
        };
        let name = self.context.places.show(&file);
        let (settings, text) = read()
            .inspect_err(|error| {
                self.problem(
                    &format!("{}: {name} cannot be read: {error:#}.", client.title),
                    &format!("Mend the file. {fix}"),
                )
            })
            .ok()??;
        Some(Source {
            file,
            text,
            settings,
            fix,
        })
    }

    /// From least to most binding, and then its plugins.
    fn sources(&mut self, client: &Client) -> Vec<Source> {
        let places = &self.context.places;
        let project = &self.context.project;
        let is_projects = |file: &Path| {
            file == client.hook_path(places, Some(project))
                && file != client.hook_path(places, None)
        };
        let read = |file: PathBuf| {
            let option = if client.managed_files(places, project).contains(&file) {
                " --managed"
            } else if is_projects(&file) {
                " --project"
            } else {
                ""
            };
            self.read(
                client,
                file,
                format!("Run `reprieve install {}{option}`.", client.name),
            )
        };
        let mut sources: Vec<_> = client
            .settings_files(places, project)
            .into_iter()
            .filter_map(read)
            .collect();
        let settings: Vec<_> = sources
            .iter()
            .map(|source| source.settings.clone())
            .collect();
        let plugins =
            (client.plugins)(&(client.user_folder)(places), project, &settings).into_iter();
        sources.extend(plugins.filter_map(|file| {
            self.read(
                client,
                file,
                "Update the plugin, and put `reprieve` on PATH.".into(),
            )
        }));
        sources
    }

    fn warn_of_rival(&mut self, title: &str, file: &Path, command: &str) {
        let name = self.context.places.show(file);
        let command = shortened(command, 100);
        let text = format!(
            "{title}: another hook in {name} runs before each call: `{command}`. If it rewrites a command, that can replace our rewrite."
        );
        self.warning(&text, "If it does, start the client with `reprieve run`, so that plain calls need no rewrite.");
    }

    /// `None` if the client is not on this machine and has no hook.
    pub(super) fn client(&mut self, client: &'static Client) -> Option<Standing> {
        let places = &self.context.places;
        let is_present = client.is_present(places);
        // Two clients share a file, and the second is reported only where it is in use.
        let has_project_hook = || {
            client.shares_file_with.is_none()
                && client
                    .hook_path(places, Some(&self.context.project))
                    .exists()
        };
        if !is_present && !has_project_hook() {
            return None;
        }
        let last_call = modified(&last_call_marker(places, client));
        let hook = self.hook_of(client, last_call);
        if matches!(hook, Found::Missing) {
            if !is_present {
                return None;
            }
            self.warning(
                &format!("{} is on this machine, and has no hook.", client.title),
                &format!("Run `reprieve install {}`.", client.name),
            );
        }
        Some(Standing {
            client,
            hook,
            last_call,
        })
    }

    fn hook_of(&mut self, client: &'static Client, last_call: Option<u64>) -> Found {
        let places = &self.context.places;
        let title = client.title;
        let sources = self.sources(client);
        let hooks = |event| {
            sources.iter().flat_map(move |source| {
                source
                    .hooks(client, event)
                    .into_iter()
                    .map(move |hook| (source, hook))
            })
        };
        let (ours, others): (Vec<_>, Vec<_>) =
            hooks(client.events[0].0).partition(|(_, hook)| hook.is_ours);
        let Some((first, _)) = ours.first() else {
            return Found::Missing;
        };
        if let Some((file, setting)) = client.turned_off_by(places, &self.context.project) {
            let name = places.show(&file);
            self.problem(
                &format!("{title}: {name} turns all hooks off, or ours."),
                &format!("Remove `{setting}` from it."),
            );
            return Found::Off;
        }
        let event = sample_event(client, self.cwd);
        let mut works = false;
        for (source, hook) in &ours {
            works |= self.works(client, source, hook, &event);
        }
        let is_heard = |event| hooks(event).any(|(_, hook)| hook.is_ours);
        let is_current = client.events.iter().all(|(event, _)| is_heard(event))
            && ours.iter().all(|(_, hook)| hook.fails_closed);
        if works && !is_current {
            let name = places.show(&first.file);
            self.problem(
                &format!("{title}: the hook in {name} differs from what this version installs."),
                &first.fix,
            );
        }
        let is_displaced = self.rivals(client, &ours, &others);
        let is_bypassed = works && self.was_bypassed(client, &first.file, last_call);
        self.use_and_limits(client, last_call);
        if works && is_current && !is_displaced && !is_bypassed {
            Found::On
        } else {
            Found::Off
        }
    }

    /// Reports other hooks that get in the way of ours. True if they take its place.
    fn rivals(
        &mut self,
        client: &Client,
        ours: &[(&Source, Hook)],
        others: &[(&Source, Hook)],
    ) -> bool {
        let title = client.title;
        let is_projects = |source: &Source| source.file.starts_with(&self.context.project);
        let rival = others.iter().find(|(source, _)| is_projects(source));
        let is_displaced = client.prefers_project_hooks
            && rival.is_some()
            && !ours.iter().any(|(source, _)| is_projects(source));
        if is_displaced {
            self.problem(
                &format!(
                    "{title}: this project has hooks of its own, which take the place of yours."
                ),
                &format!("Run `reprieve install {} --project`.", client.name),
            );
        }
        if client.can_rewrite {
            for (source, hook) in others {
                self.warn_of_rival(title, &source.file, &hook.command);
            }
        }
        is_displaced
    }

    fn use_and_limits(&mut self, client: &Client, last_call: Option<u64>) {
        let title = client.title;
        let called = last_call.map_or("has not called the hook yet".into(), |at| {
            format!("last called the hook at {}", when(at))
        });
        self.line("", AnsiColor::White, &format!("{title} {called}."));
        for limit in client.limits {
            self.line("", AnsiColor::White, &format!("Limit: {limit}"));
        }
    }

    fn works(
        &mut self,
        client: &Client,
        source: &Source,
        Hook {
            command,
            matcher,
            hindrance,
            ..
        }: &Hook,
        event: &Value,
    ) -> bool {
        let places = &self.context.places;
        let fix = &source.fix;
        let hook = format!(
            "{}: the hook in {}",
            client.title,
            places.show(&source.file)
        );
        let problems = self.problems;
        match try_hook(command, event) {
            Err(error) => self.problem(&format!("{hook} does not work: {error:#}."), fix),
            Ok(())
                if client.needs_trust
                    && Some(&*source.file) != client.managed_path()
                    && !is_trusted_by_codex(places, &source.file) =>
            {
                self.problem(
                    "Codex: the hook is not trusted, so Codex skips it without a word.",
                    "Trust it with /hooks in Codex, or run `reprieve install codex --trust`.",
                )
            }
            Ok(()) if let Some(setting) = hindrance => self.problem(
                &format!("{hook} has `{setting}`, so calls can run unchecked."),
                fix,
            ),
            Ok(()) if matches!(client.settings, Settings::Plugin(template) if !hook_file::is_whole_plugin(&source.text, template)) => {
                self.warning(
                    &format!(
                        "{hook} is edited or from another version, and may not guard every call."
                    ),
                    fix,
                )
            }
            Ok(()) if misses_shell(matcher) => self.problem(
                &format!("{hook} sees only `{matcher}`, and so no shell command."),
                fix,
            ),
            Ok(()) if !["", "*", ".*"].contains(&&**matcher) => self.warning(
                &format!("{hook} sees only the tools that match `{matcher}`."),
                fix,
            ),
            Ok(()) => self.ok(&format!("{hook} refused a sample disaster.")),
        }
        self.problems == problems
    }

    /// Whether the client has begun a session, since it got the hook, that never called it.
    fn was_bypassed(&mut self, client: &Client, hook_file: &Path, last_call: Option<u64>) -> bool {
        let places = &self.context.places;
        let pattern = if hook_file == client.hook_path(places, None) {
            client.transcripts
        } else {
            None
        };
        let transcripts = pattern
            .into_iter()
            .flat_map(|pattern| clients::matching(&(client.user_folder)(places), pattern));
        let latest = transcripts
            .filter_map(|file| file.metadata().ok()?.created().ok())
            .map(clock::millis)
            .max();
        let unheard = latest.filter(|began| {
            Some(*began) > modified(hook_file)
                && last_call.is_none_or(|call| *began > call + clock::MINUTE)
        });
        let tell = |began: &u64| {
            let text = format!(
                "{} began a session at {} and did not call the hook.",
                client.title,
                when(*began)
            );
            self.problem(
                &text,
                "Restart it, and see that no flag or policy turns its hooks off.",
            );
        };
        unheard.inspect(tell).is_some()
    }
}

fn when(at: u64) -> String {
    clock::local(at, "%Y-%m-%d %H:%M")
}

pub fn print_table(standings: &[Standing], has_checkpoints: bool, has_watch: bool) {
    let row = |[client, hook, rewrites, checkpoints, shims, watch, called]: [&str; 7]| {
        say!("{client:15}{hook:9}{rewrites:10}{checkpoints:13}{shims:16}{watch:16}{called}");
    };
    if !standings.is_empty() {
        say!();
        row([
            "Client",
            "Hook",
            "Rewrites",
            "Checkpoints",
            "Shims",
            "Watch",
            "Last called",
        ]);
    }
    for Standing {
        client,
        hook,
        last_call,
    } in standings
    {
        let net = |is_on: bool| {
            if is_on && *hook == Found::On {
                "on"
            } else {
                "off"
            }
        };
        let shims = match client.shims {
            _ if client.brings_shims => net(true),
            Shims::Never => "off",
            _ => "`reprieve run`",
        };
        let watch = if has_watch && !client.brings_watch {
            "`reprieve run`"
        } else {
            net(has_watch)
        };
        let hook = if *hook == Found::Missing {
            "missing"
        } else {
            net(true)
        };
        row([
            client.title,
            hook,
            net(client.can_rewrite),
            net(has_checkpoints),
            shims,
            watch,
            &last_call.map_or("never".into(), when),
        ]);
    }
}
