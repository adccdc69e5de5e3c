//! Logging a client in. The target decides who gets in, and by which method.
//!
//! Its challenges are relayed, with two exceptions. SCRAM over TLS is bound to the certificate
//! that the client sees, which is ours: there we check the client against the role's stored
//! verifier, and log in with the key that its proof reveals. And the target sees our address, not
//! the client's, so on a non-loopback address we ask for a password even if the target does not.

use std::io;

use bytes::Bytes;
use pgwire::api::auth::sasl::scram::ScramServerAuth;
use pgwire::messages::startup::Authentication;
use postgres_protocol::authentication::sasl::{
    SCRAM_SHA_256 as SCRAM, SCRAM_SHA_256_PLUS as SCRAM_PLUS,
};
use postgres_protocol::message::frontend;

use super::crowding;
use super::error::{self, LoginError, malformed, unmet_requirement, unreachable_target};
use super::startup::Startup;
use crate::limits::Seat;
use crate::pg::frame::{Fields, Frame};
use crate::pg::scram::{ClientExchange, Credential, Verifier};
use crate::pg::{AuthCheck, Challenge, ChannelBinding, Peer, ServerRun};
use crate::proxy::{Proxy, Terms, wire};
use crate::sql::Period;

/// A backend that is ready for the client's first statement.
pub struct NewBackend {
    pub peer: Peer,
    /// Its messages between AuthenticationOk and ReadyForQuery, and the latter.
    pub greeting: Vec<Frame>,
    /// The server that it is on, if it has been asked.
    pub server: Option<ServerRun>,
    /// The register's value from the start-up packet, `ALTER ROLE` or `ALTER DATABASE`.
    pub waitfordata: Option<Period>,
}

impl NewBackend {
    /// The body of its BackendKeyData: the PID, then the secret.
    pub fn key(&self) -> Bytes {
        let frame = self.greeting.iter().find(|frame| frame.tag == b'K');
        frame.map(|frame| Bytes::copy_from_slice(&frame.body)).unwrap_or_default()
    }
}

/// What lets us log a client in once more, without a word to it.
#[derive(Clone)]
pub enum Proof {
    /// The target asked for nothing.
    Trust,
    /// The body of the client's PasswordMessage, in the clear.
    Password(Bytes),
    Scram {
        credential: Credential,
        bind: bool,
    },
}

/// Logs `client` in to the target, with the `proof` of an earlier login if there is one, and returns
/// that of this one. AuthenticationOk is left in the client's pending output.
pub async fn log_in(
    proxy: &Proxy,
    terms: &Terms,
    (client, seat): (&mut Peer, &Seat),
    startup: &Startup,
    proof: Option<Proof>,
) -> Result<(NewBackend, Option<Proof>), LoginError> {
    let (server, first) = crowding::start_login(&proxy.target, startup, seat).await?;
    let check = proxy.target.auth_check();
    let mut login = Login { proxy, terms, client, server, check, role: startup.user(), proof };
    login.authenticate(first).await?;
    seat.reserve();
    login.tell(Authentication::Ok);
    let greeting = login.server.greeting().await;
    let greeting = greeting.inspect_err(|failure| crowding::make_way_after(failure, seat))?;
    login.check.greeting(&greeting).map_err(unmet_requirement)?;
    Ok((NewBackend { peer: login.server, greeting, server: None, waitfordata: None }, login.proof))
}

struct Login<'a> {
    proxy: &'a Proxy,
    terms: &'a Terms,
    client: &'a mut Peer,
    server: Peer,
    /// What `--target` demands of a login applies to clients' logins too.
    check: AuthCheck,
    role: String,
    /// From an earlier login of the client, or else from this one.
    proof: Option<Proof>,
}

