//! Carries a schema change over to the target, in the lane's transaction, at its place in the stream.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::assignment::Assignment;
use crate::freshness::TableId;
use crate::pg::{Lsn, Session, quote_literal};
use crate::sync::model::{
    Column, DROPPED, DdlChange, Definition, Key, Notice, Result, Shape, SyncError, Table,
    UNEXPLAINED, UNPUBLISHED, spare_name,
};
use crate::sync::shapes;
use crate::sync::shared::Shared;
use crate::sync::target::structure::{self, Reshaped};
use crate::sync::target::{self, Ddl, Moment, history, name_dependents, versions};

/// How long a rewrite waits for older snapshots to end, before the table is reloaded instead.
const SNAPSHOT_PATIENCE: Duration = Duration::from_secs(2);
const SNAPSHOT_POLL: Duration = Duration::from_millis(20);

pub struct SchemaChange<'a> {
    pub shared: &'a Shared,
    pub session: &'a Session,
    pub ddl: Ddl<'a>,
    /// All tables of the batch, in order.
    pub batch: &'a [TableId],
    /// The tables whose families are known to be all in the batch.
    pub whole_families: &'a Mutex<BTreeSet<TableId>>,
    /// Where the change commits.
    pub position: Lsn,
    /// Whether the change came from the target. It is then only noted: the target may have gone on
    /// since, and to repeat it there would undo later changes, with their data.
    pub is_echo: bool,
}

