//! What the operator can set about the dashboard and the API.

use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

/// The `[dashboard]` section.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// The names under which this port is reached, besides `localhost` and IP addresses.
    pub allowed_hosts: Vec<HostName>,
    /// Take logins from other machines without TLS.
    pub allow_plain_http: bool,
    /// Time from logging in to being logged out.
    pub session_minutes: NonZeroU32,
}

impl Default for Settings {
    fn default() -> Self {
        let session_minutes = NonZeroU32::new(12 * 60).expect("it is not zero");
        Self { allowed_hosts: Vec::new(), allow_plain_http: false, session_minutes }
    }
}

/// A DNS name.
#[derive(Clone, Debug, Deserialize, Serialize, PartialEq)]
#[serde(try_from = "String")]
pub struct HostName(String);

impl HostName {
    pub fn is(&self, name: &str) -> bool {
        self.0.eq_ignore_ascii_case(name)
    }
}

impl TryFrom<String> for HostName {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let name = text.trim().trim_end_matches('.');
        let is_plain = |c: char| c.is_ascii_alphanumeric() || "-._".contains(c);
        if name.is_empty() || !name.chars().all(is_plain) {
            return Err("expected a host name without a scheme, a port or a *");
        }
        Ok(Self(name.to_owned()))
    }
}
