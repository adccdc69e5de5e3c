//! What a connection string demands of a login: `require_auth`, `channel_binding` and
//! `target_session_attrs`. Each request is checked before it is answered, so that no password goes
//! to a server that asks for it in a forbidden way.

use std::io;

use bytes::{Buf, Bytes};
use postgres_protocol::authentication::sasl::{SCRAM_SHA_256, SCRAM_SHA_256_PLUS};

use super::UrlError;
use super::conninfo::Keywords;
use super::frame::Frame;

const SCRAM: &str = "scram-sha-256";
const METHODS: [&str; 7] = ["password", "md5", "gss", "sspi", SCRAM, "oauth", "none"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ChannelBinding {
    Disable,
    Prefer,
    Require,
}

#[derive(Clone)]
pub struct Requirements {
    /// Those of [`METHODS`] that the server may use.
    pub methods: Vec<&'static str>,
    pub channel_binding: ChannelBinding,
    /// Whether the server must be a standby, or must not.
    pub standby: Option<bool>,
    /// Whether a standby is the better one, of several servers.
    pub prefers_standby: bool,
}

impl Requirements {
    pub fn from_keywords(keywords: &Keywords) -> Result<Self, UrlError> {
        let modes = [("disable", false), ("prefer", false), ("require", true)];
        if keywords.choice("gssencmode", &modes)? == Some(true) {
            let remedy = "use sslmode=verify-full instead";
            return Err(UrlError::Unavailable { what: "gssencmode=require", remedy });
        }
        if keywords.get("min_protocol_version").is_some_and(|version| version != "3.0") {
            let (what, remedy) = ("a min_protocol_version other than 3.0", "leave it out");
            return Err(UrlError::Unavailable { what, remedy });
        }
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let channel_binding = keywords.choice("channel_binding", &bindings)?;
        // Our sessions set default_transaction_read_only, so only a standby is read-only for them.
        let kinds = [
            ("any", (None, false)),
            ("read-write", (Some(false), false)),
            ("read-only", (Some(true), true)),
            ("primary", (Some(false), false)),
            ("standby", (Some(true), true)),
            ("prefer-standby", (None, true)),
        ];
        let (standby, prefers_standby) =
            keywords.choice("target_session_attrs", &kinds)?.unwrap_or_default();
        Ok(Self {
            methods: keywords.get("require_auth").map_or(Ok(METHODS.to_vec()), allowed_methods)?,
            channel_binding: channel_binding.unwrap_or(ChannelBinding::Prefer),
            standby,
            prefers_standby,
        })
    }
}

/// Reads a list of the methods to allow, or of those to forbid, each after a `!`.
fn allowed_methods(list: &str) -> Result<Vec<&'static str>, UrlError> {
    let forbids = list.starts_with('!');
    let name = |item| str::strip_prefix(item, if forbids { "!" } else { "" });
    let names = list.split(',').map(|item| name(item).filter(|name| METHODS.contains(name)));
    let names: Vec<&str> = names.collect::<Option<_>>().ok_or_else(|| UrlError::Value {
        key: "require_auth",
        expected: format!("a list of {}, with a ! before all or none", METHODS.join(", ")),
    })?;
    Ok(METHODS.into_iter().filter(|method| names.contains(method) != forbids).collect())
}

/// What an Authentication message asks for.
pub enum Challenge {
    Ok,
    Cleartext,
    Md5([u8; 4]),
    Scram { offers_binding: bool },
    ScramContinue(Bytes),
    ScramFinal(Bytes),
    Unsupported,
}

/// Checks one login against the requirements.
pub struct AuthCheck {
    requirements: Requirements,
    /// The method that the server has asked for.
    method: Option<&'static str>,
    /// SCRAM has begun, and the server has not sent its proof.
    awaits_proof: bool,
}

impl AuthCheck {
    pub(super) fn new(requirements: Requirements) -> Self {
        Self { requirements, method: None, awaits_proof: false }
    }

    pub fn channel_binding(&self) -> ChannelBinding {
        self.requirements.channel_binding
    }

    /// Whether the server has asked for a password, in any form.
    pub(super) fn was_asked(&self) -> bool {
        self.method.is_some_and(|method| method != "none")
    }

