//! Logging a client in. The target decides who gets in, and by which method.
//!
//! Its challenges are relayed, with two exceptions. SCRAM over TLS is bound to the certificate
//! that the client sees, which is ours: there we check the client against the role's stored
//! verifier, and log in with the key that its proof reveals. And the target sees our address, not
//! the client's, so on a non-loopback address we ask for a password even if the target does not.

mod passwords;
mod peer;
mod placement;
pub mod startup;
mod verifiers;

use std::io;

use bytes::Bytes;
use pgwire::api::auth::sasl::scram::ScramServerAuth;
use pgwire::messages::startup::Authentication;
use postgres_protocol::authentication::sasl::{
    SCRAM_SHA_256 as SCRAM, SCRAM_SHA_256_PLUS as SCRAM_PLUS,
};
use postgres_protocol::message::frontend;
use tokio_postgres::error::SqlState;

pub use self::passwords::Passwords;
use self::peer::Challenge;
pub use self::peer::Peer;
use self::placement::{Proof, is_cleartext};
pub use self::placement::{UNHINDERED, place};
use self::startup::Startup;
use self::verifiers::LookupError;
pub use self::verifiers::Verifiers;
use super::Proxy;
use crate::pg::frame::{Fields, Frame};
use crate::pg::scram::{ClientExchange, Credential, Verifier};
use crate::pg::{
    AuthCheck, ChannelBinding, ConnectError, Diagnostic, Endpoint, LoginFailure, ServerRun,
    quote_ident,
};
use crate::sql::REGISTER_SETTING;

/// Why a client did not get in.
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

impl From<Diagnostic> for LoginError {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Refused(Box::new(diagnostic))
    }
}

/// A backend that is ready for the client's first statement.
pub struct Backend {
    pub peer: Peer,
    /// Its messages between AuthenticationOk and ReadyForQuery, and the latter.
    pub greeting: Vec<Frame>,
    /// The server that it is on, if it has been asked.
    pub server: Option<ServerRun>,
    proof: Option<Proof>,
}

/// Logs `client` in to the target. AuthenticationOk is left in the client's pending output.
pub async fn log_in(
    proxy: &Proxy,
    client: &mut Peer,
    startup: &Startup,
    needs_password: bool,
    earlier: Option<Proof>,
) -> Result<Backend, LoginError> {
    let server = match proxy.target.start_login(startup.packet()).await {
        Ok((stream, input)) => Peer { input, ..Peer::new(stream) },
        Err(LoginFailure::Refused(frame)) => return Err(LoginError::Target(frame)),
        Err(failure) => return Err(unreachable_target(ConnectError::from(failure)).into()),
    };
    let check = proxy.target.auth_check();
    let mut login = Login { proxy, client, server, check, role: startup.user(), proof: earlier };
    login.authenticate(needs_password).await?;
    login.client.put_message(Authentication::Ok);

    // A role that may not log in or connect is refused only now.
    let mut greeting: Vec<Frame> = Vec::new();
    while greeting.last().is_none_or(|frame| frame.tag != b'Z') {
        greeting.push(login.next_from_target().await?);
    }
    login.check.greeting(&greeting).map_err(unmet_requirement)?;
    Ok(Backend { peer: login.server, greeting, server: None, proof: login.proof })
}

struct Login<'a> {
    proxy: &'a Proxy,
    client: &'a mut Peer,
    server: Peer,
    /// What `--target` demands of a login holds for clients' logins too.
    check: AuthCheck,
    role: String,
    /// From an earlier login of the client, or else from this one.
    proof: Option<Proof>,
}

