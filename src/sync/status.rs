//! The engine's answers to SHOW, and its gauges.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Engine;
use super::error::SyncError;
use super::registry::Table;
use super::report::{LoadProgress, Problem, SetState, SetStatus, SourceTable, Status, TableStatus};
use super::source::candidates::{self, Candidate, Needs};
use super::source::triggers;
use crate::freshness::{TableId, TableState};
use crate::pg::{Diagnostic, Lsn, TableName};

impl Engine {
    pub fn status(&self) -> Status {
        let (lag, slot) = (greatest_lag(self.tables().iter()), self.shared.source_name());
        let state = self.shared.state();
        Status {
            started: state.registry.instance.started,
            slot,
            interruption: state.interruption.clone().or_else(|| state.spool_fault.clone()),
            captured: known(state.captured),
            acknowledged: known(state.registry.instance.acknowledged),
            lag,
            retained_wal_bytes: state.retained_wal_bytes,
            spool_bytes: self.shared.spool.disk_bytes(),
        }
    }

    pub fn sets(&self) -> Vec<SetStatus> {
        let (tables, sets) = (self.tables(), self.shared.state().registry.sets.clone());
        let status = sets.into_iter().map(|(name, set)| {
            let members = tables.iter().filter(|table| table.set == *name);
            let state = match members.clone().any(|table| table.state == TableState::Loading) {
                true => SetState::Configuring,
                false if set.started => SetState::Active,
                false => SetState::Inactive,
            };
            let (count, lag) = (members.clone().count(), greatest_lag(members));
            SetStatus {
                name: name.to_string(),
                state,
                apply_order: set.apply_order,
                local_only: set.local_only,
                timing: set.timing,
                tables: count,
                lag,
            }
        });
        status.collect()
    }

    /// By their names on the source.
    pub fn tables(&self) -> Vec<TableStatus> {
        let state = self.shared.state();
        let acknowledged = state.registry.instance.acknowledged;
        let status = |(id, table): (&TableId, &Table)| {
            let (record, definition) = (&table.record, &table.record.definition);
            let progress =
                self.shared.gate.progress(*id).filter(|_| table.state() == TableState::Active);
            let stored = record.cursor.position.max(if definition.full_refresh {
                Lsn::ZERO
            } else {
                acknowledged
            });
            let is_copying = record.state == TableState::Loading;
            TableStatus {
                source: definition.shape.name.clone(),
                target: definition.target.clone(),
                set: record.set.to_string(),
                state: table.state(),
                key: definition.key.columns.clone(),
                history: definition.history.as_ref().map(|history| history.name.clone()),
                full_refresh: definition.full_refresh,
                applied: progress.and_then(|progress| known(progress.watermark.max(stored))),
                lag: progress.map(|progress| progress.lag),
                load: is_copying.then(|| LoadProgress {
                    rows: table.load.rows.load(Relaxed),
                    estimated_rows: table.load.estimated_rows,
                }),
                error: record.error.clone(),
                waiting_for: table
                    .waiting_for()
                    .or_else(|| state.interruption.clone().filter(|_| table.is_enabled())),
            }
        };
        let mut tables: Vec<_> = state.registry.tables.iter().map(status).collect();
        drop(state);
        tables.sort_by(|a, b| a.source.cmp(&b.source));
        tables
    }

    pub fn problems(&self) -> Vec<Problem> {
        let interruption = self.status().interruption.map(|cause| Problem {
            table: None,
            cause,
            remedy: "Remove the cause; synchronization then goes on by itself.".into(),
        });
        let broken = self.tables().into_iter().filter_map(|table| {
            Some(Problem {
                cause: table.error?,
                remedy: format!("RELOAD TABLE {};", table.source),
                table: Some(table.source),
            })
        });
        let uncovered = (self.shared.state().has_triggers == Some(false)).then(|| Problem {
            table: None,
            cause: triggers::WEAKER.into(),
            remedy: triggers::REMEDY.into(),
        });
        interruption.into_iter().chain(uncovered).chain(broken).collect()
    }

    /// `like` is looked for in `schema.table`, in any case. `%` and `_` are as in SQL.
    pub async fn source_tables(&self, like: Option<&str>) -> Result<Vec<SourceTable>, Diagnostic> {
        Ok(self.search_source(like).await?)
    }

