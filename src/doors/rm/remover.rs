//! GNU rm's walk. Where that would take a whole tree without a question or an error, the tree goes in one rename.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs::{self, File, Metadata};
use std::io::{self, BufRead, IsTerminal, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::rules::{Disposal, Target};
use reprieve_core::world::WorldExt;
use reprieve_host::debug_log::OrLog;
use reprieve_host::world::RealWorld;
use reprieve_host::{files, platform};
use reprieve_store::Recorder;

use super::quoted;
use crate::guard::REFUSED;
use crate::guard::call::GuardedCall;
use reprieve_host::files::{AccessFlags, Errno};
use reprieve_host::stamp::Stamp;
use reprieve_host::users;

#[derive(Clone, Copy, PartialEq)]
pub enum Prompting {
    Never,
    IfWriteProtected,
    Always,
}

#[derive(Clone, Copy)]
pub struct RmOptions {
    pub program: &'static str,
    pub recursive: bool,
    pub empty_folders: bool,
    pub ignores_missing: bool,
    pub verbose: bool,
    pub one_file_system: bool,
    pub spares_mounts: bool,
    pub prompting: Prompting,
    pub has_terminal: bool,
}

impl RmOptions {
    pub fn named(program: &'static str) -> Self {
        let (recursive, empty_folders, ignores_missing, verbose, one_file_system, spares_mounts) =
            Default::default();
        let prompting = Prompting::IfWriteProtected;
        let has_terminal = io::stdin().is_terminal();
        Self {
            program,
            recursive,
            empty_folders,
            ignores_missing,
            verbose,
            one_file_system,
            spares_mounts,
            prompting,
            has_terminal,
        }
    }

    fn may_prompt(self) -> bool {
        self.prompting == Prompting::Always
            || self.prompting == Prompting::IfWriteProtected && self.has_terminal
    }
}

/// One entry: as messages name it, and where it really is.
struct Visit {
    shown: PathBuf,
    path: PathBuf,
    metadata: Metadata,
}

pub struct Remover<'a> {
    guard: &'a GuardedCall,
    recorder: Recorder<'a>,
    world: RealWorld,
    rm_options: RmOptions,
    targets: HashMap<usize, &'a Target>,
    /// For the operand in hand.
    disposal: Disposal,
    fresh: bool,
    device: u64,
    status: u8,
    output: io::BufWriter<io::Stdout>,
}

fn child(shown: &Path, name: &std::ffi::OsStr) -> PathBuf {
    let parent = shown.as_os_str().as_bytes();
    OsString::from_vec(
        [
            parent.strip_suffix(b"/").unwrap_or(parent),
            b"/",
            name.as_bytes(),
        ]
        .concat(),
    )
    .into()
}

fn may(path: &Path, what: AccessFlags) -> io::Result<()> {
    Ok(reprieve_host::platform::access(path, what)?)
}

/// Why `unlink` would refuse, found out without trying.
fn permission_to_unlink(path: &Path, metadata: &Metadata) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    may(folder, AccessFlags::W_OK | AccessFlags::X_OK)?;
    let user = users::effective();
    let is_guarded_by_sticky_bit =
        |folder: Metadata| folder.mode() & 0o1000 != 0 && folder.uid() != user;
    if user != 0 && metadata.uid() != user && folder.metadata().is_ok_and(is_guarded_by_sticky_bit)
    {
        return Err(Errno::EPERM.into());
    }
    if platform::mount_points()
        .iter()
        .any(|mount| mount.as_os_str() == path.as_os_str())
    {
        Err(Errno::EBUSY.into())
    } else {
        Ok(())
    }
}

fn is_empty_folder(path: &Path) -> bool {
    fs::read_dir(path).is_ok_and(|mut entries| entries.next().is_none())
}

fn type_name(metadata: &Metadata) -> &'static str {
    match metadata.file_type() {
        kind if kind.is_dir() => "directory",
        kind if kind.is_symlink() => "symbolic link",
        kind if kind.is_fifo() => "fifo",
        kind if kind.is_socket() => "socket",
        kind if kind.is_char_device() => "character special file",
        kind if kind.is_block_device() => "block special file",
        _ if metadata.len() == 0 => "regular empty file",
        _ => "regular file",
    }
}

