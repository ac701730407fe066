//! From calls and a [`World`] to a verdict. The same rules run before a line starts and as each call runs.

mod archives;
pub mod build_output;
mod changes;
mod check;
mod classify;
mod copies;
mod databases;
mod deferrals;
mod delete;
mod earlier;
mod evidence;
mod example;
mod file_access;
mod git;
mod inline;
mod line;
mod machine;
mod mirrors;
mod opt_in;
mod overwrite;
mod permit;
pub mod pointers;
mod protect;
mod read_ahead;
mod rewrite;
mod stakes;
mod tasks;
mod tools;
mod verdict;
pub mod watched;
mod windows;
mod workspaces;
mod writes;

use std::cell::{OnceCell, RefCell};
use std::path::{Path, PathBuf};

use self::check::CallCheck;
use self::earlier::EarlierInLine;
use crate::config::Config;
use crate::places::Places;
use crate::programs::{self, Deletion, Effect, Reach};
use crate::rule::{Level, Rule};
use crate::syntax::{Call, Host, Text, Timing};
use crate::words::among;
use crate::world::{World, WorldExt};

pub use self::changes::Change;
pub use self::classify::Class;
pub use self::delete::PROTECTED;
pub use self::line::{CANNOT_KEEP, FAILURE, may_be_guarded};
pub use self::permit::Permit;
pub use self::rewrite::{Spelling, command_word_edit};
pub use self::stakes::{AtStake, Keeping, Push, Stake};
pub use self::tools::ToolCall;
pub use self::verdict::{
    Assessment, Disposal, Expected, Finding, GitLoss, Judgement, Keep, Plan, Target, Verdict,
};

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
    /// A file with a row `FROM TO`, in milliseconds, for each of the session's lines that is over.
    pub spans: Option<PathBuf>,
    pub keeping: Keeping,
    /// The call comes from a script, not from the text that the agent wrote.
    pub scripted: bool,
    /// The programs that cannot gain their privileges, since the line will run under the watch.
    pub barred: Vec<&'static str>,
    /// How many shell aliases of git this judgement is nested in.
    alias_depth: usize,
    anchors: OnceCell<protect::Anchors>,
    own_times: OnceCell<Vec<std::ops::RangeInclusive<u64>>>,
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
    pub fn new(
        world: &'a dyn World,
        config: &'a Config,
        places: &'a Places,
        project: &Path,
        moment: Moment,
    ) -> Self {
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
            spans: None,
            keeping: Keeping::Untried,
            own_times: OnceCell::new(),
            scripted: false,
            barred: Vec::new(),
            alias_depth: 0,
            anchors: OnceCell::new(),
            git_facts: RefCell::default(),
        }
    }

    /// Judges a call whose arguments are final.
    pub fn call(&self, call: &Call) -> Assessment {
        self.assess(call, &programs::effects(call), &EarlierInLine::default())
    }

    /// Judges only what no undo reaches, for a tool that some program has started.
    pub fn tool_call(&self, call: &Call) -> Assessment {
        let mut effects = programs::effects(call);
        effects.retain(Effect::may_be_irreversible);
        let mut found = self.assess(call, &effects, &EarlierInLine::default());
        // An approved tool may do its work through another, as terragrunt does.
        found.refusals.retain(|finding| {
            tasks::is_irreversible(finding)
                && !self
                    .permits
                    .iter()
                    .any(|permit| permit.is_for(&finding.rule))
        });
        found
    }

    /// Judges the paths that `find` is about to delete, as the operands of `call`.
    pub fn found(&self, call: &Call, paths: &[Text]) -> Assessment {
        let earlier = EarlierInLine::default();
        let mut check = CallCheck::new(self, call, &earlier);
        delete::remove(
            &mut check,
            &Deletion {
                operands: paths.to_vec(),
                recursive: true,
                forced: true,
                empty_folders: true,
            },
        );
        check.found
    }

    pub fn file_tool(&self, cwd: &Path, operations: &[FileOperation]) -> Judgement {
        let call = Call::at(cwd);
        let earlier = EarlierInLine::default();
        let mut check = CallCheck::new(self, &call, &earlier);
        for operation in operations {
            match operation {
                FileOperation::Read(path) => file_access::names(&mut check, path),
                FileOperation::Search(root) => {
                    file_access::names(&mut check, root);
                    file_access::searches(&mut check, root);
                }
                FileOperation::Change(change) => {
                    file_access::names_private_folder(&mut check, &change.path);
                    file_access::writes_env_file(&mut check, change);
                    overwrite::judge_change(&mut check, change, &overwrite::FILE_TOOL);
                }
            }
        }
        check.found.reach = if check.found.touched.is_empty() {
            Reach::Reads
        } else {
            Reach::Known
        };
        let assessment = check.found;
        self.conclude(vec![(call, assessment)], None)
    }

    /// Judges a statement typed into a database's own prompt.
    pub fn sql(&self, cwd: &Path, statement: &[u8]) -> Option<Finding> {
        let call = Call::at(cwd);
        let earlier = EarlierInLine::default();
        let mut check = CallCheck::new(self, &call, &earlier);
        machine::sql(&mut check, statement);
        check.found.refusals.pop()
    }

    /// What is wrong with the session as a whole, where `settings` is the client's file in the project.
    pub fn session(&self, cwd: &Path, settings: &[&str], starting: bool) -> Vec<Finding> {
        let call = Call::at(cwd);
        let earlier = EarlierInLine::default();
        let mut check = CallCheck::new(self, &call, &earlier);
        opt_in::session(&mut check, cwd, settings, starting);
        check.found.refusals
    }

    fn assess(&self, call: &Call, effects: &[Effect], earlier: &EarlierInLine) -> Assessment {
        let mut check = CallCheck::new(self, call, earlier);
        check.user_rules();
        check.banned(call.program());
        watched::privileges(&mut check);
        if call.args.first().is_some_and(Text::is_download) {
            check.fire(
                &programs::downloads::DOWNLOAD,
                None,
                "A download is handed to a shell",
            );
        }
        file_access::house_rules(&mut check);
        effects
            .iter()
            .for_each(|effect| judge_effect(&mut check, effect));
        let runs_here = call.host != Host::Remote && call.timing != Timing::Dormant;
        if among(call.program(), EDITORS) {
            check
                .found
                .keeps
                .iter_mut()
                .for_each(|keep| keep.is_edit = true);
        }
        // What git does to the index and the work tree is foreseen only as far as it would lose something.
        let reach = |effect: &Effect| match effect {
            Effect::Git(git) if !git.is_about_remotes() => Reach::Unknown,
            Effect::Permissions { .. } => Reach::Unknown,
            other => other.reach(),
        };
        check.found.reach = if runs_here {
            effects
                .iter()
                .map(reach)
                .fold(check.found.reach, Reach::max)
        } else {
            Reach::Reads
        };
        check.found
    }

    fn show(&self, path: &Path) -> String {
        match path.strip_prefix(&self.anchors().project) {
            Ok(inside)
                if !inside.as_os_str().is_empty()
                    && self.world.kind(&self.project.join(".git")).is_some() =>
            {
                inside.display().to_string()
            }
            _ => self.places.show(path),
        }
    }
}

