//! Where a server is and how to reach it.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use bytes::BytesMut;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};
use tokio_postgres::config::ChannelBinding;
use tokio_rustls::TlsConnector;

use super::tls::ClientTls;
use super::{Diagnostic, Stream, conninfo, passfile};

const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// A silent peer is probed after this long, then at this interval, and given up after three.
const KEEPALIVE: Duration = Duration::from_secs(10);

/// Why a connection string was refused.
#[derive(Debug, thiserror::Error)]
pub enum UrlError {
    #[error(
        "it is not a PostgreSQL connection string; write postgres://USER:PASSWORD@HOST:PORT/DATABASE or 'host=HOST dbname=DATABASE'"
    )]
    Form,
    #[error("it is malformed; in a password, write / as %2F, ? as %3F, @ as %40 and % as %25")]
    Escape,
    #[error("it names several hosts; name one")]
    ManyHosts,
    #[error("its parameter {key:?} is not supported; use {known}")]
    Keyword { key: String, known: String },
    #[error("its {key} is invalid; use {expected}")]
    Value { key: &'static str, expected: &'static str },
    #[error("its {key} file {path:?} cannot be used ({cause}); give a readable PEM file")]
    File { key: &'static str, path: PathBuf, cause: String },
}

/// Why a connection was not established.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The network or TLS failed, or the peer does not speak PostgreSQL's protocol.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// The server answered with an error.
    #[error("{}", .0.message)]
    Refused(Box<Diagnostic>),
}

/// A server, a database and a role, from a libpq connection string.
#[derive(Clone)]
pub struct Endpoint {
    pub(super) host: String,
    hostaddr: Option<String>,
    port: u16,
    user: String,
    dbname: String,
    pub(super) password: Option<String>,
    pub(super) options: String,
    pub(super) channel_binding: ChannelBinding,
    pub(super) tls: Option<ClientTls>,
    connect_timeout: Duration,
}

impl FromStr for Endpoint {
    type Err = UrlError;

    /// Takes defaults from libpq's variables and `.pgpass`.
    fn from_str(text: &str) -> Result<Self, UrlError> {
        let env = |name: &str| std::env::var(name).ok();
        let mut keywords = conninfo::parse(text, env)?;
        let tls = ClientTls::from_keywords(&keywords)?;
        let mut take = |key: &str| keywords.remove(key);
        let invalid = |key, expected| UrlError::Value { key, expected };

        let hostaddr = take("hostaddr");
        let host = take("host").or_else(|| hostaddr.clone()).unwrap_or_else(|| "localhost".into());
        if host.contains(',') {
            return Err(UrlError::ManyHosts);
        }
        let port = take("port").map_or(Some(5432), |port| port.parse().ok().filter(|n| *n > 0));
        let port: u16 = port.ok_or(invalid("port", "a number from 1 to 65535"))?;
        let user = take("user").or_else(|| env("USER")).unwrap_or_else(|| "postgres".into());
        let dbname = take("dbname").unwrap_or_else(|| user.clone());
        let password = take("password").or_else(|| {
            let home = || std::env::home_dir().map(|home| home.join(".pgpass"));
            let host = if host.starts_with('/') { "localhost" } else { &host };
            let file = take("passfile").map(PathBuf::from).or_else(home)?;
            passfile::lookup(&file, [host, &port.to_string(), &dbname, &user])
        });
        let channel_binding = match take("channel_binding").as_deref() {
            None | Some("prefer") => ChannelBinding::Prefer,
            Some("disable") => ChannelBinding::Disable,
            Some("require") => ChannelBinding::Require,
            Some(_) => return Err(invalid("channel_binding", "disable, prefer or require")),
        };
        let connect_timeout = match take("connect_timeout").map(|text| text.parse::<u32>()) {
            None | Some(Ok(0)) => DEFAULT_CONNECT_TIMEOUT,
            Some(Ok(seconds)) => Duration::from_secs(seconds.into()),
            Some(Err(_)) => return Err(invalid("connect_timeout", "a whole number of seconds")),
        };
        let options = take("options").unwrap_or_default();
        let tls = tls.filter(|_| !host.starts_with('/'));
        Ok(Self {
            host,
            hostaddr,
            port,
            user,
            dbname,
            password,
            options,
            channel_binding,
            tls,
            connect_timeout,
        })
    }
}

impl Endpoint {
    pub fn user(&self) -> &str {
        &self.user
    }

    pub fn dbname(&self) -> &str {
        &self.dbname
    }

