//! Through `sysctl`, and through `libproc`, which tells only of the user's own processes.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use bstr::ByteSlice;
use nix::libc::{self, c_char, c_int};
use nix::unistd::{Pid, getsid};

use super::{Process, TICK};

const HAS_CALLED_EXEC: u32 = 0x4000;
const MAX_CHILDREN: usize = 4096;
/// `kern.argmax`.
const MAX_ARGUMENT_BYTES: usize = 1 << 20;

/// `T` must be the C structure that goes with `flavour`.
fn info<T>(pid: i32, flavour: c_int) -> Option<T> {
    let mut info = std::mem::MaybeUninit::<T>::zeroed();
    let size = size_of::<T>() as c_int;
    // SAFETY: the call writes no more than `size` bytes, and each of those structures holds only integers.
    unsafe {
        (libc::proc_pidinfo(pid, flavour, 0, info.as_mut_ptr().cast(), size) == size)
            .then(|| info.assume_init())
    }
}

fn until_nul(letters: &[c_char]) -> Vec<u8> {
    letters
        .iter()
        .take_while(|letter| **letter != 0)
        .map(|letter| letter.cast_unsigned())
        .collect()
}

/// The parts of `struct kinfo_proc` that are needed. Unlike `libproc`, it is given for any user's process.
#[repr(C)]
struct Facts {
    started_seconds: u64,
    started_micros: u32,
    _before_flags: [u8; 20],
    flags: u32,
    status: u8,
    _before_name: [u8; 206],
    name: [c_char; 17],
    _before_user: [u8; 160],
    user: u32,
    _before_parent: [u8; 136],
    parent: i32,
    group: i32,
    _rest: [u8; 80],
}

const _: () = assert!(size_of::<Facts>() == 648);

fn facts(pid: i32) -> Option<Facts> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROC, libc::KERN_PROC_PID, pid];
    let mut facts = std::mem::MaybeUninit::<Facts>::zeroed();
    let mut length = size_of::<Facts>();
    // SAFETY: the call reads four integers and writes no more than `length` bytes, into a structure of integers.
    unsafe {
        let status = libc::sysctl(
            name.as_mut_ptr(),
            4,
            facts.as_mut_ptr().cast(),
            &raw mut length,
            std::ptr::null_mut(),
            0,
        );
        // For a process that does not exist, it succeeds and gives nothing.
        (status == 0 && length == size_of::<Facts>()).then(|| facts.assume_init())
    }
}

impl Process {
    pub fn with_id(pid: i32) -> Option<Self> {
        let facts = facts(pid)?;
        // Its status says that it runs even while all of its threads sleep.
        let is_working = || {
            info(pid, libc::PROC_PIDTASKINFO)
                .is_some_and(|task: libc::proc_taskinfo| task.pti_numrunning > 0)
        };
        Some(Self {
            pid,
            parent: facts.parent,
            group: facts.group,
            session: getsid(Some(Pid::from_raw(pid))).ok()?.as_raw(),
            started: (facts.started_seconds * 1000 + u64::from(facts.started_micros) / 1000) / TICK
                * TICK,
            name: until_nul(&facts.name).to_str_lossy().into_owned(),
            is_fork: facts.flags & HAS_CALLED_EXEC == 0,
            state: match u32::from(facts.status) {
                libc::SZOMB => 'Z',
                libc::SSTOP => 'T',
                _ if is_working() => 'R',
                _ => 'S',
            },
        })
    }

    /// Only the watch asks, and it never runs here.
    pub fn of_thread(_: i32) -> Option<Self> {
        None
    }

    /// The number of arguments, and the arguments and the environment, each ended by a NUL.
    fn strings(&self) -> Option<(usize, Vec<u8>)> {
        let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, self.pid];
        let mut bytes = vec![0_u8; MAX_ARGUMENT_BYTES];
        let mut length = bytes.len();
        // SAFETY: the call reads three integers, and writes no more than `length` bytes.
        let status = unsafe {
            libc::sysctl(
                name.as_mut_ptr(),
                3,
                bytes.as_mut_ptr().cast(),
                &raw mut length,
                std::ptr::null_mut(),
                0,
            )
        };
        if status != 0 {
            return None;
        }
        let (count, rest) = bytes.get(..length)?.split_first_chunk()?;
        // The program's path and some padding come first.
        let strings = rest
            .iter()
            .skip_while(|byte| **byte != 0)
            .skip_while(|byte| **byte == 0);
        Some((
            u32::from_ne_bytes(*count) as usize,
            strings.copied().collect(),
        ))
    }

    pub fn arguments(&self) -> Vec<Vec<u8>> {
        let Some((count, strings)) = self.strings() else {
            return Vec::new();
        };
        strings
            .split_str("\0")
            .take(count)
            .map(<[u8]>::to_vec)
            .collect()
    }

    pub fn environment(&self) -> Option<Vec<u8>> {
        let (count, strings) = self.strings()?;
        Some(strings.splitn_str(count + 1, "\0").nth(count)?.to_vec())
    }

    pub fn cwd(&self) -> Option<PathBuf> {
        let paths: libc::proc_vnodepathinfo = info(self.pid, libc::PROC_PIDVNODEPATHINFO)?;
        Some(OsStr::from_bytes(&until_nul(paths.pvi_cdir.vip_path.as_flattened())).into())
    }

    pub fn is_root(&self) -> bool {
        facts(self.pid).is_some_and(|facts| facts.user == 0)
    }

    /// Only a debugger is told what a process waits for.
    pub fn is_reading_terminal(&self) -> Option<bool> {
        None
    }
}

pub fn children(pid: i32) -> Vec<i32> {
    let mut children = vec![0_i32; MAX_CHILDREN];
    let size = size_of_val(&children[..]) as c_int;
    // SAFETY: the call writes no more than `size` bytes.
    unsafe { libc::proc_listchildpids(pid, children.as_mut_ptr().cast(), size) };
    children.retain(|child| *child > 0);
    children
}

/// There are no namespaces, and start times go by the wall clock.
pub fn namespace() -> &'static str {
    ""
}

pub fn program(pid: i32) -> Option<PathBuf> {
    let mut path = [0_u8; libc::PROC_PIDPATHINFO_MAXSIZE as usize];
    // SAFETY: the call writes no more than the length that it is given.
    let length = unsafe { libc::proc_pidpath(pid, path.as_mut_ptr().cast(), path.len() as u32) };
    Some(
        OsStr::from_bytes(path.get(..usize::try_from(length).ok().filter(|length| *length > 0)?)?)
            .into(),
    )
}
