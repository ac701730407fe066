//! Reading the shell code that a call will run: a function of the live shell, or a script.
//!
//! The call itself stays an unknown program, so reading can only add to its cover. It is refused for what it will
//! surely run, and what it may destroy outside the project is kept. The rest is left to the shims.

use std::path::Path;

use bstr::ByteSlice;

use super::{Assessment, Expected, Judge, watched};
use crate::programs::shells::ShellArgs;
use crate::programs::{self, Role};
use crate::syntax::splice::quote;
use crate::syntax::{Call, Host, Text, Timing, functions};
use crate::walk::{Dialect, Scope, walk};
use crate::words::among;
use crate::world::WorldExt;

/// A longer script, such as `configure`, is not read.
const MAX_SCRIPT_BYTES: usize = 128 << 10;

impl Judge<'_> {
    /// The calls that `caller` will make from code of its own, as far as that can be read.
    pub(super) fn read_ahead(&self, caller: &Call, scope: &Scope) -> Vec<Call> {
        if caller.host != Host::Local || caller.transparent || caller.timing == Timing::Dormant {
            return Vec::new();
        }
        let Some((code, scope)) = function(caller, scope).or_else(|| self.script(caller)) else {
            return Vec::new();
        };
        let scope = Scope {
            cwd: caller.cwd.known().map(Path::to_path_buf),
            is_never_rewritten: true,
            ..scope
        };
        walk(&code, &scope, self.world).calls
    }

    fn script(&self, caller: &Call) -> Option<(Vec<u8>, Scope)> {
        let name = caller.program();
        let (interpreter, args) = if among(name, "source .") {
            (Some(""), caller.arguments())
        } else if programs::named(name).role == Role::Shell && name != "fish" {
            let args = caller.arguments();
            let options = ShellArgs::parse(args.iter().map(|arg| &arg.bytes[..]));
            if options.has(b'c') || options.has(b'n') || options.has(b's') {
                return None;
            }
            (Some(name), args.get(options.operands..)?)
        } else if caller.args.first()?.bytes.contains(&b'/') {
            (None, &caller.args[..])
        } else {
            return None;
        };
        let file = self.world.follow(&caller.cwd.resolve_one(args.first()?)?)?;
        let dialect = match interpreter {
            Some(name) => Dialect::of(name),
            None => Dialect::of(shell_of(&self.world.read(&file, 256)?)?),
        };
        let code = self.world.read(&file, MAX_SCRIPT_BYTES)?;
        if code.len() == MAX_SCRIPT_BYTES {
            return None;
        }
        let scope = Scope {
            dialect,
            positional: Some(args.iter().map(|arg| arg.bytes.clone()).collect()),
            ..self.scope()
        };
        Some((code, scope))
    }
}

/// The shell that a script's first line names.
fn shell_of(script: &[u8]) -> Option<&str> {
    let first = script.strip_prefix(b"#!")?.lines().next()?.to_str().ok()?;
    let mut names = first
        .split_whitespace()
        .filter_map(|word| word.rsplit('/').next());
    names.find(|name| among(name, "sh bash dash zsh ksh ash"))
}

fn function(caller: &Call, scope: &Scope) -> Option<(Vec<u8>, Scope)> {
    if !caller.via.is_empty() {
        return None;
    }
    let name = caller.args.first()?;
    // One that does not parse must not hide the others.
    let known: Vec<_> = scope
        .functions
        .iter()
        .flat_map(|text| functions::definitions(text))
        .collect();
    known.iter().find(|(own, _)| *own == name.bytes)?;
    let words: Vec<_> = caller
        .args
        .iter()
        .map(|arg: &Text| quote(&arg.bytes))
        .collect();
    let call = words.join(&b' ');
    let texts = known.iter().map(|(_, text)| *text).chain([&call[..]]);
    let scope = Scope {
        functions: Vec::new(),
        ..scope.clone()
    };
    Some((bstr::join("\n", texts), scope))
}

impl Judge<'_> {
    /// What is made of a call that was read ahead, and that may not happen as foreseen.
    pub(super) fn as_forecast(&self, call: &Call, found: &mut Assessment) {
        // A test suite may do anything to the repositories that it makes. Git's shim will know which those are.
        let is_in_place = || {
            call.cwd
                .known()
                .is_some_and(|cwd| self.world.is_folder(cwd))
        };
        if call.is_conditional || call.program() == "git" && !is_in_place() {
            found.refusals.clear();
            found.overruled.clear();
            found.stakes.clear();
        }
        let is_expendable =
            |path: &Path| watched::is_log(path) || self.evidently_expendable(path).is_some();
        found.keeps.retain(|keep| !is_expendable(&keep.path));
        for keep in &mut found.keeps {
            keep.expected = Expected::Unknown;
            keep.is_edit = true;
        }
    }
}
