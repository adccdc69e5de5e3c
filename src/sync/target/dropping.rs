//! Drops target tables, and keeps their grants for the tables that take their place.

use tokio_postgres::{Error, Row};

use super::dependents::RELATIONS;
use super::{Ddl, Way, check_gone, name_dependents, structure};
use crate::pg::{Session, TableName};
use crate::sync::model::{Definition, Result, Table};

/// Whether the target tables `$1`, which we gave `$2` columns and `$3` indexes, have nothing else. With
/// `$4`, their owners and access rules are the source's.
const ARE_ALL_OURS: &str = "WITH ours (classid, objid) AS (
        SELECT catalog::oid, target FROM freshgate.sync_objects
        UNION ALL SELECT r.tableoid, r.oid FROM freshgate.sync_objects JOIN pg_rewrite r ON (catalog, target) = ('pg_class'::regclass, ev_class)
        WHERE rulename = '_RETURN'
        UNION ALL SELECT p.tableoid, p.oid FROM freshgate.sync_objects JOIN pg_policy p ON (catalog, target) = ('pg_class'::regclass, polrelid)
        WHERE record -> 'policies' ? polname)
    SELECT count(*) = 0 FROM unnest($1::oid[], $2::int8[], $3::int8[]) t (oid, columns, indexes)
    JOIN pg_class c USING (oid)
    WHERE NOT $4 AND (relrowsecurity OR relowner <> (SELECT oid FROM pg_roles WHERE rolname = current_user)
            OR EXISTS (SELECT FROM pg_attribute WHERE attrelid = c.oid AND attacl <> '{}' AND NOT attisdropped))
       OR columns < (SELECT count(*) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped)
       OR indexes < (SELECT count(*) FROM pg_index WHERE indrelid = c.oid)
       OR EXISTS (SELECT FROM pg_depend WHERE (refclassid, refobjid) = ('pg_class'::regclass, c.oid)
            AND classid <> ALL ('{pg_class, pg_type, pg_attrdef, pg_constraint, pg_trigger}'::regclass[])
            AND (classid, objid) NOT IN (TABLE ours))
       OR EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal AND NOT starts_with(tgname, 'freshgate_guard'))
       OR EXISTS (SELECT FROM pg_type y JOIN pg_depend ON refclassid = y.tableoid AND refobjid IN (y.oid, typarray)
            WHERE y.oid = reltype AND deptype = 'n' AND (classid, objid) NOT IN (TABLE ours))
       OR EXISTS (SELECT FROM pg_constraint WHERE contype = 'f' AND c.oid IN (conrelid, confrelid))";

/// For each table, what follows `GRANT`, around the table's name.
const GRANTS: &str = "SELECT c.oid, privilege_type,
        concat(CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END,
            CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END)
    FROM pg_class c, aclexplode(relacl) WHERE c.oid = ANY ($1) AND grantee <> relowner";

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

/// Whether users have put nothing on the tables, such as a view or an index, that would go with them.
pub async fn are_all_ours(
    target: &Session,
    tables: &[Table],
    follows_objects: bool,
) -> Result<bool, Error> {
    let count = |of: fn(&Definition) -> usize| {
        Vec::from_iter(tables.iter().map(|table| of(&table.definition) as i64))
    };
    let columns = count(|definition| definition.columns().count());
    let indexes =
        count(|it| it.target_shape().indexes.len() + usize::from(it.declared_key.is_some()));
    Ok(target
        .query_one(ARE_ALL_OURS, &[&oids(tables), &columns, &indexes, &follows_objects])
        .await?
        .get(0))
}

/// Drops tables that others take the place of, and returns their grants. Other children stay.
pub async fn drop_replaced(ddl: Ddl<'_>, tables: &[Table]) -> Result<Vec<Grant>> {
    if tables.is_empty() {
        return Ok(Vec::new());
    }
    let oids = oids(tables);
    let grant = |row: &Row| {
        let table = tables.iter().find(|table| table.target_oid == row.get::<_, u32>(0))?;
        let table = table.definition.target.clone();
        Some(Grant { table, privilege: row.get(1), role: row.get(2) })
    };
    let grants = ddl.session.query(GRANTS, &[&oids]).await?.iter().filter_map(grant).collect();
    for oid in &oids {
        structure::sort_children(ddl, *oid, &[], |child| !oids.contains(&child)).await?;
    }
    drop_tables(ddl, tables).await.map(|()| grants)
}

/// Drops those of the tables that exist, with their history tables.
pub async fn drop_tables(ddl: Ddl<'_>, tables: &[Table]) -> Result<()> {
    let histories =
        tables.iter().filter_map(|table| Some(table.definition.history.as_ref()?.name.sql()));
    let histories = Vec::from_iter(histories);
    let names = "SELECT string_agg(oid::regclass::text, ', ') FROM pg_class
        WHERE oid = ANY ($1 || ARRAY(SELECT to_regclass(unnest($2::text[]))::oid))";
    let names = ddl.session.query_one(names, &[&oids(tables), &histories]).await?;
    let Some(names) = names.get::<_, Option<&str>>(0) else { return Ok(()) };
    let way = Way::of_tables(oids(tables)).sparing_policies();
    let check = check_gone(tables.iter().map(|table| (RELATIONS, table.target_oid)));
    Ddl { way: Some(&way), ..ddl }
        .run(&format!("DROP TABLE {names}; {check}"))
        .await
        .map_err(name_dependents)
}

fn oids(tables: &[Table]) -> Vec<u32> {
    tables.iter().map(|table| table.target_oid).collect()
}
