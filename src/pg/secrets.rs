//! What an endpoint proves its role with.

use std::path::PathBuf;

use super::UrlError;
use super::address::Address;
use super::conninfo::{Keywords, passfile};
use super::scram::Credential;

/// The keywords that [`Secrets`] are read from.
pub const KEYWORDS: [&str; 4] = ["password", "passfile", "scram_client_key", "scram_server_key"];

#[derive(Clone, Default)]
pub struct Secrets {
    password: Option<String>,
    /// Read at each login that needs it, as libpq does, so a rotated password counts at once.
    passfile: Option<PathBuf>,
    /// These stand in for the password under SCRAM.
    pub scram_keys: Option<Credential>,
}

impl Secrets {
    pub fn from_keywords(keywords: &Keywords) -> Result<Self, UrlError> {
        Ok(Self {
            password: keywords.get("password").map(str::to_owned),
            passfile: keywords.get("passfile").map(PathBuf::from).or(keywords.in_home(".pgpass")),
            scram_keys: scram_keys(keywords)?,
        })
    }

    pub fn only(password: &str) -> Self {
        Self { password: Some(password.to_owned()), ..Self::default() }
    }

    pub fn password(&self, address: &Address, dbname: &str, user: &str) -> Option<String> {
        let wanted = [address.name(), &address.port.to_string(), dbname, user];
        self.password.clone().or_else(|| passfile::lookup(self.passfile.as_ref()?, wanted))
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
