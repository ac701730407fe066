//! The text that a client puts around a command: `source SNAPSHOT && eval 'COMMAND' && ...`.

use bstr::ByteSlice;
use reprieve_core::syntax::Call;
use reprieve_core::syntax::splice::{self, quote};
use reprieve_core::walk::{Scope, walk};
use reprieve_host::world::RealWorld;

/// The line's own last `eval`, if something was sourced before it.
fn carrier(text: &[u8]) -> Option<Call> {
    if !text.starts_with(b"source ") || !text.contains_str("eval ") {
        return None;
    }
    let is_carrier = |call: &Call| {
        call.program() == "eval"
            && call.via.is_empty()
            && matches!(call.arguments(), [command] if command.is_known())
    };
    walk(text, &Scope::default(), &RealWorld::default())
        .calls
        .into_iter()
        .rfind(is_carrier)
}

/// What the agent wrote. The rest differs on every call, so it can be neither logged usefully nor approved.
pub fn command(text: &[u8]) -> Option<Vec<u8>> {
    carrier(text).map(|mut eval| eval.args.remove(1).bytes)
}

/// The snapshot resets PATH, so `repair` has to run after it.
pub fn with_repair(text: &[u8], repair: &[u8]) -> Option<Vec<u8>> {
    let edit = carrier(text)?.args[0]
        .word
        .as_ref()?
        .0
        .suffix(&[b" ", &quote(repair)[..]].concat())?;
    splice::apply(text, vec![edit]).map(|(text, _)| text)
}
