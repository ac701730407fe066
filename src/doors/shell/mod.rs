//! The wrapper: a real shell to its callers, with every command vetted on the way in.

mod client_prefix;
mod history;
mod input;
mod keys;
pub mod lines;
mod output;
pub mod piped;
mod proxy;
mod reader;
mod state;
mod syntax_error;
mod title;
pub mod typed;

use std::ffi::{OsStr, OsString};
use std::io::IsTerminal;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_core::programs::shells::ShellArgs;
use reprieve_core::programs::{Role, named};
use reprieve_core::report::text::printable;
use reprieve_core::syntax::splice::quote;
use reprieve_core::walk::{Dialect, Scope};
use reprieve_host::mailbox::Greeting;
use reprieve_host::process::Process;
use reprieve_host::programs;

use super::launch::cannot_start;
use super::watch;
use crate::guard::begin::{Allowed, Reply, Request, Subject, Tracer};
use crate::guard::identity::{self, LINE_VARIABLE, RUN_VARIABLE, Running};
use crate::guard::session::{OPEN_VARIABLE, SESSION_VARIABLE, Session};
use crate::guard::trace::Trace;
use crate::guard::{
    Context, REFUSED, catching, cover, current_folder, end, failure, links, project_of, shims,
    tools,
};
use crate::report::warn_user;

fn base_name(path: &Path) -> &str {
    path.file_name().and_then(OsStr::to_str).unwrap_or_default()
}

/// A shell's `$TMPDIR` is believed, unless it comes from a line that is already running and may have set it.
fn shell_places() -> Places {
    let places = links::caller_places();
    let tmpdir = if std::env::var_os(LINE_VARIABLE).is_none() {
        reprieve_host::places::absolute_variable("TMPDIR")
    } else {
        None
    };
    Places {
        tmpdir: tmpdir.or(places.tmpdir),
        ..places
    }
}

fn context_at(places: Places, cwd: &Path) -> Context {
    let project = project_of(
        &places,
        cwd,
        Session::inherited()
            .map(|session| session.project.0)
            .as_deref(),
    );
    Context::new(places, project)
}

/// The variables of our environment that `text` may use, or that steer `cd` and git.
fn exported(text: &[u8], scope: Scope) -> Scope {
    let may_expand = text.contains(&b'$');
    let is_relevant = |name: &str| {
        name.starts_with("GIT_")
            || name == "HOME"
            || name == "CDPATH"
            || may_expand && !["_", "IFS", LINE_VARIABLE].contains(&name) && text.contains_str(name)
    };
    let own = std::env::vars_os().filter_map(|(name, value)| {
        Some((
            name.into_string().ok().filter(|name| is_relevant(name))?,
            value.into_vec(),
        ))
    });
    Scope {
        variables: scope.variables.iter().cloned().chain(own).collect(),
        ..scope
    }
}

/// The shell's directory as it spells it, which `cd ..` goes by.
fn logical_folder() -> PathBuf {
    let physical = current_folder();
    let logical = reprieve_host::places::absolute_variable("PWD").filter(|logical| {
        *logical == physical || logical.canonicalize().is_ok_and(|real| real == physical)
    });
    logical.unwrap_or(physical)
}

struct Wrapper {
    context: Context,
    cwd: PathBuf,
    program: PathBuf,
    name: String,
    login: bool,
    args: Vec<OsString>,
    options: ShellArgs,
    installation: Option<PathBuf>,
    /// `--watch` was given.
    is_watched: bool,
}