impl Login<'_> {
    async fn authenticate(&mut self, needs_password: bool) -> Result<(), LoginError> {
        let request = self.next_challenge().await?;
        if let Some(proof) = self.proof.clone() {
            return self.repeat(&request, proof).await;
        }
        self.proof = matches!(Challenge::of(&request), Challenge::Ok).then_some(Proof::Trust);
        match Challenge::of(&request) {
            Challenge::Ok if needs_password => match self.verifier().await? {
                Some(verifier) => self.verify_client(verifier).await.map(drop),
                None => Err(passwordless(&self.role, &self.proxy.target).into()),
            },
            Challenge::Ok => Ok(()),
            Challenge::Password => {
                self.client.put(&request);
                let response = self.next_from_client().await?;
                self.proof = is_cleartext(&request).then(|| Proof::Password(response.body.clone()));
                self.relay(response).await
            }
            Challenge::Scram { offers_binding } => self.scram(offers_binding).await,
            _ => Err(unsupported_method().into()),
        }
    }

    async fn scram(&mut self, offers_binding: bool) -> Result<(), LoginError> {
        let binding = self.check.channel_binding();
        let bind = offers_binding && binding != ChannelBinding::Disable;
        if self.client.is_tls() || binding == ChannelBinding::Require {
            if let Some(verifier) = self.verifier().await? {
                let credential = self.verify_client(verifier).await?;
                return self.prove(credential, bind).await;
            }
            if offers_binding && self.client.is_tls() && self.proxy.settings.ask_password_over_tls {
                self.client.put_message(Authentication::CleartextPassword);
                let response = self.next_from_client().await?;
                let password = Fields(&response.body).text().ok_or_else(malformed)?;
                let password = String::from_utf8_lossy(password).into_owned();
                return self.prove(Credential::Password(password), bind).await;
            }
        }
        if binding == ChannelBinding::Require {
            return Err(self.must_bind().into());
        }
        self.client.put_message(Authentication::SASL(vec![SCRAM.to_owned()]));
        let response = self.next_from_client().await?;
        // "y" says that the client could have bound the channel: the target would see an attack.
        if offers_binding && client_first(&response)?.starts_with(b"y") {
            return Err(self.cannot_bind().into());
        }
        self.relay(response).await
    }

    /// Passes the client's response on, and then the rest of the exchange.
    async fn relay(&mut self, response: Frame) -> Result<(), LoginError> {
        self.server.put(&response);
        loop {
            let request = self.next_challenge().await?;
            let challenge = Challenge::of(&request);
            if matches!(challenge, Challenge::Ok) {
                return Ok(());
            }
            self.client.put(&request);
            if !matches!(challenge, Challenge::ScramFinal(_)) {
                let response = self.next_from_client().await?;
                self.server.put(&response);
            }
        }
    }

    /// Runs SCRAM with the client, as its server.
    async fn verify_client(&mut self, verifier: Verifier) -> Result<Credential, LoginError> {
        let (scram, mechanisms) = match self.proxy.tls.as_ref().filter(|_| self.client.is_tls()) {
            Some(tls) => (tls.scram.clone(), vec![SCRAM_PLUS.to_owned(), SCRAM.to_owned()]),
            None => (ScramServerAuth::new(), vec![SCRAM.to_owned()]),
        };
        self.client.put_message(Authentication::SASL(mechanisms));
        let response = self.next_from_client().await?;
        let first = client_first(&response)?;
        let (challenge, exchange) = scram
            .on_client_first_message_with_secret(first, verifier.secret())
            .map_err(|error| malformed().with_detail(error.to_string()))?;
        self.client.put_message(Authentication::SASLContinue(challenge.clone().into()));

        let last = self.next_from_client().await?.body;
        let signature = exchange.on_client_final_message(&last).ok();
        let credential = verifier.recover(first, &challenge, &last);
        let (signature, credential) =
            signature.zip(credential).ok_or_else(|| wrong_password(&self.role))?;
        self.client.put_message(Authentication::SASLFinal(signature.into()));
        Ok(credential)
    }

    /// Runs SCRAM with the target, as its client.
    async fn prove(&mut self, credential: Credential, bind: bool) -> Result<(), LoginError> {
        let binding = self.server.stream.peer_channel_binding().filter(|_| bind);
        self.check.scram(binding.is_some()).map_err(unmet_requirement)?;
        let mechanism = if binding.is_some() { SCRAM_PLUS } else { SCRAM };
        self.proof = Some(Proof::Scram { credential: credential.clone(), bind });
        let mut exchange = ClientExchange::new(credential, binding);
        let first = exchange.first_message();
        frontend::sasl_initial_response(mechanism, first.as_bytes(), &mut self.server.output)?;
        let mut target_is_proven = false;
        loop {
            match Challenge::of(&self.next_challenge().await?) {
                Challenge::ScramContinue(challenge) => {
                    let proof = exchange.answer(&challenge).ok_or_else(unproven_target)?;
                    frontend::sasl_response(proof.as_bytes(), &mut self.server.output)?;
                }
                Challenge::ScramFinal(last) => target_is_proven = exchange.accepts(&last),
                Challenge::Ok if target_is_proven => return Ok(()),
                _ => return Err(unproven_target().into()),
            }
        }
    }

    /// `None` if we lack the privilege.
    async fn verifier(&self) -> Result<Option<Verifier>, LoginError> {
        match self.proxy.verifiers.of(&self.role).await {
            Ok(verifier) => Ok(Some(verifier)),
            Err(LookupError::Forbidden) => Ok(None),
            Err(error) => Err(unreachable_target(error).into()),
        }
    }

    /// The target's next Authentication message. A NegotiateProtocolVersion is passed on.
    async fn next_challenge(&mut self) -> Result<Frame, LoginError> {
        loop {
            match self.next_from_target().await? {
                frame if frame.tag == b'R' => {
                    self.check.request(&frame.body).map_err(unmet_requirement)?;
                    return Ok(frame);
                }
                frame => self.client.put(&frame),
            }
        }
    }

    async fn next_from_target(&mut self) -> Result<Frame, LoginError> {
        let frame = self.server.next().await.map_err(unreachable_target)?;
        if frame.tag == b'E' { Err(LoginError::Target(frame)) } else { Ok(frame) }
    }

    async fn next_from_client(&mut self) -> Result<Frame, LoginError> {
        let frame = self.client.next().await?;
        match frame.tag {
            b'p' => Ok(frame),
            b'X' => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
            _ => Err(malformed().into()),
        }
    }

    fn must_bind(&self) -> Diagnostic {
        let message = "--target requires channel binding, which cannot be relayed";
        Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
            .with_detail("Freshgate may not read verifiers to check the password itself.")
            .with_hint(format!("Run {} on the target, or set proxy.ask_password_over_tls = true and connect with TLS, or replace channel_binding=require in --target with sslmode=verify-full.", grant(&self.proxy.target)))
    }

    fn cannot_bind(&self) -> Diagnostic {
        let message = "SCRAM channel binding cannot be relayed to the target";
        Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
            .with_detail("Both legs use TLS, and Freshgate may not read verifiers to check the password itself.")
            .with_hint(format!("Run {} on the target, or set proxy.ask_password_over_tls = true, or connect with channel_binding=disable.", grant(&self.proxy.target)))
    }
}

