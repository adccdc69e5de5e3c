//! The settings of one instance, from three places: flag beats variable beats file.

mod console;
mod file;
mod flags;
mod mistake;
mod values;

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;

use tracing::level_filters::LevelFilter;

pub use self::console::console_endpoint;
use self::file::File;
pub use self::flags::{Addresses, Flags};
use crate::live::Live;
use crate::pg::{Endpoint, TablePattern};
use crate::replica::Kind;
use crate::{admin, catalog, proxy, sync};

pub const DEFAULT_LISTEN: SocketAddr = loopback(6543);
/// Only the demo opens the routed port unasked.
pub const DEMO_ROUTE: SocketAddr = loopback(6544);
pub const DEFAULT_HTTP: SocketAddr = loopback(9543);
const DEFAULT_STATE_DIR: &str = "freshgate-state";

/// Checked settings.
#[derive(Clone)]
pub struct Config {
    pub pair: sync::Pair,
    pub topology: Topology,
    pub listen: SocketAddr,
    pub http: SocketAddr,
    pub tls: Option<TlsFiles>,
    pub log_level: LevelFilter,
    pub tuning: Tuning,
    /// The config file.
    pub file: Option<PathBuf>,
}

/// What there is besides a sync engine on `--target`, or in its place.
#[derive(Clone, Default)]
pub struct Topology {
    pub follow: Option<Kind>,
    /// The target's primary, if the target is a standby.
    pub primary: Option<Endpoint>,
    pub replicas: Vec<Endpoint>,
    /// The address of the routed port.
    pub route: Option<SocketAddr>,
}

/// The settings that have defaults. All but `pool` come from the file alone.
#[derive(Clone, Default)]
pub struct Tuning {
    pub pool: proxy::PoolMode,
    pub register: proxy::RegisterSettings,
    pub route: proxy::RouteSettings,
    pub proxy: proxy::Settings,
    pub catalog: catalog::Settings,
    pub sync: sync::Settings,
    pub dashboard: admin::Settings,
}

#[derive(Clone)]
pub struct TlsFiles {
    pub cert: PathBuf,
    pub key: PathBuf,
}

/// Why the settings were refused. No variant holds a connection string, which can hold a password.
#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(
        "cannot read the config file {path}: {cause}\nHINT: Correct --config or FRESHGATE_CONFIG."
    )]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{path}, line {line}: {problem}\nHINT: {hint}")]
    File { path: PathBuf, line: usize, problem: String, hint: String },
    #[error("{origin} is invalid: {problem}")]
    Value { origin: String, problem: String },
    #[error(
        "{key} is not set{why}\nHINT: Give {flag}, set {variable}, or write {key} = \"…\" in the file that --config names.",
        flag = flag(.key),
        variable = variable(.key)
    )]
    Missing { key: &'static str, why: &'static str },
    #[error(
        "{0} has no meaning with --follow, where the replica decides\nHINT: Leave out one of them."
    )]
    WithFollow(&'static str),
    #[error(
        "--route needs a replica that has the source's views, functions and access rules\nHINT: Give --schema full, or --follow standby."
    )]
    RouteWithoutSchema,
}

