//! A physical standby of the source. It has every table, up to the WAL that it has replayed.

use tokio_postgres::Statement;

use crate::freshness::{Feed, FeedError, FeedResult, TableEntry, TableId, TableState};
use crate::pg::{Lsn, Session, TableName, lagging_workers};

/// Stands for all of the standby's tables.
const EVERYTHING: TableId = TableId(1);

const PRIMARY: &str = "SELECT system_identifier, ('x' || left(pg_walfile_name(pg_current_wal_insert_lsn()), 8))::bit(32)::int,
    (SELECT oid FROM pg_database WHERE datname = current_database()) FROM pg_control_system()";
const IDENTITY: &str =
    "SELECT system_identifier, (SELECT oid FROM pg_database WHERE datname = current_database())
    FROM pg_control_system()";
/// Without pg_read_all_stats, the timeline comes from the control file, which learns it later.
const REPLAY: &str = "SELECT CASE WHEN pg_is_in_recovery() THEN pg_get_wal_replay_pause_state() <> 'not paused' END,
    coalesce(pg_last_wal_replay_lsn(), '0/0'),
    coalesce((SELECT nullif(received_tli, 0) FROM pg_stat_wal_receiver),
        (SELECT greatest(timeline_id, min_recovery_end_timeline) FROM pg_control_checkpoint(), pg_control_recovery()))";

#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Replaying,
    Paused,
    Promoted,
    /// It is a copy of another cluster, or has followed another primary.
    Foreign,
}

pub struct Standby {
    replay: Statement,
    timeline: i32,
    is_ours: bool,
    condition: Option<Condition>,
}

impl Standby {
    pub async fn open(feed: &Feed, source: &Session, target: &Session) -> FeedResult<Self> {
        let (primary, standby) =
            tokio::try_join!(source.query_one(PRIMARY, &[]), target.query_one(IDENTITY, &[]))?;
        let is_ours = (primary.get::<_, i64>(0), primary.get::<_, u32>(2))
            == (standby.get(0), standby.get(1));
        if let Some(refusal) = lagging_workers(target).await? {
            return Err(FeedError::Refused(refusal.into()));
        }
        feed.stand_for_all(EVERYTHING);
        Ok(Self {
            replay: target.prepare(REPLAY).await?,
            timeline: primary.get(1),
            is_ours,
            condition: None,
        })
    }

    pub fn require_recovery(&self, side: &str, upstream: &str) -> FeedResult<()> {
        match self.condition {
            Some(Condition::Promoted) => Err(FeedError::refused(
                format!("the {side} is not a standby"),
                "Point --target at a standby of the source, or leave out --follow.",
            )),
            Some(Condition::Foreign) => Err(FeedError::refused(
                format!("the {side} is not a standby of the {upstream}'s database"),
                "Point --source at its primary, and name the same database in both.",
            )),
            _ => Ok(()),
        }
    }

    pub async fn poll(&mut self, feed: &Feed, target: &Session) -> FeedResult<Lsn> {
        let row = target.query_one(&self.replay, &[]).await?;
        let timeline: i32 = row.get(2);
        let condition = match row.get::<_, Option<bool>>(0) {
            None => Condition::Promoted,
            Some(_) if !self.is_ours || timeline > self.timeline => Condition::Foreign,
            Some(true) => Condition::Paused,
            Some(false) => Condition::Replaying,
        };
        if self.condition.replace(condition) != Some(condition) {
            let entry = entry(condition);
            if matches!(condition, Condition::Promoted | Condition::Foreign) {
                tracing::warn!(
                    cause = entry.cause,
                    "a standby serves no waiting read; see SHOW SERVERS"
                );
            }
            feed.set_tables([(EVERYTHING, Some(entry))]);
        }
        // On an older timeline, its WAL may not be the source's.
        Ok(if timeline == self.timeline && condition != Condition::Foreign {
            row.get(1)
        } else {
            Lsn::ZERO
        })
    }
}

fn entry(condition: Condition) -> TableEntry {
    let (cause, remedy) = match condition {
        Condition::Replaying => ("the standby has not replayed the source's latest commits", None),
        Condition::Paused => {
            ("replay is paused on the standby", Some("Run SELECT pg_wal_replay_resume() there."))
        }
        Condition::Promoted => (
            "the server has been promoted, or never was a standby",
            Some("Read from it without WAITFORDATA, or make it a standby again."),
        ),
        Condition::Foreign => (
            "the standby follows another server than the source",
            Some("Point --source at its primary."),
        ),
    };
    let state =
        if condition == Condition::Foreign { TableState::Error } else { TableState::Active };
    TableEntry {
        stopped_set: matches!(condition, Condition::Paused | Condition::Promoted)
            .then(|| "standby".into()),
        cause: Some(cause.into()),
        remedy: remedy.map(str::to_owned),
        ..TableEntry::new(TableName::new("*", "*"), 0, state)
    }
}
