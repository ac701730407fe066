//! Telling tmux which program runs. It reports the name of the pane's foreground process, and that is the relay.

use std::fs::File;

use reprieve_host::debug_log::OrLog;
use reprieve_host::process::{Process, Title};

pub struct PaneTitle {
    title: Title,
    shown: Vec<u8>,
}

impl PaneTitle {
    /// `None` outside tmux, and where a process cannot change its name.
    pub fn new() -> Option<Self> {
        std::env::var_os("TMUX")?;
        Some(Self {
            title: Title::of_this_process().or_log()?,
            shown: Vec::new(),
        })
    }

    /// Takes the name of the program in the foreground of our own terminal.
    pub fn follow(&mut self, master: &File) {
        let leader = reprieve_host::terminal::foreground(master).and_then(Process::with_id);
        let Some(path) = leader.and_then(|process| process.arguments().into_iter().next()) else {
            return;
        };
        let name = path.rsplit(|byte| *byte == b'/').next().unwrap_or_default();
        if name != self.shown {
            self.title.set(name).or_log();
            self.shown = name.to_vec();
        }
    }
}
