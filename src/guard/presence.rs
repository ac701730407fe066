//! Noticing that the guard is not where it is believed to be, and saying so once.

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use reprieve_core::places::Places;
use reprieve_core::report::text::printable;
use reprieve_host::debug_log::OrLog;
use reprieve_host::files;
use reprieve_host::stamp::Stamp;
use reprieve_store::{Decider, Decision, Line, Record, Store, digest};
use serde_json::json;

use super::{Context, notify};
use crate::clients::{self, Client};

/// Where `install` notes that it has changed `file`.
pub fn receipt_file(places: &Places, file: &Path) -> PathBuf {
    places
        .home_store()
        .join("installed")
        .join(digest(&[file.as_os_str().as_encoded_bytes()]))
}

fn marker(places: &Places, about: &[&[u8]]) -> PathBuf {
    places.home_store().join("told").join(digest(about))
}

pub fn has_happened(places: &Places, about: &[&[u8]]) -> bool {
    files::exists(&marker(places, about))
}

/// Where that cannot be noted, as on a full disk, it is the first time again.
pub fn is_first_time(places: &Places, about: &[&[u8]]) -> bool {
    let note = |marker: PathBuf| {
        files::private_folder(&marker.with_file_name("")).and_then(|()| files::create_new(&marker))
    };
    !has_happened(places, about)
        && !note(marker(places, about))
            .is_err_and(|error| error.kind() == std::io::ErrorKind::AlreadyExists)
}

/// A search that is quick enough for the end of each line. `doctor` reads the file properly.
pub fn holds_hook(client: &Client, file: &Path) -> bool {
    std::fs::read(file).is_ok_and(|text| client.is_hook_in(&text.to_str_lossy()))
}

impl Context {
    /// Each file that `install` put a hook into and that no longer has it, with what to say about it.
    pub fn missing_hooks(&self) -> Vec<(PathBuf, String)> {
        let places = &self.places;
        let mut missing = Vec::<(PathBuf, String)>::new();
        for client in clients::ALL
            .into_iter()
            .filter(|client| client.shares_file_with.is_none())
        {
            for (project, option) in [(None, ""), (Some(&*self.project), " --project")] {
                let file = client.hook_path(places, project);
                if files::exists(&receipt_file(places, &file))
                    && !holds_hook(client, &file)
                    && missing.iter().all(|(seen, _)| *seen != file)
                    && !client
                        .managed_files(places, &self.project)
                        .iter()
                        .any(|file| holds_hook(client, file))
                {
                    let shown = places.show(&file);
                    let title = client.title;
                    let name = client.name;
                    let text = format!(
                        "the hook is gone from {shown}, so {title} runs unguarded. The user can put it back with \
                         `reprieve install {name}{option}`, or let it go with `reprieve uninstall {name}{option}`"
                    );
                    missing.push((file, text));
                }
            }
        }
        missing
    }

    /// Each file with a setting that turns an installed hook off, with what to say about it.
    fn disabled_hooks(&self) -> impl Iterator<Item = (PathBuf, String)> {
        let places = &self.places;
        let project = &*self.project;
        let is_installed = move |client: &&Client| {
            let has_receipt =
                |project| files::exists(&receipt_file(places, &client.hook_path(places, project)));
            client.shares_file_with.is_none()
                && !client.switches.is_empty()
                && (has_receipt(None) || has_receipt(Some(project)))
        };
        clients::ALL
            .into_iter()
            .filter(is_installed)
            .filter_map(move |client| {
                let (file, setting) = client.turned_off_by(places, project)?;
                let text = format!(
                    "`{setting}` in {} turns the hook off, so {} runs unguarded",
                    places.show(&file),
                    client.title
                );
                Some((file, text))
            })
    }

    pub fn missing_or_disabled_hooks(&self) -> impl Iterator<Item = (PathBuf, String)> {
        self.missing_hooks()
            .into_iter()
            .chain(self.disabled_hooks())
    }

    /// What a session has not yet been told about hooks that are missing or turned off.
    pub fn news_of_hooks(&self, session: &str) -> Option<String> {
        let is_news = |(file, _): &(PathBuf, String)| {
            let changed = Stamp::of(file)
                .ok()
                .flatten()
                .map_or(0, |stamp| stamp.modified);
            is_first_time(
                &self.places,
                &[
                    session.as_bytes(),
                    file.as_os_str().as_encoded_bytes(),
                    &changed.to_le_bytes(),
                ],
            )
        };
        let absent = self.missing_or_disabled_hooks();
        crate::report::joined(
            absent
                .filter(is_news)
                .map(|(_, text)| Some(self.alarm(&text))),
        )
    }

    /// Logs a gap that the user should hear of at once, and words it for the agent.
    pub(super) fn alarm(&self, reason: &str) -> String {
        self.notify(&notify::event(
            "gap",
            &self.note_gap(reason),
            json!({ "reason": reason }),
        ));
        printable(&format!("reprieve: {reason}. Tell the user."))
    }

    pub fn note_gap(&self, reason: &str) -> Line {
        let line = Line::of_our_own(&self.project, "reprieve", "(a gap in the cover)");
        let notice = Decision::notice(&line, &self.config.keywords.mask(reason), Decider::Gap);
        if self
            .recorder(&line)
            .note_at_home(Record::Decision(notice))
            .or_log()
            .is_none()
        {
            Store::home(&self.places).note_unrecorded();
        }
        line
    }
}
