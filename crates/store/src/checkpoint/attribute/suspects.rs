//! Which open lines a change is put down to, and how sure that is. There is no I/O here.

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use crate::notes::OpenLine;
use crate::record::Origin;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Suspect {
    /// Its place among the open lines.
    pub at: usize,
    pub origin: Origin,
    pub has_named_it: bool,
}

pub struct Suspects<'a> {
    pub open: &'a [OpenLine],
    /// For each path that is named, the latest line that names it.
    named: HashMap<&'a Path, usize>,
}

impl<'a> Suspects<'a> {
    pub fn among(open: &'a [OpenLine]) -> Self {
        let mut named = HashMap::new();
        for (at, line) in open.iter().enumerate() {
            named.extend(
                line.named
                    .iter()
                    .chain(&line.trashed)
                    .map(|path| (&*path.0, at)),
            );
        }
        Self { open, named }
    }

    /// For a path that no line has named.
    fn at_large(&self, path: &Path) -> Vec<Suspect> {
        let may_change_it =
            |line: &OpenLine| line.is_whole || line.pointed.iter().any(|file| file.0 == path);
        // Of one session's lines, the latest in the foreground.
        let mut lines: Vec<_> = self
            .open
            .iter()
            .enumerate()
            .filter(|(_, line)| may_change_it(line))
            .collect();
        lines.sort_by_key(|(_, line)| !line.is_background);
        let by_session: BTreeMap<_, _> = lines
            .into_iter()
            .map(|(at, open)| (open.line.session.as_ref().unwrap_or(&open.line.id), at))
            .collect();
        let suspect = |&at: &usize| {
            let line = &self.open[at];
            let is_sure = by_session.len() == 1 && !line.is_background && !line.is_abandoned();
            Suspect {
                at,
                origin: if is_sure {
                    Origin::Seen
                } else {
                    Origin::Overlapped
                },
                has_named_it: false,
            }
        };
        by_session.values().map(suspect).collect()
    }

    pub fn of(&self, path: &Path) -> Vec<Suspect> {
        let Some(&at) = path
            .ancestors()
            .filter_map(|above| self.named.get(above))
            .max()
        else {
            return self.at_large(path);
        };
        let origin = if self.open[at].is_abandoned() {
            Origin::Overlapped
        } else if self.open[at].is_edit {
            Origin::Edit
        } else {
            Origin::Seen
        };
        vec![Suspect {
            at,
            origin,
            has_named_it: true,
        }]
    }
}
