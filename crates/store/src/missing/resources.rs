//! What is missing from the resources that one line changed. Each kind has its own measure of a loss.

use std::io;

use super::{Inquiry, Loss, What};
use crate::entry::SavedItem;
use crate::resources::Change;

impl Inquiry<'_> {
    pub(super) fn losses_in_resources(&self, id: &str) -> io::Result<Vec<Loss>> {
        let Some(indexed) = self.entry(id)? else {
            return Ok(Vec::new());
        };
        let entry = &indexed.entry;
        let mut losses = Vec::new();
        for saved in &entry.saved {
            let SavedItem::Resource(item) = saved else {
                continue;
            };
            if !item.is_at_stake(&entry.line)
                || item.is_expired
                || entry.is_settled(&item.key, &item.place.0)
            {
                continue;
            }
            let kind = item.resource.kind();
            let change = Change {
                before: &item.before,
                after: item.after.as_ref(),
                content: &item.content,
            };
            // What cannot be compared is not known to be there.
            let words = kind
                .loss(change, item.theirs.as_ref())
                .unwrap_or_else(|_| Some(format!("what {} held may be", kind.name())));
            losses.extend(words.map(|words| Loss::new(entry, saved, What::Resource(words))));
        }
        Ok(losses)
    }
}
