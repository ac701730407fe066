//! Progress of long work, shown only on a terminal, and only once it has taken a while.

use std::cell::{Cell, LazyCell};
use std::path::Path;
use std::time::{Duration, Instant};

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use reprieve_core::report::text::printable;
use reprieve_host::copy::{Method, copy_tree};

const QUIET_START: Duration = Duration::from_millis(500);

pub struct Progress {
    began: Instant,
    done: Cell<u64>,
    bar: LazyCell<ProgressBar, Box<dyn FnOnce() -> ProgressBar>>,
}

impl Progress {
    fn new(template: &'static str, what: String, total: u64) -> Self {
        let show = move || {
            let style = ProgressStyle::with_template(template)
                .unwrap_or_else(|_| ProgressStyle::default_bar());
            ProgressBar::new(total)
                .with_finish(ProgressFinish::AndClear)
                .with_style(style)
                .with_message(what)
        };
        Self {
            began: Instant::now(),
            done: Cell::new(0),
            bar: LazyCell::new(Box::new(show)),
        }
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
        self.done.update(|done| done + by);
        if self.began.elapsed() > QUIET_START {
            self.bar.set_position(self.done.get());
        }
    }
}

pub fn copy(verb: &str, from: &Path, to: &Path, method: Method) -> std::io::Result<()> {
    let progress = Progress::of_bytes(verb, from);
    copy_tree(from, to, method, &mut |bytes| progress.advance(bytes))
}
