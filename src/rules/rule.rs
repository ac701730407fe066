//! What a rule is. Each stands beside the code that fires it, with examples that are also its tests.

use super::{catalogue, database, delete, git, house, inline, line, machine, overwrite, placement, services};
use crate::config::Action;

#[derive(Debug)]
pub struct Rule {
    pub id: &'static str,
    pub default: Action,
    pub reason: &'static str,
    pub alternative: &'static str,
    /// Commands in the demonstration world. `write PATH` and `read PATH` after a `@` stand for a file tool.
    pub fires: &'static [&'static str],
    pub passes: &'static [&'static str],
}

macro_rules! rules {
    ($($name:ident = $id:literal $action:ident, $reason:literal, $alternative:literal, fires $fires:expr, passes $passes:expr;)+) => {
        $(pub static $name: $crate::rules::Rule = $crate::rules::Rule {
            id: $id,
            default: $crate::config::Action::$action,
            reason: $reason,
            alternative: $alternative,
            fires: &$fires,
            passes: &$passes,
        };)+
        pub(in crate::rules) static ALL: &[&$crate::rules::Rule] = &[$(&$name),+];
    };
}

impl Rule {
    pub fn all() -> impl Iterator<Item = &'static Rule> {
        let files = [delete::ALL, overwrite::ALL, inline::ALL, git::discard::ALL, git::branches::ALL, git::push::ALL];
        let beyond =
            [machine::ALL, database::ALL, services::ALL, catalogue::ALL, house::ALL, placement::ALL, line::ALL];
        files.into_iter().chain(beyond).flatten().copied()
    }

    pub fn named(id: &str) -> Option<&'static Rule> {
        Self::all().find(|rule| rule.id == id)
    }

    /// The guard's own refusals, which are not policy.
    pub fn is_fixed(&self) -> bool {
        [&line::FAILURE, &line::CANNOT_KEEP].iter().any(|fixed| fixed.id == self.id)
    }

    pub fn can_keep(&self) -> bool {
        self.default == Action::Keep || self.id.starts_with("delete.")
    }
}
