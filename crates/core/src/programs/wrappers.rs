//! Programs that only start another program.

use super::machine::SUDO;
use super::rows::row;
use super::{Program, Role, unknown};
use crate::syntax::{Options, Text};
use crate::words::among;

#[derive(Clone, Copy)]
pub struct Wrapper {
    /// Words that must follow the program, after its own options. `|` separates choices.
    pub subcommand: &'static str,
    /// The subcommand's grammar.
    pub options: &'static str,
    /// Operands that come before the command, such as a duration or a host.
    pub skip: usize,
    /// Options under which it runs nothing.
    pub idle: &'static str,
    pub chdir: &'static str,
    /// Options whose value is shell code.
    pub code: &'static str,
    /// Options under which PATH is not the caller's; `*` for always.
    pub resets_path: &'static str,
    pub takes_assignments: bool,
    /// Its operands are joined and given to a shell.
    pub joins: bool,
    pub adds_input: bool,
    pub remote: bool,
    /// It runs the command in a folder of its own choosing.
    pub elsewhere: bool,
    /// It looks the command up among its own applets or packages, so no path can stand in for it.
    pub by_name: bool,
    /// The command is what follows one of these words, if any are given.
    pub after: &'static str,
    /// Options under which it runs the command on another host.
    pub goes_remote: &'static str,
    /// Options under which it writes a file of its own; `*` for always.
    pub logs: &'static str,
}

pub const WRAPS: Wrapper = Wrapper {
    subcommand: "",
    options: "",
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
    after: "",
    goes_remote: "",
    logs: "",
};

pub(super) const fn wrapper(
    names: &'static str,
    grammar: &'static str,
    wrappers: &'static [Wrapper],
) -> Program {
    Program {
        wrappers,
        ..unknown(names, grammar)
    }
}

const SUDO_OPTIONS: &str = "+u|user= g|group= C|close-from= D|chdir= h|host= p|prompt= R|chroot= r|role= t|type= \
    T|command-timeout= U|other-user= preserve-env=? E H S n b k l|list e|edit v|validate i|login s|shell";
const ENV: &str = "+u|unset= C|chdir= S|split-string= i|ignore-environment a|argv0= v|debug 0|null";
const XARGS: &str = "+a|arg-file= d|delimiter= E= e|eof=? I= J= i|replace=? L= l|max-lines=? n|max-args= P|max-procs= \
    s|max-chars= process-slot-var= 0|null r|no-run-if-empty t|verbose";
const SSH: &str =
    "+B= b= c= D= E= e= F= I= i= J= L= l= m= O= o= p= Q= R= S= W= w= A C f N n q T t v X";

#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    Program { rows: &[row(&SUDO, "")], ..wrapper("sudo", SUDO_OPTIONS, &[Wrapper { takes_assignments: true, chdir: "chdir", idle: "list|edit|validate|V|K", resets_path: "*", ..WRAPS }]) },
    Program { rows: &[row(&SUDO, "")], ..wrapper("doas", "+u= C= n", &[Wrapper { resets_path: "*", ..WRAPS }]) },
    wrapper("su runuser", "c|command= s|shell= g|group= u|user=", &[Wrapper { code: "command", resets_path: "*", skip: usize::MAX, elsewhere: true, ..WRAPS }]),
    wrapper("script", "c|command=", &[Wrapper { code: "command", logs: "*", skip: usize::MAX, ..WRAPS }]),
    wrapper("env", ENV, &[Wrapper { takes_assignments: true, chdir: "chdir", code: "split-string", resets_path: "i|unset", ..WRAPS }]),
    Program { nature: super::Nature::Reads, ..wrapper("command", "+v V p", &[Wrapper { idle: "v|V", resets_path: "p", ..WRAPS }]) },
    Program { nature: super::Nature::Reads, ..wrapper("exec", "+a= c l", &[Wrapper { resets_path: "c", ..WRAPS }]) },
    wrapper("nohup chronic unbuffer eatmydata fakeroot", "+", &[WRAPS]),
    wrapper("setsid", "+c|ctty f|fork w|wait", &[WRAPS]),
    wrapper("sshpass", "+p= f= d= P=", &[WRAPS]),
    wrapper("nice", "+n|adjustment=", &[WRAPS]),
    wrapper("ionice", "+c|class= n|classdata=", &[WRAPS]),
    wrapper("stdbuf", "+i|input= o|output= e|error=", &[WRAPS]),
    wrapper("time gtime", "+f|format= o|output= p v", &[Wrapper { logs: "o", ..WRAPS }]),
    wrapper("caffeinate", "+t= w=", &[WRAPS]),
    wrapper("strace ltrace", "+e= o= p= s= u= E= P= f", &[Wrapper { logs: "o", ..WRAPS }]),
    wrapper("timeout gtimeout", "+k|kill-after= s|signal= foreground preserve-status", &[Wrapper { skip: 1, ..WRAPS }]),
    wrapper("chrt taskset repeat", "+", &[Wrapper { skip: 1, ..WRAPS }]),
    wrapper("flock", "+w|timeout|wait= E|conflict-exit-code= c|command= n x s", &[Wrapper { skip: 1, code: "command", ..WRAPS }]),
    wrapper("watch", "+n|interval= d|differences=?", &[Wrapper { joins: true, ..WRAPS }]),
    wrapper("xargs gxargs", XARGS, &[Wrapper { adds_input: true, ..WRAPS }]),
    wrapper("parallel", "+j|jobs= n|max-args= N= a|arg-file= I= S|sshlogin|slf|sshloginfile=", &[Wrapper { goes_remote: "sshlogin", adds_input: true, joins: true, idle: "dry-run", ..WRAPS }]),
    Program { role: Role::Relay, ..wrapper("ssh", SSH, &[Wrapper { skip: 1, joins: true, remote: true, ..WRAPS }]) },
    Program { role: Role::Relay, ..unknown("mosh mosh-client telnet", "") },
];

