//! The table of programs that only start another program.

use std::rc::Rc;

use super::shells::with_input;
use super::{Dialect, Walker};
use crate::syntax::call::{Directory, Host, Route, Timing};
use crate::syntax::options::Options;
use crate::syntax::parse::assigned_name;
use crate::syntax::text::{Doubt, Text};

#[derive(Clone, Copy)]
struct Wrapper {
    programs: &'static [&'static str],
    /// Words that must follow the program, after its `global` options.
    subcommand: &'static [&'static str],
    global: &'static str,
    options: &'static str,
    /// Operands that come before the command, such as a duration or a host.
    skip: usize,
    /// Options under which it runs nothing.
    idle: &'static str,
    chdir: &'static str,
    /// Options whose value is shell code.
    code: &'static str,
    /// Options under which PATH is not the caller's; `*` for always.
    resets_path: &'static str,
    takes_assignments: bool,
    /// Its operands are joined and given to a shell.
    joins: bool,
    adds_input: bool,
    remote: bool,
    /// It runs the command in a folder of its own choosing.
    elsewhere: bool,
    /// It looks the command up among its own applets or packages, so no path can stand in for it.
    by_name: bool,
    /// The command is what follows `--`.
    after_dashes: bool,
}

const fn runs(programs: &'static [&'static str], options: &'static str) -> Wrapper {
    Wrapper {
        programs,
        subcommand: &[],
        global: "+",
        options,
        skip: 0,
        idle: "help|version",
        chdir: "",
        code: "",
        resets_path: "",
        takes_assignments: false,
        joins: false,
        adds_input: false,
        remote: false,
        elsewhere: false,
        by_name: false,
        after_dashes: false,
    }
}

const SUDO: &str = "+u|user= g|group= C|close-from= D|chdir= h|host= p|prompt= R|chroot= r|role= t|type= \
    T|command-timeout= U|other-user= preserve-env=? l|list e|edit v|validate i|login";
const XARGS: &str = "+a|arg-file= d|delimiter= E= e|eof=? I= J= i|replace=? L= l|max-lines=? n|max-args= P|max-procs= \
    s|max-chars= process-slot-var=";
const SSH: &str = "+B= b= c= D= E= e= F= I= i= J= L= l= m= O= o= p= Q= R= S= W= w=";
const DOCKER: &str =
    "+H|host= c|context= config= l|log-level= f|file= p|project-name= profile= env-file= project-directory=";
const DOCKER_EXEC: &str =
    "+e|env= env-file= u|user= w|workdir= detach-keys= index= v|volume= p|publish= name= entrypoint=";
const KUBECTL: &str = "+n|namespace= context= cluster= kubeconfig= user= c|container=";
const UV_RUN: &str = "+with= p|python= project= directory= package= extra= group= env-file= with-requirements=";

