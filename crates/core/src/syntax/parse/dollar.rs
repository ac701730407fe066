//! Everything that starts with `$`.

use std::rc::Rc;

use super::word::Context;
use super::{Parsed, Parser, name_length};
use crate::syntax::ast::{Operator, Parameter, Part, Quoting, Script};

const OPERATORS: [(&str, Operator); 12] = [
    (
        ":-",
        Operator::Default {
            colon: true,
            assign: false,
        },
    ),
    (
        ":=",
        Operator::Default {
            colon: true,
            assign: true,
        },
    ),
    (":+", Operator::Alternative { colon: true }),
    (":?", Operator::Require),
    (
        "-",
        Operator::Default {
            colon: false,
            assign: false,
        },
    ),
    (
        "=",
        Operator::Default {
            colon: false,
            assign: true,
        },
    ),
    ("+", Operator::Alternative { colon: false }),
    ("?", Operator::Require),
    ("##", Operator::TrimStart { longest: true }),
    ("#", Operator::TrimStart { longest: false }),
    ("%%", Operator::TrimEnd { longest: true }),
    ("%", Operator::TrimEnd { longest: false }),
];

impl Parser<'_> {
    pub(super) fn dollar(&mut self, quoting: Quoting, parts: &mut Vec<Part>) -> Parsed<()> {
        let start = self.at;
        let quoted = quoting != Quoting::Bare;
        self.at = self.past_continuations(start + 1);
        match self.rest() {
            [b'(', ..] if self.sees_arithmetic() => {
                parts.push(Part::Opaque(self.enclosed(b'(', b')')?.into()))
            }
            [b'(', ..] => {
                self.at += 1;
                parts.push(Part::Substitution {
                    script: self.substitution(")")?,
                    quoted,
                });
            }
            [b'[', ..] => parts.push(Part::Opaque(self.enclosed(b'[', b']')?.into())),
            // bash 5.3's `${ command; }`.
            [b'{', b' ' | b'\t' | b'\n' | b'|', ..] => {
                self.at += 2;
                parts.push(Part::Substitution {
                    script: self.substitution("}")?,
                    quoted,
                });
            }
            [b'{', ..] => parts.push(self.nested(|parser| parser.braced_parameter(quoted))?),
            [b'\'', ..] if !quoted => {
                self.at += 1;
                self.ansi_c_quotes(parts)?;
            }
            [b'"', ..] if !quoted => self.double_quotes(parts)?,
            _ => match self.parameter_name(false) {
                Some(name) => {
                    let parameter = Parameter {
                        name,
                        subscript: None,
                        operation: None,
                        quoted,
                        braced: false,
                    };
                    parts.push(Part::Parameter(parameter.into()));
                }
                None => {
                    self.at = start;
                    self.literal_byte(quoting, parts);
                }
            },
        }
        if quoted && !matches!(parts.last(), Some(Part::Text(..))) {
            parts.push(Part::Expanded(start..self.at, quoting));
        }
        Ok(())
    }

    /// A nested script. Here-documents opened before it take their bodies from after it.
    pub(super) fn substitution(&mut self, closer: &str) -> Parsed<Rc<Script>> {
        let outer_documents = std::mem::take(&mut self.here_documents);
        let was_inside = std::mem::replace(&mut self.in_substitution, true);
        let script = self.nested(Self::script)?;
        self.expect(closer)?;
        self.in_substitution = was_inside;
        let unread = std::mem::replace(&mut self.here_documents, outer_documents);
        self.here_documents.extend(unread);
        Ok(script.into())
    }

    fn parameter_name(&mut self, braced: bool) -> Option<String> {
        let rest = self.rest();
        let length = match rest.first()? {
            b'0'..=b'9' if braced => rest.iter().take_while(|b| b.is_ascii_digit()).count(),
            b'0'..=b'9' | b'@' | b'*' | b'#' | b'?' | b'-' | b'$' | b'!' => 1,
            _ => name_length(rest),
        };
        self.at += length;
        (length > 0).then(|| String::from_utf8_lossy(&rest[..length]).into_owned())
    }

    fn braced_parameter(&mut self, quoted: bool) -> Parsed<Part> {
        self.at += 1;
        // `${#a}`, `${!a}` and `${$(a)}` start with an operator, not with a special parameter.
        let prefixed = matches!(self.rest(), [b'#' | b'!' | b'$', next, ..] if *next != b'}');
        let name = if prefixed {
            None
        } else {
            self.parameter_name(true)
        };
        let subscript = if name.is_some() && self.peek() == Some(b'[') {
            Some(self.enclosed(b'[', b']')?)
        } else {
            None
        };
        let operator = name
            .as_ref()
            .and_then(|_| OPERATORS.iter().find(|(token, _)| self.eat(token)))
            .map(|found| found.1);
        // Quotes around the whole expansion do not reach into a pattern.
        let is_pattern = !matches!(
            operator,
            Some(Operator::Default { .. } | Operator::Alternative { .. })
        );
        let mut operand = Vec::new();
        self.parts(
            Context::Operand {
                quoted: quoted && !is_pattern,
            },
            &mut operand,
        )?;
        self.at += 1;
        Ok(match name {
            Some(name) if operator.is_some() || operand.is_empty() => {
                let operation = operator.map(|operator| (operator, operand));
                Part::Parameter(
                    Parameter {
                        name,
                        subscript,
                        operation,
                        quoted,
                        braced: true,
                    }
                    .into(),
                )
            }
            _ => Part::Opaque(Rc::new(
                subscript.into_iter().flatten().chain(operand).collect(),
            )),
        })
    }
}
