//! The target's native subscriptions.
//!
//! The position is the one that the apply worker has reported to the source, which it does between
//! messages, when all before have been applied. What the target's own views show comes too early:
//! `received_lsn` moves before a commit is applied, and the origin before it is visible.
//! With `streaming = parallel` the leader waits for its parallel worker at each commit, before it
//! reads on or reports, so the same is true.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio_postgres::{Row, Statement};

use crate::freshness::{Feed, FeedError, FeedResult, TableEntry, TableId, TableState};
use crate::pg::{Lsn, Session, TableName, as_typed};

/// `tables` changes with the subscription's list of tables, their states, and any table's partitions.
/// Given an OID, `pg_stat_get_subscription` returns only the first worker that it finds, which may be
/// a table's or a parallel one. Only the leader has a `received_lsn` and no `relid`.
const WORKERS: &str = "
    SELECT s.oid, subname::text, subenabled, coalesce(subslotname, '')::text,
        (SELECT max(received_lsn) FROM pg_stat_get_subscription(NULL) WHERE subid = s.oid AND relid IS NULL) AS received,
        (SELECT apply_error_count FROM pg_stat_get_subscription_stats(s.oid)) AS errors,
        (SELECT concat(count(*), ' ', sum(xmin::text::int8)) FROM
            (SELECT xmin FROM pg_subscription_rel WHERE srsubid = s.oid UNION ALL SELECT xmin FROM pg_inherits) listed) AS tables
    FROM pg_subscription s WHERE subdbid = (SELECT oid FROM pg_database WHERE datname = current_database())";
/// A promoted server remembers where it stopped replaying, until it restarts.
const TIMELINE: &str =
    "SELECT left(pg_walfile_name(pg_current_wal_insert_lsn()), 8), pg_last_wal_replay_lsn()";
const SENDERS: &str = "
    SELECT wal_status IS DISTINCT FROM 'lost' AND slot_name IS NOT NULL, write_lsn, pg_current_wal_flush_lsn()
    FROM unnest($1::text[]) WITH ORDINALITY wanted (name, place)
    LEFT JOIN pg_replication_slots ON slot_name = name AND database = current_database()
    LEFT JOIN pg_stat_get_wal_senders() sender ON sender.pid = active_pid ORDER BY place";
/// A partitioned table that is subscribed as a whole brings its partitions.
const TABLES: &str = "
    SELECT srsubid, c.oid, nspname::text, relname::text, srsubstate = 'r',
        (SELECT subname::text FROM pg_subscription s WHERE s.oid = srsubid)
    FROM pg_subscription_rel, LATERAL (SELECT srrelid UNION SELECT relid FROM pg_partition_tree(srrelid)) tree (oid)
    JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace";

#[derive(Clone, Copy, PartialEq)]
enum Condition {
    Applying,
    Disabled,
    /// Its worker has failed, and has not come further since.
    Failing,
    WithoutSlot,
    /// It had commits that a failover has lost, and so skips those that take their positions.
    Forked,
}

/// What is known of the subscriptions from before the servers were connected to again.
#[derive(Default)]
pub struct Past {
    timeline: String,
    /// The furthest that each has been seen to come.
    reached: BTreeMap<u32, Lsn>,
    forked: BTreeSet<u32>,
}

#[derive(Clone, PartialEq)]
struct Subscription {
    name: String,
    condition: Condition,
    tables: String,
}

pub struct Subscriptions {
    workers: Statement,
    senders: Statement,
    reported: Option<BTreeMap<u32, Subscription>>,
    /// For each: how far it has come, and how often it had failed when it got there.
    progress: BTreeMap<u32, (Lsn, i64)>,
    past: Arc<Mutex<Past>>,
}

impl Past {
    fn enter(&mut self, timeline: String, fork: Option<Lsn>) {
        if std::mem::replace(&mut self.timeline, timeline) != self.timeline {
            let ahead = self.reached.iter().filter(|(_, at)| fork.is_some_and(|fork| **at > fork));
            self.forked.extend(ahead.map(|(oid, _)| oid));
            self.reached.clear();
        }
    }

    /// Takes what a subscription has received, and a later look at what the source has flushed.
    fn is_forked(&mut self, oid: u32, received: Option<Lsn>, flushed: Lsn) -> bool {
        self.reached.extend(received.map(|received| (oid, received)));
        self.forked.contains(&oid) || received > Some(flushed)
    }
}

impl Subscriptions {
    pub async fn open(
        source: &Session,
        target: &Session,
        past: &Arc<Mutex<Past>>,
    ) -> FeedResult<Self> {
        let may_see = source
            .query_one("SELECT pg_has_role('pg_read_all_stats', 'USAGE'), current_user::text", &[])
            .await?;
        if !may_see.get::<_, bool>(0) {
            let grant = format!(
                "On the source, run: GRANT pg_read_all_stats TO {}",
                as_typed(may_see.get(1))
            );
            return Err(FeedError::refused(
                "the source's role may not see how far subscriptions have come",
                grant,
            ));
        }
        let (workers, senders) =
            tokio::try_join!(target.prepare(WORKERS), source.prepare(SENDERS))?;
        let row = source.query_one(TIMELINE, &[]).await?;
        past.lock().enter(row.get(0), row.get(1));
        let (progress, past) = (BTreeMap::new(), Arc::clone(past));
        Ok(Self { workers, senders, reported: None, progress, past })
    }

