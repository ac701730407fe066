//! The kernel's notices of changes in folders, by inotify.
//!
//! A notice is queued before the call that caused it returns. So whoever has drained the queue knows of every change
//! that was complete by then.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::path::{Path, PathBuf};
use std::time::Duration;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::inotify::{AddWatchFlags as Flags, InitFlags, Inotify, WatchDescriptor};
use nix::sys::statfs;

pub const ARE_AVAILABLE: bool = true;

/// The disks that only this kernel changes: ext4, XFS, Btrfs, tmpfs, overlayfs, ZFS, F2FS and bcachefs.
const LOCAL_DISKS: [u32; 8] = [
    0xef53,
    0x5846_5342,
    0x9123_683e,
    0x0102_1994,
    0x794c_7630,
    0x2fc1_2fc1,
    0xf2f5_2010,
    0xca45_1a4e,
];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Subscription(WatchDescriptor);

pub struct Notice {
    pub subscription: Subscription,
    /// `None` if it is about the folder itself.
    pub name: Option<OsString>,
    /// A folder came, went, or may have become readable.
    pub upsets_a_folder: bool,
}

pub struct Notifier {
    queue: Inotify,
    mounts: File,
}

impl Notifier {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            queue: Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?,
            mounts: File::open("/proc/self/mountinfo")?,
        })
    }

    pub fn subscribe(&self, folder: &Path) -> io::Result<Subscription> {
        if !LOCAL_DISKS.contains(&(statfs::statfs(folder)?.filesystem_type().0 as u32)) {
            return Err(io::Error::other("others may change this disk"));
        }
        let changes = Flags::IN_MODIFY
            | Flags::IN_ATTRIB
            | Flags::IN_CLOSE_WRITE
            | Flags::IN_MOVE
            | Flags::IN_CREATE
            | Flags::IN_DELETE;
        Ok(Subscription(self.queue.add_watch(
            folder,
            changes | Flags::IN_ONLYDIR | Flags::IN_DONT_FOLLOW,
        )?))
    }

    pub fn cancel(&self, subscription: Subscription) {
        // This fails only if the kernel has ended it already.
        let _ = self.queue.rm_watch(subscription.0);
    }

    /// All that has happened since the last time. An error if some of it is not known.
    pub fn drain(&self) -> io::Result<Vec<Notice>> {
        if poll(
            &mut [PollFd::new(self.mounts.as_fd(), PollFlags::POLLPRI)],
            PollTimeout::ZERO,
        )? > 0
        {
            return Err(io::Error::other("a disk was mounted or unmounted"));
        }
        let upsets = Flags::IN_MOVE | Flags::IN_CREATE | Flags::IN_DELETE | Flags::IN_ATTRIB;
        let mut notices = Vec::new();
        loop {
            let events = match self.queue.read_events() {
                Err(nix::Error::EAGAIN) => return Ok(notices),
                events => events?,
            };
            for event in events {
                if event.mask.contains(Flags::IN_Q_OVERFLOW) {
                    return Err(io::Error::other("the queue has overflowed"));
                }
                let is_about_a_folder = event.mask.contains(Flags::IN_ISDIR);
                notices.push(Notice {
                    subscription: Subscription(event.wd),
                    name: event.name,
                    upsets_a_folder: event.mask.contains(Flags::IN_IGNORED)
                        || is_about_a_folder && event.mask.intersects(upsets),
                });
            }
        }
    }

    /// Returns when there is a notice, when `other` can be read, or when the time is up.
    pub fn wait(&self, other: BorrowedFd, patience: Duration) -> io::Result<()> {
        let readable = |file| PollFd::new(file, PollFlags::POLLIN);
        poll(
            &mut [readable(self.queue.as_fd()), readable(other)],
            PollTimeout::try_from(patience).unwrap_or(PollTimeout::MAX),
        )?;
        // A program that writes a lot must not wake us for each write.
        poll(&mut [readable(other)], 10_u8)?;
        Ok(())
    }
}

/// How many folders all of this user's programs together may subscribe to.
pub fn most_subscriptions() -> io::Result<usize> {
    std::fs::read_to_string("/proc/sys/fs/inotify/max_user_watches")?
        .trim()
        .parse()
        .map_err(io::Error::other)
}

/// Equal for processes that see the same disks at the same paths.
pub fn view_of_disks() -> io::Result<PathBuf> {
    std::fs::read_link("/proc/self/ns/mnt")
}

/// A path to an entry of this folder that is short enough for a socket.
pub fn short_path(folder: &File, name: &str) -> PathBuf {
    format!("/proc/self/fd/{}/{name}", folder.as_raw_fd()).into()
}
