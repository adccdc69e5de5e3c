//! How the leader tells the proxies of all nodes why it has ended a reader.
//!
//! PostgreSQL's signals carry no reason. So the leader first takes an advisory lock that names the
//! reader's backend, which every role can see in `pg_locks`, and which goes with the leader's session.

use tokio_postgres::{Client, Error};

/// The upper half of a lock's first key: "fr" in ASCII. The lower half is the mark's number.
const CLASS: i32 = 0x6672 << 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ConflictMark {
    pub pid: i32,
    /// Tells one backend's marks apart.
    pub number: u16,
}

impl ConflictMark {
    pub async fn set(self, target: &Client) -> Result<(), Error> {
        self.run(target, "SELECT pg_try_advisory_lock_shared($1, $2)").await
    }

    pub async fn clear(self, target: &Client) -> Result<(), Error> {
        self.run(target, "SELECT pg_advisory_unlock_shared($1, $2)").await
    }

    pub async fn list(target: &Client) -> Result<Vec<Self>, Error> {
        let sql = format!(
            "SELECT objid::int, classid::int FROM pg_locks
            WHERE locktype = 'advisory' AND objsubid = 2 AND classid::int & -65536 = {CLASS}"
        );
        let rows = target.query_typed(&sql, &[]).await?;
        let marks = rows.iter().map(|row| (row.get(0), row.get::<_, i32>(1) as u16));
        Ok(marks.map(|(pid, number)| Self { pid, number }).collect())
    }

    async fn run(self, target: &Client, sql: &str) -> Result<(), Error> {
        target.execute(sql, &[&(CLASS | i32::from(self.number)), &self.pid]).await.map(drop)
    }
}
