//! The files that a call writes, as far as its arguments show.

use std::path::PathBuf;

use super::Keep;
use super::case::{Case, among};
use super::find::Expression;
use crate::syntax::ast::Access;
use crate::syntax::{Options, Text};

/// Programs that can replace a file's content.
pub const OVERWRITERS: &str = "cp mv ln install rsync scp tee truncate dd sed gsed sort shuf uniq shred perl curl wget rimraf sponge yq \
    tar gtar bsdtar unzip gzip gunzip bzip2 bunzip2 xz unxz zstd unzstd";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum How {
    /// Written in place, through any symlink.
    Truncate,
    /// The name is given to another file.
    Replace,
    /// Created, appended to or edited, with nothing replaced whole.
    Extend,
    Remove,
    MoveAway,
}

#[derive(Debug, Clone)]
pub struct Change {
    /// Absolute, and not yet resolved.
    pub path: PathBuf,
    pub how: How,
    /// The text that is written, as far as it is known.
    pub content: Option<Text>,
    /// The file that is copied or moved here, or for `MoveAway` the place it goes to.
    pub other: Option<PathBuf>,
}

impl Change {
    pub fn new(path: PathBuf, how: How) -> Self {
        Self { path, how, content: None, other: None }
    }
}

#[derive(Default)]
pub struct Changes {
    pub list: Vec<Change>,
    /// Further places where something that is moved or linked may end up.
    pub arrivals: Vec<PathBuf>,
    /// The known start of each path whose end is not known.
    pub partial: Vec<PathBuf>,
    /// Files that may or may not be replaced. They are kept, and no rule fires on them.
    pub precautions: Vec<Keep>,
    /// Why the list may lack something that would be lost.
    pub gap: Option<String>,
}

impl Case<'_> {
    /// Adds a change for each path that `word` may mean.
    pub(super) fn add_word(&self, changes: &mut Changes, word: &Text, how: How, content: Option<&Text>) {
        let paths = self.call.cwd.resolve(word);
        if how != How::Extend && !word.is_fresh_path() && (paths.is_none() || !word.is_proven()) {
            changes.gap.get_or_insert_with(|| unresolved(word));
        }
        if let Some(known @ 1..) = word.bytes.iter().position(|byte| *byte == 0) {
            let start = Text::literal([&word.bytes[..known], "…".as_bytes()].concat());
            changes.partial.extend(self.call.cwd.resolve_one(&start).filter(|_| how != How::Remove));
        }
        let content = content.map(Text::value);
        changes.list.extend(
            paths.into_iter().flatten().map(|path| Change { content: content.clone(), ..Change::new(path, how) }),
        );
    }

    pub(super) fn changes(&self) -> Changes {
        let mut changes = Changes::default();
        let (program, args) = (self.call.program(), self.call.arguments());
        if let Some(redirection) =
            self.call.redirection.as_ref().filter(|redirection| redirection.access != Access::Read)
        {
            let how = if redirection.access == Access::Truncate { How::Truncate } else { How::Extend };
            self.add_word(&mut changes, &redirection.target, how, redirection.content.as_ref());
        }
        if among(program, "cp mv ln install rsync scp") {
            self.copies(&mut changes);
        } else if let Some((how, words)) = written_operands(program, args) {
            let content = self.call.stdin.as_deref().filter(|_| program == "tee");
            words.iter().for_each(|word| self.add_word(&mut changes, word, how, content));
        } else {
            self.archives(&mut changes);
        }
        changes
    }
}

pub fn unresolved(word: &Text) -> String {
    let why = word.doubt.map_or("the directory it is in is not known", |doubt| doubt.describe());
    format!("`{}` is not known before the line runs: {why}", word.display())
}

