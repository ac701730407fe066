//! The one option parser, in the manner of `getopt_long`.
//!
//! A grammar lists options with their aliases: `"r|R|recursive t|target-directory= backup=?"`. A trailing `=`
//! takes a value and `=?` takes one only when it is attached. A leading `+` stops at the first operand.
//! An option that is not listed is taken to be a flag.

use bstr::ByteSlice;

use super::text::Text;

#[derive(Debug, Default)]
pub struct Options {
    pub given: Vec<Given>,
    pub operands: Vec<Text>,
    /// How many operands came before `--`, if it was there.
    pub before_dashes: Option<usize>,
}

#[derive(Debug)]
pub struct Given {
    /// The option's aliases, joined by `|`.
    names: String,
    pub value: Option<Text>,
    pub listed: bool,
}

impl Given {
    pub fn is(&self, names: &str) -> bool {
        self.names.split('|').any(|own| names.split('|').any(|name| name == own))
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Takes {
    Nothing,
    Value,
    AttachedValue,
}

fn entries(grammar: &str) -> impl Iterator<Item = (&str, Takes)> {
    grammar.trim_start_matches('+').split_whitespace().map(|entry| match entry.split_once('=') {
        None => (entry, Takes::Nothing),
        Some((names, "")) => (names, Takes::Value),
        Some((names, _)) => (names, Takes::AttachedValue),
    })
}

fn look_up<'g>(grammar: &'g str, name: &str, long: bool) -> Option<(&'g str, Takes)> {
    let exact = entries(grammar).find(|(names, _)| names.split('|').any(|own| own == name && long == (own.len() > 1)));
    if exact.is_some() || !long || name.is_empty() {
        return exact;
    }
    let mut abbreviated =
        entries(grammar).filter(|(names, _)| names.split('|').any(|own| own.len() > 1 && own.starts_with(name)));
    abbreviated.next().filter(|_| abbreviated.next().is_none())
}

impl Options {
    pub fn parse(grammar: &str, args: &[Text]) -> Self {
        let mut options = Self::default();
        let mut args = args.iter();
        while let Some(arg) = args.next() {
            match &arg.bytes[..] {
                b"--" => {
                    options.before_dashes = Some(options.operands.len());
                    break;
                }
                [b'-', b'-', ..] => options.long(grammar, arg, &mut args),
                [b'-', _, ..] => options.cluster(grammar, arg, &mut args),
                _ => {
                    options.operands.push(arg.clone());
                    if grammar.starts_with('+') {
                        break;
                    }
                }
            }
        }
        options.operands.extend(args.cloned());
        options
    }

    fn long(&mut self, grammar: &str, arg: &Text, rest: &mut std::slice::Iter<Text>) {
        let equals = arg.bytes.find_byte(b'=');
        let name = arg.bytes[2..equals.unwrap_or(arg.bytes.len())].to_str_lossy();
        let found = look_up(grammar, &name, true);
        // Git's `--no-force` takes back an earlier `--force`.
        if let (None, Some((names, _))) =
            (found, name.strip_prefix("no-").and_then(|name| look_up(grammar, name, true)))
        {
            self.given.retain(|given| given.names != names);
        }
        let (names, takes) = found.unwrap_or((&name, Takes::AttachedValue));
        let value = match equals {
            Some(at) => Some(arg.after(at + 1)),
            None if takes == Takes::Value => rest.next().cloned(),
            None => None,
        };
        let well_formed = if value.is_some() { takes != Takes::Nothing } else { takes != Takes::Value };
        self.given.push(Given { names: names.to_owned(), value, listed: found.is_some() && well_formed });
    }

    fn cluster(&mut self, grammar: &str, arg: &Text, rest: &mut std::slice::Iter<Text>) {
        for at in 1..arg.bytes.len() {
            let name = arg.bytes[at..=at].to_str_lossy();
            let found = look_up(grammar, &name, false);
            let (names, takes) = found.unwrap_or((&name, Takes::Nothing));
            let value = match takes {
                Takes::Nothing => None,
                _ if at + 1 < arg.bytes.len() => Some(arg.after(at + 1)),
                Takes::Value => rest.next().cloned(),
                Takes::AttachedValue => None,
            };
            self.given.push(Given { names: names.to_owned(), value, listed: found.is_some() });
            if takes != Takes::Nothing {
                return;
            }
        }
    }

    /// Whether any of the options in `names`, joined by `|`, was given.
    pub fn has(&self, names: &str) -> bool {
        self.count(names) > 0
    }

    pub fn count(&self, names: &str) -> usize {
        self.given.iter().filter(|given| given.is(names)).count()
    }

    pub fn values<'a>(&'a self, names: &'a str) -> impl Iterator<Item = &'a Text> {
        self.given.iter().filter(move |given| given.is(names)).filter_map(|given| given.value.as_ref())
    }

    pub fn value<'a>(&'a self, names: &'a str) -> Option<&'a Text> {
        self.values(names).last()
    }
}
