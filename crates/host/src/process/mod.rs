//! Other processes. Any of them may vanish mid-query, and on Linux without `/proc` none is seen.

#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(target_os = "macos", path = "macos.rs")]
mod native;
mod title;

pub use self::native::{namespace, program};
pub use self::title::Title;

/// Start times come in ticks of this many milliseconds.
pub const TICK: u64 = 10;
const MAX_ANCESTORS: usize = 64;

#[derive(Debug, Clone, PartialEq)]
pub struct Process {
    pub pid: i32,
    pub parent: i32,
    pub group: i32,
    pub session: i32,
    /// By the clock of [`crate::platform::uptime`], rounded down to a tick.
    pub started: u64,
    pub name: String,
    pub state: char,
    /// It has been forked, and has not called `exec`.
    pub is_fork: bool,
}

impl Process {
    /// This process and its ancestors, nearest first.
    pub fn lineage() -> Vec<Self> {
        Self::own()
            .into_iter()
            .flat_map(Self::and_ancestors)
            .collect()
    }

    pub fn own() -> Option<Self> {
        Self::with_id(std::process::id() as i32)
    }

    pub fn and_ancestors(self) -> impl Iterator<Item = Self> {
        // Unlike `successors`, this reads no process before it is wanted.
        let mut parent = self.parent;
        let ancestors = std::iter::from_fn(move || {
            if parent == 0 {
                return None;
            }
            Self::with_id(parent).inspect(|found| parent = found.parent)
        });
        std::iter::once(self).chain(ancestors).take(MAX_ANCESTORS)
    }

    /// Tells this process from any other since boot, across an `exec`.
    pub fn key(&self) -> String {
        format!("{}@{}", self.pid, self.started)
    }

    /// The same, for a process in another sandbox or after a reboot to read.
    pub fn full_key(&self) -> String {
        format!("{} {}", self.key(), namespace())
    }

    /// A process that cannot be seen from here counts as gone.
    pub fn is_running(full_key: &str) -> bool {
        let process = full_key
            .split('@')
            .next()
            .and_then(|pid| Self::with_id(pid.parse().ok()?));
        process.is_some_and(|process| process.state != 'Z' && process.full_key() == full_key)
    }

    pub fn children(&self) -> Vec<Self> {
        native::children(self.pid)
            .into_iter()
            .filter_map(Self::with_id)
            .filter(|child| child.parent == self.pid)
            .collect()
    }
}

/// The file name of the program that a process or a thread runs.
pub fn program_name(pid: i32) -> Option<String> {
    Some(program(pid)?.file_name()?.to_string_lossy().into())
}

/// False where there is no `/proc`, or where it belongs to another PID namespace and so shows others under our ids.
pub fn are_visible() -> bool {
    std::fs::read_link("/proc/self")
        .is_ok_and(|own| own.as_os_str() == &*std::process::id().to_string())
}

/// Whether some other process was started with this entry in its environment.
pub fn any_has_variable(entry: &[u8]) -> bool {
    let mut blocks = all().filter_map(|process| process.environment());
    blocks.any(|block| block.split(|byte| *byte == 0).any(|own| own == entry))
}

/// Only Linux lists them.
pub fn all() -> impl Iterator<Item = Process> {
    let entries = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    entries.filter_map(|entry| Process::with_id(entry.file_name().to_str()?.parse().ok()?))
}

pub fn parent_id() -> i32 {
    nix::unistd::getppid().as_raw()
}

/// 0 if it cannot be told.
pub fn session_id() -> i32 {
    nix::unistd::getsid(None).map_or(0, nix::unistd::Pid::as_raw)
}
