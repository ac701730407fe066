//! The policy behind the command line and `review`: who is calling, what is missing, and which changes a request selects.
//!
//! Nothing here prints or asks. Each call gives a typed result, or an [`Error`].

mod answers;
pub mod caller;
mod error;
mod ids;
mod recovery;
pub mod report;
mod restore;
mod rewind;
mod undo;
mod upkeep;

use std::cell::OnceCell;
use std::path::{Path, PathBuf};

use reprieve_core::world::WorldExt;
use reprieve_host::world::RealWorld;
use reprieve_store::Stores;

use self::caller::Caller;
pub use self::error::{Error, Result};
pub use self::ids::{LAST, Target};
pub use self::recovery::{Prepared, Range, Request, Version};
use crate::guard::{Context, cover, links};

pub struct Service {
    pub context: Context,
    pub stores: Stores,
    /// Where the caller is.
    pub cwd: PathBuf,
    caller: OnceCell<Caller>,
}

impl Service {
    pub fn at(cwd: PathBuf) -> Self {
        let context = Context::new(links::caller_places(), RealWorld::default().project(&cwd));
        if context.places.home_store().exists() {
            Stores::notice_move(&context.places, &context.project);
        }
        Self {
            stores: Stores::open(&context.places, &cwd),
            context,
            cwd,
            caller: OnceCell::new(),
        }
    }

    pub fn caller(&self) -> &Caller {
        self.caller
            .get_or_init(|| Caller::of_this_process(&self.context.places, &self.cwd))
    }

    /// Whether the caller may take back what this session did. An agent takes back only its own session's work.
    fn is_callers(&self, session: Option<&str>) -> bool {
        let Some(own) = self.caller().own_sessions() else {
            return true;
        };
        let root = |session: &str| {
            self.stores
                .refresh()
                .and_then(|()| self.stores.root_of(session))
                .unwrap_or_else(|_| session.into())
        };
        session.is_some_and(|session| {
            own.iter()
                .any(|own| own == session || root(own) == root(session))
        })
    }

    /// Has the log say what lines whose end was never reported have done. With `all`, also what was nobody's doing.
    pub fn catch_up(&self, all: bool) -> Result<()> {
        match cover::catch_up(&self.context, all) {
            Err(error)
                if error.downcast_ref().map(std::io::Error::kind)
                    == Some(std::io::ErrorKind::ReadOnlyFilesystem) =>
            {
                Ok(())
            }
            caught_up => Ok(caught_up?),
        }
    }

    /// A path that a person gave, as the log would spell it.
    pub fn locate(&self, path: &Path) -> PathBuf {
        let world = RealWorld::default();
        let path: PathBuf = self.cwd.join(path).components().collect();
        match path.parent().zip(path.file_name()) {
            Some((parent, name)) => world.resolve_existing(parent).join(name),
            None => world.resolve_existing(&path),
        }
    }

    pub fn project_at(&self, folder: &Path) -> PathBuf {
        RealWorld::default().project(&self.cwd.join(folder))
    }
}
