//! A server, and as whom and how safely to connect to it.

use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use uzers::os::unix::UserExt;

use super::address::Address;
use super::conninfo::{Keywords, passfile};
use super::pin::Pin;
use super::requirements::Requirements;
use super::scram::Credential;
use super::tls::ClientTls;
use super::{AuthCheck, ChannelBinding, Diagnostic, UrlError};

const DEFAULT_CONNECT_TIMEOUT_SECONDS: u32 = 10;

/// Why a connection was not established.
#[derive(Debug, thiserror::Error)]
pub enum ConnectError {
    /// The network or TLS failed, or the peer is not what the connection string requires.
    #[error("{0}")]
    Io(#[from] io::Error),
    /// The server answered with an error.
    #[error("{}", .0.message)]
    Refused(Box<Diagnostic>),
    #[error("the server asks for a password, and none is set")]
    NoPassword,
}

/// A server, a database and a role, from a libpq connection string.
#[derive(Clone)]
pub struct Endpoint {
    pub(super) address: Address,
    user: String,
    dbname: String,
    pub(super) password: Option<String>,
    /// These stand in for the password under SCRAM.
    pub(super) scram_keys: Option<Credential>,
    pub(super) options: String,
    /// Whether our settings are left out of the login.
    pub(super) keeps_defaults: bool,
    pub(super) tls: ClientTls,
    requirements: Requirements,
    connect_timeout: Duration,
    /// Keeps the sessions of this endpoint and its clones with one server.
    pub(super) pin: Option<Arc<Pin>>,
}

impl FromStr for Endpoint {
    type Err = UrlError;

    /// Takes defaults from libpq's variables and files.
    fn from_str(text: &str) -> Result<Self, UrlError> {
        let account = uzers::get_user_by_uid(uzers::get_effective_uid());
        let env = |name: &str| {
            let value = std::env::var(name).ok().filter(|value| !value.is_empty());
            let of_account = || Some(account.as_ref()?.home_dir().to_str()?.to_owned());
            if name == "HOME" { value.or_else(of_account) } else { value }
        };
        let keywords = Keywords::parse(text, &env)?;
        let text = |key| keywords.get(key).map(str::to_owned);

        let address = Address::from_keywords(&keywords)?;
        let requirements = Requirements::from_keywords(&keywords)?;
        let tls = ClientTls::from_keywords(&keywords)?;
        if address.is_tcp() {
            tls.check_files()?;
        }
        let user = text("user")
            .or_else(|| Some(account.as_ref()?.name().to_str()?.to_owned()))
            .or_else(|| env("USER"))
            .unwrap_or_else(|| "postgres".into());
        let dbname = text("dbname").unwrap_or_else(|| user.clone());
        let password = text("password").or_else(|| {
            let file = text("passfile").map(PathBuf::from).or(keywords.in_home(".pgpass"))?;
            passfile::lookup(&file, [address.name(), &address.port.to_string(), &dbname, &user])
        });
        let seconds = keywords.positive("connect_timeout")?;
        let seconds = seconds.unwrap_or(DEFAULT_CONNECT_TIMEOUT_SECONDS);
        Ok(Self {
            address,
            user,
            dbname,
            password,
            scram_keys: scram_keys(&keywords)?,
            options: text("options").unwrap_or_default(),
            keeps_defaults: false,
            tls,
            requirements,
            connect_timeout: Duration::from_secs(seconds.into()),
            pin: None,
        })
    }
}

fn scram_keys(keywords: &Keywords) -> Result<Option<Credential>, UrlError> {
    let (client, server) = (keywords.get("scram_client_key"), keywords.get("scram_server_key"));
    if client.or(server).is_none() {
        return Ok(None);
    }
    let keys = Credential::from_keys(client.unwrap_or_default(), server.unwrap_or_default());
    let key = "scram_client_key or scram_server_key";
    keys.map(Some).ok_or_else(|| UrlError::invalid(key, "both, each 32 bytes in Base64"))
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
        let requirements = Requirements { standby: None, ..self.requirements.clone() };
        Self { address: self.address.moved(host, None, port), requirements, ..self.unpinned() }
    }

    /// The same role and password at a proxy in front of this server.
    ///
    /// What `sslmode` demands also applies to a proxy on another machine, so that the password
    /// travels no less safely. On this machine, TLS is taken if it is offered, and not checked.
    pub fn through(&self, host: &str, address: SocketAddr, dbname: &str) -> Self {
        let mut proxy = self.at(host, address.port());
        proxy.address = self.address.moved(host, Some(address.ip().to_string()), address.port());
        proxy.dbname = dbname.to_owned();
        if address.ip().is_loopback() {
            proxy.requirements.channel_binding = ChannelBinding::Disable;
        }
        if address.ip().is_loopback() || !self.tls.is_required() {
            proxy.tls = ClientTls::default();
        }
        proxy
    }

    /// The same database for somebody else, with none of our own secrets or options but for TLS.
    pub fn as_role(&self, role: &str, password: &str) -> Self {
        let (user, password) = (role.to_owned(), Some(password.to_owned()));
        Self { user, password, scram_keys: None, options: String::new(), ..self.clone() }
    }

    /// What checks one login against the demands of the connection string.
    pub fn auth_check(&self) -> AuthCheck {
        AuthCheck::new(self.requirements.clone())
    }

    /// Bounds a step of connecting by `connect_timeout`.
    pub(super) async fn in_time<T, E: From<io::Error>>(
        &self,
        step: impl Future<Output = Result<T, E>>,
    ) -> Result<T, E> {
        tokio::time::timeout(self.connect_timeout, step).await.unwrap_or_else(|_| {
            let text = format!("no answer within {} s", self.connect_timeout.as_secs());
            Err(io::Error::new(io::ErrorKind::TimedOut, text).into())
        })
    }
}

/// Shows where the server is, never the password.
impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}@{}:{}/{}", self.user, self.address.name(), self.address.port, self.dbname)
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
            server.through("proxy", proxy.parse().unwrap(), "other").tls.is_required()
        };
        assert!(requires_tls("require", "192.0.2.1:6543"));
        assert!(!requires_tls("require", "127.0.0.1:6543"));
        assert!(!requires_tls("disable", "192.0.2.1:6543"));
    }

    #[test]
    fn the_primary_of_a_standby_that_is_reached_by_a_socket_must_have_tls_too() {
        let standby: Endpoint = "host=/run/pg sslmode=require".parse().unwrap();
        assert!(standby.at("primary", 5432).tls.is_required());
    }
}
