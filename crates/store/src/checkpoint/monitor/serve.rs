//! The monitor's life: it starts by itself, answers, and ends by itself.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::FileExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::time::{Duration, Instant};

use reprieve_host::debug_log::OrLog;
use reprieve_host::process::Process;
use reprieve_host::{files, locks, notifications};

use super::follower::Follower;
use super::{Answer, CLAIM, Identity, PATIENCE, Request, SOCKET, is_claimed};
use crate::checkpoint::Checkpoint;
use crate::notes::{self, Cache};

/// How often it looks whether anyone still needs it.
const PULSE: Duration = Duration::from_secs(5);
/// How long it stays without a question: where no session's process is running, and at all.
const GRACE: Duration = Duration::from_secs(60);
const LONGEST_IDLE: Duration = Duration::from_secs(3600);

struct Monitor<'a> {
    checkpoint: &'a Checkpoint<'a>,
    identity: Identity,
    claim: File,
    follower: Follower,
    /// The process of each session.
    sessions: HashMap<String, String>,
    last_asked: Instant,
    is_done: bool,
}

impl Checkpoint<'_> {
    /// Runs the monitor until it is no longer needed, or can no longer be sure.
    pub fn monitor(&self) -> io::Result<()> {
        let Some(claim) =
            locks::within(files::open_to_change(&self.folder.join(CLAIM))?, PATIENCE)?
        else {
            return Ok(());
        };
        // The line that started us still holds the lock, and has yet to save its notes.
        let cache = self.lock().and_then(|_alone| Cache::load(&self.folder))?;
        // Monitors that start together take their shares in turn.
        let all_checkpoints = File::open(self.folder.with_file_name(""))?;
        all_checkpoints.lock()?;
        let mut monitor = Monitor {
            checkpoint: self,
            identity: Identity::own(&self.places.executable)?,
            claim,
            follower: Follower::new(&self.root, self.spare_subscriptions()?)?,
            sessions: HashMap::new(),
            last_asked: Instant::now(),
            is_done: false,
        };
        monitor.follow(cache)?;
        drop(all_checkpoints);
        let socket = self.folder.join(SOCKET);
        files::remove(&socket)?;
        let listener = UnixListener::bind(notifications::short_path(
            &File::open(&self.folder)?,
            SOCKET,
        ))?;
        listener.set_nonblocking(true)?;
        let served = monitor.serve(&listener);
        files::remove(&socket)?;
        served
    }

    /// All our monitors together take at most half, and leave the rest to editors and development servers.
    fn spare_subscriptions(&self) -> io::Result<usize> {
        let mut spare = notifications::most_subscriptions()? / 2;
        for folder in notes::folders(&self.store)? {
            if folder != self.folder && is_claimed(&folder) {
                let taken = std::fs::read_to_string(folder.join(CLAIM))?;
                spare = spare.saturating_sub(taken.trim().parse().unwrap_or(0));
            }
        }
        Ok(spare)
    }
}

impl Monitor<'_> {
    fn follow(&mut self, cache: Cache) -> io::Result<()> {
        let before = self.follower.folders();
        self.follower.follow(&cache);
        if self.follower.folders() != before {
            self.claim
                .write_all_at(format!("{:10}\n", self.follower.folders()).as_bytes(), 0)?;
        }
        Ok(())
    }

    fn serve(&mut self, listener: &UnixListener) -> io::Result<()> {
        while self.is_needed() {
            self.follower.notifier.wait(listener.as_fd(), PULSE)?;
            match listener.accept() {
                Ok((stream, _)) => self.reply(stream)?,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    self.follower.listen()?
                }
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    fn is_needed(&self) -> bool {
        let idle = self.last_asked.elapsed();
        let has_a_session = || {
            self.sessions
                .values()
                .any(|process| Process::is_running(process))
        };
        !self.is_done
            && files::exists(&self.checkpoint.folder.join(SOCKET))
            && (idle < GRACE || idle < LONGEST_IDLE && has_a_session())
    }

    fn reply(&mut self, mut stream: UnixStream) -> io::Result<()> {
        let mut text = Vec::new();
        stream.set_read_timeout(Some(PATIENCE))?;
        stream.set_write_timeout(Some(PATIENCE))?;
        stream.read_to_end(&mut text)?;
        match serde_json::from_slice(&text)? {
            Request::SessionEnded(session) => {
                self.sessions.remove(&session);
                self.sessions
                    .retain(|_, process| Process::is_running(process));
                self.is_done = self.sessions.is_empty();
            }
            Request::Changes { asker, .. } if asker.program != self.identity.program => {
                self.is_done = true
            }
            Request::Changes {
                asker,
                since,
                attendants,
            } => {
                self.sessions
                    .extend(attendants.into_iter().map(|it| (it.session, it.process)));
                let mut answer = Answer::default();
                if asker == self.identity {
                    self.last_asked = Instant::now();
                    self.follower.listen()?;
                    self.follow(Cache::load(&self.checkpoint.folder)?)?;
                    answer = self.follower.answer(since);
                }
                // Whoever has not waited for it keeps the old bookmark.
                stream.write_all(&serde_json::to_vec(&answer)?).or_log();
            }
        }
        Ok(())
    }
}
