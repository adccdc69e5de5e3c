//! Adds new source tables that match `--tables`.
//!
//! From the notice of such a table until it is recorded, reads that wait for all tables are held,
//! and a read of its name is one of those. So it waits for the new table too.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::sync::Arc;

use tokio::sync::Notify;

use super::{Admission, Roots, TableOptions};
use crate::control::DEFAULT_SET;
use crate::freshness::Gate;
use crate::pg::{Diagnostic, Lsn, Session, TableName, TablePattern};
use crate::sync::error::{Remedy, SyncError};
use crate::sync::registry::Registry;
use crate::sync::schema::{Change, Notice, Shape};
use crate::sync::shared::{Shared, backoff};
use crate::sync::source::candidates;
use crate::sync::spool::{Entries, Entry};
use crate::sync::state::State;

/// A table whose target name stays taken is given up after this many attempts, some 15 seconds.
const MAX_ATTEMPTS: u32 = 14;

/// What tells a table from one that was looked at and passed over: its name and its unique indexes.
const LOOKS: &str = "SELECT oid, concat(oid::regclass, relpersistence,
        (SELECT count(*) FROM pg_index WHERE indrelid = c.oid AND indisunique AND indisvalid))
    FROM pg_class c WHERE oid = ANY ($1)";

/// The source tables that may have to be added.
pub struct Arrivals {
    gate: Arc<Gate>,
    wanted: Vec<TablePattern>,
    /// By OID: where each was first announced, and the number and name in its latest announcement.
    pending: BTreeMap<u32, (Lsn, u64, TableName)>,
    announcements: u64,
    announced: Arc<Notify>,
    /// The tables that match and are not synchronized, as they looked when last considered.
    outsiders: BTreeMap<u32, String>,
    /// The tables that an operator has removed. They stay out until the next start.
    pub removed: BTreeSet<u32>,
    /// By OID, the tables that a pattern matches and that could not be added, each with the reason.
    pub skipped: BTreeMap<u32, (TableName, Diagnostic)>,
}

impl Arrivals {
    pub fn new(gate: Arc<Gate>, wanted: &[TablePattern]) -> Self {
        let (pending, announced, outsiders, removed, skipped) = Default::default();
        let arrivals = Self {
            gate,
            wanted: wanted.to_vec(),
            pending,
            announcements: 0,
            announced,
            outsiders,
            removed,
            skipped,
        };
        arrivals.publish();
        arrivals
    }

    /// The commit of the oldest announcement that is not dealt with.
    pub fn oldest(&self) -> Option<Lsn> {
        self.pending.values().map(|(position, ..)| *position).min()
    }

    /// Takes in the event triggers' notices of tables that are not published.
    pub fn hear(&mut self, mut notices: Entries, registry: &Registry) -> io::Result<()> {
        while let Some(Entry::Notice(told)) = notices.next()? {
            if let Change::Arrival { oid, name } = Notice::decode(&told.body).change
                && self.wanted.iter().any(|pattern| pattern.matches(&name))
                && registry.by_source(oid).is_none()
            {
                self.announce(oid, name, told.commit);
            }
        }
        self.publish();
        Ok(())
    }

    fn announce(&mut self, oid: u32, name: TableName, position: Lsn) {
        if !self.removed.contains(&oid) {
            self.announcements += 1;
            let first = self.pending.get(&oid).map_or(position, |(first, ..)| *first);
            self.pending.insert(oid, (first, self.announcements, name));
            self.announced.notify_one();
        }
    }

    fn publish(&self) {
        if !self.wanted.is_empty() {
            let names = self.pending.values().map(|(.., name)| name.clone());
            self.gate.expect_tables(self.oldest(), names.collect());
        }
    }
}

/// Looks at the tables that match and are not synchronized. With `announce`, those that are new or
/// altered since the last look are announced: that stands in for the event triggers.
pub async fn look(shared: &Shared, source: &Session, announce: bool) -> Result<(), SyncError> {
    let mut tables = candidates::list(source).await?;
    tables.retain(|(oid, name)| {
        shared.pair.wants(name) && shared.state().registry.by_source(*oid).is_none()
    });
    let oids: Vec<u32> = tables.iter().map(|(oid, _)| *oid).collect();
    let now: BTreeMap<u32, String> =
        source.query(LOOKS, &[&oids]).await?.iter().map(|row| (row.get(0), row.get(1))).collect();
    let State { arrivals, captured, .. } = &mut *shared.state();
    for (oid, name) in tables {
        if announce
            && now.get(&oid).is_some_and(|looks| arrivals.outsiders.get(&oid) != Some(looks))
        {
            arrivals.announce(oid, name, *captured);
        }
    }
    arrivals.outsiders = now;
    arrivals.publish();
    Ok(())
}

/// Adds the announced tables, until something calls for a restart.
pub async fn run(shared: Arc<Shared>) -> Result<Infallible, SyncError> {
    let (announced, mut attempts) = (Arc::clone(&shared.state().arrivals.announced), 0);
    loop {
        let taken = shared.state().arrivals.pending.clone();
        if taken.is_empty() {
            announced.notified().await;
            continue;
        }
        let oids = Vec::from_iter(taken.keys().copied());
        let postponed = match admit(&shared, &oids, attempts == MAX_ATTEMPTS).await {
            Ok(postponed) => postponed,
            Err(error) if error.remedy() == Remedy::Retry => oids,
            Err(error) => return Err(error),
        };
        {
            // One that was announced again meanwhile is looked at again.
            let arrivals = &mut shared.state().arrivals;
            arrivals
                .pending
                .retain(|oid, latest| postponed.contains(oid) || taken.get(oid) != Some(latest));
            arrivals.publish();
        }
        attempts = if postponed.is_empty() { 0 } else { MAX_ATTEMPTS.min(attempts + 1) };
        if attempts > 0 {
            tokio::time::sleep(backoff(attempts - 1)).await;
        }
    }
}

/// Returns those to try again.
async fn admit(
    shared: &Shared,
    oids: &[u32],
    is_last_attempt: bool,
) -> Result<Vec<u32>, SyncError> {
    // Other nodes must know the names before the tables exist on the target.
    shared.tell_other_nodes().await?;
    let source = shared.connect_source("command").await?;
    let _one_at_a_time = shared.commands.lock().await;
    let shapes = Shape::read_all(&source, oids, false).await?;
    let roots: Roots = {
        let registry = &shared.state().registry;
        // A new partition comes in with its parent, into the parent's set.
        let is_new = |shape: &&Shape| {
            shared.pair.wants(&shape.name)
                && shape
                    .parents
                    .iter()
                    .chain([&shape.oid])
                    .all(|oid| registry.by_source(*oid).is_none())
        };
        shapes.values().filter(is_new).map(|shape| (shape.oid, false)).collect()
    };
    let options = TableOptions::default();
    let mut admission = Admission::new(shared, &source, DEFAULT_SET, &options).unattended();
    let added = admission.add(roots).await?;
    if !added.is_empty() {
        tracing::info!(tables = ?shared.names(added), "added, since they match --tables");
    }
    if admission.postponed.is_empty() || is_last_attempt {
        admission.outcome.warnings.iter().for_each(|warning| tracing::warn!(?warning, "skipped"));
        return Ok(Vec::new());
    }
    Ok(admission.postponed)
}
