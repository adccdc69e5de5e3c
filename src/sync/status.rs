//! The engine's answers to SHOW.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::Engine;
use super::admission::read_with_descendants;
use super::error::SyncError;
use super::registry::Table;
use super::report::{LoadProgress, SetState, SetStatus, SourceTable, Status, TableStatus};
use super::source::candidates::{self, Candidate, Needs};
use crate::freshness::{TableId, TableState};
use crate::pg::{Diagnostic, Lsn, TableName};

impl Engine {
    pub fn status(&self) -> Status {
        self.status_of(&self.tables())
    }

    pub fn sets(&self) -> Vec<SetStatus> {
        self.sets_of(&self.tables())
    }

    /// All three from one pass over the tables, during which apply has to wait.
    pub fn overview(&self) -> (Status, Vec<SetStatus>, Vec<TableStatus>) {
        let tables = self.tables();
        (self.status_of(&tables), self.sets_of(&tables), tables)
    }

    fn status_of(&self, tables: &[TableStatus]) -> Status {
        let (lag, slot) = (greatest_lag(tables.iter()), self.shared.source_name());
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

    fn sets_of(&self, tables: &[TableStatus]) -> Vec<SetStatus> {
        let sets = self.shared.state().registry.sets.clone();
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
                started: set.started,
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
            let progress = self
                .shared
                .feed
                .gate()
                .progress(*id)
                .filter(|_| table.state() == TableState::Active);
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

    /// `like` is looked for in `schema.table`, in any case. `%` and `_` are as in SQL.
    pub async fn source_tables(&self, like: Option<&str>) -> Result<Vec<SourceTable>, Diagnostic> {
        Ok(self.search_source(like).await?)
    }

    /// Each partition or heir among the source's tables, with its parent.
    pub async fn source_parts(&self) -> Result<Vec<(TableName, TableName)>, Diagnostic> {
        let session = self.shared.connect_source("command").await?;
        let names = candidates::list(&session).await.map_err(SyncError::from)?;
        let names = BTreeMap::from_iter(names);
        let ties =
            "SELECT inhrelid, inhparent FROM pg_inherits WHERE NOT inhdetachpending ORDER BY 1, 2";
        let ties = session.query(ties, &[]).await.map_err(SyncError::from)?;
        let name = |oid: u32| names.get(&oid).cloned();
        Ok(ties.iter().filter_map(|tie| name(tie.get(0)).zip(name(tie.get(1)))).collect())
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
        let found = read_with_descendants(&session, &publication, oids.clone(), false).await?;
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

fn known(position: Lsn) -> Option<Lsn> {
    Some(position).filter(|position| *position != Lsn::ZERO)
}

fn greatest_lag<'a>(tables: impl Iterator<Item = &'a TableStatus>) -> Duration {
    tables.filter_map(|table| table.lag).max().unwrap_or_default()
}
