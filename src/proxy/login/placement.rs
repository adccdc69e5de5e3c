//! Finding out which server a client's backend is on, and getting one on ours where that is possible.
//!
//! The gate's watermarks hold for one server, and the target's address may lead to others. A client
//! proves who it is only once, so its login can be repeated only if that has left us a [`Proof`].

use bytes::Bytes;
use postgres_protocol::message::frontend;
use tokio_postgres::error::SqlState;

use super::peer::Challenge;
use super::startup::Startup;
use super::{Backend, Login, LoginError, Peer, invalid_default, log_in, unreachable_target};
use crate::pg::frame::{Fields, Frame};
use crate::pg::scram::Credential;
use crate::pg::{Diagnostic, ServerRun};
use crate::proxy::Proxy;
use crate::sql::{Period, REGISTER_SETTING};

/// Keeps the role's defaults from delaying or ending the questions that follow it.
pub const UNHINDERED: &str =
    "SET LOCAL statement_timeout = 0; SET TRANSACTION ISOLATION LEVEL READ COMMITTED";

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

/// Logs `client` in, and gives it a backend on our server if we can. Also returns the register's first
/// value, which is `option` if that is given.
///
/// With an `option`, and no sign of a second server, the backend is not asked anything here. Its
/// session does that while the greeting is on its way.
pub async fn place(
    proxy: &Proxy,
    client: &mut Peer,
    startup: &Startup,
    needs_password: bool,
    option: Option<Period>,
) -> Result<(Backend, Option<Period>), LoginError> {
    let mut backend = log_in(proxy, client, startup, needs_password, None).await?;
    if option.is_some_and(|period| period.is_zero() || proxy.target.spread() == 1) {
        backend.proof = None;
        return Ok((backend, option));
    }
    let (mut default, told) = (backend.introduce().await?, client.output.len());
    let mut attempts = 1;
    while backend.server.is_some_and(|run| proxy.target.has_missed(run))
        && attempts < proxy.target.spread()
        && let Some(proof) = backend.proof.clone()
    {
        attempts += 1;
        let again = log_in(proxy, client, startup, needs_password, Some(proof)).await;
        // The client has been told all that once.
        client.output.truncate(told);
        let Ok(mut other) = again else { continue };
        let Ok(its_default) = other.introduce().await else { continue };
        std::mem::replace(&mut backend, other).leave().await;
        default = its_default;
    }
    backend.proof = None;
    let default = Some(default).filter(|value| option.is_none() && !value.is_empty());
    let default = default.map(|value| value.parse().map_err(invalid_default)).transpose()?;
    Ok((backend, option.or(default)))
}

impl Login<'_> {
    /// Answers the target's first `request` as the client did before, if it is the same.
    pub(super) async fn repeat(&mut self, request: &Frame, proof: Proof) -> Result<(), LoginError> {
        match (Challenge::of(request), proof) {
            (Challenge::Ok, Proof::Trust) => return Ok(()),
            (Challenge::Password, Proof::Password(body)) if is_cleartext(request) => {
                self.server.put(&Frame { tag: b'p', body });
                if matches!(Challenge::of(&self.next_challenge().await?), Challenge::Ok) {
                    return Ok(());
                }
            }
            (Challenge::Scram { offers_binding }, Proof::Scram { credential, bind }) => {
                return self.prove(credential, bind && offers_binding).await;
            }
            _ => {}
        }
        Err(unreachable_target("another server at its address asks for another login").into())
    }
}

/// Whether `request` is AuthenticationCleartextPassword. An MD5 response fits only its own salt.
pub fn is_cleartext(request: &Frame) -> bool {
    Fields(&request.body).u32() == Some(3)
}

impl Backend {
    /// Learns its server, and returns the register's value from `ALTER ROLE` or `ALTER DATABASE`.
    /// Only the backend knows which of them applies.
    async fn introduce(&mut self) -> Result<String, LoginError> {
        let register = format!("SELECT pg_catalog.current_setting('{REGISTER_SETTING}', true)");
        let question = format!("{UNHINDERED}; {register}; {}", ServerRun::QUERY);
        frontend::query(&question, &mut self.peer.output)?;
        let mut default = None;
        self.server = Some(ServerRun::UNKNOWN);
        loop {
            let frame = self.peer.next().await.map_err(unreachable_target)?;
            match frame.tag {
                b'D' => {
                    let mut fields = Fields(&frame.body);
                    let value = fields.u16().and_then(|_| fields.value()?).unwrap_or_default();
                    match default {
                        None => default = Some(String::from_utf8_lossy(value).into_owned()),
                        Some(_) => self.server = Some(ServerRun::from_reply(value)),
                    }
                }
                // A role that may not ask for the server can still read without waiting.
                b'E' if default.is_some() && is_denial(&frame.diagnostic()) => {}
                b'E' => return Err(frame.diagnostic().into()),
                b'S' => self.greeting.insert(self.greeting.len() - 1, frame),
                b'Z' => return Ok(default.unwrap_or_default()),
                _ => {}
            }
        }
    }

    /// Logs out.
    pub async fn leave(mut self) {
        frontend::terminate(&mut self.peer.output);
        self.peer.flush().await.ok();
    }
}

fn is_denial(error: &Diagnostic) -> bool {
    error.code == SqlState::INSUFFICIENT_PRIVILEGE
}
