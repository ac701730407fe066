use std::fs;
use std::path::PathBuf;

use bstr::ByteSlice;

use super::{Process, TICK};

const READ_CALL: i64 = nix::libc::SYS_read as _;
/// `poll`, `select`, `epoll_wait` and their kin, which do not show what they wait for.
const POLL_CALLS: &[i64] = if cfg!(target_arch = "x86_64") {
    &[7, 23, 232, 270, 271, 281, 441]
} else {
    &[22, 72, 73, 441]
};

/// Such a file claims to be empty, so without room it would be read in many small steps.
fn read_about(pid: i32, name: &str) -> Option<Vec<u8>> {
    let file = fs::File::open(format!("/proc/{pid}/{name}")).ok()?;
    crate::files::read_whole(file, 4000).ok()
}

impl Process {
    pub fn with_id(pid: i32) -> Option<Self> {
        let stat = read_about(pid, "stat")?;
        let (name, rest) = stat.split_once_str("(")?.1.rsplit_once_str(") ")?;
        let fields: Vec<_> = rest.to_str().ok()?.split(' ').collect();
        let number = |at: usize| fields.get(at)?.parse::<i32>().ok();
        Some(Self {
            pid,
            parent: number(1)?,
            group: number(2)?,
            session: number(3)?,
            started: fields.get(19)?.parse::<u64>().ok()? * TICK,
            name: name.to_str_lossy().into_owned(),
            is_fork: fields.get(6)?.parse::<u64>().ok()? & 0x40 != 0,
            state: fields.first()?.chars().next()?,
        })
    }

    pub fn of_thread(thread: i32) -> Option<Self> {
        let status = fs::read(format!("/proc/{thread}/status")).ok()?;
        Self::with_id(
            status
                .lines()
                .find_map(|line| line.strip_prefix(b"Tgid:"))?
                .to_str()
                .ok()?
                .trim()
                .parse()
                .ok()?,
        )
    }

    pub fn arguments(&self) -> Vec<Vec<u8>> {
        let Some(line) = read_about(self.pid, "cmdline") else {
            return Vec::new();
        };
        line.strip_suffix(b"\0")
            .unwrap_or(&line)
            .split_str("\0")
            .map(<[u8]>::to_vec)
            .collect()
    }

    pub fn environment(&self) -> Option<Vec<u8>> {
        read_about(self.pid, "environ")
    }

    pub fn cwd(&self) -> Option<PathBuf> {
        fs::read_link(format!("/proc/{}/cwd", self.pid)).ok()
    }

    pub fn is_root(&self) -> bool {
        fs::metadata(format!("/proc/{}", self.pid))
            .is_ok_and(|folder| std::os::unix::fs::MetadataExt::uid(&folder) == 0)
    }

    /// Whether it is blocked reading a terminal, by any descriptor. `None` if that cannot be told.
    pub fn is_reading_terminal(&self) -> Option<bool> {
        let call = fs::read_to_string(format!("/proc/{}/syscall", self.pid)).ok()?;
        let mut fields = call.split(' ');
        match fields.next()?.parse::<i64>() {
            Ok(READ_CALL) => {}
            Ok(call) if POLL_CALLS.contains(&call) => return None,
            _ => return Some(false),
        }
        let descriptor = u32::from_str_radix(fields.next()?.trim_start_matches("0x"), 16).ok()?;
        let file = fs::read_link(format!("/proc/{}/fd/{descriptor}", self.pid)).ok()?;
        Some(file.starts_with("/dev/pts") || file.ends_with("tty"))
    }
}

/// It may name other processes too.
pub fn children(pid: i32) -> Vec<i32> {
    match fs::read_to_string(format!("/proc/{pid}/task/{pid}/children")) {
        Ok(listed) => listed
            .split_whitespace()
            .filter_map(|pid| pid.parse().ok())
            .collect(),
        Err(_) => {
            let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
            entries
                .filter_map(|entry| entry.file_name().to_str()?.parse().ok())
                .collect()
        }
    }
}

/// Tells apart equal process ids in different sandboxes, and after a reboot. Stored keys have this spelling.
pub fn namespace() -> &'static str {
    static NAMESPACE: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
        format!(
            "{:?}{:?}",
            crate::platform::boot_id(),
            fs::read_link("/proc/self/ns/pid").ok()
        )
    });
    &NAMESPACE
}

/// An upgrade may have deleted it since.
pub fn program(pid: i32) -> Option<PathBuf> {
    let link = fs::read_link(format!("/proc/{pid}/exe")).ok()?;
    Some(
        link.to_str()
            .and_then(|path| path.strip_suffix(" (deleted)"))
            .map(PathBuf::from)
            .unwrap_or(link),
    )
}
