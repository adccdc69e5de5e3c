//! Provides our objects on the source, and opens the stream only where it continues what is stored.

use super::{comparison, gaps, takeover, two_way};
use crate::control::Instance;
use crate::freshness::Precondition;
use crate::pg::{Diagnostic, Lsn, Session};
use crate::sync::inventory::versions;
use crate::sync::lifecycle::recovery;
use crate::sync::model::{Fingerprint, Result, SyncError, TableEpoch, unreachable};
use crate::sync::shapes;
use crate::sync::shared::Shared;
use crate::sync::source::comparison::catalog_version;
use crate::sync::source::continuity::{self, Found, Verdict};
use crate::sync::source::slot::{self, Slot};
use crate::sync::source::triggers::{self, Triggers};
use crate::sync::source::{
    ReplicationConnection, STREAM_NAME, Stream, dumps, identity, publication, requirements,
};
use crate::sync::tables::Tables;

/// An open stream.
pub struct Link {
    pub stream: Stream,
    pub start: Lsn,
    pub precondition: Precondition,
    /// The OID of the table of notices, if our event triggers are in place.
    pub notices: Option<u32>,
    /// The source's, unless that is UTF-8.
    pub encoding: Option<String>,
    pub session: Session,
}

/// Opens the stream, once all that happened to the source meanwhile is accounted for. If changes may
/// have been missed, all tables have a gap, and the slot is made anew.
pub async fn run(shared: &Shared) -> Result<Link> {
    let (source, tables, name) = (&shared.pair.source, &shared.tables, shared.source_name());
    let session = shared.connect_source("upkeep").await?;
    requirements::require(&session, &name).await?;
    let on_target = shared.connect_target("upkeep").await?;
    let (target, _) = shapes::database(&on_target).await?;
    if takeover::is_copy_in_use(shared, &session, &target).await? {
        drop((session, on_target));
        return stand_aside(shared, &name).await;
    }
    let slot = Slot::take_over(&session, &name).await?;
    provide(shared, &session, slot.is_some()).await?;

    let connection = ReplicationConnection::open(source, STREAM_NAME).await;
    let mut connection = connection.map_err(unreachable("source", source))?;
    let Found { fingerprint, mut precondition, flushed, encoding } =
        continuity::read(&mut connection, &name, target).await?;
    let are_outdated = triggers::are_outdated(&session, &name).await?;
    // Those of an earlier release tell nothing of views, functions or grants.
    let are_enough = !(are_outdated && shared.pair.follows_objects());
    let notices = triggers::working(&session, &name).await?.filter(|_| are_enough);
    precondition.catalog_version = notices.is_none().then(|| match shared.pair.follows_objects() {
        true => format!("concat({}, ' ', {})", catalog_version(), versions::expression()),
        false => catalog_version(),
    });
    *shared.triggers.lock() = Some(match (notices, are_outdated) {
        (None, _) => Triggers::Missing,
        (Some(_), true) => Triggers::Outdated,
        (Some(_), false) => Triggers::Current,
    });

    let Instance { fingerprint: stored, acknowledged, .. } = tables.instance();
    let verdict = tables.registry(|it| continuity::judge(it, &fingerprint, slot.as_ref(), flushed));
    // Tables that go both ways must not be reloaded, and no run may have looked for them yet.
    two_way::look(shared, &session, &on_target).await?;
    let start = match verdict {
        Verdict::OldPrimary => return Err(old_primary(&name)),
        Verdict::Continues { start, fork: None } => start,
        Verdict::Continues { start, fork: Some(fork) } => {
            gaps::after_fork(shared, &session, fork).await?;
            tables.restart_cycles(fork).await?;
            start
        }
        Verdict::Gap(cause) => {
            gaps::in_all(shared, cause).await?;
            tables.interrupt(slot::CREATING.into());
            let start = Slot::renew(&mut connection, &name, slot.is_some()).await?;
            tables.restart_cycles(start).await?;
            start
        }
    };
    Slot::enable_failover(&mut connection, &name).await?;
    let is_unbroken = stored.as_ref().is_some_and(|it| it.has_heard_all_ddl_until(&fingerprint));
    if notices.is_some() && !is_unbroken {
        comparison::catch_up(shared, &session).await?;
    }
    if (stored.as_ref(), acknowledged) != (Some(&fingerprint), start) {
        let now = (Some(fingerprint), start);
        tables.save_instance(|it| (it.fingerprint, it.acknowledged) = now).await?;
    }
    dumps::provide(&session, &name).await?;
    let respelled_at = tables.registry(|it| it.all().map(|it| it.definition.respelled_at).max());
    let (connections, respelled_at) = ((connection, &session), respelled_at.unwrap_or_default());
    let stream =
        Stream::start(connections, name.clone(), precondition.clone(), start, respelled_at).await?;
    // Until the stream had the slot, someone else could have moved it.
    if Slot::read(&session, &name).await?.is_none_or(|slot| slot.confirmed > start) {
        return Err(SyncError::later("the replication slot was moved by someone else"));
    }
    Ok(Link { stream, start, precondition, notices, encoding, session })
}

