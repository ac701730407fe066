//! From calls and a [`World`] to a verdict. The same rules run before a line starts and as each call runs.

#[macro_use]
mod rule;

mod archives;
mod case;
mod catalogue;
mod changes;
mod classify;
mod copies;
mod database;
mod delete;
pub mod find;
mod git;
mod house;
mod inline;
mod line;
mod machine;
mod overwrite;
mod permit;
mod placement;
mod protect;
mod rewrite;
mod services;
mod verdict;

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};

use self::case::{Case, Effects};
pub use self::case::{among, plural};
pub use self::changes::{Change, How};
pub use self::classify::Class;
pub use self::database::{complete_sql_length, is_sql_client};
pub use self::delete::{RM_GRAMMAR, is_remover};
pub use self::git::is_harmless as is_harmless_git;
pub use self::line::{CANNOT_KEEP, FAILURE, may_be_guarded};
pub use self::permit::Permit;
pub use self::rewrite::{LINKED_CALLS, SHIMMED, Shims, Spelling, WRAPPED_SHELLS, command_word_edit};
pub use self::rule::Rule;
pub use self::verdict::{Assessment, Becomes, Fate, Finding, Judgement, Keep, Plan, Stake, Target, Verdict};
use crate::config::Config;
use crate::syntax::{Call, Text};
use crate::system::places::Places;
use crate::world::{World, WorldExt};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Moment {
    /// Before the line runs. What cannot be proven now is left to the second moment.
    Before,
    /// As one call runs, with its final arguments.
    Running,
}

pub struct Judge<'a> {
    pub world: &'a dyn World,
    pub config: &'a Config,
    pub places: &'a Places,
    pub project: PathBuf,
    pub moment: Moment,
    pub spelling: Spelling,
    /// Rules whose refusal a person has overruled for this command.
    pub approved: Vec<String>,
    /// The same for single calls, as an earlier door passed them on.
    pub permits: Vec<Permit>,
    /// At the second moment: what was born after this time is the line's own.
    pub line_began: Option<u64>,
    /// The call comes from a script, not from the text that the agent wrote.
    pub scripted: bool,
    /// How many shell aliases of git this judgement is nested in.
    alias_depth: usize,
    anchors: OnceCell<protect::Anchors>,
    git_facts: RefCell<classify::GitFacts>,
}

/// What a client's file tool is about to do.
#[derive(Debug, Clone)]
pub enum FileOperation {
    Read(PathBuf),
    Search(PathBuf),
    Change(Change),
}

impl<'a> Judge<'a> {
    pub fn new(world: &'a dyn World, config: &'a Config, places: &'a Places, project: &Path, moment: Moment) -> Self {
        Self {
            world,
            config,
            places,
            project: project.to_path_buf(),
            moment,
            spelling: Spelling::direct(&places.executable),
            approved: Vec::new(),
            permits: Vec::new(),
            line_began: None,
            scripted: false,
            alias_depth: 0,
            anchors: OnceCell::new(),
            git_facts: RefCell::default(),
        }
    }

    /// Judges a call whose arguments are final.
    pub fn call(&self, call: &Call) -> Assessment {
        self.assess(call, &Effects::default())
    }

    /// Judges the paths that `find` is about to delete, as the operands of `call`.
    pub fn found(&self, call: &Call, paths: &[Text]) -> Assessment {
        let earlier = Effects::default();
        let mut case = Case::new(self, call, &earlier);
        case.remove(&delete::Removal { operands: paths, recursive: true, empty_folders: true });
        case.found
    }

    pub fn file_tool(&self, cwd: &Path, operations: &[FileOperation]) -> Judgement {
        let (call, earlier) = (Call::at(cwd), Effects::default());
        let mut case = Case::new(self, &call, &earlier);
        for operation in operations {
            match operation {
                FileOperation::Read(path) => case.names(path),
                FileOperation::Search(root) => {
                    case.names(root);
                    case.searches(root);
                }
                FileOperation::Change(change) => {
                    case.names_private_folder(&change.path);
                    case.writes_env_file(change);
                    case.change(change, &overwrite::FILE_TOOL);
                }
            }
        }
        let assessment = case.found;
        self.conclude(vec![(call, assessment)], None)
    }

    /// Judges a statement typed into a database's own prompt.
    pub fn sql(&self, cwd: &Path, statement: &[u8]) -> Option<Finding> {
        let (call, earlier) = (Call::at(cwd), Effects::default());
        let mut case = Case::new(self, &call, &earlier);
        case.sql(statement);
        case.found.refusals.pop()
    }

    /// What is wrong with the session as a whole, where `settings` is the client's file in the project.
    pub fn session(&self, cwd: &Path, settings: &[&str], starting: bool) -> Vec<Finding> {
        let (call, earlier) = (Call::at(cwd), Effects::default());
        let mut case = Case::new(self, &call, &earlier);
        case.session(cwd, settings, starting);
        case.found.refusals
    }

    fn assess(&self, call: &Call, earlier: &Effects) -> Assessment {
        let mut case = Case::new(self, call, earlier);
        case.user_rules();
        case.catalogue();
        case.database();
        case.machine();
        case.house_rules();
        case.deletion();
        if call.host != crate::syntax::Host::Remote {
            case.overwrites();
            case.inline_code();
            case.opens_shell();
        }
        case.git();
        case.found
    }

    fn show(&self, path: &Path) -> String {
        match path.strip_prefix(&self.anchors().project) {
            Ok(inside) if !inside.as_os_str().is_empty() && self.world.kind(&self.project.join(".git")).is_some() => {
                inside.display().to_string()
            }
            _ => self.places.show(path),
        }
    }
}
