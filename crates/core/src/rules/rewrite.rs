//! Pointing calls at the second moment, and proving that nothing else changed.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;

use crate::programs::{self, Role};
use crate::syntax::splice::{Edit, quote};
use crate::syntax::{Call, Route, Site};
use crate::words::among;

const BUILTINS: &str = ". : alias break cd continue declare eval exec exit export local popd pushd read return set shift source trap unset wait";

/// How a rewrite names reprieve.
#[derive(Debug, Clone)]
pub struct Spelling {
    pub executable: PathBuf,
    /// The folder that holds `shims/`, `calls/` and `bin/`.
    pub links: Option<PathBuf>,
    /// The programs whose plain name is shown to lead to their shim.
    pub shimmed: Vec<&'static str>,
    /// A call that a shim catches is left as it is. Otherwise a shim serves only where no exact rewrite exists.
    pub prefers_shims: bool,
    /// Whether a call that opens an interactive shell is pointed at the wrapper.
    pub wraps_shells: bool,
    /// Whether the door can run another text than it was given.
    pub can_rewrite: bool,
    /// Nor may the agent be told to run a rewrite itself.
    pub is_as_written: bool,
}

impl Spelling {
    pub fn forbid_rewrites(&mut self) {
        self.can_rewrite = false;
        self.wraps_shells = false;
        self.is_as_written = true;
    }

    pub fn direct(executable: &Path) -> Self {
        Self {
            executable: executable.to_path_buf(),
            links: None,
            shimmed: Vec::new(),
            prefers_shims: true,
            wraps_shells: true,
            can_rewrite: true,
            is_as_written: false,
        }
    }

    pub fn linked(installation: &Path) -> Self {
        Self {
            links: Some(installation.to_path_buf()),
            ..Self::direct(&installation.join("calls/reprieve"))
        }
    }

    pub fn reprieve(&self, arguments: &str) -> Vec<u8> {
        [
            &quote(self.executable.as_os_str().as_encoded_bytes())[..],
            b" ",
            arguments.as_bytes(),
        ]
        .concat()
    }

    pub fn shim_catches(&self, call: &Call) -> bool {
        call.route == Route::Path && self.shimmed.contains(&call.program())
    }

    fn word_for(&self, program: &str) -> Option<Vec<u8>> {
        match (&self.links, programs::link_of(program).folder()) {
            (Some(links), Some(folder)) => Some(quote(
                links
                    .join(folder)
                    .join(program)
                    .as_os_str()
                    .as_encoded_bytes(),
            )),
            _ => (program == "rm").then(|| self.reprieve("rm")),
        }
    }

    /// The edits that have a redirection's target kept before the shell opens it.
    fn redirection_edits(&self, word: &Site) -> Option<Vec<Edit>> {
        let opening = [&b"\"$("[..], &self.reprieve("keep -- ")].concat();
        let written = &word.source.bytes[word.span.clone()];
        let assigns = written.contains_str("$((")
            || written.contains_str("$[")
            || written.contains_str("${") && written.contains(&b'=');
        if assigns {
            return Some(vec![self.check_beside(word, written)?]);
        }
        if !written.contains(&0)
            && let Some(whole) = word.replace(&[&opening, written, b")\""].concat())
        {
            return Some(vec![whole]);
        }
        Some(vec![word.prefix(&opening)?, word.suffix(b")\"")?])
    }

    /// An assignment in the word must happen in the shell itself, so there the word stays and is checked first.
    fn check_beside(&self, word: &Site, written: &[u8]) -> Option<Edit> {
        if written.contains(&0) {
            return None;
        }
        let check = |target: &[u8]| {
            [
                &b"\"$("[..],
                &self.reprieve("keep --check -- "),
                target,
                b")\"",
            ]
            .concat()
        };
        let runs_commands =
            |word: &[u8]| word.contains(&b'`') || word.replace("$((", "").contains_str("$(");
        // A command must run only once, so such a word is checked afterwards, by the value that it has set.
        if runs_commands(written) {
            let value = without_default(written)?;
            if runs_commands(&value) {
                return None;
            }
            return word.suffix(&check(&value));
        }
        let home = if written.starts_with(b"~") {
            written.find_byte(b'/')? + 1
        } else {
            0
        };
        let rest = Site {
            span: word.span.start + home..word.span.end,
            ..word.clone()
        };
        rest.prefix(&check(written))
    }

    /// The edits that send `call` through the second moment.
    pub(super) fn edits(&self, call: &Call) -> Option<Vec<Edit>> {
        if let Some(redirection) = &call.redirection {
            return self.redirection_edits(&redirection.word);
        }
        let word = call.args.first()?;
        let program = call.program();
        // Any other path may be a different program from the one on PATH, so it stays in the line.
        let is_usual =
            word.is(program) || program == "rm" && (word.is("/bin/rm") || word.is("/usr/bin/rm"));
        let replaced = match self.word_for(program) {
            Some(text) if is_usual && word.is_proven() => command_word_edit(call, &text),
            _ => None,
        };
        // With `alias cp='cp -i'`, the alias is written out.
        let unaliased = || {
            let (site, value) = call.alias.as_deref()?;
            let rest = value.strip_prefix(&word.bytes[..])?;
            let own = if is_usual {
                self.word_for(program)
            } else {
                None
            };
            site.replace(&own.map_or_else(
                || [&self.reprieve("exec "), &value[..]].concat(),
                |own| [&own, rest].concat(),
            ))
        };
        replaced
            .or_else(|| word.word.as_ref()?.0.prefix(&self.reprieve("exec ")))
            .or_else(unaliased)
            .map(|edit| vec![edit])
    }
}

/// `"${LOG:=$(mktemp)}"` as `"${LOG}"`.
fn without_default(word: &[u8]) -> Option<Vec<u8>> {
    let start = word.find("${")? + 2;
    let name_end = start
        + word[start..]
            .iter()
            .take_while(|byte| byte.is_ascii_alphanumeric() || **byte == b'_')
            .count();
    let mut depth = 1;
    let closes = |byte: &u8| {
        depth += i32::from(*byte == b'{') - i32::from(*byte == b'}');
        depth == 0
    };
    let rest = &word[name_end..];
    (rest.starts_with(b":=") || rest.starts_with(b"=")).then_some(())?;
    Some([&word[..name_end], &rest[rest.iter().position(closes)?..]].concat())
}

/// The edit that puts `text` in place of the word that names the program.
pub fn command_word_edit(call: &Call, text: &[u8]) -> Option<Edit> {
    let (site, _) = call
        .args
        .first()?
        .word
        .as_ref()
        .filter(|(_, only_field)| *only_field)?;
    site.replace(text)
}

/// Whether the rewritten line makes the same calls, with those marked in `redirected` now guarded.
pub fn is_faithful<'a>(
    before: impl ExactSizeIterator<Item = (&'a Call, bool)>,
    after: &[Call],
) -> bool {
    before.len() == after.len()
        && before.zip(after).all(|((old, redirected), new)| {
            let same_arguments = old.arguments().iter().zip(new.arguments()).all(|(a, b)| a.bytes == b.bytes);
            let program = programs::named(old.program());
            let holds_commands = old.transparent || program.role == Role::Find || !program.wrappers.is_empty();
            old.program() == new.program()
                && (!redirected || new.route == Route::Guarded && (same_arguments || holds_commands))
                // One word may name several programs in turn, and a builtin cannot be run from outside.
                && (new.route == old.route || !among(new.program(), BUILTINS))
        })
}
