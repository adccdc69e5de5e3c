//! From a start-up packet to a backend, on our server where that is possible.
//!
//! The gate's watermarks are true of one server, and the target's address may lead to others. A client
//! proves who it is only once, so its login can be repeated only if that has left us a proof.

mod crowding;
mod error;
mod exchange;
mod passwords;
mod proof;
pub mod startup;
mod verifiers;

use postgres_protocol::message::frontend;
use tokio_postgres::error::SqlState;

pub use self::error::{LoginError, grant, unreachable_target};
pub use self::exchange::log_in;
pub use self::passwords::Passwords;
pub use self::proof::{NewBackend, Proof, log_in_again};
use self::startup::Startup;
pub use self::verifiers::Verifiers;
use super::wire::OVERRIDE_ROLE_DEFAULTS;
use super::{Proxy, Terms};
use crate::limits::Seat;
use crate::pg::{Peer, ServerRun};
use crate::sql::{Period, REGISTER_SETTING};

/// Logs `client` in, and gives it a backend on our server if we can.
///
/// With the register's value in `option`, and no sign of a second server, the backend is not asked
/// anything here. Its session does that while the greeting is on its way.
pub async fn place(
    proxy: &Proxy,
    terms: &Terms,
    (client, seat): (&mut Peer, &Seat),
    startup: &Startup,
    option: Option<Period>,
) -> Result<(NewBackend, Option<Proof>), LoginError> {
    proxy.target.secure_reserve().await;
    let (mut backend, proof) = log_in(proxy, terms, (client, seat), startup).await?;
    if option.is_some_and(|period| period.is_zero() || proxy.target.spread() == 1) {
        return Ok((NewBackend { waitfordata: option, ..backend }, proof));
    }
    let mut default = identify(&mut backend).await?;
    let mut attempts = 1;
    while backend.server.is_some_and(|run| proxy.target.has_missed(run))
        && attempts < proxy.target.spread()
        && let Some(proof) = &proof
    {
        attempts += 1;
        let Ok(mut other) = log_in_again(&proxy.target, startup, proof).await else { continue };
        let Ok(its_default) = identify(&mut other).await else { continue };
        std::mem::replace(&mut backend, other).peer.leave().await.ok();
        default = its_default;
    }
    let default = Some(default).filter(|value| option.is_none() && !value.is_empty());
    let default = default.map(|value| value.parse().map_err(error::invalid_default)).transpose()?;
    Ok((NewBackend { waitfordata: option.or(default), ..backend }, proof))
}

/// Learns the backend's server, and returns the register's value from `ALTER ROLE` or
/// `ALTER DATABASE`. Only the backend knows which of them applies.
async fn identify(backend: &mut NewBackend) -> Result<String, LoginError> {
    let register = format!("SELECT pg_catalog.current_setting('{REGISTER_SETTING}', true)");
    let question = format!("{OVERRIDE_ROLE_DEFAULTS}; {register}; {}", ServerRun::QUERY);
    frontend::query(&question, &mut backend.peer.output)?;
    let mut default = None;
    backend.server = Some(ServerRun::UNKNOWN);
    loop {
        let frame = backend.peer.next().await.map_err(error::unreachable_target)?;
        let value = || frame.first_value().unwrap_or_default();
        match (frame.tag, &default) {
            (b'D', None) => default = Some(String::from_utf8_lossy(value()).into_owned()),
            (b'D', Some(_)) => backend.server = Some(ServerRun::from_reply(value())),
            // A role that may not ask for the server can still read without waiting.
            (b'E', Some(_)) if frame.diagnostic().code == SqlState::INSUFFICIENT_PRIVILEGE => {}
            (b'E', _) => return Err(frame.diagnostic().into()),
            (b'S', _) => backend.greeting.insert(backend.greeting.len() - 1, frame),
            (b'Z', _) => return Ok(default.unwrap_or_default()),
            _ => {}
        }
    }
}
