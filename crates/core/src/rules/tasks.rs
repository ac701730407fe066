//! Reading a package's script or a make target for what no checkpoint covers: what is irreversible, and files outside the project.

use std::cell::Cell;
use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use serde_json::Value;

use super::earlier::EarlierInLine;
use super::{Assessment, Disposal, Expected, Finding, Judge, Keep, check, file_access};
use crate::programs::{self, Effect, Task, TaskFile};
use crate::rule::Level;
use crate::syntax::splice::quote;
use crate::syntax::{Call, Host, Text, Timing, makefile};
use crate::walk::{Scope, walk};
use crate::world::WorldExt;

const MAX_DEPTH: usize = 4;
/// How many scripts and tasks are read for one call. The others stay unknown programs.
const MAX_TEXTS: usize = 32;
const MAX_FILE: usize = 256 << 10;
/// Of one make target. Its later commands are judged as they meet their shims.
const MAX_COMMANDS: usize = 200;

/// House rules are only about what the agent writes itself.
pub(super) fn is_irreversible(finding: &Finding) -> bool {
    super::named(&finding.rule).is_none_or(|rule| {
        rule.default >= Level::Ask && *rule != check::BANNED && !file_access::ALL.contains(&rule)
    })
}

impl Judge<'_> {
    /// Those calls of the tasks, the script or the function that `runner` starts which are refused, or for which
    /// something must be kept.
    pub(super) fn started_by(
        &self,
        runner: &Call,
        found: &Assessment,
        scope: &Scope,
    ) -> Vec<(Call, Assessment)> {
        self.below(runner, found, scope, MAX_DEPTH, &Cell::new(MAX_TEXTS))
    }

    fn below(
        &self,
        runner: &Call,
        found: &Assessment,
        scope: &Scope,
        depth_left: usize,
        texts_left: &Cell<usize>,
    ) -> Vec<(Call, Assessment)> {
        if depth_left == 0 || texts_left.get() == 0 {
            return Vec::new();
        }
        let is_task = !found.tasks.is_empty();
        let calls = if is_task {
            // Each reading of the options may give the same task again.
            let mut tasks: Vec<_> = found.tasks.iter().collect();
            tasks.dedup_by(|a, b| {
                a.words.first().map(|it| &it.bytes) == b.words.first().map(|it| &it.bytes)
            });
            tasks
                .into_iter()
                .flat_map(|task| self.calls_of(runner, task))
                .collect()
        } else {
            self.read_ahead(runner, scope)
        };
        texts_left.set(texts_left.get() - usize::from(!calls.is_empty()));
        let is_nested = depth_left < MAX_DEPTH;
        let mut noted = Vec::new();
        for mut call in calls {
            if call.timing == Timing::Dormant || self.needs_no_look(&call, scope) {
                continue;
            }
            call.statement = runner.statement.clone();
            call.via = [&runner.via[..], &[runner.program().into()], &call.via].concat();
            // A task is a short list of commands, and its branches are judged like a line's.
            call.is_conditional =
                call.is_conditional && !is_task || runner.is_conditional && is_nested;
            let mut own = self.in_task(&call);
            if !is_task || call.is_conditional {
                self.as_forecast(&call, &mut own);
            }
            let deeper = self.below(&call, &own, scope, depth_left - 1, texts_left);
            if !(own.refusals.is_empty()
                && own.overruled.is_empty()
                && own.keeps.is_empty()
                && own.stakes.is_empty())
            {
                noted.push((call, own));
            }
            noted.extend(deeper);
        }
        noted
    }

    /// Most calls of a script are of programs that no rule names.
    fn needs_no_look(&self, call: &Call, scope: &Scope) -> bool {
        let name = call.program();
        let mut user_rules = self.config.user_rules.iter();
        call.args
            .first()
            .is_some_and(|word| word.is_proven() && word.is(name))
            && call.environment.is_empty()
            && scope.functions.is_empty()
            && programs::named(name).is_of_no_concern()
            && !self.barred.contains(&name)
            && !user_rules.any(|rule| rule.programs.iter().any(|own| own == name))
    }

    fn calls_of(&self, runner: &Call, task: &Task) -> Vec<Call> {
        if let TaskFile::Workspace = task.file {
            let in_member = |folder: PathBuf| Task {
                file: TaskFile::Package,
                folder: Some(Text::literal(folder.as_os_str().as_encoded_bytes())),
                words: task.words.clone(),
            };
            let start = match &task.folder {
                Some(folder) => runner.cwd.resolve_one(folder),
                None => runner.cwd.known().map(Path::to_path_buf),
            };
            let members = start.iter().flat_map(|start| self.members_around(start));
            return members
                .flat_map(|member| self.calls_of(runner, &in_member(member)))
                .collect();
        }
        let Some((folder, commands)) = self.commands_of(runner, task) else {
            return Vec::new();
        };
        let scope = Scope {
            cwd: Some(folder),
            is_never_rewritten: true,
            ..self.scope()
        };
        let commands = commands.iter().take(MAX_COMMANDS);
        commands
            .flat_map(|command| walk(command, &scope, self.world).calls)
            .collect()
    }

    fn in_task(&self, call: &Call) -> Assessment {
        let mut effects = programs::effects(call);
        let project = &self.anchors().project;
        let is_inside =
            |cwd: &Path| cwd.as_os_str() == project.as_os_str() || cwd.starts_with(project);
        let is_elsewhere = call.cwd.known().is_some_and(|cwd| !is_inside(cwd));
        // To judge these would ask git, and the checkpoint has them.
        effects.retain(|effect| match effect {
            _ if call.host == Host::Remote => true,
            Effect::Write(write) => {
                write.path.path().has_root() || write.path.bytes.starts_with(b"..") || is_elsewhere
            }
            Effect::Transfer(transfer) => {
                transfer.mirrors || transfer.destination.path().has_root() || is_elsewhere
            }
            other => !matches!(
                other,
                Effect::Read(_)
                    | Effect::Search(_)
                    | Effect::Unpack(_)
                    | Effect::InCode(_)
                    | Effect::Runs(_)
            ),
        });
        let mut found = self.assess(
            call,
            &effects,
            &EarlierInLine {
                wrote: true,
                ..EarlierInLine::default()
            },
        );
        found.refusals.retain(is_irreversible);
        let is_trashed_unseen = effects
            .iter()
            .any(|effect| matches!(effect, Effect::Delete(_)))
            && !self.spelling.shim_catches(call);
        let trashed = found.targets.iter().filter(|target| {
            is_trashed_unseen && target.disposal == Disposal::Trash && target.node.is_some()
        });
        found
            .keeps
            .extend(trashed.map(|target| Keep::new(target.path.clone(), true, Expected::Gone)));
        found
            .keeps
            .retain(|keep| self.config.trash && !keep.path.starts_with(project));
        let Assessment {
            refusals,
            overruled,
            keeps,
            tasks,
            stakes,
            ..
        } = found;
        Assessment {
            refusals,
            overruled,
            keeps,
            tasks,
            stakes,
            writes: true,
            ..Assessment::default()
        }
    }

    /// The folder that a task runs in, and its commands. `None` if they cannot be read, which leaves it an unknown program.
    fn commands_of(&self, runner: &Call, task: &Task) -> Option<(PathBuf, Vec<Vec<u8>>)> {
        let folder = task.folder.as_ref().map_or_else(
            || runner.cwd.known().map(Path::to_path_buf),
            |folder| runner.cwd.resolve_one(folder),
        )?;
        match &task.file {
            TaskFile::Commands => {
                let command = |word: &Text| {
                    word.bytes
                        .strip_prefix(b"npm:")
                        .map_or_else(|| word.bytes.to_vec(), |name| [b"npm run ", name].concat())
                };
                let known = task.words.iter().filter(|word| word.is_known());
                Some((folder, known.map(command).collect()))
            }
            TaskFile::Makefile(named) => {
                let commands = self.make_commands(&folder, named.as_ref(), &task.words)?;
                Some((folder, commands))
            }
            _ => self.package_commands(&folder, task),
        }
    }

    fn make_commands(
        &self,
        folder: &Path,
        named: Option<&Text>,
        words: &[Text],
    ) -> Option<Vec<Vec<u8>>> {
        let read = |file: PathBuf| self.task_file(&file);
        let usual = || {
            ["GNUmakefile", "makefile", "Makefile"]
                .iter()
                .find_map(|name| read(folder.join(name)))
        };
        let text = named.map_or_else(usual, |file| read(folder.join(file.path())))?;
        let words: Vec<_> = words.iter().map(|word| word.lossy().into_owned()).collect();
        let commands = makefile::commands(&text, &words).into_iter();
        Some(commands.map(String::into_bytes).collect())
    }

    fn package_commands(&self, folder: &Path, task: &Task) -> Option<(PathBuf, Vec<Vec<u8>>)> {
        let (root, package) = folder.ancestors().find_map(|root| match &task.file {
            TaskFile::Member(name) => self.member(root, &name.lossy()),
            _ => self.package(root.into()),
        })?;
        let (name, args) = task.words.split_first()?;
        let script = |prefix: &str| {
            Some(
                package["scripts"][format!("{prefix}{}", name.lossy())]
                    .as_str()?
                    .as_bytes()
                    .to_vec(),
            )
        };
        let main = [script("")?]
            .into_iter()
            .chain(args.iter().map(|arg| quote(&arg.bytes)))
            .collect::<Vec<_>>()
            .join(&b' ');
        Some((
            root,
            [script("pre"), Some(main), script("post")]
                .into_iter()
                .flatten()
                .collect(),
        ))
    }

    pub(super) fn task_file(&self, file: &Path) -> Option<String> {
        let bytes = self.world.read(&self.world.follow(file)?, MAX_FILE)?;
        Some(
            bytes
                .to_str_lossy()
                .trim_start_matches('\u{feff}')
                .to_owned(),
        )
    }

    pub(super) fn package(&self, folder: PathBuf) -> Option<(PathBuf, Value)> {
        let text = self.task_file(&folder.join("package.json"))?;
        // One that does not parse has no scripts to run, and still hides those above it.
        Some((
            self.world.resolve_existing(&folder),
            serde_json::from_str(&text).unwrap_or(Value::Null),
        ))
    }
}
