//! The one option parser, in the manner of `getopt_long`.
//!
//! A grammar lists options with their aliases: `"r|R|recursive t|target-directory= backup=?"`. A trailing `=`
//! takes a value and `=?` takes one only when it is attached. A leading `+` stops at the first operand, and
//! a leading `-` says that long options have one dash.

use bstr::ByteSlice;

use super::text::Text;

#[derive(Debug, Clone, Default)]
pub struct Options {
    pub given: Vec<Given>,
    pub operands: Vec<Text>,
    /// How many operands came before `--`, if it was there.
    pub before_dashes: Option<usize>,
}

#[derive(Debug, Clone)]
pub struct Given {
    /// The option's aliases, joined by `|`.
    names: String,
    pub value: Option<Text>,
    pub listed: bool,
}

impl Given {
    pub fn is(&self, names: &str) -> bool {
        aliases(&self.names).any(|own| aliases(names).any(|name| name == own))
    }
}

/// As bytes, since these are far too short for a search in text to pay.
fn aliases(names: &str) -> impl Iterator<Item = &[u8]> {
    names.as_bytes().split(|byte| *byte == b'|')
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Takes {
    Nothing,
    Value,
    AttachedValue,
}

fn entries(grammar: &str) -> impl Iterator<Item = (&str, Takes)> {
    let listed = grammar.trim_start_matches(['+', '-']);
    listed.split_ascii_whitespace().map(|entry| {
        if let Some(names) = entry.strip_suffix("=") {
            (names, Takes::Value)
        } else if let Some(names) = entry.strip_suffix("=?") {
            (names, Takes::AttachedValue)
        } else {
            (entry, Takes::Nothing)
        }
    })
}

pub fn look_up<'g>(grammar: &'g str, name: &str, long: bool) -> Option<(&'g str, Takes)> {
    let name = name.as_bytes();
    let is_exact = |own: &[u8]| own == name && long == (own.len() > 1);
    let exact = entries(grammar).find(|(names, _)| aliases(names).any(is_exact));
    if exact.is_some() || !long || name.is_empty() {
        return exact;
    }
    let is_longer = |own: &[u8]| own.len() > 1 && own.starts_with(name);
    let mut abbreviated = entries(grammar).filter(|(names, _)| aliases(names).any(is_longer));
    match (abbreviated.next(), abbreviated.next()) {
        (only, None) => only,
        _ => None,
    }
}

impl Options {
    /// Takes every option that is not listed for a flag. To judge a call, use [`Self::readings`].
    pub fn parse(grammar: &str, args: &[Text]) -> Self {
        Reading::of(grammar, args, 0).options
    }

    /// Each way to read the arguments, since an option that is not listed may or may not take a value.
    pub fn readings(grammar: &str, args: &[Text]) -> Vec<Self> {
        const MAX_GUESSES: u32 = 5;
        let first = Reading::of(grammar, args, 0);
        if first.guesses == 0 {
            return vec![first.options];
        }
        let choices = (1..1 << first.guesses.min(MAX_GUESSES))
            .chain((first.guesses > MAX_GUESSES).then_some(u32::MAX));
        [first.options]
            .into_iter()
            .chain(choices.map(|choice| Reading::of(grammar, args, choice).options))
            .collect()
    }

    /// Of options that take each other back, whether the last one given is among `names`.
    pub fn ends_with(&self, names: &str, rivals: &str) -> bool {
        self.given
            .iter()
            .rfind(|given| given.is(names) || given.is(rivals))
            .is_some_and(|last| last.is(names))
    }

    /// Whether any of the options in `names`, joined by `|`, was given.
    pub fn has(&self, names: &str) -> bool {
        self.count(names) > 0
    }

    pub fn count(&self, names: &str) -> usize {
        self.given.iter().filter(|given| given.is(names)).count()
    }

    pub fn values<'a>(&'a self, names: &'a str) -> impl Iterator<Item = &'a Text> {
        self.given
            .iter()
            .filter(move |given| given.is(names))
            .filter_map(|given| given.value.as_ref())
    }

