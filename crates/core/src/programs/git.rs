//! git: its global options, and each subcommand's grammar and nature.

use super::rows::row;
use super::wrappers::{WRAPS, Wrapper};
use super::{Effect, How, Link, Program, described, tool, writes};
use crate::syntax::{Options, Text};
use crate::words::among;

rules! {
    REWRITE_HISTORY = "git.rewrite-history" Ask,
        "It rewrites history, or removes git's own means of recovering it.",
        "Work on a fresh clone, or leave it to the user.",
        fires ["git filter-branch --tree-filter x", "git filter-repo --path a", "git reflog expire --expire=now --all", "git gc --prune=now", "git -c gc.pruneExpire=0 gc"],
        passes ["git gc", "git gc --prune=2.weeks.ago", "git reflog", "git filter-repo --analyze", "git reflog expire --dry-run --all"];
}

const GLOBAL: &str = "+C= c= git-dir= work-tree= namespace= config-env= attr-source= exec-path=? literal-pathspecs bare \
    p|paginate P|no-pager no-optional-locks no-replace-objects";
const FOREACH: Wrapper = Wrapper {
    subcommand: "submodule foreach",
    options: "recursive q|quiet",
    joins: true,
    elsewhere: true,
    resets_path: "*",
    ..WRAPS
};

pub const PROGRAMS: &[Program] = &[
    Program {
        link: Link::Shim,
        wrappers: &[FOREACH],
        ..described("git", GLOBAL, |call| of_reading(call.args, call.options))
    },
    tool(
        "git-filter-repo",
        "analyze",
        const { &[row(&REWRITE_HISTORY, "").unless("analyze")] },
    ),
];

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Kind {
    Reads,
    /// It changes the repository, and no rule is about it. Git lets no alias take a built-in's name.
    Unguarded,
    /// The rules judge it.
    Guarded,
    /// It may be an alias.
    Unlisted,
}