impl<'a> Remover<'a> {
    /// Fails, with nothing touched, if some target has no trash to go to.
    pub fn new(
        guard: &'a GuardedCall,
        rm_options: RmOptions,
        targets: &'a [Target],
    ) -> anyhow::Result<Self> {
        let mut recorder = guard.recorder();
        for target in targets
            .iter()
            .filter(|target| target.disposal == Disposal::Trash && target.node.is_some())
        {
            recorder.bin(&target.path)?;
        }
        guard.note_deletions(
            targets
                .iter()
                .filter(|target| target.node.is_some())
                .map(|target| &target.path),
        );
        let targets = targets
            .iter()
            .map(|target| (target.operand, target))
            .collect();
        Ok(Self {
            guard,
            recorder,
            world: RealWorld::default(),
            rm_options,
            targets,
            disposal: Disposal::Trash,
            fresh: false,
            device: 0,
            status: 0,
            output: io::BufWriter::new(io::stdout()),
        })
    }

    pub fn finish(mut self) -> u8 {
        if let Err(error) = self.output.flush() {
            self.complain(&[b"write error: ", files::describe(&error).as_bytes()]);
        }
        self.recorder.finish();
        self.guard.announce(&self.recorder, None);
        self.status
    }

    fn write_error(&mut self, parts: &[&[u8]]) {
        let _ = self.output.flush();
        let _ = io::stderr()
            .write_all(&[self.rm_options.program.as_bytes(), b": ", &parts.concat()].concat());
    }

    fn complain(&mut self, parts: &[&[u8]]) -> bool {
        self.write_error(&[&parts.concat(), b"\n"]);
        self.status = self.status.max(1);
        false
    }

    /// Reports a failure to remove, and says whether the entry can count as gone.
    pub fn cannot_remove(&mut self, shown: &Path, error: &io::Error) -> bool {
        if self.rm_options.ignores_missing
            && matches!(
                error.kind(),
                io::ErrorKind::NotFound | io::ErrorKind::NotADirectory
            )
        {
            return true;
        }
        let verb: &[u8] = match self.rm_options.program {
            "unlink" => b"cannot unlink ",
            "find" => b"cannot delete ",
            _ => b"cannot remove ",
        };
        self.complain(&[
            verb,
            &quoted(shown),
            b": ",
            files::describe(error).as_bytes(),
        ])
    }

    pub fn confirm(&mut self, question: &[u8]) -> bool {
        self.write_error(&[question, b"? "]);
        let mut answer = Vec::new();
        let _ = io::stdin().lock().read_until(b'\n', &mut answer);
        matches!(answer.first(), Some(b'y' | b'Y'))
    }

    pub fn operand(&mut self, position: usize, operand: &Path) {
        let written = operand.as_os_str().as_bytes();
        let trimmed = written.trim_end_with(|c| c == '/');
        let shown = Path::new(std::ffi::OsStr::from_bytes(if written.len() > 2 {
            &written[..written.len().min(trimmed.len() + 1)]
        } else {
            written
        }));
        let (metadata, path) = match (
            operand.symlink_metadata(),
            self.world.locate(&self.guard.cwd.join(operand)),
        ) {
            (Ok(metadata), Some(path)) => (metadata, path),
            (found, _) => {
                self.cannot_remove(shown, &found.err().unwrap_or(Errno::ENOENT.into()));
                return;
            }
        };
        // Something may have been swapped in since it was judged, and only the judged thing may be deleted for real.
        let judged = self.targets.get(&position).filter(|target| {
            target.path == path
                && target
                    .node
                    .is_some_and(|node| node.id == files::identity(&metadata))
        });
        (self.disposal, self.fresh) = judged.map_or((Disposal::Trash, false), |target| {
            (target.disposal, target.fresh && self.guard.scripted)
        });
        if self.fresh && self.disposal == Disposal::Trash {
            (self.disposal, self.fresh) =
                self.guard.dispose_of_temporary(&mut self.recorder, &path);
        }
        self.device = metadata.dev();
        // Removing a link changes where later operands lead.
        if metadata.is_symlink() {
            self.world = RealWorld::default();
        }
        let visit = Visit {
            shown: shown.into(),
            path,
            metadata,
        };
        if visit.metadata.is_dir() {
            self.folder_operand(&visit, trimmed);
        } else {
            self.visit(&visit);
        }
    }