    /// The same database, role and settings on another server.
    pub fn at(&self, host: &str, port: u16) -> Self {
        let tls = self.tls.clone().filter(|_| !host.starts_with('/'));
        Self { host: host.to_owned(), hostaddr: None, port, tls, ..self.clone() }
    }

    /// The same role and password at a proxy in front of this server.
    ///
    /// What `sslmode` demands also holds for a proxy on another machine, so that the password
    /// travels no less safely. On this machine, TLS is taken if it is offered, and not checked.
    pub fn through(&self, host: &str, address: SocketAddr, dbname: &str) -> Self {
        let is_remote = !address.ip().is_loopback();
        let demanded = self.tls.clone().filter(|tls| tls.required && is_remote);
        let preferred = || ClientTls::from_keywords(&conninfo::Keywords::new()).ok().flatten();
        Self {
            host: host.to_owned(),
            hostaddr: Some(address.ip().to_string()),
            port: address.port(),
            dbname: dbname.to_owned(),
            channel_binding: if is_remote { self.channel_binding } else { ChannelBinding::Disable },
            tls: demanded.or_else(preferred),
            ..self.clone()
        }
    }

    /// The same database for somebody else, with none of our own secrets or options but for TLS.
    pub fn as_role(&self, role: &str, password: &str) -> Self {
        let (user, password) = (role.to_owned(), Some(password.to_owned()));
        Self { user, password, options: String::new(), ..self.clone() }
    }

    /// Connects and negotiates TLS. The start-up packet comes next.
    pub async fn open(&self) -> Result<Stream, ConnectError> {
        self.in_time(async {
            match (self.dial().await?, &self.tls) {
                (Stream::Tcp(socket), Some(tls)) => Ok(self.negotiate(socket, tls).await?),
                (stream, _) => Ok(stream),
            }
        })
        .await
    }

    /// Bounds a step of connecting by `connect_timeout`.
    pub(super) async fn in_time<T>(
        &self,
        step: impl Future<Output = Result<T, ConnectError>>,
    ) -> Result<T, ConnectError> {
        tokio::time::timeout(self.connect_timeout, step).await.unwrap_or_else(|_| {
            let text = format!("no answer within {} s", self.connect_timeout.as_secs());
            Err(io::Error::new(io::ErrorKind::TimedOut, text).into())
        })
    }

    pub(super) async fn dial(&self) -> io::Result<Stream> {
        if self.host.starts_with('/') {
            let path = format!("{}/.s.PGSQL.{}", self.host, self.port);
            return Ok(Stream::Unix(UnixStream::connect(path).await?));
        }
        let host = self.hostaddr.as_deref().unwrap_or(&self.host);
        let socket = TcpStream::connect((host, self.port)).await?;
        socket.set_nodelay(true)?;
        let keepalive =
            TcpKeepalive::new().with_time(KEEPALIVE).with_interval(KEEPALIVE).with_retries(3);
        SockRef::from(&socket).set_tcp_keepalive(&keepalive)?;
        Ok(Stream::Tcp(socket))
    }

    async fn negotiate(&self, mut socket: TcpStream, tls: &ClientTls) -> io::Result<Stream> {
        let mut request = BytesMut::new();
        postgres_protocol::message::frontend::ssl_request(&mut request);
        socket.write_all(&request).await?;
        match socket.read_u8().await? {
            b'S' => {
                let name = ServerName::try_from(self.host.clone()).map_err(io::Error::other)?;
                let secured = TlsConnector::from(tls.config.clone()).connect(name, socket).await?;
                Ok(Stream::Tls(Box::new(secured.into())))
            }
            b'N' if !tls.required => Ok(Stream::Tcp(socket)),
            b'N' => Err(io::Error::other("the server has no TLS, which sslmode requires")),
            _ => Err(io::Error::other("the server did not answer as PostgreSQL does")),
        }
    }
}

/// Shows where the server is, never the password.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}:{}/{}", self.user, self.host, self.port, self.dbname)
    }
}

impl fmt::Debug for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_on_another_machine_must_have_the_tls_that_the_server_must() {
        let requires_tls = |sslmode: &str, proxy: &str| {
            let server: Endpoint = format!("host=db sslmode={sslmode}").parse().unwrap();
            server.through("proxy", proxy.parse().unwrap(), "other").tls.unwrap().required
        };
        assert!(requires_tls("require", "192.0.2.1:6543"));
        assert!(!requires_tls("require", "127.0.0.1:6543"));
        assert!(!requires_tls("disable", "192.0.2.1:6543"));
    }
}
