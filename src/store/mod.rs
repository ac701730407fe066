//! What is kept, and how it comes back. `docs/recovery.md` describes the format on disk.
//!
//! There is one store in the user's state folder, and one in any project that the first cannot serve.

pub mod approvals;
mod entry;
mod git_restore;
pub mod line;
mod progress;
mod record;
mod recorder;
pub mod retention;
mod snapshot;
pub mod ticket;
pub mod trash;
mod undo;

use std::collections::HashSet;
use std::fs;
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use sha2::{Digest, Sha256};

pub use self::entry::{Entry, Holding};
use self::record::Left;
pub use self::record::{Decider, Decision, GitItem, Item, Line, Outcome, Record};
pub use self::recorder::Recorder;
pub use self::undo::{Restorer, Step};
use crate::system::files;
use crate::system::places::{PROJECT_STORE, Places};

pub const FORMAT: u32 = 1;
const ID_ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const ID_LENGTH: usize = 8;

pub fn digest(parts: &[&[u8]]) -> String {
    let hasher = parts.iter().fold(Sha256::new(), |hasher, part| hasher.chain_update(part).chain_update([0]));
    hasher.finalize().iter().take(16).map(|byte| format!("{byte:02x}")).collect()
}

fn id_from(bits: u64) -> String {
    (0..ID_LENGTH).map(|at| char::from(ID_ALPHABET[(bits >> (5 * at) & 31) as usize])).collect()
}

/// `fastrand` seeds itself from the clock and the thread, which two processes may share.
pub fn new_id() -> String {
    use std::hash::{BuildHasher, RandomState};
    id_from(RandomState::new().hash_one(fastrand::u64(..)))
}

pub fn is_id(text: &str) -> bool {
    text.len() == ID_LENGTH && text.bytes().all(|byte| ID_ALPHABET.contains(&byte))
}

fn project_tag(project: &Path) -> String {
    digest(&[project.as_os_str().as_encoded_bytes()])[..12].to_owned()
}

#[derive(Debug, Clone, PartialEq)]
pub struct Store {
    pub root: PathBuf,
    /// For a project's store, the folder that its paths are relative to.
    pub base: Option<PathBuf>,
}

/// What sort of thing an entry is listed for. One entry may be listed for several.
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Kind {
    Loss = b'l',
    Overwrite = b'o',
    ScriptsOwn = b's',
    /// Also a notice, or a failure of the guard.
    Refusal = b'r',
    Passage = b'p',
}

impl Kind {
    pub const ALL: &[Self] = &[Self::Loss, Self::Overwrite, Self::ScriptsOwn, Self::Refusal, Self::Passage];
    pub const KEEPING: &[Self] = Self::ALL.split_at(3).0;
}

/// One line of a store's index.
struct Indexed {
    at: u64,
    id: String,
    project: String,
    kind: Kind,
}

impl Indexed {
    fn line(&self) -> String {
        format!("\n{} {} {} {}", self.at, self.id, self.project, char::from(self.kind as u8))
    }
}

impl Store {
    pub fn home(places: &Places) -> Self {
        Self { root: places.home_store(), base: None }
    }

    pub fn in_project(project: &Path) -> Self {
        Self { root: project.join(PROJECT_STORE), base: Some(project.to_path_buf()) }
    }

    fn journal(&self, id: &str) -> PathBuf {
        self.root.join("journal").join(format!("{id}.jsonl"))
    }

    /// Makes the store ready for writing.
    pub fn create(&self) -> io::Result<()> {
        let is_new = !files::exists(&self.root);
        if self.base.is_some() || !self.root.is_dir() {
            files::private_folder(&self.root)?;
        }
        if self.base.is_some() && !files::exists(&self.root.join(".gitignore")) {
            files::append(&self.root.join(".gitignore"), b"*\n")?;
        }
        if is_new && self.base.is_some() {
            files::append(&self.root.join("seal"), self.seal()?.as_bytes())?;
        }
        match self.format() {
            Some(format) if format > FORMAT => {
                return Err(io::Error::other(format!("{} was written by a newer reprieve", self.root.display())));
            }
            Some(_) => {}
            None => {
                files::append(&self.root.join("format"), format!("{FORMAT}\n").as_bytes())?;
                files::append(&self.root.join("swept"), b"")?;
            }
        }
        files::private_folder(&self.root.join("journal"))?;
        Ok(nix::unistd::eaccess(&self.root.join("journal"), nix::unistd::AccessFlags::W_OK)?)
    }

    fn format(&self) -> Option<u32> {
        files::read_plain(&self.root.join("format")).ok()?.lines().next()?.to_str().ok()?.parse().ok()
    }

