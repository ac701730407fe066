//! Reading a `find` command line.

use super::{Effect, How, Link, Program, Role, described, named, writes};
use crate::syntax::Text;
use crate::words::among;

const WITH_ONE_VALUE: &str = "-amin -anewer -atime -cmin -cnewer -context -ctime -files0-from -fls -fprint -fprint0 -fstype \
    -gid -group -ilname -iname -inum -ipath -iregex -iwholename -links -lname -maxdepth -mindepth -mmin -mtime -name -path \
    -perm -printf -regex -regextype -samefile -size -type -uid -used -user -wholename -xtype";
const RUNNERS: &str = "-exec -execdir -ok -okdir";
/// Terms that leave out no file, or only some kinds of file.
const UNSELECTIVE: &str = "-delete -depth -d -mindepth -type -xdev -mount -print -print0 -a -and -ls -exec -execdir";

pub const PROGRAMS: &[Program] = &[Program {
    link: Link::Shim,
    role: Role::Find,
    ..described("find", "", |call| Expression::parse(call.args).effects())
}];

/// A deletion of whatever matches below some folders.
#[derive(Debug, Clone)]
pub struct Sweep {
    pub starts: Vec<Text>,
    /// By `-delete`, as opposed to running `rm`.
    pub deletes_itself: bool,
    pub takes_everything: bool,
    /// It may reach further than its starting points.
    pub may_stray: bool,
}

pub struct Expression<'a> {
    pub starts: &'a [Text],
    /// Each test, action or operator with its values, and its position among the arguments.
    pub terms: Vec<(usize, &'a [Text])>,
    pub follows_links: bool,
}

impl<'a> Expression<'a> {
    pub fn parse(args: &'a [Text]) -> Self {
        let (mut at, mut follows_links) = (0, false);
        while let Some([b'-', option @ (b'H' | b'L' | b'P' | b'O' | b'D' | b'E' | b'x' | b'-'), rest @ ..]) =
            args.get(at).map(|arg| &arg.bytes[..])
        {
            if !rest.is_empty() && *option != b'O' {
                break;
            }
            follows_links |= b"HL".contains(option);
            at += 1 + usize::from(*option == b'D');
        }
        let rest = args.get(at..).unwrap_or_default();
        let starts =
            &rest[..rest.iter().take_while(|arg| !matches!(&arg.bytes[..], [b'-', _, ..] | b"(" | b"!")).count()];
        at += starts.len();
        let mut terms = Vec::new();
        while let Some(term) = args.get(at) {
            let name = term.lossy();
            let ends_command = |end: &usize| args[*end].is(";") || args[*end].is("+") && args[end - 1].is("{}");
            let end = match () {
                () if among(&name, RUNNERS) => {
                    (at + 1..args.len()).find(ends_command).map_or(args.len(), |end| end + 1)
                }
                () if name == "-fprintf" => at + 3,
                () if among(&name, WITH_ONE_VALUE) || name.starts_with("-newer") => at + 2,
                () => at + 1,
            };
            terms.push((at, &args[at..end.min(args.len())]));
            at = end;
        }
        let mut expression = Self { starts, terms, follows_links };
        expression.follows_links |= expression.has("-follow -files0-from");
        expression
    }

    pub fn has(&self, names: &str) -> bool {
        self.terms.iter().any(|(_, term)| among(&term[0].lossy(), names))
    }

    pub fn deletes(&self) -> bool {
        self.has("-delete")
    }

    pub fn runs_commands(&self) -> bool {
        self.has(RUNNERS)
    }

    /// The commands that it runs, each with the action that runs it.
    pub fn commands(&self) -> impl Iterator<Item = (&Text, &'a [Text])> {
        let runners = self.terms.iter().filter(|(_, term)| among(&term[0].lossy(), RUNNERS));
        runners.map(|(_, term)| {
            let is_closed = term.len() > 1 && term.last().is_some_and(|last| last.is(";") || last.is("+"));
            (&term[0], &term[1..term.len() - usize::from(is_closed)])
        })
    }

    fn effects(&self) -> Vec<Effect> {
        let starts = if self.starts.is_empty() { vec![Text::literal(".")] } else { self.starts.to_vec() };
        let printers = self.terms.iter().filter(|(_, term)| among(&term[0].lossy(), "-fprint -fprint0 -fprintf -fls"));
        let mut effects = writes(How::Truncate, printers.filter_map(|(_, term)| term.get(1)));
        effects.extend(starts.iter().cloned().map(Effect::Search));
        let mut removes = false;
        for (program, args) in self.commands().filter_map(|(_, command)| command.split_first()) {
            // Run on every file, a program does what its recursive form would.
            let recursive = [&[Text::literal("-R")], args].concat();
            for inner in named(program.base_name()).effects_of(program.base_name(), &recursive, None) {
                match inner {
                    // `rm {}.orig` takes other files than those that are found.
                    Effect::Delete(deletion) => {
                        removes |=
                            deletion.operands.iter().any(|word| matches!(&word.bytes[..], b"{}" | b"./{}" | b"{}/"))
                    }
                    Effect::Permissions { opens_all, .. } if self.takes_everything() => {
                        effects.push(Effect::Permissions { trees: starts.clone(), opens_all });
                    }
                    _ => {}
                }
            }
        }
        let may_stray = self.follows_links || self.terms.iter().any(|(_, term)| !term[0].is_known());
        let sweep =
            Sweep { starts, deletes_itself: self.deletes(), takes_everything: self.takes_everything(), may_stray };
        effects.extend((removes || self.deletes()).then_some(Effect::Sweep(sweep)));
        effects
    }

    /// Whether it takes every file below its starting points.
    fn takes_everything(&self) -> bool {
        let is_rare_type =
            |term: &[Text]| term[0].is("-type") && !term.get(1).is_some_and(|kind| kind.bytes.contains(&b'f'));
        self.terms.iter().all(|(_, term)| among(&term[0].lossy(), UNSELECTIVE) && !is_rare_type(term))
    }
}
