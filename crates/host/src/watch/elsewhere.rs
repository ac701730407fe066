//! The watch is made of seccomp, which only Linux has. Here it cannot be entered, so there is never a listener.

use std::io;

use crate::trapped::Act;

pub enum Listener {}

pub enum Trapped {}

pub fn enter(_: impl Fn(&Listener)) -> io::Result<()> {
    Err(io::Error::other("it needs Linux"))
}

pub fn bars_sudo() -> bool {
    false
}

impl Listener {
    pub fn next(&self) -> Option<Trapped> {
        match *self {}
    }

    pub fn put_off(&self, _: &Trapped) {}

    pub fn answer(&self, _: &Trapped, _: bool) {}

    pub fn answer_late(&self, _: &Trapped, _: bool) {}

    pub fn attend(&self) {}
}

impl Trapped {
    pub fn thread(&self) -> i32 {
        match *self {}
    }

    pub fn act(&self) -> io::Result<Option<Act>> {
        match *self {}
    }

    pub fn tell(&self, _: &str) {}
}
