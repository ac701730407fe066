//! The *trace*: a library that is preloaded into an agent's programs. Before one of them changes a file, it asks
//! reprieve's helper. `docs/trace.md` has the design.
//!
//! As a dependency, this crate has the built library and what both sides must agree on, and no `unsafe`.

#![no_std]
#![cfg_attr(not(feature = "preload"), forbid(unsafe_code))]

pub mod elf;
#[cfg(feature = "preload")]
mod preload;
pub mod wire;

/// The shared library. It is empty where there is no trace.
#[cfg(not(feature = "preload"))]
pub static LIBRARY: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/library.so"));

/// Differs for each version of the library.
#[cfg(not(feature = "preload"))]
pub const LIBRARY_ID: &str = env!("LIBRARY_ID");
