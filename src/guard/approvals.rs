//! A person's approval of one exact command in one directory.

use std::io;
use std::path::{Path, PathBuf};

use reprieve_core::config::Config;
use reprieve_core::places::Places;
use reprieve_host::{clock, files};
use reprieve_store::{Store, digest};

pub const LIFETIME: u64 = 15 * clock::MINUTE;

pub fn command_digest(command: &[u8], cwd: &Path) -> String {
    digest(&[command.trim_ascii(), cwd.as_os_str().as_encoded_bytes()])
}

fn file(places: &Places, digest: &str) -> PathBuf {
    places
        .home_store()
        .join("approvals")
        .join(digest.replace('/', ""))
}

pub fn grant(places: &Places, digest: &str, rules: &[String]) -> io::Result<()> {
    Store::home(places).create()?;
    files::private_folder(&places.home_store().join("approvals"))?;
    files::replace(
        &file(places, digest),
        format!("{}\n{}", clock::now() + LIFETIME, rules.join("\n")).as_bytes(),
    )
}

/// The rules that a person has overruled for this command, once. Only the process that removes the file gets them.
pub fn take(places: &Places, digest: &str) -> Vec<String> {
    let file = file(places, digest);
    let Ok(text) =
        std::fs::read_to_string(&file).and_then(|text| std::fs::remove_file(&file).map(|()| text))
    else {
        return Vec::new();
    };
    let mut lines = text.lines();
    let is_valid = lines
        .next()
        .and_then(|until| until.parse().ok())
        .is_some_and(|until: u64| clock::now() <= until);
    if !is_valid {
        return Vec::new();
    }
    lines.map(String::from).collect()
}

/// The rules that the user's configuration overrules for this command.
pub fn standing(config: &Config, command: &[u8], cwd: &Path) -> Vec<String> {
    config.excepted(command, cwd, || command_digest(command, cwd))
}
