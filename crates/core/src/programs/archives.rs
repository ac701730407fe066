//! Archivers and compressors.

use std::path::{Component, Path, PathBuf};

use bstr::ByteSlice;

use super::{Effect, How, Invocation, Link, Program, Write, described, partly, writes};
use crate::syntax::{Options, Text};
use crate::world::Archive;

const TAR: &str = "x|extract|get r|append u|update A|catenate|concatenate transform|xform= N|newer|after-date= \
    c|create delete d|diff|compare test-label t|list check-device g|listed-incremental= \
    G|incremental hole-detection= ignore-failed-read level= no-check-device no-seek n|seek \
    occurrence=? sparse-version= S|sparse add-file= C|directory= exclude= exclude-backups \
    exclude-caches exclude-caches-all exclude-caches-under exclude-ignore= exclude-ignore-recursive= \
    exclude-tag= exclude-tag-all= exclude-tag-under= exclude-vcs exclude-vcs-ignores no-null \
    no-recursion no-unquote no-verbatim-files-from null recursion T|files-from= unquote \
    verbatim-files-from X|exclude-from= anchored ignore-case no-anchored no-ignore-case no-wildcards \
    no-wildcards-match-slash wildcards wildcards-match-slash keep-directory-symlink keep-newer-files \
    k|keep-old-files no-overwrite-dir one-top-level=? overwrite overwrite-dir recursive-unlink \
    remove-files skip-old-files U|unlink-first W|verify ignore-command-error no-ignore-command-error \
    O|to-stdout to-command= atime-preserve=? clamp-mtime delay-directory-restore group= group-map= \
    mode= mtime= m|touch no-delay-directory-restore no-same-owner no-same-permissions numeric-owner \
    owner= owner-map= p|preserve-permissions|same-permissions same-owner sort= \
    s|preserve-order|same-order acls no-acls no-selinux no-xattrs selinux xattrs xattrs-exclude= \
    xattrs-include= force-local f|file= F|info-script|new-volume-script= L|tape-length= \
    M|multi-volume rmt-command= rsh-command= volno-file= b|blocking-factor= B|read-full-records \
    i|ignore-zeros record-size= H|format= old-archive|portability pax-option= posix V|label= \
    a|auto-compress I|use-compress-program= j|bzip2 J|xz lzip lzma lzop no-auto-compress zstd \
    z|gzip|gunzip|ungzip Z|compress|uncompress backup=? hard-dereference h|dereference \
    K|starting-file= newer-mtime= one-file-system P|absolute-names suffix= strip-components= \
    checkpoint=? checkpoint-action= full-time index-file= l|check-links no-quote-chars= quote-chars= \
    quoting-style= R|block-number show-defaults show-omitted-dirs show-snapshot-field-ranges \
    show-transformed-names|show-stored-names totals=? utc v|verbose warning= \
    w|interactive|confirmation o restrict usage";
const COMPRESSOR: &str = "f|force d|decompress|uncompress c|stdout|to-stdout t|test l|list k|keep q|quiet v|verbose S|suffix= o= \
    T|threads= 1 9";

pub const PROGRAMS: &[Program] = &[
    Program {
        link: Link::Call,
        ..described("tar gtar bsdtar", TAR, tar)
    },
    Program {
        link: Link::Call,
        ..described("unzip", "x o n j l t v p c q Z d= P=", unzip)
    },
    partly(
        "zip",
        "m|move r|recurse-paths q|quiet j|junk-paths b= n= P= t= x= i=",
        zip,
    ),
    partly("gzip gunzip", COMPRESSOR, |call| compress(call, ".gz")),
    partly("bzip2 bunzip2", COMPRESSOR, |call| compress(call, ".bz2")),
    partly("xz unxz", COMPRESSOR, |call| compress(call, ".xz")),
    partly("zstd unzstd", COMPRESSOR, |call| compress(call, ".zst")),
];

#[derive(Debug, Clone)]
pub struct Unpacking {
    pub format: Archive,
    /// `None` is stdin.
    pub archive: Option<Text>,
    pub into: Text,
    /// The members that were asked for, if not all.
    chosen: Vec<Text>,
    /// How many leading folders each member loses. `None` is all of them.
    strip: Option<usize>,
    pub how: How,
}

impl Unpacking {
    /// Where a member goes, below the destination.
    pub fn landing(&self, member: &Path) -> Option<PathBuf> {
        let is_chosen = |name: &Text| {
            member.starts_with(name.path()) || name.bytes.find_byteset(b"*?[\0").is_some()
        };
        (self.chosen.is_empty() || self.chosen.iter().any(is_chosen)).then_some(())?;
        let Some(strip) = self.strip else {
            return member.file_name().map(PathBuf::from);
        };
        let names = member
            .components()
            .filter(|part| *part != Component::RootDir)
            .skip(strip);
        Some(
            names
                .filter(|part| matches!(part, Component::Normal(_)))
                .collect(),
        )
    }
}

