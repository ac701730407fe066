//! Parameter expansion.

use bstr::ByteSlice;

use super::{Fields, glob};
use crate::syntax::ast::{Operator, Parameter, Part};
use crate::syntax::{Doubt, Text};
use crate::walk::{Dialect, Walker};

/// Trimming tries every cut, so long values are left unknown.
const MAX_TRIMMED: usize = 1_024;

impl Walker<'_> {
    pub(super) fn parameter(
        &mut self,
        parameter: &Parameter,
        next: Option<&Part>,
        fields: &mut Fields,
    ) {
        let subscript = parameter.subscript.as_ref().map(|parts| self.joined(parts));
        let selector = subscript
            .as_ref()
            .map_or(parameter.name.as_bytes(), |subscript| &subscript.bytes);
        let one_word = selector == b"*" && parameter.quoted;
        let spread = selector == b"@" || (selector == b"*" && !one_word);
        let mut values = self.values(&parameter.name, subscript.as_ref());
        if let Some((operator, operand)) = &parameter.operation {
            let known = values
                .as_ref()
                .filter(|values| values.iter().all(Text::is_known));
            let is_set = |colon: bool| {
                known.map(|values| values.iter().any(|value| !colon || !value.bytes.is_empty()))
            };
            match *operator {
                Operator::Default { colon, assign } if is_set(colon) != Some(true) => {
                    if assign {
                        self.state.forget(&parameter.name);
                    }
                    if is_set(colon).is_some() {
                        return self.operand(operand, parameter.quoted, fields);
                    }
                    self.joined(operand);
                }
                Operator::Alternative { colon } => match is_set(colon) {
                    Some(true) => return self.operand(operand, parameter.quoted, fields),
                    Some(false) => values = Some(Vec::new()),
                    None => {
                        self.joined(operand);
                        values = None;
                    }
                },
                Operator::Default { .. } | Operator::Require => _ = self.joined(operand),
                Operator::TrimStart { .. } | Operator::TrimEnd { .. } => {
                    let pattern = self.unsplit(operand);
                    let pattern = if pattern.text.is_proven() {
                        glob::compile(&pattern.marked())
                    } else {
                        None
                    };
                    let trim = |value: &Text| trimmed(value, pattern.as_ref()?, *operator);
                    values = values.and_then(|values| values.iter().map(trim).collect());
                }
            }
        }
        let mut values = values.unwrap_or_else(|| vec![Text::unknown(Doubt::Variable)]);
        if self.state.dialect == Dialect::Any && !parameter.braced && self.has_zsh_modifier(next) {
            values
                .iter_mut()
                .for_each(|value| value.add_doubt(Some(Doubt::Dialect)));
        }
        self.push_values(values, spread, parameter.quoted, fields);
    }

    /// With `spread`, as for `$@`, each value starts a field.
    fn push_values(
        &mut self,
        mut values: Vec<Text>,
        spread: bool,
        quoted: bool,
        fields: &mut Fields,
    ) {
        if (!spread || !fields.splitting) && values.len() != 1 {
            values = vec![Text::join(
                &values,
                if self.state.separator_changed() {
                    "\0"
                } else {
                    " "
                },
            )];
        }
        self.spend(values.len());
        for (index, value) in values.iter().enumerate() {
            if index > 0 {
                fields.close();
            }
            self.push_value(value, quoted, fields);
        }
    }

    fn operand(&mut self, operand: &[Part], quoted: bool, fields: &mut Fields) {
        let mut text = self.joined(operand).value();
        // Quotes inside the operand would keep some of it from being split.
        if !quoted && fields.splitting && text.bytes.find_byteset(b" \t\n*?[").is_some() {
            text = Text::unknown(Doubt::Variable);
        }
        self.push_value(&text, quoted, fields);
    }

    /// zsh reads `$a[1]` as a subscript and `$a:h` as a modifier.
    fn has_zsh_modifier(&self, next: Option<&Part>) -> bool {
        let Some(Part::Text(span, _)) = next else {
            return false;
        };
        matches!(self.source.bytes[span.clone()], [b'[', ..] | [b':', b'a'..=b'z' | b'A'..=b'Z', ..])
    }

    /// The selected elements. `None` if unknown, empty if unset.
    fn values(&self, name: &str, subscript: Option<&Text>) -> Option<Vec<Text>> {
        let state = &self.state;
        if let Ok(position) = name.parse::<usize>() {
            let found = state.positional.as_ref()?.get(position).map(Text::value);
            // An unknown argument may be any number of them, which shifts all that follow.
            let shifted = state
                .positional
                .as_ref()?
                .iter()
                .take(position)
                .skip(1)
                .any(|earlier| !earlier.is_known());
            return (!shifted).then(|| found.into_iter().collect());
        }
        let all = match name {
            "@" | "*" => {
                return Some(
                    state
                        .positional
                        .as_ref()?
                        .iter()
                        .skip(1)
                        .map(Text::value)
                        .collect(),
                );
            }
            "$" | "RANDOM" | "BASHPID" => return Some(vec![Text::fresh_name()]),
            "PWD" => {
                return Some(vec![Text::literal(
                    state.cwd.known()?.as_os_str().as_encoded_bytes(),
                )]);
            }
            "OLDPWD" => {
                return Some(vec![Text::literal(
                    state.previous.known()?.as_os_str().as_encoded_bytes(),
                )]);
            }
            _ => state.elements(name)?,
        };
        let index = match subscript {
            Some(subscript) if subscript.is("@") || subscript.is("*") => return Some(all.to_vec()),
            Some(_) if !all.iter().all(Text::is_known) => return None,
            Some(subscript) => subscript.lossy().parse().ok()?,
            None => 0,
        };
        let mut value = all.get(index).cloned();
        // zsh counts from 1, and takes a bare name for the whole array.
        if state.dialect == Dialect::Any && (subscript.is_some() || all.len() > 1) {
            value
                .get_or_insert_default()
                .add_doubt(Some(Doubt::Dialect));
        }
        Some(value.into_iter().collect())
    }
}

fn trimmed(value: &Text, pattern: &::glob::Pattern, operator: Operator) -> Option<Text> {
    let text = value
        .bytes
        .to_str()
        .ok()
        .filter(|text| value.is_known() && text.len() <= MAX_TRIMMED)?;
    let mut cuts: Vec<_> = (0..=text.len())
        .filter(|at| text.is_char_boundary(*at))
        .collect();
    if matches!(
        operator,
        Operator::TrimStart { longest: true } | Operator::TrimEnd { longest: false }
    ) {
        cuts.reverse();
    }
    let kept =
        cuts.into_iter()
            .map(|at| text.split_at(at))
            .find_map(|(head, tail)| match operator {
                Operator::TrimStart { .. } => pattern.matches(head).then_some(tail),
                _ => pattern.matches(tail).then_some(head),
            });
    Some(Text {
        bytes: kept.unwrap_or(text).into(),
        ..value.value()
    })
}
