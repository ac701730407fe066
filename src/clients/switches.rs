//! The settings by which a client skips our hook, and the files that can hold them.

use std::path::{Path, PathBuf};

use reprieve_core::places::Places;
use serde_json::Value;

use super::{Client, hook_file};

/// A JSON pointer into a client's settings, and what it must hold for the hook to be off.
pub enum Switch {
    Is(&'static str, bool),
    /// A list, if it names us.
    Lists(&'static str),
}

impl Client {
    /// From least to most binding.
    pub fn settings_files(&self, places: &Places, project: &Path) -> Vec<PathBuf> {
        let placed = |layer: &&str| match layer.split_once('/') {
            Some((".", inside)) => project.join(inside),
            Some(("~", inside)) => places.home.join(inside),
            _ => (self.user_folder)(places).join(layer),
        };
        let mut files = vec![
            self.hook_path(places, None),
            self.hook_path(places, Some(project)),
        ];
        files.dedup();
        files.extend(self.layers.iter().map(placed));
        files
    }

    /// The file and the setting that turn our hook off. The last file to say anything decides.
    /// One that cannot be read says nothing here, and `doctor` reports it.
    pub fn turned_off_by(&self, places: &Places, project: &Path) -> Option<(PathBuf, String)> {
        let files = self.settings_files(places, project).into_iter().rev();
        let texts: Vec<_> = files
            .filter_map(|file| Some((std::fs::read_to_string(&file).ok()?, file)))
            .collect();
        self.switches.iter().find_map(|switch| {
            let (Switch::Is(pointer, _) | Switch::Lists(pointer)) = switch;
            let key = pointer.rsplit('/').next()?;
            let value_in = |text, file| {
                hook_file::settings(file, text)
                    .ok()?
                    .pointer(pointer)
                    .cloned()
            };
            let mut values = texts
                .iter()
                .filter(|(text, _)| text.contains(key))
                .filter_map(|(text, file)| Some((file, value_in(text, file)?)));
            let (file, _): (_, Value) = match switch {
                Switch::Is(_, off) => values.next().filter(|(_, value)| value == off),
                Switch::Lists(_) => values.find(|(_, list)| list.to_string().contains("reprieve")),
            }?;
            Some((file.clone(), pointer[1..].replace('/', ".")))
        })
    }
}
