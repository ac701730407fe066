//! Undo and restore. Neither destroys anything: what they replace is kept under an entry of their own.

use std::collections::HashSet;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use anyhow::Result;
use reprieve_core::rules::{Expected, Keep};
use reprieve_host::copy::{Method, copy_attributes, same_content};
use reprieve_host::{clock, files};

use crate::record::{Item, Observed, Record, stamp};
use crate::recorder::{content_digest, rename};
use crate::{Entry, Filter, Kind, Recorder, SavedItem, Stores, progress, trash};

/// Where nothing recorded what a command wrote, a write this soon after the copy is taken to be the command's.
const OWN_WRITE_WINDOW: u64 = 2 * clock::MINUTE;
const MAX_LATER_ENTRIES: usize = 500;

#[derive(Debug)]
pub enum Step {
    Restored(PathBuf),
    /// What the command had left there is kept.
    Replaced(PathBuf),
    /// Later work is in the way, so the old version goes to the second path.
    Alongside(PathBuf, PathBuf),
    MovedBack(PathBuf, PathBuf),
    Removed(PathBuf),
    /// It was not there before the command, and has been worked on since.
    Left(PathBuf),
    Unchanged(PathBuf),
    Git(String),
    /// No longer in its store.
    Gone(PathBuf),
    Failed(PathBuf, String),
}

pub struct Restorer<'a> {
    pub(crate) entry: &'a Entry,
    pub recorder: Recorder<'a>,
    dry_run: bool,
    /// Paths that still hold what the line left, and so may be replaced.
    pub(crate) own: HashSet<PathBuf>,
    /// What this undo has put back. A version from earlier in the same line may replace any of it.
    placed: HashSet<PathBuf>,
    pub steps: Vec<Step>,
}

/// Whether what is at the item's path is what its command left there.
fn is_as_left(item: &Item, rewritten_later: &HashSet<PathBuf>) -> bool {
    let path = &item.path.0;
    let is_recent = || {
        let modified = path.symlink_metadata().and_then(|metadata| metadata.modified()).map(clock::millis);
        modified.is_ok_and(|modified| modified <= item.at + OWN_WRITE_WINDOW) && !rewritten_later.contains(path)
    };
    match &item.left {
        Observed::Nothing => false,
        Observed::Stamp(left) | Observed::Moved { stamp: left, .. } => stamp(path).as_ref() == Some(left),
        Observed::Content { digest, is_last } => {
            content_digest(path).as_ref() == Some(digest) || !is_last && is_recent()
        }
        Observed::Unknown => is_recent(),
    }
}

impl<'a> Restorer<'a> {
    pub fn new(entry: &'a Entry, stores: &Stores, recorder: Recorder<'a>, dry_run: bool) -> Self {
        let later = stores
            .recent(Filter { kinds: Kind::KEEPING, since: entry.latest(), ..Filter::default() })
            .take(MAX_LATER_ENTRIES);
        let later = later.filter(|later| later.line.id != entry.line.id && later.is_undoable());
        let rewritten =
            later.flat_map(|later| later.items().map(|item| item.path.0.clone()).collect::<Vec<_>>()).collect();
        let own = entry.items().filter(|item| is_as_left(item, &rewritten)).map(|item| item.path.0.clone()).collect();
        Self { entry, recorder, dry_run, own, placed: HashSet::new(), steps: Vec::new() }
    }

    fn is_own(&self, path: &Path) -> bool {
        self.own.contains(path) || path.ancestors().any(|above| self.placed.contains(above))
    }

    pub(crate) fn is_dry(&self) -> bool {
        self.dry_run
    }

    pub fn has_failed(&self) -> bool {
        self.steps.iter().any(|step| matches!(step, Step::Failed(..) | Step::Gone(_)))
    }

    /// Reverses the whole entry, last act first.
    pub fn undo(&mut self) {
        let entry = self.entry;
        let mut done = Vec::new();
        for saved in entry.pending().rev() {
            let (place, result) = match saved {
                SavedItem::File(item) => (&item.path.0, self.reverse(item)),
                SavedItem::Git(git, _) if saved.location().is_none() => (&git.root.0, Ok(false)),
                SavedItem::Git(git, after) => {
                    let copied = entry.items().filter(|item| item.act == git.act).map(|item| &*item.path.0).collect();
                    (&git.root.0, self.restore_git(git, after.as_ref(), &copied).map(|()| true))
                }
            };
            match result {
                Ok(true) => done.push(saved.key()),
                Ok(false) => self.steps.push(Step::Gone(place.clone())),
                Err(error) => self.steps.push(Step::Failed(place.clone(), format!("{error:#}"))),
            }
        }
        // A failure may be mended, so that entry stays the one that a plain `undo` takes.
        let is_over = !self.steps.iter().any(|step| matches!(step, Step::Failed(..)));
        self.conclude(&done, is_over);
    }

