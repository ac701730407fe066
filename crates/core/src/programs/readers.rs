//! Programs that only read, or nearly so.

use super::{Effect, How, Invocation, Nature, Prints, Program, Role, described, reads, writes};
use crate::syntax::Text;

const GREP: &str = "r|R|recursive|dereference-recursive color|colour=? E|extended-regexp F|fixed-strings \
    G|basic-regexp P|perl-regexp e|regexp= f|file= i|ignore-case no-ignore-case w|word-regexp \
    x|line-regexp z|null-data s|no-messages v|invert-match m|max-count= b|byte-offset n|line-number \
    line-buffered H|with-filename h|no-filename label= o|only-matching q|quiet|silent binary-files= \
    a|text I d|directories= D|devices= include= exclude= exclude-from= exclude-dir= \
    L|files-without-match l|files-with-matches c|count T|initial-tab Z|null B|before-context= \
    A|after-context= C|context= group-separator= no-group-separator U|binary";
const RIPGREP: &str = "e|regexp= f|file= files g|glob= t|type= T= m= A= B= C= r= j= pre=";
const FD: &str =
    "e|extension= t|type= E|exclude= d|max-depth= search-path|base-directory= x|exec X|exec-batch";

pub const PROGRAMS: &[Program] = &[
    reads(
        "basename cd cmp column comm cut date df diff dirname du expr file fold free getconf getopts git-upload-archive git-upload-pack head hexdump hostname \
id locale ls lsof man mapfile md5sum more nl nproc od paste pgrep popd printenv ps pushd read readarray readlink \
realpath rev seq sha1sum sha256sum stat strings tac tail tr type uname uptime wait wc whereis which whoami yes",
    ),
    Program {
        prints: Prints::Nothing,
        ..reads(": [ false sleep test true")
    },
    Program {
        prints: Prints::Arguments,
        ..reads("echo")
    },
    Program {
        prints: Prints::Formatted,
        ..reads("printf")
    },
    Program {
        prints: Prints::Directory,
        ..reads("pwd")
    },
    Program {
        prints: Prints::Files,
        ..reads("cat")
    },
    Program {
        role: Role::Filter,
        ..reads("jq")
    },
    Program {
        grammar: GREP,
        effects: Some(grep),
        ..reads("grep egrep fgrep")
    },
    Program {
        grammar: RIPGREP,
        effects: Some(ripgrep),
        ..reads("rg")
    },
    Program {
        grammar: FD,
        effects: Some(fd),
        ..reads("fd fdfind")
    },
    Program {
        grammar: "o= L= I= P=",
        effects: Some(|call| call.outputs("o")),
        ..reads("tree")
    },
    Program {
        grammar: "O|LOG-FILE=",
        effects: Some(|call| call.outputs("O")),
        ..reads("less")
    },
    Program {
        grammar: "D|diag=",
        effects: Some(|call| call.outputs("D")),
        ..reads("ss")
    },
    Program {
        nature: Nature::Adds,
        prints: Prints::FreshName,
        ..reads("mktemp")
    },
    Program {
        nature: Nature::Adds,
        prints: Prints::Nothing,
        ..described("mkdir", "Z context=? m|mode= p|parents v|verbose", makes)
    },
    Program {
        nature: Nature::Adds,
        prints: Prints::Nothing,
        ..described(
            "touch",
            "a c|no-create d|date= f h|no-dereference m r|reference= t= time=",
            makes,
        )
    },
];

fn makes(call: &Invocation) -> Vec<Effect> {
    writes(How::Extend, &call.options.operands)
}

fn searches(call: &Invocation) -> Vec<Effect> {
    let named = call.operands_from(usize::from(!call.options.has("regexp|file|files")));
    let roots: Vec<_> = named
        .iter()
        .chain(call.options.values("search-path"))
        .cloned()
        .collect();
    if roots.is_empty() {
        vec![Effect::Search(Text::literal("."))]
    } else {
        roots.into_iter().map(Effect::Search).collect()
    }
}

fn grep(call: &Invocation) -> Vec<Effect> {
    if call.options.has("recursive") {
        searches(call)
    } else {
        Vec::new()
    }
}

fn ripgrep(call: &Invocation) -> Vec<Effect> {
    let searched = call
        .stdin
        .is_none()
        .then(|| searches(call))
        .into_iter()
        .flatten();
    searched
        .chain(call.options.has("pre").then_some(Effect::Unknown))
        .collect()
}

fn fd(call: &Invocation) -> Vec<Effect> {
    searches(call)
        .into_iter()
        .chain(
            call.options
                .has("exec|exec-batch")
                .then_some(Effect::Unknown),
        )
        .collect()
}
