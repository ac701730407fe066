//! Not knowing, as a value of its own. A failed look never stands for "empty", "clean" or "missing".

/// What a look found, or why it found nothing out. Clippy rejects `unwrap_or_default` on it.
pub type Known<T> = Result<T, Unknown>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unknown {
    Unreadable,
    /// There was more to look at than the budget of entries or of time allows.
    OverBudget,
    GitFailed,
}

impl std::fmt::Display for Unknown {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str(match self {
            Self::Unreadable => "holds a folder that cannot be read",
            Self::OverBudget => "is too large to check in advance",
            Self::GitFailed => "could not be checked against git",
        })
    }
}

impl std::error::Error for Unknown {}