/// Programs that write a file anew from its own content.
const EDITORS: &str = "sed gsed perl ruby awk gawk yq patch sort sponge dos2unix";

pub fn all() -> impl Iterator<Item = &'static Rule> {
    [
        delete::ALL,
        overwrite::ALL,
        git::discard::ALL,
        git::branches::ALL,
        programs::git::ALL,
        git::push::ALL,
        programs::databases::ALL,
        programs::services::ALL,
        programs::clouds::ALL,
        programs::hosting::ALL,
        programs::http::ALL,
        programs::storage::ALL,
        programs::devices::ALL,
        programs::downloads::ALL,
        programs::packages::ALL,
        programs::machine::ALL,
        machine::ALL,
        tools::ALL,
        check::ALL,
        file_access::ALL,
        opt_in::ALL,
        watched::ALL,
        line::ALL,
    ]
    .into_iter()
    .flatten()
    .copied()
}

pub fn named(id: &str) -> Option<&'static Rule> {
    all().find(|rule| rule.id == id)
}

/// The rules for one effect.
fn judge_effect(check: &mut CallCheck, effect: &Effect) {
    match effect {
        Effect::Fires(rule, _)
            if rule.default == Level::Allow && check.judge.config.is_off(rule) => {}
        Effect::Fires(rule, detail) if **rule == programs::databases::DESTROY => {
            databases::reset(check, detail.as_deref())
        }
        Effect::Crontab { user, erases } => stakes::crontab(check, user.as_ref(), *erases),
        Effect::Fires(rule, detail) => {
            _ = check.fire(
                rule,
                None,
                &detail.clone().unwrap_or_else(|| check.quoted()),
            )
        }
        Effect::Starts(tool) => check.banned(tool),
        Effect::Sql { statements, file } => databases::statements(check, statements, file.as_ref()),
        Effect::OnWindows(removal) => windows::removal(check, removal),
        Effect::Permissions { trees, opens_all } => machine::permissions(check, trees, *opens_all),
        Effect::Git(command) => git::judge_git(check, command, 0),
        Effect::Unknown => {}
        Effect::Task(task) if check.call.host == Host::Local => {
            check.found.tasks.push(task.clone())
        }
        Effect::Task(_) => {}
        _ if check.call.host == Host::Remote => machine::on_another_host(check, effect),
        Effect::Read(word) => check
            .call
            .cwd
            .resolve_one(word)
            .iter()
            .for_each(|path| file_access::names(check, path)),
        Effect::Search(root) => file_access::wide_search(check, root),
        Effect::Delete(deletion) => delete::deletion(check, deletion),
        Effect::Sweep(sweep) => delete::find(check, sweep),
        Effect::Write(_) | Effect::Transfer(_) | Effect::Unpack(_) => {
            if effect.is_upload() {
                stakes::upload(check);
            }
            overwrite::overwrites(check, effect)
        }
        Effect::InCode(inner) => inline::in_code(check, inner),
        Effect::Runs(code) => inline::shell_out(check, code),
        Effect::OpensShell => line::opens_shell(check),
    }
}

/// The configuration that a user's and a project's file make, each with its path and text.
pub fn configured(
    (user, own): (ConfigText, ConfigText),
    world: &dyn World,
    home: &Path,
    project: &Path,
    preset: Option<&str>,
) -> Config {
    Config::from_texts(
        user,
        own,
        crate::config::Base {
            home,
            project,
            preset,
            rules: &all().collect::<Vec<_>>(),
            world,
        },
    )
}

type ConfigText = Option<(PathBuf, String)>;
