//! Stands in for the event triggers: when the source's catalog has changed, compares it with the
//! tables, acts on what differs, and then accepts it. Reads that came after the change wait for that.

use std::collections::BTreeMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::discovery::{self, Renamed};
use crate::freshness::Budget;
use crate::pg::{Lsn, Session};
use crate::sync::lifecycle::recovery;
use crate::sync::model::{
    DROPPED, Definition, Observation, Result, Table, TableEpoch, UNEXPLAINED, UNPUBLISHED, backoff,
};
use crate::sync::shared::Shared;
use crate::sync::source::comparison::{self, Departures, Stamps};
use crate::sync::source::{inspection, observation};

/// While no read asks for one, a comparison follows the last after this many times as long as that
/// took, within these bounds.
const REST_FACTOR: u32 = 20;
const MIN_REST: Duration = Duration::from_secs(1);
const MAX_REST: Duration = Duration::from_secs(30);

/// Reads wait for a comparison, so it leaves the indexes of a locked table to a later one.
const LOCK_TIMEOUT: &str = "SET lock_timeout = '20ms'";

pub struct Comparer {
    shared: Arc<Shared>,
    source: Session,
    /// The SQL expression that probes evaluate too.
    expression: String,
    /// Its value, and the stamps, from just before the last comparison that was accepted.
    version: String,
    stamps: Stamps,
    /// The tables that were loaded by then, as they were defined.
    compared: BTreeMap<TableEpoch, Arc<Definition>>,
}

impl Comparer {
    /// Makes the first comparison. Call before any read passes.
    pub async fn new(shared: Arc<Shared>, expression: String) -> Result<Self> {
        let source = shared.connect_source("comparison").await?;
        source.batch_execute(LOCK_TIMEOUT).await?;
        shared.cues.clear();
        let (version, stamps, compared) = Default::default();
        let mut comparer = Self { shared, source, expression, version, stamps, compared };
        comparer.compare().await?;
        Ok(comparer)
    }

    pub async fn run(mut self) -> Result<Infallible> {
        let (mut rest, mut budget, mut failures) = (MIN_REST, Budget::default(), 0);
        loop {
            let _ = tokio::time::timeout(rest, self.shared.feed.comparison_wanted()).await;
            budget.rest().await;
            let began = Instant::now();
            (rest, failures) = match self.compare().await {
                Ok(()) => ((began.elapsed() * REST_FACTOR).clamp(MIN_REST, MAX_REST), 0),
                Err(error) if error.needs_restart() => return Err(error),
                // As in a race with DDL.
                Err(error) => {
                    tracing::warn!(cause = ?error.to_string(), "a comparison failed; it is repeated");
                    (backoff(failures), failures + 1)
                }
            };
            budget.spend(began.elapsed());
        }
    }

    /// The sighting comes first, so all that is read afterwards has its DDL.
    async fn compare(&mut self) -> Result<()> {
        let (shared, source) = (&*self.shared, &self.source);
        let round = shared.feed.begin_comparison();
        let sighting = comparison::sight(source, &self.expression).await?;
        let (mut stamps, mut renamed) = (None, Renamed::new());
        if sighting.version != self.version {
            stamps = Some(Stamps::read(source).await?);
            shared.tables.passes().hear_of_unknown_ddl();
            // New tables first, so that no read is refused for one that has been made again.
            renamed = look_around(shared, source).await?;
        }
        let mut tables = loaded(shared);
        let mut compared =
            BTreeMap::from_iter(tables.iter().map(|it| (it.epoch(), Arc::clone(&it.definition))));
        tables.retain(|table| {
            self.compared.get(&table.epoch()).is_none_or(|was| !Arc::ptr_eq(was, &table.definition))
                || stamps.as_ref().is_some_and(|now| now.differ(&self.stamps, table.shape()))
        });
        // In two-way replication, we could not tell the target's own DDL from the source's.
        let found =
            compare_tables(shared, source, &tables, |it| !shared.goes_both_ways(it)).await?;
        // They are loading by now, so reads of their new names wait until they have those.
        shared.tables.arrivals(|arrivals| arrivals.announce(renamed, Lsn::ZERO));
        let noticed_at = give_notice(shared, source, found.observed).await?;
        compared.retain(|table, _| !found.unfinished.contains(table));

        (self.version, self.compared) = (sighting.version.clone(), compared);
        if let Some(stamps) = stamps {
            self.stamps = stamps;
        }
        shared.feed.accept(round, sighting, noticed_at);
        Ok(())
    }
}

/// Makes up for a time in which the event triggers, which are in place now, may have missed DDL.
pub async fn catch_up(shared: &Shared, source: &Session) -> Result<()> {
    compare_tables(shared, source, &loaded(shared), |_| false).await.map(drop)
}

/// Reads the source's foreign keys, and announces its new tables.
pub async fn look_around(shared: &Shared, source: &Session) -> Result<Renamed> {
    let keys = inspection::foreign_keys(source).await?;
    shared.tables.batches().set_foreign_keys(keys);
    discovery::look(shared, source, false).await
}

fn loaded(shared: &Shared) -> Vec<Table> {
    shared.tables.select(|it| (it.is_loaded() && it.is_streamed()).then(|| it.clone()))
}

/// Reloads the tables that need it, and fails those that are gone.
async fn compare_tables(
    shared: &Shared,
    source: &Session,
    tables: &[Table],
    is_followed: impl Fn(&Table) -> bool,
) -> Result<Departures> {
    if tables.is_empty() {
        return Ok(Departures::default());
    }
    let found = comparison::compare(source, &shared.source_name(), tables, is_followed).await?;
    let Departures { dropped, unpublished, altered, .. } = &found;
    // Each of these waits for its turn at the control schema, even with nothing to store.
    if !dropped.is_empty() {
        shared.tables.fail(dropped, DROPPED).await?;
    }
    if !unpublished.is_empty() {
        recovery::mend_gap(shared, unpublished, UNPUBLISHED).await?;
    }
    if !altered.is_empty() {
        recovery::reload_or_fail(shared, altered, UNEXPLAINED).await?;
    }
    Ok(found)
}

/// Has the stream bring notices of what was observed. Returns a position past them.
async fn give_notice(
    shared: &Shared,
    source: &Session,
    observed: Vec<(TableEpoch, Observation)>,
) -> Result<Lsn> {
    if observed.is_empty() {
        return Ok(Lsn::ZERO);
    }
    let (tables, observations): (Vec<_>, Vec<_>) = observed.into_iter().unzip();
    let Some(cue) = shared.cues.post(observations) else {
        return recovery::reload_or_fail(shared, &tables, UNEXPLAINED).await.map(|()| Lsn::ZERO);
    };
    observation::emit_cue(source, cue).await.inspect_err(|_| drop(shared.cues.take(cue)))
}
