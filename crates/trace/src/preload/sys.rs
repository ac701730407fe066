//! System calls, made with no help from the C library. A failure is the negated error number.

use core::arch::asm;
use core::ffi::{CStr, c_int};

pub const AT_FDCWD: c_int = -100;
pub const O_ACCMODE: c_int = 3;
pub const O_WRONLY: c_int = 1;
pub const O_RDWR: c_int = 2;
pub const O_CREAT: c_int = 0o100;
pub const O_EXCL: c_int = 0o200;
pub const O_TRUNC: c_int = 0o1000;
pub const O_APPEND: c_int = 0o2000;
pub const O_PATH: c_int = 0o1000_0000;
pub const O_TMPFILE: c_int = 0o2000_0000;
pub const ENOENT: isize = -2;
pub const EAGAIN: isize = -11;
const O_NONBLOCK: c_int = 0o4000;
const O_CLOEXEC: c_int = 0o200_0000;

/// A call's number on x86-64, and on arm64.
type Number = [usize; 2];
const READ: Number = [0, 63];
const WRITE: Number = [1, 64];
const CLOSE: Number = [3, 57];
const FCNTL: Number = [72, 25];
const CLOCK_GETTIME: Number = [228, 113];
const OPENAT: Number = [257, 56];
const READLINKAT: Number = [267, 78];
const FACCESSAT: Number = [269, 48];
const PPOLL: Number = [271, 73];
const STATX: Number = [332, 291];

/// # Safety
/// Each argument that the call takes as an address is valid for that.
unsafe fn call(number: Number, [a, b, c, d, e]: [usize; 5]) -> isize {
    let result;
    // SAFETY: these are the kernel's conventions, and the caller vouches for the memory.
    unsafe {
        #[cfg(target_arch = "x86_64")]
        asm!("syscall", inlateout("rax") number[0] => result, in("rdi") a, in("rsi") b, in("rdx") c, in("r10") d, in("r8") e,
            out("rcx") _, out("r11") _, options(nostack));
        #[cfg(target_arch = "aarch64")]
        asm!("svc 0", in("x8") number[1], inlateout("x0") a => result, in("x1") b, in("x2") c, in("x3") d, in("x4") e,
            options(nostack));
    }
    result
}

fn checked(result: isize) -> Result<usize, isize> {
    usize::try_from(result).or(Err(result))
}

/// A descriptor of our own. It never blocks, and no `exec` inherits it.
pub struct File(c_int);

#[repr(C)]
struct Lock {
    kind: i16,
    whence: i16,
    range: [i64; 2],
    process: i32,
}

impl File {
    pub fn open(path: &CStr, flags: c_int) -> Option<Self> {
        let flags = flags | O_NONBLOCK | O_CLOEXEC;
        // SAFETY: the path is a C string.
        let opened = unsafe {
            call(
                OPENAT,
                [
                    AT_FDCWD as usize,
                    path.as_ptr() as usize,
                    flags as usize,
                    0,
                    0,
                ],
            )
        };
        checked(opened)
            .ok()
            .map(|descriptor| Self(descriptor as c_int))
    }

    pub fn read<'b>(&self, buffer: &'b mut [u8]) -> Result<&'b [u8], isize> {
        // SAFETY: the kernel writes no more than the buffer holds.
        let count = checked(unsafe {
            call(
                READ,
                [
                    self.0 as usize,
                    buffer.as_mut_ptr() as usize,
                    buffer.len(),
                    0,
                    0,
                ],
            )
        })?;
        Ok(buffer.get(..count).unwrap_or_default())
    }

    pub fn write(&self, bytes: &[u8]) -> Result<usize, isize> {
        write(self.0, bytes)
    }

    fn write_lock(&self, command: usize) -> Result<Lock, isize> {
        let mut lock = Lock {
            kind: 1,
            whence: 0,
            range: [0; 2],
            process: 0,
        };
        // SAFETY: both commands take one `flock`.
        checked(unsafe {
            call(
                FCNTL,
                [self.0 as usize, command, &raw mut lock as usize, 0, 0],
            )
        })?;
        Ok(lock)
    }

    pub fn try_lock(&self) -> bool {
        const F_SETLK: usize = 6;
        self.write_lock(F_SETLK).is_ok()
    }

    pub fn is_locked_by_another(&self) -> bool {
        const F_GETLK: usize = 5;
        const F_UNLCK: i16 = 2;
        self.write_lock(F_GETLK)
            .is_ok_and(|lock| lock.kind != F_UNLCK)
    }

    /// Returns early on a signal too.
    pub fn wait_to_read(&self, millis: i64) {
        const POLLIN: c_int = 1;
        wait(&mut [[self.0, POLLIN]], millis);
    }
}

