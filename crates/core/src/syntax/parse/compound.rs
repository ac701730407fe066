//! Compound commands: groups, conditionals, loops, tests and function definitions.

use super::{ParseError, Parsed, Parser, ends_word, name_length};
use crate::syntax::ast::{Form, Part, Script, Word};

impl Parser<'_> {
    pub(super) fn compound(&mut self) -> Parsed<Option<Form>> {
        Ok(Some(match self.peek() {
            Some(b'(') if self.sees_arithmetic() => Form::Test(vec![self.arithmetic_word()?]),
            Some(b'(') => {
                self.at += 1;
                let body = self.body()?;
                self.expect(")")?;
                Form::Subshell(body)
            }
            _ if self.eat_keyword("{") => Form::Group(self.body_until("}")?),
            _ if self.eat_keyword("[[") => self.test()?,
            _ if self.eat_keyword("if") => self.conditional()?,
            _ if self.eat_keyword("while") || self.eat_keyword("until") => Form::Loop {
                condition: self.body()?,
                body: self.loop_body()?,
            },
            _ if self.eat_keyword("for") => self.iteration(true)?,
            _ if self.eat_keyword("select") => self.iteration(false)?,
            _ if self.eat_keyword("case") => self.case()?,
            _ if self.eat_keyword("function") => self.function()?,
            _ if self.eat_keyword("coproc") => self.coprocess()?,
            _ => return Ok(None),
        }))
    }

    /// `((` opens arithmetic only if both parentheses close together; `((a) )` is two subshells.
    pub(super) fn sees_arithmetic(&mut self) -> bool {
        if !self.rest().starts_with(b"((") {
            return false;
        }
        self.at += 1;
        let inner_end = self.closing(b'(', b')');
        self.at -= 1;
        inner_end.is_some_and(|end| self.source.get(end) == Some(&b')'))
    }

    fn arithmetic_word(&mut self) -> Parsed<Word> {
        let start = self.at;
        let parts = vec![Part::Opaque(self.enclosed(b'(', b')')?.into())];
        Ok(Word {
            parts: parts.into(),
            span: start..self.at,
        })
    }

    fn body(&mut self) -> Parsed<Script> {
        let script = self.script()?;
        if script.is_empty() {
            Err(self.unexpected())
        } else {
            Ok(script)
        }
    }

    fn body_until(&mut self, closer: &str) -> Parsed<Script> {
        let body = self.body()?;
        self.expect_keyword(closer)?;
        Ok(body)
    }

    fn loop_body(&mut self) -> Parsed<Script> {
        if self.eat_keyword("{") {
            return self.body_until("}");
        }
        self.expect_keyword("do")?;
        self.body_until("done")
    }

    pub(super) fn required_word(&mut self) -> Parsed<Word> {
        self.skip_blanks();
        let word = self.word()?.ok_or_else(|| self.unexpected())?;
        self.skip_blanks();
        Ok(word)
    }

    fn conditional(&mut self) -> Parsed<Form> {
        let mut branches = vec![(self.body_until("then")?, self.body()?)];
        while self.eat_keyword("elif") {
            branches.push((self.body_until("then")?, self.body()?));
        }
        let otherwise = if self.eat_keyword("else") {
            self.body()?
        } else {
            Vec::new()
        };
        self.expect_keyword("fi")?;
        Ok(Form::If {
            branches,
            otherwise,
        })
    }

    fn iteration(&mut self, mut exhaustive: bool) -> Parsed<Form> {
        self.skip_blanks();
        let mut name = String::new();
        let mut words = None;
        if self.sees("((") {
            words = Some(vec![self.arithmetic_word()?]);
            exhaustive = false;
        } else {
            name = String::from_utf8_lossy(&self.source[self.required_word()?.span]).into_owned();
            self.skip_lines()?;
            if self.sees("(") {
                // zsh: `for f (a b) command`.
                let words = Some(self.array()?);
                self.skip_lines()?;
                let short = !self.sees_keyword("do");
                let body = if short {
                    vec![self.statement()?]
                } else {
                    self.loop_body()?
                };
                return Ok(Form::For {
                    name,
                    words,
                    exhaustive,
                    body,
                });
            }
            if self.eat_keyword("in") {
                let list: &mut Vec<Word> = words.insert(Vec::new());
                self.skip_blanks();
                while let Some(word) = self.word()? {
                    list.push(word);
                    self.skip_blanks();
                }
            }
        }
        self.skip_blanks();
        self.eat(";");
        self.skip_lines()?;
        Ok(Form::For {
            name,
            words,
            exhaustive,
            body: self.loop_body()?,
        })
    }

    fn case(&mut self) -> Parsed<Form> {
        let subject = self.required_word()?;
        self.skip_lines()?;
        self.expect_keyword("in")?;
        let mut arms = Vec::new();
        loop {
            self.skip_lines()?;
            if self.eat_keyword("esac") {
                return Ok(Form::Case { subject, arms });
            }
            self.eat("(");
            let mut patterns = vec![self.required_word()?];
            while self.eat("|") {
                patterns.push(self.required_word()?);
            }
            self.expect(")")?;
            arms.push((patterns, self.script()?));
            if !(self.eat(";;&") || self.eat(";;") || self.eat(";&") || self.sees_keyword("esac")) {
                return Err(self.unexpected());
            }
        }
    }

    /// The operators inside `[[ ]]` run nothing, so only its words are kept.
    fn test(&mut self) -> Parsed<Form> {
        let mut words = Vec::new();
        let mut in_regex = false;
        loop {
            self.skip_lines()?;
            if self.eat_keyword("]]") {
                return Ok(Form::Test(words));
            }
            let start = self.at;
            if in_regex && self.peek() == Some(b'(') {
                words.push(Word {
                    parts: self.enclosed(b'(', b')')?.into(),
                    span: start..self.at,
                });
            } else if let Some(word) = self.word()? {
                in_regex |= &self.source[word.span.clone()] == b"=~";
                words.push(word);
            } else if self.eat("&&") || self.eat("||") {
                in_regex = false;
            } else if self.peek().is_some_and(|byte| byte != b';') {
                self.at += 1;
            } else {
                return Err(self.unexpected());
            }
        }
    }

    fn function(&mut self) -> Parsed<Form> {
        let name = self.source[self.required_word()?.span].to_vec();
        let after_name = self.at;
        if self.eat("(") {
            self.skip_blanks();
            if !self.eat(")") {
                self.at = after_name;
            }
        }
        self.function_body(name)
    }

    fn coprocess(&mut self) -> Result<Form, ParseError> {
        self.skip_blanks();
        let start = self.at;
        self.at += name_length(self.rest());
        let whole_word = self.peek().is_some_and(ends_word);
        self.skip_blanks();
        let openers = ["{", "while", "until", "for", "if", "case"];
        if !(whole_word
            && (self.sees("(") || openers.iter().any(|opener| self.sees_keyword(opener))))
        {
            self.at = start;
        }
        Ok(Form::Coprocess(Box::new(self.command()?)))
    }
}
