//! Brace expansion, which comes first and sees only unquoted text.

use bstr::ByteSlice;

use crate::syntax::ast::{Part, Quoting};

const MAX_WORDS: usize = 20_000;
const MAX_ATOMS: usize = 4_096;
const MAX_GROUPS: usize = 64;

#[derive(Clone, Copy)]
enum Atom<'a> {
    Byte(u8),
    Other(&'a Part),
}

pub enum Braces {
    None,
    Words(Vec<Vec<Part>>),
    TooMany,
}

pub fn expand(parts: &[Part], source: &[u8]) -> Braces {
    let opens = |part: &Part| match part {
        Part::Text(span, Quoting::Bare) => source[span.clone()]
            .iter()
            .filter(|byte| **byte == b'{')
            .count(),
        _ => 0,
    };
    let groups: usize = parts.iter().map(opens).sum();
    if groups == 0 {
        return Braces::None;
    }
    let mut atoms = Vec::new();
    for part in parts {
        match part {
            Part::Text(span, Quoting::Bare) => {
                atoms.extend(source[span.clone()].iter().map(|byte| Atom::Byte(*byte)))
            }
            other => atoms.push(Atom::Other(other)),
        }
    }
    if atoms.len() > MAX_ATOMS || groups > MAX_GROUPS {
        return Braces::TooMany;
    }
    if first_group(&atoms).is_none() {
        return Braces::None;
    }
    let mut words = Vec::new();
    let mut pending = vec![atoms];
    while let Some(atoms) = pending.pop() {
        match first_group(&atoms) {
            Some((open, close, items)) => {
                pending.extend(
                    items
                        .iter()
                        .rev()
                        .map(|item| [&atoms[..open], item, &atoms[close + 1..]].concat()),
                );
            }
            None => words.push(to_parts(&atoms)),
        }
        if words.len() + pending.len() > MAX_WORDS {
            return Braces::TooMany;
        }
    }
    Braces::Words(words)
}

type Group<'a> = (usize, usize, Vec<Vec<Atom<'a>>>);

fn first_group<'a>(atoms: &[Atom<'a>]) -> Option<Group<'a>> {
    (0..atoms.len())
        .filter(|at| matches!(atoms[*at], Atom::Byte(b'{')))
        .find_map(|open| {
            let mut depth = 0;
            let mut start = open + 1;
            let mut items = Vec::new();
            for (at, atom) in atoms.iter().enumerate().skip(open + 1) {
                match atom {
                    Atom::Byte(b'{') => depth += 1,
                    Atom::Byte(b'}') if depth > 0 => depth -= 1,
                    Atom::Byte(b'}') if items.is_empty() => {
                        return sequence(&atoms[start..at]).map(|items| (open, at, items));
                    }
                    Atom::Byte(end @ (b',' | b'}')) if depth == 0 => {
                        items.push(atoms[start..at].to_vec());
                        start = at + 1;
                        if *end == b'}' {
                            return Some((open, at, items));
                        }
                    }
                    _ => {}
                }
            }
            None
        })
}

fn sequence<'a>(atoms: &[Atom]) -> Option<Vec<Vec<Atom<'a>>>> {
    let bytes: Vec<u8> = atoms
        .iter()
        .map(|atom| {
            if let Atom::Byte(b) = atom {
                Some(*b)
            } else {
                None
            }
        })
        .collect::<Option<_>>()?;
    let (from, to, step) = match bytes.to_str().ok()?.split("..").collect::<Vec<_>>()[..] {
        [from, to] => (from, to, 1),
        [from, to, step] => (from, to, step.parse::<i64>().ok()?.unsigned_abs().max(1)),
        _ => return None,
    };
    let letters = [from, to]
        .iter()
        .all(|end| end.len() == 1 && end.as_bytes()[0].is_ascii_alphabetic());
    let value = |end: &str| {
        if letters {
            Some(i128::from(end.as_bytes()[0]))
        } else {
            end.parse::<i64>().ok().map(i128::from)
        }
    };
    let first = value(from)?;
    let last = value(to)?;
    let step = i128::from(step);
    let padded = [from, to].iter().any(|end| {
        end.trim_start_matches('-').starts_with('0') && end.trim_start_matches('-').len() > 1
    });
    let width = if padded { from.len().max(to.len()) } else { 0 };
    let items = (0..=(last - first).abs() / step)
        .take(MAX_WORDS + 1)
        .map(|index| {
            let value = first + index * step * (last - first).signum();
            let text = if letters {
                vec![value as u8]
            } else {
                format!("{value:0width$}").into_bytes()
            };
            text.into_iter().map(Atom::Byte).collect()
        });
    Some(items.collect())
}

fn to_parts(atoms: &[Atom]) -> Vec<Part> {
    let mut parts = Vec::new();
    for atom in atoms {
        match (atom, parts.last_mut()) {
            (Atom::Byte(byte), Some(Part::Generated(text))) => text.push(*byte),
            (Atom::Byte(byte), _) => parts.push(Part::Generated(vec![*byte])),
            (Atom::Other(part), _) => parts.push((*part).clone()),
        }
    }
    parts
}
