//! Our objects on the source, and opening the stream only where it continues what is stored.

pub mod candidates;
pub mod comparison;
pub mod dumps;
pub mod foreign_keys;
pub mod identity;
pub mod minor;
pub mod publication;
pub mod requirements;
pub mod retention;
mod slot;
pub mod triggers;
pub mod writers;

use serde::{Deserialize, Serialize};

use super::capture::pgoutput::malformed;
use super::capture::{ReplicationConnection, Stream};
use super::error::SyncError;
use super::shared::{Reset, Shared, unreachable};
use crate::freshness::Precondition;
use crate::freshness::{TableId, TableState};
use crate::pg::{Lsn, Session};
pub use slot::Slot;

/// The `application_name` of the stream.
pub const STREAM_NAME: &str = "freshgate_capture";

/// Causes of the Error state.
pub const DROPPED: &str = "it was dropped on the source; its rows on the target are kept";
pub const UNPUBLISHED: &str = "changes may have been missed: it was taken out of our publication, or its entry there was altered";

/// Tells one database of one cluster from any other.
pub const DATABASE: &str = "(SELECT concat(system_identifier, '/', d.oid)
    FROM pg_control_system(), pg_database d WHERE datname = current_database())";

/// What the slot was made for. This is stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Origin {
    pub database: String,
    pub timeline: String,
    /// Changes whenever the publication is altered or made anew, but not with its tables.
    pub publication: String,
    /// What `publication` becomes if a change of ours to it commits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub next_publication: Option<String>,
    /// Changes whenever our event triggers do. Catalogs are compared then.
    pub triggers: String,
    /// See [`triggers::witness`].
    #[serde(default)]
    pub witness: String,
    /// The target's cluster and database. A copy made by dump and restore has others.
    pub target: String,
}

/// The name of an instance's slot, and of its publication.
pub fn name_for(instance_id: &str) -> String {
    format!("freshgate_{instance_id}")
}

/// An open stream.
pub struct Link {
    pub stream: Stream,
    pub start: Lsn,
    pub precondition: Precondition,
    /// The OID of the table of notices, if our event triggers are in place.
    pub notices: Option<u32>,
    pub session: Session,
}

/// Opens the stream, once all that happened to the source meanwhile is accounted for. If changes may
/// have been missed, the Active tables go to Error, and the slot is made anew.
pub async fn attach(shared: &Shared) -> Result<Link, SyncError> {
    let (source, name) = (&shared.pair.source, shared.source_name());
    let session = shared.connect_source("upkeep").await?;
    requirements::require(&session, shared).await?;
    let stored = shared.state().registry.instance.origin.clone();
    let target: String = shared
        .connect_target("upkeep")
        .await?
        .query_one(&format!("SELECT {DATABASE}"), &[])
        .await?
        .get(0);
    let is_copy = stored.as_ref().is_some_and(|stored| stored.target != target);
    if is_copy && Slot::is_in_use(&session, &name).await? {
        drop(session);
        return stand_aside(shared, &name).await;
    }
    let slot = Slot::take_over(&session, &name).await?;
    let lacks_notices = publication::provide(&session, &name).await?;
    dumps::hand_over(shared, &session).await?;
    let stored = shared.state().registry.instance.origin.clone();
    let database: String = session.query_one(&format!("SELECT {DATABASE}"), &[]).await?.get(0);
    let known = known_tables(shared, &database);
    identity::adopt(&session, &name, &known).await?;
    if shared.settings.install_triggers {
        // pg_upgrade can keep the slot, and leaves the triggers behind.
        if slot.is_none()
            || lacks_notices
            || stored.as_ref().is_some_and(|stored| stored.database != database)
        {
            triggers::offer(&session, &name).await?;
        }
        triggers::update(&session, &name).await?;
    }

    let mut stream = ReplicationConnection::open(source, STREAM_NAME)
        .await
        .map_err(unreachable("source", source))?;
    let (publication, triggers) = (publication::stamp(&name), triggers::stamp(&name));
    // The start time tells the stream's server from any other that the address may lead to.
    let expression = format!(
        "concat_ws(' ', extract(epoch FROM pg_postmaster_start_time()), {publication}, {triggers})"
    );
    let facts = format!(
        "SELECT {DATABASE}, {publication}, {triggers}, {}, {expression}, current_setting('server_encoding')",
        triggers::witness(&name)
    );
    let [database, publication, triggers, witness, value, encoding] =
        stream.command(&facts).await?.try_into().map_err(|_| malformed())?;
    let [_, timeline, flushed, _] =
        stream.command("IDENTIFY_SYSTEM").await?.try_into().map_err(|_| malformed())?;
    let origin = Origin {
        database,
        timeline,
        publication,
        next_publication: None,
        triggers,
        witness,
        target,
    };
    let notices = triggers::working(&session, &name).await?;
    shared.state().has_triggers = Some(notices.is_some());
    let outdated = triggers::are_outdated(&session, &name).await?;
    shared.state().has_outdated_triggers = outdated;
    shared.state().source_encoding =
        Some(encoding).filter(|name| !matches!(name.as_str(), "UTF8" | "SQL_ASCII"));

    let mut start = shared.state().registry.instance.acknowledged;
    let gap = gap(shared, &origin, slot.as_ref(), flushed.parse().map_err(|_| malformed())?);
    if let Some(cause) = gap {
        shared
            .reset(
                &active_tables(shared),
                Reset::Error(format!("changes may have been missed: {cause}")),
            )
            .await?;
        shared.state().interrupt(slot::CREATING.into());
        start = Slot::renew(&mut stream, &name, slot.is_some()).await?;
        // The positions of cycles may be those of another source.
        shared.state().cycles.clear();
        let sets = Vec::from_iter(shared.state().registry.sets.keys().cloned());
        for set in sets {
            shared.update_set(&set, |set| set.released = set.released.min(start)).await?;
        }
    }
    let is_unbroken = stored.as_ref().is_some_and(|stored| {
        Origin { witness: origin.witness.clone(), ..stored.clone() } == origin
    });
    if gap.is_some() || notices.is_none() || !is_unbroken {
        comparison::compare(shared, &session).await?;
    }
    if gap.is_some() || stored.as_ref() != Some(&origin) {
        shared
            .save_instance(|instance| {
                (instance.origin, instance.acknowledged) = (Some(origin), start)
            })
            .await?;
    }
    dumps::provide(&session, &name).await?;
    let precondition = Precondition { expression, value };
    let stream = Stream::start(shared, (stream, &session), precondition.clone(), start).await?;
    // Until the stream had the slot, someone else could have moved it.
    if Slot::read(&session, &name).await?.is_none_or(|slot| slot.confirmed > start) {
        return Err(SyncError::Later("the replication slot was moved by someone else".into()));
    }
    Ok(Link { stream, start, precondition, notices, session })
}

