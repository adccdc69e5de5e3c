//! A client as its pool knows it: getting it a connection that is set up for it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::error::SqlState;

use super::connection::Connection;
use super::imprint::{Handover, Imprint};
use super::inventory::Search;
use super::lease::{Lease, Pool, Turn, dismiss};
use super::ledger::{Grant, Refusal};
use super::pools::{OPENED, Pools, REFUSALS};
use super::trouble::{Trouble, lost};
use crate::pg::Diagnostic;
use crate::proxy::login::startup::Startup;
use crate::proxy::login::{self, NewBackend, Proof};
use crate::proxy::session::is_refusal;

pub const APPLICATION_NAME: &str = "application_name";

pub struct Member<'a> {
    pub pools: &'a Pools,
    pub pool: Arc<Pool>,
    /// Without its `application_name`, so that clients which differ only in that share connections.
    pub startup: Startup,
    /// That name, as a value of an imprint.
    pub name: Option<String>,
    /// Its OID, unless the server is another than the one that the client has logged in to.
    pub role: Option<u32>,
}

pub struct Loan {
    pub lease: Lease,
    pub connection: Connection,
}

/// What a login trigger has set counts as set by each client.
pub async fn enlist(
    backend: NewBackend,
    startup: &Startup,
    side: &'static str,
) -> Result<Connection, Diagnostic> {
    let (mut connection, has_trigger) = Connection::new(backend, startup, side).await?;
    if has_trigger {
        let search =
            Search { settings: Some(connection.names_in_functions().await?), objects: true };
        let findings = connection.inspect(&search).await??;
        if let Some(pin) = findings.pin {
            let message = format!("a login trigger has left {pin} in the session");
            return Err(Diagnostic::new(SqlState::FEATURE_NOT_SUPPORTED, message)
                .with_hint("Run Freshgate with --pool session, or change the trigger."));
        }
        connection.state.imprint.set_values(&findings.values.unwrap_or_default());
    }
    Ok(connection)
}

