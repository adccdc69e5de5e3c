//! A table's name passes to another: the source has dropped it and made it again, or renamed
//! another table to it.
//!
//! Either the old target table is loaded from the new table, or it is dropped and its grants go to
//! the new one. It is never dropped if the user has put more there, such as a view or an index.
//!
//! A read that has passed the gate may look the name up at any later moment. So a table gets the name
//! only in a transaction after which it has the source's rows.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;

use super::discovery::Postponed;
use super::{Admission, Roots, TableOptions};
use crate::control::{self, Store, TableRecord};
use crate::freshness::{TableId, TableState};
use crate::pg::{Session, TableName};
use crate::sync::commands::delete;
use crate::sync::error::{Remedy, SyncError};
use crate::sync::registry::Table;
use crate::sync::schema::{COMMAND_ATTEMPTS, Definition, Kind, Shape, spare_name, target};
use crate::sync::shared::{Claim, Shared, backoff};
use crate::sync::source::candidates;
use crate::sync::state::{State, name_is_taken};

/// Whether the target tables `$1`, which we gave `$2` columns and `$3` indexes, have nothing else.
const ARE_ALL_OURS: &str = "SELECT count(*) = 0 FROM unnest($1::oid[], $2::int8[], $3::int8[]) t (oid, columns, indexes)
    JOIN pg_class c USING (oid)
    WHERE relrowsecurity OR relowner <> (SELECT oid FROM pg_roles WHERE rolname = current_user)
       OR columns < (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
       OR indexes < (SELECT count(*) FROM pg_index WHERE indrelid = c.oid)
       OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attacl <> '{}' AND NOT attisdropped)
       OR EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid) = ('pg_class'::regclass, c.oid)
            AND classid <> ALL ('{pg_class, pg_type, pg_attrdef, pg_constraint}'::regclass[]))
       OR EXISTS (SELECT FROM pg_type y JOIN pg_depend ON refclassid = y.tableoid AND refobjid IN (y.oid, typarray)
            WHERE y.oid = reltype AND deptype = 'n')
       OR EXISTS (SELECT FROM pg_constraint WHERE contype = 'f' AND c.oid IN (conrelid, confrelid))";

