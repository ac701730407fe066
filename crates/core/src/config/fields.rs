//! Typed access to TOML values, with errors that name the line and the key.

use std::path::{Path, PathBuf};

use toml::Spanned;
use toml::de::DeValue;

use super::{Base, PathPattern};
use crate::rule::Level;
use crate::world::WorldExt;

pub struct Problem {
    pub offset: usize,
    pub key: String,
    pub message: String,
}

#[derive(Clone)]
pub struct Field<'a> {
    /// Dotted, from the top of the file.
    pub key: String,
    pub value: &'a Spanned<DeValue<'a>>,
}

pub type Read<T> = Result<T, Problem>;

/// A hint at the nearest of `known`, if one is near.
pub fn suggestion<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let last = |key: &'a str| key.rsplit('.').next().unwrap_or(key);
    let distance = |name: &'a str| {
        strsim::damerau_levenshtein(given, name)
            .min(strsim::damerau_levenshtein(given, last(name)) + 1)
    };
    let nearest = known
        .into_iter()
        .min_by_key(|name| distance(name))
        .filter(|name| distance(name) <= (given.len() / 3).max(2));
    nearest
        .map(|name| format!("; did you mean `{name}`?"))
        .unwrap_or_default()
}

impl<'a> Field<'a> {
    pub fn problem(&self, message: impl Into<String>) -> Problem {
        Problem {
            offset: self.value.span().start,
            key: self.key.clone(),
            message: message.into(),
        }
    }

