//! What the few predictable programs print, so that text piped to a shell, a database or a file can be read.

use bstr::ByteSlice;

use super::{Dialect, Walker};
use crate::programs::Prints;
use crate::programs::find::Expression;
use crate::syntax::{Doubt, Host, Options, Text, escapes};

impl Walker<'_> {
    pub(super) fn print(&mut self, prints: Prints, args: &[Text]) {
        if self.stdout.is_none() {
            return;
        }
        let stdin = self.context.stdin.as_deref();
        let rest = &args[1..];
        let printed = match prints {
            Prints::Nothing => return,
            Prints::Arguments => Some(echo(rest, self.state.dialect)),
            Prints::Formatted => printf(rest),
            Prints::Directory if rest.is_empty() => {
                Some(Text::join(&[self.cwd_text(), Text::default()], "\n"))
            }
            Prints::FreshName => Some(Text::fresh_name()),
            Prints::Download => Some(Text::downloaded()),
            Prints::Containers if crate::programs::services::lists_every_container(rest) => {
                Some(Text::every_container())
            }
            Prints::Found => Expression::parse(rest, self.system()).listing(),
            Prints::Files if rest.is_empty() && self.context.prints_to_file => {
                stdin.map(Text::value)
            }
            Prints::Files if rest.is_empty() => stdin.cloned(),
            Prints::Files if rest.len() == 1 => self.content_of(&rest[0]),
            // The copy on disk would show a rewrite.
            Prints::Input => stdin.map(Text::value),
            _ => None,
        };
        let downloaded = stdin.is_some_and(Text::holds_download);
        let printed = printed.unwrap_or_else(|| {
            if downloaded {
                Text::downloaded()
            } else if prints == Prints::Files && self.context.host == Host::Local {
                let files = rest
                    .iter()
                    .filter_map(|word| self.state.cwd.resolve_one(word));
                Text::read_from(files.collect(), Doubt::Substitution)
            } else {
                Text::unknown(Doubt::Substitution)
            }
        });
        if self.spend(printed.bytes.len() / 256)
            && let Some(stdout) = &mut self.stdout
        {
            stdout.append(printed);
        }
    }

    pub(super) fn print_unknown(&mut self) {
        self.print(Prints::Unknown, &[Text::default()]);
    }

    /// What reading this operand gives, where the line itself supplies it.
    pub(super) fn content_of(&self, file: &Text) -> Option<Text> {
        let is_stdin = ["-", "/dev/stdin", "/dev/fd/0"]
            .iter()
            .any(|name| file.is(name));
        if is_stdin {
            self.context.stdin.as_deref().cloned()
        } else {
            file.content.as_deref().cloned()
        }
    }
}

fn echo(args: &[Text], dialect: Dialect) -> Text {
    let is_option = |arg: &&Text| matches!(&arg.bytes[..], [b'-', letters @ ..] if !letters.is_empty() && letters.iter().all(|b| b"neE".contains(b)));
    let (options, words) = args.split_at(args.iter().take_while(is_option).count());
    let options = Options::parse("", options);
    let mut text = Text::join(words, " ");
    if options.has("e") {
        text = unescape(&text);
    } else if dialect != Dialect::Bash && text.bytes.contains(&b'\\') {
        text.add_doubt(Some(Doubt::Dialect));
    }
    text.bytes.extend((!options.has("n")).then_some(b'\n'));
    text
}

/// Only `%s` and `%%` are followed.
fn printf(args: &[Text]) -> Option<Text> {
    let (format, mut values) = args[usize::from(args.first()?.is("--"))..].split_first()?;
    let format = unescape(format);
    let mut printed = Text::default();
    loop {
        let before = values.len();
        let mut at = 0;
        while let Some(percent) = format.bytes[at..].find_byte(b'%').map(|offset| at + offset) {
            printed.push(&format.slice(at..percent));
            match format.bytes.get(percent + 1)? {
                b'%' => printed.bytes.push(b'%'),
                b's' => values
                    .split_off_first()
                    .into_iter()
                    .for_each(|value| printed.push(value)),
                _ => return None,
            }
            at = percent + 2;
        }
        printed.push(&format.after(at));
        if values.is_empty() || values.len() == before {
            return Some(printed);
        }
        if printed.bytes.len() > super::MAX_LINE_BYTES {
            return None;
        }
    }
}

fn unescape(text: &Text) -> Text {
    let mut plain = Text::default();
    let mut at = 0;
    while let Some(backslash) = text.bytes[at..].find_byte(b'\\').map(|offset| at + offset) {
        plain.push(&text.slice(at..backslash));
        let (bytes, length) = escapes::decode(&text.bytes[backslash..]);
        plain.bytes.extend(bytes);
        at = backslash + length;
    }
    plain.push(&text.after(at));
    plain
}