impl Wrapper {
    fn start(&self, args: &[Text]) -> Option<usize> {
        if self.after.is_empty() {
            Some(0)
        } else {
            Some(
                args.iter()
                    .position(|arg| among(&arg.lossy(), self.after))?
                    + 1,
            )
        }
    }

    pub(super) fn writes_log(&self, program: &Program, args: &[Text]) -> bool {
        self.logs == "*"
            || !self.logs.is_empty()
                && self
                    .read(program, args)
                    .iter()
                    .any(|options| options.has(self.logs))
    }

    /// Each reading of its options, with the command as their operands. The likeliest comes first.
    pub fn read(&self, program: &Program, args: &[Text]) -> Vec<Options> {
        if !self
            .subcommand
            .split_whitespace()
            .all(|word| args.iter().any(|arg| is_one_of(arg, word)))
        {
            return Vec::new();
        }
        let leading = |grammar: &str| format!("+{}", grammar.trim_start_matches('+'));
        let global = leading(&format!("{} {}", program.grammar, self.options));
        let mut rest = args.to_vec();
        for word in self.subcommand.split_whitespace() {
            let mut readings = Options::readings(&global, &rest)
                .into_iter()
                .map(|options| options.operands);
            let Some(words) =
                readings.find(|words| words.first().is_some_and(|first| is_one_of(first, word)))
            else {
                return Vec::new();
            };
            rest = words[1..].to_vec();
        }
        let Some(start) = self.start(&rest) else {
            return Vec::new();
        };
        let grammar = if self.subcommand.is_empty() {
            program.grammar.to_owned()
        } else {
            leading(self.options)
        };
        let mut readings = Options::readings(
            if self.after.is_empty() { &grammar } else { "+" },
            &rest[start..],
        );
        if self.skip > 0 {
            for options in readings.iter_mut() {
                // More options may follow the skipped operand, as in `ssh host -t command`.
                let after = Options::parse(
                    &grammar,
                    &options.operands[self.skip.min(options.operands.len())..],
                );
                options.given.extend(after.given);
                options.operands = after.operands;
            }
        }
        readings.retain(|options| !options.has(self.idle));
        readings
    }
}

fn is_one_of(word: &Text, choices: &str) -> bool {
    choices.split('|').any(|choice| word.is(choice))
}

/// Where in `args` the command starts that is run through runners which look it up by name.
pub fn behind_runners(args: &[Text]) -> usize {
    let Some((name, rest)) = args.split_first() else {
        return 0;
    };
    let program = super::named(name.base_name());
    let mut read = program
        .wrappers
        .iter()
        .filter_map(|wrapper| Some((wrapper, wrapper.read(program, rest).into_iter().next()?)));
    match read.next() {
        Some((wrapper, options))
            if wrapper.by_name && !options.operands.is_empty() && !options.has(wrapper.code) =>
        {
            args.len() - options.operands.len() + behind_runners(&options.operands)
        }
        _ => 0,
    }
}

pub(super) const BY_NAME: Wrapper = Wrapper {
    by_name: true,
    resets_path: "*",
    ..WRAPS
};