    fn seal(&self) -> io::Result<String> {
        let folder = self.root.symlink_metadata()?;
        Ok(format!("{} {}\n", folder.ino(), folder.created().map_or(0, crate::system::clock::millis)))
    }

    /// Whether we made this store where it is. One that came with a clone or an archive may say anything.
    fn is_trusted(&self) -> bool {
        self.base.is_none()
            || self.seal().is_ok_and(|seal| {
                files::read_plain(&self.root.join("seal")).is_ok_and(|written| written == seal.as_bytes())
            })
    }

    fn index(&self, line: &Line, kind: Kind) -> io::Result<()> {
        if !files::exists(&self.root.join("index")) {
            self.rebuild_index()?;
        }
        let _writing = self.lock(false);
        files::append(
            &self.root.join("index"),
            Indexed {
                at: crate::system::clock::now(),
                id: line.id.clone(),
                project: project_tag(&line.project.0),
                kind,
            }
            .line()
            .as_bytes(),
        )
    }

    /// Keeps appends to the index apart from its replacement. Not every filesystem can lock.
    fn lock(&self, exclusive: bool) -> Option<fs::File> {
        let folder = fs::File::open(self.root.join("journal")).ok()?;
        if exclusive { folder.lock() } else { folder.lock_shared() }.ok().map(|()| folder)
    }

    fn rebuild_index(&self) -> io::Result<()> {
        let _alone = self.lock(true);
        let index = self.root.join("index");
        let exists = |indexed: &Indexed| files::exists(&self.journal(&indexed.id));
        let mut lines: Vec<_> = self.indexed().filter(exists).map(|indexed| indexed.line()).collect();
        lines.reverse();
        files::replace(&index, lines.concat().as_bytes())
    }

    /// The index from its end, read a block at a time so that the latest entries cost the same in any size of journal.
    fn indexed(&self) -> Box<dyn Iterator<Item = Indexed> + '_> {
        let Ok(file) = files::open_plain(&self.root.join("index")) else {
            return Box::new(self.unindexed().into_iter());
        };
        let (mut end, mut carried) = (file.metadata().map_or(0, |metadata| metadata.len()), Vec::new());
        let blocks = std::iter::from_fn(move || {
            let start = end.checked_sub(1)?.saturating_sub(1 << 14);
            let mut block = vec![0; (end - start) as usize];
            file.read_exact_at(&mut block, start).ok()?;
            block.append(&mut carried);
            end = start;
            let whole = block.split_off(block.find_byte(b'\n').unwrap_or(block.len()));
            carried = block;
            let parse = |line: &[u8]| match line.to_str().ok()?.split(' ').collect::<Vec<_>>()[..] {
                [at, id, project, kind] if is_id(id) => Some(Indexed {
                    at: at.parse().ok()?,
                    id: id.into(),
                    project: project.into(),
                    kind: *Kind::ALL.iter().find(|known| kind.as_bytes() == [**known as u8])?,
                }),
                _ => None,
            };
            Some(whole.rsplit_str("\n").filter_map(parse).collect::<Vec<_>>())
        });
        Box::new(blocks.flatten())
    }

    fn ids(&self) -> Vec<String> {
        let names =
            fs::read_dir(self.root.join("journal")).into_iter().flatten().flatten().map(|entry| entry.file_name());
        names
            .filter_map(|name| Some(name.to_str()?.strip_suffix(".jsonl")?.to_owned()))
            .filter(|id| is_id(id))
            .collect()
    }

    /// The index is only a shortcut: the journal can stand in for it.
    fn unindexed(&self) -> Vec<Indexed> {
        let entries = self.ids().into_iter().filter_map(|id| Entry::read(std::slice::from_ref(self), &id));
        let listings = |entry: Entry| {
            let kinds: Vec<_> =
                entry.holdings.iter().map(Holding::kind).chain(entry.decisions.iter().map(Decision::kind)).collect();
            let listing = move |kind: &Kind| Indexed {
                at: entry.latest(),
                id: entry.line.id.clone(),
                project: project_tag(&entry.line.project.0),
                kind: *kind,
            };
            Kind::ALL.iter().filter(move |kind| kinds.contains(kind)).map(listing)
        };
        let mut all: Vec<_> = entries.flat_map(listings).collect();
        all.sort_by_key(|indexed| std::cmp::Reverse(indexed.at));
        all
    }
}

/// Every store that can be found from here.
pub struct Stores {
    pub all: Vec<Store>,
}

#[derive(Default, Clone, Copy)]
pub struct Filter<'a> {
    pub project: Option<&'a Path>,
    pub kinds: &'a [Kind],
    /// How many lines of the index to look at.
    pub reach: Option<usize>,
    pub since: u64,
}

