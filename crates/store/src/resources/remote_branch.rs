//! A branch on a remote. Its mark is its tip, and its copy is a pack of the commits that no other remote branch has.

use std::time::Duration;

use anyhow::{Result, ensure};
use bstr::ByteSlice;
use reprieve_host::{child, programs};
use serde::{Deserialize, Serialize};

use super::{AfterLaterWork, Change, Kind, Put, Snapshot};
use crate::content::Content;
use crate::stored_path::StoredPath;

const PATIENCE: Duration = Duration::from_secs(60);

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct RemoteBranch {
    /// Where git is run, so that it has the project's credentials and settings.
    pub folder: StoredPath,
    /// A remote's name. Its URL may hold a password, and is never stored.
    pub remote: String,
    pub branch: String,
}

impl RemoteBranch {
    /// Runs git as the user would, but with no way to ask for a password.
    pub fn git(
        folder: &std::path::Path,
        args: &[impl AsRef<std::ffi::OsStr>],
        input: Option<Vec<u8>>,
    ) -> std::io::Result<Vec<u8>> {
        let mut git = programs::command("git")?;
        git.current_dir(folder)
            .args(args)
            .env("GIT_TERMINAL_PROMPT", "0")
            .env("LC_ALL", "C");
        child::answer(git, input, PATIENCE)
    }

    fn text_of(&self, args: &[&str]) -> Result<String> {
        Ok(Self::git(&self.folder.0, args, None)?
            .to_str_lossy()
            .trim()
            .into())
    }

    pub fn reference(&self) -> String {
        format!("refs/heads/{}", self.branch)
    }

    /// As the remote itself has it now. It is empty if there is no such branch.
    pub fn tip(&self) -> Result<String> {
        let url = self.text_of(&["remote", "get-url", "--push", "--", &self.remote])?;
        let is_fetched_from = url == self.text_of(&["remote", "get-url", "--", &self.remote])?;
        let listing = self.text_of(&[
            "ls-remote",
            "--",
            if is_fetched_from { &self.remote } else { &url },
            &self.reference(),
        ])?;
        let mut rows = listing.lines().filter_map(|row| row.split_once('\t'));
        Ok(rows
            .find(|(_, name)| *name == self.reference())
            .map_or("", |(id, _)| id)
            .into())
    }

    pub fn has_commit(&self, id: &str) -> bool {
        self.text_of(&["cat-file", "-e", &format!("{id}^{{commit}}")])
            .is_ok()
    }

    /// The tips of the remote's other branches, as this clone last saw them.
    pub fn neighbours(&self) -> Result<Vec<String>> {
        let prefix = format!("refs/remotes/{}/", self.remote);
        let listing =
            self.text_of(&["for-each-ref", "--format=%(objectname) %(refname)", &prefix])?;
        let rows = listing
            .lines()
            .filter_map(|row| row.split_once(&format!(" {prefix}")));
        Ok(rows
            .filter(|(_, name)| *name != self.branch && *name != "HEAD")
            .map(|(id, _)| id.into())
            .collect())
    }

    fn push(&self, id: &str, reference: &str, expected: &str) -> Result<()> {
        let lease = format!("--force-with-lease={reference}:{expected}");
        self.text_of(&[
            "push",
            "--no-verify",
            "--no-follow-tags",
            &lease,
            "--",
            &self.remote,
            &format!("{id}:{reference}"),
        ])
        .map(drop)
    }

    fn unpack(&self, snapshot: &Snapshot, content: &Content) -> Result<()> {
        if snapshot.exists() && !self.has_commit(&snapshot.mark) {
            ensure!(
                snapshot.copy.is_some(),
                "its commits were never in this clone"
            );
            Self::git(
                &self.folder.0,
                &["index-pack", "--stdin"],
                Some(snapshot.bytes(content)?),
            )?;
        }
        Ok(())
    }
}

impl Kind for RemoteBranch {
    fn name(&self) -> String {
        format!("the branch {} on {}", self.branch, self.remote)
    }

    fn read(&self, put: &mut Put) -> Result<Snapshot> {
        let mark = self.tip()?;
        if mark.is_empty() || !self.has_commit(&mark) {
            return Ok(Snapshot { mark, copy: None });
        }
        let others: String = self
            .neighbours()?
            .iter()
            .map(|id| format!("^{id}\n"))
            .collect();
        let pack = Self::git(
            &self.folder.0,
            &["pack-objects", "-q", "--revs", "--stdout"],
            Some(format!("{mark}\n{others}").into()),
        )?;
        Ok(Snapshot {
            mark,
            ..Snapshot::of_bytes(&pack, put)?
        })
    }

    fn restore(&self, change: Change) -> Result<()> {
        self.unpack(change.before, change.content)?;
        self.push(
            &change.before.mark,
            &self.reference(),
            change.after.map_or("", |after| &after.mark),
        )
    }

    fn after_later_work(&self) -> AfterLaterWork {
        AfterLaterWork::GoAlongside
    }

    /// Someone has pushed since, so the remote is left alone.
    fn restore_alongside(&self, change: Change, tag: &str) -> Result<String> {
        self.unpack(change.before, change.content)?;
        let name = format!("{}.restored-{tag}", self.branch);
        self.text_of(&[
            "branch",
            "--force",
            "--no-track",
            "--",
            &name,
            &change.before.mark,
        ])?;
        Ok(format!("the local branch {name}"))
    }

    /// Commits that were only rewritten are not missed.
    fn loss(&self, change: Change, _: Option<&Snapshot>) -> Result<Option<String>> {
        if change.after.is_some_and(Snapshot::exists) {
            return Ok(None);
        }
        let holders = self.text_of(&[
            "for-each-ref",
            "--count=1",
            "--contains",
            &change.before.mark,
        ]);
        Ok((!holders.is_ok_and(|holders| !holders.is_empty()))
            .then(|| format!("{} is", self.name())))
    }

    fn text(&self, snapshot: &Snapshot, _: &Content) -> Result<Vec<u8>> {
        Ok(if snapshot.exists() {
            format!("{}\n", snapshot.mark).into()
        } else {
            Vec::new()
        })
    }
}
