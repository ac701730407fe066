//! Accounts, read from `/etc/passwd` itself: the name service is slow to load and absent from a static build.

use std::path::PathBuf;

use nix::unistd::{Gid, Uid, geteuid};

pub struct Account {
    pub name: String,
    pub uid: u32,
    pub home: PathBuf,
    pub shell: PathBuf,
}

pub fn find(wanted: impl Fn(&Account) -> bool) -> Option<Account> {
    let passwd = std::fs::read("/etc/passwd").ok()?;
    let passwd = String::from_utf8_lossy(&passwd);
    let mut accounts =
        passwd
            .lines()
            .filter_map(|line| match line.split(':').collect::<Vec<_>>()[..] {
                [name, _, uid, _, _, home, shell] => Some(Account {
                    name: name.into(),
                    uid: uid.parse().ok()?,
                    home: home.into(),
                    shell: shell.into(),
                }),
                _ => None,
            });
    accounts.find(wanted)
}

/// Under `sudo`, the user who ran it.
pub fn invoker() -> Option<(Uid, Gid)> {
    let number = |name: &str| std::env::var(name).ok()?.parse::<u32>().ok();
    let uid = number("SUDO_UID")?;
    let gid = number("SUDO_GID")?;
    (geteuid().is_root() && uid != 0).then(|| (Uid::from_raw(uid), Gid::from_raw(gid)))
}

/// The user whose stores we write.
pub fn owner() -> u32 {
    invoker().map_or_else(geteuid, |(uid, _)| uid).as_raw()
}

/// The owner's login shell. An account from a directory service is not in `/etc/passwd`, so `getent` is asked too.
pub fn login_shell() -> Option<PathBuf> {
    find(|account| account.uid == owner())
        .map(|account| account.shell)
        .or_else(|| {
            let entry = std::process::Command::new("getent")
                .args(["passwd", &owner().to_string()])
                .output()
                .ok()?
                .stdout;
            Some(
                String::from_utf8_lossy(&entry)
                    .trim_end()
                    .rsplit_once(':')?
                    .1
                    .into(),
            )
        })
}

/// The user whose rights this process has.
pub fn effective() -> u32 {
    nix::unistd::geteuid().as_raw()
}

pub fn is_root() -> bool {
    effective() == 0
}
