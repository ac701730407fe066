//! Where the user's home, configuration and stores are.

use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

pub const SYSTEM_FOLDERS: &str = "bin boot dev etc home lib lib32 lib64 libx32 media mnt nix opt proc run sbin snap srv sys usr var \
    Applications Library System Users Volumes private";

/// Which system a machine runs. It decides the temp folders, and whose `rm`, `sed`, `cp` and `find` are there.
#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum System {
    Linux,
    MacOs,
}

/// The one that this program runs on.
impl Default for System {
    fn default() -> Self {
        if cfg!(target_os = "macos") {
            Self::MacOs
        } else {
            Self::Linux
        }
    }
}

impl System {
    pub fn temp_roots(self) -> impl Iterator<Item = &'static Path> {
        let own = if self == Self::MacOs {
            "/var/folders"
        } else {
            "/dev/shm"
        };
        ["/tmp", "/var/tmp", own].into_iter().map(Path::new)
    }
}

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

    /// Holds the trace's library and its helpers' pipes. `uninstall` leaves it, so that running programs can start others.
    pub fn trace(&self) -> PathBuf {
        self.home_store().join("trace")
    }

    /// Has a file for each session, in which its shells find the trace.
    pub fn traced_sessions(&self) -> PathBuf {
        self.trace().join("sessions")
    }

    /// For people: the home as `~`.
    pub fn show(&self, path: &Path) -> String {
        match path.strip_prefix(&self.home) {
            Ok(rest) if self.home.parent().is_some() => Path::new("~")
                .components()
                .chain(rest.components())
                .collect::<PathBuf>()
                .display()
                .to_string(),
            _ => path.display().to_string(),
        }
    }
}
