//! What a rule is. Each stands beside the code that fires it, with examples that are also its tests.

/// From mildest to sternest.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Allow,
    Keep,
    Ask,
    Block,
}

impl Level {
    pub const NAMES: [(&str, Self); 4] = [
        ("allow", Self::Allow),
        ("keep", Self::Keep),
        ("ask", Self::Ask),
        ("block", Self::Block),
    ];

    pub fn name(self) -> &'static str {
        Self::NAMES[self as usize].0
    }
}

#[derive(Debug, PartialEq)]
pub struct Rule {
    pub id: &'static str,
    pub default: Level,
    pub reason: &'static str,
    pub alternative: &'static str,
    /// Commands in the demonstration world. `write PATH` and `read PATH` after a `@` stand for a file tool.
    pub fires: &'static [&'static str],
    pub passes: &'static [&'static str],
}

macro_rules! rules {
    ($($name:ident = $id:literal $action:ident, $reason:literal, $alternative:literal, fires $fires:expr, passes $passes:expr;)+) => {
        $(pub static $name: $crate::rule::Rule = $crate::rule::Rule {
            id: $id,
            default: $crate::rule::Level::$action,
            reason: $reason,
            alternative: $alternative,
            fires: &$fires,
            passes: &$passes,
        };)+
        pub(crate) static ALL: &[&$crate::rule::Rule] = &[$(&$name),+];
    };
}

impl Rule {
    /// The guard's own refusals, which are not policy.
    pub fn is_fixed(&self) -> bool {
        matches!(self.id, "guard.failure" | "guard.cannot-keep")
    }

    /// It goes by how a command is written, whatever that would lose.
    pub fn is_about_form(&self) -> bool {
        matches!(
            self.id,
            "delete.sweeping" | "delete.forced" | "delete.wide-glob" | "shell.interactive"
        )
    }

    /// Its own words say that the thing is kept, which is untrue of a command that does not run.
    pub fn promises_an_undo(&self) -> bool {
        self.alternative.starts_with("`reprieve undo`")
    }

    pub fn can_keep(&self) -> bool {
        self.default == Level::Keep || self.id.starts_with("delete.")
    }
}