/// Drops a slot whose stream cannot get past some point. Missing WAL is a gap. Otherwise the tables are
/// loaded again: that can happen to a slot that was created while a transaction was creating a table.
pub async fn abandon_slot(shared: &Shared, error: &SyncError) -> Result<()> {
    let (session, name) = (shared.connect_source("upkeep").await?, shared.source_name());
    let cause = format!("the source cannot decode its changes: {error}");
    match error.is_missing_wal() {
        true => gaps::in_all(shared, &cause).await?,
        false => recovery::reload_or_fail(shared, &loaded(shared), &cause).await?,
    }
    Slot::take_over(&session, &name).await?;
    Ok(Slot::drop(&session, &name).await?)
}

/// Provides the publications, the records of replica identities, and the event triggers.
async fn provide(shared: &Shared, source: &Session, has_slot: bool) -> Result<()> {
    let name = &shared.source_name();
    let lacks_notices = publication::provide(source, name).await?;
    hand_over(&shared.tables, source, name).await?;
    let (database, _) = shapes::database(source).await?;
    let known: Vec<u32> =
        shared.tables.select(|it| (it.definition.database == database).then_some(it.shape().oid));
    identity::adopt(source, name, &known).await?;
    if shared.settings.install_triggers {
        // pg_upgrade can keep the slot, and leaves the triggers behind.
        let is_moved =
            shared.tables.instance().fingerprint.is_some_and(|it| it.database != database);
        if !has_slot || lacks_notices || is_moved {
            triggers::offer(source, name).await?;
        }
        triggers::update(source, name).await?;
    }
    Ok(())
}

/// Gives the publications to the owner that a restore needs.
///
/// That changes their stamp, as if someone had altered them. So the new stamp is stored before the
/// source commits, and takes the place of the old one once the source shows it.
async fn hand_over(tables: &Tables, source: &Session, name: &str) -> Result<()> {
    excuse_new_owner(tables, source, name).await?;
    let Some(owner) = dumps::new_owner(source, name).await? else { return Ok(()) };
    let handed_over = async {
        let [before, after] = dumps::begin_hand_over(source, name, &owner).await?;
        let expect = |instance: &mut Instance<Fingerprint>| {
            if let Some(stored) = &mut instance.fingerprint {
                stored.next_publication = (stored.publication == before).then_some(after);
            }
        };
        tables.save_instance(expect).await?;
        Ok(source.batch_execute("COMMIT").await?)
    };
    match handed_over.await {
        Err(error @ SyncError::Query(_)) if !error.needs_restart() => {
            tracing::warn!(?owner, cause = ?error.to_string(), "our publications keep their owner, so restoring a dump may need --no-owner");
            Ok(source.batch_execute("ROLLBACK").await?)
        }
        Err(error) => Err(error),
        Ok(()) => excuse_new_owner(tables, source, name).await,
    }
}

async fn excuse_new_owner(tables: &Tables, source: &Session, name: &str) -> Result<()> {
    let Some(stored) = tables.instance().fingerprint else { return Ok(()) };
    let mut excused = stored.clone();
    continuity::excuse_new_owner(source, name, &mut excused).await?;
    if excused == stored {
        return Ok(());
    }
    tables.save_instance(|instance| instance.fingerprint = Some(excused)).await
}

fn old_primary(slot: &str) -> SyncError {
    let hint = format!(
        "Have --source lead to the new one. To go back to this one and reload every table, run on it: SELECT pg_drop_replication_slot('{slot}')"
    );
    Diagnostic::unready("the source is an old primary, from before a failover", hint).into()
}

/// Never returns: a copy that tried again would take the slot when the original next restarts.
async fn stand_aside<T>(shared: &Shared, slot: &str) -> T {
    let cause = format!(
        "this target is a copy of one that is being fed from the slot {slot}. Stop the other \
         Freshgate and restart this one; or, to feed both, drop the schema freshgate in the copy \
         and add its tables again"
    );
    tracing::error!(?cause, "synchronization does not start");
    shared.tables.interrupt(cause);
    std::future::pending().await
}

fn loaded(shared: &Shared) -> Vec<TableEpoch> {
    shared.tables.select(|table| table.is_loaded().then(|| table.epoch()))
}