impl Config {
    /// Reads the flags, this process's variables and the file that they name.
    pub fn load(flags: Flags) -> Result<Self, ConfigError> {
        let named = setting("config", flags.config, None, path)?;
        let file = named.as_deref().map(File::read).transpose()?.unwrap_or_default();
        let missing = |key, why| ConfigError::Missing { key, why };
        let source = setting("source", flags.source, file.source, endpoint)?;
        let target = setting("target", flags.target, file.target, target_endpoint)?;
        let cert = setting("tls_cert", flags.tls_cert, file.tls_cert, path)?;
        let key = setting("tls_key", flags.tls_key, file.tls_key, path)?;
        let tls = match (cert, key) {
            (Some(cert), Some(key)) => Some(TlsFiles { cert, key }),
            (Some(_), None) => return Err(missing("tls_key", ", but tls_cert needs it")),
            (None, Some(_)) => return Err(missing("tls_cert", ", but tls_key needs it")),
            (None, None) if file.proxy.require_tls => {
                return Err(missing("tls_cert", ", but proxy.require_tls needs it"));
            }
            (None, None) => None,
        };
        let Addresses { listen, route, http } = flags.addresses;
        let schema = setting("schema", flags.schema, file.schema, schema)?.unwrap_or_default();
        let pair = sync::Pair {
            source: source.ok_or(missing("source", ""))?,
            target: target.ok_or(missing("target", ""))?,
            tables: setting("tables", flags.tables, file.tables, patterns)?
                .map(Live::new)
                .unwrap_or_default(),
            exclude: setting("exclude", flags.exclude, file.exclude, patterns)?.unwrap_or_default(),
            schema,
            writes: setting("writes", flags.writes, file.writes, writes)?
                .unwrap_or(schema.default_writes()),
            location: setting("location", flags.location, file.location, location)?,
            state_dir: setting("state_dir", flags.state_dir, file.state_dir, path)?
                .unwrap_or_else(|| DEFAULT_STATE_DIR.into()),
        };
        let topology = Topology {
            follow: setting("follow", flags.follow, file.follow, replica)?,
            primary: setting("primary", flags.primary, file.primary, endpoint)?,
            replicas: replicas(flags.replica, file.replica)?,
            route: setting("route", route, file.route.listen, address)?,
        };
        if let Some(flag) = engine_flag(&pair).filter(|_| topology.follow.is_some()) {
            return Err(ConfigError::WithFollow(flag));
        }
        check_distinct(&pair.target, &topology.replicas)?;
        let is_whole = topology.follow == Some(Kind::Standby) || schema == sync::SchemaScope::Full;
        if topology.route.is_some() && !is_whole {
            return Err(ConfigError::RouteWithoutSchema);
        }
        let (register, route) =
            (proxy::RegisterSettings::default(), proxy::RouteSettings::default());
        let tuning = Tuning {
            pool: setting("pool", flags.pool, file.pool, pool)?.unwrap_or_default(),
            register: proxy::RegisterSettings {
                waitfordata: file.waitfordata.unwrap_or(register.waitfordata),
                max_staleness: file.max_staleness.unwrap_or(register.max_staleness),
                acceleration: file.acceleration.unwrap_or(register.acceleration),
                tableless_delay: file.tableless_delay.unwrap_or(register.tableless_delay),
            },
            route: proxy::RouteSettings {
                waitfordata: file.route.waitfordata.unwrap_or(route.waitfordata),
                max_failbacks: file.route.max_failbacks.unwrap_or(route.max_failbacks),
            },
            proxy: file.proxy,
            catalog: file.catalog,
            sync: file.sync,
            dashboard: file.dashboard,
        };
        Ok(Self {
            pair,
            topology,
            listen: setting("listen", listen, file.listen, address)?.unwrap_or(DEFAULT_LISTEN),
            http: setting("http", http, file.http, address)?.unwrap_or(DEFAULT_HTTP),
            tls,
            log_level: setting("log_level", flags.log_level, file.log_level, level)?
                .unwrap_or(LevelFilter::INFO),
            tuning,
            file: named,
        })
    }

    /// Reads the certificate and its key.
    pub fn load_tls(&self) -> Result<Option<proxy::Tls>, proxy::TlsError> {
        self.tls.as_ref().map(|files| proxy::Tls::load(&files.cert, &files.key)).transpose()
    }
}

/// A flag that is given, and that only the sync engine can carry out.
fn engine_flag(pair: &sync::Pair) -> Option<&'static str> {
    let given = [
        ("--tables", !pair.tables.get().is_empty()),
        ("--exclude", !pair.exclude.is_empty()),
        ("--schema full", pair.schema == sync::SchemaScope::Full),
        ("--writes refuse", pair.writes == sync::Writes::Refuse),
    ];
    given.into_iter().find_map(|(flag, is_given)| is_given.then_some(flag))
}

/// The first of flag, variable and file that gives `key` a value. An empty variable gives none.
pub fn setting<T>(
    key: &str,
    from_flag: Option<String>,
    from_file: Option<String>,
    parse: fn(&str) -> Result<T, String>,
) -> Result<Option<T>, ConfigError> {
    let blank = |value: &OsString| value.as_encoded_bytes().trim_ascii().is_empty();
    let from_variable = std::env::var_os(variable(key)).filter(|value| !blank(value));
    let (origin, text) = match (from_flag, from_variable, from_file) {
        (Some(text), ..) => (flag(key), Ok(text)),
        (None, Some(text), _) => (variable(key), text.into_string()),
        (None, None, Some(text)) => (format!("{key} in the config file"), Ok(text)),
        (None, None, None) => return Ok(None),
    };
    // Trimming removes the CR that an environment file saved on Windows leaves on each value.
    let value = text.map_err(|_| "it is not UTF-8".to_owned()).and_then(|text| parse(text.trim()));
    value.map(Some).map_err(|problem| ConfigError::Value { origin, problem })
}

