//! `cp`, `mv`, `ln`, `install`, `rsync` and `scp`: which word is a source, which the destination, and what gives way.

use bstr::ByteSlice;

use super::{Effect, How, Invocation, Link, Program, described, writes};
use crate::syntax::Text;

const CP: &str = "R|r|recursive a|archive attributes-only backup=? b copy-contents d f|force i|interactive H \
    l|link L|dereference n|no-clobber P|no-dereference p preserve=? no-preserve= parents reflink=? \
    remove-destination sparse= strip-trailing-slashes s|symbolic-link S|suffix= t|target-directory= \
    T|no-target-directory update=? u v|verbose x|one-file-system Z context=?";
const MV: &str = "backup=? b f|force i|interactive n|no-clobber strip-trailing-slashes S|suffix= \
    t|target-directory= T|no-target-directory update=? u v|verbose Z|context";
const LN: &str = "backup=? b d|F|directory f|force i|interactive L|logical n|no-dereference P|physical r|relative \
    s|symbolic S|suffix= t|target-directory= T|no-target-directory v|verbose";
const INSTALL: &str = "backup=? b c C|compare d|directory D g|group= m|mode= o|owner= p|preserve-timestamps s|strip \
    strip-program= S|suffix= t|target-directory= T|no-target-directory v|verbose preserve-context Z \
    context=?";
const BSD_CP: &str =
    "+R|r|recursive a|archive c f|force H i|interactive L l N n|no-clobber P p S s v X x";
const BSD_MV: &str = "+f|force h|no-dereference i|interactive n|no-clobber v";
const BSD_LN: &str = "+F f|force h|n|no-dereference i|interactive L P s v w";
const BSD_INSTALL: &str = "+b C c d|directory p S s U v B= D= f= g= h= l= M= m= o= T=";
const RSYNC: &str = "server sender del h|human-readable verbose|v info= debug= stderr= quiet|q no-motd checksum|c \
    archive|a  recursive|r inc-recursive|i-r no-inc-recursive no-i-r relative|R \
    no-implied-dirs backup|b backup-dir= suffix= update|u inplace append append-verify dirs|d \
    old-dirs old-d mkpath links|l copy-links|L copy-unsafe-links safe-links insecure-links \
    confine-root= munge-links copy-dirlinks|k keep-dirlinks|K hard-links|H perms|p executability|E \
    chmod= acls|A xattrs|X owner|o group|g devices copy-devices write-devices specials drop-D D \
    times|t atimes|U open-noatime crtimes|N omit-dir-times|O omit-link-times|J super fake-super \
    sparse|S preallocate dry-run|n whole-file|W no-whole-file|no-W checksum-choice= \
    one-file-system|x block-size|B= rsh|e= rsync-path= existing ignore-non-existing ignore-existing \
    remove-source-files delete delete-before delete-during delete-delay delete-after delete-excluded \
    ignore-missing-args delete-missing-args ignore-errors force max-delete= max-size= min-size= \
    max-alloc= partial partial-dir= delay-updates prune-empty-dirs|m numeric-ids usermap= groupmap= \
    chown= timeout= contimeout= ignore-times|I size-only modify-window= temp-dir|T= fuzzy|y \
    compare-dest= copy-dest= link-dest= compress|z compress-choice= compress-level= \
    compress-threads= skip-compress= cvs-exclude|C filter|f= F exclude= exclude-from= include= \
    include-from= files-from= from0|0 old-args secluded-args|s trust-sender copy-as= address= port= \
    sockopts= blocking-io outbuf= stats 8-bit-output|8 progress P itemize-changes|i remote-option|M= \
    out-format= log-file= log-file-format= password-file= early-input= list-only bwlimit= \
    stop-after= stop-at= fsync write-batch= only-write-batch= read-batch= protocol= iconv= \
    checksum-seed= ipv4|4 ipv6|6";
const SCP: &str = "r|recursive p q v C O T 3 4 6 c= D= F= i= J= l= o= P= S= X=";

pub const PROGRAMS: &[Program] = &[
    Program {
        link: Link::Call,
        bsd: Some(BSD_CP),
        ..described("cp", CP, cp)
    },
    Program {
        link: Link::Call,
        bsd: Some(BSD_MV),
        ..described("mv", MV, mv)
    },
    Program {
        link: Link::Call,
        bsd: Some(BSD_LN),
        ..described("ln", LN, ln)
    },
    Program {
        link: Link::Call,
        bsd: Some(BSD_INSTALL),
        ..described("install", INSTALL, install)
    },
    Program {
        link: Link::Call,
        ..described("rsync", RSYNC, rsync).irreversible()
    },
    described("scp", SCP, scp).irreversible(),
];

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Carrier {
    #[default]
    Copy,
    Move,
    Link,
}

#[derive(Debug, Clone)]
pub struct Transfer {
    pub carrier: Carrier,
    pub sources: Vec<Text>,
    pub destination: Text,
    /// What happens to a file that is in the way.
    pub how: How,
    pub recursive: bool,
    /// A folder at the destination takes the sources in, and so does a link to one.
    pub enters_folder: bool,
    pub enters_link: bool,
    pub keeps_parents: bool,
    /// `HOST:PATH` names another machine.
    pub knows_hosts: bool,
    /// A source that ends in a slash stands for its contents, and a folder is merged into one that is in its way.
    pub synchronises: bool,
    /// It deletes whatever the source lacks.
    pub mirrors: bool,
    pub excluded: Vec<Text>,
}

