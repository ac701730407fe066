//! Programs that delete, write or edit the files that their arguments name.

use super::{
    Deletion, Effect, How, Invocation, Link, Prints, Program, Role, Write, described, git, partly,
    writes,
};
use crate::syntax::{Doubt, Text};
use crate::words::among;

const RM: &str = "f|force i I interactive=? r|R|recursive d|dir v|verbose one-file-system no-preserve-root \
    preserve-root=? help version -presume-input-tty";

const SED: &str = "e|expression= f|file= i|in-place=? E|r|regexp-extended n|quiet|silent debug follow-symlinks \
    l|line-length= posix s|separate sandbox u|unbuffered z|null-data";
/// `-P` does nothing any more. The long names are those that the effects and our own `rm` ask for.
const BSD_RM: &str = "+f|force i I r|R|recursive d|dir v|verbose x|one-file-system P W";
const BSD_SED: &str = "+e|expression= f|file= i|I= E|r n a H l u";
const SORT: &str = "c|check=? C o|output= b|ignore-leading-blanks d|dictionary-order f|ignore-case \
    g|general-numeric-sort i|ignore-nonprinting M|month-sort h|human-numeric-sort n|numeric-sort \
    R|random-sort random-source= r|reverse sort= V|version-sort batch-size= compress-program= debug \
    files0-from= k|key= m|merge s|stable S|buffer-size= t|field-separator= T|temporary-directory= \
    parallel= u|unique z|zero-terminated";
const PATCH: &str = "R|reverse dry-run d|directory= p|strip= i|input= o|output= F|fuzz= s|quiet|silent \
    l|ignore-whitespace c|context e|ed n|normal u|unified N|forward r|reject-file= D|ifdef= \
    E|remove-empty-files Z|set-utc T|set-time b|backup V|version-control= B|prefix= \
    Y|basename-prefix= z|suffix= g|get= t|batch f|force";
const CHMOD: &str = "R|recursive reference= c|changes f|silent|quiet v|verbose preserve-root no-preserve-root r w x X";
const CHOWN: &str = "c|changes f|silent|quiet v|verbose dereference h|no-dereference from= no-preserve-root \
    preserve-root reference= R|recursive H L P";

pub const PROGRAMS: &[Program] = &[
    Program {
        link: Link::Shim,
        bsd: Some(BSD_RM),
        ..described("rm grm", RM, remove)
    },
    Program {
        link: Link::Shim,
        ..described("unlink", "help version", remove)
    },
    described(
        "rmdir",
        "ignore-fail-on-non-empty p|parents v|verbose",
        |call| writes(How::Extend, &call.options.operands),
    ),
    described("rimraf", "g|glob v|verbose", |call| {
        erases(How::Remove, call)
    }),
    described(
        "shred",
        "f|force n|iterations= random-source= s|size= u remove=? v|verbose x|exact z|zero",
        |call| erases(How::Truncate, call),
    ),
    Program {
        link: Link::Call,
        prints: Prints::Input,
        ..described("tee", "a|append i|ignore-interrupts p output-error=?", tee)
    },
    described("sponge", "a|append", tee),
    Program {
        link: Link::Call,
        ..described(
            "truncate",
            "c|no-create o|io-blocks r|reference= s|size=",
            truncate,
        )
    },
    Program {
        link: Link::Call,
        ..described("dd", "", dd)
    },
    Program {
        link: Link::Call,
        bsd: Some(BSD_SED),
        ..described("sed gsed", SED, sed)
    },
    Program {
        link: Link::Call,
        ..described("sort", SORT, |call| call.outputs("output"))
    },
    described(
        "shuf",
        "e|echo i|input-range= n|head-count= o|output= random-source= r|repeat z|zero-terminated",
        |call| call.outputs("output"),
    ),
    described(
        "uniq",
        "c|count d|repeated D all-repeated=? f|skip-fields= group=? i|ignore-case s|skip-chars= u|unique \
    z|zero-terminated w|check-chars=",
        |call| writes(How::Truncate, call.operands_from(1)),
    ),
    Program {
        role: Role::Filter,
        ..described("yq", "i|inplace|in-place r o|output-format= P", yq)
    },
    partly("patch", PATCH, patch),
    partly(
        "cc gcc g++ clang rustc",
        "o= I= L= l= D= W=? f=? m=? s=? O=? g=? c",
        |call| writes(How::Extend, call.options.values("o")),
    ),
    Program {
        link: Link::Call,
        ..described("chmod", CHMOD, permissions)
    },
    Program {
        link: Link::Call,
        ..described("chown chgrp", CHOWN, permissions)
    },
];

fn remove(call: &Invocation) -> Vec<Effect> {
    let options = call.options;
    // An unknown word may turn out to be `-r`; the call is judged again when it runs.
    let deletion = || Deletion {
        operands: options.operands.clone(),
        recursive: options.has("recursive"),
        forced: options.has("force"),
        empty_folders: options.has("dir"),
    };
    // BSD's `-W` brings files back.
    (!options.has("help|version")
        && !options
            .given
            .iter()
            .any(|given| given.listed && given.is("W")))
    .then(deletion)
    .map(Effect::Delete)
    .into_iter()
    .collect()
}

fn erases(how: How, call: &Invocation) -> Vec<Effect> {
    call.options
        .operands
        .iter()
        .map(|path| {
            Effect::Write(Write {
                erases: true,
                ..Write::new(path, how)
            })
        })
        .collect()
}