    async fn search_source(&self, like: Option<&str>) -> Result<Vec<SourceTable>, SyncError> {
        let (session, publication) =
            (self.shared.connect_source("command").await?, self.shared.source_name());
        let (mut oids, names): (Vec<u32>, Vec<TableName>) =
            candidates::list(&session).await?.into_iter().unzip();
        if let Some(like) = like {
            let names: Vec<String> =
                names.iter().map(|name| format!("{}.{}", name.schema, name.name)).collect();
            let search = "SELECT ARRAY(SELECT oid FROM unnest($1::oid[], $2::text[]) WITH ORDINALITY t (oid, name, place)
                WHERE name ILIKE '%' || $3 || '%' ORDER BY place)";
            oids = session.query_one(search, &[&oids, &names, &like]).await?.get(0);
        }
        let found = candidates::read(&session, &publication, &oids, false).await?;
        let registry = &self.shared.state().registry;
        let describe = |candidate: &Candidate| {
            let set = registry
                .by_source(candidate.shape.oid)
                .map(|(_, table)| table.record.set.to_string());
            let tree = candidates::tree_of(candidate.shape.oid, &found);
            let unfit = tree
                .iter()
                .filter(|_| set.is_none())
                .find_map(|part| part.plan(&publication, Needs::default()).err());
            SourceTable {
                name: candidate.shape.name.clone(),
                estimated_rows: tree
                    .iter()
                    .filter_map(|part| part.own_estimate())
                    .map(|(rows, _)| rows)
                    .reduce(u64::saturating_add),
                estimated_bytes: tree
                    .iter()
                    .filter_map(|part| part.own_estimate())
                    .map(|(_, bytes)| bytes)
                    .reduce(u64::saturating_add),
                set,
                unfit: unfit.map(|why| SyncError::from(why).to_string()),
            }
        };
        Ok(oids.iter().filter_map(|oid| found.get(oid)).map(describe).collect())
    }
}

fn describe_metrics() {
    for (name, meaning) in [
        ("freshgate_lag_seconds", "The greatest lag of an Active table."),
        ("freshgate_sync_started", "1, or 0 after STOP SYNC."),
        ("freshgate_sync_connected", "1 while changes flow from the source."),
        ("freshgate_spool_bytes", "Changes that wait on disk."),
        ("freshgate_retained_wal_bytes", "WAL that the source keeps for our slot."),
        ("freshgate_tables", "Synchronized tables, by state."),
    ] {
        metrics::describe_gauge!(name, meaning);
    }
    for (name, meaning) in [
        ("freshgate_applied_rows_total", "Row changes applied to the target."),
        ("freshgate_loaded_rows_total", "Rows copied by loads."),
        ("freshgate_sync_restarts_total", "Times that the engine started over after a failure."),
        ("freshgate_fence_probes_total", "Times that the source was asked for its position."),
        ("freshgate_fence_flushes_total", "Times that a fence made the source flush its WAL."),
    ] {
        metrics::describe_counter!(name, meaning);
    }
}

fn known(position: Lsn) -> Option<Lsn> {
    Some(position).filter(|position| *position != Lsn::ZERO)
}

fn greatest_lag<'a>(tables: impl Iterator<Item = &'a TableStatus>) -> Duration {
    tables.filter_map(|table| table.lag).max().unwrap_or_default()
}

/// Sets the gauges. Call it for each scrape.
pub fn export_metrics(status: &Status, tables: &[TableStatus]) {
    describe_metrics();
    metrics::gauge!("freshgate_lag_seconds").set(status.lag);
    metrics::gauge!("freshgate_sync_started").set(u8::from(status.started));
    metrics::gauge!("freshgate_sync_connected").set(u8::from(status.interruption.is_none()));
    metrics::gauge!("freshgate_spool_bytes").set(status.spool_bytes as f64);
    metrics::gauge!("freshgate_retained_wal_bytes").set(status.retained_wal_bytes as f64);
    for state in TableState::ALL {
        let count = tables.iter().filter(|table| table.state == state).count();
        metrics::gauge!("freshgate_tables", "state" => state.as_str().to_lowercase())
            .set(count as f64);
    }
}
