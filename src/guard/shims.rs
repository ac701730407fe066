//! Which shims a shell is shown to reach. A call is left to its shim only then, and is otherwise rewritten.
use crate::clients;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io};

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_core::programs::{self, Link};
use reprieve_core::syntax::splice::quote_str;
use reprieve_core::words::among;
use reprieve_host::places::absolute_variable;
use reprieve_host::{child, files, programs as real, terminal};
use reprieve_store::Store;

use crate::guard::session::{Channel, Session};
use crate::guard::{links, tools, trace};

const PROBE_TIME: Duration = Duration::from_secs(3);

/// For a shell that starts with this process's environment.
pub fn on_path(places: &Places, text: &[u8]) -> Vec<&'static str> {
    let is_first = |name: &&str| real::first_on_path(name).is_some_and(|path| real::is_ours(&path));
    unshadowed(places)
        .filter(|name| text.contains_str(name))
        .filter(is_first)
        .collect()
}

/// Those that no exported function and no start-up file of a plain `-c` shell can stand in front of.
pub fn unshadowed(places: &Places) -> impl Iterator<Item = &'static str> {
    let bash_env = std::env::var_os("BASH_ENV")
        .filter(|file| !file.is_empty() && !clients::codex::is_our_start_up(Path::new(file)));
    let zsh_env = absolute_variable("ZDOTDIR")
        .unwrap_or(places.home.clone())
        .join(".zshenv");
    let uses_zsh =
        std::env::var_os("SHELL").is_some_and(|shell| Path::new(&shell).ends_with("zsh"));
    let reads_a_file = bash_env.is_some() || uses_zsh && zsh_env.exists();
    programs::linked(Link::Shim).filter(move |name| {
        !reads_a_file && std::env::var_os(format!("BASH_FUNC_{name}%%")).is_none()
    })
}

/// Asks the user's shell, with its start-up files read, which of these names it leaves to PATH.
fn probed(names: &[&'static str]) -> io::Result<Vec<&'static str>> {
    let chosen = absolute_variable("CLAUDE_CODE_SHELL").or_else(|| absolute_variable("SHELL"));
    let shell = chosen
        .filter(|shell| shell.ends_with("zsh") || shell.ends_with("bash"))
        .unwrap_or("bash".into());
    let mut command = Command::new(real::real(shell.as_os_str()).ok_or(io::ErrorKind::NotFound)?);
    let test = r#"for n; do typeset -f "$n" >/dev/null || [ "$(whence -w "$n")" = "$n: builtin" ] || case $(alias "$n") in "" | *"='$n "*) printf '\nplain %s\n' "$n" ;; esac; done"#;
    command
        .args(["-ic", test, "probe"])
        .args(names)
        .stdin(Stdio::null())
        .stdout(Stdio::piped())
        .stderr(Stdio::null());
    terminal::in_new_session(&mut command, false);
    let printed = child::output(command, None, Some(Instant::now() + PROBE_TIME))?.stdout;
    Ok(names
        .iter()
        .copied()
        .filter(|name| printed.contains_str(format!("\nplain {name}\n")))
        .collect())
}

/// Has a client that sources `file` before each command hand down the shims, the session and the line.
pub fn hand_down(
    super::Context { places, config, .. }: &super::Context,
    session: &Session,
    file: &Path,
    shadowed: &[&str],
) -> io::Result<()> {
    let installation = links::ensure(places)?;
    let shims = installation.join("shims");
    let folders =
        std::env::join_paths(tools::with_shims(places, &installation)).map_err(io::Error::other)?;
    let path = format!(
        "export PATH={}:\"$PATH\"\n",
        quote_str(&folders.to_string_lossy())
    );
    let quoted = |path: PathBuf| quote_str(&path.to_string_lossy());
    let start_up = quoted(installation.join("trace.sh"));
    let traced = format!(
        "__reprieve_trace={}; [ ! -r {start_up} ] || . {start_up}\n",
        quoted(trace::session_file(places, &session.id))
    );
    let watch = format!(
        ". {}\n",
        quote_str(&shims.with_file_name("watch.sh").to_string_lossy())
    );
    files::append(
        file,
        (path + &session.preamble(places) + &traced + if config.watch { &watch } else { "" })
            .as_bytes(),
    )?;
    let names: Vec<_> = programs::linked(Link::Shim)
        .filter(|name| !shadowed.contains(name))
        .collect();
    // A shell that gives no answer has shown nothing.
    let reached = probed(&names).map_or(String::new(), |names| names.join(" "));
    let folder = Channel::of_session(&session.id).folder(places);
    Store::home(places)
        .create()
        .and_then(|()| files::private_folder(&folder))?;
    files::replace(&folder.join("shims"), reached.as_bytes())
}

/// What [`hand_down`] found. `None` if it has not run for this session.
pub fn handed_down(places: &Places, session: &str) -> Option<Vec<&'static str>> {
    let listed =
        fs::read_to_string(Channel::of_session(session).folder(places).join("shims")).ok()?;
    Some(
        programs::linked(Link::Shim)
            .filter(|name| among(name, &listed) && places.shims().join(name).exists())
            .collect(),
    )
}
