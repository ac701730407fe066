//! A marker for each project in which nothing was missing or waiting. While it stands, a prompt need not read the log.

use std::path::{Path, PathBuf};

use reprieve_core::places::Places;
use reprieve_host::debug_log::OrLog;
use reprieve_host::files;

use super::family_of;
use crate::ids::project_tag;

fn all_is_well(places: &Places, project: &Path) -> PathBuf {
    places
        .home_store()
        .join("quiet")
        .join(project_tag(&family_of(project)))
}

pub fn ask(places: &Places, project: &Path) {
    // Inside a sandbox this fails, and the line's end asks again.
    files::remove(&all_is_well(places, project)).or_log();
}

pub fn is_asked(places: &Places, project: &Path) -> bool {
    places.home_store().exists() && !files::exists(&all_is_well(places, project))
}

/// Comes before the look at the log, so that what is written meanwhile asks again. So must whoever finds something.
pub fn give(places: &Places, project: &Path) {
    let marker = all_is_well(places, project);
    if places.home_store().exists()
        && files::private_folder(&marker.with_file_name(""))
            .or_log()
            .is_some()
    {
        files::touch(&marker);
    }
}
