//! A line's life, the same behind every door: it [begins](begin), makes [calls](call), and [ends](end).
//!
//! Only this module builds a judge of the real machine, and only it takes approvals.

mod announce;
pub mod approvals;
pub mod begin;
pub mod call;
pub mod cover;
pub mod end;
pub mod holder;
pub mod identity;
pub mod life_cycle;
pub mod links;
pub mod losses;
mod notify;
mod pointed;
pub mod presence;
mod refusal;
pub mod restoring;
pub mod session;
pub mod shims;
pub mod stakes;
mod ticket;
pub mod tools;
pub mod trace;
pub mod watched;

pub use self::refusal::{Refusal, failure};

use std::path::{Path, PathBuf};

use reprieve_core::config::Config;
use reprieve_core::places::{PROJECT_CONFIG, Places, System};
use reprieve_core::report::mask;
use reprieve_core::report::text::shortened;
use reprieve_core::rules::{Judge, Keep, Moment, configured};
use reprieve_core::world::{World, WorldExt};
use reprieve_host::debug_log::OrLog;
use reprieve_host::files;
use reprieve_host::world::RealWorld;
use reprieve_store::resources::{Permissions, Resource};
use reprieve_store::{Line, Recorder};

/// The exit status of a command that the wrapper or the second moment refuses.
pub const REFUSED: u8 = 126;

pub fn current_folder() -> PathBuf {
    std::env::current_dir().unwrap_or_else(|_| "/".into())
}

/// What every door starts from.
pub struct Context {
    pub places: Places,
    pub config: Config,
    pub project: PathBuf,
}

impl Context {
    pub fn new(places: Places, project: PathBuf) -> Self {
        Self {
            config: load_config(&places, &project, None),
            places,
            project,
        }
    }

    pub fn judge<'a>(&'a self, world: &'a dyn World, moment: Moment) -> Judge<'a> {
        Judge::new(world, &self.config, &self.places, &self.project, moment)
    }

    /// A judge that knows what the session has made so far.
    fn judge_in<'a>(
        &'a self,
        session: Option<&str>,
        world: &'a dyn World,
        moment: Moment,
    ) -> Judge<'a> {
        let mut judge = self.judge(world, moment);
        judge.spans = session.map(|session| session::spans_of(&self.places, session));
        judge
    }

    /// Keeps what need not stop a command if it cannot be kept: what is probably disposable, and modes and owners.
    fn keep_quietly(&self, recorder: &mut Recorder, spares: &[Keep], trees: &[PathBuf]) {
        for keep in spares {
            recorder.spare(keep).or_log();
        }
        if self.config.trash {
            for tree in trees.iter() {
                let resource = Resource::Permissions(Permissions {
                    tree: tree.as_path().into(),
                });
                if let Err(error) = recorder.keep_resource(resource, tree) {
                    self.note_gap(&format!(
                        "the modes and owners in {} were not kept ({error:#})",
                        self.places.show(tree)
                    ));
                }
            }
        }
        recorder.release();
    }

    /// Judges a command, and if it is refused, once more with whatever a person has approved of it.
    fn with_approvals<T>(
        &self,
        (text, cwd): (&[u8], &Path),
        approved: &mut Vec<String>,
        judge: impl Fn(&[String]) -> T,
        is_refused: impl Fn(&T) -> bool,
    ) -> T {
        approved.extend(approvals::standing(&self.config, text, cwd));
        let first = judge(approved);
        let once = if is_refused(&first) {
            approvals::take(&self.places, &approvals::command_digest(text, cwd))
        } else {
            Vec::new()
        };
        if once.is_empty() {
            return first;
        }
        approved.extend(once);
        judge(approved)
    }

    pub fn recorder(&self, line: &Line) -> Recorder<'_> {
        Recorder::new(&self.places, &self.config.retention, line.clone())
    }

    /// The start of a prompt. It is masked before it is cut, since half a credential is not recognised.
    pub fn title(&self, prompt: &str) -> String {
        let masked = self.masked(shortened(prompt.trim(), 4_000).as_bytes());
        shortened(&masked.split_whitespace().collect::<Vec<_>>().join(" "), 80)
    }

    /// Text as it may be stored.
    pub fn masked(&self, text: &[u8]) -> String {
        self.config.keywords.mask(&mask::command(text))
    }
}

/// Runs `step`, and turns a panic in it into the panic's message.
pub fn catching<T>(step: impl FnOnce() -> T) -> Result<T, String> {
    static SILENCE: std::sync::Once = std::sync::Once::new();
    SILENCE.call_once(|| std::panic::set_hook(Box::new(|_| {})));
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(step)).map_err(|panic| {
        let text = panic
            .downcast_ref::<String>()
            .map(String::as_str)
            .or(panic.downcast_ref::<&str>().copied());
        format!(
            "an internal error occurred ({})",
            text.unwrap_or("no message")
        )
    })
}

pub fn load_config(places: &Places, project: &Path, preset: Option<&str>) -> Config {
    let mut problems = Vec::new();
    let mut read = |file: PathBuf| match files::read_text(&file) {
        Ok(text) => text.map(|text| (file, text)),
        Err(error) => {
            problems.push(format!("{}: {}", file.display(), files::describe(&error)));
            None
        }
    };
    let texts = (
        read(places.config_file()),
        read(project.join(PROJECT_CONFIG)),
    );
    let mut config = configured(texts, &RealWorld::default(), &places.home, project, preset);
    config.problems.splice(..0, problems);
    config
}

/// The project of a command in `cwd`, in a session that began in `start`.
/// Outside a repository, a `cd` to a subfolder or to scratch does not make another project.
pub fn project_of(places: &Places, cwd: &Path, start: Option<&Path>) -> PathBuf {
    let project = RealWorld::default().project(cwd);
    let is_under = |root: &Path| project.starts_with(root) && !places.home.starts_with(root);
    let is_under_link = |root: &Path| is_under(&RealWorld::default().resolve_existing(root));
    let is_scratch = || {
        System::default().temp_roots().any(is_under_link)
            || places.tmpdir.as_deref().is_some_and(is_under_link)
    };
    let stays =
        |start: &&Path| !files::exists(&project.join(".git")) && (is_under(start) || is_scratch());
    start
        .filter(stays)
        .map_or(project.clone(), |start| RealWorld::default().project(start))
}