/// Runs as a shell. `called` is the shell that our own name asks for, and `dashed` says that the name began with `-`.
pub fn run(called: Option<&OsStr>, dashed: bool, args: &[OsString]) -> u8 {
    let (is_watched, args) = args
        .strip_prefix(&["--watch".into()])
        .map_or((false, args), |rest| (true, rest));
    let cwd = logical_folder();
    let context = context_at(shell_places(), &cwd);
    let wanted = [
        called.map(Path::new),
        context.config.shell.as_deref(),
        Some("bash".as_ref()),
        Some("sh".as_ref()),
    ];
    // A shell that is not there must not lock anyone out, so the next will do.
    let Some(program) = wanted
        .into_iter()
        .flatten()
        .find_map(|name| programs::real(name.as_os_str()).filter(|path| path.is_file()))
    else {
        warn_user!("reprieve: no bash or sh was found to wrap");
        return 127;
    };
    let parse = |args: &[OsString]| ShellArgs::parse(args.iter().map(|arg| arg.as_bytes()));
    let mut options = parse(args);
    let mut args = args.to_vec();
    if !options.has(b'c')
        && args
            .get(options.operands)
            .is_some_and(|script| script == "/dev/stdin")
    {
        args.splice(
            options.operands..=options.operands,
            ["-s".into(), "--".into()],
        );
        options = parse(&args);
    }
    let name = base_name(&program).to_owned();
    let installation = links::ensure_somewhere(&context.places);
    Wrapper {
        login: dashed || options.is_login(),
        args,
        context,
        cwd,
        program,
        name,
        options,
        installation,
        is_watched,
    }
    .start(dashed)
}

impl Wrapper {
    fn start(mut self, dashed: bool) -> u8 {
        let mut command = Command::new(&self.program);
        command.arg0(format!("{}{}", if dashed { "-" } else { "" }, self.name));
        if let Some(installation) = &self.installation {
            let shims = tools::with_shims(&self.context.places, installation);
            command.env("PATH", programs::path_with(&shims));
            command.envs(shims.get(1).map(|folder| (tools::VARIABLE, folder)));
        }
        let on_terminal = std::io::stdin().is_terminal();
        let is_session = self.options.reads_stdin(self.args.len()) && !self.options.has(b'n');
        let mut needs_proxy = is_session && on_terminal;
        let session =
            Session::inherited().unwrap_or_else(|| Session::new("shell", &self.context.project));
        if is_session {
            command.env(SESSION_VARIABLE, session.variable());
            put_under_trace(&self.context, &mut command, true);
        }
        if self.options.has(b'c')
            && self.options.operands < self.args.len()
            && !self.options.has(b'n')
        {
            match catching(|| self.vet_string(&mut command))
                .unwrap_or_else(|cause| Err(failure("shell", &cause)))
            {
                Ok(starts_reader) => {
                    needs_proxy = starts_reader && on_terminal && std::io::stdout().is_terminal()
                }
                Err(message) => {
                    warn_user!("{message}");
                    return REFUSED;
                }
            }
        } else if needs_proxy {
            self.complain();
            self.guard_new_terminals(&mut command);
            self.load_hook(command.env_remove(LINE_VARIABLE));
        } else if is_session && !self.options.is_restricted() {
            self.complain();
            command.env_remove(LINE_VARIABLE);
            self.drive();
        } else {
            self.run_script(&mut command);
        }
        command.args(&self.args);
        self.become_shell(command, needs_proxy.then_some(session))
    }

    /// With a session, the shell runs on a terminal of its own, and what is typed is vetted on its way there.
    fn become_shell(&self, mut command: Command, relayed: Option<Session>) -> u8 {
        let line = command
            .get_envs()
            .find(|(name, _)| *name == LINE_VARIABLE)
            .and_then(|(_, value)| value.map(OsString::from));
        if let Err(error) = watch::enter(&self.context, self.is_watched, line) {
            warn_user!(
                "reprieve: {error:#}. Nothing was run; leave out --watch to go on without it."
            );
            return REFUSED;
        }
        command.envs(
            watch::is_wanted(&self.context, self.is_watched).then_some((watch::VARIABLE, "1")),
        );
        // If no terminal can be opened, the shell still starts, with its shims.
        let proxied = relayed.and_then(|session| {
            proxy::run(
                &mut command,
                self.context.places.clone(),
                self.installation.clone(),
                session,
            )
        });
        proxied.unwrap_or_else(|| cannot_start(self.program.as_os_str(), &command.exec()))
    }

