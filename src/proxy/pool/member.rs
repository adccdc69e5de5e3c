//! A client as its pool knows it: how it joins, and how it gets a connection that is set up for it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::timeout;
use tokio_postgres::error::SqlState;

use super::connection::{Connection, State};
use super::imprint::{Handover, Imprint};
use super::inventory::{Search, to_hex};
use super::lease::{Lease, Pool, Turn, dismiss};
use super::ledger::{Grant, Refusal};
use super::pools::{OPENED, Pools, REFUSALS};
use crate::limits::Seat;
use crate::pg::frame::Frame;
use crate::pg::{Diagnostic, Peer, ServerRun};
use crate::proxy::login::startup::Startup;
use crate::proxy::login::{self, LoginError, NewBackend, Proof};
use crate::proxy::session::is_refusal;
use crate::proxy::{Proxy, Terms};
use crate::sql::Period;

pub const APPLICATION_NAME: &str = "application_name";

pub struct Member<'a> {
    pub proxy: &'a Proxy,
    pools: &'a Pools,
    pub pool: Arc<Pool>,
    /// Without its `application_name`, so that clients which differ only in that share connections.
    startup: Startup,
    /// That name, as a value of an imprint.
    pub name: Option<String>,
    role: u32,
}

/// A client that has logged in.
pub struct Newcomer<'a> {
    pub member: Member<'a>,
    pub imprint: Imprint,
    pub greeting: Vec<Frame>,
    pub server: ServerRun,
    pub waitfordata: Option<Period>,
    /// The reports of the `application_name` that its connections have by default, and of its own.
    pub renaming: Option<[Box<[u8]>; 2]>,
}

pub struct Loan {
    pub lease: Lease,
    pub connection: Connection,
}

/// Why a client gets no connection.
pub enum Trouble {
    /// Its statement fails.
    Passing(Diagnostic),
    /// Its session cannot go on.
    Fatal(Diagnostic),
}

/// Logs `client` in to the target like any other. The pool gets that connection, if it can use it.
pub async fn join<'a>(
    (proxy, pools): (&'a Proxy, &'a Pools),
    terms: &Terms,
    client: (&mut Peer, &Seat),
    startup: &Startup,
) -> Result<Newcomer<'a>, LoginError> {
    let (option, (startup, name)) = (startup.register()?, startup.anonymous());
    let (backend, proof) = login::place(proxy, terms, client, &startup, option).await?;
    let (greeting, waitfordata) = (backend.greeting.clone(), backend.waitfordata);
    let connection = enlist(backend, &startup).await?;
    let State { server, role, ref imprint, .. } = *connection.state;
    let renaming = name.as_ref().and_then(|name| rename(&greeting, name));
    let name = name.as_deref().map(to_hex);
    let (mut imprint, mut values) = (imprint.clone(), imprint.values().clone());
    values.extend(name.clone().map(|name| (APPLICATION_NAME.into(), name)));
    imprint.set_values(&values);

    let pool = pools.join((startup.user(), role));
    let member = Member { proxy, pools, pool, startup, name, role };
    let surplus = {
        let mut books = member.pool.books();
        if proof.is_some() {
            books.set_proof(proof);
        }
        books.ledger.adopt(connection.state.imprint.clone(), connection)
    };
    if let Some(surplus) = surplus {
        surplus.close().await;
    }
    Ok(Newcomer { member, imprint, greeting, server, waitfordata, renaming })
}

/// The report of `application_name` in `greeting`, and one of `name`.
fn rename(greeting: &[Frame], name: &[u8]) -> Option<[Box<[u8]>; 2]> {
    let label = [APPLICATION_NAME.as_bytes(), b"\0"].concat();
    let report = greeting.iter().find(|it| it.tag == b'S' && it.body.starts_with(&label))?;
    Some([report.body[..].into(), [&label, name, b"\0"].concat().into()])
}