    pub fn require_one(&self) -> FeedResult<()> {
        let mut all = self.reported.iter().flat_map(BTreeMap::values);
        match all.any(|subscription| subscription.condition != Condition::WithoutSlot) {
            true => Ok(()),
            false => Err(FeedError::refused(
                "the target's database has no subscription whose slot is on the source",
                "Check --source and --target. Without --follow, Freshgate keeps the tables in step itself.",
            )),
        }
    }

    pub async fn poll(
        &mut self,
        feed: &Feed,
        source: &Session,
        target: &Session,
    ) -> FeedResult<Lsn> {
        // The target first: once a worker has received something, its forerunner's sender is gone.
        let workers = target.query(&self.workers, &[]).await?;
        let slots: Vec<&str> = workers.iter().map(|worker| worker.get(3)).collect();
        let senders = source.query(&self.senders, &[&slots]).await?;
        let (mut now, mut lowest) = (BTreeMap::new(), None::<Lsn>);
        for (worker, sender) in workers.iter().zip(&senders) {
            let (condition, position) = self.judge(worker, sender);
            if condition == Condition::Applying {
                lowest = Some(lowest.map_or(position, |lowest| lowest.min(position)));
            }
            now.insert(
                worker.get(0),
                Subscription { name: worker.get(1), condition, tables: worker.get("tables") },
            );
        }
        self.progress.retain(|oid, _| now.contains_key(oid));
        if self.reported.as_ref() != Some(&now) {
            let rows = target.query(TABLES, &[]).await?;
            // The old position does not cover a subscription that was left out of it.
            feed.set_captured(Lsn::ZERO, std::time::Duration::ZERO);
            let mut entries: Vec<_> = rows
                .iter()
                .filter_map(|row| Some(entry(row, now.get(&row.get(0))?.condition)))
                .collect();
            // Several subscriptions can feed one table. The one that is worst off comes last, and stays.
            entries.sort_by_key(|(_, TableEntry { stopped_set, state, .. })| {
                (stopped_set.is_some(), *state == TableState::Error, *state == TableState::Loading)
            });
            feed.replace_tables(BTreeMap::from_iter(entries));
            self.reported = Some(now);
        }
        Ok(lowest.unwrap_or_default())
    }

    fn judge(&mut self, worker: &Row, sender: &Row) -> (Condition, Lsn) {
        let (received, reported): (Option<Lsn>, Option<Lsn>) =
            (worker.get("received"), sender.get(1));
        let (position, errors) = (received.min(reported).unwrap_or_default(), worker.get("errors"));
        let progress = self.progress.entry(worker.get(0)).or_insert((position, errors));
        if position > progress.0 || position >= sender.get(2) {
            *progress = (position, errors);
        }
        let condition = match (sender.get(0), worker.get("subenabled")) {
            (false, _) => Condition::WithoutSlot,
            _ if self.past.lock().is_forked(worker.get(0), received, sender.get(2)) => {
                Condition::Forked
            }
            (_, false) => Condition::Disabled,
            _ if errors > progress.1 => Condition::Failing,
            _ => Condition::Applying,
        };
        (condition, position)
    }
}

/// Lists the tables from the target alone, while no position is known. Reads of other tables go on, and
/// those of a table that has been subscribed meanwhile wait.
pub async fn revalidate(feed: &Feed, target: &Session) -> FeedResult<Infallible> {
    loop {
        let round = feed.revalidations().begin();
        let rows = target.query(TABLES, &[]).await?;
        let entries = rows.iter().map(|row| entry(row, Condition::Applying));
        let new = entries.filter(|(id, _)| feed.gate().progress(*id).is_none());
        feed.set_tables(Vec::from_iter(new.map(|(id, entry)| (id, Some(entry)))));
        feed.revalidations().end(round);
        feed.revalidations().asked().await;
    }
}

fn entry(row: &Row, condition: Condition) -> (TableId, TableEntry) {
    let name: &str = row.get("subname");
    let (oid, table): (u32, _) =
        (row.get(1), TableName::new(row.get::<_, String>(2), row.get::<_, String>(3)));
    let typed = as_typed(name);
    let (state, cause, remedy) = match condition {
        Condition::Applying if row.get(4) => {
            (TableState::Active, "has not applied the source's latest commits", None)
        }
        Condition::Applying => (TableState::Loading, "is still copying it", None),
        Condition::Disabled => (
            TableState::Active,
            "is disabled",
            Some(format!("On the target, run ALTER SUBSCRIPTION {typed} ENABLE.")),
        ),
        Condition::Failing => (
            TableState::Error,
            "fails to apply a change",
            Some("The target's log names the change. Remove what is in its way.".into()),
        ),
        Condition::Forked => (
            TableState::Error,
            "has read WAL that a failover of the source has lost",
            Some("Empty its tables, and create the subscription anew. If you know that they got no lost commit, restart Freshgate instead.".into()),
        ),
        Condition::WithoutSlot => (
            TableState::Error,
            "has no usable slot on the source",
            Some("Create the subscription anew.".into()),
        ),
    };
    let entry = TableEntry {
        stopped_set: (condition == Condition::Disabled).then(|| name.to_owned()),
        cause: Some(format!("the subscription {typed} {cause}")),
        remedy,
        ..TableEntry::new(table, oid, state)
    };
    (TableId(oid.cast_signed()), entry)
}
