//! Proxies, environment managers and task runners, which pass a command on or look it up in a file.

use super::packages::PUBLISH;
use super::rows::row;
use super::wrappers::{BY_NAME, WRAPS, Wrapper, wrapper};
use super::{Effect, Invocation, Program, Task, TaskFile, partly, tool};
use crate::syntax::Text;

const OWN_PATH: Wrapper = Wrapper {
    resets_path: "*",
    ..WRAPS
};
const EXEC: Wrapper = Wrapper {
    subcommand: "exec",
    ..OWN_PATH
};
const RUN: Wrapper = Wrapper {
    subcommand: "run",
    options: "e|environment|env= c|config= manifest-path= node= npm= yarn=",
    ..OWN_PATH
};
const AFTER_DASHES: Wrapper = Wrapper {
    after: "--",
    ..WRAPS
};
const MAKE: &str = "C|directory= f|file|makefile= j|jobs=? l=? I= o= W= n|dry-run|just-print|recon q|question t|touch s k B e i r w no-print-directory";

#[rustfmt::skip]
pub const PROGRAMS: &[Program] = &[
    wrapper("busybox toybox corepack pkgx", "+", &[BY_NAME]),
    wrapper("npx bunx pnpx", "+p|package= c|call= y|yes", &[Wrapper { code: "call", ..BY_NAME }]),
    wrapper("uvx", "+from= with= p|python=", &[BY_NAME]),
    // It has a subcommand for each program that it knows, and starts that program from PATH.
    wrapper("rtk", "+v|verbose u|ultra-compact skip-env", &[Wrapper { subcommand: "proxy", ..WRAPS },
        Wrapper { subcommand: "err|test|summary|run", options: "c|command=", code: "command", joins: true, ..WRAPS }, Wrapper { by_name: true, ..WRAPS }]),
    wrapper("direnv", "+", &[Wrapper { skip: 1, ..EXEC }]),
    wrapper("dotenv dotenvx doppler op infisical chamber envchain tini", "+f|file=", &[AFTER_DASHES,
        Wrapper { subcommand: "run", options: "command= c|config= p|project= env=", code: "command", ..WRAPS }]),
    wrapper("aws-vault", "+", &[AFTER_DASHES, Wrapper { subcommand: "exec", options: "d|duration= region=", skip: 1, ..WRAPS }]),
    wrapper("mise rtx", "+C|cd=", &[Wrapper { subcommand: "exec|x", after: "--", ..OWN_PATH },
        Wrapper { subcommand: "exec|x", options: "c|command=", code: "command", skip: 1, ..OWN_PATH }]),
    wrapper("nix", "+extra-experimental-features= experimental-features=", &[Wrapper { subcommand: "develop|shell", after: "-c --command", ..OWN_PATH }]),
    wrapper("nix-shell", "run|command= A|attr= I=", &[Wrapper { code: "run", skip: usize::MAX, ..OWN_PATH }]),
    wrapper("flox devenv guix", "+", &[Wrapper { after: "--", ..OWN_PATH }, Wrapper { subcommand: "shell", ..OWN_PATH }]),
    wrapper("asdf rbenv pyenv nodenv goenv fnm", "+", &[Wrapper { options: "using=", ..EXEC }]),
    wrapper("devbox pixi rye volta", "+", &[RUN]),
    Program { wrappers: &[RUN], ..tool("hatch", "e|env= h|help", const { &[row(&PUBLISH, "publish")] }) },
    wrapper("rustup", "+", &[Wrapper { skip: 1, ..RUN }]),
    wrapper("sops", "+", &[Wrapper { subcommand: "exec-env", skip: 1, joins: true, ..WRAPS }]),
    wrapper("cross-env env-cmd", "+f|file= e|environments=", &[Wrapper { takes_assignments: true, ..WRAPS }]),
    wrapper("envdir gosu su-exec", "+", &[Wrapper { skip: 1, ..WRAPS }]),
    wrapper("proxychains proxychains4 torsocks xvfb-run dumb-init", "+f= n= s|server-args= a q", &[WRAPS]),
    wrapper("vagrant", "+", &[Wrapper { subcommand: "ssh", options: "c|command=", code: "command", skip: 1, remote: true, ..WRAPS }]),
    wrapper("lxc incus multipass", "+", &[Wrapper { subcommand: "exec", after: "--", remote: true, ..WRAPS }]),
    partly("make gmake", MAKE, make),
    partly("concurrently conc", "n|names= c|prefix-colors= p|prefix= s|success= m|max-processes= k r g", |call| commands(call, "")),
    partly("run-s run-p npm-run-all", "max-parallel= s p l n c", |call| commands(call, "npm:")),
];

fn make(call: &Invocation) -> Vec<Effect> {
    let options = call.options;
    let file = TaskFile::Makefile(options.value("file").cloned());
    let task = Task {
        file,
        folder: options.value("directory").cloned(),
        words: options.operands.clone(),
    };
    (!options.has("dry-run|question|touch|help|version"))
        .then_some(Effect::Task(task))
        .into_iter()
        .collect()
}

fn commands(call: &Invocation, prefix: &str) -> Vec<Effect> {
    let words = call
        .options
        .operands
        .iter()
        .map(|word| Text::join(&[Text::literal(prefix), word.clone()], ""));
    vec![Effect::Task(Task {
        file: TaskFile::Commands,
        folder: None,
        words: words.collect(),
    })]
}
