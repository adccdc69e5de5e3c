//! Where a server listens, and opening a socket to it.

use std::io;
use std::num::NonZeroU16;
use std::path::Path;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpStream, UnixStream};

use super::UrlError;
use super::conninfo::Keywords;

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
    pub fn from_keywords(keywords: &Keywords) -> Result<Self, UrlError> {
        let is_list = |key| keywords.get(key).is_some_and(|value| value.contains(','));
        if ["host", "hostaddr", "port"].into_iter().any(is_list) {
            return Err(UrlError::ManyHosts);
        }
        let port = keywords.number("port", "a number from 1 to 65535")?;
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
        let text = |key| keywords.get(key).map(str::to_owned);
        Ok(Self {
            host: text("host"),
            hostaddr: text("hostaddr"),
            port: port.map_or(5432, NonZeroU16::get),
            requirepeer: text("requirepeer"),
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
