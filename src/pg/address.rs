//! Where a server listens, and opening a socket to it.

use std::io;
use std::num::NonZeroU16;
use std::path::Path;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};

use super::UrlError;
use super::conninfo::Keywords;

const DEFAULT_PORT: u16 = 5432;
/// Each is watched over a connection of its own.
const MAX_HOSTS: usize = 16;

/// By default a silent peer is probed after this long, then at this interval, and given up after three.
const KEEPALIVE_SECONDS: u32 = 10;
const KEEPALIVE_COUNT: u32 = 3;

/// libpq's default socket directory as Linux distributions build it, and as it comes.
const PACKAGED_DIRECTORY: &str = "/var/run/postgresql";
const UNPACKAGED_DIRECTORY: &str = "/tmp";
pub const DEFAULT_DIRECTORIES: [&str; 3] =
    [PACKAGED_DIRECTORY, "/run/postgresql", UNPACKAGED_DIRECTORY];

/// Whether a `host` names the directory of a Unix socket, or with `@` an abstract one.
pub fn is_socket(host: &str) -> bool {
    host.starts_with(['/', '@'])
}

/// A server's address, and the settings of sockets to it.
#[derive(Clone)]
pub struct Address {
    host: Option<String>,
    hostaddr: Option<String>,
    pub port: u16,
    /// The account that must run the server behind a Unix socket.
    requirepeer: Option<String>,
    keepalive: Option<TcpKeepalive>,
    user_timeout: Option<Duration>,
}

/// One place to dial.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    Tcp(&'a str),
    Unix(&'a str),
}

impl Address {
    /// One for each host. As in libpq, one port can stand for all, and an empty item for the default.
    pub fn list_from(keywords: &Keywords) -> Result<Vec<Self>, UrlError> {
        let list = |key| keywords.get(key).map_or(Vec::new(), |it| it.split(',').collect());
        let (hosts, hostaddrs, ports) = (list("host"), list("hostaddr"), list("port"));
        let count = hosts.len().max(hostaddrs.len()).max(1);
        if count > MAX_HOSTS {
            return Err(UrlError::invalid("host", &format!("at most {MAX_HOSTS} hosts")));
        } else if hosts.len() != hostaddrs.len() && !hosts.is_empty() && !hostaddrs.is_empty() {
            return Err(UrlError::invalid("hostaddr", "one address for each host"));
        } else if ports.len() > 1 && ports.len() != count {
            return Err(UrlError::invalid("port", "one port, or one for each host"));
        }
        let item = |list: &[&str], at: usize| {
            list.get(at).map(|it| it.trim().to_owned()).filter(|it| !it.is_empty())
        };
        let settings = Self::without_place(keywords)?;
        let address = |at| {
            let port = item(&ports, at % ports.len().max(1)).map(|it| it.parse()).transpose();
            let port = port.map_err(|_| UrlError::invalid("port", "a number from 1 to 65535"))?;
            Ok(Self {
                host: item(&hosts, at),
                hostaddr: item(&hostaddrs, at),
                port: port.map_or(DEFAULT_PORT, NonZeroU16::get),
                ..settings.clone()
            })
        };
        (0..count).map(address).collect()
    }

    fn without_place(keywords: &Keywords) -> Result<Self, UrlError> {
        let seconds = |key| {
            let seconds = keywords.positive(key)?.unwrap_or(KEEPALIVE_SECONDS);
            Ok::<_, UrlError>(Duration::from_secs(seconds.into()))
        };
        let keepalive = TcpKeepalive::new()
            .with_time(seconds("keepalives_idle")?)
            .with_interval(seconds("keepalives_interval")?)
            .with_retries(keywords.positive("keepalives_count")?.unwrap_or(KEEPALIVE_COUNT));
        let keeps_alive = keywords.number::<i32>("keepalives", "1 or 0")? != Some(0);
        let user_timeout = keywords.positive("tcp_user_timeout")?;
        Ok(Self {
            host: None,
            hostaddr: None,
            port: DEFAULT_PORT,
            requirepeer: keywords.get("requirepeer").map(str::to_owned),
            keepalive: keeps_alive.then_some(keepalive),
            user_timeout: user_timeout.map(|ms| Duration::from_millis(ms.into())),
        })
    }

    /// Another server, with the same settings.
    pub fn moved(&self, host: &str, hostaddr: Option<String>, port: u16) -> Self {
        Self { host: Some(host.to_owned()), hostaddr, port, ..self.clone() }
    }

    /// What the server is called in messages, in `.pgpass` and in its certificate.
    pub fn name(&self) -> &str {
        self.host.as_deref().or(self.hostaddr.as_deref()).unwrap_or("localhost")
    }

    /// Whether TCP is the only way to the server.
    pub fn is_tcp(&self) -> bool {
        self.hostaddr.is_some() || self.host.as_deref().is_some_and(|host| !is_socket(host))
    }

    /// The places to try, in order: one, unless no host is named.
    ///
    /// Then libpq takes the socket directory that it was built with, which we cannot know. Anybody
    /// can make a socket in /tmp, so that comes last, and not at all if TLS is required.
    pub fn places(&self, requires_tls: bool) -> Vec<Place<'_>> {
        match (&self.hostaddr, &self.host) {
            (None, Some(host)) if is_socket(host) => vec![Place::Unix(host)],
            (Some(host), _) | (None, Some(host)) => vec![Place::Tcp(host)],
            (None, None) => {
                let exists = |directory| Path::new(&self.socket_in(directory)).exists();
                let mut places = Vec::new();
                if exists(PACKAGED_DIRECTORY) {
                    places.push(Place::Unix(PACKAGED_DIRECTORY));
                }
                // Only a Unix socket tells who is behind it.
                if self.requirepeer.is_none() {
                    places.push(Place::Tcp("localhost"));
                }
                if !requires_tls && exists(UNPACKAGED_DIRECTORY) {
                    places.push(Place::Unix(UNPACKAGED_DIRECTORY));
                }
                places
            }
        }
    }

    pub async fn dial_tcp(&self, host: &str) -> io::Result<TcpStream> {
        let socket = TcpStream::connect((host, self.port)).await?;
        socket.set_nodelay(true)?;
        if let Some(keepalive) = &self.keepalive {
            SockRef::from(&socket).set_tcp_keepalive(keepalive)?;
        }
        #[cfg(target_os = "linux")]
        if self.user_timeout.is_some() {
            SockRef::from(&socket).set_tcp_user_timeout(self.user_timeout)?;
        }
        Ok(socket)
    }

    pub async fn dial_unix(&self, directory: &str) -> io::Result<UnixStream> {
        let path = self.socket_in(directory);
        let path = path.strip_prefix('@').map_or(path.clone(), |name| format!("\0{name}"));
        let socket = UnixStream::connect(path).await?;
        if let Some(wanted) = &self.requirepeer {
            let uid = socket.peer_cred()?.uid();
            let found = uzers::get_user_by_uid(uid).map(|user| user.name().to_owned());
            if found.as_deref() != Some(wanted.as_ref()) {
                let found = found.unwrap_or_else(|| uid.to_string().into());
                let text = format!("requirepeer is {wanted:?}, but the server runs as {found:?}");
                return Err(io::Error::other(text));
            }
        }
        Ok(socket)
    }

    fn socket_in(&self, directory: &str) -> String {
        format!("{directory}/.s.PGSQL.{}", self.port)
    }
}
