//! The debug log: a file that `REPRIEVE_LOG` names, to which every process of ours appends.
//!
//! Without the variable no logger is set, and a message costs one comparison and is never formatted.

use std::fmt::Display;
use std::fs::{File, OpenOptions};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::panic::Location;

use reprieve_core::report::mask;
use reprieve_core::report::text::printable;

use crate::clock;

pub const VARIABLE: &str = "REPRIEVE_LOG";

struct FileLog(File);

impl log::Log for FileLog {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        metadata.target().starts_with("reprieve")
    }

    fn log(&self, record: &log::Record) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let time = clock::iso(clock::now()).unwrap_or_default();
        let message = printable(&mask::credentials(&record.args().to_string()));
        let row = format!("{time} [{}] {message}\n", std::process::id());
        // One write, so that rows of several processes do not mix. A failure has nowhere else to go.
        let _ = (&self.0).write_all(row.as_bytes());
    }

    fn flush(&self) {}
}

/// Turns the log on if the environment asks for it. The error names a file that cannot be written.
pub fn start() -> Result<(), String> {
    let Some(path) = std::env::var_os(VARIABLE).filter(|path| !path.is_empty()) else {
        return Ok(());
    };
    let file = OpenOptions::new()
        .append(true)
        .create(true)
        .mode(0o600)
        .open(&path)
        .map_err(|error| format!("{VARIABLE}={}: {error}", path.display()))?;
    if log::set_logger(Box::leak(Box::new(FileLog(file)))).is_ok() {
        log::set_max_level(log::LevelFilter::Debug);
    }
    Ok(())
}

/// For an error by which nothing can be lost: it goes to the debug log, and the work goes on.
pub trait OrLog<T> {
    fn or_log(self) -> Option<T>;
}

impl<T, E: Display> OrLog<T> for Result<T, E> {
    #[track_caller]
    fn or_log(self) -> Option<T> {
        match self {
            Ok(value) => Some(value),
            Err(error) => {
                let place = Location::caller();
                log::debug!("{}:{}: {error:#}", place.file(), place.line());
                None
            }
        }
    }
}
