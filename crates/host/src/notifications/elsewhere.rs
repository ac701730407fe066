//! Other systems give no notices that are sure to be complete at the moment of asking, so projects are walked there.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub const ARE_AVAILABLE: bool = false;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Subscription;

pub struct Notice {
    pub subscription: Subscription,
    pub name: Option<OsString>,
    pub upsets_a_folder: bool,
}

pub enum Notifier {}

impl Notifier {
    pub fn new() -> io::Result<Self> {
        Err(io::ErrorKind::Unsupported.into())
    }

    pub fn subscribe(&self, _: &Path) -> io::Result<Subscription> {
        match *self {}
    }

    pub fn cancel(&self, _: Subscription) {}

    pub fn drain(&self) -> io::Result<Vec<Notice>> {
        match *self {}
    }

    pub fn wait(&self, _: BorrowedFd, _: Duration) -> io::Result<()> {
        match *self {}
    }
}

pub fn most_subscriptions() -> io::Result<usize> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn view_of_disks() -> io::Result<PathBuf> {
    Err(io::ErrorKind::Unsupported.into())
}

pub fn short_path(_: &File, _: &str) -> PathBuf {
    PathBuf::new()
}
