//! Keeps our publications from spoiling a dump of the source, which cannot be kept out of it.
//!
//! A restore sets each object's owner, and fails if the restoring role is no member of that one. So
//! the publications go to a role that the dump needs anyway.
//!
//! In the copy, they would make a table refuse UPDATEs once its key is dropped, with no trigger or
//! engine to prevent it. A restore refreshes materialized views last of all, so `dumps.sql` makes one
//! whose refresh empties the publication wherever our slot is not.

use tokio_postgres::Error;

use super::publication;
use crate::pg::{Session, describe_error};
use crate::sync::model::Result;

/// The role that owns all tables, or else the database, unless it has our publication `$1` already.
/// It must be no superuser, we must keep its rights, and it must be one that could have made them.
const NEW_OWNER: &str = r"
    SELECT quote_ident(rolname) FROM (
        SELECT r.oid, rolname FROM (
            SELECT 1, min(relowner) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
            WHERE relkind IN ('r', 'p') AND c.oid >= 16384 AND relpersistence <> 't'
              AND nspname !~ '^(information_schema|freshgate(_[0-9a-f]{12})?)$'
              AND NOT EXISTS (SELECT FROM pg_depend WHERE (classid, objid, deptype) = (c.tableoid, c.oid, 'e'))
            HAVING count(DISTINCT relowner) = 1
            UNION ALL SELECT 2, datdba FROM pg_database WHERE datname = current_database()
        ) owners (preference, oid) JOIN pg_roles r USING (oid)
        WHERE NOT rolsuper AND pg_has_role(r.oid, 'USAGE')
          AND has_database_privilege(r.oid, current_database(), 'CREATE')
        ORDER BY preference LIMIT 1
    ) chosen JOIN pg_publication ON pubname = $1::text AND pubowner <> chosen.oid";

/// The owner of our publication `$1`, unless it has the materialized view too.
const OWNER_WITHOUT_VIEW: &str = "SELECT pubowner::regrole::text FROM pg_publication WHERE pubname = $1::text
    AND NOT EXISTS (SELECT FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
        WHERE (nspname, relname, relowner) = ('unpublish_' || $1, 'on_restore', pubowner) AND relispopulated)";

/// The role that our publications should go to, if they have another owner.
pub async fn new_owner(session: &Session, name: &str) -> Result<Option<String>> {
    Ok(session.query_opt(NEW_OWNER, &[&name]).await?.map(|row| row.get(0)))
}

/// Gives the publications to `owner`, in a transaction that is left open. Returns their stamps before
/// and after.
pub async fn begin_hand_over(
    session: &Session,
    name: &str,
    owner: &str,
) -> Result<[String; 2], Error> {
    let read_stamp = format!("SELECT {}", publication::stamp(name));
    // If others alter one meanwhile, this snapshot shows it twice, and the stamp fits no more.
    let begin = "BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL lock_timeout = '1s'";
    session.batch_execute(begin).await?;
    let before = session.query_one(&read_stamp, &[]).await?.get(0);
    let alter = format!(
        "ALTER PUBLICATION {name} OWNER TO {owner}; ALTER PUBLICATION {name}_notices OWNER TO {owner}"
    );
    session.batch_execute(&alter).await?;
    Ok([before, session.query_one(&read_stamp, &[]).await?.get(0)])
}

/// Creates the materialized view if it is missing. The slot has to exist by then.
pub async fn provide(session: &Session, name: &str) -> Result<()> {
    let Some(owner) = session.query_opt(OWNER_WITHOUT_VIEW, &[&name]).await? else { return Ok(()) };
    let script = include_str!("dumps.sql").replace("{name}", name).replace("{owner}", owner.get(0));
    if let Err(error) =
        session.batch_execute(&format!("SET LOCAL lock_timeout = '1s'; {script}")).await
    {
        tracing::warn!(cause = ?describe_error(&error), "a restored dump of the source will keep its tables in our publication");
    }
    Ok(())
}

pub fn removal(name: &str) -> String {
    format!("DROP SCHEMA IF EXISTS unpublish_{name} CASCADE")
}