impl Drop for File {
    fn drop(&mut self) {
        // SAFETY: the call takes an integer.
        unsafe { call(CLOSE, [self.0 as usize, 0, 0, 0, 0]) };
    }
}

/// Each pair is a little-endian `pollfd`.
pub fn wait(watched: &mut [[c_int; 2]], millis: i64) {
    let mut time = [0, millis * 1_000_000];
    // SAFETY: the kernel uses that many `pollfd`s, and one `timespec`.
    unsafe {
        call(
            PPOLL,
            [
                watched.as_mut_ptr() as usize,
                watched.len(),
                &raw mut time as usize,
                0,
                0,
            ],
        )
    };
}

pub fn write(descriptor: c_int, bytes: &[u8]) -> Result<usize, isize> {
    // SAFETY: the kernel reads just these bytes.
    checked(unsafe {
        call(
            WRITE,
            [
                descriptor as usize,
                bytes.as_ptr() as usize,
                bytes.len(),
                0,
                0,
            ],
        )
    })
}

pub fn open_flags(descriptor: c_int) -> Option<c_int> {
    const F_GETFL: usize = 3;
    // SAFETY: the command takes no argument.
    checked(unsafe { call(FCNTL, [descriptor as usize, F_GETFL, 0, 0, 0]) })
        .ok()
        .map(|flags| flags as c_int)
}

pub fn can_read(path: &CStr) -> bool {
    const R_OK: usize = 4;
    // SAFETY: the path is a C string.
    unsafe {
        call(
            FACCESSAT,
            [AT_FDCWD as usize, path.as_ptr() as usize, R_OK, 0, 0],
        ) == 0
    }
}

/// A link's target, unless that is longer than `buffer`.
pub fn read_link<'b>(path: &CStr, buffer: &'b mut [u8]) -> Option<&'b [u8]> {
    // SAFETY: the path is a C string, and the buffer has that length.
    let length = unsafe {
        call(
            READLINKAT,
            [
                AT_FDCWD as usize,
                path.as_ptr() as usize,
                buffer.as_mut_ptr() as usize,
                buffer.len(),
                0,
            ],
        )
    };
    let length = checked(length)
        .ok()
        .filter(|length| *length < buffer.len())?;
    buffer.get(..length)
}

/// Seconds and nanoseconds since boot.
pub fn uptime() -> [u64; 2] {
    const CLOCK_MONOTONIC: usize = 1;
    let mut time = [0; 2];
    // SAFETY: the kernel fills in one `timespec`.
    unsafe {
        call(
            CLOCK_GETTIME,
            [CLOCK_MONOTONIC, &raw mut time as usize, 0, 0, 0],
        )
    };
    time
}

/// The kernel's `statx`, which is laid out the same on every processor.
pub struct Status([u64; 32]);

impl Status {
    pub const FILE: u64 = 0o100_000;
    pub const FOLDER: u64 = 0o040_000;
    pub const LINK: u64 = 0o120_000;
    pub const DISK: u64 = 0o060_000;

    pub fn of(folder: c_int, name: &CStr, follows: bool) -> Result<Self, isize> {
        const AT_SYMLINK_NOFOLLOW: usize = 0x100;
        const AT_EMPTY_PATH: usize = 0x1000;
        const TYPE_MODE_INODE_BIRTH: usize = 0x903;
        let flags = AT_EMPTY_PATH | if follows { 0 } else { AT_SYMLINK_NOFOLLOW };
        let mut status = Self([0; 32]);
        let arguments = [
            folder as usize,
            name.as_ptr() as usize,
            flags,
            TYPE_MODE_INODE_BIRTH,
            status.0.as_mut_ptr() as usize,
        ];
        // SAFETY: the name is a C string, and the kernel fills in 256 bytes.
        checked(unsafe { call(STATX, arguments) })?;
        Ok(status)
    }

    pub fn mode(&self) -> u64 {
        self.0[3] >> 32 & 0xffff
    }

    pub fn kind(&self) -> u64 {
        self.mode() & 0o170_000
    }

    /// In milliseconds. It is 0 where the disk does not tell.
    pub fn born(&self) -> u64 {
        self.0[10]
            .wrapping_mul(1000)
            .wrapping_add((self.0[11] & 0xffff_ffff) / 1_000_000)
    }

    /// The device, the inode and the time of birth, since an inode's number is soon used again.
    pub fn identity(&self) -> [u64; 4] {
        [self.0[17], self.0[4], self.0[10], self.0[11]]
    }
}
