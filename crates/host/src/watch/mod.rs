//! The watch: a seccomp filter has each destructive system call wait for a listener. `docs/watch.md` has the design.
//!
//! ```text
//! front ── listener ── program ── ...
//!             └── keeper
//! ```
//!
//! The *front* is the process that was started, and stands in for the program. The *listener* is an ancestor of all
//! that it watches, since Yama lets only an ancestor read another process's memory. The *keeper* holds the filter's
//! descriptor too, and becomes the listener if that is killed.

mod filter;
mod kernel;
mod reading;
mod relay;
mod slot;

use std::io::{self, PipeWriter};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::Mutex;
use std::time::Duration;

use nix::errno::Errno;
use nix::libc;
use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::prctl;
use nix::sys::signal::{SigSet, SigmaskHow, Signal};
use nix::unistd::{Pid, geteuid, getpid, setpgid};

use self::kernel::Reply;
pub use self::reading::Trapped;
use self::slot::Slot;
use crate::process::Process;

/// From here on the listener learns when the last watched process has gone.
const OLDEST_KERNEL: [u32; 2] = [5, 8];
/// So many calls can wait for a copy at once.
const WAITING: usize = 4096;

pub struct Listener {
    filter: OwnedFd,
    /// For a successor: the latest call that was received, and the calls that were put off.
    latest: &'static Slot,
    waiting: &'static [Slot],
    /// The calls that a killed predecessor left unanswered.
    inherited: Mutex<Vec<Trapped>>,
    /// The program, the front, and the way to it. A successor has none: the front then sees to the program itself.
    family: Option<(Pid, Pid, UnixStream)>,
}

/// Whether this process is watched, and so cannot gain privileges.
pub fn bars_sudo() -> bool {
    !geteuid().is_root() && prctl::get_no_new_privs() == Ok(true) && kernel::is_answered()
}

/// Puts all that this process goes on to do under the watch. It returns in a new process, below the listener.
/// `listen` runs in the listener, and must answer every call until [`Listener::attend`] returns.
pub fn enter(listen: impl Fn(&Listener)) -> io::Result<()> {
    if kernel::is_answered() {
        return Ok(());
    }
    check_machine()?;
    let (to_listener, to_front) = UnixStream::pair()?;
    let shared = slot::shared(1 + WAITING)?;
    let front = getpid();
    let signals = relay::signals(&SigSet::all())?;
    prctl::set_child_subreaper(true)?;
    let mask = SigSet::all().thread_swap_mask(SigmaskHow::SIG_BLOCK)?;
    let forked = UnixStream::pair().and_then(|handover| Ok((kernel::fork()?, handover)));
    let (listener, (giver, taker)) = forked.inspect_err(|_| _ = mask.thread_set_mask())?;
    if let Some(listener) = listener {
        drop((to_front, giver, taker));
        let Some([program, _]) = relay::hear(&to_listener) else {
            std::process::exit(126)
        };
        relay::stand_in(Pid::from_raw(program), listener, to_listener, &signals);
    }
    drop((to_listener, signals));
    let program = prctl::set_child_subreaper(true).and_then(|()| kernel::fork());
    let Ok(Some(program)) = program else {
        // With no further process to be had, this one carries on in the program's place.
        program
            .inspect_err(|_| relay::report(&to_front, [getpid().as_raw(), 0]))
            .inspect_err(|_| _ = mask.thread_set_mask())?;
        drop((to_front, taker));
        let filtered = install().and_then(|filter| Ok(kernel::pass(&giver, &filter)?));
        // The probe also gives the listener a first id, before any signal can interrupt it.
        let is_heard = filtered.map(|()| kernel::is_answered());
        mask.thread_set_mask()?;
        return is_heard?
            .then_some(())
            .ok_or_else(|| io::Error::other("its listener did not start"));
    };
    relay::report(&to_front, [program.as_raw(), 0]);
    drop(giver);
    let Some(filter) = kernel::take(&taker) else {
        std::process::exit(0)
    };
    let family = Some((program, front, to_front));
    Listener {
        filter,
        latest: &shared[0],
        waiting: &shared[1..],
        inherited: Mutex::default(),
        family,
    }
    .run(listen)
}