/// In `tar xzf FILE`, each letter of the first word is an option, and their values follow in that order.
fn with_dashes(args: &[Text]) -> Vec<Text> {
    let Some((letters, mut rest)) = args
        .split_first()
        .filter(|(first, _)| !first.bytes.starts_with(b"-"))
    else {
        return args.to_vec();
    };
    let mut spelled = Vec::new();
    for letter in &letters.bytes {
        spelled.push(Text::literal([b'-', *letter]));
        spelled.extend(
            b"fCTXIbgH"
                .contains(letter)
                .then(|| rest.split_off_first().cloned())
                .flatten(),
        );
    }
    [&spelled, rest].concat()
}

fn tar(call: &Invocation) -> Vec<Effect> {
    if call
        .args
        .first()
        .is_some_and(|first| !first.bytes.starts_with(b"-"))
    {
        return super::named("tar").effects_of(
            call.name,
            &with_dashes(call.args),
            call.stdin,
            call.system,
        );
    }
    let options: &Options = call.options;
    let archive = options.value("file").filter(|file| !file.is("-"));
    let into = options
        .values("directory|one-top-level")
        .fold(Text::literal("."), below);
    let removed = if options.has("remove-files") {
        &options.operands[..]
    } else {
        &[]
    };
    let mut effects: Vec<_> = removed
        .iter()
        .map(|name| Effect::Write(Write::new(&below(into.clone(), name), How::Remove)))
        .collect();
    effects.extend(call.outputs("index-file"));
    effects.extend(
        options
            .has("to-command|checkpoint-action|info-script")
            .then_some(Effect::Unknown),
    );
    if options.has("create|delete") {
        effects.extend(writes(How::Truncate, archive));
    } else if options.has("append|update|catenate") {
        effects.extend(writes(How::Extend, archive));
    } else if options.has("extract") && !options.has("O") {
        effects.extend(tar_extraction(options, archive, into));
    }
    effects
}

fn below(folder: Text, step: &Text) -> Text {
    if step.bytes.starts_with(b"/") || step.is_fresh_path() {
        step.clone()
    } else {
        Text::join(&[folder, step.clone()], "/")
    }
}

fn tar_extraction(options: &Options, archive: Option<&Text>, into: Text) -> Vec<Effect> {
    // What it adds is not told by its arguments.
    let mut effects = vec![Effect::Unknown];
    effects.extend(writes(
        How::Extend,
        options.has("directory").then_some(&into),
    ));
    if options.has("k|skip-old-files|to-command") {
        return effects;
    }
    let strip = options
        .value("strip-components")
        .and_then(|count| count.lossy().parse().ok())
        .or(Some(0));
    let how = if options.has("overwrite") {
        How::Truncate
    } else {
        How::Replace
    };
    effects.push(Effect::Unpack(Unpacking {
        format: Archive::Tar,
        archive: archive.cloned(),
        into,
        chosen: options.operands.clone(),
        strip,
        how,
    }));
    effects
}

fn unzip(call: &Invocation) -> Vec<Effect> {
    let options = call.options;
    if options.has("l|t|v|p|c|Z") {
        return Vec::new();
    }
    let Some((archive, chosen)) = options.operands.split_first() else {
        return Vec::new();
    };
    let unpacking = Unpacking {
        format: Archive::Zip,
        archive: Some(archive.clone()),
        into: options.value("d").cloned().unwrap_or(Text::literal(".")),
        chosen: if options.has("x") {
            Vec::new()
        } else {
            chosen.to_vec()
        },
        strip: (!options.has("j")).then_some(0),
        how: How::Replace,
    };
    // Without `-o` it asks before it replaces anything.
    let replaces = (options.has("o") && !options.has("n")).then_some(Effect::Unpack(unpacking));
    writes(How::Extend, options.values("d"))
        .into_iter()
        .chain(replaces)
        .chain([Effect::Unknown])
        .collect()
}

fn zip(call: &Invocation) -> Vec<Effect> {
    writes(
        How::Remove,
        if call.options.has("move") {
            call.operands_from(1)
        } else {
            &[]
        },
    )
}

/// Without `-f` these refuse to replace a file.
fn compress(call: &Invocation, suffix: &str) -> Vec<Effect> {
    let options = call.options;
    if !options.has("force") || options.has("stdout|test|list") {
        return Vec::new();
    }
    if options.has("o") {
        return writes(How::Replace, options.value("o"));
    }
    let decompresses = call.name.contains("un") || options.has("decompress");
    let suffix = options
        .value("suffix")
        .map_or(suffix.as_bytes(), |suffix| &suffix.bytes);
    let output = |input: &Text| match input.bytes.strip_suffix(suffix) {
        Some(stem) if decompresses => Some(input.slice(0..stem.len())),
        None if decompresses && input.bytes.ends_with(b".tgz") => Some(Text::join(
            &[input.slice(0..input.bytes.len() - 2), Text::literal("ar")],
            "",
        )),
        None if decompresses && input.is_known() => None,
        _ => Some(Text::join(&[input.clone(), Text::literal(suffix)], "")),
    };
    writes(
        How::Replace,
        &options
            .operands
            .iter()
            .filter_map(output)
            .collect::<Vec<_>>(),
    )
}