    /// Every value below this one that is not itself a table.
    pub fn leaves(&self) -> Vec<Field<'a>> {
        let DeValue::Table(table) = self.value.get_ref() else {
            return vec![self.clone()];
        };
        let dot = if self.key.is_empty() { "" } else { "." };
        table
            .iter()
            .flat_map(|(key, value)| {
                Field {
                    key: format!("{}{dot}{}", self.key, key.get_ref()),
                    value,
                }
                .leaves()
            })
            .collect()
    }

    /// A lone value counts as a list of one.
    pub fn items(&self) -> Vec<Field<'a>> {
        let DeValue::Array(items) = self.value.get_ref() else {
            return vec![self.clone()];
        };
        items
            .iter()
            .map(|value| Field {
                key: self.key.clone(),
                value,
            })
            .collect()
    }

    pub fn each<T>(&self, read: impl Fn(&Field<'a>) -> Read<T>) -> Read<Vec<T>> {
        self.items().iter().map(read).collect()
    }

    /// The members of a table that may have only these keys, in their order.
    pub fn members<const N: usize>(&self, keys: [&str; N]) -> Read<[Option<Field<'a>>; N]> {
        let mut members = [const { None }; N];
        for leaf in self.leaves() {
            let name = leaf.key.get(self.key.len() + 1..).ok_or_else(|| {
                self.problem(format!("write it as a table, under [[{}]]", self.key))
            })?;
            let at = keys
                .iter()
                .position(|key| *key == name)
                .ok_or_else(|| leaf.problem(format!("unknown key{}", suggestion(name, keys))))?;
            members[at] = Some(leaf);
        }
        Ok(members)
    }

    pub fn required(&self, member: Option<Field<'a>>, name: &str) -> Read<Field<'a>> {
        member.ok_or_else(|| self.problem(format!("`{name}` is missing")))
    }

    pub fn text(&self) -> Read<String> {
        self.value
            .get_ref()
            .as_str()
            .map(String::from)
            .ok_or_else(|| self.problem("expected text in quotes"))
    }

    pub fn flag(&self) -> Read<bool> {
        self.value
            .get_ref()
            .as_bool()
            .ok_or_else(|| self.problem("expected true or false, without quotes"))
    }

    pub fn count(&self) -> Read<u64> {
        let number = self
            .value
            .get_ref()
            .as_integer()
            .and_then(|number| u64::from_str_radix(number.as_str(), number.radix()).ok());
        number
            .filter(|number| *number > 0)
            .ok_or_else(|| self.problem("expected a whole number above 0, without quotes"))
    }

    pub fn size(&self) -> Read<u64> {
        let Ok(text) = self.text() else {
            return self.count();
        };
        let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
        let unit = unit.trim().to_ascii_uppercase();
        let scale = (0..)
            .zip(["", "K", "M", "G", "T"])
            .find_map(|(power, letter)| match unit.strip_prefix(letter)? {
                "" | "IB" => Some(1024_f64.powi(power)),
                "B" => Some(1000_f64.powi(power)),
                _ => None,
            });
        let bytes = number
            .trim()
            .parse::<f64>()
            .ok()
            .zip(scale)
            .map(|(number, scale)| number * scale)
            .filter(|bytes| *bytes >= 1.0);
        bytes
            .map(|bytes| bytes as u64)
            .ok_or_else(|| self.problem("expected a size such as \"5 GiB\" or \"1.5 GB\""))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&'static str, T)]) -> Read<(&'static str, T)> {
        let given = self.text()?;
        choices
            .iter()
            .find(|(name, _)| *name == given)
            .copied()
            .ok_or_else(|| {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                self.problem(format!(
                    "`{given}` is not one of {}{}",
                    names.join(", "),
                    suggestion(&given, names.clone())
                ))
            })
    }

    pub fn action(&self) -> Read<Level> {
        self.choice(&Level::NAMES).map(|(_, action)| action)
    }

    pub fn pattern(&self) -> Read<glob::Pattern> {
        glob::Pattern::new(&self.text()?)
            .map_err(|error| self.problem(format!("not a valid pattern: {}", error.msg)))
    }

    fn anchored<'b>(&self, base: Base<'b>) -> Read<(&'b Path, String)> {
        let text = self.text()?;
        let from_home = ["~", "$HOME", "${HOME}"]
            .iter()
            .find_map(|home| Path::new(&text).strip_prefix(home).ok());
        match from_home {
            Some(rest) => Ok((base.home, rest.to_string_lossy().into_owned())),
            None if text.is_empty() || text.starts_with(['~', '$']) => {
                Err(self.problem("a path starts with /, ~/ or a name in the project"))
            }
            None => Ok((base.project, text)),
        }
    }

    pub fn path(&self, base: Base) -> Read<PathBuf> {
        self.anchored(base)
            .map(|(anchor, rest)| anchor.join(rest).components().collect())
    }

    pub fn path_pattern(&self, base: Base) -> Read<PathPattern> {
        let (anchor, rest) = self.anchored(base)?;
        if !rest.contains(['*', '?', '[']) {
            // Targets are compared after their symlinks are resolved.
            let path = self.path(base)?;
            return Ok(PathPattern {
                path: base.world.resolve_existing(&path),
                pattern: None,
                is_bare_name: false,
            });
        }
        self.pattern()?;
        Ok(pattern_below(&base.world.resolve_existing(anchor), &rest))
    }

    /// The same, and for a name with no slash that name at any depth, as in `.gitignore`.
    pub fn path_patterns_at_any_depth(&self, base: Base) -> Read<Vec<PathPattern>> {
        let mut patterns = vec![self.path_pattern(base)?];
        let text = self.text()?;
        let name = text.trim_end_matches('/');
        if !name.contains('/') && !name.starts_with(['~', '$']) && !matches!(name, "" | "." | "..")
        {
            let project = base.world.resolve_existing(base.project);
            patterns.push(PathPattern {
                is_bare_name: true,
                ..pattern_below(&project, &format!("**/{name}"))
            });
        }
        Ok(patterns)
    }
}

fn pattern_below(anchor: &Path, pattern: &str) -> PathPattern {
    let full: PathBuf = Path::new(&glob::Pattern::escape(&anchor.to_string_lossy()))
        .join(pattern)
        .components()
        .collect();
    PathPattern {
        path: anchor.join(pattern),
        pattern: glob::Pattern::new(&full.to_string_lossy()).ok(),
        is_bare_name: false,
    }
}
