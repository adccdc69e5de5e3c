//! libpq's connection parameters, from a string, a service file and the environment.
//!
//! tokio-postgres has a parser too, but it knows neither `verify-full` nor certificate files.
//! No error here repeats a value, because a mistyped string may have its password anywhere.

pub mod passfile;
mod service;
mod syntax;

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::str::FromStr;

/// libpq 18's keywords that we read, each with the variable that supplies its default.
const KEYWORDS: &[(&str, Option<&str>)] = &[
    ("channel_binding", Some("PGCHANNELBINDING")),
    ("connect_timeout", Some("PGCONNECT_TIMEOUT")),
    ("dbname", Some("PGDATABASE")),
    ("gssencmode", Some("PGGSSENCMODE")),
    ("host", Some("PGHOST")),
    ("hostaddr", Some("PGHOSTADDR")),
    ("keepalives", None),
    ("keepalives_count", None),
    ("keepalives_idle", None),
    ("keepalives_interval", None),
    ("min_protocol_version", Some("PGMINPROTOCOLVERSION")),
    ("options", Some("PGOPTIONS")),
    ("passfile", Some("PGPASSFILE")),
    ("password", Some("PGPASSWORD")),
    ("port", Some("PGPORT")),
    ("require_auth", Some("PGREQUIREAUTH")),
    ("requirepeer", Some("PGREQUIREPEER")),
    ("scram_client_key", None),
    ("scram_server_key", None),
    ("service", Some("PGSERVICE")),
    ("ssl_max_protocol_version", Some("PGSSLMAXPROTOCOLVERSION")),
    ("ssl_min_protocol_version", Some("PGSSLMINPROTOCOLVERSION")),
    ("sslcert", Some("PGSSLCERT")),
    ("sslcertmode", Some("PGSSLCERTMODE")),
    ("sslcrl", Some("PGSSLCRL")),
    ("sslcrldir", Some("PGSSLCRLDIR")),
    ("sslkey", Some("PGSSLKEY")),
    ("sslkeylogfile", None),
    ("sslmode", Some("PGSSLMODE")),
    ("sslnegotiation", Some("PGSSLNEGOTIATION")),
    ("sslpassword", None),
    ("sslrootcert", Some("PGSSLROOTCERT")),
    ("sslsni", Some("PGSSLSNI")),
    ("target_session_attrs", Some("PGTARGETSESSIONATTRS")),
    ("tcp_user_timeout", None),
    ("user", Some("PGUSER")),
];

/// The rest of libpq 18's keywords. None of them asks for a protection: Freshgate sets it for
/// itself, or it tunes something that is never used.
const IGNORED: &[&str] = &[
    "application_name",
    "client_encoding",
    "fallback_application_name",
    "gssdelegation",
    "gsslib",
    "krbsrvname",
    "load_balance_hosts",
    "max_protocol_version",
    "oauth_client_id",
    "oauth_client_secret",
    "oauth_issuer",
    "oauth_scope",
    "replication",
    "sslcompression",
];

/// Why a connection string was refused.
#[derive(Clone, Debug, thiserror::Error)]
pub enum UrlError {
    #[error(
        "it is not a PostgreSQL connection string; write postgres://USER:PASSWORD@HOST:PORT/DATABASE or 'host=HOST dbname=DATABASE'"
    )]
    Form,
    #[error("it is malformed; in a password, write / as %2F, ? as %3F, @ as %40 and % as %25")]
    Escape,
    #[error("its parameter {key:?} is not supported; use those of libpq, such as sslmode")]
    Keyword { key: String },
    #[error("its {key} is invalid; use {expected}")]
    Value { key: &'static str, expected: String },
    #[error("it asks for {what}, which Freshgate cannot give; {remedy}")]
    Unavailable { what: &'static str, remedy: &'static str },
    #[error("its {key} file {path:?} cannot be used ({cause}); {remedy}")]
    File { key: &'static str, path: PathBuf, cause: String, remedy: &'static str },
}

impl UrlError {
    pub(super) fn invalid(key: &'static str, expected: &str) -> Self {
        Self::Value { key, expected: expected.to_owned() }
    }
}

/// Reads an environment variable.
pub type Env<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The parameters of one connection.
#[derive(Default)]
pub struct Keywords {
    /// An empty value means the built-in default, whatever the environment says.
    values: BTreeMap<String, String>,
    home: Option<PathBuf>,
}

impl Keywords {
    /// Parses `text`, and fills what it leaves out from its service, and then from `env`.
    pub fn parse(text: &str, env: Env) -> Result<Self, UrlError> {
        let env = |name: &str| env(name).filter(|value| !value.is_empty());
        let mut keywords = Self { home: env("HOME").map(PathBuf::from), ..Self::default() };
        for (key, value) in syntax::pairs(text)? {
            keywords.set(key, value)?;
        }
        let service = keywords.values.get("service").cloned().or_else(|| env("PGSERVICE"));
        if let Some(name) = service.filter(|name| !name.is_empty()) {
            for (key, value) in service::pairs(&name, keywords.in_home(".pg_service.conf"), &env)? {
                if !keywords.values.contains_key(&key) {
                    keywords.set(key, value)?;
                }
            }
        }
        let variables = KEYWORDS.iter().filter_map(|(key, name)| Some((*key, env((*name)?)?)));
        let legacy = env("PGREQUIRESSL").filter(|value| value.starts_with('1'));
        for (key, value) in variables.chain(legacy.map(|_| ("sslmode", "require".to_owned()))) {
            keywords.values.entry(key.to_owned()).or_insert(value);
        }
        Ok(keywords)
    }

