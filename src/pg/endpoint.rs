//! A server, and as whom and how safely to connect to it.

use std::collections::BTreeMap;
use std::fmt;
use std::io;
use std::net::SocketAddr;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use parking_lot::Mutex;
use tokio_postgres::error::SqlState;
use uzers::os::unix::UserExt;

use super::address::Address;
use super::conninfo::Keywords;
use super::pin::Pin;
use super::requirements::Requirements;
use super::scram::Credential;
use super::secrets::{self, Secrets};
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

impl ConnectError {
    /// Whether no server is there to take connections, as against one that turns us away.
    pub fn is_absence(&self) -> bool {
        match self {
            Self::Io(_) => true,
            Self::Refused(why) => why.code.code().starts_with("57P"),
            Self::NoPassword => false,
        }
    }

    /// Whether the server does not admit our role.
    pub fn is_denial(&self) -> bool {
        match self {
            Self::Io(_) => false,
            Self::Refused(why) => {
                ["28", "3D", "42"].iter().any(|it| why.code.code().starts_with(it))
            }
            Self::NoPassword => true,
        }
    }

    pub fn is_full(&self) -> bool {
        matches!(self, Self::Refused(why) if why.code == SqlState::TOO_MANY_CONNECTIONS)
    }
}

/// A server, a database and a role, from a libpq connection string.
#[derive(Clone)]
pub struct Endpoint {
    /// One for each host.
    addresses: Arc<[Address]>,
    /// Which of them this endpoint and its clones dial. A pin moves it.
    host: Arc<AtomicUsize>,
    user: String,
    dbname: String,
    secrets: Arc<Mutex<Secrets>>,
    /// The server and the database of the endpoint that this one was derived from, if it was.
    listed_as: Option<Arc<(Address, String)>>,
    /// What it was made from, without the secrets.
    parameters: Arc<BTreeMap<String, String>>,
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

        let addresses = Address::list_from(&keywords)?;
        let requirements = Requirements::from_keywords(&keywords)?;
        let tls = ClientTls::from_keywords(&keywords)?;
        if addresses.iter().any(Address::is_tcp) {
            tls.check_files()?;
        }
        let user = text("user")
            .or_else(|| Some(account.as_ref()?.name().to_str()?.to_owned()))
            .or_else(|| env("USER"))
            .unwrap_or_else(|| "postgres".into());
        let dbname = text("dbname").unwrap_or_else(|| user.clone());
        let seconds = keywords.positive("connect_timeout")?;
        let seconds = seconds.unwrap_or(DEFAULT_CONNECT_TIMEOUT_SECONDS);
        Ok(Self {
            addresses: addresses.into(),
            host: Arc::default(),
            user,
            dbname,
            secrets: Arc::new(Secrets::from_keywords(&keywords)?.into()),
            listed_as: None,
            parameters: keywords.without(&secrets::KEYWORDS).into(),
            options: text("options").unwrap_or_default(),
            keeps_defaults: false,
            tls,
            requirements,
            connect_timeout: Duration::from_secs(seconds.into()),
            pin: None,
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

    /// The host and port that are dialled now.
    pub fn server_name(&self) -> String {
        format!("{}:{}", self.address().name(), self.address().port)
    }

    pub fn host_count(&self) -> usize {
        self.addresses.len()
    }

    /// The same endpoint, whether it leads to a primary or a standby.
    pub fn any_server(&self) -> Self {
        let mut endpoint = self.clone();
        endpoint.requirements.standby = None;
        endpoint
    }

    /// Whether `target_session_attrs` asks for a standby, if only by preference.
    pub fn prefers_standby(&self) -> bool {
        self.requirements.prefers_standby
    }

    /// Has this endpoint and its clones use the password of a newer one. False, and no change, if
    /// they differ in anything else.
    pub fn take_secrets_of(&self, newer: &Self) -> bool {
        let is_same = self.parameters == newer.parameters;
        if is_same {
            let secrets = newer.secrets.lock().clone();
            *self.secrets.lock() = secrets;
        }
        is_same
    }

    /// The same database, role and settings on another server.
    pub fn at(&self, host: &str, port: u16) -> Self {
        let mut other = self.on_host(self.host()).any_server();
        other.addresses = [self.address().moved(host, None, port)].into();
        other.listed_as =
            other.listed_as.or_else(|| Some((self.address().clone(), self.dbname.clone()).into()));
        other
    }

    /// The same role and password at a proxy in front of this server.
    ///
    /// What `sslmode` demands also applies to a proxy on another machine, so that the password
    /// travels no less safely. On this machine, TLS is taken if it is offered, and not checked.
    pub fn through(&self, host: &str, address: SocketAddr, dbname: &str) -> Self {
        let mut proxy = self.at(host, address.port());
        let ip = Some(address.ip().to_string());
        proxy.addresses = [self.address().moved(host, ip, address.port())].into();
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
        let (user, secrets) = (role.to_owned(), Arc::new(Secrets::only(password).into()));
        Self { user, secrets, options: String::new(), ..self.clone() }
    }

    /// The host that is dialled now.
    pub(super) fn host(&self) -> usize {
        self.host.load(Relaxed)
    }

    pub(super) fn address(&self) -> &Address {
        &self.addresses[self.host()]
    }

    pub(super) fn dial_host(&self, host: usize) {
        self.host.store(host, Relaxed);
    }

    /// The same endpoint with only one of its hosts, and no pin.
    pub fn on_host(&self, host: usize) -> Self {
        let addresses = [self.addresses[host].clone()].into();
        Self { addresses, host: Arc::default(), ..self.unpinned() }
    }

    /// The password file is asked for the server and the database of the connection string.
    pub(super) fn password(&self) -> Option<String> {
        let (secrets, listed) = (self.secrets.lock().clone(), self.listed_as.as_deref());
        let (address, dbname) = listed.map_or((self.address(), &self.dbname), |it| (&it.0, &it.1));
        secrets.password(address, dbname, &self.user)
    }

    pub(super) fn scram_keys(&self) -> Option<Credential> {
        self.secrets.lock().scram_keys.clone()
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
        let hosts = self.addresses.iter().map(|it| format!("{}:{}", it.name(), it.port));
        write!(f, "{}@{}/{}", self.user, Vec::from_iter(hosts).join(","), self.dbname)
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
