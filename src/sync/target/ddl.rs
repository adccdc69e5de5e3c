//! DDL on the target that never queues readers behind it for long.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Error, Row};

use super::Way;
use super::citus::run_ddl;
use crate::pg::{Session, TableName, describe_error, quote_ident};
use crate::sync::model::SyncError;

/// How often a command asks for the locks of its DDL before it gives up.
pub const COMMAND_ATTEMPTS: Option<u32> = Some(10);

/// Keeps two lanes or loads from creating the same object at once. "fg-types" in ASCII.
pub const CREATION_LOCK: &str = "SELECT pg_advisory_xact_lock(x'66672d7479706573'::int8)";

/// A name for what [`Ddl::try_out`] creates. Two trials under one name would wait for each other.
pub fn trial_name() -> String {
    format!("freshgate.sync_trial_{:x}", rand::random::<u64>())
}

/// Runs DDL inside the session's open transaction.
#[derive(Clone, Copy)]
pub struct Ddl<'a> {
    pub session: &'a Session,
    pub lock_timeout_milliseconds: NonZeroU32,
    /// How often to ask for the locks. `None` is until they are granted.
    pub attempts: Option<u32>,
    /// What the statements are about, if objects of ours that depend on it may be dropped for them.
    pub way: Option<&'a Way>,
    pub has_citus: bool,
}

impl Ddl<'_> {
    /// Between attempts, the readers that queued up behind the last one get through. After an
    /// error the transaction is still usable.
    pub async fn run(&self, statement: &str) -> Result<(), Error> {
        let mut outcome = self.run_alone(statement).await;
        for widely in [false, true] {
            let (Err(error), Some(way)) = (&outcome, self.way) else { break };
            if !Way::is_blocked(error) {
                break;
            }
            // We may have a table's lock by now, and a reader of its view may be waiting for it. So
            // the caller has to give that up, and use `clear_way` in its next transaction.
            let once = Ddl { attempts: Some(1), ..*self };
            outcome = once.run_cleared(way, widely, statement).await;
        }
        outcome
    }

    /// Drops our views before their tables are locked, which is the order of a reader's locks. Whatever
    /// keeps them from going is left for the statement that they are in the way of.
    pub async fn clear_way(&self) -> Result<(), SyncError> {
        let Some(way) = self.way else { return Ok(()) };
        match self.run_cleared(way, false, "").await {
            Err(error) if !Way::is_blocked(&error) => Err(error.into()),
            _ => Ok(()),
        }
    }

    /// Clears the way and runs `statement`. It runs even if there is nothing to clear, since what
    /// was in its way may just have gone.
    async fn run_cleared(&self, way: &Way, widely: bool, statement: &str) -> Result<(), Error> {
        let mut clearing = way.clearing(self.session, widely).await?;
        if clearing.is_empty() && statement.is_empty() {
            return Ok(());
        }
        let mut may_repeat = true;
        loop {
            let both = format!("{}; {statement}", clearing.join("; "));
            let Err(error) = self.run_alone(&both).await else {
                way.note_cleared();
                return Ok(());
            };
            // Whoever had the locks that we waited for may have renamed or dropped what is named there.
            match way.clearing(self.session, widely).await {
                Ok(now) if now != clearing => clearing = now,
                // And a pass may have given it its name back since.
                Ok(_) if may_repeat && SyncError::is_catalog_race(&error) => may_repeat = false,
                _ => return Err(error),
            }
        }
    }

    async fn run_alone(&self, statement: &str) -> Result<(), Error> {
        let timeout = self.lock_timeout_milliseconds;
        let mut attempts = 1;
        loop {
            let Err(error) = self.attempt(statement).await else { return Ok(()) };
            // A syntax error comes before the savepoint is made, and then this fails too.
            let undone = self.session.batch_execute("ROLLBACK TO ddl; RELEASE ddl").await.is_ok();
            let locked = error.code() == Some(&SqlState::LOCK_NOT_AVAILABLE);
            if !undone || !locked || self.attempts == Some(attempts) {
                return Err(error);
            }
            attempts += 1;
            tokio::time::sleep(Duration::from_millis(timeout.get().into())).await;
        }
    }

    /// After a failure, the savepoint `ddl` is left.
    async fn attempt(&self, statement: &str) -> Result<(), Error> {
        let (session, timeout) = (self.session, self.lock_timeout_milliseconds);
        if self.has_citus {
            session.batch_execute("SAVEPOINT ddl").await?;
            run_ddl(session, statement, timeout).await?;
            return session.batch_execute("RELEASE ddl").await;
        }
        let guarded = format!(
            "SAVEPOINT ddl; SET LOCAL lock_timeout = {timeout}; {statement}; SET LOCAL lock_timeout = 0; RELEASE ddl"
        );
        session.batch_execute(&guarded).await
    }

    /// Runs `statement`, asks `query` about its effect, and undoes it.
    pub async fn try_out(
        &self,
        statement: &str,
        query: &str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, Error> {
        self.session.batch_execute("SAVEPOINT trial").await?;
        let trial = async {
            provide_schema(*self, "freshgate").await?;
            self.run(statement).await?;
            self.session.query(query, parameters).await
        };
        let rows = trial.await;
        self.session.batch_execute("ROLLBACK TO trial; RELEASE trial").await?;
        rows
    }

    pub async fn run_all(&self, statements: &[String]) -> Result<(), Error> {
        if statements.is_empty() { Ok(()) } else { self.run(&statements.join("; ")).await }
    }
}

pub async fn provide_schema(ddl: Ddl<'_>, schema: &str) -> Result<(), Error> {
    let schema = quote_ident(schema);
    if !is_true(ddl, "to_regnamespace($1) IS NOT NULL", &schema).await? {
        ddl.run(&format!("{CREATION_LOCK}; CREATE SCHEMA IF NOT EXISTS {schema}")).await?;
    }
    Ok(())
}

pub async fn is_true(ddl: Ddl<'_>, condition: &str, argument: &str) -> Result<bool, Error> {
    Ok(ddl.session.query_one(&format!("SELECT {condition}"), &[&argument]).await?.get(0))
}

/// The statements that move a table, type or collation to another name and schema.
pub fn renaming(what: &str, from: &TableName, to: &TableName) -> Vec<String> {
    let moved = TableName::new(&to.schema, &from.name);
    let set_schema = format!("ALTER {what} {} SET SCHEMA {}", from.sql(), quote_ident(&to.schema));
    let rename = format!("ALTER {what} {} RENAME TO {}", moved.sql(), quote_ident(&to.name));
    let steps = [(from.schema != to.schema, set_schema), (from.name != to.name, rename)];
    steps.into_iter().filter_map(|(needed, step)| needed.then_some(step)).collect()
}

/// PostgreSQL names the view that is in a change's way only in its DETAIL.
pub fn name_dependents(error: tokio_postgres::Error) -> SyncError {
    let in_the_way = error.as_db_error().filter(|_| Way::is_blocked(&error));
    match in_the_way.and_then(|db| Some((db, db.detail()?))) {
        Some((db, detail)) => SyncError::refused(
            db.code().clone(),
            format!("on the target, {}: {}", describe_error(&error), detail.replace('\n', "; ")),
            "Drop or change what depends on it first.",
        ),
        None => error.into(),
    }
}
