//! The ways in. A door gathers a command, hands it to the [guard](crate::guard), and translates the answer.

pub mod call;
pub mod find;
mod ground;
pub mod hook;
mod launch;
mod rm;
pub mod shell;
pub mod tool;
pub mod trace;
pub mod watch;