    pub fn value<'a>(&'a self, names: &'a str) -> Option<&'a Text> {
        self.values(names).last()
    }
}

struct Reading<'a> {
    grammar: &'a str,
    rest: &'a [Text],
    options: Options,
    /// A bit for each guess in turn: whether that unlisted option takes a value.
    choice: u32,
    guesses: u32,
}

impl<'a> Reading<'a> {
    fn of(grammar: &'a str, args: &'a [Text], choice: u32) -> Self {
        let mut reading = Self {
            grammar,
            rest: args,
            options: Options::default(),
            choice,
            guesses: 0,
        };
        while let Some(arg) = reading.rest.split_off_first() {
            match &arg.bytes[..] {
                b"--" => {
                    reading.options.before_dashes = Some(reading.options.operands.len());
                    break;
                }
                [b'-', b'-', ..] => reading.long(&arg.after(2)),
                [b'-', _, _, ..] if grammar.starts_with('-') => reading.long(&arg.after(1)),
                [b'-', _, ..] => reading.cluster(arg),
                _ => {
                    reading.options.operands.push(arg.clone());
                    if grammar.starts_with('+') {
                        break;
                    }
                }
            }
        }
        reading.options.operands.extend_from_slice(reading.rest);
        reading
    }

    fn guess(&mut self, has_attached_text: bool) -> Takes {
        if !has_attached_text
            && self
                .rest
                .first()
                .is_none_or(|next| next.bytes.starts_with(b"-"))
        {
            return Takes::Nothing;
        }
        self.guesses += 1;
        if self.choice.rotate_right(self.guesses - 1) & 1 == 1 {
            Takes::Value
        } else {
            Takes::Nothing
        }
    }

    fn long(&mut self, option: &Text) {
        let equals = option.bytes.find_byte(b'=');
        let name = option.bytes[..equals.unwrap_or(option.bytes.len())].to_str_lossy();
        let found = look_up(self.grammar, &name, true);
        // Git's `--no-force` takes back an earlier `--force`.
        let negated = match name.strip_prefix("no-") {
            Some(name) if found.is_none() => look_up(self.grammar, name, true),
            _ => None,
        };
        let (names, takes) = match (found, negated) {
            (Some(found), _) => found,
            (None, None) if equals.is_none() => (&*name, self.guess(false)),
            _ => (&*name, Takes::Nothing),
        };
        let value = match equals {
            Some(at) => Some(option.after(at + 1)),
            None if takes == Takes::Value => self.rest.split_off_first().cloned(),
            None => None,
        };
        // So does `--force=false` in Go's and Node's tools.
        let is_false =
            takes != Takes::Value && value.as_ref().is_some_and(|value| value.is("false"));
        let taken_back = negated
            .map(|(names, _)| names)
            .or(is_false.then_some(names));
        self.options
            .given
            .retain(|given| Some(&*given.names) != taken_back);
        let well_formed = if value.is_some() {
            takes != Takes::Nothing
        } else {
            takes != Takes::Value
        };
        let names = if is_false {
            String::new()
        } else {
            names.to_owned()
        };
        self.options.given.push(Given {
            names,
            value,
            listed: found.or(negated).is_some() && well_formed,
        });
    }

    fn cluster(&mut self, arg: &Text) {
        for at in 1..arg.bytes.len() {
            let name = arg.bytes[at..=at].to_str_lossy();
            let has_more = at + 1 < arg.bytes.len();
            let found = look_up(self.grammar, &name, false);
            let (names, takes) = found.unwrap_or_else(|| (&name, self.guess(has_more)));
            let value = match takes {
                Takes::Nothing => None,
                _ if has_more => Some(arg.after(at + 1)),
                Takes::Value => self.rest.split_off_first().cloned(),
                Takes::AttachedValue => None,
            };
            self.options.given.push(Given {
                names: names.to_owned(),
                value,
                listed: found.is_some(),
            });
            if takes != Takes::Nothing {
                return;
            }
        }
    }
}
