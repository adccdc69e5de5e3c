//! Getting a client a connection of its own role on a replica.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::error::SqlState;
use tokio_util::sync::CancellationToken;

use super::environment::Environment;
use super::replica::{Choice, Replica, Shortfall};
use crate::pg::{Endpoint, quote_literal};
use crate::proxy::login::startup::Startup;
use crate::proxy::login::{Proof, grant};
use crate::proxy::pool::{Guest, Loan, Trouble};
use crate::proxy::session::Why;

/// A read that has somewhere else to run stands in line for a connection this long.
const LINE_PATIENCE: Duration = Duration::from_millis(250);

/// What it takes to log a client in again.
pub struct Passport<'a> {
    startup: Startup,
    proof: Option<Arc<Proof>>,
    home: &'a Endpoint,
    /// That of `home`, from before the login.
    pub(super) era: CancellationToken,
    /// Its places in the pools of the replicas that it has used.
    guests: Vec<(&'a Replica, Guest<'a>)>,
}

impl<'a> Passport<'a> {
    pub fn new(
        startup: Startup,
        proof: Option<Arc<Proof>>,
        home: &'a Endpoint,
        era: CancellationToken,
    ) -> Self {
        Self { startup, proof, home, era, guests: Vec::new() }
    }

    /// A connection to the chosen server that has `environment`.
    pub(super) async fn borrow(
        &mut self,
        choice: &Choice<'a>,
        environment: &mut Environment,
        has_way_out: impl Fn() -> bool,
    ) -> Result<Loan, Shortfall> {
        let (replica, imprint) = (choice.replica, &mut environment.imprint);
        let guest = self.guest_of(replica, environment.login)?;
        let mut ticket =
            guest.stand_in_line(imprint).ok_or_else(|| unusable(replica, Why::Login))?;
        let turn = loop {
            match timeout(LINE_PATIENCE, &mut ticket).await {
                Ok(turn) => break turn,
                Err(_) if has_way_out() => return Err(unusable(replica, Why::ReplicaBusy)),
                Err(_) => {}
            }
        };
        let loan = guest.borrow(turn, imprint).await;
        let loan = loan.map_err(|trouble| match trouble {
            Trouble::Passing(error) if error.code == SqlState::TOO_MANY_CONNECTIONS => {
                Shortfall(Why::ReplicaBusy, Box::new(error))
            }
            Trouble::Passing(_) => replica.unreachable(),
            Trouble::Fatal(error) => {
                replica.complain(match error.code {
                    SqlState::INVALID_PASSWORD => other_verifier(&self.startup.user(), self.home),
                    _ => error.detail.unwrap_or(error.message),
                });
                unusable(replica, Why::Login)
            }
        })?;
        if !choice.server.carries_over_to(loan.connection.state.server) {
            tokio::spawn(loan.connection.close());
            return Err(replica.unreachable());
        }
        Ok(loan)
    }

    fn guest_of(&mut self, replica: &'a Replica, role: u32) -> Result<&mut Guest<'a>, Shortfall> {
        let Some(proof) = &self.proof else {
            let (role, side, grant) = (self.startup.user(), self.home.side(), grant(self.home));
            replica.complain(format!(
                "Freshgate has no key for role {role}; on the {side}, run {grant}"
            ));
            return Err(unusable(replica, Why::Login));
        };
        let index = self
            .guests
            .iter()
            .position(|(known, _)| *known == replica)
            .unwrap_or(self.guests.len());
        if index == self.guests.len() {
            self.guests.push((
                replica,
                Guest::new(&replica.pools, &self.startup, role, Arc::clone(proof)),
            ));
        }
        Ok(&mut self.guests[index].1)
    }
}

/// SCRAM gives us a key that fits only the salt of the server where the client has logged in.
fn other_verifier(role: &str, home: &Endpoint) -> String {
    let (side, literal) = (home.side(), quote_literal(role));
    format!(
        "role {role} has another password or salt than on the {side}; unless that has only just changed, \
        run on the replica what the {side} returns for \
        SELECT format('ALTER ROLE %I PASSWORD %L', rolname, rolpassword) FROM pg_authid WHERE rolname = {literal}"
    )
}

fn unusable(replica: &Replica, why: Why) -> Shortfall {
    Shortfall(why, replica.unreachable().1)
}
