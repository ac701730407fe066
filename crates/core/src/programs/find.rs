//! Reading a `find` command line.

use super::{Effect, How, Link, Program, Role, described, named, writes};
use crate::places::System;
use crate::syntax::Text;
use crate::words::among;

const WITH_ONE_VALUE: &str = "-amin -anewer -atime -cmin -cnewer -context -ctime -files0-from -fls -fprint -fprint0 -fstype \
    -gid -group -ilname -iname -inum -ipath -iregex -iwholename -links -lname -maxdepth -mindepth -mmin -mtime -name -path \
    -perm -printf -regex -regextype -samefile -size -type -uid -used -user -wholename -xtype \
    -Bmin -Bnewer -Btime -flags -mnewer -xattrname";
const RUNNERS: &str = "-exec -execdir -ok -okdir";
/// Terms that leave out no file, or only some kinds of file.
const UNSELECTIVE: &str =
    "-delete -depth -d -mindepth -type -xdev -mount -print -print0 -a -and -ls -exec -execdir";

pub const PROGRAMS: &[Program] = &[Program {
    link: Link::Shim,
    role: Role::Find,
    prints: super::Prints::Found,
    ..described("find", "", |call| {
        Expression::parse(call.args, call.system).effects(call.system)
    })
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
    /// A pattern that each name must match.
    pub name: Option<Text>,
}

pub struct Expression<'a> {
    pub starts: Vec<Text>,
    /// Each test, action or operator with its values, and its position among the arguments.
    pub terms: Vec<(usize, &'a [Text])>,
    pub follows_links: bool,
}

impl<'a> Expression<'a> {
    pub fn parse(args: &'a [Text], system: System) -> Self {
        let mut at = 0;
        let mut follows_links = false;
        let mut starts = Vec::new();
        while let Some([b'-', letters @ ..]) = args.get(at).map(|arg| &arg.bytes[..]) {
            // BSD's options may be clustered, and `-f` names a starting point.
            let flags = letters
                .iter()
                .take_while(|letter| system == System::MacOs && b"EHLPXdsx".contains(letter))
                .count();
            let values = match &letters[flags..] {
                [] if flags > 0 => 0,
                [b'f'] if system == System::MacOs => {
                    starts.extend(args.get(at + 1).cloned());
                    1
                }
                [b'f', b'/' | b'.', ..] if system == System::MacOs => {
                    starts.push(args[at].after(flags + 2));
                    0
                }
                [b'D'] if flags == 0 => 1,
                [b'H' | b'L' | b'P' | b'E' | b'x' | b'-'] | [b'O', ..] if flags == 0 => 0,
                _ => break,
            };
            follows_links |= letters
                .iter()
                .take(flags.max(1))
                .any(|letter| b"HL".contains(letter));
            at += 1 + values;
        }
        while let Some(start) = args
            .get(at)
            .filter(|arg| !matches!(&arg.bytes[..], [b'-', _, ..] | b"(" | b"!"))
        {
            starts.push(start.clone());
            at += 1;
        }
        let mut terms = Vec::new();
        while let Some(term) = args.get(at) {
            let name = term.lossy();
            let ends_command =
                |end: &usize| args[*end].is(";") || args[*end].is("+") && args[end - 1].is("{}");
            let end = if among(&name, RUNNERS) {
                (at + 1..args.len())
                    .find(ends_command)
                    .map_or(args.len(), |end| end + 1)
            } else if name == "-fprintf" {
                at + 3
            } else if among(&name, WITH_ONE_VALUE) || name.starts_with("-newer") {
                at + 2
            } else {
                at + 1
            };
            terms.push((at, &args[at..end.min(args.len())]));
            at = end;
        }
        let mut expression = Self {
            starts,
            terms,
            follows_links,
        };
        expression.follows_links |= expression.has("-follow -files0-from");
        expression
    }

    pub fn has(&self, names: &str) -> bool {
        self.terms
            .iter()
            .any(|(_, term)| among(&term[0].lossy(), names))
    }

    pub fn deletes(&self) -> bool {
        self.has("-delete")
    }

    pub fn runs_commands(&self) -> bool {
        self.has(RUNNERS)
    }

    /// The commands that it runs, each with the action that runs it.
    pub fn commands(&self) -> impl Iterator<Item = (&Text, &'a [Text])> {
        let runners = self
            .terms
            .iter()
            .filter(|(_, term)| among(&term[0].lossy(), RUNNERS));
        runners.map(|(_, term)| {
            let is_closed =
                term.len() > 1 && term.last().is_some_and(|last| last.is(";") || last.is("+"));
            (&term[0], &term[1..term.len() - usize::from(is_closed)])
        })
    }

    fn starts_or_here(&self) -> Vec<Text> {
        if self.starts.is_empty() {
            vec![Text::literal(".")]
        } else {
            self.starts.clone()
        }
    }

    /// What it prints, if that is every file below its starting points.
    pub fn listing(&self) -> Option<Text> {
        if !self.takes_everything() || self.runs_commands() || self.deletes() {
            return None;
        }
        let trees: Vec<_> = self.starts_or_here().iter().map(Text::all_below).collect();
        Some(Text::join(&trees, ""))
    }

    fn effects(&self, system: System) -> Vec<Effect> {
        let starts = self.starts_or_here();
        let printers = self
            .terms
            .iter()
            .filter(|(_, term)| among(&term[0].lossy(), "-fprint -fprint0 -fprintf -fls"));
        let mut effects = writes(How::Truncate, printers.filter_map(|(_, term)| term.get(1)));
        effects.extend(starts.iter().cloned().map(Effect::Search));
        let mut removes = false;
        for (program, args) in self
            .commands()
            .filter_map(|(_, command)| command.split_first())
        {
            // Run on every file, a program does what its recursive form would.
            let recursive = [&[Text::literal("-R")], args].concat();
            for inner in
                named(program.base_name()).effects_of(program.base_name(), &recursive, None, system)
            {
                match inner {
                    // `rm {}.orig` takes other files than those that are found.
                    Effect::Delete(deletion) => {
                        removes |= deletion
                            .operands
                            .iter()
                            .any(|word| matches!(&word.bytes[..], b"{}" | b"./{}" | b"{}/"))
                    }
                    Effect::Permissions { opens_all, .. } if self.takes_everything() => {
                        effects.push(Effect::Permissions {
                            trees: starts.clone(),
                            opens_all,
                        });
                    }
                    _ => {}
                }
            }
        }
        let may_stray =
            self.follows_links || self.terms.iter().any(|(_, term)| !term[0].is_known());
        let sweep = Sweep {
            starts,
            deletes_itself: self.deletes(),
            takes_everything: self.takes_everything(),
            may_stray,
            name: self.required_name(),
        };
        effects.extend((removes || self.deletes()).then_some(Effect::Sweep(sweep)));
        effects
    }

    fn required_name(&self) -> Option<Text> {
        let mut before_action = self
            .terms
            .iter()
            .take_while(|(_, term)| !term[0].is("-delete") && !among(&term[0].lossy(), RUNNERS));
        if self.has("-o -or , ! -not") {
            return None;
        }
        let (_, test) = before_action.find(|(_, term)| term[0].is("-name"))?;
        test.get(1).cloned()
    }

    /// Whether it takes every file below its starting points.
    fn takes_everything(&self) -> bool {
        let is_rare_type = |term: &[Text]| {
            term[0].is("-type") && !term.get(1).is_some_and(|kind| kind.bytes.contains(&b'f'))
        };
        self.terms
            .iter()
            .all(|(_, term)| among(&term[0].lossy(), UNSELECTIVE) && !is_rare_type(term))
    }
}
