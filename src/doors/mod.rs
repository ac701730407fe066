//! The ways in. A door gathers a command, hands it to the [guard](crate::guard), and translates the answer.

pub mod call;
pub mod find;
pub mod hook;
mod rm;
pub mod shell;
pub mod tool;
pub mod watch;
