//! DDL on the target that never queues readers behind it for long.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio_postgres::error::SqlState;
use tokio_postgres::types::ToSql;
use tokio_postgres::{Error, Row};

use crate::pg::Session;

/// How often a command asks for the locks of its DDL before it gives up.
pub const COMMAND_ATTEMPTS: Option<u32> = Some(10);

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
}

impl Ddl<'_> {
    /// Between attempts, the readers that queued up behind the last one get through. After an
    /// error the transaction is still usable.
    pub async fn run(&self, statement: &str) -> Result<(), Error> {
        let timeout = self.lock_timeout_milliseconds;
        let guarded = format!(
            "SAVEPOINT ddl; SET LOCAL lock_timeout = {timeout}; {statement}; SET LOCAL lock_timeout = 0; RELEASE ddl"
        );
        let mut attempts = 1;
        loop {
            let Err(error) = self.session.batch_execute(&guarded).await else { return Ok(()) };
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

    /// Runs `statement`, asks `query` about its effect, and undoes it.
    pub async fn try_out(
        &self,
        statement: &str,
        query: &str,
        parameters: &[&(dyn ToSql + Sync)],
    ) -> Result<Vec<Row>, Error> {
        self.session.batch_execute("SAVEPOINT trial").await?;
        let trial = async {
            super::provide_schema(*self, "freshgate").await?;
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