    /// tmux and its like start `$SHELL` on terminals that our relay does not see.
    fn guard_new_terminals(&self, command: &mut Command) {
        let preferred = std::env::var_os("SHELL").map_or(self.program.clone(), PathBuf::from);
        let wrappers = self.installation.iter().map(|folder| folder.join("bin"));
        let mut wrapped = wrappers.map(|folder| folder.join(base_name(&preferred)));
        if let Some(wrapper) = wrapped.find(|wrapper| wrapper.is_file()) {
            command.env("SHELL", wrapper);
        }
    }

    fn complain(&self) {
        self.context
            .config
            .complaint()
            .into_iter()
            .for_each(|complaint| warn_user!("{}", printable(&complaint)));
    }

    /// Shell code that puts the shims back first on PATH.
    fn path_repair(&self) -> Vec<u8> {
        let script = self
            .installation
            .as_ref()
            .map(|folder| folder.join("path.sh"));
        script
            .map(|script| [b". ", &quote(script.as_os_str().as_bytes())[..], b"; "].concat())
            .unwrap_or_default()
    }

    /// `code`, made to run with the shims on PATH whatever start-up files or a client's snapshot have done to it.
    fn with_shims(&self, code: Vec<u8>) -> OsString {
        let reads_files = self.login || self.name == "zsh" || self.options.has(b'i');
        let repaired = client_prefix::with_repair(&code, &self.path_repair());
        OsString::from_vec(repaired.unwrap_or_else(|| {
            if reads_files {
                [self.path_repair(), code].concat()
            } else {
                code
            }
        }))
    }

    /// Vets the string after `-c`. Says whether it may go on to read commands from the terminal.
    fn vet_string(&mut self, command: &mut Command) -> Result<bool, String> {
        let at = self.options.operands;
        let text = self.args[at].as_bytes().to_vec();
        let places = &self.context.places;
        let inherited = Running::inherited(places, &self.cwd);
        let seen = inherited
            .is_none()
            .then(|| Running::seen_by_hook(places, &text))
            .flatten();
        let is_whole_line = seen.is_some()
            || inherited
                .as_ref()
                .is_some_and(|running| running.is_spelled_by(&text));
        let within = seen.or(inherited);
        if let Some(project) = within
            .as_ref()
            .map(|within| &within.line.project.0)
            .filter(|project| **project != self.context.project)
        {
            self.context = Context::new(places.clone(), project.clone());
        }
        let began = within.as_ref().and_then(|within| within.began);
        if within.is_none() {
            self.complain();
        }
        let mut request = self.request(&text, within, is_whole_line);
        request.session = Session::id_by_caller();
        let adjust = |scope| self.scope(&text, scope);
        let allowed = match request.begin(&Subject::Line(&text, &adjust)) {
            Reply::Run(allowed) => allowed,
            Reply::Ask(message, _) => return Err(message),
            Reply::Refuse(refusal, _) => return Err(refusal.message),
        };
        self.follow(&allowed, command);
        let starts_reader = allowed.calls.iter().any(|(call, _)| {
            call.stdin.is_none()
                && matches!(named(call.program()).role, Role::SqlClient | Role::Relay)
        });
        command.env(
            LINE_VARIABLE,
            identity::variable(&allowed.line, began, starts_reader),
        );
        self.args[at] = self.with_shims(allowed.rewritten.unwrap_or(text));
        Ok(starts_reader)
    }

