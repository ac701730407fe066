//! The built program, run for real on temp trees.

mod archives;
mod approvals;
mod checkpoints;
mod configuration;
mod random_changes;
mod review;
mod store;
mod timeline;
mod faults;
mod git;
mod hook;
mod identity;
mod install;
mod recovery;
mod rm;
mod sandbox;
mod session;
mod terminal;
mod wrapper;
