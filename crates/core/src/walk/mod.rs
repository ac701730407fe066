//! The walk: follows a line's control flow and records every call that it could make.
//!
//! Each step leaves the state for its success in `Walker::state` and returns the state for its failure, so that
//! `cd x && a` and `cd x; a` can differ.

mod builtins;
mod certainty;
mod compound;
mod expand;
mod output;
mod redirects;
mod shells;
mod simple;
mod state;
mod wrappers;

use std::collections::BTreeSet;
use std::mem::replace;
use std::ops::Bound;
use std::path::PathBuf;
use std::rc::Rc;

use self::certainty::{Certainty, Departures};
use self::state::{Function, State};
use crate::places::System;
use crate::syntax::ast::{Command, Connector, Form, Pipeline, Script, Span, Statement};
use crate::syntax::parse::{ParseError, parse};
use crate::syntax::{Call, Directory, Doubt, Host, Route, Site, Source, Text, Timing};
use crate::world::World;

pub use self::state::{Dialect, Globbing};

pub const MAX_LINE_BYTES: usize = 16 << 20;
const MAX_DEPTH: usize = 150;
const MAX_STEPS: usize = 1_000_000;

/// What is known about the shell before the line starts.
#[derive(Debug, Clone, Default)]
pub struct Scope {
    pub cwd: Option<PathBuf>,
    pub dialect: Dialect,
    pub host: Host,
    /// Exported variables. Any other is unknown.
    pub variables: Vec<(String, Vec<u8>)>,
    /// Shell code that declares the live shell's aliases and variables.
    pub declarations: Vec<u8>,
    /// The definitions of the live shell's functions, oldest first. The walk leaves them to the rules.
    pub functions: Vec<Vec<u8>>,
    pub positional: Option<Vec<Vec<u8>>>,
    pub glob_entries: usize,
    /// The code is read ahead, so the walk need not note where each part of it was written.
    pub is_never_rewritten: bool,
}

#[derive(Debug, Default)]
pub struct Walk {
    pub calls: Vec<Call>,
    /// Code that did not parse, and why.
    pub unparsed: Vec<(Vec<u8>, String)>,
    /// The limit that cut the walk short.
    pub exceeded: Option<String>,
}

pub fn walk(line: &[u8], scope: &Scope, world: &dyn World) -> Walk {
    if line.len() > MAX_LINE_BYTES {
        return Walk {
            exceeded: Some(format!("it is longer than {} MiB", MAX_LINE_BYTES >> 20)),
            ..Walk::default()
        };
    }
    let mut walker = Walker::new(scope, world);
    if !scope.declarations.is_empty() {
        walker.code(Text::literal(&scope.declarations));
        walker = Walker {
            state: State {
                path_changed: false,
                ..walker.state
            },
            ..Walker::new(scope, world)
        };
    }
    walker.state.restore("REPRIEVE_LINE", &State::default());
    walker.source = Rc::new(Source {
        bytes: line.to_vec(),
        ..Source::default()
    });
    walker.parse_and_walk();
    walker.dormant_functions();
    walker.found
}

/// How the names of variables start that decide where a call goes.
const STEERING: [&str; 13] = [
    "GIT_",
    "REPRIEVE_",
    "PG",
    "DATABASE_",
    "DB_",
    "POSTGRES",
    "MYSQL",
    "MARIADB",
    "REDIS",
    "RAILS_ENV",
    "RACK_ENV",
    "APP_ENV",
    "DJANGO_",
];

pub(super) struct Walker<'w> {
    pub world: &'w dyn World,
    pub source: Rc<Source>,
    pub state: State,
    pub glob_budget: usize,
    is_never_rewritten: bool,
    found: Walk,
    context: Context,
    /// What has been printed, while a pipe, a substitution or a file is listening.
    stdout: Option<Text>,
    /// The states at each `break`, `continue` or `return` that has not yet been caught.
    jumps: Vec<State>,
    /// The functions being run, and the variables that each has made local.
    frames: Vec<(Rc<Command>, Vec<String>)>,
    departures: Departures,
    defined: Vec<Function>,
    called: BTreeSet<*const Command>,
    expanding_aliases: Vec<Vec<u8>>,
    /// Folders may have come or gone since the line began.
    may_have_made: bool,
    may_have_removed: bool,
    /// How many `reprieve keep` substitutions have been met.
    keeps_seen: usize,
    steps: usize,
    depth: usize,
}

