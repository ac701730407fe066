//! One step from the last checkpoint to the next: look, copy, record, and mirror git's objects.

use std::collections::HashMap;
use std::io;
use std::path::PathBuf;
use std::time::Instant;

use anyhow::Result;
use reprieve_core::world::WorldExt;
use reprieve_host::debug_log::OrLog;
use reprieve_host::process::Process;
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, files};

use super::attribute::Attribution;
use super::backlog::Backlog;
use super::mirror::Mirror;
use super::repository::{self, Listings};
use super::scan::{Findings, Look, Scan, is_gits};
use super::{Checkpoint, Cover, Extent, PATIENCE, Pace, SHORT_PATIENCE, Walk};
use crate::content::Writer;
use crate::log::Stores;
use crate::notes::{Cache, Gap, Held, Note, OpenLine};
use crate::record::End;
use crate::retention::LONGEST_LINE;
use crate::usage;

/// A line is taken to be over once its session has opened this many more, as where a hook reports no ends.
const MOST_AT_ONCE: usize = 16;

/// Marks the lines that cannot be running any more, and gives them.
fn find_those_over(open: &mut [OpenLine]) -> Vec<OpenLine> {
    let mut running = HashMap::new();
    let mut later = HashMap::new();
    for open in open.iter_mut().rev() {
        let is_orphan = open.owner.clone().is_some_and(|owner| {
            !*running
                .entry(owner)
                .or_insert_with_key(|owner| Process::is_running(owner))
        });
        let mut is_superseded = false;
        if !open.is_background
            && !open.ends_with_owner
            && let Some(session) = &open.line.session
        {
            let count = later.entry(session.clone()).or_insert(0);
            is_superseded = *count >= MOST_AT_ONCE;
            *count += 1;
        }
        open.is_found_over =
            is_orphan || is_superseded || open.line.at + LONGEST_LINE < clock::now();
    }
    open.iter()
        .filter(|line| line.is_found_over)
        .cloned()
        .collect()
}

/// True if there were any.
fn drop_dead_restorers(cache: &mut Cache) -> bool {
    let restoring = &mut cache.state.restoring;
    let count = restoring.len();
    restoring.retain(|(process, _)| Process::is_running(process));
    restoring.len() < count
}

