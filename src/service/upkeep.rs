//! Deleting what is kept: by the limits, by path, or all of it.

use std::path::Path;
use std::time::Duration;

use reprieve_store::retention::{self, Occasion, Swept};
use reprieve_store::{Entry, check};

use super::{Error, Result, Service};

impl Service {
    pub fn sweep(&self, occasion: Occasion) -> Result<Swept> {
        let context = &self.context;
        // A limit that could not be read may have been a generous one.
        let file = context.places.config_file();
        if context
            .config
            .problems
            .iter()
            .any(|problem| problem.starts_with(&*file.to_string_lossy()))
        {
            return Err(Error::Invalid(
                "nothing expires while the configuration has an error".into(),
            ));
        }
        Ok(retention::sweep(
            &context.places,
            &self.stores,
            &context.config.retention,
            occasion,
        )?)
    }

    /// Deletes the content that nothing refers to, whatever the limits say.
    fn collect(&self) -> Result<()> {
        // A collection spares what was written in its own tick of the disk's clock.
        std::thread::sleep(Duration::from_millis(20));
        let mut limits = self.context.config.retention.clone();
        limits.bytes = u64::MAX;
        retention::sweep(
            &self.context.places,
            &self.stores,
            &limits,
            Occasion::Room(0),
        )?;
        Ok(())
    }

    /// The entries that still hold something.
    pub fn holdings(&self) -> Result<Vec<Entry>> {
        let mut entries = self.stores.every_entry()?;
        entries.retain(|entry| entry.keeps() && entry.expired.is_none());
        Ok(entries)
    }

    /// Deletes all that these entries hold, and what checkpoints hold of files and projects that are gone.
    pub fn empty(&self, entries: &[Entry]) -> Result<()> {
        self.caller().ensure_person("empty the trash")?;
        for entry in entries {
            let doomed: Vec<_> = entry.saved.iter().collect();
            retention::expire(entry, &doomed, &self.stores, "a person emptied the trash")?;
        }
        check::drop_outdated(&self.stores)?;
        self.collect()
    }

    /// Deletes every kept version of a path, and gives how many there were.
    pub fn forget(&self, path: &Path) -> Result<usize> {
        self.caller().ensure_person("have a file forgotten")?;
        let count = check::forget(&self.stores, path)?;
        self.collect()?;
        Ok(count)
    }
}
