//! Where a server listens, and the proof that it is on this machine.
//!
//! `localhost` proves nothing, and nor does a Unix socket: a tunnel or a pooler there leads to production. So the
//! process that holds the socket must be the server's own program.

use std::fmt;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use reprieve_core::words::among;
use reprieve_host::listeners::{self, Listener};
use reprieve_host::process::{self, Process};
use serde::{Deserialize, Serialize};

use super::Engine;
use crate::stored_path::StoredPath;

const PATIENCE: Duration = Duration::from_secs(5);
pub const POSTGRES_SOCKETS: [&str; 2] = ["/var/run/postgresql", "/tmp"];

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Endpoint {
    Socket(StoredPath),
    Tcp { host: String, port: u16 },
}

pub trait Stream: Read + Write {}
impl<T: Read + Write> Stream for T {}

pub struct Connection {
    pub stream: Box<dyn Stream>,
    /// Our own port. A server that is reached directly reports the same.
    pub client_port: Option<u16>,
    pub server: Process,
}

impl fmt::Display for Endpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Socket(path) => write!(out, "{}", path.0.display()),
            Self::Tcp { host, port } => write!(out, "{host}:{port}"),
        }
    }
}

impl Engine {
    fn is_run_by(self, process: &Process) -> bool {
        let names = match self {
            Self::Postgres => "postgres postmaster",
            Self::Mariadb => "mariadbd mysqld",
            Self::Redis => "redis-server valkey-server",
        };
        among(&process.name, names)
    }
}

pub fn postgres_socket(folder: &Path, port: u16) -> Endpoint {
    Endpoint::Socket(folder.join(format!(".s.PGSQL.{port}")).as_path().into())
}

impl Endpoint {
    pub(super) fn connect(&self, engine: Engine) -> Result<Connection> {
        match self {
            Self::Socket(path) => {
                let stream = UnixStream::connect(&path.0)
                    .with_context(|| format!("no server listens at {self}"))?;
                let server = listeners::peer_of(&stream)
                    .with_context(|| format!("what listens at {self} cannot be seen from here"))?;
                ensure!(
                    engine.is_run_by(&server),
                    "`{}` listens at {self}, and may lead anywhere",
                    server.name
                );
                stream.set_read_timeout(Some(PATIENCE))?;
                Ok(Connection {
                    stream: Box::new(stream),
                    client_port: None,
                    server,
                })
            }
            Self::Tcp { host, port } => {
                let addresses =
                    loopback(host, *port).with_context(|| format!("{host} is another machine"))?;
                let server = self.listening_server(engine, *port)?;
                let stream = TcpStream::connect(&*addresses)
                    .with_context(|| format!("no server listens at {self}"))?;
                stream.set_read_timeout(Some(PATIENCE))?;
                stream.set_nodelay(true)?;
                Ok(Connection {
                    client_port: Some(stream.local_addr()?.port()),
                    stream: Box::new(stream),
                    server,
                })
            }
        }
    }

    /// `localhost` has two addresses, and the server must hold the port on each that is taken.
    fn listening_server(&self, engine: Engine, port: u16) -> Result<Process> {
        let sockets = match listeners::on_loopback(port) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                bail!("this system does not tell what listens at {self}")
            }
            sockets => sockets?,
        };
        ensure!(!sockets.is_empty(), "no server listens at {self}");
        let by_socket = (engine == Engine::Postgres)
            .then(|| postmaster_of(port))
            .flatten();
        let holds = |server: &Process, socket: &Listener| {
            // Another user's process hides its sockets. Then that must be the server's own account, and a pooler
            // under PostgreSQL's account would have the Unix socket of this port too.
            socket.is_held_by(server).unwrap_or_else(|| {
                socket.user != 0
                    && listeners::user_of(server) == Some(socket.user)
                    && (engine != Engine::Postgres || by_socket.as_ref() == Some(server))
            })
        };
        let mut servers = by_socket
            .clone()
            .into_iter()
            .chain(process::all().filter(|process| engine.is_run_by(process)));
        let server = servers.find(|server| sockets.iter().all(|socket| holds(server, socket)));
        server.with_context(|| format!("what listens at {self} is not the server itself, and may be a tunnel, a pooler or a container"))
    }
}

fn postmaster_of(port: u16) -> Option<Process> {
    let mut sockets = POSTGRES_SOCKETS
        .iter()
        .map(|folder| postgres_socket(folder.as_ref(), port));
    sockets.find_map(|socket| Some(socket.connect(Engine::Postgres).ok()?.server))
}

/// No name is looked up, since that too would tell someone else.
fn loopback(host: &str, port: u16) -> Option<Vec<SocketAddr>> {
    let addresses = match host {
        "localhost" => vec![
            IpAddr::from(Ipv4Addr::LOCALHOST),
            Ipv6Addr::LOCALHOST.into(),
        ],
        _ => vec![host.parse().ok().filter(IpAddr::is_loopback)?],
    };
    Some(
        addresses
            .into_iter()
            .map(|address| SocketAddr::new(address, port))
            .collect(),
    )
}
