//! The operating system: every `unsafe` block and every difference between Linux and macOS is in here.

pub mod child;
pub mod clock;
pub mod copy;
pub mod detached;
pub mod files;
pub mod git;
pub mod places;
pub mod platform;
pub mod process;
pub mod programs;
pub mod signals;
pub mod staged;
pub mod stamp;
pub mod terminal;
pub mod users;

pub mod world;
