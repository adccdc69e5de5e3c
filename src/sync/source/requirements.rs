//! What the servers must offer before we touch them.

use tokio_postgres::error::SqlState;

use super::STREAM_NAME;
use crate::pg::{Diagnostic, Session, quote_ident};
use crate::sync::model::{Result, SyncError};
use crate::sync::shapes::DATABASE;

const FACTS: &str = "
    SELECT current_setting('server_version_num')::int AS version,
        pg_is_in_recovery() AS is_standby,
        current_setting('wal_level') AS wal_level,
        current_setting('synchronous_standby_names') AS standby_names,
        current_setting('max_wal_senders')::int AS senders,
        current_setting('max_replication_slots')::int
            - (SELECT count(*)::int FROM pg_replication_slots WHERE slot_name <> $1::text AND NOT temporary) AS slots,
        EXISTS (SELECT FROM pg_roles WHERE pg_has_role(oid, 'USAGE') AND rolname = 'rds_replication'
            OR rolname = current_user AND (rolsuper OR rolreplication)) AS may_replicate,
        has_database_privilege(current_database(), 'CREATE')
            OR EXISTS (SELECT FROM pg_publication WHERE pubname = $1::text) AS may_publish,
        current_user::text AS role, current_database()::text AS database";

/// Fails with the first thing that the source lacks.
pub async fn require(session: &Session, name: &str) -> Result<()> {
    unmet(session, name).await?.into_iter().next().map_or(Ok(()), |lack| Err(lack.into()))
}

/// All that the source lacks, each with its fix. `name` is that of our slot and publication.
pub async fn unmet(session: &Session, name: &str) -> Result<Vec<Diagnostic>> {
    let facts = session.query_one(FACTS, &[&name]).await?;
    let (role, database) = (quote_ident(facts.get("role")), quote_ident(facts.get("database")));
    let wal_level: &str = facts.get("wal_level");
    let and_restart =
        |setting: &str| format!("On the source, run ALTER SYSTEM SET {setting}; and restart it.");
    let checks = [
        (
            facts.get::<_, i32>("version") < 150_000,
            "the source is older than PostgreSQL 15".to_owned(),
            "Upgrade it.".to_owned(),
        ),
        (
            facts.get("is_standby"),
            "the source is a standby".into(),
            "Point --source at the primary.".into(),
        ),
        (
            wal_level != "logical",
            format!("the source's wal_level is {wal_level}"),
            and_restart("wal_level = logical"),
        ),
        (
            facts.get::<_, i32>("slots") < 2,
            "the source has no room for two replication slots, one to stream and one while loading"
                .into(),
            and_restart("max_replication_slots to a higher number"),
        ),
        (
            facts.get::<_, i32>("senders") < 2,
            "the source allows fewer than two WAL senders".into(),
            and_restart("max_wal_senders = 10"),
        ),
        (
            !facts.get::<_, bool>("may_replicate"),
            "the source's role may not replicate".into(),
            format!("On the source, run: ALTER ROLE {role} REPLICATION"),
        ),
        (
            !facts.get::<_, bool>("may_publish"),
            "the source's role may not create a publication".into(),
            format!("On the source, run: GRANT CREATE ON DATABASE {database} TO {role}"),
        ),
    ];
    let lacks = checks
        .into_iter()
        .filter(|(unmet, ..)| *unmet)
        .map(|(_, message, hint)| Diagnostic::unready(message, hint));
    Ok(lacks.chain(synchronous_standby(facts.get("standby_names"))).collect())
}

/// Fails if the source is the target.
pub async fn distinct(source: &Session, target: &Session) -> Result<()> {
    // A cluster restored from the source's backup has its identifier, but not its start time.
    let identity = format!("SELECT concat({DATABASE}, pg_postmaster_start_time())");
    let (ours, theirs) =
        tokio::try_join!(target.query_one(&identity, &[]), source.query_one(&identity, &[]))?;
    if ours.get::<_, &str>(0) == theirs.get::<_, &str>(0) {
        let message = "--source and --target are the same database";
        let hint = "Give --target another one.";
        return Err(SyncError::refused(SqlState::INVALID_PARAMETER_VALUE, message, hint));
    }
    Ok(())
}

/// What is wrong with the target's encoding, if anything. Only UTF-8 takes every source's text.
pub async fn unicode(target: &Session) -> Result<Option<Diagnostic>> {
    let encoding: String = target.query_one("SHOW server_encoding", &[]).await?.get(0);
    let hint = "Create the target database with ENCODING 'UTF8' TEMPLATE template0.";
    Ok((encoding != "UTF8").then(|| {
        Diagnostic::unready(format!("the target's encoding is {encoding}, not UTF8"), hint)
    }))
}

/// As a synchronous standby, we would make the source's commits wait for a blocked lane.
pub fn synchronous_standby(standby_names: &str) -> Option<Diagnostic> {
    let mut names = standby_names.split(|c: char| c.is_whitespace() || "(),\"".contains(c));
    names.any(|name| name == "*" || name.eq_ignore_ascii_case(STREAM_NAME)).then(|| {
        Diagnostic::unready(
            "the source's synchronous_standby_names matches Freshgate, so its commits would wait for us",
            format!("List the real standbys by name, without * or {STREAM_NAME}."),
        )
    })
}
