//! Reads [`Observation`]s, and puts the cue for them in the stream.

use std::time::Duration;

use foldhash::HashMap;

use super::snapshot::flushed_position;
use crate::pg::{Lsn, Session};
use crate::sync::model::{CUE_PREFIX, Observation, Result, Shape, Visibility};
use crate::sync::pgoutput::{Xid, malformed};
use crate::sync::shapes;

/// A streamed commit is invisible for a moment, or until a synchronous standby has it.
const VISIBILITY_POLL: Duration = Duration::from_millis(2);
const VISIBILITY_POLLS: u32 = 250;

/// The columns of the tables `$1` that have no value stored for older rows, each with its version.
const BLANK_COLUMNS: &str = "SELECT attrelid, attnum, xmin::text::int8 FROM pg_attribute
    WHERE attrelid = ANY ($1) AND attnum > 0 AND NOT attisdropped AND NOT atthasmissing";

/// Those of the types `$1` that are composite, or enums that were altered after their creation.
const UNSTEADY_TYPES: &str = "SELECT ARRAY(SELECT oid FROM pg_type t WHERE oid = ANY ($1)
    AND (typtype = 'c' OR EXISTS (SELECT FROM pg_enum e WHERE enumtypid = t.oid AND e.xmin <> t.xmin)))";

/// Those of the tables that exist. No table is locked.
pub async fn read(session: &Session, oids: &[u32]) -> Result<HashMap<u32, Observation>> {
    let shapes = shapes::read_all(session, oids, false).await?;
    let mut versions = HashMap::default();
    for row in session.query(&session.prepare_once(BLANK_COLUMNS).await?, &[&oids]).await? {
        versions.insert((row.get::<_, u32>(0), row.get::<_, i16>(1)), row.get::<_, i64>(2));
    }
    let types = Vec::from_iter(shapes.values().flat_map(|it| &it.types).map(|used| used.oid));
    let unsteady: Vec<u32> =
        session.query_one(&session.prepare_once(UNSTEADY_TYPES).await?, &[&types]).await?.get(0);
    let observe = |(oid, shape): (u32, Shape)| {
        // A rewrite since the shape was read has cleared the stored value, and changed the version.
        let blank = shape
            .columns
            .iter()
            .filter(|column| versions.get(&(oid, column.number)) == Some(&column.version.into()));
        let blank = blank.map(|column| column.number).collect();
        let types = shape.types.iter().map(|used| used.oid);
        let unsteady_types = types.filter(|oid| unsteady.contains(oid)).collect();
        (oid, Observation { shape, has_later_columns: false, blank, unsteady_types, indexes: None })
    };
    Ok(shapes.into_iter().map(observe).collect())
}

/// Returns once the source's snapshots see these transactions, or after half a second.
pub async fn until_visible(session: &Session, xids: &[Xid]) -> Result<()> {
    let snapshot = session.prepare_once("SELECT pg_current_snapshot()::text").await?;
    for _ in 0..VISIBILITY_POLLS {
        let row = session.query_one(&snapshot, &[]).await?;
        let now = Visibility::parse(row.get(0), Lsn::MAX).ok_or_else(malformed)?;
        if xids.iter().all(|xid| now.has_ended(*xid)) {
            break;
        }
        tokio::time::sleep(VISIBILITY_POLL).await;
    }
    Ok(())
}

/// Commits a transaction that has only `cue`. Returns a position past it that the stream will reach.
pub async fn emit_cue(session: &Session, cue: u64) -> Result<Lsn> {
    let emit = format!(
        "SET LOCAL synchronous_commit = off; SELECT pg_logical_emit_message(true, '{CUE_PREFIX}', '{cue}')"
    );
    session.batch_execute(&emit).await?;
    flushed_position(session).await
}