    fn request(&self, text: &[u8], within: Option<Running>, is_whole_line: bool) -> Request<'_> {
        let prefix = client_prefix::command(text);
        // Start-up files and a client's snapshot may define functions by the shims' names.
        let reads_files = self.login || self.options.has(b'i');
        let is_reached =
            |name: &&str| self.installation.is_some() && (prefix.is_none() || *name != "find");
        let mut request = Request::new(&self.context, &self.cwd, "shell");
        request.shell.shimmed = shims::unshadowed(&self.context.places)
            .filter(is_reached)
            .collect();
        request.door.prefers_shims =
            within.is_some() && !is_whole_line && !reads_files && prefix.is_none();
        request.shell.installation = self.installation.clone();
        request.part.within = within;
        request.part.is_whole_line = is_whole_line;
        request.door.will_be_watched = watch::is_wanted(&self.context, self.is_watched);
        request.part.command = prefix;
        request.shell.shares_environment = !reads_files;
        request.shell.tracer = Tracer::Door;
        request.life.owner = &Process::own;
        request
    }

    /// What the string after `-c` starts out with.
    fn scope(&self, text: &[u8], scope: Scope) -> Scope {
        let mut positional: Vec<_> = self.args[self.options.operands + 1..]
            .iter()
            .map(|arg| arg.as_bytes().to_vec())
            .collect();
        if positional.is_empty() {
            positional.push(self.name.clone().into_bytes());
        }
        let scope = Scope {
            dialect: Dialect::of(&self.name),
            positional: Some(positional),
            declarations: self.options.declarations(),
            ..scope
        };
        if self.login {
            scope
        } else {
            exported(text, scope)
        }
    }

    /// This process becomes the shell, and so cannot end the line itself.
    fn follow(&self, allowed: &Allowed, command: &mut Command) {
        if let Some(trace) = &allowed.trace {
            trace.apply(command);
        }
        allowed.gap.iter().for_each(|gap| warn_user!("{gap}"));
        if allowed.is_open {
            end::end_on_exit(&self.context, &allowed.line.id);
        }
    }

    /// A script is one line, and is not read: its calls meet the shims.
    fn run_script(&self, command: &mut Command) {
        if Running::inherited(&self.context.places, &self.cwd).is_none() {
            let mut request = Request::new(&self.context, &self.cwd, "shell");
            request.shell.tracer = Tracer::Door;
            request.life.owner = &Process::own;
            request.session = Session::id_by_caller();

            let text = self
                .args
                .iter()
                .fold(self.name.clone().into_bytes(), |text, arg| {
                    [text, quote(arg.as_bytes())].join(&b' ')
                });
            let line = match request.begin(&Subject::Line(&text, &|scope| scope)) {
                Reply::Run(allowed) => {
                    self.follow(&allowed, command);
                    allowed.line
                }
                _ => request.line(String::new()),
            };
            command.env(LINE_VARIABLE, identity::variable(&line, None, false));
        }
        if let Some(installation) = self.installation.as_ref()
            && self.login
            && std::env::var_os("BASH_ENV").is_none()
        {
            command.env("BASH_ENV", installation.join("path.sh"));
        }
    }

    fn drive(&mut self) {
        let reprieve = self
            .installation
            .as_ref()
            .map_or(self.context.places.executable.clone(), |folder| {
                folder.join("calls/reprieve")
            });
        let mut next = [
            &quote(reprieve.as_os_str().as_bytes())[..],
            b" next ",
            &quote(self.name.as_bytes()),
        ]
        .concat();
        if let Some(folder) = &self.installation {
            next.extend(
                [
                    b" \"$(. ",
                    &quote(folder.join("state.sh").as_os_str().as_bytes())[..],
                    b")\"",
                ]
                .concat(),
            );
        }
        let operands = self
            .args
            .split_off(self.options.operands.min(self.args.len()));
        let without_s = |arg: &OsString| match arg.as_bytes() {
            cluster @ [b'-', first, ..] if *first != b'-' => {
                OsString::from_vec(cluster.replace("s", ""))
            }
            _ => arg.clone(),
        };
        self.args = self
            .args
            .iter()
            .map(without_s)
            .filter(|arg| arg != "-" && arg != "--")
            .collect();
        self.args.extend([
            "-c".into(),
            self.with_shims(piped::driver(&next)),
            self.name.clone().into(),
        ]);
        self.args.extend(operands);
    }

    /// Has an interactive shell read a start-up file of ours, which reads the user's own.
    fn load_hook(&mut self, command: &mut Command) {
        if self.options.has_long("posix") {
            return;
        }
        let Some(installation) = self.installation.as_ref() else {
            return;
        };
        let (variable, file) = match &*self.name {
            "bash" => ("ENV", "init.bash"),
            "zsh" => ("ZDOTDIR", "zsh"),
            _ => ("ENV", "init.sh"),
        };
        command
            .env(
                "REPRIEVE_ENV",
                std::env::var_os(variable).unwrap_or_default(),
            )
            .env(variable, installation.join(file));
        let skips_files = match &*self.name {
            "zsh" => self.options.has(b'f') || self.options.has_long("no-rcs"),
            _ => self
                .options
                .has_long(if self.login { "noprofile" } else { "norc" }),
        };
        let named = self
            .args
            .iter()
            .position(|arg| arg == "--rcfile" || arg == "--init-file")
            .and_then(|at| self.args.get(at + 1));
        command.env(
            "REPRIEVE_RC",
            if skips_files {
                "none".into()
            } else {
                named.cloned().unwrap_or_default()
            },
        );
        match &*self.name {
            "bash" => self.args.insert(0, "--posix".into()),
            // zsh would not read our file either.
            "zsh" => self.args.retain(|arg| arg != "-f" && arg != "--no-rcs"),
            _ => {}
        }
    }
}

