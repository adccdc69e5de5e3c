//! Stands in for the event triggers: when the source's catalog has changed, compares it with the
//! tables, acts on what differs, and then accepts it. Reads that came after the change wait for that.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::discovery;
use crate::freshness::Budget;
use crate::pg::Session;
use crate::sync::lifecycle::recovery;
use crate::sync::model::{DROPPED, Result, Table, TableEpoch, UNPUBLISHED, backoff};
use crate::sync::shared::Shared;
use crate::sync::source::comparison::{self, Departures, Stamps};
use crate::sync::source::inspection;

/// While no read asks for one, a comparison follows the last after this many times as long as that
/// took, within these bounds.
const REST_FACTOR: u32 = 20;
const MIN_REST: Duration = Duration::from_secs(1);
const MAX_REST: Duration = Duration::from_secs(30);

pub struct Comparer {
    shared: Arc<Shared>,
    /// Its own, since reads wait for it: nothing on it waits for a lock.
    source: Session,
    /// The SQL expression that probes evaluate too.
    expression: String,
    /// Its value, and the stamps, from just before the last comparison that was accepted.
    version: String,
    stamps: Stamps,
    /// The tables that were loaded by then.
    compared: BTreeSet<TableEpoch>,
}

impl Comparer {
    /// Makes the first comparison. Call before any read passes.
    pub async fn new(shared: Arc<Shared>, expression: String) -> Result<Self> {
        let source = shared.connect_source("comparison").await?;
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
        let mut stamps = None;
        if sighting.version != self.version {
            stamps = Some(Stamps::read(source).await?);
            // New tables first, so that no read is refused for one that has been made again.
            look_around(shared, source).await?;
        }
        let (mut tables, was_compared) = (loaded(shared), &self.compared);
        let compared = tables.iter().map(Table::epoch).collect();
        tables.retain(|table| {
            !was_compared.contains(&table.epoch())
                || stamps.as_ref().is_some_and(|now| now.differ(&self.stamps, table.shape()))
        });
        compare_tables(shared, source, &tables).await?;

        (self.version, self.compared) = (sighting.version.clone(), compared);
        if let Some(stamps) = stamps {
            self.stamps = stamps;
        }
        shared.feed.accept(round, sighting);
        Ok(())
    }
}

/// Makes up for a time in which the event triggers, which are in place now, may have missed DDL.
pub async fn catch_up(shared: &Shared, source: &Session) -> Result<()> {
    compare_tables(shared, source, &loaded(shared)).await
}

/// Reads the source's foreign keys, and announces its new tables.
pub async fn look_around(shared: &Shared, source: &Session) -> Result<()> {
    let keys = inspection::foreign_keys(source).await?;
    shared.tables.batches().set_foreign_keys(keys);
    discovery::look(shared, source, false).await
}

fn loaded(shared: &Shared) -> Vec<Table> {
    shared.tables.select(|it| (it.is_loaded() && it.is_streamed()).then(|| it.clone()))
}

/// Reloads the tables that differ from their definitions, and fails those that are gone.
async fn compare_tables(shared: &Shared, source: &Session, tables: &[Table]) -> Result<()> {
    if tables.is_empty() {
        return Ok(());
    }
    let Departures { dropped, unpublished, altered } =
        comparison::compare(source, &shared.source_name(), tables).await?;
    // Each of these waits for its turn at the control schema, even with nothing to store.
    if !dropped.is_empty() {
        shared.tables.fail(&dropped, DROPPED).await?;
    }
    if !unpublished.is_empty() {
        shared.tables.fail(&unpublished, UNPUBLISHED).await?;
    }
    if !altered.is_empty() {
        let cause = "it was altered on the source while no event trigger told us how";
        recovery::reload_or_fail(shared, &altered, cause).await?;
    }
    Ok(())
}
