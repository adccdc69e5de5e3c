//! Creates target tables and keeps their structure in step. All of it runs in the caller's
//! transaction, and does only what the target's catalog shows is left to do.

use tokio_postgres::error::SqlState;

use super::ddl::renaming;
use super::{
    Ddl, Moment, citus, columns, guard, history, indexes, name_dependents, portability,
    provide_schema, types,
};
use crate::pg::{Diagnostic, TableName};
use crate::sync::model::{Column, Definition, Kind, Result, Shape, SyncError};
use crate::sync::shapes;

/// Who wrote them is not known: a table that was removed keeps ours, and may have got others since.
const HAS_ROWS: &str = "has rows already";

/// What is left of a change of structure after its quick part.
#[derive(Debug, Default)]
pub struct Reshaped {
    pub oid: u32,
    /// Statements that need the table empty.
    pub rewriting: Vec<String>,
    /// The same for a table that keeps its rows, casting them as the source did.
    pub converting: Vec<String>,
    /// Statements that rewrite the history table, with its rows.
    pub converting_history: Vec<String>,
    /// Whether those casts give the same on any server.
    pub casts_are_portable: bool,
    /// Statements that can run once the rows are the source's.
    pub closing: Vec<String>,
    /// Whether the columns have changed, or still must, in a way that parents and children share.
    pub touches_family: bool,
    pub needs_parent: bool,
    pub is_ahead_of_parent: bool,
    /// Whether a column is left without the source's values.
    pub needs_rows: bool,
    /// Whether `rewriting` takes it off the workers of Citus for a while, by which it gets another OID.
    pub is_gathered: bool,
}

/// Provides the types that `new` needs, and checks that the target can give it the source's values.
pub async fn provide_types(
    ddl: Ddl<'_>,
    old: &Definition,
    new: &Definition,
    moment: Moment<'_>,
) -> Result<()> {
    types::provide(ddl, &old.target_shape(), &new.target_shape(), moment).await?;
    let formulas = |shape: &Shape| Vec::from_iter(shape.columns.iter().filter_map(|c| c.formula));
    if matches!(moment, Moment::Change { .. })
        && (formulas(&old.shape), &old.shape.types) == (formulas(&new.shape), &new.shape.types)
    {
        return Ok(());
    }
    portability::check_values(ddl, new).await
}

/// Creates the table, or takes over the one that has its name, and returns its OID and whether it is new.
pub async fn provide(
    ddl: Ddl<'_>,
    definition: &Definition,
    may_have_rows: impl Fn(&TableName) -> bool,
) -> Result<(u32, bool)> {
    if let Some(history) = &definition.history {
        let oid =
            history::table::provide(ddl, definition, history, may_have_rows(&history.name)).await?;
        if !history.mirror {
            return Ok((oid, false));
        }
    }
    provide_mirror(ddl, definition, may_have_rows(&definition.target)).await
}

/// Whether [`provide`] has refused a table for want of `may_have_rows`.
pub fn is_about_rows(why: &Diagnostic) -> bool {
    why.code == SqlState::DUPLICATE_TABLE && why.message.ends_with(HAS_ROWS)
}

async fn provide_mirror(
    ddl: Ddl<'_>,
    definition: &Definition,
    may_have_rows: bool,
) -> Result<(u32, bool)> {
    let (shape, target) = (&definition.target_shape(), &definition.target);
    portability::check_partitioning(ddl, shape).await?;
    let Some(actual) = shapes::read_named(ddl.session, target).await? else {
        provide_schema(ddl, &target.schema).await?;
        let column = |column: &Column| {
            format!("{}{}", column.definition(), if column.not_null { " NOT NULL" } else { "" })
        };
        let columns = shape.columns.iter().map(column).collect::<Vec<_>>().join(", ");
        let partitioning = shape.partition_by.as_ref().map(|by| format!("PARTITION BY {by}"));
        let (table, partitioning) = (target.sql(), partitioning.unwrap_or_default());
        ddl.run(&format!("CREATE TABLE {table} ({columns}) {partitioning}")).await?;
        let oid = ddl.session.query_one("SELECT $1::text::regclass::oid", &[&target.sql()]).await?;
        return Ok((oid.get(0), true));
    };
    let elsewhere = "or choose another: ADD TABLE … WITH (target = 's.t')";
    if (actual.kind, &actual.partition_by, actual.logged) != (shape.kind, &shape.partition_by, true)
    {
        let message = format!("the target has a {target} that is not a table of the same kind");
        let hint = format!("Drop it, {elsewhere}.");
        return Err(SyncError::refused(SqlState::WRONG_OBJECT_TYPE, message, hint));
    }
    columns::check_fit(shape, &actual)?;
    if !may_have_rows {
        ddl.run(&format!(
            "LOCK TABLE ONLY {} IN ACCESS SHARE MODE; SET LOCAL row_security = off",
            target.sql()
        ))
        .await?;
        if ddl
            .session
            .query_opt(&format!("SELECT FROM ONLY {} LIMIT 1", target.sql()), &[])
            .await?
            .is_some()
        {
            let message = format!("the target table {target} {HAS_ROWS}");
            let hint = format!(
                "Add it WITH (overwrite = true) to replace them, WITH (copy_data = false) to keep them, {elsewhere}."
            );
            return Err(SyncError::refused(SqlState::DUPLICATE_TABLE, message, hint));
        }
    }
    Ok((actual.oid, false))
}