fn check_machine() -> io::Result<()> {
    let release = nix::sys::utsname::uname()?
        .release()
        .to_string_lossy()
        .into_owned();
    let version: Vec<u32> = release
        .split(|letter: char| !letter.is_ascii_digit())
        .map_while(|part| part.parse().ok())
        .collect();
    if !filter::IS_FOR_THIS_PROCESSOR {
        return Err(io::Error::other("it needs an x86-64 or arm64 processor"));
    }
    if version[..] < OLDEST_KERNEL[..] {
        return Err(io::Error::other(format!(
            "it needs Linux 5.8 or later, and this is {release}"
        )));
    }
    if !crate::process::are_visible() {
        return Err(io::Error::other(
            "it needs a /proc that shows this sandbox's own processes",
        ));
    }
    let sample = [7_u8];
    let mut copy = [0];
    if reading::read_memory(getpid().as_raw(), sample.as_ptr() as usize, &mut copy).is_err()
        || copy != sample
    {
        return Err(io::Error::other(
            "this sandbox lets it read no program's memory",
        ));
    }
    Ok(())
}

fn install() -> io::Result<OwnedFd> {
    const WAIT_KILLABLE: libc::c_ulong = 1 << 5;
    let program = filter::program();
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_SPEC_ALLOW;
    // Before Linux 5.19 the flag is unknown, and a signal can interrupt a call all the while that it waits.
    let attempt = || match kernel::install(&program, flags | WAIT_KILLABLE) {
        Err(Errno::EINVAL) => kernel::install(&program, flags),
        installed => installed,
    };
    let installed = match attempt() {
        Err(Errno::EACCES) => prctl::set_no_new_privs().and_then(|()| attempt()),
        installed => installed,
    };
    installed.map_err(|errno| {
        io::Error::other(match errno {
            Errno::EBUSY => {
                "another program already listens to system calls here, and the kernel allows only one".into()
            }
            errno => format!("the kernel, or a container's policy, refuses a seccomp listener ({})", errno.desc()),
        })
    })
}

impl Listener {
    fn run(mut self, listen: impl Fn(&Self)) -> ! {
        let held = [self.filter.as_raw_fd()]
            .into_iter()
            .chain(self.family.as_ref().map(|(.., socket)| socket.as_raw_fd()));
        // None of these is needed to answer calls, and not to answer would fail them all.
        let _ = kernel::hold_only(&held.collect::<Vec<_>>());
        let _ = (setpgid(getpid(), getpid()), std::env::set_current_dir("/"));
        kernel::hurry(&self.filter);
        let _lifeline = self.leave_keeper();
        let _ = prctl::set_name(c"reprieve-watch");
        listen(&self);
        std::process::exit(0)
    }

    /// Returns in whichever process is to listen: first in this one, and after its death in its keeper.
    fn leave_keeper(&mut self) -> Option<PipeWriter> {
        loop {
            let listener = getpid();
            let (end, lifeline) = io::pipe().ok()?;
            if kernel::fork().ok()?.is_some() {
                return Some(lifeline);
            }
            drop((lifeline, self.family.take()));
            let _ = prctl::set_name(c"reprieve-keeper");
            while poll(
                &mut [PollFd::new(end.as_fd(), PollFlags::POLLIN)],
                PollTimeout::from(500_u16),
            ) != Ok(1)
            {
                if Process::with_id(listener.as_raw()).is_some_and(|it| it.state == 'T') {
                    kernel::signal(listener, libc::SIGCONT);
                }
            }
            if self.is_over() {
                std::process::exit(0);
            }
            self.inherit();
        }
    }