    /// `trimmed` is the operand without any slashes at its end.
    fn folder_operand(&mut self, visit: &Visit, trimmed: &[u8]) {
        let shown = &*visit.shown;
        if !(self.rm_options.recursive
            || self.rm_options.empty_folders && is_empty_folder(&visit.path))
        {
            self.cannot_remove(
                shown,
                &if self.rm_options.empty_folders {
                    Errno::ENOTEMPTY
                } else {
                    Errno::EISDIR
                }
                .into(),
            );
        } else if matches!(trimmed.rsplit_str("/").next(), Some(b"." | b"..")) {
            self.complain(&[
                b"refusing to remove '.' or '..' directory: skipping ",
                &quoted(shown),
            ]);
        } else if self.rm_options.spares_mounts && visit.path.join("..").metadata().is_err() {
            self.complain(&[
                b"failed to stat ",
                &quoted(&child(shown, "..".as_ref())),
                b": skipping ",
                &quoted(shown),
            ]);
        } else if self.rm_options.spares_mounts
            && visit
                .path
                .join("..")
                .metadata()
                .is_ok_and(|parent| parent.dev() != self.device)
        {
            self.complain(&[
                b"skipping ",
                &quoted(shown),
                b", since it's on a different device",
            ]);
            self.complain(&[b"and --preserve-root=all is in effect"]);
        } else {
            // `rm -r link/` empties the folder, and then fails to remove the link as one.
            self.folder(
                visit,
                Path::new(std::ffi::OsStr::from_bytes(trimmed)).is_symlink(),
            );
        }
    }

    /// False if the folders above it are to be left without another word.
    fn visit(&mut self, visit: &Visit) -> bool {
        if visit.metadata.is_dir() {
            self.folder(visit, false)
        } else {
            !self.prompt(visit, "remove") || self.excise(visit)
        }
    }

    fn is_write_protected(&self, path: &Path, metadata: &Metadata) -> bool {
        self.rm_options.may_prompt()
            && !metadata.is_symlink()
            && !users::is_root()
            && reprieve_host::platform::may_write(path) == Err(Errno::EACCES)
    }

    fn prompt(&mut self, visit: &Visit, verb: &str) -> bool {
        let is_protected = self.is_write_protected(&visit.path, &visit.metadata);
        let words = format!(
            "{verb} {}{} ",
            if is_protected { "write-protected " } else { "" },
            type_name(&visit.metadata)
        );
        !is_protected && self.rm_options.prompting != Prompting::Always
            || self.confirm(&[words.as_bytes(), &quoted(&visit.shown)].concat())
    }

    fn folder(&mut self, visit: &Visit, by_link: bool) -> bool {
        if !by_link && self.goes_whole(visit) {
            return self.dispose(visit);
        }
        let is_empty = is_empty_folder(&visit.path);
        if !self.prompt(visit, if is_empty { "remove" } else { "descend into" }) {
            return false;
        }
        let mut may_go = true;
        let names = fs::read_dir(&visit.path).map(|entries| {
            entries
                .flatten()
                .map(|entry| entry.file_name())
                .collect::<Vec<_>>()
        });
        for name in names.iter().flatten() {
            let shown = child(&visit.shown, name);
            let path = visit.path.join(name);
            may_go &= match path.symlink_metadata() {
                Err(error) => self.cannot_remove(&shown, &error),
                Ok(metadata)
                    if self.rm_options.one_file_system
                        && metadata.is_dir()
                        && metadata.dev() != self.device =>
                {
                    self.complain(&[
                        b"skipping ",
                        &quoted(&shown),
                        b", since it's on a different device",
                    ])
                }
                Ok(metadata) => self.visit(&Visit {
                    shown,
                    path,
                    metadata,
                }),
            };
        }
        if !may_go || !is_empty && !self.prompt(visit, "remove") {
            return may_go;
        }
        match (permission_to_unlink(&visit.path, &visit.metadata), names) {
            _ if by_link => self.cannot_remove(&visit.shown, &Errno::ENOTDIR.into()),
            // A folder that cannot be read can still be removed if it is empty, and then holds nothing to keep.
            (Ok(()), Err(unreadable)) => match fs::remove_dir(&visit.path) {
                Ok(()) => {
                    self.report(&visit.shown, true);
                    true
                }
                Err(_) => self.cannot_remove(&visit.shown, &unreadable),
            },
            (Ok(()), Ok(_)) if !is_empty_folder(&visit.path) => {
                self.cannot_remove(&visit.shown, &Errno::ENOTEMPTY.into())
            }
            _ => self.excise(visit),
        }
    }

