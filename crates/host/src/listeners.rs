//! Which program listens on a socket of this machine, found out without sending it a byte.

use std::fs;
use std::io;
use std::net::{IpAddr, SocketAddr};
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixStream;
use std::path::Path;

use crate::process::Process;

/// `None` if it is in a container, or otherwise cannot be seen.
pub fn peer_of(stream: &UnixStream) -> Option<Process> {
    use nix::sys::socket::{getsockopt, sockopt};
    #[cfg(target_os = "linux")]
    let id = getsockopt(stream, sockopt::PeerCredentials).ok()?.pid();
    #[cfg(target_os = "macos")]
    let id = getsockopt(stream, sockopt::LocalPeerPid).ok()?;
    Process::with_id(id)
}

/// A listening TCP socket.
pub struct Listener {
    pub user: u32,
    inode: u64,
}

/// As the kernel's tables write it: words of 32 bits, each in this machine's byte order.
fn address_in(text: &str) -> Option<SocketAddr> {
    let (digits, port) = text.split_once(':')?;
    let word = |at: usize| {
        Some(
            u32::from_str_radix(digits.get(8 * at..8 * at + 8)?, 16)
                .ok()?
                .to_ne_bytes(),
        )
    };
    let bytes = (0..digits.len() / 8)
        .map(word)
        .collect::<Option<Vec<_>>>()?
        .concat();
    let ip = <[u8; 4]>::try_from(&*bytes)
        .map(IpAddr::from)
        .or(<[u8; 16]>::try_from(&*bytes).map(IpAddr::from))
        .ok()?;
    Some(SocketAddr::new(
        ip.to_canonical(),
        u16::from_str_radix(port, 16).ok()?,
    ))
}

/// All that could take a connection to this port of the loopback interface. Only Linux tells.
pub fn on_loopback(port: u16) -> io::Result<Vec<Listener>> {
    const LISTENING: &str = "0A";
    let mut tables = fs::read_to_string("/proc/net/tcp")?;
    tables += &String::from_utf8_lossy(
        &crate::files::read_if_there("/proc/net/tcp6".as_ref())?.unwrap_or_default(),
    );
    let listener = |row: &str| {
        let fields: Vec<_> = row.split_whitespace().collect();
        let address = address_in(fields.get(1)?)?;
        let is_ours =
            address.port() == port && (address.ip().is_loopback() || address.ip().is_unspecified());
        (is_ours && *fields.get(3)? == LISTENING).then_some(Listener {
            user: fields.get(7)?.parse().ok()?,
            inode: fields.get(9)?.parse().ok()?,
        })
    };
    Ok(tables.lines().filter_map(listener).collect())
}

impl Listener {
    /// Whether the process has it open. `None` for another user's process, which does not show that.
    pub fn is_held_by(&self, process: &Process) -> Option<bool> {
        let name = format!("socket:[{}]", self.inode);
        let mut descriptors = fs::read_dir(format!("/proc/{}/fd", process.pid))
            .ok()?
            .flatten();
        Some(descriptors.any(|descriptor| {
            descriptor
                .path()
                .read_link()
                .is_ok_and(|target| target == Path::new(&name))
        }))
    }
}

pub fn user_of(process: &Process) -> Option<u32> {
    Some(fs::metadata(format!("/proc/{}", process.pid)).ok()?.uid())
}
