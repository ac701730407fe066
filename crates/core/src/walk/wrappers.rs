//! Following the command that a wrapper starts.

use std::rc::Rc;

use super::shells::with_input;
use super::{Dialect, Walker};
use crate::programs::wrappers::Wrapper;
use crate::programs::{self, Program};
use crate::syntax::parse::assigned_name;
use crate::syntax::{Directory, Doubt, Host, Options, Route, Text, Timing};

impl Walker<'_> {
    /// False if this is no wrapper, or starts nothing.
    pub(super) fn wrapper(&mut self, program: &Program, args: &[Text], route: Route) -> bool {
        let mut read = program
            .wrappers
            .iter()
            .map(|wrapper| (wrapper, wrapper.read(program, &args[1..])));
        let Some((wrapper, mut readings)) = read.find(|(_, readings)| !readings.is_empty()) else {
            return false;
        };
        let fed_remotely = wrapper.joins && wrapper.remote && self.context.stdin.is_some();
        if readings[0].operands.is_empty() && !readings[0].has(wrapper.code) && !fed_remotely {
            return false;
        }
        // What looks like the command may be the value of an option that we do not know.
        let names_a_program = |options: &Options| {
            options
                .operands
                .first()
                .is_some_and(|word| programs::is_listed(word.base_name()))
        };
        let is_settled = names_a_program(&readings[0]);
        let others = readings
            .split_off(1)
            .into_iter()
            .filter(|options| !is_settled && names_a_program(options));
        // If that guess is wrong its words are another program's arguments, so none of them may be rewritten.
        let others = others.map(|options| Options {
            operands: options.operands.iter().map(Text::value).collect(),
            ..options
        });
        for options in readings.into_iter().chain(others) {
            let context = self.context.clone();
            self.context.via.push(args[0].base_name().to_owned());
            self.subshell(|walker| walker.unwrap(wrapper, &options, (&args[0], route)));
            self.context = context;
        }
        true
    }

    fn unwrap(&mut self, wrapper: &Wrapper, options: &Options, (runner, route): (&Text, Route)) {
        let mut command = options.operands.clone();
        if wrapper.takes_assignments {
            let cleared = command.first().is_some_and(|first| first.is("-"));
            if cleared || options.has("ignore-environment|unset|user|login") {
                self.state.forget_all();
                self.state.forget("HOME");
            }
            command.drain(..usize::from(cleared));
            while let Some(name) = command
                .first()
                .and_then(|first| assigned_name(&first.bytes))
                .map(str::to_owned)
            {
                self.state
                    .set(&name, &[command.remove(0).after(name.len() + 1)], true);
            }
        }
        self.state.path_changed |= wrapper.resets_path == "*" || options.has(wrapper.resets_path);
        if let Some(directory) = options.value(wrapper.chdir) {
            self.state.cwd = self.directory(directory, true);
        }
        if options.has("login") || wrapper.elsewhere {
            self.state.cwd = Directory::Unknown;
        }
        if wrapper.remote || options.has(wrapper.goes_remote) {
            self.context.host = Host::Remote;
            self.state = Self::remote_state();
        }
        if wrapper.adds_input {
            command = with_inputs(command, options);
            command.extend(
                self.context
                    .stdin
                    .as_deref()
                    .filter(|fed| fed.holds_every_container() || !fed.whole_trees().is_empty())
                    .cloned(),
            );
            self.context.stdin = Some(Rc::new(Text::default()));
            self.context.timing = self.context.timing.max(Timing::Unordered);
        }
        // No path can stand in for such a name, so a rewrite goes before the runner.
        if let Some(program) = command.first_mut()
            && wrapper.by_name
        {
            program.word = runner.word.clone().map(|(site, _)| (site, false));
        }
        let route = if wrapper.by_name && route == Route::Guarded {
            route
        } else {
            Route::Path
        };
        let code = match options.value(wrapper.code) {
            Some(code) => Text::join(&[std::slice::from_ref(code), &command].concat(), " "),
            None if command.is_empty() && wrapper.remote => self
                .context
                .stdin
                .take()
                .as_deref()
                .cloned()
                .unwrap_or_default(),
            None if wrapper.joins => Text::join(&command, " "),
            None => return self.program(command, route),
        };
        self.child_shell(Dialect::Posix, code, |_| {});
    }
}

/// The command as `xargs` or `parallel` completes it.
fn with_inputs(mut command: Vec<Text>, options: &Options) -> Vec<Text> {
    command.truncate(
        command
            .iter()
            .position(|arg| arg.bytes.starts_with(b":::"))
            .unwrap_or(command.len()),
    );
    let placeholder = options
        .value("I|J|replace")
        .map_or(&b"{}"[..], |value| &value.bytes);
    let mut command: Vec<_> = command
        .iter()
        .map(|arg| with_input(arg, placeholder))
        .collect();
    if !options.has("I|J|replace") {
        command.push(Text::unknown(Doubt::Input));
    }
    command
}