impl Member<'_> {
    /// A connection in the state of `imprint`, after `resumption` has begun a transaction on it.
    pub async fn borrow(
        &self,
        mut turn: Turn,
        mut imprint: Imprint,
        resumption: Option<Vec<u8>>,
    ) -> Result<Loan, Trouble> {
        loop {
            let (lease, grant) = turn.map_err(|refusal| self.explain(refusal))?;
            let place = lease.place;
            match self.set_up(grant, place.number, &mut imprint, &resumption).await? {
                Some(connection) => return Ok(Loan { lease, connection }),
                None => drop(lease),
            }
            turn = self.pool.stand_in_line(&imprint, Some(place)).await;
        }
    }

    /// `None` if the client should stand in line again.
    async fn set_up(
        &self,
        grant: Grant<Connection>,
        lease: u64,
        imprint: &mut Imprint,
        resumption: &Option<Vec<u8>>,
    ) -> Result<Option<Connection>, Trouble> {
        let outgoing = match grant {
            Grant::Open(outgoing) => outgoing,
            Grant::Idle(mut connection) => {
                let has_proof = self.pool.books().ledger.has_proof;
                if !self.pools.is_sound(&mut connection, has_proof) {
                    dismiss([connection]);
                    return Ok(None);
                }
                // One that was used may refuse a setting, such as temp_buffers, that a new one takes.
                if furnish(&mut connection, imprint, resumption).await.is_ok() {
                    return Ok(Some(connection));
                }
                Some(connection)
            }
        };
        self.pool.books().ledger.set_open(lease, false);
        // Boxed, so that a mere reset does not pay for the state of a login.
        let Some(mut connection) = Box::pin(self.replace(outgoing, imprint)).await? else {
            return Ok(None);
        };
        self.pool.books().ledger.set_open(lease, true);
        imprint.set_profile(connection.state.imprint.profile());
        let message = "terminating connection because its settings cannot be restored";
        let furnished = furnish(&mut connection, imprint, resumption).await;
        furnished.map(|()| Some(connection)).map_err(|cause| Trouble::Fatal(lost(message, &cause)))
    }

    /// `None` if the client should stand in line again.
    async fn replace(
        &self,
        outgoing: Option<Connection>,
        imprint: &Imprint,
    ) -> Result<Option<Connection>, Trouble> {
        if let Some(outgoing) = outgoing {
            outgoing.close().await;
        }
        let proof = self.pool.books().proof();
        let proof = proof.ok_or_else(|| self.explain(Refusal::Stranded))?;
        let seconds = self.pools.terms.get().settings.login_timeout_seconds.get();
        let side = self.pools.server.side();
        let opened = timeout(Duration::from_secs(seconds.into()), self.open(&proof)).await;
        let error = match opened
            .unwrap_or_else(|_| Err(login::unreachable_server(side, "it does not answer")))
        {
            Ok(mut connection) if self.role.is_none_or(|role| role == connection.state.role) => {
                if self.role.is_none() {
                    // A guest brings every setting that matters, whatever the role's defaults are here.
                    connection.state.imprint.set_profile(imprint.profile());
                }
                self.pool.books().obstacle = None;
                return Ok(Some(connection));
            }
            Ok(_) => {
                let cause = Diagnostic::new(SqlState::UNDEFINED_OBJECT, "it has been made anew");
                return Err(Trouble::Fatal(lost(
                    "terminating connection because its role is gone",
                    &cause,
                )));
            }
            Err(error) => error,
        };
        tracing::debug!(cause = ?error.message, "the pool cannot open a connection");
        let is_full = error.code == SqlState::TOO_MANY_CONNECTIONS;
        if is_full {
            self.pools.make_room(None).await;
        }
        let mut books = self.pool.books();
        books.obstacle = Some(error.clone());
        let is_in = |classes: &[&str]| classes.iter().any(|it| error.code.code().starts_with(it));
        let is_passing = is_in(&["08", "53", "57"]);
        if is_in(&["28"]) || !is_passing && self.role.is_none() {
            // The server has turned the proof down, and the next login will bring a new one.
            if books.proof().is_some_and(|latest| Arc::ptr_eq(&latest, &proof)) {
                books.set_proof(None);
            }
            if self.role.is_none() {
                return Err(Trouble::Fatal(error));
            }
        } else if !is_passing {
            let message =
                format!("terminating connection because the {side} refuses its login now");
            return Err(Trouble::Fatal(lost(&message, &error)));
        } else if is_full || books.ledger.has_open_one_for(imprint) {
            books.ledger.pause();
        } else {
            metrics::counter!(REFUSALS, "reason" => "no_connection").increment(1);
            return Err(Trouble::Passing(error));
        }
        Ok(None)
    }

    /// On our server, if the address leads there.
    async fn open(&self, proof: &Proof) -> Result<Connection, Diagnostic> {
        let (target, mut attempts) = (&self.pools.server, 0);
        target.secure_reserve().await;
        loop {
            let backend = login::log_in_again(target, &self.startup, proof).await;
            let connection = enlist(
                backend.map_err(|it| it.diagnostic(target.side()))?,
                &self.startup,
                target.side(),
            )
            .await?;
            metrics::counter!(OPENED).increment(1);
            attempts += 1;
            if !target.has_missed(connection.state.server) || attempts >= target.spread() {
                return Ok(connection);
            }
            dismiss([connection]);
        }
    }

    fn explain(&self, refusal: Refusal) -> Trouble {
        Trouble::of(refusal, &self.pool.books(), &self.startup.user(), &self.pools.server)
    }
}

impl Drop for Member<'_> {
    fn drop(&mut self) {
        let mut books = self.pool.books();
        books.ledger.clients -= 1;
        if books.ledger.clients == 0 {
            books.set_proof(None);
        }
    }
}

async fn furnish(
    connection: &mut Connection,
    client: &Imprint,
    resumption: &Option<Vec<u8>>,
) -> Result<(), Diagnostic> {
    let own = &connection.state.imprint;
    if own.handover_to(client).is_none_or(|handover| handover > Handover::Plain) {
        if own.values() != client.values() {
            connection.state.present.make_private();
        }
        connection.restore(client.values()).await?;
    }
    if let Some(sql) = resumption {
        let answer = connection.run(sql).await?;
        // If the transaction had failed, so does its last statement here.
        if !answer.error.as_ref().is_some_and(is_refusal) {
            answer.rows()?;
        }
    }
    Ok(())
}
