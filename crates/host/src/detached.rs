//! Running this program in the background, and waiting for a process that is not our child.

use std::io;
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use reprieve_core::places::Places;

use crate::process::Process;

/// This program, with the user's own places: the caller may be a script that has set these to something else.
pub fn command(places: &Places) -> Command {
    let Places {
        home,
        config_home,
        data_home,
        state_home,
        ..
    } = places;
    let mut command = Command::new(&places.executable);
    command.envs([
        ("HOME", home),
        ("XDG_CONFIG_HOME", config_home),
        ("XDG_DATA_HOME", data_home),
        ("XDG_STATE_HOME", state_home),
    ]);
    command.env_remove(reprieve_trace::wire::VARIABLE);
    command
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    command
}

/// Starts it as nobody's child, in a session of its own, so that no program's `wait` and no terminal's signal finds it.
pub fn start(command: &mut Command) -> io::Result<()> {
    // SAFETY: all three calls are async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            if nix::unistd::fork()?.is_parent() {
                nix::libc::_exit(0);
            }
            Ok(nix::unistd::setsid().map(drop)?)
        });
    }
    command.spawn()?.wait().map(drop)
}

pub fn wait_for_exit(pid: i32) {
    #[cfg(target_os = "linux")]
    {
        // SAFETY: the call takes two integers, and `poll` reads one `pollfd`.
        let has_exited = unsafe {
            let fd = nix::libc::syscall(nix::libc::SYS_pidfd_open, pid, 0) as i32;
            fd >= 0
                && nix::libc::poll(
                    &mut nix::libc::pollfd {
                        fd,
                        events: nix::libc::POLLIN,
                        revents: 0,
                    },
                    1,
                    -1,
                ) == 1
        };
        if has_exited {
            return;
        }
    }
    while Process::with_id(pid).is_some_and(|process| process.state != 'Z') {
        std::thread::sleep(std::time::Duration::from_millis(50));
    }
}

/// The same as [`start`], and it inherits these files under the same numbers.
pub fn start_with(command: &mut Command, files: &[std::fs::File]) -> io::Result<()> {
    use nix::fcntl::{FcntlArg, FdFlag, fcntl};
    for file in files {
        fcntl(file, FcntlArg::F_SETFD(FdFlag::empty()))?;
    }
    start(command)
}
