//! What the walk knows about the shell at one point of the line.

use std::collections::BTreeMap;
use std::rc::Rc;

use bstr::ByteSlice;

use crate::syntax::ast::Command;
use crate::syntax::{Directory, Doubt, Source, Text};

/// States are copied at every branch, so what they hold is capped. Anything past the caps is unknown.
const MAX_VARIABLES: usize = 256;
const MAX_VALUE_BYTES: usize = 1 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Dialect {
    /// Bash or zsh: a hook is not told which.
    #[default]
    Any,
    Bash,
    /// `sh`, which may or may not be bash.
    Posix,
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Globbing {
    #[default]
    Usual,
    Off,
    /// Changed by `shopt` or `setopt`, or happening on another host.
    Unknown,
}

#[derive(Debug, Clone)]
pub struct Variable {
    pub elements: Rc<[Text]>,
    pub exported: bool,
}

#[derive(Debug, Clone)]
pub struct Function {
    pub body: Rc<Command>,
    pub source: Rc<Source>,
}

#[derive(Debug, Clone)]
pub struct Alias {
    pub value: Vec<u8>,
    /// zsh's `alias -g`, which any word of a command may be.
    pub is_global: bool,
}

#[derive(Debug, Clone, Default)]
pub struct State {
    pub cwd: Directory,
    pub previous: Directory,
    pub pushed: Vec<Directory>,
    pub variables: Rc<BTreeMap<Rc<str>, Variable>>,
    /// `$0` and on.
    pub positional: Option<Rc<[Text]>>,
    pub functions: Rc<BTreeMap<Rc<[u8]>, Function>>,
    pub aliases: Rc<BTreeMap<Vec<u8>, Alias>>,
    pub dialect: Dialect,
    pub globbing: Globbing,
    /// A folder's name, as a command, changes to it.
    pub auto_cd: bool,
    pub path_changed: bool,
    /// A name reference lets any assignment change any variable.
    pub has_references: bool,
    /// No run reaches this point: it follows `exit`, or the impossible outcome of a `cd`.
    pub unreachable: bool,
}

fn same_values(a: &[Text], b: &[Text]) -> bool {
    std::ptr::eq(a, b)
        || a.len() == b.len()
            && a.iter()
                .zip(b)
                .all(|(a, b)| a.bytes == b.bytes && a.doubt == b.doubt)
}

fn unknown() -> Rc<[Text]> {
    Rc::new([Text::unknown(Doubt::Variable)])
}

impl State {
    pub fn elements(&self, name: &str) -> Option<&[Text]> {
        if self.has_references {
            return None;
        }
        self.variables.get(name).map(|variable| &*variable.elements)
    }

    pub fn scalar(&self, name: &str) -> Option<Text> {
        self.elements(name)?.first().cloned()
    }

    pub fn set(&mut self, name: &str, elements: &[Text], export: bool) {
        self.path_changed |= name == "PATH";
        if name == "GLOBIGNORE" {
            self.globbing = Globbing::Unknown;
        }
        let earlier = self.variables.get(name);
        // Absent means unknown, except for the few whose mere presence changes what the line does.
        let steers = matches!(name, "IFS" | "CDPATH")
            || super::STEERING.iter().any(|start| name.starts_with(start));
        if earlier.is_none() && self.variables.len() >= MAX_VARIABLES * if steers { 2 } else { 1 } {
            return;
        }
        let exported = export || earlier.is_some_and(|variable| variable.exported);
        let fits = elements
            .iter()
            .map(|text| text.bytes.len() + 64)
            .sum::<usize>()
            <= MAX_VALUE_BYTES;
        let elements = if fits {
            elements.iter().map(Text::value).collect()
        } else {
            unknown()
        };
        Rc::make_mut(&mut self.variables).insert(name.into(), Variable { elements, exported });
    }

    pub fn forget(&mut self, name: &str) {
        self.set(name, &unknown(), false);
    }

    /// Puts a variable back as it was in `earlier`, when a function or a one-command assignment ends.
    pub fn restore(&mut self, name: &str, earlier: &State) {
        let variables = Rc::make_mut(&mut self.variables);
        match earlier.variables.get(name) {
            Some(variable) => variables.insert(name.into(), variable.clone()),
            None => variables.remove(name),
        };
    }

    /// After code that we cannot see. The home stays: nothing sane moves it, and it is what blocks rest on.
    pub fn forget_all(&mut self) {
        for (_, variable) in Rc::make_mut(&mut self.variables)
            .iter_mut()
            .filter(|(name, _)| &***name != "HOME")
        {
            variable.elements = unknown();
        }
        self.positional = None;
        self.path_changed = true;
    }

    /// Arithmetic may assign to any variable that it names.
    pub fn forget_assigned_in(&mut self, expression: &[u8]) {
        if expression.contains(&b'=')
            || expression.contains_str("++")
            || expression.contains_str("--")
        {
            for name in expression.split(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_') {
                if let Some(name) = name
                    .to_str()
                    .ok()
                    .filter(|name| self.variables.contains_key(*name))
                {
                    self.forget(name);
                }
            }
        }
    }

    pub fn separator_changed(&self) -> bool {
        self.variables
            .get("IFS")
            .is_some_and(|ifs| ifs.elements.iter().any(|value| !value.is(" \t\n")))
    }

    /// The state of a new shell started from this one.
    pub fn child(&self, dialect: Dialect) -> State {
        let exported = self
            .variables
            .iter()
            .filter(|(_, variable)| variable.exported);
        State {
            cwd: self.cwd.clone(),
            variables: Rc::new(
                exported
                    .map(|(name, variable)| (name.clone(), variable.clone()))
                    .collect(),
            ),
            functions: self.functions.clone(),
            path_changed: self.path_changed,
            dialect,
            ..State::default()
        }
    }

    /// Keeps what holds on both ways of getting here. Says whether anything became less certain.
    pub fn merge(&mut self, other: &State) -> bool {
        if other.unreachable {
            return false;
        }
        if self.unreachable {
            *self = other.clone();
            return true;
        }
        let cwd = self.cwd.either(&other.cwd);
        let mut widened = cwd != self.cwd;
        self.cwd = cwd;
        self.previous = self.previous.either(&other.previous);
        if self.pushed != other.pushed {
            self.pushed.clear();
        }
        if !matches!((&self.positional, &other.positional), (Some(a), Some(b)) if same_values(a, b))
        {
            widened |= self.positional.take().is_some();
        }
        if self.globbing != other.globbing {
            widened |=
                std::mem::replace(&mut self.globbing, Globbing::Unknown) != Globbing::Unknown;
        }
        self.path_changed |= other.path_changed;
        self.has_references |= other.has_references;
        if !Rc::ptr_eq(&self.functions, &other.functions) {
            Rc::make_mut(&mut self.functions).extend(
                other
                    .functions
                    .iter()
                    .map(|(name, f)| (name.clone(), f.clone())),
            );
        }
        widened | self.merge_variables(other)
    }

    fn merge_variables(&mut self, other: &State) -> bool {
        if Rc::ptr_eq(&self.variables, &other.variables) {
            return false;
        }
        let mut widened = false;
        let variables = Rc::make_mut(&mut self.variables);
        for (name, own) in variables.iter_mut() {
            if other
                .variables
                .get(name)
                .is_none_or(|theirs| !same_values(&own.elements, &theirs.elements))
            {
                widened |= !same_values(&own.elements, &unknown());
                own.elements = unknown();
            }
        }
        for (name, theirs) in other.variables.iter() {
            variables.entry(name.clone()).or_insert_with(|| {
                widened = true;
                Variable {
                    elements: unknown(),
                    exported: theirs.exported,
                }
            });
        }
        widened
    }
}
