//! What archivers and compressors replace.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;

use super::case::{Case, among};
use super::changes::{Change, Changes, How, unresolved};
use super::{Becomes, Keep};
use crate::syntax::{Doubt, Options, Text};
use crate::world::git::{Pathspec, State};
use crate::world::{Archive, Kind, WorldExt};

const TAR: &str = "c|create x|extract|get f|file= C|directory= strip-components= remove-files overwrite k|keep-old-files \
    skip-old-files O|to-stdout to-command= one-top-level=? exclude= T|files-from= X|exclude-from= I|use-compress-program= \
    b|blocking-factor= g|listed-incremental= H|format= transform|xform= owner= group= mode= mtime=";
const UNZIP: &str = "x o n j l t v p c Z d= P=";
const COMPRESSOR: &str = "f|force d|decompress|uncompress c|stdout|to-stdout t|test l|list S|suffix= o= T|threads=";
/// Each with the name that decompresses, and its suffix.
const COMPRESSORS: [(&str, &str, &str); 4] =
    [("gzip", "gunzip", ".gz"), ("bzip2", "bunzip2", ".bz2"), ("xz", "unxz", ".xz"), ("zstd", "unzstd", ".zst")];

struct Unpacking<'a> {
    format: Archive,
    /// `None` is stdin.
    archive: Option<&'a Text>,
    into: &'a Text,
    /// The members that were asked for, if not all.
    chosen: &'a [Text],
    /// How many leading folders each member loses. `None` is all of them.
    strip: Option<usize>,
    how: How,
}

/// In `tar xzf FILE`, each letter of the first word is an option, and their values follow in that order.
fn with_dashes(args: &[Text]) -> Vec<Text> {
    let Some((letters, mut rest)) = args.split_first().filter(|(first, _)| !first.bytes.starts_with(b"-")) else {
        return args.to_vec();
    };
    let mut spelled = Vec::new();
    for letter in &letters.bytes {
        spelled.push(Text::literal([b'-', *letter]));
        spelled.extend(b"fCTXIbgH".contains(letter).then(|| rest.split_off_first().cloned()).flatten());
    }
    [&spelled, rest].concat()
}

impl Unpacking<'_> {
    /// Where a member goes, below the destination.
    fn landing(&self, member: &Path) -> Option<PathBuf> {
        let is_chosen = |name: &Text| member.starts_with(name.path()) || name.bytes.find_byteset(b"*?[\0").is_some();
        (self.chosen.is_empty() || self.chosen.iter().any(is_chosen)).then_some(())?;
        let Some(strip) = self.strip else { return member.file_name().map(PathBuf::from) };
        let names = member.components().filter(|part| *part != Component::RootDir).skip(strip);
        Some(names.filter(|part| matches!(part, Component::Normal(_))).collect())
    }
}