/// The path in `HOST:PATH`.
pub fn far_path(operand: &Text) -> Option<Text> {
    Some(operand.after(operand.bytes.split_str("/").next()?.find_byte(b':')? + 1))
}

fn transfer(call: &Invocation, how: How) -> Option<Transfer> {
    let options = call.options;
    let (destination, sources) = match (options.value("target-directory"), &options.operands[..]) {
        (Some(folder), sources) => (folder.clone(), sources),
        (None, only @ [_]) if call.name == "ln" => (Text::literal("."), only),
        // One unknown word may be both a source and the destination.
        (None, [sources @ .., last]) if !sources.is_empty() || !last.is_known() => {
            (last.clone(), sources)
        }
        _ => return None,
    };
    Some(Transfer {
        carrier: Carrier::Copy,
        sources: sources.to_vec(),
        destination,
        how,
        recursive: options.has("recursive|archive"),
        enters_folder: !options.has("no-target-directory"),
        enters_link: !options.has("no-dereference") || call.name == "cp",
        keeps_parents: false,
        knows_hosts: false,
        synchronises: false,
        mirrors: false,
        excluded: Vec::new(),
    })
}

fn effect(transfer: Option<Transfer>, adjust: impl FnOnce(Transfer) -> Transfer) -> Vec<Effect> {
    transfer
        .map(adjust)
        .map(Effect::Transfer)
        .into_iter()
        .collect()
}

fn cp(call: &Invocation) -> Vec<Effect> {
    let how = if call.options.ends_with("no-clobber", "interactive") {
        How::Extend
    } else if call.options.has("remove-destination") {
        How::Replace
    } else {
        How::Truncate
    };
    effect(transfer(call, how), |copy| Transfer {
        keeps_parents: call.options.has("parents"),
        ..copy
    })
}

fn mv(call: &Invocation) -> Vec<Effect> {
    let how = if call.options.ends_with("no-clobber", "force|interactive") {
        How::Extend
    } else {
        How::Replace
    };
    effect(transfer(call, how), |transfer| Transfer {
        carrier: Carrier::Move,
        ..transfer
    })
}

fn ln(call: &Invocation) -> Vec<Effect> {
    let how = if call.options.has("force|interactive") {
        How::Replace
    } else {
        How::Extend
    };
    effect(transfer(call, how), |link| Transfer {
        carrier: Carrier::Link,
        ..link
    })
}

fn install(call: &Invocation) -> Vec<Effect> {
    if call.options.has("directory") {
        return writes(How::Extend, &call.options.operands);
    }
    effect(transfer(call, How::Replace), |copy| copy)
}

fn scp(call: &Invocation) -> Vec<Effect> {
    effect(transfer(call, How::Truncate), |copy| Transfer {
        knows_hosts: true,
        ..copy
    })
}

fn rsync(call: &Invocation) -> Vec<Effect> {
    let options = call.options;
    // With `--server` it is the far end of someone else's transfer, and its operands are no source and destination.
    if options.has("dry-run|list-only|server") {
        return options
            .has("server")
            .then_some(Effect::Unknown)
            .into_iter()
            .collect();
    }
    let how = if options.has("ignore-existing") {
        How::Extend
    } else if options.has("inplace|append|append-verify") {
        How::Truncate
    } else {
        How::Replace
    };
    let copy = transfer(call, how);
    let sent = copy
        .iter()
        .flat_map(|copy| &copy.sources)
        .filter(|source| far_path(source).is_none());
    let removed: Vec<_> = if options.has("remove-source-files") {
        sent.collect()
    } else {
        Vec::new()
    };
    let removals = writes(How::Remove, removed);
    let copies = effect(copy, |copy| Transfer {
        keeps_parents: options.has("relative"),
        knows_hosts: true,
        synchronises: true,
        mirrors: options.has(
            "delete|del|delete-before|delete-during|delete-delay|delete-after|delete-excluded",
        ),
        excluded: if options.has("delete-excluded|include") {
            Vec::new()
        } else {
            options.values("exclude").cloned().collect()
        },
        ..copy
    });
    [removals, copies].concat()
}

/// A cloud tool's `sync BUCKET FOLDER`, which with the option `deletes` takes away whatever the bucket lacks.
pub(super) fn mirrors_bucket(call: &Invocation, deletes: &str) -> Vec<Effect> {
    let [.., verb, bucket, folder] = &call.options.operands[..] else {
        return Vec::new();
    };
    let is_download = bucket.bytes.contains_str("://") && far_path(folder).is_none();
    let is_due = (verb.is("sync") || verb.is("rsync"))
        && call.options.has(deletes)
        && !call.options.has("dryrun|dry-run|n");
    effect(
        if is_download && is_due {
            transfer(call, How::Replace)
        } else {
            None
        },
        |copy| Transfer {
            sources: vec![Text::join(&[bucket.value(), Text::default()], "/")],
            recursive: true,
            knows_hosts: true,
            synchronises: true,
            mirrors: true,
            ..copy
        },
    )
}
