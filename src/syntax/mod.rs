//! From shell text to the calls it would run. Nothing here does I/O; the disk is seen through [`World`].
//!
//! [`World`]: crate::world::World

pub mod ast;
mod call;
mod escapes;
mod expand;
mod options;
pub mod parse;
pub mod splice;
#[cfg(test)]
mod tests;
mod text;
mod walk;

pub use call::{Call, Directory, Host, Redirection, Route, Timing};
pub use options::Options;
pub use text::{Doubt, Site, Text, show_unknowns};
pub use walk::{Dialect, MAX_LINE_BYTES, SHELLS, Scope, ShellArgs, is_inert, walk};