#[rustfmt::skip]
const WRAPPERS: &[Wrapper] = &[
    Wrapper { takes_assignments: true, chdir: "chdir", idle: "list|edit|validate|V|K", resets_path: "*", ..runs(&["sudo"], SUDO) },
    Wrapper { resets_path: "*", ..runs(&["doas"], "+u= C=") },
    Wrapper { code: "command", resets_path: "*", skip: usize::MAX, elsewhere: true, ..runs(&["su", "runuser"], "c|command= s|shell= g|group= u|user=") },
    Wrapper { code: "command", skip: usize::MAX, ..runs(&["script"], "c|command=") },
    Wrapper { subcommand: &["submodule", "foreach"], global: "+C= c=", joins: true, elsewhere: true, resets_path: "*", ..runs(&["git"], "+") },
    Wrapper { takes_assignments: true, chdir: "chdir", code: "split-string", resets_path: "i|unset", ..runs(&["env"], "+u|unset= C|chdir= S|split-string= i|ignore-environment a|argv0=") },
    Wrapper { idle: "v|V", resets_path: "p", ..runs(&["command"], "+") },
    Wrapper { resets_path: "c", ..runs(&["exec"], "+a=") },
    runs(&["nohup", "setsid", "chronic", "unbuffer", "eatmydata", "fakeroot"], "+"),
    runs(&["sshpass"], "+p= f= d= P="),
    runs(&["nice"], "+n|adjustment="),
    runs(&["ionice"], "+c|class= n|classdata="),
    runs(&["stdbuf"], "+i|input= o|output= e|error="),
    runs(&["time", "gtime"], "+f|format= o|output="),
    runs(&["caffeinate"], "+t= w="),
    runs(&["strace", "ltrace"], "+e= o= p= s= u= E= P="),
    Wrapper { skip: 1, ..runs(&["timeout", "gtimeout"], "+k|kill-after= s|signal=") },
    Wrapper { skip: 1, ..runs(&["chrt", "taskset", "repeat"], "+") },
    Wrapper { skip: 1, code: "command", ..runs(&["flock"], "+w|timeout|wait= E|conflict-exit-code= c|command=") },
    Wrapper { joins: true, ..runs(&["watch"], "+n|interval= d|differences=?") },
    Wrapper { adds_input: true, ..runs(&["xargs", "gxargs"], XARGS) },
    Wrapper { adds_input: true, joins: true, idle: "dry-run", ..runs(&["parallel"], "+j|jobs= n|max-args= N= a|arg-file= I=") },
    Wrapper { by_name: true, ..runs(&["busybox", "toybox"], "+") },
    Wrapper { by_name: true, code: "call", ..runs(&["npx", "bunx", "pnpx"], "+p|package= c|call=") },
    Wrapper { by_name: true, ..runs(&["uvx"], "+from= with= p|python=") },
    Wrapper { subcommand: &["run"], by_name: true, ..runs(&["pipx"], "+spec= python=") },
    Wrapper { subcommand: &["run"], chdir: "cwd", resets_path: "*", ..runs(&["conda", "mamba", "micromamba"], "+n|name= p|prefix= cwd=") },
    Wrapper { subcommand: &["exec"], skip: 1, resets_path: "*", ..runs(&["direnv"], "+") },
    Wrapper { after_dashes: true, ..runs(&["dotenv", "dotenvx", "aws-vault", "doppler", "op", "infisical"], "+") },
    Wrapper { subcommand: &["exec"], after_dashes: true, ..runs(&["mise"], "+") },
    Wrapper { subcommand: &["exec"], global: "+F|filter= C|dir=", ..runs(&["pnpm"], "+") },
    Wrapper { subcommand: &["exec"], global: "+w|workspace=", code: "call", ..runs(&["npm", "yarn", "bundle"], "+package= c|call=") },
    Wrapper { subcommand: &["dlx"], by_name: true, ..runs(&["pnpm", "yarn"], "+package=") },
    Wrapper { subcommand: &["run"], chdir: "directory", ..runs(&["uv", "poetry", "pipenv", "pdm"], UV_RUN) },
    Wrapper { skip: 1, joins: true, remote: true, ..runs(&["ssh"], SSH) },
    Wrapper { subcommand: &["exec"], global: DOCKER, skip: 1, remote: true, ..runs(&["docker", "podman", "docker-compose"], DOCKER_EXEC) },
    Wrapper { subcommand: &["container", "exec"], global: DOCKER, skip: 1, remote: true, ..runs(&["docker", "podman"], DOCKER_EXEC) },
    Wrapper { subcommand: &["compose", "exec"], global: DOCKER, skip: 1, remote: true, ..runs(&["docker", "podman"], DOCKER_EXEC) },
    Wrapper { subcommand: &["compose", "run"], global: DOCKER, skip: 1, remote: true, ..runs(&["docker", "podman"], DOCKER_EXEC) },
    Wrapper { subcommand: &["exec"], global: KUBECTL, skip: 1, remote: true, ..runs(&["kubectl", "oc"], KUBECTL) },
];

