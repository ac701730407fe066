//! The folder of links to this program: shims, names for rewritten calls, and the wrapper under shells' names.
//!
//! It also records whose it is. A call that arrives through it uses that user's home and stores, whatever `sudo`,
//! `env -i` or an assignment in the line has done to the environment.

use std::os::unix::fs::{MetadataExt, symlink};
use std::path::{Path, PathBuf};
use std::{fs, io};

use reprieve_core::places::Places;
use reprieve_core::programs::{self, Link};
use reprieve_host::{files, platform, users};
use reprieve_store::new_id;

const OWNER_FILE: &str = "owner.json";
/// Each link, below the folder. `path/` is for PATH: it has only `bash`, since a wrapped `sh` would slow every script.
fn links() -> impl Iterator<Item = (&'static str, &'static str)> {
    let of_programs =
        programs::all().filter_map(|program| Some((program.link.folder()?, program.name())));
    of_programs.chain([
        ("shims", "reprieve"),
        ("bin", "reprieve-sh"),
        ("path", "bash"),
    ])
}
const START_UP_FILES: [(&str, &str); 10] = [
    (".gitignore", "*\n"),
    ("state.sh", include_str!("../../shims/state.sh")),
    ("init.bash", include_str!("../../shims/init.bash")),
    ("hook.bash", include_str!("../../shims/hook.bash")),
    ("prompt.bash", include_str!("../../shims/prompt.bash")),
    ("init.sh", include_str!("../../shims/init.sh")),
    ("path.sh", include_str!("../../shims/path.sh")),
    ("trace.sh", include_str!("../../shims/trace.sh")),
    ("watch.sh", include_str!("../../shims/watch.sh")),
    ("zsh/.zshenv", include_str!("../../shims/init.zsh")),
];

fn start_up_text(text: &str, installation: &Path, places: &Places) -> String {
    let traced = places.traced_sessions();
    text.replace(
        "@TRACED@",
        &reprieve_core::syntax::splice::quote_str(&traced.to_string_lossy()),
    )
    .replace(
        "@INSTALLATION@",
        &reprieve_core::syntax::splice::quote_str(&installation.to_string_lossy()),
    )
    .replace(
        "@SHIMMED@",
        &programs::linked(Link::Shim).collect::<Vec<_>>().join(" "),
    )
}

/// Changes whenever anything in the folder would.
fn owner_record(places: &Places) -> io::Result<Vec<u8>> {
    let built = places.executable.metadata()?;
    Ok(serde_json::to_vec(&(
        places,
        &places.executable,
        built.mtime(),
        built.len(),
    ))?)
}

fn fill(installation: &Path, places: &Places) -> io::Result<()> {
    let record = owner_record(places)?;
    let is_whole = || {
        ["shims/rm", "calls/reprieve", "bin/bash", "path/bash"]
            .iter()
            .all(|link| files::exists(&installation.join(link)))
    };
    if fs::read(installation.join(OWNER_FILE)).is_ok_and(|written| written == record) && is_whole()
    {
        return Ok(());
    }
    let program = reprieve_host::programs::lasting_name(&places.executable);
    for (folder, name) in links() {
        files::private_folder(&installation.join(folder))?;
        let link = installation.join(folder).join(name);
        let temporary = files::temporary_beside(&link);
        symlink(&program, &temporary).and_then(|()| fs::rename(&temporary, link))?;
    }
    files::private_folder(&installation.join("zsh"))?;
    for (name, text) in START_UP_FILES {
        files::replace(
            &installation.join(name),
            start_up_text(text, installation, places).as_bytes(),
        )?;
    }
    files::replace(&installation.join(OWNER_FILE), &record)
}

/// Makes the folder, or brings it up to date.
pub fn ensure(places: &Places) -> io::Result<PathBuf> {
    let installation = places.installation();
    fill(&installation, places).map(|()| installation)
}

/// For the wrapper, which must work with a home that cannot be written.
pub fn ensure_somewhere(places: &Places) -> Option<PathBuf> {
    let existing = || {
        places
            .shims()
            .join("rm")
            .exists()
            .then(|| places.installation())
    };
    ensure(places).ok().or_else(existing).or_else(|| {
        let spare = std::env::temp_dir().join(format!("reprieve-{}", users::owner()));
        files::private_folder(&spare).ok().filter(|()| {
            spare
                .symlink_metadata()
                .is_ok_and(|folder| folder.uid() == users::owner() && folder.mode() & 0o77 == 0)
        })?;
        fill(&spare.join("reprieve"), places)
            .ok()
            .map(|()| spare.join("reprieve"))
    })
}

/// A name for the folder that holds a line's id, so that a rewritten call carries its line wherever it is run.
pub fn of_line(installation: &Path, id: &str) -> PathBuf {
    installation.join("lines").join(id)
}

pub fn make_for_line(installation: &Path, id: &str) -> io::Result<()> {
    files::private_folder(&installation.join("lines"))
        .and_then(|()| symlink("..", of_line(installation, id)))
}

/// The folder that this process was started through, if any, and the line that its path names.
fn arrival() -> Option<(PathBuf, Option<String>)> {
    let path = platform::invoked_path()?;
    let top = path.ancestors().nth(2)?;
    let (folder, line) = match top
        .parent()
        .filter(|lines| lines.ends_with("reprieve/lines"))
    {
        Some(lines) => (lines.parent()?, top.file_name()?.to_str().map(String::from)),
        None => (top, None),
    };
    (folder.ends_with("reprieve") && files::exists(&folder.join(OWNER_FILE)))
        .then(|| (folder.into(), line))
}

pub fn arrived_through() -> Option<PathBuf> {
    Some(arrival()?.0)
}

pub fn line_arrived_through() -> Option<String> {
    arrival()?.1
}

/// The places of the user whose link started this process, or else those of the environment.
pub fn caller_places() -> Places {
    let own = reprieve_host::places::from_environment();
    let recorded = arrived_through().and_then(|folder| {
        serde_json::from_slice::<(Places, PathBuf, i64, u64)>(
            &fs::read(folder.join(OWNER_FILE)).ok()?,
        )
        .ok()
    });
    match recorded {
        Some((places, ..)) => {
            // Inside the home, a `$TMPDIR` is believed only on a ticket's word.
            let tmpdir = own
                .tmpdir
                .filter(|tmpdir| !tmpdir.starts_with(&places.home));
            Places {
                tmpdir,
                executable: own.executable,
                ..places
            }
        }
        None => own,
    }
}

/// A name for `file` that a command substitution passes on whole, though the file's own ends in a newline.
pub fn alias(places: &Places, file: &Path) -> io::Result<PathBuf> {
    let link = places.home_store().join("names").join(new_id());
    files::private_folder(&link.with_file_name(""))
        .and_then(|()| symlink(file, &link))
        .map(|()| link)
}
