//! The settings by which a client skips our hook, and the files that can hold them.

use std::path::{Path, PathBuf};

use reprieve_core::places::Places;
use serde_json::Value;

use super::{Client, hook_file, matching};

/// A JSON pointer into a client's settings, and what it must hold for the hook to be off.
pub enum Switch {
    Is(&'static str, bool),
    /// A list, if it names us.
    Lists(&'static str),
    /// If an organisation sets it, only that organisation's hooks run.
    OnlyManaged(&'static str),
    /// The same, but plugins' hooks run too. It may be a list that names `hooks`.
    OnlyManagedOrPlugins(&'static str),
}

impl Switch {
    fn pointer(&self) -> &'static str {
        let (Self::Is(pointer, _)
        | Self::Lists(pointer)
        | Self::OnlyManaged(pointer)
        | Self::OnlyManagedOrPlugins(pointer)) = self;
        pointer
    }

    /// The keys that lead to it.
    fn keys(&self) -> Vec<String> {
        let keys = self.pointer().split('/').skip(1);
        keys.map(|key| key.replace("~1", "/").replace("~0", "~"))
            .collect()
    }
}

struct SettingsFile {
    path: PathBuf,
    text: String,
    is_managed: bool,
}

impl SettingsFile {
    fn value(&self, switch: &Switch) -> Option<Value> {
        // This runs at the end of each line, so most files are not parsed.
        if !self.text.contains(switch.keys().last()?) {
            return None;
        }
        let settings = hook_file::settings(&self.path, &self.text).ok()?;
        settings.pointer(switch.pointer()).cloned()
    }
}

impl Client {
    /// The files that one of its patterns names. A plain name is given whether or not the file exists.
    pub(super) fn placed(&self, pattern: &str, places: &Places, project: &Path) -> Vec<PathBuf> {
        let (folder, inside) = match pattern.split_once('/') {
            Some((".", inside)) => (project.to_path_buf(), inside),
            Some(("~", inside)) => (places.home.clone(), inside),
            Some(("", inside)) => ("/".into(), inside),
            _ => ((self.user_folder)(places), pattern),
        };
        let whole = folder.join(inside);
        match (whole.parent(), inside.rsplit('/').next()) {
            (Some(parent), Some(name)) if name.contains('*') => matching(parent, name),
            _ => vec![whole],
        }
    }

    pub fn managed_files(&self, places: &Places, project: &Path) -> Vec<PathBuf> {
        let placed = |pattern: &&str| self.placed(pattern, places, project);
        self.managed.iter().flat_map(placed).collect()
    }

    /// From least to most binding.
    pub fn settings_files(&self, places: &Places, project: &Path) -> Vec<PathBuf> {
        let mut files = vec![self.hook_path(places, None)];
        let layers = self.layers.iter().chain(self.managed);
        let layers = layers.flat_map(|pattern| self.placed(pattern, places, project));
        for file in [self.hook_path(places, Some(project))]
            .into_iter()
            .chain(layers)
        {
            if !files.contains(&file) {
                files.push(file);
            }
        }
        files
    }

    /// Whether any of its settings files turns its sandbox on, or cannot be understood.
    pub fn may_use_sandbox(&self, places: &Places, project: &Path) -> bool {
        let Some(pointer) = self.sandbox_switch else {
            return false;
        };
        self.settings_files(places, project).iter().any(|file| {
            std::fs::read_to_string(file).is_ok_and(|text| {
                hook_file::settings(file, &text)
                    .map_or(true, |all| all.pointer(pointer) == Some(&Value::Bool(true)))
            })
        })
    }

    pub fn is_hook_in(&self, text: &str) -> bool {
        self.signs_of_hook().iter().all(|sign| text.contains(sign))
    }

    /// The file and the setting that turn our hook off. The last file to say anything decides.
    /// One that cannot be read says nothing here, and `doctor` reports it.
    pub fn turned_off_by(&self, places: &Places, project: &Path) -> Option<(PathBuf, String)> {
        let managed = self.managed_files(places, project);
        let read = |path: PathBuf| {
            Some(SettingsFile {
                text: std::fs::read_to_string(&path).ok()?,
                is_managed: managed.contains(&path),
                path,
            })
        };
        let files = self.settings_files(places, project).into_iter().rev();
        let mut files: Vec<_> = files.filter_map(read).collect();
        let is_ours_managed = files
            .iter()
            .any(|file| file.is_managed && self.is_hook_in(&file.text));
        if is_ours_managed && self.managed_hooks_are_binding {
            files.retain(|file| file.is_managed);
        }

        self.switches.iter().find_map(|switch| {
            let values = files
                .iter()
                .filter_map(|file| Some((file, file.value(switch)?)));
            let mut values = values.collect::<Vec<_>>().into_iter();
            let covers_hooks =
                |value: &Value| *value == true || value.to_string().contains("\"hooks\"");
            let (file, _) = match switch {
                Switch::Is(_, off) => values.next().filter(|(_, value)| value == off),
                Switch::Lists(_) => values.find(|(_, list)| list.to_string().contains("reprieve")),
                _ if is_ours_managed => None,
                Switch::OnlyManaged(_) => values
                    .find(|(file, _)| file.is_managed)
                    .filter(|(_, value)| *value == true),
                Switch::OnlyManagedOrPlugins(_) if self.has_our_plugin(places, project, &files) => {
                    None
                }
                Switch::OnlyManagedOrPlugins(_) => {
                    values.find(|(file, value)| file.is_managed && covers_hooks(value))
                }
            }?;
            Some((file.path.clone(), switch.keys().join(".")))
        })
    }

    fn has_our_plugin(&self, places: &Places, project: &Path, files: &[SettingsFile]) -> bool {
        let parse = |file: &SettingsFile| hook_file::settings(&file.path, &file.text).ok();
        let settings: Vec<_> = files.iter().rev().filter_map(parse).collect();
        let plugins = (self.plugins)(&(self.user_folder)(places), project, &settings);
        let mut texts = plugins.iter().flat_map(std::fs::read_to_string);
        texts.any(|text| self.is_hook_in(&text))
    }
}
