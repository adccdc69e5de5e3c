//! The target's side of a login, and repeating one without the client.

use bytes::{Bytes, BytesMut};
use postgres_protocol::authentication::sasl::{
    SCRAM_SHA_256 as SCRAM, SCRAM_SHA_256_PLUS as SCRAM_PLUS,
};
use postgres_protocol::message::frontend;

use super::error::{self, LoginError, unmet_requirement};
use super::startup::Startup;
use crate::pg::frame::{self, Fields, Frame};
use crate::pg::scram::{ClientExchange, Credential};
use crate::pg::{AuthCheck, Challenge, Endpoint, Peer, ServerRun};
use crate::sql::Registers;

/// A backend that is ready for the client's first statement.
pub struct NewBackend {
    pub peer: Peer,
    /// Its messages between AuthenticationOk and ReadyForQuery, and the latter.
    pub greeting: Vec<Frame>,
    /// The server that it is on, once it has told.
    pub server: ServerRun,
    /// From the start-up packet, `ALTER ROLE` or `ALTER DATABASE`.
    pub registers: Registers,
}

impl NewBackend {
    /// The body of its BackendKeyData: the PID, then the secret.
    pub fn key(&self) -> Bytes {
        let frame = self.greeting.iter().find(|frame| frame.tag == b'K');
        frame.map(|frame| Bytes::copy_from_slice(&frame.body)).unwrap_or_default()
    }
}

/// What lets us log a client in once more, without a word to it.
pub enum Proof {
    /// The target asked for nothing.
    Trust,
    /// The body of the client's PasswordMessage, in the clear.
    Password(Vec<u8>),
    /// The stored hash, without its prefix.
    Md5(String),
    Scram {
        credential: Credential,
        bind: bool,
    },
}

/// The body of the PasswordMessage for a role whose stored `hash` is known.
pub fn md5_response(hash: &str, salt: [u8; 4]) -> Option<Vec<u8>> {
    let salted = [hash.as_bytes(), &salt].concat();
    let digest = openssl::hash::hash(openssl::hash::MessageDigest::md5(), &salted).ok()?;
    Some(format!("md5{}\0", hex::encode(digest)).into_bytes())
}

/// Answers the target as an earlier login did, if it asks for no more.
pub async fn log_in_again(
    target: &Endpoint,
    startup: &Startup,
    proof: &Proof,
) -> Result<NewBackend, LoginError> {
    let (server, first) = target.start_login(startup.packet()).await?;
    let mut login = TargetLogin::new(target, server);
    let password = match (login.challenge_from(first).await?.0, proof) {
        (Challenge::Ok, _) => return login.finish().await,
        (Challenge::Scram { offers_binding }, Proof::Scram { credential, bind }) => {
            login.prove(credential.clone(), *bind && offers_binding).await?;
            return login.finish().await;
        }
        (Challenge::Scram { offers_binding }, Proof::Password(body)) => {
            let password = String::from_utf8_lossy(Fields(body).text().unwrap_or_default());
            login.prove(Credential::Password(password.into()), offers_binding).await?;
            return login.finish().await;
        }
        (Challenge::Cleartext, Proof::Password(body)) => Some(body.clone()),
        (Challenge::Md5(salt), Proof::Md5(hash)) => md5_response(hash, salt),
        _ => None,
    };
    if let Some(body) = password {
        login.server.put(&Frame { tag: b'p', body: body.into() });
        if matches!(login.next_challenge().await?.0, Challenge::Ok) {
            return login.finish().await;
        }
    }
    Err(error::other_method(target.side()).into())
}

pub struct TargetLogin {
    pub server: Peer,
    /// What `--target` demands of a login applies to clients' logins too.
    pub check: AuthCheck,
    /// The target's other messages, such as NegotiateProtocolVersion, which are for the client.
    pub asides: BytesMut,
    side: &'static str,
}

impl TargetLogin {
    pub fn new(target: &Endpoint, server: Peer) -> Self {
        Self { server, check: target.auth_check(), asides: BytesMut::new(), side: target.side() }
    }

    /// Runs SCRAM with the target, as its client.
    pub async fn prove(&mut self, credential: Credential, bind: bool) -> Result<(), LoginError> {
        let binding = self.server.stream.peer_channel_binding().filter(|_| bind);
        self.check.scram(binding.is_some()).map_err(|it| unmet_requirement(self.side, it))?;
        let mechanism = if binding.is_some() { SCRAM_PLUS } else { SCRAM };
        let mut exchange = ClientExchange::new(credential, binding);
        let first = exchange.first_message();
        frontend::sasl_initial_response(mechanism, first.as_bytes(), &mut self.server.output)?;
        let mut target_is_proven = false;
        loop {
            match self.next_challenge().await?.0 {
                Challenge::ScramContinue(challenge) => {
                    let proof = exchange
                        .answer(&challenge)
                        .ok_or_else(|| error::unproven_server(self.side))?;
                    frontend::sasl_response(proof.as_bytes(), &mut self.server.output)?;
                }
                Challenge::ScramFinal(last) => target_is_proven = exchange.accepts(&last),
                Challenge::Ok if target_is_proven => return Ok(()),
                _ => return Err(error::unproven_server(self.side).into()),
            }
        }
    }

    pub async fn next_challenge(&mut self) -> Result<(Challenge, Frame), LoginError> {
        let frame = self.server.reply().await?;
        self.challenge_from(frame).await
    }

    /// The target's first Authentication message from `frame` on.
    pub async fn challenge_from(
        &mut self,
        mut frame: Frame,
    ) -> Result<(Challenge, Frame), LoginError> {
        while frame.tag != b'R' {
            frame::put(&mut self.asides, frame.tag, &[&frame.body]);
            frame = self.server.reply().await?;
        }
        Ok((
            self.check
                .request(frame.body.clone())
                .map_err(|it| unmet_requirement(self.side, it))?,
            frame,
        ))
    }

    /// Reads what comes after AuthenticationOk.
    pub async fn finish(mut self) -> Result<NewBackend, LoginError> {
        let greeting = self.server.greeting().await?;
        self.check.greeting(&greeting).map_err(|it| unmet_requirement(self.side, it))?;
        // It stands in while the primary is away, and would answer without a fence.
        if self.side == "source" && greeting.iter().any(|it| it.body == b"in_hot_standby\0on\0"[..])
        {
            return Err(error::no_primary().into());
        }
        Ok(NewBackend {
            peer: self.server,
            greeting,
            server: ServerRun::UNKNOWN,
            registers: Registers::default(),
        })
    }
}
