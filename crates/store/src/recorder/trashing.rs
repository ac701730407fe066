//! Choosing a trash, and moving things into it.
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::{fs, io};

use anyhow::{Result, anyhow};
use reprieve_host::copy::Method;
use reprieve_host::debug_log::OrLog;
use reprieve_host::{clock, files, platform};

use super::{Bin, Recorder, is_on};
use crate::record::{Item, Observed, Record};
use crate::store::Store;
use crate::trash::{self, Trash};
use crate::version::{Harm, Worth};
use crate::{progress, usage};

impl Recorder<'_> {
    fn bins_for(&self, mount: &Path) -> Vec<Bin> {
        let home = Store::home(self.places);
        let project = self.project_store(Some(mount));
        let home_trash = Trash {
            root: self.places.home_trash(),
            top: None,
        };
        let at_home = is_on(&home_trash.root, mount);
        let mut bins = vec![(home_trash, home.clone(), at_home)];
        if !at_home && !mount.starts_with(&self.line.project.0) {
            for trash in Trash::of_mount(mount) {
                let stores = [Some(&home), project.as_ref()].into_iter().flatten();
                bins.extend(stores.map(|store| (trash.clone(), store.clone(), true)));
            }
        }
        bins.extend(project.map(|store| {
            (
                Trash {
                    root: store.root.join("Trash"),
                    top: store.base.clone(),
                },
                store.clone(),
                is_on(&store.root, mount),
            )
        }));
        bins.sort_by_key(|(_, _, near)| !near);
        bins
    }

    /// The best trash for `path` that can be written.
    pub fn bin(&mut self, path: &Path) -> Result<Bin> {
        let mount = platform::mount_point(path.parent().unwrap_or(path));
        if let Some(bin) = self.bins.get(&mount).and_then(|bins| bins.first()) {
            return Ok(bin.clone());
        }
        let mut failures = Vec::new();
        for (trash, store, near) in self.bins_for(&mount) {
            match self.open(&store).map(drop).and_then(|()| trash.create()) {
                Ok(()) => {
                    let bin = (trash, store, near);
                    self.bins.entry(mount).or_default().push(bin.clone());
                    return Ok(bin);
                }
                Err(error) => failures.push(format!(
                    "{}: {}",
                    self.places.show(&trash.root),
                    files::describe(&error)
                )),
            }
        }
        Err(anyhow!("no trash can be written ({})", failures.join("; ")))
    }

    /// Moves `path` to a trash. On any failure it is still whole, in its place or in the trash.
    pub fn trash(&mut self, path: &Path, fresh: bool) -> Result<()> {
        let bin = self.bin(path)?;
        let worth = self.worth_of(path);
        let roomier = self.roomier_bin(path, &bin);
        match roomier.map(|roomier| self.trash_into(roomier, path, worth, fresh)) {
            Some(Ok(())) => Ok(()),
            _ => self.trash_into(bin, path, worth, fresh),
        }
    }

    /// On a nearly full disk a rename frees nothing, so the home's trash is better if it is on another that has room.
    fn roomier_bin(&mut self, path: &Path, (trash, ..): &Bin) -> Option<Bin> {
        const WORTH_MOVING: u64 = 1 << 20;
        let store = Store::home(self.places);
        let home = Trash {
            root: self.places.home_trash(),
            top: None,
        };
        (*trash != home && usage::is_nearly_full(&trash.root)).then_some(())?;
        self.open(&store)
            .map(drop)
            .and_then(|()| home.create())
            .ok()?;
        let bytes = files::disk_usage(path);
        let (free, _) = files::free_space(&home.root)?;
        (bytes >= WORTH_MOVING && bytes < free / 2).then_some((home, store, false))
    }

    pub(super) fn trash_into(
        &mut self,
        (trash, store, near): Bin,
        path: &Path,
        worth: Worth,
        fresh: bool,
    ) -> Result<()> {
        let is_empty = path
            .symlink_metadata()
            .is_ok_and(|metadata| metadata.is_file() && metadata.len() == 0);
        let mut item = Item {
            trashed: true,
            fresh,
            harm: is_empty.then_some(Harm::None),
            worth,
            ..Item::new(path, &self.act, Observed::Nothing)
        };
        let date = self
            .date
            .get_or_insert_with(|| clock::local(item.at, "%Y-%m-%dT%H:%M:%S"));
        let is_first_of_name = self
            .names
            .insert(path.file_name().unwrap_or_default().into());
        let kept = trash.reserve(path, &item.key, date, is_first_of_name)?;
        item.kept = Some(kept.as_path().into());
        self.write(&store, Record::Item(item.clone()))
            .inspect_err(|_| trash::release(&kept))?;
        // A shell whose folder was renamed would go on working inside the trash.
        let moved = match if near && !self.cwd.starts_with(path) {
            rename(path, &kept)
        } else {
            Err(io::ErrorKind::CrossesDevices.into())
        } {
            Err(error)
                if error.kind() == io::ErrorKind::CrossesDevices && worth != Worth::Disposable =>
            {
                self.make_room(files::disk_usage(path))
                    .and_then(|()| Ok(progress::copy("keeping", path, &kept, Method::Verify)?))
                    .map(|()| false)
            }
            renamed => renamed.map(|()| true).map_err(Into::into),
        };
        if moved.is_err() {
            trash::release(&kept);
            self.write(&store, Record::Cancelled { key: item.key })
                .or_log();
        } else {
            self.items.push((store, item));
        }
        if moved? {
            Ok(())
        } else {
            Ok(files::remove_at(files::WORKING_FOLDER, path, false)?)
        }
    }
}

/// Moving a folder rewrites its `..`, which needs a permission that deleting it does not.
pub(crate) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    files::rename_new(from, to).or_else(|error| {
        let mode = from
            .symlink_metadata()
            .ok()
            .filter(fs::Metadata::is_dir)
            .map(|metadata| metadata.permissions().mode());
        let Some(mode) = mode
            .filter(|mode| error.kind() == io::ErrorKind::PermissionDenied && mode & 0o200 == 0)
        else {
            return Err(error);
        };
        fs::set_permissions(from, fs::Permissions::from_mode(mode | 0o200)).map_err(|_| error)?;
        let renamed = files::rename_new(from, to);
        fs::set_permissions(
            if renamed.is_ok() { to } else { from },
            fs::Permissions::from_mode(mode),
        )?;
        renamed
    })
}
