//! Where `cp`, `mv`, `ln`, `install`, `rsync` and `scp` put things, and what is in their way.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use glob::Pattern;

use super::case::{Case, among};
use super::changes::{Change, Changes, How, unresolved};
use super::delete::SWEEPING;
use crate::syntax::{Options, Text};
use crate::system::places::PROJECT_STORE;
use crate::world::{Kind, WorldExt};

const GNU: &str = "t|target-directory= T|no-target-directory S|suffix= r|R|recursive a|archive n|no-clobber|no-dereference \
    f|force s|symbolic parents m|mode= o|owner= g|group= d|directory sparse= no-preserve= remove-destination";
pub const RSYNC: &str = "e|rsh= n|dry-run list-only r|recursive a|archive R|relative f|filter= C|cvs-exclude exclude= \
    include= exclude-from= include-from= files-from= delete del delete-before delete-during delete-delay delete-after \
    delete-excluded inplace append append-verify ignore-existing remove-source-files rsync-path= port= bwlimit= timeout= \
    chmod= chown= link-dest= compare-dest= copy-dest= backup-dir= suffix= log-file= max-size= min-size= T|temp-dir= B= M=";
const SCP: &str = "r|recursive c= D= F= i= J= l= o= P= S= X=";
pub const RSYNC_DELETES: &str = "delete|del|delete-before|delete-during|delete-delay|delete-after|delete-excluded";

/// With `--server` it is the far end of someone else's transfer, and its operands are no source and destination.
const RSYNC_IDLE: &str = "dry-run|list-only|server";

/// How one source is laid over what is at its destination.
struct Overlay {
    how: How,
    recursive: bool,
    mirrors: bool,
    excluded: Vec<Pattern>,
}

pub fn is_remote(operand: &Text) -> bool {
    operand.bytes.split_str("/").next().is_some_and(|first| first.contains(&b':'))
}