impl Case<'_> {
    pub(super) fn archives(&self, changes: &mut Changes) {
        let (program, args) = (self.call.program(), self.call.arguments());
        if among(program, "tar gtar bsdtar") {
            self.tar(changes, &Options::parse(TAR, &with_dashes(args)));
        } else if program == "unzip" {
            self.unzip(changes, &Options::parse(UNZIP, args));
        } else if let Some((_, undoer, suffix)) = COMPRESSORS.iter().find(|row| row.0 == program || row.1 == program) {
            let options = Options::parse(COMPRESSOR, args);
            self.compressor(changes, &options, suffix, program == *undoer || options.has("decompress"));
        }
    }

    fn tar(&self, changes: &mut Changes, options: &Options) {
        let archive = options.value("file").filter(|file| !file.is("-"));
        let below = |folder: Text, step: &Text| match step.bytes.starts_with(b"/") || step.is_fresh_path() {
            true => step.clone(),
            false => Text::join(&[folder, step.clone()], "/"),
        };
        let into = &options.values("directory|one-top-level").fold(Text::literal("."), below);
        if options.has("remove-files") {
            for name in &options.operands {
                self.add_word(changes, &below(into.clone(), name), How::Remove, None);
            }
        }
        if options.has("create") {
            archive.into_iter().for_each(|archive| self.add_word(changes, archive, How::Truncate, None));
        } else if options.has("extract") && !options.has("k|skip-old-files|O|to-command") {
            if options.has("directory") {
                self.add_word(changes, into, How::Extend, None);
            }
            let strip = options.value("strip-components").and_then(|count| count.lossy().parse().ok()).or(Some(0));
            let how = if options.has("overwrite") { How::Truncate } else { How::Replace };
            self.unpack(
                changes,
                &Unpacking { format: Archive::Tar, archive, into, chosen: &options.operands, strip, how },
            );
        }
    }

    fn unzip(&self, changes: &mut Changes, options: &Options) {
        let here = Text::literal(".");
        options.values("d").for_each(|folder| self.add_word(changes, folder, How::Extend, None));
        // Without `-o` it asks before it replaces anything.
        if let ([archive, chosen @ ..], true) =
            (&options.operands[..], options.has("o") && !options.has("n|l|t|v|p|c|Z"))
        {
            let chosen = if options.has("x") { &[] } else { chosen };
            let (into, strip) = (options.value("d").unwrap_or(&here), (!options.has("j")).then_some(0));
            self.unpack(
                changes,
                &Unpacking { format: Archive::Zip, archive: Some(archive), into, chosen, strip, how: How::Replace },
            );
        }
    }

    /// Lists the archive only if there is something at the destination to lose.
    fn unpack(&self, changes: &mut Changes, unpacking: &Unpacking) {
        let (judge, world) = (self.judge, self.judge.world);
        let proven =
            |word: &Text| self.call.cwd.resolve_one(word).filter(|_| word.is_proven()).ok_or_else(|| unresolved(word));
        let mut find = || -> Result<(), String> {
            let into = world.settle(&proven(unpacking.into)?);
            let is_empty = world.list(&into, 0).is_some() && !self.earlier.may_have_filled(&into);
            let is_free = || judge.is_disposable(&into) && judge.classify(&into, false).class.is_free();
            if is_empty || is_free() {
                return Ok(());
            }
            let is_from_file = self.call.stdin.as_ref().is_some_and(|fed| fed.doubt == Some(Doubt::Input));
            let archive = match unpacking.archive {
                Some(word) => proven(word)?,
                None if self.is_before() && (is_from_file || world.repository(&into).is_some()) => {
                    return Err("The archive arrives as the command runs".into());
                }
                None if self.is_before() => return Ok(()),
                None => match world.follow("/dev/stdin".as_ref()).filter(|file| world.kind(file) == Some(Kind::File)) {
                    Some(file) => file,
                    None => {
                        let keep = |path| Keep::new(path, unpacking.how == How::Replace, Becomes::Unknown);
                        changes.precautions.extend(self.unsaved_files(&into).into_iter().map(keep));
                        return Ok(());
                    }
                },
            };
            if self.earlier.wrote {
                return Err("An earlier part of the line may write the archive".into());
            }
            let members = world.members(&archive, unpacking.format).filter(|all| all.len() <= judge.walk_budget());
            let members = members.ok_or("The archive is too large to check in advance")?;
            let landings = members.iter().filter_map(|member| unpacking.landing(member)).map(|path| into.join(path));
            let taken = landings.filter(|path| world.locate(path).is_some_and(|path| world.stat(&path).is_some()));
            changes.list.extend(taken.map(|path| Change::new(path, unpacking.how)));
            Ok(())
        };
        if let Some(gap) = (!unpacking.into.is_fresh_path()).then(&mut find).and_then(Result::err) {
            changes.gap.get_or_insert(gap);
        }
    }

    /// A pipe cannot be listed, so all that git could not bring back is at stake. Ignored folders are too large to keep.
    fn unsaved_files(&self, folder: &Path) -> Vec<PathBuf> {
        let world = self.judge.world;
        let status =
            world.repository(folder).and_then(|repo| world.status(&repo, &Pathspec::path(&repo, folder), true));
        let files = |(path, state): (PathBuf, State)| match world.kind(&path) {
            Some(Kind::Directory) if state == State::Untracked => world.survey(&path, usize::MAX, true).files,
            Some(Kind::File | Kind::Symlink) => vec![path],
            _ => Vec::new(),
        };
        let unsaved = status.into_iter().flatten().flat_map(files);
        unsaved.filter(|path| path.starts_with(folder) && !self.judge.is_in_store(path)).collect()
    }

    /// Without `-f` these refuse to replace a file.
    fn compressor(&self, changes: &mut Changes, options: &Options, suffix: &str, decompresses: bool) {
        if !options.has("force") || options.has("stdout|test|list") {
            return;
        }
        if let Some(output) = options.value("o") {
            return self.add_word(changes, output, How::Replace, None);
        }
        let suffix = options.value("suffix").map_or(OsStr::new(suffix), Text::os).as_bytes();
        for input in &options.operands {
            let output = match input.bytes.strip_suffix(suffix) {
                Some(stem) if decompresses => input.slice(0..stem.len()),
                None if decompresses && input.bytes.ends_with(b".tgz") => {
                    Text::join(&[input.slice(0..input.bytes.len() - 2), Text::literal("ar")], "")
                }
                None if decompresses && input.is_known() => continue,
                _ => Text::join(&[input.clone(), Text::literal(suffix)], ""),
            };
            self.add_word(changes, &output, How::Replace, None);
        }
    }
}