    /// Gets back one path, which may lie inside an item or hold several. `to` is a folder to put it in instead.
    pub fn restore(&mut self, path: &Path, to: Option<&Path>) {
        let (entry, mut done) = (self.entry, Vec::new());
        let mut seen = HashSet::new();
        for item in entry.items().filter(|item| item.concerns(path) && seen.insert(&item.path.0)) {
            let inside = path.strip_prefix(&item.path.0).unwrap_or(Path::new(""));
            let whole: PathBuf = item.path.0.components().chain(inside.components()).collect();
            let Some(kept) = item.version_of(&whole) else {
                self.steps.extend(
                    (item.location().is_none() && !entry.restored.contains(&item.key)).then_some(Step::Gone(whole)),
                );
                continue;
            };
            let destination = to
                .zip(whole.strip_prefix(path.parent().unwrap_or(path)).ok())
                .map_or(whole.clone(), |(to, name)| to.join(name));
            let is_whole = destination == item.path.0;
            match self.put_back(&kept, &destination, is_whole && item.trashed) {
                Ok(()) if is_whole => {
                    self.release(item);
                    done.push(&*item.key);
                }
                Ok(()) => {}
                Err(error) => self.steps.push(Step::Failed(whole, format!("{error:#}"))),
            }
        }
        self.conclude(&done, false);
    }

    fn conclude(&mut self, done: &[&str], is_undone: bool) {
        if self.dry_run {
            return;
        }
        self.recorder.command_ended();
        let mut marks = self.recorder.for_line(&self.entry.line);
        let by = self.recorder.has_kept().then(|| self.recorder.line.id.clone());
        let records = done
            .iter()
            .map(|key| Record::Restored { key: (*key).into() })
            .chain(is_undone.then(|| Record::Undone { at: clock::now(), by }));
        records.for_each(|record| _ = marks.note(record));
    }

    fn release(&self, item: &Item) {
        if let Some(kept) = item.kept.as_ref().filter(|kept| item.trashed && !self.dry_run && !files::exists(&kept.0)) {
            trash::release(&kept.0);
        }
    }

    /// False if the item is no longer in its store.
    fn reverse(&mut self, item: &Item) -> Result<bool> {
        let path = &item.path.0;
        if item.kept.is_none() {
            if self.is_own(path) && files::exists(path) {
                self.act(|restorer| restorer.recorder.trash(path, false))?;
                self.steps.push(Step::Removed(path.clone()));
            } else if files::exists(path) {
                self.steps.push(Step::Left(path.clone()));
            }
            return Ok(true);
        }
        let Some(kept) = item.location() else {
            // The act may have been cut short before it began, or an earlier undo before it was recorded.
            let is_in_place = item.trashed
                && item.kept.as_ref().is_some_and(|kept| trash::is_ours(&kept.0, &item.key))
                && files::exists(path);
            if is_in_place {
                self.release(item);
                self.steps.push(Step::Unchanged(path.clone()));
            }
            return Ok(is_in_place);
        };
        if let Observed::Moved { from, .. } = &item.left
            && self.is_own(path)
            && !files::exists(&from.0)
            && (self.dry_run || self.move_back(path, &from.0).is_ok())
        {
            self.steps.push(Step::MovedBack(path.clone(), from.0.clone()));
        }
        self.put_back(kept, path, item.trashed)?;
        self.release(item);
        Ok(true)
    }

    fn move_back(&mut self, path: &Path, origin: &Path) -> Result<()> {
        self.recorder.keep_all(&[Keep::new(path.into(), false, Expected::Unknown)])?;
        self.place(path, origin, true)
    }

    fn act(&mut self, step: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        if self.dry_run { Ok(()) } else { step(self) }
    }