/// Each subcommand, with its grammar.
pub const SUBCOMMANDS: &[(&str, Kind, &str)] = &[
    (
        "blame cat-file check-ignore count-objects describe diff-files diff-index diff-tree for-each-ref fsck help ls-files \
      ls-remote ls-tree merge-base name-rev rev-list rev-parse shortlog show-ref status upload-archive upload-pack var version",
        Kind::Reads,
        "",
    ),
    (
        "diff log show",
        Kind::Reads,
        "output= output-indicator-new=",
    ),
    ("archive", Kind::Reads, "o|output= format= prefix="),
    ("grep", Kind::Reads, "O|open-files-in-pager=? e= f="),
    (
        "bisect bundle commit commit-tree format-patch hash-object init notes pull symbolic-ref update-index write-tree",
        Kind::Unguarded,
        "",
    ),
    ("add", Kind::Unguarded, "f|force"),
    (
        "clone",
        Kind::Unguarded,
        "b|branch= depth= o|origin= q|quiet",
    ),
    (
        "config",
        Kind::Unguarded,
        "get get-all get-regexp l|list global local system",
    ),
    ("remote", Kind::Unguarded, "v|verbose"),
    ("apply", Kind::Guarded, "R|reverse check"),
    (
        "fetch",
        Kind::Guarded,
        "f|force q|quiet all p|prune t|tags depth=",
    ),
    (
        "push",
        Kind::Guarded,
        "all|branches receive-pack|exec= v|verbose q|quiet repo= mirror d|delete tags n|dry-run porcelain \
    f|force force-with-lease=? force-if-includes recurse-submodules= thin u|set-upstream progress \
    prune no-verify verify follow-tags signed=? atomic o|push-option= 4|ipv4 6|ipv6",
    ),
    (
        "branch",
        Kind::Guarded,
        "contains= no-contains= merged= no-merged= v|verbose q|quiet t|track=? u|set-upstream-to= \
    unset-upstream color=? r|remotes abbrev=? a|all d|delete D m|move M omit-empty c|copy C l|list \
    show-current create-reflog edit-description f|force column=? sort= points-at= i|ignore-case \
    recurse-submodules format=",
    ),
    (
        "tag",
        Kind::Guarded,
        "d|delete f|force a|annotate l|list m|message= F|file= u|local-user=",
    ),
    ("update-ref", Kind::Guarded, "m= d"),
    (
        "refs",
        Kind::Guarded,
        "message= ref-format= no-deref dry-run",
    ),
    ("history", Kind::Guarded, "update-refs= empty= dry-run"),
    (
        "filter-branch filter-repo reflog gc prune maintenance",
        Kind::Guarded,
        "prune=? n|dry-run analyze q|quiet",
    ),
    (
        "repack",
        Kind::Guarded,
        "a A d k|keep-unreachable cruft cruft-expiration= unpack-unreachable= q|quiet f F l",
    ),
    (
        "reset",
        Kind::Guarded,
        "q|quiet no-refresh refresh mixed soft hard merge keep recurse-submodules=? p|patch \
    N|intent-to-add pathspec-from-file= pathspec-file-nul",
    ),
    (
        "checkout",
        Kind::Guarded,
        "b= B= l guess overlay q|quiet recurse-submodules=? progress m|merge \
    conflict= d|detach t|track=? f|force orphan= overwrite-ignore ignore-other-worktrees 2|ours \
    3|theirs p|patch ignore-skip-worktree-bits pathspec-from-file= pathspec-file-nul",
    ),
    (
        "switch",
        Kind::Guarded,
        "c|create= C|force-create= guess discard-changes q|quiet recurse-submodules=? progress m|merge \
    conflict= d|detach t|track=? f|force orphan= overwrite-ignore ignore-other-worktrees",
    ),
    (
        "restore",
        Kind::Guarded,
        "s|source= S|staged W|worktree ignore-unmerged overlay q|quiet recurse-submodules=? progress \
    m|merge conflict= 2|ours 3|theirs p|patch ignore-skip-worktree-bits pathspec-from-file= \
    pathspec-file-nul",
    ),
    (
        "clean",
        Kind::Guarded,
        "q|quiet n|dry-run f|force i|interactive d e|exclude= x X",
    ),
    (
        "rm",
        Kind::Guarded,
        "n|dry-run q|quiet cached f|force r ignore-unmatch sparse pathspec-from-file= pathspec-file-nul",
    ),
    ("mv", Kind::Guarded, "v|verbose n|dry-run f|force k sparse"),
    (
        "stash",
        Kind::Guarded,
        "a|all u|include-untracked k|keep-index S|staged p|patch m|message= q|quiet index pathspec-from-file=",
    ),
    (
        "sparse-checkout",
        Kind::Guarded,
        "cone sparse-index f|force n|dry-run v|verbose",
    ),
    (
        "worktree",
        Kind::Guarded,
        "f|force n|dry-run q|quiet v|verbose d|detach b= B= reason= expire=",
    ),
    (
        "submodule",
        Kind::Guarded,
        "f|force all q|quiet init recursive remote j|jobs= reference= depth=",
    ),
    (
        "merge cherry-pick revert am",
        Kind::Guarded,
        "abort skip continue q|quiet ff ff-only edit squash m|message= s|strategy= X=",
    ),
    (
        "rebase",
        Kind::Guarded,
        "abort skip continue q|quiet i|interactive root onto= x|exec= s|strategy= X=",
    ),
    (
        "checkout-index",
        Kind::Guarded,
        "f|force a|all q|quiet u|index stdin prefix= temp",
    ),
    ("read-tree", Kind::Guarded, "u m reset"),
];

/// One reading of a git call.
#[derive(Debug, Clone)]
pub struct GitCommand {
    pub command: String,
    pub kind: Kind,
    pub args: Vec<Text>,
    pub options: Options,
    /// The words before the command, as given and as read.
    pub globals: Vec<Text>,
    pub global_options: Options,
}

/// The effects of git with these arguments.
pub fn effects(args: &[Text]) -> Vec<Effect> {
    super::named("git").effects_of("git", args, None, crate::places::System::Linux)
}