/// What a call inherits from the constructs around it.
#[derive(Clone, Default)]
struct Context {
    stdin: Option<Rc<Text>>,
    /// Nothing will be rewritten in what is printed, so it need not say where it was written.
    prints_to_file: bool,
    via: Vec<String>,
    host: Host,
    timing: Timing,
    certainty: Certainty,
    statement: Option<Rc<(Span, Vec<Span>)>>,
    alias: Option<Rc<(Site, Vec<u8>)>>,
}

impl<'w> Walker<'w> {
    fn new(scope: &Scope, world: &'w dyn World) -> Self {
        let mut state = State {
            dialect: scope.dialect,
            ..State::default()
        };
        state.cwd = scope
            .cwd
            .as_deref()
            .map_or(Directory::Unknown, |cwd| Directory::Known(cwd.into()));
        state.positional = scope
            .positional
            .as_ref()
            .map(|values| values.iter().map(Text::literal).collect());
        for (name, value) in &scope.variables {
            state.set(name, &[Text::literal(value)], true);
        }
        state.path_changed = false;
        if scope.host == Host::Remote {
            state = Self::remote_state();
        }
        Self {
            world,
            source: Rc::default(),
            state,
            glob_budget: scope.glob_entries,
            is_never_rewritten: scope.is_never_rewritten,
            found: Walk::default(),
            context: Context {
                host: scope.host,
                statement: scope.is_never_rewritten.then(Rc::default),
                ..Context::default()
            },
            stdout: None,
            jumps: Vec::new(),
            frames: Vec::new(),
            departures: Departures::default(),
            defined: Vec::new(),
            called: BTreeSet::new(),
            expanding_aliases: Vec::new(),
            may_have_made: false,
            may_have_removed: false,
            keeps_seen: 0,
            steps: 0,
            depth: 0,
        }
    }

    /// Over there a glob stays as written, and the home goes by `~`.
    fn remote_state() -> State {
        let mut state = State {
            globbing: Globbing::Off,
            ..State::default()
        };
        state.set("HOME", &[Text::literal("~")], true);
        state
    }

    /// Counts work done, and says whether the walk may go on.
    pub fn spend(&mut self, steps: usize) -> bool {
        self.steps += steps;
        if self.steps > MAX_STEPS {
            self.found
                .exceeded
                .get_or_insert_with(|| "it expands to too much to follow".into());
        }
        self.found.exceeded.is_none()
    }

    pub fn unparsed(&mut self, code: &[u8], why: &str) {
        if self.context.host == Host::Local {
            self.found.unparsed.push((code.to_vec(), why.to_owned()));
        }
    }

    fn parse_and_walk(&mut self) {
        let source = self.source.clone();
        match parse(&source.bytes) {
            // Each statement is dropped once it is walked, so that its memory serves for the calls.
            Ok(script) => {
                for statement in script {
                    self.both_ways(|walker| walker.statement(&statement));
                }
            }
            Err(error @ ParseError::TooDeep) => self.found.exceeded = Some(error.to_string()),
            Err(error) => self.unparsed(&source.bytes, &error.to_string()),
        }
    }

    /// Runs text as shell code in the current shell.
    pub fn code(&mut self, code: Text) {
        if self.spend(1 + code.bytes.len() / 256) {
            let source = Rc::new(Source {
                bytes: code.bytes,
                pieces: code.pieces,
                nested: true,
            });
            let outer = replace(&mut self.source, source);
            self.parse_and_walk();
            self.source = outer;
        }
    }

    fn both_ways(&mut self, step: impl FnOnce(&mut Self) -> State) {
        let failed = step(self);
        self.state.merge(&failed);
    }

    fn subshell(&mut self, step: impl FnOnce(&mut Self)) {
        let state = self.state.clone();
        let jumps = self.jumps.len();
        let departures = self.departures;
        step(self);
        self.departures = departures;
        self.state = state;
        self.jumps.truncate(jumps);
    }

    /// Runs a step in a subshell and returns what it prints.
    pub fn capture(&mut self, step: impl FnOnce(&mut Self)) -> Text {
        let outer = self.stdout.replace(Text::default());
        let to_file = std::mem::take(&mut self.context.prints_to_file);
        self.subshell(step);
        self.context.prints_to_file = to_file;
        replace(&mut self.stdout, outer).unwrap_or_default()
    }

    pub fn unordered(&mut self, step: impl FnOnce(&mut Self)) {
        let outer = self.context.timing;
        self.context.timing = outer.max(Timing::Unordered);
        step(self);
        self.context.timing = outer;
    }

    /// What is printed on only some branches is a guess.
    fn branches(&mut self) {
        if let Some(stdout) = &mut self.stdout {
            stdout.add_doubt(Some(Doubt::Input));
        }
    }