impl Checkpoint<'_> {
    /// The cover that this gives may have a backlog, for [`Self::work_off`].
    pub(super) fn advance(
        &self,
        cache: &mut Cache,
        mut extent: Extent,
        pace: Pace,
    ) -> Result<Cover> {
        let silent = cache.state.being_restored();
        let was_cut_short = drop_dead_restorers(cache) && cache.has_whole_project();
        let over = find_those_over(&mut cache.state.open);
        if was_cut_short || over.iter().any(|line| line.is_whole) {
            extent = Extent::Whole(Walk::Always);
        }
        let is_whole = matches!(extent, Extent::Whole(_));
        let is_first = is_whole && !cache.has_whole_project();
        let began = clock::now();
        let deadline = Instant::now()
            + if is_whole && pace == Pace::Line {
                PATIENCE
            } else {
                SHORT_PATIENCE
            };
        let mut writer = self.store.content().writer()?;
        notice_missing_content(cache, &mut writer)?;
        // What an open line has made at a path that it named is new, however this look came about.
        let mut awaited = self.named_by_open_lines(cache);
        if !is_whole {
            let is_a_known_file =
                |path: &&PathBuf| cache.get(path).is_some_and(|note| !note.is_folder());
            awaited.extend(silent.iter().filter(is_a_known_file).cloned());
        }
        let mut scan = Scan::new(self, cache, deadline, pace);
        let listings = self.look(&mut scan, &awaited, extent, is_first);
        scan.fill(&mut writer, listings)?;
        let mut findings = scan.findings;
        let has_new_objects =
            is_first || pace == Pace::Background || has_git_changed(&findings, cache);
        let files = std::mem::take(&mut findings.backlog);
        let mut is_unfinished = findings.is_late;
        let recorded = Attribution::new(self, cache, &mut writer).record(findings, &silent);
        usage::account(&self.store, writer.added);
        drop(writer);
        recorded?;
        cache.state.root = Some(self.root.as_path().into());
        self.close(cache, over)?;
        if has_new_objects {
            is_unfinished |= !self.update_mirrors(cache, (pace == Pace::Line).then_some(deadline));
        }
        usage::sweep_if_due(self.places, &self.store, &self.config.retention);
        let mut gaps = Vec::new();
        if is_whole {
            cache.state.looked = Some(began);
            self.start_monitor(cache).or_log();
            gaps = self.gaps(cache);
        }
        let backlog = Backlog {
            files,
            deadline,
            pace,
            lists_gaps: is_whole,
        };
        Ok(Cover {
            gaps,
            is_unfinished,
            backlog: Some(backlog),
        })
    }

    /// In place of a look of our own: the cover of one that another line has just taken.
    pub(super) fn share_look(&self, cache: &Cache) -> Cover {
        let mut files = cache.missing();
        files.retain(|(_, note)| note.held() == Held::Missing(Gap::Late) && !note.is_folder());
        files.sort_by_key(|(_, note)| note.stamp.size);
        let backlog = Backlog {
            files,
            deadline: Instant::now() + PATIENCE,
            pace: Pace::Line,
            lists_gaps: true,
        };
        Cover {
            gaps: self.gaps(cache),
            is_unfinished: false,
            backlog: Some(backlog),
        }
    }

    fn close(&self, cache: &mut Cache, over: Vec<OpenLine>) -> Result<()> {
        cache.state.open.retain(|line| !line.is_found_over);
        for line in over {
            let end = if line.is_abandoned() {
                End::Assumed
            } else {
                End::Reported { succeeded: None }
            };
            self.recorder(line.line)
                .line_ended(&Stores::open(self.places, &self.root), end)?;
        }
        Ok(())
    }

    /// The first time, git is asked what it has while the project is walked.
    fn look(
        &self,
        scan: &mut Scan,
        awaited: &[PathBuf],
        extent: Extent,
        is_first: bool,
    ) -> Listings {
        let deadline = scan.deadline;
        std::thread::scope(|scope| {
            let asked =
                is_first.then(|| scope.spawn(|| repository::committed(&self.root, deadline)));
            scan.only(awaited, Look::Deep);
            match extent {
                Extent::Whole(Walk::Always) => scan.whole(None),
                Extent::Whole(Walk::UnlessMonitored(attendant)) => {
                    let hints = self.hints(scan.cache, attendant);
                    scan.whole(hints.as_deref());
                }
                Extent::Only(paths, look) => scan.only(paths, look),
            }
            let listing = asked.and_then(|asked| asked.join().ok()?);
            listing
                .map(|listing| (PathBuf::new(), listing))
                .into_iter()
                .collect()
        })
    }

    /// False if it ran out of time.
    fn update_mirrors(&self, cache: &mut Cache, deadline: Option<Instant>) -> bool {
        let state = &mut cache.state;
        state
            .repositories
            .retain(|root| self.root.join(&root.0).join(".git").exists());
        state.unmirrored.clear();
        let mut is_done = true;
        for root in &state.repositories {
            let Some(repo) = RealWorld::default().repository_at(&files::below(&self.root, &root.0))
            else {
                continue;
            };
            let room = || {
                usage::room(&self.store, &self.config.retention).min(self.config.checkpoint.bytes)
            };
            match Mirror::of(&self.folder, &root.0).update(&repo, deadline, &room) {
                Ok(is_whole) => is_done &= is_whole,
                Err(error) => {
                    log::debug!(
                        "the objects of {} are not mirrored: {error}",
                        repo.root.display()
                    );
                    state.unmirrored.push(root.clone());
                }
            }
        }
        is_done
    }

    /// The largest first.
    pub(super) fn gaps(&self, cache: &Cache) -> Vec<(PathBuf, u64, Gap)> {
        let mut gaps = Vec::new();
        for (path, note) in cache.missing() {
            if let Held::Missing(gap) = note.held() {
                gaps.push((self.root.join(path), note.version().size, gap));
            }
        }
        gaps.sort_by_key(|(_, size, _)| std::cmp::Reverse(*size));
        let histories = cache
            .state
            .unmirrored
            .iter()
            .map(|root| (self.root.join(&root.0).join(".git"), 0, Gap::History));
        histories.chain(gaps).collect()
    }
}

fn has_git_changed(findings: &Findings, cache: &Cache) -> bool {
    let stamp = |note: Option<Note>| note.map(|note| note.stamp);
    let mut of_git = findings.differences.iter().filter(|it| is_gits(&it.path));
    of_git.any(|it| stamp(it.before) != stamp(cache.get(&it.path)))
}

/// If someone has cleared the store's content, each file whose copy went with it is copied again.
fn notice_missing_content(cache: &mut Cache, writer: &mut Writer) -> io::Result<()> {
    let content = &writer.content;
    if cache
        .state
        .witness
        .is_some_and(|witness| content.has(witness))
    {
        return Ok(());
    }
    for (path, note) in cache.all(|note| {
        note.version()
            .content
            .is_some_and(|hash| !content.has(hash))
    }) {
        cache.set(&path, Some(note.holding(&Held::Missing(Gap::Late))));
    }
    // Each checkpoint has its own, so that one does not hide the damage from another.
    cache.state.witness = Some(writer.put(crate::ids::new_id().as_bytes())?);
    Ok(())
}
