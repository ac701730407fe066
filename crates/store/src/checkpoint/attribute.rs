//! Turning the differences between two checkpoints into records of the lines that were open meanwhile.
use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use anyhow::Result;
use reprieve_core::world::WorldExt;
use reprieve_core::world::git::Repo;
use reprieve_host::files;
use reprieve_host::stamp::Stamp;
use reprieve_host::world::RealWorld;

use super::{history, repository};
use crate::checkpoint::cache::{Cache, Held, Note};
use crate::checkpoint::history::Past;
use crate::checkpoint::scan::{Difference, is_gits};
use crate::checkpoint::{Checkpoint, Gap, OpenLine};
use crate::content::Writer;
use crate::{
    Decider, Decision, Entry, Harm, Hash, Item, Line, MAX_TEXT, Observed, Origin, PathBuf, Record, Recorder, Store,
    Version, Worth, io, snapshot, version,
};

/// One path's change, with its content in the store.
struct Changed {
    path: PathBuf,
    before: Option<Note>,
    after: Option<Note>,
    is_saved: bool,
}

pub struct Attribution<'a> {
    pub checkpoint: &'a Checkpoint<'a>,
    pub cache: &'a mut Cache,
    pub writer: &'a mut Writer,
}

fn tag(line: &Line) -> u32 {
    let hash = blake3::hash(line.session.as_deref().unwrap_or("").as_bytes());
    u32::from_le_bytes(std::array::from_fn(|at| hash.as_bytes()[at])).max(1)
}

pub fn worth(note: &Note, line: &Line) -> Worth {
    match () {
        () if note.is_committed() => Worth::Committed,
        () if note.writer != tag(line) => Worth::Person,
        () if note.is_own != 0 => Worth::Own,
        () => Worth::Reworked,
    }
}

/// The lines that a change at `path` is put down to, by their position, and how sure that is.
fn suspects(open: &[OpenLine], path: &Path) -> Vec<(usize, Origin)> {
    let names_it = |line: &OpenLine| line.named.iter().chain(&line.trashed).any(|named| path.starts_with(&named.0));
    if let Some(at) = open.iter().rposition(names_it) {
        let is_unsure = open[at].is_abandoned();
        return vec![(
            at,
            if open[at].is_edit {
                Origin::Edit
            } else if is_unsure {
                Origin::Overlapped
            } else {
                Origin::Seen
            },
        )];
    }
    // Of one session's lines, the latest in the foreground.
    let mut by_session = BTreeMap::new();
    let mut whole: Vec<_> = open.iter().enumerate().filter(|(_, line)| line.is_whole).collect();
    whole.sort_by_key(|(_, line)| !line.is_background);
    by_session.extend(whole.into_iter().map(|(at, line)| (line.line.session.as_ref().unwrap_or(&line.line.id), at)));
    let is_sure = |at: usize| by_session.len() == 1 && !open[at].is_background && !open[at].is_abandoned();
    by_session.values().map(|at| (*at, if is_sure(*at) { Origin::Seen } else { Origin::Overlapped })).collect()
}

