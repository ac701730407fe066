//! What a live shell says of itself with each command.

use bstr::ByteSlice;
use reprieve_core::syntax::functions::definitions;
use reprieve_core::walk::{Dialect, Scope};

/// Comes before each function's definition.
const SEPARATOR: &str = "\x02";
/// The state of a shell that reads a pipe is handed over as one argument, whose size the system limits.
const MAX_REMEMBERED_BYTES: usize = 64 << 10;

#[derive(Default)]
pub struct ShellState<'a> {
    /// Shell code that declares its options, aliases and variables.
    pub declarations: &'a [u8],
    pub functions: Vec<&'a [u8]>,
}

impl<'a> ShellState<'a> {
    pub fn read(text: &'a [u8]) -> Self {
        let mut parts = text.split_str(SEPARATOR);
        Self {
            declarations: parts.next().unwrap_or_default(),
            functions: parts.collect(),
        }
    }

    pub fn says(&self, fact: &str) -> bool {
        self.declarations
            .lines()
            .any(|line| line == fact.as_bytes())
    }

    pub fn scope(&self, shell: &str, scope: Scope) -> Scope {
        Scope {
            dialect: Dialect::of(shell),
            declarations: self.declarations.to_vec(),
            functions: self.functions.iter().map(|text| text.to_vec()).collect(),
            ..scope
        }
    }

    /// For a shell that cannot list its functions: the newest ones, if `command` defines any. The others are unknown programs.
    pub fn functions_after(&self, command: &[u8]) -> Option<Vec<u8>> {
        let defined = definitions(command);
        if defined.is_empty() {
            return None;
        }
        let all = self
            .functions
            .iter()
            .copied()
            .chain(defined.iter().map(|(_, text)| *text));
        let mut remembered = Vec::new();
        for text in all.rev() {
            if remembered.len() + text.len() < MAX_REMEMBERED_BYTES {
                remembered = [SEPARATOR.as_bytes(), text, &remembered].concat();
            }
        }
        Some(remembered)
    }
}
