//! Whether the stream goes on where it stopped, or changes may have been missed.
//!
//! After a failover, the new primary has the old one's WAL up to a *fork*, and uses the positions above
//! it again. So the stream goes on from the fork at the latest, and only from a slot that is no further:
//! the server would skip ahead without a word.

use tokio_postgres::error::SqlState;

use super::slot::Slot;
use super::{ReplicationConnection, publication, triggers};
use crate::freshness::Precondition;
use crate::pg::{ConnectError, Lsn, Session};
use crate::sync::model::{Fingerprint, Registry, Result, Timelines};
use crate::sync::pgoutput::malformed;
use crate::sync::shapes::DATABASE;

pub const ANOTHER_SOURCE: &str = "the source is another cluster or database than before";

/// How the source that is found relates to what is stored.
pub enum Verdict {
    /// The stream goes on from `start`. What we have read from a `fork` on is lost.
    Continues { start: Lsn, fork: Option<Lsn> },
    /// Changes may have been missed, for this cause.
    Gap(&'static str),
    /// It has been replaced by a standby that we have read from since.
    OldPrimary,
}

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
    let (earlier_timelines, next_publication) = (history(stream, &timeline).await?, None);
    Ok(Found {
        fingerprint: Fingerprint {
            database,
            timeline,
            earlier_timelines,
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

/// The first timeline has none, and `pg_resetwal` can leave another without.
async fn history(stream: &mut ReplicationConnection, timeline: &str) -> Result<Vec<(u32, Lsn)>> {
    if timeline == "1" {
        return Ok(Vec::new());
    }
    match stream.command(&format!("TIMELINE_HISTORY {timeline}")).await {
        Ok(row) => Ok(Timelines::parse_history(row.get(1).ok_or_else(malformed)?)),
        Err(ConnectError::Refused(why)) if why.code == SqlState::UNDEFINED_FILE => Ok(Vec::new()),
        Err(error) => Err(error.into()),
    }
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

pub fn judge(
    registry: &Registry,
    found: &Fingerprint,
    slot: Option<&Slot>,
    flushed: Lsn,
) -> Verdict {
    let Some(stored) = &registry.instance.fingerprint else {
        return Verdict::Gap("there was no replication slot");
    };
    let (before, now) = (stored.timelines(), found.timelines());
    let (fork, acknowledged) = (before.fork(&now), registry.instance.acknowledged);
    let furthest = registry.all().map(|table| table.cursor.position).fold(acknowledged, Lsn::max);
    let [start, furthest] = [acknowledged, furthest].map(|it| it.min(fork.unwrap_or(Lsn::MAX)));
    Verdict::Gap(match slot {
        _ if stored.database != found.database => ANOTHER_SOURCE,
        Some(_) if now.current < before.current => return Verdict::OldPrimary,
        _ if now.current < before.current || flushed < furthest => {
            "the source was restored from a backup"
        }
        _ if stored.publication != found.publication => "our publication was altered or dropped",
        None if fork.is_some() => {
            "the source was restored from a backup or has failed over, and lacks our replication slot"
        }
        None => "our replication slot was dropped",
        Some(slot) if slot.invalidated => {
            "the source invalidated our replication slot (see max_slot_wal_keep_size)"
        }
        Some(slot) if slot.confirmed > start => {
            "our replication slot is ahead of the target: it was recreated or advanced, or the target was restored from an older backup or has failed over"
        }
        Some(_) => return Verdict::Continues { start, fork },
    })
}