impl Attribution<'_> {
    /// Records the differences. Those that lie under `silent` are reprieve's own doing, and are recorded already.
    pub fn record(&mut self, differences: Vec<Difference>, silent: &[PathBuf]) -> Result<()> {
        let mut first: BTreeMap<PathBuf, Option<Note>> = BTreeMap::new();
        differences.into_iter().for_each(|it| _ = first.entry(it.path).or_insert(it.before));
        let changed = first.into_iter().map(|(path, before)| Changed {
            after: self.cache.get(&path),
            path,
            before,
            is_saved: false,
        });
        let silent: HashSet<_> = silent.iter().map(PathBuf::as_path).collect();
        let (of_git, mut of_files): (Vec<_>, Vec<_>) = changed
            .filter(|it| is_real(it) && !it.path.ancestors().any(|above| silent.contains(above)))
            .partition(|it| {
                is_gits(&it.path)
                    || it.path.ends_with(".git") && it.before.or(it.after).is_some_and(|note| note.is_folder())
            });
        let open = self.cache.state.open.clone();
        let mut recorders: Vec<_> = open.iter().map(|open| self.checkpoint.recorder(open.line.clone())).collect();
        for root in self.cache.state.repositories.clone().iter().filter(|_| !of_git.is_empty() && silent.is_empty()) {
            // A failure here must neither cost the files their records, nor come again at every later checkpoint.
            if let Err(error) = self.record_repository(&root.0, &of_git, &mut of_files, &open, &mut recorders) {
                let mut recorder = self.checkpoint.recorder(self.checkpoint.nobodys_line());
                let reason =
                    format!("what changed in the history of {} is not known ({error:#})", self.full(&root.0).display());
                recorder.note(Record::Decision(Decision::notice(&recorder.line, &reason, Decider::Gap)))?;
            }
        }
        add_records_of_work_trees(&of_git, &mut of_files);
        let is_lost = |it: &Changed| it.before.is_some_and(|before| !before.is_committed() && !before.is_folder());
        of_files.retain(|it| is_lost(it) || !suspects(&open, &self.full(&it.path)).is_empty());
        self.add_database_mates(&mut of_files);
        let blobs = self.fetch_blobs(&of_files, &of_git)?;
        Ok(self.record_files(&of_files, &blobs, &open, &mut recorders)?)
    }

    fn full(&self, path: &Path) -> PathBuf {
        files::below(&self.checkpoint.root, path)
    }

    /// A database and its logs make sense only together, so all are recorded if one has changed.
    fn add_database_mates(&self, changed: &mut Vec<Changed>) {
        let logs = changed
            .iter()
            .map(|it| version::database_files(&it.path))
            .filter(|[main, ..]| self.cache.get(main).is_some_and(|note| !note.is_folder()));
        let groups: Vec<_> = logs
            .filter(|[_, logs @ ..]| {
                logs.iter()
                    .any(|log| self.cache.get(log).is_some() || changed.binary_search_by(|it| it.path.cmp(log)).is_ok())
            })
            .collect();
        for path in groups.into_iter().flatten() {
            if let (Err(at), Some(note)) = (changed.binary_search_by(|it| it.path.cmp(&path)), self.cache.get(&path)) {
                changed.insert(at, Changed { path, before: Some(note), after: Some(note), is_saved: false });
            }
        }
    }

    /// What was in a repository's common folder at the last checkpoint, relative to that folder.
    fn files_before(&self, common: &Path, of_git: &[Changed]) -> Vec<(PathBuf, Note)> {
        let (mut notes, mut folders) = (BTreeMap::new(), vec![common.to_path_buf()]);
        while let Some(folder) = folders.pop() {
            for (path, note) in self.cache.children(&folder) {
                folders.extend(note.is_folder().then(|| path.clone()));
                notes.insert(path, Some(note));
            }
        }
        notes.extend(of_git.iter().map(|it| (it.path.clone(), it.before)));
        notes.into_iter().filter_map(|(path, note)| Some((path.strip_prefix(common).ok()?.into(), note?))).collect()
    }

    fn past(&self, root: &Path, of_git: &[Changed]) -> io::Result<(Past, Repo)> {
        let dot_git = self.full(root).join(".git");
        let live = RealWorld::default().repository_at(&self.full(root)).unwrap_or(Repo {
            root: self.full(root),
            git_dir: dot_git.clone(),
            common_dir: dot_git,
        });
        let (folder, common) =
            (&self.checkpoint.folder, live.common_dir.strip_prefix(&self.checkpoint.root).unwrap_or(&live.common_dir));
        Ok((
            Past::new(
                folder,
                history::mirror_of(folder, root),
                &live,
                &self.files_before(common, of_git),
                &self.writer.content,
            )?,
            live,
        ))
    }

    fn record_repository(
        &mut self,
        root: &Path,
        of_git: &[Changed],
        of_files: &mut Vec<Changed>,
        open: &[OpenLine],
        recorders: &mut [Recorder],
    ) -> Result<()> {
        let (dot_git, store) = (root.join(".git"), &self.checkpoint.store);
        let lines = suspects(open, &self.full(&dot_git));
        let was = |name: &str| of_git.iter().find(|it| it.path == files::below(&dot_git, name.as_ref()));
        // `git init` writes a new description, and nothing else does.
        let is_replaced = was("description").is_some_and(|it| {
            it.before.is_some()
                && it
                    .after
                    .is_none_or(|after| Some(after.stamp.modified) != it.before.map(|before| before.stamp.modified))
                && was("config").is_some()
        });
        if was("HEAD").is_some_and(|head| head.before.is_some() && head.after.is_none()) || is_replaced {
            return self.record_destroyed(root, of_git, of_files, lines.first().map(|(at, _)| &mut recorders[*at]));
        }
        let Some(live) = RealWorld::default().repository_at(&self.full(root)) else { return Ok(()) };
        let common = live.common_dir.strip_prefix(&self.checkpoint.root).unwrap_or(&live.common_dir);
        let own: Vec<_> = of_git
            .iter()
            .filter_map(|it| it.path.strip_prefix(common).ok())
            .filter(|path| !path.starts_with("modules"))
            .collect();
        let has_moved = own.iter().any(|path| {
            path.ends_with("HEAD")
                || path.ends_with("stash")
                || ["refs/heads", "refs/tags", "packed-refs", "reftable"].iter().any(|part| path.starts_with(part))
        });
        let is_new = was("HEAD").is_some_and(|head| head.before.is_none());
        if lines.is_empty() || is_new || !has_moved && !own.iter().any(|path| path.ends_with("index")) {
            return Ok(());
        }
        let (past, live) = self.past(root, of_git)?;
        // A linked work tree that the line has made has no past.
        if !past.repo.git_dir.join("HEAD").exists() {
            return Ok(());
        }
        let Some(change) = past.compare(&live, has_moved)? else { return Ok(()) };
        if change.before.head != change.after.head && !of_files.is_empty() && !history::has_just_committed(&live) {
            // A plain switch of commits is noted as just that.
            let is_in_git = |note: Option<Note>| note.is_none_or(|note| note.is_committed() || note.is_folder());
            let still_tracked = |it: &Changed| {
                it.after.is_none()
                    && it.before.is_some_and(|note| note.is_committed())
                    && change.tracks(it.path.strip_prefix(root).unwrap_or(&it.path))
            };
            let lost: Vec<_> = of_files
                .iter()
                .filter(|it| !is_in_git(it.before) || !is_in_git(it.after))
                .map(|it| it.path.clone())
                .collect();
            of_files.retain(|it| {
                !it.path.starts_with(root) || still_tracked(it) || lost.iter().any(|path| path.starts_with(&it.path))
            });
        }
        let unsaved: Vec<_> = of_files
            .iter_mut()
            .filter(|it| it.before.is_some_and(|note| (1..=MAX_TEXT).contains(&note.copied_bytes())))
            .collect();
        let saved = if has_moved && !unsaved.is_empty() { change.saved_objects(&live)? } else { HashSet::new() };
        for (it, length) in unsaved.into_iter().filter_map(|it| Some((it, saved.iter().next()?.len()))) {
            let bytes = it
                .before
                .and_then(|note| note.version().content)
                .map(|hash| self.writer.content.read(hash))
                .transpose()?
                .unwrap_or_default();
            it.is_saved = saved.contains(&repository::blob_id(&bytes[..], bytes.len() as u64, length)?);
        }
        lines.into_iter().try_for_each(|(at, origin)| {
            change.record(&mut recorders[at], store, (&past, &live), origin, !of_files.is_empty())
        })
    }

    /// With its history gone, what was committed has become an only copy. A person's own deletion is left at that.
    fn record_destroyed(
        &mut self,
        root: &Path,
        of_git: &[Changed],
        of_files: &mut Vec<Changed>,
        recorder: Option<&mut Recorder>,
    ) -> Result<()> {
        let (dot_git, store) = (root.join(".git"), &self.checkpoint.store);
        for (path, note) in self.cache.all(Note::is_committed).into_iter().filter(|(path, _)| path.starts_with(root)) {
            self.cache.set(&path, Some(note.holding(&Held::Missing(Gap::Late))));
        }
        let Some(recorder) = recorder else { return Ok(()) };
        let item = Item {
            origin: Origin::Seen,
            harm: Some(Harm::Gone),
            ..Item::new(&self.full(&dot_git).join("objects"), &recorder.act, Observed::Nothing)
        };
        let kept = recorder.folder(store)?.join(&item.key);
        files::private_folder(&kept)
            .and_then(|()| history::unfold(&history::mirror_of(&self.checkpoint.folder, root), &kept))?;
        recorder.write(store, Record::Item(Item { kept: Some(kept.as_path().into()), ..item }))?;
        let own = of_git.iter().filter(|it| it.path.starts_with(&dot_git));
        of_files.extend(own.map(|it| Changed { path: it.path.clone(), ..*it }));
        of_files.sort_by(|a, b| a.path.cmp(&b.path));
        Ok(())
    }

    /// Committed text is fetched now, so that the timeline outlives `git gc`.
    fn fetch_blobs(&mut self, changed: &[Changed], of_git: &[Changed]) -> io::Result<HashMap<Vec<u8>, Hash>> {
        const BATCH_BYTES: u64 = 64 << 20;
        let mut wanted: BTreeMap<&Path, Vec<(Vec<u8>, u64)>> = BTreeMap::new();
        let roots = self.cache.state.repositories.clone();
        for (path, note) in changed.iter().flat_map(|it| it.before.iter().chain(&it.after).map(|note| (&it.path, note)))
        {
            if let Held::Blob(id) = note.held() {
                let root = roots
                    .iter()
                    .map(|root| &*root.0)
                    .filter(|root| path.starts_with(root))
                    .max()
                    .unwrap_or("".as_ref());
                wanted.entry(root).or_default().push((id, note.stamp.size));
            }
        }
        let mut fetched = HashMap::new();
        for (root, blobs) in wanted {
            let mut sum = 0;
            let numbered: Vec<_> = blobs
                .iter()
                .map(|(id, size)| {
                    sum += size;
                    (sum / BATCH_BYTES, id)
                })
                .collect();
            for batch in numbered.chunk_by(|a, b| a.0 == b.0) {
                let mut ids: Vec<_> = batch.iter().map(|(_, id)| *id).collect();
                // A linked work tree that is gone has left its objects in a repository around it.
                let top = &self.checkpoint.root;
                for live in
                    root.ancestors().filter_map(|above| RealWorld::default().repository_at(&files::below(top, above)))
                {
                    if !ids.is_empty() {
                        fetched
                            .extend(repository::fetch(snapshot::git(&live), &ids, self.writer).into_iter().flatten());
                        ids.retain(|id| !fetched.contains_key(*id));
                    }
                }
                // What cannot be had from the mirror either is recorded as not kept.
                if let Some(Ok((past, _))) = (!ids.is_empty()).then(|| self.past(root, of_git)) {
                    history::unfold(
                        &history::mirror_of(&self.checkpoint.folder, root),
                        &past.repo.common_dir.join("objects"),
                    )?;
                    fetched
                        .extend(repository::fetch(snapshot::git(&past.repo), &ids, self.writer).into_iter().flatten());
                }
            }
        }
        Ok(fetched)
    }

    fn record_files(
        &mut self,
        changed: &[Changed],
        blobs: &HashMap<Vec<u8>, Hash>,
        open: &[OpenLine],
        recorders: &mut [Recorder],
    ) -> io::Result<()> {
        let version = |note: Note| match note.held() {
            Held::Blob(id) => Version::new(&note.stamp, blobs.get(&id).copied()),
            _ => note.version(),
        };
        let arrived: HashSet<_> = changed
            .iter()
            .filter_map(|it| {
                version(it.after?)
                    .content
                    .filter(|hash| it.before.is_none_or(|before| version(before).content != Some(*hash)))
            })
            .collect();
        let departed: HashSet<_> = changed
            .iter()
            .filter(|it| it.after.is_none())
            .filter_map(|it| it.before)
            .map(|gone| (gone.stamp.inode, gone.version().content))
            .collect();
        let (store, mut nobody, mut entries) = (&self.checkpoint.store, None, HashMap::new());
        // An undo goes through these backwards: it takes away what is new from the bottom up, and restores from the top down.
        let (new, old): (Vec<_>, Vec<_>) = changed.iter().partition(|it| it.before.is_none());
        for it in old.into_iter().rev().chain(new) {
            let (path, before, after) = (self.full(&it.path), it.before.map(version), it.after.map(version));
            let is_renamed =
                after.is_none() && before.and_then(|before| before.content).is_some_and(|hash| arrived.contains(&hash));
            let harm = before
                .filter(|_| !is_renamed)
                .map_or(Harm::None, |before| Harm::of(&before, after.as_ref(), &self.writer.content));
            let item = |line: &Line, origin| {
                let worth = it.before.filter(|_| !it.is_saved).map_or(Worth::Committed, |note| worth(&note, line));
                Item { saved: before, harm: Some(harm), worth, origin, ..Item::new(&path, "", after.into()) }
            };
            let lines = suspects(open, &path);
            for &(at, origin) in &lines {
                let line = &open[at].line;
                if let std::collections::hash_map::Entry::Vacant(place) = entries.entry(at) {
                    place.insert(Foreseen::of(store, line)?);
                }
                if !open[at].trashed.iter().any(|trashed| path.starts_with(&trashed.0))
                    && !entries[&at].has(&path, before, after)
                {
                    recorders[at].write(store, Record::Item(item(line, origin)))?;
                }
            }
            if lines.is_empty() {
                let recorder = nobody.get_or_insert_with(|| self.checkpoint.recorder(self.checkpoint.nobodys_line()));
                recorder.write(store, Record::Item(item(&recorder.line, Origin::Seen)))?;
            }
            let line = if let [(at, Origin::Seen | Origin::Edit)] = lines[..] { Some(&open[at].line) } else { None };
            if let Some(after) = it.after.filter(|after| !after.is_committed() && Some(*after) != it.before) {
                let is_moved_in =
                    it.before.is_none() && departed.contains(&(after.stamp.inode, after.version().content));
                let is_own = line.is_some_and(|line| {
                    it.before.is_none_or(|before| {
                        worth(&before, line) <= Worth::Own || harm >= Harm::Gutted && before.stamp.size <= MAX_TEXT
                    })
                });
                if !is_moved_in {
                    self.cache.set(&it.path, Some(after.written_by(line.map_or(0, tag), is_own)));
                }
            }
        }
        Ok(())
    }
}