    /// A call that the dead listener had received is never offered again, so it is taken from the slots.
    fn inherit(&mut self) {
        let mut calls: Vec<_> = self
            .waiting
            .iter()
            .chain([self.latest])
            .filter_map(Slot::call)
            .collect();
        self.waiting.iter().for_each(Slot::clear);
        calls.sort_by_key(|call| call.id);
        calls.dedup_by_key(|call| call.id);
        calls.retain(|call| kernel::is_waiting(&self.filter, call.id));
        // It may have died between receiving a call and noting it. Ids count up, so that one can be guessed.
        for ahead in 1..=WAITING as u64 {
            kernel::send(
                &self.filter,
                self.latest.id().wrapping_add(ahead),
                Reply::Continue,
            );
        }
        self.inherited = Mutex::new(calls.into_iter().map(Trapped).collect());
    }

    fn is_over(&self) -> bool {
        poll(
            &mut [PollFd::new(self.filter.as_fd(), PollFlags::empty())],
            PollTimeout::ZERO,
        ) == Ok(1)
    }

    /// Waits for a call. Once no watched process is left it gives `None`, or on older kernels waits for ever.
    pub fn next(&self) -> Option<Trapped> {
        loop {
            let inherited = self.inherited.lock().ok().and_then(|mut calls| calls.pop());
            match inherited.map_or_else(|| kernel::receive(&self.filter).map(Trapped), Ok) {
                Ok(trapped) => {
                    self.latest.fill(&trapped.0);
                    if !trapped.is_probe() {
                        return Some(trapped);
                    }
                    kernel::send(&self.filter, trapped.0.id, Reply::Succeed);
                }
                Err(_) if self.is_over() => return None,
                // Its caller was interrupted or killed.
                Err(_) => {}
            }
        }
    }

    /// Notes a call that will be answered after later ones.
    pub fn put_off(&self, trapped: &Trapped) {
        while self
            .waiting
            .iter()
            .find(|slot| slot.id() == 0)
            .map(|slot| slot.fill(&trapped.0))
            .is_none()
        {
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    /// The kernel itself carries out a call that is allowed, so its result is what it would have been.
    pub fn answer(&self, trapped: &Trapped, is_allowed: bool) {
        kernel::send(
            &self.filter,
            trapped.0.id,
            if is_allowed {
                Reply::Continue
            } else {
                Reply::Fail(Errno::EPERM)
            },
        );
    }

    /// The same, for a call that was put off.
    pub fn answer_late(&self, trapped: &Trapped, is_allowed: bool) {
        self.answer(trapped, is_allowed);
        self.waiting
            .iter()
            .find(|slot| slot.id() == trapped.0.id)
            .inspect(|slot| slot.clear());
    }

    /// Acts as a parent until no watched process is left. It must run on the first thread, to which orphans go.
    pub fn attend(&self) {
        let children = relay::signals(&Signal::SIGCHLD.into()).ok();
        let mut family = self.family.as_ref();
        loop {
            relay::reap(family.map(|(program, ..)| *program), |change| {
                let Some((_, front, socket)) = family else {
                    return;
                };
                relay::report(socket, change);
                if change[0] != libc::CLD_STOPPED {
                    kernel::signal(*front, libc::SIGCONT);
                }
                if relay::is_end(change) {
                    family = None;
                }
            });
            if family.is_none() && self.is_over() {
                return;
            }
            let mut watched = Vec::from_iter(
                family.map(|(.., socket)| PollFd::new(socket.as_fd(), PollFlags::empty())),
            );
            watched.push(PollFd::new(self.filter.as_fd(), PollFlags::empty()));
            watched.extend(
                children
                    .iter()
                    .map(|signals| PollFd::new(signals.as_fd(), PollFlags::POLLIN)),
            );
            let _ = poll(&mut watched, PollTimeout::from(1000_u16));
            while let Some(Ok(Some(_))) = children.as_ref().map(|signals| signals.read_signal()) {}
            // Only `SIGKILL` ends the front before the program, and was meant for that.
            if let Some((program, ..)) = family.take_if(|_| watched[0].any() == Some(true)) {
                kernel::signal(*program, libc::SIGKILL);
            }
        }
    }
}