/// Like [`setting`], for a flag that can be repeated. The variable has URLs with spaces between them, or
/// one `key=value` string.
fn replicas(from_flags: Vec<String>, from_file: Vec<String>) -> Result<Vec<Endpoint>, ConfigError> {
    let several = |text: &str| match text.split_whitespace().all(|word| word.contains("://")) {
        true => text.split_whitespace().map(endpoint).collect(),
        false => endpoint(text).map(|only| vec![only]),
    };
    let one = |flag, file| setting("replica", flag, file, endpoint).transpose();
    if !from_flags.is_empty() {
        return from_flags.into_iter().filter_map(|text| one(Some(text), None)).collect();
    }
    let from_variable = setting("replica", None, None, several).transpose();
    from_variable
        .unwrap_or_else(|| from_file.into_iter().filter_map(|text| one(None, Some(text))).collect())
}

fn check_distinct(target: &Endpoint, replicas: &[Endpoint]) -> Result<(), ConfigError> {
    let mut names = BTreeSet::from([target.server_name()]);
    match replicas.iter().map(Endpoint::server_name).find(|name| !names.insert(name.clone())) {
        Some(name) => {
            let problem = format!("{name} is named twice, or is the target; leave it out");
            Err(ConfigError::Value { origin: "replica".into(), problem })
        }
        None => Ok(()),
    }
}

fn flag(key: &str) -> String {
    format!("--{}", key.replace('_', "-"))
}

fn variable(key: &str) -> String {
    format!("FRESHGATE_{}", key.to_uppercase())
}

fn endpoint(text: &str) -> Result<Endpoint, String> {
    // libpq would take its defaults, but this is most likely an unset shell variable.
    if text.is_empty() {
        return Err("it is empty; write postgres://USER:PASSWORD@HOST:PORT/DATABASE".into());
    }
    text.parse::<Endpoint>().map_err(|error| error.to_string())
}

fn target_endpoint(text: &str) -> Result<Endpoint, String> {
    let target = endpoint(text)?;
    if target.dbname() == proxy::CONSOLE_DATABASE {
        return Err(format!(
            "its database is {}, which on the proxy port means the console; name another one",
            target.dbname()
        ));
    }
    Ok(target)
}

const fn loopback(port: u16) -> SocketAddr {
    SocketAddr::new(std::net::IpAddr::V4(Ipv4Addr::LOCALHOST), port)
}

/// `HOST:PORT`, or a port of 127.0.0.1.
pub fn address(text: &str) -> Result<SocketAddr, String> {
    let resolved = || text.to_socket_addrs().ok()?.min_by_key(SocketAddr::is_ipv6);
    text.parse().map(loopback).ok().or_else(resolved).ok_or_else(|| {
        "write HOST:PORT, like 127.0.0.1:6543, [::1]:6543 or, for every interface, 0.0.0.0:6543"
            .into()
    })
}

fn patterns(text: &str) -> Result<Vec<TablePattern>, String> {
    if text.is_empty() {
        return Ok(Vec::new());
    }
    TablePattern::parse_list(text).map_err(|error| error.to_string())
}

fn replica(text: &str) -> Result<Kind, String> {
    match text.to_ascii_lowercase().as_str() {
        "subscription" => Ok(Kind::Subscription),
        "standby" => Ok(Kind::Standby),
        _ => Err("use subscription or standby".into()),
    }
}

fn schema(text: &str) -> Result<sync::SchemaScope, String> {
    match text.to_ascii_lowercase().as_str() {
        "tables" => Ok(sync::SchemaScope::Tables),
        "full" => Ok(sync::SchemaScope::Full),
        _ => Err("use tables or full; to choose the source's schemas, use --tables".into()),
    }
}

fn writes(text: &str) -> Result<sync::Writes, String> {
    match text.to_ascii_lowercase().as_str() {
        "allow" => Ok(sync::Writes::Allow),
        "refuse" => Ok(sync::Writes::Refuse),
        _ => Err("use allow or refuse".into()),
    }
}

fn pool(text: &str) -> Result<proxy::PoolMode, String> {
    match text.to_ascii_lowercase().as_str() {
        "session" => Ok(proxy::PoolMode::Session),
        "transaction" => Ok(proxy::PoolMode::Transaction),
        _ => {
            Err("use session or transaction; for the number of connections, set proxy.pool_size"
                .into())
        }
    }
}

fn location(text: &str) -> Result<String, String> {
    if text.is_empty() {
        Err("it is empty; give a name such as DB2A".into())
    } else {
        Ok(text.into())
    }
}

pub fn path(text: &str) -> Result<PathBuf, String> {
    if text.is_empty() { Err("it is empty; give a path".into()) } else { Ok(text.into()) }
}

pub fn level(text: &str) -> Result<LevelFilter, String> {
    match text.to_ascii_lowercase().as_str() {
        "error" => Ok(LevelFilter::ERROR),
        "warn" | "warning" => Ok(LevelFilter::WARN),
        "info" => Ok(LevelFilter::INFO),
        "debug" => Ok(LevelFilter::DEBUG),
        _ => Err(format!("{text:?} is no level; use error, warn, info or debug")),
    }
}
