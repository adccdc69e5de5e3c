//! Ending the sessions that earlier leaders have left behind.
//!
//! A leader that is frozen or cut off keeps its connections, and with them its locks and snapshots.
//! Those would block the application's DDL and delay VACUUM for as long as it stays away. So a
//! leader's `application_name` ends with its instance and its node, and whoever has the lease ends
//! the sessions of the instance's other nodes. Those that a node has as a follower are not signed.
//! Writers go with [`crate::control::Store::read_back`], and senders with `Slot::take_over`.
//!
//! After a failover of the target, its old primary may still run, with a leader of its own. So a
//! leader shows the target's timeline on the source, and one with an earlier timeline gives way.

use crate::pg::Session;
use crate::sync::model::{Result, SyncError};
use crate::sync::shapes;
use crate::sync::shared::{Claim, Shared};
use crate::sync::source::slot::Slot;

/// Leaves out the backends that our role may not signal, since trying would be an error.
const END: &str = "SELECT pg_terminate_backend(pid)
    FROM pg_stat_activity JOIN pg_roles owner ON owner.oid = usesysid
    WHERE datname = current_database() AND pg_has_role(usesysid, 'USAGE')
      AND (NOT owner.rolsuper OR current_setting('is_superuser')::bool)
      AND application_name LIKE 'freshgate % ' || $1 || '/%' AND application_name NOT LIKE '%/' || $2";

const TIMELINE: &str = "SELECT left(pg_walfile_name(pg_current_wal_insert_lsn()), 8)";
const SUCCESSORS: &str = r#"SELECT FROM pg_stat_activity
    WHERE application_name LIKE 'freshgate leader ________ ' || $1 || '/%' AND application_name NOT LIKE '%/' || $2
      AND split_part(application_name, ' ', 3) > $3 COLLATE "C""#;

/// Call with the lease, before anything that may wait for an earlier leader's locks.
pub async fn run(shared: &Shared) -> Result<()> {
    let target = shared.connect_target("takeover").await?;
    end_others(shared, &target, "target").await?;
    shared.look_for_citus(&target).await?;
    let (database, _) = shapes::database(&target).await?;
    let timeline: String = target.query_typed_one(TIMELINE, &[]).await?.get(0);
    let source = shared.connect_source(&format!("leader {timeline}")).await?;
    // A copy of the target has the instance's id, but its lease says nothing about the original's.
    if is_copy_in_use(shared, &source, &database).await? {
        return Ok(());
    }
    // The successor may be away for a moment, as when the source restarts.
    let was_superseded = matches!(&*shared.claim.lock(), Claim::Superseded(at) if *at == timeline);
    let (instance, node) = (shared.tables.instance().id, &shared.tables.node);
    // One transaction sees one list of sessions, so no successor can come in between and be ended.
    source.batch_execute("BEGIN").await?;
    if was_superseded || source.execute(SUCCESSORS, &[&instance, node, &timeline]).await? > 0 {
        *shared.claim.lock() = Claim::Superseded(timeline);
        let cause = "the target is an old primary, and another node has fed its successor";
        return Err(SyncError::later(cause));
    }
    end_others(shared, &source, "source").await?;
    source.batch_execute("COMMIT").await?;
    *shared.claim.lock() = Claim::Shown(source);
    Ok(())
}

/// Whether the `target` database is a copy of one that is being fed from our slot.
pub async fn is_copy_in_use(shared: &Shared, source: &Session, target: &str) -> Result<bool> {
    let is_copy = shared.tables.instance().fingerprint.is_some_and(|it| it.target != target);
    Ok(is_copy && Slot::is_in_use(source, &shared.source_name()).await?)
}

async fn end_others(shared: &Shared, session: &Session, server: &str) -> Result<()> {
    let sessions =
        session.execute(END, &[&shared.tables.instance().id, &shared.tables.node]).await?;
    if sessions > 0 {
        tracing::info!(sessions, server, "ended the sessions of an earlier leader");
    }
    Ok(())
}