/// A linked work tree is of use only with git's record of it, so one that is removed takes that along.
fn add_records_of_work_trees(of_git: &[Changed], of_files: &mut Vec<Changed>) {
    let is_record =
        |it: &&Changed| it.after.is_none() && it.path.parent().is_some_and(|all| all.ends_with(".git/worktrees"));
    for record in of_git.iter().filter(is_record) {
        let parts = of_git.iter().filter(|it| it.path.starts_with(&record.path));
        of_files.extend(parts.map(|it| Changed { path: it.path.clone(), is_saved: true, ..*it }));
        of_files.sort_by(|a, b| a.path.cmp(&b.path));
        of_files.dedup_by(|a, b| a.path == b.path);
    }
}

/// False where only a stamp has changed.
fn is_real(changed: &Changed) -> bool {
    match (changed.before, changed.after) {
        (Some(before), Some(after)) if before.stamp.mode == after.stamp.mode => match (before.held(), after.held()) {
            (old @ Held::Copy(_), new @ Held::Copy(_)) | (old @ Held::Blob(_), new @ Held::Blob(_)) => old != new,
            (Held::Plain, _) => false,
            (Held::Missing(_), _) | (_, Held::Missing(_)) => {
                (before.stamp.size, before.stamp.modified, before.stamp.inode)
                    != (after.stamp.size, after.stamp.modified, after.stamp.inode)
            }
            _ => before.stamp != after.stamp,
        },
        (before, after) => before.is_some() || after.is_some(),
    }
}

