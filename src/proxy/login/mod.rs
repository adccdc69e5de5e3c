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

pub use self::error::{LoginError, grant, unreachable_server};
pub use self::exchange::log_in;
pub use self::passwords::Passwords;
pub use self::proof::{NewBackend, Proof, log_in_again};
use self::startup::Startup;
pub use self::verifiers::Verifiers;
use super::wire::OVERRIDE_ROLE_DEFAULTS;
use super::{Proxy, Terms};
use crate::limits::Seat;
use crate::pg::{Peer, ServerRun};
use crate::sql::{OwnSetting, Registers};

/// Logs `client` in, and gives it a backend on our server if we can.
pub async fn place(
    proxy: &Proxy,
    terms: &Terms,
    (client, seat): (&mut Peer, &Seat),
    startup: &Startup,
    options: Registers,
) -> Result<(NewBackend, Option<Proof>), LoginError> {
    proxy.home.secure_reserve().await;
    let (mut backend, proof) = log_in(proxy, terms, (client, seat), startup).await?;
    let side = proxy.home.side();
    let mut defaults = identify(side, &mut backend).await?;
    let mut attempts = 1;
    while proxy.home.has_missed(backend.server)
        && attempts < proxy.home.spread()
        && let Some(proof) = &proof
    {
        attempts += 1;
        let Ok(mut other) = log_in_again(&proxy.home, startup, proof).await else { continue };
        let Ok(its_defaults) = identify(side, &mut other).await else { continue };
        std::mem::replace(&mut backend, other).peer.leave().await.ok();
        defaults = its_defaults;
    }
    let mut registers = options;
    for (setting, value) in OwnSetting::REGISTERS.into_iter().zip(defaults) {
        if !options.has(setting) && !value.is_empty() {
            registers
                .set(setting, &value)
                .map_err(|it| error::invalid_default(side, setting, *it))?;
        }
    }
    Ok((NewBackend { registers, ..backend }, proof))
}

/// Learns the backend's server, and returns the registers' values from `ALTER ROLE` or
/// `ALTER DATABASE`. Only the backend knows which of them applies.
async fn identify(side: &str, backend: &mut NewBackend) -> Result<Vec<String>, LoginError> {
    let values =
        OwnSetting::REGISTERS.map(|it| format!("pg_catalog.current_setting('{it}', true)"));
    let question =
        format!("{OVERRIDE_ROLE_DEFAULTS}; SELECT {}; {}", values.join(", "), ServerRun::QUERY);
    frontend::query(&question, &mut backend.peer.output)?;
    let mut defaults = None;
    loop {
        let frame = backend.peer.next().await.map_err(|it| unreachable_server(side, it))?;
        let value = || frame.first_value().unwrap_or_default();
        match (frame.tag, &defaults) {
            (b'D', None) => defaults = Some(frame.texts()),
            (b'D', Some(_)) => backend.server = ServerRun::from_reply(value()),
            // A role that may not ask for the server can still read without waiting.
            (b'E', Some(_)) if frame.diagnostic().code == SqlState::INSUFFICIENT_PRIVILEGE => {}
            (b'E', _) => return Err(frame.diagnostic().into()),
            (b'S', _) => backend.greeting.insert(backend.greeting.len() - 1, frame),
            (b'Z', _) => return Ok(defaults.unwrap_or_default()),
            _ => {}
        }
    }
}
