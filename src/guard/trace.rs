//! Putting a line under the trace: the library, the helper that it asks, and the variables that name both.

use std::ffi::OsString;
use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use reprieve_core::places::Places;
use reprieve_core::programs::Reach;
use reprieve_core::rules::Judgement;
use reprieve_core::syntax::{Call, Host};
use reprieve_host::debug_log::OrLog;
use reprieve_host::mailbox::{self, Greeting};
use reprieve_host::{detached, files, process, programs};
use reprieve_store::checkpoint::TouchLog;
use reprieve_store::{Store, digest};
use reprieve_trace::elf::{self, Sight};
use reprieve_trace::wire::{LIBRARY_NAME, VARIABLE};
use reprieve_trace::{LIBRARY, LIBRARY_ID};

use super::{Context, presence};

const PRELOAD: &str = "LD_PRELOAD";
const SANITIZER: &str = "ASAN_OPTIONS";
const SANITIZER_OPTION: &str = "verify_asan_link_order=0";
/// In a helper's folder, from its start until it leaves of its own accord.
pub const RUNNING: &str = "running";

#[derive(Clone)]
pub struct Trace {
    library: PathBuf,
    pub folder: PathBuf,
}

/// The file in which a session's shells find the library and the helper's folder, each on a row.
pub fn session_file(places: &Places, session: &str) -> PathBuf {
    let is_plain = session
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte));
    places
        .traced_sessions()
        .join(if is_plain && session.len() < 100 {
            session.into()
        } else {
            digest(&[session.as_bytes()])
        })
}

impl Trace {
    /// Has a helper running. `None` if the trace is off, or cannot work here. The log hears of that once.
    pub fn start(context: &Context, greeting: &Greeting) -> Option<Self> {
        if !context.config.trace || LIBRARY.is_empty() {
            return None;
        }
        let error = match Self::try_start(context, greeting) {
            Ok(trace) => return Some(trace),
            Err(error) => error,
        };
        let gap = format!(
            "the trace cannot run here ({error}), so what a program destroys outside the project may be lost"
        );
        if presence::is_first_time(
            &context.places,
            &[gap.as_bytes(), process::namespace().as_bytes()],
        ) {
            context.note_gap(&gap);
        }
        None
    }

    pub fn try_start(context: &Context, greeting: &Greeting) -> io::Result<Self> {
        let places = &context.places;
        let library = install(places)?;
        let helpers = places.trace().join("helpers");
        let inherited = std::env::var_os(VARIABLE)
            .map(PathBuf::from)
            .filter(|folder| folder.starts_with(&helpers));
        let folder = inherited.unwrap_or_else(|| {
            let tmpdir = places.tmpdir.as_deref().unwrap_or("".as_ref());
            let paths =
                [&context.project, tmpdir, &library].map(|path| path.as_os_str().as_bytes());
            helpers.join(digest(
                &[&paths[..], &[process::namespace().as_bytes()]].concat(),
            ))
        });
        if let Some(requests) = mailbox::greet(&folder, greeting)? {
            if !process::are_visible() {
                return Err(io::Error::other(
                    "/proc does not show this sandbox's own processes",
                ));
            }
            notice_death(context, &folder);
            files::renew(&folder)?;
            files::append(&folder.join(RUNNING), b"")?;
            let mut helper = detached::command(places);
            for (name, _) in std::env::vars_os().filter(|(name, _)| {
                name.as_bytes().starts_with(b"REPRIEVE_") && name != "REPRIEVE_LOG"
            }) {
                helper.env_remove(name);
            }
            helper
                .arg("trace-helper")
                .args([&folder, &context.project])
                .env_remove(PRELOAD);
            detached::start(helper.current_dir("/").stdin(requests))?;
        }
        Ok(Self { library, folder })
    }

    /// Adds to what the user has set.
    pub fn apply(&self, command: &mut Command) {
        let own = std::env::var_os(PRELOAD).unwrap_or_default();
        let is_ours = |library: &PathBuf| {
            library
                .file_name()
                .is_none_or(|name| name.as_bytes().starts_with(LIBRARY_NAME.as_bytes()))
        };
        let others = std::env::split_paths(&own).filter(|library| !is_ours(library));
        command.envs(
            std::env::join_paths(others.chain([self.library.clone()])).map(|list| (PRELOAD, list)),
        );
        command.env(VARIABLE, &self.folder);
        let options = std::env::var_os(SANITIZER).unwrap_or_default();
        if !options.to_string_lossy().contains(SANITIZER_OPTION) {
            let separator = if options.is_empty() { "" } else { ":" };
            command.env(
                SANITIZER,
                OsString::from_iter([SANITIZER_OPTION.as_ref(), separator.as_ref(), &*options]),
            );
        }
    }

