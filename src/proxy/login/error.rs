//! Why a client does not get in, in the words that it is told.

use std::io;

use tokio_postgres::error::SqlState;

use crate::pg::frame::Frame;
use crate::pg::{ConnectError, Diagnostic, Endpoint, LoginFailure, quote_ident};
use crate::sql::OwnSetting;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    /// Our own refusal, for the client to read.
    #[error("{}", .0.message)]
    Refused(Box<Diagnostic>),
    /// The target's ErrorResponse, to be passed on.
    #[error("{}", .0.diagnostic().message)]
    Target(Frame),
    #[error("{0}")]
    Unreachable(ConnectError),
    /// The client left, as psql does before it prompts for a password.
    #[error("{0}")]
    Client(#[from] io::Error),
}

impl LoginError {
    /// `side` is what the server is called.
    pub fn diagnostic(&self, side: &str) -> Diagnostic {
        match self {
            Self::Refused(why) => Diagnostic::clone(why),
            Self::Target(frame) => frame.diagnostic(),
            Self::Unreachable(cause) => unreachable_server(side, cause),
            Self::Client(cause) => unreachable_server(side, cause),
        }
    }

    /// Whether the target has no connection left, at all or for the role.
    pub fn is_full(&self) -> bool {
        self.diagnostic("server").code == SqlState::TOO_MANY_CONNECTIONS
    }
}

impl From<Diagnostic> for LoginError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Refused(Box::new(diagnostic))
    }
}

impl From<LoginFailure> for LoginError {
    fn from(failure: LoginFailure) -> Self {
        match failure {
            LoginFailure::Refused(frame) => Self::Target(frame),
            failure => Self::Unreachable(failure.into()),
        }
    }
}

pub fn must_bind(target: &Endpoint) -> Diagnostic {
    let side = target.side();
    let message = format!("--{side} requires channel binding, which cannot be relayed");
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
            .with_detail("Freshgate may not read verifiers to check the password itself.")
            .with_hint(format!("Run {} on the {side}, or set proxy.ask_password_over_tls = true and connect with TLS, or replace channel_binding=require in --{side} with sslmode=verify-full.", grant(target)))
}

pub fn cannot_bind(target: &Endpoint) -> Diagnostic {
    let side = target.side();
    let message = format!("SCRAM channel binding cannot be relayed to the {side}");
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
            .with_detail("Both legs use TLS, and Freshgate may not read verifiers to check the password itself.")
            .with_hint(format!("Run {} on the {side}, or set proxy.ask_password_over_tls = true, or connect with channel_binding=disable.", grant(target)))
}

pub fn grant(target: &Endpoint) -> String {
    format!("GRANT SELECT ON pg_catalog.pg_authid TO {}", quote_ident(target.user()))
}

pub fn passwordless(role: &str, target: &Endpoint) -> Diagnostic {
    let side = target.side();
    let message = format!("login without a password refused for user \"{role}\"");
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
        .with_detail(format!("Freshgate listens on a non-loopback address, the {side} asks it for no password, and it may not read verifiers to check one itself."))
        .with_hint(format!("Use scram-sha-256 in the {side}'s pg_hba.conf, or run {} there, or set proxy.allow_passwordless = true.", grant(target)))
}

pub fn wrong_password(role: &str) -> Diagnostic {
    let message = format!("password authentication failed for user \"{role}\"");
    Diagnostic::new(SqlState::INVALID_PASSWORD, message)
}

pub fn malformed() -> Diagnostic {
    Diagnostic::new(SqlState::PROTOCOL_VIOLATION, "malformed authentication message")
}

pub fn unsupported_method(side: &str) -> Diagnostic {
    let message = format!("the {side} asks for a login method that Freshgate cannot relay");
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
        .with_hint(format!("Use scram-sha-256, md5, password or ldap in the {side}'s pg_hba.conf."))
}

pub fn other_method(side: &str) -> Diagnostic {
    let message = format!("the {side} asks for another login method than it did before");
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
}

pub fn unmet_requirement(side: &str, cause: io::Error) -> Diagnostic {
    let message = format!("the login to the {side} is not what --{side} requires");
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
        .with_detail(format!("The cause: {cause}."))
        .with_hint(format!("Change the {side}'s pg_hba.conf, or that parameter of --{side}."))
}

pub fn unproven_server(side: &str) -> Diagnostic {
    let message = format!("the {side} did not prove that it knows the role's password");
    Diagnostic::new(SqlState::CONNECTION_FAILURE, message)
}

pub fn invalid_default(side: &str, setting: OwnSetting, error: Diagnostic) -> LoginError {
    let detail = format!("It is the {side}'s {setting}, as from ALTER ROLE or ALTER DATABASE.");
    let (valid, example) = match setting {
        OwnSetting::Waitfordata | OwnSetting::MaxStaleness => ("seconds from 0 to 3600", "0"),
        _ => ("NONE, ENABLE WITH FAILBACK, ELIGIBLE, ENABLE or ALL", "none"),
    };
    let hint =
        format!("Set it to {valid}. Until then, connect with the option -c {setting}={example}.");
    error.with_detail(detail).with_hint(hint).into()
}

pub fn no_primary() -> Diagnostic {
    Diagnostic::new(SqlState::CANNOT_CONNECT_NOW, "the source has no primary just now")
        .with_detail("Of the servers in --source, only a standby answers.")
        .with_hint("Try again once the primary is back, or the standby has been promoted.")
}

pub fn unreachable_server(side: &str, cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(
        SqlState::CONNECTION_FAILURE,
        format!("Freshgate cannot reach the {side} database"),
    )
    .with_detail(format!("The cause: {cause}."))
    .with_hint(format!("Check that the server in --{side} is running."))
}
