//! Progress of a long copy, shown only on a terminal.

use std::io::{IsTerminal, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use reprieve_core::report::text::{printable, size};
use reprieve_host::copy::{Method, copy_tree};
use reprieve_host::files;

const QUIET_START: Duration = Duration::from_millis(500);
const INTERVAL: Duration = Duration::from_millis(100);

pub fn copy(verb: &str, from: &Path, to: &Path, method: Method) -> std::io::Result<()> {
    let (mut due, mut done, mut total) = (Instant::now() + QUIET_START, 0, None);
    let copied = copy_tree(from, to, method, &mut |bytes| {
        done += bytes;
        if Instant::now() >= due && std::io::stderr().is_terminal() {
            due = Instant::now() + INTERVAL;
            let total = *total.get_or_insert_with(|| files::disk_usage(from));
            let name = printable(&from.file_name().unwrap_or_default().to_string_lossy());
            let _ = write!(
                std::io::stderr(),
                "\rreprieve: {verb} {name}: {} of {}\x1b[K",
                size(done),
                size(total.max(done))
            );
        }
    });
    if total.is_some() {
        let _ = write!(std::io::stderr(), "\r\x1b[K");
    }
    copied
}