impl Case<'_> {
    fn is_far(&self, operand: &Text) -> bool {
        among(self.call.program(), "rsync scp") && is_remote(operand)
    }

    pub(super) fn copies(&self, changes: &mut Changes) {
        let program = self.call.program();
        let is_rsync = program == "rsync";
        let grammar = match program {
            "rsync" => RSYNC,
            "scp" => SCP,
            _ => GNU,
        };
        let options = Options::parse(grammar, self.call.arguments());
        if is_rsync && options.has(RSYNC_IDLE) || program == "install" && options.has("directory") {
            return;
        }
        let here = Text::literal(".");
        let (destination, sources) = match (options.value("target-directory"), &options.operands[..]) {
            (Some(folder), sources) => (folder, sources),
            (None, only @ [_]) if program == "ln" => (&here, only),
            // One unknown word may be both a source and the destination.
            (None, [sources @ .., last]) if !sources.is_empty() || !last.is_known() => (last, sources),
            _ => return,
        };
        let how = match program {
            "cp" | "mv" if options.has("no-clobber") => How::Extend,
            "ln" if !options.has("force") => How::Extend,
            "rsync" if options.has("ignore-existing") => How::Extend,
            "cp" | "scp" if !options.has("remove-destination") => How::Truncate,
            "rsync" if options.has("inplace|append|append-verify") => How::Truncate,
            _ => How::Replace,
        };
        let names = options.values("exclude").filter_map(|name| Pattern::new(name.lossy().trim_matches('/')).ok());
        let overlay = Overlay {
            how,
            recursive: among(program, "cp rsync scp") && options.has("recursive|archive"),
            mirrors: is_rsync && options.has(RSYNC_DELETES),
            excluded: names.filter(|_| !options.has("delete-excluded|include")).collect(),
        };
        if is_rsync && options.has("remove-source-files") {
            sources
                .iter()
                .filter(|source| !is_remote(source))
                .for_each(|source| self.add_word(changes, source, How::Remove, None));
        }
        if self.is_far(destination) {
            return;
        }
        let destinations = self.call.cwd.resolve(destination).filter(|_| destination.is_proven());
        let can_lose = program == "mv" || !destination.is_fresh_path() && (how != How::Extend || overlay.mirrors);
        if destinations.is_none() && can_lose {
            changes.gap = Some(unresolved(destination));
        }
        for destination in destinations.into_iter().flatten() {
            let is_link = program == "ln"
                && options.has("no-dereference")
                && self.judge.world.kind(&destination) == Some(Kind::Symlink);
            let into = self.judge.world.is_folder(&destination)
                && !is_link
                && (is_rsync || !options.has("no-target-directory"));
            // If the line has taken that folder away by then, the source gets its very name.
            let may_be_gone = (self.earlier.wrote || self.earlier.deleted)
                && !self.call.cwd.candidates().iter().any(|cwd| cwd.starts_with(self.judge.world.settle(&destination)));
            if into && may_be_gone && among(program, "mv ln") {
                changes.arrivals.extend(self.judge.world.locate(&destination.components().collect::<PathBuf>()));
            }
            for source in sources {
                let keeps_parents = options.has("parents|relative");
                match self.landing(source, &destination, into, keeps_parents) {
                    Some(landing) => self.land(changes, source, landing, &overlay),
                    None if can_lose => _ = changes.gap.get_or_insert_with(|| unresolved(source)),
                    None => {}
                }
            }
            let may_grow = |source: &Text| source.glob_matches > 0 || source.bytes.contains(&b'*') || overlay.recursive;
            let is_occupied = || self.judge.world.list(&self.judge.world.settle(&destination), 0).is_none();
            if can_lose
                && self.earlier.wrote
                && sources.iter().any(may_grow)
                && is_occupied()
                && !self.judge.is_disposable(&destination.join("x"))
            {
                changes.gap.get_or_insert_with(|| "An earlier part of the line may add to what is copied".into());
            }
        }
    }

    /// The path that a source ends up at.
    fn landing(&self, source: &Text, destination: &Path, into: bool, keeps_parents: bool) -> Option<PathBuf> {
        let is_rsync = self.call.program() == "rsync";
        let start = if self.is_far(source) { source.bytes.find_byte(b':')? + 1 } else { 0 };
        let local = source.after(start);
        let contents_only = local.bytes.ends_with(b"/.") || local.is(".") || is_rsync && local.bytes.ends_with(b"/");
        if !into || contents_only && !keeps_parents || start > 0 && local.bytes.contains(&b'*') {
            return Some(destination.to_path_buf());
        }
        let name = if keeps_parents {
            local.path().strip_prefix("/").unwrap_or(local.path()).as_os_str()
        } else {
            local.path().file_name().unwrap_or_default()
        };
        let is_sure = !name.as_encoded_bytes().contains(&0) && (source.is_proven() || !source.is_known());
        (is_sure
            || self.call.program() != "mv"
                && self.judge.scratch_root(&self.judge.world.settle(destination).join("x")).is_some())
        .then(|| destination.join(if is_sure { name } else { "…".as_ref() }))
    }

    fn land(&self, changes: &mut Changes, source: &Text, landing: PathBuf, overlay: &Overlay) {
        let program = self.call.program();
        let origin = self.call.cwd.resolve_one(source).filter(|_| program != "ln" && !self.is_far(source));
        if program == "mv" {
            match &origin {
                Some(origin) => changes
                    .list
                    .push(Change { other: Some(landing.clone()), ..Change::new(origin.clone(), How::MoveAway) }),
                None if self.judge.is_disposable(&landing) && !source.is_fresh_path() => {
                    changes.gap = Some(unresolved(source))
                }
                None => {}
            }
        }
        let is_folder = self.judge.world.kind(&self.judge.world.settle(&landing)) == Some(Kind::Directory);
        if !is_folder || overlay.how == How::Replace && !overlay.recursive && program != "rsync" {
            return changes.list.push(Change { other: origin, ..Change::new(landing, overlay.how) });
        }
        changes.list.push(Change::new(landing.clone(), How::Extend));
        if overlay.recursive && self.overlay(changes, origin, landing, overlay).is_none() {
            changes.gap.get_or_insert_with(|| "The copy reaches too many files to check in advance".into());
        }
    }

    /// Walks what both trees have. With no source to look at, anything in the destination may be hit.
    fn overlay(
        &self,
        changes: &mut Changes,
        source: Option<PathBuf>,
        landing: PathBuf,
        overlay: &Overlay,
    ) -> Option<()> {
        let world = self.judge.world;
        let mut budget = self.judge.walk_budget();
        let mut pending = vec![(source.map(|source| world.settle(&source)), world.settle(&landing))];
        while let Some((source, landing)) = pending.pop() {
            let mut list = |folder: &Path| -> Option<BTreeMap<OsString, Kind>> {
                let entries = world.list(folder, budget).filter(|_| !world.out_of_time())?;
                budget -= entries.len();
                Some(entries.into_iter().collect())
            };
            let offered = match &source {
                Some(source) => Some(list(source)?),
                None => None,
            };
            for (name, kind) in list(&landing)? {
                if name == PROJECT_STORE
                    || overlay.excluded.iter().any(|pattern| pattern.matches(&name.to_string_lossy()))
                {
                    continue;
                }
                let (path, origin) = (landing.join(&name), source.as_ref().map(|source| source.join(&name)));
                match offered.as_ref().map(|offered| offered.get(&name)) {
                    Some(None) if overlay.mirrors => changes.list.push(Change::new(path, How::Remove)),
                    Some(None) => {}
                    None | Some(Some(Kind::Directory)) if kind == Kind::Directory => pending.push((origin, path)),
                    _ if kind == Kind::Directory && overlay.mirrors => {
                        changes.list.push(Change::new(path, How::Remove))
                    }
                    _ => changes.list.push(Change { other: origin, ..Change::new(path, overlay.how) }),
                }
            }
        }
        Some(())
    }

    /// A mirroring `rsync` goes through the second moment, which keeps it away from a store in the destination.
    pub(super) fn mirrors(&mut self) {
        let options = Options::parse(RSYNC, self.call.arguments());
        if !options.has(RSYNC_DELETES) || options.has(RSYNC_IDLE) {
            return;
        }
        self.fire(&SWEEPING, None, &format!("{} deletes whatever the source lacks", self.quoted()));
        let Some(destination) =
            options.operands.last().filter(|last| !is_remote(last)).and_then(|last| self.call.cwd.resolve_one(last))
        else {
            return;
        };
        if self.judge.anchors().project.starts_with(self.judge.world.settle(&destination)) {
            self.defer(&SWEEPING, "It mirrors over the project, where reprieve may keep a store");
            let spared = OsString::from(format!("--filter=protect {PROJECT_STORE}/"));
            self.found.arguments =
                Some([spared].into_iter().chain(self.call.arguments().iter().map(|arg| arg.os().into())).collect());
        }
    }
}
