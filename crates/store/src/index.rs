//! A store's index: when each entry was added to, so that the latest are found without reading the journal.

use std::os::unix::fs::FileExt;
use std::{fs, io};

use bstr::ByteSlice;
use reprieve_host::{clock, files};

use crate::{Decision, Entry, Line, SavedItem, Store, is_id, project_tag};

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
pub(crate) struct Indexed {
    pub at: u64,
    pub id: String,
    pub project: String,
    pub kind: Kind,
}

impl Indexed {
    fn line(&self) -> String {
        format!("\n{} {} {} {}", self.at, self.id, self.project, char::from(self.kind as u8))
    }
}

impl Store {
    pub(crate) fn index(&self, line: &Line, kind: Kind) -> io::Result<()> {
        if !files::exists(&self.root.join("index")) {
            self.rebuild_index()?;
        }
        let _writing = self.lock(false);
        files::append(
            &self.root.join("index"),
            Indexed { at: clock::now(), id: line.id.clone(), project: project_tag(&line.project.0), kind }
                .line()
                .as_bytes(),
        )
    }

    /// Keeps appends to the index apart from its replacement. Not every filesystem can lock.
    fn lock(&self, exclusive: bool) -> Option<fs::File> {
        let folder = fs::File::open(self.root.join("journal")).ok()?;
        if exclusive { folder.lock() } else { folder.lock_shared() }.ok().map(|()| folder)
    }

    pub(crate) fn rebuild_index(&self) -> io::Result<()> {
        let _alone = self.lock(true);
        let index = self.root.join("index");
        let exists = |indexed: &Indexed| files::exists(&self.journal(&indexed.id));
        let mut lines: Vec<_> = self.indexed().filter(exists).map(|indexed| indexed.line()).collect();
        lines.reverse();
        files::replace(&index, lines.concat().as_bytes())
    }

    /// The index from its end, read a block at a time so that the latest entries cost the same in any size of journal.
    pub(crate) fn indexed(&self) -> Box<dyn Iterator<Item = Indexed> + '_> {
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

    pub(crate) fn ids(&self) -> Vec<String> {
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
                entry.saved.iter().map(SavedItem::kind).chain(entry.decisions.iter().map(Decision::kind)).collect();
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
