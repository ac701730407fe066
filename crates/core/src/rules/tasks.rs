//! Reading a package's script or a make target for what no checkpoint covers: what is irreversible, and files outside the project.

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
const MAX_FILE: usize = 256 << 10;
const MAX_COMMANDS: usize = 200;

impl Judge<'_> {
    /// Those calls of the tasks that `runner` starts which are refused, or for which something must be kept.
    pub(super) fn in_tasks(
        &self,
        runner: &Call,
        found: &Assessment,
        depth: usize,
    ) -> Vec<(Call, Assessment)> {
        let tasks = found.tasks.iter().take(1).filter(|_| depth < MAX_DEPTH);
        let Some((folder, commands)) = tasks
            .filter_map(|task| self.commands_of(runner, task))
            .next()
        else {
            return Vec::new();
        };
        let scope = Scope {
            cwd: Some(folder),
            ..self.scope()
        };
        let calls = commands
            .iter()
            .take(MAX_COMMANDS)
            .flat_map(|command| walk(command, &scope, self.world).calls);
        let judged = |mut call: Call| {
            (call.statement, call.via) = (
                runner.statement.clone(),
                [&runner.via[..], &[runner.program().into()], &call.via].concat(),
            );
            let own = self.in_task(&call);
            let deeper = self.in_tasks(&call, &own, depth + 1);
            let is_of_note =
                !(own.refusals.is_empty() && own.overruled.is_empty() && own.keeps.is_empty());
            is_of_note.then_some((call, own)).into_iter().chain(deeper)
        };
        calls
            .filter(|call| call.timing != Timing::Dormant)
            .flat_map(judged)
            .collect()
    }

    fn in_task(&self, call: &Call) -> Assessment {
        let mut effects = programs::effects(call);
        // To judge these would ask git, and the checkpoint has them.
        effects.retain(|effect| match effect {
            _ if call.host == Host::Remote => true,
            Effect::Write(write) => write.path.path().has_root(),
            Effect::Transfer(transfer) => transfer.mirrors,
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
        // House rules are about what the agent writes itself.
        let is_irreversible = |finding: &Finding| {
            super::named(&finding.rule).is_none_or(|rule| {
                rule.default >= Level::Ask
                    && *rule != check::BANNED
                    && !file_access::ALL.contains(&rule)
            })
        };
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
            .retain(|keep| self.config.trash && !keep.path.starts_with(&self.anchors().project));
        let Assessment {
            refusals,
            overruled,
            keeps,
            tasks,
            ..
        } = found;
        Assessment {
            refusals,
            overruled,
            keeps,
            tasks,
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
        if let TaskFile::Commands = task.file {
            let command = |word: &Text| {
                word.bytes
                    .strip_prefix(b"npm:")
                    .map_or_else(|| word.bytes.to_vec(), |name| [b"npm run ", name].concat())
            };
            return Some((
                folder,
                task.words
                    .iter()
                    .filter(|word| word.is_known())
                    .map(command)
                    .collect(),
            ));
        }
        if let TaskFile::Makefile(named) = &task.file {
            let read = |file: PathBuf| self.task_file(&file);
            let usual = || {
                ["GNUmakefile", "makefile", "Makefile"]
                    .iter()
                    .find_map(|name| read(folder.join(name)))
            };
            let text = named
                .as_ref()
                .map_or_else(usual, |file| read(folder.join(file.path())))?;
            let words: Vec<_> = task
                .words
                .iter()
                .map(|word| word.lossy().into_owned())
                .collect();
            return Some((
                folder,
                makefile::commands(&text, &words)
                    .into_iter()
                    .map(String::into_bytes)
                    .collect(),
            ));
        }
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

    fn task_file(&self, file: &Path) -> Option<String> {
        let bytes = self.world.read(&self.world.follow(file)?, MAX_FILE)?;
        Some(
            bytes
                .to_str_lossy()
                .trim_start_matches('\u{feff}')
                .to_owned(),
        )
    }

    fn package(&self, folder: PathBuf) -> Option<(PathBuf, Value)> {
        let text = self.task_file(&folder.join("package.json"))?;
        // One that does not parse has no scripts to run, and still hides those above it.
        Some((
            self.world.resolve_existing(&folder),
            serde_json::from_str(&text).unwrap_or(Value::Null),
        ))
    }

    /// Only a folder that is named after its package is found, since to read every package would take too long.
    fn member(&self, root: &Path, name: &str) -> Option<(PathBuf, Value)> {
        let (_, workspace) = self.package(root.into())?;
        let listed = workspace["workspaces"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|glob| glob.as_str()?.strip_suffix("/*"));
        let short = name.rsplit('/').next()?;
        let folders = listed
            .chain(["packages", "apps", "services"])
            .map(|parent| root.join(parent).join(short));
        [root.join(name)]
            .into_iter()
            .chain(folders)
            .find_map(|folder| self.package(folder))
    }
}
