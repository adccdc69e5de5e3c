//! Clears our own views, functions and policies out of the way of DDL.
//!
//! Whoever has cleared some has them made again before the COMMIT, so no reader finds one missing.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use tokio_postgres::Error;
use tokio_postgres::error::SqlState;

use crate::pg::Session;

/// Begins the comment on a type that we made. No other is ever set aside or dropped.
pub const TYPE_MARK: &str = "Kept in step with the source by Freshgate";

/// The OID of the catalog `pg_class`.
pub(super) const RELATIONS: u32 = 1259;

/// A statement to follow a DROP of these objects, each given by its catalog and its OID. DROP goes by
/// name, and while it waits for a lock, a user may give that name to an object of their own. Ours is
/// then still there, and this fails with an error that leads to another attempt.
pub fn check_gone(objects: impl IntoIterator<Item = (u32, u32)>) -> String {
    let (catalogs, oids): (Vec<_>, Vec<_>) = objects.into_iter().unzip();
    format!(
        "DO $$ DECLARE remaining text := min(pg_describe_object(catalog, oid, 0))
            FROM unnest(ARRAY{catalogs:?}::oid[], ARRAY{oids:?}::oid[]) dropped (catalog, oid);
        BEGIN IF remaining IS NOT NULL THEN
            RAISE serialization_failure USING MESSAGE = remaining || ' was renamed as it was dropped';
        END IF; END $$"
    )
}

/// The objects that some DDL is about, whose dependents may be cleared away for it.
pub struct Way {
    catalogs: Vec<u32>,
    oids: Vec<u32>,
    clears_policies: bool,
    was_cleared: AtomicBool,
}

impl Way {
    pub fn of_object(catalog: u32, oid: u32) -> Self {
        Self { catalogs: vec![catalog], ..Self::of_tables(vec![oid]) }
    }

    /// The tables are given by their OIDs on the target.
    pub fn of_tables(oids: Vec<u32>) -> Self {
        let (catalogs, was_cleared) = (vec![RELATIONS; oids.len()], AtomicBool::new(false));
        Self { catalogs, oids, clears_policies: true, was_cleared }
    }

    /// For DDL after which nothing is made again. To drop a policy could then show more rows.
    pub fn sparing_policies(self) -> Self {
        Self { clears_policies: false, ..self }
    }

    /// Says that something has gone from it, whether we dropped it or somebody else did.
    pub(super) fn note_cleared(&self) {
        self.was_cleared.store(true, Relaxed);
    }

    /// Whether anything was cleared since this was last asked.
    pub fn was_cleared(&self) -> bool {
        self.was_cleared.swap(false, Relaxed)
    }

    /// Whether a statement has failed because something depends on what it changes.
    pub fn is_blocked(error: &Error) -> bool {
        let codes = [SqlState::DEPENDENT_OBJECTS_STILL_EXIST, SqlState::FEATURE_NOT_SUPPORTED];
        error.code().is_some_and(|code| codes.contains(code))
    }

    /// Those of the statements that clear it which drop indexes and checks.
    pub async fn indexes_and_checks(&self, session: &Session) -> Result<Vec<String>, Error> {
        let mut statements = self.clearing(session, false).await?;
        statements.retain(|statement| {
            statement.starts_with("DROP INDEX") || statement.starts_with("ALTER DOMAIN")
        });
        Ok(statements)
    }

    /// The statements that clear it. `widely` includes what depends on the tables' types.
    pub(super) async fn clearing(
        &self,
        session: &Session,
        widely: bool,
    ) -> Result<Vec<String>, Error> {
        let Self { catalogs, oids, clears_policies, .. } = self;
        let statement = session.prepare_once(include_str!("dependents.sql")).await?;
        let rows = session
            .query(&statement, &[catalogs, oids, &widely, clears_policies, &TYPE_MARK])
            .await?;
        let dropped = rows.iter().map(|row| (row.get(1), row.get(2)));
        let check = (!rows.is_empty()).then(|| check_gone(dropped));
        Ok(rows.iter().map(|row| row.get(0)).chain(check).collect())
    }
}
