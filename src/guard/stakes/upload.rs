//! Which files on another host a call of `scp` or `rsync` may replace, and how `ssh` gets there.

use std::path::Path;

use anyhow::{Context as _, Result, bail, ensure};
use reprieve_core::programs::{self, Effect, Transfer, far_path};
use reprieve_core::rules::build_output;
use reprieve_core::syntax::{Call, Options};
use reprieve_host::files;
use reprieve_store::resources::RemoteFiles;

const MOST_FILES: usize = 5_000;

fn ssh_options(call: &Call) -> Result<Vec<String>> {
    let options = Options::parse(programs::named(call.program()).grammar, call.arguments());
    if call.program() == "scp" {
        ensure!(!options.has("S"), "it uses another program than `ssh`");
        let passed = [
            ("P", "-p"),
            ("i", "-i"),
            ("o", "-o"),
            ("F", "-F"),
            ("J", "-J"),
        ];
        let pairs = passed.into_iter().flat_map(|(own, of_ssh)| {
            options
                .values(own)
                .map(move |value| [of_ssh.into(), value.lossy().into()])
        });
        return Ok(pairs.flatten().collect());
    }
    let shell = options
        .value("rsh")
        .map(|shell| shell.lossy().into_owned())
        .or(std::env::var("RSYNC_RSH").ok());
    let mut words = shell
        .as_deref()
        .unwrap_or("ssh")
        .split_whitespace()
        .map(String::from);
    ensure!(
        words
            .next()
            .is_some_and(|program| Path::new(&program).ends_with("ssh")),
        "it uses another program than `ssh`"
    );
    let words: Vec<_> = words.collect();
    ensure!(
        !words.concat().contains(['"', '\'', '\\']),
        "its options for `ssh` cannot be read"
    );
    Ok(words)
}

/// Whether the destination is a folder is known only there, so both readings are listed.
fn replaced(transfer: &Transfer, cwd: &Path, destination: &str) -> Result<Vec<String>> {
    let is_left_out = |inside: &Path| {
        let is_excluded = |name: &str| {
            transfer
                .excluded
                .iter()
                .any(|pattern| pattern.lossy().trim_end_matches('/') == name)
        };
        inside.iter().filter_map(|name| name.to_str()).any(|name| {
            name == ".git" || is_excluded(name) || build_output::holds_others_files(name)
        })
    };
    let mut paths = vec![destination.to_owned()];
    for source in &transfer.sources {
        ensure!(
            far_path(source).is_none(),
            "its source is on another host too"
        );
        let root = cwd.join(source.path());
        let is_contents = transfer.synchronises && source.bytes.ends_with(b"/")
            || source.is(".")
            || source.bytes.ends_with(b"/.");
        let name = match source.path().file_name() {
            _ if transfer.keeps_parents => source.path().strip_prefix("/").unwrap_or(source.path()),
            Some(name) if !is_contents => name.as_ref(),
            _ => Path::new(""),
        };
        let real = root.canonicalize().unwrap_or(root);
        for (file, _) in files::walk(&real)
            .flatten()
            .filter(|(_, metadata)| !metadata.is_dir())
        {
            let inside = file.strip_prefix(&real)?;
            if is_left_out(inside) {
                continue;
            }
            let path = files::below(&Path::new(destination).join(name), inside);
            paths.push(
                path.to_str()
                    .filter(|path| !path.contains(['\n', '\\']))
                    .context("a file's name cannot be sent in a list")?
                    .into(),
            );
            ensure!(
                paths.len() <= MOST_FILES,
                "it sends more than {MOST_FILES} files"
            );
        }
    }
    Ok(paths)
}

/// `None` if it sends nothing.
pub fn targets(call: &Call) -> Result<Option<RemoteFiles>> {
    let effects = programs::effects(call);
    let Some(Effect::Transfer(transfer)) = effects.iter().find(|effect| effect.is_upload()) else {
        return Ok(None);
    };
    let given = transfer.destination.lossy();
    let Some((host, path)) = given.split_once(':').filter(|(host, path)| {
        !path.starts_with(':') && !path.starts_with("//") && !host.starts_with(['-', '['])
    }) else {
        bail!("it does not go through `ssh`");
    };
    // The far end starts in the home.
    let destination = match path
        .strip_prefix('~')
        .map(|rest| rest.trim_start_matches('/'))
    {
        _ if path.starts_with('/') => path.into(),
        Some(rest) if path == "~" || path.starts_with("~/") => format!("./{rest}"),
        Some(_) => bail!("it goes to another user's home"),
        None => format!("./{path}"),
    };
    Ok(Some(RemoteFiles {
        host: host.into(),
        options: ssh_options(call)?,
        paths: replaced(
            transfer,
            call.cwd.known().context("its folder is not known")?,
            &destination,
        )?,
        destination: path.into(),
    }))
}
