//! What the second moment tells its caller once something has been kept.

use std::path::{Path, PathBuf};

use reprieve_core::programs::{self, Effect};
use reprieve_core::report::text::{listed, printable, size};
use reprieve_core::rules::{Assessment, Class, Expected, Moment};
use reprieve_core::world::{Kind, World, WorldExt};
use reprieve_host::files;
use reprieve_host::world::RealWorld;
use reprieve_store::{Recorder, Stores, Worth, retention, usage};

use super::Context;
use super::call::GuardedCall;
use crate::report::warn_user;

fn holds_only_folders(path: &Path) -> bool {
    let is_folder = path.symlink_metadata().is_ok_and(|found| found.is_dir());
    is_folder
        && path.read_dir().is_ok_and(|mut entries| {
            entries.all(|entry| entry.is_ok_and(|entry| holds_only_folders(&entry.path())))
        })
}

impl GuardedCall {
    /// Overwrites are everyday work, and pass in silence.
    pub fn announce_unless_routine(&self, recorder: &Recorder, found: &Assessment) {
        let erases = |effect: &Effect| matches!(effect, Effect::Write(write) if write.erases);
        if !found.git_losses.is_empty()
            || found
                .keeps
                .iter()
                .any(|keep| keep.expected == Expected::Gone)
            || programs::effects(&self.call).iter().any(erases)
        {
            self.announce(recorder, found.git_summary.as_deref());
        }
    }

    /// The one line on stderr. A script gets it once, and never for what it made itself or for empty folders.
    pub fn announce(&self, recorder: &Recorder, git_summary: Option<&str>) {
        let Context { places, config, .. } = &self.context;
        let items: Vec<_> = recorder
            .items
            .iter()
            .map(|(_, item)| item)
            .filter(|item| item.existed() && !item.fresh && item.worth != Worth::Disposable)
            .filter(|item| {
                !item
                    .kept
                    .as_ref()
                    .is_some_and(|kept| holds_only_folders(&kept.0))
            })
            .collect();
        if items.is_empty() && (git_summary.is_none() || !recorder.has_kept())
            || self.announces_once && !recorder.is_first_to_announce()
        {
            return;
        }
        let show = |path: &Path| {
            path.strip_prefix(&self.cwd)
                .ok()
                .filter(|near| !near.as_os_str().is_empty())
                .map_or_else(|| places.show(path), |near| near.display().to_string())
        };
        let names = listed(
            &items
                .iter()
                .map(|item| show(&item.path.0))
                .collect::<Vec<_>>(),
            3,
        );
        let is_trashed = items.first().is_some_and(|item| item.trashed);
        let what = match git_summary {
            Some(summary) => format!("kept {summary}"),
            None if is_trashed => format!("moved {names} to the trash"),
            None => format!("kept a copy of {names}"),
        };
        let full_disk = match items.first() {
            Some(item) if is_trashed => item
                .kept
                .as_ref()
                .and_then(|kept| self.full_disk_advice(&kept.0)),
            _ => None,
        };
        let over_limit = retention::warning(&Stores::open(places, &self.cwd), &config.retention);
        let remarks: String = full_disk
            .into_iter()
            .chain(over_limit)
            .map(|remark| format!(" (note: {remark})"))
            .collect();
        warn_user!(
            "{}",
            printable(&config.keywords.mask(&format!(
                "reprieve: {what}{remarks}; to get it back: reprieve undo {}",
                recorder.line.id
            )))
        );
    }

    fn full_disk_advice(&self, kept: &Path) -> Option<String> {
        usage::is_nearly_full(kept.parent()?).then_some(())?;
        let Context {
            places, project, ..
        } = &self.context;
        let world = RealWorld::default();
        let judge = self.context.judge(&world, Moment::Running);
        let folders = |parent: &Path| -> Vec<PathBuf> {
            let entries = world.list(parent, 200).into_iter().flatten();
            entries
                .filter(|(name, kind)| *kind == Kind::Directory && name != ".git")
                .map(|(name, _)| parent.join(name))
                .collect()
        };
        let is_regenerable = |folder: &PathBuf| {
            judge.is_disposable(folder) && judge.classify(folder, false).class == Class::Regenerable
        };
        let (mut spare, others): (Vec<_>, Vec<_>) = folders(&world.resolve_existing(project))
            .into_iter()
            .partition(is_regenerable);
        spare.extend(
            others
                .iter()
                .flat_map(|folder| folders(folder))
                .filter(is_regenerable),
        );
        let mut sized: Vec<_> = spare
            .iter()
            .map(|folder| (files::disk_usage(folder), folder))
            .collect();
        sized.sort_by(|a, b| b.cmp(a));
        let names: Vec<_> = sized
            .iter()
            .map(|(bytes, folder)| format!("{} ({})", places.show(folder), size(*bytes)))
            .collect();
        let cure = if names.is_empty() {
            "the user can run `reprieve trash empty`".into()
        } else {
            format!("deleting {} would", listed(&names, 4))
        };
        Some(format!(
            "the disk is nearly full, and trashing freed no space; {cure}"
        ))
    }
}
