//! Logging a client in. The target decides who gets in, and by which method.
//!
//! Its challenges are relayed, with two exceptions. SCRAM over TLS is bound to the certificate
//! that the client sees, which is ours: there we check the client against the role's stored
//! verifier, and log in with the key that its proof reveals. A pool or a router does so without TLS too,
//! as it needs that key for its connections. And the target sees our address, not the client's, so on a
//! non-loopback address we ask for a password even if the target does not.

use std::io;

use pgwire::api::auth::sasl::scram::ScramServerAuth;
use pgwire::messages::startup::Authentication;
use postgres_protocol::authentication::sasl::{
    SCRAM_SHA_256 as SCRAM, SCRAM_SHA_256_PLUS as SCRAM_PLUS,
};

use super::crowding;
use super::error::{self, LoginError, malformed};
use super::proof::{NewBackend, Proof, TargetLogin, md5_response};
use super::startup::Startup;
use crate::limits::Seat;
use crate::pg::frame::{Fields, Frame};
use crate::pg::scram::{Credential, Verifier};
use crate::pg::{Challenge, ChannelBinding, Peer};
use crate::proxy::{Proxy, Terms, wire};

/// Logs `client` in to the target, and returns the proof that this has left us, if any.
/// AuthenticationOk is left in the client's pending output.
pub async fn log_in(
    proxy: &Proxy,
    terms: &Terms,
    (client, seat): (&mut Peer, &Seat),
    startup: &Startup,
) -> Result<(NewBackend, Option<Proof>), LoginError> {
    let (server, first) = crowding::start_login(proxy, startup, seat).await?;
    let mut target = TargetLogin::new(&proxy.home, server);
    let (challenge, request) = target.challenge_from(first).await?;
    client.output.extend(target.asides.split());
    let mut login = Login { proxy, terms, client, target, role: startup.user(), proof: None };
    login.ask_client(challenge, &request).await?;
    seat.reserve();
    login.client.output.extend(login.target.asides.split());
    login.tell(Authentication::Ok);
    let backend = login.target.finish().await;
    let backend = crowding::try_again(proxy, startup, login.proof.as_ref(), backend).await;
    Ok((backend.inspect_err(|error| crowding::make_way_after(error, seat))?, login.proof))
}

struct Login<'a> {
    proxy: &'a Proxy,
    terms: &'a Terms,
    client: &'a mut Peer,
    target: TargetLogin,
    role: String,
    proof: Option<Proof>,
}

impl Login<'_> {
    async fn ask_client(&mut self, challenge: Challenge, frame: &Frame) -> Result<(), LoginError> {
        self.proof = matches!(challenge, Challenge::Ok).then_some(Proof::Trust);
        match challenge {
            Challenge::Ok if !self.proxy.is_local && !self.terms.settings.allow_passwordless => {
                match self.proxy.verifiers.of(&self.role).await? {
                    Some(verifier) => self.verify_client(verifier).await.map(drop),
                    None => Err(error::passwordless(&self.role, &self.proxy.home).into()),
                }
            }
            Challenge::Ok => Ok(()),
            Challenge::Cleartext | Challenge::Md5(_) => {
                self.client.put(frame);
                let response = self.next_from_client().await?;
                self.proof = match challenge {
                    // The response fits only its own salt.
                    Challenge::Md5(salt) if self.proxy.needs_proof() => {
                        let hash = self.proxy.verifiers.md5_of(&self.role).await?;
                        let fits = |hash: &String| {
                            md5_response(hash, salt).is_some_and(|it| it == response.body)
                        };
                        hash.filter(fits).map(Proof::Md5)
                    }
                    Challenge::Md5(_) => None,
                    _ => Some(Proof::Password(response.body.to_vec())),
                };
                self.relay(response).await
            }
            Challenge::Scram { offers_binding } => self.scram(offers_binding).await,
            _ => Err(error::unsupported_method(self.proxy.home.side()).into()),
        }
    }

    async fn scram(&mut self, offers_binding: bool) -> Result<(), LoginError> {
        let binding = self.target.check.channel_binding();
        let bind = offers_binding && binding != ChannelBinding::Disable;
        if self.client.is_tls() || binding == ChannelBinding::Require || self.proxy.needs_proof() {
            if let Some(verifier) = self.proxy.verifiers.of(&self.role).await? {
                let credential = self.verify_client(verifier).await?;
                return self.prove(credential, bind).await;
            }
            let needs_password = offers_binding || self.proxy.needs_proof();
            if needs_password && self.client.is_tls() && self.terms.settings.ask_password_over_tls {
                self.tell(Authentication::CleartextPassword);
                let response = self.next_from_client().await?;
                let password = Fields(&response.body).text().ok_or_else(malformed)?;
                let password = String::from_utf8_lossy(password).into_owned();
                return self.prove(Credential::Password(password), bind).await;
            }
        }
        if binding == ChannelBinding::Require {
            return Err(error::must_bind(&self.proxy.home).into());
        }
        self.tell(Authentication::SASL(vec![SCRAM.to_owned()]));
        let response = self.next_from_client().await?;
        // "y" says that the client could have bound the channel: the target would see an attack.
        if offers_binding && client_first(&response)?.starts_with(b"y") {
            return Err(error::cannot_bind(&self.proxy.home).into());
        }
        self.relay(response).await
    }

    /// Passes the client's response on, and then the rest of the exchange.
    async fn relay(&mut self, response: Frame) -> Result<(), LoginError> {
        self.target.server.put(&response);
        loop {
            let (challenge, request) = self.target.next_challenge().await?;
            if matches!(challenge, Challenge::Ok) {
                return Ok(());
            }
            self.client.put(&request);
            if !matches!(challenge, Challenge::ScramFinal(_)) {
                let response = self.next_from_client().await?;
                self.target.server.put(&response);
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

    async fn prove(&mut self, credential: Credential, bind: bool) -> Result<(), LoginError> {
        self.proof = Some(Proof::Scram { credential: credential.clone(), bind });
        self.target.prove(credential, bind).await
    }

    fn tell(&mut self, message: Authentication) {
        wire::put(&mut self.client.output, message);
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