/// What a login trigger has set counts as set by each client.
async fn enlist(backend: NewBackend, startup: &Startup) -> Result<Connection, Diagnostic> {
    let (mut connection, has_trigger) = Connection::new(backend, startup).await?;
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
    /// Whether a client with `imprint` can go on with `connection` as it is.
    pub fn is_ready(&self, connection: &mut Connection, imprint: &Imprint) -> bool {
        connection.state.imprint.handover_to(imprint).is_some_and(|it| it <= Handover::Plain)
            && self.pools.is_sound(connection, true)
    }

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
        let seconds = self.proxy.terms.get().settings.login_timeout_seconds.get();
        let opened = timeout(Duration::from_secs(seconds.into()), self.open(&proof)).await;
        let error = match opened
            .unwrap_or_else(|_| Err(login::unreachable_target("it does not answer")))
        {
            Ok(connection) if connection.state.role == self.role => {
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
        if is_in(&["28"]) {
            // The target has turned the proof down, and the next login will bring a new one.
            if books.proof().is_some_and(|latest| Arc::ptr_eq(&latest, &proof)) {
                books.set_proof(None);
            }
        } else if !is_in(&["08", "53", "57"]) {
            let message = "terminating connection because the target refuses its login now";
            return Err(Trouble::Fatal(lost(message, &error)));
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
        let (target, mut attempts) = (&self.proxy.target, 0);
        target.secure_reserve().await;
        loop {
            let backend = login::log_in_again(target, &self.startup, proof).await;
            let connection = enlist(backend.map_err(|it| it.diagnostic())?, &self.startup).await?;
            metrics::counter!(OPENED).increment(1);
            attempts += 1;
            if !target.has_missed(connection.state.server) || attempts >= target.spread() {
                return Ok(connection);
            }
            dismiss([connection]);
        }
    }

    fn explain(&self, refusal: Refusal) -> Trouble {
        let (books, role) = (self.pool.books(), self.startup.user());
        let (limits, counts) = (books.ledger.limits, books.ledger.counts());
        let (reason, message, hint) = match refusal {
            Refusal::LineIsFull => (
                "queue_full",
                "too many clients are waiting for a connection to the target".into(),
                format!("Try again, or raise Freshgate's proxy.pool_size ({}) or proxy.pool_queue_limit ({}).", limits.size, limits.line),
            ),
            Refusal::Timeout => (
                "timeout",
                format!("no connection to the target came free within {} s", limits.patience.as_secs()),
                "Keep transactions short, or raise Freshgate's proxy.pool_size or proxy.pool_queue_timeout_seconds.".into(),
            ),
            Refusal::Stranded => (
                "no_connection",
                "terminating connection because Freshgate cannot log in to the target for it".into(),
                match books.obstacle {
                    Some(_) => "Connect again.".into(),
                    None => format!("Connect again. For Freshgate to log in by itself, run {} on the target.", login::grant(&self.proxy.target)),
                },
            ),
        };
        metrics::counter!(REFUSALS, "reason" => reason).increment(1);
        let (in_use, pinned) = (counts.in_use, counts.pinned);
        let mut detail = format!(
            "Of the connections of role \"{role}\", {in_use} are in use and {pinned} are pinned."
        );
        detail.extend(
            books
                .obstacle
                .iter()
                .map(|it| format!(" The last attempt to open one failed: {}.", it.message)),
        );
        let error = |code| {
            Diagnostic::new(code, String::clone(&message)).with_detail(detail).with_hint(hint)
        };
        match refusal {
            Refusal::Stranded => Trouble::Fatal(error(SqlState::CONNECTION_FAILURE)),
            _ => Trouble::Passing(error(SqlState::TOO_MANY_CONNECTIONS)),
        }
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

/// The error that ends a session whose state is lost.
pub fn lost(message: &str, cause: &Diagnostic) -> Diagnostic {
    Diagnostic::new(SqlState::CONNECTION_FAILURE, message)
        .with_detail(format!("The cause: {}.", cause.message))
        .with_hint("Connect again.")
}
