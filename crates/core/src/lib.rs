//! The engine: from a command line to a verdict. It does no I/O, and sees the machine only through [`world::World`].
//!
//! Each module imports only those listed above it.

#![forbid(unsafe_code)]

// Vocabulary.
pub mod bytes;
pub mod known;
pub mod places;
#[macro_use]
pub mod rule;
pub mod words;

// Text, the machine, and the user's choices.
pub mod syntax;

pub mod world;

pub mod config;

// What each program does.
pub mod programs;

// From a line to the calls that it makes.
pub mod walk;

// From effects to a verdict.
pub mod rules;

// The verdict in words.
pub mod report;
