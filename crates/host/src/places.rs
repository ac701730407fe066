//! The places that the environment names.

use std::path::PathBuf;

use reprieve_core::places::Places;

use crate::users;

/// A relative value is invalid by the XDG specification, and is ignored.
pub fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}

pub fn from_environment() -> Places {
    let account_home =
        || users::find(|account| account.uid == users::owner()).map(|account| account.home);
    let home = users::invoker()
        .and_then(|_| account_home())
        .or_else(|| absolute_variable("HOME"))
        .or_else(account_home);
    let usual = Places::under(home.unwrap_or_else(|| "/nonexistent".into()));
    Places {
        config_home: absolute_variable("XDG_CONFIG_HOME").unwrap_or(usual.config_home),
        data_home: absolute_variable("XDG_DATA_HOME").unwrap_or(usual.data_home),
        state_home: absolute_variable("XDG_STATE_HOME").unwrap_or(usual.state_home),
        tmpdir: absolute_variable("TMPDIR"),
        executable: super::platform::executable().unwrap_or(usual.executable),
        home: usual.home,
    }
}
