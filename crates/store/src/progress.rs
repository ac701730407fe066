//! Progress of long work, shown only on a terminal, and only once it has taken a while.

use std::path::Path;
use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressFinish, ProgressStyle};
use reprieve_core::report::text::printable;
use reprieve_host::copy::{Method, copy_tree};

const QUIET_START: Duration = Duration::from_millis(500);

pub struct Progress(ProgressBar);

impl Progress {
    fn new(template: &str, what: String, total: u64) -> Self {
        let bar = ProgressBar::with_draw_target(Some(total), ProgressDrawTarget::hidden())
            .with_finish(ProgressFinish::AndClear);
        bar.set_style(
            ProgressStyle::with_template(template).unwrap_or_else(|_| ProgressStyle::default_bar()),
        );
        Self(bar.with_message(what))
    }

    pub fn of_steps(what: &str, total: usize) -> Self {
        Self::new(
            "reprieve: {msg} {bar:30} {pos} of {len}",
            what.into(),
            total as u64,
        )
    }

    pub fn of_bytes(verb: &str, path: &Path) -> Self {
        Self::new(
            "reprieve: {msg}: {bytes}",
            format!(
                "{verb} {}",
                printable(&path.file_name().unwrap_or_default().to_string_lossy())
            ),
            0,
        )
    }

    pub fn advance(&self, by: u64) {
        if self.0.is_hidden() && self.0.elapsed() > QUIET_START {
            self.0.set_draw_target(ProgressDrawTarget::stderr());
        }
        self.0.inc(by);
    }
}

pub fn copy(verb: &str, from: &Path, to: &Path, method: Method) -> std::io::Result<()> {
    let progress = Progress::of_bytes(verb, from);
    copy_tree(from, to, method, &mut |bytes| progress.advance(bytes))
}