/// Makes the quick changes from `old` to `new`. `fill` gives the value of an added column. With
/// `rebuilds`, an earlier attempt may have left the columns in another order than `old` has.
pub async fn reshape(
    ddl: Ddl<'_>,
    oid: u32,
    (old, new): (&Definition, &Definition),
    rebuilds: bool,
    fill: impl Fn(&Column) -> Option<String>,
) -> Result<Reshaped> {
    let (history_oid, converting_history) = match &new.history {
        Some(history) => history::table::reshape(ddl, old, new, history).await?,
        None => Default::default(),
    };
    let reshaped = match new.has_mirror() {
        true => reshape_mirror(ddl, oid, (old, new), rebuilds, fill).await?,
        false => Reshaped { oid: history_oid, casts_are_portable: true, ..Reshaped::default() },
    };
    match reshaped.oid == oid {
        true => guard::refresh(ddl, oid, new).await?,
        false => guard::install(ddl, reshaped.oid, new).await?,
    }
    Ok(Reshaped { converting_history, ..reshaped })
}

async fn reshape_mirror(
    ddl: Ddl<'_>,
    oid: u32,
    (old, new): (&Definition, &Definition),
    rebuilds: bool,
    fill: impl Fn(&Column) -> Option<String>,
) -> Result<Reshaped> {
    let Some(actual) = shapes::read(ddl.session, oid).await? else {
        return Ok(Reshaped {
            oid: provide_mirror(ddl, new, false).await?.0,
            ..Reshaped::default()
        });
    };
    let is_remade = old.shape.oid != new.shape.oid;
    if actual.kind != new.shape.kind || is_remade && actual.partition_by != new.shape.partition_by {
        let hint = "Run REMOVE TABLE … WITH (drop_target = true), then ADD TABLE.";
        let message = "it is now another kind of table, or partitioned in another way";
        return Err(SyncError::refused(SqlState::WRONG_OBJECT_TYPE, message, hint));
    }
    let (before, after) = (&old.target_shape(), &new.target_shape());
    let numbers = |shape: &Shape| Vec::from_iter(shape.columns.iter().map(|column| column.number));
    let has_new_columns = is_remade || numbers(before) != numbers(after);
    let keeps_order =
        !new.keeps_rows && (rebuilds || has_new_columns && columns::is_in_order(before, &actual));
    let mut changes = columns::changes(before, after, &actual, keeps_order, fill);
    if changes.is_out_of_order {
        return Err(SyncError::needs_load(
            "its inherited columns are in another order than the source's",
        ));
    }
    if has_inheritance_children(&new.shape) {
        changes.closing.clear();
    }
    let alter = |actions: &[String]| -> Vec<String> {
        actions.iter().map(|action| format!("ALTER TABLE {} {action}", new.target.sql())).collect()
    };
    if actual.name != new.target {
        provide_schema(ddl, &new.target.schema).await?;
    }
    let is_gathered = new.distribution.is_some()
        && citus::distribution_of(ddl, oid).await?.is_some()
        && changes.defer_for_citus(new.distribution_column());
    let [gathering, spreading] = match is_gathered {
        true => citus::around_gathering(ddl.session, oid, new).await?,
        false => Default::default(),
    };
    let mut quick = indexes::obsolete(before, after, &actual);
    quick.extend(renaming("TABLE", &actual.name, &new.target));
    quick.extend(alter(&changes.quick));
    ddl.run_all(&quick).await.map_err(name_dependents)?;
    Ok(Reshaped {
        oid,
        touches_family: !actual.children.is_empty()
            && (!changes.quick.is_empty() || !changes.rewriting.is_empty()),
        needs_parent: changes.needs_parent,
        is_ahead_of_parent: changes.is_ahead_of_parent,
        needs_rows: changes.needs_rows,
        is_gathered,
        rewriting: [gathering, alter(&changes.rewriting), spreading].concat(),
        converting_history: Vec::new(),
        converting: alter(&changes.converting),
        casts_are_portable: !changes.has_doubtful_cast,
        closing: alter(&changes.closing),
    })
}

