//! The statements that publish a table and set its replica identity, by the locks that they take.

use tokio_postgres::Error;

use crate::pg::Session;

/// The lock that changing the publication takes blocks no reads or writes. Waiting a little longer
/// than `deadlock_timeout` lets it push autovacuum aside.
const GENTLE_LOCK_MILLISECONDS: u32 = 1500;

pub enum SourceStatement {
    /// Its lock stops the application's writes, or its reads too.
    Blocking(String),
    /// It changes our publication's list of tables.
    Publishing(String),
    /// It keeps our own records, or checks them.
    Bookkeeping(String),
}

impl SourceStatement {
    /// The SQL, if a DBA has to run it in our place. What a DBA sets is not ours to record or to undo.
    pub fn for_dba(&self) -> Option<&str> {
        match self {
            Self::Blocking(sql) | Self::Publishing(sql) => Some(sql),
            Self::Bookkeeping(_) => None,
        }
    }
}

/// Runs them in one transaction. The blocking ones wait only `lock_milliseconds` for their locks.
pub async fn run(
    session: &Session,
    statements: &[SourceStatement],
    lock_milliseconds: u32,
) -> Result<(), Error> {
    let guarded = statements.iter().map(|statement| {
        let (timeout, sql) = match statement {
            SourceStatement::Blocking(sql) => (lock_milliseconds, sql),
            SourceStatement::Publishing(sql) | SourceStatement::Bookkeeping(sql) => {
                (GENTLE_LOCK_MILLISECONDS, sql)
            }
        };
        format!("SET LOCAL lock_timeout = {timeout}; {sql}")
    });
    session.batch_execute(&guarded.collect::<Vec<_>>().join("; ")).await
}
