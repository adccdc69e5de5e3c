//! Once a second: looks for what the stream does not tell.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::{Duration, Instant};

use foldhash::HashMap;

use super::two_way::{self, Widener};
use crate::pg::Session;
use crate::sync::lifecycle::{guards, publishing, recovery};
use crate::sync::model::{Result, Table, TableEpoch};
use crate::sync::shared::Shared;
use crate::sync::source::triggers::{self, Triggers};
use crate::sync::target::{self, citus};

const INTERVAL: Duration = Duration::from_secs(1);
/// After an inspection, the next waits this many times as long as it took. That bounds its cost,
/// however many tables there are.
const INSPECTION_REST_FACTOR: u32 = 20;
/// At most this many of the target's tables are inspected a second.
const TABLES_PER_INTERVAL: u32 = 2000;
const MAX_REST: Duration = Duration::from_secs(30);

pub struct Upkeep {
    shared: Arc<Shared>,
    source: Session,
    target: Session,
}

impl Upkeep {
    /// Looks at the target once, before any read passes.
    pub async fn new(shared: Arc<Shared>, source: Session) -> Result<Self> {
        let target = shared.connect_target("upkeep").await?;
        let upkeep = Self { shared, source, target };
        upkeep.inspect_target().await?;
        if let Ok(_no_commands) = upkeep.shared.commands.try_lock() {
            tolerate(guards::align(&upkeep.shared, &upkeep.source, &upkeep.target).await)?;
        }
        Ok(upkeep)
    }

    pub async fn run(self) -> Result<Infallible> {
        let (mut rest, mut widener) = (INTERVAL, Widener::default());
        loop {
            tokio::time::sleep(rest).await;
            let began = Instant::now();
            tolerate(self.inspect_target().await)?;
            let tables = self.shared.tables.registry(|it| it.tables.len()) as u32;
            let least = INTERVAL.max(INTERVAL * tables / TABLES_PER_INTERVAL);
            rest = (began.elapsed() * INSPECTION_REST_FACTOR).max(least).min(MAX_REST);
            widener.run(&self.shared).await;
            // That a superuser has replaced outdated triggers does not change their stamp.
            if *self.shared.triggers.lock() == Some(Triggers::Outdated)
                && !triggers::are_outdated(&self.source, &self.shared.source_name()).await?
            {
                *self.shared.triggers.lock() = Some(Triggers::Current);
            }
            if let Ok(_no_commands) = self.shared.commands.try_lock() {
                tolerate(publishing::prune(&self.shared, &self.source).await)?;
                tolerate(guards::align(&self.shared, &self.source, &self.target).await)?;
            }
        }
    }

    /// Finds target tables that were dropped or are read back, and the foreign keys between tables.
    async fn inspect_target(&self) -> Result<()> {
        two_way::look(&self.shared, &self.source, &self.target).await?;
        let tables = &self.shared.tables;
        let by_oid: HashMap<u32, TableEpoch> =
            tables.select(|it| it.is_loaded().then(|| (it.target_oid, it.epoch())));
        let oids = by_oid.keys().copied().collect();
        let (dropped, linked) = target::inspection::dropped_and_linked(&self.target, oids).await?;
        self.follow_distributions(&dropped).await?;
        if !dropped.is_empty() {
            let dropped = Vec::from_iter(dropped.iter().map(|oid| by_oid[oid]));
            tables.fail(&dropped, "its target table was dropped").await?;
        }
        let ids = |(a, b): &(u32, u32)| Some((by_oid.get(a)?.0, by_oid.get(b)?.0));
        tables.batches().set_links(linked.iter().filter_map(ids));
        Ok(())
    }

    /// Reloads the tables whose distribution a user has changed, and the loads take note of it. Some of
    /// those seem `dropped`, since Citus has made them anew.
    async fn follow_distributions(&self, dropped: &[u32]) -> Result<()> {
        let Self { shared, target, .. } = self;
        shared.look_for_citus(target).await?;
        if !shared.has_citus() {
            return Ok(());
        }
        let (distributed, mut changed) = (citus::distributed(target).await?, Vec::new());
        let is_newly_distributed = |it: &Table| {
            it.definition.distribution.is_none() && distributed.contains_key(&it.target_oid)
        };
        let suspects: Vec<Table> = shared.tables.select(|it| {
            let is_suspect = is_newly_distributed(it) || dropped.contains(&it.target_oid);
            (it.is_loaded() && is_suspect).then(|| it.clone())
        });
        for table in &suspects {
            if is_newly_distributed(table)
                || citus::remade(shared.ddl(target, None), table).await?.is_some()
            {
                changed.push(table.epoch());
            }
        }
        if changed.is_empty() {
            return Ok(());
        }
        recovery::reload_or_fail(shared, &changed, "its distribution was changed on the target")
            .await
    }
}

/// An inspection that fails over a working connection, as in a race with DDL, is simply repeated.
fn tolerate(outcome: Result<()>) -> Result<()> {
    match outcome {
        Err(error) if !error.needs_restart() => {
            tracing::warn!(cause = ?error.to_string(), "an inspection failed; it is repeated");
            Ok(())
        }
        outcome => outcome,
    }
}