/// Such a parent gets no new NOT NULL. That would reach its children, which on the source may lack it.
fn has_inheritance_children(shape: &Shape) -> bool {
    shape.kind == Kind::Table && !shape.children.is_empty()
}

/// Gives the table `oid` another name, if it exists.
pub async fn rename(ddl: Ddl<'_>, oid: u32, name: &TableName) -> Result<()> {
    let Some(actual) = shapes::read(ddl.session, oid).await? else { return Ok(()) };
    provide_schema(ddl, &name.schema).await?;
    Ok(ddl.run_all(&renaming("TABLE", &actual.name, name)).await?)
}

/// Gives a table that has the source's rows the constraints that it lacks.
pub async fn constrain(ddl: Ddl<'_>, oid: u32, definition: &Definition) -> Result<()> {
    let actual = shapes::read(ddl.session, oid).await?;
    let Some(actual) = actual.filter(|_| definition.has_mirror()) else { return Ok(()) };
    let shape = definition.target_shape();
    let closing = columns::changes(&shape, &shape, &actual, false, |_| None).closing;
    for action in closing.iter().filter(|_| !has_inheritance_children(&shape)) {
        ddl.run(&format!("ALTER TABLE {} {action}", actual.name.sql())).await?;
    }
    provide_indexes(ddl, oid, definition, false).await
}

/// Builds the indexes that the table lacks. `quietly` leaves out what would lock readers out.
pub async fn provide_indexes(
    ddl: Ddl<'_>,
    oid: u32,
    definition: &Definition,
    quietly: bool,
) -> Result<()> {
    let Some(actual) = shapes::read(ddl.session, oid).await? else {
        return Ok(());
    };
    if !definition.has_mirror() {
        return Ok(());
    }
    let (table, shape) = (&definition.target, &definition.target_shape());
    for mut index in indexes::missing(definition, &actual) {
        yield_name(ddl, &mut index, table).await?;
        let statement = match quietly {
            true if index.builds_quietly() => index.create_index(table),
            true if !index.is_key => continue,
            _ => index.create(table),
        };
        let built = match portability::check_index(ddl, shape, &index.index).await {
            Ok(()) => ddl.run(&statement).await.map_err(SyncError::from),
            refusal => refusal,
        };
        match built {
            Err(error) if !index.is_key && error.is_lasting() => {
                let (table, cause) = (table.to_string(), error.to_string());
                tracing::warn!(?table, index = ?index.name, ?cause, "left an index off the target");
            }
            result => result?,
        }
    }
    if !quietly && actual.kind == Kind::Table {
        ddl.run_all(&indexes::constraints_to_attach(shape, &actual)).await?;
    }
    Ok(())
}

/// Lets PostgreSQL name the index if something else has its name.
pub(super) async fn yield_name(
    ddl: Ddl<'_>,
    index: &mut indexes::Missing,
    table: &TableName,
) -> Result<()> {
    if let Some(name) = &index.name {
        let name = TableName::new(&table.schema, name).sql();
        if ddl.session.query_one("SELECT to_regclass($1) IS NOT NULL", &[&name]).await?.get(0) {
            index.name = None;
        }
    }
    Ok(())
}

/// Detaches the children that `wanted` does not list, or lists with another bound, and returns the
/// statements that attach the missing ones. Children are `(target OID, target name, bound)`.
pub async fn sort_children(
    ddl: Ddl<'_>,
    oid: u32,
    wanted: &[(u32, TableName, Option<String>)],
    is_ours: impl Fn(u32) -> bool,
) -> Result<Vec<String>> {
    let Some(actual) = shapes::read(ddl.session, oid).await? else {
        return Ok(Vec::new());
    };
    let parent = actual.name.sql();
    for child in actual.children.iter().filter(|child| is_ours(child.oid)) {
        if !wanted.iter().any(|(oid, _, bound)| (*oid, bound) == (child.oid, &child.bound)) {
            let name =
                ddl.session.query_one("SELECT $1::oid::regclass::text", &[&child.oid]).await?;
            let name: &str = name.get(0);
            ddl.run(&match child.bound {
                Some(_) => format!("ALTER TABLE {parent} DETACH PARTITION {name}"),
                None => format!("ALTER TABLE {name} NO INHERIT {parent}"),
            })
            .await?;
        }
    }
    let attach = |(oid, name, bound): &(u32, TableName, Option<String>)| match bound {
        _ if actual.children.iter().any(|child| (child.oid, &child.bound) == (*oid, bound)) => None,
        Some(bound) => {
            Some(format!("ALTER TABLE {parent} ATTACH PARTITION {} {bound}", name.sql()))
        }
        None => Some(format!("ALTER TABLE {} INHERIT {parent}", name.sql())),
    };
    Ok(wanted.iter().filter_map(attach).collect())
}