impl Stores {
    pub fn open(places: &Places, cwd: &Path) -> Self {
        let known = fs::read_dir(places.home_store().join("projects"))
            .into_iter()
            .flatten()
            .flatten()
            .filter_map(|link| fs::read_link(link.path()).ok());
        let mut projects: Vec<_> = cwd
            .ancestors()
            .map(Path::to_path_buf)
            .chain(known)
            .filter(|project| files::is_folder(&project.join(PROJECT_STORE)))
            .collect();
        projects.sort();
        projects.dedup();
        Self {
            all: [Store::home(places)]
                .into_iter()
                .chain(projects.iter().map(|project| Store::in_project(project)))
                .collect(),
        }
    }

    /// Notes that a project may get a store of its own, since nothing inside a sandbox can tell us later.
    pub fn register(places: &Places, project: &Path) {
        let folder = places.home_store().join("projects");
        let _ = files::private_folder(&folder)
            .and_then(|()| std::os::unix::fs::symlink(project, folder.join(project_tag(project))));
    }

    pub fn entry(&self, id: &str) -> anyhow::Result<Entry> {
        if let Some(store) = self.all.iter().find(|store| store.format() > Some(FORMAT)) {
            anyhow::bail!("{} was written by a newer reprieve; upgrade to read it", store.root.display());
        }
        is_id(id)
            .then(|| Entry::read(&self.all, id))
            .flatten()
            .ok_or_else(|| anyhow::anyhow!("there is no entry `{id}`; `reprieve log` lists them"))
    }

    /// Entries by their latest activity, newest first.
    pub fn recent<'a>(&'a self, filter: Filter<'a>) -> impl Iterator<Item = Entry> + 'a {
        self.listed(filter).filter_map(|id| Entry::read(&self.all, &id))
    }

    pub fn count(&self, filter: Filter) -> usize {
        self.listed(filter).count()
    }

    /// Adds a record to an entry, in each store that has part of it.
    pub fn amend(&self, id: &str, record: &Record) -> io::Result<()> {
        let results: Vec<_> =
            self.holding(id).map(|store| files::append(&store.journal(id), &store.encode(record.clone())?)).collect();
        results.into_iter().reduce(Result::or).unwrap_or(Ok(()))
    }

    fn holding<'a>(&'a self, id: &'a str) -> impl Iterator<Item = &'a Store> {
        self.all.iter().filter(move |store| is_id(id) && files::exists(&store.journal(id)))
    }

    /// Waits for whoever else is restoring or expiring this entry.
    pub fn lock(&self, id: &str) -> Option<fs::File> {
        self.holding(id)
            .find_map(|store| files::open_plain(&store.journal(id)).ok())
            .filter(|journal| journal.lock().is_ok())
    }

    /// Stamps the files whose new content could not be foreseen when they were copied.
    pub fn line_ended(&self, id: &str) {
        let entry = self.entry(id).unwrap_or_default();
        for item in
            entry.items().filter(|item| matches!(item.left, Left::Unknown | Left::Content { is_last: false, .. }))
        {
            let _ = self.amend(
                id,
                &Record::Left {
                    key: item.key.clone(),
                    left: record::stamp(&item.path.0).map_or(Left::Nothing, Left::Stamp),
                },
            );
        }
    }

    /// Drops an entry from the journal.
    pub fn forget(&self, id: &str) -> bool {
        self.holding(id).filter(|store| fs::remove_file(store.journal(id)).is_ok()).count() > 0
    }

    fn listed<'a>(&'a self, filter: Filter<'a>) -> impl Iterator<Item = String> + 'a {
        let tag = filter.project.map(project_tag);
        let mut streams: Vec<_> = self.all.iter().map(|store| (store, store.indexed().peekable())).collect();
        let merged = std::iter::from_fn(move || {
            let newest =
                streams.iter_mut().enumerate().filter_map(|(at, (_, stream))| Some((stream.peek()?.at, at))).max()?.1;
            Some((streams[newest].0, streams[newest].1.next()?))
        });
        let mut seen = HashSet::new();
        let is_wanted = move |(store, indexed): &(&Store, Indexed)| {
            // A project's own store is that project's wherever it has been moved to.
            let in_project =
                tag.as_ref().is_none_or(|tag| *tag == indexed.project || store.base.as_deref() == filter.project);
            in_project && filter.kinds.contains(&indexed.kind) && seen.insert(indexed.id.clone())
        };
        merged
            .take(filter.reach.unwrap_or(usize::MAX))
            .take_while(move |(_, indexed)| indexed.at >= filter.since)
            .filter(is_wanted)
            .map(|(_, indexed)| indexed.id)
    }
}