/// For each table, what follows `GRANT`, around the table's name.
const GRANTS: &str = "SELECT c.oid, privilege_type,
        concat(CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
            CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM pg_class c, aclexplode(relacl) WHERE c.oid = ANY ($1) AND grantee <> relowner";

type Record = TableRecord<Arc<Definition>>;

pub struct Grant {
    pub table: TableName,
    privilege: String,
    role: String,
}

impl Grant {
    pub fn statement(&self, on: &TableName) -> String {
        format!("GRANT {} ON {} TO {}", self.privilege, on.sql(), self.role)
    }
}

/// Dropped tables whose target tables can go.
#[derive(Default)]
pub struct Predecessors(BTreeMap<TableId, Record>);

impl Predecessors {
    /// The table `id` if it is dropped, with its dropped children, unless one of them has to stay.
    async fn find(shared: &Shared, id: TableId) -> Result<Option<Self>, SyncError> {
        let records: BTreeMap<TableId, Record> = {
            let State { registry, two_way, .. } = &*shared.state();
            let mut family = registry.with_descendants([id]);
            family.retain(|id| registry.tables[id].is_dropped());
            let can_go = |id: &TableId| {
                let definition = &registry.tables[id].record.definition;
                definition.history.is_none() && !definition.keeps_rows && !two_way.contains(id)
            };
            if !shared.settings.auto_reload || !family.contains(&id) || !family.iter().all(can_go) {
                return Ok(None);
            }
            family.into_iter().map(|id| (id, registry.tables[&id].record.clone())).collect()
        };
        let count = |of: fn(&Definition) -> usize| {
            Vec::from_iter(records.values().map(|record| of(&record.definition) as i64))
        };
        let columns = count(|definition| definition.shape.columns.len());
        let indexes = count(|it| it.shape.indexes.len() + usize::from(it.declared_key.is_some()));
        let (found, session) = (Self(records.clone()), shared.connect_target("command").await?);
        let row = session.query_one(ARE_ALL_OURS, &[&found.oids(), &columns, &indexes]).await?;
        Ok(row.get::<_, bool>(0).then_some(found))
    }

    /// Those that have the names of the `new` tables, on both servers.
    pub async fn of(shared: &Shared, new: &[&Definition]) -> Result<Self, SyncError> {
        let mut all = Self::default();
        for Definition { shape, target, .. } in new {
            let Some(id) = shared.state().named(target) else { continue };
            let is_namesake = |table: &Table| table.record.definition.shape.name == shape.name;
            let is_namesake = shared.state().registry.tables.get(&id).is_some_and(is_namesake);
            if is_namesake && !all.0.contains_key(&id) {
                all.0.extend(Self::find(shared, id).await?.unwrap_or_default().0);
            }
        }
        Ok(all)
    }

    pub fn ids(&self) -> Vec<TableId> {
        self.0.keys().copied().collect()
    }

    /// Drops the tables and their records, in the store's open transaction. Returns their grants.
    pub async fn drop_all(&self, shared: &Shared, store: &Store) -> Result<Vec<Grant>, SyncError> {
        if self.0.is_empty() {
            return Ok(Vec::new());
        }
        let (session, oids) = (store.session(), self.oids());
        let name = |oid: u32| self.0.values().find(|record| record.target_oid == oid);
        let grant = |row: &tokio_postgres::Row| {
            let table = name(row.get(0))?.definition.target.clone();
            Some(Grant { table, privilege: row.get(1), role: row.get(2) })
        };
        let grants = session.query(GRANTS, &[&oids]).await?.iter().filter_map(grant).collect();
        let ddl = shared.ddl(session, COMMAND_ATTEMPTS);
        for oid in &oids {
            target::sort_children(ddl, *oid, &[], |child| !oids.contains(&child)).await?;
        }
        let names =
            "SELECT string_agg(oid::regclass::text, ', ') FROM pg_class WHERE oid = ANY ($1)";
        if let Some(names) = session.query_one(names, &[&oids]).await?.get::<_, Option<&str>>(0) {
            ddl.run(&format!("DROP TABLE {names}")).await.map_err(target::name_dependents)?;
        }
        store.delete_tables(&self.ids()).await?;
        Ok(grants)
    }

    fn oids(&self) -> Vec<u32> {
        self.0.values().map(|record| record.target_oid).collect()
    }
}

/// Takes those out of `roots` that have the name of a synchronized table, and deals with them.
pub(super) async fn add_remade(
    shared: &Shared,
    source: &Session,
    roots: &mut Roots,
    shapes: &HashMap<u32, Shape>,
) -> Result<Postponed, SyncError> {
    let mut remade: Vec<(TableId, u32)> = {
        let by_name = HashMap::from_iter(roots.keys().map(|oid| (&shapes[oid].name, *oid)));
        let tables = &shared.state().registry.tables;
        let namesake = |(id, table): (&TableId, &Table)| {
            Some((*id, *by_name.get(&table.record.definition.shape.name)?))
        };
        tables.iter().filter_map(namesake).collect()
    };
    // Parents first: they take their partitions along.
    remade.sort_by_key(|(_, oid)| !shapes[oid].parents.is_empty());
    let mut postponed = Postponed::new();
    for (id, oid) in remade {
        let Some(record) = shared.state().registry.tables.get(&id).map(|it| it.record.clone())
        else {
            continue;
        };
        roots.remove(&oid);
        let (old, shape) = (&record.definition, &shapes[&oid]);
        let is_waiting = shape.parents.iter().any(|parent| postponed.contains_key(parent));
        let is_ours = shared.state().registry.is_of_source(old);
        match record.state {
            // Its own DDL, or its load, finds that it is gone.
            _ if is_waiting => drop(postponed.insert(oid, None)),
            TableState::Active | TableState::Loading => drop(postponed.insert(oid, None)),
            TableState::Disabled => {}
            // After a gap, the operator chooses when to reload.
            TableState::Error if !is_ours => {}
            TableState::Error => {
                postponed.extend(replace(shared, source, (id, &record), shape).await?)
            }
        }
    }
    // Or they would be added by themselves, before their parents.
    roots.retain(|oid, _| {
        let is_waiting = shapes[oid].parents.iter().any(|parent| postponed.contains_key(parent));
        if is_waiting {
            postponed.insert(*oid, None);
        }
        !is_waiting && shared.state().registry.by_source(*oid).is_none()
    });
    Ok(postponed)
}

/// Synchronizes the table `shape` in place of a dropped one, with that one's options.
async fn replace(
    shared: &Shared,
    source: &Session,
    (id, record): (TableId, &Record),
    shape: &Shape,
) -> Result<Postponed, SyncError> {
    let old = &record.definition;
    let options = TableOptions {
        key: old.declared_key.clone(),
        target: old.target_is_chosen.then(|| old.target.clone()),
        history: old.history.clone(),
        full_refresh: old.full_refresh,
        ..TableOptions::default()
    };
    let mut admission = Admission::new(shared, source, &record.set, &options).unattended();
    let roots = Roots::from([(shape.oid, false)]);
    let (is_dropped, is_dropping, family) = {
        let State { registry, backlog, .. } = &*shared.state();
        let mut family = registry.with_descendants([id]);
        let is_dropping = family.iter().any(|id| backlog.has_ddl(*id));
        family.retain(|id| registry.tables[id].is_dropped());
        let claim = |id: &TableId| (*id, registry.tables[id].record.cursor.epoch);
        (family.contains(&id), is_dropping, Vec::from_iter(family.iter().map(claim)))
    };
    if !is_dropped {
        let why = candidates::unfit(&shape.name, name_is_taken(&old.target).into());
        return Ok(Postponed::from([(shape.oid, Some((shape.name.clone(), why)))]));
    }
    if is_dropping {
        return Ok(Postponed::from([(shape.oid, None)]));
    }
    if !(is_plain(&old.shape) && is_plain(shape)) && Predecessors::find(shared, id).await?.is_some()
    {
        let added = admission.add(roots).await?;
        if !added.is_empty() {
            tracing::info!(tables = ?shared.names(added), "added in place of a dropped table");
        }
    } else if !admission.plan(roots).await?.is_empty() {
        shared.state().arrivals.skipped.remove(&shape.oid);
        shared.reload_or_fail(&family, "the source has made it again").await?;
        return Ok(Postponed::from([(shape.oid, None)]));
    }
    Ok(admission.list_skipped())
}

fn is_plain(shape: &Shape) -> bool {
    shape.kind == Kind::Table && shape.parents.is_empty() && shape.children.is_empty()
}

/// Clears the way for a table that the source has renamed, and whose new `name` on the target
/// another table has. Nothing writes the table meanwhile. Returns how long to pause then.
pub async fn make_way(
    shared: &Shared,
    (id, epoch): Claim,
    (name, owner): (&TableName, TableId),
    attempts: u32,
) -> Result<Duration, SyncError> {
    let (ours, theirs, is_dropped, is_awaited) = {
        let tables = &mut shared.state().registry.tables;
        let Some(table) = tables.get_mut(&id).filter(|table| table.record.cursor.epoch == epoch)
        else {
            return Ok(Duration::ZERO);
        };
        table.awaited_name = Some(name.clone());
        let ours = table.record.clone();
        let Some(owner) = tables.get(&owner) else { return Ok(Duration::ZERO) };
        let awaits_ours =
            |table: &Table| table.awaited_name.as_ref() == Some(&ours.definition.target);
        let is_awaited = owner.awaited_name.is_some() && tables.values().any(awaits_ours);
        (ours, owner.record.clone(), owner.is_dropped(), is_awaited)
    };
    if !is_dropped && !is_awaited {
        return Ok(backoff(attempts));
    }
    let outcome = if !is_dropped {
        // Tables that trade their names would wait for each other.
        let spare = spare_name(&ours.definition.target.schema, id);
        rename(shared, (id, &ours), &spare, Predecessors::default(), &spare).await?
    } else if ![&theirs.definition.shape.name, &theirs.definition.added_as]
        .into_iter()
        .any(|it| shared.pair.wants(it))
    {
        Err(name_is_taken(name))
    } else {
        // One that has to be loaded anyway is loaded into the old table, which keeps the name in use.
        let loads_anyway = ours.state == TableState::Loading
            && [&ours, &theirs].iter().all(|it| is_plain(&it.definition.shape))
            && ours.definition.history.is_none()
            && !ours.definition.keeps_rows;
        let is_alike = ours.set == theirs.set && !loads_anyway;
        match Predecessors::find(shared, owner).await {
            Ok(Some(predecessors)) if is_alike => {
                // Otherwise its lane or its load gives it the name, along with the rows.
                let has_its_rows = ours.state == TableState::Active && {
                    let backlog = &shared.state().backlog;
                    backlog.ddl_batches(id).next().is_some_and(|batch| !batch.tables[&id].has_rows)
                };
                let now = if has_its_rows { name } else { &ours.definition.target };
                rename(shared, (id, &ours), now, predecessors, name).await?
            }
            Ok(_) => give_rows(shared, (id, &ours), &theirs).await?,
            Err(error) => Err(error),
        }
    };
    match outcome {
        Ok(()) => Ok(Duration::ZERO),
        Err(error) if error.remedy() == Remedy::Retry => Ok(backoff(attempts)),
        Err(error) if error.remedy() == Remedy::Restart => Err(error),
        Err(error) => {
            shared.fail(&[(id, epoch)], &error.to_string()).await.map(|()| Duration::ZERO)
        }
    }
}

/// Forgets a renamed table, so that it counts as a new one under the name of `dropped`. The inner
/// error is a refusal, after which nothing has changed.
async fn give_rows(
    shared: &Shared,
    (id, ours): (TableId, &Record),
    dropped: &Record,
) -> Result<Result<(), SyncError>, SyncError> {
    let (definition, theirs) = (&ours.definition, &dropped.definition);
    let stays = definition.history.is_some() || definition.keeps_rows || theirs.keeps_rows;
    if stays || !shared.settings.auto_reload || !definition.shape.parents.is_empty() {
        return Ok(Err(name_is_taken(&theirs.target)));
    }
    // Or the table would seem to be in its place, and reads of the dropped one be refused.
    let Ok(_no_discovery) = shared.commands.try_lock() else {
        return Ok(Err(SyncError::Later("a command is running".into())));
    };
    let family = shared.state().registry.with_descendants([id]);
    let oid =
        shared.state().registry.tables.get(&id).map_or(definition.shape.oid, |it| it.source_oid);
    shared.state().arrivals.vacate(&definition.target);
    let deleted = delete(shared, &family, true).await?;
    let State { arrivals, captured, .. } = &mut *shared.state();
    arrivals.announce(vec![(oid, vec![theirs.shape.name.clone()])], *captured);
    Ok(deleted)
}

/// Gives a table `name` on the target, and the grants of the one among its `predecessors` that is
/// called `replaced`. The inner error is a refusal, after which nothing has changed.
async fn rename(
    shared: &Shared,
    (id, record): (TableId, &Record),
    name: &TableName,
    predecessors: Predecessors,
    replaced: &TableName,
) -> Result<Result<(), SyncError>, SyncError> {
    let definition = Arc::new(Definition { target: name.clone(), ..(*record.definition).clone() });
    let write = async |store: &Store| {
        let is_current = |(id, was): (&TableId, &Record)| {
            let tables = &shared.state().registry.tables;
            tables.get(id).is_some_and(|table| table.record.cursor == was.cursor)
        };
        if !predecessors.0.iter().chain([(&id, record)]).all(is_current) {
            return Ok(Ok(()));
        }
        let (session, ddl) = (store.session(), shared.ddl(store.session(), COMMAND_ATTEMPTS));
        session.batch_execute("BEGIN").await?;
        let renamed = async {
            let grants = predecessors.drop_all(shared, store).await?;
            target::rename(ddl, record.target_oid, name).await?;
            let grants = grants.iter().filter(|grant| grant.table == *replaced);
            ddl.run_all(&Vec::from_iter(grants.map(|grant| grant.statement(name)))).await?;
            control::mark(session).await?;
            Ok(control::save_table(session, id, record.state, record.target_oid, &definition)
                .await?)
        };
        if let Err(error) = renamed.await {
            session.batch_execute("ROLLBACK").await?;
            return Ok(Err(error));
        }
        session.batch_execute("COMMIT").await?;
        let state = &mut *shared.state();
        state.redefined(id, record.target_oid, Arc::clone(&definition));
        state.replaced(&predecessors.ids(), &[id]);
        Ok(Ok(()))
    };
    shared.with_store(write).await
}
