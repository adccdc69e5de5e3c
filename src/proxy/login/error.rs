//! Why a client does not get in, in the words that it is told.

use std::io;

use tokio_postgres::error::SqlState;

use crate::pg::frame::Frame;
use crate::pg::{ConnectError, Diagnostic, Endpoint, LoginFailure, quote_ident};
use crate::sql::REGISTER_SETTING;

#[derive(Debug, thiserror::Error)]
pub enum LoginError {
    /// Our own refusal, for the client to read.
    #[error("{}", .0.message)]
    Refused(Box<Diagnostic>),
    /// The target's ErrorResponse, to be passed on.
    #[error("{}", .0.diagnostic().message)]
    Target(Frame),
    /// The client left, as psql does before it prompts for a password.
    #[error("{0}")]
    Client(#[from] io::Error),
}

impl LoginError {
    pub fn diagnostic(&self) -> Diagnostic {
        match self {
            Self::Refused(why) => Diagnostic::clone(why),
            Self::Target(frame) => frame.diagnostic(),
            Self::Client(cause) => unreachable_target(cause),
        }
    }

    /// Whether the target has no connection left, at all or for the role.
    pub fn is_full(&self) -> bool {
        self.diagnostic().code == SqlState::TOO_MANY_CONNECTIONS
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
            failure => unreachable_target(ConnectError::from(failure)).into(),
        }
    }
}

pub fn must_bind(target: &Endpoint) -> Diagnostic {
    let message = "--target requires channel binding, which cannot be relayed";
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
            .with_detail("Freshgate may not read verifiers to check the password itself.")
            .with_hint(format!("Run {} on the target, or set proxy.ask_password_over_tls = true and connect with TLS, or replace channel_binding=require in --target with sslmode=verify-full.", grant(target)))
}

pub fn cannot_bind(target: &Endpoint) -> Diagnostic {
    let message = "SCRAM channel binding cannot be relayed to the target";
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
            .with_detail("Both legs use TLS, and Freshgate may not read verifiers to check the password itself.")
            .with_hint(format!("Run {} on the target, or set proxy.ask_password_over_tls = true, or connect with channel_binding=disable.", grant(target)))
}

pub fn grant(target: &Endpoint) -> String {
    format!("GRANT SELECT ON pg_catalog.pg_authid TO {}", quote_ident(target.user()))
}

pub fn passwordless(role: &str, target: &Endpoint) -> Diagnostic {
    let message = format!("login without a password refused for user \"{role}\"");
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
        .with_detail("Freshgate listens on a non-loopback address, the target asks it for no password, and it may not read verifiers to check one itself.")
        .with_hint(format!("Use scram-sha-256 in the target's pg_hba.conf, or run {} there, or set proxy.allow_passwordless = true.", grant(target)))
}

pub fn wrong_password(role: &str) -> Diagnostic {
    let message = format!("password authentication failed for user \"{role}\"");
    Diagnostic::new(SqlState::INVALID_PASSWORD, message)
}

pub fn malformed() -> Diagnostic {
    Diagnostic::new(SqlState::PROTOCOL_VIOLATION, "malformed authentication message")
}

pub fn unsupported_method() -> Diagnostic {
    let message = "the target asks for a login method that Freshgate cannot relay";
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
        .with_hint("Use scram-sha-256, md5, password or ldap in the target's pg_hba.conf.")
}

pub fn other_method() -> Diagnostic {
    let message = "the target asks for another login method than it did before";
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
}

pub fn unmet_requirement(cause: io::Error) -> Diagnostic {
    let message = "the login to the target is not what --target requires";
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
        .with_detail(format!("The cause: {cause}."))
        .with_hint("Change the target's pg_hba.conf, or that parameter of --target.")
}

pub fn unproven_target() -> Diagnostic {
    let message = "the target did not prove that it knows the role's password";
    Diagnostic::new(SqlState::CONNECTION_FAILURE, message)
}

pub fn invalid_default(error: Diagnostic) -> LoginError {
    let detail =
        format!("It is the target's {REGISTER_SETTING}, as from ALTER ROLE or ALTER DATABASE.");
    let hint = format!(
        "Set it to seconds from 0 to 3600. Until then, connect with the option -c {REGISTER_SETTING}=0."
    );
    error.with_detail(detail).with_hint(hint).into()
}

pub fn unreachable_target(cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(SqlState::CONNECTION_FAILURE, "Freshgate cannot reach the target database")
        .with_detail(format!("The cause: {cause}."))
        .with_hint("Check that the server in --target is running.")
}
