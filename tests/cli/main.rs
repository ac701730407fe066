//! The built program, run for real on temp trees.

mod approvals;
mod archives;
mod checkpoints;
mod churn;
mod configuration;
mod databases;
mod differential;
mod faults;
mod git;
mod history;
mod hook;
mod identity;
mod install;
mod long_night;
mod manual;
mod model;
#[cfg(target_os = "linux")]
mod monitor;
mod morning;
mod moves;
mod presence;
mod random_changes;
mod reach;
mod recovery;
mod review;
mod rm;
mod runners;
mod sandbox;
mod session;
mod shell_state;
mod store;
mod terminal;
mod timeline;
mod tools;
#[cfg(target_os = "linux")]
mod trace;
#[cfg(target_os = "linux")]
mod watch;
mod wrapper;