/// For a program that this process is about to become or to relay, and that will run many lines.
fn put_under_trace(context: &Context, command: &mut Command, reads_lines: bool) {
    let owner = Process::own()
        .as_ref()
        .map(Process::full_key)
        .unwrap_or_default();
    if let Some(trace) = Trace::start(context, &Greeting { owner, reads_lines }) {
        trace.apply(command);
    }
}

/// The wrapper under the name of the user's own shell, which is how clients tell what it speaks.
pub fn preferred_wrapper(context: &Context, installation: &Path) -> PathBuf {
    let preferred = context
        .config
        .shell
        .clone()
        .or_else(|| std::env::var_os("SHELL").map(PathBuf::from));
    installation.join("bin").join(
        preferred
            .as_deref()
            .map(base_name)
            .filter(|name| *name == "zsh")
            .unwrap_or("bash"),
    )
}

/// Starts a program, such as an agent, with a guarded shell and a guarded `rm`, `find` and `git`.
pub fn launch(argv: &[OsString], is_watched: bool) -> anyhow::Result<u8> {
    let context = context_at(reprieve_host::places::from_environment(), &current_folder());
    let installation = links::ensure_somewhere(&context.places).ok_or_else(|| {
        anyhow::anyhow!(
            "reprieve's stand-ins for `rm` and the like cannot be written to {}",
            context.places.installation().display()
        )
    })?;
    let shell = preferred_wrapper(&context, &installation);
    identity::enclosing_line().inspect(|outer| _ = end::end(&context, outer));
    cover::prepare(&context);
    let mut command = Command::new(&argv[0]);
    put_under_trace(&context, &mut command, false);
    watch::enter(&context, is_watched, None)?;
    command.envs(watch::is_wanted(&context, is_watched).then_some((watch::VARIABLE, "1")));
    command.args(&argv[1..]).env(
        "PATH",
        programs::path_with(
            &[
                tools::with_shims(&context.places, &installation),
                vec![installation.join("path")],
            ]
            .concat(),
        ),
    );
    command
        .env("SHELL", &shell)
        .env("CLAUDE_CODE_SHELL", &shell)
        .env_remove(LINE_VARIABLE)
        .env_remove(OPEN_VARIABLE)
        .env(
            SESSION_VARIABLE,
            Session::new(base_name(argv[0].as_ref()), &context.project).variable(),
        )
        .env(RUN_VARIABLE, std::process::id().to_string());
    Ok(cannot_start(&argv[0], &command.exec()))
}
