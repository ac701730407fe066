//! `reprieve diff`: what a line or a session changed.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context as _, Result};
use bstr::ByteSlice;
use reprieve_core::report::text::printable;
use reprieve_core::words::plural;
use reprieve_store::Entry;
use reprieve_store::patch::{self, FileChange};
use serde_json::{Value, json};

use crate::report::{paint, say, warn_user};
use crate::service::{Service, Target};

#[derive(clap::Args)]
pub struct Options {
    /// An id, and then paths to narrow it to. With no id, the project's latest session
    #[arg(value_name = "ID|PATH")]
    words: Vec<PathBuf>,
    /// All that this session changed
    #[arg(long, value_name = "ID")]
    session: Option<String>,
    /// All that this one prompt set off
    #[arg(long, value_name = "ID", conflicts_with = "session")]
    turn: Option<String>,
    /// Only count the changed lines of each file
    #[arg(long)]
    stat: bool,
    /// Print those counts as a JSON array
    #[arg(long)]
    json: bool,
}

/// What a line of a patch is, for its colour.
#[derive(Clone, Copy, PartialEq)]
pub enum Tone {
    Plain,
    Heading,
    Hunk,
    Added,
    Removed,
}

/// A change as lines that are safe on a terminal.
pub fn readable(service: &Service, change: &FileChange, project: &Path) -> Vec<(Tone, String)> {
    let mut text = Vec::new();
    let name = change
        .path
        .strip_prefix(project)
        .or(change.path.strip_prefix("/"))
        .unwrap_or(&change.path);
    if let Err(error) = change
        .patch()
        .and_then(|patch| patch.write(&mut text, name, false))
    {
        return vec![(
            Tone::Heading,
            format!(
                "{} was {}: {}",
                service.show(&change.path),
                change.status(),
                printable(&error.to_string())
            ),
        )];
    }
    let mut in_hunk = false;
    let toned = |line: &[u8]| {
        in_hunk = line.starts_with(b"@@") || in_hunk && !line.starts_with(b"diff ");
        let tone = match line.first() {
            _ if !in_hunk => Tone::Heading,
            Some(b'@') => Tone::Hunk,
            Some(b'+') => Tone::Added,
            Some(b'-') => Tone::Removed,
            _ => Tone::Plain,
        };
        (
            tone,
            printable(
                &service
                    .context
                    .config
                    .keywords
                    .mask(&line.to_str_lossy().replace('\t', "    ")),
            ),
        )
    };
    text.lines().map(toned).collect()
}

/// The entries that are meant, and the words that are paths.
fn chosen<'o>(service: &Service, options: &'o Options) -> Result<(Vec<Entry>, &'o [PathBuf])> {
    let is_id = |word: &&str| {
        !word.contains(['/', '.'])
            && (reprieve_store::is_id(word) && service.target(word).is_ok()
                || !service.cwd.join(word).exists())
    };
    let mut words = &options.words[..];
    let target = if let Some(id) = &options.session {
        Target::Session(service.session(id)?)
    } else if let Some(id) = &options.turn {
        Target::Turn(service.turn(id)?)
    } else if let Some(id) = words.first().and_then(|word| word.to_str()).filter(is_id) {
        words = &words[1..];
        service.target(id)?
    } else {
        let has_changes = |session: &reprieve_store::log::sessions::Summary| {
            let has_resources = |entries: Vec<Entry>| {
                entries
                    .iter()
                    .any(|entry| entry.resource_items().next().is_some())
            };
            session.files > 0
                || service
                    .entries_of(Target::Session(session.clone()))
                    .is_ok_and(has_resources)
        };
        let mut latest = service
            .stores
            .sessions(Some(&service.context.project), 1, has_changes)?;
        Target::Session(
            latest.pop().context(
                "no session has changed this project; `reprieve sessions` lists them all",
            )?,
        )
    };
    Ok((service.entries_of(target)?, words))
}