impl Login<'_> {
    async fn authenticate(&mut self, first: Frame) -> Result<(), LoginError> {
        let (challenge, request) = self.challenge_from(first).await?;
        // After an earlier login, the target is answered as it was then, if it asks the same.
        match (challenge, self.proof.clone()) {
            (Challenge::Ok, Some(Proof::Trust)) => return Ok(()),
            (Challenge::Scram { offers_binding }, Some(Proof::Scram { credential, bind })) => {
                return self.prove(credential, bind && offers_binding).await;
            }
            (Challenge::Cleartext, Some(Proof::Password(body))) => {
                self.server.put(&Frame { tag: b'p', body });
                if matches!(self.next_challenge().await?.0, Challenge::Ok) {
                    return Ok(());
                }
            }
            (_, Some(_)) => {}
            (challenge, None) => return self.ask_client(challenge, &request).await,
        }
        Err(unreachable_target("another server at its address asks for another login").into())
    }

    async fn ask_client(&mut self, challenge: Challenge, frame: &Frame) -> Result<(), LoginError> {
        self.proof = matches!(challenge, Challenge::Ok).then_some(Proof::Trust);
        match challenge {
            Challenge::Ok if !self.proxy.is_local && !self.terms.settings.allow_passwordless => {
                match self.proxy.verifiers.of(&self.role).await? {
                    Some(verifier) => self.verify_client(verifier).await.map(drop),
                    None => Err(error::passwordless(&self.role, &self.proxy.target).into()),
                }
            }
            Challenge::Ok => Ok(()),
            Challenge::Cleartext | Challenge::Md5(_) => {
                self.client.put(frame);
                let response = self.next_from_client().await?;
                // An MD5 response fits only its own salt.
                let is_cleartext = matches!(challenge, Challenge::Cleartext);
                self.proof = is_cleartext.then(|| Proof::Password(response.body.clone()));
                self.relay(response).await
            }
            Challenge::Scram { offers_binding } => self.scram(offers_binding).await,
            _ => Err(error::unsupported_method().into()),
        }
    }

    async fn scram(&mut self, offers_binding: bool) -> Result<(), LoginError> {
        let binding = self.check.channel_binding();
        let bind = offers_binding && binding != ChannelBinding::Disable;
        if self.client.is_tls() || binding == ChannelBinding::Require {
            if let Some(verifier) = self.proxy.verifiers.of(&self.role).await? {
                let credential = self.verify_client(verifier).await?;
                return self.prove(credential, bind).await;
            }
            if offers_binding && self.client.is_tls() && self.terms.settings.ask_password_over_tls {
                self.tell(Authentication::CleartextPassword);
                let response = self.next_from_client().await?;
                let password = Fields(&response.body).text().ok_or_else(malformed)?;
                let password = String::from_utf8_lossy(password).into_owned();
                return self.prove(Credential::Password(password), bind).await;
            }
        }
        if binding == ChannelBinding::Require {
            return Err(error::must_bind(&self.proxy.target).into());
        }
        self.tell(Authentication::SASL(vec![SCRAM.to_owned()]));
        let response = self.next_from_client().await?;
        // "y" says that the client could have bound the channel: the target would see an attack.
        if offers_binding && client_first(&response)?.starts_with(b"y") {
            return Err(error::cannot_bind(&self.proxy.target).into());
        }
        self.relay(response).await
    }

    /// Passes the client's response on, and then the rest of the exchange.
    async fn relay(&mut self, response: Frame) -> Result<(), LoginError> {
        self.server.put(&response);
        loop {
            let (challenge, request) = self.next_challenge().await?;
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
        let (scram, mechanisms) = match self.terms.tls.as_ref().filter(|_| self.client.is_tls()) {
            Some(tls) => (tls.scram.clone(), vec![SCRAM_PLUS.to_owned(), SCRAM.to_owned()]),
            None => (ScramServerAuth::new(), vec![SCRAM.to_owned()]),
        };
        self.tell(Authentication::SASL(mechanisms));
        let response = self.next_from_client().await?;
        let first = client_first(&response)?;
        let (challenge, exchange) = scram
            .on_client_first_message_with_secret(first, verifier.secret())
            .map_err(|error| malformed().with_detail(error.to_string()))?;
        self.tell(Authentication::SASLContinue(challenge.clone().into()));

        let last = self.next_from_client().await?.body;
        let signature = exchange.on_client_final_message(&last).ok();
        let credential = verifier.recover(first, &challenge, &last);
        let (signature, credential) =
            signature.zip(credential).ok_or_else(|| error::wrong_password(&self.role))?;
        self.tell(Authentication::SASLFinal(signature.into()));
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
            match self.next_challenge().await?.0 {
                Challenge::ScramContinue(challenge) => {
                    let proof = exchange.answer(&challenge).ok_or_else(error::unproven_target)?;
                    frontend::sasl_response(proof.as_bytes(), &mut self.server.output)?;
                }
                Challenge::ScramFinal(last) => target_is_proven = exchange.accepts(&last),
                Challenge::Ok if target_is_proven => return Ok(()),
                _ => return Err(error::unproven_target().into()),
            }
        }
    }

    fn tell(&mut self, message: Authentication) {
        wire::put(&mut self.client.output, message);
    }

    async fn next_challenge(&mut self) -> Result<(Challenge, Frame), LoginError> {
        let frame = self.server.reply().await?;
        self.challenge_from(frame).await
    }

    /// The target's first Authentication message from `frame` on. A NegotiateProtocolVersion is
    /// passed on.
    async fn challenge_from(&mut self, mut frame: Frame) -> Result<(Challenge, Frame), LoginError> {
        while frame.tag != b'R' {
            self.client.put(&frame);
            frame = self.server.reply().await?;
        }
        Ok((self.check.request(frame.body.clone()).map_err(unmet_requirement)?, frame))
    }

    async fn next_from_client(&mut self) -> Result<Frame, LoginError> {
        let frame = self.client.next().await?;
        match frame.tag {
            b'p' => Ok(frame),
            b'X' => Err(io::Error::from(io::ErrorKind::UnexpectedEof).into()),
            _ => Err(malformed().into()),
        }
    }
}

/// The SCRAM message inside a SASLInitialResponse.
fn client_first(response: &Frame) -> Result<&[u8], LoginError> {
    let mut fields = Fields(&response.body);
    let first = fields.text().and_then(|_mechanism| fields.value()?);
    first.ok_or_else(|| malformed().into())
}
