//! SYNC SEQUENCES. The stream does not carry sequences, so before a switch they are moved by hand.

use std::sync::Arc;

use tokio_postgres::Row;
use tokio_postgres::error::SqlState;

use crate::control;
use crate::pg::{Session, TableName, quote_ident, quote_literal};
use crate::sync::model::{Definition, Result, SyncError, target_name};
use crate::sync::shared::Shared;
use crate::sync::target::{COMMAND_ATTEMPTS, Ddl, provide_schema};

/// Each sequence, with the columns that draw from it, and whether each takes its values as they are.
const SEQUENCES: &str = "
    SELECT nspname::text, relname::text,
        (has_sequence_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')) IS TRUE AS may_read,
        seqincrement > 0 AS rises, current_user::text AS role,
        format('AS %s INCREMENT %s MINVALUE %s MAXVALUE %s START %s %s', format_type(seqtypid, NULL),
            seqincrement, seqmin, seqmax, seqstart, CASE WHEN seqcycle THEN 'CYCLE' END) AS options,
        users.*
    FROM pg_sequence JOIN pg_class c ON c.oid = seqrelid JOIN pg_namespace n ON n.oid = relnamespace, LATERAL (
        SELECT coalesce(array_agg(attrelid), '{}') AS tables, coalesce(array_agg(attname::text), '{}') AS columns,
            coalesce(array_agg(is_direct IS TRUE), '{}') AS direct
        FROM (
            SELECT refobjid, refobjsubid, true FROM pg_depend
            WHERE (classid, objid, deptype) = ('pg_class'::regclass, c.oid, 'i')
            UNION
            SELECT adrelid, adnum, pg_get_expr(adbin, 0) = format('nextval(%L::regclass)', c.oid::regclass)
            FROM pg_depend JOIN pg_attrdef d ON (classid, objid) = ('pg_attrdef'::regclass, d.oid)
            WHERE (refclassid, refobjid) = ('pg_class'::regclass, c.oid)
        ) used (attrelid, attnum, is_direct) JOIN pg_attribute USING (attrelid, attnum)) users
    WHERE relpersistence <> 't' ORDER BY 1, 2";

/// A column of a synchronized table that draws from a sequence.
struct User {
    table: Arc<Definition>,
    column: String,
    is_direct: bool,
}

/// Moves each of the target's sequences to where the source's is, and never back. One that a
/// synchronized table draws from and the target lacks is created, and becomes the column's default.
pub async fn sync(shared: &Shared) -> Result<()> {
    let (source, target) =
        (shared.connect_source("command").await?, shared.connect_target("command").await?);
    let ddl = shared.ddl(&target, COMMAND_ATTEMPTS);
    for sequence in source.query(SEQUENCES, &[]).await? {
        let name = TableName::new(sequence.get::<_, String>(0), sequence.get::<_, String>(1));
        target.batch_execute("BEGIN").await?;
        control::mark(&target).await?;
        let users = users_of(shared, &sequence);
        let wanted = target_name(&name, shared.pair.location())?;
        if let Some(twin) = provide(ddl, &wanted, sequence.get("options"), &users).await? {
            if !sequence.get::<_, bool>("may_read") {
                let (sql, role) = (name.sql(), quote_ident(sequence.get("role")));
                let grant = format!("On the source, run: GRANT SELECT ON SEQUENCE {sql} TO {role}");
                let message = format!("our role may not read the sequence {name}");
                return Err(SyncError::refused(SqlState::INSUFFICIENT_PRIVILEGE, message, grant));
            }
            catch_up(&source, &name.sql(), &target, &twin, sequence.get("rises")).await?;
        }
        target.batch_execute("COMMIT").await?;
    }
    Ok(())
}

fn users_of(shared: &Shared, sequence: &Row) -> Vec<User> {
    let (tables, columns, direct): (Vec<u32>, Vec<String>, Vec<bool>) =
        (sequence.get("tables"), sequence.get("columns"), sequence.get("direct"));
    let user = |((oid, column), is_direct): ((u32, String), bool)| {
        let table = shared.tables.by_source(oid)?.definition;
        (table.has_mirror() && table.filter.keeps(&column)).then_some(User {
            table,
            column,
            is_direct,
        })
    };
    tables.into_iter().zip(columns).zip(direct).filter_map(user).collect()
}

/// The target's sequence, as SQL, if it has or needs one.
async fn provide(
    ddl: Ddl<'_>,
    name: &TableName,
    options: &str,
    users: &[User],
) -> Result<Option<String>> {
    let facts = "SELECT pg_get_serial_sequence($1, $2), NOT atthasdef AND attidentity = ''
        FROM pg_attribute WHERE attrelid = to_regclass($1) AND attname = $2";
    let (mut twin, mut bare) = (None, Vec::new());
    for user in users {
        let Some(row) =
            ddl.session.query_opt(facts, &[&user.table.target.sql(), &user.column]).await?
        else {
            continue;
        };
        twin = twin.or(row.get(0));
        bare.extend((user.is_direct && row.get(1)).then_some(user));
    }
    let namesake = "SELECT FROM pg_sequence WHERE seqrelid = to_regclass($1)";
    let twin = match twin {
        Some(twin) => twin,
        None if ddl.session.query_opt(namesake, &[&name.sql()]).await?.is_some() => name.sql(),
        None if users.is_empty() => return Ok(None),
        None => {
            provide_schema(ddl, &name.schema).await?;
            ddl.run(&format!("CREATE SEQUENCE {} {options}", name.sql())).await?;
            name.sql()
        }
    };
    for User { table, column, .. } in bare {
        let (table, column, twin) = (table.target.sql(), quote_ident(column), quote_literal(&twin));
        ddl.run(&format!("ALTER TABLE {table} ALTER COLUMN {column} SET DEFAULT nextval({twin})"))
            .await?;
    }
    Ok(Some(twin))
}

async fn catch_up(
    source: &Session,
    ours: &str,
    target: &Session,
    twin: &str,
    rises: bool,
) -> Result<()> {
    let state = source.query_one(&format!("SELECT last_value, is_called FROM {ours}"), &[]).await?;
    let is_behind = if rises {
        "(last_value, is_called) < ($2, $3)"
    } else {
        "($2, is_called) < (last_value, $3)"
    };
    let set = format!("SELECT setval($1::text::regclass, $2, $3) FROM {twin} WHERE {is_behind}");
    target.execute(&set, &[&twin, &state.get::<_, i64>(0), &state.get::<_, bool>(1)]).await?;
    Ok(())
}
