//! Reading fish as a run of plain commands. Each keeps its place in the text, so that it can be rewritten.

use std::borrow::Cow;

use bstr::ByteSlice;

use super::Text;
use crate::words::among;

/// The word that follows `at` after any blanks, and where it ends.
fn word_at(bytes: &[u8], at: usize) -> (Cow<'_, str>, usize) {
    let start = at
        + bytes[at..]
            .iter()
            .take_while(|byte| b" \t".contains(byte))
            .count();
    let end = bytes[start..]
        .find_byteset(b" \t\n;|&()")
        .map_or(bytes.len(), |length| start + length);
    (bytes[start..end].to_str_lossy(), end)
}

/// The variable that a `set` or a `for` names after `at`, behind any options.
fn variable_after(bytes: &[u8], at: usize) -> String {
    let (mut word, mut end) = word_at(bytes, at);
    while word.starts_with('-') {
        (word, end) = word_at(bytes, end);
    }
    word.replace(
        |letter: char| !letter.is_alphanumeric() && letter != '_',
        "",
    )
}

/// Any of the commands may or may not run, and a variable that is set becomes unknown.
pub fn as_posix(code: &Text) -> Text {
    let bytes = &code.bytes;
    let mut posix = Text::default();
    let mut at = 0;
    let mut copied = 0;
    let mut quote = None;
    let mut starts_command = true;
    while let Some(&byte) = bytes.get(at) {
        let (word, end) = if starts_command {
            word_at(bytes, at)
        } else {
            Default::default()
        };
        let (replacement, next) = match (&*word, byte) {
            (word, _) if among(word, "and or not begin if else while end time") => {
                (String::new(), end)
            }
            ("switch" | "case" | "function", _) => (":".into(), end),
            ("for" | "set", _) => (format!("read {}; :", variable_after(bytes, end)), end),
            (_, b'(') if quote.is_none() && !bytes[..at].ends_with(b"$") => ("$(".into(), at + 1),
            _ => {
                quote = if quote == Some(byte) {
                    None
                } else {
                    quote.or(b"'\"".contains(&byte).then_some(byte))
                };
                starts_command = quote.is_none() && b";\n|&(".contains(&byte);
                at += 1 + usize::from(byte == b'\\');
                continue;
            }
        };
        posix.push(&code.slice(copied..at));
        // A keyword that stands alone leaves a command that does nothing.
        posix.bytes.extend(
            if replacement.is_empty() && word_at(bytes, next).0.is_empty() {
                ":"
            } else {
                &replacement
            }
            .bytes(),
        );
        at = next;
        copied = next;
        starts_command = replacement.is_empty() || replacement == "$(";
    }
    posix.push(&code.after(copied));
    posix
}