impl SchemaChange<'_> {
    pub async fn apply(&self, table: &mut Assignment, Notice { at, change }: Notice) -> Result<()> {
        let old = Arc::clone(&table.pieces.definition);
        let (shape, fill) = match change {
            DdlChange::Altered { membership, .. } if membership != old.membership => {
                return Err(SyncError::Gap(UNPUBLISHED));
            }
            DdlChange::Altered { shape, fill, indexed, .. } => {
                (old.shape.altered(*shape, indexed), fill)
            }
            DdlChange::Surroundings { shape, types, moved } => {
                (old.shape.in_surroundings(*shape, &types, moved), BTreeMap::new())
            }
            DdlChange::Observed { observation } => {
                let shape =
                    observation.applied_to(&old).ok_or(SyncError::needs_load(UNEXPLAINED))?;
                table.pieces.expect_narrower_rows(shape.columns.len() - old.shape.columns.len());
                (shape, BTreeMap::new())
            }
            DdlChange::Rewriting { .. } if self.is_echo => return Ok(()),
            DdlChange::Rewriting { by_cast: true } => {
                table.is_being_cast = true;
                return Ok(());
            }
            DdlChange::Rewriting { by_cast: false } => return Err(rewritten()),
            DdlChange::Parenthood { child, is_child, created } => {
                return self.check_child(&old.shape, child, is_child, created);
            }
            DdlChange::Dropped { named: true }
                if self.shared.tables.registry(|it| it.has_enabled_parent(&old.shape)) =>
            {
                return Err(SyncError::PartDropped);
            }
            DdlChange::Dropped { .. } => return Err(SyncError::lasting(DROPPED)),
            DdlChange::Unpublished => return Err(SyncError::Gap(UNPUBLISHED)),
            DdlChange::Unknown | DdlChange::Arrival { .. } | DdlChange::Objects => {
                return Err(SyncError::needs_load(
                    "it was altered on the source in a way that was not described",
                ));
            }
        };
        let was_cast = std::mem::take(&mut table.is_being_cast);
        if shape == old.shape {
            return Ok(());
        }
        self.check_family(table.pieces.table, &old.shape, &shape)?;
        let mut new = self.redefine(table.pieces.table, &old, shape)?;
        // A rewrite stores the default of a column that the same statement adds, and forgets it.
        if was_cast
            && new.shape.columns.last().map(|c| c.number)
                > old.shape.columns.last().map(|c| c.number)
        {
            return Err(rewritten());
        }
        if !history::table::keeps_keys(&old, &new) {
            return Err(SyncError::needs_load("the key of its condensed history has changed"));
        }
        if let Some(history) = &new.history
            && shapes::read_named(self.session, &history.name).await?.is_none()
        {
            return Err(SyncError::needs_load("its history table is gone"));
        }
        let mut worded = None;
        if new.shape.rewords(&old.shape) {
            if !new.has_mirror() {
                return Err(SyncError::needs_load(
                    "a type that its expressions may name was altered",
                ));
            }
            worded = shapes::read(self.session, table.target_oid).await?;
        }
        if self.is_echo {
            self.reshape_history(table.pieces.table, &old, &new).await?;
        } else {
            // A relative that is at another position may be in the way. If not, the load fails alike.
            self.reshape(table, &old, &new, &fill, was_cast).await.map_err(|error| {
                if error.is_rejection() { SyncError::needs_load(error) } else { error }
            })?;
        }
        if let Some(before) = worded
            && let Some(after) = shapes::read(self.session, table.target_oid).await?
        {
            new.shape.reword_as(&before, &after);
        }
        let at = Some(&*at).filter(|at| !at.is_empty());
        versions::record(self.session, table.pieces.table, &new, self.position, at).await?;
        table.redefine(self.session, new).await
    }

    fn redefine(&self, id: TableId, old: &Definition, shape: Shape) -> Result<Definition> {
        let declared_key = old.declared_key_in(&shape);
        // The trigger has given a table that lost its key REPLICA IDENTITY FULL.
        let key = Key::choose(&shape, declared_key.as_deref())
            .map_or_else(|_| old.key.remnant(&old.shape, &shape), |(key, _)| key);
        let filter = old.filter.follow(&old.shape, &shape)?;
        filter.check(&shape, &key)?;
        if old.filter.is_unsettled_by(&old.shape, &shape) {
            return Err(SyncError::needs_load("the type of a column of its condition has changed"));
        }
        self.shared.tables.registry(|registry| registry.check_rename(old, &shape.name))?;
        let mut target = old.target_for(&shape, self.shared.pair.location())?;
        if target != old.target {
            target = self.shared.tables.read(|view| {
                match view.check_name(&target, true, self.batch) {
                    // That table got the name after this one had given it up again.
                    Err(SyncError::NameInUse(_, owner)) if view.is_past(owner, self.position) => {
                        Ok(spare_name(&target.schema, id))
                    }
                    checked => checked.map(|()| target),
                }
            })?;
        }
        let distribution = old.distribution.as_ref().map(|it| it.follow(&old.shape, &shape));
        let respelled_at = old.respelled_in(&shape, self.position);
        let is_known = |oid: u32| old.shape.types.iter().any(|known| known.oid == oid);
        let has_unchecked_types =
            old.has_unchecked_types || !shape.types.iter().all(|used| is_known(used.oid));
        Ok(Definition {
            shape,
            key,
            declared_key,
            target,
            respelled_at,
            has_unchecked_types,
            filter,
            distribution,
            ..old.clone()
        })
    }

    async fn reshape(
        &self,
        table: &Assignment,
        old: &Definition,
        new: &Definition,
        fill: &BTreeMap<String, String>,
        was_cast: bool,
    ) -> Result<()> {
        let ddl = self.ddl;
        structure::provide_types(ddl, old, new, Moment::Change { commit: self.position }).await?;
        let fill = |column: &Column| fill.get(&column.name).map(|value| quote_literal(value));
        let mut reshaped =
            structure::reshape(ddl, table.target_oid, (old, new), false, fill).await?;
        reshaped.converting.append(&mut reshaped.converting_history);
        if reshaped.oid != table.target_oid
            || reshaped.needs_parent
            || was_cast && !reshaped.casts_are_portable
        {
            return Err(rewritten());
        }
        if reshaped.is_gathered {
            return Err(SyncError::needs_load(
                "Citus cannot alter it in this way while it has rows",
            ));
        }
        if reshaped.needs_rows {
            let cause =
                "its columns on the target are not those that the source had before a change";
            return Err(SyncError::needs_load(cause));
        }
        if !reshaped.converting.is_empty() {
            self.convert(ddl, table.pieces.table, &reshaped).await?;
        }
        ddl.run_all(&reshaped.closing).await?;
        if old.shape.indexes != new.shape.indexes || old.key != new.key {
            structure::provide_indexes(ddl, table.target_oid, new, false).await?;
        }
        Ok(())
    }

    async fn reshape_history(&self, id: TableId, old: &Definition, new: &Definition) -> Result<()> {
        let Some(history) = &new.history else { return Ok(()) };
        let ddl = self.ddl;
        let (_, converting) = history::table::reshape(ddl, old, new, history).await?;
        if converting.is_empty() {
            return Ok(());
        }
        self.convert(ddl, id, &Reshaped { converting, ..Reshaped::default() }).await
    }

    /// After a rewrite, an older snapshot sees no rows. So those of waiting readers are made to fail
    /// their next read, and any that could be past that check, or never has one, is waited out.
    async fn convert(&self, ddl: Ddl<'_>, id: TableId, reshaped: &Reshaped) -> Result<()> {
        let family = self.shared.tables.registry(|it| it.with_descendants([id]));
        let older = self.shared.feed.outdate_snapshots(family, Lsn(self.position.0 + 1));
        let (began, mut holders) = (Instant::now(), None);
        self.shared.tell_other_nodes().await?;
        loop {
            let left = target::inspection::snapshot_holders(self.session, holders).await?;
            if left.is_empty() && older.have_ended() {
                return ddl.run_all(&reshaped.converting).await.map_err(name_dependents);
            }
            if began.elapsed() > SNAPSHOT_PATIENCE {
                let cause =
                    "its rewrite waits for transactions on the target that have older snapshots"
                        .to_owned();
                return Err(if self.shared.settings.auto_reload {
                    SyncError::NeedsLoad(cause)
                } else {
                    SyncError::Later(cause)
                });
            }
            holders = Some(left);
            tokio::time::sleep(SNAPSHOT_POLL).await;
        }
    }

    /// Columns that a family shares change in all of it at once, so all of it has to be here.
    fn check_family(&self, id: TableId, old: &Shape, new: &Shape) -> Result<()> {
        if old.children != new.children {
            let gained = new.children.iter().find(|child| !old.has_child(child.oid));
            return Err(gained.map_or(SyncError::Regrouped, |child| self.gained(child.oid, false)));
        }
        let alike = old.columns.len() == new.columns.len()
            && old.columns.iter().zip(&new.columns).all(|(a, b)| a.is_like(b));
        let shares_columns = !new.children.is_empty()
            || old.columns.iter().chain(&new.columns).any(|column| column.inherited);
        let own_column_only = || {
            let inherited = |shape: &Shape| {
                shape.columns.iter().filter(|column| column.inherited).cloned().collect::<Vec<_>>()
            };
            let (before, after) = (inherited(old), inherited(new));
            new.children.is_empty()
                && before.len() == after.len()
                && before.iter().zip(&after).all(|(a, b)| a.is_like(b))
        };
        if !alike && shares_columns && !own_column_only() && self.is_split(id) {
            return Err(SyncError::needs_load(
                "its columns changed while a part of it was loading",
            ));
        }
        Ok(())
    }

    /// Whether a part of the table's family is not in the batch.
    fn is_split(&self, id: TableId) -> bool {
        let whole = &mut *self.whole_families.lock();
        let is_elsewhere =
            |it: &Table| it.is_enabled() && self.batch.binary_search(&it.id).is_err();
        !whole.contains(&id)
            && self.shared.tables.registry(|registry| {
                let family = registry.family(id);
                let is_split = registry.each(family.iter().copied()).any(is_elsewhere);
                whole.extend(family.into_iter().filter(|_| !is_split));
                is_split
            })
    }

    fn check_child(&self, shape: &Shape, child: u32, is_child: bool, created: bool) -> Result<()> {
        match (shape.has_child(child), is_child) {
            (false, true) => Err(self.gained(child, created)),
            (true, false) => Err(SyncError::Regrouped),
            _ => Ok(()),
        }
    }

    fn gained(&self, child: u32, created: bool) -> SyncError {
        if created || self.is_echo || self.shared.tables.by_source(child).is_some() {
            SyncError::Regrouped
        } else {
            SyncError::needs_load(
                "a table was attached to it on the source, whose rows have to be copied",
            )
        }
    }
}

/// Without any column to look a row up by, each change would read the whole table.
pub fn check_key(definition: &Definition) -> Result<()> {
    if definition.key.columns.is_empty() {
        Key::choose(&definition.shape, None)?;
    }
    Ok(())
}

fn rewritten() -> SyncError {
    SyncError::needs_load(
        "its rows were rewritten on the source, with values that the stream does not carry",
    )
}
