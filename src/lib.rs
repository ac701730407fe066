//! A guard between an AI coding agent and its shell. The product is the `reprieve` program; this library offers
//! its walk, for rules that the configuration file cannot express.
//!
//! ```
//! let line = reprieve::Line::parse("cd /srv && sudo bash -c 'rm -r logs/{a,b}'; echo rm", "/".as_ref())?;
//!
//! let calls = line.calls_of("rm");
//! assert_eq!(calls.len(), 1);
//! assert_eq!(calls[0].targets(10)?, ["/srv/logs/a", "/srv/logs/b"].map(std::path::PathBuf::from));
//!
//! assert_eq!(line.substitute("rm", "trash-put")?, "cd /srv && sudo bash -c 'trash-put -r logs/{a,b}'; echo rm");
//! # Ok::<(), reprieve::Error>(())
//! ```

mod cli;
mod clients;
mod doors;
mod guard;
mod library;
mod report;
mod service;
mod setup;

#[cfg(test)]
#[path = "../vfs-tests/runner/mod.rs"]
mod vfs_tests;

pub use library::{Call, Error, Line};

/// The `reprieve` program. It is no part of the library's interface.
#[doc(hidden)]
pub fn main() -> std::process::ExitCode {
    cli::main().into()
}
