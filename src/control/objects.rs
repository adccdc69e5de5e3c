//! The records of the objects that `--schema full` follows. They change in the transaction that
//! changes those objects.

use std::fmt::Debug;

use ring::digest::{SHA256, digest};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio_postgres::Error;
use tokio_postgres::types::Json;

use crate::pg::Session;

/// Where an object is in the target's catalog, and what else is kept of it.
pub struct ObjectRow<'a, R> {
    /// Unique to the object.
    pub identity: String,
    pub catalog: u32,
    pub oid: u32,
    pub name: &'a str,
    pub record: &'a R,
}

/// The records, and a text that stays the same for as long as the OIDs in them keep their meaning.
/// A restore of a dump changes it.
pub async fn read_objects<R: DeserializeOwned>(
    session: &Session,
) -> Result<(Vec<R>, String), Error> {
    let sql = "SELECT to_jsonb(ARRAY(SELECT record FROM freshgate.sync_objects)),
        concat(system_identifier, '/', 'freshgate.sync_objects'::regclass::oid) FROM pg_control_system()";
    let row = session.query_one(sql, &[]).await?;
    Ok((row.try_get::<_, Json<_>>(0)?.0, row.get(1)))
}

pub async fn has_objects(session: &Session) -> Result<bool, Error> {
    Ok(session.execute("SELECT FROM freshgate.sync_objects LIMIT 1", &[]).await? > 0)
}

/// Deletes the records with the identities `outdated`, then adds `rows`.
pub async fn save_objects<R: Serialize + Debug + Sync>(
    session: &Session,
    outdated: &[String],
    rows: &[ObjectRow<'_, R>],
) -> Result<(), Error> {
    if !outdated.is_empty() {
        let ids = Vec::from_iter(outdated.iter().map(|identity| id(identity)));
        session.execute("DELETE FROM freshgate.sync_objects WHERE id = ANY ($1)", &[&ids]).await?;
    }
    if !rows.is_empty() {
        let (ids, catalogs, oids, names, records): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) = rows
            .iter()
            .map(|row| (id(&row.identity), row.catalog, row.oid, row.name, Json(row.record)))
            .collect();
        let sql = "INSERT INTO freshgate.sync_objects
            SELECT * FROM unnest($1::bytea[], $2::oid[], $3::oid[], $4::text[], $5::jsonb[])";
        session.execute(sql, &[&ids, &catalogs, &oids, &names, &records]).await?;
    }
    Ok(())
}

fn id(identity: &str) -> Vec<u8> {
    digest(&SHA256, identity.as_bytes()).as_ref().to_vec()
}
