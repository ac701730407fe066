//! Each program, described once: its grammar, and what a call of it does. Every list of programs derives from here.
//!
//! Nothing here looks at a disk. A call's words become [`Effect`]s, and the rules judge those.

mod archives;
mod by_name;
pub mod clouds;
mod copies;
pub mod databases;
pub mod devices;
pub mod downloads;
mod effect;
pub mod files;
pub mod find;
pub mod git;
pub mod hosting;
pub mod http;
mod inline_code;
pub mod interpreters;
pub mod machine;
mod migrations;
pub mod notable;
pub mod packages;
mod readers;
mod rows;
mod runners;
pub mod services;
pub mod shells;
pub mod storage;
pub mod wrappers;

use self::rows::Row;
use self::wrappers::Wrapper;
use crate::places::System;
use crate::rule::Level;
use crate::syntax::ast::Access;
use crate::syntax::{Call, Options, Redirection, Route, Text};

pub use self::archives::Unpacking;
pub use self::copies::{Carrier, Transfer, far_path};
pub use self::effect::{Deletion, Effect, How, Reach, Task, TaskFile, Write};
pub use self::rows::Shape;

#[derive(Clone, Copy)]
pub struct Program {
    /// Parted by spaces.
    pub names: &'static str,
    /// For [`Options`].
    pub grammar: &'static str,
    /// The grammar of the program that has its first name on a Mac, if that differs.
    pub bsd: Option<&'static str>,
    pub nature: Nature,
    effects: Option<fn(&Invocation) -> Vec<Effect>>,
    rows: &'static [Row],
    pub wrappers: &'static [Wrapper],
    pub link: Link,
    pub role: Role,
    pub prints: Prints,
    /// Its function of effects may find something that no undo reaches.
    is_irreversible: bool,
}

/// How much of what a program does its entry tells.
#[derive(Clone, Copy, PartialEq)]
pub enum Nature {
    Reads,
    /// It makes new files, and leaves each existing one where it is and as it is.
    Adds,
    /// Its effects are all that it does, as long as its options are in its grammar.
    Described,
    Unknown,
}

/// The link to reprieve that bears a program's first name.
#[derive(Clone, Copy, PartialEq)]
pub enum Link {
    None,
    /// On PATH.
    Shim,
    /// Off PATH. A rewrite that ends in the program's own name still matches the user's deny rules.
    Call,
    /// The wrapper stands in for this shell.
    Wrapper,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Other,
    Shell,
    Interpreter,
    SqlClient,
    /// It has a shell behind it that we cannot see.
    Relay,
    /// It runs a file's text in the shell itself.
    Source,
    /// Its first operand is a filter, and no file.
    Filter,
    /// It runs commands that stand among its own arguments.
    Find,
    Tmux,
}

/// What a program prints, so that text piped to a shell, a database or a file can be read.
#[derive(Clone, Copy, PartialEq)]
pub enum Prints {
    Unknown,
    Nothing,
    Arguments,
    Formatted,
    Directory,
    FreshName,
    Download,
    Files,
    Input,
    /// The ids of all containers, if the call lists them.
    Containers,
    /// Every file below some folders, if the call selects no fewer.
    Found,
}

/// One reading of one call.
struct Invocation<'a> {
    name: &'a str,
    args: &'a [Text],
    options: &'a Options,
    stdin: Option<&'a Text>,
    system: System,
}

const fn unknown(names: &'static str, grammar: &'static str) -> Program {
    let link = Link::None;
    let role = Role::Other;
    let prints = Prints::Unknown;
    Program {
        names,
        grammar,
        bsd: None,
        nature: Nature::Unknown,
        effects: None,
        rows: &[],
        wrappers: &[],
        link,
        role,
        prints,
        is_irreversible: false,
    }
}

const fn reads(names: &'static str) -> Program {
    Program {
        nature: Nature::Reads,
        ..unknown(names, "")
    }
}

const fn described(
    names: &'static str,
    grammar: &'static str,
    effects: fn(&Invocation) -> Vec<Effect>,
) -> Program {
    Program {
        nature: Nature::Described,
        effects: Some(effects),
        ..unknown(names, grammar)
    }
}

/// A program of which only some effects are known.
const fn partly(
    names: &'static str,
    grammar: &'static str,
    effects: fn(&Invocation) -> Vec<Effect>,
) -> Program {
    Program {
        effects: Some(effects),
        ..unknown(names, grammar)
    }
}