    pub fn script(&mut self, script: &Script) -> State {
        let Some((last, earlier)) = script.split_last() else {
            return self.state.clone();
        };
        for statement in earlier {
            self.both_ways(|walker| walker.statement(statement));
        }
        self.statement(last)
    }

    fn statement(&mut self, statement: &Statement) -> State {
        if !statement.background {
            return self.chain(statement);
        }
        self.subshell(|walker| walker.unordered(|walker| _ = walker.chain(statement)));
        self.state.clone()
    }

    fn chain(&mut self, statement: &Statement) -> State {
        let mut failed = self.pipeline(&statement.first);
        let mut before = &statement.first;
        let mut certainty = Certainty::Sure;
        for (connector, pipeline) in &statement.rest {
            self.branches();
            if certainty != Certainty::Maybe {
                certainty = certainty.max(self.after(before, *connector));
            }
            before = pipeline;
            let step = |walker: &mut Self| walker.pipeline(pipeline);
            if *connector == Connector::And {
                failed.merge(&self.with_certainty(certainty, step));
            } else {
                let succeeded = replace(&mut self.state, failed);
                failed = self.with_certainty(certainty, step);
                self.state.merge(&succeeded);
            }
        }
        failed
    }

    fn pipeline(&mut self, pipeline: &Pipeline) -> State {
        let failed = match pipeline.commands.split_last() {
            None => self.state.clone(),
            Some((only, [])) => self.command(only),
            Some((last, earlier)) => {
                let stdin = self.context.stdin.clone();
                let before = self.state.clone();
                self.unordered(|walker| {
                    for command in earlier {
                        walker.context.stdin = Some(Rc::new(
                            walker.capture(|walker| _ = walker.command(command)),
                        ));
                    }
                    walker.both_ways(|walker| walker.command(last));
                });
                self.context.stdin = stdin;
                // zsh runs the last command in the shell itself, and bash does not.
                self.state.merge(&before);
                self.state.clone()
            }
        };
        if pipeline.negated {
            replace(&mut self.state, failed)
        } else {
            failed
        }
    }

    fn command(&mut self, command: &Command) -> State {
        if self.depth >= MAX_DEPTH {
            self.found.exceeded = Some(format!("it is nested more than {MAX_DEPTH} levels deep"));
        }
        if !self.spend(1) {
            return self.state.clone();
        }
        self.depth += 1;
        let failed = match &command.form {
            Form::Simple { assignments, words } => {
                self.as_statement(command, |walker| walker.simple(command, assignments, words))
            }
            form => self.redirected(command, |walker| walker.compound(form, command)),
        };
        self.depth -= 1;
        failed
    }

    /// Another host is taken for Linux.
    fn system(&self) -> System {
        if self.context.host == Host::Remote {
            System::Linux
        } else {
            self.world.system()
        }
    }

    fn record(&mut self, args: Vec<Text>, route: Route) -> &mut Call {
        let environment = self.steering_variables();
        self.found.calls.push(Call {
            args,
            redirection: None,
            cwd: self.state.cwd.clone(),
            environment,
            stdin: self.context.stdin.clone(),
            via: self.context.via.clone(),
            host: self.context.host,
            timing: self.context.timing,
            route,
            system: self.system(),
            alias: self.context.alias.clone(),
            transparent: false,
            is_conditional: !self.is_surely_reached(),
            statement: self.context.statement.clone().unwrap_or_default(),
        });
        let last = self.found.calls.len() - 1;
        &mut self.found.calls[last]
    }

    fn steering_variables(&self) -> Vec<(String, Text)> {
        let variables = &self.state.variables;
        let steers = |name: &str| STEERING.iter().any(|prefix| name.starts_with(prefix));
        // To search for each prefix pays only among many variables.
        let steering: Vec<_> = if variables.len() <= STEERING.len() {
            variables.iter().filter(|(name, _)| steers(name)).collect()
        } else {
            let with_prefix = |prefix: &'static str| {
                let from = (Bound::Included(prefix), Bound::Unbounded);
                variables
                    .range::<str, _>(from)
                    .take_while(move |(name, _)| name.starts_with(prefix))
            };
            STEERING.into_iter().flat_map(with_prefix).collect()
        };
        let mut found = Vec::new();
        for (name, variable) in steering {
            found.extend(
                variable
                    .elements
                    .first()
                    .map(|value| (name.to_string(), value.clone())),
            );
        }
        found
    }

    fn cwd_text(&self) -> Text {
        self.state
            .cwd
            .known()
            .map_or(Text::unknown(Doubt::Variable), |cwd| {
                Text::literal(cwd.as_os_str().as_encoded_bytes())
            })
    }
}