fn written_operands(program: &str, args: &[Text]) -> Option<(How, Vec<Text>)> {
    let unless = |extends: bool| if extends { How::Extend } else { How::Truncate };
    let option = |grammar: &str, name: &str| {
        Options::parse(grammar, args).values(name).filter(|file| !file.is("-")).cloned().collect()
    };
    Some(match program {
        "tee" | "sponge" => {
            let options = Options::parse("a|append", args);
            (unless(options.has("append")), options.operands)
        }
        "truncate" => {
            let options = Options::parse("s|size= r|reference=", args);
            (
                unless(options.value("size").is_some_and(|size| matches!(size.bytes.first(), Some(b'+' | b'>')))),
                options.operands,
            )
        }
        "dd" => {
            (How::Truncate, args.iter().filter(|arg| arg.bytes.starts_with(b"of=")).map(|arg| arg.after(3)).collect())
        }
        "sed" | "gsed" | "perl" => {
            let grammar = if program == "perl" {
                "+i=? e|E= I= M= m= F=? x=? C=?"
            } else {
                "i|in-place=? e|expression= f|file= l|line-length="
            };
            let mut options = Options::parse(grammar, args);
            options.has("i").then_some(())?;
            // BSD sed takes an empty backup suffix as a word of its own.
            options.operands.retain(|operand| !operand.bytes.is_empty());
            let files = options.operands.get(usize::from(!options.has("e|file"))..)?.to_vec();
            (How::Truncate, files)
        }
        "yq" => {
            let options = Options::parse("i|inplace|in-place", args);
            (How::Truncate, options.operands.last().filter(|_| options.has("i")).cloned().into_iter().collect())
        }
        "cc" | "gcc" | "g++" | "clang" | "rustc" => (How::Extend, option("o= I= L= l= D= W=? f=? m=? s=?", "o")),
        "git" if args.first().is_some_and(|command| command.is("clone") || command.is("mv")) => (
            How::Extend,
            Options::parse("b|branch= depth= o=", args)
                .operands
                .iter()
                .skip(2)
                .next_back()
                .cloned()
                .into_iter()
                .collect(),
        ),
        "git" if args.first()?.is("archive") => (How::Truncate, option("o|output= format= prefix=", "output")),
        "git" if among(&args[0].lossy(), "diff log show") => (How::Truncate, option("output=", "output")),
        "find" => {
            let terms = Expression::parse(args).terms.into_iter();
            let writers = terms.filter(|(_, term)| among(&term[0].lossy(), "-fprint -fprint0 -fprintf -fls"));
            (How::Truncate, writers.filter_map(|(_, term)| term.get(1).cloned()).collect())
        }
        "awk" | "gawk" => {
            let options = Options::parse("+i|include= F= v= f=", args);
            options.values("include").any(|library| library.is("inplace")).then_some(())?;
            (How::Truncate, options.operands.get(usize::from(!options.has("f"))..)?.to_vec())
        }
        "python" | "python3" if args.len() > 2 && args[1].is("venv") => {
            (How::Extend, Options::parse("", &args[2..]).operands)
        }
        "sort" => (
            How::Truncate,
            option("o|output= k|key= t|field-separator= S|buffer-size= T|temporary-directory=", "output"),
        ),
        "patch" if args.iter().any(|arg| arg.is("-R") || arg.is("--reverse")) => {
            (How::Truncate, Options::parse("d= p= i= o= F=", args).operands.into_iter().take(1).collect())
        }
        "zip" => {
            let options = Options::parse("m|move b= n= P= t= x= i=", args);
            (How::Remove, options.operands.get(1..).filter(|_| options.has("move"))?.to_vec())
        }
        "shuf" => (How::Truncate, option("o|output= n|head-count= i|input-range=", "output")),
        "uniq" => {
            let options = Options::parse("f|skip-fields= s|skip-chars= w|check-chars=", args);
            (How::Truncate, options.operands.into_iter().skip(1).collect())
        }
        "curl" => (
            How::Truncate,
            option("o|output= H|header= d|data= X|request= u|user= A= e= F= w= m= x= b= c= T=", "output"),
        ),
        "wget" => {
            let grammar = "O|output-document= P= o= U= t= T=";
            let documents: Vec<Text> = option(grammar, "output-document");
            if documents.is_empty() { (How::Extend, option(grammar, "P")) } else { (How::Truncate, documents) }
        }
        "shred" => (How::Truncate, Options::parse("n|iterations= s|size= random-source= remove=?", args).operands),
        "rimraf" => (How::Remove, Options::parse("", args).operands),
        "touch" | "mkdir" | "chmod" | "chown" => {
            (How::Extend, Options::parse("m|mode= d|date= r|reference= t=", args).operands)
        }
        _ => return None,
    })
}
