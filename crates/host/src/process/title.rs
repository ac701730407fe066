//! The command line that other programs see for this process. Linux reads it from the process's own memory.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

/// A name may run this far past a short command line, into what others see of the environment.
const SPARE_BYTES: u64 = 24;

pub struct Title {
    memory: File,
    start: u64,
    arguments: usize,
    room: usize,
}

impl Title {
    /// Must be called while the process has one thread. Its own arguments are not to be read afterwards.
    pub fn of_this_process() -> io::Result<Self> {
        let stat = std::fs::read_to_string("/proc/self/stat")?;
        let fields = stat
            .rsplit(')')
            .next()
            .unwrap_or_default()
            .split_whitespace();
        let bounds: Vec<u64> = fields.skip(45).take(4).flat_map(str::parse).collect();
        let [start, end, _, environment_end] = bounds[..] else {
            return Err(io::ErrorKind::Unsupported.into());
        };
        for (name, value) in std::env::vars_os().take(SPARE_BYTES as usize) {
            // SAFETY: there is no other thread. Setting a variable moves it out of the memory that we write to.
            unsafe { std::env::set_var(name, value) };
        }
        Ok(Self {
            memory: File::options().write(true).open("/proc/self/mem")?,
            start,
            arguments: (end - start) as usize,
            room: (end.max(start + SPARE_BYTES).min(environment_end) - start) as usize,
        })
    }

    pub fn set(&self, name: &[u8]) -> io::Result<()> {
        let mut text = name[..name.len().min(self.room - 1)].to_vec();
        text.resize(self.arguments.max(text.len() + 1), 0);
        self.memory.write_all_at(&text, self.start)
    }
}
