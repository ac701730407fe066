//! Keeping a repository's state outside the repository: no ref, no object and no file is added to it.
//!
//! Objects go into a pack in the store, so they outlive `git gc` and cannot leave by a push.

use std::path::Path;

use anyhow::{Context, Result, anyhow};
use reprieve_core::rules::GitLoss;
use reprieve_core::world::git::{GitView, Repo};
use reprieve_host::copy::{Method, copy_tree};
use reprieve_host::debug_log::OrLog;
use reprieve_host::world::RealWorld;
use reprieve_host::{clock, files};

use super::Recorder;
use crate::git::{OPERATION_STATE, pack, state};
use crate::ids::new_id;
use crate::record::{GitItem, Observed, Record};
use crate::store::Store;

/// Git replaces its index by a rename and never writes into it, so a link keeps this version.
fn keep_index(repo: &Repo, to: &Path) -> std::io::Result<()> {
    let index = repo.git_dir.join("index");
    if files::exists(&index) {
        copy_tree(&index, to, Method::Link, &mut |_| {})
    } else {
        Ok(())
    }
}

impl Recorder<'_> {
    pub fn snapshot(&mut self, loss: &GitLoss) -> Result<()> {
        let mut failure = anyhow!("there is no store");
        for (store, _) in self.stores_for(&loss.repo.root) {
            match self.snapshot_into(&store, loss) {
                Ok(()) => {
                    return Ok(loss
                        .absent
                        .iter()
                        .try_for_each(|path| self.absent(path, Observed::Unknown))?);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure.context(format!(
            "git's state in {} cannot be kept",
            loss.repo.root.display()
        )))
    }

    fn snapshot_into(&mut self, store: &Store, loss: &GitLoss) -> Result<()> {
        let repo = &loss.repo;
        let key = new_id();
        let folder = self.folder(store)?.join(&key);
        let before = state(repo, loss.stashes, |_, id| {
            loss.tips.iter().any(|tip| tip == id)
        })
        .context("git cannot list its refs")?;
        let mut settings = if loss.tips.is_empty() {
            Vec::new()
        } else {
            RealWorld::default().settings(Some(repo))?
        };
        // A remote may be given as a URL with a password in it.
        settings.retain(|(key, value)| key.starts_with("branch.") && !value.contains('@'));
        files::private_folder(&folder.join("state"))?;
        keep_index(repo, &folder.join("index"))?;
        pack(loss, &folder.join("objects.pack"))?;
        for name in OPERATION_STATE
            .iter()
            .filter(|name| files::exists(&repo.git_dir.join(name)))
        {
            copy_tree(
                &repo.git_dir.join(name),
                &folder.join("state").join(name),
                Method::Copy,
                &mut |_| {},
            )?;
        }
        let item = GitItem {
            key,
            act: self.act.clone(),
            at: clock::now(),
            root: repo.root.as_path().into(),
            git_dir: repo.git_dir.as_path().into(),
            folder: folder.as_path().into(),
            before,
            staged: loss
                .staged
                .iter()
                .map(|path| path.as_path().into())
                .collect(),
            tips: loss.tips.clone(),
            branch_settings: settings,
            rewrites_files: loss.rewrites_files,
            own_stash: loss.own_stash,
            ..GitItem::default()
        };
        self.write(store, Record::Git(item.clone()))?;
        self.snapshots.push((store.clone(), item));
        Ok(())
    }

    pub(crate) fn close_snapshots(&mut self) {
        for (store, item) in self.snapshots.clone() {
            let Some(repo) = item.repo() else { continue };
            // An undo may add a stash where there was none.
            let with_stashes = !item.before.stashes.is_empty() || self.line.undoes.is_some();
            if let Some(after) = state(&repo, with_stashes, |name, _| {
                item.before.refs.contains_key(name)
            })
            .ok()
                && keep_index(&repo, &item.folder.0.join("index.after")).is_ok()
            {
                self.write(
                    &store,
                    Record::GitLeft {
                        key: item.key,
                        after,
                    },
                )
                .or_log();
            }
        }
    }
}