/// Drops a slot whose stream cannot get past some change, and has the tables loaded again. That can
/// happen to one that was created while a transaction was creating a table.
pub async fn abandon_slot(shared: &Shared, cause: &str) -> Result<(), SyncError> {
    let (session, name) = (shared.connect_source("upkeep").await?, shared.source_name());
    let claim =
        |id: TableId| Some((id, shared.state().registry.tables.get(&id)?.record.cursor.epoch));
    let active: Vec<_> = active_tables(shared).into_iter().filter_map(claim).collect();
    shared
        .reload_or_fail(&active, &format!("the source cannot decode its changes: {cause}"))
        .await?;
    Slot::take_over(&session, &name).await?;
    session.execute("SELECT pg_drop_replication_slot($1::text)", &[&name]).await?;
    Ok(())
}

/// Never returns: a copy that tried again would take the slot when the original next restarts.
async fn stand_aside<T>(shared: &Shared, slot: &str) -> T {
    let cause = format!(
        "this target is a copy of one that is being fed from the slot {slot}. Stop the other \
         Freshgate and restart this one; or, to feed both, drop the schema freshgate in the copy \
         and add its tables again"
    );
    tracing::error!(?cause, "synchronization does not start");
    shared.state().interrupt(cause);
    std::future::pending().await
}

/// Why the slot does not continue from the stored position, if it does not.
fn gap(shared: &Shared, found: &Origin, slot: Option<&Slot>, flushed: Lsn) -> Option<&'static str> {
    let registry = &shared.state().registry;
    let acknowledged = registry.instance.acknowledged;
    let furthest = registry
        .tables
        .values()
        .map(|table| table.record.cursor.position)
        .fold(acknowledged, Lsn::max);
    Some(match (&registry.instance.origin, slot) {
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

/// The OIDs of our tables, in any state, that mean something in this `database`.
fn known_tables(shared: &Shared, database: &str) -> Vec<u32> {
    let tables = &shared.state().registry.tables;
    let definitions = tables.values().map(|table| &table.record.definition);
    definitions.filter(|known| known.database == database).map(|known| known.shape.oid).collect()
}

fn active_tables(shared: &Shared) -> Vec<TableId> {
    let tables = &shared.state().registry.tables;
    tables
        .iter()
        .filter(|(_, table)| table.record.state == TableState::Active)
        .map(|(id, _)| *id)
        .collect()
}