/// The SCRAM message inside a SASLInitialResponse.
fn client_first(response: &Frame) -> Result<&[u8], LoginError> {
    let mut fields = Fields(&response.body);
    let first = fields.text().and_then(|_mechanism| fields.value()?);
    first.ok_or_else(|| malformed().into())
}

fn grant(target: &Endpoint) -> String {
    format!("GRANT SELECT ON pg_catalog.pg_authid TO {}", quote_ident(target.user()))
}

fn passwordless(role: &str, target: &Endpoint) -> Diagnostic {
    let message = format!("login without a password refused for user \"{role}\"");
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
        .with_detail("Freshgate listens on a non-loopback address, the target asks it for no password, and it may not read verifiers to check one itself.")
        .with_hint(format!("Use scram-sha-256 in the target's pg_hba.conf, or run {} there, or set proxy.allow_passwordless = true.", grant(target)))
}

fn wrong_password(role: &str) -> Diagnostic {
    let message = format!("password authentication failed for user \"{role}\"");
    Diagnostic::new(SqlState::INVALID_PASSWORD, message)
}

fn malformed() -> Diagnostic {
    Diagnostic::new(SqlState::PROTOCOL_VIOLATION, "malformed authentication message")
}

fn unsupported_method() -> Diagnostic {
    let message = "the target asks for a login method that Freshgate cannot relay";
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
        .with_hint("Use scram-sha-256, md5, password or ldap in the target's pg_hba.conf.")
}

fn unmet_requirement(cause: io::Error) -> Diagnostic {
    let message = "the login to the target is not what --target requires";
    Diagnostic::new(SqlState::INVALID_AUTHORIZATION_SPECIFICATION, message)
        .with_detail(format!("The cause: {cause}."))
        .with_hint("Change the target's pg_hba.conf, or that parameter of --target.")
}

fn unproven_target() -> Diagnostic {
    let message = "the target did not prove that it knows the role's password";
    Diagnostic::new(SqlState::CONNECTION_FAILURE, message)
}

fn invalid_default(error: Diagnostic) -> LoginError {
    let origin =
        format!("It is the target's {REGISTER_SETTING}, as from ALTER ROLE or ALTER DATABASE.");
    let hint = format!(
        "Set it to seconds from 0 to 3600. Until then, connect with the option -c {REGISTER_SETTING}=0."
    );
    error.with_detail(origin).with_hint(hint).into()
}

fn unreachable_target(cause: impl std::fmt::Display) -> Diagnostic {
    Diagnostic::new(SqlState::CONNECTION_FAILURE, "Freshgate cannot reach the target database")
        .with_detail(format!("The cause: {cause}."))
        .with_hint("Check that the server in --target is running.")
}

impl Backend {
    /// The body of its BackendKeyData: the PID, then the secret.
    pub fn key(&self) -> Bytes {
        let frame = self.greeting.iter().find(|frame| frame.tag == b'K');
        frame.map(|frame| Bytes::copy_from_slice(&frame.body)).unwrap_or_default()
    }
}