pub fn run(service: &Service, options: &Options) -> Result<u8> {
    let (mut entries, words) = chosen(service, options)?;
    entries.sort_by_key(|entry| std::cmp::Reverse(entry.last_seq));
    let project = entries
        .last()
        .map_or(service.context.project.clone(), |entry| {
            entry.line.project.0.clone()
        });
    let paths: Vec<_> = words.iter().map(|path| service.locate(path)).collect();
    let changes = patch::changes(&service.stores, entries.iter(), |path| {
        paths.is_empty() || paths.iter().any(|wanted| path.starts_with(wanted))
    })?;
    let resources = if paths.is_empty() {
        patch::of_resources(&entries)
    } else {
        Vec::new()
    };
    if options.stat || options.json {
        if !options.json {
            for (name, _) in resources.iter() {
                say!("{:23}  {}", "modified", printable(name));
            }
        }
        stat(service, &changes, &project, options.json);
        return Ok(0);
    }
    let remarks = remarks(service, &resources);
    let written = if io::stdout().is_terminal() {
        page(service, remarks, &changes, &project)
    } else {
        plain(service, &remarks, &changes, &project)
    };
    // The reader may have seen enough.
    Ok(written
        .or_else(|error| {
            if error.kind() == io::ErrorKind::BrokenPipe {
                Ok(())
            } else {
                Err(error)
            }
        })
        .map(|()| 0)?)
}

/// The changes to resources, as rows that `git apply` passes over.
fn remarks(service: &Service, resources: &[(String, String)]) -> Vec<(Tone, String)> {
    let mut remarks = Vec::new();
    for (name, diff) in resources {
        remarks.push((Tone::Heading, printable(&format!("# {name}"))));
        for row in diff.lines() {
            let tone = match row.as_bytes().first() {
                Some(b'+') => Tone::Added,
                Some(b'-') => Tone::Removed,
                _ => Tone::Plain,
            };
            let text = service.context.masked(row.replace('\t', "    ").as_bytes());
            remarks.push((tone, printable(&format!("# {text}"))));
        }
    }
    remarks
}

fn stat(service: &Service, changes: &[FileChange], project: &Path, as_json: bool) {
    let counted = changes.iter().map(|change| {
        (
            change,
            change.path.strip_prefix(project).unwrap_or(&change.path),
            change.patch().ok().and_then(|patch| patch.counts()),
        )
    });
    if as_json {
        let row = |(change, name, counts): (&FileChange, _, Option<(usize, usize)>)| json!({ "path": service.masked(name), "status": change.status(), "added": counts.map(|it| it.0), "removed": counts.map(|it| it.1) });
        return say!("{:#}", counted.map(row).collect::<Value>());
    }
    for (change, name, counts) in counted {
        say!(
            "{:8}  {:>13}  {}",
            change.status(),
            counts.map_or(String::new(), |(added, removed)| format!(
                "+{added} -{removed}"
            )),
            service.show(name)
        );
    }
    say!("{} changed", plural(changes.len(), "file"));
}

fn plain(
    service: &Service,
    remarks: &[(Tone, String)],
    changes: &[FileChange],
    project: &Path,
) -> io::Result<()> {
    let mut out = io::BufWriter::new(io::stdout().lock());
    for (_, remark) in remarks {
        writeln!(out, "{remark}")?;
    }
    for change in changes {
        let name = change
            .path
            .strip_prefix(project)
            .map_err(|_| io::Error::other("it is outside the project"));
        match name.and_then(|name| Ok((name, change.patch()?))) {
            Ok((name, patch)) => patch.write(&mut out, name, true)?,
            Err(why) => warn_user!(
                "reprieve: the patch leaves out {}, which was {}: {}",
                service.show(&change.path),
                change.status(),
                printable(&why.to_string())
            ),
        }
    }
    out.flush()
}

fn page(
    service: &Service,
    remarks: Vec<(Tone, String)>,
    changes: &[FileChange],
    project: &Path,
) -> io::Result<()> {
    let program = r#"[ -n "${PAGER+set}" ] || ! command -v less >/dev/null || PAGER=less; LESS=${LESS:-FRX}R; export LESS; eval "${PAGER:-cat}""#;
    let mut pager = Command::new("/bin/sh")
        .args(["-c", program])
        .stdin(Stdio::piped())
        .spawn()?;
    let paint = paint();
    let style = |tone| match tone {
        Tone::Plain => anstyle::Style::new(),
        Tone::Heading => anstyle::Style::new().bold(),
        Tone::Hunk => anstyle::AnsiColor::Cyan.on_default(),
        Tone::Added => anstyle::AnsiColor::Green.on_default(),
        Tone::Removed => anstyle::AnsiColor::Red.on_default(),
    };
    let of_files = changes
        .iter()
        .flat_map(|change| readable(service, change, project));
    let mut lines = remarks.into_iter().chain(of_files);
    let written = pager.stdin.take().map_or(Ok(()), |mut input| {
        lines.try_for_each(|(tone, text)| writeln!(input, "{}", paint.with(style(tone), &text)))
    });
    pager.wait().and(written)
}