fn tee(call: &Invocation) -> Vec<Effect> {
    let how = if call.options.has("append") {
        How::Extend
    } else {
        How::Truncate
    };
    let write = |path| {
        Effect::Write(Write {
            content: call.stdin.map(Text::value),
            ..Write::new(path, how)
        })
    };
    call.options.operands.iter().map(write).collect()
}

fn truncate(call: &Invocation) -> Vec<Effect> {
    let grows = call
        .options
        .value("size")
        .is_some_and(|size| matches!(size.bytes.first(), Some(b'+' | b'>')));
    writes(
        if grows { How::Extend } else { How::Truncate },
        &call.options.operands,
    )
}

fn dd(call: &Invocation) -> Vec<Effect> {
    let outputs = call.args.iter().filter(|arg| arg.bytes.starts_with(b"of="));
    outputs
        .map(|output| Effect::Write(Write::new(&output.after(3), How::Truncate)))
        .collect()
}

fn sed(call: &Invocation) -> Vec<Effect> {
    // BSD sed takes an empty backup suffix as a word of its own.
    let operands: Vec<_> = call
        .options
        .operands
        .iter()
        .filter(|operand| !operand.bytes.is_empty())
        .cloned()
        .collect();
    let (script, files) =
        operands.split_at(usize::from(!call.options.has("e|file")).min(operands.len()));
    let scripts: Vec<_> = script.iter().chain(call.options.values("e")).collect();
    let is_opaque =
        call.options.has("file") || scripts.iter().any(|script| may_write_or_run(script));
    let edits = if call.options.has("i") {
        edits_in_place(files, &scripts)
    } else {
        Vec::new()
    };
    edits
        .into_iter()
        .chain(is_opaque.then_some(Effect::Unknown))
        .collect()
}

/// Whether a script may hold sed's `w` or `e`, as a command or as a flag of `s`. It says yes too often.
fn may_write_or_run(script: &Text) -> bool {
    let is_command = |at: usize| {
        let before = script.bytes[..at]
            .iter()
            .rfind(|byte| !b"gpiImM".contains(byte));
        let stands_alone = script.bytes[at] != b'e'
            || script
                .bytes
                .get(at + 1)
                .is_none_or(|next| b" ;}\ngpiImM".contains(next));
        b"wWe".contains(&script.bytes[at])
            && stands_alone
            && before.is_none_or(|byte| !byte.is_ascii_alphabetic())
    };
    !script.is_proven() || (0..script.bytes.len()).any(is_command)
}

/// An edit shows its new text only in its script, after the part that it searches for.
pub(super) fn edits_in_place(files: &[Text], scripts: &[&Text]) -> Vec<Effect> {
    let inserted = |script: &&Text| {
        let script = script.lossy();
        let search = script.strip_prefix('s').unwrap_or(&script);
        let delimiter = search.chars().next().filter(char::is_ascii_punctuation);
        Text::literal(
            delimiter
                .and_then(|delimiter| search.splitn(3, delimiter).nth(2))
                .unwrap_or(&script),
        )
    };
    let content = Text {
        doubt: Some(Doubt::Input),
        ..Text::join(&scripts.iter().map(inserted).collect::<Vec<_>>(), "\n")
    };
    files
        .iter()
        .map(|file| {
            Effect::Write(Write {
                content: Some(content.clone()),
                ..Write::new(file, How::Truncate)
            })
        })
        .collect()
}

fn yq(call: &Invocation) -> Vec<Effect> {
    writes(
        How::Truncate,
        if call.options.has("i") {
            call.options.operands.last()
        } else {
            None
        },
    )
}

/// `git diff | patch -R` discards what `git apply -R` would.
fn patch(call: &Invocation) -> Vec<Effect> {
    if !call.options.has("reverse") || call.options.has("dry-run|output") {
        return call.outputs("output");
    }
    let folder = call
        .options
        .value("directory")
        .into_iter()
        .flat_map(|folder| [Text::literal("-C"), folder.clone()]);
    let as_git: Vec<_> = folder.chain(["apply", "-R"].map(Text::literal)).collect();
    [
        writes(How::Truncate, call.options.operands.first()),
        git::effects(&as_git),
    ]
    .concat()
}

fn permissions(call: &Invocation) -> Vec<Effect> {
    let options = call.options;
    let is_everyones = |mode: &Text| among(&mode.lossy(), "777 0777 a+rwx a=rwx ugo+rwx ugo=rwx");
    let opens_all = call.name == "chmod" && options.operands.first().is_some_and(is_everyones);
    // A mode such as `-x` reads as options.
    let paths = call.operands_from(usize::from(
        options.operands.len() > 1 && !options.has("reference|r|w|x|X"),
    ));
    let mut trees: Vec<_> = paths.iter().flat_map(Text::whole_trees).collect();
    if options.has("recursive") {
        trees.extend_from_slice(paths);
    }
    let deep = (options.has("recursive") || !trees.is_empty())
        .then_some(Effect::Permissions { trees, opens_all });
    let mode = if call.name == "chmod" && paths.len() < options.operands.len() {
        options.operands.first()
    } else {
        None
    };
    paths
        .iter()
        .map(|path| {
            Effect::Write(Write {
                content: mode.cloned(),
                ..Write::new(path, How::Attributes)
            })
        })
        .chain(deep)
        .collect()
}
