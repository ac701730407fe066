//! Where the user's home, configuration and stores are.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::users;

pub const PROJECT_STORE: &str = ".reprieve";
pub const PROJECT_CONFIG: &str = ".reprieve.toml";

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Places {
    pub home: PathBuf,
    pub config_home: PathBuf,
    pub data_home: PathBuf,
    pub state_home: PathBuf,
    #[serde(skip)]
    pub tmpdir: Option<PathBuf>,
    /// This program.
    #[serde(skip)]
    pub executable: PathBuf,
}

/// A relative value is invalid by the XDG specification, and is ignored.
pub fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute())
}

pub fn is_in_project_store(path: &Path) -> bool {
    path.iter().any(|name| name == PROJECT_STORE)
}

impl Places {
    pub fn under(home: PathBuf) -> Self {
        Self {
            config_home: home.join(".config"),
            data_home: home.join(".local/share"),
            state_home: home.join(".local/state"),
            tmpdir: None,
            executable: "reprieve".into(),
            home,
        }
    }

    pub fn from_environment() -> Self {
        let account_home = || users::find(|account| account.uid == users::owner()).map(|account| account.home);
        let home =
            users::invoker().and_then(|_| account_home()).or_else(|| absolute_variable("HOME")).or_else(account_home);
        let usual = Self::under(home.unwrap_or_else(|| "/nonexistent".into()));
        Self {
            config_home: absolute_variable("XDG_CONFIG_HOME").unwrap_or(usual.config_home),
            data_home: absolute_variable("XDG_DATA_HOME").unwrap_or(usual.data_home),
            state_home: absolute_variable("XDG_STATE_HOME").unwrap_or(usual.state_home),
            tmpdir: absolute_variable("TMPDIR"),
            executable: super::platform::executable().unwrap_or(usual.executable),
            home: usual.home,
        }
    }

    pub fn config_file(&self) -> PathBuf {
        self.config_home.join("reprieve/config.toml")
    }

    pub fn home_store(&self) -> PathBuf {
        self.state_home.join("reprieve")
    }

    pub fn home_trash(&self) -> PathBuf {
        self.data_home.join("Trash")
    }

    /// Holds the shims, the wrapper's links and its start-up files.
    pub fn installation(&self) -> PathBuf {
        self.data_home.join("reprieve")
    }

    pub fn shims(&self) -> PathBuf {
        self.installation().join("shims")
    }

    /// For people: the home as `~`.
    pub fn show(&self, path: &Path) -> String {
        match path.strip_prefix(&self.home) {
            Ok(rest) if self.home.parent().is_some() => {
                Path::new("~").components().chain(rest.components()).collect::<PathBuf>().display().to_string()
            }
            _ => path.display().to_string(),
        }
    }
}
