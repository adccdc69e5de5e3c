//! Whether the stream goes on where it stopped, or changes may have been missed.

use super::slot::Slot;
use super::{ReplicationConnection, publication, triggers};
use crate::freshness::Precondition;
use crate::pg::{Lsn, Session};
use crate::sync::model::{Fingerprint, Registry, Result};
use crate::sync::pgoutput::malformed;
use crate::sync::shapes::DATABASE;

/// The source, as the connection that is to carry the stream finds it.
pub struct Found {
    pub fingerprint: Fingerprint,
    pub precondition: Precondition,
    pub flushed: Lsn,
    /// Unless it is UTF-8.
    pub encoding: Option<String>,
}

/// `name` is that of our slot, and `target` the target's database.
pub async fn read(stream: &mut ReplicationConnection, name: &str, target: String) -> Result<Found> {
    let (publication, triggers) = (publication::stamp(name), triggers::stamp(name));
    // The start time tells the stream's server from any other that the address may lead to.
    let expression = format!(
        "concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), {publication}, {triggers})"
    );
    let facts = format!(
        "SELECT {DATABASE}, {publication}, {triggers}, {}, {expression}, current_setting('server_encoding')",
        triggers::witness(name)
    );
    let [database, publication, triggers, witness, value, encoding] =
        stream.command(&facts).await?.try_into().map_err(|_| malformed())?;
    let [_, timeline, flushed, _] =
        stream.command("IDENTIFY_SYSTEM").await?.try_into().map_err(|_| malformed())?;
    let next_publication = None;
    Ok(Found {
        fingerprint: Fingerprint {
            database,
            timeline,
            publication,
            next_publication,
            triggers,
            witness,
            target,
        },
        precondition: Precondition::new(expression, value),
        flushed: flushed.parse().map_err(|_| malformed())?,
        encoding: Some(encoding).filter(|name| !matches!(name.as_str(), "UTF8" | "SQL_ASCII")),
    })
}

/// Takes the publications' present stamp into `stored` if no more than their owner has changed.
///
/// We may have changed it ourselves. Or the owner's REASSIGN OWNED has taken them along: then they are
/// the same objects, and our triggers saw no ALTER PUBLICATION.
pub async fn excuse_new_owner(
    session: &Session,
    name: &str,
    stored: &mut Fingerprint,
) -> Result<()> {
    let stamps = [publication::stamp(name), triggers::stamp(name), triggers::witness(name)];
    let row = session.query_one(&format!("SELECT {}", stamps.join(", ")), &[]).await?;
    let (stamp, triggers, witness): (&str, &str, &str) = (row.get(0), row.get(1), row.get(2));
    let is_reassigned = !witness.is_empty()
        && (stored.triggers.as_str(), stored.witness.as_str()) == (triggers, witness)
        && publication::oids_in(&stored.publication).eq(publication::oids_in(stamp));
    if stored.next_publication.take().is_some_and(|next| next == stamp) || is_reassigned {
        stamp.clone_into(&mut stored.publication);
    }
    Ok(())
}

/// Why the slot does not continue from the stored position, if it does not.
pub fn gap(
    registry: &Registry,
    found: &Fingerprint,
    slot: Option<&Slot>,
    flushed: Lsn,
) -> Option<&'static str> {
    let acknowledged = registry.instance.acknowledged;
    let furthest = registry.all().map(|table| table.cursor.position).fold(acknowledged, Lsn::max);
    Some(match (&registry.instance.fingerprint, slot) {
        (None, _) => "there was no replication slot",
        (Some(stored), _) if stored.database != found.database => {
            "the source is another cluster or database than before"
        }
        (Some(stored), _) if stored.timeline != found.timeline || flushed < furthest => {
            "the source was restored from a backup or has failed over"
        }
        (Some(stored), _) if stored.publication != found.publication => {
            "our publication was altered or dropped"
        }
        (_, None) => "our replication slot was dropped",
        (_, Some(slot)) if slot.invalidated => {
            "the source invalidated our replication slot (see max_slot_wal_keep_size)"
        }
        (_, Some(slot)) if slot.confirmed > acknowledged => {
            "our replication slot is ahead of the target: it was recreated or advanced, or the target was restored from an older backup"
        }
        _ => return None,
    })
}
