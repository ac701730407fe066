//! The operating system: every `unsafe` block and every difference between Linux and macOS is in here.

pub mod attributes;
pub mod child;
pub mod clock;
pub mod copy;
pub mod debug_log;
pub mod detached;
pub mod files;
pub mod git;
pub mod in_use;
pub mod listeners;
pub mod locks;
pub mod mailbox;
pub mod memory;
#[cfg_attr(not(target_os = "linux"), path = "notifications/elsewhere.rs")]
pub mod notifications;
pub mod places;
pub mod platform;
pub mod process;
pub mod programs;
pub mod readiness;
pub mod signals;
pub mod staged;
pub mod stamp;
pub mod terminal;
pub mod trapped;
pub mod users;
#[cfg_attr(not(target_os = "linux"), path = "watch/elsewhere.rs")]
pub mod watch;

pub mod world;
