//! Keeping a resource before a command changes it, and noting what the command left.

use std::io;
use std::path::Path;

use anyhow::{Result, anyhow};
use reprieve_host::debug_log::OrLog;

use super::Recorder;
use crate::entry::Entry;
use crate::log::Stores;
use crate::record::{End, Origin, Record, ResourceItem};
use crate::resources::Resource;
use crate::store::Store;

impl Recorder<'_> {
    /// `place` is the folder to list it under.
    pub fn keep_resource(&mut self, resource: Resource, place: &Path) -> Result<()> {
        let stores = [Some(Store::home(self.places)), self.project_store(None)];
        let store = stores
            .into_iter()
            .flatten()
            .find(|store| self.writer(store).is_ok());
        let store = store.ok_or_else(|| anyhow!("no store can be written"))?;
        let before = resource.keep(self.writer(&store)?)?;
        self.record_resource(&store, ResourceItem::new(resource, place, before))
    }

    pub(crate) fn record_resource(&mut self, store: &Store, item: ResourceItem) -> Result<()> {
        self.write(store, Record::Resource(Box::new(item.clone())))?;
        if item.is_at_stake(&self.line) {
            self.flush()?;
        }
        self.resources.push((store.clone(), item));
        Ok(())
    }

    /// False if it is just as it was, and so is no longer recorded.
    fn observe_resource(&mut self, store: &Store, item: &ResourceItem) -> Result<bool> {
        let key = item.key.clone();
        let after = item.resource.keep(self.writer(store)?)?;
        let has_changed = after.mark != item.before.mark;
        let record = if has_changed {
            Record::ResourceLeft { key, after }
        } else {
            Record::Cancelled { key }
        };
        self.write(store, record)?;
        Ok(has_changed)
    }

    /// Where it cannot be seen what a command left, undo takes that for later work.
    pub(super) fn close_resources(&mut self) {
        let mut resources = std::mem::take(&mut self.resources);
        resources
            .retain(|(store, item)| self.observe_resource(store, item).or_log() != Some(false));
        self.resources = resources;
    }

    pub(super) fn end_resources(
        &mut self,
        entry: &Entry,
        stores: &Stores,
        end: End,
    ) -> io::Result<()> {
        let is_open = |item: &&ResourceItem| item.after.is_none() && item.origin == Origin::Kept;
        for item in entry.resource_items().filter(is_open) {
            let Some(store) = stores
                .all
                .iter()
                .find(|store| store.content() == item.content)
            else {
                continue;
            };
            match end {
                End::Reported { .. } => _ = self.observe_resource(store, item).or_log(),
                End::NeverStarted => self.write(
                    store,
                    Record::Cancelled {
                        key: item.key.clone(),
                    },
                )?,
                End::Assumed => {}
            }
        }
        Ok(())
    }
}