const fn tool(names: &'static str, grammar: &'static str, rows: &'static [Row]) -> Program {
    Program {
        rows,
        ..unknown(names, grammar)
    }
}

const FAMILIES: [&[Program]; 20] = [
    readers::PROGRAMS,
    files::PROGRAMS,
    copies::PROGRAMS,
    archives::PROGRAMS,
    find::PROGRAMS,
    git::PROGRAMS,
    shells::PROGRAMS,
    interpreters::PROGRAMS,
    wrappers::PROGRAMS,
    runners::PROGRAMS,
    databases::PROGRAMS,
    migrations::PROGRAMS,
    services::PROGRAMS,
    clouds::PROGRAMS,
    hosting::PROGRAMS,
    http::PROGRAMS,
    packages::PROGRAMS,
    machine::PROGRAMS,
    storage::PROGRAMS,
    devices::PROGRAMS,
];

pub fn all() -> impl Iterator<Item = &'static Program> {
    FAMILIES.iter().copied().flatten()
}

/// The entry for a program, which for one that has none knows nothing.
pub fn named(name: &str) -> &'static Program {
    static UNLISTED: Program = unknown("", "");
    let family = || {
        if name.starts_with("mkfs.") {
            "mkfs"
        } else {
            without_version(name)
        }
    };
    by_name::find(name)
        .or_else(|| by_name::find(family()))
        .unwrap_or(&UNLISTED)
}

pub fn is_listed(name: &str) -> bool {
    !named(name).names.is_empty()
}

/// `python3.12` is `python`.
fn without_version(name: &str) -> &str {
    name.split('@')
        .next()
        .unwrap_or(name)
        .trim_end_matches(|c: char| c.is_ascii_digit() || c == '.')
}

pub fn linked(link: Link) -> impl Iterator<Item = &'static str> {
    all()
        .filter(move |program| program.link == link)
        .map(Program::name)
}

pub fn link_of(name: &str) -> Link {
    let program = named(name);
    if program.name() == name {
        program.link
    } else {
        Link::None
    }
}

fn of_redirection(redirection: &Redirection) -> Vec<Effect> {
    let how = match redirection.access {
        Access::Read => return Vec::new(),
        Access::Truncate => How::Truncate,
        Access::Extend => How::Extend,
    };
    let content = redirection.content.as_ref().map(Text::value);
    vec![Effect::Write(Write {
        content,
        ..Write::new(&redirection.target, how)
    })]
}

/// Whether a program in this folder is the one that its name stands for.
fn is_the_usual_one(folder: &std::path::Path) -> bool {
    folder.as_os_str().is_empty()
        || ["/bin", "/usr/bin", "/usr/local/bin"]
            .iter()
            .any(|usual| folder.as_os_str() == *usual)
        || folder.iter().any(|name| name == "reprieve")
}

/// All that a call may do, by any reading of its options.
pub fn effects(call: &Call) -> Vec<Effect> {
    if let Some(redirection) = &call.redirection {
        return of_redirection(redirection);
    }
    let Some(word) = call.args.first() else {
        return Vec::new();
    };
    let name = call.program();
    let program = named(name);
    let read = |system| program.effects_of(name, call.arguments(), call.stdin.as_deref(), system);
    let mut effects = read(call.system);
    // Sent to a Windows host, this is cmd's own `rmdir`.
    if name == "rmdir"
        && call
            .args
            .iter()
            .any(|arg| arg.bytes.eq_ignore_ascii_case(b"/s"))
    {
        return named("rd").effects_of("rd", call.arguments(), None, call.system);
    }
    // A Mac may have GNU's tools first on its PATH. Only our own `rm` is sure to read as the system's does.
    if call.system == System::MacOs
        && program.bsd.is_some()
        && !(program.link == Link::Shim && call.route == Route::Guarded)
    {
        let operands =
            |system| Options::parse(program.grammar_on(system, name), call.arguments()).operands;
        if !operands(System::MacOs)
            .iter()
            .map(|it| &it.bytes)
            .eq(operands(System::Linux).iter().map(|it| &it.bytes))
        {
            effects.extend(read(System::Linux).into_iter().filter(Effect::can_destroy));
        }
    }
    // The walk has followed what it starts. A container may still write to the project through a mount.
    if call.transparent && program.role != Role::Relay {
        effects.retain(|effect| matches!(effect, Effect::Fires(..) | Effect::Starts(_)));
        let writes_log = program
            .wrappers
            .iter()
            .any(|wrapper| wrapper.writes_log(program, call.arguments()));
        effects.extend(writes_log.then_some(Effect::Unknown));
    }
    if !word.is_proven() || !word.path().parent().is_some_and(is_the_usual_one) {
        effects.push(Effect::Unknown);
    }
    effects
}