/// The first thing that a line's own calls kept of each path.
struct Foreseen(HashMap<PathBuf, Item>);

impl Foreseen {
    fn of(store: &Store, line: &Line) -> io::Result<Self> {
        let entry = Entry::read(std::slice::from_ref(store), &[], &line.id)?.unwrap_or_default();
        Ok(Self(
            entry
                .items()
                .rev()
                .filter(|item| item.origin == Origin::Kept)
                .map(|item| (item.path.0.clone(), item.clone()))
                .collect(),
        ))
    }

    /// Whether a record of this change would only repeat one of those.
    fn has(&self, path: &Path, before: Option<Version>, after: Option<Version>) -> bool {
        let Some((before, item)) =
            before.zip(path.ancestors().find_map(|above| self.0.get(above).filter(|item| item.concerns(path))))
        else {
            return false;
        };
        let is_in_tree = |kept: PathBuf| {
            Stamp::of(&kept).is_ok_and(|kept| {
                kept.is_some_and(|kept| {
                    before.is_folder() && version::is_folder(kept.mode)
                        || (kept.size, kept.modified) == (before.size, before.modified)
                })
            })
        };
        item.saved.map_or_else(
            || (after.is_none() || item.path.0 == path) && item.version_of(path).is_some_and(is_in_tree),
            |saved| saved.holds_same(&before) || !before.is_kept(),
        )
    }
}
