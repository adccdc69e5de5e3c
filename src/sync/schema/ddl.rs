//! DDL on the target that never queues readers behind it for long.

use std::num::NonZeroU32;
use std::time::Duration;

use tokio_postgres::Error;
use tokio_postgres::error::SqlState;

use crate::pg::Session;

/// How often a command asks for the locks of its DDL before it gives up.
pub const COMMAND_ATTEMPTS: Option<u32> = Some(10);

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

    pub async fn run_all(&self, statements: &[String]) -> Result<(), Error> {
        if statements.is_empty() { Ok(()) } else { self.run(&statements.join("; ")).await }
    }
}