    /// For a client that has `trace.sh`, or a plugin, read the session's file before each command.
    pub fn publish(trace: Option<&Self>, places: &Places, session: &str) -> io::Result<()> {
        let file = session_file(places, session);
        let rows = trace
            .iter()
            .flat_map(|trace| [&trace.library, &trace.folder]);
        let text: Vec<_> = rows
            .flat_map(|path| [path.as_os_str().as_bytes(), b"\n"].concat())
            .collect();
        if files::read_if_there(&file)?.unwrap_or_default() == text {
            return Ok(());
        }
        files::private_folder(&places.traced_sessions())?;
        files::replace(&file, &text)
    }
}

/// Each version has a name of its own, so an upgrade changes nothing under a running program.
fn install(places: &Places) -> io::Result<PathBuf> {
    let library = places
        .trace()
        .join(format!("{LIBRARY_NAME}{LIBRARY_ID}.so"));
    if library
        .metadata()
        .is_ok_and(|file| file.len() == LIBRARY.len() as u64)
    {
        return Ok(library);
    }
    if library
        .as_os_str()
        .as_bytes()
        .iter()
        .any(|byte| b": \n$".contains(byte))
    {
        return Err(io::Error::other(
            "the loader takes no library with a space, a colon or a `$` in its path",
        ));
    }
    Store::home(places).create()?;
    files::private_folder(&places.trace())?;
    if files::forbids_programs(&places.trace()) {
        return Err(io::Error::other(
            "the state folder is on a disk that is mounted `noexec`",
        ));
    }
    files::write_atomically(&library, LIBRARY)?;
    Ok(library)
}

fn notice_death(context: &Context, folder: &Path) {
    if std::fs::remove_file(folder.join(RUNNING)).is_ok() {
        context.note_gap("the trace's helper was killed, so what a program destroyed outside the project just then may be lost");
        TouchLog::of(&context.places, &context.project).map(|log| log.outage().or_log());
    }
}

/// For a line's end.
pub fn check(context: &Context, folder: &Path) {
    if !mailbox::is_served(folder) {
        notice_death(context, folder);
    }
}

/// How well the trace sees what the line's own shell does and starts. That shell may not have the library itself.
pub fn sight_of(judgement: &Judgement) -> Sight {
    let of_call = |call: &Call, reach: Reach| {
        if let Some(redirection) = &call.redirection {
            return if redirection.target.is_known() {
                Sight::Clear
            } else {
                Sight::Opaque
            };
        }
        if reach != Reach::Unknown || call.host == Host::Remote {
            return Sight::Clear;
        }
        let program = call
            .args
            .first()
            .filter(|word| word.is_proven())
            .and_then(|word| {
                if word.bytes.contains(&b'/') {
                    call.cwd.resolve_one(word)
                } else {
                    programs::real(word.os())
                }
            });
        let runners = call
            .via
            .iter()
            .map(|runner| programs::real(runner.as_ref()));
        let sights = runners
            .chain([program])
            .map(|file| file.and_then(|file| sight_of_file(&file).ok()));
        sights
            .map(|sight| sight.unwrap_or(Sight::Opaque))
            .fold(Sight::Clear, Sight::max)
    };
    judgement
        .calls
        .iter()
        .map(|(call, found)| of_call(call, found.reach))
        .fold(Sight::Clear, Sight::max)
}

fn sight_of_file(program: &Path) -> io::Result<Sight> {
    let file = files::open_plain(&program.canonicalize()?)?;
    if programs::is_ours(program) {
        return Ok(Sight::Clear);
    }
    if file.metadata()?.permissions().mode() & 0o6000 != 0 {
        return Ok(Sight::Opaque);
    }
    let mut head = Vec::with_capacity(elf::HEAD);
    file.take(elf::HEAD as u64).read_to_end(&mut head)?;
    Ok(elf::sight(&head))
}

/// Starts a shell under the trace, and sees that it has the library and that the helper is there.
pub fn self_test(context: &Context) -> io::Result<()> {
    let trace = Trace::try_start(
        context,
        &Greeting {
            owner: String::new(),
            reads_lines: false,
        },
    )?;
    let mut shell = Command::new("/bin/sh");
    trace.apply(shell.args([
        "-c",
        "while read -r row; do echo \"$row\"; done </proc/$$/maps",
    ]));
    let output = shell.output()?;
    if !String::from_utf8_lossy(&output.stdout).contains(LIBRARY_NAME) {
        return Err(io::Error::other(format!(
            "/bin/sh does not load it {}",
            String::from_utf8_lossy(&output.stderr).trim()
        )));
    }
    mailbox::is_served(&trace.folder)
        .then_some(())
        .ok_or_else(|| io::Error::other("its helper does not start"))
}
