//! Keeps our publications from spoiling a dump of the source, which cannot be kept out of it.
//!
//! A restore sets each object's owner, and fails if the restoring role is no member of that one. So
//! the publications go to a role that the dump needs anyway.
//!
//! In the copy, they would make a table refuse UPDATEs once its key is dropped, with no trigger or
//! engine to prevent it. A restore refreshes materialized views last of all, so `dumps.sql` makes one
//! whose refresh empties the publication wherever our slot is not.

use tokio_postgres::Error;

use super::{Origin, publication, triggers};
use crate::pg::{Session, describe_error};
use crate::sync::error::{Remedy, SyncError};
use crate::sync::shared::Shared;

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

/// Gives the publications to [`NEW_OWNER`].
///
/// That changes their stamp, as if someone had altered them. So the new stamp is stored before the
/// source commits, and takes the place of the old one once the source shows it.
pub async fn hand_over(shared: &Shared, session: &Session) -> Result<(), SyncError> {
    let name = shared.source_name();
    let read_stamp = format!("SELECT {}", publication::stamp(&name));
    let stamp = async || Ok::<String, Error>(session.query_one(&read_stamp, &[]).await?.get(0));
    settle(shared, &stamp().await?).await?;
    excuse_reassignment(shared, session, &name).await?;
    let Some(owner) = session.query_opt(NEW_OWNER, &[&name]).await? else { return Ok(()) };
    let owner: &str = owner.get(0);
    let handed_over = async {
        // If others alter one meanwhile, this snapshot shows it twice, and the stamp fits no more.
        session
            .batch_execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SET LOCAL lock_timeout = '1s'")
            .await?;
        let before = stamp().await?;
        let alter = format!(
            "ALTER PUBLICATION {name} OWNER TO {owner}; ALTER PUBLICATION {name}_notices OWNER TO {owner}"
        );
        session.batch_execute(&alter).await?;
        let after = stamp().await?;
        edit_origin(shared, |origin| {
            origin.next_publication = (origin.publication == before).then(|| after.clone())
        })
        .await?;
        session.batch_execute("COMMIT").await?;
        settle(shared, &after).await
    };
    match handed_over.await {
        Err(error @ SyncError::Query(_)) if error.remedy() != Remedy::Restart => {
            tracing::warn!(?owner, cause = ?error.to_string(), "our publications keep their owner, so restoring a dump may need --no-owner");
            Ok(session.batch_execute("ROLLBACK").await?)
        }
        outcome => outcome,
    }
}

/// The owner's REASSIGN OWNED takes the publications along, and changes their stamp. That is all
/// that has happened to them, if they are the same objects and our triggers saw no ALTER PUBLICATION.
async fn excuse_reassignment(
    shared: &Shared,
    session: &Session,
    name: &str,
) -> Result<(), SyncError> {
    let stamps = [publication::stamp(name), triggers::stamp(name), triggers::witness(name)];
    let row = session.query_one(&format!("SELECT {}", stamps.join(", ")), &[]).await?;
    let (stamp, triggers, witness): (&str, &str, &str) = (row.get(0), row.get(1), row.get(2));
    edit_origin(shared, |origin| {
        if !witness.is_empty()
            && (origin.triggers.as_str(), origin.witness.as_str()) == (triggers, witness)
            && publication::oids_in(&origin.publication).eq(publication::oids_in(stamp))
        {
            stamp.clone_into(&mut origin.publication);
        }
    })
    .await
}

async fn settle(shared: &Shared, stamp: &str) -> Result<(), SyncError> {
    edit_origin(shared, |origin| {
        if let Some(next) = origin.next_publication.take().filter(|next| next == stamp) {
            origin.publication = next;
        }
    })
    .await
}

async fn edit_origin(shared: &Shared, edit: impl FnOnce(&mut Origin)) -> Result<(), SyncError> {
    let Some(stored) = shared.state().registry.instance.origin.clone() else { return Ok(()) };
    let mut origin = stored.clone();
    edit(&mut origin);
    if origin != stored {
        shared.save_instance(|instance| instance.origin = Some(origin)).await?;
    }
    Ok(())
}

/// Creates the materialized view if it is missing. The slot has to exist by then.
pub async fn provide(session: &Session, name: &str) -> Result<(), Error> {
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
