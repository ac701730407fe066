//! Shell text: parsing it, the words and calls that it yields, and editing it.

pub mod ast;
mod call;
pub mod escapes;
pub mod fish;
pub mod functions;
pub mod makefile;
mod options;
pub mod parse;
pub mod powershell;
pub mod splice;
pub mod sql;
mod text;
pub mod windows;

pub use call::{Call, Directory, Host, Redirection, Route, Timing};
pub use options::{Options, Takes, look_up};
pub use text::{Doubt, Piece, Site, Source, Text, show_unknowns};