fn of_reading(args: &[Text], global_options: &Options) -> Vec<Effect> {
    let Some((name, rest)) = global_options.operands.split_first() else {
        return Vec::new();
    };
    if rest
        .first()
        .is_some_and(|first| first.is("--help") || first.is("-h"))
    {
        return Vec::new();
    }
    let command = name.lossy().into_owned();
    let listed = SUBCOMMANDS
        .iter()
        .find(|(names, ..)| among(&command, names));
    let (kind, grammar) =
        listed.map_or((Kind::Unlisted, ""), |(_, kind, grammar)| (*kind, *grammar));
    let readings = if kind == Kind::Guarded {
        Options::readings(grammar, rest)
    } else {
        vec![Options::parse(grammar, rest)]
    };
    let globals = &args[..args.len() - global_options.operands.len()];
    let read = |options| {
        let git = GitCommand {
            command: command.clone(),
            kind,
            args: rest.to_vec(),
            options,
            globals: globals.to_vec(),
            global_options: global_options.clone(),
        };
        let mut effects = git.named_files();
        effects.extend(
            (kind == Kind::Unlisted || git.options.has("open-files-in-pager"))
                .then_some(Effect::Unknown),
        );
        effects.extend((!git.only_reads()).then_some(Effect::Git(git)));
        effects
    };
    readings.into_iter().flat_map(read).collect()
}

impl GitCommand {
    /// Whether its first operand is one of these words.
    pub fn is_verb(&self, verbs: &str) -> bool {
        self.options
            .operands
            .first()
            .is_some_and(|verb| among(&verb.lossy(), verbs))
    }

    pub fn can_destroy(&self) -> bool {
        match &*self.command {
            "fetch" => {
                self.options.has("force") || self.args.iter().any(|arg| arg.bytes.starts_with(b"+"))
            }
            "apply" => self.options.has("reverse"),
            "config" => self.args.iter().any(|arg| is_expiry_setting(&arg.lossy())),
            _ => self.kind != Kind::Unguarded,
        }
    }

    /// Whether it leaves the index and the work tree alone.
    pub fn is_about_remotes(&self) -> bool {
        among(&self.command, "fetch push remote config")
    }

    fn only_reads(&self) -> bool {
        let options = &self.options;
        let count = self.options.operands.len();
        let is_sure = self.args.iter().all(Text::is_known);
        self.kind == Kind::Reads
            || is_sure
                && match &*self.command {
                    "branch" | "tag" => {
                        count == 0 || options.has("list") && !options.has("delete|D|force")
                    }
                    "stash" | "worktree" | "submodule" => self.is_verb("list show status"),
                    "refs" => self.is_verb("list exists verify"),
                    "reflog" => !self.is_verb("expire delete drop"),
                    "remote" => count == 0 || self.is_verb("show get-url"),
                    "config" => {
                        options.has("get|get-all|get-regexp|list")
                            || count == 1 && options.given.iter().all(|given| given.listed)
                    }
                    "apply" => options.has("check"),
                    _ => false,
                }
    }

    fn named_files(&self) -> Vec<Effect> {
        let below = |path: Text, folder: &Text| match path.bytes.starts_with(b"/") {
            true => path,
            false => Text::join(&[folder.clone(), path], "/"),
        };
        let folders: Vec<_> = self.global_options.values("C").collect();
        let placed = |path: &Text| folders.iter().rev().copied().fold(path.clone(), below);
        match &*self.command {
            "clone" | "mv" => writes(
                How::Extend,
                &self.options.operands.iter().skip(1).next_back().map(placed),
            ),
            _ if self.only_reads() => {
                writes(How::Truncate, &self.options.value("output").map(placed))
            }
            _ => Vec::new(),
        }
    }
}

pub fn is_expiry_setting(key: &str) -> bool {
    among(
        &key.to_ascii_lowercase(),
        "gc.pruneexpire gc.reflogexpire gc.reflogexpireunreachable",
    )
}