    fn set(&mut self, key: String, value: String) -> Result<(), UrlError> {
        if value.contains('\0') {
            return Err(UrlError::Escape);
        }
        if key == "requiressl" {
            // The forerunner of sslmode may raise it, and never lowers it.
            let mode = self.values.entry("sslmode".into()).or_insert_with(|| "prefer".into());
            if value.starts_with('1') && !mode.starts_with("verify") {
                *mode = "require".into();
            }
        } else if KEYWORDS.iter().any(|(known, _)| *known == key) {
            self.values.insert(key, value);
        } else if !IGNORED.contains(&key.as_str()) {
            return Err(UrlError::Keyword { key });
        }
        Ok(())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(key).map(String::as_str).filter(|value| !value.is_empty())
    }

    /// A value that must be one of `choices`. As in libpq, an empty one is a mistake.
    pub fn choice<T: Copy>(
        &self,
        key: &'static str,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, UrlError> {
        let Some(value) = self.values.get(key) else { return Ok(None) };
        let found = choices.iter().find(|(name, _)| name.eq_ignore_ascii_case(value));
        found.map(|(_, choice)| Some(*choice)).ok_or_else(|| {
            let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
            UrlError::Value { key, expected: format!("one of {}", names.join(", ")) }
        })
    }

    pub fn number<T: FromStr>(
        &self,
        key: &'static str,
        expected: &str,
    ) -> Result<Option<T>, UrlError> {
        let parsed = self.get(key).map(|text| text.trim().parse()).transpose();
        parsed.map_err(|_| UrlError::invalid(key, expected))
    }

    /// A number above 0. libpq takes any other for the default.
    pub fn positive(&self, key: &'static str) -> Result<Option<u32>, UrlError> {
        let number = self.number::<i32>(key, "a whole number")?;
        Ok(number.filter(|number| *number > 0).map(i32::unsigned_abs))
    }

    /// All the parameters but these.
    pub fn without(&self, keys: &[&str]) -> BTreeMap<String, String> {
        let mut values = self.values.clone();
        values.retain(|key, _| !keys.contains(&key.as_str()));
        values
    }

    pub fn in_home(&self, path: &str) -> Option<PathBuf> {
        Some(self.home.as_ref()?.join(path))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flat(text: &str, env: &[(&str, &str)]) -> String {
        let env = |name: &str| env.iter().find(|(key, _)| *key == name).map(|(_, v)| v.to_string());
        let values = Keywords::parse(text, &env).unwrap().values;
        values.iter().map(|(key, value)| format!("{key}={value}")).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn both_forms_parse() {
        let flat = |text| flat(text, &[("PGPASSWORD", "env")]);
        assert_eq!(
            flat("postgres://a%40b:p@ss@[::1]:5/app?sslmode=verify-full&application_name=x"),
            "dbname=app host=::1 password=p@ss port=5 sslmode=verify-full user=a@b"
        );
        assert_eq!(flat("postgres://a:1,[::1],c:3"), "host=a,::1,c password=env port=1,,3");
        assert_eq!(flat("postgres://a,b/d"), "dbname=d host=a,b password=env port=,");
        assert_eq!(flat("postgresql:///app?host=/run/pg"), "dbname=app host=/run/pg password=env");
        assert_eq!(flat(r"host = h password='a \'b' port=1"), "host=h password=a 'b port=1");
        assert_eq!(flat("postgres://u:a?b@h/d@e"), "dbname=d@e host=h password=a?b user=u");
        assert_eq!(flat("postgres://h?us%65r=a@b&password="), "host=h password= user=a@b");
    }

    #[test]
    fn the_old_ways_to_ask_for_tls_never_lower_sslmode() {
        assert_eq!(flat("postgres://?ssl=true", &[]), "sslmode=require");
        assert_eq!(flat("sslmode=disable requiressl=1", &[]), "sslmode=require");
        assert_eq!(flat("sslmode=verify-ca requiressl=0", &[]), "sslmode=verify-ca");
        assert_eq!(flat("postgres://", &[("PGREQUIRESSL", "1")]), "sslmode=require");
    }

    #[test]
    fn errors_never_repeat_a_password() {
        for text in ["mysql://u:secret@h/d", "postgres://u:secret/x@h/d", "password=a secret"] {
            let error = Keywords::parse(text, &|_| None).err().unwrap();
            assert!(!error.to_string().contains("secret"), "{text}");
        }
    }
}