    /// With `consume`, the stored version is moved and not copied.
    fn put_back(&mut self, kept: &Path, path: &Path, consume: bool) -> Result<()> {
        let obstacle = path.ancestors().skip(1).find(|above| files::exists(above)).filter(|above| !above.is_dir());
        let Ok(present) = path.symlink_metadata() else {
            let destination = obstacle.and_then(|obstacle| {
                Some(self.alongside(obstacle, "restored").join(path.strip_prefix(obstacle).ok()?))
            });
            self.act(|restorer| restorer.place(kept, destination.as_deref().unwrap_or(path), consume))?;
            self.steps.push(
                destination.map_or_else(|| Step::Restored(path.into()), |spare| Step::Alongside(path.into(), spare)),
            );
            return Ok(());
        };
        if present.is_dir() && files::is_folder(kept) {
            let mut names: Vec<_> =
                fs::read_dir(kept)?.map(|entry| entry.map(|entry| entry.file_name())).collect::<io::Result<_>>()?;
            names.sort();
            names.iter().try_for_each(|name| self.put_back(&kept.join(name), &path.join(name), consume))?;
            let _ = (consume && !self.dry_run).then(|| fs::remove_dir(kept));
        } else if same_content(kept, path) {
            if self.is_own(path) && !self.dry_run {
                let _ = copy_attributes(&kept.symlink_metadata()?, path);
            }
            let _ = (consume && !self.dry_run).then(|| fs::remove_file(kept));
            self.steps.push(Step::Unchanged(path.into()));
        } else if self.is_own(path) || present.is_file() && present.len() == 0 {
            self.act(|restorer| restorer.replace(kept, path, &present, consume))?;
            self.steps.push(Step::Replaced(path.into()));
        } else {
            let spare = self.alongside(path, "restored");
            self.act(|restorer| restorer.place(kept, &spare, consume))?;
            self.steps.push(Step::Alongside(path.into(), spare));
        }
        Ok(())
    }

    fn replace(&mut self, kept: &Path, path: &Path, present: &fs::Metadata, consume: bool) -> Result<()> {
        let stored = kept.symlink_metadata()?;
        if consume || !present.is_file() || !stored.is_file() {
            self.recorder.trash(path, false)?;
            return self.place(kept, path, consume);
        }
        self.recorder.keep_all(&[Keep::new(path.into(), false, Expected::Unknown)])?;
        let temporary = files::temporary_beside(path);
        let swap =
            || progress::copy("restoring", kept, &temporary, Method::Copy).and_then(|()| fs::rename(&temporary, path));
        // A file with other names, a mounted one, or one in a folder that we cannot write gets its content back in place.
        if present.nlink() > 1 || swap().inspect_err(|_| _ = fs::remove_file(&temporary)).is_err() {
            io::copy(&mut files::open_plain(kept)?, &mut fs::File::create(path)?)?;
            let _ = copy_attributes(&stored, path);
        }
        Ok(())
    }

    fn place(&mut self, kept: &Path, path: &Path, consume: bool) -> Result<()> {
        fs::create_dir_all(path.parent().unwrap_or(path))?;
        // With no room for the record, the undo cannot be undone, and is still worth doing.
        let _ = self.recorder.absent(path, Observed::Unknown);
        self.placed.insert(path.into());
        if consume && rename(kept, path).is_ok() {
            return Ok(());
        }
        // A file that we may not read can still be linked.
        progress::copy("restoring", kept, path, if consume { Method::Verify } else { Method::Copy }).or_else(
            |error| match error.kind() {
                io::ErrorKind::PermissionDenied => progress::copy("restoring", kept, path, Method::Link),
                _ => Err(error),
            },
        )?;
        // The store may be read-only from inside a sandbox.
        let _ = consume.then(|| files::remove(kept));
        Ok(())
    }

    /// A free name beside `path` that keeps its extension.
    pub(crate) fn alongside(&self, path: &Path, label: &str) -> PathBuf {
        let extension = path.extension().filter(|extension| extension.len() <= 16);
        let stem = if extension.is_some() { path.file_stem() } else { path.file_name() }
            .unwrap_or_default()
            .as_encoded_bytes();
        let names = (1..).map(|attempt| {
            let mut name: OsString = OsStr::from_bytes(&stem[..stem.len().min(200)]).into();
            name.push(format!(
                ".{label}-{}{}",
                self.entry.line.id,
                if attempt > 1 { format!("-{attempt}") } else { String::new() }
            ));
            extension.into_iter().for_each(|extension| name.extend([".".as_ref(), extension]));
            path.with_file_name(name)
        });
        names.into_iter().find(|name| !files::exists(name) || name.is_dir() && !path.is_dir()).unwrap_or_default()
    }
}

impl Item {
    /// Whether it is `path`, holds it, or lies inside it.
    pub fn concerns(&self, path: &Path) -> bool {
        self.kept.is_some() && (path.starts_with(&self.path.0) || self.path.0.starts_with(path))
    }

    /// Where the kept version of `path` is, if this item has one. No link inside the item is followed.
    pub fn version_of(&self, path: &Path) -> Option<PathBuf> {
        let (root, inside) = (self.location()?, path.strip_prefix(&self.path.0).unwrap_or(Path::new("")));
        let kept: PathBuf = root.components().chain(inside.components()).collect();
        let is_direct = kept.ancestors().skip(1).take_while(|above| above.starts_with(root)).all(files::is_folder);
        (is_direct && files::exists(&kept)).then_some(kept)
    }
}
