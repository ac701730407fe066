//! A store's index: when each entry was added to, so that the latest are found without reading the journal.

use std::collections::HashSet;
use std::os::unix::fs::FileExt;
use std::{fs, io};

use bstr::ByteSlice;
use reprieve_host::{clock, files};

use crate::{Decision, Entry, Line, Store, is_id, project_tag};

/// What sort of thing an entry is listed for. One entry may be listed for several.
#[derive(Debug, Clone, Copy, PartialEq)]
#[repr(u8)]
pub enum Kind {
    /// Someone else's unsaved work is gone or gutted.
    Loss = b'l',
    /// Any other only copy was replaced or deleted.
    Overwrite = b'o',
    ScriptsOwn = b's',
    /// A change that destroyed no only copy, a partial edit, or something that was nobody's doing.
    Change = b'c',
    /// Also a notice, or a failure of the guard.
    Refusal = b'r',
    /// A refusal that a person could lift.
    Waiting = b'w',
    Passage = b'p',
}

impl Kind {
    pub const ALL: &[Self] = &[
        Self::Loss,
        Self::Overwrite,
        Self::ScriptsOwn,
        Self::Change,
        Self::Refusal,
        Self::Waiting,
        Self::Passage,
    ];
    pub const KEEPING: &[Self] = Self::ALL.split_at(4).0;
    /// These are rare, and have an index of their own too, so that they are found however much has happened since.
    const APART: [(Self, &str); 3] = [
        (Self::Loss, "losses"),
        (Self::Waiting, "waiting"),
        (Self::Refusal, "refusals"),
    ];

    fn index_of(kinds: &[Self]) -> &'static str {
        Self::APART
            .iter()
            .find(|(kind, _)| kinds == [*kind])
            .map_or("index", |(_, name)| name)
    }
}

/// One line of a store's index.
pub(crate) struct Indexed {
    pub at: u64,
    pub id: String,
    pub project: String,
    pub kind: Kind,
}

impl Indexed {
    fn line(&self) -> String {
        format!(
            "\n{} {} {} {}",
            self.at,
            self.id,
            self.project,
            char::from(self.kind as u8)
        )
    }
}

impl Store {
    pub(crate) fn index(&self, line: &Line, kind: Kind) -> io::Result<()> {
        if !files::exists(&self.root.join("index")) {
            self.rebuild_index()?;
        }
        let _writing = self.lock(false);
        let listing = Indexed {
            at: clock::now(),
            id: line.id.clone(),
            project: project_tag(&line.project.0),
            kind,
        }
        .line();
        let own = Kind::APART
            .iter()
            .filter(|(apart, _)| *apart == kind)
            .map(|(_, name)| *name);
        own.chain(["index"])
            .try_for_each(|name| files::append(&self.root.join(name), listing.as_bytes()))
    }

    /// Keeps appends to the index apart from its replacement. Not every filesystem can lock.
    fn lock(&self, exclusive: bool) -> Option<fs::File> {
        let folder = fs::File::open(self.root.join("journal")).ok()?;
        if exclusive {
            folder.lock()
        } else {
            folder.lock_shared()
        }
        .ok()
        .map(|()| folder)
    }

    pub(crate) fn rebuild_index(&self) -> io::Result<()> {
        self.rebuild_index_without(&HashSet::new())
    }

    /// `settled` are the entries whose losses have been restored or have expired, and whose questions have been answered.
    pub(crate) fn rebuild_index_without(&self, settled: &HashSet<&str>) -> io::Result<()> {
        let _alone = self.lock(true);
        let mut all: Vec<_> = self
            .indexed(Kind::ALL)
            .filter(|indexed| files::exists(&self.journal(&indexed.id)))
            .collect();
        all.reverse();
        let text = |is_wanted: &dyn Fn(&&Indexed) -> bool| {
            all.iter()
                .filter(is_wanted)
                .map(Indexed::line)
                .collect::<String>()
        };
        for (kind, name) in Kind::APART {
            files::replace(
                &self.root.join(name),
                text(&|indexed| indexed.kind == kind && !settled.contains(&*indexed.id)).as_bytes(),
            )?;
        }
        files::replace(&self.root.join("index"), text(&|_| true).as_bytes())
    }

    /// The index that has these kinds, from its end.
    pub(crate) fn indexed(&self, kinds: &[Kind]) -> Box<dyn Iterator<Item = Indexed> + '_> {
        let open = |name: &str| files::open_plain(&self.root.join(name));
        let Ok(file) = open("index").map(|whole| open(Kind::index_of(kinds)).unwrap_or(whole))
        else {
            return Box::new(self.unindexed().into_iter());
        };
        let parse = |line: Vec<u8>| match line.to_str().ok()?.split(' ').collect::<Vec<_>>()[..] {
            [at, id, project, kind] if is_id(id) => Some(Indexed {
                at: at.parse().ok()?,
                id: id.into(),
                project: project.into(),
                kind: *Kind::ALL
                    .iter()
                    .find(|known| kind.as_bytes() == [**known as u8])?,
            }),
            _ => None,
        };
        Box::new(lines_backwards(file).filter_map(parse))
    }

    pub(crate) fn ids(&self) -> io::Result<Vec<String>> {
        let names = files::names_in(&self.root.join("journal"))?.into_iter();
        Ok(names
            .filter_map(|name| Some(name.to_str()?.strip_suffix(".jsonl")?.to_owned()))
            .filter(|id| is_id(id))
            .collect())
    }

    /// The index is only a shortcut: the journal can stand in for it.
    fn unindexed(&self) -> Vec<Indexed> {
        let entries = self
            .ids()
            .into_iter()
            .flatten()
            .filter_map(|id| Entry::read(std::slice::from_ref(self), &[], &id).ok()?);
        let listings = |entry: Entry| {
            let kinds: Vec<_> = entry
                .saved
                .iter()
                .map(|saved| saved.kind(&entry.line))
                .chain(entry.decisions.iter().map(Decision::kind))
                .collect();
            let listing = move |kind: &Kind| Indexed {
                at: entry.latest(),
                id: entry.line.id.clone(),
                project: project_tag(&entry.line.project.0),
                kind: *kind,
            };
            Kind::ALL
                .iter()
                .filter(move |kind| kinds.contains(kind))
                .map(listing)
        };
        let mut all: Vec<_> = entries.flat_map(listings).collect();
        all.sort_by_key(|indexed| std::cmp::Reverse(indexed.at));
        all
    }
}

/// Read a block at a time, so that the latest lines cost the same in any size of file. Each line starts with its newline.
pub(crate) fn lines_backwards(file: fs::File) -> impl Iterator<Item = Vec<u8>> {
    let (mut end, mut carried) = (
        file.metadata().map_or(0, |metadata| metadata.len()),
        Vec::new(),
    );
    let blocks = std::iter::from_fn(move || {
        let start = end.checked_sub(1)?.saturating_sub(1 << 13);
        let mut block = vec![0; (end - start) as usize];
        file.read_exact_at(&mut block, start).ok()?;
        block.append(&mut carried);
        end = start;
        let whole = block.split_off(block.find_byte(b'\n').unwrap_or(block.len()));
        carried = block;
        Some(
            whole
                .rsplit_str("\n")
                .map(<[u8]>::to_vec)
                .collect::<Vec<_>>(),
        )
    });
    blocks.flatten()
}