    /// Reads the body of an Authentication message. Each must come through here.
    pub fn request(&mut self, mut body: Bytes) -> io::Result<Challenge> {
        let kind = body.try_get_u32().map_err(io::Error::other)?;
        let offers = |name: &str| body.split(|byte| *byte == 0).any(|n| n == name.as_bytes());
        let offers_binding = kind == 10 && offers(SCRAM_SHA_256_PLUS);
        let (method, challenge) = match (kind, self.awaits_proof) {
            (11, true) => return Ok(Challenge::ScramContinue(body)),
            (12, true) => {
                self.awaits_proof = false;
                return Ok(Challenge::ScramFinal(body));
            }
            (_, true) => return refuse("the server broke off SCRAM without proving itself"),
            (0, _) if self.method.is_some() => return Ok(Challenge::Ok),
            (0, _) => ("none", Challenge::Ok),
            (3, _) => ("password", Challenge::Cleartext),
            (5, _) => ("md5", body[..].try_into().map_or(Challenge::Unsupported, Challenge::Md5)),
            (7, _) => ("gss", Challenge::Unsupported),
            (9, _) => ("sspi", Challenge::Unsupported),
            (10, _) if offers(SCRAM_SHA_256) || offers_binding => {
                (SCRAM, Challenge::Scram { offers_binding })
            }
            (10, _) => ("oauth", Challenge::Unsupported),
            _ => return refuse("the server's login method is not supported"),
        };
        if !self.requirements.methods.contains(&method) {
            return refuse(&format!(
                "the server's login method is {method}, which require_auth does not allow"
            ));
        }
        (self.method, self.awaits_proof) = (Some(method), method == SCRAM);
        self.scram(offers_binding).map(|()| challenge)
    }

    /// Takes whether SCRAM is going to be bound to the channel.
    pub fn scram(&self, is_bound: bool) -> io::Result<()> {
        if self.channel_binding() == ChannelBinding::Require && !is_bound {
            return refuse(
                "the server did not use channel binding, which channel_binding requires",
            );
        }
        Ok(())
    }

    /// Takes the messages between AuthenticationOk and ReadyForQuery.
    pub fn greeting(&self, frames: &[Frame]) -> io::Result<()> {
        let says_standby =
            |frame: &Frame| frame.tag == b'S' && frame.body == "in_hot_standby\0on\0";
        match (self.requirements.standby, frames.iter().any(says_standby)) {
            (Some(true), false) => refuse("target_session_attrs rules out this primary"),
            (Some(false), true) => refuse("target_session_attrs rules out this standby"),
            _ => Ok(()),
        }
    }
}

fn refuse<T>(cause: &str) -> io::Result<T> {
    Err(io::Error::other(cause))
}

#[cfg(test)]
mod tests {
    use super::*;

    const OK: &[u8] = b"\0\0\0\0";
    const CLEARTEXT: &[u8] = b"\0\0\0\x03";
    const SASL: &[u8] = b"\0\0\0\x0aSCRAM-SHA-256\0\0";
    const SASL_CONTINUE: &[u8] = b"\0\0\0\x0b";
    const SASL_FINAL: &[u8] = b"\0\0\0\x0c";

    /// How many of `requests` pass.
    fn passed(text: &str, requests: &[&[u8]]) -> usize {
        let keywords = Keywords::parse(text, &|_| None).unwrap();
        let mut check = AuthCheck::new(Requirements::from_keywords(&keywords).unwrap());
        requests.iter().take_while(|request| check.request(request.to_vec().into()).is_ok()).count()
    }

    #[test]
    fn a_server_cannot_leave_the_method_that_is_required() {
        let scram = "require_auth=scram-sha-256";
        assert_eq!(passed(scram, &[SASL, SASL_CONTINUE, SASL_FINAL, OK]), 4);
        assert_eq!(passed(scram, &[SASL, SASL_CONTINUE, OK]), 2);
        assert_eq!(passed(scram, &[SASL, SASL_CONTINUE, SASL_FINAL, CLEARTEXT]), 3);
        assert_eq!(passed(scram, &[SASL_FINAL, OK]), 0);
        assert_eq!(passed("channel_binding=require", &[SASL]), 0);
    }
}
