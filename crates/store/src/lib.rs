//! What is kept, and how it comes back. `docs/format.md` describes the format on disk.
//!
//! There is one store in the user's state folder, and one in any project that the first cannot serve.

pub mod check;
pub mod checkpoint;
mod content;
mod database;
mod entry;
mod git;
pub mod history;
mod ids;
pub mod log;
pub mod missing;
mod moves;
mod notes;
pub mod patch;
pub mod plan;
mod progress;
mod record;
mod recorder;
pub mod resources;
pub mod restore;
pub mod retention;
mod store;
mod stored_path;
mod thing;
pub mod trash;
pub mod usage;
mod version;

pub use self::content::{Content, Hash};
pub use self::database::{is_at as is_database, parts as database_parts};
pub use self::entry::{Entry, Kind, Role, SavedItem};
pub use self::ids::{digest, id_from, is_id, new_id};
pub use self::log::{Filter, Stores, Waiting};
pub use self::record::{
    Decider, Decision, End, GitItem, Item, Line, NOBODY, Notable, Observed, Origin, Outcome,
    Record, ResourceItem, StoredPath, WATCH,
};
pub use self::recorder::Recorder;
pub use self::store::{FORMAT, Store};
pub use self::thing::Thing;
pub use self::version::{Harm, MAX_TEXT, Version, Worth, is_text};