impl Link {
    /// Where such links are, among reprieve's own files.
    pub fn folder(self) -> Option<&'static str> {
        match self {
            Self::None => None,
            Self::Shim => Some("shims"),
            Self::Call => Some("calls"),
            Self::Wrapper => Some("bin"),
        }
    }
}

impl Program {
    pub fn name(&self) -> &'static str {
        self.names.split(' ').next().unwrap_or(self.names)
    }

    const fn irreversible(mut self) -> Self {
        self.is_irreversible = true;
        self
    }

    /// Whether it gets a shim wherever it is installed, since some call of it does what no undo reaches.
    pub fn is_tool(&self) -> bool {
        matches!(self.link, Link::None | Link::Call)
            && self.name() != "reprieve"
            && (self.is_irreversible || self.rows.iter().any(|row| row.rule.default >= Level::Ask))
    }

    pub fn leaves_files_alone(&self) -> bool {
        matches!(self.nature, Nature::Reads | Nature::Adds)
    }

    /// Whether some call of it could be refused or rewritten.
    pub fn is_guarded(&self) -> bool {
        self.effects.is_some() && !self.leaves_files_alone()
            || self.role == Role::Relay
            || self.rows.iter().any(|row| row.rule.default > Level::Keep)
    }

    /// Whether no call of it has an effect that a rule is about, or runs code that could be read.
    pub fn is_of_no_concern(&self) -> bool {
        self.effects.is_none()
            && self.rows.is_empty()
            && !matches!(self.role, Role::Shell | Role::Source | Role::Relay)
    }

    pub fn grammar_on(&self, system: System, name: &str) -> &'static str {
        match self.bsd {
            Some(bsd) if system == System::MacOs && name == self.name() => bsd,
            _ => self.grammar,
        }
    }

    fn effects_of(
        &self,
        name: &str,
        args: &[Text],
        stdin: Option<&Text>,
        system: System,
    ) -> Vec<Effect> {
        let mut effects = Vec::with_capacity(if self.effects.is_some() { 2 } else { 1 });
        let mut is_unknown = self.nature == Nature::Unknown;
        if let Some(effects_of) = self.effects {
            for options in &Options::readings(self.grammar_on(system, name), args) {
                // An unknown word may turn out to be any option, but a call that could lose by that is judged again.
                let is_unlisted = options
                    .given
                    .iter()
                    .any(|given| !given.listed && !given.is("help|version"));
                is_unknown |=
                    self.nature == Nature::Described && !self.grammar.is_empty() && is_unlisted;
                effects.extend(effects_of(&Invocation {
                    name,
                    args,
                    options,
                    stdin,
                    system,
                }));
            }
        }
        effects.extend(rows::fired(self.rows, self.grammar, args));
        effects.extend(is_unknown.then_some(Effect::Unknown));
        effects
    }
}

impl Invocation<'_> {
    fn operands_from(&self, first: usize) -> &[Text] {
        &self.options.operands[first.min(self.options.operands.len())..]
    }

    /// The files that an option names, where `-` is stdout.
    fn outputs(&self, option: &str) -> Vec<Effect> {
        writes(
            How::Truncate,
            self.options.values(option).filter(|file| !file.is("-")),
        )
    }

    /// What a tool that this program starts by name would do beyond the machine.
    fn starts(&self, words: &[Text]) -> Vec<Effect> {
        let Some((tool, args)) = words.split_first() else {
            return Vec::new();
        };
        let program = named(tool.base_name());
        rows::fired(program.rows, program.grammar, args)
            .into_iter()
            .chain([Effect::Starts(tool.base_name().into())])
            .collect()
    }
}

fn writes<'a>(how: How, paths: impl IntoIterator<Item = &'a Text>) -> Vec<Effect> {
    // Most calls write one file, and room for four effects is a slow allocation.
    let mut effects = Vec::with_capacity(1);
    effects.extend(
        paths
            .into_iter()
            .map(|path| Effect::Write(Write::new(path, how))),
    );
    effects
}
