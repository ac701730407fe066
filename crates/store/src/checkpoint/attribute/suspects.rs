//! Which lines a change is put down to, and how sure that is.
//!
//! From the strongest evidence down:
//!
//! 1. A line named the path, or one of its processes touched it. That line may be over, as with a background server.
//! 2. It changed while only one session's line ran, and that line ran a program that the trace did not see into.
//! 3. It changed while lines ran, and others ran too or all were traced. Then it is in doubt.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use crate::notes::{OpenLine, Touch, Touches, Tracing};
use crate::record::Origin;

/// A write may follow its touch by this many milliseconds, with nothing else to show that it is the same process's.
const LAG: u64 = 5_000;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Suspect {
    /// Its place among the lines.
    pub at: usize,
    pub origin: Origin,
    pub has_named_it: bool,
}

/// What must be asked of the machine.
pub trait Witness {
    /// When the file last changed, in milliseconds. `None` if it is gone.
    fn changed(&self, path: &Path) -> Option<u64>;
    fn is_running(&self, process: &str) -> bool;
    fn is_open_for_writing(&self, path: &Path) -> bool;
}

pub struct Suspects<'a> {
    /// The open lines, and after them those that are over and have touched something.
    pub open: &'a [OpenLine],
    /// For each path that is named, the latest line that names it.
    named: HashMap<&'a Path, usize>,
    touched: HashMap<&'a Path, Vec<(usize, &'a Touch)>>,
    touches: &'a Touches,
    /// When the last whole look began.
    looked: u64,
    witness: &'a dyn Witness,
}

/// The open lines, with one that may change nothing for each other author.
pub fn with_authors(open: &[OpenLine], touches: &Touches) -> Vec<OpenLine> {
    let others = touches
        .authors
        .values()
        .filter(|line| open.iter().all(|open| open.line.id != line.id));
    let over = others.map(|line| OpenLine {
        line: line.clone(),
        has_ended: true,
        ..OpenLine::default()
    });
    open.iter().cloned().chain(over).collect()
}

impl<'a> Suspects<'a> {
    pub fn among(
        open: &'a [OpenLine],
        touches: &'a Touches,
        looked: u64,
        witness: &'a dyn Witness,
    ) -> Self {
        let mut named = HashMap::new();
        let mut places = HashMap::new();
        for (at, line) in open.iter().enumerate() {
            named.extend(
                line.named
                    .iter()
                    .chain(&line.trashed)
                    .map(|path| (&*path.0, at)),
            );
            places.insert(&line.line.id, at);
        }
        let mut touched = HashMap::<_, Vec<_>>::new();
        for touch in &touches.all {
            if let Some(at) = places.get(&touch.line) {
                touched
                    .entry(&*touch.path.0)
                    .or_default()
                    .push((*at, touch));
            }
        }
        Self {
            open,
            named,
            touched,
            touches,
            looked,
            witness,
        }
    }

    fn session(&self, at: usize) -> &String {
        let line = &self.open[at].line;
        line.session.as_ref().unwrap_or(&line.id)
    }

    fn is_wholly_traced(&self, open: &OpenLine) -> bool {
        let id = &open.line.id;
        let is_reached = match open.tracing {
            Tracing::Partial => false,
            Tracing::IfHeard => self.touches.authors.contains_key(id),
            Tracing::Whole => true,
        };
        is_reached && !self.touches.blind.contains(id) && self.touches.latest_outage < open.line.at
    }

    /// For a path that no line has named or touched.
    fn at_large(&self, path: &Path) -> Vec<Suspect> {
        let may_change_it =
            |line: &OpenLine| line.is_whole || line.pointed.iter().any(|file| file.0 == path);
        let mut lines: Vec<_> = (0..self.open.len())
            .filter(|at| may_change_it(&self.open[*at]))
            .collect();
        let sessions: HashSet<_> = lines.iter().map(|at| self.session(*at)).collect();
        let is_unseen = |at: &usize| !self.is_wholly_traced(&self.open[*at]);
        if lines.iter().any(is_unseen) {
            lines.retain(is_unseen);
        }
        // Of one session's lines, the latest in the foreground.
        lines.sort_by_key(|at| !self.open[*at].is_background);
        let by_session: BTreeMap<_, _> =
            lines.into_iter().map(|at| (self.session(at), at)).collect();
        let suspect = |at: usize| {
            let line = &self.open[at];
            let is_sure = sessions.len() == 1
                && is_unseen(&at)
                && !line.is_background
                && !line.is_abandoned();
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
        by_session.into_values().map(suspect).collect()
    }

    /// Whether this touch may be what changed `path`, and not an earlier change that a person's has followed.
    fn explains(&self, path: &Path, at: usize, touch: &Touch) -> bool {
        let has_ended = self.open[at].has_ended;
        let is_recent = touch.at + LAG >= self.looked;
        if !has_ended && touch.at >= self.looked {
            return true;
        }
        match self.witness.changed(path) {
            None => is_recent,
            Some(changed) if changed <= touch.at + LAG && touch.at >= self.looked => true,
            Some(changed) => {
                let is_running = self.witness.is_running(&touch.process);
                !has_ended && (is_running || changed <= touch.at + LAG)
                    || is_running && self.witness.is_open_for_writing(path)
            }
        }
    }

    /// The lines that have touched it since the last look, or else the latest to do so. Latest last.
    fn touchers(&self, path: &Path) -> Vec<usize> {
        let above = path
            .ancestors()
            .filter_map(|above| self.touched.get(above))
            .flatten();
        let mut found: Vec<_> = above
            .filter(|(at, touch)| {
                (touch.is_tree || touch.path.0 == path) && self.explains(path, *at, touch)
            })
            .collect();
        found.sort_by_key(|(_, touch)| touch.at);
        let stale = found.partition_point(|(_, touch)| touch.at < self.looked);
        found[stale.min(found.len().saturating_sub(1))..]
            .iter()
            .map(|(at, _)| *at)
            .collect()
    }

    /// Whether that line was seen to move it here from elsewhere in the project, which another look may have noticed.
    pub fn has_moved_within(&self, at: usize, path: &Path) -> bool {
        let mut above = path
            .ancestors()
            .filter_map(|above| self.touched.get(above))
            .flatten();
        above.any(|(line, touch)| *line == at && touch.is_move_within)
    }

    pub fn of(&self, path: &Path) -> Vec<Suspect> {
        let named = path
            .ancestors()
            .filter_map(|above| self.named.get(above))
            .max()
            .copied();
        let touchers = self.touchers(path);
        let lines = touchers.iter().copied().chain(named);
        let by_session: BTreeMap<_, _> = lines.map(|at| (self.session(at), at)).collect();
        if by_session.is_empty() {
            return self.at_large(path);
        }
        let suspect = |&at: &usize| {
            let line = &self.open[at];
            let origin = if by_session.len() > 1 || line.is_abandoned() && !touchers.contains(&at) {
                Origin::Overlapped
            } else if line.is_edit {
                Origin::Edit
            } else {
                Origin::Seen
            };
            Suspect {
                at,
                origin,
                has_named_it: true,
            }
        };
        by_session.values().map(suspect).collect()
    }
}
