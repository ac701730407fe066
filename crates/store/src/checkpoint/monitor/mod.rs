//! The *monitor*: a process that follows a large project with the kernel's notices, so that a line need not walk it.
//!
//! It is only ever a hint. It names paths, and the checkpoint compares those with the disk just as the walk would.
//!
//! Invariants:
//!
//! - It is asked under the checkpoint's lock, and drains the kernel's queue before it answers.
//! - An answer has a bookmark, which is saved together with the notes. The next answer names all that may have changed
//!   since that bookmark. For a bookmark that it does not know it names nothing, and the walk takes over.
//! - Whenever it may have missed something, it exits. The next line walks, and starts another.

mod follower;
mod serve;

use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::time::Duration;

use reprieve_host::debug_log::OrLog;
use reprieve_host::stamp::Stamp;
use reprieve_host::{detached, files, notifications};
use serde::{Deserialize, Serialize};

use super::Checkpoint;
use crate::notes::{Bookmark, Cache, OpenLine};
use crate::record::StoredPath;

/// A walk of so many entries costs about as much as all the rest of a hook.
const LEAST_ENTRIES: usize = 1_000;
const PATIENCE: Duration = Duration::from_millis(500);
const SOCKET: &str = "monitor";
/// The monitor holds this file's lock. In it stands how many folders it follows.
const CLAIM: &str = "monitor.lock";

#[derive(Serialize, Deserialize)]
enum Request {
    Changes {
        asker: Identity,
        since: Option<Bookmark>,
        attendants: Vec<Attendant>,
    },
    SessionEnded(String),
}

/// A session that is at work, and the process without which it is over.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Attendant {
    session: String,
    process: String,
}

impl Attendant {
    pub fn of(open: &OpenLine) -> Option<Self> {
        Some(Self {
            session: open.line.session.clone()?,
            process: open.owner.clone()?,
        })
    }
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Identity {
    /// Tells one build of this program from another.
    program: (u64, i64),
    view_of_disks: PathBuf,
}

#[derive(Default, Serialize, Deserialize)]
struct Answer {
    bookmark: Option<Bookmark>,
    /// `None` if anything may have changed.
    paths: Option<Vec<StoredPath>>,
}

impl Identity {
    fn own(program: &Path) -> io::Result<Self> {
        let stamp = Stamp::of(&program.canonicalize()?)?.unwrap_or_default();
        Ok(Self {
            program: (stamp.size, stamp.modified),
            view_of_disks: notifications::view_of_disks()?,
        })
    }
}

impl Checkpoint<'_> {
    fn is_worth_a_monitor(&self, cache: &Cache) -> bool {
        let is_wanted = match std::env::var("REPRIEVE_MONITOR").as_deref() {
            Ok("on") => true,
            Ok("off") => false,
            _ => cache.size() >= LEAST_ENTRIES,
        };
        notifications::ARE_AVAILABLE && is_wanted && cache.has_whole_project()
    }

    fn send(&self, request: &Request) -> io::Result<UnixStream> {
        let mut stream = UnixStream::connect(notifications::short_path(
            &File::open(&self.folder)?,
            SOCKET,
        ))?;
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.write_all(&serde_json::to_vec(request)?)?;
        stream.shutdown(Shutdown::Write)?;
        Ok(stream)
    }

    fn ask(&self, cache: &Cache, newcomer: Option<&Attendant>) -> io::Result<Answer> {
        let others = cache.state.open.iter().filter_map(Attendant::of);
        let request = Request::Changes {
            asker: Identity::own(&self.places.executable)?,
            since: cache.state.monitored,
            attendants: others.chain(newcomer.cloned()).collect(),
        };
        let mut answer = Vec::new();
        self.send(&request)?.read_to_end(&mut answer)?;
        Ok(serde_json::from_slice(&answer)?)
    }

    /// All the paths that may have changed since the last time. `None` if the project has to be walked.
    pub(super) fn hints(
        &self,
        cache: &mut Cache,
        newcomer: Option<&Attendant>,
    ) -> Option<Vec<PathBuf>> {
        let mut answer = Answer::default();
        if self.is_worth_a_monitor(cache) {
            answer = self.ask(cache, newcomer).or_log().unwrap_or_default();
        }
        cache.state.monitored = answer.bookmark;
        Some(answer.paths?.into_iter().map(|path| path.0).collect())
    }

    /// Starts a monitor, if the project is large and has none. If it cannot start, lines go on walking.
    pub(super) fn start_monitor(&self, cache: &Cache) -> io::Result<()> {
        if cache.state.monitored.is_some()
            || !self.is_worth_a_monitor(cache)
            || self.has_a_monitor()
        {
            return Ok(());
        }
        detached::start(
            detached::command(self.places)
                .arg("monitor")
                .arg(&self.root)
                .current_dir("/"),
        )
    }

    pub fn has_a_monitor(&self) -> bool {
        is_claimed(&self.folder)
    }

    pub fn tell_monitor_of_end(&self, session: &str) {
        if self.has_a_monitor() {
            self.send(&Request::SessionEnded(session.into())).or_log();
        }
    }
}

fn is_claimed(folder: &Path) -> bool {
    files::open_plain(&folder.join(CLAIM)).is_ok_and(|claim| claim.try_lock_shared().is_err())
}
