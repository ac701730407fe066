//! Why a request was not carried out.

use reprieve_host::clock;
use reprieve_store::Line;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// Nothing has that id, or there is nothing to act on.
    #[error("{0}")]
    NotFound(String),
    #[error("`{given}` is the start of several ids: {}", candidates.join(", "))]
    Ambiguous {
        given: String,
        candidates: Vec<String>,
    },
    #[error("what {id} kept was deleted on {}, because {why}", clock::local(*at, "%Y-%m-%d"))]
    Expired { id: String, at: u64, why: String },
    #[error("{id} has already been undone{}", by.as_ref().map(|by| format!("; `reprieve undo {by}` takes that back")).unwrap_or_default())]
    AlreadyUndone { id: String, by: Option<String> },
    /// The latest line with something to undo in each other project.
    #[error("there is nothing to undo in this project")]
    OnlyElsewhere(Vec<Line>),
    /// The caller may not do that.
    #[error("{0}")]
    Refused(String),
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("{0:#}")]
    Failed(anyhow::Error),
}

impl From<anyhow::Error> for Error {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

impl Error {
    /// A word for programs.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::NotFound(_) => "not_found",
            Self::Ambiguous { .. } => "ambiguous",
            Self::Expired { .. } => "expired",
            Self::AlreadyUndone { .. } => "already_undone",
            Self::OnlyElsewhere(_) => "only_elsewhere",
            Self::Refused(_) => "refused",
            Self::Invalid(_) => "invalid",
            Self::Io(_) | Self::Failed(_) => "failed",
        }
    }
}
