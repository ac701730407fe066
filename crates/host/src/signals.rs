//! Signals: reading them beside descriptors, dying by one, and the hook's deadline.

use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, IntoRawFd, OwnedFd};
use std::sync::atomic::{AtomicI32, Ordering};

use nix::fcntl::{FcntlArg, OFlag, fcntl};
use nix::libc;
pub use nix::sys::signal::Signal;
use nix::sys::signal::{SaFlags, SigAction, SigHandler, SigSet, raise, sigaction};

fn set_handler(signal: Signal, handler: SigHandler) -> Option<SigHandler> {
    // SAFETY: the only handler passed in is `note_signal`, which is async-signal-safe.
    unsafe {
        sigaction(
            signal,
            &SigAction::new(handler, SaFlags::SA_RESTART, SigSet::empty()),
        )
    }
    .ok()
    .map(|earlier| earlier.handler())
}

static SIGNAL_PIPE: AtomicI32 = AtomicI32::new(-1);

extern "C" fn note_signal(signal: libc::c_int) {
    let errno = nix::errno::Errno::last_raw();
    let byte = signal as u8;
    // SAFETY: `write` is async-signal-safe, and the descriptor is never closed.
    unsafe {
        libc::write(
            SIGNAL_PIPE.load(Ordering::Relaxed),
            (&raw const byte).cast(),
            1,
        )
    };
    nix::errno::Errno::set_raw(errno);
}

/// Signals as bytes on a descriptor, to poll beside others.
pub struct Signals(pub File);

impl Signals {
    /// A signal that the caller chose to ignore stays ignored, for us and for our children.
    pub fn catch(signals: &[Signal]) -> io::Result<Self> {
        let (reader, writer): (OwnedFd, OwnedFd) =
            io::pipe().map(|(reader, writer)| (reader.into(), writer.into()))?;
        for end in [&reader, &writer] {
            fcntl(end, FcntlArg::F_SETFL(OFlag::O_NONBLOCK))?;
        }
        SIGNAL_PIPE.store(writer.into_raw_fd(), Ordering::Relaxed);
        for &signal in signals {
            if matches!(
                set_handler(signal, SigHandler::Handler(note_signal)),
                Some(SigHandler::SigIgn)
            ) && signal != Signal::SIGCHLD
            {
                set_handler(signal, SigHandler::SigIgn);
            }
        }
        Ok(Self(reader.into()))
    }

    pub fn wait(&mut self) -> Vec<Signal> {
        let _ = nix::poll::poll(
            &mut [nix::poll::PollFd::new(
                self.0.as_fd(),
                nix::poll::PollFlags::POLLIN,
            )],
            nix::poll::PollTimeout::NONE,
        );
        self.pending()
    }

    pub fn pending(&mut self) -> Vec<Signal> {
        let mut bytes = [0; 64];
        let count = self.0.read(&mut bytes).unwrap_or(0);
        bytes[..count]
            .iter()
            .filter_map(|byte| Signal::try_from(i32::from(*byte)).ok())
            .collect()
    }
}

pub fn die_by(signal: i32) {
    if let Ok(signal) = Signal::try_from(signal) {
        // The child has left any core file that there was to leave.
        let _ = nix::sys::resource::setrlimit(nix::sys::resource::Resource::RLIMIT_CORE, 0, 0);
        set_handler(signal, SigHandler::SigDfl);
        let _ = raise(signal);
    }
}

/// A program and its one argument, to replace this process with when it fails.
static SUCCESSOR: std::sync::OnceLock<[std::ffi::CString; 2]> = std::sync::OnceLock::new();

extern "C" fn hand_over(signal: libc::c_int) {
    const FALLBACK: &[u8] =
        b"reprieve blocked this command (rule guard.failure): the guard itself failed.\n";
    let cause = if signal == libc::SIGALRM {
        c"deadline"
    } else {
        c"crash"
    };
    // SAFETY: all three calls are async-signal-safe, and the strings are never freed.
    unsafe {
        if let Some([program, argument]) = SUCCESSOR.get() {
            libc::execv(
                program.as_ptr(),
                [
                    c"reprieve".as_ptr(),
                    argument.as_ptr(),
                    cause.as_ptr(),
                    std::ptr::null(),
                ]
                .as_ptr(),
            );
        }
        libc::write(2, FALLBACK.as_ptr().cast(), FALLBACK.len());
        libc::_exit(2);
    }
}

/// When time, stack or memory runs out, runs `reprieve ARGUMENT CAUSE` in our place, or else exits with 2.
/// That needs no watchdog thread, and the report is made from a sound process.
pub fn on_failure(argument: Option<&str>) {
    let program = super::platform::executable()
        .and_then(|path| std::ffi::CString::new(path.into_os_string().into_encoded_bytes()).ok());
    if let Some(successor) =
        program.zip(argument.and_then(|argument| std::ffi::CString::new(argument).ok()))
    {
        SUCCESSOR.get_or_init(|| successor.into());
    }
    // Rust's own handlers turn an overflow or a failed allocation into an abort.
    for signal in [Signal::SIGALRM, Signal::SIGABRT] {
        // SAFETY: `hand_over` is async-signal-safe.
        let _ = unsafe {
            sigaction(
                signal,
                &SigAction::new(
                    SigHandler::Handler(hand_over),
                    SaFlags::SA_NODEFER,
                    SigSet::empty(),
                ),
            )
        };
    }
}

/// Raises `SIGALRM` after so many milliseconds, or never for zero.
pub fn set_alarm(millis: u64) {
    let after = libc::timeval {
        tv_sec: (millis / 1000) as _,
        tv_usec: (millis % 1000 * 1000) as _,
    };
    let timer = libc::itimerval {
        it_interval: libc::timeval {
            tv_sec: 0,
            tv_usec: 0,
        },
        it_value: after,
    };
    // SAFETY: the call reads exactly one `itimerval`.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &raw const timer, std::ptr::null_mut()) };
}

static LATEST_ALARM: std::sync::OnceLock<std::time::Instant> = std::sync::OnceLock::new();

/// No alarm is put off beyond this long from now.
pub fn limit_postponement(longest: std::time::Duration) {
    LATEST_ALARM.get_or_init(|| std::time::Instant::now() + longest);
}

/// Puts off an alarm that is set.
pub fn postpone_alarm(seconds: u32) {
    if let Some(left) = nix::unistd::alarm::cancel() {
        let allowed = LATEST_ALARM.get().map_or(u32::MAX, |latest| {
            latest
                .saturating_duration_since(std::time::Instant::now())
                .as_secs() as u32
        });
        nix::unistd::alarm::set((left + seconds).min(allowed).max(left));
    }
}

/// A child that has just exited needs none.
pub fn pass_on(signal: Signal, child: &std::process::Child) {
    let _ = nix::sys::signal::kill(nix::unistd::Pid::from_raw(child.id() as i32), signal);
}

/// Returns once this process is continued.
pub fn suspend() -> io::Result<()> {
    Ok(raise(Signal::SIGSTOP)?)
}