impl Wrapper {
    /// Its options, with the command as their operands.
    fn read(&self, args: &[Text]) -> Option<Options> {
        if !self.subcommand.iter().all(|word| args.iter().any(|arg| arg.is(word))) {
            return None;
        }
        let mut rest = args.to_vec();
        for word in self.subcommand {
            rest = Options::parse(self.global, &rest).operands;
            rest.first().filter(|given| given.is(word))?;
            rest.remove(0);
        }
        let start = if self.after_dashes { rest.iter().position(|arg| arg.is("--"))? } else { 0 };
        let mut options = Options::parse(self.options, &rest[start..]);
        if self.skip > 0 {
            // More options may follow the skipped operand, as in `ssh host -t command`.
            let after = Options::parse(self.options, options.operands.get(self.skip..).unwrap_or_default());
            options.given.extend(after.given);
            options.operands = after.operands;
        }
        (!options.has(self.idle)).then_some(options)
    }
}

impl Walker<'_> {
    /// Follows the command that a wrapper starts. False if this is no wrapper, or starts nothing.
    pub(super) fn wrapper(&mut self, args: &[Text]) -> bool {
        let name = args[0].base_name();
        let mut rows = WRAPPERS.iter().filter(|wrapper| wrapper.programs.contains(&name));
        let Some((wrapper, options)) = rows.find_map(|wrapper| Some((wrapper, wrapper.read(&args[1..])?))) else {
            return false;
        };
        let fed_remotely = wrapper.joins && wrapper.remote && self.context.stdin.is_some();
        if options.operands.is_empty() && !options.has(wrapper.code) && !fed_remotely {
            return false;
        }
        let context = self.context.clone();
        self.context.via.push(name.to_owned());
        self.subshell(|walker| walker.unwrap(wrapper, &options));
        self.context = context;
        true
    }

    fn unwrap(&mut self, wrapper: &Wrapper, options: &Options) {
        let mut command = options.operands.clone();
        if wrapper.takes_assignments {
            let cleared = command.first().is_some_and(|first| first.is("-"));
            if cleared || options.has("ignore-environment|unset|user|login") {
                self.state.forget_all();
                self.state.forget("HOME");
            }
            command.drain(..usize::from(cleared));
            while let Some(name) = command.first().and_then(|first| assigned_name(&first.bytes)).map(str::to_owned) {
                self.state.set(&name, &[command.remove(0).after(name.len() + 1)], true);
            }
        }
        self.state.path_changed |= wrapper.resets_path == "*" || options.has(wrapper.resets_path);
        if let Some(directory) = options.value(wrapper.chdir) {
            self.state.cwd = self.directory(directory, true);
        }
        if options.has("login") || wrapper.elsewhere {
            self.state.cwd = Directory::Unknown;
        }
        if wrapper.remote {
            (self.context.host, self.state) = (Host::Remote, Self::remote_state());
        }
        if wrapper.adds_input {
            command = with_inputs(command, options);
            self.context.stdin = Some(Rc::new(Text::default()));
            self.context.timing = self.context.timing.max(Timing::Unordered);
        }
        if let Some(program) = command.first_mut().filter(|_| wrapper.by_name) {
            (program.word, self.state.path_changed) = (None, true);
        }
        let code = match options.value(wrapper.code) {
            Some(code) => Text::join(&[std::slice::from_ref(code), &command].concat(), " "),
            None if command.is_empty() && wrapper.remote => {
                self.context.stdin.take().as_deref().cloned().unwrap_or_default()
            }
            None if wrapper.joins => Text::join(&command, " "),
            None => return self.program(command, Route::Path),
        };
        self.child_shell(Dialect::Posix, code, |_| {});
    }
}

/// The command as `xargs` or `parallel` completes it.
fn with_inputs(mut command: Vec<Text>, options: &Options) -> Vec<Text> {
    command.truncate(command.iter().position(|arg| arg.bytes.starts_with(b":::")).unwrap_or(command.len()));
    let placeholder = options.value("I|J|replace").map_or(&b"{}"[..], |value| &value.bytes);
    let mut command: Vec<_> = command.iter().map(|arg| with_input(arg, placeholder)).collect();
    if !options.has("I|J|replace") {
        command.push(Text::unknown(Doubt::Input));
    }
    command
}