    /// Whether rm would remove all of a tree with no question and no error.
    fn goes_whole(&self, visit: &Visit) -> bool {
        let holds_mount = platform::mount_points()
            .iter()
            .any(|mount| mount.starts_with(&visit.path));
        let reports_each = self.rm_options.verbose && self.disposal != Disposal::Trash;
        if self.rm_options.prompting == Prompting::Always
            || reports_each
            || holds_mount
            || self.guard.cwd.starts_with(&visit.path)
            || permission_to_unlink(&visit.path, &visit.metadata).is_err()
        {
            return false;
        }
        if users::is_root() {
            return true;
        }
        let user = users::effective();
        let mut pending = vec![visit.path.clone()];
        while let Some(folder) = pending.pop() {
            let entries = match fs::read_dir(&folder) {
                Ok(entries) => entries,
                // Deeper than a path can name. A rename does not care.
                Err(error) if error.kind() == io::ErrorKind::InvalidFilename => continue,
                Err(_) => return false,
            };
            let is_shared = folder
                .metadata()
                .is_ok_and(|metadata| metadata.mode() & 0o1000 != 0 && metadata.uid() != user);
            if is_shared || may(&folder, AccessFlags::W_OK | AccessFlags::X_OK).is_err() {
                return false;
            }
            for entry in entries.flatten() {
                if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                    pending.push(entry.path());
                } else if self.rm_options.may_prompt()
                    && entry
                        .metadata()
                        .is_ok_and(|metadata| self.is_write_protected(&entry.path(), &metadata))
                {
                    return false;
                }
            }
        }
        true
    }

    fn excise(&mut self, visit: &Visit) -> bool {
        match permission_to_unlink(&visit.path, &visit.metadata) {
            Ok(()) => self.dispose(visit),
            Err(error) => self.cannot_remove(&visit.shown, &error),
        }
    }

    fn dispose(&mut self, visit: &Visit) -> bool {
        let result = match self.disposal {
            Disposal::SetAside
                if parent_of(visit).is_ok()
                    && self.recorder.set_aside(&visit.path).or_log().is_some() =>
            {
                Ok(())
            }
            Disposal::Delete | Disposal::SetAside => delete(visit).map_err(anyhow::Error::from),
            Disposal::Trash => self.recorder.trash(&visit.path, self.fresh),
        };
        let is_rms_own = |error: &&io::Error| {
            self.disposal != Disposal::Trash
                || matches!(
                    error.raw_os_error().map(Errno::from_raw),
                    Some(Errno::EPERM | Errno::ENOENT | Errno::EBUSY)
                )
        };
        match result {
            Ok(()) => {
                let trashed = if self.rm_options.verbose {
                    self.recorder
                        .items
                        .last()
                        .and_then(|(_, item)| item.kept.clone())
                } else {
                    None
                };
                self.report_tree(
                    &visit.shown,
                    if self.disposal == Disposal::Trash {
                        trashed.as_ref().map(|kept| &*kept.0)
                    } else {
                        None
                    },
                    visit.metadata.is_dir(),
                );
                true
            }
            Err(error) => match error.downcast_ref::<io::Error>().filter(is_rms_own) {
                Some(error) => self.cannot_remove(&visit.shown, error),
                None if self.status == REFUSED => false,
                None => {
                    self.status = self.guard.cannot_keep(&error.context(format!(
                        "{} cannot be moved to a trash",
                        visit.shown.display()
                    )));
                    false
                }
            },
        }
    }

    /// Names each entry of a tree that is now at `kept`, contents first.
    fn report_tree(&mut self, shown: &Path, kept: Option<&Path>, is_folder: bool) {
        let folder = if is_folder { kept } else { None };
        for entry in folder
            .into_iter()
            .flat_map(fs::read_dir)
            .flatten()
            .flatten()
        {
            self.report_tree(
                &child(shown, &entry.file_name()),
                Some(&entry.path()),
                entry.file_type().is_ok_and(|kind| kind.is_dir()),
            );
        }
        self.report(shown, is_folder);
    }

    fn report(&mut self, shown: &Path, is_folder: bool) {
        if self.rm_options.verbose {
            let words: &[u8] = if is_folder {
                b"removed directory "
            } else {
                b"removed "
            };
            let _ = self
                .output
                .write_all(&[words, &quoted(shown), b"\n"].concat());
        }
    }
}

/// Deletes for real.
fn delete(visit: &Visit) -> io::Result<()> {
    let (parent, name) = parent_of(visit)?;
    files::remove_at(&parent, name, false)
}

/// The open parent folder, once that is seen to hold the very entry that was visited, and the entry's name.
fn parent_of(visit: &Visit) -> io::Result<(File, &Path)> {
    let (Some(folder), Some(name)) = (visit.path.parent(), visit.path.file_name()) else {
        return Err(Errno::EPERM.into());
    };
    let parent = File::open(folder)?;
    let present = Stamp::within(&parent, name.as_ref())?.ok_or(Errno::ENOENT)?;
    let is_where_it_was = folder.canonicalize()? == folder
        && files::identity(&parent.metadata()?) == files::identity(&folder.symlink_metadata()?);
    if !is_where_it_was || present.inode != visit.metadata.ino() {
        return Err(io::Error::other("it changed while it was being checked"));
    }
    Ok((parent, Path::new(name)))
}
